"""A dataset, its embeddings and their cached results: what Python, the command line and the dashboard share."""

from dimlens.core.analysis.analysis import Analysis
from dimlens.core.analysis.edits import (
    add_methods,
    add_projection,
    remove_column,
    remove_embedding,
    rename_dataset,
    rename_embedding,
    set_embedding_metrics,
    set_label,
)
from dimlens.core.analysis.embedding_spec import SEED_PARAMETER, EmbeddingSpec
from dimlens.core.analysis.projecting import run_estimators
from dimlens.core.analysis.tasks import CachedTask, NotApplicableResult, cached_task

__all__ = [
    "SEED_PARAMETER",
    "Analysis",
    "CachedTask",
    "EmbeddingSpec",
    "NotApplicableResult",
    "add_methods",
    "add_projection",
    "cached_task",
    "remove_column",
    "remove_embedding",
    "rename_dataset",
    "rename_embedding",
    "run_estimators",
    "set_embedding_metrics",
    "set_label",
]
