"""Implementations of the distance metrics, for blocks of rows and for row pairs, on dense and sparse points."""

from abc import ABC, abstractmethod

import numpy as np
from scipy import sparse

from dimlens.core.distances.coordinates import ROUNDING_TOLERANCE
from dimlens.core.utils.arrays import Array, Matrix
from dimlens.core.utils.jit import fastmath_kernel

# |a|^2 + |b|^2 - 2 a.b suffers catastrophic cancellation when it is below this fraction of |a|^2 + |b|^2.
_CANCELLATION_THRESHOLD = 1e-4
# The squared distance that rounding leaves between multiples of one vector after normalization.
_PARALLEL_TOLERANCE = 1e-28
# The number of distances in a block, small enough for its arrays to fit in the CPU cache.
MAX_BLOCK_ELEMENTS = 2**19
# The approximate number of stored entries in a chunk of sparse row pairs.
_SPARSE_CHUNK_ENTRY_COUNT = 2**21


def split_row_blocks(row_indices: Array, column_count: int) -> list[Array]:
    """Return `row_indices` in blocks of about `MAX_BLOCK_ELEMENTS` / `column_count` rows.

    A block has several rows even on large data, to amortize reading the whole matrix.
    """
    min_size = np.clip(8 * MAX_BLOCK_ELEMENTS // column_count, 4, 32)
    size = int(np.clip(MAX_BLOCK_ELEMENTS // column_count, min_size, 256))
    return [row_indices[start : start + size] for start in range(0, len(row_indices), size)]


class DistanceMetric(ABC):
    """The distances between n rows."""

    n: int
    # For an approximate neighbor search: coordinates, and a pynndescent metric that gives them the same ranks.
    points: Matrix = None
    pynndescent_name = ""

    @abstractmethod
    def compute_distances(self, row_indices: Array) -> Array:
        """Return the distances from `row_indices` to every row, float64 (len(row_indices), n)."""

    @abstractmethod
    def compute_paired_distances(self, first_rows: Array, second_rows: Array) -> Array:
        """Return the distance between first_rows[i] and second_rows[i] for each i, float64 (len(first_rows),)."""


@fastmath_kernel
def _sum_squared_differences(points: Array, i: int, j: int) -> float:
    total = 0.0
    for c in range(points.shape[1]):
        total += (points[i, c] - points[j, c]) ** 2
    return total


@fastmath_kernel
def _sum_absolute_differences(points: Array, i: int, j: int) -> float:
    total = 0.0
    for c in range(points.shape[1]):
        total += abs(points[i, c] - points[j, c])
    return total


@fastmath_kernel
def _convert_squared_distance(squared_distance: float, is_angular: bool) -> float:
    """Return the Euclidean distance, or 1 - cosine of two unit vectors if `is_angular`."""
    if is_angular:
        return 0.5 * squared_distance if squared_distance > _PARALLEL_TOLERANCE else 0.0
    return np.sqrt(max(squared_distance, 0.0))


@fastmath_kernel
def _convert_products_to_distances(
    out: Array, row_indices: Array, squared_norms: Array, points: Array, first_duplicate_index: Array, is_angular: bool
) -> None:
    """Convert the (b, n) dot products in `out` to distances, in place. Pairs with cancellation are recomputed."""
    has_cancellation = np.empty(len(squared_norms), np.bool_)
    for s in range(len(row_indices)):
        i, row = row_indices[s], out[s]
        source_squared_norm = squared_norms[i]
        close_count = 0
        for j in range(len(squared_norms)):
            squared_distance = source_squared_norm + squared_norms[j] - 2 * row[j]
            is_close = squared_distance <= _CANCELLATION_THRESHOLD * (source_squared_norm + squared_norms[j])
            has_cancellation[j] = is_close
            close_count += is_close
            row[j] = _convert_squared_distance(squared_distance, is_angular)
        row[i] = 0.0
        if close_count > 1:
            for j in range(len(squared_norms)):
                if has_cancellation[j]:
                    row[j] = (
                        0.0
                        if first_duplicate_index[i] == first_duplicate_index[j]
                        else _convert_squared_distance(_sum_squared_differences(points, i, j), is_angular)
                    )


@fastmath_kernel
def _compute_3d_distances(axes: Array, row_indices: Array, out: Array) -> None:
    """Write to the (b, n) `out` the Euclidean distances between points whose coordinates are the (3, n) `axes`."""
    x, y, z = axes[0], axes[1], axes[2]
    for s in range(len(row_indices)):
        row = out[s]
        x0, y0, z0 = x[row_indices[s]], y[row_indices[s]], z[row_indices[s]]
        for j in range(len(x)):
            row[j] = np.sqrt((x[j] - x0) ** 2 + (y[j] - y0) ** 2 + (z[j] - z0) ** 2)


@fastmath_kernel
def _compute_paired_euclidean(points: Array, first_rows: Array, second_rows: Array, is_angular: bool) -> Array:
    out = np.empty(len(first_rows))
    for pair in range(len(first_rows)):
        out[pair] = _convert_squared_distance(
            _sum_squared_differences(points, first_rows[pair], second_rows[pair]), is_angular
        )
    return out


@fastmath_kernel
def _compute_paired_manhattan(points: Array, first_rows: Array, second_rows: Array) -> Array:
    out = np.empty(len(first_rows))
    for pair in range(len(first_rows)):
        out[pair] = _sum_absolute_differences(points, first_rows[pair], second_rows[pair])
    return out


@fastmath_kernel
def _compute_manhattan_block(points: Array, row_indices: Array) -> Array:
    out = np.empty((len(row_indices), len(points)))
    # The outer loop is over all rows, so the matrix is read once while the block stays in the CPU cache.
    for j in range(len(points)):
        for s in range(len(row_indices)):
            out[s, j] = _sum_absolute_differences(points, row_indices[s], j)
    return out


class Euclidean(DistanceMetric):
    """Euclidean distances of dense points. If `is_angular`, points have unit norm and the distance is 1 - cosine."""

    pynndescent_name = "euclidean"

    def __init__(self, points: Array, first_duplicate_index: Array, is_angular: bool = False) -> None:
        self.n, self.points = len(points), points
        self._first_duplicate_index, self._is_angular = first_duplicate_index, is_angular
        self._squared_norms = np.einsum("ij,ij->i", points, points)
        self._axes = None
        if points.shape[1] <= 3 and not is_angular:
            self._axes = np.zeros((3, len(points)))
            self._axes[: points.shape[1]] = points.T

    def compute_distances(self, row_indices: Array) -> Array:
        # Allocated by NumPy, which requests huge pages. On large data, numba's page faults cost more than the sums.
        out = np.empty((len(row_indices), len(self.points)))
        if self._axes is not None:
            _compute_3d_distances(self._axes, row_indices, out)
        else:
            np.matmul(self.points[row_indices], self.points.T, out=out)
            _convert_products_to_distances(
                out, row_indices, self._squared_norms, self.points, self._first_duplicate_index, self._is_angular
            )
        return out

    def compute_paired_distances(self, first_rows: Array, second_rows: Array) -> Array:
        return _compute_paired_euclidean(self.points, first_rows, second_rows, self._is_angular)


class Manhattan(DistanceMetric):
    pynndescent_name = "manhattan"

    def __init__(self, points: Array) -> None:
        self.n, self.points = len(points), points

    def compute_distances(self, row_indices: Array) -> Array:
        return _compute_manhattan_block(self.points, row_indices)

    def compute_paired_distances(self, first_rows: Array, second_rows: Array) -> Array:
        return _compute_paired_manhattan(self.points, first_rows, second_rows)


def _sum_sparse_differences(points: Matrix, first_rows: Array, second_rows: Array, power: int) -> Array:
    """Return the sum of |points[first_rows[i]] - points[second_rows[i]]| ** power for each i, computed in chunks."""
    step = max(1, _SPARSE_CHUNK_ENTRY_COUNT * points.shape[0] // max(points.nnz, points.shape[0]))

    def sum_chunk(start: int) -> Array:
        chunk = slice(start, start + step)
        return abs(points[first_rows[chunk]] - points[second_rows[chunk]]).power(power).sum(axis=1)

    return np.concatenate([np.empty(0), *map(sum_chunk, range(0, len(first_rows), step))])


class SparseEuclidean(DistanceMetric):
    """`Euclidean` for CSR points. Rows are centered implicitly, by the `offsets` of `coordinates.normalize_rows`."""

    def __init__(self, points: Matrix, first_duplicate_index: Array, is_angular: bool, offsets: Array) -> None:
        self.n, self.points = points.shape[0], points
        self._first_duplicate_index, self._is_angular, self._offsets = first_duplicate_index, is_angular, offsets
        self._squared_norms = points.power(2).sum(axis=1) - offsets**2
        self.pynndescent_name = "correlation" if offsets.any() else "cosine" if is_angular else "euclidean"

    def _convert_squared_distances(self, squared_distances: Array) -> Array:
        if self._is_angular:
            return np.where(squared_distances > _PARALLEL_TOLERANCE, squared_distances / 2, 0)
        return np.sqrt(np.maximum(squared_distances, 0))

    def compute_distances(self, row_indices: Array) -> Array:
        products = np.ascontiguousarray((self.points @ self.points[row_indices].T.toarray(order="C")).T)
        products -= np.outer(self._offsets[row_indices], self._offsets)
        norm_sums = self._squared_norms[row_indices, None] + self._squared_norms
        squared_distances = norm_sums - 2 * products
        is_duplicate = self._first_duplicate_index[row_indices, None] == self._first_duplicate_index
        s, j = np.nonzero((squared_distances < _CANCELLATION_THRESHOLD * norm_sums) & ~is_duplicate)
        squared_distances[is_duplicate] = 0
        squared_distances[s, j] = self._compute_paired_squared_distances(row_indices[s], j)
        return self._convert_squared_distances(squared_distances)

    def _compute_paired_squared_distances(self, first_rows: Array, second_rows: Array) -> Array:
        uncentered_squares = _sum_sparse_differences(self.points, first_rows, second_rows, 2)
        squared_distances = uncentered_squares - (self._offsets[first_rows] - self._offsets[second_rows]) ** 2
        return np.where(squared_distances > ROUNDING_TOLERANCE * uncentered_squares, squared_distances, 0)

    def compute_paired_distances(self, first_rows: Array, second_rows: Array) -> Array:
        return self._convert_squared_distances(self._compute_paired_squared_distances(first_rows, second_rows))


class SparseManhattan(DistanceMetric):
    pynndescent_name = "manhattan"

    def __init__(self, points: Matrix) -> None:
        self.n, self.points = points.shape[0], sparse.csr_array(points)
        self.points.indices, self.points.indptr = sparse.safely_cast_index_arrays(self.points)

    def compute_distances(self, row_indices: Array) -> Array:
        from sklearn.metrics.pairwise import manhattan_distances

        return manhattan_distances(self.points[row_indices], self.points)

    def compute_paired_distances(self, first_rows: Array, second_rows: Array) -> Array:
        return _sum_sparse_differences(self.points, first_rows, second_rows, 1)


class _AbundanceMetric(DistanceMetric):
    """A distance in [0, 1] between non-negative rows: `base_metric`, normalized by the sums of the two rows.

    An all-zero row is at distance 0 from other all-zero rows, and at 1 from every other row.
    """

    def __init__(self, base_metric: DistanceMetric) -> None:
        self.n, self.points, self._base_metric = base_metric.n, base_metric.points, base_metric
        self._row_sums = np.maximum(base_metric.points.sum(axis=1), np.finfo(float).tiny)

    @abstractmethod
    def _normalize_distances(self, base_distances: Array, pair_sums: Array) -> Array:
        """Return `base_distances` normalized by `pair_sums`. May overwrite both arrays."""

    def compute_distances(self, row_indices: Array) -> Array:
        pair_sums = self._row_sums[row_indices, None] + self._row_sums
        return self._normalize_distances(self._base_metric.compute_distances(row_indices), pair_sums)

    def compute_paired_distances(self, first_rows: Array, second_rows: Array) -> Array:
        pair_sums = self._row_sums[first_rows] + self._row_sums[second_rows]
        return self._normalize_distances(self._base_metric.compute_paired_distances(first_rows, second_rows), pair_sums)


class BrayCurtis(_AbundanceMetric):
    """The Bray-Curtis dissimilarity, from the Manhattan distance."""

    pynndescent_name = "braycurtis"

    def _normalize_distances(self, base_distances: Array, pair_sums: Array) -> Array:
        return np.divide(base_distances, pair_sums, out=base_distances)


class Jaccard(_AbundanceMetric):
    """The Jaccard distance, from the Euclidean distance of binary rows, whose square is the Hamming distance."""

    pynndescent_name = "jaccard"

    def _normalize_distances(self, base_distances: Array, pair_sums: Array) -> Array:
        mismatch_counts = np.rint(np.square(base_distances, out=base_distances), out=base_distances)
        pair_sums += mismatch_counts
        mismatch_counts *= 2
        return np.divide(mismatch_counts, pair_sums, out=mismatch_counts)


class Precomputed(DistanceMetric):
    """A distance matrix, read through `input_indices` and never copied. Entries up to `zero_tolerance` are 0."""

    def __init__(self, matrix: Array, input_indices: Array, zero_tolerance: float) -> None:
        self.n = len(input_indices)
        self._matrix, self._input_indices, self._zero_tolerance = matrix, input_indices, zero_tolerance

    def _round_to_zero(self, entries: Array, is_diagonal: Array) -> Array:
        out = np.ascontiguousarray(entries, np.float64)
        out[is_diagonal | (out <= self._zero_tolerance)] = 0
        return out

    def compute_distances(self, row_indices: Array) -> Array:
        input_rows = self._input_indices[row_indices]
        entries = self._matrix[input_rows].take(self._input_indices, axis=1)
        return self._round_to_zero(entries, input_rows[:, None] == self._input_indices)

    def compute_paired_distances(self, first_rows: Array, second_rows: Array) -> Array:
        first_rows, second_rows = self._input_indices[first_rows], self._input_indices[second_rows]
        return self._round_to_zero(self._matrix[first_rows, second_rows], first_rows == second_rows)
