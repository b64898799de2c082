"""The answer to whether an embedding's paths can be followed."""

from dimlens.core.analysis import NotApplicableResult
from dimlens.core.diagnostics.path_summary import PathSummary
from dimlens.core.verdict import grades
from dimlens.core.verdict.grades import Answer

# A path of fewer points is no more than a neighborhood, which has its own question.
_MIN_READABLE_LENGTH = 4
_COARSE_HINT = "A trajectory may still be right in outline: trace it."


def _find_readable_length(summary: PathSummary, min_quality: float) -> int | None:
    length = summary.find_max_length(min_quality)
    return length if length and length >= _MIN_READABLE_LENGTH else None


def find_path_length(summary: PathSummary | NotApplicableResult | None) -> int | None:
    """Return the number of points up to which paths are at least partly in order, or None if short ones are not."""
    return _find_readable_length(summary, grades.PARTLY_THRESHOLD) if isinstance(summary, PathSummary) else None


def _describe_lengths(summary: PathSummary, mostly_length: int | None, partly_length: int | None) -> str:
    """Return a sentence on the lengths up to which paths are mostly and partly in order."""
    if partly_length is None:
        return "Short paths are hardly in order."

    def format_limit(length: int) -> str:
        return "at every length" if length == summary.lengths[-1] else f"up to {length:,} points"

    clauses = [f"mostly in order {format_limit(mostly_length)}"] if mostly_length else []
    if partly_length != mostly_length:
        clauses.append(f"partly {'' if mostly_length else 'in order '}{format_limit(partly_length)}")
    return f"Paths are {', and '.join(clauses)}."


def grade_paths(summary: PathSummary | NotApplicableResult | None, is_at_chance: bool) -> Answer:
    if summary is None:
        return Answer(grades.UNTESTED_GRADE, "none", "The paths of this map are not followed yet.")
    if isinstance(summary, NotApplicableResult):
        return grades.build_skipped_answer(summary.reason)
    score = summary.score
    assert score.value is not None
    mostly_length = _find_readable_length(summary, grades.MOSTLY_THRESHOLD)
    partly_length = find_path_length(summary)
    subject = f"Among a random {summary.sampled_row_count:,} rows, the" if summary.sampled_row_count else "The"
    sentence = (
        f"{subject} order of the points on a path scores {grades.get_estimate_prefix(score)}{score.value:z.2f} of 1; "
        "chance is 0."
    )
    grade, tone = grades.select_grade(round(score.value, 2), is_at_chance)
    brief = f"{score.value:z.2f}"
    if grade != grades.CHANCE_GRADE:
        sentence += f" {_describe_lengths(summary, mostly_length, partly_length)}"
        if tone == "poor":
            sentence += f" {_COARSE_HINT}"
            if partly_length:
                grade, tone, brief = "Short ones", "fair", f"up to {partly_length:,}"
    return Answer(grade, tone, sentence, score.value, 0.0, score.interval, brief)
