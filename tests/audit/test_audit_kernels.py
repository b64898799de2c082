"""The audit's kernels and formulas against naive implementations."""

import numpy as np
import pytest
from scipy import sparse, stats
from scipy.spatial.distance import cdist

from dimlens.core.audit import annotations, cut_ratio, discriminant, distances, embedding_clusters
from dimlens.core.audit.data_clusters import contract_graph, find_sparsest_cut
from dimlens.core.audit.outlines import compute_outline
from dimlens.core.distances import MetricSpace


def make_graph():
    rng = np.random.default_rng(0)
    neighbors = np.array([rng.permutation(np.delete(np.arange(30), row))[:5] for row in range(30)], np.uint32)
    weights, dense = rng.random(neighbors.shape), np.zeros((30, 30))
    np.put_along_axis(dense, neighbors.astype(int), weights, axis=1)
    return neighbors, weights, dense + dense.T


@pytest.mark.parametrize("scale", [1e-40, 1, 1e40])
@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan"])
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_squared_distances_are_proportional_to_those_of_the_space(scale, metric, convert):
    space = MetricSpace(convert(scale * (np.random.default_rng(0).normal(size=(40, 6)) + 100)), metric)
    rows = np.arange(5, 30)
    expected = distances.to_lengths(space, space.compute_distances(rows)[:, rows]) ** 2
    actual = distances.compute_squared_distances(space, rows)
    np.testing.assert_allclose(actual / actual.max(), expected / expected.max(), atol=1e-5)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_nearest_targets_match_a_stable_sort(monkeypatch, metric):
    monkeypatch.setattr(distances, "BLOCK_ROW_COUNT", 70)
    space = MetricSpace(np.random.default_rng(0).integers(9, size=(200, 4)), metric)
    rows, targets = np.arange(200), np.arange(0, 200, 7)
    matrix = space.compute_distances(rows)[:, targets]
    matrix[targets, np.arange(len(targets))] = np.inf
    actual = np.concatenate(list(distances.iter_nearest_targets(space, rows, targets, 4)))
    np.testing.assert_array_equal(actual, targets[np.argsort(matrix, kind="stable")[:, :4]])


def test_select_neighbors_matches_a_stable_sort_with_ties():
    points = np.random.default_rng(0).integers(4, size=(60, 2))
    squared = cdist(points, points, "sqeuclidean").astype(np.float32)
    actual = cut_ratio.select_neighbors(squared, np.sort(squared, axis=1)[:, 7].copy(), 7)
    np.fill_diagonal(squared, np.inf)
    np.testing.assert_array_equal(np.sort(actual), np.sort(np.argsort(squared, kind="stable")[:, :7]))


def test_edge_lengths_match_indexing():
    neighbors, coordinates = make_graph()[0], np.random.default_rng(1).normal(0, 8, 30)
    expected = np.minimum(np.abs(coordinates[neighbors] - coordinates[:, None]), cut_ratio.MAX_EDGE_LENGTH)
    np.testing.assert_allclose(cut_ratio.compute_edge_lengths(coordinates, neighbors), expected, rtol=1e-6)


def test_diffuse_labels_matches_a_matrix_power():
    neighbors, weights, dense = make_graph()
    is_second = np.arange(30) % 3 == 0
    dense += cut_ratio.DIFFUSION_SELF_WEIGHT * np.eye(30)
    probability = np.linalg.matrix_power(dense / dense.sum(axis=1, keepdims=True), 4) @ is_second
    actual = cut_ratio.diffuse_labels(neighbors, weights, is_second, 4)
    np.testing.assert_allclose(actual, np.log(probability / (1 - probability)))


def test_sweep_cuts_matches_block_sums():
    neighbors, weights, dense = make_graph()
    ranks = np.random.default_rng(1).permutation(30)
    expected = [dense[ranks <= rank][:, ranks > rank].sum() for rank in range(30)]
    np.testing.assert_allclose(cut_ratio.sweep_cuts(neighbors, weights, ranks), expected, atol=1e-12)


def test_sum_cut_weights_matches_block_sums():
    neighbors, weights, dense = make_graph()
    is_below = np.arange(30) % 3 == 0
    outgoing, incoming = cut_ratio.sum_cut_weights(neighbors, weights, is_below)
    np.testing.assert_allclose(outgoing, (weights * (is_below[neighbors] != is_below[:, None])).sum(axis=1))
    np.testing.assert_allclose(outgoing + incoming, (dense * (is_below != is_below[:, None])).sum(axis=1))


def test_sparsest_cut_divides_two_weakly_joined_blocks():
    is_first = np.random.default_rng(0).permutation(40) < 15
    dense = np.where(is_first == is_first[:, None], 1, 0.01) - np.eye(40)
    mask, coupling = find_sparsest_cut(sparse.csr_array(dense))
    np.testing.assert_array_equal(mask == mask[is_first][0], is_first)
    assert coupling == pytest.approx(0.01 * 15 * 25 / (15 * 14 / 2))


def test_contract_graph_matches_block_sums():
    dense, labels = make_graph()[2], np.arange(30) % 4
    expected = [[dense[labels == row][:, labels == column].sum() for column in range(4)] for row in range(4)]
    np.testing.assert_allclose(contract_graph(sparse.csr_array(dense), labels).toarray(), expected)


def test_discriminant_matches_refitted_ridge_regression(monkeypatch):
    monkeypatch.setattr(discriminant, "MAX_TRAINING_ROWS", 30)
    values, is_second = np.random.default_rng(0).normal(size=(40, 6)), np.arange(40) % 3 == 0
    target, ridge = is_second[:30] - is_second[:30].mean(), values[:30].var(axis=0).sum()

    def fit_ridge(rows):
        centered = values[rows] - values[rows].mean(axis=0)
        slope = np.linalg.solve(centered.T @ centered + ridge * np.eye(6), centered.T @ target[rows])
        return slope, -values[rows].mean(axis=0) @ slope

    fits = [fit_ridge(np.setdiff1d(np.arange(30), row)) for row in range(40)]
    predictions = np.array([row @ slope + intercept for row, (slope, intercept) in zip(values, fits, strict=True)])
    actual = discriminant.project_on_discriminant(cdist(values, values, "sqeuclidean").astype(np.float32), is_second)
    np.testing.assert_allclose(actual, predictions / np.linalg.norm(fits[-1][0]), atol=1e-4)


def test_centroid_axis_matches_coordinates():
    values, indices = np.random.default_rng(0).normal(size=(30, 4)), np.arange(30)
    squared = cdist(values, values, "sqeuclidean")
    actual, length = discriminant.project_on_centroid_axis(squared, indices < 10, indices >= 20)
    axis = values[20:].mean(axis=0) - values[:10].mean(axis=0)
    assert length == pytest.approx(np.linalg.norm(axis))
    np.testing.assert_allclose(np.diff(actual[10:20]), np.diff(values[10:20] @ axis / length))


@pytest.mark.parametrize("dimension", [2, 3])
def test_assign_leaders_matches_exhaustive_search(dimension):
    points = np.random.default_rng(0).normal(size=(300, dimension))
    matrix, leaders, expected = cdist(points, points), [], []
    for point in range(300):
        in_range = [leader for leader in leaders if matrix[point, leader] < 0.4]
        expected.append(min(in_range, key=matrix[point].__getitem__, default=point))
        if not in_range:
            leaders.append(point)
    np.testing.assert_array_equal(embedding_clusters.assign_leaders(points, 0.4), expected)


def test_merge_density_modes_matches_relabeling():
    rng = np.random.default_rng(0)
    edges, saddles = rng.integers(60, size=(90, 2)), np.sort(rng.random(90))[::-1] / 5
    densities, counts, expected = rng.random(60) + 0.5, rng.integers(1, 6, 60), np.arange(60)
    for (tail, head), saddle in zip(edges, saddles, strict=True):
        masks = expected == expected[tail], expected == expected[head]
        min_saddle = embedding_clusters.MIN_SADDLE_RATIO * min(
            np.average(densities[m], weights=counts[m]) for m in masks
        )
        if min(counts[mask].sum() for mask in masks) < 10 or saddle >= min_saddle:
            expected[masks[1]] = expected[tail]
    actual = embedding_clusters.merge_density_modes(edges, saddles, densities, counts, 10)
    np.testing.assert_array_equal(actual, expected)


def test_compute_gaps_matches_exhaustive_search():
    points, labels = np.random.default_rng(0).normal(size=(80, 2)), np.arange(80) % 5 - 1
    expected = [[cdist(points[labels == i], points[labels == j]).min() for j in range(4)] for i in range(4)]
    np.testing.assert_allclose(embedding_clusters.compute_gaps(points, labels), expected)


def test_outline_follows_a_concavity():
    rng = np.random.default_rng(0)
    angles, radii = rng.uniform(0, 1.5 * np.pi, 3000), rng.uniform(0.9, 1.1, (3000, 1))
    x, y = compute_outline(radii * np.column_stack([np.cos(angles), np.sin(angles)])).T
    area = abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2
    assert 0.9 < area / (1.5 * np.pi * 0.2) < 1.3


def test_threshold_strength_matches_the_kolmogorov_smirnov_statistic():
    rng = np.random.default_rng(0)
    first, second = rng.normal(size=40).round(1), rng.normal(1, 1, 70).round(1)
    assert annotations.compute_threshold_strength(first, second) == pytest.approx(
        stats.ks_2samp(first, second).statistic
    )


def test_category_strength_matches_refitted_frequencies():
    rng = np.random.default_rng(0)
    first, second = rng.integers(-1, 6, 30), rng.integers(3, 12, 45)

    def compute_margin(inner, outer):
        signs = [np.sign(np.mean(np.delete(inner, i) == code) - np.mean(outer == code)) for i, code in enumerate(inner)]
        return np.mean(signs * (inner >= 0))

    expected = (compute_margin(first, second) + compute_margin(second, first)) / 2
    assert annotations.compute_category_strength(first, second) == pytest.approx(expected)
