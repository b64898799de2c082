"""Detection of each file's format from its content, and dispatch to the reader of that format."""

import codecs
import re
import threading
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from dimlens.core.errors import InputError
from dimlens.core.inputs import limits
from dimlens.core.inputs.delimited.numbers import AmbiguousCommaError
from dimlens.core.inputs.readers import isolated_tasks
from dimlens.core.inputs.readers.arff import read_arff
from dimlens.core.inputs.readers.columnar import read_arrow, read_parquet
from dimlens.core.inputs.readers.fcs import read_fcs
from dimlens.core.inputs.readers.h5ad import open_h5ad
from dimlens.core.inputs.readers.isolation import run_isolated
from dimlens.core.inputs.readers.numpy_files import open_npz, read_npy
from dimlens.core.inputs.readers.parse_errors import FILE_ACCESS_ERRORS, translate_parser_errors
from dimlens.core.inputs.readers.phylip import is_upper_triangle, read_phylip
from dimlens.core.inputs.readers.qiime import read_feature_table, read_mothur_table, read_ordination
from dimlens.core.inputs.readers.sparse_counts import (
    find_companion_files,
    find_matrix_file,
    open_hdf5_counts,
    read_matrix_market,
)
from dimlens.core.inputs.readers.spreadsheets import open_workbook
from dimlens.core.inputs.readers.text import is_gzip, read_delimited_text, read_geo_table, read_prefix
from dimlens.core.inputs.readers.unsupported import check_file_format
from dimlens.core.inputs.readers.zarr_stores import find_zarr_root, open_zarr
from dimlens.core.inputs.request import InputFile
from dimlens.core.inputs.table import LazyTableReader, Table
from dimlens.core.utils.formatting import deduplicate_names

# Called with the path and ReadOptions.comma.
type _TableReader = Callable[[Path, str | None], Table]

# Enough to skip the comments that precede the signature of a text format.
_SIGNATURE_BYTES = 2**16


class ParsedFile:
    """An opened input file, which caches the table that was loaded last."""

    def __init__(self, key: str, input_files: list[InputFile], input_index: int) -> None:
        self.key = key
        self.input_file = input_files[input_index]
        self.input_index = input_index
        self._lock = threading.Lock()
        with _name_file_in_errors(key):
            reader = _open_file(self.input_file, input_files)
        self._load_table = lru_cache(maxsize=1)(reader.load_table)
        self.matrix_names = reader.matrix_names

    def select_matrix(self, matrix_name: str | None) -> str | None:
        """Return `matrix_name` if the file has that matrix or sheet, else the file's default, or None."""
        return matrix_name if matrix_name in self.matrix_names else next(iter(self.matrix_names), None)

    def load_table(self, matrix_name: str | None = None, comma: str | None = None) -> Table:
        with self._lock, _name_file_in_errors(self.key), np.errstate(all="ignore"):
            table = self._load_table(self.select_matrix(matrix_name), comma)
            if not table.columns or not table.row_count:
                raise InputError("The table has no values. Save it with at least one row and one numeric column.")
        return table


type ParsedFiles = list[ParsedFile]


def parse_files(input_files: Iterable[InputFile]) -> ParsedFiles:
    """Open the files and load their tables. This is the slow step, so reuse the result while the options change."""
    input_files = list(input_files)
    if not input_files:
        raise InputError("The list of input files is empty. Specify at least one file.")
    keys = deduplicate_names(input_file.name for input_file in input_files)
    # A 10x matrix and its barcode and feature files form one table.
    companions = [file for input_file in input_files for file in find_companion_files(input_file, input_files)]
    files = [
        ParsedFile(key, input_files, index) for index, key in enumerate(keys) if input_files[index] not in companions
    ]
    for file in files:
        # Of several matrices, only the selected one is loaded, on demand.
        if len(file.matrix_names) < 2:
            # ReadOptions.comma can still resolve the ambiguity.
            with suppress(AmbiguousCommaError):
                file.load_table()
    # Arrow's pool retains freed memory, which a server would otherwise hold indefinitely.
    pa.default_memory_pool().release_unused()
    return files


@contextmanager
def _name_file_in_errors(file_key: str) -> Iterator[None]:
    """Prefix an InputError with `file_key`, and raise one if the file is inaccessible or memory runs out."""
    try:
        yield
    except InputError as error:
        raise type(error)(f"Cannot read {file_key}. {error}") from error
    except MemoryError as error:
        raise InputError(f"Cannot read {file_key}. The data does not fit in memory. Save a subset of it.") from error
    except FILE_ACCESS_ERRORS as error:
        raise InputError(f"Cannot read {file_key}. {error.strerror}.") from error


def _open_file(input_file: InputFile, input_files: list[InputFile]) -> LazyTableReader:
    """Return the reader for the format of `input_file`, whose companion files may be among `input_files`."""
    path = Path(input_file.path)
    if path.is_dir():
        if find_zarr_root(member.name for member in path.iterdir()) is not None:
            return open_zarr(path, "")
        return _open_file(find_matrix_file(path), [])
    if path.exists() and not path.is_file():
        raise InputError("The path is a pipe or a device. Specify a regular file.")
    prefix = read_prefix(path, _SIGNATURE_BYTES)
    if is_gzip(path) and prefix.startswith((*_CONTAINER_OPENERS, *_BINARY_READERS)):
        raise InputError("The file is a gzipped binary format, but only text may be gzipped. Unpack it first.")
    for signature, open_container in _CONTAINER_OPENERS.items():
        if prefix.startswith(signature):
            return open_container(path)
    if prefix.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"%%MatrixMarket"):
        return LazyTableReader(lambda *_: read_matrix_market(input_file, find_companion_files(input_file, input_files)))
    read_table = _select_table_reader(prefix)
    return LazyTableReader(lambda _, comma: read_table(path, comma))


def _select_table_reader(prefix: bytes) -> _TableReader:
    """Return the reader of the single table in a file that starts with `prefix`."""
    for signature, read_table in _BINARY_READERS.items():
        if prefix.startswith(signature):
            return read_table
    prefix = prefix.removeprefix(codecs.BOM_UTF8).lstrip()
    check_file_format(prefix)
    if is_upper_triangle(prefix):
        return read_phylip
    return next((read for pattern, read in _TEXT_READERS.items() if re.match(pattern, prefix)), read_delimited_text)


def _open_hdf5(path: Path) -> LazyTableReader:
    import h5py

    run_isolated(isolated_tasks.check_hdf5, path, limits.MAX_ROWS)
    with suppress(ImportError):
        import hdf5plugin  # noqa: F401
    # Without a lock, a file that a notebook holds open can be read. The block only traverses the file's structure.
    with translate_parser_errors(), h5py.File(path, locking=False) as file:
        if "mod" in file:
            raise InputError('The file is MuData. Save one modality: mudata.read_h5mu(path)["rna"].write_h5ad(...).')
        if "row_attrs" in file:
            raise InputError("The file is in the Loom format. Convert it: anndata.io.read_loom(path).write_h5ad(...).")
        return open_h5ad(path, file) if "obs" in file else open_hdf5_counts(path, file)


def _open_zip(path: Path) -> LazyTableReader:
    with translate_parser_errors(), zipfile.ZipFile(path) as archive:
        members = archive.infolist()
    unpacked_bytes = sum(member.file_size for member in members)
    limits.check_unpacked_size(unpacked_bytes)
    member_names = {member.filename for member in members}
    if {"xl/workbook.xml", "xl/workbook.bin", "content.xml"} & member_names:
        return open_workbook(path, unpacked_bytes)
    if all(name.endswith(".npy") for name in member_names):
        return open_npz(path)
    if (zarr_root := find_zarr_root(member_names)) is not None:
        return open_zarr(path, zarr_root)
    if any(name.endswith("/metadata.yaml") for name in member_names):
        raise InputError("The file is a QIIME artifact. Load the file that `qiime tools export` extracts from it.")
    raise InputError("The file is a zip archive, but not a workbook, an npz file or a Zarr store. Unpack it.")


# By magic number: the formats that may hold several matrices, and those with one table.
_CONTAINER_OPENERS: dict[bytes, Callable[[Path], LazyTableReader]] = {
    b"\xd0\xcf\x11\xe0": lambda path: open_workbook(path, path.stat().st_size),
    b"\x89HDF": _open_hdf5,
    b"PK\x03\x04": _open_zip,
}
_BINARY_READERS: dict[bytes, _TableReader] = {
    b"\x93NUMPY": read_npy,
    b"PAR1\x15": read_parquet,
    b"\xff\xff\xff\xff": partial(read_arrow, "stream"),
    **dict.fromkeys((b"ARROW1", b"FEA1\0"), partial(read_arrow, "feather")),
    **dict.fromkeys((b"FCS2.0 ", b"FCS3.0 ", b"FCS3.1 ", b"FCS3.2 "), read_fcs),
}
# By a regular expression for the start of the text.
_TEXT_READERS: dict[bytes, _TableReader] = {
    rb'\{ *"': partial(read_arrow, "json"),
    rb"(?i)(?:%.*+\s*+)*+@relation\s": read_arff,
    rb"\^[A-Z]+ = |!Series_title\t": read_geo_table,
    rb"label\tGroup\tnum[A-Za-z]+\t": read_mothur_table,
    rb"[1-9]\d*+\t(?:.*\t)?(?:labell?ed|row_labels)\s": read_phylip,
    rb"Eigvals\t\d": read_ordination,
    # Above text instead of numbers, this header starts a metadata table.
    rb"(?:# .*+\n)?#OTU ID\t(?!.*+\n[^\t]*+\t\D)": read_feature_table,
    # A row count, then a name and its zero self-distance, or a name alone followed by a name and one distance.
    rb"[1-9]\d*+ *\r?\n\S++(?:[ \t]++0\.0++\s|[ \t]*+\r?\n\S++[ \t]++[\d.eE+-]++[ \t]*+\r?\n)": read_phylip,
}
