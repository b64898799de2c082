"""Measures over the Delaunay and Gabriel graphs, and the passes of `zrehen` and `gap_index`.

G is a hop count in the Delaunay graph of the data, and g one in that of the embedding.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from dimlens.core.distances import MetricSpace
from dimlens.core.errors import Inapplicable
from dimlens.core.measures.gabriel import build_gabriel_adjacency
from dimlens.core.measures.registry import INF, measure
from dimlens.core.passes.base import SourcePass, WholePass
from dimlens.core.passes.block import SourceBlock
from dimlens.core.passes.budget import check_cost_limit, check_paired_distance_cost, get_max_gabriel_edge_count
from dimlens.core.passes.context import EvaluationContext
from dimlens.core.passes.hops import HopRanks, Hops, compute_hop_thresholds
from dimlens.core.passes.labeled_embedding import LabeledEmbedding
from dimlens.core.passes.pair_sums import compute_pooled_correlation
from dimlens.core.passes.sampling import Sample
from dimlens.core.score import Score
from dimlens.core.utils.arrays import Array, Matrix
from dimlens.core.utils.caching import get_or_compute
from dimlens.core.utils.jit import kernel

# Relative rounding error of a squared distance, so that rows on the surface of a ball always count. With a much larger
# tolerance, the ball of an outlier would include rows that lie outside it.
_BALL_TOLERANCE = 1e-12
# A triangle is degenerate if a side is within this fraction of the semiperimeter.
_DEGENERACY_TOLERANCE = 1e-12
# Floor of the denominator of a triangle's relative area change.
_MIN_AREA_FRACTION = 1e-6


class _GabrielGraph(NamedTuple):
    """The adjacency matrix of the nodes. Node v has the rows `row_indices[offsets[v] : offsets[v + 1]]`."""

    adjacency: Matrix
    row_indices: Array
    offsets: Array


def _get_gabriel_graph(context: EvaluationContext) -> _GabrielGraph:
    def build_graph() -> _GabrielGraph:
        point_nodes = context.layout.triangulation.point_nodes
        offsets = np.append(0, np.bincount(point_nodes).cumsum())
        return _GabrielGraph(build_gabriel_adjacency(context), np.argsort(point_nodes, kind="stable"), offsets)

    return get_or_compute(context.cache, "gabriel graph", build_graph)


@kernel
def _count_rows_in_ball(distances_i: Array, distances_j: Array, i: int, j: int) -> int:
    """Count the other rows in the closed ball with diameter (i, j), given the (n,) distances from i and from j."""
    squared_diameter, row_count = max(distances_i[j], distances_j[i]) ** 2 * (1 + _BALL_TOLERANCE), 0
    for row in range(len(distances_i)):
        row_count += distances_i[row] ** 2 + distances_j[row] ** 2 <= squared_diameter
    return row_count - 2


@kernel
def _accumulate_intruders(source_distances: Array, target_distances: Array, edges: Array, counts: Array) -> None:
    """Add the rows in each edge's ball to `counts` of its source.

    edges : (m, 4), indices into `source_distances` and `target_distances`, then the row indices of both ends
    """
    for i in range(len(edges)):
        source, target = edges[i, 0], edges[i, 1]
        counts[source] += _count_rows_in_ball(
            source_distances[source], target_distances[target], edges[i, 2], edges[i, 3]
        )


@dataclass(frozen=True)
class Intruders(SourcePass):
    # (sources,): summed over the source's Gabriel edges.
    intruder_count: Array

    @classmethod
    def cost(cls, context: EvaluationContext, exact: bool) -> float:
        graph = _get_gabriel_graph(context)
        node_sizes = np.diff(graph.offsets)
        degrees = graph.adjacency @ node_sizes - 1
        mean_edge_count = node_sizes @ np.minimum(degrees, get_max_gabriel_edge_count(context, exact)) / context.n
        return float(mean_edge_count * context.n * (context.space.distance_cost_ns + 1))

    @classmethod
    def plan(cls, context: EvaluationContext, sample: Sample, *earlier: Any) -> tuple[_GabrielGraph, int]:
        """Return the graph, and the number of edges per source above which they are sampled."""
        if not sample.estimate:
            cost = len(sample.row_indices) * cls.cost(context, exact=True)
            check_cost_limit(context, cost, "Scoring every Gabriel edge of these rows")
        return _get_gabriel_graph(context), get_max_gabriel_edge_count(context, exact=not sample.estimate)

    @classmethod
    def scan(cls, context: EvaluationContext, block: SourceBlock, plan: tuple[_GabrielGraph, int]) -> Self:
        (adjacency, node_rows, offsets), max_edge_count = plan
        source_nodes = context.layout.triangulation.point_nodes[block.row_indices]
        neighbor_lists, sampled_fractions = [], np.ones(len(block.row_indices))
        for i, (row, node) in enumerate(zip(block.row_indices, source_nodes, strict=True)):
            adjacent_nodes = adjacency.indices[adjacency.indptr[node] : adjacency.indptr[node + 1]]
            neighbors = np.concatenate([node_rows[offsets[v] : offsets[v + 1]] for v in adjacent_nodes])
            neighbors = neighbors[neighbors != row]
            if len(neighbors) > max_edge_count:
                sampled_fractions[i] = max_edge_count / len(neighbors)
                rng = np.random.default_rng([context.settings.seed, row])
                neighbors = rng.choice(np.sort(neighbors), max_edge_count, replace=False)
            neighbor_lists.append(neighbors)
        edge_sources = np.repeat(np.arange(len(neighbor_lists)), [len(neighbors) for neighbors in neighbor_lists])
        edge_targets = np.concatenate(neighbor_lists)
        counts = np.zeros(len(neighbor_lists))
        for target_block in context.space.split_into_blocks(np.unique(edge_targets)):
            edge_mask = (target_block[0] <= edge_targets) & (edge_targets <= target_block[-1])
            sources, targets = edge_sources[edge_mask], edge_targets[edge_mask]
            edges = np.column_stack(
                [sources, np.searchsorted(target_block, targets), block.row_indices[sources], targets]
            )
            _accumulate_intruders(block.data.distances, context.space.compute_distances(target_block), edges, counts)
        return cls(counts / sampled_fractions)


def _compute_area_fractions(space: MetricSpace | LabeledEmbedding, corners: Array) -> Array:
    """Return the areas of the (triangles, 3) `corners` by Heron's formula, normalized to sum to 1.

    The area is 0 for a degenerate triangle, and for sides that violate the triangle inequality.
    """
    sides = space.compute_paired_distances(corners.ravel(), np.roll(corners, 1, axis=1).ravel()).reshape(-1, 3)
    semiperimeters = sides.sum(axis=1, keepdims=True) / 2
    factors = np.where(semiperimeters - sides > _DEGENERACY_TOLERANCE * semiperimeters, semiperimeters - sides, 0)
    areas = np.sqrt(semiperimeters[:, 0] * factors.prod(axis=1))
    if not areas.any():
        raise Inapplicable(
            "Every Delaunay triangle has area 0: the data or the map lies on a line. Use another measure."
        )
    return areas / areas.sum()


@dataclass(frozen=True)
class TriangleAreas(WholePass):
    """Fields are (triangles,): the fraction of the total area in each Delaunay triangle of the embedding."""

    data_fractions: Array
    embedding_fractions: Array

    @classmethod
    def compute(cls, context: EvaluationContext) -> Self:
        check_paired_distance_cost(context)
        triangulation, space = context.layout.triangulation, context.space
        corners = triangulation.first_point_indices[triangulation.triangles]
        # 1 - cosine is proportional to a squared length.
        length_space = space.to_euclidean() if space.metric in ("cosine", "correlation") else space
        embedding_fractions = _compute_area_fractions(context.layout, corners)
        return cls(_compute_area_fractions(length_space, corners), embedding_fractions, scene=context)

    def sum_incident_triangles(self, values: Array) -> Array:
        """Return (n,): for each row, the sum of the (triangles,) `values` over the triangles incident to it."""
        triangulation = self.scene.layout.triangulation
        return np.bincount(triangulation.triangles.ravel(), np.repeat(values, 3))[triangulation.point_nodes]


@measure(
    title="Topological correlation",
    family="directional",
    best="high",
    bounds=(-1, 1),
    cite="Doherty, Adams & Davey 2006",
    blind_to="The width of gaps: a step across one counts as any other.",
    differs="DRquality joins only consecutive corners of a simplex, and so loses some edges; all count here. Data on "
    "a sphere, as under the cosine metric, has only the edges along the surface.",
)
def topological_correlation(hops: Hops) -> Score:
    """Are points that are many steps apart on the map many steps apart in the data?

    The correlation of G and g over all pairs: the fewest edges between two points in the Delaunay graph of the data
    and of the map. The data may span up to 6 dimensions. A point's value correlates its own pairs.
    """
    return Score(*compute_pooled_correlation(hops, *hops.moments.T))


@measure(
    title="Topographic function",
    family="directional",
    best="low",
    bounds=(0, INF),
    cite="Villmann, Der, Herrmann & Martinetz 1997",
    blind_to="How far a neighbour is thrown, which only the curve shows. No map of 3-D data can reach 0.",
    differs="TMS says that the negative side is 0 when dimensions are dropped. It is not.",
    curve_axes=("Hops h: false neighbours below 0, torn ones above", "Neighbours per point beyond h hops"),
)
def topographic_function(hops: Hops) -> Score:
    """How many of a point's direct neighbours, in either space, are not neighbours in the other?

    At h above 0 the curve counts pairs with G = 1 and g > h, per point; below 0, pairs with g = 1 and G > -h. The
    value, at 0, adds those at 1 and -1. The data may span up to 6 dimensions.
    """
    # Each side of the curve ends at its first zero.
    missing_counts, false_counts = (
        table[:, : table.any(axis=0).sum() + 1] for table in (hops.missing_neighbor_counts, hops.false_neighbor_counts)
    )
    thresholds = compute_hop_thresholds(hops.scene.n)
    per_point = (missing_counts[:, 0] + false_counts[:, 0]).astype(float)
    x = np.r_[-thresholds[: false_counts.shape[1]][::-1], 0, thresholds[: missing_counts.shape[1]]]
    y = hops.sample.mean(np.column_stack([false_counts[:, ::-1], per_point, missing_counts]))
    return hops.average(per_point, (x, y))


@measure(
    title="U-ranking",
    family="directional",
    best="low",
    bounds=(1, INF),
    cite="Ultsch & Herrmann 2005",
    blind_to="False neighbours, and the width of gaps. It grows with k and with the number of rows.",
    differs="TMS leaves the neighbourhood, the tie rule and the mean open.",
    uses_k=True,
)
def u_ranking(ranks: HopRanks) -> Score:
    """Stepping from point to point on the map, how soon do you reach the true neighbours?

    The sum, over the k nearest in the data, of their mid-rank by Delaunay hops on the map; the mean over points. It is
    at least k (k + 1) / 2.
    """
    return ranks.average(ranks.rank_sums)


@measure(
    title="Zrehen's measure",
    family="directional",
    best="low",
    bounds=(0, INF),
    cite="Zrehen 1993",
    blind_to="Torn neighbourhoods. In many dimensions few rows lie between any two.",
    differs="DRquality, and so TMS, counts only intruders that precede both ends in the file, which makes its value "
    "lower and dependent on row order. All count here. For a row that lies exactly on a ball only in decimal "
    "notation, binary rounding decides.",
)
def zrehen(intruders: Intruders) -> Score:
    """How many rows lie, in the data, between points that touch on the map?

    For each Gabriel edge of the map, the other rows in the closed ball that has the edge as its diameter in the data.
    The value is their total divided by N; each edge counts half for each of its ends.
    """
    return intruders.average(intruders.intruder_count / 2)


@measure(
    title="Gap index",
    family="directional",
    best="low",
    bounds=(0, 1),
    cite="Ros, Arleo & Paulovich 2026",
    blind_to="The shape of a gap, and which points border it.",
    differs="ZADU stops at sides that break the triangle inequality; here they have no area. Under the cosine and "
    "correlation metrics the sides are chords of the unit sphere.",
)
def gap_index(areas: TriangleAreas) -> Score:
    """Are the empty spaces on the map as large as they are in the data?

    Each Delaunay triangle of the map has a share u of the area by data distances and v by map distances. The value is
    the mean of |u - v| / max(u, v), weighted by max(u, v); a point's value is that over its own triangles.
    """
    weights = np.maximum(areas.data_fractions, areas.embedding_fractions)
    changes = (
        np.abs(areas.data_fractions - areas.embedding_fractions) * weights / np.maximum(weights, _MIN_AREA_FRACTION)
    )
    per_point = areas.sum_incident_triangles(changes) / areas.sum_incident_triangles(weights)
    return Score(float(changes.sum() / weights.sum()), per_point)
