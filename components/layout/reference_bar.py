"""The bar below the navigation. It shows and edits the reference space, precision and label that all scores use."""

from dataclasses import replace
from typing import Any
from urllib.parse import parse_qsl

import dash_mantine_components as dmc
from dash import ALL, Input, Output, State, callback, clientside_callback, ctx, dcc, html, no_update

from dimlens.components.layout.page import build_select
from dimlens.components.layout.run_form import parse_sources
from dimlens.components.layout.shell import (
    DATASET_STORE_ID,
    LOCATION_ID,
    REVISION_ID,
    build_aria_label,
    build_store_setter,
    open_analysis_or_none,
    rerender_page,
)
from dimlens.components.layout.space_control import build_space_control, find_changed_options
from dimlens.components.layout.storage import load_manifest, open_analysis
from dimlens.components.server.jobs import REFRESH_ID
from dimlens.components.widgets.elements import build_note
from dimlens.core.analysis import Analysis, set_label
from dimlens.core.diagnostics import list_refinement_source_counts
from dimlens.core.jobs import edit_and_reschedule
from dimlens.core.measures import MEASURES
from dimlens.core.preprocessing import ReferenceConfig, SpaceWarning, revise_options
from dimlens.core.score import Report
from dimlens.core.utils.formatting import format_count, format_list, truncate_end
from dimlens.core.verdict import get_required_measures

_BAR_ID = "shell-reference"
_DATASET_NAME_ID = "shell-name"
_SPACE_BUTTON_ID = "shell-space"
_SPACE_OPTION_PATTERN = {"type": "shell-space", "name": ALL}
_OTHER_SPACE_BUTTON_ID = "shell-other-space"
_PRECISION_LABEL_ID = "shell-precision"
_NOTES_ID = "shell-notes"
_SOURCES_SELECT_ID = "shell-sources"
_SOURCES_CONTROL_ID = "shell-refine"
_LABEL_SELECT_ID = "shell-label"
_LABEL_URL_STORE_ID = "shell-in-url"
_LINKED_LABEL_STORE_ID = "shell-linked-label"
_MAX_LISTED_FEATURES = 12


def build_reference_bar() -> html.Div:
    """Return the bar's container, which a callback fills."""
    return html.Div(id=_BAR_ID, className="shell-reference")


@callback(
    Output(_BAR_ID, "children"),
    Input(DATASET_STORE_ID, "data"),
    Input(REVISION_ID, "data"),
    Input(LOCATION_ID, "pathname"),
    State(LOCATION_ID, "search"),
    State(_DATASET_NAME_ID, "title", allow_optional=True),
)
def _update_bar(
    dataset_id: str | None, _revision: Any, _pathname: str, query_string: str | None, displayed_name: str | None
) -> Any:
    if (analysis := open_analysis_or_none(dataset_id)) is None:
        return None
    # Navigation alone needs an update only if another tab has renamed the dataset.
    if set(ctx.triggered_prop_ids.values()) == {LOCATION_ID} and displayed_name == analysis.name:
        return no_update
    url_label = dict(parse_qsl((query_string or "").removeprefix("?"))).get("label")
    controls = [html.Div(id=_NOTES_ID), _build_sources_control(analysis), _build_label_control(analysis)]
    return [
        _build_dataset_summary(analysis),
        _build_space_prompt(analysis),
        _build_label_prompt(analysis, url_label),
        html.Div(controls, className="shell-tools"),
    ]


def _build_space_popover(analysis: Analysis) -> dmc.Popover:
    dataset, reference, reason = analysis.dataset, analysis.reference, analysis.data.selection_reason
    button_text = f"{reference.describe_briefly(dataset)} ▾"
    target = dmc.PopoverTarget(html.Button(button_text, id=_SPACE_BUTTON_ID, title=reason, className="shell-button"))
    children = [
        html.Div(reason, className="dl-space-why"),
        build_space_control(_SPACE_OPTION_PATTERN, reference.options, dataset.matrix_names),
        build_note(f"Columns: {format_list(reference.get_feature_names(dataset), _MAX_LISTED_FEATURES)}."),
        build_note("Computed maps are made again in the new space. The old ones are kept for when you switch back."),
    ]
    return dmc.Popover([target, dmc.PopoverDropdown(children, className="dl-stack")], width=320, shadow="md")


def _build_dataset_summary(analysis: Analysis) -> html.Div:
    dataset = analysis.dataset
    children: list[Any] = [html.Span(format_count(dataset.row_count, "row"))]
    if excluded_count := analysis.full_dataset.row_count - dataset.row_count:
        children.append(
            html.Span(f"{excluded_count:,} left out", title="The notes say why.", className="shell-caution")
        )
    if dataset.is_distance_matrix:
        children.append(html.Span("distances as given"))
    else:
        children.append(html.Span(_build_space_popover(analysis)))
        if reason := analysis.reference.why:
            children.append(
                html.Small(f"because {reason}", title=analysis.data.selection_reason, className="shell-why")
            )
    name = html.B(truncate_end(analysis.name, 40), id=_DATASET_NAME_ID, title=analysis.name)
    return html.Div([name, *children, html.Span(id=_PRECISION_LABEL_ID)], className="shell-facts")


def _get_space_offer(analysis: Analysis) -> SpaceWarning | None:
    """Return the first warning that offers another space."""
    return next((warning for warning in analysis.data.warnings if warning.options), None)


def _build_space_prompt(analysis: Analysis) -> html.Div | None:
    if (warning := _get_space_offer(analysis)) is None:
        return None
    button = html.Button(warning.action, id=_OTHER_SPACE_BUTTON_ID, className="shell-button")
    return html.Div([warning.summary, button], title=warning.sentence, className="shell-caution")


def _build_label_prompt(analysis: Analysis, url_label: str | None) -> html.Div | None:
    """Return a prompt to adopt `url_label`. All tabs share the dataset's label, so opening a link must not set it."""
    if url_label == analysis.label or url_label not in analysis.full_dataset.metadata:
        return None
    button = html.Button("Use it", className="shell-button", **build_store_setter(_LINKED_LABEL_STORE_ID, url_label))
    text = f"This link had the label {truncate_end(url_label, 30)}"
    return html.Div([text, button, dcc.Store(_LINKED_LABEL_STORE_ID)], className="shell-caution")


def _build_notes_popover(notes: list[str]) -> dmc.Popover | None:
    if not notes:
        return None
    target = dmc.PopoverTarget(html.Button(format_count(len(notes), "note"), className="shell-button"))
    dropdown = dmc.PopoverDropdown(html.Ul([html.Li(note) for note in notes], className="shell-notes"))
    return dmc.Popover([target, dropdown], width=460, position="bottom-end", shadow="md")


def _build_label_control(analysis: Analysis) -> Any:
    metadata = analysis.dataset.metadata
    if metadata.columns.empty:
        return None
    select = dmc.Select(
        id=_LABEL_SELECT_ID,
        data=[{"value": column, "label": column} for column in metadata],
        value=analysis.label,
        placeholder="none",
        clearable=True,
        allowDeselect=False,
        searchable=metadata.shape[1] > 10,
        limit=200,
        size="xs",
        w=160,
        clearButtonProps=build_aria_label("Use no label"),
        **build_aria_label("Label column"),
    )
    return html.Div(["Label", select, dcc.Store(_LABEL_URL_STORE_ID)], className="shell-label")


def _build_sources_control(analysis: Analysis) -> html.Div:
    sources = analysis.settings.sources
    source_counts = {*list_refinement_source_counts(analysis.dataset.row_count)[:-1], sources} - {"auto", "all"}
    count_labels = {source_count: format_count(int(source_count), "source") for source_count in sorted(source_counts)}
    labels = {"auto": "Automatic"} | count_labels | {"all": "Exact"}
    tooltip = "How many rows the scores are estimated from. More take longer."
    select = build_select(_SOURCES_SELECT_ID, None, labels, str(sources), w=130, **build_aria_label("Precision"))
    return html.Div(["Precision", select], id=_SOURCES_CONTROL_ID, title=tooltip, hidden=True, className="shell-label")


def _list_estimated_measures(report: Report) -> list[str]:
    """Return the ids of the measures that are estimated for at least one embedding."""
    measure_ids = (measure_id for scores in report.values() for measure_id, score in scores.items() if score.estimate)
    return list(dict.fromkeys(measure_ids))


def _build_precision_label(report: Report, has_main_estimates: bool) -> html.Abbr | html.Data | None:
    """Return the label that says whether the scores in `report` are exact; its tooltip names the estimates."""
    if not report:
        return None
    if not (titles := [MEASURES[measure_id].title for measure_id in _list_estimated_measures(report)]):
        return html.Data("exact scores", value="exact")
    samples = {score.estimate for scores in report.values() for score in scores.values() if score.estimate}
    tooltip = f"{format_list(titles)}: estimated from {'; '.join(sorted(samples))}."
    text = "estimated scores" if has_main_estimates else "some scores estimated"
    return html.Abbr(text, title=tooltip, className="shell-more")


@callback(
    Output(_PRECISION_LABEL_ID, "children"),
    Output(_NOTES_ID, "children"),
    Output(_SOURCES_CONTROL_ID, "hidden"),
    Input(REFRESH_ID, "data"),
    State(DATASET_STORE_ID, "data"),
)
def _update_precision_and_notes(_refresh: Any, dataset_id: str | None) -> tuple[Any, Any, bool]:
    if (analysis := open_analysis_or_none(dataset_id)) is None:
        return None, None, True
    # The Measures page shows every measure, and some are estimated on data where the default ones are exact.
    report = analysis.get_report(measures="all")
    has_main_estimates = not set(_list_estimated_measures(report)).isdisjoint(get_required_measures(analysis))
    is_control_hidden = not has_main_estimates and analysis.settings.sources == "auto"
    return _build_precision_label(report, has_main_estimates), _build_notes_popover(report.notes), is_control_hidden


@callback(Input(_SOURCES_SELECT_ID, "value"), State(DATASET_STORE_ID, "data"), prevent_initial_call=True)
def _update_sources(value: str, dataset_id: str) -> None:
    if value != str(load_manifest(dataset_id).settings.sources):
        sources = parse_sources(value)
        edit_and_reschedule(
            dataset_id, lambda analysis: replace(analysis, settings=replace(analysis.settings, sources=sources))
        )
        rerender_page()


clientside_callback(
    "(label) => dimlensView.writeUrlParameters(null, ['label'], [label])",
    Output(_LABEL_URL_STORE_ID, "data"),
    Input(_LABEL_SELECT_ID, "value"),
)
clientside_callback(
    "(label) => label ?? dash_clientside.no_update",
    Output(_LABEL_SELECT_ID, "value"),
    Input(_LINKED_LABEL_STORE_ID, "data"),
    prevent_initial_call=True,
)


@callback(Input(_LABEL_SELECT_ID, "value"), State(DATASET_STORE_ID, "data"), prevent_initial_call=True)
def _update_label(column: str | None, dataset_id: str) -> None:
    if column != load_manifest(dataset_id).label_column:
        edit_and_reschedule(dataset_id, lambda analysis: set_label(analysis, column))
        rerender_page()


def _set_reference(dataset_id: str, current: Analysis, options: dict[str, Any]) -> None:
    try:
        reference = ReferenceConfig.from_options(current.full_dataset, **options)
        edit_and_reschedule(dataset_id, lambda analysis: replace(analysis, reference=reference), resume=True)
    finally:
        # After an invalid value, this resets the controls.
        rerender_page()


@callback(
    Input(_SPACE_OPTION_PATTERN, "value"),
    State(_SPACE_OPTION_PATTERN, "id"),
    State(DATASET_STORE_ID, "data"),
    prevent_initial_call=True,
)
def _update_reference_space(values: list[Any], field_ids: list[dict[str, str]], dataset_id: str) -> None:
    field_values = {field_id["name"]: value for field_id, value in zip(field_ids, values, strict=True)}
    if field_values:
        for option, value in find_changed_options(load_manifest(dataset_id).reference.options, field_values).items():
            current = open_analysis(dataset_id)
            _set_reference(dataset_id, current, revise_options(current.reference.effective_options, option, value))


@callback(Input(_OTHER_SPACE_BUTTON_ID, "n_clicks"), State(DATASET_STORE_ID, "data"), prevent_initial_call=True)
def _select_other_space(click_count: int | None, dataset_id: str) -> None:
    if click_count and (warning := _get_space_offer(current := open_analysis(dataset_id))):
        _set_reference(dataset_id, current, warning.options or {})
