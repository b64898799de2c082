"""An ordered, bounded parallel map over threads, and the BLAS thread limit that it needs."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import NamedTuple

import numpy as np
from threadpoolctl import ThreadpoolController

# Just below the 32 MiB up to which glibc adjusts its mmap threshold.
_MMAP_THRESHOLD_BYTES = 31 * 2**20
_PENDING_TASKS_PER_THREAD = 2
_thread_state = threading.local()
_reserved_threads: set[threading.Thread] = set()


class _ThreadPool(NamedTuple):
    executor: ThreadPoolExecutor
    thread_count: int


def get_thread_count() -> int:
    """Return $DIMLENS_THREADS, or else the number of CPUs that this process may use."""
    from joblib import cpu_count

    return max(1, int(os.environ.get("DIMLENS_THREADS") or cpu_count()))


class _BlasThreadLimiter:
    """Limits BLAS to one thread while any pool runs. The limit is process-wide, so it is reference-counted."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._reference_count = 0
        self._limits = ExitStack()

    @contextmanager
    def limit_to_one_thread(self) -> Iterator[None]:
        with self._lock:
            if self._reference_count == 0:
                # Unless a limit is used as a context manager, threadpoolctl ignores all later ones of other threads.
                self._limits.enter_context(_get_threadpool_controller().limit(limits=1, user_api="blas"))
            self._reference_count += 1
        try:
            yield
        finally:
            with self._lock:
                self._reference_count -= 1
                if self._reference_count == 0:
                    self._limits.close()


@cache
def _get_threadpool_controller() -> ThreadpoolController:
    return ThreadpoolController()


blas_thread_limiter = _BlasThreadLimiter()


@cache
def _raise_mmap_threshold() -> None:
    """Make glibc reuse freed blocks. If it returns them to the system, the page faults cost more than filling them.

    After an allocation of this size is freed, glibc retains up to twice as much. The array's pages are never touched.
    """
    np.empty(_MMAP_THRESHOLD_BYTES, np.uint8)


@contextmanager
def _open_thread_pool() -> Iterator[_ThreadPool]:
    """Yield the pool that `reuse_thread_pool` has set for this thread, or else a new one."""
    if pool := getattr(_thread_state, "pool", None):
        yield pool
        return
    _raise_mmap_threshold()
    thread_count = get_thread_count()
    with blas_thread_limiter.limit_to_one_thread(), ThreadPoolExecutor(thread_count) as executor:
        yield _ThreadPool(executor, thread_count)


@contextmanager
def reuse_thread_pool() -> Iterator[None]:
    """Let this thread's calls of `map_in_threads` share one pool, whose start costs as much as a solver's step."""
    previous_pool = getattr(_thread_state, "pool", None)
    with _open_thread_pool() as _thread_state.pool:
        try:
            yield
        finally:
            _thread_state.pool = previous_pool


@contextmanager
def reserve_core() -> Iterator[None]:
    """Tell `map_in_threads` that this thread occupies a core beside the main work."""
    _reserved_threads.add(threading.current_thread())
    try:
        yield
    finally:
        _reserved_threads.discard(threading.current_thread())


def map_in_threads[T, R](function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Yield `function(item)` in order. Few tasks are pending at a time, so memory is bounded and cancellation fast."""
    pending_futures: deque[Future[R]] = deque()
    with _open_thread_pool() as (executor, thread_count):
        try:
            for item in items:
                # If no other core is free, handing the item to another thread would only add latency.
                is_serial = thread_count <= 1 + len(_reserved_threads)
                while len(pending_futures) > (0 if is_serial else _PENDING_TASKS_PER_THREAD * thread_count):
                    yield pending_futures.popleft().result()
                if is_serial:
                    yield function(item)
                else:
                    pending_futures.append(executor.submit(function, item))
            while pending_futures:
                yield pending_futures.popleft().result()
        finally:
            for future in pending_futures:
                future.cancel()
