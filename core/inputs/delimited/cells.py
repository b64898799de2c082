"""Type inference for a column of text cells: numbers with a few invalid cells, one vector per cell, or text."""

import re
import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dimlens.core.errors import InputError
from dimlens.core.inputs import limits, names
from dimlens.core.inputs.delimited.numbers import (
    NA_VALUES,
    NUMBER_PATTERN,
    TEXT_TYPE,
    NumberFormat,
    match_cells,
    strip_whitespace,
)
from dimlens.core.inputs.table import DEFAULT_INDEX_NAME, MAX_CLASS_COUNT, MIN_ID_UNIQUE_FRACTION, Column
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.formatting import format_count, format_list, truncate_end

# A column of numbers or vectors keeps its type while at most this fraction of its cells is invalid.
_MAX_INVALID_FRACTION = 0.1
# Vectors are parsed in batches of about this size.
_BATCH_CHARACTERS = 2**22

ZERO_PADDED_PATTERN = r"^0\d+$"
_ALPHANUMERIC_CODE_PATTERN = r"^[A-Za-z]{0,2}\d+[A-Za-z]{0,2}$"
_NUMBER_WITH_SUFFIX_PATTERN = r"^[^\pL\d]*\d+(?:[.,]\d+\D*| \D+)$"
# A number followed by its unit, which is group 1 together with the space before it.
_MEASUREMENT_PATTERN = re.compile(r"[+\-−]?[\d.,]*\d(\s[^\d\s\\][^\s\\]{0,7})")
# What the repr of a list, array or tensor has besides numbers and separators.
_VECTOR_SYNTAX_PATTERN = r"np\.\w+|array|tensor|, *dtype=[\w.]+|[\[\](){}]"
_BRACKETED_VECTOR_PATTERN = re.compile(
    rf"(?:array\(|tensor\()?[\[({{]+\s*(?:np\.\w+\()?{NUMBER_PATTERN}\)?[,;\s].*[\])}}]", re.DOTALL
)
_UNBRACKETED_VECTOR_PATTERN = re.compile(rf"-?\d+\.\d+(?:[eE][+-]?\d+)?(?:[,;|\s]+{NUMBER_PATTERN}){{3}}(?:[,;|\s]|$)")


def to_text_values(cells: pa.Array, may_be_id: bool = False) -> Array:
    """Return stripped, NFC-normalized strings as an object array, with None if missing. Equal strings are shared."""
    encoded = pc.replace_substring(strip_whitespace(cells.fill_null("")), "\xa0", " ").dictionary_encode()
    unique_texts = encoded.dictionary.to_numpy(zero_copy_only=False).tolist()
    if may_be_id and len(unique_texts) == len(cells):
        # Among unique ids, as in a vocabulary, "null" is one more id.
        na_values = {""}
    else:
        na_values = set(NA_VALUES) - names.find_na_like_classes(set(unique_texts))
    unique_values = [None if text in na_values else unicodedata.normalize("NFC", text) for text in unique_texts]
    return np.array(unique_values, dtype=object)[encoded.indices.to_numpy()]


def infer_column_type(
    column: Column, cells: pa.Array, is_non_numeric: Array, notes: list[str], *, may_be_id: bool, comma: str | None
) -> Column:
    """Return `column`, which is `cells` parsed as numbers, or else `cells` as a block of vectors or as text.

    is_non_numeric : the mask of the cells that are neither a number nor a missing value
    """
    name = column.name
    invalid_count, number_count = int(is_non_numeric.sum()), column.valid_count
    is_id_or_label = names.is_id(name) or names.get_label_priority(name) > 0
    if not is_id_or_label and (example := _find_code_example(column, cells, is_non_numeric, may_be_id)):
        notes.append(f"{name} is read as text, as values like {truncate_end(example)} are codes.")
    elif not invalid_count:
        if not ((may_be_id or is_id_or_label) and _is_parsing_lossy(column, cells, may_be_id)):
            return column
    elif number_count > invalid_count and not is_id_or_label:
        examples = format_list(pc.unique(cells.filter(is_non_numeric)).to_pylist(), 3)
        if invalid_count <= max(1, _MAX_INVALID_FRACTION * number_count):
            cell_count = format_count(invalid_count, "cell")
            notes.append(f"{name} has {cell_count} without a number ({examples}), read as gaps.")
            return column
        notes.append(f"{name} is read as text: {invalid_count:,} of its values are not numbers ({examples}).")
    elif (vectors := _parse_vectors(name, cells, is_non_numeric, notes)) is not None:
        return Column(name, vectors, column.is_named)
    elif not is_id_or_label:
        if (measurements := _parse_measurements(name, cells, is_non_numeric, notes, comma)) is not None:
            return Column(name, measurements, column.is_named)
        has_many_numbers = number_count > _MAX_INVALID_FRACTION * invalid_count
        if has_many_numbers or 2 * match_cells(cells, _NUMBER_WITH_SUFFIX_PATTERN).sum() > invalid_count:
            example = truncate_end(cells.filter(is_non_numeric)[0].as_py())
            notes.append(f"{name} is read as text, as values like {example} are not plain numbers.")
    return Column(name, to_text_values(cells, may_be_id), column.is_named)


def _find_code_example(column: Column, cells: pa.Array, is_non_numeric: Array, may_be_id: bool) -> str | None:
    """Return a cell such as 007 or 18A that shows a column of integers to hold codes, or None."""
    if not column.is_integer or column.valid_count <= is_non_numeric.sum():
        return None
    cells = strip_whitespace(cells)
    is_padded = match_cells(cells, ZERO_PADDED_PATTERN)
    unique_fraction = column.unique_count / column.valid_count
    if is_non_numeric.any():
        has_only_codes = match_cells(cells.filter(is_non_numeric), _ALPHANUMERIC_CODE_PATTERN).all()
        is_code = has_only_codes and (is_padded.any() or (may_be_id and unique_fraction == 1))
        return cells[int(is_non_numeric.argmax())].as_py() if is_code else None
    # Measurements of a fixed width are padded too, but repeat. _is_parsing_lossy covers a column that may be the id.
    is_code = not may_be_id and is_padded.any() and unique_fraction >= MIN_ID_UNIQUE_FRACTION
    return cells[int(is_padded.argmax())].as_py() if is_code else None


def _is_parsing_lossy(column: Column, cells: pa.Array, may_be_id: bool) -> bool:
    """Return whether `cells` are codes that change as numbers: 007, the well 3E10, or the ids 1.1 and 1.10."""
    if column.is_integer:
        return bool(match_cells(strip_whitespace(cells), r"^(?:0\d+|\d{16,}|\d+E\d+)$").any())
    has_id_name = column.name == DEFAULT_INDEX_NAME or names.is_entity_id(column.name)
    return may_be_id and has_id_name and len(pc.unique(cells)) == len(cells)


def _parse_measurements(
    name: str, cells: pa.Array, is_non_numeric: Array, notes: list[str], comma: str | None
) -> Array | None:
    """Return the values of cells such as "39.1 mm" if all have the same unit, else None.

    A few values that repeat, such as doses, are classes and also give None.
    """
    match = _MEASUREMENT_PATTERN.fullmatch(cells[int(is_non_numeric.argmax())].as_py().strip())
    if not match or len(pc.unique(cells)) <= min(MAX_CLASS_COUNT, len(cells) // 2):
        return None
    unit = match[1]
    numbers = pc.replace_substring_regex(strip_whitespace(cells), f"\\Q{unit}\\E$", "")
    values, is_invalid = NumberFormat.from_cells(numbers, comma).parse_cells(numbers)
    if is_invalid.any():
        return None
    notes.append(f"{name} is read as numbers, without the unit {unit.strip()}.")
    return values


def parse_text_column(name: str, cells: pa.Array, notes: list[str], comma: str | None) -> Column:
    """Return a string column of a typed format, such as Parquet, with its type inferred as in a text file."""
    number_format = NumberFormat.from_cells(cells, comma)
    values, is_non_numeric = number_format.parse_cells(cells)
    if not is_non_numeric.any():
        notes += number_format.build_notes()
    return infer_column_type(Column(name, values), cells, is_non_numeric, notes, may_be_id=True, comma=comma)


def _parse_vectors(name: str, cells: pa.Array, is_non_numeric: Array, notes: list[str]) -> Array | None:
    """Return cells such as "[0.1, 0.2]" as a matrix (n, d), or None if they are not vectors of one length."""
    first_cell = cells[int(is_non_numeric.argmax())].as_py().strip()
    if not (_BRACKETED_VECTOR_PATTERN.fullmatch(first_cell) or _UNBRACKETED_VECTOR_PATTERN.match(first_cell)):
        return None
    if "..." in first_cell:
        raise InputError(
            f"The vectors in {name} were truncated with '...' when the file was saved. "
            "Save them as lists (.tolist()), or use Parquet or npy."
        )
    value_batches, length_batches = [], []
    batch_size = max(1, _BATCH_CHARACTERS // len(first_cell))
    for start in range(0, len(cells), batch_size):
        batch = pc.replace_substring_regex(cells[start : start + batch_size].fill_null(""), _VECTOR_SYNTAX_PATTERN, "")
        for separator in ",;|":
            batch = pc.replace_substring(batch, separator, " ")
        tokens = pc.ascii_split_whitespace(pc.ascii_trim_whitespace(batch))
        value_batches.append(NumberFormat().parse_cells(tokens.flatten().cast(TEXT_TYPE))[0])
        length_batches.append(pc.list_value_length(tokens).to_numpy())
    return stack_vectors(name, np.concatenate(value_batches), np.concatenate(length_batches), notes)


def stack_vectors(name: str, flat_values: Array, lengths: Array, notes: list[str]) -> Array | None:
    """Return concatenated vectors of the given `lengths` (n,) as a matrix (n, d), where d is the modal length.

    A vector of another length becomes a row of NaN. Return None if too many have another length.
    """
    unique_lengths, counts = np.unique(lengths[lengths > 1], return_counts=True)
    if not len(unique_lengths):
        return None
    if counts.max() < (1 - _MAX_INVALID_FRACTION) * counts.sum():
        notes.append(f"{name} is read as text: its lists have {unique_lengths[0]:,} to {unique_lengths[-1]:,} numbers.")
        return None
    width = int(unique_lengths[counts.argmax()])
    limits.check_shape(len(lengths), width)
    is_valid = lengths == width
    if is_valid.all():
        return flat_values.reshape(-1, width)
    if invalid_count := int(counts.sum() - counts.max()):
        notes.append(f"{name} has {format_count(invalid_count, 'vector')} without {width:,} numbers, read as gaps.")
    block = np.full((len(lengths), width), np.nan)
    block[is_valid] = flat_values[np.repeat(is_valid, lengths)].reshape(-1, width)
    return block
