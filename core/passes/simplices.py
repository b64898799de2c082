"""The Delaunay graph of data that spans at most `MAX_DIMENSION_COUNT` dimensions."""

from itertools import combinations

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial import ConvexHull, Delaunay

from dimlens.core.errors import ZERO_DISTANCES_MESSAGE, Inapplicable
from dimlens.core.geometry.delaunay import compute_triangulation
from dimlens.core.geometry.graph import deduplicate_edges
from dimlens.core.geometry.median_split import compute_median_split_order
from dimlens.core.passes.embedding_space import EmbeddingSpace
from dimlens.core.utils.arrays import Array, Matrix, to_dense

MAX_DIMENSION_COUNT = 6
# Qhull takes about ten seconds for this many.
MAX_SIMPLEX_COUNT = 1_000_000
_MAX_MATRIX_ELEMENTS = 2**26
# The row count at or below which the doubling subsets of _compute_joggled_simplices start.
_MAX_INITIAL_SUBSET_SIZE = 40
# A relative deviation below this is a rounding error, even in single precision.
_RELATIVE_TOLERANCE = 1e-6
_ADVICE = (
    f"Reduce the data to {MAX_DIMENSION_COUNT} columns or fewer, or use u_ranking, which needs only the map's graph."
)


def _compute_affine_basis(points: Matrix) -> Array:
    """Return an orthonormal (dimensions, columns) basis of the affine hull of `points`, or raise Inapplicable."""
    if (element_count := points.shape[0] * points.shape[1]) > _MAX_MATRIX_ELEMENTS:
        raise Inapplicable(
            f"The data is too large for a Delaunay graph: {element_count:,} values, above the limit of "
            f"{_MAX_MATRIX_ELEMENTS:,}. {_ADVICE}"
        )
    points = to_dense(points)
    _, singular_values, directions = np.linalg.svd(points - points.mean(axis=0), full_matrices=False)
    is_spanned = singular_values > max(_RELATIVE_TOLERANCE * singular_values[0], 1e-12 * np.linalg.norm(points))
    if is_spanned.sum() > MAX_DIMENSION_COUNT:
        raise Inapplicable(
            f"The data spans more than {MAX_DIMENSION_COUNT} dimensions, the limit for a Delaunay graph. {_ADVICE}"
        )
    return directions[is_spanned]


def _is_cospherical(points: Array) -> bool:
    """Return whether `points` lie on one sphere, in which case their squared norms are affine in the coordinates."""
    squared_norms, design = np.square(points).sum(axis=1), np.column_stack([points, np.ones(len(points))])
    residuals = squared_norms - design @ np.linalg.lstsq(design, squared_norms)[0]
    return bool(np.ptp(residuals) < _RELATIVE_TOLERANCE * squared_norms.max())


def _extract_edges(simplices: Array, node_count: int) -> Array:
    first_corners, second_corners = np.array(list(combinations(range(simplices.shape[1]), 2))).T
    return deduplicate_edges(simplices[:, first_corners].ravel(), simplices[:, second_corners].ravel(), node_count)


def _compute_joggled_simplices(points: Array, hull_only: bool) -> Array:
    """Return the Delaunay simplices, or the hull facets, with Qhull's joggle: it is fast on ties and uses every point.

    The simplex count can be cubic in the row count, so it is extrapolated from doubling subsets before each larger run.
    """
    subset_sizes = [len(points)]
    while subset_sizes[0] > _MAX_INITIAL_SUBSET_SIZE:
        subset_sizes.insert(0, subset_sizes[0] // 2)
    counts: list[int] = []
    for size in subset_sizes:
        if len(counts) > 1 and counts[-1] ** 2 / counts[-2] > MAX_SIMPLEX_COUNT:
            raise Inapplicable(
                f"The data's Delaunay graph would be too large, with more than {MAX_SIMPLEX_COUNT:,} simplices. "
                "Score fewer rows or fewer columns."
            )
        simplices = (ConvexHull if hull_only else Delaunay)(points[:size], qhull_options="QJ").simplices
        counts.append(len(simplices))
    return simplices


def _find_delaunay_edges(points: Array) -> Array:
    """Return the (m, 2) Delaunay edges of distinct `points` that are in random order and span 3 or more dimensions."""
    n, dimension_count = points.shape
    if n <= dimension_count + 1:
        return _extract_edges(np.arange(n)[None], n)
    if _is_cospherical(points):
        # Every triangulation of such points is Delaunay, and all of them contain the edges of the convex hull.
        return _extract_edges(_compute_joggled_simplices(points, hull_only=True), n)
    simplices = _compute_joggled_simplices(points, hull_only=False)
    # Joggling adds zero-volume simplices on the flat faces of a lattice, whose edges would shorten paths.
    standardized_points = points / points.std(axis=0)
    edge_vectors = standardized_points[simplices[:, 1:]] - standardized_points[simplices[:, :1]]
    has_volume = np.abs(np.linalg.det(edge_vectors)) > 1e-12 * np.linalg.norm(edge_vectors, axis=2).prod(axis=1)
    edges = _extract_edges(simplices[has_volume], n)
    graph = sparse.coo_array((np.ones(len(edges)), tuple(edges.T)), shape=(n, n))
    return edges if connected_components(graph, directed=False)[0] == 1 else _extract_edges(simplices, n)


def build_delaunay_graph(points: Matrix) -> tuple[Array, Array]:
    """Return the (m, 2) edges between nodes, and the (n,) node of each point. `points` must be in random order."""
    # A few rows suffice to reject most high-dimensional data cheaply.
    _compute_affine_basis(points[: 4 * MAX_DIMENSION_COUNT])
    projected_points = points @ _compute_affine_basis(points).T
    if not projected_points.size:
        raise Inapplicable(ZERO_DISTANCES_MESSAGE)
    projected_points = (projected_points - projected_points.mean(axis=0)) / np.ptp(projected_points[:, 0])
    if projected_points.shape[1] <= 2:
        planar_points = np.pad(projected_points, [(0, 0), (0, 2 - projected_points.shape[1])])
        triangulation = compute_triangulation(planar_points, compute_median_split_order(planar_points))
        return triangulation.edges, triangulation.point_nodes
    # Distinct rows can coincide here, as two multiples of one vector do under the cosine metric.
    distinct_space, nodes = EmbeddingSpace(projected_points.round(12)).deduplicate_rows()
    return _find_delaunay_edges(distinct_space.points), nodes
