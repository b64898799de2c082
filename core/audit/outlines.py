"""The outline of an island: a chi-shape (Duckham et al. 2008, doi:10.1016/j.patcog.2008.03.023)."""

import heapq

import numpy as np

from dimlens.core.geometry.delaunay import compute_triangulation
from dimlens.core.utils.arrays import Array

# A boundary edge is removed if it is longer than both this fraction of the width and this many median edges.
MAX_EDGE_FRACTION, MAX_EDGE_FACTOR = 0.2, 6
GRID_SIZE = 40


def _select_extreme_points(points: Array, width: float) -> Array:
    """Return the points that are extreme along an axis within their cell of a coarse grid."""
    cells = ((points - points.min(axis=0)) / width * GRID_SIZE).astype(int) @ [1, GRID_SIZE + 1]

    def find_first_minima(values: Array) -> Array:
        minima = np.full(cells.max() + 1, np.inf)
        np.minimum.at(minima, cells, values)
        indices = np.flatnonzero(values == minima[cells])
        return indices[np.unique(cells[indices], return_index=True)[1]]

    return points[np.unique([find_first_minima(sign * column) for column in points.T for sign in (1, -1)])]


def compute_outline(points: Array) -> Array:
    """Return the vertices (v, 2) of a simple polygon around `points` (m, 2). Collinear points give at most two."""
    width = np.ptp(points, axis=0).max()
    if not width:
        return points[:1]
    points = _select_extreme_points(points, width)
    triangulation = compute_triangulation(points, np.arange(len(points)))
    points = points[triangulation.first_point_indices]
    if not len(triangulation.triangles):
        coordinates = points[:, np.ptp(points, axis=0).argmax()]
        return points[[coordinates.argmin(), coordinates.argmax()]]
    median_length = np.median(np.linalg.norm(np.diff(points[triangulation.edges], axis=1), axis=2))
    max_length = max(MAX_EDGE_FRACTION * width, MAX_EDGE_FACTOR * median_length)
    triangles, adjacent_triangles = triangulation.triangles.tolist(), triangulation.adjacent_triangles.tolist()
    boundary: dict[int, set[int]] = {}
    queue: list[tuple[float, int, int]] = []

    def add_boundary_edge(triangle: int, corner: int) -> None:
        tail, head = triangles[triangle][corner - 1], triangles[triangle][corner - 2]
        boundary.setdefault(tail, set()).add(head)
        boundary.setdefault(head, set()).add(tail)
        heapq.heappush(queue, (-float(np.hypot(*(points[tail] - points[head]))), triangle, corner))

    for triangle, corner in np.argwhere(triangulation.adjacent_triangles < 0).tolist():
        add_boundary_edge(triangle, corner)
    while queue and -queue[0][0] > max_length:
        _, triangle, corner = heapq.heappop(queue)
        tail, head, apex = (triangles[triangle][corner - offset] for offset in (1, 2, 0))
        # An apex that is already on the boundary would split the polygon in two.
        if apex not in boundary:
            boundary[tail].remove(head)
            boundary[head].remove(tail)
            for inner in (adjacent_triangles[triangle][corner - 1], adjacent_triangles[triangle][corner - 2]):
                add_boundary_edge(inner, adjacent_triangles[inner].index(triangle))
    vertices = [min(boundary), min(boundary[min(boundary)])]
    while len(vertices) < len(boundary):
        vertices.append(min(boundary[vertices[-1]] - {vertices[-2]}))
    return points[vertices]


def find_central_point(points: Array) -> Array:
    """Return the point nearest to the coordinate-wise median, which lies on the island even if that is concave."""
    return points[np.linalg.norm(points - np.median(points, axis=0), axis=1).argmin()]
