"""Decoding of plain or gzipped text files, and the reader of delimited text."""

import csv
import gzip
import io
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import batched, chain, islice, takewhile
from pathlib import Path
from typing import IO, Any

import chardet
import clevercsv
import pyarrow as pa

from dimlens.core.errors import InputError
from dimlens.core.inputs import limits
from dimlens.core.inputs.delimited.grid import BATCH_TYPE, parse_grid
from dimlens.core.inputs.readers.parse_errors import translate_parser_errors
from dimlens.core.inputs.table import Table

_BATCH_CHARACTERS = 2**22
_CHUNK_BYTES = 2**16
_ENCODING_SAMPLE_BYTES = 2**26
_DELIMITER_SAMPLE_LINES, _DELIMITER_SAMPLE_CHARACTERS = 100, 20_000
# Rows are converted to Arrow this many at a time, while their strings are still in the CPU cache.
_CONVERSION_ROW_COUNT = 64
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]

# A cell may hold a document or a long vector. The limit is process-wide, so it is never lowered.
csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_LINE_BYTES))


def read_delimited_text(path: Path, comma: str | None) -> Table:
    with open_text(path) as (text, line_count):
        head = text.readlines(_BATCH_CHARACTERS)
        content_lines = (line for line in head if line.strip() and not line.startswith("#"))
        delimiter = _infer_delimiter(list(islice(content_lines, _DELIMITER_SAMPLE_LINES)))
        widths = {line.count(delimiter) + 1 for line in head[1:] if line.strip()}
        limits.check_shape(1, max(head[0].count(delimiter), *widths, 0))
        # Between tabs or spaces, an unpaired quote in rows of equal width is a literal token, as in a vocabulary.
        has_literal_quotes = delimiter in "\t " and len(widths) == 1 and any(line.count('"') % 2 for line in head)
        batches = iter_row_batches(chain(head, text), delimiter, use_quoting=not has_literal_quotes)
        return parse_grid(batches, comma, line_count)


def read_geo_table(path: Path, comma: str | None) -> Table:
    """Return the table of a GEO data set in SOFT format, or of a GEO series matrix."""
    with open_text(path) as (text, line_count):
        if not any(re.match(r"!(?:dataset|series_matrix)_table_begin", line) for line in text):
            raise InputError(
                "The file is in GEO's SOFT format, but has no table of all samples. Give the series matrix."
            )
        lines = takewhile(lambda line: not line.startswith("!"), text)
        table = parse_grid(iter_row_batches(lines, "\t"), comma, line_count)
    note = "Read the table of a GEO file, whose rows are probes. If the samples are to be mapped, transpose it."
    return replace(table, notes=[note, *table.notes])


def _infer_delimiter(lines: list[str]) -> str:
    # The sniffer would consider a backtick or a tilde as the quote character.
    sample = re.sub(r"[\0`~]", "", "".join(lines)[:_DELIMITER_SAMPLE_CHARACTERS])
    if not sample:
        raise InputError("The file is empty, or has only comments. Check its content.")
    candidates = sorted(set("\t;|, ") - _find_non_delimiters(lines))
    with translate_parser_errors():
        dialect = clevercsv.Sniffer().sniff(sample, delimiters=candidates)
    if dialect is None:
        raise InputError("The lines have no consistent separator. Save the file with commas or tabs between cells.")
    # A single column is split at tabs, of which it has none.
    return dialect.delimiter or "\t"


def _find_non_delimiters(lines: list[str]) -> set[str]:
    """Return the candidate delimiters that occur inside cells: in vectors, in class names, or in few of `lines`."""
    if re.search(r"(?:^|[;|])\[", lines[-1]) or all(re.search("(?<!,)\t", line) for line in lines):
        return {",", " "}
    rare_characters = {character for character in ";|, " if 10 * sum(character in line for line in lines) < len(lines)}
    are_class_names = 2 * len(set(lines)) < len(lines) and any(map(str.isalpha, lines[-1]))
    return rare_characters | {" "} if are_class_names else rare_characters


def is_gzip(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == b"\x1f\x8b"


def _open_bytes(path: Path) -> Any:
    """Return a binary stream of the file's content, decompressed if it is gzipped."""
    return gzip.open(path) if is_gzip(path) else path.open("rb")


def read_prefix(path: Path, byte_count: int) -> bytes:
    with translate_parser_errors(), _open_bytes(path) as stream:
        return stream.read(byte_count)


def measure_text(path: Path) -> tuple[int, int]:
    """Return the decompressed size in bytes and the line count. Raise InputError if a size limit is exceeded."""
    total_bytes = line_count = line_bytes = 0
    with translate_parser_errors(), _open_bytes(path) as stream:
        while chunk := stream.read(_CHUNK_BYTES):
            newline_count = chunk.count(b"\n") or chunk.count(b"\r")
            total_bytes += len(chunk)
            line_count += newline_count
            line_bytes = 0 if newline_count else line_bytes + len(chunk)
            limits.check_unpacked_size(total_bytes)
            limits.check_count(line_bytes, limits.MAX_LINE_BYTES, "bytes in one line")
            limits.check_count(line_count - 1, limits.MAX_ROWS, "rows")
    return total_bytes, line_count


@contextmanager
def open_text(path: Path) -> Iterator[tuple[IO[str], int]]:
    """Yield the decoded text stream and its line count."""
    byte_count, line_count = measure_text(path)
    sample = read_prefix(path, min(byte_count, _ENCODING_SAMPLE_BYTES))
    encoding = chardet.detect(sample, max_bytes=_ENCODING_SAMPLE_BYTES, include_encodings=_ENCODINGS)["encoding"]
    if not encoding:
        raise InputError("The file is not text in UTF-8, UTF-16 or cp1252, nor another known format. Save it as CSV.")
    with io.TextIOWrapper(_open_bytes(path), encoding=encoding) as text:
        try:
            yield text, line_count
        except UnicodeError as error:
            raise InputError(f"The file is not valid {encoding} text throughout. Save it as UTF-8.") from error


def iter_row_batches(lines: Iterable[str], delimiter: str = ",", use_quoting: bool = True) -> Iterator[pa.Array]:
    """Yield the rows of `lines` as arrays of BATCH_TYPE, each of about _BATCH_CHARACTERS bytes."""
    arrays, batch_bytes = [], 0
    for rows in batched(_iter_rows(lines, delimiter, use_quoting), _CONVERSION_ROW_COUNT, strict=False):
        arrays.append(pa.array(rows, BATCH_TYPE))
        batch_bytes += arrays[-1].nbytes
        if batch_bytes > _BATCH_CHARACTERS:
            yield pa.concat_arrays(arrays)
            arrays, batch_bytes = [], 0
    if arrays:
        yield pa.concat_arrays(arrays)


def _iter_rows(lines: Iterable[str], delimiter: str, use_quoting: bool) -> Iterator[list[str]]:
    stripped = (line.strip(" \n") + "\n" for line in lines)
    quoting: Any = csv.QUOTE_MINIMAL if use_quoting else csv.QUOTE_NONE
    reader = csv.reader(stripped, delimiter=delimiter, quoting=quoting, skipinitialspace=True, strict=delimiter != "\t")
    parsed_line_count = 0
    try:
        for row in reader:
            # Tab-separated text may have quotes inside a cell, but not an open quote that consumes later rows.
            if reader.line_num > parsed_line_count + 1 and delimiter == "\t" and "\t" in max(row, key=len):
                raise csv.Error
            parsed_line_count = reader.line_num
            yield row
    except csv.Error as error:
        raise InputError(
            f"A quote on line {parsed_line_count + 1:,} is not closed at the end of its cell. "
            'Close it, and write a quote inside a cell twice ("").'
        ) from error
