"""The separation test, its table, and the gap between two selections."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from contexts import make_context
from scipy import sparse
from scipy.spatial.distance import cdist

from dimlens.core.audit import (
    RowAnnotations,
    compute_separation,
    compute_separation_table,
    explain_gap,
    measure_gap,
    separation_index,
)
from dimlens.core.demos import DEMOS
from dimlens.core.distances import MetricSpace
from dimlens.core.errors import InputError


def make_gaussians(distance, sizes=(300, 300), column_count=10):
    values = np.random.default_rng(0).normal(size=(sum(sizes), column_count))
    values[: sizes[0], 0] += distance
    return values, np.arange(len(values)) < sizes[0]


def make_regions():
    """Return Gaussians at 0, 4.2 and 20 in column 0, and the labels of five regions along it."""
    values = np.random.default_rng(0).normal(size=(900, 5))
    values[:, 0] += np.repeat([0, 4.2, 20], 300)
    return values, np.digitize(values[:, 0], [0, 2.1, 12, 20])


def measure_masks(values, is_first, is_second=None, metric="euclidean"):
    is_second = ~is_first if is_second is None else is_second
    return compute_separation(MetricSpace(values, metric), np.flatnonzero(is_first), np.flatnonzero(is_second))


def measure_drawn_gap(values, is_first, is_second=None, distance=40, points=None):
    """Return the gap in an embedding that by default draws the two sets `distance` apart, and other rows elsewhere."""
    is_second = ~is_first if is_second is None else is_second
    if points is None:
        offsets = np.column_stack([distance * is_first, 99 * ~(is_first | is_second)])
        points = np.random.default_rng(1).normal(size=(len(values), 2)) + offsets
    return measure_gap(make_context(values, points), np.flatnonzero(is_first), np.flatnonzero(is_second))


@pytest.mark.parametrize(
    ("distance", "expected", "apart", "together"),
    [
        (0, "continuous", "False gap", "No gap"),
        (4, "touching", "Overstated", "No gap"),
        (8, "separate", "Real gap", "Hidden gap"),
    ],
)
def test_grades_of_two_gaussians(distance, expected, apart, together):
    values, is_first = make_gaussians(distance)
    result, gap = measure_masks(values, is_first), measure_drawn_gap(values, is_first)
    assert result.grade == expected
    assert 0 <= result.interval[0] <= result.value <= result.interval[1] <= 1
    assert (gap.grade, gap.separation, gap.in_data, gap.on_map) == (apart, result, result.value, pytest.approx(1))
    assert gap.real == (expected == "separate")
    assert measure_drawn_gap(values, is_first, distance=0).grade == together


@pytest.mark.parametrize("quantile", [0.5, 0.9])
@pytest.mark.parametrize("column_count", [2, 10, 300])
def test_cut_through_one_gaussian_is_continuous(column_count, quantile):
    values, _ = make_gaussians(0, column_count=column_count)
    assert measure_masks(values, values[:, 0] > np.quantile(values[:, 0], quantile)).grade == "continuous"


@pytest.mark.parametrize(("sizes", "column_count", "distance"), [((12, 600), 50, 9), ((300, 300), 200, 8)])
def test_small_groups_and_noisy_columns_are_separate(sizes, column_count, distance):
    result = measure_masks(*make_gaussians(distance, sizes, column_count))
    assert result.grade == "separate"
    assert result.evidence.first.max() < result.evidence.second.min()


@pytest.mark.parametrize(("demo", "first", "second"), [("chainlink", 1, 2), ("hepta", 2, 5), ("digits", 0, 1)])
def test_groups_of_any_shape_are_separate_in_any_input_form(demo, first, second):
    values, _, labels = DEMOS[demo].sample()
    masks = labels == first, labels == second
    assert measure_masks(values, *masks).grade == "separate"
    assert measure_masks(sparse.csr_array(values), *masks).grade == "separate"
    assert measure_masks(cdist(values, values), *masks, "precomputed").grade == "separate"
    assert measure_masks(cdist(values, values, "cityblock"), *masks, "precomputed").is_pronounced


def test_one_stray_row_is_no_contact():
    values, is_first = make_gaussians(30, (12, 200))
    values[12] = values[:12].mean(axis=0) - 4 * np.eye(10)[0]
    assert measure_masks(values, is_first).grade == "separate"


@pytest.mark.parametrize("seed", range(4))
def test_manhattan_distances_do_not_join_separate_groups(seed):
    values = np.random.default_rng(seed).normal(size=(330, 2))
    values[:120] = 3 * values[:120] + [12, 10]
    assert measure_masks(values, np.arange(330) < 120, metric="manhattan").is_pronounced


def test_result_ignores_argument_order_row_order_and_unit():
    values, is_first = make_gaussians(4)
    expected, order = measure_masks(values, is_first), np.random.default_rng(1).permutation(len(values))
    assert measure_masks(values, ~is_first) == expected
    assert measure_masks(values[order], is_first[order]) == expected
    assert measure_masks(values * 1e40, is_first).value == pytest.approx(expected.value, abs=0.05)


def test_too_few_distinct_rows_are_unknown():
    values, is_first = make_gaussians(50, (9, 300))
    repeated = np.r_[np.tile(np.arange(9), 5), 9:309]
    for result in (measure_masks(values, is_first), measure_masks(values[repeated], is_first[repeated])):
        assert (result.grade, result.value) == ("unknown", None)
        assert "fewer than 10" in result.reason


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_step_in_an_integer_column_is_unknown(convert):
    values = np.round(np.random.default_rng(0).normal(size=(600, 8)))
    result = measure_masks(convert(values), values[:, 0] > 0)
    assert (result.grade, result.value) == ("unknown", None)
    assert "whole numbers" in result.reason


def test_invalid_selections_are_refused():
    values, _ = make_gaussians(0, (20, 20))
    with pytest.raises(InputError, match="share 5 of"):
        compute_separation(MetricSpace(values), np.arange(20), np.arange(15, 40))
    with pytest.raises(InputError, match="the smaller has 9"):
        measure_gap(make_context(values, values[:, :2]), np.arange(9), np.arange(9, 40))


def test_rows_outside_the_selections_fill_the_gap():
    values = np.random.default_rng(0).uniform(size=(900, 2))
    gap = measure_drawn_gap(values, values[:, 0] < 0.35, values[:, 0] > 0.65)
    assert (gap.grade, gap.separation.grade, gap.separation.is_indirect) == ("Bridged", "continuous", True)


@pytest.mark.parametrize(("is_in_data", "expected"), [(True, "Bridged"), (False, "Hidden gap")])
def test_continuum_is_told_from_a_band_that_is_only_drawn(is_in_data, expected):
    rng = np.random.default_rng(0)
    positions, groups = np.r_[np.zeros(300), np.ones(300), rng.random(150)], np.repeat([0, 1, 2], [300, 300, 150])
    points = rng.normal(size=(750, 2)) * np.where(groups == 2, 0.3, 1)[:, None] + positions[:, None] * [12, 0]
    values = rng.normal(size=(750, 30))
    values[:, 0] += 12 * (positions if is_in_data else np.where(groups == 2, 0.5, positions))
    values[groups == 2, 1] += 0 if is_in_data else 12
    assert measure_drawn_gap(values, groups == 0, groups == 1, points=points).grade == expected


@pytest.mark.parametrize("max_graph_rows", [6000, 700])
def test_table_equals_single_tests(monkeypatch, max_graph_rows):
    monkeypatch.setattr(separation_index, "MAX_GRAPH_ROWS", max_graph_rows)
    values, labels = make_regions()
    table = compute_separation_table(MetricSpace(values), labels, [*"abcde", "empty"])
    assert list(table.grades[1]) == ["continuous", "", "touching", "separate", "separate", "unknown"]
    assert table.sizes.tolist() == [*np.bincount(labels), 0]
    assert len(table.to_frame()) == 15
    space = MetricSpace(values)
    for i, j in combinations(range(5), 2):
        expected = compute_separation(space, np.flatnonzero(labels == j), np.flatnonzero(labels == i))
        assert (table.grades[j, i], table.values[i, j]) == (expected.grade, expected.value)
        assert (table.lower_limits[i, j], table.upper_limits[i, j]) == expected.interval


def test_threads_share_a_bounded_cache(monkeypatch):
    monkeypatch.setattr(separation_index, "MAX_CACHE_ENTRIES", 4)
    values, labels = make_regions()
    pairs = list(combinations([np.flatnonzero(labels == label) for label in range(5)], 2))
    serial_space, shared_space = MetricSpace(values), MetricSpace(values)
    expected = [compute_separation(serial_space, *pair) for pair in pairs]
    with ThreadPoolExecutor(3) as pool:
        actual = list(pool.map(lambda pair: compute_separation(shared_space, *pair), pairs))
    assert [result.grade for result in actual] == [result.grade for result in expected]
    # Float32 rounding differs between the main thread and others by about 1e-6.
    actual_numbers, expected_numbers = (
        [(result.value, *result.interval) for result in results] for results in (actual, expected)
    )
    np.testing.assert_allclose(actual_numbers, expected_numbers, atol=1e-4)
    assert compute_separation(pickle.loads(pickle.dumps(shared_space)), *pairs[0]).grade == expected[0].grade


def test_gap_names_the_column_that_explains_it():
    values, is_first = make_gaussians(8, (100, 100))
    metadata = pd.DataFrame({"barcode": np.arange(200).astype(str), "nCount_RNA": 1000 + 100 * values[:, 0]})
    annotations = RowAnnotations.from_columns(np.zeros(200), metadata)
    gap = explain_gap(measure_drawn_gap(values, is_first), annotations, np.arange(100), np.arange(100, 200))
    assert (gap.explanation.column, gap.explanation.kind, gap.explanation.strength) == ("nCount_RNA", "technical", 1)
    assert "“nCount_RNA”, not in class" in gap.sentence
