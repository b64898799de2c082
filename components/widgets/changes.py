"""What the embeddings that are not 2-D or 3-D change, as HTML components. Shared by the pages and the report."""

from collections.abc import Mapping
from typing import Any

from dash import html

from dimlens.components.figures.coloring import Coloring, ColorScale, build_swatch, color_by_value
from dimlens.components.figures.theme import QUALITY_COLORS
from dimlens.components.widgets import elements, tables
from dimlens.components.widgets.verdict import build_answer_list
from dimlens.core.analysis import Analysis
from dimlens.core.diagnostics import Changes, get_cached_changes, split_changed_neighbors
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.formatting import format_percent, truncate_end, truncate_middle
from dimlens.core.verdict import CHANGE_QUESTIONS, Verdict, describe_moved_row

_MAX_LISTED_CLASS_COUNT = 50
_LISTED_NEIGHBOR_COUNT = 5
_MAX_TEXT_LENGTH = 160


def color_by_kept_count(kept_counts: Array, k: int) -> Coloring:
    """Return the coloring of the (n,) `kept_counts` on a fixed scale, so that two embeddings can be compared."""
    return color_by_value(kept_counts, ColorScale("Neighbours kept", 0, k, QUALITY_COLORS, [(0, "0"), (k, str(k))]))


def find_change_coloring(analysis: Analysis, embedding_key: str) -> Coloring | None:
    """Return the coloring by the cached kept counts if the embedding is drawn at another's positions, or None."""
    changes = None if analysis.embeddings.is_plottable(embedding_key) else get_cached_changes(analysis, embedding_key)
    if not isinstance(changes, Changes):
        return None
    return color_by_kept_count(changes.kept[analysis.dataset.input_row_indices], changes.k)


def build_change_sections(
    verdict: Verdict, colors: Mapping[str, str], expand_all: bool = False, footer: Any = None
) -> list[Any]:
    """Return the headline and the question columns of `verdict.changes`, or nothing if it is empty."""
    if not verdict.changes:
        return []
    columns = []
    for question, heading in CHANGE_QUESTIONS.items():
        answers = {name: change_verdict.answers[question] for name, change_verdict in verdict.changes.items()}
        body = html.Div(build_answer_list(answers, colors, expand_all))
        columns.append(html.Div([html.Div(html.H3(heading)), body], className="dl-question"))
    metric_notes = [
        elements.build_note([build_swatch(colors[name], name), change_verdict.metric_sentence])
        for name, change_verdict in verdict.changes.items()
    ]
    max_name_length = max(len(truncate_middle(name)) for name in verdict.changes)
    return [
        html.Div([html.P(verdict.change_headline), footer], className="dl-advice dl-changes"),
        html.Div(columns, className="dl-verdict", style={"--dl-name": f"{max_name_length}ch"}),
        html.Div(metric_notes, className="dl-metric-notes"),
    ]


def build_class_table(changes: Changes) -> list[Any]:
    """Return the table of the classes that keep the fewest neighbors, and a note on those that it omits."""
    classes = changes.classes.head(_MAX_LISTED_CLASS_COUNT)
    rows = [
        [
            truncate_middle(name, 24),
            f"{row['size']:,}",
            f"{row['kept']:.1f}",
            f"{format_percent(row['own_class_before'])} → {format_percent(row['own_class_after'])}",
        ]
        for name, row in classes.to_dict("index").items()
    ]
    note = "Own class: the share of the neighbours that are in the class, in the data and in the embedding."
    if omitted_count := len(changes.classes) - len(classes):
        note += f" The other {omitted_count:,} classes keep more."
    return [tables.build_table(["Class", "Rows", "Kept", "Own class"], rows), elements.build_note(note)]


def build_moved_row_table(changes: Changes, max_row_count: int | None = None) -> html.Div:
    """Return the rows that moved most, each beside the nearest neighbors that it lost and gained."""

    def build_neighbor_list(row_indices: list[int]) -> html.Ol:
        captions = (changes.captions[index] for index in row_indices[:_LISTED_NEIGHBOR_COUNT])
        return html.Ol([html.Li(truncate_end(caption, _MAX_TEXT_LENGTH)) for caption in captions])

    rows = []
    for row in changes.rows.iloc[:max_row_count].to_dict("records"):
        details = " · ".join(filter(None, [row["class"], describe_moved_row(row, changes.k)]))
        title = [html.B(truncate_end(row["text"] or row["id"], _MAX_TEXT_LENGTH)), elements.build_note(details)]
        rows.append([title, *map(build_neighbor_list, split_changed_neighbors(row).values())])
    header = ["Moved most", "Lost: near before only", "Gained: near after only"]
    return html.Div(tables.build_table(header, rows), className="dl-moved-rows")
