"""The real data sets of the audit's benchmark, and a disk cache of embeddings."""

import hashlib
import os
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from dimlens.core.distances import MetricSpace
from dimlens.core.passes.context import EvaluationContext
from dimlens.core.projections import run_projection
from dimlens.core.utils.arrays import Array

# Delete it after a change to a projection method.
CACHE_DIRECTORY = Path(__file__).parents[2] / "build" / "benchmark-embeddings"
ROW_COUNTS = {
    "tasic_cortex": 4000,
    "fashion_mnist": 3000,
    "paul_progenitors": 2660,
    "kanton_organoids": 3000,
    "cell_lines": 2370,
    "wifi": 2000,
    "debian_descriptions": 2761,
    "mnist_5k": 3000,
    "coil20_32x32": 1440,
    "mammoth": 3000,
}
HOLDOUT_NAMES = ("holdout/har", "holdout/dry_bean", "holdout/segment", "holdout/kang")
HOLDOUT_ROW_COUNT = 3000
COUNT_DATA, MIXED_UNIT_DATA = ("paul_progenitors", "holdout/kang"), ("holdout/dry_bean", "holdout/segment")
COMPONENT_COUNT = 50


def get_data_path(relative_path: str) -> Path:
    if not (directory := os.environ.get("DIMLENS_TEST_DATA")):
        raise SystemExit(f"Set DIMLENS_TEST_DATA to a directory that holds {relative_path}.")
    return Path(directory, relative_path)


def get_embedding_path(values: Array, *settings: object) -> Path:
    digest = hashlib.blake2b(values.astype(np.float32).tobytes() + repr(settings).encode(), digest_size=16)
    return CACHE_DIRECTORY / f"{digest.hexdigest()}.npy"


def compute_embedding(values: Array, metric: str, method: str, **parameters: float) -> Array:
    """Return the embedding (n, 2) of `values`, from the disk cache if it is there."""
    path = get_embedding_path(values, metric, method, parameters)
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(path, run_projection(MetricSpace(values, metric), method, parameters).points)
    return np.load(path)


@dataclass(frozen=True)
class RealSample:
    """A seeded random sample of a real data set, preprocessed as its users would."""

    values: Array
    metric: str
    labels: Array
    metadata: pd.DataFrame
    space: MetricSpace

    def build_context(self, method: str) -> EvaluationContext:
        points = compute_embedding(self.values, self.metric, method)
        return EvaluationContext.from_points(self.space, points, self.labels)


def _reduce_counts(counts: Array) -> Array:
    totals = counts.sum(axis=1, keepdims=True)
    values = np.log1p(counts / totals * np.median(totals))
    values -= values.mean(axis=0)
    return values @ np.linalg.eigh(values.T @ values).eigenvectors[:, -COMPONENT_COUNT:]


@cache
def load_sample(name: str) -> RealSample:
    with np.load(get_data_path(f"data/{name}.npz")) as archive:
        row_count = ROW_COUNTS.get(name, HOLDOUT_ROW_COUNT)
        rows = np.sort(np.random.default_rng(0).permutation(len(archive["y"]))[:row_count])
        values, labels = archive["X"][rows].astype(float), archive["y"][rows]
        metadata = pd.DataFrame({key: archive[key][rows] for key in ("batch", "cell_type") if key in archive})
    if name in COUNT_DATA:
        values = _reduce_counts(values)
    metric = "cosine" if name == "debian_descriptions" else "euclidean"
    if name in MIXED_UNIT_DATA:
        values = (values - values.mean(axis=0)) / np.where(values.std(axis=0) > 0, values.std(axis=0), 1)
    return RealSample(values, metric, labels, metadata, MetricSpace(values, metric))
