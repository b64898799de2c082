"""Checks on real data, which has no truth table: firm answers, agreement, invariance and planted distortions."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from dimlens.benchmarks.audit.datasets import HOLDOUT_NAMES, ROW_COUNTS, RealSample, compute_embedding, load_sample
from dimlens.benchmarks.audit.distributions import make_rng
from dimlens.benchmarks.audit.formatting import format_rate
from dimlens.benchmarks.audit.generated import audit_scenario
from dimlens.benchmarks.audit.scenarios import DISTORTIONS, Scenario, is_detected
from dimlens.benchmarks.timing import format_markdown_table
from dimlens.core.audit import Audit, audit_embedding, compute_separation, measure_gap
from dimlens.core.distances import MetricSpace
from dimlens.core.passes.context import EvaluationContext
from dimlens.core.utils.arrays import Array

METHODS = ("tsne", "umap")
# Two islands are the same group from this Jaccard index.
MIN_JACCARD_INDEX = 0.8
# Distortions are planted in islands of this size in which one class has this fraction, one island for each class.
MIN_PLANTED_SIZE, MIN_PURITY = 60, 0.8
# Their classes are regions of one continuum, so no two of their islands are known to be distinct.
CONTINUOUS_DATA = ("paul_progenitors", "mammoth")
MIN_GROUP_COUNTS = {"torn": 1, "merged": 2, "misplaced": 2, "false bridge": 3}
COMPARED_CLASS_COUNT = 6
FIRM, FIRM_SEVERAL = "Rows in an island with a firm answer", "... in the maps that have several islands"
AGREEMENT = "The same two islands get the same grade in t-SNE and UMAP"
SWAPS = "`separate` and `continuous` swap between random halves"
INVARIANCE = "Audits that rotating, mirroring and scaling leave unchanged"
CONSISTENCY = "Links and findings that `gap()` grades alike"
PLANTED = "Planted lies found"
TARGETS = {FIRM: "≥ 90%", AGREEMENT: "≥ 95%", SWAPS: "≤ 1%", INVARIANCE: "100%", CONSISTENCY: "100%", PLANTED: "≥ 90%"}


def _list_island_rows(audit: Audit) -> list[Array]:
    return [np.flatnonzero(audit.islands == island) for island in range(len(audit.details))]


def _list_sentences(audit: Audit) -> list[str]:
    claims: tuple[Any, ...] = (*audit.details, *audit.links, *audit.nested_groups, *audit.outliers, *audit.findings)
    return [claim.sentence for claim in claims]


def _iter_agreements(space: MetricSpace, audit: Audit, other: Audit) -> Iterator[bool]:
    """Yield, for each link of `audit` whose islands `other` has too, whether those get the same grade."""
    matches = {
        island: other_rows
        for island, rows in enumerate(_list_island_rows(audit))
        for other_rows in _list_island_rows(other)
        if len(np.intersect1d(rows, other_rows)) >= MIN_JACCARD_INDEX * len(np.union1d(rows, other_rows))
    }
    for link in audit.links:
        if link.first in matches and link.second in matches:
            yield compute_separation(space, matches[link.first], matches[link.second]).grade == link.separation.grade


def _iter_half_grades(sample: RealSample, audit: Audit) -> Iterator[set[str]]:
    """Yield the grades in two random halves of the rows, for each link and each pair of the largest classes."""
    islands = [audit.islands == island for island in range(len(audit.details))]
    classes = [sample.labels == label for label, _ in Counter(sample.labels).most_common(COMPARED_CLASS_COUNT)]
    halves = np.array_split(make_rng("halves").permutation(len(sample.values)), 2)
    spaces = [MetricSpace(sample.values[half], sample.metric) for half in halves]
    for masks in (*((islands[link.first], islands[link.second]) for link in audit.links), *combinations(classes, 2)):
        yield {
            compute_separation(space, *(np.flatnonzero(mask[half]) for mask in masks)).grade
            for space, half in zip(spaces, halves, strict=True)
        }


def _iter_consistencies(context: EvaluationContext, audit: Audit) -> Iterator[bool]:
    islands = _list_island_rows(audit)
    for link in audit.links:
        yield measure_gap(context, islands[link.first], islands[link.second]).separation == link.separation
    for finding in audit.findings:
        for i, j, grade in finding.pairs:
            yield measure_gap(context, finding.parts[i], finding.parts[j]).separation.grade == grade


def _is_invariant(sample: RealSample, points: Array, expected: Audit) -> bool:
    rng = make_rng("similarity", len(points))
    cosine, sine = np.cos(angle := rng.uniform(0, 2 * np.pi)), np.sin(angle)
    transformed = rng.lognormal(0, 3) * points @ [[cosine, sine], [sine, -cosine]]
    actual = audit_embedding(EvaluationContext.from_points(sample.space, transformed, sample.labels))
    return np.array_equal(actual.islands, expected.islands) and _list_sentences(actual) == _list_sentences(expected)


def _is_merge_detected(scenario: Scenario, audit: Audit) -> bool:
    """Return whether a merged finding has most of each planted set in a part of its own, which may hold more rows."""
    for finding in audit.findings:
        fractions = np.array(
            [[np.isin(rows, part).mean() for part in finding.parts] for rows in scenario.distorted_sets]
        )
        if finding.kind == "merged" and (fractions.max(axis=1) > 0.5).all() and np.ptp(fractions.argmax(axis=1)):
            return True
    return False


def _iter_detections(name: str, method: str, audit: Audit) -> Iterator[tuple[str, bool]]:
    """Yield each kind of distortion that can be planted in the embedding, and whether the audit finds it."""
    sample = load_sample(name)
    islands_by_class: dict[object, Array] = {}
    for rows in _list_island_rows(audit):
        label, count = Counter(sample.labels[rows]).most_common(1)[0]
        if len(rows) >= MIN_PLANTED_SIZE and count >= MIN_PURITY * len(rows):
            islands_by_class.setdefault(label, rows)
    islands, groups = list(islands_by_class.values()), np.full(len(sample.values), -1)
    for group, index in enumerate(make_rng("groups", name, method).permutation(len(islands))):
        groups[islands[index]] = group
    scenario = Scenario(sample.values, sample.metric, compute_embedding(sample.values, sample.metric, method), groups)
    group_count = min(len(islands), 1) if name in CONTINUOUS_DATA else len(islands)
    for kind, plant in DISTORTIONS.items():
        if group_count >= MIN_GROUP_COUNTS[kind]:
            distorted = plant(make_rng(kind, name, method), scenario)
            result = audit_scenario(distorted, sample.space)
            yield (
                kind,
                _is_merge_detected(distorted, result) if kind == "merged" else is_detected(kind, distorted, result),
            )


def measure_real_data(names: Sequence[str]) -> dict[str, str]:
    """Return the rate of each check over the data sets `names`."""
    outcomes: defaultdict[str, list[bool]] = defaultdict(list)
    for name in names:
        sample, audits = load_sample(name), []
        for method in METHODS:
            context = sample.build_context(method)
            audits.append(audit := audit_embedding(context))
            is_firm = np.array([*(island.real != "cannot tell" for island in audit.details), False])[audit.islands]
            outcomes[FIRM].extend(is_firm)
            outcomes[FIRM_SEVERAL].extend(is_firm if len(audit.details) > 1 else ())
            outcomes[CONSISTENCY].extend(_iter_consistencies(context, audit))
            points = compute_embedding(sample.values, sample.metric, method)
            outcomes[INVARIANCE].append(_is_invariant(sample, points, audit))
            for kind, is_found in _iter_detections(name, method, audit):
                outcomes[PLANTED].append(is_found)
                outcomes[f"... {kind}"].append(is_found)
        outcomes[AGREEMENT].extend(_iter_agreements(sample.space, *audits))
        outcomes[SWAPS].extend(grades == {"separate", "continuous"} for grades in _iter_half_grades(sample, audits[0]))
    checks = FIRM, FIRM_SEVERAL, AGREEMENT, SWAPS, INVARIANCE, CONSISTENCY, PLANTED
    return {check: format_rate(outcomes[check]) for check in (*checks, *(f"... {kind}" for kind in DISTORTIONS))}


def build_real_table() -> str:
    columns = measure_real_data(list(ROW_COUNTS)), measure_real_data(HOLDOUT_NAMES)
    rows = ([check, TARGETS.get(check, ""), *(column[check] for column in columns)] for check in columns[0])
    return format_markdown_table(
        ["t-SNE and UMAP of real data", "Target", "10 tuning data sets", "4 held-out data sets"], rows
    )
