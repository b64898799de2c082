"""Fixtures that drive Chromium against a server process."""

import os
import shutil
import zlib
from functools import partial

import numpy as np
import pandas as pd
import pytest
from helpers import make_scored_analysis
from playwright.sync_api import Error, expect, sync_playwright
from servers import TIMEOUT_SECONDS, BlockingJob, JobClient, ServerProcess

from dimlens.core.demos import DEMOS
from dimlens.core.workspace import get_workspace

# The headless shell is first because it opens a context in a fraction of the full browser's time.
CHROMIUM_COMMANDS = ["chromium-headless-shell", "chromium", "chromium-browser", "google-chrome"]
CHROMIUM_ARGUMENTS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-first-run",
    "--disable-quic",
]
VIEWPORT = {"width": 1280, "height": 720}
ACTION_TIMEOUT_MILLISECONDS = TIMEOUT_SECONDS * 1000 // 4


def pytest_collection_modifyitems(items):
    for item in items:
        if "chromium" in item.fixturenames:
            item.add_marker(pytest.mark.browser)


def start_chromium(launch, **options):
    """Return the result of Playwright's `launch`. Without Chromium, skip the test, or in CI fail it."""
    executable_path = next(filter(None, map(shutil.which, CHROMIUM_COMMANDS)), None)
    try:
        return launch(executable_path=executable_path, args=CHROMIUM_ARGUMENTS, **options)
    except Error as error:
        fail_or_skip = pytest.fail if os.environ.get("CI") else pytest.skip
        fail_or_skip(f"Chromium did not start. Try `playwright install chromium`. {str(error).splitlines()[0]}")


@pytest.fixture(scope="module")
def chromium():
    """Playwright's launcher. It has module scope because no other test can start an event loop while it is open."""
    expect.set_options(timeout=ACTION_TIMEOUT_MILLISECONDS)
    with sync_playwright() as playwright:
        yield playwright.chromium


@pytest.fixture(scope="module")
def browser(chromium):
    with start_chromium(chromium.launch) as chromium_browser:
        yield chromium_browser


@pytest.fixture(scope="module")
def persistent_context(chromium, tmp_path_factory):
    """A context whose profile lasts for the session, because V8's code cache on disk halves the time of a page load."""
    profile_directory = tmp_path_factory.getbasetemp() / "chromium-profile"
    launch = partial(chromium.launch_persistent_context, profile_directory)
    with start_chromium(launch, viewport=VIEWPORT) as browser_context:
        browser_context.set_default_timeout(ACTION_TIMEOUT_MILLISECONDS)
        yield browser_context


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """A server on the workspace that `get_workspace()` returns to the tests."""
    with ServerProcess(get_workspace().root, tmp_path_factory.mktemp("server") / "server.log") as server_process:
        yield server_process


@pytest.fixture(scope="session")
def demo():
    """Hepta (212 rows, 7 classes) with PCA and t-SNE. All tests share it, so none may modify it."""
    return make_scored_analysis(DEMOS["hepta"].load(), ["pca", "tsne"])


@pytest.fixture
def context(browser):
    """An empty context without the checks of `page`. To sign in to a ServerProcess, open its `sign_in_url`."""
    with browser.new_context(viewport=VIEWPORT) as browser_context:
        browser_context.set_default_timeout(ACTION_TIMEOUT_MILLISECONDS)
        yield browser_context


@pytest.fixture
def page(persistent_context, server):
    """A signed-in page that fails the test on a console error, a request to another origin, or a server traceback."""
    persistent_context.set_offline(False)
    persistent_context.set_storage_state({"cookies": [], "origins": [{"origin": server.url, "localStorage": []}]})
    assert persistent_context.request.get(server.sign_in_url).ok
    errors = []
    log_offset = len(server.log_path.read_text())
    allowed_prefixes = (f"{server.url}/", "data:", "blob:", "file:")
    browser_page = persistent_context.new_page()
    browser_page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    browser_page.on("pageerror", lambda error: errors.append(str(error)))
    browser_page.on(
        "request",
        lambda request: request.url.startswith(allowed_prefixes) or errors.append(f"Request to {request.url}"),
    )
    yield browser_page
    for open_page in persistent_context.pages:
        open_page.close()
    assert "Traceback" not in (log := server.log_path.read_text()[log_offset:]), log
    assert not errors


@pytest.fixture
def bird_csv_path(tmp_path, request):
    """A CSV of 40 rows. Its values are seeded by the test's name, so that each test stores a separate dataset."""
    rng = np.random.default_rng(zlib.crc32(request.node.name.encode()))
    table = pd.DataFrame(rng.normal(size=(40, 4)) * [1, 1, 1, 500], columns=["beak", "wing", "tail", "mass"])
    table.insert(0, "name", [f"bird {row}" for row in range(40)])
    path = tmp_path / "birds.csv"
    table.assign(species=["<b>auk</b>", "tern"] * 20, island=list("NNSS") * 10).to_csv(path, index=False)
    return path


@pytest.fixture
def blocking_jobs(server, tmp_path):
    """Two jobs that occupy both workers, so that any other job stays queued until one is released."""
    jobs = [BlockingJob(tmp_path / name, name) for name in ("busy-1", "busy-2")]
    JobClient(server, *jobs).wait_for_states("running", "running")
    yield jobs
    for job in jobs:
        job.release()
