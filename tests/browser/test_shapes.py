"""Every page and tab renders its result, with no server or console error, for datasets of edge-case shapes."""

import numpy as np
import pandas as pd
import pytest
from helpers import make_scored_analysis
from playwright.sync_api import expect

from dimlens.core.dataset import Dataset
from dimlens.core.diagnostics.changes import compute_changes
from dimlens.core.diagnostics.convergence import compute_convergence
from dimlens.core.diagnostics.deformation import DEFAULT_STRETCH_FACTOR, run_deformation_test
from dimlens.core.diagnostics.inspector import (
    compute_class_adjacency,
    compute_coranking_matrix,
    compute_edge_quality,
    compute_shepard_histogram,
)
from dimlens.core.diagnostics.permutation_test import run_permutation_test
from dimlens.core.diagnostics.separation import compute_group_separations, resolve_groups
from dimlens.core.settings import Settings
from dimlens.core.tuning.refinement import refine_embedding
from dimlens.core.tuning.sweep import run_sweep
from dimlens.core.tuning.sweep_grids import validate_grid
from dimlens.core.workspace import get_workspace

CLUSTER_COUNT, FEATURE_COUNT = 6, 5
LONG_NAME = "L2/3 intratelencephalic glutamatergic neuron of the primary visual cortex, subtype {}"
# Pairs of rows are sampled above 2,000 rows. `sources` makes every other score an estimate too.
SHAPES = {
    "150 classes, one map, estimates": {"row_count": 2100, "class_count": 150, "sources": 64},
    "one class, twelve maps": {"row_count": 90, "class_count": 1, "embedding_count": 12},
    "no label, a 3-D map": {"row_count": 90, "class_count": 0, "dimension_count": 3},
}
# By path or tab: the query, and an element that only the page's result has.
VIEWS = {
    "compare": ("point=0", ".dl-scores"),
    "measures": ("", "#measures-pairs .heatmaplayer image"),
    "graph": ("point=0", "#graph-histogram .barlayer .trace"),
    "paths": ("point=0&target=1", "#paths-curve .scatterlayer .trace"),
    "gabriel": ("point=0", "#gabriel-inspector .dl-stat"),
    "convergence": ("", "#convergence-errors .scatterlayer .trace"),
    "audit": ("", "#audit-about h3"),
    "pairs": ("groups=islands", "#pairs-plot .heatmaplayer image"),
    "points": ("point=0", "#points-worst .dl-item"),
    "regions": ("", "#regions-inspector :is(.dl-table, .dl-empty)"),
    "improve": ("", "#improve-maps .dl-advice"),
    "sweep": ("sweep=isomap:n_neighbors:5,10", ".dl-trials .dl-tile"),
    "stretch": ("", "#stretch-curves .legendtext"),
    "changes": ("", "#changes-inspector .dl-moved-list"),
}
BUSY_SELECTOR = ".dl-loading, .dl-page .job, [data-dash-is-loading=true], .dash-graph--pending"
ERROR_SELECTOR = ".mantine-Notification-root, .dl-failed, .job[data-state=stopped], .job-message:not(:empty)"
# True once the result is drawn, or an error is shown. A plot that still has its placeholder text is not drawn.
IS_SETTLED = """([result, busy, errors]) => {
    const isDrawn = (plot) => plot._fullLayout && !plot.layout.annotations?.some(({ text }) => text === "Drawing…");
    const graphs = [...document.querySelectorAll(".dash-graph")].map((graph) => graph.querySelector(".js-plotly-plot"));
    const isComplete = document.querySelector(result) && !document.querySelector(busy);
    return Boolean(document.querySelector(errors) || (isComplete && graphs.every((plot) => plot && isDrawn(plot))));
}"""
GET_POINT_COUNTS = """plots => plots.flatMap((plot) => plot._fullData).filter(({ name }) => name === "points")
    .map(({ x }) => x.length)"""
GET_CLIPPED_LABELS = """labels => labels.filter((label) => {
    const [inner, outer] = [label, label.closest(".js-plotly-plot")].map((node) => node.getBoundingClientRect());
    return inner.left < outer.left || inner.right > outer.right || inner.top < outer.top || inner.bottom > outer.bottom;
}).map((label) => label.textContent)"""


def make_dataset(row_count, class_count, embedding_count=1, dimension_count=2):
    """Return separate clusters with noisy embeddings. Row 0, which has a long id, is at the right edge of each."""
    rng, rows = np.random.default_rng(class_count), np.arange(row_count)
    angles = 2 * np.pi * (rows % CLUSTER_COUNT) / CLUSTER_COUNT
    values = rng.normal(size=(row_count, FEATURE_COUNT))
    values[:, :2] += 15 * np.column_stack([np.cos(angles), np.sin(angles)])
    values[0, 0] = values[:, 0].max() + 1
    embeddings = {
        f"map {index}": values[:, :dimension_count] + rng.normal(0, 0.1, (row_count, dimension_count))
        for index in range(embedding_count)
    }
    labels = {"type": [LONG_NAME.format(row % class_count) for row in rows]} if class_count else {}
    return Dataset(
        name="shapes",
        values=values,
        feature_names=[f"feature {index}" for index in range(FEATURE_COUNT)],
        ids=np.array([f"AAACCTGAGCGATAGC-sample-{row}" for row in rows], object),
        metadata=pd.DataFrame(labels),
        label_column="type" if class_count else None,
        embeddings=embeddings,
    )


def compute_results(analysis):
    """Cache the pages' results for the first embedding, which is faster here than in the server's workers."""
    key = analysis.embeddings.get_ready_keys()[0]
    analysis.compute_scores(analysis.embeddings.get_ready_keys(), "all")
    for task in (
        compute_changes,
        compute_edge_quality,
        compute_class_adjacency,
        compute_coranking_matrix,
        compute_shepard_histogram,
        refine_embedding,
    ):
        analysis.get_or_compute(task, embedding_key=key)
    analysis.get_or_compute(compute_group_separations, **resolve_groups(analysis, "map 0").arguments)
    analysis.get_or_compute(run_permutation_test, embedding_key=None)
    analysis.get_or_compute(compute_convergence, embedding_key=key, sources=None, alpha=analysis.settings.alpha)
    analysis.get_or_compute(run_deformation_test, embedding_key=key, factor=DEFAULT_STRETCH_FACTOR)
    analysis.get_or_compute(
        run_sweep, method="isomap", grid=validate_grid("isomap", {"n_neighbors": [5, 10]}), fixed={}
    )
    get_workspace().save_task_requests(analysis.dataset_id, improve=key)


def get_inapplicable_views(analysis):
    """Return the views that must show the reason why they have no result."""
    is_planar = analysis.embeddings.get_points(analysis.embeddings.get_ready_keys()[0]).shape[1] == 2
    if not is_planar:
        return {"graph", "paths", "gabriel", "convergence", "improve"}
    return set() if analysis.label else {"gabriel"}


def open_view(page, url):
    """Navigate `page` to `url` on the client side, without reloading Dash and Plotly."""
    previous_page = page.locator(".dl-page").element_handle()
    page.evaluate("url => dimlens.navigateTo(url)", url)
    page.wait_for_function("previous => !previous.isConnected", arg=previous_page)


@pytest.mark.parametrize(
    "shape", [pytest.param(shape, marks=pytest.mark.slow if "twelve" in shape else ()) for shape in SHAPES]
)
def test_every_page_draws_its_result(page, server, shape):
    options = dict(SHAPES[shape])
    settings = Settings(sources=options.pop("sources", "auto"))
    analysis = make_scored_analysis(make_dataset(**options), settings=settings)
    assert bool(analysis.get_report()["map 0"]["r_nx"].estimate) == ("estimates" in shape)
    compute_results(analysis)
    server_errors = []
    page.on("response", lambda response: response.status >= 500 and server_errors.append(response.url))

    page.goto(f"{server.url}/?data={analysis.dataset_id}")
    expect(page.locator(".dl-page")).to_contain_text(analysis.name)
    paths = page.locator(".shell-nav a").evaluate_all("links => links.map((link) => link.pathname.slice(1))")
    inapplicable = get_inapplicable_views(analysis)
    for view, (query, result_selector) in VIEWS.items():
        path = f"/explore?tab={view}&" if view not in paths else f"/{view}?"
        open_view(page, f"{path}data={analysis.dataset_id}&map={analysis.embeddings.get_ready_keys()[0]}&{query}")
        result_selector = ".dl-empty:has(p)" if view in inapplicable else result_selector
        page.wait_for_function(IS_SETTLED, arg=[result_selector, BUSY_SELECTOR, ERROR_SELECTOR], polling=100)
        assert page.locator(ERROR_SELECTOR).all_inner_texts() == [], view
        point_counts = page.locator(".js-plotly-plot").evaluate_all(GET_POINT_COUNTS)
        assert view in {*inapplicable, "pairs"} or (point_counts and all(point_counts)), view
        assert page.locator(".annotation-text").evaluate_all(GET_CLIPPED_LABELS) == [], view
        assert server_errors == [], view
    # The last view is the only one that lists every tab of Explore. A new page or tab needs an entry in VIEWS.
    tabs = page.locator(".dl-tabs a").all_text_contents()
    assert {*paths, *map(str.lower, tabs)} - {"", "explore"} == set(VIEWS)
