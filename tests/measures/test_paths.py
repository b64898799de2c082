"""The path measures, against naive implementations and the output of the thesis program."""

from itertools import permutations

import naive_paths
import networkx as nx
import numpy as np
import pytest
from rapidfuzz.distance import Levenshtein

import dimlens
from dimlens.core.diagnostics.source_paths import compute_edit_script
from dimlens.core.distances import MetricSpace
from dimlens.core.measures.paths import passes
from dimlens.core.measures.paths.quality import compute_chance_distance
from dimlens.core.passes.block import DistanceBlock, SourceBlock
from dimlens.core.passes.context import EvaluationContext

PATH_MEASURES = ["path_edit", "path_rnx"]


def make_example(row_count, seed):
    X = np.random.default_rng(seed).normal(size=(row_count, 4)) * [3, 2, 1, 1]
    return X, X[:, :2].copy()


def make_noisy_line(row_count, noise=8):
    rng = np.random.default_rng(row_count)
    positions = np.cumsum(rng.uniform(0.5, 1.5, row_count))
    graph = nx.path_graph(row_count)
    return (
        np.column_stack([positions, np.zeros((row_count, 2))]) + rng.normal(0, noise, (row_count, 3)),
        np.outer(positions, [3, 4]),
        graph,
    )


def test_every_path_of_the_thesis_program_matches(shared):
    expected = dict(np.load(shared / "reference" / "diabetes_paths.npz"))
    inspector, compared_count = dimlens.lens(expected["X"], expected["Y"]), 0
    for source in range(len(expected["X"])):
        paths = inspector.paths_from(source)
        np.testing.assert_array_equal(paths.edit_distance[source + 1 :], expected["edit"][source, source + 1 :])
        np.testing.assert_array_equal(paths.length[source + 1 :], expected["length"][source, source + 1 :])
        compared_count += len(paths.length[source + 1 :])
    assert compared_count == 97_461
    scores = dimlens.evaluate(expected["X"], expected["Y"], measures=PATH_MEASURES)["map"]
    for name in PATH_MEASURES:
        assert scores[name].value == pytest.approx(expected[name], abs=1e-6)
        np.testing.assert_allclose(np.column_stack(scores[name].curve), expected[f"{name}_curve"], atol=1e-6)


@pytest.mark.parametrize(("seed", "edge_weight"), [(0, "length"), (1, "length"), (2, "squared")])
def test_values_curves_points_and_edges_match_naive(seed, edge_weight):
    X, Y = make_example(60, seed)
    expected = naive_paths.compute_path_measures(
        X, Y, naive_paths.build_delaunay_graph(Y, 2 if edge_weight == "squared" else 1)
    )
    scores = dimlens.evaluate(X, Y, measures=PATH_MEASURES, edge_weight=edge_weight)["map"]
    for name in PATH_MEASURES:
        assert scores[name].value == pytest.approx(expected[name])
        assert dict(zip(*scores[name].curve, strict=True)) == pytest.approx(expected["curves"][name])
    assert dict(enumerate(scores["path_edit"].per_point)) == pytest.approx(expected["per_point"])
    edge_quality = dimlens.lens(X, Y, edge_weight=edge_weight).edge_quality()
    crossed_mask = edge_quality.path_counts > 0
    excess = dict(
        zip(map(frozenset, edge_quality.edges[crossed_mask].tolist()), edge_quality.excess[crossed_mask], strict=True)
    )
    assert excess == pytest.approx(expected["per_edge"])


def test_edit_distance_of_paths_longer_than_one_two_and_three_machine_words():
    rng = np.random.default_rng(0)
    t = np.sort(rng.uniform(0, 40, 900))
    Y = np.column_stack([t * np.cos(t / 4), t * np.sin(t / 4)]) + rng.normal(0, 0.05, (900, 2))
    X = np.column_stack([Y, rng.normal(0, 3, 900)])
    paths = dimlens.paths_from(X, Y, source=0, edge_weight="squared")
    assert paths.length.max() > 192
    for target, path in nx.single_source_dijkstra_path(naive_paths.build_delaunay_graph(Y, 2), 0).items():
        assert paths.nodes(target) == path
        assert paths.edit_distance[target] == Levenshtein.distance(*naive_paths.sort_path_points(X, Y, path))


def test_long_paths_on_a_line_match_naive():
    X, Y, graph = make_noisy_line(200)
    expected = naive_paths.compute_path_measures(X, Y, graph, sources=[0, 77])
    scores = dimlens.lens(X, Y).scores_of([0, 77], PATH_MEASURES)
    assert scores["path_edit"].curve[0].max() == 199
    assert {name: scores[name].value for name in PATH_MEASURES} == pytest.approx(
        {name: expected[name] for name in PATH_MEASURES}
    )


def test_binning_long_paths_barely_changes_the_scores(monkeypatch):
    X, Y, _ = make_noisy_line(2500, noise=40)
    binned_scores = dimlens.lens(X, Y).scores_of([0, 900], PATH_MEASURES)
    monkeypatch.setattr(passes, "LENGTH_BIN_STARTS", np.arange(2501))
    unbinned_scores = dimlens.lens(X, Y).scores_of([0, 900], PATH_MEASURES)
    assert len(binned_scores["path_edit"].curve[0]) < len(unbinned_scores["path_edit"].curve[0]) / 2
    assert binned_scores["path_edit"].value == pytest.approx(unbinned_scores["path_edit"].value, abs=1e-12)
    assert binned_scores["path_rnx"].value == pytest.approx(unbinned_scores["path_rnx"].value, abs=1e-5)


@pytest.mark.parametrize("target_count", [1, 7, 33, 100])
def test_sampled_targets_get_the_distances_of_the_full_traversal(target_count):
    X, Y = make_example(300, 3)
    context = EvaluationContext.from_points(MetricSpace(X), Y.round(1))
    row_indices = np.arange(0, 300, 13)
    block = SourceBlock(
        row_indices, DistanceBlock(context.space, row_indices), DistanceBlock(context.layout, row_indices)
    )
    for sampled_tree, full_tree in zip(
        passes.iter_path_trees(context, block, target_count), passes.iter_path_trees(context, block, 300), strict=True
    ):
        target_mask = sampled_tree.edit_distance >= 0
        assert target_mask.sum() in (target_count, target_count - 1)
        np.testing.assert_array_equal(sampled_tree.edit_distance[target_mask], full_tree.edit_distance[target_mask])
        assert sampled_tree.sums[1].sum() == full_tree.edit_distance[target_mask].sum()
        assert sampled_tree.sums[2].sum() == full_tree.path_length[target_mask].sum()


def test_perfect_embedding_scores_one_and_random_embedding_zero():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(800, 2))
    report = dimlens.evaluate(X, {"perfect": X * 7, "random": rng.normal(size=(800, 2))}, measures=PATH_MEASURES)
    for name in PATH_MEASURES:
        assert report["perfect"][name].value == pytest.approx(1)
        assert report["random"][name].value == pytest.approx(0, abs=0.02)


def test_path_visits_one_of_coincident_points_and_each_is_a_target():
    X, Y = make_example(120, 4)
    Y = Y.round()
    paths = dimlens.paths_from(X, Y, source=5)
    assert (np.delete(paths.length, 5) >= 1).all()
    for target in range(120):
        nodes = paths.nodes(target)
        assert len({tuple(Y[row]) for row in nodes[1:]}) == paths.length[target]
        assert paths.edit_distance[target] == Levenshtein.distance(*paths.orders(target))


def test_scores_are_invariant_to_a_large_translation():
    X, Y = make_example(120, 5)
    Y = (Y * 1024).round() / 1024
    frame = dimlens.evaluate(X, {"near": Y, "far": Y + 1e8}, np.arange(120) % 3).to_frame()
    np.testing.assert_allclose(frame.loc["far"], frame.loc["near"], atol=1e-12)


@pytest.mark.parametrize("length", range(2, 9))
def test_chance_distance_is_exact_for_short_paths(length):
    identity = list(range(length))
    mean = np.mean([Levenshtein.distance(identity, order) for order in permutations(identity)])
    assert compute_chance_distance(length) == pytest.approx(mean)


def test_edit_script_is_minimal_and_reproduces_both_orders():
    assert sum(op != "keep" for op, *_ in compute_edit_script([1, 2, 3, 4, 5, 6], [1, 3, 2, 6, 5, 4])) == 4
    rng = np.random.default_rng(0)
    for length in range(25):
        source_order, target_order = rng.permutation(length).tolist(), rng.permutation(length).tolist()
        edits = compute_edit_script(source_order, target_order)
        assert [[edit[side] for edit in edits if edit[side] is not None] for side in (1, 2)] == [
            source_order,
            target_order,
        ]
        assert sum(op != "keep" for op, *_ in edits) == Levenshtein.distance(source_order, target_order)


def test_paths_require_a_2d_embedding_and_a_valid_source():
    X, Y = make_example(30, 6)
    with pytest.raises(dimlens.InputError, match="2-D map"):
        dimlens.paths_from(X, X[:, :3])
    with pytest.raises(dimlens.InputError, match=r"row index .* not 30"):
        dimlens.paths_from(X, Y, source=30)
