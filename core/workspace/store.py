"""The Workspace class, which stores, opens, edits and deletes analyses under an interprocess lock."""

import os
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import diskcache
from filelock import BaseFileLock, FileLock
from platformdirs import user_data_path

from dimlens.core.analysis import Analysis
from dimlens.core.analysis.edits import AnalysisEdit
from dimlens.core.analysis.embedding_spec import compute_user_embedding_key
from dimlens.core.dataset import Dataset
from dimlens.core.errors import InputError
from dimlens.core.inputs import ImportPreview
from dimlens.core.preprocessing.reference import ReferenceConfig
from dimlens.core.utils.hashing import compute_digest, is_digest
from dimlens.core.utils.memory import SizeBoundedLRUCache
from dimlens.core.workspace import loading, migration, schema
from dimlens.core.workspace.dataset_directory import DatasetDirectory, to_parquet_bytes
from dimlens.core.workspace.files import is_older_than, is_temporary_file, read_json, remove_path, write_json
from dimlens.core.workspace.loading import LoadPlan
from dimlens.core.workspace.manifest import DatasetManifest, ImportDraft
from dimlens.core.workspace.merging import LoadRequest
from dimlens.core.workspace.results import MAX_CACHE_BYTES, DiskResultStore, clear_corrupt_cache
from dimlens.core.workspace.schema import FORMAT_VERSION
from dimlens.core.workspace.uploads import UploadStore

_DIRECTORIES = (schema.DATASETS_DIRECTORY, schema.UPLOADS_DIRECTORY, schema.CACHE_DIRECTORY, schema.LOCKS_DIRECTORY)
_CACHES = (schema.RESULT_CACHE, schema.CALLBACK_CACHE)
_PRIVATE_MODE = 0o700
# The minimum age for deleting a temporary file, as another process may still be writing a newer one.
_TEMPORARY_FILE_MAX_AGE_SECONDS = 3600
# Per-process limits of the in-memory caches: datasets with their derived structures, and decoded results.
MAX_DATA_MEMORY_BYTES = 256 * 2**20
MAX_RESULT_MEMORY_BYTES = 256 * 2**20
# `list_datasets` verifies the checksums of files up to this size.
_MAX_VERIFIED_FILE_BYTES = 32 * 2**20


@dataclass(frozen=True)
class DatasetSummary:
    """An entry of the dataset list. `manifest` is None if that file is corrupt."""

    id: str
    manifest: DatasetManifest | None
    corruption_message: str | None
    # The disk usage in bytes of the dataset's table, embeddings and uploads.
    byte_count: int


def get_workspace() -> Workspace:
    """Return the workspace in $DIMLENS_HOME, or by default in the user's data directory."""
    home_directory = os.environ.get("DIMLENS_HOME")
    return _open_workspace(
        Path(home_directory).expanduser().absolute() if home_directory else user_data_path("dimlens", appauthor=False)
    )


@cache
def _open_workspace(root: Path) -> Workspace:
    return Workspace(root)


class Workspace:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.memory_cache = SizeBoundedLRUCache(MAX_DATA_MEMORY_BYTES)
        self._decoded_cache = SizeBoundedLRUCache(MAX_RESULT_MEMORY_BYTES)
        self.uploads = UploadStore(root / schema.UPLOADS_DIRECTORY, SizeBoundedLRUCache(MAX_DATA_MEMORY_BYTES))
        try:
            format_version = self._read_format_version()
            self._create_directories()
            if format_version != FORMAT_VERSION:
                write_json(root / schema.MARKER_FILE, schema.encode_marker())
            with self.get_lock():
                for directory in self._list_directories():
                    migration.migrate_dataset(directory)
        except OSError as error:
            raise InputError(
                f"The workspace {root} cannot be used: {error.strerror}. Set DIMLENS_HOME to a writable directory."
            ) from error

    def _read_format_version(self) -> int | None:
        marker_path = self.root / schema.MARKER_FILE
        try:
            format_version = schema.decode_marker(read_json(marker_path))
        except FileNotFoundError:
            return None
        except (ValueError, TypeError, KeyError) as error:
            raise InputError(
                f"{marker_path} is corrupt, or belongs to another program. If dimlens wrote it, delete that file and "
                "start again. Otherwise set DIMLENS_HOME to another directory."
            ) from error
        if format_version > FORMAT_VERSION:
            raise InputError(
                f"The workspace {self.root} has format {format_version}, but this dimlens reads up to format "
                f"{FORMAT_VERSION}. Upgrade dimlens, or set DIMLENS_HOME to another directory."
            )
        return format_version

    def _create_directories(self) -> None:
        """Create missing directories with mode 0700. Existing directories keep their mode, except for an empty root."""
        self.root.mkdir(_PRIVATE_MODE, parents=True, exist_ok=True)
        if not any(self.root.iterdir()):
            self.root.chmod(_PRIVATE_MODE)
        for name in _DIRECTORIES:
            (self.root / name).mkdir(_PRIVATE_MODE, exist_ok=True)
        for name in _CACHES:
            (self.root / schema.CACHE_DIRECTORY / name).mkdir(_PRIVATE_MODE, exist_ok=True)

    @cached_property
    def disk_cache(self) -> diskcache.Cache:
        directory = self.root / schema.CACHE_DIRECTORY / schema.RESULT_CACHE
        return diskcache.Cache(str(directory), size_limit=MAX_CACHE_BYTES, tag_index=True)

    def get_result_cache(self, dataset_id: str) -> DiskResultStore:
        return DiskResultStore(self.disk_cache, self._decoded_cache, dataset_id)

    def get_lock(self, name: str = "editing") -> BaseFileLock:
        """Return the interprocess lock called `name`. The default lock guards changes to datasets."""
        return FileLock(self.root / schema.LOCKS_DIRECTORY / f"{name}.lock")

    def _get_directory(self, dataset_id: str) -> DatasetDirectory:
        return DatasetDirectory(self.root / schema.DATASETS_DIRECTORY / dataset_id, self.memory_cache)

    def _list_directories(self) -> list[DatasetDirectory]:
        names = sorted(path.name for path in (self.root / schema.DATASETS_DIRECTORY).iterdir())
        return [directory for directory in map(self._get_directory, names) if directory.is_dataset()]

    def _require_directory(self, dataset_id: object) -> DatasetDirectory:
        if not (is_digest(dataset_id) and (directory := self._get_directory(str(dataset_id))).is_dataset()):
            raise InputError(f"The data set {dataset_id!r} is not in the workspace. Choose one on the Data page.")
        return directory

    # Reading

    def load_manifest(self, dataset_id: object) -> DatasetManifest:
        return self._require_directory(dataset_id).load_manifest()

    def open_analysis(self, dataset_id: object, **overrides: Any) -> Analysis:
        """Return the stored Analysis, which threads share. `overrides` replaces fields of its manifest."""
        directory = self._require_directory(dataset_id)
        manifest = replace(directory.load_manifest(), **overrides)
        cache_key = (
            compute_digest(manifest, list(manifest.embedding_entries)),
            directory.files.get_file_signature(schema.DATA_FILE),
            directory.files.get_file_signature(schema.COLUMNS_FILE),
        )
        return self.memory_cache.get_or_compute(cache_key, lambda: self._build_analysis(directory, manifest))

    def _build_analysis(self, directory: DatasetDirectory, manifest: DatasetManifest) -> Analysis:
        return Analysis(
            directory.load_dataset(manifest),
            manifest.reference,
            manifest.settings,
            manifest.embedding_entries,
            dataset_id=directory.id,
            result_store=self.get_result_cache(directory.id),
            projection_store=directory,
            memory_cache=self.memory_cache,
        )

    def list_datasets(self) -> list[DatasetSummary]:
        """Return a summary of each dataset: those with a corrupt manifest first, then the newest first."""
        summaries = []
        for directory in self._list_directories():
            manifest = directory.find_manifest()
            byte_count = self.uploads.count_bytes(_collect_upload_ids([manifest]))
            for path in directory.path.rglob("*.*"):
                with suppress(FileNotFoundError):
                    byte_count += path.stat().st_size
            corruption_message = directory.describe_corruption(_MAX_VERIFIED_FILE_BYTES)
            summaries.append(DatasetSummary(directory.id, manifest, corruption_message, byte_count))
        return sorted(
            summaries,
            key=lambda summary: (summary.manifest is None, summary.manifest and summary.manifest.added_at),
            reverse=True,
        )

    def read_draft(self, draft: ImportDraft) -> ImportPreview:
        """Return the ImportPreview of `draft`. An attachment is joined to the rows of its stored base dataset."""
        if not draft.is_attachment:
            return self.uploads.read_preview(draft)
        # Without the stored embeddings, the reader leaves the naming of new ones to `merge_request`.
        base = replace(self.open_analysis(draft.base_dataset_id).full_dataset, embeddings={})
        return self.uploads.read_preview(draft, base)

    # Changes

    def plan_load(self, request: LoadRequest) -> LoadPlan:
        """Return the LoadPlan that `execute_load` would execute for `request`, without writing any file."""
        origin = request.origin
        base = self._require_directory(origin.base_dataset_id) if origin and origin.base_dataset_id else None
        if base and origin and origin.is_attachment:
            directory, base = base, None
        else:
            directory = self._find_directory(request, base)
        stored_names = [
            manifest.name
            for stored_directory in self._list_directories()
            if (manifest := stored_directory.find_manifest())
        ]
        return loading.plan_load(request, directory, base, self.uploads, stored_names)

    def execute_load(self, request: LoadRequest) -> LoadPlan:
        """Store `request.dataset`, or merge it into a stored dataset with the same data. Return the LoadPlan."""
        with self.get_lock():
            plan = self.plan_load(request)
            directory, dataset = plan.directory, plan.analysis.full_dataset
            try:
                directory.path.mkdir(_PRIVATE_MODE, exist_ok=True)
                if plan.is_data_changed:
                    directory.get_content_marker(schema.compute_content_id(dataset)).touch(0o600)
                    directory.save_data(dataset)
                _save_analysis(directory, plan.manifest, plan.analysis, are_columns_changed=True)
                directory.synchronize_backups()
            except BaseException:
                if plan.is_new:
                    directory.delete_files()
                raise
        self.uploads.clear_previews()
        return plan

    def add_dataset(
        self, dataset: Dataset, reference: ReferenceConfig | None = None, origin: ImportDraft | None = None
    ) -> str:
        """Store `dataset`, with the reference space `reference` if given, and return its dataset id."""
        plan = self.execute_load(LoadRequest(dataset, default_reference=reference, origin=origin))
        if reference is not None and reference != plan.analysis.reference:
            self.edit_analysis(plan.directory.id, lambda analysis: replace(analysis, reference=reference))
        return plan.directory.id

    def _find_directory(self, request: LoadRequest, base: DatasetDirectory | None) -> DatasetDirectory:
        """Return the directory for `request.dataset`. Format 1 stored the same data once per reference space."""

        def rank_directory(directory: DatasetDirectory) -> tuple[bool, bool]:
            manifest = directory.find_manifest()
            has_same_reference = manifest is not None and manifest.reference == request.default_reference
            return base is not None and directory.id == base.id, has_same_reference

        content_id = request.get_or_compute("content_id", lambda: schema.compute_content_id(request.dataset))
        matches = [
            directory for directory in self._list_directories() if directory.get_content_marker(content_id).exists()
        ]
        return max(matches, key=rank_directory, default=self._get_directory(content_id))

    def edit_analysis(self, dataset_id: object, edit: AnalysisEdit) -> None:
        """Apply `edit` to the Analysis of `dataset_id` under the lock, and store the result unless `edit` raises."""
        with self.get_lock():
            directory = self._require_directory(dataset_id)
            manifest = directory.load_manifest()
            original_analysis = self._build_analysis(directory, manifest)
            edited_analysis = edit(original_analysis)
            edited_analysis.data.check_size_limits()
            are_columns_changed = edited_analysis.full_dataset.metadata is not original_analysis.full_dataset.metadata
            _save_analysis(directory, manifest, edited_analysis, are_columns_changed)

    def save_task_requests(self, dataset_id: object, **requests: Any) -> None:
        directory = self._require_directory(dataset_id)
        with self.get_lock():
            manifest = directory.load_manifest()
            directory.save_manifest(replace(manifest, requested_tasks=manifest.requested_tasks | requests))

    def delete_dataset(self, dataset_id: object) -> None:
        """Delete the dataset's files and cached results, and the uploads that no other dataset can refer to."""
        directory = self._require_directory(dataset_id)
        with self.get_lock():
            upload_ids = _collect_upload_ids([directory.find_manifest()])
            manifest_path = directory.path / schema.MANIFEST_FILE
            # An import preview may be using a repeated upload of the same file. An unused upload expires later.
            upload_ids = {
                upload_id for upload_id in upload_ids if not self.uploads.is_newer_than(upload_id, manifest_path)
            }
            directory.delete_files()
            if (used_ids := self._find_used_upload_ids()) is not None:
                self.uploads.remove_uploads(upload_ids - used_ids)
        self.disk_cache.evict(directory.id, retry=True)
        self.memory_cache.clear()
        self._decoded_cache.clear()

    def _find_used_upload_ids(self) -> set[str] | None:
        """Return the ids of the referenced uploads, or None if a corrupt manifest makes that set unknown."""
        manifests = [directory.find_manifest() for directory in self._list_directories()]
        if not all(manifests):
            return None
        return _collect_upload_ids(manifests) | {
            upload_id for manifest in manifests if manifest for upload_id in manifest.retained_upload_ids
        }

    def run_maintenance(self) -> None:
        """Restore files from backups, and remove corrupt caches, temporary files and expired uploads, at startup."""
        for name in _CACHES:
            clear_corrupt_cache(self.root / schema.CACHE_DIRECTORY / name)
        for name in _DIRECTORIES:
            for path in filter(is_temporary_file, (self.root / name).rglob("*")):
                if is_older_than(path, _TEMPORARY_FILE_MAX_AGE_SECONDS):
                    remove_path(path)
        with self.get_lock():
            for directory in self._list_directories():
                directory.synchronize_backups()
            if (used_ids := self._find_used_upload_ids()) is not None:
                self.uploads.remove_unused_files(used_ids)


def _collect_upload_ids(manifests: list[DatasetManifest | None]) -> set[str]:
    return {
        upload_id
        for manifest in manifests
        if manifest
        for origin in manifest.origins
        for upload_id in origin.upload_ids
    }


def _save_analysis(
    directory: DatasetDirectory, manifest: DatasetManifest, analysis: Analysis, are_columns_changed: bool
) -> None:
    """Write the differences between `manifest` and `analysis`: new files, then the manifest, then deletions."""
    dataset = analysis.full_dataset
    now = datetime.now(UTC).isoformat()
    entries = {}
    for key, entry in analysis.entries.items():
        entries[key] = entry if key in manifest.embedding_entries or entry.added_at else replace(entry, added_at=now)
        if entry.spec is None and not directory.has_user_embedding(key):
            directory.save_user_embedding(key, str(entry.name), dataset.embeddings[str(entry.name)])
    if are_columns_changed:
        directory.save_columns(to_parquet_bytes(dataset.metadata))
    removed_entries = {key: entry for key, entry in manifest.embedding_entries.items() if key not in entries}
    removed_names = {
        key: name for key, name in manifest.removed_embedding_names.items() if name not in dataset.embeddings
    }
    for key, entry in removed_entries.items():
        if entry.spec is None:
            name = str(entry.name)
            removed_names[compute_user_embedding_key(name, directory.load_user_embedding(key))] = name
    updated_manifest = replace(
        manifest,
        name=dataset.name,
        label_column=dataset.label_column,
        hover_columns=dataset.hover_columns,
        notes=dataset.notes,
        reference=analysis.reference,
        settings=analysis.settings,
        embedding_entries=entries,
        removed_embedding_names=removed_names,
    )
    directory.save_manifest(updated_manifest)
    for key, entry in removed_entries.items():
        directory.remove_embedding(key, entry)
