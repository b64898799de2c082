"""The color control and the SVG export of a scatter plot, in Chromium."""

import re
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pandas as pd
from helpers import make_scored_analysis
from playwright.sync_api import expect

from dimlens.core.demos import DEMOS


def test_enter_selects_the_only_or_exact_match(page, server):
    hepta = DEMOS["hepta"].load()
    # The last two are not among the options that the control lists before a search.
    names = ["Cd44", *(f"gene{index}" for index in range(60)), "Cd4", "percent_mito"]
    columns = pd.DataFrame(np.random.default_rng(0).random((hepta.row_count, len(names))), columns=names)
    # The values differ from those of the `demo` fixture, so that this is a separate dataset.
    values = hepta.values * 11
    analysis = make_scored_analysis(
        replace(hepta, values=values, metadata=columns, label_column=None, embeddings={"mine": values[:, :2]})
    )
    page.goto(f"{server.url}/explore?data={analysis.dataset_id}&tab=points")
    control, legend_title = page.locator("input#points-colour"), page.locator("#points-key .dl-key > span").first
    expect(legend_title).to_be_visible()
    for search_text, expected in (("Cd4", "Cd4"), ("mito", "percent_mito")):
        control.click()
        control.fill(search_text)
        control.press("Enter")
        expect(legend_title).to_have_text(expected)

    control.click()
    control.fill("Cd4")
    expect(page.get_by_role("option")).to_have_text(["Cd4", "Cd44"])
    for key in ("ArrowDown", "ArrowDown", "Enter"):
        control.press(key)
    expect(legend_title).to_have_text("Cd44")


def test_a_saved_svg_names_the_reference_space_without_the_dropdown_arrow(page, server, demo):
    page.goto(f"{server.url}/explore?data={demo.dataset_id}&colour=class")
    expect(page.locator("#points-plot .point").first).to_be_attached()
    expect(page.locator("#shell-space")).to_have_text(re.compile("euclidean"))
    page.locator("#points-plot").hover()
    with page.expect_download() as download:
        page.get_by_title("Save as SVG").click()
    text = " ".join(ElementTree.fromstring(download.value.path().read_bytes()).itertext())
    assert "euclidean" in text and "▾" not in text
