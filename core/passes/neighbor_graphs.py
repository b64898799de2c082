"""Passes over complete k-nearest-neighbor graphs, which cannot be estimated from a sample of sources."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from dimlens.core.distances import MetricSpace, split_row_blocks
from dimlens.core.distances.neighbors import NeighborSearchResult
from dimlens.core.distances.sorting import round_to_rank_precision
from dimlens.core.passes.base import WholePass
from dimlens.core.passes.block import DistanceBlock
from dimlens.core.passes.budget import check_cost_limit, check_paired_distance_cost
from dimlens.core.passes.context import EvaluationContext
from dimlens.core.passes.embedding_space import get_jittered_embedding_space
from dimlens.core.settings import DEFAULT_K
from dimlens.core.utils.arrays import Array, Matrix
from dimlens.core.utils.jit import kernel
from dimlens.core.utils.parallel import map_in_threads

_APPROXIMATE_SEARCH_DESCRIPTION = "an approximate neighbour search"
# The cost of ranking one pair in both spaces.
_RANKING_COST_NS = 15
# The kissing number of the plane: the maximum number of tied nearest neighbors in a lattice.
_MAX_TIED_NEAREST_COUNT = 6


def find_data_neighbors(space: MetricSpace, k: int) -> NeighborSearchResult:
    """Return the k nearest neighbors in `space`. One cached search serves every k up to DEFAULT_K + 1."""
    space.find_neighbors(min(max(k, DEFAULT_K + 1), space.n - 1))
    return space.find_neighbors(k)


def _has_tied_last_neighbors(neighbors: NeighborSearchResult) -> Array:
    """Return an (n,) mask of the rows whose last two neighbors are at tied distances."""
    return np.equal(*round_to_rank_precision(neighbors.distances[:, -2:]).T)


def find_neighbors_in_both_spaces(context: EvaluationContext, k: int) -> tuple[Array, Array, bool]:
    """Return the (n, k) nearest neighbors in the data and in the embedding, and whether both searches were exact.

    If a row's k-th neighbor is tied in both spaces, both searches select the lowest indices and agree spuriously. The
    embedding neighbors of such rows are taken from the ranks, whose ties are shuffled.
    """
    data_result = find_data_neighbors(context.space, k + 1)
    embedding_result = get_jittered_embedding_space(context).find_neighbors(k + 1)
    tied_rows = np.flatnonzero(_has_tied_last_neighbors(data_result) & _has_tied_last_neighbors(embedding_result))
    cost_ns = (
        len(tied_rows)
        * context.n
        * (context.space.distance_cost_ns + context.layout.distance_cost_ns + _RANKING_COST_NS)
    )
    check_cost_limit(context, cost_ns, f"Ranking the tied neighbours of {len(tied_rows):,} rows")

    def rank_block(block: Array) -> Array:
        return DistanceBlock(context.layout, block, DistanceBlock(context.space, block)).find_neighbors(k)

    # Build the metric before the threads need it.
    context.space.get_distance_metric()
    blocks = context.space.split_into_blocks(tied_rows)
    embedding_neighbors = embedding_result.indices[:, :k].copy()
    for block, neighbors in zip(blocks, map_in_threads(rank_block, blocks), strict=True):
        embedding_neighbors[block] = neighbors
    return data_result.indices[:, :k], embedding_neighbors, data_result.is_exact and embedding_result.is_exact


@dataclass(frozen=True)
class _NeighborSearchPass(WholePass):
    """A pass that is an estimate if a neighbor search was approximate."""

    is_exact: bool

    @property
    def estimate(self) -> str | None:
        return None if self.is_exact else _APPROXIMATE_SEARCH_DESCRIPTION


def _find_nearest_in_embedding(context: EvaluationContext) -> tuple[Array, bool]:
    """Return each row's (n,) nearest neighbor in the embedding, and whether the search was exact.

    Ties are broken by a symmetric random key per pair: by index, a lattice would have half as many mutual pairs.
    """
    space = get_jittered_embedding_space(context)
    neighbors = space.find_neighbors(2)
    if not _has_tied_last_neighbors(neighbors).any():
        return neighbors.indices[:, 0], neighbors.is_exact
    neighbors = space.find_neighbors(min(_MAX_TIED_NEAREST_COUNT, context.n - 1))
    distances = round_to_rank_precision(neighbors.distances)
    row_keys = np.random.default_rng(0).random(context.n)
    pair_keys = np.where(distances == distances[:, :1], (row_keys[:, None] + row_keys[neighbors.indices]) % 1, 1)
    return neighbors.indices[np.arange(context.n), pair_keys.argmin(axis=1)], neighbors.is_exact


def _find_mutual_pairs(nearest: Array) -> tuple[Array, Array]:
    """Return the rows that are the nearest neighbor of their own `nearest` neighbor, and those neighbors."""
    row_indices = np.flatnonzero(nearest[nearest] == np.arange(len(nearest)))
    return row_indices, nearest[row_indices]


@dataclass(frozen=True)
class MutualEmbeddingNeighbors(_NeighborSearchPass):
    # (n,) the data distance to each row's mutual nearest neighbor in the embedding; 0 if it has none.
    distances: Array

    @classmethod
    def compute(cls, context: EvaluationContext) -> Self:
        check_paired_distance_cost(context)
        nearest, is_exact = _find_nearest_in_embedding(context)
        row_indices, partners = _find_mutual_pairs(nearest)
        distances = context.space.compute_paired_distances(row_indices, partners)
        return cls(is_exact, np.bincount(row_indices, distances, context.n), scene=context)


@dataclass(frozen=True)
class MutualDataNeighbors(_NeighborSearchPass):
    # (n,) the embedding distance to each row's mutual nearest neighbor in the data; 0 if it has none.
    distances: Array

    @classmethod
    def compute(cls, context: EvaluationContext) -> Self:
        neighbors = find_data_neighbors(context.space, 1)
        row_indices, partners = _find_mutual_pairs(neighbors.indices[:, 0])
        distances = context.layout.compute_paired_distances(row_indices, partners)
        return cls(neighbors.is_exact, np.bincount(row_indices, distances, context.n), scene=context)


def _build_symmetric_adjacency(neighbor_indices: Array) -> Matrix:
    n, k = neighbor_indices.shape
    directed = sparse.csr_array((np.ones(n * k, bool), neighbor_indices.ravel(), np.arange(n + 1) * k), shape=(n, n))
    return directed + directed.T


@kernel
def _sum_squared_count_differences(indptr: Array, indices: Array, row_indices: Array) -> Array:
    """Return (2, b) sums of squares of the positive and of the negative off-diagonal entries in rows of A A - B B.

    indptr, indices : the (2 n, n) CSR structure of the adjacency matrix A stacked on B
    """
    n = (len(indptr) - 1) // 2
    out, differences, is_visited = np.zeros((2, len(row_indices))), np.zeros(n, np.int32), np.zeros(n, np.bool_)
    visited_columns = np.empty(n + 1, np.uint32)
    for s in range(len(row_indices)):
        visited_count = 0
        for offset, sign in ((0, 1), (n, -1)):
            for neighbor in indices[indptr[offset + row_indices[s]] : indptr[offset + row_indices[s] + 1]]:
                for j in indices[indptr[offset + neighbor] : indptr[offset + neighbor + 1]]:
                    differences[j] += sign
                    visited_columns[visited_count] = j
                    visited_count += not is_visited[j]
                    is_visited[j] = True
        differences[row_indices[s]] = 0
        for j in visited_columns[:visited_count]:
            out[int(differences[j] < 0), s] += float(differences[j]) ** 2
            differences[j], is_visited[j] = 0, False
    return out


@dataclass(frozen=True)
class SharedNeighborDifferences(_NeighborSearchPass):
    """Each row's (n,) summed squared decreases and increases of shared-neighbor counts from data to embedding."""

    squared_losses: Array
    squared_gains: Array

    @classmethod
    def compute(cls, context: EvaluationContext) -> Self:
        operation = f"Counting shared neighbours, at k={context.k} and with any equal points,"
        check_cost_limit(context, 4.0 * context.n * context.k**2, operation)
        data_neighbors, embedding_neighbors, is_exact = find_neighbors_in_both_spaces(context, context.k)
        matrices = [_build_symmetric_adjacency(data_neighbors), _build_symmetric_adjacency(embedding_neighbors)]
        stacked = sparse.vstack(matrices, format="csr")
        indptr, indices = stacked.indptr.astype(np.int64), stacked.indices.astype(np.uint32)
        check_cost_limit(context, 2 * np.square(np.diff(indptr), dtype=float).sum(), operation)
        blocks = split_row_blocks(np.arange(context.n), 1)
        sums = map_in_threads(lambda block: _sum_squared_count_differences(indptr, indices, block), blocks)
        return cls(is_exact, *np.hstack(list(sums)), scene=context)
