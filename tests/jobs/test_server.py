"""Uploads, access control and startup, against real servers on loopback."""

import http.client
import os
import signal
import socket
import subprocess
import sys
from contextlib import closing
from urllib.parse import parse_qs, urlsplit

import psutil
import pytest
from servers import TIMEOUT_SECONDS, JobClient, ServerProcess, is_alive, wait_until

from dimlens.core.inputs.limits import MAX_UPLOAD_BYTES
from dimlens.core.projections import DEFAULT_METHODS
from dimlens.core.workspace import Workspace


def send_request(server, method, path, body=None, **headers):
    with closing(http.client.HTTPConnection("127.0.0.1", server.port, timeout=TIMEOUT_SECONDS)) as connection:
        connection.request(method, path, body, server.headers | headers)
        response = connection.getresponse()
        return response.status, response.read().decode()


def begin_upload(server, size):
    connection = socket.create_connection(("127.0.0.1", server.port), timeout=TIMEOUT_SECONDS)
    headers = {"Host": f"127.0.0.1:{server.port}", "Content-Length": size, **server.headers}
    request_head = "\r\n".join(
        ["PUT /uploads HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items()), "", ""]
    )
    connection.sendall(request_head.encode())
    return connection


def test_an_aborted_upload_leaves_nothing_and_the_next_one_works(server):
    initial_files = set((server.home / "uploads").iterdir())
    with begin_upload(server, 5_000_000) as connection:
        connection.sendall(b"1,2\n" * 500_000)
    assert send_request(server, "PUT", "/uploads", b"1,2\n3,4\n")[0] == 200
    [uploaded_file] = set((server.home / "uploads").iterdir()) - initial_files
    assert uploaded_file.read_bytes() == b"1,2\n3,4\n"


def test_an_upload_over_the_limit_is_refused_before_it_is_sent(server):
    with begin_upload(server, MAX_UPLOAD_BYTES + 1) as connection:
        assert b" 413 " in connection.recv(100)


def test_the_default_is_loopback(server):
    assert server.sign_in_url == f"http://127.0.0.1:{server.port}/?token={server.token}"
    connections = psutil.Process(server.process.pid).net_connections()
    assert [connection.laddr.ip for connection in connections if connection.status == "LISTEN"] == ["127.0.0.1"]
    assert send_request(server, "GET", "/healthz", Authorization="") == (200, "ok")


def test_default_server_refuses_requests_without_the_token(server, analysis):
    for path in ("/", "/_dash-layout", "/assets/shell.js", f"/download/{analysis.dataset_id}/maps.csv"):
        assert send_request(server, "GET", path, Authorization="")[0] == 403, path
    for path in ("/_dash-update-component", "/jobs/cancel"):
        assert send_request(server, "POST", path, b"{}", Authorization="")[0] == 403, path
    assert send_request(server, "GET", server.sign_in_url.removeprefix(server.url), Authorization="")[0] == 200


@pytest.mark.parametrize("path", ["/", "/_dash-layout", "/assets/shell.js", "/demos/hepta.svg"])
def test_host_and_origin_checks_cover_dash_and_flask_routes(server, path):
    assert send_request(server, "GET", path)[0] == 200
    assert send_request(server, "GET", path, Host="other.example")[0] == 400
    assert send_request(server, "GET", path, Origin="http://other.example")[0] == 403


@pytest.mark.skipif(sys.platform != "linux", reason="Limits the size of files")
def test_a_start_on_a_full_disk_is_refused_in_one_sentence(tmp_path):
    Workspace(tmp_path)
    code = """
import resource, sys, dimlens.app
from dimlens.cli import main
resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
sys.exit(main(["--port", "0", "--no-browser"]))
"""
    environment = {**os.environ, "DIMLENS_HOME": str(tmp_path)}
    result = subprocess.run(
        [sys.executable, "-Bc", code], env=environment, capture_output=True, text=True, timeout=TIMEOUT_SECONDS
    )
    assert result.returncode == 2 and "disk is full" in result.stderr and "Traceback" not in result.stderr, (
        result.stderr
    )


def test_a_port_in_use_and_a_missing_file_raise_input_errors(server, tmp_path):
    from dimlens.app import serve
    from dimlens.core.errors import InputError

    with pytest.raises(InputError, match="another host or port"):
        serve(port=server.port, open_browser=False)
    with pytest.raises(InputError, match=r"absent\.csv does not exist"):
        serve([tmp_path / "absent.csv"], open_browser=False)


@pytest.mark.skipif(sys.platform == "win32", reason="Sends SIGINT")
def test_show_in_an_unguarded_script_runs_it_once_and_waits_for_ctrl_c(tmp_path, make_job):
    script = f"""
import signal, numpy as np, dimlens
signal.signal(signal.SIGINT, signal.default_int_handler)
print("ran", file=open({str(tmp_path / "runs")!r}, "a"), flush=True)
X = np.random.default_rng(0).normal(size=(60, 4))
dimlens.show(X, {{"mine": X[:, :2]}}, labels=np.arange(60) % 3, port=PORT, open_browser=False)
"""
    with ServerProcess(tmp_path / "home", tmp_path / "show.log", script) as server:
        analysis = Workspace(server.home).open_analysis(parse_qs(urlsplit(server.sign_in_url).query)["data"][0])
        assert list(analysis.embeddings.names.values()) == ["mine"]
        server.open_page(analysis.dataset_id)
        key = analysis.embeddings.get_key("mine")
        wait_until(lambda: not analysis.find_missing_measures(key), "the default scores")
        assert analysis.get_scores(key)["gce"].value is not None
        assert (tmp_path / "runs").read_text() == "ran\n"
        assert server.process.poll() is None
        JobClient(server, make_job()).wait_for_states("running")
        child_processes = server.get_child_processes()
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait(TIMEOUT_SECONDS) == 0
        wait_until(lambda: not any(map(is_alive, child_processes)), "the workers to end", 30)


def test_show_at_a_prompt_returns_at_once_and_reuses_its_server(tmp_path):
    prompt_input = """
import dimlens, numpy as np, http.client
X = np.random.default_rng(0).normal(size=(30, 4))
links = [dimlens.show(part, port=0, open_browser=False) for part in (X, X[:20])]
[address] = {link.split("/")[2] for link in links}
connection = http.client.HTTPConnection(address)
connection.request("GET", links[0].partition(address)[2])
print("status", connection.getresponse().status, len(set(links)))
"""
    environment = {**os.environ, "DIMLENS_HOME": str(tmp_path), "DIMLENS_WARM_UP": "0"}
    result = subprocess.run(
        [sys.executable, "-i"],
        input=prompt_input,
        env=environment,
        capture_output=True,
        text=True,
        timeout=TIMEOUT_SECONDS,
    )
    assert "status 200 2" in result.stdout, result.stderr
    embedding_counts = {len(summary.manifest.embedding_entries) for summary in Workspace(tmp_path).list_datasets()}
    assert embedding_counts == {len(DEFAULT_METHODS)}


def test_a_killed_worker_leaves_no_warning_about_its_locks(tmp_path):
    (tmp_path / "locking.py").write_text(
        "import multiprocessing\nlocks = []\ndef create_lock(progress): locks.append(multiprocessing.RLock())"
    )
    code = """
import locking
from dimlens.core.jobs.worker import Worker
worker = Worker()
print(worker.run(locking.create_lock, id))
worker.kill()
"""
    result = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("None\n", "")
