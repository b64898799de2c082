"""A stable row-wise argsort of distances that is robust to rounding, and the tie-breaking rule for embeddings.

A distance and its column index are packed into one integer key, because NumPy sorts integers with SIMD instructions.
"""

import numpy as np

from dimlens.core.utils.arrays import Array
from dimlens.core.utils.jit import inline_kernel, kernel

# The number of keys that are sorted together, small enough to fit in the CPU cache.
_CHUNK_KEY_COUNT = 2**16
# At these column counts a 32-bit key has enough precision to sort almost correctly, at twice the speed.
_KEY32_COLUMN_COUNTS = range(256, 2**14 + 1)
# The low mantissa bits that ranks ignore. About nine decimal digits remain, so rounding errors do not break ties.
_IGNORED_BIT_COUNT = 20
# Mixing uint64 with a signed literal would give float64 in numba.
_1, _32 = np.uint64(1), np.uint64(32)


def count_index_bits(column_count: int) -> int:
    """Return the number of low bits of a 64-bit key that hold the column index."""
    return max(_IGNORED_BIT_COUNT, (column_count - 1).bit_length())


def round_to_rank_precision(distances: Array) -> Array:
    """Return float64 `distances` rounded to the precision of ranks, so that tied distances compare equal."""
    unit = _1 << np.uint64(_IGNORED_BIT_COUNT)
    return ((distances.view(np.uint64) + (unit >> _1)) & ~(unit - _1)).view(np.float64)


@inline_kernel
def _round_bits(bits: np.uint64, index_bits: np.uint64) -> np.uint64:
    """Return the bit pattern of a non-negative float64, with its low `index_bits` rounded off and offset to be > 0."""
    unit = _1 << index_bits
    return (bits + unit + (unit >> _1)) & ~(unit - _1) & np.uint64(2**63 - 1)


@kernel
def _pack_keys64(bits: Array, index_bits: np.uint64, self_indices: Array, keys: Array) -> None:
    """Write (b, n) uint64 `keys`: the rounded distance above the column index. Column self_indices[s] sorts first."""
    for s in range(len(bits)):
        row, out = bits[s], keys[s]
        for j in range(len(row)):
            out[j] = _round_bits(row[j], index_bits) | np.uint64(j)
        if len(self_indices):
            out[self_indices[s]] = self_indices[s]


@kernel
def _unpack_keys64(keys: Array, index_bits: np.uint64, order: Array, is_tied: Array) -> None:
    """Write the column indices of the sorted `keys` to `order`, and the ranks that tie with the next to `is_tied`."""
    index_mask = (_1 << index_bits) - _1
    for s in range(len(keys)):
        row, out, ties = keys[s], order[s], is_tied[s]
        for r in range(len(row)):
            out[r] = row[r] & index_mask
        for r in range(np.uint64(len(row) - 1)):
            ties[r] = (row[r] ^ row[r + _1]) <= index_mask


@kernel
def _pack_keys32(bits: Array, index_bits: np.uint64, shift: np.uint32, self_indices: Array, keys: Array) -> None:
    """Write uint32 `keys`: the distance, quantized relative to the row's maximum, above `shift` column index bits."""
    for s in range(len(bits)):
        row, out = bits[s], keys[s]
        max_bits = _1
        for j in range(len(row)):
            max_bits = max(max_bits, _round_bits(row[j], index_bits))
        max_distance = np.uint64(max_bits).view(np.float64)
        scale = (2.0 ** (32 - shift) - 2) / max_distance if 1e-200 < max_distance < np.inf else 0.0
        for j in range(len(row)):
            level = np.uint64(_round_bits(row[j], index_bits)).view(np.float64) * scale
            out[j] = (np.uint32(np.int32(level if level > 0 else 0.0) + 1) << shift) | np.uint32(j)
        if len(self_indices):
            out[self_indices[s]] = self_indices[s]


@kernel
def _unpack_keys32(
    keys: Array, bits: Array, index_bits: np.uint64, shift: np.uint32, order: Array, is_tied: Array
) -> bool:
    """Write `order` and `is_tied` from sorted uint32 `keys`, resolving quantization collisions by insertion sort.

    Return False, with incomplete output, if a row needs more moves than it has columns.
    """
    n, index_mask = np.uint64(keys.shape[1]), np.uint32((1 << shift) - 1)
    collision_ranks = np.empty(n, np.uint32)
    for s in range(len(keys)):
        key_row, row, out = keys[s], bits[s], order[s]
        for r in range(n):
            out[r] = key_row[r] & index_mask
        collision_count = move_count = np.uint64(0)
        for r in range(_1, n):
            collision_ranks[collision_count] = r
            collision_count += np.uint64((key_row[r] ^ key_row[r - _1]) <= index_mask)
        for i in range(collision_count):
            # The first swap has a probability of one half, so it is branchless.
            rank = np.uint64(collision_ranks[i])
            previous, current = out[rank - _1], out[rank]
            distance = _round_bits(row[current], index_bits)
            should_swap = _round_bits(row[previous], index_bits) > distance
            out[rank - _1] = current if should_swap else previous
            out[rank] = previous if should_swap else current
            rank -= _1
            while rank and _round_bits(row[out[rank - _1]], index_bits) > distance:
                out[rank - _1], out[rank] = current, out[rank - _1]
                rank, move_count = rank - _1, move_count + _1
            if move_count > n:
                return False
        for i in range(collision_count):
            rank = np.uint64(collision_ranks[i])
            previous_distance = _round_bits(row[out[rank - _1]], index_bits)
            is_tied[s, rank - _1] = previous_distance == _round_bits(row[out[rank]], index_bits)
    return True


def argsort_distances(distances: Array, self_indices: Array | None = None, neighbor_count: int | None = None) -> Array:
    """Return each row's column indices by ascending distance, with ties in index order, as uint32 (b, columns).

    self_indices : (b,) the column that comes first in each row, regardless of its distance
    neighbor_count : return only this many columns, by a faster partial sort; None returns all n
    """
    return argsort_and_detect_ties(distances, self_indices, neighbor_count)[0]


def argsort_and_detect_ties(
    distances: Array, self_indices: Array | None = None, neighbor_count: int | None = None
) -> tuple[Array, Array]:
    """Return `argsort_distances`, and a mask of its entries that tie with the next one. `self_indices` never tie."""
    row_count, column_count = distances.shape
    bits = distances.view(np.uint64)
    self_indices = np.array([] if self_indices is None else self_indices, np.int64)
    index_bits, shift = np.uint64(count_index_bits(column_count)), np.uint32((column_count - 1).bit_length())
    step = max(1, _CHUNK_KEY_COUNT // column_count)
    uses_keys32 = column_count in _KEY32_COLUMN_COUNTS and not neighbor_count
    order = np.empty((row_count, neighbor_count or column_count), np.uint32)
    is_tied = np.zeros(order.shape, bool)
    scratch = np.empty((min(step, row_count), column_count), np.uint64)
    for start in range(0, row_count, step):
        chunk, keys = slice(start, start + step), scratch[: row_count - start]
        if uses_keys32:
            keys32 = keys.ravel().view(np.uint32)[: keys.size].reshape(keys.shape)
            _pack_keys32(bits[chunk], index_bits, shift, self_indices[chunk], keys32)
            keys32.sort(axis=1)
            uses_keys32 = _unpack_keys32(keys32, bits[chunk], index_bits, shift, order[chunk], is_tied[chunk])
        if not uses_keys32:
            _pack_keys64(bits[chunk], index_bits, self_indices[chunk], keys)
            if neighbor_count:
                keys.partition(neighbor_count - 1, axis=1)
                keys = keys[:, :neighbor_count].copy()
            keys.sort(axis=1)
            _unpack_keys64(keys, index_bits, order[chunk], is_tied[chunk])
    return order, is_tied


def select_nearest_candidates(candidates: Array, distances: Array, neighbor_count: int) -> tuple[Array, Array]:
    """Return the `neighbor_count` nearest (b, m) `candidates` per row and their distances, ties in index order."""
    index_order = np.argsort(candidates, axis=1)
    distance_order = argsort_distances(np.take_along_axis(distances, index_order, 1))[:, :neighbor_count]
    selected_columns = np.take_along_axis(index_order, distance_order, 1)
    return np.take_along_axis(candidates, selected_columns, 1), np.take_along_axis(distances, selected_columns, 1)


@inline_kernel
def _is_complete_tie_group(members: Array, order: Array, ranks: Array, bits: Array, index_bits: np.uint64) -> bool:
    """Return whether the ascending columns `members`, and no others, are tied in one row of distances."""
    start = np.int64(ranks[members[0]])
    stop, distance = start + len(members), _round_bits(bits[members[0]], index_bits)
    for column in members:
        if _round_bits(bits[column], index_bits) != distance:
            return False
    is_previous_tied = start > 1 and _round_bits(bits[order[start - 1]], index_bits) == distance
    return not (is_previous_tied or (stop < len(order) and _round_bits(bits[order[stop]], index_bits) == distance))


@inline_kernel
def _shuffle_members(members: Array, state: np.uint64) -> None:
    """Shuffle in place by Fisher-Yates, drawing from Knuth's linear congruential generator with an xorshift step."""
    for i in range(len(members) - 1, 0, -1):
        for _ in range(2):
            state = (state ^ (state >> _32)) * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        j = ((state >> _32) * np.uint64(i + 1)) >> _32
        members[i], members[j] = members[j], members[i]


@kernel
def _shuffle_tie_groups(
    order: Array, is_tied: Array, data_order: Array, data_ranks: Array, data_bits: Array, index_bits: np.uint64
) -> None:
    """Implement `shuffle_spurious_ties`. A group's seed is its source and its first member."""
    for s in range(len(order)):
        columns, ties, start = order[s], is_tied[s], 0
        for last in range(len(columns)):
            if ties[last]:
                continue
            if last > start:
                group = columns[start : last + 1]
                if not _is_complete_tie_group(group, data_order[s], data_ranks[s], data_bits[s], index_bits):
                    _shuffle_members(group, (np.uint64(columns[0]) << _32) | np.uint64(group[0]))
            start = last + 1


def shuffle_spurious_ties(
    order: Array, is_tied: Array, data_order: Array, data_ranks: Array, data_distances: Array
) -> None:
    """Shuffle each tie group in an embedding's (b, n) `order` in place, unless the data has the identical group.

    The data's ties are in index order too, so unshuffled ties would agree with the data by construction. A group that
    both spaces have stays in index order, so that a perfect embedding reproduces the data's ranks.
    """
    index_bits = np.uint64(count_index_bits(order.shape[1]))
    _shuffle_tie_groups(order, is_tied, data_order, data_ranks, data_distances.view(np.uint64), index_bits)
