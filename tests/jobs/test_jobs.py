"""Fault tests of the job queue with real processes: crashes, cancellation, concurrency and a full disk."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from urllib.parse import urlencode

import numpy as np
import psutil
import pytest
from fault_tasks import block_until_released, make_blocking_job
from helpers import complete_analysis
from servers import is_alive, wait_until

from dimlens.core.analysis.edits import set_label
from dimlens.core.jobs import Job
from dimlens.core.jobs.job_queue import JobQueue
from dimlens.core.jobs.warm_up import COMPILE_UMAP_KEY, WarmUpPlan, schedule_warm_up
from dimlens.core.workspace import Workspace


def wait_for_exit(*processes):
    return wait_until(lambda: not any(map(is_alive, processes)), "a process to end", 30)


def get_stored_result(server, job):
    return Workspace(server.home).get_result_cache("").get(job.key)


@pytest.fixture
def queue():
    job_queue = JobQueue()
    yield job_queue
    job_queue.close()


def test_jobs_start_without_polling_and_run_in_order_on_the_worker_that_has_their_data(make_job, make_client):
    first_job, second_job = make_job("a"), make_job("b").release()
    client = make_client(first_job, second_job)
    worker = first_job.wait_for_process()
    assert client.get_status_values() == ["running", "queued"]

    other_group_job = make_job("c", group="other").release()
    make_client(other_group_job).wait_for_states("done")
    assert second_job.run_pids == [] and other_group_job.run_pids != first_job.run_pids
    first_job.release()
    client.wait_for_states("done", "done")
    later_jobs = {"d": make_job("d", group="other").release(), "e": make_job("e").release()}
    for job in later_jobs.values():
        make_client(job).wait_for_states("done")
    assert second_job.run_pids == later_jobs["e"].run_pids == [worker.pid]
    assert later_jobs["d"].run_pids == other_group_job.run_pids


def test_a_killed_worker_fails_only_its_running_job_and_retry_reruns_it(make_job, make_client):
    first_job, second_job, third_job = make_job("a").release(), make_job("b"), make_job("c").release()
    client = make_client(first_job, second_job, third_job)
    second_job.wait_for_process().kill()
    client.wait_for_states("done", "failed", "done")
    assert "killed" in client.get_status_values("message")[1]
    second_job.release()
    client.post_action("retry")
    client.wait_for_states("done", "done", "done")
    assert [len(job.run_pids) for job in (first_job, second_job, third_job)] == [1, 2, 1]


def test_a_worker_killed_while_idle_fails_no_job(make_job, make_client):
    first_job = make_job("a").release()
    make_client(first_job).wait_for_states("done")
    idle_worker = first_job.wait_for_process()
    idle_worker.kill()
    wait_for_exit(idle_worker)
    wait_until(lambda: idle_worker.num_threads() == 1, "the worker to become a zombie")
    make_client(make_job("b").release()).wait_for_states("done")


def test_a_killed_server_leaves_no_orphan_and_a_restart_resumes(server, make_job, make_client):
    finished_job, failing_job, running_job = (
        make_job("a").release(),
        make_job("b").release("fail"),
        make_job("c", has_subprocess=True),
    )
    client = make_client(finished_job, failing_job, running_job)
    [child_process] = running_job.wait_for_process().children()
    process_tree = server.get_child_processes()
    assert child_process in process_tree
    server.stop()
    failing_job.release()
    server.start()
    wait_for_exit(*process_tree)

    assert client.get_status_values() == ["unknown"] * 3
    client.submit_jobs()
    [child_process] = running_job.wait_for_process(run=2).children()
    child_process.kill()
    running_job.release()
    client.wait_for_states("done", "done", "done")
    assert [len(job.run_pids) for job in (finished_job, failing_job, running_job)] == [1, 2, 2]


def test_a_failure_stops_no_other_job_and_waits_for_retry(server, make_job, make_client):
    failing_job, succeeding_job = make_job("a").release("fail"), make_job("b").release()
    client = make_client(failing_job, succeeding_job)
    client.wait_for_states("failed", "done")
    assert "ZeroDivisionError" in client.get_status_values("message")[0]
    assert get_stored_result(server, failing_job) is None and failing_job.run_pids == succeeding_job.run_pids
    failing_job.release()
    client.submit_jobs()
    assert client.get_status_values()[0] == "failed"
    client.post_action("retry")
    client.wait_for_states("done", "done")


def test_cancel_from_a_reloaded_page_ends_the_process_and_keeps_finished_work(server, make_job, make_client):
    finished_job, running_job, queued_job = make_job("a").release(), make_job("b", has_subprocess=True), make_job("c")
    make_client(finished_job, running_job, queued_job)
    process_tree = [running_job.wait_for_process(), *running_job.wait_for_process().children()]
    reloaded_client = make_client(running_job, queued_job)
    reloaded_client.wait_for_states("running", "queued")
    reloaded_client.post_action("cancel")
    wait_for_exit(*process_tree)
    reloaded_client.submit_jobs()
    assert reloaded_client.get_status_values() == ["cancelled", "cancelled"]
    assert get_stored_result(server, finished_job) is not None
    assert queued_job.run_pids == []

    later_client = make_client(queued_job.release())
    later_client.post_action("retry")
    later_client.wait_for_states("done")


def test_many_clients_of_one_job_compute_it_once_and_see_each_completion(make_job, make_client):
    shared_job = make_job()
    with ThreadPoolExecutor() as pool:
        clients = list(pool.map(make_client, [shared_job] * 6))
    shared_job.release()
    for client in clients:
        client.wait_for_states("done")
    # Simulate a page that resubmits the job because it checked the cache just before the result was stored.
    late_client = make_client(shared_job)
    assert late_client.get_status_values("finishes")[0] >= 1
    late_client.wait_for_states("done")
    assert late_client.get_status_values("finishes") == [2] and len(shared_job.run_pids) == 1


def test_a_third_job_queues(make_job, make_client):
    jobs = [make_job(name, group=name) for name in "abc"]
    clients = [make_client(job) for job in jobs]
    clients[0].wait_for_states("running")
    clients[1].wait_for_states("running")
    assert clients[2].get_status_values() == ["queued"]
    jobs[1].release()
    assert jobs[2].wait_for_process() == jobs[1].wait_for_process()


def test_only_a_few_status_requests_are_long_polls(server, make_job, make_client):
    client = make_client(make_job())
    client.wait_for_states("running")
    request_body = {"keys": client.keys}

    def time_request(_):
        start = time.monotonic()
        server.post("/jobs/status", request_body)
        return time.monotonic() - start

    def is_long_poll():
        request_body["version"] = server.post("/jobs/status", {"keys": []})["version"]
        return time_request(None) > 0.3

    # Retry, because a state change of an earlier test's job makes a long poll return early.
    wait_until(is_long_poll, "a long poll", 10)
    with ThreadPoolExecutor(80) as pool:
        # If all 80 requests were long polls, the server's eight threads would need 3.5 s.
        assert max(pool.map(time_request, range(80))) < 3


def test_the_background_callback_responds_when_the_jobs_have_ended(server, make_job, make_client):
    succeeding_job, failing_job = make_job("a"), make_job("b").release("fail")
    client = make_client(succeeding_job, failing_job)
    call = partial(server.call_callback, ["jobs-ended.data"], [("jobs-awaited.data", client.keys)])
    handle_query = "?" + urlencode(call())
    assert "response" not in call(query=handle_query)
    succeeding_job.release()
    response = wait_until(lambda: call(query=handle_query).get("response"), "the callback", 30)
    assert response["jobs-ended"]["data"] == {succeeding_job.key: "done", failing_job.key: "failed"}


def test_a_first_start_compiles_umap_in_a_separate_process_until_that_succeeds(queue, make_job, tmp_path, monkeypatch):
    first_job, compilation_job, marker_path = make_job("first").release(), make_job("compiling"), tmp_path / "warm"
    plan = WarmUpPlan(
        [partial(block_until_released, first_job.path)],
        [],
        [partial(block_until_released, compilation_job.path)],
        [],
        [],
    )
    monkeypatch.setenv("DIMLENS_JOBS", "1")
    umap_job, other_job = make_job("a", prerequisite=COMPILE_UMAP_KEY).release(), make_job("b").release()

    schedule_warm_up(queue, plan, marker_path)
    resident_worker = first_job.wait_for_process()
    queue.submit([make_blocking_job(**job.arguments) for job in (umap_job, other_job)])
    assert other_job.wait_for_process() == resident_worker != compilation_job.wait_for_process()
    assert queue.get_status(umap_job.key).state == "warming" and queue.is_active(COMPILE_UMAP_KEY)
    compiler = compilation_job.wait_for_process()
    compilation_job.release("fail")
    assert umap_job.wait_for_process() == resident_worker
    wait_for_exit(compiler)
    wait_until(lambda: not any(map(queue.is_active, ["compile-others", "compile-fast-umap"])))
    assert not marker_path.exists()

    compilation_job.release()
    schedule_warm_up(queue, plan, marker_path)
    assert compilation_job.wait_for_process(run=3) == resident_worker and marker_path.exists()
    schedule_warm_up(queue, plan, marker_path)
    assert not queue.is_active(COMPILE_UMAP_KEY)


def test_follow_up_jobs_run_in_order_beside_the_others_once_their_prerequisite_ends(queue, make_job):
    blocking_jobs = first, second, audit, scores = [make_job(name) for name in ("first", "second", "audit", "scores")]
    jobs = [make_blocking_job(**job.arguments) for job in blocking_jobs]
    jobs[2:] = replace(jobs[2], prerequisite=first.key, is_follow_up=True), replace(jobs[3], is_follow_up=True)
    queue.submit(jobs)
    worker = first.wait_for_process()
    assert [queue.get_status(job.key).state for job in jobs[1:]] == ["queued"] * 3
    first.release()
    assert second.wait_for_process() == worker != audit.wait_for_process()
    assert queue.get_status(scores.key).state == "queued"
    audit.release()
    assert scores.wait_for_process() == audit.wait_for_process()


def test_cancelling_a_group_kills_and_removes_only_its_jobs(queue, make_job, tmp_path, monkeypatch):
    # A worker must not import this file in place of the standard library's module.
    (tmp_path / "random.py").write_text("raise SystemExit")
    monkeypatch.chdir(tmp_path)
    running_job, queued_job, other_job = make_job("a", group="deleted"), make_job("b", group="deleted"), make_job("c")
    queue.submit([make_blocking_job(**job.arguments) for job in (running_job, queued_job, other_job)])
    worker, other_worker = running_job.wait_for_process(), other_job.wait_for_process()
    queue.cancel_group("deleted")
    wait_for_exit(worker)
    assert [queue.get_status(job.key).state for job in (running_job, queued_job, other_job)] == [
        "unknown",
        "unknown",
        "running",
    ]

    queue.submit([Job("lambda", "Not picklable", "other", lambda progress: None)])
    wait_until(lambda: queue.get_status("lambda").state == "failed")
    queue.close()
    wait_for_exit(other_worker)


def test_a_job_keeps_the_label_it_was_submitted_with(server, analysis, make_job, make_client):
    blocking_jobs = [make_job(name, group=name) for name in "ab"]
    make_client(*blocking_jobs).wait_for_states("running", "running")
    [key], server_workspace = analysis.entries, Workspace(server.home)
    server.open_page(analysis.dataset_id)
    server_workspace.edit_analysis(analysis.dataset_id, lambda analysis: set_label(analysis, None))
    blocking_jobs[0].release()
    assert wait_until(lambda: analysis.get_scores(key))["neighborhood_hit"].value is not None
    assert server_workspace.open_analysis(analysis.dataset_id).get_scores(key) is None


def test_a_corrupt_result_is_computed_again(server, make_job, make_client):
    large_job = make_job(result_length=50_001).release()
    client = make_client(large_job)
    client.wait_for_states("done")
    file = max((server.home / "cache" / "results").rglob("*.val"), key=lambda path: path.stat().st_mtime)
    corrupt_content = bytearray(file.read_bytes())
    corrupt_content[len(corrupt_content) // 2] ^= 1
    file.write_bytes(corrupt_content)

    assert get_stored_result(server, large_job) is None
    client.submit_jobs()
    client.wait_for_states("done")
    np.testing.assert_array_equal(get_stored_result(server, large_job), range(50_001))


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux can limit the file size of another process")
@pytest.mark.parametrize("max_file_bytes", [0, 2_000_000], ids=["no space", "less space than the result"])
def test_a_full_disk_is_reported_and_retry_works_once_there_is_space(server, make_job, make_client, max_file_bytes):
    def set_file_size_limit(size):
        for process in (psutil.Process(server.process.pid), *server.get_child_processes()):
            process.rlimit(psutil.RLIMIT_FSIZE, (size, psutil.RLIM_INFINITY))

    large_job = make_job(result_length=1_000_000).release()
    set_file_size_limit(max_file_bytes)
    try:
        client = make_client(large_job)
        client.wait_for_states("failed")
    finally:
        set_file_size_limit(psutil.RLIM_INFINITY)
    assert "disk is full" in client.get_status_values("message")[0]
    assert get_stored_result(server, large_job) is None
    client.post_action("retry")
    client.wait_for_states("done")
    assert len(get_stored_result(server, large_job)) == 1_000_000


def test_twenty_clients_get_no_error_during_a_job(server, analysis, make_job, make_client):
    complete_analysis(analysis)
    running_job = make_job()
    client = make_client(running_job)
    client.wait_for_states("running")
    log_offset = len(server.log_path.read_text())

    [key] = analysis.entries
    figure_outputs = [f"paths-{part}" for part in ("plot.figure", "drawn.data")]
    figure_outputs += [f"paths-{part}.children" for part in ("title", "hint", "key", "inspector")]

    def click_point(row, target):
        view = {"map.value": key, "colour.value": None, "only.data": None}
        view |= {"point.data": row, "target.data": target, "lengths.data": None}
        view |= {"view.value": "quality", "layer.value": "routes"}
        inputs = [("refresh.data", None), *((f"paths-{name}", value) for name, value in view.items())]
        response = server.call_callback(
            figure_outputs, inputs, [("paths-data.data", analysis.dataset_id), ("paths-drawn.data", None)]
        )
        assert "shell-notices" not in response["sideUpdate"]
        annotations = response["response"]["paths-plot"]["figure"]["layout"]["annotations"]
        # The numbers of the route's breaks come first.
        assert [annotation["text"] for annotation in annotations[-2:]] == list(analysis.dataset.ids[[row, target]])
        assert f"All paths from {analysis.dataset.ids[row]}" in str(response["response"]["paths-inspector"])

    def browse_pages(client_index):
        for row in range(client_index, 100, 20):
            click_point(row, row + 100)
        for path in ("/compare", "/paths", "/"):
            view = [("_pages_location.pathname", path), ("_pages_location.search", f"?data={analysis.dataset_id}")]
            response = server.call_callback(
                ["_pages_content.children", "_pages_store.data"], [*view, ("revision.data", None)]
            )
            assert response["response"]["_pages_content"] and "sideUpdate" not in response
            outputs = ["shell-precision.children", "shell-notes.children", "shell-refine.hidden"]
            response = server.call_callback(outputs, [("refresh.data", 1)], [("analysis.data", analysis.dataset_id)])
            assert "shell-precision" in response["response"] and "sideUpdate" not in response
            assert client.get_status_values() == ["running"]

    try:
        with ThreadPoolExecutor(20) as pool:
            list(pool.map(browse_pages, range(20)))
    finally:
        running_job.release()
    client.wait_for_states("done")
    assert "Traceback" not in server.log_path.read_text()[log_offset:]
