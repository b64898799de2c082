"""Mean ranks, their intervals and the paired tests, against SciPy and by simulation."""

import numpy as np
import pytest
from scipy import stats

from dimlens.core.tuning import rank_statistics


def test_ranks_of_one_seed_are_midranks_with_failures_last():
    scores = np.array([0.5, -np.inf, 0.9, 0.5 + 1e-9, -np.inf])
    actual = rank_statistics.compute_ranks(rank_statistics.compute_advantages(scores[:, None]))
    np.testing.assert_array_equal(actual, [2.5, 4.5, 1, 2.5, 4.5])


def test_ranks_average_over_every_combination_of_seeds():
    scores = np.random.default_rng(0).integers(4, size=(3, 4)).astype(float)
    combinations = np.stack(np.meshgrid(*scores)).reshape(3, -1)
    actual = rank_statistics.compute_ranks(rank_statistics.compute_advantages(scores))
    np.testing.assert_allclose(actual, stats.rankdata(-combinations, axis=0).mean(axis=1))


@pytest.mark.parametrize(("win_count", "dataset_count"), [(5, 5), (3, 5), (1, 1), (14, 20)])
def test_the_interval_of_two_methods_is_clopper_pearson(win_count, dataset_count):
    is_win = np.arange(dataset_count) < win_count
    intervals = rank_statistics.estimate_rank_intervals(np.column_stack([2 - is_win, 1 + is_win]))
    np.testing.assert_allclose(intervals[1] - 1, stats.binomtest(win_count, dataset_count).proportion_ci(), atol=0.01)


def test_intervals_cover_a_skewed_mean_rank():
    rng, ranks, probabilities = np.random.default_rng(0), np.arange(1, 5), [0.8, 0.05, 0.05, 0.1]
    samples = rng.choice(ranks, (100, 5, 1), p=probabilities).repeat(4, axis=2)
    intervals = np.array([rank_statistics.estimate_rank_intervals(sample)[0] for sample in samples])
    assert ((intervals[:, 0] <= ranks @ probabilities) & (ranks @ probabilities <= intervals[:, 1])).mean() >= 0.95


@pytest.mark.parametrize("dataset_count", [7, 17])
def test_p_values_match_scipy(dataset_count):
    differences = np.random.default_rng(1).normal(0.3, size=(dataset_count, 2))
    expected = stats.permutation_test((differences,), np.mean, permutation_type="samples", n_resamples=np.inf).pvalue
    np.testing.assert_allclose(rank_statistics.compute_sign_flip_p_values(differences), expected, atol=0.006)


def test_holm_correction():
    actual = rank_statistics.adjust_p_values(np.array([0.04, 0.01, 0.03, 0.9]))
    np.testing.assert_allclose(actual, [0.09, 0.04, 0.09, 0.9])


@pytest.mark.parametrize(("method_count", "expected"), [(2, 6), (4, 8), (6, 10)])
def test_the_required_dataset_count_is_the_first_that_can_be_significant(method_count, expected):
    def compute_min_p_value(dataset_count):
        differences = np.ones((dataset_count, method_count * (method_count - 1) // 2))
        return rank_statistics.adjust_p_values(rank_statistics.compute_sign_flip_p_values(differences)).min()

    assert rank_statistics.count_required_datasets(method_count) == expected
    assert compute_min_p_value(expected) <= 0.05 < compute_min_p_value(expected - 1)
