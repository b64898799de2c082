"""Answers, and the grading of neighbors, distances and dependence. Grades follow from the values as printed."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dimlens.core.analysis import NotApplicableResult
from dimlens.core.diagnostics.permutation_test import PROXY_METHOD, PermutationTestResult
from dimlens.core.projections import PROJECTIONS
from dimlens.core.score import EmbeddingScores, Score
from dimlens.core.utils.formatting import format_percent

# All thresholds are on the scale where chance is 0 and a perfect embedding is 1.
MOSTLY_THRESHOLD = 0.5
PARTLY_THRESHOLD = 0.2
# Two amounts of class mixing differ if they are this far apart, or by NEGLIGIBLE_DIFFERENCE and a factor of two.
CLEAR_DIFFERENCE = 0.05
# Class mixing below this counts as zero, and embeddings whose scores are closer than this tie.
NEGLIGIBLE_DIFFERENCE = 0.01
# Any embedding preserves half of a large enough neighborhood. This is the R_NX of preserving half at k = n / 3.
_MIN_RESOLUTION_R_NX = 0.25

COARSE_GRADE = "Coarsely"
INCONCLUSIVE_GRADE = "Cannot tell"
# An embedding with one of these grades cannot be the best for that question.
CHANCE_GRADE = "Chance"
EXAGGERATED_GRADE = "Exaggerated"
UNTESTED_GRADE = "Not tested"

SMALL_CLASSES_MESSAGE = "Too few rows share a class. Choose another label column."


@dataclass(frozen=True)
class Answer:
    """The graded answer to one question for one embedding. Its fields are keys of the JSON export.

    grade : one or two words
    tone : "good", "fair", "poor", or "none" if there is no answer
    value, chance, interval : the numbers in `sentence`; `interval` is None unless `value` is from a random sample
    brief : `sentence` abbreviated to a few characters
    """

    grade: str
    tone: str
    sentence: str
    value: float | None = None
    chance: float | None = None
    interval: tuple[float, float] | None = None
    brief: str = ""


CHANCE_ANSWER = Answer(CHANCE_GRADE, "poor", "Whatever the data holds, this map does not show it.")


def compute_min_difference(score: Any) -> Any:
    """Return the smallest meaningful difference from `score`, a float or an array.

    It is relative for small scores: on large data R_NX is so low that NEGLIGIBLE_DIFFERENCE can be a multiple of it.
    """
    return np.minimum(NEGLIGIBLE_DIFFERENCE, CLEAR_DIFFERENCE * np.abs(score))


def build_skipped_answer(reason: str | None) -> Answer:
    return Answer("No answer", "none", str(reason))


def format_mean_count(value: float) -> str:
    return f"{value:z.1f}".removesuffix(".0") if value >= 0.1 or value < 1e-9 else f"{value:.1g}"


def round_as_percent(fraction: float) -> float:
    return float(format_percent(fraction).removesuffix("%")) / 100


def get_estimate_prefix(score: Score) -> str:
    return "about " if score.estimate else ""


def select_grade(above_chance: float, is_at_chance: bool) -> tuple[str, str]:
    """Return (grade, tone) for a score on the scale where chance is 0 and the maximum is 1."""
    # Without rounding, a printed 60% could fall below its threshold by floating-point error.
    above_chance = round(above_chance, 9)
    if above_chance >= PARTLY_THRESHOLD:
        return ("Mostly", "good") if above_chance >= MOSTLY_THRESHOLD else ("Partly", "fair")
    return CHANCE_GRADE if is_at_chance or above_chance <= 0 else "Hardly", "poor"


def compute_resolution(scores: EmbeddingScores, row_count: int) -> int | None:
    """Return the smallest neighborhood size of which at least half is preserved, or None if that is only by chance.

    A run of sizes that ends below k is ignored, because t-SNE preserves the first neighbor even of noise.
    """
    if (curve := scores["r_nx"].curve) is None:
        return None
    sizes, r_nx = curve
    q_nx = r_nx + (1 - r_nx) * sizes / (row_count - 1)
    is_preserved = (q_nx.round(9) >= 0.5) & (r_nx >= _MIN_RESOLUTION_R_NX)
    if not len(preserved_indices := np.flatnonzero(is_preserved & (sizes >= scores.k))):
        return None
    failing_indices = np.flatnonzero(~is_preserved[: preserved_indices[0]])
    return int(sizes[failing_indices[-1] + 1 if len(failing_indices) else 0])


def grade_neighbors(scores: EmbeddingScores, row_count: int, is_at_chance: bool) -> Answer:
    score, k = scores["r_nx"], scores.k
    if score.value is None:
        return build_skipped_answer(score.skipped)

    def to_neighbor_count(r_nx: float) -> float:
        return max(0.0, (r_nx * (row_count - 1 - k) + k) * k / (row_count - 1))

    count_text, chance = format_mean_count(to_neighbor_count(score.value)), to_neighbor_count(0)
    resolution = compute_resolution(scores, row_count)
    about = get_estimate_prefix(score)
    sentence = (
        f"Of a point's {k} nearest on the map, {about}{count_text} truly are; chance is {format_mean_count(chance)}."
    )
    grade, tone = select_grade((float(count_text) - float(format_mean_count(chance))) / (k - chance), is_at_chance)
    brief = f"{count_text} of {k}"
    if resolution and resolution > k and not is_at_chance:
        sentence += (
            f" Of its {resolution:,} nearest ({format_percent(resolution / row_count)} of all points), {about}half are."
        )
        if tone == "poor":
            grade, tone, brief = COARSE_GRADE, "fair", f"half of {resolution:,}"
    interval = score.interval and (to_neighbor_count(score.interval[0]), to_neighbor_count(score.interval[1]))
    return Answer(grade, tone, sentence, to_neighbor_count(score.value), chance, interval, brief)


def grade_distances(score: Score, is_at_chance: bool) -> Answer:
    if score.value is None:
        return build_skipped_answer(score.skipped)
    sentence = (
        f"Of two distant points, the one that looks farther truly is {get_estimate_prefix(score)}"
        f"{format_percent(score.value)} of the time; chance is 50%."
    )
    grade, tone = select_grade(2 * round_as_percent(score.value) - 1, is_at_chance)
    return Answer(grade, tone, sentence, score.value, 0.5, score.interval, format_percent(score.value))


def grade_dependence(test: PermutationTestResult | NotApplicableResult | None, is_at_chance: bool) -> Answer:
    if is_at_chance:
        return CHANCE_ANSWER
    if test is None:
        return Answer(UNTESTED_GRADE, "none", "The test maps the data again, with each column shuffled.")
    if isinstance(test, NotApplicableResult):
        return build_skipped_answer(test.reason)
    # Subtract the rounded scores, so that the result agrees with the sentence.
    margin = round(test.observed_score, 2) - round(test.baseline, 2)
    subject = f"This map's method is unknown. {PROJECTIONS[PROXY_METHOD].title}" if test.uses_proxy_method else "It"
    sentence = (
        f"{subject} scores {test.observed_score:z.2f} on the data and {test.baseline:z.2f} with each column shuffled"
    )
    if test.is_significant:
        grade, tone = "Real", "good"
        sentence += ". So the columns depend on each other, which is no evidence of clusters."
    elif test.limitation:
        grade, tone = INCONCLUSIVE_GRADE, "none"
        sentence += f". {test.limitation}"
    else:
        grade, tone = "Not shown", "poor"
        sentence += f"; dependence needs a lead of {test.required_margin:.2f}."
    return Answer(grade, tone, sentence, test.observed_score, test.baseline, brief=f"{margin:+z.2f}")
