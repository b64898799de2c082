"""Files and columns that hold an embedding of 1 column, or of more than 3."""

from functools import partial

import anndata
import numpy as np
import pandas as pd
import pytest
from data_page import IDS, TABLE, edit_analysis, load_files

from dimlens.core.analysis import rename_embedding, set_embedding_metrics
from dimlens.core.errors import InputError
from dimlens.core.inputs import ReadOptions, parse_files, preview_dataset
from dimlens.core.workspace import get_workspace

VECTORS = np.random.default_rng(1).normal(size=(40, 48))


def write_array(values, path):
    np.save(path, values)


@pytest.mark.parametrize("width", [1, 5, 48])
@pytest.mark.parametrize("values", [VECTORS, (VECTORS > 0).astype(np.int8)], ids=["floats", "bits"])
def test_array_marked_as_embedding_keeps_all_columns(write_input, load_dataset, values, width):
    file = write_input(partial(write_array, values[:, :width]), "new.npy", "embedding")
    assert load_dataset(TABLE, file).embeddings["new"].tolist() == values[:, :width].tolist()


def test_table_is_joined_by_id_without_its_other_columns(write_input, load_dataset):
    table = pd.DataFrame(VECTORS[:, :6]).add_prefix("z").assign(id=IDS, score=VECTORS[:, 7], cluster=[1, 2] * 20)
    dataset = load_dataset(TABLE, write_input(table[::-1], "latent.csv", "embedding"))
    assert dataset.embeddings["latent"] == pytest.approx(VECTORS[:, :6])
    assert {"score", "cluster"} <= set(dataset.metadata)


@pytest.mark.parametrize("width", [5, 48])
def test_wide_file_beside_the_data_needs_a_kind(write_input, width):
    arrays = {"old.npy": VECTORS, "new.npy": -VECTORS[:, :width]}
    parsed = parse_files([write_input(partial(write_array, values), name) for name, values in arrays.items()])
    preview = preview_dataset(parsed)
    assert [file.kind for file in preview.files] == ["data", "auto"]
    assert f"new.npy has {width} numeric columns" in preview.error_message
    assert list(preview_dataset(parsed, ReadOptions(kinds={"new.npy": "embedding"})).dataset.embeddings) == ["new"]
    assert preview_dataset(parsed, ReadOptions(kinds={"new.npy": "metadata"})).dataset.embeddings == {}


def test_numbered_ratings_are_metadata(load_dataset):
    ratings = pd.DataFrame(np.sign(VECTORS[:, :4]).astype(int) + 1).add_prefix("Q")
    assert list(load_dataset(pd.DataFrame(VECTORS).add_prefix("f"), ratings).metadata) == list(ratings)


def test_other_vectors_in_the_data_file_are_named_until_they_have_the_role(write_input, load_dataset):
    file = write_input(lambda path: np.savez(path, X=VECTORS, new=-VECTORS), "all.npz")
    assert any("--role new=embedding" in note for note in load_dataset(file).notes)
    assert load_dataset(file, roles={"new": "embedding"}).embeddings["new"] == pytest.approx(-VECTORS)


def test_obsm_entry_takes_the_role(write_input, load_dataset):
    file = write_input(anndata.AnnData(VECTORS, obsm={"X_scvi": VECTORS[:, :10]}).write_h5ad, "cells.h5ad")
    assert load_dataset(file, roles={"X_scvi": "embedding"}).embeddings["scvi"] == pytest.approx(VECTORS[:, :10])


def test_file_without_numbers_is_no_embedding(write_input, load_dataset):
    with pytest.raises(InputError, match="no column of coordinates"):
        load_dataset(TABLE, write_input(TABLE[["id", "species"]], "new.csv", "embedding"))


def test_stored_embedding_keeps_its_columns_and_metric(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = {"birds.csv": TABLE, "new.csv": pd.DataFrame(VECTORS[:, :4]).add_prefix("z").assign(id=IDS)}
    analysis = load_files(files, kinds={"new.csv": "embedding"})
    (key,) = analysis.entries
    analysis = edit_analysis(analysis, set_embedding_metrics, "manhattan")
    edit_analysis(analysis, rename_embedding, key, "renamed")
    manifest = get_workspace().load_manifest(analysis.dataset_id)
    assert (manifest.embedding_entries[key].name, manifest.embedding_entries[key].metric) == ("renamed", "manhattan")
    reloaded = load_files(files, kinds={"new.csv": "embedding"})
    assert reloaded.embeddings.get_metric(key).name == "manhattan"
    assert reloaded.embeddings.get_points(key) == pytest.approx(VECTORS[:, :4])
