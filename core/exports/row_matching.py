"""Matching of a dataset's rows to a DataFrame or an AnnData that may have been subset or reordered since."""

from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd
from scipy import sparse

from dimlens.core.dataset import Dataset
from dimlens.core.errors import InputError
from dimlens.core.inputs.readers.dataframes import frame_to_table, index_to_column
from dimlens.core.inputs.table import DEFAULT_INDEX_NAME
from dimlens.core.utils.arrays import Array, Matrix

# Above the relative rounding error of float32, in which a copy of the values may be stored.
_RELATIVE_TOLERANCE = 1e-5


def find_dataset_rows(dataset: Dataset, frame: pd.DataFrame, matrices: Iterable[Matrix]) -> Array:
    """Return the index in `dataset` of each row of `frame`, or -1; shape (len(frame),).

    Unique ids are trusted. Row numbers and duplicate ids may identify other rows by now, so one of the frame's
    `matrices` must confirm the match. `matrices` is iterated only in that case, and only until one confirms it.
    """
    ids, is_id_column = _get_frame_ids(frame, dataset.id_column)
    indices_by_id = pd.Index(dataset.ids).get_indexer(ids)
    are_row_numbers = not is_id_column and all(map(str.isdecimal, dataset.ids))
    # The reader deduplicates ids with this suffix.
    has_duplicates = not set(dataset.ids).isdisjoint(dataset.ids + " (2)") or not pd.Index(ids).is_unique
    if (indices_by_id >= 0).any() and not are_row_numbers and not has_duplicates:
        return indices_by_id
    candidates = [indices_by_id]
    if len(frame) == dataset.input_row_count:
        candidates.append(pd.Index(dataset.input_row_indices).get_indexer(np.arange(dataset.input_row_count)))
    dataset_matrices = [dataset.values, *dataset.other_matrices.values(), *dataset.embeddings.values()]
    for frame_matrix in matrices:
        for row_indices in candidates:
            if any(_are_rows_equal(matrix, frame_matrix, row_indices) for matrix in dataset_matrices):
                return row_indices
    raise InputError(
        f"The {len(frame):,} rows of the table cannot be matched to the {dataset.row_count:,} that were reviewed: "
        "their ids differ, are row numbers or have duplicates, and their values do not confirm a match. Assign unique "
        "ids to the rows and review them again."
    )


def iter_frame_matrices(dataset: Dataset, frame: pd.DataFrame) -> Iterator[Matrix]:
    """Yield the matrices of `frame` that may equal the dataset's values: each block, then the numeric columns."""
    columns = [column for column in frame_to_table(frame).columns if not column.is_index]
    yield from (column.values for column in columns if column.is_block)
    numeric_values = {column.name: column.values for column in columns if column.is_numeric}
    if numeric_values:
        has_all_features = numeric_values.keys() >= set(dataset.feature_names)
        names = dataset.feature_names if has_all_features else numeric_values
        yield np.column_stack([numeric_values[name] for name in names])


def _get_frame_ids(frame: pd.DataFrame, id_column: str | None) -> tuple[Array, bool]:
    """Return the ids as the reader formats them, and whether they come from a column or index named `id_column`."""
    column_names = [*map(str, frame.columns)]
    is_id_column = id_column not in (None, DEFAULT_INDEX_NAME) and id_column in [*column_names, frame.index.name]
    index = frame.index
    if id_column in column_names:
        index = pd.Index(frame.iloc[:, column_names.index(id_column)], name=id_column)
    column = index_to_column(index, DEFAULT_INDEX_NAME)
    ids = column.to_text() if column else np.arange(len(frame)).astype(str).astype(object)
    return ids, is_id_column


def _are_rows_equal(dataset_matrix: Matrix, frame_matrix: Matrix, row_indices: Array) -> bool:
    """Return whether `dataset_matrix[row_indices]` equals `frame_matrix` wherever the index is not -1.

    Compare one random projection of the rows (Freivalds' algorithm), so that no matrix is copied.
    """
    is_matched = row_indices >= 0
    if not is_matched.any() or dataset_matrix.shape[1:] != frame_matrix.shape[1:]:
        return False
    frame_matrix = frame_matrix if sparse.issparse(frame_matrix) else np.asarray(frame_matrix)
    if frame_matrix.dtype.kind not in "biuf":
        return False
    if isinstance(frame_matrix, np.ndarray) and isinstance(dataset_matrix, np.ndarray):
        # The reader may have imputed missing values. A row that has only those confirms nothing.
        is_finite = np.isfinite(frame_matrix)
        if not is_finite.all():
            is_imputed = ~is_finite & is_finite.any(axis=1, keepdims=True)
            frame_matrix = np.where(is_imputed, dataset_matrix[row_indices], frame_matrix)
    direction = np.random.default_rng(0).normal(size=dataset_matrix.shape[1]).astype(np.float32)
    expected = (dataset_matrix @ direction)[row_indices[is_matched]]
    actual = (frame_matrix @ direction)[is_matched]
    finite_values = expected[np.isfinite(expected)]
    if not finite_values.size:
        return False
    # Relative to the range, not the magnitude: Unix timestamps all share their leading digits.
    return np.allclose(expected, actual, rtol=0, atol=_RELATIVE_TOLERANCE * np.ptp(finite_values), equal_nan=True)
