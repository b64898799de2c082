"""The dashboard: the Dash app with its HTTP routes, the server, and the entry points `serve` and `show`."""

import logging
import mimetypes
import runpy
import signal
import socket
import sqlite3
import sys
import threading
import warnings
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import dash
import waitress
from flask import Flask, Response

from dimlens.components.layout import records, reference_bar, shell
from dimlens.components.layout.storage import load_credentials
from dimlens.components.server import access, downloads, jobs, layers
from dimlens.components.server.cache import cache
from dimlens.components.server.credentials import Credentials
from dimlens.components.server.launcher import launch_browser
from dimlens.core.analysis import add_methods, rename_dataset, run_estimators
from dimlens.core.api import MethodsArgument, build_analysis
from dimlens.core.errors import InputError, describe_error, is_disk_full_error
from dimlens.core.inputs import MAX_UPLOAD_BYTES
from dimlens.core.jobs import start_warm_up, submit_dataset_jobs
from dimlens.core.utils.formatting import escape_control_characters
from dimlens.core.utils.progress import is_in_notebook, show_progress_bar
from dimlens.core.workspace import (
    CACHE_DIRECTORY,
    CALLBACK_CACHE,
    ImportDraft,
    LoadRequest,
    compute_code_version,
    get_workspace,
)
from dimlens.pages.home import gallery, upload

LOOPBACK_HOST = "127.0.0.1"
DEFAULT_PORT = 8050
_INLINE_HEIGHT_PIXELS = 760


def create_app(credentials: Credentials) -> dash.Dash:
    """Return the Dash app. Call it once per process, because Dash's page and callback registries are global."""
    # Windows reads MIME types from its registry, where other programs may set text/plain, which browsers reject.
    mimetypes.add_type("text/javascript", ".js")
    mimetypes.add_type("text/css", ".css")
    server: Any = Flask("dimlens", static_folder=None)
    server.config["MAX_CONTENT_LENGTH"] = MAX_UPLOAD_BYTES
    access.register_access_control(server, credentials)
    server.add_url_rule(access.HEALTH_PATH, "health", lambda: Response("ok", mimetype="text/plain"))
    for routes in (jobs.routes, upload.routes, gallery.routes, downloads.routes, records.routes, layers.routes):
        server.register_blueprint(routes)
    for error_type, status_code in ((InputError, 400), (OSError, 507)):
        server.register_error_handler(error_type, partial(_build_error_response, status_code))
    cache.init_app(server)

    # dash-mantine-components needs React 19, which Dash enables only through this private call.
    dash._dash_renderer._set_react_version("19.2.4")
    app = dash.Dash(
        "dimlens",
        server=server,
        use_pages=True,
        title="dimlens",
        update_title=None,
        include_pages_meta=False,
        suppress_callback_exceptions=True,
        background_callback_manager=jobs.JobManager(get_workspace().root / CACHE_DIRECTORY / CALLBACK_CACHE),
        routing_callback_inputs={"revision": dash.Input(shell.REVISION_ID, "data")},
        on_error=shell.report_error,
        # Set explicitly, so that no DASH_ environment variable can enable these options.
        enable_mcp=False,
        shared_storage=None,
    )
    icon_link = f'<link rel="icon" href="{app.get_asset_url("icons/logo.svg")}">'
    app.index_string = app.index_string.replace("{%favicon%}", icon_link).replace("<html>", '<html lang="en">')
    app.layout = shell.build_shell(reference_bar.build_reference_bar())
    return app


def _build_error_response(status_code: int, error: Exception) -> Response:
    return Response(describe_error(error), status_code, mimetype="text/plain")


class Server:
    """The dashboard, served by waitress from a background thread."""

    def __init__(self, host: str, port: int | None) -> None:
        listener = _create_listener(host, port)
        url_host = {"0.0.0.0": LOOPBACK_HOST, "::": "::1"}.get(host, host)
        if ":" in url_host:
            url_host = f"[{url_host}]"
        self.base_url = f"http://{url_host}:{listener.getsockname()[1]}"
        try:
            get_workspace().run_maintenance()
            self.credentials = load_credentials(get_workspace())
            app = create_app(self.credentials)
        except (OSError, sqlite3.Error) as error:
            listener.close()
            reason = "its disk is full" if is_disk_full_error(error) else error
            raise InputError(
                f"The workspace {get_workspace().root} cannot be used: {reason}. Correct the cause, or set "
                "DIMLENS_HOME to another directory."
            ) from error
        # waitress warns when requests queue, which is normal while a page loads.
        logging.getLogger("waitress.queue").setLevel(logging.ERROR)
        wsgi_server = waitress.create_server(
            app.server,
            sockets=[listener],
            threads=8,
            connection_limit=400,
            asyncore_use_poll=True,
            max_request_body_size=MAX_UPLOAD_BYTES + 1,
            recv_bytes=2**20,  # With the default of 8 kB, a large upload is limited by the interpreter.
            ident="dimlens",
        )
        start_warm_up(get_workspace().root / CACHE_DIRECTORY, compute_code_version())
        self._thread = threading.Thread(target=wsgi_server.run, name="dimlens-server", daemon=True)
        self._thread.start()

    def build_url(self, path: str, **query: str) -> str:
        """Return the absolute URL of `path` with the parameters `query`."""
        return f"{self.base_url}{path}?{urlencode(query)}"

    def open_browser(self, path: str, code: str, **query: str) -> None:
        """Open `path` in the user's browser, which signs in with the single-use `code`."""
        url = self.build_url(path, **query, code=code)
        launch_browser(url, partial(self.credentials.is_code_valid, code), get_workspace().root / CACHE_DIRECTORY)

    def wait_for_interrupt(self) -> None:
        """Block until Ctrl-C, or until the server thread exits."""
        print("Press Ctrl-C to stop.", file=sys.stderr, flush=True)
        with suppress(KeyboardInterrupt):
            while self._thread.is_alive():
                self._thread.join(0.5)


def _create_listener(host: str, port: int | None) -> socket.socket:
    """Return a listening socket. If `port` is None, use DEFAULT_PORT, or any free port if that is taken."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, DEFAULT_PORT if port is None else port), family=family)
    except (OSError, OverflowError) as error:
        if port is None:
            return _create_listener(host, 0)
        raise InputError(f"Cannot listen on {host}, port {port}: {error}. Choose another host or port.") from error


def _print_link(link: str) -> None:
    print(f"dimlens is at {link}", flush=True)


class _TokenLink(str):
    """A URL whose last parameter is the token. Its repr omits the token, as a notebook saves a cell's last value."""

    __slots__ = ()

    def __repr__(self) -> str:
        return repr(self.rpartition("&token=")[0])


def serve(
    files: Iterable[str | Path] = (), host: str = LOOPBACK_HOST, port: int | None = None, open_browser: bool = True
) -> None:
    """Serve the dashboard until Ctrl-C. With `files`, the link opens their import preview.

    If `port` is None, use 8050, or any free port if that is taken.
    """
    paths = [Path(file).absolute() for file in files]
    for path in paths:
        if not path.exists():
            raise InputError(f"The file {path} does not exist. Check the path.")
    draft = ImportDraft([{"name": path.name, "path": str(path)} for path in paths])
    query = {"draft": get_workspace().uploads.save_draft(draft)} if paths else {}
    server = Server(host, port)
    if threading.current_thread() is threading.main_thread():
        # PID 1 in a container has no default SIGTERM handler, and would ignore `docker stop`.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
    _print_link(server.build_url("/", **query, token=server.credentials.token))
    if open_browser:
        server.open_browser("/", server.credentials.issue_code(), **query)
    server.wait_for_interrupt()


# The server that `show` started in this process.
_show_server: Server | None = None


def show(
    X: Any,
    embeddings: Any = None,
    labels: Any = None,
    *,
    methods: MethodsArgument | None = None,
    name: str | None = None,
    port: int | None = None,
    open_browser: bool = True,
    inline: bool = False,
    block: bool | None = None,
    **options: Any,
) -> str:
    """Store the data in the workspace, and open the dashboard on it.

    A dataset that is already stored keeps its reference space, settings and label, except those passed here.

    Parameters
    ----------
    X, embeddings, labels, methods, **options
        As for `review`. An estimator is fitted immediately, and only its embedding is stored, as if you had passed it.
    name : str, optional
        The name of the dataset in the dashboard.
    port : int, optional
        By default 8050, or a free port if that is taken.
    open_browser : bool, default True
        Whether to open the link in a browser.
    inline : bool, default False
        Embed the dashboard in the cell's output instead. The notebook must run on this machine.
    block : bool, optional
        Whether to wait for Ctrl-C. By default a script waits, and a notebook or a prompt does not.

    Returns
    -------
    str
        The link. It contains the access token, which its repr omits.

    Examples
    --------
    >>> dimlens.show(X, {"mine": Y}, labels=y)  # doctest: +SKIP
    """
    global _show_server
    if inline and not is_in_notebook():
        raise InputError("inline=True needs a notebook. Omit it to open a browser.")
    input_analysis = build_analysis(X, embeddings, labels, options)
    request = LoadRequest.from_keywords(input_analysis, options, is_label_stated=labels is not None)
    # Estimators run in the reference space of their scores, which a stored dataset may already define.
    target = get_workspace().plan_load(request).analysis
    input_analysis = replace(input_analysis, reference=target.reference, settings=target.settings)
    input_analysis = add_methods(input_analysis, methods)
    with show_progress_bar(None, "Mapping") as progress:
        input_analysis, failures = run_estimators(input_analysis, progress)
    for method, reason in failures.items():
        warnings.warn(f"{method} failed: {reason}", stacklevel=2)
    plan = get_workspace().execute_load(replace(request, dataset=input_analysis.full_dataset))
    if not plan.is_new:
        print(escape_control_characters(" ".join(plan.summary)), file=sys.stderr, flush=True)
    dataset_id = plan.directory.id
    specs = [entry.spec for entry in input_analysis.entries.values() if entry.spec]
    get_workspace().edit_analysis(
        dataset_id, lambda analysis: rename_dataset(add_methods(analysis, specs), name or analysis.name)
    )
    _show_server = _show_server or Server(LOOPBACK_HOST, port)
    submit_dataset_jobs(dataset_id)
    link = _present_dataset(_show_server, dataset_id, open_browser=open_browser, inline=inline)
    # Python's prompt, IPython and Jupyter's kernel all set sys.ps1.
    should_block = not hasattr(sys, "ps1") if block is None else block
    if should_block:
        _show_server.wait_for_interrupt()
    return link


def _present_dataset(server: Server, dataset_id: str, *, open_browser: bool, inline: bool) -> str:
    """Print the link to a dataset, open it in a frame or a browser, and return the link with the token."""
    path = "/compare"
    link = _TokenLink(server.build_url(path, data=dataset_id, token=server.credentials.token))
    # A notebook saves its output, so the printed link has no token there.
    # All URLs share one code, and the first request redeems it.
    code = server.credentials.issue_code()
    _print_link(server.build_url(path, data=dataset_id, code=code) if is_in_notebook() else link)
    if inline:
        from IPython.display import IFrame, display

        frame_url = server.build_url(path, data=dataset_id, frame=server.credentials.frame_key, code=code)
        display(IFrame(frame_url, "100%", _INLINE_HEIGHT_PIXELS))
    elif open_browser:
        server.open_browser(path, code, data=dataset_id)
    return link


if __name__ == "__main__":
    runpy.run_module("dimlens.cli", run_name="__main__")
