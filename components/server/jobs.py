"""Jobs in the browser: progress bars, the background callback, and the routes that shell.js polls."""

import itertools
import sqlite3
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import diskcache
from dash import (
    ClientsideFunction,
    DiskcacheManager,
    Input,
    Output,
    callback,
    clientside_callback,
    dcc,
    html,
    set_props,
)
from flask import Blueprint, request

from dimlens.core.errors import InputError
from dimlens.core.jobs import COMPILE_FAST_UMAP_KEY, Job, get_queue

# A store whose data changes whenever a job finishes.
REFRESH_ID = "refresh"
_AWAITED_STORE_ID = "jobs-awaited"
_ENDED_STORE_ID = "jobs-ended"
# A status request is a long poll. Its timeout is the longest interval between updates of a progress bar.
_LONG_POLL_TIMEOUT_SECONDS = 0.35
# Beyond this many long polls, a request is answered at once, so that most server threads stay free for pages.
_long_poll_semaphore = threading.BoundedSemaphore(3)

routes = Blueprint("jobs", __name__, url_prefix="/jobs")


def submit_with_progress(jobs: list[Job]) -> Any:
    """Submit `jobs`, and return a placeholder for their results with progress bars, Cancel and Retry.

    It may be rendered any number of times, in any number of tabs. Each job still runs once.
    """
    if not jobs:
        return None
    get_queue().submit(jobs)
    titles = {job.key: job.title for job in jobs}
    return html.Div(
        [
            html.Div([_build_progress_bar(key, title) for key, title in titles.items()], className="job-steps"),
            html.Div([_build_button("Cancel"), _build_button("Retry")], className="job-buttons"),
            html.Div(className="job-message", role="alert"),
        ],
        className="job",
        key=" ".join(titles),
        **_build_data_attributes(drawn=str(time.time_ns())),
    )


def build_snapshot_overlay(embedding_key: str) -> html.Div:
    """Return the overlay of a tile whose embedding is being computed. shell.js draws the latest snapshot into it."""
    return html.Div(className="dl-forming", **_build_data_attributes(map=embedding_key))


def trigger_refresh() -> None:
    """Update the REFRESH store. Must be called inside a Dash callback that changed a dataset's embeddings."""
    set_props(REFRESH_ID, {"data": time.time()})


def build_job_stores() -> list[dcc.Store]:
    """Return the stores for the shell's layout, where they persist across pages."""
    return [dcc.Store(REFRESH_ID), dcc.Store(_AWAITED_STORE_ID), dcc.Store(_ENDED_STORE_ID)]


def _build_progress_bar(key: str, title: str) -> html.Div:
    children = [html.B(title, title=title), html.Span(className="job-state"), html.Progress(max=1, title=title)]
    return html.Div(children, className="job-step", **_build_data_attributes(key=key))


def _build_button(text: str) -> html.Button:
    return html.Button(text, className="shell-button", **_build_data_attributes(action=text.lower()))


def _build_data_attributes(**attributes: str) -> dict[str, Any]:
    return {f"data-{name}": value for name, value in attributes.items()}


class JobManager(DiskcacheManager):
    """Runs the background callback in a thread, as it only waits. By default, Dash forks the server for each call."""

    def __init__(self, cache_directory: Path) -> None:
        super().__init__(diskcache.Cache(str(cache_directory)))
        self._job_ids = itertools.count(time.time_ns())
        self._threads: WeakValueDictionary[int, threading.Thread] = WeakValueDictionary()

    def call_job_fn(self, key: str, job_fn: Callable[..., None], args: Any, context: Any) -> int:
        def run_callback() -> None:
            with suppress(OSError, sqlite3.Error):  # The jobs themselves report a full disk.
                job_fn(key, None, args, context, self.UNCACHED_RESULT_EXPIRE)  # None: it reports no progress

        job_id = next(self._job_ids)
        self._threads[job_id] = thread = threading.Thread(target=run_callback, name="dimlens-callback", daemon=True)
        thread.start()
        return job_id

    def job_running(self, job: Any) -> bool:
        thread = self._threads.get(int(job))
        return thread is not None and thread.is_alive()

    def terminate_job(self, job: Any) -> None:
        """Do nothing. Dash calls this when a tab stops polling `job`, but other tabs may still need the result."""


@callback(
    Output(_ENDED_STORE_ID, "data"),
    Input(_AWAITED_STORE_ID, "data"),
    background=True,
    interval=5000,
    prevent_initial_call=True,
)
def _await_jobs(keys: list[str]) -> dict[str, str]:
    """Block until the jobs in `keys` end, and return their states. Also reaches hidden tabs, which do not poll."""
    get_queue().wait_until(lambda: not any(map(get_queue().is_active, keys)))
    return {key: get_queue().get_status(key).state for key in keys}


clientside_callback(
    ClientsideFunction("shell", "pollStatuses"), Input(_ENDED_STORE_ID, "data"), prevent_initial_call=True
)


@routes.post("/status")
def _get_statuses() -> dict[str, Any]:
    """Return the status of each job. If the request's `version` is current, first wait for a change."""
    keys, client_version = _parse_job_keys(), request.json.get("version")
    if _long_poll_semaphore.acquire(blocking=False):
        try:
            get_queue().wait_until(lambda: get_queue().version != client_version, _LONG_POLL_TIMEOUT_SECONDS)
        finally:
            _long_poll_semaphore.release()
    response = {"version": get_queue().version, "warming": get_queue().is_active(COMPILE_FAST_UMAP_KEY)}
    return response | {"jobs": {key: asdict(get_queue().get_status(key)) for key in keys}}


@routes.post("/cancel")
def _cancel_jobs() -> dict[str, Any]:
    get_queue().cancel(_parse_job_keys())
    return {}


@routes.post("/retry")
def _retry_jobs() -> dict[str, Any]:
    get_queue().retry(_parse_job_keys())
    return {}


def _parse_job_keys() -> list[str]:
    keys = request.json.get("keys") if isinstance(request.json, dict) else None
    if not (isinstance(keys, list) and all(isinstance(key, str) for key in keys)):
        raise InputError(
            "The request's `keys` must be a list of strings. The page may be from another version of dimlens. Reload "
            "it."
        )
    return keys
