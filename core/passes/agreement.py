"""Passes that only the verdict reads: the order of distant points, and the nearest neighbors in both spaces."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from dimlens.core.distances.midranks import TIE_TOLERANCE
from dimlens.core.passes.base import SourcePass
from dimlens.core.passes.block import SourceBlock
from dimlens.core.passes.context import EvaluationContext
from dimlens.core.passes.sampling import Sample
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.jit import inline_kernel, kernel

# The number of distant points whose distances from a source are compared pairwise.
DISTANT_POINT_COUNT = 64


@inline_kernel
def _compare_distances(first: float, second: float, tolerance: float) -> int:
    """Return the sign of `second - first`, or 0 if that is within `tolerance` times `second`."""
    return int(second - first > tolerance * second) - int(first - second > tolerance * second)


@kernel
def _compute_concordant_fractions(data_distances: Array, embedding_distances: Array, tolerance: float) -> Array:
    """Return `FarOrder.concordant_fraction` of two (b, m) tables. Pairs that tie in both are excluded. O(b m²)."""
    fractions = np.empty(len(data_distances))
    for s in range(len(fractions)):
        in_data, in_embedding = data_distances[s], embedding_distances[s]
        sign_sum = pair_count = 0
        for j in range(len(in_data)):
            for i in range(j):
                data_sign = _compare_distances(in_data[i], in_data[j], tolerance)
                embedding_sign = _compare_distances(in_embedding[i], in_embedding[j], tolerance)
                sign_sum += data_sign * embedding_sign
                pair_count += (data_sign | embedding_sign) != 0
        fractions[s] = (1 + sign_sum / max(pair_count, 1)) / 2
    return fractions


@dataclass(frozen=True)
class FarOrder(SourcePass):
    # (sources,) the fraction of pairs of distant points that both spaces order alike. A tie in one space counts half.
    concordant_fraction: Array

    @classmethod
    def plan(cls, context: EvaluationContext, sample: Sample, *dependencies: Any) -> Array:
        """Return the embedding ranks of the distant points, evenly spaced from n / 4 to n - 1."""
        ranks = np.linspace(max(1, context.n // 4), context.n - 1, DISTANT_POINT_COUNT)
        return np.unique(ranks.round().astype(np.int64))

    @classmethod
    def scan(cls, context: EvaluationContext, block: SourceBlock, plan: Array) -> Self:
        distant_rows = block.embedding.order[:, plan]
        data_distances, embedding_distances = (
            np.take_along_axis(distance_block.distances, distant_rows, axis=1)
            for distance_block in (block.data, block.embedding)
        )
        return cls(_compute_concordant_fractions(data_distances, embedding_distances, TIE_TOLERANCE))


@dataclass(frozen=True)
class PairedNeighbors(SourcePass):
    """The k nearest neighbors of each source in both spaces, as (sources, k) canonical indices."""

    embedding_neighbors: Array
    data_neighbors: Array

    @classmethod
    def scan(cls, context: EvaluationContext, block: SourceBlock, plan: None) -> Self:
        return cls(block.embedding.find_neighbors(context.k), block.data.find_neighbors(context.k))
