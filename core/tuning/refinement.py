"""Refinement of an embedding by the method `balanced`, and comparison of its scores and findings before and after."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dimlens.core.analysis import Analysis, cached_task
from dimlens.core.analysis.edits import add_projection
from dimlens.core.analysis.embedding_spec import EmbeddingSpec
from dimlens.core.audit import Audit, Finding, audit_embedding
from dimlens.core.diagnostics.deformation import AFTER, BEFORE, score_before_and_after
from dimlens.core.diagnostics.islands import build_row_annotations, compute_audit, find_fused_links
from dimlens.core.errors import Inapplicable
from dimlens.core.passes.context import EvaluationContext
from dimlens.core.projections import Projection
from dimlens.core.score import Report, Score
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.formatting import format_count
from dimlens.core.utils.progress import ProgressCallback, scale_progress
from dimlens.core.verdict.grades import compute_min_difference
from dimlens.core.verdict.wording import format_cases, format_names, list_group_names

# The measures that the summary reports, and the property that each one quantifies.
_SUMMARY_MEASURES = {"r_nx": "neighbours", "far_order": "long distances"}
IMPROVEMENT_MEASURES = (*_SUMMARY_MEASURES, "trustworthiness", "continuity")
# Both thresholds are conservative: they understate the improvement.
# A finding persists if a later one of its kind shares this fraction of the rows of the smaller of the two.
_MIN_OVERLAP_FRACTION = 0.1
# A later finding is new unless this fraction of its rows was in earlier findings of its kind.
_MIN_PREEXISTING_FRACTION = 0.5


@dataclass(frozen=True)
class GroupChange:
    """Groups that a refinement fuses or tears. Its fields are keys of the JSON export.

    names : of the groups, or only of their island if no labels tell them apart
    """

    names: tuple[str, ...]
    sentence: str


@dataclass(frozen=True)
class Improvement:
    """A refined embedding, and its comparison with the original.

    points : (n, 2) the refined coordinates, aligned with the original
    projection : how `points` were computed
    report : the scores of "before" and "after"
    before, after : the audits of the original and the refined embedding
    """

    points: Array
    projection: Projection
    report: Report
    before: Audit
    after: Audit

    @property
    def _undetected_findings(self) -> list[Finding]:
        return [
            finding
            for finding in self.before.findings
            if not any(_has_overlap(finding, other) for other in self.after.findings)
        ]

    @property
    def gone(self) -> list[Finding]:
        """The original's findings that are no longer detected, and that the new islands show to be resolved."""
        return [
            finding for finding in self._undetected_findings if _is_resolved_by_islands(finding, self.after.islands)
        ]

    @property
    def unsettled(self) -> list[Finding]:
        """The original's findings that are no longer detected, though the new islands do not show them resolved."""
        return [
            finding for finding in self._undetected_findings if not _is_resolved_by_islands(finding, self.after.islands)
        ]

    @property
    def new(self) -> list[Finding]:
        return [finding for finding in self.after.findings if not _is_preexisting(finding, self.before.findings)]

    @property
    def remaining(self) -> list[Finding]:
        """The refined embedding's findings that the original had too."""
        return [finding for finding in self.after.findings if _is_preexisting(finding, self.before.findings)]

    @property
    def fused(self) -> list[GroupChange]:
        """The groups that are distinct in the data, and that only the refined embedding draws in one island."""
        changes, fused_rows = [], []
        for link in find_fused_links(self.before, self.after):
            names = self.before.details[link.first].name, self.before.details[link.second].name
            changes.append(GroupChange(names, f"{link.sentence} The new map draws them in one island."))
            fused_rows.append(np.flatnonzero(np.isin(self.before.islands, (link.first, link.second))))
        return changes + [
            GroupChange(list_group_names(self.after, finding), finding.sentence)
            for finding in self.new
            if finding.kind == "merged" and not _is_covered(finding, fused_rows)
        ]

    @property
    def torn(self) -> list[GroupChange]:
        """The groups that run into each other in the data, and that only the refined embedding draws apart."""
        return [GroupChange(finding.part_names, finding.sentence) for finding in self.new if finding.kind == "torn"]

    @property
    def summary(self) -> str:
        score_changes = " and ".join(
            f"{property_name} {_describe_score_change(self.report[BEFORE][measure], self.report[AFTER][measure])}"
            for measure, property_name in _SUMMARY_MEASURES.items()
        )
        findings_before, findings_after = self.before.findings, self.after.findings
        sentences = [f"The new map keeps {score_changes}."]
        for phrase, changes in (
            ("It fuses groups that are distinct in the data", self.fused),
            ("It tears apart what is one piece in the data", self.torn),
        ):
            if changes:
                sentences.append(f"{phrase}: {format_cases(map(_format_change, changes))}.")
        if findings_before:
            unsettled = f", and {len(self.unsettled)} may only be harder to detect" if self.unsettled else ""
            gone = f"{len(self.gone) or 'none'} went away{unsettled}"
            sentences.append(f"Of the original's {format_count(len(findings_before), 'finding')}, {gone}.")
        if findings_after:
            new = f"{len(self.new) or 'none'} {'are' if len(self.new) > 1 else 'is'} new"
            sentences.append(f"The new map has {format_count(len(findings_after), 'finding')}, of which {new}.")
        else:
            sentences.append(
                "The audit has no finding in the new map."
                if findings_before
                else "The audit has no finding in either map."
            )
        return " ".join(sentences)


def _format_change(change: GroupChange) -> str:
    return format_names(change.names) if len(change.names) > 1 else f"groups in {format_names(change.names)}"


def _has_overlap(finding: Finding, other: Finding) -> bool:
    shared_count = np.isin(finding.rows, other.rows).sum()
    return finding.kind == other.kind and bool(
        shared_count >= _MIN_OVERLAP_FRACTION * min(len(finding.rows), len(other.rows))
    )


def _is_resolved_by_islands(finding: Finding, islands: Array) -> bool:
    """Return whether torn parts now share an island, or merged or bridged groups each have their own."""
    if finding.kind == "misplaced":
        return True
    groups = finding.parts[:2] if finding.kind == "false bridge" else finding.parts
    majority_islands = {int(np.bincount(islands[row_indices] + 1).argmax()) for row_indices in groups}
    return len(majority_islands) == (1 if finding.kind == "torn" else len(groups))


def _is_covered(finding: Finding, row_sets: Sequence[Array]) -> bool:
    return bool(row_sets) and bool(np.isin(finding.rows, np.concatenate(row_sets)).mean() >= _MIN_PREEXISTING_FRACTION)


def _is_preexisting(finding: Finding, previous_findings: Sequence[Finding]) -> bool:
    return _is_covered(finding, [previous.rows for previous in previous_findings if previous.kind == finding.kind])


def _describe_score_change(before: Score, after: Score) -> str:
    if before.value is None or after.value is None:
        return "to a degree that cannot be told"
    low, high = before.interval or (before.value, before.value)
    new_low, new_high = after.interval or (after.value, after.value)
    is_significant = new_low > high or new_high < low
    comparison = "about as well"
    if is_significant and abs(after.value - before.value) >= compute_min_difference(before.value):
        comparison = "better" if after.value > before.value else "worse"
    return f"{comparison} (from {before.value:.2f} to {after.value:.2f})"


@cached_task("Improving", embedding_arguments=["embedding_key"], uses_metadata=True)
def refine_embedding(analysis: Analysis, progress: ProgressCallback, *, embedding_key: str) -> Improvement:
    original_points = analysis.embeddings.get_points(embedding_key)
    spec = EmbeddingSpec.for_refinement(embedding_key)
    if original_points.shape[1] != 2:
        raise Inapplicable(
            f"Only a map of two columns can be improved, and this one has {original_points.shape[1]}. Pass the two "
            "columns that you plot."
        )
    projection = analysis.embeddings.get_projection(spec.key)
    if projection is None:
        projection = analysis.embeddings.compute_projection(spec, scale_progress(progress, 0, 0.7))
    points = analysis.data.select_compared_rows(projection.points)
    report = score_before_and_after(
        analysis, embedding_key, points, IMPROVEMENT_MEASURES, scale_progress(progress, 0.7, 0.8)
    )
    before = analysis.require_result(compute_audit, scale_progress(progress, 0.8, 0.9), embedding_key=embedding_key)
    space = analysis.embeddings.get_reference_data(embedding_key).space
    context = EvaluationContext.from_points(space, points, analysis.labels, analysis.settings, AFTER)
    after = audit_embedding(context, scale_progress(progress, 0.9, 1), build_row_annotations(analysis))
    return Improvement(points, projection, report, before, after)


def add_refined_embedding(analysis: Analysis, key: str, improvement: Improvement) -> Analysis:
    """Return `analysis` with the refinement of the embedding `key` added."""
    return add_projection(analysis, EmbeddingSpec.for_refinement(key), improvement.projection)
