"""Duplicate detection, and the canonical order: a pseudo-random row order that depends only on the rows' values.

All later computation uses this order and breaks ties by index. Scores are therefore invariant to the input order, and
a file sorted by class does not leak its labels through ties.

Rows are sorted by a key that is continuous in their values, and then shuffled by one fixed permutation. Unlike a hash,
such a key keeps its rank when the last digits change, and makes rows that differ only by rounding adjacent.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from dimlens.core.distances.coordinates import ROUNDING_TOLERANCE, DistanceTolerances, split_row_slices
from dimlens.core.utils.arrays import Array, Matrix
from dimlens.core.utils.jit import kernel

# Outside the range of user seeds, so that no sample repeats these draws.
_SEED = 2**32
# Distinct rows rarely have keys that agree up to rounding, so only this many in a run are searched for duplicates.
_MAX_KEY_COLLISION_COUNT = 16
# The keys of a distance matrix are mean logarithms. Keys within this tolerance are equal.
_KEY_TOLERANCE = 1e-10
# The keys of duplicate rows never differ by more than this.
_MAX_DUPLICATE_KEY_DIFFERENCE = 1e-3
_MAX_REFINEMENT_COUNT = 3
_TINY = float(np.finfo(float).tiny)


class RowFingerprints(NamedTuple):
    # (n,) the index of the row that represents each row and all its duplicates.
    representative_indices: Array
    # (n,) integers that order the rows by their values. Duplicates have the same key.
    sort_keys: Array


@kernel
def _mix_bits(x: np.uint64) -> np.uint64:
    """Return the SplitMix64 finalizer of `x`."""
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


@kernel
def _update_scales(data: Array, indptr: Array, indices: Array, row_scales: Array, column_scales: Array) -> None:
    """Increase `row_scales` and `column_scales` in place to the maximum absolute value of each row and column.

    data, indptr, indices : a float64 CSR matrix; `indices` is empty if the rows are dense
    """
    for i in range(len(row_scales)):
        row_maximum = row_scales[i]
        for entry in range(indptr[i], indptr[i + 1]):
            column = indices[entry] if len(indices) else entry - indptr[i]
            magnitude = abs(data[entry])
            row_maximum = max(row_maximum, magnitude)
            column_scales[column] = max(column_scales[column], magnitude)
        row_scales[i] = row_maximum


@kernel
def _compute_keys_and_hashes(
    data: Array,
    indptr: Array,
    indices: Array,
    row_scales: Array,
    column_scales: Array,
    weights: Array,
    keys: Array,
    hashes: Array,
) -> None:
    """Write each row's random projection to `keys`, and a hash of its exact values to `hashes`.

    Zeros contribute nothing, so dense and sparse rows give the same result.
    """
    bits = data.view(np.uint64)
    for i in range(len(keys)):
        key, row_hash = np.log(row_scales[i]), np.uint64(0)
        for entry in range(indptr[i], indptr[i + 1]):
            if data[entry]:
                column = indices[entry] if len(indices) else entry - indptr[i]
                key += weights[column] * data[entry] / min(row_scales[i], column_scales[column])
                row_hash += _mix_bits(_mix_bits(bits[entry]) + np.uint64(column))
        keys[i], hashes[i] = key, row_hash


def _iter_csr_chunks(values: Matrix) -> Iterator[tuple[slice, tuple[Array, Array, Array]]]:
    """Yield row slices with their (data, indptr, indices), as the kernels take them."""
    if sparse.issparse(values):
        data = np.array(values.data, np.float64)
        yield slice(None), (data, values.indptr.astype(np.int64), values.indices.astype(np.int64))
        return
    for chunk in split_row_slices(*values.shape):
        data = np.array(values[chunk], np.float64, order="C")
        yield chunk, (data.ravel(), np.arange(len(data) + 1) * values.shape[1], np.empty(0, np.int64))


def _clip_below_at_median(scales: Array) -> Array:
    return np.maximum(scales, np.quantile(scales, 0.5, method="lower"))


def _compare_rows(
    values: Matrix, first_rows: Array, second_rows: Array, row_scales: Array, column_scales: Array
) -> Array:
    """Return a mask of the i for which first_rows[i] and second_rows[i] of `values` are equal up to rounding."""
    is_equal = np.ones(len(first_rows), bool)
    for chunk in split_row_slices(len(first_rows), 1 + values.size // values.shape[0]):
        differences = sparse.coo_array(
            values[first_rows[chunk]].astype(np.float64) - values[second_rows[chunk]].astype(np.float64)
        )
        scales = np.minimum(row_scales[first_rows[chunk]][differences.row], column_scales[differences.col])
        is_different = np.abs(differences.data) > ROUNDING_TOLERANCE * scales
        is_equal[chunk][differences.row[is_different]] = False
    return is_equal


def compute_row_fingerprints(values: Matrix, has_common_unit: bool = True) -> RowFingerprints:
    """Return the representatives and sort keys of the rows of a dense or CSR feature matrix.

    An entry's tolerance is relative to the smaller of its row's and its column's scale, so no outlier increases it.

    has_common_unit : the columns share a unit, so one that is negligible beside the others holds only rounding errors
    """
    row_count, column_count = values.shape
    row_scales, column_scales = np.full(row_count, _TINY), np.full(column_count, _TINY)
    for chunk, csr_arrays in _iter_csr_chunks(values):
        _update_scales(*csr_arrays, row_scales[chunk], column_scales)
    row_scales = _clip_below_at_median(row_scales)
    if has_common_unit:
        column_scales = _clip_below_at_median(column_scales)
    weights = np.random.default_rng(_SEED).uniform(-1, 1, column_count)
    keys, hashes = np.empty(row_count), np.empty(row_count, np.uint64)
    for chunk, csr_arrays in _iter_csr_chunks(values):
        _compute_keys_and_hashes(*csr_arrays, row_scales[chunk], column_scales, weights, keys[chunk], hashes[chunk])

    # Find runs of keys that are equal up to rounding. Each entry changes a key by at most ROUNDING_TOLERANCE, and so
    # does each rounding of the sum, which starts from a logarithm.
    key_order = np.argsort(keys)
    continues_run = np.append(False, np.diff(keys[key_order]) <= ROUNDING_TOLERANCE * (2 * column_count + 32))
    is_in_run = continues_run | np.roll(continues_run, -1)
    candidates, run_ids = key_order[is_in_run], np.cumsum(~continues_run)[is_in_run]
    key_order[is_in_run] = candidates = candidates[np.lexsort((hashes[candidates], keys[candidates]))]

    # Compare one row for each distinct hash with the first unresolved row of its run.
    representatives = np.arange(row_count)
    is_new_hash = (hashes[candidates] != np.roll(hashes[candidates], 1)) | ~continues_run[is_in_run]
    unresolved_rows, run_ids = candidates[is_new_hash], run_ids[is_new_hash]
    for _ in range(_MAX_KEY_COLLISION_COUNT):
        run_heads = unresolved_rows[np.searchsorted(run_ids, run_ids)]
        is_follower = run_heads != unresolved_rows
        unresolved_rows, run_ids, run_heads = unresolved_rows[is_follower], run_ids[is_follower], run_heads[is_follower]
        is_equal = _compare_rows(values, unresolved_rows, run_heads, row_scales, column_scales)
        representatives[unresolved_rows[is_equal]] = run_heads[is_equal]
        unresolved_rows, run_ids = unresolved_rows[~is_equal], run_ids[~is_equal]
    representatives[candidates] = representatives[candidates[is_new_hash][np.cumsum(is_new_hash) - 1]]
    ranks = np.empty(row_count, np.int64)
    ranks[key_order] = np.arange(row_count)
    return RowFingerprints(representatives, ranks[representatives])


def _iter_distance_chunks(matrix: Array, row_indices: Array) -> Iterator[tuple[Array, Array]]:
    """Yield chunks of `row_indices`, each with a float64 copy of its distances in which the diagonal is 0."""
    for chunk in split_row_slices(len(row_indices), len(matrix)):
        distances = matrix[row_indices[chunk]].astype(np.float64, copy=False)
        distances[np.arange(len(distances)), row_indices[chunk]] = 0
        yield row_indices[chunk], distances


def _sum_log_distances(matrix: Array, row_indices: Array, weights: Array, tolerances: DistanceTolerances) -> Array:
    """Return each row's weighted sum of log distances. Logarithms keep an outlier from dominating the sum."""
    min_distance = max(tolerances.duplicate, _TINY)
    chunks = _iter_distance_chunks(matrix, row_indices)
    return np.concatenate([np.log(np.maximum(distances, min_distance)) @ weights for _, distances in chunks])


def _find_matrix_representatives(matrix: Array, keys: Array, tolerances: DistanceTolerances) -> Array:
    """Return each row's representative. Duplicates are close to each other and equidistant from every other row."""
    representatives = np.arange(len(matrix))
    for row_indices, distances in _iter_distance_chunks(matrix, representatives.copy()):
        is_close = distances <= tolerances.duplicate
        row_mask = np.count_nonzero(is_close, axis=1) > 1
        row_indices, distances, is_close = row_indices[row_mask], distances[row_mask], is_close[row_mask]
        has_similar_key = np.abs(keys[row_indices, None] - keys) <= _MAX_DUPLICATE_KEY_DIFFERENCE
        candidates = np.where(is_close & has_similar_key, keys, np.inf).argmin(axis=1)
        is_equal = is_close | np.isclose(distances, matrix[candidates], tolerances.relative, tolerances.absolute)
        is_duplicate = is_equal.all(axis=1)
        representatives[row_indices[is_duplicate]] = candidates[is_duplicate]
    return representatives[representatives]


def compute_distance_matrix_fingerprints(matrix: Array, tolerances: DistanceTolerances) -> RowFingerprints:
    """Return the representatives and sort keys of the rows of an (n, n) distance matrix.

    Permuting the rows also permutes the columns, so a key cannot use column indices. Tied keys are refined as in color
    refinement (Weisfeiler-Leman): each column gets a random weight that depends on the current rank of its row.
    """
    n = len(matrix)
    keys = _sum_log_distances(matrix, np.arange(n), np.full(n, 1 / n), tolerances)
    representatives = _find_matrix_representatives(matrix, keys, tolerances)
    distinct_rows, ranks = np.unique(representatives), np.zeros(n, np.int64)
    rng = np.random.default_rng(_SEED)
    for iteration in range(_MAX_REFINEMENT_COUNT + 1):
        distinct_rows = distinct_rows[np.lexsort((keys[distinct_rows], ranks[distinct_rows]))]
        is_new_rank = (np.diff(ranks[distinct_rows]) > 0) | (np.diff(keys[distinct_rows]) > _KEY_TOLERANCE)
        ranks[distinct_rows] = np.cumsum(np.append(0, is_new_rank))
        tied_rows = distinct_rows[np.bincount(ranks[distinct_rows])[ranks[distinct_rows]] > 1]
        if not len(tied_rows) or iteration == _MAX_REFINEMENT_COUNT:
            break
        weights = rng.uniform(-1, 1, n)[ranks[representatives]] / n
        keys[tied_rows] = _sum_log_distances(matrix, tied_rows, weights, tolerances)
    return RowFingerprints(representatives, ranks[representatives])


def find_first_occurrences(representative_indices: Array) -> Array:
    """Return the first position of each value of `representative_indices` (n,), all of which are below n."""
    row_count = len(representative_indices)
    first_positions = np.full(row_count, row_count)
    np.minimum.at(first_positions, representative_indices, np.arange(row_count))
    return first_positions[representative_indices]


def compute_canonical_order(fingerprints: RowFingerprints, ids: Array | None) -> tuple[Array, Array]:
    """Return, for each canonical index, the input row index and the lowest canonical index among its duplicates.

    Rows with equal sort keys are ordered by `ids`, or else by their input order.
    """
    representatives, sort_keys = fingerprints
    value_order = np.argsort(sort_keys, kind="stable")
    if ids is not None and not np.diff(sort_keys[value_order]).all():
        value_order = np.lexsort((np.asarray(ids, str), sort_keys))
    order = np.random.default_rng(_SEED).permutation(value_order)
    return order, find_first_occurrences(representatives[order])
