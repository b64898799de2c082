"""The Gabriel Classification Error, against a naive version and values from DRquality."""

import tracemalloc

import numpy as np
import pytest

import dimlens
from dimlens.core.analysis.scoring import score_embeddings
from dimlens.core.distances import MetricSpace
from dimlens.core.measures import MEASURES
from dimlens.core.measures.gabriel import GabrielNeighbors, compute_relative_improvement
from dimlens.core.passes.context import EvaluationContext
from dimlens.core.passes.labeled_embedding import LabeledEmbedding
from dimlens.core.settings import Settings


def compute_naive_gce(X, Y, labels):
    n = len(X)
    neighbor_lists = [
        sorted(
            (np.linalg.norm(X[i] - X[j]), labels[i] != labels[j])
            for j in range(n)
            if (X[i] != X[j]).any() and None not in (labels[i], labels[j])
            if ((Y[i] - Y) * (Y[j] - Y)).sum(axis=1).min() >= 0
        )
        for i in range(n)
    ]
    max_degree = max(map(len, neighbor_lists))

    def compute_error(neighbors):
        error_counts = np.cumsum([is_other_class for _, is_other_class in neighbors])
        return sum(
            error_counts[min(K, len(neighbors)) - 1] / (min(K, len(neighbors)) - 1) for K in range(2, max_degree + 2)
        )

    return np.array(
        [compute_error(neighbors) if len(neighbors) >= 2 else np.nan for neighbors in neighbor_lists]
    ), max_degree


def evaluate_gce(X, Y, labels):
    return dimlens.evaluate(X, Y, labels, measures=["gce"])["map"]["gce"]


@pytest.mark.parametrize("seed", range(12))
def test_gce_matches_naive_with_coincident_duplicate_and_unlabeled_rows(seed):
    rng = np.random.default_rng(seed)
    X, labels = rng.normal(size=(50, 4)), rng.choice(["a", "b", "c", None], 50, p=[0.4, 0.3, 0.2, 0.1])
    row_indices = rng.integers(50, size=70) if seed % 3 else np.arange(50)
    X, labels = X[row_indices], labels[row_indices]
    Y = (X[:, :2] * 2).round() if seed % 2 else X[:, :2]
    expected, max_degree = compute_naive_gce(X, Y, labels)
    score = evaluate_gce(X, Y, labels)
    np.testing.assert_allclose(score.per_point, expected, atol=1e-10)
    assert score.value == pytest.approx(np.nanmean(expected))
    assert score.details == {"k_max": max_degree, "left_out": np.isnan(expected).sum()}


def make_line(*positions):
    return np.outer(positions, [1.0, 0])


def make_lattice(side):
    return np.indices((side, side), dtype=float)[::-1].reshape(2, -1).T


# The degrees and errors in these two tests are those of the R package DRquality 0.2.1. The exceptions are the scaled
# lattice, where its rounding loses edges, and the large one, on which it fails: their degrees were counted.
@pytest.mark.parametrize(
    ("X", "Y", "degrees"),
    [
        (make_line(0, 1, 3), None, [1, 2, 1]),
        (make_line(0, 1, 3, 6, 10), None, [1, 2, 2, 2, 1]),
        (make_lattice(2), None, [3, 3, 3, 3]),
        (make_lattice(3), None, [3, 5, 3, 5, 8, 5, 3, 5, 3]),
        (np.round(0.7 + make_lattice(3) / 10, 1), None, [3, 5, 3, 5, 8, 5, 3, 5, 3]),
        (make_lattice(6), None, [3, 5, 5, 5, 5, 3, *[5, 8, 8, 8, 8, 5] * 4, 3, 5, 5, 5, 5, 3]),
        (np.array([[0, 0], [1, 0], [1.5, 2], [3, 0]]), make_line(0, 1, 1, 3), [2, 3, 3, 2]),
        (make_line(0, 1, 1, 3), None, [2, 2, 2, 2]),
    ],
)
def test_gabriel_degrees_of_lines_lattices_and_duplicates(monkeypatch, X, Y, degrees):
    monkeypatch.setattr("dimlens.core.distances.coordinates.MIN_ROW_COUNT", 3)
    space = MetricSpace(X)
    embedding = LabeledEmbedding(space, X if Y is None else Y, np.arange(len(X)) % 2)
    neighbors = GabrielNeighbors.compute(EvaluationContext(space, embedding, Settings()))
    assert embedding.to_input_order(neighbors.degree).tolist() == degrees


@pytest.mark.parametrize(
    ("X", "labels", "errors"),
    [
        (make_line(0, 1, 3, 6), [1, 1, 2, 2], [np.nan, 2, 2, np.nan]),
        (make_line(0, 1, 3, 6), [1, 2, 1, 2], [np.nan, 4, 4, np.nan]),
        (make_line(0, 1, 3, 6, 10), [1, 1, 1, 1, 2], [np.nan, 0, 0, 2, np.nan]),
    ],
)
def test_errors_on_a_line(X, labels, errors):
    np.testing.assert_allclose(evaluate_gce(X, X, labels).per_point, errors)


def test_alternating_labels_on_a_line_and_a_single_class():
    X = make_line(0, 1, 3, 6)
    assert evaluate_gce(X, X, [1, 2, 1, 2]).value == pytest.approx(4)
    assert evaluate_gce(X, X, [1, 1, 1, 1]).value == 0


def test_one_class_per_row_skips_every_class_measure():
    X = np.random.default_rng(0).normal(size=(40, 4))
    names = [name for name, measure in MEASURES.items() if measure.needs_labels]
    scores = score_embeddings(MetricSpace(X), {"map": X[:, :2]}, np.arange(40), names)["map"]
    assert "gce" in names and all("classes have one row" in scores[name].skipped for name in names)


def test_many_duplicates_need_no_quadratic_memory():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30_000, 3))
    X[200:] = X[0]
    labels = rng.integers(2, size=len(X))
    evaluate_gce(X[:50], X[:50, :2], labels[:50])
    tracemalloc.start()
    score = evaluate_gce(X, X[:, :2], labels)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert score.details["k_max"] > 29_800
    assert peak_bytes < 50e6


def test_class_adjacency_counts_the_edges_between_classes():
    points = np.outer([0, 1, 3, 6, 10], [1.0, 0])
    adjacency = dimlens.lens(points, points, ["a", "b", "a", "c", "c"]).gabriel()
    assert adjacency.class_names == ["a", "b", "c"]
    assert adjacency.pair_counts.tolist() == [[0, 1, 2], [0, 2, 1]]
    assert sorted(map(sorted, adjacency.edges[adjacency.crossing].tolist())) == [[0, 1], [1, 2], [2, 3]]


def test_relative_improvement_is_positive_below_the_baseline():
    assert compute_relative_improvement(0.25, 0.75) == 1
    assert compute_relative_improvement(1, 0) == -2
    assert compute_relative_improvement(0, 0) == 0
