"""Shortest paths in the data's neighbor graph, which all embeddings share. Row indices are canonical."""

import numpy as np
from scipy.sparse.csgraph import dijkstra

from dimlens.core.audit.distances import iter_squared_distances, to_lengths
from dimlens.core.audit.separation_index import get_separation_index
from dimlens.core.distances import MetricSpace
from dimlens.core.trajectories.embedding_graph import (
    MAX_NODE_COUNT,
    attach_ends,
    build_symmetric_graph,
    find_shortest_path,
)
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.caching import get_or_compute

# Enough to span the largest spacing in a uniform sample of a curve.
NEIGHBOR_COUNT = 20
# An edge that only one of its rows lists costs this multiple. Such edges lead through hubs and outliers.
ONE_WAY_FACTOR = 3
# This many edges of median length are added to both lengths of a detour, as a noisy path of few edges is imprecise.
DETOUR_OFFSET = 3
# A path through a segment takes its row at this quantile of the length. The minimum may be a misplaced row.
DETOUR_QUANTILE = 0.05


class DataGraph:
    """The neighbor graph of a sample of the distinct rows."""

    def __init__(self, space: MetricSpace) -> None:
        self._space = get_separation_index(space).space
        self._node_rows = np.unique(space.first_duplicate_index)[:MAX_NODE_COUNT]
        node_count = len(self._node_rows)
        sample = self._space if node_count == space.n else self._space.select_rows(self._node_rows)
        neighbors = sample.find_neighbors(min(NEIGHBOR_COUNT, node_count - 1))
        edges = np.column_stack([np.indices(neighbors.indices.shape)[0].ravel(), neighbors.indices.ravel()])
        is_mutual = np.isin(edges @ [node_count, 1], edges @ [1, node_count])
        lengths = to_lengths(self._space, neighbors.distances.ravel())
        # A sparse graph has no edge of weight 0, which rows of one direction would have under an angular metric.
        lengths = np.maximum(lengths / (np.median(lengths) or 1), np.finfo(np.float32).eps)
        self._graph = build_symmetric_graph(edges, lengths * np.where(is_mutual, 1, ONE_WAY_FACTOR), node_count)

    def find_nodes(self, rows: Array) -> Array:
        """Return the node of each of `rows`, or the nearest node for a row outside the sample."""
        rows = self._space.first_duplicate_index[rows]
        nodes = np.searchsorted(self._node_rows, rows)
        if (is_outside := nodes == len(self._node_rows)).any():
            blocks = iter_squared_distances(self._space, rows[is_outside], self._node_rows)
            nodes[is_outside] = np.concatenate([block.argmin(axis=1) for block in blocks])
        return nodes

    def find_path(self, start: int, end: int) -> Array:
        """Return the rows on the shortest path, or none if the graph does not connect `start` and `end`."""
        nodes = find_shortest_path(self._graph, *self.find_nodes(np.array([start, end])))
        rows = self._node_rows[nodes]
        is_copy = np.isin(rows, self._space.first_duplicate_index[[start, end]])
        return attach_ends(start, rows[~is_copy], end) if len(nodes) else nodes

    def compute_detour(self, segments: list[Array]) -> float | None:
        """Return the largest factor by which visiting one of `segments` lengthens the path from the first to the last.

        Return None if the graph does not connect them.
        """
        nodes = np.split(self.find_nodes(np.concatenate(segments)), np.cumsum([len(rows) for rows in segments])[:-1])
        totals: Array = np.add(*(dijkstra(self._graph, indices=ends, min_only=True) for ends in (nodes[0], nodes[-1])))
        lengths = np.array([np.quantile(totals[segment], DETOUR_QUANTILE, method="lower") for segment in nodes])
        if not np.isfinite(lengths).all():
            return None
        return float((lengths.max() + DETOUR_OFFSET) / (lengths.min() + DETOUR_OFFSET))


def get_data_graph(space: MetricSpace) -> DataGraph:
    return get_or_compute(space.cache, "trajectory_graph", lambda: DataGraph(space))
