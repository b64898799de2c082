"""The drop zone. upload.js streams each file to the route here, as dcc.Upload would hold it in memory twice."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from dash import Input, callback, html, set_props
from flask import Blueprint, request

from dimlens.components.layout.shell import navigate_to
from dimlens.core.errors import InputError
from dimlens.core.inputs import MAX_UPLOAD_BYTES
from dimlens.core.workspace import ImportDraft, get_workspace

# The store in which upload.js reports finished uploads. A page has one, whatever its number of drop zones.
UPLOAD_STORE_ID = "uploaded"
# The store of the draft id that the preview displays. Setting it preserves the state of the rest of the page.
OPEN_DRAFT_STORE_ID = "preview-opened"
_MAX_EMBEDDING_DIMENSIONS = 3

routes = Blueprint("upload", __name__)


def build_drop_zone(is_attachment: bool = False) -> html.Div:
    """Return a drop zone. With `is_attachment` it is small, and adds files to the URL's draft or dataset."""
    labels: list[Any] = [html.B("Add files"), html.Span("a map, or labels")]
    if not is_attachment:
        labels = [
            html.B("Drop your files here, or choose them"),
            html.Span("Your data, and any maps or labels that go with it. Several files at once are fine."),
            html.Small("CSV, Excel, Parquet, JSON Lines, NumPy, h5ad, 10x, QIIME, FCS and more"),
        ]
    data_attributes: dict[str, Any] = {"data-limit": MAX_UPLOAD_BYTES}
    button = html.Button([html.Span(className="shell-icon"), *labels], className="drop-zone", **data_attributes)
    children = [button, html.Div(className="drop-status", role="status")]
    return html.Div(children, className="drop drop-small" if is_attachment else "drop")


@routes.put("/uploads")
def _receive_upload() -> dict[str, str]:
    return {"upload": get_workspace().uploads.save_upload(request.stream, request.content_length or 0)}


@callback(Input(UPLOAD_STORE_ID, "data"), prevent_initial_call=True)
def _open_preview(upload_event: dict[str, Any] | None) -> None:
    if not upload_event:
        return
    uploads = get_workspace().uploads
    # Only these two keys are copied, so that a client cannot supply a local "path".
    files = [{"name": str(file["name"]), "upload": str(file["upload"])} for file in upload_event["files"]]
    if upload_event["draft"]:
        previous_draft = uploads.load_draft(upload_event["draft"])
        draft = replace(
            previous_draft, files=previous_draft.files + [file for file in files if file not in previous_draft.files]
        )
        set_props(OPEN_DRAFT_STORE_ID, {"data": uploads.save_draft(draft)})
        return
    if upload_event["data"] and (upload_event["adding"] or _can_attach_files(files, upload_event["data"])):
        draft = ImportDraft(
            files, base_dataset_id=get_workspace().open_analysis(upload_event["data"]).dataset_id, is_attachment=True
        )
    else:
        draft = ImportDraft(files)
    navigate_to(f"/?draft={uploads.save_draft(draft)}")


def _can_attach_files(files: list[dict[str, str]], dataset_id: str) -> bool:
    """Return whether `files` match the rows of the dataset, and have no more features than an embedding has axes."""
    workspace, draft = get_workspace(), ImportDraft(files)
    with suppress(InputError):
        standalone = workspace.uploads.read_preview(draft).dataset
        if standalone is None or len(standalone.feature_names) <= _MAX_EMBEDDING_DIMENSIONS:
            base_dataset = workspace.open_analysis(dataset_id).full_dataset
            return workspace.uploads.read_preview(draft, base_dataset).dataset is not None
    return False
