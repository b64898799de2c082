"""A set of rows with a metric, such as the reference space that embeddings are compared with."""

import threading
from typing import Any

import numpy as np
from scipy import sparse

from dimlens.core.distances import coordinates, metrics
from dimlens.core.distances.geodesic import GEODESIC_NEIGHBOR_COUNT, Geodesic
from dimlens.core.distances.neighbors import NeighborSearchResult, find_nearest_neighbors
from dimlens.core.distances.row_order import (
    compute_canonical_order,
    compute_distance_matrix_fingerprints,
    compute_row_fingerprints,
)
from dimlens.core.errors import InputError
from dimlens.core.settings import ABUNDANCE_METRICS, check_metric
from dimlens.core.utils.arrays import Array, Matrix
from dimlens.core.utils.progress import ProgressCallback, ignore_progress


class MetricSpace:
    """Rows and a metric. All methods take and return indices in the canonical order of `row_order`.

    order : (n,) the input row index at each canonical index
    first_duplicate_index : (n,) the lowest canonical index of a row that equals each row up to rounding
    points : float64, dense or CSR, scaled; shifted, unit-norm or binary as the metric requires; None if precomputed
    cache : intermediate results that depend only on the data, which all embeddings share
    """

    points: Matrix

    def __init__(
        self, values: Matrix, metric: str = "euclidean", scale: str = "none", ids: Array | None = None
    ) -> None:
        check_metric(metric, scale)
        self.metric = metric
        values = coordinates.check_matrix(values, "The data")
        if metric == "jaccard":
            values = values != 0
        elif metric == "braycurtis":
            values = coordinates.check_abundances(values)
        self.n: int = values.shape[0]
        self._distance_matrix, self._zero_tolerance = None, 0.0
        if metric == "precomputed":
            self._distance_matrix = coordinates.check_distance_matrix(values)
            tolerances = coordinates.estimate_distance_tolerances(values)
            fingerprints = compute_distance_matrix_fingerprints(values, tolerances)
            self._zero_tolerance = tolerances.absolute
        else:
            fingerprints = compute_row_fingerprints(values, has_common_unit=scale == "none")
        self.order, self.first_duplicate_index = compute_canonical_order(fingerprints, ids)
        if not self.first_duplicate_index.any():
            raise InputError(f"All rows of the data are the same; at least 2 of the {self.n:,} must be distinct.")
        self._centering_offsets = np.zeros(self.n)
        self._origin: Array | None = None
        # The input row that is read for each canonical index. Duplicates share one, so that they are exactly equal.
        self._representative_indices = fingerprints.representative_indices[self.order]
        self.points = None if metric == "precomputed" else self._prepare_points(values, scale)
        self._reset_caches()
        if self._is_angular and not self.compute_distances(self.order[:1]).any():
            raise InputError(f"All rows have the same direction, so all {metric} distances are 0. Use another metric.")

    @property
    def _is_angular(self) -> bool:
        return self.metric in ("cosine", "correlation")

    @property
    def _is_l1_based(self) -> bool:
        """Whether distances are sums of absolute differences, which no matrix product computes."""
        return self.metric in ("manhattan", "braycurtis")

    def _prepare_points(self, values: Matrix, scale: str) -> Matrix:
        points = coordinates.copy_rows_as_float64(values, self._representative_indices)
        if scale == "standard" or not (self._is_angular or self.metric in ABUNDANCE_METRICS):
            points, origin = coordinates.shift_columns_with_origin(points)
            self._origin = origin if scale == "none" else None
        if scale == "standard":
            if self._is_angular and sparse.issparse(points):
                raise InputError(
                    f"Standardising for the {self.metric} metric would make the sparse data dense. Use the unscaled "
                    "data, or the Euclidean metric."
                )
            coordinates.standardize_columns(points)
        if self._is_angular:
            self._centering_offsets = coordinates.normalize_rows(points, self.metric == "correlation", self.order)
        return points

    def compute_unshifted_points(self) -> Matrix:
        """Return a copy of `points` with the column shift undone. The shift changes logarithms and angles."""
        if self._origin is None:
            return self.points.copy()
        if not sparse.issparse(self.points):
            return self.points + self._origin
        return self.points + sparse.csr_array(np.ones((self.n, 1))) @ sparse.csr_array(self._origin[None])

    def _reset_caches(self) -> None:
        self._lock = threading.RLock()
        self._distance_metric: metrics.DistanceMetric | None = None
        self._neighbors: NeighborSearchResult | None = None
        self._deduplicated: tuple[MetricSpace, Array] | None = None
        self.cache: dict[str, Any] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, _lock=threading.RLock())

    def _build_view(self, row_indices: Array | None, metric: str) -> MetricSpace:
        """Return a space of `row_indices` (None for all rows) under `metric`, without reordering or rescaling."""
        view = object.__new__(type(self))
        view.__dict__.update(self.__dict__, metric=metric)
        view._reset_caches()
        if row_indices is not None:
            view.n = len(row_indices)
            view.order = view.first_duplicate_index = np.arange(len(row_indices))
            view.points = None if self.points is None else self.points[row_indices]
            view._centering_offsets = self._centering_offsets[row_indices]
            view._representative_indices = self._representative_indices[row_indices]
        return view

    def copy_without_caches(self) -> MetricSpace:
        """Return a space that shares these points, but none of the neighbors or other results computed from them."""
        return self._build_view(None, self.metric)

    def select_rows(self, row_indices: Array) -> MetricSpace:
        """Return the subspace of `row_indices`, in that order. Geodesic distances are recomputed within it."""
        return self._build_view(row_indices, self.metric)

    def to_euclidean(self) -> MetricSpace:
        """Return `points` under the Euclidean metric, for angles and areas. A precomputed space is returned as is."""
        return self if self.metric in ("euclidean", "precomputed") else self._build_view(None, "euclidean")

    def get_distance_metric(self) -> metrics.DistanceMetric:
        """Return the cached distance implementation, built on the first call. Must be called before threads start."""
        if self._distance_metric is None:
            with self._lock:
                self._distance_metric = self._distance_metric or self._build_distance_metric()
        return self._distance_metric

    def _build_distance_metric(self) -> metrics.DistanceMetric:
        if self._distance_matrix is not None:
            return metrics.Precomputed(self._distance_matrix, self._representative_indices, self._zero_tolerance)
        if self.metric == "geodesic":
            return self._build_view(None, "euclidean").build_geodesic_metric()
        is_sparse = sparse.issparse(self.points)
        if self._is_l1_based:
            manhattan = (metrics.SparseManhattan if is_sparse else metrics.Manhattan)(self.points)
            return metrics.BrayCurtis(manhattan) if self.metric == "braycurtis" else manhattan
        euclidean = (
            metrics.SparseEuclidean(self.points, self.first_duplicate_index, self._is_angular, self._centering_offsets)
            if is_sparse
            else metrics.Euclidean(self.points, self.first_duplicate_index, self._is_angular)
        )
        return metrics.Jaccard(euclidean) if self.metric == "jaccard" else euclidean

    def build_geodesic_metric(self) -> Geodesic:
        """Return the shortest-path metric on the k-nearest-neighbor graph of this space."""
        distinct_space, row_nodes = self.deduplicate_rows()
        neighbors = distinct_space.find_neighbors(min(GEODESIC_NEIGHBOR_COUNT, distinct_space.n - 1))
        return Geodesic(distinct_space.get_distance_metric(), row_nodes, neighbors.indices, neighbors.distances)

    def compute_distances(self, row_indices: Array) -> Array:
        """Return the distances from `row_indices` to every row, float64 (len(row_indices), n)."""
        return self.get_distance_metric().compute_distances(np.array(row_indices, np.int64))

    def compute_paired_distances(self, first_rows: Array, second_rows: Array) -> Array:
        """Return the distance between first_rows[i] and second_rows[i] for each i, float64 (len(first_rows),)."""
        return self.get_distance_metric().compute_paired_distances(
            np.array(first_rows, np.int64), np.array(second_rows, np.int64)
        )

    @property
    def distance_cost_ns(self) -> float:
        """The cost of one distance in a block. It is modeled, not measured, so that runs are reproducible."""
        if self.metric == "geodesic":
            return 120
        if self.points is None:
            return 2
        if sparse.issparse(self.points):
            return 10 + self.points.nnz / self.n * (4 if self._is_l1_based else 0.3)
        return 1 + self.points.shape[1] * (0.1 if self._is_l1_based else 0.04)

    def split_into_blocks(self, row_indices: Array | None = None) -> list[Array]:
        """Return `row_indices` (default: all rows) in blocks that are sized for `compute_distances`."""
        return metrics.split_row_blocks(np.arange(self.n) if row_indices is None else row_indices, self.n)

    def to_input_order(self, values: Array) -> Array:
        """Return `values`, whose first axis is in canonical order, in the order of the input rows."""
        out = np.empty_like(values)
        out[self.order] = values
        return out

    def deduplicate_rows(self) -> tuple[MetricSpace, Array]:
        """Return the space of the distinct rows, and the (n,) index of each row in that space."""
        with self._lock:
            if self._deduplicated is None:
                is_first = self.first_duplicate_index == np.arange(self.n)
                if is_first.all():
                    return self, self.first_duplicate_index
                self._deduplicated = (
                    self._build_view(np.flatnonzero(is_first), self.metric),
                    np.cumsum(is_first)[self.first_duplicate_index] - 1,
                )
            return self._deduplicated

    def find_neighbors(self, k: int, progress: ProgressCallback = ignore_progress) -> NeighborSearchResult:
        """Return the k nearest neighbors of each row. The result for the largest k so far is cached and sliced."""
        with self._lock:
            if self._neighbors is None or self._neighbors.indices.shape[1] < k:
                self._neighbors = find_nearest_neighbors(self.get_distance_metric(), k, progress)
            cached_neighbors = self._neighbors
        return NeighborSearchResult(
            cached_neighbors.indices[:, :k].copy(), cached_neighbors.distances[:, :k].copy(), cached_neighbors.is_exact
        )
