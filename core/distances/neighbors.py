"""k-nearest-neighbor search: exact up to a cost limit, approximate above it."""

import heapq
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numba
import numpy as np
from scipy import sparse

from dimlens.core.distances.geodesic import Geodesic
from dimlens.core.distances.inverted_file_index import InvertedFileIndex
from dimlens.core.distances.metrics import DistanceMetric, Euclidean, Jaccard, SparseEuclidean, split_row_blocks
from dimlens.core.distances.sorting import select_nearest_candidates
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.jit import fastmath_kernel, inline_kernel, kernel
from dimlens.core.utils.parallel import get_thread_count, map_in_threads
from dimlens.core.utils.progress import ProgressCallback, ignore_progress

_THREAD_POOL_LOCK = threading.RLock()

# The search is exact up to this row count, and for dense Euclidean points also up to this many multiplications.
MAX_EXACT_ROW_COUNT = 20_000
MAX_EXACT_MULTIPLICATIONS = 1e12
# Above both limits, a row probes as many partitions as MAX_EXACT_MULTIPLICATIONS allows, and at least this many.
MIN_PROBE_COUNT = 40
# Screening one dot product costs about as much as this many multiplications.
_SCREENING_COST = 20
# NN-Descent is slow on sparse and binary rows, whose exact distances are matrix products, so their limit is higher.
_SPARSE_EXACT_LIMIT_FACTOR = 5
_MIN_NN_DESCENT_NEIGHBOR_COUNT = 15
# Query rows in a task, rows along each side of a matrix product, and candidates in a vectorized comparison.
_BLOCK_SIZE = 256
_TILE_SIZE = 1024
_VECTOR_SIZE = 32

# Maps b row indices to the (b, k) indices and distances of their neighbors, in any order.
type BlockSearch = Callable[[Array], tuple[Array, Array]]


@dataclass(frozen=True)
class NeighborSearchResult:
    # int32 (n, k) canonical indices, nearest first, without the row itself. Ties are broken as in ranks.
    indices: Array
    # float64 (n, k) exact distances to those rows, even if the search was approximate.
    distances: Array
    is_exact: bool


@contextmanager
def lock_numba_thread_pool(parallel: bool = True) -> Iterator[None]:
    """Reserve numba's thread pool for umap-learn or pynndescent. It may abort if two threads use it concurrently."""
    with _THREAD_POOL_LOCK:
        original_count = numba.get_num_threads()
        numba.set_num_threads(min(get_thread_count(), original_count) if parallel else 1)
        try:
            yield
        finally:
            numba.set_num_threads(original_count)


def find_nearest_neighbors(
    metric: DistanceMetric, k: int, progress: ProgressCallback = ignore_progress
) -> NeighborSearchResult:
    """Return the k nearest neighbors of each row. `MetricSpace.find_neighbors` is the cached version."""
    if not 1 <= k < metric.n:
        raise ValueError(f"k={k} must be at least 1 and less than the row count, {metric.n}.")
    search_block, blocks, is_exact = _select_search(metric, k)

    indices, distances = np.empty((metric.n, k), np.int32), np.empty((metric.n, k))
    completed_count = 0
    results = map_in_threads(lambda block: select_nearest_candidates(*search_block(block), k), blocks)
    for block, result in zip(blocks, results, strict=True):
        indices[block], distances[block] = result
        completed_count += len(block)
        progress(completed_count / metric.n)
    return NeighborSearchResult(indices, distances, is_exact)


def _select_search(metric: DistanceMetric, k: int) -> tuple[BlockSearch, list[Array], bool]:
    """Return the search function for `metric`, the row blocks to call it with, and whether it is exact."""
    row_indices = np.arange(metric.n)
    blocks = np.split(row_indices, range(_BLOCK_SIZE, metric.n, _BLOCK_SIZE))
    if isinstance(metric, Geodesic) and metric.graph.n == metric.n:
        graph = metric.graph
        return lambda block: _find_nearest_in_graph(graph.indptr, graph.indices, graph.weights, block, k), blocks, True
    if isinstance(metric, Euclidean):
        return _build_inverted_file_search(metric, k)
    limit_factor = _SPARSE_EXACT_LIMIT_FACTOR if isinstance(metric, SparseEuclidean | Jaccard) else 1
    if metric.points is not None and metric.n > MAX_EXACT_ROW_COUNT * limit_factor:
        return _build_nn_descent_search(metric, k), blocks, False
    blocks = split_row_blocks(row_indices, metric.n)
    return lambda block: _select_k_smallest(metric.compute_distances(block), block, k), blocks, True


def _attach_distances(metric: DistanceMetric, row_indices: Array, neighbors: Array) -> tuple[Array, Array]:
    """Return the (b, k) `neighbors` of `row_indices` with their exact distances."""
    sources = np.repeat(row_indices, neighbors.shape[1])
    distances = metric.compute_paired_distances(sources, neighbors.ravel().astype(np.int64))
    return neighbors, distances.reshape(neighbors.shape)


def _scale_to_float32(points: Array) -> tuple[Array, float]:
    """Return `points` as float32, divided by a power of two that keeps their squares in range, and that divisor."""
    scale = 2.0 ** np.ceil(np.log2(max(points.max(), -points.min())))
    if sparse.issparse(points):
        return sparse.csr_matrix(points / scale, dtype=np.float32), scale
    return np.divide(points, scale, out=np.empty(points.shape, np.float32)), scale


def _build_inverted_file_search(metric: DistanceMetric, k: int) -> tuple[BlockSearch, list[Array], bool]:
    """Return a search that probes partitions nearest first, and skips those beyond a row's current k-th neighbor.

    Within a partition, float32 dot products reject most candidates. The others are evaluated in float64.
    """
    points, index = metric.points, InvertedFileIndex.from_points(metric.points)
    points32, scale = _scale_to_float32(points)
    points32 = points32[index.order]
    # Reduce the norms by the worst rounding error of a dot product, so that a float32 distance is a lower bound.
    shrinkage = 1 - (points32.shape[1] + 8) * float(np.finfo(np.float32).eps)
    half_norms = np.einsum("ij,ij->i", points, points) / scale**2 * shrinkage / 2 - 1e-30
    half_norms = half_norms.astype(np.float32)[index.order]
    positions = np.argsort(index.order)
    probe_fraction = MAX_EXACT_MULTIPLICATIONS / (metric.n**2 * (points.shape[1] + _SCREENING_COST))
    is_exact = metric.n <= MAX_EXACT_ROW_COUNT or probe_fraction >= 1
    max_probe_count = (
        index.partition_count if is_exact else max(MIN_PROBE_COUNT, int(probe_fraction * index.partition_count))
    )

    def search_block(row_indices: Array) -> tuple[Array, Array]:
        heap_keys, heap_indices = np.full((len(row_indices), k), np.inf), np.zeros((len(row_indices), k), np.int32)
        query_positions = positions[row_indices]
        queries, query_half_norms = points32[query_positions], half_norms[query_positions]
        probe_order, lower_bounds = index.compute_probe_order(points[row_indices], query_positions[0], max_probe_count)
        for partition in probe_order:
            active_queries = np.flatnonzero(lower_bounds[partition] <= heap_keys[:, 0])
            if not len(active_queries):
                continue
            stop = index.offsets[partition + 1]
            for start in range(index.offsets[partition], stop, _TILE_SIZE):
                tile = slice(start, min(start + _TILE_SIZE, stop))
                _screen_candidates(
                    queries[active_queries] @ points32[tile].T,
                    active_queries,
                    row_indices,
                    query_half_norms,
                    index.order[tile],
                    half_norms[tile],
                    points,
                    0.5 / scale**2,
                    heap_keys,
                    heap_indices,
                )
        return _attach_distances(metric, row_indices, heap_indices)

    return search_block, index.split_into_blocks(_TILE_SIZE), is_exact


def _build_nn_descent_search(metric: DistanceMetric, k: int) -> BlockSearch:
    """Return a search in an NN-Descent graph. Building it reports no progress, and is reproducible per thread count."""
    with lock_numba_thread_pool():
        from pynndescent import NNDescent

        index = NNDescent(
            _scale_to_float32(metric.points)[0],
            metric.pynndescent_name,
            n_neighbors=max(k, _MIN_NN_DESCENT_NEIGHBOR_COUNT) + 1,
            random_state=0,
        )
        candidates = index.neighbor_graph[0]

    def search_block(row_indices: Array) -> tuple[Array, Array]:
        neighbors = candidates[row_indices]
        is_invalid = (neighbors == row_indices[:, None]) | (neighbors < 0)
        neighbors = np.take_along_axis(neighbors, np.argsort(is_invalid, axis=1, kind="stable")[:, :k], 1)
        # A row with fewer than k valid candidates falls back to brute force.
        for block_index in np.flatnonzero((~is_invalid).sum(axis=1) < k):
            source = row_indices[block_index : block_index + 1]
            neighbors[block_index] = _select_k_smallest(metric.compute_distances(source), source, k)[0][0]
        return _attach_distances(metric, row_indices, neighbors)

    return search_block


@inline_kernel
def _round_distance(value: float) -> float:
    """Round as `sorting.round_to_rank_precision` does, so that rounding errors do not select among tied neighbors."""
    bits = np.float64(value).view(np.uint64) + np.uint64(2**19)
    return np.uint64(bits >> np.uint64(20) << np.uint64(20)).view(np.float64)


@inline_kernel
def _replace_heap_maximum(keys: Array, indices: Array, key: float, index: int) -> None:
    """Replace the root of the binary max-heap of (key, index) pairs in `keys` and `indices`, and sift it down."""
    parent, child = 0, 1
    while child < len(keys):
        if child + 1 < len(keys):
            left, right = keys[child], keys[child + 1]
            child += (right > left) | ((right == left) & (indices[child + 1] > indices[child]))
        if keys[child] < key or (keys[child] == key and indices[child] < index):
            break
        keys[parent], indices[parent] = keys[child], indices[child]
        parent, child = child, 2 * child + 1
    keys[parent], indices[parent] = key, index


@kernel
def _select_k_smallest(distances: Array, row_indices: Array, k: int) -> tuple[Array, Array]:
    """Return the columns and values of the k smallest (b, n) `distances` of each row, except column row_indices[s]."""
    keys, indices = np.full((len(row_indices), k), np.inf), np.zeros((len(row_indices), k), np.int32)
    for s in range(len(row_indices)):
        for j in range(distances.shape[1]):
            if distances[s, j] < keys[s, 0] and j != row_indices[s] and _round_distance(distances[s, j]) < keys[s, 0]:
                _replace_heap_maximum(keys[s], indices[s], _round_distance(distances[s, j]), j)
        for r in range(k):
            keys[s, r] = distances[s, indices[s, r]]
    return indices, keys


@fastmath_kernel
def _sum_squared_differences(points: Array, i: int, j: int) -> float:
    total = 0.0
    for c in range(points.shape[1]):
        total += (points[i, c] - points[j, c]) ** 2
    return total


@kernel
def _screen_candidates(
    products: Array,
    active_queries: Array,
    row_indices: Array,
    half_norms: Array,
    candidates: Array,
    candidate_half_norms: Array,
    points: Array,
    scale: float,
    heap_keys: Array,
    heap_indices: Array,
) -> None:
    """Update the heaps of squared distances of `row_indices[active_queries]` with the ascending `candidates`.

    products : float32 (len(active_queries), len(candidates)) dot products
    half_norms, candidate_half_norms : float32 halves of squared norms

    Assumes that a pair's two half norms minus its product are at most `scale` times its squared distance.
    """
    candidate_count = len(candidates)
    for product_row, s in enumerate(active_queries):
        i, row, keys, indices = row_indices[s], products[product_row], heap_keys[s], heap_indices[s]
        if keys[0] == 0 and indices[0] < candidates[0]:
            continue
        threshold = np.float32(keys[0] * scale - half_norms[s])
        for start in range(0, candidate_count, _VECTOR_SIZE):
            if start + _VECTOR_SIZE <= candidate_count:
                has_match = False
                for c in range(_VECTOR_SIZE):
                    column = np.uint64(start + c)
                    has_match |= candidate_half_norms[column] - row[column] <= threshold
                if not has_match:
                    continue
            for c in range(np.uint64(start), np.uint64(min(start + _VECTOR_SIZE, candidate_count))):
                if candidate_half_norms[c] - row[c] <= threshold and candidates[c] != i:
                    key = _round_distance(_sum_squared_differences(points, i, candidates[c]))
                    if key < keys[0] or (key == keys[0] and candidates[c] < indices[0]):
                        _replace_heap_maximum(keys, indices, key, candidates[c])
                        threshold = np.float32(keys[0] * scale - half_norms[s])


@kernel
def _find_nearest_in_graph(indptr: Array, indices: Array, weights: Array, roots: Array, k: int) -> tuple[Array, Array]:
    """Return the (len(roots), k) nearest nodes and path lengths in a connected graph, by truncated Dijkstra."""
    lengths, neighbors = np.empty((len(roots), k + 1)), np.empty((len(roots), k + 1), np.int32)
    is_settled = np.zeros(len(indptr) - 1, np.bool_)
    for s in range(len(roots)):
        queue, settled_count = [(0.0, np.int64(roots[s]), 0.0)], 0
        while settled_count <= k:
            _, v, length = heapq.heappop(queue)
            if not is_settled[v]:
                is_settled[v], lengths[s, settled_count], neighbors[s, settled_count] = True, length, v
                settled_count += 1
                for e in range(indptr[v], indptr[v + 1]):
                    if not is_settled[indices[e]]:
                        new_length = length + weights[e]
                        heapq.heappush(queue, (_round_distance(new_length), np.int64(indices[e]), new_length))
        is_settled[neighbors[s]] = False
    return neighbors[:, 1:], lengths[:, 1:]
