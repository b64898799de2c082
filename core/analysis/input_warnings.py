"""Warnings about degenerate input that the scores alone do not reveal, such as a shuffled embedding."""

import numpy as np

from dimlens.core.distances import MetricSpace
from dimlens.core.passes.context import EvaluationContext
from dimlens.core.settings import DEFAULT_K
from dimlens.core.utils.caching import get_or_compute

CHANCE_LEVEL_WARNING = "This map is no better than chance: are the rows in the same order as in the data?"
# With fewer rows, a poor embedding cannot be distinguished from a shuffled one.
_MIN_ROW_COUNT = 30
# The chance test samples groups of nearby points, and compares each member with its group and with random rows.
_MAX_GROUP_COUNT, _GROUP_SIZE, _RANDOM_ROW_COUNT = 128, 8, 16
# For a shuffled embedding, each statistic has a standard error of at most about _NULL_STD / sqrt(source count).
_NULL_STD = 0.4
_MIN_Z_SCORE = 3.5


def describe_duplicate_rows(space: MetricSpace) -> list[str]:
    """Return a note if `space` has duplicate rows, and otherwise an empty list."""
    distinct_count = np.count_nonzero(space.first_duplicate_index == np.arange(space.n))
    if distinct_count == space.n:
        return []
    return [f"Of the {space.n:,} rows, {distinct_count:,} are distinct. All are scored."]


def is_at_chance_level(context: EvaluationContext) -> bool:
    """Return whether the embedding is indistinguishable from one with shuffled rows. It is cached in `context`."""
    return get_or_compute(
        context.cache, "is_at_chance_level", lambda: context.n >= _MIN_ROW_COUNT and _is_consistent_with_null(context)
    )


def _is_consistent_with_null(context: EvaluationContext) -> bool:
    """Return whether neither of two sign statistics is significantly above zero.

    The local statistic tests whether nearby points are closer in the data than random rows. The global statistic
    tests whether the distances to random rows have the same order in the data and in the embedding.
    """
    row_count = context.n
    rng = np.random.default_rng(0)
    # Consecutive rows in the locality order are close in the embedding.
    group_starts = _GROUP_SIZE * rng.permutation(row_count // _GROUP_SIZE)[:_MAX_GROUP_COUNT, None]
    groups = context.layout.locality_order[group_starts + np.arange(_GROUP_SIZE)]
    # Every rotation of every group, so that each member is the source, in column 0, once.
    rotated_groups = np.concatenate([np.roll(groups, shift, axis=1) for shift in range(_GROUP_SIZE)])
    sources, neighbors = rotated_groups[:, 0], rotated_groups[:, 1:]
    random_rows = (sources[:, None] + rng.integers(1, row_count, size=(len(sources), _RANDOM_ROW_COUNT))) % row_count
    targets = np.hstack([neighbors, random_rows])
    pairs = np.repeat(sources, targets.shape[1]), targets.ravel()
    data_distances = context.space.compute_paired_distances(*pairs).reshape(targets.shape)
    embedding_distances = context.layout.compute_paired_distances(*pairs).reshape(targets.shape)

    neighbor_count = _GROUP_SIZE - 1
    neighbor_distances, random_distances = data_distances[:, :neighbor_count], data_distances[:, neighbor_count:]
    local_statistic = np.sign(random_distances[:, None, :] - neighbor_distances[:, :, None]).mean()
    global_statistic = np.sign(np.diff(random_distances) * np.diff(embedding_distances[:, neighbor_count:])).mean()
    return bool(max(local_statistic, global_statistic) < _MIN_Z_SCORE * _NULL_STD / np.sqrt(len(sources)))


def collect_embedding_warnings(context: EvaluationContext) -> list[str]:
    warnings = []
    if context.k != (requested_k := context.settings.k or DEFAULT_K):
        warnings.append(f"k was lowered from {requested_k} to {context.k}, as there are only {context.n} rows.")
    if (context.layout.points == context.layout.points[0]).all():
        return [*warnings, "All points of this map share one position, so it shows nothing of the data."]
    if is_at_chance_level(context):
        warnings.append(CHANCE_LEVEL_WARNING)
    # Read the cached property without computing it: it matters only if a measure has used it.
    triangulation = vars(context.layout).get("triangulation")
    if triangulation is not None and not len(triangulation.triangles):
        warnings.append("The points lie on a line, so paths and Gabriel edges follow a chain.")
    if triangulation is not None and triangulation.merged_point_count:
        warnings.append(
            f"{triangulation.merged_point_count:,} points lie too close to another, for the map's size, to be "
            "triangulated apart. Paths and Gabriel edges treat them as stacked."
        )
    return warnings
