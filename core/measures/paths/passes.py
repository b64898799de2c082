"""Passes over the shortest paths from each source: sums by path length, and sums by graph edge."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from dimlens.core.measures.paths.edit_distance import accumulate_edge_totals, score_tree_paths
from dimlens.core.measures.paths.quality import compute_chance_distance, compute_path_quality
from dimlens.core.passes.base import SourcePass, summed_field
from dimlens.core.passes.block import SourceBlock
from dimlens.core.passes.budget import select_target_count, should_sample_targets
from dimlens.core.passes.context import EvaluationContext
from dimlens.core.passes.sampling import Sample
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.caching import get_or_compute
from dimlens.core.utils.jit import kernel

# The lower edge of each bin of path lengths. Beyond 1,024, lengths within 1% share a bin, so that a nearly collinear
# embedding needs no n x n table.
LENGTH_BIN_STARTS = np.concatenate([np.arange(1024), np.geomspace(1024, 2**31, 1464).astype(np.int64)])
# Cost of a shortest-path tree, per node.
_TREE_NODE_COST_NS = 30
# The 32-bit and 16-bit multipliers of Fibonacci hashing, which selects each source's first target.
_SOURCE_MULTIPLIER, _SEED_MULTIPLIER = 2654435761, 40503


class PathTree(NamedTuple):
    """The scored shortest paths from one source.

    parent, path_length, edit_distance : (n,); the edit distance is -1 for a point that is not a target
    preorder : the points on the paths, without the source, in depth-first order
    sums : int64 (3, max length + 1): by length, the path count and the summed edit distance; and by m, the number of
        path points whose larger 0-based rank in the two orders is m
    """

    parent: Array
    path_length: Array
    edit_distance: Array
    preorder: Array
    sums: Array


@kernel
def _find_first_point_per_node(order: Array, point_nodes: Array, node_count: int) -> tuple[Array, Array]:
    """Return the point of each node that comes first in `order`, and the nodes in the order of those points."""
    first_point_indices, node_order = np.full(node_count, len(point_nodes), np.uint32), np.empty(node_count, np.uint32)
    seen_count = 0
    for point in order:
        if first_point_indices[point_nodes[point]] == len(point_nodes):
            first_point_indices[point_nodes[point]], node_order[seen_count] = point, point_nodes[point]
            seen_count += 1
    return first_point_indices, node_order


def iter_path_trees(context: EvaluationContext, block: SourceBlock, target_count: int) -> Iterator[PathTree]:
    """Yield the scored tree of each source. Canonical order is pseudo-random, so consecutive targets are a sample."""
    triangulation = context.layout.triangulation
    point_nodes, node_count = triangulation.point_nodes, len(triangulation.first_point_indices)
    # Euclidean order approximates shortest-path order, unless long edges are penalized.
    has_order_hint = context.settings.edge_weight == "length"
    for i, source in enumerate(block.row_indices.tolist()):
        first_point_indices, node_order = triangulation.first_point_indices, None
        if node_count < context.n:
            # Of coincident points, the first by index also wins ties in the data, which would inflate the quality.
            first_point_indices, node_order = _find_first_point_per_node(
                block.embedding.order[i], point_nodes, node_count
            )
        elif has_order_hint:
            node_order = point_nodes.take(block.embedding.order[i])
        order_hint = node_order if has_order_hint else None
        _, node_parents = context.graph.compute_shortest_path_tree(point_nodes[source], order_hint)
        source_hash = source * _SOURCE_MULTIPLIER + context.settings.seed * _SEED_MULTIPLIER
        first_target = source_hash % context.n if target_count < context.n else 0
        ranks = block.data.ranks[i], block.embedding.ranks[i]
        yield PathTree(
            *score_tree_paths(
                node_parents, point_nodes, first_point_indices, source, *ranks, first_target, target_count
            )
        )


def _estimate_path_length(context: EvaluationContext) -> float:
    """Return the root mean square path length from two pilot sources, at least 1."""
    point_nodes, mean_squares = context.layout.triangulation.point_nodes, []
    for root in point_nodes[:2]:
        ancestors = context.graph.compute_shortest_path_tree(root)[1]
        depths = (np.arange(len(ancestors)) != root).astype(np.int64)
        # Pointer jumping.
        while (ancestors != root).any():
            depths, ancestors = depths + depths[ancestors], ancestors[ancestors]
        mean_squares.append(np.mean(depths[point_nodes] ** 2.0))
    return max(1.0, float(np.sqrt(np.mean(mean_squares))))


def _estimate_traversal_cost(context: EvaluationContext, target_count: int) -> float:
    """Return the nanoseconds that `score_tree_paths` takes for one source."""
    length = get_or_compute(context.cache, "path length", lambda: _estimate_path_length(context))
    visited_count = min(context.n, target_count * length / 8 + 2 * length)
    return visited_count * (15 + 0.25 * length) + target_count * (0.5 * length + length**2 / 160)


def _compute_target_count(context: EvaluationContext) -> int:
    """Return the number of targets per source that fits the time budget."""
    return select_target_count(
        context, _TREE_NODE_COST_NS * context.n, lambda target_count: _estimate_traversal_cost(context, target_count)
    )


def _sum_into_length_bins(table: Array) -> Array:
    return np.add.reduceat(table, LENGTH_BIN_STARTS[table.shape[1] > LENGTH_BIN_STARTS], axis=1)


def _sum_later_columns(table: Array) -> Array:
    """Return, for each entry, the sum of the entries to its right."""
    return np.cumsum(table[:, ::-1], axis=1)[:, ::-1] - table


@dataclass(frozen=True)
class PathSums(SourcePass):
    """Fields are (sources, bins). Bin c starts at the path length, or the prefix size m, `LENGTH_BIN_STARTS[c]`."""

    # Over the paths of two or more points.
    path_count: Array
    quality_sum: Array
    # Over the paths longer than m: the sums of (overlap fraction - chance), of (1 - chance), and of 1 / m.
    overlap_gain: Array
    max_overlap_gain: Array
    prefix_weight: Array

    @classmethod
    def cost(cls, context: EvaluationContext, exact: bool) -> float:
        tree_cost = _TREE_NODE_COST_NS * context.n * (1 if context.settings.edge_weight == "length" else 3)
        return tree_cost + _estimate_traversal_cost(context, context.n if exact else _compute_target_count(context))

    @classmethod
    def plan(cls, context: EvaluationContext, sample: Sample, *earlier: Any) -> int:
        """Return the number of targets per source."""
        return _compute_target_count(context) if should_sample_targets(context, sample) else context.n

    @classmethod
    def scan(cls, context: EvaluationContext, block: SourceBlock, plan: int) -> Self:
        tree_sums = [tree.sums for tree in iter_path_trees(context, block, plan)]
        padded = np.zeros((3, len(tree_sums), max(3, *(sums.shape[1] for sums in tree_sums))))
        for i, sums in enumerate(tree_sums):
            padded[:, i, : sums.shape[1]] = sums
        return cls.from_sums(*padded)

    @classmethod
    def from_sums(cls, path_count: Array, distance_sum: Array, max_rank_counts: Array) -> Self:
        """Build the fields from the three rows of `PathTree.sums`, each stacked to (sources, max length + 1)."""
        sizes = np.arange(path_count.shape[1])
        inverse_sizes = np.append(0, 1 / sizes[1:])
        longer_count = _sum_later_columns(path_count) * (sizes > 0)
        chance = _sum_later_columns(path_count * inverse_sizes) * sizes
        # A path no longer than m has all its points in the cumulative overlap, and must not count at m.
        overlap = np.cumsum(max_rank_counts, axis=1) - max_rank_counts - np.cumsum(path_count * sizes, axis=1)
        path_count = path_count * (sizes >= 2)
        quality_sum = path_count - np.nan_to_num(distance_sum / compute_chance_distance(sizes))
        overlap_gain, max_overlap_gain = overlap * inverse_sizes - chance, longer_count - chance
        tables = path_count, quality_sum, overlap_gain, max_overlap_gain, longer_count * inverse_sizes
        return cls(*map(_sum_into_length_bins, tables))

    @property
    def estimate(self) -> str | None:
        target_count = self.plan(self.scene, self.sample)
        if target_count < self.scene.n:
            return f"{self.sample.estimate}, {target_count:,} targets each"
        return self.sample.estimate

    def compute_pooled_ratio(self, numerator: Array, denominator: Array) -> Array:
        """Return (bins,): the ratio of two fields' weighted sums over the sources; NaN for an empty bin."""
        denominator = self.sample.weights @ denominator
        return self.sample.weights @ numerator / np.where(denominator > 0, denominator, np.nan)

    def compute_quality_by_length(self) -> Array:
        return self.compute_pooled_ratio(self.quality_sum, self.path_count)

    def compute_mean_quality(self) -> float:
        return float(self.sample.mean(self.quality_sum.sum(axis=1)) / self.sample.mean(self.path_count.sum(axis=1)))

    def compute_excess_quality(self, quality_by_length: Array) -> Array:
        """Return (sources,): the mean of path quality minus `quality_by_length`; NaN for a source without paths."""
        path_count = self.path_count.sum(axis=1)
        expected_sum = self.path_count @ np.nan_to_num(quality_by_length)
        return (self.quality_sum.sum(axis=1) - expected_sum) / np.where(path_count > 0, path_count, np.nan)


def to_length_curve(bin_values: Array) -> tuple[Array, Array]:
    """Return the starting lengths and the values of the bins that are not NaN."""
    bin_indices = np.flatnonzero(~np.isnan(bin_values))
    return LENGTH_BIN_STARTS[bin_indices], bin_values[bin_indices]


@dataclass(frozen=True)
class EdgeSums(SourcePass):
    """A second traversal, because a path's excess quality depends on the complete `path_edit` curve."""

    # (triangulation edges, 2): the summed excess quality of the paths that cross each edge, and their count.
    edge_totals: Array = summed_field()

    @classmethod
    def cost(cls, context: EvaluationContext, exact: bool) -> float:
        return PathSums.cost(context, exact)

    @classmethod
    def plan(cls, context: EvaluationContext, sample: Sample, *earlier: Any) -> tuple[int, Array]:
        """Return the target count, and the mean quality at each length. `earlier` is the `path_edit` curve (x, y)."""
        return PathSums.plan(context, sample), np.interp(np.arange(context.n), *earlier)

    @classmethod
    def scan(cls, context: EvaluationContext, block: SourceBlock, plan: tuple[int, Array]) -> Self:
        target_count, expected_quality = plan
        triangulation, graph = context.layout.triangulation, context.graph
        csr_arrays = graph.indptr, graph.indices, graph.edge_indices
        edge_totals = np.zeros((len(triangulation.edges), 2))
        for tree in iter_path_trees(context, block, target_count):
            targets = tree.preorder[(tree.edit_distance[tree.preorder] >= 0) & (tree.path_length[tree.preorder] >= 2)]
            target_values, lengths = np.zeros((context.n, 2)), tree.path_length[targets]
            quality = compute_path_quality(tree.edit_distance[targets], lengths)
            target_values[targets, 0] = quality - expected_quality[lengths]
            target_values[targets, 1] = 1
            accumulate_edge_totals(
                tree.parent, tree.preorder, triangulation.point_nodes, *csr_arrays, target_values, edge_totals
            )
        return cls(edge_totals)
