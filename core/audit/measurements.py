"""The costly step of an audit: all geometry and statistics of one embedding. Labels and metadata play no part."""

from dataclasses import dataclass, field

import numpy as np
from scipy.spatial.distance import pdist

from dimlens.core.audit.bridges import Bridge, find_false_bridge
from dimlens.core.audit.distances import to_lengths
from dimlens.core.audit.dubious import Outlier, classify_outliers, find_dubious_rows
from dimlens.core.audit.embedding_clusters import FAR_DISTANCE
from dimlens.core.audit.embedding_view import get_embedding_view
from dimlens.core.audit.links import Tear, find_side_by_side_pairs, find_tears, select_pairs
from dimlens.core.audit.merges import Merge, iter_merges, split_by_label
from dimlens.core.audit.outlines import compute_outline
from dimlens.core.audit.separation import Separation
from dimlens.core.audit.separation_index import RowSet, get_separation_index
from dimlens.core.distances import MetricSpace
from dimlens.core.passes.context import EvaluationContext
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.parallel import blas_thread_limiter
from dimlens.core.utils.progress import ProgressCallback, ignore_progress, scale_progress

SPREAD_ROW_COUNT = 60


@dataclass(frozen=True)
class IslandMeasurements:
    """groups : its rows in each data cluster, largest first
    embedding_spread, data_spread : the median distance between two of its rows
    """

    rows: Array
    groups: tuple[Array, ...]
    outline: Array
    embedding_spread: float
    data_spread: float


@dataclass(frozen=True)
class AuditMeasurements:
    """The input of `build_audit`. Row indices are canonical.

    order : (n,) the input row at each canonical index
    points : (n, 2) the first two axes of the embedding, as given
    labels : (n,) each row's island, or -1
    links : the separation of each tested pair i < j of islands
    dubious_neighbors : (dubious rows, k) the neighbors in the data of each row of `is_dubious`
    sparsest_cut : through the data, if that is one cluster and the embedding one island without a merge
    """

    order: Array = field(repr=False)
    points: Array = field(repr=False)
    labels: Array = field(repr=False)
    islands: tuple[IslandMeasurements, ...] = field(repr=False)
    links: dict[tuple[int, int], Separation]
    side_by_side_pairs: tuple[tuple[int, int], ...]
    nested_groups: tuple[tuple[int, ...], ...]
    tears: tuple[Tear, ...] = field(repr=False)
    merges: tuple[Merge, ...] = field(repr=False)
    bridges: tuple[Bridge, ...] = field(repr=False)
    outliers: tuple[Outlier, ...] = field(repr=False)
    is_dubious: Array = field(repr=False)
    dubious_neighbors: Array = field(repr=False)
    is_sampled: bool
    sparsest_cut: Separation | None


def _compute_data_spread(space: MetricSpace, rows: Array) -> float:
    distances = space.select_rows(rows).compute_distances(np.arange(len(rows)))
    return float(np.median(to_lengths(space, distances[np.triu_indices(len(rows), 1)])))


# The matrices are so small that several BLAS threads are slower than one.
@blas_thread_limiter.limit_to_one_thread()
def measure_embedding(context: EvaluationContext, progress: ProgressCallback = ignore_progress) -> AuditMeasurements:
    """Return the islands of the embedding of `context`, and every test of them against the data."""
    index, view = get_separation_index(context.space), get_embedding_view(context)
    partition = index.get_partition(scale_progress(progress, 0, 0.4))
    clusters, points = view.clusters, (context.layout.points + context.layout.origin)[:, :2]
    is_dubious = find_dubious_rows(index, clusters.coordinates, clusters.labels)
    outliers = classify_outliers(index, clusters)
    for outlier in outliers:
        is_dubious[outlier.rows] = outlier.is_misplaced

    spreads = np.array([np.median(pdist(clusters.coordinates[rows[:SPREAD_ROW_COUNT]])) for rows in view.members])
    nested_groups = clusters.find_nested_groups()
    # The closest pairs in the embedding are always tested. A tested pair is side by side up to a wider limit.
    spread_limits = np.minimum.outer(spreads, spreads)
    pairs = sorted(select_pairs(index, view, nested_groups) | find_side_by_side_pairs(clusters.gaps, spread_limits))
    side_by_side_pairs = find_side_by_side_pairs(clusters.gaps, np.maximum(spread_limits, FAR_DISTANCE)) & set(pairs)
    row_sets, links = [RowSet(index, rows) for rows in view.members], {}
    for i, j in pairs:
        links[i, j] = index.get_set_separation(row_sets[i], row_sets[j])
        progress(0.4 + 0.4 * len(links) / len(pairs))
    tears = find_tears(index, view, links)

    islands, bridges, merges = [], [], list[Merge]()
    for island, rows in enumerate(view.members):
        groups = split_by_label(partition.cluster_labels, rows[~is_dubious[rows]])
        outline = compute_outline(points[rows[clusters.is_core[rows]]])
        data_spread = _compute_data_spread(index.space, rows[:SPREAD_ROW_COUNT])
        embedding_spread = float(clusters.unit * spreads[island])
        islands.append(IslandMeasurements(rows, tuple(groups), outline, embedding_spread, data_spread))
        if bridge := find_false_bridge(index, view, island, groups):
            bridges.append(bridge)
            bridge_rows = np.r_[bridge.first, bridge.second, bridge.band]
            groups = [group for group in groups if not np.isin(group, bridge_rows).any()]
        merges.extend(iter_merges(index, view, island, groups))
        progress(0.8 + 0.2 * len(islands) / len(view.members))
    return AuditMeasurements(
        order=context.layout.order,
        points=points,
        labels=clusters.labels,
        islands=tuple(islands),
        links=links,
        side_by_side_pairs=tuple(sorted(side_by_side_pairs)),
        nested_groups=tuple(nested_groups),
        tears=tuple(tears),
        merges=tuple(merges),
        bridges=tuple(bridges),
        outliers=outliers,
        is_dubious=is_dubious,
        dubious_neighbors=partition.neighbors[is_dubious],
        is_sampled=index.is_sampled,
        sparsest_cut=index.sparsest_cut if len(islands) == 1 and not merges else None,
    )
