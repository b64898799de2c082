"""The result of the separation test as HTML components: its grade, its statistics and its evidence."""

from typing import Any

from dash import html

from dimlens.components.figures.separation import build_evidence_figure
from dimlens.components.widgets import elements
from dimlens.components.widgets.verdict import build_grade_badge
from dimlens.core.audit import Evidence, Separation
from dimlens.core.utils.formatting import format_percent

# The label and tone of a badge, by grade.
_GRADE_BADGES = {
    "separate": ("Separate", "good"),
    "touching": ("Touching", "contact"),
    "continuous": ("Continuous", "fair"),
    "unknown": ("Unknown", "none"),
}
_VALUE_HINT = "Separation runs from 0 (like any cut through their interiors) to 1 (nothing between them)."
_EVIDENCE_HEIGHT = 84


def build_separation_badge(grade: str, is_indirect: bool = False) -> html.Span:
    """Return the badge of a grade. Groups that only other rows join are not in contact, and are labeled so."""
    if is_indirect and grade != "unknown":
        return build_grade_badge("Indirect", "none")
    return build_grade_badge(*_GRADE_BADGES[grade])


def _build_statistics(separation: Separation) -> list[Any]:
    stats = [
        elements.build_stat("In the data", separation.grade, "through other rows" if separation.is_indirect else None)
    ]
    if separation.value is None:
        return [html.Div(stats, className="dl-separation")]
    lower_limit, upper_limit = separation.interval
    stats.append(
        elements.build_stat("Separation", f"{separation.value:.2f}", f"95%: {lower_limit:.2f} to {upper_limit:.2f}")
    )
    if separation.crossing_fraction is not None:
        stats.append(elements.build_stat("Links across", format_percent(separation.crossing_fraction)))
    return [html.Div(stats, className="dl-separation"), elements.build_note(_VALUE_HINT)]


def build_separation_details(separation: Separation | None, evidence: Evidence | None, plot_id: str) -> list[Any]:
    """Return the grade, value and 95% interval of `separation`, and the plot of `evidence`. Either may be None."""
    details = _build_statistics(separation) if separation else []
    if evidence:
        details += [
            elements.build_graph(plot_id, build_evidence_figure(evidence), height=_EVIDENCE_HEIGHT),
            elements.build_note(f"{evidence.axis}, in the data."),
        ]
    return details
