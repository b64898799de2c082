"""The `balanced` method, its refinement of an initial embedding, and what it shares with t-SNE."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist, pdist
from sklearn.datasets import load_digits, make_blobs

import dimlens
from dimlens.core.distances import MetricSpace
from dimlens.core.errors import InputError
from dimlens.core.projections import run_projection, tsne
from dimlens.core.projections.solvers import descent, landmark_stress, repulsion

BLOBS, LABELS = make_blobs(600, n_features=10, centers=6, random_state=0)
# A faithful embedding of the blobs, in an arrangement that no method would produce.
RING = np.column_stack([np.cos(LABELS * np.pi / 3), np.sin(LABELS * np.pi / 3)])
FAITHFUL_POINTS = 500 + 40 * RING + 2 * (BLOBS - [BLOBS[label == LABELS].mean(axis=0) for label in LABELS])[:, :2]


def run_balanced(X, start=None, **parameters):
    return run_projection(MetricSpace(X), "balanced", parameters, initial_points=start).points


def compute_q_nx_and_far_order(X, embeddings):
    table = dimlens.evaluate(X, embeddings, measures=["q_nx", "far_order"]).to_frame()
    return table["q_nx"], table["far_order"]


def correlate_distances(first_points, second_points):
    return np.corrcoef(pdist(first_points), pdist(second_points))[0, 1]


def is_in_own_blob(points):
    """Return whether each point is nearer to the median of its own blob than to that of any other."""
    return cdist(points, [np.median(points[label == LABELS], axis=0) for label in range(6)]).argmin(axis=1) == LABELS


def test_balanced_keeps_tsne_neighbors_and_much_of_the_mds_layout():
    X = load_digits().data
    q_nx, far_order = compute_q_nx_and_far_order(
        X, {name: dimlens.project(X, name) for name in ("tsne", "balanced", "mds")}
    )
    assert q_nx["balanced"] > 0.98 * q_nx["tsne"]
    assert far_order["balanced"] - far_order["tsne"] > 0.5 * (far_order["mds"] - far_order["tsne"])


def test_layout_parameter_trades_neighbors_for_long_distances():
    X = load_digits().data[:600]
    q_nx, far_order = compute_q_nx_and_far_order(
        X, {str(weight): run_balanced(X, layout=weight) for weight in (0, 0.3, 1)}
    )
    assert far_order["0"] < far_order["0.3"] < far_order["1"]
    assert q_nx["1"] < min(q_nx["0"], q_nx["0.3"])


@pytest.mark.parametrize("distance", [1e2, 1e6, 1e20])
def test_outliers_do_not_shrink_the_embedding(distance):
    points = run_balanced(np.r_[BLOBS, distance * np.eye(5, 10)])
    assert np.ptp(points, axis=0).max() < 1.3 * np.ptp(points[:600], axis=0).max()
    assert correlate_distances(points[:600], BLOBS) > 0.9


def test_refinement_preserves_a_faithful_embedding_and_its_units():
    refined_points = run_balanced(BLOBS, FAITHFUL_POINTS)
    assert (
        correlate_distances(refined_points, FAITHFUL_POINTS)
        > 0.9
        > 0.8
        > correlate_distances(run_balanced(BLOBS), FAITHFUL_POINTS)
    )
    assert np.median(np.hypot(*(refined_points - FAITHFUL_POINTS).T)) < 10
    q_nx, _ = compute_q_nx_and_far_order(BLOBS, {"before": FAITHFUL_POINTS, "after": refined_points})
    assert q_nx["after"] > q_nx["before"]


def test_refinement_moves_misplaced_points_to_their_cluster():
    distorted_points = FAITHFUL_POINTS.copy()
    distorted_points[:30], distorted_points[30] = 1000 - FAITHFUL_POINTS[:30], 1e9
    assert not is_in_own_blob(distorted_points)[:30].any()
    refined_points = run_balanced(BLOBS, distorted_points)
    assert is_in_own_blob(refined_points).all()
    assert correlate_distances(refined_points, FAITHFUL_POINTS) > 0.9


@pytest.mark.parametrize("fraction", [0.2, 0.5])
def test_refinement_joins_a_torn_cluster(fraction):
    distorted_points, torn_mask, intact_mask = FAITHFUL_POINTS.copy(), LABELS == 0, LABELS != 0
    distorted_points[torn_mask & (FAITHFUL_POINTS[:, 0] < np.quantile(FAITHFUL_POINTS[torn_mask, 0], fraction))] += [
        0,
        70,
    ]
    refined_points = run_balanced(BLOBS, distorted_points)
    assert pdist(refined_points[torn_mask]).max() < 2 * pdist(refined_points[LABELS == 1]).max()
    assert is_in_own_blob(refined_points).all()
    assert correlate_distances(refined_points[intact_mask], FAITHFUL_POINTS[intact_mask]) > 0.9


@pytest.mark.parametrize(
    "start",
    [
        np.random.default_rng(0).normal(size=(600, 2)),
        FAITHFUL_POINTS * [1, 0],
        RING.round().astype(int),
        FAITHFUL_POINTS * 1e-30,
    ],
    ids=["noise", "line", "coincident", "tiny"],
)
def test_refinement_recovers_from_a_poor_initial_embedding(start):
    assert is_in_own_blob(run_balanced(BLOBS, start)).mean() > 0.98


def test_initial_points_follow_input_row_order_with_duplicates():
    row_indices = np.r_[np.arange(200), 3, 3, 7]
    permutation = np.random.default_rng(0).permutation(len(row_indices))
    refined_points = run_balanced(BLOBS[row_indices], FAITHFUL_POINTS[row_indices])
    np.testing.assert_array_equal(refined_points, refined_points[row_indices])
    np.testing.assert_array_equal(
        run_balanced(BLOBS[row_indices][permutation], FAITHFUL_POINTS[row_indices][permutation]),
        refined_points[permutation],
    )


def test_project_excludes_rows_missing_from_start():
    start = FAITHFUL_POINTS.copy()
    start[5] = np.nan
    with pytest.warns(UserWarning, match="Left out 1 row"):
        refined_points = dimlens.project(BLOBS, "balanced", start=start)
    assert np.isnan(refined_points[5]).all()
    assert correlate_distances(np.delete(refined_points, 5, 0), np.delete(FAITHFUL_POINTS, 5, 0)) > 0.9


@pytest.mark.parametrize(
    ("method", "start", "message"),
    [
        ("tsne", FAITHFUL_POINTS, "Use the method balanced"),
        ("balanced", FAITHFUL_POINTS[1:], "each of the 600 rows"),
        ("balanced", BLOBS[:, :3], "2 finite numbers"),
        ("balanced", FAITHFUL_POINTS * np.nan, "2 finite numbers"),
        ("balanced", FAITHFUL_POINTS * 0, "coincide"),
    ],
)
def test_invalid_initial_points_are_rejected(method, start, message):
    with pytest.raises(InputError, match=message):
        run_projection(MetricSpace(BLOBS), method, initial_points=start)


@pytest.mark.parametrize("method", ["tsne", "balanced"])
def test_iteration_callback_receives_intermediate_points(method):
    space, snapshots = MetricSpace(BLOBS[np.r_[:100, 3]]), []
    points = run_projection(space, method, on_iteration=lambda get_points: snapshots.append(get_points())).points
    assert len(snapshots) > 100
    assert not np.allclose(snapshots[10], points)
    np.testing.assert_array_equal(snapshots[-1], points)
    np.testing.assert_array_equal(run_projection(space, method).points, points)


def test_grid_result_is_invariant_to_row_order_and_thread_count(monkeypatch):
    monkeypatch.setattr(tsne, "MAX_EXACT_ROWS", 100)
    monkeypatch.setattr(tsne, "_BALANCED_LATE_STEPS", 40)
    for module in (descent, landmark_stress, repulsion):
        monkeypatch.setattr(module, "_TASK_ROW_COUNT", 128)
    monkeypatch.setenv("DIMLENS_THREADS", "1")
    expected, permutation = run_balanced(BLOBS), np.random.default_rng(0).permutation(600)
    monkeypatch.setenv("DIMLENS_THREADS", "3")
    np.testing.assert_array_equal(run_balanced(BLOBS[permutation]), expected[permutation])
    assert is_in_own_blob(expected).all()
