"""The `dimlens` command: its output, its exit codes and its errors."""

import csv
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import dimlens
from dimlens.cli import main
from dimlens.core import projections
from dimlens.core.analysis import embedding_spec

X = np.random.default_rng(0).normal(size=(60, 4))
LABELS = ["a", "b", "c"] * 20


@pytest.fixture
def run_cli(tmp_path, monkeypatch, capsys):
    """Write data.csv and mine.csv, and return a function from a command line to (exit code, stdout, stderr)."""
    monkeypatch.chdir(tmp_path)
    ids = [f"r{row}" for row in range(60)]
    pd.DataFrame(X, columns=list("abcd")).assign(id=ids, species=LABELS).to_csv("data.csv", index=False)
    pd.DataFrame({"id": ids, "x": X[:, 0], "y": X[:, 1]})[::-1].to_csv("mine.csv", index=False)
    return lambda command_line: (main(command_line.split()), *capsys.readouterr())


def test_json_holds_the_scores_of_the_python_interface(run_cli):
    exit_code, stdout, _ = run_cli(
        "score data.csv --embedding mine.csv --json --k 5 --scale standard --metric manhattan"
    )
    output = json.loads(stdout, parse_constant=pytest.fail)
    expected = dimlens.evaluate(X, X[:, :2], LABELS, k=5, scale="standard", metric="manhattan")["map"]
    assert exit_code == 0
    expected_data = {"rows": 60, "features": list("abcd"), "label": "species", "id": "id", "metric": "manhattan"}
    assert expected_data.items() <= output["data"].items()
    assert list(output["embeddings"]) == ["mine"]
    scores = output["embeddings"]["mine"]["scores"]
    assert {name: score["value"] for name, score in scores.items()} == {
        name: score.value for name, score in expected.items()
    }


def test_a_sweep_adds_the_run_that_python_recommends(run_cli):
    command_line = "score data.csv --scale none --structure no --measure r_nx --sweep isomap:n_neighbors=3,10,30"
    output, expected = (
        json.loads(run_cli(f"{command_line} --json")[1]),
        dimlens.sweep(X, "isomap", "n_neighbors", [3, 10, 30]),
    )
    assert output["sweep"]["advice"] == expected.advice and len(output["sweep"]["trials"]) == 3
    assert [embedding["made_by"]["parameters"] for embedding in output["embeddings"].values()] == [
        expected.recommended.setting | {"n_components": 2}
    ]
    assert f"Use the run with {expected.recommended.title}." in run_cli(command_line)[1]
    for invalid_grid in ("isomap:n_neighbors=3", "isomap:k=3,5", "isomap:n_neighbors=3,many", "nothing"):
        assert run_cli(f"score data.csv --sweep {invalid_grid}")[0] == 2


def test_separation_tests_all_pairs_of_classes(run_cli):
    command_line = "score data.csv --embedding mine.csv --scale none --structure no --measure r_nx --separation"
    expected = dimlens.review(X, X[:, :2], LABELS, measures="r_nx", structure=False).get_separation_table()
    output = json.loads(run_cli(f"{command_line} species --json")[1], parse_constant=pytest.fail)
    pd.testing.assert_frame_equal(pd.DataFrame(output["separation"]), expected)
    assert "Which groups are separate in the data? 0 of 3 pairs." in run_cli(command_line)[1]
    exit_code, _, stderr = run_cli(f"{command_line} spices")
    assert exit_code == 2 and "Choose from mine, species" in stderr and "Scoring" not in stderr


def test_the_label_can_be_cleared_and_the_join_forced(run_cli):
    pd.DataFrame(X[:, :2], columns=["x", "y"]).to_csv("numbered.csv")
    pd.DataFrame(X, columns=list("abcd")).assign(species=LABELS)[::-1].to_csv("reversed.csv")
    _, stdout, _ = run_cli(
        "score reversed.csv --embedding numbered.csv --join id --no-label --json --measure r_nx --structure no"
    )
    output = json.loads(stdout)
    assert output["data"]["label"] is None
    expected = dimlens.evaluate(X, X[:, :2], measures="r_nx")["map"]["r_nx"].value
    assert output["embeddings"]["numbered"]["scores"]["r_nx"]["value"] == pytest.approx(expected)


def test_table_shows_the_space_ranks_estimates_and_reasons(run_cli):
    command_line = "score data.csv --embedding mine.csv --method pca --ignore species --ignore d --sources 30"
    _, stdout, stderr = run_cli(f"{command_line} --measure auc_rnx,gce")
    assert "3 columns (a, b, c), as given, euclidean" in stdout
    assert re.search(r"auc_rnx +high +~0\.\d+ \[0\.\d+, 0\.\d+\] \([12]\) +~0", stdout)
    assert "30 of 60" in stdout
    assert "Needs labels" in stdout
    assert "matched to the data by id" in stderr


def test_default_methods_run_and_one_failing_stops_no_other(run_cli, monkeypatch):
    def run_fast_methods_only(space, method, *arguments, **keywords):
        if method in ("tsne", "balanced", "umap"):
            raise dimlens.InputError("injected failure")
        return projections.run_projection(space, method, *arguments, **keywords)

    monkeypatch.setattr(embedding_spec, "run_projection", run_fast_methods_only)
    exit_code, stdout, stderr = run_cli("score data.csv --json --measure auc_rnx --set isomap.n_neighbors=99")
    output = json.loads(stdout)
    assert (exit_code, list(output["embeddings"])) == (0, ["pca", "mds", "isomap"])
    assert output["failed"] == dict.fromkeys(["tsne", "balanced", "umap"], "injected failure")
    assert "from 99" in output["embeddings"]["isomap"]["notes"][0]
    assert "tsne failed" in stderr
    assert run_cli("score data.csv --method umap")[0] == 2


def test_a_computed_embedding_does_not_replace_the_users(run_cli):
    Path("mine.csv").rename("pca.csv")
    stdout = run_cli("score data.csv --embedding pca.csv --method pca --json --measure auc_rnx")[1]
    assert list(json.loads(stdout)["embeddings"]) == ["pca", "pca (computed)"]


def test_formulas_and_control_characters_in_the_input_are_escaped(run_cli):
    ids = ["=1+1", "-5", "@cmd", "a\nb", *range(56)]
    table = pd.DataFrame(X).add_prefix("\x1b[2Jf").assign(id=ids, label=["+x", "\x1b]0;title\x07"] * 30)
    table.assign(x=X[:, 0], y=X[:, 1]).to_csv("special.csv", index=False)
    exit_code, stdout, stderr = run_cli("score special.csv --per-point out.csv")
    assert exit_code == 0
    assert "\x1b" not in stdout + stderr
    with Path("out.csv").open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert [row["id"] for row in rows[:4]] == ["'=1+1", "-5", "'@cmd", "a\nb"]
    assert rows[0]["label"] == "'+x"
    expected = dimlens.evaluate(X, X[:, :2])["map"]["trustworthiness"].per_point
    assert [float(row["map.trustworthiness"]) for row in rows] == list(expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--embedding missing.csv", "missing.csv"),
        ("--label specis", "Did you mean species"),
        ("--method pac", "Unknown method"),
        ("--measure trustworthyness", "Did you mean trustworthiness"),
        ("--metric cos", "--metric"),
        ("--k 0", "k must be"),
        ("--sources few", "sources must be"),
        ("--set tsne.perplexity=-1", "perplexity must be"),
        ("--set tsne.perplexity=high", "needs a number"),
        ("--method pca --set umap.min_dist=0.5", "no method selected"),
        ("--matrix X", "h5ad"),
        ("--per-point data.csv", "input files"),
        ("--per-point nowhere/out.csv", "Cannot write"),
    ],
)
def test_bad_input_is_one_line_and_exit_2(run_cli, options, message):
    exit_code, stdout, stderr = run_cli(f"score data.csv {options}")
    assert (exit_code, stdout, stderr.count("\n")) == (2, "", 1)
    assert message in stderr


def test_without_a_command_files_open_in_the_dashboard(run_cli, monkeypatch):
    calls = []
    monkeypatch.setattr("dimlens.app.serve", lambda *arguments: calls.append(arguments))
    run_cli("")
    run_cli("data.csv --port 9000 --no-browser")
    assert calls == [([], "127.0.0.1", None, True), ([Path("data.csv")], "127.0.0.1", 9000, False)]


def test_lists_come_from_the_registries(run_cli):
    assert "tsne.perplexity=30" in run_cli("methods")[1]
    assert "trustworthiness" in run_cli("measures")[1]


def test_help_imports_nothing_slow_and_the_manual_has_every_option():
    command = [sys.executable, "-X", "importtime", "-m", "dimlens.cli", "score", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert not re.search(r"\| +(numpy|pandas|dash)\b", result.stderr)
    manual = (Path(__file__).parents[1] / "docs" / "cli.md").read_text(encoding="utf-8")
    assert [option for option in re.findall(r"--[a-z-]+", result.stdout) if option not in manual] == []


def test_measures_can_be_added_to_the_default_ones(run_cli):
    def get_measure_ids(measures):
        stdout = run_cli(f"score data.csv --embedding mine.csv --json --measure {measures}")[1]
        return list(json.loads(stdout)["embeddings"]["mine"]["scores"])

    assert get_measure_ids("default,lcmc,gce") == [*get_measure_ids("default"), "lcmc"]
