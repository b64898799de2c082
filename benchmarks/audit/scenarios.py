"""Generators of faithful embeddings of separate groups, and of the distortions that are planted in them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.random import Generator

from dimlens.benchmarks.audit.datasets import compute_embedding
from dimlens.benchmarks.audit.distributions import (
    draw_counts,
    draw_half_space,
    draw_size,
    draw_student_t,
    embed_with_noise,
    log_normalize,
    normalize_rows,
    to_unit_circle,
)
from dimlens.core.audit import Audit
from dimlens.core.utils.arrays import Array


@dataclass(frozen=True)
class Scenario:
    """groups : (n,) each row's group, or -1 for a row that no distortion is planted in
    distorted_sets : the row indices that the planted distortion concerns
    is_planar : `values` is `points`, rotated into more columns with noise
    """

    values: Array
    metric: str
    points: Array
    groups: Array
    distorted_sets: tuple[Array, ...] = ()
    is_planar: bool = False

    def get_rows(self, group: int) -> Array:
        return np.flatnonzero(self.groups == group)


def _draw_groups(rng: Generator) -> Array:
    sizes = [draw_size(rng, 150, 350), *(draw_size(rng, 30, 250) for _ in range(rng.integers(2, 6)))]
    return np.repeat(np.arange(len(sizes)), sizes)


def _embed(rng: Generator, values: Array, metric: str, groups: Array) -> Scenario:
    if rng.random() < 0.6:
        return Scenario(values, metric, compute_embedding(values, metric, "tsne"), groups)
    return Scenario(values, metric, compute_embedding(values, metric, "umap", n_epochs=200), groups)


def make_clusters(
    rng: Generator, draw_offsets: Callable[[Generator, int, int], Array], metric: str = "euclidean"
) -> Scenario:
    groups, column_count = _draw_groups(rng), int(rng.choice([10, 30, 100]))
    directions = np.linalg.qr(rng.normal(size=(column_count, groups.max() + 1))).Q.T
    centers = directions * rng.uniform(7, 11, (groups.max() + 1, 1))
    return _embed(rng, centers[groups] + draw_offsets(rng, len(groups), column_count), metric, groups)


def make_cell_types(rng: Generator, metric: str) -> Scenario:
    groups = _draw_groups(rng)
    means = rng.gamma(1, 1.5, 300) + 6.0 * (rng.random((groups.max() + 1, 300)) < 0.07)
    return _embed(rng, log_normalize(draw_counts(rng, len(groups), means[groups])), metric, groups)


def make_planar(rng: Generator, draw_offsets: Callable[[Generator, int], Array], noise: float) -> Scenario:
    groups = _draw_groups(rng)
    points = 14 * np.column_stack([groups % 3, groups // 3]) + draw_offsets(rng, len(groups))
    return Scenario(embed_with_noise(rng, points, 20, noise), "euclidean", points, groups, is_planar=True)


def _draw_arc(rng: Generator, n: int) -> Array:
    return 3.5 * to_unit_circle(rng.uniform(0, np.pi, n)) + rng.normal(0, 0.3, (n, 2))


# Tuning kinds, then held-out kinds.
SCENARIOS: tuple[dict[str, Callable[[Generator], Scenario]], ...] = (
    {
        "balls": partial(make_clusters, draw_offsets=lambda rng, n, d: rng.normal(size=(n, d))),
        "cell types": partial(make_cell_types, metric="euclidean"),
        "flat balls": partial(make_planar, draw_offsets=lambda rng, n: rng.normal(size=(n, 2)), noise=0.3),
        "flat squares": partial(make_planar, draw_offsets=lambda rng, n: rng.uniform(-3, 3, (n, 2)), noise=0.1),
    },
    {
        "heavy tails": partial(make_clusters, draw_offsets=lambda rng, n, d: 0.8 * draw_student_t(rng, n, d, 6)),
        "skewed": partial(make_clusters, draw_offsets=lambda rng, n, d: rng.gamma(4, 0.4, (n, d)), metric="manhattan"),
        "cell types, cosine": partial(make_cell_types, metric="cosine"),
        "flat arcs": partial(make_planar, draw_offsets=_draw_arc, noise=0.15),
    },
)


def _compute_radius(points: Array) -> float:
    return float(np.quantile(np.linalg.norm(points - np.median(points, axis=0), axis=1), 0.9))


def plant_tear(rng: Generator, scenario: Scenario) -> Scenario:
    """Cut off a fifth to a half of group 0 in the embedding, and move it beyond the right edge."""
    rows, points = scenario.get_rows(0), scenario.points.copy()
    is_moved = draw_half_space(rng, points[rows], int(len(rows) * rng.uniform(0.2, 0.5)))
    moved = rows[is_moved]
    margin = rng.uniform(1.5, 4) * _compute_radius(points[moved])
    points[moved, 0] += points[:, 0].max() - points[moved, 0].min() + margin
    return replace(scenario, points=points, distorted_sets=(moved, rows[~is_moved]))


def plant_merge(rng: Generator, scenario: Scenario) -> Scenario:
    """Move one group onto another, or onto its edge."""
    moved, target = map(scenario.get_rows, rng.choice(scenario.groups.max() + 1, 2, replace=False))
    points = scenario.points.copy()
    offset = rng.uniform(0, 0.8) * _compute_radius(points[target]) * normalize_rows(rng.normal(size=2))
    points[moved] += np.median(points[target], axis=0) + offset - np.median(points[moved], axis=0)
    return replace(scenario, points=points, distorted_sets=(moved, target))


def _add_band(rng: Generator, scenario: Scenario, is_in_data: bool) -> Scenario:
    """Move the two largest groups beyond the right edge, and add rows that are drawn as a band between them."""
    values, points, groups = scenario.values, scenario.points.copy(), scenario.groups
    first, second, third = map(scenario.get_rows, np.argsort(-np.bincount(groups[groups >= 0]))[:3])
    radius = max(_compute_radius(points[first]), _compute_radius(points[second]))
    start = np.array([points[:, 0].max() + 4 * radius, 0])
    length = radius * rng.uniform(4, 6)
    for rows, center in ((first, start), (second, start + np.array([length, 0]))):
        points[rows] += center - np.median(points[rows], axis=0)
    size = rng.integers(100, 300)
    positions = rng.random(size)
    band_points = start + np.column_stack([positions * length, rng.normal(0, 0.12 * radius, size)])
    # The new rows have the covariance of the groups.
    residuals = np.vstack([values[rows] - values[rows].mean(axis=0) for rows in (first, second, third)])
    band_values = normalize_rows(rng.normal(size=(size, len(residuals)))) @ residuals
    means = [values[rows].mean(axis=0) for rows in (first, second)]
    if is_in_data:
        band_values += means[0] + positions[:, None] * (means[1] - means[0])
    else:
        # An unrelated group, as far from the midpoint of the two as they are from each other.
        direction = normalize_rows(rng.normal(size=values.shape[1:]))
        band_values += np.mean(means, axis=0) + np.linalg.norm(means[1] - means[0]) * direction
    sets = first, second, len(values) + np.arange(size)
    groups = np.r_[groups, np.full(size, -1)]
    return Scenario(np.vstack([values, band_values]), scenario.metric, np.vstack([points, band_points]), groups, sets)


def plant_false_bridge(rng: Generator, scenario: Scenario) -> Scenario:
    """Draw a band of an unrelated group, or else of a third of each end's own rows."""
    banded = _add_band(rng, scenario, is_in_data=False)
    first, second, band = banded.distorted_sets
    ends = [(np.median(banded.points[rows], axis=0), _compute_radius(banded.points[rows])) for rows in (first, second)]

    def select_outside_ends(points: Array, rows: Array) -> Array:
        is_outside = [np.linalg.norm(points[rows] - center, axis=1) > radius for center, radius in ends]
        return rows[np.all(is_outside, axis=0)]

    if rng.random() < 0.5:
        return replace(banded, distorted_sets=(first, second, select_outside_ends(banded.points, band)))
    candidates = np.concatenate([rng.permutation(rows)[: len(rows) // 3] for rows in (first, second)])
    targets = banded.points[rng.permutation(band)[: len(candidates)]]
    points, moved = banded.points[: band[0]].copy(), candidates[: len(targets)]
    points[moved] = targets[targets[:, 0].argsort()]
    return replace(scenario, points=points, distorted_sets=(first, second, select_outside_ends(points, moved)))


def add_true_bridge(rng: Generator, scenario: Scenario) -> Scenario:
    """Add a continuum between two groups, to both the data and the embedding."""
    if not scenario.is_planar:
        return _add_band(rng, scenario, is_in_data=True)
    size = rng.integers(40, 300)
    start, end = (np.median(scenario.points[scenario.get_rows(group)], axis=0) for group in (0, 1))
    band_points = start + rng.random((size, 1)) * (end - start) + rng.normal(0, 0.4, (size, 2))
    axes = np.linalg.lstsq(scenario.points, scenario.values)[0]
    noise = np.std(scenario.values - scenario.points @ axes)
    values = np.vstack([scenario.values, band_points @ axes + rng.normal(0, noise, (size, axes.shape[1]))])
    points = np.vstack([scenario.points, band_points])
    return Scenario(values, scenario.metric, points, np.r_[scenario.groups, np.full(size, -1)])


def plant_misplaced_rows(rng: Generator, scenario: Scenario) -> Scenario:
    """Move 1% to 4% of the rows, each beside a row of another group or, if planar, far across its own."""
    candidates = np.flatnonzero(scenario.groups >= 0)
    moved = rng.choice(candidates, int(len(scenario.groups) * rng.uniform(0.01, 0.04)) + 1, replace=False)
    original, points = scenario.points, scenario.points.copy()
    radii = [_compute_radius(original[scenario.get_rows(group)]) for group in range(scenario.groups.max() + 1)]
    for row in moved:
        is_other = scenario.groups[candidates] != scenario.groups[row]
        is_far = np.linalg.norm(original[candidates] - original[row], axis=1) > 1.5 * radii[scenario.groups[row]]
        target = rng.choice(candidates[is_other | (is_far & scenario.is_planar)])
        points[row] = original[target] + rng.normal(0, 0.03 * radii[scenario.groups[target]], 2)
    return replace(scenario, points=points, distorted_sets=(moved,))


DISTORTIONS = {
    "torn": plant_tear,
    "merged": plant_merge,
    "false bridge": plant_false_bridge,
    "misplaced": plant_misplaced_rows,
}


def _is_matching(first: Array, second: Array) -> bool:
    return 2 * len(np.intersect1d(first, second)) > max(len(first), len(second))


def is_detected(kind: str, scenario: Scenario, audit: Audit) -> bool:
    """Return whether a finding of `kind` agrees with the planted rows by more than half."""
    findings = [finding for finding in audit.findings if finding.kind == kind]
    if kind in ("false bridge", "misplaced"):
        return any(_is_matching(finding.rows, scenario.distorted_sets[-1]) for finding in findings)
    return any(
        all(any(_is_matching(part, rows) for part in finding.parts) for rows in scenario.distorted_sets)
        for finding in findings
    )
