"""The distances, orders and ranks of a block of sources. Each array is computed on first use and shared by passes."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from dimlens.core.distances import MetricSpace
from dimlens.core.distances.sorting import argsort_and_detect_ties, argsort_distances, shuffle_spurious_ties
from dimlens.core.utils import memory
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.jit import kernel

MAX_CACHE_BYTES = 1_500_000_000


class SupportsDistances(Protocol):
    def compute_distances(self, row_indices: Array) -> Array: ...


@kernel
def _invert_permutations(order: Array, ranks: Array) -> None:
    """Write the inverse of each row of the (b, n) `order` to `ranks`."""
    for s in range(len(order)):
        row, out = order[s], ranks[s]
        for r in range(len(row)):
            out[row[r]] = r


class DistanceBlock:
    """The distances, order and ranks from `row_indices` to all rows of one space, each (len(row_indices), n).

    data_block : for an embedding, the data's block of the same rows, which determines how ties are broken
    """

    def __init__(self, space: SupportsDistances, row_indices: Array, data_block: DistanceBlock | None = None) -> None:
        self._space, self.row_indices, self._data_block = space, row_indices, data_block
        # Arrays derived from this block, which several passes or embeddings share.
        self.cache: dict[str, Any] = {}

    def find_neighbors(self, k: int) -> Array:
        """Return the (len(row_indices), k) rows of rank 1 to k, by a partial sort unless ties need the full order."""
        if "order" not in vars(self):
            sorted_count = min(k + 2, self.distances.shape[1])
            order, is_tied = argsort_and_detect_ties(self.distances, self.row_indices, sorted_count)
            if self._data_block is None or not is_tied.any():
                return order[:, 1 : k + 1].copy()
        return self.order[:, 1 : k + 1].copy()

    @cached_property
    def distances(self) -> Array:
        return self._space.compute_distances(self.row_indices)

    @cached_property
    def order(self) -> Array:
        """order[s, r] is the row that has rank r from source s. Rank 0 is the source itself."""
        order, is_tied = argsort_and_detect_ties(self.distances, self.row_indices)
        data = self._data_block
        if data is not None and is_tied.any():
            shuffle_spurious_ties(order, is_tied, data.order, data.ranks, data.distances)
        return order

    @cached_property
    def ranks(self) -> Array:
        """ranks[s, j] is the rank of row j from source s."""
        ranks = np.empty_like(self.order)
        _invert_permutations(self.order, ranks)
        return ranks


class _DistanceRowCache:
    """A per-source cache of the distances and orders of one space. It grows up to `max_bytes`, and never evicts."""

    def __init__(self, max_bytes: int) -> None:
        self._free_bytes, self._lock = max_bytes, threading.Lock()
        self._entries: dict[tuple[str, int], Array] = {}

    def get_or_compute(self, array_name: str, row_indices: Array, compute: Callable[[Array], Array]) -> Array:
        """Return the (len(row_indices), n) array. `compute` receives the positions in `row_indices` of cache misses."""
        keys = [(array_name, row) for row in row_indices.tolist()]
        entries = {key: self._entries[key] for key in keys if key in self._entries}
        missing_positions = [position for position, key in enumerate(keys) if key not in entries]
        if missing_positions:
            computed_rows = compute(np.array(missing_positions))
            new_entries = {keys[position]: row for position, row in zip(missing_positions, computed_rows, strict=True)}
            with self._lock:
                if computed_rows.nbytes <= self._free_bytes:
                    self._free_bytes -= computed_rows.nbytes
                    self._entries.update(new_entries)
            if not entries:
                return computed_rows
            entries |= new_entries
        return np.stack([entries[key] for key in keys])


class _CachedDistanceBlock(DistanceBlock):
    def __init__(self, space: MetricSpace, row_indices: Array, row_cache: _DistanceRowCache) -> None:
        super().__init__(space, row_indices)
        self._row_cache = row_cache

    @cached_property
    def distances(self) -> Array:
        return self._row_cache.get_or_compute(
            "distances",
            self.row_indices,
            lambda miss_positions: self._space.compute_distances(self.row_indices[miss_positions]),
        )

    @cached_property
    def order(self) -> Array:
        return self._row_cache.get_or_compute(
            "order",
            self.row_indices,
            lambda miss_positions: argsort_distances(self.distances[miss_positions], self.row_indices[miss_positions]),
        )


# Not an attribute of MetricSpace, which is pickled for Dask workers.
_row_caches: dict[MetricSpace, _DistanceRowCache] = {}


@contextmanager
def cache_reference_distances(space: MetricSpace, max_bytes: int = MAX_CACHE_BYTES) -> Iterator[None]:
    """Share the distances and orders of `space` among embeddings that are scored sequentially inside the block.

    The cache holds at most `max_bytes`, and at most a quarter of the available memory. Other rows are recomputed.
    """
    row_cache = _DistanceRowCache(min(max_bytes, memory.get_available_memory() // 4))
    is_outermost = _row_caches.setdefault(space, row_cache) is row_cache
    try:
        yield
    finally:
        if is_outermost:
            del _row_caches[space]


def build_reference_block(space: MetricSpace, row_indices: Array) -> DistanceBlock:
    """Return the block of `row_indices` in `space`. Inside `cache_reference_distances`, the block uses that cache."""
    row_cache = _row_caches.get(space)
    if row_cache is None:
        return DistanceBlock(space, row_indices)
    return _CachedDistanceBlock(space, row_indices, row_cache)


@dataclass(frozen=True)
class SourceBlock:
    """The input of `SourcePass.scan`: canonical source indices, and their distances in both spaces."""

    row_indices: Array
    data: DistanceBlock
    embedding: DistanceBlock
