"""The Data page in Chromium: uploads, the import preview, demos and stored datasets."""

import re
from dataclasses import replace
from urllib.parse import parse_qs

import numpy as np
import pandas as pd
import pytest
from browser_actions import get_preview_stat, select_option, toggle_methods, wait_for_analysis, wait_for_scores
from helpers import make_stored_analysis
from playwright.sync_api import expect
from servers import wait_until

from dimlens.core.demos import DEMOS
from dimlens.core.measures import MEASURES
from dimlens.core.projections import DEFAULT_METHODS
from dimlens.core.workspace import get_workspace


def choose_files(page, *paths):
    """Open the drop zone's file chooser with the keyboard, and select `paths`."""
    with page.expect_file_chooser() as chooser:
        page.locator(".drop-zone").press("Enter")
    chooser.value.set_files(paths)


def drop_files(page, files):
    """Dispatch a drop event. `files` maps each file name to its text."""
    page.locator(".drop-zone").first.evaluate(
        """(zone, files) => {
            const dataTransfer = new DataTransfer();
            for (const [name, text] of Object.entries(files)) dataTransfer.items.add(new File([text], name));
            zone.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true, cancelable: true }));
        }""",
        files,
    )


def load_current_draft(page):
    """Return the import draft in the URL."""
    return get_workspace().uploads.load_draft(parse_qs(page.evaluate("location.search.slice(1)"))["draft"][0])


def start_run(page):
    """Click Run, and return the stored analysis without waiting for its jobs."""
    page.get_by_role("button", name="Run", exact=True).click()
    return wait_for_analysis(page)


@pytest.fixture
def blocked_queue(page, blocking_jobs):
    """Keep the test's jobs queued. Afterward, cancel them and delete the datasets that the test stored."""
    existing_ids = {summary.id for summary in get_workspace().list_datasets()}
    yield
    for cancel_button in page.get_by_role("button", name="Cancel").all():
        cancel_button.click()
    for summary in get_workspace().list_datasets():
        if summary.id not in existing_ids:
            get_workspace().delete_dataset(summary.id)


@pytest.mark.parametrize(
    ("names", "embedding_count", "row_count_text"),
    [
        (["tenx_clusters", "tenx_pca_projection", "tenx_tsne_projection", "tenx_umap_projection"], 2, "4,104"),
        (["pbmc_obsm", "pbmc_obs"], 1, "700"),
    ],
    ids=["10x", "scanpy"],
)
def test_exported_files_dropped_together_need_no_options(page, server, shared, names, embedding_count, row_count_text):
    page.goto(server.url)
    drop_files(page, {f"{name}.csv": (shared / "inputs" / "real" / f"{name}.csv").read_text() for name in names})
    expect(get_preview_stat(page, "Points")).to_have_text(row_count_text)
    start_run(page)
    analysis = wait_for_scores(page)
    assert [entry.spec for entry in analysis.entries.values()] == [None] * embedding_count
    assert analysis.label == "Cluster" if embedding_count == 2 else analysis.label
    expect(page.locator(".dl-scores")).to_contain_text(MEASURES["gce"].title)


def test_csv_is_scored_then_relabeled_and_standardized(page, server, bird_csv_path):
    page.goto(server.url)
    choose_files(page, bird_csv_path)
    expect(get_preview_stat(page, "Features")).to_have_text("4")
    expect(page.locator(".dl-space-why")).to_contain_text(re.compile("standardised.*different units"))
    select_option(page, "Columns", "as given")
    expect(page.locator(".preview-caution")).to_contain_text("mass holds")
    toggle_methods(page, "MDS", "Isomap", "t-SNE", "Balanced", "UMAP")
    start_run(page)
    analysis = wait_for_scores(page)
    assert (analysis.reference.scale, analysis.label) == ("none", "species")
    assert list(analysis.embeddings.names.values()) == ["pca"]
    expect(page.locator(".shell-facts")).to_contain_text(re.compile("birds.*40 rows.*4 columns.*as given.*euclidean"))
    expect(page.locator("#verdict")).to_contain_text("mass holds")
    [embedding_path] = (get_workspace().root / "studies" / analysis.dataset_id / "maps").iterdir()
    modified_time = embedding_path.stat().st_mtime_ns

    page.get_by_role("link", name="Gabriel").click()
    expect(page.locator("main")).to_contain_text("<b>auk</b>")
    select_option(page, "Label column", "island")
    expect(page.locator("main")).not_to_contain_text("auk")
    expect(page.locator(".shell-facts")).to_contain_text("exact scores")
    assert get_workspace().open_analysis(analysis.dataset_id).label == "island"
    assert embedding_path.stat().st_mtime_ns == modified_time

    page.get_by_role("button", name="Standardise", exact=True).click()
    expect(page.locator(".shell-facts")).to_contain_text(re.compile("4 columns.*standardised"))
    expect(page.get_by_role("button", name="Standardise", exact=True)).to_have_count(0)
    page.get_by_role("link", name="Compare").click()
    scaled_analysis = wait_for_scores(page)
    assert scaled_analysis.dataset_id == analysis.dataset_id
    assert (scaled_analysis.reference.scale, scaled_analysis.label) == ("standard", "island")
    assert len(scaled_analysis.embeddings.get_points_by_name()) == 1


def test_preview_requires_an_option_for_ambiguous_commas(page, server):
    page.goto(server.url)
    drop_files(page, {"sales.csv": "a,b\n" + "".join(f'"{64 + row**2},775",{12 + row**3}\n' for row in range(8))})
    expect(page.get_by_role("alert")).to_contain_text("could mean 64.775 or 64775")
    select_option(page, "1,234 means", "1234")
    expect(get_preview_stat(page, "Points")).to_have_text("8")


def test_roles_parameters_and_settings_are_stored_and_persist_across_a_reload(
    page, server, bird_csv_path, blocked_queue
):
    page.goto(server.url)
    choose_files(page, bird_csv_path)
    page.locator("[row-id='birds.csv:mass'] [col-id=role]").click()
    page.get_by_role("option", name="ignored").click()
    expect(get_preview_stat(page, "Features")).to_have_text("3")
    select_option(page, "Metric", "precomputed")
    expect(page.locator(".preview-problem")).to_contain_text("square")
    expect(page.get_by_role("button", name="Run", exact=True)).to_be_disabled()
    select_option(page, "Metric", "manhattan")
    expect(get_preview_stat(page, "Features")).to_have_text("3")
    # The URL is updated asynchronously, after the page.
    wait_until(lambda: load_current_draft(page).read_options["metric"] == "manhattan")
    page.reload()
    expect(get_preview_stat(page, "Features")).to_have_text("3")

    page.get_by_text("Parameters of the methods").click()
    page.get_by_label("perplexity").fill("-1")
    page.get_by_role("button", name="Run", exact=True).click()
    expect(page.get_by_role("alert").filter(has_text="perplexity must be")).to_be_visible()
    page.get_by_label("perplexity").fill("5")
    page.get_by_role("button", name="Add a run of t-SNE").click()
    page.get_by_label("perplexity").nth(1).fill("9.50")
    toggle_methods(page, "MDS", "Isomap", "Balanced", "UMAP")
    page.get_by_text("Scoring and seed").click()
    page.get_by_label("Neighbours (k)").fill("7")
    analysis = start_run(page)
    assert list(analysis.embeddings.names.values()) == ["pca", "tsne (perplexity 5)", "tsne (perplexity 9.5)"]
    assert analysis.dataset.feature_names == ["beak", "wing", "tail"]
    assert (analysis.reference.metric, analysis.settings.k) == ("manhattan", 7)

    page.get_by_role("link", name="Data", exact=True).click()
    page.get_by_role("button", name="Remove pca").click()
    expect(page.locator(".job-step")).to_have_count(2)
    toggle_methods(page, "Isomap")
    assert list(start_run(page).embeddings.names.values())[-1] == "isomap"
    expect(page.locator(".job-step[data-state=queued]")).to_have_count(3)


def test_7000_columns_can_be_searched_bulk_edited_and_transposed(page, server, tmp_path):
    values = np.random.default_rng(0).normal(size=(12, 7000)).round(3)
    names = [f"{'MT-' if column % 1000 == 999 else 'gene'}{column}" for column in range(7000)]
    pd.DataFrame(values, columns=names).to_csv(tmp_path / "wide.csv", index=False)
    page.goto(server.url)
    choose_files(page, tmp_path / "wide.csv")
    expect(get_preview_stat(page, "Features")).to_have_text("7,000")
    page.get_by_label("Find a column").fill("MT-")
    expect(page.locator(".ag-row [col-id=name]")).to_have_count(7)
    page.locator(".ag-header-select-all:visible input").check()
    select_option(page, "Role of ticked", "ignored")
    expect(get_preview_stat(page, "Features")).to_have_text("6,993")
    page.get_by_text("a column", exact=True).click()
    expect(get_preview_stat(page, "Points")).to_have_text("7,000")


def test_files_can_be_added_assigned_a_kind_and_removed(page, server, bird_csv_path):
    page.goto(server.url)
    choose_files(page, bird_csv_path)
    expect(page.locator(".form-chips input:checked")).to_have_count(len(DEFAULT_METHODS))
    name = "../<img src=x>.csv"
    drop_files(page, {name: "name,x,y\n" + "".join(f"bird {row},{row}.5,{row % 7}.25\n" for row in range(40))})
    expect(get_preview_stat(page, "Your maps")).to_have_text("1")
    expect(page.locator("#preview-files")).to_contain_text(name)
    expect(page.locator(".form-chips input:checked")).to_have_count(0)
    select_option(page, "What birds.csv holds", "embedding")
    expect(page.locator(".preview-notes")).to_contain_text("It has 4 columns, compared by euclidean distance")
    page.get_by_role("button", name=f"Remove {name}").click()
    expect(get_preview_stat(page, "Your maps")).to_have_text("0")
    assert all(
        re.fullmatch(r"[0-9a-f]{20}(\.json)?", path.name) for path in get_workspace().uploads.directory.iterdir()
    )


def test_unreadable_files_and_unknown_urls_show_errors(page, server):
    page.goto(server.url)
    drop_files(page, {"empty.csv": ""})
    expect(page.locator(".dl-failed")).to_contain_text("empty.csv")
    page.goto(server.url)
    drop_files(page, {"empty.csv": "", "good.csv": "a,b\n" + "".join(f"{row}.5,{row % 3}.25\n" for row in range(9))})
    page.get_by_role("button", name="Remove empty.csv").click()
    expect(get_preview_stat(page, "Points")).to_have_text("9")
    page.goto(f"{server.url}/?draft=../workspace")
    expect(page.locator(".dl-failed")).to_contain_text("Upload them again")
    page.goto(f"{server.url}/nowhere")
    expect(page.locator("main")).to_contain_text("no such page")


def test_demo_opens_with_one_click_and_can_be_renamed_and_deleted(page, server, blocked_queue):
    page.goto(server.url)
    page.get_by_role("button", name="Sphere").click()
    analysis = wait_for_analysis(page)
    expect(page.locator(".job-step b")).to_have_text(list(DEFAULT_METHODS))
    page.get_by_role("link", name="Data", exact=True).click()
    page.get_by_role("button", name="Rename Sphere").click()
    page.get_by_role("textbox", name="Name").fill("<i>Globe</i>")
    page.keyboard.press("Enter")
    expect(page.locator(".shell-facts b")).to_have_text("<i>Globe</i>")
    expect(page.locator(".home-row").filter(has_text="Globe")).to_contain_text(
        re.compile(r"800 × 3 · .* · 6 maps · \d+ kB")
    )
    page.get_by_role("button", name="Delete <i>Globe</i>").click()
    page.get_by_role("dialog").get_by_role("button", name="Delete").click()
    expect(page.locator("body")).not_to_contain_text("Globe")
    assert not (get_workspace().root / "studies" / analysis.dataset_id).exists()


@pytest.mark.slow
def test_embeddings_and_columns_can_be_added_to_and_removed_from_a_dataset(page, server, bird_csv_path):
    table = pd.read_csv(bird_csv_path)
    page.goto(server.url)
    choose_files(page, bird_csv_path)
    toggle_methods(page, "Isomap", "t-SNE", "Balanced", "UMAP")
    page.get_by_text("Scoring and seed").click()
    page.get_by_label("Neighbours (k)").fill("7")
    start_run(page)
    first_analysis = wait_for_scores(page)
    select_option(page, "Label column", "island")
    wait_until(lambda: get_workspace().load_manifest(first_analysis.dataset_id).label_column == "island")

    page.get_by_role("link", name="Data", exact=True).click()
    page.get_by_role("button", name="Remove mds").click()
    expect(page.get_by_role("button", name="Remove mds")).to_have_count(0)
    user_embedding = table[["name", "beak", "wing"]].set_axis(["name", "x", "y"], axis=1)[:2:-1]
    drop_files(page, {"mine.csv": user_embedding.to_csv(index=False), "nests.csv": "nest\n" + "cliff\nbeach\n" * 20})
    expect(page.get_by_role("heading", name="Files to add to birds")).to_be_visible()
    expect(page.locator(".preview-notes")).to_contain_text("Left out 3 rows not on the map mine")
    assert start_run(page).dataset_id == first_analysis.dataset_id
    expect(page.locator(".shell-facts")).to_contain_text(re.compile("37 rows.*3 left out"))
    assert list(wait_for_scores(page).full_dataset.metadata) == ["species", "island", "nest"]

    page.get_by_role("link", name="Data", exact=True).click()
    page.get_by_text("3 other columns").click()
    page.get_by_role("button", name="Remove nest").click()
    expect(page.get_by_text("2 other columns")).to_be_visible()
    page.get_by_role("button", name="Change columns").click()
    start_run(page)
    reread_analysis = wait_for_scores(page)
    assert (reread_analysis.dataset_id, reread_analysis.settings.k, reread_analysis.label) == (
        first_analysis.dataset_id,
        7,
        "island",
    )
    assert list(reread_analysis.embeddings.get_points_by_name()) == ["pca", "mine"]


def test_reloading_the_preview_keeps_the_run_form(page, server, bird_csv_path):
    page.goto(server.url)
    choose_files(page, bird_csv_path)
    toggle_methods(page, "MDS", "Isomap", "Balanced", "UMAP")
    page.get_by_text("Scoring and seed").click()
    page.get_by_label("Neighbours (k)").fill("7")
    page.get_by_label("Neighbours (k)").blur()
    page.wait_for_function("history.state?.runForm?.settings.includes(7)")
    page.reload()
    expect(page.locator(".form-chips input:checked")).to_have_count(2)
    expect(page.get_by_label("Neighbours (k)")).to_have_value("7")


def test_the_preview_of_stored_data_states_the_changes_and_keeps_the_settings(
    page, server, bird_csv_path, blocked_queue
):
    page.goto(server.url)
    choose_files(page, bird_csv_path)
    expect(page.locator(".preview-plan")).to_contain_text("Stores a new data set")
    select_option(page, "Metric", "manhattan")
    expect(page.locator(".dl-space-why")).to_contain_text("manhattan")
    page.get_by_text("Scoring and seed").click()
    page.get_by_label("Neighbours (k)").fill("10")
    first_analysis = start_run(page)

    # The extra feature changes the content id, until its role is set to ignored.
    table = pd.read_csv(bird_csv_path, dtype=str).assign(
        species=list("uvwx") * 10, noise=np.random.default_rng(0).normal(size=40)
    )
    page.goto(server.url)
    drop_files(page, {"again.csv": table.to_csv(index=False)})
    expect(page.locator(".preview-plan")).to_contain_text("Stores a new data set")
    page.locator("[row-id='again.csv:noise'] [col-id=role]").click()
    page.get_by_role("option", name="ignored").click()
    expect(page.locator(".preview-plan")).to_contain_text(re.compile(r"Keeps.*manhattan.*k 10.*Adds.*species \(2\)"))
    expect(page.get_by_label("Neighbours (k)")).to_have_value("10")
    second_analysis = start_run(page)
    assert (second_analysis.dataset_id, second_analysis.reference) == (
        first_analysis.dataset_id,
        first_analysis.reference,
    )
    assert (second_analysis.settings.k, second_analysis.label) == (10, "species")


def test_user_embedding_has_a_date_can_be_renamed_and_is_removed_after_confirmation(page, server, blocked_queue):
    dataset = DEMOS["hepta"].load()
    analysis = make_stored_analysis(
        replace(dataset, feature_names=["to", "be", "renamed"], embeddings={"mine": dataset.values[:, :2]}), ["pca"]
    )
    page.goto(f"{server.url}/?data={analysis.dataset_id}")
    expect(page.locator(".home-map").first).to_contain_text(re.compile(r"yours · \d+ \w+ \d{4}, \d\d:\d\d"))
    page.get_by_role("button", name="Rename mine").click()
    page.get_by_role("textbox", name="Name").fill("<b>final</b>")
    page.keyboard.press("Enter")
    page.get_by_role("button", name="Remove <b>final</b>").click()
    expect(page.get_by_role("dialog")).to_contain_text("cannot compute this map again")
    assert list(get_workspace().open_analysis(analysis.dataset_id).embeddings.names.values()) == ["<b>final</b>", "pca"]
    page.get_by_role("dialog").get_by_role("button", name="Remove").click()
    expect(page.locator(".home-map")).to_have_count(1)


def test_corrupt_dataset_stays_listed_with_its_error(page, server):
    analysis = make_stored_analysis(
        replace(DEMOS["hepta"].load(), name="Broken", feature_names=["to", "be", "corrupt"])
    )
    for path in (get_workspace().root / "studies" / analysis.dataset_id).rglob("columns.npz"):
        path.write_bytes(b"PK")
    page.goto(server.url)
    expect(page.locator(".home-row").filter(has_text="Broken")).to_contain_text("columns.npz, which holds its labels")
    page.get_by_role("link", name="Broken").click()
    expect(page.locator(".dl-failed")).to_contain_text("Load the same data again")
    get_workspace().delete_dataset(analysis.dataset_id)


def test_narrow_preview_joins_shuffled_rows_and_preserves_form_values(page, server, tmp_path):
    rng = np.random.default_rng(1)
    table = pd.DataFrame(rng.normal(size=(40, 4)), columns=list("abcd")).assign(id=range(40))
    table.sample(frac=1, random_state=0).to_csv(path := tmp_path / "shuffled.csv", index=False)
    page.set_viewport_size({"width": 800, "height": 720})
    page.goto(server.url)
    choose_files(page, path)
    expect(page.locator(".ag-row").first).to_be_visible()
    assert page.locator(".ag-root-wrapper").bounding_box()["height"] > 250
    assert page.locator(".shell-nav").evaluate("nav => nav.scrollWidth <= nav.clientWidth")
    toggle_methods(page, "Isomap", "t-SNE", "Balanced", "UMAP", "MDS")
    page.get_by_text("Scoring and seed").click()
    page.get_by_label("Neighbours (k)").fill("7")
    page.locator(".ag-row[row-id='shuffled.csv:d'] .preview-role").click()
    page.get_by_role("option", name="ignored").click()
    expect(page.locator("#preview-tally")).to_contain_text("ignored 1")

    metadata = table.assign(kind=np.where(table["id"] < 20, "low", "high"))[["id", "kind", "a", "b"]]
    files = {
        "kinds.csv": metadata[["id", "kind"]],
        "map.csv": metadata[["id", "a", "b"]].set_axis(["id", "x", "y"], axis=1),
    }
    drop_files(
        page,
        {
            name: file_table.to_csv(index=False)
            for name, file_table in (files | {"spare.csv": metadata[["id", "kind"]]}).items()
        },
    )
    page.get_by_role("button", name="Remove spare.csv").click()
    expect(page.locator("#preview-files .home-row")).to_have_count(3)
    analysis = start_run(page)
    joined_dataset = analysis.dataset
    assert (analysis.settings.k, joined_dataset.feature_names) == (7, ["a", "b", "c"])
    assert list(analysis.embeddings.names.values()) == ["map", "pca"]
    assert np.allclose(joined_dataset.embeddings["map"], joined_dataset.values[:, :2])
    assert joined_dataset.get_labels().tolist() == ["low" if int(name) < 20 else "high" for name in joined_dataset.ids]
