"""The co-ranking matrix (Lee & Verleysen 2009), with binned ranks."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from dimlens.core.passes.base import SourcePass, summed_field
from dimlens.core.passes.block import SourceBlock
from dimlens.core.passes.context import EvaluationContext
from dimlens.core.passes.sampling import Sample
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.jit import kernel

_MAX_BIN_COUNT = 128


def compute_rank_bin_edges(row_count: int) -> Array:
    """Return the first rank of each bin, followed by `row_count`. On small data, every rank has its own bin."""
    return np.linspace(1, row_count, min(_MAX_BIN_COUNT, row_count - 1) + 1).round().astype(np.int64)


@kernel
def _count_rank_pairs(reference_ranks: Array, embedding_ranks: Array, bin_by_rank: Array, bin_count: int) -> Array:
    """Return the (bin_count + 1, bin_count + 1) histogram of two (sources, n) arrays of ranks.

    The last bin holds rank 0, which is the source itself.
    """
    counts = np.zeros((bin_count + 1, bin_count + 1), np.int64)
    for source in range(len(reference_ranks)):
        for j in range(reference_ranks.shape[1]):
            counts[bin_by_rank[reference_ranks[source, j]], bin_by_rank[embedding_ranks[source, j]]] += 1
    return counts


@dataclass(frozen=True)
class CoRanking(SourcePass):
    # The number of pairs by [bin of the reference rank, bin of the embedding rank].
    counts: Array = summed_field()

    @classmethod
    def plan(cls, context: EvaluationContext, sample: Sample, *previous_passes: object) -> Array:
        """Return the bin index of each rank. Rank 0 gets the extra last bin, so the first entry is the bin count."""
        bin_widths = np.diff(compute_rank_bin_edges(context.n))
        return np.append(len(bin_widths), np.repeat(np.arange(len(bin_widths)), bin_widths)).astype(np.uint8)

    @classmethod
    def scan(cls, context: EvaluationContext, block: SourceBlock, plan: Array) -> Self:
        return cls(_count_rank_pairs(block.data.ranks, block.embedding.ranks, plan, int(plan[0]))[:-1, :-1])
