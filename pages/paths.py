"""The Paths page: the trajectory between two points, and the shortest-path tree and edit script from the first."""

from contextlib import suppress
from functools import partial
from typing import Any

import dash_mantine_components as dmc
import numpy as np
from dash import ClientsideFunction, Input, Output, State, callback, clientside_callback, dcc, register_page

from dimlens.components.figures import path_charts, trajectories
from dimlens.components.figures.coloring import build_quality_scale, color_by_value
from dimlens.components.figures.edges import EdgeSet
from dimlens.components.figures.text import format_number, format_score_value
from dimlens.components.figures.theme import get_embedding_colors
from dimlens.components.layout import records
from dimlens.components.layout.embedding_page import EmbeddingPage, EmbeddingView, RenderSpec
from dimlens.components.layout.page import build_segmented_control, get_class_coloring, parse_index
from dimlens.components.layout.storage import get_or_compute_in_memory, open_analysis
from dimlens.components.server import downloads
from dimlens.components.server.jobs import REFRESH_ID, submit_with_progress
from dimlens.components.widgets import elements
from dimlens.components.widgets.trajectory import build_evidence, build_trajectory_badge, build_trend_list
from dimlens.core.analysis import Analysis
from dimlens.core.diagnostics import EmbeddingInspector, Paths
from dimlens.core.errors import Inapplicable, InputError
from dimlens.core.jobs import plan_measure_jobs
from dimlens.core.trajectories import TrajectoryRequest, prepare_trajectories
from dimlens.core.utils.formatting import format_count

register_page(__name__, path="/paths", name="Paths", title="Paths · dimlens")

PAGE = EmbeddingPage("paths", "Is the way from here to there real?")
TARGET_ID, CLICK_MODE_ID, CLEAR_ID, SLIDER_ID, LENGTHS_ID, CURVE_TYPE_ID, TRIANGULATED_KEY_ID = map(
    PAGE.get_id, ("target", "end", "clear", "slider", "lengths", "view", "warm")
)
LAYER_ID = PAGE.get_id("layer")
_LAYER_TITLES = {"routes": "Routes", "tree": "Tree"}
# Exclusive bound for a path length in the URL.
_LENGTH_LIMIT = 10**9


def layout(
    data: Any = None,
    point: Any = None,
    target: Any = None,
    lengths: Any = None,
    view: Any = None,
    layer: Any = None,
    **query: Any,
) -> Any:
    def build_body(analysis: Analysis) -> list[Any]:
        slider = dmc.RangeSlider(
            id=SLIDER_ID,
            min=1,
            minRange=0,
            disabled=True,
            size="sm",
            mb="md",
            thumbFromLabel="Shortest path shown",
            thumbToLabel="Longest path shown",
        )
        return PAGE.build_three_columns(
            analysis,
            query,
            build_segmented_control(
                CLICK_MODE_ID, "A click chooses the", {"source": "Source", "target": "Target"}, point and "target"
            ),
            PAGE.build_point_search(analysis, "point", "Source", point),
            PAGE.build_point_search(analysis, "target", "Target", target),
            dmc.Button("Clear the points", id=CLEAR_ID, variant="default", size="xs"),
            build_segmented_control(LAYER_ID, "With a target, draw the", _LAYER_TITLES, layer or (lengths and "tree")),
            dmc.InputWrapper(
                [slider, dcc.Store(id=LENGTHS_ID, data=lengths), dcc.Store(id=TRIANGULATED_KEY_ID)],
                label="Path length",
                size="xs",
            ),
            build_segmented_control(CURVE_TYPE_ID, "Curve shows", path_charts.VIEW_TITLES, view),
            downloads.build_download_menu(analysis),
        )

    return PAGE.build_layout(data, build_body)


PAGE.register_point_search()
PAGE.register_point_search("target")
clientside_callback(
    ClientsideFunction("view", "selectEndpoint"),
    Output(PAGE.point_store_id, "data"),
    Output(TARGET_ID, "data"),
    Input(PAGE.plot_id, "clickData"),
    Input(CLEAR_ID, "n_clicks"),
    State(CLICK_MODE_ID, "value"),
    State(PAGE.point_store_id, "data"),
    State(TARGET_ID, "data"),
    prevent_initial_call=True,
)
clientside_callback(
    ClientsideFunction("view", "getNextEndpoint"),
    Output(CLICK_MODE_ID, "value"),
    Input(PAGE.point_store_id, "data"),
    prevent_initial_call=True,
)
clientside_callback(
    ClientsideFunction("view", "filterLengths"),
    Output(LENGTHS_ID, "data"),
    Input(SLIDER_ID, "value"),
    State(SLIDER_ID, "max"),
    State(LENGTHS_ID, "data"),
    prevent_initial_call=True,
)


@callback(
    Output(TRIANGULATED_KEY_ID, "data"),
    Input(PAGE.embedding_select_id, "value"),
    Input(REFRESH_ID, "data"),
    State(PAGE.dataset_store_id, "data"),
    State(TRIANGULATED_KEY_ID, "data"),
)
def precompute_graphs(embedding_key: str, _refresh: Any, dataset_id: str, triangulated_key: str | None) -> str | None:
    """Build the embedding's graphs before the user selects a source. Return the key of the last one triangulated."""
    analysis = open_analysis(dataset_id)
    if embedding_key == triangulated_key or not (
        analysis.embeddings.is_ready(embedding_key) and analysis.data.is_prepared()
    ):
        return triangulated_key
    EmbeddingInspector(analysis.get_context(embedding_key)).warm_up()
    with suppress(Inapplicable):
        prepare_trajectories(analysis, embedding_key)
    return embedding_key


def _get_paths(embedding_view: EmbeddingView, source: int) -> Paths:
    """Return the paths from `source`, which are cached while the user changes the target, the color or the lengths."""
    analysis = embedding_view.analysis
    key = analysis.cache.build_key("paths", analysis.embeddings.get_content_id(embedding_view.embedding_key), source)
    return get_or_compute_in_memory(key, partial(embedding_view.inspector.paths_from, source))


def _parse_length_range(text: Any, max_length: int) -> list[int]:
    """Return [lower, upper] from `text` such as "5-20" or "5-", clipped to the range from 1 to `max_length`."""
    lower_text, _, upper_text = str(text).partition("-")
    upper_bound = parse_index(upper_text, max_length) or max_length
    return [min(parse_index(lower_text, _LENGTH_LIMIT) or 1, upper_bound), upper_bound]


def _build_path_card(embedding_view: EmbeddingView, paths: Paths, target: int) -> Any:
    """Return the quality, the rank orders and the edit script of the path to `target`."""
    title = f"Path to {embedding_view.format_row_id(target)}"
    if paths.length[target] < 2:
        return elements.build_card(
            title, hint="A path needs two points after the source to have an order. Choose one farther away."
        )
    stats = elements.build_stat_row(
        elements.build_stat("Quality", format_number(paths.quality[target])),
        elements.build_stat("Points L", f"{paths.length[target]:,}"),
        elements.build_stat("Edits d", f"{paths.edit_distance[target]:,}"),
    )
    try:
        edit_table = path_charts.build_edit_table(paths.edits(target), embedding_view.format_row_id)
    except InputError as error:
        return elements.build_card(title, stats, elements.build_note(str(error)))
    order_plot = elements.build_graph(
        PAGE.get_id("orders"),
        path_charts.build_order_figure(*paths.orders(target), embedding_view.format_row_id),
        height=76,
    )
    hint = elements.build_note(
        "Its points, nearest to the source first. Lines cross where the map has them out of order."
    )
    return elements.build_card(title, stats, order_plot, hint, edit_table)


def _build_source_card(embedding_view: EmbeddingView, paths: Paths, curve_type: str, target: int | None) -> Any:
    """Return the curve of all paths from the source. `curve_type` is a key of `path_charts.VIEW_TITLES`."""
    score = embedding_view.get_score("path_edit")
    chart = path_charts.build_source_chart(
        paths, score, curve_type, get_embedding_colors(embedding_view.analysis)[embedding_view.embedding_name], target
    )
    stats = elements.build_stat_row(
        elements.build_stat(
            "Mean quality",
            format_number(float(np.nanmean(paths.quality)) if paths.length.max() >= 2 else None),
            "all paths alike",
        ),
        elements.build_stat("Whole map", format_score_value(score)),
        elements.build_stat("Longest", f"{paths.length.max():,}"),
    )
    plot, hint = (
        elements.build_graph(PAGE.get_id("curve"), chart),
        elements.build_note(path_charts.VIEW_HINTS[curve_type]),
    )
    length_note = elements.build_note(
        "Graph's local quality allows for the length of the paths, so it differs from this mean."
    )
    progress = submit_with_progress(
        plan_measure_jobs(embedding_view.analysis, "path_edit", [embedding_view.embedding_key])
    )
    title = f"All paths from {embedding_view.format_row_id(paths.source)}"
    return elements.build_card(title, stats, progress, plot, hint, length_note, className="dl-grow")


def _build_trajectory_spec(embedding_view: EmbeddingView, source: int, target: int, panels: list[Any]) -> RenderSpec:
    """Return the routes between two points, with their grade and evidence above `panels`."""
    analysis = embedding_view.analysis
    trajectory = TrajectoryRequest(embedding_view.embedding_key, source, target).get_trajectory(analysis)
    chart = trajectories.build_order_chart(trajectory, embedding_view.format_row_id)
    evidence = build_evidence(trajectory, elements.build_graph(PAGE.get_id("trajectory"), chart, height=170))
    cards = [
        elements.build_card(
            "Trajectory", *evidence, actions=build_trajectory_badge(trajectory), className="dl-trajectory"
        )
    ]
    if trends := build_trend_list(trajectory):
        cards.append(elements.build_card("What changes along it", *trends))
    return RenderSpec(
        trajectories.ROUTES_HINT,
        [*cards, *panels],
        get_class_coloring(analysis),
        marked_points=[embedding_view.build_marked_point(source), embedding_view.build_marked_point(target)],
        marker_scale=0.75,
        legends=[trajectories.build_route_legend(trajectory)],
        control_properties={SLIDER_ID: {"disabled": True}},
        **trajectories.build_route_layers(embedding_view.xy, trajectory),
    )


@PAGE.register_renderer(
    point=Input(PAGE.point_store_id, "data"),
    target=Input(TARGET_ID, "data"),
    lengths=Input(LENGTHS_ID, "data"),
    view=Input(CURVE_TYPE_ID, "value"),
    layer=Input(LAYER_ID, "value"),
)
def build_render_spec(
    embedding_view: EmbeddingView, point: int | None, target: int | None, lengths: str | None, view: str, layer: str
) -> RenderSpec:
    if point is None:
        if reason := embedding_view.get_score("path_edit").skipped:
            raise Inapplicable(reason)
        text = "Click a point or type its id to see the paths from it. Then click another to trace the way there."
        panels = [elements.build_card(None, elements.build_empty_state("Choose a source", text))]
        hint = "Click two points to see whether the data runs from one to the other as the map does."
        return RenderSpec(
            hint,
            panels,
            get_class_coloring(embedding_view.analysis),
            control_properties={SLIDER_ID: {"disabled": True}},
        )

    paths, scale = _get_paths(embedding_view, point), build_quality_scale("Path quality")
    path_cards = [] if target is None else [_build_path_card(embedding_view, paths, target)]
    selected_rows = [row for row in (point, target) if row is not None]
    record_cards = [
        records.build_record_card(embedding_view.analysis, row, embedding_view.embedding_key) for row in selected_rows
    ]
    panels = [*path_cards, _build_source_card(embedding_view, paths, view, target), *record_cards]
    if layer == "routes" and target is not None and target != point:
        return _build_trajectory_spec(embedding_view, point, target, panels)

    max_length = max(2, int(paths.length.max()))
    lower_bound, upper_bound = _parse_length_range(lengths, max_length)
    quality = np.where((paths.length >= lower_bound) & (paths.length <= upper_bound), paths.quality, np.nan)
    branches = np.column_stack([paths.parent, np.arange(len(quality))])
    tree = EdgeSet("branches", branches, paths.length > 0, (quality, scale), 1.3)
    hint = "Each branch has the quality of the shortest path from the source to its end."
    if (lower_bound, upper_bound) != (1, max_length):
        hint += f" Paths of {lower_bound:,} to {format_count(upper_bound, 'point')} are coloured."
    slider_marks = [{"value": value, "label": f"{value:,}"} for value in (1, max_length)]
    return RenderSpec(
        hint,
        panels,
        color_by_value(quality, scale),
        edge_scale=scale,
        edge_sets=[tree],
        marked_points=[embedding_view.build_marked_point(point), embedding_view.build_marked_point(target)],
        path_rows=[] if target is None else paths.nodes(target),
        marker_scale=0.75,
        control_properties={
            SLIDER_ID: {
                "disabled": False,
                "max": max_length,
                "value": [lower_bound, upper_bound],
                "marks": slider_marks,
            }
        },
    )
