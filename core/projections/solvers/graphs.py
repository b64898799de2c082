"""The neighbor search that all methods share, and the connected neighbor graph built from it."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from dimlens.core.distances.geodesic import find_nearest_in_other_component
from dimlens.core.distances.neighbors import NeighborSearchResult
from dimlens.core.geometry.graph import Graph, deduplicate_edges
from dimlens.core.projections.declaration import DEFAULT_PERPLEXITY, FitContext, compute_tsne_neighbor_count
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.progress import ProgressCallback

# Budget of one round of connecting the components.
_MAX_DISTANCES_PER_ROUND = 10**8


def find_neighbors(fit: FitContext, k: int, progress: ProgressCallback) -> NeighborSearchResult:
    """Return each row's `k` nearest neighbors.

    The search finds at least as many as a default t-SNE needs, so one cached search serves all methods in any order.
    """
    search_k = max(k, compute_tsne_neighbor_count(DEFAULT_PERPLEXITY, fit.space.n))
    neighbors = fit.space.find_neighbors(search_k, progress)
    progress(1.0)
    if not neighbors.is_exact:
        fit.notes.append("Nearest neighbours were found approximately.")
    indices, distances = (np.ascontiguousarray(table[:, :k]) for table in (neighbors.indices, neighbors.distances))
    return NeighborSearchResult(indices, distances, neighbors.is_exact)


def _to_edge_list(neighbors: NeighborSearchResult) -> tuple[Array, Array]:
    row_count, k = neighbors.indices.shape
    return np.repeat(np.arange(row_count), k), neighbors.indices.ravel()


def _label_components(tails: Array, heads: Array, node_count: int) -> Array:
    adjacency = sparse.coo_array((np.ones(len(tails), bool), (tails, heads)), shape=(node_count, node_count))
    return connected_components(adjacency, directed=False)[1]


def label_neighbor_components(neighbors: NeighborSearchResult) -> Array:
    """Return the (n,) index of each row's connected component in the neighbor graph."""
    return _label_components(*_to_edge_list(neighbors), len(neighbors.indices))


def build_connected_graph(fit: FitContext, neighbors: NeighborSearchResult, progress: ProgressCallback) -> Graph:
    """Return the neighbor graph, weighted by distance and connected by Borůvka rounds.

    Each round links every component but the largest to its nearest other component.
    """
    space = fit.space
    tails, heads = _to_edge_list(neighbors)
    labels = label_neighbor_components(neighbors)
    component_count, is_sampled = labels.max() + 1, False
    while labels.any():
        sizes = np.bincount(labels)
        sources = np.argsort(labels, kind="stable")
        index_in_component = np.arange(space.n) - (sizes.cumsum() - sizes)[labels[sources]]
        source_mask = labels[sources] != sizes.argmax()
        if source_mask.sum() * space.n > _MAX_DISTANCES_PER_ROUND:
            # Canonical order is pseudo-random, so a component's first rows are a uniform sample of it.
            source_mask &= index_in_component <= _MAX_DISTANCES_PER_ROUND // (space.n * len(sizes))
            is_sampled = True
        sources = sources[source_mask]
        targets, lengths = find_nearest_in_other_component(space.get_distance_metric(), labels, sources)
        order = np.lexsort((lengths, labels[sources]))
        shortest_edge_indices = order[np.diff(labels[sources][order], prepend=-1) != 0]
        tails, heads = np.r_[tails, sources[shortest_edge_indices]], np.r_[heads, targets[shortest_edge_indices]]
        labels = _label_components(
            labels[sources[shortest_edge_indices]], labels[targets[shortest_edge_indices]], len(sizes)
        )[labels]
        progress(1 - labels.max() / component_count)
    if component_count > 1:
        links = "the shortest links from a sample of their rows" if is_sampled else "the shortest links between them"
        fit.notes.append(f"The neighbour graph fell into {component_count:,} parts, which were joined by {links}.")
    edges = deduplicate_edges(tails, heads, space.n)
    # The neighbor search already gave the lengths of all but the added edges.
    added_edge_slice = slice(neighbors.distances.size, None)
    lengths = np.r_[
        neighbors.distances.ravel(), space.compute_paired_distances(tails[added_edge_slice], heads[added_edge_slice])
    ]
    weights = np.empty(len(edges))
    edge_keys = np.minimum(tails, heads) * space.n + np.maximum(tails, heads)
    weights[np.searchsorted(edges[:, 0] * space.n + edges[:, 1], edge_keys)] = lengths
    return Graph.from_edges(edges, weights, space.n)
