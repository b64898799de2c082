"""Trajectories: their grades, their agreement with the audit, their invariance and their parts."""

import json
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import dimlens
from dimlens.benchmarks.trajectories.cases import TUNING_SHAPES, make_cases
from dimlens.core.dataset import Dataset
from dimlens.core.distances import MetricSpace
from dimlens.core.errors import Inapplicable, InputError
from dimlens.core.passes.context import EvaluationContext
from dimlens.core.trajectories import data_graph, embedding_graph
from dimlens.core.trajectories.breaks import count_cut_edges
from dimlens.core.trajectories.ordering import compute_centroid_distances, split_segments
from dimlens.core.trajectories.tracing import trace_route
from dimlens.core.trajectories.trends import compute_variance_parts, find_trends

ROW_COUNT = 400
POSITIONS = np.linspace(0, 1, ROW_COUNT)


def make_arc(positions, angle=2.0, column_count=2, noise=0.01, seed=0):
    """Return rows along an arc of length 1 that turns by `angle` radians."""
    values = np.random.default_rng(seed).normal(0, noise, (len(positions), column_count))
    values[:, :2] += np.c_[np.cos(angle * positions), np.sin(angle * positions)] / angle
    return values


def trace_rows(values, points, start=0, end=-1, metric="euclidean"):
    return trace_route(EvaluationContext.from_points(MetricSpace(values, metric), points), start, end)


def make_review(values, embeddings, **options):
    return dimlens.review(values, embeddings, measures="r_nx", scale="none", structure=False, **options)


def swap_segments(positions):
    return positions + 0.2 * (np.abs(positions - 0.4) < 0.1) - 0.2 * (np.abs(positions - 0.6) < 0.1)


@pytest.fixture(scope="module")
def arc():
    return make_arc(POSITIONS, column_count=8)


@pytest.mark.parametrize(
    ("drawn_positions", "expected_grade", "expected_text", "expected_kinds"),
    [
        (POSITIONS, "faithful", "same order", set()),
        (swap_segments(POSITIONS), "distorted", "the order is wrong", {"jump"}),
        (POSITIONS + 0.3 * (POSITIONS > 0.5), "distorted", "empty space", {"tear"}),
        (np.interp(POSITIONS, [0, 0.7, 1], [0, 0.18, 1]), "distorted", "the spacing is wrong", set()),
    ],
    ids=["faithful", "swapped", "torn", "stretched"],
)
def test_grade_names_the_fault(arc, drawn_positions, expected_grade, expected_text, expected_kinds):
    trajectory = trace_rows(arc, make_arc(drawn_positions, seed=1, noise=0.02))
    assert trajectory.grade == expected_grade and expected_text in trajectory.sentence
    assert {item.kind for item in trajectory.breaks} == expected_kinds
    for path in (trajectory.embedding_path, trajectory.data_path):
        assert (path[0], path[-1]) == (0, ROW_COUNT - 1) and len(set(path)) == len(path)


def test_route_goes_around_empty_space(arc):
    trajectory = trace_rows(arc, make_arc(POSITIONS, angle=5.8, noise=0.004))
    assert trajectory.grade == "faithful" and np.abs(np.diff(trajectory.embedding_path)).max() < 20


def test_false_shortcut_is_false_and_the_data_goes_around(arc):
    trajectory = trace_rows(arc, make_arc(POSITIONS, angle=2 * np.pi), 60, 340)
    assert trajectory.grade == "false" and "another way" in trajectory.sentence
    assert trajectory.breaks[0].position == pytest.approx(0.5, abs=0.1)
    assert not np.isin(trajectory.embedding_path, range(80, 320)).any()
    assert np.isin(trajectory.data_path, range(150, 250)).any()


def test_separate_groups_have_no_data_path(arc):
    trajectory = trace_rows(arc + 5 * (POSITIONS > 0.5)[:, None], make_arc(POSITIONS))
    assert trajectory.grade == "false" and "No other rows" in trajectory.sentence and not len(trajectory.data_path)


def test_opened_loop_is_a_detour():
    trajectory = trace_rows(make_arc(POSITIONS, 2 * np.pi, 8, 0.003), make_arc(POSITIONS), 20, 380)
    assert trajectory.grade == "distorted" and "closer than they look" in trajectory.sentence


def test_noise_and_short_routes_are_unknown(arc):
    noise = np.random.default_rng(0).normal(size=(ROW_COUNT, 50))
    assert trace_rows(noise, make_arc(POSITIONS)).grade == "unknown"
    assert "Under 20 different rows" in trace_rows(arc, arc[:, :2], 0, 3).sentence
    assert trace_rows(arc, np.zeros((ROW_COUNT, 2))).grade == "unknown"
    assert trace_rows(arc[:4], arc[:4, :2]).grade == "unknown"


@pytest.mark.parametrize("metric", ["cosine", "manhattan", "geodesic", "precomputed"])
def test_other_metrics_and_duplicate_rows(arc, metric):
    values = np.repeat(arc[::2], 2, axis=0)
    inputs = np.linalg.norm(values[:, None] - values, axis=2) if metric == "precomputed" else values
    trajectory = trace_rows(inputs, np.c_[POSITIONS, 0 * POSITIONS], metric=metric)
    assert trajectory.grade == "faithful" and len(trajectory.corridor) <= ROW_COUNT // 2


def test_graphs_of_a_sample_serve_all_rows(arc, monkeypatch):
    for module in (embedding_graph, data_graph):
        monkeypatch.setattr(module, "MAX_NODE_COUNT", 150)
    trajectory = trace_rows(arc, make_arc(POSITIONS, seed=1))
    assert trajectory.grade == "faithful" and len(trajectory.corridor) > 350
    assert trajectory.data_path[[0, -1]].tolist() == [0, ROW_COUNT - 1]


def test_row_order_rotation_and_scale_change_nothing(arc):
    points = make_arc(swap_segments(POSITIONS), seed=1)
    order = np.random.default_rng(0).permutation(ROW_COUNT)
    reflection = 1e4 * np.array([[0.6, 0.8], [0.8, -0.6]])
    expected = trace_rows(arc, points)
    actual = trace_rows(arc[order], points[order] @ reflection + 7, *order.argsort()[[0, -1]])
    assert (actual.sentence, actual.correlation) == (expected.sentence, expected.correlation)
    assert [item.sentence for item in actual.breaks] == [item.sentence for item in expected.breaks] != []
    for name in ("embedding_path", "data_path", "corridor"):
        assert order[getattr(actual, name)].tolist() == getattr(expected, name).tolist()


@pytest.mark.parametrize("seed", range(3))
def test_no_break_or_grade_contradicts_the_audit(seed):
    rng = np.random.default_rng(seed)
    pieces = (4 * POSITIONS).astype(int).clip(max=3)
    # The three junctions have a gap in the data, in the embedding, or in both.
    data_gaps, drawn_gaps = rng.permutation([[0, 0.3], [0.4, 0], [0.4, 0.3]]).T
    values = make_arc(POSITIONS + np.r_[0, data_gaps.cumsum()][pieces], column_count=6, seed=seed)
    points = make_arc(POSITIONS + np.r_[0, drawn_gaps.cumsum()][pieces], seed=seed + 10)
    review = make_review(values, {"map": points})
    audit = review.audit("map")
    links = {frozenset((link.first, link.second)): link.separation for link in audit.links}
    grades = set()
    for start, end in [(20, 180), (120, 280), (220, 380), (20, 380), (10, 90)]:
        trajectory = review.trace_trajectory("map", start, end)
        grades.add(trajectory.grade)
        for item in trajectory.breaks:
            assert item.separation == review.get_separation(item.first, item.second)
        islands = audit.islands[trajectory.embedding_path]
        for pair in map(frozenset, pairwise(islands)):
            if pair in links:
                assert links[pair] in [item.separation for item in trajectory.breaks]
                assert trajectory.grade == "false" or links[pair].grade != "separate"
        ends = review.get_separation(range(start - 10, start + 10), range(end - 10, end + 10))
        assert len(trajectory.data_path) or ends.grade == "separate"
    assert {"faithful", "false"} <= grades


def test_benchmark_faults_of_a_tree_as_counts_are_found():
    values, cases = make_cases(TUNING_SHAPES[2], "counts", 0)
    space = MetricSpace(values)
    for case in cases[3:]:
        grade = trace_route(EvaluationContext.from_points(space, case.points), case.start, case.end).grade
        assert grade in (["faithful"] if case.kind == "faithful" else ["distorted", "false"]), case.kind


def test_review_traces_rows_classes_and_regions_and_exports_them(arc):
    table = pd.DataFrame(arc).add_prefix("x")
    table.iloc[1, 0] = np.inf
    stages = np.array(["early", "middle", "late"])[(3 * POSITIONS).astype(int).clip(max=2)]
    review = make_review(table, {"map": make_arc(POSITIONS, seed=1), "3d": arc[:, :3]}, labels=stages)
    by_row = review.trace_trajectory("map", 0, 399)
    assert by_row.embedding_path[[0, -1]].tolist() == [0, 399] and 1 not in by_row.corridor
    patterns = {trend.column: trend.pattern for trend in by_row.trends}
    assert patterns.pop("x0") == "falls" and patterns.pop("x1") == "rises"
    assert list(patterns.values()) == ["early → middle → late"]

    by_class = review.trace_trajectory("map", "early", "late")
    assert stages[by_class.embedding_path[[0, -1]]].tolist() == ["early", "late"]
    assert review.trace_trajectory("map", stages == "early", ["late"]).corridor.tolist() == by_class.corridor.tolist()
    first, second = json.loads(json.dumps(review.to_json(), allow_nan=False))["trajectories"]
    assert (first["grade"], first["corridor"], second["map"]) == ("faithful", by_row.corridor.tolist(), "map")

    for start, end, message in [
        (5, 5, "same row"),
        (1, 9, "0 reviewed rows"),
        (0, 400, "end_index"),
        ("x", 3, "class"),
    ]:
        with pytest.raises(InputError, match=message):
            review.trace_trajectory("map", start, end)
    with pytest.raises(Inapplicable, match="3 columns"):
        review.trace_trajectory("3d", 0, 399)


def test_cut_edge_counts_match_a_naive_count():
    rng, window = np.random.default_rng(0), 7
    neighbors, ranks = rng.integers(30, size=(30, 4)), rng.permutation(30)
    edges = [sorted((ranks[row], ranks[other])) for row in range(30) for other in neighbors[row]]
    expected = [sum(cut - window <= low < cut <= high < cut + window for low, high in edges) for cut in range(31)]
    assert count_cut_edges(neighbors, ranks, window).tolist() == expected


def test_centroid_distances_are_not_inflated_by_noise():
    values = np.random.default_rng(0).normal(size=(80, 400))
    values[40:, 0] += 4
    distances = compute_centroid_distances(((values[:, None] - values) ** 2).sum(axis=2), split_segments(80, 2))
    assert distances[0, 1] == pytest.approx(4, abs=0.7)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_variance_parts_match_a_naive_computation(convert):
    values, segments = np.random.default_rng(0).poisson(1, (30, 3)).astype(float), np.arange(30) // 10
    groups = values.reshape(3, 10, 3)
    means, between, total = compute_variance_parts(convert(values), segments)
    np.testing.assert_allclose(means, groups.mean(axis=1))
    np.testing.assert_allclose(total, values.var(axis=0, ddof=1))
    np.testing.assert_allclose(total - between, groups.var(axis=1, ddof=1).mean(axis=0))


def test_constant_sparse_columns_have_no_trend():
    constants = np.linspace(0.1, 9, 40)
    values = sparse.csr_array(np.column_stack([POSITIONS, np.tile(constants, (ROW_COUNT, 1))]))
    dataset = Dataset("constants", values, ["position", *map(str, constants)], np.arange(ROW_COUNT).astype(str))
    trends = find_trends(dataset, np.arange(ROW_COUNT))
    assert [(trend.column, trend.pattern) for trend in trends] == [("position", "rises")]
