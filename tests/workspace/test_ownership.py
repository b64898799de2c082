"""A workspace in a directory that also holds the user's files deletes and changes none of them."""

import os
import stat
import sys

import pytest
from helpers import make_stored_analysis

from dimlens.core.demos import DEMOS
from dimlens.core.workspace import Workspace, files

HEX_NAME = "0123456789abcdef0123"
USER_FILES = [
    *(f"{directory}/movie.part" for directory in ("uploads", "studies", "cache", "jobs", "uploads/2024")),
    "studies/thesis.part/chapter.txt",
    f"uploads/{HEX_NAME}",
    f"uploads/{HEX_NAME}.json",
    f"uploads/{HEX_NAME}.d/photo.png",
    f"studies/{HEX_NAME}/columns.parquet",
    f"studies/{HEX_NAME}/study.json",
    "cache/other/cache.db",
    "cache/results/table.csv",
]


def take_snapshot(root, names):
    """Return the content and mode of each file in `names`, and the modes of its parent directories."""
    paths = [root / name for name in names]
    return [(path.read_bytes(), [ancestor.stat().st_mode for ancestor in (path, *path.parents)]) for path in paths]


def test_starting_changes_no_file_or_mode_of_the_user(tmp_path):
    for name in USER_FILES:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text('{"mine": true}' * 100)
    for path in tmp_path.rglob("*"):
        os.utime(path, (0, 0))
    tmp_path.chmod(0o755)
    expected = take_snapshot(tmp_path, USER_FILES)
    (tmp_path / "cache" / "results" / "cache.db").write_text("not a database" * 100)
    for _ in range(2):
        workspace = Workspace(tmp_path)
        workspace.run_maintenance()
    assert take_snapshot(tmp_path, USER_FILES) == expected and workspace.list_datasets() == []
    assert [path.stat().st_size for path in tmp_path.glob("cache/results/corrupt-*")] == [1400]


def test_starting_removes_only_old_temporary_files(tmp_path):
    workspace = Workspace(tmp_path)
    old_path, recent_path = (files.make_temporary_path(workspace.uploads.directory) for _ in range(2))
    old_path.touch()
    recent_path.touch()
    os.utime(old_path, (0, 0))
    workspace.run_maintenance()
    assert list(workspace.uploads.directory.iterdir()) == [recent_path]


def test_deleting_a_dataset_keeps_files_that_the_user_put_in_its_directory(tmp_path):
    workspace = Workspace(tmp_path)
    directory = (
        tmp_path / "studies" / make_stored_analysis(DEMOS["hepta"].load(), target_workspace=workspace).dataset_id
    )
    (directory / "maps").mkdir(exist_ok=True)
    user_paths = {directory / "notes.txt", directory / "maps" / "mine.npz"}
    for path in user_paths:
        path.write_text("mine")
    workspace.delete_dataset(directory.name)
    assert {path for path in directory.rglob("*") if path.is_file()} == user_paths and workspace.list_datasets() == []


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX permissions")
def test_stored_data_is_private_inside_the_users_open_directories(tmp_path):
    for name in ("studies", "cache"):
        (tmp_path / name).mkdir(0o755)
    make_stored_analysis(DEMOS["hepta"].load(), target_workspace=Workspace(tmp_path))
    assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.glob("*/*") if path.is_dir()} == {0o700}
