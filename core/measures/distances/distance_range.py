"""Passes that find the minimum and maximum distances in each space, and passes that normalize by them."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from dimlens.core.distances.midranks import TIE_TOLERANCE
from dimlens.core.errors import COLLAPSED_EMBEDDING_MESSAGE, ZERO_DISTANCES_MESSAGE, Inapplicable
from dimlens.core.passes.base import SourcePass
from dimlens.core.passes.block import SourceBlock, SupportsDistances
from dimlens.core.passes.context import EvaluationContext
from dimlens.core.passes.embedding_space import get_embedding_space
from dimlens.core.passes.neighbor_graphs import find_data_neighbors
from dimlens.core.passes.sampling import Sample
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.jit import fastmath_kernel

# Of the Gaussian density kernel, as a fraction of the squared diameter.
_BANDWIDTH = 0.1
_SWEEP_ROW_COUNT, _SWEEP_COUNT = 16, 3


def _find_diameter(space: SupportsDistances, farthest_indices: Array, max_distances: Array, is_sampled: bool) -> float:
    """Return the largest distance, given each source's farthest row and its distance.

    A sample of sources seldom includes an end of the diameter, but one or two farthest-point sweeps reach it.
    """
    diameter = max_distances.max()
    for _ in range(_SWEEP_COUNT if is_sampled else 0):
        candidates = dict.fromkeys(farthest_indices[np.argsort(-max_distances, kind="stable")].tolist())
        distances = space.compute_distances(np.array(list(candidates)[:_SWEEP_ROW_COUNT]))
        farthest_indices, max_distances = distances.argmax(axis=1), distances.max(axis=1)
        diameter = max(diameter, max_distances.max())
    return float(diameter)


@dataclass(frozen=True)
class FarthestPoints(SourcePass):
    """Fields are (sources,): the farthest row and its distance, in each space."""

    data_indices: Array
    data_distances: Array
    embedding_indices: Array
    embedding_distances: Array

    @classmethod
    def scan(cls, context: EvaluationContext, block: SourceBlock, plan: None) -> Self:
        D, d, sources = block.data.distances, block.embedding.distances, np.arange(len(block.row_indices))
        data_indices, embedding_indices = D.argmax(axis=1), d.argmax(axis=1)
        return cls(data_indices, D[sources, data_indices], embedding_indices, d[sources, embedding_indices])

    def find_diameters(self) -> tuple[float, float]:
        """Return the largest distance in the data and in the embedding. Raise `Inapplicable` if either is 0."""
        if not (self.data_distances.any() and self.embedding_distances.any()):
            raise Inapplicable(COLLAPSED_EMBEDDING_MESSAGE if self.data_distances.any() else ZERO_DISTANCES_MESSAGE)
        return (
            _find_diameter(self.scene.space, self.data_indices, self.data_distances, bool(self.estimate)),
            _find_diameter(self.scene.layout, self.embedding_indices, self.embedding_distances, bool(self.estimate)),
        )


@fastmath_kernel
def _sum_gaussian_kernel(distances: Array, gamma: float) -> Array:
    """Return the row sums of exp(-gamma * distances²), for exponents down to -10.

    A Taylor series of exp(x / 32), squared five times, has 12 correct digits there. Unlike `np.exp`, it vectorizes.
    """
    out = np.empty(len(distances))
    for i in range(len(distances)):
        row, total = distances[i], 0.0
        for j in range(len(row)):
            x, term = row[j] * row[j] * (gamma / -32), 1.0
            for order in range(11, 0, -1):
                term = 1 + term * x * (1 / order)
            for _ in range(5):
                term *= term
            total += term
        out[i] = total
    return out


@dataclass(frozen=True)
class Densities(SourcePass):
    """Fields are (sources,): unnormalized Gaussian kernel density estimates."""

    after = (FarthestPoints,)
    data_density: Array
    embedding_density: Array

    @classmethod
    def cost(cls, context: EvaluationContext, exact: bool) -> float:
        return 3.0 * context.n

    @classmethod
    def plan(cls, context: EvaluationContext, sample: Sample, *earlier: Any) -> list[float]:
        """Return the kernel's gamma for the data and for the embedding."""
        (farthest,) = earlier
        return [1 / (_BANDWIDTH * diameter**2) for diameter in farthest.find_diameters()]

    @classmethod
    def scan(cls, context: EvaluationContext, block: SourceBlock, plan: list[float]) -> Self:
        return cls(
            _sum_gaussian_kernel(block.data.distances, plan[0]),
            _sum_gaussian_kernel(block.embedding.distances, plan[1]),
        )

    def to_probabilities(self) -> tuple[Array, Array]:
        """Return both densities, each scaled so that it would sum to 1 over all rows."""
        n, mean = self.scene.n, self.sample.mean
        return (
            self.data_density / (n * mean(self.data_density)),
            self.embedding_density / (n * mean(self.embedding_density)),
        )


@dataclass(frozen=True)
class MinMaxScaledErrors(SourcePass):
    after = (FarthestPoints,)
    # (sources,): the mean of |D - d| after scaling each to the range 0 to 1.
    mean_absolute_error: Array

    @classmethod
    def cost(cls, context: EvaluationContext, exact: bool) -> float:
        return 4.0 * context.n

    @classmethod
    def plan(cls, context: EvaluationContext, sample: Sample, *earlier: Any) -> tuple[Array, Array]:
        """Return the minimum and the range of the distances, each as (data, embedding)."""
        (farthest,) = earlier
        maxima = np.array(farthest.find_diameters())
        # A sample of sources would miss the closest pair.
        searches = find_data_neighbors(context.space, 1), get_embedding_space(context).find_neighbors(1)
        minima = np.array([neighbors.distances.min() for neighbors in searches])
        if (maxima <= minima * (1 + TIE_TOLERANCE)).any():
            raise Inapplicable(
                "Min-max scaling is undefined: all pairwise distances are equal in the data or in the map. Use "
                "another metric or measure."
            )
        return minima, maxima - minima

    @classmethod
    def scan(cls, context: EvaluationContext, block: SourceBlock, plan: tuple[Array, Array]) -> Self:
        minima, ranges = plan
        D, d = block.data.distances, block.embedding.distances
        errors = np.abs((D - minima[0]) / ranges[0] - (d - minima[1]) / ranges[1])
        errors[np.arange(len(errors)), block.row_indices] = 0
        return cls(errors.sum(axis=1) / (context.n - 1))
