"""The one source of separation results for a space: every sentence about two sets of rows reads `get_separation`."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from operator import attrgetter

import numpy as np
from scipy import sparse
from scipy.cluster.hierarchy import DisjointSet

from dimlens.core.audit.cut_ratio import BOUNDARY_TOLERANCE
from dimlens.core.audit.data_clusters import (
    GRAPH_NEIGHBOR_COUNT,
    MIN_ADJACENT_WEIGHT,
    BoundaryTest,
    build_neighbor_graph,
    contract_graph,
    find_sparsest_cut,
    merge_tested,
    merge_untested,
    split_tested,
)
from dimlens.core.audit.distances import compute_set_distances, iter_nearest_targets
from dimlens.core.audit.separation import MIN_ROW_COUNT, Separation, compute_direct_separation, select_distinct_rows
from dimlens.core.distances import MetricSpace
from dimlens.core.utils.arrays import Array, Matrix
from dimlens.core.utils.caching import get_or_compute
from dimlens.core.utils.progress import ProgressCallback, ignore_progress, scale_progress

# Larger data is clustered in a random sample, which misses clusters under about 0.2% of the rows.
MAX_GRAPH_ROWS = 6000
# The neighbors of its rows are then sought among landmarks: this many rows of the sample, and this many of each mode.
LANDMARK_COUNT, MODE_LANDMARK_COUNT = 1500, 30
NEIGHBOR_COUNT = 10
# A path is as separated as its most separated cut. An undecided cut rules out `continuous` alone.
GRADE_RANKS = {"continuous": 0, "unknown": 1, "touching": 2, "separate": 3}
# A set lies in each cluster that holds this fraction of its rows.
MIN_CLUSTER_FRACTION = 0.1
# Other rows of those clusters are considered once they number this fraction of the smaller set.
MIN_INTERMEDIATE_FRACTION = 0.05
# An entry holds at most 12 kB of evidence.
MAX_CACHE_ENTRIES = 2000
CLUSTER_AXIS = "Position on the line that best tells apart the clusters that hold the two"
PATH_AXIS = "Position across the sparsest cut on the way from one to the other"
UNDECIDED_PATH = "other rows lie between them, and may or may not lead from one to the other"


def find_main_labels(labels: Array) -> frozenset[int]:
    """Return the non-negative values that make up at least `MIN_CLUSTER_FRACTION` of `labels`, and the commonest."""
    counts = np.bincount(labels[labels >= 0], minlength=1)
    is_main = counts >= max(1, min(MIN_CLUSTER_FRACTION * len(labels), float(counts.max())))
    return frozenset(np.flatnonzero(is_main).tolist())


def _rank_separation(result: Separation) -> tuple[int, float, tuple[float, float]]:
    return GRADE_RANKS[result.grade], result.value or 0, result.interval


@dataclass(frozen=True)
class DataPartition:
    """The data's own groups at two levels. Clusters are numbered from the largest.

    graph : the neighbor graph of the rows `SeparationIndex.sample`
    mode_labels : (n,) the finer level, whose boundaries are distinct. A search finds such a boundary in about one
        continuum in ten, so modes only restrict claims of continuity, and never support a claim of separation.
    cluster_labels : (n,) unions of modes, whose boundaries are pronounced
    neighbors : (n, k) each row's nearest distinct rows, nearest first
    """

    graph: Matrix
    mode_labels: Array
    cluster_labels: Array
    neighbors: Array


class RowSet:
    """Distinct canonical rows, with the values that repeated tests of them share."""

    def __init__(self, index: SeparationIndex, rows: Array) -> None:
        self._index = index
        self.rows = select_distinct_rows(index.space, rows)
        self.digest = hashlib.blake2b(self.rows.astype(np.int64).tobytes(), digest_size=16).digest()

    @cached_property
    def modes(self) -> frozenset[int]:
        return find_main_labels(self._index.get_partition().mode_labels[self.rows])

    @cached_property
    def clusters(self) -> frozenset[int]:
        return find_main_labels(self._index.get_partition().cluster_labels[self.rows])

    @cached_property
    def is_enclosed(self) -> bool:
        """Whether the set can be tested, and `clusters` hold it up to the tolerance of a boundary."""
        is_outside = np.isin(self._index.get_partition().cluster_labels[self.rows], list(self.clusters), invert=True)
        return len(self.rows) >= MIN_ROW_COUNT and bool(is_outside.mean() <= BOUNDARY_TOLERANCE)

    @cached_property
    def fills_closure(self) -> bool:
        """Whether the set holds the rows of `clusters` up to the tolerance of a boundary."""
        return len(self.complement.rows) <= BOUNDARY_TOLERANCE * len(self.rows)

    @cached_property
    def closure(self) -> RowSet:
        """All rows of `clusters`."""
        return self._index.get_cluster_rows(self.clusters)

    @cached_property
    def complement(self) -> RowSet:
        """The other rows of `clusters`."""
        return RowSet(self._index, np.setdiff1d(self.closure.rows, self.rows, assume_unique=True))

    @cached_property
    def mode_complement(self) -> RowSet:
        """The other rows of `modes`."""
        is_member = np.isin(self._index.get_partition().mode_labels, list(self.modes))
        return RowSet(
            self._index, np.flatnonzero(is_member & ~np.isin(self._index.space.first_duplicate_index, self.rows))
        )


class SeparationIndex:
    """The partition of a space and a cache of its separation tests. Row indices are canonical.

    Threads may share it without a lock: results are deterministic up to rounding, so a race only repeats work.
    """

    def __init__(self, space: MetricSpace) -> None:
        # The test follows the neighbor graph itself, and geodesics among a subset would differ from pair to pair.
        self.space = space.to_euclidean() if space.metric == "geodesic" else space
        self._distinct_rows = np.flatnonzero(space.first_duplicate_index == np.arange(space.n))
        self.sample = self._distinct_rows[:MAX_GRAPH_ROWS]
        self.is_sampled = len(self.sample) < len(self._distinct_rows)
        self._partition: DataPartition | None = None
        self._results: dict[tuple[bytes, bytes], Separation] = {}
        self._cluster_rows: dict[frozenset[int], RowSet] = {}

    def get_partition(self, progress: ProgressCallback = ignore_progress) -> DataPartition:
        """Return the data's modes and clusters, which the first call computes."""
        if self._partition is None:
            self._partition = self._compute_partition(progress)
        return self._partition

    def get_cluster_rows(self, clusters: frozenset[int]) -> RowSet:
        """Return all rows of `clusters`. Those of a single cluster are cached."""
        if clusters in self._cluster_rows:
            return self._cluster_rows[clusters]
        row_set = RowSet(self, np.flatnonzero(np.isin(self.get_partition().cluster_labels, list(clusters))))
        if len(clusters) == 1:
            self._cluster_rows[clusters] = row_set
        return row_set

    def get_separation(self, first: Array, second: Array) -> Separation:
        """Return the separation of two sets of rows in the whole data."""
        return self.get_set_separation(RowSet(self, first), RowSet(self, second))

    def get_set_separation(self, first: RowSet, second: RowSet) -> Separation:
        """Return the direct test's result, or that of a path through other rows if it has a lower grade.

        Two regions of one cluster look separate if the rows between them are ignored.
        """
        if first.is_enclosed and second.is_enclosed and not first.clusters & second.clusters:
            # Subsets of separate clusters are separate, and one test of the clusters serves all pairs of subsets.
            enclosing = self._get_direct_separation(first.closure, second.closure)
            if enclosing.evidence and enclosing.has_empty_boundary:
                return replace(enclosing, evidence=replace(enclosing.evidence, axis=CLUSTER_AXIS))
            # The islands of two embeddings then get one result, though they differ by a few rows.
            if first.fills_closure and second.fills_closure:
                first, second = first.closure, second.closure
        direct = self._get_direct_separation(first, second)
        if direct.value is None:
            return direct
        # A union of modes has sparse interior cuts, against which any boundary looks continuous.
        if direct.grade == "continuous":
            return self._get_direct_separation(*self.select_shared_modes(first, second))
        may_be_continuous = bool(first.modes & second.modes)
        if direct.grade != "separate" and not may_be_continuous:
            return direct
        path = self._find_sparsest_path_cut(first, second)
        if path is None or GRADE_RANKS[path.grade] >= GRADE_RANKS[direct.grade]:
            return direct
        evidence = path.evidence and replace(path.evidence, axis=PATH_AXIS)
        path = replace(
            path, crossing_fraction=direct.crossing_fraction, is_indirect=not direct.has_contact, evidence=evidence
        )
        if path.grade == "touching" or (path.grade == "continuous" and may_be_continuous):
            return path
        # An undecided path denies that nothing lies between the sets, but not that they touch.
        return replace(path, grade="unknown", reason=UNDECIDED_PATH) if direct.grade == "separate" else direct

    def select_shared_modes(self, first: RowSet, second: RowSet) -> tuple[RowSet, RowSet]:
        """Return the rows of each set in the modes that both lie in. A set stays whole if that leaves most or few."""
        labels = self.get_partition().mode_labels
        mode_count = labels[self.sample].max() + 1
        first_counts, second_counts = (np.bincount(labels[each.rows], minlength=mode_count) for each in (first, second))
        min_count = MIN_CLUSTER_FRACTION * min(len(first.rows), len(second.rows))
        is_shared = np.minimum(first_counts, second_counts) >= min_count

        def select_part(row_set: RowSet) -> RowSet:
            rows = row_set.rows[is_shared[labels[row_set.rows]]]
            is_proper = MIN_ROW_COUNT <= len(rows) < (1 - MIN_CLUSTER_FRACTION) * len(row_set.rows)
            return RowSet(self, rows) if is_proper else row_set

        return select_part(first), select_part(second)

    def has_path(self, first: Array, second: Array) -> bool:
        """Return whether a chain of data clusters that are not separate leads from `first` to `second`."""
        starts, ends = RowSet(self, first).clusters, RowSet(self, second).clusters
        return any(self._components.connected(start, end) for start in starts for end in ends)

    @cached_property
    def sparsest_cut(self) -> Separation | None:
        """The test of the sparsest cut through all rows. None if they are too few, or form several clusters."""
        partition = self.get_partition()
        if partition.cluster_labels.any() or len(self.sample) < 2 * MIN_ROW_COUNT:
            return None
        is_first = find_sparsest_cut(partition.graph)[0]
        return self._get_direct_separation(RowSet(self, self.sample[is_first]), RowSet(self, self.sample[~is_first]))

    @cached_property
    def _components(self) -> DisjointSet:
        partition = self.get_partition()
        labels = partition.cluster_labels[self.sample]
        components = DisjointSet(range(labels.max() + 1))
        edges = sparse.triu(contract_graph(partition.graph, labels), 1)
        for first, second, weight in zip(edges.row.tolist(), edges.col.tolist(), edges.data, strict=True):
            if weight >= MIN_ADJACENT_WEIGHT and not components.connected(first, second):
                sets = RowSet(self, self.sample[labels == first]), RowSet(self, self.sample[labels == second])
                if self._get_direct_separation(*sets).grade != "separate":
                    components.merge(first, second)
        return components

    def _get_direct_separation(self, first: RowSet, second: RowSet) -> Separation:
        if first.digest > second.digest:
            return self._get_direct_separation(second, first).swap_sets()
        key = first.digest, second.digest
        result = self._results.pop(key, None) or compute_direct_separation(self.space, first.rows, second.rows)
        # Reinsertion keeps the dictionary in order of last use.
        self._results[key] = result
        if len(self._results) > MAX_CACHE_ENTRIES:
            self._results = dict(list(self._results.copy().items())[MAX_CACHE_ENTRIES // 2 :])
        return result

    def _find_sparsest_path_cut(self, first: RowSet, second: RowSet) -> Separation | None:
        """Return the most separated of the cuts around each set and midway between them.

        Return None if no path can lower the grade: their clusters are separate, or hold only distinct other rows.
        """
        shares_cluster = bool(first.clusters & second.clusters)
        # Further modes would add their contacts to each cut, and their boundaries to its interiors.
        shares_mode = bool(first.modes & second.modes)
        complements = {each: each.mode_complement if shares_mode else each.complement for each in (first, second)}
        min_count = max(MIN_ROW_COUNT, MIN_INTERMEDIATE_FRACTION * min(len(first.rows), len(second.rows)))
        near_first, near_second = (
            np.setdiff1d(complements[region].rows, other.rows, assume_unique=True)
            for region, other in ((first, second), (second, first))
        )
        cuts = [(first, complements[first])] if len(near_first) >= min_count else []
        cuts += [(complements[second], second)] if len(near_second) >= min_count else []
        if not cuts:
            return None
        if not shares_cluster and self._get_direct_separation(first.closure, second.closure).grade == "separate":
            return None
        results = [self._get_direct_separation(*cut) for cut in cuts]
        if all(result.is_distinct for result in results):
            return None
        halves = (
            self._split_midway(first, second, near_first, near_second)
            if shares_cluster
            else (first.closure, second.closure)
        )
        return max(self._get_direct_separation(*halves), *results, key=_rank_separation)

    def _split_midway(
        self, first: RowSet, second: RowSet, near_first: Array, near_second: Array
    ) -> tuple[RowSet, RowSet]:
        """Return each set with the rows that are near it. Rows that are near both go to the nearer set."""
        if first.digest > second.digest:
            return self._split_midway(second, first, near_second, near_first)[::-1]
        if len(shared := np.intersect1d(near_first, near_second, assume_unique=True)):
            to_first, to_second = compute_set_distances(self.space, shared, [first.rows, second.rows]).T
            near_first = np.setdiff1d(near_first, shared[to_first > to_second], assume_unique=True)
            near_second = np.setdiff1d(near_second, shared[to_first <= to_second], assume_unique=True)
        return RowSet(self, np.r_[first.rows, near_first]), RowSet(self, np.r_[second.rows, near_second])

    def _compute_partition(self, progress: ProgressCallback) -> DataPartition:
        sample_space = self.space if len(self.sample) == self.space.n else self.space.select_rows(self.sample)
        neighbor_count = min(GRAPH_NEIGHBOR_COUNT, len(self.sample) - 1)
        sample_neighbors = sample_space.find_neighbors(neighbor_count, scale_progress(progress, 0, 0.3)).indices
        graph = build_neighbor_graph(sample_neighbors)

        def build_test(criterion: Callable[[Separation], bool], fraction: float) -> BoundaryTest:
            def is_boundary(first: Array, second: Array) -> bool:
                progress(fraction)
                sets = RowSet(self, self.sample[first]), RowSet(self, self.sample[second])
                return criterion(self._get_direct_separation(*sets))

            return is_boundary

        is_distinct, is_pronounced = (
            build_test(attrgetter("is_distinct"), 0.3),
            build_test(attrgetter("is_pronounced"), 0.6),
        )
        modes = split_tested(graph, merge_tested(graph, merge_untested(graph), is_distinct), is_distinct)
        clusters = split_tested(graph, merge_tested(graph, modes, is_pronounced), is_pronounced, modes)
        modes = np.unique(clusters * len(modes) + modes, return_inverse=True)[1]
        first_rows = self.space.first_duplicate_index
        distinct_indices = (np.cumsum(first_rows == np.arange(self.space.n)) - 1)[first_rows]
        if self.is_sampled:
            neighbors = self._find_nearest_landmarks(modes, scale_progress(progress, 0.6, 1))
            sample_indices = distinct_indices[neighbors[:, 0]]
            sample_indices[: len(self.sample)] = np.arange(len(self.sample))
            modes, clusters = modes[sample_indices], clusters[sample_indices]
        else:
            neighbors = self.sample[sample_neighbors[:, :NEIGHBOR_COUNT]]
        return DataPartition(graph, modes[distinct_indices], clusters[distinct_indices], neighbors[distinct_indices])

    def _find_nearest_landmarks(self, modes: Array, progress: ProgressCallback) -> Array:
        """Return the nearest landmarks (distinct rows, `NEIGHBOR_COUNT`), given the `modes` of the sample."""
        by_mode = [self.sample[modes == mode][:MODE_LANDMARK_COUNT] for mode in range(modes.max() + 1)]
        landmarks = np.unique(np.concatenate([self.sample[:LANDMARK_COUNT], *by_mode]))
        neighbors, start = np.empty((len(self._distinct_rows), NEIGHBOR_COUNT), np.int32), 0
        for block in iter_nearest_targets(self.space, self._distinct_rows, landmarks, NEIGHBOR_COUNT):
            neighbors[start : start + len(block)] = block
            start += len(block)
            progress(start / len(neighbors))
        return neighbors


def get_separation_index(space: MetricSpace) -> SeparationIndex:
    """Return the index that all embeddings of `space` share."""
    return get_or_compute(space.cache, "separation_index", lambda: SeparationIndex(space))
