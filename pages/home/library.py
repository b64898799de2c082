"""The list of stored datasets, and the panel that edits the embeddings and columns of the open one."""

from datetime import datetime
from typing import Any

import dash_mantine_components as dmc
from dash import ALL, Input, Output, State, callback, ctx, dcc, html, no_update

from dimlens.components.layout import run_form
from dimlens.components.layout.shell import (
    DATASET_STORE_ID,
    build_aria_label,
    navigate_to,
    open_analysis_or_none,
    rerender_page,
)
from dimlens.components.server.jobs import REFRESH_ID
from dimlens.components.widgets.elements import build_card, build_note
from dimlens.core.analysis import Analysis, remove_column, remove_embedding, rename_dataset, rename_embedding
from dimlens.core.jobs import edit_and_reschedule, get_queue
from dimlens.core.settings import check_choice
from dimlens.core.utils.formatting import format_byte_count, format_count, truncate_end
from dimlens.core.workspace import DatasetSummary, build_reread_draft, get_workspace
from dimlens.pages.home.upload import build_drop_zone

_DATASET_DIALOG_ID, _DIALOG_DATASET_STORE_ID = "library-dialog", "library-subject"
_DATASET_NAME_ID, _RENAME_DATASET_ID, _DELETE_DATASET_ID = "library-name", "library-rename", "library-delete"
_EMBEDDING_LIST_ID, _RUN_ID, _REREAD_ID = "library-maps", "library-add", "library-reread"
_EMBEDDING_DIALOG_ID, _DIALOG_KEY_STORE_ID = "library-map-dialog", "library-map-key"
_EMBEDDING_NAME_ID, _RENAME_EMBEDDING_ID, _REMOVE_EMBEDDING_ID = (
    "library-map-name",
    "library-map-rename",
    "library-map-remove",
)


def build_dataset_list() -> Any:
    """Return the card that lists the stored datasets, or None if there are none."""
    workspace = get_workspace()
    if not (summaries := workspace.list_datasets()):
        return None
    rows = html.Div([_build_dataset_row(summary) for summary in summaries], className="home-rows")
    storage_note = build_note(
        f"Kept in {workspace.root}. Cached results take {format_byte_count(workspace.disk_cache.volume())} more."
    )
    return build_card(
        "Your data sets",
        rows,
        storage_note,
        dmc.Modal(id=_DATASET_DIALOG_ID, centered=True),
        dcc.Store(_DIALOG_DATASET_STORE_ID),
    )


def _get_display_name(summary: DatasetSummary) -> str:
    return summary.manifest.name if summary.manifest else f"Data set {summary.id[:6]}"


def _format_date(timestamp: str, time_format: str = "") -> str:
    """Return an ISO 8601 `timestamp` in local time, as "8 Jan 2027" followed by `time_format`."""
    local_time = datetime.fromisoformat(timestamp).astimezone()
    return f"{local_time.day} {local_time:%b %Y{time_format}}"


def _build_dataset_row(summary: DatasetSummary) -> html.Div:
    name, details = _get_display_name(summary), [format_byte_count(summary.byte_count)]
    if manifest := summary.manifest:
        shape = f"{manifest.row_count:,} × {manifest.feature_count:,}"
        details = [
            shape,
            manifest.reference.format_options(),
            format_count(len(manifest.embedding_entries), "map"),
            *details,
            _format_date(manifest.added_at),
        ]
    buttons = [
        _build_button(action, name, {"type": "library", "action": action, "data": summary.id})
        for action in (("Delete",) if summary.corruption_message else ("Rename", "Delete"))
    ]
    link = dcc.Link(name, href=f"/compare?data={summary.id}", title=name)
    corruption_alert = html.Small(summary.corruption_message, role="alert") if summary.corruption_message else None
    return html.Div([link, html.Span(" · ".join(details)), *buttons, corruption_alert], className="home-row")


def build_dataset_panel(analysis: Analysis) -> Any:
    """Return the card that lists the embeddings and columns of `analysis`, with the controls to add more."""
    origins = get_workspace().load_manifest(analysis.dataset_id).origins
    reread_button = html.Button("Change columns", id=_REREAD_ID, className="shell-button")
    column_rows = [_build_column_row(str(name)) for name in analysis.full_dataset.metadata]
    return build_card(
        truncate_end(analysis.name),
        html.Div(id=_EMBEDDING_LIST_ID, className="home-rows"),
        html.Details(
            [html.Summary(format_count(len(column_rows), "other column")), html.Div(column_rows, className="home-rows")]
        ),
        build_drop_zone(is_attachment=True),
        html.H3("Compute more maps"),
        run_form.build_run_form([], analysis.settings),
        dmc.Button("Run", id=_RUN_ID),
        dmc.Modal(id=_EMBEDDING_DIALOG_ID, centered=True),
        dcc.Store(_DIALOG_KEY_STORE_ID),
        actions=reread_button if origins and not origins[0].is_attachment else None,
        className="home-side",
    )


def _build_button(action: str, name: str, button_id: dict[str, str]) -> html.Button:
    return html.Button(action, id=button_id, className="shell-button", **build_aria_label(f"{action} {name}"))


def _build_column_row(name: str) -> html.Div:
    button = _build_button("Remove", name, {"type": "library-column", "key": name})
    return html.Div([html.B(name, title=name), button], className="home-row")


def _build_rename_fields(name: str, input_id: str, button_id: str) -> list[Any]:
    focus: dict[str, Any] = {"data-autofocus": True}
    return [
        dmc.TextInput(id=input_id, value=name, label="Name", debounce=True, **focus),
        dmc.Button("Rename", id=button_id),
    ]


@callback(Output(_EMBEDDING_LIST_ID, "children"), Input(REFRESH_ID, "data"), Input(DATASET_STORE_ID, "data"))
def _update_embedding_list(_refresh: Any, dataset_id: str | None) -> list[html.Div]:
    if (analysis := open_analysis_or_none(dataset_id)) is None:
        return []
    rows = []
    for embedding_key, name in analysis.embeddings.names.items():
        entry = analysis.entries[embedding_key]
        if entry.spec is None:
            state = "yours"
        else:
            state = "" if analysis.embeddings.is_ready(embedding_key) else "not computed yet"
        details = " · ".join(filter(None, [state, entry.added_at and _format_date(entry.added_at, ", %H:%M")]))
        title = html.Div([html.B(name, title=name), html.Small(details)], className="home-map")
        buttons = [
            _build_button(action, name, {"type": "library-map", "action": action, "key": embedding_key})
            for action in ("Rename", "Remove")
        ]
        rows.append(html.Div([title, *buttons], className="home-row"))
    return rows


@callback(
    Output(_EMBEDDING_DIALOG_ID, "opened"),
    Output(_EMBEDDING_DIALOG_ID, "title"),
    Output(_EMBEDDING_DIALOG_ID, "children"),
    Output(_DIALOG_KEY_STORE_ID, "data"),
    Input({"type": "library-map", "action": ALL, "key": ALL}, "n_clicks"),
    State(DATASET_STORE_ID, "data"),
    prevent_initial_call=True,
)
def _handle_embedding_action(clicks: list[int | None], dataset_id: str) -> Any:
    """Open the rename or remove dialog. A computed embedding can be recomputed, so it is removed at once."""
    if not any(clicks):
        return no_update
    analysis, action = get_workspace().open_analysis(dataset_id), ctx.triggered_id["action"]
    embedding_key = check_choice(ctx.triggered_id["key"], analysis.entries, "map")
    name = analysis.embeddings.names[embedding_key]
    if action == "Rename":
        body = _build_rename_fields(name, _EMBEDDING_NAME_ID, _RENAME_EMBEDDING_ID)
    elif analysis.entries[embedding_key].spec is None:
        warning = "dimlens cannot compute this map again. To restore it, you must load it again."
        body = [html.P(warning), dmc.Button("Remove", id=_REMOVE_EMBEDDING_ID, color="red")]
    else:
        _remove_embedding(dataset_id, embedding_key)
        return no_update
    return True, f"{action} {truncate_end(name, 40)}", html.Div(body, className="dl-stack"), embedding_key


def _remove_embedding(dataset_id: str, embedding_key: str) -> None:
    edit_and_reschedule(dataset_id, lambda analysis: remove_embedding(analysis, embedding_key))
    rerender_page()


@callback(
    Input(_REMOVE_EMBEDDING_ID, "n_clicks"),
    State(_DIALOG_KEY_STORE_ID, "data"),
    State(DATASET_STORE_ID, "data"),
    prevent_initial_call=True,
)
def _confirm_embedding_removal(clicks: int | None, embedding_key: str, dataset_id: str) -> None:
    if clicks:
        _remove_embedding(dataset_id, embedding_key)


@callback(
    Input(_RENAME_EMBEDDING_ID, "n_clicks"),
    Input(_EMBEDDING_NAME_ID, "n_submit"),
    State(_EMBEDDING_NAME_ID, "value"),
    State(_DIALOG_KEY_STORE_ID, "data"),
    State(DATASET_STORE_ID, "data"),
    prevent_initial_call=True,
)
def _rename_embedding(clicks: int | None, submits: int | None, name: str, embedding_key: str, dataset_id: str) -> None:
    if clicks or submits:
        get_workspace().edit_analysis(dataset_id, lambda analysis: rename_embedding(analysis, embedding_key, name))
        rerender_page()


@callback(
    Input({"type": "library-column", "key": ALL}, "n_clicks"),
    State(DATASET_STORE_ID, "data"),
    prevent_initial_call=True,
)
def _remove_column(clicks: list[int | None], dataset_id: str) -> None:
    if any(clicks):
        edit_and_reschedule(dataset_id, lambda analysis: remove_column(analysis, ctx.triggered_id["key"]))
        rerender_page()


@callback(
    inputs={
        "clicks": Input(_RUN_ID, "n_clicks"),
        "dataset_id": State(DATASET_STORE_ID, "data"),
        "form": run_form.FORM_STATES,
    },
    prevent_initial_call=True,
)
def _add_embeddings(clicks: int | None, dataset_id: str, form: dict[str, Any]) -> None:
    if clicks:
        run_form.start_run(
            dataset_id, *run_form.parse_run_form(form, get_workspace().load_manifest(dataset_id).settings)
        )


@callback(Input(_REREAD_ID, "n_clicks"), State(DATASET_STORE_ID, "data"), prevent_initial_call=True)
def _open_reread_preview(clicks: int | None, dataset_id: str) -> None:
    if clicks:
        draft = build_reread_draft(dataset_id, get_workspace().load_manifest(dataset_id))
        navigate_to(f"/?draft={get_workspace().uploads.save_draft(draft)}")


@callback(
    Output(_DATASET_DIALOG_ID, "opened"),
    Output(_DATASET_DIALOG_ID, "title"),
    Output(_DATASET_DIALOG_ID, "children"),
    Output(_DIALOG_DATASET_STORE_ID, "data"),
    Input({"type": "library", "action": ALL, "data": ALL}, "n_clicks"),
    prevent_initial_call=True,
)
def _open_dataset_dialog(clicks: list[int | None]) -> Any:
    """Open the dialog that renames or deletes the dataset whose button was clicked."""
    if not any(clicks):
        return no_update
    action, dataset_id = ctx.triggered_id["action"], ctx.triggered_id["data"]
    name = next(
        (_get_display_name(summary) for summary in get_workspace().list_datasets() if summary.id == dataset_id), ""
    )
    if action == "Rename":
        body = _build_rename_fields(name, _DATASET_NAME_ID, _RENAME_DATASET_ID)
    else:
        warning = "Its stored copy, maps and scores go for good. Your own files are not touched."
        body = [html.P(warning), dmc.Button("Delete", id=_DELETE_DATASET_ID, color="red")]
    return True, f"{action} {truncate_end(name, 40)}", html.Div(body, className="dl-stack"), dataset_id


@callback(
    Input(_RENAME_DATASET_ID, "n_clicks"),
    Input(_DATASET_NAME_ID, "n_submit"),
    State(_DATASET_NAME_ID, "value"),
    State(_DIALOG_DATASET_STORE_ID, "data"),
    prevent_initial_call=True,
)
def _rename_dataset(clicks: int | None, submits: int | None, name: str, dataset_id: str) -> None:
    if clicks or submits:
        get_workspace().edit_analysis(dataset_id, lambda analysis: rename_dataset(analysis, name))
        rerender_page()


@callback(
    Input(_DELETE_DATASET_ID, "n_clicks"),
    State(_DIALOG_DATASET_STORE_ID, "data"),
    State(DATASET_STORE_ID, "data"),
    prevent_initial_call=True,
)
def _delete_dataset(clicks: int | None, dataset_id: str, open_dataset_id: str | None) -> None:
    if clicks:
        get_queue().cancel_group(dataset_id)
        get_workspace().delete_dataset(dataset_id)
        navigate_to("/" if dataset_id == open_dataset_id else "")
