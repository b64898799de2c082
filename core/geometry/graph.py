"""An undirected weighted graph in CSR form, with Dijkstra's algorithm and breadth-first search."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from dimlens.core.utils.arrays import Array
from dimlens.core.utils.jit import inline_kernel, kernel

# With unsigned indices, numba omits the wraparound check for negative ones.
INDEX_DTYPE = np.uint32


def deduplicate_edges(first_nodes: Array, second_nodes: Array, node_count: int) -> Array:
    """Return the distinct undirected edges (first_nodes[i], second_nodes[i]) as sorted int64 (m, 2).

    The lower node of each edge comes first.
    """
    keys = np.minimum(first_nodes, second_nodes).astype(np.int64) * node_count + np.maximum(first_nodes, second_nodes)
    keys.sort()
    keys = keys[np.diff(keys, prepend=-1) != 0]
    return np.column_stack(np.divmod(keys, node_count))


@dataclass(frozen=True)
class Graph:
    """A symmetric CSR adjacency structure: the neighbors of node v are `indices[indptr[v]:indptr[v + 1]]`."""

    indptr: Array
    indices: Array
    # For each entry of `indices`: the edge's weight, and its row in the edge list.
    weights: Array
    edge_indices: Array

    @classmethod
    def from_edges(cls, edges: Array, weights: Array, node_count: int) -> Graph:
        """Return the graph of the (m, 2) undirected `edges`, each listed once, with (m,) `weights`."""
        edge_indices = np.tile(np.arange(len(edges), dtype=INDEX_DTYPE), 2)
        endpoints = edges.T.ravel(), edges[:, ::-1].T.ravel()
        matrix = sparse.csr_array((edge_indices, endpoints), shape=(node_count, node_count))
        indptr, indices = matrix.indptr.astype(INDEX_DTYPE), matrix.indices.astype(INDEX_DTYPE)
        return cls(indptr, indices, weights[matrix.data], matrix.data)

    @property
    def n(self) -> int:
        """The node count."""
        return len(self.indptr) - 1

    def compute_shortest_path_tree(self, root: int, order_hint: Array | None = None) -> tuple[Array, Array]:
        """Return each node's path length from `root` and its parent; the root is its own. Assumes a connected graph.

        order_hint : uint32 (n,) all nodes, root first, in roughly ascending path length; a good one saves most work
        """
        order_hint = np.empty(0, INDEX_DTYPE) if order_hint is None else order_hint
        return _compute_shortest_path_tree(self.indptr, self.indices, self.weights, INDEX_DTYPE(root), order_hint)

    def compute_distances(self, roots: Array) -> Array:
        """Return the shortest-path lengths from each root, float64 (len(roots), n)."""
        return np.array([self.compute_shortest_path_tree(root)[0] for root in roots])

    def compute_hop_counts(self, roots: Array) -> Array:
        """Return the unweighted shortest-path lengths from each root, int32 (len(roots), n)."""
        return _run_breadth_first_search(self.indptr, self.indices, roots.astype(INDEX_DTYPE))


@inline_kernel
def _push_heap(keys: Array, nodes: Array, size: int, key: float, node: int) -> None:
    """Insert (key, node) into a binary min-heap that has `size` entries before the call."""
    index = size
    while index and keys[(index - 1) >> 1] > key:
        keys[index], nodes[index] = keys[(index - 1) >> 1], nodes[(index - 1) >> 1]
        index = (index - 1) >> 1
    keys[index], nodes[index] = key, node


@inline_kernel
def _pop_heap(keys: Array, nodes: Array, size: int) -> None:
    """Remove the minimum of a binary min-heap that has `size` entries after the call."""
    key, index = keys[size], 0
    while 2 * index + 1 < size:
        child = 2 * index + 1
        child += keys[child + 1] < keys[child]
        if keys[child] >= key:
            break
        keys[index], nodes[index] = keys[child], nodes[child]
        index = child
    keys[index], nodes[index] = key, nodes[size]


@kernel
def _run_dijkstra(
    indptr: Array,
    indices: Array,
    weights: Array,
    origin: np.uint32,
    lengths: Array,
    parents: Array,
    max_length: float,
    heap_keys: Array,
    heap_nodes: Array,
) -> int:
    """Update `lengths` and `parents` by Dijkstra's algorithm from `origin`, and return the number of visited nodes.

    Only nodes whose current length is at most `max_length` are updated. The heap arrays are scratch space.
    """
    heap_keys[0], heap_nodes[0] = lengths[origin], origin
    heap_size, visited_count = 1, 0
    while heap_size:
        key, v = heap_keys[0], heap_nodes[0]
        heap_size -= 1
        _pop_heap(heap_keys, heap_nodes, heap_size)
        if key == lengths[v]:
            visited_count += 1
            for e in range(indptr[v], indptr[v + 1]):
                u, new_length = indices[e], key + weights[e]
                if new_length < lengths[u] <= max_length:
                    lengths[u], parents[u] = new_length, v
                    _push_heap(heap_keys, heap_nodes, heap_size, new_length, u)
                    heap_size += 1
    return visited_count


@kernel
def _compute_shortest_path_tree(
    indptr: Array, indices: Array, weights: Array, root: np.uint32, order_hint: Array
) -> tuple[Array, Array]:
    """Return the path lengths and parents by a label-correcting sweep, which is exact for any `order_hint`.

    Each node in turn takes its best labeled neighbor as its parent, without a heap. If it then offers a labeled node a
    shorter path, Dijkstra's algorithm corrects the labeled nodes. A missing or poor hint falls back to a full search.
    """
    node_count = len(indptr) - 1
    lengths = np.full(node_count, np.inf)
    parents = np.full(node_count, root, np.uint32)
    heap_keys, heap_nodes = np.empty(len(indices) + 2), np.empty(len(indices) + 2, np.uint32)
    lengths[root] = 0.0
    max_finite = np.finfo(np.float64).max
    correction_count, is_complete = 0, len(order_hint) > 0
    for v in order_hint[1:]:
        # A length of v below `improvement_limit` would shorten the path to a labeled neighbor.
        best_length, best_parent, improvement_limit = np.inf, v, -np.inf
        for e in range(indptr[v], indptr[v + 1]):
            u = indices[e]
            length, weight = lengths[u], weights[e]
            best_parent = u if length + weight < best_length else best_parent
            best_length = min(best_length, length + weight)
            improvement_limit = max(improvement_limit, length - weight if length <= max_finite else improvement_limit)
        lengths[v], parents[v] = best_length, best_parent
        # The margin covers rounding in `improvement_limit`; _run_dijkstra makes the exact comparison.
        if improvement_limit * (1 + 1e-12) > best_length:
            correction_count += _run_dijkstra(
                indptr, indices, weights, v, lengths, parents, max_finite, heap_keys, heap_nodes
            )
        if correction_count > node_count or best_length > max_finite:
            is_complete = False
            break
    if not is_complete:
        lengths[:] = np.inf
        lengths[root] = 0.0
        _run_dijkstra(indptr, indices, weights, root, lengths, parents, np.inf, heap_keys, heap_nodes)
    return lengths, parents


@kernel
def _run_breadth_first_search(indptr: Array, indices: Array, roots: Array) -> Array:
    """Return the hop counts from each root, int32 (len(roots), nodes); -1 for an unreachable node."""
    out = np.full((len(roots), len(indptr) - 1), -1, np.int32)
    queue = np.empty(len(indptr), np.uint32)
    for s in range(len(roots)):
        hop_counts = out[s]
        queue[0], hop_counts[roots[s]] = roots[s], 0
        head, tail = 0, 1
        while head < tail:
            v = queue[head]
            head += 1
            for e in range(indptr[v], indptr[v + 1]):
                if hop_counts[indices[e]] < 0:
                    hop_counts[indices[e]] = hop_counts[v] + 1
                    queue[tail] = indices[e]
                    tail += 1
    return out
