"""Size limits of the readers. Each limit is checked before the memory that it guards is allocated."""

from dimlens.core.errors import InputError
from dimlens.core.utils import memory

MAX_UPLOAD_BYTES = 8 * 2**30
# The size of one file after decompression.
MAX_UNPACKED_BYTES = 8 * 2**30
MAX_ROWS = 10_000_000
MAX_COLUMNS = 500_000
# Applies to dense tables. A sparse matrix is limited by its size in bytes instead.
MAX_CELLS = 1_000_000_000
MAX_LINE_BYTES = 32 * 2**20


def check_unpacked_size(byte_count: int) -> None:
    if byte_count > MAX_UNPACKED_BYTES:
        raise InputError(
            f"The data unpacks to more than the limit of {MAX_UNPACKED_BYTES / 2**30:g} GiB (at least "
            f"{byte_count:,} bytes). Save fewer rows or columns, such as the first 50 principal components."
        )


def check_memory(byte_count: int, copy_count: float = 1) -> None:
    """Raise InputError unless `byte_count` is within the size limit, and `copy_count` times it fits in memory."""
    check_unpacked_size(byte_count)
    memory.check_available_memory(byte_count * copy_count, "Loading the data")


def check_count(count: int, limit: int, unit: str) -> None:
    """Raise InputError if `count` exceeds `limit`. `count` may be a running total; `unit` is a plural noun."""
    if count > limit:
        raise InputError(f"The data exceeds the limit of {limit:,} {unit} (at least {count:,}). Save a subset of it.")


def check_shape(row_count: int, column_count: int, is_dense: bool = True) -> None:
    check_count(row_count, MAX_ROWS, "rows")
    check_count(column_count, MAX_COLUMNS, "columns")
    if is_dense:
        check_count(row_count * column_count, MAX_CELLS, "cells")
