"""Warm-up tasks: small computations that import modules and compile or load numba kernels before the first job."""

import gc
import os
import platform
import sys
import threading
import zlib
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

import numpy as np

from dimlens.core import projections
from dimlens.core.analysis.scoring import score_embeddings
from dimlens.core.audit import audit_embedding
from dimlens.core.diagnostics.convergence import compute_convergence_curves
from dimlens.core.diagnostics.inspector import EmbeddingInspector
from dimlens.core.distances import MetricSpace
from dimlens.core.errors import InputError
from dimlens.core.jobs.job import Job
from dimlens.core.jobs.job_queue import JobQueue, get_queue
from dimlens.core.jobs.worker import Task, Worker
from dimlens.core.passes.context import EvaluationContext
from dimlens.core.projections.solvers.repulsion import build_grid_tasks
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.compilation import lower_process_priority
from dimlens.core.utils.progress import ProgressCallback, ignore_progress
from dimlens.core.verdict.assessment import VERDICT_MEASURES

# The keys of the compilation jobs. A job that runs UMAP has one of the first two as its prerequisite.
COMPILE_UMAP_KEY, COMPILE_FAST_UMAP_KEY, _COMPILE_OTHERS_KEY = "compile-umap", "compile-fast-umap", "compile-others"
_ROW_COUNT = 300


@dataclass(frozen=True)
class WarmUpPlan:
    """The warm-up tasks, in the order in which a first run needs their code.

    first_tasks : for the first results
    shared_tasks : the subset of `first_tasks` that a second process compiles in parallel, into the shared disk cache
    umap_tasks : for the jobs that run UMAP
    fast_umap_tasks : for those that use its faster layout
    remaining_tasks : for everything else
    """

    first_tasks: list[Task]
    shared_tasks: list[Task]
    umap_tasks: list[Task]
    fast_umap_tasks: list[Task]
    remaining_tasks: list[Task]

    @property
    def all_tasks(self) -> list[Task]:
        return [*self.first_tasks, *self.umap_tasks, *self.fast_umap_tasks, *self.remaining_tasks]


def _build_example() -> tuple[MetricSpace, Array, Array]:
    """Return the space, a 2-D embedding and the labels of three well-separated clusters."""
    labels = np.arange(_ROW_COUNT) % 3
    data = np.random.default_rng(0).normal(size=(_ROW_COUNT, 5)) + 8 * labels[:, None]
    return MetricSpace(data), data[:, :2], labels


def _score_example(measures: str | Iterable[str], progress: ProgressCallback) -> None:
    space, points, labels = _build_example()
    score_embeddings(space, {"map": points}, labels, measures)


def _run_projection(method: str, progress: ProgressCallback) -> None:
    parameters = projections.PROJECTIONS[method].parameters
    min_iterations = {option.name: option.min_value for option in parameters if option.name == "n_iter"}
    projections.run_projection(_build_example()[0], method, min_iterations)


def _compile_umap(row_count: int, progress: ProgressCallback) -> None:
    projections.umap.compile_umap(row_count)


def _run_repulsion_grid(progress: ProgressCallback) -> None:
    """Run the grid approximation that the t-SNE family uses on large data."""
    for task in build_grid_tasks(np.ascontiguousarray(_build_example()[1], np.float32) * 3):
        task()


def _import_package(package: str, progress: ProgressCallback) -> None:
    import_module(package)


def _audit_example(progress: ProgressCallback) -> None:
    audit_embedding(EvaluationContext.from_points(*_build_example()))


def _run_page_diagnostics(progress: ProgressCallback) -> None:
    inspector = EmbeddingInspector(EvaluationContext.from_points(*_build_example()))
    inspector.edge_quality()
    inspector.coranking()
    compute_convergence_curves(inspector)


_PROJECTION_TASKS = [partial(_run_projection, method) for method in projections.DEFAULT_METHODS if method != "umap"]
# What the verdict needs after the first scores, which a worker compiles meanwhile.
_SHARED_TASKS: list[Task] = [
    *_PROJECTION_TASKS,
    _audit_example,
    partial(_score_example, "path_edit"),
    _run_repulsion_grid,
]
_PLAN = WarmUpPlan(
    first_tasks=[partial(_score_example, VERDICT_MEASURES), *_SHARED_TASKS],
    shared_tasks=_SHARED_TASKS,
    umap_tasks=[partial(_import_package, "umap"), partial(_compile_umap, projections.umap.CLASSIC_EXAMPLE_ROWS)],
    fast_umap_tasks=[partial(_compile_umap, projections.umap.FAST_EXAMPLE_ROWS)],
    remaining_tasks=[
        partial(_score_example, "default"),
        # umap-learn imports pynndescent last, by which time its compiled kernels are cached.
        partial(_import_package, "pynndescent"),
        _run_page_diagnostics,
        partial(_score_example, "all"),
    ],
)


def start_warm_up(marker_directory: Path, code_version: str) -> None:
    """Start the warm-up in the background, unless $DIMLENS_WARM_UP is 0."""
    if os.environ.get("DIMLENS_WARM_UP") != "0":
        libraries = [version(name) for name in ("numba", "umap-learn", "pynndescent")]
        installation = [sys.prefix, platform.machine(), os.environ.get("NUMBA_CACHE_DIR"), libraries, code_version]
        schedule_warm_up(get_queue(), _PLAN, marker_directory / f"warm-{zlib.crc32(repr(installation).encode()):08x}")


def schedule_warm_up(job_queue: JobQueue, plan: WarmUpPlan, marker_path: Path) -> None:
    """Have idle workers preload `plan`. If `marker_path` is missing, compile it first, and create that on success.

    Code that the first results do not need is compiled in separate processes at low priority, so it delays no job.
    """
    preload_tasks: list[Task] = [partial(_run_tasks, [task]) for task in plan.all_tasks]
    if marker_path.exists():
        job_queue.set_preload_tasks(preload_tasks)
        return
    tasks_by_key: dict[str, list[Task]] = {
        COMPILE_UMAP_KEY: [_lower_process_priority, *plan.umap_tasks],
        COMPILE_FAST_UMAP_KEY: [_lower_process_priority, *plan.fast_umap_tasks],
        _COMPILE_OTHERS_KEY: [*plan.shared_tasks, _lower_process_priority, *plan.remaining_tasks],
    }
    first_tasks = preload_tasks[: len(plan.first_tasks)]

    def finish_compilation() -> None:
        job_queue.wait_until(lambda: not any(map(job_queue.is_active, tasks_by_key)))
        has_succeeded = all(job_queue.get_status(key).state == "done" for key in tasks_by_key)
        if has_succeeded:
            with suppress(OSError):
                marker_path.touch()
        job_queue.set_preload_tasks(preload_tasks if has_succeeded else first_tasks)

    # Each job has a separate group, so that the compilation jobs run in parallel.
    prerequisites = {COMPILE_FAST_UMAP_KEY: COMPILE_UMAP_KEY}
    jobs = [
        Job(key, "Compiling", key, partial(_run_tasks, tasks), prerequisites.get(key), has_own_process=True)
        for key, tasks in tasks_by_key.items()
    ]
    job_queue.submit(jobs, retry_keys=tasks_by_key)
    job_queue.set_preload_tasks(first_tasks, is_slow=True)
    threading.Thread(target=finish_compilation, name="dimlens-warm-up", daemon=True).start()


def run_warm_up() -> None:
    """Run every warm-up task in this process."""
    for task in _PLAN.all_tasks:
        task(ignore_progress)


def precompile_kernels(large: bool = False) -> None:
    """Run every warm-up task, in two processes. `large` adds UMAP's kernels for large data."""
    large_tasks = [partial(_compile_umap, projections.umap.LARGE_EXAMPLE_ROWS)] if large else []
    tasks_by_worker: dict[Worker, list[Task]] = {
        Worker(): [*_PLAN.umap_tasks, *_PLAN.fast_umap_tasks, *large_tasks],
        Worker(): [*_PLAN.first_tasks, *_PLAN.remaining_tasks],
    }
    with ThreadPoolExecutor(len(tasks_by_worker)) as executor:
        try:
            futures = [
                executor.submit(worker.run, partial(_run_tasks, tasks), ignore_progress)
                for worker, tasks in tasks_by_worker.items()
            ]
            error_messages = [future.result() for future in futures]
        finally:
            for worker in tasks_by_worker:
                worker.kill()
    for message in filter(None, error_messages):
        raise InputError(
            f"A warm-up task failed while precompiling the numba kernels. {message} Run the command again, or skip it: "
            "kernels also compile on first use."
        )


def _run_tasks(tasks: list[Task], progress: ProgressCallback) -> None:
    """Run `tasks` with garbage collection disabled, because collection slows numba's allocation-heavy compiler."""
    for task in tasks:
        gc.disable()
        try:
            task(progress)
        finally:
            gc.enable()


def _lower_process_priority(progress: ProgressCallback) -> None:
    lower_process_priority()
