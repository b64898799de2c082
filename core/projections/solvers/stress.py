"""Stress minimization for MDS, Sammon mapping and CCA. `axes` are points as a float32 array of shape (2, n)."""

import numpy as np

from dimlens.core.projections.solvers.landmarks import DistanceTable, compute_initial_axes
from dimlens.core.projections.solvers.threaded_sums import sum_in_threads
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.jit import fastmath_kernel
from dimlens.core.utils.parallel import map_in_threads, reuse_thread_pool
from dimlens.core.utils.progress import ProgressCallback

_ZERO, _ONE, _EPSILON = np.float32(0), np.float32(1), np.float32(1e-24)
# SMACOF stops when a step lowers the stress by less than this fraction, once the momentum has built up.
_RELATIVE_TOLERANCE = 1e-6
_MIN_MOMENTUM_STEPS = 10
# Fraction of the progress bar for embedding the landmarks, if other rows follow.
_LANDMARK_PROGRESS_FRACTION = 0.2
_OUT_OF_SAMPLE_STEP_COUNT, _BLOCK_ROW_COUNT = 50, 512
# A majorization step still descends when it is over-relaxed by a factor below 2.
_RELAXATION_FACTOR = 1.9


@reuse_thread_pool()
def minimize_stress(table: DistanceTable, is_sammon: bool, max_steps: int, progress: ProgressCallback) -> Array:
    """Return float64 (n, 2) in the table's unit: SMACOF of the landmarks, then the other rows fitted to those."""
    axes, landmark_distances = compute_initial_axes(table), table.select_landmark_columns()
    landmark_fraction = 1.0 if landmark_distances is table.distances else _LANDMARK_PROGRESS_FRACTION
    landmark_axes = run_smacof(
        landmark_distances,
        axes.take(table.landmarks, axis=1),
        is_sammon,
        max_steps,
        lambda fraction: progress(fraction * landmark_fraction),
    )
    if landmark_fraction < 1:
        row_count = axes.shape[1]

        def embed_block(start: int) -> int:
            rows = slice(start, start + _BLOCK_ROW_COUNT)
            axes[:, rows] = embed_out_of_sample(
                table.distances[:, rows].copy(), landmark_axes, axes[:, rows].copy(), _OUT_OF_SAMPLE_STEP_COUNT
            )
            return start

        for start in map_in_threads(embed_block, range(0, row_count, _BLOCK_ROW_COUNT)):
            progress(landmark_fraction + (1 - landmark_fraction) * start / row_count)
    axes[:, table.landmarks] = landmark_axes
    return axes.T.astype(np.float64)


def run_smacof(distances: Array, axes: Array, is_sammon: bool, max_steps: int, progress: ProgressCallback) -> Array:
    """Return `axes` optimized by SMACOF with Nesterov momentum, which restarts whenever the stress increases.

    With unit weights a step is the Guttman transform. With Sammon weights, twice the diagonal of their Laplacian
    majorizes it, which avoids a linear solve.
    """
    row_count = len(distances)
    curvature_bound = 2 * _sum_sammon_weights(distances) if is_sammon else row_count
    lookahead, previous_stress, momentum_steps = axes, np.inf, 0
    for step in range(max_steps):
        sums = sum_in_threads(
            lambda *stripe, current=lookahead: sum_stress_forces(distances, current, is_sammon, *stripe),
            row_count * row_count // 2,
        )
        stress = sums[2].sum(dtype=np.float64)
        if stress > previous_stress and momentum_steps > 1:
            lookahead, momentum_steps = axes, 0
            continue
        updated = (lookahead + sums[:2] / curvature_bound).astype(np.float32)
        if momentum_steps > _MIN_MOMENTUM_STEPS and previous_stress - stress <= _RELATIVE_TOLERANCE * stress:
            return updated
        lookahead = updated + np.float32(momentum_steps / (momentum_steps + 3)) * (updated - axes)
        axes, previous_stress, momentum_steps = updated, stress, momentum_steps + 1
        progress((step + 1) / max_steps)
    return axes


@fastmath_kernel
def _sum_sammon_weights(distances: Array) -> Array:
    """Return (n,): each row's sum of 1 / distance over its nonzero distances."""
    out = np.full(len(distances), _EPSILON, np.float64)
    for i in range(len(distances)):
        for j in range(len(distances)):
            out[i] += 1 / distances[i, j] if distances[i, j] > _EPSILON else 0
    return out


@fastmath_kernel
def sum_stress_forces(distances: Array, axes: Array, is_sammon: bool, start: int, stride: int) -> Array:
    """Return float32 (3, n): -gradient / 2 in x and y, and the stress, over pairs j < i with i in `start::stride`."""
    out = np.zeros((3, len(distances)), np.float32)
    x, y, force_x, force_y = axes[0], axes[1], out[0], out[1]
    for i in range(start, len(distances), stride):
        row, x0, y0 = distances[i], x[i], y[i]
        sum_x = sum_y = stress = _ZERO
        for j in range(i):
            dx, dy = x0 - x[j], y0 - y[j]
            length = np.sqrt(dx * dx + dy * dy + _EPSILON)
            residual = row[j] - length
            weighted_residual = (residual / row[j] if row[j] > _EPSILON else _ZERO) if is_sammon else residual
            coefficient = weighted_residual / length
            stress += weighted_residual * residual
            sum_x += coefficient * dx
            sum_y += coefficient * dy
            force_x[j] -= coefficient * dx
            force_y[j] -= coefficient * dy
        force_x[i] += sum_x
        force_y[i] += sum_y
        out[2, i] = stress
    return out


@fastmath_kernel
def embed_out_of_sample(distances: Array, landmark_axes: Array, axes: Array, step_count: int) -> Array:
    """Minimize the stress of b points against m fixed landmarks. Overwrite and return `axes` (2, b).

    distances : float32 (m, b)
    """
    x, y = axes[0], axes[1]
    learning_rate = np.float32(_RELAXATION_FACTOR / len(distances))
    for _ in range(step_count):
        force_x, force_y = np.zeros_like(x), np.zeros_like(y)
        for i in range(len(distances)):
            row, x0, y0 = distances[i], landmark_axes[0, i], landmark_axes[1, i]
            for j in range(len(x)):
                dx, dy = x[j] - x0, y[j] - y0
                coefficient = row[j] / np.sqrt(dx * dx + dy * dy + _EPSILON) - _ONE
                force_x[j] += coefficient * dx
                force_y[j] += coefficient * dy
        x += learning_rate * force_x
        y += learning_rate * force_y
    return axes


@fastmath_kernel
def run_cca_epoch(distances: Array, axes: Array, pivots: Array, learning_rates: Array, radii: Array) -> None:
    """Fix each pivot in turn, and move the points within its radius toward their data distance. Updates `axes`."""
    x, y = axes[0], axes[1]
    for step in range(len(pivots)):
        row, x0, y0 = distances[pivots[step]], x[pivots[step]], y[pivots[step]]
        learning_rate, radius = learning_rates[step], radii[step]
        for j in range(len(x)):
            dx, dy = x[j] - x0, y[j] - y0
            length = np.sqrt(dx * dx + dy * dy + _EPSILON)
            coefficient = learning_rate * (row[j] / length - _ONE) if length < radius else _ZERO
            x[j] += coefficient * dx
            y[j] += coefficient * dy
