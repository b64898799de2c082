"""The routes from which assets/layers.js loads the rows of a large plot that are in view or under the pointer."""

from dataclasses import replace
from typing import Any

import numpy as np
from flask import Blueprint, Response, jsonify, request

from dimlens.components.figures.point_layer import PointLayer
from dimlens.components.layout.storage import get_or_compute_in_memory
from dimlens.core.diagnostics import find_points_in_polygon
from dimlens.core.errors import InputError
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.hashing import compute_digest
from dimlens.core.utils.raster import Grid

# In pixels. A larger plot gets a stretched image.
_MAX_IMAGE_SIDE = 2048
_CACHE_PREFIX = "point layer"

routes = Blueprint("layers", __name__, url_prefix="/layers/<key>")


class _UnknownLayerError(Exception):
    """Raised for a layer that was evicted from memory, or stored before the server restarted."""


def store_layer(rows_key: str, layer: PointLayer) -> PointLayer:
    """Return the stored layer with the content of `layer`, storing it if it is new. `rows_key` identifies its rows."""
    coloring, audit = layer.coloring, layer.audit
    key = compute_digest(
        rows_key,
        layer.xy,
        vars(coloring) | {"class_indices": None},
        audit and [len(audit.details), audit.dubious],
        list(layer.edge_sets),
        layer.faint_opacity,
        layer.marker_scale,
        layer.image_side,
    )
    return get_or_compute_in_memory((_CACHE_PREFIX, key), lambda: replace(layer, key=key))


def _get_layer(key: Any) -> PointLayer:
    if (layer := get_or_compute_in_memory((_CACHE_PREFIX, str(key)), lambda: None)) is None:
        raise _UnknownLayerError
    return layer


@routes.errorhandler(_UnknownLayerError)
def _request_page_refresh(_error: Exception) -> Response:
    """Tell the browser to run the page's callbacks, which store the layer again under the same key."""
    return jsonify(isExpired=True)


def _parse_numbers(value: Any, name: str, column_count: int) -> Array:
    """Return the request field `name` as floats of shape (m, column_count), with m > 0, or raise InputError."""
    message = f"{name} must be finite numbers, in groups of {column_count}."
    try:
        numbers = np.array(value, float).reshape(-1, column_count)
    except (TypeError, ValueError) as error:
        raise InputError(message) from error
    if not (numbers.size and np.isfinite(numbers).all()):
        raise InputError(message)
    return numbers


def _parse_grid(fields: dict[str, Any]) -> Grid:
    left, right, bottom, top = _parse_numbers(fields.get("bounds"), "bounds", 4)[0].tolist()
    if not (left < right and bottom < top):
        raise InputError(f"bounds must have left < right and bottom < top, not {[left, right, bottom, top]}.")
    width, height = _parse_numbers(fields.get("size"), "size", 2)[0].clip(1, _MAX_IMAGE_SIDE).astype(int).tolist()
    return Grid(left, right, bottom, top, width, height)


def _get_selection_mask(key: Any, polygons: Any) -> Array:
    """Return which rows of the layer `key` lie in any of `polygons`. All linked plots share one computation."""
    xy, vertex_arrays = _get_layer(key).xy, [_parse_numbers(polygon, "polygons", 2) for polygon in polygons]

    def compute_mask() -> Array:
        row_mask = np.zeros(len(xy), bool)
        for vertices in vertex_arrays:
            row_mask[find_points_in_polygon(xy, vertices)] = True
        return row_mask

    return get_or_compute_in_memory(compute_digest("lasso", key, vertex_arrays), compute_mask)


@routes.post("/view")
def _serve_view(key: str) -> Response:
    """Return the traces and images for `bounds` and `size`, or for the overview if there are no `bounds`."""
    layer, fields = _get_layer(key), request.get_json()
    grid = _parse_grid(fields) if "bounds" in fields else None
    selection_mask = _get_selection_mask(fields.get("lassoKey"), fields["polygons"]) if "polygons" in fields else None
    if selection_mask is not None and len(selection_mask) != len(layer.xy):
        raise InputError(f"lassoKey names a plot of {len(selection_mask):,} rows, not of {len(layer.xy):,}.")
    view = layer.overview if grid is None and selection_mask is None else layer.build_view(grid, selection_mask)
    return jsonify(view._asdict())


@routes.post("/row")
def _serve_row(key: str) -> Response:
    """Return the index, position and hover text of `row`, or of the row within `radius` of `position`, if any."""
    layer, fields = _get_layer(key), request.get_json()
    if "row" in fields:
        row = fields["row"]
        if not (isinstance(row, int) and 0 <= row < len(layer.xy)):
            raise InputError(f"row must be an integer from 0 to {len(layer.xy) - 1}, not {row!r}.")
    else:
        position = _parse_numbers(fields.get("position"), "position", 2)[0]
        row = layer.find_nearest_row(position, _parse_numbers(fields.get("radius"), "radius", 1)[0, 0])
    if row is None:
        return jsonify({})
    return jsonify(row=row, position=layer.xy[row].tolist(), text=layer.format_hover_text(row))
