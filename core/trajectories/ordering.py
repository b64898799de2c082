"""The data's own order of a corridor's rows, and how it differs from the embedding's.

Arrays are in the embedding's order. The embedding contributes only the choice of the rows and of the two ends.
"""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy import linalg
from scipy.special import ndtri

from dimlens.core.audit.distances import compute_squared_distances
from dimlens.core.audit.separation import SIGNIFICANCE_LEVEL
from dimlens.core.distances import MetricSpace
from dimlens.core.utils.arrays import Array

# Each row is linked to this many neighbors, or to this fraction of a small corridor, within these limits.
MIN_NEIGHBOR_COUNT, MAX_NEIGHBOR_COUNT, NEIGHBOR_FRACTION = 4, 15, 0.1
# Each end is this fraction of the corridor, and at least this many rows.
END_FRACTION, MIN_END_ROW_COUNT = 0.05, 2
# The probability that a random walk stops at a step. It keeps a disconnected graph solvable.
STOP_PROBABILITY = 1e-3
# The orders are compared in up to this many segments of at least this many rows.
MAX_SEGMENT_COUNT, MIN_SEGMENT_ROW_COUNT = 20, 8
# Two segments are reversed if this fraction of their pairs of rows is, and that is significant among all pairs.
MIN_REVERSED_FRACTION = 0.8
# Lengths are compared in fewer segments, because the noise of each centroid adds to the length in the data.
SPACING_SEGMENT_COUNT = 8


@dataclass(frozen=True)
class DataOrder:
    """neighbors : (m, k) each row's nearest in the corridor
    positions : (m,) each row's quantile in the data's order
    straightness : the distance between the first and last centroids in the data, over the length through all
    The other fields are those of `Trajectory`.
    """

    neighbors: Array
    positions: Array
    correlation: float
    reversal: float
    spacing_error: float
    straightness: float


def split_segments(row_count: int, max_count: int = MAX_SEGMENT_COUNT) -> list[Array]:
    """Return consecutive index ranges of about equal size."""
    return np.array_split(np.arange(row_count), np.clip(row_count // MIN_SEGMENT_ROW_COUNT, 1, max_count))


def _compute_quantiles(values: Array) -> Array:
    """Return the midrank of each of `values`, scaled to the range from 0 to 1."""
    ascending = np.sort(values)
    return (ascending.searchsorted(values, "left") + ascending.searchsorted(values, "right")) / (2 * len(values))


def compute_data_positions(neighbors: Array, end_row_count: int) -> Array:
    """Return the quantiles (m,) of the log odds that a random walk from each row visits the last rows, not the first.

    Unlike a shortest path, a walk averages over all paths. A row's value is the mean over its neighbors, so that being
    an end does not itself order it.
    """
    row_count = len(neighbors)
    weights = np.zeros((row_count, row_count))
    np.put_along_axis(weights, neighbors, 1, axis=1)
    weights += weights.T
    ends = np.zeros((row_count, 2))
    ends[:end_row_count, 0] = ends[-end_row_count:, 1] = 1
    laplacian = np.diag((1 + STOP_PROBABILITY) * weights.sum(axis=1)) - weights
    visits = linalg.cho_solve(linalg.cho_factor(laplacian, overwrite_a=True), ends)
    log_visits = np.log(np.maximum(visits, np.finfo(float).tiny))
    return _compute_quantiles((log_visits[:, 1] - log_visits[:, 0])[neighbors].mean(axis=1).astype(np.float32))


def compute_reversal(positions: Array) -> float:
    """Return the largest drop in median position from a segment to a later one that clearly precedes it in the data."""
    pairs = list(combinations((positions[indices] for indices in split_segments(len(positions))), 2))
    reversal, min_score = 0.0, -ndtri(SIGNIFICANCE_LEVEL / len(pairs))
    for earlier, later in pairs:
        reversed_fraction = np.greater.outer(earlier, later).mean()
        # The standard deviation of the Mann-Whitney statistic.
        deviation = np.sqrt((len(earlier) + len(later) + 1) / (12 * len(earlier) * len(later)))
        if reversed_fraction >= max(MIN_REVERSED_FRACTION, 0.5 + min_score * deviation):
            reversal = max(reversal, float(np.median(earlier) - np.median(later)))
    return reversal


def compute_centroid_distances(squared_distances: Array, segments: list[Array]) -> Array:
    """Return (s, s) the distances between the centroids of `segments`, from estimates of their squares without bias."""
    starts, sizes = [indices[0] for indices in segments], np.array([len(indices) for indices in segments])
    sums = np.add.reduceat(np.add.reduceat(squared_distances, starts, axis=0, dtype=float), starts, axis=1)
    means = sums / (np.outer(sizes, sizes) - np.diag(sizes))
    return np.sqrt(np.maximum(means - np.add.outer(means.diagonal(), means.diagonal()) / 2, 0))


def compute_spacing_error(data_steps: Array, embedding_steps: Array) -> float:
    """Return the largest difference between a stretch's fractions of the two total lengths."""
    differences = data_steps / (data_steps.sum() or 1) - embedding_steps / (embedding_steps.sum() or 1)
    return float(np.ptp(np.r_[0, differences.cumsum()]))


def compute_data_order(space: MetricSpace, corridor: Array, embedding_positions: Array) -> DataOrder:
    """Return the order of the distinct canonical rows `corridor`, of which there are at least 20. O(m^3)."""
    row_count = len(corridor)
    squared_distances = compute_squared_distances(space, corridor)
    segments = split_segments(row_count, SPACING_SEGMENT_COUNT)
    centroid_distances = compute_centroid_distances(squared_distances, segments)
    data_steps = centroid_distances.diagonal(1)
    embedding_steps = np.diff([embedding_positions[indices].mean() for indices in segments])
    spacing_error = compute_spacing_error(data_steps, embedding_steps)
    straightness = float(centroid_distances[0, -1] / (data_steps.sum() or 1))

    np.fill_diagonal(squared_distances, np.inf)
    neighbor_count = int(np.clip(NEIGHBOR_FRACTION * row_count, MIN_NEIGHBOR_COUNT, MAX_NEIGHBOR_COUNT))
    # Ties go by canonical index. In the embedding's order, they would support that order.
    columns = np.argsort(corridor)
    neighbors = columns[np.argsort(squared_distances[:, columns], axis=1, kind="stable")[:, :neighbor_count]]
    end_row_count = max(MIN_END_ROW_COUNT, round(END_FRACTION * row_count))
    positions = compute_data_positions(neighbors, end_row_count)
    inner_ranks = _compute_quantiles(positions[end_row_count:-end_row_count])
    correlation = np.corrcoef(np.arange(len(inner_ranks)), inner_ranks)[0, 1] if np.ptp(inner_ranks) else 0
    return DataOrder(neighbors, positions, float(correlation), compute_reversal(positions), spacing_error, straightness)
