"""Passes that need the feature matrix, and so do not apply to a distance matrix."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse

from dimlens.core.dataset import is_plottable
from dimlens.core.distances import MetricSpace
from dimlens.core.errors import K_TOO_SMALL_MESSAGE, Inapplicable
from dimlens.core.passes.base import SourcePass, WholePass
from dimlens.core.passes.block import SourceBlock
from dimlens.core.passes.context import EvaluationContext
from dimlens.core.passes.sampling import Sample
from dimlens.core.utils.arrays import Array, Matrix

_MAX_CHUNK_ELEMENTS = 2**18
# An embedding axis is ignored if its singular value is below this fraction of the largest.
_RANK_TOLERANCE = 1e-9
# A variance below this fraction of the mean squared norm is lost to cancellation.
_MIN_RELATIVE_VARIANCE = 1e-13


def get_feature_matrix(space: MetricSpace) -> Matrix:
    """Return the scaled (n, features) matrix, dense or CSR. Rows have unit norm under the angular metrics."""
    if space.points is None:
        raise Inapplicable("Needs the data's coordinates, and the input is a distance matrix. Load the feature table.")
    if space.metric == "correlation" and sparse.issparse(space.points):
        raise Inapplicable(
            "Centring the rows for the correlation metric would make the sparse data dense. Use the cosine metric."
        )
    return space.points


def compute_squared_norms(points: Matrix) -> Array:
    return points.power(2).sum(axis=1) if sparse.issparse(points) else np.einsum("ij,ij->i", points, points)


@dataclass(frozen=True)
class LinearFit(WholePass):
    """The least-squares regression of the features on the embedding's coordinates, with an intercept."""

    is_pointwise = True
    # (n,) the squared distance of each row from its fitted value.
    squared_residuals: Array
    # The mean squared distance of the rows from their mean.
    total_variance: float

    @classmethod
    def compute(cls, context: EvaluationContext) -> Self:
        data, points = get_feature_matrix(context.space), context.layout.points
        axes, singular_values, _ = np.linalg.svd(points - points.mean(axis=0), full_matrices=False)
        axes = axes[:, singular_values > _RANK_TOLERANCE * singular_values[0]]
        basis = np.column_stack([np.full(context.n, context.n**-0.5), axes])
        # The square is expanded, because the residuals of sparse data would be dense.
        loadings, squared_norms = data.T @ basis, compute_squared_norms(data)
        residuals = squared_norms + ((basis @ (loadings.T @ loadings) - 2 * (data @ loadings)) * basis).sum(axis=1)
        variance = (squared_norms.sum() - loadings[:, 0] @ loadings[:, 0]) / context.n
        if variance <= _MIN_RELATIVE_VARIANCE * squared_norms.mean():
            raise Inapplicable(
                f"The variance of the rows is at most {_MIN_RELATIVE_VARIANCE:.0e} times their mean squared norm, so "
                "it is lost to rounding. Centre them, or use the Euclidean metric."
            )
        return cls(np.maximum(residuals, 0), variance, scene=context)


def _center_neighborhoods(points: Matrix, neighbor_indices: Array) -> Array:
    """Return the (b, k, columns) centered coordinates of (b, k) neighborhoods, without all-zero sparse columns."""
    neighborhoods = points[neighbor_indices.ravel()]
    if sparse.issparse(neighborhoods):
        neighborhoods = neighborhoods[:, np.unique(neighborhoods.indices)].toarray()
    neighborhoods = neighborhoods.reshape(*neighbor_indices.shape, neighborhoods.shape[1])
    # Subtracting one member first turns identical rows into exact zeros.
    neighborhoods -= neighborhoods[:, :1].copy()
    neighborhoods -= neighborhoods.mean(axis=1, keepdims=True)
    return neighborhoods


def _reduce_columns(neighborhoods: Array) -> Array:
    """Return (b, k, columns) `neighborhoods` rotated into at most k columns, which preserves all inner products."""
    _, k, column_count = neighborhoods.shape
    return neighborhoods if column_count <= k else np.linalg.qr(neighborhoods.mT, mode="r").mT


@dataclass(frozen=True)
class LocalFits(SourcePass):
    """The (sources,) terms of a local Procrustes fit.

    A and B are the centered coordinates, in the data and in the embedding, of a source's k nearest data neighbors.
    """

    data_sum_of_squares: Array
    embedding_sum_of_squares: Array
    # The sum of the singular values of A'B.
    nuclear_norm: Array

    @classmethod
    def cost(cls, context: EvaluationContext, exact: bool) -> float:
        data = get_feature_matrix(context.space)
        if context.k < 2:
            raise Inapplicable(K_TOO_SMALL_MESSAGE)
        decomposition_cost_ns = 0.0
        if not is_plottable(context.layout.points):
            decomposition_cost_ns = context.k**2 * (data.shape[1] + context.layout.points.shape[1] + 10.0 * context.k)
        return 1e4 + 5.0 * context.k * data.shape[1] + decomposition_cost_ns

    @classmethod
    def plan(cls, context: EvaluationContext, sample: Sample, *dependencies: Any) -> int:
        """Return the number of sources whose neighborhoods are held in memory together."""
        column_count = max(context.space.points.shape[1], context.layout.points.shape[1])
        return max(1, _MAX_CHUNK_ELEMENTS // (context.k * column_count))

    @classmethod
    def scan(cls, context: EvaluationContext, block: SourceBlock, plan: int) -> Self:
        chunks = []
        for neighbors in np.split(block.data.find_neighbors(context.k), range(plan, len(block.row_indices), plan)):
            centered_data = _center_neighborhoods(context.space.points, neighbors)
            centered_embedding = _center_neighborhoods(context.layout.points, neighbors)
            if not is_plottable(context.layout.points):
                centered_data, centered_embedding = _reduce_columns(centered_data), _reduce_columns(centered_embedding)
            nuclear_norms = np.linalg.svdvals(centered_data.mT @ centered_embedding).sum(axis=1)
            chunks.append(
                [
                    np.einsum("ijk,ijk->i", centered_data, centered_data),
                    np.einsum("ijk,ijk->i", centered_embedding, centered_embedding),
                    nuclear_norms,
                ]
            )
        return cls(*np.hstack(chunks))
