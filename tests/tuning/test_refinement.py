"""Refinement of an embedding, and the comparison of its findings before and after."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import complete_analysis, make_stored_analysis

import dimlens
from dimlens.core.analysis.edits import add_methods, remove_embedding
from dimlens.core.analysis.embedding_spec import EmbeddingSpec
from dimlens.core.api import build_analysis
from dimlens.core.audit import Audit, Finding
from dimlens.core.diagnostics.permutation_test import get_permutation_test_key
from dimlens.core.exports.commands import build_python_call
from dimlens.core.score import Score
from dimlens.core.tuning.refinement import Improvement
from dimlens.core.workspace import get_workspace


@pytest.fixture(scope="module")
def merged(blobs):
    """Return three clusters, and an embedding that overlays two of them and lacks row 5."""
    X, labels, Y = (array[:450] for array in blobs)
    points = np.where((labels == 1)[:, None], Y - Y[labels == 1].mean(axis=0) + Y[labels == 0].mean(axis=0), Y)
    points[5] = np.nan
    return X, points


def test_refinement_separates_merged_clusters_and_is_reproducible(merged):
    X, points = merged
    review = dimlens.review(X, {"mine": points}, measures="r_nx", structure=False)
    improvement = review.improve("mine")
    assert [finding.kind for finding in improvement.gone] == ["merged"]
    assert not improvement.new
    assert not improvement.remaining
    assert set(improvement.gone[0].rows) <= set(range(300)) - {5} and "neighbours better" in improvement.summary
    assert np.flatnonzero(np.isnan(improvement.points[:, 0])).tolist() == [5] and list(review.maps) == ["mine"]

    review.improve("mine", keep=True)
    np.testing.assert_array_equal(review.maps["mine (improved)"], improvement.points)
    assert review.report["mine (improved)"]["r_nx"].value == improvement.report["after"]["r_nx"].value
    assert len(review.audit("mine (improved)").findings) == len(improvement.after.findings)
    key = review.analysis.embeddings.get_key("mine (improved)")
    assert review.analysis.embeddings.is_user_derived(key) and get_permutation_test_key(review.analysis, key) is None
    namespace = {"X": X, "maps": {"mine": points}}
    exec(build_python_call(review.analysis).rpartition("\n")[0], namespace)
    np.testing.assert_array_equal(namespace["review"].maps["mine (improved)"], improvement.points)


def test_stored_refinement_depends_on_reference_and_initial_embedding(merged):
    analysis = make_stored_analysis(build_analysis(merged[0][::3], {"mine": merged[1][::3]}, None, {}).full_dataset)
    (user_key,) = analysis.entries
    spec = EmbeddingSpec.for_refinement(user_key)
    get_workspace().edit_analysis(analysis.dataset_id, lambda analysis: add_methods(analysis, spec))
    points = complete_analysis(get_workspace().open_analysis(analysis.dataset_id)).embeddings.get_points(spec.key)
    analysis = get_workspace().open_analysis(analysis.dataset_id)
    np.testing.assert_array_equal(analysis.embeddings.get_points_by_name()["mine (improved)"], points)
    with pytest.raises(dimlens.InputError, match=r"Remove 'mine \(improved\)' first"):
        remove_embedding(analysis, user_key)
    embeddings = replace(analysis, reference=replace(analysis.reference, metric="manhattan")).embeddings
    assert not embeddings.is_ready(spec.key)
    embeddings.ensure_projection(spec.key)
    assert not np.array_equal(embeddings.get_points(spec.key), points)
    assert not remove_embedding(remove_embedding(analysis, spec.key), user_key).entries


def test_summary_names_the_groups_that_a_refinement_fuses_or_tears(blobs):
    X, labels, Y = (array[:450] for array in blobs)
    damaged = np.where((labels == 1)[:, None], Y - Y[labels == 1].mean(axis=0) + Y[labels == 0].mean(axis=0), Y)
    damaged[(labels == 2) & (Y[:, 0] > np.median(Y[labels == 2, 0])), 0] += 20
    review = dimlens.review(X, {"before": Y, "after": damaged}, labels, measures=["r_nx", "far_order"], structure=False)
    improvement = Improvement(None, None, review.report, review.audit("before"), review.audit("after"))
    assert [sorted(change.names) for change in improvement.fused] == [["0", "1"]]
    assert [sorted(change.names) for change in improvement.torn] == [["2 (1)", "2 (2)"]]
    assert "It fuses groups that are distinct in the data: “" in improvement.summary
    assert "It tears apart what is one piece in the data: “2 (" in improvement.summary
    assert review.verdict.use["islands"] == "before"
    reversed_improvement = Improvement(None, None, review.report, improvement.after, improvement.before)
    assert not reversed_improvement.fused and not reversed_improvement.torn


def test_3d_embedding_is_rejected(merged):
    X = merged[0][::5]
    with pytest.raises(dimlens.InputError, match="two columns"):
        dimlens.review(X, X[:, :3], measures="r_nx", structure=False).improve("map")


def test_findings_are_matched_by_kind_and_rows_and_summary_reports_regressions():
    def make_audit(*findings):
        built_findings = tuple(
            Finding(kind, np.array(row_indices), kind, np.array_split(row_indices, 2), ("a", "b"), None, None)
            for kind, row_indices in findings
        )
        return Audit(np.zeros(500, int), (), built_findings, None, 0.01, None, None)

    before = make_audit(("torn", range(100)), ("merged", range(100, 200)), ("misplaced", range(200, 300)))
    # The torn rows are now merged, the merged finding grew fourfold, and a few rows remain misplaced.
    after = make_audit(("merged", range(100)), ("merged", range(100, 500)), ("misplaced", range(200, 205)))
    scores = {"before": (0.6, 0.7), "after": (0.5, 0.704)}
    report = {stage: {"r_nx": Score(local), "far_order": Score(far)} for stage, (local, far) in scores.items()}
    improvement = Improvement(None, None, report, before, after)
    kinds = [
        [finding.kind for finding in findings]
        for findings in (improvement.gone, improvement.new, improvement.remaining)
    ]
    assert kinds == [["torn"], ["merged", "merged"], ["misplaced"]]
    # With all rows on one island, the torn finding is resolved, but the merged one is only undetected.
    undetected = Improvement(None, None, report, before, make_audit())
    assert [finding.kind for finding in undetected.gone] == ["torn", "misplaced"]
    assert undetected.unsettled[0].kind == "merged"
    assert "2 went away, and 1 may only be harder to detect" in undetected.summary
    assert "neighbours worse (from 0.60 to 0.50) and long distances about as well" in improvement.summary
    assert "3 findings, 1 went away" in improvement.summary and "3 findings, of which 2 are new" in improvement.summary
