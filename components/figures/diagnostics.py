"""Figures that summarize all pairs of rows: the co-ranking matrix, the Shepard diagram, and precision-recall."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from dimlens.components.figures import theme
from dimlens.components.figures.curves import build_line_chart, get_measure_scores
from dimlens.components.figures.figure import Figure, Trace, build_axis, build_figure, build_placeholder, encode_array
from dimlens.components.figures.text import escape_template_text, escape_text
from dimlens.core.diagnostics import PairHistogram
from dimlens.core.score import EmbeddingScores, Score
from dimlens.core.utils.arrays import Array

# Empty bins are transparent and low-count bins nearly so, which suits both backgrounds.
_DENSITY_COLORSCALE = [
    [0, theme.to_rgba(theme.ACCENT_COLOR, 0.04)],
    [0.55, theme.to_rgba(theme.ACCENT_COLOR, 0.7)],
    [0.8, "#c2559f"],
    [1, "#f5a93b"],
]


def _build_heatmap_trace(histogram: PairHistogram, weights: Array, edge_offset: float = 0) -> Trace:
    """Return a heatmap of the positive `weights`, shape (x bins, y bins), on a log color scale."""
    log_weights = np.log10(np.where(weights > 0, weights, np.nan)).T
    return {
        "type": "heatmap",
        "x": encode_array(histogram.x_edges + edge_offset, "f8"),
        "y": encode_array(histogram.y_edges + edge_offset, "f8"),
        "z": encode_array(log_weights),
        "customdata": encode_array(histogram.counts.T, "f8"),
        "colorscale": _DENSITY_COLORSCALE,
        "showscale": False,
        "hoverongaps": False,
        "hovertemplate": "data %{x:,.4~r}, map %{y:,.4~r}<br>%{customdata:,.0f} pairs<extra></extra>",
    }


def build_coranking_figure(histogram: PairHistogram) -> Figure:
    # Bin widths differ by one rank, so unnormalized counts would show stripes.
    bin_areas = np.outer(np.diff(histogram.x_edges), np.diff(histogram.y_edges))
    return build_figure(
        [_build_heatmap_trace(histogram, histogram.counts / bin_areas, -0.5)],
        xaxis=build_axis("Rank in the data", showgrid=False),
        yaxis=build_axis("Rank on the map", showgrid=False),
    )


def build_shepard_figure(histogram: PairHistogram) -> Figure:
    return build_figure(
        [_build_heatmap_trace(histogram, histogram.counts)],
        xaxis=build_axis("Distance in the data"),
        yaxis=build_axis("Distance on the map"),
    )


def _build_error_bar(score: Score, color: str) -> dict[str, Any]:
    if score.interval is None or score.value is None:
        return {"visible": False}
    low, high = score.interval
    return {"array": [high - score.value], "arrayminus": [score.value - low], "color": color, "thickness": 1}


def build_precision_recall_figure(
    scores_by_name: Mapping[str, EmbeddingScores | None], colors: Mapping[str, str]
) -> Figure:
    """Return a marker for each embedding at its smoothed recall and precision, with their confidence intervals."""
    precisions = get_measure_scores("smoothed_precision", scores_by_name)
    recalls = get_measure_scores("smoothed_recall", scores_by_name)
    traces = [
        {
            "type": "scatter",
            "mode": "markers",
            "name": escape_text(name),
            "x": [recalls[name].value],
            "y": [precision.value],
            "error_x": _build_error_bar(recalls[name], colors[name]),
            "error_y": _build_error_bar(precision, colors[name]),
            "marker": {"color": colors[name], "size": 12},
            "cliponaxis": False,
            "hovertemplate": (
                f"{escape_template_text(name)}<br>recall %{{x:.3~g}}, precision %{{y:.3~g}}<extra></extra>"
            ),
        }
        for name, precision in precisions.items()
        if precision.value is not None and recalls[name].value is not None
    ]
    if not traces:
        message = "Skipped: the table says why." if precisions else "Drawn once all measures are computed."
        return build_placeholder(message)
    x_axis = build_axis("Missed neighbours (recall)", rangemode="tozero", showspikes=False)
    y_axis = build_axis("False neighbours (precision)", rangemode="tozero")
    return build_line_chart(traces, x_axis, y_axis, hovermode="closest")
