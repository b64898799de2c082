"""The kernels and helpers of the measures, against naive implementations."""

from itertools import combinations, product

import numpy as np
import pytest
from naive_measures import compute_delaunay_hops, compute_ranks
from scipy import stats
from scipy.spatial.distance import cdist
from scipy.special import softmax

from dimlens.core.distances.midranks import compute_kendall_tau, compute_midranks, compute_spearman_rho
from dimlens.core.distances.perplexity import calibrate_precisions
from dimlens.core.errors import Inapplicable
from dimlens.core.measures.clusters import SharedNeighborGraph, _find_subclusters, calibrate_graphs, compute_distortions
from dimlens.core.measures.distances.distance_range import _sum_gaussian_kernel
from dimlens.core.passes import simplices
from dimlens.core.passes.block import DistanceBlock
from dimlens.core.passes.embedding_space import EmbeddingSpace
from dimlens.core.passes.simplices import build_delaunay_graph


def iter_embeddings():
    rng = np.random.default_rng(0)
    angles = np.arange(90) * 2 * np.pi / 90
    yield rng.normal(size=(120, 2))
    yield rng.normal(size=(120, 3))
    yield rng.integers(3, size=(120, 2)).astype(float)
    yield rng.permutation(list(product(range(11), repeat=2))) * 0.1 + 0.7
    yield np.vstack([np.column_stack([np.cos(angles), np.sin(angles)]), [0, 0]])
    yield np.zeros((40, 2))


@pytest.mark.parametrize("k", [1, 6, 38])
@pytest.mark.parametrize("points", list(iter_embeddings()))
def test_kd_tree_and_partial_sort_find_the_lowest_ranks(points, k):
    distances, space = cdist(points, points), EmbeddingSpace(points)
    expected = np.argsort(compute_ranks(distances), axis=1)[:, 1 : k + 1]
    actual = space.find_neighbors(k)
    np.testing.assert_array_equal(actual.indices, expected)
    np.testing.assert_allclose(actual.distances, np.take_along_axis(distances, expected, 1))
    np.testing.assert_array_equal(DistanceBlock(space, np.arange(len(points))).find_neighbors(k), expected)


@pytest.mark.parametrize("levels", [2, 9, 10**6])
def test_rank_correlations_keep_ties_that_rounding_has_split(levels):
    rng = np.random.default_rng(levels)
    x, y = rng.integers(levels, size=(2, 5, 200)).astype(float)
    y += x
    perturbed_values = [values * (1 + 1e-13 * rng.normal(size=x.shape)) for values in (x, y)]
    orders = [np.argsort(values).astype(np.uint32) for values in perturbed_values]
    ranks = list(map(compute_midranks, perturbed_values, orders, strict=True))
    np.testing.assert_array_equal(ranks[0], stats.rankdata(x, axis=1) - 1)
    np.testing.assert_allclose(
        compute_spearman_rho(*ranks, 200), [stats.spearmanr(*row)[0] for row in zip(x, y, strict=True)]
    )
    np.testing.assert_allclose(
        compute_kendall_tau(*ranks, orders[0]), [stats.kendalltau(*row)[0] for row in zip(x, y, strict=True)]
    )


def test_gaussian_kernel_series_is_accurate_over_its_range():
    distances = np.linspace(0, 1.05, 500)[:, None]
    np.testing.assert_allclose(_sum_gaussian_kernel(distances, 10.0), np.exp(-10 * distances[:, 0] ** 2), rtol=1e-11)


def test_precision_calibration_converges_for_very_different_densities():
    rng = np.random.default_rng(0)
    squared_distances = np.sort(10 ** (rng.random((60, 100)) * np.linspace(0.01, 30, 60)[:, None]), axis=1)
    squared_distances[::2, 8:] *= 1e9
    squared_distances -= squared_distances[:, :1]
    for k in (2, 10, 98):
        p = softmax(-squared_distances * calibrate_precisions(squared_distances, k)[:, None], axis=1)
        np.testing.assert_allclose(stats.entropy(p, axis=1), np.log(k), atol=1e-8)


def compute_edge_set(points):
    edges, point_nodes = build_delaunay_graph(points)
    row_indices = np.argsort(point_nodes)
    return {tuple(sorted(edge)) for edge in row_indices[edges].tolist()}


@pytest.mark.parametrize("dimensions", [2, 3, 5])
def test_delaunay_graph_is_computed_in_the_affine_span(dimensions):
    rng = np.random.default_rng(dimensions)
    points = rng.normal(size=(40, dimensions))
    rotated_points = points @ np.linalg.qr(rng.normal(size=(30, dimensions)))[0].T + 5
    assert compute_edge_set(rotated_points) == set(
        map(tuple, np.argwhere(np.triu(compute_delaunay_hops(points) == 1)).tolist())
    )


def test_delaunay_graph_has_no_shortcuts_on_a_lattice_or_a_sphere():
    rng = np.random.default_rng(0)
    lattice = rng.permutation(list(product(range(6), repeat=3))).astype(float)
    edges = compute_edge_set(lattice)
    assert max(np.abs(lattice[i] - lattice[j]).max() for i, j in edges) == 1
    assert edges >= set(map(tuple, np.argwhere(np.triu(cdist(lattice, lattice) == 1)).tolist()))
    sphere = rng.normal(size=(100, 3))
    assert len(compute_edge_set(sphere / np.linalg.norm(sphere, axis=1, keepdims=True))) == 3 * 100 - 6


def test_quadratically_large_delaunay_graph_is_rejected(monkeypatch):
    monkeypatch.setattr(simplices, "MAX_SIMPLEX_COUNT", 50_000)
    t = np.random.default_rng(0).random(2000)
    with pytest.raises(Inapplicable, match="too large"):
        build_delaunay_graph(np.column_stack([t, t**2, t**3]))


def test_shared_neighbor_similarity_and_distortion_match_naive():
    rng = np.random.default_rng(0)
    n, k = 90, 9
    data = rng.normal(size=(n, 3)) + np.outer(np.arange(n) % 3, [0, 0, 9])
    graphs, similarities = [], []
    for points in (data, data[:, :2]):
        ranks = compute_ranks(cdist(points, points))
        weights = np.where((ranks > 0) & (ranks <= k), k + 2 - ranks, 0)
        overlaps = weights @ weights.T * ~np.eye(n, dtype=bool)
        similarities.append(overlaps / overlaps.max())
        graphs.append(SharedNeighborGraph(np.argsort(ranks)[:, 1 : k + 1]))
    distance_changes = 1 / (similarities[0] + 0.1) - 1 / (similarities[1] + 0.1)
    assert calibrate_graphs(graphs) == pytest.approx([-distance_changes.min(), distance_changes.max()])

    cluster = np.arange(0, n, 2)
    other_similarities, walk_similarities = (similarity[np.ix_(cluster, cluster)] for similarity in similarities)
    np.testing.assert_allclose(
        graphs[0].compute_similarities(cluster) * ~np.eye(len(cluster), dtype=bool), other_similarities
    )
    labels, expected = _find_subclusters(other_similarities), np.zeros((2, len(cluster)))
    assert len(set(labels)) > 2
    for first_mask, second_mask in combinations([labels == label for label in set(labels)], 2):
        distortion = 1 / (other_similarities[first_mask][:, second_mask].mean() + 0.1) - 1 / (
            walk_similarities[first_mask][:, second_mask].mean() + 0.1
        )
        expected += (distortion > 0) * np.outer(
            [distortion, 1], first_mask * second_mask.sum() + second_mask * first_mask.sum()
        )
    np.testing.assert_allclose(
        compute_distortions(graphs[1].compute_similarities(cluster), graphs[0].compute_similarities(cluster)), expected
    )
