"""The Compare page: the verdict, a grid of all embeddings, and their score curves and table."""

from typing import Any

from dash import Input, Output, State, callback, ctx, dcc, html, no_update, register_page

from dimlens.components.figures.coloring import build_swatch
from dimlens.components.figures.curves import CURVE_HINTS, build_score_chart
from dimlens.components.figures.theme import get_embedding_colors
from dimlens.components.layout.page import Page, build_page_url
from dimlens.components.layout.shell import build_store_setter
from dimlens.components.layout.storage import open_analysis, save_task_requests
from dimlens.components.layout.tiles import EmbeddingGrid
from dimlens.components.server import downloads
from dimlens.components.server.jobs import REFRESH_ID, submit_with_progress
from dimlens.components.widgets import elements, tables
from dimlens.components.widgets.changes import build_change_sections
from dimlens.components.widgets.verdict import build_caption_section, build_caution_lines, build_verdict_sections
from dimlens.core.analysis import Analysis
from dimlens.core.jobs import plan_audit_jobs, plan_measure_jobs, plan_permutation_test_jobs
from dimlens.core.verdict import (
    build_verdict,
    get_cached_permutation_tests,
    get_default_embedding_key,
    get_required_measures,
)

register_page(__name__, path="/compare", name="Compare", title="Compare · dimlens")

PAGE = Page("compare", "Which map is best, and for what?")
# RENDERED_STATE_ID stores the score count of each embedding in the table, to skip updates that change nothing.
TABLE_ID, NOTES_ID, RENDERED_STATE_ID = map(PAGE.get_id, ("table", "notes", "listed"))
VERDICT_ID, TEST_REQUEST_ID = "verdict", "verdict-asked"
GRID = EmbeddingGrid(PAGE)
CURVE_TITLES = {
    "auc_rnx": "Neighbourhoods kept",
    "path_edit": "Order along paths",
    "path_rnx": "Neighbourhoods along paths",
}


def layout(data: Any = None, **query: Any) -> Any:
    def build_body(analysis: Analysis) -> list[Any]:
        grid_card = elements.build_card(
            "Maps",
            *GRID.build_layout(analysis, query),
            hint="Hover, click or lasso points to find them in every map. Double-click to drop the lasso.",
            actions=GRID.build_controls(analysis, query),
        )
        curve_cards = [
            elements.build_card(
                title, elements.build_graph(PAGE.get_id(measure_id)), hint=CURVE_HINTS[measure_id], className="dl-curve"
            )
            for measure_id, title in CURVE_TITLES.items()
        ]
        score_card = elements.build_card(
            "Scores", html.Div(elements.build_loading_state(), id=TABLE_ID), hint=tables.SCORE_TABLE_HINT
        )
        score_sections = [
            html.Div(curve_cards, className="dl-columns"),
            score_card,
            html.Div(id=NOTES_ID, className="dl-stack"),
        ]
        return [_build_verdict_card(analysis), grid_card, *score_sections, dcc.Store(id=RENDERED_STATE_ID)]

    return PAGE.build_layout(data, build_body)


PAGE.register_point_search()
PAGE.register_url(
    map=Input(GRID.clicked_store_id, "data"),
    point=Input(PAGE.point_store_id, "data"),
    sheet=Input(GRID.pagination_id, "value"),
    **GRID.color_control.inputs,
)


def _build_verdict_card(analysis: Analysis) -> Any:
    body = html.Div(elements.build_loading_state("Waiting for the first scores"), id=VERDICT_ID)
    return elements.build_card(
        "Verdict", body, dcc.Store(id=TEST_REQUEST_ID), actions=downloads.build_download_menu(analysis)
    )


def _build_audit_footer(analysis: Analysis) -> Any:
    """Submit the missing audits and return their progress, or else a link to the Audit tab."""
    keys, default_key = list(filter(analysis.embeddings.is_plottable, analysis.embeddings.get_ready_keys())), None
    if keys and not analysis.embeddings.is_plottable(get_default_embedding_key(analysis)):
        default_key = keys[0]
    url = build_page_url("/explore", analysis, tab="audit", map=default_key)
    return submit_with_progress(plan_audit_jobs(analysis, keys)) or dcc.Link(
        "See them on the map", href=url, className="dl-pick"
    )


def _build_changes_footer(analysis: Analysis) -> Any:
    """Submit the missing comparisons and return their progress, or else a link to the Changes tab."""
    keys = [key for key in analysis.embeddings.get_ready_keys() if not analysis.embeddings.is_plottable(key)]
    url = build_page_url("/explore", analysis, tab="changes", map=next(iter(keys), None))
    link = dcc.Link("See the rows and classes that changed most", href=url, className="dl-pick")
    return submit_with_progress(plan_audit_jobs(analysis, keys)) or link


def _build_permutation_test_footer(analysis: Analysis) -> Any:
    """Submit the due permutation tests and return their progress, or else a button if any is missing."""
    if jobs := plan_permutation_test_jobs(analysis):
        return submit_with_progress(jobs)
    if len(get_cached_permutation_tests(analysis)) < len(analysis.embeddings.get_ready_keys()):
        setter = build_store_setter(TEST_REQUEST_ID, True)
        return html.Button("Compare with shuffled columns", className="dl-text-button", **setter)
    return None


@callback(
    Output(VERDICT_ID, "children"),
    Input(REFRESH_ID, "data"),
    Input(TEST_REQUEST_ID, "data"),
    State(PAGE.dataset_store_id, "data"),
)
def update_verdict(_refresh: Any, is_test_requested: bool | None, dataset_id: str) -> Any:
    if is_test_requested and ctx.triggered_id == TEST_REQUEST_ID:
        save_task_requests(dataset_id, structure=True)
    analysis = open_analysis(dataset_id)
    verdict, colors = build_verdict(analysis), get_embedding_colors(analysis)
    if not (verdict.answers or verdict.changes):
        return elements.build_loading_state("Waiting for the first scores")
    footers = {
        "islands": _build_audit_footer(analysis),
        "paths": dcc.Link("Trace a trajectory", href=build_page_url("/paths", analysis), className="dl-pick"),
        "structure": _build_permutation_test_footer(analysis),
    }
    return [
        *build_caution_lines(analysis),
        *build_change_sections(verdict, colors, footer=_build_changes_footer(analysis)),
        *build_verdict_sections(verdict, colors, footers=footers),
        build_caption_section(analysis, verdict),
    ]


def _build_notes_card(analysis: Analysis) -> Any:
    """Return the card of scoring notes, or None. A note has swatches unless it applies to every embedding."""
    colors, report = get_embedding_colors(analysis), analysis.get_report()
    names_by_note: dict[str, list[str]] = {}
    for name, scores in report.items():
        for note in scores.notes:
            names_by_note.setdefault(note, []).append(name)
    items = [
        html.Li([*(build_swatch(colors[name], name) for name in names if len(names) < len(report)), note])
        for note, names in names_by_note.items()
    ]
    return elements.build_card("Notes on the maps", html.Ul(items, className="dl-notes")) if items else None


@callback(
    *(Output(PAGE.get_id(measure_id), "figure") for measure_id in CURVE_TITLES),
    Output(TABLE_ID, "children"),
    Output(NOTES_ID, "children"),
    Output(RENDERED_STATE_ID, "data"),
    Input(REFRESH_ID, "data"),
    GRID.rendered_input,
    State(PAGE.dataset_store_id, "data"),
    State(RENDERED_STATE_ID, "data"),
)
def update_scores(_refresh: Any, _grid_rendered: Any, dataset_id: str, rendered_state: Any) -> Any:
    analysis = open_analysis(dataset_id)
    measures, colors = get_required_measures(analysis), get_embedding_colors(analysis)
    scores_by_name = {name: analysis.get_scores(key, measures) for key, name in analysis.embeddings.names.items()}
    state = [[name, len(scores or ())] for name, scores in scores_by_name.items()]
    if state == rendered_state:
        return no_update
    charts = [build_score_chart(measure_id, scores_by_name, colors) for measure_id in CURVE_TITLES]
    scored_keys = [key for key in analysis.embeddings.get_ready_keys() if analysis.get_scores(key)]
    jobs = plan_measure_jobs(analysis, "default", scored_keys)
    table = [tables.build_score_table(scores_by_name, colors), submit_with_progress(jobs)]
    return *charts, table, _build_notes_card(analysis), state
