"""The verdict's computation: what it defers, what it overlaps, and what a first run prints."""

import json
import threading
from contextlib import nullcontext

import numba
import numpy as np
import pytest
from threadpoolctl import threadpool_info

import dimlens
from dimlens.cli import main
from dimlens.core.projections import umap
from dimlens.core.utils.compilation import CompilationListener, report_compilation
from dimlens.core.utils.jit import kernel
from dimlens.core.verdict import pipeline

METHODS = ["pca", "mds", "tsne"]


@pytest.fixture
def clusters():
    labels = np.arange(150) % 3
    return np.random.default_rng(0).normal(size=(150, 5)) + 6 * np.eye(5)[labels], labels


def run_review(clusters, **options):
    return dimlens.review(clusters[0], labels=clusters[1], **{"methods": METHODS, "structure": False} | options)


def list_missing_measures(review):
    return review.analysis.find_missing_measures(review.analysis.embeddings.get_key("pca"))


@pytest.mark.parametrize(
    "read_output",
    [
        lambda review: review.report.to_frame().to_csv(),
        lambda review: review.annotate().to_csv(),
        lambda review: review.scores_csv(),
        lambda review: review.per_point_csv(),
        lambda review: review.methods(),
        lambda review: review.to_json(),
    ],
)
def test_deferred_scores_equal_requested_ones(clusters, read_output):
    deferred, requested = run_review(clusters, methods="pca"), run_review(clusters, methods="pca", measures=["default"])
    assert deferred.verdict == requested.verdict
    assert "path_rnx" in list_missing_measures(deferred) and not list_missing_measures(requested)
    assert read_output(deferred) == read_output(requested)


def test_the_report_file_has_the_deferred_scores(clusters, tmp_path):
    review = run_review(clusters, methods="pca")
    dimlens.write_report(review, tmp_path / "report.html")
    assert not list_missing_measures(review)


def test_overlapping_changes_no_result(clusters, monkeypatch):
    documents = []
    for thread_count in ("1", "3"):
        monkeypatch.setenv("DIMLENS_THREADS", thread_count)
        documents.append(run_review(clusters).to_json())
    assert documents[0] == documents[1]


def test_progress_runs_in_the_calling_thread_and_its_exception_ends_every_thread(clusters, monkeypatch):
    monkeypatch.setenv("DIMLENS_THREADS", "2")
    calling_threads, initial_threads = set(), set(threading.enumerate())

    def cancel_later(fraction):
        calling_threads.add(threading.current_thread())
        if fraction > 0.5:
            raise TimeoutError

    with pytest.raises(TimeoutError):
        run_review(clusters, progress=cancel_later)
    assert calling_threads == {threading.current_thread()} and set(threading.enumerate()) <= initial_threads


def test_the_blas_thread_count_is_restored(clusters, monkeypatch):
    monkeypatch.setenv("DIMLENS_THREADS", "2")
    expected = threadpool_info()
    run_review(clusters)
    assert [library for library in expected if library not in threadpool_info()] == []


def test_an_error_in_a_background_audit_is_raised(clusters, monkeypatch):
    monkeypatch.setenv("DIMLENS_THREADS", "2")
    monkeypatch.setattr(pipeline, "_audit_embedding", lambda *arguments: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        run_review(clusters)


def test_a_first_run_prints_the_other_verdicts_before_umap_starts(clusters, monkeypatch, capsys, tmp_path):
    stderr_before_umap = []

    def fit_model(neighbors, initial_points, *arguments, **options):
        stderr_before_umap.append(capsys.readouterr().err)
        return initial_points

    monkeypatch.setattr(umap, "_fit_model", fit_model)
    monkeypatch.setattr(pipeline, "is_umap_compiled", lambda row_count: False)
    monkeypatch.setattr(pipeline, "precompile_umap", nullcontext)
    monkeypatch.setattr(CompilationListener, "has_compiled", True)
    np.save(tmp_path / "data.npy", clusters[0])
    options = ["--method", "pca", "--method", "umap", "--structure", "no", "--json"]
    assert main(["score", str(tmp_path / "data.npy"), *options]) == 0
    assert list(json.loads(capsys.readouterr().out)["embeddings"]) == ["pca", "umap"]
    run_review(clusters, methods=["pca", "umap"])
    assert len(stderr_before_umap) == 2
    for stderr in stderr_before_umap:
        assert "pca: neighbours " in stderr and "Use pca to see" in stderr and "Not tested" not in stderr


def test_only_the_compilation_of_a_cached_kernel_is_reported(tmp_path):
    source_path = tmp_path / "kernels.py"
    source_path.write_text("def add_one(value):\n    return value + 1\n")
    namespace, lines = {"__name__": "umap"}, []
    exec(compile(source_path.read_text(), str(source_path), "exec"), namespace)
    with report_compilation(lines.append) as listener:
        numba.njit(namespace["add_one"])(1)  # noqa: TID251
        assert not listener.has_compiled
        add_one = kernel(namespace["add_one"])
        assert (add_one(1), add_one(1.5)) == (2, 2.5)
    assert lines == ["Compiling UMAP, on the first run only..."]
