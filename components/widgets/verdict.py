"""The verdict as HTML components: its advice, then a column per question. Shared by the pages and the report."""

from collections.abc import Mapping
from typing import Any

from dash import html

from dimlens.components.figures.coloring import build_swatch
from dimlens.core.analysis import Analysis
from dimlens.core.audit import Finding
from dimlens.core.exports import build_caption
from dimlens.core.utils.formatting import truncate_middle
from dimlens.core.verdict import (
    SUPPORTED_TITLE,
    UNSUPPORTED_TITLE,
    Answer,
    Claims,
    Verdict,
    collect_cautions,
)

# With up to this many embeddings, every answer is expanded by default.
_MAX_EXPANDED_COUNT = 2
# These questions are collapsed to a line each, below the columns of the others.
_COLLAPSED_QUESTIONS = ("paths", "structure")


def build_grade_badge(text: str, tone: str) -> html.Span:
    return html.Span(text, className=f"dl-grade dl-{tone}")


def build_caution_lines(analysis: Analysis) -> list[html.P]:
    return [html.P(caution, className="dl-sentence dl-fair") for caution in collect_cautions(analysis)]


def build_claim_lists(claims: Claims) -> list[html.Div]:
    """Return the titled lists of the supported and of the unsupported claims. An empty list is omitted."""
    claims_by_title = {SUPPORTED_TITLE: claims.supported, UNSUPPORTED_TITLE: claims.unsupported}
    return [
        html.Div([html.B(title), html.Ul([html.Li(claim.sentence) for claim in items])])
        for title, items in claims_by_title.items()
        if items
    ]


def build_caption_section(analysis: Analysis, verdict: Verdict) -> html.Details:
    """Return the figure caption of each embedding in `verdict`, collapsed, the recommended embeddings first."""
    captions = [
        html.P([html.B(f"{name}: "), html.Span(build_caption(analysis, analysis.embeddings.get_key(name), verdict))])
        for name in dict.fromkeys([*verdict.claims, *verdict.answers, *verdict.changes])
    ]
    return html.Details(
        [html.Summary("Figure captions, to paste into a paper"), *captions], className="dl-aside dl-captions"
    )


def build_finding_line(index: int, finding: Finding) -> list[Any]:
    """Return the badge of `finding`, numbered `index` + 1 as in the plot, and its sentence."""
    text: list[Any] = [html.B(f"{finding.title}. "), finding.sentence]
    return [html.Span(index + 1, className="dl-badge"), html.Span(text)]


def _build_answer(embedding_name: str, answer: Answer, color: str, is_expanded: bool) -> html.Details:
    badge = build_grade_badge(answer.grade, answer.tone)
    summary = [build_swatch(color, embedding_name), html.Small(answer.brief), badge]
    return html.Details([html.Summary(summary, title=answer.sentence), html.P(answer.sentence)], open=is_expanded)


def build_answer_list(answers: Mapping[str, Answer], colors: Mapping[str, str], expand_all: bool) -> list[Any]:
    """Return the embeddings' answers to one question, or a single paragraph if all are equal and have no value."""
    is_expanded = expand_all or len(answers) <= _MAX_EXPANDED_COUNT
    first_answer = next(iter(answers.values()))
    if all(answer.value is None and answer == first_answer for answer in answers.values()):
        return [html.P(f"{first_answer.grade}. {first_answer.sentence}")]
    return [_build_answer(name, answer, colors[name], is_expanded) for name, answer in answers.items()]


def _build_answers(verdict: Verdict, question: str, colors: Mapping[str, str], expand_all: bool) -> list[Any]:
    return build_answer_list({name: answers[question] for name, answers in verdict.answers.items()}, colors, expand_all)


def _build_collapsed_question(
    verdict: Verdict, question: str, colors: Mapping[str, str], is_expanded: bool, footer: Any
) -> Any:
    """Return a line that expands to the answers, or only `footer` if the verdict does not show `question`."""
    class_name = f"dl-aside {question}"
    if question not in verdict.questions:
        return footer and html.Div(footer, className=class_name)
    summary: list[Any] = [verdict.questions[question]]
    if question == "paths":
        summary += [
            html.Span([html.Span(truncate_middle(name)), build_grade_badge(answer.grade, answer.tone)])
            for name, answers in verdict.answers.items()
            if (answer := answers[question]).value is not None
        ]
    body = html.Div([*_build_answers(verdict, question, colors, True), footer], className="dl-verdict")
    return html.Details([html.Summary(summary), body], open=is_expanded, className=class_name)


def build_verdict_sections(
    verdict: Verdict, colors: Mapping[str, str], expand_all: bool = False, footers: Mapping[str, Any] | None = None
) -> list[Any]:
    """Return the advice, the question columns and the collapsed questions of the 2-D and 3-D embeddings, if any.

    `footers` maps a question id to the content below its answers.
    """
    if not verdict.answers:
        return []
    footers = footers or {}
    max_name_length = max(len(truncate_middle(name)) for name in verdict.answers)
    columns = []
    for question, heading in verdict.questions.items():
        if question not in _COLLAPSED_QUESTIONS:
            best_text = verdict.describe_best(question)
            header = [html.H3(heading), html.Div(best_text, className="dl-winner") if verdict.best else None]
            body = [*_build_answers(verdict, question, colors, expand_all), footers.get(question)]
            columns.append(html.Div([html.Div(header), html.Div(body)], className=f"dl-question {question}"))
    collapsed_sections = [
        _build_collapsed_question(verdict, question, colors, expand_all, footers.get(question))
        for question in _COLLAPSED_QUESTIONS
    ]
    claim_rows = [
        html.Div([build_swatch(colors[name], name), *build_claim_lists(claims)], className="dl-claims")
        for name, claims in verdict.claims.items()
    ]
    return [
        html.Div([html.P(verdict.headline), *claim_rows], className="dl-advice"),
        html.Div(columns, className="dl-verdict", style={"--dl-name": f"{max_name_length}ch"}),
        *collapsed_sections,
    ]
