"""Time every measure, method and file format at a typical size and at ten times it, to detect poor scaling."""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

import dimlens
from dimlens.benchmarks.timing import format_duration, format_markdown_table, time_call
from dimlens.benchmarks.workloads import make_clusters, make_edge_cases
from dimlens.core.distances import MetricSpace
from dimlens.core.errors import InputError
from dimlens.core.inputs import InputFile, read_dataset
from dimlens.core.measures import resolve_measure_ids
from dimlens.core.projections import list_installed_methods, run_projection

ROW_COUNTS = (2_000, 20_000)


def benchmark_measures() -> str:
    cases = [make_edge_cases(row_count) for row_count in ROW_COUNTS]
    dimlens.evaluate(*make_clusters(300, 3), measures="all")

    def time_measures(names: str, case_name: str) -> str:
        parts = []
        for data, points, labels, metric in (case[case_name] for case in cases):
            elapsed_seconds, report = time_call(
                partial(dimlens.evaluate, data, points, labels, measures=names, metric=metric)
            )
            parts.append(
                "skipped"
                if all(score.skipped for score in report["map"].values())
                else format_duration(elapsed_seconds)
            )
        return " / ".join(parts)

    names = ["default", "all", *resolve_measure_ids("all", has_labels=True)]
    return format_markdown_table(
        ["Measure", *cases[0]],
        ([f"`{name}`", *(time_measures(name, case_name) for case_name in cases[0])] for name in names),
    )


def benchmark_methods() -> str:
    cases = [make_edge_cases(row_count) for row_count in ROW_COUNTS]
    case_names = [case_name for case_name in cases[0] if case_name != "map on a line"]

    def time_method(method: str, data: np.ndarray, metric: str) -> str:
        try:
            return format_duration(time_call(lambda: run_projection(MetricSpace(data, metric), method))[0])
        except InputError:
            return "refused"

    def iter_rows() -> Iterator[list[str]]:
        for method in list_installed_methods():
            time_method(method, make_clusters(300)[0], "euclidean")
            cells = [
                " / ".join(time_method(method, case[case_name][0], case[case_name][3]) for case in cases)
                for case_name in case_names
            ]
            yield [f"`{method}`", *cells, time_method(method, make_clusters(100_000)[0], "euclidean")]

    return format_markdown_table(["Method", *case_names, "100,000 x 50"], iter_rows())


def _write_h5ad(frame: pd.DataFrame, path: Path) -> None:
    import anndata

    anndata.AnnData(sparse.csr_matrix(frame.to_numpy())).write_h5ad(path)


_WRITERS: dict[str, Callable[[pd.DataFrame, Path], object]] = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "csv.gz": lambda frame, path: frame.to_csv(path, index=False, compression={"method": "gzip", "compresslevel": 1}),
    "txt": lambda frame, path: frame.to_csv(path, index=False, sep=";", decimal=",", encoding="utf-16"),
    "xlsx": lambda frame, path: frame.to_excel(path, index=False),
    "parquet": lambda frame, path: frame.to_parquet(path),
    "npy": lambda frame, path: np.save(path, frame.to_numpy()),
    "npz": lambda frame, path: np.savez_compressed(path, X=frame.to_numpy()),
    "h5ad": _write_h5ad,
}


def benchmark_formats() -> str:
    shapes = [(10_000, 50), (100_000, 50), (700, 7_000)]
    frames = [pd.DataFrame(np.random.default_rng(0).normal(size=shape).round(5)).add_prefix("f") for shape in shapes]

    def iter_rows(directory: Path) -> Iterator[list[str]]:
        for suffix, write in _WRITERS.items():
            path, cells = directory / f"table.{suffix}", []
            for frame in (frames[0].iloc[:50], *frames):
                write(frame, path)
                cells.append(format_duration(time_call(partial(read_dataset, [InputFile(path, path.name)]))[0]))
            yield ["txt (UTF-16, decimal commas)" if suffix == "txt" else suffix, *cells[1:]]

    with tempfile.TemporaryDirectory() as directory:
        return format_markdown_table(["Format", *(f"{n:,} x {d:,}" for n, d in shapes)], iter_rows(Path(directory)))
