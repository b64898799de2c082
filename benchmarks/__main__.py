"""Run the named benchmarks (default: TARGET_BENCHMARKS), print their tables, and update those that the docs contain."""

import argparse
import os
import platform
import re
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from importlib.metadata import version
from pathlib import Path

import psutil

from dimlens.benchmarks import (
    features,
    front_ends,
    neighbor_embeddings,
    peers,
    projections,
    recovery,
    sampling,
    single_cells,
    survey,
    targets,
    widths,
)
from dimlens.benchmarks.audit import build_audit_tables
from dimlens.benchmarks.drawing import benchmark_drawing
from dimlens.benchmarks.timing import ResultRow, format_result_table
from dimlens.benchmarks.trajectories import build_trajectory_table
from dimlens.benchmarks.trajectories.latency import build_latency_table
from dimlens.core.jobs.warm_up import precompile_kernels, run_warm_up
from dimlens.core.utils.parallel import get_thread_count

DOCS_DIRECTORY = Path(__file__).parents[1] / "docs"


def _run_groups(*groups: Callable[[], Iterator[ResultRow]]) -> str:
    return format_result_table(row for group in groups for row in group())


def describe_machine() -> str:
    package_names = ("numpy", "numba", "scikit-learn", "umap-learn", "openTSNE", "manifolds-rs")
    libraries = ", ".join(f"{name} {version(name)}" for name in package_names)
    machine = f"{get_thread_count()} {platform.machine()} cores, {psutil.virtual_memory().total / 2**30:.0f} GiB"
    return f"{machine}, {platform.system()}, Python {platform.python_version()}, {libraries}."


# The default run.
TARGET_BENCHMARKS: dict[str, Callable[[], str]] = {
    "machine": describe_machine,
    "verdict": partial(_run_groups, targets.benchmark_verdict),
    "peers": neighbor_embeddings.benchmark_peers,
    "atlas": partial(_run_groups, targets.benchmark_atlas),
    "first-run": partial(_run_groups, targets.benchmark_first_run),
}
BENCHMARKS: dict[str, Callable[[], str]] = {
    **TARGET_BENCHMARKS,
    "layouts": neighbor_embeddings.benchmark_umap_layouts,
    "scores": partial(
        _run_groups, peers.benchmark_path_measures, peers.benchmark_rank_measures, peers.benchmark_scaling
    ),
    "waiting": partial(_run_groups, *front_ends.BENCHMARK_GROUPS),
    "cold": partial(_run_groups, front_ends.benchmark_cold_start),
    "drawing": benchmark_drawing,
    "balanced": projections.benchmark_balanced,
    "large": projections.benchmark_large_data,
    "million": projections.benchmark_million_rows,
    "counts": single_cells.benchmark_count_preprocessing,
    "errors": sampling.benchmark_sampling_errors,
    "coverage": sampling.benchmark_interval_coverage,
    "zadu": partial(_run_groups, peers.benchmark_zadu_measures),
    "widths": widths.benchmark_widths,
    "features": features.benchmark_features,
    "measures": survey.benchmark_measures,
    "methods": survey.benchmark_methods,
    "formats": survey.benchmark_formats,
    "trajectories": build_trajectory_table,
    "routes": build_latency_table,
    "truths": build_audit_tables,
    "recovery": recovery.benchmark_recovery,
}
# The page that has a benchmark's table, if it is not performance.md.
_PAGE_NAMES = {
    "widths": "changes.md",
    "truths": "audit.md",
    "trajectories": "trajectories.md",
    "routes": "trajectories.md",
    "recovery": "spaces.md",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="|".join(BENCHMARKS), default=list(TARGET_BENCHMARKS))
    benchmark_names = parser.parse_args().parts
    if unknown_names := sorted(set(benchmark_names) - set(BENCHMARKS)):
        parser.error(f"unknown benchmark {', '.join(unknown_names)}; choose from {', '.join(BENCHMARKS)}")
    warnings.simplefilter("ignore")
    os.environ["PYTHONWARNINGS"] = "ignore"
    precompile_kernels(large=True)
    run_warm_up()
    for benchmark_name in benchmark_names:
        text = BENCHMARKS[benchmark_name]()
        page_path = DOCS_DIRECTORY / _PAGE_NAMES.get(benchmark_name, "performance.md")
        surrounding_text = re.split(
            f"(?s)<!-- {benchmark_name} -->.*<!-- /{benchmark_name} -->", page_path.read_text(encoding="utf-8")
        )
        page_path.write_text(
            f"<!-- {benchmark_name} -->\n{text}\n<!-- /{benchmark_name} -->".join(surrounding_text), encoding="utf-8"
        )


if __name__ == "__main__":
    main()
