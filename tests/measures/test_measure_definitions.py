"""Each measure against its naive implementation, on generated data."""

from functools import cache

import numpy as np
import pytest
from naive_measures import NaiveMeasures
from scipy import sparse
from scipy.spatial.distance import cdist

from dimlens.core.analysis.scoring import score_embeddings
from dimlens.core.distances import MetricSpace
from dimlens.core.measures import MEASURES
from dimlens.core.passes.block import DistanceBlock
from dimlens.core.passes.labeled_embedding import LabeledEmbedding
from dimlens.core.settings import Settings

ROW_COUNT = 48
NAIVE_MEASURES = [name for name in MEASURES if hasattr(NaiveMeasures, name)]
DATA_GRAPH_MEASURES = ["topological_correlation", "topographic_function"]
DELAUNAY_MEASURES = [*DATA_GRAPH_MEASURES, "u_ranking", "gap_index"]
JITTERED_MEASURES = ["minimal_path_length", "neighbor_dissimilarity"]


def make_example(case):
    rng = np.random.default_rng(0)
    labels = np.arange(ROW_COUNT) % 4
    X = rng.normal(size=(ROW_COUNT, 4)) + 1.5 * np.eye(4)[labels]
    Y = X[:, :2] + rng.normal(scale=0.4, size=(ROW_COUNT, 2))
    if case == "duplicates":
        X[:7], X[7:10], Y[:3], Y[20:26] = X[0], X[7], Y[0], Y[20]
    if case == "ties":
        X, Y = X.round(), (2 * Y).round()
    if case == "unlabeled":
        labels = np.where(rng.random(ROW_COUNT) < 0.4, -1, labels)
        labels[0] = 4
    if case == "sparse":
        X = np.maximum(X + 0.5, 0)
    if case == "3-D embedding":
        Y = np.column_stack([Y, X[:, 2]])
    return X, Y, labels


# For each case: k, and the measures that are ambiguous or inapplicable in it.
CASES = {
    "general": (5, []),
    "large k": (30, []),
    "duplicates": (4, [*JITTERED_MEASURES, "gap_index"]),
    "ties": (6, [*DELAUNAY_MEASURES, *JITTERED_MEASURES, "topographic_product_geodesic"]),
    "unlabeled": (3, []),
    "sparse": (5, DATA_GRAPH_MEASURES),
    "3-D embedding": (5, [*DELAUNAY_MEASURES, "zrehen"]),
    "cityblock": (5, []),
}


@cache
def score_case(case):
    """Return the scores, the naive measures on the rows in canonical order, and that order."""
    (X, Y, labels), k = make_example(case), CASES[case][0]
    space = MetricSpace(
        sparse.csr_array(X) if case == "sparse" else X, "manhattan" if case == "cityblock" else "euclidean"
    )
    input_labels = np.where(labels < 0, np.nan, labels)
    embedding, row_indices = LabeledEmbedding(space, Y, input_labels), np.arange(ROW_COUNT)
    order, tie_breakers = (
        embedding.order,
        DistanceBlock(embedding, row_indices, DistanceBlock(space, row_indices)).ranks,
    )
    scores = score_embeddings(space, {"map": Y}, input_labels, "all", Settings(k=k))["map"]
    metric = case if case == "cityblock" else "euclidean"
    return scores, NaiveMeasures(X[order], Y[order], labels[order], k, metric, tie_breakers), order


def test_every_measure_has_a_naive_version_or_a_dedicated_test():
    randomized_measures = {"steadiness", "cohesiveness", "class_angular_distortion", "kmeans_ari"}
    assert set(MEASURES) - set(NAIVE_MEASURES) == randomized_measures | {"gce", "path_edit", "path_rnx"}


@pytest.mark.parametrize("case", CASES)
def test_values_and_per_point_values_match_naive(case):
    scores, naive_measures, order = score_case(case)
    for name in set(NAIVE_MEASURES) - set(CASES[case][1]):
        (value, per_point), score = getattr(naive_measures, name)(), scores[name]
        assert score.value == pytest.approx(value, rel=1e-7, abs=1e-10), name
        assert score.estimate is None and score.interval is None, name
        assert (score.per_point is None) == (per_point is None), name
        if per_point is not None:
            np.testing.assert_allclose(score.per_point[order], per_point, 1e-6, 1e-8, err_msg=name)


@pytest.mark.parametrize("case", ["general", "ties"])
def test_curve_has_the_value_at_each_k(case):
    scores, naive_measures, _ = score_case(case)
    naive_by_k = {
        k: NaiveMeasures(
            naive_measures.X, naive_measures.Y, naive_measures.classes, k, tie_breakers=naive_measures.tie_breakers
        )
        for k in range(1, ROW_COUNT - 1)
    }
    for name in (name for name in NAIVE_MEASURES if MEASURES[name].curve_axes and MEASURES[name].uses_k):
        sizes, curve = scores[name].curve
        assert (sizes[0], sizes[-1]) == (1, ROW_COUNT - 2)
        np.testing.assert_allclose(curve, [getattr(naive_by_k[k], name)()[0] for k in sizes], atol=1e-10, err_msg=name)


@pytest.mark.parametrize("case", ["general", "duplicates"])
def test_the_topographic_function_runs_to_zero_on_both_sides(case):
    scores, naive_measures, _ = score_case(case)
    hops, curve = scores["topographic_function"].curve
    np.testing.assert_allclose(curve, [naive_measures.count_topographic_errors(h).mean() for h in hops])
    assert curve[0] == curve[-1] == 0 and curve[1:-1].all() and (np.diff(hops) == 1).all()


@pytest.mark.parametrize("case", ["general", "unlabeled", "sparse", "3-D embedding"])
def test_angular_distortion_estimates_the_mean_over_all_triples(case):
    scores, naive_measures, _ = score_case(case)
    score = scores["class_angular_distortion"]
    assert (
        abs(score.value - naive_measures.compute_mean_angular_distortion())
        < np.ptp(score.interval)
        < 0.15 * score.value
    )


def test_distance_matrix_scores_equal_feature_scores():
    X, Y, labels = make_example("general")
    space = MetricSpace(cdist(X, X), "precomputed")
    scores = score_embeddings(space, {"map": Y}, labels, NAIVE_MEASURES, Settings(k=5))["map"]
    skipped_ids = {name for name, score in scores.items() if score.skipped}
    feature_measures = {"reconstruction_error", "explained_variance", "procrustes", "label_trustworthiness"}
    assert skipped_ids == {*feature_measures, "label_continuity", *DATA_GRAPH_MEASURES}
    for name in set(NAIVE_MEASURES) - skipped_ids:
        assert scores[name].value == pytest.approx(score_case("general")[0][name].value), name


def compute_value(name, X, Y, labels=None, **settings):
    return score_embeddings(MetricSpace(X), {"map": Y}, labels, name, Settings(**settings))["map"][name].value


def test_classification_error_does_not_rename_the_classes():
    line = np.array([[0, 0], [1, 0], [10, 0], [11, 0]])
    assert compute_value("classification_error", line, line, [1, 2, 1, 2], k=1) == 1


def test_kmeans_ari_on_separate_classes_and_with_one_mislabeled_row():
    labels = np.arange(12) // 4
    Y = 50 * np.eye(3)[labels, :2] + np.random.default_rng(0).normal(size=(12, 2))
    assert compute_value("kmeans_ari", Y, Y, labels) == 1
    labels[0] = 1
    # Of 66 pairs, 18 share a cluster, 19 a label, and 15 both.
    assert compute_value("kmeans_ari", Y, Y, labels) == pytest.approx((15 - 18 * 19 / 66) / (18.5 - 18 * 19 / 66))


def test_steadiness_detects_merged_clusters_and_cohesiveness_split_ones():
    rng = np.random.default_rng(0)
    mixed_points = rng.normal(size=(200, 2))
    separated_points = mixed_points + np.outer(np.arange(200) % 4, [30, 0])
    assert (
        compute_value("steadiness", separated_points, mixed_points)
        < compute_value("cohesiveness", separated_points, mixed_points) - 0.1
    )
    assert (
        compute_value("cohesiveness", mixed_points, separated_points)
        < compute_value("steadiness", mixed_points, separated_points) - 0.1
    )
    assert (
        compute_value("steadiness", separated_points, separated_points)
        == compute_value("cohesiveness", separated_points, separated_points)
        == 1
    )
