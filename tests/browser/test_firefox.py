"""An end-to-end test in Firefox. It uses Selenium and geckodriver, as Playwright drives only its own build."""

import json
import os
import shutil

import numpy as np
import pandas as pd
import pytest
from servers import TIMEOUT_SECONDS, wait_until

webdriver = pytest.importorskip("selenium.webdriver")
DRIVER_PATH, FIREFOX_PATH = shutil.which("geckodriver"), shutil.which("firefox-esr") or shutil.which("firefox")
pytestmark = [
    pytest.mark.browser,
    pytest.mark.skipif(not (DRIVER_PATH and FIREFOX_PATH), reason="needs Firefox and geckodriver"),
]

PLOT = "document.querySelector('.dl-map .js-plotly-plot')"
POINT_TRACE = f"({PLOT} && dimlensPlotly.getTrace({PLOT}, 'points'))"
RECORD_ERRORS_SCRIPT = """
    window.errors = [];
    addEventListener("error", (event) => errors.push(event.message));
    console.error = (message) => errors.push(String(message));
"""
DROP_FILE_SCRIPT = """
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([arguments[0]], "firefox.csv"));
    document.querySelector(".drop-zone").dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
"""


@pytest.fixture
def firefox(tmp_path):
    """Firefox. With a display, as under xvfb-run, it has WebGL. Without one, plots may fall back to SVG."""
    options = webdriver.FirefoxOptions()
    options.binary_location = FIREFOX_PATH
    options.set_preference("browser.download.folderList", 2)
    options.set_preference("browser.download.dir", str(tmp_path))
    if "DISPLAY" not in os.environ:
        options.add_argument("-headless")
    with webdriver.Firefox(options, webdriver.FirefoxService(DRIVER_PATH)) as driver:
        driver.set_window_size(1280, 800)
        yield driver


def test_upload_point_selection_and_download(firefox, server, tmp_path):
    def wait_for_expression(expression):
        return wait_until(lambda: firefox.execute_script(f"return {expression}"), expression, TIMEOUT_SECONDS / 4)

    def find_element(selector, text=""):
        candidates = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return wait_for_expression(
            f"{candidates}.find((node) => node.offsetParent && node.textContent.includes({json.dumps(text)}))"
        )

    class_indices = np.arange(630) % 3
    values = np.random.default_rng(0).normal(size=(630, 4)) + 10 * np.eye(4)[class_indices]
    table = pd.DataFrame(values, columns=["alpha", "beta", "gamma", "delta"])
    table = table.assign(id=[f"p{row}" for row in range(630)], kind=np.array(["a", "b", "c"])[class_indices])
    firefox.get(server.sign_in_url)
    find_element(".drop-zone")
    firefox.execute_script(RECORD_ERRORS_SCRIPT)
    has_webgl = firefox.execute_script("return Boolean(document.createElement('canvas').getContext('webgl'))")
    firefox.execute_script(DROP_FILE_SCRIPT, table.assign(umap_1=values[:, 0], umap_2=values[:, 1]).to_csv(index=False))
    find_element(".ag-row")
    find_element("#preview-run").click()
    wait_for_expression(f"{POINT_TRACE}?.type === '{'scattergl' if has_webgl else 'scatter'}'")
    find_element(".islands .dl-grade", "Yes")

    find_element(".shell-nav a", "Explore").click()
    find_element(".dl-island", "Real")
    find_element(".dl-tabs a", "Points").click()
    find_element("#points-worst .dl-item")
    find_element("#points-colour").send_keys("gam")
    find_element("[role=option]", "gamma").click()
    find_element("#points-hint", "coloured by gamma")

    row = int(values[:, 1].argmin())

    def hover_point():
        pixel_position = f"dimlensPlotly.toPixels({PLOT}, {POINT_TRACE}.x[{row}], {POINT_TRACE}.y[{row}])"
        (x, y), box = wait_for_expression(pixel_position), wait_for_expression(f"{PLOT}.getBoundingClientRect()")
        mouse = webdriver.ActionChains(firefox)
        mouse.w3c_actions.pointer_action.move_to_location(0, 0).move_to_location(box["x"] + x, box["y"] + y).pause(0.4)
        mouse.perform()
        return firefox.execute_script(f"return {PLOT}._hoverdata?.[0]?.customdata") == row

    wait_until(hover_point, "the hover event", TIMEOUT_SECONDS / 4)
    webdriver.ActionChains(firefox).click().perform()
    find_element(".dl-record", f"p{row}")

    find_element(".shell-button", "Download").click()
    find_element("[role=menuitem]", "coordinates").click()
    download_path = tmp_path / "dimlens-firefox-maps.csv"
    wait_until(lambda: download_path.exists() and download_path.stat().st_size, "the download")
    assert np.allclose(pd.read_csv(download_path, index_col="id").loc[table["id"]].iloc[:, :2], values[:, :2])
    assert firefox.execute_script("return errors") == []
