"""The global term of the `balanced` loss: stress between all rows and a few landmarks.

It fits the embedding distances d to a linear function of the data distances D, with free slope and intercept. In high
dimensions all distances are large and similar, so requiring proportionality would collapse the clusters.
"""

import numpy as np

from dimlens.core.projections.declaration import FitContext
from dimlens.core.projections.solvers.landmarks import DistanceTable, compute_landmark_table
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.jit import fastmath_kernel
from dimlens.core.utils.parallel import map_in_threads
from dimlens.core.utils.progress import ignore_progress

_ZERO, _ONE, _EPSILON = np.float32(0), np.float32(1), np.float32(1e-12)
_LANDMARK_COUNT = 192
# A row's median distance to the landmarks is clipped at this quantile over the rows.
_OUTLIER_QUANTILE = 0.98
# Residuals are clipped at this fraction of the mean distance (Huber loss), so that no row is torn from its neighbors.
_MAX_RELATIVE_RESIDUAL = 0.55
# Keeps the slope finite while d and D are uncorrelated.
_MIN_CORRELATION = 0.3
# A smaller variance is rounding error.
_MIN_VARIANCE = 1e-12
_TASK_ROW_COUNT = 8192


def compute_clipped_landmark_table(fit: FitContext) -> DistanceTable:
    """Return the landmark distances, scaled to mean 1. Outliers are clipped so that they do not dominate the scale."""
    landmark_count = min(fit.space.n, _LANDMARK_COUNT)
    table = compute_landmark_table(fit, fit.space.compute_distances, landmark_count, ignore_progress)
    distances = table.distances
    blocks = np.array_split(distances, -(-fit.space.n // _TASK_ROW_COUNT), axis=1)
    medians = np.concatenate([np.median(block, axis=0) for block in blocks])
    max_median = np.quantile(medians, _OUTLIER_QUANTILE, method="lower")
    scales = np.divide(max_median, medians, out=np.ones_like(medians), where=(medians > max_median) & (max_median > 0))
    for row, landmark in zip(distances, table.landmarks, strict=True):
        row *= np.minimum(scales, scales[landmark])
    mean_distance = float(distances.mean(dtype=np.float64))
    distances /= mean_distance
    return DistanceTable(table.landmarks, distances, table.unit * mean_distance)


class LandmarkStressPenalty:
    """A loss term of about `weight` * (1 - the correlation of d and D), for points permuted by `order`."""

    def __init__(self, table: DistanceTable, order: Array, weight: float) -> None:
        self._weight, self._landmarks = weight, np.argsort(order)[table.landmarks]
        self._distances = table.distances.T[order]
        # The regression lags by one step, which saves a pass. The first step has none, so its gradient is 0.
        self._regression, self._mean_distance = np.zeros(3, np.float32), 1.0

    def __call__(self, points: Array) -> Array:
        """Return the float32 (n, 2) gradient at `points`, and refit the regression to them."""
        landmark_axes, gradient = np.ascontiguousarray(points[self._landmarks].T), np.empty_like(points)

        def process_block(start: int) -> Array:
            rows = slice(start, start + _TASK_ROW_COUNT)
            return compute_stress_gradient(
                points[rows],
                landmark_axes,
                self._distances[rows],
                self._regression,
                self._mean_distance,
                gradient[rows],
            )

        starts = range(0, len(points), _TASK_ROW_COUNT)
        sums = np.sum(list(map_in_threads(process_block, starts)), axis=0) if len(starts) > 1 else process_block(0)
        self._fit_regression(sums)
        # The weight in the denominator keeps the step stable while the embedding is small.
        return gradient * np.float32(self._weight / (self._mean_distance**2 + self._weight) / len(self._landmarks))

    def _fit_regression(self, sums: Array) -> None:
        """Regress D on d and invert the line. Regressing d on D would shrink the embedding."""
        moments = (sums[2:] / sums[1]).tolist()
        embedding_mean, data_mean, embedding_mean_square, data_mean_square, mean_product = moments
        embedding_variance = max(embedding_mean_square - embedding_mean**2, _MIN_VARIANCE)
        data_variance = max(data_mean_square - data_mean**2, _MIN_VARIANCE)
        min_covariance = _MIN_CORRELATION * (embedding_variance * data_variance) ** 0.5
        slope = embedding_variance / max(mean_product - embedding_mean * data_mean, min_covariance)
        intercept = embedding_mean - slope * data_mean
        self._mean_distance = float(sums[0] / self._distances.size)
        self._regression = np.array([slope, intercept, _MAX_RELATIVE_RESIDUAL * self._mean_distance], np.float32)


@fastmath_kernel
def compute_stress_gradient(
    points: Array, landmark_axes: Array, distances: Array, regression: Array, full_weight_distance: float, out: Array
) -> Array:
    """Write to `out` each point's sum of clipped residuals along the directions from the m landmarks.

    points, out : float32 (b, 2)
    landmark_axes : float32 (2, m)
    distances : float32 (b, m), the data distances D
    regression : float32 (3,), slope, intercept and maximum residual
    full_weight_distance : pairs with a smaller d are down-weighted, because the t-SNE term determines them

    Return (7,): the sums of d and of the weights, then the weighted sums of d, D, d², D² and d D.
    """
    x, y, sums = landmark_axes[0], landmark_axes[1], np.zeros(7)
    slope, intercept, max_residual = regression[0], regression[1], regression[2]
    weight_scale = np.float32(1 / full_weight_distance**2)
    for i in range(len(points)):
        x0, y0 = points[i, 0], points[i, 1]
        sum_x = sum_y = sum_d = sum_w = sum_wd = sum_wD = sum_wdd = sum_wDD = sum_wdD = _ZERO
        for j in range(len(x)):
            dx, dy, D = x0 - x[j], y0 - y[j], distances[i, j]
            squared_distance = dx * dx + dy * dy + _EPSILON
            d, weight = np.sqrt(squared_distance), min(squared_distance * weight_scale, _ONE)
            coefficient = weight * min(max(d - slope * D - intercept, -max_residual), max_residual) / d
            sum_x += coefficient * dx
            sum_y += coefficient * dy
            sum_d += d
            sum_w += weight
            sum_wd += weight * d
            sum_wD += weight * D
            sum_wdd += weight * squared_distance
            sum_wDD += weight * D * D
            sum_wdD += weight * d * D
        out[i, 0], out[i, 1] = sum_x, sum_y
        for index, value in enumerate((sum_d, sum_w, sum_wd, sum_wD, sum_wdd, sum_wDD, sum_wdD)):
            sums[index] += value
    return sums
