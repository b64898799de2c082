"""The Stretch tab: an embedding's score curves before and after its x axis is scaled (the deformation test)."""

from typing import Any

import dash_mantine_components as dmc
from dash import Input, Output, State, callback, html

from dimlens.components.figures import theme
from dimlens.components.figures.coloring import build_swatch
from dimlens.components.figures.curves import build_score_chart, get_curve_hint
from dimlens.components.figures.scatter import MAX_SVG_POINT_COUNT, build_svg_scatter
from dimlens.components.figures.text import format_number
from dimlens.components.layout.color_control import ColorControl, assign_colors
from dimlens.components.layout.page import get_class_coloring, get_scatter_rows
from dimlens.components.layout.storage import open_analysis
from dimlens.components.server.jobs import REFRESH_ID, submit_with_progress
from dimlens.components.widgets import elements
from dimlens.components.widgets.elements import build_tile
from dimlens.core.analysis import Analysis
from dimlens.core.diagnostics import (
    AFTER,
    BEFORE,
    DEFAULT_STRETCH_FACTOR,
    DEFORMATION_MEASURES,
    STRETCH_FACTOR_RANGE,
    run_deformation_test,
    stretch_x_axis,
)
from dimlens.core.jobs import plan_task_jobs
from dimlens.core.measures import MEASURES
from dimlens.core.score import Report
from dimlens.pages.explore.tab import Tab

TAB = Tab("stretch", "Do the scores notice a stretched map?")
FACTOR_ID, PLOTS_ID, CURVES_ID = map(TAB.get_id, ("factor", "maps", "curves"))
COLOR_CONTROL = ColorControl(TAB)
STAGE_COLORS = {BEFORE: theme.ACCENT_COLOR, AFTER: "#e8603c"}


def _parse_factor(value: Any) -> float | None:
    """Return `value` as a float, or None if it is not a number within STRETCH_FACTOR_RANGE."""
    min_factor, max_factor = STRETCH_FACTOR_RANGE
    try:
        return float(value) if min_factor <= float(value) <= max_factor else None
    except TypeError, ValueError:
        return None


def build_body(analysis: Analysis, query: dict[str, Any]) -> list[Any]:
    factor = _parse_factor(query.get("factor")) or DEFAULT_STRETCH_FACTOR
    controls = [
        TAB.build_embedding_select(analysis, query.get("map")),
        COLOR_CONTROL.build_layout(analysis, query),
        dmc.NumberInput(id=FACTOR_ID, label="Stretch along x by", value=factor, step=0.5, debounce=600, size="xs"),
        elements.build_note(
            "A figure that is not drawn with equal axes is stretched like this. The curves show what it costs."
        ),
    ]
    top_row = [
        html.Aside(controls, className="dl-card dl-controls"),
        elements.build_card(None, html.Div(id=PLOTS_ID, className="dl-fill")),
    ]
    return [html.Div(top_row, className="dl-stretch"), html.Div(id=CURVES_ID, className="dl-columns dl-stretch-curves")]


TAB.register_embedding_select()
TAB.register_url(map=Input(TAB.embedding_select_id, "value"), factor=Input(FACTOR_ID, "value"), **COLOR_CONTROL.inputs)


def _build_curve_card(measure_id: str, report: Report) -> Any:
    """Return the measure's curves before and after stretching, with the change in its value."""
    before, after = report[BEFORE][measure_id], report[AFTER][measure_id]
    if before.value is None or after.value is None:
        return elements.build_card(
            MEASURES[measure_id].title, elements.build_empty_state("Not for this map", before.skipped or after.skipped)
        )
    change = after.value - before.value
    prefix = "≈ " if after.estimate else ""
    sign = "+" if change > 0 else ""
    change_label = html.Span(prefix + sign + format_number(round(change, 3)), className="dl-change")
    figure = build_score_chart(measure_id, report, STAGE_COLORS)
    # The AFTER curve is dotted, because it often coincides with the BEFORE curve.
    figure["data"][-1]["line"]["dash"] = "dot"
    return elements.build_card(
        MEASURES[measure_id].title,
        elements.build_graph(TAB.get_id(measure_id), figure),
        hint=get_curve_hint(measure_id),
        actions=change_label,
    )


@callback(
    Output(PLOTS_ID, "children"),
    Output(CURVES_ID, "children"),
    Input(TAB.embedding_select_id, "value"),
    Input(FACTOR_ID, "value"),
    *COLOR_CONTROL.inputs.values(),
    Input(REFRESH_ID, "data"),
    State(TAB.dataset_store_id, "data"),
)
def _update_results(
    embedding_key: str, factor_value: Any, color: str | None, isolated_class: str | None, _refresh: Any, dataset_id: str
) -> tuple[Any, Any]:
    analysis = open_analysis(dataset_id)
    if (factor := _parse_factor(factor_value)) is None:
        min_factor, max_factor = STRETCH_FACTOR_RANGE
        return elements.build_empty_state("Choose a factor", f"Enter a number from {min_factor} to {max_factor}."), None
    if not analysis.embeddings.is_ready(embedding_key):
        return elements.build_loading_state("Waiting for this map"), None
    if not analysis.embeddings.is_plottable(embedding_key):
        return elements.build_empty_state("Not for this embedding", "Stretching needs a 2-D or 3-D map."), None
    points = analysis.embeddings.get_points(embedding_key)
    rows = get_scatter_rows(analysis, MAX_SVG_POINT_COUNT)
    colors = assign_colors(analysis, [embedding_key], color)
    coloring = (colors.colorings.get(embedding_key) or get_class_coloring(analysis)).isolate_class(isolated_class)
    stages = {BEFORE: ("Before", points), AFTER: (f"After: x times {factor:g}", stretch_x_axis(points, factor))}
    tiles = [
        build_tile(build_swatch(STAGE_COLORS[stage], title), build_svg_scatter(stage_points, rows, coloring))
        for stage, (title, stage_points) in stages.items()
    ]
    plots = [
        html.Div(tiles, className="dl-thumbs"),
        COLOR_CONTROL.build_legend(coloring),
        elements.build_note(" ".join([colors.hint, *rows.describe_omissions(points)]).strip()),
        submit_with_progress(colors.jobs),
    ]
    report = analysis.get_cached_result(run_deformation_test, embedding_key=embedding_key, factor=factor)
    if not isinstance(report, Report):
        jobs = plan_task_jobs(analysis, run_deformation_test, embedding_key=embedding_key, factor=factor)
        return plots, elements.build_card(None, submit_with_progress(jobs))
    return plots, [_build_curve_card(measure_id, report) for measure_id in DEFORMATION_MEASURES]
