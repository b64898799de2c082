"""Passes over hop counts in Delaunay graphs: G in the data's graph, and g in the embedding's."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from dimlens.core.distances import MetricSpace
from dimlens.core.geometry.graph import Graph
from dimlens.core.passes.base import SourcePass
from dimlens.core.passes.block import DistanceBlock, SourceBlock
from dimlens.core.passes.context import EvaluationContext
from dimlens.core.passes.features import get_feature_matrix
from dimlens.core.passes.pair_sums import compute_row_moments
from dimlens.core.passes.sampling import Sample
from dimlens.core.passes.simplices import build_delaunay_graph
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.caching import get_or_compute

# A graph, and the (n,) node of each row.
type RowGraph = tuple[Graph, Array]
# The number of consecutive hop thresholds, and of the geometrically spaced ones that follow.
_THRESHOLD_COUNT = 32


def _build_data_graph(space: MetricSpace) -> RowGraph:
    distinct_space, distinct_indices = space.deduplicate_rows()
    edges, nodes = build_delaunay_graph(get_feature_matrix(distinct_space))
    return Graph.from_edges(edges, np.ones(len(edges)), int(nodes.max()) + 1), nodes[distinct_indices]


def _get_embedding_graph(context: EvaluationContext) -> RowGraph:
    return context.graph, context.layout.triangulation.point_nodes


def _get_hop_counts(block: DistanceBlock, row_graph: RowGraph) -> Array:
    """Return the cached (b, n) hop counts from the sources of `block`. Rows that share a node are one hop apart."""

    def compute_hop_counts() -> Array:
        graph, nodes = row_graph
        hop_counts = np.maximum(graph.compute_hop_counts(nodes[block.row_indices]).take(nodes, axis=1), 1)
        hop_counts[np.arange(len(hop_counts)), block.row_indices] = 0
        return hop_counts

    return get_or_compute(block.cache, "hop_counts", compute_hop_counts)


def compute_hop_thresholds(n: int) -> Array:
    """Return the hop counts h at which the topographic function is evaluated: consecutive, then geometric up to n."""
    geometric = np.geomspace(_THRESHOLD_COUNT, max(n, _THRESHOLD_COUNT), _THRESHOLD_COUNT).round()
    return np.union1d(np.arange(1, _THRESHOLD_COUNT + 1), geometric).astype(np.int64)


def _count_distant_neighbors(hop_counts: Array, other_hop_counts: Array, thresholds: Array) -> Array:
    """Return (b, thresholds) counts of the rows at one hop in `hop_counts` and over h hops in `other_hop_counts`."""
    sources, neighbors = np.nonzero(hop_counts == 1)
    bins = sources * len(thresholds) + np.searchsorted(thresholds, other_hop_counts[sources, neighbors])
    counts = np.bincount(bins, minlength=len(hop_counts) * len(thresholds)).reshape(len(hop_counts), -1)
    return counts.sum(axis=1, keepdims=True) - counts.cumsum(axis=1)


@dataclass(frozen=True)
class Hops(SourcePass):
    # (sources, 5) the means of G and g, their variances, and their covariance.
    moments: Array
    # (sources, thresholds) data neighbors with g > h, and embedding neighbors with G > h.
    missing_neighbor_counts: Array
    false_neighbor_counts: Array

    @classmethod
    def cost(cls, context: EvaluationContext, exact: bool) -> float:
        return 80.0 * context.n

    @classmethod
    def plan(cls, context: EvaluationContext, sample: Sample, *dependencies: Any) -> tuple[RowGraph, RowGraph, Array]:
        # A 3-D embedding raises Inapplicable here, before the data's costly graph is built.
        embedding_graph = _get_embedding_graph(context)
        data_graph = get_or_compute(context.space.cache, "delaunay_graph", lambda: _build_data_graph(context.space))
        return data_graph, embedding_graph, compute_hop_thresholds(context.n)

    @classmethod
    def scan(cls, context: EvaluationContext, block: SourceBlock, plan: tuple[RowGraph, RowGraph, Array]) -> Self:
        data_graph, embedding_graph, thresholds = plan
        data_hops = _get_hop_counts(block.data, data_graph)
        embedding_hops = _get_hop_counts(block.embedding, embedding_graph)
        return cls(
            compute_row_moments(data_hops.astype(float), embedding_hops.astype(float), block.row_indices)[:5].T,
            _count_distant_neighbors(data_hops, embedding_hops, thresholds),
            _count_distant_neighbors(embedding_hops, data_hops, thresholds),
        )


@dataclass(frozen=True)
class HopRanks(SourcePass):
    # (sources,) the sum of the midranks by g of the k nearest data neighbors.
    rank_sums: Array

    @classmethod
    def cost(cls, context: EvaluationContext, exact: bool) -> float:
        return 25.0 * context.n

    @classmethod
    def plan(cls, context: EvaluationContext, sample: Sample, *dependencies: Any) -> RowGraph:
        return _get_embedding_graph(context)

    @classmethod
    def scan(cls, context: EvaluationContext, block: SourceBlock, plan: RowGraph) -> Self:
        rank_sums = []
        embedding_hops = _get_hop_counts(block.embedding, plan)
        for hop_counts, neighbors in zip(embedding_hops, block.data.find_neighbors(context.k), strict=True):
            histogram = np.bincount(hop_counts)
            # The source itself is counted at 0 hops, so ranks start at 1.
            midranks = histogram.cumsum() - (histogram + 1) / 2
            rank_sums.append(midranks[hop_counts[neighbors]].sum())
        return cls(np.array(rank_sums))
