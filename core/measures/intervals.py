"""Evaluation of a measure's formula on its passes, with a 95% confidence interval if they are sampled."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import stdtrit

from dimlens.core.errors import Inapplicable
from dimlens.core.measures.registry import Measure
from dimlens.core.passes.base import SourcePass
from dimlens.core.passes.sampling import Sample
from dimlens.core.score import Score

_UNDEFINED_MESSAGE = (
    "Undefined here: the formula divides by zero, as when all distances are equal or no source row is labelled. Check "
    "the metric and the labels."
)
_UPPER_QUANTILE = 0.975
# A smaller half-width means that all sources have the same value.
_MIN_HALF_WIDTH = 1e-12
# Near a bound, the interval allows for unsampled extreme rows with the weight of this many sources.
_UNSAMPLED_SOURCE_COUNT = 2
# A value outside its bounds by at most this is rounding error, and is clipped.
_BOUND_TOLERANCE = 1e-9


def _compute_margins(
    half_width: float, value: float, bounds: tuple[float, float], sample: Sample
) -> tuple[float, float]:
    """Return the interval's extent below and above `value`, allowing for rare rows that the sample misses."""
    lower_bound, upper_bound = bounds
    source_count = len(sample.row_indices)
    if half_width < _MIN_HALF_WIDTH:
        # Rule of three: if all sources agree, a fraction of up to 3 / source_count of the rows may still differ.
        half_width = 3 / source_count * min(upper_bound - lower_bound, 1)
        return half_width, half_width
    # The variance shrinks near a bound, so the interval is skewed away from it, as the Wilson interval is.
    skew = half_width**2 / 2 * (1 / max(value - lower_bound, half_width) - 1 / max(upper_bound - value, half_width))
    lower_margin, upper_margin = half_width + max(-skew, 0), half_width + max(skew, 0)
    if np.isinf(upper_bound - lower_bound):
        return lower_margin, upper_margin
    # Near a bound, a few extreme rows make up much of the distance to it, and a sample without them has low variance.
    unsampled_weight = _UNSAMPLED_SOURCE_COUNT * (1 / source_count - 1 / sample.weights.sum())
    lower_extra, upper_extra = (
        unsampled_weight**2 / (unsampled_weight + abs(value - bound)) for bound in (upper_bound, lower_bound)
    )
    return np.hypot(lower_margin, lower_extra), np.hypot(upper_margin, upper_extra)


def _add_interval(measure: Measure, score: Score, value: float, passes: list[Any]) -> Score:
    """Return `score` with an interval and a curve band, or unchanged if its first pass is exact.

    The formula is evaluated on each replicate of that pass, so no measure needs its own variance formula.
    """
    replicates = passes[0].build_replicates()
    if not replicates.passes:
        return score
    replicate_scores = [measure.formula(replicate, *passes[1:]) for replicate in replicates.passes]
    factor = stdtrit(replicates.degrees_of_freedom, _UPPER_QUANTILE) * np.sqrt(replicates.variance_factor)
    deviations = np.array([replicate.value for replicate in replicate_scores], float) - value
    half_width = factor * np.sqrt(np.nansum(deviations**2))
    lower_bound, upper_bound = measure.bounds
    lower_margin, upper_margin = half_width, half_width
    if isinstance(passes[0], SourcePass):
        lower_margin, upper_margin = _compute_margins(half_width, value, measure.bounds, passes[0].sample)
    interval = float(max(lower_bound, value - lower_margin)), float(min(upper_bound, value + upper_margin))
    score = replace(score, interval=interval)
    if score.curve is None:
        return score
    x, y = score.curve
    curve_deviations = [
        np.interp(x, *replicate.curve) - y for replicate in replicate_scores if replicate.curve is not None
    ]
    half_widths = factor * np.sqrt(np.sum(np.square(curve_deviations), axis=0))
    return replace(score, band=(y - half_widths, y + half_widths))


def compute_score(measure: Measure, passes: list[Any]) -> Score:
    """Return the score, with per-point values in input row order. Raise `Inapplicable` if it is undefined."""
    with np.errstate(divide="ignore", invalid="ignore"):
        score = measure.formula(*passes)
        if score.value is None or not np.isfinite(score.value):
            raise Inapplicable(_UNDEFINED_MESSAGE)
        value = float(score.value)
        lower_bound, upper_bound = measure.bounds
        if lower_bound - _BOUND_TOLERANCE <= value <= upper_bound + _BOUND_TOLERANCE:
            value = float(min(max(value, lower_bound), upper_bound))
        score = _add_interval(measure, score, value, passes)
    first_pass, per_point = passes[0], score.per_point
    if per_point is not None:
        # Per-point values belong to the sources of the first `SourcePass`, or to all rows if there is none.
        row_indices = next((result.sample.row_indices for result in passes if isinstance(result, SourcePass)), None)
        per_point = np.where(np.isfinite(per_point), per_point, np.nan)
        per_point = first_pass.scene.layout.to_input_order(per_point, row_indices)
    return replace(score, value=value, per_point=per_point, estimate=score.estimate or first_pass.estimate)
