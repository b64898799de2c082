"""Tells whether a 2-D map of your data can be trusted, for what, and where it lies.

Each public name is imported lazily, so `import dimlens` loads neither NumPy nor Dash.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from dimlens.core import __version__

_PUBLIC_NAMES_BY_MODULE = {
    "dimlens.app": ("show",),
    "dimlens.components.report": ("write_report",),
    "dimlens.components.review": ("Review", "review"),
    "dimlens.core.api": ("evaluate", "lens", "paths_from", "project", "sweep"),
    "dimlens.core.errors": ("InputError",),
    "dimlens.core.score": ("Report", "Score"),
    "dimlens.core.scorer": ("scorer",),
    "dimlens.core.tuning.benchmark": ("run_benchmark",),
}
__all__ = [
    "InputError",
    "Report",
    "Review",
    "Score",
    "__version__",
    "evaluate",
    "lens",
    "paths_from",
    "project",
    "review",
    "run_benchmark",
    "scorer",
    "show",
    "sweep",
    "write_report",
]

if TYPE_CHECKING:
    from dimlens.app import show
    from dimlens.components.report import write_report
    from dimlens.components.review import Review, review
    from dimlens.core.api import evaluate, lens, paths_from, project, sweep
    from dimlens.core.errors import InputError
    from dimlens.core.score import Report, Score
    from dimlens.core.scorer import scorer
    from dimlens.core.tuning.benchmark import run_benchmark
else:

    def __getattr__(name: str) -> Any:
        for module_name, names in _PUBLIC_NAMES_BY_MODULE.items():
            if name in names:
                return getattr(import_module(module_name), name)
        raise AttributeError(f"module 'dimlens' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
