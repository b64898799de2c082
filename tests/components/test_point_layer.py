"""Plots with more rows than markers: the density image, the choice of markers, and the routes that serve both."""

import base64
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from _plotly_utils.png import Reader
from dash import no_update
from flask import Flask
from plotly.colors import hex_to_rgb
from plotly.io.json import to_json_plotly

from dimlens.components.figures import coloring, scatter
from dimlens.components.figures.edges import EdgeSet
from dimlens.components.figures.images import build_density_image
from dimlens.components.figures.marker_selection import select_group_members
from dimlens.components.figures.point_layer import PointLayer, ScatterRows
from dimlens.components.figures.updates import diff_figure
from dimlens.components.server import layers
from dimlens.core.errors import InputError
from dimlens.core.utils.raster import Grid

ROW_COUNT, MAX_POINT_COUNT = 20_000, 1000
XY = np.random.default_rng(0).uniform(-1, 0.5, (ROW_COUNT, 2)).astype(np.float32)
XY[0] = 1
LABELS = np.where(np.arange(ROW_COUNT) % 1000 == 1, "rare", "common").astype(object)
ROWS = ScatterRows(np.arange(ROW_COUNT).astype(str), LABELS, max_point_count=MAX_POINT_COUNT)
SERVED_ROWS = replace(ROWS, store_layer=partial(layers.store_layer, "test rows"))
CLASS_COLORING = coloring.color_by_class(LABELS, ROW_COUNT)
GRID = Grid(0, 20, 0, 10, 20, 10)


def decode_pixels(image):
    """Return RGBA values of shape (height, width, 4), from the bottom row up."""
    width, height, pixel_rows, _ = Reader(bytes=base64.b64decode(image["source"].partition(",")[2])).read()
    return np.array([*map(list, pixel_rows)]).reshape(height, width, 4)[::-1]


def decode_array(encoded):
    return np.frombuffer(base64.b64decode(encoded["bdata"]), encoded["dtype"])


def get_marker_rows(traces, name="points"):
    return decode_array(next(trace for trace in traces if trace["name"] == name)["customdata"])


@pytest.fixture
def post():
    """A function that posts fields to a route of a stored layer, and returns the response's JSON."""
    app = Flask(__name__)
    app.testing = True
    app.register_blueprint(layers.routes)
    stored_key = scatter.build_scatter(XY, SERVED_ROWS, CLASS_COLORING)["data"][0]["meta"]["layerKey"]

    def post_fields(route, key=stored_key, **fields):
        return app.test_client().post(f"/layers/{key}/{route}", json={"lassoKey": stored_key} | fields).json

    return post_fields


def test_the_image_equals_a_naive_mean_over_the_points_near_each_pixel():
    rng = np.random.default_rng(1)
    xy, values = rng.random((150, 2)) ** 2 * [20, 10], rng.random(150)
    value_coloring = coloring.color_by_value(values, coloring.build_quality_scale())
    pixels = decode_pixels(build_density_image(GRID, xy, value_coloring.codes, value_coloring))
    rgb_table, counts = value_coloring.build_rgb_table(), np.zeros((10, 20))
    for y, x in np.ndindex(10, 20):
        is_near = (np.abs(xy - [x + 0.5, y + 0.5]) < 1).all(axis=1)
        counts[y, x] = is_near.sum()
        if is_near.any():
            assert pixels[y, x, :3].tolist() == rgb_table[round(value_coloring.codes[is_near].mean())].tolist()
    opacity = pixels[..., 3]
    np.testing.assert_array_equal(opacity > 0, counts > 0)
    assert (np.diff(opacity.ravel()[counts.argsort(axis=None)]) >= 0).all() and opacity[counts == 1].max() < 128


def test_mixed_classes_keep_their_colors_and_proportions_if_the_rows_are_sorted():
    labels = np.arange(ROW_COUNT) >= 0.7 * ROW_COUNT
    (image,) = PointLayer(XY, ROWS, coloring.color_by_class(labels, ROW_COUNT), 1, 60).overview.images
    pixels = decode_pixels(image)
    colors = pixels[pixels[..., 3] > 0, :3]
    fractions = [(colors == hex_to_rgb(coloring.get_class_color(index))).all(axis=1).mean() for index in (0, 1)]
    assert sum(fractions) == pytest.approx(1) and fractions[0] == pytest.approx(0.7, abs=0.05)


@pytest.mark.parametrize("max_count", [10, 60, 1000])
def test_group_members_equal_a_naive_selection(max_count):
    groups = np.random.default_rng(2).geometric(0.2, 500)
    ranks = [np.count_nonzero(groups[:position] == group) for position, group in enumerate(groups)]
    expected = [position for rank, position in sorted(zip(ranks, range(500), strict=True)) if rank < 7][:max_count]
    assert select_group_members(groups, 7, max_count).tolist() == expected


def test_rare_classes_small_islands_and_dubious_and_isolated_points_get_markers():
    residues = np.arange(ROW_COUNT) % 1000
    audit = SimpleNamespace(islands=(residues == 2).astype(int), dubious=residues >= 995)
    rows = replace(ROWS, max_point_count=4000)
    marker_rows = get_marker_rows(PointLayer(XY, rows, CLASS_COLORING, 1, 60, audit).overview.traces)
    assert len(set(marker_rows)) == len(marker_rows) <= 4000
    assert {0, *np.flatnonzero((LABELS == "rare") | (audit.islands == 1) | audit.dubious)} <= set(marker_rows)


def test_a_view_has_every_row_and_edge_in_it():
    edges = np.arange(ROW_COUNT).reshape(-1, 2)
    layer = PointLayer(XY, ROWS, CLASS_COLORING, 1, 60, edge_sets=[EdgeSet("edges", edges, edges[:, 0] >= 0, "red")])
    view = layer.build_view(Grid(0, 0.2, -0.2, 0, 50, 50))
    is_visible = ((XY >= [0, -0.2]) & (XY <= [0.2, 0])).all(axis=1)
    assert sorted(get_marker_rows(view.traces)) == np.flatnonzero(is_visible).tolist() and not view.images
    assert len(decode_array(view.traces[0]["x"])) == 3 * is_visible[edges].any(axis=1).sum()
    assert layer.build_view(Grid(5, 6, 5, 6, 50, 50)).traces[1]["x"] == []


def test_the_sums_along_edges_equal_a_naive_walk_from_their_visible_end():
    rng, grid = np.random.default_rng(0), Grid(0, 4, 0, 3, 40, 30)
    starts, weights = rng.uniform([0, 0], [4, 3], (200, 2)), rng.random((200, 2))
    ends = starts + rng.normal(size=(200, 2)) * 10.0 ** rng.uniform(-3, 6, (200, 1))
    edges, expected = np.arange(400).reshape(2, -1).T, np.zeros((30, 40, 2))
    for start, end, weight in zip(10 * starts, 10 * ends, weights, strict=True):
        length = max(np.abs(end - start).max(), 1)
        for x, y in (start + (step + 0.5) / length * (end - start) for step in range(min(int(length), 100))):
            if 0 <= x < 40 and 0 <= y < 30:
                expected[int(y), int(x)] += weight
    is_reversed = ~grid.get_inside_mask(ends) & (rng.random(200) < 0.5)
    edges = np.where(is_reversed[:, None], edges[:, ::-1], edges)
    np.testing.assert_allclose(grid.sum_along_edges(np.r_[starts, ends], edges, weights), expected)


def test_a_served_layer_draws_many_edges_as_an_image_and_few_as_lines():
    edges = np.argsort(XY[:, 0]).reshape(-1, 2)
    edge_set = EdgeSet("edges", edges, XY[edges].max(axis=(1, 2)) < 0.4, "#ff0000", is_above_points=True)
    layer = PointLayer(XY, SERVED_ROWS, CLASS_COLORING, 1, 60, edge_sets=[edge_set])
    edge_image, point_image = layer.overview.images
    assert edge_image["sizex"] != point_image["sizex"] == pytest.approx(edge_image["sizex"])
    pixels = decode_pixels(edge_image)
    assert edge_image["layer"] == "above" and layer.overview.traces[-1]["x"] == []
    assert (pixels[..., :3] == [255, 0, 0]).all()
    assert pixels[..., 3].astype(bool).mean() == pytest.approx((1.4 * 30 / 64) ** 2, abs=0.03)
    assert SERVED_ROWS.describe_omissions(XY, [edge_set]) == SERVED_ROWS.describe_omissions(XY)
    view = layer.build_view(Grid(0, 0.2, -0.2, 0, 50, 50))
    assert not view.images and len(decode_array(view.traces[-1]["x"])) > 0


def test_an_update_replaces_the_rows_of_a_served_layer_only_if_their_colors_change():
    _, state = diff_figure(scatter.build_scatter(XY, SERVED_ROWS, CLASS_COLORING), None)
    assert diff_figure(scatter.build_scatter(XY, SERVED_ROWS, CLASS_COLORING), state)[0] is no_update
    marked_figure = scatter.build_scatter(XY, SERVED_ROWS, CLASS_COLORING, marked_points=[(3, "")])
    assert all(name not in to_json_plotly(diff_figure(marked_figure, state)[0]) for name in ("layerKey", "base64"))
    recolored_figure = scatter.build_scatter(XY, SERVED_ROWS, CLASS_COLORING.isolate_class("rare"))
    assert all(name in to_json_plotly(diff_figure(recolored_figure, state)[0]) for name in ("layerKey", "base64"))


def test_the_routes_reach_any_row(post):
    result = post("row", position=XY[1001].tolist(), radius=0.1)
    assert result == post("row", row=1001)
    assert result == {"row": 1001, "position": XY[1001].tolist(), "text": "<b>1001</b><br>label: rare"}
    assert post("row", position=[0.8, -0.8], radius=0.1) == {}
    traces = post("view", polygons=[[0, 0, 0.1, 0, 0.1, 0.1, 0, 0.1]])["traces"]
    assert set(get_marker_rows(traces, "foreground")) == set(np.flatnonzero(((XY > 0) & (XY < 0.1)).all(axis=1)))
    assert post("view", key="evicted") == {"isExpired": True}


@pytest.mark.parametrize(
    ("route", "fields"),
    [
        ("row", {"row": ROW_COUNT}),
        ("row", {"position": "left", "radius": 1}),
        ("view", {"bounds": [1, 0, 0, 1], "size": [9, 9]}),
        ("view", {"bounds": [0, 1, 0, 1]}),
        ("view", {"polygons": [[0, 1, 2]]}),
    ],
)
def test_invalid_fields_are_rejected(post, route, fields):
    with pytest.raises(InputError, match="must"):
        post(route, **fields)
