"""Detection of distance matrices: square, triangular, in SciPy's condensed form, or as a list of pairs."""

import math
import re
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.spatial.distance import squareform

from dimlens.core.errors import InputError
from dimlens.core.inputs import limits, names
from dimlens.core.inputs.table import DEFAULT_INDEX_NAME, Column, Table
from dimlens.core.utils.arrays import Array, Matrix
from dimlens.core.utils.formatting import ensure_final_period, format_list

_DISTANCE_PATTERN = re.compile(r"(?i)dist|dissim")
_SIMILARITY_PATTERN = re.compile(r"\b(?:sim|cor|ident|weight|score)")
_BLOCK_NAME = "distances"
# A matrix is classified by its leading principal submatrix of this size.
_SAMPLE_SIZE = 500
# The rounding error allowed on the diagonal and between the triangles, as a fraction of the largest distance.
_RELATIVE_TOLERANCE = 1e-4
# Values that differ by less than this are equal up to floating-point error.
_ABSOLUTE_TOLERANCE = 1e-9
# A sparse matrix of all distances stores at least this fraction of the pairs. The rest are zeros between duplicates.
_MIN_STORED_FRACTION = 0.9
# The reciprocity of a neighbor graph exceeds its density by this margin, and it has at least so many nodes.
_MIN_RECIPROCITY_EXCESS, _MIN_NODE_COUNT = 0.25, 10


def expand_condensed_distances(table: Table, metric: str | None) -> Table:
    """Return a single column of distances in the order of SciPy's pdist as a square matrix; else `table` itself."""
    column = table.columns[0]
    size = (1 + math.isqrt(1 + 8 * table.row_count)) // 2
    if len(table.columns) > 1 or not column.is_numeric or size < 4 or math.comb(size, 2) != table.row_count:
        return table
    has_plausible_name = not column.is_named or column.name in ("0", "x") or _DISTANCE_PATTERN.search(column.name)
    is_inferred = metric is None and not column.is_integer and has_plausible_name
    if not (metric == "precomputed" or is_inferred) or not (column.values > -_ABSOLUTE_TOLERANCE).all():
        return table
    note = f"The {table.row_count:,} numbers are read as one for each pair of rows, in the order of SciPy's pdist."
    block = Column(_BLOCK_NAME, squareform(column.values), is_named=False)
    return Table([block], [*table.notes, note], matrix_name=_BLOCK_NAME)


def densify_distances(table: Table, file_key: str, is_precomputed: bool) -> Table:
    """Return sparse distances or a list of pairs as a dense square matrix; else `table` itself.

    Raise InputError for a neighbor graph, which lacks most distances and whose columns are not features.
    is_precomputed : whether the user declared the values to be distances
    """
    block = _find_data_block(table)
    if block is None:
        return _pivot_pair_list(table, file_key)
    if block.width != table.row_count or table.row_count < 2:
        return table
    if sparse.issparse(block.values):
        pair_count = table.row_count * (table.row_count - 1)
        is_triangular = not (sparse.triu(block.values, 1).nnz and sparse.tril(block.values, -1).nnz)
        if block.values.count_nonzero() >= _MIN_STORED_FRACTION * (pair_count / 2 if is_triangular else pair_count):
            dense_block = replace(block, values=block.values.toarray())
            if is_precomputed or is_distance_matrix([dense_block]):
                return replace(table, columns=[dense_block if column is block else column for column in table.columns])
        if is_precomputed or _is_neighbor_graph(block.values):
            raise _build_neighbor_graph_error(file_key, block.values.count_nonzero() / pair_count)
    elif is_precomputed or is_distance_matrix([block]):
        return table
    elif _is_neighbor_graph(block.values[:_SAMPLE_SIZE, :_SAMPLE_SIZE]):
        raise _build_neighbor_graph_error(file_key, np.count_nonzero(block.values) / block.values.size)
    return table


def _find_data_block(table: Table) -> Column | None:
    """Return the selected matrix of `table`, or its first block if none is selected."""
    blocks = (column for column in table.columns if column.is_block and table.matrix_name in (None, column.name))
    return next(blocks, None)


def _build_neighbor_graph_error(file_key: str, pair_fraction: float) -> InputError:
    return InputError(
        f"{file_key} is a neighbour graph: it has values for {pair_fraction:.1%} of the pairs of rows, but scoring "
        "needs all pairs. Load the feature table that it was computed from, or all distances. To use its columns as "
        "features, choose a metric."
    )


def _is_neighbor_graph(matrix: Matrix) -> bool:
    """Return whether `matrix` is non-negative with a constant diagonal, and its reciprocity is far above chance."""
    weights = sparse.csr_array(matrix, dtype=np.float64, copy=True)
    diagonal = weights.diagonal()
    if np.ptp(diagonal) > _ABSOLUTE_TOLERANCE or weights.min() < 0:
        return False
    adjacency = (weights - sparse.diags_array(diagonal)) != 0
    node_count = len(diagonal)
    if not adjacency.nnz >= node_count >= _MIN_NODE_COUNT:
        return False
    density = adjacency.nnz / (node_count * (node_count - 1))
    reciprocity = adjacency.multiply(adjacency.T).nnz / adjacency.nnz
    return bool(reciprocity > density + _MIN_RECIPROCITY_EXCESS)


def _pivot_pair_list(table: Table, file_key: str) -> Table:
    """Return a table of two id columns and their distance as a square matrix; else `table` itself."""
    columns = [column for column in table.columns[:10] if not (column.is_row_counter and not column.is_named)]
    columns.sort(key=lambda column: not column.is_text)
    if not 3 <= len(columns) <= 6 or not all(column.is_text or column.is_integer for column in columns[:2]):
        return table
    first, second = columns[:2]
    value_columns = [column for column in columns[2:] if column.is_numeric]
    named_distance_columns = [column for column in value_columns if _DISTANCE_PATTERN.search(column.name)]
    if not (named_distance_columns or len(value_columns) == 1) or first.is_text != second.is_text:
        return table
    has_both_ids = pd.notna(first.values) & pd.notna(second.values)
    if has_both_ids.mean() < 0.9:
        return table
    distances = (named_distance_columns or value_columns)[0]
    first, second, distances = (column.take_rows(np.flatnonzero(has_both_ids)) for column in (first, second, distances))
    # For pairs listed as (1, 0), (2, 0), (2, 1), the second column gives the row order.
    if (second.values == second.values[0]).sum() > (first.values == first.values[0]).sum():
        first, second = second, first
    codes, ids = pd.factorize(np.concatenate([first.values, second.values]), sort=not first.is_text)
    size = len(ids)
    i, j = codes.reshape(2, -1)
    if size < 4 or first.unique_count + second.unique_count < 1.5 * size or len(np.unique(i * size + j)) < len(i):
        return table
    unordered_pair_codes = np.minimum(i, j) * size + np.maximum(i, j)
    pair_count = len(np.unique(unordered_pair_codes[i != j]))
    if pair_count < math.comb(size, 2):
        # Two integer columns may equally be features, and several numeric columns may describe each pair.
        if len(value_columns) == 1 and (first.is_text or named_distance_columns):
            raise _build_neighbor_graph_error(file_key, pair_count / math.comb(size, 2))
        return table
    limits.check_shape(size, size)
    matrix = np.full((size, size), np.nan)
    matrix[i, j] = distances.values
    id_column = Column(DEFAULT_INDEX_NAME, ids, is_named=False, is_index=True)
    block = Column(_BLOCK_NAME, matrix, component_names=id_column.to_text().tolist())
    if not is_distance_matrix([block]) or _SIMILARITY_PATTERN.search(names.normalize_name(distances.name)):
        if not first.is_text:
            return table
        raise InputError(
            f"{file_key} has a value for each pair of rows, but {distances.name} is not a distance. Convert it to "
            "distances: symmetric, 0 on the diagonal, and larger for less similar rows."
        )
    notes = [f"Each line is read as two rows, with the distance between them in {distances.name}."]
    if unused_names := [column.name for column in columns[2:] if column.name != distances.name]:
        notes.append(ensure_final_period(f"Not used: {format_list(unused_names)}"))
    return Table([id_column, block], table.notes + notes, matrix_name=_BLOCK_NAME)


def find_square_columns(table: Table) -> list[Column]:
    """Return the columns that form a dense square matrix, in the order of the rows; empty if there are none."""
    row_count = table.row_count
    if block := _find_data_block(table):
        return [block] if block.width == row_count and not sparse.issparse(block.values) else []
    numeric_columns = [column for column in table.columns if column.is_numeric]
    if len(numeric_columns) not in (row_count, row_count + 1):
        return []
    columns_by_name = {column.name: column for column in numeric_columns}
    for ids in (column.to_text() for column in (table.columns[0], table.columns[-1])):
        if len(columns_by_name.keys() & set(ids)) == row_count:
            return [columns_by_name[name] for name in ids]
    # An extra column is either leading row numbers or a trailing class.
    has_row_numbers = numeric_columns[0].is_integer and numeric_columns[0].unique_count == row_count
    return numeric_columns[-row_count:] if has_row_numbers else numeric_columns[:row_count]


def _get_leading_submatrix(columns: list[Column], size: int) -> Array:
    if columns[0].is_block:
        return columns[0].values[:size, :size]
    return np.column_stack([column.values[:size] for column in columns[:size]])


def fill_missing_triangle(matrix: Array) -> Array:
    """Return `matrix` (n, n) with an all-zero triangle, or NaN entries, mirrored from its transpose.

    NaN on the diagonal becomes 0. `matrix` itself is not modified.
    """
    # The first row and column rule out nearly every full matrix without a pass over all of it.
    for lower in (matrix, matrix.T):
        if not lower[0, 1:].any() and lower[1:, 0].any() and not np.triu(lower, 1).any():
            return lower + np.tril(lower, -1).T
    is_missing = np.isnan(matrix)
    if not is_missing.any():
        return matrix
    matrix = np.where(is_missing, matrix.T, matrix)
    np.fill_diagonal(matrix, np.nan_to_num(matrix.diagonal()))
    return matrix


def is_distance_matrix(columns: list[Column]) -> bool:
    """Return whether the leading submatrix of `columns` is symmetric, zero on the diagonal and mostly positive."""
    if not columns:
        return False
    matrix = fill_missing_triangle(_get_leading_submatrix(columns, _SAMPLE_SIZE).astype(np.float64))
    is_finite = np.isfinite(matrix) & np.isfinite(matrix.T)
    if len(matrix) < 3 or is_finite.mean() < 0.75:
        return False
    matrix[~is_finite] = 0
    tolerance = _RELATIVE_TOLERANCE * matrix.max()
    return bool(
        matrix.min() >= -tolerance
        and np.abs(matrix.diagonal()).max() <= tolerance
        and np.abs(matrix - matrix.T).max() <= tolerance
        and (matrix > 0).mean() > 0.5
    )
