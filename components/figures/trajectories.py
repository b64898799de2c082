"""A trajectory's routes on a scatter plot, and the chart of its two orders."""

from collections.abc import Callable
from typing import Any

import numpy as np
from dash import html

from dimlens.components.figures import theme
from dimlens.components.figures.coloring import build_swatch
from dimlens.components.figures.figure import Figure, Trace, build_axis, build_figure, encode_array, get_trace_type
from dimlens.components.figures.text import escape_text
from dimlens.core.trajectories import Trajectory
from dimlens.core.utils.arrays import Array

ROUTES_HINT = (
    "Where the dashed line leaves the shaded points, the data goes another way. Noisy data gives it long steps."
)
ORDER_HINT = "Each dot is a point along the route. They rise steadily if the map has the data's order."
_DATA_PATH_COLOR = theme.QUALITY_COLORS[0]
_CORRIDOR_COLOR = "rgba(135,143,158,0.07)"
_BADGE_STYLE = {"showarrow": False, "bordercolor": theme.WARNING_COLOR, "borderwidth": 1.5, "bgcolor": "#ffffff"}


def _build_trace(xy: Array, row_indices: Array, **options: Any) -> Trace:
    x, y = (encode_array(column) for column in xy[row_indices].T)
    return {"type": get_trace_type(xy), "x": x, "y": y, "hoverinfo": "skip", **options}


def _build_badge(index: int, **position: Any) -> dict[str, Any]:
    return {"text": f" {index + 1} ", "font": {"color": theme.TEXT_COLOR}, **_BADGE_STYLE, **position}


def _locate_break(xy: Array, trajectory: Trajectory, position: float) -> list[float]:
    """Return the plot coordinates of `position`, interpolated between the corridor's rows."""
    rows = np.r_[trajectory.embedding_path[0], trajectory.corridor, trajectory.embedding_path[-1]]
    return [float(np.interp(position, np.r_[0, trajectory.embedding_positions, 1], column)) for column in xy[rows].T]


def build_route_layers(xy: Array, trajectory: Trajectory) -> dict[str, Any]:
    """Return the arguments of `build_scatter` that draw both routes, the corridor and the numbers of the breaks."""
    corridor = _build_trace(xy, trajectory.corridor, mode="markers", marker={"size": 14, "color": _CORRIDOR_COLOR})
    data_path = _build_trace(
        xy,
        trajectory.data_path,
        name="data path",
        mode="lines+markers",
        line={"color": _DATA_PATH_COLOR, "width": 2, "dash": "dash"},
        marker={"size": 6, "color": _DATA_PATH_COLOR},
    )
    centers = [_locate_break(xy, trajectory, item.position) for item in trajectory.breaks]
    return {
        "underlay_traces": [corridor],
        "overlay_traces": [data_path],
        "path_rows": trajectory.embedding_path.tolist(),
        "annotations": [_build_badge(index, x=x, y=y, yshift=14) for index, (x, y) in enumerate(centers)],
    }


def build_route_legend(trajectory: Trajectory) -> html.Div:
    data_text = "Shortest path in the data" if len(trajectory.data_path) else "The data has no path"
    swatches = [
        build_swatch("var(--dl-ink)", "Route on the map", "dl-stroke"),
        build_swatch(_DATA_PATH_COLOR, data_text, "dl-stroke dl-stroke-dash"),
        build_swatch(theme.FAINT_COLOR, "Points along the route"),
    ]
    return html.Div(swatches, className="dl-key")


def build_order_chart(trajectory: Trajectory, format_row_id: Callable[[int], str]) -> Figure:
    """Return each corridor row's position on the route against that in the data's order, with a line at each break."""
    trace = {
        "type": "scatter",
        "mode": "markers",
        "x": encode_array(trajectory.embedding_positions),
        "y": encode_array(trajectory.data_positions),
        "text": [escape_text(format_row_id(row)) for row in trajectory.corridor.tolist()],
        "marker": {"size": 3.5, "color": theme.ACCENT_COLOR, "opacity": 0.7},
        "hovertemplate": "%{text}<extra></extra>",
    }
    positions = [item.position for item in trajectory.breaks]
    line_options = {
        "type": "line",
        "yref": "paper",
        "y0": 0,
        "y1": 1,
        "line": {"color": theme.WARNING_COLOR, "width": 1},
    }
    axis_options: dict[str, Any] = {"range": [-0.03, 1.03], "tickformat": ".0%", "dtick": 0.5, "fixedrange": True}
    return build_figure(
        [trace],
        xaxis=build_axis("Position on the map's route", **axis_options),
        yaxis=build_axis("Order in the data", **axis_options),
        shapes=[line_options | {"x0": position, "x1": position} for position in positions],
        annotations=[_build_badge(index, x=position, y=0.95) for index, position in enumerate(positions)],
        hovermode="closest",
    )
