"""The score table, and generic tables in the same style."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from dash import html

from dimlens.components.figures.curves import get_measure_scores
from dimlens.components.figures.text import format_score_interval, format_score_value
from dimlens.components.widgets.elements import build_loading_state
from dimlens.core.measures import FAMILIES, MEASURES, rank_embeddings
from dimlens.core.score import EmbeddingScores, Score
from dimlens.core.utils.formatting import truncate_names_uniquely

# (symbol, tooltip) by a measure's `best`.
DIRECTION_LABELS = {
    "high": ("↑", "Higher is better"),
    "low": ("↓", "Lower is better"),
    "zero": ("→0", "Nearer to 0 is better"),
    None: ("", "Neither higher nor lower is better"),
}
SCORE_TABLE_HINT = (
    "Small figures are ranks. ≈ marks an estimate, with its 95% interval. "
    "Maps share a rank if their values print alike or their intervals overlap."
)
SCALE_WARNING = "Depends on each map's scale, so its values cannot be compared between maps, and are not ranked."
_MAX_HEADER_LENGTH = 28


def build_table(header: Sequence[Any], rows: Iterable[Sequence[Any]]) -> html.Div:
    """Return a table of text or components. The first column is left-aligned and the others right-aligned."""
    head = html.Thead(html.Tr([html.Th(cell, scope="col") for cell in header]))
    body = html.Tbody([html.Tr([html.Td(cell) for cell in row]) for row in rows])
    return html.Div(html.Table([head, body], className="dl-table"), className="dl-scroll")


def build_score_cell(score: Score | None, rank: int | None) -> html.Td:
    """Return a cell with the value, rank and interval of `score`, which is None until it is computed."""
    if score is None:
        return html.Td("…", title="Not computed yet", className="dl-dim")
    if score.value is None:
        return html.Td("skipped", title=score.skipped, className="dl-dim")
    badge = html.Span(rank, className="dl-rank", title=f"Rank {rank}" if rank else None)
    children: list[Any] = [html.Span([format_score_value(score), badge], className="dl-score")]
    if score.interval:
        children.append(html.Small(format_score_interval(score)))
    tooltip_lines = [f"Estimate: {score.estimate}"] if score.estimate else []
    tooltip_lines += [f"{name} = {value:g}" for name, value in score.details.items()]
    return html.Td(children, title="\n".join(tooltip_lines) or None, className="dl-best" if rank == 1 else None)


def _build_measure_rows(
    measure_id: str,
    scores_by_name: Mapping[str, EmbeddingScores | None],
    build_measure_button: Callable[[str], Any] | None,
) -> list[html.Tr]:
    measure = MEASURES[measure_id]
    scores = get_measure_scores(measure_id, scores_by_name)
    symbol, tooltip = DIRECTION_LABELS[measure.best]
    heading = [
        build_measure_button(measure_id) if build_measure_button else html.B(measure.title),
        html.Span(symbol, className="dl-direction", title=tooltip),
    ]
    description = [html.Small(measure.question)]
    if build_measure_button:
        description.append(html.Small([html.I("Blind to: "), measure.blind_to]))
    if measure.scale_dependent:
        description.append(html.Small(SCALE_WARNING))
    skip_reasons = dict.fromkeys(score.skipped for score in scores.values() if score.skipped)
    description += [html.Small(f"Skipped: {reason}", className="dl-skipped") for reason in skip_reasons]
    column_count = len(scores_by_name)
    ranks = rank_embeddings(measure_id, scores) if column_count > 1 else {}
    cells = [build_score_cell(scores.get(name), ranks.get(name)) for name in scores_by_name]
    if not build_measure_button:
        return [html.Tr([html.Th([*heading, *description], scope="row"), *cells])]
    # The heading and the description have separate rows, so that the scores get the full width.
    return [
        html.Tr(html.Th(html.Div(heading), colSpan=column_count, scope="rowgroup")),
        html.Tr(cells),
        html.Tr(html.Td(html.Div(description), colSpan=column_count), className="dl-words"),
    ]


def build_score_table(
    scores_by_name: Mapping[str, EmbeddingScores | None],
    colors: Mapping[str, str],
    build_measure_button: Callable[[str], Any] | None = None,
) -> html.Div:
    """Return a table with a row per measure, grouped by family, and a column per embedding.

    scores_by_name : None for an embedding that is not scored yet
    build_measure_button : returns the control that selects a measure id; if given, the table lists every measure
        with its limitations
    """
    listed_ids = {
        measure_id
        for scores in scores_by_name.values()
        for measure_id in (MEASURES if build_measure_button else scores or ())
    }
    if not listed_ids:
        return build_loading_state("Waiting for the first scores")
    name_cells = [
        html.Th([html.Span(className="dl-dot", style={"background": colors[name]}), text], scope="col", title=name)
        for name, text in truncate_names_uniquely(scores_by_name, _MAX_HEADER_LENGTH).items()
    ]
    header = name_cells if build_measure_button else [html.Th("Measure", scope="col"), *name_cells]
    sections: list[Any] = [html.Thead(html.Tr(header))]
    for family, heading in FAMILIES.items():
        measure_ids = [
            measure_id
            for measure_id, measure in MEASURES.items()
            if measure_id in listed_ids and measure.family == family
        ]
        if measure_ids:
            family_cell = html.Th(html.Div(heading), colSpan=len(header), scope="rowgroup")
            sections.append(html.Tbody(html.Tr(family_cell, className="dl-family")))
            sections += [
                html.Tbody(_build_measure_rows(measure_id, scores_by_name, build_measure_button))
                for measure_id in measure_ids
            ]
    return html.Div(html.Table(sections, className="dl-table dl-scores"), className="dl-scroll")
