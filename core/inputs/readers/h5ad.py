"""Reader of AnnData, in memory, h5ad or Zarr: X is the data, obs the metadata, and obsm holds embeddings."""

import warnings
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from dimlens.core.errors import InputError
from dimlens.core.inputs import limits
from dimlens.core.inputs.readers import scanpy_records
from dimlens.core.inputs.readers.dataframes import frame_to_table
from dimlens.core.inputs.readers.parse_errors import translate_parser_errors
from dimlens.core.inputs.schema.features import count_missing_values
from dimlens.core.inputs.table import Column, LazyTableReader, Table, to_block
from dimlens.core.settings import check_choice
from dimlens.core.utils.arrays import Matrix
from dimlens.core.utils.formatting import deduplicate_names, format_byte_count

# A matrix other than the selected one is read only up to this size.
MAX_OPTIONAL_MATRIX_BYTES = 2**30
_EMBEDDING_WIDTHS = (2, 3)
# A float64 value and its int32 index.
_SPARSE_ENTRY_BYTES = 12
_GRAPH_ENTRY_BYTES = 16

# Opens an HDF5 file or a Zarr store, and yields its root group.
type _StoreOpener = Callable[[], AbstractContextManager[Any]]


@dataclass(frozen=True)
class _LazyMatrix:
    width: int
    # The memory that reading the matrix allocates.
    size_bytes: int
    read_values: Callable[[], Any]
    # None for an entry of obsm.
    read_var_names: Callable[[], pd.Index] | None = None

    @property
    def is_obsm(self) -> bool:
        return self.read_var_names is None


@dataclass(frozen=True)
class _LazyAnnData:
    read_obs: Callable[[], pd.DataFrame]
    matrices: dict[str, _LazyMatrix]
    # uns[key]["params"] by key, in which scanpy records its calls.
    parameters_by_key: Mapping[str, Mapping[str, Any]]
    # Returns the first rows of the neighbor distances that belong to a key of uns, or None.
    read_distances: Callable[[str], Matrix | None]

    @property
    def embedding_names(self) -> list[str]:
        return [name for name, matrix in self.matrices.items() if matrix.is_obsm and matrix.width in _EMBEDDING_WIDTHS]

    @property
    def matrix_names(self) -> list[str]:
        """The names of all matrices, with the default first and the embeddings last."""
        if not self.matrices:
            raise InputError("The AnnData has no numeric matrix in X, obsm or layers. Store the data in X.")
        default_name, embedding_names = self.recorded_reference_options.get("matrix"), self.embedding_names
        return sorted(self.matrices, key=lambda name: (name != default_name, name in embedding_names))

    @property
    def recorded_reference_options(self) -> dict[str, Any]:
        """The ReferenceConfig options of the main space, and under "records" every space that scanpy recorded."""
        widths = {name: matrix.width for name, matrix in self.matrices.items()}
        records = scanpy_records.parse_records(self.parameters_by_key, widths)
        options: dict[str, Any] = {"records": records} if records else {}
        if records and "embedding" not in records[0]:
            return options | {
                name: records[0][name] for name in ("matrix", "metric", "components") if name in records[0]
            }
        pca_names = [name for name in scanpy_records.PCA_MATRIX_NAMES if widths.get(name, 0) > max(_EMBEDDING_WIDTHS)]
        return options | ({"matrix": pca_names[0]} if pca_names else {})

    def to_reader(self) -> LazyTableReader:
        return LazyTableReader(self.load_table, self.matrix_names)

    def load_table(self, matrix_name: str | None, comma: str | None = None) -> Table:
        """Return obs, the embeddings, the data matrix, and the other obsm entries as `other_matrices`.

        If `matrix_name` is in obsm, X remains the data so that its features are available, unless it is too large
        or has missing values.
        """
        selected_name = check_choice(matrix_name, self.matrices, "matrix") if matrix_name else self.matrix_names[0]
        embedding_names, recorded_options = self.embedding_names, self.recorded_reference_options
        notes = []
        obsm_names = [name for name, matrix in self.matrices.items() if matrix.is_obsm and name not in embedding_names]
        obsm_names += [name for name in embedding_names if name == recorded_options.get("matrix")]
        data_name = "X" if selected_name in obsm_names and "X" in self.matrices else selected_name
        size_bytes = {name: matrix.size_bytes for name, matrix in self.matrices.items()}
        if data_name != selected_name and size_bytes["X"] > MAX_OPTIONAL_MATRIX_BYTES:
            data_name = selected_name
            size = format_byte_count(size_bytes["X"])
            notes.append(f"X is not read, as it takes {size}. To use it, choose the matrix X.")
        if data_name == "X":
            # Layers are large, so they are read only if an embedding may have been computed from one.
            recorded_names = {record["matrix"] for record in recorded_options.get("records", [])}
            has_no_other_input = bool(embedding_names) and not recorded_options and matrix_name is None
            obsm_names += [
                name
                for name in self.matrices
                if name.startswith("layers/") and (has_no_other_input or name in recorded_names)
            ]
        obsm_names = [
            name for name in obsm_names if name == selected_name or size_bytes[name] <= MAX_OPTIONAL_MATRIX_BYTES
        ]
        loaded_names = dict.fromkeys([data_name, *embedding_names, *obsm_names])
        limits.check_memory(sum(size_bytes[name] for name in loaded_names))
        obs = self.read_obs()
        blocks, component_names = {}, {}
        for name in loaded_names:
            values = self.matrices[name].read_values()
            blocks[name] = _matrix_to_block(values, name, len(obs))
            if isinstance(values, pd.DataFrame) and name in embedding_names and name != selected_name:
                component_names[name] = [*map(str, values.columns)]
        # Missing values in X would exclude rows that are complete in the selected matrix.
        if data_name != selected_name and count_missing_values(blocks[data_name])[0].any():
            data_name = selected_name
            notes.append("X is not read, as it has gaps. To use it, choose the matrix X.")

        obs_table = frame_to_table(obs, comma=comma)
        block_names = list(dict.fromkeys([data_name, *embedding_names]))
        unique_names = deduplicate_names([*block_names, *(column.name for column in obs_table.columns)])
        obs_names = unique_names[len(block_names) :]
        columns = [replace(column, name=name) for name, column in zip(obs_names, obs_table.columns, strict=True)]
        read_var_names = self.matrices[data_name].read_var_names
        var_names = deduplicate_names(map(str, read_var_names())) if read_var_names else []
        if len(var_names) == blocks[data_name].shape[1]:
            component_names[data_name] = var_names
        columns += [Column(name, blocks[name], component_names=component_names.get(name)) for name in block_names]
        if "records" in recorded_options:
            inputs = {name: blocks[name] for name in [data_name, *obsm_names]}
            recorded_options["records"] = [
                scanpy_records.verify_record(record, self.read_distances(record["key"]), inputs)
                for record in recorded_options["records"]
            ]
        return Table(
            columns,
            obs_table.notes + notes,
            matrix_name=data_name,
            other_matrices={name: blocks[name] for name in obsm_names if name != data_name},
            recorded_reference_options=recorded_options,
        )


def _get_distances_name(key: str) -> str:
    """Return the entry of obsp in which scanpy stores the distances of the graph uns[key]."""
    return "distances" if key == "neighbors" else f"{key}_distances"


def _matrix_to_block(values: Any, name: str, row_count: int) -> Matrix:
    # A Dask array, whose chunks may be sparse.
    values = values.compute() if hasattr(values, "dask") else values
    values = values.to_memory() if hasattr(values, "to_memory") else values
    block = to_block(values if sparse.issparse(values) else np.asarray(values), name)
    if block.shape[0] != row_count:
        raise InputError(f"{name} has {block.shape[0]:,} rows, but obs has {row_count:,}. Save the AnnData again.")
    return block


def wrap_anndata(adata: Any) -> _LazyAnnData:
    # Name -> the matrix, and the object that has its var_names.
    entries = {"X": (adata.X, adata)} | {name: (values, None) for name, values in adata.obsm.items()}
    entries |= {f"layers/{name}": (values, adata) for name, values in adata.layers.items() if name}
    if adata.raw is not None:
        entries["raw/X"] = adata.raw.X, adata.raw

    def wrap_matrix(values: Any, owner: Any) -> _LazyMatrix:
        if sparse.issparse(values) or isinstance(values, np.ndarray | pd.DataFrame):
            size_bytes = 0
        elif hasattr(values, "dask") and sparse.issparse(values._meta):
            # Its nbytes is that of a dense array, and its number of entries is unknown. The first chunk is a sample.
            size_bytes = values.blocks[0, 0].compute().nnz * values.npartitions * _SPARSE_ENTRY_BYTES
        else:
            # A file-backed matrix is not yet in memory.
            size_bytes = _compute_node_bytes(values.group) if hasattr(values, "group") else values.nbytes
        read_var_names = None if owner is None else lambda: _get_var_names(owner.var)
        return _LazyMatrix(values.shape[1], size_bytes, lambda: values, read_var_names)

    matrices = {
        name: wrap_matrix(values, owner) for name, (values, owner) in entries.items() if _is_numeric_matrix(values)
    }
    parameters_by_key = {
        str(key): entry["params"]
        for key, entry in adata.uns.items()
        if isinstance(entry, Mapping) and isinstance(entry.get("params"), Mapping)
    }

    def read_distances(key: str) -> Matrix | None:
        graph = adata.obsp.get(_get_distances_name(key))
        return sparse.csr_array(graph)[: scanpy_records.CHECKED_ROW_COUNT] if sparse.issparse(graph) else None

    return _LazyAnnData(lambda: adata.obs, matrices, parameters_by_key, read_distances)


def _is_numeric_matrix(values: Any) -> bool:
    if len(getattr(values, "shape", ())) != 2 or not values.shape[1]:
        return False
    if isinstance(values, pd.DataFrame):
        return all(isinstance(dtype, np.dtype) and dtype.kind in "iuf" for dtype in values.dtypes)
    return bool(values.dtype.kind in "biuf")


def open_h5ad(path: Path, file: Any) -> LazyTableReader:
    """Return the reader of the h5ad file at `path`, given as the open h5py `file`."""
    import anndata
    import h5py

    if _is_group(file["obs"]):
        return open_anndata_store(partial(h5py.File, path, locking=False), file)
    # The library can read the layout before AnnData 0.7 only as a whole.
    limits.check_memory(_compute_node_bytes(file), copy_count=2)
    # Given a path, it would lock the file. It also warns about every element in that layout.
    with path.open("rb") as stream, warnings.catch_warnings(action="ignore"):
        return wrap_anndata(anndata.read_h5ad(stream)).to_reader()  # type: ignore[arg-type]


def open_anndata_store(open_store: _StoreOpener, file: Any) -> LazyTableReader:
    """Return the reader of the store whose root group is `file`. It reads each matrix on demand."""
    from anndata.io import read_elem

    def read_element(key: str) -> Any:
        with translate_parser_errors(), open_store() as file:
            if shape := _get_matrix_shape(file[key]):
                limits.check_shape(*shape, is_dense=hasattr(file[key], "dtype"))
            limits.check_memory(_compute_node_bytes(file[key]))
            return read_elem(file[key])

    def read_frame(key: str) -> pd.DataFrame:
        with translate_parser_errors():
            return pd.DataFrame(read_element(key))

    def index_matrix(key: str, width: int) -> _LazyMatrix:
        var_key = "raw/var" if key == "raw/X" else "var"
        read_var_names = None if key.startswith("obsm/") else lambda: _get_var_names(read_frame(var_key))
        return _LazyMatrix(width, _compute_node_bytes(file[key]), partial(read_element, key), read_var_names)

    keys = {"X": "X", **{name: f"obsm/{name}" for name in file.get("obsm", ())}}
    keys |= {key: key for key in [*(f"layers/{name}" for name in file.get("layers", ())), "raw/X"]}
    matrices = {
        name: index_matrix(key, shape[1]) for name, key in keys.items() if (shape := _get_matrix_shape(file.get(key)))
    }

    def read_parameters(group: Any) -> dict[str, Any]:
        scalars = {name: node for name, node in _get_children(group).items() if getattr(node, "size", None) == 1}
        nested = {"bbknn": read_parameters(group["bbknn"])} if _is_group(group.get("bbknn")) else {}
        return {name: read_elem(node) for name, node in scalars.items()} | nested

    def read_distances(key: str) -> Matrix | None:
        with translate_parser_errors(), open_store() as file:
            graph = file.get(f"obsp/{_get_distances_name(key)}")
            if graph is None or graph.attrs.get("encoding-type") != "csr_matrix":
                return None
            indptr = graph["indptr"][: scanpy_records.CHECKED_ROW_COUNT + 1]
            limits.check_memory(int(indptr[-1]) * _GRAPH_ENTRY_BYTES)
            entries = graph["data"][: indptr[-1]], graph["indices"][: indptr[-1]], indptr
            return to_block(sparse.csr_array(entries, shape=(len(indptr) - 1, graph.attrs["shape"][1])), graph.name)

    with translate_parser_errors(), warnings.catch_warnings(action="ignore"):
        parameters_by_key = {
            key: read_parameters(entry["params"])
            for key, entry in _get_children(file.get("uns", {})).items()
            if _is_group(entry) and _is_group(entry.get("params"))
        }
    return _LazyAnnData(partial(read_frame, "obs"), matrices, parameters_by_key, read_distances).to_reader()


def _get_var_names(var: pd.DataFrame) -> pd.Index:
    """Return the gene symbols of a CELLxGENE file, whose index holds Ensembl ids; else the index of `var`."""
    has_symbols = "feature_name" in var and var["feature_name"].notna().all()
    return pd.Index(var["feature_name"]) if has_symbols else var.index


def _is_group(node: Any) -> bool:
    return hasattr(node, "keys")


def _get_children(group: Any) -> dict[str, Any]:
    """Return the nodes of an HDF5 or Zarr group by name. Only the former is a Mapping."""
    return {name: group.get(name) for name in group}


def _get_matrix_shape(node: Any) -> tuple[int, int] | None:
    """Return the shape of a node that is a numeric array, data frame or sparse matrix; else None."""
    if node is None:
        return None
    if hasattr(node, "dtype"):
        shape = node.shape if node.dtype.kind in "biuf" else None
    elif "column-order" in node.attrs:
        columns = [node[name] for name in node.attrs["column-order"]]
        is_numeric = columns and all(hasattr(column, "dtype") and column.dtype.kind in "iuf" for column in columns)
        shape = (len(columns[0]), len(columns)) if is_numeric else None
    else:
        shape = node.attrs.get("shape", node.attrs.get("h5sparse_shape"))
    return (int(shape[0]), int(shape[1])) if shape is not None and len(shape) == 2 and shape[1] else None


def _compute_node_bytes(node: Any) -> int:
    """Return the uncompressed size in bytes of a stored array or group, counting a string as one pointer."""
    if hasattr(node, "dtype"):
        if node.dtype.kind in "OT" and node.size:
            limits.check_shape(node.size, 1)
        return int(node.nbytes)
    return sum(map(_compute_node_bytes, _get_children(node).values()))
