"""Conversion of DataFrames to tables. Most typed file formats are read through a DataFrame.

`comma` is ReadOptions.comma throughout: a string column may hold formatted numbers.
"""

from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api import types
from scipy import sparse

from dimlens.core.errors import InputError
from dimlens.core.inputs import limits
from dimlens.core.inputs.delimited.cells import parse_text_column, stack_vectors, to_text_values
from dimlens.core.inputs.delimited.numbers import TEXT_TYPE, NumberFormat
from dimlens.core.inputs.delimited.summary_rows import TextCells, find_summary_rows
from dimlens.core.inputs.table import (
    DEFAULT_INDEX_NAME,
    Column,
    Table,
    format_exact_number,
    to_block,
    to_supported_dtype,
)
from dimlens.core.utils.arrays import Array, Matrix
from dimlens.core.utils.formatting import deduplicate_names
from dimlens.core.utils.images import infer_media_type

# A column holds images if any of this many leading cells does.
_IMAGE_SAMPLE_SIZE = 20
# Summary rows are detected in this many leading columns, which bounds the copy that is made.
_SUMMARY_COLUMN_COUNT = 24


def frame_to_table(frame: pd.DataFrame, comma: str | None = None) -> Table:
    """Return a table of the frame's index, unless it is the default one, and its columns."""
    if not len(frame):
        raise InputError(f"The table has no rows (shape {frame.shape}). Pass one row per point.")
    notes: list[str] = []
    *names, index_name = deduplicate_names([*_get_column_names(frame), str(frame.index.name or DEFAULT_INDEX_NAME)])
    columns = [
        series_to_column(name, series, notes, comma) for name, (_, series) in zip(names, frame.items(), strict=True)
    ]
    index_column = index_to_column(frame.index, index_name, comma)
    return Table([index_column, *columns] if index_column else columns, notes)


def read_frame_without_summaries(frame: pd.DataFrame, comma: str | None = None) -> tuple[Table, Array | None]:
    """Return `frame` as a table without the summary rows that the reader of text files skips.

    Also return the boolean mask of the frame's rows that the table contains, or None if it contains all.
    """
    # This also checks the memory limit before any text is copied.
    table = frame_to_table(frame, comma)
    notes: list[str] = []
    is_summary = _find_frame_summary_rows(frame, notes, comma) if table.columns else np.zeros(len(frame), bool)
    if not is_summary.any():
        return replace(table, notes=notes + table.notes), None
    body = frame[~is_summary].infer_objects()
    if table.columns[0].is_index and body.index.nlevels == 1:
        # Without its "Total", an index may equal the default one, but still identifies the rows.
        body.index = body.index.infer_objects().rename(table.columns[0].name)
    table = frame_to_table(body, comma)
    return replace(table, notes=notes + table.notes), ~is_summary


def _find_frame_summary_rows(frame: pd.DataFrame, notes: list[str], comma: str | None) -> Array:
    """Return the mask of the summary rows, and append to `notes` which they are."""
    levels = [] if _is_default_index(frame.index) else range(frame.index.nlevels)
    candidates = [pd.Series(frame.index.get_level_values(level)) for level in levels]
    candidates += [series for _, series in frame.iloc[:, :_SUMMARY_COLUMN_COUNT].items()]
    numbers = np.full((len(frame), len(candidates)), np.nan, order="F")
    text_columns = {}
    for index, series in enumerate(candidates):
        if types.is_numeric_dtype(series):
            numbers[:, index] = series.to_numpy(np.float64, na_value=np.nan)
        elif isinstance(_get_first_valid_cell(series), str | Real):
            cells = _to_text_cells(series.astype(object)).fill_null("")
            numbers[:, index], is_non_numeric = NumberFormat.from_cells(cells, comma).parse_cells(cells)
            text_columns[index] = TextCells(cells, is_non_numeric)
    numbers[np.isinf(numbers)] = np.nan
    header = [*(str(frame.index.names[level] or "") for level in levels), *_get_column_names(frame)]
    return find_summary_rows(numbers, text_columns, header, np.zeros(len(frame), bool), notes)


def _get_column_names(frame: pd.DataFrame) -> list[str]:
    return [" ".join(map(str, name)) if isinstance(name, tuple) else str(name) for name in frame.columns]


def _get_first_valid_cell(series: pd.Series) -> Any:
    return series.iloc[int(series.notna().to_numpy().argmax())]


def _is_default_index(index: pd.Index) -> bool:
    return index.name is None and index.equals(pd.RangeIndex(len(index)))


def index_to_column(index: pd.Index, name: str, comma: str | None = None) -> Column | None:
    """Return `index` as a column of integers or text, or None for the default index, which holds no information."""
    if _is_default_index(index):
        return None
    if isinstance(index, pd.MultiIndex):
        index = pd.Index([" ".join(map(str, levels)) for levels in index])
    column = series_to_column(name, pd.Series(np.asarray(index)), [], comma)
    values = column.values if column.is_text or column.is_integer else to_text_values(_to_text_cells(pd.Series(index)))
    return Column(name, values, is_named=index.name is not None, is_index=True)


def series_to_column(name: str, series: pd.Series, notes: list[str], comma: str | None = None) -> Column:
    """Return `series` as a column of numbers, text, vectors or images."""
    if not types.is_numeric_dtype(series) and (image_column := _read_image_column(name, series)):
        return image_column
    if isinstance(series.dtype, pd.CategoricalDtype):
        # Each category is converted once, however many rows have it.
        codes, categories = series.cat.codes.to_numpy(), _to_text_cells(pd.Series(series.cat.categories))
        limits.check_memory(compute_decoded_bytes(categories, codes[codes >= 0]))
        return Column(name, np.append(to_text_values(categories), np.array([None]))[codes], is_categorical=True)
    if types.is_complex_dtype(series):
        raise InputError(f"{name} holds complex numbers. Use their real and imaginary parts as two columns.")
    if types.is_numeric_dtype(series) and not types.is_bool_dtype(series):
        if isinstance(series.dtype, np.dtype):
            return Column(name, to_supported_dtype(series.to_numpy()))
        if types.is_integer_dtype(series) and not series.hasnans:
            return Column(name, series.to_numpy(np.int64))
        return Column(name, series.to_numpy(np.float64, na_value=np.nan))
    if isinstance(series.dtype, pd.ArrowDtype) and _is_numeric_list_type(series.dtype.pyarrow_dtype):
        lists = pa.array(series)
        lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
        flat_values = np.require(pc.list_flatten(lists).to_numpy(zero_copy_only=False), requirements="W")
        if (block := stack_vectors(name, to_supported_dtype(flat_values), lengths, notes)) is not None:
            return Column(name, block)
        return Column(name, to_text_values(_to_text_cells(series)))
    first_cell = _get_first_valid_cell(series)
    if isinstance(first_cell, dict) and first_cell.keys() == {"type", "size", "indices", "values"}:
        return Column(name, _read_spark_vectors(name, series))
    if isinstance(first_cell, np.ndarray | list | tuple) and np.asarray(first_cell[:1]).dtype.kind in "iuf":
        vectors = [np.ravel(cell) if isinstance(cell, np.ndarray | list | tuple) else () for cell in series]
        flat_values = np.concatenate([vector for vector in vectors if len(vector)] or [np.empty(0)])
        lengths = np.array([*map(len, vectors)])
        if (block := stack_vectors(name, to_supported_dtype(flat_values), lengths, notes)) is not None:
            return Column(name, block)
    if types.is_object_dtype(series) or types.is_string_dtype(series):
        return parse_text_column(name, _to_text_cells(series), notes, comma)
    return Column(name, to_text_values(_to_text_cells(series)))


def _get_image_bytes(cell: object) -> object:
    """Return the content of an image cell, which Hugging Face datasets store in a struct with its path."""
    return cell.get("bytes") if isinstance(cell, dict) else cell


def _read_image_column(name: str, series: pd.Series) -> Column | None:
    """Return a column of image files, in which any other cell is missing; None if `series` holds no raster images."""
    if not any(infer_media_type(_get_image_bytes(cell)) for cell in series.iloc[:_IMAGE_SAMPLE_SIZE]):
        return None
    images = np.array([*map(_get_image_bytes, series)], object)
    media_types = np.array([*map(infer_media_type, images)], object)
    images[pd.isna(media_types)] = None
    # Rows that share one object here each get a copy in the workspace.
    limits.check_memory(sum(len(image) for image in images if image))
    return Column(name, media_types, is_categorical=True, images=images)


def _is_numeric_list_type(data_type: pa.DataType) -> bool:
    is_list = pa.types.is_list(data_type) or pa.types.is_large_list(data_type) or pa.types.is_fixed_size_list(data_type)
    return is_list and (pa.types.is_floating(data_type.value_type) or pa.types.is_integer(data_type.value_type))


def _read_spark_vectors(name: str, series: pd.Series) -> Matrix:
    """Return Spark ML vectors, each dense or sparse, as a matrix (n, d), which is CSR if at most half is nonzero."""
    missing_vector: dict[str, Any] = {"size": None, "indices": [0], "values": [np.nan]}
    vectors = [cell if isinstance(cell, dict) else missing_vector for cell in series]
    try:
        indices = [
            np.arange(len(vector["values"])) if vector["indices"] is None else vector["indices"] for vector in vectors
        ]
        width = max(int(vector["size"] or len(vector["values"])) for vector in vectors)
        values = np.concatenate([vector["values"] for vector in vectors])
        row_offsets = np.cumsum([0, *map(len, indices)])
        matrix = sparse.csr_array((values, np.concatenate(indices), row_offsets), shape=(len(vectors), width))
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} holds invalid Spark vectors ({error}). Save them as arrays.") from error
    limits.check_shape(len(vectors), width, is_dense=False)
    block = to_block(matrix, name)
    return block.toarray() if 2 * block.nnz > len(vectors) * width else block


def _to_text_cells(series: pd.Series) -> pa.Array:
    """Return the cells of `series` as Arrow strings, with null for missing values."""
    try:
        if types.is_datetime64_any_dtype(series):
            series = series.astype(str).where(series.notna())
        if types.infer_dtype(series) == "string":
            return pa.array(series.to_numpy(object), TEXT_TYPE, from_pandas=True)
        cells = zip(series, series.isna(), strict=True)
        return pa.array([None if is_missing else _format_cell(cell) for cell, is_missing in cells], TEXT_TYPE)
    except (UnicodeError, OverflowError, NotImplementedError) as error:
        # pandas converts lazily, so invalid Unicode and out-of-range dates in a file only fail here.
        raise InputError(
            f"The column {series.name} has values that cannot be converted to text ({error}). Remove or correct them."
        ) from error


def _format_cell(cell: object) -> str:
    if isinstance(cell, bytes):
        return cell.decode(errors="replace")
    return format_exact_number(cell) if isinstance(cell, float) else str(cell)


def compute_decoded_bytes(dictionary: pa.Array, codes: Array) -> int:
    """Return the size in bytes of the strings `dictionary[codes]`, without decoding them."""
    return int(pc.binary_length(dictionary).fill_null(0).to_numpy()[codes].sum(dtype=np.int64))
