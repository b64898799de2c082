"""End-to-end latency of the command line and the dashboard."""

import os
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd
from playwright.sync_api import Page

import dimlens
from dimlens.benchmarks.driving import (
    DIMLENS_COMMAND,
    open_dashboard,
    run_command,
    upload_and_run,
    wait_until_drawn,
    wait_until_graded,
    wait_until_idle,
    wait_until_scored,
)
from dimlens.benchmarks.timing import (
    ResultRow,
    format_duration,
    measure_best_time,
    time_call,
    track_peak_memory,
)
from dimlens.benchmarks.workloads import load_images, make_clusters
from dimlens.core.inputs import read_objects
from dimlens.core.projections import DEFAULT_METHODS
from dimlens.core.workspace import get_workspace

PAGES = ("compare", "measures", "paths", "graph", "convergence", "gabriel", "explore")
_POINT_POSITION_SCRIPT = """(plot, row) => {
    const trace = plot._fullData.find(trace => trace.name === "points"), box = plot.getBoundingClientRect();
    const { xaxis, yaxis } = plot._fullLayout;
    return [box.x + xaxis._offset + xaxis.l2p(trace.x[row]), box.y + yaxis._offset + yaxis.l2p(trace.y[row])];
}"""


@contextmanager
def _create_scratch_directory() -> Iterator[Path]:
    """Yield a temporary directory that holds mnist.csv and the workspace, to which DIMLENS_HOME is set."""
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        os.environ["DIMLENS_HOME"] = str(directory / "workspace")
        data, labels = load_images("mnist_5k", 3000)
        pixels = pd.DataFrame((data * 255).round().astype(int)).add_prefix("pixel")
        pixels.assign(label=labels).to_csv(directory / "mnist.csv", index=False)
        yield directory


def benchmark_command_line() -> Iterator[ResultRow]:
    import_seconds = measure_best_time(partial(run_command, sys.executable, "-c", "import dimlens"))
    yield ResultRow("`import dimlens`", format_duration(import_seconds))
    help_seconds = measure_best_time(partial(run_command, *DIMLENS_COMMAND, "--help"))
    yield ResultRow("CLI: `dimlens --help`", format_duration(help_seconds))
    with _create_scratch_directory() as directory:
        run_score = partial(run_command, *DIMLENS_COMMAND, "score")
        yield ResultRow(
            "CLI: default maps, scores and verdict, 3,000 MNIST rows as CSV",
            format_duration(measure_best_time(partial(run_score, directory / "mnist.csv"))),
        )
        for row_count in (1_000, 100_000):
            data, points, labels = make_clusters(row_count)
            np.savez(directory / "table.npz", X=data, map=points, label=labels)
            yield ResultRow(
                f"CLI: scores and verdict of a given map, {row_count:,} x 50",
                format_duration(measure_best_time(partial(run_score, directory / "table.npz"))),
            )


@cache
def _measure_api_baseline() -> tuple[pd.DataFrame, float]:
    """Return a table of 3,500 rows, and the seconds that `dimlens.review` takes on it with compiled kernels."""
    data, _, labels = make_clusters(3_500)
    frame = pd.DataFrame(data).add_prefix("f").assign(label=labels)
    return frame, measure_best_time(lambda: dimlens.review(frame))


def _compare_with_api(description: str, elapsed_seconds: float, api_seconds: float) -> ResultRow:
    peer = f"API {format_duration(api_seconds)} ({elapsed_seconds / api_seconds:.2f} times)"
    return ResultRow(f"{description}, 3,500 x 50", format_duration(elapsed_seconds), peer)


def benchmark_cold_start() -> Iterator[ResultRow]:
    """Yield latencies with an empty numba cache, uploading the file as soon as the server responds."""
    frame, api_seconds = _measure_api_baseline()
    with (
        _create_scratch_directory() as directory,
        open_dashboard(NUMBA_CACHE_DIR=str(directory / "numba"), DIMLENS_WARM_UP="1") as session,
    ):
        page, base_url, _ = session
        frame.to_csv(directory / "table.csv", index=False)
        start = upload_and_run(page, base_url, directory / "table.csv").run
        wait_until_scored(page)
        yield _compare_with_api(
            "Nothing compiled: Run to the first scored map", time.perf_counter() - start, api_seconds
        )
        wait_until_graded(page, len(DEFAULT_METHODS) - 1)
        yield _compare_with_api(
            "Nothing compiled: to the verdict on all but UMAP", time.perf_counter() - start, api_seconds
        )
        wait_until_graded(page, len(DEFAULT_METHODS))
        yield ResultRow("Nothing compiled: to UMAP and its verdict", format_duration(time.perf_counter() - start))
    with (
        _create_scratch_directory() as directory,
        open_dashboard(NUMBA_CACHE_DIR=str(directory / "numba"), DIMLENS_WARM_UP="1") as session,
    ):
        page, base_url, _ = session
        page.goto(base_url)
        page.get_by_role("button", name="Hepta").click()
        drawn_seconds = time_call(lambda: wait_until_drawn(page, len(DEFAULT_METHODS)))[0]
        graded_seconds = drawn_seconds + time_call(partial(wait_until_graded, page, len(DEFAULT_METHODS)))[0]
        yield ResultRow(
            "Nothing compiled: a demo's six maps; their verdict",
            f"{format_duration(drawn_seconds)}; {format_duration(graded_seconds)}",
        )
    with tempfile.TemporaryDirectory() as cache_directory:
        yield ResultRow(
            "`dimlens warm`",
            format_duration(
                time_call(partial(run_command, *DIMLENS_COMMAND, "warm", NUMBA_CACHE_DIR=cache_directory))[0]
            ),
        )


def benchmark_csv_upload() -> Iterator[ResultRow]:
    with (
        _create_scratch_directory() as directory,
        open_dashboard(DIMLENS_WARM_UP="0") as (page, base_url, pid),
        track_peak_memory(pid) as peak_gb,
    ):
        start = upload_and_run(page, base_url, directory / "mnist.csv").run
        wait_until_scored(page)
        yield ResultRow(
            "Browser: Run to the first scored map, 3,000 MNIST rows as CSV",
            format_duration(time.perf_counter() - start),
        )
        wait_until_graded(page, len(DEFAULT_METHODS))
        page.locator(".dl-scores td", has_text="…").first.wait_for(state="detached")
        page.get_by_text("Path edit quality").first.wait_for()
        yield ResultRow(
            "Browser: Run to all default maps, scored exactly", format_duration(time.perf_counter() - start)
        )
        yield ResultRow("Its peak memory, server and jobs", f"{peak_gb[0]:.2f} GB")


def benchmark_dashboard_overhead() -> Iterator[ResultRow]:
    """Yield latencies on an idle server. Each is one run, because a page's first visit cannot be repeated."""
    frame, api_seconds = _measure_api_baseline()
    with _create_scratch_directory() as directory, open_dashboard(DIMLENS_WARM_UP="1") as (page, base_url, pid):
        frame.to_csv(directory / "table.csv", index=False)
        wait_until_idle(pid)
        start = upload_and_run(page, base_url, directory / "table.csv").run
        wait_until_scored(page)
        yield _compare_with_api("Browser: Run to the first scored map", time.perf_counter() - start, api_seconds)
        wait_until_graded(page, len(DEFAULT_METHODS))
        yield _compare_with_api("Browser: Run to all maps and the verdict", time.perf_counter() - start, api_seconds)
        for name, plot in (("graph", "#graph-histogram"), ("convergence", "#convergence-errors")):
            wait_until_idle(pid)
            start = time.perf_counter()
            page.locator(f"nav a[href^='/{name}']").click()
            page.locator(f"{plot} .main-svg").first.wait_for()
            yield ResultRow(
                f"Browser: first visit of /{name}, 3,500 x 50", format_duration(time.perf_counter() - start)
            )


def _wait_until_settled(page: Page) -> None:
    wait_until_drawn(page)
    page.wait_for_timeout(1500)
    page.wait_for_function("!document.querySelector('.job[data-state=busy]')")
    page.wait_for_timeout(500)


def _time_point_click(page: Page, row: int) -> float:
    """Click the point `row`, and return the seconds from the resulting request to the end of its response."""
    page.get_by_role("radiogroup").get_by_text("Source", exact=True).click()
    plot = page.locator(".dl-map .js-plotly-plot")
    page.mouse.move(*plot.evaluate(_POINT_POSITION_SCRIPT, row), steps=3)
    page.wait_for_function("plot => plot._hoverdata?.length", arg=plot.element_handle())
    with page.expect_request_finished(lambda request: "paths-plot.figure" in (request.post_data or "")) as request_info:
        page.mouse.down()
        page.mouse.up()
    _wait_until_settled(page)
    return request_info.value.timing["responseEnd"] / 1000


def benchmark_cached_pages() -> Iterator[ResultRow]:
    with _create_scratch_directory(), open_dashboard(DIMLENS_WARM_UP="0") as (page, base_url, _):
        for row_count in (10_000, 100_000):
            data, points, labels = make_clusters(row_count)
            dataset_id = get_workspace().add_dataset(read_objects(data, points, labels))
            durations = {}
            for name in PAGES:
                page.goto(f"{base_url}/{name}?data={dataset_id}")
                _wait_until_settled(page)

            def reopen_page(name: str) -> None:
                page.locator(".js-plotly-plot").evaluate_all("plots => plots.forEach(plot => plot.dataset.old = 1)")
                page.locator(f"nav a[href^='/{name}']").click()
                wait_until_drawn(page)
                # The browser displays a frame only after its GPU process has finished rendering.
                page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")

            for name in PAGES:
                durations[name] = time_call(partial(reopen_page, name))[0]
                _wait_until_settled(page)
            slowest_page = max(durations, key=durations.__getitem__)
            result = (
                f"{format_duration(median(durations.values()))}; "
                f"/{slowest_page} {format_duration(durations[slowest_page])}"
            )
            yield ResultRow(f"Browser: reopen a page, median and slowest, {row_count:,} rows", result)
            reopen_page("paths")
            _wait_until_settled(page)
            response_seconds = median(_time_point_click(page, row) for row in range(5))
            yield ResultRow(
                f"Browser: the server's answer to a click on a point, {row_count:,} rows",
                format_duration(response_seconds),
            )


BENCHMARK_GROUPS = (benchmark_command_line, benchmark_csv_upload, benchmark_dashboard_overhead, benchmark_cached_pages)
