"""An embedding that is not 2-D or 3-D in Chromium: from the upload to the rows that moved."""

import numpy as np
import pandas as pd
from browser_actions import get_preview_stat, select_option, toggle_methods, wait_for_analysis
from playwright.sync_api import expect
from vectors import make_model_change

JOB_TIMEOUT_MS = 120_000


def test_wide_file_is_asked_about_and_its_changes_are_listed(page, server, tmp_path):
    before, after, labels = make_model_change()
    np.save(tmp_path / "old.npy", before)
    np.save(tmp_path / "new.npy", after)
    texts = [f"one of the {label} in row {row}" for row, label in enumerate(labels)]
    pd.DataFrame({"kind": labels, "text": texts}).to_csv(tmp_path / "texts.csv", index=False)
    page.goto(server.url)
    with page.expect_file_chooser() as chooser:
        page.locator(".drop-zone").press("Enter")
    chooser.value.set_files([tmp_path / name for name in ("old.npy", "new.npy", "texts.csv")])

    expect(page.locator(".preview-problem")).to_contain_text("new.npy has 24 numeric columns")
    select_option(page, "What new.npy holds", "embedding")
    expect(get_preview_stat(page, "Your maps")).to_have_text("1")
    toggle_methods(page, "t-SNE")
    page.get_by_role("button", name="Run", exact=True).click()
    assert list(wait_for_analysis(page).embeddings.names.values()) == ["new"]

    expect(page.locator("#verdict")).to_contain_text("“ants” and “bees”", timeout=JOB_TIMEOUT_MS)
    page.get_by_text("See the rows and classes that changed most").click()
    expect(page.locator("#changes-hint")).to_contain_text("the positions are those of a PCA of the data")
    page.locator(".dl-moved-list .dl-item").filter(has_text="cats in row 2").first.click()
    expect(page.locator("#changes-inspector")).to_contain_text("20 lost")
    select_option(page, "Its metric", "manhattan")
    expect(page.locator("#changes-metric-note")).to_contain_text("manhattan distance because you chose so")
    expect(page.locator("#changes-inspector")).to_contain_text("20 lost", timeout=JOB_TIMEOUT_MS)
