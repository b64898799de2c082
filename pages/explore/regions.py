"""The Regions tab: the scores of a lasso selection or a class, and the gap test between two such regions."""

from contextlib import suppress
from typing import Any

import numpy as np
from dash import ClientsideFunction, Input, Output, State, callback, clientside_callback, dcc, html, no_update

from dimlens.components.figures import scatter, theme
from dimlens.components.figures.coloring import Coloring, build_swatch, color_by_selection
from dimlens.components.figures.scatter import MAX_SVG_POINT_COUNT, build_svg_scatter
from dimlens.components.figures.text import format_number, format_score_value
from dimlens.components.layout.differences import build_differences_card
from dimlens.components.layout.embedding_page import EmbeddingView, RenderSpec
from dimlens.components.layout.page import (
    MAX_LISTED_CLASSES,
    build_class_select,
    build_segmented_control,
    get_class_coloring,
    get_scatter_rows,
)
from dimlens.components.layout.shell import build_store_setter
from dimlens.components.layout.storage import open_analysis
from dimlens.components.server.downloads import build_file_name
from dimlens.components.server.jobs import submit_with_progress
from dimlens.components.widgets import elements, tables
from dimlens.components.widgets.elements import build_tile
from dimlens.components.widgets.separation import build_separation_details
from dimlens.components.widgets.verdict import build_grade_badge
from dimlens.core.analysis import Analysis, NotApplicableResult
from dimlens.core.audit import check_selections
from dimlens.core.dataset import encode_labels
from dimlens.core.diagnostics import (
    CLASS_MEASURES,
    compute_class_scores,
    compute_gap,
    compute_group_differences,
    compute_region_scores,
    find_points_in_polygon,
    get_plot_points,
)
from dimlens.core.errors import InputError
from dimlens.core.exports import add_byte_order_mark, format_selection_csv
from dimlens.core.inputs import find_row_texts
from dimlens.core.jobs import plan_task_jobs
from dimlens.core.measures import MEASURES
from dimlens.core.score import Score
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.formatting import format_count, format_percent, truncate_names_uniquely
from dimlens.pages.explore.tab import EmbeddingTab

TAB = EmbeddingTab("regions", "How good is a region, and is this gap real?")
LASSO_TARGET_ID, LASSO_ID, SAVE_ID, DOWNLOAD_ID = map(TAB.get_id, ("target", "lasso", "save", "file"))
# LASSO_ID stores each drawn polygon, and VALID_LASSO_ID the last one that contains a point, as [region, selection].
VALID_LASSO_ID, LASSO_ERROR_ID = map(TAB.get_id, ("valid-lasso", "lasso-error"))
# Each store holds a selection: "class:NAME", or "lasso:EMBEDDING_KEY:x,y,x,y..." in plot coordinates.
REGION_STORE_IDS = {"A": TAB.get_id("a"), "B": TAB.get_id("b")}
REGION_COLORS = dict(zip(REGION_STORE_IDS, theme.CLASS_COLORS, strict=False))
_MAX_CLASS_NAME_LENGTH, _MAX_EMBEDDING_NAME_LENGTH = 40, 22
# For each region, in the thumbnail of another embedding.
_MAX_THUMBNAIL_MARKER_COUNT = 200
_EMPTY_REGION_HINT = "Its class is not in this label, or its map has changed. Draw it again, or pick a class."
_SECOND_REGION_HINT = "Choose a second region, B, to ask if the gap between the two is real, and what sets them apart."


def build_body(analysis: Analysis, query: dict[str, Any]) -> list[Any]:
    class_selects = [
        build_class_select(f"{store_id}-class", f"Class as {region}", analysis, prefix="class:")
        for region, store_id in REGION_STORE_IDS.items()
    ]
    buttons = [
        html.Button("Clear", id=TAB.get_id("clear"), className="shell-button"),
        html.Button("Selection as CSV", id=SAVE_ID, className="shell-button"),
    ]
    controls = [
        build_segmented_control(LASSO_TARGET_ID, "The lasso draws", {"A": "Region A", "B": "Region B"}, None),
        html.Div(id=LASSO_ERROR_ID, role="alert", className="dl-hint dl-fair"),
        *class_selects,
        html.Div(buttons, className="dl-actions"),
        html.Div(elements.build_note(_SECOND_REGION_HINT), id=TAB.get_id("second")),
    ]
    stores = [dcc.Store(id=store_id, data=query.get(region.lower())) for region, store_id in REGION_STORE_IDS.items()]
    columns = TAB.build_three_columns(analysis, query, *controls, kind="lasso")
    return [*columns, *stores, dcc.Store(id=LASSO_ID), dcc.Store(id=VALID_LASSO_ID), dcc.Download(id=DOWNLOAD_ID)]


def _find_selected_rows(analysis: Analysis, selection: Any) -> Array:
    """Return the row indices of `selection`: none if it is malformed, or names an unknown class or embedding."""
    kind, _, argument = str(selection).partition(":")
    if kind == "class":
        codes, class_names = encode_labels(analysis.labels, analysis.dataset.row_count)
        return np.flatnonzero(codes == class_names.index(argument)) if argument in class_names else np.arange(0)
    embedding_key, _, polygon_text = argument.partition(":")
    with suppress(ValueError):
        points = scatter.to_plot_coordinates(get_plot_points(analysis, embedding_key))
        return find_points_in_polygon(points, np.array(polygon_text.split(","), float).reshape(-1, 2))
    return np.arange(0)


def _find_region_rows(analysis: Analysis, selection_a: Any, selection_b: Any) -> dict[str, Array]:
    """Return the row indices of each non-empty region, by its name ("A" or "B")."""
    selections = zip(REGION_STORE_IDS, (selection_a, selection_b), strict=True)
    rows_by_region = {region: _find_selected_rows(analysis, selection) for region, selection in selections if selection}
    return {region: rows for region, rows in rows_by_region.items() if len(rows)}


def _build_gap_card(view: EmbeddingView, first_rows: Array, second_rows: Array) -> Any:
    """Return the gap test's result for two arrays of row indices, or submit it and return its progress."""
    analysis, title = view.analysis, "Is this gap real?"
    try:
        check_selections(first_rows, second_rows)
    except InputError as error:
        return elements.build_card(title, elements.build_note(str(error)))
    arguments = {"embedding_key": view.embedding_key, "first": first_rows, "second": second_rows}
    if (gap := analysis.get_cached_result(compute_gap, **arguments)) is None:
        return elements.build_card(title, submit_with_progress(plan_task_jobs(analysis, compute_gap, **arguments)))
    if isinstance(gap, NotApplicableResult):
        return elements.build_card(title, elements.build_note(gap.reason))
    estimate_note = elements.build_note(f"From {gap.estimate}.") if gap.estimate else None
    sentence = html.P(gap.sentence, className="dl-sentence")
    details = build_separation_details(gap.separation, gap.evidence, TAB.get_id("evidence"))
    return elements.build_card(title, sentence, *details, estimate_note, actions=build_grade_badge(gap.grade, gap.tone))


def _build_region_cards(view: EmbeddingView, rows_by_region: dict[str, Array], highlight: Coloring) -> list[Any]:
    """Return the regions' score table, and their thumbnails in the other embeddings. Submit any missing scores."""
    analysis, embeddings = view.analysis, view.analysis.embeddings
    ready_keys = embeddings.get_ready_keys()
    scores_by_region: dict[str, Any] = {}
    jobs = []
    for region, rows in rows_by_region.items():
        result = analysis.get_cached_result(compute_region_scores, rows=rows, embedding_keys=ready_keys)
        if isinstance(result, dict):
            scores_by_region[region] = result
        jobs += plan_task_jobs(analysis, compute_region_scores, rows=rows, embedding_keys=ready_keys)

    def format_region_score(embedding_key: str, region: str, measure_id: str) -> str:
        is_scored = region in scores_by_region
        return format_score_value(scores_by_region[region][embedding_key][measure_id] if is_scored else Score())

    displayed_scores = [scores[view.embedding_key] for scores in scores_by_region.values()]
    table_rows = [
        [
            html.Span(MEASURES[measure_id].title, title=MEASURES[measure_id].question),
            *(format_region_score(view.embedding_key, region, measure_id) for region in rows_by_region),
            format_score_value(view.get_score(measure_id)),
        ]
        for measure_id in (displayed_scores[0] if displayed_scores else ())
    ]
    header = ["", *(build_swatch(REGION_COLORS[region], region) for region in rows_by_region), "Whole"]
    estimates = [f"≈ rests on {scores['r_nx'].estimate}." for scores in displayed_scores if scores["r_nx"].estimate]
    hint = " ".join(estimates) or "Exact: each selected point against all the data."
    table = tables.build_table(header, table_rows) if table_rows else None
    cards = [elements.build_card("Scores", table, submit_with_progress(jobs), hint=hint, className="dl-tight")]

    short_names = truncate_names_uniquely(embeddings.names.values(), _MAX_EMBEDDING_NAME_LENGTH)
    tiles = []
    for key in ready_keys:
        if key != view.embedding_key and embeddings.is_plottable(key):
            figure = _build_thumbnail(analysis, key, rows_by_region, highlight)
            values = " · ".join(f"{region} {format_region_score(key, region, 'r_nx')}" for region in rows_by_region)
            tiles.append(build_tile(short_names[embeddings.names[key]], figure, html.Small(values)))
    if tiles:
        hint = "The same points, with their R_NX there."
        cards.append(elements.build_card("In the other maps", html.Div(tiles, className="dl-thumbs"), hint=hint))
    return cards


def _build_thumbnail(
    analysis: Analysis, embedding_key: str, rows_by_region: dict[str, Array], highlight: Coloring
) -> Any:
    points = analysis.embeddings.get_points(embedding_key)
    # Each region has its own trace, because the sample of a large embedding could miss a small region.
    region_traces = [
        scatter.build_marker_trace(
            scatter.to_plot_coordinates(points),
            rows[scatter.sample_indices(len(rows), _MAX_THUMBNAIL_MARKER_COUNT)],
            {"color": REGION_COLORS[region], "size": 3},
            hoverinfo="skip",
        )
        for region, rows in rows_by_region.items()
    ]
    scatter_rows = get_scatter_rows(analysis, MAX_SVG_POINT_COUNT // 2)
    return build_svg_scatter(points, scatter_rows, highlight, marker_scale=0.35, overlay_traces=region_traces)


def _build_class_card(view: EmbeddingView) -> Any:
    """Return the table of per-class scores, worst first, in which a click selects a class as region A."""
    analysis = view.analysis
    if analysis.label is None:
        return elements.build_card(
            None, elements.build_empty_state("Draw round a region", "Its scores appear here, against the whole map's.")
        )
    if (
        analysis.find_missing_measures(view.embedding_key, CLASS_MEASURES)
        or (scores := analysis.get_scores(view.embedding_key, CLASS_MEASURES)) is None
    ):
        return elements.build_card(None, elements.build_loading_state("Waiting for this map's scores"))
    table = compute_class_scores(analysis.labels, scores)
    short_names = truncate_names_uniquely(table.index[:MAX_LISTED_CLASSES], _MAX_CLASS_NAME_LENGTH)
    table_rows = [
        [
            html.Button(
                short_names[name],
                title=name,
                className="dl-pick",
                **build_store_setter(REGION_STORE_IDS["A"], f"class:{name}"),
            ),
            f"{size:,}",
            *(format_number(value) for value in (r_nx, trustworthiness)),
            "–"
            if np.isnan(embedding_purity + data_purity)
            else " / ".join(map(format_percent, (embedding_purity, data_purity))),
        ]
        for name, size, r_nx, trustworthiness, _, embedding_purity, data_purity in table.head(
            MAX_LISTED_CLASSES
        ).itertuples()
    ]
    hint = "Worst first. Own class: the share of a point's neighbours that have its class, on the map / in the data."
    if any(score.estimate for score in scores.values()):
        hint += " From sampled points; pick a class for its exact scores."
    if len(table) > len(table_rows):
        hint += f" Lists {len(table_rows)} of {len(table):,}."
    header = ["Class", "Points", "R_NX", html.Span("Trust.", title="Trustworthiness"), "Own class"]
    return elements.build_card("Classes", tables.build_table(header, table_rows), hint=hint, className="dl-tight")


def _get_keyword_names(analysis: Analysis, first_rows: Array, second_rows: Array) -> tuple[str | None, ...]:
    """Return the names that the comparison of two groups gave them, which are None until it is computed."""
    result = analysis.get_cached_result(compute_group_differences, first=first_rows, second=second_rows)
    return (None, None) if result is None or isinstance(result, NotApplicableResult) else result.names


@TAB.register_renderer(a=Input(REGION_STORE_IDS["A"], "data"), b=Input(REGION_STORE_IDS["B"], "data"))
def build_render_spec(view: EmbeddingView, a: Any, b: Any) -> RenderSpec:
    rows_by_region = _find_region_rows(view.analysis, a, b)
    control_properties = {
        SAVE_ID: {"disabled": not rows_by_region},
        TAB.get_id("second"): {"hidden": "B" in rows_by_region},
    }
    warnings = [
        elements.build_card(f"Region {region} is empty", hint=_EMPTY_REGION_HINT)
        for region, selection in zip(REGION_STORE_IDS, (a, b), strict=True)
        if selection and region not in rows_by_region
    ]
    if not rows_by_region:
        hint = "Draw round some points, or pick a class."
        panels = [*warnings, _build_class_card(view)]
        return RenderSpec(
            hint, panels, get_class_coloring(view.analysis), drag_mode="lasso", control_properties=control_properties
        )
    highlight, cards = (
        color_by_selection([rows_by_region.get(region, np.arange(0)) for region in REGION_STORE_IDS], len(view.xy)),
        [],
    )
    if len(rows_by_region) == 2:
        first_rows, second_rows = rows_by_region.values()
        cards = [
            _build_gap_card(view, first_rows, second_rows),
            build_differences_card(view.analysis, first_rows, second_rows, ("A", "B")),
        ]
    elif find_row_texts(view.analysis.dataset) is not None:
        ((region, first_rows),) = rows_by_region.items()
        second_rows, colors = np.delete(np.arange(len(view.xy)), first_rows), (REGION_COLORS[region], theme.MUTED_COLOR)
        cards = [build_differences_card(view.analysis, first_rows, second_rows, (region, "all other points"), colors)]
    keyword_names = _get_keyword_names(view.analysis, first_rows, second_rows) if cards else (None,)
    swatches = [
        build_swatch(
            REGION_COLORS[region], f"{region}: {format_count(len(rows), 'point')}{f' ({name})' if name else ''}"
        )
        for (region, rows), name in zip(rows_by_region.items(), keyword_names, strict=False)
    ]
    return RenderSpec(
        "Draw again to change the region. Choose another map to follow the same points there.",
        warnings + cards + _build_region_cards(view, rows_by_region, highlight),
        highlight,
        drag_mode="lasso",
        legends=[html.Div(swatches, className="dl-key")],
        control_properties=control_properties,
    )


@callback(
    Output(VALID_LASSO_ID, "data"),
    Output(LASSO_ERROR_ID, "children"),
    Input(LASSO_ID, "data"),
    State(LASSO_TARGET_ID, "value"),
    State(TAB.embedding_select_id, "value"),
    State(TAB.dataset_store_id, "data"),
    prevent_initial_call=True,
)
def _validate_lasso(
    polygon_text: str | None, region: str, embedding_key: str, dataset_id: str
) -> tuple[Any, str | None]:
    """Return the lasso if it contains a row, or else an error. The browser cannot tell: it may hold only a sample."""
    if not polygon_text:
        return no_update, None
    selection = f"lasso:{embedding_key}:{polygon_text}"
    if not len(_find_selected_rows(open_analysis(dataset_id), selection)):
        return no_update, f"The lasso contains no points, so region {region} is unchanged."
    return [region, selection], None


clientside_callback(
    "() => null",
    Output(LASSO_ERROR_ID, "children", allow_duplicate=True),
    *(Input(store_id, "data") for store_id in REGION_STORE_IDS.values()),
    prevent_initial_call=True,
)
clientside_callback(
    ClientsideFunction("answers", "syncSelections"),
    *(Output(store_id, "data") for store_id in REGION_STORE_IDS.values()),
    *(Output(f"{store_id}-class", "value") for store_id in REGION_STORE_IDS.values()),
    *(Input(store_id, "data") for store_id in REGION_STORE_IDS.values()),
    *(Input(f"{store_id}-class", "value") for store_id in REGION_STORE_IDS.values()),
    Input(VALID_LASSO_ID, "data"),
    Input(TAB.get_id("clear"), "n_clicks"),
)


@callback(
    Output(DOWNLOAD_ID, "data"),
    Input(SAVE_ID, "n_clicks"),
    *(State(store_id, "data") for store_id in REGION_STORE_IDS.values()),
    State(TAB.dataset_store_id, "data"),
    prevent_initial_call=True,
)
def _download_selection(clicks: int | None, selection_a: Any, selection_b: Any, dataset_id: str) -> Any:
    analysis = open_analysis(dataset_id)
    if not (clicks and (rows_by_region := _find_region_rows(analysis, selection_a, selection_b))):
        return no_update
    text = add_byte_order_mark(format_selection_csv(analysis, rows_by_region))
    return {"content": text, "filename": build_file_name(analysis, "selection.csv"), "type": "text/csv"}
