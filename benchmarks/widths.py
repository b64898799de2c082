"""Compare the scores and run times of embeddings with 1 to 384 columns with ZADU's."""

from collections.abc import Iterator
from functools import partial

import numpy as np

import dimlens
from dimlens.benchmarks.timing import format_duration, format_markdown_table, measure_best_time, time_call
from dimlens.benchmarks.workloads import make_clusters
from dimlens.core.utils.arrays import Array

_ROW_COUNT, _WARM_UP_ROW_COUNT = 10_000, 300
_FEATURE_COUNT = 50
_WIDTHS = (1, 5, 50, 384)
# By our measure id: ZADU's name for the value, and whether it reports 1 minus ours.
_ZADU_NAMES = {
    "trustworthiness": ("trustworthiness", False),
    "continuity": ("continuity", False),
    "mrre_intrusion": ("mrre_false", True),
    "mrre_extrusion": ("mrre_missing", True),
    "lcmc": ("lcmc", False),
}


def _score_with_dimlens(data: Array, points: Array) -> list[float]:
    scores = dimlens.evaluate(data, points, measures=list(_ZADU_NAMES), sources="all")["map"]
    return [float(score.value or 0) for score in scores.values()]


def _score_with_zadu(data: Array, points: Array) -> list[float]:
    from zadu import zadu

    specs = [{"id": name, "params": {"k": 20}} for name in ("tnc", "mrre", "lcmc")]
    values = {name: value for result in zadu.ZADU(specs, data).measure(points) for name, value in result.items()}
    return [1 - values[name] if is_complement else values[name] for name, is_complement in _ZADU_NAMES.values()]


def _iter_rows() -> Iterator[list[str]]:
    data, _, _ = make_clusters(_ROW_COUNT, _FEATURE_COUNT)
    for width in _WIDTHS:
        points = data @ np.random.default_rng(width).normal(size=(_FEATURE_COUNT, width))
        _score_with_zadu(data[:_WARM_UP_ROW_COUNT], points[:_WARM_UP_ROW_COUNT])
        actual = _score_with_dimlens(data, points)
        own_seconds = measure_best_time(partial(_score_with_dimlens, data, points), budget_seconds=3)
        peer_seconds, expected = time_call(partial(_score_with_zadu, data, points))
        yield [
            str(width),
            format_duration(own_seconds),
            f"{format_duration(peer_seconds)} ({peer_seconds / own_seconds:.1f}x)",
            f"{np.abs(np.subtract(actual, expected)).max():.0e}",
        ]


def benchmark_widths() -> str:
    return format_markdown_table(["Columns", "dimlens", "ZADU", "Largest difference"], _iter_rows())
