"""Passes for the measures that rank pairs: the distances of all pairs or of a sample, and per-source statistics."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from dimlens.core.distances.midranks import TIE_TOLERANCE, compute_kendall_tau, compute_midranks, compute_spearman_rho
from dimlens.core.passes.auxiliary_variables import get_auxiliary_variables
from dimlens.core.passes.base import Replicates, SourcePass, WholePass
from dimlens.core.passes.block import DistanceBlock, SourceBlock
from dimlens.core.passes.budget import select_pair_sample_shape
from dimlens.core.passes.context import EvaluationContext
from dimlens.core.passes.sampling import Sample
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.caching import get_or_compute
from dimlens.core.utils.parallel import map_in_threads

_FOLD_COUNT = 16
# One pair that starts at a high-influence row is added for this many uniform pairs.
_UNIFORM_PAIRS_PER_INFLUENTIAL_PAIR = 8


def _compute_influence_probabilities(context: EvaluationContext) -> Array:
    """Return (n,) sampling probabilities with equal mass per nonzero influence level; all 0 if there is none."""
    levels = get_auxiliary_variables(context).influence_level
    weights = (levels > 0) / np.bincount(levels)[levels]
    return weights / (weights.sum() or 1)


@dataclass(frozen=True)
class PairSample(WholePass):
    """Distances of pairs of rows, D in the data and d in the embedding.

    data_distances, embedding_distances : (pairs,), all pairs or a uniform sample, which suffices for ranks
    importance_sample : None if exact, else (3, folds, pairs): D, d and the weight of the uniform pairs and of
        additional ones that start at high-influence rows
    """

    data_distances: Array
    embedding_distances: Array
    importance_sample: Array | None = None

    @classmethod
    def compute(cls, context: EvaluationContext) -> Self:
        sample_shape = select_pair_sample_shape(context)
        return cls._from_all_pairs(context) if sample_shape is None else cls._from_random_pairs(context, *sample_shape)

    @classmethod
    def _from_all_pairs(cls, context: EvaluationContext) -> Self:
        def compute_upper_triangle(row_indices: Array) -> tuple[Array, Array]:
            mask = row_indices[:, None] < np.arange(context.n)
            return context.space.compute_distances(row_indices)[mask], context.layout.compute_distances(row_indices)[
                mask
            ]

        D, d = zip(*map_in_threads(compute_upper_triangle, context.space.split_into_blocks()), strict=True)
        return cls(np.concatenate(D), np.concatenate(d), scene=context)

    @classmethod
    def _from_random_pairs(cls, context: EvaluationContext, source_count: int, pairs_per_source: int) -> Self:
        n, rng = context.n, np.random.default_rng([context.settings.seed, 3])
        probabilities = _compute_influence_probabilities(context)
        sources = rng.integers(n, size=(_FOLD_COUNT, source_count // _FOLD_COUNT))
        uniform_pair_count = sources.shape[1] * pairs_per_source
        if probabilities.any():
            shape = _FOLD_COUNT, sources.shape[1] // _UNIFORM_PAIRS_PER_INFLUENTIAL_PAIR
            sources = np.hstack([sources, rng.choice(n, shape, p=probabilities)])
        i = np.repeat(sources, pairs_per_source, axis=1)
        j = (i + rng.integers(1, n, size=i.shape)) % n
        table = np.empty((3, *i.shape))
        table[0] = list(
            map_in_threads(lambda fold: context.space.compute_paired_distances(i[fold], j[fold]), range(_FOLD_COUNT))
        )
        table[1] = context.layout.compute_paired_distances(i.ravel(), j.ravel()).reshape(i.shape)
        # The inverse of a pair's expected frequency under both kinds of draw, relative to the uniform one.
        table[2] = 1 / (1 + (probabilities[i] + probabilities[j]) * (n / 2 / _UNIFORM_PAIRS_PER_INFLUENTIAL_PAIR))
        D, d = table[0, :, :uniform_pair_count].ravel(), table[1, :, :uniform_pair_count].ravel()
        return cls(D, d, table, scene=context)

    @cached_property
    def data_order(self) -> Array:
        """The (1, pairs) indices that sort the pairs by D."""
        return np.argsort(self.data_distances).astype(np.uint32)[None]

    @cached_property
    def midranks(self) -> tuple[Array, Array]:
        """The mid-ranks of D and of d, (1, pairs) each."""
        embedding_order = np.argsort(self.embedding_distances).astype(np.uint32)[None]
        return (
            compute_midranks(self.data_distances[None], self.data_order),
            compute_midranks(self.embedding_distances[None], embedding_order),
        )

    @cached_property
    def sorted_pairs(self) -> tuple[Array, Array, Array]:
        """D, d and the weights that estimate a sum over all pairs, by ascending D."""
        if self.importance_sample is None:
            order = self.data_order[0]
            return self.data_distances[order], self.embedding_distances[order], np.broadcast_to(1.0, len(order))
        table = self.importance_sample.reshape(3, -1)
        D, d, weights = table.take(np.argsort(table[0]), axis=1)
        return D, d, weights

    @cached_property
    def isotonic_fit(self) -> tuple[Array, Array]:
        """The knots (D, d) of the isotonic regression of d on D, for `np.interp`. Tied pairs share a step."""
        from scipy.optimize import isotonic_regression

        D, d, weights = self.sorted_pairs
        tie_bounds = np.flatnonzero(np.r_[True, D[1:] > D[:-1] * (1 + TIE_TOLERANCE), True])
        tie_weights = np.add.reduceat(weights, tie_bounds[:-1])
        fit = isotonic_regression(np.add.reduceat(d * weights, tie_bounds[:-1]) / tie_weights, weights=tie_weights)
        step_bounds = tie_bounds[fit.blocks]
        knot_indices = np.column_stack([step_bounds[:-1], step_bounds[1:] - 1]).ravel()
        # Each step is widened, so that a distance recomputed with different rounding stays on it.
        knots = D[knot_indices] * np.tile([1 - TIE_TOLERANCE / 4, 1 + TIE_TOLERANCE / 4], len(step_bounds) - 1)
        return knots, np.repeat(fit.x[fit.blocks[:-1]], 2)

    @property
    def estimate(self) -> str | None:
        return None if self.importance_sample is None else f"{len(self.data_distances):,} random pairs"

    def build_replicates(self) -> Replicates:
        """Return the independent folds. Each has _FOLD_COUNT times the variance of the whole sample."""
        if self.importance_sample is None:
            return Replicates()
        folds = [
            replace(self, data_distances=D, embedding_distances=d, importance_sample=table)
            for D, d, table in zip(
                np.split(self.data_distances, _FOLD_COUNT),
                np.split(self.embedding_distances, _FOLD_COUNT),
                self.importance_sample.swapaxes(0, 1),
                strict=True,
            )
        ]
        return Replicates(folds, 1 / (_FOLD_COUNT * (_FOLD_COUNT - 1)), _FOLD_COUNT - 1)


def _get_midranks(block: DistanceBlock) -> tuple[Array, Array]:
    """Return the cached mid-ranks of each source's distances to the other rows, and the order of those rows."""

    def compute_ranks() -> tuple[Array, Array]:
        order = block.order[:, 1:].copy()
        return compute_midranks(block.distances, order), order

    return get_or_compute(block.cache, "midranks", compute_ranks)


@dataclass(frozen=True)
class RowSpearman(SourcePass):
    # (sources,): the rank correlation of D and d from each source to the other rows.
    rho: Array

    @classmethod
    def cost(cls, context: EvaluationContext, exact: bool) -> float:
        return 10.0 * context.n

    @classmethod
    def scan(cls, context: EvaluationContext, block: SourceBlock, plan: None) -> Self:
        return cls(compute_spearman_rho(_get_midranks(block.data)[0], _get_midranks(block.embedding)[0], context.n - 1))


@dataclass(frozen=True)
class RowKendall(SourcePass):
    # (sources,): tau-b of D and d from each source to the other rows.
    tau: Array

    @classmethod
    def cost(cls, context: EvaluationContext, exact: bool) -> float:
        return 45.0 * context.n

    @classmethod
    def scan(cls, context: EvaluationContext, block: SourceBlock, plan: None) -> Self:
        data_ranks, data_order = _get_midranks(block.data)
        return cls(compute_kendall_tau(data_ranks, _get_midranks(block.embedding)[0], data_order))


@dataclass(frozen=True)
class IsotonicResiduals(SourcePass):
    after = (PairSample,)
    # (sources,): of d, against its isotonic regression on D.
    mean_squared_error: Array

    @classmethod
    def cost(cls, context: EvaluationContext, exact: bool) -> float:
        return 10.0 * context.n

    @classmethod
    def plan(cls, context: EvaluationContext, sample: Sample, *earlier: Any) -> tuple[Array, Array]:
        (pairs,) = earlier
        return pairs.isotonic_fit

    @classmethod
    def scan(cls, context: EvaluationContext, block: SourceBlock, plan: tuple[Array, Array]) -> Self:
        # `np.interp` is several times faster on sorted input.
        rows = zip(block.data.order[:, 1:], block.data.distances, block.embedding.distances, strict=True)
        residuals = (d.take(order) - np.interp(D.take(order), *plan) for order, D, d in rows)
        return cls(np.array([residual @ residual for residual in residuals]) / (context.n - 1))
