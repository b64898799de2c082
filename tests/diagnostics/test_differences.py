"""Effect sizes between two groups of rows, and the row numbering of the audit."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist

import dimlens
from dimlens.core.analysis import Analysis
from dimlens.core.dataset import Dataset
from dimlens.core.diagnostics import differences
from dimlens.core.review import Review


def make_review(values, **fields):
    names = [f"g{index}" for index in range(values.shape[1])]
    return Review(
        Analysis.from_dataset(Dataset("data", values, names, np.arange(values.shape[0]).astype(str), **fields))
    )


def compute_naive_cliffs_delta(first_values, second_values):
    return np.sign(np.subtract.outer(first_values, second_values)).mean()


@pytest.mark.parametrize("to_matrix", [np.asarray, sparse.csr_array])
def test_effects_match_naive_cliffs_delta(to_matrix):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(90, 12)).round(1) * (rng.random((90, 12)) < np.linspace(0, 1, 12))
    values[:30, 7] += 2
    values[0, 9] = 1e9
    age = np.where(rng.random(90) < 0.2, np.nan, rng.normal(size=90) - (np.arange(90) < 30))
    site = np.where(np.arange(90) < 20, "north", rng.choice(["east", "west", None], 90))
    metadata = pd.DataFrame({"age": age, "site": site, "batch": rng.integers(3, size=90), "empty": np.nan})
    table = make_review(to_matrix(values), metadata=metadata).differences(np.arange(90) < 30, range(40, 90))

    first_rows, second_rows = slice(30), slice(40, 90)
    expected = {
        f"g{index}": compute_naive_cliffs_delta(column[first_rows], column[second_rows])
        for index, column in enumerate(values.T)
    }
    expected["age"] = compute_naive_cliffs_delta(
        *(group[~np.isnan(group)] for group in (age[first_rows], age[second_rows]))
    )
    for name in ("site", "batch"):
        indicator = (metadata[name].astype(str) == table["category"][name]).to_numpy(float)
        expected[name] = compute_naive_cliffs_delta(indicator[first_rows], indicator[second_rows])
    assert table["effect"].to_dict() == pytest.approx(expected)
    assert table.index[0] == "g7" and table["category"]["site"] == "north"
    assert table["effect"].abs().is_monotonic_decreasing and "no p-values" in table.attrs["notes"][-1]
    assert table.loc["g7", ["first", "second"]].tolist() == pytest.approx(
        [values[first_rows, 7].mean(), values[second_rows, 7].mean()]
    )


def test_categories_and_features_absent_from_both_groups_are_not_listed():
    values = np.random.default_rng(0).normal(size=(30, 3))
    values[:20, 1] = 0
    metadata = pd.DataFrame({"kind": ["a"] * 20 + ["z"] * 10, "site": [None] * 20 + ["north"] * 10})
    analysis = make_review(values, metadata=metadata).analysis
    result = analysis.get_or_compute(
        differences.compute_group_differences, first=np.arange(10), second=np.arange(10, 20)
    )
    assert [(row.column, row.category, row.first, row.second) for row in result.metadata] == [("kind", "a", 1, 1)]
    assert {row.column for row in result.top_features} == {"g0", "g2"}


def test_sequencing_depth_neither_creates_nor_hides_markers():
    rng = np.random.default_rng(0)
    rates = np.tile(rng.gamma(0.5, 1, 400), (600, 1))
    rates[:300, :3], rates[300:, :3] = 3, 0.2
    depth = rng.lognormal(0, 0.4, 600) * np.where(np.arange(600) < 300, 1, 6)
    counts = rng.poisson(rates * depth[:, None])
    effects = make_review(sparse.csr_array(counts)).differences(range(300))["effect"]
    assert effects["total count"] < -0.95 and effects[["g0", "g1", "g2"]].min() > 0.7
    assert effects.drop(["total count", "g0", "g1", "g2"]).abs().max() < 0.2
    order = rng.permutation(600)
    assert make_review(counts[order]).differences(order < 300)["effect"].equals(effects)


def test_pixels_are_not_thinned():
    pixels = np.random.default_rng(0).integers(256, size=(40, 200)) * (np.arange(200) % 3 == 0)
    assert make_review(pixels).differences(range(20))["first"]["g0"] == pixels[:20, 0].mean()


def test_wide_sparse_matrix_is_not_densified():
    counts = sparse.random_array((4000, 30_000), density=0.001, format="csr", rng=np.random.default_rng(0))
    counts.data = np.ceil(-1.5 * np.log(counts.data))
    review = make_review(counts)
    tracemalloc.start()
    table = review.differences(range(2000))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(table) == 30_001 and peak < 50e6


def test_large_groups_are_subsampled_with_a_note(monkeypatch):
    values = np.random.default_rng(0).normal(size=(3000, 2)) + np.outer(np.arange(3000) < 1500, [1, 0])
    exact_differences = make_review(values).differences(range(1500))
    monkeypatch.setattr(differences, "_MAX_GROUP_VALUES", 100)
    sampled_differences = make_review(values).differences(range(1500))
    assert "random 500 rows" in sampled_differences.attrs["notes"][0] and len(exact_differences.attrs["notes"]) == 1
    np.testing.assert_allclose(sampled_differences["effect"], exact_differences["effect"], atol=0.1)


def test_invalid_groups_raise_input_error():
    values = np.random.default_rng(0).normal(size=(30, 2))
    for first_rows, second_rows, message in (
        ([], [1], "empty"),
        ([1, 2], [2, 3], "share 1"),
        (range(30), None, "empty"),
    ):
        with pytest.raises(dimlens.InputError, match=message):
            make_review(values).differences(first_rows, second_rows)
    review = make_review(cdist(values, values), is_distance_matrix=True)
    with pytest.raises(dimlens.InputError, match="no columns"):
        review.differences([0])
    labeled_dataset = replace(review.analysis.dataset, metadata=pd.DataFrame({"kind": ["a", "b"] * 15}))
    assert Review(Analysis.from_dataset(labeled_dataset)).differences(range(0, 30, 2))["effect"].to_dict() == {
        "kind": 1
    }


def test_audit_uses_input_row_indices():
    X = np.random.default_rng(0).normal(size=(400, 3))
    Y = X[:, :2] + np.outer(X[:, 0] > 0, [20, 0])
    expected = dimlens.review(X[5:], Y[5:], measures="r_nx", structure=False).audit("map")
    Y[:5] = np.nan
    review = dimlens.review(X, Y, measures="r_nx", structure=False)
    actual = review.audit("map")
    assert actual.islands.tolist() == [-1] * 5 + expected.islands.tolist()
    assert actual.dubious.tolist() == [False] * 5 + expected.dubious.tolist()
    (tear_finding,) = actual.findings
    assert tear_finding.kind == "torn" and tear_finding.rows.tolist() == (expected.findings[0].rows + 5).tolist()
    assert abs(review.differences(*tear_finding.parts)["effect"].iloc[0]) == 1
    assert review.verdict["map"]["islands"].grade == "No" and "Do not read these gaps as real" in review.verdict.summary
