"""The audit's links and outliers on a scatter plot, and the separation matrix."""

import base64
from dataclasses import replace

import numpy as np
import pytest

from dimlens.components.document import render_html
from dimlens.components.figures import scatter, theme
from dimlens.components.figures.audits import build_audit_layers
from dimlens.components.figures.coloring import color_by_class
from dimlens.components.figures.separation import CELL_COLORS, build_separation_matrix, format_axis_labels
from dimlens.core.audit import Audit, Island, IslandLink, OutlierGroup, Separation, SeparationTable

CENTERS = np.array([[0.0, 0], [10, 0], [0, 10], [10, 10]])
SQUARE = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])
FAR_POINT = np.array([5.0, 20])
POINTS = np.vstack([*(center + SQUARE for center in CENTERS), FAR_POINT])
STRONG_LINK = IslandLink(0, 1, Separation("touching", 0.4, (0.3, 0.5)), False, None, "")
WEAK_LINK = IslandLink(0, 2, Separation("touching", 0.9, (0.8, 0.93)), False, None, "")
INDIRECT_LINK = IslandLink(1, 2, Separation("touching", 0.9, (0.8, 0.93), is_indirect=True), False, None, "")
UNRELATED_LINK = IslandLink(2, 3, Separation("separate", 1.0, (0.98, 1.0)), True, None, "")
AUDIT = Audit(
    islands=np.r_[np.repeat(range(4), 4), -1],
    details=tuple(
        Island(f"Island {index}", 4, CENTERS[index] + SQUARE, CENTERS[index], real, "", 1, 1, (partner,))
        for index, (real, partner) in enumerate([("touching", 1), ("touching", 0), ("touching", 0), ("yes", 2)])
    ),
    findings=(),
    dubious=np.zeros(len(POINTS), bool),
    false_alarm_rate=0.005,
    sizes=None,
    estimate=None,
    links=(STRONG_LINK, WEAK_LINK, INDIRECT_LINK, UNRELATED_LINK),
    outliers=(OutlierGroup("flung point", "Flung point 1", np.array([16]), FAR_POINT, False, ""),),
)


def decode_array(encoded):
    return np.frombuffer(base64.b64decode(encoded["bdata"]), encoded["dtype"]) if encoded else np.empty(0)


def get_vertices(trace):
    vertices = np.column_stack([decode_array(trace["x"]), decode_array(trace["y"])])
    return vertices[~np.isnan(vertices[:, 0])]


def build_layers(audit=AUDIT, **options):
    return build_audit_layers(POINTS, audit, None, color_by_class(None, len(POINTS)), **options)


def get_contact_traces(layers):
    return [trace for trace in layers.overlay_traces if trace["mode"] == "lines+markers" and trace["x"]]


def test_islands_in_direct_contact_are_linked_and_a_stronger_link_is_wider():
    layers = build_layers()
    narrow, wide = sorted(get_contact_traces(layers), key=lambda trace: trace["line"]["width"])
    assert get_vertices(narrow) == pytest.approx(scatter.to_plot_coordinates(POINTS, CENTERS[[0, 2]]))
    assert get_vertices(wide) == pytest.approx(scatter.to_plot_coordinates(POINTS, CENTERS[[0, 1]]))
    assert "the wider" in layers.hint
    assert "distinct, but touching" in render_html(layers.legend) and "only thins out" in render_html(layers.legend)


def test_unrelated_islands_have_a_bar_between_them():
    layers = build_layers()
    line = {"color": theme.MUTED_COLOR, "width": 2, "dash": "solid"}
    (trace,) = [trace for trace in layers.overlay_traces if trace.get("line") == line]
    midpoint = scatter.to_plot_coordinates(POINTS, CENTERS[2:].mean(axis=0))
    assert get_vertices(trace).mean(axis=0) == pytest.approx(midpoint, abs=0.1)
    assert "side by side, but separate" in render_html(layers.legend)


def test_an_outlier_is_named():
    assert "Flung point 1" in [annotation["text"] for annotation in build_layers().annotations]


def test_a_selection_draws_only_its_links_with_a_constant_trace_count():
    layers = build_layers(selected_groups=[np.arange(4)], selected_links=[WEAK_LINK])
    assert len(get_contact_traces(layers)) == 1
    without_links = build_layers(replace(AUDIT, outliers=()), selected_groups=[np.arange(4)])
    assert len(layers.overlay_traces) == len(without_links.overlay_traces)
    assert without_links.hint == ""


def test_each_matrix_cell_has_the_grade_of_its_labels_and_joined_groups_are_adjacent():
    group_count = 133
    names = tuple(f"<b>{'long name ' * 8}{index} {'long name ' * 8}" for index in range(group_count))
    grades, values = np.full((group_count,) * 2, "separate", "U10"), np.ones((group_count,) * 2)
    grades[[3, 90], [90, 3]], values[[3, 90], [90, 3]] = "continuous", 0
    grades[7], grades[:, 7], values[7], values[:, 7] = "unknown", "unknown", np.nan, np.nan
    np.fill_diagonal(grades, "")
    np.fill_diagonal(values, np.nan)
    table = SeparationTable(names, np.full(group_count, 20), grades, *[values] * 4, np.zeros(grades.shape, bool))
    figure = build_separation_matrix(table, [3, 90])
    (trace,), (outline,) = figure["data"], figure["layout"]["shapes"]
    labels = format_axis_labels(names)
    assert len(set(labels)) == group_count and not any("<" in label for label in labels)
    order = [labels.index(label) for label in trace["x"]]
    codes = np.nan_to_num(decode_array(trace["z"]), nan=-1).astype(int).reshape(len(order), -1)
    assert (np.array([*CELL_COLORS, ""])[codes] == grades[np.ix_(order, order)]).all()
    assert abs(order.index(3) - order.index(90)) == 1 and set(range(group_count)) - set(order) == {7}
    assert (outline["y0"] + 0.5, outline["x0"] + 0.5) == (order.index(3), order.index(90))
