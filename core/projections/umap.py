"""Uniform manifold approximation and projection, by umap-learn on the shared neighbor graph."""

import io
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

import numpy as np

from dimlens.core.distances.neighbors import NeighborSearchResult, lock_numba_thread_pool
from dimlens.core.projections.declaration import (
    NEIGHBOR_APPROXIMATION_TEXT,
    ComponentCount,
    FitContext,
    Range,
    declare_method,
)
from dimlens.core.projections.solvers.graphs import find_neighbors
from dimlens.core.projections.solvers.landmarks import compute_initial_embedding
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.compilation import lower_process_priority
from dimlens.core.utils.jit import find_package_cache_directory
from dimlens.core.utils.parallel import blas_thread_limiter
from dimlens.core.utils.process import ProcessCrashError, SupervisedProcess
from dimlens.core.utils.progress import ProgressCallback, ignore_progress, scale_progress

# The classic layout is umap-learn's default, and the published one. On small data the newer one tears much more. Beyond
# this size it is several times as fast and scores higher on real data. The benchmark `layouts` compares them.
MAX_CLASSIC_LAYOUT_ROWS = 3_000
_FAST_LAYOUT_TEXT = "umap-learn's faster layout (a coarse-to-fine start and Adam steps)"
# umap-learn's own defaults.
_EPOCH_COUNT, _LARGE_DATA_EPOCH_COUNT, _MAX_SMALL_DATA_ROWS = 500, 200, 10_000
_EPOCHS_HELP = (
    f"Passes over the neighbour graph. 0 is {_EPOCH_COUNT}, or {_LARGE_DATA_EPOCH_COUNT} beyond "
    f"{_MAX_SMALL_DATA_ROWS:,} rows, as in umap-learn."
)
_EXAMPLE_EPOCH_COUNT = 20
# Row counts that compile the kernels of the classic layout, of the faster one, and those that it adds on large data.
CLASSIC_EXAMPLE_ROWS, FAST_EXAMPLE_ROWS, LARGE_EXAMPLE_ROWS = 300, 5_000, 33_000


def uses_classic_layout(row_count: int) -> bool:
    return row_count <= MAX_CLASSIC_LAYOUT_ROWS


def _build_tqdm_options(progress: ProgressCallback, epoch_count: int) -> dict[str, Any]:
    """Return options that make umap-learn's tqdm bar, its only hook, report each epoch and print nothing.

    After each epoch tqdm compares its counter with `miniters`. Unlike its writes, that happens outside its lock, which
    a cancellation would leave held. This depends on tqdm's internals: the progress and cancellation tests cover it,
    and pyproject.toml bounds the version of umap-learn.
    """

    class ReportingThreshold(int):
        def __le__(self, epoch: int) -> bool:
            progress(epoch / epoch_count)
            return False

    return {"disable": False, "file": io.StringIO(), "miniters": ReportingThreshold(1)}


@declare_method(
    "UMAP",
    cite="McInnes, Healy & Melville 2018 (umap-learn)",
    approximations=f"Beyond {MAX_CLASSIC_LAYOUT_ROWS:,} rows it uses {_FAST_LAYOUT_TEXT}. "
    f"{NEIGHBOR_APPROXIMATION_TEXT}",
)
def umap(
    fit: FitContext,
    *,
    n_neighbors: Annotated[
        int, Range(2, 500, "Size of each neighbourhood, the row included. More keeps more global structure.")
    ] = 15,
    min_dist: Annotated[float, Range(0, 1, "How closely points may pack. More spreads clusters out.")] = 0.1,
    n_epochs: Annotated[int, Range(0, 5000, _EPOCHS_HELP)] = 0,
    n_components: ComponentCount = 2,
) -> Array:
    """Lays out the neighbour graph by attraction and sampled repulsion. Its clusters are tighter than
    t-SNE's; their sizes and the gaps between them mean little.
    """
    row_count = fit.space.n
    k = fit.clamp_parameter("n_neighbors", n_neighbors, row_count - 1)
    default_epoch_count = _EPOCH_COUNT if row_count <= _MAX_SMALL_DATA_ROWS else _LARGE_DATA_EPOCH_COUNT
    fit.parameters["n_epochs"] = epoch_count = n_epochs or default_epoch_count
    neighbors = find_neighbors(fit, k - 1, scale_progress(fit.progress, 0, 0.3))
    if not uses_classic_layout(row_count):
        fit.notes.append(f"For this many rows, {_FAST_LAYOUT_TEXT} was used.")
    return _fit_model(
        neighbors,
        compute_initial_embedding(fit),
        scale_progress(fit.progress, 0.4, 1),
        epoch_count,
        n_components=fit.clamp_component_count(n_components, row_count - 2),
        min_dist=min_dist,
        random_state=fit.seed,
    )


@blas_thread_limiter.limit_to_one_thread()
def _fit_model(
    neighbors: NeighborSearchResult, initial_points: Array, progress: ProgressCallback, epoch_count: int, **options: Any
) -> Array:
    """Return umap-learn's layout of `neighbors`. `initial_points` (n, 2) only orient its own initialization."""
    row_count = len(initial_points)
    indices = np.column_stack([np.arange(row_count, dtype=np.int32), neighbors.indices])
    # umap-learn works in float32 with absolute tolerances, so it needs distances of about 1.
    mean_distance = neighbors.distances.mean() or 1
    distances = np.column_stack([np.zeros(row_count), neighbors.distances / mean_distance]).astype(np.float32)
    is_classic = uses_classic_layout(row_count)
    with lock_numba_thread_pool(parallel=not is_classic), warnings.catch_warnings():
        from umap import UMAP

        # The warning says that `transform` needs a search index. It is never called.
        warnings.filterwarnings("ignore", r"precomputed_knn\[2\]")
        model = UMAP(
            n_neighbors=indices.shape[1],
            n_epochs=epoch_count,
            n_jobs=1 if is_classic else -1,
            precomputed_knn=(indices, distances),
            compatibility_layout=is_classic,
            tqdm_kwds=_build_tqdm_options(progress, epoch_count),
            **options,
        )
        points = model.fit_transform(initial_points.astype(np.float32))
    if marker_path := _get_marker_path(row_count):
        with suppress(OSError):
            marker_path.touch()
    return points


def _get_marker_path(row_count: int) -> Path | None:
    """Return the file that records a completed fit. It lies in numba's cache, so it is deleted with the kernels."""
    directory = find_package_cache_directory("umap")
    versions = "-".join(map(version, ("umap-learn", "pynndescent", "numba")))
    layout = "classic" if uses_classic_layout(row_count) else "fast"
    return directory and directory / f"dimlens-{layout}-{sys.implementation.cache_tag}-{versions}.compiled"


def is_umap_compiled(row_count: int) -> bool:
    marker_path = _get_marker_path(row_count)
    return marker_path is not None and marker_path.exists()


def compile_umap(row_count: int) -> None:
    """Fit a ring graph, which compiles umap-learn's kernels and none of ours."""
    offsets = np.array([1, -1, 2, -2])
    indices = (np.arange(row_count)[:, None] + offsets) % row_count
    neighbors = NeighborSearchResult(indices.astype(np.int32), np.ones(indices.shape) * np.abs(offsets), True)
    initial_points = np.random.default_rng(0).normal(size=(row_count, 2))
    _fit_model(neighbors, initial_points, ignore_progress, _EXAMPLE_EPOCH_COUNT, random_state=0)


@contextmanager
def precompile_umap(row_count: int) -> Iterator[None]:
    """Compile umap-learn in an idle-priority process until the block ends. Each finished kernel stays in the cache."""
    example_row_count = CLASSIC_EXAMPLE_ROWS if uses_classic_layout(row_count) else FAST_EXAMPLE_ROWS
    process = SupervisedProcess(discard_stderr=True)

    def run_example() -> None:
        # A fit in this process compiles whatever is missing, and reports any error.
        with suppress(ProcessCrashError):
            process.run_task(lower_process_priority, id)
            process.run_task(partial(compile_umap, example_row_count), id)

    threading.Thread(target=run_example, name="dimlens-compile-umap", daemon=True).start()
    try:
        yield
    finally:
        process.kill()
