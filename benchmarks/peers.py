"""Compare the Python API with SciPy, scikit-learn and ZADU."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from scipy import sparse
from scipy.sparse.csgraph import dijkstra
from sklearn import manifold

import dimlens
from dimlens.benchmarks.timing import (
    ResultRow,
    compare_with_peer,
    format_duration,
    measure_best_time,
    run_in_subprocess,
    track_peak_memory,
)
from dimlens.benchmarks.workloads import load_images, make_clusters
from dimlens.core.utils.arrays import Array

# ZADU's name and parameters for each group of equivalent dimlens measures.
ZADU_EQUIVALENTS: list[tuple[str, dict[str, Any], list[str]]] = [
    ("ca_tnc", {"k": 20}, ["ca_trustworthiness", "ca_continuity"]),
    ("l_tnc", {}, ["label_trustworthiness", "label_continuity"]),
    ("nh", {"k": 20}, ["neighborhood_hit"]),
    ("nd", {"k": 20}, ["neighbor_dissimilarity"]),
    ("dtm", {}, ["distance_to_measure"]),
    ("kl_div", {}, ["kl_divergence"]),
    ("dsc", {}, ["distance_consistency"]),
    ("pr", {}, ["pearson_r"]),
    ("srho", {}, ["spearman_rho"]),
    ("ivm", {"measure": "silhouette"}, ["silhouette"]),
    ("c_evm", {}, ["kmeans_ari"]),
    ("snc", {}, ["steadiness", "cohesiveness"]),
    ("topo", {"k": 20}, ["topographic_product"]),
    ("proc", {"k": 20}, ["procrustes"]),
    ("stress", {}, ["stress"]),
    ("sn_stress", {}, ["scale_normalized_stress"]),
    ("nm_stress", {}, ["non_metric_stress"]),
    ("cadi", {}, ["class_angular_distortion"]),
    ("gi", {}, ["gap_index"]),
]


def time_zadu(
    specs: dict[str, dict[str, Any]], data: Array, points: Array, labels: Array, return_local: bool = False
) -> float:
    from zadu import zadu

    def run_zadu(rows: slice) -> None:
        spec = [{"id": name, "params": parameters} for name, parameters in specs.items()]
        zadu.ZADU(spec, data[rows], return_local=return_local).measure(points[rows], labels[rows])

    run_zadu(slice(300))  # Warm-up call, excluded from the timing.
    return measure_best_time(partial(run_zadu, slice(None)))


def benchmark_path_measures() -> Iterator[ResultRow]:
    data, _ = load_images("mnist_5k", 3000)
    points = dimlens.project(data, "tsne")
    graph = dimlens.lens(data, points).context.graph
    adjacency = sparse.csr_array((graph.weights, graph.indices.astype("int32"), graph.indptr.astype("int32")))
    own_seconds = measure_best_time(
        lambda: dimlens.evaluate(data, points, measures=["path_edit", "path_rnx"], sources="all")
    )
    peer_seconds = measure_best_time(lambda: dijkstra(adjacency, return_predecessors=True))
    yield compare_with_peer(
        "Exact `path_edit` and `path_rnx`, 3,000 MNIST rows", own_seconds, "SciPy, trees alone", peer_seconds
    )


def benchmark_rank_measures() -> Iterator[ResultRow]:
    data, points, labels = make_clusters(10_000)
    measures = ["auc_rnx", "trustworthiness", "continuity", "mrre_intrusion", "mrre_extrusion", "lcmc"]
    own_seconds = measure_best_time(lambda: dimlens.evaluate(data, points, measures=measures, sources="all"))
    description = "Exact R_NX curve, T, C, MRRE and LCMC with per-point values, 10,000 x 50"
    specs = {name: {"k": 20} for name in ("tnc", "mrre", "lcmc")}
    yield compare_with_peer(description, own_seconds, "ZADU", time_zadu(specs, data, points, labels, return_local=True))
    peer_seconds = measure_best_time(lambda: manifold.trustworthiness(data, points, n_neighbors=20))
    yield compare_with_peer("The same", own_seconds, "scikit-learn, T alone", peer_seconds)


def benchmark_zadu_measures() -> Iterator[ResultRow]:
    data, points, labels = make_clusters(5_000)
    for name, parameters, measures in ZADU_EQUIVALENTS:
        run_dimlens = partial(dimlens.evaluate, data, points, labels, measures=measures)
        estimate = run_dimlens()["map"][measures[0]].estimate
        description = (
            f"{', '.join(f'`{measure}`' for measure in measures)}, 5,000 x 50{f' ({estimate})' if estimate else ''}"
        )
        peer_seconds = time_zadu({name: parameters}, data, points, labels)
        yield compare_with_peer(description, measure_best_time(run_dimlens), "ZADU", peer_seconds)


def _measure_default_evaluation(row_count: int) -> tuple[float, float]:
    """Return the wall time in seconds and the peak memory in GB."""
    dimlens.evaluate(*make_clusters(300), sources=32)
    problem = make_clusters(row_count)
    with track_peak_memory() as peak_gb:
        return measure_best_time(lambda: dimlens.evaluate(*problem)), peak_gb[0]


def benchmark_scaling() -> Iterator[ResultRow]:
    (base_seconds, base_peak_gb), (large_seconds, large_peak_gb) = (
        run_in_subprocess(_measure_default_evaluation, rows) for rows in (100_000, 1_000_000)
    )
    peer_seconds = time_zadu({"tnc": {"k": 20}}, *make_clusters(10_000))
    yield compare_with_peer(
        "Default measures, 100,000 x 50", base_seconds, "ZADU, T and C of 10,000 rows", peer_seconds
    )
    yield ResultRow("Its peak memory, data included", f"{base_peak_gb:.2f} GB")
    result = f"{format_duration(large_seconds)} ({large_seconds / base_seconds:.1f}x the above)"
    yield ResultRow("Default measures, 1,000,000 x 50", result)
    yield ResultRow("Its peak memory, data included", f"{large_peak_gb:.2f} GB")
