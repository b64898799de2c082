"""Passes that compare classes. Unlabeled rows are excluded."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from dimlens.core.distances import split_row_blocks
from dimlens.core.errors import Inapplicable
from dimlens.core.passes.base import SourcePass, WholePass
from dimlens.core.passes.block import SourceBlock
from dimlens.core.passes.budget import check_cost_limit
from dimlens.core.passes.context import EvaluationContext
from dimlens.core.passes.embedding_space import MAX_TREE_WIDTH
from dimlens.core.passes.features import compute_squared_norms, get_feature_matrix
from dimlens.core.passes.sampling import Sample
from dimlens.core.utils.arrays import Array, Matrix, to_dense

# The size limit of the (classes, classes) and (classes, features) matrices.
_MAX_MATRIX_ELEMENTS = 2**24
_KMEANS_RESTART_COUNT = 5
# For the cost model: the typical iterations of one restart, and the cost of comparing a 2-D point with a center.
_KMEANS_ITERATION_COUNT, _KMEANS_PAIR_COST_NS = 30, 5.0


def compute_class_sizes(context: EvaluationContext) -> Array:
    """Return the (classes,) row counts. Raise Inapplicable for fewer than two classes, or only singleton classes."""
    sizes = np.bincount(context.layout.classes + 1)[1:]
    if len(sizes) < 2:
        raise Inapplicable(f"Needs two or more classes, and the labels have {len(sizes)}. Choose another label column.")
    if sizes.max() < 2:
        raise Inapplicable(
            f"All {len(sizes):,} classes have one row, but at least one must have 2 or more. Choose a label column "
            "that groups the rows."
        )
    return sizes


def group_rows_by_class(context: EvaluationContext) -> tuple[Array, Array]:
    """Return the indices of the labeled rows sorted by class, and the (classes,) offset of each class in them."""
    sizes = compute_class_sizes(context)
    return np.argsort(context.layout.classes, kind="stable")[-sizes.sum() :], sizes.cumsum() - sizes


def _compute_centroids(points: Matrix, context: EvaluationContext) -> Array:
    """Return the dense (classes, columns) class means of `points`."""
    row_indices, offsets = group_rows_by_class(context)
    sizes = compute_class_sizes(context)
    indptr = np.append(offsets, len(row_indices))
    indicators = sparse.csr_array((np.ones(len(row_indices)), row_indices, indptr), shape=(len(sizes), context.n))
    return to_dense(indicators @ points) / sizes[:, None]


def _compute_tie_tolerance(points: Matrix) -> float:
    """Return the difference up to which the squared distances to two centroids are tied."""
    return 1e-12 * float(compute_squared_norms(points).mean())


def _find_two_nearest_centroids(centroids: Array, points: Array) -> tuple[Array, Array]:
    """Return the (n, 2) Euclidean distances and indices of the two centroids nearest to each point."""
    if points.shape[1] <= MAX_TREE_WIDTH or len(centroids) < 2:
        return KDTree(centroids).query(points, 2)
    from sklearn.neighbors import NearestNeighbors

    return NearestNeighbors(n_neighbors=2, algorithm="brute").fit(centroids).kneighbors(points)


@dataclass(frozen=True)
class NearestCentroid(WholePass):
    is_pointwise = True
    # (n,) 1 if the centroid of the row's class is strictly the nearest in the embedding, else 0; NaN if unlabeled.
    is_own_class_nearest: Array

    @classmethod
    def compute(cls, context: EvaluationContext) -> Self:
        points, classes = context.layout.points, context.layout.classes
        centroids, centroid_indices, multiplicities = np.unique(
            _compute_centroids(points, context), axis=0, return_inverse=True, return_counts=True
        )
        distances, nearest_classes = _find_two_nearest_centroids(centroids, points)
        is_untied = distances[:, 1] ** 2 - distances[:, 0] ** 2 > _compute_tie_tolerance(points)
        expected = centroid_indices[classes]
        is_correct = is_untied & (nearest_classes[:, 0] == expected) & (multiplicities[expected] == 1)
        return cls(np.where(classes >= 0, is_correct, np.nan), scene=context)


def _compute_pairwise_consistency(points: Matrix, context: EvaluationContext) -> Array:
    """Return, for each class pair, the fraction of its rows that are nearer to their own centroid than to the other."""
    centroids, sizes = _compute_centroids(points, context), compute_class_sizes(context)
    squared_norms, tolerance = compute_squared_norms(centroids), _compute_tie_tolerance(points)
    transposed_centroids = np.ascontiguousarray(centroids.T)
    correct_counts = np.zeros((len(sizes), len(sizes)))
    for block in split_row_blocks(group_rows_by_class(context)[0], len(sizes)):
        classes = context.layout.classes[block]
        # Squared distances to the centroids, minus a constant for each row.
        squared_distances = squared_norms - 2 * (points[block] @ transposed_centroids)
        is_correct = squared_distances - squared_distances[np.arange(len(block)), classes, None] > tolerance
        block_classes, offsets = np.unique(classes, return_index=True)
        correct_counts[block_classes] += np.add.reduceat(is_correct, offsets, dtype=np.int32)
    return ((correct_counts + correct_counts.T) / np.add.outer(sizes, sizes))[np.triu_indices(len(sizes), 1)]


@dataclass(frozen=True)
class ClassPairs(WholePass):
    # (class pairs,) the distance consistency in the data minus that in the embedding.
    consistency_loss: Array

    @classmethod
    def compute(cls, context: EvaluationContext) -> Self:
        data, class_count = get_feature_matrix(context.space), len(compute_class_sizes(context))
        element_count = class_count * max(class_count, data.shape[1])
        if element_count > _MAX_MATRIX_ELEMENTS:
            raise Inapplicable(
                f"Comparing {class_count:,} classes in pairs needs a matrix of {element_count:,} elements, above the "
                f"limit of {_MAX_MATRIX_ELEMENTS:,}. Choose a label column with fewer classes."
            )
        cost_ns = (
            context.n
            * class_count
            * (context.space.to_euclidean().distance_cost_ns + context.layout.distance_cost_ns + 6)
        )
        check_cost_limit(context, cost_ns, "Comparing all pairs of classes")
        data_consistency = _compute_pairwise_consistency(data, context)
        return cls(data_consistency - _compute_pairwise_consistency(context.layout.points, context), scene=context)


@dataclass(frozen=True)
class ClassDistances(SourcePass):
    """The (sources,) terms of the silhouette: mean embedding distances to the own class and to the nearest other."""

    within_class: Array
    nearest_other_class: Array

    @classmethod
    def cost(cls, context: EvaluationContext, exact: bool) -> float:
        return 2.0 * context.n + 15 * len(compute_class_sizes(context))

    @classmethod
    def plan(cls, context: EvaluationContext, sample: Sample, *dependencies: Any) -> tuple[Array, Array, Array]:
        return *group_rows_by_class(context), compute_class_sizes(context)

    @classmethod
    def scan(cls, context: EvaluationContext, block: SourceBlock, plan: tuple[Array, Array, Array]) -> Self:
        row_indices, offsets, sizes = plan
        sums = np.add.reduceat(block.embedding.distances.take(row_indices, axis=1), offsets, axis=1)
        sources, classes = np.arange(len(sums)), context.layout.classes[block.row_indices]
        within_class = sums[sources, classes] / np.maximum(sizes[classes] - 1, 1)
        sums[sources, classes] = np.inf
        return cls(within_class, (sums / sizes).min(axis=1))


def _normalize_orientation(points: Array) -> Array:
    """Return coordinates that are invariant to rotation, reflection and scaling, so that k-means breaks ties alike."""
    centered_points = points - points.mean(axis=0)
    q, r = np.linalg.qr(centered_points.T @ np.random.default_rng(0).normal(size=points.shape))
    rotated_points = centered_points @ (q * np.where(r.diagonal() < 0, -1, 1))
    return (rotated_points / (np.abs(rotated_points).max() or 1)).round(10)


@dataclass(frozen=True)
class EmbeddingClusters(WholePass):
    """A k-means clustering of the embedding, with as many clusters as classes. Fields are (labeled rows,)."""

    cluster_labels: Array
    class_labels: Array

    @classmethod
    def compute(cls, context: EvaluationContext) -> Self:
        from sklearn.cluster import KMeans
        from threadpoolctl import threadpool_limits

        class_count, row_indices = len(compute_class_sizes(context)), np.flatnonzero(context.layout.classes >= 0)
        pair_cost_ns = _KMEANS_ITERATION_COUNT * (_KMEANS_PAIR_COST_NS + context.layout.distance_cost_ns)
        cost_ns = pair_cost_ns * _KMEANS_RESTART_COUNT * len(row_indices) * class_count
        check_cost_limit(context, cost_ns, f"k-means with {class_count:,} clusters")
        points = _normalize_orientation(context.layout.points[row_indices])
        if (position_count := len(np.unique(points, axis=0))) < class_count:
            raise Inapplicable(
                f"The map has fewer distinct positions ({position_count:,}) than classes ({class_count:,}). "
                "Choose a label column with fewer classes."
            )
        # With several threads the sums, and occasionally the clusters, would depend on the thread count.
        with threadpool_limits(1, "openmp"):
            kmeans = KMeans(class_count, n_init=_KMEANS_RESTART_COUNT, random_state=context.settings.seed)
            return cls(kmeans.fit_predict(points), context.layout.classes[row_indices], scene=context)
