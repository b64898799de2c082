"""A real dimlens server in a subprocess, on loopback, and clients that send it the requests that shell.js does."""

import json
import os
import subprocess
import sys
import time
import urllib.request
from contextlib import suppress
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import psutil

from dimlens.core.utils.hashing import compute_digest

# Timeouts that allow for an empty numba cache on a loaded machine. Only a failing test reaches them.
TIMEOUT_SECONDS = 240
_JOB_TIMEOUT_SECONDS = 120
_POLL_INTERVAL_SECONDS = 0.05


def wait_until(condition, description="the condition", timeout_seconds=TIMEOUT_SECONDS):
    """Poll `condition` and return its first truthy value."""
    deadline = time.monotonic() + timeout_seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"Timed out after {timeout_seconds} s waiting for {description}."
        time.sleep(_POLL_INTERVAL_SECONDS)
    return value


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


class ServerProcess:
    """A server at `url`, whose workspace is the directory `home`. `code` is its script, in which PORT is defined.

    A browser signs in by opening `sign_in_url`. Other clients send `headers`.
    """

    def __init__(self, home, log_path, code="serve(port=PORT, open_browser=False)", environment=None):
        self.home, self.log_path, self.code = Path(home), Path(log_path), code
        self.environment = {
            **os.environ,
            "DIMLENS_HOME": str(home),
            "DIMLENS_WARM_UP": "0",
            "PYTHONPATH": os.pathsep.join(filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")])),
            **(environment or {}),
        }
        self.port = 0

    def start(self):
        """Start the server and return self. A restart keeps the port."""
        script_path = self.log_path.with_suffix(".py")
        preamble = "from dimlens.app import serve\nimport fault_tasks\nfault_tasks.register_blocking_route()"
        script_path.write_text(f"{preamble}\nPORT = {self.port}\n{self.code}\n")
        with self.log_path.open("a") as log_file:
            self.process = subprocess.Popen(
                [sys.executable, script_path], env=self.environment, stdout=subprocess.PIPE, stderr=log_file, text=True
            )
        line = self.process.stdout.readline()
        assert line.startswith("dimlens is at "), f"The server did not start:\n{line}{self.log_path.read_text()}"
        self.sign_in_url = line.split()[-1]
        url_parts = urlsplit(self.sign_in_url)
        self.url = f"{url_parts.scheme}://{url_parts.netloc}"
        self.port = url_parts.port
        self.token = parse_qs(url_parts.query).get("token", [""])[0]
        self.headers = {"Authorization": f"Bearer {self.token}"}
        return self

    def get_child_processes(self):
        if self.process.poll() is not None:
            return []
        return [child for child in psutil.Process(self.process.pid).children(recursive=True) if is_alive(child)]

    def post(self, path, body):
        """POST `body` as JSON and return the decoded response."""
        request = urllib.request.Request(
            self.url + path, json.dumps(body).encode(), {"Content-Type": "application/json", **self.headers}
        )
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
            return json.loads(response.read() or "null")

    def call_callback(self, outputs, inputs, state=(), query=""):
        """Return a Dash callback's response. An output is "id.property"; an input or state pairs that with a value."""

        def encode_dependency(name, *value):
            return dict(zip(("id", "property", "value"), (*name.split("."), *value), strict=False))

        is_multi_output = len(outputs) > 1
        encoded_outputs = [encode_dependency(name) for name in outputs]
        body = {
            "output": f"..{'...'.join(outputs)}.." if is_multi_output else outputs[0],
            "outputs": encoded_outputs if is_multi_output else encoded_outputs[0],
            "inputs": [encode_dependency(name, value) for name, value in inputs],
            "state": [encode_dependency(name, value) for name, value in state],
            "changedPropIds": [inputs[0][0]],
        }
        return self.post(f"/_dash-update-component{query}", body)

    def open_page(self, dataset_id):
        """Call the shell's progress callback for `dataset_id`, which submits the dataset's missing jobs."""
        inputs = [
            ("data.data", dataset_id),
            ("revision.data", None),
            ("shell-url.pathname", "/"),
            ("refresh.data", None),
        ]
        self.call_callback(["shell-progress.children", "shell-steps.data"], inputs, [("shell-steps.data", None)])

    def stop(self):
        self.process.kill()
        self.process.wait()
        self.process.stdout.close()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()


class BlockingJob:
    """The test's handle on a job of `fault_tasks.make_blocking_job`, which blocks until the file `path` exists."""

    def __init__(self, path, group, **arguments):
        self.path, self.key = path, compute_digest(str(path))
        self.arguments = {"release_path": str(path), "group": group, **arguments}

    def release(self, command=""):
        """Unblock the job and return self. With the command "fail", the job raises."""
        temporary_path = self.path.with_suffix(".new")
        temporary_path.write_text(command)
        temporary_path.replace(self.path)
        return self

    @property
    def run_pids(self):
        """The worker's pid for each run so far."""
        pids_path = self.path.with_suffix(".runs")
        return [int(pid) for pid in pids_path.read_text().split()] if pids_path.exists() else []

    def wait_for_process(self, run=1):
        """Wait until run number `run` of the job has started, and return its worker process."""
        wait_until(lambda: len(self.run_pids) >= run, "the job to start", _JOB_TIMEOUT_SECONDS)
        return psutil.Process(self.run_pids[run - 1])


class JobClient:
    """A simulated browser tab that submits `blocking_jobs` and polls their status."""

    def __init__(self, server, *blocking_jobs):
        self.server, self.blocking_jobs = server, blocking_jobs
        self.keys = [job.key for job in blocking_jobs]
        self.submit_jobs()

    def submit_jobs(self):
        self.server.post("/jobs/held", [job.arguments for job in self.blocking_jobs])

    def get_status_values(self, field="state"):
        statuses = self.server.post("/jobs/status", {"keys": self.keys})["jobs"]
        return [statuses[key][field] for key in self.keys]

    def wait_for_states(self, *states):
        wait_until(lambda: self.get_status_values() == list(states), f"the states {states}", _JOB_TIMEOUT_SECONDS)

    def post_action(self, action):
        self.server.post(f"/jobs/{action}", {"keys": self.keys})
