"""Conversion of the arrays, DataFrames and AnnData objects of the Python API to a Dataset."""

import math
from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from dimlens.core.dataset import Dataset
from dimlens.core.errors import InputError
from dimlens.core.inputs import names
from dimlens.core.inputs.assemble import assemble_dataset
from dimlens.core.inputs.readers.dataframes import (
    frame_to_table,
    index_to_column,
    read_frame_without_summaries,
    series_to_column,
)
from dimlens.core.inputs.readers.h5ad import wrap_anndata
from dimlens.core.inputs.request import EMBEDDING_ROLES, ReadOptions
from dimlens.core.inputs.schema.distance_matrices import expand_condensed_distances
from dimlens.core.inputs.schema.id_comparison import are_typos
from dimlens.core.inputs.schema.input_tables import (
    InputTable,
    apply_role_overrides,
    build_auxiliary_table,
    build_data_table,
)
from dimlens.core.inputs.schema.roles import InferredRoles
from dimlens.core.inputs.table import DEFAULT_INDEX_NAME, Column, Table, to_block
from dimlens.core.utils.arrays import Array, Matrix
from dimlens.core.utils.formatting import deduplicate_names
from dimlens.core.utils.images import infer_image_shape


def read_objects(
    X: Any, embeddings: Any = None, labels: Any = None, metric: str | None = None, matrix: str | None = None
) -> Dataset:
    """Return the dataset of `X`, joined with `embeddings` and `labels`.

    embeddings : one embedding or a mapping of them by name, where a string is a key of X.obsm; None for those in X
    labels : one value per row, or the name of a column of X
    matrix : the name of the matrix that holds the data, if X is an AnnData
    """
    options = ReadOptions(label=labels if isinstance(labels, str) else None, metric=metric)
    table, input_row_mask = _data_to_table(X, matrix)
    data = replace(build_data_table("X", table, options), input_row_mask=input_row_mask)
    input_tables = [data]
    if embeddings is not None:
        # Missing values in embeddings that were not requested must not exclude rows.
        data.schema.roles.update({column.name: "ignored" for column in data.select_columns(*EMBEDDING_ROLES)})
        embeddings = embeddings if isinstance(embeddings, Mapping) else {"map": embeddings}
        for name, points in zip(deduplicate_names(map(str, embeddings)), embeddings.values(), strict=True):
            aligned_points = _align_to_default_index(points, X, f"the map {name!r}")
            input_tables.append(_build_embedding_table(name, aligned_points, X, data))
        # An obsm entry that the caller names is used, whatever was inferred about it.
        for points in embeddings.values():
            if isinstance(points, str):
                data.schema.reasons.pop(points, None)
    if isinstance(labels, pd.Series) and isinstance(X, pd.DataFrame) and labels.equals(X.get(labels.name)):
        options = replace(options, label=str(labels.name))
    elif labels is not None and not isinstance(labels, str):
        used_keys = [input_table.key for input_table in input_tables]
        label_table = _build_label_table(_align_to_default_index(labels, X, "the labels"), used_keys)
        input_tables.append(label_table)
        options = replace(options, label=label_table.get_column_key(label_table.table.columns[-1]))
    apply_role_overrides(input_tables, options)
    dataset = replace(assemble_dataset(input_tables, options, in_memory=True), name="data")
    is_array = data.table.matrix_name is not None and not data.table.is_anndata
    return replace(dataset, input_form="array") if is_array else dataset


def _array_like_to_block(values: Any, description: str) -> Matrix:
    """Return `values` as by `to_block`, with NaN for masked entries."""
    if sparse.issparse(values):
        return to_block(values, description)
    try:
        array = np.ma.filled(values.astype(float), np.nan) if np.ma.isMaskedArray(values) else np.asarray(values)
        array = array.astype(np.float64) if array.dtype == object else array
    except (TypeError, ValueError) as error:
        raise InputError(f"{description} must be a table of numbers with rows of equal length: {error}") from error
    return to_block(array, description)


def _data_to_table(X: Any, matrix_name: str | None) -> tuple[Table, Array | None]:
    """Return `X` as a table, and the boolean mask of the rows of `X` that it contains, or None if it contains all."""
    if isinstance(X, str | PathLike):
        raise InputError(
            f"X must be the data, not the name of a file ({X}). Load the file first, or use `dimlens score FILE`."
        )
    if hasattr(X, "obsm") and hasattr(X, "obs"):
        return wrap_anndata(X).load_table(matrix_name), None
    if matrix_name is not None:
        raise InputError(
            f"Only an AnnData has matrices to choose from, but X has the type {type(X).__name__}. "
            f"Omit matrix={matrix_name!r}."
        )
    if hasattr(X, "to_pandas"):
        X = X.to_pandas()
    if isinstance(X, pd.Series):
        X = X.to_frame()
    if isinstance(X, np.ndarray) and X.ndim == 1 and X.dtype.kind == "f":
        table = expand_condensed_distances(Table([Column("column", X, is_named=False)]), None)
        if table.matrix_name:
            return table, None
    input_row_mask = None
    if isinstance(X, np.ndarray) and (image_shape := infer_image_shape(X.shape[1:])):
        pixels = _array_like_to_block(X.reshape(len(X), math.prod(image_shape)), "X")
        table = Table([Column("column", pixels, is_named=False, image_shape=image_shape)], matrix_name="column")
    elif not isinstance(X, pd.DataFrame):
        table = Table([Column("column", _array_like_to_block(X, "X"), is_named=False)], matrix_name="column")
    else:
        table, input_row_mask = read_frame_without_summaries(X)
    if not table.columns or not table.row_count:
        raise InputError(f"X is empty: it has the shape {np.shape(X)}. Pass one row of features per point.")
    return table, input_row_mask


def _align_to_default_index(values: Any, X: Any, description: str) -> Any:
    """Return `values` reindexed to a frame `X` with the default index, if their unnamed index is a subset of it.

    Return other `values` unchanged. Raise InputError if the index nearly matches that of `X`.
    """
    if not (isinstance(X, pd.DataFrame) and isinstance(values, pd.Series | pd.DataFrame)):
        return values
    index = values.index
    if index_to_column(X.index, "") or not index_to_column(index, "") or index.name is not None:
        return values
    is_shared = index.isin(X.index)
    if index.dtype.kind in "iuf" and index.is_unique and is_shared.all():
        return values.reindex(X.index)
    # An index that was filtered or sampled from a longer frame is unrelated to X, whose index was reset.
    shared_count = index[is_shared].nunique()
    if index.is_monotonic_increasing and index.is_unique:
        is_ambiguous = index.dtype.kind in "iu" and 1 < index[0] < len(X) / 2 and index[-1] - index[0] + 1 == len(index)
    else:
        is_ambiguous = are_typos(len(index) - shared_count, len(index))
    if is_ambiguous:
        raise InputError(
            f"Cannot tell whether the index of {description} identifies the rows of X, which has the default index: "
            f"they share {shared_count:,} of {len(index):,} values. To join by index, give both a named index without "
            "duplicates. If the rows are in the same order, use .reset_index(drop=True)."
        )
    return values


def _build_indexed_table(original: Any, column: Column) -> tuple[Table, InferredRoles]:
    """Return a table of `column`, preceded by the index of `original` as ids if it has a non-default pandas index."""
    is_pandas = isinstance(original, pd.Series | pd.DataFrame)
    index_name = original.index.name if is_pandas else None
    id_name = deduplicate_names([column.name, str(index_name or DEFAULT_INDEX_NAME)])[-1]
    id_column = index_to_column(original.index, id_name) if is_pandas else None
    return Table([id_column, column] if id_column else [column]), InferredRoles({id_name: "id"})


def _has_non_axis_column(points: pd.DataFrame, data: InputTable) -> bool:
    """Return whether `points` has a non-numeric column, or an id column beside at least two others."""
    if not all(map(pd.api.types.is_numeric_dtype, points.dtypes)):
        return True
    id_names = [column.name for column in data.select_columns("id")]
    return points.shape[1] > 2 and any(names.is_id(name) or name in id_names for name in map(str, points.columns))


def _build_embedding_table(name: str, points: Any, X: Any, data: InputTable) -> InputTable:
    description = f"The map {name!r}"
    if isinstance(points, str):
        if points not in getattr(X, "obsm", ()):
            raise InputError(
                f"{description} must be an array, or the name of an obsm entry of an AnnData, "
                f"but X has no obsm entry {points!r}."
            )
        points = X.obsm[points]
    if isinstance(points, pd.DataFrame) and _has_non_axis_column(points, data):
        return build_auxiliary_table(name, frame_to_table(points), "embedding", data)
    values = points.to_numpy(np.float64, na_value=np.nan) if isinstance(points, pd.DataFrame) else points
    block = _array_like_to_block(values, description)
    table, schema = _build_indexed_table(points, Column("map", block))
    schema.roles["map"] = "embedding"
    return InputTable(name, table, "embedding", schema)


def _build_label_table(labels: Any, used_keys: list[str]) -> InputTable:
    if isinstance(labels, pd.DataFrame) and labels.shape[1] == 1:
        labels = labels.iloc[:, 0]
    values = np.asarray(labels, dtype=object if isinstance(labels, list | tuple) else None)
    values = values[:, 0] if values.shape[1:] == (1,) else values
    if values.ndim != 1:
        raise InputError(f"`labels` must have one value for each row, but has the shape {values.shape}.")
    name = str(getattr(labels, "name", None) or "label")
    series = pd.Series(values).infer_objects()
    if pd.api.types.is_numeric_dtype(series):
        column = series_to_column(name, series, [])
    else:
        # Unlike the text of a file, these values are not parsed: "NA" is a class, and only None and NaN are missing.
        column = Column(name, np.where(series.isna(), np.array(None), series.astype(str).to_numpy(object)))
    table, schema = _build_indexed_table(labels, column)
    schema.roles[name] = "label"
    return InputTable("the labels" if "labels" in used_keys else "labels", table, "metadata", schema)
