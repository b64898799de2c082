"""The `measure` decorator and its registry, which tables, tooltips, the reference and the contract tests read."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, get_type_hints

from dimlens.core.passes.base import Pass
from dimlens.core.score import Score

FAMILIES = {
    "distances": "Compact structure: distances",
    "unidirectional": "Connected structure: neighbourhoods (unidirectional)",
    "directional": "Connected structure: graphs (direction-based)",
    "classes": "Class-based",
    "paths": "Paths",
}
INF = float("inf")
THRUN_CITATION = "Thrun, Märte & Stier 2023"
# For a measure that no paper defines.
MANUAL_CITATION = "The dimlens manual"


@dataclass(frozen=True)
class Measure:
    id: str
    formula: Callable[..., Score]
    # The annotations of the formula's parameters. The first pass determines the per-point rows and the interval.
    passes: tuple[type[Pass], ...]
    # The first paragraph of the formula's docstring, and the remaining ones. Users read both.
    question: str
    definition: str
    title: str
    family: str
    best: Literal["high", "low", "zero"] | None
    bounds: tuple[float, float]
    cite: str
    blind_to: str
    # Where and why the value differs from the literature and from other implementations.
    differs: str = ""
    scale_dependent: bool = False
    needs_labels: bool = False
    uses_k: bool = False
    curve_axes: tuple[str, str] | None = None


MEASURES: dict[str, Measure] = {}


def measure[F: Callable[..., Score]](**fields: Any) -> Callable[[F], F]:
    """Return a decorator that registers a formula under its name. `fields` are those of `Measure` from `title` on."""

    def register_formula(formula: F) -> F:
        hints = get_type_hints(formula)
        passes = tuple(hints[name] for name in inspect.signature(formula).parameters)
        question, _, definition = (inspect.getdoc(formula) or "").partition("\n\n")
        MEASURES[formula.__name__] = Measure(
            formula.__name__,
            formula,
            passes,
            " ".join(question.split()),
            " ".join(definition.split()),
            **fields,
        )
        return formula

    return register_formula
