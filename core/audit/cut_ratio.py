"""The cut ratio: the edge weight across the boundary of two sets, over that across cuts through their interiors.

The neighbor graph follows any shape, but noisy columns give it edges that jump an empty interval. So each edge is
weighted by a Gaussian kernel of its length along the normal of the cut, which is a discriminant and ignores noise.
The weight across a cut is then proportional to the density of rows on it.
"""

from dataclasses import dataclass

import numpy as np

from dimlens.core.audit.discriminant import project_on_centroid_axis, project_on_discriminant
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.jit import kernel

# Enough to span the largest spacing in a uniform sample of a curve.
NEIGHBOR_COUNT = 40
# An edge's weight falls by this exponent from a row's nearest neighbor to its last.
DISTANCE_DECAY = 2.5
# The kernel bandwidth, as a fraction of the distance between the two sets.
BANDWIDTH_FRACTION = 0.125
# In bandwidths. The weight of a longer edge is negligible, and would become subnormal in the diffusion.
MAX_EDGE_LENGTH = 10.0
DIFFUSION_STEP_COUNT = 12
# A self-loop keeps the label of a row whose edges all have negligible weight.
DIFFUSION_SELF_WEIGHT = 0.3
# A set's interior weight is the larger mean over the cuts in these ranges of quantiles, counted from the boundary.
INTERIOR_RANGES = ((0.2, 0.5), (0.5, 0.8))
# The boundary may misassign this multiple of the fewest rows that any cut does, plus this fraction of the smaller set.
MISASSIGNED_FACTOR, BOUNDARY_TOLERANCE = 1.25, 0.02
# The sets overlap if every cut misassigns more than this fraction of the smaller.
MAX_MISASSIGNED_FRACTION = 0.4
# A row's edges across the boundary count up to this multiple of the next heaviest row's in its set.
MAX_ROW_WEIGHT_FACTOR = 3
CROSSING_NEIGHBOR_COUNT = 10
# It keeps logarithms and quotients finite.
EPSILON = 1e-300
# The rounding error of a cumulative sum of weights is below this.
MIN_CUT_WEIGHT = 1e-9


@dataclass(frozen=True)
class CutRatio:
    """ratio : 0 if no edge crosses the boundary, about 1 or more for a cut through one cluster
    effective_row_count : Kish's effective number of rows whose edges cross an interior cut
    crossing_fraction : of the edges from the first set to its 10 nearest neighbors, those that end in the second
    coordinates : (m,) on the discriminant
    """

    ratio: float
    effective_row_count: float
    crossing_fraction: float
    coordinates: Array


@kernel
def select_neighbors(squared_distances: Array, limits: Array, neighbor_count: int) -> Array:
    """Return each row's nearest other rows (m, neighbor_count), unordered. Ties go to the lower index.

    limits : (m,) the distance of each row's last neighbor. O(m^2).
    """
    row_count = len(limits)
    neighbors = np.empty((row_count, neighbor_count), np.uint32)
    nearer, tied = np.empty(row_count + 1, np.uint32), np.empty(row_count + 1, np.uint32)
    for row in range(row_count):
        nearer_count, tied_count = 0, 0
        for other in range(row_count):
            distance = squared_distances[row, other]
            nearer[nearer_count] = other
            nearer_count += (distance < limits[row]) & (other != row)
            if distance == limits[row] and other != row:
                tied[tied_count] = other
                tied_count += 1
        neighbors[row, :nearer_count] = nearer[:nearer_count]
        neighbors[row, nearer_count:] = tied[: neighbor_count - nearer_count]
    return neighbors


@kernel
def diffuse_labels(neighbors: Array, weights: Array, is_second: Array, step_count: int) -> Array:
    """Return the log odds (m,) that a random walk on the symmetrized graph ends in the second set.

    Both probabilities are propagated, so that rows far from the boundary keep their order. O(step_count * edges).
    """
    row_count, neighbor_count = neighbors.shape
    degrees = np.full(row_count, DIFFUSION_SELF_WEIGHT)
    current = np.zeros((row_count, 2))
    for row in range(row_count):
        current[row, int(is_second[row])] = 1
        for column in range(neighbor_count):
            degrees[row] += weights[row, column]
            degrees[neighbors[row, column]] += weights[row, column]
    for _ in range(step_count):
        updated = DIFFUSION_SELF_WEIGHT * current
        for row in range(row_count):
            first, second, first_sum, second_sum = current[row, 0], current[row, 1], 0.0, 0.0
            for column in range(neighbor_count):
                other, weight = neighbors[row, column], weights[row, column]
                first_sum += weight * current[other, 0]
                second_sum += weight * current[other, 1]
                updated[other, 0] += weight * first
                updated[other, 1] += weight * second
            updated[row, 0] += first_sum
            updated[row, 1] += second_sum
        for row in range(row_count):
            current[row, 0], current[row, 1] = updated[row, 0] / degrees[row], updated[row, 1] / degrees[row]
    return np.log(current[:, 1] + EPSILON) - np.log(current[:, 0] + EPSILON)


@kernel
def sweep_cuts(neighbors: Array, weights: Array, ranks: Array) -> Array:
    """Return (m,) the weight of the edges between the rows of rank <= t and the others, for each t. O(edges)."""
    changes = np.zeros(len(ranks))
    for row in range(len(ranks)):
        for column in range(neighbors.shape[1]):
            other_rank = ranks[neighbors[row, column]]
            changes[min(ranks[row], other_rank)] += weights[row, column]
            changes[max(ranks[row], other_rank)] -= weights[row, column]
    return np.maximum(np.cumsum(changes), 0)


@kernel
def sum_cut_weights(neighbors: Array, weights: Array, is_below: Array) -> Array:
    """Return (2, m) the weight of each row's outgoing, and of its incoming, edges across a cut. O(edges)."""
    sums = np.zeros((2, len(is_below)))
    for row in range(len(is_below)):
        for column in range(neighbors.shape[1]):
            other = neighbors[row, column]
            if is_below[row] != is_below[other]:
                sums[0, row] += weights[row, column]
                sums[1, other] += weights[row, column]
    return sums


@kernel
def compute_edge_lengths(coordinates: Array, neighbors: Array) -> Array:
    """Return the float32 length (m, k) of each edge along `coordinates` (m,), at most `MAX_EDGE_LENGTH`."""
    lengths = np.empty(neighbors.shape, np.float32)
    for row in range(len(neighbors)):
        for column in range(neighbors.shape[1]):
            lengths[row, column] = min(abs(coordinates[neighbors[row, column]] - coordinates[row]), MAX_EDGE_LENGTH)
    return lengths


def compute_median(values: Array) -> float:
    """Return the median of finite `values` (m,). On a few hundred, the overhead of `np.median` exceeds a sort."""
    ordered = np.sort(values)
    return float(ordered[(len(values) - 1) // 2] + ordered[len(values) // 2]) / 2


def compute_edge_weights(scaled_lengths: Array, penalties: Array) -> Array:
    """Return the weights (m, k) exp(-length^2 / 2 - penalty), normalized per row with a self-loop of weight 1."""
    weights = np.exp(-0.5 * scaled_lengths**2 - penalties)
    return (weights / (1 + weights.sum(axis=1, keepdims=True))).astype(float)


def find_boundary(cut_weights: Array, is_second_by_rank: Array) -> int | None:
    """Return the row count below the lightest cut that agrees with the two sets, or None if they overlap."""
    first_count = int((~is_second_by_rank).sum())
    misassigned = is_second_by_rank.cumsum() + first_count - (~is_second_by_rank).cumsum()
    limit = MISASSIGNED_FACTOR * misassigned.min() + BOUNDARY_TOLERANCE * first_count
    candidates = np.flatnonzero(misassigned <= min(limit, MAX_MISASSIGNED_FRACTION * first_count))
    return int(candidates[cut_weights[candidates].argmin()]) + 1 if len(candidates) else None


def compute_boundary_weight(neighbors: Array, weights: Array, is_below: Array, sample_fraction: float) -> float:
    """Return the weight of the edges across a cut, winsorized so that one stray row is no contact of two sets.

    A sampled row stands for 1 / `sample_fraction` rows, of which only one is discounted.
    """
    outgoing, incoming = sum_cut_weights(neighbors, weights, is_below)
    heaviest = [np.sort((outgoing + incoming) * is_member)[-2:] for is_member in (is_below, ~is_below)]
    excess = max(0, *(first - MAX_ROW_WEIGHT_FACTOR * second for second, first in heaviest))
    return max(0.0, float(outgoing.sum() - sample_fraction * excess))


def compute_cut_ratio(
    squared_distances: Array, is_second: Array, sample_fraction: float, is_euclidean: bool
) -> CutRatio:
    """Return the cut ratio of m distinct rows in random order, from their float32 `squared_distances` (m, m).

    The first set is the smaller, with at least 10 rows.
    """
    row_count, first_count = len(is_second), int((~is_second).sum())
    neighbor_count = min(NEIGHBOR_COUNT, row_count - 1)
    limits = np.partition(squared_distances, neighbor_count, axis=1)[:, neighbor_count].copy()
    neighbors = select_neighbors(squared_distances, limits, neighbor_count)
    excess = np.take_along_axis(squared_distances, neighbors, 1)
    excess -= excess.min(axis=1, keepdims=True)
    penalties = DISTANCE_DECAY * excess / np.maximum(excess.max(axis=1, keepdims=True), np.finfo(excess.dtype).tiny)

    coordinates = project_on_discriminant(squared_distances, is_second, is_euclidean)
    sides = coordinates[~is_second], coordinates[is_second]
    midpoint = sum(map(compute_median, sides)) / 2
    projected_distance = sum(compute_median(np.abs(side - midpoint)) for side in sides)
    centroid_distance = project_on_centroid_axis(squared_distances, ~is_second, is_second)[1]
    # A kernel narrower than the scatter within a set resolves only chance gaps.
    min_deviation = min(compute_median(np.abs(side - compute_median(side))) for side in sides)
    bandwidth = max(BANDWIDTH_FRACTION * max(projected_distance, centroid_distance), min_deviation) or np.inf
    edge_lengths = compute_edge_lengths(coordinates / bandwidth, neighbors)
    weights = compute_edge_weights(edge_lengths, penalties)

    order = np.lexsort((coordinates, diffuse_labels(neighbors, weights, is_second, DIFFUSION_STEP_COUNT)))
    ranks = order.argsort()
    boundary = find_boundary(sweep_cuts(neighbors, weights, ranks), is_second[order])
    is_below = ranks < boundary if boundary else is_second
    boundary_weight = compute_boundary_weight(neighbors, weights, is_below, sample_fraction)
    boundary = boundary or first_count

    # Where a set bends away from the discriminant, its interior cuts have a normal of their own.
    for start, stop in ((0, boundary), (boundary, row_count)):
        rows = order[start:stop]
        is_member, is_lower = (start <= ranks) & (ranks < stop), ranks < (start + stop) // 2
        along = project_on_centroid_axis(squared_distances, is_member & is_lower, is_member & ~is_lower)[0] / bandwidth
        edge_lengths[rows] = np.maximum(edge_lengths[rows], compute_edge_lengths(along, neighbors)[rows])
    weights = compute_edge_weights(edge_lengths, penalties)
    cut_weights = sweep_cuts(neighbors, weights, ranks)
    interiors = []
    for outward in (np.arange(boundary)[::-1], np.arange(boundary - 1, row_count - 1)):
        ranges = [outward[int(low * len(outward)) : int(high * len(outward)) + 1] for low, high in INTERIOR_RANGES]
        interiors.append(max((cut_weights[cuts].mean(), cuts[len(cuts) // 2]) for cuts in ranges))
    interior_weight, middle_cut = min(interiors)

    contributions = sum_cut_weights(neighbors, weights, ranks <= middle_cut)[0]
    effective_row_count = contributions.sum() ** 2 / max(contributions @ contributions, EPSILON)
    first_excess = excess[~is_second]
    last_rank = min(CROSSING_NEIGHBOR_COUNT, first_count // 2) - 1
    is_nearest = first_excess <= np.partition(first_excess, last_rank, axis=1)[:, last_rank, None]
    crossing = is_second[neighbors[~is_second][is_nearest]]
    return CutRatio(
        float(boundary_weight / max(interior_weight, MIN_CUT_WEIGHT)),
        float(effective_row_count),
        float(crossing.mean()),
        coordinates,
    )
