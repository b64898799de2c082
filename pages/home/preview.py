"""The import preview: it shows how the uploaded files are parsed, and edits the read options before a run."""

from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any

import dash_mantine_components as dmc
from dash import (
    ALL,
    ClientsideFunction,
    Input,
    Output,
    State,
    callback,
    clientside_callback,
    ctx,
    dcc,
    html,
    no_update,
    set_props,
)

from dimlens.components.layout import run_form
from dimlens.components.layout.shell import build_aria_label, navigate_to
from dimlens.components.widgets.elements import (
    build_card,
    build_error_state,
    build_loading_state,
)
from dimlens.core.errors import InputError
from dimlens.core.inputs import ImportPreview
from dimlens.core.workspace import ImportDraft, LoadPlan, LoadRequest, get_workspace
from dimlens.pages.home import choices
from dimlens.pages.home.drafts import (
    get_default_methods,
    get_default_settings,
    get_planned_reference,
    plan_run,
    read_draft,
)
from dimlens.pages.home.preview_panels import (
    build_file_list,
    build_recovery_actions,
    build_summary,
    describe_role_counts,
    format_files_title,
)
from dimlens.pages.home.upload import OPEN_DRAFT_STORE_ID, build_drop_zone

# Each edit makes a new draft, and the store _DRAFT_STORE_ID holds the id of the latest.
_DRAFT_STORE_ID, _BODY_ID, _FILES_ID, _SUMMARY_ID = (
    f"preview-{part}" for part in ("draft", "body", "files", "summary")
)
_GRID_ID, _SEARCH_ID, _BULK_ROLE_ID, _ROLE_COUNTS_ID = (
    f"preview-{part}" for part in ("grid", "search", "bulk", "tally")
)
_RUN_ID, _RUN_FORM_ID = "preview-run", "preview-form"
# The run form's values from before a reload, which preview.js keeps in the browser's history entry.
_RESTORED_FORM_ID = "preview-restored-form"


def build_preview(draft_id: str) -> html.Div:
    """Return the preview's stores and a loading state, which `_update_body` replaces."""
    body = html.Div(build_loading_state("Reading your files"), id=_BODY_ID)
    stores = [
        dcc.Store(OPEN_DRAFT_STORE_ID, data=draft_id),
        dcc.Store(_DRAFT_STORE_ID, data=draft_id),
        dcc.Store(_RESTORED_FORM_ID),
    ]
    return html.Div([*stores, body])


def _build_run_form(
    draft: ImportDraft, preview: ImportPreview, plan: LoadPlan | str, previous_draft_id: str, form: dict[str, Any]
) -> html.Div:
    """Return the form for `plan`. The values that the user changed under the draft `previous_draft_id` are kept."""
    methods, settings = get_default_methods(draft, preview, plan), get_default_settings(draft, plan)
    if form["methods"] is not None:
        with suppress(InputError):
            previous_draft, previous_preview = read_draft(previous_draft_id)
            previous_plan = plan_run(previous_draft, previous_preview)
            previous_settings = get_default_settings(previous_draft, previous_plan)
            specs, entered_settings = run_form.parse_run_form(form, previous_settings)
            edited_settings = dict(asdict(entered_settings).items() - asdict(previous_settings).items())
            if set(form["methods"]) != set(get_default_methods(previous_draft, previous_preview, previous_plan)):
                methods = form["methods"]
            return run_form.build_run_form(methods, replace(settings, **edited_settings), specs)
    return run_form.build_run_form(methods, settings)


@callback(
    output=[Output(_BODY_ID, "children"), Output(_DRAFT_STORE_ID, "data")],
    inputs={
        "draft_id": Input(OPEN_DRAFT_STORE_ID, "data"),
        "restored_form": Input(_RESTORED_FORM_ID, "data"),
        "previous_draft_id": State(_DRAFT_STORE_ID, "data"),
        "form": run_form.FORM_STATES,
    },
)
def _update_body(
    draft_id: str, restored_form: dict[str, Any] | None, previous_draft_id: str, form: dict[str, Any]
) -> tuple[Any, str]:
    if form["methods"] is None and restored_form:
        form = restored_form
    return html.Div(_build_body(draft_id, previous_draft_id, form), key=draft_id), draft_id


def _build_body(draft_id: str, previous_draft_id: str, form: dict[str, Any]) -> Any:
    try:
        draft, preview = read_draft(draft_id)
    except InputError as error:
        return build_error_state("That could not be read", str(error), build_recovery_actions(draft_id))
    plan = plan_run(draft, preview)
    role_options = [{"value": role, "label": title} for role, title in choices.ROLE_TITLES.items()]
    column_tools = [
        dmc.TextInput(
            id=_SEARCH_ID, placeholder="Find a column", size="xs", w=140, **build_aria_label("Find a column")
        ),
        dmc.Select(
            id=_BULK_ROLE_ID,
            data=role_options,
            placeholder="Role of ticked",
            size="xs",
            w=136,
            **build_aria_label("Role of ticked"),
        ),
    ]
    main_cards = [
        build_card(
            format_files_title(draft),
            html.Div(build_file_list(draft, preview), id=_FILES_ID),
            actions=build_drop_zone(is_attachment=True),
        ),
        build_card(
            "Columns",
            choices.build_column_table(_GRID_ID, preview),
            hint=html.Span(describe_role_counts(preview), id=_ROLE_COUNTS_ID),
            actions=column_tools,
            className="preview-columns",
        ),
    ]
    side_card = build_card(
        "What the maps are compared with",
        html.Div(build_summary(draft, preview, plan), id=_SUMMARY_ID, className="dl-stack"),
        html.H3("Maps to compute"),
        html.Div(_build_run_form(draft, preview, plan, previous_draft_id, form), id=_RUN_FORM_ID),
        html.Div(
            dmc.Button("Run", id=_RUN_ID, disabled=isinstance(plan, str), fullWidth=True), className="preview-run"
        ),
        className="home-side",
    )
    return html.Div([html.Div(main_cards, className="dl-stack"), side_card], className="home-columns preview")


@callback(
    output={
        "draft": Output(_DRAFT_STORE_ID, "data", allow_duplicate=True),
        "files": Output(_FILES_ID, "children"),
        "summary": Output(_SUMMARY_ID, "children"),
        "rows": Output(_GRID_ID, "rowData"),
        "role_counts": Output(_ROLE_COUNTS_ID, "children"),
        "bulk_role": Output(_BULK_ROLE_ID, "value"),
        "methods": Output(run_form.METHODS_ID, "value"),
        "form": Output(_RUN_FORM_ID, "children"),
        "is_run_disabled": Output(_RUN_ID, "disabled"),
    },
    inputs={
        "values": Input(choices.CONTROL_ID_PATTERN, "value"),
        "_cell_change": Input(_GRID_ID, "cellValueChanged"),
        "bulk_role": Input(_BULK_ROLE_ID, "value"),
        "control_ids": State(choices.CONTROL_ID_PATTERN, "id"),
        "rows": State(_GRID_ID, "rowData"),
        "selected_rows": State(_GRID_ID, "selectedRows"),
        "form": run_form.FORM_STATES,
        "draft_id": State(_DRAFT_STORE_ID, "data"),
    },
    running=[(Output(_RUN_ID, "loading"), True, False)],
    prevent_initial_call=True,
)
def _apply_edits(
    values: list[Any],
    _cell_change: Any,
    bulk_role: str | None,
    control_ids: Any,
    rows: Any,
    selected_rows: Any,
    form: dict[str, Any],
    draft_id: str,
) -> Any:
    """Save a draft with the edited options, and return the updated parts of the preview.

    It reads the state of all controls and not the triggering event, so that no edit in a quick sequence is lost.
    """
    draft, previous_preview = read_draft(draft_id)
    roles = choices.parse_column_roles(rows) | (
        {row["key"]: bulk_role for row in selected_rows or []} if bulk_role else {}
    )
    control_values = {control_id["name"]: value for control_id, value in zip(control_ids, values, strict=True)}
    previous_plan = plan_run(draft, previous_preview)
    read_options = choices.apply_control_edits(
        previous_preview, draft.read_options, get_planned_reference(draft, previous_plan), control_values, roles
    )
    # `bulk_role` and scale="auto" are commands: their controls must be reset even if no option changed.
    if read_options == draft.read_options and not bulk_role and control_values.get("scale") != "auto":
        return no_update
    edited_draft_id = get_workspace().uploads.save_draft(replace(draft, read_options=read_options))
    draft, preview = read_draft(edited_draft_id)
    plan = plan_run(draft, preview)
    methods = get_default_methods(draft, preview, plan)
    previous_methods = get_default_methods(draft, previous_preview, previous_plan)
    # An edit can change the target dataset, and with it the settings that the form must show.
    has_other_settings = get_default_settings(draft, plan) != get_default_settings(draft, previous_plan)
    has_other_methods = set(form["methods"]) == set(previous_methods) != set(methods)
    return {
        "draft": edited_draft_id,
        "files": build_file_list(draft, preview),
        "summary": build_summary(draft, preview, plan),
        "rows": choices.build_column_rows(preview),
        "role_counts": describe_role_counts(preview),
        "bulk_role": None,
        "methods": methods if has_other_methods and not has_other_settings else no_update,
        "form": _build_run_form(draft, preview, plan, draft_id, form) if has_other_settings else no_update,
        "is_run_disabled": isinstance(plan, str),
    }


clientside_callback(
    ClientsideFunction("preview", "restoreForm"), Output(_RESTORED_FORM_ID, "data"), Input(OPEN_DRAFT_STORE_ID, "data")
)
clientside_callback(
    ClientsideFunction("preview", "saveForm"),
    Input(_DRAFT_STORE_ID, "data", allow_optional=True),
    Input(run_form.METHODS_ID, "value", allow_optional=True),
    Input(run_form.FORM_STATES["values"].component_id, "value"),
    Input(run_form.FORM_STATES["settings"].component_id, "value"),
    run_form.FORM_STATES["fields"],
    run_form.FORM_STATES["names"],
)
clientside_callback(
    ClientsideFunction("preview", "keepInUrl"), Input(_DRAFT_STORE_ID, "data"), prevent_initial_call=True
)
clientside_callback(
    ClientsideFunction("preview", "setQuickFilter"),
    Output(_GRID_ID, "dashGridOptions"),
    Input(_SEARCH_ID, "value"),
    State(_GRID_ID, "dashGridOptions"),
    prevent_initial_call=True,
)


@callback(
    Input({"type": "preview-remove", "file": ALL}, "n_clicks"), State(_DRAFT_STORE_ID, "data", allow_optional=True)
)
def _remove_file(clicks: list[int | None], draft_id: str) -> None:
    if any(clicks):
        draft = get_workspace().uploads.load_draft(draft_id)
        if len(draft.files) == 1:
            navigate_to("/")
            return
        removed_index = ctx.triggered_id["file"]
        files = [file for index, file in enumerate(draft.files) if index != removed_index]
        read_options = choices.remove_file_options(
            draft.read_options, [file["name"] for file in draft.files], removed_index
        )
        set_props(
            OPEN_DRAFT_STORE_ID,
            {"data": get_workspace().uploads.save_draft(replace(draft, files=files, read_options=read_options))},
        )


@callback(
    inputs={
        "clicks": Input(_RUN_ID, "n_clicks"),
        "draft_id": State(_DRAFT_STORE_ID, "data"),
        "form": run_form.FORM_STATES,
    },
    running=[(Output(_RUN_ID, "loading"), True, False)],
    prevent_initial_call=True,
)
def _start_run(clicks: int | None, draft_id: str, form: dict[str, Any]) -> None:
    if clicks:
        draft, preview = read_draft(draft_id)
        specs, settings = run_form.parse_run_form(form, get_default_settings(draft, plan_run(draft, preview)))
        run_form.start_run(store_draft(draft_id, bool(specs)), specs, settings)


def store_draft(draft_id: str, has_methods: bool) -> str:
    """Store the draft's files, and return the id of the dataset that they create or are added to."""
    request = LoadRequest.from_preview(*read_draft(draft_id))
    if not has_methods:
        plan = get_workspace().plan_load(request)
        if plan.is_new and not plan.analysis.entries:
            raise InputError(
                "There is no map to evaluate. Choose a projection method, or add a file with map coordinates."
            )
    return get_workspace().execute_load(request).directory.id
