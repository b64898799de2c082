"""The keys, ids and file names on disk. format3/ was written when that format was defined: never regenerate it."""

import json
import shutil
from dataclasses import fields, replace
from pathlib import Path

import numpy as np
import pytest

from dimlens.core.analysis.embedding_spec import EmbeddingSpec, compute_user_embedding_key
from dimlens.core.inputs import ReadOptions
from dimlens.core.preprocessing.reference import ReferenceConfig
from dimlens.core.settings import Settings
from dimlens.core.workspace import Workspace, archive, schema
from dimlens.core.workspace.manifest import ImportDraft

FORMAT_2, FORMAT_3 = (Path(__file__).with_name(name) for name in ("format2", "format3"))
TABLE_ID, SPARSE_ID = "b7c42df5b2930ab38337", "7728b6df8e2a43ea857f"
FORMAT_2_TABLE_ID = "f797957dfd7f960b46ab"


def open_copy(source, tmp_path):
    return Workspace(shutil.copytree(source, tmp_path / "home", copy_function=shutil.copyfile))


def read_document(dataset_id, file):
    path = FORMAT_3 / "studies" / dataset_id / file
    return json.loads(path.read_text()) if path.suffix == ".json" else archive.read_archive(path)


def test_a_workspace_of_format_3_opens_without_loss(tmp_path):
    workspace = open_copy(FORMAT_3, tmp_path)
    assert [(summary.id, summary.corruption_message) for summary in workspace.list_datasets()] == [
        (SPARSE_ID, None),
        (TABLE_ID, None),
    ]
    analysis, manifest = workspace.open_analysis(TABLE_ID), workspace.load_manifest(TABLE_ID)
    assert list(analysis.embeddings.names.values()) == ["final", "pca", "tsne", "final (improved)"]
    assert (analysis.label, analysis.settings, analysis.reference.metric) == ("site", Settings(5, seed=1), "manhattan")
    assert list(analysis.embeddings.get_points_by_name()) == ["final", "pca"]
    assert list(analysis.full_dataset.metadata) == ["species", "site"]
    np.testing.assert_array_equal(
        analysis.embeddings.get_points_by_name()["final"], analysis.full_dataset.values[:, :2]
    )
    entry = analysis.entries["own-7be2756f"]
    assert entry.added_at > manifest.added_at and entry.notes == ("umap.csv is matched to the data by id.",)
    assert list(manifest.removed_embedding_names.values()) == ["tsne"]
    assert manifest.requested_tasks["sweep"] == "tsne:perplexity:4, 5"
    assert [len(workspace.uploads.read_preview(origin).files) for origin in manifest.origins] == [1, 3]
    assert workspace.open_analysis(SPARSE_ID).full_dataset.images[:2].tolist() == [b"first", None]


@pytest.mark.parametrize("dataset_id", [TABLE_ID, SPARSE_ID])
def test_encoding_gives_the_stored_keys_checksum_and_id(dataset_id):
    manifest_document, data_document = read_document(dataset_id, "study.json"), read_document(dataset_id, "data.npz")
    assert schema.encode_manifest(schema.decode_manifest(manifest_document)) == manifest_document
    dataset = schema.decode_data(data_document)
    assert repr(schema.encode_data(dataset)) == repr(data_document)
    assert schema.compute_content_id(dataset) == dataset_id


def test_encoding_an_embedding_gives_the_stored_keys():
    user_document = read_document(TABLE_ID, "maps/own-7be2756f.npz")
    assert repr(schema.encode_user_embedding("umap", schema.decode_points(user_document))) == repr(user_document)
    assert compute_user_embedding_key("umap", schema.decode_points(user_document)) == "own-7be2756f"
    computed_document = read_document(
        TABLE_ID, schema.get_projection_file("pca-e7a297c4", ReferenceConfig("manhattan"))
    )
    spec, projection = (
        schema.decode_embedding_entry(computed_document).spec,
        schema.decode_projection(computed_document),
    )
    assert repr(schema.encode_projection(spec, projection)) == repr(computed_document)


def test_embedding_keys_and_file_names_are_pinned():
    assert EmbeddingSpec("tsne", {"perplexity": 4}, 1).key == "tsne-6cc926e0"
    assert EmbeddingSpec.for_refinement("own-7be2756f").key == "balanced-3382f5f8"
    reference = ReferenceConfig("cosine", "counts", "X", 10, why="not part of the name")
    assert schema.get_projection_file("pca-e7a297c4", reference) == "maps/pca-e7a297c4-9caedd2c7f9c6b92bd1c.npz"


def test_the_draft_id_is_pinned_and_covers_every_read_option(tmp_path):
    uploads = Workspace(tmp_path).uploads
    read_options = {field.name: getattr(ReadOptions(), field.name) for field in fields(ReadOptions)}
    assert read_options.keys() == set(schema.READ_OPTION_KEYS.values())
    del read_options["cofactor"], read_options["column_range"]
    draft = ImportDraft(
        [{"name": "a.csv", "path": "a.csv", "kind": "data"}], read_options, TABLE_ID, is_attachment=True
    )
    assert uploads.save_draft(draft) == "79ded9bcd5ddb3faf409" and uploads.load_draft("79ded9bcd5ddb3faf409") == draft


def test_every_option_of_a_space_and_every_setting_is_stored():
    document = read_document(TABLE_ID, "study.json")
    assert len(document["settings"]) == len(fields(Settings))
    reference = ReferenceConfig("cosine", "asinh", "X", 3, cofactor=5, column_range="2-9")
    assert len(reference.effective_options) == len(ReferenceConfig.OPTIONS)
    manifest = replace(schema.decode_manifest(document), reference=reference)
    assert schema.decode_manifest(schema.encode_manifest(manifest)).reference == reference


def test_migrating_format_2_adds_backups_and_changes_no_stored_file(tmp_path):
    workspace = open_copy(FORMAT_2, tmp_path)
    assert json.loads((workspace.root / "workspace.json").read_text()) == {"format": 3}
    for path in FORMAT_2.glob("*/**/*"):
        assert path.is_dir() or (workspace.root / path.relative_to(FORMAT_2)).read_bytes() == path.read_bytes()
    for file in ("study.json", "columns.npz", "maps/own-f78cae2c.npz"):
        (workspace.root / "studies" / FORMAT_2_TABLE_ID / file).unlink()
    analysis = Workspace(workspace.root).open_analysis(FORMAT_2_TABLE_ID)
    assert (list(analysis.embeddings.get_points_by_name()), analysis.label) == (["mine", "pca", "tsne"], "batch")
