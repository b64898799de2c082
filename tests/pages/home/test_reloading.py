"""Loading data that is already stored."""

from dataclasses import replace
from unittest.mock import MagicMock

from data_page import (
    METADATA,
    TABLE,
    VALUES,
    add_files,
    edit_analysis,
    get_embedding_names,
    get_summary,
    load_files,
    make_embedding_table,
    run_draft,
    upload_files,
)

from dimlens import app
from dimlens.core.preprocessing.reference import ReferenceConfig
from dimlens.core.settings import Settings
from dimlens.core.workspace import get_workspace


def test_loading_the_same_values_keeps_space_settings_and_label():
    first_analysis = edit_analysis(
        load_files({"d.csv": TABLE}), replace, reference=ReferenceConfig("manhattan"), settings=Settings(k=10)
    )
    draft = upload_files({"e.csv": TABLE.assign(species=list("uvwx") * 10)})
    second_analysis = run_draft(draft)
    assert (
        second_analysis.dataset_id,
        second_analysis.reference.metric,
        second_analysis.settings.k,
        second_analysis.label,
    ) == (
        first_analysis.dataset_id,
        "manhattan",
        10,
        "species",
    )
    assert list(second_analysis.full_dataset.metadata) == ["species", "species (2)"]


def test_the_summary_states_what_is_kept_changed_and_added_and_writes_nothing():
    first_analysis = edit_analysis(
        load_files({"d.csv": TABLE}), replace, reference=ReferenceConfig("manhattan"), settings=Settings(k=10)
    )
    manifest = get_workspace().load_manifest(first_analysis.dataset_id)
    files = {"e.csv": TABLE.assign(species=list("uvwx") * 10), "umap.csv": make_embedding_table()}
    assert get_summary(upload_files(files)) == (
        "Updates the stored data set d. Keeps the space (5 columns, as given, by manhattan distance); "
        "the label species; k 10. Adds the map umap; the column species (2)."
    )
    draft = upload_files(files, read_options={"scale": "standard", "label": "e.csv:species"})
    assert "to 5 columns, standardised, by manhattan distance. Changes the label from" in get_summary(draft)
    assert "The stored d has other features" in get_summary(upload_files({"d.csv": TABLE.drop(columns="leg")}))
    assert get_workspace().load_manifest(first_analysis.dataset_id) == manifest
    second_analysis = run_draft(draft)
    assert (second_analysis.reference, second_analysis.label) == (
        ReferenceConfig("manhattan", "standard"),
        "species (2)",
    )
    assert load_files({"d.csv": TABLE}, scale="auto").reference == ReferenceConfig()


def test_show_keeps_the_stored_options_that_the_call_does_not_state(monkeypatch, capsys):
    monkeypatch.setattr(app, "_show_server", MagicMock())
    monkeypatch.setattr(app, "submit_dataset_jobs", MagicMock())
    app.show(TABLE, {"mine": VALUES[:, :2]}, metric="manhattan", k=10, open_browser=False, block=False)
    app.show(TABLE, {"mine": VALUES[:, 1:3]}, seed=3, open_browser=False, block=False)
    [summary] = get_workspace().list_datasets()
    assert (summary.manifest.reference.metric, summary.manifest.settings) == ("manhattan", Settings(k=10, seed=3))
    assert "Changes seed from 0 to 3. Adds the map mine (2)." in capsys.readouterr().err


def test_adding_the_same_files_twice_stores_no_copy(extended_analysis):
    repeated_analysis = add_files(extended_analysis, {"umap.csv": make_embedding_table(), "metadata.csv": METADATA})
    assert (get_embedding_names(repeated_analysis), list(repeated_analysis.full_dataset.metadata)) == (
        ["umap"],
        ["species", "site"],
    )
    assert repeated_analysis.notes == extended_analysis.notes
