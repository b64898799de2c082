"""The report's cards of trajectories."""

from collections.abc import Sequence
from typing import Any

from dash import html

from dimlens.components.document import add_plot
from dimlens.components.figures import scatter, trajectories
from dimlens.components.figures.coloring import build_legend, color_by_class
from dimlens.components.figures.figure import Figure
from dimlens.components.widgets import elements
from dimlens.components.widgets.trajectory import build_evidence, build_trajectory_badge, build_trend_list
from dimlens.core.analysis import Analysis
from dimlens.core.trajectories import TrajectoryRequest


def _build_trajectory_card(analysis: Analysis, request: TrajectoryRequest, figures: list[Figure]) -> Any:
    dataset, trajectory = analysis.dataset, request.get_trajectory(analysis)
    points = analysis.embeddings.get_points(request.embedding_key)
    rows = scatter.ScatterRows(dataset.ids, dataset.get_labels(), max_point_count=scatter.MAX_SVG_POINT_COUNT)
    coloring = color_by_class(dataset.get_labels(), dataset.row_count)
    layers = trajectories.build_route_layers(scatter.to_plot_coordinates(points), trajectory)
    ends = [(request.start_index, "start"), (request.end_index, "end")]
    plot = add_plot(figures, scatter.build_svg_scatter(points, rows, coloring, marked_points=ends, **layers))
    order_plot = None
    if trajectory.correlation is not None:
        chart = trajectories.build_order_chart(trajectory, lambda row: str(dataset.ids[row]))
        order_plot = html.Div(add_plot(figures, chart), className="dl-order")
    columns = [
        html.Div([plot, build_legend(coloring), trajectories.build_route_legend(trajectory)], className="dl-stack"),
        html.Div([*build_evidence(trajectory, order_plot), *build_trend_list(trajectory)], className="dl-stack"),
    ]
    return elements.build_card(
        f"{analysis.embeddings.names[request.embedding_key]}: {request.format_title(analysis)}",
        html.Div(columns, className="dl-audited"),
        hint=" ".join([trajectories.ROUTES_HINT, *rows.describe_omissions(points)]),
        actions=build_trajectory_badge(trajectory),
        className="dl-trajectory",
    )


def build_trajectory_cards(
    analysis: Analysis, requests: Sequence[TrajectoryRequest], figures: list[Figure]
) -> list[Any]:
    """Return a card for each of `requests`, and append the figure of each plot in them to `figures`."""
    return [_build_trajectory_card(analysis, request, figures) for request in requests]
