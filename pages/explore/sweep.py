"""The Sweep tab: the runs of one method over a parameter grid or over seeds, and the recommended run."""

from typing import Any

import dash_mantine_components as dmc
from dash import Input, Output, State, callback, ctx, dcc, html, no_update

from dimlens.components.figures import theme
from dimlens.components.figures.curves import build_line_chart
from dimlens.components.figures.figure import Figure, Trace, build_axis
from dimlens.components.figures.scatter import MAX_SVG_POINT_COUNT, build_svg_scatter
from dimlens.components.figures.text import format_number, format_score_value
from dimlens.components.layout.color_control import ColorControl, build_column_coloring
from dimlens.components.layout.page import build_options, build_select, get_scatter_rows, parse_choice
from dimlens.components.layout.shell import build_store_setter
from dimlens.components.layout.storage import load_task_request, open_analysis, save_task_requests
from dimlens.components.server.jobs import REFRESH_ID, submit_with_progress, trigger_refresh
from dimlens.components.widgets import elements
from dimlens.components.widgets.elements import build_tile
from dimlens.components.widgets.verdict import build_grade_badge
from dimlens.core.analysis import SEED_PARAMETER, Analysis, add_projection
from dimlens.core.errors import InputError
from dimlens.core.jobs import edit_and_reschedule, plan_task_jobs
from dimlens.core.projections import PROJECTIONS, list_installed_methods, resolve_parameters
from dimlens.core.tuning import Sweep, Trial, count_grid_points, run_sweep, suggest_grid, suggest_values, validate_grid
from dimlens.core.utils.formatting import format_count, format_parameter_value
from dimlens.pages.explore.tab import Tab

TAB = Tab("sweep", "Which settings are best, and is that luck?")
METHOD_ID, RUN_ID, STORE_REQUEST_ID, TRIALS_ID, INSPECTOR_ID = map(
    TAB.get_id, ("method", "run", "keep", "maps", "plot")
)
FIRST_PARAMETER_ID, FIRST_VALUES_ID, SECOND_PARAMETER_ID, SECOND_VALUES_ID = map(
    TAB.get_id, ("vary", "values", "second", "second-values")
)
# Stores the displayed sweep as "METHOD:PARAMETER:VALUES", followed by ":PARAMETER:VALUES" for a 2-D grid.
REQUEST_ID = TAB.get_id("asked")
COLOR_CONTROL = ColorControl(TAB)
_MAX_RUN_COUNT = 16
_NO_PARAMETER = "none"
_REQUEST_FIELD_COUNT = 5
_METHOD_TITLES = {
    method: PROJECTIONS[method].title for method in dict.fromkeys(["tsne", "umap", *list_installed_methods()])
}


def _get_parameter_options(method: str) -> dict[str, str]:
    return {name: name for name in [*resolve_parameters(method), SEED_PARAMETER]}


def _get_second_parameter_options(method: str, first_parameter: str) -> dict[str, str]:
    other_parameters = (
        []
        if first_parameter == SEED_PARAMETER
        else [name for name in resolve_parameters(method) if name != first_parameter]
    )
    return {_NO_PARAMETER: "Nothing else"} | {name: name for name in other_parameters}


def _format_suggested_values(method: str, parameter: str) -> str:
    if parameter == _NO_PARAMETER:
        return ""
    values = suggest_grid(method).get(parameter) or suggest_values(method, parameter)
    return ", ".join(map(format_parameter_value, values))


def _suggest_parameter_pair(method: str) -> list[str]:
    return [*suggest_grid(method), _NO_PARAMETER][:2]


def _split_request(request: Any) -> list[str]:
    """Return the method, and the name and values of both parameters, in `request`. Missing fields are empty."""
    fields = str(request or "").split(":", _REQUEST_FIELD_COUNT - 1)
    return fields + [""] * (_REQUEST_FIELD_COUNT - len(fields))


def _parse_request(request: str) -> dict[str, Any]:
    """Return the arguments of `run_sweep` for `request`. Raise InputError if its grid is invalid or too large."""
    method, first_parameter, first_text, second_parameter, second_text = _split_request(request)
    texts = {first_parameter: first_text} | ({second_parameter: second_text} if second_parameter else {})
    values_by_parameter = {}
    for parameter, text in texts.items():
        try:
            values_by_parameter[parameter] = [float(token) for token in text.replace(",", " ").split()]
        except ValueError:
            raise InputError(
                f"The values of {parameter}, {text!r}, are not all numeric. Enter comma-separated numbers, such as 5, "
                "30, 100."
            ) from None
    grid = validate_grid(method, values_by_parameter)
    if (run_count := count_grid_points(grid)) > _MAX_RUN_COUNT:
        raise InputError(f"The grid has {run_count} runs, above the limit of {_MAX_RUN_COUNT}. Enter fewer values.")
    return {"method": method, "grid": grid, "fixed": {}}


def build_body(analysis: Analysis, query: dict[str, Any]) -> list[Any]:
    request = query.get("sweep") or load_task_request(analysis.dataset_id, "sweep")
    method, first_parameter, first_text, second_parameter, second_text = _split_request(request)
    method = parse_choice(method, _METHOD_TITLES)
    first_parameter = parse_choice(first_parameter, _get_parameter_options(method))
    second_parameter = parse_choice(second_parameter, _get_second_parameter_options(method, first_parameter))
    controls = [
        build_select(METHOD_ID, "Method", _METHOD_TITLES, method),
        build_select(FIRST_PARAMETER_ID, "Vary", _get_parameter_options(method), first_parameter),
        dmc.TextInput(
            id=FIRST_VALUES_ID,
            label="Values",
            value=first_text or _format_suggested_values(method, first_parameter),
            size="xs",
        ),
        build_select(
            SECOND_PARAMETER_ID, "And vary", _get_second_parameter_options(method, first_parameter), second_parameter
        ),
        dmc.TextInput(
            id=SECOND_VALUES_ID, label="Over", value=second_text, disabled=second_parameter == _NO_PARAMETER, size="xs"
        ),
        dmc.Button("Run the sweep", id=RUN_ID, size="xs"),
        elements.build_note("Further seeds are run, to show how much of a difference is luck."),
    ]
    color_select = COLOR_CONTROL.build_layout(analysis, query, None, w=215)
    center = elements.build_card("Maps", html.Div(id=TRIALS_ID, className="dl-fill dl-scroll"), actions=color_select)
    columns = elements.build_three_columns(controls, center, html.Div(id=INSPECTOR_ID, className="dl-panels"))
    return [columns, dcc.Store(id=REQUEST_ID, data=request), dcc.Store(id=STORE_REQUEST_ID)]


TAB.register_url(sweep=Input(REQUEST_ID, "data"), **COLOR_CONTROL.inputs)


@callback(
    Output(FIRST_PARAMETER_ID, "data"),
    Output(FIRST_PARAMETER_ID, "value"),
    Output(FIRST_VALUES_ID, "value"),
    Output(SECOND_PARAMETER_ID, "data"),
    Output(SECOND_PARAMETER_ID, "value"),
    Output(SECOND_VALUES_ID, "value"),
    Output(SECOND_VALUES_ID, "disabled"),
    *(Input(field_id, "value") for field_id in (METHOD_ID, FIRST_PARAMETER_ID, SECOND_PARAMETER_ID)),
    prevent_initial_call=True,
)
def _update_form(method: str, first_parameter: str, second_parameter: str) -> tuple[Any, ...]:
    """Return the options and suggested values of the form fields below the one that changed."""
    if ctx.triggered_id == METHOD_ID:
        first_parameter, second_parameter = _suggest_parameter_pair(method)
    elif ctx.triggered_id == FIRST_PARAMETER_ID:
        second_parameter = _NO_PARAMETER
    first_parameter = parse_choice(first_parameter, _get_parameter_options(method))
    second_parameter = parse_choice(
        second_parameter, second_options := _get_second_parameter_options(method, first_parameter)
    )
    first_outputs = (
        build_options(_get_parameter_options(method)),
        first_parameter,
        no_update if ctx.triggered_id == SECOND_PARAMETER_ID else _format_suggested_values(method, first_parameter),
    )
    return (
        *first_outputs,
        build_options(second_options),
        second_parameter,
        _format_suggested_values(method, second_parameter),
        second_parameter == _NO_PARAMETER,
    )


@callback(
    Output(REQUEST_ID, "data"),
    Output(FIRST_VALUES_ID, "error"),
    Input(RUN_ID, "n_clicks"),
    Input(FIRST_VALUES_ID, "n_submit"),
    Input(SECOND_VALUES_ID, "n_submit"),
    State(TAB.dataset_store_id, "data"),
    *(
        State(field_id, "value")
        for field_id in (METHOD_ID, FIRST_PARAMETER_ID, FIRST_VALUES_ID, SECOND_PARAMETER_ID, SECOND_VALUES_ID)
    ),
    prevent_initial_call=True,
)
def _submit_request(_clicks: Any, _submits: Any, _second_submits: Any, dataset_id: str, *form: str) -> tuple[Any, Any]:
    """Save and return the request that the form's fields describe, or else return its validation error."""
    method, first_parameter, first_text, second_parameter, _ = form
    request = ":".join((method, first_parameter, first_text) if second_parameter == _NO_PARAMETER else form)
    try:
        _parse_request(request)
    except InputError as error:
        return no_update, str(error)
    save_task_requests(dataset_id, sweep=request)
    return request, None


@callback(
    Input(STORE_REQUEST_ID, "data"),
    State(REQUEST_ID, "data"),
    State(TAB.dataset_store_id, "data"),
    prevent_initial_call=True,
)
def _store_trial(trial_index: int | None, request: str, dataset_id: str) -> None:
    if trial_index is None:
        return
    sweep = open_analysis(dataset_id).get_cached_result(run_sweep, **_parse_request(request))
    if isinstance(sweep, Sweep):
        trial = sweep.trials[trial_index]
        spec = sweep.build_spec(trial)
        edit_and_reschedule(dataset_id, lambda analysis: add_projection(analysis, spec, trial.projection))
        trigger_refresh()


def _build_trial_trace(trials: list[Trial], name: str, **options: Any) -> Trace:
    """Return a trace of the global (x) against the local (y) score of `trials`, with their intervals."""

    def build_error_bars(scores: list[Any]) -> dict[str, Any]:
        half_widths = [(score.interval[1] - score.interval[0]) / 2 if score.interval else 0 for score in scores]
        return {
            "array": half_widths,
            "visible": any(half_widths),
            "thickness": 1,
            "width": 0,
            "color": theme.MUTED_COLOR,
        }

    return {
        "type": "scatter",
        "name": name,
        "x": [trial.far.value for trial in trials],
        "y": [trial.local.value for trial in trials],
        "error_x": build_error_bars([trial.far for trial in trials]),
        "error_y": build_error_bars([trial.local for trial in trials]),
        "hovertext": [_format_hover_text(trial) for trial in trials],
        "hovertemplate": "%{hovertext}<br>local %{y:.3f}, global %{x:.3f}<extra></extra>",
        "cliponaxis": False,
        **options,
    }


def _format_hover_text(trial: Trial) -> str:
    if trial.lies is None:
        return f"{trial.title}, seed {trial.seed}"
    return f"{trial.title}: {format_count(trial.lies, 'lie')}"


def _build_trade_off_chart(sweep: Sweep) -> Figure:
    marker = {"color": theme.METHOD_COLORS[sweep.method], "size": 9}
    ring_marker = {"color": theme.TEXT_COLOR, "size": 17, "symbol": "circle-open"}
    text_options = {"text": list(range(1, len(sweep.trials) + 1)), "textposition": "top center"}
    traces = [
        _build_trial_trace(sweep.front, "front", mode="lines", line={"width": 1, "color": theme.MUTED_COLOR}),
        _build_trial_trace(sweep.repeats, "other seeds", mode="markers", marker=marker | {"symbol": "circle-open"}),
        _build_trial_trace([sweep.recommended], "recommended", mode="markers", marker=ring_marker),
        _build_trial_trace(sweep.trials, "runs", mode="markers+text", marker=marker, showlegend=False, **text_options),
    ]
    x_axis = build_axis("Global: order of long distances", showspikes=False)
    return build_line_chart(traces, x_axis, build_axis("Local: R_NX"), hovermode="closest")


def _build_inspector_panels(sweep: Sweep) -> list[Any]:
    plot = elements.build_graph(TAB.get_id("trade-off"), _build_trade_off_chart(sweep))
    hint = "Up and right is better; 0 is chance and 1 is perfect. No run beats one on the front on both."
    local_noise, global_noise = sweep.luck
    stats = elements.build_stat_row(
        elements.build_stat("Local", format_number(local_noise)),
        elements.build_stat("Global", format_number(global_noise)),
    )
    noise_hint = "The seed alone can move the scores this far. Read nothing into a smaller difference."
    noise_card = elements.build_card(
        "Luck", stats, hint=noise_hint if local_noise or global_noise else "The seed changes nothing here."
    )
    return [elements.build_card("Local against global", plot, hint=hint, className="dl-grow"), noise_card]


def _build_trial_tiles(analysis: Analysis, sweep: Sweep, color: str | None, isolated_class: str | None) -> list[Any]:
    """Return the recommendation, and a tile for each trial with its embedding, scores and Keep button."""
    coloring, color_hint = build_column_coloring(analysis, color)
    rows, coloring = get_scatter_rows(analysis, MAX_SVG_POINT_COUNT), coloring.isolate_class(isolated_class)
    stored_specs, recommended = [entry.spec for entry in analysis.entries.values()], sweep.recommended
    tiles = []
    for index, trial in enumerate(sweep.trials):
        is_stored = sweep.build_spec(trial) in stored_specs
        store_button = html.Button(
            "Kept" if is_stored else "Keep",
            disabled=is_stored,
            className="shell-button",
            **build_store_setter(STORE_REQUEST_ID, index),
        )
        badge = build_grade_badge("Recommended", "good") if trial is recommended else None
        caption = [html.Span(index + 1, className="dl-badge"), badge, store_button]
        local_text, global_text = format_score_value(trial.local), format_score_value(trial.far)
        finding_text = "" if trial.lies is None else f" · {format_count(trial.lies, 'lie')}"
        scores = f"local {local_text} · global {global_text}{finding_text}"
        footer = html.Small(html.B(trial.title)), html.Small(scores)
        tiles.append(build_tile(caption, build_svg_scatter(trial.aligned, rows, coloring, marker_scale=0.5), *footer))
    notes = dict.fromkeys(note for trial in sweep.trials for note in trial.projection.notes)
    has_extra_axes = any(trial.projection.points.shape[1] > 2 for trial in sweep.trials)
    hints = [
        "" if recommended.lies is None else "A lie is a finding of the audit.",
        "Only a run's two principal axes are drawn; its scores use all its dimensions." if has_extra_axes else "",
        "The maps are turned to match each other. Keep adds one to every page.",
        color_hint,
        *rows.describe_omissions(sweep.trials[0].aligned),
        *notes,
    ]
    tile_grid = html.Div(tiles, className="dl-thumbs dl-trials")
    return [
        html.Div(sweep.advice, className="dl-advice"),
        elements.build_note(" ".join(filter(None, hints))),
        tile_grid,
        COLOR_CONTROL.build_legend(coloring),
    ]


@callback(
    Output(TRIALS_ID, "children"),
    Output(INSPECTOR_ID, "children"),
    Input(REQUEST_ID, "data"),
    *COLOR_CONTROL.inputs.values(),
    Input(REFRESH_ID, "data"),
    State(TAB.dataset_store_id, "data"),
)
def _update_results(
    request: str | None, color: str | None, isolated_class: str | None, _refresh: Any, dataset_id: str
) -> tuple[Any, Any]:
    analysis = open_analysis(dataset_id)
    placeholder = elements.build_card(
        "Local against global", elements.build_note("Each map's scores are plotted here.")
    )
    if not request:
        prompt = "Choose what to vary, and run it. It carries on if you leave."
        return elements.build_empty_state("No sweep yet", prompt), placeholder
    try:
        arguments = _parse_request(request)
    except InputError as error:
        return elements.build_error_state("This sweep cannot be run", str(error)), placeholder
    if not isinstance(sweep := analysis.get_cached_result(run_sweep, **arguments), Sweep):
        return submit_with_progress(plan_task_jobs(analysis, run_sweep, **arguments)), placeholder
    return _build_trial_tiles(analysis, sweep, color, isolated_class), _build_inspector_panels(sweep)
