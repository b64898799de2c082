"""Mean ranks of methods over datasets, their confidence intervals, and paired tests of their differences.

The datasets are the independent units. Seeds and measures are averaged within each dataset first.
"""

from itertools import product
from math import ceil, comb, log2

import numpy as np

from dimlens.core.utils.arrays import Array

SIGNIFICANCE_LEVEL = 0.05
# Scores closer than this differ only by rounding.
_TIE_TOLERANCE = 1e-7
# Up to this many datasets, the test enumerates all sign patterns. Beyond, it samples as many.
_MAX_EXACT_DATASET_COUNT = 16
_BOOTSTRAP_SAMPLE_COUNT = 20_000


def compute_advantages(scores: Array) -> Array:
    """Return (methods, methods): P(the row's method wins) - P(it loses), over all pairs of one run of each.

    scores : (methods, seeds), where higher is better and a failed run is -inf
    """
    win_fractions = (scores[:, None, :, None] > scores[None, :, None, :] + _TIE_TOLERANCE).mean(axis=(2, 3))
    return win_fractions - win_fractions.T


def compute_ranks(advantages: Array) -> Array:
    """Return (..., methods): each method's rank from 1, with ties averaged, in expectation over the seeds."""
    return (advantages.shape[-1] + 1 - advantages.sum(axis=-1)) / 2


def estimate_rank_intervals(ranks: Array) -> Array:
    """Return (methods, 2): a 95% interval of each mean of the (datasets, methods) `ranks`.

    This is Gaffke's bound: a Bayesian bootstrap with one more dataset, at the best rank for the lower limit and at the
    worst for the upper. A t interval would have no width for a method that ranks first on each of a few datasets.
    """
    dataset_count, method_count = ranks.shape
    weights = np.random.default_rng(0).dirichlet(np.ones(dataset_count + 1), _BOOTSTRAP_SAMPLE_COUNT)
    partial_means, extra_weights = weights[:, 1:] @ np.sort(ranks, axis=0), weights[:, :1]
    lower_limits = np.quantile(partial_means + extra_weights, SIGNIFICANCE_LEVEL / 2, axis=0)
    upper_limits = np.quantile(partial_means + extra_weights * method_count, 1 - SIGNIFICANCE_LEVEL / 2, axis=0)
    return np.column_stack([lower_limits, upper_limits])


def compute_sign_flip_p_values(differences: Array) -> Array:
    """Return (pairs,): the two-sided p-value that each column of the (datasets, pairs) array is symmetric about 0."""
    dataset_count = len(differences)
    if dataset_count <= _MAX_EXACT_DATASET_COUNT:
        signs = np.array(list(product((1, -1), repeat=dataset_count)))
    else:
        signs = np.random.default_rng(0).choice((1, -1), (2**_MAX_EXACT_DATASET_COUNT, dataset_count))
        signs[0] = 1
    signs = signs.astype(float)
    return np.array([np.mean(np.abs(signs @ column) >= abs(column.sum()) - _TIE_TOLERANCE) for column in differences.T])


def adjust_p_values(p_values: Array) -> Array:
    """Return `p_values` after Holm's correction, which bounds the probability of any false positive among them."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(p_values))
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(p_values), 0, -1))
    return np.minimum(adjusted, 1)


def count_required_datasets(method_count: int) -> int:
    """Return the fewest datasets on which a method that always wins differs significantly from another."""
    return ceil(log2(2 * comb(method_count, 2) / SIGNIFICANCE_LEVEL))
