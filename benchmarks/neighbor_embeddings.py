"""Compare t-SNE and UMAP with other implementations, and the two layouts of umap-learn with each other."""

from collections.abc import Callable, Iterator
from functools import partial
from unittest.mock import patch

import numpy as np

import dimlens
from dimlens.benchmarks.timing import format_duration, format_markdown_table, measure_best_time, time_call
from dimlens.benchmarks.workloads import load_cells, load_layout_datasets
from dimlens.core.audit import audit_embedding
from dimlens.core.diagnostics.islands import list_faults
from dimlens.core.distances import MetricSpace
from dimlens.core.passes.context import EvaluationContext
from dimlens.core.projections import umap
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.parallel import get_thread_count

# None is all 23,822 cells.
_CELL_COUNTS = (4_000, None)
# Just above the size at which umap-learn searches with pynndescent, whose compilation must not be timed.
_WARM_UP_CELL_COUNT, _WARM_UP_EPOCH_COUNT = 4_200, 20
# A peer is comparable if its `auc_rnx` is at most this far below ours.
_MAX_AUC_DEFICIT = 0.01


def _build_peers() -> dict[str, dict[str, Callable[[Array], Array]]]:
    """Return the peers' fit functions by method and name. All use every core, and UMAP's have our `min_dist`."""
    import manifolds_rs
    import openTSNE
    from umap import UMAP

    return {
        "tsne": {
            "openTSNE": openTSNE.TSNE(n_jobs=get_thread_count(), random_state=0).fit,
            "manifolds-rs": manifolds_rs.TSNE().fit_transform,
            "manifolds-rs, `fft_3k`": manifolds_rs.TSNE(approx="fft_3k").fit_transform,
        },
        "umap": {
            "umap-learn, classic layout": UMAP(compatibility_layout=True).fit_transform,
            "umap-learn, newer layout": UMAP(compatibility_layout=False).fit_transform,
            "manifolds-rs": manifolds_rs.UMAP(min_dist=0.1).fit_transform,
        },
    }


def _compute_auc(data: Array, points: Array) -> float:
    return dimlens.evaluate(data, np.asarray(points), measures="auc_rnx")["map"]["auc_rnx"].value or 0


def _measure_umap_learn_fraction(data: Array) -> float:
    """Return the fraction of the wall time of our `umap` that umap-learn's `fit_transform` takes."""
    from umap import UMAP

    fit_transform, durations = UMAP.fit_transform, []

    def time_fit(model: UMAP, points: Array) -> Array:
        seconds, result = time_call(partial(fit_transform, model, points))
        durations.append(seconds)
        return result

    with patch.object(UMAP, "fit_transform", time_fit):
        total_seconds, _ = time_call(partial(dimlens.project, data, "umap"))
    return sum(durations) / total_seconds


def _iter_peer_rows() -> Iterator[list[str]]:
    from umap import UMAP

    for is_classic in (True, False):
        UMAP(compatibility_layout=is_classic, n_epochs=_WARM_UP_EPOCH_COUNT).fit(load_cells(_WARM_UP_CELL_COUNT)[0])
    for cell_count in _CELL_COUNTS:
        data, _ = load_cells(cell_count)
        for method, peers in _build_peers().items():
            run_method = partial(dimlens.project, data, method)
            own_auc, own_seconds = _compute_auc(data, run_method()), measure_best_time(run_method, budget_seconds=3)
            remark = f"{_measure_umap_learn_fraction(data):.0%} of it in umap-learn" if method == "umap" else ""
            yield [f"{len(data):,}", f"**`{method}`**", format_duration(own_seconds), f"{own_auc:.3f}", remark]
            for name, fit_peer in peers.items():
                seconds, points = time_call(partial(fit_peer, data))
                auc = _compute_auc(data, points)
                is_comparable = auc >= own_auc - _MAX_AUC_DEFICIT
                remark = f"{seconds / own_seconds:.1f}x our time{'' if is_comparable else ', at a lower quality'}"
                yield ["", name, format_duration(seconds), f"{auc:.3f}", remark]


def benchmark_peers() -> str:
    return format_markdown_table(["Cells", "Implementation", "Time", "`auc_rnx`", "Comparison"], _iter_peer_rows())


def _describe_layout(space: MetricSpace, data: Array, is_classic: bool) -> str:
    with patch.object(umap, "MAX_CLASSIC_LAYOUT_ROWS", len(data) if is_classic else 0):
        points = dimlens.project(data, "umap")
    scores = dimlens.evaluate(data, points, measures=["auc_rnx", "far_order"])["map"]
    audit = audit_embedding(EvaluationContext.from_points(space, points))
    counts = f"{len(audit.details)} / {len(list_faults(audit))}"
    return f"{scores['auc_rnx'].value:.3f} / {scores['far_order'].value:.0%} / {counts}"


def benchmark_umap_layouts() -> str:
    def iter_rows() -> Iterator[list[str]]:
        for name, data in load_layout_datasets().items():
            space = MetricSpace(data)
            yield [name, f"{len(data):,}", *(_describe_layout(space, data, is_classic) for is_classic in (True, False))]

    return format_markdown_table(["Data", "Rows", "Classic layout", "Newer layout"], iter_rows())
