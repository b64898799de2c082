"""The format-independent table that every reader returns, before roles are assigned to its columns."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from dimlens.core.errors import InputError
from dimlens.core.utils.arrays import Array, Matrix

# The name given to an unnamed index column.
DEFAULT_INDEX_NAME = "row name"
# The maximum number of unique values with which a numeric column is inferred to hold classes.
MAX_CLASS_COUNT = 30
# A table with more columns, such as word or gene counts, has no meaningful names.
MAX_NARROW_WIDTH = 100
# The minimum fraction of unique values in an id column.
MIN_ID_UNIQUE_FRACTION = 0.8
# An axis whose range is at most this fraction of the other axes' is constant up to rounding error.
CONSTANT_AXIS_TOLERANCE = 1e-6
# So many leading values are tested first, which rules out nearly every non-integer column.
_INTEGER_PRECHECK_COUNT = 64


def format_exact_number(value: float | np.floating[Any]) -> str:
    """Return the shortest text that parses back to `value`, without a trailing '.0'."""
    return str(value).removesuffix(".0")


@dataclass(frozen=True, eq=False)
class Column:
    """A numeric column, a text column, or a block, which holds one vector per row."""

    name: str
    # Numeric: (n,), NaN if missing. Text: object (n,), None if missing. Block: (n, d), dense or CSR.
    values: Matrix
    # False if the input has no name for the column, so that `name` is generated.
    is_named: bool = True
    # The names of a block's d columns, if the input has them.
    component_names: list[str] | None = None
    # Declared categorical by the input, and so never interpreted as numbers or ids.
    is_categorical: bool = False
    # Declared to identify the rows, like the index of a DataFrame.
    is_index: bool = False
    # "label" or "ignored", if the input declares that role.
    declared_role: str | None = None
    # For a block of pixels: as Dataset.image_shape.
    image_shape: list[int] | None = None
    # For a column of image files: as Dataset.images. `values` then holds their media types.
    images: Array | None = None

    @property
    def is_block(self) -> bool:
        return bool(self.values.ndim == 2)

    @property
    def is_text(self) -> bool:
        return bool(self.values.dtype == object)

    @property
    def is_numeric(self) -> bool:
        return not (self.is_block or self.is_text)

    @property
    def width(self) -> int:
        return int(self.values.shape[1]) if self.is_block else 1

    @cached_property
    def valid_count(self) -> int:
        """The number of rows whose value is neither missing nor infinite; for a block, all rows."""
        if self.is_block:
            return int(self.values.shape[0])
        return int(np.count_nonzero(self._compute_valid_mask()))

    @cached_property
    def unique_count(self) -> int:
        return len(pd.unique(self.select_valid_values()))

    @cached_property
    def is_integer(self) -> bool:
        """Whether the column is numeric and all its finite values are integers, whatever its dtype."""
        return self.is_numeric and not any(
            (np.rint(values) != values)[np.isfinite(values)].any()
            for values in (self.values[:_INTEGER_PRECHECK_COUNT], self.values)
        )

    @cached_property
    def is_row_counter(self) -> bool:
        """Whether the values are 0, 1, 2, ... or 1, 2, 3, ..."""
        return self.is_integer and self.values[0] in (0, 1) and bool((np.diff(self.values) == 1).all())

    def select_valid_values(self) -> Array:
        if self.valid_count == len(self.values):
            return self.values
        return self.values[self._compute_valid_mask()]

    def _compute_valid_mask(self) -> Array:
        return pd.notna(self.values) if self.is_text else np.isfinite(self.values)

    def get_feature_names(self) -> list[str]:
        """Return the `width` names that the column contributes to a feature matrix."""
        if not self.is_block:
            return [self.name]
        return self.component_names or [f"{self.name} {index}" for index in range(self.width)]

    def take_rows(self, row_indices: Array) -> Column:
        """Return the column at `row_indices`, where -1 gives a missing value."""
        values, is_missing = self.values[row_indices], row_indices < 0
        if is_missing.any() and sparse.issparse(values):
            missing_rows = np.flatnonzero(is_missing)
            nan_entries = np.full(len(missing_rows), np.nan), (missing_rows, np.zeros_like(missing_rows))
            values = values + sparse.csr_array(nan_entries, shape=values.shape)
        elif is_missing.any():
            values = values if self.is_text else values.astype(np.float64)
            values[is_missing] = None if self.is_text else np.nan
        images = None if self.images is None else np.where(is_missing, np.array(None), self.images[row_indices])
        return replace(self, values=values, images=images)

    def to_text(self) -> Array:
        """Return the values as an object array (n,) of strings, with None for missing values."""
        if self.is_text:
            return self.values
        codes, unique_values = pd.factorize(self.values)
        codes[~np.isfinite(self.values)] = -1
        return np.array([*map(format_exact_number, unique_values.tolist()), None], dtype=object)[codes]


@dataclass(frozen=True)
class Table:
    columns: list[Column]
    notes: list[str] = field(default_factory=list)
    # Boolean mask over the lines below the header: False for a blank line, which yields no row.
    line_mask: Array | None = None
    # The name of the block that is selected as the data.
    matrix_name: str | None = None
    # True for a single text column whose first value may be its header.
    may_have_header: bool = False
    # True for a plain numeric array, whose columns are features regardless of their values.
    is_plain_array: bool = False
    # True for the events of an FCS file, which are cytometry whatever their channels are called.
    is_fcs: bool = False
    # For an AnnData: as in a Dataset. For any other table, `recorded_reference_options` is None.
    other_matrices: dict[str, Matrix] = field(default_factory=dict)
    recorded_reference_options: dict[str, Any] | None = None

    @property
    def row_count(self) -> int:
        return int(self.columns[0].values.shape[0])

    @property
    def is_anndata(self) -> bool:
        return self.recorded_reference_options is not None

    def promote_header(self) -> Table:
        """Return the single-column table with its first value as the column name."""
        (column,) = self.columns
        line_mask = None if self.line_mask is None else self.line_mask[1:]
        named_column = Column(column.values[0], column.values[1:])
        return replace(self, columns=[named_column], line_mask=line_mask, may_have_header=False)


@dataclass(frozen=True)
class LazyTableReader:
    """A file whose format is known and whose table is loaded on demand."""

    # Called with the name of a matrix or sheet, and with ReadOptions.comma. Either may be None.
    load_table: Callable[[str | None, str | None], Table]
    # The matrices or sheets to choose from, the default first.
    matrix_names: list[str] = field(default_factory=list)


def to_block(values: Matrix, description: str) -> Matrix:
    """Return `values` as a real (n, d) array or CSR matrix, copied only if its dtype or format requires it.

    description : what error messages call `values`
    """
    if values.dtype.kind not in "biuf":
        raise InputError(f"{description} must hold real numbers, but has the dtype {values.dtype}.")
    if values.ndim != 2:
        raise InputError(f"{description} must be 2-D with one row per point, but has the shape {values.shape}.")
    if sparse.issparse(values):
        if hasattr(values, "check_format"):
            try:
                # SciPy trusts the indices, and invalid ones cause out-of-bounds writes.
                values.check_format(full_check=True)
            except ValueError as error:
                raise InputError(f"{description} has corrupt sparse indices ({error}). Save it again.") from error
        values = sparse.csr_array(values)
    return to_supported_dtype(values)


def _is_supported_dtype(dtype: np.dtype[Any]) -> bool:
    return dtype.isnative and (dtype.kind in "iu" or dtype in (np.float32, np.float64))


def to_supported_dtype(values: Matrix) -> Matrix:
    """Return `values` if they are native integers, float32 or float64, which all libraries accept; else as float64."""
    return values if _is_supported_dtype(values.dtype) else values.astype(np.float64)


def estimate_loaded_bytes(shape: tuple[int, ...], dtype: np.dtype[Any]) -> int:
    """Return the size in bytes of an array plus that of any copy made by `to_supported_dtype`."""
    copy_itemsize = 0 if _is_supported_dtype(dtype) else np.dtype(np.float64).itemsize
    return math.prod(shape) * (dtype.itemsize + copy_itemsize)
