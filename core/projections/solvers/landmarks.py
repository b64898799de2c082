"""Landmark distance tables, classical MDS of them, and initializations. On small data every row is a landmark."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.sparse.linalg import LinearOperator, eigsh

from dimlens.core.distances import split_row_blocks
from dimlens.core.projections.declaration import FitContext
from dimlens.core.projections.solvers.components import normalize_axis_signs
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.jit import fastmath_kernel
from dimlens.core.utils.parallel import blas_thread_limiter, map_in_threads
from dimlens.core.utils.progress import ProgressCallback, ignore_progress

# Maps (b,) row indices to the (b, n) distances from those rows.
DistanceFunction = Callable[[Array], Array]

# 200 MB of float32 distances determine the landmark count, within the bounds below.
_MAX_TABLE_SIZE = 50_000_000
_MIN_LANDMARK_COUNT, _MAX_LANDMARK_COUNT = 100, 1000
_MAX_DENSE_EIGENSOLVER_SIZE = 200
# float32 cannot resolve a second axis whose spread is below this fraction of the largest distance.
_MIN_FLOAT32_SPREAD_RATIO = 3e-3
# An eigenvalue below this fraction of the largest is rounding error of the table.
_MIN_EIGENVALUE_RATIOS = {np.dtype(np.float32): 2e-7, np.dtype(np.float64): 1e-14}
_SPREAD_QUANTILE = 0.9
# An initialization is clipped at this multiple of the robust spread around the median.
_MAX_INITIAL_SPREADS = 10
# Noise added to an initialization, relative to its standard deviation: the gradient cannot separate coincident points.
_STRESS_JITTER, _NEIGHBOR_EMBEDDING_JITTER = 1e-5, 0.01


@dataclass(frozen=True)
class DistanceTable:
    """Distances from m landmarks to all n rows.

    landmarks : (m,), ascending row indices
    distances : (m, n), float32 by default, in multiples of `unit`, which keeps them near 1
    """

    landmarks: Array
    distances: Array
    unit: float

    def select_landmark_columns(self) -> Array:
        """Return the (m, m) distances between landmarks: `distances` itself if every row is one."""
        is_complete = len(self.landmarks) == self.distances.shape[1]
        return self.distances if is_complete else self.distances.take(self.landmarks, axis=1)


@blas_thread_limiter.limit_to_one_thread()
def compute_landmark_table(
    fit: FitContext,
    compute_distances: DistanceFunction,
    landmark_count: int,
    progress: ProgressCallback,
    dtype: type = np.float32,
) -> DistanceTable:
    """Return the distances from `landmark_count` rows drawn at random with the seed of `fit`."""
    row_count = fit.space.n
    landmarks = np.sort(np.random.default_rng(fit.seed).choice(row_count, landmark_count, replace=False))
    unit = float(compute_distances(landmarks[:1]).max()) or 1.0
    distances: Array = np.empty((landmark_count, row_count), dtype)

    def fill_block(block: Array) -> int:
        distances[block[0] : block[-1] + 1] = compute_distances(landmarks[block]) / unit
        return int(block[-1]) + 1

    for completed_count in map_in_threads(fill_block, split_row_blocks(np.arange(landmark_count), row_count)):
        progress(completed_count / landmark_count)
    return DistanceTable(landmarks, distances, unit)


def compute_distance_table(
    fit: FitContext,
    compute_distances: DistanceFunction,
    max_exact_rows: int,
    progress: ProgressCallback,
    max_table_size: int = _MAX_TABLE_SIZE,
) -> DistanceTable:
    """Return all distances for up to `max_exact_rows` rows. Beyond that, use random landmarks and add a note."""
    row_count = landmark_count = fit.space.n
    if row_count > max_exact_rows:
        landmark_count = min(row_count, max(_MIN_LANDMARK_COUNT, min(max_table_size // row_count, _MAX_LANDMARK_COUNT)))
    if landmark_count < row_count:
        fit.notes.append(
            f"Rows were placed by their distances to {landmark_count:,} random landmarks, not to all rows."
        )
    return compute_landmark_table(fit, compute_distances, landmark_count, progress)


@fastmath_kernel
def _sum_weighted_squares(distances: Array, weights: Array) -> Array:
    """Return `weights @ distances**2` in float64, without a temporary array."""
    out = np.zeros(distances.shape[1])
    for i in range(len(distances)):
        row, weight = distances[i], weights[i]
        for j in range(len(row)):
            out[j] += weight * row[j] * row[j]
    return out


@blas_thread_limiter.limit_to_one_thread()
def compute_landmark_mds(table: DistanceTable, axis_count: int = 2) -> Array:
    """Return centered (n, axis_count) points in the table's unit: the landmarks' classical MDS, then triangulation."""
    landmark_distances = table.select_landmark_columns()
    landmark_count = len(landmark_distances)

    def multiply_gram_matrix(vector: Array) -> Array:
        product = _sum_weighted_squares(landmark_distances, vector.ravel() - vector.mean())
        return (product.mean() - product) / 2

    points = np.zeros((table.distances.shape[1], axis_count))
    if landmark_count <= max(_MAX_DENSE_EIGENSOLVER_SIZE, 2 * axis_count):
        eigenvalues, eigenvectors = np.linalg.eigh([multiply_gram_matrix(column) for column in np.eye(landmark_count)])
    else:
        gram_matrix = LinearOperator((landmark_count, landmark_count), multiply_gram_matrix, dtype=float)
        initial_vector = np.random.default_rng(0).normal(size=landmark_count)
        eigenvalues, eigenvectors = eigsh(gram_matrix, axis_count, which="LA", v0=initial_vector, tol=1e-9)
    for axis in range(min(axis_count, landmark_count)):
        eigenvalue, eigenvector = eigenvalues[-1 - axis], eigenvectors[:, -1 - axis]
        if eigenvalue > _MIN_EIGENVALUE_RATIOS[landmark_distances.dtype] * eigenvalues[-1]:
            weights = eigenvector - eigenvector.mean()
            points[:, axis] = _sum_weighted_squares(table.distances, weights) / (-2 * np.sqrt(eigenvalue))
    # Rounding correlates the other axes with a much longer first one, so orthogonalize them.
    x, *other_axes = (points[table.landmarks] - points[table.landmarks].mean(axis=0)).T
    for axis, y in enumerate(other_axes, 1):
        points[:, axis] -= points[:, 0] * (x @ y) / (x @ x or 1)
    return normalize_axis_signs(points - points.mean(axis=0))


def _compute_robust_spread(points: Array) -> Array:
    """Return (2,): for each axis, a high quantile of the absolute deviation from the median."""
    return np.quantile(np.abs(points - np.median(points, axis=0)), _SPREAD_QUANTILE, axis=0)


def compute_classical_mds(
    fit: FitContext,
    compute_distances: DistanceFunction,
    n_components: int,
    max_exact_rows: int,
    progress: ProgressCallback,
    max_table_size: int = _MAX_TABLE_SIZE,
) -> Array:
    """Return (n, n_components) points in data units. Use float64 if an outlier or a long axis exhausts float32."""
    axis_count = fit.clamp_component_count(n_components, fit.space.n - 1)
    table = compute_distance_table(fit, compute_distances, max_exact_rows, progress, max_table_size)
    points, landmark_count = compute_landmark_mds(table, axis_count), len(table.landmarks)
    if _compute_robust_spread(points[:, :2])[-1] < _MIN_FLOAT32_SPREAD_RATIO * table.distances.max():
        del table
        table = compute_landmark_table(fit, compute_distances, landmark_count, lambda _: progress(1.0), np.float64)
        points = compute_landmark_mds(table, axis_count)
    return points * table.unit


def compute_initial_axes(table: DistanceTable) -> Array:
    """Return float32 (2, n): classical MDS with jitter, to initialize a stress minimization."""
    points = compute_landmark_mds(table)
    # float32 is most precise near 0, so center on the bulk of the rows.
    points -= np.median(points, axis=0)
    points += np.random.default_rng(0).normal(size=points.shape) * _STRESS_JITTER * points[:, 0].std()
    return np.ascontiguousarray(points.T, np.float32)


def compute_initial_embedding(fit: FitContext) -> Array:
    """Return a standardized (n, 2) initialization: landmark MDS, a fast analog of PCA for any metric."""
    landmark_count = min(fit.space.n, _MIN_LANDMARK_COUNT)
    points = compute_landmark_mds(
        compute_landmark_table(fit, fit.space.compute_distances, landmark_count, ignore_progress, np.float64)
    )
    return standardize_initial_embedding(points, fit.seed)


def standardize_initial_embedding(points: Array, seed: int) -> Array:
    """Return (n, 2) `points` centered, scaled to a standard deviation of 1 on the wider axis, and jittered."""
    # Without clipping, an outlier would set the scale and the jitter would swamp all other rows.
    max_offset = _MAX_INITIAL_SPREADS * _compute_robust_spread(points).max()
    points = np.clip(points - np.median(points, axis=0), -max_offset, max_offset)
    noise = np.random.default_rng(seed).normal(size=points.shape)
    return (points - points.mean(axis=0)) / (points.std(axis=0).max() or 1) + _NEIGHBOR_EMBEDDING_JITTER * noise
