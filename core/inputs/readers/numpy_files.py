"""Readers of NumPy's npy and npz files, and of SciPy's sparse npz files. Pickles are never loaded."""

import math
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd
from numpy.lib import format as npy
from scipy import sparse

from dimlens.core.errors import InputError
from dimlens.core.inputs import limits
from dimlens.core.inputs.readers.dataframes import frame_to_table, series_to_column
from dimlens.core.inputs.readers.parse_errors import translate_parser_errors
from dimlens.core.inputs.table import Column, LazyTableReader, Table, estimate_loaded_bytes, to_block
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.formatting import format_list
from dimlens.core.utils.images import infer_image_shape

# Up to this width, an array is split into separate columns, so that each can be given a role.
_MAX_SPLIT_WIDTH = 32
_PICKLE_DESCRIPTION = "Python objects, which are never loaded because they can run code"
_PICKLE_ADVICE = "Convert them with .astype(float) or .astype(str) before saving."


def _read_header(stream: IO[bytes]) -> tuple[tuple[int, ...], np.dtype[Any]]:
    """Return the shape and dtype of the npy data in `stream`. Raise InputError if the array exceeds a size limit."""
    with translate_parser_errors():
        is_version_1 = npy.read_magic(stream) == (1, 0)
        shape, _, dtype = npy.read_array_header_1_0(stream) if is_version_1 else npy.read_array_header_2_0(stream)
    limits.check_unpacked_size(math.prod(shape) * dtype.itemsize)
    if len(shape) > 1:
        limits.check_shape(shape[0], math.prod(shape[1:]))
    return shape, dtype


def _flatten_to_block(values: Array, description: str, notes: list[str]) -> Array:
    """Return `values` (n, ...) as a matrix (n, d)."""
    if values.ndim > 2:
        notes.append(f"Each {' x '.join(map(str, values.shape[1:]))} item of {description} is flattened into one row.")
        values = values.reshape(len(values), math.prod(values.shape[1:]))
    return to_block(values, description)


def _vector_to_column(name: str, values: Array, notes: list[str], comma: str | None) -> Column:
    with translate_parser_errors():
        series = pd.Series(values.astype(values.dtype.newbyteorder("="), copy=False), name=name)
    return series_to_column(name, series, notes, comma)


def read_npy(path: Path, comma: str | None) -> Table:
    with path.open("rb") as stream:
        shape, dtype = _read_header(stream)
    if dtype.hasobject:
        raise InputError(f"The array holds {_PICKLE_DESCRIPTION}. {_PICKLE_ADVICE}")
    if not shape or 0 in shape:
        raise InputError(f"The array has no rows or no columns (shape {shape}). Save one row per point.")
    limits.check_shape(shape[0], 1)
    limits.check_memory(estimate_loaded_bytes(shape, dtype))
    with translate_parser_errors():
        values = np.load(path, allow_pickle=False)
        frame = pd.DataFrame(values) if dtype.names else None
    if frame is not None:
        return frame_to_table(frame, comma=comma)
    notes: list[str] = []
    if values.ndim == 1:
        return Table([replace(_vector_to_column("column 0", values, notes, comma), is_named=False)], notes)
    block = _flatten_to_block(values, "the array", notes)
    if block.shape[1] > _MAX_SPLIT_WIDTH:
        return Table([Column("column", block, is_named=False, image_shape=infer_image_shape(shape[1:]))], notes)
    columns = [Column(f"column {index}", block[:, index], is_named=False) for index in range(block.shape[1])]
    return Table(columns, notes, is_plain_array=True)


def open_npz(path: Path) -> LazyTableReader:
    """Return the reader of an npz file, whose table has all arrays with as many rows as the selected matrix."""
    headers = {}
    with translate_parser_errors(), zipfile.ZipFile(path) as archive:
        for member_name in archive.namelist():
            with archive.open(member_name) as stream:
                headers[member_name.removesuffix(".npy")] = _read_header(stream)
    if {"format", "shape", "data"} <= headers.keys():
        limits.check_memory(sum(estimate_loaded_bytes(*header) for header in headers.values()), copy_count=2)
        return LazyTableReader(lambda *_: _read_sparse_npz(path))
    pickled_names = [name for name, (_, dtype) in headers.items() if dtype.hasobject]
    shapes = {name: shape for name, (shape, _) in headers.items() if name not in pickled_names and 0 not in shape}
    matrix_names = [name for name, shape in shapes.items() if len(shape) > 1 and headers[name][1].kind in "biuf"]
    matrix_names.sort(key=lambda name: (name.lower() not in ("x", "data"), -math.prod(shapes[name])))
    if not any(shapes.values()):
        if pickled_names:
            raise InputError(f"The arrays {format_list(pickled_names)} hold {_PICKLE_DESCRIPTION}. {_PICKLE_ADVICE}")
        raise InputError("The file contains no array with rows. Save an array with one row per point.")

    def load_table(matrix_name: str | None, comma: str | None) -> Table:
        row_count = shapes[matrix_name][0] if matrix_name else max(shape[0] for shape in shapes.values() if shape)
        limits.check_shape(row_count, 1)
        notes = [f"Skipped {format_list(pickled_names)}: {_PICKLE_DESCRIPTION}."] if pickled_names else []
        loaded_names = [
            name
            for name, shape in shapes.items()
            if shape[:1] == (row_count,) and (len(shape) == 1 or name in matrix_names)
        ]
        if skipped_names := [name for name in shapes if name not in loaded_names]:
            skipped = format_list(skipped_names)
            notes.append(f"Skipped {skipped}: not one value or vector for each of the {row_count:,} rows.")
        limits.check_memory(sum(estimate_loaded_bytes(*headers[name]) for name in loaded_names))
        with translate_parser_errors(), np.load(path, allow_pickle=False) as archive:
            arrays = {name: archive[name] for name in loaded_names}
        columns = [_array_to_column(name, values, notes, comma) for name, values in arrays.items()]
        return Table(columns, notes, matrix_name=matrix_name)

    return LazyTableReader(load_table, matrix_names)


def _array_to_column(name: str, values: Array, notes: list[str], comma: str | None) -> Column:
    if values.shape[1:] in ((), (1,)):
        return _vector_to_column(name, values.ravel(), notes, comma)
    return Column(name, _flatten_to_block(values, name, notes), image_shape=infer_image_shape(values.shape[1:]))


def _read_sparse_npz(path: Path) -> Table:
    with translate_parser_errors(), np.load(path, allow_pickle=False) as arrays:
        row_count, column_count = map(int, arrays["shape"])
        limits.check_shape(row_count, column_count, is_dense=False)
        matrix = sparse.load_npz(path)
    return Table([Column("column", to_block(matrix, "The matrix"), is_named=False)])
