"""Row-level queries: the worst-scoring rows, true and false neighbors, text search, and the values of one row."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from dimlens.core.analysis import Analysis, cached_task
from dimlens.core.analysis.scoring import score_contexts
from dimlens.core.dataset import Dataset
from dimlens.core.diagnostics.inspector import EmbeddingInspector
from dimlens.core.inputs.table import format_exact_number
from dimlens.core.measures import ranking
from dimlens.core.passes.context import EvaluationContext
from dimlens.core.score import Score
from dimlens.core.utils.arrays import Array, to_dense
from dimlens.core.utils.progress import ProgressCallback

# This measure covers every neighborhood size, so it detects both a misplaced point and a misplaced group.
DEFAULT_POINT_MEASURE = "auc_rnx"
# An integer column with up to this many distinct values is categorical.
_MAX_CATEGORY_COUNT = 20
# A record of a wider table lists the features of the largest magnitude.
_MAX_RECORD_FEATURES = 40
# The number of leading rows from which the text length of a column is estimated.
_CAPTION_SAMPLE_ROWS = 200


@dataclass(frozen=True)
class Neighborhood:
    """The k nearest neighbors of one row, as row indices by ascending distance.

    true : neighbors in both the embedding and the reference space
    false : neighbors in the embedding only
    missing : neighbors in the reference space only
    distance, rank : (n,) of every row from this one, in the reference space
    """

    true: Array
    false: Array
    missing: Array
    distance: Array
    rank: Array


def compute_neighborhood(inspector: EmbeddingInspector, row: int) -> Neighborhood:
    distances, k = inspector.view_from(row), inspector.context.k

    def select_nearest(ranks: Array) -> Array:
        row_indices = np.flatnonzero((ranks >= 1) & (ranks <= k))
        return row_indices[np.argsort(ranks[row_indices])]

    embedding_neighbors, reference_neighbors = select_nearest(distances.map_rank), select_nearest(distances.data_rank)
    is_preserved = distances.map_rank[reference_neighbors] <= k
    return Neighborhood(
        true=reference_neighbors[is_preserved],
        false=embedding_neighbors[distances.data_rank[embedding_neighbors] > k],
        missing=reference_neighbors[~is_preserved],
        distance=distances.data_distance,
        rank=distances.data_rank,
    )


@cached_task("Scoring each point", embedding_arguments=["embedding_key"])
def score_all_points(analysis: Analysis, progress: ProgressCallback, *, embedding_key: str, measure: str) -> Score:
    """Return the score of `measure` with every row as a source, regardless of `settings.sources`."""
    context = analysis.get_context(embedding_key)
    exact_context = EvaluationContext(context.space, context.layout, replace(context.settings, sources="all"))
    return score_contexts([exact_context], measure, progress)[0][measure]


def sort_rows_worst_first(values: Array, best_direction: str = "high") -> Array:
    """Return the indices of the non-NaN `values`, the worst first. `best_direction` is the measure's direction."""
    row_indices = np.flatnonzero(~np.isnan(values))
    return row_indices[np.argsort(ranking.to_higher_is_better(best_direction, values[row_indices]), kind="stable")]


def _match_substring(values: Array, text: str) -> Array:
    """Return the mask of the `values` that contain `text`, ignoring case."""
    matches = pd.Series(values).astype("string").str.contains(text.strip(), case=False, regex=False)
    return matches.to_numpy(bool, na_value=False)


def _list_text_columns(dataset: Dataset) -> list[str]:
    return [str(name) for name, column in dataset.metadata.items() if not pd.api.types.is_numeric_dtype(column)]


def _list_searchable_columns(dataset: Dataset) -> list[Array]:
    names = dict.fromkeys([*_list_text_columns(dataset), *([dataset.label_column] if dataset.label_column else [])])
    return [dataset.ids, *(dataset.metadata[name].to_numpy() for name in names)]


def filter_rows_by_text(dataset: Dataset, row_indices: Array, text: str) -> Array:
    """Return those of `row_indices` whose id, label or any text column contains `text`, ignoring case."""
    return row_indices[
        np.any([_match_substring(column[row_indices], text) for column in _list_searchable_columns(dataset)], axis=0)
    ]


def find_row(dataset: Dataset, text: str) -> int | None:
    """Return the index of the row that best matches `text`, or None.

    An equal id comes first, then an id that contains it, then a text column that does. Substrings ignore case.
    """
    if len(exact_matches := np.flatnonzero(dataset.ids == text)):
        return int(exact_matches[0])
    masks = (_match_substring(column, text) for column in _list_searchable_columns(dataset))
    return next((int(mask.argmax()) for mask in masks if mask.any()), None)


def find_matching_names(names: Sequence[str], text: str, max_count: int) -> list[str]:
    """Return up to `max_count` names that contain `text`, ignoring case: prefix matches first, then shorter names."""
    if not (query := text.strip().casefold()):
        return list(names[:max_count])
    matches = [name for name in names if query in name.casefold()]
    return sorted(matches, key=lambda name: (not name.casefold().startswith(query), len(name)))[:max_count]


def select_captions(dataset: Dataset) -> Array:
    """Return a caption for each row, from the hover column or id column with the longest text."""
    texts = [dataset.metadata[name].to_numpy() for name in _list_text_columns(dataset) if name in dataset.hover_columns]
    return max(
        [*texts, dataset.ids], key=lambda values: sum(len(str(value)) for value in values[:_CAPTION_SAMPLE_ROWS])
    )


@dataclass(frozen=True)
class RowRecord:
    """The formatted values of one row, by column name. `columns` has the id, followed by the metadata."""

    columns: dict[str, str]
    features: dict[str, str]


def _format_value(value: object) -> str:
    if pd.isna(value):
        return "–"
    return format_exact_number(value) if isinstance(value, float | np.floating) else str(value)


def build_row_record(dataset: Dataset, row: int) -> RowRecord:
    columns = {dataset.id_column or "row": str(dataset.ids[row])}
    columns |= {str(name): _format_value(column.iloc[row]) for name, column in dataset.metadata.items()}
    if dataset.is_distance_matrix:
        return RowRecord(columns, {})
    values = np.ravel(to_dense(dataset.values[[row]]))
    feature_indices = np.arange(len(values))
    if len(values) > _MAX_RECORD_FEATURES:
        feature_indices = np.argsort(-np.abs(values.astype(float)), kind="stable")[:_MAX_RECORD_FEATURES]
    return RowRecord(columns, {dataset.feature_names[index]: _format_value(values[index]) for index in feature_indices})


def is_mostly_zero(values: Array) -> bool:
    """Return whether `values` are non-negative and mostly, but not all, zero, as counts are."""
    return bool((values >= 0).all() and 0 < np.count_nonzero(values) < len(values) / 2)


def get_feature_values(dataset: Dataset, column: int) -> Array:
    return np.ravel(to_dense(dataset.values[:, [column]])).astype(float)


def is_categorical(column: pd.Series) -> bool:
    if not pd.api.types.is_numeric_dtype(column):
        return True
    return column.nunique() <= _MAX_CATEGORY_COUNT and not (column.dropna().astype(float) % 1).any()
