"""User estimators with `fit_transform`, and the methods of optional packages."""

import json
import sys
import warnings
from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.decomposition import PCA, KernelPCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.random_projection import GaussianRandomProjection

import dimlens
from dimlens.cli import main
from dimlens.components.layout import run_form
from dimlens.core.analysis.edits import add_methods
from dimlens.core.analysis.projecting import run_estimators
from dimlens.core.api import build_analysis
from dimlens.core.projections import PROJECTIONS
from dimlens.core.settings import Settings

X = np.random.default_rng(0).uniform(50, 60, size=(60, 4))


class ColumnSelector:
    """An estimator without the scikit-learn protocol, which selects two columns and overwrites its input."""

    def __init__(self, first=0, metric="euclidean"):
        self.first, self.metric = first, metric

    def fit_transform(self, values):
        self.fitted_ = True
        points = values[:, self.first : self.first + 2].copy()
        values[:] = 0
        return points


class FailingEstimator:
    def fit_transform(self, values):
        raise RuntimeError("fit failed")


def run_review(methods, data=X, **options):
    with warnings.catch_warnings(action="ignore"):
        return dimlens.review(data, methods=methods, measures="r_nx", **options)


@pytest.mark.parametrize("convert", [np.array, sparse.csr_array])
def test_estimator_gets_a_copy_of_the_input_and_is_not_mutated(convert):
    estimator = ColumnSelector()
    review = run_review([estimator, (estimator, {"first": 2})], convert(X))
    assert list(review.maps) == ["ColumnSelector (first 0)", "ColumnSelector (first 2)"]
    np.testing.assert_allclose(np.hstack(list(review.maps.values())), X)
    assert vars(estimator) == vars(ColumnSelector())


def test_estimator_gets_the_reference_space():
    np.testing.assert_allclose(
        dimlens.project(X, ColumnSelector(), scale="standard"), StandardScaler().fit_transform(X)[:, :2]
    )
    actual = dimlens.project(cdist(X, X), ColumnSelector(metric="precomputed"))
    np.testing.assert_allclose(actual, cdist(X, X[actual.argmin(axis=0)]))
    with pytest.raises(dimlens.InputError, match="needs columns"):
        dimlens.project(cdist(X, X), ColumnSelector())


def test_result_is_invariant_to_row_order():
    class RowIndexEstimator:
        def fit_transform(self, values):
            return np.column_stack([np.arange(len(values)), values[:, 0]])

    np.testing.assert_array_equal(
        dimlens.project(X[::-1], RowIndexEstimator()), dimlens.project(X, RowIndexEstimator())[::-1]
    )


def test_seed_fills_random_state_only_if_unset():
    def project_with_seed(random_state, seed):
        return dimlens.project(X, make_pipeline(GaussianRandomProjection(2, random_state=random_state)), seed=seed)

    np.testing.assert_array_equal(project_with_seed(None, 7), project_with_seed(7, 3))
    assert not np.allclose(project_with_seed(None, 7), project_with_seed(None, 3))


def test_failed_estimators_are_reported_and_others_still_run(tmp_path):
    pipeline, initialized_estimator = make_pipeline(StandardScaler(), KernelPCA(2, kernel="rbf")), ColumnSelector()
    initialized_estimator.init = X[:, :2]
    review = run_review([FailingEstimator(), FunctionTransformer(np.ravel), initialized_estimator, pipeline])
    assert list(review.maps) == ["StandardScaler + KernelPCA"] and not hasattr(pipeline[0], "mean_")
    assert (
        "RuntimeError: fit failed" in review.failed["FailingEstimator"]
        and "a 2-D array" in review.failed["FunctionTransformer"]
    )
    assert "another order" in review.failed["ColumnSelector"]
    entry = json.loads(json.dumps(review.to_json(), allow_nan=False))["embeddings"]["StandardScaler + KernelPCA"]
    assert entry["made_by"]["parameters"] == {"kernelpca__kernel": "rbf", "kernelpca__n_components": 2}
    assert entry["verdict"]["structure"]["value"] is not None
    dimlens.write_report(review, tmp_path / "report.html")
    assert "KernelPCA(kernel=" in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.parametrize("methods", [PCA, [PCA], [object()], [(PCA(2), {"n_component": 2})]])
def test_non_estimators_are_rejected(methods):
    with pytest.raises(dimlens.InputError):
        run_review(methods)


def test_sweep_sets_parameters_and_varies_a_preset_seed():
    sweep = dimlens.sweep(X, KernelPCA(2), "kernel", ["rbf", "linear"])
    assert sweep.method == "KernelPCA" and [trial.value for trial in sweep.trials] == ["rbf", "linear"]
    np.testing.assert_allclose(sweep.trials[0].projection.points, dimlens.project(X, KernelPCA(2, kernel="rbf")))
    sweep = dimlens.sweep(X, GaussianRandomProjection(2, random_state=5), "eps", np.array([0.2, 0.1]))
    assert [(trial.value, trial.seed) for trial in sweep.trials] == [(0.1, 5), (0.2, 5)] and min(sweep.luck) > 0
    with pytest.raises(dimlens.InputError, match="two different values"):
        dimlens.sweep(X, KernelPCA(2), "kernel")


def test_estimator_is_stored_only_as_its_embedding():
    analysis = build_analysis(X, None, None, {})
    analysis, failures = run_estimators(add_methods(analysis, [ColumnSelector(), FailingEstimator(), "pca"]))
    assert list(failures) == ["FailingEstimator"]
    assert [entry.spec and entry.spec.method for entry in analysis.entries.values()] == ["pca", None]
    np.testing.assert_allclose(analysis.full_dataset.embeddings["ColumnSelector"], X[:, :2])


def test_optional_method_is_offered_only_if_installed(tmp_path, monkeypatch, capsys):
    np.save(data_path := tmp_path / "data.npy", X)
    arguments = ["score", str(data_path), "--method=pacmap:n_neighbors=3", "--seed=4", "--structure=no", "--json"]
    with monkeypatch.context() as patch:
        patch.setitem(PROJECTIONS, "pacmap", replace(PROJECTIONS["pacmap"], package="not_installed"))
        assert main(arguments) == 2 and "pip install not_installed" in capsys.readouterr().err
        assert "PaCMAP" not in str(run_form.build_run_form([], Settings()))

    (tmp_path / "pacmap.py").write_text(
        "class PaCMAP:\n"
        "    def __init__(self, **given): vars(self).update(given)\n"
        "    def fit_transform(self, X): return X[:, :2] * [self.n_neighbors, self.random_state]\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    try:
        assert main(arguments) == 0 and list(json.loads(capsys.readouterr().out)["embeddings"]) == ["pacmap"]
        np.testing.assert_allclose(dimlens.project(X, "pacmap", n_neighbors=3, seed=4), X[:, :2] * [3, 4])
        assert "PaCMAP" in str(run_form.build_run_form([], Settings()))
    finally:
        sys.modules.pop("pacmap", None)
