"""Detection of rows that are not observations: totals, other statistics, footnotes and repeated headers."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dimlens.core.inputs import names
from dimlens.core.inputs.delimited.numbers import strip_whitespace, to_mask
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.formatting import format_count, format_list, truncate_end

# Up to _MAX_SUMMARY_ROWS uncaptioned statistics are sought, below tables small enough to be summarized by hand.
_MAX_SUMMARY_ROWS, _MAX_SUMMARIZED_ROWS = 8, 50_000
# A row is compared with the statistics of at most this many leading columns.
_MAX_CHECKED_COLUMNS = 8
# Bounds on the work: the text columns that may hold captions, their distinct captions, and the rows tested as sums.
_MAX_CAPTION_COLUMNS, _MAX_CAPTIONS, _MAX_SUBTOTAL_CANDIDATES = 10, 1000, 200
# A caption that this many rows share is a class.
_MIN_CLASS_SIZE = 100
# The tolerance of a statistic, in standard deviations of its column: in a row that is captioned as such, and in any.
_CAPTIONED_TOLERANCE, _TOLERANCE = 0.05, 0.005
# The same for a sum, relative to the sum.
_CAPTIONED_SUM_TOLERANCE, _SUM_TOLERANCE = 0.02, 1e-3
# In sparse counts, a row can exceed a sum of fewer nonzero terms by chance.
_MIN_SUM_TERMS = 10
# Statistics that an observation rarely equals by chance, unlike a column's median or maximum.
_MOMENT_STATISTICS = ["sum", "mean", "std", "population std", "var", "sem"]
_STATISTICS = [*_MOMENT_STATISTICS, "min", "25%", "median", "75%", "max", "count"]


class TextCells(NamedTuple):
    """The cells of a column as written, and the mask of those that are neither a number nor a missing value."""

    cells: pa.Array
    is_non_numeric: Array


def find_summary_rows(
    numbers: Array, text_columns: dict[int, TextCells], header: list[str], is_blank: Array, notes: list[str]
) -> Array:
    """Return the mask (n,) of the rows that are not observations, and append to `notes` which they are.

    numbers : (n, d), every cell parsed as a number, or NaN
    text_columns : by column index, the columns that may hold text
    """
    is_summary = np.zeros(len(numbers), dtype=bool)
    rows = np.flatnonzero(~is_blank)
    if len(rows) < 4:
        return is_summary
    texts = {index: column.cells for index, column in sorted(text_columns.items()) if column.is_non_numeric.any()}
    if len(texts) == len(header) > 1:
        equals_header = [to_mask(pc.equal(strip_whitespace(cells), header[index])) for index, cells in texts.items()]
        is_summary |= np.all(equals_header, axis=0)
    caption_columns = list(texts.values())[:_MAX_CAPTION_COLUMNS]
    statistic_by_row, shared_caption_rows = _find_captioned_rows(caption_columns)

    # Word vectors have a row named "total", and ratings one named "average", so a caption alone is never enough.
    total_rows = [row for row, statistic in statistic_by_row.items() if statistic == "total"]
    section_start = 0
    for row in sorted(shared_caption_rows + total_rows)[:_MAX_SUBTOTAL_CANDIDATES]:
        section = numbers[row + 1 :] if row == rows[0] else numbers[section_start:row]
        if _count_matching_sums(numbers[row], section) >= 1:
            is_summary[row] = True
            section_start = row + 1
    for row in [row for row in total_rows if not is_summary[row]][:_MAX_SUMMARY_ROWS]:
        uncaptioned_rows = rows[~is_summary[rows] & ~np.isin(rows, list(statistic_by_row))]
        is_summary[row] = _is_at_least_sum(numbers, row, uncaptioned_rows)
    if rows[-1] in statistic_by_row and _is_pivot_margin(caption_columns, rows, header):
        is_summary[rows[-1]] = True

    # The footer is the trailing run of rows that are summaries, footnotes or captioned as a statistic.
    has_numbers = np.isfinite(numbers[rows[len(rows) // 2]]).any()
    footer_start = len(rows)
    for row in rows[:3:-1]:
        is_text_only = has_numbers and not np.isfinite(numbers[row]).any()
        is_summary[row] |= is_text_only and (row in statistic_by_row or _is_footnote(row, text_columns))
        if not (is_summary[row] or row in statistic_by_row):
            break
        footer_start -= 1
    body_rows, footer_rows = rows[:footer_start], rows[footer_start:]
    body_rows = body_rows[~is_summary[body_rows]]
    for row in footer_rows[~is_summary[footer_rows]]:
        is_summary[row] = _matches_statistic(numbers[row], statistic_by_row[row], numbers, body_rows)
        if not is_summary[row]:
            body_rows = np.append(body_rows, row)
    if not len(footer_rows):
        is_summary[rows[-1]] = _count_matching_sums(numbers[rows[-1]], numbers[: rows[-1]]) >= 2
    has_captioned_summary = any(is_summary[row] for row in statistic_by_row)
    is_summary[_find_trailing_statistics(numbers, rows[~is_summary[rows]], has_captioned_summary)] = True

    if len(retained_rows := footer_rows[~is_summary[footer_rows]]):
        captions = _format_captions(caption_columns, retained_rows)
        notes.append(f"Kept as data, as the numbers are no summary of the rows above: {captions}.")
    if len(summary_rows := np.flatnonzero(is_summary)):
        captions = _format_captions(caption_columns, summary_rows)
        notes.append(f"Skipped {format_count(len(summary_rows), 'line')} of totals or remarks: {captions}.")
    return is_summary


def _format_captions(caption_columns: list[pa.Array], rows: Array) -> str:
    captions = (" ".join(cells[row].as_py() for cells in caption_columns).strip() for row in rows[:5])
    return format_list([truncate_end(caption, 40) or "sums" for caption in captions])


def _find_captioned_rows(caption_columns: list[pa.Array]) -> tuple[dict[int, str], list[int]]:
    """Return the rows with a caption such as "total", "mean" or "max".

    The first result maps each row with a unique caption to its statistic. The second lists the rows that share
    their caption, as subtotals and the members of a class do.
    """
    statistic_by_row: dict[int, str] = {}
    shared_caption_rows: list[int] = []
    for cells in caption_columns:
        candidates = cells.filter(pc.match_substring_regex(cells, names.SUMMARY_PREFILTER_PATTERN))
        for caption in pc.unique(candidates)[-_MAX_CAPTIONS:].to_pylist():
            if statistic := names.infer_summary_statistic(caption):
                rows = np.flatnonzero(to_mask(pc.equal(cells, caption))).tolist()
                if len(rows) == 1:
                    statistic_by_row[rows[0]] = statistic
                elif len(rows) < _MIN_CLASS_SIZE:
                    shared_caption_rows += rows
    return statistic_by_row, shared_caption_rows


def _is_at_least_sum(numbers: Array, row: int, body_rows: Array) -> bool:
    """Return whether `row` is at least the sum of `body_rows` in most of its leading non-negative columns.

    This remains true of a total after the table was sorted, filtered or split for cross-validation.
    """
    columns = np.flatnonzero(np.isfinite(numbers[row]))[:_MAX_CHECKED_COLUMNS]
    values = np.nan_to_num(numbers[np.ix_(body_rows, columns)])
    is_usable = (values >= 0).all(axis=0) & (np.count_nonzero(values, axis=0) >= _MIN_SUM_TERMS)
    is_at_least = (numbers[row, columns] >= (1 - _SUM_TOLERANCE) * values.sum(axis=0))[is_usable]
    return bool(is_at_least.sum() >= 2 and is_at_least.mean() >= 2 / 3)


def _is_pivot_margin(caption_columns: list[pa.Array], rows: Array, header: list[str]) -> bool:
    """Return whether the last row and the last column share a name, as the margins of a pivot table do.

    Margins aggregate the original records, so they cannot be recomputed from the table's cells.
    """
    previous_caption, last_caption = (names.normalize_name(caption_columns[0][row].as_py()) for row in rows[-2:])
    # In a distance matrix, every row has the name of a column.
    is_square = previous_caption in map(names.normalize_name, header[-2:-1])
    return not is_square and last_caption.split() == names.normalize_name(header[-1]).split()[-1:]


def _matches_statistic(values: Array, statistic: str, numbers: Array, body_rows: Array) -> bool:
    """Return whether the row `values` equals `statistic` of `body_rows` in its leading columns, up to rounding."""
    columns = np.flatnonzero(np.isfinite(values) & ((values != 0) | (statistic != "total")))[:_MAX_CHECKED_COLUMNS]
    statistics = _compute_statistics(numbers[np.ix_(body_rows, columns)])
    expected_names = _MOMENT_STATISTICS if statistic == "total" else [statistic]
    tolerances = np.tile(_CAPTIONED_TOLERANCE * statistics.loc["std"], (len(statistics), 1))
    tolerances[_MOMENT_STATISTICS.index("sum")] += _CAPTIONED_SUM_TOLERANCE * statistics.loc["sum"].abs().to_numpy()
    is_match = ((statistics - values[columns]).abs() <= tolerances).loc[expected_names].any()
    return bool(len(columns) and is_match.mean() >= (2 / 3 if statistic == "total" else 1))


def _is_footnote(row: int, text_columns: dict[int, TextCells]) -> bool:
    """Return whether a row without numbers has text in a numeric column or one sentence, unlike an observation."""
    columns = [column for column in text_columns.values() if column.is_non_numeric[row]]
    if any(column.is_non_numeric.mean() < 0.5 for column in columns):
        return True
    if len(columns) != 1:
        return False
    text = columns[0].cells[row].as_py()
    return bool(len(text.split()) > 2 or text.startswith(("#", "*", "`")))


def _find_trailing_statistics(numbers: Array, rows: Array, has_captioned_summary: bool) -> Array:
    """Return the longest suffix of `rows` that holds statistics of the preceding rows, whatever its captions."""
    max_footer_size = min(_MAX_SUMMARY_ROWS, len(rows) // 3) if len(rows) <= _MAX_SUMMARIZED_ROWS else 0
    for footer_size in range(max_footer_size, 0, -1):
        footer = numbers[rows[-footer_size:]]
        columns = np.flatnonzero(np.isfinite(footer).all(axis=0))[:_MAX_CHECKED_COLUMNS]
        footer, body = footer[:, columns], numbers[np.ix_(rows[:-footer_size], columns)]
        # Zero, or a value that occurs in the column, such as its maximum, is no evidence by itself.
        is_novel = (footer != 0) & ~(footer[:, None] == body).any(axis=1)
        statistics = _compute_statistics(body)
        # Shape (statistic, footer row, column). The first four statistics are the sum, the mean and both deviations.
        is_match = np.abs(footer - statistics.to_numpy()[:, None]) <= _TOLERANCE * statistics.loc["std"].to_numpy()
        has_evidence = (is_match[:4] & is_novel).sum(axis=2).max() >= max(2, len(columns) / 2)
        # Three quarters of the columns suffice, since a cell may have been edited after the statistics were pasted.
        all_rows_match = (4 * is_match.sum(axis=2).max(axis=0) >= max(8, 3 * len(columns))).all()
        if all_rows_match and (has_evidence or (has_captioned_summary and footer_size > 1)):
            return rows[-footer_size:]
    return rows[:0]


def _compute_statistics(values: Array) -> pd.DataFrame:
    """Return a frame with one row for each of _STATISTICS, and the columns of `values`."""
    frame = pd.DataFrame(values)
    with np.errstate(all="ignore"):
        moments = frame.sum(), frame.mean(), frame.std(), frame.std(ddof=0), frame.var(), frame.sem()
        order_statistics = frame.quantile([0, 0.25, 0.5, 0.75, 1]).to_numpy()
        return pd.DataFrame(np.vstack([*moments, *order_statistics, frame.count()]), index=_STATISTICS)


def _count_matching_sums(totals: Array, other_rows: Array) -> int:
    """Return in how many leading columns `totals` is the sum of `other_rows`; 0 if in fewer than two thirds."""
    if len(other_rows) < 2:
        return 0
    columns = np.flatnonzero(np.isfinite(totals) & (totals != 0))[:_MAX_CHECKED_COLUMNS]
    terms, totals = other_rows[:, columns], totals[columns]
    # In sparse counts, a row can equal the sum of the others by chance, but then that sum has few terms.
    has_enough_terms = np.count_nonzero(terms, axis=0) >= min(len(terms), 4)
    with np.errstate(all="ignore"):
        is_match = np.abs(np.nansum(terms, axis=0) - totals) <= _SUM_TOLERANCE * np.abs(totals)
    match_count = int(np.count_nonzero(has_enough_terms & is_match))
    return match_count if 3 * match_count >= 2 * len(columns) else 0
