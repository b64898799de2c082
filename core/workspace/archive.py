"""Serialize nested values to one .npz file without pickle: arrays as .npy members, their structure as JSON.

The zip format's CRC-32 checksums turn corruption into an error instead of a wrong value.
"""

import dataclasses
import errno
import importlib
import json
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from dimlens.core.utils.arrays import Array
from dimlens.core.workspace.files import numpy_to_builtin


class CorruptArchiveError(Exception):
    """The bytes are not an intact output of `write_archive`."""


def write_archive(value: Any, file: IO[bytes]) -> None:
    """Write `value`: any nesting of arrays, DataFrames, JSON values, tuples, dicts and dataclasses of dimlens.core."""
    arrays: dict[str, Any] = {}
    outline = json.dumps(_encode_value(value, arrays), default=numpy_to_builtin).encode()
    np.savez(file, outline=np.frombuffer(outline, np.uint8), **arrays)


def read_archive(file: Path | IO[bytes]) -> Any:
    try:
        with zipfile.ZipFile(file) as members:
            load_array = partial(_read_array, members)
            return _decode_value(json.loads(load_array("outline").tobytes()), load_array)
    except FileNotFoundError, PermissionError, MemoryError:
        raise
    except Exception as error:  # zipfile, NumPy and json raise their own exception types
        # zipfile wraps some read errors. EINVAL is a seek to a corrupt offset.
        for cause in (error, error.__context__):
            if isinstance(cause, OSError) and isinstance(file, Path) and cause.errno not in (None, errno.EINVAL):
                raise cause from None
        raise CorruptArchiveError(str(error)) from error


def _read_array(members: zipfile.ZipFile, name: str) -> Array:
    with members.open(f"{name}.npy") as stream:
        array = np.lib.format.read_array(stream, allow_pickle=False)
        # zipfile verifies the checksum only at the end of a member, which a corrupt shape would leave unread.
        if stream.read(1):
            raise ValueError(f"{name}.npy holds more data than its shape {array.shape} needs.")
    return array


def _encode_value(value: Any, arrays: dict[str, Array]) -> Any:
    """Return the JSON form of `value`, moving each numeric array into `arrays`."""
    if isinstance(value, np.ndarray):
        # np.savez would pickle an object array.
        if value.dtype.hasobject:
            elements = value.ravel().tolist()
            if infer_dtype(value, skipna=False) != "string":
                elements = list(map(_encode_element, elements))
            return {"objects": elements, "shape": value.shape}
        key = f"array{len(arrays)}"
        arrays[key] = value
        return {"array": key}
    if isinstance(value, pd.DataFrame):
        columns = [value.index, *(column for _, column in value.items())]
        return {"frame": [[column.name, str(column.dtype), column.tolist()] for column in columns]}
    if dataclasses.is_dataclass(value):
        init_names = [field.name for field in dataclasses.fields(value) if field.init]
        fields = {field_name: _encode_value(getattr(value, field_name), arrays) for field_name in init_names}
        name = type(value).__module__, type(value).__name__
        # Raise now: a class that cannot be read back would be treated as corrupt and recomputed on every access.
        _resolve_dataclass(*name)
        return {"class": name, "fields": fields}
    if isinstance(value, dict):
        return {"dict": [[_encode_value(key, arrays), _encode_value(item, arrays)] for key, item in value.items()]}
    if isinstance(value, tuple):
        return {"tuple": [_encode_value(item, arrays) for item in value]}
    if isinstance(value, list):
        return [_encode_value(item, arrays) for item in value]
    return value


def _encode_element(element: Any) -> Any:
    if isinstance(element, str | int | float | np.number | np.bool_):
        return element
    return None if pd.isna(element) else str(element)


def _decode_value(node: Any, load_array: Callable[[str], Array]) -> Any:
    match node:
        case list():
            return [_decode_value(item, load_array) for item in node]
        case {"array": name}:
            return load_array(name)
        case {"objects": elements, "shape": shape}:
            return np.array(elements, dtype=object).reshape(shape)
        case {"frame": [[index_name, index_dtype, labels], *columns]}:
            index = pd.Index(labels, dtype=index_dtype, name=index_name)
            return pd.DataFrame({name: pd.Series(values, index, dtype) for name, dtype, values in columns}, index)
        case {"tuple": items}:
            return tuple(_decode_value(items, load_array))
        case {"dict": pairs}:
            return dict(_decode_value(pairs, load_array))
        case {"class": [module, name], "fields": fields}:
            return _resolve_dataclass(module, name)(
                **{key: _decode_value(item, load_array) for key, item in fields.items()}
            )
    return node


def _resolve_dataclass(module: str, name: str) -> type:
    value_type = getattr(importlib.import_module(module), name) if module.startswith("dimlens.core.") else None
    if not (isinstance(value_type, type) and dataclasses.is_dataclass(value_type)):
        raise TypeError(f"{module}.{name} is not a dataclass of dimlens.core.")
    return value_type
