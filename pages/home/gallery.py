"""The demo gallery: a button for each demo dataset, with an SVG thumbnail."""

from functools import cache

import numpy as np
from dash import ALL, Input, callback, ctx, html
from flask import Blueprint, Response

from dimlens.components.figures.theme import CLASS_COLORS
from dimlens.components.layout import run_form
from dimlens.core.analysis import EmbeddingSpec
from dimlens.core.demos import DEMOS, store_demo_embeddings
from dimlens.core.projections import DEFAULT_METHODS
from dimlens.core.settings import check_choice
from dimlens.core.workspace import get_workspace

_THUMBNAIL_POINT_COUNT = 450
# In SVG units, within a view box from -50 to 50.
_MAX_COORDINATE = 46
# An axonometric projection, of shape (3, 2), which shows the depth of 3-D data.
_AXONOMETRIC_PROJECTION = np.array([[0.83, -0.22], [0.55, 0.35], [0.0, 0.94]])

routes = Blueprint("demos", __name__)


def build_demo_gallery() -> html.Div:
    tiles = [
        html.Button(
            [html.Img(src=f"/demos/{demo.id}.svg", alt=""), html.B(demo.title), html.Span(demo.summary)],
            id={"type": "demo", "id": demo.id},
            className="home-demo",
        )
        for demo in DEMOS.values()
    ]
    return html.Div(tiles, className="home-demos")


@routes.get("/demos/<name>.svg")
def _serve_thumbnail(name: str) -> Response:
    svg = _build_thumbnail(check_choice(name, DEMOS, "demo"))
    return Response(svg, mimetype="image/svg+xml", headers={"Cache-Control": "private, max-age=86400"})


@cache
def _build_thumbnail(demo_id: str) -> str:
    """Return an SVG scatter plot of a sample of the demo. Data that is not 3-D is projected by PCA."""
    values, _, classes = DEMOS[demo_id].sample()
    row_indices = np.random.default_rng(0).permutation(len(values))[:_THUMBNAIL_POINT_COUNT]
    centered_values = values[row_indices] - values.mean(axis=0)
    projection = (
        _AXONOMETRIC_PROJECTION
        if centered_values.shape[1] == 3
        else np.linalg.svd(centered_values, full_matrices=False)[2][:2].T
    )
    points = centered_values @ projection
    points -= (points.max(axis=0) + points.min(axis=0)) / 2
    points *= _MAX_COORDINATE / np.abs(points).max()
    colors = np.array(CLASS_COLORS)[np.unique(classes[row_indices], return_inverse=True)[1]]
    circles = (
        f'<circle cx="{x:.1f}" cy="{-y:.1f}" r="1.7" fill="{color}"/>'
        for (x, y), color in zip(points, colors, strict=True)
    )
    return f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="-50 -50 100 100">{"".join(circles)}</svg>'


@callback(Input({"type": "demo", "id": ALL}, "n_clicks"), prevent_initial_call=True)
def _open_demo(clicks: list[int | None]) -> None:
    if any(clicks):
        demo = DEMOS[ctx.triggered_id["id"]]
        dataset_id = get_workspace().add_dataset(demo.load())
        get_workspace().edit_analysis(dataset_id, lambda analysis: store_demo_embeddings(analysis, demo))
        run_form.start_run(dataset_id, map(EmbeddingSpec, DEFAULT_METHODS))
