"""Sweeps over parameters and seeds, and their recommendation."""

import numpy as np
import pytest
from scipy.spatial import procrustes
from sklearn.base import BaseEstimator

import dimlens
from dimlens.core.projections import PROJECTIONS
from dimlens.core.score import Score
from dimlens.core.tuning.runs import align_points
from dimlens.core.tuning.sweep_grids import validate_grid
from dimlens.core.tuning.sweep_results import Sweep, Trial


def make_trial(setting, local, far, finding_count=0):
    return Trial(setting, 0, None, None, Score(local), Score(far), finding_count)


def make_sweep(runs, repeat_scores=()):
    """Return a Sweep of the parameter k.

    runs : (local, far, finding count) for k = 0, 1, ...
    repeat_scores : (local, far) of each repeat of the best trial; by default, one repeat with its own scores
    """
    trials = [make_trial({"k": k}, *scores) for k, scores in enumerate(runs)]
    best_trial = max(trials, key=lambda trial: trial.quality)
    return Sweep(
        "umap",
        trials,
        [make_trial(best_trial.setting, *scores, None) for scores in repeat_scores or [best_trial.scores]],
    )


def test_sweep_matches_individual_runs(hepta):
    X = hepta[0]
    with pytest.warns(UserWarning, match="Lowered"):
        expected_points = dimlens.project(X, "tsne", perplexity=100, n_iter=100)
    sweep = dimlens.sweep(X, "tsne", "perplexity", [100, 5, 200], n_iter=100)
    assert [trial.value for trial in sweep.trials] == [5, 70.33]
    np.testing.assert_array_equal(sweep.trials[1].projection.points, expected_points)
    assert sweep.trials[1].local.value == dimlens.evaluate(X, expected_points, measures="r_nx")["map"]["r_nx"].value
    first, second = sweep.trials
    assert 1 - np.sum(first.aligned * second.aligned) ** 2 == pytest.approx(
        procrustes(first.projection.points, expected_points)[2]
    )
    assert sweep.to_frame()["seed"].tolist() == [0, 0, 1, 2, 3, 4, 1] and not sweep.rivals


def test_seed_sweep_estimates_seed_noise(hepta):
    sweep = dimlens.sweep(hepta[0], "tsne", "seed", [0, 1, 2], n_iter=100)
    assert (sweep.luck > np.ptp(sweep.to_frame()[["local", "far"]].to_numpy(), axis=0)).all()
    assert min(sweep.luck) > 0 and not sweep.repeats
    deterministic = dimlens.sweep(hepta[0], "isomap", "n_neighbors", [5, 40])
    assert deterministic.luck == (0, 0) and len(deterministic.repeats) == 1


@pytest.mark.parametrize("seed_count", [3, 5])
def test_seed_noise_bound_has_95_percent_coverage(seed_count):
    def estimate_seed_noise(values):
        return Sweep("tsne", [make_trial({"seed": 0}, scores, scores) for scores in values], []).luck[0]

    runs = np.random.default_rng(0).normal(size=(2000, seed_count + 2))
    assert np.mean([abs(scores[0] - scores[1]) < estimate_seed_noise(scores[2:]) for scores in runs]) == pytest.approx(
        0.95, abs=0.015
    )


class TwoColumns(BaseEstimator):
    def __init__(self, first=0):
        self.first = first

    def fit_transform(self, X):
        return X[:, self.first : self.first + 2]


def test_finding_count_matches_the_audit(blobs):
    X = blobs[0][::2]
    good, bad = dimlens.sweep(X, TwoColumns(), "first", [0, 2]).trials
    review = dimlens.review(X, X[:, 2:4], measures="r_nx", structure=False)
    assert bad.lies == len(review.audit("map").findings) > good.lies == 0


def test_a_grid_runs_every_combination(hepta):
    X = hepta[0]
    sweep = dimlens.sweep(X, "tsne", {"perplexity": [30, 2], "exaggeration": [1, 2]}, n_iter=100)
    assert [trial.value for trial in sweep.trials] == [(2, 1), (2, 2), (30, 1), (30, 2)]
    assert sweep.recommended.setting["perplexity"] == 30 and sweep.recommended.title in sweep.advice
    assert sweep.repeats[0].setting == max(sweep.trials, key=lambda trial: trial.quality).setting
    table = sweep.to_frame()
    assert len(table) == 4 + len(sweep.repeats)
    assert table["recommended"].sum() == 1
    assert table["front"].sum() == len(sweep.front)


def test_finding_count_breaks_ties_only_within_the_margin():
    clear = make_sweep([(0.6, 0.6, 2), (0.7, 0.2, 0), (0.5, 0.5, 0)])
    assert [trial.value for trial in clear.front] == [1, 0] and clear.recommended.value == 0 and not clear.rivals
    assert "is clear" in clear.advice and "2 lies in it, and none at k 2" in clear.advice
    noisy = [(0.6, 0.5), (0.6, 0.55), (0.6, 0.65), (0.6, 0.7)]
    # The third trial's quality is within seed noise, but it loses on `local` with no significant gain on `far`.
    close = make_sweep([(0.6, 0.6, 2), (0.6, 0.5, 1), (0.5, 0.62, 0)], noisy)
    assert close.recommended.value == 1 and [trial.value for trial in close.rivals] == [0]
    equal_findings = make_sweep([(0.6, 0.6, 1), (0.6, 0.5, 1)], noisy)
    assert "both scores together, any lead over k 1 is within seed luck" in equal_findings.advice


def test_the_advice_says_when_findings_decided_the_recommendation():
    advice = make_sweep([(0.6, 0.6, 2), (0.598, 0.598, 0)]).advice
    assert advice.startswith("Use the run with k 1. The audit's findings decided this")
    assert "k 0 scores higher" in advice and "has 2 lies" in advice and "lead over" not in advice
    assert "decided" not in make_sweep([(0.6, 0.6, 0), (0.598, 0.598, 2)]).advice


def test_setting_with_a_better_repeat_is_a_rival():
    sweep = make_sweep([(0.6, 0.21, 0), (0.597, 0.13, 0)], [(0.602, 0.2), (0.603, 0.21), (0.601, 0.22), (0.602, 0.2)])
    assert not sweep.rivals
    repeated = Sweep("tsne", sweep.trials, [*sweep.repeats, make_trial({"k": 1}, 0.6, 0.21, None)])
    assert [trial.value for trial in repeated.rivals] == [1] and repeated.luck[1] > sweep.luck[1]


@pytest.mark.parametrize("setting_count", [2, 9])
def test_false_positive_rate_among_equal_settings_is_at_most_5_percent(setting_count):
    def is_clear(scores):
        return not make_sweep(
            [(*trial_scores, 0) for trial_scores in scores[:setting_count]], list(scores[setting_count:])
        ).rivals

    draws = np.random.default_rng(0).normal([0.5, 0.5], [0.02, 0.05], size=(500, setting_count + 4, 2))
    assert np.mean([is_clear(scores) for scores in draws]) <= 0.05


def test_the_suggested_grid_of_umap_has_the_defaults_of_umap_learn_and_scanpy():
    grid = validate_grid("umap", None)
    assert 15 in grid["n_neighbors"] and {0.1, 0.5} <= set(grid["min_dist"])
    assert list(validate_grid("pca", None)) == ["n_components"]


def test_alignment_is_invariant_to_rotation_reflection_and_scale(blobs):
    first = align_points(blobs[2], None)
    np.testing.assert_allclose(align_points(7 * blobs[2] @ [[0.6, 0.8], [0.8, -0.6]] + 3, first), first, atol=1e-12)


def test_every_parameter_has_values_to_suggest():
    for method in PROJECTIONS.values():
        for parameter in method.parameters:
            assert len(validate_grid(method.id, {parameter.name: None})[parameter.name]) >= 3


@pytest.mark.parametrize(
    "arguments",
    [
        ("tsne", "perplexity", [5, 5]),
        ("tsne", "perplexity", [0, 5]),
        ("pca", "k"),
        ("pca", "seed", [0, 0.5]),
        ("tsne", {}),
        ("tsne", {"perplexity": 5}),
        ("tsne", {"perplexity": [5, 9], "n_iter": []}),
        ("tsne", {"perplexity": [5, 9], "seed": [0, 1]}),
        ("tsne", {"perplexity": [5, 9]}, [5, 9]),
    ],
)
def test_invalid_grid_raises_input_error(hepta, arguments):
    with pytest.raises(dimlens.InputError):
        dimlens.sweep(hepta[0], *arguments)
