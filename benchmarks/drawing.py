"""The time that the browser takes to draw a zoom and a new color on an embedding of a million points."""

import os
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from playwright.sync_api import Page

from dimlens.benchmarks.driving import BUSY_SELECTOR, open_dashboard, wait_until_drawn, wait_until_idle
from dimlens.benchmarks.timing import format_duration, format_markdown_table, time_call
from dimlens.components.figures.scatter import to_plot_coordinates
from dimlens.components.layout.page import MAX_MARKER_COUNT
from dimlens.core.dataset import Dataset
from dimlens.core.settings import Settings
from dimlens.core.utils.arrays import Array
from dimlens.core.workspace import get_workspace

ROW_COUNT = 1_000_000
CLASS_COUNT, RARE_CLASS_SIZE = 30, 50
ROUTES = {
    "Compare": "/compare?",
    "Explore": "/explore?",
    "Graph": "/graph?",
    "Paths": "/paths?point=100&",
    "Gabriel": "/gabriel?",
}
HEADER = ["Page", "Zoom, to an image", "Zoom, to every point", "New colour", "New colour while zoomed"]
_PLOT_SELECTOR = ".dl-map .js-plotly-plot"
_POLL_MS = 30
_GET_META_SCRIPT = "plot => plot.data.find(trace => trace.name === 'points').meta"
# True once the plot has drawn another layer or view than `previous`, which has the rows in view if it is zoomed.
_IS_UPDATED_SCRIPT = f"""([selector, previous, isZoomed]) => {{
    const plot = document.querySelector(selector), meta = ({_GET_META_SCRIPT})(plot);
    const isNew = meta.layerKey !== previous.layerKey || meta.viewId !== previous.viewId;
    return isNew && isZoomed === Boolean(meta.viewId?.includes("bounds")) && !plot.matches(".dash-graph--pending");
}}"""
# The browser displays a frame only after its GPU process has finished rendering.
_WAIT_FOR_FRAME_SCRIPT = "new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))"
_ZOOM_SCRIPT = """(plot, [x, y, radius]) => {
    const [width, height] = dimlensPlotly.getViewport(plot).size, yRadius = radius * height / width;
    Plotly.relayout(plot, {"xaxis.range": [x - radius, x + radius], "yaxis.range": [y - yRadius, y + yRadius]});
}"""


def make_dataset() -> Dataset:
    """Return Gaussian clusters, one of them rare, whose embedding is the first two of their four features."""
    rng = np.random.default_rng(0)
    classes = rng.integers(1, CLASS_COUNT, size=ROW_COUNT)
    classes[:RARE_CLASS_SIZE] = 0
    values = rng.normal(0, 12, (CLASS_COUNT, 4))[classes] + rng.normal(size=(ROW_COUNT, 4))
    metadata = pd.DataFrame({"type": np.char.add("type ", classes.astype(str)).astype(object)})
    ids, embeddings = np.arange(ROW_COUNT).astype(str).astype(object), {"map": values[:, :2].copy()}
    feature_names = ["pc0", "pc1", "pc2", "pc3"]
    return Dataset("million", values, feature_names, ids, embeddings=embeddings, metadata=metadata, label_column="type")


def _find_radius(xy: Array, center: Array, aspect_ratio: float, point_count: int) -> float:
    """Return half the width of the view around `center` that holds `point_count` points."""
    distances = (np.abs(xy - center) * [1, aspect_ratio]).max(axis=1)
    return float(np.partition(distances, point_count)[point_count])


def time_interactions(page: Page, xy: Array, server_pid: int) -> list[float]:
    """Return the seconds from each action of HEADER to the frame that shows its result, on the page that is open."""
    plot = page.locator(_PLOT_SELECTOR).first
    wait_until_drawn(page)
    page.locator(BUSY_SELECTOR).first.wait_for(state="detached")
    wait_until_idle(server_pid)
    plot.hover()

    def time_update(action: partial[None], is_zoomed: bool) -> float:
        previous_meta = plot.evaluate(_GET_META_SCRIPT)

        def run_action() -> None:
            action()
            page.wait_for_function(_IS_UPDATED_SCRIPT, arg=[_PLOT_SELECTOR, previous_meta, is_zoomed], polling=_POLL_MS)
            page.evaluate(_WAIT_FOR_FRAME_SCRIPT)

        return time_call(run_action)[0]

    def time_zoom(point_count: int) -> float:
        width, height = plot.evaluate("plot => dimlensPlotly.getViewport(plot).size")
        view = [*xy[-1].tolist(), _find_radius(xy, xy[-1], width / height, point_count)]
        return time_update(partial(plot.evaluate, _ZOOM_SCRIPT, view), True)

    def time_coloring(feature_name: str, is_zoomed: bool) -> float:
        page.locator("input[id$=-colour]").click()
        option = page.get_by_role("option", name=feature_name, exact=True)
        option.hover()
        return time_update(partial(option.dispatch_event, "click"), is_zoomed)

    coloring_seconds = time_coloring("pc2", False)
    # The second zoom is the slowest kind, with almost as many markers as a plot can have.
    zoom_seconds = [time_zoom(len(xy) // 2), time_zoom(int(0.95 * MAX_MARKER_COUNT))]
    return [*zoom_seconds, coloring_seconds, time_coloring("pc3", True)]


def _iter_table_rows(dataset_id: str, xy: Array) -> Iterator[list[str]]:
    with open_dashboard(DIMLENS_WARM_UP="0") as (page, base_url, server_pid):
        for title, route in ROUTES.items():
            page.goto(f"{base_url}{route}data={dataset_id}")
            yield [title, *map(format_duration, time_interactions(page, xy, server_pid))]


def benchmark_drawing() -> str:
    """Return a table of single runs, as the server caches a color that it has drawn."""
    with tempfile.TemporaryDirectory() as directory:
        os.environ["DIMLENS_HOME"] = directory
        dataset = make_dataset()
        dataset_id = get_workspace().add_dataset(dataset)
        # The scores are not timed, so they get few sources.
        get_workspace().edit_analysis(dataset_id, lambda analysis: replace(analysis, settings=Settings(sources=32)))
        return format_markdown_table(
            HEADER, _iter_table_rows(dataset_id, to_plot_coordinates(dataset.embeddings["map"]))
        )
