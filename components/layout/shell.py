"""The application shell around every page: navigation, the reference bar, job progress and notifications."""

import json
import logging
import time
from typing import Any

import dash
import dash_mantine_components as dmc
from dash import ClientsideFunction, Input, Output, State, callback, clientside_callback, dcc, html, set_props

from dimlens.components.figures.theme import MANTINE_THEME
from dimlens.components.layout.storage import open_analysis
from dimlens.components.server import jobs
from dimlens.core.analysis import Analysis
from dimlens.core.errors import InputError, describe_error
from dimlens.core.jobs import plan_embedding_jobs

# A store with the dataset id from the URL.
DATASET_STORE_ID = "data"
# A store whose data changes when the page must be rendered again.
REVISION_ID = "revision"
LOCATION_ID = "shell-url"
_NAVIGATION_STORE_ID = "shell-go"
_NOTIFICATIONS_ID = "shell-notices"
_PROGRESS_ID = "shell-progress"
_DISPLAYED_JOBS_STORE_ID = "shell-steps"
# Page paths by navigation heading. The first path of each is its entry page.
_NAVIGATION_GROUPS = {
    "Start": ("/",),
    "Which map can I trust?": ("/compare", "/measures"),
    "What is real, and where does it lie?": ("/explore", "/graph", "/paths", "/gabriel"),
    "How exact is this?": ("/convergence",),
}
_logger = logging.getLogger("dimlens")


def build_shell(reference_bar: html.Div) -> dmc.MantineProvider:
    """Return the app's root layout, which contains Dash's page container."""
    page_names = {page["path"]: page["name"] for page in dash.page_registry.values()}
    link_groups = [
        html.Div([html.Small(heading), *(html.A(page_names[path], href=path) for path in paths)])
        for heading, paths in _NAVIGATION_GROUPS.items()
    ]
    theme_toggle = dmc.ColorSchemeToggle(
        lightIcon=html.Span(className="shell-icon shell-sun"),
        darkIcon=html.Span(className="shell-icon shell-moon"),
        variant="subtle",
        color="gray",
        size="lg",
        id="shell-scheme",
        **build_aria_label("Switch between light and dark"),
    )
    logo = html.Img(src=dash.get_asset_url("icons/logo.svg"), alt="")
    header = [
        html.A([logo, "dimlens"], href="/", className="shell-brand"),
        html.Nav(link_groups, className="shell-nav"),
        html.Div(className="shell-status", role="status"),
        theme_toggle,
    ]
    store_ids = (DATASET_STORE_ID, REVISION_ID, _NAVIGATION_STORE_ID, _DISPLAYED_JOBS_STORE_ID)
    children = [
        dcc.Location(LOCATION_ID, refresh=False),
        *(dcc.Store(store_id) for store_id in store_ids),
        *jobs.build_job_stores(),
        dmc.NotificationContainer(id=_NOTIFICATIONS_ID, position="bottom-left"),
        html.Header(header, className="shell-header"),
        reference_bar,
        html.Div(id=_PROGRESS_ID, className="shell-progress"),
        html.Main(dash.page_container, className="shell-main"),
    ]
    return dmc.MantineProvider(html.Div(children, className="shell"), theme=MANTINE_THEME, defaultColorScheme="auto")


def build_aria_label(text: str) -> dict[str, Any]:
    """Return the properties that give a control without a visible label an accessible name."""
    return {"aria-label": text}


def build_store_setter(store_id: str, value: Any) -> dict[str, Any]:
    """Return the properties that make a click on an element write `value` to a dcc.Store (see assets/answers.js)."""
    return {"data-store": store_id, "data-value": json.dumps(value)}


def navigate_to(url: str) -> None:
    """Navigate the browser to `url` without a page reload. Must be called inside a Dash callback."""
    set_props(_NAVIGATION_STORE_ID, {"data": {"url": url, "at": time.time()}})


def rerender_page() -> None:
    """Trigger a new render of the current page and the shell's bars. Must be called inside a Dash callback."""
    navigate_to("")


def report_error(error: Exception) -> None:
    """Show a callback's error as a notification, and log it unless it is an InputError. No output is updated."""
    if not isinstance(error, InputError):
        _logger.error("A request failed.", exc_info=error)
    notification = {"action": "show", "id": f"notice-{time.time()}", "message": describe_error(error), "color": "red"}
    set_props(_NOTIFICATIONS_ID, {"sendNotifications": [notification | {"autoClose": 12_000}]})


def open_analysis_or_none(dataset_id: str | None) -> Analysis | None:
    """Return the stored analysis, or None if `dataset_id` is missing or the dataset cannot be opened."""
    try:
        return open_analysis(dataset_id)
    except InputError:
        return None


clientside_callback(
    ClientsideFunction("shell", "handleNavigation"), Input(_NAVIGATION_STORE_ID, "data"), prevent_initial_call=True
)
clientside_callback(ClientsideFunction("shell", "updateHeaderLinks"), Input(LOCATION_ID, "href"))
clientside_callback(
    ClientsideFunction("shell", "parseDatasetId"),
    Output(DATASET_STORE_ID, "data"),
    Input(LOCATION_ID, "search"),
    State(DATASET_STORE_ID, "data"),
)


@callback(
    Output(_PROGRESS_ID, "children"),
    Output(_DISPLAYED_JOBS_STORE_ID, "data"),
    Input(DATASET_STORE_ID, "data"),
    Input(REVISION_ID, "data"),
    Input(LOCATION_ID, "pathname"),
    Input(jobs.REFRESH_ID, "data"),
    State(_DISPLAYED_JOBS_STORE_ID, "data"),
)
def _update_progress(dataset_id: str | None, revision: Any, _pathname: str, _refresh: Any, displayed_state: Any) -> Any:
    """Submit the jobs that compute and score the dataset's embeddings, on any page, and show their progress."""
    if (analysis := open_analysis_or_none(dataset_id)) is None:
        return None, None
    pending_jobs = list(plan_embedding_jobs(analysis).values())
    job_keys = [job.key for job in pending_jobs]
    # The displayed bars, including finished ones, remain while they cover all pending jobs.
    if (
        displayed_state
        and displayed_state["view"] == [dataset_id, revision]
        and set(job_keys) <= set(displayed_state["keys"])
    ):
        return dash.no_update
    return jobs.submit_with_progress(pending_jobs), {"view": [dataset_id, revision], "keys": job_keys}
