"""Geodesic distances: shortest paths in the union of the k-nearest-neighbor graph and the minimum spanning tree."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from dimlens.core.distances.metrics import DistanceMetric, split_row_blocks
from dimlens.core.distances.sorting import round_to_rank_precision
from dimlens.core.errors import Inapplicable
from dimlens.core.geometry.graph import Graph, deduplicate_edges
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.parallel import map_in_threads

GEODESIC_NEIGHBOR_COUNT = 10
# Paired distances cost one search of the whole graph for each distinct first row (root). Above this row count, at most
# _MAX_SAMPLED_ROOT_COUNT roots are allowed.
MAX_ROWS_FOR_ALL_ROOTS = 25_000
_MAX_SAMPLED_ROOT_COUNT = 1024


def find_nearest_in_other_component(
    metric: DistanceMetric, component_labels: Array, row_indices: Array
) -> tuple[Array, Array]:
    """Return, for each of `row_indices`, the nearest row with another component label and its rounded distance."""

    def search_block(block: Array) -> tuple[Array, Array]:
        distances = round_to_rank_precision(metric.compute_distances(block))
        distances[component_labels[block, None] == component_labels] = np.inf
        return distances.argmin(axis=1), distances.min(axis=1)

    indices, distances = zip(*map_in_threads(search_block, split_row_blocks(row_indices, metric.n)), strict=True)
    return np.concatenate(indices), np.concatenate(distances)


def find_minimum_spanning_tree(metric: DistanceMetric, neighbor_indices: Array, neighbor_distances: Array) -> Array:
    """Return the (m, 2) edges of the minimum spanning tree, by Borůvka's algorithm.

    A row is compared with all rows only if its (n, k) nearest neighbors do not determine the shortest outgoing edge.
    """
    row_indices, neighbor_distances = np.arange(metric.n), round_to_rank_precision(neighbor_distances)
    edges = np.empty((0, 2), np.int64)
    labels, component_count = row_indices, metric.n
    # Lower bounds on the distance to a row that is in another component and is not among the neighbors.
    lower_bounds = neighbor_distances[:, -1].copy()
    while component_count > 1:
        outgoing_distances = np.where(labels[neighbor_indices] != labels[:, None], neighbor_distances, np.inf)
        targets = neighbor_indices[row_indices, outgoing_distances.argmin(axis=1)]
        lengths = outgoing_distances.min(axis=1)
        min_lengths = np.full(component_count, np.inf)
        np.minimum.at(min_lengths, labels, lengths)
        # The largest component can skip a round, as the others connect to it.
        is_active = labels != np.bincount(labels).argmax()
        unresolved_rows = np.flatnonzero(is_active & np.isinf(lengths) & (lower_bounds < min_lengths[labels]))
        if len(unresolved_rows):
            targets[unresolved_rows], lengths[unresolved_rows] = find_nearest_in_other_component(
                metric, labels, unresolved_rows
            )
            lower_bounds[unresolved_rows] = lengths[unresolved_rows]
        length_order = np.lexsort((lengths, labels))
        selected_indices = length_order[np.diff(labels[length_order], prepend=-1) != 0]
        selected_indices = selected_indices[is_active[selected_indices]]
        edges = np.vstack([edges, np.column_stack([selected_indices, targets[selected_indices]])])
        forest = sparse.coo_array((np.ones(len(edges)), tuple(edges.T)), shape=(metric.n, metric.n))
        component_count, labels = connected_components(forest, directed=False)
    return edges


class Geodesic(DistanceMetric):
    """Shortest-path distances. Nodes are distinct rows, so that duplicates do not fill each other's neighbor lists.

    node_metric : the distances between nodes
    row_nodes : (n,) the node of each row
    neighbor_indices, neighbor_distances : (nodes, k) the nearest neighbors of each node
    """

    def __init__(
        self, node_metric: DistanceMetric, row_nodes: Array, neighbor_indices: Array, neighbor_distances: Array
    ) -> None:
        self.n, self._row_nodes = len(row_nodes), row_nodes
        tree_edges = find_minimum_spanning_tree(node_metric, neighbor_indices, neighbor_distances)
        tails = np.r_[np.repeat(np.arange(node_metric.n), neighbor_indices.shape[1]), tree_edges[:, 0]]
        heads = np.r_[neighbor_indices.ravel(), tree_edges[:, 1]]
        edges = deduplicate_edges(tails, heads, node_metric.n)
        self.graph = Graph.from_edges(edges, node_metric.compute_paired_distances(*edges.T.copy()), node_metric.n)

    def compute_distances(self, row_indices: Array) -> Array:
        return self.graph.compute_distances(self._row_nodes[row_indices]).take(self._row_nodes, axis=1)

    def compute_paired_distances(self, first_rows: Array, second_rows: Array) -> Array:
        root_order = np.argsort(self._row_nodes[first_rows])
        roots, offsets = np.unique(self._row_nodes[first_rows][root_order], return_index=True)
        if len(roots) > _MAX_SAMPLED_ROOT_COUNT and self.graph.n > MAX_ROWS_FOR_ALL_ROOTS:
            raise Inapplicable(
                f"Needs geodesic distances from every row, which is limited to {MAX_ROWS_FOR_ALL_ROOTS:,} distinct "
                f"rows; there are {self.graph.n:,}. Use another metric."
            )
        targets = np.split(self._row_nodes[second_rows][root_order], offsets[1:])
        lengths = map_in_threads(
            lambda i: self.graph.compute_shortest_path_tree(roots[i])[0][targets[i]], range(len(roots))
        )
        out = np.empty(len(first_rows))
        out[root_order] = np.concatenate([np.empty(0), *lengths])
        return out
