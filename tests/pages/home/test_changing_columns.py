"""The "Change columns" button, which reads a stored dataset's files again."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from data_page import (
    METADATA,
    ROW_COUNT,
    TABLE,
    VALUES,
    add_files,
    build_role_change_draft,
    edit_analysis,
    get_embedding_names,
    get_summary,
    load_files,
    make_embedding_table,
    run_draft,
)

from dimlens.core.analysis.edits import (
    add_methods,
    remove_column,
    remove_embedding,
    set_label,
)
from dimlens.core.preprocessing.reference import ReferenceConfig
from dimlens.core.settings import Settings
from dimlens.core.workspace import get_workspace
from dimlens.core.workspace.manifest import ImportDraft


def test_changing_columns_accepts_an_added_label(extended_analysis):
    analysis = edit_analysis(extended_analysis, set_label, "site")
    unchanged_analysis = run_draft(build_role_change_draft(analysis, {}))
    assert (unchanged_analysis.dataset_id, unchanged_analysis.label, unchanged_analysis.notes) == (
        analysis.dataset_id,
        "site",
        analysis.notes,
    )


def test_a_copy_has_the_added_embeddings_and_columns_also_for_regained_rows():
    original_analysis = load_files({"d.csv": TABLE.assign(mass=TABLE.mass.mask(TABLE.index < 3))})
    original_analysis = add_files(original_analysis, {"umap.csv": make_embedding_table(), "metadata.csv": METADATA})
    original_analysis = edit_analysis(
        edit_analysis(original_analysis, replace, settings=Settings(k=7)), add_methods, "pca"
    )
    copy = run_draft(build_role_change_draft(original_analysis, {"d.csv:mass": "ignored"}))
    assert get_embedding_names(copy) == ["umap", "pca"] and (copy.name, copy.settings.k) == ("d (2)", 7)
    np.testing.assert_array_equal(copy.embeddings.get_points_by_name()["umap"], VALUES[:, :2])
    assert copy.full_dataset.metadata["site"].tolist() == METADATA.site.tolist()
    assert not re.search("Left out|lacks", " ".join(copy.notes))
    assert get_workspace().open_analysis(original_analysis.dataset_id).dataset.row_count == ROW_COUNT - 3
    assert (
        run_draft(build_role_change_draft(copy, {"d.csv:mass": "feature"})).dataset_id == original_analysis.dataset_id
    )


def test_a_copy_does_not_keep_a_reason_that_is_no_longer_true():
    original_analysis = load_files({"d.csv": TABLE.assign(mass=TABLE.mass * 1000)})
    copy = run_draft(build_role_change_draft(original_analysis, {"d.csv:mass": "ignored"}))
    assert copy.reference == original_analysis.reference == ReferenceConfig(scale="standard")
    assert "units" in original_analysis.data.selection_reason and "units" not in copy.data.selection_reason


def test_an_ignored_embedding_is_removed_and_a_removed_one_stays_removed():
    analysis = load_files(
        {
            "d.csv": TABLE,
            "umap.csv": make_embedding_table(),
            "tsne.csv": make_embedding_table(1),
            "pca.csv": make_embedding_table(2),
        }
    )
    analysis = edit_analysis(
        edit_analysis(analysis, remove_embedding, analysis.embeddings.get_key("pca")), remove_column, "species"
    )
    draft = build_role_change_draft(analysis, {"umap.csv:x": "ignored", "umap.csv:y": "ignored"})
    draft = replace(draft, read_options=draft.read_options | {"kinds": {"umap.csv": "metadata"}})
    changed_analysis = run_draft(draft)
    assert (changed_analysis.dataset_id, get_embedding_names(changed_analysis)) == (analysis.dataset_id, ["tsne"])
    assert "species" not in changed_analysis.full_dataset.metadata


def test_transposing_carries_no_row_values_over(extended_analysis):
    draft = build_role_change_draft(extended_analysis, {})
    draft = replace(draft, read_options={"transpose": True})
    assert "Leaves out the map umap; the columns species, site." in get_summary(draft)
    assert run_draft(draft).full_dataset.embeddings == {}


def load_local_file(table, **csv_options):
    table.to_csv("d.csv", **csv_options)
    return run_draft(ImportDraft([{"name": "d.csv", "path": str(Path("d.csv").absolute())}]))


@pytest.mark.parametrize("kept_count", [0, 1, 20])
def test_changing_columns_matches_row_numbers_only_with_equal_features(kept_count):
    table = TABLE.drop(columns="id")
    original = add_files(load_local_file(table), {"umap.csv": make_embedding_table().drop(columns="id")})
    order = [*range(kept_count), *np.roll(range(kept_count, ROW_COUNT), 1)]
    table.iloc[order].reset_index(drop=True).to_csv("d.csv")
    copy = run_draft(build_role_change_draft(original, {"d.csv:mass": "ignored"})).full_dataset
    assert original.full_dataset.id_column is not None
    assert ("umap" in copy.embeddings) == (kept_count == 20)
    if kept_count == 20:
        np.testing.assert_array_equal(copy.embeddings["umap"][:20], VALUES[:20, :2])
        assert np.isnan(copy.embeddings["umap"][20:]).all()
    is_labeled = pd.notna(labels := copy.get_labels())
    assert is_labeled.any() and (labels[is_labeled] == table.species.to_numpy()[order][is_labeled]).all()


def test_changing_columns_adds_what_an_overwritten_file_gained_and_nothing_removed():
    table = TABLE.assign(umap_1=VALUES[:, 0] + 1, umap_2=VALUES[:, 1], tsne_1=VALUES[:, 2] + 1, tsne_2=VALUES[:, 3])
    analysis = load_local_file(table, index=False)
    analysis = edit_analysis(analysis, remove_embedding, analysis.embeddings.get_key("tsne"))
    table.assign(umap_1=VALUES[:, 4] + 1, species=list("uvwx") * 10).to_csv("d.csv", index=False)
    changed = run_draft(build_role_change_draft(analysis, {}))
    assert (changed.dataset_id, get_embedding_names(changed)) == (analysis.dataset_id, ["umap", "umap (2)"])
    assert changed.full_dataset.metadata["species (2)"].tolist() == list("uvwx") * 10
    changed = edit_analysis(changed, remove_column, "species (2)")
    assert list(run_draft(build_role_change_draft(changed, {})).full_dataset.metadata) == ["species"]
