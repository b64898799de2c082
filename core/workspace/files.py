"""Writing, reading and deleting the workspace's private files."""

import json
import shutil
import time
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np

from dimlens.core.utils import atomic

TEMPORARY_SUFFIX = atomic.TEMPORARY_SUFFIX
is_temporary_file = atomic.is_temporary_file
make_temporary_path = atomic.make_temporary_path
retry_on_permission_error = atomic.retry_on_permission_error


def atomic_write_private(path: Path, *, durable: bool = True) -> AbstractContextManager[IO[bytes]]:
    """Return `atomic_write` for a workspace file, which has mode 0600."""
    return atomic.atomic_write(path, private=True, durable=durable)


def remove_path(path: Path) -> None:
    """Delete the file or directory tree at `path`, if it exists."""
    if path.is_dir():
        retry_on_permission_error(shutil.rmtree, path)
    else:
        with suppress(FileNotFoundError):
            retry_on_permission_error(Path.unlink, path)


def numpy_to_builtin(value: Any) -> Any:
    """Return a NumPy scalar or array as built-in types. This is the `default` hook of json.dumps."""
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise TypeError(f"A value of type {type(value).__name__} cannot be serialized as JSON.")


def write_json(path: Path, value: Any, *, durable: bool = True) -> None:
    with atomic_write_private(path, durable=durable) as file:
        file.write(json.dumps(value, indent=1, default=numpy_to_builtin).encode())


def read_json(path: Path) -> Any:
    return json.loads(retry_on_permission_error(Path.read_bytes, path))


def is_older_than(path: Path, seconds: float) -> bool:
    try:
        return path.stat().st_mtime < time.time() - seconds
    except FileNotFoundError:
        return False
