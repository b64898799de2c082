"""The base class of passes that are defined by random draws, and the pass over random class triples."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from dimlens.core.distances import MetricSpace
from dimlens.core.passes.base import Replicates, WholePass
from dimlens.core.passes.budget import select_triple_count
from dimlens.core.passes.classes import compute_class_sizes, group_rows_by_class
from dimlens.core.passes.context import EvaluationContext
from dimlens.core.passes.labeled_embedding import LabeledEmbedding
from dimlens.core.utils.arrays import Array

_JACKKNIFE_FOLD_COUNT = 30


@dataclass(frozen=True)
class MonteCarloEstimate(WholePass):
    """A weighted mean of distortions over independent draws."""

    # (folds,) the sums of distortion times weight, and the sums of weight.
    weighted_sums: Array
    weight_sums: Array
    # (n,) the mean over the draws that include each row; NaN if there are none.
    per_point: Array
    # What was drawn, such as "8,192 random triples".
    description: str

    @classmethod
    def from_draws(cls, context: EvaluationContext, draw_terms: Array, row_terms: Array, description: str) -> Self:
        """Return the estimate from the weighted distortions and weights of each draw, (2, draws), and row, (2, n)."""
        folds = np.arange(draw_terms.shape[1]) % _JACKKNIFE_FOLD_COUNT
        weighted_sums, weight_sums = np.bincount(folds, draw_terms[0]), np.bincount(folds, draw_terms[1])
        per_point = row_terms[0] / np.where(row_terms[1] > 0, row_terms[1], np.nan)
        return cls(weighted_sums, weight_sums, per_point, description, scene=context)

    @property
    def mean(self) -> float:
        """The weighted mean, or 0 if no draw found a distortion."""
        return float(self.weighted_sums.sum() / self.weight_sums.sum()) if self.weight_sums.any() else 0.0

    @property
    def estimate(self) -> str:
        return self.description

    def build_replicates(self) -> Replicates:
        """Return the delete-a-group jackknife replicates, each without one fold."""
        fold_count = len(self.weight_sums)
        passes = [
            replace(self, weighted_sums=self.weighted_sums[fold_mask], weight_sums=self.weight_sums[fold_mask])
            for fold_mask in ~np.eye(fold_count, dtype=bool)
        ]
        return Replicates(passes, (fold_count - 1) / fold_count, fold_count - 1)


def _compute_cosines(space: MetricSpace | LabeledEmbedding, x: Array, y: Array, z: Array) -> Array:
    """Return the cosine of the angle at row x of each triple, by the law of cosines; 0 if x coincides with y or z."""
    xy_distances = space.compute_paired_distances(x, y)
    xz_distances = space.compute_paired_distances(x, z)
    c = space.compute_paired_distances(y, z)
    return np.clip(
        (xy_distances * xy_distances + xz_distances * xz_distances - c * c)
        / np.where(xy_distances * xz_distances > 0, 2 * xy_distances * xz_distances, np.inf),
        -1,
        1,
    )


@dataclass(frozen=True)
class ClassTriples(MonteCarloEstimate):
    """Angular distortions of triples with the apex x in one class, and y and z in another. Classes are equiprobable."""

    @classmethod
    def compute(cls, context: EvaluationContext) -> Self:
        row_indices, offsets = group_rows_by_class(context)
        sizes = compute_class_sizes(context)
        rng = np.random.default_rng([context.settings.seed, 4])
        triple_count = select_triple_count(context)
        pair_classes = rng.choice(np.flatnonzero(sizes >= 2), triple_count)
        apex_classes = (pair_classes + rng.integers(1, len(sizes), triple_count)) % len(sizes)
        first_offsets = rng.integers(sizes[pair_classes])
        second_offsets = (first_offsets + rng.integers(1, sizes[pair_classes])) % sizes[pair_classes]
        x = row_indices[offsets[apex_classes] + rng.integers(sizes[apex_classes])]
        y = row_indices[offsets[pair_classes] + first_offsets]
        z = row_indices[offsets[pair_classes] + second_offsets]
        data_cosines = _compute_cosines(context.space.to_euclidean(), x, y, z)
        distortions = (data_cosines - _compute_cosines(context.layout, x, y, z)) ** 2 / 4
        draw_terms = np.array([distortions, np.ones(triple_count)])
        row_terms = np.array([np.bincount(x, terms, context.n) for terms in draw_terms])
        return cls.from_draws(context, draw_terms, row_terms, f"{triple_count:,} random triples")
