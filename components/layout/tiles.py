"""A paginated grid with a scatter plot per embedding. assets/view.js links their hover and selection."""

import math
from typing import Any

import dash_mantine_components as dmc
from dash import ALL, ClientsideFunction, Input, Output, State, callback, clientside_callback, dcc, html, no_update

from dimlens.components.figures import scatter
from dimlens.components.figures.class_labels import build_class_labels
from dimlens.components.figures.coloring import build_swatch
from dimlens.components.figures.figure import build_placeholder
from dimlens.components.figures.labels import PlotSize
from dimlens.components.figures.point_layer import MAX_POINT_COUNT
from dimlens.components.figures.theme import get_embedding_colors
from dimlens.components.figures.updates import diff_figure
from dimlens.components.layout import records
from dimlens.components.layout.color_control import ColorControl, assign_colors
from dimlens.components.layout.page import (
    ZOOM_HINT,
    Page,
    get_class_coloring,
    get_marker_audit,
    get_scatter_rows,
    parse_choice,
)
from dimlens.components.layout.shell import build_aria_label
from dimlens.components.layout.storage import open_analysis
from dimlens.components.server.jobs import REFRESH_ID, build_snapshot_overlay, submit_with_progress
from dimlens.components.widgets import elements
from dimlens.components.widgets.changes import find_change_coloring
from dimlens.core.analysis import Analysis
from dimlens.core.diagnostics import describe_plot_points, find_plot_key, get_plot_points
from dimlens.core.score import EmbeddingScores

_TILES_PER_PAGE = scatter.MAX_WEBGL_PLOT_COUNT
# The figure state of a tile whose embedding is not computed yet. Before its first update, a tile's state is None.
_PLACEHOLDER_STATE: dict[str, Any] = {}
# In pixels, in a window of 1280 x 720: the width of the grid on a whole page and beside a table of measures,
# the padding around each plot, and the range of a plot's side.
_FULL_GRID_WIDTH, _HALF_GRID_WIDTH = 1200, 560
_TILE_PADDING = 30
_MIN_PLOT_SIDE, _MAX_PLOT_SIDE = 150, 320
_MAX_COLUMN_COUNT = 5


def get_scores_by_name(analysis: Analysis, measures: str = "default") -> dict[str, EmbeddingScores | None]:
    """Return the cached scores by embedding name, with None for an embedding that is not scored yet."""
    return {name: analysis.get_scores(key, measures) for key, name in analysis.embeddings.names.items()}


def _count_pages(analysis: Analysis) -> int:
    return math.ceil(len(analysis.embeddings.names) / _TILES_PER_PAGE)


def _get_page_keys(analysis: Analysis, page_number: int | None) -> list[str]:
    """Return the keys of the embeddings on a page of the grid. `page_number` starts at 1."""
    start = ((page_number or 1) - 1) * _TILES_PER_PAGE
    return list(analysis.embeddings.names)[start : start + _TILES_PER_PAGE]


def _estimate_plot_size(tile_count: int, grid_width: int) -> PlotSize:
    """Return the approximate size in pixels of each plot, for the layout of class labels."""
    column_count = max(1, min(tile_count, _MAX_COLUMN_COUNT))
    side = max(_MIN_PLOT_SIDE, min(grid_width // column_count - _TILE_PADDING, _MAX_PLOT_SIDE))
    return side, side


class EmbeddingGrid:
    """The grid of a page. It registers callbacks, so construct it when the page is imported.

    Without a color choice, points are colored by the measure in the control `measure_control_id`, or else by class.
    """

    def __init__(self, page: Page, measure_control_id: str | None = None) -> None:
        self.page, self.color_control = page, ColorControl(page)
        self.pagination_id, self.grid_id = page.get_id("sheet"), page.get_id("grid")
        # Holds the key of the embedding that was clicked last.
        self.clicked_store_id = page.get_id("clicked")
        # A callback with this input runs after the grid's, so that plots below the grid do not delay it.
        self.rendered_input = Input(page.get_id("key"), "children")
        plot_pattern, state_pattern = self._get_tile_id("plot", ALL), self._get_tile_id("drawn", ALL)
        dataset_state = State(page.dataset_store_id, "data")
        callback(
            Output(self.grid_id, "children"),
            Output(self.pagination_id, "total"),
            Input(self.pagination_id, "value"),
            Input(REFRESH_ID, "data"),
            dataset_state,
            State(state_pattern, "id"),
            prevent_initial_call=True,
        )(self._update_tiles)
        callback(
            output=[
                Output(plot_pattern, "figure"),
                Output(state_pattern, "data"),
                Output(page.get_id("key"), "children"),
            ],
            inputs={
                "tile_ids": Input(state_pattern, "id"),
                "selected_row": Input(page.point_store_id, "data"),
                "_refresh": Input(REFRESH_ID, "data"),
                "dataset_id": dataset_state,
                "previous_states": State(state_pattern, "data"),
                "color_choice": self.color_control.inputs["colour"],
                "isolated_class": self.color_control.inputs["only"],
                **({"measure_id": Input(measure_control_id, "value")} if measure_control_id else {}),
            },
        )(self._update_plots)
        callback(
            Output(page.get_id("record"), "children"),
            Input(page.point_store_id, "data"),
            Input(self.clicked_store_id, "data"),
            dataset_state,
        )(self._update_record)
        clientside_callback(
            ClientsideFunction("view", "selectPointInGrid"),
            Output(page.point_store_id, "data"),
            Output(self.clicked_store_id, "data"),
            Input(plot_pattern, "clickData"),
        )

    def build_controls(self, analysis: Analysis, query: dict[str, Any]) -> list[Any]:
        """Return the point search and the color control, initialized from the URL parameters `query`."""
        point_search = self.page.build_point_search(
            analysis, "point", None, query.get("point"), w=160, **build_aria_label("Find a point")
        )
        return [point_search, self.color_control.build_layout(analysis, query, None, w=215)]

    def build_layout(self, analysis: Analysis, query: dict[str, Any]) -> list[Any]:
        """Return the grid, its legend and pagination, and the container of the selected row's record."""
        page_count = _count_pages(analysis)
        page_number = parse_choice(query.get("sheet"), range(1, page_count + 1))
        clicked_key = query.get("map") if query.get("map") in list(analysis.embeddings.names) else None
        pagination = dmc.Pagination(
            id=self.pagination_id, total=page_count, value=page_number, size="xs", hideWithOnePage=True
        )
        return [
            html.Div(self._build_tiles(analysis, page_number), id=self.grid_id, className="dl-tiles"),
            html.Div([html.Div(id=self.page.get_id("key"), className="dl-keys"), pagination], className="dl-card-head"),
            html.Div(id=self.page.get_id("record"), className="dl-stack"),
            dcc.Store(id=self.clicked_store_id, data=clicked_key),
        ]

    def _get_tile_id(self, suffix: str, embedding_key: Any) -> dict[str, Any]:
        return {"type": self.page.get_id(suffix), "map": embedding_key}

    def _build_tiles(self, analysis: Analysis, page_number: int | None) -> list[Any]:
        names, colors = analysis.embeddings.names, get_embedding_colors(analysis)

        def build_caption(key: str) -> Any:
            suffix = "" if analysis.embeddings.is_plottable(key) else ", on a map of the data"
            return build_swatch(colors[names[key]], names[key] + suffix)

        return [
            html.Figure(
                [
                    html.Figcaption(build_caption(key)),
                    elements.build_graph(self._get_tile_id("plot", key), build_placeholder("Drawing…"), kind="linked"),
                    build_snapshot_overlay(key),
                    dcc.Store(id=self._get_tile_id("drawn", key)),
                ],
                className="dl-tile",
            )
            for key in _get_page_keys(analysis, page_number)
        ]

    def _update_tiles(
        self, page_number: int, _refresh: Any, dataset_id: str, tile_ids: list[dict[str, str]]
    ) -> tuple[Any, Any]:
        analysis = open_analysis(dataset_id)
        is_unchanged = [tile_id["map"] for tile_id in tile_ids] == _get_page_keys(analysis, page_number)
        return no_update if is_unchanged else self._build_tiles(analysis, page_number), _count_pages(analysis)

    def _update_record(self, selected_row: int | None, clicked_key: str | None, dataset_id: str) -> Any:
        if selected_row is None:
            return None
        return records.build_record_card(open_analysis(dataset_id), selected_row, clicked_key)

    def _update_plots(
        self,
        tile_ids: list[dict[str, str]],
        selected_row: int | None,
        _refresh: Any,
        dataset_id: str,
        previous_states: list[Any],
        color_choice: str | None,
        isolated_class: str | None,
        measure_id: str | None = None,
    ) -> tuple[list[Any], list[Any], list[Any]]:
        """Return each tile's figure update and figure state, and the content below the grid."""
        analysis = open_analysis(dataset_id)
        ready_keys = analysis.embeddings.get_ready_keys()
        rows = get_scatter_rows(analysis, MAX_POINT_COUNT // max(1, len(tile_ids)))
        assignments = assign_colors(analysis, ready_keys, color_choice or measure_id, selected_row)
        plot_size = _estimate_plot_size(len(tile_ids), _HALF_GRID_WIDTH if measure_id else _FULL_GRID_WIDTH)
        updates, states, caveats = list[Any](), list[Any](), set[str]()
        # Keyed by whether it is categorical: at most one class legend and one color bar are shown.
        legend_colorings = {}
        for tile_id, previous_state in zip(tile_ids, previous_states, strict=True):
            if (key := tile_id["map"]) not in ready_keys:
                is_placeholder = previous_state == _PLACEHOLDER_STATE
                updates.append(no_update if is_placeholder else build_placeholder("Not computed yet"))
                states.append(_PLACEHOLDER_STATE)
                continue
            coloring = assignments.colorings.get(key) or find_change_coloring(analysis, key)
            coloring = (coloring or get_class_coloring(analysis)).isolate_class(isolated_class)
            legend_colorings[coloring.scale is None] = coloring
            points = get_plot_points(analysis, key)
            caveats.update(rows.describe_omissions(points), describe_plot_points(analysis, key))
            xy = scatter.to_plot_coordinates(points)
            figure = scatter.build_scatter(
                xy,
                rows,
                coloring,
                marked_points=[(selected_row, "")],
                annotations=build_class_labels(xy, coloring, plot_size),
                marker_scale=0.62 if len(tile_ids) > 3 else 0.8,
                drag_mode="lasso",
                ui_revision=find_plot_key(analysis, key) or "",
                audit=get_marker_audit(analysis, key, rows),
                image_side=scatter.FULL_IMAGE_SIDE if len(tile_ids) < 3 else scatter.SMALL_IMAGE_SIDE,
            )
            update, state = diff_figure(figure, previous_state)
            updates.append(update)
            states.append(state)
        # A page with a measure control shows the progress of that measure's jobs itself.
        progress = submit_with_progress(assignments.jobs) if color_choice else None
        zoom_hint = ZOOM_HINT if caveats and rows.is_rasterized else ""
        note = elements.build_note(" ".join([assignments.hint, *sorted(caveats), zoom_hint]).strip())
        return updates, states, [*map(self.color_control.build_legend, legend_colorings.values()), note, progress]
