"""Annotation of AnnData objects, DataFrames and h5ad files; notebook output; and the methods paragraph."""

import io
import json
import re
import sys
import warnings
from html.parser import HTMLParser
from types import SimpleNamespace

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import dimlens
from dimlens.cli import main
from dimlens.core.exports import annotations
from dimlens.core.inputs import read_objects
from dimlens.core.utils import progress
from dimlens.core.verdict import ensure_scores

RNG = np.random.default_rng(0)
X = RNG.normal(size=(90, 6)) + 9 * np.eye(6)[np.arange(90) % 3]
PERMUTATION = RNG.permutation(90)
SCORE_COLUMN = "dimlens_umap_trustworthiness"
MARKUP_NAME = "<script>alert(1)</script>$x$/a"


def make_anndata(names=None):
    obs = pd.DataFrame({"type": pd.Categorical(["B", "T", MARKUP_NAME] * 30), "depth": X[:, 5]})
    obs.index = [f"c{row}" for row in range(90)] if names is None else names
    genes = pd.DataFrame(index=[f"g{column}" for column in range(6)])
    return anndata.AnnData(sparse.csr_matrix(X), obs, genes, obsm={"X_umap": X[:, :2].copy()}, uns={"mine": "kept"})


def make_review(data, *arguments, **options):
    return dimlens.review(data, *arguments, **{"measures": "trustworthiness", "structure": False} | options)


@pytest.fixture(scope="module")
def review():
    return make_review(
        make_anndata(), methods=["pca", ("isomap", {"n_neighbors": 40}), ("isomap", {"n_neighbors": 50})]
    )


def get_trustworthiness(review, name="umap"):
    return review.report[name]["trustworthiness"].per_point


def test_annotations_round_trip_through_h5ad(review, tmp_path):
    data = make_anndata()
    assert review.annotate(data) is None
    data.write_h5ad(tmp_path / "out.h5ad")
    data, audit = anndata.read_h5ad(tmp_path / "out.h5ad"), review.audit("pca")
    np.testing.assert_array_equal(data.obs[SCORE_COLUMN], get_trustworthiness(review))
    np.testing.assert_array_equal(data.obs["dimlens_pca_island"].cat.codes, audit.islands)
    np.testing.assert_array_equal(data.obs["dimlens_pca_dubious"], audit.dubious)
    np.testing.assert_array_equal(data.obsm["X_dimlens_isomap_n_neighbors_40"], review.maps["isomap (n_neighbors 40)"])
    assert len(data.obsm) == 4 and json.loads(data.uns["dimlens"]["json"]) == json.loads(json.dumps(review.to_json()))
    assert data.uns["dimlens"]["settings"]["k"] == 20 and data.uns["mine"] == "kept"


def test_rows_are_matched_by_id_and_unknown_ids_get_nan(review):
    data = make_anndata()[PERMUTATION[:30]].copy()
    data.obs_names = ["new", *data.obs_names[1:]]
    review.annotate(data)
    np.testing.assert_array_equal(data.obs[SCORE_COLUMN], [np.nan, *get_trustworthiness(review)[PERMUTATION[1:30]]])
    np.testing.assert_array_equal(data.obsm["X_dimlens_pca"][1:], review.maps["pca"][PERMUTATION[1:30]])
    with pytest.raises(dimlens.InputError, match="cannot be matched"):
        review.annotate(make_anndata([f"other{row}" for row in range(90)])[PERMUTATION].copy())


@pytest.mark.filterwarnings("ignore:Observation names")
@pytest.mark.parametrize("names", [[str(row) for row in range(90)], [f"c{row % 45}" for row in range(90)]])
def test_numeric_or_duplicate_ids_are_verified_against_values(names):
    review = make_review(data := make_anndata(names))
    review.annotate(data)
    np.testing.assert_array_equal(data.obs[SCORE_COLUMN], get_trustworthiness(review))
    second_half = make_anndata(names)[45:].copy()
    second_half.obs_names = names[:45]
    with pytest.raises(dimlens.InputError, match="cannot be matched"):
        review.annotate(second_half)


def test_review_of_an_array_annotates_an_anndata_with_equal_values():
    review, data = make_review(X, {"umap": X[:, 2:4]}), make_anndata()
    review.annotate(data)
    np.testing.assert_array_equal(data.obs[SCORE_COLUMN], get_trustworthiness(review, "umap"))
    np.testing.assert_array_equal(data.obsm["X_dimlens_umap"], X[:, 2:4])
    with pytest.raises(dimlens.InputError):
        review.annotate(make_anndata()[PERMUTATION].copy())


def test_only_an_earlier_annotation_is_replaced(review):
    data = make_anndata()
    review.annotate(data)
    make_review(make_anndata(), k=5).annotate(data)
    assert list(data.obsm) == ["X_umap"] and len(data.obs.columns) == 6 and data.uns["dimlens"]["settings"]["k"] == 5
    for attribute, name in (("obs", SCORE_COLUMN), ("obsm", "X_dimlens_pca"), ("uns", "dimlens")):
        getattr(data := make_anndata(), attribute)[name] = user_value = np.ones((90, 2) if attribute == "obsm" else 90)
        with pytest.warns(UserWarning, match="dimlens2"):
            review.annotate(data)
        np.testing.assert_array_equal(getattr(data, attribute)[name], user_value)
        assert "dimlens2_umap_trustworthiness" in data.obs


def annotate_in_memory(review, data, tmp_path):
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        review.annotate(data)
    return data


def annotate_through_file(review, data, tmp_path):
    data.write_h5ad(tmp_path / "in.h5ad")
    with (tmp_path / "out.h5ad").open("w+b") as output:
        annotations.write_annotated_h5ad(ensure_scores(review.analysis), tmp_path / "in.h5ad", output)
    return anndata.read_h5ad(tmp_path / "out.h5ad")


def list_names(data):
    return {*data.obs, *data.obsm, *data.uns}


@pytest.mark.parametrize("annotate", [annotate_in_memory, annotate_through_file])
@pytest.mark.parametrize("user_name", ["X_mine", "X_dimlens_pca", "X_dimlens_other"])
def test_annotating_twice_equals_annotating_once(review, annotate, user_name, tmp_path):
    """`user_name` collides with neither annotation, with the first, or with the second."""
    second_review = make_review(make_anndata(), {"other": X[:, 2:4]})
    once, twice = make_anndata(), make_anndata()
    for data in (once, twice):
        data.obsm[user_name] = np.ones((90, 2))
    once = annotate(second_review, once, tmp_path)
    twice = annotate(second_review, annotate(review, twice, tmp_path), tmp_path)
    assert list_names(twice) == list_names(once)
    pd.testing.assert_frame_equal(twice.obs, once.obs)
    np.testing.assert_equal(dict(twice.obsm), dict(once.obsm))
    assert (twice.obsm[user_name] == 1).all() and twice.uns["mine"] == "kept"


def test_annotation_that_does_not_record_its_key_is_replaced(review, tmp_path):
    review.annotate(data := make_anndata())
    del data.uns["dimlens"]["key"]
    data = annotate_through_file(make_review(make_anndata()), data, tmp_path)
    assert set(data.obsm) == {"X_umap"} and set(data.uns) == {"mine", "dimlens"}


def test_annotation_under_another_key_is_independent(review):
    review.annotate(data := make_anndata(), key="dimlens2")
    expected_names = list_names(data)
    data.uns["dimlens"] = {"written": "by hand"}
    with pytest.warns(UserWarning, match="dimlens3"):
        review.annotate(data)
    assert list_names(data) > expected_names | {"X_dimlens3_pca"} and data.uns["dimlens"] == {"written": "by hand"}


def test_annotate_does_not_change_an_anndata_that_shares_its_dicts(review):
    obsm, uns = {"sparse": sparse.csr_matrix(X[:, :2])}, {"mine": "kept"}
    first, second = (anndata.AnnData(X, make_anndata().obs, obsm=obsm, uns=uns) for _ in range(2))
    review.annotate(first)
    assert "X_dimlens_pca" in first.obsm and list_names(second) == {"type", "depth", "sparse", "mine"}


def test_annotated_copy_does_not_rewrite_user_columns(review, tmp_path):
    make_anndata().write_h5ad(tmp_path / "in.h5ad", compression="gzip")
    with h5py.File(tmp_path / "in.h5ad", "r+") as file:
        file["obs/depth"].attrs["unit"] = "reads"
    annotations.write_annotated_h5ad(ensure_scores(review.analysis), tmp_path / "in.h5ad", output := io.BytesIO())
    with h5py.File(output) as file:
        assert file["obs/depth"].compression == "gzip" and file["obs/depth"].attrs["unit"] == "reads"


@pytest.mark.parametrize("blank_id", [None, np.nan, "", " "])
def test_blank_id_is_exported_as_its_row_number(blank_id):
    ids = [blank_id if index == 3 else f"cell{index}" for index in range(90)]
    review = make_review(pd.DataFrame(X, columns=list("abcdef")).assign(id=ids), X[:, :2])
    for text in (review.maps_csv(), review.per_point_csv(), review.selection_csv([3])):
        assert "\r\nrow 3," in text
    assert "row 3" in review.graph("map") and "row 3" in set(review.worst("map", 90)["id"])


def test_dataframe_annotation_uses_its_index():
    frame = pd.DataFrame(X, columns=list("abcdef")).mask(np.eye(90, 6, dtype=bool))
    review = make_review(frame, methods="pca")
    subset = frame.iloc[PERMUTATION[:50]]
    annotations_frame = review.annotate(subset)
    assert annotations_frame.index.equals(subset.index) and review.annotate().equals(review.annotate(frame))
    np.testing.assert_array_equal(
        annotations_frame["dimlens_pca_trustworthiness"], get_trustworthiness(review, "pca")[PERMUTATION[:50]]
    )
    np.testing.assert_array_equal(
        annotations_frame[["dimlens_pca_x", "dimlens_pca_y"]], review.maps["pca"][PERMUTATION[:50]]
    )
    with pytest.raises(dimlens.InputError):
        review.annotate(subset.reset_index(drop=True))
    # Read again, the results are neither features nor classes.
    reloaded = read_objects(frame.join(review.annotate(frame)))
    assert reloaded.feature_names == list("abcdef") and reloaded.label_column is None


def test_cli_writes_embeddings_and_annotated_copy_without_modifying_input(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    make_anndata().write_h5ad("in.h5ad")
    input_bytes, arguments = (tmp_path / "in.h5ad").read_bytes(), ["score", "in.h5ad", "--method=pca", "--structure=no"]
    assert main([*arguments, "--annotated=in.h5ad"]) == main([*arguments, "--maps=a", "--annotated=a"]) == 2
    assert main([*arguments, "--annotated=out.h5ad", "--maps=maps.csv"]) == 0
    assert (tmp_path / "in.h5ad").read_bytes() == input_bytes
    annotated, expected = anndata.read_h5ad("out.h5ad"), make_anndata()
    dimlens.review(expected, methods="pca", structure=False).annotate(expected)
    pd.testing.assert_frame_equal(annotated.obs, expected.obs)
    assert (annotated.X != expected.X).nnz == 0
    assert annotated.uns["dimlens"]["methods"] == expected.uns["dimlens"]["methods"]
    saved = pd.read_csv("maps.csv", index_col=0).loc[annotated.obs_names, ["pca.x", "pca.y"]]
    np.testing.assert_allclose(saved, annotated.obsm["X_dimlens_pca"])
    assert main(["score", "out.h5ad", *arguments[2:], "--annotated=again.h5ad"]) == 0
    reloaded = anndata.read_h5ad("again.h5ad")
    assert list(reloaded.obsm) == list(annotated.obsm) and reloaded.obs.equals(annotated.obs)
    assert main(["score", "maps.csv", "--annotated=no.h5ad"]) == 2


def test_annotated_copy_does_not_load_x(review, tmp_path):
    make_anndata().write_h5ad(tmp_path / "in.h5ad")
    with h5py.File(tmp_path / "in.h5ad", "r+") as file:
        file["X"].attrs["encoding-type"] = "cannot be read"
    annotations.write_annotated_h5ad(ensure_scores(review.analysis), tmp_path / "in.h5ad", annotated := io.BytesIO())
    with h5py.File(annotated) as file:
        np.testing.assert_array_equal(file["obs"][SCORE_COLUMN], get_trustworthiness(review))


def test_notebook_html_has_verdict_and_images_and_escapes_user_text():
    review, tags, parser = make_review(make_anndata(), {MARKUP_NAME: X[:, :2], "other": X[:, 2:4]}), [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append(tag)
    parser.feed(output := review._repr_html_())
    assert tags.count("img") == 2 and set(tags) <= {"div", "p", "b", "span", "img", "details", "summary", "ul", "li"}
    assert review.verdict["other"]["neighbours"].sentence.replace("'", "&#x27;") in output
    assert "<script" not in review.plot(MARKUP_NAME).to_json().replace("\\u003c", "<")


def get_trace_field(figure, field):
    (points,) = (trace for trace in figure.to_dict()["data"] if trace.get("name") == "points")
    return points["marker"]["color"] if field == "color" else points[field]


def test_plot_colors_by_feature_metadata_measure_or_array(review):
    def get_colors(color):
        return get_trace_field(review.plot("pca", color), "color")

    assert (
        get_colors("g5")
        == get_colors("depth")
        == get_colors(X[:, 5])
        == get_colors(make_anndata().obs["depth"].iloc[PERMUTATION])
    )
    assert get_colors(None) == get_colors("type") != get_colors("g5")
    assert get_trace_field(review.plot("pca", "trustworthiness"), "text") == get_trace_field(
        review.plot("pca", get_trustworthiness(review, "pca")), "text"
    )

    def get_legend_names(color):
        return [trace.name for trace in review.plot("pca", color).data if trace.showlegend]

    assert get_legend_names("T") == ["T (30)"]
    assert get_legend_names("dubious") == [f"dubious ({review.audit('pca').dubious.sum()})"]
    assert len(get_legend_names("island")) == len(review.audit("pca").details) == 3
    for invalid_color in ("g77", X[:5, 0]):
        with pytest.raises(dimlens.InputError):
            review.plot("pca", invalid_color)


def test_plot_has_hover_text_and_no_cloud_upload_button():
    table = pd.DataFrame({"vector": list(X), "text": [f"This is sentence {row % 80}." for row in range(len(X))]})
    figure = dimlens.review(table, X[:, :2], structure=False, measures="r_nx").plot("map")
    assert figure.data[0].hovertext[6].endswith("text: This is sentence 6.")
    assert "sendChartToCloud" in figure.layout.modebar.remove


def test_progress_bar_appears_only_in_a_notebook(monkeypatch, capsys):
    monkeypatch.setattr(progress, "_DELAY_SECONDS", 0)
    dimlens.project(X, "pca")
    assert capsys.readouterr().out == ""
    monkeypatch.setitem(sys.modules, "IPython", SimpleNamespace(get_ipython=lambda: SimpleNamespace(kernel=1)))
    dimlens.project(X, "pca", progress=abs)
    assert capsys.readouterr().out == ""
    dimlens.project(X, "pca")
    assert re.search(r"Mapping +\d+%", capsys.readouterr().out)
    monkeypatch.undo()


def test_methods_paragraph_describes_the_run(review):
    paragraph = review.methods()
    assert paragraph == review.to_json()["methods"]
    assert "These scores are exact." in paragraph
    assert "shuffled" not in paragraph
    for phrase in ("4 maps of 90 points", "euclidean", "n_neighbors = 40", "Venna & Kaski 2001", "k = 20", "3 classes"):
        assert phrase in paragraph
    sampled = make_review(make_anndata(), sources=30).methods()
    assert "30 of 90 rows" in sampled and "exact" not in sampled


def test_cautions_precede_the_verdict_in_every_output(tmp_path, capsys):
    values = np.vstack([X * [1e4, 1, 1, 1, 1, 1], np.full(6, np.nan)])
    np.save(tmp_path / "data.npy", values)
    review = make_review(values, methods="pca")
    assert [caution.split()[2] for caution in review.cautions] == ["holds", "1"]
    arguments = [
        "score",
        str(tmp_path / "data.npy"),
        "--method=pca",
        "--scale=none",
        f"--report={tmp_path}/report.html",
    ]
    assert main(arguments) == 0
    report = (tmp_path / "report.html").read_text("utf-8")
    for output in (capsys.readouterr().out, report, repr(review), review._repr_html_()):
        assert output.index("of the variance") < output.index("Left out 1 row of 91") < output.index("Are close points")
    assert "We assessed 1 map of 90 points" in report


def test_output_cannot_overwrite_a_file_in_a_10x_directory(tmp_path, capsys):
    names = ("matrix.mtx", "barcodes.tsv", "features.tsv")
    for name in names:
        (tmp_path / name).touch()
    for name in names:
        assert main(["score", str(tmp_path), f"--maps={tmp_path / name}"]) == 2
        assert "is one of the input files" in capsys.readouterr().err
