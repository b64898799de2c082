"""The verdict on what an embedding changes, from Python to each export."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import pdist, squareform
from vectors import make_model_change, make_random_features

import dimlens
from dimlens.cli import main
from dimlens.components.report import render_report_html
from dimlens.core.diagnostics import changes as changes_module
from dimlens.core.distances import neighbors
from dimlens.core.errors import Inapplicable
from dimlens.core.workspace.archive import read_archive, write_archive

BEFORE, AFTER, LABELS = make_model_change()
TEXTS = [f"some {label} in <b>place</b> number {row}" for row, label in enumerate(LABELS)]


def find_neighbors(points):
    return np.argsort(squareform(pdist(points)), axis=1)[:, 1:21]


@pytest.fixture(scope="module")
def review():
    frame = pd.DataFrame(BEFORE).add_prefix("feature ").assign(text=TEXTS, kind=LABELS)
    return dimlens.review(frame, {"new": AFTER, "same": BEFORE}, "kind")


def test_kept_neighbors_equal_a_direct_count(review):
    before, after = find_neighbors(BEFORE), find_neighbors(AFTER)
    expected = np.array([len(np.intersect1d(*pair)) for pair in zip(before, after, strict=True)])
    changes = review.verdict.changes["new"].details
    assert changes.kept.tolist() == expected.tolist()
    assert review.verdict["new"]["neighbours"].value == pytest.approx(expected.mean())
    assert changes.classes["kept"].to_dict() == pytest.approx(pd.Series(expected).groupby(LABELS).mean().to_dict())
    assert changes.rows["kept"].tolist() == np.sort(expected)[:20].tolist()
    moved = changes.rows.iloc[0]
    assert (moved.name, moved["text"], moved["class"]) == (2, TEXTS[2], "cats")
    assert (moved["before"], moved["after"]) == (before[2].tolist(), after[2].tolist())


def test_joined_classes_are_named_and_the_reverse_is_parted(review):
    columns = ["first", "second", "change"]
    assert review.verdict.changes["new"].details.pairs[columns].to_numpy().tolist() == [["ants", "bees", "joined"]]
    assert "“ants” and “bees” (separate, now continuous)" in review.verdict["new"]["separation"].sentence
    reverse = dimlens.review(AFTER, BEFORE, LABELS, sources="all").verdict.changes["map"].details
    assert reverse.pairs[columns].to_numpy().tolist() == [["ants", "bees", "parted"]]
    assert reverse.kept.tolist() == review.verdict.changes["new"].details.kept.tolist()


def test_methods_paragraph_describes_the_class_test_once_and_names_no_map(review):
    paragraph = review.methods()
    assert paragraph.startswith("We assessed 2 embeddings") and "The maps" not in paragraph
    assert paragraph.count("The test compares") == 1 and "adjacent classes were tested" in paragraph


def test_unchanged_embedding_has_no_finding(review):
    verdict = review.verdict
    assert [answer.grade for answer in verdict["same"].values()] == ["All", "All", "No", "All"]
    assert verdict.changes["same"].details.rows.empty
    assert "same keeps 20 of 20" in verdict.headline


def test_only_the_most_changed_class_pairs_are_tested(monkeypatch):
    monkeypatch.setattr(changes_module, "MAX_TESTED_PAIR_COUNT", 1)
    answer = dimlens.review(BEFORE, AFTER, LABELS).verdict["map"]["separation"]
    assert answer.grade == "Joined"
    assert "the 1 whose links changed most" in answer.sentence


def test_rows_keep_their_input_indices_if_some_are_excluded():
    values = BEFORE.copy()
    values[0] = np.nan
    verdict = dimlens.review(values, AFTER).verdict
    changes = verdict.changes["map"].details
    assert np.isnan(changes.kept[0]) and changes.kept[2] == 0
    assert (changes.rows.index[0], changes.rows["text"].iloc[0]) == (2, None)
    assert set(LABELS[changes.rows["after"].iloc[0]]) == {"dogs"}
    assert verdict["map"]["classes"].grade == "No answer"


def test_rounding_joins_no_overlapping_classes():
    values, _, labels = make_random_features(1, row_count=400)
    values = values[:, :6]
    answers = dimlens.review(values, values.round(1), labels).verdict["map"]
    assert (answers["neighbours"].grade, answers["separation"].grade) == ("Mostly", "No")


def test_maps_are_recommended_without_the_wide_embeddings():
    review = dimlens.review(BEFORE, {"same": BEFORE, "line": BEFORE[:, :1]}, LABELS, methods="pca", structure=False)
    assert (list(review.verdict.answers), list(review.verdict.changes)) == (["pca"], ["same", "line"])
    assert set(review.verdict.use.values()) == {"pca"}
    assert "positions are those of the map pca" in review.get_caption("same")
    assert review.plot("line").data[0].x == review.plot("pca").data[0].x


def test_approximate_search_does_not_settle_a_class_limit(monkeypatch):
    monkeypatch.setattr(neighbors, "MAX_EXACT_ROW_COUNT", 10)
    monkeypatch.setattr(neighbors, "MAX_EXACT_MULTIPLICATIONS", 1)
    (failure,) = dimlens.review(BEFORE, BEFORE, LABELS).fail_under({"class_q_nx": 0.5})
    assert "approximate neighbour search" in failure
    assert dimlens.review(BEFORE, BEFORE, LABELS, sources="all").fail_under({"class_q_nx": 1}) == []


def test_classes_collapsed_onto_one_point_do_not_pass():
    review = dimlens.review(BEFORE, BEFORE * np.isin(LABELS, ["cats", "dogs"])[:, None], LABELS)
    assert review.verdict["map"]["separation"].grade == "Cannot tell"
    assert "too few distinct values" in review.fail_under({"joined_classes": 0})[0]


def test_collapsed_embedding_fails_every_limit():
    review = dimlens.review(BEFORE, np.ones((240, 8)), LABELS)
    assert len(review.fail_under({"q_nx": 0.5, "class_q_nx": 0.5, "joined_classes": 0})) == 3


@pytest.mark.parametrize("name", ["new", "same"])
def test_changes_survive_the_disk_cache(review, name):
    expected, buffer = review.verdict.changes[name].details, io.BytesIO()
    write_archive(expected, buffer)
    actual = read_archive(buffer)
    for table in ("classes", "rows", "pairs"):
        pd.testing.assert_frame_equal(getattr(actual, table), getattr(expected, table))
    assert actual.captions == expected.captions


def test_exports_hold_the_changes_and_all_columns(review):
    document = json.loads(json.dumps(review.to_json(), allow_nan=False))["embeddings"]["new"]
    assert (document["columns"], document["metric"], document["audit"]) == (24, "euclidean", None)
    assert document["changes"]["rows"][0]["after"][0]["caption"].startswith("some dogs")
    assert pd.read_csv(io.StringIO(review.maps_csv())).filter(like="new.").to_numpy() == pytest.approx(AFTER)
    assert pd.read_csv(io.StringIO(review.per_point_csv()))["new.neighbours_kept"][2] == 0
    assert review.annotate()["dimlens_new_23"].to_numpy() == pytest.approx(AFTER[:, 23])
    assert TEXTS[2] in repr(review)
    for page in (render_report_html(review.analysis, ""), review._repr_html_()):
        assert "Did classes join or part?" in page
        assert "some cats in &lt;b&gt;place&lt;/b&gt; number 2" in page


@pytest.mark.parametrize("method", ["audit", "improve", "deformation", "graph"])
def test_diagnostics_of_a_picture_name_the_column_count(review, method):
    with pytest.raises(Inapplicable, match="has 24"):
        getattr(review, method)("new")


def test_command_line_gates_a_model_change(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    np.savez("vectors.npz", X=BEFORE, same=BEFORE, y=LABELS)
    np.save("new.npy", AFTER)
    limits = ["--fail-under=q_nx=0.9", "--fail-under=class_q_nx=0.9", "--fail-under=joined_classes=0"]
    assert main(["score", "vectors.npz", "--role=same=embedding", *limits]) == 0
    capsys.readouterr()
    options = ["--embedding=new.npy", "--embedding-metric=new=manhattan", "--json", "--report=report.html"]
    assert main(["score", "vectors.npz", *options, *limits]) == 1
    document = json.loads(capsys.readouterr().out)
    assert document["embeddings"]["new"]["metric"] == "manhattan"
    assert [check["passed"] for check in document["checks"]] == [False] * 3
    assert "--embedding-metric=new=manhattan" in (tmp_path / "report.html").read_text(encoding="utf-8")
