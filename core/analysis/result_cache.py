"""Content-addressed storage of scores and task results."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from dimlens.core.analysis.embedding_collection import EmbeddingCollection
from dimlens.core.analysis.reference_data import KeyValueStore
from dimlens.core.analysis.tasks import CachedTask
from dimlens.core.score import EmbeddingScores, Score
from dimlens.core.settings import Settings
from dimlens.core.utils.hashing import compute_digest


@dataclass(frozen=True, eq=False, repr=False)
class ResultCache:
    """The results of one Analysis, in a store that it shares with others.

    A key hashes everything that its result depends on, so an edit never has to invalidate an entry.
    """

    store: KeyValueStore
    embeddings: EmbeddingCollection
    settings: Settings

    @cached_property
    def _key_prefixes(self) -> dict[bool, str]:
        """The hash of the reference space and the settings, without (False) and with (True) the labels."""
        data = self.embeddings.data
        return {
            False: compute_digest(data.space_id, self.settings),
            True: compute_digest(data.space_id, self.settings, data.label_id),
        }

    def build_key(self, *parts: Any, uses_label: bool = True) -> str:
        """Return a hash of `parts`, the reference space, the settings and, if `uses_label`, the labels."""
        return compute_digest(self._key_prefixes[uses_label], parts)

    # Tasks

    def build_task_key(self, task: CachedTask[Any], **arguments: Any) -> str:
        encoded_arguments = {
            name: self._encode_embeddings(value) if name in task.embedding_arguments else _encode_argument(value)
            for name, value in arguments.items()
        }
        task_name = task.function.__module__, task.function.__name__
        metadata_id = self.embeddings.data.metadata_id if task.uses_metadata else None
        return self.build_key(task_name, encoded_arguments, metadata_id, uses_label=task.uses_label)

    def _encode_embeddings(self, keys: str | list[str] | None) -> Any:
        if keys is None:
            return None
        if isinstance(keys, str):
            # A task may run the embedding's method again, so equal coordinates are not sufficient.
            spec = self.embeddings.entries[keys].spec
            return self.embeddings.get_content_id(keys), spec and spec.key
        # A result for several embeddings refers to them by key.
        return {key: self.embeddings.get_content_id(key) for key in keys}

    # Scores

    def get_score(self, embedding_key: str, measure_id: str) -> Score | None:
        return self.store.get(self._build_score_key(embedding_key, measure_id))

    def get_score_notes(self, embedding_key: str) -> tuple[EmbeddingScores, list[str]] | None:
        """Return the embedding's notes, in a result with no measures, and the data's notes. None until it is scored."""
        return self.store.get(self._build_score_key(embedding_key, None))

    def store_scores(self, embedding_key: str, scores: Mapping[str, Score]) -> None:
        for measure_id, score in scores.items():
            self.store[self._build_score_key(embedding_key, measure_id)] = score

    def store_score_notes(self, embedding_key: str, embedding_notes: EmbeddingScores, data_notes: list[str]) -> None:
        self.store[self._build_score_key(embedding_key, None)] = embedding_notes, data_notes

    def _build_score_key(self, embedding_key: str, measure_id: str | None) -> str:
        return self.build_key(self.embeddings.get_content_id(embedding_key), measure_id)


def _encode_argument(value: Any) -> Any:
    """Return `value` in a hashable form. An arbitrary object, such as an estimator, is hashed by identity."""
    match value:
        case None | str() | int() | float() | np.number() | np.bool_() | np.ndarray():
            return value
        case Mapping():
            return {str(name): _encode_argument(item) for name, item in value.items()}
        case list() | tuple():
            return [_encode_argument(item) for item in value]
    return repr(value), id(value)
