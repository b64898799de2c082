"""Playwright actions and locators that the browser tests share."""

import re
from urllib.parse import parse_qs, urlsplit

from playwright.sync_api import expect

from dimlens.core.workspace import get_workspace

PLOT_SELECTOR = ".dl-map .js-plotly-plot"
POINT_TRACE = "plot._fullData?.find((trace) => trace.name === 'points')"
DOUBLE_CLICK_MILLISECONDS = 350


def get_query(page):
    return {name: values[0] for name, values in parse_qs(urlsplit(page.url).query).items()}


def get_stat(page, name):
    return page.locator(".dl-stat").filter(has=page.get_by_text(name, exact=True)).locator("b")


def get_preview_stat(page, name):
    return page.locator("#preview-summary .dl-stat").filter(has_text=name).locator("b")


def select_option(page, label, option):
    page.get_by_label(label, exact=True).and_(page.locator("input")).click()
    page.get_by_role("option", name=option, exact=True).click()


def select_color(page, search_text, option):
    page.locator("input[id$=-colour]").click()
    page.keyboard.type(search_text)
    page.get_by_role("option", name=option, exact=True).click()


def toggle_methods(page, *titles):
    for title in titles:
        page.locator(".form-chips").get_by_text(title, exact=True).click()


def wait_for_analysis(page):
    """Wait for the Compare page, and return the analysis in its URL."""
    page.wait_for_url(re.compile(r"/compare\?data="))
    return get_workspace().open_analysis(get_query(page)["data"])


def wait_for_scores(page):
    """Wait until all jobs are done, and return the analysis."""
    expect(page.locator(".shell-facts")).to_contain_text("exact scores", timeout=240_000)
    expect(page.locator(".shell-progress .job:not([data-state=done])")).to_have_count(0)
    return wait_for_analysis(page)


def wait_for_plot(page, index=0):
    """Wait until scatter plot `index` is rendered, and return its locator."""
    plot = page.locator(PLOT_SELECTOR).nth(index)
    expect(plot).to_be_visible()
    # The selector is evaluated at each poll: a handle would outlive an element that a callback replaces.
    is_rendered = f"""([selector, index]) => {{
        const plot = document.querySelectorAll(selector)[index];
        return plot && {POINT_TRACE} && !plot.classList.contains('dash-graph--pending');
    }}"""
    page.wait_for_function(is_rendered, arg=[PLOT_SELECTOR, index])
    return plot


def hover_point(page, row, index=0):
    """Move the mouse onto point `row` of plot `index` until Plotly reports the hover. Return the plot."""
    plot = wait_for_plot(page, index)
    plot.scroll_into_view_if_needed()
    get_pixel_position = f"""(plot, row) => {{
        const trace = {POINT_TRACE}, {{ xaxis, yaxis }} = plot._fullLayout, box = plot.getBoundingClientRect();
        return [box.x + xaxis._offset + xaxis.l2p(trace.x[row]), box.y + yaxis._offset + yaxis.l2p(trace.y[row])];
    }}"""
    for _ in range(200):
        page.mouse.move(0, 0)
        page.mouse.move(*plot.evaluate(get_pixel_position, row))
        page.wait_for_timeout(100)
        if plot.evaluate("(plot, row) => plot._hoverdata?.[0]?.customdata === row", row):
            return plot
    raise AssertionError(f"Row {row} cannot be hovered.")


def click_point(page, row, index=0):
    hover_point(page, row, index)
    # Without this delay, Plotly treats the next click as the second click of a double click.
    page.wait_for_timeout(DOUBLE_CLICK_MILLISECONDS)
    page.mouse.down()
    page.mouse.up()


def open_page(page, name):
    page.locator(".shell-nav").get_by_role("link", name=name.capitalize()).click()
    expect(page.locator(f"[id^={name}-]").first).to_be_attached()


def wait_until_idle(page):
    wait_for_plot(page)
    expect(page.locator(".dl-page :is(.dl-loading, .job, [data-dash-is-loading=true])")).to_have_count(0)
    expect(page.locator(".mantine-Notification-root")).to_have_count(0)
