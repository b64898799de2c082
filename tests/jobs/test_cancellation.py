"""A cancellation persists until the user retries the job or requests the embedding again."""

from dataclasses import replace

import pytest
from helpers import make_stored_analysis

from dimlens.core.demos import DEMOS
from dimlens.core.jobs import planning
from dimlens.core.jobs.job_queue import JobQueue
from dimlens.core.workspace import get_workspace


def test_cancel_and_retry_persist_across_a_server_restart(server, make_job, make_client):
    running_job, queued_job = make_job("a"), make_job("b")
    client = make_client(running_job, queued_job)
    running_job.wait_for_process()
    client.post_action("cancel")
    server.stop()
    server.start()
    client.submit_jobs()
    assert client.get_status_values() == ["cancelled", "cancelled"]

    client.post_action("retry")
    running_job.wait_for_process(run=2)
    server.stop()
    running_job.release()
    queued_job.release()
    server.start()
    client.submit_jobs()
    client.wait_for_states("done", "done")


@pytest.fixture
def restart_queue(monkeypatch, tmp_path):
    """Return a function that installs a new, closed JobQueue, in which submitted jobs stay queued."""
    monkeypatch.setenv("DIMLENS_HOME", str(tmp_path))

    def install_queue():
        queue = JobQueue()
        queue.close()
        monkeypatch.setattr(planning, "get_queue", lambda: queue)

    install_queue()
    return install_queue


@pytest.fixture
def dataset_id(restart_queue):
    """Return the id of a dataset whose pca and mds jobs are queued."""
    dataset_id = make_stored_analysis(DEMOS["hepta"].load(), ["pca", "mds"]).dataset_id
    planning.submit_dataset_jobs(dataset_id)
    return dataset_id


def load_page(dataset_id):
    """Submit the embedding jobs of `dataset_id`, simulating a page load, and return their states."""
    jobs = planning.plan_embedding_jobs(get_workspace().open_analysis(dataset_id)).values()
    planning.get_queue().submit(jobs)
    return [planning.get_queue().get_status(job.key).state for job in jobs]


def cancel_embedding_jobs(dataset_id):
    jobs = planning.plan_embedding_jobs(get_workspace().open_analysis(dataset_id)).values()
    planning.get_queue().cancel([job.key for job in jobs])


def set_neighbor_count(dataset_id, k):
    planning.edit_and_reschedule(
        dataset_id, lambda analysis: replace(analysis, settings=replace(analysis.settings, k=k))
    )


def test_cancelled_embeddings_are_reported_before_any_page_submits_them(dataset_id, restart_queue):
    cancel_embedding_jobs(dataset_id)
    restart_queue()
    failures = planning.get_embedding_failures(get_workspace().open_analysis(dataset_id))
    assert list(failures.values()) == ["It was cancelled."] * 2


def test_changing_settings_does_not_restart_a_cancelled_embedding(dataset_id):
    set_neighbor_count(dataset_id, 5)
    cancel_embedding_jobs(dataset_id)
    for k in (6, 5):
        set_neighbor_count(dataset_id, k)
        assert load_page(dataset_id) == ["cancelled", "cancelled"]


def test_a_job_that_settings_made_obsolete_is_not_a_cancellation(dataset_id):
    for k in (5, 6, 5):
        set_neighbor_count(dataset_id, k)
        assert load_page(dataset_id) == ["queued", "queued"]


def test_requesting_an_embedding_again_resumes_only_that_embedding(dataset_id, restart_queue):
    cancel_embedding_jobs(dataset_id)
    restart_queue()
    planning.submit_dataset_jobs(dataset_id, resume=list(get_workspace().open_analysis(dataset_id).entries)[:1])
    assert load_page(dataset_id) == ["queued", "cancelled"]
    planning.submit_dataset_jobs(dataset_id)
    assert load_page(dataset_id) == ["queued", "queued"]


def test_deleting_a_dataset_clears_only_its_own_cancellations(dataset_id, restart_queue):
    cancel_embedding_jobs(dataset_id)
    for deleted_id, expected_state in (("another", "cancelled"), (dataset_id, "queued")):
        restart_queue()
        planning.get_queue().cancel_group(deleted_id)
        assert load_page(dataset_id) == [expected_state] * 2
