"""A supervised child process, for job workers and for file readers that may crash.

It is a plain subprocess that exchanges pickles over its standard streams. A fork is unsafe once native thread pools
have run, multiprocessing's spawn would run the user's script again, and neither multiprocessing nor loky can start
a process from a daemonic one. The child imports this module, so it imports no numerical library.
"""

import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from importlib.util import module_from_spec, spec_from_file_location
from typing import IO, Any

import psutil

_BOOTSTRAP_CODE = f"import sys; sys.path[:] = sys.argv[2:]; import {__name__} as m; m.serve_tasks(int(sys.argv[1]))"
# Python's resource tracker frees the semaphores of a killed child, and would print a warning about each.
_INTERPRETER_OPTIONS = ("-P", "-Wignore:resource_tracker")
_EXIT_TIMEOUT_SECONDS = 1
_POLL_INTERVAL_SECONDS = 0.02
# Set in a child process only.
_parent_stream: IO[bytes] | None = None
_send_lock = threading.Lock()


class ProcessCrashError(Exception):
    """The child process exited before its task returned."""


class SupervisedProcess:
    """A child process that runs one task at a time, keeps its state between tasks, and exits with its parent."""

    def __init__(self, *, discard_stderr: bool = False) -> None:
        # The working directory ("") goes last, so that a random.py there does not shadow the standard library.
        import_paths = sorted(map(str, sys.path), key=lambda entry: entry == "")
        command = [sys.executable, *_INTERPRETER_OPTIONS, "-c", _BOOTSTRAP_CODE, str(os.getpid()), *import_paths]
        stderr = subprocess.DEVNULL if discard_stderr else None
        # By default an idle OpenMP thread spins, which takes a core from the other processes.
        environment = {"OMP_WAIT_POLICY": "PASSIVE", **os.environ}
        self._process: Any = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=stderr, env=environment
        )
        self._is_killed = False
        self._limit_error: Exception | None = None

    def is_alive(self) -> bool:
        return not self._is_killed and self._process.poll() is None

    def set_limits(self, timeout_seconds: float, max_memory_bytes: int) -> None:
        """Kill the process `timeout_seconds` from now, or once its resident memory exceeds `max_memory_bytes`."""
        threading.Thread(target=self._enforce_limits, args=(timeout_seconds, max_memory_bytes), daemon=True).start()

    def run_task[T](self, task: Callable[[], T], on_message: Callable[[Any], object]) -> T:
        """Return the result of `task()` in the child, and call `on_message` for each of its `send_message` calls.

        Raise TimeoutError or MemoryError if a limit of `set_limits` killed the process, and ProcessCrashError if it
        exited for any other reason. That includes an exception that `task` does not catch.
        """
        request = pickle.dumps(task)
        with suppress(OSError, ValueError):  # If the process has exited, the read below fails too.
            self._process.stdin.write(request)
            self._process.stdin.flush()
        while True:
            try:
                is_result, value = pickle.load(self._process.stdout)
            except EOFError, OSError, ValueError, pickle.UnpicklingError:
                self.kill()
                raise self._limit_error or ProcessCrashError(f"exit code {self._process.poll()}") from None
            if is_result:
                return value
            on_message(value)

    def kill(self) -> None:
        """Kill the process and its descendants. Any thread may call this, also during `run_task`."""
        self._is_killed = True
        if self._process.poll() is None:
            _kill_process_tree(self._process.pid)
        # Windows cannot delete the files that a process has open until it has exited.
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_TIMEOUT_SECONDS)
            self._process.stdout.close()
            with suppress(OSError):
                self._process.stdin.close()

    def _enforce_limits(self, timeout_seconds: float, max_memory_bytes: int) -> None:
        deadline = time.monotonic() + timeout_seconds
        with suppress(psutil.NoSuchProcess):
            while self.is_alive():
                if time.monotonic() > deadline:
                    self._limit_error = TimeoutError(f"The process timed out after {timeout_seconds:.0f} s.")
                elif _get_resident_bytes(self._process.pid) > max_memory_bytes:
                    self._limit_error = MemoryError(f"The process used more than {max_memory_bytes:,} bytes.")
                if self._limit_error:
                    self.kill()
                time.sleep(_POLL_INTERVAL_SECONDS)


def _get_resident_bytes(pid: int) -> int:
    process = psutil.Process(pid)
    # On Windows, a virtual environment's python.exe is a launcher whose child is the interpreter.
    children = process.children() if psutil.WINDOWS else []
    return sum(member.memory_info().rss for member in (process, *children))


def _kill_process_tree(pid: int) -> None:
    with suppress(psutil.NoSuchProcess):
        root = psutil.Process(pid)
        for descendant in root.children(recursive=True):
            # The resource tracker ignores SIGTERM, so it can still free the root's semaphores and shared memory.
            with suppress(psutil.NoSuchProcess):
                descendant.terminate()
        root.kill()


# In the child process


def serve_tasks(parent_pid: int) -> None:
    """Run each task that the parent sends, until the parent closes the pipe or exits."""
    global _parent_stream
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, or for a notebook's cell.
    # Move the pipes to private descriptors, so that no library reads a task or prints into a message.
    task_stream, _parent_stream = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    threading.Thread(target=_exit_with_parent, args=(parent_pid,), daemon=True).start()
    try:
        while task_stream.peek():
            task = pickle.load(task_stream)
            _send_to_parent(task(), is_result=True)
    except BaseException:
        sys.excepthook(*sys.exc_info())
    finally:
        # A normal exit would wait for the threads and processes that tasks have started.
        _kill_process_tree(os.getpid())


def send_message(message: object) -> None:
    """Pass `message` to the `on_message` callback of the running task. Outside a child process, do nothing."""
    _send_to_parent(message, is_result=False)


def call_function_in_file(path: str, function_name: str, *arguments: object) -> Any:
    """Return the result of a function of the module at `path`, without importing the package that contains it."""
    spec: Any = spec_from_file_location("_standalone_module", path)
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return getattr(module, function_name)(*arguments)


def _send_to_parent(value: object, is_result: bool) -> None:
    if _parent_stream:
        data = pickle.dumps((is_result, value))
        with _send_lock:
            try:
                _parent_stream.write(data)
                _parent_stream.flush()
            except OSError:  # The parent has exited.
                _kill_process_tree(os.getpid())


def _exit_with_parent(parent_pid: int) -> None:
    # Use psutil instead of reading a pipe: on Windows, a thread that blocks on stdin stops OpenBLAS from loading.
    with suppress(psutil.NoSuchProcess):
        psutil.Process(parent_pid).wait()
    _kill_process_tree(os.getpid())
