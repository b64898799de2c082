"""The exceptions for expected failures, their shared messages, and the message that users see for any exception."""

import errno
import sqlite3

NO_LABELS_MESSAGE = "Needs labels. Choose a label column."
ZERO_DISTANCES_MESSAGE = "All rows are at distance 0 under this metric. Use the Euclidean metric."
DISK_FULL_MESSAGE = "The disk is full. Free some space, or delete a data set, then retry."
K_TOO_SMALL_MESSAGE = "Needs k of 2 or more, which requires at least 5 rows. Increase k."
COLLAPSED_EMBEDDING_MESSAGE = "All points of the map have identical coordinates. Check its coordinate columns."


class InputError(ValueError):
    """The user's data or settings are invalid. The message names the cause and the next step."""


class Inapplicable(InputError):
    """A measure or task is not applicable to this input, so a retry cannot succeed. The message gives the reason."""


def describe_error(error: BaseException) -> str:
    """Return the message that users see for `error`."""
    if isinstance(error, InputError):
        return str(error)
    if is_disk_full_error(error):
        return DISK_FULL_MESSAGE
    if isinstance(error, MemoryError):
        return "There was not enough memory. Close other programs, or use fewer rows, then retry."
    return f"Unexpected error ({type(error).__name__}: {error}). If a dashboard ran it, its log has the details."


def is_disk_full_error(error: BaseException) -> bool:
    """Return whether `error` reports a full disk, an exceeded quota or an exceeded file size limit."""
    if isinstance(error, sqlite3.Error):
        return getattr(error, "sqlite_errorname", "") in ("SQLITE_FULL", "SQLITE_IOERR_WRITE", "SQLITE_IOERR_SHMSIZE")
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
