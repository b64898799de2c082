"""The cheap step of an audit: name what was measured, attribute it to metadata, and put it into sentences."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from dimlens.core.audit.annotations import RowAnnotations, quote_name
from dimlens.core.audit.class_names import MAX_NAME_LENGTH
from dimlens.core.audit.dubious import FALSE_ALARM_RATE, Outlier
from dimlens.core.audit.findings import build_findings
from dimlens.core.audit.links import Reality, get_reality
from dimlens.core.audit.measurements import AuditMeasurements, measure_embedding
from dimlens.core.audit.outlines import find_central_point
from dimlens.core.audit.results import Audit, BatchSplit, Island, IslandLink, NestedGroup, OutlierGroup
from dimlens.core.audit.separation import MIN_ROW_COUNT, Separation
from dimlens.core.audit.separation_index import find_main_labels
from dimlens.core.audit.wording import (
    AuditNames,
    append_explanation,
    capitalize_first,
    describe_boundary,
    describe_separation,
)
from dimlens.core.passes.context import EvaluationContext
from dimlens.core.utils.formatting import format_count, join_with_conjunction, truncate_end
from dimlens.core.utils.progress import ProgressCallback, ignore_progress

# Sizes mislead if one island has this multiple of another's spread in the data, and at most this in the embedding.
MIN_DATA_SPREAD_RATIO, MAX_EMBEDDING_SPREAD_RATIO = 3, 1.5
SAMPLING_DESCRIPTION = "samples of the rows, though every row is checked for its place"


def _get_reality(measurements: AuditMeasurements, islands: Sequence[int]) -> tuple[Reality, tuple[int, ...]]:
    if (cut := measurements.sparsest_cut) and cut.has_contact and not cut.is_pronounced:
        return "connected", ()
    sizes = [len(island.rows) for island in measurements.islands]
    return get_reality(islands, sizes, measurements.links, measurements.tears)


def _describe_contact(separation: Separation, partner_name: str) -> str:
    """Return the sentence of an island whose least separated partner is `touching`."""
    if separation.is_indirect:
        return f"In the data it is joined to {partner_name} through other rows, which thin out on the way."
    if separation.is_pronounced:
        return f"In the data it is distinct, but touches {partner_name}: {describe_boundary(separation)}."
    if separation.has_contact:
        return f"In the data it is joined to {partner_name}, and thins out there: {describe_boundary(separation)}."
    return f"In the data it may be joined to {partner_name}, or separate: {describe_boundary(separation)}."


def _describe_island(
    measurements: AuditMeasurements, names: AuditNames, island: int, reality: Reality, partners: Sequence[int]
) -> str:
    if reality == "connected" and (cut := measurements.sparsest_cut):
        result = f"only thins out: {describe_boundary(cut)}" if cut.is_distinct else "shows no gap"
        return f"It is the only island, and the data is connected too. The sparsest cut that was found {result}."
    if not partners:
        return "There is no other island on the map for it to be apart from."
    links = {sum(pair) - island: link for pair, link in measurements.links.items() if island in pair}
    tears = {
        outer.island: (inner, outer)
        for tear in measurements.tears
        for inner, outer in ((tear.first, tear.second), (tear.second, tear.first))
        if inner.island == island
    }
    partner_name = names.format_island(partners[0])
    if reality == "no":
        inner, outer = tears[partners[0]]
        subject = "it" if len(inner.rows) == len(measurements.islands[island].rows) else "part of it"
        return f"In the data {subject} runs into {names.format_part(outer)}, with no gap where they meet."
    if reality == "cannot tell":
        reason = links[partners[0]].reason or "the test finds no gap on the way between them"
        return f"The data does not show that it is distinct from {partner_name}: {reason}."
    if reality == "yes":
        sentences = [f"In the data too it is separate from {names.format_islands(partners)}."]
    else:
        sentences = [_describe_contact(links[partners[0]], partner_name)]
        if others := [other for other in partners[1:] if not links[other].is_indirect]:
            sentences.append(f"It also touches {names.format_islands(others)}.")
        if others := [other for other, link in links.items() if link.grade == "separate"]:
            sentences.append(f"It is separate from {names.format_islands(others)}.")
    if tears:
        sentences.append(f"Part of it runs into {names.format_islands(list(tears))}.")
    if others := [other for other, link in links.items() if link.grade == "unknown"]:
        sentences.append(f"Against {names.format_islands(others)} the test cannot tell.")
    return " ".join(sentences)


def _build_island(measurements: AuditMeasurements, names: AuditNames, island: int) -> Island:
    measured = measurements.islands[island]
    reality, partners = _get_reality(measurements, [island])
    explanation = names.explain_difference(measured.rows, measurements.islands[partners[0]].rows) if partners else None
    sentence = _describe_island(measurements, names, island, reality, partners)
    if explanation and explanation.kind == "technical":
        sentence += f" It differs from {names.format_island(partners[0])} in {quote_name(explanation.column)}."
    return Island(
        name=names.island_names[island],
        size=len(measured.rows),
        outline=measured.outline,
        centre=find_central_point(measurements.points[measured.rows]),
        real=reality,
        sentence=sentence,
        spread_on_map=measured.embedding_spread,
        spread_in_data=measured.data_spread,
        partners=partners,
        explanation=explanation,
        group_names=names.infer_group_names(measured.groups) if len(measured.groups) > 1 else (),
    )


def _iter_links(measurements: AuditMeasurements, names: AuditNames) -> Iterator[IslandLink]:
    for (i, j), separation in measurements.links.items():
        explanation = names.explain_difference(measurements.islands[i].rows, measurements.islands[j].rows)
        sentence = describe_separation(separation, names.format_island(i), names.format_island(j))
        is_side_by_side = (i, j) in measurements.side_by_side_pairs
        if is_side_by_side and separation.grade == "separate":
            sentence += " That they are drawn side by side shows no contact."
        yield IslandLink(i, j, separation, is_side_by_side, explanation, append_explanation(sentence, explanation))


def _build_nested_group(measurements: AuditMeasurements, names: AuditNames, islands: tuple[int, ...]) -> NestedGroup:
    reality, partners = _get_reality(measurements, islands)
    partner_names = names.format_islands(partners if reality == "yes" else partners[:1])
    relation = {
        "yes": f"In the data too they are separate from the nearest islands outside: {partner_names}.",
        "touching": f"In the data one of them is in contact with {partner_names}.",
        "no": f"In the data one of them runs into {partner_names}.",
        "cannot tell": f"The data does not show that they are distinct from {partner_names}.",
    }[reality]
    subject = capitalize_first(names.format_islands(islands))
    return NestedGroup(islands, reality, f"{subject} lie together on the map. {relation}")


def _describe_outlier(outlier: Outlier, class_name: str | None) -> str:
    count = len(outlier.rows)
    subject = format_count(count, "point") + (f" of {quote_name(class_name)}" if class_name and count == 1 else "")
    subject += f" of mostly {quote_name(class_name)}" if class_name and count > 1 else ""
    sentence = f"{subject} {'lies' if count == 1 else 'lie'} far from every island"
    if outlier.is_misplaced:
        return f"{sentence}, but not in the data: the map has flung {'it' if count == 1 else 'them'} there."
    if outlier.is_cohesive and count < MIN_ROW_COUNT:
        return f"{sentence}. They are nearest to each other in the data too: perhaps a rare group, but too few to test."
    return f"{sentence}."


def _iter_outlier_groups(measurements: AuditMeasurements, names: AuditNames) -> Iterator[OutlierGroup]:
    counts = Counter[str]()
    for outlier in measurements.outliers:
        kind = "flung point" if len(outlier.rows) == 1 else "far clump"
        counts[kind] += 1
        yield OutlierGroup(
            kind=kind,
            name=f"{capitalize_first(kind)} {counts[kind]}",
            rows=names.to_input_rows(outlier.rows),
            centre=find_central_point(measurements.points[outlier.rows]),
            is_misplaced=outlier.is_misplaced,
            sentence=_describe_outlier(outlier, names.infer_name(outlier.rows)),
        )


def _summarize_outliers(outliers: Sequence[OutlierGroup]) -> str | None:
    if len(outliers) < 2:
        return outliers[0].sentence if outliers else None
    kinds = [format_count(count, kind) for kind, count in Counter(outlier.kind for outlier in outliers).items()]
    point_count = sum(len(outlier.rows) for outlier in outliers)
    sentence = f"{point_count:,} points lie far from every island: {join_with_conjunction(kinds)}."
    if misplaced_count := sum(len(outlier.rows) for outlier in outliers if outlier.is_misplaced):
        amount = "all" if misplaced_count == point_count else f"{misplaced_count:,}"
        sentence += f" The map has flung {amount} of them away from their neighbours in the data."
    return sentence


def _iter_batch_splits(
    measurements: AuditMeasurements, names: AuditNames, annotations: RowAnnotations
) -> Iterator[BatchSplit]:
    if annotations.classes is None or all(column.kind != "technical" for column in annotations.columns):
        return
    classes = annotations.classes[measurements.order]
    for label in np.flatnonzero(np.bincount(classes + 1)[1:] >= 2 * MIN_ROW_COUNT):
        rows = np.flatnonzero(classes == label)
        labels = measurements.labels[rows]
        parts = {island: rows[labels == island] for island in sorted(find_main_labels(labels))}
        islands = [island for island, part in parts.items() if len(part) >= MIN_ROW_COUNT]
        islands.sort(key=lambda island: -len(parts[island]))
        islands_by_column: dict[str, list[int]] = {}
        for island in islands[1:]:
            explanation = names.explain_difference(parts[islands[0]], parts[island])
            if explanation and explanation.kind == "technical":
                islands_by_column.setdefault(explanation.column, [islands[0]]).append(island)
        class_name = annotations.class_names[label]
        for column, split_islands in islands_by_column.items():
            sentence = (
                f"The class {quote_name(truncate_end(class_name, MAX_NAME_LENGTH))} is split into "
                f"{len(split_islands)} islands by {quote_name(column)}."
            )
            yield BatchSplit(class_name, column, tuple(split_islands), sentence)


def _describe_sizes(measurements: AuditMeasurements, names: AuditNames) -> str | None:
    islands = {
        index: island
        for index, island in enumerate(measurements.islands)
        if len(island.groups) == 1 and island.embedding_spread and island.data_spread
    }
    ratios = (
        (wide.data_spread / narrow.data_spread, wide_index, narrow_index)
        for wide_index, wide in islands.items()
        for narrow_index, narrow in islands.items()
        if wide.embedding_spread <= MAX_EMBEDDING_SPREAD_RATIO * narrow.embedding_spread
    )
    ratio, wide_index, narrow_index = max(ratios, default=(0, 0, 0))
    if ratio < MIN_DATA_SPREAD_RATIO:
        return None
    return (
        f"Sizes mislead: in the data {names.format_island(wide_index)} is {ratio:.0f} times as spread out as "
        f"{names.format_island(narrow_index)}, which the map does not show."
    )


def build_audit(measurements: AuditMeasurements, annotations: RowAnnotations) -> Audit:
    """Return the audit for `measurements`, with names and explanations from `annotations`."""
    names = AuditNames(measurements, annotations)
    findings, batch_mixings = build_findings(measurements, names)
    outliers = tuple(_iter_outlier_groups(measurements, names))
    canonical_indices = np.argsort(measurements.order)
    return Audit(
        islands=measurements.labels[canonical_indices],
        details=tuple(_build_island(measurements, names, island) for island in range(len(measurements.islands))),
        findings=tuple(findings),
        dubious=measurements.is_dubious[canonical_indices],
        false_alarm_rate=FALSE_ALARM_RATE,
        sizes=_describe_sizes(measurements, names),
        estimate=SAMPLING_DESCRIPTION if measurements.is_sampled else None,
        links=tuple(_iter_links(measurements, names)),
        nested_groups=tuple(_build_nested_group(measurements, names, group) for group in measurements.nested_groups),
        outliers=outliers,
        outlier_summary=_summarize_outliers(outliers),
        batch_splits=tuple(_iter_batch_splits(measurements, names, annotations)),
        batch_mixings=tuple(batch_mixings),
    )


def audit_embedding(
    context: EvaluationContext, progress: ProgressCallback = ignore_progress, annotations: RowAnnotations | None = None
) -> Audit:
    """Return the audit of the embedding of `context`. `annotations` defaults to the labels of `context`."""
    layout = context.layout
    annotations = annotations or RowAnnotations.from_classes(layout.to_input_order(layout.classes), layout.class_names)
    return build_audit(measure_embedding(context, progress), annotations)
