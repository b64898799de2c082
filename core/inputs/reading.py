"""Entry points that turn input files into a Dataset or an import preview."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from dimlens.core.dataset import Dataset
from dimlens.core.errors import InputError
from dimlens.core.inputs.assemble import assemble_dataset, attach_tables
from dimlens.core.inputs.delimited.numbers import AmbiguousCommaError
from dimlens.core.inputs.readers.dispatch import ParsedFile, ParsedFiles, parse_files
from dimlens.core.inputs.request import COMMA_MEANINGS, FILE_KINDS, InputFile, ReadOptions
from dimlens.core.inputs.schema.input_tables import (
    InputTable,
    apply_role_overrides,
    build_auxiliary_table,
    build_input_tables,
    dataset_to_input_table,
)
from dimlens.core.inputs.table import Column, Table, format_exact_number
from dimlens.core.settings import check_choice
from dimlens.core.utils.formatting import format_count, format_list, truncate_end

# A preview shows up to _EXAMPLE_COUNT distinct values from the first _EXAMPLE_ROW_COUNT rows of a column.
_EXAMPLE_COUNT, _EXAMPLE_ROW_COUNT = 3, 20
_MAX_EXAMPLE_LENGTH = 40


@dataclass(frozen=True)
class FileInfo:
    key: str
    name: str
    kind: str
    row_count: int
    column_count: int
    # The matrices or sheets to choose from, the default first.
    matrix_names: list[str]
    # The index among the input files, several of which may form one table.
    input_index: int


@dataclass(frozen=True)
class ColumnInfo:
    """A column of a preview. A block is one entry, and with one of EMBEDDING_ROLES it is a complete embedding."""

    key: str
    file: str
    name: str
    role: str
    examples: list[str]
    width: int


@dataclass(frozen=True)
class ImportPreview:
    files: list[FileInfo]
    columns: list[ColumnInfo] = field(default_factory=list)
    dataset: Dataset | None = None
    # Why `dataset` is None.
    error_message: str | None = None
    # Whether ReadOptions.comma is required, or is already set.
    needs_comma_option: bool = False
    # Slow results for `dataset`, which every plan to load it needs again.
    cache: dict[str, Any] = field(default_factory=dict, init=False, repr=False, compare=False)


def read_dataset(input_files: Iterable[InputFile], options: ReadOptions = ReadOptions()) -> Dataset:  # noqa: B008
    return _build_dataset(parse_files(input_files), options, None, [])


def preview_dataset(
    parsed: ParsedFiles,
    options: ReadOptions = ReadOptions(),  # noqa: B008
    base_dataset: Dataset | None = None,
) -> ImportPreview:
    """Return the result of `read_dataset`, with the files and columns.

    With `base_dataset`, no file is data: that dataset gains their embeddings and metadata, and no values are copied.
    Each file then needs ids, or one row per row or per input row of `base_dataset`, whose label column changes only
    if there is none or `options` names another.

    An InputError is returned as `error_message`, so that the user can correct the kinds and roles.
    """
    input_tables: list[InputTable] = []
    needs_comma_option = options.comma is not None
    dataset = error_message = None
    try:
        dataset = _build_dataset(parsed, options, base_dataset, input_tables)
    except InputError as error:
        error_message = str(error)
        needs_comma_option |= isinstance(error, AmbiguousCommaError)
    tables_by_key = {input_table.key: input_table for input_table in input_tables}
    files = [_build_file_info(file, tables_by_key.get(file.key), options) for file in parsed]
    columns = [
        ColumnInfo(
            key=input_table.get_column_key(column),
            file=input_table.key,
            name=column.name,
            role=input_table.schema.roles[column.name],
            examples=_format_examples(column),
            width=column.width,
        )
        for input_table in input_tables
        for column in input_table.table.columns
    ]
    return ImportPreview(files, columns, dataset, error_message, needs_comma_option)


def _build_dataset(
    parsed: ParsedFiles, options: ReadOptions, base_dataset: Dataset | None, input_tables: list[InputTable]
) -> Dataset:
    """Return the dataset. Append each file's table to `input_tables` first, so that a preview has them on error."""
    tables = _load_tables(parsed, options)
    kinds = {file.key: check_choice(_get_kind(file, options), FILE_KINDS, "kind of file") for file in parsed}
    if base_dataset is None:
        input_tables += build_input_tables(tables, kinds, options)
    else:
        data = dataset_to_input_table(base_dataset)
        kinds = {key: "auto" if kind == "data" else kind for key, kind in kinds.items()}
        input_tables += [
            build_auxiliary_table(key, table, kinds[key], data, expect_embedding=True) for key, table in tables.items()
        ]
    for file, input_table in zip(parsed, input_tables, strict=True):
        if len(file.matrix_names) > 1 and (input_table.kind == "data" or input_table.table.matrix_name is None):
            input_table.notes.append(_describe_matrices(file, input_table.table, options))
    if base_dataset is None:
        apply_role_overrides(input_tables, options)
        return assemble_dataset(input_tables, options)
    return attach_tables(base_dataset, data, input_tables, options)


def _describe_matrices(file: ParsedFile, table: Table, options: ReadOptions) -> str:
    # The reference space, not the reader, determines which matrix of an AnnData is used.
    if table.is_anndata:
        return f"The file has {format_list(file.matrix_names)} to choose from."
    selected_name = file.select_matrix(options.matrix)
    other_names = [name for name in file.matrix_names if name != selected_name]
    return f"Read {selected_name}; the file also has {format_list(other_names)} to choose from."


def _get_kind(file: ParsedFile, options: ReadOptions) -> str:
    return options.kinds.get(file.key, file.input_file.kind)


def _load_tables(parsed: ParsedFiles, options: ReadOptions) -> dict[str, Table]:
    """Return each file's table by file key."""
    if options.matrix is not None:
        matrix_names = [name for file in parsed for name in file.matrix_names]
        if not matrix_names:
            raise InputError(
                f"matrix={options.matrix!r} does not apply to {format_list([file.key for file in parsed])}: only "
                "h5ad files, npz files and workbooks have matrices or sheets to choose from. Omit the option."
            )
        check_choice(options.matrix, matrix_names, "matrix or sheet")
    comma = options.comma and check_choice(options.comma, COMMA_MEANINGS, "meaning of a comma")
    return {file.key: file.load_table(options.matrix, comma) for file in parsed}


def _build_file_info(file: ParsedFile, input_table: InputTable | None, options: ReadOptions) -> FileInfo:
    if input_table is None:
        kind, row_count, column_count = _get_kind(file, options), 0, 0
    else:
        kind, row_count = input_table.kind, input_table.table.row_count
        column_count = sum(column.width for column in input_table.table.columns)
    return FileInfo(file.key, file.input_file.name, kind, row_count, column_count, file.matrix_names, file.input_index)


def _format_examples(column: Column) -> list[str]:
    if column.is_block:
        return [f"{format_count(column.width, 'number')} in each row"]
    values = column.values[:_EXAMPLE_ROW_COUNT]
    if column.is_text:
        texts = list(values)
    else:
        texts = [format_exact_number(value) if column.is_integer else f"{value:.6g}" for value in values]
    examples = [text for text in dict.fromkeys(texts) if text not in (None, "nan")]
    return [truncate_end(text, _MAX_EXAMPLE_LENGTH) for text in examples[:_EXAMPLE_COUNT]]
