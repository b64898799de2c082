"""Detection of distance matrices in each storage layout."""

import numpy as np
import pandas as pd
import pytest
from samples import (
    DISTANCES,
    IDS,
    POINTS,
    make_normal,
    make_npy_writer,
    make_pair_list,
    make_sparse_npz_writer,
    to_headerless_csv,
)
from scipy import sparse
from scipy.spatial.distance import squareform

from dimlens.core.errors import InputError
from dimlens.core.inputs import read_objects

DOTTED_IDS = [f"10317.{row * 7919:09}" for row in range(1, 61)]
NEIGHBOR_GRAPH = np.where(DISTANCES.argsort().argsort() <= 10, DISTANCES, 0)
LOWER, UPPER = np.tril_indices(60, -1), np.triu_indices(60, 1)
FORMS = {
    "dotted_ids.tsv": (pd.DataFrame(DISTANCES, DOTTED_IDS, DOTTED_IDS).to_csv(sep="\t"), DOTTED_IDS),
    "zeros_below.csv": (pd.DataFrame(np.triu(DISTANCES), IDS, IDS).to_csv(), IDS),
    "sparse.npz": (make_sparse_npz_writer(DISTANCES), range(60)),
    "sparse_half.npz": (make_sparse_npz_writer(np.tril(DISTANCES)), range(60)),
    "condensed.npy": (make_npy_writer(squareform(DISTANCES)), range(60)),
    "condensed.txt": (to_headerless_csv(squareform(DISTANCES)), range(60)),
    "lower_pairs.csv": (make_pair_list(LOWER), IDS),
    "upper_pairs.tsv": (to_headerless_csv(make_pair_list(UPPER), "\t"), IDS),
    "all_pairs.csv": (make_pair_list(np.indices((60, 60)).reshape(2, -1)).assign(p=0.5).to_csv(), IDS),
    "distance_first.csv": (make_pair_list(UPPER)[["distance", "b", "a"]], IDS),
    "numbered_pairs.csv": (make_pair_list(LOWER).assign(a=LOWER[0], b=LOWER[1]), range(60)),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_matrix(load_dataset, write_input, name):
    content, ids = FORMS[name]
    dataset = load_dataset(write_input(content, name), to_headerless_csv(POINTS))
    assert (dataset.is_distance_matrix, list(dataset.ids)) == (True, list(map(str, ids)))
    np.testing.assert_array_equal(dataset.values, DISTANCES)
    np.testing.assert_array_equal(dataset.embeddings["second"], POINTS)


@pytest.mark.parametrize("distances", [squareform(DISTANCES), sparse.csr_matrix(DISTANCES), make_pair_list(UPPER)])
def test_distances_are_detected_in_python_objects(distances):
    np.testing.assert_array_equal(read_objects(distances, POINTS).values, DISTANCES)


@pytest.mark.parametrize("metric", [None, "precomputed"])
@pytest.mark.parametrize(
    ("content", "name"),
    [
        (make_sparse_npz_writer(NEIGHBOR_GRAPH), "a.npz"),
        (make_sparse_npz_writer(NEIGHBOR_GRAPH + NEIGHBOR_GRAPH.T), "a.npz"),
        (make_pair_list(NEIGHBOR_GRAPH.nonzero()), "a.csv"),
    ],
)
def test_neighbor_graph_is_rejected(load_dataset, write_input, content, name, metric):
    with pytest.raises(InputError, match="neighbour graph"):
        load_dataset(write_input(content, name), metric=metric)


def test_neighbor_graph_is_read_as_features_only_with_an_explicit_metric():
    with pytest.raises(InputError, match="neighbour graph"):
        read_objects(NEIGHBOR_GRAPH)
    assert not read_objects(sparse.csr_array(NEIGHBOR_GRAPH), metric="cosine").is_distance_matrix


def test_pairwise_similarities_are_rejected(load_dataset):
    with pytest.raises(InputError, match="similarity is not a distance"):
        load_dataset(make_pair_list(UPPER).rename(columns={"distance": "similarity"}))


def test_features_with_the_shape_of_distances_remain_features(load_dataset, write_input):
    assert not read_objects(
        sparse.random_array((60, 60), density=0.02, rng=np.random.default_rng(0))
    ).is_distance_matrix
    lengths = np.abs(make_normal(45, 1))
    assert load_dataset(
        write_input(to_headerless_csv(lengths), kind="data"), to_headerless_csv(make_normal(45, 2))
    ).values.shape == (45, 1)
    matches = (
        make_pair_list(NEIGHBOR_GRAPH.nonzero())
        .rename(columns={"distance": "goals"})
        .assign(shots=lambda games: games.goals**2)
    )
    assert load_dataset(matches).feature_names == ["goals", "shots"]
