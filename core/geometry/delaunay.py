"""The Delaunay triangulation of a 2-D embedding, including coincident and collinear points."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import Delaunay, KDTree

from dimlens.core.geometry.graph import INDEX_DTYPE
from dimlens.core.utils.arrays import Array

# Points count as collinear up to this ratio of width to length. Qhull's lifting map squares the coordinates, so it
# cannot resolve a smaller one.
_MAX_COLLINEAR_ASPECT_RATIO = 1e-7
# An obtuse angle whose sine is below this counts as 180 degrees.
_STRAIGHT_ANGLE_TOLERANCE = 1e-11


@dataclass(frozen=True)
class Triangulation:
    """A Delaunay triangulation. A node is a distinct position, which coincident points share."""

    # (nodes, 2), centered, and scaled by a power of two, which is exact in floating point.
    positions: Array
    # (n,) the node of each point.
    point_nodes: Array
    # (nodes,) the lowest point index at each node.
    first_point_indices: Array
    # (edges, 2) and (triangles, 3) node indices. Collinear points have no triangles.
    edges: Array
    triangles: Array
    # (triangles, 3) the triangle opposite each corner; -1 at the convex hull.
    adjacent_triangles: Array
    # The number of points that Qhull could not distinguish from a neighbor, and that share that neighbor's node.
    merged_point_count: int

    def compute_edge_lengths(self, edges: Array) -> Array:
        """Return the Euclidean lengths of the (m, 2) `edges`, in the units of `positions`."""
        return np.hypot(*(self.positions[edges[:, 0]] - self.positions[edges[:, 1]]).T)


def _merge_coincident_points(points: Array, locality_order: Array) -> tuple[Array, Array]:
    """Return the distinct positions and each point's node. Nodes follow `locality_order`, for cache locality."""
    sorted_x = np.sort(points[:, 0])
    if np.diff(sorted_x).all():
        inverse = first_indices = np.arange(len(points))
    else:
        _, first_indices, inverse = np.unique(points[locality_order] @ [1, 1j], return_index=True, return_inverse=True)
        inverse = np.argsort(np.argsort(first_indices))[inverse]
        first_indices = np.sort(first_indices)
    point_nodes = np.empty(len(points), np.int64)
    point_nodes[locality_order] = inverse
    return points[locality_order[first_indices]], point_nodes


def _find_collinear_order(positions: Array) -> Array | None:
    """Return the order of `positions` along their common line, or None if they span the plane."""
    centered_positions = positions - positions.mean(axis=0)
    minor_scores, major_scores = (
        centered_positions @ np.linalg.eigh(centered_positions.T @ centered_positions).eigenvectors
    ).T
    is_collinear = np.ptp(minor_scores) <= _MAX_COLLINEAR_ASPECT_RATIO * np.ptp(major_scores)
    return np.argsort(major_scores, kind="stable") if is_collinear else None


def _find_degenerate_edges(positions: Array, triangles: Array, edges: Array) -> Array:
    """Return a mask of the `edges` that pass through a third node. Rounding creates them at collinear hull nodes."""
    z = positions @ [1, 1j]
    a, b, c = (z[corner] for corner in triangles.T)
    # The argument of each product is the angle at that corner.
    corner_products = [(b - a) * (c - a).conj(), (c - b) * (a - b).conj(), (a - c) * (b - c).conj()]
    edge_keys = []
    for corner, product in enumerate(corner_products):
        flat_triangles = triangles[np.abs(product.imag) < -_STRAIGHT_ANGLE_TOLERANCE * product.real].astype(np.int64)
        edge_keys.append(np.sort(np.delete(flat_triangles, corner, axis=1)) @ [len(z), 1])
    if not any(map(len, edge_keys)):
        return np.zeros(len(edges), bool)
    return np.isin(np.sort(edges).astype(np.int64) @ [len(z), 1], np.concatenate(edge_keys))


def compute_triangulation(points: Array, locality_order: Array) -> Triangulation:
    """Return the Delaunay triangulation of `points`, or a path graph if they are collinear.

    points : (n, 2), centered
    locality_order : (n,) a permutation in which nearby points have nearby indices
    """
    scaled_points = np.ldexp(points, -np.frexp(np.abs(points).max())[1])
    positions, point_nodes = _merge_coincident_points(scaled_points, locality_order)
    merged_point_count = 0
    collinear_order = _find_collinear_order(positions)
    if collinear_order is not None:
        edges = np.column_stack([collinear_order[:-1], collinear_order[1:]])
        triangles = adjacent_triangles = np.empty((0, 3), np.int32)
    else:
        delaunay = Delaunay(positions)
        triangles, adjacent_triangles = delaunay.simplices, delaunay.neighbors
        is_vertex = np.zeros(len(positions), bool)
        is_vertex[triangles] = True
        if not is_vertex.all():
            new_nodes = np.cumsum(is_vertex) - 1
            new_nodes[~is_vertex] = KDTree(positions[is_vertex]).query(positions[~is_vertex])[1]
            merged_point_count = int(np.count_nonzero(~is_vertex[point_nodes]))
            positions = positions[is_vertex]
            point_nodes, triangles = new_nodes[point_nodes], new_nodes[triangles].astype(np.int32)
        # List each edge once, from the higher-numbered of the two triangles that share it.
        triangle, corner = np.nonzero(adjacent_triangles < np.arange(len(triangles))[:, None])
        edges = np.column_stack([triangles[triangle, corner - 1], triangles[triangle, corner - 2]])
        edges = edges[~_find_degenerate_edges(positions, triangles, edges)]
    first_point_indices = np.full(len(positions), len(points))
    np.minimum.at(first_point_indices, point_nodes, np.arange(len(points)))
    return Triangulation(
        positions,
        point_nodes.astype(INDEX_DTYPE),
        first_point_indices.astype(INDEX_DTYPE),
        edges.astype(np.int32),
        triangles,
        adjacent_triangles,
        merged_point_count,
    )


def compute_circumcircles(triangulation: Triangulation, triangles: Array) -> tuple[Array, Array]:
    """Return the circumcenters (complex) and circumradii of the (t, 3) `triangles`; not finite for a degenerate one."""
    z = triangulation.positions @ [1, 1j]
    a = z[triangles[:, 0]]
    b, c = z[triangles[:, 1]] - a, z[triangles[:, 2]] - a
    with np.errstate(all="ignore"):
        offset = b * c * (b - c).conj() / (2j * (b.conj() * c).imag)
    return a + offset, np.abs(offset)
