"""The workspace format: every file name and key on disk, and the hashes that identify stored values.

Each key is mapped to its attribute explicitly, so renaming a class or a field cannot change the format. Changing a
string on the disk side needs a new FORMAT_VERSION and a migration. Embedding keys (`EmbeddingSpec.key`,
`compute_user_embedding_key`) hash values by position.
"""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from dimlens.core.analysis.embedding_spec import EmbeddingEntry, EmbeddingSpec
from dimlens.core.dataset import Dataset
from dimlens.core.preprocessing.reference import ReferenceConfig
from dimlens.core.projections import Projection
from dimlens.core.settings import Settings
from dimlens.core.utils.arrays import Array, Matrix
from dimlens.core.utils.hashing import DIGEST_LENGTH, compute_digest
from dimlens.core.workspace.manifest import DatasetManifest, ImportDraft

type Document = dict[str, Any]

FORMAT_VERSION = 3

# In the workspace's root.
MARKER_FILE = "workspace.json"
DATASETS_DIRECTORY = "studies"
UPLOADS_DIRECTORY = "uploads"
CACHE_DIRECTORY = "cache"
LOCKS_DIRECTORY = "jobs"
# In CACHE_DIRECTORY.
RESULT_CACHE = "results"
CALLBACK_CACHE = "callbacks"
# In a dataset's directory.
MANIFEST_FILE = "study.json"
DATA_FILE = "data.npz"
COLUMNS_FILE = "columns.npz"
EMBEDDINGS_DIRECTORY = "maps"
BACKUP_DIRECTORY = "backup"
# An empty file with this suffix is named after the content id.
CONTENT_SUFFIX = ".content"
FORMAT_1_COLUMNS_FILE = "columns.parquet"
# An embedding key, followed by the hash of the reference if the embedding is computed.
EMBEDDING_FILE_PATTERN = re.compile(rf"(own-\d+|\w+-[0-9a-f]{{8}})(-[0-9a-f]{{{DIGEST_LENGTH}}})?\.npz")

# Format 1 stored this k when none was given.
_FORMAT_1_DEFAULT_K = 20

# For values that are dicts in memory: {key on disk: key in memory}.
FILE_KEYS = {"name": "name", "upload": "upload", "path": "path", "kind": "kind", "signature": "signature"}
READ_OPTION_KEYS = {
    "kinds": "kinds",
    "roles": "roles",
    "label": "label",
    "ignore": "ignore",
    "transpose": "transpose",
    "matrix": "matrix",
    "join": "join",
    "comma": "comma",
    "metric": "metric",
    "scale": "scale",
    "components": "components",
    "cofactor": "cofactor",
    "column_range": "column_range",
}
RECORDED_SPACE_KEYS = {"matrix": "matrix", "metric": "metric", "components": "components"}
SPACE_RECORD_KEYS = RECORDED_SPACE_KEYS | {
    "key": "key",
    "map": "embedding",
    "batch_key": "batch_key",
    "implicit": "is_implicit",
    "verified": "is_verified",
}
REQUESTED_TASK_KEYS = {"structure": "structure", "improve": "improve", "sweep": "sweep"}


def _encode_keys(values: Mapping[str, Any], keys: Mapping[str, str]) -> Document:
    disk_keys = {memory_key: disk_key for disk_key, memory_key in keys.items()}
    return {disk_keys[key]: value for key, value in values.items()}


def _decode_keys(document: Document, keys: Mapping[str, str]) -> dict[str, Any]:
    return {keys[key]: value for key, value in document.items()}


# Ids and file names


def compute_content_id(dataset: Dataset) -> str:
    """Return the hash of the features, their values and the row ids. Embeddings and other columns do not affect it."""
    parts = [dataset.values, dataset.feature_names, dataset.ids, dataset.is_distance_matrix]
    recorded = _encode_recorded_space(dataset)
    if dataset.other_matrices or recorded:
        parts += [dataset.other_matrices, recorded]
    return compute_digest(*parts)


def _encode_recorded_space(dataset: Dataset) -> Document:
    options = {name: value for name, value in dataset.recorded_reference_options.items() if name != "records"}
    return _encode_keys(options, RECORDED_SPACE_KEYS)


def get_embedding_file(key: str) -> str:
    """Return the path of the user embedding `key`, relative to the dataset's directory."""
    return f"{EMBEDDINGS_DIRECTORY}/{key}.npz"


def get_projection_file(key: str, reference: ReferenceConfig) -> str:
    """Return the relative path of the embedding `key` as computed in the space `reference`."""
    options = {name: value for name, value in _encode_space(reference).items() if value is not None}
    return get_embedding_file(f"{key}-{compute_digest(options)}")


def get_draft_file(draft_id: str) -> str:
    return f"{draft_id}.json"


# The marker


def encode_marker() -> Document:
    return {"format": FORMAT_VERSION}


def decode_marker(document: Document) -> int:
    return int(document["format"])


# The manifest


def encode_manifest(manifest: DatasetManifest) -> Document:
    """Return the content of MANIFEST_FILE, including its checksum."""
    document = {
        "name": manifest.name,
        "added": manifest.added_at,
        "rows": manifest.row_count,
        "features": manifest.feature_count,
        "are_distances": manifest.is_distance_matrix,
        "id_column": manifest.id_column,
        "reference": _encode_reference(manifest.reference),
        "settings": _encode_settings(manifest.settings),
        "label": manifest.label_column,
        "hover": manifest.hover_columns,
        "notes": manifest.notes,
        "maps": {key: _encode_entry(entry) for key, entry in manifest.embedding_entries.items()},
        "removed": manifest.removed_embedding_names,
        "origins": [encode_draft(origin) for origin in manifest.origins],
        "asked": _encode_keys(manifest.requested_tasks, REQUESTED_TASK_KEYS),
        "retained_uploads": manifest.retained_upload_ids,
    }
    return document | {"checksum": _compute_checksum(document)}


def decode_manifest(document: Document) -> DatasetManifest:
    """Return a manifest of format 2 or later. Raise ValueError if its checksum differs."""
    if document["checksum"] != _compute_checksum(document):
        raise ValueError(f"The checksum of {MANIFEST_FILE} does not match its content.")
    return DatasetManifest(
        name=document["name"],
        added_at=document["added"],
        row_count=document["rows"],
        feature_count=document["features"],
        is_distance_matrix=document["are_distances"],
        id_column=document["id_column"],
        reference=_decode_reference(document["reference"]),
        settings=_decode_settings(document["settings"]),
        label_column=document["label"],
        hover_columns=document["hover"],
        notes=document["notes"],
        embedding_entries={key: _decode_entry(entry) for key, entry in document["maps"].items()},
        removed_embedding_names=document.get("removed", {}),
        origins=[decode_draft(origin) for origin in document["origins"]],
        requested_tasks=_decode_keys(document.get("asked", {}), REQUESTED_TASK_KEYS),
        retained_upload_ids=document.get("retained_uploads", []),
    )


def _compute_checksum(document: Document) -> str:
    content = {key: value for key, value in document.items() if key != "checksum"}
    # `compute_digest` sorts keys, so the order of the embeddings is hashed separately.
    return compute_digest(content, list(document["maps"]))


def _encode_reference(reference: ReferenceConfig) -> Document:
    document = _encode_space(reference) | {"why": reference.why}
    if reference.fields_without_embedding_fit:
        document["default"] = _encode_reference(reference.drop_embedding_fit())
    if reference.embedding_fields:
        document["map_spaces"] = {
            points_id: fields and _encode_reference(ReferenceConfig(**fields))
            for points_id, fields in reference.embedding_fields.items()
        }
    return document


def _encode_space(reference: ReferenceConfig) -> Document:
    optional = {"cofactor": reference.cofactor, "column_range": reference.column_range}
    return {
        "metric": reference.metric,
        "scale": reference.scale,
        "matrix": reference.matrix,
        "components": reference.components,
    } | {key: value for key, value in optional.items() if value is not None}


def _decode_reference(document: Document) -> ReferenceConfig:
    embedding_fields = {
        points_id: space and _decode_space(space) for points_id, space in document.get("map_spaces", {}).items()
    }
    return ReferenceConfig(
        **_decode_space(document),
        fields_without_embedding_fit=_decode_space(document["default"]) if "default" in document else None,
        embedding_fields=embedding_fields or None,
    )


def _decode_space(document: Document) -> dict[str, Any]:
    return {
        "metric": document["metric"],
        "scale": document["scale"],
        "matrix": document.get("matrix"),
        "components": document.get("components"),
        "cofactor": document.get("cofactor"),
        "column_range": document.get("column_range"),
        "why": document.get("why"),
    }


def _encode_settings(settings: Settings) -> Document:
    return {
        "k": settings.k,
        "sources": settings.sources,
        "seed": settings.seed,
        "strategy": settings.strategy,
        "edge_weight": settings.edge_weight,
        "alpha": settings.alpha,
        "layers": settings.layers,
    }


def _decode_settings(document: Document) -> Settings:
    return Settings(
        k=document["k"],
        sources=document["sources"],
        seed=document["seed"],
        strategy=document["strategy"],
        edge_weight=document["edge_weight"],
        alpha=document["alpha"],
        layers=document["layers"],
    )


def _encode_entry(entry: EmbeddingEntry) -> Document:
    spec = _encode_spec(entry.spec) if entry.spec else None
    document = {"name": entry.name, "spec": spec, "added": entry.added_at, "notes": list(entry.notes)}
    return document | ({"metric": entry.metric} if entry.metric else {})


def _decode_entry(document: Document) -> EmbeddingEntry:
    return EmbeddingEntry(
        name=document["name"],
        spec=_decode_spec(document["spec"]) if document["spec"] else None,
        added_at=document.get("added"),
        notes=tuple(document.get("notes", ())),
        metric=document.get("metric"),
    )


def _encode_spec(spec: EmbeddingSpec) -> Document:
    return {"method": spec.method, "parameters": spec.parameters, "seed": spec.seed, "start": spec.initial_key}


def _decode_spec(document: Document) -> EmbeddingSpec:
    return EmbeddingSpec(
        method=document["method"],
        parameters=document["parameters"],
        seed=document["seed"],
        initial_key=document.get("start"),
    )


# Drafts


def encode_draft(draft: ImportDraft) -> Document:
    return {
        "files": [_encode_keys(file, FILE_KEYS) for file in draft.files],
        "choices": _encode_keys(draft.read_options, READ_OPTION_KEYS),
        "base": draft.base_dataset_id,
        "adds": draft.is_attachment,
    }


def decode_draft(document: Document) -> ImportDraft:
    return ImportDraft(
        files=[_decode_keys(file, FILE_KEYS) for file in document["files"]],
        read_options=_decode_keys(document["choices"], READ_OPTION_KEYS),
        base_dataset_id=document.get("base"),
        is_attachment=document.get("adds", False),
    )


# The data and the other columns


def encode_data(dataset: Dataset) -> Document:
    """Return the content of DATA_FILE: the fields of `dataset` that never change."""
    records = [
        _encode_keys(record, SPACE_RECORD_KEYS) for record in dataset.recorded_reference_options.get("records", [])
    ]
    return ({"records": records} if records else {}) | {
        "features": dataset.feature_names,
        "ids": dataset.ids,
        "present": dataset.input_row_mask,
        "form": dataset.input_form,
        "matrix": dataset.matrix_name,
        "recorded": _encode_recorded_space(dataset),
        "image_shape": dataset.image_shape,
        "values": _encode_matrix(dataset.values),
        "others": {name: _encode_matrix(values) for name, values in dataset.other_matrices.items()},
        "pictures": None if dataset.images is None else _encode_images(dataset.images),
    }


def decode_data(document: Document) -> Dataset:
    """Return a Dataset without the fields that the manifest, the columns file and the embedding files hold."""
    recorded = _decode_keys(document.get("recorded", {}), RECORDED_SPACE_KEYS)
    if "records" in document:
        recorded["records"] = [_decode_keys(record, SPACE_RECORD_KEYS) for record in document["records"]]
    return Dataset(
        name="",
        values=_decode_matrix(document["values"]),
        feature_names=document["features"],
        ids=document["ids"],
        input_row_mask=document.get("present"),
        input_form=document.get("form", "table"),
        matrix_name=document.get("matrix"),
        other_matrices={name: _decode_matrix(values) for name, values in document.get("others", {}).items()},
        recorded_reference_options=recorded,
        image_shape=document.get("image_shape"),
        images=_decode_images(document["pictures"]) if document.get("pictures") else None,
    )


def _encode_matrix(values: Matrix) -> Any:
    if not sparse.issparse(values):
        return values
    return {"data": values.data, "indices": values.indices, "indptr": values.indptr, "shape": values.shape}


def _decode_matrix(encoded_matrix: Any) -> Matrix:
    if not isinstance(encoded_matrix, dict):
        return encoded_matrix
    return sparse.csr_array(
        (encoded_matrix["data"], encoded_matrix["indices"], encoded_matrix["indptr"]), encoded_matrix["shape"]
    )


def _encode_images(images: Array) -> Document:
    """Return the concatenated bytes of all images, and the end offset of each row's."""
    end_offsets = np.cumsum([len(image or b"") for image in images])
    return {"content": np.frombuffer(b"".join(filter(None, images)), np.uint8), "ends": end_offsets}


def _decode_images(document: Document) -> Array:
    return np.array([part.tobytes() or None for part in np.split(document["content"], document["ends"][:-1])], object)


def encode_columns(parquet: bytes) -> Document:
    """Return the content of COLUMNS_FILE. The archive adds the checksum that Parquet lacks."""
    return {"parquet": np.frombuffer(parquet, np.uint8)}


def decode_columns(document: Document) -> bytes:
    return document["parquet"].tobytes()


# Embeddings


def encode_user_embedding(name: str, points: Array) -> Document:
    return {"name": name, "points": points}


def decode_points(document: Document) -> Array:
    """Return the points in an embedding file of any format."""
    return document["points"]


def encode_projection(spec: EmbeddingSpec, projection: Projection) -> Document:
    return {
        "spec": _encode_spec(spec),
        "points": projection.points,
        "notes": projection.notes,
        "parameters": projection.parameters,
    }


def decode_projection(document: Document) -> Projection:
    return Projection(points=document["points"], notes=document["notes"], parameters=document["parameters"])


def decode_embedding_entry(document: Document) -> EmbeddingEntry | None:
    """Return the entry that an embedding file describes, or None for format 1, whose files hold no description."""
    if "spec" in document:
        return EmbeddingEntry(spec=_decode_spec(document["spec"]))
    return EmbeddingEntry(name=document["name"]) if "name" in document else None


# Format 1


def is_format_1_manifest(document: Document) -> bool:
    return "checksum" not in document and "own_maps" in document


def decode_format_1_embeddings(document: Document) -> dict[str, tuple[str, Array]]:
    """Return the name and points of each user embedding in a DATA_FILE of format 1, by key."""
    return {f"own-{number}": item for number, item in enumerate(document.get("maps", {}).items(), 1)}


def decode_format_1_manifest(document: Document) -> DatasetManifest:
    settings = _decode_settings(document["settings"])
    embeddings = {f"own-{number}": EmbeddingEntry(name=name) for number, name in enumerate(document["own_maps"], 1)}
    embeddings |= {run["key"]: EmbeddingEntry(name=run["title"], spec=_decode_spec(run)) for run in document["runs"]}
    # The warning about a dominant column was stored among the notes. It is now derived from the reference.
    warning_prefixes = (f"{document['dominant'][0]} holds ",) if document["dominant"] else ()
    return DatasetManifest(
        name=document["name"],
        added_at=document["added"],
        row_count=document["rows"],
        feature_count=document["features"],
        is_distance_matrix=document["metric"] == "precomputed",
        id_column=document["id_column"],
        reference=ReferenceConfig(metric=document["metric"], scale=document["scale"], why="the data set was stored so"),
        settings=replace(settings, k=None) if settings.k == _FORMAT_1_DEFAULT_K else settings,
        label_column=document["label"],
        hover_columns=document["hover"],
        notes=[note for note in document["notes"] if not note.startswith(warning_prefixes)],
        embedding_entries=embeddings,
        origins=[decode_draft(document["origin"])] if document["origin"] else [],
    )
