"""The dashboard without a server: uploads, jobs and downloads as function calls. Import `isolate_dashboard` too."""

import io
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from flask import Flask

from dimlens.components.server import downloads
from dimlens.core.analysis.edits import add_methods
from dimlens.core.errors import describe_error
from dimlens.core.jobs import JobStatus, planning
from dimlens.core.utils.progress import ignore_progress
from dimlens.core.workspace import get_workspace
from dimlens.core.workspace.uploads import ImportDraft
from dimlens.pages.home import preview

VALUES = np.random.default_rng(0).normal(size=(48, 4)).round(6)
TABLE = pd.DataFrame(VALUES, columns=["a", "b", "c", "it's"])
IDS = [f"r{row}" for row in range(48)]


class SynchronousQueue:
    """A JobQueue that runs each submitted job synchronously, in this process."""

    def __init__(self):
        self.statuses = {}

    def submit(self, jobs, retry_keys=()):
        for job in jobs:
            try:
                job.run(ignore_progress)
            except Exception as error:
                self.statuses[job.key] = JobStatus("failed", message=describe_error(error))

    def get_status(self, key):
        return self.statuses.get(key, JobStatus("unknown"))

    def discard(self, keys):
        pass


@pytest.fixture(autouse=True)
def isolate_dashboard(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DIMLENS_HOME", str(tmp_path / "home"))
    queue = SynchronousQueue()
    for module in (planning, downloads):
        monkeypatch.setattr(module, "get_queue", lambda: queue)


def upload_files(*paths, **draft_fields):
    """Upload `paths` to the workspace, and return their ImportDraft."""
    files = []
    for path in map(Path, paths):
        content = path.read_bytes()
        upload_id = get_workspace().uploads.save_upload(io.BytesIO(content), len(content))
        files.append({"name": path.name, "upload": upload_id})
    return ImportDraft(files, **draft_fields)


def run_draft(draft, methods=(), settings=None):
    """Store `draft` and run its jobs, as the Run button does. Return the dataset id."""
    dataset_id = preview.store_draft(get_workspace().uploads.save_draft(draft), has_methods=bool(methods))
    planning.edit_and_reschedule(
        dataset_id, lambda analysis: add_methods(replace(analysis, settings=settings or analysis.settings), methods)
    )
    return dataset_id


def download_file(dataset_id, kind, decode=bytes.decode):
    planning.get_queue().submit(planning.plan_permutation_test_jobs(get_workspace().open_analysis(dataset_id)))
    server = Flask(__name__)
    server.register_blueprint(downloads.routes)
    return decode(server.test_client().get(f"/download/{dataset_id}/{kind}").data)
