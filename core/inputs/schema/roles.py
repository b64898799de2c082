"""Inference of column roles. A numeric column is a feature unless there is a reason against it, which is recorded."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from dimlens.core.dataset import PLOTTABLE_WIDTHS
from dimlens.core.inputs import cytometry, names
from dimlens.core.inputs.request import AXIS_ROLES
from dimlens.core.inputs.schema.class_columns import find_class_column, has_class_codes
from dimlens.core.inputs.schema.embedding_columns import (
    find_coordinate_columns,
    find_embeddings_by_name,
    find_non_embedding_reason,
    group_numbered_columns,
)
from dimlens.core.inputs.schema.identifiers import (
    MAX_YEAR,
    MIN_CODE,
    IdPriority,
    compute_id_priority,
    is_numeric_code,
    is_step_counter,
)
from dimlens.core.inputs.table import MAX_CLASS_COUNT, MAX_NARROW_WIDTH, Column, Table
from dimlens.core.utils.arrays import to_dense

# Of a table wider than MAX_NARROW_WIDTH, only this many columns at either end are classified by name.
_EDGE_COLUMN_COUNT = 15
# From this many features on, a constant one is kept: it is a blank pixel or an unexpressed gene.
_MIN_WIDTH_TO_KEEP_CONSTANTS = 50
# The reasons, as shown in notes, that other modules test for.
DATE_REASON = "a time or a code"
CODE_REASON = "an id or a row number"
METADATA_REASON = "beside the data"
ID_REASON = "the id"
TEXT_REASON = "text"
VECTOR_REASON = "another vector"
_CLASSES_REASON = "classes"
# An embedding that lacks more than this fraction of the rows of the most complete one was computed on a subset.
_MAX_MISSING_FRACTION = 0.1
# Unix timestamps in seconds from 2001 to 2039, and the resolutions at which programs store them.
_TIMESTAMP_RANGE_SECONDS, _TICKS_PER_SECOND = (1e9, 2.2e9), (1, 1e3, 1e9)
# Dates as the integers YYYYMMDD.
_MIN_DATE, _MAX_DATE = 19000101, 21000101


@dataclass
class InferredRoles:
    # Column name -> role.
    roles: dict[str, str] = field(default_factory=dict)
    # Column name -> why the column is not a feature. A role that the user chose has no entry.
    reasons: dict[str, str] = field(default_factory=dict)

    def assign_role(self, column: Column, role: str, reason: str) -> None:
        self.roles[column.name] = role
        self.reasons[column.name] = reason

    def select_unassigned(self, columns: list[Column]) -> list[Column]:
        return [column for column in columns if column.name not in self.roles]


def infer_roles(
    table: Table,
    kind: str,
    *,
    known_features: list[Column] | None = None,
    key_column: Column | None = None,
    keep_constant_columns: bool = False,
) -> InferredRoles:
    """Return a role for every column of `table`, a file of the given `kind`.

    known_features : the columns that are known to be the features
    key_column : a column that is known to hold ids, since another file has it too
    keep_constant_columns : True for a metric to which a constant column contributes, such as cosine
    """
    schema = InferredRoles({column.name: "feature" for column in known_features or ()})
    use_values = not (table.is_plain_array and kind == "data")
    for column in schema.select_unassigned(table.columns):
        if not column.valid_count:
            schema.assign_role(column, "ignored", "empty")
        elif names.is_annotation(column.name) and column.name != table.matrix_name:
            # An embedding must not be scored against its own clusters, nor duplicated by each run of a notebook.
            schema.assign_role(column, "ignored", "written by dimlens")
        elif column.images is not None:
            schema.assign_role(column, "ignored", "pictures, shown with their points")
        elif column.declared_role:
            schema.assign_role(column, column.declared_role, "as the file declares")
    if kind == "data" and not known_features and (block := _select_data_block(table)):
        schema.roles[block.name] = "feature"
    # Once the features are determined, all other numeric columns are metadata.
    has_features = kind != "data" or "feature" in schema.roles.values()
    blocks = [column for column in schema.select_unassigned(table.columns) if column.is_block]
    for column in blocks:
        schema.assign_role(column, "ignored", VECTOR_REASON)

    numeric_columns = [column for column in schema.select_unassigned(table.columns) if column.is_numeric]
    if not has_features:
        for column in cytometry.select_instrument_channels(numeric_columns, table.is_fcs):
            schema.assign_role(column, "ignored", "no marker")
    is_axis_pair = kind == "embedding" and len(numeric_columns) == 2
    _assign_id_role(table, schema, key_column, use_values and not is_axis_pair)
    for column in schema.select_unassigned(select_edge_columns(numeric_columns)):
        _assign_role_by_name(column, table, schema)
    if not has_features:
        _ignore_quality_control(schema.select_unassigned(numeric_columns), schema)

    embeddings = [[block] for block in blocks if block.width in PLOTTABLE_WIDTHS]
    embeddings += find_embeddings_by_name(schema.select_unassigned(numeric_columns), 3 if has_features else 0)
    if kind == "embedding" and not embeddings:
        axes = find_coordinate_columns(schema.select_unassigned(numeric_columns))
        if len(axes) in PLOTTABLE_WIDTHS:
            embeddings = [axes]
        else:
            for column in blocks or axes:
                schema.assign_role(column, "embedding", "an embedding")
    _assign_axis_roles(_exclude_non_embeddings(embeddings, table, kind, schema), schema)

    if not has_features and (components := _find_components(schema.select_unassigned(numeric_columns))):
        schema.roles |= {column.name: "feature" for column in components}
        has_features = True
    if not has_features and use_values:
        _assign_roles_by_value(schema.select_unassigned(numeric_columns), table, schema, keep_constant_columns)
    _assign_default_roles(schema.select_unassigned(table.columns), schema, has_features)
    return schema


def select_edge_columns(columns: list[Column]) -> list[Column]:
    """Return all of a narrow table's `columns`, or the first and last few of a wide table's."""
    if len(columns) <= MAX_NARROW_WIDTH:
        return columns
    return columns[:_EDGE_COLUMN_COUNT] + columns[-_EDGE_COLUMN_COUNT:]


def is_boolean_text(column: Column) -> bool:
    if not column.is_text or column.is_categorical or column.unique_count > 2:
        return False
    return {str(value).lower() for value in pd.unique(column.select_valid_values())} <= {"true", "false"}


def _select_data_block(table: Table) -> Column | None:
    """Return the block that holds the features, or None if the numeric columns do."""
    blocks = [column for column in table.columns if column.is_block]
    if table.matrix_name or not blocks:
        return next((block for block in blocks if block.name == table.matrix_name), None)

    def compute_sort_key(block: Column) -> tuple[bool, int, bool, int]:
        # Lists of integers are more often token ids or codes than measurements.
        has_fractions = bool((to_dense(block.values[:20]) % 1 > 0).any())
        priority = names.get_vector_priority(block.name)
        return block.width > 3 and priority > 0, priority, has_fractions, block.width

    best = max(blocks, key=compute_sort_key)
    priority = names.get_vector_priority(best.name)
    numeric_count = sum(column.is_numeric for column in table.columns)
    if priority == 0:
        return best if numeric_count <= 2 else None
    return best if best.width > numeric_count or (best.width > 3 and priority == 2) else None


def _find_components(numeric_columns: list[Column]) -> list[Column]:
    """Return the columns named like PC1 to PC10, if they are more than three and the majority."""
    series = group_numbered_columns(numeric_columns)
    components = [column for stem, members in series.items() if names.is_latent_component(stem) for column in members]
    return components if len(components) > max(3, len(numeric_columns) / 2) else []


def _ignore_quality_control(numeric_columns: list[Column], schema: InferredRoles) -> None:
    """Ignore quality control metrics beside genes or components. By themselves, they are the features."""
    metrics = [column for column in numeric_columns if names.is_quality_control(column.name)]
    if len(numeric_columns) - len(metrics) > 3:
        for column in metrics:
            schema.assign_role(column, "ignored", "quality control")


def _assign_default_roles(columns: list[Column], schema: InferredRoles, has_features: bool) -> None:
    """Assign roles by type and cardinality to the `columns` that no specific rule covers."""
    boolean_columns = [column for column in columns if is_boolean_text(column)]
    for column in columns:
        if column.is_numeric and not has_features:
            schema.roles[column.name] = "feature"
        elif column.is_numeric:
            # If repeating integers are the only metadata, they are classes, however many there are.
            is_only_class = len(columns) == 1 and column.is_integer and 2 * column.unique_count <= column.valid_count
            role = "label" if is_only_class or has_class_codes(column) else "ignored"
            schema.assign_role(column, role, METADATA_REASON)
        elif len(boolean_columns) >= 3 and column in boolean_columns and not has_features:
            # Several boolean columns are one-hot features, whereas one or two are classes.
            schema.roles[column.name] = "feature"
        else:
            has_repeats = 2 * column.unique_count <= column.valid_count + 1
            is_categorical = has_repeats and not names.is_date_or_postcode(column.name)
            role = "label" if is_categorical or names.get_label_priority(column.name) else "hover"
            schema.assign_role(column, role, TEXT_REASON)


def _assign_id_role(table: Table, schema: InferredRoles, key_column: Column | None, use_values: bool) -> None:
    """Give the role "id" to the column of the highest IdPriority, and ignore the other numeric candidates."""
    candidates = []
    for column in select_edge_columns(schema.select_unassigned(table.columns)):
        priority = compute_id_priority(column, table, use_values)
        if priority or column is key_column:
            candidates.append((max(priority, IdPriority.UNIQUE_TEXT), column))
    best = max(candidates, key=lambda candidate: candidate[0])[1] if candidates else None
    for _, column in candidates:
        if column is best:
            schema.assign_role(column, "id", ID_REASON)
        elif column.is_numeric:
            schema.assign_role(column, "ignored", CODE_REASON)


def _assign_role_by_name(column: Column, table: Table, schema: InferredRoles) -> None:
    """Assign a role to a numeric column that holds classes, a response, an entity id or a time."""
    if not column.is_named:
        return
    name = column.name
    is_y_without_x = name in ("y", "Y") and not any(
        other.name in ("x", "X") and not other.is_block for other in table.columns
    )
    # A target with many values is a regression target, such as a price.
    is_target = names.normalize_name(name) in ("target", "outcome")
    is_continuous_target = is_target and column.unique_count > max(MAX_CLASS_COUNT, column.valid_count // 4)
    is_label = names.get_label_priority(name) and column.is_integer and column.unique_count < column.valid_count
    if (is_label and not is_continuous_target) or (is_y_without_x and has_class_codes(column)):
        schema.assign_role(column, "label", _CLASSES_REASON)
    elif names.is_response_variable(name):
        schema.assign_role(column, "ignored", "an outcome")
    elif names.is_entity_id(name) and column.is_integer:
        schema.assign_role(column, "label" if has_class_codes(column) else "ignored", CODE_REASON)
    elif names.is_time(name) or _has_dates(column):
        schema.assign_role(column, "label" if has_class_codes(column) else "ignored", DATE_REASON)
    elif names.is_date_or_postcode(name):
        schema.assign_role(column, "ignored", DATE_REASON)


def _has_dates(column: Column) -> bool:
    """Return whether `column` holds Unix timestamps, dates such as 20240131, or years under that name."""
    if not column.is_integer or names.get_series_stem(column.name) is not None:
        return False
    values = column.select_valid_values()
    minimum, maximum = values.min(), values.max()
    start_seconds, end_seconds = _TIMESTAMP_RANGE_SECONDS
    if any(start_seconds * ticks <= minimum and maximum < end_seconds * ticks for ticks in _TICKS_PER_SECOND):
        return True
    if _MIN_DATE <= minimum <= maximum < _MAX_DATE:
        months, days = values // 100 % 100, values % 100
        return bool(np.isin(months, range(1, 13)).all() and np.isin(days, range(1, 32)).all())
    return names.is_year(column.name) and bool(MIN_CODE < minimum <= maximum < MAX_YEAR)


def _exclude_non_embeddings(
    candidates: list[list[Column]], table: Table, kind: str, schema: InferredRoles
) -> list[list[Column]]:
    """Return the candidates that may be embeddings, and give the others the role "ignored" in `schema`."""
    reasons = [find_non_embedding_reason(axes, table.is_anndata) for axes in candidates]
    # The user declared that this file holds an embedding.
    if kind == "embedding" and all(reasons):
        return candidates
    for axes, reason in zip(candidates, reasons, strict=True):
        if reason:
            for column in axes:
                schema.assign_role(column, "ignored", reason)
    return [axes for axes, reason in zip(candidates, reasons, strict=True) if not reason]


def _assign_axis_roles(embeddings: list[list[Column]], schema: InferredRoles) -> None:
    """Assign the axis roles, but ignore displacement vectors and embeddings of a subset of the rows.

    Embeddings are compared on their common rows, so one of a subset would exclude rows from all others.
    """
    first_axes = (to_dense(axes[0].values).reshape(-1, axes[0].width)[:, 0] for axes in embeddings)
    valid_counts = [int(np.isfinite(values).sum()) for values in first_axes]
    for axes, valid_count in zip(embeddings, valid_counts, strict=True):
        for column, role in zip(axes, AXIS_ROLES, strict=False):
            if names.is_displacement(column.name):
                schema.assign_role(column, "ignored", "arrows, not a map")
            elif valid_count < (1 - _MAX_MISSING_FRACTION) * max(valid_counts):
                schema.assign_role(column, "ignored", "a map of only some rows")
            else:
                schema.assign_role(column, role, "a map")


def _assign_roles_by_value(
    numeric_columns: list[Column], table: Table, schema: InferredRoles, keep_constant_columns: bool
) -> None:
    """Ignore mostly missing and constant columns, counters and codes, and detect a class column at either end."""
    drop_constant_columns = len(numeric_columns) < _MIN_WIDTH_TO_KEEP_CONSTANTS and not keep_constant_columns
    # A mostly missing column would exclude most rows.
    mostly_valid_count = sum(2 * column.valid_count >= table.row_count for column in numeric_columns)
    for column in numeric_columns:
        if 2 * column.valid_count < table.row_count and 2 * mostly_valid_count >= len(numeric_columns):
            schema.assign_role(column, "ignored", "mostly empty")
        elif drop_constant_columns and np.ptp(column.select_valid_values()) == 0:
            schema.assign_role(column, "ignored", "constant")
    candidates = select_edge_columns(schema.select_unassigned(numeric_columns))
    for column in candidates:
        others = [other for other in candidates if other is not column]
        if is_step_counter(column, others):
            schema.assign_role(column, "ignored", "a counter")
        elif is_numeric_code(column, others, is_first=column is table.columns[0]):
            schema.assign_role(column, "ignored", CODE_REASON)
    if class_column := find_class_column(schema.select_unassigned(numeric_columns), table):
        schema.assign_role(class_column, "label", _CLASSES_REASON)
