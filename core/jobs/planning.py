"""The jobs that compute the missing results of a stored Analysis. A result that is already stored has no job."""

from collections.abc import Callable, Collection, Iterable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

from dimlens.core.analysis import Analysis, CachedTask
from dimlens.core.analysis.edits import AnalysisEdit
from dimlens.core.analysis.scoring import cache_reference_distances
from dimlens.core.diagnostics.changes import compute_changes
from dimlens.core.diagnostics.convergence import compute_convergence
from dimlens.core.diagnostics.inspector import compute_edge_quality
from dimlens.core.diagnostics.islands import compute_audit
from dimlens.core.diagnostics.path_summary import compute_path_summary
from dimlens.core.diagnostics.permutation_test import (
    get_permutation_test_key,
    is_permutation_test_cheap,
    run_permutation_test,
)
from dimlens.core.diagnostics.separation import compute_class_links, get_cached_class_links
from dimlens.core.distances import MetricSpace
from dimlens.core.jobs.cancellations import is_cancelled
from dimlens.core.jobs.job import ACTIVE_STATES, EXECUTING_STATES, STOPPED_STATES, Job
from dimlens.core.jobs.job_queue import get_queue
from dimlens.core.jobs.snapshots import build_snapshot_callback
from dimlens.core.jobs.warm_up import COMPILE_FAST_UMAP_KEY, COMPILE_UMAP_KEY
from dimlens.core.projections.umap import uses_classic_layout
from dimlens.core.utils.background import BackgroundThread
from dimlens.core.utils.parallel import get_thread_count
from dimlens.core.utils.process import send_message
from dimlens.core.utils.progress import ProgressCallback, scale_progress
from dimlens.core.verdict.assessment import get_default_embedding_key, select_first_measures
from dimlens.core.workspace import get_workspace

# The fraction of an embedding's progress bar for its projection. The rest is scoring.
_PROJECTION_FRACTION = 0.8
# Below this range of row counts, computing on demand is fast. Above it, prefetching is too expensive.
_PREFETCH_ROW_COUNTS = range(2_000, 20_000)
# Each worker holds its own copy of the data, so all jobs of larger data run in one.
_MAX_SECOND_WORKER_ROWS = 100_000
# In a worker: the space whose distances are cached from one embedding's job to the next.
_distance_caches: dict[MetricSpace, ExitStack] = {}

type _AnalysisCallback = Callable[[Analysis, ProgressCallback], None]


def plan_embedding_jobs(analysis: Analysis) -> dict[str, Job]:
    """Return a job, by embedding key, for each embedding that lacks its coordinates or its first scores."""
    measures, jobs = select_first_measures(analysis), {}
    for key, name in analysis.embeddings.names.items():
        if analysis.find_missing_measures(key, measures):
            run = partial(_project_and_score, key)
            job = _build_job(analysis, analysis.cache.build_key(key), name, run, _needs_umap(analysis, key))
            # Changing the label or the settings changes the job's key, but must not restart a canceled projection.
            jobs[key] = job if analysis.embeddings.is_ready(key) else replace(job, cancellation_key=key)
    return jobs


def _get_audit_task(analysis: Analysis, key: str) -> CachedTask[Any]:
    """Return the audit, or for an embedding that is not 2-D or 3-D, the task that takes its place in the verdict."""
    return compute_audit if analysis.embeddings.is_plottable(key) else compute_changes


def plan_audit_jobs(analysis: Analysis, embedding_keys: Iterable[str]) -> list[Job]:
    """Return the audit jobs of `embedding_keys`. Audits are separate jobs, so that they do not delay the scores."""
    jobs, are_classes_tested = [], get_cached_class_links(analysis) is not None
    for key in embedding_keys:
        tasks: list[CachedTask[Any]] = [_get_audit_task(analysis, key), compute_path_summary]
        results = (analysis.get_cached_result(task, embedding_key=key) for task in tasks)
        if analysis.embeddings.is_ready(key) and are_classes_tested and all(result is not None for result in results):
            continue
        title = f"{_get_audit_task(analysis, key).title}: {analysis.embeddings.names[key]}"
        result_name = f"{compute_audit.title} {analysis.data.metadata_id} {analysis.entries[key].metric}"
        job = _build_follow_up_job(analysis, key, result_name, title, partial(_audit_embedding, key))
        # An audit reads no score, so it waits only for coordinates.
        jobs.append(replace(job, prerequisite=None) if analysis.embeddings.is_ready(key) else job)
    return jobs


def plan_measure_jobs(analysis: Analysis, measures: str, embedding_keys: Iterable[str]) -> list[Job]:
    """Return a job for each of `embedding_keys` that lacks `measures`: one id, "default" or "all"."""
    return [
        _build_follow_up_job(
            analysis, key, measures, analysis.embeddings.names[key], partial(_score_embeddings, [key], measures)
        )
        for key in embedding_keys
        if analysis.find_missing_measures(key, measures)
    ]


def plan_task_jobs(analysis: Analysis, task: CachedTask[Any], **arguments: Any) -> list[Job]:
    """Return the job that computes `task` with `arguments`, or no job if its result is cached."""
    if analysis.get_cached_result(task, **arguments) is not None:
        return []
    key = task.get_embedding_key(arguments)
    title = f"{task.title}: {analysis.embeddings.names[key]}" if key else task.title
    method = _get_method(analysis, key) if key and task is run_permutation_test else arguments.get("method")
    job_key = analysis.cache.build_task_key(task, **arguments)
    run = partial(_compute_task_result, task, arguments)
    return [_build_job(analysis, job_key, title, run, needs_umap=method == "umap")]


def plan_permutation_test_jobs(analysis: Analysis) -> list[Job]:
    """Return the permutation test's jobs if the user requested the test, or if it is cheap and no job is pending."""
    is_requested = get_workspace().load_manifest(analysis.dataset_id).requested_tasks.get("structure")
    if not (is_requested or (is_permutation_test_cheap(analysis) and not _has_pending_jobs(analysis))):
        return []
    ready_keys = analysis.embeddings.get_ready_keys()
    tested_keys = dict.fromkeys(get_permutation_test_key(analysis, key) for key in ready_keys)
    return [job for key in tested_keys for job in plan_task_jobs(analysis, run_permutation_test, embedding_key=key)]


def _has_pending_jobs(analysis: Analysis) -> bool:
    """Return whether an embedding that has not failed lacks its first scores, or an audit is active."""
    if len(plan_embedding_jobs(analysis)) != len(get_embedding_failures(analysis)):
        return True
    audit_jobs = plan_audit_jobs(analysis, analysis.embeddings.get_ready_keys())
    return any(get_queue().get_status(job.key).state in ACTIVE_STATES for job in audit_jobs)


def plan_preparation_jobs(analysis: Analysis) -> list[Job]:
    """Return the job that builds the reference space, for a page that reads distances itself."""
    if analysis.data.is_prepared():
        return []
    return [_build_job(analysis, analysis.cache.build_key("prepared"), "Preparing the data", _do_nothing)]


def get_embedding_failures(analysis: Analysis) -> dict[str, str]:
    """Return the error message, by embedding key, of each embedding that failed or was cancelled."""
    messages = {}
    for key, job in plan_embedding_jobs(analysis).items():
        status = get_queue().get_status(job.key)
        if status.state in STOPPED_STATES or (status.state == "unknown" and is_cancelled(job)):
            messages[key] = status.message or "It was cancelled."
    return messages


def submit_dataset_jobs(
    dataset_id: str, previous_analysis: Analysis | None = None, resume: bool | Collection[str] = True
) -> None:
    """Submit the jobs that compute, score and audit a dataset's embeddings, and discard obsolete jobs.

    previous_analysis : the Analysis before an edit, whose jobs may be obsolete
    resume : the keys of the embeddings to retry if they failed or were cancelled; True means all
    """
    analysis = get_workspace().open_analysis(dataset_id)
    embedding_jobs = plan_embedding_jobs(analysis)
    # UMAP may need further compilation on large data, so it is last.
    ordered_keys = sorted(analysis.entries, key=partial(_needs_umap, analysis))
    jobs = [embedding_jobs[key] for key in ordered_keys if key in embedding_jobs]
    jobs += _plan_follow_up_jobs(analysis, ordered_keys)
    job_keys = {job.key for job in jobs}
    previous_keys = _discard_obsolete_jobs(previous_analysis, analysis, job_keys) if previous_analysis else set()

    resumed_keys = [key for key in analysis.entries if resume is True or key in (resume or ())]
    retry_keys = {job.key for job in _plan_follow_up_jobs(analysis, resumed_keys)}
    retry_keys |= {job.key for key, job in embedding_jobs.items() if key in resumed_keys}
    # Reselecting a label or settings retries their scoring jobs, but not a canceled projection.
    retry_keys |= {job.key for job in jobs if job.key not in previous_keys and job.cancellation_key is None}

    get_queue().submit([*jobs, *(_plan_prefetch_jobs(analysis) if embedding_jobs else ())], retry_keys)


def edit_and_reschedule(dataset_id: str, edit: AnalysisEdit, resume: bool | Collection[str] = False) -> None:
    """Apply `edit` to the Analysis of `dataset_id`, then call `submit_dataset_jobs` with `resume`."""
    previous_analysis = get_workspace().open_analysis(dataset_id)
    get_workspace().edit_analysis(dataset_id, edit)
    submit_dataset_jobs(dataset_id, previous_analysis, resume)


def _discard_obsolete_jobs(previous_analysis: Analysis, analysis: Analysis, required_keys: set[str]) -> set[str]:
    """Discard the jobs of `previous_analysis` that `analysis` does not need. Return all its job keys."""
    embedding_jobs = plan_embedding_jobs(previous_analysis)
    previous_keys = {
        job.key
        for job in (*embedding_jobs.values(), *_plan_follow_up_jobs(previous_analysis, previous_analysis.entries))
    }
    # A running projection is valid under any label and settings.
    reusable_keys = {
        job.key
        for key, job in embedding_jobs.items()
        if key in analysis.entries
        and previous_analysis.reference == analysis.reference
        and get_queue().get_status(job.key).state in EXECUTING_STATES
    }
    get_queue().discard(previous_keys - required_keys - reusable_keys)
    return previous_keys


def _plan_follow_up_jobs(analysis: Analysis, embedding_keys: Collection[str]) -> list[Job]:
    return [*plan_audit_jobs(analysis, embedding_keys), *plan_measure_jobs(analysis, "default", embedding_keys)]


def _plan_prefetch_jobs(analysis: Analysis) -> list[Job]:
    """Return the job for the initial views of the Graph and Convergence pages, to run after all others."""
    if analysis.dataset.row_count not in _PREFETCH_ROW_COUNTS or analysis.settings.sources != "auto":
        return []
    # Sharing the UMAP prerequisite keeps this job from starting before a UMAP job that waits for compilation.
    has_umap = any(_get_method(analysis, key) == "umap" for key in analysis.entries)
    job = _build_job(analysis, analysis.cache.build_key("prefetch"), "Paths", _prefetch_paths, has_umap)
    return [replace(job, is_follow_up=True)]


def _get_method(analysis: Analysis, key: str) -> str | None:
    spec = analysis.entries[key].spec
    return spec.method if spec else None


def _needs_umap(analysis: Analysis, key: str) -> bool:
    return _get_method(analysis, key) == "umap" and not analysis.embeddings.is_ready(key)


def _uses_second_worker(analysis: Analysis) -> bool:
    return analysis.dataset.row_count <= _MAX_SECOND_WORKER_ROWS


def _build_follow_up_job(analysis: Analysis, key: str, result_name: str, title: str, run: _AnalysisCallback) -> Job:
    """Return the job that calls `run` after that of the embedding `key`. `run` must skip one that is not computed."""
    job = _build_job(analysis, analysis.cache.build_key(key, result_name), title, run)
    return replace(job, prerequisite=analysis.cache.build_key(key), is_follow_up=_uses_second_worker(analysis))


def _build_job(analysis: Analysis, key: str, title: str, run: _AnalysisCallback, needs_umap: bool = False) -> Job:
    # The job uses the options that its key was computed from, even if they change before it starts.
    options = {"reference": analysis.reference, "settings": analysis.settings, "label_column": analysis.label}
    compilation_key = COMPILE_UMAP_KEY if uses_classic_layout(analysis.dataset.row_count) else COMPILE_FAST_UMAP_KEY
    prerequisite = compilation_key if needs_umap else None
    run_in_worker = partial(_run_with_analysis, analysis.dataset_id, options, run)
    return Job(key, title, analysis.dataset_id, run_in_worker, prerequisite)


# In a worker


def _run_with_analysis(
    dataset_id: str, options: dict[str, Any], run: _AnalysisCallback, progress: ProgressCallback
) -> None:
    analysis = get_workspace().open_analysis(dataset_id, **options)
    if not analysis.data.is_prepared():
        # The lock lets one worker prepare the reference space; other workers then read it from the cache.
        with get_workspace().get_lock(f"{dataset_id}-prepared"):
            analysis.data.prepare_values()
    run(analysis, progress)


def _do_nothing(analysis: Analysis, progress: ProgressCallback) -> None:
    """Do nothing: `_run_with_analysis` has prepared the space."""


def _compute_task_result(
    task: CachedTask[Any], arguments: dict[str, Any], analysis: Analysis, progress: ProgressCallback
) -> None:
    analysis.get_or_compute(task, progress, **arguments)


def _prefetch_paths(analysis: Analysis, progress: ProgressCallback) -> None:
    if analysis.embeddings.is_ready(key := get_default_embedding_key(analysis)):
        analysis.get_or_compute(compute_edge_quality, scale_progress(progress, 0, 0.5), embedding_key=key)
        analysis.get_or_compute(
            compute_convergence,
            scale_progress(progress, 0.5, 1),
            embedding_key=key,
            sources=None,
            alpha=analysis.settings.alpha,
        )


def _audit_embedding(key: str, analysis: Analysis, progress: ProgressCallback) -> None:
    if key in analysis.entries and analysis.embeddings.is_ready(key):
        # A page that finds the audit then finds the rest of the verdict too.
        analysis.get_or_compute(compute_path_summary, embedding_key=key)
        analysis.get_or_compute(compute_class_links, scale_progress(progress, 0, 0.4))
        analysis.get_or_compute(_get_audit_task(analysis, key), scale_progress(progress, 0.4, 1), embedding_key=key)


def _project_and_score(key: str, analysis: Analysis, progress: ProgressCallback) -> None:
    if key not in analysis.entries:
        return
    if not analysis.embeddings.is_ready(key):
        # Jobs for two labels or settings may need the same projection.
        with get_workspace().get_lock(f"{analysis.dataset_id}-{key}"):
            analysis.embeddings.ensure_projection(
                key, scale_progress(progress, 0, _PROJECTION_FRACTION), build_snapshot_callback(key, send_message)
            )
        progress = scale_progress(progress, _PROJECTION_FRACTION, 1)
    with BackgroundThread() as background:
        if not _uses_second_worker(analysis) and get_thread_count() > 1:
            # The audit's job follows in this worker. It reuses the results that exist by then, and reports errors.
            background.submit(partial(_audit_embedding, key, analysis))
        # Score all computed embeddings together, so that they share one scan of the reference distances.
        _score_embeddings(analysis.embeddings.get_ready_keys(), select_first_measures(analysis), analysis, progress)


def _score_embeddings(
    keys: list[str], measures: str | list[str], analysis: Analysis, progress: ProgressCallback
) -> None:
    """Score the embeddings in `keys`. Cache the reference distances if other embeddings still lack `measures`."""
    space = analysis.space
    has_pending_embeddings = any(
        analysis.find_missing_measures(key, measures) for key in set(analysis.entries) - set(keys)
    )
    if space not in _distance_caches:
        _clear_distance_caches()
        if has_pending_embeddings:
            _distance_caches[space] = ExitStack()
            _distance_caches[space].enter_context(cache_reference_distances(space))
    analysis.compute_scores([key for key in keys if analysis.embeddings.is_ready(key)], measures, progress)
    if not has_pending_embeddings:
        _clear_distance_caches()


def _clear_distance_caches() -> None:
    while _distance_caches:
        _distance_caches.popitem()[1].close()
