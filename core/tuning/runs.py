"""The runs that sweeps and benchmarks consist of: embed, score and optionally audit, locally or on a cluster."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from time import perf_counter

import numpy as np
from scipy.linalg import orthogonal_procrustes

from dimlens.core.analysis.embedding_spec import EmbeddingSpec, EstimatorSpec
from dimlens.core.analysis.projecting import capture_method_error
from dimlens.core.analysis.scoring import score_contexts
from dimlens.core.audit import RowAnnotations, audit_embedding
from dimlens.core.dataset import is_plottable
from dimlens.core.diagnostics.islands import list_faults
from dimlens.core.distances import MetricSpace
from dimlens.core.passes.context import EvaluationContext
from dimlens.core.projections import Projection, run_projection
from dimlens.core.score import Score
from dimlens.core.settings import Settings
from dimlens.core.tuning.fingerprints import compute_environment_id
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.distributed import parallel_map
from dimlens.core.utils.progress import ProgressCallback, ignore_progress, scale_progress

# The completed fraction of a run's progress bar after the projection, and after the scores if an audit follows.
_PROJECTED_FRACTION, _SCORED_FRACTION = 0.7, 0.85
_WARM_UP_SHAPE = (100, 5)


@dataclass(frozen=True, eq=False)
class RunInput:
    """What the runs on one dataset share.

    annotations : for the audit of each embedding; None skips the audit
    is_timed : whether the run times must be comparable, so that no run may reuse another's neighbor search
    """

    space: MetricSpace
    settings: Settings
    measure_ids: Sequence[str]
    labels: Array | None = None
    annotations: RowAnnotations | None = None
    is_timed: bool = False


@dataclass(frozen=True)
class Run:
    """One embedding and its scores, without their per-point values and curves.

    seconds : the wall time of the projection alone
    environment_id : that of the process that computed it
    finding_count : the number of findings that are not minor; None without an audit
    """

    projection: Projection
    seconds: float
    scores: dict[str, Score] = field(default_factory=dict)
    environment_id: str = ""
    finding_count: int | None = None


@dataclass(frozen=True, eq=False)
class RunRequest:
    """A run of the normalized `spec` on the input `input_name`. `stored_run` has the embedding, if it is known."""

    spec: EmbeddingSpec
    input_name: str = ""
    stored_run: Run | None = None


def iter_runs(
    inputs: Mapping[str, RunInput],
    requests: Sequence[RunRequest],
    progress: ProgressCallback,
    scheduler: str | None = None,
) -> Iterator[Run | Exception]:
    """Yield the result of each request, or its exception, in order. An exception from `progress` is raised."""
    if scheduler and requests:
        for completed_count, outcome in enumerate(parallel_map(_try_run, inputs, requests, scheduler), 1):
            yield outcome
            progress(completed_count / len(requests))
    else:
        for index, request in enumerate(requests):
            yield _try_run(
                inputs, request, scale_progress(progress, index / len(requests), (index + 1) / len(requests))
            )


def _try_run(
    inputs: Mapping[str, RunInput], request: RunRequest, progress: ProgressCallback = ignore_progress
) -> Run | Exception:
    return capture_method_error(partial(_execute_run, inputs[request.input_name], request), progress)


def _execute_run(run_input: RunInput, request: RunRequest, progress: ProgressCallback) -> Run:
    run = request.stored_run or _time_projection(
        run_input, request.spec, scale_progress(progress, 0, _PROJECTED_FRACTION)
    )
    context = EvaluationContext.from_points(
        run_input.space, run.projection.points, run_input.labels, run_input.settings, request.spec.method
    )
    scored_fraction = _SCORED_FRACTION if run_input.annotations else 1
    score_progress = scale_progress(progress, _PROJECTED_FRACTION, scored_fraction)
    (scores,) = score_contexts([context], run_input.measure_ids, score_progress)
    scores = {name: replace(score, per_point=None, curve=None, band=None) for name, score in scores.items()}
    run = replace(run, scores=scores, environment_id=compute_environment_id())
    if run_input.annotations is None or not is_plottable(run.projection.points):
        return run
    audit = audit_embedding(context, scale_progress(progress, scored_fraction, 1), run_input.annotations)
    return replace(run, finding_count=len(list_faults(audit)))


def _time_projection(run_input: RunInput, spec: EmbeddingSpec, progress: ProgressCallback) -> Run:
    space = run_input.space
    if run_input.is_timed:
        space = space.copy_without_caches()
        if not isinstance(spec, EstimatorSpec):
            _warm_up_method(spec.method)
    start_time = perf_counter()
    projection = spec.compute_projection(space, progress)
    return Run(projection, perf_counter() - start_time)


@cache
def _warm_up_method(method: str) -> None:
    """Run `method` on small data, so that its first timed run includes no import and little compilation."""
    run_projection(MetricSpace(np.random.default_rng(0).normal(size=_WARM_UP_SHAPE)), method)


def align_points(points: Array, target: Array | None) -> Array:
    """Return (n, 2) to draw: `points` centered, with unit norm, and rotated or reflected onto `target`.

    An embedding with more columns is reduced to its two principal axes, and one with a single column is padded.
    """
    centered = points - points.mean(axis=0)
    if centered.shape[1] > 2:
        centered = centered @ np.linalg.eigh(centered.T @ centered).eigenvectors[:, [-1, -2]]
    centered = np.pad(centered, [(0, 0), (0, 2 - centered.shape[1])])
    centered /= np.linalg.norm(centered) or 1
    return centered if target is None else centered @ orthogonal_procrustes(centered, target)[0]
