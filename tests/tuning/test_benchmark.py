"""Benchmarks in Python and on the command line: scores, ranks, failures, resuming and outputs."""

import csv
import json
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator
from sklearn.decomposition import PCA

import dimlens
from dimlens.cli import main
from dimlens.core.tuning import benchmark as benchmark_module

ROW_COUNT = 50
LABELS = ["a", "b"] * (ROW_COUNT // 2)


def make_data(seed=0):
    return np.random.default_rng(seed).normal(size=(ROW_COUNT, 4)) * [5, 4, 1, 1]


class RandomEmbedding(BaseEstimator):
    def __init__(self, random_state=None, failing_seed=None, scale=1):
        self.random_state, self.failing_seed, self.scale = random_state, failing_seed, scale

    def fit_transform(self, X):
        if self.random_state == self.failing_seed:
            raise RuntimeError("diverged")
        return self.scale * np.random.default_rng(self.random_state).normal(size=(len(X), 2))


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("DIMLENS_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)


def run_benchmark(datasets=None, **options):
    defaults = {"methods": ["pca", RandomEmbedding()], "seeds": 2, "measures": "r_nx"}
    return dimlens.run_benchmark(datasets or {"data": (make_data(), LABELS)}, **defaults | options)


def test_each_row_has_the_score_of_an_individual_run():
    X = make_data()
    X[3, 0] = np.nan
    methods = {"linear": "pca", "mine": RandomEmbedding(random_state=1)}
    benchmark = run_benchmark(
        {"first": X, "second": make_data(1)}, methods=methods, seeds=[4, 9], measures=["r_nx", "stress"], k=5
    )
    frame = benchmark.to_frame().set_index(["dataset", "method", "seed", "measure"])
    assert len(frame) == 16 and frame.index.is_unique and (frame["seconds"] > 0).all()
    with pytest.warns(UserWarning, match="Left out"):
        expected_points = dimlens.project(X, RandomEmbedding(), seed=9)
    np.testing.assert_array_equal(benchmark.get_points("first", "mine", 9), expected_points)
    expected = dimlens.evaluate(X, expected_points, measures="r_nx", k=5)["map"]["r_nx"].value
    assert frame.loc[("first", "mine", 9, "r_nx"), "value"] == expected
    assert benchmark.ranked_measures == ["r_nx"] and "stress is not ranked" in benchmark.notes[0]


def test_datasets_are_the_independent_units():
    datasets = [make_data(seed) for seed in range(6)]
    # Neither more seeds nor a repeated dataset is more evidence.
    benchmark = run_benchmark([*datasets[:5], datasets[0]], seeds=5)
    assert "Over 5 data sets" in benchmark.summary and "2 methods need at least 6" in benchmark.summary
    assert benchmark.get_comparisons().values.tolist() == [["pca", "RandomEmbedding", 5, 0, 0.0625, True]]
    assert "Beyond noise, pca beats RandomEmbedding." in run_benchmark(datasets).summary
    assert (
        "Every difference between the methods is within noise"
        in run_benchmark(datasets, methods=["pca", PCA(2)]).summary
    )


def test_a_measure_where_lower_is_better_ranks_in_that_direction():
    ranks = run_benchmark(measures="scale_normalized_stress").get_mean_ranks()
    assert ranks["mean_rank"].to_dict() == {"pca": 1, "RandomEmbedding": 2}


def test_a_dataset_without_labels_is_omitted_only_from_class_measures():
    benchmark = run_benchmark({"a": (make_data(), LABELS), "b": make_data(1)}, measures=["r_nx", "neighborhood_hit"])
    # With one dataset the interval spans almost all ranks, and with two it is narrower.
    widths = [
        np.ptp(benchmark.get_mean_ranks(name).loc["pca", "lower_limit":"upper_limit"]) for name in benchmark.measures
    ]
    assert widths[0] < 0.9 < widths[1] and "neighborhood_hit is not ranked on b. Needs labels" in benchmark.notes[0]


def test_failed_runs_rank_last_and_are_tried_again():
    methods = {"flaky": RandomEmbedding(failing_seed=0), "collapsed": RandomEmbedding(scale=0), "pca": "pca"}
    with pytest.warns(UserWarning, match="failed on data"):
        run_benchmark(methods=methods)
        benchmark = run_benchmark(methods=methods)
    assert benchmark.resumed_count == 3 and "3 of 6 runs failed" in benchmark.summary
    ranks = benchmark.get_mean_ranks()[["mean_rank", "failure_count"]]
    assert ranks.reset_index().values.tolist() == [["pca", 1, 0], ["flaky", 2.25, 1], ["collapsed", 2.75, 2]]
    first_row = benchmark.to_frame().iloc[0]
    assert np.isnan(first_row["value"]) and "diverged" in first_row["error"]
    with pytest.raises(dimlens.InputError, match="diverged"):
        benchmark.get_points("data", "flaky")


def test_an_interrupted_benchmark_resumes_with_the_same_scores():
    fractions = []

    def cancel_late(fraction):
        fractions.append(fraction)
        if fraction > 0.8:
            raise TimeoutError

    with pytest.raises(TimeoutError):
        run_benchmark(progress=cancel_late)
    resumed, fresh = run_benchmark(), run_benchmark(resume=False)
    assert (resumed.resumed_count, fresh.resumed_count) == (3, 0) and np.diff(fractions).min() > -1e-12
    assert resumed.to_frame()["value"].equals(fresh.to_frame()["value"])


def test_no_run_of_other_data_code_or_settings_is_reused(monkeypatch):
    run_benchmark()
    edited = make_data()
    edited[7, 2] += 0.001
    for changes in [
        {"datasets": {"data": (edited, LABELS)}},
        {"datasets": {"data": (make_data(), LABELS[::-1])}},
        {"methods": [("pca", {"n_components": 3}), RandomEmbedding(scale=2)]},
        {"seeds": [2, 3]},
        {"metric": "cosine"},
        {"scale": "standard"},
        {"k": 4},
    ]:
        assert run_benchmark(**changes).resumed_count == 0, changes
    assert run_benchmark({"renamed": (make_data(), LABELS)}, seeds=[1, 7]).resumed_count == 2
    monkeypatch.setattr(benchmark_module, "compute_environment_id", lambda: "other")
    benchmark = run_benchmark()
    assert benchmark.resumed_count == 0 and "other versions of dimlens" in benchmark.notes[0]


def test_an_unusable_workspace_only_prevents_resuming(monkeypatch):
    Path("file").touch()
    monkeypatch.setenv("DIMLENS_HOME", "file/home")
    benchmark = run_benchmark()
    assert len(benchmark.runs) == 4 and "cannot be resumed" in benchmark.notes[0]


def test_other_measures_reuse_the_embeddings():
    first, second = run_benchmark(), run_benchmark(measures="continuity")
    assert first.to_frame()["seconds"].equals(second.to_frame()["seconds"])
    assert second.to_frame()["value"].equals(run_benchmark(measures="continuity", resume=False).to_frame()["value"])


def test_an_estimator_that_cannot_be_hashed_is_run_but_never_reused():
    class LockingEmbedding(RandomEmbedding):
        lock = threading.Lock()

    benchmarks = [run_benchmark(methods=LockingEmbedding()) for _ in range(2)]
    assert (len(benchmarks[1].runs), benchmarks[1].resumed_count) == (2, 0)
    assert "cannot be resumed" in benchmarks[1].notes[0] and "only one" in benchmarks[1].summary


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seeds": 0}, "seeds must be a count"),
        ({"seeds": [-1]}, "seed must be an integer"),
        ({"seed": 1}, r"Pass seeds=\[1\]"),
        ({"methods": []}, "methods is empty"),
        ({"methods": [("pca", {"seed": 1})]}, "runs every seed"),
        ({"methods": ["tsnee"]}, "Did you mean tsne"),
        ({"measures": "rnx"}, "Did you mean r_nx"),
        ({"datasets": {"good": make_data(), "flat": np.ones((9, 3))}}, "Data set flat: "),
        ({"datasets": ["missing.csv"]}, "Data set missing: "),
    ],
)
def test_invalid_arguments_are_rejected_before_any_run(options, message):
    with pytest.raises(dimlens.InputError, match=message):
        run_benchmark(progress=pytest.fail, **options)


def write_tables(*names):
    for seed, name in enumerate(names):
        labels = [f"<b>{label}" for label in LABELS]
        pd.DataFrame(make_data(seed), columns=list("abcd")).assign(species=labels).to_csv(name, index=False)
    return names


def test_the_command_writes_the_results_of_python_with_text_as_text(capsys):
    files = write_tables("=1+1.csv", "a&b.csv")
    options = "--method pca --estimator sklearn.manifold:Isomap --measure r_nx --seeds 1,2 --json"
    assert main(["benchmark", *files, *options.split(), "--scores", "scores.csv", "--report", "report.html"]) == 0
    stdout, stderr = capsys.readouterr()
    output = json.loads(stdout, parse_constant=pytest.fail)
    expected = run_benchmark(files, methods="pca", seeds=[1, 2], resume=False).to_frame()["value"].tolist()
    assert [row["value"] for row in output["scores"] if row["method"] == "pca"] == expected
    assert "[8/8] a&b, Isomap, seed 2" in stderr and len(output["ranks"]) == 2
    rows = list(csv.reader(Path("scores.csv").read_text().splitlines()))
    assert rows[1][:4] == ["'=1+1", "pca", "1", "r_nx"]
    body = Path("report.html").read_text("utf-8").partition("<body")[2].partition("<script")[0]
    assert body.count("<img") == 4 and "&lt;b&gt;a" in body and "<b>a" not in body and "a&amp;b" in body


@pytest.mark.parametrize(
    "options", ["--scores a.csv", "--seeds many", "--estimator no_module:Name", "--estimator os:sep"]
)
def test_the_command_rejects_invalid_options(options):
    assert main(["benchmark", *write_tables("a.csv"), *options.split()]) == 2


def test_the_command_resumes_after_it_is_killed():
    # The estimator kills its process in the last run, unless the marker file exists.
    Path("fatal.py").write_text(
        "import os, psutil\n"
        "class Fatal:\n"
        "    def __init__(self):\n"
        "        self.random_state = None\n"
        "    def fit_transform(self, X):\n"
        "        if self.random_state == 1 and not os.path.exists('marker'):\n"
        "            psutil.Process().kill()\n"
        "        return X[:, :2]\n"
    )
    arguments = [
        "benchmark",
        *write_tables("a.csv"),
        *["--method=pca", "--estimator=fatal:Fatal", "--measure=r_nx", "--seeds=2"],
    ]
    command = [sys.executable, "-m", "dimlens.cli", *arguments]
    killed = subprocess.run(command, capture_output=True, text=True)
    assert killed.returncode and "[3/4]" in killed.stderr and "[4/4]" not in killed.stderr
    Path("marker").touch()
    resumed = subprocess.run(command, capture_output=True, text=True)
    assert resumed.returncode == 0 and "Resuming: 3 of 4 runs" in resumed.stderr and "mean rank" in resumed.stdout
