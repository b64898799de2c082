"""The permutation test of dependence between columns."""

import json

import numpy as np
import pytest
from samples import SAMPLES
from scipy import sparse
from scipy.spatial.distance import cdist

import dimlens
from dimlens.cli import main
from dimlens.core.demos import DEMOS
from dimlens.core.diagnostics.permutation_test import permute_columns
from dimlens.core.projections import DEFAULT_METHODS


def get_structure_answers(*data, **options):
    verdict = dimlens.review(*data, measures="r_nx", **options).verdict
    return {name: answers["structure"] for name, answers in verdict.answers.items()}


@pytest.mark.parametrize("seed", range(3))
def test_cli_finds_no_dependence_in_noise(tmp_path, capsys, seed):
    SAMPLES["noise.csv"].to_csv(path := tmp_path / "noise.csv", index=False)
    assert main(["score", str(path), "--json", f"--seed={seed}"]) == 0
    embeddings = json.loads(capsys.readouterr().out)["embeddings"]
    assert [embedding["verdict"]["structure"]["grade"] for embedding in embeddings.values()] == ["Not shown"] * len(
        DEFAULT_METHODS
    )
    assert embeddings["tsne"]["scores"]["trustworthiness"]["value"] > 0.7


@pytest.mark.parametrize(("row_count", "column_count"), [(20, 4), (100, 3), (150, 40), (520, 8)])
@pytest.mark.parametrize("distribution", ["normal", "exponential", "poisson"])
def test_independent_columns_are_not_significant(row_count, column_count, distribution):
    X = getattr(np.random.default_rng(row_count), distribution)(size=(row_count, column_count))
    assert "Real" not in [answer.grade for answer in get_structure_answers(X, methods=["pca", "tsne"]).values()]


def test_s_curve_is_significant():
    answer = get_structure_answers(DEMOS["s_curve"].sample()[0], methods=["isomap"])["isomap"]
    assert answer.grade == "Real"
    assert answer.value > answer.chance + 0.2
    assert "no evidence of clusters" in answer.sentence


def test_axis_aligned_clusters_are_significant_or_inconclusive(hepta):
    for answers in hepta[2].verdict.answers.values():
        assert answers["structure"].grade in ("Real", "Cannot tell")


def test_user_embedding_is_tested_with_the_proxy_method(blobs):
    noise = np.random.default_rng(0).normal(size=(150, 3))
    # A perfect embedding of noise outscores any method's embedding of the permuted copy.
    answer = get_structure_answers(noise, noise)["map"]
    assert answer.grade == "Not shown" and "method is unknown" in answer.sentence
    X = DEMOS["digits"].sample()[0][:300]
    assert get_structure_answers(X, dimlens.project(X, "pca"))["map"].grade == "Real"


def test_runs_by_default_only_on_small_data():
    X = DEMOS["digits"].sample()[0][:1100]
    assert get_structure_answers(X, methods=["pca"])["pca"].grade == "Not tested"
    assert get_structure_answers(X, methods=["pca"], structure=True)["pca"].grade == "Real"


def test_untestable_data_gets_a_reason():
    X = np.random.default_rng(0).normal(size=(60, 2))
    assert "no columns to shuffle" in get_structure_answers(cdist(X, X), X, metric="precomputed")["map"].sentence
    assert get_structure_answers(X, methods=["pca"])["pca"].grade == "Cannot tell"


@pytest.mark.parametrize("to_matrix", [np.asarray, sparse.csr_array])
def test_permutation_preserves_column_values_and_matrix_type(to_matrix):
    column = np.arange(200.0) * (np.arange(200) % 4 == 0)
    values = to_matrix(np.column_stack([column, column, 0 * column]))
    permuted_values = permute_columns(values, np.random.default_rng(0))
    assert type(permuted_values) is type(values)
    dense_values = sparse.csr_array(permuted_values).toarray()
    np.testing.assert_array_equal(np.sort(dense_values, axis=0), np.sort(sparse.csr_array(values).toarray(), axis=0))
    assert abs(np.corrcoef(dense_values[:, 0], dense_values[:, 1])[0, 1]) < 0.3


@pytest.mark.parametrize("metric", ["cosine", "correlation"])
@pytest.mark.parametrize("to_matrix", [np.asarray, sparse.csr_array])
def test_rows_with_zero_norm_after_permutation_are_dropped(metric, to_matrix):
    rng = np.random.default_rng(0)
    X = np.zeros((120, 12))
    for row in range(120):
        X[row, 2 * (row % 6) + np.arange(2)] = 1 + rng.random(2)
    assert get_structure_answers(to_matrix(X), methods=["pca"], metric=metric)["pca"].chance is not None
