"""A thread that runs tasks one at a time while the calling thread does other work."""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from typing import Self

from dimlens.core.utils.parallel import blas_thread_limiter, reserve_core
from dimlens.core.utils.progress import ProgressCallback, ignore_progress

_POLL_INTERVAL_SECONDS = 0.1

type BackgroundTask = Callable[[ProgressCallback], object]


class BackgroundThread:
    """A context manager. On exit it drops the pending tasks, and stops the running one at its next progress report.

    From `submit` to `wait_until_idle`, BLAS is limited to one thread in the whole process. The calling thread holds
    that limit, because threadpoolctl lets only the thread that set a limit restore it.
    """

    def __init__(self) -> None:
        self._executor = ThreadPoolExecutor(1, "dimlens-background")
        self._futures: deque[Future[object]] = deque()
        self._stop_event = threading.Event()
        self._blas_limits = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._stop_event.set()
        self._executor.shutdown(cancel_futures=True)
        self._blas_limits.close()

    def submit(self, task: BackgroundTask) -> None:
        self._blas_limits.enter_context(blas_thread_limiter.limit_to_one_thread())
        self._futures.append(self._executor.submit(reserve_core()(task), self._raise_if_stopped))

    def wait_until_idle(self, progress: ProgressCallback = ignore_progress) -> None:
        """Block until every submitted task has ended, and raise the first exception. `progress` runs in this thread."""
        task_count = len(self._futures)
        while self._futures:
            progress(1 - len(self._futures) / task_count)
            if wait([self._futures[0]], _POLL_INTERVAL_SECONDS).done:
                self._futures.popleft().result()
        self._blas_limits.close()

    def _raise_if_stopped(self, fraction: float) -> None:
        if self._stop_event.is_set():
            raise CancelledError
