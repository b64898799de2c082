"""The figure of `Review.plot`: a scatter plot that contains its own title and legend."""

import textwrap
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from dimlens.components.figures import scatter, theme
from dimlens.components.figures.class_labels import build_class_labels
from dimlens.components.figures.coloring import (
    Coloring,
    build_measure_scale,
    color_by_class,
    color_by_value,
    fit_color_scale,
    get_class_color,
    get_legend_classes,
)
from dimlens.components.figures.figure import Figure, Trace
from dimlens.components.figures.heat_maps import FITTED_SCALE_HINT, build_heat_map, fit_heat_map_scale
from dimlens.components.figures.point_layer import MAX_POINT_COUNT, compute_marker_size, get_hover_columns
from dimlens.components.figures.text import escape_text
from dimlens.core.analysis import Analysis, NotApplicableResult
from dimlens.core.diagnostics import (
    FIELD_MEASURE,
    compute_audit,
    describe_plot_points,
    get_cached_audits,
    get_plot_points,
)
from dimlens.core.errors import InputError
from dimlens.core.measures import MEASURES
from dimlens.core.settings import check_choice
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.formatting import truncate_names_uniquely

_AUDIT_CHOICES = ("island", "dubious")
_HEAT_MAP_CHOICE = "heat_map"
# In pixels.
_TITLE_HEIGHT, _SUBTITLE_LINE_HEIGHT = 34, 14
_SUBTITLE_LINE_LENGTH = 100
# Longer class names are truncated, so that the legend does not narrow the plot.
_MAX_LEGEND_NAME_LENGTH = 30
_EMPTY_TRACE = {"type": "scatter", "mode": "markers", "x": [None], "y": [None], "hoverinfo": "skip"}


def _align_values(analysis: Analysis, values: Any) -> Array:
    """Return the analyzed rows' entries of `values`, which has one per input row. A Series is aligned by row id."""
    dataset = analysis.dataset
    if isinstance(values, pd.Series) and (index := values.index.astype(str)).is_unique:
        positions = index.get_indexer(dataset.ids)
        if (positions >= 0).all():
            return values.to_numpy()[positions]
        if dataset.id_column and (positions >= 0).any() and not isinstance(values.index, pd.RangeIndex):
            raise InputError(
                f"The index of the Series passed as colour lacks {(positions < 0).sum():,} of the "
                f"{dataset.row_count:,} reviewed row ids. Pass a value for each row."
            )
    if (values := np.asarray(values)).shape != (dataset.input_row_count,):
        raise InputError(
            f"colour has shape {values.shape}. Pass a column or measure name, or one value for each of the "
            f"{dataset.input_row_count:,} rows."
        )
    return values[dataset.input_row_indices]


def _resolve_color_name(analysis: Analysis, embedding_key: str, name: str) -> tuple[Array, str | None]:
    """Return the per-row values that `name` denotes, and the measure id if it is one. User columns take precedence."""
    dataset = analysis.dataset
    if name in dataset.metadata:
        return dataset.metadata[name].to_numpy(), None
    if name in dataset.feature_names:
        column = dataset.values[:, [dataset.feature_names.index(name)]]
        return np.ravel(column.toarray() if sparse.issparse(column) else column).astype(float), None
    if name in _AUDIT_CHOICES:
        audit = analysis.get_or_compute(compute_audit, embedding_key=embedding_key)
        if isinstance(audit, NotApplicableResult):
            raise InputError(audit.reason)
        cluster_names = np.array([*(cluster.name for cluster in audit.details), None], object)[audit.islands]
        for outlier in audit.outliers:
            cluster_names[outlier.rows] = outlier.kind
        return (cluster_names if name == "island" else audit.dubious), None
    if name in MEASURES or name == _HEAT_MAP_CHOICE:
        measure_id = FIELD_MEASURE if name == _HEAT_MAP_CHOICE else name
        (scores,) = analysis.compute_scores([embedding_key], measure_id).values()
        score = scores[measure_id]
        if score.per_point is None:
            raise InputError(score.skipped or f"colour={name!r} has no per-point values. Choose another measure.")
        return score.per_point, measure_id
    classes = color_by_class(analysis.labels, dataset.row_count).classes
    check_choice(name, [*_AUDIT_CHOICES, _HEAT_MAP_CHOICE, *classes, *dataset.metadata, *MEASURES], "colour")
    return np.asarray(analysis.labels).astype(str) == name, None


def _is_continuous(values: Array) -> bool:
    """Return False for integers with few distinct values, which are usually cluster labels."""
    return values.dtype.kind == "f" or (values.dtype.kind in "iu" and len(np.unique(values)) > len(theme.CLASS_COLORS))


def _build_legend_entry(name: str, color: str) -> Trace:
    return _EMPTY_TRACE | {"name": escape_text(name), "marker": {"color": color, "size": 9}, "showlegend": True}


def _build_legend_traces(coloring: Coloring) -> list[Trace]:
    """Return empty traces that add the legend or color bar of `coloring` to a figure."""
    if scale := coloring.scale:
        tick_values, tick_texts = zip(*scale.ticks, strict=True)
        color_bar = {
            "title": {"text": escape_text(scale.title), "side": "right"},
            "tickvals": tick_values,
            "ticktext": tick_texts,
            "thickness": 12,
            "outlinewidth": 0,
        }
        marker = {"colorscale": list(scale.colors), "cmin": scale.low, "cmax": scale.high, "color": [scale.low]}
        return [_EMPTY_TRACE | {"marker": marker | {"colorbar": color_bar}}]
    listed_classes = get_legend_classes(coloring)
    names = truncate_names_uniquely((coloring.classes[index] for index in listed_classes), _MAX_LEGEND_NAME_LENGTH)
    traces = [_build_legend_entry(names[coloring.classes[index]], get_class_color(index)) for index in listed_classes]
    if omitted_count := len(coloring.classes) - len(listed_classes):
        traces.append(_build_legend_entry(f"and {omitted_count:,} more; colours repeat", theme.TRANSPARENT))
    return traces if coloring.codes.all() else [*traces, _build_legend_entry("none", theme.FAINT_COLOR)]


def _build_mask_traces(xy: Array, rows: scatter.ScatterRows, row_mask: Array, title: str) -> list[Trace]:
    """Return the rows in `row_mask` as larger foreground markers, which others cannot occlude, and a legend entry."""
    row_indices = np.flatnonzero(row_mask)
    row_indices = row_indices[scatter.sample_indices(len(row_indices), MAX_POINT_COUNT)]
    marker = {"color": theme.ERROR_COLOR, "size": compute_marker_size(len(xy)) + 1}
    hover_texts = rows.format_hover_texts(row_indices)
    return [
        scatter.build_marker_trace(xy, row_indices, marker, hovertext=hover_texts, hoverinfo="text"),
        _build_legend_entry(f"{title} ({int(row_mask.sum()):,})", theme.ERROR_COLOR),
    ]


def build_standalone_scatter(analysis: Analysis, embedding_key: str, color: Any) -> Figure:
    """Return the titled scatter plot of an embedding. `color` is the `colour` argument of `Review.plot`."""
    dataset, points = analysis.dataset, get_plot_points(analysis, embedding_key)
    measure_id = None
    if color is None:
        color_title, values = analysis.label or "", analysis.labels
    elif isinstance(color, str):
        color_title = color
        values, measure_id = _resolve_color_name(analysis, embedding_key, color)
    else:
        color_title, values = str(getattr(color, "name", None) or "colour"), _align_values(analysis, color)
    xy = scatter.to_plot_coordinates(points)
    rows = scatter.ScatterRows(dataset.ids, analysis.labels, get_hover_columns(dataset))
    is_label = values is None or color is None or color_title == analysis.label
    hints, images = [], []
    if values is not None and measure_id and color == _HEAT_MAP_CHOICE:
        scale = fit_heat_map_scale([values])
        coloring, heat_map = color_by_value(values, scale), build_heat_map(xy, values, scale)
        color_title, hints, images = "path quality", [heat_map.hint, FITTED_SCALE_HINT], [heat_map.image]
        overlay_traces = _build_legend_traces(coloring)
    elif values is not None and not is_label and values.dtype == bool:
        coloring = Coloring(np.zeros(dataset.row_count, np.uint8))
        overlay_traces = _build_mask_traces(xy, rows, values, color_title)
    elif values is not None and not is_label and _is_continuous(values):
        scale = build_measure_scale(measure_id, [values]) if measure_id else fit_color_scale(color_title, [values])
        coloring = color_by_value(values.astype(float), scale)
        overlay_traces = _build_legend_traces(coloring)
    else:
        coloring = color_by_class(values, dataset.row_count)
        overlay_traces = _build_legend_traces(coloring)
        if values is not None and not is_label:
            hover_columns = dict(rows.hover_columns) | {color_title: values}
            rows = replace(rows, hover_columns=tuple(hover_columns.items()))
    class_labels = build_class_labels(xy, coloring)
    name = analysis.embeddings.names[embedding_key]
    audit = get_cached_audits(analysis).get(name)
    figure = scatter.build_scatter(
        xy, rows, coloring, overlay_traces=overlay_traces, annotations=class_labels, underlay_images=images, audit=audit
    )
    title = name + (f", by {color_title}" if color_title else "")
    caveats = [*rows.describe_omissions(points), *describe_plot_points(analysis, embedding_key)]
    subtitle_lines = textwrap.wrap(" ".join([*hints, *caveats]), _SUBTITLE_LINE_LENGTH)
    top_margin = _TITLE_HEIGHT + _SUBTITLE_LINE_HEIGHT * max(len(subtitle_lines), 1)
    layout = {
        "title": {
            "text": escape_text(title),
            "x": 0,
            "y": 1,
            "yanchor": "top",
            "pad": {"t": 8},
            "subtitle": {"text": "<br>".join(subtitle_lines)},
        },
        "showlegend": True,
        "legend": {"itemclick": False, "itemdoubleclick": False},
        "margin": {"l": 8, "r": 8, "t": top_margin, "b": 8},
        "template": "none",
        # Plotly's toolbar would otherwise offer to upload the user's data.
        "modebar": figure["layout"]["modebar"] | {"remove": ["sendChartToCloud"]},
    }
    return {"data": [{"showlegend": False} | trace for trace in figure["data"]], "layout": figure["layout"] | layout}
