"""The estimation error of each sampling strategy, and the coverage of the confidence intervals."""

from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np

import dimlens
from dimlens.benchmarks.timing import format_markdown_table
from dimlens.benchmarks.workloads import load_images, make_heavy_tailed_datasets
from dimlens.core.diagnostics.convergence import compute_convergence_curves
from dimlens.core.distances import MetricSpace
from dimlens.core.measures import DEFAULT_MEASURES, MEASURES, intervals
from dimlens.core.passes.base import SourcePass
from dimlens.core.passes.context import EvaluationContext
from dimlens.core.passes.labeled_embedding import LabeledEmbedding
from dimlens.core.passes.planner import compute_passes
from dimlens.core.passes.sampling import Sampler
from dimlens.core.settings import STRATEGIES, Settings
from dimlens.core.utils.arrays import Array

IMAGE_DATASETS = {"MNIST, 3,000 rows": ("mnist_5k", 3000), "COIL-20, 1,440 rows": ("coil20_32x32", None)}
METHODS = ("pca", "isomap", "tsne", "umap")
SOURCE_COUNTS = (16, 32, 64, 128, 256, 512)
SEED_COUNT = 100
COVERAGE_SOURCE_COUNTS = (64, 128, 256)
SYNTHETIC_ROW_COUNT = 3000


@cache
def _load_and_project(name: str) -> tuple[Array, dict[str, Array], Array]:
    data, labels = load_images(*IMAGE_DATASETS[name])
    return data, {method: dimlens.project(data, method) for method in METHODS}, labels


def benchmark_sampling_errors() -> str:
    def iter_rows() -> Iterator[list[str]]:
        for name in IMAGE_DATASETS:
            data, embeddings, _ = _load_and_project(name)
            embedding_curves = [
                compute_convergence_curves(dimlens.lens(data, points), "all").curves for points in embeddings.values()
            ]
            for strategy in STRATEGIES:
                error_tables = [
                    dict(zip(curves[strategy].source_counts, curves[strategy].errors, strict=True))
                    for curves in embedding_curves
                ]
                common_counts = [
                    source_count
                    for source_count in SOURCE_COUNTS
                    if all(source_count in errors for errors in error_tables)
                ]
                cells = [
                    f"{np.mean([errors[source_count] for errors in error_tables]):.1e}"
                    for source_count in common_counts
                ]
                yield [name, strategy, *cells, *[""] * (len(SOURCE_COUNTS) - len(cells))]

    return format_markdown_table(["Data", "Strategy", *map(str, SOURCE_COUNTS)], iter_rows())


def compute_interval_coverage(
    context: EvaluationContext, measures: Sequence[str], source_counts: Sequence[int], seed_count: int = SEED_COUNT
) -> Array:
    """Return the fraction of seeds whose interval contains the exact value, with shape (source counts, measures).

    The passes are computed once for all rows, and each sample is selected from them. `context` must use all sources.
    """
    selected_measures = [MEASURES[name] for name in measures]
    (passes,) = compute_passes([context], [measure.passes[0] for measure in selected_measures])
    exact_values = np.array(
        [intervals.compute_score(measure, [passes[measure.passes[0]]]).value for measure in selected_measures]
    )
    bounds = []
    for seed in range(seed_count):
        for sample in map(Sampler(context, seed=seed).draw_sample, source_counts):
            sampled_passes = {
                pass_type: full_pass.select_sources(sample.row_indices, context, sample)
                for pass_type, full_pass in passes.items()
            }
            bounds.append(
                [
                    intervals.compute_score(measure, [sampled_passes[measure.passes[0]]]).interval
                    for measure in selected_measures
                ]
            )
    lower_bounds, upper_bounds = np.moveaxis(
        np.reshape(np.array(bounds), (seed_count, len(source_counts), len(selected_measures), 2)), -1, 0
    )
    return ((lower_bounds <= exact_values) & (exact_values <= upper_bounds)).mean(axis=0)


def _iter_problems() -> Iterator[tuple[str, Array, dict[str, Array], Array]]:
    for name in IMAGE_DATASETS:
        yield name.split(",")[0], *_load_and_project(name)
    for name, (data, labels) in make_heavy_tailed_datasets(SYNTHETIC_ROW_COUNT).items():
        embeddings = {method: dimlens.project(data, method) for method in ("pca", "tsne")}
        yield name, data, embeddings | {"first two columns": data[:, :2]}, labels


def benchmark_interval_coverage() -> str:
    measures = [name for name in DEFAULT_MEASURES if issubclass(MEASURES[name].passes[0], SourcePass)]
    columns = {}
    for name, data, embeddings, labels in _iter_problems():
        space, settings = MetricSpace(data), Settings(sources="all")
        contexts = (
            EvaluationContext(space, LabeledEmbedding(space, points, labels), settings)
            for points in embeddings.values()
        )
        coverage = np.array(
            [compute_interval_coverage(context, measures, COVERAGE_SOURCE_COUNTS) for context in contexts]
        )
        coverage_rows = [*coverage.mean(axis=0).T, coverage.min(axis=(0, 2))]
        columns[name] = [
            " / ".join(f"{100 * fraction:.0f}" for fraction in coverage_row) for coverage_row in coverage_rows
        ]
    row_titles = [*(f"`{name}`" for name in measures), "Lowest for one map"]
    return format_markdown_table(["Measure", *columns], map(list, zip(row_titles, *columns.values(), strict=True)))
