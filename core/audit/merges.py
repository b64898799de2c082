"""Merges: groups that are distinct in the data, and that an embedding draws without the boundary between them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from dimlens.core.audit.bridges import find_band
from dimlens.core.audit.embedding_view import EmbeddingView
from dimlens.core.audit.links import IslandPart
from dimlens.core.audit.separation import MIN_ROW_COUNT, Separation
from dimlens.core.audit.separation_index import SeparationIndex
from dimlens.core.utils.arrays import Array

# A group is tested against the group in which it has the most of its points' so many nearest points.
ADJACENCY_NEIGHBOR_COUNT = 10
# Two groups overlap if this fraction of the smaller's points, and at least this many, are nearest to the other.
MIN_OVERLAP_FRACTION, MIN_OVERLAP_COUNT = 0.2, 5
MAX_SAMPLE_SIZE = 1000


@dataclass(frozen=True)
class Merge:
    """Two groups of one island, the larger first.

    is_minor : they lie side by side, and either touch in the data or keep a weaker boundary in the embedding
    """

    first: IslandPart
    second: IslandPart
    separation: Separation
    is_minor: bool


def split_by_label(all_labels: Array, rows: Array) -> list[Array]:
    """Return the `rows` with each value of `all_labels` (n,) that at least `MIN_ROW_COUNT` have, largest first."""
    labels = all_labels[rows]
    counts = np.bincount(labels)
    return [rows[labels == label] for label in np.argsort(-counts, kind="stable") if counts[label] >= MIN_ROW_COUNT]


def _iter_adjacent_pairs(points: Array, groups: Sequence[Array]) -> Iterator[tuple[Array, Array]]:
    """Yield the pairs of `groups` in which one is the other's closest in the embedding, the earlier group first."""
    if len(groups) < 2:
        return
    labels = np.repeat(np.arange(len(groups)), [len(rows) for rows in groups])
    tree = KDTree(points[np.concatenate(groups)])
    pairs = set()
    for label, rows in enumerate(groups):
        neighbors = tree.query(points[rows[:MAX_SAMPLE_SIZE]], ADJACENCY_NEIGHBOR_COUNT + 1)[1]
        counts = np.bincount(labels[neighbors].ravel(), minlength=len(groups))
        counts[label] = 0
        if counts.any():
            other = int(counts.argmax())
            pairs.add((min(label, other), max(label, other)))
    for i, j in sorted(pairs):
        yield groups[i], groups[j]


def _count_smaller_group(labels: Array, first: Array, second: Array) -> int:
    """Return the size of the smaller of the two groups of `labels` (n,) that hold `first` and `second`.

    Groups that touch also overlap where they do, and that region may be all that an island holds of one of them.
    """
    return min(int(np.count_nonzero(labels == labels[rows[0]])) for rows in (first, second))


def _is_overlapping(points: Array, larger: Array, smaller: Array, group_size: int) -> bool:
    """Return whether enough of `smaller`, relative to `group_size` rows, lies nearer to `larger` than to itself."""
    fraction = min(1.0, MAX_SAMPLE_SIZE / len(smaller))
    larger_points, smaller_points = (points[rows[: round(fraction * len(rows))]] for rows in (larger, smaller))
    to_larger = KDTree(larger_points).query(smaller_points)[0]
    to_smaller = KDTree(smaller_points).query(smaller_points, 2)[0][:, 1]
    overlap_count = (to_larger <= to_smaller).sum()
    return bool(overlap_count >= max(MIN_OVERLAP_COUNT, MIN_OVERLAP_FRACTION * fraction * group_size))


def _is_understated(view: EmbeddingView, island: int, first: Array, second: Array, value: float) -> bool:
    """Return whether two groups that lie side by side are drawn with a weaker boundary than `value`."""
    # A band shows two groups and a transition between them, which is what touching groups have.
    if len(find_band(view.points[view.members[island]], view.points[first], view.points[second])):
        return False
    drawn = view.compute_separation(first, second)
    return drawn.grade != "separate" and (drawn.value or 0) < value


def iter_merges(index: SeparationIndex, view: EmbeddingView, island: int, groups: Sequence[Array]) -> Iterator[Merge]:
    """Yield the merges among the `groups` of `island`, which come largest first, and among the modes of each."""
    partition = index.get_partition()
    for first, second in _iter_adjacent_pairs(view.points, groups):
        separation = index.get_separation(first, second)
        if not separation.is_pronounced:
            continue
        parts = IslandPart(island, first), IslandPart(island, second)
        is_separate = separation.grade == "separate"
        group_size = len(second) if is_separate else _count_smaller_group(partition.cluster_labels, first, second)
        if _is_overlapping(view.points, first, second, group_size):
            yield Merge(*parts, separation, is_minor=False)
        elif not separation.is_indirect and _is_understated(view, island, first, second, separation.value or 0):
            is_minor = separation.grade == "touching" or view.compute_separation(first, second).is_distinct
            yield Merge(*parts, separation, is_minor)
    # Two modes of one cluster can have a pronounced boundary, if other modes join them.
    for rows in groups:
        for first, second in _iter_adjacent_pairs(view.points, split_by_label(partition.mode_labels, rows)):
            group_size = _count_smaller_group(partition.mode_labels, first, second)
            if (
                _is_overlapping(view.points, first, second, group_size)
                and (result := index.get_separation(first, second)).is_pronounced
            ):
                yield Merge(IslandPart(island, first), IslandPart(island, second), result, is_minor=False)
