"""Conversion of rows of text cells, from a text file or a sheet, to a Table, vectorized over batches of rows."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dimlens.core.errors import InputError
from dimlens.core.inputs import limits, names
from dimlens.core.inputs.delimited.cells import ZERO_PADDED_PATTERN, infer_column_type, to_text_values
from dimlens.core.inputs.delimited.header import Header, find_header
from dimlens.core.inputs.delimited.numbers import TEXT_TYPE, NumberFormat, match_cells, strip_whitespace, to_mask
from dimlens.core.inputs.delimited.summary_rows import TextCells, find_summary_rows
from dimlens.core.inputs.table import DEFAULT_INDEX_NAME, MAX_CLASS_COUNT, Column, Table
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.formatting import deduplicate_names, format_count, format_list

# A batch holds one list of cells per row.
BATCH_TYPE = pa.large_list(TEXT_TYPE)
# The header is sought in as many leading rows as hold _HEAD_CELL_COUNT cells, within these bounds.
_HEAD_CELL_COUNT = 200_000
_MIN_HEAD_ROWS, _MAX_HEAD_ROWS = 24, 1000
# From this width on, only the first column keeps its original text as a possible id.
_MIN_WIDE_TABLE_WIDTH = 1000
# The maximum size of a batch after its short rows are padded.
_MAX_BATCH_CELLS = 4_000_000
_NO_ROWS_MESSAGE = "The table has a header but no rows. Save it with one row per point."


class _BodyParser:
    """An accumulator of the rows below the header: all cells as numbers, and as text where that may be needed."""

    def __init__(self, header: Header, number_format: NumberFormat) -> None:
        self.width = len(header.names)
        self.row_count = 0
        # One array per batch.
        self.row_lengths: list[Array] = []
        self.blank_masks: list[Array] = []
        self._number_batches: list[Array] = []
        # Column index -> batch index -> the cells.
        self._text_batches: dict[int, dict[int, TextCells]] = {}
        self._text_bytes = 0
        self._body_start = header.body_start
        self._number_format = number_format
        # The mask of the columns whose text is kept even if it parses as numbers.
        self._keeps_text = np.isin(np.arange(self.width), [0, *header.flags])
        if self.width < _MIN_WIDE_TABLE_WIDTH:
            self._keeps_text |= np.array([names.is_id(name) for name in header.names])

    def add_batch(self, batch: pa.Array) -> None:
        limits.check_shape(self.row_count + len(batch), self.width)
        cells = self._pad_rows(batch)
        self._number_format.infer_decimal_mark(cells)
        if not self.row_count and self.width < _MIN_WIDE_TABLE_WIDTH:
            is_padded = match_cells(cells[: _MAX_HEAD_ROWS * self.width], ZERO_PADDED_PATTERN).reshape(-1, self.width)
            padded_columns = is_padded.any(axis=0)
            # If most columns are padded, that is the file's number format.
            if 2 * padded_columns.sum() < self.width:
                self._keeps_text |= padded_columns
        values = np.empty((len(batch), self.width))
        is_non_numeric = np.zeros(values.shape, dtype=bool)
        # Columns that have held only numbers so far are parsed separately, which is several times faster.
        has_text = np.isin(np.arange(self.width), list(self._text_batches))
        row_offsets = np.arange(len(batch))[:, None] * self.width
        for columns in (np.flatnonzero(has_text), np.flatnonzero(~has_text)):
            selected_cells = cells if len(columns) == self.width else cells.take((row_offsets + columns).ravel())
            flat_values, flat_mask = self._number_format.parse_cells(selected_cells)
            shape = (len(batch), len(columns))
            values[:, columns], is_non_numeric[:, columns] = flat_values.reshape(shape), flat_mask.reshape(shape)
        for column in np.flatnonzero(is_non_numeric.any(axis=0) | self._keeps_text):
            text = TextCells(cells.take(row_offsets.ravel() + column), is_non_numeric[:, column].copy())
            self._text_batches.setdefault(int(column), {})[len(self._number_batches)] = text
            self._text_bytes += text.cells.nbytes
        limits.check_memory(self._text_bytes, copy_count=2)
        # A row of NA is a row of missing values. Only a row of empty cells is blank.
        is_blank = np.all(np.isnan(values) & ~is_non_numeric, axis=1)
        missing_cells = strip_whitespace(cells.take((row_offsets[is_blank] + np.arange(self.width)).ravel()))
        is_blank[is_blank] = to_mask(pc.equal(missing_cells, "")).reshape(-1, self.width).all(axis=1)
        self.blank_masks.append(is_blank)
        self._number_batches.append(values)
        self.row_count += len(batch)

    def _pad_rows(self, batch: pa.Array) -> pa.Array:
        """Return the cells of `batch` in row-major order, with each row padded or truncated to `width`."""
        lengths = pc.list_value_length(batch).to_numpy()
        self.row_lengths.append(lengths)
        cells = batch.flatten()
        if (lengths == self.width).all():
            return cells
        cell_rows = np.repeat(np.arange(len(batch)), lengths)
        row_offsets = np.cumsum(lengths) - lengths
        is_excess = np.arange(len(cells)) - row_offsets[cell_rows] >= self.width
        is_excess_filled = to_mask(pc.not_equal(strip_whitespace(cells.filter(is_excess)), ""))
        for row in np.unique(cell_rows[is_excess][is_excess_filled]):
            row_cells = batch[row].values
            # A long row without numbers is a footnote.
            if np.isfinite(self._number_format.parse_cells(row_cells)[0]).any() or self.width == 1:
                raise InputError(
                    f"Line {self._body_start + self.row_count + row + 1:,} has {len(row_cells):,} cells, but the table "
                    f"has {format_count(self.width, 'column')}: {format_list(row_cells[:12].to_pylist(), 12)}. "
                    "Put quotes around text that contains the separator."
                )
        columns = np.arange(self.width)
        is_padding = (columns >= lengths[:, None]).ravel()
        return cells.take(pa.array((row_offsets[:, None] + columns).ravel(), mask=is_padding)).fill_null("")

    def concatenate_batches(self) -> tuple[Array, dict[int, TextCells]]:
        """Return the numbers (row_count, width) in column-major order, and the text columns by index.

        Each batch of numbers is released once it is copied.
        """
        text_columns = {}
        for column, text_by_batch in self._text_batches.items():
            batches = [
                text_by_batch.get(index) or _numbers_to_text(values[:, column])
                for index, values in enumerate(self._number_batches)
            ]
            cells, masks = zip(*batches, strict=True)
            text_columns[column] = TextCells(pa.concat_arrays(cells).fill_null(""), np.concatenate(masks))
        numbers = np.empty((self.row_count, self.width), order="F")
        stop = self.row_count
        while self._number_batches:
            values = self._number_batches.pop()
            numbers[stop - len(values) : stop] = values
            stop -= len(values)
        return numbers, text_columns


def _numbers_to_text(values: Array) -> TextCells:
    return TextCells(pa.array(values, from_pandas=True).cast(TEXT_TYPE), np.zeros(len(values), bool))


def parse_grid(batches: Iterator[pa.Array], comma: str | None, line_count: int = 0) -> Table:
    """Return the table in `batches` of BATCH_TYPE, without its preamble, blank rows and summary rows.

    line_count : the approximate number of rows, if known, so that an oversized table is rejected at its start
    """
    first_batch = next(batches, None)
    if first_batch is None or not len(first_batch.flatten()):
        raise InputError("The table is empty: it has no cells. Check the file, or choose another sheet.")
    max_row_length = pc.max(pc.list_value_length(first_batch)).as_py()
    limits.check_shape(1, max_row_length)
    number_format = NumberFormat.from_cells(first_batch.flatten(), comma)
    head_row_count = max(_MIN_HEAD_ROWS, min(_MAX_HEAD_ROWS, _HEAD_CELL_COUNT // max_row_length))
    header = find_header(first_batch[:head_row_count].to_pylist(), number_format)
    body = _BodyParser(header, number_format)
    limits.check_shape(max(0, line_count - header.body_start), body.width)
    limits.check_memory(np.dtype(np.float64).itemsize * line_count * body.width, copy_count=2)
    batch_size = max(1, _MAX_BATCH_CELLS // body.width)
    for batch in chain([first_batch[header.body_start :]], batches):
        for start in range(0, len(batch), batch_size):
            body.add_batch(batch[start : start + batch_size])
    if not body.row_count:
        raise InputError(_NO_ROWS_MESSAGE)
    numbers, text_columns = body.concatenate_batches()

    notes = list(header.notes)
    is_blank = np.concatenate(body.blank_masks)
    # In a single column, only trailing blank lines are dropped. Those between values are missing values.
    if body.width == 1:
        is_blank &= np.cumsum(~is_blank[::-1])[::-1] == 0
    is_summary = find_summary_rows(numbers, text_columns, header.names, is_blank, notes)
    row_mask = ~(is_blank | is_summary)
    if not row_mask.any():
        raise InputError(_NO_ROWS_MESSAGE)
    # An unnamed last column may be only a trailing delimiter in the header.
    min_row_length = body.width if header.names[-1] else body.width - 1
    short_rows = np.flatnonzero(row_mask & (np.concatenate(body.row_lengths) < min_row_length))
    if len(short_rows) and body.width > 1:
        count, line_numbers = format_count(len(short_rows), "line"), format_list(short_rows + header.body_start + 1, 5)
        notes.append(f"Found too few cells on {count} ({line_numbers}); the last are gaps.")
    columns = _build_columns(header, numbers, text_columns, row_mask, notes, comma)
    may_have_header = header.is_ambiguous and any(isinstance(column.values[0], str) for column in columns)
    return Table(columns, number_format.build_notes() + notes, row_mask[~is_summary], may_have_header=may_have_header)


def _build_columns(
    header: Header,
    numbers: Array,
    text_columns: dict[int, TextCells],
    row_mask: Array,
    notes: list[str],
    comma: str | None,
) -> list[Column]:
    """Return the typed columns of the rows in `row_mask`, except those that are both unnamed and empty."""
    stop = len(row_mask) - int(row_mask[::-1].argmax())
    # A slice avoids a copy if only trailing rows are dropped.
    rows = slice(stop) if row_mask[:stop].all() else row_mask
    columns = []
    for index, name in enumerate(_complete_column_names(header.names)):
        is_named = bool(header.names[index])
        column = Column(name, numbers[:, index][rows], is_named)
        if (flag := header.flags.get(index)) == "categorical":
            column = Column(name, to_text_values(text_columns[index].cells.filter(row_mask)), is_categorical=True)
        elif index in text_columns:
            cells, is_non_numeric = text_columns[index]
            column = infer_column_type(
                column, cells.filter(row_mask), is_non_numeric[row_mask], notes, may_be_id=index == 0, comma=comma
            )
        if flag and not column.is_categorical:
            column = replace(column, declared_role=_get_declared_role(column, flag))
        if is_named or column.valid_count:
            columns.append(column)
    return columns


def _get_declared_role(column: Column, flag: str) -> str | None:
    """Return the role that Orange's `flag` gives to `column`, or None if it is to be inferred."""
    if flag in ("class", "c"):
        return (
            "label" if column.is_text or (column.is_integer and column.unique_count <= MAX_CLASS_COUNT) else "ignored"
        )
    return None if column.is_text and flag in ("meta", "m") else "ignored"


def _complete_column_names(header_names: list[str]) -> list[str]:
    """Return unique column names, with a generated name for each empty one."""
    column_names = [name or f"column {index}" for index, name in enumerate(header_names)]
    if any(header_names) and not header_names[0]:
        column_names[0] = DEFAULT_INDEX_NAME
    return deduplicate_names(column_names)
