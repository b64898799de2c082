"""The time from the choice of a target on the Paths page to its trajectory on the screen."""

import tempfile
from functools import partial
from pathlib import Path
from statistics import median

from playwright.sync_api import Page

from dimlens.benchmarks.driving import open_dashboard, wait_until_drawn, wait_until_idle
from dimlens.benchmarks.timing import format_duration, time_call
from dimlens.benchmarks.workloads import make_clusters
from dimlens.core.inputs import read_objects
from dimlens.core.workspace import Workspace

ROW_COUNTS = (10_000, 100_000)
TARGET_ROWS = range(1, 8)
_HAS_ROUTE_SCRIPT = """id => {
    const plot = document.querySelector("#paths-plot .js-plotly-plot");
    return plot._fullLayout.annotations.some(label => label.text === id) && !!document.querySelector(".dl-trajectory");
}"""


def _choose_target(page: Page, row: int) -> None:
    """Submit the typed id of `row`, which sets the same store as a click, and wait for its routes."""
    page.get_by_role("textbox", name="Target").press("Enter")
    page.wait_for_function(_HAS_ROUTE_SCRIPT, arg=str(row), polling=20)
    page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")


def build_latency_table() -> str:
    """Return the Markdown table of docs/trajectories.md. Most routes cross several clusters."""
    lines = ["| Rows x 50 columns | Median | Slowest |", "|---|---|---|"]
    with (
        tempfile.TemporaryDirectory() as directory,
        open_dashboard(DIMLENS_HOME=directory, DIMLENS_WARM_UP="0") as (page, base_url, pid),
    ):
        for row_count in ROW_COUNTS:
            dataset_id = Workspace(Path(directory)).add_dataset(read_objects(*make_clusters(row_count)))
            page.goto(f"{base_url}/paths?data={dataset_id}&point=0")
            wait_until_drawn(page)
            page.locator("#paths-curve").wait_for()
            wait_until_idle(pid)
            durations = []
            for row in TARGET_ROWS:
                page.get_by_role("textbox", name="Target").fill(str(row))
                durations.append(time_call(partial(_choose_target, page, row))[0])
            lines.append(
                f"| {row_count:,} | {format_duration(median(durations))} | {format_duration(max(durations))} |"
            )
    return "\n".join(lines)
