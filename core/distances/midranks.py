"""Midranks and rank correlations, for blocks of distance rows or for one long row of pair distances."""

import numpy as np

from dimlens.core.utils.arrays import Array
from dimlens.core.utils.jit import fastmath_kernel, kernel

# Distances within this relative difference are tied, so that rotating an embedding does not break its ties.
TIE_TOLERANCE = 1e-9


@kernel
def compute_midranks(values: Array, order: Array) -> Array:
    """Return the zero-based midrank of each entry that `order` lists, and 0 for the others, as (b, n).

    values : (b, n)
    order : uint32 (b, m), column indices by ascending value, to within TIE_TOLERANCE
    """
    out = np.zeros(values.shape)
    for s in range(len(values)):
        row, columns, ranks = values[s], order[s], out[s]
        start = 0
        for stop in range(1, len(columns) + 1):
            if stop == len(columns) or row[columns[stop]] > row[columns[stop - 1]] * (1 + TIE_TOLERANCE):
                for r in range(start, stop):
                    ranks[columns[r]] = (start + stop - 1) / 2
                start = stop
    return out


@fastmath_kernel
def compute_spearman_rho(x: Array, y: Array, ranked_count: int) -> Array:
    """Return Spearman's rho, (b,), of two (b, n) results of `compute_midranks` over the same `ranked_count` columns."""
    out, mean_rank = np.empty(len(x)), (ranked_count - 1) / 2
    unranked_contribution = (x.shape[1] - ranked_count) * mean_rank**2
    for s in range(len(x)):
        x_row, y_row = x[s], y[s]
        xx = yy = xy = 0.0
        for j in range(len(x_row)):
            u, v = x_row[j] - mean_rank, y_row[j] - mean_rank
            xx, yy, xy = xx + u * u, yy + v * v, xy + u * v
        out[s] = (xy - unranked_contribution) / np.sqrt((xx - unranked_contribution) * (yy - unranked_contribution))
    return out


@kernel
def compute_kendall_tau(x: Array, y: Array, x_order: Array) -> Array:
    """Return Kendall's tau-b, (b,), of two results of `compute_midranks`. O(m log m) for each row.

    Entries are visited in the (b, m) `x_order`, one tie group at a time. A Fenwick tree counts the visited entries
    that have a lower y.
    """
    out, m = np.empty(len(x)), x_order.shape[1]
    tree, tie_counts, y_ranks = np.empty(m + 1, np.int32), np.empty(m, np.int32), np.empty(m, np.int64)
    for s in range(len(x)):
        x_row, y_row, columns = x[s], y[s], x_order[s]
        tree[:], tie_counts[:] = 0, 0
        for r in range(m):
            y_ranks[r] = int(y_row[columns[r]])
        # Concordant minus discordant pairs, and the pairs that are not tied in x and in y.
        net_concordance = x_untied_count = y_untied_count = start = 0
        for stop in range(1, m + 1):
            if stop < m and x_row[columns[stop]] == x_row[columns[start]]:
                continue
            for r in range(start, stop):
                index, lower_count = y_ranks[r], 0
                while index:
                    lower_count += tree[np.uint64(index)]
                    index &= index - 1
                net_concordance += 2 * lower_count + tie_counts[y_ranks[r]] - start
                x_untied_count += start
            for r in range(start, stop):
                y_untied_count += r - tie_counts[y_ranks[r]]
                tie_counts[y_ranks[r]] += 1
                index = y_ranks[r] + 1
                while index <= m:
                    tree[np.uint64(index)] += 1
                    index += index & -index
            start = stop
        out[s] = net_concordance / np.sqrt(float(x_untied_count) * float(y_untied_count))
    return out
