"""How often the space that an embedding was computed from is recovered, and how often a flattering one is adopted."""

import os
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from dimlens.benchmarks.recovery_cases import (
    CONTROL_METHODS,
    RecoveryCase,
    iter_test_cases,
    iter_tuning_cases,
    load_case,
)
from dimlens.benchmarks.timing import format_markdown_table
from dimlens.core.api import build_analysis, evaluate

_HEADER = ("Set", "Map", "Rows", "Maps", "Space named exactly", "Other space adopted", "Largest error")


class _Outcome(NamedTuple):
    row_count: int
    is_exact: bool
    # The absolute difference between the trustworthiness in the selected and in the true space.
    error: float


def _recover_space(case: RecoveryCase, cache_directory: Path) -> _Outcome:
    table, points = load_case(case, cache_directory)
    analysis = build_analysis(table, points, None, {})
    reference, (first, last, metric) = analysis.reference, case.space
    start, stop, _ = reference.get_column_slice(analysis.dataset).indices(table.shape[1])
    if (start + 1, stop, reference.metric, reference.scale) == (*case.space, "none"):
        return _Outcome(len(table), is_exact=True, error=0)
    true_options = {"scale": "none", "metric": metric, "column_range": f"{first}-{last}"}
    actual, expected = (
        evaluate(table, points, measures="trustworthiness", **options).to_frame().iloc[0, 0]
        for options in (reference.effective_options, true_options)
    )
    return _Outcome(len(table), is_exact=False, error=abs(actual - expected))


def _build_rows(set_name: str, cases: Iterable[RecoveryCase], cache_directory: Path) -> list[tuple[str, ...]]:
    """Return a table row for each method, with the embeddings of whole datasets apart from those of samples."""
    outcomes_by_group = defaultdict(list)
    for case in cases:
        outcomes_by_group[case.method, case.row_count is None].append(_recover_space(case, cache_directory))
    rows: list[tuple[str, ...]] = []
    for (method, _), outcomes in outcomes_by_group.items():
        row_counts, is_exact, errors = zip(*outcomes, strict=True)
        row_range = " to ".join(f"{count:,}" for count in sorted({min(row_counts), max(row_counts)}))
        exact_count, other_count = sum(is_exact), len(outcomes) - sum(is_exact)
        counts = ("", str(other_count)) if method in CONTROL_METHODS else (str(exact_count), "")
        rows.append((set_name, method, row_range, str(len(outcomes)), *counts, f"{max(errors):.3f}"))
    return rows


def benchmark_recovery() -> str:
    """Return the table of outcomes. DIMLENS_BENCHMARK_CACHE may name a directory that keeps the embeddings."""
    with TemporaryDirectory() as temporary_directory:
        cache_directory = Path(os.environ.get("DIMLENS_BENCHMARK_CACHE", temporary_directory))
        rows = _build_rows("test", iter_test_cases(), cache_directory)
        rows += _build_rows("tuning", iter_tuning_cases(), cache_directory)
    return format_markdown_table(_HEADER, rows)
