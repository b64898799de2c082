"""The rule for loading data that is already stored.

The stored dataset keeps its name, reference space, settings, label, embeddings and columns, except for the options that
the user states in this load. It gains each embedding and column whose values it lacks. Nothing is overwritten.
"""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from dimlens.core.analysis import Analysis
from dimlens.core.analysis.edits import (
    add_column,
    add_notes,
    add_user_embedding,
    resolve_column_name,
    set_embedding_metrics,
    set_label,
)
from dimlens.core.analysis.embedding_spec import compute_user_embedding_key, get_next_version_name
from dimlens.core.dataset import Dataset
from dimlens.core.errors import InputError
from dimlens.core.inputs import ImportPreview
from dimlens.core.inputs.names import get_file_stem
from dimlens.core.inputs.request import EMBEDDING_ROLES
from dimlens.core.inputs.schema.inference_messages import describe_label_issues
from dimlens.core.preprocessing.reference import ReferenceConfig, revise_options
from dimlens.core.settings import Settings
from dimlens.core.utils import caching
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.formatting import format_list
from dimlens.core.utils.hashing import compute_digest
from dimlens.core.workspace.manifest import ImportDraft, sign_local_file

# An option precedes those that `revise_options` resets when it changes.
_SPACE_OPTION_ORDER = ("matrix", "scale", "metric", "components", "cofactor", "column_range")
# The reader and the workspace append " (2)" or " (file)" to a column name that is taken.
_NAME_SUFFIXES = re.compile(r"( \([^()]*\))+$")
_MAX_LISTED_NAMES = 6


@dataclass(frozen=True)
class LoadRequest:
    """Data to store, and the options that the user stated with it.

    space_options, settings : the stated options only
    is_label_stated : whether `dataset.label_column` was selected by the user rather than inferred
    default_reference : the space of a new dataset; by default it is chosen from `space_options`
    embedding_metrics : the stated metrics, by name in `dataset.embeddings`
    origin, preview : the input files and the result of reading them; None for data from memory
    """

    dataset: Dataset
    space_options: dict[str, Any] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
    is_label_stated: bool = False
    default_reference: ReferenceConfig | None = None
    origin: ImportDraft | None = None
    preview: ImportPreview | None = None
    embedding_metrics: dict[str, str] = field(default_factory=dict)

    @classmethod
    def from_keywords(cls, analysis: Analysis, keywords: Mapping[str, Any], is_label_stated: bool) -> LoadRequest:
        """Return the request of a Python call, whose `keywords` were used to build `analysis`."""
        stated = {name: value for name, value in keywords.items() if value is not None}
        space_options = {name: value for name, value in stated.items() if name in ReferenceConfig.OPTIONS}
        settings = {name: value for name, value in stated.items() if name in asdict(Settings())}
        metrics = {str(entry.name): entry.metric for entry in analysis.entries.values() if entry.metric}
        return cls(
            analysis.full_dataset,
            space_options,
            settings,
            is_label_stated,
            analysis.reference,
            embedding_metrics=metrics,
        )

    @classmethod
    def from_preview(cls, draft: ImportDraft, preview: ImportPreview) -> LoadRequest:
        """Return the request for the files of `draft`. Raise InputError if `preview` has no dataset."""
        if preview.dataset is None:
            raise InputError(str(preview.error_message))
        # The `matrix` of an added file selects a sheet, which is not part of the space.
        option_names = () if draft.is_attachment else ReferenceConfig.OPTIONS
        files = [
            sign_local_file(file) | {"kind": info.kind} for file, info in zip(draft.files, preview.files, strict=True)
        ]
        return cls(
            preview.dataset,
            space_options={name: draft.read_options[name] for name in option_names if name in draft.read_options},
            is_label_stated=draft.read_options.get("label") is not None,
            origin=replace(draft, files=files),
            preview=preview,
        )

    def get_or_compute[T](self, name: str, compute: Callable[[], T]) -> T:
        """Return `compute()`, a function of `dataset` and `space_options`. Requests of one preview share it."""
        if self.preview is None or self.preview.dataset is not self.dataset:
            return compute()
        return caching.get_or_compute(self.preview.cache, compute_digest(name, self.space_options), compute)


# Comparing by value


def has_same_values(first_dataset: Dataset, second_dataset: Dataset) -> bool:
    return compute_digest(first_dataset.ids, first_dataset.values) == compute_digest(
        second_dataset.ids, second_dataset.values
    )


def find_equal_embedding(embeddings: Mapping[str, Array], points: Array) -> str | None:
    """Return the name of the first of `embeddings` that equals `points`, or None."""
    return next(
        (name for name, other_points in embeddings.items() if np.array_equal(other_points, points, equal_nan=True)),
        None,
    )


def find_equal_column(columns: pd.DataFrame, name: str, values: pd.Series) -> str | None:
    """Return the name of the column that equals `values` and is called `name`, ignoring suffixes in parentheses."""
    stem = _NAME_SUFFIXES.sub("", name)
    for candidate in sorted(columns, key=lambda candidate: candidate != name):
        if _NAME_SUFFIXES.sub("", candidate) == stem and are_columns_equal(columns[candidate], values):
            return str(candidate)
    return None


def are_columns_equal(first_column: pd.Series, second_column: pd.Series) -> bool:
    """Return whether two columns are equal. Different dtypes are compared as text, as storage can change a dtype."""
    first_column, second_column = first_column.reset_index(drop=True), second_column.reset_index(drop=True)
    return bool(
        first_column.equals(second_column) or first_column.astype("string").equals(second_column.astype("string"))
    )


# Merging


def create_analysis(request: LoadRequest) -> Analysis:
    """Return a new Analysis for `request`, whose dataset is not stored yet."""
    reference = request.default_reference or request.get_or_compute(
        "reference", lambda: ReferenceConfig.from_options(request.dataset, **request.space_options)
    )
    analysis = Analysis.from_dataset(request.dataset, reference, Settings.from_keywords(request.settings))
    embedding_notes = find_embedding_notes(request)
    entries = {key: replace(entry, notes=embedding_notes[str(entry.name)]) for key, entry in analysis.entries.items()}
    return _apply_stated_metrics(replace(analysis, entries=entries), request)


def _apply_stated_metrics(analysis: Analysis, request: LoadRequest) -> Analysis:
    """Return `analysis` with the metrics of `request`, whose embeddings it may hold under other names."""
    stored = analysis.full_dataset.embeddings

    def find_stored_name(name: str) -> str | None:
        # The same name goes first, as one array may be compared under two metrics.
        same_name = {name: stored[name]} if name in stored else {}
        return find_equal_embedding(same_name | stored, request.dataset.embeddings[name])

    metrics = {
        stored_name: metric
        for name, metric in request.embedding_metrics.items()
        if (stored_name := find_stored_name(name))
    }
    return set_embedding_metrics(analysis, metrics or None)


def merge_request(
    analysis: Analysis,
    request: LoadRequest,
    removed_embeddings: Mapping[str, str],
    skipped_embeddings: Collection[str] = (),
    skipped_columns: Collection[str] = (),
) -> Analysis:
    """Return `analysis` with the embeddings, columns and explicit options of `request`, which has the same data.

    removed_embeddings : the value of `DatasetManifest.removed_embedding_names`
    skipped_embeddings, skipped_columns : names in `request.dataset` that are not added
    """
    dataset, stored_dataset = request.dataset, analysis.full_dataset
    embedding_notes = find_embedding_notes(request)
    # Embedding notes are added by `add_user_embedding`, and label notes by `set_label`.
    excluded_notes = {
        *describe_label_issues(dataset.label_column, dataset.metadata),
        *(note for notes in embedding_notes.values() for note in notes),
    }
    analysis = add_notes(analysis, [note for note in dataset.notes if note not in excluded_notes])

    for name, points in dataset.embeddings.items():
        if name in skipped_embeddings or find_equal_embedding(stored_dataset.embeddings, points) is not None:
            continue
        used_names = [entry.name for entry in analysis.entries.values() if entry.name is not None]
        is_restored = compute_user_embedding_key(name, points) in removed_embeddings and name not in used_names
        new_name = name if is_restored else get_next_version_name(name, [*used_names, *removed_embeddings.values()])
        analysis = add_user_embedding(analysis, new_name, points, notes=embedding_notes[name])

    analysis, column_names = _apply_stated_metrics(analysis, request), {}
    for name, values in dataset.metadata.items():
        if name not in skipped_columns:
            stored_name = find_equal_column(stored_dataset.metadata, name, values)
            column_names[name] = stored_name or resolve_column_name(analysis.full_dataset, name, values)
            if not stored_name:
                analysis = add_column(analysis, name, values, is_hover=name in dataset.hover_columns)
    label = column_names.get(dataset.label_column)
    # The user may have cleared the stored label, so an inferred label is adopted only if its column is new.
    is_first_label = stored_dataset.label_column is None and label is not None and label not in stored_dataset.metadata
    if request.is_label_stated or is_first_label:
        analysis = set_label(analysis, label)

    reference = _revise_reference(analysis.reference, analysis.full_dataset, request.space_options)
    reference = reference.recover_added_embeddings(analysis.full_dataset)
    return replace(analysis, reference=reference, settings=replace(analysis.settings, **request.settings))


def _revise_reference(
    stored_reference: ReferenceConfig, dataset: Dataset, requested_options: Mapping[str, Any]
) -> ReferenceConfig:
    """Return `stored_reference` updated with `requested_options`. scale="auto" infers all other options again."""
    # Without an AnnData, `matrix` selects a sheet or an array of the input file.
    explicit_options = {
        name: value for name, value in requested_options.items() if name != "matrix" or dataset.matrix_name
    }
    changed_names = [
        name
        for name in _SPACE_OPTION_ORDER
        if name in explicit_options and explicit_options[name] != stored_reference.options[name]
    ]
    if not changed_names:
        return stored_reference
    options = stored_reference.effective_options
    for name in changed_names:
        options = revise_options(options, name, explicit_options[name])
    return ReferenceConfig.from_options(dataset, **options | explicit_options)


def find_embedding_notes(request: LoadRequest) -> dict[str, tuple[str, ...]]:
    """Return, by embedding name, the notes about that embedding or about a file that holds only embeddings."""
    dataset = request.dataset
    prefixes = {name: [f"The map {name} "] for name in dataset.embeddings}
    for file_key in _list_embedding_only_files(request):
        stem = get_file_stem(file_key)
        named_embeddings = [
            name for name in dataset.embeddings if name in (stem, file_key) or name.startswith(f"{stem} (")
        ]
        # If no embedding is named after the file, its notes are attached to every embedding of the request.
        for name in named_embeddings or dataset.embeddings:
            prefixes[name] += [f"{file_key}: ", f"{file_key} is matched "]
    return {
        name: tuple(note for note in dataset.notes if note.startswith(tuple(prefixes[name])))
        for name in dataset.embeddings
    }


def _list_embedding_only_files(request: LoadRequest) -> list[str]:
    if request.preview is None:
        # Notes on an in-memory embedding use the embedding's name in place of a file name.
        return list(request.dataset.embeddings)
    other_files = {column.file for column in request.preview.columns if column.role not in ("id", *EMBEDDING_ROLES)}
    return [file.key for file in request.preview.files if file.kind == "embedding" and file.key not in other_files]


# Change summary


def describe_changes(old_analysis: Analysis, new_analysis: Analysis, removal_verb: str = "Removes") -> list[str]:
    """Return sentences that list what is kept, changed, removed and added from `old_analysis` to `new_analysis`."""
    kept_items, change_sentences = [], []
    old_options, new_options = _describe_options(old_analysis), _describe_options(new_analysis)
    for name, new_value in new_options.items():
        if new_value != old_options[name]:
            change_sentences.append(f"Changes {name} from {old_options[name]} to {new_value}.")
        elif new_value != str(asdict(Settings()).get(name)):
            kept_items.append(f"{name} {new_value}" if name != "the space" else f"{name} ({new_value})")
    old_embeddings, new_embeddings = old_analysis.embeddings.names, new_analysis.embeddings.names
    old_columns, new_columns = list(old_analysis.full_dataset.metadata), list(new_analysis.full_dataset.metadata)
    kept_items += _list_items("map", [name for key, name in new_embeddings.items() if key in old_embeddings])
    added_items = _list_items("map", [name for key, name in new_embeddings.items() if key not in old_embeddings])
    added_items += _list_items("column", [name for name in new_columns if name not in old_columns])
    removed_items = _list_items("map", [name for key, name in old_embeddings.items() if key not in new_embeddings])
    removed_items += _list_items("column", [name for name in old_columns if name not in new_columns])
    return [
        *_build_sentence("Keeps", kept_items),
        *change_sentences,
        *_build_sentence(removal_verb, removed_items),
        *(_build_sentence("Adds", added_items) or ["Adds no map or column from this input."]),
    ]


def _describe_options(analysis: Analysis) -> dict[str, str]:
    settings = {name: str(value) for name, value in asdict(analysis.settings).items()}
    space = analysis.reference.describe_briefly(analysis.full_dataset)
    return {"the space": space, "the label": analysis.label or "(none)"} | settings


def _list_items(noun: str, names: Sequence[str]) -> list[str]:
    if not names:
        return []
    return [f"the {noun}{'s' if len(names) > 1 else ''} {format_list(names, _MAX_LISTED_NAMES)}"]


def _build_sentence(verb: str, phrases: Iterable[str]) -> list[str]:
    text = "; ".join(phrases)
    return [f"{verb} {text}."] if text else []
