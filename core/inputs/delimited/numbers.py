"""Parsing of text cells as numbers. Arrow rounds correctly, so every format yields bit-identical values."""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dimlens.core.errors import InputError
from dimlens.core.utils.arrays import Array

TEXT_TYPE = pa.large_string()
# The spellings of a missing value in any column, and in a numeric column.
NA_VALUES = ["", "NA", "N/A", "n/a", "NaN", "nan", "<NA>", "#N/A", "NULL", "null", "?"]
_NUMERIC_NA_VALUES = [*NA_VALUES, "na", "NAN", "None", "none", "missing", "-", "--", "–", "—", ".", r"\N"]
_SPREADSHEET_ERRORS = ["#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!"]

NUMBER_PATTERN = r"[+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?"
_FLOAT_PATTERN = rf"^(?:{NUMBER_PATTERN}|[+-]?(?i:inf|infinity|nan))$"
_UNIT_PATTERN = r"^([+-]?)[$€£¥]\s?|[\s\x{a0}\x{202f}]?[$€£¥%]$"
_GROUP_SEPARATOR_PATTERN = r"[ '’\x{a0}\x{202f}\x{2009}]"
# Decimal mark -> the thousands separator that is used with it.
_THOUSANDS_SEPARATORS = {".": ",", ",": "."}
# The decimal mark is inferred from at most this many cells.
_MAX_SAMPLE_CELLS = 50_000


class AmbiguousCommaError(InputError):
    """A table does not show whether the comma in 1,234 is a decimal mark or a thousands separator."""


def strip_whitespace(cells: pa.Array) -> pa.Array:
    return pc.utf8_trim(cells, " \t\r\n\0\xa0\u200b\u3000\ufeff")


def to_mask(booleans: pa.Array) -> Array:
    """Return an Arrow boolean array as a NumPy mask, with False for null."""
    return booleans.fill_null(False).to_numpy(zero_copy_only=False)


def match_cells(cells: pa.Array, pattern: str) -> Array:
    """Return the mask of the `cells` in which the regular expression `pattern` occurs."""
    return to_mask(pc.match_substring_regex(cells, pattern))


def _to_floats(cells: pa.Array) -> Array:
    return cells.cast(pa.float64()).to_numpy(zero_copy_only=False, writable=True)


def _match_ambiguous_numbers(cells: pa.Array, mark: str) -> Array:
    """Return the mask of the cells like 1,234, in which `mark` may be a decimal mark or a thousands separator."""
    return match_cells(cells, rf"^[+-]?[1-9]\d{{0,2}}[{mark}]\d{{3}}$")


def _count_unambiguous_numbers(cells: pa.Array, decimal_mark: str) -> int:
    """Return the number of cells that are valid numbers only with this `decimal_mark`."""
    groups = rf"\d{{1,3}}(?:[{_THOUSANDS_SEPARATORS[decimal_mark]}]\d{{3}})"
    pattern = rf"^[+\-−]?(?:(?:\d*|{groups}+)[{decimal_mark}]\d+(?:[eE][+-]?\d+)?|{groups}{{2,}})$"
    return int((match_cells(cells, pattern) & ~_match_ambiguous_numbers(cells, decimal_mark)).sum())


class NumberFormat:
    """The number format of one table. The first cells that reveal the decimal mark fix it for all later ones.

    comma : "decimal" or "thousands", which applies only if the cells are ambiguous; None to raise an error then
    """

    def __init__(self, comma: str | None = None) -> None:
        self._comma = comma
        self._decimal_mark: str | None = None
        # Kind of unusual format -> the text and value of the first cell that has it.
        self._examples: dict[str, tuple[str, float]] = {}

    @classmethod
    def from_cells(cls, cells: pa.Array, comma: str | None = None) -> NumberFormat:
        number_format = cls(comma)
        number_format.infer_decimal_mark(cells)
        return number_format

    def infer_decimal_mark(self, cells: pa.Array) -> None:
        """Set the decimal mark by majority vote of `cells`, unless it is set. May raise AmbiguousCommaError."""
        if self._decimal_mark:
            return
        has_mark = pc.or_(pc.match_substring(cells, "."), pc.match_substring(cells, ","))
        sample = strip_whitespace(cells.filter(has_mark))[:_MAX_SAMPLE_CELLS]
        sample = pc.replace_substring_regex(sample, _UNIT_PATTERN, r"\1")
        point_count, comma_count = (_count_unambiguous_numbers(sample, mark) for mark in ".,")
        ambiguous_points, ambiguous_commas = (sample.filter(_match_ambiguous_numbers(sample, mark)) for mark in ".,")
        if point_count or comma_count:
            self._decimal_mark = "," if comma_count > point_count else "."
        elif len(ambiguous_commas) and self._comma:
            self._decimal_mark = "," if self._comma == "decimal" else "."
        elif len(ambiguous_commas):
            text = ambiguous_commas[0].as_py()
            raise AmbiguousCommaError(
                f"{text} could mean {text.replace(',', '.')} or {text.replace(',', '')}. "
                "Set the meaning of the comma in the preview, or with --comma decimal or --comma thousands."
            )
        elif len(ambiguous_points):
            self._decimal_mark = "."
            text = ambiguous_points[0].as_py()
            self._examples["ambiguous"] = text, float(text)

    def parse_cells(self, cells: pa.Array) -> tuple[Array, Array]:
        """Return the float64 value of each cell, or NaN, and the mask of the cells that are non-numeric text.

        A missing value is NaN, but not non-numeric.
        """
        if self._decimal_mark != ",":
            with suppress(pa.ArrowInvalid):
                _to_floats(cells[:1])  # A cast that fails in every cell is slow.
                return _to_floats(cells), np.zeros(len(cells), dtype=bool)
        cells = normalized = strip_whitespace(cells.fill_null(""))
        if self._decimal_mark == ",":
            # A cell with a point must not parse as a plain float.
            normalized = pc.replace_substring(pc.replace_substring(cells, ".", "_"), ",", ".")
        is_float = match_cells(normalized, _FLOAT_PATTERN)
        values = np.full(len(cells), np.nan)
        values[is_float] = _to_floats(normalized.filter(is_float))
        is_missing = to_mask(pc.is_in(cells, pa.array(_NUMERIC_NA_VALUES + _SPREADSHEET_ERRORS, TEXT_TYPE)))
        is_unparsed = ~is_float & ~is_missing
        if is_unparsed.any():
            values[is_unparsed] = self._parse_formatted_cells(cells.filter(is_unparsed))
        return values, is_unparsed & np.isnan(values)

    def _parse_formatted_cells(self, cells: pa.Array) -> Array:
        """Return the values of numbers as a spreadsheet displays them (1,234.5, 12%, $3, (4.5)), and NaN otherwise."""
        values = np.full(len(cells), np.nan)
        is_candidate = match_cells(cells, r"^[^\pL]*[\d０-９](?:[eE][+-]?\d+)?[^\pL]*$")
        if not is_candidate.any():
            return values
        decimal_mark = self._decimal_mark or "."
        thousands_separator = _THOUSANDS_SEPARATORS[decimal_mark]
        candidates = cells.filter(is_candidate)
        normalized = pc.if_else(match_cells(candidates, "[０-９]"), pc.utf8_normalize(candidates, "NFKC"), candidates)
        # A Unicode minus, parentheses and a trailing minus all denote a negative number.
        normalized = pc.replace_substring_regex(normalized, r"^(?:[−–](.*)|\((.*)\)|(.*\d)-)$", r"-\1\2\3")
        normalized = pc.replace_substring_regex(normalized, _UNIT_PATTERN, r"\1")
        separator = f"(?:{_GROUP_SEPARATOR_PATTERN}|[{thousands_separator}])"
        is_grouped = match_cells(normalized, rf"^[+-]?[1-9]\d{{0,2}}(?:{separator}\d{{3}})+(?:[{decimal_mark}]\d*)?$")
        normalized = pc.if_else(is_grouped, pc.replace_substring_regex(normalized, separator, ""), normalized)
        has_stray_separator = to_mask(pc.match_substring(normalized, thousands_separator))
        normalized = pc.replace_substring(normalized, decimal_mark, ".")
        is_float = match_cells(normalized, _FLOAT_PATTERN) & ~has_stray_separator
        candidate_values = np.full(len(normalized), np.nan)
        candidate_values[is_float] = _to_floats(normalized.filter(is_float))
        for kind, mask in (("grouped", is_float & is_grouped), ("symbol", is_float & ~is_grouped)):
            if mask.any():
                index = int(mask.argmax())
                self._examples.setdefault(kind, (candidates[index].as_py(), candidate_values[index]))
        values[is_candidate] = candidate_values
        return values

    def build_notes(self) -> list[str]:
        """Return a note on a decimal comma, and one on each unusual format that was parsed."""
        notes = ["Commas are read as decimal marks."] if self._decimal_mark == "," else []
        return notes + [f"Numbers like {text} are read as {value:.15g}." for text, value in self._examples.values()]
