"""Principal component analysis of dense or sparse rows. Sparse input is densified only one row block at a time."""

import numpy as np
from scipy import sparse

from dimlens.core.utils.arrays import Array, Matrix, to_dense
from dimlens.core.utils.jit import kernel
from dimlens.core.utils.parallel import map_in_threads

# The number of row partitions that threads share. It does not depend on the number of cores.
PARTITION_COUNT = 4
# Up to this many rows or columns, the Gram matrix is the fastest route to many components.
MAX_GRAM_SIZE = 3000
# Rows per call of the sparse Gram kernel.
_BLOCK_ROW_COUNT = 512
# Below this fraction of stored entries, the sparse kernel is faster than BLAS.
_MAX_SPARSE_DENSITY = 0.2
# An eigenvalue below this fraction of the largest is rounding error.
_EIGENVALUE_TOLERANCE = 1e-14


def partition_rows(row_count: int) -> list[slice]:
    """Return up to PARTITION_COUNT consecutive slices that cover the rows. The last may end beyond `row_count`."""
    step = max(_BLOCK_ROW_COUNT, -(-row_count // PARTITION_COUNT))
    return [slice(start, start + step) for start in range(0, row_count, step)]


def compute_principal_components(points: Matrix, component_count: int) -> Array:
    """Return the (n, component_count) scores, by descending variance. Components beyond the rank of `points` are 0.

    points : float64 (n, features), near the origin, because centering is implicit
    """
    row_count, feature_count = points.shape
    means = points.T @ np.full(row_count, 1 / row_count)
    max_rank = min(component_count, row_count, feature_count)
    if row_count < feature_count and row_count <= MAX_GRAM_SIZE:
        row_gram = _compute_gram_matrix(sparse.csr_array(points.T) if sparse.issparse(points) else points.T)
        mean_products = points @ means
        centered_gram = row_gram - mean_products[:, None] - mean_products + means @ means
        eigenvectors = _compute_leading_eigenvectors(centered_gram, max_rank)
        axes = points.T @ eigenvectors - np.outer(means, eigenvectors.sum(axis=0))
        axes /= np.maximum(np.linalg.norm(axes, axis=0), np.finfo(float).tiny)
    elif feature_count <= MAX_GRAM_SIZE:
        scatter_matrix = _compute_gram_matrix(points) - row_count * np.outer(means, means)
        axes = _compute_leading_eigenvectors(scatter_matrix, max_rank)
    else:
        from sklearn.decomposition import PCA

        estimator = PCA(min(max_rank, row_count - 1, feature_count - 1), svd_solver="arpack", random_state=0)
        axes = estimator.fit(points).components_.T
    scores = np.zeros((row_count, component_count))
    scores[:, : axes.shape[1]] = points @ np.ascontiguousarray(axes) - means @ axes
    # The sign of an eigenvector is arbitrary: make the score of the largest magnitude positive.
    return scores * np.where(scores.max(axis=0) < -scores.min(axis=0), -1, 1)


def _compute_leading_eigenvectors(symmetric: Array, count: int) -> Array:
    """Return `count` eigenvectors as columns, by descending eigenvalue. Those of negligible eigenvalues are 0."""
    from scipy.linalg import eigh

    index_range = len(symmetric) - count, len(symmetric) - 1
    # map_in_threads avoids BLAS's own threads, which are very slow on a loaded machine.
    ((eigenvalues, eigenvectors),) = map_in_threads(
        lambda matrix: eigh(matrix, subset_by_index=index_range), [symmetric]
    )
    return (eigenvectors * (eigenvalues > _EIGENVALUE_TOLERANCE * eigenvalues[-1]))[:, ::-1]


def _compute_gram_matrix(points: Matrix) -> Array:
    """Return `points.T @ points` as a dense (features, features) array."""
    row_count, feature_count = points.shape

    def multiply_sparse_partition(partition: slice) -> Array:
        upper_triangle = np.zeros((feature_count, feature_count))
        stop = min(partition.stop, row_count)
        for start in range(partition.start, stop, _BLOCK_ROW_COUNT):
            indptr = points.indptr[start : min(start + _BLOCK_ROW_COUNT, stop) + 1].astype(np.int64)
            entries = slice(indptr[0], indptr[-1])
            indices = points.indices[entries].astype(np.uint16)
            _accumulate_upper_gram(indptr - indptr[0], indices, points.data[entries], upper_triangle)
        return upper_triangle

    def multiply_dense_block(start: int) -> Array:
        block = to_dense(points[start : start + MAX_GRAM_SIZE])
        return block.T @ block

    if sparse.issparse(points) and points.nnz < _MAX_SPARSE_DENSITY * row_count * feature_count:
        points.sort_indices()
        upper_triangle = np.asarray(sum(map_in_threads(multiply_sparse_partition, partition_rows(row_count))))
        return upper_triangle + np.triu(upper_triangle, 1).T
    return np.asarray(sum(map_in_threads(multiply_dense_block, range(0, row_count, MAX_GRAM_SIZE))))


@kernel
def _accumulate_upper_gram(indptr: Array, indices: Array, data: Array, out: Array) -> None:
    """Add the upper triangle of A.T @ A to `out`, for a CSR matrix A with sorted `indices`.

    Quadratic in each row's stored entries. They are visited by column, so that one row of `out` stays in the cache.
    """
    column_offsets = np.zeros(len(out) + 1, np.int64)
    for column in indices:
        column_offsets[column + 1] += 1
    column_offsets = np.cumsum(column_offsets)
    # For each entry, in column order: its index in `data`, and the end of its row.
    row_suffixes = np.empty((len(data), 2), np.uint32)
    for row in range(len(indptr) - 1):
        for entry in range(indptr[row], indptr[row + 1]):
            offset = column_offsets[indices[entry]]
            row_suffixes[offset, 0], row_suffixes[offset, 1] = entry, indptr[row + 1]
            column_offsets[indices[entry]] += 1
    for suffix in range(len(row_suffixes)):
        first_entry = row_suffixes[suffix, 0]
        column, value = indices[first_entry], data[first_entry]
        for entry in range(np.uint64(first_entry), np.uint64(row_suffixes[suffix, 1])):
            out[column, indices[entry]] += value * data[entry]
