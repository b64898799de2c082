"""The notes and error messages that report the results of schema inference to the user."""

import re
from collections import defaultdict

import numpy as np
import pandas as pd

from dimlens.core.dataset import SINGLE_FEATURE_CAUTION, Dataset
from dimlens.core.inputs.schema.class_columns import has_class_codes
from dimlens.core.inputs.schema.embedding_columns import NON_EMBEDDING_REASONS
from dimlens.core.inputs.schema.input_tables import InputTable
from dimlens.core.inputs.schema.roles import TEXT_REASON, VECTOR_REASON
from dimlens.core.inputs.table import MAX_NARROW_WIDTH, Column
from dimlens.core.utils.formatting import ensure_final_period, format_count, format_list

# The number of leading rows or classes that a check examines.
_SAMPLE_SIZE = 1000
# A column whose values exceed those of all others by this factor may be an id or a timestamp.
_MIN_ID_MAGNITUDE_RATIO = 1000


def describe_inferred_schema(input_tables: list[InputTable], prefix_file_key: bool) -> list[str]:
    """Return each reader's notes, and notes on the numeric columns that inference excluded from the features."""
    notes = []
    for input_table in input_tables:
        columns = input_table.table.columns if input_table.kind == "data" else input_table.select_columns("ignored")
        names_by_reason = defaultdict(list)
        for column in columns:
            if not (column.is_text and column.valid_count) and (reason := input_table.schema.reasons.get(column.name)):
                names_by_reason[reason].append(column.name)
        table_notes = input_table.notes + input_table.table.notes
        table_notes += [_describe_unused_columns(reason, names) for reason, names in names_by_reason.items()]
        notes += [f"{input_table.key}: {note}" if prefix_file_key else note for note in table_notes]
    return notes


def _describe_unused_columns(reason: str, column_names: list[str]) -> str:
    if reason in NON_EMBEDDING_REASONS:
        return (
            f"Not used as a map ({reason}): {format_list(column_names)}. To score it as one, give it the role map_x "
            f"(--role {column_names[0]}=map_x; a second column needs map_y), or pass it as `embeddings` in Python."
        )
    if reason == VECTOR_REASON:
        return (
            f"Not used as features ({reason}): {format_list(column_names)}. To see what one changes, give it the role "
            f"embedding (--role {column_names[0]}=embedding), or pass it as `embeddings` in Python."
        )
    return ensure_final_period(f"Not used as features ({reason}): {format_list(column_names)}")


def describe_label_issues(label_column: str | None, metadata: pd.DataFrame) -> list[str]:
    """Return notes on missing labels, and on classes that differ only in case or a trailing period."""
    if label_column is None:
        return []
    notes = []
    if missing_count := int(metadata[label_column].isna().sum()):
        verb = "stays" if missing_count == 1 else "stay"
        notes.append(f"{label_column} is missing in {format_count(missing_count, 'row')}, which {verb} unlabelled.")
    spellings = defaultdict(list)
    for value in metadata[label_column].dropna().unique()[:_SAMPLE_SIZE]:
        spellings[str(value).casefold().rstrip(".")].append(str(value))
    # Single letters, as in handwriting data, differ by case on purpose.
    if variants := [" and ".join(values) for key, values in spellings.items() if len(values) > 1 and len(key) > 1]:
        notes.append(
            f"{label_column} has classes that are spelled almost alike ({format_list(variants, 3)}). "
            "They are kept apart."
        )
    return notes


def describe_feature_issues(data: InputTable, dataset: Dataset) -> list[str]:
    """Return notes on how the features were interpreted, and on those that may have the wrong role."""
    notes = []
    if data.distance_columns and dataset.is_distance_matrix:
        notes.append(f"Read as a matrix of distances between {format_count(dataset.row_count, 'row')}.")
    elif data.distance_columns:
        notes.append("This looks like a matrix of distances, but is used as features, as a metric was chosen.")
    elif dataset.id_column and not dataset.is_distance_matrix and _has_ids_as_feature_names(dataset):
        notes.append(
            "Rows and columns have the same names, but this is no distance matrix (square, symmetric, zero on "
            "the diagonal), so each column is used as a feature."
        )
    if all(re.search(r"[ACGT]{12}", name) for name in dataset.feature_names[:5]) and not data.distance_columns:
        notes.append("The columns are named like cell barcodes. If the cells are to be mapped, transpose the table.")
    reasons = data.schema.reasons
    if text_names := [name for name in reasons if reasons[name] == TEXT_REASON and name != dataset.label_column]:
        notes.append(_describe_unused_columns(TEXT_REASON, text_names))
    if dataset.has_single_feature:
        notes.append(SINGLE_FEATURE_CAUTION.format(dataset.feature_names[0]))
    features = data.select_columns("feature")
    if 2 < len(features) <= MAX_NARROW_WIDTH and not data.distance_columns:
        class_like = [column for column in features if has_class_codes(column)]
        if len(class_like) == 1 and class_like[0] in (features[0], features[-1]) and dataset.label_column is None:
            notes.append(
                f"{class_like[0].name} has only {class_like[0].unique_count} values and is used as a feature. "
                "If it is a class, make it the label."
            )
        if dataset.id_column is None and _is_first_feature_id_like(features):
            notes.append(f"{features[0].name} is used as a feature. If it is an id or a time, give it the role id.")
        if {column.name.lower() for column in features} & {"x", "y", "z"} == {"x", "y"}:
            notes.append("x and y are used as features. If they are a map, give them the roles map_x and map_y.")
    return notes


def _is_first_feature_id_like(features: list[Column]) -> bool:
    """Return whether the first feature is unique and, unlike the others, is strictly increasing or very large."""
    if not all(column.is_numeric and column.valid_count >= 10 for column in features):
        return False
    first, *others = (column.values[:_SAMPLE_SIZE].astype(np.float64) for column in features)
    is_increasing = [bool((np.diff(values) > 0).all()) for values in (first, *others)]
    is_large = first.min() > _MIN_ID_MAGNITUDE_RATIO * np.nanmax(np.abs(others), initial=0)
    return bool(is_large and len(np.unique(first)) == len(first)) or (is_increasing[0] and not any(is_increasing[1:]))


def _has_ids_as_feature_names(dataset: Dataset) -> bool:
    is_nearly_square = 0.9 < len(dataset.feature_names) / dataset.row_count < 1.1
    return is_nearly_square and len(set(dataset.feature_names) & set(dataset.ids)) > 0.8 * dataset.row_count


def describe_missing_features(data: InputTable) -> str:
    """Return the error message for a data table that has no feature."""
    columns = data.table.columns
    excluded = [f"{name} ({reason})" for name, reason in data.schema.reasons.items() if reason != TEXT_REASON]
    if any(not column.is_text for column in columns) and excluded:
        return (
            f"{data.key} has no features left. Excluded: {format_list(excluded, 8)}. Assign the role feature to at "
            "least one column."
        )
    examples = [
        f"{column.name} ({column.select_valid_values()[0]})"
        for column in columns[:5]
        if column.is_text and column.valid_count
    ]
    text_columns = f", only text: {format_list(examples)}" if examples else ""
    return f"{data.key} has no numeric column to use as a feature{text_columns}. Load a table with numeric features."
