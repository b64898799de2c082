"""Formatting of counts, numbers, names and lists for notes and error messages."""

import math
import re
from collections.abc import Iterable, Sequence, Sized
from itertools import islice
from typing import Any

# Control characters, line separators and bidirectional overrides.
_CONTROL_CHARACTERS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
# A fraction below this, less than one row in a hundred million, is a rounding error.
_ZERO_FRACTION_TOLERANCE = 1e-8
# A percentage gets one decimal if the fraction is within this range of 0 or 1, and more below the range.
_MIN_ONE_DECIMAL_FRACTION, _MAX_ONE_DECIMAL_FRACTION = 0.0005, 0.015
_MISSING_TEXT = "(blank)"


def escape_control_characters(text: str) -> str:
    """Return `text` with control characters as escape sequences, so that a file's text cannot control a terminal."""
    return _CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text)


def format_count(count: int, noun: str) -> str:
    """Return `count` with the singular or plural of `noun`, such as "1 row", "1,200 rows" or "3 classes"."""
    plural_suffix = "es" if noun.endswith("s") else "s"
    return f"{count:,} {noun}" + ("" if count == 1 else plural_suffix)


def ensure_final_period(text: str) -> str:
    """Return `text` with a period appended, unless it ends with one, as after the column name "No."."""
    return text if text.endswith(".") else f"{text}."


def _format_cell(value: object) -> str:
    """Return `value` as text, with a placeholder for None and NaN, which stand for an empty cell."""
    is_missing = value is None or (isinstance(value, float) and math.isnan(value))
    return _MISSING_TEXT if is_missing else str(value)


def truncate_end(value: object, max_length: int = 60) -> str:
    """Return `value` as text of at most `max_length` characters, with an ellipsis in place of its end."""
    text = _format_cell(value)
    return text if len(text) <= max_length else text[: max_length - 1] + "…"


def truncate_middle(name: object, max_length: int = 60) -> str:
    """Return `name` in at most `max_length` characters. The middle is elided, as names tend to differ at their ends."""
    text, suffix_length = _format_cell(name), (max_length - 1) // 2
    return text if len(text) <= max_length else f"{text[: max_length - 1 - suffix_length]}…{text[-suffix_length:]}"


def truncate_names_uniquely(names: Iterable[str], max_length: int) -> dict[str, str]:
    """Return the truncation of each name. `max_length` is increased until distinct names have distinct truncations."""
    names = list(dict.fromkeys(names))
    while len({truncate_middle(name, max_length) for name in names}) < len(names):
        max_length += 1
    return {name: truncate_middle(name, max_length) for name in names}


def format_list(items: Any, max_item_count: int = 20) -> str:
    """Return the truncated `items` as "a, b, c", or as "a, b and 5 more" if there are more than `max_item_count`."""
    items = items if isinstance(items, Sized) else list(items)
    text = ", ".join(truncate_end(item) for item in islice(items, max_item_count))
    return text if len(items) <= max_item_count else f"{text} and {len(items) - max_item_count:,} more"


def join_with_conjunction(items: Sequence[str], conjunction: str = "and") -> str:
    """Return the non-empty `items` as "a, b and c"."""
    return f"{', '.join(items[:-1])} {conjunction} {items[-1]}" if len(items) > 1 else items[0]


def format_byte_count(byte_count: float) -> str:
    """Return `byte_count` in decimal units, such as "62 kB" or "2.4 GB"."""
    size = byte_count
    for unit in ("kB", "MB", "GB"):
        size /= 1000
        if size < 1000 or unit == "GB":
            break
    return f"{size:,.{1 if size < 10 else 0}f} {unit}"


def format_percent(fraction: float) -> str:
    """Return `fraction` as an integer percentage, with decimals where it is close to 0% or 100%."""
    if _ZERO_FRACTION_TOLERANCE < fraction < _MIN_ONE_DECIMAL_FRACTION:
        return f"{fraction:.{-math.floor(math.log10(100 * fraction))}%}"
    needs_decimal = _MIN_ONE_DECIMAL_FRACTION <= min(fraction, 1 - fraction) < _MAX_ONE_DECIMAL_FRACTION
    return f"{fraction:.1%}" if needs_decimal else f"{fraction:z.0%}"


def format_score(value: float) -> str:
    """Return a finite `value` as pages print it: 3 decimals, fewer from 10 up, scientific notation at the extremes."""
    magnitude = abs(value)
    if magnitude >= 1e6 or 1e-9 < magnitude < 5e-4:
        return f"{value:.2e}"
    decimal_count = 0 if magnitude >= 1000 else 1 if magnitude >= 100 else 2 if magnitude >= 10 else 3
    return f"{value:z,.{decimal_count}f}"


def format_terminal_score(value: float) -> str:
    """Return `value` as the terminal prints it: 4 decimals, or scientific notation at the extremes."""
    return f"{value:.4f}" if value == 0 or 1e-3 <= abs(value) < 1e4 else f"{value:.2e}"


def deduplicate_names(names: Iterable[str]) -> list[str]:
    """Return `names` with repetitions renamed to "name (2)", "name (3)" and so on, avoiding names that are in use."""
    unique_names = list(names)
    used_names = set(unique_names)
    if len(used_names) == len(unique_names):
        return unique_names
    last_suffixes: dict[str, int] = {}
    for index, name in enumerate(unique_names):
        if name in last_suffixes:
            while unique_names[index] in used_names:
                last_suffixes[name] += 1
                unique_names[index] = f"{name} ({last_suffixes[name]})"
            used_names.add(unique_names[index])
        else:
            last_suffixes[name] = 1
    return unique_names


def format_parameter_value(value: object) -> str:
    """Return `value` as text. A float has up to 10 significant digits and no trailing zeros."""
    return f"{value:.10g}" if isinstance(value, float) else str(value)
