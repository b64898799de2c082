"""Measures that compare the order of the points on the embedding's shortest paths with their order in the data."""

import numpy as np

from dimlens.core.errors import Inapplicable
from dimlens.core.measures.paths.passes import PathSums, to_length_curve
from dimlens.core.measures.registry import INF, measure
from dimlens.core.score import Score

_THESIS_CITATION = "Remacle 2025"
PATH_MEASURES = ("path_edit", "path_rnx")


def _check_has_paths(paths: PathSums) -> None:
    if not paths.path_count.any():
        raise Inapplicable(
            "No path has two or more points: all positions on the map are adjacent in its Delaunay graph. Use a map "
            "with more distinct points."
        )


@measure(
    title="Path edit quality",
    family="paths",
    best="high",
    bounds=(-1, 1),
    cite=_THESIS_CITATION,
    blind_to="Distances themselves, and gaps that a path jumps in one step.",
    differs="The thesis computes s < t and mirrors it, which makes its result depend on row order; all ordered "
    "pairs count here. Its scale ((L - 1.7) - d) / L gives a perfect short path 0.15; here perfect is 1 and random 0.",
    curve_axes=("Path length L", "Mean path quality"),
)
def path_edit(paths: PathSums) -> Score:
    """Walking across the map, do you meet points in their true order?

    The points on a shortest path in the map's Delaunay graph are sorted by map distance and by data distance from
    its start. Quality is 1 - d / E(L): d is the edit distance of the two orders, E(L) that of a random order. The
    value is the mean over paths; a point's value adds the mean by which its paths exceed all paths of their length.
    """
    _check_has_paths(paths)
    value, curve = paths.compute_mean_quality(), paths.compute_quality_by_length()
    return Score(value, value + paths.compute_excess_quality(curve), to_length_curve(curve))


@measure(
    title="Path R_NX",
    family="paths",
    best="high",
    bounds=(-INF, 1),
    cite=_THESIS_CITATION,
    blind_to="The order within a stretch of a path, and distances themselves.",
    differs="The thesis only subtracts chance. Dividing by 1 - chance as well makes a perfect map score 1.",
    curve_axes=("Points along the path m", "Path R_NX(m)"),
)
def path_rnx(paths: PathSums) -> Score:
    """Are the first points on a path also the nearest of its points in the data?

    For each m, the share of a path's first m points by map distance that are among its first m by data distance,
    rescaled so that chance is 0. Each m is weighted by the number of paths longer than m, divided by m.
    """
    _check_has_paths(paths)
    curve = paths.compute_pooled_ratio(paths.overlap_gain, paths.max_overlap_gain)
    weights = paths.sample.mean(paths.prefix_weight)
    weighted_sums = np.nansum(paths.prefix_weight * paths.overlap_gain / paths.max_overlap_gain, axis=1)
    per_point = weighted_sums / paths.prefix_weight.sum(axis=1)
    return Score(float(np.nansum(weights * curve) / weights.sum()), per_point, to_length_curve(curve))
