"""Triangulations, proximity graphs, shortest paths and hulls against naive and SciPy implementations."""

from itertools import combinations

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.csgraph import connected_components, dijkstra, shortest_path
from scipy.spatial import ConvexHull

from dimlens.core.geometry.delaunay import compute_triangulation
from dimlens.core.geometry.gabriel import find_gabriel_edges
from dimlens.core.geometry.graph import Graph
from dimlens.core.geometry.hulls import find_alpha_shape_boundary, iter_hull_layers
from dimlens.core.geometry.median_split import compute_median_split_order


def make_triangulation(points):
    points = np.array(points, float)
    points -= points[0].copy()
    return compute_triangulation(points, compute_median_split_order(points))


def make_lattice(side):
    return np.indices((side, side)).reshape(2, -1).T.astype(float)


def rotate_points(points, angle):
    return points @ np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])


def find_gabriel_pairs(points):
    triangulation = make_triangulation(points)
    return {
        tuple(sorted(pair)) for pair in triangulation.first_point_indices[find_gabriel_edges(triangulation)].tolist()
    }


def find_naive_gabriel_pairs(points):
    pairs = combinations(range(len(points)), 2)
    return {(i, j) for i, j in pairs if ((points[i] - points) * (points[j] - points)).sum(axis=1).min() >= 0}


@pytest.mark.parametrize("seed", range(20))
def test_gabriel_edges_match_the_open_disk_rule(seed):
    rng = np.random.default_rng(seed)
    # Integer coordinates have many cocircular points.
    points = rng.normal(size=(40, 2)) if seed % 4 == 0 else np.unique(rng.integers(9, size=(25, 2)), axis=0)
    assert find_gabriel_pairs(points) == find_naive_gabriel_pairs(points)


@pytest.mark.parametrize(("side", "expected_count"), [(2, 6), (3, 20), (6, 110)])
def test_a_lattice_keeps_both_diagonals_after_scaling_shifting_or_rotation(side, expected_count):
    for points in (make_lattice(side), make_lattice(side) * 0.1 + 0.7, rotate_points(make_lattice(side), 0.3) + 100):
        assert len(find_gabriel_pairs(points)) == expected_count


def test_a_circle_keeps_every_diameter():
    angles = np.arange(12) * np.pi / 6
    assert len(find_gabriel_pairs(np.column_stack([np.cos(angles), np.sin(angles)]))) == 12 + 6


DEGENERATE_TRANSFORMS = {
    "collinear": lambda p: rotate_points(p * [1, 0], 0.5),
    "nearly collinear": lambda p: rotate_points(p * [1, 3e-7], 0.5),
    "thin": lambda p: p * [1, 1e-5],
    "one point": lambda p: p * 0,
    "two points": lambda p: np.sign(p[:, :1]) * [1, 2],
    "coincident": lambda p: p.round(),
    "nearly coincident": lambda p: p.round() + p * 1e-13,
    "outlier": lambda p: np.vstack([p[1:], [1e9, 1e9]]),
    "tiny": lambda p: p * 1e-40,
}


@pytest.mark.parametrize("case", DEGENERATE_TRANSFORMS)
@pytest.mark.parametrize("seed", range(3))
def test_every_point_of_a_degenerate_embedding_is_reachable(case, seed):
    triangulation = make_triangulation(DEGENERATE_TRANSFORMS[case](np.random.default_rng(seed).normal(size=(200, 2))))
    node_count = len(triangulation.positions)
    np.testing.assert_array_equal(triangulation.point_nodes[triangulation.first_point_indices], np.arange(node_count))
    for edges in (triangulation.edges, find_gabriel_edges(triangulation)):
        graph = sparse.coo_array((np.ones(len(edges)), tuple(edges.T)), shape=(node_count, node_count))
        assert connected_components(graph, directed=False)[0] == 1


@pytest.mark.parametrize("seed", range(6))
def test_shortest_paths_match_scipy_for_any_order_hint(seed):
    rng = np.random.default_rng(seed)
    triangulation = make_triangulation(rng.normal(size=(300, 2)) + 8 * rng.integers(3, size=(300, 2)))
    weights = triangulation.compute_edge_lengths(triangulation.edges) ** (1 + seed % 2)
    graph = Graph.from_edges(triangulation.edges, weights, 300)
    adjacency = sparse.coo_array((weights, tuple(triangulation.edges.T)), shape=(300, 300)).tocsr()
    expected_lengths, expected_parents = dijkstra(adjacency, directed=False, indices=0, return_predecessors=True)
    euclidean_order = np.argsort(np.linalg.norm(triangulation.positions - triangulation.positions[0], axis=1))
    for order_hint in (None, euclidean_order.astype(np.uint32), np.r_[0, 1 + rng.permutation(299)].astype(np.uint32)):
        lengths, parents = graph.compute_shortest_path_tree(0, order_hint)
        np.testing.assert_allclose(lengths, expected_lengths)
        np.testing.assert_array_equal(parents[1:], expected_parents[1:])
    expected_hop_counts = shortest_path(adjacency, directed=False, unweighted=True, indices=[0, 9])
    np.testing.assert_array_equal(graph.compute_hop_counts(np.array([0, 9])), expected_hop_counts)


def test_a_median_split_halves_the_widest_axis_at_every_level():
    points = np.random.default_rng(0).normal(size=(101, 3)).round(1)

    def assert_split_at_median(subset):
        if len(subset) > 2:
            coordinates, half = subset[:, np.ptp(subset, axis=0).argmax()], len(subset) // 2
            assert coordinates[:half].max() <= coordinates[half:].min()
            assert_split_at_median(subset[:half])
            assert_split_at_median(subset[half:])

    order = compute_median_split_order(points)
    assert sorted(order) == list(range(101))
    assert_split_at_median(points[order])


def test_hull_layers_peel_every_point_once():
    points = np.random.default_rng(0).normal(size=(80, 2))
    triangulation = make_triangulation(points)
    layers = [triangulation.first_point_indices[layer] for layer in iter_hull_layers(triangulation)]
    assert set(layers[0]) == set(ConvexHull(points).vertices)
    assert sorted(np.concatenate(layers)) == list(range(80))


def test_an_alpha_shape_finds_the_hole_that_a_hull_misses():
    points = make_lattice(21) + np.random.default_rng(0).normal(0, 0.01, (441, 2))
    points = points[np.abs(points - 10).max(axis=1) > 3.5]
    triangulation, ring_indices = make_triangulation(points), np.abs(points - 10).max(axis=1).round()
    assert set(ring_indices[triangulation.first_point_indices[find_alpha_shape_boundary(triangulation, 0.2)]]) == {
        4,
        10,
    }
    assert set(ring_indices[triangulation.first_point_indices[find_alpha_shape_boundary(triangulation, 0.01)]]) == {10}
