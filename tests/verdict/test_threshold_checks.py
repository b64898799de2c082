"""The scikit-learn scorer, and the threshold checks of `--fail-under`."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.base import BaseEstimator
from sklearn.datasets import load_wine
from sklearn.decomposition import PCA
from sklearn.manifold import TSNE
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import dimlens
from dimlens.cli import main
from dimlens.core.measures import MEASURES
from dimlens.core.verdict.threshold_checks import orient_score

X = np.random.default_rng(0).normal(size=(120, 4)) * [9, 8, 1, 1]
GOOD, POOR = X[:, :2], X[:, 2:]


class TwoColumns(BaseEstimator):
    """Selects two adjacent columns. Like TSNE, it has no `transform`."""

    def __init__(self, first=0):
        self.first = first

    def fit(self, X, y=None):
        return self

    def fit_transform(self, X, y=None):
        return np.asarray(X)[:, self.first : self.first + 2]


@pytest.mark.parametrize("measure", ["trustworthiness", "scale_normalized_stress", "gce"])
def test_grid_search_selects_the_better_embedding_for_each_measure_direction(measure):
    scoring, y = pickle.loads(pickle.dumps(dimlens.scorer(measure, k=5))), X[:, 0] > 0
    for estimator, name in (
        (TwoColumns(), "first"),
        (make_pipeline(StandardScaler(), TwoColumns()), "twocolumns__first"),
    ):
        search = GridSearchCV(estimator, {name: [2, 0]}, scoring=scoring, cv=2, error_score="raise").fit(X, y)
        assert search.best_params_ == {name: 0}


def test_scorer_evaluates_held_out_rows_in_the_input_space():
    fitted = make_pipeline(StandardScaler(), PCA(2)).fit(X[:60])
    expected = dimlens.evaluate(X[60:], fitted.transform(X[60:]), measures="stress")["map"]["stress"].value
    assert dimlens.scorer("stress")(fitted, X[60:]) == -expected


def test_embedding_does_not_affect_the_reference_of_a_scorer():
    frame, fitted = pd.DataFrame(X, columns=list("abcd")), make_pipeline(StandardScaler(), PCA(2))
    scale = dimlens.review(frame, methods="pca", structure=False).analysis.reference.scale
    for estimator in (TwoColumns(), fitted.fit(frame)):
        assert dimlens.scorer()(estimator, frame) == dimlens.scorer(scale=scale)(estimator, frame)


def test_scorer_raises_if_the_score_is_undefined():
    undirected_ids = [name for name, measure in MEASURES.items() if measure.best is None]
    for measure, options in [("trust", {}), ("stress", {"kk": 3}), *((name, {}) for name in undirected_ids)]:
        with pytest.raises(dimlens.InputError):
            dimlens.scorer(measure, **options)
    with pytest.raises(dimlens.InputError, match="Needs labels"):
        dimlens.scorer("gce")(TwoColumns(), X)
    for name, measure in MEASURES.items():
        if measure.best == "zero":
            assert orient_score(name, -0.2) == orient_score(name, 0.2) < orient_score(name, 0.1)


@pytest.fixture
def run_score_command(tmp_path, capsys):
    def run_command(*arguments, data=X, **embeddings):
        for name, values in {"data": data, **embeddings}.items():
            np.save(tmp_path / f"{name}.npy", values)
        files = [f"--embedding={tmp_path / name}.npy" for name in embeddings]
        exit_code = main(["score", str(tmp_path / "data.npy"), *files, "--structure=no", "--measure=r_nx", *arguments])
        return exit_code, *capsys.readouterr()

    return run_command


def test_fail_under_follows_each_measure_direction(run_score_command):
    limits = ["--fail-under=trustworthiness=0.9", "--fail-under=scale_normalized_stress=0.2"]
    exit_code, out, _ = run_score_command(*limits, good=GOOD)
    assert exit_code == 0 and out.count("good passes") == 2
    exit_code, out, err = run_score_command(*limits, "--json", good=GOOD, poor=POOR)
    assert exit_code == 1 and "poor FAILS: scale_normalized_stress must be at most 0.2" in err
    assert [check["passed"] for check in json.loads(out)["checks"]] == [True, True, False, False]


def test_inconclusive_checks_fail(run_score_command):
    low_limit = "--fail-under=trustworthiness=0.1"
    for reason, (exit_code, out, _) in {
        "skipped": run_score_command("--fail-under=neighborhood_hit=0.1", good=GOOD),
        "there is no map": run_score_command(low_limit, "--method=som", data=cdist(X, X), good=GOOD),
        "lacks 1 row": run_score_command(low_limit, good=np.vstack([[np.nan, np.nan], GOOD[1:]])),
        "unknown error": run_score_command(low_limit, "--sources=10", "--strategy=hull", good=GOOD),
    }.items():
        assert exit_code == 1 and any("FAILS" in line and reason in line for line in out.splitlines()), reason


def test_an_estimate_passes_only_with_its_whole_interval():
    review = dimlens.review(X, GOOD, sources=30, measures="r_nx", structure=False)
    score = review.report["map"]["r_nx"]
    assert review.fail_under({"r_nx": score.interval[0]}) == []
    (sentence,) = review.fail_under({"r_nx": (score.interval[0] + score.value) / 2})
    assert "does not settle it" in sentence


@pytest.mark.parametrize("limit", ["trustworthiness=95", "trustworthiness=nan", "trust=0.9", "all=1", "r_nx", "r_nx=x"])
def test_invalid_limit_is_rejected(run_score_command, limit):
    assert run_score_command(f"--fail-under={limit}", good=GOOD)[0] == 2


@pytest.fixture(scope="module")
def wine():
    data = load_wine(as_frame=True).data
    scaled_points = TSNE(random_state=0).fit_transform(StandardScaler().fit_transform(data))
    return data, PCA(2).fit_transform(data), scaled_points


def test_cli_checks_limits_in_a_space_independent_of_the_embedding(run_score_command, wine):
    data, unscaled_points, scaled_points = wine
    limit = "--fail-under=trustworthiness=0.95"
    exit_code, out, err = run_score_command(limit, "--json", data=data, forgotten=unscaled_points)
    result = json.loads(out)
    assert (exit_code, result["data"]["scale"]) == (1, "standard")
    score = result["embeddings"]["forgotten"]["scores"]["trustworthiness"]["value"]
    assert f"it is {score:.4g}. Reference space: 13 columns, standardised" in err
    assert run_score_command(limit, data=data, scaled=scaled_points)[0] == 0
    assert run_score_command(limit, "--scale=none", data=data, forgotten=unscaled_points)[0] == 0


def test_review_checks_limits_in_a_space_independent_of_the_embedding(wine):
    data, unscaled_points, scaled_points = wine
    limits, options = {"trustworthiness": 0.95}, {"measures": "r_nx", "structure": False}
    review = dimlens.review(data, unscaled_points, methods="pca", **options)
    with pytest.warns(UserWarning, match="checked against 13 columns, standardised"):
        failures = review.fail_under(limits)
    assert [failure.split()[:2] for failure in failures] == [["map", "FAILS:"], ["pca", "FAILS:"]]
    assert dimlens.review(data, scaled_points, **options).fail_under(limits) == []
    assert dimlens.review(data, unscaled_points, scale="none", **options).fail_under(limits) == []
