"""Checksummed files in one directory. A corrupt or unreadable file is read from its backup copy, if it has one."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dimlens.core.errors import InputError
from dimlens.core.utils.memory import SizeBoundedLRUCache
from dimlens.core.workspace import archive, schema
from dimlens.core.workspace.files import (
    atomic_write_private,
    read_json,
    retry_on_permission_error,
    write_json,
)
from dimlens.core.workspace.schema import COLUMNS_FILE, DATA_FILE, MANIFEST_FILE

_FILE_DESCRIPTIONS = {
    MANIFEST_FILE: "its name, settings and list of maps",
    DATA_FILE: "its numbers",
    COLUMNS_FILE: "its labels and other columns",
}
READ_ERRORS = (archive.CorruptArchiveError, FileNotFoundError, ValueError, TypeError, KeyError, AttributeError)
log = logging.getLogger("dimlens")


class CorruptFileError(InputError):
    """A stored file that cannot be computed again is missing, or fails its checksum."""


class UnreadableFileError(InputError):
    """The operating system cannot read a stored file. It may be intact, so it must not be repaired or deleted."""


class VerifiedFiles:
    def __init__(self, path: Path, memory_cache: SizeBoundedLRUCache) -> None:
        self.path = path
        self.backup_path = path / schema.BACKUP_DIRECTORY
        self._memory_cache = memory_cache

    @contextmanager
    def translate_read_errors(self, file: str) -> Iterator[None]:
        try:
            yield
        except READ_ERRORS as error:
            raise CorruptFileError(
                f"The stored file {file}, which holds {_FILE_DESCRIPTIONS.get(file, 'one of your maps')}, is "
                f"{'missing' if isinstance(error, FileNotFoundError) else 'corrupt'}. "
                "Load the same data again to repair it. Its other files are kept."
            ) from error

    def get_file_signature(self, file: str) -> tuple[Any, ...]:
        """Return a cache key that changes whenever `file` does: its path, modification time, size and inode."""
        path, status = self._read_either_copy(file, lambda path: (path, path.stat()))
        return path, status.st_mtime_ns, status.st_size, status.st_ino

    def load_file(self, file: str) -> Any:
        """Return the content of `file`, or of its backup copy if it is corrupt."""
        return self._read_either_copy(file, _read_file)

    def _read_either_copy[T](self, file: str, read: Callable[[Path], T]) -> T:
        """Return `read` of the primary copy, or else of the backup. Raise UnreadableFileError if one may be intact."""
        errors = {}
        for path in (self.path / file, self.backup_path / file):
            try:
                return read(path)
            except (*READ_ERRORS, OSError) as error:
                errors[path] = error
        for path, cause in errors.items():
            if isinstance(cause, OSError) and not isinstance(cause, FileNotFoundError):
                raise UnreadableFileError(
                    f"The stored file {path} cannot be read: {cause.strerror}. "
                    "Check its permissions and its disk, then try again."
                ) from cause
        with self.translate_read_errors(file):
            raise errors[self.path / file]

    def is_readable(self, file: str) -> bool:
        try:
            return self._memory_cache.get_or_compute(
                ("readable", self.get_file_signature(file)), lambda: bool(self.load_file(file))
            )
        except CorruptFileError:
            return False

    def save_file(self, file: str, content: schema.Document, *, backup: bool = False) -> None:
        # The backup is written first, so that it is never older than the primary copy.
        for directory in [self.backup_path, self.path] if backup else [self.path]:
            path = self._make_parents(directory / file)
            if file == MANIFEST_FILE:
                write_json(path, content)
            else:
                with atomic_write_private(path) as stream:
                    archive.write_archive(content, stream)

    def _make_parents(self, path: Path) -> Path:
        """Create the parent directories of `path` and return `path`. A deleted dataset's directory is not recreated."""
        for parent in reversed(path.relative_to(self.path).parents[:-1]):
            (self.path / parent).mkdir(exist_ok=True)
        return path

    def synchronize_backup(self, file: str) -> None:
        """If exactly one copy of `file` is intact, replace the other with it, unless that one is only unreadable."""
        primary, backup = self.path / file, self.backup_path / file
        try:
            is_primary_intact = _is_intact(primary)
            if is_primary_intact == _is_intact(backup):
                return
        except OSError as error:
            log.warning("A copy of %s cannot be read: %s. Both are left unchanged.", primary, error.strerror)
            return
        source, target = (primary, backup) if is_primary_intact else (backup, primary)
        with atomic_write_private(self._make_parents(target)) as stream:
            stream.write(source.read_bytes())
        if not is_primary_intact:
            log.warning("%s was corrupt, and has been restored from its backup.", primary)


def _read_file(path: Path) -> Any:
    """Return the manifest or the archive content in `path`, after verifying its checksum."""
    return (
        schema.decode_manifest(read_json(path))
        if path.name == MANIFEST_FILE
        else retry_on_permission_error(archive.read_archive, path)
    )


def _is_intact(path: Path) -> bool:
    try:
        _read_file(path)
    except READ_ERRORS:
        return False
    return True
