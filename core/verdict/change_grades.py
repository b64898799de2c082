"""The verdict on an embedding that is not 2-D or 3-D. Nobody reads it by eye, so the question is what it changes."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import pandas as pd

from dimlens.core.analysis import Analysis, NotApplicableResult
from dimlens.core.audit.annotations import quote_name
from dimlens.core.diagnostics.changes import Changes, get_cached_changes
from dimlens.core.errors import NO_LABELS_MESSAGE
from dimlens.core.score import EmbeddingScores
from dimlens.core.utils.formatting import format_count, join_with_conjunction
from dimlens.core.verdict import grades
from dimlens.core.verdict.grades import Answer, format_mean_count
from dimlens.core.verdict.wording import format_cases, format_names

CHANGE_QUESTIONS = {
    "neighbours": "Are the neighbours kept?",
    "classes": "Does each class keep them?",
    "separation": "Did classes join or part?",
    "distances": "Are long distances kept?",
}
# On the scale where chance is 0 and no change is 1. It is higher than for 2-D, which loses more.
_MOSTLY_THRESHOLD = 0.75
_LISTED_CLASS_COUNT = 3
_GRADE_NAMES = {"unknown": "undecided"}
_PENDING_ANSWER = Answer(grades.UNTESTED_GRADE, "none", "The comparison of this embedding is not done yet.")


@dataclass(frozen=True)
class ChangeVerdict:
    """answers : by key of CHANGE_QUESTIONS
    metric_sentence : the embedding's column count and metric, with the reason for it
    details : None until they are computed, or if they cannot be
    """

    answers: dict[str, Answer]
    metric_sentence: str
    details: Changes | None


def _select_grade(above_chance: float) -> tuple[str, str]:
    """Return (grade, tone) for a score on the scale where chance is 0 and no change is 1."""
    above_chance = round(above_chance, 9)
    if above_chance >= _MOSTLY_THRESHOLD:
        return "All" if above_chance == 1 else "Mostly", "good"
    return ("Partly", "fair") if above_chance >= grades.PARTLY_THRESHOLD else ("Hardly", "poor")


def _grade_neighbors(scores: EmbeddingScores, row_count: int, is_at_chance: bool) -> Answer:
    answer, k = grades.grade_neighbors(scores, row_count, is_at_chance), scores.k
    if answer.value is None or answer.chance is None:
        return answer
    grade, tone = _select_grade((answer.value - answer.chance) / (k - answer.chance))
    count_text = format_mean_count(answer.value)
    sentence = (
        f"On average, a row keeps {grades.get_estimate_prefix(scores['r_nx'])}{count_text} of its {k} nearest "
        f"neighbours; chance is {format_mean_count(answer.chance)}."
    )
    grade = grades.CHANCE_GRADE if is_at_chance else grade
    return replace(answer, grade=grade, tone=tone, sentence=sentence, brief=f"{count_text} of {k}")


def _grade_distances(scores: EmbeddingScores, is_at_chance: bool) -> Answer:
    score = scores["far_order"]
    answer = grades.grade_distances(score, is_at_chance)
    if answer.value is None:
        return answer
    grade, tone = _select_grade(2 * answer.value - 1)
    sentence = (
        f"Of two distant rows, the farther one stays farther {grades.get_estimate_prefix(score)}{answer.brief} of the "
        "time; chance is 50%."
    )
    return replace(answer, grade=grades.CHANCE_GRADE if is_at_chance else grade, tone=tone, sentence=sentence)


def _grade_classes(changes: Changes, row_count: int) -> Answer:
    kept, k = changes.large_classes["kept"], changes.k
    chance, min_count = k * k / (row_count - 1), float(kept.iloc[0])
    grade, tone = _select_grade((min_count - chance) / (k - chance))
    items = [f"{quote_name(str(name))} ({format_mean_count(count)})" for name, count in kept.items()]
    sentence = f"The fewest of {k} neighbours are kept in {join_with_conjunction(items[:_LISTED_CLASS_COUNT])}"
    sentence += f"; the most in {items[-1]}." if len(items) > _LISTED_CLASS_COUNT else "."
    if min_count == k:
        sentence = f"Every class keeps all {k} neighbours."
    if changes.estimate:
        sentence += f" These come from {changes.estimate}, so they may be too low."
    return Answer(grade, tone, sentence, min_count, chance, brief=f"worst: {format_mean_count(min_count)}")


def describe_class_pairs(pairs: pd.DataFrame) -> str:
    """Return rows of `Changes.pairs` as "“a” and “b” (separate, now touching); ..."."""
    return format_cases(
        f"{format_names([pair['first'], pair['second']])} "
        f"({_GRADE_NAMES.get(pair['grade_before'], pair['grade_before'])}, now "
        f"{_GRADE_NAMES.get(pair['grade_after'], pair['grade_after'])})"
        for pair in pairs.to_dict("records")
    )


def describe_pair_coverage(changes: Changes) -> str:
    """Return a sentence on which class pairs the separation test covers."""
    if changes.untestable_pair_count:
        pairs = format_count(changes.untestable_pair_count, "pair")
        return f"The embedding has too few distinct values to test {pairs} that the data keeps distinct."
    if changes.tested_pair_count < changes.adjacent_pair_count:
        return (
            f"Of {changes.adjacent_pair_count:,} adjacent pairs, the {changes.tested_pair_count} whose links changed "
            "most were tested."
        )
    if changes.tested_pair_count:
        return f"The test covers {format_count(changes.tested_pair_count, 'adjacent pair')}."
    return "No class has neighbours in another, before or after."


def _grade_separation(changes: Changes) -> Answer:
    joined, parted = (changes.pairs[changes.pairs["change"] == change] for change in ("joined", "parted"))
    sentences = [
        f"{title}: {describe_class_pairs(pairs)}."
        for title, pairs in (("Less distinct now", joined), ("More distinct now", parted))
        if len(pairs)
    ] or ["No two classes clearly joined or parted."]
    sentences.append(describe_pair_coverage(changes))
    if len(joined):
        grade, tone = "Joined", "poor"
    elif changes.untestable_pair_count:
        grade, tone = grades.INCONCLUSIVE_GRADE, "none"
    else:
        grade, tone = ("Parted", "fair") if len(parted) else ("No", "good")
    brief = f"{len(joined)} joined, {len(parted)} parted"
    return Answer(grade, tone, " ".join(sentences), len(joined), brief=brief)


def grade_class_changes(changes: Changes | NotApplicableResult | None, row_count: int) -> dict[str, Answer]:
    """Return the answers to "classes" and "separation"."""
    if changes is None:
        answer = _PENDING_ANSWER
    elif isinstance(changes, NotApplicableResult):
        answer = grades.build_skipped_answer(changes.reason)
    elif changes.classes.empty:
        answer = grades.build_skipped_answer(NO_LABELS_MESSAGE)
    elif len(changes.large_classes) < 2:
        answer = grades.build_skipped_answer(grades.SMALL_CLASSES_MESSAGE)
    else:
        return {"classes": _grade_classes(changes, row_count), "separation": _grade_separation(changes)}
    return {"classes": answer, "separation": answer}


def grade_changes(analysis: Analysis, embedding_key: str, scores: EmbeddingScores, is_at_chance: bool) -> ChangeVerdict:
    """Return the verdict from `scores`, which has the VERDICT_MEASURES, and from the cached changes."""
    changes, row_count = get_cached_changes(analysis, embedding_key), analysis.dataset.row_count
    answers = {
        "neighbours": _grade_neighbors(scores, row_count, is_at_chance),
        **grade_class_changes(changes, row_count),
        "distances": _grade_distances(scores, is_at_chance),
    }
    details = changes if isinstance(changes, Changes) else None
    return ChangeVerdict(answers, analysis.embeddings.describe_metric(embedding_key), details)


def build_change_headline(verdicts: Mapping[str, ChangeVerdict]) -> str:
    """Return the sentence on how many neighbors each embedding keeps, or "" if there is none."""
    clauses = [
        f"{name} keeps {'about ' if answer.interval else ''}{answer.brief}"
        for name, verdict in verdicts.items()
        if (answer := verdict.answers["neighbours"]).value is not None
    ]
    return f"Of a row's nearest neighbours in the data, {join_with_conjunction(clauses)}." if clauses else ""
