"""Effect sizes between two groups of rows, for every feature and metadata column, and for their keywords.

The effect size is Cliff's delta, P(first > second) - P(first < second), over all pairs of one row from each group. For
a category, that is the difference of its two frequencies. It is invariant to units and robust to outliers.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from scipy import sparse

from dimlens.core.analysis import Analysis, cached_task
from dimlens.core.audit import check_disjoint
from dimlens.core.audit.keywords import KeywordIndex
from dimlens.core.dataset import Dataset, encode_labels
from dimlens.core.diagnostics.keywords import get_keyword_index
from dimlens.core.diagnostics.points import is_categorical
from dimlens.core.errors import Inapplicable, InputError
from dimlens.core.preprocessing.data_kinds import is_count_matrix
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.progress import ProgressCallback

NO_P_VALUES_NOTE = "There are no p-values: the groups were chosen from this data, so they would differ even in noise."
DATA, METADATA, KEYWORD = "data", "metadata", "keyword"
_TOTAL_COUNT_COLUMN = "total count"
# The number of features whose histograms are computed.
_TOP_FEATURE_COUNT = 10
_KEYWORDS_PER_GROUP = 5
_HISTOGRAM_BIN_COUNT = 20
_HISTOGRAM_QUANTILES = (0.01, 0.99)
# A group with more stored values is subsampled, but to no fewer than _MIN_SAMPLE_ROWS.
_MAX_GROUP_VALUES = 10_000_000
_MIN_SAMPLE_ROWS = 500
# A metadata column is compared if each group has this many non-missing values in it, or no missing one.
_MIN_OBSERVED_COUNT = 10
# The row total that counts are normalized to.
NORMALIZED_TOTAL = 10_000


@dataclass(frozen=True)
class ColumnDifference:
    """The comparison of two groups on one column.

    source : DATA, METADATA, or KEYWORD for the word `category` in a text column
    effect : Cliff's delta, from 1 (always higher in the first group) to -1
    first, second : each group's mean, or its fraction of rows in `category`
    histograms : (2, bins) each group's fractions of rows in equal bins over `value_range`; None for a category
    """

    column: str
    source: str
    effect: float
    first: float
    second: float
    category: str | None = None
    histograms: Array | None = None
    value_range: tuple[float, float] | None = None

    @property
    def is_keyword(self) -> bool:
        return self.source == KEYWORD


@dataclass(frozen=True)
class GroupDifferences:
    """The comparison of two groups on all columns. Columns are sorted by descending absolute effect.

    feature_statistics : (features, 3) the effect and the two group means, in the order of `feature_names`
    top_features : the features with the largest effects, excluding those that are 0 in both groups
    metadata : every metadata column that can be compared, except the text
    keywords : if the rows have a text, the first group's keywords against the second, followed by the reverse
    names : each group's keywords against all other rows, or None if no keywords describe it
    """

    feature_names: Array
    feature_statistics: Array
    top_features: list[ColumnDifference]
    metadata: list[ColumnDifference]
    notes: list[str]
    keywords: list[ColumnDifference] = field(default_factory=list)
    names: tuple[str | None, ...] = (None, None)

    def to_frame(self) -> pd.DataFrame:
        field_names = ["column", "source", "category", "effect", "first", "second"]
        records: list[list[object]] = [
            [name, DATA, None, *statistics]
            for name, statistics in zip(self.feature_names, self.feature_statistics.tolist(), strict=True)
        ]
        records += [[getattr(difference, name) for name in field_names] for difference in self.metadata + self.keywords]
        table = pd.DataFrame(records, columns=field_names)
        # Keywords come first, as the features of a text are learned, and mean nothing to a reader.
        table = table.iloc[np.lexsort((-table["effect"].abs(), table["source"] != KEYWORD))].set_index("column")
        table.attrs["names"] = list(self.names)
        table.attrs["notes"] = [*self.notes, NO_P_VALUES_NOTE]
        return table


def _compute_cliffs_delta(
    first_values: Array, second_values: Array, first_zero_count: int = 0, second_zero_count: int = 0
) -> float:
    """Return Cliff's delta of two groups, each of which has the given values and a number of implicit zeros."""
    first_values, second_values = np.sort(first_values), np.sort(second_values)
    sign_sum = (
        second_values.searchsorted(first_values, "left")
        + second_values.searchsorted(first_values, "right")
        - len(second_values)
    ).sum()
    sign_sum += second_zero_count * np.sign(first_values).sum(dtype=float) - first_zero_count * np.sign(
        second_values
    ).sum(dtype=float)
    return float(sign_sum / ((len(first_values) + first_zero_count) * (len(second_values) + second_zero_count)))


def _compare_numeric_column(column: str, source: str, first_values: Array, second_values: Array) -> ColumnDifference:
    # Per-group quantiles keep the bulk of even a small group within the range.
    quantiles = np.array([np.quantile(group, _HISTOGRAM_QUANTILES) for group in (first_values, second_values)])
    low, high = float(quantiles.min()), float(quantiles.max())
    scaled_groups = [np.clip((group - low) / (high - low or 1), 0, 1) for group in (first_values, second_values)]
    histograms = np.array(
        [np.histogram(group, _HISTOGRAM_BIN_COUNT, (0, 1))[0] / len(group) for group in scaled_groups]
    )
    means = float(first_values.mean()), float(second_values.mean())
    return ColumnDifference(
        column, source, _compute_cliffs_delta(first_values, second_values), *means, None, histograms, (low, high)
    )


def _iter_metadata_differences(dataset: Dataset, first_rows: Array, second_rows: Array) -> Iterator[ColumnDifference]:
    for name, column in dataset.metadata.items():
        if name == dataset.label_column or is_categorical(column):
            codes, categories = encode_labels(column.to_numpy(), dataset.row_count)
            # Missing values have the code -1: they are counted in bin 0, which is dropped.
            counts = [
                np.bincount(codes[row_indices] + 1, minlength=len(categories) + 1)[1:]
                for row_indices in (first_rows, second_rows)
            ]
            if np.any(counts):
                first_fractions, second_fractions = counts[0] / len(first_rows), counts[1] / len(second_rows)
                effects = first_fractions - second_fractions
                # Ties go to the most frequent category, so never to one that is absent from both groups.
                index = np.lexsort((first_fractions + second_fractions, effects, np.abs(effects).round(12)))[-1]
                fractions = first_fractions[index], second_fractions[index]
                yield ColumnDifference(str(name), METADATA, effects[index], *fractions, categories[index])
        else:
            values = column.to_numpy(float, na_value=np.nan)
            finite_values = [
                values[row_indices][np.isfinite(values[row_indices])] for row_indices in (first_rows, second_rows)
            ]
            required_counts = [min(_MIN_OBSERVED_COUNT, len(row_indices)) for row_indices in (first_rows, second_rows)]
            if len(finite_values[0]) >= required_counts[0] and len(finite_values[1]) >= required_counts[1]:
                yield _compare_numeric_column(str(name), METADATA, *finite_values)


def _is_nonnegative_integer(values: Array) -> bool:
    """Return whether all `values` are valid counts. `is_count_matrix` checks only a sample."""
    return bool(((values >= 0) & (values == np.rint(values))).all())


def _thin_to_equal_depth(groups: list[sparse.csr_array], rng: np.random.Generator) -> list[sparse.csr_array]:
    """Return both groups after binomial thinning, with rows normalized to NORMALIZED_TOTAL.

    Each row is thinned to the other group's depth at the same quantile, if that is lower. Normalization alone is not
    enough, because a deeper row has fewer zeros in every column.
    """
    depths, thinned_groups = [group.sum(axis=1) for group in groups], []
    for group, row_depths, other_depths in zip(groups, depths, depths[::-1], strict=True):
        # A canonical order makes the random draws independent of the input's row order.
        order = np.lexsort((group @ np.arange(group.shape[1]), row_depths))
        group, row_depths = group[order], row_depths[order]
        quantiles = (np.arange(len(row_depths)) + 0.5) / len(row_depths)
        target_depths = np.sort(other_depths)[(quantiles * len(other_depths)).astype(int)]
        keep_probabilities = np.repeat(np.minimum(target_depths / np.maximum(row_depths, 1), 1), np.diff(group.indptr))
        group.data = rng.binomial(group.data.astype(np.int64), keep_probabilities).astype(float)
        group.data = NORMALIZED_TOTAL * group.data / np.repeat(np.maximum(group.sum(axis=1), 1), np.diff(group.indptr))
        thinned_groups.append(group)
    return thinned_groups


def _compute_column_statistics(
    first_matrix: sparse.csc_array, second_matrix: sparse.csc_array, progress: ProgressCallback
) -> Array:
    """Return (columns, 3): Cliff's delta, the mean of `first_matrix` and the mean of `second_matrix`."""
    effects = np.zeros(first_matrix.shape[1])
    for index in np.flatnonzero(np.diff(first_matrix.indptr) + np.diff(second_matrix.indptr)):
        first_values, second_values = (
            group.data[group.indptr[index] : group.indptr[index + 1]] for group in (first_matrix, second_matrix)
        )
        effects[index] = _compute_cliffs_delta(
            first_values,
            second_values,
            first_matrix.shape[0] - len(first_values),
            second_matrix.shape[0] - len(second_values),
        )
        progress(index / len(effects))
    return np.column_stack([effects, *(group.sum(axis=0) / group.shape[0] for group in (first_matrix, second_matrix))])


def _sort_by_effect_size(differences: list[ColumnDifference]) -> list[ColumnDifference]:
    return sorted(differences, key=lambda difference: -abs(difference.effect))


def check_groups(first_rows: Array, second_rows: Array) -> None:
    if not (len(first_rows) and len(second_rows)):
        raise InputError(
            f"A group is empty: `first` has {len(first_rows):,} rows and `second` has {len(second_rows):,}. "
            "Choose at least one point for each."
        )
    check_disjoint(first_rows, second_rows)


@cached_task("Comparing the groups", uses_metadata=True)
def compute_group_differences(
    analysis: Analysis, progress: ProgressCallback, *, first: Array, second: Array
) -> GroupDifferences:
    """Compare the disjoint row index arrays `first` and `second` on every column. Sparse data is not densified."""
    check_groups(first, second)
    if (index := get_keyword_index(analysis)) is None:
        return _compare_columns(analysis, progress, first, second, None)
    result = _compare_columns(analysis, progress, first, second, index.column)
    keywords = _compare_keywords(index, first, second)
    return replace(
        result,
        keywords=keywords,
        names=tuple(", ".join(index.find_name_words(row_indices)) or None for row_indices in (first, second)),
        notes=result.notes if keywords else [*result.notes, "No word of their texts tells the groups apart."],
    )


def _compare_keywords(index: KeywordIndex, first_rows: Array, second_rows: Array) -> list[ColumnDifference]:
    first_keywords = index.find_keywords(first_rows, second_rows, _KEYWORDS_PER_GROUP)
    second_keywords = index.find_keywords(second_rows, first_rows, _KEYWORDS_PER_GROUP)
    frequencies = [(keyword.word, keyword.frequency, keyword.other_frequency) for keyword in first_keywords]
    frequencies += [(keyword.word, keyword.other_frequency, keyword.frequency) for keyword in second_keywords]
    return [
        ColumnDifference(index.column, KEYWORD, first - second, first, second, word)
        for word, first, second in frequencies
    ]


def _compare_columns(
    analysis: Analysis, progress: ProgressCallback, first: Array, second: Array, text_column: str | None
) -> GroupDifferences:
    dataset, rng = analysis.dataset, np.random.default_rng([analysis.settings.seed, 4])
    metadata = [item for item in _iter_metadata_differences(dataset, first, second) if item.column != text_column]
    if dataset.is_distance_matrix:
        if not (metadata or text_column):
            raise Inapplicable("A distance matrix has no columns to compare. Add metadata, or load the feature table.")
        return GroupDifferences(np.empty(0, object), np.empty((0, 3)), [], _sort_by_effect_size(metadata), [])
    values, notes = dataset.values, []
    max_row_count = max(_MIN_SAMPLE_ROWS, _MAX_GROUP_VALUES * dataset.row_count // max(values.size, 1))
    if max(len(first), len(second)) > max_row_count:
        first, second = (np.sort(rng.permutation(row_indices)[:max_row_count]) for row_indices in (first, second))
        notes.append(f"The data's columns are compared on a random {max_row_count:,} rows of a larger group.")
    groups = [sparse.csr_array(values[row_indices], dtype=float) for row_indices in (first, second)]
    if is_count_matrix(values) and all(_is_nonnegative_integer(group.data) for group in groups):
        metadata.append(
            _compare_numeric_column(_TOTAL_COUNT_COLUMN, METADATA, *(group.sum(axis=1) for group in groups))
        )
        groups = _thin_to_equal_depth(groups, rng)
        notes.append(f"Counts are thinned to the same depth in both groups, and given per {NORMALIZED_TOTAL:,}.")
    first_csc, second_csc = (group.tocsc() for group in groups)
    statistics = _compute_column_statistics(first_csc, second_csc, progress)
    nonzero_columns = np.flatnonzero(first_csc.count_nonzero(axis=0) + second_csc.count_nonzero(axis=0))
    effect_order = np.argsort(-np.abs(statistics[nonzero_columns, 0]), kind="stable")
    top_features = []
    for index in nonzero_columns[effect_order[:_TOP_FEATURE_COUNT]]:
        columns = (group[:, [index]].toarray().ravel() for group in (first_csc, second_csc))
        top_features.append(_compare_numeric_column(dataset.feature_names[index], DATA, *columns))
    return GroupDifferences(
        np.array(dataset.feature_names, object), statistics, top_features, _sort_by_effect_size(metadata), notes
    )
