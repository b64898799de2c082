"""Readers of sparse count matrices with one column per point: 10x Genomics (MEX, HDF5), Matrix Market and BIOM."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from dimlens.core.errors import InputError
from dimlens.core.inputs import limits
from dimlens.core.inputs.readers import isolated_tasks
from dimlens.core.inputs.readers.isolation import run_isolated
from dimlens.core.inputs.readers.parse_errors import (
    SUPPORTED_FORMATS_ADVICE,
    build_corruption_error,
    translate_parser_errors,
)
from dimlens.core.inputs.readers.text import is_gzip, open_text, read_prefix
from dimlens.core.inputs.readers.unsupported import check_directory_format
from dimlens.core.inputs.request import InputFile
from dimlens.core.inputs.table import Column, LazyTableReader, Table, to_block
from dimlens.core.utils.arrays import Array, Matrix
from dimlens.core.utils.formatting import deduplicate_names, format_count, format_list

_GENE_EXPRESSION = "Gene Expression"
# Cell Ranger's file names, which archives such as GEO prefix with the name of the sample.
_MATRIX_NAME_PATTERN = re.compile(r"(?P<prefix>.*?)(?P<stem>matrix)?\.mtx(?:\.gz)?")
_COMPANION_NAME_PATTERNS = (r"barcodes\.(?:tsv|txt)(?:\.gz)?", r"(?:features|genes)\.(?:tsv|txt)(?:\.gz)?")
# The counts of rows, columns and, if sparse, entries. SciPy's `mminfo` can abort its process on a valid stream.
_SIZE_LINE_PATTERN = re.compile(rb"\n\s*+(\d++)[ \t]++(\d++)[ \t]*+(\d*+)")
_MAX_HEADER_BYTES = 2**16
# The row index, column index and value of an entry as SciPy reads them, plus a narrower copy.
_BYTES_PER_ENTRY = 24


def find_matrix_file(directory: Path) -> InputFile:
    """Return the only .mtx file in `directory`. Raise InputError if there is none or several."""
    paths = [
        path
        for path in directory.iterdir()
        if _MATRIX_NAME_PATTERN.fullmatch(path.name) and not path.name.startswith(".")
    ]
    if len(paths) != 1:
        check_directory_format(directory)
        raise InputError(
            f"The path is a directory with {format_count(len(paths), '.mtx file')}, but exactly one is required. "
            "Specify a file, or the directory that holds matrix.mtx with its barcodes and features."
        )
    return InputFile(paths[0], paths[0].name)


def find_companion_files(matrix_file: InputFile, input_files: list[InputFile]) -> list[InputFile]:
    """Return the barcode and feature files of a .mtx file that are among `input_files` or in its directory."""
    if not (match := _MATRIX_NAME_PATTERN.fullmatch(matrix_file.name)):
        return []
    path = Path(matrix_file.path)
    # An upload is stored under another name, and the files in its directory are unrelated to it.
    sibling_paths = sorted(path.parent.glob("*")) if path.name == matrix_file.name and path.is_file() else []
    candidates = [*input_files, *(InputFile(sibling, sibling.name) for sibling in sibling_paths)]
    companions = []
    for pattern in _COMPANION_NAME_PATTERNS:
        companions += [file for file in candidates if re.fullmatch(re.escape(match["prefix"]) + pattern, file.name)][:1]
    return companions


def read_matrix_market(matrix_file: InputFile, companions: list[InputFile]) -> Table:
    """Return a 10x matrix with one row per barcode, or any other Matrix Market file as it is stored."""
    match = _MATRIX_NAME_PATTERN.fullmatch(matrix_file.name)
    if len(companions) < len(_COMPANION_NAME_PATTERNS):
        if companions or (match and match["stem"]):
            raise InputError(
                f"A 10x matrix needs its {match['prefix'] if match else ''}barcodes.tsv and features.tsv (or "
                "genes.tsv). Load the three files together, or their directory."
            )
        block = to_block(_load_matrix_market(Path(matrix_file.path)), "The matrix")
        notes = ["Each row of the matrix is a point. If its columns are the cells, transpose it."]
        return Table([Column("column", block, is_named=False)], notes)
    barcode_file, feature_file = companions
    barcodes, features = (_read_companion_file(Path(file.path)) for file in companions)
    values = _load_matrix_market(Path(matrix_file.path)).T
    if values.shape != (len(barcodes), len(features)):
        raise InputError(
            f"The matrix has {values.shape[1]:,} features by {values.shape[0]:,} cells, but {feature_file.name} lists "
            f"{len(features):,} and {barcode_file.name} {len(barcodes):,}. Load the three files of one run."
        )
    # The columns are the id, the name and the type. Early versions have no type, and some tools write only names.
    feature_names = features[:, min(1, features.shape[1] - 1)]
    feature_types = features[:, 2] if features.shape[1] > 2 else None
    return _build_expression_table(values, barcodes[:, 0], feature_names, feature_types)


def _read_companion_file(path: Path) -> Array:
    with translate_parser_errors(), open_text(path) as (text, _):
        return pd.read_csv(text, sep="\t", header=None, dtype=str, na_filter=False).to_numpy(object)


def _load_matrix_market(path: Path) -> Matrix:
    """Return the matrix in CSC format. A child process parses it, because SciPy's reader can abort its process."""
    if not (match := _SIZE_LINE_PATTERN.search(read_prefix(path, _MAX_HEADER_BYTES))):
        raise build_corruption_error("the Matrix Market size line is missing")
    shape = int(match[1]), int(match[2])
    limits.check_shape(max(shape), min(shape), is_dense=False)
    limits.check_memory(int(match[3] or shape[0] * shape[1]) * _BYTES_PER_ENTRY)
    return run_isolated(isolated_tasks.read_matrix_market, path, is_gzip(path))


def open_hdf5_counts(path: Path, file: Any) -> LazyTableReader:
    """Return the reader of a Cell Ranger or BIOM file, given as the open h5py `file`."""
    import h5py

    # Since version 3, Cell Ranger writes one group, "matrix". Earlier versions write one per genome.
    group_names = [
        name for name, node in file.items() if isinstance(node, h5py.Group) and {"barcodes", "indptr"} <= {*node}
    ]
    if not group_names and "sample/matrix" not in file:
        raise InputError(f"The file is HDF5, but not from AnnData, Cell Ranger or BIOM. {SUPPORTED_FORMATS_ADVICE}")

    def load_table(group_name: str | None, _comma: str | None) -> Table:
        feature_types = None
        with translate_parser_errors(), h5py.File(path, locking=False) as file:
            if group_names:
                group = file[group_name or group_names[0]]
                id_node, name_node = group["barcodes"], group["features/name" if "features" in group else "gene_names"]
            else:
                group, id_node, name_node = file["sample/matrix"], file["sample/ids"], file["observation/ids"]
            values = _read_csr_matrix(group, (id_node.size, name_node.size))
            ids, feature_names = _read_strings(id_node), _read_strings(name_node)
            if group_names and "features" in group:
                feature_types = _read_strings(group["features/feature_type"])
        return _build_expression_table(values, ids, feature_names, feature_types)

    return LazyTableReader(load_table, group_names if len(group_names) > 1 else [])


def _read_csr_matrix(group: Any, shape: tuple[int, int]) -> Matrix:
    data, indices, indptr = (group[name] for name in ("data", "indices", "indptr"))
    limits.check_shape(*shape, is_dense=False)
    # Selecting the genes makes a copy.
    limits.check_memory(data.nbytes + np.dtype(np.int32).itemsize * (indices.size + indptr.size), copy_count=2)
    # The indices are stored as int64, but the size limit guarantees that they fit in int32.
    return sparse.csr_array((data[()], indices.astype(np.int32)[()], indptr.astype(np.int32)[()]), shape=shape)


def _read_strings(node: Any) -> Array:
    if node.ndim != 1:
        raise build_corruption_error(f"{node.name} has the shape {node.shape}, but must be 1-D")
    limits.check_shape(node.size, 1)
    limits.check_memory(node.nbytes)
    return node.asstr("utf-8", "replace")[()]


def _build_expression_table(values: Matrix, ids: Array, feature_names: Array, feature_types: Array | None) -> Table:
    """Return the table of `values` (points, features), restricted to the gene expression features if it has any."""
    block, notes = to_block(values, "The matrix"), []
    if feature_types is not None:
        if len(feature_types) != len(feature_names):
            raise build_corruption_error(f"{len(feature_types):,} feature types for {len(feature_names):,} features")
        is_gene = feature_types == _GENE_EXPRESSION
        if is_gene.any() and not is_gene.all():
            block, feature_names = block[:, np.flatnonzero(is_gene)], feature_names[is_gene]
            other_types = feature_types[~is_gene]
            excluded = f"{format_count(len(other_types), 'feature')} of {format_list(pd.unique(other_types))}"
            notes.append(f"Read only the {_GENE_EXPRESSION} features, and left out {excluded}.")
    if sparse.issparse(block):
        block.sum_duplicates()
    return build_counts_table(block, ids, feature_names, notes)


def build_counts_table(block: Matrix, ids: Array, feature_names: Array, notes: list[str]) -> Table:
    """Return the table of `block` (points, features), with a note that the file stores its transpose."""
    counts = Column("counts", block, component_names=deduplicate_names(feature_names))
    transpose_note = f"Its {format_count(len(ids), 'column')} are the points, and its rows the features."
    return Table([Column("id", ids, is_index=True), counts], [transpose_note, *notes], matrix_name="counts")
