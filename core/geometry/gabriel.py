"""The Gabriel graph: two nodes are adjacent unless a third lies in the open disk whose diameter joins them."""

import numpy as np
from scipy.spatial import KDTree

from dimlens.core.geometry.delaunay import Triangulation, compute_circumcircles
from dimlens.core.geometry.graph import deduplicate_edges
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.jit import kernel

# An angle within this many radians of 90 degrees is a right angle, so a rotated or shifted lattice keeps its diagonals.
_RIGHT_ANGLE_TOLERANCE = 1e-9
# Two triangles are cocircular if the angles opposite their common edge sum to 180 degrees within this many radians.
_COCIRCULAR_TOLERANCE = 1e3 * _RIGHT_ANGLE_TOLERANCE


@kernel
def _compute_cosine_and_sine(positions: Array, apex: int, a: int, b: int) -> tuple[float, float]:
    """Return the cosine and sine of the angle at node `apex` between nodes `a` and `b`."""
    ax, ay = positions[a, 0] - positions[apex, 0], positions[a, 1] - positions[apex, 1]
    bx, by = positions[b, 0] - positions[apex, 0], positions[b, 1] - positions[apex, 1]
    norm_product = np.sqrt((ax * ax + ay * ay) * (bx * bx + by * by))
    return (ax * bx + ay * by) / norm_product, abs(ax * by - ay * bx) / norm_product


@kernel
def _filter_delaunay_edges(
    positions: Array, triangles: Array, adjacent_triangles: Array, edges: Array, is_cocircular: Array
) -> int:
    """Write to `edges` the Delaunay edges that have no obtuse opposite angle, and return their count.

    is_cocircular : bool (triangles,), set for each triangle that shares its circumcircle with an adjacent one
    """
    edge_count = 0
    for t in range(len(triangles)):
        for corner in range(3):
            adjacent = adjacent_triangles[t, corner]
            if adjacent < t:
                a, b = triangles[t, corner - 1], triangles[t, corner - 2]
                cos, sin = _compute_cosine_and_sine(positions, triangles[t, corner], a, b)
                if adjacent >= 0:
                    adjacent_apex = triangles[adjacent, 0] + triangles[adjacent, 1] + triangles[adjacent, 2] - a - b
                    adjacent_cos, adjacent_sin = _compute_cosine_and_sine(positions, adjacent_apex, a, b)
                    if abs(sin * adjacent_cos + cos * adjacent_sin) < _COCIRCULAR_TOLERANCE:
                        is_cocircular[t] = is_cocircular[adjacent] = True
                    cos = min(cos, adjacent_cos)
                if cos >= -_RIGHT_ANGLE_TOLERANCE:
                    edges[edge_count, 0], edges[edge_count, 1] = a, b
                    edge_count += 1
    return edge_count


def _find_antipodal_pairs(triangulation: Triangulation, triangles: Array) -> Array:
    """Return the (m, 2) node pairs that are diameters of the circumcircles of `triangles`.

    Each is a Gabriel edge, but a triangulation contains at most one diameter of each circle.
    """
    centers, radii = compute_circumcircles(triangulation, triangles)
    # Coordinates lie within [-1, 1], so no two nodes span a larger circle.
    is_small = radii < 2
    corners = triangles[is_small].ravel()
    antipodes = 2 * np.repeat(centers[is_small], 3) - triangulation.positions[corners] @ [1, 1j]
    distances, nearest_nodes = KDTree(triangulation.positions).query(np.column_stack([antipodes.real, antipodes.imag]))
    is_match = distances <= 2 * _RIGHT_ANGLE_TOLERANCE * np.repeat(radii[is_small], 3)
    return np.column_stack([corners[is_match], nearest_nodes[is_match]])


def find_gabriel_edges(triangulation: Triangulation) -> Array:
    """Return the edges of the Gabriel graph as (m, 2) node indices."""
    positions, triangles = triangulation.positions, triangulation.triangles
    if not len(triangles):
        return triangulation.edges
    edges, is_cocircular = np.empty_like(triangulation.edges), np.zeros(len(triangles), bool)
    edge_count = _filter_delaunay_edges(positions, triangles, triangulation.adjacent_triangles, edges, is_cocircular)
    edges = edges[:edge_count]
    if is_cocircular.any():
        edges = np.vstack([edges, _find_antipodal_pairs(triangulation, triangles[is_cocircular])])
        return deduplicate_edges(edges[:, 0], edges[:, 1], len(positions))
    return edges
