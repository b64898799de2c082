"""The left join of the data with an embedding or metadata table, by id or by row order."""

import numpy as np
import pandas as pd

from dimlens.core.errors import InputError
from dimlens.core.inputs import names
from dimlens.core.inputs.request import EMBEDDING_ROLES
from dimlens.core.inputs.schema.id_comparison import (
    compare_ids,
    have_same_name,
    is_generated_counter,
    is_nearly_unique,
    to_common_type,
)
from dimlens.core.inputs.schema.input_tables import InputTable
from dimlens.core.inputs.schema.roles import select_edge_columns
from dimlens.core.inputs.table import Column, Table, format_exact_number
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.formatting import (
    deduplicate_names,
    ensure_final_period,
    format_count,
    format_list,
    truncate_end,
)

_JOIN_BY_ORDER_ADVICE = "If the rows are in the same order, choose to join by order, or remove the ids."


def match_rows(data: InputTable, id_column: Column | None, other: InputTable, join_mode: str) -> tuple[Array, str]:
    """Return the index in `other` of each row of `data`, or -1, and a note on how the rows were matched.

    id_column : the ids of the rows of `data`, which a previously joined table may have supplied
    """
    key_columns = None if join_mode == "order" else _find_key_columns(data, id_column, other, join_mode == "id")
    if key_columns is not None:
        return _match_by_id(data, other, *key_columns)
    row_indices, note = _match_by_order(data, other), f"{other.key} is matched to the data by row order."
    if join_mode == "auto" and (permuted_name := _find_permuted_column(data, other)):
        # A generated index is renumbered on saving, and a single column may have been permuted on purpose.
        value_column_count = sum(not column.is_index for column in other.table.columns)
        if not names.is_generated_index(permuted_name) and value_column_count > 1:
            raise InputError(
                f"{data.key} and {other.key} have the same values of {permuted_name} in different orders, and no ids "
                "in common. Add an id column to both. If the rows are in the same order, choose to join by order."
            )
        note += f" But both have {permuted_name}, in different orders. If that names the rows, choose to join by id."
    return row_indices, note


def _match_by_id(data: InputTable, other: InputTable, left: Column, right: Column) -> tuple[Array, str]:
    """Return the result of `match_rows` for the key columns `left` of `data` and `right` of `other`."""
    note = ensure_final_period(f"{other.key} is matched to the data by {right.name}")
    left_keys, right_keys = to_common_type(left, right)
    if (positions := data.match_by_position(len(right_keys))) is not None:
        # The ids of a stored dataset are already deduplicated.
        has_duplicates = right.unique_count < right.valid_count
        deduplicated_keys = np.array(deduplicate_names(right_keys), object) if has_duplicates else right_keys
        if (left_keys == right_keys[positions]).all() or (left_keys == deduplicated_keys[positions]).all():
            return positions, note
    keyed_rows = np.flatnonzero(pd.notna(right_keys))
    right_index = pd.Index(right_keys[keyed_rows])
    is_matched = pd.Index(left_keys).isin(right_index)
    left_ids, right_ids = left.to_text(), right.to_text()
    if not is_matched.any():
        feature_names = [name for column in data.select_columns("feature") for name in column.get_feature_names()]
        if pd.Index(right_ids).isin(feature_names).mean() > 0.5:
            raise InputError(
                f"{data.key} and {other.key} have no id in common, but the ids of {other.key} are the column names "
                f"of {data.key}. Transpose the data, in the preview or with --transpose."
            )
        raise InputError(
            f"{data.key} and {other.key} have no id in common: {truncate_end(left_ids[pd.notna(left_ids)][0])} against "
            f"{truncate_end(right_ids[keyed_rows[0]])}. Use the same ids in both files. {_JOIN_BY_ORDER_ADVICE}"
        )
    _check_unique_keys(right_index, right_ids[keyed_rows], other)
    if other.select_columns(*EMBEDDING_ROLES):
        _check_unique_keys(pd.Index(left_keys[is_matched]), left_ids[is_matched], data)
    row_indices = np.append(keyed_rows, -1)[right_index.get_indexer(left_keys)]
    if len(left_only_ids := left_ids[~is_matched & pd.notna(left_keys)]):
        count = format_count(len(left_only_ids), "row")
        note += ensure_final_period(f" It lacks {count} of the data: {format_list(left_only_ids, 10)}")
    if len(right_only_rows := np.setdiff1d(np.arange(len(right_keys)), row_indices)):
        right_only_ids = [right_ids[row] or f"row {row + 1:,} (blank id)" for row in right_only_rows]
        count = format_count(len(right_only_ids), "row")
        note += ensure_final_period(f" The data lacks {count} of it: {format_list(right_only_ids, 10)}")
    return row_indices, note


def _check_unique_keys(keys: pd.Index, id_texts: Array, input_table: InputTable) -> None:
    """Raise InputError if `keys` has duplicates, and quote them as they are written in `id_texts`."""
    if keys.has_duplicates:
        duplicates = format_list(pd.unique(id_texts[keys.duplicated()]), 3)
        raise InputError(
            f"{input_table.key} repeats ids ({duplicates}), so its rows cannot be matched by id. "
            f"{_JOIN_BY_ORDER_ADVICE}"
        )


def _find_key_columns(
    data: InputTable, data_ids: Column | None, other: InputTable, force_ids: bool
) -> tuple[Column, Column] | None:
    """Return the key column of `data` and that of `other`, or None to join by row order.

    Raise InputError if the evidence is ambiguous, or if `force_ids` is set and a table has no ids.
    """
    other_ids = other.get_id_column()
    # Row numbers remain row numbers after some rows were dropped.
    are_filtered_row_numbers = (
        data.input_row_mask is not None
        and data_ids
        and data_ids.is_integer
        and np.isin(data_ids.values - data.input_row_indices, (0, 1)).all()
    )
    is_longer_counter = other_ids and other_ids.is_row_counter and other.table.row_count > data.table.row_count
    if are_filtered_row_numbers and is_longer_counter and not force_ids:
        return None
    # Ids that were not recognized in one table are detected by matching those of the other.
    pairs = [
        (left, right)
        for left in _select_key_candidates(data, data_ids)
        for right in _select_key_candidates(other, other_ids)
    ]
    # The user's id column goes first. Duplicate ids match only in order, and numbers under two names may by chance.
    pairs.sort(
        key=lambda pair: (
            not (_is_user_id(pair[0], data) or _is_user_id(pair[1], other)),
            not all(map(is_nearly_unique, pair)),
            not (pair[0].is_text or have_same_name(*pair)),
        )
    )
    first_ambiguity = None
    for left, right in pairs:
        comparison = compare_ids(left, right)
        if comparison.is_match:
            return left, right
        if comparison.ambiguity and first_ambiguity is None:
            first_ambiguity = left, right, comparison.ambiguity
    if first_ambiguity:
        left, right, reason = first_ambiguity
        if force_ids:
            return left, right
        raise InputError(
            f"Cannot tell whether {_describe_ids(left, data)} and {_describe_ids(right, other)} identify the same "
            f"rows: {reason}. If they do, correct the ids or choose to join by id. {_JOIN_BY_ORDER_ADVICE}"
        )
    if force_ids:
        row_numbers = Column("row number", data.input_row_indices)
        if other_ids is None or not (data_ids or np.isin(other_ids.values, row_numbers.values).all()):
            file_key = data.key if other_ids else other.key
            raise InputError(f"{file_key} has no ids to join by. Assign the role id to a column, or join by order.")
        return data_ids or row_numbers, other_ids
    if data_ids is None or other_ids is None or is_generated_counter(data_ids) or is_generated_counter(other_ids):
        return None
    # R counts from 1 and pandas from 0.
    if data_ids.is_row_counter and other_ids.is_row_counter and data.table.row_count == other.table.row_count:
        return None
    # A column of unique text is not necessarily meant as ids.
    return (data_ids, other_ids) if _is_declared_id(data_ids, data) and _is_declared_id(other_ids, other) else None


def _describe_ids(column: Column, input_table: InputTable) -> str:
    """Return the column's name and table, with its range if it is numeric."""
    description = f"{column.name} in {input_table.key}"
    if column.is_text:
        return description
    values = column.select_valid_values()
    return f"{description} ({format_exact_number(values.min())} to {format_exact_number(values.max())})"


def _select_key_candidates(input_table: InputTable, id_column: Column | None) -> list[Column]:
    """Return `id_column`, followed by the metadata columns that hold identifiers or nearly unique text."""
    candidates = [
        column
        for column in select_edge_columns(input_table.select_columns("hover", "ignored", "label"))
        if (column.is_text and is_nearly_unique(column)) or input_table.is_identifier(column)
    ]
    return [id_column, *candidates] if id_column else candidates


def _is_user_id(column: Column, input_table: InputTable) -> bool:
    """Return whether `column` has the role "id" by the user's choice rather than by inference."""
    return input_table.schema.roles.get(column.name) == "id" and column.name not in input_table.schema.reasons


def _is_declared_id(column: Column, input_table: InputTable) -> bool:
    """Return whether `column` is identified as an id column by its position, origin, name or assigned role."""
    columns = input_table.table.columns
    is_first = len(columns) > 1 and column is columns[0]
    is_from_joined_table = column not in columns
    if column.is_index or is_first or is_from_joined_table:
        return True
    return names.is_id(column.name) or _is_user_id(column, input_table)


def _find_permuted_column(data: InputTable, other: InputTable) -> str | None:
    """Return the name of a column that has the same values in both tables, but in different orders."""
    data_columns = {column.name: column for column in data.table.columns if not column.is_block}
    for right in select_edge_columns(other.table.columns):
        left = data_columns.get(right.name)
        if left and not right.is_block and (left.is_text, left.valid_count) == (right.is_text, right.valid_count):
            left_values, right_values = left.select_valid_values(), right.select_valid_values()
            if (left_values != right_values).any() and (np.sort(left_values) == np.sort(right_values)).all():
                return right.name
    return None


def _match_by_order(data: InputTable, other: InputTable) -> Array:
    """Return the index in `other` of each row of `data`, or -1, assuming that both have the same order."""
    left_mask, right_mask = _get_line_mask(data.table), _get_line_mask(other.table)
    # A blank line may stand for a row without values. If only one file ends in one, it may be a row short instead.
    if len(left_mask) == len(right_mask) and not (left_mask.all() and right_mask.all()):
        is_misaligned = data.table.row_count != other.table.row_count or (left_mask != right_mask).any()
        if is_misaligned and left_mask[-1] == right_mask[-1]:
            return np.where(right_mask, np.cumsum(right_mask) - 1, -1)[left_mask]
    if (row_indices := data.match_by_position(other.table.row_count)) is not None:
        return row_indices
    if other.table.row_count == sum(column.width for column in data.select_columns("feature")):
        advice = "The data has that many columns: transpose it."
    elif data.select_columns("id") and other.select_columns("id"):
        advice = "If their row numbers name the same rows, choose to join by id."
    else:
        advice = "Add an id column to both, or save both with the same rows."
    raise InputError(
        f"{data.key} and {other.key} are matched by row order, but their row counts differ: "
        f"{data.table.row_count:,} against {other.table.row_count:,}. {advice}"
    )


def _get_line_mask(table: Table) -> Array:
    return np.ones(table.row_count, dtype=bool) if table.line_mask is None else table.line_mask
