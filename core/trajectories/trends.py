"""The features and metadata columns that change most along a route."""

from collections.abc import Iterator
from itertools import groupby

import numpy as np
from scipy import sparse

from dimlens.core.dataset import Dataset, encode_labels
from dimlens.core.diagnostics.differences import DATA, METADATA, NORMALIZED_TOTAL
from dimlens.core.diagnostics.points import is_categorical
from dimlens.core.distances.coordinates import is_constant
from dimlens.core.preprocessing.data_kinds import is_count_matrix
from dimlens.core.preprocessing.transforms import normalize_counts
from dimlens.core.trajectories.ordering import split_segments
from dimlens.core.trajectories.results import Trend
from dimlens.core.utils.arrays import Array, Matrix, to_dense

SEGMENT_COUNT = 10
MAX_FEATURE_COUNT, MAX_METADATA_COUNT = 10, 5
MIN_EFFECT = 0.1
# A profile peaks or dips if it returns by this fraction of its range on both sides.
_MIN_PROMINENCE = 0.5


def compute_variance_parts(values: Matrix, segments: Array) -> tuple[Array, Array, Array]:
    """Return each column's means by segment (s, c), variance between segments (c,) and total variance (c,).

    values : (m, c), dense or sparse
    segments : (m,) each row's segment, from 0 with none empty

    The variance between segments is adjusted for chance, so that a column with a single nonzero value has none.
    """
    row_count, sizes = len(segments), np.bincount(segments)
    # Without the shift, a large offset would cancel the variance.
    origin = 0 if sparse.issparse(values) else values[0]
    shifted = sparse.csr_array(values if sparse.issparse(values) else values - origin)
    sums = (sparse.csr_array((np.ones(row_count), (segments, np.arange(row_count)))) @ shifted).toarray()
    square_sums = (shifted * shifted).sum(axis=0)
    total = (square_sums - sums.sum(axis=0) ** 2 / row_count) / (row_count - 1)
    within = (square_sums - (sums**2 / sizes[:, None]).sum(axis=0)) / (row_count - len(sizes))
    return sums / sizes[:, None] + origin, total - within, total


def describe_profile(profile: Array) -> str:
    """Return "peaks", "dips", "rises" or "falls"."""
    ends, min_prominence = profile[[0, -1]], _MIN_PROMINENCE * np.ptp(profile)
    if profile.max() - ends.max() > min_prominence:
        return "peaks"
    if ends.min() - profile.min() > min_prominence:
        return "dips"
    return "rises" if ends[1] > ends[0] else "falls"


def _iter_numeric_trends(names: list[str], source: str, values: Matrix, segments: Array) -> Iterator[Trend]:
    means, between, total = compute_variance_parts(values, segments)
    # The variances of a constant sparse column are rounding errors, whose ratio can have any value.
    minima, maxima = (np.ravel(to_dense(extremes)) for extremes in (values.min(axis=0), values.max(axis=0)))
    effects = between / np.where((total > 0) & ~is_constant(minima, maxima), total, np.inf)
    for index in np.argsort(-effects, kind="stable")[:MAX_FEATURE_COUNT]:
        profile = means[:, index].copy()
        yield Trend(str(names[index]), source, float(effects[index]), describe_profile(profile), profile)


def _iter_feature_trends(dataset: Dataset, row_indices: Array, segments: Array) -> Iterator[Trend]:
    if dataset.is_distance_matrix:
        return
    values = dataset.values[row_indices].astype(float)
    if is_count_matrix(dataset.values) and values.min() >= 0:
        values = normalize_counts(values, NORMALIZED_TOTAL).log1p()
    yield from _iter_numeric_trends(list(dataset.feature_names), DATA, values, segments)


def _compute_category_trend(name: str, codes: Array, categories: list[str], segments: Array) -> Trend:
    """Return the trend of the indicators of all categories together. The code -1 is a category of missing values."""
    indicators = sparse.csr_array((np.ones(len(codes)), (np.arange(len(codes)), codes + 1)))
    fractions, between, total = compute_variance_parts(indicators, segments)
    names = ["missing", *categories]
    pattern = " → ".join(names[index] for index, _ in groupby(fractions.argmax(axis=1)))
    return Trend(name, METADATA, float(between.sum() / (total.sum() or np.inf)), pattern)


def _iter_metadata_trends(dataset: Dataset, row_indices: Array, segments: Array) -> Iterator[Trend]:
    for name, column in dataset.metadata.items():
        if name == dataset.label_column or is_categorical(column):
            labels = encode_labels(column.iloc[row_indices].to_numpy(), len(row_indices))
            yield _compute_category_trend(str(name), *labels, segments)
            continue
        values = column.iloc[row_indices].to_numpy(float, na_value=np.nan)
        is_finite = np.isfinite(values)
        if np.bincount(segments, is_finite).min() > 1:
            yield from _iter_numeric_trends([str(name)], METADATA, values[is_finite, None], segments[is_finite])


def find_trends(dataset: Dataset, row_indices: Array) -> tuple[Trend, ...]:
    """Return the strongest trends of the features, and then of the metadata, along the ordered `row_indices`."""
    sizes = [len(indices) for indices in split_segments(len(row_indices), SEGMENT_COUNT)]
    if len(sizes) < 2:
        return ()
    segments = np.repeat(np.arange(len(sizes)), sizes)
    metadata = sorted(_iter_metadata_trends(dataset, row_indices, segments), key=lambda trend: -trend.effect)
    trends = [*_iter_feature_trends(dataset, row_indices, segments), *metadata[:MAX_METADATA_COUNT]]
    return tuple(trend for trend in trends if trend.effect >= MIN_EFFECT)
