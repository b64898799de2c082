"""Invariants of every measure in the registry. A newly declared measure is tested here automatically."""

from collections import Counter

import numpy as np
import pytest
from helpers import build_default_space
from scipy import sparse
from scipy.spatial.distance import cdist

from dimlens.core.analysis.scoring import score_embeddings
from dimlens.core.demos import DEMOS
from dimlens.core.diagnostics.inspector import EmbeddingInspector
from dimlens.core.distances import MetricSpace
from dimlens.core.measures import FAMILIES, MEASURES
from dimlens.core.measures.ranking import rank_embeddings
from dimlens.core.passes import block, budget
from dimlens.core.passes.context import EvaluationContext
from dimlens.core.projections import run_projection
from dimlens.core.settings import ABUNDANCE_METRICS, METRICS, Settings

parametrize_measures = pytest.mark.parametrize("name", MEASURES)
LOSS_FUNCTIONS = {"high": np.negative, "low": np.positive, "zero": np.abs}
ROTATION = np.array([[np.cos(0.7), np.sin(0.7)], [-np.sin(0.7), np.cos(0.7)]])


def make_example(row_count, feature_count=3):
    rng = np.random.default_rng(row_count)
    labels = np.arange(row_count) % 3
    X = rng.normal(size=(row_count, feature_count)) + 2.5 * np.eye(3, feature_count)[labels]
    return X, X[:, :2] + rng.normal(scale=0.5, size=(row_count, 2)), labels


def score_all_measures(X, Y, labels, metric="euclidean", **settings):
    return score_embeddings(MetricSpace(X, metric), {"map": Y}, labels, "all", Settings(**settings))["map"]


def assert_scores_equal(expected, actual, name, row_indices=slice(None)):
    assert expected.skipped == actual.skipped and expected.estimate == actual.estimate, name
    for expected_field, actual_field in [
        (expected.value, actual.value),
        (expected.interval, actual.interval),
        (expected.curve, actual.curve),
    ]:
        assert (expected_field is None) == (actual_field is None), name
        if expected_field is not None:
            np.testing.assert_allclose(expected_field, actual_field, 1e-7, 1e-9, err_msg=name)
    if expected.per_point is not None and row_indices is not None:
        np.testing.assert_allclose(expected.per_point[row_indices], actual.per_point, 1e-6, 1e-8, err_msg=name)


def assert_scores_valid(scores, row_count):
    """Assert that each score has a value within its bounds, or a reason for being skipped."""
    for name, score in scores.items():
        assert (score.value is None) == bool(score.skipped), name
        if score.skipped:
            assert score.skipped.endswith(".") and score.per_point is None, name
            continue
        measure = MEASURES[name]
        assert measure.bounds[0] <= score.value <= measure.bounds[1] and np.isfinite(score.value), name
        assert score.per_point is None or (
            score.per_point.shape == (row_count,) and not np.isinf(score.per_point).any()
        ), name
        assert (score.curve is None) == (measure.curve_axes is None), name
        assert score.interval is None or score.interval[0] <= score.value <= score.interval[1], name


X, Y, LABELS = make_example(150)


@pytest.fixture(scope="module")
def transformed_report():
    embeddings = {
        "map": Y,
        "rotated": Y @ ROTATION,
        "mirrored": Y * [-1, 1],
        "shifted": Y + np.array([300, -7]),
        "scaled": 3.7 * Y,
    }
    return score_embeddings(MetricSpace(X), embeddings, LABELS, "all")


@pytest.fixture(scope="module")
def scores_at_other_k():
    return score_all_measures(X, Y, LABELS, k=7)


@pytest.fixture(scope="module")
def perfect_and_random_report():
    points = make_example(150, 2)[0]
    return score_embeddings(
        MetricSpace(points), {"perfect": points, "random": np.random.default_rng(0).permutation(points)}, LABELS, "all"
    )


@parametrize_measures
def test_declaration_matches_behavior(name, transformed_report, scores_at_other_k, perfect_and_random_report):
    measure, score = MEASURES[name], transformed_report["map"][name]
    assert measure.family in FAMILIES and measure.question.endswith("?")
    assert measure.definition and measure.blind_to and measure.cite
    assert score.skipped is None
    assert_scores_valid({name: score}, len(X))

    for transform in ("rotated", "mirrored", "shifted"):
        assert_scores_equal(score, transformed_report[transform][name], transform)
    assert (transformed_report["scaled"][name].value != pytest.approx(score.value, rel=1e-7)) == measure.scale_dependent
    assert (scores_at_other_k[name].value != pytest.approx(score.value, rel=1e-7)) == measure.uses_k

    to_loss = LOSS_FUNCTIONS.get(measure.best)
    perfect_score, random_score = (
        perfect_and_random_report[embedding_name][name].value for embedding_name in ("perfect", "random")
    )
    # Label continuity penalizes only classes that the embedding separates, which a random one never does.
    if to_loss and name != "label_continuity":
        assert to_loss(perfect_score) < to_loss(random_score)


@parametrize_measures
def test_per_point_values_are_on_the_scale_of_the_value_and_comparable(name, faithful_and_random_report):
    measure, (faithful_score, random_score) = (
        MEASURES[name],
        (scores[name] for scores in faithful_and_random_report.values()),
    )
    if faithful_score.per_point is None:
        return
    for score in (faithful_score, random_score):
        assert np.nanmin(score.per_point) - 1e-9 <= score.value <= np.nanmax(score.per_point) + 1e-9
    # B_NX measures the type of error, not its magnitude.
    if measure.best and not measure.scale_dependent and name != "b_nx":
        faithful_loss, random_loss = (
            np.nanmean(LOSS_FUNCTIONS[measure.best](score.per_point)) for score in (faithful_score, random_score)
        )
        assert faithful_loss < random_loss - 0.1 * abs(faithful_score.value - random_score.value)


@pytest.fixture(scope="module")
def faithful_and_random_report():
    points, rng = make_example(150, 2)[0], np.random.default_rng(0)
    embeddings = {"faithful": points + rng.normal(scale=0.1, size=points.shape), "random": rng.permutation(points)}
    return score_embeddings(MetricSpace(points), embeddings, LABELS, "all")


def test_label_continuity_detects_classes_that_only_the_embedding_separates():
    labels = np.arange(len(X)) % 2
    report = score_embeddings(
        MetricSpace(Y), {"true": Y, "separated": Y + 20 * labels[:, None]}, labels, "label_continuity"
    )
    assert report["true"]["label_continuity"].value == 1 > 0.7 > report["separated"]["label_continuity"].value


def test_only_measures_that_declare_it_need_labels(transformed_report):
    for name, score in score_all_measures(X, Y, None).items():
        if MEASURES[name].needs_labels:
            assert "labels" in score.skipped
        else:
            assert_scores_equal(score, transformed_report["map"][name], name)


@pytest.mark.parametrize("sources", ["auto", 40])
@pytest.mark.parametrize("tied", [False, True])
def test_scores_are_invariant_to_block_size_threads_and_row_order(monkeypatch, tied, sources):
    data, points, labels = make_example(150, 5)
    if tied:
        data, points = (data / 2).round(), points.round()
    monkeypatch.setenv("DIMLENS_THREADS", "1")
    expected = score_all_measures(data, points, labels, sources=sources)
    monkeypatch.setenv("DIMLENS_THREADS", "3")
    monkeypatch.setattr("dimlens.core.distances.metrics.MAX_BLOCK_ELEMENTS", 128)
    permutation = np.random.default_rng(0).permutation(len(data))
    for name, actual in score_all_measures(
        data[permutation], points[permutation], labels[permutation], sources=sources
    ).items():
        # Identical rows may swap their per-point values.
        assert_scores_equal(expected[name], actual, name, None if tied else permutation)


def test_rotation_preserves_ties():
    report = score_embeddings(
        MetricSpace(X), {"grid": Y.round(), "rotated": 0.1 * Y.round() @ ROTATION + 0.7}, LABELS, "all"
    )
    # A lattice has many Delaunay graphs.
    delaunay_measures = {
        "topological_correlation",
        "topographic_function",
        "u_ranking",
        "gap_index",
        "path_edit",
        "path_rnx",
    }
    for name in set(MEASURES) - delaunay_measures:
        if not MEASURES[name].scale_dependent:
            assert_scores_equal(report["grid"][name], report["rotated"][name], name)


def test_estimates_are_close_to_exact_values(monkeypatch):
    data, points, labels = make_example(600)
    exact_scores = score_all_measures(data, points, labels)
    monkeypatch.setattr(budget, "MAX_ROWS_FOR_ALL_PAIRS", 100)
    monkeypatch.setattr(budget, "SAMPLED_PAIR_COUNT", 2**13)
    estimates = score_all_measures(data, points, labels, sources=128)
    assert_scores_valid(estimates, 600)
    sampled_scores = {
        name: score for name, score in estimates.items() if score.estimate and not exact_scores[name].estimate
    }
    assert len(sampled_scores) >= 40
    for name, score in sampled_scores.items():
        assert abs(score.value - exact_scores[name].value) < np.ptp(score.interval), name
        assert score.curve is None or score.band is not None, name
        assert np.isfinite(score.per_point).sum() == 128, name
    # Most confidence intervals must be narrow enough to be informative.
    assert np.median([np.ptp(score.interval) / abs(score.value) for score in sampled_scores.values()]) < 0.2
    for name in set(MEASURES) - set(sampled_scores):
        assert_scores_equal(exact_scores[name], estimates[name], name)


def test_subset_score_is_the_mean_of_its_per_point_values(transformed_report):
    row_indices = np.flatnonzero(LABELS == 1)
    scores = EmbeddingInspector(EvaluationContext.from_points(MetricSpace(X), Y, LABELS)).scores_of(row_indices, "all")
    assert_scores_valid(scores, len(X))
    for name in ("lcmc", "koenig", "zrehen", "u_ranking", "silhouette", "distance_consistency", "explained_variance"):
        assert scores[name].value == pytest.approx(transformed_report["map"][name].per_point[row_indices].mean()), name
    assert "whole map" in scores["spearman_rho"].skipped


def test_all_measures_and_embeddings_share_distances_and_ranks(monkeypatch):
    space, requested_rows, sorted_spaces = MetricSpace(X), [], []
    compute_distances, compute_order = space.compute_distances, block.DistanceBlock.order.func

    def record_distances(row_indices):
        requested_rows.extend(row_indices)
        return compute_distances(row_indices)

    def record_order(distance_block):
        sorted_spaces.extend([id(distance_block._space)] * len(distance_block.row_indices))
        return compute_order(distance_block)

    monkeypatch.setattr(space, "compute_distances", record_distances)
    monkeypatch.setattr(block.DistanceBlock.order, "func", record_order)
    # Only `zrehen` also needs the distances from the other end of each edge.
    score_embeddings(space, {"first": Y, "second": -Y}, LABELS, [name for name in MEASURES if name != "zrehen"])
    # Reference distances are computed once in each of the two rounds of passes, for any embedding count, and once for
    # each embedding's pair sample. The spanning tree revisits a few rows.
    assert len(set(requested_rows)) == len(X) and len(requested_rows) < (2 + 2.2) * len(X)
    # Expected distance computations: the data in both rounds, each embedding, and the neighbor graphs of the data and
    # of each embedding.
    assert sorted(Counter(sorted_spaces).values()) == [len(X)] * 5 + [2 * len(X)]


def iter_edge_cases():
    data, points, labels = make_example(60)
    line = np.outer(np.arange(60.0), [1, 2])
    yield "4 rows", make_example(4)
    yield "7 rows", make_example(7)
    yield "collinear embedding", (data, line, labels)
    yield "collinear data", (line, points, labels)
    yield "one column", (data[:, :1], points, labels)
    yield "two positions", (data, np.eye(2)[labels % 2], labels)
    yield "one point", (data, np.ones((60, 2)), labels)
    yield "two distinct rows", (np.eye(2)[labels % 2], points, labels)
    yield "equal distances", (np.eye(60), points, labels)
    yield "3-D embedding", (data, data, labels)
    yield "wide", (make_example(60, 200)[0], points, labels)
    yield "tiny", (data * 1e-40, points * 1e-40, labels)
    yield "huge", (data * 1e40, points * 1e40, labels)
    yield "outlier", (np.vstack([data[1:], [1e9] * 3]), np.vstack([points[1:], [1e9] * 2]), labels)
    yield "empty sparse rows", (sparse.csr_array(data * (np.arange(60) < 9)[:, None]), points, labels)
    yield "many classes", (data, points, np.arange(60) // 2)
    yield "three labeled rows", (data, points, ["a", "a", "b"] + [None] * 57)


@pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")
@pytest.mark.parametrize("sources", ["auto", 5])
@pytest.mark.parametrize("case", [pytest.param(case, id=name) for name, case in iter_edge_cases()])
def test_edge_cases_give_a_value_or_a_reason(case, sources):
    scores = score_all_measures(*case, sources=sources)
    assert_scores_valid(scores, len(case[1]))
    assert scores["trustworthiness"].skipped is None


@pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")
@pytest.mark.parametrize("metric", [metric for metric in METRICS if metric != "precomputed"])
def test_sparse_and_dense_scores_agree_for_every_metric(metric):
    data, points, labels = make_example(60, 5)
    if metric in ABUNDANCE_METRICS:
        data = np.maximum(data - np.median(data, axis=0), 0)
    dense_scores, sparse_scores = (
        score_all_measures(data, points, labels, metric),
        score_all_measures(sparse.csr_array(data), points, labels, metric),
    )
    assert_scores_valid(dense_scores, 60)
    assert not any(score.skipped for score in dense_scores.values())
    for name, score in sparse_scores.items():
        if not (metric == "correlation" and score.skipped and "cosine" in score.skipped):
            assert_scores_equal(dense_scores[name], score, name)


@pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")
def test_non_metric_distances_give_a_value_or_a_reason():
    assert_scores_valid(score_all_measures(cdist(X, X) ** 4, Y, LABELS, "precomputed"), len(X))


@pytest.mark.parametrize(("labels", "reason"), [(np.ones(150), "two or more"), (np.arange(150), "one row")])
def test_degenerate_labels_skip_class_measures(labels, reason):
    names = [name for name, measure in MEASURES.items() if measure.needs_labels and name != "gce"]
    assert all(
        reason in score.skipped for score in score_embeddings(MetricSpace(X), {"map": Y}, labels, names)["map"].values()
    )


def test_collapsed_embedding_wins_only_the_measures_blind_to_it(transformed_report):
    blind_measures = {"minimal_path_length", "label_continuity", "cohesiveness"}
    for name, score in score_all_measures(X, np.ones_like(Y), LABELS).items():
        ranks = rank_embeddings(name, {"point": score, "map": transformed_report["map"][name]})
        assert ranks["map"] in (1, None) or MEASURES[name].best == "zero" or name in blind_measures, name


def test_cost_limit_skips_measures_unless_all_sources_are_requested(monkeypatch):
    monkeypatch.setattr(budget, "MAX_COST_NS", 3e5)
    names = ["neighbor_dissimilarity", "topographic_product_geodesic"]
    assert all(
        "Set sources" in score.skipped
        for score in score_embeddings(MetricSpace(X), {"map": Y}, None, names)["map"].values()
    )
    forced_scores = score_embeddings(MetricSpace(X), {"map": Y}, None, names, Settings(sources="all"))["map"]
    assert not any(score.skipped for score in forced_scores.values())


def test_random_walks_are_skipped_above_their_row_limit(monkeypatch):
    monkeypatch.setattr(budget, "MAX_ROWS_FOR_RANDOM_WALKS", 60)
    score = score_embeddings(MetricSpace(X), {"map": Y}, None, "steadiness")["map"]["steadiness"]
    assert "at most 60 rows" in score.skipped


def test_on_chainlink_gce_prefers_tsne_and_spearman_pca():
    dataset = DEMOS["chainlink"].load()
    space = build_default_space(dataset)
    embeddings = {method: run_projection(space, method).points for method in ("pca", "tsne")}
    report = score_embeddings(space, embeddings, dataset.get_labels(), ["gce", "spearman_rho"])
    assert rank_embeddings("gce", {method: report[method]["gce"] for method in embeddings}) == {"tsne": 1, "pca": 2}
    assert rank_embeddings("spearman_rho", {method: report[method]["spearman_rho"] for method in embeddings}) == {
        "pca": 1,
        "tsne": 2,
    }
