"""Kernels that score all shortest paths from one source, without storing the paths.

A depth-first traversal of the shortest-path tree keeps the current path sorted by data rank and by embedding rank,
with one insertion per step. Each target's permutation is queued in a SIMD lane, and Myers' bit-parallel edit distance
runs on all lanes at once.
"""

import numpy as np

from dimlens.core.utils.arrays import Array
from dimlens.core.utils.jit import inline_kernel, kernel

_LANE_COUNT = 32
_NULL_INDEX = np.uint32(2**32 - 1)
_0, _1, _32, _63 = np.uint64(0), np.uint64(1), np.uint64(32), np.uint64(63)
_LOW_32_BITS = np.uint64(2**32 - 1)
# One 64-bit word of Myers' state is five rows of _LANE_COUNT entries in a flat array: the carries of the positive and
# negative horizontal deltas, the positive and negative vertical deltas, and the set of values seen so far. With
# constant offsets the compiler can prove that the rows do not overlap, and vectorizes across the lanes.
_CARRY_POSITIVE, _CARRY_NEGATIVE, _POSITIVE, _NEGATIVE, _SEEN = (np.uint64(row * _LANE_COUNT) for row in range(5))
_WORD_STRIDE = np.uint64(5 * _LANE_COUNT)


@kernel
def _count_set_bits(x: np.uint64) -> np.uint64:
    x -= (x >> _1) & np.uint64(0x5555555555555555)
    x = (x & np.uint64(0x3333333333333333)) + ((x >> np.uint64(2)) & np.uint64(0x3333333333333333))
    x = (x + (x >> np.uint64(4))) & np.uint64(0x0F0F0F0F0F0F0F0F)
    return (x * np.uint64(0x0101010101010101)) >> np.uint64(56)


@kernel
def _score_queue(queue: Array, lengths: Array, state: Array, distances: Array, max_rank_counts: Array) -> None:
    """Compute the edit distance from each queued permutation to the identity, and count their prefix overlaps.

    queue : uint32 (max length * _LANE_COUNT,), entry i of every lane in turn; overwritten
    lengths : uint32 (_LANE_COUNT,), 0 for an empty lane. Shorter lanes are padded with i, i + 1, ..., because a common
        suffix does not change an edit distance.
    distances : int64 (_LANE_COUNT,), overwritten
    max_rank_counts : incremented at max(i, entry i) for every entry
    """
    lane_count, max_length = np.uint64(_LANE_COUNT), _0
    for lane in range(lane_count):
        max_length = max(max_length, np.uint64(lengths[lane]))
    word_count = (max_length + _63) >> np.uint64(6)
    for word in range(word_count):
        base = word * _WORD_STRIDE
        for lane in range(lane_count):
            state[base + _POSITIVE + lane], state[base + _NEGATIVE + lane], state[base + _SEEN + lane] = ~_0, _0, _0
    for lane in range(lane_count):
        state[_CARRY_POSITIVE + lane], state[_CARRY_NEGATIVE + lane] = _1, _0
    for i in range(max_length):
        queue_offset, seen_offset, overlap_count = i * lane_count, (i >> np.uint64(6)) * _WORD_STRIDE + _SEEN, _0
        for lane in range(lane_count):
            is_active = i < lengths[lane]
            entry = np.uint64(queue[queue_offset + lane]) if is_active else i
            queue[queue_offset + lane] = entry
            overlap_count += np.uint64(is_active & (entry <= i)) + ((state[seen_offset + lane] >> (i & _63)) & _1)
        max_rank_counts[i] += np.int64(overlap_count)
        for word in range(word_count):
            base = word * _WORD_STRIDE
            for lane in range(lane_count):
                # Names follow Myers (1999): p and m are the +1 and -1 deltas, v is vertical and h horizontal.
                entry = np.uint64(queue[queue_offset + lane])
                eq = np.uint64(entry >> np.uint64(6) == word) << (entry & _63)
                state[base + _SEEN + lane] |= eq
                pv, mv = state[base + _POSITIVE + lane], state[base + _NEGATIVE + lane]
                p_carry, m_carry = state[base + _CARRY_POSITIVE + lane], state[base + _CARRY_NEGATIVE + lane]
                xv = eq | mv
                eq |= m_carry
                xh = (((eq & pv) + pv) ^ pv) | eq
                ph, mh = mv | ~(xh | pv), pv & xh
                state[base + _WORD_STRIDE + _CARRY_POSITIVE + lane] = ph >> _63
                state[base + _WORD_STRIDE + _CARRY_NEGATIVE + lane] = mh >> _63
                ph, mh = (ph << _1) | p_carry, (mh << _1) | m_carry
                state[base + _POSITIVE + lane], state[base + _NEGATIVE + lane] = mh | ~(xv | ph), ph & xv
    for lane in range(lane_count):
        distances[lane] = max_length
    for word in range(word_count):
        base = word * _WORD_STRIDE
        mask = ~_0 >> (np.uint64(64) - min(max_length - word * np.uint64(64), np.uint64(64)))
        for lane in range(lane_count):
            pv, mv = state[base + _POSITIVE + lane], state[base + _NEGATIVE + lane]
            distances[lane] += np.int64(_count_set_bits(pv & mask) - _count_set_bits(mv & mask))


@kernel
def _build_point_tree(
    node_parents: Array,
    point_nodes: Array,
    first_point_indices: Array,
    source: int,
    first_target: int,
    target_count: int,
    parent: Array,
    child: Array,
    sibling: Array,
) -> None:
    """Link the points on the paths to the targets into a first-child, next-sibling tree.

    Of coincident points, a path passes through the first. `parent`, `child` and `sibling` are overwritten.
    """
    point_count, root = len(point_nodes), point_nodes[source]
    parent[:], child[:] = _NULL_INDEX, _NULL_INDEX
    parent[source], sibling[source] = source, _NULL_INDEX
    for target in range(first_target, first_target + target_count):
        point = np.uint32(target if target < point_count else target - point_count)
        while True:
            if parent[point] != _NULL_INDEX:
                break
            parent_node = node_parents[point_nodes[point]]
            parent_point = np.uint32(source) if parent_node == root else first_point_indices[parent_node]
            parent[point], sibling[point], child[parent_point] = parent_point, child[parent_point], point
            # If every point is a target the outer loop links all, and ascending would only cost branch mispredictions.
            if target_count == point_count:
                break
            point = parent_point


@kernel
def _traverse_preorder(
    source: int, child: Array, sibling: Array, preorder: Array, depths: Array
) -> tuple[int, np.int64]:
    """Write the descendants of `source` to `preorder`, and their `depths`. Return their count and maximum depth."""
    # A stack entry is depth << 32 | point.
    stack = np.empty(len(child) + 2, np.uint64)
    stack[0], stack_size = (_1 << _32) | np.uint64(child[source]), np.int64(child[source] != _NULL_INDEX)
    visited_count, max_depth = 0, _0
    while stack_size:
        stack_size -= 1
        point, depth = stack[stack_size] & _LOW_32_BITS, stack[stack_size] >> _32
        preorder[visited_count], depths[point] = point, depth
        visited_count, max_depth = visited_count + 1, max(max_depth, depth)
        stack[stack_size] = (depth << _32) | np.uint64(sibling[point])
        stack_size += sibling[point] != _NULL_INDEX
        stack[stack_size] = ((depth + _1) << _32) | np.uint64(child[point])
        stack_size += child[point] != _NULL_INDEX
    return visited_count, np.int64(max_depth)


@inline_kernel
def _update_sorted_path(
    path: Array, insertion_indices: Array, length: np.uint64, level: np.uint64, rank: np.uint32
) -> np.uint64:
    """Remove the points at `level` and deeper from a sorted path, and insert one. Return the first changed index.

    path : uint64, `length` ascending keys rank << 32 | level
    insertion_indices : for each level, the index at which its point was inserted
    """
    first_changed = level
    if length > level:
        for removed_level in range(level, length):
            first_changed = min(first_changed, np.uint64(insertion_indices[removed_level]))
        write_index = first_changed
        for i in range(first_changed, length):
            path[write_index] = path[i]
            write_index += np.uint64((path[i] & _LOW_32_BITS) < level)
    key, index = (np.uint64(rank) << _32) | level, level
    while index and path[index - _1] > key:
        path[index] = path[index - _1]
        index -= _1
    path[index], insertion_indices[level] = key, index
    return min(first_changed, index)


@kernel
def score_tree_paths(
    node_parents: Array,
    point_nodes: Array,
    first_point_indices: Array,
    source: int,
    data_ranks: Array,
    embedding_ranks: Array,
    first_target: int,
    target_count: int,
) -> tuple[Array, Array, Array, Array, Array]:
    """Score the paths from `source` to the points first_target, first_target + 1, ... (modulo n).

    node_parents : the shortest-path tree over the triangulation's nodes
    point_nodes, first_point_indices : the node of each point, and the point that represents each node

    Return the fields of a `PathTree`. O(n + sum of L + sum of L² / 64) time for path lengths L, and O(n) memory.
    """
    n = len(point_nodes)
    parent, child, sibling = np.empty(n, np.uint32), np.empty(n, np.uint32), np.empty(n, np.uint32)
    _build_point_tree(
        node_parents, point_nodes, first_point_indices, source, first_target, target_count, parent, child, sibling
    )
    preorder, path_lengths, edit_distances = np.empty(n, np.uint32), np.zeros(n, np.int32), np.full(n, -1, np.int32)
    visited_count, max_length = _traverse_preorder(source, child, sibling, preorder, path_lengths)

    sums = np.zeros((3, max_length + 1), np.int64)
    data_path, embedding_path = np.empty(max_length, np.uint64), np.empty(max_length, np.uint64)
    data_insertions, embedding_insertions = np.empty(max_length, np.uint32), np.empty(max_length, np.uint32)
    # For each level of the current path, its index in `embedding_path`.
    embedding_indices = np.empty(max_length, np.uint32)
    queue = np.empty(max_length * _LANE_COUNT, np.uint32)
    state = np.empty((max_length // 64 + 2) * 5 * _LANE_COUNT, np.uint64)
    lane_lengths, lane_targets = np.zeros(_LANE_COUNT, np.uint32), np.empty(_LANE_COUNT, np.uint32)
    lane_distances = np.empty(_LANE_COUNT, np.int64)
    length, queue_size = _0, _0
    for step in range(visited_count):
        point = preorder[step]
        level = np.uint64(path_lengths[point] - 1)
        _update_sorted_path(data_path, data_insertions, length, level, data_ranks[point])
        first_changed = _update_sorted_path(embedding_path, embedding_insertions, length, level, embedding_ranks[point])
        for i in range(first_changed, level + _1):
            embedding_indices[embedding_path[i] & _LOW_32_BITS] = i
        length = level + _1
        if first_target <= point < first_target + target_count or point + n < first_target + target_count:
            for i in range(length):
                queue[i * np.uint64(_LANE_COUNT) + queue_size] = embedding_indices[data_path[i] & _LOW_32_BITS]
            lane_lengths[queue_size], lane_targets[queue_size] = length, point
            queue_size += _1
        if queue_size == _LANE_COUNT or step == visited_count - 1:
            _score_queue(queue, lane_lengths, state, lane_distances, sums[2])
            for lane in range(queue_size):
                edit_distances[lane_targets[lane]] = lane_distances[lane]
                sums[0, lane_lengths[lane]] += 1
                sums[1, lane_lengths[lane]] += lane_distances[lane]
                lane_lengths[lane] = 0
            queue_size = _0
    return parent, path_lengths, edit_distances, preorder[:visited_count], sums


@kernel
def accumulate_edge_totals(
    parent: Array,
    preorder: Array,
    point_nodes: Array,
    indptr: Array,
    indices: Array,
    edge_indices: Array,
    target_values: Array,
    edge_totals: Array,
) -> None:
    """Add to each tree edge the values of all targets whose path crosses it, as a subtree sum.

    indptr, indices, edge_indices : the CSR arrays of the graph
    target_values : (n, 2), overwritten
    edge_totals : (edges, 2), added to
    """
    for point in preorder[::-1]:
        node, parent_node = point_nodes[point], point_nodes[parent[point]]
        for entry in range(indptr[node], indptr[node + 1]):
            if indices[entry] == parent_node:
                edge_totals[edge_indices[entry], 0] += target_values[point, 0]
                edge_totals[edge_indices[entry], 1] += target_values[point, 1]
        target_values[parent[point], 0] += target_values[point, 0]
        target_values[parent[point], 1] += target_values[point, 1]
