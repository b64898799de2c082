"""Snapshots of an embedding during its optimization, small enough to send with its job's status."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from dimlens.core.projections.declaration import IterationCallback
from dimlens.core.utils.arrays import Array

# A run that is shorter than the initial delay sends no snapshot.
INITIAL_DELAY_SECONDS, INTERVAL_SECONDS = 3.0, 1.0
MAX_POINT_COUNT, GRID_SIZE = 2000, 1000


@dataclass(frozen=True)
class EmbeddingSnapshot:
    """The field names are the JSON keys that shell.js reads.

    map : the embedding's key
    points : (at most MAX_POINT_COUNT, 2), the same rows in every snapshot, centered in the square from 0 to GRID_SIZE
    """

    map: str
    points: list[list[int]]


def build_snapshot_callback(embedding_key: str, send: Callable[[EmbeddingSnapshot], None]) -> IterationCallback:
    """Return an iteration callback that passes `send` a snapshot at most once in INTERVAL_SECONDS."""
    next_time = time.monotonic() + INITIAL_DELAY_SECONDS

    def send_snapshot(get_embedding: Callable[[], Array]) -> None:
        nonlocal next_time
        if time.monotonic() < next_time:
            return
        points = get_embedding()
        sample_size = min(len(points), MAX_POINT_COUNT)
        points = points[np.random.default_rng(0).choice(len(points), sample_size, replace=False)]
        min_corner, max_corner = points.min(axis=0), points.max(axis=0)
        normalized_points = 0.5 + (points - (min_corner + max_corner) / 2) / ((max_corner - min_corner).max() or 1)
        send(EmbeddingSnapshot(embedding_key, np.rint(GRID_SIZE * normalized_points).astype(int).tolist()))
        next_time = time.monotonic() + INTERVAL_SECONDS

    return send_snapshot
