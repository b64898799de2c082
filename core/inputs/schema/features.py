"""Stacking of columns into a numeric matrix, and counting of its missing values."""

import numpy as np
import pyarrow as pa
from scipy import sparse

from dimlens.core.errors import InputError
from dimlens.core.inputs import limits
from dimlens.core.inputs.delimited.numbers import TEXT_TYPE, NumberFormat
from dimlens.core.inputs.schema.roles import is_boolean_text
from dimlens.core.inputs.table import Column
from dimlens.core.utils.arrays import Array, Matrix
from dimlens.core.utils.formatting import truncate_end

# Bounds the temporary mask of count_missing_values.
_COUNT_BATCH_CELLS = 2**20
# Columns are stacked in batches of rows, so that the strided writes stay in the CPU cache.
_STACK_BATCH_ROWS = 4096


def _to_numeric(column: Column, comma: str | None) -> Matrix:
    """Return the values of `column` as numbers, with NaN for text that is not a number."""
    if not column.is_text:
        return column.values
    cells = column.values
    if is_boolean_text(column):
        return np.array([np.nan if cell is None else str(cell).lower() == "true" for cell in cells], dtype=float)
    texts = pa.array(cells, TEXT_TYPE)
    values, is_non_numeric = NumberFormat.from_cells(texts, comma).parse_cells(texts)
    if 2 * is_non_numeric.sum() > column.valid_count:
        raise InputError(
            f"{column.name} holds text in {is_non_numeric.sum():,} of {column.valid_count:,} values, such as "
            f"{truncate_end(cells[is_non_numeric][0])}, so it cannot be a feature or an axis. Use it as a label."
        )
    return values


def stack_columns(columns: list[Column], comma: str | None) -> Matrix:
    """Return `columns` as one numeric matrix (n, total width), CSR if any is sparse. A single block is not copied."""
    blocks = [_to_numeric(column, comma) for column in columns]
    if len(blocks) == 1 and blocks[0].ndim == 2:
        return blocks[0]
    row_count = blocks[0].shape[0]
    blocks = [block[:, None] if block.ndim == 1 else block for block in blocks]
    if any(sparse.issparse(block) for block in blocks):
        return sparse.csr_array(sparse.hstack([sparse.csr_array(block) for block in blocks]))
    width = sum(block.shape[1] for block in blocks)
    limits.check_shape(row_count, width)
    is_float32 = all(block.dtype == np.float32 for block in blocks)
    values = np.empty((row_count, width), dtype=np.float32 if is_float32 else np.float64)
    for start in range(0, row_count, _STACK_BATCH_ROWS):
        batch = slice(start, start + _STACK_BATCH_ROWS)
        np.concatenate([block[batch] for block in blocks], axis=1, out=values[batch])
    return values


def count_missing_values(values: Matrix) -> tuple[Array, Array]:
    """Return the number of non-finite values in each row (n,) and in each column (d,) of a dense or CSR matrix."""
    row_count, column_count = values.shape
    per_row, per_column = np.zeros(row_count, dtype=np.int64), np.zeros(column_count, dtype=np.int64)
    if sparse.issparse(values):
        entry_indices = np.flatnonzero(~np.isfinite(values.data))
        np.add.at(per_row, np.searchsorted(values.indptr, entry_indices, side="right") - 1, 1)
        np.add.at(per_column, values.indices[entry_indices], 1)
    elif values.dtype.kind == "f":
        batch_size = max(1, _COUNT_BATCH_CELLS // max(1, column_count))
        for start in range(0, row_count, batch_size):
            batch = slice(start, start + batch_size)
            is_finite = np.isfinite(values[batch])
            if not is_finite.all():
                per_row[batch] = (~is_finite).sum(axis=1)
                per_column += (~is_finite).sum(axis=0)
    return per_row, per_column
