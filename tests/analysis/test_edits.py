"""An edit returns a new Analysis and leaves the original unchanged."""

from dataclasses import FrozenInstanceError

import numpy as np
import pytest

from dimlens.core.analysis import edits
from dimlens.core.analysis.projecting import compute_missing_embeddings

PARTIAL_POINTS = np.vstack([np.full((2, 2), np.nan), np.random.default_rng(1).normal(size=(28, 2))])
EDITS = {
    "add_methods": lambda analysis, key: edits.add_methods(analysis, "pca"),
    "add_user_embedding": lambda analysis, key: edits.add_user_embedding(analysis, "partial", PARTIAL_POINTS),
    "remove_embedding": edits.remove_embedding,
    "rename_embedding": lambda analysis, key: edits.rename_embedding(analysis, key, "renamed"),
    "add_column": lambda analysis, key: edits.add_column(analysis, "site", range(30), is_hover=True),
    "remove_column": lambda analysis, key: edits.remove_column(analysis, "kind"),
    "set_label": lambda analysis, key: edits.set_label(analysis, None),
    "add_notes": lambda analysis, key: edits.add_notes(analysis, ["A note."]),
    "rename_dataset": lambda analysis, key: edits.rename_dataset(analysis, "renamed"),
}


class FailingEstimator:
    def fit_transform(self, X):
        raise RuntimeError("injected failure")


def summarize_state(analysis):
    dataset = analysis.full_dataset
    return {
        "name": analysis.name,
        "label": analysis.label,
        "notes": list(dataset.notes),
        "columns": [*dataset.metadata, *dataset.hover_columns],
        "user_embeddings": list(dataset.embeddings),
        "names": analysis.embeddings.names,
        "compared_row_count": analysis.dataset.row_count,
    }


@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
def test_an_edit_changes_only_the_returned_analysis(analysis, edit):
    original_state = summarize_state(analysis)
    edited = edit(analysis, analysis.embeddings.get_key("first"))
    assert summarize_state(edited) != original_state
    assert summarize_state(analysis) == original_state


def test_fields_cannot_be_assigned(analysis):
    with pytest.raises(FrozenInstanceError):
        analysis.measures = "all"


def test_an_edit_does_not_inherit_the_cached_rows_of_the_original(analysis):
    assert analysis.space.n == 30
    edited = edits.add_user_embedding(analysis, "partial", PARTIAL_POINTS)
    assert edited.space.n == len(edited.labels) == 28
    assert analysis.space.n == len(analysis.labels) == 30


def test_a_method_failure_is_recorded_only_in_the_returned_analysis(analysis):
    analysis = edits.add_methods(analysis, FailingEstimator())
    (message,) = compute_missing_embeddings(analysis).failures.values()
    assert "injected failure" in message
    assert not analysis.failures
