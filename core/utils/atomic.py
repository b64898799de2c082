"""Atomic file writes. No other module opens a path for writing."""

import atexit
import errno
import os
import re
import secrets
import shutil
import signal
import stat
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryFile
from types import FrameType
from typing import IO

TEMPORARY_SUFFIX = ".part"
_TEMPORARY_PREFIX = ".dimlens-"
_TOKEN_BYTES = 8
_TEMPORARY_NAME = re.compile(
    rf"{re.escape(_TEMPORARY_PREFIX)}[0-9a-f]{{{2 * _TOKEN_BYTES}}}{re.escape(TEMPORARY_SUFFIX)}"
)
_PRIVATE_MODE = 0o600
# The operating system subtracts the umask.
_DEFAULT_MODE = 0o666
_RETRY_TIMEOUT_SECONDS = 5
_RETRY_INTERVAL_SECONDS = 0.02
# Their default action skips `finally` blocks. Windows has no SIGHUP.
_TERMINATION_SIGNALS = [member for member in signal.Signals if member.name in ("SIGTERM", "SIGHUP")]
_SIGNAL_EXIT_CODE_BASE = 128

_active_temporary_paths: set[Path] = set()


@contextmanager
def atomic_write(path: Path, *, private: bool = False, durable: bool = True) -> Iterator[IO[bytes]]:
    """Yield an empty, readable and seekable file that replaces `path` if the block succeeds.

    An exception, SIGTERM or SIGHUP leaves `path` unchanged and no temporary file. A new file gets the umask's mode,
    a replaced file keeps its permissions, and a symbolic link is followed. A device, FIFO or open descriptor cannot be
    replaced, so it receives the content after the block. An OSError names `path`, not the temporary file.

    private : replace `path` itself, even if it is a symbolic link, with a file of mode 0600
    durable : call fsync before the rename, so that the content survives a power failure
    """
    if not private and is_stream(path):
        with TemporaryFile() as buffer:
            yield buffer
            _copy_to_stream(buffer, path)
        return
    target = path if private else path.resolve()
    old_status = None if private else _stat_writable_file(path)
    mode = _PRIVATE_MODE if private or old_status else _DEFAULT_MODE
    with _reserve_temporary_path(target.parent, path) as temporary_path:
        with _create_file(temporary_path, mode) as file:
            yield file
            file.flush()
            if durable:
                os.fsync(file.fileno())
            if old_status:
                _copy_permissions(old_status, file.fileno())
        retry_on_permission_error(Path.replace, temporary_path, target)


def write_text_atomically(path: Path, text: str) -> None:
    """Write `text` as UTF-8 through `atomic_write`. Surrogates, as from an undecodable file name, are escaped."""
    with atomic_write(path) as file:
        file.write(text.encode(errors="backslashreplace"))


def check_writable(path: Path) -> None:
    """Raise the OSError that `atomic_write(path)` would raise at its start, without changing `path`."""
    _stat_writable_file(path)
    if not is_stream(path):
        with _reserve_temporary_path(path.resolve().parent, path) as temporary_path:
            _create_file(temporary_path, _PRIVATE_MODE).close()


def make_temporary_path(directory: Path) -> Path:
    """Return a random path in `directory` that `is_temporary_file` recognizes. The file is not created."""
    return directory / f"{_TEMPORARY_PREFIX}{secrets.token_hex(_TOKEN_BYTES)}{TEMPORARY_SUFFIX}"


def is_temporary_file(path: Path) -> bool:
    """Return whether `path` is a regular file, not a symbolic link, with a name from `make_temporary_path`."""
    return bool(_TEMPORARY_NAME.fullmatch(path.name)) and path.is_file(follow_symlinks=False)


def is_stream(path: Path) -> bool:
    """Return whether `path` is a device, a FIFO or an open descriptor such as /dev/stdout."""
    if not path.exists() or path.is_dir():
        return False
    return not path.is_file() or _find_descriptor(path) is not None


def retry_on_permission_error[T](action: Callable[..., T], *paths: Path) -> T:
    """Return `action(*paths)`, retrying on Windows, which denies access to a file that another process has open."""
    deadline = time.monotonic() + _RETRY_TIMEOUT_SECONDS
    while os.name == "nt" and time.monotonic() < deadline:
        with suppress(PermissionError):
            return action(*paths)
        time.sleep(_RETRY_INTERVAL_SECONDS)
    return action(*paths)


def _stat_writable_file(path: Path) -> os.stat_result | None:
    """Return the status of `path`, or None if it does not exist. Raise OSError for a directory or read-only file."""
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    if stat.S_ISDIR(status.st_mode):
        raise OSError(errno.EISDIR, os.strerror(errno.EISDIR), str(path))
    # A rename ignores the mode of the file that it replaces.
    if not os.access(path, os.W_OK):
        raise OSError(errno.EACCES, os.strerror(errno.EACCES), str(path))
    return status


def _create_file(path: Path, mode: int) -> IO[bytes]:
    return open(path, "x+b", opener=lambda name, flags: os.open(name, flags, mode))


def _copy_permissions(old_status: os.stat_result, descriptor: int) -> None:
    """Give the open file the group, mode and owner in `old_status`, as far as the account and file system allow."""
    new_status = os.fstat(descriptor)
    mode = stat.S_IMODE(old_status.st_mode)
    if new_status.st_gid != old_status.st_gid:
        try:
            os.fchown(descriptor, -1, old_status.st_gid)
        except OSError:
            # The group's permissions must not pass to a different group.
            mode &= ~stat.S_IRWXG
    with suppress(OSError):
        os.fchmod(descriptor, mode)
        if new_status.st_uid != old_status.st_uid:
            os.fchown(descriptor, old_status.st_uid, -1)


def _find_descriptor(path: Path) -> int | None:
    """Return N if the existing `path` is /dev/fd/N or a symbolic link to it, else None."""
    if path.parent.resolve() == Path("/dev/fd").resolve():
        return int(path.name)
    return _find_descriptor(path.parent / path.readlink()) if path.is_symlink() else None


def _copy_to_stream(buffer: IO[bytes], path: Path) -> None:
    # Opening /dev/stdout by name would truncate a file that the shell has redirected it to.
    descriptor = _find_descriptor(path)
    buffer.seek(0)
    with path.open("wb") if descriptor is None else os.fdopen(os.dup(descriptor), "wb") as stream:
        shutil.copyfileobj(buffer, stream)


@contextmanager
def _reserve_temporary_path(directory: Path, output_path: Path) -> Iterator[Path]:
    """Yield a temporary path in `directory`, and delete its file when the block or the process ends."""
    temporary_path = make_temporary_path(directory)
    with _handle_termination_signals():
        _active_temporary_paths.add(temporary_path)
        try:
            yield temporary_path
        except OSError as error:
            if error.errno and error.filename in (None, str(temporary_path)):
                raise OSError(error.errno, error.strerror, str(output_path)) from error
            raise
        finally:
            _delete_temporary_file(temporary_path)


def _delete_temporary_file(path: Path) -> None:
    # A failed deletion must not hide the error that ended the write.
    with suppress(OSError):
        if path.exists():
            retry_on_permission_error(Path.unlink, path)
    _active_temporary_paths.discard(path)


@atexit.register
def _delete_active_temporary_files() -> None:
    """Delete the files of all writes in progress, including those of daemon threads, which exit without unwinding."""
    for path in _active_temporary_paths.copy():
        _delete_temporary_file(path)


def _terminate_process(signal_number: int, frame: FrameType | None) -> None:
    _delete_active_temporary_files()
    signal.signal(signal_number, signal.SIG_DFL)
    signal.raise_signal(signal_number)
    # Process 1 of a container ignores a signal's default action.
    os._exit(_SIGNAL_EXIT_CODE_BASE + signal_number)


@contextmanager
def _handle_termination_signals() -> Iterator[None]:
    """Delete temporary files before a signal's default action. Handlers that the program installed are kept.

    The handler lasts only for the block, because a Python handler cannot interrupt a compiled kernel.
    """
    is_main_thread = threading.current_thread() is threading.main_thread()
    signals = [
        number for number in _TERMINATION_SIGNALS if is_main_thread and signal.getsignal(number) == signal.SIG_DFL
    ]
    for number in signals:
        signal.signal(number, _terminate_process)
    try:
        yield
    finally:
        for number in signals:
            signal.signal(number, signal.SIG_DFL)
