"""The Gabriel Classification Error (GCE), and the pass over the embedding's Gabriel graph that it reads."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from dimlens.core.distances.sorting import argsort_distances
from dimlens.core.errors import Inapplicable
from dimlens.core.measures.registry import INF, THRUN_CITATION, measure
from dimlens.core.passes.base import WholePass
from dimlens.core.passes.classes import compute_class_sizes
from dimlens.core.passes.context import EvaluationContext
from dimlens.core.score import Score
from dimlens.core.utils.arrays import Array, Matrix
from dimlens.core.utils.jit import kernel
from dimlens.core.utils.parallel import map_in_threads

_BATCH_PAIR_COUNT = 2**18
# Distinct rows at one position are all neighbors of each other. This many pairs take about a minute.
_MAX_PAIR_COUNT = 3e9


def build_gabriel_adjacency(context: EvaluationContext) -> Matrix:
    """Return the symmetric int32 CSR adjacency matrix of the Gabriel graph, (nodes, nodes), with self-loops."""
    edges, nodes = context.layout.gabriel_edges, np.arange(len(context.layout.triangulation.first_point_indices))
    tails, heads = np.r_[edges[:, 0], edges[:, 1], nodes], np.r_[edges[:, 1], edges[:, 0], nodes]
    return sparse.csr_array((np.ones(len(tails), np.int32), (tails, heads)))


def _group_duplicates(context: EvaluationContext, row_indices: Array) -> tuple[Array, Array]:
    """Group the rows that have equal position, data and class. Return each group's first row, and each row's group."""
    triangulation, duplicate_index = context.layout.triangulation, context.space.first_duplicate_index
    if len(triangulation.first_point_indices) == context.n or (duplicate_index == np.arange(context.n)).all():
        return row_indices, np.arange(len(row_indices))
    keys = triangulation.point_nodes[row_indices].astype(np.int64) * context.n + duplicate_index[row_indices]
    keys = np.unique(keys, return_inverse=True)[1] * context.n + context.layout.classes[row_indices]
    _, first_indices, group_indices = np.unique(keys, return_index=True, return_inverse=True)
    return row_indices[np.sort(first_indices)], np.argsort(np.argsort(first_indices))[group_indices]


def _iter_batches(neighbor_counts: Array, group_nodes: Array) -> Iterator[Array]:
    """Yield indices of groups with equal neighbor counts. Those of one node stay adjacent, for cache locality."""
    order = np.argsort(neighbor_counts.astype(np.int64) << 32 | group_nodes)
    for run in np.split(order, np.flatnonzero(np.diff(neighbor_counts[order])) + 1):
        batch_size = max(1, _BATCH_PAIR_COUNT // neighbor_counts[run[0]])
        yield from (run[start : start + batch_size] for start in range(0, len(run), batch_size))


@kernel
def _sum_neighbor_weights(
    batch: Array, neighbors: Array, distances: Array, order: Array, group_table: Array, harmonic: Array
) -> Array:
    """Return (3, b): the fields of `GabrielNeighbors` for the b groups in `batch`.

    neighbors, distances, order : (b, m), the neighboring groups, their data distances, and the argsort of those
    group_table : (groups, 2), the class and the row count of each group
    harmonic : (2, n + 1), the harmonic numbers H(i), and the sums of H(max(t - 2, 0)) over t <= i
    """
    out = np.empty((3, len(batch)))
    for i in range(len(batch)):
        degree, error_count, harmonic_sum = 0, 0, 0.0
        for column in order[i]:
            neighbor = neighbors[i, column]
            row_count = group_table[neighbor, 1] * (distances[i, column] > 0)
            errors = row_count * (group_table[neighbor, 0] != group_table[batch[i], 0])
            harmonic_sum += harmonic[1, degree + errors] - harmonic[1, degree]
            degree, error_count = degree + row_count, error_count + errors
        out[0, i], out[1, i], out[2, i] = degree, error_count, error_count * harmonic[0, degree - 1] - harmonic_sum
    return out


@dataclass(frozen=True)
class GabrielNeighbors(WholePass):
    """Fields are (n,). Unlabeled rows, and neighbors at data distance 0, are excluded."""

    is_pointwise = True
    degree: Array
    other_class_count: Array
    # The sum over neighbors of another class, the i-th nearest in the data, of 1/max(i - 1, 1) + ... + 1/(degree - 1).
    other_class_weight: Array

    @classmethod
    def compute(cls, context: EvaluationContext) -> Self:
        classes, triangulation = context.layout.classes, context.layout.triangulation
        # A single class is valid and scores 0. With one class per row every neighbor is an error, so this raises.
        if len(context.layout.class_names) > 1:
            compute_class_sizes(context)
        labeled_indices = np.flatnonzero(classes >= 0)
        representatives, group_indices = _group_duplicates(context, labeled_indices)
        group_count, group_nodes = len(representatives), triangulation.point_nodes[representatives]
        membership = sparse.csr_array(
            (np.ones(group_count, np.int32), (group_nodes, np.arange(group_count))),
            shape=(len(triangulation.first_point_indices), group_count),
        )
        adjacency = build_gabriel_adjacency(context) @ membership
        adjacency.sort_indices()
        neighbor_counts = np.diff(adjacency.indptr)[group_nodes]
        if neighbor_counts.sum() > _MAX_PAIR_COUNT:
            raise Inapplicable(
                f"{np.bincount(group_nodes).max():,} different rows share one position on the map, which gives "
                f"{neighbor_counts.sum():,} pairs to compare, above the limit of {_MAX_PAIR_COUNT:,.0f}. "
                "Save the map with more digits."
            )
        harmonic_numbers = np.append(0, np.cumsum(1 / np.arange(1, context.n + 1)))
        harmonic = np.array([harmonic_numbers, np.concatenate([[0, 0], np.cumsum(harmonic_numbers[:-2])])])
        group_table = np.column_stack([classes[representatives], np.bincount(group_indices)])

        def process_batch(batch: Array) -> tuple[Array, Array]:
            entries = adjacency.indptr[group_nodes[batch], None] + np.arange(neighbor_counts[batch[0]])
            neighbors = adjacency.indices[entries].astype(np.uint32)
            distances = context.space.compute_paired_distances(
                np.repeat(representatives[batch], neighbors.shape[1]), representatives.take(neighbors.ravel())
            ).reshape(neighbors.shape)
            order = argsort_distances(distances)
            return batch, _sum_neighbor_weights(batch, neighbors, distances, order, group_table, harmonic)

        group_fields, row_fields = np.empty((3, group_count)), np.zeros((3, context.n))
        for batch, batch_fields in map_in_threads(process_batch, _iter_batches(neighbor_counts, group_nodes)):
            group_fields[:, batch] = batch_fields
        row_fields[:, labeled_indices] = group_fields[:, group_indices]
        return cls(*row_fields, scene=context)


@measure(
    title="Gabriel Classification Error",
    family="classes",
    best="low",
    bounds=(0, INF),
    cite=THRUN_CITATION,
    blind_to="Everything inside a class, and the width of gaps. One hub, or many coincident points, can raise the "
    "largest degree k_max, and with it the score.",
    differs="TMS prints the upper limit k_max; DRquality and the published tables use k_max + 1, as here. "
    "DRquality loses edges of a lattice to rounding.",
    needs_labels=True,
)
def gce(neighbors: GabrielNeighbors) -> Score:
    """Do points of different classes touch on the map?

    Each point's Gabriel neighbours are sorted by data distance, and those of another class are counted, the
    nearest weighing most. The value is the mean over points with two or more neighbours. It is always exact.
    """
    degree = neighbors.degree
    scored_mask = degree >= 2
    if not scored_mask.any():
        raise Inapplicable("No labelled point has two labelled Gabriel neighbours. Label more rows.")
    max_degree = degree.max()
    errors = neighbors.other_class_weight + neighbors.other_class_count * (max_degree + 1 - degree) / (degree - 1)
    details = {"k_max": float(max_degree), "left_out": float(np.count_nonzero(~scored_mask))}
    return Score(float(errors[scored_mask].mean()), np.where(scored_mask, errors, np.nan), details=details)


def compute_relative_improvement(gce: float, baseline: float) -> float:
    """Return the difference of two GCE values relative to their mean, from -2 to 2; positive if `gce` is lower."""
    return 2 * (baseline - gce) / (baseline + gce) if baseline + gce else 0.0
