"""Readers of the formats that Arrow parses: Parquet, Feather, Arrow streams and JSON Lines."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from dimlens.core.errors import InputError
from dimlens.core.inputs import limits
from dimlens.core.inputs.delimited.numbers import TEXT_TYPE
from dimlens.core.inputs.readers import isolated_tasks
from dimlens.core.inputs.readers.dataframes import compute_decoded_bytes, read_frame_without_summaries
from dimlens.core.inputs.readers.isolation import run_isolated
from dimlens.core.inputs.readers.parse_errors import translate_parser_errors
from dimlens.core.inputs.readers.text import is_gzip, measure_text
from dimlens.core.inputs.table import Table

# Non-primitive values are held in an Arrow array, in a pandas Series and in a Column.
_COPY_COUNT = 3
_STRING_TYPES = (pa.string(), TEXT_TYPE, pa.binary(), pa.large_binary())


def read_parquet(path: Path, comma: str | None) -> Table:
    import pyarrow.parquet as pq

    # Arrow aborts the process that inspects corrupt column metadata.
    byte_count, text_names = run_isolated(isolated_tasks.measure_parquet, path)
    # Dictionary encoding stores a long string that every row repeats only once, so its decoded size can be checked.
    with (
        translate_parser_errors(),
        pq.ParquetFile(path) as plain_file,
        pq.ParquetFile(path, read_dictionary=text_names, metadata=plain_file.metadata) as file,
    ):
        limits.check_shape(file.metadata.num_rows, file.metadata.num_columns)
        limits.check_memory(byte_count, copy_count=2)
        arrow_table = file.read()
        # Arrow does not check the dictionary indices or the UTF-8 of a Parquet file while reading.
        arrow_table.validate(full=True)
        _check_decoded_size(arrow_table)
        arrow_table = arrow_table.cast(plain_file.schema_arrow)
    return _arrow_to_table(arrow_table, comma)


def read_arrow(layout: str, path: Path, comma: str | None) -> Table:
    """Return the table of a file in a `layout` of `load_arrow_table`. Hugging Face datasets are streams."""
    arguments = path, layout, "gzip" if is_gzip(path) else None
    # Each key of JSON becomes a column of all rows, so the table can be far larger than its text.
    unpacked_bytes = measure_text(path)[0] if layout == "json" else None
    run_isolated(isolated_tasks.check_arrow_table, *arguments, unpacked_bytes=unpacked_bytes)
    arrow_table = isolated_tasks.load_arrow_table(*arguments)
    if layout == "json" and arrow_table.num_rows == 1:
        raise InputError("The file is one JSON object, not a table. Save it as JSON Lines, with one object per row.")
    # The fields of nested JSON objects, such as "metadata", become columns too.
    return _arrow_to_table(arrow_table.flatten() if layout == "json" else arrow_table, comma)


def _arrow_to_table(arrow_table: pa.Table, comma: str | None) -> Table:
    limits.check_shape(arrow_table.num_rows, arrow_table.num_columns)
    # Arrow decodes column names and pandas metadata only on access.
    with translate_parser_errors():
        arrow_table = _decode_annotated_columns(arrow_table)
        _check_decoded_size(arrow_table)
        # pandas cannot parse its own name of a list dtype, so the dtype is given explicitly.
        dtypes = {kind: pd.ArrowDtype(kind) for kind in arrow_table.schema.types if pa.types.is_nested(kind)}
        frame = arrow_table.to_pandas(split_blocks=True, types_mapper=dtypes.get if dtypes else None)
    return read_frame_without_summaries(frame, comma)[0]


def _decode_annotated_columns(arrow_table: pa.Table) -> pa.Table:
    """Return the table with tensors as flat vectors, and Hugging Face's ClassLabel codes as their class names."""
    metadata = json.loads((arrow_table.schema.metadata or {}).get(b"huggingface", "{}"))
    features = metadata.get("info", {}).get("features") or {}
    for index, (field, column) in enumerate(zip(arrow_table.schema, arrow_table.columns, strict=True)):
        feature = features.get(field.name)
        if isinstance(field.type, pa.FixedShapeTensorType):
            arrow_table = arrow_table.set_column(index, field.name, column.cast(field.type.storage_type))
        elif isinstance(feature, dict) and feature.get("_type") == "ClassLabel" and feature.get("names"):
            # -1 is the code of an unlabeled row.
            codes = column.fill_null(-1).to_numpy()
            classes = pa.DictionaryArray.from_arrays(pa.array(codes, mask=codes < 0), feature["names"])
            arrow_table = arrow_table.set_column(index, field.name, classes)
    return arrow_table


def _check_decoded_size(arrow_table: pa.Table) -> None:
    columns = [column for column in arrow_table.columns if not pa.types.is_primitive(column.type)]
    limits.check_memory(sum(_compute_array_bytes(chunk) for column in columns for chunk in column.chunks), _COPY_COUNT)


def _compute_array_bytes(values: pa.Array) -> int:
    """Return the size in bytes of `values` once dictionaries and views are expanded."""
    if isinstance(values, pa.DictionaryArray) and values.type.value_type in _STRING_TYPES:
        return compute_decoded_bytes(values.dictionary, values.indices.drop_null().to_numpy())
    if isinstance(values, pa.StringViewArray | pa.BinaryViewArray) and len(values):
        # All views may point to one string. Each is four uint32 values, of which the first is the length.
        return int(np.frombuffer(values.buffers()[1], np.uint32, 4 * len(values), 16 * values.offset)[::4].sum())
    if isinstance(values, pa.StructArray):
        return sum(map(_compute_array_bytes, values.flatten()))
    if isinstance(values, pa.MapArray):
        return _compute_array_bytes(values.values)
    return _compute_array_bytes(values.flatten()) if hasattr(values, "flatten") else max(values.nbytes, len(values))
