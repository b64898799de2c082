"""Principal components, for the methods that read features instead of distances."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, aslinearoperator, svds

from dimlens.core.projections.declaration import FitContext
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.parallel import map_in_threads

# Up to this many features, decomposing the covariance matrix is fastest.
_MAX_COVARIANCE_FEATURE_COUNT = 1000
_BLOCK_ROW_COUNT = 2048
# An eigenvalue below this fraction of the largest has few significant digits in the covariance matrix.
_MIN_EIGENVALUE_RATIO = 1e-12
# A component whose range is below this fraction of the first one's is rounding error.
_MIN_RANGE_RATIO = 1e-12


def add_metric_note(fit: FitContext) -> None:
    """Add a note on how Euclidean distance between the features relates to the dataset's metric."""
    metric = fit.space.metric
    if metric in ("cosine", "correlation"):
        centering = "centred and " if metric == "correlation" else ""
        fit.notes.append(f"Rows were {centering}scaled to unit length, which follows the {metric} metric.")
    elif metric != "euclidean":
        fit.notes.append(f"This method cannot use the {metric} metric, so it used Euclidean distance.")


def normalize_axis_signs(points: Array) -> Array:
    """Flip each axis so that its value of largest magnitude is positive: an eigenvector's sign is arbitrary."""
    extreme_values = points[np.abs(points).argmax(axis=0), np.arange(points.shape[1])]
    return points * np.where(extreme_values < 0, -1, 1)


def _build_centered_operator(fit: FitContext) -> LinearOperator:
    """Return the centered feature matrix as an operator, so that sparse data is not densified."""
    points = fit.space.points
    row_count, feature_count = points.shape

    def build_outer_product(column: Array, row: Array) -> LinearOperator:
        return aslinearoperator(column[:, None]) @ aslinearoperator(row[None])

    means = points.mean(axis=0)
    centered_operator = aslinearoperator(points) - build_outer_product(np.ones(row_count), means)
    if fit.space.metric == "correlation" and sparse.issparse(points):
        centered_operator -= build_outer_product(points.mean(axis=1) - means.mean(), np.ones(feature_count))
    return centered_operator


def _compute_dense_principal_axes(points: Array) -> Array:
    """Return all principal axes as columns, by descending variance."""
    means = points.mean(axis=0)

    def compute_scatter_matrix(start: int) -> Array:
        block = points[start : start + _BLOCK_ROW_COUNT] - means
        return block.T @ block

    scatter_matrix = sum(map_in_threads(compute_scatter_matrix, range(0, len(points), _BLOCK_ROW_COUNT)))
    # `map_in_threads` limits BLAS to one thread: its own pool is very slow on a busy machine.
    (decomposition,) = map_in_threads(np.linalg.eigh, [scatter_matrix])
    if len(means) > 2 and decomposition.eigenvalues[-2] < _MIN_EIGENVALUE_RATIO * decomposition.eigenvalues[-1]:
        return np.linalg.svd(points - means, full_matrices=False)[2].T
    return decomposition.eigenvectors[:, ::-1]


def compute_principal_components(fit: FitContext, component_count: int) -> Array:
    """Return the (n, component_count) scores by descending variance. Components beyond the data's rank are 0."""
    points = fit.space.points
    row_count, feature_count = points.shape
    centered_operator = _build_centered_operator(fit)
    if feature_count <= _MAX_COVARIANCE_FEATURE_COUNT and not sparse.issparse(points):
        axes = _compute_dense_principal_axes(points)[:, :component_count]
    elif min(row_count, feature_count) <= component_count + 1:
        is_tall = feature_count <= row_count
        dense_matrix = (
            centered_operator @ np.eye(feature_count) if is_tall else (centered_operator.T @ np.eye(row_count)).T
        )
        axes = np.linalg.svd(dense_matrix, full_matrices=False)[2][:component_count].T
    else:
        _, singular_values, right_vectors = svds(centered_operator, component_count, tol=1e-5, rng=0)
        axes = right_vectors[np.argsort(-singular_values)].T
    scores = np.zeros((row_count, component_count))
    scores[:, : axes.shape[1]] = centered_operator @ np.ascontiguousarray(axes)
    # Collinear data must stay collinear despite rounding.
    scores[:, np.ptp(scores, axis=0) < _MIN_RANGE_RATIO * np.ptp(scores[:, 0])] = 0
    return normalize_axis_signs(scores)
