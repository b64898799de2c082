"""Histograms and bar charts for the inspector panels."""

from collections.abc import Mapping

import numpy as np

from dimlens.components.figures.coloring import ColorScale
from dimlens.components.figures.figure import Figure, build_axis, build_figure, build_placeholder, encode_array
from dimlens.components.figures.text import escape_text, format_number
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.formatting import truncate_names_uniquely

_BIN_COUNT = 40
_MAX_NAME_LENGTH = 20
# The axis extends to this multiple of its last tick, which leaves space for the label of the longest bar.
_AXIS_PADDING_FACTOR = 1.8


def build_histogram(values: Array, scale: ColorScale, item_name: str) -> Figure:
    """Return a histogram of the finite `values`, clipped to `scale` and colored by it. `item_name` is a plural."""
    clipped_values = np.clip(values[np.isfinite(values)], scale.low, scale.high)
    if not len(clipped_values):
        return build_placeholder("Nothing has a value.")
    counts, bin_edges = np.histogram(clipped_values, _BIN_COUNT, (scale.low, scale.high))
    bin_centers = (bin_edges[1:] + bin_edges[:-1]) / 2
    trace = {
        "type": "bar",
        "x": encode_array(bin_centers),
        "y": encode_array(counts),
        "marker": {"color": [scale.get_color(center) for center in bin_centers], "line": {"width": 0}},
        "hovertemplate": f"%{{y:,}} {item_name} near %{{x:.2f}}<extra></extra>",
    }
    return build_figure(
        [trace], xaxis=build_axis(escape_text(scale.title)), yaxis=build_axis(item_name.capitalize()), bargap=0.12
    )


def build_signed_bar_chart(
    values: Mapping[str, float], colors: Mapping[str, str], title: str, max_magnitude: float
) -> Figure:
    """Return a horizontal bar for each embedding name, on an axis with ticks from -max_magnitude to max_magnitude."""
    positions = list(range(len(values)))
    trace = {
        "type": "bar",
        "orientation": "h",
        "x": list(values.values()),
        "y": positions,
        "text": [format_number(value) for value in values.values()],
        "textposition": "outside",
        "cliponaxis": False,
        "marker": {"color": [colors[name] for name in values], "line": {"width": 0}},
        "hoverinfo": "skip",
    }
    names = [escape_text(name) + " " for name in truncate_names_uniquely(values, _MAX_NAME_LENGTH).values()]
    axis_limit = _AXIS_PADDING_FACTOR * max_magnitude
    ticks = [-max_magnitude, -max_magnitude / 2, 0, max_magnitude / 2, max_magnitude]
    return build_figure(
        [trace],
        xaxis=build_axis(title, range=[-axis_limit, axis_limit], tickvals=ticks, zeroline=True, fixedrange=True),
        yaxis=build_axis("", tickvals=positions, ticktext=names, autorange="reversed", showgrid=False, fixedrange=True),
        bargap=0.4,
    )
