"""The verdict, /explore and every download, in Chromium."""

import io
import json
import re
from dataclasses import replace
from xml.etree import ElementTree

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from browser_actions import select_option
from helpers import make_scored_analysis, make_stored_analysis
from playwright.sync_api import expect
from samples import SAMPLES
from servers import TIMEOUT_SECONDS

from dimlens.core import inputs
from dimlens.core.api import build_analysis
from dimlens.core.dataset import Dataset
from dimlens.core.demos import DEMOS
from dimlens.core.diagnostics.deformation import run_deformation_test
from dimlens.core.diagnostics.inspector import compute_edge_quality
from dimlens.core.diagnostics.permutation_test import run_permutation_test
from dimlens.core.exports import build_caption
from dimlens.core.settings import Settings
from dimlens.core.verdict import build_verdict
from dimlens.core.workspace import get_workspace

MARKUP, FORMULA = "<img src=x onerror=alert(1)></script>", "=1+1"
SVG = "{http://www.w3.org/2000/svg}"


@pytest.fixture(scope="module")
def torn_analysis():
    """Two clusters, large enough for WebGL. The embedding "torn" splits the first in two, and misplaces row 0."""
    values = np.random.default_rng(0).normal(size=(700, 6)) * [1, 1, 0.4, 0.4, 0.4, 0.4]
    values[0, 0], values[500:, 2] = -1, values[500:, 2] + 12
    points = values[:, :2] + np.where(np.arange(700) >= 500, 20, np.where(values[:, 0] < 0, -20, 0))[:, None] * [1, 0]
    points[0] = [20, 0]
    dataset = Dataset(
        name=f"../{MARKUP}.csv",
        values=values,
        feature_names=list("abcdef"),
        ids=np.array([f"cell-{row}" for row in range(700)], object),
        id_column="cell",
        metadata=pd.DataFrame({"kind": [MARKUP] * 500 + [FORMULA] * 200}),
        label_column="kind",
        embeddings={"torn": points, "<b>solid</b>": values[:, :3]},
    )
    analysis = make_scored_analysis(dataset)
    analysis.get_or_compute(run_permutation_test, embedding_key=None)
    return analysis


def open_explore_page(page, server, analysis, query=""):
    page.goto(f"{server.url}/explore?data={analysis.dataset_id}&{query}")


def draw_lasso(page, left, right):
    """Draw a lasso around the vertical strip from `left` to `right`, both fractions of the plot's width."""
    box = page.locator("#regions-plot").bounding_box()
    corners = [(left, 0.2), (right, 0.2), (right, 0.8), (left, 0.8)]
    first_corner, *other_corners = [(box["x"] + x * box["width"], box["y"] + y * box["height"]) for x, y in corners]
    page.mouse.move(*first_corner)
    page.mouse.down()
    for corner in other_corners:
        page.mouse.move(*corner, steps=2)
    page.mouse.up()


def download_file(page, button):
    """Click `button`, and return the bytes of the downloaded file."""
    # The download may wait for a job, whose worker must first start and compile.
    with page.expect_download(timeout=TIMEOUT_SECONDS * 1000) as download:
        button.click()
    assert re.fullmatch(r"dimlens[\w.-]+", download.value.suggested_filename)
    return download.value.path().read_bytes()


def download_from_menu(page, name):
    expect(page.get_by_role("menu")).to_have_count(0)
    page.get_by_role("button", name="Download ▾").click()
    return download_file(page, page.get_by_role("menuitem", name=re.compile(f"^{re.escape(name)}")))


def test_verdict_reports_hepta_classes_as_separate(page, server, demo):
    page.goto(f"{server.url}/compare?data={demo.dataset_id}")
    expect(page.locator(".dl-verdict .classes")).to_contain_text("They are truly separate:")
    expect(page.locator(".dl-verdict .neighbours .dl-winner")).to_have_text("Best: tsne")
    claims = next(iter(build_verdict(demo).claims.values()))
    expect(page.locator(".dl-claims").first.locator("li")).to_have_text(
        [claim.sentence for claim in (*claims.supported, *claims.unsupported)]
    )
    expect(page.locator(".dl-captions")).to_contain_text(build_caption(demo, demo.embeddings.get_key("tsne")))


def test_permutation_test_runs_automatically_and_finds_no_structure_in_noise(page, server, tmp_path):
    SAMPLES["noise.csv"].to_csv(path := tmp_path / "noise.csv", index=False)
    analysis = make_scored_analysis(
        inputs.read_dataset([inputs.InputFile(path, path.name)]), ["pca", "mds", "isomap", "tsne"]
    )
    page.goto(f"{server.url}/compare?data={analysis.dataset_id}")
    expect(page.locator(".structure .dl-grade")).to_have_text(["Not shown"] * 4)


@pytest.mark.slow
def test_permutation_test_runs_on_request_for_larger_data(page, server):
    analysis = make_scored_analysis(replace(DEMOS["digits"].load(), label_column=None), ["pca"])
    page.goto(f"{server.url}/compare?data={analysis.dataset_id}")
    expect(page.locator(".paths > summary .dl-grade")).to_have_text("Hardly")
    expect(page.get_by_text("Is there real dependence")).to_have_count(0)
    page.get_by_role("button", name="Compare with shuffled columns").click()
    expect(page.locator(".structure .dl-grade")).to_have_text("Real")


def test_explore_opens_on_the_audit_and_a_finding_shows_its_evidence(page, server, torn_analysis):
    open_explore_page(page, server, torn_analysis)
    expect(page.locator("#audit-title")).to_have_text("torn")
    expect(page.locator("#audit-key")).to_contain_text("torn from one piece")
    expect(page.locator("#audit-plot .annotation-text").get_by_text(FORMULA)).to_be_visible()
    page.get_by_role("button", name=re.compile("Torn")).click()
    expect(page.locator(".dl-difference").first).to_have_text(re.compile("^a[+−]1.00$"))
    page.reload()
    expect(page.locator("#audit-evidence .barlayer .trace")).to_have_count(2)
    page.get_by_role("button", name="Show all").click()
    page.locator(".dl-island", has_text=FORMULA).click()
    expect(page.locator(".dl-difference").last).to_have_text(f"kind: {FORMULA}+1.00")
    page.locator(".dl-link").first.click()
    expect(page.locator(".dl-separation b").first).to_have_text("separate")
    expect(page.locator("#audit-inspector")).to_contain_text("They differ in “kind”")
    assert page.locator(".dl-page img").count() == 0


def test_explore_defaults_to_the_best_embedding_and_a_point_url_opens_points(page, server, demo):
    open_explore_page(page, server, demo)
    expect(page.locator("#audit-title")).to_have_text("tsne")
    expect(page.locator(".dl-island .dl-grade")).to_have_text(["Separate"] * 7)
    open_explore_page(page, server, demo, "point=3")
    expect(page.locator(".dl-kinds .dl-swatch")).to_have_count(3)


def test_a_matrix_cell_opens_its_evidence_and_the_url_restores_it(page, server, torn_analysis):
    open_explore_page(page, server, torn_analysis, "tab=pairs")
    expect(page.locator(".dl-group-pair .dl-grade")).to_have_text(["Separate"], timeout=TIMEOUT_SECONDS * 1000)
    expect(page.locator("#pairs-plot .ytick")).to_have_count(2)
    box = page.locator("#pairs-plot .nsewdrag").bounding_box()
    page.mouse.click(box["x"] + 0.75 * box["width"], box["y"] + 0.25 * box["height"], delay=100)
    expect(page.locator(".dl-separation b").first).to_have_text("separate")
    page.reload()
    expect(page.locator("#pairs-evidence .barlayer .trace")).to_have_count(2)
    assert {page.locator(f"#pairs-{side}").input_value() for side in ("first", "second")} == {MARKUP, FORMULA}
    assert page.locator(".dl-page img").count() == 0
    page.get_by_role("button", name="Show all").click()
    select_option(page, "Groups", "The map's islands")
    expect(page.locator(".dl-group-pair .dl-grade")).to_have_text(["Continuous", "Separate", "Separate"])


def test_clicking_the_worst_point_shows_its_neighbors(page, server, torn_analysis):
    open_explore_page(page, server, torn_analysis, "tab=points")
    listed_ids = page.locator("#points-worst .dl-item span")
    expect(listed_ids.first).to_have_text("cell-0")
    listed_ids.first.click()
    expect(page.locator(".dl-kinds .dl-swatch")).to_have_text(["0 true", "20 false", "20 missing"])
    page.get_by_label("Search").fill("CELL-699")
    expect(listed_ids).to_have_text(["cell-699"])
    for option, key in (("True distance from the point", "True distance"), ("c", "c"), ("Continuity", "Continuity")):
        select_option(page, "Colour by", option)
        expect(page.locator("#points-key .dl-key > span").first).to_have_text(key)
    page.reload()
    expect(page.get_by_role("heading", name="Point cell-0")).to_be_visible()


def test_sampled_values_are_labeled_and_can_be_computed_for_all_rows(page, server, torn_analysis):
    analysis = make_scored_analysis(
        replace(torn_analysis.dataset, values=torn_analysis.dataset.values * 2), settings=Settings(sources=64)
    )
    open_explore_page(page, server, analysis, "tab=points")
    expect(page.locator("#points-hint")).to_contain_text("64 of 700 rows")
    expect(page.locator("#points-worst")).to_contain_text("64 of 700 rows")
    page.get_by_text("All (slow)").click()
    expect(page.locator("#points-worst")).not_to_contain_text("64 of 700 rows")
    expect(page.locator("#points-worst .dl-item span").first).to_have_text("cell-0")


def test_lassos_distinguish_a_false_gap_from_a_real_gap(page, server, torn_analysis):
    open_explore_page(page, server, torn_analysis, "tab=regions")
    expect(page.locator("#regions-inspector .dl-pick")).to_have_count(2)
    expect(page.locator("#regions-plot canvas").first).to_be_attached()
    left_count = np.count_nonzero(torn_analysis.embeddings.get_points_by_name()["torn"][:, 0] < -10)
    draw_lasso(page, 0.02, 0.3)
    expect(page.locator("#regions-key")).to_contain_text(f"A: {left_count} points")
    expect(page.locator(".dl-thumbs figcaption")).to_have_text(["<b>solid</b>"])
    page.get_by_text("Region B").click()
    draw_lasso(page, 0.35, 0.7)
    expect(page.locator(".dl-grade")).to_have_text("False gap")
    page.reload()
    expect(page.locator(".dl-grade")).to_have_text("False gap")

    table = pd.read_csv(io.BytesIO(download_file(page, page.get_by_role("button", name="Selection as CSV"))))
    assert table["selection"].value_counts().to_dict() == {"A": left_count, "B": 499 - left_count}
    assert table["cell"].str.startswith("cell-").all() and "euclidean" in table["reference_space"][0]

    select_option(page, "Class as B", FORMULA)
    expect(page.locator(".dl-grade")).to_have_text("Real gap")
    expect(page.locator(".dl-separation")).to_contain_text(re.compile(r"separate.*95%: [\d.]+ to 1.00"))
    expect(page.locator(".dl-difference").first).to_have_text("c−1.00")
    page.get_by_role("button", name="Clear").click()
    page.locator("#regions-inspector").get_by_role("button", name=FORMULA).click()
    expect(page.locator("#regions-key")).to_have_text("A: 200 points")


def test_empty_lasso_shows_an_error_and_leaves_the_region_unchanged(page, server, torn_analysis):
    open_explore_page(page, server, torn_analysis, "tab=regions")
    select_option(page, "Class as A", FORMULA)
    expect(page.locator("#regions-key")).to_have_text("A: 200 points")
    expect(page.locator("#regions-inspector .job")).to_have_count(0)
    draw_lasso(page, 0.23, 0.3)
    message = page.get_by_text("The lasso contains no points, so region A is unchanged.")
    expect(message).to_be_visible()
    expect(page.locator("#regions-key")).to_have_text("A: 200 points")
    page.get_by_role("button", name="Clear").click()
    expect(message).to_have_count(0)


def test_sweep_runs_and_keep_stores_a_trial(page, server):
    hepta = DEMOS["hepta"].load()
    analysis = make_scored_analysis(replace(hepta, values=hepta.values * 3), ["pca"])
    open_explore_page(page, server, analysis, "tab=sweep")
    select_option(page, "Method", "Isomap")
    values = page.get_by_label("Values")
    expect(page.locator("#sweep-vary")).to_have_value("n_neighbors")
    for text, expected_text in (("5, many", "Enter comma-separated"), ("5, 40", "Use the run with n_neighbors")):
        values.fill(text)
        page.get_by_role("button", name="Run the sweep").click()
        expect(page.get_by_text(expected_text)).to_be_visible()
    expect(page.locator(".dl-trials .dl-grade")).to_have_text(["Recommended"])
    expect(page.get_by_text("The seed changes nothing here.")).to_be_visible()
    page.get_by_role("button", name="Keep").last.click()
    expect(page.get_by_role("button", name="Kept")).to_have_count(1)
    assert list(get_workspace().open_analysis(analysis.dataset_id).embeddings.get_points_by_name()) == ["pca", "isomap"]
    page.reload()
    expect(page.get_by_role("button", name="Kept")).to_have_count(1)
    expect(values).to_have_value("5, 40")
    select_option(page, "Method", "UMAP")
    expect(page.locator("#sweep-second")).to_have_value("min_dist")
    expect(page.locator("#sweep-second-values")).to_have_value("0, 0.1, 0.5")


def test_improve_refines_an_embedding_and_keep_stores_it(page, server, torn_analysis):
    dataset = torn_analysis.full_dataset
    embeddings = {"mine": dataset.embeddings["torn"]}
    analysis = make_scored_analysis(replace(dataset, values=dataset.values * 3, embeddings=embeddings))
    open_explore_page(page, server, analysis, "tab=improve")
    page.get_by_role("button", name="Improve my map").click()
    expect(page.get_by_text("The new map keeps neighbours")).to_be_visible(timeout=TIMEOUT_SECONDS * 1000)
    expect(page.locator("#improve-maps .js-plotly-plot")).to_have_count(2)
    expect(page.locator("#improve-findings")).to_contain_text("Torn.")
    page.get_by_role("button", name="Keep").click()
    expect(page.get_by_role("button", name="Kept")).to_be_visible()
    stored_analysis = get_workspace().open_analysis(analysis.dataset_id)
    assert list(stored_analysis.embeddings.get_points_by_name()) == ["mine", "mine (improved)"]


def test_long_run_shows_embedding_snapshots(page, server):
    values = np.random.default_rng(0).normal(size=(4000, 4))
    analysis = make_stored_analysis(build_analysis(values, {}, None, {}).full_dataset, [("tsne", {"n_iter": 5000})])
    page.goto(f"{server.url}/compare?data={analysis.dataset_id}")
    snapshot = page.locator(".dl-forming path")
    expect(snapshot).to_be_visible(timeout=TIMEOUT_SECONDS * 1000)
    expect(snapshot).not_to_have_attribute("d", snapshot.get_attribute("d"))
    page.get_by_role("button", name="Cancel").first.click()
    expect(snapshot).to_have_count(0)


def test_the_deformation_test_overlays_both_curves(page, server, demo):
    demo.get_or_compute(run_deformation_test, embedding_key=demo.embeddings.get_ready_keys()[0], factor=1.5)
    open_explore_page(page, server, demo)
    page.get_by_role("link", name="Stretch").click()
    expect(page.locator("#stretch-curves .legendtext")).to_have_text([re.compile("before"), re.compile("after")] * 3)
    default_change = page.locator(".dl-change").first.inner_text()
    page.get_by_label("Stretch along x by").fill("20")
    expect(page.get_by_text("After: x times 20")).to_be_visible()
    expect(page.locator(".dl-change").first).to_have_text(re.compile("^−"))
    assert page.locator(".dl-change").first.inner_text() != default_change


def test_each_file_downloads(page, server, torn_analysis):
    torn_analysis.get_or_compute(compute_edge_quality, embedding_key=torn_analysis.embeddings.get_ready_keys()[0])
    open_explore_page(page, server, torn_analysis, "colour=class")
    expect(page.locator("#points-key")).to_contain_text(FORMULA)

    scores = pd.read_csv(io.BytesIO(download_from_menu(page, "Scores (CSV)"))).set_index(["map", "measure"])
    assert scores["value"]["torn", "r_nx"] == pytest.approx(torn_analysis.get_report()["torn"]["r_nx"].value)
    points = pd.read_csv(io.BytesIO(download_from_menu(page, "Each point")))
    assert (points["cell"][699], points["kind"][699]) == ("cell-699", f"'{FORMULA}")
    assert json.loads(download_from_menu(page, "Scores and verdict"))["embeddings"]["torn"]["verdict"]["classes"][
        "sentence"
    ]

    # The last of these waits for a job.
    delaunay, gabriel, contacts = (
        nx.read_graphml(io.BytesIO(download_from_menu(page, name)))
        for name in ("Delaunay", "Gabriel", "Classes in contact")
    )
    assert len(delaunay) == 700 < gabriel.number_of_edges() < delaunay.number_of_edges()
    assert contacts.has_edge(MARKUP, FORMULA)

    page.locator("#points-plot").hover()
    svg = ElementTree.fromstring(download_file(page, page.get_by_title("Save as SVG")))
    svg_text = " ".join(svg.itertext())
    assert sum("point" in path.get("class", "").split() for path in svg.iter(f"{SVG}path")) == 700
    assert not list(svg.iter(f"{SVG}image")) and FORMULA in svg_text and "euclidean" in svg_text
    assert download_file(page, page.get_by_title("Save as PNG")).startswith(b"\x89PNG")

    select_option(page, "Map", "<b>solid</b>")
    expect(page).to_have_url(re.compile(f"map={torn_analysis.embeddings.get_ready_keys()[1]}"))
    torn_analysis.get_or_compute(compute_edge_quality, embedding_key=torn_analysis.embeddings.get_ready_keys()[1])
    page.get_by_role("button", name="Download ▾").click()
    page.get_by_role("menuitem", name="Delaunay").click()
    expect(page.get_by_text("Needs a 2-D map")).to_be_visible()


def test_report_opens_offline(page, server, torn_analysis, tmp_path):
    page.goto(f"{server.url}/compare?data={torn_analysis.dataset_id}")
    (path := tmp_path / "report.html").write_bytes(download_from_menu(page, "Report"))
    page.goto("about:blank")
    page.context.set_offline(True)
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(path.as_uri())
    expect(page.locator(".js-plotly-plot")).to_have_count(6)
    expect(page.locator(".dl-audited .point").nth(1399)).to_be_attached()
    expect(page.locator(".dl-audited .annotation-text").get_by_text(FORMULA).first).to_be_visible()
    expect(page.locator(".dl-finding").first).to_contain_text("Torn.")
    expect(page.locator(".dl-captions")).to_have_count(2)
    expect(page.locator(".dl-verdict").first).to_contain_text("<b>solid</b>")
    assert len({body.bounding_box()["y"] for body in page.locator(".dl-question > :last-child").all()}) == 1
    expect(page.locator(".dl-facts")).to_contain_text("dimlens.review(")
    assert page.locator("img").count() == 0 and MARKUP in page.title()
    assert requests == [path.as_uri()]
