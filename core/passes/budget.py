"""The cost limits that decide what is computed exactly, the sample sizes of estimates, and what is refused.

Costs are modeled, not measured, so that a run gives the same result on every machine. Each pass declares its own cost.
"""

from collections.abc import Callable
from typing import ClassVar, Protocol

import numpy as np

from dimlens.core.distances.geodesic import MAX_ROWS_FOR_ALL_ROOTS
from dimlens.core.errors import Inapplicable
from dimlens.core.passes.context import EvaluationContext
from dimlens.core.passes.sampling import BIASED_STRATEGIES, Sample

NS_PER_SECOND = 1e9
# CPU time for one pass over one embedding.
EXACT_BUDGET_NS = 5e9
ESTIMATE_BUDGET_NS = 2e9
# The limit for an estimate from MIN_SOURCE_COUNT sources, and for a pass that needs every row.
MAX_COST_NS = 120e9
# Multiples of MAX_COST_NS that limit work which sampling cannot reduce, for sources="auto" and for a given count.
_AUTO_LIMIT_FACTOR = 0.25
_EXPLICIT_LIMIT_FACTOR = 4
# Sample sizes of an estimate. MIN_SOURCE_COUNT applies only if the preferred minimum would be slow.
PREFERRED_MIN_SOURCE_COUNT = 256
MIN_SOURCE_COUNT = 32
MAX_SOURCE_COUNT = 2048
# The cost of ranking one distance.
_SORT_COST_NS = 10

MAX_ROWS_FOR_ALL_PAIRS = 2_000
# With sources="all", all pairs are used for as long as they fit in memory.
MAX_ROWS_FOR_REQUESTED_ALL_PAIRS = 10_000
SAMPLED_PAIR_COUNT = 2**19
# A geodesic distance costs a search of the whole graph, so many sampled pairs share their first row.
_GEODESIC_ROOT_COUNT = 512
_MIN_TRIPLE_COUNT, _MAX_TRIPLE_COUNT = 2**13, 2**18

# The time that one source may always spend on its paths.
_MIN_PATH_BUDGET_NS = 3e6
_MIN_TARGET_COUNT = 32
# An estimate uses at most this many Gabriel edges of one source. Only coincident points have more.
_MAX_SAMPLED_EDGE_COUNT = 16
# Random walks cannot be estimated from a sample of sources.
MAX_ROWS_FOR_RANDOM_WALKS = 10_000

# A region's scores are exact up to this many distances, which take some seconds.
MAX_EXACT_REGION_DISTANCES = 2 * 10**8
_MIN_REGION_SOURCE_COUNT = 128


class SupportsCostEstimate(Protocol):
    """The part of `SourcePass` that determines its sample size."""

    needs_all_rows: ClassVar[bool]

    @classmethod
    def cost(cls, context: EvaluationContext, exact: bool) -> float: ...


def _describe_cost_overrun(cost_ns: float, limit_ns: float, sources: str | int) -> str:
    return (
        f"an estimated run time of {cost_ns / NS_PER_SECOND:,.0f} s, "
        f"above the limit of {limit_ns / NS_PER_SECOND:,.0f} s for sources={sources!r}"
    )


def select_source_count(pass_type: type[SupportsCostEstimate], context: EvaluationContext) -> int | None:
    """Return the number of sources for a pass, or None for the boundary of a biased strategy. Raise Inapplicable."""
    n, requested_sources = context.n, context.settings.sources
    shared_cost = n * (context.space.distance_cost_ns + context.layout.distance_cost_ns + _SORT_COST_NS)
    exact_cost = n * (shared_cost + pass_type.cost(context, exact=True))
    if requested_sources == "all":
        return n
    if pass_type.needs_all_rows:
        if exact_cost > MAX_COST_NS:
            overrun = _describe_cost_overrun(exact_cost, MAX_COST_NS, requested_sources)
            raise Inapplicable(f'Needs all {n:,} rows as sources, which has {overrun}. Set sources to "all".')
        return n
    if isinstance(requested_sources, int):
        return requested_sources
    if context.settings.strategy in BIASED_STRATEGIES:
        return None
    if exact_cost <= EXACT_BUDGET_NS:
        return n
    source_cost = shared_cost + pass_type.cost(context, exact=False)
    if source_cost * MIN_SOURCE_COUNT > MAX_COST_NS:
        overrun = _describe_cost_overrun(source_cost * MIN_SOURCE_COUNT, MAX_COST_NS, requested_sources)
        raise Inapplicable(f"A sample of {MIN_SOURCE_COUNT} sources has {overrun}. Set sources to a number to run it.")
    is_preferred_count_fast = source_cost * PREFERRED_MIN_SOURCE_COUNT <= MAX_COST_NS * _AUTO_LIMIT_FACTOR
    min_count = PREFERRED_MIN_SOURCE_COUNT if is_preferred_count_fast else MIN_SOURCE_COUNT
    # A power of two covers the regions of a stratified sample evenly.
    source_count = 2 ** int(np.log2(max(1, ESTIMATE_BUDGET_NS / source_cost)))
    return int(np.clip(source_count, min_count, MAX_SOURCE_COUNT))


def select_region_source_count(context: EvaluationContext) -> int:
    """Return the maximum number of sources for the scores of a selected region."""
    return max(_MIN_REGION_SOURCE_COUNT, MAX_EXACT_REGION_DISTANCES // context.n)


def select_pair_sample_shape(context: EvaluationContext) -> tuple[int, int] | None:
    """Return the number of first rows to draw and the number of pairs for each, or None to use all pairs."""
    if context.n <= (MAX_ROWS_FOR_REQUESTED_ALL_PAIRS if context.settings.sources == "all" else MAX_ROWS_FOR_ALL_PAIRS):
        return None
    first_row_count = _GEODESIC_ROOT_COUNT if context.space.metric == "geodesic" else SAMPLED_PAIR_COUNT
    return first_row_count, SAMPLED_PAIR_COUNT // first_row_count


def select_triple_count(context: EvaluationContext) -> int:
    return int(np.clip(10 * context.n, _MIN_TRIPLE_COUNT, _MAX_TRIPLE_COUNT))


def select_target_count(
    context: EvaluationContext, tree_cost_ns: float, estimate_paths_cost_ns: Callable[[int], float]
) -> int:
    """Return the number of path targets per source, such that the paths cost about as much as the tree."""
    target_count = context.n
    budget_ns = max(tree_cost_ns, _MIN_PATH_BUDGET_NS)
    while target_count > _MIN_TARGET_COUNT and estimate_paths_cost_ns(target_count) > budget_ns:
        target_count = max(_MIN_TARGET_COUNT, target_count // 2)
    return target_count


def should_sample_targets(context: EvaluationContext, sample: Sample) -> bool:
    """Return whether path targets may be sampled too.

    Intervals shrink to zero as the sources approach all rows, so a large sample must use all rows as targets.
    """
    return sample.estimate is not None and len(sample.row_indices) * 8 <= context.n


def get_max_gabriel_edge_count(context: EvaluationContext, exact: bool) -> int:
    """Return the maximum number of Gabriel edges that are evaluated for one source."""
    return context.n if exact else _MAX_SAMPLED_EDGE_COUNT


def check_cost_limit(context: EvaluationContext, cost_ns: float, operation: str) -> None:
    """Raise Inapplicable if an `operation` that sampling cannot shorten costs more than the `sources` setting allows.

    `operation` is the subject of the message, as in "Comparing all pairs of classes".
    """
    requested_sources = context.settings.sources
    limit_ns = MAX_COST_NS * (_AUTO_LIMIT_FACTOR if requested_sources == "auto" else _EXPLICIT_LIMIT_FACTOR)
    if requested_sources != "all" and cost_ns > limit_ns:
        required_sources = "a number" if cost_ns <= MAX_COST_NS * _EXPLICIT_LIMIT_FACTOR else '"all"'
        raise Inapplicable(
            f"{operation} has {_describe_cost_overrun(cost_ns, limit_ns, requested_sources)}. "
            f"Set sources to {required_sources} to run it, or score fewer rows."
        )


def check_paired_distance_cost(context: EvaluationContext) -> None:
    """Raise Inapplicable if paired distances from every row are too slow: each geodesic one costs a graph search.

    Above MAX_ROWS_FOR_ALL_ROOTS the metric itself raises, whatever the settings.
    """
    if context.space.metric == "geodesic" and context.n <= MAX_ROWS_FOR_ALL_ROOTS:
        check_cost_limit(context, context.n**2 * context.space.distance_cost_ns, "A geodesic search from every row")


def check_random_walk_row_limit(context: EvaluationContext) -> None:
    if context.n > MAX_ROWS_FOR_RANDOM_WALKS:
        raise Inapplicable(
            f"Supports at most {MAX_ROWS_FOR_RANDOM_WALKS:,} rows, not {context.n:,}, as each random walk compares a "
            "third of them pairwise. Use trustworthiness and continuity at a large k instead."
        )
