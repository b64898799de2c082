"""Edits of an Analysis. Each returns the edited Analysis, and leaves its argument unchanged."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from dimlens.core.analysis.analysis import Analysis
from dimlens.core.analysis.embedding_spec import EmbeddingEntry, EmbeddingSpec, compute_user_embedding_key
from dimlens.core.dataset import PLOTTABLE_WIDTHS, Dataset
from dimlens.core.errors import InputError
from dimlens.core.inputs.schema.inference_messages import describe_label_issues
from dimlens.core.projections import DEFAULT_METHODS, Projection
from dimlens.core.projections.estimators import is_estimator
from dimlens.core.settings import EMBEDDING_METRICS, check_choice
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.formatting import deduplicate_names

type AnalysisEdit = Callable[[Analysis], Analysis]


# Embeddings


def add_methods(analysis: Analysis, methods: Any = None) -> Analysis:
    """Add embeddings to compute, except those that are present already.

    methods : a method id, spec or estimator, or an iterable of these and of (method, parameters) pairs. None means
        DEFAULT_METHODS if the user supplied no embedding, and no method otherwise.
    """
    if methods is None:
        methods = () if analysis.full_dataset.embeddings else DEFAULT_METHODS
    is_single_method = isinstance(methods, str | EmbeddingSpec | type) or is_estimator(methods)
    for method in [methods] if is_single_method else methods:
        spec = EmbeddingSpec.from_method(method)
        # A dataset that was read again may no longer have the embedding that a spec refines.
        if spec.initial_key in (None, *analysis.entries):
            analysis, _ = _add_spec(analysis, spec.normalize(analysis.settings.seed))
    return analysis


def add_projection(analysis: Analysis, spec: EmbeddingSpec, projection: Projection) -> Analysis:
    """Add the embedding `spec` and cache its `projection`, unless that lacks usable rows and must be recomputed."""
    spec = spec.normalize(analysis.settings.seed)
    analysis, key = _add_spec(analysis, spec)
    if len(projection.points) == analysis.data.usable_row_mask.sum() and not analysis.embeddings.is_ready(key):
        analysis.embeddings.store_projection(spec, projection)
    return analysis


def _add_spec(analysis: Analysis, spec: EmbeddingSpec) -> tuple[Analysis, str]:
    """Return an Analysis that has an entry for the normalized `spec`, and that entry's key."""
    for key, entry in analysis.entries.items():
        if entry.spec and entry.spec.key == spec.key:
            return analysis, key
    return replace(analysis, entries={**analysis.entries, spec.key: EmbeddingEntry(spec=spec)}), spec.key


def add_user_embedding(analysis: Analysis, name: str, points: Array, notes: tuple[str, ...] = ()) -> Analysis:
    """Add the user's embedding, under a unique name. Do nothing if `name` is taken and `points` are present already.

    points : (n, columns) for the n rows of the full dataset, with NaN in missing rows
    notes : dataset notes that are added now and removed with this embedding
    """
    dataset = analysis.full_dataset
    points = np.asarray(points, np.float64)
    if points.ndim != 2 or len(points) != dataset.row_count or not points.size:
        raise InputError(
            f"The map {name!r} must have {dataset.row_count:,} rows of numbers, but has shape {points.shape}."
        )
    existing_points = analysis.embeddings.user_points.values()
    if name in dataset.embeddings and any(np.array_equal(other, points, equal_nan=True) for other in existing_points):
        return analysis
    name = deduplicate_names([*dataset.embeddings, name])[-1]
    entries = {**analysis.entries, compute_user_embedding_key(name, points): EmbeddingEntry(name, notes=notes)}
    dataset = replace(dataset, embeddings={**dataset.embeddings, name: points})
    return add_notes(replace(analysis, full_dataset=dataset, entries=entries), notes)


def remove_embedding(analysis: Analysis, embedding_key: str) -> Analysis:
    """Remove the embedding, if it is present, and the notes that belong to it alone."""
    if embedding_key not in analysis.entries:
        return analysis
    if (refinement_key := EmbeddingSpec.for_refinement(embedding_key).key) in analysis.entries:
        refinement_name = analysis.embeddings.names[refinement_key]
        raise InputError(
            f"Remove {refinement_name!r} first: it is initialized from {analysis.embeddings.names[embedding_key]!r}, "
            "and cannot be recomputed without it."
        )
    entries = dict(analysis.entries)
    entry = entries.pop(embedding_key)
    dataset = analysis.full_dataset
    if entry.spec is None:
        embeddings = {name: points for name, points in dataset.embeddings.items() if name != entry.name}
        obsolete_notes = set(entry.notes) - {note for other in entries.values() for note in other.notes}
        notes = [note for note in dataset.notes if note not in obsolete_notes]
        dataset = replace(dataset, embeddings=embeddings, notes=notes)
    return replace(analysis, full_dataset=dataset, entries=entries)


def rename_embedding(analysis: Analysis, embedding_key: str, name: str) -> Analysis:
    """Rename the embedding. Its key, and therefore its links and scores, stay the same."""
    entry = analysis.entries[check_choice(embedding_key, analysis.entries, "map")]
    name, current_names = name.strip(), analysis.embeddings.names
    if not name:
        raise InputError("The map's name is empty. Enter a name.")
    if name != current_names[embedding_key] and name in current_names.values():
        raise InputError(f"Another map is named {name!r}. Choose a different name.")
    dataset = analysis.full_dataset
    if entry.spec is None:
        embeddings = {name if other == entry.name else other: points for other, points in dataset.embeddings.items()}
        renamed_notes = {note: note.replace(f"The map {entry.name} ", f"The map {name} ") for note in entry.notes}
        dataset = replace(
            dataset, embeddings=embeddings, notes=[renamed_notes.get(note, note) for note in dataset.notes]
        )
        entry = replace(entry, notes=tuple(renamed_notes.values()))
    entries = {**analysis.entries, embedding_key: replace(entry, name=name)}
    return replace(analysis, full_dataset=dataset, entries=entries)


def set_embedding_metrics(analysis: Analysis, metrics: str | Mapping[str, str] | None) -> Analysis:
    """State the metric of the user's embeddings with over three columns. "auto" infers it again.

    metrics : one metric for all of them, or a metric by embedding name; None changes nothing
    """
    if metrics is None:
        return analysis
    max_width, entries = max(PLOTTABLE_WIDTHS), dict(analysis.entries)
    keys_by_name = {str(entries[key].name): key for key in filter(analysis.embeddings.has_selectable_metric, entries)}
    if not keys_by_name:
        raise InputError(
            f"embedding_metric={metrics!r} applies to your embeddings of over {max_width} columns, and there is none. "
            "Omit it: the distances on a map are Euclidean. The option for the data is `metric`."
        )
    for name, metric in (metrics if isinstance(metrics, Mapping) else dict.fromkeys(keys_by_name, metrics)).items():
        key = keys_by_name[check_choice(name, keys_by_name, f"embedding of over {max_width} columns")]
        check_choice(metric, ("auto", *EMBEDDING_METRICS), "embedding metric")
        entries[key] = replace(entries[key], metric=None if metric == "auto" else metric)
    return replace(analysis, entries=entries)


# Columns


def resolve_column_name(dataset: Dataset, name: str, values: Any) -> str:
    """Return the name that `add_column` stores `values` under: that of an equal column if `name` is taken."""
    columns = dataset.metadata
    if name in columns:
        text_values = pd.Series(values).reset_index(drop=True).astype("string")
        # The same values may have been added before, under a name with a suffix.
        for existing_name in [name, *columns]:
            if columns[existing_name].astype("string").equals(text_values):
                return str(existing_name)
    return deduplicate_names([*columns, name])[-1]


def add_column(analysis: Analysis, name: str, values: Any, is_hover: bool = False) -> Analysis:
    """Add a metadata column with one value for each row of the full dataset, unless it is present already."""
    dataset = analysis.full_dataset
    column = pd.Series(values).reset_index(drop=True)
    if len(column) != dataset.row_count:
        raise InputError(
            f"The column {name!r} must have one value for each of the {dataset.row_count:,} rows, "
            f"but has {len(column):,}."
        )
    name = resolve_column_name(dataset, name, column)
    if name in dataset.metadata:
        return analysis
    columns = pd.concat([dataset.metadata.reindex(column.index), column.rename(name)], axis=1)
    hover_names = [*dataset.hover_columns, name] if is_hover else dataset.hover_columns
    return replace(analysis, full_dataset=replace(dataset, metadata=columns, hover_columns=hover_names))


def remove_column(analysis: Analysis, name: str) -> Analysis:
    check_choice(name, analysis.full_dataset.metadata, "column")
    if analysis.label == name:
        analysis = set_label(analysis, None)
    dataset = analysis.full_dataset
    hover_names = [hover_name for hover_name in dataset.hover_columns if hover_name != name]
    dataset = replace(dataset, metadata=dataset.metadata.drop(columns=name), hover_columns=hover_names)
    return replace(analysis, full_dataset=dataset)


def set_label(analysis: Analysis, column_name: str | None) -> Analysis:
    """Make `column_name` the label column, and replace the notes on earlier label columns with its notes."""
    dataset = analysis.full_dataset
    columns = dataset.metadata
    label = column_name and check_choice(column_name, columns, "column")
    mentioned_names = [
        name for name in columns if name != label and any(note.startswith(f"{name} ") for note in dataset.notes)
    ]
    obsolete_notes = {note for name in mentioned_names for note in describe_label_issues(name, columns)}
    dataset = replace(dataset, label_column=label, notes=[note for note in dataset.notes if note not in obsolete_notes])
    return add_notes(replace(analysis, full_dataset=dataset), describe_label_issues(label or None, columns))


# The dataset


def add_notes(analysis: Analysis, notes: Iterable[str]) -> Analysis:
    """Append `notes` to the dataset's notes, without duplicates."""
    dataset = analysis.full_dataset
    return replace(analysis, full_dataset=replace(dataset, notes=list(dict.fromkeys([*dataset.notes, *notes]))))


def rename_dataset(analysis: Analysis, name: str) -> Analysis:
    if not name.strip():
        raise InputError("The data set's name is empty. Enter a name.")
    return replace(analysis, full_dataset=replace(analysis.full_dataset, name=name.strip()))
