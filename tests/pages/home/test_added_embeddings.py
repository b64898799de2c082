"""The names, dates and notes of embeddings that are added to a stored dataset."""

import pytest
from data_page import METADATA, TABLE, add_files, edit_analysis, get_embedding_names, load_files, make_embedding_table
from helpers import complete_analysis

from dimlens.core.analysis.edits import (
    add_methods,
    remove_embedding,
    rename_embedding,
    set_label,
)
from dimlens.core.analysis.embedding_spec import EmbeddingSpec
from dimlens.core.errors import InputError
from dimlens.core.verdict.assessment import get_default_embedding_key


def test_a_new_version_never_takes_an_older_name(extended_analysis):
    analysis = add_files(extended_analysis, {"umap.csv": make_embedding_table(1)})
    analysis = edit_analysis(analysis, remove_embedding, analysis.embeddings.get_key("umap"))
    analysis = add_files(analysis, {"umap.csv": make_embedding_table(2)})
    assert get_embedding_names(analysis) == ["umap (2)", "umap (3)"]
    assert get_embedding_names(add_files(analysis, {"umap.csv": make_embedding_table()})) == [
        "umap (2)",
        "umap (3)",
        "umap",
    ]


def test_the_default_embedding_is_the_newest_user_embedding(extended_analysis):
    analysis = add_files(extended_analysis, {"tsne.csv": make_embedding_table(1), "pca.csv": make_embedding_table(2)})
    assert analysis.embeddings.names[get_default_embedding_key(analysis)] == "tsne"


def test_renaming_an_embedding_keeps_its_key_date_and_scores(extended_analysis):
    analysis = complete_analysis(edit_analysis(extended_analysis, add_methods, "pca"))
    user_key, computed_key = analysis.entries
    renamed_analysis = edit_analysis(
        edit_analysis(analysis, rename_embedding, user_key, " final "), rename_embedding, computed_key, "PC"
    )
    assert renamed_analysis.embeddings.names == {user_key: "final", computed_key: "PC"}
    assert list(renamed_analysis.get_report()) == ["final", "PC"]
    assert (
        renamed_analysis.entries[user_key].added_at
        == extended_analysis.entries[user_key].added_at
        < renamed_analysis.entries[computed_key].added_at
    )
    assert get_embedding_names(add_files(renamed_analysis, {"umap.csv": make_embedding_table()})) == ["final", "PC"]
    for invalid_name in (" ", "PC"):
        with pytest.raises(InputError, match="name"):
            edit_analysis(renamed_analysis, rename_embedding, user_key, invalid_name)


def test_notes_are_removed_with_their_embedding_or_label():
    table = TABLE.assign(species=TABLE.species.mask(TABLE.index < 2), site=METADATA.site.mask(TABLE.index < 3))
    analysis = add_files(
        load_files({"d.csv": table}), {"umap.csv": make_embedding_table()[5:], "tsne.csv": make_embedding_table(1)}
    )
    assert "It lacks 5 rows" in " ".join(analysis.notes) and "species is missing in 2" in " ".join(analysis.notes)
    analysis = edit_analysis(
        edit_analysis(analysis, remove_embedding, analysis.embeddings.get_key("umap")), set_label, "site"
    )
    notes = " ".join(analysis.notes)
    assert "umap.csv" not in notes and "species is missing" not in notes
    assert "tsne.csv is matched" in notes and "site is missing in 3 rows" in notes


def test_runs_with_a_lowered_perplexity_are_named_by_the_value_used(extended_analysis):
    analysis = edit_analysis(
        extended_analysis, add_methods, [EmbeddingSpec("tsne", {"perplexity": value}) for value in (50, 100)]
    )
    requested_key = analysis.embeddings.get_key("tsne (perplexity 100)")
    used_perplexity = complete_analysis(analysis).embeddings.get_projection(requested_key).parameters["perplexity"]
    used_name = f"tsne (perplexity {used_perplexity:g})"
    assert get_embedding_names(analysis) == ["umap", used_name, f"{used_name} (2)"]
    assert analysis.embeddings.get_key("tsne (perplexity 100)") == requested_key
