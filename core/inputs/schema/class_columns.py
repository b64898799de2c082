"""Detection of a numeric column that holds classes, by its values."""

import numpy as np
import pandas as pd

from dimlens.core.inputs import names
from dimlens.core.inputs.table import MAX_CLASS_COUNT, MAX_NARROW_WIDTH, Column, Table
from dimlens.core.utils.arrays import Array

# The number of rows from which the cardinality of a column is estimated.
_CARDINALITY_SAMPLE_SIZE = 500


def find_class_column(numeric_columns: list[Column], table: Table) -> Column | None:
    """Return the last or the first of three or more `numeric_columns` if it holds classes, or None."""
    for column in (numeric_columns[-1], numeric_columns[0]) if len(numeric_columns) >= 3 else ():
        others = [other for other in numeric_columns if other is not column]
        if has_class_codes(column) and (_is_trailing_class(column, table) or _is_unlike_features(column, others)):
            return column
    return None


def has_class_codes(column: Column) -> bool:
    """Return whether `column` holds a few distinct integers that repeat."""
    return column.is_integer and 2 <= column.unique_count <= min(MAX_CLASS_COUNT, column.valid_count // 2)


def _is_trailing_class(column: Column, table: Table) -> bool:
    """Return whether `column` ends a headerless table of categories and numbers, where the class is by convention."""
    has_categories = any(
        other.is_text and 2 * other.unique_count <= other.valid_count for other in table.columns[1:MAX_NARROW_WIDTH]
    )
    return not column.is_named and column is table.columns[-1] and has_categories


def _is_unlike_features(column: Column, others: list[Column]) -> bool:
    """Return whether a column of class codes differs from all `others` in its name, cardinality or distribution."""
    if column.is_named and not column.name.isdigit():
        # As grp in f1, f2, f3, grp. A binary column, or one name among unnumbered names, is an ordinary feature.
        stems = {names.get_series_stem(other.name) for other in others}
        return (
            column.unique_count > 2
            and len(others) >= 3
            and len(stems) == 1
            and names.get_series_stem(column.name) not in stems
            and None not in stems
        )
    step = max(1, len(column.values) // _CARDINALITY_SAMPLE_SIZE)
    if 2 * column.unique_count < min(len(pd.unique(other.values[::step])) for other in others):
        return True
    # As the digit beside its pixels: its few values are balanced, unlike those of nearly every other column.
    if len(others) < 20 or column.unique_count < 3 or not _has_balanced_classes(column.values):
        return False
    sampled_columns = others[:: max(1, len(others) // MAX_NARROW_WIDTH)]
    return sum(_has_balanced_classes(other.values[::step]) for other in sampled_columns) < len(sampled_columns) / 20


def _has_balanced_classes(values: Array) -> bool:
    counts = np.unique(values, return_counts=True)[1]
    return bool(1 < len(counts) <= MAX_CLASS_COUNT and counts.max() < 3 * counts.min())
