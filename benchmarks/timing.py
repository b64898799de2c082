"""Measurement of wall time and peak memory, and Markdown tables of the results."""

import multiprocessing
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import psutil


def time_call[R](call: Callable[[], R]) -> tuple[float, R]:
    """Return the wall time of `call` in seconds, and its result."""
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def measure_best_time(call: Callable[[], Any], max_run_count: int = 3, budget_seconds: float = 6) -> float:
    """Return the minimum wall time in seconds. Slow calls vary less, so no run starts after `budget_seconds`."""
    durations = [time_call(call)[0]]
    while len(durations) < max_run_count and sum(durations) < budget_seconds:
        durations.append(time_call(call)[0])
    return min(durations)


def run_in_subprocess[R](call: Callable[..., R], *arguments: Any) -> R:
    """Return the result of `call` from a new process, whose memory use is unaffected by earlier benchmarks."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(call, *arguments).result()


@contextmanager
def track_peak_memory(pid: int | None = None) -> Iterator[list[float]]:
    """Yield a list whose only element is the peak resident memory, in GB, of process `pid` and its descendants."""
    peak_gb, stop_event, root = [0.0], threading.Event(), psutil.Process(pid)

    def poll_memory() -> None:
        while not stop_event.wait(0.05):
            with suppress(psutil.Error):
                process_tree = [root, *root.children(recursive=True)]
                peak_gb[0] = max(peak_gb[0], sum(process.memory_info().rss for process in process_tree) / 1e9)

    polling_thread = threading.Thread(target=poll_memory)
    polling_thread.start()
    try:
        yield peak_gb
    finally:
        stop_event.set()
        polling_thread.join()


def format_duration(seconds: float) -> str:
    if seconds < 0.2:
        return f"{seconds * 1000:.0f} ms"
    return f"{seconds:.2f} s" if seconds < 10 else f"{seconds:.1f} s"


class ResultRow(NamedTuple):
    description: str
    result: str
    peer: str = ""


def compare_with_peer(description: str, own_seconds: float, peer_name: str, peer_seconds: float) -> ResultRow:
    peer = f"{peer_name} {format_duration(peer_seconds)} ({peer_seconds / own_seconds:.1f}x)"
    return ResultRow(description, format_duration(own_seconds), peer)


def format_markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return a Markdown table, printing each row as soon as `rows` yields it."""
    markdown_lines = []
    for cells in (header, ["---"] * len(header)):
        markdown_lines.append(f"| {' | '.join(cells)} |")
    for cells in rows:
        markdown_lines.append(f"| {' | '.join(cells)} |")
        print(markdown_lines[-1], flush=True)
    return "\n".join(markdown_lines)


def format_result_table(rows: Iterable[ResultRow]) -> str:
    return format_markdown_table(["Work", "dimlens", "Peer"], rows)
