"""Detection of the header and of the first data row among the leading rows of a text file or a sheet."""

from dataclasses import dataclass, field
from itertools import chain

import numpy as np
import pyarrow as pa

from dimlens.core.errors import InputError
from dimlens.core.inputs import limits, names
from dimlens.core.inputs.delimited.numbers import TEXT_TYPE, NumberFormat, strip_whitespace
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.formatting import format_count, format_list, truncate_end

# At most this many cells of a row are tested for typical column names, or quoted in a note.
_MAX_CHECKED_CELLS = 20
# A numeric header is consecutive years in this range, or at least so many monotonic values, such as wavelengths.
_MIN_YEAR, _MAX_YEAR = 1800, 2200
_MIN_MONOTONIC_COUNT = 10
# The second and third line of Orange's header. A type may also be a list of values.
_ORANGE_TYPES = {"c", "continuous", "d", "discrete", "s", "string", "text", "t", "time", ""}
_ORANGE_FLAGS = {"class", "c", "meta", "m", "ignore", "i", "weight", "w"}


@dataclass(frozen=True)
class Header:
    # The index of the first data row.
    body_start: int
    # One per column; "" for an unnamed column.
    names: list[str]
    notes: list[str] = field(default_factory=list)
    # True for a single text column whose first data row may be its header instead.
    is_ambiguous: bool = False
    # Column index -> what the file declares it to be: "categorical", or an entry of _ORANGE_FLAGS.
    flags: dict[int, str] = field(default_factory=dict)


class _LeadingRows:
    """The leading rows of a file as matrices (row count, longest row), padded with empty cells."""

    def __init__(self, rows: list[list[str]], number_format: NumberFormat) -> None:
        self.row_lengths = np.array([len(row) for row in rows])
        shape = (len(rows), int(self.row_lengths.max()))
        limits.check_shape(*shape)
        flat_cells = strip_whitespace(pa.array(list(chain.from_iterable(rows)), TEXT_TYPE))
        is_in_row = np.arange(shape[1]) < self.row_lengths[:, None]
        self.cells = np.full(shape, "", dtype=object)
        self.values = np.full(shape, np.nan)
        self.is_non_numeric = np.zeros(shape, dtype=bool)
        self.cells[is_in_row] = flat_cells.to_numpy(zero_copy_only=False)
        self.values[is_in_row], self.is_non_numeric[is_in_row] = number_format.parse_cells(flat_cells)
        self.is_filled = self.cells != ""
        self.is_number = np.isfinite(self.values)
        self.nonblank_rows: list[int] = np.flatnonzero(self.is_filled.any(axis=1)).tolist()
        if not self.nonblank_rows:
            raise InputError(f"The table is empty in its first {format_count(len(rows), 'line')}. Check the file.")
        # The rows that are certainly data: the second half of those with a typical number of filled cells.
        filled_counts = self.is_filled.sum(axis=1)
        full_rows = np.flatnonzero(2 * filled_counts > np.quantile(filled_counts[self.nonblank_rows], 0.75))
        self.body_rows = full_rows[len(full_rows) // 2 :]
        number_counts = self.is_number[self.body_rows].sum(axis=0)
        self.is_numeric_column = number_counts > self.is_non_numeric[self.body_rows].sum(axis=0)
        self.is_used_column = self.is_filled[self.body_rows].any(axis=0)

    def is_comment(self, row: int) -> bool:
        """Return whether `row` starts with "#", other than in a missing value such as #N/A."""
        return bool(self.is_non_numeric[row, 0] and self.cells[row, 0].startswith("#"))

    def has_table_width(self, row: int) -> bool:
        """Return whether `row` has enough cells to be the header, which may omit the name of the index."""
        filled_count, width = int(self.is_filled[row].sum()), int(self.is_used_column.sum())
        if filled_count == 1 and width == 2:
            return bool(self.is_filled[row, 1:].any() or self.cells[row, 0] == "x")
        return 2 * filled_count > width

    def is_data_row(self, row: int) -> bool:
        """Return whether `row` has the width of the table, and mostly numbers or missing values in numeric columns."""
        text_count = int(self.is_non_numeric[row, self.is_numeric_column].sum())
        non_text_count = int(self.is_filled[row, self.is_numeric_column].sum()) - text_count
        is_wide = self.row_lengths[row] >= self.row_lengths[self.body_rows].min() - 1 and self.has_table_width(row)
        return bool(is_wide and non_text_count > text_count and not self.is_comment(row)) or row == self.body_rows[0]

    def find_repeated_cells(self, row: int) -> Array:
        """Return the mask of the columns in which the text of `row` occurs again in a later row."""
        return (self.cells[row + 1 :] == self.cells[row]).any(axis=0) & self.is_filled[row]

    def is_numeric_header(self, row: int) -> bool:
        """Return whether a `row` with numbers is the header, such as 0, 1, 2, years or wavelengths."""
        later_rows = self.body_rows[self.body_rows > row]
        if not len(later_rows):
            return False
        row_length = self.row_lengths[row]
        if row_length == self.row_lengths[later_rows].min() - 1 and self.is_filled[later_rows, row_length].all():
            return True
        is_unique_text = self.is_non_numeric[row] & ~self.find_repeated_cells(row)
        numbers = self.values[row, self.is_number[row]]
        # Text at either end marks a header of integers. Among non-integers, it is an invalid cell of a data row.
        end_columns = [0, np.flatnonzero(self.is_used_column)[-1]]
        if (is_unique_text & self.is_numeric_column)[end_columns].any() and not (numbers % 1).any():
            return True
        if any(names.is_header_cell(cell) for cell in self.cells[row, is_unique_text][:_MAX_CHECKED_CELLS]):
            return True
        # The row names of a distance matrix equal its column names, even if they are numbers.
        column_names, row_names = self.cells[row, 1:5].tolist(), self.cells[row + 1 : row + 5, 0].tolist()
        if not self.is_number[row, 0] and column_names == row_names and len(set(column_names)) == 4:
            return True
        has_empty_corner = self.is_used_column[0] and not self.is_filled[row, 0] and self.is_filled[row, 1:].any()
        if has_empty_corner and self.is_first_column_index(later_rows):
            return True
        if len(numbers) < 2:
            return False
        steps = np.diff(numbers)
        later_steps = np.diff(self.values[later_rows][:, self.is_number[row]], axis=1)
        # If the data rows are monotonic too, a monotonic row is no evidence of a header.
        if (np.all(later_steps > 0, axis=1) | np.all(later_steps < 0, axis=1)).mean() > 0.9:
            return self._is_column_counter(row, later_rows)
        are_years = bool((steps == 1).all() and _MIN_YEAR < numbers[0] < _MAX_YEAR)
        is_monotonic = len(numbers) >= _MIN_MONOTONIC_COUNT and bool((steps > 0).all() or (steps < 0).all())
        # The first row of a distance matrix may be monotonic too.
        is_distance_row = numbers[0] == 0 and self.values[row + 1, self.is_number[row]][0] == numbers[1]
        return are_years or (is_monotonic and not is_distance_row) or self._is_column_counter(row, later_rows)

    def is_first_column_index(self, rows: Array) -> bool:
        """Return whether the first column is unique in `rows` and has no fractional numbers."""
        first_cells = self.cells[rows, 0]
        return len(set(first_cells)) == len(first_cells) and not (self.values[rows, 0] % 1 > 0).any()

    def _is_column_counter(self, row: int, later_rows: Array) -> bool:
        """Return whether `row` is 0, 1, 2, ... as pandas writes it, and unlikely to be data given `later_rows`."""
        cells = self.cells[row, self.is_number[row]].tolist()
        if cells not in ([str(number) for number in range(base, base + len(cells))] for base in (0, 1)):
            return False
        if len(cells) >= 5:
            return True
        values = self.values[later_rows][:, self.is_number[row]]
        # Integer columns with wide ranges, none of them increasing, are unlikely to start this way by chance.
        is_scattered = np.ptp(values, axis=0).prod() > 1000 and (np.diff(values, axis=0) < 0).any(axis=0).all()
        return bool(is_scattered or (values % 1 > 0).any(axis=0).all())


def find_header(rows: list[list[str]], number_format: NumberFormat) -> Header:
    """Return the column names and the start of the data, given the leading `rows` of a file."""
    head = _LeadingRows(rows, number_format)
    if directive_rows := [row for row in head.nonblank_rows[1:] if head.cells[row, 0].startswith("#q2:")]:
        return _parse_qiime_header(head, directive_rows)
    if orange_header := _parse_orange_header(head):
        return orange_header
    has_numbers = head.is_numeric_column.any()
    header_row, body_start = _find_header_above_numbers(head) if has_numbers else _find_header_above_text(head)
    width = max(int(np.flatnonzero(head.is_used_column)[-1]) + 1, int(np.median(head.row_lengths[head.body_rows])))
    column_names = [""] * width if header_row is None else _parse_column_names(head, header_row)
    notes = []
    if skipped_rows := [row for row in head.nonblank_rows if row < body_start and row != header_row]:
        first_line = truncate_end(" ".join(head.cells[skipped_rows[0]][:_MAX_CHECKED_CELLS]).strip())
        notes.append(f"Skipped {format_count(len(skipped_rows), 'line')} above the data, starting with: {first_line}")
    if header_row is not None and head.is_number[header_row].any():
        notes.append(f"The line that starts {format_list(column_names[:4])} is read as the names of the columns.")
    is_single_text_column = len(column_names) == 1 and not has_numbers
    is_ambiguous = header_row is None and is_single_text_column and not head.find_repeated_cells(body_start)[0]
    return Header(body_start, column_names, notes, is_ambiguous)


def _parse_qiime_header(head: _LeadingRows, directive_rows: list[int]) -> Header:
    """Return the header of QIIME 2 metadata, which directly precedes directives such as #q2:types, and comments."""
    header_row = head.nonblank_rows[head.nonblank_rows.index(directive_rows[0]) - 1]
    data_rows = (row for row in head.nonblank_rows if row > header_row and not head.is_comment(row))
    column_names = head.cells[header_row, : head.row_lengths[header_row]].tolist()
    column_types = [cell for row in directive_rows if head.cells[row, 0] == "#q2:types" for cell in head.cells[row]]
    flags = {index: column_type for index, column_type in enumerate(column_types) if column_type == "categorical"}
    return Header(next(data_rows, len(head.cells)), column_names, flags=flags)


def _parse_orange_header(head: _LeadingRows) -> Header | None:
    """Return the header if it is Orange's three lines of names, types and role flags; else None."""
    if len(head.cells) <= 3 or not head.is_numeric_column.any():
        return None
    column_names, column_types, flags = head.cells[:3, : head.row_lengths[0]].tolist()
    role_flags = {index: flag.split()[0] for index, flag in enumerate(flags) if flag.strip() and "=" not in flag}
    has_types = any(column_types) and all(cell in _ORANGE_TYPES or " " in cell for cell in column_types)
    if not (has_types and role_flags and _ORANGE_FLAGS.issuperset(role_flags.values())):
        return None
    return Header(3, column_names, flags=role_flags)


def _find_header_above_numbers(head: _LeadingRows) -> tuple[int | None, int]:
    """Return the index of the header row, or None, and that of the first data row of a table with numeric columns."""
    first_row = next(row for row in head.nonblank_rows if head.is_data_row(row))
    if first_row == head.body_rows[0] and head.is_non_numeric[first_row, head.is_numeric_column].all():
        return first_row, first_row + 1
    wide_rows = [row for row in head.nonblank_rows if row < first_row and head.has_table_width(row)]
    candidates = [row for row in wide_rows if not head.is_comment(row)]
    if not candidates:
        # A comment is the header only if it names every column, as numpy.savetxt writes it.
        width = head.is_used_column.sum()
        candidates = [row for row in wide_rows[-1:] if sum(map(bool, _parse_column_names(head, row))) == width]
    if not candidates:
        return (first_row, first_row + 1) if head.is_numeric_header(first_row) else (None, first_row)

    # The header has the most distinct names, unlike group names above it or units below it.
    # Ties go to the first row after the last blank line.
    def compute_sort_key(row: int) -> tuple[int, int, int]:
        name_count = len(set(head.cells[row, head.is_used_column][1:]) - {""})
        preceding_blank_count = row - head.nonblank_rows.index(row)
        return name_count, preceding_blank_count, -row

    header_row = max(candidates, key=compute_sort_key)
    rows_between = (row for row in head.nonblank_rows if header_row < row < first_row)
    rows_without_text = (row for row in rows_between if not head.is_non_numeric[row, head.is_numeric_column].any())
    return header_row, next(rows_without_text, first_row)


def _find_header_above_text(head: _LeadingRows) -> tuple[int | None, int]:
    """Return the index of the header row, or None, and that of the first data row of a table of text."""
    first_row = next(row for row in head.nonblank_rows if head.has_table_width(row) or row == head.body_rows[0])
    may_be_header = True
    if head.is_used_column.sum() == 1 and not head.is_comment(first_row):
        (cell,) = head.cells[first_row, head.is_used_column]
        has_vectors = head.cells[head.body_rows[-1], head.is_used_column][0].startswith("[")
        may_be_header = names.is_header_cell(cell) or (has_vectors and not cell.startswith("["))
    has_known_name = any(names.is_header_cell(cell) for cell in head.cells[first_row][:_MAX_CHECKED_CELLS])
    is_header = may_be_header and (has_known_name or not head.find_repeated_cells(first_row).any())
    return (first_row, first_row + 1) if is_header else (None, first_row)


def _parse_column_names(head: _LeadingRows, row: int) -> list[str]:
    """Return the cells of `row` without a comment marker, padded with "" if they are one short of the data rows."""
    cells = head.cells[row, : head.row_lengths[row]].tolist()
    later_rows = head.body_rows[head.body_rows > row]
    if cells[0] == "#" and len(later_rows) and len(cells) > head.row_lengths[later_rows].max():
        cells = cells[1:]
    elif cells[0].startswith("# "):
        cells[0] = cells[0][2:].strip()
    # R omits the name of the index.
    if len(later_rows) and len(cells) < head.cells.shape[1] and head.is_filled[later_rows, len(cells)].mean() > 0.3:
        return ["", *cells] if head.is_first_column_index(later_rows) else [*cells, ""]
    return cells
