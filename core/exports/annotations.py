"""Annotation of the user's AnnData or DataFrame, or of a copy of their h5ad file, with the results."""

import json
import re
import shutil
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, count
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd
from scipy import sparse

from dimlens.core import __version__
from dimlens.core.analysis import Analysis
from dimlens.core.dataset import list_axis_names
from dimlens.core.diagnostics.islands import get_cached_audits, get_row_statuses
from dimlens.core.exports.row_matching import find_dataset_rows, iter_frame_matrices
from dimlens.core.exports.tables import analysis_to_json
from dimlens.core.inputs.names import ANNOTATION_PREFIX
from dimlens.core.utils.arrays import Array, Matrix

# In our entry of uns: the names that were written into obs and obsm, which the next annotation may replace.
_MANIFEST_KEY = "written"
# In our entry of uns: the `key` argument. The entry's own name has a numeric suffix after a name collision.
_REQUESTED_KEY = "key"
# The h5ad encoding of a DataFrame in which each column is a self-contained element.
_COLUMNWISE_ENCODING_VERSION = "0.2.0"


@dataclass(frozen=True)
class _Manifest:
    """The names that one annotation wrote. `requested_key` is None if its entry in uns does not record it."""

    obs: list[str]
    obsm: list[str]
    requested_key: str | None


def _sanitize_name(name: str) -> str:
    """Return `name` with only word characters. HDF5 forbids slashes, and model formulas allow little else."""
    return re.sub(r"\W+", "_", name).strip("_")


def _assign_column_stems(analysis: Analysis, prefix: str) -> dict[str, str]:
    """Return, by embedding name, the unique prefix of its column names."""
    stems: dict[str, str] = {}
    for name in (analysis.embeddings.names[key] for key in analysis.embeddings.get_ready_keys()):
        stem = f"{prefix}_{_sanitize_name(name).removeprefix('X_') or 'map'}"
        stems[name] = next(candidate for candidate in _iter_numbered_names(stem) if candidate not in stems.values())
    return stems


def _iter_numbered_names(name: str) -> Iterator[str]:
    """Return the endless sequence name, name2, name3, ..."""
    return chain([name], (f"{name}{number}" for number in count(2)))


def _take_rows(values: Array, row_indices: Array, fill_value: Any = np.nan) -> Array:
    """Return `values[row_indices]`, with `fill_value` for each index of -1."""
    selected = values[row_indices]
    selected[row_indices < 0] = fill_value
    return selected


def _build_obs_columns(analysis: Analysis, prefix: str, row_indices: Array) -> dict[str, Any]:
    """Return the per-point scores and audit results by column name. An index of -1 gets NaN, no island and False."""
    columns: dict[str, Any] = {}
    report, audits = analysis.get_report(), get_cached_audits(analysis)
    for name, stem in _assign_column_stems(analysis, prefix).items():
        for measure, score in report.get(name, {}).items():
            if score.per_point is not None:
                columns[f"{stem}_{measure}"] = _take_rows(score.per_point.astype(np.float64), row_indices)
        if audit := audits.get(name):
            island_names = [island.name for island in audit.details]
            columns[f"{stem}_island"] = pd.Categorical.from_codes(
                _take_rows(audit.islands, row_indices, -1), island_names
            )
            columns[f"{stem}_island_status"] = pd.Categorical(_take_rows(get_row_statuses(audit), row_indices, None))
            columns[f"{stem}_dubious"] = _take_rows(audit.dubious, row_indices, False)
    return columns


def build_annotation_frame(analysis: Analysis, frame: pd.DataFrame | None, key: str) -> pd.DataFrame:
    """Return the results and coordinates on the index of `frame`, or for every input row if it is None."""
    dataset = analysis.dataset
    if frame is None:
        index = pd.RangeIndex(dataset.input_row_count)
        row_indices = pd.Index(dataset.input_row_indices).get_indexer(index)
    else:
        index, row_indices = frame.index, find_dataset_rows(dataset, frame, iter_frame_matrices(dataset, frame))
    columns, embeddings = _build_obs_columns(analysis, key, row_indices), analysis.embeddings.get_points_by_name()
    for name, stem in _assign_column_stems(analysis, key).items():
        points = _take_rows(embeddings[name], row_indices)
        columns |= {f"{stem}_{axis}": values for axis, values in zip(list_axis_names(points), points.T, strict=True)}
    return pd.DataFrame(columns, index=index)


def _build_uns_entry(analysis: Analysis, prefix: str) -> dict[str, Any]:
    """Return the entry for `uns`: text, numbers and dicts with simple keys, which every anndata version supports."""
    document = analysis_to_json(analysis)
    verdicts = {}
    for name, stem in _assign_column_stems(analysis, prefix).items():
        if embedding_json := document["embeddings"].get(name):
            answers = embedding_json["verdict"].items()
            texts = {question: f"{answer['grade']}. {answer['sentence']}" for question, answer in answers}
            verdicts[stem] = {"name": name, "caption": embedding_json["caption"]} | texts
    settings = analysis.reference.effective_options | document["settings"] | {"rows": analysis.dataset.row_count}
    return {
        "version": __version__,
        "summary": document["summary"],
        "cautions": " ".join(document["cautions"]),
        "methods": document["methods"],
        "settings": settings,
        "verdict": verdicts,
        "json": json.dumps(document, allow_nan=False),
    }


def _read_manifests(uns: Mapping[str, Any]) -> dict[str, _Manifest]:
    """Return the manifest of each annotation by its name in `uns`. All other entries are the user's."""
    manifests = {}
    for name, record in uns.items():
        if isinstance(record, Mapping) and isinstance(record.get(_MANIFEST_KEY), str):
            with suppress(ValueError, TypeError, KeyError):
                written = json.loads(record[_MANIFEST_KEY])
                manifests[name] = _Manifest(written["obs"], written["obsm"], record.get(_REQUESTED_KEY))
    return manifests


def _has_same_points(points: Array, obsm_entry: Any, row_indices: Array) -> bool:
    if obsm_entry.shape != points.shape or sparse.issparse(obsm_entry):
        return False
    return np.array_equal(np.asarray(obsm_entry)[row_indices >= 0], points[row_indices >= 0])


def _find_missing_embeddings(analysis: Analysis, data: Any, row_indices: Array) -> dict[str, Array]:
    """Return the embeddings, in the row order of `data`, that none of the user's obsm entries holds."""
    annotated_names = {name for manifest in _read_manifests(data.uns).values() for name in manifest.obsm}
    user_entries = [entry for name, entry in data.obsm.items() if name not in annotated_names]
    embeddings = {
        name: _take_rows(points, row_indices) for name, points in analysis.embeddings.get_points_by_name().items()
    }
    return {
        name: points
        for name, points in embeddings.items()
        if not any(_has_same_points(points, entry, row_indices) for entry in user_entries)
    }


def _omit_keys(mapping: Any, keys: Iterable[str]) -> dict[str, Any]:
    omitted = set(keys)
    return {name: value for name, value in mapping.items() if name not in omitted}


def annotate_anndata(analysis: Analysis, data: Any, key: str, matrices: Iterable[Matrix] | None = None) -> str:
    """Write the results into the AnnData `data`, replacing every earlier annotation for `key`. Return the prefix used.

    The prefix is `key`, with a numeric suffix if one of the names is in use by anything that is not replaced.

    matrices : the matrices that confirm the row order, if they are not in `data`
    """
    row_indices = find_dataset_rows(analysis.dataset, data.obs, _iter_matrices(data) if matrices is None else matrices)
    embeddings = _find_missing_embeddings(analysis, data, row_indices)
    manifests = _read_manifests(data.uns)
    replaced: dict[str, _Manifest] = {name: old for name, old in manifests.items() if old.requested_key == key}
    for prefix in _iter_numbered_names(key):
        if prefix in manifests and manifests[prefix].requested_key is None:
            replaced[prefix] = manifests[prefix]
        old_columns = [name for old in replaced.values() for name in old.obs]
        retained_obs = data.obs.drop(columns=old_columns, errors="ignore")
        retained_obsm = _omit_keys(data.obsm, (name for old in replaced.values() for name in old.obsm))
        retained_uns = _omit_keys(data.uns, replaced)
        obs, stems = _build_obs_columns(analysis, prefix, row_indices), _assign_column_stems(analysis, prefix)
        obsm = {f"X_{stems[name]}": points for name, points in embeddings.items()}
        if prefix not in retained_uns and obs.keys().isdisjoint(retained_obs) and obsm.keys().isdisjoint(retained_obsm):
            break
    manifest_json = json.dumps({"obs": list(obs), "obsm": list(obsm)})
    record = _build_uns_entry(analysis, prefix) | {_MANIFEST_KEY: manifest_json, _REQUESTED_KEY: key}
    # AnnData shares the dicts that it was constructed from, so they are replaced and never mutated.
    data.obs = pd.concat([retained_obs, pd.DataFrame(obs, index=retained_obs.index)], axis=1)
    data.obsm = retained_obsm | obsm
    data.uns = retained_uns | {prefix: record}
    return prefix


def _iter_matrices(data: Any) -> Iterator[Matrix]:
    """Yield the matrices of the AnnData `data`, starting with obsm, whose entries are the smallest."""
    yield from data.obsm.values()
    if data.X is not None:
        yield data.X.to_memory() if hasattr(data.X, "to_memory") else data.X
    yield from data.layers.values()
    if data.raw is not None:
        yield data.raw.X


def is_h5ad(path: Path) -> bool:
    import h5py

    with suppress(OSError), h5py.File(path, locking=False) as file:
        return "obs" in file
    return False


def write_annotated_h5ad(analysis: Analysis, input_path: Path, output: IO[bytes]) -> None:
    """Write an annotated copy of an h5ad file to `output`, an empty read-write stream. X is copied, not loaded."""
    import anndata
    import h5py
    from anndata.io import write_elem

    with suppress(ImportError):
        import hdf5plugin  # noqa: F401

    with (
        input_path.open("rb") as stream,
        warnings.catch_warnings(action="ignore"),
        anndata.settings.override(allow_write_nullable_strings=True),
    ):
        with h5py.File(stream) as file:
            # The layout before AnnData 0.7 has no groups to add to.
            is_legacy_layout = isinstance(file["obs"], h5py.Dataset)
        if is_legacy_layout:
            data = anndata.read_h5ad(stream)  # type: ignore[arg-type]
            annotate_anndata(analysis, data, ANNOTATION_PREFIX)
            with h5py.File(output, "w") as file:
                write_elem(file, "/", data)
            return
        stream.seek(0)
        shutil.copyfileobj(stream, output)
        with h5py.File(output, "r+") as file:
            _annotate_file(analysis, file)


def _annotate_file(analysis: Analysis, file: Any) -> None:
    """Annotate the open h5py `file` in place, through an AnnData of only the elements that annotation reads."""
    from anndata import AnnData
    from anndata.io import read_elem, write_elem

    for group in ("obsm", "uns"):
        if group not in file:
            write_elem(file, group, {})
    obs: pd.DataFrame = read_elem(file["obs"])
    shapes = {points.shape[1:] for points in analysis.embeddings.get_points_by_name().values()}
    is_embedding = {name: getattr(node, "shape", ())[1:] in shapes for name, node in file["obsm"].items()}
    # An entry that has the width of no embedding is not read, because only its name is needed.
    obsm = {
        name: read_elem(file["obsm"][name]) if is_embedding[name] else np.empty((len(obs), 0)) for name in is_embedding
    }
    uns = {name: read_elem(node) for name, node in file["uns"].items() if name.startswith(ANNOTATION_PREFIX)}
    data = AnnData(obs=obs, obsm=obsm, uns=uns)
    old_names = {"obs": set(obs), "obsm": set(obsm), "uns": set(uns)}
    paths = [*(f"obsm/{name}" for name in obsm), "X", *(f"layers/{name}" for name in file.get("layers", ())), "raw/X"]
    prefix = annotate_anndata(
        analysis, data, ANNOTATION_PREFIX, (read_elem(file[path]) for path in paths if path in file)
    )
    for group, names in old_names.items():
        for name in names - set(getattr(data, group)):
            del file[group][name]
    manifest = _read_manifests(data.uns)[prefix]
    _write_obs_columns(file, data.obs, manifest.obs)
    for name in manifest.obsm:
        write_elem(file["obsm"], name, data.obsm[name])
    write_elem(file["uns"], prefix, data.uns[prefix])


def _write_obs_columns(file: Any, obs: pd.DataFrame, names: list[str]) -> None:
    """Write only the columns `names`, so that the user's columns keep their encoding, compression and attributes."""
    import h5py
    from anndata.io import write_elem

    if file["obs"].attrs.get("encoding-version") != _COLUMNWISE_ENCODING_VERSION:
        write_elem(file, "obs", obs)
        return
    for name in names:
        write_elem(file["obs"], name, obs[name].values)
    file["obs"].attrs["column-order"] = np.array(obs.columns, dtype=h5py.string_dtype())
