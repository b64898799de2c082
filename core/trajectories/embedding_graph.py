"""The route that a reader follows through an embedding's points, and the corridor of rows along it.

Row indices are canonical. The coordinates are the audit's, which no rotation, reflection or scaling changes.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.ndimage import uniform_filter1d
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree

from dimlens.core.audit.embedding_view import get_embedding_view
from dimlens.core.errors import Inapplicable
from dimlens.core.geometry.delaunay import compute_triangulation
from dimlens.core.passes.context import EvaluationContext
from dimlens.core.utils.arrays import Array, Matrix
from dimlens.core.utils.caching import get_or_compute

# Both graphs have at most this many nodes. The canonical order is pseudo-random, so the first rows are a sample.
MAX_NODE_COUNT = 6000
# An edge crosses empty space if it is longer than the distance from either end to this many neighbors, and than this
# many resolutions.
SPACING_NEIGHBOR_COUNT, MIN_GAP_RESOLUTIONS = 10, 2
# Such an edge costs up to this multiple of its squared length. With no limit, a route would visit every island.
MAX_GAP_PENALTY = 100
# The route is resampled to this many vertices, and averaged over this many.
VERTEX_COUNT, SMOOTHING_VERTEX_COUNT = 400, 21
# The corridor's radius is within these fractions of the route's length: the least that holds this many rows.
MIN_RADIUS_FRACTION, MAX_RADIUS_FRACTION, PREFERRED_ROW_COUNT = 0.08, 0.25, 200
MAX_CORRIDOR_ROW_COUNT = 1000


@dataclass(frozen=True)
class Crossing:
    """A gap between two islands on a route. `position` and `width` are fractions of the route's length."""

    first_island: int
    second_island: int
    position: float
    width: float


@dataclass(frozen=True)
class Route:
    """path : the rows that it passes through
    corridor, positions : distinct data rows along it in order, and the fraction of its length before each
    """

    path: Array
    corridor: Array
    positions: Array
    crossings: list[Crossing]


def build_symmetric_graph(edges: Array, weights: Array, node_count: int) -> Matrix:
    """Return the (node_count, node_count) graph of the (m, 2) `edges`, which may be listed in both directions."""
    graph = sparse.csr_array((weights, tuple(edges.T.astype(np.int32))), shape=(node_count, node_count))
    return graph.maximum(graph.T)


def find_shortest_path(graph: Matrix, start: int, end: int) -> Array:
    """Return the nodes from `start` to `end`, or none if they are not connected."""
    predecessors = dijkstra(graph, indices=end, return_predecessors=True)[1]
    nodes = [start]
    while predecessors[nodes[-1]] >= 0:
        nodes.append(predecessors[nodes[-1]])
    return np.array(nodes if nodes[-1] == end else [], int)


def attach_ends(start: int, rows: Array, end: int) -> Array:
    """Return `rows` between `start` and `end`, each of which is listed once."""
    return np.r_[start, rows[(rows != start) & (rows != end)], end]


def _compute_arc_lengths(vertices: Array) -> Array:
    return np.r_[0, np.linalg.norm(np.diff(vertices, axis=0), axis=1).cumsum()]


def _smooth_polyline(vertices: Array) -> Array:
    """Return (VERTEX_COUNT, 2) vertices without the zigzag from point to point. The ends stay."""
    lengths, margin = _compute_arc_lengths(vertices), SMOOTHING_VERTEX_COUNT
    grid = np.linspace(0, lengths[-1], VERTEX_COUNT)
    resampled = np.column_stack([np.interp(grid, lengths, column) for column in vertices.T])
    padded = np.pad(resampled, ((margin, margin), (0, 0)), "reflect", reflect_type="odd")
    return uniform_filter1d(padded, SMOOTHING_VERTEX_COUNT, axis=0)[margin:-margin]


class EmbeddingGraph:
    """The Delaunay graph of a sample of an embedding's points."""

    def __init__(self, context: EvaluationContext) -> None:
        if (column_count := context.layout.points.shape[1]) != 2:
            raise Inapplicable(
                f"A trajectory needs a 2-D map, but this map has {column_count} columns. Choose another."
            )
        self.view = get_embedding_view(context)
        self.points = self.view.clusters.coordinates
        self._is_distinct = context.space.first_duplicate_index == np.arange(context.n)
        sample = self.points[:MAX_NODE_COUNT]
        triangulation = compute_triangulation(sample, np.arange(len(sample)))
        self._node_rows, edges = triangulation.first_point_indices.astype(int), triangulation.edges
        positions, node_count = sample[self._node_rows], len(self._node_rows)
        tree = KDTree(positions)
        self._row_nodes = tree.query(self.points)[1]
        spacings = tree.query(positions, [min(SPACING_NEIGHBOR_COUNT + 1, node_count)])[0][:, 0]
        spacings = np.maximum(spacings, MIN_GAP_RESOLUTIONS * self.view.clusters.resolution)
        lengths = np.linalg.norm(positions[edges[:, 0]] - positions[edges[:, 1]], axis=1)
        gap_ratios = lengths / spacings[edges].min(axis=1)
        # Squared lengths keep a route in the middle of a band, where the points are dense.
        costs = lengths**2 * np.minimum(1 + gap_ratios**4, MAX_GAP_PENALTY)
        self._route_graph = build_symmetric_graph(edges, costs, node_count)
        self._gapless_graph = build_symmetric_graph(edges[gap_ratios <= 1], lengths[gap_ratios <= 1], node_count)

    def find_route(self, start: int, end: int) -> Route:
        nodes = find_shortest_path(self._route_graph, self._row_nodes[start], self._row_nodes[end])
        path = attach_ends(start, self._node_rows[nodes[1:-1]], end)
        if (self.points[start] == self.points[end]).all():
            return Route(path, np.empty(0, int), np.empty(0), [])
        polyline = _smooth_polyline(self.points[path])
        length = _compute_arc_lengths(polyline)[-1]

        # Rows beyond empty space are not on the route, however near they are.
        graph_distances = dijkstra(
            self._gapless_graph, indices=nodes, min_only=True, limit=MAX_RADIUS_FRACTION * length
        )
        rows = np.flatnonzero(self._is_distinct & np.isfinite(graph_distances[self._row_nodes]))
        positions, offsets = self._project_rows(rows, polyline)
        offsets = np.maximum(offsets, graph_distances[self._row_nodes[rows]]) / length
        is_between = ((positions >= 0) & (positions <= 1)) | (rows == start) | (rows == end)
        rows, positions, offsets = rows[is_between], positions[is_between].clip(0, 1), offsets[is_between]
        radius = np.sort(offsets)[:PREFERRED_ROW_COUNT].max(initial=MIN_RADIUS_FRACTION)
        selected = np.flatnonzero(offsets <= min(radius, MAX_RADIUS_FRACTION))[:MAX_CORRIDOR_ROW_COUNT]
        selected = selected[np.argsort(positions[selected], kind="stable")]
        return Route(path, rows[selected], positions[selected], self._find_crossings(path, polyline))

    def _project_rows(self, rows: Array, polyline: Array) -> tuple[Array, Array]:
        """Return each row's fraction of the length of `polyline`, which extends past its ends, and its distance."""
        arc_lengths = _compute_arc_lengths(polyline)
        distances, vertices = KDTree(polyline).query(self.points[rows])
        tangents = np.gradient(polyline, axis=0)
        tangents /= np.maximum(np.linalg.norm(tangents, axis=1, keepdims=True), np.finfo(float).tiny)
        tangent_offsets = np.einsum("ij,ij->i", self.points[rows] - polyline[vertices], tangents[vertices])
        return (arc_lengths[vertices] + tangent_offsets) / arc_lengths[-1], distances

    def _find_crossings(self, path: Array, polyline: Array) -> list[Crossing]:
        clusters = self.view.clusters
        rows = path[clusters.is_core[path]]
        islands, positions = clusters.labels[rows].tolist(), self._project_rows(rows, polyline)[0].clip(0, 1).tolist()
        return [
            Crossing(islands[i], islands[i + 1], (positions[i] + positions[i + 1]) / 2, positions[i + 1] - positions[i])
            for i in range(len(rows) - 1)
            if islands[i] != islands[i + 1]
        ]


def get_embedding_graph(context: EvaluationContext) -> EmbeddingGraph:
    return get_or_compute(context.cache, "trajectory_graph", lambda: EmbeddingGraph(context))
