"""The shortest paths from one source, and the edit scripts that compare their order in the two spaces."""

from dataclasses import dataclass, field

import numpy as np

from dimlens.core.errors import InputError
from dimlens.core.utils.arrays import Array

# (operation, row in embedding order, row in reference order)
Edit = tuple[str, int | None, int | None]
# Limits the dynamic programming table of an edit script to 100 MB.
_MAX_EDIT_SCRIPT_LENGTH = 5_000


def check_row_index(row: object, row_count: int) -> int:
    """Return `row` as an int. Raise InputError unless it is an integer in [0, row_count)."""
    if isinstance(row, bool) or not isinstance(row, int | np.integer) or not 0 <= row < row_count:
        raise InputError(f"The row index must be an integer from 0 to {row_count - 1}, not {row!r}.")
    return int(row)


def compute_edit_script(source_order: list[int], target_order: list[int]) -> list[Edit]:
    """Return a shortest edit script from `source_order` to `target_order`, by the Wagner-Fischer algorithm.

    The operations are "keep", "replace", "delete" and "insert".
    """
    insertion_costs = np.arange(len(target_order) + 1, dtype=np.int32)
    cost = np.empty((len(source_order) + 1, len(target_order) + 1), np.int32)
    cost[0] = insertion_costs
    b_array = np.array(target_order)
    for i, item in enumerate(source_order):
        cost_row = np.append(i + 1, np.minimum(cost[i, :-1] + (b_array != item), cost[i, 1:] + 1))
        cost[i + 1] = np.minimum.accumulate(cost_row - insertion_costs) + insertion_costs
    edits: list[Edit] = []
    i, j = len(source_order), len(target_order)
    while i or j:
        if i and j and cost[i, j] == cost[i - 1, j - 1] + (source_order[i - 1] != target_order[j - 1]):
            i, j = i - 1, j - 1
            edits.append(
                ("keep" if source_order[i] == target_order[j] else "replace", source_order[i], target_order[j])
            )
        elif i and cost[i, j] == cost[i - 1, j] + 1:
            i -= 1
            edits.append(("delete", source_order[i], None))
        else:
            j -= 1
            edits.append(("insert", None, target_order[j]))
    return edits[::-1]


@dataclass(frozen=True)
class Paths:
    """The shortest-path tree of one source. Arrays have shape (n,), with one entry for each target, in input order."""

    source: int
    # The predecessor of each target on its path. The source is its own predecessor.
    parent: Array = field(repr=False)
    # The number of points after the source, including the target.
    length: Array
    edit_distance: Array
    # NaN if `length` is below 2.
    quality: Array
    data_rank: Array = field(repr=False)
    map_rank: Array = field(repr=False)

    def nodes(self, target: int) -> list[int]:
        """Return the rows on the path from the source to `target`, including both."""
        row_indices = [check_row_index(target, len(self.parent))]
        while row_indices[-1] != self.source:
            row_indices.append(int(self.parent[row_indices[-1]]))
        return row_indices[::-1]

    def orders(self, target: int) -> tuple[list[int], list[int]]:
        """Return the path's rows after the source, sorted by distance from it in the embedding, and in the data."""
        row_indices = self.nodes(target)[1:]
        return sorted(row_indices, key=self.map_rank.item), sorted(row_indices, key=self.data_rank.item)

    def edits(self, target: int) -> list[Edit]:
        """Return a shortest edit script that turns the first of `orders(target)` into the second."""
        embedding_order, reference_order = self.orders(target)
        if len(embedding_order) > _MAX_EDIT_SCRIPT_LENGTH:
            raise InputError(
                f"The path to target={target} has {len(embedding_order):,} points, and edits are listed for up to "
                f"{_MAX_EDIT_SCRIPT_LENGTH:,}. Choose a nearer target."
            )
        return compute_edit_script(embedding_order, reference_order)

    def compute_quality_curve(self) -> tuple[Array, Array]:
        """Return the path lengths of at least 2 that occur, and the mean quality at each."""
        is_scored = self.length >= 2
        path_counts = np.bincount(self.length[is_scored])
        lengths = np.flatnonzero(path_counts)
        return lengths, np.bincount(self.length[is_scored], self.quality[is_scored])[lengths] / path_counts[lengths]
