"""Distances between rows: metrics, nearest-neighbor search, ranks and the canonical row order."""

from dimlens.core.distances.metric_space import MetricSpace
from dimlens.core.distances.metrics import split_row_blocks

__all__ = ["MetricSpace", "split_row_blocks"]
