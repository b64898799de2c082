"""Grading of one embedding on the question "Are the classes as separate as they look?".

The neighborhood hit measures how much the classes mix. Only the separation test may call them separate.
"""

from dataclasses import dataclass

from dimlens.core.audit import Audit
from dimlens.core.audit.separation_index import find_main_labels
from dimlens.core.diagnostics.islands import Status, get_separation_status
from dimlens.core.diagnostics.separation import ClassLink, ClassLinks
from dimlens.core.errors import NO_LABELS_MESSAGE
from dimlens.core.score import EmbeddingScores
from dimlens.core.utils.formatting import format_count, format_percent
from dimlens.core.verdict.grades import (
    CHANCE_GRADE,
    CLEAR_DIFFERENCE,
    EXAGGERATED_GRADE,
    INCONCLUSIVE_GRADE,
    NEGLIGIBLE_DIFFERENCE,
    PARTLY_THRESHOLD,
    SMALL_CLASSES_MESSAGE,
    Answer,
    build_skipped_answer,
    get_estimate_prefix,
    round_as_percent,
)
from dimlens.core.verdict.wording import format_name_sets

# By status, in the order of precedence: the words before the pairs of classes that have it.
_CONTACT_PHRASES: dict[Status, str] = {
    "continuous": "In the data these run into each other",
    "thinning": "Between these the data thins out, with no clear gap",
    "touching": "In the data these are distinct, but touch",
    "unknown": "The test cannot tell whether these are distinct",
}


@dataclass(frozen=True)
class ClassEvidence:
    """What the separation test says of the classes. The default is for classes that are not tested yet.

    are_separate : every class is `separate` from its nearest classes
    torn_pairs : the names of classes that are `continuous` in the data, but drawn in different islands
    sentence : names the least separated classes, if not `are_separate`
    """

    are_separate: bool = False
    torn_pairs: tuple[tuple[str, str], ...] = ()
    sentence: str = ""

    @classmethod
    def from_links(cls, classes: ClassLinks | None, audit: Audit | None) -> ClassEvidence:
        if classes is None:
            return cls()
        links_by_status: dict[Status, list[ClassLink]] = {}
        for link in classes.links:
            links_by_status.setdefault(get_separation_status(link.separation), []).append(link)

        def get_names(link: ClassLink) -> tuple[str, str]:
            return classes.names[link.first], classes.names[link.second]

        torn_pairs = tuple(
            get_names(link)
            for link in links_by_status.get("continuous", ())
            if audit and not link.separation.is_indirect and _is_drawn_apart(classes, link, audit)
        )
        if torn_pairs:
            phrase = "The map draws apart classes that run into each other in the data"
            return cls(False, torn_pairs, f"{phrase}: {format_name_sets(torn_pairs)}.")
        for status, phrase in _CONTACT_PHRASES.items():
            if status in links_by_status:
                return cls(sentence=f"{phrase}: {format_name_sets(map(get_names, links_by_status[status]))}.")
        if classes.untested_count:
            untested = format_count(classes.untested_count, "class")
            return cls(sentence=f"The separation test leaves out {untested} with too few rows.")
        return cls(are_separate=bool(classes.links))


def _is_drawn_apart(classes: ClassLinks, link: ClassLink, audit: Audit) -> bool:
    """Return whether the two classes lie in different islands, by the rule of the gap test."""
    first, second = (find_main_labels(audit.islands[classes.labels == label]) for label in (link.first, link.second))
    return not first & second


def _is_clearly_greater(first_mixing: float, second_mixing: float) -> bool:
    difference = first_mixing - second_mixing
    return difference > CLEAR_DIFFERENCE or difference > max(NEGLIGIBLE_DIFFERENCE, second_mixing)


def _select_grade(
    embedding_mixing: float,
    data_mixing: float,
    unsupervised_mixing: float,
    is_user_derived: bool,
    evidence: ClassEvidence,
) -> tuple[str, str, str]:
    """Return (grade, tone, interpretation) from three amounts of class mixing, each from 0 to 1.

    unsupervised_mixing : the lowest in the data or in any embedding that was computed without the labels
    """
    if _is_clearly_greater(embedding_mixing, data_mixing):
        tone, qualifier = ("poor", "") if embedding_mixing - data_mixing > CLEAR_DIFFERENCE else ("fair", " a little")
        opening = "They are truly separate, but the" if evidence.are_separate else "The"
        return "Understated", tone, f"{opening} map mixes them{qualifier}"
    is_unmixed = embedding_mixing < NEGLIGIBLE_DIFFERENCE
    if is_unmixed and evidence.are_separate:
        return "Yes", "good", "They are truly separate"
    may_be_supervised = is_user_derived and _is_clearly_greater(unsupervised_mixing, embedding_mixing)
    if evidence.torn_pairs and (is_unmixed or may_be_supervised):
        return EXAGGERATED_GRADE, "fair", "They look more separate than they are"
    has_doubled_separation = 1 - embedding_mixing > 2 * (1 - unsupervised_mixing)
    if has_doubled_separation and unsupervised_mixing - embedding_mixing > PARTLY_THRESHOLD:
        condition = "Believe this only if the map was made without the labels, and they without it"
        return EXAGGERATED_GRADE, "fair", condition
    if evidence.torn_pairs:
        return "Not all", "fair", "On average they mix no more than they seem to"
    if may_be_supervised:
        return "As shown", "good", "Unless the map was made with the labels, they mix no more than they seem to"
    if _is_clearly_greater(data_mixing, embedding_mixing):
        return "As shown", "good", "They mix no more than they seem to"
    return "As shown", "good", "They mix about as much as they seem to"


def grade_classes(
    scores: EmbeddingScores,
    is_at_chance: bool,
    is_user_derived: bool,
    best_computed_hit: float,
    evidence: ClassEvidence,
) -> Answer:
    """Grade the class separation in an embedding against that in the data.

    A computed embedding cannot invent separation, as it never saw the labels. If it exceeds the data's neighborhood
    hit, the latter is noisy.

    best_computed_hit : the highest neighborhood hit of any computed embedding, which corroborates that of a user's
    """
    if "hit_gain" not in scores:
        return build_skipped_answer(NO_LABELS_MESSAGE)
    hit, gain = scores["neighborhood_hit"], scores["hit_gain"]
    if hit.value is None or gain.value is None:
        return build_skipped_answer(hit.skipped or gain.skipped)
    embedding_hit = hit.value
    data_hit, chance, max_hit = (gain.details[name] for name in ("in_data", "chance", "most"))
    if max_hit - chance < NEGLIGIBLE_DIFFERENCE:
        return build_skipped_answer(SMALL_CLASSES_MESSAGE)
    # Mixing is 0 if no class is adjacent to another, and 1 for random labels.
    embedding_mixing, data_mixing, unsupervised_mixing = (
        max(0.0, round_as_percent(max_hit) - round_as_percent(fraction)) / (max_hit - chance)
        for fraction in (embedding_hit, data_hit, max(data_hit, best_computed_hit))
    )
    grade, tone, meaning = _select_grade(embedding_mixing, data_mixing, unsupervised_mixing, is_user_derived, evidence)
    brief = f"{format_percent(embedding_hit)} / {format_percent(data_hit)}"
    is_difference_uncertain = gain.interval is not None and gain.interval[0] <= 0 <= gain.interval[1]
    if is_at_chance and 1 - embedding_mixing < PARTLY_THRESHOLD:
        grade, tone, meaning = CHANCE_GRADE, "poor", "The map says nothing about them"
    elif tone != "good" and gain.interval and is_difference_uncertain and not evidence.torn_pairs:
        grade, tone, meaning = INCONCLUSIVE_GRADE, "none", "The sample is too small to tell these apart"
        brief += f" ± {format_percent((gain.interval[1] - gain.interval[0]) / 2)}"
    sentence = (
        f"{meaning}: {get_estimate_prefix(hit)}{format_percent(embedding_hit)} of a point's neighbours "
        f"share its class on the map, {format_percent(data_hit)} in the data; chance is {format_percent(chance)}."
    )
    if max_hit < 1 - CLEAR_DIFFERENCE:
        sentence += f" Classes this small allow at most {format_percent(max_hit)}."
    return Answer(grade, tone, f"{sentence} {evidence.sentence}".rstrip(), embedding_hit, chance, hit.interval, brief)
