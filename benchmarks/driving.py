"""Run the CLI or the dashboard in a subprocess, and wait for results to appear in the browser."""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import psutil
from playwright.sync_api import Page, sync_playwright

DIMLENS_COMMAND = [sys.executable, "-m", "dimlens.cli"]
BUSY_SELECTOR = ".dl-loading, .dl-page .job, [data-dash-is-loading=true]"
_BROWSER_COMMANDS = ("chromium-headless-shell", "chromium")
_BROWSER_ARGUMENTS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]
_TIMEOUT_SECONDS = 300
_POLL_MS = 100  # polling on every animation frame would take CPU time from the server
_IS_GRADED_SCRIPT = """count => [...document.querySelectorAll('.dl-verdict .islands .dl-grade')].filter(
    grade => grade.textContent !== 'Not tested').length >= count"""
_IS_DRAWN_SCRIPT = """count => [...document.querySelectorAll(".dl-map .js-plotly-plot:not([data-old])")].filter(plot =>
    plot._fullData?.some(trace => trace.name === "points") && !plot.classList.contains("dash-graph--pending")
).length >= count"""


class StartTimes(NamedTuple):
    """The `time.perf_counter` values at which a file was dropped, and at which Run was pressed."""

    drop: float
    run: float


def run_command(*arguments: Any, **environment: str) -> None:
    subprocess.run(list(map(str, arguments)), check=True, capture_output=True, env=os.environ | environment)


@contextmanager
def open_dashboard(**environment: str) -> Iterator[tuple[Page, str, int]]:
    """Start a server, and yield an authenticated browser page, the server's base URL and its process id."""
    arguments = [*DIMLENS_COMMAND, "serve", "--port", "0", "--no-browser"]
    with (
        subprocess.Popen(
            arguments, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True, env=os.environ | environment
        ) as server,
        sync_playwright() as playwright,
    ):
        assert server.stdout
        executable_path = next(filter(None, map(shutil.which, _BROWSER_COMMANDS)), None)
        try:
            browser = playwright.chromium.launch(executable_path=executable_path, args=_BROWSER_ARGUMENTS)
            page = browser.new_page(viewport={"width": 1280, "height": 720})
            page.set_default_timeout(1000 * _TIMEOUT_SECONDS)
            login_url = server.stdout.readline().split()[-1]
            # Stores the cookie without loading the page's assets, so that a first visit is still uncached.
            page.request.get(login_url, fail_on_status_code=True)
            yield page, login_url.partition("/?")[0], server.pid
        finally:
            server.terminate()


def upload_and_run(page: Page, base_url: str, file: Path) -> StartTimes:
    page.goto(base_url, wait_until="networkidle")
    with page.expect_file_chooser() as chooser:
        page.locator(".drop-zone").press("Enter")
    drop_time = time.perf_counter()
    chooser.value.set_files(file)
    page.get_by_role("button", name="Run", exact=True).click()
    return StartTimes(drop_time, time.perf_counter())


def wait_until_scored(page: Page) -> None:
    wait_until_drawn(page)
    page.get_by_text("Trustworthiness").first.wait_for()


def wait_until_graded(page: Page, embedding_count: int) -> None:
    wait_until_drawn(page, embedding_count)
    page.wait_for_function(_IS_GRADED_SCRIPT, arg=embedding_count, polling=_POLL_MS)


def wait_until_idle(pid: int) -> None:
    def get_cpu_seconds() -> float:
        server = psutil.Process(pid)
        return sum(sum(process.cpu_times()[:2]) for process in (server, *server.children(recursive=True)))

    previous_seconds = -1.0
    while (current_seconds := get_cpu_seconds()) - previous_seconds > 0.1:
        previous_seconds = current_seconds
        time.sleep(2)


def wait_until_warm(home: Path, pid: int) -> None:
    """Block until the first start of a server on the workspace `home` has compiled and preloaded its code."""
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    while not any(home.glob("*/warm-*")):
        if time.monotonic() > deadline:
            raise TimeoutError(f"The server's warm-up did not end within {_TIMEOUT_SECONDS} s.")
        time.sleep(_POLL_MS / 1000)
    wait_until_idle(pid)


def wait_until_drawn(page: Page, embedding_count: int = 1) -> None:
    page.wait_for_function(_IS_DRAWN_SCRIPT, arg=embedding_count, polling=_POLL_MS)
