"""Calibration of Gaussian neighborhoods to a target perplexity."""

import numpy as np

from dimlens.core.utils.arrays import Array

_MAX_ITERATION_COUNT = 100
_MAX_LOG_STEP = 3
# Newton's method converges quadratically, so the remaining error is about the square of this.
_STEP_TOLERANCE = 1e-6
# Above this energy exp() is slow and the weight is negligible. No logarithm is taken of a clipped weight.
_MAX_ENERGY = 600


def compute_row_dot_products(left_matrix: Array, right_matrix: Array) -> Array:
    return np.einsum("ij,ij->i", left_matrix, right_matrix)


def compute_softmin(energies: Array) -> tuple[Array, Array]:
    """Return (b, m) probabilities proportional to exp(-energies) in each row, and the (b,) log normalizers."""
    weights = np.maximum(-energies, -_MAX_ENERGY)
    np.exp(weights, out=weights)
    normalizers = weights.sum(axis=1)
    weights /= normalizers[:, None]
    return weights, np.log(normalizers)


def calibrate_precisions(shifted_distances: Array, perplexity: float) -> Array:
    """Return the (b,) precisions beta at which each row of exp(-beta * shifted_distances) has `perplexity`.

    shifted_distances : (b, m) squared distances minus each row's minimum

    Uses Newton's method on log(beta), safeguarded by bisection. If `perplexity` or more entries tie at the minimum,
    there is no solution, and the target is just above their count. The result is NaN for a row of equal entries.
    """
    tie_counts = np.count_nonzero(shifted_distances == 0, axis=1)
    target_entropies = np.log(np.maximum(perplexity, tie_counts + 0.5))
    kth_distances = np.partition(shifted_distances, int(perplexity), axis=1)[:, int(perplexity)]
    log_betas, lower_bounds, upper_bounds = np.full((3, len(shifted_distances)), [[np.nan], [-np.inf], [np.inf]])
    active_rows = np.flatnonzero(tie_counts < shifted_distances.shape[1])
    log_betas[active_rows] = np.log(
        3 / np.where(kth_distances > 0, kth_distances, shifted_distances.max(axis=1))[active_rows]
    )
    for _ in range(_MAX_ITERATION_COUNT):
        if not len(active_rows):
            break
        active_log_betas = log_betas[active_rows]
        energies = shifted_distances[active_rows] * np.exp(active_log_betas)[:, None]
        weights, log_normalizers = compute_softmin(energies)
        weights *= energies
        mean_energies = weights.sum(axis=1)
        residuals = log_normalizers + mean_energies - target_entropies[active_rows]
        # The derivative of the entropy with respect to log(beta) is minus the variance of the energy.
        variances = np.maximum(compute_row_dot_products(weights, energies) - mean_energies**2, 1e-300)
        lower_bounds[active_rows[residuals > 0]] = active_log_betas[residuals > 0]
        upper_bounds[active_rows[residuals < 0]] = active_log_betas[residuals < 0]
        steps = np.clip(residuals / variances, -_MAX_LOG_STEP, _MAX_LOG_STEP)
        is_converged = np.abs(steps) < _STEP_TOLERANCE
        is_in_bracket = is_converged | (
            (lower_bounds[active_rows] < active_log_betas + steps)
            & (active_log_betas + steps < upper_bounds[active_rows])
        )
        log_betas[active_rows] = active_log_betas + steps
        bisected_rows = active_rows[~is_in_bracket]
        log_betas[bisected_rows] = (lower_bounds[bisected_rows] + upper_bounds[bisected_rows]) / 2
        active_rows = active_rows[~is_converged]
    return np.exp(log_betas)
