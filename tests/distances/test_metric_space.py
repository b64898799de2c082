"""Distances, ties and input validation of MetricSpace."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.sparse.csgraph import minimum_spanning_tree, shortest_path
from scipy.spatial.distance import cdist

import dimlens
from dimlens.core.distances import MetricSpace
from dimlens.core.errors import InputError
from dimlens.core.passes.block import DistanceBlock


def compute_distance_matrix(space):
    return space.to_input_order(space.to_input_order(space.compute_distances(np.arange(space.n))).T)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "correlation", "manhattan"])
@pytest.mark.parametrize("container", [np.array, sparse.csr_array])
@pytest.mark.parametrize("feature_count", [3, 9])
def test_distances_match_scipy(metric, container, feature_count):
    X = np.random.default_rng(0).normal(size=(40, feature_count))
    X[7] = X[3]
    space, expected = MetricSpace(container(X), metric), cdist(X, X, metric.replace("manhattan", "cityblock"))
    np.testing.assert_allclose(compute_distance_matrix(space), expected, atol=1e-12)
    assert compute_distance_matrix(space)[3, 7] == 0
    first_rows, second_rows = np.random.default_rng(1).integers(40, size=(2, 99))
    np.testing.assert_allclose(
        space.compute_paired_distances(first_rows, second_rows),
        expected[space.order[first_rows], space.order[second_rows]],
        atol=1e-12,
    )


@pytest.mark.parametrize("metric", ["jaccard", "braycurtis"])
@pytest.mark.parametrize("container", [np.array, sparse.csr_array])
@pytest.mark.parametrize("feature_count", [3, 30])
def test_abundance_metrics_match_scipy_and_accept_all_zero_rows(metric, container, feature_count):
    X = np.random.default_rng(0).poisson(0.6, (60, feature_count)).astype(np.uint8) * np.uint8(50)
    X[:2] = 0
    metric_input = X > 0 if metric == "jaccard" else X
    space, expected = MetricSpace(container(X), metric), np.nan_to_num(cdist(metric_input, metric_input, metric))
    np.testing.assert_allclose(compute_distance_matrix(space), expected, atol=1e-15)
    assert compute_distance_matrix(space)[0].tolist() == X.any(axis=1).tolist()
    first_rows, second_rows = np.random.default_rng(1).integers(60, size=(2, 99))
    np.testing.assert_allclose(
        space.compute_paired_distances(first_rows, second_rows),
        expected[space.order[first_rows], space.order[second_rows]],
        atol=1e-15,
    )


@pytest.mark.parametrize("metric", ["jaccard", "braycurtis"])
def test_abundance_metrics_keep_constant_columns_and_reject_standardization(metric):
    X = np.random.default_rng(0).poisson(1.0, (40, 8)) + 0.0
    X[:, 3] = 2
    metric_input = X > 0 if metric == "jaccard" else X
    view = dimlens.lens(pd.DataFrame(X, columns=list("abcdefgh")), X[:, :2], metric=metric).view_from(0)
    np.testing.assert_allclose(view.data_distance, cdist(metric_input, metric_input, metric)[0])
    with pytest.raises(InputError, match="unscaled data"):
        dimlens.project(X, "pca", metric=metric, scale="standard")


@pytest.mark.parametrize("container", [np.array, sparse.csr_array])
def test_standardization_gives_unit_variance_and_ignores_a_constant_column(container):
    X = np.random.default_rng(0).normal(size=(40, 5)) * [1, 10, 100, 1000, 0] + 0.1
    scaled_values = X[:, :4] / X[:, :4].std(axis=0)
    np.testing.assert_allclose(
        compute_distance_matrix(MetricSpace(container(X), scale="standard")),
        cdist(scaled_values, scaled_values),
        atol=1e-9,
    )


@pytest.mark.parametrize("container", [np.array, sparse.csr_array])
def test_close_points_far_from_the_origin_keep_their_precision(container):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 8)) + 1e8 * rng.integers(2, size=(60, 1))
    np.testing.assert_allclose(compute_distance_matrix(MetricSpace(container(X))), cdist(X, X), rtol=1e-7)


@pytest.mark.parametrize("seed", range(4))
def test_geodesics_follow_the_neighbor_graph_and_the_spanning_tree(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(120, 3)) + 12 * rng.normal(size=(7, 3))[rng.integers(7, size=120)]
    D = cdist(X, X)
    is_edge = (D.argsort().argsort() <= 10) | (minimum_spanning_tree(D).toarray() > 0)
    space = MetricSpace(X, "geodesic")
    expected = shortest_path(D * is_edge, directed=False)
    np.testing.assert_allclose(compute_distance_matrix(space), expected)
    first_rows, second_rows = rng.integers(120, size=(2, 50))
    np.testing.assert_allclose(
        space.compute_paired_distances(first_rows, second_rows),
        expected[space.order[first_rows], space.order[second_rows]],
    )


def test_ranks_break_ties_by_canonical_index_even_after_rounding():
    X = np.random.default_rng(0).integers(3, size=(80, 6))
    space = MetricSpace(X / 255)
    squared_distances = cdist(X[space.order], X[space.order], "sqeuclidean") - np.eye(80)
    block = DistanceBlock(space, np.arange(80))
    np.testing.assert_array_equal(block.order, squared_distances.argsort(kind="stable"))
    np.testing.assert_array_equal(block.ranks, block.order.argsort())


@pytest.mark.parametrize("metric", ["euclidean", "precomputed"])
@pytest.mark.parametrize("sources", ["all", 32])
def test_scores_are_invariant_to_permuting_tied_and_duplicate_rows(metric, sources):
    rng = np.random.default_rng(0)
    X, labels = rng.integers(2, size=(150, 7)), rng.integers(3, size=150)
    Y = X @ rng.normal(size=(7, 2)) + rng.normal(0, 0.3, (150, 2))

    def compute_scores(rows):
        data = cdist(X[rows], X[rows]) if metric == "precomputed" else X[rows]
        return dimlens.evaluate(data, Y[rows], labels[rows], metric=metric, sources=sources)["map"]

    permutation = rng.permutation(150)
    expected, actual = compute_scores(np.arange(150)), compute_scores(permutation)
    for name in expected:
        assert expected[name].value == actual[name].value
        np.testing.assert_array_equal(expected[name].per_point[permutation], actual[name].per_point)


def test_a_file_sorted_by_class_does_not_leak_its_labels_through_ties():
    X = np.repeat(np.eye(2), 200, axis=0)
    labels = np.tile(np.repeat([0, 1], 100), 2)
    per_point = dimlens.evaluate(X, X, labels, measures=["neighborhood_hit"])["map"]["neighborhood_hit"].per_point
    assert per_point.min() > 0.15
    assert per_point.max() < 0.85


@pytest.mark.parametrize(
    ("values", "metric", "expected_message"),
    [
        (np.ones((9, 2)), "euclidean", "All rows"),
        (np.eye(3), "euclidean", "at least 4"),
        (np.eye(5) * 1e200, "euclidean", "Rescale"),
        (np.eye(5), "cosin", "Did you mean cosine"),
        (np.eye(5)[:, :4], "cosine", r"\(4\) are all zero"),
        (np.arange(1, 6)[:, None], "cosine", "same direction"),
        (np.eye(5) - 0.1, "braycurtis", "down to -0.1"),
        (np.eye(5), "precomputed", "diagonal"),
        (np.tri(5, k=-1), "precomputed", "symmetric"),
        (np.eye(5)[:, :4], "precomputed", "square"),
    ],
)
def test_invalid_data_raises_a_specific_error(values, metric, expected_message):
    with pytest.raises(InputError, match=expected_message):
        MetricSpace(values, metric)


@pytest.mark.parametrize(("requested_k", "expected_k"), [(None, 14), (19, 19), (20, 20), (21, 21), (40, 28)])
def test_an_explicit_k_is_reduced_only_above_n_minus_2(requested_k, expected_k):
    X = np.random.default_rng(0).normal(size=(30, 4))
    assert dimlens.evaluate(X, X[:, :2], k=requested_k, measures="q_nx")["map"].k == expected_k
