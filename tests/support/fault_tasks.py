"""Jobs that a test can block, fail or crash. The test server and its workers import this module by name."""

import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np

from dimlens.core.jobs import Job
from dimlens.core.utils.hashing import compute_digest
from dimlens.core.workspace import get_workspace

_POLL_INTERVAL_SECONDS = 0.02


def block_until_released(release_path, progress, has_subprocess=False):
    """Append the pid to the sibling .runs file, block until `release_path` exists, and raise if it contains "fail"."""
    release_path = Path(release_path)
    progress(0.5)
    if has_subprocess:
        subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
    with release_path.with_suffix(".runs").open("a") as pids_file:
        print(os.getpid(), file=pids_file)
    while not release_path.exists():
        time.sleep(_POLL_INTERVAL_SECONDS)
    if release_path.read_text() == "fail":
        raise ZeroDivisionError("injected failure")


def block_and_store(release_path, group, result_length, has_subprocess, progress):
    result_store, key = get_workspace().get_result_cache(group), compute_digest(release_path)
    if result_store.get(key) is None:
        block_until_released(release_path, progress, has_subprocess)
        result_store[key] = np.arange(result_length)


def make_blocking_job(release_path, group, result_length=3, has_subprocess=False, prerequisite=None):
    task = partial(block_and_store, release_path, group, result_length, has_subprocess)
    return Job(compute_digest(release_path), "Blocking", group, task, prerequisite)


def register_blocking_route():
    """Add a route that submits blocking jobs, as a page's callback would."""
    from flask import request

    from dimlens.components.server import jobs

    @jobs.routes.post("/held")
    def submit_jobs():
        jobs.submit_with_progress([make_blocking_job(**arguments) for arguments in request.json])
        return {}
