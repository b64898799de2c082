"""The verdict's question on paths."""

import numpy as np
import pytest

import dimlens
from dimlens.core.diagnostics import path_summary
from dimlens.core.diagnostics.path_summary import PathSummary, summarize_paths
from dimlens.core.distances import MetricSpace
from dimlens.core.passes.context import EvaluationContext
from dimlens.core.score import Score
from dimlens.core.verdict.path_grades import find_path_length, grade_paths


def make_noisy_plane(row_count):
    rng = np.random.default_rng(0)
    values = rng.random((row_count, 2))
    return values, values + rng.normal(0, 0.03, values.shape)


def test_verdict_grades_paths_and_skips_a_3d_embedding():
    values, noisy = make_noisy_plane(200)
    embeddings = {"exact": values, "noisy": noisy, "shuffled": values[::-1], "3d": np.c_[values, values[:, 0] ** 2]}
    review = dimlens.review(values, embeddings, measures="path_edit", scale="none", structure=False)
    verdict = review.verdict
    assert verdict["exact"]["paths"].sentence.endswith(
        "1.00 of 1; chance is 0. Paths are mostly in order at every length."
    )
    assert verdict["noisy"]["paths"].value == pytest.approx(review.report["noisy"]["path_edit"].value)
    assert [verdict[name]["paths"].grade for name in ("shuffled", "3d")] == ["Chance", "No answer"]
    assert verdict.best["paths"] == ["exact"] and verdict.path_length["shuffled"] is None
    assert review.to_json()["embeddings"]["exact"]["path_length"] == verdict.path_length["exact"] > 10
    assert "Can paths be followed?" in str(verdict) and "real dependence" not in str(verdict)


def test_estimate_covers_the_exact_value_and_ignores_row_order(monkeypatch):
    values, points = make_noisy_plane(600)
    exact = dimlens.evaluate(values, {"map": points}, measures="path_edit", scale="none")["map"]["path_edit"].value
    low, high = summarize_paths(EvaluationContext.from_points(MetricSpace(values), points)).score.interval
    assert low < exact < high

    monkeypatch.setattr(path_summary, "MAX_ROW_COUNT", 400)
    forward, backward = (
        summarize_paths(EvaluationContext.from_points(MetricSpace(values[::step]), points[::step])) for step in (1, -1)
    )
    assert forward.score.value == pytest.approx(backward.score.value) and forward.score.value > low
    assert grade_paths(forward, False).sentence.startswith("Among a random 400 rows")


@pytest.mark.parametrize(
    ("qualities", "expected_grade", "expected_length", "expected_text"),
    [
        ([0.6, 0.5, 0.3, 0.1], "Short ones", 10, "mostly in order up to 4 points, and partly up to 10 points."),
        ([0.6, 0.3, 0.1, 0.3], "Short ones", 4, "Paths are partly in order up to 4 points."),
        ([0.3, 0.1, 0.1, 0.1], "Hardly", None, "Short paths are hardly in order."),
    ],
)
def test_path_length_ends_at_the_first_range_below_the_threshold(
    qualities, expected_grade, expected_length, expected_text
):
    summary = PathSummary(Score(0.15), np.array([2, 4, 10, 30]), np.array(qualities), None)
    answer = grade_paths(summary, False)
    assert (answer.grade, find_path_length(summary)) == (expected_grade, expected_length)
    assert expected_text in answer.sentence
