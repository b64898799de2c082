"""The Points tab: the selected point's record and its true, false and missing neighbors, and the worst points."""

from typing import Any

import dash_mantine_components as dmc
import numpy as np
from dash import Input, Output, State, callback, html

from dimlens.components.figures import scatter, theme
from dimlens.components.figures.coloring import build_swatch
from dimlens.components.figures.figure import Trace
from dimlens.components.figures.text import format_number
from dimlens.components.layout import records
from dimlens.components.layout.color_control import assign_colors, get_pointwise_score
from dimlens.components.layout.embedding_page import EmbeddingView, RenderSpec
from dimlens.components.layout.page import build_segmented_control, get_class_coloring
from dimlens.components.layout.shell import build_aria_label, build_store_setter
from dimlens.components.layout.storage import open_analysis
from dimlens.components.server.jobs import REFRESH_ID, submit_with_progress
from dimlens.components.widgets import elements, tables
from dimlens.core.analysis import Analysis
from dimlens.core.diagnostics import (
    DEFAULT_POINT_MEASURE,
    Neighborhood,
    compute_neighborhood,
    filter_rows_by_text,
    sort_rows_worst_first,
)
from dimlens.core.measures import MEASURES
from dimlens.pages.explore.tab import EmbeddingTab

TAB = EmbeddingTab("points", "Where does the map lie?")
COVERAGE_ID, SEARCH_ID, WORST_POINTS_ID = map(TAB.get_id, ("cover", "search", "worst"))
# The keys are fields of `Neighborhood`.
NEIGHBOR_COLORS = {"true": "#009e73", "false": "#d55e00", "missing": "#8452cf"}
_MAX_LISTED_POINTS = 30
_MAX_LISTED_NEIGHBORS = 50


def build_body(analysis: Analysis, query: dict[str, Any]) -> list[Any]:
    coverage_control = build_segmented_control(
        COVERAGE_ID, "Points scored", {"usual": "A sample", "all": "All (slow)"}, query.get("cover")
    )
    controls = [
        TAB.build_point_search(analysis, "point", "Point", query.get("point")),
        html.Div(coverage_control, id=TAB.get_id("covering"), hidden=True),
        elements.build_note(
            "Quality is how well a point's neighbours are kept. Choose a measure to rank the points by it."
        ),
    ]
    search_input = dmc.TextInput(
        id=SEARCH_ID, placeholder="Id, class or text", debounce=250, size="xs", w=130, **build_aria_label("Search")
    )
    worst_points_card = elements.build_card("Worst points", html.Div(id=WORST_POINTS_ID), actions=search_input)
    return TAB.build_three_columns(analysis, query, *controls, panel=worst_points_card)


def build_neighbor_traces(view: EmbeddingView, point: int | None, neighborhood: Neighborhood | None) -> list[Trace]:
    """Return an edge trace and a ring trace for each kind of neighbor. They are empty if no point is selected."""
    traces = []
    for kind, color in NEIGHBOR_COLORS.items():
        row_indices = getattr(neighborhood, kind) if neighborhood else np.arange(0)
        ring_marker = {"symbol": "circle-open", "size": 13, "color": color, "line": {"width": 1.5}}
        edges = np.column_stack([np.full(len(row_indices), point or 0), row_indices])
        traces.append(scatter.build_edge_trace(view.xy, edges, theme.to_rgba(color, 0.55)))
        traces.append(scatter.build_marker_trace(view.xy, row_indices, ring_marker, hoverinfo="skip"))
    return traces


def _build_point_card(view: EmbeddingView, point: int, neighborhood: Neighborhood) -> Any:
    location = "on the map" if view.analysis.embeddings.is_plottable(view.embedding_key) else "in the embedding"
    descriptions = {"true": "near in both", "false": f"near {location} only", "missing": "near in the data only"}
    sections = []
    for kind, description in descriptions.items():
        row_indices = getattr(neighborhood, kind)
        summary = html.Summary(
            [build_swatch(NEIGHBOR_COLORS[kind], f"{len(row_indices)} {kind}"), html.Small(description)]
        )
        previews = records.build_row_previews(view.analysis, row_indices[:_MAX_LISTED_NEIGHBORS], TAB.point_store_id)
        sections.append(html.Details([summary, previews], open=kind != "missing"))
    clear_button = html.Button("Clear", className="shell-button", **build_store_setter(TAB.point_store_id, None))
    hint = f"Its {len(neighborhood.true) + len(neighborhood.false)} nearest {location}, against those in the data."
    children = (
        records.build_record(view.analysis, point),
        elements.build_note(hint),
        html.Div(sections, className="dl-kinds"),
    )
    return elements.build_card(records.format_point_title(view.analysis, point), *children, actions=clear_button)


def _get_ranking_measure_id(color: str | None) -> str:
    """Return `color` if it is the id of a measure with a best direction, or else the default measure's id."""
    return color if color in MEASURES and MEASURES[color].best else DEFAULT_POINT_MEASURE


TAB.register_click()


@TAB.register_renderer(point=Input(TAB.point_store_id, "data"), cover=Input(COVERAGE_ID, "value"))
def build_render_spec(view: EmbeddingView, point: int | None, cover: str) -> RenderSpec:
    neighborhood = None if point is None else compute_neighborhood(view.inspector, point)
    analysis = view.analysis
    default_colors = assign_colors(
        analysis,
        [view.embedding_key],
        None if view.color_choice else DEFAULT_POINT_MEASURE,
        exact=cover == "all",
    )
    estimate = view.get_score(_get_ranking_measure_id(view.color_choice)).estimate
    cards = [elements.build_card(None, submit_with_progress(default_colors.jobs))] if default_colors.jobs else []
    legend = html.Div(
        [build_swatch(color, f"{kind} neighbour") for kind, color in NEIGHBOR_COLORS.items()], className="dl-key"
    )
    return RenderSpec(
        "" if neighborhood else "Click a point to see its record and its neighbours.",
        [*cards, _build_point_card(view, point, neighborhood)] if neighborhood and point is not None else cards,
        default_colors.colorings.get(view.embedding_key) or get_class_coloring(analysis),
        default_colors.hint,
        overlay_traces=build_neighbor_traces(view, point, neighborhood),
        marked_points=[view.build_marked_point(point)],
        legends=[legend] if neighborhood else [],
        control_properties={TAB.get_id("covering"): {"hidden": not (estimate or cover == "all")}},
    )


@callback(
    Output(WORST_POINTS_ID, "children"),
    Input(REFRESH_ID, "data"),
    Input(TAB.embedding_select_id, "value"),
    TAB.color_control.inputs["colour"],
    Input(COVERAGE_ID, "value"),
    Input(SEARCH_ID, "value"),
    State(TAB.dataset_store_id, "data"),
)
def _update_worst_points(
    _refresh: Any, embedding_key: str, color: str | None, cover: str, search_text: str | None, dataset_id: str
) -> Any:
    """Return the table of the worst points that match `search_text`, with their ranks among all scored points."""
    analysis = open_analysis(dataset_id)
    measure = MEASURES[_get_ranking_measure_id(color)]
    score, _ = get_pointwise_score(analysis, embedding_key, measure.id, cover == "all")
    if score.per_point is None:
        return elements.build_note("Listed once the points have scores.")
    sorted_rows = sort_rows_worst_first(score.per_point, str(measure.best))
    listed_rows = (
        filter_rows_by_text(analysis.dataset, sorted_rows, search_text.strip()) if search_text else sorted_rows
    )[:_MAX_LISTED_POINTS]
    ranks = 1 + np.flatnonzero(np.isin(sorted_rows, listed_rows))
    table_rows = [
        [records.build_row_previews(analysis, [row], TAB.point_store_id), f"{rank:,}", format_number(value)]
        for row, rank, value in zip(listed_rows, ranks, score.per_point[listed_rows], strict=True)
    ]
    header = ["Point", "Rank", "Value"]
    sampling_hint = f" Ranks only a sample: {score.estimate}. Choose All to rank every point." if score.estimate else ""
    note = elements.build_note(f"By {measure.title}.{sampling_hint}")
    return [
        note,
        tables.build_table(header, table_rows) if table_rows else elements.build_note("No scored point matches."),
    ]
