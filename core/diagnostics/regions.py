"""Scores of a subset of an embedding's rows: a lasso selection, or each class."""

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from dimlens.core.analysis import Analysis, cached_task
from dimlens.core.analysis.scoring import cache_reference_distances, score_contexts
from dimlens.core.audit import Gap, explain_gap, measure_gap
from dimlens.core.dataset import encode_labels
from dimlens.core.diagnostics.islands import build_row_annotations
from dimlens.core.errors import InputError
from dimlens.core.measures import MEASURES
from dimlens.core.passes.budget import select_region_source_count
from dimlens.core.passes.sampling import Sampler
from dimlens.core.score import EmbeddingScores, Score
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.progress import ProgressCallback, scale_progress

# Each of these measures is a mean over points, so a class's score is the mean of its per-point values.
CLASS_MEASURES = ("r_nx", "trustworthiness", "continuity", "neighborhood_hit", "hit_gain")
REGION_MEASURES = ("r_nx", "trustworthiness", "continuity", "pearson_r", "neighborhood_hit")


def find_points_in_polygon(points: Array, vertices: Array) -> Array:
    """Return the indices of the (n, 2) `points` inside the polygon of (m, 2) `vertices`, by the even-odd rule."""
    row_indices = np.flatnonzero(((points >= vertices.min(axis=0)) & (points <= vertices.max(axis=0))).all(axis=1))
    x, y = points[row_indices].T
    is_inside = np.zeros(len(row_indices), bool)
    for (x0, y0), (x1, y1) in zip(vertices, np.roll(vertices, 1, axis=0), strict=True):
        crossing_indices = np.flatnonzero((y0 > y) != (y1 > y))
        is_inside[crossing_indices] ^= x[crossing_indices] < x0 + (y[crossing_indices] - y0) * (x1 - x0) / (
            y1 - y0 or 1
        )
    return row_indices[is_inside]


@cached_task("Scoring the selection", embedding_arguments=["embedding_keys"])
def compute_region_scores(
    analysis: Analysis, progress: ProgressCallback, *, rows: Array, embedding_keys: list[str]
) -> dict[str, EmbeddingScores]:
    """Return, by embedding key, the scores of the sources `rows` against all rows. `rows` must be unique and sorted."""
    if not len(rows):
        raise InputError("The selection `rows` is empty. Choose at least one point.")
    measures = [measure_id for measure_id in REGION_MEASURES if analysis.label or not MEASURES[measure_id].needs_labels]
    scores_by_key = {}
    with cache_reference_distances(analysis.space) if len(embedding_keys) > 1 else nullcontext():
        for index, key in enumerate(embedding_keys):
            context = analysis.get_context(key)
            sample = Sampler(context).draw_subset_sample(
                context.layout.canonical_indices[rows], select_region_source_count(context)
            )
            embedding_progress = scale_progress(
                progress, index / len(embedding_keys), (index + 1) / len(embedding_keys)
            )
            (scores,) = score_contexts([context], measures, embedding_progress, sample=sample)
            aggregate_scores = {measure_id: replace(score, per_point=None) for measure_id, score in scores.items()}
            scores_by_key[key] = EmbeddingScores(aggregate_scores, context.k)
    return scores_by_key


@cached_task("Measuring the gap", embedding_arguments=["embedding_key"], uses_metadata=True)
def compute_gap(
    analysis: Analysis, progress: ProgressCallback, *, embedding_key: str, first: Array, second: Array
) -> Gap:
    """Compare the separation of the row index arrays `first` and `second` in the data with that in the embedding."""
    gap = measure_gap(analysis.get_context(embedding_key, uses_label=False), first, second, progress)
    return explain_gap(gap, build_row_annotations(analysis), first, second)


def compute_class_scores(labels: Any, scores: Mapping[str, Score]) -> pd.DataFrame:
    """Return each class's mean scores, by ascending r_nx. They are NaN if an estimate has no source in the class.

    scores : the scores of CLASS_MEASURES
    """
    if labels is None:
        raise InputError("Class scores need labels, and the data has none. Choose a label column, or pass `labels`.")
    class_indices, class_names = encode_labels(labels, len(labels))
    values = {}
    for measure_id in CLASS_MEASURES:
        per_point = scores[measure_id].per_point
        values[measure_id] = np.full(len(class_indices), np.nan) if per_point is None else per_point
    hit_rates, hit_gains = values.pop("neighborhood_hit"), values.pop("hit_gain")
    values |= {"own_class_on_map": hit_rates, "own_class_in_data": hit_rates - hit_gains}
    is_labeled = class_indices >= 0
    groups = pd.DataFrame(values, index=range(len(class_indices)))[is_labeled].groupby(class_indices[is_labeled])
    table = pd.concat([groups.size().rename("points"), groups.mean()], axis=1)
    return table.set_axis(pd.Index(class_names, name="class")).sort_values("r_nx", kind="stable")
