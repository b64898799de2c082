"""Charts of one source's shortest paths: quality by path length, and the two orderings of a single path."""

from collections.abc import Callable
from typing import Any

import numpy as np
from dash import html

from dimlens.components.figures import theme
from dimlens.components.figures.curves import (
    build_band_trace,
    build_line_chart,
    build_line_traces,
    build_path_length_axis,
)
from dimlens.components.figures.figure import Figure, Trace, build_axis, build_figure, encode_array
from dimlens.components.figures.text import escape_text
from dimlens.components.widgets import tables
from dimlens.core.diagnostics import Edit, Paths
from dimlens.core.measures import compute_chance_distance, compute_distance_from_quality, compute_thesis_quality
from dimlens.core.score import Score
from dimlens.core.utils.arrays import Array

VIEW_TITLES = {"quality": "Quality", "thesis": "Thesis", "edits": "Edits"}
VIEW_HINTS = {
    "quality": "Above the map's curve, this point's paths keep their order better than most.",
    "thesis": "The same counts as (L − 1.7 − d) / L, on which short paths cannot score high.",
    "edits": "Edits d between the two orders. Lower is better; d cannot exceed L.",
}
_AXIS_TITLES = {"quality": "Mean quality", "thesis": "Thesis scale", "edits": "Mean edits d"}
_OPERATION_LABELS = {"keep": "=", "replace": "replace", "delete": "delete", "insert": "insert"}
MAX_EDIT_COUNT = 300


def convert_quality(view: str, qualities: Array, lengths: Array) -> Array:
    """Return `qualities` of paths of `lengths` in the unit of `view`, a key of VIEW_TITLES."""
    if view == "quality":
        return qualities
    edit_distances = compute_distance_from_quality(qualities, lengths)
    return edit_distances if view == "edits" else compute_thesis_quality(edit_distances, lengths)


def _build_reference_bands(max_length: float) -> list[Trace]:
    """Return the shaded regions of edit distances that are impossible, and that are worse than chance."""
    lengths = np.unique(np.rint(np.geomspace(2, max(max_length, 3), 60)))
    upper_limits = np.full(len(lengths), lengths[-1] + 1)
    chance_distances = compute_chance_distance(lengths)
    error_fill = theme.to_rgba(theme.ERROR_COLOR, 0.25)
    return [
        build_band_trace(lengths, lengths, upper_limits, theme.GRID_COLOR, name="impossible", showlegend=True),
        build_band_trace(lengths, chance_distances, lengths, error_fill, name="worse than random", showlegend=True),
    ]


def build_source_chart(
    paths: Paths, embedding_score: Score, view: str, color: str, target: int | None = None
) -> Figure:
    """Return the source's mean quality by path length over the embedding's curve, marking the path to `target`."""
    lengths, qualities = paths.compute_quality_curve()
    traces = build_line_traces("Source", (lengths, convert_quality(view, qualities, lengths)), color)
    max_length = lengths.max(initial=2)
    if embedding_score.curve is not None:
        x, y = embedding_score.curve
        band = embedding_score.band
        band = band and (convert_quality(view, band[0], x), convert_quality(view, band[1], x))
        name = "Map (estimate)" if embedding_score.estimate else "Map"
        traces = build_line_traces(name, (x, convert_quality(view, y, x)), theme.MUTED_COLOR, band, dash="dot") + traces
        max_length = max(max_length, x.max())
    if target is not None and paths.length[target] >= 2:
        x = paths.length[[target]]
        trace = build_line_traces("Path", (x, convert_quality(view, paths.quality[[target]], x)), theme.ERROR_COLOR)[0]
        marker = {"size": 9, "symbol": "diamond", "color": theme.ERROR_COLOR}
        traces.append(trace | {"mode": "markers", "marker": marker})
    reference_bands = _build_reference_bands(max_length) if view == "edits" else []
    return build_line_chart(
        reference_bands + traces,
        build_axis("Path length L") if view == "edits" else build_path_length_axis(max_length),
        build_axis(_AXIS_TITLES[view], zeroline=True),
    )


def build_order_figure(
    embedding_order: list[int], reference_order: list[int], format_row_id: Callable[[int], str]
) -> Figure:
    """Return a slope chart that links each row's rank in `embedding_order` to its rank in `reference_order`."""
    reference_rank_by_row = {row: rank for rank, row in enumerate(reference_order, 1)}
    embedding_ranks = np.arange(1, len(embedding_order) + 1)
    reference_ranks = np.array([reference_rank_by_row[row] for row in embedding_order])
    segments = np.column_stack([embedding_ranks, reference_ranks, np.full(len(embedding_ranks), np.nan)])
    is_same_rank = embedding_ranks == reference_ranks
    traces = []
    for mask, color in ((is_same_rank, theme.QUALITY_COLORS[-1]), (~is_same_rank, theme.QUALITY_COLORS[1])):
        x = segments[mask]
        vertex_indices = np.flatnonzero(mask).repeat(3)
        traces.append(
            {
                "type": "scatter",
                "mode": "lines+markers" if len(embedding_ranks) <= 60 else "lines",
                "x": encode_array(x.ravel()),
                "y": encode_array(np.tile([1, 0, np.nan], len(x))),
                "text": [escape_text(format_row_id(embedding_order[index])) for index in vertex_indices],
                "line": {"color": color, "width": 1.2},
                "marker": {"size": 5},
                "hovertemplate": "%{text}: place %{x}<extra></extra>",
            }
        )
    y_axis = build_axis("", tickvals=[0, 1], ticktext=["data ", "map "], range=[-0.12, 1.12], fixedrange=True)
    return build_figure(traces, xaxis={"visible": False, "fixedrange": True}, yaxis=y_axis, hovermode="closest")


def build_edit_table(edits: list[Edit], format_row_id: Callable[[int], str]) -> Any:
    """Return a collapsed table of the first MAX_EDIT_COUNT operations of an edit script."""
    table_rows = [
        (
            "" if embedding_row is None else format_row_id(embedding_row),
            html.Span(_OPERATION_LABELS[operation], className=f"dl-edit dl-{operation}"),
            "" if reference_row is None else format_row_id(reference_row),
        )
        for operation, embedding_row, reference_row in edits[:MAX_EDIT_COUNT]
    ]
    if len(edits) > MAX_EDIT_COUNT:
        table_rows.append((f"and {len(edits) - MAX_EDIT_COUNT:,} more", html.Span(), ""))
    table = tables.build_table(("Map order", "Edit", "Data order"), table_rows)
    return html.Details([html.Summary("The edits, one by one"), table], className="dl-edits")
