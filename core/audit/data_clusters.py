"""The data's own clusters: merges and splits of the neighbor graph, each of which the separation test decides."""

import heapq
from collections.abc import Callable, Iterable
from operator import itemgetter

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import eigsh

from dimlens.core.audit.separation import MIN_ROW_COUNT
from dimlens.core.utils.arrays import Array, Matrix

type BoundaryTest = Callable[[Array, Array], bool]

GRAPH_NEIGHBOR_COUNT = 25
# The fraction of an edge's weight that needs both rows to list each other. A small cluster's outward edges do not.
MUTUAL_FRACTION = 0.8
# Two clusters merge untested if the edges between them weigh this fraction of those within the smaller.
MIN_UNTESTED_COUPLING = 0.25
# Clusters joined by less weight than a row gives to its nearest neighbor are not adjacent.
MIN_ADJACENT_WEIGHT = 1 - MUTUAL_FRACTION
# Cuts are sought along this many eigenvectors. A mixture of them serves as well, so they need not be resolved.
EIGENVECTOR_COUNT, EIGENVALUE_TOLERANCE = 3, 1e-3


def build_neighbor_graph(neighbors: Array) -> Matrix:
    """Return the symmetric graph (n, n) of `neighbors` (n, k), with weights that fall with the neighbor's rank."""
    row_count = len(neighbors)
    half_weight_rank = 4
    weights = np.tile(1 / (1 + np.arange(neighbors.shape[1]) / half_weight_rank), row_count)
    starts = np.arange(0, neighbors.size + 1, neighbors.shape[1])
    graph = sparse.csr_array((weights, neighbors.ravel(), starts), shape=(row_count, row_count))
    return (1 - MUTUAL_FRACTION) * (graph + graph.T) + 2 * MUTUAL_FRACTION * graph.minimum(graph.T)


def contract_graph(graph: Matrix, labels: Array) -> Matrix:
    """Return the graph (c, c) of the labels. Its diagonal holds twice the weight within each."""
    membership = sparse.csr_array((np.ones(len(labels)), labels, np.arange(len(labels) + 1)))
    return (membership.T @ graph @ membership).tocsr()


def merge_untested(graph: Matrix) -> Array:
    """Return labels (n,) of fragments that are too small or too strongly coupled to be worth a test.

    Reciprocal nearest neighbors merge in rounds. The affinity is the weight between two fragments over the product of
    their volumes (Bonald et al. 2018, arXiv:1806.01664).
    """
    labels = np.arange(graph.shape[0])
    while True:
        sizes, volumes, internal = np.bincount(labels), graph.sum(axis=1), graph.diagonal() / 2
        edges = graph.tocoo()
        tails, heads = edges.coords
        affinities = np.where(tails != heads, edges.data / (volumes[tails] * volumes[heads]), 0)
        best_edges = np.flatnonzero(affinities == np.maximum.reduceat(affinities, graph.indptr[:-1])[tails])
        partners = np.full(len(sizes), len(sizes))
        np.minimum.at(partners, tails[best_edges], heads[best_edges])
        tails, heads, weights = tails[best_edges], heads[best_edges], edges.data[best_edges]
        is_merged = (tails < heads) & (partners[tails] == heads) & (partners[heads] == tails)
        is_merged &= (np.minimum(sizes[tails], sizes[heads]) < MIN_ROW_COUNT) | (
            weights >= MIN_UNTESTED_COUPLING * np.minimum(internal[tails], internal[heads])
        )
        if not is_merged.any():
            return labels
        targets = np.arange(len(sizes))
        targets[heads[is_merged]] = tails[is_merged]
        targets = np.unique(targets, return_inverse=True)[1]
        labels, graph = targets[labels], contract_graph(graph, targets)


def merge_tested(graph: Matrix, labels: Array, is_boundary: BoundaryTest) -> Array:
    """Return labels (n,), largest cluster first, after merging adjacent fragments unless `is_boundary`."""
    contracted = contract_graph(graph, labels)
    volumes = contracted.sum(axis=1).tolist()
    internal = (contracted.diagonal() / 2).tolist()
    members = {label: np.flatnonzero(labels == label) for label in range(len(volumes))}
    adjacency: dict[int, dict[int, float]] = {label: {} for label in members}
    queue: list[tuple[float, int, int]] = []

    def connect(first: int, second: int, weight: float) -> None:
        adjacency[first][second] = adjacency[second][first] = weight
        if weight >= MIN_ADJACENT_WEIGHT:
            heapq.heappush(queue, (-weight / (volumes[first] * volumes[second]), first, second))

    edges = sparse.triu(contracted, 1)
    for first, second, weight in zip(edges.row.tolist(), edges.col.tolist(), edges.data.tolist(), strict=True):
        connect(first, second, weight)
    while queue:
        _, first, second = heapq.heappop(queue)
        if first not in members or second not in members:
            continue
        weight = adjacency[first][second]
        is_weakly_coupled = weight < MIN_UNTESTED_COUPLING * min(internal[first], internal[second])
        if is_weakly_coupled and is_boundary(members[first], members[second]):
            continue
        merged = len(volumes)
        members[merged] = np.sort(np.r_[members.pop(first), members.pop(second)])
        volumes.append(volumes[first] + volumes[second])
        internal.append(internal[first] + internal[second] + weight)
        first_edges, second_edges, adjacency[merged] = adjacency.pop(first), adjacency.pop(second), {}
        for other in sorted((first_edges.keys() | second_edges.keys()) & members.keys()):
            connect(other, merged, first_edges.get(other, 0) + second_edges.get(other, 0))
    return _label_by_size(members.values())


def find_sparsest_cut(graph: Matrix) -> tuple[Array, float]:
    """Return a mask (n,) of one side of a sparse cut of a CSR `graph`, and its coupling as in `merge_tested`.

    It is the best sweep cut of the slowest eigenvectors of the random walk (Shi and Malik 2000, doi:10.1109/34.868688)
    that has `MIN_ROW_COUNT` rows on either side.
    """
    row_count = graph.shape[0]
    degrees = np.maximum(graph.sum(axis=1), MIN_ADJACENT_WEIGHT)
    edges, scales = graph.tocoo(), degrees**-0.5
    tails, heads = (indices.astype(np.intp) for indices in edges.coords)
    weights = edges.data * scales[tails] * scales[heads]
    normalized = sparse.csr_array((weights, graph.indices, graph.indptr), shape=graph.shape)
    start = np.random.default_rng(0).normal(size=row_count)
    vectors = eigsh(normalized, EIGENVECTOR_COUNT + 1, which="LA", v0=start, tol=EIGENVALUE_TOLERANCE)[1]
    candidates = np.arange(MIN_ROW_COUNT - 1, row_count - MIN_ROW_COUNT)

    def sweep_vector(vector: Array) -> tuple[Array, float]:
        ranks = (scales * vector).argsort(kind="stable").argsort()
        tail_ranks = ranks[tails]
        cut_weights = np.bincount(tail_ranks, edges.data * np.sign(ranks[heads] - tail_ranks), row_count).cumsum()
        volumes = np.bincount(ranks, degrees).cumsum()
        internal = np.maximum(np.minimum(volumes, volumes[-1] - volumes) - cut_weights, MIN_ADJACENT_WEIGHT) / 2
        couplings = cut_weights[candidates] / internal[candidates]
        return ranks <= candidates[couplings.argmin()], float(couplings.min())

    # The last eigenvector is the stationary one, which is constant once it is scaled.
    return min(map(sweep_vector, vectors.T[:-1]), key=itemgetter(1))


def split_tested(graph: Matrix, labels: Array, is_boundary: BoundaryTest, tested_labels: Array | None = None) -> Array:
    """Return labels (n,), largest cluster first, after splitting each at its sparsest cut while that `is_boundary`.

    Merging cannot undo an early step across a boundary, which was taken when the fragments were too small to show it.
    A cluster with one value of `tested_labels` (n,) is known to have no boundary.
    """
    pending, clusters = [np.flatnonzero(labels == label) for label in range(labels.max() + 1)], []
    while pending:
        rows = pending.pop()
        if len(rows) >= 2 * MIN_ROW_COUNT and (tested_labels is None or np.ptp(tested_labels[rows])):
            is_first, coupling = find_sparsest_cut(graph[rows][:, rows])
            if coupling < MIN_UNTESTED_COUPLING and is_boundary(rows[is_first], rows[~is_first]):
                pending += [rows[is_first], rows[~is_first]]
                continue
        clusters.append(rows)
    return _label_by_size(clusters)


def _label_by_size(clusters: Iterable[Array]) -> Array:
    """Return the labels of disjoint `clusters` that cover all rows, numbered from the largest."""
    clusters = sorted(clusters, key=len, reverse=True)
    labels = np.empty(sum(map(len, clusters)), int)
    for label, rows in enumerate(clusters):
        labels[rows] = label
    return labels
