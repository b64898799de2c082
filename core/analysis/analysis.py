"""The immutable state that Python, the command line and the dashboard evaluate, and the evaluation itself."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from dimlens.core.analysis.embedding_collection import EmbeddingCollection
from dimlens.core.analysis.embedding_spec import EmbeddingEntry, compute_user_embedding_key
from dimlens.core.analysis.input_warnings import describe_duplicate_rows
from dimlens.core.analysis.reference_data import KeyValueStore, ReferenceData
from dimlens.core.analysis.result_cache import ResultCache
from dimlens.core.analysis.scoring import build_embedding_scores, score_contexts
from dimlens.core.analysis.tasks import CachedTask, NotApplicableResult
from dimlens.core.dataset import Dataset
from dimlens.core.distances import MetricSpace
from dimlens.core.errors import Inapplicable
from dimlens.core.measures import resolve_measure_ids
from dimlens.core.passes.context import EvaluationContext
from dimlens.core.preprocessing.reference import ReferenceConfig
from dimlens.core.score import EmbeddingScores, Report
from dimlens.core.settings import Settings
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.distributed import parallel_map
from dimlens.core.utils.memory import SizeBoundedLRUCache
from dimlens.core.utils.progress import ProgressCallback, ignore_progress, scale_progress


@dataclass(frozen=True, eq=False, repr=False)
class Analysis:
    """A dataset, a reference space, settings and embeddings, with the stores that cache their results.

    To change one, use `dataclasses.replace` or a function in edits.py. The copy shares the stores, whose keys are
    content hashes, and derives its own `data`, `embeddings` and `cache` from its fields.

    full_dataset : the dataset as it was read; `dataset` has only the rows on which all embeddings can be compared
    entries : every embedding by key, computed or not
    failures : by embedding key, the error message of each method that failed
    measures : the measures to report: ids, "default" or "all"
    should_check_fit : whether `notes` reports embeddings that fit another reference space better, which is slow
    dataset_id : identifies the feature values among the datasets that share the stores
    """

    full_dataset: Dataset
    reference: ReferenceConfig
    settings: Settings
    entries: Mapping[str, EmbeddingEntry]
    failures: Mapping[str, str] = field(default_factory=dict)
    measures: str | list[str] = "default"
    should_check_fit: bool = True
    dataset_id: str = ""
    result_store: KeyValueStore = field(default_factory=dict)
    projection_store: KeyValueStore = field(default_factory=dict)
    memory_cache: SizeBoundedLRUCache = field(default_factory=SizeBoundedLRUCache)

    @classmethod
    def from_dataset(
        cls, dataset: Dataset, reference: ReferenceConfig | None = None, settings: Settings | None = None
    ) -> Analysis:
        """Return an in-memory Analysis of the dataset's embeddings. The reference is inferred by default."""
        entries = {
            compute_user_embedding_key(name, points): EmbeddingEntry(name)
            for name, points in dataset.embeddings.items()
        }
        return cls(dataset, reference or ReferenceConfig.from_options(dataset), settings or Settings(), entries)

    @cached_property
    def data(self) -> ReferenceData:
        return ReferenceData(self.full_dataset, self.reference, self.dataset_id, self.result_store, self.memory_cache)

    @cached_property
    def embeddings(self) -> EmbeddingCollection:
        return EmbeddingCollection(self.data, self.entries, self.failures, self.projection_store)

    @cached_property
    def cache(self) -> ResultCache:
        return ResultCache(self.result_store, self.embeddings, self.settings)

    @property
    def name(self) -> str:
        return self.full_dataset.name

    @property
    def dataset(self) -> Dataset:
        return self.data.dataset

    @property
    def label(self) -> str | None:
        return self.full_dataset.label_column

    @property
    def labels(self) -> Array | None:
        return self.data.labels

    @property
    def space(self) -> MetricSpace:
        return self.data.space

    @property
    def notes(self) -> list[str]:
        """The notes and warnings that are known before any embedding is computed or scored."""
        notes = list(self.dataset.notes)
        if self.should_check_fit:
            return notes + [warning.sentence for warning in self.data.warnings]
        warning = self.data.dominant_column_warning
        return [*notes, warning.sentence] if warning else notes

    def get_context(self, embedding_key: str, *, uses_label: bool = True) -> EvaluationContext:
        """Return the embedding paired with the space that it is evaluated in. It is cached, with its triangulation."""
        space = self.embeddings.get_reference_data(embedding_key).space
        labels = self.labels if uses_label else None
        label_id = None if labels is None else self.data.label_id
        cache_key = self.data.space_id, self.embeddings.get_content_id(embedding_key), label_id, self.settings

        def build_context() -> EvaluationContext:
            points, metric = self.embeddings.get_points(embedding_key), self.embeddings.get_metric(embedding_key)
            return EvaluationContext.from_points(
                space, points, labels, self.settings, self.embeddings.names[embedding_key], metric.name
            )

        return self.memory_cache.get_or_compute(cache_key, build_context)

    # Scores

    def find_missing_measures(self, embedding_key: str, measures: str | Iterable[str] = "default") -> list[str]:
        """Return the ids among `measures` that have no cached score for the embedding."""
        measure_ids = resolve_measure_ids(measures, self.label is not None)
        if not self.embeddings.is_ready(embedding_key) or self.cache.get_score_notes(embedding_key) is None:
            return measure_ids
        return [measure_id for measure_id in measure_ids if self.cache.get_score(embedding_key, measure_id) is None]

    def compute_scores(
        self,
        embedding_keys: Iterable[str] | None = None,
        measures: str | Iterable[str] = "default",
        progress: ProgressCallback = ignore_progress,
        scheduler: str | None = None,
    ) -> Report:
        """Return the scores of `embedding_keys`, by default all that are ready. Missing ones share one data scan."""
        keys = self.embeddings.get_ready_keys() if embedding_keys is None else list(embedding_keys)
        measure_ids = resolve_measure_ids(measures, self.label is not None)
        missing_by_key = {key: missing for key in keys if (missing := self.find_missing_measures(key, measure_ids))}
        keys_by_space: dict[str, list[str]] = {}
        for key in missing_by_key:
            keys_by_space.setdefault(self.embeddings.get_reference_data(key).space_id, []).append(key)
        for index, space_keys in enumerate(keys_by_space.values()):
            contexts = [self.get_context(key) for key in space_keys]
            missing_ids = set().union(*missing_by_key.values())
            requested_ids = [measure_id for measure_id in measure_ids if measure_id in missing_ids]
            space_progress = scale_progress(progress, index / len(keys_by_space), (index + 1) / len(keys_by_space))
            results = score_contexts(contexts, requested_ids, space_progress, scheduler)
            for key, context, scores in zip(space_keys, contexts, results, strict=True):
                self.cache.store_scores(key, scores)
                self.cache.store_score_notes(
                    key, build_embedding_scores(context, {}), describe_duplicate_rows(context.space)
                )
        return self.get_report(keys, measure_ids)

    def get_scores(self, embedding_key: str, measures: str | Iterable[str] = "default") -> EmbeddingScores | None:
        """Return the cached scores among `measures`, or None if the embedding has never been scored."""
        score_notes = self.cache.get_score_notes(embedding_key) if self.embeddings.is_ready(embedding_key) else None
        if score_notes is None:
            return None
        embedding_notes, _ = score_notes
        scores = {
            measure_id: score
            for measure_id in resolve_measure_ids(measures, self.label is not None)
            if (score := self.cache.get_score(embedding_key, measure_id)) is not None
        }
        projection = self.embeddings.get_projection(embedding_key)
        notes = [*(projection.notes if projection else []), *embedding_notes.notes]
        if not self.embeddings.is_plottable(embedding_key):
            notes.append(self.embeddings.describe_metric(embedding_key))
        return replace(embedding_notes, scores=scores, notes=notes)

    def get_report(
        self, embedding_keys: Iterable[str] | None = None, measures: str | Iterable[str] | None = None
    ) -> Report:
        """Return the cached scores by embedding name. By default, of all embeddings and of `self.measures`."""
        measure_ids = resolve_measure_ids(measures or self.measures, self.label is not None)
        keys = self.entries if embedding_keys is None else embedding_keys
        scores_by_key = {key: scores for key in keys if (scores := self.get_scores(key, measure_ids)) is not None}
        # The notes on the data are the same for every embedding.
        score_notes = self.cache.get_score_notes(next(iter(scores_by_key))) if scores_by_key else None
        scores_by_name = {self.embeddings.names[key]: scores for key, scores in scores_by_key.items()}
        return Report(scores_by_name, self.notes + (score_notes[1] if score_notes else []))

    # Cached tasks

    def get_cached_result[R](self, task: CachedTask[R], **arguments: Any) -> R | NotApplicableResult | None:
        """Return the task's result, or None if it is not computed yet."""
        return self.result_store.get(self.cache.build_task_key(task, **arguments))

    def get_or_compute[R](
        self, task: CachedTask[R], progress: ProgressCallback = ignore_progress, **arguments: Any
    ) -> R | NotApplicableResult:
        """Return the task's result. If it is not cached, compute it in this process and store it."""
        cache_key = self.cache.build_task_key(task, **arguments)
        if (result := self.result_store.get(cache_key)) is None:
            try:
                result = task.function(self, progress, **arguments)
            except Inapplicable as error:
                result = NotApplicableResult(str(error))
            self.result_store[cache_key] = result
        return result

    def require_result[R](
        self, task: CachedTask[R], progress: ProgressCallback = ignore_progress, **arguments: Any
    ) -> R:
        """Return the result of `get_or_compute`. Raise Inapplicable if the task does not apply."""
        result = self.get_or_compute(task, progress, **arguments)
        if isinstance(result, NotApplicableResult):
            raise Inapplicable(result.reason)
        return result

    def run_task_per_embedding(
        self,
        task: CachedTask[Any],
        embedding_keys: Iterable[str | None],
        progress: ProgressCallback,
        scheduler: str | None = None,
    ) -> None:
        """Cache the result of `task`, whose only argument is an embedding key, for each of `embedding_keys`.

        With `scheduler`, the embeddings are processed in parallel on that Dask cluster.
        """
        (parameter_name,) = task.embedding_arguments
        calls: list[dict[str, Any]] = [{parameter_name: key} for key in dict.fromkeys(embedding_keys)]
        calls = [arguments for arguments in calls if self.get_cached_result(task, **arguments) is None]
        if scheduler and calls:
            results = parallel_map(_run_remote_task, (_copy_for_cluster(self), task), calls, scheduler)
            for completed_count, (arguments, result) in enumerate(zip(calls, results, strict=True), 1):
                self.result_store[self.cache.build_task_key(task, **arguments)] = result
                progress(completed_count / len(calls))
        else:
            for index, arguments in enumerate(calls):
                self.get_or_compute(
                    task, scale_progress(progress, index / len(calls), (index + 1) / len(calls)), **arguments
                )


def _copy_for_cluster(analysis: Analysis) -> Analysis:
    """Return a copy without the results, images and matrices that a remote task does not need."""
    dataset, all_data = analysis.full_dataset, [analysis.data, *analysis.data.embedding_data.values()]
    matrix_names = [data.reference.matrix for data in all_data]
    matrices = {name: values for name, values in dataset.other_matrices.items() if name in matrix_names}
    values = dataset.values if len(matrices) < len(set(matrix_names)) else dataset.get_matrix(matrix_names[0])
    return replace(
        analysis,
        full_dataset=replace(dataset, values=values, other_matrices=matrices, images=None),
        result_store={data.preparation_key: data.prepare_values() for data in all_data},
        memory_cache=SizeBoundedLRUCache(),
    )


def _run_remote_task[R](shared: tuple[Analysis, CachedTask[R]], arguments: dict[str, Any]) -> R | NotApplicableResult:
    analysis, task = shared
    return analysis.get_or_compute(task, **arguments)
