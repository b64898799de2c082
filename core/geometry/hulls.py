"""Boundary nodes of a triangulation: convex layers and the alpha shape."""

from collections.abc import Iterator

import numpy as np
from scipy.spatial import ConvexHull, QhullError

from dimlens.core.geometry.delaunay import Triangulation, compute_circumcircles
from dimlens.core.utils.arrays import Array

# The parameter alpha refers to an embedding that is scaled to this width.
_NORMALIZED_WIDTH = 100


def iter_hull_layers(triangulation: Triangulation) -> Iterator[Array]:
    """Yield the node indices of each convex layer (onion peeling), outermost first, until no node remains."""
    remaining_nodes = np.arange(len(triangulation.positions))
    while len(remaining_nodes):
        points = triangulation.positions[remaining_nodes]
        try:
            vertices = ConvexHull(points).vertices
        except QhullError:
            # The remaining nodes are collinear, so their hull is the two endpoints.
            coordinates = points[:, np.ptp(points, axis=0).argmax()]
            vertices = np.unique([coordinates.argmin(), coordinates.argmax()])
        yield remaining_nodes[vertices]
        remaining_nodes = np.delete(remaining_nodes, vertices)


def find_alpha_shape_boundary(triangulation: Triangulation, alpha: float) -> Array:
    """Return the boundary nodes of the triangles whose circumradius is at most 1 / alpha, at `_NORMALIZED_WIDTH`."""
    triangles = triangulation.triangles
    _, radii = compute_circumcircles(triangulation, triangles)
    width = np.ptp(triangulation.positions, axis=0).max()
    # The appended entry serves index -1, the outside of the convex hull.
    is_in_shape = np.append(radii * _NORMALIZED_WIDTH <= width / alpha, False)
    triangle, corner = np.nonzero(is_in_shape[:-1, None] & ~is_in_shape[triangulation.adjacent_triangles])
    return np.union1d(triangles[triangle, corner - 1], triangles[triangle, corner - 2])
