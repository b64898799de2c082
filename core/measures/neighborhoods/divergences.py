"""The pass for KL divergences between each source's Gaussian neighbor distributions in the two spaces."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from dimlens.core.distances.midranks import TIE_TOLERANCE
from dimlens.core.distances.perplexity import calibrate_precisions, compute_row_dot_products, compute_softmin
from dimlens.core.errors import COLLAPSED_EMBEDDING_MESSAGE, K_TOO_SMALL_MESSAGE, Inapplicable
from dimlens.core.passes.base import SourcePass
from dimlens.core.passes.block import DistanceBlock, SourceBlock
from dimlens.core.passes.context import EvaluationContext
from dimlens.core.passes.pair_sums import PairSums
from dimlens.core.passes.sampling import Sample
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.caching import get_or_compute


def _compute_shifted_squares(block: DistanceBlock) -> Array:
    """Return (sources, n - 1): the squared distances to the other rows, minus their minimum."""
    distances = block.distances
    off_diagonal_mask = block.row_indices[:, None] != np.arange(distances.shape[1])
    squared_distances = np.square(distances[off_diagonal_mask]).reshape(len(distances), -1)
    minima = squared_distances.min(axis=1, keepdims=True)
    squared_distances -= minima
    squared_distances[squared_distances <= TIE_TOLERANCE * minima] = 0
    return squared_distances


def _compute_neighbor_distributions(block: DistanceBlock, perplexity: int) -> tuple[Array, Array, Array]:
    """Return the (sources, 1) Gaussian precisions that give `perplexity`, and p and ln p, (sources, n - 1) each."""
    squared_distances = _compute_shifted_squares(block)
    precisions = calibrate_precisions(squared_distances, perplexity)[:, None]
    p, log_normalizer = compute_softmin(squared_distances * precisions)
    return precisions, p, -squared_distances * precisions - log_normalizer[:, None]


@dataclass(frozen=True)
class Divergences(SourcePass):
    """Fields are (sources,). p is the distribution in the data and q that in the embedding, with the same precision."""

    after = (PairSums,)
    kl_p_q: Array
    kl_q_p: Array

    @classmethod
    def cost(cls, context: EvaluationContext, exact: bool) -> float:
        if context.k < 2:
            raise Inapplicable(K_TOO_SMALL_MESSAGE)
        return 40.0 * context.n

    @classmethod
    def plan(cls, context: EvaluationContext, sample: Sample, *earlier: Any) -> float:
        """Return the scale factor that gives the embedding the same mean distance as the data."""
        (sums,) = earlier
        if not sums.embedding_mean.any():
            raise Inapplicable(COLLAPSED_EMBEDDING_MESSAGE)
        return float(sums.sample.mean(sums.data_mean) / sums.sample.mean(sums.embedding_mean))

    @classmethod
    def scan(cls, context: EvaluationContext, block: SourceBlock, plan: float) -> Self:
        precisions, p, log_p = get_or_compute(
            block.data.cache,
            f"neighbor distributions {context.k}",
            lambda: _compute_neighbor_distributions(block.data, context.k),
        )
        energies = _compute_shifted_squares(block.embedding) * (precisions * plan**2)
        q, log_normalizer = compute_softmin(energies)
        log_ratio = log_p + energies + log_normalizer[:, None]
        return cls(compute_row_dot_products(p, log_ratio), -compute_row_dot_products(q, log_ratio))
