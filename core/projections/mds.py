"""Multidimensional scaling and its relatives: the methods that fit an embedding to a distance table."""

from typing import Annotated

import numpy as np

from dimlens.core.projections.declaration import (
    NEIGHBOR_APPROXIMATION_TEXT,
    ComponentCount,
    FitContext,
    Range,
    declare_method,
)
from dimlens.core.projections.solvers.graphs import build_connected_graph, find_neighbors
from dimlens.core.projections.solvers.landmarks import (
    compute_classical_mds,
    compute_distance_table,
    compute_initial_axes,
)
from dimlens.core.projections.solvers.stress import minimize_stress, run_cca_epoch
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.progress import scale_progress

# Up to this many rows, all pairs are used.
MAX_EXACT_ROWS = 5_000
_LANDMARK_TEMPLATE = "Beyond {:,} rows, each row is placed by its distances to up to 1,000 random landmarks."
_LANDMARK_TEXT = _LANDMARK_TEMPLATE.format(MAX_EXACT_ROWS)
# Each Isomap landmark costs a search of the whole graph, and on large data 100 of them are as accurate as more.
MAX_EXACT_GEODESIC_ROWS, _MAX_GEODESIC_TABLE_SIZE = 2_000, 10_000_000
# Over a run of CCA, the learning rate and the radius decay geometrically by these factors.
_CCA_LEARNING_RATE_DECAY, _CCA_RADIUS_DECAY = 100, 10

MaxIterations = Annotated[int, Range(1, 5000, "Maximum number of iterations. It stops once the stress has converged.")]


@declare_method(
    "Classical MDS", cite="Torgerson 1952; de Silva & Tenenbaum 2004", min_rows=2, approximations=_LANDMARK_TEXT
)
def cmds(fit: FitContext, *, n_components: ComponentCount = 2) -> Array:
    """The leading eigenvectors of the double-centred squared distances. It equals PCA for Euclidean data, and
    extends it to any other metric.
    """
    table_progress = scale_progress(fit.progress, 0, 0.8)
    return compute_classical_mds(fit, fit.space.compute_distances, n_components, MAX_EXACT_ROWS, table_progress)


@declare_method("MDS", cite="Kruskal 1964; de Leeuw 1977", min_rows=2, approximations=_LANDMARK_TEXT)
def mds(fit: FitContext, *, n_iter: MaxIterations = 300) -> Array:
    """Matches all distances as closely as a plane allows (SMACOF, started from classical MDS). Long distances
    count most, so it keeps the overall layout at the cost of neighbourhoods.
    """
    table_progress = scale_progress(fit.progress, 0, 0.2)
    table = compute_distance_table(fit, fit.space.compute_distances, MAX_EXACT_ROWS, table_progress)
    return minimize_stress(table, False, n_iter, scale_progress(fit.progress, 0.2, 1)) * table.unit


@declare_method("Sammon mapping", cite="Sammon 1969", max_rows=10_000, min_rows=2)
def sammon(fit: FitContext, *, n_iter: MaxIterations = 300) -> Array:
    """MDS in which each pair's error is divided by its distance in the data, so short ones count more."""
    table = compute_distance_table(fit, fit.space.compute_distances, fit.space.n, scale_progress(fit.progress, 0, 0.2))
    return minimize_stress(table, True, n_iter, scale_progress(fit.progress, 0.2, 1)) * table.unit


@declare_method("Curvilinear component analysis", cite="Demartines & Hérault 1997", max_rows=10_000)
def cca(
    fit: FitContext,
    *,
    n_epochs: Annotated[int, Range(1, 500, "Passes over the rows.")] = 20,
    step: Annotated[
        float,
        Range(0.01, 1, "Initial learning rate: the fraction of a pair's error corrected. It decays 100-fold."),
    ] = 0.5,
    radius: Annotated[
        float,
        Range(0.1, 20, "Initial neighbourhood radius, in standard deviations of the data's leading axis."),
    ] = 3.0,
) -> Array:
    """Matches only the distances that are short on the map, within a shrinking radius. It tears a closed
    surface open rather than flatten it, so it shows few false neighbours.
    """
    row_count = fit.space.n
    table = compute_distance_table(fit, fit.space.compute_distances, row_count, scale_progress(fit.progress, 0, 0.2))
    axes = compute_initial_axes(table)
    step_count = n_epochs * row_count
    learning_rates = np.geomspace(step, step / _CCA_LEARNING_RATE_DECAY, step_count, dtype=np.float32)
    radii = np.geomspace(radius, radius / _CCA_RADIUS_DECAY, step_count, dtype=np.float32) * axes[0].std()
    rng = np.random.default_rng(fit.seed)
    epoch_progress = scale_progress(fit.progress, 0.2, 1)
    for epoch in range(n_epochs):
        steps = slice(epoch * row_count, (epoch + 1) * row_count)
        run_cca_epoch(table.distances, axes, rng.permutation(row_count), learning_rates[steps], radii[steps])
        epoch_progress((epoch + 1) / n_epochs)
    return axes.T.astype(np.float64) * table.unit


@declare_method(
    "Isomap",
    cite="Tenenbaum, de Silva & Langford 2000",
    approximations=f"{_LANDMARK_TEMPLATE.format(MAX_EXACT_GEODESIC_ROWS)} {NEIGHBOR_APPROXIMATION_TEXT}",
)
def isomap(
    fit: FitContext,
    *,
    n_neighbors: Annotated[
        int,
        Range(1, 200, "Neighbours linked to each row. Too many cut across folds; too few disconnect the graph."),
    ] = 10,
    n_components: ComponentCount = 2,
) -> Array:
    """Classical MDS of distances measured along the neighbour graph, which unrolls a curved sheet. The components of
    a disconnected graph are joined by the shortest links between them.
    """
    k = fit.clamp_parameter("n_neighbors", n_neighbors, fit.space.n - 1)
    neighbors = find_neighbors(fit, k, scale_progress(fit.progress, 0, 0.3))
    graph = build_connected_graph(fit, neighbors, scale_progress(fit.progress, 0.3, 0.4))
    # On large data, the neighbor table should not stay in memory beside the distance table.
    del neighbors
    table_progress = scale_progress(fit.progress, 0.4, 0.95)
    return compute_classical_mds(
        fit, graph.compute_distances, n_components, MAX_EXACT_GEODESIC_ROWS, table_progress, _MAX_GEODESIC_TABLE_SIZE
    )
