"""Survey sampling of sources: stratification, calibration weights, and replicate weights for variance estimates."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from dimlens.core.errors import Inapplicable
from dimlens.core.geometry.hulls import find_alpha_shape_boundary, iter_hull_layers
from dimlens.core.passes.auxiliary_variables import get_auxiliary_variables, get_data_locality_order
from dimlens.core.passes.context import EvaluationContext
from dimlens.core.utils.arrays import Array

# A class whose expected source count is below this gets this many, from at most a quarter of the sample.
_RARE_CLASS_SOURCE_COUNT = 4
# The minimum number of sources from which a stratum's variance can be estimated.
_MIN_STRATUM_SOURCE_COUNT = 2
# Calibration needs this many sources, ignores directions with a lower standard deviation, and changes a weight by at
# most this factor.
_MIN_CALIBRATION_SOURCE_COUNT = 40
_MIN_CALIBRATION_DEVIATION = 1e-4
_MAX_CALIBRATION_FACTOR = 3
_MAX_REPLICATE_COUNT = 32
# Replicates perturb the weights only slightly, as in Fay's method. That linearizes any formula and zeroes no sum.
REPLICATE_PERTURBATION = 0.25
BIASED_STRATEGIES = ("hull", "alpha")


@dataclass(frozen=True)
class Sample:
    """The canonical indices of the sources, and their weights: the number of rows that each represents."""

    row_indices: Array
    weights: Array
    # A description of the sample, or None if the sources are the whole population.
    estimate: str | None = None
    # For a random sample: the position in `row_indices` of a similar source, or the source's own if there is none.
    partner_indices: Array | None = None
    # (sources, variables) an orthonormal basis of the auxiliary variables that the weights were calibrated on.
    calibration_basis: Array | None = None

    @classmethod
    def from_exact_rows(cls, row_indices: Array) -> Sample:
        """Return the census of `row_indices`, in which each source represents only itself."""
        return cls(row_indices, np.ones(len(row_indices)))

    def mean(self, values: Array) -> Array:
        """Return the weighted mean of `values` over the first axis, which is the sources. NaN is ignored."""
        is_valid = ~np.isnan(values)
        if is_valid.all():
            return self.weights @ values / self.weights.sum()
        return self.weights @ np.where(is_valid, values, 0) / (self.weights @ is_valid)

    def build_replicates(self) -> tuple[list[Sample], float]:
        """Return reweighted samples and their degrees of freedom. An exact or a biased sample has none.

        Each replicate transfers weight between some sources and their partners. A result's squared changes, divided by
        REPLICATE_PERTURBATION squared, sum to a successive-difference variance estimate, which reflects stratification.
        """
        if self.partner_indices is None:
            return [], 0
        source_count = len(self.row_indices)
        positions = np.arange(source_count)
        # Two sources that are each other's partner form one pair, which counts for both.
        is_mutual = self.partner_indices[self.partner_indices] == positions
        pairs = np.flatnonzero(~is_mutual | (positions < self.partner_indices))
        weights = self.weights[pairs]
        transfers = REPLICATE_PERTURBATION * np.sqrt(weights * (weights - 1) * (1 + is_mutual[pairs]) / 2)
        transfers *= np.random.default_rng(0).choice([-1, 1], len(pairs))
        replicate_count = min(_MAX_REPLICATE_COUNT, len(pairs))
        replicate_indices = np.arange(len(pairs)) % replicate_count
        changes = np.zeros((replicate_count, source_count))
        np.add.at(changes, (replicate_indices, pairs), transfers)
        np.add.at(changes, (replicate_indices, self.partner_indices[pairs]), -transfers)
        if self.calibration_basis is not None:
            changes -= changes @ self.calibration_basis @ self.calibration_basis.T
            # Each variable costs two degrees of freedom: it shrinks the residuals, and its coefficient has an error.
            changes *= np.sqrt(source_count / (source_count - 2 * self.calibration_basis.shape[1]))
        if len(pairs) > replicate_count:
            degrees_of_freedom = 1 / (1 / replicate_count + 1 / len(pairs))
        else:
            degrees_of_freedom = max(1, replicate_count * 2 / 3)
        return [replace(self, weights=self.weights + change) for change in changes], degrees_of_freedom


def find_positions(values: Array, array: Array) -> Array:
    """Return the index of each of `values` in the unsorted `array`, which must contain them all."""
    order = np.argsort(array)
    return order[np.searchsorted(array, values, sorter=order)]


def draw_stratified_permutation(n: int, rng: np.random.Generator) -> Array:
    """Return a random permutation of range(n) whose first 2**j entries fall one into each of 2**j equal intervals.

    It discretizes an Owen-scrambled van der Corput sequence.
    """
    intervals = np.zeros(1, np.int64)
    while len(intervals) < n:
        bits = rng.integers(2, size=len(intervals))
        intervals = np.concatenate([2 * intervals + bits, 2 * intervals + 1 - bits])
    draws = ((intervals + rng.random(len(intervals))) * (n / len(intervals))).astype(np.int64).clip(max=n - 1)
    # Sort by first occurrence in `draws`. Values that never occur come last, in random order.
    first_occurrences = len(draws) + rng.random(n)
    np.minimum.at(first_occurrences, draws, np.arange(len(draws), dtype=float))
    return np.argsort(first_occurrences)


def _assign_rare_class_strata(classes: Array, source_count: int) -> tuple[Array, int]:
    """Return each row's rare-class stratum (0 if common or unlabeled), and the source quota of each such stratum."""
    sizes = np.bincount(classes + 1)
    is_rare = (sizes > 0) & (sizes * source_count < _RARE_CLASS_SOURCE_COUNT * len(classes))
    is_rare[0] = False
    quota = min(_RARE_CLASS_SOURCE_COUNT, source_count // 4 // max(1, int(is_rare.sum())))
    if quota >= _MIN_STRATUM_SOURCE_COUNT:
        return (is_rare * is_rare.cumsum())[classes + 1], quota
    # There are too many rare classes to oversample each, so they form one stratum.
    return is_rare[classes + 1].astype(np.int64), max(_MIN_STRATUM_SOURCE_COUNT, source_count // 8)


def _assign_strata(classes: Array, influence_levels: Array, source_count: int) -> tuple[Array, Array]:
    """Return each row's stratum, by rare class and influence level, and the minimum source count of each stratum.

    Adjacent influence levels are merged until the minimum counts sum to at most half of the sample.
    """
    class_strata, quota = _assign_rare_class_strata(classes, source_count)
    class_stratum_count = class_strata.max() + 1
    while True:
        keys = influence_levels * class_stratum_count + class_strata
        sizes = np.bincount(keys)
        used_keys = np.flatnonzero(sizes)
        quotas = np.where(used_keys % class_stratum_count > 0, quota, _MIN_STRATUM_SOURCE_COUNT)
        min_counts = np.minimum(sizes[used_keys], quotas)
        if min_counts.sum() <= source_count // 2:
            return (np.cumsum(sizes > 0) - 1)[keys], min_counts
        if not influence_levels.any():
            return np.zeros(len(classes), np.int64), np.array([_MIN_STRATUM_SOURCE_COUNT])
        influence_levels = influence_levels // 2


def _allocate_sources(sizes: Array, influences: Array, min_counts: Array, source_count: int) -> Array:
    """Return each stratum's source count: half of the sample is proportional to `sizes`, the rest to `influences`."""
    guaranteed_counts = np.maximum(min_counts, source_count // 2 * sizes // sizes.sum())
    # The Sainte-Laguë divisor method, under which a larger sample reduces no stratum's count.
    strata = np.repeat(np.arange(len(sizes)), np.minimum(sizes, source_count))
    ranks = np.arange(len(strata)) - np.searchsorted(strata, strata)
    priorities = np.where(ranks < guaranteed_counts[strata], 0, (ranks + 0.5) / influences[strata])
    return np.bincount(strata[np.argsort(priorities, kind="stable")[:source_count]])


def _calibrate_weights(sample: Sample, positions: Array, variables: Array, population_means: Array) -> Sample:
    """Return `sample` with the equal weights at `positions` minimally adjusted to reproduce `population_means`.

    variables : (variables, len(positions)) the auxiliary variables of those sources

    This is the generalized regression (GREG) estimator. It recovers the precision of stratifying by each embedding.
    """
    sample_means = variables.mean(axis=1)
    u, singular_values, vt = np.linalg.svd(variables.T - sample_means, full_matrices=False)
    is_varying = singular_values > _MIN_CALIBRATION_DEVIATION * np.sqrt(len(positions))
    basis, weights = np.zeros((len(sample.row_indices), is_varying.sum())), sample.weights.copy()
    basis[positions] = u[:, is_varying]
    coefficients = vt[is_varying] @ (population_means - sample_means) / singular_values[is_varying]
    changes = weights[positions].sum() * basis[positions] @ coefficients
    # A source always represents itself, so only the weight above 1 is adjusted.
    excess = weights[positions] - 1
    adjusted_excess = np.clip(excess + changes, excess / _MAX_CALIBRATION_FACTOR, excess * _MAX_CALIBRATION_FACTOR)
    weights[positions] = 1 + adjusted_excess * excess.sum() / adjusted_excess.sum()
    return replace(sample, weights=weights, calibration_basis=basis)


class Sampler:
    """Draws the samples of one embedding from one row sequence, which depends only on the data and the seed.

    Embeddings therefore share their sources, except for a few high-influence rows, and a larger sample contains nearly
    all of a smaller one. `overrides` replace settings of `context`, such as the seed.
    """

    def __init__(self, context: EvaluationContext, **overrides: Any) -> None:
        self._context, self._embedding = context, context.layout
        self._settings = replace(context.settings, **overrides)

    def draw_sequence(self, source_count: int | None = None) -> Array:
        """Return the first `source_count` rows in the strategy's order. None gives a biased strategy's boundary."""
        settings = self._settings
        if settings.strategy not in BIASED_STRATEGIES:
            return self._unbiased_sequence[:source_count]
        triangulation = self._embedding.triangulation
        rng = np.random.default_rng([settings.seed, 2])
        if settings.strategy == "alpha":
            layers = [find_alpha_shape_boundary(triangulation, settings.alpha)]
            if not len(layers[0]):
                raise Inapplicable(f"The alpha shape at alpha={settings.alpha:g} is empty. Lower alpha.")
        else:
            layers = []
            for layer in iter_hull_layers(triangulation):
                layers.append(layer)
                if len(layers) == settings.layers if source_count is None else sum(map(len, layers)) >= source_count:
                    break
        nodes = np.concatenate([layer[draw_stratified_permutation(len(layer), rng)] for layer in layers])
        return triangulation.first_point_indices[nodes[:source_count]].astype(np.int64)

    @cached_property
    def _unbiased_sequence(self) -> Array:
        n, seed = self._embedding.n, self._settings.seed
        if self._settings.strategy == "random":
            return np.random.default_rng([seed, 0]).permutation(n)
        permutation = draw_stratified_permutation(n, np.random.default_rng([seed, 1]))
        return get_data_locality_order(self._context.space)[permutation]

    def draw_sample(self, source_count: int | None, equal_weights: bool = False) -> Sample:
        """Return a sample of all rows. With `equal_weights` no row is oversampled: it is `draw_sequence`'s prefix."""
        n, strategy = self._embedding.n, self._settings.strategy
        if source_count is not None and source_count >= n:
            return Sample.from_exact_rows(np.arange(n))
        if strategy in BIASED_STRATEGIES or source_count is None:
            row_indices = self.draw_sequence(source_count)
            description = f"{len(row_indices):,} {strategy} sources of {n:,} rows (biased)"
            return Sample(row_indices, np.ones(len(row_indices)), description)
        description = f"{source_count:,} of {n:,} rows as sources"
        if equal_weights:
            row_indices = self.draw_sequence(source_count)
            partner_indices = self._assign_partners(row_indices, np.zeros(source_count, np.int64))
            return Sample(row_indices, np.full(source_count, n / source_count), description, partner_indices)
        return self._draw_stratified_sample(self._unbiased_sequence, source_count, description)

    def draw_subset_sample(self, row_indices: Array, source_count: int) -> Sample:
        """Return a sample whose population is the canonical `row_indices`."""
        if source_count >= len(row_indices):
            return Sample.from_exact_rows(np.sort(row_indices))
        sequence = self._unbiased_sequence[np.isin(self._unbiased_sequence, row_indices)]
        description = f"{source_count:,} of the {len(row_indices):,} selected rows as sources"
        return self._draw_stratified_sample(sequence, source_count, description)

    def _draw_stratified_sample(self, sequence: Array, source_count: int, description: str) -> Sample:
        """Return the first rows of each stratum in `sequence`, with calibrated weights in the most sampled stratum."""
        auxiliary = get_auxiliary_variables(self._context)
        classes, influence_levels = self._embedding.classes[sequence], auxiliary.influence_level[sequence]
        row_strata, min_counts = _assign_strata(classes, influence_levels, source_count)
        sizes = np.bincount(row_strata)
        influences = np.bincount(row_strata, auxiliary.influence[sequence])
        counts = _allocate_sources(sizes, influences, min_counts, source_count)
        source_strata = np.repeat(np.arange(len(sizes)), counts)
        ranks = np.arange(source_count) - np.searchsorted(source_strata, source_strata)
        offsets = sizes.cumsum() - sizes
        row_indices = sequence[np.argsort(row_strata, kind="stable")[offsets[source_strata] + ranks]]
        partner_indices = self._assign_partners(row_indices, source_strata)
        sample = Sample(row_indices, (sizes / counts)[source_strata], description, partner_indices)

        main_stratum = counts.argmax()
        can_calibrate = _MIN_CALIBRATION_SOURCE_COUNT <= counts[main_stratum] < sizes[main_stratum]
        if self._settings.strategy == "random" or not can_calibrate:
            return sample
        positions = np.flatnonzero(source_strata == main_stratum)
        population = np.sort(sequence[row_strata == main_stratum])
        population_means = auxiliary.moments.take(population, axis=1).mean(axis=1, dtype=float)
        variables = auxiliary.moments[:, row_indices[positions]].astype(float)
        return _calibrate_weights(sample, positions, variables, population_means)

    def _assign_partners(self, row_indices: Array, strata: Array) -> Array:
        """Return the position of each source's cyclic successor within its stratum. `strata` must be ascending.

        In the most sampled stratum, successors follow the data's locality order unless the strategy is "random".
        """
        offsets, counts = np.searchsorted(strata, strata), np.bincount(strata)
        partner_indices = offsets + (np.arange(len(row_indices)) - offsets + 1) % counts[strata]
        if self._settings.strategy != "random":
            locality_order = get_data_locality_order(self._context.space)
            positions = np.flatnonzero(strata == counts.argmax())
            sources = row_indices[positions]
            ordered_positions = positions[find_positions(locality_order[np.isin(locality_order, sources)], sources)]
            partner_indices[ordered_positions] = np.roll(ordered_positions, -1)
        return partner_indices
