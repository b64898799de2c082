"""Validation of input matrices, and their conversion to the coordinates that a metric operates on."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from dimlens.core.errors import InputError
from dimlens.core.settings import MIN_ROW_COUNT
from dimlens.core.utils.arrays import Array, Matrix

# Products of squared distances must not overflow or underflow float64.
_MAX_MAGNITUDE = 1e60
# Relative difference up to which two values count as equal: 16 units in the last place of a float64.
ROUNDING_TOLERANCE = 2.0**-48
# The error that single precision, or the square root of a difference of squares, leaves in a zero distance.
_COARSE_TOLERANCE = 1e-6
# Allowed diagonal values and asymmetry of a distance matrix, relative to its maximum.
_SYMMETRY_TOLERANCE = 1e-3
_SYMMETRY_CHUNK_ROW_COUNT = 256
_MAX_CHUNK_ELEMENTS = 2**18
# A sparse column with at least this fraction of stored entries is treated as dense.
_MIN_DENSE_COLUMN_FRACTION = 0.9
# A column's median is estimated from this many rows.
_MEDIAN_SAMPLE_SIZE = 255
_MAX_LISTED_ROW_COUNT = 5


def split_row_slices(row_count: int, column_count: int) -> list[slice]:
    """Return consecutive row slices of at most `_MAX_CHUNK_ELEMENTS` elements, or of one row."""
    step = max(1, _MAX_CHUNK_ELEMENTS // column_count)
    return [slice(start, start + step) for start in range(0, row_count, step)]


def check_matrix(values: Matrix, subject: str) -> Matrix:
    """Return `values` as a real, finite 2-D array or CSR array. `subject` opens the InputError, as in "The data"."""
    if sparse.issparse(values):
        values = sparse.csr_array(values)
        if not values.has_canonical_format:
            values = values.copy()
            values.sum_duplicates()
        elements = values.data
    else:
        values = elements = np.asarray(values)
    if values.ndim != 2 or values.shape[1] == 0 or values.dtype.kind not in "biuf":
        raise InputError(f"{subject} must be a 2-D table of numbers, not {values.dtype} of shape {values.shape}.")
    if values.shape[0] < MIN_ROW_COUNT:
        raise InputError(f"{subject} has {values.shape[0]} rows; at least {MIN_ROW_COUNT} are needed.")
    magnitude = max(float(elements.max(initial=0)), -float(elements.min(initial=0)))
    if not np.isfinite(magnitude):
        raise InputError(
            f"{subject} has missing or infinite values ({np.count_nonzero(~np.isfinite(elements)):,} in all). "
            "Drop or impute those rows."
        )
    if magnitude > _MAX_MAGNITUDE or 0 < magnitude < 1 / _MAX_MAGNITUDE:
        raise InputError(
            f"{subject} has a largest absolute value of {magnitude:.1e}, outside the supported range of "
            f"{1 / _MAX_MAGNITUDE:.0e} to {_MAX_MAGNITUDE:.0e}. Rescale the values."
        )
    return values


def check_distance_matrix(values: Matrix) -> Array:
    """Return `values` if it is dense, square, non-negative and symmetric with a zero diagonal, up to rounding."""
    if sparse.issparse(values) or values.shape[0] != values.shape[1]:
        storage = "sparse" if sparse.issparse(values) else "dense"
        raise InputError(
            f"A distance matrix must be dense and square, but X is {storage}, of shape {values.shape}. "
            "Pass a dense (n, n) array, or choose another metric."
        )
    minimum, maximum = float(values.min()), float(values.max())
    if minimum < -100 * _COARSE_TOLERANCE * min(1, maximum):
        raise InputError(
            f"A distance matrix cannot have negative values, and its minimum is {minimum:g}. "
            "Convert similarities to distances."
        )
    tolerance = _SYMMETRY_TOLERANCE * maximum
    if (diagonal_maximum := float(values.diagonal().max())) > tolerance:
        raise InputError(
            f"A distance matrix must have zeros on its diagonal, not values up to {diagonal_maximum:g}. "
            "Convert similarities to distances."
        )
    for start in range(0, len(values), _SYMMETRY_CHUNK_ROW_COUNT):
        chunk = slice(start, start + _SYMMETRY_CHUNK_ROW_COUNT)
        if (asymmetry := np.abs(values[chunk].astype(float) - values[:, chunk].T).max()) > tolerance:
            raise InputError(
                f"The distance matrix is not symmetric: an entry differs from its transpose by {asymmetry:g}, above "
                f"the tolerance of {tolerance:g}. Average the matrix with its transpose."
            )
    return values


class DistanceTolerances(NamedTuple):
    """The rounding error of a precomputed distance matrix."""

    # A distance up to this is 0.
    absolute: float
    # Rows within this distance are duplicates, if their distances to all other rows are equal.
    duplicate: float
    # Distances are equal if they differ by this fraction of their size, or by `absolute`.
    relative: float


def estimate_distance_tolerances(matrix: Array) -> DistanceTolerances:
    """Return the tolerances of an (n, n) distance matrix, from its dtype, its diagonal and its negative entries.

    A distance computed as 1 - similarity has the absolute rounding error of 1, however small it is.
    """
    n = len(matrix)
    # The median of the rows' 90th percentiles is a scale that is robust to outliers and to many duplicates.
    kth = n * 9 // 10
    percentiles = [np.partition(matrix[chunk], kth)[:, kth].astype(float) for chunk in split_row_slices(n, n)]
    scale = float(np.clip(np.median(np.concatenate(percentiles)), 0, 1))
    relative_tolerance = 4 * float(np.finfo(np.float32).eps) if matrix.dtype == np.float32 else ROUNDING_TOLERANCE
    observed_error = 2 * max(float(matrix.diagonal().max()), -float(matrix.min()))
    duplicate = _COARSE_TOLERANCE * scale
    return DistanceTolerances(
        min(max(relative_tolerance * scale, observed_error), duplicate), duplicate, relative_tolerance
    )


def check_abundances(values: Matrix) -> Matrix:
    """Return `values` with negative rounding errors set to 0. Raise InputError for any other negative value."""
    minimum = float(values.min())
    if minimum < -ROUNDING_TOLERANCE * float(values.max()):
        raise InputError(
            f"The braycurtis metric requires non-negative values, and the data has values down to {minimum:g}. "
            "Use the counts before they were centred, or another metric."
        )
    return values if minimum >= 0 else values * (values > 0)


def copy_rows_as_float64(values: Matrix, row_indices: Array) -> Matrix:
    """Return `values[row_indices]` as float64, without an intermediate dense copy. Takes one index for each row."""
    if sparse.issparse(values):
        return values[row_indices].astype(np.float64)
    out = np.empty(values.shape)
    for chunk in split_row_slices(*values.shape):
        out[chunk] = values[row_indices[chunk]]
    return out


def is_constant(minima: Array, maxima: Array) -> Array:
    """Return a mask of the ranges from `minima` to `maxima` that are within `ROUNDING_TOLERANCE` of one value."""
    return maxima - minima.astype(np.float64) <= ROUNDING_TOLERANCE * np.abs(maxima, dtype=np.float64)


def shift_columns(points: Matrix) -> Matrix:
    """Return the shifted points of `shift_columns_with_origin`."""
    return shift_columns_with_origin(points)[0]


def shift_columns_with_origin(points: Matrix) -> tuple[Matrix, Array]:
    """Subtract an approximate median from each column. Return the shifted points and the (columns,) medians.

    Unlike the mean, a median keeps integers and their ties exact. Dense points are shifted in place. Of sparse points,
    only the nearly dense columns are shifted, as no other column is far from 0.
    """
    if sparse.issparse(points):
        dense_indices = np.flatnonzero(np.bincount(points.indices) >= _MIN_DENSE_COLUMN_FRACTION * points.shape[0])
        origin = np.zeros(points.shape[1])
        if not len(dense_indices):
            return points, origin
        columns = points[:, dense_indices]
        shifted_columns, origin[dense_indices] = shift_columns_with_origin(columns.toarray())
        selection_matrix = sparse.eye_array(points.shape[1], format="csr")[dense_indices]
        points = points - columns @ selection_matrix + sparse.csr_array(shifted_columns) @ selection_matrix
        points.sort_indices()
        return points, origin
    sample = np.sort(points[:_MEDIAN_SAMPLE_SIZE], axis=0)
    origin = sample[len(sample) // 2].copy()
    constant_mask = is_constant(points.min(axis=0), points.max(axis=0))
    points -= origin
    points[:, constant_mask] = 0
    return points, origin


def standardize_columns(points: Matrix) -> None:
    """Scale shifted columns to unit variance, in place. Sparse columns are not centered: no distance depends on it."""
    if sparse.issparse(points):
        variances = points.power(2).mean(axis=0) - points.mean(axis=0) ** 2
        points.data /= np.sqrt(np.where(variances > 0, variances, 1))[points.indices]
        return
    points -= points.mean(axis=0)
    deviations = np.sqrt(np.einsum("ij,ij->j", points, points) / len(points))
    points /= np.where(deviations > 0, deviations, 1)


def _center_fully_stored_rows(points: Matrix) -> None:
    """Center the sparse rows that have no zeros, in place. Only their means can be far larger than their deviations."""
    column_count = points.shape[1]
    row_mask = np.diff(points.indptr) == column_count
    element_mask = np.repeat(row_mask, np.diff(points.indptr))
    rows = points.data[element_mask].reshape(-1, column_count)
    _center_rows(rows)
    points.data[element_mask] = rows.ravel()


def _center_rows(rows: Array) -> None:
    rows[is_constant(rows.min(axis=1), rows.max(axis=1))] = 0
    # Subtracting an element first is exact, and preserves the precision of a row with a large offset.
    rows -= rows[:, :1].copy()
    rows -= rows.mean(axis=1, keepdims=True)


def normalize_rows(points: Matrix, center: bool, input_indices: Array) -> Array:
    """Scale rows to unit norm in place, after centering each if `center`. Errors name rows by `input_indices`.

    Centering would make a sparse row dense, so return the (n,) offsets that are still to be subtracted: sqrt(columns)
    times each scaled row's mean. They are 0 for dense points.
    """
    offsets = np.zeros(points.shape[0])
    if sparse.issparse(points):
        if center:
            _center_fully_stored_rows(points)
            offsets = points.sum(axis=1) / np.sqrt(points.shape[1])
        squared_norms = points.power(2).sum(axis=1) - offsets**2
    else:
        if center:
            _center_rows(points)
        squared_norms = np.einsum("ij,ij->i", points, points)
    zero_mask = squared_norms <= 0
    if zero_mask.any():
        row_list = ", ".join(map(str, np.sort(input_indices[zero_mask])[:_MAX_LISTED_ROW_COUNT]))
        condition, metric = ("constant", "correlation") if center else ("all zero", "cosine")
        raise InputError(
            f"{zero_mask.sum()} rows ({row_list}) are {condition}, so their {metric} distances are undefined. "
            "Remove them, or use the Euclidean metric."
        )
    norms = np.sqrt(squared_norms)
    if sparse.issparse(points):
        points.data /= np.repeat(norms, np.diff(points.indptr))
    else:
        points /= norms[:, None]
    return offsets / norms
