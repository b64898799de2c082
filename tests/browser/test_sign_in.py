"""Authentication in Chromium: the browser launch, bookmarks, and a notebook's cross-site frame."""

import html
import json
import os
import stat
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from playwright.sync_api import expect
from servers import TIMEOUT_SECONDS, ServerProcess, wait_until

# Substitutes for IPython, which is not a dependency. Records what a notebook would save in addition to stdout.
NOTEBOOK_SCRIPT = """
import json, sys, threading, types
from pathlib import Path
import numpy as np, dimlens

frame_urls = []
kernel_shell = types.SimpleNamespace(kernel=None)
sys.modules["IPython"] = types.SimpleNamespace(get_ipython=lambda: kernel_shell)
sys.modules["IPython.display"] = types.SimpleNamespace(IFrame=lambda url, *size: url, display=frame_urls.append)
X = np.random.default_rng(0).normal(size=(40, 4))
link = dimlens.show(X, {"mine": X[:, :2]}, port=PORT, inline=True, block=False)
output_path = Path(__file__).with_name("output.part")
output_path.write_text(json.dumps({"frame_url": frame_urls[0], "repr": repr(link), "link": link}))
output_path.replace(output_path.with_suffix(".json"))
threading.Event().wait()
"""
LAUNCH_SCRIPT = """
import webbrowser
from pathlib import Path
webbrowser.open = Path(__file__).with_name("browser_argument").write_text
serve(port=PORT)
"""


@pytest.fixture
def host_port(tmp_path):
    """Serve the directory `tmp_path / "site"` on loopback, and yield the port."""
    (tmp_path / "site").mkdir()
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path / "site")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as host:
        threading.Thread(target=host.serve_forever, daemon=True).start()
        yield host.server_port
        host.shutdown()


def test_browser_opens_signed_in_and_bookmarks_survive_a_restart(context, tmp_path):
    user_directory = tmp_path / "user"
    user_directory.mkdir()
    environment = {"HOME": str(user_directory), "USERPROFILE": str(user_directory)}
    page = context.new_page()
    with ServerProcess(tmp_path / "first", tmp_path / "first.log", LAUNCH_SCRIPT, environment) as first_server:
        assert page.goto(first_server.url).status == 403
        argument_path = tmp_path / "browser_argument"
        argument = wait_until(lambda: argument_path.exists() and argument_path.read_text())
        redirect_path = Path.from_uri(argument)
        assert redirect_path.parent == user_directory and not redirect_path.name.startswith(".")
        assert os.name != "posix" or stat.S_IMODE(redirect_path.stat().st_mode) == 0o600
        assert first_server.token not in argument + redirect_path.read_text()
        page.goto(argument, wait_until="commit")
        expect(page.locator(".drop-zone")).to_be_visible()
        assert page.url == f"{first_server.url}/"
        wait_until(lambda: not redirect_path.exists(), "the deletion of the redirect file")
        page.goto("about:blank")

    # A second workspace on the same port has its own cookie. This one signs in through the form.
    second_server = ServerProcess(tmp_path / "second", tmp_path / "second.log")
    second_server.port = first_server.port
    with second_server:
        assert page.goto(f"{second_server.url}/?view=1").status == 403
        page.get_by_label("Token").fill(second_server.token)
        page.get_by_role("button", name="Sign in").click()
        page.wait_for_url(f"{second_server.url}/?view=1")
        page.goto("about:blank")

    with first_server:
        assert page.goto(first_server.url).status == 200
        expect(page.locator(".drop-zone")).to_be_visible()
    assert all(cookie["expires"] > 0 for cookie in context.cookies())
    assert first_server.token not in first_server.log_path.read_text()


@pytest.mark.slow
def test_saved_notebook_frame_loads_after_a_restart_and_contains_no_credential(browser, context, host_port, tmp_path):
    page = context.new_page()
    refused_urls = []
    page.on("response", lambda response: response.status == 403 and refused_urls.append(response.url))
    frame = page.frame_locator("iframe")
    notebook_url = f"http://localhost:{host_port}/"

    def check_frame():
        page.goto(notebook_url)
        frame.get_by_role("button", name="Download").click()
        with page.expect_download(timeout=TIMEOUT_SECONDS * 1000) as download:
            frame.get_by_role("menuitem").filter(has_text="coordinates").click()
        assert len(download.value.path().read_text(encoding="utf-8").splitlines()) == 41
        upload = "fetch('/uploads', {method: 'PUT', body: '1,2'}).then(response => response.status)"
        assert page.frames[1].evaluate(upload) == 200
        page.goto("about:blank")
        assert refused_urls == []

    with ServerProcess(tmp_path / "home", tmp_path / "server.log", NOTEBOOK_SCRIPT) as notebook_server:
        wait_until((tmp_path / "output.json").exists)
        output = json.loads((tmp_path / "output.json").read_text())
        (tmp_path / "site" / "index.html").write_text(
            f'<iframe src="{html.escape(output["frame_url"])}" width="1200" height="680"></iframe>'
        )
        check_frame()
        with browser.new_context() as anonymous_context:
            for saved_url in (notebook_server.sign_in_url, output["frame_url"], output["repr"].strip("'")):
                assert anonymous_context.request.get(saved_url).status == 403, saved_url
            anonymous_page = anonymous_context.new_page()
            anonymous_page.goto(notebook_url)
            expect(anonymous_page.frame_locator("iframe").get_by_role("heading")).to_have_text("Sign in to dimlens")
            assert anonymous_context.request.get(output["link"]).status == 200

    restarted_server = ServerProcess(notebook_server.home, tmp_path / "restarted.log")
    restarted_server.port = notebook_server.port
    with restarted_server:
        check_frame()
