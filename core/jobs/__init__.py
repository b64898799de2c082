"""Long computations, in resident worker processes that import once and keep their data.

`job` defines a job and its status, `planning` builds the jobs of an Analysis, `job_queue` schedules them, `pool`
selects their workers and `worker` is one process. `cancellations` stores what the user cancelled, `warm_up` compiles
and preloads code, and `snapshots` samples an embedding during its optimization.
"""

from dimlens.core.jobs.job import Job, JobStatus
from dimlens.core.jobs.job_queue import ACTIVE_STATES, get_queue
from dimlens.core.jobs.planning import (
    edit_and_reschedule,
    get_embedding_failures,
    plan_audit_jobs,
    plan_embedding_jobs,
    plan_measure_jobs,
    plan_permutation_test_jobs,
    plan_preparation_jobs,
    plan_task_jobs,
    submit_dataset_jobs,
)
from dimlens.core.jobs.warm_up import COMPILE_FAST_UMAP_KEY, precompile_kernels, start_warm_up

__all__ = [
    "ACTIVE_STATES",
    "COMPILE_FAST_UMAP_KEY",
    "Job",
    "JobStatus",
    "edit_and_reschedule",
    "get_embedding_failures",
    "get_queue",
    "plan_audit_jobs",
    "plan_embedding_jobs",
    "plan_measure_jobs",
    "plan_permutation_test_jobs",
    "plan_preparation_jobs",
    "plan_task_jobs",
    "precompile_kernels",
    "start_warm_up",
    "submit_dataset_jobs",
]
