"""Checks of every embedding's scores against limits, for pipelines. An inconclusive check fails."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Real

import numpy as np

from dimlens.core.analysis import Analysis, NotApplicableResult
from dimlens.core.diagnostics.changes import compute_changes
from dimlens.core.errors import InputError
from dimlens.core.measures import MEASURES, ranking
from dimlens.core.score import Report, Score
from dimlens.core.settings import check_choice
from dimlens.core.utils.formatting import format_count
from dimlens.core.verdict.change_grades import describe_class_pairs, describe_pair_coverage, grade_class_changes
from dimlens.core.verdict.wording import format_names

_COMPARISON_PHRASES = {"high": "at least", "low": "at most", "zero": "within ±"}
# The limits on `Changes`, with their best direction and bounds: the lowest Q_NX of a class, and the joined class pairs.
CHANGE_LIMITS = {"class_q_nx": ("high", (0, 1)), "joined_classes": ("low", (0, math.inf))}


@dataclass(frozen=True)
class ThresholdCheck:
    """The result of one embedding against one limit. Its fields are keys of the JSON export."""

    map: str
    measure: str
    limit: float
    passed: bool
    sentence: str


def orient_score(measure: str, value: float) -> float:
    """Return `value` transformed so that higher is better."""
    if (best := MEASURES[check_choice(measure, MEASURES, "measure")].best) is None:
        raise InputError(f"Measure {measure} has no best direction to optimize or limit. Choose another measure.")
    return float(ranking.to_higher_is_better(best, value))


def _get_direction_and_bounds(measure: str) -> tuple[str, tuple[float, float]]:
    return CHANGE_LIMITS.get(measure) or (str(MEASURES[measure].best), MEASURES[measure].bounds)


def validate_limits(limits: Mapping[str, float]) -> dict[str, float]:
    """Return `limits` as floats. A limit outside its measure's bounds raises, as it would pass or fail everything."""
    for measure, limit in limits.items():
        if check_choice(measure, [*MEASURES, *CHANGE_LIMITS], "measure") in MEASURES:
            orient_score(measure, 0)
        _, (low, high) = _get_direction_and_bounds(measure)
        if not (isinstance(limit, Real) and math.isfinite(limit) and low <= limit <= high):
            raise InputError(f"The limit of {measure} must be a number from {low:g} to {high:g}, not {limit!r}.")
    return {measure: float(limit) for measure, limit in limits.items()}


def _compare_with_limit(measure: str, limit: float, score: Score) -> tuple[bool, str]:
    """Return whether `score`, or an estimate's whole interval, meets `limit`; and a clause with the evidence."""
    if score.value is None:
        return False, f"it was skipped. {score.skipped}"
    # Print more digits if four would not distinguish the value from the limit.
    value_text = f"{score.value:.4g}" if f"{score.value:.4g}" != f"{limit:.4g}" else f"{score.value:.12g}"
    meets_limit = orient_score(measure, score.value) >= orient_score(measure, limit)
    if not score.estimate:
        return meets_limit, f"it is {value_text}."
    next_step = "Use more sources, or all."
    if score.interval is None:
        return False, f"it is about {value_text}, from {score.estimate}, with an unknown error. {next_step}"
    estimate_text = (
        f"it is about {value_text}, with a 95% interval of {score.interval[0]:.4g} to {score.interval[1]:.4g}"
    )
    if meets_limit and not all(
        orient_score(measure, bound) >= orient_score(measure, limit) for bound in score.interval
    ):
        return False, f"{estimate_text}, which does not settle it. {next_step}"
    return meets_limit, f"{estimate_text}."


def _compare_changes_with_limit(analysis: Analysis, name: str, measure: str, limit: float) -> tuple[bool, str]:
    """Return the result of `_compare_with_limit` for one of CHANGE_LIMITS and the embedding `name`."""
    changes = analysis.get_or_compute(compute_changes, embedding_key=analysis.embeddings.get_key(name))
    answer = grade_class_changes(changes, analysis.dataset.row_count)["classes"]
    if isinstance(changes, NotApplicableResult) or answer.value is None:
        return False, f"it was skipped. {answer.sentence}"
    if measure == "joined_classes":
        pairs = changes.pairs[changes.pairs["change"] == "joined"]
        count_text = f"{len(pairs)}: {describe_class_pairs(pairs)}" if len(pairs) else "0"
        passed = len(pairs) + changes.untestable_pair_count <= limit
        return passed, f"it is {count_text}. {describe_pair_coverage(changes)}"
    score = Score(answer.value / changes.k, estimate=changes.estimate)
    passed, evidence = _compare_with_limit("q_nx", limit, score)
    return passed, f"for {format_names([changes.large_classes.index[0]])} {evidence}"


def _describe_incomplete_embedding(analysis: Analysis, key: str) -> str | None:
    """Return a clause if the embedding failed or lacks usable rows, and otherwise None."""
    if key in analysis.failures:
        return f"there is no map. {analysis.failures[key]}"
    if analysis.entries[key].spec is None:
        # An embedding could otherwise pass by omitting its worst rows.
        points = analysis.full_dataset.embeddings[str(analysis.entries[key].name)]
        is_missing = ~np.isfinite(points).all(axis=1) & analysis.data.usable_row_mask
        if missing_count := int(is_missing.sum()):
            missing_rows = format_count(missing_count, "row")
            return f"the map lacks {missing_rows} of the data. Place them, or drop them from the data."
    return None


def _build_independent_analysis(analysis: Analysis) -> Analysis:
    """Return the embeddings in a reference space that none of them selected: `analysis` itself, if its space is one.

    An embedding of wrongly preprocessed data fits that preprocessing best, and would pass any limit there.
    """
    reference, full_dataset = analysis.reference.drop_embedding_fit(), analysis.full_dataset
    if reference is analysis.reference:
        return analysis
    warnings.warn(
        f"The limits are checked against {reference.describe_briefly(full_dataset)}. "
        f"The review's scores differ: they are against {analysis.reference.describe_briefly(full_dataset)}, "
        "chosen by a map's fit. Pass `scale` and `metric` to use one space.",
        stacklevel=4,
    )
    embeddings = {
        name: analysis.dataset.expand_to_input_rows(points)[full_dataset.input_row_indices]
        for name, points in analysis.embeddings.get_points_by_name().items()
    }
    dataset = replace(full_dataset, embeddings=embeddings | full_dataset.embeddings)
    independent = Analysis.from_dataset(dataset, reference, analysis.settings)
    metrics = {
        name: "euclidean" if analysis.entries[key].spec else analysis.entries[key].metric
        for key, name in analysis.embeddings.names.items()
    }
    entries = {key: replace(entry, metric=metrics[str(entry.name)]) for key, entry in independent.entries.items()}
    return replace(independent, entries=entries)


def run_threshold_checks(analysis: Analysis, limits: Mapping[str, float]) -> list[ThresholdCheck]:
    """Return a check for each embedding and limit. Missing scores are computed.

    limits : the worst acceptable value, by measure id or key of CHANGE_LIMITS
    """
    limits = validate_limits(limits)
    independent = _build_independent_analysis(analysis)
    measure_ids = [measure for measure in limits if measure in MEASURES]
    report = independent.compute_scores(None, measure_ids) if measure_ids else Report({})
    space_sentence = f"Reference space: {independent.reference.describe_briefly(independent.dataset)}."
    checks = []
    for key, name in analysis.embeddings.names.items():
        defect = _describe_incomplete_embedding(analysis, key)
        for measure, limit in limits.items():
            if defect:
                passed, evidence = False, defect
            elif measure in CHANGE_LIMITS:
                passed, evidence = _compare_changes_with_limit(independent, name, measure, limit)
            else:
                passed, evidence = _compare_with_limit(measure, limit, report[name][measure])
            direction, _ = _get_direction_and_bounds(measure)
            requirement = f"{measure} must be {_COMPARISON_PHRASES[direction]} {limit:.12g}"
            status, conjunction = ("passes", "and") if passed else ("FAILS", "but")
            sentence = f"{name} {status}: {requirement}, {conjunction} {evidence} {space_sentence}"
            checks.append(ThresholdCheck(name, measure, limit, passed, sentence))
    return checks
