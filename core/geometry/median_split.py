"""The leaf order of a balanced k-d tree, in which every half, quarter and eighth is a compact region."""

import numpy as np

from dimlens.core.utils.arrays import Array
from dimlens.core.utils.jit import kernel

# A row of the working table holds the coordinates, padded with zeros, followed by the row index.
_AXIS_COUNT = 3
_MAX_TREE_DEPTH = 64


@kernel
def _partition_rows(table: Array, axis: int, low: int, high: int, middle: int) -> None:
    """Partition rows `low` to `high` (inclusive) around row `middle` along `axis`, in place, by Hoare's quickselect."""
    while low < high:
        pivot, i, j = table[middle, axis], low, high
        while i <= j:
            while table[i, axis] < pivot:
                i += 1
            while table[j, axis] > pivot:
                j -= 1
            if i <= j:
                for c in range(_AXIS_COUNT + 1):
                    table[i, c], table[j, c] = table[j, c], table[i, c]
                i, j = i + 1, j - 1
        if j < middle:
            low = i
        if middle < i:
            high = j


@kernel
def _sort_by_median_splits(table: Array) -> None:
    """Sort the rows of the (n, 4) `table` in place into k-d tree order. O(n log n)."""
    stack = np.empty((_MAX_TREE_DEPTH, 2), np.int64)
    stack[0, 0], stack[0, 1] = 0, len(table)
    stack_size = 1
    while stack_size:
        stack_size -= 1
        start, stop = stack[stack_size, 0], stack[stack_size, 1]
        if stop - start > 2:
            axis, max_extent = 0, -1.0
            for c in range(_AXIS_COUNT):
                minimum = maximum = table[start, c]
                for i in range(start, stop):
                    minimum, maximum = min(minimum, table[i, c]), max(maximum, table[i, c])
                if maximum - minimum > max_extent:
                    axis, max_extent = c, maximum - minimum
            middle = (start + stop) // 2
            _partition_rows(table, axis, start, stop - 1, middle)
            stack[stack_size, 1] = middle
            stack[stack_size + 1, 0], stack[stack_size + 1, 1] = middle, stop
            stack_size += 2


def compute_median_split_order(points: Array) -> Array:
    """Return the row order that recursive splits at the median of the widest axis give (n, 2) or (n, 3) `points`."""
    table = np.zeros((len(points), _AXIS_COUNT + 1))
    table[:, : points.shape[1]] = points
    table[:, _AXIS_COUNT] = np.arange(len(points))
    _sort_by_median_splits(table)
    return table[:, _AXIS_COUNT].astype(np.int64)
