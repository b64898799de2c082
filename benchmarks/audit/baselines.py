"""Other tools' answers to the audit's questions."""

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.spatial.distance import cdist

from dimlens.core.distances import MetricSpace
from dimlens.core.utils.arrays import Array

# scanpy's defaults: 15 neighbors including the row itself, and the weakest edge that `pl.paga` draws.
PAGA_NEIGHBOR_COUNT, PAGA_THRESHOLD = 14, 0.01


def compute_paga_connectivity(space: MetricSpace, is_second: Array) -> float:
    """Return scanpy's PAGA connectivity (Wolf et al. 2019) of two groups in input order, from exact neighbors."""
    import anndata
    import scanpy

    neighbors = space.find_neighbors(PAGA_NEIGHBOR_COUNT).indices
    sides = is_second[space.order]
    # With no edge between the groups the connectivity is 0, and igraph fails on the empty graph of groups.
    if (sides[neighbors] == sides[:, None]).all():
        return 0.0
    starts = np.arange(0, neighbors.size + 1, PAGA_NEIGHBOR_COUNT)
    graph = sparse.csr_matrix((np.ones(neighbors.size), neighbors.ravel(), starts), shape=(space.n, space.n))
    groups = pd.DataFrame({"group": pd.Categorical(sides.astype(str))}, np.arange(space.n).astype(str))
    data = anndata.AnnData(obs=groups, obsp={"distances": graph, "connectivities": graph.maximum(graph.T)})
    data.uns["neighbors"] = {"params": {"n_neighbors": PAGA_NEIGHBOR_COUNT + 1}}
    scanpy.tl.paga(data, "group")
    return float(data.uns["paga"]["connectivities"][0, 1])


def compute_scdeed_scores(space: MetricSpace, points: Array) -> Array:
    """Return each row's reliability score (Xia, Lee and Li 2024), in input order. O(n^2) memory.

    It is the correlation of the row's embedding distances to its nearest half in the embedding, in order, with those
    to its nearest half in the data, in their order.
    """
    distances = cdist(points[space.order], points[space.order])
    in_data_order = np.take_along_axis(distances, space.compute_distances(np.arange(space.n)).argsort(axis=1), 1)
    halves = (matrix[:, 1 : space.n // 2 + 1] for matrix in (in_data_order, np.sort(distances, axis=1)))
    first, second = ((half - half.mean(axis=1, keepdims=True)) / half.std(axis=1, keepdims=True) for half in halves)
    return space.to_input_order((first * second).mean(axis=1))
