"""The time to the verdict on real cells: in Python, in the browser, on an atlas, and with nothing compiled."""

import os
import subprocess
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import dimlens
from dimlens.benchmarks.driving import (
    DIMLENS_COMMAND,
    open_dashboard,
    upload_and_run,
    wait_until_graded,
    wait_until_warm,
)
from dimlens.benchmarks.timing import (
    ResultRow,
    compare_with_peer,
    format_duration,
    measure_best_time,
    time_call,
    track_peak_memory,
)
from dimlens.benchmarks.workloads import load_cells, make_atlas
from dimlens.core.projections import DEFAULT_METHODS
from dimlens.core.utils.arrays import Array

_CELL_COUNT, _ATLAS_CELL_COUNT, _WARM_UP_CELL_COUNT = 4_000, 500_000, 300
# For each stage of a first run, the start of the line on stderr that marks it.
_FIRST_RUN_STAGES = {
    "it says what it is compiling": "Compiling ",
    "the grades of the first map": "pca: ",
    "the verdict on all maps but UMAP": "While UMAP compiles",
}


def _run_stock_methods(data: Array) -> dict[str, Array]:
    """Return the embeddings of the default methods that scikit-learn or umap-learn also implements."""
    from sklearn import decomposition, manifold
    from umap import UMAP

    methods = {
        "pca": decomposition.PCA(2),
        "mds": manifold.MDS(2, init="classical_mds"),
        "isomap": manifold.Isomap(),
        "tsne": manifold.TSNE(random_state=0),
        "umap": UMAP(),
    }
    return {name: method.fit_transform(data) for name, method in methods.items()}


def _write_cells_csv(path: Path) -> None:
    data, labels = load_cells(_CELL_COUNT)
    pd.DataFrame(data).add_prefix("PC_").assign(label=labels).to_csv(path, index=False)


def _measure_dashboard(path: Path, embedding_count: int, **environment: str) -> tuple[float, float, float]:
    """Return the seconds to the verdict from the drop and from Run, and the peak GB of a server that was idle."""
    with (
        tempfile.TemporaryDirectory() as home,
        open_dashboard(DIMLENS_HOME=home, DIMLENS_WARM_UP="1", **environment) as (page, base_url, pid),
    ):
        wait_until_warm(Path(home), pid)
        with track_peak_memory(pid) as peak_gb:
            start_times = upload_and_run(page, base_url, path)
            wait_until_graded(page, embedding_count)
            end_time = time.perf_counter()
    return end_time - start_times.drop, end_time - start_times.run, peak_gb[0]


def benchmark_verdict() -> Iterator[ResultRow]:
    data, labels = load_cells(_CELL_COUNT)
    _run_stock_methods(data[:_WARM_UP_CELL_COUNT])
    stock_seconds, stock_embeddings = time_call(partial(_run_stock_methods, data))
    review = dimlens.review(data, labels=labels)
    own_seconds = measure_best_time(lambda: dimlens.review(data, labels=labels).verdict, budget_seconds=10)
    yield compare_with_peer("Python: six maps and their verdict", own_seconds, "five stock maps alone", stock_seconds)
    report_seconds, report = time_call(lambda: review.report)
    yield ResultRow("Then `review.report`, with the other default scores", format_duration(report_seconds))
    stock_report = dimlens.evaluate(data, stock_embeddings, measures="auc_rnx")
    for name, scores in stock_report.items():
        own_auc, stock_auc = report[name]["auc_rnx"].value, scores["auc_rnx"].value
        yield ResultRow(f"`auc_rnx` of `{name}`", f"{own_auc:.3f}", f"stock {stock_auc:.3f}")
    with tempfile.TemporaryDirectory() as directory:
        _write_cells_csv(path := Path(directory, "cells.csv"))
        _, browser_seconds, _ = _measure_dashboard(path, len(DEFAULT_METHODS))
    result = f"{format_duration(browser_seconds)} ({browser_seconds / own_seconds:.2f} times Python's)"
    yield ResultRow("Browser: from Run to the same verdict", result)


def benchmark_atlas() -> Iterator[ResultRow]:
    """Yield the cost of one given embedding. $DIMLENS_BASELINE may name the parent directory of an earlier checkout."""
    description = "Browser: from the drop to the verdict"
    with tempfile.TemporaryDirectory() as directory:
        make_atlas(_ATLAS_CELL_COUNT).write_h5ad(path := Path(directory, "atlas.h5ad"))
        own_seconds, _, own_gb = _measure_dashboard(path, 1)
        if not (baseline_directory := os.environ.get("DIMLENS_BASELINE")):
            yield ResultRow(description, format_duration(own_seconds))
            yield ResultRow("Peak memory of the server and its workers", f"{own_gb:.2f} GB")
            return
        baseline_seconds, _, baseline_gb = _measure_dashboard(path, 1, PYTHONPATH=baseline_directory)
    yield compare_with_peer(description, own_seconds, "earlier release", baseline_seconds)
    yield ResultRow(
        "Peak memory of the server and its workers", f"{own_gb:.2f} GB", f"earlier release {baseline_gb:.2f} GB"
    )


def benchmark_first_run() -> Iterator[ResultRow]:
    """Yield when `dimlens score` reaches each stage with an empty numba cache. It is stopped before UMAP ends."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        np.save(path := Path(directory, "cells.npy"), load_cells(_CELL_COUNT)[0])
        environment = os.environ | {"NUMBA_CACHE_DIR": str(Path(directory, "numba"))}
        start_time = time.perf_counter()
        with subprocess.Popen(
            [*DIMLENS_COMMAND, "score", path],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
            env=environment,
        ) as process:
            assert process.stderr
            for stage, prefix in _FIRST_RUN_STAGES.items():
                if not any(line.startswith(prefix) for line in process.stderr):
                    raise RuntimeError(f"dimlens score ended without a line that starts with {prefix!r}.")
                yield ResultRow(f"`dimlens score`: until {stage}", format_duration(time.perf_counter() - start_time))
            process.terminate()
