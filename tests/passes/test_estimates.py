"""Estimates from sampled sources: interval coverage, sampling design, shared work and progress."""

import pickle

import numpy as np
import pytest

import dimlens
from dimlens.benchmarks.sampling import compute_interval_coverage
from dimlens.benchmarks.workloads import make_heavy_tailed_datasets
from dimlens.core.analysis.input_warnings import CHANCE_LEVEL_WARNING
from dimlens.core.analysis.scoring import cache_reference_distances, score_contexts, score_embeddings
from dimlens.core.diagnostics import convergence
from dimlens.core.distances import MetricSpace
from dimlens.core.measures.paths import passes as path_passes
from dimlens.core.measures.ranking import rank_embeddings
from dimlens.core.passes import budget
from dimlens.core.passes.auxiliary_variables import PIVOT_COUNT
from dimlens.core.passes.sampling import Sampler, draw_stratified_permutation
from dimlens.core.score import Score
from dimlens.core.settings import Settings
from dimlens.core.utils import memory

ROW_COUNT = 1200
MOMENT_MEASURES = ["pearson_r", "scale_normalized_stress"]


@pytest.fixture(scope="module")
def blobs():
    rng = np.random.default_rng(0)
    labels = np.r_[rng.integers(4, size=ROW_COUNT - 6), [4] * 6]
    X = rng.normal(size=(ROW_COUNT, 6)) + 2 * rng.normal(size=(5, 6))[labels]
    return X, X[:, :2], labels


@pytest.mark.parametrize("strategy", ["stratified", "random"])
def test_intervals_cover_the_exact_value_at_the_nominal_rate(blobs, strategy):
    exact_scores, is_covered = dimlens.evaluate(*blobs)["map"], []
    for seed in range(40):
        scores = dimlens.evaluate(*blobs, sources=64, seed=seed, strategy=strategy)["map"]
        assert scores["gce"].interval is None
        is_covered += [
            score.interval[0] <= exact_scores[name].value <= score.interval[1]
            for name, score in scores.items()
            if name != "gce"
        ]
    assert 0.9 < np.mean(is_covered) < 0.99


def test_one_outlier_in_many_rows_does_not_bias_the_default_estimate():
    X = np.random.default_rng(0).normal(size=(25_000, 10))
    X[0, 5] = 300
    scores = dimlens.evaluate(X, X[:, :2], measures=MOMENT_MEASURES)["map"]
    # The exact values. An estimate that omits the outlier has an error of at least 0.05.
    for name, exact_value in zip(MOMENT_MEASURES, (0.1464, 0.6231), strict=True):
        assert abs(scores[name].value - exact_value) < np.ptp(scores[name].interval) < 0.004


@pytest.mark.parametrize("name", ["Log-normal", "t(2)", "One outlier", "One outlier on the map"])
def test_intervals_keep_their_coverage_where_a_few_rows_dominate(name):
    X, _ = make_heavy_tailed_datasets(1500)[name.removesuffix(" on the map")]
    X, Y = (X[:, :5], X[:, [0, 5]]) if name.endswith("map") else (X, X[:, :2])
    coverage = compute_interval_coverage(dimlens.lens(X, Y).context, MOMENT_MEASURES, [128], seed_count=60)
    assert coverage.min() >= 0.88


def test_intervals_keep_their_coverage_where_a_few_rows_cause_all_the_error():
    X = np.random.default_rng(0).normal(size=(ROW_COUNT, 2))
    Y = X + np.random.default_rng(1).normal(scale=0.02, size=X.shape)
    Y[:12] = Y[:12][::-1]
    coverage = compute_interval_coverage(
        dimlens.lens(X, Y).context, [*MOMENT_MEASURES, "continuity"], [128], seed_count=60
    )
    assert coverage.min() >= 0.88


def test_sampled_pairs_include_an_outlier(monkeypatch):
    X = np.random.default_rng(0).normal(size=(ROW_COUNT, 5))
    Y = X[:, :2].copy()
    X[0, 4], Y[0, 0] = 100, 100
    exact_value = dimlens.evaluate(X, Y, measures="non_metric_stress")["map"]["non_metric_stress"].value
    monkeypatch.setattr(budget, "MAX_ROWS_FOR_ALL_PAIRS", 0)
    # As with the default pair count on a million rows, uniform draws would include the outlier about once.
    monkeypatch.setattr(budget, "SAMPLED_PAIR_COUNT", 2**10)
    for seed in range(5):
        score = dimlens.evaluate(X, Y, measures="non_metric_stress", sources=8, seed=seed)["map"]["non_metric_stress"]
        assert score.value == pytest.approx(exact_value, rel=0.15)


def test_a_sampled_region_includes_its_outlier():
    X, _ = make_heavy_tailed_datasets(1500)["One outlier"]
    context = dimlens.lens(X, X[:, :2]).context
    samples = (
        Sampler(context).draw_subset_sample(context.layout.canonical_indices[:1000], source_count)
        for source_count in (1000, 128)
    )
    exact_score, score = (score_contexts([context], "pearson_r", sample=sample)[0]["pearson_r"] for sample in samples)
    assert score.estimate == "128 of the 1,000 selected rows as sources"
    assert score.value == pytest.approx(exact_score.value, abs=np.ptp(score.interval)) and np.ptp(score.interval) < 0.02


def test_an_estimate_is_labeled_seeded_and_exact_at_each_of_its_sources(blobs):
    exact_score = dimlens.evaluate(*blobs)["map"]["auc_rnx"]
    first_score, repeated_score, other_seed_score = (
        dimlens.evaluate(*blobs, sources=50, seed=seed)["map"]["auc_rnx"] for seed in (1, 1, 2)
    )
    assert first_score.value == repeated_score.value != other_seed_score.value
    assert (exact_score.estimate, exact_score.interval, first_score.estimate) == (
        None,
        None,
        "50 of 1,200 rows as sources",
    )
    is_source = ~np.isnan(first_score.per_point)
    assert is_source.sum() == 50
    np.testing.assert_allclose(first_score.per_point[is_source], exact_score.per_point[is_source])
    assert (first_score.band[0] <= first_score.curve[1]).all() and (first_score.curve[1] <= first_score.band[1]).all()


def test_auto_estimates_when_exact_would_be_slow_and_may_sample_targets(blobs, monkeypatch):
    exact_score = dimlens.evaluate(*blobs)["map"]["path_edit"]
    monkeypatch.setattr(budget, "EXACT_BUDGET_NS", 0)
    monkeypatch.setattr(budget, "MAX_SOURCE_COUNT", 128)
    monkeypatch.setattr(path_passes, "_compute_target_count", lambda context: 200)
    score = dimlens.evaluate(*blobs)["map"]["path_edit"]
    assert score.estimate == "128 of 1,200 rows as sources, 200 targets each"
    assert score.value == pytest.approx(exact_score.value, abs=score.interval[1] - score.interval[0])


def test_a_rare_class_is_always_drawn_and_the_weights_correct_the_oversampling(blobs):
    X, Y, labels = blobs
    context, means = dimlens.lens(X, Y, labels).context, []
    embedding = context.layout
    for seed in range(200):
        sample = Sampler(context, seed=seed).draw_sample(64)
        is_rare = embedding.classes[sample.row_indices] == 4
        assert is_rare.sum() >= 4 and len(set(sample.row_indices)) == 64
        assert sample.mean(is_rare * 1.0) == pytest.approx(6 / ROW_COUNT)
        means.append(sample.mean(embedding.points[sample.row_indices, 0]))
    assert np.mean(means) == pytest.approx(embedding.points[:, 0].mean(), abs=4 * np.std(means) / np.sqrt(200))


@pytest.fixture(scope="module")
def five_embeddings(blobs):
    rng = np.random.default_rng(1)
    return {f"map {i}": blobs[0] @ rng.normal(size=(6, 2)) for i in range(5)}


def record_distance_requests(monkeypatch):
    """Return a list that collects the rows whose distances any MetricSpace computes."""
    requested_rows, compute_distances = [], MetricSpace.compute_distances
    monkeypatch.setattr(
        MetricSpace,
        "compute_distances",
        lambda space, rows: requested_rows.extend(rows) or compute_distances(space, rows),
    )
    return requested_rows


def list_values_and_intervals(report):
    return [(score.value, *(score.interval or ())) for scores in report.values() for score in scores.values()]


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "precomputed"])
def test_embeddings_share_their_sources_and_score_the_same_separately(blobs, five_embeddings, monkeypatch, metric):
    X, _, labels = blobs
    space = MetricSpace(np.linalg.norm(X[:, None] - X, axis=2) if metric == "precomputed" else X, metric)
    requested_rows, settings = record_distance_requests(monkeypatch), Settings(sources=128)
    joint_report = score_embeddings(space, five_embeddings, labels, settings=settings)
    assert len(requested_rows) < PIVOT_COUNT + 1.5 * 128
    single_report = score_embeddings(space, {"one": five_embeddings["map 3"]}, labels, "pearson_r", settings)
    assert single_report["one"]["pearson_r"].interval == pytest.approx(
        joint_report["map 3"]["pearson_r"].interval, rel=1e-12
    )


def test_a_larger_sample_contains_a_smaller_one(blobs):
    sampler = Sampler(dimlens.lens(*blobs).context)
    for source_count in (64, 128, 256):
        assert set(sampler.draw_sample(source_count).row_indices) <= set(
            sampler.draw_sample(2 * source_count).row_indices
        )


@pytest.mark.parametrize(
    ("cached_row_count", "min_request_count", "max_request_count"), [(ROW_COUNT, 128, 160), (64, 360, 560)]
)
def test_sequentially_scored_embeddings_share_cached_reference_distances(
    blobs, five_embeddings, monkeypatch, cached_row_count, min_request_count, max_request_count
):
    def score_sequentially():
        return {
            name: score_embeddings(space, {name: Y}, settings=Settings(sources=128))[name]
            for name, Y in five_embeddings.items()
        }

    monkeypatch.setattr("dimlens.core.distances.metrics.MAX_BLOCK_ELEMENTS", 16 * ROW_COUNT)
    space = MetricSpace(blobs[0])
    expected = score_sequentially()
    pickle_size = len(pickle.dumps(space))
    requested_rows = record_distance_requests(monkeypatch)
    # A distance takes 8 bytes and its entry in the order array takes 4.
    with cache_reference_distances(space, 12 * ROW_COUNT * cached_row_count):
        np.testing.assert_allclose(
            list_values_and_intervals(score_sequentially()), list_values_and_intervals(expected), rtol=1e-12
        )
        assert min_request_count <= len(requested_rows) <= max_request_count
        assert len(pickle.dumps(space)) == pickle_size
    requested_rows.clear()
    score_sequentially()
    assert len(requested_rows) == 5 * 128


def test_no_distances_are_cached_without_available_memory(blobs, monkeypatch):
    space, requested_rows = MetricSpace(blobs[0]), record_distance_requests(monkeypatch)
    monkeypatch.setattr(memory, "get_available_memory", lambda: 0)
    with cache_reference_distances(space):
        for _ in range(2):
            requested_rows.clear()
            score_embeddings(space, {"map": blobs[1]}, None, "r_nx", Settings(sources=32))
    assert len(requested_rows) == 32


@pytest.mark.parametrize("n", [5, 64, 1000])
def test_every_prefix_of_the_stratified_order_is_evenly_spaced(n):
    order = draw_stratified_permutation(n, np.random.default_rng(n))
    assert sorted(order) == list(range(n))
    for prefix_length in 2 ** np.arange(int(np.log2(n)) - 1):
        assert np.diff(np.sort(order[:prefix_length]), prepend=0, append=n).max() <= 2 * n / prefix_length + 2


@pytest.mark.parametrize("strategy", ["hull", "alpha"])
def test_boundary_sources_are_flagged_as_biased_and_get_no_interval(blobs, strategy):
    score = dimlens.evaluate(*blobs, strategy=strategy)["map"]["path_edit"]
    assert "biased" in score.estimate
    assert score.interval is None


def test_refining_reuses_the_cached_path_sums_and_ends_exact(blobs, monkeypatch):
    lens = dimlens.lens(*blobs)
    coarse_result = convergence.compute_convergence_curves(lens, 64)
    roots, score_tree_paths = [], path_passes.score_tree_paths
    monkeypatch.setattr(
        path_passes, "score_tree_paths", lambda *arguments: roots.append(arguments[3]) or score_tree_paths(*arguments)
    )
    fine_result = convergence.compute_convergence_curves(lens, "all", coarse_result)
    assert len(roots) == ROW_COUNT - len(coarse_result.cached_sums.source_indices) <= ROW_COUNT - 64
    assert fine_result.reference_scores["path_edit"].interval is None
    assert fine_result.reference_scores["path_edit"].value == pytest.approx(
        dimlens.evaluate(*blobs)["map"]["path_edit"].value
    )
    hull_curve, per_point = fine_result.curves["hull"], fine_result.reference_scores["path_edit"].per_point
    np.testing.assert_allclose(hull_curve.quality, per_point[hull_curve.row_indices])
    errors = {
        name: dict(zip(curve.source_counts, curve.errors, strict=True)) for name, curve in fine_result.curves.items()
    }
    assert errors["stratified"][256] < errors["stratified"][32] / 4
    assert errors["stratified"][32] < errors["hull"][32]


def test_a_selection_gets_the_mean_of_its_exact_per_point_values(blobs):
    full_scores, subset_scores = dimlens.evaluate(*blobs)["map"], dimlens.lens(*blobs).scores_of(range(100, 300))
    for name in ("trustworthiness", "auc_rnx", "gce"):
        assert subset_scores[name].value == pytest.approx(np.nanmean(full_scores[name].per_point[100:300]))
        assert subset_scores[name].interval is None


def test_overlapping_intervals_share_a_rank():
    def make_estimate(value):
        return Score(value, interval=(value - 0.02, value + 0.02), estimate="some rows")

    scores = {"a": make_estimate(0.5), "b": make_estimate(0.48), "c": Score(0.3), "d": Score(skipped="why")}
    assert rank_embeddings("auc_rnx", scores) == {"a": 1, "b": 1, "c": 3, "d": None}
    assert rank_embeddings("gce", scores) == {"a": 2, "b": 2, "c": 1, "d": None}


def test_progress_increases_to_one_and_can_cancel_the_run(blobs):
    fractions = []
    dimlens.evaluate(*blobs, progress=fractions.append)
    assert fractions == sorted(fractions)
    assert fractions[-1] == pytest.approx(1)

    def cancel_run(fraction):
        if fraction > 0.2:
            raise InterruptedError

    with pytest.raises(InterruptedError):
        dimlens.evaluate(*blobs, progress=cancel_run)


@pytest.mark.parametrize("n", [50, 200, 3000])
def test_a_shuffled_embedding_gets_the_chance_level_warning_and_a_poor_one_does_not(n):
    rng = np.random.default_rng(n)
    X = rng.normal(size=(n, 20))
    poor_embedding = dimlens.project(X, "pca")
    report = dimlens.evaluate(
        X, {"poor": poor_embedding, "shuffled": rng.permutation(poor_embedding)}, measures="pearson_r"
    )
    assert (report["poor"].notes, report["shuffled"].notes) == ([], [CHANCE_LEVEL_WARNING])


def test_a_collapsed_embedding_gets_a_note(blobs):
    (note,) = dimlens.evaluate(blobs[0], np.ones((ROW_COUNT, 2)))["map"].notes
    assert "share one position" in note
