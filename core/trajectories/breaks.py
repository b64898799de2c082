"""The positions at which a route is interrupted in the data or in the embedding. Row indices are canonical.

The corridor's neighbor graph only proposes cuts. The audit's separation test decides each of them.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np

from dimlens.core.audit import MIN_ROW_COUNT, Separation, describe_separation
from dimlens.core.audit.embedding_view import EmbeddingView
from dimlens.core.audit.separation import compute_direct_separation
from dimlens.core.audit.separation_index import SeparationIndex
from dimlens.core.trajectories.embedding_graph import Crossing, Route
from dimlens.core.trajectories.ordering import DataOrder, split_segments
from dimlens.core.trajectories.results import Break, BreakKind
from dimlens.core.utils.arrays import Array

# A cut is tested on this fraction of the corridor to either side, and on at least this many rows.
WINDOW_FRACTION, MIN_WINDOW_ROW_COUNT = 0.1, 20
# A cut is tested if it has under this fraction of the edges of the median cut.
MAX_CUT_FRACTION = 0.5
# Limits on the tests of one route, which bound its time.
MAX_CUT_COUNT, MAX_CROSSING_COUNT = 4, 10
# An undecided cut is reported if the test's value is above this.
MIN_UNDECIDED_VALUE = 0.9
# A segment lies in a cluster that has this fraction of its rows. Where clusters overlap, the majority is chance.
MIN_MAJORITY_FRACTION = 0.8
_BREAK_CLAUSES: dict[BreakKind, str] = {
    "disconnection": "nothing on the route joins the two sides",
    "jump": "the route jumps to another part of the data",
    "tear": "the map leaves a gap",
    "thinning": "the route crosses a boundary",
    "undecided": "the route may be broken",
}


def count_cut_edges(neighbors: Array, ranks: Array, window: int) -> Array:
    """Return (m + 1,) the number of edges between the `window` rows below each rank and the `window` from it on."""
    lower, upper = np.minimum(ranks[:, None], ranks[neighbors]), np.maximum(ranks[:, None], ranks[neighbors])
    starts, stops = np.maximum(lower, upper - window) + 1, np.minimum(upper, lower + window) + 1
    starts, stops = starts[starts < stops], stops[starts < stops]
    return (np.bincount(starts, minlength=len(ranks) + 1) - np.bincount(stops, minlength=len(ranks) + 1)).cumsum()


def iter_sparse_cuts(edge_counts: Array, window: int) -> Iterator[int]:
    """Yield the ranks of the cuts to test, sparsest first and at least half a `window` apart."""
    ranks = np.arange(len(edge_counts))
    side_counts = np.minimum(ranks, ranks[::-1])
    is_candidate = side_counts >= MIN_ROW_COUNT
    # A cut near an end has fewer rows to connect.
    densities = edge_counts / side_counts.clip(1, window)
    is_candidate &= densities <= MAX_CUT_FRACTION * np.median(densities[is_candidate])
    for _ in range(MAX_CUT_COUNT):
        if is_candidate.any():
            rank = int(np.where(is_candidate, densities, np.inf).argmin())
            yield rank
            is_candidate &= np.abs(ranks - rank) >= window / 2


class BreakFinder:
    """The tests along one route."""

    def __init__(self, index: SeparationIndex, view: EmbeddingView, route: Route) -> None:
        self._index, self._view, self._route = index, view, route
        self._window = max(MIN_WINDOW_ROW_COUNT, round(WINDOW_FRACTION * len(route.corridor)))

    def find_breaks(self, order: DataOrder | None) -> tuple[Break, ...]:
        """Return the breaks in the route's order. Without `order`, only the gaps between islands are tested."""
        crossings = sorted(self._route.crossings, key=lambda crossing: -crossing.width)[:MAX_CROSSING_COUNT]
        breaks = [self._test_crossing(crossing) for crossing in crossings]
        if order is not None:
            edge_counts = count_cut_edges(order.neighbors, np.arange(len(order.positions)), self._window)
            for rank in iter_sparse_cuts(edge_counts, self._window):
                position = float(self._route.positions[rank - 1 : rank + 1].mean())
                if not self._is_near_any(position, breaks) and (new_break := self._test_cut(rank, position)):
                    breaks.append(new_break)
            for new_break in filter(None, [self._find_disconnection(order), *self._iter_cluster_boundaries()]):
                if new_break.kind == "disconnection" and all(item.kind != new_break.kind for item in breaks):
                    breaks = self._replace_nearby(breaks, new_break)
                elif new_break.kind != "disconnection" and not self._is_near_any(new_break.position, breaks):
                    breaks.append(new_break)
        return tuple(self._add_sentence(item) for item in sorted(breaks, key=lambda item: item.position))

    def _is_near_any(self, position: float, breaks: list[Break]) -> bool:
        rank, *others = np.searchsorted(self._route.positions, [position, *(item.position for item in breaks)])
        return any(abs(rank - other) < self._window / 2 for other in others)

    def _replace_nearby(self, breaks: list[Break], new_break: Break) -> list[Break]:
        """Return `breaks` with the disconnection `new_break` in place of those near it.

        If two islands are in contact, a route between them only misses the contact, and that is a jump.
        """
        others = [item for item in breaks if not self._is_near_any(item.position, [new_break])]
        gaps = [item for item in breaks if item.gap and self._is_near_any(item.position, [new_break])]
        contacts = [item for item in gaps if item.separation.grade != "unknown" and not item.separation.is_indirect]
        if contacts and new_break.separation.grade != "separate":
            new_break = replace(contacts[0], kind="jump")
        return [new_break, *others]

    def _get_windows(self, rank: int) -> tuple[Array, Array]:
        rows = self._route.corridor
        return rows[max(0, rank - self._window) : rank], rows[rank : rank + self._window]

    def _test_directly(self, first: Array, second: Array) -> Separation:
        return compute_direct_separation(self._index.space, first, second)

    def _test_crossing(self, crossing: Crossing) -> Break:
        """Test the two whole islands, as the audit does, and then whether they meet where the route crosses."""
        first, second = self._view.members[crossing.first_island], self._view.members[crossing.second_island]
        separation = self._index.get_separation(first, second)
        windows = self._get_windows(int(np.searchsorted(self._route.positions, crossing.position)))
        kind: BreakKind = "tear"
        if separation.grade == "separate":
            kind = "disconnection"
        elif separation.grade == "unknown":
            kind = "undecided"
        elif self._test_directly(*windows).grade == "separate":
            kind = "jump"
        return Break(kind, crossing.position, first, second, separation, crossing.width)

    def _test_cut(self, rank: int, position: float) -> Break | None:
        windows = self._get_windows(rank)
        direct = self._test_directly(*windows)
        is_undecided = direct.grade == "unknown" and (direct.value or 0) > MIN_UNDECIDED_VALUE
        if not (is_undecided or direct.grade == "separate" or direct.is_pronounced):
            return None
        separation = self._index.get_separation(*windows)
        if separation.grade == "separate":
            return Break("disconnection", position, *windows, separation)
        if separation.grade == "unknown":
            return Break("undecided", position, *windows, separation)
        if direct.grade == "separate" or (direct.is_pronounced and separation.is_indirect):
            return Break("jump", position, *windows, separation)
        return Break("thinning", position, *windows, separation) if separation.is_pronounced else None

    def _find_disconnection(self, order: DataOrder) -> Break | None:
        """Test the sparsest cut in the data's order. If that is separate, no reordering of the rows joins the ends."""
        sort_indices = np.lexsort((self._route.corridor, order.positions))
        edge_counts = count_cut_edges(order.neighbors, sort_indices.argsort(), len(sort_indices))
        if (rank := next(iter_sparse_cuts(edge_counts, self._window), None)) is None:
            return None
        sides = self._route.corridor[sort_indices[:rank]], self._route.corridor[sort_indices[rank:]]
        if self._test_directly(*sides).grade != "separate":
            return None
        position = self._locate_boundary(np.where(sort_indices.argsort() < rank, 1, -1))
        separation = self._index.get_separation(*sides)
        return Break("undecided" if separation.grade == "unknown" else "disconnection", position, *sides, separation)

    def _iter_cluster_boundaries(self) -> Iterator[Break]:
        """Test the whole clusters of the data that follow each other. The audit does, and a window has less power."""
        labels = self._index.get_partition().cluster_labels
        route_labels = labels[self._route.corridor]
        segment_counts = [np.bincount(route_labels[indices]) for indices in split_segments(len(route_labels))]
        sequence = [
            int(counts.argmax()) for counts in segment_counts if counts.max() >= MIN_MAJORITY_FRACTION * counts.sum()
        ]
        changes = [pair for pair in dict.fromkeys(pairwise(sequence)) if pair[0] != pair[1]]
        for first_label, second_label in changes[:MAX_CUT_COUNT]:
            sides = np.flatnonzero(labels == first_label), np.flatnonzero(labels == second_label)
            position = self._locate_boundary((route_labels == first_label) * 1 - (route_labels == second_label))
            separation = self._index.get_separation(*sides)
            if separation.grade == "separate" and not self._index.has_path(*sides):
                yield Break("disconnection", position, *sides, separation)
            elif separation.grade == "touching":
                yield Break("thinning", position, *sides, separation)

    def _locate_boundary(self, signs: Array) -> float:
        """Return the position that best divides the corridor's rows of sign 1 from the later ones of sign -1."""
        last_index = signs.cumsum().argmax()
        return float(self._route.positions[last_index : last_index + 2].mean())

    def _add_sentence(self, item: Break) -> Break:
        evidence = describe_separation(item.separation, "the two sides")
        return replace(item, sentence=f"At {item.position:.0%}, {_BREAK_CLAUSES[item.kind]}. {evidence}")
