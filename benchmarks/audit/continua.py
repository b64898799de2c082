"""Generators of data that is one piece, and of cuts through it. Each table has tuning kinds, then held-out kinds."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.random import Generator
from scipy.cluster.hierarchy import linkage, to_tree
from sklearn.datasets import make_s_curve, make_swiss_roll

from dimlens.benchmarks.audit.datasets import compute_embedding
from dimlens.benchmarks.audit.distributions import (
    draw_counts,
    draw_half_space,
    draw_seed,
    draw_size,
    draw_student_t,
    embed_with_noise,
    log_normalize,
    normalize_rows,
    to_unit_circle,
)
from dimlens.core.audit import MIN_ROW_COUNT
from dimlens.core.utils.arrays import Array

# From a row count to values and their metric.
type ContinuumGenerator = Callable[[Generator, int], tuple[Array, str]]
# The values of two sets, and their metric.
type Pair = tuple[Array, Array, str]


def make_gaussian(column_count: int, rng: Generator, n: int) -> tuple[Array, str]:
    return rng.normal(size=(n, column_count)), "euclidean"


def make_curve(rng: Generator, n: int) -> tuple[Array, str]:
    """Return a random smooth curve in 10 columns, sampled uniformly in arc length."""
    grid, frequencies = np.linspace(0, 1, 2000), np.arange(1, 5)
    basis = np.sin(np.pi * grid[:, None] * frequencies + rng.uniform(0, 7, 4))
    path = basis @ (rng.normal(size=(4, 10)) / frequencies[:, None])
    arc_lengths = np.r_[0, np.linalg.norm(np.diff(path, axis=0), axis=1).cumsum()]
    positions = rng.uniform(0, arc_lengths[-1], n)
    values = np.column_stack([np.interp(positions, arc_lengths, column) for column in path.T])
    return values + rng.normal(0, arc_lengths[-1] * rng.choice([0.0005, 0.003, 0.01]), values.shape), "euclidean"


def make_tree(rng: Generator, n: int) -> tuple[Array, str]:
    directions, origins = 10 * normalize_rows(rng.normal(size=(5, 20))), np.zeros((5, 20))
    for branch, parent in enumerate((0, 0, 1, 1), 1):
        origins[branch] = origins[parent] + directions[parent]
    branches = rng.integers(5, size=n)
    values = origins[branches] + rng.random((n, 1)) * directions[branches]
    return values + rng.normal(0, rng.uniform(0.1, 0.7), (n, 20)), "euclidean"


def make_arc(rng: Generator, n: int) -> tuple[Array, str]:
    return embed_with_noise(rng, rng.uniform(4, 12) * to_unit_circle(rng.uniform(0, 5, n)), 60, 1), "euclidean"


def make_ring(rng: Generator, n: int) -> tuple[Array, str]:
    return embed_with_noise(rng, to_unit_circle(rng.uniform(0, 2 * np.pi, n)), 5, 0.04), "euclidean"


def make_helix(rng: Generator, n: int) -> tuple[Array, str]:
    angles = rng.uniform(0, 4 * np.pi, n)
    helix = np.column_stack([to_unit_circle(angles), 0.3 * angles])
    return embed_with_noise(rng, helix, 50, rng.uniform(0.02, 0.15)), "euclidean"


def make_trajectory(rng: Generator, n: int) -> tuple[Array, str]:
    """Return log counts of genes that peak in turn as cells mature."""
    peaks = np.exp(-(((rng.random((n, 1)) - rng.uniform(-0.2, 1.2, 200)) / 0.25) ** 2))
    return np.log1p(draw_counts(rng, n, 0.3 + peaks * rng.gamma(2, 1, 200))), "cosine"


CONTINUA: tuple[dict[str, ContinuumGenerator], ...] = (
    {
        **{f"ball, {count} columns": partial(make_gaussian, count) for count in (2, 10, 50, 500)},
        "stretched": lambda rng, n: (rng.normal(size=(n, 30)) / np.arange(1, 31), "euclidean"),
        "heavy tails": lambda rng, n: (draw_student_t(rng, n, int(rng.choice([3, 30])), 3), "euclidean"),
        "skewed": lambda rng, n: (rng.lognormal(0, 0.7, (n, 8)), "euclidean"),
        "cube": lambda rng, n: (rng.random((n, rng.choice([2, 3, 8]))), "euclidean"),
        "curve": make_curve,
        "S-shaped sheet": lambda rng, n: (make_s_curve(n, noise=0.03, random_state=draw_seed(rng))[0], "euclidean"),
        "tree": make_tree,
        "noisy arc": make_arc,
        "counts": lambda rng, n: (log_normalize(draw_counts(rng, n, rng.gamma(1, 1.5, 300))), "euclidean"),
    },
    {
        "Swiss roll": lambda rng, n: (make_swiss_roll(2 * n, noise=0.2, random_state=draw_seed(rng))[0], "euclidean"),
        "ring": make_ring,
        "globe": lambda rng, n: (normalize_rows(rng.normal(size=(n, 3))), "cosine"),
        "noisy helix": make_helix,
        "shares": lambda rng, n: (rng.dirichlet(np.full(12, 2), n), "manhattan"),
        "Laplace": lambda rng, n: (rng.laplace(size=(n, 100)), "manhattan"),
        "maturing cells": make_trajectory,
        "correlated": lambda rng, n: (embed_with_noise(rng, rng.normal(0, 3, (n, 5)), 150, 1), "correlation"),
    },
)


def split_at_widest_gap(points: Array) -> Array:
    """Return a mask of one side of the highest single-linkage split that has `MIN_ROW_COUNT` rows on either side."""
    node = to_tree(linkage(points, "single"))
    while True:
        smaller, node = sorted((node.left, node.right), key=lambda child: child.count)
        if smaller.count >= MIN_ROW_COUNT or node.count < 2 * MIN_ROW_COUNT:
            return np.isin(np.arange(len(points)), (smaller if smaller.count >= MIN_ROW_COUNT else node).pre_order())


CUTS = ("plane", "cap", "t-SNE", "UMAP")


def make_cut_pair(rng: Generator, make_continuum: ContinuumGenerator, cut: str) -> Pair:
    """Return the two sides of one of `CUTS`. The embeddings have few neighbors, so that they tear."""
    values, metric = make_continuum(rng, draw_size(rng, 200, 3000 if cut in ("plane", "cap") else 700))
    if cut == "plane":
        is_first = draw_half_space(rng, values, int(len(values) * rng.uniform(0.2, 0.5)))
    elif cut == "cap":
        is_first = draw_half_space(rng, values, int(rng.integers(10, 40)))
    elif cut == "t-SNE":
        is_first = split_at_widest_gap(compute_embedding(values, metric, "tsne", perplexity=5))
    else:
        is_first = split_at_widest_gap(compute_embedding(values, metric, "umap", n_neighbors=5, n_epochs=200))
    return values[is_first], values[~is_first], metric
