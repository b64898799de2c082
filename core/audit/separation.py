"""The separation test: are two sets of rows separate, touching or continuous? Other rows play no part here.

Row indices are canonical. That order is pseudo-random, so the first rows of a set are a random sample of it.
"""

from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
from scipy.special import ndtri

from dimlens.core.audit.cut_ratio import compute_cut_ratio, compute_median
from dimlens.core.audit.distances import compute_set_distances, compute_squared_distances, is_euclidean
from dimlens.core.distances import MetricSpace
from dimlens.core.utils.arrays import Array, to_dense

type Grade = Literal["separate", "touching", "continuous", "unknown"]

MIN_ROW_COUNT = 10
# Cut ratios that divide the grades. Two Gaussians have them at about 5.5 and 3 standard deviations apart.
SEPARATE_RATIO, CONTINUOUS_RATIO = 0.055, 0.7
# `continuous` needs a lower confidence limit above this cut ratio.
MIN_CONTINUOUS_LIMIT = 0.15
# A boundary is pronounced if the lower confidence limit of its value reaches this. It exceeds the 0.5 of a continuum
# between two forks, where the boundary crosses one branch and an interior cut two.
MIN_PRONOUNCED_VALUE = 0.6
SIGNIFICANCE_LEVEL = 0.05
# Standard errors of the ratio's logarithm and square root, for one effective row. The benchmark checks their coverage.
LOG_RATIO_DEVIATION, ROOT_RATIO_DEVIATION = 2.0, 0.7
# Rows of the smaller set in successive samples. A small sample overestimates the ratio, so it can only show `separate`.
SCREENING_SAMPLE_SIZE, SAMPLE_SIZE, MAX_SAMPLE_SIZE = 80, 300, 700
# The screening sample decides only below this ratio: it can miss a thin connection by chance.
SCREENING_RATIO = 0.001
# Of the larger set, the rows nearest to the smaller are used: this multiple of its row count, within these limits.
LARGER_SET_FACTOR, MIN_LARGER_SET_ROWS, MAX_LARGER_SET_ROWS = 2.5, 200, 750
# A column is discrete if this fraction of each set ties at its edge.
MIN_TIED_FRACTION = 0.1
# Quantization is suspected above this crossing fraction, if one column has this fraction of the mean difference.
STEP_CROSSING_FRACTION, MIN_STEP_FRACTION = 0.05, 0.2

DISCRIMINANT_AXIS = "Position on the line that best tells the two apart"
TOO_FEW_ROWS = f"one of them has fewer than {MIN_ROW_COUNT} different rows"
QUANTIZATION_STEP = "they differ by a step in whole numbers or codes, which leaves a gap in any data"
WIDE_INTERVAL = "a thinning between them can be neither shown nor ruled out"
UNDECIDED_CONTACT = f"they are in contact, and {WIDE_INTERVAL}"


@dataclass(frozen=True)
class Evidence:
    """first, second : the coordinates of each set's sampled rows along `axis`, with medians 0 and 1
    axis : a description of the axis, for a plot
    """

    first: Array = field(repr=False)
    second: Array = field(repr=False)
    axis: str = DISCRIMINANT_AXIS


@dataclass(frozen=True)
class Separation:
    """The result of the separation test.

    grade : "separate", "touching", "continuous" or "unknown"
    value : 1 minus the cut ratio, from 0 (a boundary like any interior cut) to 1 (nothing between the sets);
        None if a set has fewer than `MIN_ROW_COUNT` distinct rows, or the sets differ by a quantization step
    interval : the 95% interval of `value`. Its lower limit allows for a cut chosen as the sparsest of many.
    crossing_fraction : of the edges from the smaller set to its 10 nearest neighbors, those that end in the other set
    sample_fraction : of the smaller set's distinct rows, those that were used
    is_indirect : the sets are not shown to be in contact, and the result is that of the sparsest cut on a path
        through other rows
    reason : why the grade is "unknown", as a clause
    """

    grade: Grade
    value: float | None = None
    interval: tuple[float, float] = (0.0, 1.0)
    crossing_fraction: float | None = None
    sample_fraction: float = 1.0
    is_indirect: bool = False
    reason: str | None = None
    evidence: Evidence | None = field(default=None, repr=False, compare=False)

    @property
    def is_distinct(self) -> bool:
        return self.grade in ("separate", "touching")

    @property
    def is_pronounced(self) -> bool:
        """Whether the boundary is at least `MIN_PRONOUNCED_VALUE` lighter than an interior cut, with 95% confidence."""
        return self.is_distinct and self.interval[0] >= MIN_PRONOUNCED_VALUE

    @property
    def has_contact(self) -> bool:
        """Whether the interval rules out that the sets are separate."""
        return self.interval[1] < 1 - SEPARATE_RATIO

    @property
    def has_empty_boundary(self) -> bool:
        """Whether the sets are separate by so wide a margin that no larger sample would change it."""
        return self.grade == "separate" and (self.value or 0) > 1 - SCREENING_RATIO

    def swap_sets(self) -> Separation:
        """Return the result for the arguments in reverse order. Only `evidence` differs."""
        if self.evidence is None:
            return self
        return replace(self, evidence=Evidence(1 - self.evidence.second, 1 - self.evidence.first, self.evidence.axis))


def select_distinct_rows(space: MetricSpace, rows: Array) -> Array:
    """Return the sorted unique indices of the first duplicates of `rows`, as duplicates are not independent samples."""
    # np.unique hashes integers, which is slower than sorting them when most are distinct.
    sorted_rows = np.sort(space.first_duplicate_index[rows])
    return sorted_rows[np.diff(sorted_rows, prepend=-1) != 0]


def estimate_interval(ratio: float, effective_row_count: float, row_count: int) -> tuple[float, float]:
    """Return confidence limits of the cut ratio: the wider of a log-normal and a Poisson interval.

    An embedding tears the data at its sparsest cut, so the log-normal upper limit has a Bonferroni correction for the
    number of disjoint cuts among `row_count` rows. The Poisson interval governs a nearly empty boundary.
    """
    effective_row_count = max(effective_row_count, 1)
    tail = SIGNIFICANCE_LEVEL / 2
    quantile, corrected_quantile = -ndtri(tail), -ndtri(tail * min(1, effective_row_count / row_count))
    log_error = LOG_RATIO_DEVIATION / np.sqrt(effective_row_count)
    root_margin = quantile * ROOT_RATIO_DEVIATION / np.sqrt(effective_row_count)
    lower = min(ratio * np.exp(-quantile * log_error), max(np.sqrt(ratio) - root_margin, 0) ** 2)
    upper = max(ratio * np.exp(corrected_quantile * log_error), (np.sqrt(ratio) + root_margin) ** 2)
    return float(lower), float(upper)


def assign_grade(ratio: float, lower_limit: float, upper_limit: float) -> Grade:
    """Return the grade of the estimate, or `unknown` if its confidence interval reaches the opposite conclusion."""
    if ratio >= CONTINUOUS_RATIO:
        return "continuous" if lower_limit > MIN_CONTINUOUS_LIMIT else "unknown"
    if upper_limit >= 1:
        return "unknown"
    return "separate" if ratio < SEPARATE_RATIO else "touching"


def is_quantization_step(space: MetricSpace, first: Array, second: Array, crossing_fraction: float) -> bool:
    """Return whether the sets differ by a step in a discrete column, whose empty interval is no evidence of a gap."""
    if crossing_fraction <= STEP_CROSSING_FRACTION or space.points is None:
        return False
    sides = space.points[first], space.points[second]
    differences = sides[1].mean(axis=0) - sides[0].mean(axis=0)
    column = np.abs(differences).argmax()
    if differences[column] ** 2 <= MIN_STEP_FRACTION * (differences @ differences):
        return False
    low, high = (to_dense(side[:, [column]]).ravel() * np.sign(differences[column]) for side in sides)
    low_edge = np.quantile(low, 1 - MIN_TIED_FRACTION / 2, method="nearest")
    high_edge = np.quantile(high, MIN_TIED_FRACTION / 2, method="nearest")
    tied_fraction = min(np.mean(low == low_edge), np.mean(high == high_edge))
    return bool(tied_fraction > MIN_TIED_FRACTION)


def _test_sample(space: MetricSpace, smaller: Array, larger: Array, sample_size: int) -> Separation:
    # Both sets are sampled at one rate, which keeps their densities comparable.
    fraction = min(1.0, sample_size / len(smaller))
    smaller, larger = (rows[: round(fraction * len(rows))] for rows in (smaller, larger))
    row_count = len(smaller) + len(larger)
    larger_count = int(np.clip(LARGER_SET_FACTOR * len(smaller), MIN_LARGER_SET_ROWS, MAX_LARGER_SET_ROWS))
    if len(larger) > larger_count:
        nearest = np.argsort(compute_set_distances(space, larger, [smaller])[:, 0], kind="stable")
        larger = np.sort(larger[nearest[:larger_count]])
    # Interleaving makes every prefix a proportional sample of both sets.
    order = np.argsort(np.concatenate([np.arange(len(rows)) / len(rows) for rows in (smaller, larger)]), kind="stable")
    is_larger = order >= len(smaller)
    squared_distances = compute_squared_distances(space, np.r_[smaller, larger][order])
    if not squared_distances.any():
        return Separation("unknown", reason=TOO_FEW_ROWS)
    cut = compute_cut_ratio(squared_distances, is_larger, fraction, is_euclidean(space))
    lower, upper = estimate_interval(cut.ratio, cut.effective_row_count, row_count)
    grade = assign_grade(cut.ratio, lower, upper)
    if grade != "continuous" and is_quantization_step(space, smaller, larger, cut.crossing_fraction):
        return Separation("unknown", None, (0.0, 1.0), cut.crossing_fraction, fraction, reason=QUANTIZATION_STEP)
    sides = cut.coordinates[~is_larger], cut.coordinates[is_larger]
    origin = compute_median(sides[0])
    span = compute_median(sides[1]) - origin or 1
    result = Separation(
        grade,
        max(0.0, 1 - cut.ratio),
        (max(0.0, 1 - upper), max(0.0, 1 - lower)),
        cut.crossing_fraction,
        fraction,
        evidence=Evidence((sides[0] - origin) / span, (sides[1] - origin) / span),
    )
    if grade == "unknown":
        return replace(result, reason=UNDECIDED_CONTACT if result.has_contact else WIDE_INTERVAL)
    return result


def compute_direct_separation(space: MetricSpace, first: Array, second: Array) -> Separation:
    """Return the separation of two sets of canonical rows, ignoring all other rows.

    The result is deterministic and symmetric. Memory is linear in the row count, plus the distances among the sample.
    """
    first, second = select_distinct_rows(space, first), select_distinct_rows(space, second)
    if min(len(first), len(second)) < MIN_ROW_COUNT:
        return Separation("unknown", reason=TOO_FEW_ROWS)
    if len(first) > len(second) or (len(first) == len(second) and first.tolist() > second.tolist()):
        return compute_direct_separation(space, second, first).swap_sets()
    if len(first) >= 2 * SCREENING_SAMPLE_SIZE:
        screening = _test_sample(space, first, second, SCREENING_SAMPLE_SIZE)
        if screening.has_empty_boundary:
            return screening
    result = _test_sample(space, first, second, SAMPLE_SIZE)
    if result.grade == "unknown" and len(first) > SAMPLE_SIZE:
        return _test_sample(space, first, second, MAX_SAMPLE_SIZE)
    return result
