"""The Measures page: the table of all measures, and the curve and per-point values of the selected one."""

from collections.abc import Callable
from typing import Any, NamedTuple

from dash import (
    ALL,
    ClientsideFunction,
    Input,
    Output,
    State,
    callback,
    clientside_callback,
    dcc,
    html,
    no_update,
    register_page,
)

from dimlens.components.figures import diagnostics
from dimlens.components.figures.coloring import build_swatch
from dimlens.components.figures.curves import build_score_chart, get_curve_hint, get_measure_scores
from dimlens.components.figures.text import format_score_interval, format_score_value
from dimlens.components.figures.theme import get_embedding_colors
from dimlens.components.layout.page import Page, build_select
from dimlens.components.layout.shell import build_aria_label
from dimlens.components.layout.storage import open_analysis
from dimlens.components.layout.tiles import EmbeddingGrid, get_scores_by_name
from dimlens.components.server.cache import cache
from dimlens.components.server.jobs import REFRESH_ID, submit_with_progress
from dimlens.components.widgets import elements, tables
from dimlens.core.analysis import Analysis, CachedTask, NotApplicableResult
from dimlens.core.diagnostics import PairHistogram, compute_coranking_matrix, compute_shepard_histogram
from dimlens.core.errors import NO_LABELS_MESSAGE
from dimlens.core.jobs import plan_measure_jobs, plan_task_jobs
from dimlens.core.measures import MEASURES, resolve_measure_ids

register_page(__name__, path="/measures", name="Measures", title="Measures · dimlens")

PAGE = Page("measures", "What does every measure say?")
MEASURE_ID, PROGRESS_ID, TABLE_ID, RENDERED_STATE_ID, DETAILS_ID, HEATMAPS_ID, PRECISION_RECALL_ID = map(
    PAGE.get_id, ("measure", "job", "table", "listed", "about", "pairs", "trade")
)
GRID = EmbeddingGrid(PAGE, MEASURE_ID)
MEASURE_BUTTON_TYPE = PAGE.get_id("pick")
# This store and RENDERED_STATE_ID identify what is displayed, so that a refresh that changes nothing is skipped.
RENDERED_KEY_ID = PAGE.get_id("pictured")
# In pixels. The legend grows with the embedding count, and would otherwise take the height from the curves.
CURVE_HEIGHT, LEGEND_ROW_HEIGHT = 180, 16


class HeatmapSpec(NamedTuple):
    graph_name: str
    task: CachedTask[PairHistogram]
    build_figure: Callable[[PairHistogram], Any]
    description: str


HEATMAPS = {
    "Co-ranking matrix": HeatmapSpec(
        "coranking",
        compute_coranking_matrix,
        diagnostics.build_coranking_figure,
        "Pairs on the diagonal kept their rank. Below it they were pulled together, above it torn apart.",
    ),
    "Shepard diagram": HeatmapSpec(
        "shepard",
        compute_shepard_histogram,
        diagnostics.build_shepard_figure,
        "A thin rising band means that distances on the map follow those in the data.",
    ),
}


def layout(data: Any = None, measure: Any = None, **query: Any) -> Any:
    def build_body(analysis: Analysis) -> list[Any]:
        titles = {measure_id: MEASURES[measure_id].title for measure_id in resolve_measure_ids("all", True)}
        selected_id = measure if measure in list(titles) else "trustworthiness"
        table_card = elements.build_card(
            "All measures",
            html.Div(id=PROGRESS_ID, className="dl-stack"),
            html.Div(elements.build_loading_state(), id=TABLE_ID, className="dl-fill"),
            hint=f"Choose a measure to see its curve and its points. {tables.SCORE_TABLE_HINT}",
        )
        details_card = elements.build_card(
            build_select(MEASURE_ID, None, titles, selected_id, searchable=True, w=280, **build_aria_label("Measure")),
            html.Div(id=DETAILS_ID, className="dl-about"),
        )
        grid_card = elements.build_card(
            "Point by point",
            *GRID.build_layout(analysis, query),
            hint="Unless you choose a colour, points show their own value of the measure, or else their class.",
            actions=GRID.build_controls(analysis, query),
        )
        heatmap_card = elements.build_card(
            "Every pair of points",
            html.Div(id=HEATMAPS_ID, className="dl-columns"),
            actions=PAGE.build_embedding_select(analysis, query.get("map"), None, w=200, **build_aria_label("Map")),
        )
        precision_recall_card = elements.build_card(
            "Precision against recall",
            elements.build_graph(PRECISION_RECALL_ID),
            hint="Both are smoothed errors, so the best maps lie towards the lower left.",
            className="dl-curve",
        )
        return [
            html.Div(
                [
                    table_card,
                    html.Div([details_card, grid_card, heatmap_card, precision_recall_card], className="dl-stack"),
                ],
                className="dl-split",
            ),
            dcc.Store(id=RENDERED_STATE_ID),
            dcc.Store(id=RENDERED_KEY_ID),
        ]

    return PAGE.build_layout(data, build_body)


PAGE.register_point_search()
PAGE.register_embedding_select()
PAGE.register_url(
    map=Input(PAGE.embedding_select_id, "value"),
    point=Input(PAGE.point_store_id, "data"),
    measure=Input(MEASURE_ID, "value"),
    sheet=Input(GRID.pagination_id, "value"),
    **GRID.color_control.inputs,
)
# Selecting a measure clears the color choice, so that the points show that measure.
clientside_callback(
    "() => null", Output(GRID.color_control.select_id, "value"), Input(MEASURE_ID, "value"), prevent_initial_call=True
)
clientside_callback(
    ClientsideFunction("view", "selectMeasure"),
    Output(MEASURE_ID, "value"),
    Input({"type": MEASURE_BUTTON_TYPE, "measure": ALL}, "n_clicks"),
)
clientside_callback(
    ClientsideFunction("view", "markMeasure"),
    Output({"type": MEASURE_BUTTON_TYPE, "measure": ALL}, "aria-pressed"),
    Input(MEASURE_ID, "value"),
    Input({"type": MEASURE_BUTTON_TYPE, "measure": ALL}, "id"),
)


def _build_measure_button(measure_id: str) -> html.Button:
    aria_attributes: dict[str, Any] = {"aria-pressed": "false"}
    title = MEASURES[measure_id].title
    return html.Button(
        title, id={"type": MEASURE_BUTTON_TYPE, "measure": measure_id}, className="dl-pick", **aria_attributes
    )


@callback(
    Output(PROGRESS_ID, "children"),
    Output(TABLE_ID, "children"),
    Output(PRECISION_RECALL_ID, "figure"),
    Output(RENDERED_STATE_ID, "data"),
    Input(REFRESH_ID, "data"),
    State(PAGE.dataset_store_id, "data"),
    State(RENDERED_STATE_ID, "data"),
)
def update_score_table(_refresh: Any, dataset_id: str, rendered_state: Any) -> Any:
    analysis = open_analysis(dataset_id)
    scores_by_name, colors = get_scores_by_name(analysis, "all"), get_embedding_colors(analysis)
    jobs = plan_measure_jobs(analysis, "all", analysis.embeddings.get_ready_keys())
    state = [
        len(analysis.embeddings.get_ready_keys()),
        len(jobs),
        *([name, scores is not None] for name, scores in scores_by_name.items()),
    ]
    if state == rendered_state:
        return no_update
    return (
        submit_with_progress(jobs),
        tables.build_score_table(scores_by_name, colors, _build_measure_button),
        diagnostics.build_precision_recall_figure(scores_by_name, colors),
        state,
    )


@callback(
    Output(DETAILS_ID, "children"),
    Input(MEASURE_ID, "value"),
    Input(RENDERED_STATE_ID, "data"),
    State(PAGE.dataset_store_id, "data"),
)
def update_measure_details(measure_id: str, _rendered_state: Any, dataset_id: str) -> list[Any]:
    """Return the measure's definition, its warnings, and its curves or, if it has none, a table of values."""
    analysis, measure = open_analysis(dataset_id), MEASURES[measure_id]
    scores_by_name = get_scores_by_name(analysis, "all")
    summary_sentences = [f"{tables.DIRECTION_LABELS[measure.best][1]}."]
    if measure.uses_k:
        summary_sentences += {f"The value is at k = {scores.k}." for scores in scores_by_name.values() if scores}
    definition = [
        html.Summary([" ".join(summary_sentences), html.Span(" Definition")]),
        *map(elements.build_note, (measure.definition, measure.differs, measure.cite)),
    ]
    children: list[Any] = [html.P(measure.question), html.Details(definition)]
    scores, colors = get_measure_scores(measure_id, scores_by_name), get_embedding_colors(analysis)
    skip_reasons = dict.fromkeys(score.skipped for score in scores.values() if score.skipped)
    if measure.needs_labels and not analysis.label:
        skip_reasons = {NO_LABELS_MESSAGE: None}
    children += [html.Div(f"Skipped: {reason}", className="dl-sentence dl-fair") for reason in skip_reasons]
    if measure.scale_dependent:
        children.append(html.Div(tables.SCALE_WARNING, className="dl-sentence dl-fair"))
    if not any(score.curve for score in scores.values()):
        table_rows = [
            (build_swatch(colors[name], name), format_score_value(score), format_score_interval(score))
            for name, score in scores.items()
            if score.value is not None
        ]
        children.append(tables.build_table(("Map", "Value", ""), table_rows) if table_rows else None)
    else:
        chart = build_score_chart(measure_id, scores_by_name, colors)
        height = CURVE_HEIGHT + LEGEND_ROW_HEIGHT * len(scores)
        children += [
            elements.build_graph(PAGE.get_id("curve"), chart, height=height),
            elements.build_note(get_curve_hint(measure_id)),
        ]
    return children


@cache.memoize(args_to_ignore=["histogram"])
def _build_heatmap(result_key: str, title: str, histogram: PairHistogram) -> Any:
    """Return the figure of `histogram`. `result_key` identifies it in the cache."""
    return HEATMAPS[title].build_figure(histogram)


@callback(
    Output(HEATMAPS_ID, "children"),
    Output(RENDERED_KEY_ID, "data"),
    Input(PAGE.embedding_select_id, "value"),
    Input(REFRESH_ID, "data"),
    GRID.rendered_input,
    State(PAGE.dataset_store_id, "data"),
    State(RENDERED_KEY_ID, "data"),
)
def update_heatmaps(
    embedding_key: str, _refresh: Any, _grid_rendered: Any, dataset_id: str, rendered_key: str | None
) -> Any:
    if embedding_key == rendered_key:
        return no_update
    analysis = open_analysis(dataset_id)
    if not analysis.embeddings.is_ready(embedding_key):
        return elements.build_loading_state("Waiting for this map"), None
    tasks = [heatmap.task for heatmap in HEATMAPS.values()]
    if jobs := [job for task in tasks for job in plan_task_jobs(analysis, task, embedding_key=embedding_key)]:
        return submit_with_progress(jobs), None
    panels = []
    for title, (graph_name, task, _, description) in HEATMAPS.items():
        histogram: Any = analysis.get_cached_result(task, embedding_key=embedding_key)
        if isinstance(histogram, NotApplicableResult):
            panels.append(elements.build_empty_state(f"No {title.lower()}", histogram.reason))
            continue
        hint = f" {description} Warmer is denser."
        if histogram.estimate:
            hint += f" Estimate: {histogram.estimate}."
        figure = _build_heatmap(analysis.cache.build_task_key(task, embedding_key=embedding_key), title, histogram)
        plot = elements.build_graph(PAGE.get_id(graph_name), figure, height=260)
        panels.append(html.Div([elements.build_note([html.B(f"{title}."), hint]), plot], className="dl-stack"))
    return panels, embedding_key
