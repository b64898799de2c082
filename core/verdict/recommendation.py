"""The recommended embedding for each question, and the sentence that names them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from dimlens.core.audit import Audit
from dimlens.core.diagnostics.islands import (
    DISTINCT_STATUSES,
    Status,
    find_fused_links,
    get_island_statuses,
    list_faults,
)
from dimlens.core.utils.formatting import join_with_conjunction
from dimlens.core.verdict.class_grades import ClassEvidence
from dimlens.core.verdict.grades import COARSE_GRADE, Answer

# By question: an embedding's purpose if the tone of its answer is "good", and if it is "fair".
_PURPOSES = {
    "neighbours": ("which points are alike", "which points are broadly alike"),
    "islands": ("which groups are separate", "which groups are distinct"),
    "distances": ("how far apart things are", "roughly how far apart things are"),
}
# An embedding is recommended for distances only if it orders two pairs in three correctly.
_MIN_FAR_ORDER = 0.67
# A faithful neighborhood of more than this fraction of the rows says nothing about which points are alike.
_MAX_PATCH_FRACTION = 0.15
_NO_RECOMMENDATION = (
    "No map here keeps enough of the data to be read. "
    "Claim nothing from where points lie. Check that the rows match, or try another method, scaling or metric."
)


@dataclass(frozen=True)
class GradedEmbedding:
    """One embedding's answers by question, and the results behind them. `resolution` is in rows."""

    answers: dict[str, Answer]
    resolution: int | None
    audit: Audit | None
    class_evidence: ClassEvidence
    row_count: int

    @property
    def island_statuses(self) -> list[Status]:
        return get_island_statuses(self.audit) if self.audit else []

    @property
    def patch_size(self) -> int | None:
        """`resolution`, if it is small enough to be offered as a claim."""
        is_useful = self.resolution is not None and 1 < self.resolution <= _MAX_PATCH_FRACTION * self.row_count
        return self.resolution if is_useful else None

    def is_usable_for(self, question: str) -> bool:
        answer = self.answers[question]
        if question == "distances":
            return round(answer.value or 0, 2) >= _MIN_FAR_ORDER and answer.tone != "poor"
        if question == "islands":
            statuses = self.island_statuses
            distinct_count = sum(status in DISTINCT_STATUSES for status in statuses)
            return answer.value is not None and distinct_count > statuses.count("continuous")
        return answer.tone in ("good", "fair") and (answer.grade != COARSE_GRADE or self.patch_size is not None)


def _select_least_misleading(embeddings: Mapping[str, GradedEmbedding], names: Sequence[str]) -> list[str]:
    """Return those of `names` with the fewest faults, and then with the fewest fused islands of another."""
    audits = {name: audit for name in names if (audit := embeddings[name].audit)}
    fault_counts = {
        name: (
            len(list_faults(audit, ["torn", "merged", "false bridge"])),
            max((len(find_fused_links(other, audit)) for other in audits.values() if other is not audit), default=0),
        )
        for name, audit in audits.items()
    }
    return [name for name, count in fault_counts.items() if count == min(fault_counts.values())]


def recommend_embeddings(embeddings: Mapping[str, GradedEmbedding], best: Mapping[str, list[str]]) -> dict[str, str]:
    """Return, by question, the name of the embedding to use. A question with no usable embedding is omitted.

    A tie on islands goes to the least misleading embedding. Other ties go to one that is already recommended, then to
    the one that is best on the most questions.
    """
    recommended: dict[str, str] = {}
    for question in _PURPOSES:
        candidates = [name for name, embedding in embeddings.items() if embedding.is_usable_for(question)]
        candidates = [name for name in candidates if name in best.get(question, ())] or candidates
        if question == "islands":
            candidates = _select_least_misleading(embeddings, candidates)
        if candidates:
            recommended[question] = max(
                candidates,
                key=lambda name: (
                    name in recommended.values(),
                    sum(name in best.get(other_question, ()) for other_question in _PURPOSES),
                    embeddings[name].answers[question].value,
                ),
            )
    return recommended


def build_headline(embeddings: Mapping[str, GradedEmbedding], recommended: Mapping[str, str]) -> str:
    """Return the sentence on which embedding to use for what. `recommended` is from `recommend_embeddings`."""
    if not recommended:
        return _NO_RECOMMENDATION if embeddings else ""
    purposes: dict[str, list[str]] = {}
    for question, name in recommended.items():
        good_purpose, fair_purpose = _PURPOSES[question]
        answer = embeddings[name].answers[question]
        is_good = answer.tone == "good" and answer.grade != "Touching"
        purposes.setdefault(name, []).append(good_purpose if is_good else fair_purpose)
    *first, last = (f"{name} to see {join_with_conjunction(phrases)}" for name, phrases in purposes.items())
    return f"Use {', '.join(first)}, and {last}." if first else f"Use {last}."
