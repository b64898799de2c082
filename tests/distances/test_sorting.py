"""The packed-key argsort against NumPy's stable sort."""

import numpy as np
import pytest

from dimlens.core.distances.sorting import argsort_and_detect_ties, argsort_distances

DISTANCE_TRANSFORMS = {
    "uniform": lambda d: d,
    "ties": lambda d: d // 2**16,
    "close": lambda d: d % 999 + 2**20,
    "one far outlier": lambda d: np.where(d == d.max(axis=1, keepdims=True), 1e12, d),
    "infinite": lambda d: np.where(d % 7 == 0, np.inf, d),
    "all zero": lambda d: d * 0,
    "tiny": lambda d: d * 2.0**-900,
}


@pytest.mark.parametrize("case", DISTANCE_TRANSFORMS)
@pytest.mark.parametrize("n", [5, 300, 16_384, 20_000])
def test_argsort_matches_a_stable_sort(case, n):
    rng = np.random.default_rng(n)
    distances = DISTANCE_TRANSFORMS[case](rng.integers(2**22, size=(9, n)).astype(float))
    self_indices = rng.integers(n, size=9)
    distances[np.arange(9), self_indices] = 0
    np.testing.assert_array_equal(argsort_distances(distances), distances.argsort(kind="stable"))
    expected = np.where(np.arange(n) == self_indices[:, None], -1, distances).argsort(kind="stable")
    perturbed_distances = distances * (1 + 1e-14 * rng.normal(size=distances.shape))
    np.testing.assert_array_equal(argsort_distances(perturbed_distances, self_indices), expected)
    np.testing.assert_array_equal(argsort_distances(distances, self_indices, 4), expected[:, :4])


@pytest.mark.parametrize("n", [5, 300, 20_000])
def test_a_rank_is_tied_only_if_the_next_column_is_equidistant(n):
    rng = np.random.default_rng(n)
    distances = rng.permuted(np.tile(np.arange(n, dtype=float) + 2**22, (9, 1)), axis=1)
    distances[:, 0] = distances[1, 1] = 0
    distances[::2, 2] = distances[::2, 4]
    order, is_tied = argsort_and_detect_ties(distances, np.zeros(9, int))
    assert is_tied.sum(axis=1).tolist() == [1, 0] * 4 + [1]
    assert order[is_tied].tolist() == [2] * 5
