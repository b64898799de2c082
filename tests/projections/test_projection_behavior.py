"""The characteristic behavior of each method, and its agreement with reference implementations."""

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial import procrustes
from scipy.spatial.distance import cdist, pdist, squareform
from scipy.special import log_softmax
from sklearn import decomposition, manifold
from sklearn.datasets import load_digits, make_blobs, make_s_curve

from dimlens.core.distances import MetricSpace
from dimlens.core.projections import mds, run_projection, tsne, umap
from dimlens.core.projections.declaration import FitContext
from dimlens.core.projections.nerv import compute_bandwidths
from dimlens.core.projections.solvers import graphs, landmarks
from dimlens.core.projections.solvers.attraction import Affinities
from dimlens.core.utils.progress import ignore_progress

DIGITS = load_digits().data[:400] + np.random.default_rng(0).normal(size=(400, 64)) * 0.01


def compute_embedding(X, method, metric="euclidean", **parameters):
    return run_projection(MetricSpace(X, metric), method, parameters).points


def make_s_curve_and_sheet(row_count=800):
    X, t = make_s_curve(row_count, random_state=0)
    return X, np.column_stack([t, X[:, 1]])


def make_sphere(row_count=500):
    X = np.random.default_rng(0).normal(size=(row_count, 3))
    return X / np.linalg.norm(X, axis=1, keepdims=True)


def compute_disparity(first_points, second_points):
    return procrustes(first_points, second_points)[2]


def compute_stress(X, points, power=0):
    return ((pdist(X) - pdist(points)) ** 2 / pdist(X) ** power).sum()


def compute_trustworthiness(X, points):
    return manifold.trustworthiness(X, points, n_neighbors=10)


@pytest.mark.parametrize("X", [DIGITS, np.random.default_rng(0).normal(size=(30, 1500)), DIGITS + 1e6])
def test_pca_matches_scikit_learn(X):
    expected = decomposition.PCA(2, svd_solver="full").fit_transform(X)
    np.testing.assert_allclose(abs(compute_embedding(X, "pca")), abs(expected), atol=1e-4 * expected.std())


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "correlation"])
@pytest.mark.parametrize("feature_count", [3, 64])
def test_pca_of_sparse_data_equals_that_of_dense(metric, feature_count):
    X = DIGITS[:, -feature_count:]
    expected = compute_embedding(X, "pca", metric)
    np.testing.assert_allclose(compute_embedding(sparse.csr_array(X), "pca", metric), expected, atol=1e-4)


@pytest.mark.parametrize("row_count", [50, 400])
def test_classical_mds_of_euclidean_distances_is_pca(row_count):
    X = DIGITS[:row_count]
    expected = compute_embedding(X, "pca")
    np.testing.assert_allclose(compute_embedding(cdist(X, X), "cmds", "precomputed"), expected, atol=1e-3)


@pytest.mark.parametrize("method", ["pca", "cmds", "isomap"])
def test_collinear_data_stays_collinear(method):
    assert not compute_embedding(np.outer(np.arange(300.0), [1, 2, 3]), method)[:, 1].any()


def make_digits_with_outlier(value):
    X = DIGITS.copy()
    X[0, 20] = value
    return X


@pytest.mark.parametrize(("method", "value"), [("cmds", 999999), ("cmds", 1e9), ("pca", 1e9), ("pca", 1e12)])
def test_second_axis_matches_scikit_learn_despite_an_extreme_value(method, value):
    expected = decomposition.PCA(2, svd_solver="full").fit_transform(make_digits_with_outlier(value))[1:]
    assert compute_disparity(compute_embedding(make_digits_with_outlier(value), method)[1:], expected) < 1e-3


@pytest.mark.parametrize("method", ["isomap", "mds", "sammon", "cca"])
def test_extreme_value_does_not_collapse_the_other_rows(method):
    points = compute_embedding(make_digits_with_outlier(1e9), method)[1:]
    assert compute_trustworthiness(DIGITS[1:], points - points.mean(axis=0)) > 0.77
    assert points.std(axis=0).min() > 0.3 * points.std(axis=0).max()


def test_extreme_value_does_not_randomize_the_initial_embedding():
    space = MetricSpace(make_digits_with_outlier(1e9)[:100])
    initial_points = space.to_input_order(
        landmarks.compute_initial_embedding(FitContext(space, 0, ignore_progress, {}))
    )
    assert compute_trustworthiness(DIGITS[1:100], initial_points[1:]) > 0.75


@pytest.mark.parametrize("method", ["cmds", "mds", "sammon", "cca"])
def test_planar_data_keeps_its_distances(method):
    X = DIGITS[:, :2] * [100, 1] @ np.random.default_rng(0).normal(size=(2, 5))
    np.testing.assert_allclose(pdist(compute_embedding(X, method)), pdist(X), atol=1e-3 * X.std())


def test_mds_lowers_stress_as_far_as_scikit_learn():
    initial_points = compute_embedding(DIGITS, "cmds")
    actual_stress = compute_stress(DIGITS, compute_embedding(DIGITS, "mds"))
    assert actual_stress < 0.5 * compute_stress(DIGITS, initial_points)
    assert actual_stress < 1.01 * compute_stress(
        DIGITS, manifold.smacof(cdist(DIGITS, DIGITS), init=initial_points, n_init=1)[0]
    )


def test_sammon_lowers_sammon_stress():
    sammon_points, mds_points = compute_embedding(DIGITS, "sammon"), compute_embedding(DIGITS, "mds")
    assert compute_stress(DIGITS, sammon_points, 1) < compute_stress(DIGITS, mds_points, 1)
    assert compute_stress(DIGITS, sammon_points) > compute_stress(DIGITS, mds_points)


def test_isomap_matches_scikit_learn_and_unrolls_the_s_curve():
    X, sheet = make_s_curve_and_sheet()
    points = compute_embedding(X, "isomap")
    assert compute_disparity(points, manifold.Isomap(n_neighbors=10).fit_transform(X)) < 1e-9
    assert compute_disparity(points, sheet) < 0.01 < compute_disparity(compute_embedding(X, "pca"), sheet)


@pytest.mark.parametrize("max_distance_count", [10**8, 1])
def test_isomap_connects_distant_blobs(max_distance_count, monkeypatch):
    monkeypatch.setattr(graphs, "_MAX_DISTANCES_PER_ROUND", max_distance_count)
    X, _ = make_blobs(160, centers=[[0, 0], [100, 0], [1000, 0], [1100, 0]], random_state=0)
    result = run_projection(MetricSpace(X), "isomap")
    assert "fell into 4 parts" in result.notes[0]
    assert ("sample" in result.notes[0]) == (max_distance_count == 1)
    assert compute_disparity(result.points, X) < 1e-3


def test_hessian_eigenmaps_unroll_the_s_curve_even_with_a_hole():
    X, sheet = make_s_curve_and_sheet(1200)
    row_mask = (abs(sheet[:, 0]) > 1.5) | (abs(sheet[:, 1] - 1) > 0.5)
    whitened_sheet = (sheet[row_mask] - sheet[row_mask].mean(axis=0)) / sheet[row_mask].std(axis=0)
    assert compute_disparity(compute_embedding(X[row_mask], "hlle"), whitened_sheet) < 0.01


def test_hessian_eigenmaps_note_a_disconnected_graph():
    assert "2 parts" in run_projection(MetricSpace(np.r_[make_sphere(50), make_sphere(50) + 9]), "hlle").notes[0]


def test_cca_tears_a_sphere_that_pca_flattens():
    X = make_sphere()
    cca_points, pca_points = compute_embedding(X, "cca"), compute_embedding(X, "pca")
    assert compute_trustworthiness(X, cca_points) > 0.98 > 0.9 > compute_trustworthiness(X, pca_points)
    close_pair_mask = pdist(X) < 0.2
    assert pdist(cca_points)[close_pair_mask].max() > 2 > 0.2 > pdist(pca_points)[close_pair_mask].max()


def test_nerv_tradeoff_trades_precision_for_recall():
    X = make_sphere(250)

    def compute_normalized_squared_distances(points):
        return squareform(pdist(points) / pdist(points).mean()) ** 2

    bandwidths = compute_bandwidths(compute_normalized_squared_distances(X).astype(np.float32), 20, ignore_progress)

    def compute_losses(points):
        off_diagonal_mask = ~np.eye(250, dtype=bool)
        p, q = (
            log_softmax(
                -compute_normalized_squared_distances(x)[off_diagonal_mask].reshape(250, -1) / bandwidths[:, None],
                axis=1,
            )
            for x in (X, points)
        )
        return np.array([(np.exp(q) * (q - p)).sum(), (np.exp(p) * (p - q)).sum()])

    precision_losses, recall_losses = (
        compute_losses(compute_embedding(X, "nerv", tradeoff=tradeoff)) for tradeoff in (0.0, 1.0)
    )
    assert precision_losses[0] < 0.5 * recall_losses[0]
    assert recall_losses[1] < 0.5 * precision_losses[1]
    loss_changes = compute_losses(compute_embedding(X, "nerv")) - compute_losses(compute_embedding(X, "pca"))
    # The default tradeoff, 0.1, weights the two losses 9 to 1.
    assert loss_changes @ [9, 1] < 0


def test_som_spreads_rows_over_its_grid_in_order():
    points = compute_embedding(DIGITS, "som", width=30, height=20, radius=10)
    assert (points == points.round()).all()
    assert (points.min(axis=0).tolist(), points.max(axis=0).tolist()) == ([0, 0], [29, 19])
    assert compute_trustworthiness(DIGITS, points) > 0.95


@pytest.mark.parametrize("method", ["tsne", "balanced", "umap"])
def test_neighbor_embeddings_keep_neighbors_that_pca_loses(method):
    assert (
        compute_trustworthiness(DIGITS, compute_embedding(DIGITS, method))
        > 0.97
        > 0.9
        > compute_trustworthiness(DIGITS, compute_embedding(DIGITS, "pca"))
    )


def test_tsne_affinities_match_opentsne():
    from openTSNE import affinity

    space = MetricSpace(DIGITS)
    expected = affinity.PerplexityBasedNN(space.points / 20, 30, method="exact").P
    actual = Affinities.from_neighbors(space.find_neighbors(90), 30)
    # The smallest affinities are dropped.
    assert abs(actual.matrix / space.n - expected[actual.order][:, actual.order]).sum() < 2e-3


def test_umap_continuity_matches_umap_learn():
    from umap import UMAP

    def compute_continuity(points):
        return manifold.trustworthiness(points, make_sphere(), n_neighbors=40)

    reference_points = UMAP(random_state=0, n_jobs=1, compatibility_layout=True).fit_transform(make_sphere())
    assert compute_continuity(compute_embedding(make_sphere(), "umap")) > compute_continuity(reference_points) - 0.02


def test_umap_notes_the_fast_layout_on_large_data(monkeypatch):
    monkeypatch.setattr(umap, "MAX_CLASSIC_LAYOUT_ROWS", 100)
    result = run_projection(MetricSpace(DIGITS), "umap")
    assert "faster layout" in result.notes[0]
    assert compute_trustworthiness(DIGITS, result.points) > 0.97


@pytest.mark.parametrize(("max_row_count", "requested", "expected"), [(10_000, 0, 500), (100, 0, 200), (100, 500, 500)])
def test_umap_records_its_epoch_count_which_by_default_depends_on_the_size(
    monkeypatch, max_row_count, requested, expected
):
    monkeypatch.setattr(umap, "_MAX_SMALL_DATA_ROWS", max_row_count)
    assert run_projection(MetricSpace(DIGITS), "umap", {"n_epochs": requested}).parameters["n_epochs"] == expected


def test_umap_min_dist_spreads_points():
    def compute_median_spacing(points):
        return np.median(np.sort(cdist(points, points))[:, 1])

    assert compute_median_spacing(compute_embedding(DIGITS, "umap", min_dist=0.9)) > 3 * compute_median_spacing(
        compute_embedding(DIGITS, "umap", min_dist=0.0)
    )


@pytest.mark.parametrize("method", ["cmds", "mds", "isomap"])
def test_landmarks_approximate_the_exact_embedding(method, monkeypatch):
    space = MetricSpace(make_s_curve_and_sheet()[0] * [1, 0.7, 1])
    exact_projection = run_projection(space, method)
    monkeypatch.setattr(mds, "MAX_EXACT_ROWS", 100)
    monkeypatch.setattr(mds, "MAX_EXACT_GEODESIC_ROWS", 100)
    monkeypatch.setattr(landmarks, "_MAX_LANDMARK_COUNT", 150)
    landmark_projection = run_projection(space, method)
    assert not exact_projection.notes
    assert "150 random landmarks" in landmark_projection.notes[0]
    assert compute_disparity(landmark_projection.points, exact_projection.points) < 0.02


def test_tsne_notes_the_grid_approximation(monkeypatch):
    monkeypatch.setattr(tsne, "MAX_EXACT_ROWS", 100)
    result = run_projection(MetricSpace(DIGITS), "tsne", {"n_iter": 80})
    assert "interpolated" in result.notes[0]
    assert compute_trustworthiness(DIGITS, result.points) > 0.95


def test_tsne_notes_the_reduced_neighbor_count(monkeypatch):
    monkeypatch.setattr(tsne, "MAX_ROWS_FOR_FULL_NEIGHBORHOODS", 100)
    assert "1.5 times the perplexity" in run_projection(MetricSpace(DIGITS), "tsne", {"n_iter": 10}).notes[0]
