"""Recovery of the space that an embedding was computed from: the candidate that it fits clearly best."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from dimlens.core.dataset import Dataset, is_plottable
from dimlens.core.inputs.schema.features import count_missing_values
from dimlens.core.preprocessing.candidates import CANDIDATE_METRICS, CONTROL_COMPONENT_COUNTS
from dimlens.core.preprocessing.fit_scores import MAX_SOURCE_COUNT, FitScorer
from dimlens.core.preprocessing.options import SpaceOptions
from dimlens.core.preprocessing.transforms import DEFAULT_COMPONENT_COUNT
from dimlens.core.utils.arrays import Array

# With fewer rows, sampling noise would decide.
MIN_ROW_COUNT = 30
# Successive halving: each round's source count, and the number of candidates that it keeps.
_ROUNDS = ((100, 12), (400, 4), (MAX_SOURCE_COUNT, 1))
# Below this score, an embedding is no evidence for a space.
_MIN_SCORE = 0.2
# On real data, the score in the fewest components was at least 0.82 times the best one for MDS. For the t-SNE and UMAP
# embeddings that keep distances as well, it was at most 0.37 times.
_MIN_CONTROL_SCORE_RATIO = 0.6


class _Lead(NamedTuple):
    """The minimum difference between two scores: absolute, and in standard errors."""

    margin: float
    z_score: float


# Without this lead, dropping components is no better than keeping all.
_MINIMAL_LEAD = _Lead(0, 1)
_SMALL_LEAD = _Lead(0.005, 3)
# With this lead, two spaces would grade an embedding differently.
_LARGE_LEAD = _Lead(0.05, 4.5)


@dataclass(frozen=True)
class EmbeddingFit:
    """The space to evaluate an embedding in. `scorer` is None if no search was possible."""

    selected: SpaceOptions
    scorer: FitScorer | None = None

    def compute_score(self, options: SpaceOptions) -> float:
        if self.scorer is None or options.metric not in CANDIDATE_METRICS:
            return 0.0
        return float(self.scorer.compute_scores(options).mean())

    def is_much_better_than(self, options: SpaceOptions) -> bool:
        """Return whether evaluating the embedding in `options` instead of `selected` would misjudge it."""
        if self.scorer is None or options == self.selected or options.metric not in CANDIDATE_METRICS:
            return False
        return _has_lead(self.scorer, self.selected, options, _LARGE_LEAD)


def select_plottable_embeddings(embeddings: Mapping[str, Array]) -> dict[str, Array]:
    """Return those with 2 or 3 columns. A wider one, such as a model's latent space, is no evidence of its input."""
    return {name: points for name, points in embeddings.items() if is_plottable(points)}


def fit_embedding(
    dataset: Dataset,
    points: Array,
    default: SpaceOptions,
    candidates: Sequence[SpaceOptions],
    recorded: Collection[SpaceOptions] = (),
) -> EmbeddingFit:
    """Return the fit of the embedding `points`. It selects `default` unless another candidate is clearly better.

    recorded : the candidates that the input file records, which only a large lead overrules
    """
    candidates = [options for options in dict.fromkeys([default, *candidates]) if options.metric in CANDIDATE_METRICS]
    is_usable = np.isfinite(points).all(axis=1) & (count_missing_values(dataset.get_matrix(default.matrix))[0] == 0)
    if default not in candidates or len(candidates) < 2 or is_usable.sum() < MIN_ROW_COUNT:
        return EmbeddingFit(default)
    has_pca = any(options.requires_pca(dataset) for options in candidates)
    scorer = FitScorer(dataset, points, np.flatnonzero(is_usable), default, has_pca)

    def is_truncated(options: SpaceOptions) -> bool:
        if options == default or options in recorded:
            return False
        has_usual_count = options.components == (default.components or DEFAULT_COMPONENT_COUNT)
        is_usual_pca = has_usual_count and (options.scale == "counts" or default.requires_pca(dataset))
        return _count_components(dataset, options) is not None and not is_usual_pca

    if scorer.is_subsampled:
        candidates = [
            options for options in candidates if not (is_truncated(options) and options.requires_pca(dataset))
        ]
    best, lead = _find_best_candidate(scorer, candidates), _SMALL_LEAD
    if is_truncated(best):
        untruncated = replace(
            best, components=DEFAULT_COMPONENT_COUNT if best.scale == "counts" else None, column_range=None
        )
        if _is_biased_to_few_components(scorer, dataset, best, untruncated, candidates):
            # Such a method keeps Euclidean distances, so another metric could lead only by chance.
            remaining = [
                options
                for options in candidates
                if options.matrix == best.matrix
                and options.metric in ("euclidean", default.metric)
                and not is_truncated(options)
            ]
            best, lead = _find_best_candidate(scorer, remaining or [default]), _LARGE_LEAD
        elif untruncated in candidates and not _has_lead(scorer, best, untruncated, _MINIMAL_LEAD):
            best = untruncated
    if recorded_candidates := [options for options in candidates if options in recorded]:
        best_recorded = _find_best_candidate(scorer, recorded_candidates)
        best = best if _has_lead(scorer, best, best_recorded, _LARGE_LEAD) else best_recorded
    if best.scale != default.scale or default in recorded:
        lead = _LARGE_LEAD
    return EmbeddingFit(best if _has_lead(scorer, best, default, lead) else default, scorer)


def _is_biased_to_few_components(
    scorer: FitScorer, dataset: Dataset, best: SpaceOptions, untruncated: SpaceOptions, candidates: list[SpaceOptions]
) -> bool:
    """Return whether the embedding is linear or global, and so fits few components better whatever its input was."""
    controls = [options for options in candidates if _count_components(dataset, options) in CONTROL_COMPONENT_COUNTS]
    if best in controls:
        return True
    # Where many components have similar variances, t-SNE and UMAP also keep distances better than PCA does.
    source_count = _ROUNDS[0][0]
    control_score = max(scorer.compute_scores(options, source_count).mean() for options in controls or [best])
    fits_controls = control_score > _MIN_CONTROL_SCORE_RATIO * scorer.compute_scores(best).mean()
    return bool(fits_controls) and scorer.is_global_embedding(untruncated)


def _find_best_candidate(scorer: FitScorer, candidates: list[SpaceOptions]) -> SpaceOptions:
    for source_count, kept_count in _ROUNDS:
        scores = {options: scorer.compute_scores(options, source_count).mean() for options in candidates}
        candidates = sorted(scores, key=scores.__getitem__, reverse=True)[:kept_count]
    return candidates[0]


def _count_components(dataset: Dataset, options: SpaceOptions) -> int | None:
    """Return the number of components or selected columns, or None if `options` has all columns."""
    columns = options.get_column_slice(dataset)
    return options.components or (columns.stop and columns.stop - columns.start)


def _has_lead(scorer: FitScorer, options: SpaceOptions, other: SpaceOptions, lead: _Lead) -> bool:
    """Return whether the embedding fits `options` well, and significantly better than `other` by a paired test."""
    scores = scorer.compute_scores(options)
    differences = scores - scorer.compute_scores(other)
    required_lead = max(lead.margin, lead.z_score * differences.std() / np.sqrt(len(differences)))
    return bool(scores.mean() >= _MIN_SCORE and differences.mean() > required_lead)
