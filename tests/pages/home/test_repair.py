"""Recovery from truncated, missing and unreadable files of a stored dataset."""

import errno
import io
import shutil

import numpy as np
import pytest
from data_page import (
    TABLE,
    VALUES,
    add_files,
    edit_analysis,
    get_dataset_directory,
    get_embedding_names,
    get_summary,
    load_files,
    make_embedding_table,
    upload_files,
)

from dimlens.core.analysis.edits import (
    add_user_embedding,
    rename_embedding,
)
from dimlens.core.errors import InputError
from dimlens.core.workspace import get_workspace


def expire_uploads():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("dimlens.core.workspace.uploads.MAX_UNUSED_AGE_SECONDS", -1)
        get_workspace().run_maintenance()


@pytest.mark.parametrize("pattern", ["study.json", "data.npz", "columns.npz", "maps/own-*"])
@pytest.mark.parametrize("has_backup", [True, False])
def test_a_truncated_file_loses_no_added_embedding_column_or_upload(extended_analysis, pattern, has_backup):
    directory = get_dataset_directory(extended_analysis)
    if not has_backup:
        shutil.rmtree(directory / "backup", ignore_errors=True)
    [path] = directory.glob(pattern)
    path.write_bytes(path.read_bytes()[:100])
    repaired_analysis = load_files({"d.csv": TABLE})
    assert (get_embedding_names(repaired_analysis), list(repaired_analysis.full_dataset.metadata)) == (
        ["umap"],
        ["species", "site"],
    )
    np.testing.assert_array_equal(repaired_analysis.embeddings.get_points_by_name()["umap"], VALUES[:, :2])
    expire_uploads()
    assert len(list(get_workspace().uploads.directory.glob("?" * 20))) == 3
    assert get_workspace().list_datasets()[0].corruption_message is None


@pytest.mark.parametrize("pattern", ["study.json", "columns.npz", "maps/own-*"])
def test_a_backup_replaces_a_missing_file_without_a_reload(extended_analysis, pattern):
    [path] = get_dataset_directory(extended_analysis).glob(pattern)
    content = path.read_bytes()
    path.unlink()
    assert (
        get_embedding_names(get_workspace().open_analysis(extended_analysis.dataset_id)) == ["umap"]
        and get_workspace().list_datasets()[0].corruption_message is None
    )
    get_workspace().run_maintenance()
    assert path.stat().st_size == len(content)


def test_repair_keeps_two_embeddings_that_were_added_under_one_name(extended_analysis):
    analysis = edit_analysis(extended_analysis, rename_embedding, extended_analysis.embeddings.get_key("umap"), "old")
    analysis = add_files(analysis, {"umap.csv": make_embedding_table(1)})
    for path in get_dataset_directory(analysis).rglob("study.json"):
        path.write_text("{")
    embeddings = load_files({"d.csv": TABLE}).full_dataset.embeddings
    assert list(embeddings) == ["umap", "umap (2)"]
    assert {points[0, 0] for points in embeddings.values()} == set(VALUES[0, :2])


@pytest.mark.parametrize("pattern", ["study.json", "columns.npz", "maps/own-*"])
@pytest.mark.parametrize("error_number", [errno.EIO, errno.EACCES])
def test_an_unreadable_file_is_read_from_its_backup_and_never_replaced(
    extended_analysis, monkeypatch, pattern, error_number
):
    workspace, directory, open_file = get_workspace(), get_dataset_directory(extended_analysis), io.open
    [primary], [backup] = directory.glob(pattern), directory.glob(f"backup/{pattern}")
    inodes, unreadable_paths = [primary.stat().st_ino, backup.stat().st_ino], {str(primary)}

    def open_or_fail(path, *arguments, **keywords):
        if str(path) in unreadable_paths:
            raise OSError(error_number, "Simulated failure")
        return open_file(path, *arguments, **keywords)

    monkeypatch.setattr(io, "open", open_or_fail)
    workspace.memory_cache.clear()
    workspace.run_maintenance()
    assert workspace.list_datasets()[0].corruption_message is None
    assert get_embedding_names(workspace.open_analysis(extended_analysis.dataset_id)) == ["umap"]

    unreadable_paths.add(str(backup))
    workspace.memory_cache.clear()
    workspace.run_maintenance()
    assert "cannot be read: Simulated failure" in workspace.list_datasets()[0].corruption_message
    with pytest.raises(InputError, match="cannot be read"):
        load_files({"d.csv": TABLE})
    assert load_files({"e.csv": TABLE[1:]}).dataset_id != extended_analysis.dataset_id
    assert [primary.stat().st_ino, backup.stat().st_ino] == inodes


def test_the_summary_names_an_embedding_that_cannot_be_restored():
    analysis = edit_analysis(load_files({"d.csv": TABLE}), add_user_embedding, "from Python", VALUES[:, :2])
    for path in get_dataset_directory(analysis).rglob("own-*"):
        path.write_bytes(b"PK")
    assert "Removes the corrupt map from Python" in get_summary(upload_files({"d.csv": TABLE}))
