"""Persistent storage of datasets, their embeddings and settings, and an evictable cache of computed results."""

from dimlens.core.workspace.files import atomic_write_private
from dimlens.core.workspace.loading import LoadPlan
from dimlens.core.workspace.manifest import DatasetManifest, ImportDraft
from dimlens.core.workspace.merging import LoadRequest
from dimlens.core.workspace.rereading import build_reread_draft
from dimlens.core.workspace.results import compute_code_version
from dimlens.core.workspace.schema import CACHE_DIRECTORY, CALLBACK_CACHE, LOCKS_DIRECTORY
from dimlens.core.workspace.store import DatasetSummary, Workspace, get_workspace

__all__ = [
    "CACHE_DIRECTORY",
    "CALLBACK_CACHE",
    "LOCKS_DIRECTORY",
    "DatasetManifest",
    "DatasetSummary",
    "ImportDraft",
    "LoadPlan",
    "LoadRequest",
    "Workspace",
    "atomic_write_private",
    "build_reread_draft",
    "compute_code_version",
    "get_workspace",
]
