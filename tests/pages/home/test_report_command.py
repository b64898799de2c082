"""The command in a report reproduces the stored dataset's scores."""

import html
import json
import re
import shlex
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
from data_page import IDS, ROW_COUNT, VALUES, edit_analysis, get_embedding_names, load_files
from flask import Flask
from helpers import complete_analysis

from dimlens.cli import main
from dimlens.components.server import downloads
from dimlens.core.analysis.edits import (
    add_methods,
    remove_embedding,
    rename_embedding,
    set_label,
)
from dimlens.core.workspace import get_workspace


def make_anndata(start_columns, clusters=("a", "b")):
    obs = pd.DataFrame({"leiden": pd.Categorical(np.resize(clusters, ROW_COUNT))}, index=IDS)
    return anndata.AnnData(
        VALUES, obs, obsm={name: VALUES[:, start : start + 2] for name, start in start_columns.items()}
    )


@pytest.fixture
def download_file(monkeypatch):
    monkeypatch.setattr(downloads, "_plan_download_jobs", lambda *_: [])
    monkeypatch.setattr(
        downloads,
        "_open_analysis_for_export",
        lambda dataset_id: complete_analysis(get_workspace().open_analysis(dataset_id)),
    )
    server = Flask(__name__)
    server.register_blueprint(downloads.routes)
    return lambda analysis, kind: server.test_client().get(f"/download/{analysis.dataset_id}/{kind}").data


@pytest.fixture
def run_report_command(download_file, capsys):
    """Return a function that runs an analysis's report command, and returns the command and its embeddings' scores."""

    def run_command(analysis):
        report = download_file(analysis, "report.html").decode()
        command = html.unescape(re.search("<pre>(.*?)</pre>", report, re.DOTALL)[1])
        assert main([*shlex.split(command, comments=True)[1:], "--json"]) == 0
        return command, get_scores(json.loads(capsys.readouterr().out))

    return run_command


def get_scores(document):
    return [embedding["scores"] for embedding in document["embeddings"].values()]


def test_the_command_runs_after_a_newer_save(run_report_command, download_file):
    load_files({"cells.h5ad": make_anndata({"X_umap": 0})})
    analysis = load_files({"cells.h5ad": make_anndata({"X_tsne": 1, "X_umap": 0})})
    analysis = edit_analysis(analysis, remove_embedding, analysis.embeddings.get_key("tsne"))
    _, scores = run_report_command(analysis)
    assert scores == get_scores(json.loads(download_file(analysis, "scores.json")))


def test_the_command_names_what_only_an_overwritten_save_held(run_report_command):
    load_files({"cells.h5ad": make_anndata({"X_umap": 0})})
    command, scores = run_report_command(load_files({"cells.h5ad": make_anndata({"X_umap": 1}, ("a", "b", "c"))}))
    assert command.endswith("lack them: the map umap, the label leiden.") and len(scores) == 1


def test_the_command_scores_each_embedding_once_after_the_annotated_download(run_report_command, download_file):
    analysis = edit_analysis(load_files({"cells.h5ad": make_anndata({"X_umap": 0})}), add_methods, "pca")
    Path("annotated.h5ad").write_bytes(download_file(analysis, downloads.ANNOTATED_H5AD))
    reloaded_analysis = load_files({"annotated.h5ad": None})
    assert (reloaded_analysis.dataset_id, get_embedding_names(reloaded_analysis)) == (
        analysis.dataset_id,
        ["umap", "pca"],
    )
    assert run_report_command(reloaded_analysis)[1] == get_scores(
        json.loads(download_file(reloaded_analysis, "scores.json"))
    )


def test_the_command_finds_a_renamed_embedding_and_an_added_label(extended_analysis, run_report_command, download_file):
    analysis = edit_analysis(
        edit_analysis(extended_analysis, set_label, "site"), rename_embedding, *extended_analysis.entries, "final"
    )
    assert run_report_command(analysis)[1] == get_scores(json.loads(download_file(analysis, "scores.json")))
