"""Storing, editing and reopening analyses, including under concurrency and corruption."""

import os
import shutil
import stat
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from helpers import complete_analysis, make_stored_analysis
from scipy import sparse
from stored_datasets import get_embedding_names, make_dataset, upload_content

from dimlens.core.analysis import Analysis, embedding_spec
from dimlens.core.analysis.edits import (
    add_column,
    add_methods,
    add_projection,
    add_user_embedding,
    remove_column,
    remove_embedding,
    rename_dataset,
    set_label,
)
from dimlens.core.analysis.embedding_spec import EmbeddingSpec
from dimlens.core.dataset import Dataset
from dimlens.core.errors import InputError
from dimlens.core.jobs import planning
from dimlens.core.preprocessing.reference import ReferenceConfig
from dimlens.core.settings import Settings
from dimlens.core.utils.hashing import compute_digest
from dimlens.core.workspace import Workspace, get_workspace, results, store
from dimlens.core.workspace.files import atomic_write_private


def get_stored_files(workspace, dataset_id):
    directory = workspace.root / "studies" / dataset_id
    return {path.relative_to(directory).as_posix(): path for path in directory.rglob("*.*") if path.stat().st_size}


def test_a_dataset_round_trips(workspace):
    dataset = make_dataset(notes=["A note."], hover_columns=["batch"], input_row_mask=np.arange(25) != 3)
    analysis = Workspace(workspace.root).open_analysis(workspace.add_dataset(dataset, ReferenceConfig("cosine")))
    restored_dataset = analysis.full_dataset
    np.testing.assert_array_equal(restored_dataset.values, dataset.values, strict=True)
    np.testing.assert_array_equal(restored_dataset.embeddings["mine"], dataset.embeddings["mine"])
    pd.testing.assert_frame_equal(restored_dataset.metadata, dataset.metadata)
    assert (restored_dataset.ids.tolist(), restored_dataset.input_row_indices.tolist()) == (
        dataset.ids.tolist(),
        dataset.input_row_indices.tolist(),
    )
    for field in ("name", "feature_names", "id_column", "label_column", "hover_columns", "notes"):
        assert getattr(restored_dataset, field) == getattr(dataset, field)
    assert analysis.reference == ReferenceConfig("cosine")


def test_sparse_values_mixed_columns_and_no_columns_are_stored(workspace):
    values = sparse.random_array((24, 3), density=0.7, format="csr", rng=0)
    restored_dataset = make_stored_analysis(
        make_dataset(values=values, metadata=pd.DataFrame({"kind": ["a", 1, None] * 8})), target_workspace=workspace
    ).dataset
    assert sparse.issparse(restored_dataset.values) and (restored_dataset.values != values).nnz == 0
    assert restored_dataset.get_labels()[:2].tolist() == ["a", "1"] and pd.isna(restored_dataset.get_labels()[2])
    assert (
        make_stored_analysis(
            make_dataset(metadata=pd.DataFrame(), label_column=None), target_workspace=workspace
        ).labels
        is None
    )


def test_digests_ignore_key_order_and_numeric_type():
    assert (
        compute_digest({"a": 1, "b": np.float64(2)})
        == compute_digest({"b": 2, "a": 1.0})
        != compute_digest({"a": 1, "b": 2.5})
    )


def test_a_dataset_is_identified_by_content_and_gains_new_embeddings_and_columns(workspace, projected_methods):
    dataset = make_dataset()
    first_analysis = complete_analysis(make_stored_analysis(dataset, ["pca"], Settings(k=4), workspace))
    variants = make_dataset(values=dataset.values + 1e-9), make_dataset(ids=dataset.ids[::-1])
    assert len({first_analysis.dataset_id, *map(workspace.add_dataset, variants)}) == 3

    modification_time = get_stored_files(workspace, first_analysis.dataset_id)["data.npz"].stat().st_mtime_ns
    extended_dataset = make_dataset(
        name="Other", embeddings={"mine": dataset.values[:, 1:]}, metadata=dataset.metadata[::-1].reset_index(drop=True)
    )
    for _ in range(2):
        assert workspace.add_dataset(extended_dataset) == first_analysis.dataset_id
    reloaded_analysis = complete_analysis(workspace.open_analysis(first_analysis.dataset_id))
    assert (reloaded_analysis.name, reloaded_analysis.settings.k, get_embedding_names(reloaded_analysis)) == (
        "Table",
        4,
        ["mine", "pca", "mine (2)"],
    )
    assert (list(reloaded_analysis.full_dataset.metadata), reloaded_analysis.label) == (
        ["kind", "batch", "kind (2)", "batch (2)"],
        "kind",
    )
    assert (
        projected_methods == ["pca"]
        and get_stored_files(workspace, first_analysis.dataset_id)["data.npz"].stat().st_mtime_ns == modification_time
    )


def test_the_same_file_and_settings_never_compute_twice(workspace, projected_methods):
    first_analysis = complete_analysis(make_stored_analysis(make_dataset(), ["pca"], target_workspace=workspace))
    reloaded_analysis = make_stored_analysis(make_dataset(), ["pca"], target_workspace=Workspace(workspace.root))
    assert (planning.plan_embedding_jobs(reloaded_analysis), projected_methods) == ({}, ["pca"])
    in_memory = Analysis.from_dataset(make_dataset())
    in_memory = add_methods(in_memory, "pca")
    assert reloaded_analysis.get_report().to_frame().equals(complete_analysis(in_memory).get_report().to_frame())
    assert list(first_analysis.entries) == list(in_memory.entries)


def test_changing_the_label_k_or_columns_keeps_the_embeddings(workspace, projected_methods):
    first_analysis = complete_analysis(make_stored_analysis(make_dataset(), ["pca"], target_workspace=workspace))
    workspace.edit_analysis(
        first_analysis.dataset_id, lambda analysis: remove_column(add_column(analysis, "more", range(24)), "more")
    )
    assert planning.plan_embedding_jobs(workspace.open_analysis(first_analysis.dataset_id)) == {}
    workspace.edit_analysis(first_analysis.dataset_id, lambda analysis: set_label(analysis, "batch"))
    assert not workspace.open_analysis(first_analysis.dataset_id).get_report()
    assert (
        complete_analysis(workspace.open_analysis(first_analysis.dataset_id)).get_report()["pca"]["gce"].value
        != first_analysis.get_report()["pca"]["gce"].value
    )
    assert (
        complete_analysis(make_stored_analysis(make_dataset(), settings=Settings(k=3), target_workspace=workspace))
        .get_report()["pca"]
        .k
        == 3
    )
    assert projected_methods == ["pca"]
    with pytest.raises(InputError, match="Unknown column"):
        workspace.edit_analysis(first_analysis.dataset_id, lambda analysis: set_label(analysis, "absent"))


def test_changing_the_reference_copies_no_data_and_keeps_the_embeddings(workspace, projected_methods):
    dataset = make_dataset(values=make_dataset().values * [1, 1000, 1])
    first = complete_analysis(make_stored_analysis(dataset, ["pca"], target_workspace=workspace))
    scaled = complete_analysis(
        make_stored_analysis(dataset, target_workspace=workspace, reference=ReferenceConfig(scale="standard"))
    )
    assert (scaled.dataset_id, len(workspace.list_datasets()), get_embedding_names(scaled)) == (
        first.dataset_id,
        1,
        ["mine", "pca"],
    )
    assert (
        first.data.dominant_column_warning.sentence.startswith("y holds")
        and scaled.data.dominant_column_warning is None
    )
    assert not np.allclose(scaled.embeddings.get_points_by_name()["pca"], first.embeddings.get_points_by_name()["pca"])
    assert (
        planning.plan_embedding_jobs(
            make_stored_analysis(dataset, target_workspace=workspace, reference=ReferenceConfig())
        )
        == {}
    )
    assert projected_methods == ["pca", "pca"]


def test_a_partial_embedding_restricts_the_rows_with_a_note_until_removed(workspace, projected_methods):
    first_analysis = complete_analysis(make_stored_analysis(make_dataset(), ["pca"], target_workspace=workspace))
    partial_points = make_dataset().values[:, 1:].copy()
    partial_points[[2, 5]] = np.nan
    workspace.edit_analysis(
        first_analysis.dataset_id, lambda analysis: add_user_embedding(analysis, "partial", partial_points)
    )
    key = workspace.open_analysis(first_analysis.dataset_id).embeddings.get_key("partial")
    restricted_analysis = complete_analysis(workspace.open_analysis(first_analysis.dataset_id))
    assert restricted_analysis.notes == ["Left out 2 rows not on the map partial: row 2, row 5."]
    assert [len(scores["r_nx"].per_point) for scores in restricted_analysis.get_report().values()] == [22] * 3
    np.testing.assert_array_equal(
        restricted_analysis.embeddings.get_points_by_name()["pca"],
        np.delete(first_analysis.embeddings.get_points_by_name()["pca"], [2, 5], axis=0),
    )
    workspace.edit_analysis(first_analysis.dataset_id, lambda analysis: remove_embedding(analysis, key))
    assert planning.plan_embedding_jobs(
        workspace.open_analysis(first_analysis.dataset_id)
    ) == {} and projected_methods == ["pca"]

    partial_points[3:] = np.nan
    with pytest.raises(InputError, match="At least 4 usable rows"):
        workspace.edit_analysis(
            first_analysis.dataset_id, lambda analysis: add_user_embedding(analysis, "too few", partial_points)
        )
    assert get_embedding_names(workspace.open_analysis(first_analysis.dataset_id)) == ["mine", "pca"]


def test_an_added_projection_needs_no_job_and_can_be_removed(workspace):
    first_analysis = make_stored_analysis(make_dataset(), target_workspace=workspace)
    projection = embedding_spec.run_projection(first_analysis.space, "pca")
    spec = EmbeddingSpec("pca", seed=4)
    key = spec.key
    workspace.edit_analysis(first_analysis.dataset_id, lambda analysis: add_projection(analysis, spec, projection))
    np.testing.assert_array_equal(
        workspace.open_analysis(first_analysis.dataset_id).embeddings.get_points(key), projection.points
    )
    workspace.edit_analysis(first_analysis.dataset_id, lambda analysis: remove_embedding(analysis, key))
    with pytest.raises(InputError, match="no such map"):
        workspace.open_analysis(first_analysis.dataset_id).embeddings.get_points(key)
    assert not [name for name in get_stored_files(workspace, first_analysis.dataset_id) if "pca" in name]


def test_concurrent_edits_are_all_stored(workspace):
    with ThreadPoolExecutor(8) as pool:
        *_, last_result = pool.map(
            lambda seed: make_stored_analysis(
                make_dataset(), [EmbeddingSpec("pca", seed=seed)], target_workspace=workspace
            ),
            range(16),
        )
    assert len(workspace.open_analysis(last_result.dataset_id).entries) == 17


def test_embeddings_persist_after_cache_deletion_and_a_code_change(workspace, projected_methods, monkeypatch):
    first_analysis = complete_analysis(
        make_stored_analysis(make_dataset(), ["pca"], Settings(k=4), workspace, origin=upload_content(workspace))
    )
    monkeypatch.setattr(results, "compute_code_version", lambda: "newer")
    assert not workspace.open_analysis(first_analysis.dataset_id).get_report()
    workspace.disk_cache.close()
    shutil.rmtree(workspace.root / "cache")
    reopened_workspace = Workspace(workspace.root)
    assert complete_analysis(reopened_workspace.open_analysis(first_analysis.dataset_id)).get_report()[
        "pca"
    ].k == 4 and projected_methods == ["pca"]
    assert (
        workspace.uploads.get_file_path(
            reopened_workspace.load_manifest(first_analysis.dataset_id).origins[0].files[0]
        ).read_bytes()
        == b"x,y\n"
    )


def test_a_flipped_bit_is_detected_or_changes_no_value(workspace):
    first = complete_analysis(make_stored_analysis(make_dataset(), ["pca"], target_workspace=workspace))
    rng, detected_count = np.random.default_rng(0), 0

    def compute_content_digest(analysis):
        dataset = analysis.full_dataset
        return compute_digest(
            dataset.values,
            dataset.ids,
            dataset.metadata.to_csv(),
            dataset.embeddings,
            analysis.settings,
            analysis.embeddings.names,
        )

    shutil.rmtree(workspace.root / "studies" / first.dataset_id / "backup")
    for path in get_stored_files(workspace, first.dataset_id).values():
        intact_bytes = path.read_bytes()
        for bit in rng.integers(8 * len(intact_bytes), size=40):
            corrupted = bytearray(intact_bytes)
            corrupted[bit // 8] ^= 1 << bit % 8
            path.write_bytes(corrupted)
            workspace.memory_cache.clear()
            try:
                analysis = workspace.open_analysis(first.dataset_id)
            except InputError as error:
                assert "corrupt" in str(error) and workspace.list_datasets()[0].corruption_message == str(error)
                detected_count += 1
                continue
            assert compute_content_digest(analysis) == compute_content_digest(first)
            assert all(
                np.array_equal(points, first.embeddings.get_points_by_name()[name])
                for name, points in analysis.embeddings.get_points_by_name().items()
            )
        path.write_bytes(intact_bytes)
    assert detected_count > 80


@pytest.mark.parametrize("file", ["study.json", "data.npz", "columns.npz", "maps/own", "maps/pca"])
def test_corruption_is_confined_to_one_file_and_repaired_by_reloading(workspace, projected_methods, file):
    origin = upload_content(workspace)
    first_analysis = complete_analysis(
        make_stored_analysis(make_dataset(), ["pca"], target_workspace=workspace, origin=origin)
    )
    sibling = workspace.add_dataset(make_dataset(1), origin=origin)
    for name, path in get_stored_files(workspace, first_analysis.dataset_id).items():
        if name.removeprefix("backup/").startswith(file):
            path.write_bytes(path.read_bytes()[:100])
    os.utime(workspace.uploads.get_file_path(origin.files[0]), (0, 0))
    workspace.delete_dataset(sibling)
    workspace.run_maintenance()

    (summary,) = workspace.list_datasets()
    assert summary.id == first_analysis.dataset_id and workspace.uploads.get_file_path(origin.files[0]).exists()
    assert summary.corruption_message is None if file == "maps/pca" else file in summary.corruption_message
    repaired_analysis = complete_analysis(make_stored_analysis(make_dataset(), target_workspace=workspace))
    assert (
        repaired_analysis.dataset_id,
        sorted(get_embedding_names(repaired_analysis)),
        workspace.list_datasets()[0].corruption_message,
    ) == (
        first_analysis.dataset_id,
        ["mine", "pca"],
        None,
    )
    np.testing.assert_array_equal(
        repaired_analysis.embeddings.get_points_by_name()["pca"], first_analysis.embeddings.get_points_by_name()["pca"]
    )
    assert len(projected_methods) == (2 if file == "maps/pca" else 1)


def test_the_memory_of_open_datasets_is_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "MAX_DATA_MEMORY_BYTES", 10_000_000)
    workspace, ids = Workspace(tmp_path), np.arange(500).astype(str).astype(object)
    for seed in range(12):
        values = np.random.default_rng(seed).normal(size=(500, 250))
        analysis = make_stored_analysis(
            Dataset("Wide", values, [*map(str, range(250))], ids), target_workspace=workspace
        )
        assert analysis.space.n == 500
    assert 5_000_000 < workspace.memory_cache.size_bytes <= 10_000_000


def test_maintenance_clears_a_cache_only_if_its_index_is_corrupt(workspace):
    (workspace.root / "cache" / "results" / "cache.db").write_bytes(b"not a database" * 100)
    workspace.run_maintenance()
    workspace.get_result_cache("data")["key"] = [1]
    workspace.run_maintenance()
    assert Workspace(workspace.root).get_result_cache("data").get("key") == [1]


def test_jobs_for_two_labels_compute_their_embedding_once(projected_methods):
    first_analysis = make_stored_analysis(make_dataset(7), ["pca"])
    jobs = [
        planning.plan_embedding_jobs(analysis)[first_analysis.embeddings.get_key("pca")]
        for analysis in (first_analysis, get_workspace().open_analysis(first_analysis.dataset_id, label_column="batch"))
    ]
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda job: job.run(lambda fraction: time.sleep(0.02)), jobs))
    assert projected_methods == ["pca"] and jobs[0].key != jobs[1].key


def test_a_write_that_fails_leaves_the_old_file_and_nothing_else(tmp_path):
    (tmp_path / "file").write_text("old")
    with pytest.raises(OSError), atomic_write_private(tmp_path / "file") as file:
        file.write(b"half")
        raise OSError
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_file_that_another_program_has_open_is_still_replaced_and_deleted(workspace):
    """On Windows, an open handle makes replacing or deleting a file raise PermissionError."""

    def hold_file_open(path, seconds=0.1):
        threading.Timer(seconds, path.open("rb").close).start()

    dataset_id = workspace.add_dataset(make_dataset(), origin=(origin := upload_content(workspace)))
    files, upload_path = get_stored_files(workspace, dataset_id), workspace.uploads.get_file_path(origin.files[0])
    hold_file_open(upload_path)
    assert upload_content(workspace) == origin
    hold_file_open(files["study.json"])
    workspace.edit_analysis(dataset_id, lambda analysis: rename_dataset(analysis, "Other"))
    assert workspace.load_manifest(dataset_id).name == "Other"
    os.utime(upload_path, (0, 0))
    hold_file_open(files["data.npz"])
    hold_file_open(upload_path, 0.3)
    workspace.delete_dataset(dataset_id)
    assert list(workspace.uploads.directory.iterdir()) == list((workspace.root / "studies").iterdir()) == []


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX permissions")
def test_the_workspace_is_private(tmp_path):
    tmp_path.chmod(0o755)
    Workspace(tmp_path)
    assert {stat.S_IMODE(path.stat().st_mode) for path in [tmp_path, *tmp_path.iterdir()]} == {0o700, 0o600}
