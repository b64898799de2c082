"""The in-memory description of a stored dataset and of its input files. schema.py defines their keys on disk."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dimlens.core.analysis.embedding_spec import EmbeddingEntry
from dimlens.core.preprocessing.reference import ReferenceConfig
from dimlens.core.settings import Settings


@dataclass(frozen=True)
class ImportDraft:
    """Files to be read together.

    files : each has a "name", which is only ever shown, and an "upload" id or a local "path"; once read, a "kind",
        and for a local path the "signature" from `sign_local_file`
    read_options : the fields of inputs.ReadOptions that differ from the inferred values
    base_dataset_id : the stored dataset that the files are read again for, or, if `is_attachment`, are added to
    """

    files: list[dict[str, str]]
    read_options: dict[str, Any] = field(default_factory=dict)
    base_dataset_id: str | None = None
    is_attachment: bool = False

    @property
    def file_locations(self) -> set[str]:
        return {get_file_location(file) for file in self.files}

    @property
    def upload_ids(self) -> set[str]:
        return {file["upload"] for file in self.files if "upload" in file}


def get_file_location(file: dict[str, str]) -> str:
    """Return the upload id or the local path of an entry of `ImportDraft.files`."""
    return file.get("upload") or file["path"]


def sign_local_file(file: dict[str, str]) -> dict[str, str]:
    """Return an entry of `ImportDraft.files` with the current size and modification time of its path, if it has one."""
    if "path" not in file:
        return file
    try:
        status = Path(file["path"]).stat()
    except OSError:
        return file
    return file | {"signature": f"{status.st_size}-{status.st_mtime_ns}"}


@dataclass(frozen=True)
class DatasetManifest:
    """The properties of a stored dataset that are available without loading its arrays."""

    name: str
    added_at: str
    row_count: int
    feature_count: int
    is_distance_matrix: bool
    id_column: str | None
    reference: ReferenceConfig
    settings: Settings = field(default_factory=Settings)
    label_column: str | None = None
    hover_columns: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    embedding_entries: dict[str, EmbeddingEntry] = field(default_factory=dict)
    # The names of removed user embeddings, by `compute_user_embedding_key`. A different embedding never reuses one.
    removed_embedding_names: dict[str, str] = field(default_factory=dict)
    # The drafts of the data files, newest first, followed by those of the attachments, oldest first.
    origins: list[ImportDraft] = field(default_factory=list)
    # The arguments of the long-running tasks that the user requested, by task name, which pages restore on reload.
    requested_tasks: dict[str, Any] = field(default_factory=dict)
    # Ids of the uploads that existed when a lost manifest was rebuilt. Any of them may belong to this dataset.
    retained_upload_ids: list[str] = field(default_factory=list)
