"""Count normalization, variable feature selection and standardization before PCA. Sparse input stays sparse."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from dimlens.core.distances import coordinates
from dimlens.core.errors import InputError
from dimlens.core.preprocessing.pca import MAX_GRAM_SIZE, PARTITION_COUNT, compute_principal_components, partition_rows
from dimlens.core.utils import memory
from dimlens.core.utils.arrays import Array, Matrix
from dimlens.core.utils.jit import kernel
from dimlens.core.utils.parallel import map_in_threads

# The defaults of scanpy's standard recipe. Dispersions are compared within bins of the mean.
DEFAULT_COMPONENT_COUNT = 50
VARIABLE_FEATURE_COUNT = 2000
_MEAN_BIN_COUNT = 20
_BYTES_PER_ENTRY = 24


@dataclass(frozen=True)
class ReducedData:
    # (n, components) float32. Single precision hides the rounding error that depends on the row order.
    values: Array
    # The input columns that the components were computed from.
    feature_indices: Array


def reduce_to_components(values: Matrix, scale: str, component_count: int) -> ReducedData:
    """Apply the scaling `scale` to `values`, and return their first `component_count` principal components."""
    check_memory(values, scale, component_count)
    if scale == "counts":
        points, feature_indices = _select_log_normalized_features(values)
    else:
        values, feature_indices = coordinates.check_matrix(values, "The data"), np.arange(values.shape[1])
        if scale == "standard":
            points = standardize_columns(values)
        else:
            points = coordinates.shift_columns(values.astype(np.float64))
    return ReducedData(compute_principal_components(points, component_count).astype(np.float32), feature_indices)


def describe_count_preprocessing(reduced: ReducedData) -> str:
    """Return the sentence of the methods paragraph for the scale "counts"."""
    feature_count, component_count = len(reduced.feature_indices), reduced.values.shape[1]
    return (
        f"Each row was scaled to the median total, and the {feature_count:,} columns that vary most for their "
        f"mean were transformed by log(1 + x) and reduced to {component_count} principal components."
    )


def check_counts(values: Matrix) -> None:
    if (min_value := (values.data if sparse.issparse(values) else values).min(initial=0)) < 0:
        raise InputError(
            f"scale='counts' does not allow negative values, and the data's minimum is {min_value:.3g}. "
            "Choose the matrix that holds the raw counts, or another scale."
        )


def check_memory(values: Matrix, scale: str, component_count: int) -> None:
    """Raise InputError if `reduce_to_components` would exceed the available memory."""
    row_count, feature_count = values.shape
    selected_count = min(feature_count, VARIABLE_FEATURE_COUNT) if scale == "counts" else feature_count
    gram_size = min(row_count, selected_count, MAX_GRAM_SIZE)
    # Dense counts are first converted to sparse, so all of their entries are copied.
    copied_count = values.size * (selected_count / feature_count if sparse.issparse(values) else 1)
    entry_count = copied_count + PARTITION_COUNT * gram_size**2 / 2 + (row_count + selected_count) * component_count
    memory.check_available_memory(
        entry_count * _BYTES_PER_ENTRY, f"Reducing {row_count:,} rows of {feature_count:,} columns"
    )


def compute_row_totals(values: Matrix) -> Array:
    """Return the (n,) float64 row sums. SciPy's `sum` would first copy all entries to a wider dtype."""
    if not sparse.issparse(values):
        return values.sum(axis=1, dtype=np.float64)
    totals, is_nonempty = np.zeros(values.shape[0]), np.diff(values.indptr) > 0
    sum_dtype = values.dtype if values.dtype.itemsize >= 4 else np.int32
    totals[is_nonempty] = np.add.reduceat(values.data, values.indptr[:-1][is_nonempty], dtype=sum_dtype)
    return totals


def _compute_row_factors(totals: Array, target_total: float) -> Array:
    """Return the (n,) factors that scale each of the row `totals` to `target_total`. An empty row stays empty."""
    return target_total / np.where(totals > 0, totals, 1)


def normalize_counts(counts: Matrix, target_total: float) -> sparse.csr_array:
    """Return a float64 copy of `counts` whose rows each sum to `target_total`, except those that are all 0."""
    counts = sparse.csr_array(counts, dtype=np.float64)
    return sparse.diags_array(_compute_row_factors(compute_row_totals(counts), target_total)) @ counts


def apply_asinh(values: Matrix, cofactor: float | None) -> Matrix:
    """Return asinh(values / cofactor) in float64. Zeros stay zero, so sparse input stays sparse."""
    scaled = values.astype(np.float64) / cofactor
    return scaled.arcsinh() if sparse.issparse(scaled) else np.arcsinh(scaled, out=scaled)


def standardize_columns(values: Matrix) -> Matrix:
    """Return a float64 copy of `values` whose columns have unit variance."""
    points = coordinates.shift_columns(values.astype(np.float64))
    coordinates.standardize_columns(points)
    return points


def _select_log_normalized_features(counts: Matrix) -> tuple[Matrix, Array]:
    """Return log(1 + x) of the highly variable features, with rows scaled to the median total, and their indices."""
    row_count, feature_count = counts.shape
    counts = sparse.csr_array(counts)
    if not counts.has_canonical_format:
        counts = coordinates.check_matrix(counts, "The data")
    totals = compute_row_totals(counts)
    row_factors = _compute_row_factors(totals, np.median(totals[totals > 0]))
    # Unsigned indices spare the kernels a check for negative indices.
    column_indices = counts.indices.astype(np.int32, copy=False).view(np.uint32)

    def map_partitions[R](partition_kernel: Callable[..., R], *arguments: Any) -> list[R]:
        def run_partition(partition: slice) -> R:
            indptr = counts.indptr[partition.start : partition.stop + 1].astype(np.uint64)
            return partition_kernel(indptr, column_indices, counts.data, row_factors[partition], *arguments)

        return list(map_in_threads(run_partition, partition_rows(row_count)))

    means, mean_squares = np.sum(map_partitions(_sum_column_moments, feature_count), axis=0).T / row_count
    feature_indices = _select_variable_features(means, (mean_squares - means**2) * row_count / (row_count - 1))
    new_column_indices = np.full(feature_count, -1, np.int32)
    new_column_indices[feature_indices] = np.arange(len(feature_indices))
    blocks = [
        sparse.csr_array((data, indices, indptr), shape=(len(indptr) - 1, len(feature_indices)))
        for data, indices, indptr in map_partitions(_select_scaled_columns, new_column_indices)
    ]
    log_counts = sparse.vstack(blocks, format="csr")
    np.log1p(log_counts.data, out=log_counts.data)
    return log_counts, feature_indices


@kernel
def _sum_column_moments(indptr: Array, indices: Array, data: Array, row_factors: Array, feature_count: int) -> Array:
    """Return each column's sum and sum of squares, (feature_count, 2), over CSR rows multiplied by `row_factors`."""
    out = np.zeros((feature_count, 2))
    for row in range(len(row_factors)):
        for entry in range(indptr[row], indptr[row + 1]):
            value = data[entry] * row_factors[row]
            out[indices[entry], 0] += value
            out[indices[entry], 1] += value * value
    return out


@kernel
def _select_scaled_columns(
    indptr: Array, indices: Array, data: Array, row_factors: Array, new_column_indices: Array
) -> tuple[Array, Array, Array]:
    """Return (data, indices, indptr) of the CSR rows multiplied by `row_factors`, with their columns renumbered.

    new_column_indices : int32 (features,), each column's index in the result; -1 drops the column
    """
    count = 0
    for entry in range(indptr[0], indptr[-1]):
        count += new_column_indices[indices[entry]] >= 0
    out_data, out_indices, out_indptr = (
        np.empty(count + 1),
        np.empty(count + 1, np.int32),
        np.zeros(len(indptr), np.int32),
    )
    count = 0
    for row in range(len(row_factors)):
        # Branchless: writing every entry and advancing conditionally is faster than an unpredictable branch.
        for entry in range(indptr[row], indptr[row + 1]):
            new_column = new_column_indices[indices[entry]]
            out_data[count], out_indices[count] = data[entry] * row_factors[row], new_column
            count += new_column >= 0
        out_indptr[row + 1] = count
    return out_data[:count], out_indices[:count], out_indptr


def _select_variable_features(means: Array, variances: Array) -> Array:
    """Return the sorted indices of the highly variable features (Satija et al. 2015).

    Features are ranked by the z-score of log(variance / mean) within their bin of the mean.
    """
    varying_indices = np.flatnonzero(variances > coordinates.ROUNDING_TOLERANCE * means**2)
    if not len(varying_indices):
        raise InputError(
            f"All rows have the same proportions in all {len(means):,} columns, so no variance is left after count "
            "normalization. Choose another matrix or scale."
        )
    if len(varying_indices) <= VARIABLE_FEATURE_COUNT:
        return varying_indices
    dispersion = pd.Series(np.log(variances[varying_indices] / means[varying_indices]))
    binned_dispersion = dispersion.groupby(pd.cut(np.log1p(means), _MEAN_BIN_COUNT, labels=False)[varying_indices])
    # A column that is alone in its bin gets a z-score of 1.
    z_scores = (
        ((dispersion - binned_dispersion.transform("mean")) / binned_dispersion.transform("std")).fillna(1).to_numpy()
    )
    return np.sort(varying_indices[np.argsort(-z_scores, kind="stable")[:VARIABLE_FEATURE_COUNT]])
