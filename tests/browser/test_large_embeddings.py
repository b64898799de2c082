"""Plots with more rows than markers, in Chromium."""

import re

import numpy as np
import pytest
from browser_actions import PLOT_SELECTOR
from helpers import make_stored_analysis
from playwright.sync_api import expect

from dimlens.components.layout.page import MAX_MARKER_COUNT
from dimlens.core.dataset import Dataset
from dimlens.core.settings import Settings

ROW_COUNT = MAX_MARKER_COUNT + 50


def get_marker_rows(plot, trace_name="points"):
    return plot.evaluate("(plot, name) => [...dimlensPlotly.getTrace(plot, name).customdata]", trace_name)


def get_page_position(plot, position):
    box = plot.bounding_box()
    left, top = plot.evaluate("(plot, position) => dimlensPlotly.toPixels(plot, ...position)", list(position))
    return box["x"] + left, box["y"] + top


def wait_for_plot_state(page, index, condition):
    script = f"""([selector, index]) => {{
        const plot = document.querySelectorAll(selector)[index];
        return plot && dimlensPlotly.getTrace(plot, "points") && !plot.matches(".dash-graph--pending") && {condition};
    }}"""
    page.wait_for_function(script, arg=[PLOT_SELECTOR, index], polling=100)


def test_lasso_hover_click_and_zoom_reach_rows_without_a_marker(page, server):
    # The points span [-1, 1], so they equal their plot coordinates. The upper half has only a few of them.
    points = np.random.default_rng(2).uniform([-1, -1], [1, 0], (ROW_COUNT, 2))
    points[:3] = [-1, -1], [1, 1], [0, 0.5]
    ids = np.array([f"<i>p{row}" for row in range(ROW_COUNT)], object)
    dataset = Dataset("large", points, ["x", "y"], ids, embeddings={"first": points, "second": -points})
    analysis = make_stored_analysis(dataset, settings=Settings(sources=32))
    page.goto(f"{server.url}/measures?data={analysis.dataset_id}&colour=class")
    wait_for_plot_state(page, 1, "plot.layout.images.length === 1")
    first_plot, second_plot = page.locator(PLOT_SELECTOR).all()
    first_plot.scroll_into_view_if_needed()

    page.mouse.move(*get_page_position(first_plot, (-0.2, -0.2)))
    page.mouse.down()
    for corner in ((0.2, -0.2), (0.2, -0.6), (-0.2, -0.6)):
        page.mouse.move(*get_page_position(first_plot, corner))
    page.mouse.up()
    wait_for_plot_state(page, 1, "dimlensPlotly.getTrace(plot, 'foreground')?.x?.length")
    distances = np.abs(points - [0, -0.4]).max(axis=1)
    selected_rows = get_marker_rows(second_plot, "foreground")
    assert distances[selected_rows].max() < 0.23 and set(np.flatnonzero(distances < 0.17)) <= set(selected_rows)

    # The pointer is beyond Plotly's hover distance, so the server finds the row.
    x, y = get_page_position(second_plot, -points[2])
    page.mouse.move(x + 9, y)
    page.mouse.move(x + 8, y)
    expect(page.locator(".dl-tooltip")).to_have_text("<i>p2")
    expect(page.locator(".dl-echo")).to_have_count(2)
    page.mouse.click(x + 8, y)
    expect(page).to_have_url(re.compile(r"point=2\b"))

    second_plot.evaluate("plot => Plotly.relayout(plot, {'xaxis.range': [-0.1, 0.1], 'yaxis.range': [0.7, 0.9]})")
    wait_for_plot_state(page, 1, "plot.layout.images.length === 0")
    left, right, bottom, top = second_plot.evaluate("plot => dimlensPlotly.getViewport(plot).bounds")
    expected = np.flatnonzero(((-points >= [left, bottom]) & (-points <= [right, top])).all(axis=1))
    assert len(expected) > 100 and sorted(get_marker_rows(second_plot)) == expected.tolist()

    second_plot.evaluate("plot => Plotly.relayout(plot, {'xaxis.autorange': true, 'yaxis.autorange': true})")
    wait_for_plot_state(page, 1, "plot.layout.images.length === 1")
    left, right, bottom, top = second_plot.evaluate("plot => dimlensPlotly.getViewport(plot).bounds")
    assert (left + right, bottom + top) == pytest.approx((0, 0), abs=1e-6) and min(right, top) > 1
