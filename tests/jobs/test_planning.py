"""The jobs that are planned for a dataset: their prerequisites, and the work that they share."""

from dataclasses import replace
from threading import Event

import pytest
from dashboard import (
    TABLE,
    isolate_dashboard,  # noqa: F401
    run_draft,
    upload_files,
)
from servers import TIMEOUT_SECONDS

from dimlens.core.analysis.edits import add_methods
from dimlens.core.analysis.embedding_spec import EmbeddingSpec
from dimlens.core.diagnostics.islands import get_cached_audits
from dimlens.core.distances import MetricSpace
from dimlens.core.jobs import planning
from dimlens.core.jobs.warm_up import COMPILE_UMAP_KEY
from dimlens.core.settings import Settings
from dimlens.core.workspace import get_workspace


@pytest.mark.parametrize("sources", ["auto", 16])
def test_the_dashboard_computes_each_data_distance_once_for_all_embeddings(monkeypatch, sources):
    requested_rows, compute_distances = [], MetricSpace.compute_distances

    def record_rows(space, rows):
        requested_rows.extend(rows)
        return compute_distances(space, rows)

    TABLE.to_csv("data.csv", index=False)
    dataset_id = run_draft(upload_files("data.csv"), ["pca"], Settings(k=3))
    specs = [EmbeddingSpec("pca", seed=seed) for seed in range(1, 5)]
    get_workspace().edit_analysis(
        dataset_id, lambda analysis: add_methods(replace(analysis, settings=Settings(sources=sources)), specs)
    )
    monkeypatch.setattr(MetricSpace, "compute_distances", record_rows)
    planning.get_queue().submit(planning.plan_embedding_jobs(get_workspace().open_analysis(dataset_id)).values())
    assert len(get_workspace().open_analysis(dataset_id).get_report()) == 5
    assert len(requested_rows) < 2 * len(set(requested_rows))


def test_large_data_is_audited_beside_its_scores_and_the_audit_job_survives_a_failure_there(monkeypatch):
    has_started, audit_embedding, score_embeddings = Event(), planning._audit_embedding, planning._score_embeddings

    def fail_first_audit(*arguments):
        if not has_started.is_set():
            has_started.set()
            raise RuntimeError("The audit in the background failed.")
        audit_embedding(*arguments)

    def score_after_audit_starts(*arguments):
        assert has_started.wait(TIMEOUT_SECONDS)
        score_embeddings(*arguments)

    monkeypatch.setenv("DIMLENS_THREADS", "2")
    monkeypatch.setattr(planning, "_MAX_SECOND_WORKER_ROWS", 0)
    monkeypatch.setattr(planning, "_audit_embedding", fail_first_audit)
    monkeypatch.setattr(planning, "_score_embeddings", score_after_audit_starts)
    TABLE.to_csv("data.csv", index=False)
    analysis = get_workspace().open_analysis(run_draft(upload_files("data.csv"), ["pca"]))
    assert planning.get_queue().statuses == {}
    assert list(get_cached_audits(analysis)) == list(analysis.get_report()) == ["pca"]


def test_only_the_jobs_of_umap_wait_for_its_compilation(monkeypatch):
    TABLE.to_csv("data.csv", index=False)
    submitted_jobs = []
    monkeypatch.setattr(planning.get_queue(), "submit", lambda jobs, retry_keys: submitted_jobs.extend(jobs))
    run_draft(upload_files("data.csv"), ["umap", "pca"])
    pca_key, umap_key = (job.key for job in submitted_jobs[:2])
    assert [(job.title, job.prerequisite) for job in submitted_jobs] == [
        ("pca", None),
        ("umap", COMPILE_UMAP_KEY),
        ("Audit: pca", pca_key),
        ("Audit: umap", umap_key),
        ("pca", pca_key),
        ("umap", umap_key),
    ]
