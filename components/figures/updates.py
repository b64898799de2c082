"""Incremental updates of a scatter plot that the browser has already rendered."""

import hashlib
import json
from typing import Any

from dash import Patch, no_update

from dimlens.components.figures.figure import Figure
from dimlens.components.figures.point_layer import POINTS_TRACE_NAME

# The only properties of the points trace and of the layout that can differ between two figures of one embedding.
_VARIABLE_TRACE_PROPERTIES = ("marker", "text", "hovertemplate")
_VARIABLE_LAYOUT_PROPERTIES = ("shapes", "annotations", "meta")


def _compute_digest(value: Any) -> str:
    return hashlib.sha1(json.dumps(value).encode(), usedforsecurity=False).hexdigest()[:16]


def diff_figure(figure: Figure, previous_state: dict[str, Any] | None) -> tuple[Any, dict[str, Any]]:
    """Return the smallest update (no_update, a Patch or `figure`), and the `previous_state` of the next call.

    `figure` comes from `build_scatter`, with a `ui_revision` that identifies the embedding.
    """
    traces, layout = figure["data"], figure["layout"]
    points_index = [trace.get("name") for trace in traces].index(POINTS_TRACE_NAME)
    points_trace, images_digest = traces[points_index], _compute_digest(layout["images"])
    # The browser replaces the rows and the image of a served layer on zoom, so those are always sent together.
    is_served = "meta" in points_trace
    points_update = {name: points_trace[name] for name in _VARIABLE_TRACE_PROPERTIES}
    points_version = [points_trace["meta"], images_digest] if is_served else points_update
    state = {
        "map": [layout["uirevision"], len(traces), points_index, is_served or len(points_trace["hovertext"])],
        "traces": [_compute_digest(points_version if trace is points_trace else trace) for trace in traces],
        "images": images_digest,
        "marks": _compute_digest([layout[name] for name in _VARIABLE_LAYOUT_PROPERTIES]),
    }
    if state == previous_state:
        return no_update, state
    if not previous_state or previous_state["map"] != state["map"]:
        return figure, state
    patch = Patch()
    patch["layout"].update({name: layout[name] for name in _VARIABLE_LAYOUT_PROPERTIES})
    if previous_state["images"] != images_digest:
        patch["layout"]["images"] = layout["images"]
    for index, trace in enumerate(traces):
        if previous_state["traces"][index] == state["traces"][index]:
            continue
        if trace is points_trace and not is_served:
            patch["data"][index].update(points_update)
        else:
            patch["data"][index] = trace
    return patch, state
