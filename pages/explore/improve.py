"""The Improve tab: an embedding before and after refinement, and how its audit findings changed."""

from typing import Any

import dash_mantine_components as dmc
from dash import Input, Output, State, callback, ctx, dcc, html

from dimlens.components.figures import scatter
from dimlens.components.figures.audits import build_audit_layers
from dimlens.components.figures.text import format_score_value
from dimlens.components.layout.color_control import ColorControl, build_column_coloring
from dimlens.components.layout.page import get_scatter_rows
from dimlens.components.layout.shell import build_store_setter
from dimlens.components.layout.storage import load_task_request, open_analysis, save_task_requests
from dimlens.components.server.jobs import REFRESH_ID, submit_with_progress, trigger_refresh
from dimlens.components.widgets import elements
from dimlens.components.widgets.verdict import build_finding_line
from dimlens.core.analysis import Analysis, EmbeddingSpec, NotApplicableResult
from dimlens.core.audit import Audit, Finding
from dimlens.core.diagnostics import AFTER, BEFORE
from dimlens.core.jobs import edit_and_reschedule, plan_task_jobs
from dimlens.core.measures import MEASURES
from dimlens.core.tuning import IMPROVEMENT_MEASURES, GroupChange, Improvement, add_refined_embedding, refine_embedding
from dimlens.core.utils.arrays import Array
from dimlens.pages.explore.tab import Tab

TAB = Tab("improve", "Can this map be mended?")
RUN_ID, STORE_REQUEST_ID, PLOTS_ID, FINDINGS_ID = map(TAB.get_id, ("run", "keep", "maps", "findings"))
COLOR_CONTROL = ColorControl(TAB)
_MAX_LISTED_FINDINGS = 20
# In pixels, in a window of 1280 x 720.
_PLOT_SIZE = (290, 240)
_UNSETTLED_HINT = "No longer found, but the groups still share an island, or the pieces still lie on several."


def build_body(analysis: Analysis, query: dict[str, Any]) -> list[Any]:
    controls = [
        TAB.build_embedding_select(analysis, query.get("map")),
        COLOR_CONTROL.build_layout(analysis, query),
        dmc.Button("Improve my map", id=RUN_ID, size="xs"),
        elements.build_note(
            "Starts from this map, and moves points towards their true neighbours and distances. Groups stay about "
            "where they are. The original is not changed."
        ),
    ]
    center = elements.build_card("Before and after", html.Div(id=PLOTS_ID, className="dl-fill dl-scroll dl-improved"))
    return [
        elements.build_three_columns(controls, center, html.Div(id=FINDINGS_ID, className="dl-panels")),
        dcc.Store(id=STORE_REQUEST_ID),
    ]


TAB.register_embedding_select()
TAB.register_url(map=Input(TAB.embedding_select_id, "value"), **COLOR_CONTROL.inputs)


@callback(Input(STORE_REQUEST_ID, "data"), State(TAB.dataset_store_id, "data"), prevent_initial_call=True)
def _store_refined_embedding(embedding_key: str | None, dataset_id: str) -> None:
    if not embedding_key:
        return
    improvement = open_analysis(dataset_id).get_cached_result(refine_embedding, embedding_key=embedding_key)
    if isinstance(improvement, Improvement):
        edit_and_reschedule(dataset_id, lambda analysis: add_refined_embedding(analysis, embedding_key, improvement))
        trigger_refresh()


def _build_comparison(
    analysis: Analysis, embedding_key: str, improvement: Improvement, color: str | None, isolated_class: str | None
) -> list[Any]:
    """Return the summary, the plots before and after refinement with their scores, and the legend."""
    coloring, color_hint = build_column_coloring(analysis, color)
    rows, coloring = get_scatter_rows(analysis), coloring.isolate_class(isolated_class)

    def build_stage_tile(caption: Any, stage: str, points: Array, audit: Audit) -> html.Figure:
        layers = build_audit_layers(points, audit, None, coloring, plot_size=_PLOT_SIZE)
        figure = scatter.build_scatter(
            scatter.to_plot_coordinates(points),
            rows,
            coloring,
            overlay_traces=layers.overlay_traces,
            annotations=layers.annotations,
            marker_scale=0.7,
        )
        scores = [
            html.Div(
                [
                    html.Small(MEASURES[measure_id].title),
                    html.B(format_score_value(improvement.report[stage][measure_id])),
                ]
            )
            for measure_id in IMPROVEMENT_MEASURES
        ]
        return elements.build_tile(caption, figure, *scores, layers.legend)

    is_stored = EmbeddingSpec.for_refinement(embedding_key).key in analysis.entries
    store_button = html.Button(
        "Kept" if is_stored else "Keep",
        disabled=is_stored,
        className="shell-button",
        **build_store_setter(STORE_REQUEST_ID, embedding_key),
    )
    tiles = [
        build_stage_tile("Before", BEFORE, analysis.embeddings.get_points(embedding_key), improvement.before),
        build_stage_tile([html.Span("After"), store_button], AFTER, improvement.points, improvement.after),
    ]
    hints = [
        color_hint,
        "Higher scores are better. Keep adds the new map to every page.",
        *rows.describe_omissions(improvement.points),
    ]
    return [
        html.Div(improvement.summary, className="dl-advice"),
        html.Div(tiles, className="dl-thumbs"),
        COLOR_CONTROL.build_legend(coloring),
        elements.build_note(" ".join([*hints, *improvement.projection.notes])),
    ]


def _build_group_changes_card(title: str, changes: list[GroupChange]) -> Any:
    """Return a card with the sentence of each of `changes`, or None if there is none."""
    lines = [html.P(change.sentence, className="dl-sentence") for change in changes[:_MAX_LISTED_FINDINGS]]
    hint = f"Lists {len(lines)} of {len(changes):,}." if len(changes) > len(lines) else None
    return elements.build_card(html.Span(title, className="dl-fair"), *lines, hint=hint) if lines else None


def _build_findings_card(title: str, findings: list[Finding], audit: Audit, hint: str) -> Any:
    """Return a card that lists `findings`, each numbered by its index in `audit.findings`."""
    numbered_findings = [
        (index, finding) for index, finding in enumerate(audit.findings) if any(finding is other for other in findings)
    ]
    lines = [
        html.Div(build_finding_line(index, finding), className="dl-finding")
        for index, finding in numbered_findings[:_MAX_LISTED_FINDINGS]
    ]
    limit_hint = f" Lists the worst {_MAX_LISTED_FINDINGS}." if len(findings) > _MAX_LISTED_FINDINGS else ""
    if not lines:
        return elements.build_card(title, elements.build_note("None."))
    return elements.build_card(title, html.Div(lines, className="dl-stack"), hint=hint + limit_hint)


@callback(
    Output(PLOTS_ID, "children"),
    Output(FINDINGS_ID, "children"),
    Output(RUN_ID, "disabled"),
    Input(TAB.embedding_select_id, "value"),
    Input(RUN_ID, "n_clicks"),
    *COLOR_CONTROL.inputs.values(),
    Input(REFRESH_ID, "data"),
    State(TAB.dataset_store_id, "data"),
)
def _update_results(
    embedding_key: str,
    clicks: int | None,
    color: str | None,
    isolated_class: str | None,
    _refresh: Any,
    dataset_id: str,
) -> tuple[Any, Any, bool]:
    """Return the plots, the finding cards, and whether the run button is disabled."""
    if clicks and RUN_ID in ctx.triggered_prop_ids.values():
        save_task_requests(dataset_id, improve=embedding_key)
    analysis = open_analysis(dataset_id)
    placeholder = elements.build_card(
        "Findings", elements.build_note("Those that went away, and any that are new, are listed here.")
    )
    if not analysis.embeddings.is_ready(embedding_key):
        return elements.build_loading_state("Waiting for this map"), placeholder, True
    improvement = analysis.get_cached_result(refine_embedding, embedding_key=embedding_key)
    if isinstance(improvement, NotApplicableResult):
        return elements.build_empty_state("Not for this map", improvement.reason), placeholder, True
    if improvement is None and load_task_request(dataset_id, "improve") == embedding_key:
        return (
            submit_with_progress(plan_task_jobs(analysis, refine_embedding, embedding_key=embedding_key)),
            placeholder,
            True,
        )
    if improvement is None:
        prompt = elements.build_empty_state("Not improved yet", "Press Improve my map. It carries on if you leave.")
        return prompt, placeholder, False
    cards = [
        _build_group_changes_card("Fused by the new map", improvement.fused),
        _build_group_changes_card("Torn by the new map", improvement.torn),
        _build_findings_card(
            "New findings", improvement.new, improvement.after, "The new map misleads here, and the original did not."
        ),
        _build_findings_card(
            "Went away", improvement.gone, improvement.before, "The audit finds these in the original alone."
        ),
        _build_findings_card("Unsettled", improvement.unsettled, improvement.before, _UNSETTLED_HINT)
        if improvement.unsettled
        else None,
        _build_findings_card("Still there", improvement.remaining, improvement.after, "As they are in the new map."),
    ]
    return _build_comparison(analysis, embedding_key, improvement, color, isolated_class), cards, True
