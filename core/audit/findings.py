"""The findings of an audit: its tears, merges, false bridges and misplaced points, grouped and put into words."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from dimlens.core.audit.annotations import quote_name
from dimlens.core.audit.bridges import Bridge
from dimlens.core.audit.dubious import FALSE_ALARM_RATE
from dimlens.core.audit.links import IslandPart, Tear
from dimlens.core.audit.measurements import AuditMeasurements
from dimlens.core.audit.merges import Merge
from dimlens.core.audit.outlines import find_central_point
from dimlens.core.audit.results import Finding
from dimlens.core.audit.separation import Separation
from dimlens.core.audit.wording import (
    AuditNames,
    append_explanation,
    capitalize_first,
    format_items,
    number_duplicates,
)
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.formatting import format_count, format_percent

# This many dubious rows are no finding, however small the data.
MAX_IGNORED_DUBIOUS_COUNT = 3


def _get_part_key(part: IslandPart) -> bytes:
    return part.rows.tobytes()


def _group_connected[T: (Tear, Merge)](pairs: Sequence[T]) -> Iterator[tuple[list[IslandPart], list[T]]]:
    """Yield the parts and the pairs of each connected component. The pair with the largest smaller part is first."""
    pairs = sorted(pairs, key=lambda pair: -min(len(pair.first.rows), len(pair.second.rows)))
    components = DisjointSet(_get_part_key(part) for pair in pairs for part in (pair.first, pair.second))
    for pair in pairs:
        components.merge(_get_part_key(pair.first), _get_part_key(pair.second))
    for keys in components.subsets():
        members = [pair for pair in pairs if _get_part_key(pair.first) in keys]
        parts = {_get_part_key(part): part for pair in members for part in (pair.first, pair.second)}
        yield list(parts.values()), members


def _index_pairs(parts: Sequence[IslandPart], pairs: Sequence[Tear | Merge]) -> tuple[tuple[int, int, str], ...]:
    indices = {_get_part_key(part): index for index, part in enumerate(parts)}
    return tuple(
        (indices[_get_part_key(pair.first)], indices[_get_part_key(pair.second)], pair.separation.grade)
        for pair in pairs
    )


def _build_finding(
    names: AuditNames,
    kind: str,
    sentence: str,
    parts: Sequence[Array],
    part_names: Sequence[str],
    separation: Separation,
) -> Finding:
    explanation = names.explain_difference(parts[0], parts[1])
    # The names of the parts already say that their classes differ, and "they" is clear only of two parts.
    is_informative = explanation is not None and explanation.kind != "label" and len(parts) == 2
    return Finding(
        kind=kind,
        rows=names.to_input_rows(np.unique(np.concatenate(parts))),
        sentence=append_explanation(capitalize_first(sentence), explanation if is_informative else None),
        parts=tuple(map(names.to_input_rows, parts)),
        part_names=tuple(part_names),
        evidence=separation.evidence,
        ties=np.empty((0, 2, 2)),
        separation=separation,
        explanation=explanation,
        pairs=((0, 1, separation.grade),),
    )


def _iter_torn_findings(measurements: AuditMeasurements, names: AuditNames) -> Iterator[Finding]:
    for parts, tears in _group_connected(measurements.tears):
        subject = format_items([names.format_part(part) for part in parts])
        relation = "they run into each other" if len(parts) == 2 else "each runs into another of them"
        sentence = f"{subject} are drawn apart, but in the data {relation}. The gap is the map's own."
        part_names = number_duplicates([names.island_names[part.island] for part in parts])
        finding = _build_finding(
            names, "torn", sentence, [part.rows for part in parts], part_names, tears[0].separation
        )
        pairs = _index_pairs(parts, tears)
        centers = np.array([find_central_point(measurements.points[part.rows]) for part in parts])
        yield replace(finding, ties=centers[[[i, j] for i, j, _ in pairs]], pairs=pairs)


def _iter_merged_findings(merges: Sequence[Merge], names: AuditNames) -> Iterator[Finding]:
    """Yield the findings for `merges`, which are either all minor or all not."""
    for parts, members in _group_connected(merges):
        groups = [part.rows for part in parts]
        grades = {merge.separation.grade for merge in members}
        if grades == {"separate"} and len(parts) == 2:
            relation = "separate in the data"
        else:
            is_touching = grades == {"touching"} and not any(merge.separation.is_indirect for merge in members)
            relation = "distinct in the data" + (", though they touch" if is_touching else "")
        verb = "joins" if members[0].is_minor else "fuses"
        sentence = (
            f"{names.format_island(parts[0].island)} {verb} {len(parts)} groups that are {relation}: "
            f"{format_items([names.format_group(rows) for rows in groups])}."
        )
        group_names = names.infer_group_names(groups)
        finding = _build_finding(names, "merged", sentence, groups, group_names, members[0].separation)
        yield replace(finding, pairs=_index_pairs(parts, members), is_minor=members[0].is_minor)


def _iter_batch_mixings(merges: Sequence[Merge], column: str, names: AuditNames) -> Iterator[Finding]:
    for parts, members in _group_connected(merges):
        groups = [part.rows for part in parts]
        sentence = (
            f"{names.format_island(parts[0].island)} mixes {len(parts)} groups that differ in {quote_name(column)}. "
            "A map that corrects for it is meant to."
        )
        group_names = names.infer_group_names(groups)
        finding = _build_finding(names, "mixed batches", sentence, groups, group_names, members[0].separation)
        yield replace(finding, sentence=capitalize_first(sentence), pairs=_index_pairs(parts, members), is_minor=True)


def _build_bridge_finding(bridge: Bridge, names: AuditNames) -> Finding:
    end_names = [names.infer_name(rows) for rows in (bridge.first, bridge.second)]
    if end_names[0] and end_names[1] and end_names[0] != end_names[1]:
        route = f"from {quote_name(end_names[0])} to {quote_name(end_names[1])}"
    else:
        route = "from one group to another"
    sentence = (
        f"In {names.format_island(bridge.island)}, a band of {format_count(len(bridge.band), 'point')} seems to lead "
        f"{route}. In the data these points form no such path, so do not read them as a transition."
    )
    part_names = number_duplicates([*(name or "End" for name in end_names), "Band"])
    parts = bridge.first, bridge.second, bridge.band
    finding = _build_finding(names, "false bridge", sentence, parts, part_names, bridge.separation)
    return replace(finding, rows=finding.parts[2])


def _iter_misplaced_findings(
    measurements: AuditMeasurements, names: AuditNames, others: Sequence[Finding]
) -> Iterator[Finding]:
    """Yield one finding if more rows are dubious than false alarms and the `others` account for."""
    rows, neighbors = np.flatnonzero(measurements.is_dubious), measurements.dubious_neighbors
    is_explained = np.zeros(len(rows), bool)
    for finding in others:
        # Dubious rows are in no group, so they are attributed by their neighbors and their island.
        is_involved = np.isin(measurements.order, np.concatenate(finding.parts))
        is_in_island = np.isin(measurements.labels[rows], measurements.labels[is_involved])
        is_explained |= (is_involved[neighbors].mean(axis=1) >= 0.5) & is_in_island
    row_count = len(measurements.order)
    if (~is_explained).sum() <= max(FALSE_ALARM_RATE * row_count, MAX_IGNORED_DUBIOUS_COUNT):
        return
    sentence = (
        f"{len(rows):,} points ({format_percent(len(rows) / row_count)}) are drawn in one place, but the points "
        "most like them are in another. Do not judge them by where they lie."
    )
    parts = names.to_input_rows(rows), names.to_input_rows(np.setdiff1d(neighbors, rows))
    ties = np.stack([measurements.points[rows], np.median(measurements.points[neighbors], axis=1)], axis=1)
    yield Finding("misplaced", parts[0], sentence, parts, ("Misplaced", "Their neighbours"), None, ties)


def _rank_finding(finding: Finding) -> tuple[bool, int]:
    """Return a sort key: minor findings last, and otherwise by the rows that a reader would put in the wrong group."""
    sizes = [len(part) for part in finding.parts]
    return finding.is_minor, -(len(finding.rows) if finding.kind == "misplaced" else sum(sizes) - max(sizes))


def build_findings(measurements: AuditMeasurements, names: AuditNames) -> tuple[list[Finding], list[Finding]]:
    """Return the findings, worst first, and the merges that only mix batches."""
    merges: list[Merge] = []
    merges_by_column: dict[str, list[Merge]] = {}
    for merge in measurements.merges:
        explanation = names.explain_difference(merge.first.rows, merge.second.rows)
        if explanation and explanation.kind == "technical":
            merges_by_column.setdefault(explanation.column, []).append(merge)
        else:
            merges.append(merge)
    batch_mixings = [
        mixing for column, members in merges_by_column.items() for mixing in _iter_batch_mixings(members, column, names)
    ]
    findings = [
        *_iter_torn_findings(measurements, names),
        *(_build_bridge_finding(bridge, names) for bridge in measurements.bridges),
        *_iter_merged_findings([merge for merge in merges if not merge.is_minor], names),
        *_iter_merged_findings([merge for merge in merges if merge.is_minor], names),
    ]
    findings += list(_iter_misplaced_findings(measurements, names, [*findings, *batch_mixings]))
    return sorted(findings, key=_rank_finding), batch_mixings
