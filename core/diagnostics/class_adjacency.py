"""Adjacency of classes in the Gabriel graph of an embedding."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from dimlens.core.errors import NO_LABELS_MESSAGE, Inapplicable
from dimlens.core.measures.gabriel import build_gabriel_adjacency
from dimlens.core.passes.context import EvaluationContext
from dimlens.core.utils.arrays import Array


@dataclass(frozen=True)
class ClassAdjacency:
    # (m, 2) the Gabriel edges, as row indices in input order. One row represents each set of coincident points.
    edges: Array
    # (m,) whether the edge joins different classes.
    crossing: Array
    class_names: list[str]
    # (pairs, 3) two indices into `class_names`, and their number of adjacent point pairs; by descending count.
    pair_counts: Array


def find_class_adjacency(context: EvaluationContext) -> ClassAdjacency:
    embedding = context.layout
    if not embedding.class_names:
        raise Inapplicable(NO_LABELS_MESSAGE)
    triangulation, is_labeled = embedding.triangulation, embedding.classes >= 0
    node_indices, class_indices = triangulation.point_nodes[is_labeled], embedding.classes[is_labeled]
    node_count, class_count = len(triangulation.first_point_indices), len(embedding.class_names)
    membership = sparse.csr_array(
        (np.ones(len(node_indices), np.int64), (node_indices, class_indices)), shape=(node_count, class_count)
    )
    adjacency = sparse.triu(membership.T @ build_gabriel_adjacency(context) @ membership, k=1).tocoo()
    pair_counts = np.column_stack([adjacency.row, adjacency.col, adjacency.data])

    min_class, max_class = np.full(node_count, class_count), np.full(node_count, -1)
    np.minimum.at(min_class, node_indices, class_indices)
    np.maximum.at(max_class, node_indices, class_indices)
    node_pairs = embedding.gabriel_edges
    are_both_labeled = max_class[node_pairs].min(axis=1) >= 0
    joins_classes = are_both_labeled & (min_class[node_pairs].min(axis=1) < max_class[node_pairs].max(axis=1))
    order = np.argsort(-pair_counts[:, 2], kind="stable")
    edges = embedding.order[triangulation.first_point_indices[node_pairs]]
    return ClassAdjacency(edges, joins_classes, embedding.class_names, pair_counts[order])
