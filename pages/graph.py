"""The Graph page: a heat map of path quality, and an embedding's graph edges colored by the paths that use them."""

from typing import Any

import numpy as np
from dash import Input, dcc, html, register_page

from dimlens.components.figures.bars import build_histogram
from dimlens.components.figures.coloring import ColorScale, build_quality_scale, color_by_value
from dimlens.components.figures.edges import EdgeSet
from dimlens.components.figures.heat_maps import FIELD_TITLE, FITTED_SCALE_HINT, fit_heat_map_scale
from dimlens.components.figures.images import FIELD_OPACITY, build_field_image
from dimlens.components.figures.text import format_number
from dimlens.components.layout import records
from dimlens.components.layout.embedding_page import EmbeddingPage, EmbeddingView, RenderSpec, ResultPendingError
from dimlens.components.layout.page import build_page_url, build_segmented_control, parse_choice
from dimlens.components.layout.storage import get_or_compute_in_memory
from dimlens.components.widgets import elements
from dimlens.core.analysis import Analysis
from dimlens.core.diagnostics import (
    FIELD_MEASURE,
    EdgeQuality,
    QualityField,
    compute_edge_quality,
    compute_quality_field,
    describe_quality_field,
)
from dimlens.core.errors import Inapplicable
from dimlens.core.jobs import plan_measure_jobs
from dimlens.core.score import Score
from dimlens.core.utils.arrays import Array

register_page(__name__, path="/graph", name="Graph", title="Graph · dimlens")

PAGE = EmbeddingPage("graph", "Where is the map good or bad?")
HEAT_MAP_ID, EDGES_ID, SCALE_ID = map(PAGE.get_id, ("heat", "edges", "scale"))
_EDGE_FILTERS = {"all": "All", "worst": "Worst", "none": "None"}
_SCALES = {"fixed": "Fixed", "stretched": "Stretched"}
# Above this, edges are too short to read, and paths so long that their quality spans little of the fixed scale.
_LARGE_ROW_COUNT = 5_000
_FIELD_OPACITY_UNDER_EDGES = 0.35


def layout(data: Any = None, heat: Any = None, edges: Any = None, scale: Any = None, **query: Any) -> Any:
    def build_body(analysis: Analysis) -> list[Any]:
        is_large = analysis.dataset.row_count > _LARGE_ROW_COUNT
        edge_filter = parse_choice(edges, _EDGE_FILTERS, "none" if is_large else "all")
        scale_choice = parse_choice(scale, _SCALES, "stretched" if is_large else "fixed")
        return PAGE.build_three_columns(
            analysis,
            query,
            build_segmented_control(HEAT_MAP_ID, "Heat map", {"on": "On", "off": "Off"}, heat),
            build_segmented_control(EDGES_ID, "Edges", _EDGE_FILTERS, edge_filter),
            build_segmented_control(SCALE_ID, "Colour scale", _SCALES, scale_choice),
            elements.build_note("The fixed scale is the same for every map. Stretch it to see more within this one."),
            PAGE.build_point_search(analysis, "point", "Point", query.get("point")),
        )

    return PAGE.build_layout(data, build_body)


PAGE.register_click()


def _require_local_quality(view: EmbeddingView) -> tuple[Score, Array]:
    """Return the embedding's path quality and its per-point values, or raise ResultPendingError or Inapplicable."""
    score = view.get_score(FIELD_MEASURE)
    if score.skipped:
        raise Inapplicable(score.skipped)
    if score.per_point is None:
        raise ResultPendingError(plan_measure_jobs(view.analysis, FIELD_MEASURE, [view.embedding_key]))
    return score, score.per_point


def _get_quality_field(view: EmbeddingView, local_quality: Array) -> QualityField:
    """Return the heat map in plot coordinates, which is cached between requests."""
    key = view.analysis.cache.build_key("field", view.analysis.embeddings.get_content_id(view.embedding_key))
    return get_or_compute_in_memory(key, lambda: compute_quality_field(view.xy, local_quality))


def _build_edge_set(edge_quality: EdgeQuality, edge_filter: str, scale: ColorScale) -> tuple[EdgeSet, str]:
    """Return the edges that `edge_filter`, "all" or "worst", selects, and the hint for them."""
    quality, hint = edge_quality.quality, "Each edge has the quality of the paths that cross it."
    edge_mask, width = np.ones(len(quality), bool), 1
    if edge_filter == "worst":
        worst_count = max(1, np.isfinite(quality).sum() // 10)
        edge_mask[np.argpartition(quality, worst_count - 1)[worst_count:]], width = False, 2
        hint += " Only the worst tenth of the edges is drawn."
    return EdgeSet("edges", edge_quality.edges, edge_mask, (quality, scale), width), hint


def _build_point_card(view: EmbeddingView, local_quality: Array, point: int) -> Any:
    is_unsampled = view.get_score(FIELD_MEASURE).estimate and np.isnan(local_quality[point])
    link = dcc.Link(
        "Follow its paths →", href=build_page_url("/paths", view.analysis, map=view.embedding_key, point=point)
    )
    stats = elements.build_stat_row(
        elements.build_stat(
            "Local quality", format_number(local_quality[point]), "not among the sources" if is_unsampled else None
        ),
        html.Div(link, className="dl-actions"),
    )
    length_note = elements.build_note(
        "It allows for the length of its paths, so it differs from their plain mean on Paths."
    )
    return records.build_record_card(view.analysis, point, view.embedding_key, stats, length_note)


def _build_histogram_card(
    score: Score, local_quality: Array, edge_quality: EdgeQuality | None, scale: ColorScale
) -> Any:
    """Return the histogram of the edges' quality, or if no edges are drawn, of the sources'."""
    item_name, values, estimate = "sources", local_quality[np.isfinite(local_quality)], score.estimate
    hint = "A long tail to the left means that the map is much worse from a few points."
    if edge_quality:
        item_name, values, estimate = "edges", edge_quality.quality, edge_quality.estimate
        hint = "A long tail to the left means that a few edges cause most errors. Grey edges lie on no scored path."
    if estimate:
        hint += f" Estimate: {estimate}."
    stats = elements.build_stat_row(
        elements.build_score_stat("Path quality", score), elements.build_stat(item_name.title(), f"{len(values):,}")
    )
    plot = elements.build_graph(PAGE.get_id("histogram"), build_histogram(values, scale, item_name))
    return elements.build_card("The whole map", stats, plot, elements.build_note(hint), className="dl-grow")


@PAGE.register_renderer(
    point=Input(PAGE.point_store_id, "data"),
    edges=Input(EDGES_ID, "value"),
    scale=Input(SCALE_ID, "value"),
    heat=Input(HEAT_MAP_ID, "value"),
)
def build_render_spec(view: EmbeddingView, point: int | None, edges: str, scale: str, heat: str) -> RenderSpec:
    edge_quality = None if edges == "none" else view.require_result(compute_edge_quality)
    score, local_quality = _require_local_quality(view)
    color_scale = build_quality_scale(FIELD_TITLE)
    if scale != "fixed":
        color_scale = fit_heat_map_scale([edge_quality.quality if edge_quality else local_quality])
    color_hint = f"{'Each source' if score.estimate else 'Each point'} has the quality of the paths that start at it."
    hints, images, edge_sets = [], [], []
    if heat == "on":
        quality_field = _get_quality_field(view, local_quality)
        opacity = _FIELD_OPACITY_UNDER_EDGES if edge_quality else FIELD_OPACITY
        images.append(build_field_image(quality_field.grid, quality_field.values, color_scale, opacity))
        hints.append(describe_quality_field(quality_field, len(view.xy)))
        hints.append("Blue is good." if scale == "fixed" else FITTED_SCALE_HINT)
    if edge_quality:
        edge_set, edge_hint = _build_edge_set(edge_quality, edges, color_scale)
        edge_sets.append(edge_set)
        hints.append(edge_hint)
    point_cards = [] if point is None else [_build_point_card(view, local_quality, point)]
    return RenderSpec(
        " ".join(hints),
        [*point_cards, _build_histogram_card(score, local_quality, edge_quality, color_scale)],
        color_by_value(local_quality, color_scale),
        "" if images else color_hint,
        edge_scale=color_scale if hints else None,
        underlay_images=images,
        edge_sets=edge_sets,
        marked_points=[view.build_marked_point(point)],
        marker_scale=0.8 if hints else 1,
    )
