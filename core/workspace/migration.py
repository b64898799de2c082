"""Convert a dataset to the current format, in place and under the same id, so that its links keep working.

Format 1 had no checksum on the manifest and the columns, kept the user embeddings in the data file, and stored a
computed embedding under its key alone. Format 2 had no backup copies; the keys that its manifest lacks are optional.
New files are written first and old ones removed last, so an interrupted migration runs again.
"""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from dimlens.core.workspace import schema
from dimlens.core.workspace.dataset_directory import DatasetDirectory
from dimlens.core.workspace.files import read_json, remove_path
from dimlens.core.workspace.verified_files import CorruptFileError, UnreadableFileError


def migrate_dataset(directory: DatasetDirectory) -> None:
    """Migrate the intact files in `directory`, and leave corrupt ones unchanged."""
    if (directory.path / schema.FORMAT_1_COLUMNS_FILE).exists() or not directory.get_content_markers():
        with suppress(UnreadableFileError):  # it runs again at the next start
            _migrate_format_1(directory)
    if not (directory.files.backup_path / schema.MANIFEST_FILE).exists():
        directory.synchronize_backups()


def _migrate_format_1(directory: DatasetDirectory) -> None:
    columns_path = directory.path / schema.FORMAT_1_COLUMNS_FILE
    if columns_path.exists():
        directory.save_columns(columns_path.read_bytes())
    with suppress(CorruptFileError):
        for key, (name, points) in schema.decode_format_1_embeddings(
            directory.files.load_file(schema.DATA_FILE)
        ).items():
            directory.save_user_embedding(key, name, points)
    with suppress(FileNotFoundError, ValueError, TypeError, KeyError):
        _migrate_format_1_manifest(directory)
    if (manifest := directory.find_manifest()) is None:
        _convert_to_user_embeddings(directory)
    with suppress(CorruptFileError):
        data = directory.load_data()
        is_square = data.values.shape[0] == data.values.shape[1]
        data = replace(data, is_distance_matrix=manifest.is_distance_matrix if manifest else is_square)
        directory.get_content_marker(schema.compute_content_id(data)).touch(0o600)
    for key, entry in manifest.embedding_entries.items() if manifest else ():
        if entry.spec:
            remove_path(directory.path / schema.get_embedding_file(key))
    remove_path(columns_path)


def _migrate_format_1_manifest(directory: DatasetDirectory) -> None:
    document = read_json(directory.path / schema.MANIFEST_FILE)
    if not schema.is_format_1_manifest(document):
        return
    manifest = schema.decode_format_1_manifest(document)
    for key, entry in manifest.embedding_entries.items():
        if entry.spec:
            with suppress(CorruptFileError):  # A corrupt computed embedding is recomputed.
                projection = schema.decode_projection(directory.files.load_file(schema.get_embedding_file(key)))
                directory[entry.spec.key, manifest.reference] = entry.spec, projection
    directory.save_manifest(manifest)


def _convert_to_user_embeddings(directory: DatasetDirectory) -> None:
    """Store computed embeddings as user embeddings, as their seed and reference space are lost with the manifest."""
    for stem, content in directory.iter_embedding_files():
        if schema.decode_embedding_entry(content) is None:
            directory.save_user_embedding(stem, stem, np.asarray(schema.decode_points(content)))
