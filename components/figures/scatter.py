"""Scatter plots of embeddings with equal axis scales, and the builders of the traces that pages add to them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dimlens.components.figures import theme
from dimlens.components.figures.coloring import Coloring
from dimlens.components.figures.edges import EdgeSet
from dimlens.components.figures.edges import build_edge_trace as build_edge_trace
from dimlens.components.figures.figure import Figure, Trace, build_figure
from dimlens.components.figures.figure import get_trace_type as get_trace_type
from dimlens.components.figures.images import LayoutImage
from dimlens.components.figures.labels import build_point_label, compute_half_ranges
from dimlens.components.figures.marker_selection import sample_indices as sample_indices
from dimlens.components.figures.point_layer import PointLayer, ScatterRows, build_marker_trace
from dimlens.core.audit import Audit
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.raster import compute_bounds

# Browsers discard the oldest WebGL contexts if a page has more plots than this.
MAX_WEBGL_PLOT_COUNT = 8
# An SVG plot needs no WebGL context, but is slow above this many points.
MAX_SVG_POINT_COUNT = 2000
# Overlap with labels is tested on a sample of this many points.
OVERLAP_SAMPLE_SIZE = 4000
# In pixels, the longer side of the density image of a whole embedding.
FULL_IMAGE_SIDE, SMALL_IMAGE_SIDE = 560, 280
# Multiplies the opacity of faint points, which would otherwise turn an underlay image gray.
_OPACITY_OVER_IMAGE = 0.25
# In pixels. Farther from every marker, assets/layers.js finds the nearest of all rows instead.
_MARKER_HOVER_DISTANCE = 3


def to_plot_coordinates(points: Array, positions: Array | None = None) -> Array:
    """Return the first two dimensions of `points` as float32, centered and scaled to [-1, 1] to preserve precision.

    If `positions`, shape (..., 2), are given, return those under the transformation of `points` instead.
    """
    xy = points[:, :2]
    min_corner, max_corner = compute_bounds(xy)
    centered_points = (xy if positions is None else positions) - (min_corner + max_corner) / 2
    return (centered_points / ((max_corner - min_corner).max() / 2 or 1)).astype(np.float32)


def _build_highlight_traces(xy: Array, row_indices: list[int]) -> list[Trace]:
    """Return a dark circle inside a white one around each row, which is visible on any background.

    These are traces, because layout shapes that are sized in pixels break Plotly's lasso.
    """
    options = {"hoverinfo": "skip", "unselected": {"marker": {"opacity": 1}}}
    markers = [
        {"color": theme.TRANSPARENT, "size": size, "line": {"color": color, "width": 2}}
        for size, color in ((18, "#ffffff"), (14, theme.TEXT_COLOR))
    ]
    return [build_marker_trace(xy, np.array(row_indices, int), marker, name="mark", **options) for marker in markers]


def _build_path_shape(xy: Array, row_indices: Sequence[int]) -> dict[str, Any]:
    """Return a polyline through `row_indices`. It is a layout shape, so that style.css can recolor it."""
    path = "M" + "L".join(f"{x:.7f},{y:.7f}" for x, y in xy[list(row_indices)])
    return {"type": "path", "path": path, "line": {"color": theme.TEXT_COLOR, "width": 2}}


def _build_hidden_axis(half_range: float) -> dict[str, Any]:
    """Return an axis whose range a double click restores. Plotly would fit it to the rows loaded for the last view."""
    limits = {"minallowed": -half_range, "maxallowed": half_range}
    return {"visible": False, "range": [-half_range, half_range], "autorangeoptions": limits}


def _to_svg_traces(traces: Sequence[Trace]) -> list[Trace]:
    return [trace | {"type": "scatter"} for trace in traces]


def build_scatter(
    xy: Array,
    rows: ScatterRows,
    coloring: Coloring,
    *,
    underlay_traces: Sequence[Trace] = (),
    overlay_traces: Sequence[Trace] = (),
    marked_points: Sequence[tuple[int | None, str]] = (),
    annotations: Sequence[dict[str, Any]] = (),
    path_rows: Sequence[int] = (),
    marker_scale: float = 1,
    drag_mode: str = "pan",
    ui_revision: str = "map",
    caveats: Sequence[str] = (),
    underlay_images: Sequence[LayoutImage] = (),
    edge_sets: Sequence[EdgeSet] = (),
    audit: Audit | None = None,
    image_side: int = FULL_IMAGE_SIDE,
) -> Figure:
    """Return the scatter plot of one embedding.

    xy : (row_count, 2), from `to_plot_coordinates`
    marked_points : (row index, label) of the points to circle; a None index is skipped
    path_rows : row indices to connect with a line
    ui_revision : the user's zoom and pan persist until this changes
    caveats : what the plot omits, for the footer of an exported image
    edge_sets, audit, image_side : as for PointLayer
    """
    faint_opacity = _OPACITY_OVER_IMAGE if underlay_images else 1
    layer = PointLayer(xy, rows, coloring, marker_scale, image_side, audit, edge_sets, faint_opacity)
    if rows.is_served and rows.store_layer:
        layer = rows.store_layer(layer)
    layer_traces, density_images = layer.overview
    highlights = [(row, label) for row, label in marked_points if row is not None]
    half_width, half_height = compute_half_ranges(xy).tolist()
    traces = [
        *underlay_traces,
        *layer_traces,
        *overlay_traces,
        *_build_highlight_traces(xy, [row for row, _ in highlights]),
    ]
    return build_figure(
        traces if rows.has_webgl else _to_svg_traces(traces),
        xaxis=_build_hidden_axis(half_width),
        yaxis=_build_hidden_axis(half_height) | {"scaleanchor": "x"},
        margin={"l": 0, "r": 0, "t": 0, "b": 0},
        hovermode="closest",
        dragmode=drag_mode,
        uirevision=ui_revision,
        meta={"caveats": list(dict.fromkeys([*caveats, *rows.describe_omissions(xy)]))},
        images=[*underlay_images, *density_images],
        shapes=[_build_path_shape(xy, path_rows)] if len(path_rows) > 1 else [],
        annotations=[*annotations, *(build_point_label(xy[row], label) for row, label in highlights if label)],
        **({"hoverdistance": _MARKER_HOVER_DISTANCE} if rows.is_served else {}),
    )


def build_svg_scatter(
    points: Array, rows: ScatterRows, coloring: Coloring, marker_scale: float = 0.6, **options: Any
) -> Figure:
    """Return a scatter plot that needs no WebGL context, so that a page can hold any number of them.

    `rows` should draw at most MAX_SVG_POINT_COUNT points. `options` are passed to `build_scatter`.
    """
    options = {"marker_scale": marker_scale, "image_side": SMALL_IMAGE_SIDE} | options
    figure = build_scatter(to_plot_coordinates(points), rows, coloring, **options)
    return figure | {"data": _to_svg_traces(figure["data"])}
