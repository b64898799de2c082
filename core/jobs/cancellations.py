"""Persistent job cancellations, stored as empty marker files in the workspace so that they survive a restart."""

import logging
from collections.abc import Iterable
from pathlib import Path

from dimlens.core.jobs.job import Job
from dimlens.core.utils.hashing import compute_digest
from dimlens.core.workspace import get_workspace
from dimlens.core.workspace.files import remove_path
from dimlens.core.workspace.schema import LOCKS_DIRECTORY

_SUFFIX = ".cancelled"
log = logging.getLogger("dimlens")


def is_cancelled(job: Job) -> bool:
    return any(path.exists() for path in _get_marker_paths(job))


def record_cancellation(job: Job) -> None:
    try:
        for path in _get_marker_paths(job):
            path.touch(0o600)
    except OSError as error:  # Cancellation must succeed even if the disk is full.
        log.warning("The cancellation of %r holds only until the server stops: %s", job.title, error)


def clear_cancellation(job: Job) -> None:
    for path in _get_marker_paths(job):
        remove_path(path)


def clear_group_cancellations(group: str) -> None:
    for path in _get_directory().glob(f"{compute_digest(group)}-*{_SUFFIX}"):
        remove_path(path)


def _get_marker_paths(job: Job) -> Iterable[Path]:
    keys = filter(None, (job.key, job.cancellation_key))
    return [_get_directory() / f"{compute_digest(job.group)}-{compute_digest(key)}{_SUFFIX}" for key in keys]


def _get_directory() -> Path:
    return get_workspace().root / LOCKS_DIRECTORY
