"""The integrity and retention of uploaded files."""

import io
import os

import pytest
from helpers import complete_analysis, make_stored_analysis
from stored_datasets import make_dataset, upload_content

from dimlens.core.errors import InputError


def test_a_corrupt_upload_or_draft_is_rejected(workspace):
    draft = upload_content(workspace, b"x,y\n1,2\n3,4\n5,7\n7,9\n")
    draft_id = workspace.uploads.save_draft(draft)
    workspace.uploads.get_file_path(draft.files[0]).write_bytes(b"x,y\n1,2\n3,4\n5,7\n7,8\n")
    with pytest.raises(InputError, match="corrupt"):
        workspace.uploads.read_preview(draft)
    path = workspace.uploads.directory / f"{draft_id}.json"
    path.write_text(path.read_text().replace("a.csv", "b.csv"))
    with pytest.raises(InputError, match="Upload them again"):
        workspace.uploads.load_draft(draft_id)


def test_a_truncated_upload_is_rejected_and_leaves_no_file(workspace):
    with pytest.raises(InputError, match="interrupted after 3 of 100 bytes"):
        workspace.uploads.save_upload(io.BytesIO(b"1,2"), 100)
    assert list(workspace.uploads.directory.iterdir()) == []


def test_delete_removes_results_and_only_unshared_uploads(workspace):
    origin = upload_content(workspace, b"1" * 100_000)
    first, second = (
        complete_analysis(make_stored_analysis(make_dataset(0), target_workspace=workspace, origin=origin)),
        workspace.add_dataset(make_dataset(1), origin=origin),
    )
    assert all(100_000 < summary.byte_count < 120_000 for summary in workspace.list_datasets())
    workspace.delete_dataset(first.dataset_id)
    assert len(workspace.disk_cache) == 0
    assert [summary.id for summary in workspace.list_datasets()] == [second] and workspace.uploads.get_file_path(
        origin.files[0]
    ).exists()
    workspace.delete_dataset(second)
    assert list(workspace.uploads.directory.iterdir()) == list((workspace.root / "studies").iterdir()) == []


def test_delete_keeps_an_upload_that_another_preview_has_open(workspace):
    dataset_id = workspace.add_dataset(make_dataset(), origin=upload_content(workspace))
    os.utime(workspace.root / "studies" / dataset_id / "study.json", (0, 0))
    repeated_upload = upload_content(workspace)
    workspace.delete_dataset(dataset_id)
    assert workspace.uploads.get_file_path(repeated_upload.files[0]).exists()


def test_maintenance_removes_only_expired_unused_uploads(workspace):
    used_upload, unused_upload = upload_content(workspace, b"used"), upload_content(workspace, b"unused")
    workspace.add_dataset(make_dataset(), origin=used_upload)
    for name in used_upload.upload_ids | unused_upload.upload_ids:
        os.utime(workspace.uploads.directory / name, (0, 0))
    recent_upload = upload_content(workspace, b"recent")
    workspace.run_maintenance()
    assert {
        path.name for path in workspace.uploads.directory.iterdir()
    } == used_upload.upload_ids | recent_upload.upload_ids
