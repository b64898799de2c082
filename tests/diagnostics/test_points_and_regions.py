"""Worst points, neighborhoods, region and class scores, and the gap test."""

import numpy as np
import pytest
from scipy.spatial import Delaunay
from scipy.spatial.distance import cdist

import dimlens
from dimlens.core.demos import DEMOS
from dimlens.core.diagnostics import regions


def make_review(X, embeddings, labels=None, **options):
    return dimlens.review(X, embeddings, labels, structure=False, **{"measures": "r_nx"} | options)


@pytest.mark.parametrize("is_one_group", [False, True])
def test_displaced_points_rank_worst(is_one_group):
    X, _, labels = DEMOS["digits"].sample()
    X, labels, rng = X[:800], labels[:800], np.random.default_rng(0)
    Y = dimlens.project(X, "tsne")
    moved_indices = np.flatnonzero(labels == 0)[:20] if is_one_group else rng.choice(800, 20, replace=False)
    centers = np.array([np.median(Y[labels == label], axis=0) for label in range(10)])
    Y[moved_indices] = centers[(labels[moved_indices] + 3) % 10] + rng.normal(scale=0.01 * Y.std(), size=(20, 2))
    assert len(set(make_review(X, Y, labels).worst("map").index) & set(moved_indices)) >= 18


def test_worst_follows_measure_direction_and_reports_sampling(blobs):
    X, labels, Y = blobs
    review = make_review(X, Y, labels)
    assert review.worst("map", 5, "r_nx")["r_nx"].is_monotonic_increasing
    assert review.worst("map", 5, "scale_normalized_stress").iloc[:, -1].is_monotonic_decreasing
    assert set(make_review(X, Y, sources=40).worst("map", 99)["among"]) == {"40 of 900 rows as sources"}


def test_results_use_input_row_indices_when_rows_are_dropped(blobs):
    X, labels, Y = (array[::5].copy() for array in blobs)
    X[:3, 0], Y[10] = np.nan, Y[-1]
    review = make_review(X, Y, labels)
    assert review.worst("map", 1).index.tolist() == [10]
    assert np.isnan(review.maps["map"][:3]).all() and np.isnan(review.report["map"]["r_nx"].per_point[:3]).all()
    assert review.region([0, 10])["map"]["r_nx"].value == pytest.approx(review.report["map"]["r_nx"].per_point[10])

    neighborhood = review.neighbours("map", 50)
    in_data, in_embedding = (set(3 + np.argsort(cdist(array[[50]], array[3:])[0])[1:21]) for array in (X, Y))
    assert (set(neighborhood.true), set(neighborhood.false), set(neighborhood.missing)) == (
        in_data & in_embedding,
        in_embedding - in_data,
        in_data - in_embedding,
    )
    np.testing.assert_allclose(neighborhood.distance, cdist(X[[50]], X)[0], atol=1e-6)


@pytest.mark.parametrize("row_indices", [[900], [-1], [0.5], [True, False], [], "a"])
def test_invalid_row_indices_raise_input_error(blobs, row_indices):
    with pytest.raises(dimlens.InputError):
        make_review(blobs[0], blobs[2]).region(row_indices)


def test_region_scores_are_exact_when_global_scores_are_estimated(blobs, monkeypatch):
    X, labels, Y = blobs
    embeddings = {"good": Y, "poor": X[:, 1:3]}
    exact_review = make_review(X, embeddings, labels, measures=regions.CLASS_MEASURES)
    estimated_review, table = make_review(X, embeddings, labels, sources=32), exact_review.classes("poor")
    region = estimated_review.region(labels == 2)
    for measure in ("r_nx", "trustworthiness", "continuity"):
        expected = exact_review.report["poor"][measure].per_point[labels == 2].mean()
        assert region["poor"][measure].value == pytest.approx(expected) == table[measure]["2"]
    assert region["good"]["r_nx"].interval is None and region["good"]["r_nx"].value > region["poor"]["r_nx"].value
    assert table["r_nx"].is_monotonic_increasing and set(table["points"]) == {150}

    monkeypatch.setattr("dimlens.core.passes.budget.MAX_EXACT_REGION_DISTANCES", 1)
    sampled_score = make_review(X, embeddings, labels, sources=32).region(labels == 2)["poor"]["r_nx"]
    assert sampled_score.estimate and sampled_score.interval[0] < table["r_nx"]["2"] < sampled_score.interval[1]


def test_points_in_polygon_match_triangulation():
    rng = np.random.default_rng(0)
    points, angles = rng.uniform(-1, 1, (2000, 2)), np.linspace(0, 2 * np.pi, 9)[:-1]
    star = np.column_stack([np.cos(angles), np.sin(angles)]) * np.resize([0.9, 0.3], 8)[:, None]
    wedges = [
        Delaunay([[0, 0], first_vertex, second_vertex]).find_simplex(points) >= 0
        for first_vertex, second_vertex in zip(star, np.roll(star, 1, 0), strict=True)
    ]
    row_indices = regions.find_points_in_polygon(points, star)
    np.testing.assert_array_equal(row_indices, np.flatnonzero(np.any(wedges, axis=0)))


@pytest.mark.parametrize(("second", "message"), [(range(15, 40), "share 5"), (range(50, 55), "at least 10")])
def test_gap_rejects_overlapping_or_small_groups(blobs, second, message):
    with pytest.raises(dimlens.InputError, match=message):
        make_review(blobs[0], blobs[2]).gap("map", range(20), second)
