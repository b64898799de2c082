"""The form that selects projection methods and scoring settings. Its fields come from the methods' declarations."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import dash_mantine_components as dmc
from dash import ALL, Input, Output, State, callback, ctx, html, no_update

from dimlens.components.layout.shell import build_aria_label, navigate_to
from dimlens.components.layout.storage import open_analysis
from dimlens.core.analysis import EmbeddingSpec, add_methods
from dimlens.core.jobs import edit_and_reschedule
from dimlens.core.projections import DEFAULT_METHODS, PROJECTIONS, Parameter
from dimlens.core.settings import DEFAULT_K, Settings

METHODS_ID = "form-methods"
_RUNS_ID = "form-runs"
_PARAMETER_PATTERN = {"type": "form-parameter", "run": ALL, "method": ALL, "name": ALL}
_SETTING_PATTERN = {"type": "form-setting", "name": ALL}
# The `form` argument of `parse_run_form`, as one callback argument.
FORM_STATES = {
    "methods": State(METHODS_ID, "value", allow_optional=True),
    "fields": State(_PARAMETER_PATTERN, "id"),
    "values": State(_PARAMETER_PATTERN, "value"),
    "names": State(_SETTING_PATTERN, "id"),
    "settings": State(_SETTING_PATTERN, "value"),
}
# The fastest methods come first, so that the first result arrives early.
_METHOD_ORDER = [*DEFAULT_METHODS, *(method for method in PROJECTIONS if method not in DEFAULT_METHODS)]


def build_run_form(methods: list[str], settings: Settings, specs: Sequence[EmbeddingSpec] = ()) -> html.Div:
    """Return the form with `methods` selected. `specs` provide initial parameters instead of the defaults."""
    chips = [
        html.Span(dmc.Chip(PROJECTIONS[method].title, value=method, size="xs"), title=PROJECTIONS[method].summary)
        for method in _METHOD_ORDER
        if not PROJECTIONS[method].missing_package_message
    ]
    initial_specs: list[EmbeddingSpec] = []
    for method in _METHOD_ORDER:
        if method in methods and PROJECTIONS[method].parameters:
            initial_specs += [spec for spec in specs if spec.method == method] or [EmbeddingSpec(method)]
    run_rows = html.Div(_build_run_rows(initial_specs), id=_RUNS_ID, className="form-runs")
    setting_fields = html.Div(_build_setting_fields(settings), className="form-fields")
    children = [
        dmc.ChipGroup(html.Div(chips, className="form-chips"), id=METHODS_ID, value=methods, multiple=True),
        html.Details([html.Summary("Parameters of the methods"), run_rows]),
        html.Details([html.Summary("Scoring and seed"), setting_fields]),
    ]
    return html.Div(children, className="form")


def parse_run_form(form: dict[str, Any], settings: Settings) -> tuple[list[EmbeddingSpec], Settings]:
    """Return the form's specs, and `settings` updated from it. Raise InputError for a value out of range."""
    values = {field_id["name"]: value for field_id, value in zip(form["names"], form["settings"], strict=True)}
    # An empty field means the default.
    values["k"] = None if values["k"] == "" else values["k"]
    values["sources"] = parse_sources(values["sources"])
    settings = replace(settings, **values)
    return [spec.normalize(settings.seed) for spec in _parse_specs(form)], settings


def parse_sources(text: str) -> Any:
    """Return `text` as an integer, or else as a lowercase keyword, which Settings validates."""
    keyword = text.strip().lower()
    return int(keyword) if keyword.isdecimal() else keyword


def start_run(dataset_id: str, specs: Iterable[EmbeddingSpec], settings: Settings | None = None) -> None:
    """Add `specs` to the dataset, submit their jobs, and navigate to the Compare page."""
    current_analysis = open_analysis(dataset_id)
    specs = [spec.normalize((settings or current_analysis.settings).seed) for spec in specs]
    # Of the canceled embeddings that are not computed yet, only the requested ones resume.
    edit_and_reschedule(
        dataset_id,
        lambda analysis: add_methods(replace(analysis, settings=settings or analysis.settings), specs),
        resume=[*current_analysis.embeddings.get_ready_keys(), *(spec.key for spec in specs)],
    )
    navigate_to(f"/compare?data={dataset_id}")


def _parse_specs(form: dict[str, Any]) -> list[EmbeddingSpec]:
    """Return a spec for each run, in the form's order. An empty field means the default."""
    runs_by_method: dict[str, dict[int, dict[str, Any]]] = {
        method: {} for method in _METHOD_ORDER if method in form["methods"]
    }
    for field_id, value in zip(form["fields"], form["values"], strict=True):
        if field_id["method"] in runs_by_method:
            parameters = runs_by_method[field_id["method"]].setdefault(field_id["run"], {})
            if value not in (None, ""):
                parameters[field_id["name"]] = _parse_number(value)
    return [
        EmbeddingSpec(method, parameters)
        for method, runs in runs_by_method.items()
        for parameters in runs.values() or [{}]
    ]


def _parse_number(value: Any) -> Any:
    """Return a numeric string as a float, else `value`. NumberInput reports "0.10" and "5.", for example, as text."""
    try:
        return float(value) if isinstance(value, str) else value
    except ValueError:
        return value


def _build_setting_fields(settings: Settings) -> list[Any]:
    def build_properties(name: str, label: str, tooltip: str) -> dict[str, Any]:
        return {
            "id": _SETTING_PATTERN | {"name": name},
            "label": html.Span(label, title=tooltip),
            "value": getattr(settings, name),
            "size": "xs",
        }

    sources_properties = build_properties(
        "sources", "Sources", "auto, all, or how many rows to estimate the scores from"
    )
    weight_options = [{"value": "length", "label": "length"}, {"value": "squared", "label": "squared length"}]
    return [
        dmc.NumberInput(
            min=1,
            allowDecimal=False,
            debounce=True,
            placeholder=str(DEFAULT_K),
            **build_properties("k", "Neighbours (k)", "The size of a neighbourhood"),
        ),
        dmc.Autocomplete(data=["auto", "all"], **sources_properties | {"value": str(settings.sources)}),
        dmc.Select(
            data=weight_options,
            allowDeselect=False,
            **build_properties("edge_weight", "Edge weight", "Squared lengths keep paths inside dense regions"),
        ),
        dmc.NumberInput(
            min=0,
            allowDecimal=False,
            debounce=True,
            **build_properties("seed", "Seed", "For new maps, and for estimates"),
        ),
    ]


def _build_parameter_field(run_index: int, method: str, parameter: Parameter, value: Any) -> dmc.NumberInput:
    tooltip = f"{parameter.help} From {parameter.min_value:g} to {parameter.max_value:g}."
    return dmc.NumberInput(
        id={"type": "form-parameter", "run": run_index, "method": method, "name": parameter.name},
        label=html.Span(parameter.name, title=tooltip),
        value=value,
        placeholder=f"{parameter.default:g}",
        allowDecimal=parameter.value_type is float,
        allowedDecimalSeparators=[".", ","],
        hideControls=True,
        debounce=True,
        size="xs",
    )


def _build_run_row(run_index: int, spec: EmbeddingSpec, is_first_of_method: bool) -> html.Div:
    """Return a run's fields, with a button that adds a run of the same method or, after the first, removes this one."""
    projection = PROJECTIONS[spec.method]
    if is_first_of_method:
        symbol, tooltip = "+", f"Add a run of {projection.title}"
    else:
        symbol, tooltip = "×", f"Remove this run of {projection.title}"
    button_id = {"type": "form-run", "run": run_index, "add": is_first_of_method}
    button = html.Button(symbol, id=button_id, title=tooltip, className="shell-button", **build_aria_label(tooltip))
    fields = [
        _build_parameter_field(
            run_index, spec.method, parameter, spec.parameters.get(parameter.name, parameter.default)
        )
        for parameter in projection.parameters
    ]
    return html.Div([html.B(projection.title), html.Div(fields, className="form-fields"), button], className="form-run")


def _build_run_rows(specs: list[EmbeddingSpec]) -> Any:
    rows = [
        _build_run_row(index, spec, is_first_of_method=index == 0 or specs[index - 1].method != spec.method)
        for index, spec in enumerate(specs)
    ]
    return rows or html.Div("None of the chosen methods has parameters.", className="dl-hint")


@callback(
    Output(_RUNS_ID, "children"),
    inputs={
        "click_counts": Input({"type": "form-run", "run": ALL, "add": ALL}, "n_clicks"),
        "form": FORM_STATES | {"methods": Input(METHODS_ID, "value")},
    },
)
def _update_run_rows(click_counts: list[int | None], form: dict[str, Any]) -> Any:
    specs = [spec for spec in _parse_specs(form) if PROJECTIONS[spec.method].parameters]
    if isinstance(button_id := ctx.triggered_id, dict) and METHODS_ID not in ctx.triggered_prop_ids.values():
        if not any(click_counts):
            return no_update
        if button_id["add"]:
            method = specs[button_id["run"]].method
            specs = sorted([*specs, EmbeddingSpec(method)], key=lambda spec: _METHOD_ORDER.index(spec.method))
        else:
            del specs[button_id["run"]]
    return _build_run_rows(specs)
