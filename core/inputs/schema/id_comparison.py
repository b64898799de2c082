"""Comparison of a column of the data (left) with a column of another table (right) as the key of a join."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from dimlens.core.inputs import names
from dimlens.core.inputs.table import MIN_ID_UNIQUE_FRACTION, Column
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.formatting import format_count

# Up to this fraction of the ids, or a single one, may be typing errors.
_MAX_TYPO_FRACTION = 0.1


@dataclass(frozen=True)
class IdComparison:
    """The evidence for a join by id. With neither field set, nothing contradicts a join by row order."""

    is_match: bool = False
    # Why a join by id and a join by row order are both plausible, although they pair different rows.
    ambiguity: str | None = None


def compare_ids(left: Column, right: Column) -> IdComparison:
    """Return the evidence for joining on `left`, a column of the data, and `right`, a column of the other table."""
    is_same_name = have_same_name(left, right)
    if not (is_same_name or (is_nearly_unique(left) and is_nearly_unique(right))):
        return IdComparison()
    # pandas and R number the rows of whatever they save.
    if right.is_row_counter and not _has_name(right):
        return IdComparison()
    if left.is_row_counter and right.is_row_counter:
        return IdComparison(is_same_name and bool(left.values[0] == right.values[0]))
    left_ids, right_ids = (pd.Index(values).dropna().unique() for values in to_common_type(left, right))
    if _have_different_base(left_ids, right_ids):
        return IdComparison(ambiguity="one is numbered from 0 and the other from 1, and their orders differ")
    shared_count, id_count = int(left_ids.isin(right_ids).sum()), min(len(left_ids), len(right_ids))
    is_same_length = len(left.values) == len(right.values)
    if (is_generated_counter(left) or is_generated_counter(right)) and (is_same_length or not is_same_name):
        counter, other = (left, right) if is_generated_counter(left) else (right, left)
        return _compare_with_counter(counter, other, shared_count, id_count)
    return IdComparison(2 * shared_count > id_count)


def _compare_with_counter(counter: Column, other: Column, shared_count: int, id_count: int) -> IdComparison:
    """Return the evidence where `counter` runs 1, 2, 3, ..., as both real ids and renumbered rows do.

    id_count : the smaller number of distinct ids; the columns have `shared_count` in common
    """
    if shared_count == id_count and is_nearly_unique(other):
        return IdComparison(is_match=True)
    is_generated = not counter.is_named or names.is_generated_index(counter.name)
    is_same_name = have_same_name(counter, other)
    is_declared_id = is_same_name and not is_generated
    overlap = f"{shared_count:,} of {format_count(id_count, 'id')}"
    ambiguous = IdComparison(ambiguity=f"they share {overlap}, and one may only number its file's rows")
    if 2 * shared_count <= id_count:
        return ambiguous if is_declared_id else IdComparison()
    is_same_origin = is_same_name or not (_has_name(counter) or _has_name(other))
    if other.is_numeric and len(other.values) == len(counter.values) and (np.diff(other.values) > 0).all():
        is_range = bool((np.diff(other.values) == 1).all())
        # A filtered DataFrame has a non-contiguous index, and a table derived from it is renumbered.
        if is_generated and not (is_range and is_same_origin):
            return IdComparison()
        agrees_with_order = (other.values == counter.values).sum() == shared_count
        return IdComparison(is_match=True) if agrees_with_order or (is_range and is_declared_id) else ambiguous
    has_only_typos = are_typos(id_count - shared_count, id_count)
    if is_declared_id or (has_only_typos and not is_generated):
        return IdComparison(is_match=True)
    return ambiguous if has_only_typos or is_same_origin else IdComparison()


def _have_different_base(left_ids: pd.Index, right_ids: pd.Index) -> bool:
    """Return whether one set of ids covers most of 0 to n - 1, and the other most of 1 to n."""
    if not all(ids.dtype.kind in "iuf" and len(ids) and ids.max() < 2 * len(ids) for ids in (left_ids, right_ids)):
        return False
    lower, upper = sorted((left_ids, right_ids), key=lambda ids: ids.min())
    return (lower.min(), upper.min(), upper.max()) == (0, 1, lower.max() + 1)


def are_typos(mismatch_count: int, id_count: int) -> bool:
    """Return whether `mismatch_count` of `id_count` ids are few enough to be typing errors."""
    return mismatch_count <= max(1, _MAX_TYPO_FRACTION * id_count)


def to_common_type(left: Column, right: Column) -> tuple[Array, Array]:
    """Return both columns as numbers if one is numeric, since a spreadsheet turns 007 into 7; otherwise as text."""
    if left.is_text != right.is_text:
        text = left if left.is_text else right
        parsed = Column(text.name, pd.to_numeric(text.values, errors="coerce"))
        merges_ids = parsed.valid_count - parsed.unique_count > text.valid_count - text.unique_count
        if parsed.is_numeric and not merges_ids and are_typos(text.valid_count - parsed.valid_count, text.valid_count):
            left, right = (parsed, right) if left.is_text else (left, parsed)
    return (left.values, right.values) if left.is_text == right.is_text else (left.to_text(), right.to_text())


def is_generated_counter(column: Column) -> bool:
    """Return whether the ids in `column` may only number the rows of their own file."""
    return column.is_row_counter and (not column.is_named or names.is_row_number(column.name))


def is_nearly_unique(column: Column) -> bool:
    return column.unique_count >= MIN_ID_UNIQUE_FRACTION * column.valid_count


def _has_name(column: Column) -> bool:
    return column.is_named and not names.is_placeholder(column.name)


def have_same_name(left: Column, right: Column) -> bool:
    return _has_name(left) and _has_name(right) and names.normalize_name(left.name) == names.normalize_name(right.name)
