"""Score embeddings against a reference space, without caching."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from dimlens.core.analysis.input_warnings import collect_embedding_warnings, describe_duplicate_rows, is_at_chance_level
from dimlens.core.distances import MetricSpace
from dimlens.core.errors import NO_LABELS_MESSAGE, Inapplicable
from dimlens.core.measures import MEASURES, intervals, resolve_measure_ids
from dimlens.core.passes.block import cache_reference_distances
from dimlens.core.passes.context import EvaluationContext
from dimlens.core.passes.planner import compute_passes, get_required_passes
from dimlens.core.passes.sampling import Sample
from dimlens.core.score import EmbeddingScores, Report, Score
from dimlens.core.settings import Settings
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.progress import ProgressCallback, ignore_progress, scale_progress

__all__ = ["build_embedding_scores", "cache_reference_distances", "score_contexts", "score_embeddings"]

# The fraction of the progress bar for the passes. The rest is for the formulas and their intervals.
_PASS_PROGRESS_FRACTION = 0.9


def score_contexts(
    contexts: Sequence[EvaluationContext],
    measures: str | Iterable[str],
    progress: ProgressCallback = ignore_progress,
    scheduler: str | None = None,
    sample: Sample | None = None,
) -> list[dict[str, Score]]:
    """Return the scores by measure id for each of `contexts`, which must share one space and one set of labels.

    sample : the sources to score; by default they follow from the settings
    """
    has_labels = bool(contexts[0].layout.class_names)
    requested_measures = [MEASURES[measure_id] for measure_id in resolve_measure_ids(measures, has_labels)]
    applicable_measures = [measure for measure in requested_measures if has_labels or not measure.needs_labels]
    pass_types = [pass_type for measure in applicable_measures for pass_type in measure.passes]
    # Initialize the lazily built metric before the passes use it from several threads.
    contexts[0].space.get_distance_metric()
    pass_progress = scale_progress(progress, 0, _PASS_PROGRESS_FRACTION)
    formula_progress = scale_progress(progress, _PASS_PROGRESS_FRACTION, 1)
    results: list[dict[str, Score]] = []
    for passes in compute_passes(contexts, pass_types, pass_progress, scheduler, sample):
        scores = {measure.id: Score(skipped=NO_LABELS_MESSAGE) for measure in requested_measures}
        for completed_count, measure in enumerate(applicable_measures, 1):
            try:
                scores[measure.id] = intervals.compute_score(measure, get_required_passes(passes, measure.passes))
            except Inapplicable as error:
                scores[measure.id] = Score(skipped=str(error))
            formula_progress((len(results) + completed_count / len(applicable_measures)) / len(contexts))
        results.append(scores)
    return results


def build_embedding_scores(context: EvaluationContext, scores: dict[str, Score]) -> EmbeddingScores:
    """Return `scores` with the neighborhood size used and the warnings about the embedding."""
    warnings = collect_embedding_warnings(context)
    return EmbeddingScores(scores, context.k, warnings, is_at_chance_level(context), context.layout.metric)


def score_embeddings(
    space: MetricSpace,
    embeddings: Mapping[str, Array],
    labels: Any = None,
    measures: str | Iterable[str] = "default",
    settings: Settings | None = None,
    progress: ProgressCallback = ignore_progress,
    scheduler: str | None = None,
) -> Report:
    """Return the scores of `embeddings` by name. Coordinates, labels and per-point scores are in input row order."""
    contexts = [
        EvaluationContext.from_points(space, points, labels, settings, name) for name, points in embeddings.items()
    ]
    results = score_contexts(contexts, measures, progress, scheduler) if contexts else []
    scores_by_name = {
        name: build_embedding_scores(context, scores)
        for name, context, scores in zip(embeddings, contexts, results, strict=True)
    }
    return Report(scores_by_name, describe_duplicate_rows(space))
