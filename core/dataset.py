"""A parsed dataset: its feature matrix, row ids, metadata columns and user-supplied embeddings."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from dimlens.core.errors import InputError
from dimlens.core.settings import MIN_ROW_COUNT
from dimlens.core.utils.arrays import Array, Matrix
from dimlens.core.utils.formatting import format_count, format_list

# Ends a note on missing feature values, which the verdict repeats as a caution.
MISSING_VALUES_CAUTION = "A map that treated the gaps differently may score too low."

SINGLE_FEATURE_CAUTION = (
    "Only {} is left as a feature, and one feature makes no map: whatever keeps its order scores perfectly. "
    "Turn categories into columns of 0 and 1, or give more columns the role feature."
)

# An embedding with another column count has no picture of its own: it is drawn on one of these, and is not audited.
PLOTTABLE_WIDTHS = (2, 3)


def is_plottable(points: Array) -> bool:
    return points.shape[1] in PLOTTABLE_WIDTHS


def list_axis_names(points: Array) -> list[str]:
    """Return the suffixes of an embedding's exported columns: x, y and z if it is plottable, else their indices."""
    width = points.shape[1]
    return list("xyz"[:width]) if is_plottable(points) else [*map(str, range(width))]


@dataclass(frozen=True)
class Dataset:
    """The input rows that have no missing feature. Every array has one entry for each of them, in input order."""

    name: str
    # (n, features), finite and unscaled, dense or CSR; (n, n) if `is_distance_matrix`.
    values: Matrix
    feature_names: list[str]
    # Unique strings. Without an id column they are the zero-based input row indices.
    ids: Array
    id_column: str | None = None
    # The label, hover and ignored columns: all but the id, the features and the embeddings. Values may be missing.
    metadata: pd.DataFrame = field(default_factory=pd.DataFrame)
    label_column: str | None = None
    hover_columns: list[str] = field(default_factory=list)
    # The user's embeddings by name, (n, columns), with NaN for a missing row.
    embeddings: dict[str, Array] = field(default_factory=dict)
    is_distance_matrix: bool = False
    # Sentences for the user on what was dropped, joined or inferred.
    notes: list[str] = field(default_factory=list)
    # (input rows,) the mask of the input rows that this dataset contains; None if it contains all.
    input_row_mask: Array | None = None
    # How the values were given: as a "table", as one column of "vectors", as a Python "array", or as "fcs".
    input_form: str = "table"
    # For an AnnData: the name of `values`, and the other layers and obsm matrices, which may have NaN.
    matrix_name: str | None = None
    other_matrices: dict[str, Matrix] = field(default_factory=dict)
    # The ReferenceConfig options that the file records for the space its embeddings were computed from.
    # Its entry "records" lists every space that the file records, as `scanpy_records.parse_records` returns them.
    recorded_reference_options: dict[str, Any] = field(default_factory=dict)
    # If rows are images: the shape of a row of `values` before flattening, or each row's image file as bytes or None.
    image_shape: list[int] | None = None
    images: Array | None = None

    @property
    def row_count(self) -> int:
        return int(self.values.shape[0])

    @property
    def has_single_feature(self) -> bool:
        return len(self.feature_names) == 1 and not self.other_matrices

    @property
    def input_row_count(self) -> int:
        """The row count of the input, including dropped rows."""
        return self.row_count if self.input_row_mask is None else len(self.input_row_mask)

    @property
    def input_row_indices(self) -> Array:
        """(n,) the index of each row in the input."""
        return np.arange(self.row_count) if self.input_row_mask is None else np.flatnonzero(self.input_row_mask)

    @property
    def matrix_names(self) -> list[str]:
        """The names of an AnnData's matrices, with that of `values` first; empty for other inputs."""
        return [] if self.matrix_name is None else [self.matrix_name, *self.other_matrices]

    def get_matrix(self, matrix_name: str | None) -> Matrix:
        """Return `other_matrices[matrix_name]`, or `values` if `matrix_name` is not a key of `other_matrices`."""
        return self.other_matrices.get(matrix_name or "", self.values)

    def get_feature_names(self, matrix_name: str | None) -> list[str]:
        """Return the column names of `get_matrix(matrix_name)`. Columns of obsm are numbered from 0."""
        if matrix_name not in self.other_matrices:
            return self.feature_names
        if matrix_name.startswith("layers/") and self.other_matrices[matrix_name].shape == self.values.shape:
            return self.feature_names
        return [f"{matrix_name} {index}" for index in range(self.other_matrices[matrix_name].shape[1])]

    def is_reduced_matrix(self, matrix_name: str | None) -> bool:
        """Return whether the matrix is a reduced representation, which scanpy truncates to its leading columns."""
        recorded_name = self.recorded_reference_options.get("matrix")
        is_obsm = matrix_name not in (None, "X") and not str(matrix_name).startswith("layers/")
        return is_obsm and matrix_name in ("X_pca", recorded_name)

    def get_labels(self, column: str | None = None) -> Array | None:
        """Return the (n,) values of `column`, by default `label_column`, or None. Missing values are unlabeled rows."""
        column = column or self.label_column
        return None if column is None else self.metadata[column].to_numpy()

    def select_rows(self, row_mask: Array) -> Dataset:
        """Return the dataset of the rows in the (n,) `row_mask`. A distance matrix is subset along both axes."""
        if row_mask.all():
            return self
        indices = np.flatnonzero(row_mask)
        input_row_mask = np.zeros(self.input_row_count, bool)
        input_row_mask[self.input_row_indices[indices]] = True
        return replace(
            self,
            values=self.values[np.ix_(indices, indices)] if self.is_distance_matrix else self.values[indices],
            feature_names=[self.feature_names[i] for i in indices] if self.is_distance_matrix else self.feature_names,
            ids=self.ids[indices],
            metadata=self.metadata.reindex(indices).reset_index(drop=True),
            embeddings={name: points[indices] for name, points in self.embeddings.items()},
            input_row_mask=input_row_mask,
            images=None if self.images is None else self.images[indices],
            other_matrices={name: values[indices] for name, values in self.other_matrices.items()},
        )

    def expand_to_input_rows(self, values: Array) -> Array:
        """Return the (n, ...) `values` with one entry for each input row, and NaN for the dropped rows."""
        if self.input_row_mask is None:
            return values
        out = np.full((self.input_row_count, *values.shape[1:]), np.nan)
        out[self.input_row_mask] = values
        return out


def find_usable_rows(ids: Array, exclusion_masks: dict[str, Array], advice: str = "") -> tuple[Array, list[str]]:
    """Return the mask of the rows that are in none of `exclusion_masks`, and a note for each reason that drops rows.

    The keys of `exclusion_masks` complete "Left out 3 rows". `advice` ends the InputError for too few usable rows.
    """
    usable_mask, notes = np.ones(len(ids), bool), []
    for reason, exclusion_mask in exclusion_masks.items():
        if (dropped_mask := exclusion_mask & usable_mask).any():
            dropped_ids = ids[dropped_mask]
            notes.append(f"Left out {format_count(len(dropped_ids), 'row')} {reason}: {format_list(dropped_ids)}.")
            usable_mask &= ~dropped_mask
    if usable_mask.sum() < MIN_ROW_COUNT:
        message = f"At least {MIN_ROW_COUNT} usable rows are needed; there are {int(usable_mask.sum())}."
        raise InputError(" ".join([message, *notes, advice]).strip())
    return usable_mask, notes


def encode_labels(labels: Any, row_count: int) -> tuple[Array, list[str]]:
    """Return each row's class index, with -1 for a missing or empty label, and the sorted class names."""
    if labels is None:
        return np.full(row_count, -1), []
    if np.shape(labels) != (row_count,):
        raise InputError(
            f"The labels must be one value for each of the {row_count} rows, not shape {np.shape(labels)}."
        )
    column = pd.Series(labels if isinstance(labels, list) else np.asarray(labels))
    codes, classes = pd.factorize(column.mask(column.isin([""])), sort=True)
    return codes, [str(int(name)) if isinstance(name, float) and name.is_integer() else str(name) for name in classes]
