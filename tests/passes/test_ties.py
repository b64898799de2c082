"""Tie breaking gives no embedding an advantage."""

from functools import cache

import numpy as np
import pytest

import dimlens

ROW_COUNT, LEVEL_COUNT = 600, 50
RNG = np.random.default_rng(0)
FIRST_FACTOR, SECOND_FACTOR = RNG.integers(LEVEL_COUNT, size=(2, ROW_COUNT))
ONE_HOT = np.hstack([np.eye(LEVEL_COUNT)[FIRST_FACTOR], np.eye(LEVEL_COUNT)[SECOND_FACTOR]])
POSITIONS = RNG.normal(size=(LEVEL_COUNT, 2))
EMBEDDINGS = {
    "random": RNG.normal(size=(ROW_COUNT, 2)),
    "constant": np.zeros((ROW_COUNT, 2)),
    "two positions": POSITIONS[RNG.integers(2, size=ROW_COUNT)],
    "twenty positions": POSITIONS[RNG.integers(20, size=ROW_COUNT)],
    "grid": RNG.integers(7, size=(ROW_COUNT, 2)),
    "lattice": np.column_stack(np.divmod(RNG.permutation(ROW_COUNT), 25)),
    "by one variable": POSITIONS[FIRST_FACTOR],
    "by one variable, jittered": POSITIONS[FIRST_FACTOR] + 1e-5 * RNG.normal(size=(ROW_COUNT, 2)),
}
RANK_MEASURES = ["trustworthiness", "continuity", "r_nx", "auc_rnx", "b_nx", "q_mrre", "koenig", "ca_trustworthiness"]
PATH_MEASURES = ["path_edit", "path_rnx"]
GRAPH_MEASURES = ["minimal_path_length", "neighbor_dissimilarity", "gce", "u_ranking"]


@cache
def get_report():
    return dimlens.evaluate(
        ONE_HOT,
        EMBEDDINGS,
        FIRST_FACTOR % 4,
        measures=[*RANK_MEASURES, *PATH_MEASURES, *GRAPH_MEASURES, "neighborhood_hit"],
    )


@pytest.mark.parametrize("name", ["constant", "two positions", "twenty positions", "grid", "lattice"])
def test_an_embedding_with_random_ties_scores_like_a_random_embedding(name):
    tied_scores, random_scores = get_report()[name], get_report()["random"]
    assert tied_scores["trustworthiness"].value == pytest.approx(0.5, abs=0.02)
    for measure in [*RANK_MEASURES, "neighborhood_hit"]:
        assert tied_scores[measure].value == pytest.approx(random_scores[measure].value, abs=0.02), measure
    for measure in PATH_MEASURES:
        assert tied_scores[measure].skipped or abs(tied_scores[measure].value) < 0.05, measure
    # These measures are lower for a better embedding. GCE grows with the largest degree, which is only 8 on a lattice.
    for measure in GRAPH_MEASURES:
        assert tied_scores[measure].value > 0.7 * random_scores[measure].value, measure


def test_coincident_points_score_like_jittered_points():
    coincident_scores, jittered_scores = get_report()["by one variable"], get_report()["by one variable, jittered"]
    for measure in RANK_MEASURES:
        assert coincident_scores[measure].value == pytest.approx(jittered_scores[measure].value, abs=0.02), measure


def test_random_coincident_points_have_no_higher_steadiness_than_a_random_embedding():
    embeddings = {name: EMBEDDINGS[name][:150] for name in ("random", "constant", "two positions")}
    report = dimlens.evaluate(ONE_HOT[:150], embeddings, measures=["steadiness"])
    assert all(report[name]["steadiness"].value < report["random"]["steadiness"].value + 0.1 for name in embeddings)


def test_a_perfect_embedding_of_tied_rows_scores_1_and_one_outlier_changes_little():
    X = np.random.default_rng(1).integers(6, size=(300, 2))
    perfect_embedding = X @ [[0.6, 0.8], [-0.8, 0.6]] * 0.3 + 0.1
    with_outlier = np.r_[[[0.123, 0.456]], perfect_embedding[1:]]
    measures = ["trustworthiness", "continuity", "auc_rnx", "q_mrre", "koenig", *PATH_MEASURES]
    report = dimlens.evaluate(
        X, {"perfect": perfect_embedding, "outlier": with_outlier}, measures=[*measures, "neighbor_dissimilarity"]
    )
    assert [report["perfect"][name].value for name in measures] == pytest.approx([1] * len(measures))
    assert report["perfect"]["neighbor_dissimilarity"].value == 0
    assert report["outlier"]["trustworthiness"].value > 0.99


def test_scores_of_coincident_points_are_invariant_to_row_order():
    permutation = np.random.default_rng(2).permutation(ROW_COUNT)
    names = list(get_report()["grid"])
    shuffled_result = dimlens.evaluate(
        ONE_HOT[permutation], EMBEDDINGS["grid"][permutation], FIRST_FACTOR[permutation] % 4, measures=names
    )["map"]
    assert [shuffled_result[name].value for name in names] == [get_report()["grid"][name].value for name in names]


def test_tie_breaking_does_not_depend_on_the_other_measures():
    single_result = dimlens.evaluate(ONE_HOT, EMBEDDINGS["grid"], FIRST_FACTOR % 4, measures=["neighborhood_hit"])[
        "map"
    ]
    np.testing.assert_array_equal(
        single_result["neighborhood_hit"].per_point, get_report()["grid"]["neighborhood_hit"].per_point
    )
