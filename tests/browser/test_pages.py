"""The six result pages, in Chromium."""

import base64
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from browser_actions import (
    DOUBLE_CLICK_MILLISECONDS,
    POINT_TRACE,
    click_point,
    get_query,
    get_stat,
    hover_point,
    open_page,
    select_color,
    select_option,
    wait_for_plot,
    wait_until_idle,
)
from helpers import make_scored_analysis
from playwright.sync_api import expect
from plotly.utils import image_array_to_data_uri

from dimlens import evaluate
from dimlens.components.figures.scatter import MAX_SVG_POINT_COUNT
from dimlens.components.figures.text import format_number
from dimlens.core import inputs
from dimlens.core.dataset import Dataset
from dimlens.core.demos import DEMOS
from dimlens.core.diagnostics.convergence import compute_convergence
from dimlens.core.diagnostics.inspector import (
    EmbeddingInspector,
    compute_class_adjacency,
    compute_coranking_matrix,
    compute_edge_quality,
    compute_shepard_histogram,
)
from dimlens.core.measures import MEASURES
from dimlens.core.measures.gabriel import compute_relative_improvement
from dimlens.core.settings import Settings
from dimlens.core.trajectories import TrajectoryRequest
from dimlens.core.workspace import get_workspace

PAGE_NAMES = ("compare", "measures", "paths", "graph", "convergence", "gabriel")
MARKUP = "<a href='x'><b>%{x}</b></a>"
ARE_IMAGES_LOADED = "images => images.length && images.every((image) => image.naturalWidth === 6)"


def sort_rows_by_isolation(points):
    """Return row indices by descending nearest-neighbor distance, so that a click on the first is unambiguous."""
    distances = np.linalg.norm(points[:, None] - points, axis=2)
    return np.argsort(-np.sort(distances, axis=1)[:, 1]).tolist()


def compute_page_results(analysis, keys):
    """Compute the pages' results in this process, which is faster than a server job for each."""
    for key in keys:
        for task in (
            compute_edge_quality,
            compute_class_adjacency,
            compute_coranking_matrix,
            compute_shepard_histogram,
        ):
            analysis.get_or_compute(task, embedding_key=key)
        analysis.get_or_compute(compute_convergence, embedding_key=key, sources=None, alpha=analysis.settings.alpha)
    return analysis


def make_dataset(name, values, embeddings, labels=None, ids=None):
    ids = np.array(ids or [f"p{row}" for row in range(len(values))], object)
    label_fields = {} if labels is None else {"metadata": pd.DataFrame({"kind": labels}), "label_column": "kind"}
    return Dataset(
        name, values, [f"x{index}" for index in range(values.shape[1])], ids, embeddings=embeddings, **label_fields
    )


@pytest.fixture(scope="module")
def hepta(demo):
    return compute_page_results(demo, demo.embeddings.names)


def test_every_page_shows_the_results_of_an_uploaded_csv(page, server, tmp_path):
    demo = DEMOS["hepta"].load()
    table = pd.DataFrame(demo.values[::2], columns=["a", "b", "c"]).assign(
        kind=[f"k{label}" for label in demo.get_labels()[::2]]
    )
    table.to_csv(tmp_path / "journey.csv", index=False)
    page.goto(server.url)
    with page.expect_file_chooser() as chooser:
        page.locator(".drop-zone").click()
    chooser.value.set_files(tmp_path / "journey.csv")
    for title in ("Isomap", "t-SNE", "Balanced", "UMAP"):
        page.locator(".form-chips").get_by_text(title, exact=True).click()
    page.get_by_role("button", name="Run", exact=True).click()
    page.wait_for_url("**/compare?*")
    analysis = get_workspace().open_analysis(get_query(page)["data"])
    key, other_key = analysis.embeddings.names
    page.goto(f"{server.url}/compare?data={analysis.dataset_id}&map={key}")

    wait_for_plot(page, 1)
    expect(page.locator("#compare-auc_rnx .legendtext")).to_have_count(2)
    scores = analysis.get_scores(key)
    expect(page.locator(".dl-scores")).to_contain_text(format_number(scores["trustworthiness"].value))

    open_page(page, "paths")
    source, *other_rows = sort_rows_by_isolation(analysis.embeddings.get_points(key))
    paths = EmbeddingInspector(analysis.get_context(key)).paths_from(source)
    target = next(row for row in other_rows if paths.length[row] >= 3)
    click_point(page, source)
    expect(get_stat(page, "Longest")).to_have_text(str(paths.length.max()))
    click_point(page, target)
    expect(get_stat(page, "Edits d")).to_have_text(str(paths.edit_distance[target]))
    expect(page.locator(".dl-edit:not(.dl-keep)")).to_have_count(int(paths.edit_distance[target]))
    trajectory = TrajectoryRequest(key, int(source), int(target)).get_trajectory(analysis)
    expect(page.locator(".dl-trajectory .dl-grade")).to_have_text(trajectory.grade.capitalize())
    expect(page.locator(".dl-trajectory .dl-finding")).to_have_count(len(trajectory.breaks))
    page.get_by_role("radiogroup").get_by_text("Tree", exact=True).click()
    expect(page.locator(".dl-trajectory")).to_have_count(0)
    page.get_by_role("slider", name="Longest path shown").press("ArrowLeft")
    expect(page.locator("#paths-hint")).to_contain_text(f"Paths of 1 to {paths.length.max() - 1} points")

    open_page(page, "graph")
    expect(get_stat(page, "Local quality")).to_have_text(format_number(scores["path_edit"].per_point[source]))

    open_page(page, "convergence")
    expect(page.locator("#convergence-hint")).to_contain_text("32 of 106 points")
    page.get_by_role("slider", name="Sources so far").press("ArrowRight")
    expect(page.locator("#convergence-hint")).to_contain_text("48 of 106 points")
    page.wait_for_function("plot => plot._fullData[1].x.length === 48", arg=wait_for_plot(page).element_handle())

    open_page(page, "gabriel")
    expect(get_stat(page, "GCE")).to_have_text(format_number(scores["gce"].value))
    improvement = compute_relative_improvement(analysis.get_scores(other_key)["gce"].value, scores["gce"].value)
    expect(page.locator("#gabriel-bars .bartext")).to_have_text(format_number(improvement))

    select_color(page, "b", "b")
    expect(page).to_have_url(re.compile("colour="))
    open_page(page, "measures")
    expect(page.locator(".dl-pick")).to_have_count(len(MEASURES))
    wait_until_idle(page)
    expect(page.locator("#measures-key")).to_contain_text("coloured by b")
    expect(page.locator("#measures-pairs .heatmaplayer image")).to_have_count(2)
    expect(page.locator("#measures-trade .legendtext")).to_have_count(2)
    page.get_by_role("button", name=MEASURES["lcmc"].title, exact=True).press("Enter")
    expect(page.locator("#measures-curve")).to_contain_text("LCMC(K)")
    expect(page.locator("#measures-key")).to_contain_text(MEASURES["lcmc"].title)
    assert get_query(page)["measure"] == "lcmc"


def test_the_url_restores_the_view(page, server, hepta):
    page.goto(f"{server.url}/paths?data={hepta.dataset_id}")
    select_option(page, "Map", "tsne")
    for label, text in (("Source", "5"), ("Target", "no such id"), ("Target", "150")):
        page.get_by_role("textbox", name=label).fill(text)
        page.get_by_role("textbox", name=label).press("Enter")
        expect(page.get_by_text("No point has this id or text.")).to_have_count(int(" " in text))
    page.get_by_text("Edits", exact=True).click()
    expect(page.get_by_role("heading", name="Path to 150")).to_be_visible()
    expect(page.locator(".dl-trajectory .dl-grade")).to_have_text("False")
    page.get_by_role("radiogroup").get_by_text("Tree", exact=True).click()
    expect(page.locator(".dl-trajectory")).to_have_count(0)
    page.get_by_role("slider", name="Shortest path shown").press("ArrowRight")
    expect(page.locator("#paths-hint")).to_contain_text("Paths of 2 to")
    inspector = page.locator("#paths-inspector .dl-stats").all_inner_texts()

    page.reload()
    expect(page.locator("#paths-curve")).to_contain_text("worse than random")
    expect(page.locator("#paths-title")).to_have_text("tsne")
    expect(page.locator("#paths-hint")).to_contain_text("Paths of 2 to")
    expect(wait_for_plot(page).locator(".annotation")).to_have_text(["5", "150"])
    assert page.locator("#paths-inspector .dl-stats").all_inner_texts() == inspector

    open_page(page, "gabriel")
    select_option(page, "Baseline", "tsne")
    expect(page.get_by_role("heading", name="Against tsne")).to_be_visible()
    page.reload()
    for heading in ("Against tsne", "Point 5", "tsne"):
        expect(page.get_by_role("heading", name=heading, exact=True)).to_be_visible()

    page.goto(f"{server.url}/paths?data={hepta.dataset_id}&map=gone&point=9999&target=-1&lengths=x&view=a&view=b")
    expect(page.get_by_role("heading", name="Choose a source")).to_be_visible()
    expect(page.locator("#paths-title")).to_have_text("tsne")
    expect(page.get_by_text("The link named a map that is not here.")).to_be_visible()


def test_plots_share_hover_click_and_lasso(page, server, hepta):
    page.goto(f"{server.url}/compare?data={hepta.dataset_id}")
    wait_until_idle(page)
    second_plot = wait_for_plot(page, 1)
    row = sort_rows_by_isolation(hepta.embeddings.get_points(next(iter(hepta.embeddings.names))))[0]
    first_plot = hover_point(page, row)
    expect(first_plot.locator(".hovertext")).to_contain_text(f"{row}label: {hepta.labels[row]}")
    ring_box = page.locator(".dl-echo").bounding_box()
    click_point(page, row)
    mark = second_plot.locator(".scatterlayer .trace").last.locator(".point")
    expect(mark).to_have_count(1)
    mark_box = mark.bounding_box()
    for start, size in (("x", "width"), ("y", "height")):
        assert ring_box[start] + ring_box[size] / 2 == pytest.approx(mark_box[start] + mark_box[size] / 2, abs=1.5)

    box = first_plot.bounding_box()
    corners = [(box["x"] + x * box["width"], box["y"] + y * box["height"]) for x, y in
               ((0.05, 0.1), (0.5, 0.1), (0.5, 0.9), (0.05, 0.9))]  # fmt: skip
    page.mouse.move(*corners[0])
    page.mouse.down()
    for corner in corners[1:]:
        page.mouse.move(*corner, steps=3)
    page.mouse.up()
    get_selected_points = f"plot => {POINT_TRACE}.selectedpoints"
    page.wait_for_function(get_selected_points, arg=second_plot.element_handle())
    assert 0 < len(second_plot.evaluate(get_selected_points)) < hepta.dataset.row_count
    assert sorted(second_plot.evaluate(get_selected_points)) == sorted(first_plot.evaluate(get_selected_points))
    page.wait_for_timeout(DOUBLE_CLICK_MILLISECONDS)
    page.mouse.dblclick(*corners[0])
    page.wait_for_function(f"plot => !{POINT_TRACE}.selectedpoints", arg=second_plot.element_handle())


def test_markup_in_ids_labels_and_names_stays_text(page, server):
    values = np.random.default_rng(1).normal(size=(20, 3))
    embeddings = {MARKUP: values[:, :2], "plain": values[:, 1:]}
    analysis = make_scored_analysis(
        make_dataset(MARKUP, values, embeddings, [MARKUP, "b"] * 10, [MARKUP, *map(str, range(19))])
    )
    compute_page_results(analysis, analysis.embeddings.names)
    page.goto(f"{server.url}/compare?data={analysis.dataset_id}&point=0")
    expect(page.locator("#compare-auc_rnx .legendtext").first).to_contain_text(MARKUP[:20])
    expect(hover_point(page, 0).locator(".hovertext")).to_have_text(f"{MARKUP}label: {MARKUP}")
    for name in PAGE_NAMES:
        open_page(page, name)
        wait_until_idle(page)
        expect(page.locator(".dl-page")).to_contain_text(MARKUP)
        expect(page.locator("svg a, a[href=x]")).to_have_count(0)


@pytest.mark.slow
def test_pages_render_degenerate_embeddings(page, server):
    values = np.random.default_rng(2).normal(size=(30, 3))
    embeddings = {
        "solid": values,
        "line": values[:, [0, 0]],
        "stacked": values[:, :2].round(),
        "dot": np.zeros((30, 2)),
    }
    labels = [None if row % 5 == 0 else f"class {row}" for row in range(30)]
    analysis = make_scored_analysis(make_dataset("awkward", values, embeddings, labels))
    compute_page_results(analysis, analysis.embeddings.names)
    page.goto(f"{server.url}/compare?data={analysis.dataset_id}&point=1")
    expect(page.locator("#compare-key")).to_contain_text(re.compile("class 29.*unlabelled.*first two axes"))
    open_page(page, "measures")
    wait_until_idle(page)
    expect(page.locator(".dl-skipped").filter(has_text="2-D map").first).to_be_visible()
    for name in PAGE_NAMES[2:]:
        key = analysis.embeddings.get_key("solid")
        page.goto(f"{server.url}/{name}?data={analysis.dataset_id}&map={key}&point=1&target=2")
        expect(page.locator(".dl-inspector")).to_contain_text("2-D map")
        for title in list(embeddings)[1:]:
            select_option(page, "Map", title)
            expect(page.locator(f"#{name}-title")).to_have_text(title)
            wait_until_idle(page)


@pytest.mark.slow
def test_pages_render_seven_rows_without_labels(page, server):
    values = np.random.default_rng(3).normal(size=(7, 3))
    analysis = make_scored_analysis(make_dataset("seven", values, {"only": values[:, :2]}))
    compute_page_results(analysis, analysis.embeddings.names)
    page.goto(f"{server.url}/compare?data={analysis.dataset_id}&point=0")
    for name in PAGE_NAMES:
        open_page(page, name)
        wait_until_idle(page)
    expect(page.locator(".dl-inspector")).to_contain_text("Choose a label column")


@pytest.mark.slow
def test_grid_paginates_at_the_webgl_limit_and_an_estimate_can_be_refined(page, server):
    values = np.random.default_rng(4).normal(size=(700, 11))
    analysis = make_scored_analysis(
        make_dataset("many", values, {f"map {index}": values[:, index : index + 2] for index in range(10)}),
        settings=Settings(sources=32),
    )
    page.goto(f"{server.url}/compare?data={analysis.dataset_id}&map={analysis.embeddings.get_key('map 0')}")
    wait_for_plot(page, 7)
    expect(page.locator(".dl-tile")).to_have_count(8)
    count_live_contexts = "all => all.filter((canvas) => !canvas.__data__.regl._gl.isContextLost()).length"
    assert page.locator(".gl-canvas-context").evaluate_all(count_live_contexts) == 8
    expect(page.locator(".dl-scores")).to_contain_text("≈")
    page.locator("#compare-sheet").get_by_role("button", name="2").click()
    expect(page.locator(".dl-tile figcaption")).to_have_text(["map 8", "map 9"])
    wait_for_plot(page, 1)

    open_page(page, "convergence")
    expect(get_stat(page, "Reference")).to_contain_text("≈")
    select_option(page, "Reference", "Exact: all 700 rows")
    exact_score = evaluate(values, {"map": values[:, :2]}, measures=["path_edit"], sources="all")["map"]["path_edit"]
    expect(get_stat(page, "Reference")).to_have_text(format_number(exact_score.value))


@pytest.mark.parametrize(
    ("embedding_count", "must_fit"),
    [(6, True), *(pytest.param(*case, marks=pytest.mark.slow) for case in [(12, True), (16, False)])],
)
def test_measures_table_fits_its_embeddings_and_keeps_measure_names_visible(page, server, embedding_count, must_fit):
    values = np.random.default_rng(8).normal(size=(40, embedding_count + 1))
    embeddings = {f"X_umap_harmony_{index}": values[:, index : index + 2] for index in range(embedding_count)}
    analysis = make_scored_analysis(
        make_dataset("wide", values, embeddings), settings=Settings(sources=32 if embedding_count == 6 else "auto")
    )
    analysis.compute_scores(measures="all")
    page.goto(f"{server.url}/measures?data={analysis.dataset_id}")
    scroller = page.locator("#measures-table .dl-scroll")
    expect(scroller.locator("thead .dl-dot")).to_have_count(embedding_count)
    overflow = scroller.evaluate("element => element.scrollLeft = element.scrollWidth - element.clientWidth")
    assert overflow == 0 or not must_fit
    for selector in (".dl-pick", ".dl-words small", ".dl-family th > *"):
        expect(scroller.locator(selector).first).to_be_in_viewport(ratio=0.99)
    expect(scroller.locator("thead th").last).to_be_in_viewport(ratio=0.95)


def test_plot_falls_back_to_svg_without_webgl(page, server):
    page.add_init_script("""
        const { getContext } = HTMLCanvasElement.prototype;
        HTMLCanvasElement.prototype.getContext = function (kind, ...more) {
            return kind.includes("webgl") ? null : getContext.call(this, kind, ...more);
        };""")
    values = np.random.default_rng(7).random((MAX_SVG_POINT_COUNT + 50, 2))
    analysis = make_scored_analysis(make_dataset("no webgl", values, {"only": values}), settings=Settings(sources=32))
    page.goto(f"{server.url}/paths?data={analysis.dataset_id}")
    expect(page.locator("#paths-hint")).to_contain_text(re.compile("All 2,050 points .* this browser has no WebGL"))
    expect(wait_for_plot(page).locator(".point").first).to_be_visible()
    expect(page.locator(".dl-map .imagelayer image")).to_have_count(1)
    expect(page.locator(".no-webgl")).to_have_count(0)


def test_precision_makes_every_score_exact(page, server):
    values = np.random.default_rng(6).normal(size=(90, 4))
    analysis = make_scored_analysis(make_dataset("rough", values, {"only": values[:, :2]}))
    page.goto(f"{server.url}/compare?data={analysis.dataset_id}")
    expect(page.locator(".shell-facts")).to_contain_text("exact scores")
    expect(page.locator("#shell-sources")).to_be_hidden()
    exact_score = page.locator(".dl-score").first.inner_text()
    make_scored_analysis(analysis.full_dataset, settings=Settings(sources=32))
    page.reload()
    expect(page.locator(".dl-score").first).to_contain_text("≈")
    select_option(page, "Precision", "Exact")
    expect(page.locator(".dl-score").first).to_have_text(exact_score)
    assert get_workspace().open_analysis(analysis.dataset_id).settings.sources == "all"


@pytest.mark.slow
def test_changing_the_label_or_theme_preserves_the_view(page, server):
    values = np.random.default_rng(5).normal(size=(20, 3))
    table = make_dataset("two labels", values, {"only": values[:, :2]}, ["a", "b"] * 10)
    analysis = make_scored_analysis(replace(table, metadata=table.metadata.assign(other=["c", "d", "e", "f"] * 5)))
    page.goto(f"{server.url}/paths?data={analysis.dataset_id}")
    page.get_by_role("textbox", name="Source").fill("p3")
    page.get_by_role("textbox", name="Source").press("Enter")
    expect(page.get_by_role("heading", name="All paths from p3")).to_be_visible()
    page.locator(".shell-label input:visible").click()
    page.get_by_role("option", name="other").click()
    plot = "document.querySelector('.dl-map .js-plotly-plot')"
    page.wait_for_function(f"(plot => plot && {POINT_TRACE}?.hovertext[3].endsWith('label: f'))({plot})")
    expect(page.get_by_role("heading", name="All paths from p3")).to_be_visible()

    assert get_query(page)["label"] == "other"
    page.goto(page.url.replace("label=other", "label=kind"))
    label_prompt = page.locator(".shell-caution").filter(has_text="This link had the label kind")
    expect(label_prompt).to_be_visible()
    assert get_workspace().load_manifest(analysis.dataset_id).label_column == "other"
    label_prompt.get_by_role("button", name="Use it").click()
    page.wait_for_function(f"(plot => plot && {POINT_TRACE}?.hovertext[3].endsWith('label: b'))({plot})")
    expect(label_prompt).to_have_count(0)

    tick = page.locator("#paths-curve .xtick text").first
    expect(tick).to_have_css("fill", "rgb(98, 107, 125)")
    page.get_by_label("Switch between light and dark").click()
    expect(tick).to_have_css("fill", "rgb(152, 160, 177)")


@pytest.mark.parametrize(("search", "state"), [("", "dl-empty"), ("?data=../gone", "dl-failed")])
def test_every_page_reports_a_missing_or_unknown_dataset(page, server, search, state):
    page.goto(f"{server.url}/compare{search}")
    for name in PAGE_NAMES:
        page.locator(".shell-nav").get_by_role("link", name=name.capitalize()).click()
        expect(page).to_have_title(re.compile(name, re.IGNORECASE))
        expect(page.locator(f".{state}").get_by_role("link", name="Choose data")).to_be_visible()


def wait_for_colored_points(page, point_count):
    """Wait until the trace of colored points, above the dimmed ones, has `point_count` points."""
    page.wait_for_function(
        f"plot => plot._fullData[1]?.x?.length === {point_count}", arg=wait_for_plot(page).element_handle()
    )


def test_columns_color_the_plots_and_a_point_shows_its_text_and_image(page, server, tmp_path):
    rng, kinds = np.random.default_rng(0), np.arange(72) % 12
    values = rng.normal(size=(72, 300)) + 5 * rng.normal(size=(12, 300))[kinds]
    values[:, 299] = np.where(kinds == 3, 1 + rng.random(72), 0)
    uris = [image_array_to_data_uri(np.full((6, 6), 3 * row, np.uint8), "pypng") for row in range(72)]
    table = (
        pd.DataFrame(values)
        .add_prefix("gene")
        .assign(
            id=[f"cell-{row}" for row in range(72)],
            kind=[f"kind {kind}" for kind in kinds],
            percent_mito=rng.random(72),
            text=[f"Sentence {row} has {MARKUP} in it." for row in range(72)],
            image=[base64.b64decode(uri.partition(",")[2]) for uri in uris],
        )
    )
    table.to_parquet(path := tmp_path / "cells.parquet")
    analysis = make_scored_analysis(inputs.read_dataset([inputs.InputFile(path, path.name)]), ["pca"])
    page.goto(f"{server.url}/compare?data={analysis.dataset_id}")
    expect(wait_for_plot(page).locator(".annotation").first).to_contain_text("kind")
    page.get_by_role("button", name="kind 5").click()
    wait_for_colored_points(page, 6)
    expect(wait_for_plot(page).locator(".annotation")).to_have_text(["kind 5"])
    assert get_query(page)["only"] == "kind 5"

    select_color(page, "ne299", "gene299")
    expect(page.locator("#compare-key")).to_contain_text("Grey is 0.")
    assert wait_for_plot(page).evaluate("plot => [...plot._fullData[1].customdata]") == list(range(3, 72, 12))
    select_color(page, "mito", "percent_mito")
    expect(page.locator("#compare-key .dl-key > span")).to_have_text("percent_mito")
    row = sort_rows_by_isolation(analysis.embeddings.get_points_by_name()["pca"])[0]
    click_point(page, row)
    expect(page.locator(".dl-record")).to_contain_text(table["text"][row])

    page.get_by_role("link", name="Its neighbours").click()
    expect(page.locator("#points-key .dl-key > span").first).to_have_text("percent_mito")
    page.get_by_role("textbox", name="Point", exact=True).fill("sentence 17 HAS")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name="Point cell-17")).to_be_visible()
    page.wait_for_function(f"({ARE_IMAGES_LOADED})([...document.querySelectorAll('.dl-page img')])")
    expect(page.locator(".dl-kinds [open] .dl-item img")).to_have_count(20)
    response = page.request.get(server.url + page.locator(".dl-record img").get_attribute("src"))
    assert (response.headers["content-type"], response.body()) == ("image/png", table["image"][17])

    page.get_by_role("link", name="Regions").click()
    for side, kind in (("A", "kind 1"), ("B", "kind 2")):
        select_option(page, f"Class as {side}", kind)
    expect(page.locator(".dl-differences .dl-item:has(img) small")).to_have_text(["kind 1"] * 5 + ["kind 2"] * 5)

    # A click after typing a source selects the target, and leaves the source unchanged.
    open_page(page, "paths")
    page.get_by_role("button", name="Clear the points").click()
    expect(page.get_by_role("heading", name="Choose a source")).to_be_visible()
    page.get_by_role("textbox", name="Source").fill(f"cell-{(row + 1) % 72}")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name=re.compile("All paths from"))).to_be_visible()
    click_point(page, row)
    expect(page.get_by_role("heading", name=f"Path to cell-{row}")).to_be_visible()
    # The second click of a double click undoes the first.
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    expect(page.get_by_role("heading", name=f"Path to cell-{row}")).to_have_count(0)
