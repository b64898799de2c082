"""The cached audit of an embedding, and its summary statistics."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
from scipy.special import entr

from dimlens.core.analysis import Analysis, cached_task
from dimlens.core.audit import (
    Audit,
    AuditMeasurements,
    Finding,
    IslandLink,
    RowAnnotations,
    Separation,
    build_audit,
    measure_embedding,
)
from dimlens.core.diagnostics.keywords import get_keyword_index
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.formatting import format_count, format_percent
from dimlens.core.utils.progress import ProgressCallback

# The grades of the separation test, with `touching` divided: "thinning" is too weak or indirect to be called distinct.
# "connected" is for the only island of an embedding.
type Status = Literal["separate", "touching", "thinning", "continuous", "connected", "unknown"]

DISTINCT_STATUSES = ("separate", "touching")
_STATUS_BY_REALITY: dict[str, Status] = {
    "yes": "separate",
    "no": "continuous",
    "connected": "connected",
    "cannot tell": "unknown",
}
_SCORE_WEIGHTS: dict[Status, float] = {
    "separate": 1,
    "touching": 1,
    "thinning": 0.5,
    "connected": 0,
    "unknown": 0,
    "continuous": -1,
}


def build_row_annotations(analysis: Analysis) -> RowAnnotations:
    annotations = RowAnnotations.from_columns(analysis.labels, analysis.dataset.metadata, analysis.label)
    return replace(annotations, keywords=get_keyword_index(analysis))


@cached_task("Audit", embedding_arguments=["embedding_key"], uses_label=False)
def compute_audit_measurements(
    analysis: Analysis, progress: ProgressCallback, *, embedding_key: str
) -> AuditMeasurements:
    return measure_embedding(analysis.get_context(embedding_key, uses_label=False), progress)


@cached_task("Audit", embedding_arguments=["embedding_key"], uses_metadata=True)
def compute_audit(analysis: Analysis, progress: ProgressCallback, *, embedding_key: str) -> Audit:
    measurements = analysis.require_result(compute_audit_measurements, progress, embedding_key=embedding_key)
    return build_audit(measurements, build_row_annotations(analysis))


def get_cached_audits(analysis: Analysis) -> dict[str, Audit]:
    """Return the completed audits by embedding name."""
    results = {
        analysis.embeddings.names[key]: analysis.get_cached_result(compute_audit, embedding_key=key)
        for key in analysis.embeddings.get_ready_keys()
    }
    return {name: result for name, result in results.items() if isinstance(result, Audit)}


def get_separation_status(separation: Separation) -> Status:
    is_weak = separation.is_indirect or not separation.is_pronounced
    return "thinning" if separation.grade == "touching" and is_weak else separation.grade


def get_deciding_links(audit: Audit) -> list[IslandLink | None]:
    """Return each island's link to the first of its partners, or None if it has none."""
    links = {frozenset((link.first, link.second)): link for link in audit.links}
    return [links.get(frozenset((index, *island.partners[:1]))) for index, island in enumerate(audit.details)]


def get_island_statuses(audit: Audit) -> list[Status]:
    return [
        get_separation_status(link.separation)
        if link and island.real == "touching"
        else _STATUS_BY_REALITY[island.real]
        for island, link in zip(audit.details, get_deciding_links(audit), strict=True)
    ]


def get_row_statuses(audit: Audit) -> Array:
    """Return (n,) objects: the status of each row's island, the kind of its outlier group, or None."""
    statuses = np.array([*get_island_statuses(audit), None], object)[audit.islands]
    for outlier in audit.outliers:
        statuses[outlier.rows] = outlier.kind
    return statuses


def list_faults(audit: Audit, kinds: Sequence[str] | None = None) -> list[Finding]:
    """Return the findings that are not minor, worst first. `kinds` restricts them."""
    return [finding for finding in audit.findings if not finding.is_minor and (kinds is None or finding.kind in kinds)]


def find_majority_island(islands: Array) -> int:
    """Return the island index that over half of `islands` have, or -1."""
    counts = np.bincount(islands + 1, minlength=1)
    return int(counts.argmax()) - 1 if 2 * counts.max() > len(islands) else -1


def find_torn_islands(audit: Audit) -> set[int]:
    """Return the indices of the islands that hold a part of a torn finding."""
    return {int(audit.islands[rows[0]]) for finding in list_faults(audit, ["torn"]) for rows in finding.parts}


def is_technical_link(link: IslandLink) -> bool:
    return link.explanation is not None and link.explanation.kind == "technical"


def find_fused_links(audit: Audit, other_audit: Audit) -> list[IslandLink]:
    """Return the links of `audit` between distinct islands that lie in one island of `other_audit`.

    Batches are omitted, because an embedding may be meant to mix them.
    """
    targets = [find_majority_island(other_audit.islands[audit.islands == index]) for index in range(len(audit.details))]
    return [
        link
        for link in audit.links
        if targets[link.first] == targets[link.second] != -1
        and get_separation_status(link.separation) in DISTINCT_STATUSES
        and not is_technical_link(link)
    ]


def compute_island_score(audit: Audit) -> float:
    """Return the entropy, in nats, of the distinct islands, minus that of the torn ones and that lost by fusing.

    Tiny islands count little, a thinning one half, and the batches of one class count as one island.
    """
    row_count = len(audit.islands)
    fractions = np.array([island.size for island in audit.details]) / row_count
    for split in audit.batch_splits:
        indices = list(split.islands)
        total_fraction = fractions[indices].sum()
        fractions[indices] = 0
        fractions[indices[0]] = total_fraction
    score = entr(fractions) @ [_SCORE_WEIGHTS[status] for status in get_island_statuses(audit)]
    for finding in list_faults(audit, ["merged"]):
        part_fractions = np.array([len(part) for part in finding.parts]) / row_count
        score -= entr(part_fractions).sum() - entr(part_fractions.sum())
    return float(score)


def describe_dubious_points(audit: Audit) -> str:
    """Return a quotable sentence with the number of dubious points and the false alarm rate."""
    dubious_count = int(audit.dubious.sum())
    percentage = format_percent(dubious_count / len(audit.dubious))
    subject = f"{format_count(dubious_count, 'point')} ({percentage})" if dubious_count else "No point"
    return (
        f"{subject} {'are' if dubious_count > 1 else 'is'} dubious; "
        f"the test flags at most {format_percent(audit.false_alarm_rate)} of rightly placed points."
    )
