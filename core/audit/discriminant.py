"""Linear projections of rows, computed from their squared distances alone."""

import numpy as np
from scipy.linalg import lapack

from dimlens.core.utils.arrays import Array

# The fit is cubic in the row count, so further rows are only projected.
MAX_TRAINING_ROWS = 400


def _factorize(gram: Array, ridge: float) -> Array | None:
    """Return the upper Cholesky factor of `gram` plus `ridge` on its diagonal, or None if that is indefinite."""
    regularized = gram.copy()
    regularized.flat[:: len(gram) + 1] += ridge
    factor, is_indefinite = lapack.spotrf(regularized.T, overwrite_a=True)
    return None if is_indefinite else factor


def project_on_discriminant(squared_distances: Array, is_second: Array, is_euclidean: bool = False) -> Array:
    """Return each row's out-of-sample coordinate (m,) on the ridge discriminant of two sets, in distance units.

    Any cut separates the rows that it was fitted to, so a training row gets its leave-one-out prediction. The first
    `MAX_TRAINING_ROWS` rows must be a random sample that holds rows of both sets. `is_euclidean` skips the check for
    negative eigenvalues.
    """
    count = min(len(is_second), MAX_TRAINING_ROWS)
    # The ridge bounds the condition number by the row count, so single precision suffices.
    training = squared_distances[:count, :count]
    row_means = training.mean(axis=1)
    gram = -0.5 * (training - row_means - (row_means - row_means.mean())[:, None])
    # The total variance, and more for few rows: a close fit to a short curve has a step where the sets meet.
    ridge = (row_means.mean() / 2 or 1.0) * (MAX_TRAINING_ROWS / count) ** 2
    # A negative eigenvalue that nearly cancels the ridge would dominate the fit.
    while not is_euclidean and _factorize(gram, ridge / 2) is None:
        ridge *= 2
    while (factor := _factorize(gram, ridge)) is None:
        ridge *= 2
    inverse_factor = lapack.strtri(factor, overwrite_c=True)[0]
    inverse_diagonal = np.einsum("ij,ij->i", inverse_factor, inverse_factor)
    target = (is_second[:count] - is_second[:count].mean()).astype(np.float32)
    weights = inverse_factor @ (target @ inverse_factor)
    # Leaving a row out shifts the intercept towards the other set, which the second term undoes.
    leave_one_out = target + target / (count - 1) - weights / (inverse_diagonal - 1 / (count * ridge))
    held_out = 0.5 * (weights @ row_means - weights @ squared_distances[:count, count:])
    # In a non-Euclidean metric the squared norm can be negative. The Cauchy-Schwarz inequality gives a lower bound.
    fitted, squared_target_norm = gram @ weights, float(target @ gram @ target)
    bound = (fitted @ target) ** 2 / squared_target_norm if squared_target_norm > 0 else 0
    norm = np.sqrt(max(float(fitted @ weights), float(bound))) or 1.0
    return np.concatenate([leave_one_out, held_out], dtype=float) / norm


def project_on_centroid_axis(squared_distances: Array, is_start: Array, is_end: Array) -> tuple[Array, float]:
    """Return each row's coordinate (m,) on the axis through two centroids, and the distance between the centroids.

    A row's distance to itself is left out of the means, so that noise does not move it towards its own centroid.
    """
    masks = np.array([is_start, is_end], squared_distances.dtype)
    sums, counts = (masks @ squared_distances).astype(float), masks.sum(axis=1)
    block_means = sums @ masks.T / np.outer(counts, counts)
    length = float(np.sqrt(max(block_means[0, 1] - block_means.trace() / 2, 0)))
    to_start, to_end = sums / np.maximum(counts[:, None] - masks, 1)
    return (to_start - to_end) / (2 * length or np.inf), length
