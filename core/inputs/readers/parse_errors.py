"""Translation of a parser's exceptions to InputError."""

from collections.abc import Iterator
from contextlib import contextmanager

from dimlens.core.errors import InputError
from dimlens.core.utils.formatting import truncate_end

SUPPORTED_FORMATS_ADVICE = "Save it as CSV, JSON Lines, xlsx, Parquet, npy, npz or h5ad."
# These concern the path, not the content of the file.
FILE_ACCESS_ERRORS = (FileNotFoundError, PermissionError, IsADirectoryError)
MAX_CAUSE_LENGTH = 120


def build_corruption_error(cause: object) -> InputError:
    """Return the error for a corrupt file. `cause` is a description, or the parser's exception."""
    description = truncate_end(cause, MAX_CAUSE_LENGTH) or type(cause).__name__
    return InputError(f"The file is corrupt or truncated ({description}). Save it again.")


@contextmanager
def translate_parser_errors() -> Iterator[None]:
    """Raise InputError for what a format's library raises on a corrupt or unsupported file.

    Libraries raise nearly every exception type on corrupt input, so all are caught. Enclose only the calls that
    parse the file: any other code in the block would have its bugs reported as corruption.
    """
    try:
        yield
    except (InputError, MemoryError, *FILE_ACCESS_ERRORS):
        raise
    except NotImplementedError as error:
        raise InputError(f"The file uses an unsupported feature ({error}). {SUPPORTED_FORMATS_ADVICE}") from error
    except Exception as error:
        raise build_corruption_error(error) from error
