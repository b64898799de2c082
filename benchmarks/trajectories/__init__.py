"""How often a trajectory gets the right grade."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import product

from dimlens.benchmarks.trajectories.cases import (
    DATA_FORMS,
    FAITHFUL,
    FAULTS,
    HELD_OUT_SHAPES,
    TUNING_SHAPES,
    Shape,
    make_cases,
)
from dimlens.core.distances import MetricSpace
from dimlens.core.passes.context import EvaluationContext
from dimlens.core.trajectories.results import TONES
from dimlens.core.trajectories.tracing import trace_route

# The method was tuned on lower seeds.
SEEDS = (100, 101)


def count_grades(shapes: Sequence[Shape], seeds: Sequence[int]) -> dict[str, Counter[str]]:
    """Return the number of routes with each grade, by the kind of case."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for shape, form, seed in product(shapes, DATA_FORMS, seeds):
        values, cases = make_cases(shape, form, seed)
        space = MetricSpace(values)
        for case in cases:
            context = EvaluationContext.from_points(space, case.points)
            counts[case.kind][trace_route(context, case.start, case.end).grade] += 1
    return counts


def _format_row(split_name: str, kind: str, counts: Counter[str]) -> str:
    fractions = " | ".join(f"{counts[grade] / counts.total():.1%}" for grade in TONES)
    return f"| {split_name} | {kind} | {counts.total()} | {fractions} |"


def build_trajectory_table() -> str:
    """Return the Markdown table of docs/trajectories.md."""
    lines = [f"| Shapes | Planted | Routes | {' | '.join(f'`{grade}`' for grade in TONES)} |", "|---" * 7 + "|"]
    for split_name, shapes in (("Tuning", TUNING_SHAPES), ("Held out", HELD_OUT_SHAPES)):
        counts = count_grades(shapes, SEEDS)
        lines.append(_format_row(split_name, "**nothing**", counts[FAITHFUL]))
        lines.append(_format_row("", "**any fault**", sum((counts[fault] for fault in FAULTS), Counter[str]())))
        lines += [_format_row("", fault, counts[fault]) for fault in FAULTS]
    return "\n".join(lines)
