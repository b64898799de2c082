"""Embeddings of real data whose reference space is known, computed by other libraries and cached on disk."""

import os
from collections.abc import Iterator
from functools import cache
from itertools import cycle, product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA
from sklearn.manifold import MDS

from dimlens.core.utils.arrays import Array

NEIGHBOR_METHODS = ("umap-learn", "openTSNE", "scanpy")
CONTROL_METHODS = ("PCA", "MDS", "random", "shuffled")
_TUNING_DATASET_NAMES = (
    "tasic_cortex",
    "fashion_mnist",
    "kanton_organoids",
    "paul_progenitors",
    "mnist_5k",
    "coil20_32x32",
)
_TEST_DATASET_NAMES = (*_TUNING_DATASET_NAMES, "debian_descriptions", "holdout/har", "holdout/kang")
_COUNT_DATASET_NAMES = ("paul_progenitors", "holdout/kang")
_LARGE_DATASET_NAME = "tasic_cortex"
_TUNING_ROW_COUNT = 1400
_TUNING_CONTROL_ROW_COUNT = 600
_TEST_ROW_COUNTS = (1000, 2000)
_TEST_CONTROL_ROW_COUNTS = (150, 300, 450, 600, 800)
# Change this after a test case has led to a change of the method, so that the cases are new again.
_FIRST_TEST_SEED = 1000
_COMPONENT_COUNT = 50
# (first component, last component, metric). Their count is coprime to that of NEIGHBOR_METHODS, so pairings rotate.
_SPACES = (
    (1, 30, "cosine"),
    (1, 20, "euclidean"),
    (1, 10, "cosine"),
    (1, 50, "euclidean"),
    (2, 30, "cosine"),
    (1, 15, "euclidean"),
    (1, 40, "cosine"),
)
_ALL_COMPONENTS = (1, _COMPONENT_COUNT, "euclidean")
_LARGE_TEST_SPACES = (
    ("scanpy", (1, 30, "euclidean")),
    ("umap-learn", (1, 15, "cosine")),
    ("openTSNE", (1, 30, "cosine")),
    ("scanpy", _ALL_COMPONENTS),
)


class RecoveryCase(NamedTuple):
    """An embedding of `row_count` rows, or all if None. `seed` selects the rows and initializes the method."""

    dataset_name: str
    row_count: int | None
    method: str
    space: tuple[int, int, str]
    seed: int = 0


def iter_tuning_cases() -> Iterator[RecoveryCase]:
    """Yield the cases that the score and its limits were chosen on."""
    pairs = [*product(_TUNING_DATASET_NAMES, NEIGHBOR_METHODS)] * 2
    for (name, method), space in zip(pairs, cycle(_SPACES)):
        yield RecoveryCase(name, _TUNING_ROW_COUNT, method, space)
    for method, space in zip(("umap-learn", "openTSNE"), _SPACES, strict=False):
        yield RecoveryCase(_LARGE_DATASET_NAME, None, method, space)
    for name, method in product(_TUNING_DATASET_NAMES, CONTROL_METHODS):
        yield RecoveryCase(name, _TUNING_CONTROL_ROW_COUNT, method, _ALL_COMPONENTS)


def iter_test_cases() -> Iterator[RecoveryCase]:
    """Yield the cases that are for reporting only. They have other rows and seeds, and three more datasets."""
    samples = product(_TEST_ROW_COUNTS, NEIGHBOR_METHODS, _TEST_DATASET_NAMES)
    for seed, ((row_count, method, name), space) in enumerate(zip(samples, cycle(_SPACES)), start=_FIRST_TEST_SEED):
        yield RecoveryCase(name, row_count, method, space, seed)
    for seed, (method, space) in enumerate(_LARGE_TEST_SPACES, start=1):
        yield RecoveryCase(_LARGE_DATASET_NAME, None, method, space, seed)
    controls = product(_TEST_CONTROL_ROW_COUNTS, CONTROL_METHODS, _TEST_DATASET_NAMES)
    for seed, (row_count, method, name) in enumerate(controls, start=_FIRST_TEST_SEED):
        yield RecoveryCase(name, row_count, method, _ALL_COMPONENTS, seed)


def load_case(case: RecoveryCase, cache_directory: Path) -> tuple[pd.DataFrame, Array]:
    """Return a table of principal components, and the (n, 2) embedding of its subspace `case.space`."""
    name_parts = (Path(case.dataset_name).name, case.row_count, case.method, *case.space, case.seed)
    path = cache_directory / f"{'-'.join(map(str, name_parts))}.npz"
    if not path.exists():
        components = _load_components(case)
        first, last, metric = case.space
        values = np.ascontiguousarray(components[:, first - 1 : last])
        np.savez(path, components=components, points=_compute_embedding(values, case.method, metric, case.seed))
    with np.load(path) as archive:
        column_names = [f"PC_{number}" for number in range(1, _COMPONENT_COUNT + 1)]
        return pd.DataFrame(archive["components"], columns=column_names), archive["points"]


@cache
def _load_values(dataset_name: str) -> Array:
    return np.load(Path(os.environ["DIMLENS_TEST_DATA"]) / "data" / f"{dataset_name}.npz")["X"]


def _load_components(case: RecoveryCase) -> Array:
    values = np.random.default_rng(case.seed).permutation(_load_values(case.dataset_name))
    values = values[: case.row_count].astype(np.float32)
    if case.dataset_name in _COUNT_DATASET_NAMES:
        totals = values.sum(axis=1, keepdims=True)
        values = np.log1p(values / totals * np.median(totals))
    return PCA(_COMPONENT_COUNT, random_state=0).fit_transform(values)


def _compute_embedding(values: Array, method: str, metric: str, seed: int) -> Array:
    rng = np.random.default_rng(seed)
    match method:
        case "umap-learn":
            import umap

            return umap.UMAP(metric=metric, random_state=seed).fit_transform(values)
        case "openTSNE":
            import openTSNE

            return np.asarray(openTSNE.TSNE(metric=metric, random_state=seed).fit(values))
        case "scanpy":
            import scanpy

            scanpy.settings.n_jobs = 1
            adata = scanpy.AnnData(values)
            scanpy.pp.neighbors(adata, metric=metric)
            scanpy.tl.umap(adata, random_state=seed)
            return adata.obsm["X_umap"]
        case "PCA":
            return PCA(2, random_state=seed).fit_transform(values)
        case "MDS":
            return MDS(n_init=1, init="classical_mds", random_state=seed).fit_transform(values)
        case "random":
            return values @ rng.normal(size=(values.shape[1], 2))
        case _:
            return rng.permutation(_compute_embedding(values, "PCA", metric, seed))
