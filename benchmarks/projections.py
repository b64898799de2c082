"""Compare the `balanced` method with other libraries, and time the t-SNE family on large data."""

import tempfile
from collections.abc import Iterator
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import numpy as np

import dimlens
from dimlens.benchmarks.timing import (
    ResultRow,
    compare_with_peer,
    format_duration,
    format_markdown_table,
    format_result_table,
    measure_best_time,
    run_in_subprocess,
    time_call,
    track_peak_memory,
)
from dimlens.benchmarks.workloads import load_real_datasets, make_clusters, make_curved_sheets
from dimlens.cli import main
from dimlens.core.settings import DEFAULT_K
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.parallel import get_thread_count

# Each peer's package, estimator class, and the keywords that fix its seed and disable its logging.
PEERS: dict[str, tuple[str, str, dict[str, int]]] = {
    "UMAP": ("umap", "UMAP", {"random_state": 0}),
    "PaCMAP": ("pacmap", "PaCMAP", {"random_state": 0}),
    "LocalMAP": ("pacmap", "LocalMAP", {"random_state": 0}),
    "TriMap": ("trimap", "TRIMAP", {}),
    "PHATE": ("phate", "PHATE", {"random_state": 0, "verbose": 0}),
    "UMATO": ("umato", "UMATO", {"random_state": 0}),
}
_DIMLENS_METHODS = ("tsne", "mds", "balanced")
_LARGE_ROW_COUNT, _MAX_ROW_COUNT = 100_000, 1_000_000


def _is_installed(peer: str) -> bool:
    return find_spec(PEERS[peer][0]) is not None


def _run_peer(peer: str, data: Array) -> Array:
    package, name, options = PEERS[peer]
    return getattr(import_module(package), name)(**options).fit_transform(data)


def benchmark_balanced() -> str:
    installed_peers = [peer for peer in PEERS if _is_installed(peer)]
    columns, neighbor_ratios, gap_fractions, time_ratios, dominating_peers = {}, [], [], [], []
    for name, data in load_real_datasets().items():
        embeddings = {method: dimlens.project(data, method) for method in _DIMLENS_METHODS}
        embeddings |= {peer: _run_peer(peer, data) for peer in installed_peers}
        scores = dimlens.evaluate(data, embeddings, measures=["q_nx", "far_order"], sources="all").to_frame()
        preserved_neighbors, far_order = scores["q_nx"] * DEFAULT_K, scores["far_order"]
        columns[name] = {
            method: f"{preserved_neighbors[method]:.1f} / {far_order[method]:.0%}" for method in embeddings
        }
        neighbor_ratios.append(preserved_neighbors["balanced"] / preserved_neighbors["tsne"])
        gap_fractions.append((far_order["balanced"] - far_order["tsne"]) / (far_order["mds"] - far_order["tsne"]))
        time_ratios.append(
            measure_best_time(partial(dimlens.project, data, "balanced"))
            / measure_best_time(partial(dimlens.project, data, "tsne"))
        )
        dominating_peers += [
            f"{peer} on {name}"
            for peer in installed_peers
            if preserved_neighbors[peer] > preserved_neighbors["balanced"] and far_order[peer] > far_order["balanced"]
        ]
    table_rows = [
        [f"`{method}`" if method in _DIMLENS_METHODS else method, *(column[method] for column in columns.values())]
        for method in (*_DIMLENS_METHODS, *installed_peers)
    ]
    table_rows += [
        ["`balanced`: share of t-SNE's neighbours", *(f"{ratio:.1%}" for ratio in neighbor_ratios)],
        [
            f"Gap to MDS closed (mean {np.mean(gap_fractions):.0%})",
            *(f"{fraction:.0%}" for fraction in gap_fractions),
        ],
        ["Time over t-SNE's", *(f"{ratio:.2f}" for ratio in time_ratios)],
    ]
    missing_peer_names = ", ".join(peer for peer in PEERS if peer not in installed_peers)
    notes = f"Peers that beat `balanced` on both counts: {', '.join(dominating_peers) or 'none'}."
    if missing_peer_names:
        notes += f" Not installed: {missing_peer_names}."
    return f"{format_markdown_table(['Method', *columns], table_rows)}\n\n{notes}"


def _compare_on_large_data(name: str, data: Array) -> Iterator[ResultRow]:
    from openTSNE import TSNE

    own_seconds, own_points = time_call(partial(dimlens.project, data, "tsne"))
    peer_seconds, peer_points = time_call(lambda: np.asarray(TSNE(n_jobs=get_thread_count(), random_state=0).fit(data)))
    yield compare_with_peer(f"`tsne`, {name}", own_seconds, "openTSNE", peer_seconds)
    auc_rnx = dimlens.evaluate(data, {"mine": own_points, "stock": peer_points}, measures=["auc_rnx"]).to_frame()[
        "auc_rnx"
    ]
    yield ResultRow("Its `auc_rnx`", f"{auc_rnx['mine']:.3f}", f"openTSNE {auc_rnx['stock']:.3f}")
    description = f"`balanced`, {name}"
    own_seconds = time_call(partial(dimlens.project, data, "balanced"))[0]
    if _is_installed("PaCMAP"):
        _run_peer("PaCMAP", data[:1000])
        yield compare_with_peer(description, own_seconds, "PaCMAP", time_call(partial(_run_peer, "PaCMAP", data))[0])
    else:
        yield ResultRow(description, format_duration(own_seconds), "PaCMAP is not installed")


def benchmark_large_data() -> str:
    def iter_rows() -> Iterator[ResultRow]:
        data, _, labels = make_clusters(_LARGE_ROW_COUNT)
        yield from _compare_on_large_data("Gaussian clusters", data)
        yield from _compare_on_large_data("curved sheets", make_curved_sheets(_LARGE_ROW_COUNT))
        yield ResultRow(
            "All default maps and their verdict",
            format_duration(time_call(lambda: dimlens.review(data, labels=labels))[0]),
        )

    return format_result_table(iter_rows())


def _measure_score_command(path: Path) -> tuple[float, float]:
    with track_peak_memory() as peak_gb:
        elapsed_seconds, exit_status = time_call(lambda: main(["score", str(path), "--method", "balanced"]))
    if exit_status:
        raise RuntimeError(f"dimlens score exited with status {exit_status}.")
    return elapsed_seconds, peak_gb[0]


def benchmark_million_rows() -> str:
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "rows.npy"
        np.save(path, make_clusters(_MAX_ROW_COUNT)[0].astype(np.float32))
        elapsed_seconds, peak_gb = run_in_subprocess(_measure_score_command, path)
    rows = [
        ResultRow(
            "From a .npy file of 1,000,000 x 50 to a `balanced` map and its verdict", format_duration(elapsed_seconds)
        ),
        ResultRow("Its peak memory", f"{peak_gb:.2f} GB"),
    ]
    return format_result_table(rows)
