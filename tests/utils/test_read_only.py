"""A read-only installation whose user has no writable home directory."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

# File permissions do not apply to root, so an audit hook denies writes outside WRITABLE_DIRECTORY.
READ_ONLY_PRELUDE = """
import errno, os, sys

def deny_writes(event, arguments):
    is_write = event == "os.mkdir" or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR))
    if is_write and not isinstance(arguments[0], int):
        if not os.fsdecode(arguments[0]).startswith((os.environ["WRITABLE_DIRECTORY"], os.devnull)):
            raise OSError(errno.EROFS, os.strerror(errno.EROFS))

sys.addaudithook(deny_writes)
"""
KERNEL_SCRIPT = """
import json, numba
from importlib.util import find_spec
from dimlens.core.utils.jit import kernel

def compile_function(decorator, package):
    namespace = {"__name__": "__main__"}
    exec(compile("def increment(value): return value + 1", find_spec(package).origin, "exec"), namespace)
    return decorator(namespace["increment"])

assert compile_function(kernel, "dimlens.core.utils.jit")(1) == 2
if cache_directory := os.environ.get("NUMBA_CACHE_DIR"):
    # The decorator that umap applies on import. The real import takes a minute with an empty cache.
    assert compile_function(numba.njit(cache=True), "umap")(1) == 2
    print(json.dumps([cache_directory, os.stat(cache_directory).st_mode & 0o777]))
"""


def run_read_only(script, temporary_directory, *, is_temporary_writable=True):
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    environment["TMPDIR"] = str(temporary_directory)
    environment["WRITABLE_DIRECTORY"] = str(temporary_directory) if is_temporary_writable else os.devnull
    command = [sys.executable, "-Bc", READ_ONLY_PRELUDE + script]
    return subprocess.run(command, env=environment, cwd=temporary_directory, capture_output=True, text=True)


@pytest.mark.skipif(os.name != "posix", reason="Checks permission bits")
def test_kernels_use_a_private_temporary_cache_that_is_deleted_at_exit(tmp_path):
    result = run_read_only(KERNEL_SCRIPT, tmp_path)
    assert result.returncode == 0, result.stderr
    cache_directory, mode = json.loads(result.stdout)
    assert (Path(cache_directory).parent, mode) == (tmp_path, 0o700)
    assert list(tmp_path.iterdir()) == []


def test_kernels_run_without_any_writable_directory(tmp_path):
    result = run_read_only(KERNEL_SCRIPT, tmp_path, is_temporary_writable=False)
    assert (result.returncode, result.stdout) == (0, ""), result.stderr


def test_dashboard_reports_an_unwritable_workspace(tmp_path):
    script = "from dimlens.cli import main\nsys.exit(main(['--port', '0', '--no-browser']))"
    result = run_read_only(script, tmp_path)
    assert result.returncode == 2 and "DIMLENS_HOME" in result.stderr, result.stderr
    assert "Traceback" not in result.stderr
