"""A job and its status."""

from dataclasses import dataclass

from dimlens.core.jobs.snapshots import EmbeddingSnapshot
from dimlens.core.jobs.worker import Task

# A job is "warming" while it waits for a compilation job, or for a slow preload task on its worker.
WAITING_STATES = ("queued", "warming")
EXECUTING_STATES = ("starting", "running")
STOPPED_STATES = ("failed", "cancelled")
ACTIVE_STATES = (*WAITING_STATES, *EXECUTING_STATES)


@dataclass(frozen=True)
class Job:
    """key : jobs with equal keys are one job, whichever tab submits them
    title : the label of its progress bar
    group : the id of its dataset. The worker that last served a group is preferred, as it holds the data.
    run : pickled by reference. It stores its own result, and returns at once if that exists.
    prerequisite : the key of a job that must not be active when this one starts. That job need not succeed.
    cancellation_key : shared by the jobs of a group that a Cancel of any one of them also applies to
    is_follow_up : it is in a second sequence, which another worker runs beside the rest of its submission
    has_own_process : it runs outside the pool and its size limit, in a process that ends with it
    """

    key: str
    title: str
    group: str
    run: Task
    prerequisite: str | None = None
    cancellation_key: str | None = None
    is_follow_up: bool = False
    has_own_process: bool = False


@dataclass(frozen=True)
class JobStatus:
    """The field names are the JSON keys that shell.js reads.

    state : one of ACTIVE_STATES or STOPPED_STATES, "done", or "unknown" if this server never received the job
    share : the completed fraction, from 0 to 1
    message : the error message of a failed job
    finishes : the number of completed runs, so that a page notices one even if the job is already queued again
    snapshot : the latest snapshot of the embedding that it is computing
    """

    state: str
    share: float = 0.0
    message: str = ""
    finishes: int = 0
    snapshot: EmbeddingSnapshot | None = None
