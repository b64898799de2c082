"""Scatter plots with many classes, hover texts, and label layout."""

import html
import io
import json
import re

import numpy as np
import pandas as pd
import pytest
from plotly.io.json import to_json_plotly

import dimlens
from dimlens.components.figures import coloring, scatter
from dimlens.components.figures.audits import build_audit_layers
from dimlens.components.figures.class_labels import build_class_labels

CLASS_COUNT, CLASS_SIZE = 150, 4
ROW_COUNT = CLASS_COUNT * CLASS_SIZE
CLASS_INDICES = np.arange(ROW_COUNT) // CLASS_SIZE
LABELS = np.array([f"type {index}" for index in CLASS_INDICES], object)
ROWS = scatter.ScatterRows(np.arange(ROW_COUNT).astype(str), LABELS)
# Four separate clusters, one in each corner.
CORNERS = np.array([[-1, -1], [-1, 1], [1, -1], [1, 1]])
POINTS = 20 * CORNERS[CLASS_INDICES % 4] + np.random.default_rng(0).normal(size=(ROW_COUNT, 2))
XY = scatter.to_plot_coordinates(POINTS)
# In pixels: a square plot, and the text of an annotation.
PLOT_SIDE, CHARACTER_WIDTH, LINE_HEIGHT = 400, 6.5, 16


@pytest.fixture(scope="module")
def review():
    return dimlens.review(POINTS, {"mine": POINTS}, LABELS, measures="r_nx", structure=False)


def get_points_trace(figure):
    return next(trace for trace in figure["data"] if trace.get("name") == "points")


def get_pixel_boxes(figure):
    """Return pixels per unit, and each annotation's (low, high) corners in pixels from the plot's center."""
    layout = figure["layout"]
    scale = PLOT_SIDE / 2 / max(layout["xaxis"]["range"][1], layout["yaxis"]["range"][1])
    boxes = {}
    for label in layout["annotations"]:
        half_size = np.array([CHARACTER_WIDTH * len(html.unescape(label["text"])), LINE_HEIGHT]) / 2
        x_shift = {"left": 1, "center": 0, "right": -1}[label.get("xanchor", "center")] * half_size[0]
        center = scale * np.array([label["x"], label["y"]]) + [x_shift, label.get("yshift", 0)]
        boxes[label["text"]] = center - half_size, center + half_size
    return scale, boxes


def test_an_audit_keeps_the_color_and_legend_entry_of_every_class(review):
    class_coloring = coloring.color_by_class(LABELS, ROW_COUNT)
    layers = build_audit_layers(POINTS, review.audit("mine"), None, class_coloring)
    legend = to_json_plotly(coloring.build_legend(layers.coloring))
    assert all(f'"{name}"' in legend for name in class_coloring.classes)
    assert "max-height" in legend
    figure = scatter.build_scatter(XY, ROWS, layers.coloring, overlay_traces=layers.overlay_traces)
    colors = [color for _, color in get_points_trace(figure)["marker"]["colorscale"][1:]]
    assert len(set(colors)) == CLASS_COUNT and all(color in legend for color in colors)
    assert len(figure["data"]) < 25


def test_the_report_lists_every_class(review, tmp_path):
    dimlens.write_report(review, path := tmp_path / "report.html")
    assert set(re.findall(r'title="(type \d+)"', path.read_text("utf-8"))) == set(LABELS)


def test_the_legend_of_a_plot_has_every_class_in_the_color_of_its_points(review):
    figure = review.plot("mine").to_dict()
    legend = {trace["name"]: trace["marker"]["color"] for trace in figure["data"] if trace["showlegend"]}
    colors = [color for _, color in get_points_trace(figure)["marker"]["colorscale"][1:]]
    assert legend == dict(zip(sorted(set(LABELS)), colors, strict=True))
    assert list(legend)[:3] == ["type 0", "type 1", "type 2"]
    assert not any(trace["type"] == "scattergl" for trace in figure["data"] if trace["showlegend"])


def test_each_selected_group_has_the_color_of_its_legend_entry():
    groups = np.arange(30).reshape(30, 1)
    marker = coloring.color_by_selection(groups, 30).build_marker(np.arange(30))
    assert [color for _, color in marker["colorscale"][1:]] == [*map(coloring.get_class_color, range(30))]


@pytest.mark.parametrize(
    "expected",
    [
        ["3.2e-60", "1e-12", "0.04996", "0", "1"],
        ["1700003034", "1700003035", "1700009999"],
        ["1700003034123456", "5", "-2.5"],
        ["1000.00011", "1000.00012", "1000.00029"],
        ["1e-30", "0.5", "none"],
    ],
)
def test_hover_preserves_significant_digits(expected):
    values = np.resize([np.nan if text == "none" else float(text) for text in expected], ROW_COUNT)
    figure = scatter.build_scatter(
        XY, ROWS, coloring.color_by_value(values, coloring.fit_color_scale("value", [values]))
    )
    trace = get_points_trace(figure)
    assert "%{text}" in trace["hovertemplate"]
    assert trace["text"][: len(expected)] == expected


@pytest.mark.parametrize("expected", [["1700003034", "1700003999"], ["1e-40", "1e-20"]])
def test_color_scale_limits_have_distinct_labels(expected):
    values = np.repeat([float(text) for text in expected], 50)
    assert [text for _, text in coloring.fit_color_scale("value", [values]).ticks] == expected


def test_hover_shows_none_for_a_missing_value():
    rows = scatter.ScatterRows(
        np.array(["a", "b", "c"]), hover_columns=(("donor", np.array([None, np.nan, 1700003034.0], object)),)
    )
    hover_lines = [hover_text.partition("<br>")[2] for hover_text in rows.format_hover_texts(np.arange(3))]
    assert hover_lines == ["donor: none", "donor: none", "donor: 1700003034"]


def test_the_label_of_a_selected_point_is_inside_the_plot():
    for row in [*XY.argmin(axis=0), *XY.argmax(axis=0), 0]:
        figure = scatter.build_scatter(
            XY, ROWS, coloring.color_by_class(None, ROW_COUNT), marked_points=[(row, "x" * 28)]
        )
        _, boxes = get_pixel_boxes(figure)
        assert np.abs([*boxes.values()]).max() <= PLOT_SIDE / 2


def test_the_labels_of_an_audit_are_inside_the_plot(review):
    class_coloring = coloring.color_by_class(None, ROW_COUNT)
    layers = build_audit_layers(POINTS, review.audit("mine"), 5, class_coloring)
    _, boxes = get_pixel_boxes(scatter.build_scatter(XY, ROWS, class_coloring, annotations=layers.annotations))
    assert "resolution" in boxes and len(boxes) == 5
    assert np.abs([*boxes.values()]).max() <= PLOT_SIDE / 2
    json.dumps(layers.annotations, allow_nan=False)


def test_class_labels_are_inside_the_plot_and_cover_no_small_cluster():
    class_indices = np.arange(ROW_COUNT) % 12
    xy = scatter.to_plot_coordinates(
        np.column_stack([class_indices % 3, class_indices // 3])
        + np.random.default_rng(0).normal(0, 0.01, (ROW_COUNT, 2))
    )
    class_coloring = coloring.color_by_class(
        np.array([f"cell type {class_index}" for class_index in class_indices]), ROW_COUNT
    )
    scale, boxes = get_pixel_boxes(
        scatter.build_scatter(xy, ROWS, class_coloring, annotations=build_class_labels(xy, class_coloring))
    )
    assert set(boxes) == set(class_coloring.classes)
    for min_corner, max_corner in boxes.values():
        assert not ((min_corner < scale * xy) & (scale * xy < max_corner)).all(axis=1).any()
    assert np.abs([*boxes.values()]).max() <= PLOT_SIDE / 2


def test_the_heat_map_reaches_the_plot_the_report_and_the_table_of_points(tmp_path):
    path_review = dimlens.review(POINTS, {"mine": POINTS[:, ::-1] * [1, 9]}, measures="path_edit", structure=False)
    layout = path_review.plot("mine", colour="heat_map").layout
    assert [image.name for image in layout.images] == ["field"] and "heat map" in layout.title.subtitle.text
    dimlens.write_report(path_review, path := tmp_path / "report.html")
    assert '"name":"field"' in path.read_text("utf-8")
    table = pd.read_csv(io.StringIO(path_review.per_point_csv()))
    assert 0 < table["mine.heat_map"].std() < table["mine.path_edit"].std()
    assert table["mine.heat_map"].corr(table["mine.path_edit"]) > 0.3
