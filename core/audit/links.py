"""Which islands are tested against each other, which of them are torn, and what that says of each island."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from dimlens.core.audit.data_clusters import contract_graph
from dimlens.core.audit.distances import compute_set_distances
from dimlens.core.audit.embedding_view import EmbeddingView
from dimlens.core.audit.separation import Separation
from dimlens.core.audit.separation_index import RowSet, SeparationIndex
from dimlens.core.utils.arrays import Array

# An island is tested against this many that it shares the most edge weight with, or else against the nearest.
PARTNER_COUNT = 3
REPRESENTATIVE_COUNT = 20
# A set under this fraction of another's size does not make the other unreal or undecided.
MIN_SIZE_RATIO = 0.25

type Reality = Literal["yes", "touching", "no", "connected", "cannot tell"]
type Links = Mapping[tuple[int, int], Separation]


@dataclass(frozen=True)
class IslandPart:
    """Canonical rows of one island: all of them, or those in some of the data's groups."""

    island: int
    rows: Array


@dataclass(frozen=True)
class Tear:
    """Parts of two islands that are in direct contact in the data, and `continuous`."""

    first: IslandPart
    second: IslandPart
    separation: Separation


def select_pairs(
    index: SeparationIndex, view: EmbeddingView, nested_groups: Iterable[Sequence[int]]
) -> set[tuple[int, int]]:
    """Return the pairs i < j of islands that are most likely to be joined in the data.

    Each island and each nested group gets at least one partner outside itself.
    """
    count = len(view.members)
    if count < 2:
        return set()
    labels = view.clusters.labels[index.sample]
    contracted = contract_graph(index.get_partition().graph, np.where(labels < 0, count, labels)).tocoo()
    weights = np.zeros((count + 1, count + 1))
    weights[contracted.coords] = contracted.data
    representatives = [rows[:REPRESENTATIVE_COUNT] for rows in view.members]
    starts = np.cumsum([0, *map(len, representatives)])[:-1]
    row_distances = compute_set_distances(index.space, np.concatenate(representatives), representatives)
    distances = np.minimum.reduceat(row_distances, starts)
    pairs = set()
    for group in (*([island] for island in range(count)), *nested_groups):
        inner, outer = (axis.ravel() for axis in np.meshgrid(group, np.setdiff1d(np.arange(count), group)))
        ranking = np.lexsort((distances[inner, outer], -weights[inner, outer]))[:PARTNER_COUNT]
        for rank, (i, j) in enumerate(zip(inner[ranking].tolist(), outer[ranking].tolist(), strict=True)):
            if rank == 0 or weights[i, j] > 0:
                pairs.add((min(i, j), max(i, j)))
    return pairs


def find_side_by_side_pairs(gaps: Array, limits: Array) -> set[tuple[int, int]]:
    """Return the pairs i < j in which one island is the other's nearest, at a gap below `limits` (c, c)."""
    distances = gaps + np.diag(np.full(len(gaps), np.inf))
    nearest = distances.argmin(axis=1).tolist()
    return {(min(i, j), max(i, j)) for i, j in enumerate(nearest) if distances[i, j] < limits[i, j]}


def find_tears(index: SeparationIndex, view: EmbeddingView, links: Links) -> list[Tear]:
    """Return the tears among `links`. An island of several modes is torn only in those that continue elsewhere.

    A fragment is torn only from the island that holds most of its neighbors, so that it does not chain two others.
    """
    tears, attached_fragments = [], set()
    for (i, j), link in sorted(links.items(), key=lambda item: -(item[1].crossing_fraction or 0)):
        is_fragment = len(view.members[j]) < MIN_SIZE_RATIO * len(view.members[i])
        if link.grade != "continuous" or link.is_indirect or (is_fragment and j in attached_fragments):
            continue
        parts = index.select_shared_modes(RowSet(index, view.members[i]), RowSet(index, view.members[j]))
        separation = index.get_set_separation(*parts)
        if separation.grade == "continuous" and not separation.is_indirect:
            first, second = (
                IslandPart(island, rows[np.isin(index.space.first_duplicate_index[rows], part.rows)])
                for island, rows, part in zip((i, j), (view.members[i], view.members[j]), parts, strict=True)
            )
            tears.append(Tear(first, second, separation))
            if is_fragment:
                attached_fragments.add(j)
    return tears


def get_reality(
    islands: Sequence[int], sizes: Sequence[int], links: Links, tears: Iterable[Tear]
) -> tuple[Reality, tuple[int, ...]]:
    """Return whether `islands` are together distinct from the others, and the islands that decide it.

    Those are in direct contact first, and then the least separated first.
    """
    size = sum(sizes[island] for island in islands)
    ranked = sorted(links.items(), key=lambda item: (item[1].is_indirect, item[1].value or 0))
    results = [(j if i in islands else i, link) for (i, j), link in ranked if (i in islands) != (j in islands)]
    torn_from, main_torn_from = [], []
    for tear in tears:
        for inner, outer in ((tear.first, tear.second), (tear.second, tear.first)):
            if inner.island in islands and outer.island not in islands:
                torn_from.append(outer.island)
                if 2 * len(inner.rows) >= size and len(outer.rows) >= MIN_SIZE_RATIO * len(inner.rows):
                    main_torn_from.append(outer.island)
    undecided = [other for other, link in results if not link.is_distinct and other not in torn_from]
    rules: tuple[tuple[Reality, list[int]], ...] = (
        ("no", main_torn_from),
        ("cannot tell", [other for other in undecided if sizes[other] >= MIN_SIZE_RATIO * size]),
        ("touching", [other for other, link in results if link.grade == "touching"]),
        ("yes", [other for other, link in results if link.grade == "separate"]),
        # No island is distinct from these, and only fragments or minor parts are torn.
        ("no", torn_from),
    )
    reality, partners = next((rule for rule in rules if rule[1]), ("cannot tell", undecided))
    return reality, tuple(dict.fromkeys(partners))
