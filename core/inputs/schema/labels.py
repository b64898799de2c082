"""Collection of the metadata columns, and selection of the label column among them."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

from dimlens.core.inputs import names
from dimlens.core.inputs.request import EMBEDDING_ROLES, NO_LABEL, ReadOptions
from dimlens.core.inputs.schema.input_tables import InputTable, build_column_lookup, find_columns
from dimlens.core.inputs.schema.roles import CODE_REASON, DATE_REASON
from dimlens.core.inputs.table import Column
from dimlens.core.utils.formatting import deduplicate_names

# float64 represents every integer below this exactly.
_MAX_EXACT_INTEGER = 2**53


class _MetadataColumn(NamedTuple):
    input_table: InputTable
    column: Column
    role: str


def build_metadata(
    input_tables: list[InputTable], options: ReadOptions, existing_names: Iterable[str] = ()
) -> tuple[pd.DataFrame, str | None, list[str]]:
    """Return the metadata frame, the name of its label column, and the names of its hover columns.

    existing_names : the names of the metadata columns that the dataset already has
    """
    entries = [
        _MetadataColumn(input_table, column, role)
        for input_table in input_tables
        for column in input_table.table.columns
        if (role := input_table.schema.roles[column.name]) not in ("feature", "id", *EMBEDDING_ROLES)
        if not column.is_block and column.images is None and (column.valid_count or role == "label")
    ]
    entries_by_name = dict(zip(_build_unique_names(entries, list(existing_names)), entries, strict=True))
    metadata = pd.DataFrame(
        {name: _column_to_series(entry.column, entry.role) for name, entry in entries_by_name.items()},
        index=pd.RangeIndex(input_tables[0].table.row_count),
    )
    hover_columns = [name for name, entry in entries_by_name.items() if entry.role == "hover"]
    return metadata, _select_label_column(entries_by_name, input_tables, options), hover_columns


def _build_unique_names(entries: list[_MetadataColumn], existing_names: list[str]) -> list[str]:
    """Return a unique name for each entry. A duplicate outside the data file is qualified with its file's stem."""
    name_counts = Counter([*existing_names, *(entry.column.name for entry in entries)])
    qualified_names = [
        column.name
        if name_counts[column.name] == 1 or input_table.kind == "data"
        else f"{column.name} ({names.get_file_stem(input_table.key)})"
        for input_table, column, _ in entries
    ]
    return deduplicate_names(existing_names + qualified_names)[len(existing_names) :]


def _select_label_column(
    entries_by_name: dict[str, _MetadataColumn], input_tables: list[InputTable], options: ReadOptions
) -> str | None:
    """Return the name of the column with the role "label" and the highest priority; the first one among ties."""
    if options.label == NO_LABEL:
        return None
    requested = find_columns(build_column_lookup(input_tables), options.label)[0][1] if options.label else None
    overridden_names = {*options.roles, options.label}
    priorities = {}
    for name, (input_table, column, role) in entries_by_name.items():
        is_overridden = bool({column.name, input_table.get_column_key(column)} & overridden_names)
        if role == "label" and (is_overridden or column is requested or _is_default_candidate(column, input_table)):
            priorities[name] = (
                column is requested,
                is_overridden,
                column.declared_role == "label",
                column.unique_count > 1,
                names.get_label_priority(column.name),
                # By convention, a table without a header has its class in the last column.
                not column.is_named and column is input_table.table.columns[-1],
                column.is_text,
            )
    return max(priorities, key=priorities.__getitem__, default=None)


def _is_default_candidate(column: Column, input_table: InputTable) -> bool:
    """Return whether `column` may be the label by default. Dates, ids and constant text must be requested."""
    if input_table.schema.reasons.get(column.name) in (DATE_REASON, CODE_REASON):
        return False
    return column.unique_count > 1 or names.get_label_priority(column.name) > 0


def _column_to_series(column: Column, role: str) -> pd.Series:
    """Return the values of `column`, with integer-valued floats converted so that class 3 is not shown as 3.0."""
    values = column.values
    if column.is_integer and column.valid_count and np.abs(column.select_valid_values()).max() < _MAX_EXACT_INTEGER:
        if column.valid_count == len(values):
            values = values.astype(np.int64)
        elif role == "label":
            values = column.to_text()
    # With an explicit dtype, every version of pandas keeps None as the missing value of text.
    return pd.Series(values, dtype=values.dtype)
