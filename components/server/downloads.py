"""The Download menu, and the route that serves its files."""

import io
import json
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, Any
from urllib.parse import urlencode

import dash_mantine_components as dmc
from dash import ClientsideFunction, Input, Output, State, callback, clientside_callback, dcc, html, no_update
from flask import Blueprint, Response, request, send_file
from werkzeug.utils import secure_filename

from dimlens.components.layout import storage
from dimlens.components.layout.page import parse_index
from dimlens.components.layout.shell import report_error
from dimlens.components.report import render_report_html
from dimlens.components.server.jobs import REFRESH_ID, submit_with_progress
from dimlens.core.analysis import Analysis, NotApplicableResult
from dimlens.core.errors import InputError
from dimlens.core.exports import (
    add_byte_order_mark,
    analysis_to_json,
    build_graph,
    format_embeddings_csv,
    format_per_point_csv,
    format_scores_csv,
    get_graph_task,
    is_h5ad,
    to_graphml,
    write_annotated_h5ad,
)
from dimlens.core.jobs import (
    ACTIVE_STATES,
    Job,
    get_embedding_failures,
    get_queue,
    plan_audit_jobs,
    plan_embedding_jobs,
    plan_measure_jobs,
    plan_permutation_test_jobs,
    plan_task_jobs,
)
from dimlens.core.settings import check_choice
from dimlens.core.trajectories import TrajectoryRequest

# Menu titles by download kind, which is the suffix of the file name.
FILE_TITLES = {
    "report.html": "Report, to read offline (HTML)",
    "scores.csv": "Scores (CSV)",
    "scores.json": "Scores and verdict (JSON)",
    "points.csv": "Each point's scores (CSV)",
    "maps.csv": "The maps' coordinates (CSV)",
}
ANNOTATED_H5AD = "annotated.h5ad"
GRAPH_TITLES = {
    "delaunay.graphml": "Delaunay graph",
    "gabriel.graphml": "Gabriel graph",
    "contacts.graphml": "Classes in contact",
}
_CSV_FORMATTERS = {
    "scores.csv": format_scores_csv,
    "points.csv": format_per_point_csv,
    "maps.csv": format_embeddings_csv,
}
_DATASET_STORE_ID = "download-data"
_REQUEST_STORE_ID = "download-wanted"
_LINK_STORE_ID = "download-link"
_PROGRESS_ID = "download-waiting"
_MAX_NAME_LENGTH = 60
# The URL parameters of the Paths page that hold the ends of its trajectory.
_END_PARAMETERS = ("point", "target")

routes = Blueprint("downloads", __name__)


def build_file_name(analysis: Analysis, *parts: str) -> str:
    """Return "dimlens", the dataset's name and `parts`, joined by hyphens and reduced to letters, digits and ._-."""
    dataset_stem = analysis.name.rsplit(".", 1)[0]
    names = (secure_filename(name)[:_MAX_NAME_LENGTH].strip("-") for name in (dataset_stem, *parts))
    return "-".join(["dimlens", *filter(None, names)])


def _find_input_h5ad(analysis: Analysis) -> Path | None:
    """Return the h5ad file from which the dataset was read, or None if there was none or it no longer exists."""
    origins = storage.load_manifest(analysis.dataset_id).origins
    if not origins or origins[0].is_attachment or origins[0].read_options.get("transpose"):
        return None
    with suppress(InputError):
        for file_record in origins[0].files:
            is_data_file = file_record.get("kind", "data") == "data"
            if is_data_file and is_h5ad(path := storage.get_input_file_path(file_record)):
                return path
    return None


def _build_menu_items(titles: dict[str, str]) -> list[Any]:
    return [dmc.MenuItem(title, **{"data-download": kind}) for kind, title in titles.items()]


def build_download_menu(analysis: Analysis, with_graphs: bool = False) -> html.Div:
    """Return the menu and its stores. `with_graphs` adds the graphs of the embedding that the URL selects."""
    h5ad_titles = {ANNOTATED_H5AD: "Your h5ad file, with the results in it"} if _find_input_h5ad(analysis) else {}
    menu_items = _build_menu_items(FILE_TITLES | h5ad_titles)
    if with_graphs:
        graph_titles = {
            kind: title for kind, title in GRAPH_TITLES.items() if analysis.label or not kind.startswith("contacts")
        }
        menu_items += [dmc.MenuDivider(), dmc.MenuLabel("Of this map, as GraphML"), *_build_menu_items(graph_titles)]
    menu_items += [dmc.MenuDivider(), dmc.MenuLabel("For SVG or PNG, point at a figure.")]
    target = dmc.MenuTarget(html.Button("Download ▾", className="shell-button"))
    children = [
        dmc.Menu([target, dmc.MenuDropdown(menu_items)], position="bottom-end", shadow="md"),
        html.Div(id=_PROGRESS_ID, className="dl-toast"),
        dcc.Store(id=_DATASET_STORE_ID, data=analysis.dataset_id),
        dcc.Store(id=_REQUEST_STORE_ID),
        dcc.Store(id=_LINK_STORE_ID),
    ]
    return html.Div(children)


def _open_analysis_for_export(dataset_id: str) -> Analysis:
    """Return the analysis with its failed embeddings, and with all measures if the Measures page has requested them."""
    analysis = storage.open_analysis(dataset_id)
    failures, ready_keys = get_embedding_failures(analysis), analysis.embeddings.get_ready_keys()
    missing_jobs = plan_measure_jobs(analysis, "all", ready_keys)
    is_all_requested = len(missing_jobs) < len(ready_keys) or any(
        get_queue().get_status(job.key).state in ACTIVE_STATES for job in missing_jobs
    )
    return replace(analysis, failures=failures, measures="all" if is_all_requested else analysis.measures)


def _plan_download_jobs(analysis: Analysis, kind: str, embedding_key: str) -> list[Job]:
    """Return the jobs that must finish before the file can be built. Raise InputError if it can never be built."""
    if check_choice(kind, [*FILE_TITLES, ANNOTATED_H5AD, *GRAPH_TITLES], "download") in GRAPH_TITLES:
        task = get_graph_task(kind.removesuffix(".graphml"))
        result = analysis.get_cached_result(task, embedding_key=embedding_key)
        if isinstance(result, NotApplicableResult):
            raise InputError(result.reason)
        return plan_task_jobs(analysis, task, embedding_key=embedding_key)
    if jobs := [job for key, job in plan_embedding_jobs(analysis).items() if key not in analysis.failures]:
        return jobs
    if not analysis.get_report():
        raise InputError(f"Cannot export {kind}, because no map is scored. Press Retry, or add another map.")
    ready_keys = analysis.embeddings.get_ready_keys()
    jobs = [] if kind == "maps.csv" else plan_measure_jobs(analysis, str(analysis.measures), ready_keys)
    if kind not in ("scores.csv", "maps.csv"):
        jobs += plan_audit_jobs(analysis, ready_keys)
    return jobs if kind.endswith(".csv") else jobs + plan_permutation_test_jobs(analysis)


@callback(
    Output(_PROGRESS_ID, "children"),
    Output(_LINK_STORE_ID, "data"),
    Output(_REQUEST_STORE_ID, "data"),
    Input(_REQUEST_STORE_ID, "data"),
    Input(REFRESH_ID, "data"),
    State(_DATASET_STORE_ID, "data"),
)
def _update_download(download_request: dict[str, Any] | None, _refresh: Any, dataset_id: str) -> Any:
    """Show the progress of the jobs that the requested file needs, then send its URL and clear the request."""
    if not download_request:
        return no_update
    analysis = _open_analysis_for_export(dataset_id)
    embedding_key = download_request["map"] or next(iter(analysis.embeddings.names))
    try:
        if jobs := _plan_download_jobs(analysis, download_request["kind"], embedding_key):
            return [html.B("The download starts when this is done"), submit_with_progress(jobs)], no_update, no_update
    except InputError as error:
        report_error(error)
        return None, no_update, None
    ends = {name: download_request[name] for name in _END_PARAMETERS if download_request.get(name)}
    url = f"/download/{analysis.dataset_id}/{download_request['kind']}?{urlencode({'map': embedding_key} | ends)}"
    return None, {"url": url, "at": time.time()}, None


clientside_callback(ClientsideFunction("answers", "startDownload"), Input(_LINK_STORE_ID, "data"))


def _parse_trajectory_requests(analysis: Analysis, embedding_key: str) -> list[TrajectoryRequest]:
    """Return the trajectory whose ends the request's URL names, if they are two rows of a 2-D embedding."""
    start, end = (parse_index(request.args.get(name), analysis.dataset.row_count) for name in _END_PARAMETERS)
    if start is None or end is None or start == end or embedding_key not in analysis.embeddings.get_ready_keys():
        return []
    return [TrajectoryRequest(embedding_key, start, end)] if analysis.embeddings.get_width(embedding_key) == 2 else []


def _build_file_content(analysis: Analysis, kind: str, embedding_key: str) -> bytes:
    if kind in GRAPH_TITLES:
        graph_kind = kind.removesuffix(".graphml")
        result: Any = analysis.get_cached_result(get_graph_task(graph_kind), embedding_key=embedding_key)
        return to_graphml(build_graph(analysis, embedding_key, graph_kind, result))
    if kind.endswith(".csv"):
        return add_byte_order_mark(_CSV_FORMATTERS[kind](analysis)).encode()
    requests = _parse_trajectory_requests(analysis, embedding_key)
    if kind == "report.html":
        return render_report_html(analysis, storage.build_reproduction_command(analysis), requests).encode()
    return json.dumps(analysis_to_json(analysis, requests), indent=2, allow_nan=False).encode()


def _write_annotated_h5ad(analysis: Analysis) -> IO[bytes]:
    """Return an open temporary file, as the content may be large. The response deletes it by closing it."""
    if (input_path := _find_input_h5ad(analysis)) is None:
        raise InputError(
            f"The data set {analysis.name} has no h5ad file, or that file was moved. Download the scores as CSV."
        )
    output_file = storage.create_temporary_file()
    write_annotated_h5ad(analysis, input_path, output_file)
    output_file.seek(0)
    return output_file


@routes.get("/download/<dataset_id>/<kind>")
def _serve_download(dataset_id: str, kind: str) -> Response:
    analysis, embedding_key = _open_analysis_for_export(dataset_id), request.args.get("map", "")
    if _plan_download_jobs(analysis, kind, embedding_key):
        raise InputError(f"{kind} is not ready: some of its results are not computed. Request it in the Download menu.")
    file_name = build_file_name(
        analysis, analysis.embeddings.names[embedding_key] if kind in GRAPH_TITLES else "", kind
    )
    if kind == ANNOTATED_H5AD:
        content = _write_annotated_h5ad(analysis)
    else:
        content = io.BytesIO(_build_file_content(analysis, kind, embedding_key))
    return send_file(content, as_attachment=True, download_name=file_name)
