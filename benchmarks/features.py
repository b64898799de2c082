"""Time each user task on one embedding through Python, the CLI and the browser, to find the slowest interface."""

import os
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
from playwright.sync_api import Page

import dimlens
from dimlens.benchmarks.driving import (
    BUSY_SELECTOR,
    DIMLENS_COMMAND,
    open_dashboard,
    run_command,
    upload_and_run,
    wait_until_graded,
    wait_until_idle,
)
from dimlens.benchmarks.timing import format_duration, format_markdown_table, time_call
from dimlens.benchmarks.workloads import make_atlas, make_counts

# Pairs of title and callable. A task may depend on earlier ones.
Tasks = Iterator[tuple[str, Callable[[], object]]]
# Above this size, tasks that compute new embeddings are timed once, as `improve`. A sweep is up to five of them.
_MAX_TUNING_ROWS = 20_000
# For each view of the dashboard, its URL and the selector of the last result that it draws.
_VIEWS = {
    "Measures": ("measures?", "#measures-trade .js-plotly-plot"),
    "Audit": ("explore?tab=audit", "#audit-about h3"),
    "Pairs": ("explore?tab=pairs", "#pairs-plot .heatmaplayer image"),
    "Points, with a colour and a record": ("explore?colour=feature:g7&point=3", "#points-worst .dl-item"),
    "Stretch": ("explore?tab=stretch", "#stretch-curves .legendtext"),
    "Graph": ("graph?point=3", "#graph-histogram .barlayer .trace"),
    "Paths, with a trajectory": ("paths?point=3&target=4", ".dl-trajectory"),
    "Gabriel": ("gabriel?point=3", "#gabriel-inspector .dl-stat"),
    "Convergence": ("convergence?", "#convergence-errors .scatterlayer .trace"),
}


def _make_count_anndata(row_count: int) -> anndata.AnnData:
    counts, labels = make_counts(row_count, 12_000)
    obs = pd.DataFrame({"cell_type": pd.Categorical(labels)}, [f"cell{i}" for i in range(row_count)])
    adata = anndata.AnnData(counts, obs)
    adata.obsm["X_umap"] = dimlens.project(adata, "umap")
    return adata


def _iter_inputs() -> Iterator[tuple[str, anndata.AnnData]]:
    for row_count in (1_000, 20_000, 500_000):
        yield f"{row_count:,} x 50", make_atlas(row_count)
    yield "20,000 x 12,000 counts", _make_count_anndata(20_000)


def _iter_python_tasks(path: Path) -> Tasks:
    adata, reviews = anndata.read_h5ad(path), []
    class_codes = adata.obs["cell_type"].cat.codes.to_numpy()
    first_class, second_class = (class_codes == code for code in np.argsort(np.bincount(class_codes))[-2:])
    yield "verdict and audit", lambda: reviews.append(dimlens.review(adata))
    review = reviews[0]
    (name,) = review.maps
    yield "the other default scores", lambda: review.report
    yield "colour by a column", partial(review.plot, name, "g7")
    yield "a point's neighbours", partial(review.neighbours, name, 3)
    yield "scores of each class", partial(review.classes, name)
    yield "scores of a region", partial(review.region, first_class)
    yield "what sets a class apart", partial(review.differences, first_class)
    yield "gap between two classes", partial(review.gap, name, first_class, second_class)
    yield "separation of all classes", review.get_separation_table
    yield "trajectory", partial(review.trace_trajectory, name, 3, 4)
    yield "stretch", partial(review.deformation, name)
    yield "Gabriel graph", partial(review.graph, name, "gabriel")
    yield "per-point CSV", review.per_point_csv
    yield "report", partial(dimlens.write_report, review, path.with_suffix(".html"))
    yield "annotate", partial(review.annotate, adata)
    if "X_pca" in adata.obsm:
        yield "verdict on 10 components", partial(dimlens.review, adata.X, adata.obsm["X_pca"][:, :10])
    yield "improve", partial(review.improve, name)
    if adata.n_obs <= _MAX_TUNING_ROWS:
        yield "sweep of two settings", partial(dimlens.sweep, adata, "tsne", "perplexity", [10, 30])


def _iter_cli_tasks(path: Path, row_count: int) -> Tasks:
    """Yield the CLI tasks. Each reads the file again and also computes the verdict and all default scores."""
    run_score = partial(run_command, *DIMLENS_COMMAND, "score", path)
    yield "verdict and scores", run_score
    outputs = "--report", path.with_suffix(".html"), "--annotated", path.with_name("annotated.h5ad")
    outputs_and_tests = *outputs, "--separation", "--trajectory", "cell3", "cell4"
    yield "with report, annotated copy, separation and trajectory", partial(run_score, *outputs_and_tests)
    if row_count <= _MAX_TUNING_ROWS:
        yield "with improve and a sweep", partial(run_score, "--improve", "umap", "--sweep", "tsne:perplexity=10,30")


def _iter_browser_tasks(page: Page, base_url: str, path: Path, row_count: int, server_pid: int) -> Tasks:
    def visit_page(link: str, selector: str) -> None:
        page.goto(f"{base_url}/{link}&data={dataset_id}")
        page.locator(selector).first.wait_for(state="attached")
        page.locator(BUSY_SELECTOR).first.wait_for(state="detached")

    def open_verdict() -> None:
        upload_and_run(page, base_url, path)
        wait_until_graded(page, 1)

    def improve_embedding() -> None:
        page.goto(f"{base_url}/explore?tab=improve&data={dataset_id}")
        page.get_by_role("button", name="Improve my map").click()
        page.get_by_role("button", name="Keep").wait_for()

    yield "from the Data page to the verdict", open_verdict
    dataset_id = page.evaluate("new URLSearchParams(location.search).get('data')")
    wait_until_idle(server_pid)
    for title, (link, selector) in _VIEWS.items():
        yield title, partial(visit_page, link, selector)
        wait_until_idle(server_pid)
    for kind in ("report.html", "annotated.h5ad"):
        link = f"{base_url}/download/{dataset_id}/{kind}"
        yield f"download {kind}", partial(page.request.get, link, fail_on_status_code=True, timeout=0)
    if row_count <= _MAX_TUNING_ROWS:
        yield "improve", improve_embedding
        sweep_link = "explore?tab=sweep&sweep=tsne:perplexity:10,30"
        yield "sweep of two settings", partial(visit_page, sweep_link, ".dl-trials .dl-grade")


def benchmark_features() -> str:
    durations_by_task: dict[str, dict[str, str]] = {}
    titles = []
    with tempfile.TemporaryDirectory() as directory:
        os.environ["DIMLENS_HOME"] = str(Path(directory) / "workspace")
        path = Path(directory) / "cells.h5ad"
        with open_dashboard(DIMLENS_WARM_UP="1") as (page, base_url, pid):
            for title, adata in _iter_inputs():
                titles.append(title)
                adata.var_names = [f"g{column}" for column in range(adata.n_vars)]
                adata.write_h5ad(path)
                tasks_by_interface = {
                    "Python": _iter_python_tasks(path),
                    "CLI": _iter_cli_tasks(path, adata.n_obs),
                    "Browser": _iter_browser_tasks(page, base_url, path, adata.n_obs, pid),
                }
                for interface, tasks in tasks_by_interface.items():
                    wait_until_idle(pid)
                    for task_title, call in tasks:
                        durations = durations_by_task.setdefault(f"{interface}: {task_title}", {})
                        durations[title] = format_duration(time_call(call)[0])
    return format_markdown_table(
        ["Task, for one given map", *titles],
        ([task, *(durations.get(title, "") for title in titles)] for task, durations in durations_by_task.items()),
    )
