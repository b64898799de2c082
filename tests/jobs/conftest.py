"""Fixtures for a real server and for jobs that block in its workers."""

from dataclasses import replace
from functools import partial

import pytest
from helpers import make_stored_analysis
from servers import BlockingJob, JobClient, ServerProcess

from dimlens.core.demos import DEMOS
from dimlens.core.workspace import Workspace


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    directory = tmp_path_factory.mktemp("faults")
    with ServerProcess(directory / "home", directory / "server.log") as server_process:
        yield server_process


@pytest.fixture
def analysis(server, request):
    """Return an Analysis in the server's workspace. A feature is named after the test, so no two tests share one."""
    dataset = replace(DEMOS["hepta"].load(), feature_names=[request.node.name, "y", "z"])
    return make_stored_analysis(dataset, ["pca"], target_workspace=Workspace(server.home))


@pytest.fixture
def make_job(tmp_path):
    """Yield a factory of blocking jobs, by default in one group. Teardown releases them, to free the workers."""
    jobs = []

    def create_job(name="a", group=tmp_path.name, **arguments):
        jobs.append(BlockingJob(tmp_path / name, group, **arguments))
        return jobs[-1]

    yield create_job
    for job in jobs:
        job.release()


@pytest.fixture
def make_client(server):
    return partial(JobClient, server)
