"""The directory of one stored dataset. schema.py defines its files.

Every file has a checksum. The manifest, the columns and the user embeddings cannot be recomputed or read from the data
file, so each has a backup copy, which is read if the primary copy is corrupt.
"""

import io
import logging
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from dimlens.core.analysis.embedding_spec import EmbeddingEntry, EmbeddingSpec
from dimlens.core.dataset import Dataset
from dimlens.core.preprocessing.reference import ReferenceConfig
from dimlens.core.projections import Projection
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.formatting import deduplicate_names
from dimlens.core.utils.hashing import is_digest
from dimlens.core.utils.memory import SizeBoundedLRUCache
from dimlens.core.workspace import schema
from dimlens.core.workspace.files import (
    is_temporary_file,
    read_json,
    remove_path,
)
from dimlens.core.workspace.manifest import DatasetManifest
from dimlens.core.workspace.schema import COLUMNS_FILE, DATA_FILE, EMBEDDINGS_DIRECTORY, MANIFEST_FILE
from dimlens.core.workspace.verified_files import READ_ERRORS, CorruptFileError, UnreadableFileError, VerifiedFiles

log = logging.getLogger("dimlens")


class DatasetDirectory:
    def __init__(self, path: Path, memory_cache: SizeBoundedLRUCache) -> None:
        self.path = path
        self.id = path.name
        self._memory_cache = memory_cache
        self.files = VerifiedFiles(path, memory_cache)

    def get_content_markers(self) -> list[Path]:
        return [path for path in self.path.glob(f"*{schema.CONTENT_SUFFIX}") if is_digest(path.stem)]

    def get_content_marker(self, content_id: str) -> Path:
        return self.path / f"{content_id}{schema.CONTENT_SUFFIX}"

    def is_dataset(self) -> bool:
        """Return whether the directory holds a dataset: a content marker, a manifest or a data file."""
        if not (is_digest(self.id) and self.path.is_dir()):
            return False
        with suppress(UnreadableFileError):
            if self.get_content_markers() or self.find_manifest() or self.files.is_readable(DATA_FILE):
                return True
        with suppress(*READ_ERRORS, OSError):
            return schema.is_format_1_manifest(read_json(self.path / MANIFEST_FILE))
        return False

    def synchronize_backups(self) -> None:
        """Replace each corrupt or missing copy of a file with its intact copy. The caller holds the workspace lock."""
        try:
            entries = self.load_manifest().embedding_entries
        except CorruptFileError, UnreadableFileError:
            entries = {}
        embedding_files = [schema.get_embedding_file(key) for key, entry in entries.items() if entry.spec is None]
        for file in (COLUMNS_FILE, *embedding_files, MANIFEST_FILE):
            self.files.synchronize_backup(file)

    def describe_corruption(self, max_file_bytes: int) -> str | None:
        """Return the first corrupt file's error, or None. Files above `max_file_bytes` are verified when opened."""
        try:
            embedding_files = [
                schema.get_embedding_file(key)
                for key, entry in self.load_manifest().embedding_entries.items()
                if entry.spec is None
            ]
            for file in (DATA_FILE, COLUMNS_FILE, *embedding_files):
                _, _, byte_count, _ = self.files.get_file_signature(file)
                if byte_count <= max_file_bytes and not self.files.is_readable(file):
                    self.files.load_file(file)
        except (CorruptFileError, UnreadableFileError) as error:
            return str(error)
        return None

    def delete_files(self) -> None:
        """Delete the files that the schema names, and the directories that are then empty."""
        markers = self.get_content_markers()
        for path in [*filter(is_temporary_file, self.path.rglob("*")), self.path / schema.FORMAT_1_COLUMNS_FILE]:
            remove_path(path)
        for directory in (self.files.backup_path, self.path):
            paths = [directory / file for file in (MANIFEST_FILE, DATA_FILE, COLUMNS_FILE)]
            for path in (*paths, *_list_embedding_files(directory)):
                remove_path(path)
        # Markers are deleted last, so that a dataset whose deletion was interrupted stays listed and can be deleted.
        for path in markers:
            remove_path(path)
        for directory in (
            self.files.backup_path / EMBEDDINGS_DIRECTORY,
            self.files.backup_path,
            self.path / EMBEDDINGS_DIRECTORY,
            self.path,
        ):
            with suppress(OSError):
                directory.rmdir()

    # The manifest

    def load_manifest(self) -> DatasetManifest:
        return self.files.load_file(MANIFEST_FILE)

    def find_manifest(self) -> DatasetManifest | None:
        """Return the manifest, or None if both of its copies are corrupt or unreadable."""
        try:
            return self.load_manifest()
        except CorruptFileError, UnreadableFileError:
            return None

    def save_manifest(self, manifest: DatasetManifest) -> None:
        self.files.save_file(MANIFEST_FILE, schema.encode_manifest(manifest), backup=True)

    # The data and the metadata columns

    def load_dataset(self, manifest: DatasetManifest) -> Dataset:
        embeddings = {
            str(entry.name): self.load_user_embedding(key)
            for key, entry in manifest.embedding_entries.items()
            if entry.spec is None
        }
        return build_dataset(manifest, self.load_data(), self.load_columns(), embeddings)

    def load_data(self) -> Dataset:
        """Return the immutable fields of the dataset from DATA_FILE, decoded by `schema.decode_data`."""
        return self._memory_cache.get_or_compute(
            self.files.get_file_signature(DATA_FILE), lambda: schema.decode_data(self.files.load_file(DATA_FILE))
        )

    def save_data(self, dataset: Dataset) -> None:
        self.files.save_file(DATA_FILE, schema.encode_data(dataset))

    def load_columns(self) -> pd.DataFrame:
        def read_columns() -> pd.DataFrame:
            content = self.files.load_file(COLUMNS_FILE)
            with self.files.translate_read_errors(COLUMNS_FILE):
                return pd.read_parquet(io.BytesIO(schema.decode_columns(content)))

        return self._memory_cache.get_or_compute(self.files.get_file_signature(COLUMNS_FILE), read_columns)

    def save_columns(self, parquet: bytes) -> None:
        self.files.save_file(COLUMNS_FILE, schema.encode_columns(parquet), backup=True)

    # Embeddings. `get` and `__setitem__` implement the KeyValueStore protocol for `Analysis.projection_store`.

    def load_user_embedding(self, key: str) -> Array:
        file = schema.get_embedding_file(key)
        return self._memory_cache.get_or_compute(
            self.files.get_file_signature(file), lambda: schema.decode_points(self.files.load_file(file))
        )

    def has_user_embedding(self, key: str) -> bool:
        return self.files.is_readable(schema.get_embedding_file(key))

    def save_user_embedding(self, key: str, name: str, points: Array) -> None:
        self.files.save_file(schema.get_embedding_file(key), schema.encode_user_embedding(name, points), backup=True)

    def get(self, projection_key: tuple[str, ReferenceConfig]) -> tuple[EmbeddingSpec, Projection] | None:
        def read_projection() -> tuple[Any, Projection]:
            content = self.files.load_file(file)
            entry = schema.decode_embedding_entry(content)
            return entry and entry.spec, schema.decode_projection(content)

        if not (self.path / (file := schema.get_projection_file(*projection_key))).exists():
            return None
        try:
            return self._memory_cache.get_or_compute(self.files.get_file_signature(file), read_projection)
        except CorruptFileError:
            log.warning("The map %s was corrupt, and will be computed again.", self.path / file)
            return None

    def __setitem__(self, projection_key: tuple[str, ReferenceConfig], value: tuple[EmbeddingSpec, Projection]) -> None:
        self.files.save_file(schema.get_projection_file(*projection_key), schema.encode_projection(*value))

    def remove_embedding(self, key: str, entry: EmbeddingEntry) -> None:
        """Delete the files of `entry`. A computed embedding has one for each reference space."""
        for path in (*_list_embedding_files(self.files.backup_path), *_list_embedding_files(self.path)):
            if path.stem.startswith(f"{entry.spec.key}-") if entry.spec else path.stem == key:
                remove_path(path)

    def iter_embedding_files(self) -> Iterator[tuple[str, schema.Document]]:
        """Yield the stem and the content of each readable embedding file, oldest first."""
        for path in sorted(_list_embedding_files(self.path), key=lambda path: path.stat().st_mtime_ns):
            with suppress(CorruptFileError):
                yield path.stem, self.files.load_file(schema.get_embedding_file(path.stem))

    def recover_embedding_entries(self) -> dict[str, EmbeddingEntry]:
        """Return the entries that the embedding files describe, oldest first, to rebuild a lost manifest."""
        entries = {}
        for stem, content in self.iter_embedding_files():
            if entry := schema.decode_embedding_entry(content):
                entries[entry.spec.key if entry.spec else stem] = entry
        # A file keeps the name that its embedding was added under, which a rename frees for another.
        user_keys = [key for key, entry in entries.items() if entry.spec is None]
        names = deduplicate_names(str(entries[key].name) for key in user_keys)
        return entries | {key: replace(entries[key], name=name) for key, name in zip(user_keys, names, strict=True)}


def build_dataset(
    manifest: DatasetManifest, data: Dataset, columns: pd.DataFrame, embeddings: dict[str, Array]
) -> Dataset:
    """Return the Dataset `data` with `columns`, `embeddings` and the fields stored in `manifest`."""
    return replace(
        data,
        name=manifest.name,
        id_column=manifest.id_column,
        is_distance_matrix=manifest.is_distance_matrix,
        notes=manifest.notes,
        # Parquet does not store the row count of a table without columns.
        metadata=columns.reindex(range(manifest.row_count)),
        label_column=manifest.label_column if manifest.label_column in columns else None,
        hover_columns=[name for name in manifest.hover_columns if name in columns],
        embeddings=embeddings,
    )


def _list_embedding_files(directory: Path) -> list[Path]:
    return [
        path
        for path in (directory / EMBEDDINGS_DIRECTORY).glob("*")
        if schema.EMBEDDING_FILE_PATTERN.fullmatch(path.name)
    ]


def to_parquet_bytes(columns: pd.DataFrame) -> bytes:
    """Return `columns` as Parquet. A Parquet column has one type, so a mixed-type column is converted to text."""
    parquet_columns = columns.reset_index(drop=True)
    for name, column in columns.items():
        values = column.cat.categories if isinstance(column.dtype, pd.CategoricalDtype) else column
        if pd.api.types.infer_dtype(values).startswith("mixed"):
            parquet_columns[name] = parquet_columns[name].astype(object).map(str, na_action="ignore")
    return parquet_columns.to_parquet(index=False)
