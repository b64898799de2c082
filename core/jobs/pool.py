"""The pool of worker processes, which assigns jobs and preload tasks to slots. The queue's lock guards every call."""

import os
from collections.abc import Container, Hashable
from contextlib import suppress
from dataclasses import dataclass, field

from dimlens.core.jobs.worker import Task, Worker

# With two workers, an audit or a page's short job does not wait for a projection.
_DEFAULT_MAX_WORKER_COUNT = 2
# One worker for the jobs, and a spare for a short job or to replace a killed worker. Others start on demand.
_PRELOADED_WORKER_COUNT = 2


@dataclass(eq=False)
class WorkerSlot:
    worker: Worker = field(default_factory=Worker)
    has_job: bool = False
    is_preloading: bool = False
    preloaded_task_count: int = 0
    last_batch: Hashable = None


class WorkerPool:
    def __init__(self) -> None:
        self.slots: list[WorkerSlot] = []
        self.last_slot_by_group: dict[str, WorkerSlot] = {}
        self.preload_tasks: list[Task] = []

    def remove_dead_workers(self) -> None:
        self.slots = [slot for slot in self.slots if slot.has_job or slot.worker.is_alive()]

    def select_job_slot(self, group: str, batch: Hashable, reserved_slots: Container[WorkerSlot]) -> WorkerSlot | None:
        """Return a slot without a job and not in `reserved_slots`, or None if the pool is exhausted.

        Prefers the slot that last served `batch`, then `group`, then the most preloaded one, then a new one.
        """
        if candidates := [slot for slot in self.slots if not slot.has_job and slot not in reserved_slots]:
            last_slot = self.last_slot_by_group.get(group)
            return max(
                candidates, key=lambda slot: (slot.last_batch == batch, slot is last_slot, slot.preloaded_task_count)
            )
        return self._add_slot() if len(self.slots) < _get_max_worker_count() else None

    def select_preload_slot(self) -> WorkerSlot | None:
        """Return a slot with pending preload tasks, or None while any worker is busy, to avoid competing for CPU."""
        if not self.preload_tasks or any(slot.has_job or slot.is_preloading for slot in self.slots):
            return None
        for slot in self.slots:
            if slot.preloaded_task_count < len(self.preload_tasks):
                return slot
        if len(self.slots) < min(_PRELOADED_WORKER_COUNT, _get_max_worker_count()):
            with suppress(OSError):  # The next job reports the error.
                return self._add_slot()
        return None

    def _add_slot(self) -> WorkerSlot:
        self.slots.append(WorkerSlot())
        return self.slots[-1]


def _get_max_worker_count() -> int:
    return max(1, int(os.environ.get("DIMLENS_JOBS") or _DEFAULT_MAX_WORKER_COUNT))
