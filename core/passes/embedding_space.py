"""An embedding as a MetricSpace, for passes that need the nearest neighbors of all its points."""

import numpy as np
from scipy.spatial import KDTree

from dimlens.core.distances import MetricSpace
from dimlens.core.distances.neighbors import NeighborSearchResult
from dimlens.core.distances.row_order import compute_row_fingerprints, find_first_occurrences
from dimlens.core.distances.sorting import select_nearest_candidates
from dimlens.core.passes.context import EvaluationContext
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.caching import get_or_compute
from dimlens.core.utils.parallel import map_in_threads
from dimlens.core.utils.progress import ProgressCallback, ignore_progress

# Candidates beyond k, so that the first query usually includes all points that tie with the k-th neighbor.
_EXTRA_CANDIDATE_COUNT = 4
_CANDIDATE_GROWTH_FACTOR = 3
_CHUNK_CANDIDATE_COUNT = 2**17
# Distances within this relative difference may tie after rounding to the precision of ranks.
_TIE_MARGIN = 1e-8
# The jitter of coincident points, as a fraction of the distance to the nearest other position.
_JITTER_FRACTION = 0.03
# With more columns, a k-d tree is slower than the search of a MetricSpace. A jittered 3-D embedding has five.
MAX_TREE_WIDTH = 5


class EmbeddingSpace(MetricSpace):
    """A space that keeps the given row order. An order derived from coordinates would vary with rotation.

    points : of unit norm if `metric` is angular
    """

    def __init__(self, points: Array, metric: str = "euclidean") -> None:
        self.metric, self.points, self.n = metric, points, len(points)
        self.order = self._representative_indices = np.arange(self.n)
        self.first_duplicate_index = find_first_occurrences(compute_row_fingerprints(points).representative_indices)
        self._distance_matrix, self._centering_offsets = None, np.zeros(self.n)
        self._reset_caches()

    def find_neighbors(self, k: int, progress: ProgressCallback = ignore_progress) -> NeighborSearchResult:
        """Return the k nearest neighbors of each row. In a k-d tree, coincident points share one query."""
        if self.metric != "euclidean" or self.points.shape[1] > MAX_TREE_WIDTH:
            return super().find_neighbors(k, progress)
        is_first = self.first_duplicate_index == self.order
        indices, distances = self._query_positions(self.points[is_first], k + 1)
        position_indices = np.cumsum(is_first)[self.first_duplicate_index] - 1
        indices, distances = indices[position_indices], distances[position_indices]
        # Drop each row itself from its k + 1 results, or else the last result.
        is_neighbor = indices != self.order[:, None]
        is_neighbor[is_neighbor.all(axis=1), -1] = False
        return NeighborSearchResult(indices[is_neighbor].reshape(-1, k), distances[is_neighbor].reshape(-1, k), True)

    def _query_positions(self, positions: Array, neighbor_count: int) -> tuple[Array, Array]:
        """Return the indices and distances of the `neighbor_count` neighbors of `positions`, ties in index order."""
        # Of each group of coincident points, only the first `neighbor_count` can be returned.
        group_order = np.argsort(self.first_duplicate_index, kind="stable")
        groups = self.first_duplicate_index[group_order]
        tree_rows = group_order[self.order - np.searchsorted(groups, groups) < neighbor_count].astype(np.int32)
        tree = KDTree(self.points[tree_rows])
        indices, distances = (
            np.empty((len(positions), neighbor_count), np.int32),
            np.empty((len(positions), neighbor_count)),
        )

        def search_chunk(chunk: Array) -> Array:
            """Store the results of `chunk`, and return its entries whose ties may extend beyond the candidates."""
            candidate_distances, candidates = tree.query(positions[chunk], candidate_count)
            indices[chunk], distances[chunk] = select_nearest_candidates(
                tree_rows[candidates], candidate_distances, neighbor_count
            )
            is_last_tied = candidate_distances[:, -1] <= candidate_distances[:, neighbor_count - 1] * (1 + _TIE_MARGIN)
            return chunk[is_last_tied & (candidate_count < len(tree_rows))]

        unresolved_indices, candidate_count = np.arange(len(positions)), neighbor_count + _EXTRA_CANDIDATE_COUNT
        while len(unresolved_indices):
            candidate_count = min(candidate_count, len(tree_rows))
            chunk_count = min(
                len(unresolved_indices), 1 + len(unresolved_indices) * candidate_count // _CHUNK_CANDIDATE_COUNT
            )
            unresolved_indices = np.concatenate(
                list(map_in_threads(search_chunk, np.array_split(unresolved_indices, chunk_count)))
            )
            candidate_count *= _CANDIDATE_GROWTH_FACTOR
        return indices, distances


def get_embedding_space(context: EvaluationContext) -> EmbeddingSpace:
    """Return the cached space of the embedding's points, in canonical order."""
    embedding = context.layout
    return get_or_compute(context.cache, "embedding_space", lambda: EmbeddingSpace(embedding.points, embedding.metric))


def _build_jittered_space(context: EvaluationContext) -> EmbeddingSpace:
    space = get_embedding_space(context)
    groups, data_groups = space.first_duplicate_index, context.space.first_duplicate_index
    # A group of coincident points is spurious unless it is exactly one group of duplicate data rows.
    is_mismatch = groups != data_groups
    is_spurious = np.isin(groups, groups[is_mismatch]) | np.isin(data_groups, data_groups[is_mismatch])
    row_indices = np.flatnonzero(is_spurious & (np.bincount(groups)[groups] > 1))
    if not len(row_indices):
        return space
    distinct_space, position_indices = space.deduplicate_rows()
    spacings = distinct_space.find_neighbors(1).distances[position_indices[row_indices]] if distinct_space.n > 1 else 1
    # The jitter is in two additional dimensions, so that the result is invariant to rotating the embedding.
    jitter = np.zeros((context.n, 2))
    jitter[row_indices] = _JITTER_FRACTION * spacings * np.random.default_rng(0).random((context.n, 2))[row_indices]
    return EmbeddingSpace(np.hstack([space.points, jitter]), space.metric)


def get_jittered_embedding_space(context: EvaluationContext) -> EmbeddingSpace:
    """Return the cached embedding space with coincident points jittered, unless they are duplicates in the data.

    Within a jittered group, the neighbor graph is that of a random embedding.
    """
    return get_or_compute(context.cache, "jittered_embedding_space", lambda: _build_jittered_space(context))
