"""Grading of one embedding on the question "Are the islands real?", from its audit alone."""

import re
from collections import Counter

from dimlens.core.audit import Audit
from dimlens.core.audit.annotations import quote_name
from dimlens.core.diagnostics.islands import (
    Status,
    get_deciding_links,
    get_island_statuses,
    is_technical_link,
    list_faults,
)
from dimlens.core.utils.formatting import join_with_conjunction
from dimlens.core.verdict.grades import CHANCE_ANSWER, INCONCLUSIVE_GRADE, UNTESTED_GRADE, Answer
from dimlens.core.verdict.wording import format_findings, format_name_sets, format_names, inflect

# By status: the predicate for one island, and for several.
_PREDICATES: dict[Status, tuple[str, str]] = {
    "separate": ("is separate from its nearest in the data too", "are separate from their nearest in the data too"),
    "touching": ("is distinct but touches another in the data", "are distinct but touch another in the data"),
    "thinning": ("thins out towards another without a clear gap", "thin out towards another without a clear gap"),
    "continuous": ("runs into another in the data", "run into another in the data"),
    "unknown": ("is undecided", "are undecided"),
}


def _describe_island_counts(audit: Audit) -> str:
    """Return a sentence with the number of islands of each status."""
    counts, island_count = Counter(get_island_statuses(audit)), len(audit.details)
    if counts["connected"]:
        return "The map has one island, and the audit finds no gap in the data either."
    if island_count < 2:
        return "The map has one island."
    if len(counts) == 1:
        (status,) = counts
        predicate = _PREDICATES[status][1]
        if island_count == 2:
            predicate = re.sub("another|their nearest", "each other", predicate)
            return f"Both islands {predicate}."
        return f"All {island_count} islands {predicate}."
    clauses = [
        f"{counts[status]} {inflect(counts[status], *predicates)}"
        for status, predicates in _PREDICATES.items()
        if counts[status]
    ]
    # The first clause says where.
    clauses[1:] = [clause.removesuffix(" in the data") for clause in clauses[1:]]
    return f"Of {island_count} islands, {join_with_conjunction(clauses)}."


def find_batch_effects(audit: Audit) -> dict[str, tuple[list[str], list[tuple[str, str]]]]:
    """Return, by technical column, the classes that it splits, and the names of other islands that it tells apart."""
    effects: dict[str, tuple[list[str], list[tuple[str, str]]]] = {}
    for split in audit.batch_splits:
        effects.setdefault(split.column, ([], []))[0].append(split.class_name)
    for link in get_deciding_links(audit):
        if not (link and link.explanation and is_technical_link(link)):
            continue
        if not any({link.first, link.second} <= set(split.islands) for split in audit.batch_splits):
            names = audit.details[link.first].name, audit.details[link.second].name
            effects.setdefault(link.explanation.column, ([], []))[1].append(names)
    return effects


def _describe_batch_effects(audit: Audit) -> list[str]:
    """Return a sentence for each technical column that explains a gap."""
    sentences = []
    for column, (class_names, island_pairs) in find_batch_effects(audit).items():
        if class_names:
            subject = f"{inflect(len(class_names), 'The class', 'The classes')} {format_names(class_names)}"
            verb = inflect(len(class_names), "is", "are each")
            sentences.append(f"{subject} {verb} split into islands by {quote_name(column)}.")
        else:
            sentences.append(f"Some islands differ in {quote_name(column)}: {format_name_sets(island_pairs)}.")
    return sentences


def describe_batch_mixing(audit: Audit) -> str | None:
    columns = dict.fromkeys(mixing.explanation.column for mixing in audit.batch_mixings if mixing.explanation)
    if not columns:
        return None
    return f"The map mixes batches of {format_names(columns)}, which does not count as fusing groups."


def _describe_faults(audit: Audit) -> list[str]:
    findings_by_phrase = {
        "The map draws a gap where the data has none": list_faults(audit, ["torn"]),
        "The map fuses groups that are distinct in the data": list_faults(audit, ["merged"]),
        "The map draws a band between groups that the data does not connect": list_faults(audit, ["false bridge"]),
        "Distinct groups lie side by side in one island": [finding for finding in audit.findings if finding.is_minor],
    }
    return [
        f"{phrase}: {format_findings(audit, findings)}." for phrase, findings in findings_by_phrase.items() if findings
    ]


def _select_grade(audit: Audit, counts: Counter[Status]) -> tuple[str, str]:
    distinct_count = counts["separate"] + counts["touching"]
    if counts["continuous"] or list_faults(audit, ["torn"]):
        is_partly_real = distinct_count or counts["thinning"] or counts["unknown"] > 1
        return ("Not all", "fair") if is_partly_real else ("No", "poor")
    if list_faults(audit, ["merged", "false bridge"]):
        return "Merged", "fair"
    if counts.total() < 2:
        return "No islands", "none"
    if counts["unknown"]:
        return ("Some", "fair") if distinct_count else (INCONCLUSIVE_GRADE, "none")
    tone = "fair" if counts["thinning"] or find_batch_effects(audit) else "good"
    return "Yes" if counts["separate"] == counts.total() else "Touching", tone


def grade_islands(audit: Audit | None, is_at_chance: bool) -> Answer:
    if is_at_chance:
        return CHANCE_ANSWER
    if audit is None:
        return Answer(UNTESTED_GRADE, "none", "The audit of this map is not done yet.")
    counts = Counter(get_island_statuses(audit))
    grade, tone = _select_grade(audit, counts)
    sentences = [
        _describe_island_counts(audit),
        *_describe_faults(audit),
        *_describe_batch_effects(audit),
        describe_batch_mixing(audit),
        audit.outlier_summary,
        audit.sizes,
    ]
    if grade == "No islands" and not counts["connected"]:
        sentences[0] = "The map has one island, so it is no evidence of separate groups."
    torn_count, merged_count = (len(list_faults(audit, kinds)) for kinds in (["torn"], ["merged", "false bridge"]))
    touching_count = counts["touching"] + counts["thinning"]
    brief_parts = {
        f"{counts['separate']} of {counts.total()}": counts.total() > 1,
        f"{touching_count} touching": touching_count,
        f"{torn_count} torn": torn_count,
        f"{merged_count} merged": merged_count and counts.total() > 1,
    }
    brief = ", ".join(brief_part for brief_part, applies in brief_parts.items() if applies)
    return Answer(grade, tone, " ".join(filter(None, sentences)), counts["separate"], brief=brief)
