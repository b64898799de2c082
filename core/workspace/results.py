"""The disk cache of computed results. Every entry can be recomputed, so any may be evicted."""

import hashlib
import io
import logging
import re
import secrets
import sqlite3
from contextlib import closing
from functools import cache
from pathlib import Path
from typing import Any

import diskcache

from dimlens.core.errors import InputError
from dimlens.core.utils.formatting import format_byte_count
from dimlens.core.utils.memory import SizeBoundedLRUCache
from dimlens.core.workspace import archive
from dimlens.core.workspace.files import remove_path, retry_on_permission_error

MAX_CACHE_BYTES = 4 * 2**30
# diskcache stores a large value in a file of this name, two directories deep.
_VALUE_FILE_PATTERN = re.compile(r"[0-9a-f]{2}/[0-9a-f]{2}/[0-9a-f]{28}\.val")
log = logging.getLogger("dimlens")


@cache
def compute_code_version() -> str:
    """Return a hash of the source of dimlens.core. As the prefix of every cache key, it invalidates stale results."""
    hasher = hashlib.sha256()
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        hasher.update(path.read_bytes())
    return hasher.hexdigest()[:12]


def clear_corrupt_cache(directory: Path) -> None:
    """Empty the diskcache in `directory` if its SQLite index is corrupt, which would prevent opening or reading it."""
    if not (index_path := directory / diskcache.core.DBNAME).exists():
        return
    try:
        with closing(sqlite3.connect(index_path)) as connection:
            is_intact = connection.execute("PRAGMA quick_check").fetchone() == ("ok",)
    except sqlite3.DatabaseError as error:
        is_intact = isinstance(error, sqlite3.OperationalError)  # a full disk, for example, is not corruption
    if is_intact:
        return
    log.warning("The cache in %s was corrupt, and has been emptied.", directory)
    # A corrupt index may belong to another program, so rename it and SQLite's journal files instead of deleting.
    corrupt_name = f"corrupt-{secrets.token_hex(4)}-{index_path.name}"
    for suffix in ("-wal", "-shm", ""):
        if (path := directory / f"{index_path.name}{suffix}").exists():
            retry_on_permission_error(Path.rename, path, directory / f"{corrupt_name}{suffix}")
    for path in directory.glob("*/*/*.val"):
        if _VALUE_FILE_PATTERN.fullmatch(path.relative_to(directory).as_posix()):
            remove_path(path)


class DiskResultStore:
    """The cache entries of one dataset. Values are passed as bytes, which diskcache stores without pickling."""

    def __init__(self, disk_cache: diskcache.Cache, decoded_cache: SizeBoundedLRUCache, dataset_id: str) -> None:
        self._disk_cache = disk_cache
        self._decoded_cache = decoded_cache
        self._tag = dataset_id

    def get(self, key: str) -> Any:
        key = compute_code_version() + key
        return (
            self._decoded_cache.get_or_compute(key, lambda: self._read_result(key)) if key in self._disk_cache else None
        )

    def _read_result(self, key: str) -> Any:
        try:
            # diskcache lists a key whose file is gone, but returns the default for it.
            return archive.read_archive(io.BytesIO(self._disk_cache.get(key, default=b"", retry=True)))
        except (archive.CorruptArchiveError, TypeError) as error:
            log.warning("A cached result was corrupt (%s), and will be computed again.", error)
            self._disk_cache.delete(key, retry=True)
            return None

    def __setitem__(self, key: str, value: Any) -> None:
        key = compute_code_version() + key
        buffer = io.BytesIO()
        archive.write_archive(value, buffer)
        self._disk_cache.set(key, buffer.getvalue(), tag=self._tag, retry=True)
        if key not in self._disk_cache:
            raise InputError(
                f"The result ({format_byte_count(buffer.getbuffer().nbytes)}) is larger than the result cache "
                f"({format_byte_count(self._disk_cache.size_limit)}). Use fewer rows or sources."
            )
