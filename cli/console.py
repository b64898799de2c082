"""Output to stdout and stderr. Control characters are escaped, as lines may contain text from the user's files."""

import errno
import os
import sys

from dimlens.core.errors import InputError, is_disk_full_error
from dimlens.core.utils.formatting import escape_control_characters


def print_to_stdout(*lines: str) -> None:
    """Print `lines`, with backslash escapes for the characters that stdout cannot encode."""
    encoding = sys.stdout.encoding or "utf-8"
    text = "\n".join(map(escape_control_characters, lines))
    try:
        print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)
    except OSError as error:
        if error.errno == errno.EINVAL:  # Windows reports a closed pipe as EINVAL.
            raise BrokenPipeError from error
        if is_disk_full_error(error):
            discard_stdout()
            raise InputError(f"Cannot write to stdout: {error.strerror}. Free disk space, then retry.") from error
        raise


def print_to_stderr(*lines: str) -> None:
    for line in lines:
        print(escape_control_characters(line), file=sys.stderr, flush=True)


def discard_stdout() -> None:
    """Redirect stdout to the null device, so that Python's flush at exit does not fail again."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
