"""The output files of a command: validation before the run, and error reporting when they are written."""

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from dimlens.cli.console import print_to_stderr
from dimlens.core.errors import InputError, is_disk_full_error
from dimlens.core.inputs import InputFile, find_companion_files, find_matrix_file
from dimlens.core.utils.atomic import check_writable, is_stream, write_text_atomically


def check_output_paths(paths: Mapping[str, Path | None], input_paths: Sequence[Path]) -> None:
    """Raise InputError if one of `paths`, by option, cannot be written, or is an input file or another output."""
    options_by_target: dict[str, str] = {}
    for option, path in paths.items():
        if path is None:
            continue
        # File names are case-insensitive on macOS and Windows.
        first_option = options_by_target.setdefault(str(path.resolve()).casefold(), option)
        if first_option != option:
            raise InputError(
                f"{first_option} and {option} name the same file, {path}. Specify a different path for each."
            )
        if path.exists() and any(path.samefile(file) for item in input_paths for file in _list_input_files(item)):
            raise InputError(f"{option} {path} is one of the input files. Specify a different output path.")
        if _is_stdout_file(path):
            raise InputError(
                f"{option} and the redirected stdout name the same file, {path}. Specify a different path for each."
            )
        try:
            check_writable(path)
        except OSError as error:
            raise _build_write_error(path, error) from error


def write_output_text(path: Path, text: str) -> None:
    with report_write(path):
        write_text_atomically(path, text)


@contextmanager
def report_write(path: Path) -> Iterator[None]:
    """Wrap a write to `path`: print a confirmation, or convert its OSError to InputError."""
    try:
        yield
    except OSError as error:
        raise _build_write_error(path, error) from error
    print_to_stderr(f"Wrote {path}.")


def _list_input_files(input_path: Path) -> list[Path]:
    """Return `input_path` if it exists, and the barcodes and features of a 10x matrix."""
    matrix_file = InputFile(input_path, input_path.name)
    if input_path.is_dir():
        # Another kind of directory is the reader's to open or reject.
        with suppress(InputError):
            matrix_file = find_matrix_file(input_path)
    matrix_paths = [Path(file.path) for file in (matrix_file, *find_companion_files(matrix_file, []))]
    return [path for path in (input_path, *matrix_paths) if path.exists()]


def _is_stdout_file(path: Path) -> bool:
    """Return whether stdout is redirected to the regular file `path`, so that replacing it would lose the table."""
    with suppress(OSError):
        return not is_stream(path) and os.path.samestat(path.stat(), os.fstat(sys.stdout.fileno()))
    return False


def _build_write_error(path: Path, error: OSError) -> InputError:
    if is_disk_full_error(error):
        advice = "Free disk space, or write to another disk."
    else:
        advice = "Specify a writable file in a directory that exists and is writable."
    existing_file_note = " The existing file is unchanged." if path.is_file() and not is_stream(path) else ""
    return InputError(f"Cannot write {path}: {error.strerror or error}.{existing_file_note} {advice}")
