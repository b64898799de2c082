"""The supervised process that job workers and file readers share."""

import multiprocessing
import os
import sys
import time
from functools import partial
from pathlib import Path

import pytest
from servers import wait_until

from dimlens.core.inputs.readers import isolated_tasks
from dimlens.core.utils.process import ProcessCrashError, SupervisedProcess, call_function_in_file


@pytest.fixture
def process():
    supervised_process = SupervisedProcess()
    yield supervised_process
    supervised_process.kill()


def evaluate_expression(process, expression):
    return process.run_task(partial(eval, expression, {}), id)


def test_a_task_that_uses_the_standard_streams_does_not_corrupt_its_result(process):
    assert process.run_task(partial(os.write, 1, b"noise\n"), id) == 6
    assert process.run_task(partial(os.read, 0, 1), id) == b""


def test_a_crash_names_the_exit_code(process):
    with pytest.raises(ProcessCrashError, match="exit code 7"):
        process.run_task(partial(os._exit, 7), id)
    assert not process.is_alive()


@pytest.mark.parametrize(("limits", "expected_error"), [((0.1, 2**40), TimeoutError), ((600, 1), MemoryError)])
def test_exceeding_a_limit_kills_the_process(process, limits, expected_error):
    process.set_limits(*limits)
    with pytest.raises(expected_error):
        process.run_task(partial(time.sleep, 600), id)
    assert not process.is_alive()


def test_a_reader_process_imports_no_numerical_library_at_startup(process):
    process.run_task(partial(call_function_in_file, isolated_tasks.__file__, "run_task", "absent"), id)
    assert evaluate_expression(process, "'numpy' in __import__('sys').modules") is False


def test_a_daemonic_process_can_start_a_supervised_process(monkeypatch):
    monkeypatch.setattr(multiprocessing.current_process(), "daemon", True)
    process = SupervisedProcess()
    assert evaluate_expression(process, "1 + 1") == 2
    process.kill()


@pytest.mark.skipif(sys.platform != "linux", reason="Reads /dev/shm")
def test_a_killed_process_leaks_no_semaphore(process):
    name = evaluate_expression(
        process, "vars(__import__('sys')).setdefault('lock', __import__('multiprocessing').Lock())._semlock.name"
    )
    path = Path(f"/dev/shm/sem.{name.removeprefix('/')}")
    assert path.exists()
    process.kill()
    wait_until(lambda: not path.exists(), "the semaphore to be freed", 30)
