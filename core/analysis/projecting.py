"""Compute several embeddings of an Analysis, isolating each method's failure from the others."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from dimlens.core.analysis.analysis import Analysis
from dimlens.core.analysis.edits import add_user_embedding, remove_embedding
from dimlens.core.analysis.embedding_spec import EmbeddingSpec, EstimatorSpec
from dimlens.core.distances import MetricSpace
from dimlens.core.errors import InputError, describe_error
from dimlens.core.projections import Projection
from dimlens.core.utils.distributed import parallel_map
from dimlens.core.utils.progress import ProgressCallback, ignore_progress, scale_progress

# Receives an embedding key, and a progress callback that holds the current fraction but can still cancel the run.
type EmbeddingCallback = Callable[[str, ProgressCallback], object]


def _ignore_embedding(key: str, progress: ProgressCallback) -> None:
    """Do nothing: the default `EmbeddingCallback`."""


def compute_missing_embeddings(
    analysis: Analysis,
    progress: ProgressCallback = ignore_progress,
    scheduler: str | None = None,
    on_start: EmbeddingCallback = _ignore_embedding,
    on_ready: EmbeddingCallback = _ignore_embedding,
) -> Analysis:
    """Compute and store the embeddings that are not ready, and return `analysis` with their `failures`.

    `on_start` is called before each projection, and `on_ready` once for each embedding that is or becomes ready.
    Raise InputError if none is ready afterward.
    """
    if not analysis.entries:
        raise InputError('There is no map to evaluate. Pass a map, or specify a projection method such as "umap".')
    embeddings = analysis.embeddings
    specs = {key: entry.spec for key, entry in analysis.entries.items() if entry.spec and not embeddings.is_ready(key)}
    if specs:
        # An error in preprocessing must not be reported as the failure of a method.
        analysis.data.prepare_values()
    # A refinement runs locally, where its initial embedding is.
    remote_specs = [spec for spec in specs.values() if scheduler and not spec.initial_key]
    remote_outcomes: Iterator[Projection | Exception] = iter(())
    if remote_specs and scheduler:
        space = analysis.data.get_space(analysis.data.usable_row_mask)
        remote_outcomes = parallel_map(_project_remotely, space, remote_specs, scheduler)

    for key in embeddings.get_ready_keys():
        on_ready(key, scale_progress(progress, 0, 0))
    failures = dict(analysis.failures)
    for index, (key, spec) in enumerate(specs.items()):
        method_progress = scale_progress(progress, index / len(specs), (index + 1) / len(specs))
        on_start(key, scale_progress(method_progress, 0, 0))
        if spec in remote_specs:
            outcome = next(remote_outcomes)
        else:
            outcome = capture_method_error(partial(embeddings.compute_projection, spec), method_progress)
        if isinstance(outcome, Exception):
            failures[key] = describe_error(outcome)
        else:
            embeddings.store_projection(spec, outcome)
            on_ready(key, scale_progress(method_progress, 1, 1))
    if not embeddings.get_ready_keys():
        reasons = " ".join(f"{embeddings.names[key]}: {reason}" for key, reason in failures.items())
        raise InputError(f"No map could be computed. {reasons}")
    return analysis if failures == analysis.failures else replace(analysis, failures=failures)


def run_estimators(analysis: Analysis, progress: ProgressCallback = ignore_progress) -> tuple[Analysis, dict[str, str]]:
    """Replace each estimator, which cannot be stored, with its output as a user's embedding.

    Return the edited Analysis, and the error message of each estimator that failed, by name.
    """
    names = analysis.embeddings.names
    specs = {key: entry.spec for key, entry in analysis.entries.items() if isinstance(entry.spec, EstimatorSpec)}
    failures = {}
    for index, (key, spec) in enumerate(specs.items()):
        method_progress = scale_progress(progress, index / len(specs), (index + 1) / len(specs))
        outcome = capture_method_error(partial(analysis.embeddings.compute_projection, spec), method_progress)
        analysis = remove_embedding(analysis, key)
        if isinstance(outcome, Exception):
            failures[names[key]] = describe_error(outcome)
        else:
            points = np.full((analysis.full_dataset.row_count, outcome.points.shape[1]), np.nan)
            points[analysis.data.usable_row_mask] = outcome.points
            analysis = add_user_embedding(analysis, names[key], points)
    return analysis, failures


def _project_remotely(
    space: MetricSpace, spec: EmbeddingSpec, progress: ProgressCallback = ignore_progress
) -> Projection | Exception:
    return capture_method_error(partial(spec.compute_projection, space), progress)


def capture_method_error[R](project: Callable[[ProgressCallback], R], progress: ProgressCallback) -> R | Exception:
    """Return the result of `project`, or its exception. An exception from `progress` cancels the run, and is raised."""
    is_cancelled = False

    def report_progress(fraction: float) -> None:
        nonlocal is_cancelled
        try:
            progress(fraction)
        except Exception:
            is_cancelled = True
            raise

    try:
        return project(report_progress)
    except Exception as error:
        if is_cancelled:
            raise
        return error
