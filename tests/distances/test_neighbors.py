"""The nearest-neighbor search against a stable sort of all distances."""

import numpy as np
import pytest
from naive_measures import round_to_tie_precision
from scipy import sparse

from dimlens.core.distances import MetricSpace, inverted_file_index, neighbors
from dimlens.core.distances.neighbors import find_nearest_neighbors
from dimlens.core.projections import run_projection

RNG = np.random.default_rng(0)
GAUSSIAN = RNG.normal(size=(1100, 8))
DATASETS = {
    "gaussian": GAUSSIAN,
    "ties and duplicates": RNG.integers(1, 4, size=(1100, 5)).astype(float),
    "far blobs": GAUSSIAN + 1e7 * (np.arange(1100) % 2)[:, None],
    "outlier": np.r_[GAUSSIAN, [[1e25] * 8]],
    "huge": GAUSSIAN * 1e50,
    "tiny": GAUSSIAN * 1e-50,
    "many duplicates": np.r_[GAUSSIAN[:50], np.ones((300, 8))],
}


def find_naive_neighbors(space, k):
    distances = space.compute_distances(np.arange(space.n))
    np.fill_diagonal(distances, np.inf)
    order = np.argsort(round_to_tie_precision(distances), axis=1, kind="stable")[:, :k]
    return order, np.take_along_axis(distances, order, 1)


def assert_matches_naive_search(space, k):
    actual = find_nearest_neighbors(space.get_distance_metric(), k)
    expected_indices, expected_distances = find_naive_neighbors(space, k)
    assert actual.is_exact
    assert actual.indices.dtype == np.int32
    np.testing.assert_array_equal(actual.indices, expected_indices)
    np.testing.assert_allclose(actual.distances, expected_distances, rtol=1e-9)


@pytest.mark.parametrize("name", DATASETS)
@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_search_is_exact_with_ties_in_index_order(name, metric):
    assert_matches_naive_search(MetricSpace(DATASETS[name], metric), 20)


@pytest.mark.parametrize("name", DATASETS)
@pytest.mark.parametrize("feature_count", [2, 5])
def test_pruned_partitions_contain_no_neighbor(name, feature_count, monkeypatch):
    monkeypatch.setattr(inverted_file_index, "MIN_PARTITION_SIZE", 10)
    monkeypatch.setattr(neighbors, "_TILE_SIZE", 48)
    assert_matches_naive_search(MetricSpace(DATASETS[name][:, :feature_count]), 20)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "correlation", "manhattan", "geodesic"])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("k", [1, 30, 299])
def test_search_is_exact_for_each_metric(metric, container, k):
    assert_matches_naive_search(MetricSpace(container(GAUSSIAN[:300]), metric), k)


@pytest.mark.parametrize("metric", ["jaccard", "braycurtis"])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_search_is_exact_for_abundance_metrics(metric, container):
    assert_matches_naive_search(MetricSpace(container(np.maximum(GAUSSIAN[:300], 0)), metric), 30)


def test_search_is_exact_for_a_distance_matrix():
    assert_matches_naive_search(
        MetricSpace(MetricSpace(GAUSSIAN[:300]).compute_distances(np.arange(300)), "precomputed"), 9
    )


def test_geodesic_search_is_exact_with_duplicate_rows():
    assert_matches_naive_search(MetricSpace(DATASETS["many duplicates"], "geodesic"), 9)


@pytest.mark.parametrize("k", [0, 1100])
def test_k_out_of_range_raises(k):
    with pytest.raises(ValueError, match=f"k={k} must be"):
        find_nearest_neighbors(MetricSpace(GAUSSIAN).get_distance_metric(), k)


@pytest.fixture
def approximate_search(monkeypatch):
    monkeypatch.setattr(neighbors, "MAX_EXACT_ROW_COUNT", 100)
    monkeypatch.setattr(neighbors, "MAX_EXACT_MULTIPLICATIONS", 0)
    monkeypatch.setattr(neighbors, "MIN_PROBE_COUNT", 16)
    monkeypatch.setattr(inverted_file_index, "MIN_PARTITION_SIZE", 10)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", pytest.param("manhattan", marks=pytest.mark.slow)])
def test_approximate_search_is_flagged_accurate_and_reproducible(metric, approximate_search):
    space = MetricSpace(np.r_[GAUSSIAN, np.ones((40, 8))], metric)
    actual, row_indices = find_nearest_neighbors(space.get_distance_metric(), 20), np.arange(space.n)
    assert not actual.is_exact
    assert (actual.indices != row_indices[:, None]).all()
    assert (np.diff(round_to_tie_precision(actual.distances)) >= 0).all()
    np.testing.assert_allclose(
        actual.distances.ravel(), space.compute_paired_distances(row_indices.repeat(20), actual.indices.ravel())
    )
    assert (actual.distances <= find_naive_neighbors(space, 20)[1][:, -1:] + 1e-12).mean() > 0.98
    np.testing.assert_array_equal(find_nearest_neighbors(space.get_distance_metric(), 20).indices, actual.indices)


def test_approximate_search_probes_more_partitions_if_it_has_fewer_than_k_candidates(approximate_search):
    actual = find_nearest_neighbors(MetricSpace(GAUSSIAN).get_distance_metric(), 1000).indices
    assert (np.diff(np.sort(actual)) > 0).all()


def test_a_projection_notes_that_its_neighbors_were_approximate(approximate_search):
    assert run_projection(MetricSpace(GAUSSIAN), "isomap").notes == ["Nearest neighbours were found approximately."]
