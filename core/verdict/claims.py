"""The claims that a recommended embedding supports, and those that it does not, with the groups concerned."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

from dimlens.core.audit import Audit
from dimlens.core.audit.annotations import quote_name
from dimlens.core.diagnostics.islands import (
    Status,
    find_torn_islands,
    get_deciding_links,
    get_island_statuses,
    get_separation_status,
    list_faults,
)
from dimlens.core.utils.formatting import format_count, join_with_conjunction
from dimlens.core.verdict.island_grades import describe_batch_mixing, find_batch_effects
from dimlens.core.verdict.recommendation import GradedEmbedding
from dimlens.core.verdict.wording import format_findings, format_name_sets, format_names, inflect, list_group_names

SUPPORTED_TITLE, UNSUPPORTED_TITLE = "Supported", "Not supported"
# By kind of finding: the words before the names of its parts.
_FINDING_PHRASES = {
    "torn": "Do not read these gaps as real, as the data runs across them",
    "merged": "Do not read these as one group, as they are distinct in the data",
    "false bridge": "Do not read the band between these as a transition, as its points form no path in the data",
}


@dataclass(frozen=True)
class Claim:
    """One item of advice. Its fields are keys of the JSON export.

    topic : an island status, a kind of finding, a key of QUESTIONS, "batch", "outliers" or "limits"
    groups : the names of all islands, classes or parts concerned, of which `sentence` lists the first few
    """

    topic: str
    sentence: str
    groups: tuple[str, ...] = ()


@dataclass(frozen=True)
class Claims:
    """What one recommended embedding supports, and what it does not. Both are tuples of Claim."""

    supported: tuple[Claim, ...]
    unsupported: tuple[Claim, ...]


def _build_listing_claim(topic: str, phrase: str, name_sets: Sequence[Sequence[str]]) -> Claim:
    return Claim(topic, f"{phrase}: {format_name_sets(name_sets)}.", tuple(dict.fromkeys(chain(*name_sets))))


def _list_islands(audit: Audit, status: Status) -> tuple[str, ...]:
    """Return the names of the islands with `status`, the largest first, and by name among those of equal size."""
    statuses = zip(audit.details, get_island_statuses(audit), strict=True)
    islands = [island for island, island_status in statuses if island_status == status]
    return tuple(island.name for island in sorted(islands, key=lambda island: (-island.size, island.name)))


def _list_deciding_pairs(audit: Audit, status: Status) -> list[tuple[str, str]]:
    """Return the names of each island with `status` and of the partner that decided it, the largest pairs first."""
    statuses = zip(get_deciding_links(audit), get_island_statuses(audit), strict=True)
    pairs = {(link.second, link.first) for link, island_status in statuses if link and island_status == status}
    return [(audit.details[larger].name, audit.details[smaller].name) for smaller, larger in sorted(pairs)]


def _list_linked_pairs(audit: Audit, status: Status) -> list[tuple[str, str]]:
    """Return the names of all tested pairs of islands with `status`, the largest pairs first."""
    links = [link for link in audit.links if get_separation_status(link.separation) == status]
    links.sort(key=lambda link: (link.second, link.first))
    return [(audit.details[link.first].name, audit.details[link.second].name) for link in links]


def _iter_island_claims(audit: Audit) -> Iterator[Claim]:
    # An island can be separate from its large neighbors, and still be torn from a fragment or undecided against one.
    disputed_names = {audit.details[index].name for index in find_torn_islands(audit)}
    disputed_names.update(*_list_deciding_pairs(audit, "unknown"))
    if names := tuple(name for name in _list_islands(audit, "separate") if name not in disputed_names):
        predicate = inflect(len(names), "is separate from its", "are each separate from their")
        yield Claim("separate", f"{format_names(names)} {predicate} nearest islands in the data too.", names)
    elif pairs := _list_linked_pairs(audit, "separate"):
        yield _build_listing_claim("islands", "These are separate from each other in the data too", pairs)
    if pairs := _list_linked_pairs(audit, "touching"):
        yield _build_listing_claim("touching", "These are distinct groups, but touch in the data", pairs)
    for group in audit.nested_groups:
        islands = [audit.details[index] for index in group.islands]
        if group.real == "yes" and any(island.real != "yes" for island in islands):
            names = tuple(island.name for island in islands)
            sentence = f"Taken together, {format_names(names)} are separate from the nearest other islands."
            yield Claim("separate", sentence, names)
            break


def _iter_supported_claims(embedding: GradedEmbedding, questions: Iterable[str]) -> Iterator[Claim]:
    for question in questions:
        answer = embedding.answers[question]
        if question == "islands" and embedding.audit:
            yield from _iter_island_claims(embedding.audit)
        elif question == "distances":
            yield Claim(
                question, f"Of two distant points, the one that looks farther is so {answer.brief} of the time."
            )
        elif answer.tone == "good":
            yield Claim(question, f"Close points are mostly true neighbours: {answer.brief}.")
        elif embedding.patch_size:
            yield Claim(question, f"Patches of about {embedding.patch_size:,} points are broadly faithful.")
        else:
            yield Claim(question, f"Some close points are true neighbours: {answer.brief}.")


def _iter_batch_warnings(audit: Audit) -> Iterator[Claim]:
    for column, (class_names, island_pairs) in find_batch_effects(audit).items():
        if class_names:
            subject = inflect(len(class_names), "the class is", "each class is")
            sentence = (
                f"Do not read the islands of {format_names(class_names, 'or')} as subtypes: "
                f"{subject} split by {quote_name(column)}."
            )
            yield Claim("batch", sentence, tuple(class_names))
        else:
            phrase = f"Do not take these for different kinds, as they differ in {quote_name(column)}"
            yield _build_listing_claim("batch", phrase, island_pairs)


def _iter_audit_warnings(audit: Audit) -> Iterator[Claim]:
    yield from _iter_batch_warnings(audit)
    for kind, phrase in _FINDING_PHRASES.items():
        if findings := [finding for finding in audit.findings if finding.kind == kind]:
            names = tuple(dict.fromkeys(name for finding in findings for name in list_group_names(audit, finding)))
            yield Claim(kind, f"{phrase}: {format_findings(audit, findings)}.", names)
    if audit.outliers:
        sentence = f"Do not count far points as islands. {audit.outlier_summary}"
        yield Claim("outliers", sentence, tuple(outlier.name for outlier in audit.outliers))


def _iter_gap_warnings(audit: Audit) -> Iterator[Claim]:
    if pairs := _list_deciding_pairs(audit, "thinning"):
        phrase = "Do not call these separate, as the data thins out between them but shows no clear gap"
        yield _build_listing_claim("thinning", phrase, pairs)
    if pairs := _list_deciding_pairs(audit, "unknown"):
        yield _build_listing_claim("unknown", "Do not conclude anything from these gaps, which are undecided", pairs)


def _list_limits(embedding: GradedEmbedding) -> list[str]:
    """Return the features of `embedding` as a whole that a reader must not rely on."""
    audit, has_distances = embedding.audit, embedding.is_usable_for("distances")
    conditions = {
        "fine detail": embedding.answers["neighbours"].tone != "good",
        "long distances": not has_distances,
        "exact distances": has_distances and embedding.answers["distances"].tone != "good",
    }
    if audit:
        dubious_points = format_count(int(audit.dubious.sum()), "dubious point")
        conditions |= {
            "island sizes": bool(audit.sizes),
            "clumps that look like clusters": len(audit.details) < 2 and not audit.findings,
            f"the positions of {dubious_points}": bool(list_faults(audit, ["misplaced"])),
        }
    return [limit for limit, applies in conditions.items() if applies]


def _iter_warnings(embedding: GradedEmbedding, is_read_for_groups: bool, is_read_for_gaps: bool) -> Iterator[Claim]:
    limits, audit = _list_limits(embedding), embedding.audit
    if is_read_for_groups:
        warnings = list(_iter_audit_warnings(audit)) if audit else []
        yield from warnings
        gap_warnings = list(_iter_gap_warnings(audit)) if audit else []
        if is_read_for_gaps:
            yield from gap_warnings
        elif gap_warnings:
            limits.append("the gaps between its islands")
        torn_names = {name for claim in warnings if claim.topic == "torn" for name in claim.groups}
        if pairs := [pair for pair in embedding.class_evidence.torn_pairs if not torn_names.issuperset(pair)]:
            phrase = "Do not call these classes separate, as they run into each other in the data"
            yield _build_listing_claim("classes", phrase, pairs)
    elif audit and list_faults(audit, list(_FINDING_PHRASES)):
        limits.append("its islands")
    if limits:
        yield Claim("limits", f"Do not rely on {join_with_conjunction(limits, 'or')}.")


def build_claims(embeddings: Mapping[str, GradedEmbedding], recommended: Mapping[str, str]) -> dict[str, Claims]:
    """Return the claims of each embedding in `recommended`, which maps questions to embedding names."""
    claims = {}
    for name in dict.fromkeys(recommended.values()):
        embedding = embeddings[name]
        questions = [question for question, recommended_name in recommended.items() if recommended_name == name]
        is_read_for_groups = questions != ["distances"] or len(recommended) == 1
        is_read_for_gaps = recommended.get("islands", name) == name
        supported = list(_iter_supported_claims(embedding, questions))
        if is_read_for_groups and embedding.audit and (mixing := describe_batch_mixing(embedding.audit)):
            supported.append(Claim("mixed batches", mixing))
        claims[name] = Claims(tuple(supported), tuple(_iter_warnings(embedding, is_read_for_groups, is_read_for_gaps)))
    return claims
