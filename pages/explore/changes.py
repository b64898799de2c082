"""The Changes tab: the neighbors that an embedding keeps, by row and by class, drawn on a map of the data."""

from typing import Any

import numpy as np
from dash import Input, Output, State, callback, ctx, html

from dimlens.components.figures.coloring import build_swatch
from dimlens.components.layout import records
from dimlens.components.layout.embedding_page import EmbeddingView, RenderSpec
from dimlens.components.layout.page import build_select
from dimlens.components.layout.shell import build_store_setter
from dimlens.components.layout.storage import open_analysis
from dimlens.components.server.jobs import trigger_refresh
from dimlens.components.widgets import elements, tables
from dimlens.components.widgets.changes import build_class_table, color_by_kept_count
from dimlens.components.widgets.verdict import build_grade_badge
from dimlens.core.analysis import Analysis, set_embedding_metrics
from dimlens.core.diagnostics import Changes, Neighborhood, compute_changes, compute_neighborhood
from dimlens.core.jobs import edit_and_reschedule
from dimlens.core.settings import EMBEDDING_METRICS
from dimlens.core.verdict import grade_class_changes
from dimlens.pages.explore.points import NEIGHBOR_COLORS, build_neighbor_traces
from dimlens.pages.explore.tab import EmbeddingTab

TAB = EmbeddingTab("changes", "What did the embedding change?")
METRIC_ID, METRIC_NOTE_ID = map(TAB.get_id, ("metric", "metric-note"))
# By field of `Neighborhood`: its title and its meaning.
_NEIGHBOR_TITLES = {
    "missing": ("lost", "near before only"),
    "false": ("gained", "near after only"),
    "true": ("kept", ""),
}
_MAX_LISTED_NEIGHBORS = 50


def build_body(analysis: Analysis, query: dict[str, Any]) -> list[Any]:
    metrics = {metric: metric for metric in ("auto", *EMBEDDING_METRICS)}
    controls = [
        TAB.build_point_search(analysis, "point", "Point", query.get("point")),
        build_select(METRIC_ID, "Its metric", metrics, None, disabled=True),
        html.Div(id=METRIC_NOTE_ID, className="dl-hint"),
    ]
    return TAB.build_three_columns(analysis, query, *controls)


@callback(
    Output(METRIC_ID, "value"),
    Output(METRIC_ID, "disabled"),
    Output(METRIC_NOTE_ID, "children"),
    Input(TAB.embedding_select_id, "value"),
    Input(METRIC_ID, "value"),
    State(TAB.dataset_store_id, "data"),
)
def _update_metric(embedding_key: str, metric: str, dataset_id: str) -> tuple[str, bool, str]:
    """Store the metric if the user changed it, and return the select's value and state, and the metric's reason."""
    analysis = open_analysis(dataset_id)
    if not analysis.embeddings.is_ready(embedding_key):
        return "auto", True, ""
    if list(ctx.triggered_prop_ids.values()) == [METRIC_ID]:
        metrics = {analysis.embeddings.names[embedding_key]: metric}
        edit_and_reschedule(dataset_id, lambda stored: set_embedding_metrics(stored, metrics), [embedding_key])
        trigger_refresh()
        analysis = open_analysis(dataset_id)
    is_fixed = not analysis.embeddings.has_selectable_metric(embedding_key)
    return (
        analysis.entries[embedding_key].metric or "auto",
        is_fixed,
        analysis.embeddings.describe_metric(embedding_key),
    )


def _build_point_card(analysis: Analysis, point: int, neighborhood: Neighborhood) -> Any:
    sections = []
    for kind, (title, meaning) in _NEIGHBOR_TITLES.items():
        row_indices = getattr(neighborhood, kind)
        summary = html.Summary(
            [build_swatch(NEIGHBOR_COLORS[kind], f"{len(row_indices)} {title}"), html.Small(meaning)]
        )
        previews = records.build_row_previews(analysis, row_indices[:_MAX_LISTED_NEIGHBORS], TAB.point_store_id)
        sections.append(html.Details([summary, previews], open=kind != "true"))
    return elements.build_card(
        records.format_point_title(analysis, point),
        records.build_record(analysis, point),
        html.Div(sections, className="dl-kinds"),
        actions=html.Button("Clear", className="shell-button", **build_store_setter(TAB.point_store_id, None)),
    )


def _build_overview_cards(analysis: Analysis, changes: Changes) -> list[Any]:
    moved_rows = np.searchsorted(analysis.dataset.input_row_indices, changes.rows.index.to_numpy(int))
    table_rows = [
        [records.build_row_previews(analysis, [row], TAB.point_store_id), kept_count]
        for row, kept_count in zip(moved_rows, changes.rows["kept"].tolist(), strict=True)
    ]
    moved_list = tables.build_table(["Row", "Kept"], table_rows) if table_rows else elements.build_note("No row moved.")
    cards = [elements.build_card("Rows that moved most", html.Div(moved_list, className="dl-moved-list"))]
    if len(changes.classes):
        answer = grade_class_changes(changes, analysis.dataset.row_count)["separation"]
        cards += [
            elements.build_card("Classes, the most changed first", *build_class_table(changes)),
            elements.build_card(
                "Did classes join or part?",
                html.P(answer.sentence, className="dl-sentence"),
                actions=build_grade_badge(answer.grade, answer.tone),
            ),
        ]
    return cards


TAB.register_click()


@TAB.register_renderer(point=Input(TAB.point_store_id, "data"))
def build_render_spec(view: EmbeddingView, point: int | None) -> RenderSpec:
    analysis, changes = view.analysis, view.require_result(compute_changes)
    kept_counts = changes.kept[analysis.dataset.input_row_indices]
    neighborhood = None if point is None else compute_neighborhood(view.inspector, point)
    swatches = [build_swatch(NEIGHBOR_COLORS[kind], title) for kind, (title, _) in _NEIGHBOR_TITLES.items()]
    if neighborhood and point is not None:
        cards = [_build_point_card(analysis, point, neighborhood)]
    else:
        cards = _build_overview_cards(analysis, changes)
    return RenderSpec(
        "" if neighborhood else "Click a point to see its neighbours before and after.",
        cards,
        color_by_kept_count(kept_counts, changes.k),
        f"On average, a row keeps {kept_counts.mean():.1f} of its {changes.k} nearest neighbours. Red ones keep few.",
        overlay_traces=build_neighbor_traces(view, point, neighborhood),
        marked_points=[view.build_marked_point(point)],
        caveats=[f"The counts come from {changes.estimate}."] if changes.estimate else [],
        legends=[html.Div(swatches, className="dl-key")] if neighborhood else [],
    )
