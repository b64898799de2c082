"""`path_edit` from a few sources, which the verdict reads without waiting for the full measure."""

from dataclasses import dataclass, replace

import numpy as np

from dimlens.core.analysis import Analysis, NotApplicableResult, cached_task
from dimlens.core.measures import MEASURES, intervals
from dimlens.core.measures.paths.passes import LENGTH_BIN_STARTS, PathSums
from dimlens.core.passes.context import EvaluationContext
from dimlens.core.passes.planner import compute_passes, get_required_passes
from dimlens.core.passes.sampling import Sample
from dimlens.core.score import Score
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.progress import ProgressCallback

SOURCE_COUNT = 32
# Up to this row count, every row is a source.
MAX_EXACT_ROW_COUNT = 300
# A larger embedding is represented by a random sample of this size, because its triangulation alone takes seconds.
MAX_ROW_COUNT = 5000
# Paths are pooled in ranges of lengths that end at these values, as a few sources give a noisy curve.
_LENGTH_LIMITS = np.array([2, 3, 4, 6, 10, 15, 20, 30, 50, 70, 100, 150, 200, 300, 500, 1000, 2**31])
# The longest ranges are ignored while together they hold under this fraction of the paths.
_MIN_TAIL_FRACTION = 0.02


@dataclass(frozen=True)
class PathSummary:
    """score : `path_edit`, without its curve and per-point values
    lengths, qualities : the longest path in each range of lengths, ascending, and the mean quality in that range
    sampled_row_count : the size of the sample that represents the embedding, or None if all rows do
    """

    score: Score
    lengths: Array
    qualities: Array
    sampled_row_count: int | None

    def find_max_length(self, min_quality: float) -> int | None:
        """Return the length up to which every range has `min_quality`, or None if the shortest range does not."""
        range_count = int(np.cumprod(self.qualities >= min_quality).sum())
        return int(self.lengths[range_count - 1]) if range_count else None


def _pool_by_length(paths: PathSums) -> tuple[Array, Array]:
    """Return `PathSummary.lengths` and `PathSummary.qualities`."""
    counts, sums = paths.path_count.sum(axis=0), paths.quality_sum.sum(axis=0)
    bins = np.flatnonzero(counts)
    bin_lengths = LENGTH_BIN_STARTS[bins]
    ranges, starts = np.unique(np.searchsorted(_LENGTH_LIMITS, bin_lengths), return_index=True)
    range_counts, range_sums = np.add.reduceat(counts[bins], starts), np.add.reduceat(sums[bins], starts)
    is_kept = range_counts[::-1].cumsum()[::-1] >= _MIN_TAIL_FRACTION * counts.sum()
    return np.minimum(_LENGTH_LIMITS[ranges], bin_lengths[-1])[is_kept], (range_sums / range_counts)[is_kept]


def summarize_paths(context: EvaluationContext) -> PathSummary:
    """Return the summary of an embedding, which is exact if `settings.sources` is "all". Raise Inapplicable.

    The canonical order is pseudo-random, so the first rows are a random sample that all embeddings share.
    """
    is_exact = context.n <= MAX_EXACT_ROW_COUNT or context.settings.sources == "all"
    sampled_row_count = None if is_exact or context.n <= MAX_ROW_COUNT else MAX_ROW_COUNT
    if sampled_row_count:
        space = context.space.select_rows(np.arange(sampled_row_count))
        context = EvaluationContext.from_points(space, context.layout.points[: space.n], None, context.settings)
    sample = Sample.from_exact_rows(np.arange(context.n))
    if not is_exact:
        sources, weights = np.arange(SOURCE_COUNT), np.full(SOURCE_COUNT, context.n / SOURCE_COUNT)
        sample = Sample(sources, weights, f"{SOURCE_COUNT} sources", partner_indices=np.roll(sources, -1))
    # Initialize the lazily built metric before the pass uses it from several threads.
    context.space.get_distance_metric()
    passes = get_required_passes(compute_passes([context], [PathSums], fixed_sample=sample)[0], [PathSums])
    score = replace(intervals.compute_score(MEASURES["path_edit"], passes), per_point=None, curve=None, band=None)
    return PathSummary(score, *_pool_by_length(passes[0]), sampled_row_count)


@cached_task("Following paths", embedding_arguments=["embedding_key"], uses_label=False)
def compute_path_summary(analysis: Analysis, progress: ProgressCallback, *, embedding_key: str) -> PathSummary:
    # The verdict's scores use the same context, so the full measure finds its triangulation cached.
    return summarize_paths(analysis.get_context(embedding_key))


def get_cached_path_summaries(analysis: Analysis) -> dict[str, PathSummary | NotApplicableResult]:
    """Return the completed summaries by embedding name."""
    results = {
        analysis.embeddings.names[key]: analysis.get_cached_result(compute_path_summary, embedding_key=key)
        for key in analysis.embeddings.get_ready_keys()
    }
    return {name: result for name, result in results.items() if result is not None}
