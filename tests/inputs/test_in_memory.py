"""Reading of arrays, DataFrames and AnnData objects."""

import anndata
import numpy as np
import pandas as pd
import pytest
from helpers import get_comparable_dataset
from scipy import sparse
from scipy.spatial.distance import pdist, squareform

from dimlens.core.demos import DEMOS
from dimlens.core.errors import InputError
from dimlens.core.inputs import read_objects

LABELS = ["NA", "b", None] * 10


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.uint8])
def test_array_is_used_as_given_and_not_copied(dtype):
    X = np.column_stack([np.arange(30), np.ones(30), np.arange(30) % 2]).astype(dtype)
    dataset = read_objects(X, {"mine.v2": X[:, 1:]}, LABELS)
    assert np.shares_memory(dataset.values, X)
    assert (dataset.values.shape, list(dataset.embeddings), list(dataset.get_labels())) == (
        (30, 3),
        ["mine.v2"],
        LABELS,
    )
    assert list(dataset.input_row_indices) == list(range(30))


def test_rows_with_missing_values_are_dropped_from_all_inputs(frame):
    X, Y = frame.to_numpy().copy(), frame.to_numpy()[:, :2].copy()
    X[2, 3], Y[5, 0] = np.nan, np.inf
    dataset = get_comparable_dataset(read_objects(sparse.csr_matrix(X), Y, np.arange(30)))
    assert (
        list(dataset.get_labels()) == list(dataset.input_row_indices) == [row for row in range(30) if row not in (2, 5)]
    )
    np.testing.assert_array_equal(dataset.embeddings["map"], dataset.values[:, :2].toarray())
    assert len(dataset.notes) == 2


def test_frame_gets_roles_by_name(frame):
    table = frame.assign(
        id=np.arange(30) * 3, species=list("abc") * 10, UMAP1=frame.mass, UMAP2=frame.heat, site=range(5, 35)
    )
    dataset = read_objects(table)
    assert (dataset.feature_names, dataset.label_column, list(dataset.embeddings)) == (
        [*frame, "site"],
        "species",
        ["UMAP"],
    )
    assert read_objects(table, labels="site").feature_names == list(frame)
    assert list(read_objects(table, labels=pd.Series(LABELS, name="species")).get_labels()) == LABELS
    assert list(read_objects(table, {"mine": frame.to_numpy()[:, :2]}).embeddings) == ["mine"]


@pytest.mark.parametrize("index", [range(30), [f"s{row}" for row in range(30)], range(100, 130)])
def test_pandas_objects_are_joined_by_their_index(frame, index):
    X = frame.set_axis(index)
    shuffled = X.sample(frac=1, random_state=0)
    dataset = get_comparable_dataset(read_objects(X, shuffled.iloc[3:, :2], shuffled.mass > 0))
    np.testing.assert_array_equal(dataset.embeddings["map"], frame.iloc[dataset.input_row_indices, :2])
    assert [str(label) for label in dataset.get_labels()] == [
        str(mass > 0) for mass in frame.mass[dataset.input_row_indices]
    ]
    assert len(dataset.input_row_indices) == 27


def test_default_index_is_joined_by_row_order(frame):
    X = frame.sample(frac=1, random_state=0)
    dataset = read_objects(X, pd.DataFrame(X.to_numpy()[:, :2]))
    np.testing.assert_array_equal(dataset.embeddings["map"], dataset.values[:, :2])


def test_distance_matrix_is_detected_as_in_a_file(frame):
    distances = squareform(pdist(frame))
    assert read_objects(distances).is_distance_matrix
    assert not read_objects(distances, metric="euclidean").is_distance_matrix


def test_series_of_vectors_and_colliding_embedding_names_are_read(frame):
    X = frame.to_numpy()
    dataset = read_objects(pd.Series(list(X)), {1: X[:, :2], "1": X[:, 2:4]})
    np.testing.assert_array_equal(dataset.values, X)
    np.testing.assert_array_equal(np.hstack(list(dataset.embeddings.values())), X[:, :4])


def test_anndata_supplies_labels_and_embeddings(frame):
    obs = pd.DataFrame({"leiden": pd.Categorical(list("012") * 10), "depth": frame.mass}).rename(index="c{}".format)
    data = anndata.AnnData(sparse.csr_matrix(frame), obs, obsm={"X_umap": frame.to_numpy()[:, :2]})
    dataset = read_objects(data)
    assert (dataset.values.shape, dataset.label_column, list(dataset.embeddings)) == ((30, 5), "leiden", ["umap"])
    assert list(read_objects(data[:20], {"mine": "X_umap"}, data.obs.leiden).embeddings) == ["mine"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.eye(6), np.ones((5, 2))), "6 against 5"),
        ((np.eye(6), None, [1, 2]), "6 against 2"),
        ((np.eye(6), np.ones((6, 2, 2))), "must be 2-D"),
        ((np.eye(6), None, np.eye(6)), "one value for each row"),
        ((np.eye(6), None, "label"), "no column"),
        ((np.arange(6),), "one row per point"),
        (([[1, 2], [3]],), "equal length"),
        ((np.eye(6) * 1j,), "real numbers"),
        ((np.empty((0, 3)),), "empty"),
        (("data.csv",), "name of a file"),
        ((pd.DataFrame(),), "no rows"),
    ],
)
def test_invalid_arguments_are_rejected(arguments, message):
    with pytest.raises(InputError, match=message):
        read_objects(*arguments)


@pytest.mark.parametrize("demo", DEMOS.values(), ids=DEMOS)
def test_demos_are_labeled_and_deterministic(demo):
    dataset = demo.load()
    assert dataset.values.shape == (len(dataset.get_labels()), len(dataset.feature_names))
    assert 2 <= len(set(dataset.get_labels())) <= 10
    np.testing.assert_array_equal(dataset.values, demo.load().values)


def test_hepta_classes_are_separated_in_3d_but_not_after_pca():
    from sklearn.decomposition import PCA
    from sklearn.neighbors import NearestNeighbors

    dataset = DEMOS["hepta"].load()

    def compute_neighbor_purity(points):
        neighbor_indices = NearestNeighbors(n_neighbors=10).fit(points).kneighbors(return_distance=False)
        return (dataset.get_labels()[neighbor_indices] == dataset.get_labels()[:, None]).mean()

    assert compute_neighbor_purity(dataset.values) == 1
    assert compute_neighbor_purity(PCA(2).fit_transform(dataset.values)) < 0.95
