"""A resident worker process: it runs tasks, and reports their progress, snapshots and failures to the server."""

import logging
import math
import time
from collections.abc import Callable
from functools import partial

from dimlens.core.errors import InputError, describe_error
from dimlens.core.jobs.snapshots import EmbeddingSnapshot
from dimlens.core.utils.process import ProcessCrashError, SupervisedProcess, send_message
from dimlens.core.utils.progress import ProgressCallback

type Task = Callable[[ProgressCallback], object]

_PROGRESS_INTERVAL_SECONDS = 0.1
_CRASH_MESSAGE = "The job was killed or crashed, perhaps for lack of memory. Close other programs, then retry."
log = logging.getLogger("dimlens")


class Worker(SupervisedProcess):
    """Killing a worker is safe at any time, as every write is atomic."""

    def run(
        self, task: Task, progress: ProgressCallback, on_snapshot: Callable[[EmbeddingSnapshot], object] = id
    ) -> str | None:
        """Block until `task` ends. Return its error message, or None if it succeeded."""

        def handle_message(message: float | EmbeddingSnapshot) -> None:
            if isinstance(message, EmbeddingSnapshot):
                on_snapshot(message)
            else:
                progress(message)

        try:
            return self.run_task(partial(_run_in_worker, task), handle_message)
        except ProcessCrashError:
            return _CRASH_MESSAGE


def _run_in_worker(task: Task) -> str | None:
    last_report_time = -math.inf

    def report_progress(fraction: float) -> None:
        nonlocal last_report_time
        if time.monotonic() >= last_report_time + _PROGRESS_INTERVAL_SECONDS:
            last_report_time = time.monotonic()
            send_message(float(fraction))

    try:
        report_progress(0.0)
        task(report_progress)
    except Exception as error:
        if not isinstance(error, InputError):
            log.exception("A job failed.")
        return describe_error(error)
    return None
