"""Auxiliary variables for sampling: a locality order and each row's influence, from distances to a few pivot rows.

They need only distances, so they apply to every metric and to distance matrices. D is a distance in the data, and d
the distance in the embedding.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dimlens.core.distances import MetricSpace, split_row_blocks
from dimlens.core.passes.context import EvaluationContext
from dimlens.core.passes.labeled_embedding import LabeledEmbedding
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.caching import get_or_compute

# The pivots are the first rows of the canonical order, which is pseudo-random.
PIVOT_COUNT = 24
# The ratio of influence between consecutive influence levels.
_INFLUENCE_LEVEL_RATIO = 6
# The number of leaves of the principal-axis tree. Rows within a leaf stay sorted along the last split's axis.
_LEAF_COUNT = 256
# The row counts from which a principal axis and a median are estimated.
_AXIS_SAMPLE_SIZE = 256
_MEDIAN_SAMPLE_SIZE = 2048
# Normalized distances are clipped here, so that a sum of their squares fits in float32.
_MAX_NORMALIZED_DISTANCE = 1e15
# A squared error, in units of the median distance, that is close to the rounding error of float32.
_MIN_SQUARED_ERROR = 1e-5


@dataclass(frozen=True)
class AuxiliaryVariables:
    # (n,) each row's approximate contribution to the variance of D or d, or to the error, relative to a typical row's.
    influence: Array
    # (5, n) the means of D, d, D², d² and D d over the pivots, which predict the means over all rows.
    moments: Array

    @cached_property
    def influence_level(self) -> Array:
        """(n,) 0 for a typical row, and 1 or more for a high-influence row."""
        return (np.log(self.influence) / np.log(_INFLUENCE_LEVEL_RATIO)).astype(np.int64)


def _compute_pivot_distances(space: MetricSpace | LabeledEmbedding) -> Array:
    """Return (pivots, n) distances in units of their median, as float32 so that rounding errors change no sample."""
    pivots = np.arange(min(PIVOT_COUNT, space.n))
    normalized_distances, medians = np.empty((len(pivots), space.n), np.float32), np.empty(len(pivots))
    for block in split_row_blocks(pivots, space.n):
        for pivot, distances in zip(block, space.compute_distances(block), strict=True):
            medians[pivot] = np.median(distances[:_MEDIAN_SAMPLE_SIZE]) or distances.mean() or 1
            normalized_distances[pivot] = np.minimum(distances / medians[pivot], _MAX_NORMALIZED_DISTANCE)
    # A self-distance of 0 would make each pivot an outlier, so the diagonal holds the pivot's median distance.
    normalized_distances[pivots, pivots] = 1
    normalized_distances *= (medians / np.median(medians)).astype(np.float32)[:, None]
    return np.minimum(normalized_distances, _MAX_NORMALIZED_DISTANCE, out=normalized_distances)


def _drop_outlying_pivots(pivot_distances: Array) -> Array:
    """Return `pivot_distances` without the outermost quarter of the pivots, from which all rows are equidistant."""
    pivot_count = len(pivot_distances)
    return pivot_distances[np.argsort(pivot_distances.diagonal(), kind="stable")[: pivot_count - pivot_count // 4]]


def _compute_variance_influence(pivot_distances: Array) -> Array:
    """Return (n,) 1 plus the squared deviation of each row's mean distance, relative to the typical variance."""
    # Medians keep one extreme outlier from masking the others.
    sample = pivot_distances[:, :_MEDIAN_SAMPLE_SIZE].astype(float)
    center = np.median(sample)
    variances = np.square(sample - center).mean(axis=0)
    typical_variance = np.median(variances) or variances.mean() or 1
    return 1 + np.square(pivot_distances.mean(axis=0, dtype=float) - center) / typical_variance


def _compute_error_influence(data_squares: Array, embedding_squares: Array, products: Array) -> Array:
    """Return (n,) each row's mean squared error relative to the median. A few rows dominate it in a good embedding."""
    scale = float(np.median(products[:_MEDIAN_SAMPLE_SIZE]) / (np.median(embedding_squares[:_MEDIAN_SAMPLE_SIZE]) or 1))
    errors = data_squares - 2 * scale * products.astype(float) + scale**2 * embedding_squares.astype(float)
    return errors / max(np.median(errors[:_MEDIAN_SAMPLE_SIZE]), _MIN_SQUARED_ERROR)


def _sort_by_principal_axis_splits(points: Array, row_indices: Array, leaf_count: int) -> Array:
    """Return `row_indices` in the leaf order of a tree that splits each node at the median of its principal axis."""
    if leaf_count == 1 or len(row_indices) <= 2:
        return row_indices
    sample = points[row_indices[:: 1 + len(row_indices) // _AXIS_SAMPLE_SIZE]].astype(float)
    sample -= sample.mean(axis=0)
    axis = np.linalg.eigh(sample.T @ sample).eigenvectors[:, -1]
    direction = axis.astype(np.float32) * np.sign(axis[np.abs(axis).argmax()])
    scores = np.einsum("ij,j->i", points.take(row_indices, axis=0), direction)
    halves = np.split(row_indices[np.argsort(scores, kind="stable")], [len(row_indices) // 2])
    return np.concatenate(
        [_sort_by_principal_axis_splits(points, half_indices, leaf_count // 2) for half_indices in halves]
    )


def _get_data_pivot_distances(space: MetricSpace) -> Array:
    return get_or_compute(space.cache, "pivot_distances", lambda: _compute_pivot_distances(space))


def get_data_locality_order(space: MetricSpace) -> Array:
    """Return a cached row order in which every half, quarter and eighth is a compact region of the data."""

    def compute_order() -> Array:
        points = _drop_outlying_pivots(_get_data_pivot_distances(space)).T.copy()
        return _sort_by_principal_axis_splits(points, np.arange(space.n), _LEAF_COUNT)

    return get_or_compute(space.cache, "locality_order", compute_order)


def _compute_auxiliary_variables(context: EvaluationContext) -> AuxiliaryVariables:
    data, embedding = _get_data_pivot_distances(context.space), _compute_pivot_distances(context.layout)
    products = [
        np.einsum("ij,ij->j", left_factor, right_factor)
        for left_factor, right_factor in ((data, data), (embedding, embedding), (data, embedding))
    ]
    moments = np.array([data.sum(axis=0), embedding.sum(axis=0), *products]) / len(data)
    influences = [
        get_or_compute(
            context.space.cache, "influence", lambda: _compute_variance_influence(_drop_outlying_pivots(data))
        ),
        _compute_variance_influence(_drop_outlying_pivots(embedding)),
        _compute_error_influence(*moments[2:]),
    ]
    return AuxiliaryVariables(np.max(influences, axis=0), moments)


def get_auxiliary_variables(context: EvaluationContext) -> AuxiliaryVariables:
    """Return the cached auxiliary variables of one embedding."""
    return get_or_compute(context.cache, "auxiliary_variables", lambda: _compute_auxiliary_variables(context))
