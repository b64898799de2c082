"""Random edge-case data in dense, sparse and precomputed form, against the naive implementations.

DIMLENS_EDGE_CASE_SEEDS=2000 runs more seeds.
"""

import os

import numpy as np
import pytest
from naive_measures import NaiveMeasures
from scipy import sparse
from scipy.spatial.distance import cdist

from dimlens.core.analysis.scoring import score_embeddings
from dimlens.core.distances import MetricSpace
from dimlens.core.passes.block import DistanceBlock
from dimlens.core.passes.labeled_embedding import LabeledEmbedding
from dimlens.core.settings import Settings

RANK_MEASURES = [
    "trustworthiness",
    "continuity",
    "auc_rnx",
    "b_nx",
    "q_mrre",
    "koenig",
    "ca_continuity",
    "minimal_wiring",
]
DISTANCE_MEASURES = ["stress", "scale_normalized_stress", "sammon_stress", "pearson_r", "distance_to_measure"]
NAIVE_MEASURES = [*RANK_MEASURES, *DISTANCE_MEASURES, "neighborhood_hit"]
# These measures are compared only between input forms. Other tests check them against naive implementations, on data
# without ties.
CROSS_CHECKED_MEASURES = [
    "path_edit",
    "path_rnx",
    "gce",
    "zrehen",
    "spearman_rho",
    "neighbor_dissimilarity",
    "topographic_product",
]
METRICS = ["euclidean", "euclidean", "manhattan", "cosine", "correlation", "jaccard", "braycurtis"]


def make_random_case(seed):
    """Return X, a copy with noise in the last digit, the embedding, the labels, the metric, the scale and k."""
    rng = np.random.default_rng(seed)
    row_count, feature_count, metric = rng.integers(20, 45), rng.choice([4, 7, 20]), METRICS[seed % len(METRICS)]
    dtype = rng.choice([np.float64, np.float64, np.float64, np.float32, np.float16, np.uint8, np.int8])
    X = (
        rng.integers(4, size=(row_count, feature_count)) + 0.0
        if rng.random() < 0.5
        else rng.lognormal(size=(row_count, feature_count))
    )
    X *= rng.random(X.shape) < rng.choice([0.5, 0.9])
    # No row may be constant, or its cosine or correlation distance is undefined.
    X[np.ptp(X, axis=1) < 1, 0] += 2
    X = np.minimum(X * 20, 127) if np.issubdtype(dtype, np.integer) else X * rng.choice([1, 0.1])
    if dtype == np.float64 and metric in ("euclidean", "manhattan") and rng.random() < 0.3:
        X[:, rng.integers(feature_count)] += 1.7e9
    if rng.random() < 0.3:
        X[rng.integers(row_count), rng.integers(feature_count)] = 100 if np.dtype(dtype).itemsize < 4 else 999999
    if rng.random() < 0.5:
        X[: row_count // 3] = X[rng.integers(row_count // 3, row_count, size=row_count // 3)]
    X = X.astype(dtype)
    noisy_data = X * (1 + 2e-16 * rng.integers(-1, 2, X.shape)) if dtype == np.float64 and X.max() < 1e3 else X
    ranks = np.argsort(np.argsort(X.astype(float) @ rng.normal(size=(feature_count, 2)), axis=0), axis=0) / row_count
    Y = (ranks * 4).round() if rng.random() < 0.4 else ranks + rng.normal(0, 0.05, (row_count, 2))
    scale = "standard" if metric in ("euclidean", "manhattan") and rng.random() < 0.3 else "none"
    return X, noisy_data, Y, np.arange(row_count) % 3, metric, scale, int(rng.integers(2, 9))


def compute_naive_distances(X, metric, scale):
    X = X.astype(float)
    if scale == "standard":
        X = (X - X[0]) / np.where(np.ptp(X, axis=0) > 0, X.std(axis=0), 1)
    if metric == "correlation":
        X = X - X.mean(axis=1, keepdims=True)
    if metric in ("cosine", "correlation"):
        # Half the squared chord is 1 - cosine, and is accurate near 0.
        unit_rows = X / np.linalg.norm(X, axis=1, keepdims=True)
        distances = cdist(unit_rows, unit_rows, "sqeuclidean") / 2
        return np.where(distances > 1e-28, distances, 0)
    X = X != 0 if metric == "jaccard" else X
    return np.nan_to_num(cdist(X, X, metric.replace("manhattan", "cityblock")))


@pytest.mark.parametrize("seed", range(int(os.environ.get("DIMLENS_EDGE_CASE_SEEDS", 28))))
def test_every_input_form_matches_the_naive_scores(seed):
    X, noisy_data, Y, labels, metric, scale, k = make_random_case(seed)
    D, row_indices = compute_naive_distances(X, metric, scale), np.arange(len(X))
    spaces = {
        "dense": MetricSpace(X, metric, scale),
        "noisy": MetricSpace(noisy_data, metric, scale),
        # SciPy has no sparse float16.
        "sparse": MetricSpace(sparse.csr_array(X.astype(np.float32) if X.dtype == np.float16 else X), metric, scale),
        "precomputed": MetricSpace(
            D * (1 + 2e-16 * np.random.default_rng(seed).integers(-1, 2, D.shape)), "precomputed"
        ),
    }
    actual = {}
    for form, space in spaces.items():
        embedding = LabeledEmbedding(space, Y, labels)
        order, tie_breakers = (
            embedding.order,
            DistanceBlock(embedding, row_indices, DistanceBlock(space, row_indices)).ranks,
        )
        np.testing.assert_allclose(
            space.compute_distances(row_indices), D[np.ix_(order, order)], 1e-9, 1e-20, err_msg=form
        )
        scores = score_embeddings(space, {"map": Y}, labels, NAIVE_MEASURES + CROSS_CHECKED_MEASURES, Settings(k=k))[
            "map"
        ]
        actual[form] = {name: score.value for name, score in scores.items()}
        naive_measures = NaiveMeasures(D[np.ix_(order, order)], Y[order], labels[order], k, "precomputed", tie_breakers)
        expected = {name: getattr(naive_measures, name)()[0] for name in NAIVE_MEASURES}
        assert {name: actual[form][name] for name in NAIVE_MEASURES} == pytest.approx(expected, 1e-6, 1e-9), form
    assert actual["noisy"] == pytest.approx(actual["dense"], 1e-6, 1e-9)
    assert actual["sparse"] == pytest.approx(actual["dense"], 1e-6, 1e-9)
    # A distance matrix breaks ties in a different order than the features that it was computed from.
    has_ties = any((np.diff(np.sort(matrix)) <= 1e-9 * np.sort(matrix)[:, 1:]).any() for matrix in (D, cdist(Y, Y)))
    for name in [*DISTANCE_MEASURES, "zrehen", "spearman_rho"] if has_ties else actual["dense"]:
        assert actual["precomputed"][name] == pytest.approx(actual["dense"][name], 1e-6, 1e-9), name
