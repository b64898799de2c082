"""Assembly of input tables into a Dataset: join them, drop unusable rows and columns, and record notes."""

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from dimlens.core.dataset import Dataset, find_usable_rows
from dimlens.core.errors import InputError
from dimlens.core.inputs import limits
from dimlens.core.inputs.names import get_file_stem
from dimlens.core.inputs.request import JOIN_MODES, ReadOptions
from dimlens.core.inputs.schema.distance_matrices import fill_missing_triangle
from dimlens.core.inputs.schema.embedding_columns import group_embedding_columns
from dimlens.core.inputs.schema.features import count_missing_values, stack_columns
from dimlens.core.inputs.schema.id_comparison import is_generated_counter
from dimlens.core.inputs.schema.inference_messages import (
    describe_feature_issues,
    describe_inferred_schema,
    describe_label_issues,
    describe_missing_features,
)
from dimlens.core.inputs.schema.input_tables import InputTable, apply_role_overrides, build_column_lookup
from dimlens.core.inputs.schema.join import match_rows
from dimlens.core.inputs.schema.labels import build_metadata
from dimlens.core.inputs.schema.missing_values import resolve_scattered_missing_values
from dimlens.core.inputs.schema.roles import InferredRoles
from dimlens.core.inputs.table import CONSTANT_AXIS_TOLERANCE, Column
from dimlens.core.settings import METRICS, check_choice
from dimlens.core.utils.arrays import Array, Matrix, to_dense
from dimlens.core.utils.formatting import deduplicate_names, format_count, format_list


def assemble_dataset(input_tables: list[InputTable], options: ReadOptions, in_memory: bool = False) -> Dataset:
    """Return the dataset of `input_tables`, exactly one of which is the data. `in_memory`: they are not files."""
    data = next(input_table for input_table in input_tables if input_table.kind == "data")
    metric = options.metric and check_choice(options.metric, METRICS, "metric")
    is_distance_matrix = metric == "precomputed" if metric else bool(data.distance_columns)
    notes = describe_inferred_schema(input_tables, prefix_file_key=len(input_tables) > 1 and not in_memory)
    input_tables, id_column = _join_tables(data, input_tables, options.join, notes, in_memory)
    ids = _build_row_ids(id_column, data.table.row_count, notes)
    values, feature_names = _build_feature_matrix(input_tables, options, is_distance_matrix, notes)
    if not is_distance_matrix:
        values, feature_names = resolve_scattered_missing_values(data, values, feature_names, notes, options)
    complete_rows = _find_complete_rows(values, feature_names, ids, is_distance_matrix, notes)
    metadata, label_column, hover_columns = build_metadata(input_tables, options)
    dataset = Dataset(
        name=get_file_stem(data.key),
        values=values,
        feature_names=feature_names,
        ids=ids,
        id_column=None if id_column is None else id_column.name,
        metadata=metadata,
        label_column=label_column,
        hover_columns=hover_columns,
        embeddings=_build_embeddings(input_tables, in_memory, notes, options.comma),
        is_distance_matrix=is_distance_matrix,
        input_row_mask=data.input_row_mask,
        **_get_provenance_fields(data, values),
        **_get_image_fields(input_tables, values),
    ).select_rows(complete_rows)
    notes += describe_label_issues(label_column, dataset.metadata)
    return replace(dataset, notes=notes + describe_feature_issues(data, dataset))


def _get_provenance_fields(data: InputTable, values: Matrix) -> dict[str, Any]:
    """Return the Dataset fields that record where `values` come from."""
    table, columns = data.table, data.select_columns("feature")
    if table.is_fcs:
        return {"input_form": "fcs"}
    if not table.is_anndata:
        is_vector_column = len(columns) == 1 and columns[0].is_block and columns[0].is_named and not table.matrix_name
        return {"input_form": "vectors" if is_vector_column else "table"}
    # If the user changed the features, those define the reference space, and the recorded options no longer apply.
    is_unchanged = [(column.name, column.width) for column in columns] == [(table.matrix_name, values.shape[1])]
    return {
        "matrix_name": table.matrix_name,
        "other_matrices": table.other_matrices,
        "recorded_reference_options": table.recorded_reference_options if is_unchanged else {},
    }


def _get_image_fields(input_tables: list[InputTable], values: Matrix) -> dict[str, Any]:
    """Return the Dataset fields that display rows as images. A block of pixels counts only if it is all of `values`."""
    image_shapes = (
        column.image_shape
        for input_table in input_tables
        for column in input_table.select_columns("feature")
        if column.width == values.shape[1]
    )
    images = (
        column.images
        for input_table in input_tables
        for column in input_table.table.columns
        if column.images is not None
    )
    return {"image_shape": next(image_shapes, None), "images": next(images, None)}


def attach_tables(dataset: Dataset, data: InputTable, input_tables: list[InputTable], options: ReadOptions) -> Dataset:
    """Return `dataset` with the embeddings and metadata of `input_tables`. `data` represents `dataset` in the join."""
    is_existing_label = options.label in dataset.metadata and options.label not in build_column_lookup(input_tables)
    table_options = replace(options, label=None) if is_existing_label else options
    apply_role_overrides(input_tables, table_options)
    feature_names = [column.name for input_table in input_tables for column in input_table.select_columns("feature")]
    if feature_names:
        raise InputError(
            f"{format_list(feature_names)} cannot become a feature of the existing data set {dataset.name}. "
            "Read all files again."
        )
    notes = describe_inferred_schema(input_tables, prefix_file_key=True)
    (_, *input_tables), id_column = _join_tables(data, [data, *input_tables], options.join, notes, in_memory=False)
    if id_column:
        # The rows keep their ids, so new ids become a metadata column, on which a later file can be joined.
        input_tables = [_demote_id_column(input_table, id_column) for input_table in input_tables]
        if id_column in data.table.columns and id_column.name in dataset.feature_names:
            notes.append(f"{id_column.name} names the rows, but is a feature. To leave it out, read all files anew.")
    metadata, label_column, hover_columns = build_metadata(input_tables, table_options, dataset.metadata)
    if is_existing_label or (options.label is None and dataset.label_column):
        label_column = options.label or dataset.label_column
    else:
        notes += describe_label_issues(label_column, metadata)
    embeddings = _build_embeddings(input_tables, in_memory=False, notes=notes, comma=options.comma)
    if not embeddings and metadata.empty:
        file_keys = format_list([input_table.key for input_table in input_tables])
        raise InputError(f"{file_keys} contains only ids. Add a file with map coordinates or labels.")
    embedding_names = deduplicate_names([*dataset.embeddings, *embeddings])
    return replace(
        dataset,
        metadata=pd.concat([dataset.metadata, metadata], axis=1),
        label_column=label_column,
        hover_columns=dataset.hover_columns + hover_columns,
        embeddings=dict(zip(embedding_names, [*dataset.embeddings.values(), *embeddings.values()], strict=True)),
        notes=dataset.notes + notes,
    )


def _demote_id_column(input_table: InputTable, id_column: Column) -> InputTable:
    """Return `input_table` with the role "hover" for `id_column`, if it has that column."""
    if id_column not in input_table.table.columns:
        return input_table
    schema = input_table.schema
    return replace(input_table, schema=InferredRoles(schema.roles | {id_column.name: "hover"}, schema.reasons))


def _join_tables(
    data: InputTable, input_tables: list[InputTable], join_mode: str, notes: list[str], in_memory: bool
) -> tuple[list[InputTable], Column | None]:
    """Return the tables aligned to the rows of `data`, which comes first, and the id column of those rows."""
    check_choice(join_mode, JOIN_MODES, "way to join")
    id_column = data.get_id_column()
    other_tables = [input_table for input_table in input_tables if input_table is not data]
    aligned_tables = {}
    # Metadata goes first, since it may supply the ids on which an embedding is joined.
    for other in sorted(other_tables, key=lambda input_table: input_table.kind == "embedding"):
        if other.kind == "auto":
            width = sum(column.width for column in other.table.columns if not column.is_text)
            raise InputError(
                f"{other.key} has {width:,} numeric columns, so it may be an embedding to compare with {data.key}, the "
                "data itself, or labels. Choose what it holds in the preview, or pass it as --embedding or --metadata."
            )
        row_indices, note = match_rows(data, id_column, other, join_mode)
        # Arrays that are already aligned need no note.
        if not in_memory or not np.array_equal(row_indices, np.arange(other.table.row_count)):
            notes.append(note)
        aligned_tables[other.key] = other.take_rows(row_indices)
        # The ids of a one-to-many join do not identify the rows of the data.
        if np.bincount(row_indices[row_indices >= 0]).max() != 1:
            continue
        for candidate in aligned_tables[other.key].select_columns("id"):
            is_complete_text = candidate.is_text and candidate.valid_count == len(row_indices)
            if id_column is None:
                id_column = None if in_memory else candidate
            elif is_generated_counter(id_column) and is_complete_text:
                id_column = candidate
    return [data, *(aligned_tables[other.key] for other in other_tables)], id_column


def _build_row_ids(id_column: Column | None, row_count: int, notes: list[str]) -> Array:
    """Return unique string ids, shape (row_count,). Missing ids are replaced by row numbers."""
    if id_column is None:
        return np.array([*map(str, range(row_count))], dtype=object)
    ids = id_column.to_text().copy()
    if len(missing_rows := np.flatnonzero(pd.isna(ids))):
        ids[missing_rows] = [f"row {row}" for row in missing_rows]
        missing_count = format_count(len(missing_rows), "row")
        notes.append(f"{id_column.name} is missing in {missing_count}, named by row number instead.")
    unique_ids = np.array(deduplicate_names(ids), dtype=object)
    if len(renamed_ids := unique_ids[unique_ids != ids]):
        duplicate_count = format_count(len(renamed_ids), "row")
        notes.append(f"{id_column.name} repeats in {duplicate_count}, told apart as {format_list(renamed_ids, 3)}.")
    return unique_ids


def _build_feature_matrix(
    input_tables: list[InputTable], options: ReadOptions, is_distance_matrix: bool, notes: list[str]
) -> tuple[Matrix, list[str]]:
    """Return the feature matrix (n, d), without empty and ignored features, and its d feature names."""
    data = input_tables[0]
    columns = [column for input_table in input_tables for column in input_table.select_columns("feature")]
    if data.distance_columns and len(data.distance_columns) == len(columns):
        columns = data.distance_columns
    if not columns:
        raise InputError(describe_missing_features(data))
    values = stack_columns(columns, options.comma)
    feature_names = deduplicate_names(name for column in columns for name in column.get_feature_names())
    if is_distance_matrix:
        if values.shape[0] != values.shape[1]:
            raise InputError(
                f"A distance matrix must be square, but {data.key} has {format_count(values.shape[0], 'row')} and "
                f"{format_count(values.shape[1], 'feature')}. Choose a metric other than 'precomputed'."
            )
        return (fill_missing_triangle(values) if isinstance(values, np.ndarray) else values), feature_names
    is_empty = count_missing_values(values)[1] == values.shape[0]
    if is_empty.any():
        notes.append(f"Not used as features (empty): {format_list(np.array(feature_names)[is_empty])}.")
    block_feature_names = {name for column in columns if column.is_block for name in column.get_feature_names()}
    ignored_names = block_feature_names & set(options.ignore)
    is_used = ~is_empty & np.array([name not in ignored_names for name in feature_names], dtype=bool)
    if not is_used.any():
        raise InputError(describe_missing_features(data))
    if not is_used.all():
        values, feature_names = values[:, np.flatnonzero(is_used)], np.array(feature_names)[is_used].tolist()
    return values, feature_names


def _build_embeddings(
    input_tables: list[InputTable], in_memory: bool, notes: list[str], comma: str | None
) -> dict[str, Array]:
    """Return the points of each embedding by unique name.

    An embedding is named after its file if it is all that the file holds, and otherwise after its columns.
    The name that is not used qualifies duplicates.
    """
    entries = []
    for input_table in input_tables:
        axes_by_name = group_embedding_columns(input_table.table.columns, input_table.schema.roles)
        if input_table.kind == "embedding" and not axes_by_name:
            raise InputError(
                f"{input_table.key} is marked as a map, but has no column of coordinates. Assign the roles x and y to "
                "two columns, or mark the file as metadata."
            )
        file_name = input_table.key if in_memory else get_file_stem(input_table.key)
        is_named_after_file = input_table.kind == "embedding" and len(axes_by_name) == 1
        for column_name, axes in axes_by_name.items():
            name, qualifier = (file_name, column_name) if is_named_after_file else (column_name, file_name)
            entries.append((name, qualifier, axes))
    name_counts = Counter(name for name, _, _ in entries)
    unique_names = deduplicate_names(
        name if name_counts[name] == 1 or qualifier == "map" else f"{name} ({qualifier})"
        for name, qualifier, _ in entries
    )
    return {
        name: _build_points(name, axes, notes, comma) for name, (_, _, axes) in zip(unique_names, entries, strict=True)
    }


def _build_points(embedding_name: str, axes: list[Column], notes: list[str], comma: str | None) -> Array:
    """Return float64 coordinates (n, columns). A constant axis of a 3-D embedding is dropped."""
    limits.check_shape(axes[0].values.shape[0], sum(column.width for column in axes))
    points = to_dense(stack_columns(axes, comma)).astype(np.float64, copy=False)
    finite_points = points[np.isfinite(points).all(axis=1)]
    if points.shape[1] == 3 and len(finite_points):
        # The first axis of a diffusion map is constant up to rounding error.
        ranges = np.ptp(finite_points, axis=0)
        if ranges.min() <= CONSTANT_AXIS_TOLERANCE * np.median(ranges):
            notes.append(f"The map {embedding_name} is read as flat, as its axis {ranges.argmin() + 1} is constant.")
            return np.delete(points, ranges.argmin(), axis=1)
    return points


def _find_complete_rows(
    values: Matrix, feature_names: list[str], ids: Array, is_distance_matrix: bool, notes: list[str]
) -> Array:
    """Return the boolean mask (n,) of the rows without missing values."""
    row_counts, column_counts = count_missing_values(values)
    is_incomplete = row_counts > 0
    if is_distance_matrix and is_incomplete.any():
        # A row without distances also leaves a missing value in every other row.
        is_mostly_missing = row_counts > len(row_counts) / 2
        remaining_counts = count_missing_values(values[:, np.flatnonzero(~is_mostly_missing)])[0]
        is_incomplete = is_mostly_missing | (remaining_counts > 0)
    column_order = np.argsort(-column_counts, kind="stable")
    incomplete_names = [feature_names[index] for index in column_order if column_counts[index]]
    advice = "Impute the missing values, or ignore the columns that contain them." if incomplete_names else ""
    exclusions = {f"with gaps in {format_list(incomplete_names, 5)}": is_incomplete}
    row_mask, exclusion_notes = find_usable_rows(ids, exclusions, advice)
    notes += exclusion_notes
    return row_mask
