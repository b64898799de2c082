"""Detection of id columns, and of counters and numeric codes by their values, whatever their names."""

import re
from enum import IntEnum

import numpy as np
import pandas as pd

from dimlens.core.inputs import names
from dimlens.core.inputs.schema.id_comparison import are_typos
from dimlens.core.inputs.table import MAX_NARROW_WIDTH, MIN_ID_UNIQUE_FRACTION, Column, Table
from dimlens.core.utils.arrays import Array

# Codes are at least MIN_CODE, and their median exceeds all other columns by _MIN_MAGNITUDE_RATIO.
MIN_CODE, _MIN_MAGNITUDE_RATIO = 1000, 20
# Shorter cycles are as likely the levels of a factor, such as doses.
_MIN_RUN_LENGTH = 8
# The number of values from which the shape of their distribution is evidence.
_MIN_SAMPLE_SIZE, _MAX_SAMPLE_SIZE = 50, 1000
# Serial numbers share their leading digits: their interquartile range is at most this fraction of their median.
_MAX_SERIAL_SPREAD = 0.05
# The smallest row number of a sample is at most this fraction of the largest.
_MAX_FIRST_ROW_FRACTION = 0.1
# The range of a uniform sample is 3.5 standard deviations, and that of 50 normal values is 4.5.
_MAX_STUDENTIZED_RANGE = 3.9
# Times 1/sqrt(n): the critical values of the Kolmogorov-Smirnov statistic (p = 0.001) and of a rank correlation.
_CRITICAL_KS_STATISTIC, _CRITICAL_CORRELATION = 1.95, 3.5
# Text in the first column is an id if at least this fraction is unique, and it is at most this long.
_MIN_LEADING_ID_UNIQUE_FRACTION, _MAX_ID_LENGTH = 0.95, 80
# Integers below this may be years.
MAX_YEAR = 3000
_GROUP_LABEL_PRIORITY = names.get_label_priority("group")


class IdPriority(IntEnum):
    """The strength of the evidence that a column is the id column."""

    NONE = 0
    UNIQUE_TEXT = 1
    NUMERIC_CODE = 2
    LEADING_OR_DECLARED_TEXT = 3
    ID_NAME_WITH_DUPLICATES = 4
    ID_NAME = 5


def compute_id_priority(column: Column, table: Table, use_values: bool) -> IdPriority:
    """Return the evidence that `column` holds ids. Without `use_values`, a numeric column needs an id's name."""
    if column.is_index:
        return IdPriority.LEADING_OR_DECLARED_TEXT if column.is_text else IdPriority.NUMERIC_CODE
    is_first = column is table.columns[0]
    # A "group" with a different name in every row is a sample, as in mothur's files.
    has_sample_names = is_first and column.is_text and column.unique_count == table.row_count > 2
    has_label_name = names.get_label_priority(column.name) > (_GROUP_LABEL_PRIORITY if has_sample_names else 0)
    if column.is_categorical or has_label_name or column.is_block:
        return IdPriority.NONE
    has_id_name = names.is_id(column.name)
    min_unique_count = MIN_ID_UNIQUE_FRACTION * table.row_count
    if not (column.is_text or column.is_integer):
        is_called_id = has_id_name and "id" in names.normalize_name(column.name).split()
        has_typos = has_id_name and are_typos(_count_non_integers(column), column.valid_count)
        is_id = (is_called_id or has_typos) and column.unique_count >= min_unique_count
        is_code = is_id or (use_values and is_first and _is_dotted_code(column))
        return IdPriority.NUMERIC_CODE if is_code else IdPriority.NONE
    # Without a header, a family id may precede the individual's id, as in PLINK.
    is_leading = is_first or (not column.is_named and column is table.columns[1])
    if column.is_numeric and not (has_id_name or (use_values and (is_leading or column.is_row_counter))):
        return IdPriority.NONE
    if column.unique_count < min_unique_count:
        return IdPriority.NONE
    is_unique = column.unique_count == table.row_count
    if has_id_name and not names.is_row_number(column.name) and names.normalize_name(column.name) != "fid":
        return IdPriority.ID_NAME if is_unique else IdPriority.ID_NAME_WITH_DUPLICATES
    if column.is_text:
        examples = [str(value) for value in column.select_valid_values()[:20]]
        # One missing or duplicate id must not turn a join by id into a join by order.
        is_nearly_unique = column.unique_count >= _MIN_LEADING_ID_UNIQUE_FRACTION * table.row_count
        if has_id_name or (is_first and is_nearly_unique and max(map(len, examples)) <= _MAX_ID_LENGTH):
            return IdPriority.LEADING_OR_DECLARED_TEXT
        has_spaces = any(" " in example for example in examples)
        return IdPriority.UNIQUE_TEXT if is_unique and not has_spaces else IdPriority.NONE
    return IdPriority.NUMERIC_CODE if has_id_name or _is_counter_or_code(column, table) else IdPriority.NONE


def _count_non_integers(column: Column) -> int:
    return int(np.count_nonzero(column.select_valid_values() % 1))


def _is_dotted_code(column: Column) -> bool:
    """Return whether the values are like Qiita's 10317.000416: one study number, a dot and a sample number."""
    integer_parts = np.trunc(column.select_valid_values())
    is_nearly_unique = column.unique_count >= MIN_ID_UNIQUE_FRACTION * len(column.values)
    return bool(is_nearly_unique and integer_parts.min() == integer_parts.max() >= MIN_CODE)


def _is_counter_or_code(column: Column, table: Table) -> bool:
    """Return whether an integer column with an uninformative name holds ids, judging by its values."""
    others = [other for other in table.columns[:MAX_NARROW_WIDTH] if other.is_numeric and other is not column]
    if _is_series_member(column, others):
        return False

    def is_dense_range(candidate: Column) -> bool:
        is_unique_integer = candidate.is_integer and candidate.unique_count == table.row_count
        return is_unique_integer and float(np.ptp(candidate.values)) < 2 * table.row_count

    if column.is_row_counter:
        return table.row_count >= 4
    if is_dense_range(column):
        # Ages and years fill a range too, but one that starts above 1 and below typical codes.
        if column.is_named and 1 < column.values.min() < MAX_YEAR:
            return False
        # Ranks fill a range as ids do, but then so does the next column.
        return table.row_count >= 20 and not any(map(is_dense_range, others[:1]))
    if column.is_named:
        return is_numeric_code(column, others, is_first=True)
    others = [other for other in others if not (other.is_integer and other in table.columns[:2])]
    return _exceeds_other_columns(column, others)


def _is_series_member(column: Column, others: list[Column]) -> bool:
    """Return whether `column` shares a name stem with one of `others`, such as f1 and f2, or x and y."""
    stem = names.get_series_stem(column.name) if column.is_named else None
    return stem is not None and any(names.get_series_stem(other.name) == stem for other in others)


def is_step_counter(column: Column, others: list[Column]) -> bool:
    """Return whether `column` counts from 0 or 1 in equal steps, restarting any number of times."""
    values = column.values
    if not column.is_integer or len(values) < 2 * _MIN_RUN_LENGTH or values[0] not in (0, 1) or values[1] <= values[0]:
        return False
    is_restart = values[1:] == values[0]
    is_step = np.diff(values) == values[1] - values[0]
    if not (is_step | is_restart).all() or _MIN_RUN_LENGTH * (is_restart.sum() + 1) > len(values):
        return False
    # A grid axis is also an arithmetic sequence, but its table has at most 2 columns that change in most rows.
    measurement_count = sum((np.diff(other.values) != 0).mean() > 1 / _MIN_RUN_LENGTH for other in others)
    return measurement_count >= 3 and not _is_series_member(column, others)


def _exceeds_other_columns(column: Column, others: list[Column]) -> bool:
    """Return whether the values of `column` have the magnitude of codes, and at least two of `others` are smaller."""
    magnitudes = [float(np.abs(other.select_valid_values()).max()) for other in others if other.valid_count]
    min_median = max(MIN_CODE, _MIN_MAGNITUDE_RATIO * max(magnitudes, default=0))
    return len(magnitudes) >= 2 and bool(np.median(column.select_valid_values()) > min_median)


def is_numeric_code(column: Column, others: list[Column], is_first: bool) -> bool:
    """Return whether `column` holds serial numbers or the row numbers of a sample, rather than large measurements.

    Both are nearly unique integers. Row numbers come first, and are uniform from about 0. Serial numbers share their
    leading digits; so do air pressures, so under a name that suggests a measurement they must be uniform too.
    """
    if not column.is_integer or column.valid_count < _MIN_SAMPLE_SIZE:
        return False
    if column.unique_count < MIN_ID_UNIQUE_FRACTION * column.valid_count or not _exceeds_other_columns(column, others):
        return False
    values = column.select_valid_values()
    values = values[:: max(1, len(values) // _MAX_SAMPLE_SIZE)].astype(np.float64)
    lower_quartile, median, upper_quartile = np.quantile(values, [0.25, 0.5, 0.75])
    is_serial = upper_quartile - lower_quartile <= _MAX_SERIAL_SPREAD * median
    has_word_name = column.is_named and re.search(r"[^\W\d_]{2}", column.name)
    has_measurement_name = has_word_name or _is_series_member(column, others)
    may_be_row_numbers = is_first and 0 <= values.min() < _MAX_FIRST_ROW_FRACTION * values.max()
    is_code = (is_serial and not has_measurement_name) or ((is_serial or may_be_row_numbers) and _is_uniform(values))
    return bool(is_code and (is_first or not _is_correlated(column, others)))


def _is_uniform(values: Array) -> bool:
    value_range, count = np.ptp(values), len(values)
    if not 0 < value_range < _MAX_STUDENTIZED_RANGE * values.std():
        return False
    ks_statistic = np.abs((np.sort(values) - values.min()) / value_range - np.linspace(0, 1, count)).max()
    return bool(ks_statistic < _CRITICAL_KS_STATISTIC / np.sqrt(count))


def _is_correlated(column: Column, others: list[Column]) -> bool:
    """Return whether Spearman's correlation of `column` with any of `others` is significant."""
    step = max(1, len(column.values) // _MAX_SAMPLE_SIZE)
    ranks = pd.DataFrame(np.column_stack([other.values[::step] for other in (column, *others)])).rank()
    correlations = ranks.corr().to_numpy()[0, 1:]
    return bool((np.abs(correlations) > _CRITICAL_CORRELATION / np.sqrt(len(ranks))).any())
