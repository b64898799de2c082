"""The notebook representation of a Review: static HTML with SVG thumbnails.

It has no script and no style sheet, so it renders in an untrusted notebook and adds little to the file's size.
"""

from typing import Any

import numpy as np
from dash import html

from dimlens.components.document import render_html
from dimlens.components.figures import theme
from dimlens.components.figures.coloring import Coloring, color_by_class, get_class_color
from dimlens.components.figures.thumbnails import MAX_DUBIOUS_COUNT, MAX_THUMBNAIL_POINT_COUNT, build_thumbnail
from dimlens.components.widgets.changes import build_moved_row_table
from dimlens.components.widgets.verdict import build_claim_lists
from dimlens.core.analysis import Analysis
from dimlens.core.audit import Audit
from dimlens.core.diagnostics import describe_dubious_points, get_cached_audits
from dimlens.core.exports import build_caption
from dimlens.core.utils.formatting import format_count, truncate_end
from dimlens.core.verdict import CHANGE_QUESTIONS, QUESTIONS, Answer, ChangeVerdict, build_verdict, collect_cautions

_MAX_FINDING_COUNT = 2
_MAX_MOVED_ROW_COUNT = 3
_TONE_COLORS = {"good": "#12a884", "fair": theme.WARNING_COLOR, "poor": theme.ERROR_COLOR, "none": theme.MUTED_COLOR}
# MathJax would otherwise typeset user text between dollar signs.
_MATHJAX_IGNORE_CLASSES = "tex2jax_ignore mathjax_ignore"
_MUTED_STYLE = {"color": theme.MUTED_COLOR}
_CAUTION_STYLE = {"border-left": f"4px solid {theme.WARNING_COLOR}", "padding-left": "8px", "margin": "6px 0"}
_ROW_STYLE = {"display": "flex", "flex-wrap": "wrap", "gap": "16px", "margin": "12px 0", "align-items": "center"}
_CLAIMS_STYLE = _ROW_STYLE | {"align-items": "baseline", "overflow-wrap": "anywhere"}
_COLUMN_STYLE = {"flex": "1 1 300px"}


def _build_answer_line(heading: str, answer: Answer) -> html.Div:
    grade = html.B(f"{answer.grade}. ", style={"color": _TONE_COLORS[answer.tone]})
    return html.Div([html.Span(f"{heading} ", style=_MUTED_STYLE), grade, answer.sentence], style={"margin": "3px 0"})


def _build_audit_lines(audit: Audit) -> list[html.Div]:
    lines = [
        html.Div([html.B(f"{finding.title}. "), finding.sentence]) for finding in audit.findings[:_MAX_FINDING_COUNT]
    ]
    omitted_count = len(audit.findings) - _MAX_FINDING_COUNT
    omitted_text = f"And {format_count(omitted_count, 'more finding')} in audit(name). " if omitted_count > 0 else ""
    return [*lines, html.Div(omitted_text + describe_dubious_points(audit), style=_MUTED_STYLE)]


def _build_change_section(name: str, verdict: ChangeVerdict) -> html.Div:
    lines = [_build_answer_line(CHANGE_QUESTIONS[question], answer) for question, answer in verdict.answers.items()]
    if verdict.details and len(verdict.details.rows):
        lines.append(build_moved_row_table(verdict.details, _MAX_MOVED_ROW_COUNT))
    heading = [html.B(f"{name}. "), html.Span(verdict.metric_sentence, style=_MUTED_STYLE)]
    return html.Div([*heading, *lines], style={"margin": "12px 0"})


def _build_legend(coloring: Coloring, row_count: int) -> html.Div:
    listed_classes = coloring.classes[: len(theme.CLASS_COLORS)]
    entries: list[Any] = [
        [html.Span("●\u00a0", style={"color": get_class_color(index)}), f"{truncate_end(name, 40)}\u2003"]
        for index, name in enumerate(listed_classes)
    ]
    if omitted_count := len(coloring.classes) - len(listed_classes):
        entries.append(f"and {omitted_count:,} more\u2003")
    entries += [html.Span("×\u00a0", style={"color": theme.ERROR_COLOR}), "dubious point. "]
    if row_count > MAX_THUMBNAIL_POINT_COUNT:
        entries.append(
            f"The pictures draw a random {MAX_THUMBNAIL_POINT_COUNT:,} points, "
            f"and up to {MAX_DUBIOUS_COUNT} dubious ones. "
        )
    return html.Div([*entries, "For a map to explore, call plot(name)."], style=_MUTED_STYLE)


def render_review_html(analysis: Analysis) -> str:
    """Return an HTML fragment with the verdict, and each embedding's thumbnail and first findings."""
    dataset, verdict, audits = analysis.dataset, build_verdict(analysis), get_cached_audits(analysis)
    coloring = color_by_class(analysis.labels, dataset.row_count)
    points_by_name = analysis.embeddings.get_points_by_name()
    sections: list[Any] = [
        html.Div([html.B("Caution: "), caution], style=_CAUTION_STYLE) for caution in collect_cautions(analysis)
    ]
    headlines = filter(None, dict.fromkeys([verdict.change_headline, verdict.headline]))
    sections += [html.P(html.B(headline), style={"margin": "6px 0"}) for headline in headlines]
    for name, claims in verdict.claims.items():
        claim_lists = [html.Div(claim_list, style=_COLUMN_STYLE) for claim_list in build_claim_lists(claims)]
        sections.append(html.Div([html.B(name, style={"width": "8em"}), *claim_lists], style=_CLAIMS_STYLE))
    data_description = f"{format_count(dataset.row_count, 'row')}. {analysis.data.selection_reason}"
    sections.append(html.Div(data_description, style=_MUTED_STYLE))
    sections += [_build_change_section(name, change_verdict) for name, change_verdict in verdict.changes.items()]
    for name, answers in verdict.answers.items():
        audit = audits.get(name)
        # "Cannot tell" has a value and is shown. A question that was skipped, as without labels, has none.
        lines = [
            _build_answer_line(QUESTIONS[question], answer)
            for question, answer in answers.items()
            if answer.tone != "none" or answer.value is not None
        ]
        if audit:
            lines += _build_audit_lines(audit)
        thumbnail = build_thumbnail(points_by_name[name], coloring, np.flatnonzero(audit.dubious if audit else []))
        caption = build_caption(analysis, analysis.embeddings.get_key(name), verdict)
        caption_section = html.Details([html.Summary("Figure caption", style=_MUTED_STYLE), caption])
        text = html.Div([html.B(name), *lines, caption_section], style=_COLUMN_STYLE)
        sections.append(html.Div([thumbnail, text], style=_ROW_STYLE))
    if verdict.answers:
        sections.append(_build_legend(coloring, dataset.row_count))
    if notes := analysis.get_report().notes:
        sections.append(html.Details([html.Summary("Notes"), *map(html.Div, notes)], style=_MUTED_STYLE))
    style = {"max-width": "1000px", "line-height": "1.4"}
    return render_html(html.Div(sections, className=_MATHJAX_IGNORE_CLASSES, style=style))
