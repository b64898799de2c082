"""Opening workspaces of older and newer formats."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import complete_analysis, make_stored_analysis
from scipy import sparse
from stored_datasets import get_embedding_names, make_dataset

from dimlens.core.analysis.embedding_spec import EmbeddingSpec
from dimlens.core.errors import InputError
from dimlens.core.settings import Settings
from dimlens.core.workspace import Workspace, store

FORMAT_1 = Path(__file__).with_name("format1")
TABLE_ID, SPARSE_ID = "a4bcffdef69b0e1fc6a0", "d62f994f878e611978c0"


def copy_workspace(source, target):
    """Copy file contents only, because Wine 8 lacks the call with which Python copies file attributes."""
    return shutil.copytree(source, target, copy_function=shutil.copyfile)


def test_a_newer_format_is_rejected_and_not_modified(tmp_path):
    (tmp_path / "workspace.json").write_text(f'{{"format": {store.FORMAT_VERSION + 1}}}')
    with pytest.raises(InputError, match="Upgrade dimlens"):
        Workspace(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["workspace.json"]


def assert_format_1_is_intact(workspace):
    """Assert that `workspace` has the datasets of format1/: make_dataset() and a sparse table.

    The first release wrote format1/. Never regenerate it.
    """
    assert [(summary.id, summary.corruption_message) for summary in workspace.list_datasets()] == [
        (SPARSE_ID, None),
        (TABLE_ID, None),
    ]
    sparse_analysis, analysis = workspace.open_analysis(SPARSE_ID), workspace.open_analysis(TABLE_ID)
    assert (analysis.name, analysis.label, analysis.settings) == ("Table", "batch", Settings(k=5, seed=1))
    # Embedding keys must be stable, because saved URLs contain them.
    assert analysis.embeddings.names == {
        "own-1": "mine",
        "pca-7894fa60": "PCA (seed 1)",
        "tsne-d74cc9f5": "t-SNE (perplexity 4, seed 1)",
    }
    assert analysis.entries["tsne-d74cc9f5"].spec == EmbeddingSpec("tsne", {"perplexity": 4}, 1)
    for key in ("pca-7894fa60", "tsne-d74cc9f5"):
        with np.load(FORMAT_1 / "studies" / TABLE_ID / "maps" / f"{key}.npz") as stored_arrays:
            np.testing.assert_array_equal(analysis.embeddings.get_points(key), stored_arrays["array0"])
    dataset = analysis.dataset
    assert (dataset.feature_names, dataset.ids[23], dataset.notes) == (["x", "y", "z"], "row 23", ["A note."])
    assert dataset.values[0].round(4).tolist() == [0.1257, -0.1321, 0.6404]
    np.testing.assert_array_equal(dataset.embeddings["mine"], dataset.values[:, :2])
    pd.testing.assert_frame_equal(dataset.metadata, make_dataset().metadata, check_dtype=False)
    assert (
        workspace.uploads.get_file_path(workspace.load_manifest(TABLE_ID).origins[0].files[0]).read_bytes() == b"x,y\n"
    )
    assert sparse.issparse(sparse_analysis.dataset.values) and (
        sparse_analysis.reference.metric,
        sparse_analysis.settings.k,
    ) == ("cosine", None)


def test_a_workspace_of_format_1_opens_without_loss(tmp_path, projected_methods):
    workspace = Workspace(copy_workspace(FORMAT_1, tmp_path / "home"))
    assert_format_1_is_intact(workspace)
    report = complete_analysis(workspace.open_analysis(TABLE_ID)).get_report()
    assert len(report) == 3 and report.to_frame()["trustworthiness"].between(0.8, 1).all() and projected_methods == []
    reloaded_analysis = make_stored_analysis(
        make_dataset(), [EmbeddingSpec("pca", seed=1)], target_workspace=Workspace(workspace.root)
    )
    assert (
        reloaded_analysis.dataset_id,
        len(reloaded_analysis.entries),
        list(reloaded_analysis.full_dataset.metadata),
    ) == (
        TABLE_ID,
        3,
        ["kind", "batch"],
    )


@pytest.mark.parametrize("writes", range(1, 9))
def test_an_interrupted_migration_loses_nothing(tmp_path, monkeypatch, writes):
    root, remaining_writes, original_replace = (
        copy_workspace(FORMAT_1, tmp_path / "home"),
        iter(range(writes, 0, -1)),
        Path.replace,
    )

    def replace_or_fail(source, target):
        if next(remaining_writes) == 1:
            raise OSError(28, "No space left on device")
        return original_replace(source, target)

    with monkeypatch.context() as patch, pytest.raises(InputError, match="No space"):
        patch.setattr(Path, "replace", replace_or_fail)
        Workspace(root)
    assert_format_1_is_intact(Workspace(root))


def test_format_1_with_a_corrupt_manifest_keeps_its_embeddings(tmp_path):
    root = copy_workspace(FORMAT_1, tmp_path / "home")
    (root / "studies" / TABLE_ID / "study.json").write_text('{"name": "Ta')
    workspace = Workspace(root)
    assert "study.json" in workspace.list_datasets()[0].corruption_message
    repaired_analysis = make_stored_analysis(make_dataset(), target_workspace=workspace)
    assert (repaired_analysis.dataset_id, sorted(get_embedding_names(repaired_analysis))) == (
        TABLE_ID,
        ["mine", "pca-7894fa60", "tsne-d74cc9f5"],
    )


def make_cell_dataset():
    values = sparse.csr_array(make_dataset().values.clip(0) + np.eye(24, 3))
    other_matrices, recorded_options = {"X_pca": make_dataset(1).values}, {"matrix": "X_pca", "metric": "cosine"}
    return make_dataset(
        name="Cells",
        values=values,
        embeddings={},
        matrix_name="X",
        other_matrices=other_matrices,
        recorded_reference_options=recorded_options,
    )


def test_a_workspace_of_format_2_opens_without_loss(tmp_path, projected_methods):
    """format2/ was written from make_dataset() and make_cell_dataset(). Never regenerate it."""
    workspace = Workspace(copy_workspace(FORMAT_1.with_name("format2"), tmp_path / "home"))
    assert [summary.corruption_message for summary in workspace.list_datasets()] == [None, None]
    sparse_analysis, analysis = (workspace.open_analysis(summary.id) for summary in workspace.list_datasets())
    assert (analysis.label, analysis.settings, analysis.reference.scale) == ("batch", Settings(5, seed=1), "standard")
    assert list(complete_analysis(analysis).get_report()) == ["mine", "pca", "tsne"] and projected_methods == []
    assert analysis.entries[analysis.embeddings.get_key("tsne")].spec == EmbeddingSpec("tsne", {"perplexity": 4}, 1)
    np.testing.assert_array_equal(analysis.full_dataset.values, make_dataset().values)
    pd.testing.assert_frame_equal(analysis.full_dataset.metadata, make_dataset().metadata, check_dtype=False)
    assert (
        workspace.uploads.get_file_path(workspace.load_manifest(analysis.dataset_id).origins[0].files[0]).read_bytes()
        == b"x,y\n"
    )
    assert (sparse_analysis.reference.matrix, sparse_analysis.reference.metric) == ("X_pca", "cosine")
    np.testing.assert_array_equal(sparse_analysis.full_dataset.other_matrices["X_pca"], make_dataset(1).values)
    assert (workspace.add_dataset(make_dataset()), workspace.add_dataset(make_cell_dataset())) == (
        analysis.dataset_id,
        sparse_analysis.dataset_id,
    )
