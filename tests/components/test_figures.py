"""Figures and tables represent their input results faithfully."""

import base64
import json
from dataclasses import replace

import numpy as np
import plotly.graph_objects as go
import pytest
from dash import no_update
from plotly.io.json import to_json_plotly

from dimlens.components.figures import (
    bars,
    coloring,
    curves,
    diagnostics,
    path_charts,
    point_layer,
    scatter,
    text,
    theme,
)
from dimlens.components.figures.class_labels import build_class_labels
from dimlens.components.figures.convergence_charts import build_error_chart, build_estimate_chart
from dimlens.components.figures.edges import EdgeSet, build_colored_edge_traces
from dimlens.components.figures.updates import diff_figure
from dimlens.components.layout.page import parse_choice, parse_index
from dimlens.components.widgets import elements, tables
from dimlens.core.analysis.scoring import score_embeddings
from dimlens.core.diagnostics.convergence import compute_convergence_curves
from dimlens.core.diagnostics.inspector import EmbeddingInspector, PairHistogram
from dimlens.core.distances import MetricSpace
from dimlens.core.measures.paths.quality import compute_path_quality
from dimlens.core.passes.context import EvaluationContext
from dimlens.core.score import EmbeddingScores, Score
from dimlens.core.settings import Settings
from dimlens.core.utils.formatting import truncate_names_uniquely

RNG = np.random.default_rng(0)
X = RNG.normal(size=(90, 4))
LABELS = np.array(["a", "b", None] * 30, object)
IDS = np.array([f"p{row}" for row in range(90)], object)
XY, ROWS, CLASS_COLORING = (
    scatter.to_plot_coordinates(X),
    scatter.ScatterRows(IDS, LABELS),
    coloring.color_by_class(LABELS, 90),
)
COLORS = {"first": "#112233", "second": "#445566"}
MARKUP = '<a href="x">100%{x}</a>'


def decode_array(values):
    if isinstance(values, list):
        return np.array(values)
    flat_values = np.frombuffer(base64.b64decode(values["bdata"]), "<" + values["dtype"])
    return flat_values.reshape(json.loads(f"[{values['shape']}]")) if "shape" in values else flat_values


def find_trace(figure, name_prefix):
    return next(trace for trace in figure["data"] if trace.get("name", "").startswith(name_prefix))


@pytest.fixture(scope="module")
def inspector():
    return EmbeddingInspector(EvaluationContext.from_points(MetricSpace(X), X[:, :2], LABELS))


@pytest.fixture(scope="module")
def report():
    measures = ["path_edit", "auc_rnx", "smoothed_precision", "smoothed_recall", "topographic_function"]
    return score_embeddings(
        MetricSpace(X), {"first": X[:, :2], "second": X[:, 2:]}, None, measures, Settings(sources=30)
    )


def test_plotly_accepts_every_figure(inspector, report):
    paths, scale, convergence = (
        inspector.paths_from(0),
        coloring.build_quality_scale(),
        compute_convergence_curves(inspector),
    )
    edge_traces = build_colored_edge_traces(XY, np.column_stack([paths.parent, np.arange(90)]), paths.quality, scale)
    value_coloring = coloring.color_by_value(paths.quality, scale)
    figures = [
        scatter.build_scatter(
            XY, ROWS, value_coloring, underlay_traces=edge_traces, marked_points=[(0, "p0")], path_rows=paths.nodes(5)
        ),
        *(curves.build_score_chart(measure, report, COLORS) for measure in report["first"]),
        *(
            path_charts.build_source_chart(paths, report["first"]["path_edit"], view, "#112233", 5)
            for view in path_charts.VIEW_TITLES
        ),
        path_charts.build_order_figure(*paths.orders(5), str),
        diagnostics.build_coranking_figure(inspector.coranking()),
        diagnostics.build_shepard_figure(inspector.shepard()),
        diagnostics.build_precision_recall_figure(report, COLORS),
        bars.build_histogram(paths.quality, scale, "paths"),
        bars.build_signed_bar_chart({"first": -0.5}, COLORS, "Gain", 2),
        build_estimate_chart(convergence, "random", 3),
        build_error_chart(convergence, "hull", 0),
    ]
    for figure in figures:
        assert len(go.Figure(figure).data) == len(figure["data"])
        json.dumps(figure, allow_nan=False)


def test_user_text_is_escaped():
    rows = scatter.ScatterRows(np.array([MARKUP] * 90), np.array([MARKUP] * 90), ((MARKUP, np.array([MARKUP] * 90)),))
    value_coloring = coloring.color_by_value(X[:, 0], coloring.build_quality_scale(MARKUP))
    score = Score(0.5, curve=(np.arange(1, 4), np.ones(3)))
    figures = [
        scatter.build_scatter(XY, rows, value_coloring, marked_points=[(0, MARKUP)]),
        curves.build_score_chart("path_edit", {MARKUP: EmbeddingScores({"path_edit": score}, 3)}, {MARKUP: "#112233"}),
        bars.build_signed_bar_chart({MARKUP: 1.0}, {MARKUP: "#112233"}, "Gain", 2),
        path_charts.build_order_figure([1, 2], [2, 1], lambda row: MARKUP),
    ]
    for figure in figures:
        assert "&lt;a href" in json.dumps(figure)
        assert "<a href" not in json.dumps(figure)
        assert not any("100%{x}" in trace.get("hovertemplate", "") for trace in figure["data"])


def test_no_graph_offers_to_upload_the_data():
    assert elements.build_graph().children.config["showSendToCloud"] is False


def test_plot_coordinates_are_translation_invariant_and_keep_the_aspect_ratio():
    np.testing.assert_allclose(scatter.to_plot_coordinates(X + 1e9), XY, atol=1e-5)
    ratio = np.ptp(XY, axis=0) / np.ptp(X[:, :2], axis=0)
    assert ratio[0] == pytest.approx(ratio[1])
    assert not scatter.to_plot_coordinates(np.ones((5, 2))).any()
    assert scatter.build_scatter(XY, ROWS, CLASS_COLORING)["layout"]["yaxis"]["scaleanchor"] == "x"


def test_sampled_points_keep_row_id_and_class_and_get_a_caveat():
    rows = replace(ROWS, max_point_count=20)
    trace = find_trace(scatter.build_scatter(XY, rows, CLASS_COLORING), "points")
    row_indices = decode_array(trace["customdata"])
    assert len(set(row_indices)) == 20
    np.testing.assert_array_equal(decode_array(trace["x"]), XY[row_indices, 0])
    np.testing.assert_array_equal(decode_array(trace["marker"]["color"]), (row_indices + 1) % 3)
    assert trace["hovertext"] == [f"<b>p{row}</b><br>label: {LABELS[row] or 'unlabelled'}" for row in row_indices]
    assert rows.describe_omissions(X[:, :3]) == [
        "A 3-D map is drawn by its first two axes.",
        "All 90 points are shaded by density, and some are drawn as dots.",
    ]
    assert ROWS.describe_omissions(X[:, :2]) == []


def test_sparse_values_are_drawn_even_outside_the_sample():
    rows = replace(ROWS, max_point_count=20)
    sampled_rows = decode_array(find_trace(scatter.build_scatter(XY, rows, CLASS_COLORING), "points")["customdata"])
    unsampled_rows = np.setdiff1d(np.arange(90), sampled_rows)[:3]
    values = np.full(90, np.nan)
    values[unsampled_rows] = 0.5
    figure = scatter.build_scatter(XY, rows, coloring.color_by_value(values, coloring.build_quality_scale()))
    np.testing.assert_array_equal(np.sort(decode_array(figure["data"][1]["customdata"])), unsampled_rows)


def test_edges_above_the_limit_are_sampled_with_a_caveat(monkeypatch):
    monkeypatch.setattr(point_layer, "MAX_EDGE_COUNT", 10)
    edge_sets = [EdgeSet("edges", np.arange(52).reshape(26, 2), np.arange(26) > 0, "#112233")]
    figure = scatter.build_scatter(XY, ROWS, coloring.color_by_class(None, len(XY)), edge_sets=edge_sets)
    assert len(decode_array(figure["data"][0]["x"])) == 3 * 10
    assert ROWS.describe_omissions(XY, edge_sets) == ["Draws a random 10 of 25 edges."]


def test_each_edge_is_drawn_once_in_the_color_of_its_value():
    scale = coloring.build_quality_scale()
    edges, values = np.array([[0, 1], [2, 3], [4, 5]]), np.array([-9, np.nan, 1])
    actual = {
        tuple(decode_array(trace["x"])[:2]): trace["line"]["color"]
        for trace in build_colored_edge_traces(XY, edges, values, scale)
        if trace["x"]
    }
    colors = scale.get_color(scale.low), theme.FAINT_COLOR, scale.get_color(1)
    assert actual == {tuple(XY[edge, 0]): color for edge, color in zip(edges, colors, strict=True)}


def test_legend_is_truncated_for_thousands_of_classes():
    class_coloring = coloring.color_by_class(np.arange(5000), 5000)
    assert class_coloring.codes.min() == 1
    assert "and 4,745 more; colours repeat" in to_json_plotly(coloring.build_legend(class_coloring))


@pytest.mark.parametrize("best", ["high", "low", "zero"])
@pytest.mark.parametrize("values", [X[:, 0], np.zeros(5), np.full(5, np.nan)])
def test_best_value_has_the_same_color_for_every_measure_direction(best, values):
    scale = coloring.fit_color_scale("", [values], best)
    assert scale.low < scale.high
    ideal_value = {"high": scale.high, "low": scale.low, "zero": 0}[best]
    assert scale.get_color(ideal_value) == coloring.build_quality_scale().get_color(1)


def test_second_run_of_a_method_gets_a_distinct_color():
    colors = theme.assign_embedding_colors({"mine": None, "t-SNE": "tsne", "t-SNE 2": "tsne"})
    assert colors["t-SNE"] == theme.METHOD_COLORS["tsne"]
    assert len(set(colors.values())) == 3


def test_diff_figure_contains_only_changed_properties():
    first_update, state = diff_figure(scatter.build_scatter(XY, ROWS, CLASS_COLORING), None)
    assert diff_figure(first_update, state)[0] is no_update

    def serialize_update(figure):
        return to_json_plotly(diff_figure(figure, state)[0])

    marker_update = serialize_update(scatter.build_scatter(XY, ROWS, CLASS_COLORING, marked_points=[(3, "")]))
    assert '"mark"' in marker_update and "colorscale" not in marker_update
    color_update = serialize_update(
        scatter.build_scatter(XY, ROWS, coloring.color_by_value(X[:, 0], coloring.build_quality_scale()))
    )
    assert "colorscale" in color_update and "p17" not in color_update
    assert "p17" in serialize_update(scatter.build_scatter(XY, ROWS, CLASS_COLORING, ui_revision="another"))


def test_estimated_curves_have_a_confidence_band_and_an_approximation_sign(report):
    figure = curves.build_score_chart("auc_rnx", report, COLORS)
    assert figure["layout"]["xaxis"]["type"] == "log"
    assert [trace.get("fill") for trace in figure["data"]] == ["toself", None] * 2
    assert find_trace(figure, "first")["name"] == f"first ≈ {report['first']['auc_rnx'].value:.3f}"


def test_subsampled_curve_keeps_its_first_and_last_vertices():
    indices = curves.select_vertex_indices(10**6)
    assert len(indices) <= curves.MAX_VERTEX_COUNT
    assert indices[:5].tolist() == [0, 1, 2, 3, 4] and indices[-1] == 10**6 - 1


def test_all_path_views_derive_from_the_same_edit_distances(inspector):
    paths = inspector.paths_from(0)
    lengths = paths.compute_quality_curve()[0]
    edit_distances = np.array([paths.edit_distance[paths.length == length].mean() for length in lengths])
    expected = {
        "quality": compute_path_quality(edit_distances, lengths),
        "thesis": (lengths - 1.7 - edit_distances) / lengths,
        "edits": edit_distances,
    }
    for view, values in expected.items():
        figure = path_charts.build_source_chart(paths, Score(), view, "#112233")
        np.testing.assert_allclose(decode_array(find_trace(figure, "Source")["y"]), values, atol=1e-5)
    assert [trace["name"] for trace in figure["data"][:2]] == ["impossible", "worse than random"]


def test_heatmap_has_reference_distances_on_x_and_embedding_distances_on_y():
    counts = np.array([[0, 0, 100], [0, 0, 0]])
    heatmap = diagnostics.build_shepard_figure(PairHistogram(np.arange(3), np.arange(4), counts, None))["data"][0]
    assert np.argwhere(np.isfinite(decode_array(heatmap["z"]))).tolist() == [[2, 0]]


def test_score_table_marks_the_best_score_and_lists_skip_reasons():
    scores = {
        "first": EmbeddingScores(
            {"gce": Score(0.2), "stress": Score(0.1), "path_edit": Score(skipped="Needs a plane.")}, 5
        ),
        "second": EmbeddingScores({"gce": Score(0.9), "stress": Score(0.3)}, 5),
    }
    table = tables.build_score_table(scores, COLORS)
    best_cells = [to_json_plotly(cell) for cell in table._traverse() if getattr(cell, "className", "") == "dl-best"]
    assert len(best_cells) == 1 and "0.200" in best_cells[0]
    assert "Skipped: Needs a plane." in to_json_plotly(table)


@pytest.mark.parametrize(
    ("value", "expected"),
    [(0.12345, "0.123"), (-1e-12, "0.000"), (-0.5, "−0.500"), (12345.6, "12,346"), (2e-5, "2.00e−05"), (np.nan, "–")],
)
def test_format_number(value, expected):
    assert text.format_number(value) == expected


def test_truncated_names_remain_distinct():
    names = [f"Isomap of the cleaned table (n_neighbors {k}), as of the second submission" for k in (3, 30)]
    assert len(set(truncate_names_uniquely(names, 20).values())) == 2
    assert truncate_names_uniquely(["Isomap (n_neighbors 30)"], 18) == {"Isomap (n_neighbors 30)": "Isomap (n…bors 30)"}


def test_colors_are_unique():
    assert len({coloring.get_class_color(index) for index in range(255)}) == 255
    assert len(set(theme.assign_embedding_colors(dict.fromkeys(map(str, range(40)))).values())) == 40


def test_only_spatially_clustered_classes_are_labeled():
    labels = np.repeat(np.arange(12), 30)
    clustered_points = np.column_stack([labels % 4, labels // 4]) + np.random.default_rng(0).normal(0, 0.01, (360, 2))
    classes = coloring.color_by_class(labels, 360)
    assert {
        annotation["text"] for annotation in build_class_labels(scatter.to_plot_coordinates(clustered_points), classes)
    } == set(classes.classes)
    assert [
        annotation["text"]
        for annotation in build_class_labels(scatter.to_plot_coordinates(clustered_points), classes.isolate_class("7"))
    ] == ["7"]
    assert not build_class_labels(
        scatter.to_plot_coordinates(clustered_points), coloring.color_by_class(np.arange(360) % 12, 360)
    )


def test_hover_shows_none_for_a_nan_color_value():
    values = np.append(np.nan, np.full(89, 0.25))
    figure = scatter.build_scatter(XY, ROWS, coloring.color_by_value(values, coloring.build_quality_scale()))
    assert figure["data"][0]["text"][:2] == ["none", "0.25"]


def test_invalid_url_parameters_fall_back_to_the_default():
    assert [parse_index(value, 10) for value in ("3", "10", "-1", "²", "1e1", ["1", "2"], None)] == [3] + [None] * 6
    assert [parse_choice(value, [1, 2]) for value in ("2", "3", ["2"], None)] == [2, 1, 1, 1]
