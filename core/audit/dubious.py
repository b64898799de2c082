"""Points that an embedding draws away from their neighbors in the data: among other rows, or far from all."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from dimlens.core.audit.distances import to_lengths
from dimlens.core.audit.embedding_clusters import EmbeddingClusters
from dimlens.core.audit.separation_index import NEIGHBOR_COUNT, SeparationIndex
from dimlens.core.distances import MetricSpace
from dimlens.core.distances.coordinates import split_row_slices
from dimlens.core.utils.arrays import Array

# At most this fraction of correctly placed rows is flagged. The benchmark checks this bound on each kind of embedding.
FALSE_ALARM_RATE = 0.005
# A row is displaced if its distance to its data neighbors' median exceeds this multiple of their spread, and of the
# radius of its embedding neighbors; or if more than this fraction of its data neighbors lies in other islands.
MIN_DISPLACEMENT, MIN_EXTERNAL_FRACTION = 2.5, 0.7
# A value is unusual above this many robust standard deviations, estimated from this many rows.
MAX_Z_SCORE, BASELINE_ROW_COUNT = 3.5, 100
MAD_TO_STANDARD_DEVIATION = 1.4826


@dataclass(frozen=True)
class Outlier:
    """Points that lie together, far from every island.

    is_misplaced : in the data they are no farther from their neighbors than usual, and those are drawn elsewhere
    is_cohesive : in the data most of them are nearest to another of them
    """

    rows: Array
    is_misplaced: bool
    is_cohesive: bool


def _compute_median_lengths(space: MetricSpace, rows: Array, neighbors: Array) -> Array:
    """Return the median distance in `space` from each of `rows` to its `neighbors` (len(rows), k)."""
    distances = space.compute_paired_distances(np.repeat(rows, neighbors.shape[1]), neighbors.ravel())
    return _compute_row_medians(to_lengths(space, distances).reshape(neighbors.shape))


def _compute_upper_limit(baseline: Array) -> float:
    """Return the value above which a non-negative excess is unusual, given a `baseline` sample of it."""
    median = np.median(baseline)
    return float(max(median, 0) + MAX_Z_SCORE * MAD_TO_STANDARD_DEVIATION * np.median(np.abs(baseline - median)))


def _compute_row_medians(values: Array) -> Array:
    """Return the medians along the last axis. For a few columns, a sort is several times as fast as `np.median`."""
    ordered, count = np.sort(values), values.shape[-1]
    return (ordered[..., (count - 1) // 2] + ordered[..., count // 2]) / 2


def _compute_displacements(points: Array, neighbors: Array) -> tuple[Array, Array]:
    """Return (n,) each point's distance from the median of its `neighbors` (n, k), and their spread around it."""
    displacements, spreads = np.empty((2, len(points)))
    axes = np.ascontiguousarray(points.T)
    for chunk in split_row_slices(*neighbors.shape):
        neighbor_axes = axes.take(neighbors[chunk], axis=1)
        centers = _compute_row_medians(neighbor_axes)
        displacements[chunk] = np.linalg.norm(axes[:, chunk] - centers, axis=0)
        spreads[chunk] = _compute_row_medians(np.linalg.norm(neighbor_axes - centers[..., None], axis=0))
    return displacements, spreads


def find_dubious_rows(index: SeparationIndex, points: Array, islands: Array) -> Array:
    """Return a mask (n,) of the displaced rows of islands whose embedding neighbors are unusually unlike them."""
    is_dubious = np.zeros(len(points), bool)
    if len(points) <= 3 * NEIGHBOR_COUNT:
        return is_dubious
    neighbors = index.get_partition().neighbors
    displacements, spreads = _compute_displacements(points, neighbors)
    is_external = (islands[neighbors] != islands[:, None]).mean(axis=1) > MIN_EXTERNAL_FRACTION
    candidates = np.flatnonzero((is_external | (displacements > MIN_DISPLACEMENT * spreads)) & (islands >= 0))
    tree = KDTree(points, balanced_tree=False)

    def compute_excess(rows: Array) -> tuple[Array, Array]:
        """Return how much farther in the data the embedding neighbors are than the true ones, and their radius."""
        distances, drawn_neighbors = tree.query(points[rows], NEIGHBOR_COUNT + 1)
        drawn_lengths = _compute_median_lengths(index.space, rows, drawn_neighbors[:, 1:])
        return drawn_lengths - _compute_median_lengths(index.space, rows, neighbors[rows]), distances[:, -1]

    for island in np.unique(islands[candidates]):
        rows = candidates[islands[candidates] == island]
        limit = _compute_upper_limit(compute_excess(np.flatnonzero(islands == island)[:BASELINE_ROW_COUNT])[0])
        excess, radii = compute_excess(rows)
        is_dubious[rows] = (excess > limit) & (displacements[rows] > MIN_DISPLACEMENT * radii)
    return is_dubious


def classify_outliers(index: SeparationIndex, clusters: EmbeddingClusters) -> tuple[Outlier, ...]:
    """Return what the data says of each outlier group. The separation test needs more rows than a group has."""
    if not clusters.outlier_groups:
        return ()
    neighbors = index.get_partition().neighbors

    def compute_outlier_factors(rows: Array) -> Array:
        """Return the logarithm of each row's neighbor distance over that of its neighbors, as in LOF."""
        adjacent = neighbors[rows].ravel()
        adjacent_lengths = _compute_median_lengths(index.space, adjacent, neighbors[adjacent]).reshape(len(rows), -1)
        lengths = _compute_median_lengths(index.space, rows, neighbors[rows])
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.log(lengths / np.median(adjacent_lengths, axis=1))

    limit = _compute_upper_limit(compute_outlier_factors(np.flatnonzero(clusters.labels >= 0)[:BASELINE_ROW_COUNT]))
    outliers = []
    for rows in clusters.outlier_groups:
        is_internal = np.isin(neighbors[rows], index.space.first_duplicate_index[rows])
        is_cohesive = bool(is_internal[:, 0].mean() > 0.5)
        is_typical = np.median(compute_outlier_factors(rows[:BASELINE_ROW_COUNT])) <= limit
        is_among_islands = (clusters.labels[neighbors[rows]] >= 0).mean() > MIN_EXTERNAL_FRACTION
        outliers.append(Outlier(rows, bool(is_typical and is_among_islands and not is_cohesive), is_cohesive))
    return tuple(outliers)
