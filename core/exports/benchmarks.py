"""Export of a benchmark as tables of text, terminal lines, CSV and strict JSON."""

import json
import math
from dataclasses import asdict
from textwrap import wrap
from typing import Any

import pandas as pd

from dimlens.core import __version__
from dimlens.core.exports.tables import format_csv
from dimlens.core.exports.terminal import format_table
from dimlens.core.tuning.benchmark_results import COMPARISON_HINT, RANK_HINT, Benchmark
from dimlens.core.verdict.assessment import LINE_WIDTH

_MISSING_TEXT = "-"


def _format_number(value: float, format_spec: str = ".2f") -> str:
    return _MISSING_TEXT if math.isnan(value) else format(value, format_spec)


def _format_seconds(seconds: float) -> str:
    return _format_number(seconds, ".3f" if seconds < 1 else ",.1f")


def tabulate_mean_ranks(benchmark: Benchmark) -> list[list[str]]:
    """Return a header, and each method's mean rank, its interval, median run time and failed runs."""
    table = [["method", "mean rank", "95% interval", "median seconds", "failed runs"]]
    for row in benchmark.get_mean_ranks().reset_index().to_dict("records"):
        rank, interval = _format_number(row["mean_rank"]), f"{row['lower_limit']:.2f} to {row['upper_limit']:.2f}"
        interval = _MISSING_TEXT if rank == _MISSING_TEXT else interval
        table.append([row["method"], rank, interval, _format_seconds(row["seconds"]), str(row["failure_count"])])
    return table


def tabulate_measure_ranks(benchmark: Benchmark) -> list[list[str]]:
    """Return a header, and for each ranked measure the mean rank of each method, in the overall order."""
    methods = list(benchmark.get_mean_ranks().index)
    return [
        ["measure", *methods],
        *(
            [measure_id, *map(_format_number, benchmark.get_mean_ranks(measure_id)["mean_rank"].reindex(methods))]
            for measure_id in benchmark.ranked_measures
        ),
    ]


def tabulate_comparisons(benchmark: Benchmark) -> list[list[str]]:
    """Return a header, and the test of each pair of methods."""
    table = [["first", "second", "wins", "losses", "p", "difference"]]
    for pair in benchmark.get_comparisons().to_dict("records"):
        numbers = str(pair["win_count"]), str(pair["loss_count"]), f"{pair['p_value']:.3g}"
        conclusion = "within noise" if pair["is_within_noise"] else "beyond noise"
        table.append([pair["first"], pair["second"], *numbers, conclusion])
    return table


def format_benchmark_lines(benchmark: Benchmark) -> list[str]:
    """Return the summary, followed by the tables of ranks and of comparisons."""
    lines = wrap(benchmark.summary, LINE_WIDTH)
    sections = [(RANK_HINT, tabulate_mean_ranks(benchmark))]
    if len(benchmark.methods) > 1 and benchmark.ranked_measures:
        sections += [
            (COMPARISON_HINT, tabulate_comparisons(benchmark)),
            ("The mean rank on each measure:", tabulate_measure_ranks(benchmark)),
        ]
    for hint, table in sections:
        lines += ["", *wrap(hint, LINE_WIDTH), *(f"  {line}" for line in format_table(table))]
    return lines


def format_benchmark_csv(benchmark: Benchmark) -> str:
    """Return `to_frame()` as CSV text that a spreadsheet does not evaluate."""
    return format_csv(benchmark.to_frame())


def _frame_to_json(frame: pd.DataFrame) -> list[dict[str, Any]]:
    """Return the rows of `frame`, with None for every missing or infinite value."""
    return json.loads(json.dumps(frame.to_dict("records")), parse_constant=lambda _: None)


def _ranks_to_json(benchmark: Benchmark, measure_id: str | None) -> dict[str, Any]:
    return {
        "ranks": _frame_to_json(benchmark.get_mean_ranks(measure_id).reset_index()),
        "comparisons": _frame_to_json(benchmark.get_comparisons(measure_id)),
    }


def benchmark_to_json(benchmark: Benchmark) -> dict[str, Any]:
    return {
        "version": __version__,
        "summary": benchmark.summary,
        **_ranks_to_json(benchmark, None),
        "measures": {measure_id: _ranks_to_json(benchmark, measure_id) for measure_id in benchmark.ranked_measures},
        "datasets": {
            name: {
                "rows": entry.dataset.row_count,
                "label": entry.dataset.label_column,
                "space": entry.space_description,
            }
            for name, entry in benchmark.datasets.items()
        },
        "methods": benchmark.methods,
        "settings": asdict(benchmark.settings),
        "notes": benchmark.notes,
        "scores": _frame_to_json(benchmark.to_frame()),
    }
