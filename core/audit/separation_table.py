"""The separation test for rows in input order: one pair of sets, or all pairs of groups."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import batched, chain, combinations

import numpy as np
import pandas as pd

from dimlens.core.audit.separation import MIN_ROW_COUNT, Separation
from dimlens.core.audit.separation_index import RowSet, get_separation_index
from dimlens.core.distances import MetricSpace
from dimlens.core.errors import InputError
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.parallel import blas_thread_limiter, map_in_threads
from dimlens.core.utils.progress import ProgressCallback, ignore_progress, scale_progress

PAIRS_PER_TASK = 16
# The time is quadratic in the group count: this many groups take some minutes.
MAX_GROUP_COUNT = 500


@dataclass(frozen=True)
class SeparationTable:
    """The fields of `Separation` for all pairs of g groups, as symmetric (g, g) arrays.

    sizes : (g,) the row count of each group
    grades : "" on the diagonal. The numeric arrays have NaN there, and wherever a value is missing.
    """

    names: tuple[str, ...]
    sizes: Array = field(repr=False)
    grades: Array = field(repr=False)
    values: Array = field(repr=False)
    lower_limits: Array = field(repr=False)
    upper_limits: Array = field(repr=False)
    crossing_fractions: Array = field(repr=False)
    is_indirect: Array = field(repr=False)

    def to_frame(self) -> pd.DataFrame:
        """Return one line for each pair, the least separated first."""
        pairs = np.triu_indices(len(self.names), 1)
        names = np.array(self.names, object)
        columns = {
            "first": names[pairs[0]],
            "second": names[pairs[1]],
            "grade": self.grades[pairs],
            "value": self.values[pairs],
            "lower_limit": self.lower_limits[pairs],
            "upper_limit": self.upper_limits[pairs],
            "crossing_fraction": self.crossing_fractions[pairs],
            "is_indirect": self.is_indirect[pairs],
        }
        return pd.DataFrame(columns).sort_values("value", kind="stable", ignore_index=True)


def check_disjoint(first: Array, second: Array) -> None:
    if shared_count := len(np.intersect1d(first, second)):
        raise InputError(
            f"The groups `first` and `second` share {shared_count:,} of their rows. Choose disjoint groups."
        )


def check_selections(first: Array, second: Array) -> None:
    """Raise `InputError` unless the row indices are disjoint and number at least `MIN_ROW_COUNT` each."""
    check_disjoint(first, second)
    if (row_count := min(len(first), len(second))) < MIN_ROW_COUNT:
        raise InputError(
            f"The groups `first` and `second` need at least {MIN_ROW_COUNT} rows each, and the smaller has "
            f"{row_count}. Select more rows."
        )


# The matrices are so small that several BLAS threads are slower than one.
@blas_thread_limiter.limit_to_one_thread()
def compute_separation(space: MetricSpace, first: Array, second: Array) -> Separation:
    """Return the separation of two disjoint sets of row indices in input order."""
    check_disjoint(first, second)
    canonical_indices = space.to_input_order(np.arange(space.n))
    return get_separation_index(space).get_separation(canonical_indices[first], canonical_indices[second])


def iter_separations(space: MetricSpace, labels: Array, pairs: Sequence[tuple[int, int]]) -> Iterator[Separation]:
    """Yield `compute_separation` of the rows with each of the `pairs` of `labels` (n,), in order."""
    if not pairs:
        return
    index, canonical_labels = get_separation_index(space), np.asarray(labels)[space.order]
    groups = {label: RowSet(index, np.flatnonzero(canonical_labels == label)) for label in set(chain(*pairs))}

    def test_pairs(batch: tuple[tuple[int, int], ...]) -> list[Separation]:
        return [index.get_set_separation(groups[i], groups[j]) for i, j in batch]

    for results in map_in_threads(test_pairs, batched(pairs, PAIRS_PER_TASK, strict=False)):
        yield from results


@blas_thread_limiter.limit_to_one_thread()
def compute_separation_table(
    space: MetricSpace, labels: Array, names: Sequence[str], progress: ProgressCallback = ignore_progress
) -> SeparationTable:
    """Return `compute_separation` of each pair of groups. `labels` (n,) has indices into `names`, or -1 for none."""
    group_count = len(names)
    if group_count > MAX_GROUP_COUNT:
        raise InputError(
            f"A separation table has at most {MAX_GROUP_COUNT} groups, not {group_count:,}. "
            "Set `groups` to a column with fewer distinct values."
        )
    get_separation_index(space).get_partition(scale_progress(progress, 0, 0.1))
    grades = np.full((group_count, group_count), "", "U10")
    statistics = np.full((4, group_count, group_count), np.nan)
    is_indirect = np.zeros((group_count, group_count), bool)
    pairs = list(combinations(range(group_count), 2))
    for done_count, ((i, j), result) in enumerate(zip(pairs, iter_separations(space, labels, pairs), strict=True), 1):
        grades[i, j] = grades[j, i] = result.grade
        is_indirect[i, j] = is_indirect[j, i] = result.is_indirect
        if result.value is not None:
            statistics[:, i, j] = statistics[:, j, i] = result.value, *result.interval, result.crossing_fraction
        progress(0.1 + 0.9 * done_count / len(pairs))
    sizes = np.bincount(np.asarray(labels) + 1, minlength=group_count + 1)[1:]
    values, lower_limits, upper_limits, crossing_fractions = statistics
    return SeparationTable(
        tuple(names), sizes, grades, values, lower_limits, upper_limits, crossing_fractions, is_indirect
    )
