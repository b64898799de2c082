"""The server's job queue, which tracks job states and schedules jobs. Only cancellations persist across restarts."""

import atexit
import logging
import threading
from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass, replace
from typing import Any

from dimlens.core.errors import describe_error
from dimlens.core.jobs import cancellations
from dimlens.core.jobs.job import ACTIVE_STATES, STOPPED_STATES, WAITING_STATES, Job, JobStatus
from dimlens.core.jobs.pool import WorkerPool, WorkerSlot
from dimlens.core.jobs.worker import Task
from dimlens.core.utils.progress import ignore_progress

log = logging.getLogger("dimlens")


@dataclass(eq=False)
class _QueueEntry:
    """batch : shared by the jobs of one group, one `submit` call and one value of `is_follow_up`. They run in sequence.
    slot : the worker that is executing the job
    is_discarded : its state is "cancelled", but not by the user
    """

    job: Job
    batch: tuple[int, str, bool]
    status: JobStatus = JobStatus("unknown")
    slot: WorkerSlot | None = None
    is_discarded: bool = False

    def set_state(self, state: str, message: str = "") -> None:
        self.status = JobStatus(state, message=message, finishes=self.status.finishes)
        self.is_discarded = False

    def release_slot(self, kill_worker: bool) -> None:
        if self.slot:
            if kill_worker:
                self.slot.worker.kill()
            self.slot.has_job = False
            self.slot = None


class JobQueue:
    def __init__(self) -> None:
        # The lock of this condition guards every attribute. `version` counts state changes, not progress updates.
        self._condition = threading.Condition()
        self.version = 0
        self._entries: dict[str, _QueueEntry] = {}
        self._pool = WorkerPool()
        self._is_preload_slow = False
        self._is_closed = False

    def submit(self, jobs: Iterable[Job], retry_keys: Container[str] = ()) -> None:
        """Enqueue `jobs`, whose results are missing, skipping those that are already active.

        A job in the state "done" runs again. A failed or user-canceled job runs again only if its key is in
        `retry_keys`.
        """
        with self._condition:
            for job in jobs:
                entry = self._entries.setdefault(job.key, _QueueEntry(job, (self.version, job.group, job.is_follow_up)))
                if entry.status.state in ACTIVE_STATES:
                    continue
                entry.job = job
                if job.key in retry_keys:
                    cancellations.clear_cancellation(job)
                elif entry.status.state in STOPPED_STATES and not entry.is_discarded:
                    continue
                entry.set_state("cancelled" if cancellations.is_cancelled(job) else "queued")
            self._dispatch_work()

    def get_status(self, key: str) -> JobStatus:
        entry = self._entries.get(key)
        return entry.status if entry else JobStatus("unknown")

    def is_active(self, key: str) -> bool:
        return self.get_status(key).state in ACTIVE_STATES

    def cancel(self, keys: Iterable[str]) -> None:
        """Cancel the active jobs in `keys`. The cancellation persists across restarts, until the job is retried."""
        with self._condition:
            selected_entries = self._get_entries(keys, ACTIVE_STATES)
            for entry in selected_entries:
                cancellations.record_cancellation(entry.job)
            for entry in self._get_entries(self._entries, ACTIVE_STATES):
                if entry in selected_entries or cancellations.is_cancelled(entry.job):
                    entry.release_slot(kill_worker=True)
                    entry.set_state("cancelled")
            self._dispatch_work()

    def discard(self, keys: Iterable[str]) -> None:
        """Cancel the active jobs in `keys` without recording a cancellation, so that `submit` can restart them."""
        with self._condition:
            for entry in self._get_entries(keys, ACTIVE_STATES):
                entry.release_slot(kill_worker=True)
                entry.set_state("cancelled")
                entry.is_discarded = True
            self._dispatch_work()

    def retry(self, keys: Iterable[str]) -> None:
        with self._condition:
            jobs = {entry.job.key: entry.job for entry in self._get_entries(keys, STOPPED_STATES)}
            self.submit(jobs.values(), retry_keys=jobs)

    def cancel_group(self, group: str) -> None:
        """Terminate and remove the jobs of `group`, a deleted dataset's id, and clear their recorded cancellations."""
        with self._condition:
            for key in [key for key, entry in self._entries.items() if entry.job.group == group]:
                self._entries.pop(key).release_slot(kill_worker=True)
            self._dispatch_work()
            cancellations.clear_group_cancellations(group)

    def wait_until(self, predicate: Callable[[], bool], timeout_seconds: float | None = None) -> None:
        """Block until `predicate()` is true or `timeout_seconds` elapse. Each state change evaluates `predicate`."""
        with self._condition:
            self._condition.wait_for(predicate, timeout_seconds)

    def set_preload_tasks(self, tasks: list[Task], is_slow: bool = False) -> None:
        """Set the `tasks` that each worker runs in order while the pool is idle. `tasks` must extend the previous list.

        If `is_slow`, a job that waits for a preload task has the state "warming" instead of "queued".
        """
        with self._condition:
            self._pool.preload_tasks, self._is_preload_slow = tasks, is_slow
            self._dispatch_work()

    def close(self) -> None:
        with self._condition:
            self._is_closed = True
            for slot in {*self._pool.slots, *(entry.slot for entry in self._entries.values() if entry.slot)}:
                slot.worker.kill()

    def _get_entries(self, keys: Iterable[str], states: tuple[str, ...]) -> list[_QueueEntry]:
        return [self._entries[key] for key in keys if self.get_status(key).state in states]

    def _dispatch_work(self) -> None:
        """Start every runnable job and preload task. Must be called after each state change, with the lock held."""
        self._pool.remove_dead_workers()
        if not self._is_closed:
            self._start_jobs()
            if slot := self._pool.select_preload_slot():
                slot.is_preloading = True
                _start_thread(self._preload_worker, slot, self._pool.preload_tasks[slot.preloaded_task_count])
        self.version += 1
        self._condition.notify_all()

    def _start_jobs(self) -> None:
        busy_batches = {entry.batch for entry in self._entries.values() if entry.slot}
        reserved_slots: set[WorkerSlot] = set()
        for entry in self._get_entries(self._entries, WAITING_STATES):
            job = entry.job
            prerequisite = (
                self._entries[job.prerequisite] if job.prerequisite and self.is_active(job.prerequisite) else None
            )
            if prerequisite and (prerequisite.job.has_own_process or prerequisite.status.state == "warming"):
                # A compilation takes so long that the later jobs of the batch go first.
                entry.set_state("warming")
                continue
            entry.set_state("queued")
            if prerequisite or entry.batch in busy_batches:
                busy_batches.add(entry.batch)
                continue
            try:
                slot = (
                    WorkerSlot()
                    if job.has_own_process
                    else self._pool.select_job_slot(job.group, entry.batch, reserved_slots)
                )
            except OSError as error:
                entry.set_state("failed", describe_error(error))
                continue
            if slot is None:
                continue
            busy_batches.add(entry.batch)
            reserved_slots.add(slot)
            if not slot.is_preloading:
                entry.slot, slot.has_job, slot.last_batch = slot, True, entry.batch
                entry.set_state("starting")
                _start_thread(self._run_job, entry, slot)
            elif self._is_preload_slow:
                entry.set_state("warming")

    def _run_job(self, entry: _QueueEntry, slot: WorkerSlot) -> None:
        def update_status(**fields: Any) -> None:
            with self._condition:
                if entry.slot is slot:
                    entry.status = replace(entry.status, state="running", **fields)

        try:
            error_message = slot.worker.run(
                entry.job.run,
                lambda fraction: update_status(share=fraction),
                lambda snapshot: update_status(snapshot=snapshot),
            )
        except Exception as error:
            log.exception("The job %r could not be sent to its worker.", entry.job.title)
            error_message = describe_error(error)
        with self._condition:
            if entry.slot is not slot:  # The job was canceled while it ran.
                return
            entry.release_slot(kill_worker=entry.job.has_own_process)
            self._pool.last_slot_by_group[entry.job.group] = slot
            if error_message is None:
                entry.status = JobStatus("done", 1.0, finishes=entry.status.finishes + 1)
            else:
                entry.set_state("failed", error_message)
            self._dispatch_work()

    def _preload_worker(self, slot: WorkerSlot, task: Task) -> None:
        slot.worker.run(task, ignore_progress)
        with self._condition:
            slot.is_preloading = False
            slot.preloaded_task_count += 1
            if not slot.worker.is_alive():
                self._pool.preload_tasks = []  # Otherwise a task that crashes would restart workers forever.
            self._dispatch_work()


def _start_thread(function: Callable[..., None], *arguments: object) -> None:
    threading.Thread(target=function, args=arguments, name="dimlens-queue", daemon=True).start()


_queue = JobQueue()
atexit.register(_queue.close)


def get_queue() -> JobQueue:
    """Return the process-wide JobQueue. Workers start lazily, with the first job or preload task."""
    return _queue
