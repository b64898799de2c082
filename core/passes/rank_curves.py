"""Per-source statistics of the co-ranking matrix, computed without building it.

R is a rank in the data, r a rank in the embedding, and K a neighborhood size.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from dimlens.core.passes.base import SourcePass, summed_field
from dimlens.core.passes.block import SourceBlock
from dimlens.core.passes.context import EvaluationContext
from dimlens.core.passes.sampling import Sample
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.caching import get_or_compute
from dimlens.core.utils.jit import fastmath_kernel

_NEIGHBORHOOD_SIZE_COUNT = 56
# The number of running sums that _accumulate_rank_sums updates.
_SUM_COUNT = 7


def get_neighborhood_sizes(context: EvaluationContext) -> Array:
    """Return the ascending sizes K at which per-source sums are stored: log-spaced from 1 to n - 2, plus k."""

    def compute_sizes() -> Array:
        log_spaced = np.geomspace(1, context.n - 2, _NEIGHBORHOOD_SIZE_COUNT).round()
        return np.union1d(log_spaced, [context.k]).astype(np.int64)

    return get_or_compute(context.cache, "neighborhood_sizes", compute_sizes)


@fastmath_kernel
def _accumulate_rank_sums(
    in_data: Array, in_embedding: Array, ranks: Array, reciprocals: Array, area_weights: Array, sums: Array
) -> None:
    """Add the terms of consecutive `ranks` m to the running `sums` of one source.

    in_data, in_embedding : R of the m-th embedding neighbor, and r of the m-th data neighbor

    A pair enters the K x K block of the co-ranking matrix at K = max(R, r).
    """
    overlap = asymmetry = false_rank_sum = missing_rank_sum = intrusion_error = extrusion_error = area = 0.0
    for i in range(len(ranks)):
        data_rank, embedding_rank, m = float(in_data[i]), float(in_embedding[i]), ranks[i]
        is_extrusion, is_intrusion = 1.0 if data_rank < m else 0.0, 1.0 if embedding_rank < m else 0.0
        new_pair_count = (1.0 if data_rank <= m else 0.0) + is_intrusion
        overlap += new_pair_count
        asymmetry += is_extrusion - is_intrusion
        false_rank_sum += (data_rank if data_rank > m else 0.0) - is_intrusion * m
        missing_rank_sum += (embedding_rank if embedding_rank > m else 0.0) - is_extrusion * m
        intrusion_error += abs(data_rank - m) * reciprocals[i]
        extrusion_error += abs(embedding_rank - m) * reciprocals[i]
        area += new_pair_count * area_weights[i]
    sums[0] += overlap
    sums[1] += asymmetry
    sums[2] += false_rank_sum
    sums[3] += missing_rank_sum
    sums[4] += intrusion_error
    sums[5] += extrusion_error
    sums[6] += area


@fastmath_kernel
def _compute_rank_sums(data_ranks: Array, embedding_order: Array, sizes: Array, tables: Array) -> tuple[Array, Array]:
    """Return the running sums at each size, (7, b, sizes), and the pair count for each max(R, r), (n,). O(b n).

    tables : (3, n), for each rank m: m, 1 / m, and its weight in the area under R_NX
    """
    source_count, n = data_ranks.shape
    out, max_rank_counts = np.empty((_SUM_COUNT, source_count, len(sizes))), np.zeros(n, np.int32)
    in_data, in_embedding = np.empty(n, np.uint32), np.empty(n, np.uint32)
    for s in range(source_count):
        ranks, order = data_ranks[s], embedding_order[s]
        for r in range(n):
            in_data[r] = ranks[order[r]]
        for r in range(n):
            in_embedding[in_data[r]] = r
        for m in range(n):
            max_rank_counts[m] += (in_data[m] <= m) + (in_embedding[m] < m)
        sums, start = np.zeros(_SUM_COUNT), 1
        for size_index in range(len(sizes)):
            segment = slice(start, sizes[size_index] + 1)
            _accumulate_rank_sums(
                in_data[segment],
                in_embedding[segment],
                tables[0][segment],
                tables[1][segment],
                tables[2][segment],
                sums,
            )
            for term in range(_SUM_COUNT):
                out[term, s, size_index] = sums[term]
            start = sizes[size_index] + 1
    return out, max_rank_counts


@dataclass(frozen=True)
class RankCurves(SourcePass):
    """Rank statistics at each of `neighborhood_sizes`. Fields are (sources, sizes) unless stated otherwise."""

    # The number of neighbors with R <= K and r <= K.
    overlap: Array
    # Among those, the number with R < r minus the number with R > r.
    rank_asymmetry: Array
    # The sum of R - K over false neighbors, and of r - K over missing neighbors.
    false_rank_excess: Array
    missing_rank_excess: Array
    # The sum of |R - r| / r over r <= K, and of |R - r| / R over R <= K.
    intrusion_error: Array
    extrusion_error: Array
    # (sources,) the area under R_NX, over every K.
    rnx_area: Array
    # (n,) the number of pairs with max(R, r) = m, over all sources.
    max_rank_counts: Array = summed_field()

    @classmethod
    def plan(cls, context: EvaluationContext, sample: Sample, *dependencies: object) -> tuple[Array, Array, float]:
        """Return the neighborhood sizes, the tables of `_compute_rank_sums`, and the area of a random embedding."""
        n, k = context.n, np.arange(1.0, context.n - 1)
        normalizer = (1 / k).sum()
        area_weights = np.cumsum(((n - 1) / (k**2 * (n - 1 - k)))[::-1])[::-1] / normalizer
        tables = np.zeros((3, n))
        tables[:, 1:-1] = k, 1 / k, area_weights
        return get_neighborhood_sizes(context), tables, (1 / (n - 1 - k)).sum() / normalizer

    @classmethod
    def scan(cls, context: EvaluationContext, block: SourceBlock, plan: tuple[Array, Array, float]) -> Self:
        sizes, tables, chance_area = plan
        sums, max_rank_counts = _compute_rank_sums(block.data.ranks, block.embedding.order, sizes, tables)
        overlap, asymmetry, false_rank_sums, missing_rank_sums, intrusion_error, extrusion_error, area = sums
        # There are K - overlap false neighbors and as many missing ones. Subtract K from the rank of each.
        rank_offsets = sizes * (sizes - overlap)
        return cls(
            overlap,
            asymmetry,
            false_rank_sums - rank_offsets,
            missing_rank_sums - rank_offsets,
            intrusion_error,
            extrusion_error,
            area[:, -1] - chance_area,
            max_rank_counts.astype(np.int64),
        )

    @property
    def neighborhood_sizes(self) -> Array:
        return get_neighborhood_sizes(self.scene)

    @property
    def k_index(self) -> int:
        """The index of the setting k in `neighborhood_sizes`."""
        return int(np.searchsorted(self.neighborhood_sizes, self.scene.k))

    def compute_mean_overlap(self) -> tuple[Array, Array]:
        """Return sizes K and the mean overlap at each: every K if the pass is exact, else `neighborhood_sizes`."""
        if self.estimate:
            return self.neighborhood_sizes, self.sample.mean(self.overlap)
        return np.arange(1, self.scene.n - 1), np.cumsum(self.max_rank_counts[1:-1]) / len(self.sample.row_indices)
