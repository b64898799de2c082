"""Line charts of score curves, with confidence bands for estimates."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from dimlens.components.figures import theme
from dimlens.components.figures.figure import Figure, Trace, build_axis, build_figure, build_placeholder, encode_array
from dimlens.components.figures.text import escape_template_text, escape_text, format_score_value
from dimlens.core.measures import MEASURES
from dimlens.core.score import EmbeddingScores, Score
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.formatting import truncate_names_uniquely

# A screen cannot resolve more vertices per curve.
MAX_VERTEX_COUNT = 400
# A curve over neighborhood sizes gets a log axis if its largest x is at least this multiple of its smallest.
MIN_LOG_AXIS_RATIO = 30
CURVE_HINTS = {
    "auc_rnx": "1 keeps all K nearest, 0 is chance. The legend gives the AUC.",
    "path_edit": "1 keeps a path's L points in their true order, 0 is random.",
    "path_rnx": "1 means a path's first m points are its nearest, 0 is chance.",
}
LEGEND_LAYOUT = {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom", "tracegroupgap": 0}
_MAX_NAME_LENGTH = 28


def select_vertex_indices(vertex_count: int) -> Array:
    """Return at most MAX_VERTEX_COUNT ascending indices. Half are log-spaced, as a log axis expands the start."""
    if vertex_count <= MAX_VERTEX_COUNT:
        return np.arange(vertex_count)
    half_count = MAX_VERTEX_COUNT // 2
    positions = np.concatenate([np.geomspace(1, vertex_count, half_count), np.linspace(1, vertex_count, half_count)])
    return np.unique(np.rint(positions).astype(int)) - 1


def build_band_trace(x: Array, lower_bounds: Array, upper_bounds: Array, fill_color: str, **options: Any) -> Trace:
    """Return the filled area between `lower_bounds` and `upper_bounds`, omitting each `x` with a non-finite bound."""
    is_finite = np.isfinite(lower_bounds) & np.isfinite(upper_bounds)
    x, lower_bounds, upper_bounds = x[is_finite], lower_bounds[is_finite], upper_bounds[is_finite]
    return {
        "type": "scatter",
        "mode": "lines",
        "x": encode_array(np.concatenate([x, x[::-1]])),
        "y": encode_array(np.concatenate([lower_bounds, upper_bounds[::-1]])),
        "fill": "toself",
        "fillcolor": fill_color,
        "line": {"width": 0},
        "hoverinfo": "skip",
        "showlegend": False,
        **options,
    }


def build_line_traces(
    name: str,
    curve: tuple[Array, Array],
    color: str,
    band: tuple[Array, Array] | None = None,
    dash: str = "solid",
    legend_text: str | None = None,
) -> list[Trace]:
    """Return the trace of `band` (low, high), if given, then that of `curve` (x, y). Both texts are escaped."""
    indices = select_vertex_indices(len(curve[0]))
    x, y = curve[0][indices], curve[1][indices]
    line_trace = {
        "type": "scatter",
        "mode": "lines+markers" if len(x) < 12 else "lines",
        "x": encode_array(x),
        "y": encode_array(y),
        "name": escape_text(legend_text or name),
        "legendgroup": escape_text(name),
        "line": {"color": color, "width": 2, "dash": dash},
        "marker": {"size": 5},
        "hovertemplate": f"{escape_template_text(name)}: %{{y:.3~g}}<extra></extra>",
    }
    if band is None:
        return [line_trace]
    fill_color = theme.to_rgba(color, 0.16)
    band_trace = build_band_trace(x, band[0][indices], band[1][indices], fill_color, legendgroup=escape_text(name))
    return [band_trace, line_trace]


def build_line_chart(traces: list[Trace], x_axis: dict[str, Any], y_axis: dict[str, Any], **layout: Any) -> Figure:
    """Return a figure with unified hover and a legend above the plot. The axes come from `build_axis`."""
    x_axis = {"showspikes": True, "spikecolor": theme.MUTED_COLOR, "spikethickness": -1, "spikedash": "dot"} | x_axis
    options = {"showlegend": True, "legend": LEGEND_LAYOUT, "hovermode": "x unified"} | layout
    return build_figure(traces, xaxis=x_axis, yaxis=y_axis, **options)


def build_log_axis(title: str, max_value: float) -> dict[str, Any]:
    """Return a log axis for counts, with explicit ticks. Plotly's default labels would read "2, 5, 10, 2, 5"."""
    mantissas = (1, 2, 5) if max_value <= 600 else (1,)
    ticks = [mantissa * 10**exponent for exponent in range(8) for mantissa in mantissas]
    return build_axis(title, type="log", tickvals=ticks, ticktext=[f"{tick:,}" for tick in ticks])


def build_path_length_axis(max_length: float) -> dict[str, Any]:
    """Return the x axis of a path curve. A long one is logarithmic, so that short paths remain visible."""
    return build_log_axis("Path length L", max_length) if max_length > 100 else build_axis("Path length L")


def get_measure_scores(measure_id: str, scores_by_name: Mapping[str, EmbeddingScores | None]) -> dict[str, Score]:
    """Return the score of `measure_id` by embedding name, for the embeddings that have it."""
    return {name: scores[measure_id] for name, scores in scores_by_name.items() if scores and measure_id in scores}


def get_curve_hint(measure_id: str) -> str:
    return CURVE_HINTS.get(measure_id, "The same measure at every size. A band is an estimate's 95% interval.")


def build_score_chart(
    measure_id: str, scores_by_name: Mapping[str, EmbeddingScores | None], colors: Mapping[str, str]
) -> Figure:
    """Return the curve of `measure_id` for each embedding, with the embedding's score in the legend."""
    scores = get_measure_scores(measure_id, scores_by_name)
    short_names = truncate_names_uniquely(scores, _MAX_NAME_LENGTH)
    traces, x_minima, x_maxima = [], [], []
    for name, score in scores.items():
        if score.curve is not None and len(score.curve[0]):
            legend_text = f"{short_names[name]} {format_score_value(score)}"
            traces += build_line_traces(name, score.curve, colors[name], score.band, legend_text=legend_text)
            x_minima.append(score.curve[0].min())
            x_maxima.append(score.curve[0].max())
    axis_titles = MEASURES[measure_id].curve_axes
    if not traces or axis_titles is None:
        return build_placeholder("No map has this curve." if scores else "Drawn once this score is computed.")
    is_logarithmic = min(x_minima) > 0 and max(x_maxima) >= MIN_LOG_AXIS_RATIO * min(x_minima)
    x_axis = build_log_axis(axis_titles[0], max(x_maxima)) if is_logarithmic else build_axis(axis_titles[0])
    return build_line_chart(traces, x_axis, build_axis(axis_titles[1], zeroline=True))
