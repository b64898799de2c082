"""Uploaded files, kept under the hash of their content, and the drafts that group them before a run."""

import hashlib
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import IO

from dimlens.core import inputs
from dimlens.core.dataset import Dataset
from dimlens.core.errors import InputError
from dimlens.core.utils.hashing import DIGEST_LENGTH, compute_digest, is_digest
from dimlens.core.utils.memory import SizeBoundedLRUCache
from dimlens.core.workspace import schema
from dimlens.core.workspace.files import (
    atomic_write_private,
    is_older_than,
    make_temporary_path,
    read_json,
    remove_path,
    retry_on_permission_error,
    write_json,
)
from dimlens.core.workspace.manifest import ImportDraft

# The retention period of an upload that no dataset refers to.
MAX_UNUSED_AGE_SECONDS = 7 * 24 * 3600
_CHUNK_BYTES = 2**20


class UploadStore:
    def __init__(self, directory: Path, memory_cache: SizeBoundedLRUCache) -> None:
        self.directory = directory
        self._memory_cache = memory_cache

    def save_upload(self, stream: IO[bytes], byte_count: int) -> str:
        """Copy `byte_count` bytes from `stream` to disk, in chunks, and return the upload id."""
        hasher = hashlib.sha256()
        temporary_path = make_temporary_path(self.directory)
        with atomic_write_private(temporary_path) as file:
            while chunk := stream.read(_CHUNK_BYTES):
                hasher.update(chunk)
                file.write(chunk)
            if file.tell() != byte_count:
                raise InputError(
                    f"The upload was interrupted after {file.tell():,} of {byte_count:,} bytes. Upload the file again."
                )
        upload_id = hasher.hexdigest()[:DIGEST_LENGTH]
        retry_on_permission_error(Path.replace, temporary_path, self.directory / upload_id)
        return upload_id

    def get_file_path(self, file: dict[str, str]) -> Path:
        if "path" in file:
            return Path(file["path"])
        if not (is_digest(file["upload"]) and (self.directory / file["upload"]).is_file()):
            raise InputError(f"{file['name']} is no longer in the workspace. Upload it again.")
        return self.directory / file["upload"]

    def save_draft(self, draft: ImportDraft) -> str:
        document = schema.encode_draft(draft)
        draft_id = compute_digest(document)
        write_json(self.directory / schema.get_draft_file(draft_id), document, durable=False)
        return draft_id

    def load_draft(self, draft_id: object) -> ImportDraft:
        if is_digest(draft_id) and _is_draft(path := self.directory / schema.get_draft_file(str(draft_id))):
            return schema.decode_draft(read_json(path))
        raise InputError(f"The files of import draft {draft_id!r} are no longer in the workspace. Upload them again.")

    def read_preview(self, draft: ImportDraft, base: Dataset | None = None) -> inputs.ImportPreview:
        """Return the preview of `draft`, joined to `base` if given. Parsed files are cached across read options.

        Raise InputError if a file cannot be parsed. Other errors are reported in the preview.
        """
        input_files = [inputs.InputFile(self.get_file_path(file), file["name"]) for file in draft.files]
        # The cache key includes modification times, because a local file can be overwritten.
        modification_times = [
            input_file.path.exists() and input_file.path.stat().st_mtime_ns for input_file in input_files
        ]

        def parse_files() -> inputs.ParsedFiles:
            for file in draft.files:
                self._check_upload(file)
            return inputs.parse_files(input_files)

        def build_preview() -> inputs.ImportPreview:
            return inputs.preview_dataset(
                self._memory_cache.get_or_compute(key, parse_files), inputs.ReadOptions(**draft.read_options), base
            )

        key = compute_digest(draft.files, modification_times)
        return (
            build_preview()
            if base
            else self._memory_cache.get_or_compute(compute_digest(key, draft.read_options), build_preview)
        )

    def clear_previews(self) -> None:
        """Free the memory of the parsed files, which can be several times that of the dataset."""
        self._memory_cache.clear()

    def _check_upload(self, file: dict[str, str]) -> None:
        if "upload" in file and not _is_upload(self.get_file_path(file)):
            raise InputError(f"The stored copy of {file['name']} is corrupt. Upload it again.")

    def list_upload_ids(self) -> list[str]:
        return sorted(path.name for path in self.directory.iterdir() if is_digest(path.name))

    def count_bytes(self, upload_ids: Collection[str]) -> int:
        return sum(path.stat().st_size for upload_id in upload_ids if (path := self.directory / upload_id).exists())

    def is_newer_than(self, upload_id: str, other_path: Path) -> bool:
        path = self.directory / upload_id
        return path.exists() and other_path.exists() and path.stat().st_mtime_ns > other_path.stat().st_mtime_ns

    def remove_uploads(self, upload_ids: Collection[str]) -> None:
        for upload_id in upload_ids:
            remove_path(self.directory / upload_id)

    def remove_unused_files(self, used_ids: Collection[str]) -> None:
        """Delete the expired drafts and uploads that are not in `used_ids`.

        A file whose name is not its content hash belongs to the user, and is kept.
        """
        for path in self.directory.iterdir():
            is_expired = (
                is_digest(path.stem) and path.name not in used_ids and is_older_than(path, MAX_UNUSED_AGE_SECONDS)
            )
            if is_expired and path.is_file() and (_is_upload(path) or _is_draft(path)):
                remove_path(path)


def _is_upload(path: Path) -> bool:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:DIGEST_LENGTH] == path.name


def _is_draft(path: Path) -> bool:
    with suppress(FileNotFoundError, ValueError):
        return path.name == schema.get_draft_file(path.stem) and compute_digest(read_json(path)) == path.stem
    return False
