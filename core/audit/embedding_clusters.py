"""The clusters (islands) that a reader sees in an embedding, their hierarchy, and the outliers between them.

Only distances between points are used, and the reference data plays no part.
"""

from dataclasses import dataclass

import numpy as np
from scipy.cluster.hierarchy import linkage
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist, squareform

from dimlens.core.audit.separation import MIN_ROW_COUNT
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.jit import kernel

# The unit of length is the radius around the medoid that holds this fraction of the points, which outliers do not move.
UNIT_QUANTILE = 0.9
MEDOID_SAMPLE_SIZE = 256
# Coordinates are rounded to multiples of this, which removes the rounding error of a rotation.
COORDINATE_PRECISION = 2.0**-20
# Finer detail is not visible: about 1/200 of the width.
RESOLUTION = 0.012
# In resolutions: the spacing of the nodes that represent the points, and the smallest radius of a density estimate.
NODE_SPACING, MIN_DENSITY_RADIUS = 0.75, 1.5
DENSITY_NEIGHBOR_COUNT = 12
# An embedding with at least so many positions and two points on each, on average, is a lattice.
MIN_LATTICE_SIZE = 20
# The mean degree at which a random geometric graph percolates. It converts the length of an edge to a density.
PERCOLATION_DEGREE = 4.5
# Two density modes are one cluster if the saddle between them has this fraction of the lower mean density.
MIN_SADDLE_RATIO = 0.2
# A point belongs with another within this many density radii of it.
MAX_EDGE_RADII = 2.5
# A density radius is capped at this length, or at twice the median: scattered outliers must not form a cluster.
MAX_DENSITY_RADIUS = 0.25
# An outlier is far if its distance to every cluster exceeds both this length and this many density radii.
FAR_DISTANCE, FAR_RADII = 0.1, 5
# A set of clusters looks like one if its gap to the rest is this multiple of the widest gap within it.
MIN_NESTING_RATIO = 2


@dataclass(frozen=True)
class EmbeddingClusters:
    """labels : (n,) clusters numbered from the largest; -1 for the points of `outlier_groups`
    is_core : (n,) false for outliers, and for the scattered points that only take the label of the nearest cluster
    gaps : (c, c) the shortest distance between the cores of each two clusters, in `unit`
    coordinates : (n, d) in `unit`, in a frame that no rotation, reflection, scaling or shift changes
    resolution : the smallest visible detail, in `unit`
    outlier_groups : the rows of points that lie together, far from every cluster; largest first, often single
    """

    labels: Array
    is_core: Array
    gaps: Array
    coordinates: Array
    unit: float
    resolution: float = RESOLUTION
    outlier_groups: tuple[Array, ...] = ()

    def find_nested_groups(self) -> list[tuple[int, ...]]:
        """Return the proper subsets of two or more clusters that look like one from afar, innermost first.

        Any two of them are nested or disjoint: they are nodes of the single-linkage tree of `gaps`.
        """
        cluster_count = len(self.gaps)
        if cluster_count < 3:
            return []
        members: list[tuple[int, ...]] = [(label,) for label in range(cluster_count)]
        heights, groups = [0.0] * cluster_count, []
        for first, second, height, _ in linkage(squareform(self.gaps), "single"):
            children = int(first), int(second)
            for child in children:
                if child >= cluster_count and height >= MIN_NESTING_RATIO * heights[child]:
                    groups.append(members[child])
            members.append(tuple(sorted(members[children[0]] + members[children[1]])))
            heights.append(height)
        return groups


def normalize_coordinates(points: Array) -> tuple[Array, float]:
    """Return coordinates (n, at least 2) that no rotation, reflection, scaling or shift changes, and their unit.

    The axes run from the medoid through the first points that span the embedding. Rounding then makes the coordinates
    bit-identical, so that ties in distance are also resolved alike. The unit is 0 if all points coincide.
    """
    sample = points[:MEDOID_SAMPLE_SIZE]
    totals = cdist(sample, sample).sum(axis=1)
    residuals = points - sample[np.argmax(totals <= totals.min() * (1 + COORDINATE_PRECISION))]
    radii = np.linalg.norm(residuals, axis=1)
    unit = float(np.quantile(radii, UNIT_QUANTILE) or radii.max())
    coordinates = np.zeros((len(points), max(points.shape[1], 2)))
    for column in range(points.shape[1]):
        if radii.max() <= COORDINATE_PRECISION * unit:
            break
        # A short residual would give an imprecise direction. The factor is one that a lattice is unlikely to tie with.
        pivot = np.argmax(radii >= min(radii.max(), unit) / np.pi)
        axis = residuals[pivot] / radii[pivot]
        along = residuals @ axis
        coordinates[:, column] = along / unit
        residuals = residuals - np.outer(along, axis)
        radii = np.linalg.norm(residuals, axis=1)
    return np.round(coordinates / COORDINATE_PRECISION) * COORDINATE_PRECISION + 0.0, unit


@kernel
def assign_leaders(points: Array, spacing: float) -> Array:
    """Return each point's leader (n,): the nearest earlier leader within `spacing`, or else the point itself.

    The hash table of cells only speeds up the search, and does not affect the result. O(n) in two dimensions.
    """
    point_count = len(points)
    table_size = 2 * point_count + 1
    heads, successors = np.full(table_size, -1), np.full(point_count, -1)
    leaders = np.arange(point_count)
    row_stride = 1_000_003
    for point in range(point_count):
        cell = int(np.floor(points[point, 0] / spacing)) * row_stride + int(np.floor(points[point, 1] / spacing))
        shortest = spacing**2
        for row_offset in (-row_stride, 0, row_stride):
            for column_offset in (-1, 0, 1):
                leader = heads[(cell + row_offset + column_offset) % table_size]
                while leader >= 0:
                    squared_distance = 0.0
                    for column in range(points.shape[1]):
                        squared_distance += (points[point, column] - points[leader, column]) ** 2
                    if squared_distance < shortest:
                        shortest, leaders[point] = squared_distance, leader
                    leader = successors[leader]
        if leaders[point] == point:
            successors[point], heads[cell % table_size] = heads[cell % table_size], point
    return leaders


@kernel
def find_root(parents: Array, node: int) -> int:
    """Return the root of `node` in a union-find forest, halving its path in `parents`."""
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


@kernel
def merge_density_modes(edges: Array, saddle_densities: Array, densities: Array, counts: Array, min_size: int) -> Array:
    """Return each node's root after union-find over `edges` (e, 2), sorted by descending `saddle_densities`.

    Two components merge if either has fewer than `min_size` points, or the saddle is at least `MIN_SADDLE_RATIO` times
    the lower mean density. The mean varies less by chance than the peak does.
    """
    parents, sizes, density_sums = np.arange(len(counts)), counts.copy(), counts * densities
    for edge in range(len(edges)):
        first, second = find_root(parents, edges[edge, 0]), find_root(parents, edges[edge, 1])
        if first == second:
            continue
        lower_density = min(density_sums[first] / sizes[first], density_sums[second] / sizes[second])
        if min(sizes[first], sizes[second]) < min_size or saddle_densities[edge] >= MIN_SADDLE_RATIO * lower_density:
            parents[second] = first
            sizes[first] += sizes[second]
            density_sums[first] += density_sums[second]
    for node in range(len(parents)):
        parents[node] = find_root(parents, node)
    return parents


def estimate_resolution(coordinates: Array) -> float:
    """Return `RESOLUTION`, or the spacing of a coarser lattice, such as that of a self-organizing map."""
    positions = coordinates[np.unique(coordinates[:, 0] + 1j * coordinates[:, 1], return_index=True)[1]]
    if not MIN_LATTICE_SIZE <= len(positions) <= len(coordinates) / 2:
        return RESOLUTION
    return max(RESOLUTION, float(np.median(KDTree(positions).query(positions, [2])[0])))


def cluster_nodes(positions: Array, counts: Array, resolution: float) -> tuple[Array, Array]:
    """Return the root and the density radius of each node, which represents `counts` points at `positions`."""
    node_count, dimension = positions.shape
    distances, neighbors = KDTree(positions).query(
        positions, np.arange(min(DENSITY_NEIGHBOR_COUNT + 1, node_count)) + 1
    )
    totals = counts[neighbors].cumsum(axis=1)

    def find_radius(point_count: int) -> Array:
        return distances[np.arange(node_count), (totals[:, :-1] <= point_count).sum(axis=1)]

    # The second term keeps the empty space around a small cluster out of its density.
    radii = np.minimum(find_radius(DENSITY_NEIGHBOR_COUNT), 2 * find_radius(DENSITY_NEIGHBOR_COUNT // 2))
    radii = np.minimum(radii, max(MAX_DENSITY_RADIUS, 2 * np.median(radii)))
    radii = np.maximum(radii, MIN_DENSITY_RADIUS * resolution)
    densities = (counts[neighbors] * (distances <= radii[:, None])).sum(axis=1) / radii**dimension

    tails, columns = np.nonzero(distances <= MAX_EDGE_RADII * np.minimum(radii[:, None], radii[neighbors]))
    edges = np.column_stack([tails, neighbors[tails, columns]])
    empty_lengths = np.maximum(distances[tails, columns] - resolution, COORDINATE_PRECISION)
    saddle_densities = np.minimum(densities[edges].min(axis=1), PERCOLATION_DEGREE / empty_lengths**dimension)
    order = np.argsort(-saddle_densities, kind="stable")
    return merge_density_modes(edges[order], saddle_densities[order], densities, counts, MIN_ROW_COUNT), radii


def compute_gaps(positions: Array, labels: Array) -> Array:
    """Return (c, c) the shortest distance between the positions of each two labels, of which -1 is ignored."""
    order = np.argsort(labels, kind="stable")
    positions, starts = positions[order], np.searchsorted(labels[order], np.arange(labels.max() + 1))
    gaps = np.zeros((len(starts), len(starts)))
    for label in range(len(starts) - 1):
        stop = starts[label + 1]
        distances = KDTree(positions[starts[label] : stop]).query(positions[stop:])[0]
        gaps[label, label + 1 :] = np.minimum.reduceat(distances, starts[label + 1 :] - stop)
    return gaps + gaps.T


def group_outliers(positions: Array) -> Array:
    """Return the connected component of each position, where those within `FAR_DISTANCE` of each other are joined."""
    pairs = KDTree(positions).query_pairs(FAR_DISTANCE, output_type="ndarray")
    graph = coo_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(len(positions), len(positions)))
    return connected_components(graph, directed=False)[1]


def find_embedding_clusters(points: Array) -> EmbeddingClusters:
    """Return the clusters of finite `points` (n, d), which are in canonical row order. O(n log n)."""
    coordinates, unit = normalize_coordinates(np.asarray(points, float))
    single_cluster = EmbeddingClusters(
        np.zeros(len(points), int), np.ones(len(points), bool), np.zeros((1, 1)), coordinates, unit
    )
    if not unit:
        return single_cluster
    resolution = estimate_resolution(coordinates)
    leaders = assign_leaders(coordinates, NODE_SPACING * resolution)
    _, nodes, counts = np.unique(leaders, return_inverse=True, return_counts=True)
    positions = np.column_stack([np.bincount(nodes, column) / counts for column in coordinates.T])
    roots, radii = cluster_nodes(positions, counts, resolution)

    core_nodes = np.flatnonzero(np.bincount(roots, counts)[roots] >= MIN_ROW_COUNT)
    if not len(core_nodes):
        return single_cluster
    distances, nearest = KDTree(positions[core_nodes]).query(positions)
    nearest_roots, nearest_radii = roots[core_nodes[nearest]], radii[core_nodes[nearest]]
    is_core = distances <= MAX_EDGE_RADII * nearest_radii
    is_far = distances > np.maximum(FAR_DISTANCE, FAR_RADII * nearest_radii)
    sizes = np.bincount(nearest_roots, counts * ~is_far)
    labels = np.where(is_far, -1, np.argsort(-sizes, kind="stable").argsort()[nearest_roots])

    far_rows, outlier_groups = np.flatnonzero(is_far[nodes]), []
    if len(far_rows):
        components = group_outliers(positions[is_far])[is_far.cumsum()[nodes[far_rows]] - 1]
        by_size = np.argsort(-np.bincount(components), kind="stable")
        outlier_groups = [far_rows[components == component] for component in by_size]
    gaps = compute_gaps(positions, np.where(is_core, labels, -1))
    return EmbeddingClusters(labels[nodes], is_core[nodes], gaps, coordinates, unit, resolution, tuple(outlier_groups))
