"""Results are invariant to floating-point rounding errors."""

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.manifold import trustworthiness

import dimlens
from dimlens.core.distances import MetricSpace
from dimlens.core.errors import InputError

MEASURES = ["trustworthiness", "auc_rnx", "path_edit", "gce", "sammon_stress", "zrehen", "neighbor_dissimilarity"]


def add_rounding_noise(values, seed=0):
    """Return `values` with a relative error of up to one ulp, and an absolute error of up to 1e-16."""
    rng = np.random.default_rng(seed)
    return values * (1 + 2e-16 * rng.integers(-1, 2, values.shape)) + 1e-16 * rng.uniform(-1, 1, values.shape)


def compute_score_values(X, Y, labels=None, measures=MEASURES, **options):
    return [score.value for score in dimlens.evaluate(X, Y, labels, measures=measures, **options)["map"].values()]


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("metric", ["correlation", "cosine"])
def test_one_minus_a_similarity_scores_like_its_feature_matrix(metric, dtype):
    rng = np.random.default_rng(0)
    X = (rng.normal(size=(40, 2)) @ rng.normal(size=(2, 12)) + 0.3 * rng.normal(size=(40, 12))).astype(dtype)
    unit_vectors = X / np.linalg.norm(X, axis=1, keepdims=True)
    matrix = 1 - (np.corrcoef(X, dtype=dtype) if metric == "correlation" else unit_vectors @ unit_vectors.T)
    assert matrix.diagonal().any() and (metric == "correlation" or matrix.min() < 0)
    matrix.flags.writeable = False
    expected = trustworthiness(X, X[:, :2], n_neighbors=10, metric=metric)
    assert compute_score_values(matrix, X[:, :2], measures="trustworthiness", k=10) == pytest.approx([expected])


@pytest.mark.parametrize("sources", ["all", 32])
@pytest.mark.parametrize("case", ["dense", "sparse", "precomputed", "geodesic"])
def test_noise_in_tied_and_duplicate_rows_changes_no_score(case, sources):
    rng = np.random.default_rng(0)
    X, labels = rng.integers(3, size=(150, 5)) * [0.1, 0.1, 0.1, 0.1, 0], rng.integers(3, size=150)
    Y = X @ rng.normal(size=(5, 2))
    data = cdist(X, X) if case == "precomputed" else X
    container = sparse.csr_array if case == "sparse" else np.asarray
    options = {"metric": case if case in ("precomputed", "geodesic") else "euclidean", "sources": sources}
    expected = compute_score_values(container(data), Y, labels, **options)
    assert compute_score_values(
        container(add_rounding_noise(data)), add_rounding_noise(Y), labels, **options
    ) == pytest.approx(expected, rel=1e-9)


def test_duplicates_are_detected_in_square_roots_of_noisy_squared_distances():
    X = np.random.default_rng(0).normal(size=(20, 7)).repeat(3, axis=0)
    matrix = np.sqrt(np.abs(add_rounding_noise(cdist(X, X, "sqeuclidean"))))
    assert MetricSpace(matrix, "precomputed").deduplicate_rows()[0].n == 20


@pytest.mark.parametrize("metric", ["euclidean", "precomputed"])
@pytest.mark.parametrize("index", [np.s_[0], np.s_[:, 0], np.s_[:40, 1]])
def test_an_outlier_an_offset_or_a_fill_value_creates_no_false_duplicates(metric, index):
    X = np.random.default_rng(0).normal(size=(60, 3)) * 1e-4
    X[index] = 1e25
    assert MetricSpace(cdist(X, X) if metric == "precomputed" else X, metric).deduplicate_rows()[0].n == 60


@pytest.mark.parametrize("container", [np.array, sparse.csr_array])
def test_a_column_that_is_constant_up_to_rounding_is_not_amplified_by_standardization(container):
    X = np.random.default_rng(0).normal(size=(50, 4))
    with_constant_column = np.column_stack([X, add_rounding_noise(np.full(50, 0.3))])
    assert np.ptp(with_constant_column[:, 4]) > 0
    actual, expected = (MetricSpace(container(data), scale="standard") for data in (with_constant_column, X))
    assert actual.compute_distances(np.arange(50)).sum() == pytest.approx(
        expected.compute_distances(np.arange(50)).sum()
    )


@pytest.mark.parametrize("container", [np.array, sparse.csr_array])
def test_a_row_that_is_constant_up_to_rounding_has_no_correlation(container):
    X = np.random.default_rng(0).normal(size=(30, 4))
    X[5] = [0.3, 0.1 + 0.2, 0.3, 0.3]
    with pytest.raises(InputError, match=r"\(5\) are constant"):
        MetricSpace(container(X), "correlation")
    assert np.isnan(dimlens.evaluate(container(X), X[:, :2], metric="correlation")["map"]["r_nx"].per_point[5])


@pytest.mark.parametrize(
    ("metric", "scale", "offset"),
    [
        ("euclidean", "standard", [1.7e9, 0, 0, 0]),
        ("euclidean", "none", 1e9),
        ("correlation", "none", 1e9),
    ],
)
def test_sparse_data_far_from_0_scores_like_dense_data(metric, scale, offset):
    rng = np.random.default_rng(0)
    Z = rng.normal(size=(80, 4)) * [60, 1, 1, 1] * (rng.random((80, 4)) < [1, 0.6, 0.6, 0.6])
    options = {"measures": ["trustworthiness", "pearson_r"], "metric": metric, "scale": scale}
    expected = compute_score_values(Z + offset, Z[:, :2], **options)
    assert compute_score_values(sparse.csr_array(Z + offset), Z[:, :2], **options) == pytest.approx(expected)
