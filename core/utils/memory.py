"""Checks of the available memory, and an LRU cache that is bounded in bytes."""

import sys
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
import psutil

from dimlens.core.errors import InputError
from dimlens.core.utils.formatting import format_byte_count

# Values grow, as when an embedding caches its triangulation, but measuring one takes far longer than a cache hit.
_MEASUREMENT_INTERVAL_SECONDS = 1.0
REDUCE_DATA_ADVICE = "Close other programs, or use fewer rows or columns, such as the first 50 principal components."
# Smaller allocations are not checked: querying the system would cost more than it could save.
_MIN_CHECKED_BYTES = 32 * 2**20
# The size of a long sequence is extrapolated from this many items.
_SAMPLE_ITEM_COUNT = 64
# A cache holds at least this multiple of its largest value, as a dataset, its space and embeddings must all fit.
_MIN_CAPACITY_RATIO = 4
_CGROUP_DIRECTORY = Path("/sys/fs/cgroup")


def get_available_memory() -> int:
    """Return the bytes that this process can still allocate under the machine's, the cgroup's and its own limits."""
    free_byte_counts = [psutil.virtual_memory().available]
    process = psutil.Process()
    if hasattr(process, "rlimit"):
        memory_info = process.memory_info()
        for resource, used_bytes in ((psutil.RLIMIT_AS, memory_info.vms), (psutil.RLIMIT_DATA, memory_info.data)):
            if (limit := process.rlimit(resource)[0]) != psutil.RLIM_INFINITY:
                free_byte_counts.append(limit - used_bytes)
    # Outside a container these files are missing, or say "max". The page cache is reclaimable, so is not counted.
    with suppress(OSError, ValueError, KeyError):
        cgroup_usage = dict(line.split() for line in (_CGROUP_DIRECTORY / "memory.stat").read_text().splitlines())
        free_byte_counts.append(int((_CGROUP_DIRECTORY / "memory.max").read_text()) - int(cgroup_usage["anon"]))
    return max(0, min(free_byte_counts))


def check_available_memory(required_bytes: float, operation: str, advice: str = REDUCE_DATA_ADVICE) -> None:
    """Raise InputError if `required_bytes` are not available. `operation` is its subject, as in "Reading this file"."""
    if required_bytes > _MIN_CHECKED_BYTES and required_bytes > (free_bytes := get_available_memory()):
        raise InputError(
            f"{operation} needs about {format_byte_count(required_bytes)} of memory, "
            f"and {format_byte_count(free_bytes)} is free. {advice}"
        )


def estimate_size_bytes(value: Any, seen_ids: set[int]) -> int:
    """Estimate the bytes that `value` keeps alive. Skip the objects in `seen_ids`, and add the others to it."""
    if id(value) in seen_ids or isinstance(value, type | FunctionType | ModuleType):
        return 0
    seen_ids.add(id(value))
    if isinstance(value, np.ndarray):
        if isinstance(value.base, np.ndarray):
            return estimate_size_bytes(value.base, seen_ids)
        return value.nbytes + (_estimate_items_size(value.flat, value.size, seen_ids) if value.dtype == object else 0)
    if hasattr(value, "memory_usage"):
        head = value.head(_SAMPLE_ITEM_COUNT)
        return int(np.sum(head.memory_usage(deep=True)) * len(value) / max(len(head), 1))
    if isinstance(value, list | tuple):
        return sys.getsizeof(value) + _estimate_items_size(value, len(value), seen_ids)
    attributes = value if isinstance(value, dict) else getattr(value, "__dict__", {})
    return sys.getsizeof(value) + sum(
        estimate_size_bytes(attribute, seen_ids) for attribute in list(attributes.values())
    )


def _estimate_items_size(items: Any, item_count: int, seen_ids: set[int]) -> int:
    sizes = [estimate_size_bytes(item, seen_ids) for item in islice(items, _SAMPLE_ITEM_COUNT)]
    return sum(sizes) * item_count // max(len(sizes), 1)


@dataclass
class _CacheEntry:
    lock: threading.Lock = field(default_factory=threading.Lock)
    value: Any = None
    size: int = 0
    measurement_time: float = -np.inf


class SizeBoundedLRUCache:
    """An LRU cache of `max_bytes`. Concurrent requests for a key share one call. None and errors are not cached."""

    def __init__(self, max_bytes: float = np.inf) -> None:
        self._max_bytes = max_bytes
        self._lock = threading.Lock()
        self._entries: OrderedDict[Hashable, _CacheEntry] = OrderedDict()

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle as an empty cache."""
        return SizeBoundedLRUCache, (self._max_bytes,)

    @property
    def size_bytes(self) -> int:
        with self._lock:
            return sum(entry.size for entry in self._entries.values())

    def get_or_compute[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        """Return the cached value of `key`, or else store and return the result of `compute()`."""
        with self._lock:
            entry = self._entries.setdefault(key, _CacheEntry())
        with entry.lock:
            if entry.value is None:
                entry.value = compute()
        with self._lock:
            self._entries.pop(key, None)
            if entry.value is not None:
                self._insert_and_evict(key, entry)
        return entry.value

    def _insert_and_evict(self, key: Hashable, entry: _CacheEntry) -> None:
        self._entries[key] = entry
        if self._max_bytes == np.inf or time.monotonic() < entry.measurement_time + _MEASUREMENT_INTERVAL_SECONDS:
            return
        other_values = (other_entry.value for other_entry in self._entries.values() if other_entry is not entry)
        entry.size = estimate_size_bytes(entry.value, {id(self), *map(id, other_values)})
        entry.measurement_time = time.monotonic()
        sizes = [entry.size for entry in self._entries.values()]
        excess_bytes = sum(sizes) - max(self._max_bytes, _MIN_CAPACITY_RATIO * max(sizes))
        while excess_bytes > 0:
            excess_bytes -= self._entries.popitem(last=False)[1].size

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()
