"""The kernels of the projection methods, against naive implementations and finite differences."""

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist, pdist, squareform
from scipy.special import log_softmax, softmax
from scipy.stats import entropy

from dimlens.core.projections import nerv, som
from dimlens.core.projections.solvers import descent, landmark_stress, repulsion, stress, threaded_sums
from dimlens.core.projections.solvers.attraction import Affinities
from dimlens.core.utils.progress import ignore_progress

ROW_COUNT = 41
X = np.random.default_rng(0).normal(size=(ROW_COUNT, 5))
POINTS = np.random.default_rng(1).normal(size=(ROW_COUNT, 2))
DISTANCES = cdist(X, X).astype(np.float32)
OFF_DIAGONAL_MASK = ~np.eye(ROW_COUNT, dtype=bool)


@pytest.fixture(params=["serial", "striped"])
def striping_mode(request, monkeypatch):
    if request.param == "striped":
        monkeypatch.setattr(threaded_sums, "_MIN_PARALLEL_PAIR_COUNT", 200)


def to_axes(points=POINTS):
    return np.ascontiguousarray(points.T, np.float32)


def compute_numerical_gradient(compute_loss):
    perturbations = np.eye(2 * ROW_COUNT).reshape(-1, ROW_COUNT, 2) * 1e-6
    return (
        np.reshape(
            [compute_loss(POINTS + delta) - compute_loss(POINTS - delta) for delta in perturbations], (ROW_COUNT, 2)
        )
        / 2e-6
    )


@pytest.mark.parametrize("is_sammon", [False, True])
def test_stress_forces_match_the_numerical_gradient(is_sammon, striping_mode):
    def compute_loss(points):
        return ((pdist(X) - pdist(points)) ** 2 / pdist(X) ** is_sammon).sum()

    sums = threaded_sums.sum_in_threads(
        lambda *stripe: stress.sum_stress_forces(DISTANCES, to_axes(), is_sammon, *stripe), ROW_COUNT * ROW_COUNT
    )
    assert sums[2].sum() == pytest.approx(compute_loss(POINTS), rel=1e-5)
    np.testing.assert_allclose(-2 * sums[:2].T, compute_numerical_gradient(compute_loss), atol=1e-3)


def test_one_step_of_mds_is_the_guttman_transform():
    initial_points = POINTS - POINTS.mean(axis=0)
    B = -squareform(pdist(X) / pdist(initial_points))
    B -= np.diag(B.sum(axis=1))
    np.testing.assert_allclose(
        stress.run_smacof(DISTANCES, to_axes(initial_points), False, 1, ignore_progress).T,
        B @ initial_points / ROW_COUNT,
        atol=1e-5,
    )


def test_one_step_of_sammon_is_the_gradient_over_its_bound():
    curvature_bound = 2 * squareform(1 / pdist(X)).sum(axis=1)
    expected = to_axes() + stress.sum_stress_forces(DISTANCES, to_axes(), True, 0, 1)[:2] / curvature_bound
    np.testing.assert_allclose(stress.run_smacof(DISTANCES, to_axes(), True, 1, ignore_progress), expected, atol=1e-5)


def test_out_of_sample_embedding_recovers_points_from_distances():
    landmarks, expected = POINTS[:30], POINTS[30:]
    actual = stress.embed_out_of_sample(
        cdist(landmarks, expected).astype(np.float32), to_axes(landmarks), to_axes(expected + 0.3), 50
    )
    np.testing.assert_allclose(actual.T, expected, atol=1e-3)


def test_cca_epoch_matches_naive():
    pivots, learning_rates, radii = np.array([3, 0, 17]), np.float32([0.5, 0.3, 0.1]), np.float32([2, 1.5, 1])
    expected, actual = POINTS.copy(), to_axes()
    for i, learning_rate, radius in zip(pivots, learning_rates, radii, strict=True):
        for j in range(ROW_COUNT):
            length = np.linalg.norm(expected[j] - expected[i])
            if 0 < length < radius:
                expected[j] += learning_rate * (DISTANCES[i, j] - length) * (expected[j] - expected[i]) / length
    stress.run_cca_epoch(DISTANCES, actual, pivots, learning_rates, radii)
    np.testing.assert_allclose(actual.T, expected, atol=1e-4)


def test_tsne_gradient_matches_the_numerical_gradient(striping_mode):
    p = np.where(pdist(X) < 2.5, 1 / pdist(X), 0)
    p /= p.sum()
    expected = compute_numerical_gradient(lambda points: entropy(p, 1 / (1 + pdist(points) ** 2))) / 4
    affinities = Affinities(np.arange(ROW_COUNT), sparse.csr_array(squareform(p) / 2 * ROW_COUNT, dtype=np.float32))
    actual = descent.compute_gradient(affinities, POINTS.astype(np.float32), 1.0, is_exact=True)
    np.testing.assert_allclose(actual / ROW_COUNT, expected, atol=1e-7)


@pytest.mark.parametrize("size", [1e-4, 0.1, 3, 30, 1000])
@pytest.mark.parametrize("shape", [(1, 1), (1, 0)], ids=["plane", "line"])
def test_grid_repulsion_approximates_exact_repulsion(size, shape, monkeypatch):
    monkeypatch.setattr(repulsion, "_TASK_ROW_COUNT", 200)
    rng = np.random.default_rng(0)
    points = ((rng.normal(size=(900, 2)) * 0.2 + POINTS[rng.integers(6, size=900)]) * size * shape).astype(np.float32)
    q = squareform(1 / (1 + pdist(points) ** 2))
    expected_forces = ((q**2)[:, :, None] * (points[:, None] - points)).sum(axis=1)
    sums = np.zeros((900, 3))
    for row_indices, partial_sums in (task() for task in repulsion.build_grid_tasks(points)):
        sums[row_indices] += partial_sums
    assert np.linalg.norm(sums[:, :2] - expected_forces) < 0.01 * np.linalg.norm(expected_forces)
    assert sums[:, 2].sum() == pytest.approx(q.sum(), rel=2e-3)


def test_landmark_stress_gradient_and_sums_match_naive():
    landmarks, D, actual = POINTS[:9] + 0.5, DISTANCES[:, :9].copy(), np.empty((ROW_COUNT, 2), np.float32)
    sums = landmark_stress.compute_stress_gradient(
        POINTS.astype(np.float32), to_axes(landmarks), D, np.float32([0.7, -0.2, 1]), 2.0, actual
    )
    d = cdist(POINTS, landmarks)
    weights = np.minimum(d / 2, 1) ** 2
    coefficients = weights * np.clip(d - (0.7 * D - 0.2), -1, 1) / d
    np.testing.assert_allclose(
        actual, (coefficients[:, :, None] * (POINTS[:, None] - landmarks)).sum(axis=1), atol=1e-4
    )
    weighted_sums = [(weights * term).sum() for term in (1, d, D, d**2, D**2, d * D)]
    np.testing.assert_allclose(sums, [d.sum(), *weighted_sums], rtol=1e-5)


def test_bandwidths_give_the_requested_perplexity():
    bandwidths = nerv.compute_bandwidths(DISTANCES**2, 7, ignore_progress)
    probabilities = softmax(-(DISTANCES[OFF_DIAGONAL_MASK].reshape(ROW_COUNT, -1) ** 2) / bandwidths[:, None], axis=1)
    np.testing.assert_allclose(entropy(probabilities, axis=1), np.log(7), atol=1e-3)


@pytest.mark.parametrize("tradeoff", [0.0, 0.3, 1.0])
def test_nerv_loss_and_gradient_match_naive(tradeoff, striping_mode):
    data_squares, bandwidths = DISTANCES**2 / 9, np.linspace(0.02, 1, ROW_COUNT)

    def compute_loss(points):
        embedding_squares = squareform(pdist(points) / pdist(points).mean()) ** 2
        p, q = (
            log_softmax(-x[OFF_DIAGONAL_MASK].reshape(ROW_COUNT, -1) / bandwidths[:, None], axis=1)
            for x in (data_squares, embedding_squares)
        )
        return (tradeoff * np.exp(p) * (p - q) + (1 - tradeoff) * np.exp(q) * (q - p)).sum()

    value, gradient = nerv.compute_loss(POINTS.T.copy(), data_squares, bandwidths, tradeoff)
    assert value == pytest.approx(compute_loss(POINTS))
    np.testing.assert_allclose(gradient.T, compute_numerical_gradient(compute_loss), atol=1e-4)


def test_som_batch_update_matches_naive():
    codebook = np.random.default_rng(2).normal(size=(3, 4, 5))
    best_units = cdist(X, codebook.reshape(12, 5)).argmin(axis=1)
    np.testing.assert_array_equal(som.find_best_matching_units(codebook, X), best_units)
    grid_positions = np.indices((3, 4)).reshape(2, -1).T
    weights = np.exp(-((cdist(grid_positions, grid_positions[best_units]) / 1.5) ** 2))
    expected = weights @ X / weights.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(som.compute_batch_update(codebook, X, best_units, 1.5).reshape(12, 5), expected)
