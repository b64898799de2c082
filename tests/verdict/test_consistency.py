"""Every part of a review reads one separation test, so that no grade or sentence denies another."""

import json
from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd
import pytest

import dimlens
from dimlens.core.audit import Separation, describe_separation
from dimlens.core.diagnostics.islands import get_island_statuses
from dimlens.core.review import Review
from dimlens.core.verdict import run_assessment

GAP_GRADES = {
    "separate": {"Real gap", "Hidden gap", "Bridged"},
    "touching": {"Overstated", "No gap", "Bridged"},
    "continuous": {"False gap", "No gap", "Bridged"},
    "unknown": {"Cannot tell"},
}


def make_review(X, embeddings, labels=None):
    return dimlens.review(X, embeddings, labels, structure=False, measures="r_nx")


def add_metadata(review, **metadata):
    """Return a review with more metadata columns, which shares the cached results of `review`."""
    dataset = review.analysis.full_dataset
    analysis = replace(review.analysis, full_dataset=replace(dataset, metadata=dataset.metadata.assign(**metadata)))
    return Review(run_assessment(analysis, test_structure=False))


def make_chain(rng, steps, sizes):
    """Return 5-D unit Gaussians, whose centers are `steps` apart along the first axis, and their indices."""
    labels = np.repeat(np.arange(len(sizes)), sizes)
    X = rng.normal(size=(len(labels), 5))
    X[:, 0] += np.cumsum([0, *steps])[labels]
    return X, labels


def get_claims(verdict, topic):
    claims = next(iter(verdict.claims.values()))
    return [claim for claim in claims.supported + claims.unsupported if claim.topic == topic]


def check_audit_matches_separation(review, name):
    audit = review.audit(name)
    for link in audit.links:
        first, second = audit.islands == link.first, audit.islands == link.second
        assert review.get_separation(first, second) == link.separation
        assert review.gap(name, first, second).grade in GAP_GRADES[link.separation.grade]
    for finding in audit.findings:
        for i, j, grade in finding.pairs:
            assert review.get_separation(finding.parts[i], finding.parts[j]).grade == grade
            assert (grade == "continuous") == (finding.kind == "torn")
    if len(audit.details) > 1:
        table = review.get_separation_table(name).set_index(["first", "second"])["grade"]
        for link in audit.links:
            assert table[audit.details[link.first].name, audit.details[link.second].name] == link.separation.grade


def check_verdict_matches_table(review, name):
    audit, verdict, class_grades = review.audit(name), review.verdict, set(review.get_separation_table()["grade"])
    islands, classes = verdict[name]["islands"], verdict[name]["classes"]
    if classes.grade == "Yes" or "truly separate" in classes.sentence:
        assert class_grades == {"separate"}
    if "run into each other" in classes.sentence:
        assert "continuous" in class_grades
    kinds = {finding.kind for finding in audit.findings if not finding.is_minor}
    assert (islands.grade in ("No", "Not all")) == ("torn" in kinds)
    if islands.grade == "Yes":
        assert kinds <= {"misplaced"} and set(review.get_separation_table(name)["grade"]) == {"separate"}
    if name not in verdict.claims:
        return
    statuses = {island.name: status for island, status in zip(audit.details, get_island_statuses(audit), strict=True)}
    claims = verdict.claims[name]
    denied = {group for claim in claims.unsupported if claim.topic in ("torn", "unknown") for group in claim.groups}
    for claim in claims.supported:
        if claim.topic == "separate" and not claim.sentence.startswith("Taken together"):
            assert {statuses[group] for group in claim.groups} == {"separate"} and denied.isdisjoint(claim.groups)
        assert "apart" not in claim.sentence


@pytest.mark.parametrize("seed", range(6))
def test_no_part_of_a_review_denies_another(seed):
    rng = np.random.default_rng(seed)
    X, labels = make_chain(rng, rng.choice([0, 2, 4, 4.5, 12], 3), rng.integers(30, 130, 4))
    supervised = X[:, :2] + 15 * labels[:, None]
    fused = X[:, 1:3] + 15 * (labels // 2)[:, None]
    review = make_review(X, {"faithful": X[:, :2], "supervised": supervised, "fused": fused}, labels)
    table = review.get_separation_table().set_index(["first", "second"])
    for first, second in combinations(range(4), 2):
        separation, cell = review.get_separation(second, first), table.loc[str(first), str(second)]
        assert (separation.grade, separation.value) == (cell["grade"], cell["value"])
    document = json.loads(json.dumps(review.to_json(), allow_nan=False))
    for link in document["class_links"]:
        assert link["grade"] == table.loc[(link["first"], link["second"]), "grade"]
    for name in review.maps:
        check_audit_matches_separation(review, name)
        check_verdict_matches_table(review, name)
        assert review.verdict[name]["islands"].sentence in document["embeddings"][name]["caption"]


def test_small_class_inside_another_is_not_called_separate():
    X, labels = make_chain(np.random.default_rng(0), [0, 15], [200, 25, 150])
    answer = make_review(X, X[:, :2] + 20 * labels[:, None], labels).verdict["map"]["classes"]
    assert answer.grade == "Exaggerated" and "run into each other in the data: “0” and “1”" in answer.sentence


def test_touching_islands_get_a_firm_answer_and_are_not_called_separate():
    X, labels = make_chain(np.random.default_rng(0), [4.5], [300, 300])
    review = make_review(X, X[:, :2] + [10, 0] * labels[:, None], labels)
    verdict = review.verdict
    assert review.get_separation(0, 1).grade == "touching"
    assert (verdict["map"]["islands"].grade, verdict["map"]["classes"].grade) == ("Touching", "As shown")
    assert sorted(get_claims(verdict, "touching")[0].groups) == ["0", "1"] and "separate" not in verdict.summary
    assert set(review.annotate()["dimlens_map_island_status"].dropna()) == {"touching"}
    assert "map had 2 islands (2 touching)" in review.methods()


def test_batch_effects_are_named_once_the_metadata_is_added():
    X, groups = make_chain(np.random.default_rng(0), [12, 30], [100, 100, 100])
    labels, batch = np.array(["T", "T", "B"])[groups], np.array(["x", "y", "x"])[groups]
    corrected = X[:, :2] - [12, 0] * (groups == 1)[:, None]
    review = add_metadata(make_review(X, {"raw": X[:, :2], "corrected": corrected}, labels), batch=batch)
    raw, mixed = (review.verdict[name]["islands"] for name in ("raw", "corrected"))
    assert "The class “T” is split into islands by “batch”." in raw.sentence and raw.tone == "fair"
    assert mixed.grade == "Yes" and "mixes batches of “batch”" in mixed.sentence
    assert get_claims(review.verdict, "batch")[0].groups == ("T",)
    assert review.gap("raw", groups == 0, groups == 1).explanation.column == "batch"
    assert review.get_separation_table("batch")[["first", "second"]].to_numpy().tolist() == [["x", "y"]]


def test_cached_differences_include_a_column_that_is_added_later():
    X, groups = make_chain(np.random.default_rng(0), [12], [30, 30])
    review = make_review(X, X[:, :2])
    row_count = len(review.differences(groups == 0))
    assert len(add_metadata(review, batch=groups).differences(groups == 0)) == row_count + 1


def test_a_fused_part_is_not_named_like_the_island_of_its_class():
    X, labels = make_chain(np.random.default_rng(0), [20, 20], [300, 300, 60])
    points = X[:, :2].copy()
    points[labels == 2, 0] -= 40
    review = make_review(X, {"map": points}, np.array(["a", "b", "b"])[labels])
    assert "“a” and 60 points of “b”" in review.verdict["map"]["islands"].sentence


@pytest.mark.parametrize(("upper_limit", "expected"), [(0.9, "are joined"), (1.0, "may be joined or separate")])
def test_groups_are_called_joined_only_if_the_interval_excludes_a_gap(upper_limit, expected):
    assert expected in describe_separation(Separation("touching", 0.8, (0.37, upper_limit)))


def test_flung_points_are_named():
    X, labels = make_chain(np.random.default_rng(0), [15], [100, 100])
    points = X[:, :2].copy()
    points[:2] = [[500, 500], [-500, 300]]
    review = make_review(X, points, labels)
    assert "2 flung points" in get_claims(review.verdict, "outliers")[0].sentence
    assert review.annotate()["dimlens_map_island_status"][:3].tolist() == ["flung point", "flung point", "separate"]


def test_large_patch_is_not_offered_as_a_claim():
    rng = np.random.default_rng(0)
    labels = np.arange(400) % 2
    X = rng.normal(size=(400, 100)) + 20 * np.eye(100)[labels]
    verdict = make_review(X, rng.normal(size=(400, 2)) + 30 * labels[:, None]).verdict
    assert verdict.resolution["map"] > 80 and "Patches" not in verdict.summary and "neighbours" not in verdict.use


@pytest.mark.parametrize(
    ("file_name", "question", "grade", "text"),
    [
        ("supervised_small_class", "classes", "Exaggerated", "“typeA” and “typeB”"),
        ("new_class_attached", "islands", "Merged", "“typeB” and “typeD”"),
        ("flung_points", "islands", "Yes", "8 flung points"),
    ],
)
def test_misleading_files_get_the_expected_answer(shared, file_name, question, grade, text):
    verdict = make_review(pd.read_csv(shared / "inputs" / "misread" / f"{file_name}.csv"), None).verdict
    assert verdict["UMAP"][question].grade == grade
    assert text in verdict["UMAP"][question].sentence and text in verdict.summary


@pytest.fixture(scope="module")
def review_with_excluded_row():
    X, groups = make_chain(np.random.default_rng(0), [15, 15], [40, 40, 40])
    X[0] = np.nan
    labels = np.array(["a", "b", "c"])[groups]
    return make_review(X, X[:, :2], labels), labels


def test_groups_are_masks_rows_or_class_names(review_with_excluded_row):
    review, labels = review_with_excluded_row
    expected = review.get_separation(labels == "a", labels == "b")
    assert expected.grade == "separate" and expected.interval[0] <= expected.value <= expected.interval[1]
    assert review.get_separation("a", ["b"]) == review.get_separation(range(40), np.arange(40, 80)) == expected
    assert review.gap("map", "a", "b").separation == expected
    assert review.get_separation([1, 2], "b").grade == review.get_separation([], "b").grade == "unknown"
    pd.testing.assert_frame_equal(review.get_separation_table(list(labels)), review.get_separation_table())


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        ("get_separation", ("a", "z"), "'z' does not name one class. The classes are a, b, c"),
        ("get_separation", ("a", ["a", "b"]), "share 39"),
        ("get_separation", ("a", [500]), "from 0 to 119"),
        ("get_separation_table", ("other",), "names no metadata column or map"),
        ("get_separation_table", ([0, 1],), "each of the 120 rows"),
        ("get_separation_table", ([0] * 120,), "from 2 to 500 groups, not 1"),
    ],
)
def test_invalid_groups_are_rejected(review_with_excluded_row, method, arguments, message):
    with pytest.raises(dimlens.InputError, match=message):
        getattr(review_with_excluded_row[0], method)(*arguments)
