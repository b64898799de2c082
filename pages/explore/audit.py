"""The Audit tab: an embedding's clusters (islands) and findings, with the evidence for the selected one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from dash import Input, Output, State, callback, dcc, html, no_update

from dimlens.components.figures import theme
from dimlens.components.figures.audits import build_audit_layers
from dimlens.components.figures.coloring import build_scrolling_legend, build_swatch, get_class_color
from dimlens.components.layout.differences import build_differences_card
from dimlens.components.layout.embedding_page import EmbeddingView, RenderSpec, ResultPendingError
from dimlens.components.layout.page import get_class_coloring, parse_index
from dimlens.components.layout.records import build_row_previews
from dimlens.components.layout.shell import build_store_setter
from dimlens.components.layout.storage import open_analysis
from dimlens.components.widgets import elements
from dimlens.components.widgets.separation import build_separation_badge, build_separation_details
from dimlens.components.widgets.verdict import build_finding_line, build_grade_badge
from dimlens.core.analysis import Analysis
from dimlens.core.audit import Audit, Finding, IslandLink
from dimlens.core.diagnostics import compute_audit, describe_dubious_points, get_island_statuses
from dimlens.core.jobs import plan_audit_jobs
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.formatting import format_count, format_list, truncate_end
from dimlens.core.verdict import QUESTIONS, Answer, build_verdict
from dimlens.pages.explore.tab import EmbeddingTab

TAB = EmbeddingTab("audit", "Which islands and gaps are real?")
# Stores "EMBEDDING_KEY:KIND:INDEX", with a zero-based index into the audit's items of that kind.
SELECTION_ID = TAB.get_id("chosen")
FINDING, ISLAND, LINK, NESTED_GROUP = "finding", "island", "link", "nested"
OUTLIER, BATCH_SPLIT, BATCH_MIXING = "outlier", "batch-split", "batch-mixing"
# The label and tone of the badge for each island status, in the order in which islands are listed.
_ISLAND_BADGES = {
    "continuous": ("Not separate", "fair"),
    "unknown": ("Cannot tell", "none"),
    "thinning": ("Thins out", "none"),
    "touching": ("Touching", "contact"),
    "separate": ("Separate", "good"),
}
_MAX_LISTED_ITEMS = 100
_MAX_LISTED_OUTLIERS = 10


@dataclass(frozen=True)
class _Selection:
    """The inspector's cards for a selected item, and what the plot highlights. `row_groups` has row index arrays."""

    cards: Sequence[Any]
    row_groups: Sequence[Array] = ()
    group_names: Sequence[str] = ()
    finding: Finding | None = None
    links: Sequence[IslandLink] = ()


def build_body(analysis: Analysis, query: dict[str, Any]) -> list[Any]:
    summary = html.Div(id=TAB.get_id("about"), className="dl-stack")
    return [*TAB.build_three_columns(analysis, query, summary), dcc.Store(id=SELECTION_ID, data=query.get("show"))]


def _build_summary(view: EmbeddingView, audit: Audit, resolution: int | None) -> list[Any]:
    """Return the notes on the whole embedding: its resolution, its dubious points, and any sampling."""
    resolution_text = "None: the map keeps half of no neighbourhood, but by luck."
    if resolution == 1:
        resolution_text = "The finest: even the very nearest point is right at least half of the time."
    elif resolution:
        resolution_text = (
            f"Half of a point's {resolution:,} nearest are right. The ring holds so many; read no finer detail."
        )
    texts_by_title = {
        "Resolution": resolution_text if view.analysis.get_scores(view.embedding_key) else None,
        "Dubious points": describe_dubious_points(audit),
        "Large data": audit.estimate and f"The audit rests on {audit.estimate}.",
    }
    return [html.Div([html.H3(title), elements.build_note(text)]) for title, text in texts_by_title.items() if text]


def _build_selection_button(view: EmbeddingView, kind: str, index: int, children: Any) -> html.Button:
    return html.Button(
        children,
        className=f"dl-choice dl-{kind}",
        **build_store_setter(SELECTION_ID, f"{view.embedding_key}:{kind}:{index}"),
    )


def _build_sentence_buttons(view: EmbeddingView, kind: str, items: Sequence[Any]) -> list[html.Button]:
    return [
        _build_selection_button(view, kind, index, item.sentence)
        for index, item in enumerate(items[:_MAX_LISTED_ITEMS])
    ]


def _build_list_card(title: str, buttons: Sequence[Any], hint: str | None = None) -> Any:
    """Return a card of `buttons`, or None if there is none."""
    return elements.build_card(title, html.Div(buttons, className="dl-choices"), hint=hint) if buttons else None


def _build_overview_cards(view: EmbeddingView, audit: Audit, answer: Answer | None) -> list[Any]:
    """Return the cards for the verdict's `answer` on islands, and for each kind of item that `audit` has."""
    finding_buttons = [
        _build_selection_button(view, FINDING, index, build_finding_line(index, finding))
        for index, finding in enumerate(audit.findings[:_MAX_LISTED_ITEMS])
    ]
    statuses, island_count = get_island_statuses(audit), len(audit.details)
    island_indices = sorted(range(island_count), key=lambda index: list(_ISLAND_BADGES).index(statuses[index]))
    island_buttons = []
    for index in island_indices[:_MAX_LISTED_ITEMS]:
        island, badge = audit.details[index], build_grade_badge(*_ISLAND_BADGES[statuses[index]])
        children = [html.Span(island.name, title=island.name), html.Small(f"{island.size:,}"), badge]
        island_buttons.append(_build_selection_button(view, ISLAND, index, children))
    limit_hint = f"Lists {_MAX_LISTED_ITEMS} of {island_count:,}." if island_count > _MAX_LISTED_ITEMS else None
    answer_card = answer and elements.build_card(
        QUESTIONS["islands"],
        html.P(answer.sentence, className="dl-sentence"),
        actions=build_grade_badge(answer.grade, answer.tone),
    )
    batch_buttons = [
        *_build_sentence_buttons(view, BATCH_SPLIT, audit.batch_splits),
        *_build_sentence_buttons(view, BATCH_MIXING, audit.batch_mixings),
    ]
    outlier_buttons = [
        _build_selection_button(view, OUTLIER, index, [html.B(f"{outlier.name}. "), outlier.sentence])
        for index, outlier in enumerate(audit.outliers[:_MAX_LISTED_OUTLIERS])
    ]
    return [
        answer_card,
        _build_list_card("Batches", batch_buttons),
        _build_list_card("Findings", finding_buttons) or elements.build_card("Findings", hint="None was found."),
        _build_list_card("Islands", island_buttons if island_count > 1 else [], limit_hint),
        _build_list_card("Islands that lie together", _build_sentence_buttons(view, NESTED_GROUP, audit.nested_groups)),
        _build_list_card("Far points", outlier_buttons, audit.outlier_summary if len(audit.outliers) > 1 else None),
    ]


def _build_detail_card(title: str, sentence: str, *children: Any) -> Any:
    back_button = html.Button("Show all", className="shell-button", **build_store_setter(SELECTION_ID, None))
    return elements.build_card(title, html.P(sentence, className="dl-sentence"), *children, actions=back_button)


def _build_one_vs_rest_card(view: EmbeddingView, row_indices: Array, name: str) -> Any:
    """Return the card of the features that distinguish `row_indices` from all other rows."""
    other_row_indices = np.delete(np.arange(len(view.xy)), row_indices)
    return build_differences_card(
        view.analysis,
        row_indices,
        other_row_indices,
        (name, "all other points"),
        (get_class_color(0), theme.MUTED_COLOR),
    )


def _select_parts(view: EmbeddingView, title: str, finding: Finding) -> _Selection:
    parts, names = finding.parts, finding.part_names
    if finding.kind == "misplaced":
        details = [elements.build_note("Each line leads to a point's true neighbours.")]
        # Misplaced rows resemble their true neighbors by definition, so they are compared with all other rows.
        differences_card = _build_one_vs_rest_card(view, parts[0], names[0])
    else:
        details = build_separation_details(finding.separation, finding.evidence, TAB.get_id("evidence"))
        if len(parts) > 2:
            details.insert(0, elements.build_note(f"The test of {names[0]} against {names[1]}:"))
        differences_card = build_differences_card(view.analysis, parts[0], parts[1], names)
    return _Selection([_build_detail_card(title, finding.sentence, *details), differences_card], parts, names, finding)


def _select_finding(view: EmbeddingView, audit: Audit, index: int) -> _Selection:
    return _select_parts(view, f"{index + 1}. {audit.findings[index].title}", audit.findings[index])


def _select_batch_mixing(view: EmbeddingView, audit: Audit, index: int) -> _Selection:
    return _select_parts(view, audit.batch_mixings[index].title, audit.batch_mixings[index])


def _get_island_groups(audit: Audit, indices: Sequence[int]) -> tuple[list[Array], list[str]]:
    """Return the row indices and the name of each island in `indices`."""
    return [np.flatnonzero(audit.islands == i) for i in indices], [audit.details[i].name for i in indices]


def _select_island(view: EmbeddingView, audit: Audit, index: int) -> _Selection:
    island = audit.details[index]
    row_groups, names = _get_island_groups(audit, [index])
    links = {i: link for i, link in enumerate(audit.links) if index in (link.first, link.second)}
    link_buttons = []
    for link_index, link in sorted(links.items(), key=lambda item: -item[1].strength):
        partner, separation = audit.details[link.second if link.first == index else link.first], link.separation
        children = [
            html.Span(partner.name, title=link.sentence),
            html.Small("" if separation.value is None else f"{separation.value:.2f}"),
            build_separation_badge(separation.grade, separation.is_indirect),
        ]
        link_buttons.append(_build_selection_button(view, LINK, link_index, children))
    notes = [
        f"It holds several groups of the data: {format_list(island.group_names)}." if island.group_names else None,
        *(split.sentence for split in audit.batch_splits if index in split.islands),
        *(group.sentence for group in audit.nested_groups if index in group.islands),
    ]
    cards = [
        _build_detail_card(
            f"{truncate_end(island.name, 24)}: {format_count(island.size, 'point')}",
            island.sentence,
            *(elements.build_note(note) for note in notes if note),
        ),
        _build_list_card("Tested against", link_buttons, "From 0 (no gap) to 1 (nothing between)."),
        _build_one_vs_rest_card(view, row_groups[0], island.name),
    ]
    return _Selection(cards, row_groups, names, links=list(links.values()))


def _select_link(view: EmbeddingView, audit: Audit, index: int) -> _Selection:
    link = audit.links[index]
    row_groups, names = _get_island_groups(audit, [link.first, link.second])
    details = build_separation_details(link.separation, link.separation.evidence, TAB.get_id("evidence"))
    cards = [
        _build_detail_card("Two islands", link.sentence, *details),
        build_differences_card(view.analysis, row_groups[0], row_groups[1], names),
    ]
    return _Selection(cards, row_groups, names, links=[link])


def _select_nested_group(view: EmbeddingView, audit: Audit, index: int) -> _Selection:
    group = audit.nested_groups[index]
    row_groups, names = _get_island_groups(audit, group.islands)
    cards = [
        _build_detail_card(format_count(len(names), "island"), group.sentence),
        _build_one_vs_rest_card(view, np.sort(np.concatenate(row_groups)), "these islands"),
    ]
    links = [link for link in audit.links if link.first in group.islands or link.second in group.islands]
    return _Selection(cards, row_groups, names, links=links)


def _select_batch_split(view: EmbeddingView, audit: Audit, index: int) -> _Selection:
    split = audit.batch_splits[index]
    row_groups, names = _get_island_groups(audit, split.islands)
    cards = [
        _build_detail_card("Split by batch", split.sentence),
        build_differences_card(view.analysis, row_groups[0], row_groups[1], names),
    ]
    return _Selection(cards, row_groups, names)


def _select_outlier(view: EmbeddingView, audit: Audit, index: int) -> _Selection:
    outlier = audit.outliers[index]
    previews = build_row_previews(view.analysis, outlier.rows[:_MAX_LISTED_OUTLIERS])
    return _Selection([_build_detail_card(outlier.name, outlier.sentence, previews)], [outlier.rows], [outlier.name])


def _resolve_selection(view: EmbeddingView, audit: Audit, selection: Any) -> _Selection | None:
    """Return the content for a value of SELECTION_ID, or None unless it names an item of this embedding's audit."""
    selectors: dict[str, tuple[Sequence[Any], Callable[[EmbeddingView, Audit, int], _Selection]]] = {
        FINDING: (audit.findings, _select_finding),
        ISLAND: (audit.details, _select_island),
        LINK: (audit.links, _select_link),
        NESTED_GROUP: (audit.nested_groups, _select_nested_group),
        OUTLIER: (audit.outliers, _select_outlier),
        BATCH_SPLIT: (audit.batch_splits, _select_batch_split),
        BATCH_MIXING: (audit.batch_mixings, _select_batch_mixing),
    }
    prefix, _, index_text = str(selection).rpartition(":")
    for kind, (items, select_item) in selectors.items():
        if prefix == f"{view.embedding_key}:{kind}" and (index := parse_index(index_text, len(items))) is not None:
            return select_item(view, audit, index)
    return None


@TAB.register_renderer(show=Input(SELECTION_ID, "data"))
def build_render_spec(view: EmbeddingView, show: Any) -> RenderSpec:
    analysis = view.analysis
    if jobs := plan_audit_jobs(analysis, [view.embedding_key]):
        raise ResultPendingError(jobs)
    audit, verdict = view.require_result(compute_audit), build_verdict(analysis)
    resolution = verdict.resolution.get(view.embedding_name)
    answer = verdict.answers.get(view.embedding_name, {}).get("islands")
    selection = _resolve_selection(view, audit, show) or _Selection(_build_overview_cards(view, audit, answer))
    layers = build_audit_layers(
        analysis.embeddings.get_points(view.embedding_key),
        audit,
        resolution,
        get_class_coloring(analysis),
        selection.row_groups,
        selection.finding,
        selection.links,
    )
    swatches = [
        build_swatch(get_class_color(index), f"{selection.group_names[index]}: {format_count(len(rows), 'point')}")
        for index, rows in enumerate(selection.row_groups)
    ]
    return RenderSpec(
        f"{layers.hint} Click an island for the evidence.".lstrip(),
        list(selection.cards),
        layers.coloring,
        overlay_traces=layers.overlay_traces,
        annotations=layers.annotations,
        marker_scale=0.8,
        legends=[build_scrolling_legend(swatches), layers.legend],
        control_properties={TAB.get_id("about"): {"children": _build_summary(view, audit, resolution)}},
    )


@callback(
    Output(SELECTION_ID, "data"),
    Input(TAB.plot_id, "clickData"),
    State(TAB.embedding_select_id, "value"),
    State(TAB.dataset_store_id, "data"),
    prevent_initial_call=True,
)
def _select_clicked_item(click_data: Any, embedding_key: str, dataset_id: str) -> Any:
    """Return the selection for the smallest finding that contains the clicked point, or its island or outlier."""
    row = click_data and click_data["points"][0].get("customdata")
    if not isinstance(row, int):
        return no_update
    audit = open_analysis(dataset_id).get_cached_result(compute_audit, embedding_key=embedding_key)
    if not isinstance(audit, Audit):
        return no_update
    candidates = [(len(finding.rows), index) for index, finding in enumerate(audit.findings) if row in finding.rows]
    if candidates:
        _, finding_index = min(candidates)
        return f"{embedding_key}:{FINDING}:{finding_index}"
    if audit.islands[row] >= 0 and len(audit.details) > 1:
        return f"{embedding_key}:{ISLAND}:{audit.islands[row]}"
    outlier_indices = [index for index, outlier in enumerate(audit.outliers) if row in outlier.rows]
    return f"{embedding_key}:{OUTLIER}:{outlier_indices[0]}" if outlier_indices else None
