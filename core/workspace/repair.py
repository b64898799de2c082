"""Reconstruct a stored dataset's corrupt files in memory, from a new reading of its data and from its uploads."""

from dataclasses import dataclass, replace

import pandas as pd

from dimlens.core.analysis.embedding_spec import compute_user_embedding_key
from dimlens.core.dataset import Dataset
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.formatting import format_list
from dimlens.core.workspace.dataset_directory import DatasetDirectory, build_dataset
from dimlens.core.workspace.manifest import DatasetManifest
from dimlens.core.workspace.rereading import read_added_files
from dimlens.core.workspace.schema import COLUMNS_FILE, DATA_FILE
from dimlens.core.workspace.uploads import UploadStore
from dimlens.core.workspace.verified_files import CorruptFileError


@dataclass(frozen=True)
class RepairPlan:
    """The stored dataset with its corruption repaired, and sentences on what was restored and what is lost."""

    manifest: DatasetManifest
    dataset: Dataset
    is_data_changed: bool
    messages: list[str]


def plan_repair(
    directory: DatasetDirectory, loaded_dataset: Dataset, new_manifest: DatasetManifest, uploads: UploadStore
) -> RepairPlan:
    """Return the RepairPlan for `directory`, from `loaded_dataset`. `new_manifest` replaces a lost manifest."""
    messages = []
    try:
        manifest = directory.load_manifest()
    except CorruptFileError:
        manifest = replace(
            new_manifest,
            embedding_entries=directory.recover_embedding_entries(),
            retained_upload_ids=uploads.list_upload_ids(),
        )
        messages.append("Its record is lost, so its name, space, label and settings are new. Its maps are kept.")

    data = loaded_dataset
    if not directory.files.is_readable(DATA_FILE):
        messages.append("Restores its corrupt numbers.")
    elif not _has_new_images(directory.load_data(), loaded_dataset):
        data = directory.load_data()

    user_entries = {key: entry for key, entry in manifest.embedding_entries.items() if entry.spec is None}
    corrupt_keys = [key for key in user_entries if not directory.has_user_embedding(key)]
    has_columns = directory.files.is_readable(COLUMNS_FILE)
    candidates = [loaded_dataset]
    if corrupt_keys or not has_columns:
        candidates += read_added_files(
            uploads, [origin for origin in manifest.origins if origin.is_attachment], loaded_dataset
        )

    columns: pd.DataFrame = directory.load_columns() if has_columns else candidates[-1].metadata
    if not has_columns:
        messages.append(
            f"Replaces its corrupt columns with those in its files: {format_list(list(columns)) or 'none'}."
        )

    embeddings, entries = {}, dict(manifest.embedding_entries)
    for key, entry in user_entries.items():
        name = str(entry.name)
        points = (
            _find_replacement_points(key, name, candidates)
            if key in corrupt_keys
            else directory.load_user_embedding(key)
        )
        if points is None:
            del entries[key]
            messages.append(f"Removes the corrupt map {name}, which none of its files holds. Add it again.")
        else:
            embeddings[name] = points
            messages += [f"Restores the corrupt map {name}."] if key in corrupt_keys else []
    manifest = replace(manifest, embedding_entries=entries)
    return RepairPlan(manifest, build_dataset(manifest, data, columns, embeddings), data is loaded_dataset, messages)


def _has_new_images(stored_dataset: Dataset, loaded_dataset: Dataset) -> bool:
    """Return whether `loaded_dataset` has image files or an image shape that `stored_dataset` lacks."""
    has_new_files = loaded_dataset.images is not None and stored_dataset.images is None
    return has_new_files or loaded_dataset.image_shape not in (None, stored_dataset.image_shape)


def _find_replacement_points(key: str, name: str, candidates: list[Dataset]) -> Array | None:
    """Return the points that hash to `key`. A key of format 1 is no hash, so that embedding is found by `name`."""
    for candidate in candidates:
        for candidate_name, points in candidate.embeddings.items():
            is_format_1_match = candidate_name == name and len(key) < len(compute_user_embedding_key(name, points))
            if is_format_1_match or key in (
                compute_user_embedding_key(name, points),
                compute_user_embedding_key(candidate_name, points),
            ):
                return points
    return None
