"""Gradient descent on the t-SNE loss, shared by `tsne` and `balanced`.

The update rule is openTSNE's (Poličar, Stražar and Zupan 2024): momentum, an adaptive gain per coordinate, a learning
rate of n / exaggeration, and a maximum step length.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from dimlens.core.projections.declaration import IterationCallback
from dimlens.core.projections.solvers.attraction import Affinities
from dimlens.core.projections.solvers.repulsion import RepulsionTask, build_exact_tasks, build_grid_tasks
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.jit import kernel
from dimlens.core.utils.parallel import map_in_threads, reuse_thread_pool
from dimlens.core.utils.progress import ProgressCallback

_MOMENTUM, _MAX_STEP_LENGTH = 0.8, 5.0
_GAIN_INCREMENT, _GAIN_DECAY, _MIN_GAIN = 0.2, 0.8, 0.01
_TASK_ROW_COUNT = 8192

# Maps (n, 2) points, in the order of the affinities, to the gradient of an additional loss term.
Penalty = Callable[[Array], Array]


class Phase(NamedTuple):
    step_count: int
    exaggeration: float
    penalties: Sequence[Penalty] = ()


def compute_gradient(affinities: Affinities, points: Array, exaggeration: float, is_exact: bool) -> Array:
    """Return n / 4 times the gradient of the KL divergence. It and `points` are float32 (n, 2), in affinity order."""
    row_count = len(points)
    attraction, repulsion_sums = np.empty_like(points), np.zeros((row_count, 3), np.float32)

    def fill_attraction(start: int) -> None:
        stop = min(start + _TASK_ROW_COUNT, row_count)
        attraction[start:stop] = affinities.compute_attraction(points, start, stop)

    repulsion_tasks = build_exact_tasks(points) if is_exact else build_grid_tasks(points)
    attraction_tasks = [partial(fill_attraction, start) for start in range(0, row_count, _TASK_ROW_COUNT)]
    tasks: list[RepulsionTask | Callable[[], None]] = [*repulsion_tasks, *attraction_tasks]
    # On small data, starting threads takes longer than the work.
    is_serial = is_exact and len(repulsion_tasks) == 1
    results = (task() for task in tasks) if is_serial else map_in_threads(lambda task: task(), tasks)
    for result in results:
        if result is not None:
            row_indices, partial_sums = result
            repulsion_sums[row_indices] += partial_sums
    return _combine_forces(attraction, repulsion_sums, exaggeration)


@reuse_thread_pool()
def run_gradient_descent(
    affinities: Affinities,
    initial_points: Array,
    phases: Sequence[Phase],
    is_exact: bool,
    progress: ProgressCallback,
    on_iteration: IterationCallback,
) -> Array:
    """Return the optimized float32 (n, 2) points. They and `initial_points` are in canonical order."""
    points = np.ascontiguousarray(initial_points[affinities.order], np.float32)
    gains = np.ones_like(points)
    completed_steps, total_steps = 0, sum(phase.step_count for phase in phases)
    inverse_order = np.argsort(affinities.order)
    for step_count, exaggeration, penalties in phases:
        velocity = np.zeros_like(points)
        for _ in range(step_count):
            gradient = compute_gradient(affinities, points, exaggeration, is_exact)
            for penalty in penalties:
                gradient += penalty(points)
            _apply_update(points, velocity, gains, gradient, 1 / exaggeration)
            completed_steps += 1
            on_iteration(lambda: points[inverse_order])
            progress(completed_steps / total_steps)
    return points[inverse_order]


@kernel
def _combine_forces(attraction: Array, repulsion_sums: Array, exaggeration: float) -> Array:
    """Overwrite `attraction` (n, 2) with the gradient and return it. `repulsion_sums` is (n, 3): q² dx, q² dy, q."""
    row_count, q_sum = len(repulsion_sums), 0.0
    for i in range(row_count):
        q_sum += repulsion_sums[i, 2]
    for i in range(row_count):
        for axis in range(2):
            attraction[i, axis] = exaggeration * attraction[i, axis] - repulsion_sums[i, axis] * (row_count / q_sum)
    return attraction


@kernel
def _apply_update(points: Array, velocity: Array, gains: Array, gradient: Array, learning_rate: float) -> None:
    """Update `points`, `velocity` and `gains` in place, then center the points: float32 is most precise near 0."""
    sum_x = sum_y = 0.0
    for i in range(len(points)):
        for axis in range(2):
            gain, is_descending = gains[i, axis], velocity[i, axis] * gradient[i, axis] < 0
            gains[i, axis] = gain + _GAIN_INCREMENT if is_descending else gain * _GAIN_DECAY + _MIN_GAIN
            velocity[i, axis] = _MOMENTUM * velocity[i, axis] - learning_rate * gains[i, axis] * gradient[i, axis]
        squared_length = velocity[i, 0] ** 2 + velocity[i, 1] ** 2
        for axis in range(2):
            if squared_length > _MAX_STEP_LENGTH**2:
                velocity[i, axis] *= _MAX_STEP_LENGTH / np.sqrt(squared_length)
            points[i, axis] += velocity[i, axis]
        sum_x += points[i, 0]
        sum_y += points[i, 1]
    for i in range(len(points)):
        points[i, 0] -= sum_x / len(points)
        points[i, 1] -= sum_y / len(points)
