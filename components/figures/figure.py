"""Base figure and axis builders. Figures are dictionaries, as Plotly's validating classes are too slow for a click."""

import base64
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dimlens.components.figures.theme import FONT_FAMILY, GRID_COLOR, MUTED_COLOR, TEXT_COLOR, TRANSPARENT, to_rgba
from dimlens.core.utils.arrays import Array

type Figure = dict[str, Any]
type Trace = dict[str, Any]

# Up to this many points, SVG renders in less time than WebGL takes to initialize.
WEBGL_POINT_THRESHOLD = 600


def encode_array(values: ArrayLike, dtype: str = "f4") -> Any:
    """Return `values` in Plotly's base64 typed-array format. `dtype` is "f4", "f8", "i4" or "u1"."""
    array = np.ascontiguousarray(values, dtype="<" + dtype)
    if array.size == 0:
        return []
    shape = {"shape": ", ".join(map(str, array.shape))} if array.ndim > 1 else {}
    return {"dtype": dtype, "bdata": base64.b64encode(array.tobytes()).decode("ascii")} | shape


def get_trace_type(xy: Array) -> str:
    return "scatter" if len(xy) <= WEBGL_POINT_THRESHOLD else "scattergl"


def build_axis(title: str, **options: Any) -> dict[str, Any]:
    """Return a Plotly axis in the default style, which `options` override."""
    return {
        "title": {"text": title, "standoff": 6, "font": {"size": 11}},
        "gridcolor": GRID_COLOR,
        "zerolinecolor": MUTED_COLOR,
        "zeroline": False,
        "automargin": True,
        "ticks": "",
        "ticklabelstandoff": 3,
        **options,
    }


def build_figure(traces: list[Trace], **layout: Any) -> Figure:
    """Return a figure with a transparent background. On a page, style.css recolors its text to match the theme."""
    default_layout = {
        "paper_bgcolor": TRANSPARENT,
        "plot_bgcolor": TRANSPARENT,
        "font": {"family": FONT_FAMILY, "size": 11, "color": MUTED_COLOR},
        "margin": {"l": 8, "r": 8, "t": 8, "b": 8},
        "hoverlabel": {
            "bgcolor": TEXT_COLOR,
            "bordercolor": "#343a47",
            "font": {"family": FONT_FAMILY, "size": 12, "color": "#f1f3f7"},
            "align": "left",
            "namelength": -1,
        },
        "modebar": {"bgcolor": TRANSPARENT, "color": to_rgba(MUTED_COLOR, 0.6), "activecolor": MUTED_COLOR},
        "showlegend": False,
    }
    return {"data": traces, "layout": default_layout | layout}


def build_placeholder(message: str = "") -> Figure:
    """Return a figure without axes that shows `message`, which is not escaped, at its center."""
    annotation = {"text": message, "showarrow": False, "xref": "paper", "yref": "paper", "x": 0.5, "y": 0.5}
    annotations = [annotation | {"font": {"size": 12}}] if message else []
    hidden_axis = {"visible": False, "fixedrange": True}
    return build_figure([], xaxis=hidden_axis, yaxis=hidden_axis, annotations=annotations)
