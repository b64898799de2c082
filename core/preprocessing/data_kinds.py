"""Heuristics that infer the kind of data, and so its default scale, metric and component count.

Preprocessing needs clear evidence. Without it, the values are used as given.
"""

import re
from typing import NamedTuple

import numpy as np
from scipy import sparse

from dimlens.core.dataset import Dataset
from dimlens.core.inputs import cytometry, names
from dimlens.core.preprocessing.transforms import DEFAULT_COMPONENT_COUNT
from dimlens.core.utils.arrays import Array, Matrix, to_dense

_MIN_SAMPLE_ROWS = 200
_MAX_SAMPLE_ROWS = 2000
_SAMPLE_ENTRY_COUNT = 2**22
# Fewer columns are not a count matrix, and are less likely to come from one instrument.
_MIN_WIDE_COLUMNS = 50
# Only a gene-scale column count distinguishes deep counts without zeros from measurements.
_MIN_GENE_COLUMNS = 1000
# Above these ratios of standard deviations, columns have different units. In iris, all in cm, the ratio is 4.
_MIXED_UNITS_RATIO = 10
_WIDE_MIXED_UNITS_RATIO = 30
# Relative tolerance of normalized row totals. It allows for columns that were dropped after normalization.
_NORMALIZED_TOTAL_TOLERANCE = 0.02
# One of two or three columns often has over half of the variance, so it must also exceed this multiple of the mean.
_MIN_DOMINANCE_RATIO = 1.8
# A column with a range below this fraction of its magnitude is constant.
_CONSTANT_COLUMN_TOLERANCE = 1e-12
# An empty interval above this fraction of a column's range separates two clusters, given enough distinct values.
_MIN_CLUSTER_GAP_FRACTION = 0.1
_MIN_CONTINUOUS_STEPS = 20
# Counts: the maximum ratio of ones to twos, and the minimum fraction of zeros at a shallow depth.
_MAX_ONES_PER_TWO = 20
_MIN_SHALLOW_ZERO_FRACTION = 0.1
# Bounded data: the fraction of columns whose maximum is the upper bound, and the fraction that may exceed it.
_MIN_FRACTION_AT_BOUND = 0.3
_MAX_FRACTION_ABOVE_BOUND = 0.1
# Principal components: the limits on |mean| / std, on each std / previous std, and on first std / last std.
_MAX_COMPONENT_OFFSET = 0.3
_MAX_COMPONENT_STD_INCREASE = 1.2
_MIN_COMPONENT_STD_DECAY = 1.5
# Learned vectors: the minimum dimension, and the minimum fraction of negative entries.
_MIN_VECTOR_DIMENSION = 16
_MIN_NEGATIVE_FRACTION = 0.1
# Pixels: a column saturates at this fraction of the global maximum, and this fraction of entries is black.
_SATURATION_FRACTION = 0.9
_MIN_BLACK_FRACTION = 0.2
# Compositional data: the std of the row totals is below this fraction of the largest column std.
_COMPOSITION_TOTAL_TOLERANCE = 0.05
# Above this ratio of the largest std to the smallest, even a few small columns have another unit.
_EXTREME_UNITS_RATIO = 1000
# Within this factor of its limit, a ratio of standard deviations is weak evidence.
_UNCERTAIN_RATIO_FACTOR = 1.5
# Fewer low-variance columns are no evidence of noise.
_MIN_NOISE_COLUMNS = 3
# Up to this ratio, two standard deviations are similar.
_MAX_SIMILAR_STD_RATIO = 2
# Spectra: the minimum column count, and the minimum median correlation of adjacent columns.
_MIN_SPECTRUM_COLUMNS = 20
_MIN_ADJACENT_CORRELATION = 0.9
# Untransformed intensities: a column's 99th percentile exceeds this, and its mean exceeds its median by this many stds.
_MIN_RAW_INTENSITY = 30
_MIN_INTENSITY_SKEW = 0.15
_MIN_LONG_TAILED_FRACTION = 0.3
# The conventional cofactors. Only mass cytometry, which counts ions, has many values near zero.
_MASS_COFACTOR = 5
_FLOW_COFACTOR = 150
_MIN_MASS_NEAR_ZERO_FRACTION = 0.15
_COMPONENT_NAME_PATTERN = re.compile(r"\b(?:pca?|principal component|lsi|svd|harmony)\b")


class DataKind(NamedTuple):
    """The default options for a kind of data. `reason` is worded to follow "because"."""

    scale: str
    metric: str
    reason: str | None
    components: int | None = None
    # True if the evidence for or against standardizing is weak.
    is_uncertain: bool = False


_COMMON_UNIT = DataKind("none", "euclidean", "nothing suggests different units")


def infer_data_kind(dataset: Dataset, matrix_name: str | None) -> DataKind:
    values, feature_names = dataset.get_matrix(matrix_name), dataset.get_feature_names(matrix_name)
    # An entry of obsm is computed from other columns.
    is_derived = matrix_name in dataset.other_matrices and not str(matrix_name).startswith("layers/")
    is_cytometry = dataset.input_form == "fcs" or cytometry.is_cytometry_panel(feature_names)
    if is_cytometry and has_long_tails(values):
        return DataKind("asinh", "euclidean", "the values are cytometry intensities")
    if is_count_matrix(values):
        return DataKind("counts", "euclidean", "the values are counts")
    sample = _sample_rows(values)
    if not is_derived and _is_normalized_count_matrix(sample, is_anndata=dataset.matrix_name is not None):
        # Without PCA, noise dominates the nearest neighbors, and every true cluster would be graded as exaggerated.
        return DataKind("none", "euclidean", "the values are normalised counts", DEFAULT_COMPONENT_COUNT)
    if not sparse.issparse(sample) and len(sample):
        if has_ordered_components(dataset, matrix_name):
            return DataKind("none", "euclidean", "components are meant to be unequal")
        is_vector_input = dataset.input_form == "vectors" or names.is_learned_embedding(_get_common_stem(feature_names))
        if is_vector_input and not is_derived and _is_learned_representation(sample):
            return DataKind("none", "cosine", "the rows are learned vectors")
        is_spatial = {name.lower() for name in feature_names} <= {"x", "y", "z"}
        if not (is_derived or is_spatial):
            return _infer_units(sample)
    return _COMMON_UNIT


def _get_common_stem(feature_names: list[str]) -> str:
    """Return the normalized name that all columns share before their numbers, or "" if there is none."""
    stems = {
        names.normalize_name(names.get_series_stem(name) or "")
        for name in (*feature_names[:_MIN_WIDE_COLUMNS], feature_names[-1])
    }
    return stems.pop() if len(stems) == 1 else ""


def has_ordered_components(dataset: Dataset, matrix_name: str | None) -> bool:
    """Return whether the columns are components in order of decreasing variance, by their names or their values."""
    values = dataset.get_matrix(matrix_name)
    if sparse.issparse(values):
        return False
    if _COMPONENT_NAME_PATTERN.search(_get_common_stem(dataset.get_feature_names(matrix_name))):
        return True
    sample = _sample_rows(values)
    return len(sample) > 0 and _is_pca_output(sample)


def has_long_tails(values: Matrix) -> bool:
    """Return whether many columns are large and right-skewed, like intensities that were not transformed."""
    if values.shape[1] > cytometry.MAX_CHANNEL_COUNT or not len(sample := to_dense(_sample_rows(values))):
        return False
    medians, upper_percentiles = np.percentile(sample, [50, 99], axis=0)
    with np.errstate(all="ignore"):
        is_skewed = sample.mean(axis=0) - medians > _MIN_INTENSITY_SKEW * sample.std(axis=0)
    return bool(np.mean(is_skewed & (upper_percentiles > _MIN_RAW_INTENSITY)) >= _MIN_LONG_TAILED_FRACTION)


def infer_cofactor(values: Matrix) -> float:
    """Return the conventional asinh cofactor of mass or of flow cytometry, whichever `values` resemble."""
    is_near_zero = np.abs(to_dense(_sample_rows(values)[:, : cytometry.MAX_CHANNEL_COUNT])) <= 1
    return _MASS_COFACTOR if is_near_zero.mean() > _MIN_MASS_NEAR_ZERO_FRACTION else _FLOW_COFACTOR


def find_dominant_column(dataset: Dataset) -> tuple[str, float] | None:
    """Return the name and variance fraction of a column that dominates the variance, or None if there is none."""
    if dataset.is_distance_matrix:
        return None
    values, feature_names = dataset.values, dataset.feature_names
    row_count, feature_count = values.shape
    stride = max(1, min(row_count // _MAX_SAMPLE_ROWS, row_count * feature_count // _SAMPLE_ENTRY_COUNT))
    sample = values[::stride].astype(np.float64)
    with np.errstate(all="ignore"):
        if sparse.issparse(sample):
            variances = sample.multiply(sample).mean(axis=0) - sample.mean(axis=0) ** 2
        else:
            variances = sample.var(axis=0)
        dominant_index = int(variances.argmax())
        variance_fraction = float(variances[dominant_index] / variances.sum())
    if not variance_fraction > max(0.5, _MIN_DOMINANCE_RATIO / feature_count):
        return None
    # Principal components have unequal variances by construction.
    is_component = names.is_principal_component(names.get_series_stem(feature_names[dominant_index]) or "")
    if is_component or has_ordered_components(dataset, dataset.matrix_name):
        return None
    return feature_names[dominant_index], variance_fraction


def _sample_rows(values: Matrix) -> Matrix:
    """Return a float64 random sample of rows, without dense rows that have missing values.

    A fixed stride could alias with a periodic row order.
    """
    row_count = values.shape[0]
    sample_size = int(
        np.clip(_SAMPLE_ENTRY_COUNT * row_count // max(values.size, 1), _MIN_SAMPLE_ROWS, _MAX_SAMPLE_ROWS)
    )
    if row_count > sample_size:
        values = values[np.sort(np.random.default_rng(0).choice(row_count, sample_size, replace=False))]
    values = values.astype(np.float64)
    return values if sparse.issparse(values) else values[np.isfinite(values).all(axis=1)]


def is_count_matrix(values: Matrix) -> bool:
    """Return whether `values` has many long-tailed integer columns. Pixels, ratings and bits are bounded instead."""
    if values.shape[1] < _MIN_WIDE_COLUMNS:
        return False
    sample = _sample_rows(values)
    entries = sample.data if sparse.issparse(sample) else sample.ravel()
    entries = entries[entries != 0]
    if not len(entries) or entries.min() < 0 or (entries != np.rint(entries)).any():
        return False
    if _has_common_upper_bound(np.ravel(to_dense(sample.max(axis=0)))):
        return False
    zero_fraction = 1 - len(entries) / np.prod(sample.shape)
    one_count, two_count = np.count_nonzero(entries == 1), np.count_nonzero(entries == 2)
    # Indicator columns beside measurements give many ones and few twos.
    if one_count > _MAX_ONES_PER_TWO * two_count:
        return False
    is_shallow = (
        zero_fraction > _MIN_SHALLOW_ZERO_FRACTION and one_count >= np.unique(entries, return_counts=True)[1].max()
    )
    is_deep = entries.mean() > 2 * np.median(entries) and (zero_fraction > 0.5 or values.shape[1] >= _MIN_GENE_COLUMNS)
    return bool(is_shallow or is_deep)


def _is_normalized_count_matrix(sample: Matrix, is_anndata: bool) -> bool:
    """Return whether `sample` has a gene-scale column count, and is non-negative and mostly zero.

    Outside an AnnData, it must also be log(1 + x) of rows with equal totals.
    """
    row_count, feature_count = sample.shape
    if feature_count < _MIN_GENE_COLUMNS or not row_count:
        return False
    entries = sparse.csr_array(sample)
    if not 0 < entries.count_nonzero() < row_count * feature_count / 2 or entries.min() < 0:
        return False
    if is_anndata:
        return True
    # For proportions log(1 + x) is nearly the identity, and binary data is not normalized.
    if entries.max() <= 1:
        return False
    with np.errstate(all="ignore"):
        totals = entries.expm1().sum(axis=1)
        return bool(np.median(np.abs(totals / np.median(totals) - 1)) < _NORMALIZED_TOTAL_TOLERANCE)


def _has_common_upper_bound(column_maxima: Array) -> bool:
    """Return whether many columns have the same maximum, and few exceed it. All-zero columns are ignored."""
    column_maxima = column_maxima[column_maxima != 0]
    if not len(column_maxima):
        return False
    distinct_maxima, counts = np.unique(column_maxima, return_counts=True)
    return bool(
        counts.max() >= _MIN_FRACTION_AT_BOUND * len(column_maxima)
        and np.mean(column_maxima > distinct_maxima[counts.argmax()]) < _MAX_FRACTION_ABOVE_BOUND
    )


def _is_pca_output(sample: Array) -> bool:
    """Return whether the columns are centered and of decreasing variance, within tolerances that allow a row subset."""
    stds = sample.std(axis=0)
    is_centered = (np.abs(sample.mean(axis=0)) <= _MAX_COMPONENT_OFFSET * stds).all()
    is_decreasing = (stds[1:] <= _MAX_COMPONENT_STD_INCREASE * stds[:-1]).all()
    return bool(len(stds) > 2 and is_centered and is_decreasing and stds[0] > _MIN_COMPONENT_STD_DECAY * stds[-1])


def _is_learned_representation(sample: Array) -> bool:
    """Return whether the rows resemble learned vectors. Measurements and pixels are non-negative or unevenly scaled."""
    return bool(
        sample.shape[1] >= _MIN_VECTOR_DIMENSION
        and np.mean(sample < 0) > _MIN_NEGATIVE_FRACTION
        and _infer_units(sample).scale == "none"
    )


def _compute_within_cluster_std(column: Array) -> float:
    """Return the pooled standard deviation within clusters, as distant clusters inflate it regardless of the unit."""
    column = np.sort(column)
    steps = np.diff(column)
    if np.count_nonzero(steps) < _MIN_CONTINUOUS_STEPS:
        return float(column.std())
    clusters = np.split(column, 1 + np.flatnonzero(steps > _MIN_CLUSTER_GAP_FRACTION * np.ptp(column)))
    return float(np.concatenate([cluster - cluster.mean() for cluster in clusters]).std())


def _infer_units(sample: Array) -> DataKind:
    """Return whether to standardize the columns, from their standard deviations."""
    varying = sample[:, np.ptp(sample, axis=0) > _CONSTANT_COLUMN_TOLERANCE * np.abs(sample).max(axis=0)]
    if varying.shape[1] < 2:
        return _COMMON_UNIT
    column_stds = np.array([*map(_compute_within_cluster_std, varying.T)])
    stds = np.sort(column_stds)
    column_maxima, totals = varying.max(axis=0), sample.sum(axis=1)
    is_wide = len(stds) >= _MIN_WIDE_COLUMNS
    # Border pixels, rare genes and minor parts of a composition have low variance, but the same unit as the rest.
    saturated_count = np.count_nonzero(column_maxima >= _SATURATION_FRACTION * column_maxima.max())
    is_image = (
        saturated_count >= max(3, _MIN_FRACTION_AT_BOUND * len(column_maxima))
        and np.mean(varying == 0) > _MIN_BLACK_FRACTION
    )
    is_compositional = sample.min() >= 0 and totals.std() < _COMPOSITION_TOTAL_TOLERANCE * stds[-1]
    is_indicator = ((varying == 0) | (varying == 1)).all(axis=0)
    is_dense = np.mean(varying != 0, axis=0) > 0.5
    has_amounts_beside_indicators = is_indicator.mean() > 0.5 and (column_stds[is_dense] > _MIXED_UNITS_RATIO).any()
    is_sparse = is_wide and np.mean(varying == 0) > 0.5
    if (is_image or is_compositional or is_sparse) and not has_amounts_beside_indicators:
        return _COMMON_UNIT
    robust_ratio = stds[-1] / stds[len(stds) // 2 if is_wide else (len(stds) - 1) // 4]
    # The evidence for different units, of which 1 is just enough.
    evidence = robust_ratio / (_WIDE_MIXED_UNITS_RATIO if is_wide else _MIXED_UNITS_RATIO)
    if not is_wide:
        evidence = max(evidence, stds[-1] / stds[0] / _EXTREME_UNITS_RATIO)
    is_uncertain = bool(1 / _UNCERTAIN_RATIO_FACTOR < evidence < _UNCERTAIN_RATIO_FACTOR)
    if evidence <= 1:
        return _COMMON_UNIT._replace(is_uncertain=is_uncertain)
    if _is_spectrum(varying):
        return DataKind("none", "euclidean", "adjacent columns vary together, as in a spectrum")
    is_low_variance = column_stds < stds[-1] / _MIXED_UNITS_RATIO
    # A single large column more likely has another unit than holds all of the structure.
    if np.count_nonzero(~is_low_variance) > 1 and _is_uniform_noise(varying[:, is_low_variance]):
        return DataKind("none", "euclidean", "the columns that vary least look like noise", is_uncertain=True)
    reason = f"their spreads differ {stds[-1] / stds[0]:,.0f}-fold, as with different units"
    return DataKind("standard", "euclidean", reason, is_uncertain=is_uncertain)


def _is_spectrum(sample: Array) -> bool:
    """Return whether the columns sample a smooth curve: those of its peaks correlate with the next."""
    if sample.shape[1] < _MIN_SPECTRUM_COLUMNS:
        return False
    centered = sample - sample.mean(axis=0)
    norms = np.linalg.norm(centered, axis=0)
    correlations = (centered[:, 1:] * centered[:, :-1]).sum(axis=0) / (norms[1:] * norms[:-1])
    larger_norms, smaller_norms = np.maximum(norms[1:], norms[:-1]), np.minimum(norms[1:], norms[:-1])
    # Peaks rise gradually, whereas the spread jumps between columns in different units.
    is_gradual = np.mean(larger_norms < _MAX_SIMILAR_STD_RATIO * smaller_norms) > _MIN_ADJACENT_CORRELATION
    is_peak = smaller_norms > norms.max() / _MIXED_UNITS_RATIO
    return bool(is_gradual and is_peak.any() and np.median(correlations[is_peak]) > _MIN_ADJACENT_CORRELATION)


def _is_uniform_noise(columns: Array) -> bool:
    """Return whether the columns are centered, uncorrelated and of one spread, which standardizing would amplify."""
    row_count, column_count = columns.shape
    # Indicators are also centered nearly at zero, but mostly equal it.
    if column_count < _MIN_NOISE_COLUMNS or np.mean(columns == 0) > 0.5:
        return False
    stds = columns.std(axis=0)
    is_centered = (np.abs(columns.mean(axis=0)) < _MAX_COMPONENT_OFFSET * stds).all()
    if not is_centered or stds.max() > _MAX_SIMILAR_STD_RATIO * stds.min():
        return False
    standardized = (columns - columns.mean(axis=0)) / stds
    correlations = (standardized[:, 1:] * standardized[:, :-1]).mean(axis=0)
    return bool(np.abs(correlations).mean() < 2 / np.sqrt(row_count))
