"""False bridges: bands of points that lead from one group to another in the embedding, but not in the data."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations, compress, pairwise

import numpy as np

from dimlens.core.audit.embedding_view import EmbeddingView
from dimlens.core.audit.separation import Separation
from dimlens.core.audit.separation_index import SeparationIndex
from dimlens.core.utils.arrays import Array

# A group's radius is this many median distances from its center. A band is this multiple of both radii long.
RADIUS_FACTOR, MIN_LENGTH_FACTOR = 1.5, 1.5
# Each segment of a band has this many points, half of them within this fraction of a radius from its axis.
SEGMENT_COUNT, MIN_SEGMENT_POINTS, MAX_WIDTH_FRACTION = 3, 5, 0.25
# This many of an island's largest groups are tried as the ends of a band.
MAX_END_COUNT = 4
# A true band has a third of its rows within this distance of the discriminant's midpoint, and a false one has
# under this fraction.
MIDPOINT_RADIUS, MAX_MIDPOINT_FRACTION = 0.1, 0.1


@dataclass(frozen=True)
class Bridge:
    """first, second, band : disjoint canonical rows
    separation : of `first` and `second`
    """

    island: int
    first: Array
    second: Array
    band: Array
    separation: Separation


def find_band(points: Array, first: Array, second: Array) -> Array:
    """Return the indices of the `points` that form a narrow, unbroken band between two sets of points, if any do."""
    start, end = np.median(first, axis=0), np.median(second, axis=0)
    length = np.linalg.norm(end - start)
    start_radius = RADIUS_FACTOR * np.median(np.linalg.norm(first - start, axis=1))
    end_radius = RADIUS_FACTOR * np.median(np.linalg.norm(second - end, axis=1))
    no_band = np.empty(0, int)
    if length <= MIN_LENGTH_FACTOR * (start_radius + end_radius):
        return no_band
    positions = (points - start) @ (end - start) / length
    offsets = points - start - np.outer(positions, end - start) / length
    limits = np.linspace(start_radius, length - end_radius, SEGMENT_COUNT + 1)
    is_near_axis = np.linalg.norm(offsets, axis=1) < length / SEGMENT_COUNT
    for lower, upper in pairwise(limits):
        segment = offsets[is_near_axis & (lower <= positions) & (positions < upper)]
        if len(segment) < MIN_SEGMENT_POINTS:
            return no_band
        width = np.median(np.linalg.norm(segment - np.median(segment, axis=0), axis=1))
        if width > MAX_WIDTH_FRACTION * max(start_radius, end_radius):
            return no_band
    return np.flatnonzero(is_near_axis & (limits[0] <= positions) & (positions < limits[-1]))


def _estimate_midpoint_count(separation: Separation) -> float:
    """Return the number of rows of both sets that lie midway between them."""
    assert separation.evidence is not None
    coordinates = np.r_[separation.evidence.first, separation.evidence.second]
    return float((np.abs(coordinates - 0.5) < MIDPOINT_RADIUS).sum() / separation.sample_fraction)


def _has_path(index: SeparationIndex, start: Array, end: Array, groups: Sequence[Array]) -> bool:
    """Return whether a chain of `groups` leads from `start` to `end`, in which no two successive sets are separate."""
    reached, remaining = [start], list(groups)
    while reached:
        current = reached.pop()
        if index.get_separation(current, end).grade != "separate":
            return True
        is_joined = [index.get_separation(current, group).grade != "separate" for group in remaining]
        reached += compress(remaining, is_joined)
        remaining = list(compress(remaining, np.logical_not(is_joined)))
    return False


def find_false_bridge(
    index: SeparationIndex, view: EmbeddingView, island: int, groups: Sequence[Array]
) -> Bridge | None:
    """Return a false bridge in `island` between two of its `groups`, which come largest first."""
    points, rows = view.clusters.coordinates, view.members[island]

    def compute_length(ends: tuple[Array, Array]) -> float:
        return float(np.linalg.norm(np.median(points[ends[0]], axis=0) - np.median(points[ends[1]], axis=0)))

    # The longest comes first, or a band that is a group of its own could be taken for an end.
    for first, second in sorted(combinations(groups[:MAX_END_COUNT], 2), key=compute_length, reverse=True):
        band = rows[find_band(points[rows], points[first], points[second])]
        if not len(band):
            continue
        whole = index.get_separation(first, second)
        # A path too thin to make the groups touch may still be all that the band shows.
        if whole.grade != "separate" or _estimate_midpoint_count(whole) >= MAX_MIDPOINT_FRACTION * len(band):
            continue
        ends = np.setdiff1d(first, band), np.setdiff1d(second, band)
        if any(view.compute_separation(end, band).grade == "separate" for end in ends):
            continue
        separation = index.get_separation(*ends)
        # A path through groups that are drawn elsewhere does not make this band true.
        others = [group for group in groups if group is not first and group is not second]
        if separation.grade == "separate" and not _has_path(index, first, second, others):
            return Bridge(island, *ends, band, separation)
    return None
