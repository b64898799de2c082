"""Generators of two groups that are separate, or that touch. Each table has tuning kinds, then held-out kinds."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.random import Generator
from sklearn.datasets import load_digits

from dimlens.benchmarks.audit.continua import Pair
from dimlens.benchmarks.audit.datasets import load_sample
from dimlens.benchmarks.audit.distributions import (
    draw_counts,
    draw_size,
    draw_student_t,
    embed_with_noise,
    log_normalize,
    normalize_rows,
    to_unit_circle,
)
from dimlens.core.utils.arrays import Array

type PairGenerator = Callable[[Generator], Pair]


def make_balls(rng: Generator, sizes: tuple[int, int], column_count: int, distance: float, spread: float = 1) -> Pair:
    """Return two Gaussians, `distance` times the mean of their standard deviations (`spread` and 1) apart."""
    shift = distance * (1 + spread) / 2 * normalize_rows(rng.normal(size=column_count))
    first = spread * rng.normal(size=(sizes[0], column_count)) + shift
    return first, rng.normal(size=(sizes[1], column_count)), "euclidean"


def draw_similar_sizes(rng: Generator, low: int, high: int) -> tuple[int, int]:
    size = draw_size(rng, low, high)
    return size, int(size * rng.uniform(1, 1.5))


def make_similar_balls(
    rng: Generator, sizes: tuple[int, int], column_counts: list[int], distances: tuple[float, float]
) -> Pair:
    return make_balls(rng, draw_similar_sizes(rng, *sizes), int(rng.choice(column_counts)), rng.uniform(*distances))


def make_small_island(rng: Generator) -> Pair:
    sizes = draw_size(rng, 10, 40), draw_size(rng, 300, 5000)
    return make_balls(rng, sizes, int(rng.choice([3, 20, 50])), rng.uniform(7, 11))


def make_unequal_spreads(rng: Generator) -> Pair:
    sizes = draw_size(rng, 30, 500), draw_size(rng, 30, 500)
    return make_balls(rng, sizes, int(rng.choice([2, 20])), rng.uniform(6, 9), rng.uniform(2, 5))


def _embed_pair(rng: Generator, first: Array, second: Array, column_count: int, noise: float) -> Pair:
    values = embed_with_noise(rng, np.vstack([first, second]), column_count, noise)
    return values[: len(first)], values[len(first) :], "euclidean"


def make_parallel_slabs(rng: Generator) -> Pair:
    first, second = (rng.normal(size=(size, 3)) * [1, 15, 4] for size in draw_similar_sizes(rng, 60, 1000))
    first[:, 0] += rng.uniform(6, 9)
    return _embed_pair(rng, first, second, 10, 0.3)


def make_nested_rings(rng: Generator) -> Pair:
    size = draw_size(rng, 150, 1500)
    inner, outer = (
        radius * to_unit_circle(rng.uniform(0, 2 * np.pi, radius * size)) + rng.normal(0, 0.08, (radius * size, 2))
        for radius in (1, 2)
    )
    return inner, outer, "euclidean"


def make_marker_counts(rng: Generator, metric: str) -> Pair:
    means = rng.gamma(1, 1.5, 300)
    raised_means = means + np.where(np.arange(300) < rng.integers(12, 30), rng.uniform(4, 8), 0)
    first = log_normalize(draw_counts(rng, draw_size(rng, 10, 300), raised_means))
    return first, log_normalize(draw_counts(rng, draw_size(rng, 200, 1000), means)), metric


def _select_two_classes(rng: Generator, values: Array, labels: Array, min_size: int) -> Pair:
    first, second = (values[labels == label] for label in rng.choice(np.unique(labels), 2, replace=False))
    return rng.permutation(first)[: draw_size(rng, min_size, len(first))], second, "euclidean"


def make_digit_pair(rng: Generator) -> Pair:
    values, labels = load_digits(return_X_y=True)
    return _select_two_classes(rng, values, labels, 12)


def make_coil_pair(rng: Generator) -> Pair:
    sample = load_sample("coil20_32x32")
    return _select_two_classes(rng, sample.values, sample.labels, 20)


def make_moons(rng: Generator) -> Pair:
    upper, lower = (to_unit_circle(rng.uniform(0, np.pi, size)) for size in draw_similar_sizes(rng, 150, 1500))
    return _embed_pair(rng, upper, [1, 0.5] - lower, 6, 0.05)


def make_linked_rings(rng: Generator) -> Pair:
    rings = [to_unit_circle(rng.uniform(0, 2 * np.pi, size)) for size in draw_similar_sizes(rng, 150, 1500)]
    first, second = (np.pad(ring, ((0, 0), (0, 1))) for ring in rings)
    second = second[:, [0, 2, 1]] + [1, 0, 0]
    return first + rng.normal(0, 0.08, first.shape), second + rng.normal(0, 0.08, second.shape), "euclidean"


def make_distant_student_t(rng: Generator) -> Pair:
    shift = rng.uniform(8, 12) * normalize_rows(rng.normal(size=20))
    first = draw_student_t(rng, draw_size(rng, 20, 500), 20, 5) + shift
    return first, draw_student_t(rng, draw_size(rng, 100, 1000), 20, 5), "manhattan"


def make_fingerprints(rng: Generator) -> Pair:
    probabilities = rng.beta(0.6, 2, 256)
    changed = np.where(np.arange(256) < rng.integers(50, 100), rng.beta(0.6, 2, 256), probabilities)
    first = rng.random((draw_size(rng, 15, 300), 256)) < changed
    second = rng.random((draw_size(rng, 100, 800), 256)) < probabilities
    return first.astype(float), second.astype(float), "manhattan"


def make_boxes(rng: Generator) -> Pair:
    column_count = rng.choice([2, 5, 20])
    first, second = (rng.random((size, column_count)) for size in draw_similar_sizes(rng, 50, 2000))
    first[:, 0] += rng.uniform(1.3, 2)
    return first, second, "euclidean"


SEPARATE_PAIRS: tuple[dict[str, PairGenerator], ...] = (
    {
        "balls": partial(make_similar_balls, sizes=(40, 3500), column_counts=[2, 10, 50], distances=(5, 8)),
        "few rows": partial(make_similar_balls, sizes=(10, 30), column_counts=[2, 10, 50], distances=(7, 12)),
        "small island": make_small_island,
        "unequal spread": make_unequal_spreads,
        "noisy columns": partial(make_similar_balls, sizes=(150, 1000), column_counts=[200, 500], distances=(5, 9)),
        "side by side": make_parallel_slabs,
        "nested rings": make_nested_rings,
        "marker counts": partial(make_marker_counts, metric="euclidean"),
        "two digits": make_digit_pair,
    },
    {
        "moons": make_moons,
        "linked rings": make_linked_rings,
        "heavy tails": make_distant_student_t,
        "fingerprints": make_fingerprints,
        "boxes": make_boxes,
        "markers, correlation": partial(make_marker_counts, metric="correlation"),
        "two COIL objects": make_coil_pair,
    },
)


def split_at_boundary(rng: Generator, values: Array, boundary: float, column_count: int, noise: float) -> Pair:
    """Split the rows where column 0 crosses `boundary`, as an embedding would, and add noisy columns."""
    is_first = values[:, 0] < boundary
    if column_count > values.shape[1]:
        values = embed_with_noise(rng, values, column_count, noise)
    return values[is_first], values[~is_first], "euclidean"


def make_gaussians(
    rng: Generator, distances: tuple[float, float], column_counts: tuple[int, ...], ratio: float
) -> Pair:
    """Return two unit Gaussians, split at the density minimum of their mixture. `ratio` is that of their sizes."""
    row_count, distance = draw_size(rng, 300, 1500), rng.uniform(*distances)
    values = rng.normal(size=(int(row_count * (1 + ratio)), rng.choice(column_counts)))
    values[row_count:, 0] += distance
    grid = np.linspace(0.2, 0.8, 200) * distance
    density = np.exp(-(grid**2) / 2) + ratio * np.exp(-((grid - distance) ** 2) / 2)
    return split_at_boundary(rng, values, grid[density.argmin()], 0, 0)


def make_dumbbell(rng: Generator, dimension: int, column_count: int) -> Pair:
    """Return two Gaussians joined by a thin bar that holds 8% to 20% as many rows as one of them."""
    row_count, distance = draw_size(rng, 300, 1200), rng.uniform(7, 10)
    ends = rng.normal(size=(2 * row_count, dimension))
    ends[row_count:, 0] += distance
    bar = rng.normal(0, 0.4, (int(row_count * rng.uniform(0.08, 0.2)), dimension))
    bar[:, 0] = rng.uniform(1.5, distance - 1.5, len(bar))
    return split_at_boundary(rng, np.vstack([ends, bar]), distance * rng.uniform(0.4, 0.6), column_count, 0.2)


def make_stalk(rng: Generator) -> Pair:
    """Return a small cluster that a thin stalk joins to a large one."""
    row_count, distance, dimension = draw_size(rng, 150, 400), rng.uniform(7, 9), rng.choice([3, 10])
    cluster, body = rng.normal(0, 0.7, (row_count, dimension)), rng.normal(size=(4 * row_count, dimension))
    body[:, 0] += distance
    stalk = rng.normal(0, 0.4, (int(row_count * rng.uniform(0.2, 0.35)), dimension))
    stalk[:, 0] = rng.uniform(1, distance - 2, len(stalk))
    return split_at_boundary(rng, np.vstack([cluster, body, stalk]), distance * rng.uniform(0.35, 0.5), 20, 0.2)


def make_overlapping_student_t(rng: Generator) -> Pair:
    """Return two heavy-tailed clusters whose tails overlap."""
    row_count, distance = draw_size(rng, 300, 1200), rng.uniform(3.5, 5)
    values = draw_student_t(rng, 2 * row_count, 10, 5)
    values[row_count:, 0] += distance
    return split_at_boundary(rng, values, distance / 2, 0, 0)


def make_transition(rng: Generator) -> Pair:
    """Return counts of two cell types, with 15% to 30% of the cells in transition between them."""
    row_count = draw_size(rng, 600, 2000)
    progress = np.where(
        rng.random(row_count) < rng.uniform(0.15, 0.3), rng.random(row_count), rng.random(row_count) < 0.5
    )
    means = rng.gamma(1, 1.5, 300)
    start, end = (means + 6.0 * (rng.random(300) < 0.07) for _ in range(2))
    values = np.log1p(draw_counts(rng, row_count, start * (end / start) ** progress[:, None]))
    return values[progress < 0.5], values[progress >= 0.5], "cosine"


TOUCHING_PAIRS: tuple[dict[str, PairGenerator], ...] = (
    {
        "Gaussians, 2 to 10 columns": partial(make_gaussians, distances=(3, 4.5), column_counts=(2, 5, 10), ratio=1),
        "Gaussians, 50 columns": partial(make_gaussians, distances=(3, 4.5), column_counts=(50,), ratio=1),
        "dumbbell": partial(make_dumbbell, dimension=3, column_count=10),
        "cluster on a stalk": make_stalk,
    },
    {
        "unequal Gaussians": partial(make_gaussians, distances=(3.5, 4.5), column_counts=(3, 20), ratio=2.5),
        "dumbbell, 15 dimensions": partial(make_dumbbell, dimension=15, column_count=40),
        "heavy tails": make_overlapping_student_t,
        "cells in transition": make_transition,
    },
)
