"""The neighbor retrieval visualizer (NeRV): its loss, its gradient and their minimization by L-BFGS.

`axes` are points as an array of shape (2, n). p and q are the neighbor distributions in the data and the embedding.
"""

from itertools import count
from typing import Annotated

import numpy as np
from scipy.optimize import minimize

from dimlens.core.distances import split_row_blocks
from dimlens.core.distances.perplexity import calibrate_precisions
from dimlens.core.projections.declaration import FitContext, Range, declare_method
from dimlens.core.projections.solvers.landmarks import compute_distance_table, compute_initial_axes
from dimlens.core.projections.solvers.threaded_sums import sum_in_threads
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.jit import fastmath_kernel
from dimlens.core.utils.parallel import map_in_threads
from dimlens.core.utils.progress import ProgressCallback, scale_progress

# A logit this far below its row's maximum adds nothing to the softmax denominator.
_MIN_RELATIVE_LOGIT = -30.0
_MIN_BANDWIDTH = 1e-9
# The bandwidths are annealed from wide to narrow, because wide ones give fewer poor local minima.
_ANNEALING_ROUND_COUNT = 6


@declare_method("NeRV", cite="Venna, Peltonen, Nybo, Aidos & Kaski 2010", max_rows=5_000)
def nerv(
    fit: FitContext,
    *,
    tradeoff: Annotated[
        float,
        Range(0, 1, "The paper's lambda. 0 avoids false neighbours (precision); 1 avoids missed ones (recall)."),
    ] = 0.1,
    n_neighbors: Annotated[int, Range(2, 500, "The effective number of neighbours of each row.")] = 20,
    n_iter: Annotated[int, Range(10, 2000, "Maximum number of iterations. Half use wider neighbourhoods.")] = 120,
) -> Array:
    """Minimises a chosen blend of smoothed recall and smoothed precision, so you decide whether missed or
    false neighbours matter more.
    """
    row_count = fit.space.n
    k = fit.clamp_parameter("n_neighbors", n_neighbors, row_count - 2)
    table = compute_distance_table(fit, fit.space.compute_distances, row_count, scale_progress(fit.progress, 0, 0.05))
    axes = compute_initial_axes(table).astype(np.float64)
    mean_distance = np.float32(table.distances.sum(dtype=np.float64) / (row_count * (row_count - 1)))
    squared_distances = np.square(table.distances / mean_distance)
    bandwidths = compute_bandwidths(squared_distances, k, scale_progress(fit.progress, 0.05, 0.1))
    progress_bounds = np.linspace(0.1, 0.55, _ANNEALING_ROUND_COUNT + 1)
    steps_per_round = max(1, n_iter // (2 * _ANNEALING_ROUND_COUNT))
    for i in range(_ANNEALING_ROUND_COUNT):
        round_bandwidths = np.maximum(bandwidths, bandwidths ** (i / _ANNEALING_ROUND_COUNT))
        round_progress = scale_progress(fit.progress, *progress_bounds[i : i + 2])
        axes = _minimize_loss(axes, squared_distances, round_bandwidths, tradeoff, steps_per_round, round_progress)
    final_progress = scale_progress(fit.progress, 0.55, 1)
    return _minimize_loss(axes, squared_distances, bandwidths, tradeoff, n_iter // 2, final_progress).T


def compute_bandwidths(squared_distances: Array, k: int, progress: ProgressCallback) -> Array:
    """Return (n,): each row's s at which exp(-squared distance / s) has perplexity `k`, as in `smoothed_recall`."""
    row_count = len(squared_distances)

    def calibrate_block(row_indices: Array) -> Array:
        off_diagonal_mask = row_indices[:, None] != np.arange(row_count)
        block = squared_distances[row_indices][off_diagonal_mask].reshape(len(row_indices), -1)
        precisions = calibrate_precisions(block - block.min(axis=1, keepdims=True).astype(np.float64), k)
        # The precision is NaN for a row that is equidistant from all others, where any bandwidth will do.
        return np.maximum(1 / np.nan_to_num(precisions, nan=1), _MIN_BANDWIDTH)

    bandwidths = np.empty(row_count)
    blocks = split_row_blocks(np.arange(row_count), row_count)
    for row_indices, block_bandwidths in zip(blocks, map_in_threads(calibrate_block, blocks), strict=True):
        bandwidths[row_indices] = block_bandwidths
        progress((row_indices[-1] + 1) / row_count)
    return bandwidths


def compute_loss(axes: Array, squared_distances: Array, bandwidths: Array, tradeoff: float) -> tuple[float, Array]:
    """Return the loss summed over rows, and its (2, n) gradient. `axes` is first scaled to a mean distance of 1."""
    n = len(squared_distances)
    # The pair counts are multiplied by the relative cost of one pair in each kernel.
    distance_terms = sum_in_threads(lambda *stripe: _sum_distances(axes, *stripe), 4 * n * n) / (n * (n - 1))
    mean_distance = distance_terms[2].sum()
    scaled = axes / mean_distance
    sums = sum_in_threads(
        lambda *stripe: _sum_divergences(scaled, squared_distances, bandwidths, tradeoff, *stripe), 20 * n * n
    )
    return sums[2].sum(), (sums[:2] - (sums[:2] * scaled).sum() * 2 * distance_terms[:2]) / mean_distance


def _minimize_loss(
    axes: Array,
    squared_distances: Array,
    bandwidths: Array,
    tradeoff: float,
    max_steps: int,
    progress: ProgressCallback,
) -> Array:
    """Return the (2, n) result of up to `max_steps` L-BFGS iterations from `axes`."""
    call_counter = count(1)
    # Diagonal preconditioner: in these units, rows in dense and in sparse regions need steps of similar size.
    scales = np.sqrt(np.maximum(bandwidths, np.median(bandwidths) / 100))

    def compute_objective(variables: Array) -> tuple[float, Array]:
        progress(min(next(call_counter) / max_steps, 1))
        loss, gradient = compute_loss(variables.reshape(2, -1) * scales, squared_distances, bandwidths, tradeoff)
        return loss, (gradient * scales).ravel()

    initial = axes / axes.std() / 2 / scales
    result = minimize(compute_objective, initial.ravel(), jac=True, method="L-BFGS-B", options={"maxiter": max_steps})
    return result.x.reshape(2, -1) * scales


@fastmath_kernel
def _sum_distances(axes: Array, start: int, stride: int) -> Array:
    """Return (3, n): for the rows `start::stride`, the sums of the unit vectors to them (x, y) and of the distances."""
    out = np.zeros((3, axes.shape[1]))
    x, y = axes[0], axes[1]
    for i in range(start, len(x), stride):
        sum_x = sum_y = sum_length = 0.0
        for j in range(len(x)):
            dx, dy = x[i] - x[j], y[i] - y[j]
            length = np.sqrt(dx * dx + dy * dy + 1e-60)
            sum_x += dx / length
            sum_y += dy / length
            sum_length += length
        out[0, i], out[1, i], out[2, i] = sum_x, sum_y, sum_length
    return out


@fastmath_kernel
def _apply_log_softmax(logits: Array, self_index: int, probabilities: Array) -> None:
    """Overwrite `logits` with log-probabilities and fill `probabilities`. Entry `self_index` is excluded and gets 0."""
    logits[self_index] = logits[self_index - 1]
    max_logit = logits[0]
    for j in range(len(logits)):
        if logits[j] > max_logit:
            max_logit = logits[j]
    for j in range(len(logits)):
        probabilities[j] = np.exp(logits[j] - max_logit) if logits[j] - max_logit > _MIN_RELATIVE_LOGIT else 0.0
    probabilities[self_index] = 0.0
    total = 0.0
    for j in range(len(logits)):
        total += probabilities[j]
    log_normalizer = max_logit + np.log(total)
    for j in range(len(logits)):
        logits[j] -= log_normalizer
        probabilities[j] /= total
    logits[self_index] = 0.0


@fastmath_kernel
def _sum_divergences(
    axes: Array, squared_distances: Array, bandwidths: Array, tradeoff: float, start: int, stride: int
) -> Array:
    """Return (3, n): the gradient (x, y) of the loss of the rows `start::stride`, and the loss of each of them."""
    n = len(squared_distances)
    out = np.zeros((3, n))
    x, y, gradient_x, gradient_y = axes[0], axes[1], out[0], out[1]
    log_p, log_q, p, q = np.empty(n), np.empty(n), np.empty(n), np.empty(n)
    for i in range(start, n, stride):
        row, x0, y0, beta = squared_distances[i], x[i], y[i], 1 / bandwidths[i]
        for j in range(n):
            log_p[j] = -beta * row[j]
            log_q[j] = -beta * ((x0 - x[j]) ** 2 + (y0 - y[j]) ** 2)
        _apply_log_softmax(log_p, i, p)
        _apply_log_softmax(log_q, i, q)
        recall_loss = precision_loss = sum_x = sum_y = 0.0
        for j in range(n):
            recall_loss += p[j] * (log_p[j] - log_q[j])
            precision_loss += q[j] * (log_q[j] - log_p[j])
        for j in range(n):
            logit_gradient = tradeoff * (q[j] - p[j]) + (1 - tradeoff) * q[j] * (log_q[j] - log_p[j] - precision_loss)
            term_x, term_y = 2 * beta * logit_gradient * (x0 - x[j]), 2 * beta * logit_gradient * (y0 - y[j])
            sum_x += term_x
            sum_y += term_y
            gradient_x[j] += term_x
            gradient_y[j] += term_y
        gradient_x[i] -= sum_x
        gradient_y[i] -= sum_y
        out[2, i] = tradeoff * recall_loss + (1 - tradeoff) * precision_loss
    return out
