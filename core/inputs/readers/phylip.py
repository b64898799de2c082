"""Reader of the distance matrices of PHYLIP and Orange."""

from itertools import chain, islice
from pathlib import Path

import numpy as np

from dimlens.core.errors import InputError
from dimlens.core.inputs import limits
from dimlens.core.inputs.readers.parse_errors import translate_parser_errors
from dimlens.core.inputs.readers.text import open_text
from dimlens.core.inputs.table import Column, Table
from dimlens.core.utils.formatting import deduplicate_names, format_count

# The memory for one distance as a Python string in a list, and as a number.
_BYTES_PER_VALUE = 64


def is_upper_triangle(prefix: bytes) -> bool:
    """Return whether a file starts with a row count n, followed by lines of n and of n - 1 tokens."""
    lines = [line.split() for line in prefix.split(b"\n", 3)[:3]]
    return len(lines) == 3 and len(lines[2]) == len(lines[1]) - 1 > 1 and lines[0] == [b"%d" % len(lines[1])]


def read_phylip(path: Path, _comma: str | None) -> Table:
    """Return the ids and the square matrix of a file with all distances, or with one triangle.

    A row may span several lines, so the total number of tokens identifies the layout, and the first line the triangle.
    """
    with translate_parser_errors(), open_text(path) as (text, _):
        lines = (line.strip() for line in text if line.strip())
        count_text, *orange_flags = next(lines, "").split()
        row_count = int(count_text)
        limits.check_shape(row_count, row_count)
        limits.check_memory(row_count * row_count * _BYTES_PER_VALUE)
        square_token_count = row_count * (row_count + 1)
        # Orange separates cells by tabs, so its names may contain spaces.
        rows = (line.split("\t" if orange_flags else None) for line in lines)
        if "col_labels" in orange_flags:
            next(rows, None)
        first_row = next(rows, [])
        tokens = list(islice(chain(first_row, chain.from_iterable(rows)), square_token_count + 1))
    # The number of distances in each row: square, and lower triangular without and with the diagonal.
    layouts = (np.full(row_count, row_count), np.arange(row_count), np.arange(row_count) + 1)
    row_lengths = next((lengths for lengths in layouts if row_count + lengths.sum() == len(tokens)), None)
    if row_lengths is None:
        raise InputError(
            f"The file starts like a PHYLIP matrix of {format_count(row_count, 'row')}, but does not hold a name and "
            "the distances for each. Check that it is complete, and that no name contains a space."
        )
    is_upper = len(first_row) > row_lengths[0] + 1 and len(tokens) < square_token_count
    if is_upper:
        row_lengths = row_lengths[::-1]
    row_offsets = np.cumsum(row_lengths + 1) - row_lengths
    distances = np.zeros((row_count, row_count))
    for row, (offset, length) in enumerate(zip(row_offsets, row_lengths, strict=True)):
        start = row_count - length if is_upper else 0
        with translate_parser_errors():
            distances[row, start : start + length] = tokens[offset : offset + length]
    if len(tokens) < square_token_count:
        distances += (np.triu(distances, 1) if is_upper else np.tril(distances, -1)).T
    ids = np.array([tokens[offset - 1] for offset in row_offsets], dtype=object)
    block = Column("distances", distances, component_names=deduplicate_names(ids))
    return Table([Column("id", ids, is_index=True), block])
