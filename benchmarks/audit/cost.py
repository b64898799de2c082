"""The audit's processor time and memory."""

import time
import tracemalloc
from collections.abc import Iterator

import numpy as np

from dimlens.benchmarks.audit.datasets import compute_embedding, get_data_path, load_sample
from dimlens.benchmarks.timing import format_markdown_table
from dimlens.core.audit import audit_embedding, compute_separation_table
from dimlens.core.dataset import encode_labels
from dimlens.core.distances import MetricSpace
from dimlens.core.passes.context import EvaluationContext
from dimlens.core.utils.arrays import Array

SETTINGS: tuple[tuple[str, dict[str, float]], ...] = (
    ("tsne", {}),
    ("umap", {}),
    ("balanced", {}),
    ("pca", {}),
    ("tsne", {"perplexity": 10}),
    ("umap", {"n_neighbors": 50}),
)
EMBEDDING_COUNTS = {"tasic_cortex": 6, "mnist_5k": 4}
LARGE_ROW_COUNTS = (50_000, 200_000)


def _time_audits(values: Array, embeddings: list[Array]) -> float:
    """Return the processor seconds for all audits, in a space that has found no neighbors yet."""
    space = MetricSpace(values)
    contexts = [EvaluationContext.from_points(space, points) for points in embeddings]
    start = time.process_time()
    for context in contexts:
        audit_embedding(context)
    return time.process_time() - start


def _iter_rows() -> Iterator[list[str]]:
    for name, count in EMBEDDING_COUNTS.items():
        values = load_sample(name).values
        embeddings = [compute_embedding(values, "euclidean", method, **options) for method, options in SETTINGS[:count]]
        seconds = _time_audits(values, embeddings)
        yield [f"{count} maps of {name}, {len(values):,} x {values.shape[1]}", f"{seconds:.1f} s", ""]
    for row_count in LARGE_ROW_COUNTS:
        rng = np.random.default_rng(0)
        labels = rng.integers(10, size=row_count)
        values = rng.normal(0, 1.5, (10, 50))[labels] + rng.normal(size=(row_count, 50))
        points = 10 * np.column_stack([labels % 4, labels // 4]) + values[:, :2]
        context = EvaluationContext.from_points(MetricSpace(values), points)
        tracemalloc.start()
        start = time.process_time()
        audit_embedding(context)
        seconds, peak_bytes = time.process_time() - start, tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        yield [f"One map of ten clusters, {row_count:,} x 50", f"{seconds:.1f} s", f"{peak_bytes / 1e6:.0f} MB"]
    with np.load(get_data_path("data/tasic_cortex.npz")) as archive:
        space = MetricSpace(archive["X"])
        labels, names = encode_labels(archive["cell_type"], space.n)
    start = time.process_time()
    compute_separation_table(space, labels, names)
    seconds = time.process_time() - start
    yield [f"The table of tasic_cortex's {len(names)} cell types, {space.n:,} x 50", f"{seconds:.0f} s", ""]


def build_cost_table() -> str:
    return format_markdown_table(["Work", "Processor time", "Peak of NumPy's memory"], _iter_rows())
