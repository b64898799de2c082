"""The UI's interface to the workspace. No other module in components/ imports dimlens.core.workspace."""

import os
from collections.abc import Callable, Hashable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

from dimlens.components.server.credentials import Credentials, generate_secret, is_well_formed_secret
from dimlens.core.analysis import Analysis
from dimlens.core.exports import build_stored_command
from dimlens.core.workspace import LOCKS_DIRECTORY, DatasetManifest, Workspace, atomic_write_private, get_workspace

# Relative to the workspace, and outside the cache directory, which users may delete. The file has mode 0600.
TOKEN_PATH = f"{LOCKS_DIRECTORY}/dimlens-token"


def open_analysis(dataset_id: object) -> Analysis:
    """Return the stored analysis, which threads share. Raise InputError if `dataset_id` is unknown."""
    return get_workspace().open_analysis(dataset_id)


def load_manifest(dataset_id: object) -> DatasetManifest:
    """Return the name, label, settings and other metadata of a dataset, without reading its arrays."""
    return get_workspace().load_manifest(dataset_id)


def get_or_compute_in_memory[T](key: Hashable, compute: Callable[[], T]) -> T:
    """Return the value under `key` in the workspace's size-bounded memory cache, calling `compute` on a miss."""
    return get_workspace().memory_cache.get_or_compute(key, compute)


def load_task_request(dataset_id: object, task_name: str) -> Any:
    """Return the arguments with which the user last requested an optional task, or None."""
    return load_manifest(dataset_id).requested_tasks.get(task_name)


def save_task_requests(dataset_id: object, **requests: Any) -> None:
    """Store the arguments of optional tasks by task name, so that a page restores them after a reload."""
    get_workspace().save_task_requests(dataset_id, **requests)


def get_input_file_path(file_record: dict[str, Any]) -> Path:
    """Return the path of an input file that a manifest lists. Raise InputError if it is a deleted upload."""
    return get_workspace().uploads.get_file_path(file_record)


def build_reproduction_command(analysis: Analysis) -> str:
    """Return the shell command or Python call that reproduces a stored analysis."""
    return build_stored_command(get_workspace(), analysis)


def create_temporary_file() -> IO[bytes]:
    """Return an open file on the workspace's disk, which is deleted when it is closed."""
    return TemporaryFile(dir=get_workspace().root)


def load_credentials(workspace: Workspace) -> Credentials:
    """Return the credentials for `workspace` and $DIMLENS_TOKEN, creating the token file if necessary."""
    return Credentials(_load_workspace_token(workspace), os.environ.get("DIMLENS_TOKEN"))


def _load_workspace_token(workspace: Workspace) -> str:
    """Return the stored token. A missing or corrupt file is replaced, so a truncated token is never accepted."""
    path = workspace.root / TOKEN_PATH
    with workspace.get_lock("token"):
        with suppress(FileNotFoundError):
            if is_well_formed_secret(content := path.read_bytes().strip()):
                return content.decode()
        token = generate_secret()
        with atomic_write_private(path) as file:
            file.write(f"{token}\n".encode())
        return token
