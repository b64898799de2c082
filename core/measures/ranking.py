"""Ranking of embeddings by a measure, with ties for overlapping intervals and for equal printed values."""

from collections.abc import Mapping
from typing import Any

from dimlens.core.measures.registry import MEASURES
from dimlens.core.score import Report, Score
from dimlens.core.utils.formatting import format_score, format_terminal_score

# Exact values closer than this differ only by rounding.
_TIE_TOLERANCE = 1e-7


def to_higher_is_better(best_direction: str, values: Any) -> Any:
    """Return a value or an array, transformed so that higher is better. `best_direction` is a `Measure.best`."""
    return {"high": values, "low": -values, "zero": -abs(values)}[best_direction]


def _to_loss_interval(best_direction: str, value: float, interval: tuple[float, float] | None) -> tuple[float, float]:
    """Return the bounds of a score, transformed so that lower is better."""
    low, high = interval or (value, value)
    if best_direction == "high":
        return -high, -low
    if best_direction == "zero":
        return 0 if low <= 0 <= high else min(abs(low), abs(high)), max(abs(low), abs(high))
    return low, high


def rank_by_interval(measure_id: str, scores: Mapping[str, Score]) -> dict[str, int | None]:
    """Return 1 + the number of embeddings whose whole interval is better, or None if a score cannot be ranked."""
    measure = MEASURES[measure_id]
    losses = {
        name: _to_loss_interval(measure.best, score.value, score.interval)
        for name, score in scores.items()
        # An estimate without an interval has an unknown error, for example from a biased sampling strategy.
        if measure.best and not measure.scale_dependent and score.value is not None
        if score.interval or not score.estimate
    }
    return {
        name: 1 + sum(high + _TIE_TOLERANCE < losses[name][0] for _, high in losses.values())
        if name in losses
        else None
        for name in scores
    }


def _group_by_printed_value(values: Mapping[str, float]) -> list[list[str]]:
    """Return the keys of `values`, grouped so that two values that any output prints alike are in one group."""
    groups: list[list[str]] = []
    for name in sorted(values, key=values.__getitem__):
        if groups and any(
            format_value(values[name]) == format_value(values[groups[-1][-1]])
            for format_value in (format_score, format_terminal_score)
        ):
            groups[-1].append(name)
        else:
            groups.append([name])
    return groups


def rank_embeddings(measure_id: str, scores: Mapping[str, Score]) -> dict[str, int | None]:
    """Return the ranks of `rank_by_interval`, but scores with equal printed values share their best rank."""
    ranks = rank_by_interval(measure_id, scores)
    values = {
        name: abs(score.value) if MEASURES[measure_id].best == "zero" else score.value
        for name, score in scores.items()
        if ranks[name] and score.value is not None
    }
    for group in _group_by_printed_value(values):
        ranks |= dict.fromkeys(group, min(rank for name in group if (rank := ranks[name])))
    return ranks


def rank_by_measure(report: Report) -> dict[str, dict[str, int | None]]:
    """Return the ranks by measure id and embedding name, with the measures in the report's order."""
    measures = dict.fromkeys(measure for scores in report.values() for measure in scores)
    return {
        measure: rank_embeddings(
            measure, {name: scores[measure] for name, scores in report.items() if measure in scores}
        )
        for measure in measures
    }
