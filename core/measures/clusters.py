"""Steadiness and Cohesiveness: whether clusters found by random walks in one space are intact in the other.

Both use the shared-nearest-neighbor (SNN) similarity of two rows, and need no labels.
"""

from collections import deque
from dataclasses import dataclass
from math import isqrt
from typing import ClassVar, Self

import numpy as np
from scipy import sparse

from dimlens.core.distances import split_row_blocks
from dimlens.core.errors import Inapplicable
from dimlens.core.measures.registry import measure
from dimlens.core.passes.budget import MAX_ROWS_FOR_RANDOM_WALKS, check_random_walk_row_limit
from dimlens.core.passes.context import EvaluationContext
from dimlens.core.passes.monte_carlo import MonteCarloEstimate
from dimlens.core.passes.neighbor_graphs import find_neighbors_in_both_spaces
from dimlens.core.score import Score
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.caching import get_or_compute
from dimlens.core.utils.jit import kernel
from dimlens.core.utils.parallel import map_in_threads

WALK_COUNT = 150
_MIN_ROW_COUNT = 16
# A walk stops after this many visits per row of the data, repeats included.
_WALK_LENGTH_FRACTION = 0.3
_MIN_CLUSTER_SIZE = 5
# The paper's alpha: the distance is 1 / (similarity + alpha).
_SIMILARITY_OFFSET = 0.1
# A smaller increase of a distance is rounding error.
_MIN_DISTORTION = 1e-12


def _to_snn_distance(similarity: Array) -> Array:
    return 1 / (similarity + _SIMILARITY_OFFSET)


@kernel
def _multiply_weights(neighbors: Array, indptr: Array, indices: Array, weights: Array, column_count: int) -> Array:
    """Return int32 (len(neighbors), column_count): A B', for two sets of rows of the weight matrix W.

    A is given by the `neighbors` of its rows, and B in CSC form.
    """
    out, k = np.zeros((len(neighbors), column_count), np.int32), neighbors.shape[1]
    for i in range(len(neighbors)):
        row = out[i]
        for rank in range(k):
            for entry in range(indptr[neighbors[i, rank]], indptr[neighbors[i, rank] + 1]):
                row[indices[entry]] += (k + 1 - rank) * weights[entry]
    return out


@kernel
def _build_csc_weights(neighbors: Array, column_count: int) -> tuple[Array, Array, Array]:
    """Return the CSC arrays (indptr, indices, weights) of the rows of W that have these `neighbors`."""
    indptr, k = np.zeros(column_count + 2, np.uint32), neighbors.shape[1]
    for column in neighbors.ravel():
        indptr[column + 2] += 1
    for column in range(column_count):
        indptr[column + 2] += indptr[column + 1]
    indices, weights = np.empty(neighbors.size, np.uint32), np.empty(neighbors.size, np.int32)
    for i in range(len(neighbors)):
        for rank in range(k):
            entry = indptr[neighbors[i, rank] + 1]
            indices[entry], weights[entry], indptr[neighbors[i, rank] + 1] = i, k + 1 - rank, entry + 1
    return indptr, indices, weights


@kernel
def _update_min_overlaps(overlaps: Array, other_overlaps: Array, min_other_overlaps: Array) -> None:
    """Lower `min_other_overlaps[v]` to the least overlap in the other space of the pairs with overlap v > 0."""
    for i in range(len(overlaps)):
        if overlaps[i]:
            min_other_overlaps[overlaps[i]] = min(min_other_overlaps[overlaps[i]], other_overlaps[i])


class SharedNeighborGraph:
    """The SNN similarities of one space.

    The weight matrix W has k + 1 for a row's nearest neighbor, down to 2 for its k-th. The overlap of two rows is their
    entry of W W', and their similarity is that divided by `max_overlap`.
    """

    def __init__(self, neighbors: Array) -> None:
        row_count, k = neighbors.shape
        self.neighbors = np.ascontiguousarray(neighbors, np.uint32)
        self._all_weights = self._build_weights(np.arange(row_count))
        # Both are set by `calibrate_graphs`.
        self.neighbor_overlaps, self.max_overlap = np.empty((row_count, k)), 1

    def _build_weights(self, row_indices: Array) -> tuple[Array, Array, Array, int]:
        return *_build_csc_weights(self.neighbors[row_indices], len(self.neighbors)), len(row_indices)

    def compute_overlaps(self, row_indices: Array) -> Array:
        """Return the (len(row_indices), n) overlaps with all rows; 0 for a row with itself."""
        overlaps = _multiply_weights(self.neighbors[row_indices], *self._all_weights)
        overlaps[np.arange(len(row_indices)), row_indices] = 0
        return overlaps

    def compute_similarities(self, row_indices: Array) -> Array:
        """Return the square similarity matrix of these rows. Its diagonal is meaningless."""
        return _multiply_weights(self.neighbors[row_indices], *self._build_weights(row_indices)) / self.max_overlap

    def draw_cluster(self, rng: np.random.Generator) -> Array:
        """Return the rows that a breadth-first random walk visits, with similarities as transition probabilities."""
        row_count, k = self.neighbors.shape
        queue = deque([rng.integers(row_count)])
        visited = list(queue)
        while queue and len(visited) <= int(_WALK_LENGTH_FRACTION * row_count):
            row = queue.popleft()
            entered = self.neighbors[row][rng.random(k) * self.max_overlap < self.neighbor_overlaps[row]].tolist()
            queue.extend(entered)
            visited.extend(entered)
        return np.unique(visited)


def calibrate_graphs(graphs: list[SharedNeighborGraph]) -> list[float]:
    """Scan all pairs once, to set `neighbor_overlaps` and `max_overlap` of both graphs.

    Return, for each graph, the maximum by which the SNN distance of a pair is larger in the other.
    """
    row_count, k = graphs[0].neighbors.shape
    sentinel = np.iinfo(np.int32).max
    min_other_overlaps = np.full((2, (k + 2) ** 3 // 3), sentinel, np.int32)
    blocks = split_row_blocks(np.arange(row_count), row_count)
    block_overlaps = map_in_threads(lambda block: [graph.compute_overlaps(block) for graph in graphs], blocks)
    for row_indices, overlaps in zip(blocks, block_overlaps, strict=True):
        for i, graph in enumerate(graphs):
            graph.neighbor_overlaps[row_indices] = np.take_along_axis(overlaps[i], graph.neighbors[row_indices], 1)
            _update_min_overlaps(overlaps[i].ravel(), overlaps[1 - i].ravel(), min_other_overlaps[i])
    observed_overlaps = [np.flatnonzero(table < sentinel) for table in min_other_overlaps]
    for graph, observed in zip(graphs, observed_overlaps, strict=True):
        graph.max_overlap = int(observed.max(initial=1))
    max_distortions = []
    for i, observed in enumerate(observed_overlaps):
        other_distances = _to_snn_distance(min_other_overlaps[i, observed] / graphs[1 - i].max_overlap)
        max_distortions.append((other_distances - _to_snn_distance(observed / graphs[i].max_overlap)).max(initial=0))
    return max_distortions


def _build_graphs(context: EvaluationContext) -> tuple[list[SharedNeighborGraph], list[float]]:
    """Return the calibrated graphs of the data and of the embedding, and their maximum distortions."""
    neighbor_tables = find_neighbors_in_both_spaces(context, isqrt(context.n))[:2]
    graphs = [SharedNeighborGraph(neighbors) for neighbors in neighbor_tables]
    return graphs, calibrate_graphs(graphs)


def _find_subclusters(similarities: Array) -> Array:
    """Return each row's HDBSCAN label, where each noise point is a singleton cluster."""
    from sklearn import config_context
    from sklearn.cluster import HDBSCAN

    distances = _to_snn_distance(similarities)
    np.fill_diagonal(distances, 0)
    min_samples = min(_MIN_CLUSTER_SIZE + 1, len(distances))
    model = HDBSCAN(_MIN_CLUSTER_SIZE, min_samples, metric="precomputed", allow_single_cluster=True, copy=False)
    with config_context(skip_parameter_validation=True, assume_finite=True):
        labels = model.fit(distances).labels_
    return np.where(labels >= 0, labels, labels.max() + np.cumsum(labels < 0))


def compute_distortions(walk_similarities: Array, other_similarities: Array) -> Array:
    """Split a cluster of m rows in the other space, and return (2, m): each row's summed distortion and pair count.

    A pair of rows counts if their subclusters are farther apart in the other space than in that of the walk, and its
    distortion is that increase. Both arguments are (m, m).
    """
    labels = _find_subclusters(other_similarities)
    sizes = np.bincount(labels)
    averaging = sparse.csr_array((1 / sizes[labels], (labels, np.arange(len(labels)))))
    other_distances = _to_snn_distance(averaging @ (averaging @ other_similarities).T)
    distortions = other_distances - _to_snn_distance(averaging @ (averaging @ walk_similarities).T)
    distorted_mask = (distortions > _MIN_DISTORTION) & ~np.eye(len(sizes), dtype=bool)
    return np.array([(distortions * distorted_mask) @ sizes, distorted_mask @ sizes])[:, labels]


@dataclass(frozen=True)
class _RandomWalks(MonteCarloEstimate):
    """The mean normalized distortion of clusters drawn in one space."""

    is_in_embedding: ClassVar[bool]

    @classmethod
    def compute(cls, context: EvaluationContext) -> Self:
        if context.n < _MIN_ROW_COUNT:
            raise Inapplicable(f"Needs at least {_MIN_ROW_COUNT} rows to find clusters, but the data has {context.n}.")
        check_random_walk_row_limit(context)
        graphs, max_distortions = get_or_compute(
            context.cache, "shared neighbor graphs", lambda: _build_graphs(context)
        )
        walk_index = 1 if cls.is_in_embedding else 0
        walk_graph, other_graph = graphs[walk_index], graphs[1 - walk_index]
        rng = np.random.default_rng([context.settings.seed, 5])
        draw_sums, row_sums = np.zeros((2, WALK_COUNT)), np.zeros((2, context.n))
        clusters = [walk_graph.draw_cluster(rng) for _ in range(WALK_COUNT)]

        def score_cluster(cluster: Array) -> Array:
            # A walk that never left its first row has no pairs.
            if len(cluster) <= 1:
                return np.zeros((2, 1))
            return compute_distortions(
                walk_graph.compute_similarities(cluster), other_graph.compute_similarities(cluster)
            )

        for draw, sums in enumerate(map_in_threads(score_cluster, clusters)):
            sums[0] /= max_distortions[walk_index] or 1
            draw_sums[:, draw] = sums.sum(axis=1)
            row_sums[:, clusters[draw]] += sums
        return cls.from_draws(context, draw_sums, row_sums, f"{WALK_COUNT} random walks")


@dataclass(frozen=True)
class EmbeddingWalks(_RandomWalks):
    is_in_embedding = True


@dataclass(frozen=True)
class DataWalks(_RandomWalks):
    is_in_embedding = False


_CITATION = "Jeon, Ko, Jo, Kim & Seo 2021"
_DIFFERENCES = (
    "The settings are ZADU's defaults, but the walks follow the seed and the value has an interval. A point's value "
    f"is the measure over its own pairs. It takes up to {MAX_ROWS_FOR_RANDOM_WALKS:,} rows."
)


@measure(
    title="Steadiness",
    family="unidirectional",
    best="high",
    bounds=(0, 1),
    cite=_CITATION,
    blind_to="Groups that the map splits, and how many pairs are distorted: it averages over those that are.",
    differs=_DIFFERENCES,
)
def steadiness(walks: EmbeddingWalks) -> Score:
    """Is a group that you see on the map one group in the data?

    Random walks draw clusters on the map, and HDBSCAN splits each in the data. The value is 1 minus the mean
    increase in shared-nearest-neighbour distance between the parts, relative to the largest increase of any two rows.
    """
    return Score(1 - walks.mean, 1 - walks.per_point)


@measure(
    title="Cohesiveness",
    family="unidirectional",
    best="high",
    bounds=(0, 1),
    cite=_CITATION,
    blind_to="Groups that the map merges, and how many pairs are distorted: it averages over those that are.",
    differs=_DIFFERENCES,
)
def cohesiveness(walks: DataWalks) -> Score:
    """Does a group in the data stay one group on the map?

    Steadiness with the two spaces exchanged.
    """
    return Score(1 - walks.mean, 1 - walks.per_point)
