"""Read a stored dataset's files again with other column roles ("Change columns").

The result keeps everything that does not come from a changed column: added embeddings and columns, methods, label
and reference space.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse

from dimlens.core.analysis import Analysis
from dimlens.core.analysis.edits import set_label
from dimlens.core.analysis.embedding_spec import EmbeddingEntry, compute_user_embedding_key
from dimlens.core.dataset import Dataset
from dimlens.core.errors import InputError
from dimlens.core.inputs import ImportPreview
from dimlens.core.preprocessing.reference import ReferenceConfig
from dimlens.core.settings import MIN_ROW_COUNT
from dimlens.core.utils.arrays import Array
from dimlens.core.workspace.manifest import DatasetManifest, ImportDraft, get_file_location, sign_local_file
from dimlens.core.workspace.merging import (
    LoadRequest,
    are_columns_equal,
    find_equal_column,
    find_equal_embedding,
    has_same_values,
    merge_request,
)
from dimlens.core.workspace.uploads import UploadStore

_JOIN_NOTE_SEPARATOR = " is matched to "


def build_reread_draft(dataset_id: str, manifest: DatasetManifest) -> ImportDraft:
    """Return the draft that rereads `manifest.origins[0]`, without the options that would override stored values."""
    origin = manifest.origins[0]
    read_options = {
        name: value
        for name, value in origin.read_options.items()
        if name not in ("label", "scale", "components", "cofactor", "column_range")
    }
    # `metric` and `matrix` also affect parsing, so they are kept, with the values of `manifest.reference`.
    for name in {"metric", "matrix"} & read_options.keys():
        read_options[name] = manifest.reference.options[name] or read_options[name]
    if label := origin.read_options.get("label"):
        read_options["roles"] = read_options.get("roles", {}) | {label: "label"}
    return replace(origin, read_options=read_options, base_dataset_id=dataset_id)


def read_added_files(uploads: UploadStore, origins: Iterable[ImportDraft], dataset: Dataset) -> Iterator[Dataset]:
    """Yield `dataset` joined to each readable draft in `origins`. Columns accumulate; embeddings are per draft."""
    for origin in origins:
        with suppress(InputError):
            joined_dataset = uploads.read_preview(origin, replace(dataset, embeddings={}, notes=[])).dataset
            if joined_dataset is not None:
                yield (dataset := joined_dataset)


def apply_reread(base: Analysis, manifest: DatasetManifest, request: LoadRequest, uploads: UploadStore) -> Analysis:
    """Return an Analysis of the request's data, with what carries over from `base`, whose manifest is `manifest`."""
    current = request.dataset
    previous_preview = _read_previous_preview(base, manifest, uploads)
    previous = previous_preview.dataset if previous_preview else None
    row_indices = _match_rows(base.full_dataset, previous, manifest.origins[0], request)
    # Added files may hold rows that the stored dataset lacks, such as with a missing value in a now ignored column.
    # They cannot be joined by row numbers that may have changed.
    can_join = previous is not None or not _has_row_numbers(base.full_dataset, current)
    needs_added_files = can_join and (row_indices < 0).any()
    added = list(read_added_files(uploads, manifest.origins[1:], current)) if needs_added_files else []

    entries, embeddings = _transfer_embeddings(base, previous, [current, *added], row_indices)
    columns = _transfer_columns(base.full_dataset, previous, current, added, row_indices)
    notes, entries = _transfer_notes(base, previous, current, added, entries)
    hover_columns = [
        name
        for name in columns
        if name in (current.hover_columns if name in current.metadata else base.full_dataset.hover_columns)
    ]
    dataset = replace(
        current,
        name=base.name,
        metadata=columns,
        hover_columns=hover_columns,
        embeddings=embeddings,
        notes=notes,
        label_column=None,
    )
    analysis = Analysis(dataset, _transfer_reference(base, dataset), base.settings, entries=entries)

    demoted_labels = _get_label_names(previous_preview) - _get_label_names(request.preview)
    is_label_kept = base.label is None or (base.label in columns and base.label not in demoted_labels)
    analysis = set_label(analysis, base.label if is_label_kept else None)
    request = replace(request, is_label_stated=request.is_label_stated or not is_label_kept)
    # What both readings hold has been carried over, unless the user removed it.
    skipped_embeddings, skipped_columns = [], []
    if any(sign_local_file(file) != file for file in manifest.origins[0].files):
        # What an overwritten file holds may be new, so only recorded removals count.
        removed = manifest.removed_embedding_names
        skipped_embeddings = [
            name
            for name, points in current.embeddings.items()
            if any(compute_user_embedding_key(removed_name, points) == key for key, removed_name in removed.items())
        ]
    elif previous is not None:
        skipped_embeddings = [
            name for name in previous.embeddings if _find_points(previous.embeddings[name], [current], row_indices)
        ]
        stated_label = current.label_column if request.is_label_stated else None
        skipped_columns = [name for name in previous.metadata if name != stated_label and (row_indices >= 0).any()]
    return merge_request(analysis, request, manifest.removed_embedding_names, skipped_embeddings, skipped_columns)


def _read_previous_preview(base: Analysis, manifest: DatasetManifest, uploads: UploadStore) -> ImportPreview | None:
    """Return the files as read with the stored options, or None if they are gone or give other ids or values."""
    with suppress(InputError):
        preview = uploads.read_preview(manifest.origins[0])
        if preview.dataset is not None and has_same_values(preview.dataset, base.full_dataset):
            return preview
    return None


def _get_label_names(preview: ImportPreview | None) -> set[str]:
    return {column.name for column in preview.columns if column.role == "label"} if preview else set()


def _match_rows(stored: Dataset, previous: Dataset | None, origin: ImportDraft, request: LoadRequest) -> Array:
    """Return, for each row of the request's data, its row index in `stored`, or -1."""
    current = request.dataset
    if previous is not None and request.origin and _is_same_table(origin, request.origin):
        return pd.Index(previous.input_row_indices).get_indexer(current.input_row_indices)
    if has_same_values(stored, current):
        return np.arange(current.row_count)
    if stored.id_column and stored.id_column == current.id_column:
        row_indices = pd.Index(stored.ids).get_indexer(current.ids)
        if not _has_row_numbers(stored, current):
            return row_indices
        is_matched = (row_indices >= 0) & _compare_shared_features(stored, current, row_indices)
        # Fewer rows, such as the middle one of a reversed table, would give embeddings that cannot be scored.
        if is_matched.sum() >= MIN_ROW_COUNT:
            return np.where(is_matched, row_indices, -1)
    return np.full(current.row_count, -1)


def _has_row_numbers(*datasets: Dataset) -> bool:
    """Return whether the ids of any of `datasets` only count its input rows, as the default index of pandas does."""
    return any(
        np.ptp(pd.to_numeric(dataset.ids, errors="coerce") - dataset.input_row_indices) == 0 for dataset in datasets
    )


def _compare_shared_features(stored: Dataset, current: Dataset, row_indices: Array) -> Array:
    """Return the (n,) mask of the rows of `current` that share features with `stored` at `row_indices`, all equal."""
    _, stored_columns, current_columns = np.intersect1d(
        stored.feature_names, current.feature_names, return_indices=True
    )
    expected, actual = stored.values[:, stored_columns][row_indices], current.values[:, current_columns]
    if sparse.issparse(expected) or sparse.issparse(actual):
        expected, actual = sparse.csr_array(expected), sparse.csr_array(actual)
    return ((expected != actual).sum(axis=1) == 0) & (len(stored_columns) > 0)


def _is_same_table(first_draft: ImportDraft, second_draft: ImportDraft) -> bool:
    """Return whether `first_draft` and `second_draft` have the same data files, matrix and transposition."""

    def identify_table(draft: ImportDraft) -> tuple[object, ...]:
        data_files = [get_file_location(file) for file in draft.files if file.get("kind", "data") == "data"]
        return data_files, draft.read_options.get("matrix"), bool(draft.read_options.get("transpose"))

    return identify_table(first_draft) == identify_table(second_draft)


def _find_points(points: Array, datasets: Iterable[Dataset], row_indices: Array) -> list[Array]:
    """Return the embeddings in `datasets` that equal the stored embedding `points` on the matched rows."""
    is_matched = row_indices >= 0
    expected = points[row_indices[is_matched]]
    candidates = (
        [candidate for dataset in datasets for candidate in dataset.embeddings.values()] if is_matched.any() else []
    )
    return [candidate for candidate in candidates if np.array_equal(candidate[is_matched], expected, equal_nan=True)]


def _transfer_embeddings(
    base: Analysis, old_dataset: Dataset | None, datasets: list[Dataset], row_indices: Array
) -> tuple[dict[str, EmbeddingEntry], dict[str, Array]]:
    """Return the entries of `base` that remain valid, by key, and the points of their user embeddings, by name."""
    entries: dict[str, EmbeddingEntry] = {}
    embeddings = {}
    for key, entry in base.entries.items():
        if entry.spec:
            if entry.spec.initial_key in (None, *entries):
                entries[key] = entry
            continue
        points = base.full_dataset.embeddings[str(entry.name)]
        is_from_reread_files = (
            old_dataset is not None and find_equal_embedding(old_dataset.embeddings, points) is not None
        )
        matches = _find_points(points, datasets, row_indices)
        if not matches and not is_from_reread_files and (row_indices >= 0).any():
            matches = [np.where((row_indices >= 0)[:, None], points[row_indices], np.nan)]
        if matches:
            entries[key], embeddings[str(entry.name)] = entry, matches[0]
    return entries, embeddings


def _transfer_columns(
    stored_dataset: Dataset,
    old_dataset: Dataset | None,
    new_dataset: Dataset,
    joined_datasets: list[Dataset],
    row_indices: Array,
) -> pd.DataFrame:
    is_matched = row_indices >= 0
    columns = {}
    for name, values in stored_dataset.metadata.items() if is_matched.any() else ():
        file_column = None if old_dataset is None else find_equal_column(old_dataset.metadata, name, values)
        if file_column is None:
            aligned_values = values.reindex(row_indices).reset_index(drop=True)
            candidates = [dataset.metadata[name] for dataset in joined_datasets if name in dataset.metadata]
            expected = values.iloc[row_indices[is_matched]]
            columns[name] = next(
                (column for column in candidates if are_columns_equal(column[is_matched], expected)), aligned_values
            )
        elif file_column in new_dataset.metadata:
            columns[name] = new_dataset.metadata[file_column]
    return pd.DataFrame(columns, index=pd.RangeIndex(new_dataset.row_count))


def _transfer_notes(
    base: Analysis,
    old_dataset: Dataset | None,
    new_dataset: Dataset,
    joined_datasets: list[Dataset],
    entries: dict[str, EmbeddingEntry],
) -> tuple[list[str], dict[str, EmbeddingEntry]]:
    """Return the notes of `base` that apply to `new_dataset`, and `entries` with their join notes updated."""
    obsolete_notes = {note for entry in base.entries.values() for note in entry.notes}
    obsolete_notes -= {note for entry in entries.values() for note in entry.notes}
    obsolete_notes |= set(old_dataset.notes if old_dataset else ()) - set(new_dataset.notes)
    join_notes = {
        note.partition(_JOIN_NOTE_SEPARATOR)[0]: note for dataset in joined_datasets for note in dataset.notes
    }

    def update_note(note: str) -> str:
        return join_notes.get(note.partition(_JOIN_NOTE_SEPARATOR)[0], note)

    notes = [update_note(note) for note in base.full_dataset.notes if note not in obsolete_notes]
    return notes, {key: replace(entry, notes=tuple(map(update_note, entry.notes))) for key, entry in entries.items()}


def _transfer_reference(base: Analysis, dataset: Dataset) -> ReferenceConfig:
    """Return the space of `base`, if it applies to `dataset`, with a reason that holds for `dataset`."""
    if (
        has_same_values(base.full_dataset, dataset)
        and base.full_dataset.is_distance_matrix == dataset.is_distance_matrix
    ):
        return base.reference
    automatic = ReferenceConfig.from_options(dataset)
    # A range would select other columns than before.
    if base.reference.column_range:
        return automatic
    with suppress(InputError):
        reference = ReferenceConfig.from_options(dataset, **base.reference.effective_options)
        if reference != automatic:
            return replace(reference, why="the data set that it was copied from uses that space")
    return automatic
