"""Names and counts in the sentences of a verdict."""

import re
from collections.abc import Iterable

import numpy as np

from dimlens.core.audit import Audit, Finding
from dimlens.core.audit.annotations import quote_name
from dimlens.core.audit.wording import MAX_LISTED_COUNT, format_items
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.formatting import format_count

# What the audit adds to tell equal names apart, and its names for parts that have no class.
_GENERATED_NAME_PATTERN = re.compile(r"^(Part \d+|End)( \(\d+\))?$| \(\d+\)$")


def format_names(names: Iterable[str], conjunction: str = "and") -> str:
    """Return the quoted `names` as a list that ends in a count if there are many."""
    return format_items([quote_name(name) for name in names], conjunction)


def format_cases(cases: Iterable[str]) -> str:
    """Return the distinct `cases` as "a; b; c; and 2 more"."""
    items = list(dict.fromkeys(cases))
    if len(items) > MAX_LISTED_COUNT:
        items = [*items[: MAX_LISTED_COUNT - 1], f"and {len(items) - MAX_LISTED_COUNT + 1} more"]
    return "; ".join(items)


def format_name_sets(name_sets: Iterable[Iterable[str]]) -> str:
    return format_cases(map(format_names, name_sets))


def list_group_names(audit: Audit, finding: Finding) -> tuple[str, ...]:
    """Return the names of the groups in `finding`, or only that of their island if no labels tell them apart."""
    if finding.kind == "torn":
        return finding.part_names
    names = finding.part_names[: len(_get_groups(finding))]
    if len({_GENERATED_NAME_PATTERN.sub("", name) for name in names} - {""}) > 1:
        return names
    return (audit.details[_find_main_island(audit, finding)].name,)


def _find_main_island(audit: Audit, finding: Finding) -> int:
    return int(np.bincount(audit.islands[finding.rows] + 1)[1:].argmax())


def format_finding_groups(audit: Audit, finding: Finding) -> str:
    """Return such as "“a” and “b”", "“a” and 20 points of “b”", or "2 groups in “a”"."""
    names = list_group_names(audit, finding)
    if len(names) == 1:
        return f"{len(_get_groups(finding))} groups in {format_names(names)}"
    if finding.kind == "torn":
        return format_names(names)
    # A part that has the name of another island would be read as that island.
    main_island = audit.details[_find_main_island(audit, finding)]
    other_names = {
        _GENERATED_NAME_PATTERN.sub("", island.name) for island in audit.details if island is not main_island
    }
    items = [
        f"{format_count(len(rows), 'point')} of {quote_name(name)}" if name in other_names else quote_name(name)
        for name, rows in zip(names, finding.parts, strict=False)
    ]
    return format_items(items)


def format_findings(audit: Audit, findings: Iterable[Finding]) -> str:
    return format_cases(format_finding_groups(audit, finding) for finding in findings)


def _get_groups(finding: Finding) -> tuple[Array, ...]:
    return finding.parts[:2] if finding.kind == "false bridge" else finding.parts


def inflect(count: int, singular: str, plural: str) -> str:
    return singular if count == 1 else plural
