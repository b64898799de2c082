"""An inverted file (IVF) index: a k-means partition of dense points, with distance bounds that prune a search."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist

from dimlens.core.utils.arrays import Array
from dimlens.core.utils.parallel import map_in_threads

# There are about sqrt(n) partitions, or fewer if their mean row count would be below this.
MIN_PARTITION_SIZE = 400
_KMEANS_ITERATION_COUNT = 4
_TRAINING_ROWS_PER_PARTITION = 40
_BLOCK_ROW_COUNT = 2048
# Bounds are relaxed by this relative margin, which exceeds both the rounding error and the tie tolerance.
_BOUND_MARGIN = 1e-8


@dataclass(frozen=True)
class InvertedFileIndex:
    # (n,) row indices, grouped by partition and ascending in each. Partition p is order[offsets[p]:offsets[p + 1]].
    order: Array
    offsets: Array
    # (partitions, features)
    centroids: Array
    # (partitions, partitions)
    centroid_distances: Array
    # (partitions, partitions) at [b, a], the minimum over the rows x of b of x . (centroids[b] - centroids[a]).
    hyperplane_bounds: Array

    @classmethod
    def from_points(cls, points: Array) -> InvertedFileIndex:
        """Return the index of `points`. They must be in canonical order, whose first rows are a random sample."""
        n = len(points)
        centroids = points[: max(1, min(n // MIN_PARTITION_SIZE, int(np.sqrt(n))))]
        sample = points[: _TRAINING_ROWS_PER_PARTITION * len(centroids)]
        for _ in range(_KMEANS_ITERATION_COUNT):
            assignments = _find_nearest_centroids(sample, centroids)
            _, labels, sizes = np.unique(assignments, return_inverse=True, return_counts=True)
            centroids = sparse.csr_array((1 / sizes[labels], (labels, np.arange(len(sample))))) @ sample
        assignments = _find_nearest_centroids(points, centroids)
        nonempty_partitions, labels, sizes = np.unique(assignments, return_inverse=True, return_counts=True)
        order, offsets = np.argsort(labels, kind="stable"), np.r_[0, sizes.cumsum()]
        centroids = centroids[nonempty_partitions]

        def compute_hyperplane_bounds(partition: int) -> Array:
            members = points[order[offsets[partition] : offsets[partition + 1]]]
            products = members @ centroids.T
            margins = _compute_rounding_margins(members, centroids, partition).max(axis=0)
            return (products[:, partition, None] - products).min(axis=0) - margins

        hyperplane_bounds = np.array(list(map_in_threads(compute_hyperplane_bounds, range(len(centroids)))))
        return cls(order, offsets, centroids, cdist(centroids, centroids), hyperplane_bounds)

    @property
    def partition_count(self) -> int:
        return len(self.centroids)

    def split_into_blocks(self, max_row_count: int) -> list[Array]:
        """Return all row indices, in blocks of at most `max_row_count` that each lie in one partition."""
        partitions = np.split(self.order, self.offsets[1:-1])
        return [block for rows in partitions for block in np.array_split(rows, -(-len(rows) // max_row_count))]

    def compute_probe_order(self, points: Array, position: int, max_probe_count: int) -> tuple[Array, Array]:
        """Return the partitions by distance, and (partitions, len(points)) lower bounds on squared distances to them.

        All `points` must belong to the partition that contains `order[position]`. Beyond a point's `max_probe_count`
        nearest partitions the bound is the largest float, so they are searched only while it has too few neighbors.
        """
        partition = int(np.searchsorted(self.offsets, position, side="right")) - 1
        centroid_distances = self.centroid_distances[partition]
        products = self.centroids @ points.T
        margins = _compute_rounding_margins(points, self.centroids, partition).T
        # The distance from each point to the other partition's bounding hyperplane, along the line of the centroids.
        plane_distances = self.hyperplane_bounds[:, partition, None] - (products - products[partition]) - margins
        plane_distances /= np.where(centroid_distances > 0, centroid_distances, np.inf)[:, None]
        lower_bounds = np.maximum(plane_distances, 0) ** 2 * (1 - _BOUND_MARGIN)
        if max_probe_count < self.partition_count:
            # For each point, these keys are in the order of its distances to the centroids.
            keys = _compute_half_squared_norms(self.centroids)[:, None] - products
            lower_bounds[keys > np.partition(keys, max_probe_count, axis=0)[max_probe_count]] = np.finfo(float).max
        return np.argsort(centroid_distances, kind="stable"), lower_bounds


def _compute_half_squared_norms(points: Array) -> Array:
    return np.einsum("ij,ij->i", points, points) / 2


def _compute_rounding_margins(points: Array, centroids: Array, partition: int) -> Array:
    """Return (len(points), partitions) upper bounds on the rounding error of x . c - x . centroids[partition]."""
    norms = np.linalg.norm(centroids, axis=1)
    return np.outer(_BOUND_MARGIN * np.linalg.norm(points, axis=1), norms + norms[partition])


def _find_nearest_centroids(points: Array, centroids: Array) -> Array:
    half_squared_norms = _compute_half_squared_norms(centroids)

    def assign_block(start: int) -> Array:
        return (half_squared_norms - points[start : start + _BLOCK_ROW_COUNT] @ centroids.T).argmin(axis=1)

    return np.concatenate(list(map_in_threads(assign_block, range(0, len(points), _BLOCK_ROW_COUNT))))
