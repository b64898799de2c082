"""Observation of numba's compiler, so that a first run can say what it is waiting for."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psutil
from numba.core import event
from numba.core.dispatcher import Dispatcher

_MAX_NICENESS = 19
# What users call the code of each package. Any other package is named by its own name.
_SUBJECTS_BY_PACKAGE = {
    "dimlens.core.distances": "distances and neighbours",
    "dimlens.core.geometry": "graphs",
    "dimlens.core.passes": "the scores",
    "dimlens.core.measures": "the scores",
    "dimlens.core.projections": "the projection methods",
    "dimlens.core.audit": "the audit",
    "pynndescent": "pynndescent, which UMAP imports",
    "umap": "UMAP",
}


class CompilationListener(event.Listener):
    """Reports the first compilation in each package. Loading a kernel from the disk cache is not a compilation."""

    def __init__(self, report: Callable[[str], object]) -> None:
        self._report = report
        self._subjects: set[str] = set()

    @property
    def has_compiled(self) -> bool:
        return bool(self._subjects)

    def on_start(self, compile_event: Any) -> None:
        dispatcher = compile_event.data["dispatcher"]
        # A function without a disk cache, such as numba's own NumPy routines, is compiled in every process.
        if not isinstance(dispatcher, Dispatcher) or dispatcher.stats.cache_path is None:
            return
        package = ".".join(dispatcher.py_func.__module__.split(".")[:3])
        if not package.startswith("dimlens."):
            package = package.partition(".")[0]
        if (subject := _SUBJECTS_BY_PACKAGE.get(package, package)) not in self._subjects:
            self._subjects.add(subject)
            self._report(f"Compiling {subject}, on the first run only...")

    def on_end(self, compile_event: Any) -> None:
        """Do nothing."""


@contextmanager
def report_compilation(report: Callable[[str], object] = str) -> Iterator[CompilationListener]:
    """Yield a listener that calls `report` with a line of text when any thread starts to compile another package."""
    listener = CompilationListener(report)
    with event.install_listener("numba:compile", listener):
        yield listener


def lower_process_priority() -> None:
    """Let this process use only idle cores, so that its compilation delays no other work."""
    if sys.platform == "linux":
        # Unlike a process with high niceness, one under SCHED_IDLE yields its core immediately.
        with suppress(OSError):  # Some sandboxes forbid the call.
            os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
    else:
        psutil.Process().nice(psutil.IDLE_PRIORITY_CLASS if psutil.WINDOWS else _MAX_NICENESS)
