"""Passes for each source's term of the topographic product, with direct and with geodesic distances."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from dimlens.core.distances.geodesic import Geodesic
from dimlens.core.errors import COLLAPSED_EMBEDDING_MESSAGE, Inapplicable
from dimlens.core.passes.base import SourcePass
from dimlens.core.passes.block import DistanceBlock, SourceBlock
from dimlens.core.passes.budget import check_cost_limit
from dimlens.core.passes.context import EvaluationContext
from dimlens.core.passes.embedding_space import get_embedding_space
from dimlens.core.passes.sampling import Sample
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.caching import get_or_compute
from dimlens.core.utils.jit import fastmath_kernel

# The geodesic metrics of the data (None if its own metric is geodesic) and of the embedding, and the rank weights.
_GeodesicPlan = tuple[Geodesic | None, Geodesic, Array]


def _compute_rank_weights(n: int) -> Array:
    """Return (n,): the coefficient of each rank's term in the mean over K of (the sum of the first K terms) / 2K."""
    return np.append(0, np.cumsum(1 / np.arange(n - 1, 0, -1.0))[::-1] / (2 * (n - 1)))


@fastmath_kernel
def _sum_log_ratios(log_products: Array, data_order: Array, embedding_order: Array, weights: Array) -> Array:
    """Return (sources,): the weighted sum over ranks of the difference in ln(D d) between the two orders.

    log_products : (sources, n), ln(D d). Terms with a zero distance are skipped; the sum is NaN if all are.
    """
    out = np.empty(len(log_products))
    for i in range(len(log_products)):
        row, data_neighbors, embedding_neighbors = log_products[i], data_order[i], embedding_order[i]
        total, term_count = 0.0, 0
        for rank in range(len(row)):
            data_term, embedding_term = row[data_neighbors[rank]], row[embedding_neighbors[rank]]
            is_finite = (data_term > -np.inf) & (embedding_term > -np.inf)
            total += (embedding_term - data_term) * weights[rank] if is_finite else 0.0
            term_count += is_finite
        out[i] = total if term_count else np.nan
    return out


def _compute_products(data: DistanceBlock, embedding: DistanceBlock, weights: Array) -> Array:
    log_products = data.distances * embedding.distances
    with np.errstate(divide="ignore"):
        np.log(log_products, out=log_products)
    return _sum_log_ratios(log_products, data.order, embedding.order, weights)


@dataclass(frozen=True)
class TopographicProducts(SourcePass):
    product: Array

    @classmethod
    def cost(cls, context: EvaluationContext, exact: bool) -> float:
        return 4.0 * context.n

    @classmethod
    def plan(cls, context: EvaluationContext, sample: Sample, *earlier: Any) -> Array:
        return _compute_rank_weights(context.n)

    @classmethod
    def scan(cls, context: EvaluationContext, block: SourceBlock, plan: Array) -> Self:
        return cls(_compute_products(block.data, block.embedding, plan))


@dataclass(frozen=True)
class GeodesicTopographicProducts(SourcePass):
    product: Array

    @classmethod
    def cost(cls, context: EvaluationContext, exact: bool) -> float:
        # Connecting well-separated clusters compares nearly all pairs of rows.
        data_pair_cost = 0 if context.space.metric == "geodesic" else context.space.distance_cost_ns + 3
        check_cost_limit(
            context,
            context.n**2 * (data_pair_cost + context.layout.distance_cost_ns + 4),
            "Building the two spanning trees",
        )
        return 250.0 * context.n

    @classmethod
    def plan(cls, context: EvaluationContext, sample: Sample, *earlier: Any) -> _GeodesicPlan:
        space, embedding_space = context.space, get_embedding_space(context)
        if not embedding_space.first_duplicate_index.any():
            raise Inapplicable(COLLAPSED_EMBEDDING_MESSAGE)
        data_metric = None
        if space.metric != "geodesic":
            data_metric = get_or_compute(space.cache, "geodesic", space.build_geodesic_metric)
        embedding_metric = get_or_compute(context.cache, "geodesic", embedding_space.build_geodesic_metric)
        return data_metric, embedding_metric, _compute_rank_weights(context.n)

    @classmethod
    def scan(cls, context: EvaluationContext, block: SourceBlock, plan: _GeodesicPlan) -> Self:
        data_metric, embedding_metric, weights = plan
        data = block.data
        if data_metric is not None:
            data = get_or_compute(block.data.cache, "geodesic", lambda: DistanceBlock(data_metric, block.row_indices))
        return cls(_compute_products(data, DistanceBlock(embedding_metric, block.row_indices, data), weights))
