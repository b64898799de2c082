"""Convergence of the path_edit curve with the number of sources, for each sampling strategy."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from dimlens.core.analysis import Analysis, cached_task
from dimlens.core.diagnostics.inspector import EmbeddingInspector
from dimlens.core.errors import Inapplicable
from dimlens.core.measures import MEASURES, intervals
from dimlens.core.measures.paths.formulas import PATH_MEASURES
from dimlens.core.measures.paths.passes import PathSums, to_length_curve
from dimlens.core.passes.budget import select_source_count
from dimlens.core.passes.context import EvaluationContext
from dimlens.core.passes.sampling import BIASED_STRATEGIES, Sample, Sampler, find_positions
from dimlens.core.passes.scan import Scan, run_scans
from dimlens.core.score import Score
from dimlens.core.settings import STRATEGIES
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.progress import ProgressCallback, ignore_progress

# Samples per step if the paths of all sources are computed. A sample then costs only a sum, and more samples reduce the
# variance of the error.
_SAMPLE_COUNT = 20
# The source counts of a convergence curve with an exact reference, and with paths computed for the curve alone.
_MAX_SOURCES_IF_EXACT = 1024
_MAX_SOURCES_IF_ESTIMATED = 256
_REFINEMENT_SOURCE_COUNTS = [2**power for power in range(9, 17)]


@dataclass(frozen=True)
class CachedPathSums:
    """The PathSums fields of the canonical rows `source_indices`, which a finer estimate reuses."""

    source_indices: Array
    target_count: int
    tables: list[Array]


@dataclass(frozen=True)
class ConvergenceCurve:
    """The estimates of one sampling strategy, at increasing source counts."""

    # The sources, as row indices in input order, in the order that they are added; and each one's path quality.
    row_indices: Array
    quality: Array
    # For each step: the source count, path_edit without per-point values, and the mean squared error of its curve.
    source_counts: list[int]
    scores: list[Score]
    errors: list[float]


@dataclass(frozen=True)
class Convergence:
    # path_edit and path_rnx from `source_count` sources. They are exact if that equals `row_count`.
    reference_scores: dict[str, Score]
    source_count: int
    row_count: int
    curves: dict[str, ConvergenceCurve]
    # By strategy, the reason why it does not apply to this embedding.
    skipped: dict[str, str]
    # None once the reference is exact.
    cached_sums: CachedPathSums | None


def _compute_path_sums(
    context: EvaluationContext,
    source_indices: Array,
    target_count: int,
    cached_sums: CachedPathSums | None,
    progress: ProgressCallback,
) -> PathSums:
    """Return the path sums of `source_indices` and of the rows in `cached_sums`, scanning only those that it lacks."""
    blocks, cached_indices = [], np.empty(0, np.int64)
    if cached_sums is not None and cached_sums.target_count == target_count:
        blocks, cached_indices = [PathSums(*cached_sums.tables)], cached_sums.source_indices
    missing_indices = np.setdiff1d(source_indices, cached_indices)
    if len(missing_indices):
        blocks += run_scans([Scan(PathSums, context, Sample.from_exact_rows(missing_indices), target_count)], progress)
    sample = Sample.from_exact_rows(np.append(cached_indices, missing_indices))
    return replace(PathSums.concatenate_blocks(blocks), scene=context, sample=sample)


def _select_sample(path_sums: PathSums, sample: Sample) -> PathSums:
    return path_sums.select_sources(
        find_positions(sample.row_indices, path_sums.sample.row_indices), path_sums.scene, sample
    )


def build_curve_error_function(reference: PathSums) -> Callable[[PathSums], float]:
    """Return a function that computes the mean squared error of a path_edit curve against that of `reference`.

    Each path length is weighted by its fraction of all paths.
    """
    lengths, reference_quality = to_length_curve(reference.compute_quality_by_length())
    length_weights = reference.sample.weights @ reference.path_count
    length_weights = length_weights[length_weights > 0] / length_weights.sum()

    def compute_curve_error(sums: PathSums) -> float:
        estimate = np.interp(lengths, *to_length_curve(sums.compute_quality_by_length()))
        return float(length_weights @ (estimate - reference_quality) ** 2)

    return compute_curve_error


def _list_step_source_counts(max_source_count: int) -> list[int]:
    """Return the source counts 2, 4, 6, 8, 12, 16, 24, ... below `max_source_count`, then `max_source_count`."""
    counts = {
        source_count
        for power in range(1, 11)
        for source_count in (2**power, 3 * 2**power)
        if source_count < max_source_count
    }
    return sorted(counts | {max_source_count})


def _compute_strategy_curve(
    path_sums: PathSums, reference: PathSums, samplers: list[Sampler], source_indices: Array
) -> ConvergenceCurve:
    measure, compute_error = MEASURES["path_edit"], build_curve_error_function(reference)
    source_counts, scores, errors = [], [], []
    for source_count in _list_step_source_counts(len(source_indices)):
        sampled_sums = [
            _select_sample(path_sums, sampler.draw_sample(source_count, equal_weights=True)) for sampler in samplers
        ]
        if all(sums.path_count.any() for sums in sampled_sums):
            source_counts.append(source_count)
            score = intervals.compute_score(measure, sampled_sums[:1])
            scores.append(replace(score, per_point=None, estimate=sampled_sums[0].sample.estimate))
            errors.append(float(np.mean([compute_error(sums) for sums in sampled_sums])))
    source_sums = _select_sample(path_sums, Sample.from_exact_rows(source_indices))
    excess = np.nan_to_num(source_sums.compute_excess_quality(reference.compute_quality_by_length()))
    return ConvergenceCurve(
        path_sums.scene.layout.order[source_indices],
        reference.compute_mean_quality() + excess,
        source_counts,
        scores,
        errors,
    )


def compute_convergence_curves(
    inspector: EmbeddingInspector,
    sources: int | str | None = None,
    previous_result: Convergence | None = None,
    progress: ProgressCallback = ignore_progress,
    alpha: float | None = None,
) -> Convergence:
    """Return the reference path scores, and each sampling strategy's convergence toward them.

    sources : the source count of the reference; by default, that of the inspector's settings
    previous_result : a result with fewer sources, whose path sums are reused
    """
    settings = inspector.context.settings
    unbiased_strategy = "stratified" if settings.strategy in BIASED_STRATEGIES else settings.strategy
    settings = replace(
        settings, strategy=unbiased_strategy, sources=sources or settings.sources, alpha=alpha or settings.alpha
    )
    context = EvaluationContext(inspector.context.space, inspector.embedding, settings)
    sample = Sampler(context).draw_sample(select_source_count(PathSums, context))
    is_exact = sample.estimate is None
    max_source_count = _MAX_SOURCES_IF_EXACT if is_exact else min(_MAX_SOURCES_IF_ESTIMATED, len(sample.row_indices))

    samplers, sequences, skip_reasons = {}, {}, {}
    for strategy in STRATEGIES:
        # The seeds differ from the reference's, or a curve would converge to the reference's own sample.
        seeds = range(1, 1 + (_SAMPLE_COUNT if is_exact and strategy not in BIASED_STRATEGIES else 1))
        samplers[strategy] = [Sampler(context, strategy=strategy, seed=settings.seed ^ seed) for seed in seeds]
        try:
            sequences[strategy] = samplers[strategy][0].draw_sequence(max_source_count)
        except Inapplicable as reason:
            skip_reasons[strategy] = str(reason)

    target_count = PathSums.plan(context, sample)
    required_indices = np.concatenate([sample.row_indices, *sequences.values()])
    path_sums = _compute_path_sums(
        context, required_indices, target_count, previous_result.cached_sums if previous_result else None, progress
    )
    reference = _select_sample(path_sums, sample)
    scores = {name: intervals.compute_score(MEASURES[name], [reference]) for name in PATH_MEASURES}
    curves = {
        name: _compute_strategy_curve(path_sums, reference, samplers[name], source_indices)
        for name, source_indices in sequences.items()
    }
    cached_sums = None
    if not is_exact:
        tables = [getattr(path_sums, field_name) for field_name in path_sums.get_field_names()]
        cached_sums = CachedPathSums(path_sums.sample.row_indices, target_count, tables)
    return Convergence(scores, len(sample.row_indices), context.n, curves, skip_reasons, cached_sums)


def list_refinement_source_counts(row_count: int) -> list[int]:
    """Return the ascending source counts that the reference can be refined to. The last gives the exact scores."""
    return [source_count for source_count in _REFINEMENT_SOURCE_COUNTS if source_count < row_count] + [row_count]


@cached_task("Adding sources", embedding_arguments=["embedding_key"])
def compute_convergence(
    analysis: Analysis, progress: ProgressCallback, *, embedding_key: str, sources: int | None, alpha: float
) -> Convergence:
    """Return the convergence curves, reusing the cached result with the most sources.

    sources : one of `list_refinement_source_counts`, or None for the value in the settings
    """
    smaller_counts = [
        source_count
        for source_count in list_refinement_source_counts(analysis.dataset.row_count)
        if sources and source_count < sources
    ]
    cached_results = (
        analysis.get_cached_result(compute_convergence, embedding_key=embedding_key, sources=source_count, alpha=alpha)
        for source_count in [None, *smaller_counts]
    )
    previous_results = (result for result in cached_results if isinstance(result, Convergence))
    previous_result = max(previous_results, key=lambda result: result.source_count, default=None)
    inspector = EmbeddingInspector(analysis.get_context(embedding_key))
    return compute_convergence_curves(inspector, sources, previous_result, progress, alpha)
