"""Sweeps over `n_components`, and their sentence on how many dimensions the data needs."""

import numpy as np
import pytest
from sklearn.decomposition import PCA

import dimlens
from dimlens.core.tuning.dimensions import describe_required_dimensions, select_sufficient_run

rng = np.random.default_rng(0)
# Five dimensions of equal variance, rotated into twelve columns, with little noise.
X = rng.normal(size=(150, 5)) @ np.linalg.qr(rng.normal(size=(12, 5)))[0].T + rng.normal(scale=0.01, size=(150, 12))


@pytest.mark.parametrize("method", ["pca", PCA()])
def test_a_sweep_finds_the_dimension_of_a_linear_subspace(method):
    sweep = dimlens.sweep(X, method, "n_components", [1, 2, 4, 5, 8, 12])
    assert sweep.recommended.projection.points.shape == (150, 5)
    assert "the data needs 5 dimensions to reach 0.9 on both scores" in sweep.advice
    assert {(trial.aligned.shape, trial.lies) for trial in sweep.trials} == {((150, 2), None)}


def test_suggested_counts_stop_at_the_feature_count():
    assert [trial.value for trial in dimlens.sweep(X, "pca", "auto").trials] == [2, 3, 5, 10, 12]


def test_another_parameter_can_be_swept_in_five_dimensions():
    sweep = dimlens.sweep(X, "isomap", "n_neighbors", [3, 30], n_components=5)
    assert sweep.advice.startswith("Use the run with n_neighbors 30.") and "audit" not in sweep.advice


def test_a_planar_method_names_the_alternatives():
    with pytest.raises(dimlens.InputError, match="tsne makes only 2-D maps"):
        dimlens.sweep(X, "tsne", "n_components")


@pytest.mark.parametrize(
    ("local_scores", "expected_index", "expected_text"),
    [
        ([0.5, 0.899, 0.95], 2, "needs more than 5 and at most 20 dimensions"),
        ([0.5, 0.899, 0.95], 2, "with 5 local 0.89"),
        ([0.92, 0.95, 1.0], 0, "needs at most 2 dimensions"),
        ([0.3, 0.5, 0.7], 2, "the most that were tried"),
        ([0.3, 0.5, 0.505], 1, "gains nothing beyond 5 dimensions"),
    ],
)
def test_the_sentence_claims_only_what_the_runs_show(local_scores, expected_index, expected_text):
    counts, scores = [2, 5, 20], np.column_stack([local_scores, [0.95] * 3])
    assert select_sufficient_run(counts, scores, np.array([0.01, 0.01])) == expected_index
    assert expected_text in describe_required_dimensions("umap", counts, scores, expected_index)
