"""Moments of each source's distances: D in the data, and d in the embedding."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from dimlens.core.passes.base import SourcePass
from dimlens.core.passes.block import SourceBlock
from dimlens.core.passes.context import EvaluationContext
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.jit import fastmath_kernel


@fastmath_kernel
def compute_row_moments(data_distances: Array, embedding_distances: Array, row_indices: Array) -> Array:
    """Return the fields of PairSums as (7, b), from (b, n) distances. Column row_indices[s] is excluded from row s."""
    out, pair_count = np.empty((7, len(row_indices))), data_distances.shape[1] - 1
    for s in range(len(row_indices)):
        data_row, embedding_row = data_distances[s], embedding_distances[s]
        # Sums are shifted by one of the distances, so that equal distances have a variance of exactly 0.
        data_shift, embedding_shift = data_row[row_indices[s] - 1], embedding_row[row_indices[s] - 1]
        x = y = xx = yy = xy = error_sum = sammon_sum = 0.0
        for segment in (slice(0, row_indices[s]), slice(row_indices[s] + 1, pair_count + 1)):
            data, embedding = data_row[segment], embedding_row[segment]
            for j in range(len(data)):
                u, v, error = data[j] - data_shift, embedding[j] - embedding_shift, (data[j] - embedding[j]) ** 2
                x, y, xx, yy, xy = x + u, y + v, xx + u * u, yy + v * v, xy + u * v
                error_sum += error
                sammon_sum += error / data[j] if data[j] > 0 else 0.0
        x, y = x / pair_count, y / pair_count
        out[0, s], out[1, s] = data_shift + x, embedding_shift + y
        out[2, s], out[3, s], out[4, s] = xx / pair_count - x * x, yy / pair_count - y * y, xy / pair_count - x * y
        out[5, s], out[6, s] = error_sum / pair_count, sammon_sum / pair_count
    return out


@dataclass(frozen=True)
class PairSums(SourcePass):
    """The moments of D and d over the n - 1 other rows. Each field is (sources,)."""

    data_mean: Array
    embedding_mean: Array
    data_variance: Array
    embedding_variance: Array
    covariance: Array
    # The mean of (D - d)^2.
    mean_squared_error: Array
    # The mean of (D - d)^2 / D, with 0 where D is 0.
    mean_sammon_error: Array

    @classmethod
    def scan(cls, context: EvaluationContext, block: SourceBlock, plan: None) -> Self:
        return cls(*compute_row_moments(block.data.distances, block.embedding.distances, block.row_indices))

    @property
    def moments(self) -> tuple[Array, Array, Array, Array, Array]:
        return self.data_mean, self.embedding_mean, self.data_variance, self.embedding_variance, self.covariance

    @property
    def data_mean_square(self) -> Array:
        return self.data_variance + self.data_mean**2

    @property
    def embedding_mean_square(self) -> Array:
        return self.embedding_variance + self.embedding_mean**2

    @property
    def mean_product(self) -> Array:
        return self.covariance + self.data_mean * self.embedding_mean


def compute_pooled_correlation(
    source_pass: SourcePass, x_mean: Array, y_mean: Array, x_variance: Array, y_variance: Array, covariance: Array
) -> tuple[float, Array]:
    """Return Pearson's r over all pairs, by the law of total covariance, and the (sources,) r of each source."""
    mean = source_pass.sample.mean
    x, y = x_mean - x_mean[0], y_mean - y_mean[0]
    x, y = x - mean(x), y - mean(y)
    pooled = mean(covariance + x * y) / np.sqrt(mean(x_variance + x * x) * mean(y_variance + y * y))
    return float(pooled), covariance / np.sqrt(x_variance * y_variance)
