"""The spaces that scanpy records in an AnnData's uns, checked against the neighbor distances in obsp."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse

from dimlens.core.utils.arrays import Array, Matrix, to_dense

type Record = dict[str, Any]

PCA_MATRIX_NAMES = ("X_pca", "pca")
# The distances of this many leading rows to their neighbors are compared.
CHECKED_ROW_COUNT = 32
# scanpy searches for neighbors in X if it has at most this many columns, and otherwise in its principal components.
_SCANPY_MAX_X_WIDTH = 50
_MAX_CHECKED_PAIR_COUNT = 500
_MAX_CHECKED_WIDTH = 5000
# scanpy computes distances in single precision.
_RELATIVE_TOLERANCE = 1e-3
_MIN_MATCHING_FRACTION = 0.9


def parse_records(parameters_by_key: Mapping[str, Mapping[str, Any]], widths: Mapping[str, int]) -> list[Record]:
    """Return a record for each neighbor graph and t-SNE in uns, with the default graph first and t-SNEs last.

    parameters_by_key : uns[key]["params"] by key. scanpy omits its defaults.
    widths : the column count of each matrix
    """
    records = []
    pca_name = next((name for name in PCA_MATRIX_NAMES if name in widths), None)
    for key, raw_parameters in parameters_by_key.items():
        parameters = {name: _to_scalar(value) for name, value in raw_parameters.items()}
        is_tsne = "perplexity" in parameters
        if not (is_tsne or key == "neighbors" or {"n_neighbors", "method"} <= parameters.keys()):
            continue
        matrix_name, component_count = parameters.get("use_rep"), parameters.get("n_pcs")
        if layer_name := parameters.get("layer"):
            matrix_name = f"layers/{layer_name}"
        record: Record = {"key": key, "metric": str(parameters.get("metric") or "euclidean")}
        if matrix_name is None:
            # A t-SNE records no n_pcs, so without a matrix it records nothing of its columns.
            if is_tsne:
                continue
            uses_x = component_count == 0 or widths.get("X", np.inf) <= _SCANPY_MAX_X_WIDTH
            matrix_name = "X" if uses_x else pca_name
            record["is_implicit"] = component_count is None
        if matrix_name is None or matrix_name not in widths:
            continue
        record["matrix"] = matrix_name
        is_obsm = matrix_name != "X" and not matrix_name.startswith("layers/")
        if is_obsm and isinstance(component_count, int) and 0 < component_count < widths[matrix_name]:
            record["components"] = component_count
        if is_tsne:
            record["embedding"] = key.removeprefix("X_")
        if isinstance(bbknn := raw_parameters.get("bbknn"), Mapping):
            record["batch_key"] = str(_to_scalar(bbknn.get("batch_key")) or "batch")
        records.append(record)
    return sorted(records, key=lambda record: ("embedding" in record, record["key"] != "neighbors"))


def _to_scalar(value: Any) -> Any:
    """Return a parameter as a Python scalar, or None. Legacy files store numbers as arrays, and strings as bytes."""
    items = [value] if isinstance(value, Mapping | list | tuple) and len(value) != 1 else np.ravel(value).tolist()
    scalar = items[0] if len(items) == 1 and isinstance(items[0], str | bytes | int | float) else None
    return scalar.decode(errors="replace") if isinstance(scalar, bytes) else scalar


def verify_record(record: Record, distances: Matrix | None, matrices: Mapping[str, Matrix]) -> Record:
    """Return `record` with the matrix, leading columns and metric that reproduce `distances`, if any do.

    distances : the first rows of the stored neighbor graph
    """
    if distances is None or "batch_key" in record:
        return record
    graph = sparse.coo_array(distances)
    pair_indices = np.flatnonzero(graph.data > 0)[:_MAX_CHECKED_PAIR_COUNT]
    rows, columns, expected = graph.row[pair_indices], graph.col[pair_indices], graph.data[pair_indices]
    for name in sorted(matrices, key=lambda name: name != record["matrix"]):
        row_count, width = matrices[name].shape
        if not len(expected) or width > _MAX_CHECKED_WIDTH or graph.shape[1] != row_count:
            continue
        first, second = (to_dense(matrices[name][indices]).astype(np.float64) for indices in (rows, columns))
        for metric, prefix_distances in _compute_prefix_distances(first, second).items():
            errors = np.abs(prefix_distances / expected[:, None] - 1)
            # A trailing column may be too small to matter, so all columns win a tie.
            median_errors = np.nan_to_num(np.median(errors, axis=0), nan=np.inf)
            is_obsm = name != "X" and "/" not in name
            count = width - int(median_errors[::-1].argmin()) if is_obsm else width
            if np.mean(errors[:, count - 1] < _RELATIVE_TOLERANCE) >= _MIN_MATCHING_FRACTION:
                verified = {"key": record["key"], "matrix": name, "metric": metric, "is_verified": True}
                return verified | ({"components": count} if count < width else {})
    return record


def _compute_prefix_distances(first: Array, second: Array) -> dict[str, Array]:
    """Return by metric the (pairs, columns) distances between the rows, in the first 1, 2, ... columns."""
    with np.errstate(all="ignore"):
        norm_products = np.sqrt(np.cumsum(first**2, axis=1) * np.cumsum(second**2, axis=1))
        return {
            "euclidean": np.sqrt(np.cumsum((first - second) ** 2, axis=1)),
            "cosine": 1 - np.cumsum(first * second, axis=1) / norm_products,
        }
