"""Equivalence of the input formats, and rejection of unsafe or corrupt files."""

import pickle
import tracemalloc

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
from file_forms import FORMS, make_anndata
from helpers import build_default_space
from scipy import sparse

from dimlens.core.analysis.scoring import score_embeddings
from dimlens.core.distances import MetricSpace
from dimlens.core.errors import InputError
from dimlens.core.inputs import InputFile, ReadOptions, parse_files, preview_dataset
from dimlens.core.inputs.delimited import grid
from dimlens.core.inputs.readers import dataframes


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_bits_and_scores(form, frame, write_input, load_dataset):
    # Workbook writers keep 16 digits.
    frame = frame.round(12) if form.endswith(("xlsx", "ods")) else frame
    frame = frame.astype(np.float32).astype(float) if form.endswith("fcs") else frame
    dataset = load_dataset(write_input(FORMS[form](frame), form))
    values = dataset.values.toarray() if sparse.issparse(dataset.values) else dataset.values
    assert values.tobytes() == frame.to_numpy().tobytes()
    embeddings = {"map": frame.to_numpy()[:, :2]}
    actual, expected = (
        score_embeddings(space, embeddings).to_frame()
        for space in (build_default_space(dataset), MetricSpace(frame.to_numpy()))
    )
    pd.testing.assert_frame_equal(actual, expected, rtol=1e-12)


def test_transpose_swaps_ids_and_feature_names(frame, load_dataset):
    dataset = load_dataset(frame.rename(index="s{}".format).T.to_csv(), transpose=True, ignore=["heat"])
    np.testing.assert_array_equal(dataset.values, frame.iloc[:, :4])
    assert (dataset.feature_names[0], dataset.ids[1]) == ("length", "s1")


def test_h5ad_exposes_its_matrices_labels_and_embeddings(frame, write_input):
    data = make_anndata(frame)
    data.obsm = {"X_pca": data.X[:, :4] * 2, "X_umap": data.X[:, :2] + 1}
    parsed = parse_files([write_input(data.write_h5ad, "cells.h5ad")])
    default, reduced = preview_dataset(parsed), preview_dataset(parsed, ReadOptions(matrix="X_pca")).dataset
    assert default.files[0].matrix_names == ["X_pca", "X", "X_umap"]
    assert (default.dataset.feature_names, default.dataset.label_column) == (list(frame), "kind")
    np.testing.assert_array_equal(reduced.other_matrices["X_pca"], data.obsm["X_pca"])
    np.testing.assert_array_equal(reduced.embeddings["umap"], data.obsm["X_umap"])
    assert list(reduced.ids) == list(data.obs_names)
    assert "X_pca" in preview_dataset(parsed, ReadOptions(matrix="X_pcb")).error_message


@pytest.mark.parametrize("name", ["a.h5ad", "a.npz"])
def test_sparse_input_stays_sparse(name, write_input, load_dataset):
    matrix = sparse.random_array((2000, 60_000), density=1e-4, rng=0, format="csr")
    matrix.data -= 0.5  # Negative values rule out normalized counts, which would be reduced by PCA.
    matrix.data[0] = np.nan
    input_file = write_input(
        anndata.AnnData(matrix).write_h5ad if "h5" in name else lambda p: sparse.save_npz(p, matrix), name
    )
    tracemalloc.start()
    dataset = load_dataset(input_file, metric="cosine")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert dataset.values.shape == (np.count_nonzero(np.diff(matrix.indptr)) - 1, 60_000)
    assert peak < 2000 * 60_000 / 2


def test_npz_holds_images_labels_and_an_embedding(frame, write_input, load_dataset):
    images, points = np.random.default_rng(0).integers(256, size=(30, 4, 4), dtype=np.uint8), frame.to_numpy()[:, :2]
    arrays = {"images": images, "y": np.arange(30) % 3, "tsne": points, "version": np.array(2)}
    dataset = load_dataset(write_input(lambda path: np.savez(path, **arrays), "a.npz"))
    np.testing.assert_array_equal(dataset.values, images.reshape(30, 16))
    assert (dataset.label_column, list(dataset.embeddings)) == ("y", ["tsne"])


def test_largest_sheet_is_the_default(frame, write_input, load_dataset):
    def write_file(path):
        with pd.ExcelWriter(path) as workbook:
            frame.iloc[:5, :2].to_excel(workbook, sheet_name="Cover", index=False)
            frame.to_excel(workbook, sheet_name="Data", index=False)

    input_file = write_input(write_file, "a.xlsx")
    assert load_dataset(input_file).values.shape == (30, 5)
    assert load_dataset(input_file, matrix="Cover").values.shape == (5, 2)


def test_pickles_are_never_loaded(write_input, load_dataset, tmp_path):
    class PicklePayload:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    objects = np.array([PicklePayload()] * 5)
    for input_file in (
        write_input(pickle.dumps(PicklePayload())),
        write_input(lambda path: np.save(path, objects), "a.npy"),
        write_input(lambda path: np.savez(path, X=objects), "a.npz"),
    ):
        with pytest.raises(InputError, match="never loaded"):
            load_dataset(input_file)
    assert not (tmp_path / "ran").exists()


def test_h5ad_with_external_data_is_rejected(frame, write_input, load_dataset, tmp_path):
    (tmp_path / "private").write_bytes(bytes(range(150)))

    def write_file(path):
        make_anndata(frame).write_h5ad(path)
        with h5py.File(path, "a") as file:
            del file["X"]
            file.create_dataset("X", (30, 5), "u1", external=[(str(tmp_path / "private"), 0, 150)])

    with pytest.raises(InputError, match="X links to data in another file"):
        load_dataset(write_input(write_file, "a.h5ad"))


def test_h5ad_that_crashes_its_library_is_rejected(frame, write_input, load_dataset):
    input_file = write_input(make_anndata(frame).write_h5ad, "a.h5ad")
    # Give the datatype message of a variable-length string an invalid type.
    content = input_file.path.read_bytes()
    assert b"\x19\x01\x01\x00\x10" in content
    input_file.path.write_bytes(content.replace(b"\x19\x01\x01\x00\x10", b"\x19\x07\x01\x00\x10"))
    with pytest.raises(InputError, match="corrupt"):
        load_dataset(input_file)


def test_parquet_file_that_aborts_its_library_is_rejected(frame, write_input, load_dataset):
    input_file = write_input(FORMS["lists.parquet"](frame), "a.parquet")
    # Change the list elements from optional to required, which their statistics contradict.
    content = input_file.path.read_bytes()
    assert b"\x25\x02\x18\x07element" in content
    input_file.path.write_bytes(content.replace(b"\x25\x02\x18\x07element", b"\x25\x00\x18\x07element"))
    with pytest.raises(InputError, match="corrupt"):
        load_dataset(input_file)


def test_sparse_indices_out_of_range_are_rejected(write_input, load_dataset):
    arrays = {"data": [1.0] * 5, "indices": [0, 1, 2, 3, 10**8], "indptr": range(6), "shape": [5, 5], "format": b"csc"}
    with pytest.raises(InputError, match="corrupt"):
        load_dataset(write_input(lambda path: np.savez(path, **arrays), "a.npz"))


@pytest.mark.parametrize("form", ["gzip", *(form for form in FORMS if form.startswith("a."))])
def test_truncated_file_is_rejected_by_name(form, frame, write_input, load_dataset):
    input_file = write_input(FORMS[form](frame), form)
    input_file.path.write_bytes(input_file.path.read_bytes()[: input_file.path.stat().st_size * 2 // 3])
    with pytest.raises(InputError, match=f"Cannot read {form}"):
        load_dataset(input_file)


@pytest.mark.parametrize("form", ["comma", "a.parquet", "weka.arff", "a.h5ad"])
def test_bug_outside_the_parser_is_not_reported_as_corruption(form, frame, write_input, load_dataset, monkeypatch):
    def raise_index_error(*arguments):
        raise IndexError("a bug")

    for module in (grid, dataframes):
        monkeypatch.setattr(module, "deduplicate_names", raise_index_error)
    with pytest.raises(IndexError, match="a bug"):
        load_dataset(write_input(FORMS[form](frame), form))


@pytest.mark.parametrize("form", ["a.parquet", "a.feather", "a.xlsx", "a.h5ad"])
def test_comma_option_reaches_text_columns_of_typed_formats(form, frame, write_input):
    table = frame.assign(price=[f"{row + 1},250" for row in range(30)]).rename(index="s{}".format)
    write_file = {
        "a.parquet": table.to_parquet,
        "a.feather": table.to_feather,
        "a.xlsx": table[["price"]].to_excel,
        "a.h5ad": anndata.AnnData(frame.to_numpy(), table[["price"]]).write_h5ad,
    }[form]
    parsed = parse_files([write_input(write_file, form)])
    assert preview_dataset(parsed).needs_comma_option
    for comma, expected in (("decimal", "1.25"), ("thousands", "1250")):
        columns = preview_dataset(parsed, ReadOptions(comma=comma)).columns
        assert next(column.examples[0] for column in columns if column.name == "price") == expected


def test_missing_file_is_named(load_dataset, tmp_path):
    with pytest.raises(InputError, match=r"gone\.csv\. No such file"):
        load_dataset(InputFile(tmp_path / "gone.csv", "gone.csv"))
