"""The thread pool and the BLAS thread limit."""

import threading
from concurrent.futures import ThreadPoolExecutor

from dimlens.core.utils import parallel


def test_each_thread_in_turn_can_limit_blas():
    libraries = parallel._get_threadpool_controller().select(user_api="blas")

    @parallel.blas_thread_limiter.limit_to_one_thread()
    def get_thread_counts():
        return {library["num_threads"] for library in libraries.info()}

    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        assert first.submit(get_thread_counts).result() | second.submit(get_thread_counts).result() <= {1}


def test_items_keep_their_order_when_a_core_is_reserved_midway(monkeypatch):
    monkeypatch.setenv("DIMLENS_THREADS", "2")
    with parallel.reuse_thread_pool():
        results = parallel.map_in_threads(lambda item: (item, threading.current_thread()), range(20))
        first_result = next(results)
        with parallel.reserve_core():
            items, threads = zip(first_result, *results, strict=True)
    assert items == tuple(range(20))
    assert threads[0] is not threading.current_thread() and threads[-1] is threading.current_thread()
