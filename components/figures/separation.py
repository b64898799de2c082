"""Figures of the separation test: the evidence for one pair of groups, and the matrix of all pairs."""

import html
from collections.abc import Sequence

import numpy as np
from scipy.cluster.hierarchy import leaves_list, linkage
from scipy.spatial.distance import squareform

from dimlens.components.figures import theme
from dimlens.components.figures.coloring import get_class_color
from dimlens.components.figures.figure import Figure, build_axis, build_figure, encode_array
from dimlens.core.audit import Evidence, SeparationTable
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.formatting import truncate_names_uniquely

_BIN_COUNT = 30
_INDIRECT_CATEGORY = "joined through other rows"
# The color of a matrix cell, by its grade. An indirect result has its own category: the two groups are not in contact.
CELL_COLORS = {
    "separate": "rgba(135,143,158,0.3)",
    "touching": theme.CONTACT_COLOR,
    "continuous": theme.WARNING_COLOR,
    _INDIRECT_CATEGORY: "rgba(148,103,217,0.5)",
    "unknown": "rgba(135,143,158,0.07)",
}
_MAX_AXIS_LABEL_LENGTH = 24
# With more groups, Plotly labels only some of them until the user zooms in, and the cells have no gaps.
MAX_LABELED_GROUP_COUNT = 32
_MAX_TICK_COUNT = 26


def build_evidence_figure(evidence: Evidence) -> Figure:
    """Return stacked histograms of two groups along the axis between them, in which a density gap is visible."""
    groups = evidence.first, evidence.second
    bin_edges = np.histogram_bin_edges(np.concatenate(groups), _BIN_COUNT)
    traces = [
        {
            "type": "bar",
            "x": encode_array((bin_edges[1:] + bin_edges[:-1]) / 2),
            "y": encode_array(np.histogram(positions, bin_edges)[0]),
            "marker": {"color": get_class_color(index), "line": {"width": 0}},
            "hoverinfo": "skip",
        }
        for index, positions in enumerate(groups)
    ]
    x_axis = build_axis("", showticklabels=False, showgrid=False, fixedrange=True)
    y_axis = build_axis("Points", fixedrange=True, nticks=3)
    return build_figure(traces, xaxis=x_axis, yaxis=y_axis, barmode="stack", bargap=0.1)


def format_axis_labels(names: Sequence[str]) -> list[str]:
    """Return a distinct, escaped label for each of the distinct `names`. A click on a cell reports these."""
    short_names = truncate_names_uniquely(names, _MAX_AXIS_LABEL_LENGTH)
    return [html.escape(short_names[name], quote=False) for name in names]


def select_drawn_groups(table: SeparationTable) -> Array:
    """Return the indices of the groups that have a value against any other, or of all groups if none has."""
    has_value = ~np.isnan(table.values).all(axis=1)
    return np.flatnonzero(has_value if has_value.any() else ~has_value)


def _compute_group_order(table: SeparationTable) -> Array:
    """Return the indices of the drawn groups in dendrogram order, so that joined groups form blocks."""
    indices = select_drawn_groups(table)
    distances = squareform(np.nan_to_num(table.values[np.ix_(indices, indices)], nan=1), checks=False)
    return indices[leaves_list(linkage(distances, "average", optimal_ordering=True))]


def build_separation_matrix(table: SeparationTable, selected_pair: Sequence[int] = ()) -> Figure:
    """Return a heatmap of the grades in `table`. `selected_pair` has the group indices of the cell to outline."""
    order = _compute_group_order(table)
    cells = np.ix_(order, order)
    categories = np.where(table.is_indirect & (table.grades != "unknown"), _INDIRECT_CATEGORY, table.grades)[cells]
    codes = np.select([categories == name for name in CELL_COLORS], range(len(CELL_COLORS)), np.nan)
    all_labels = format_axis_labels(table.names)
    labels = [all_labels[index] for index in order]
    is_fully_labeled = len(labels) <= MAX_LABELED_GROUP_COUNT
    trace = {
        "type": "heatmap",
        "x": labels,
        "y": labels,
        "z": encode_array(codes),
        "text": categories.tolist(),
        "zmin": 0,
        "zmax": len(CELL_COLORS) - 1,
        "colorscale": [[code / (len(CELL_COLORS) - 1), color] for code, color in enumerate(CELL_COLORS.values())],
        "showscale": False,
        "xgap": int(is_fully_labeled),
        "ygap": int(is_fully_labeled),
        "hoverongaps": False,
        "hovertemplate": "%{y}<br>%{x}<br><b>%{text}</b><extra></extra>",
    }
    shapes = []
    if selected_pair and np.isin(selected_pair, order).all():
        y, x = map(order.tolist().index, selected_pair)
        bounds = {"x0": x - 0.5, "x1": x + 0.5, "y0": y - 0.5, "y1": y + 0.5}
        shapes.append({"type": "rect", "line": {"color": theme.TEXT_COLOR, "width": 2}} | bounds)
    tick_spacing = {"dtick": 1} if is_fully_labeled else {"nticks": _MAX_TICK_COUNT}
    axis = build_axis("", type="category", showgrid=False, tickfont={"size": 10}, **tick_spacing)
    return build_figure(
        [trace],
        xaxis=axis | {"tickangle": -90},
        yaxis=axis | {"autorange": "reversed"},
        shapes=shapes,
        dragmode="zoom",
        uirevision="\n".join(labels),
    )
