"""Naive implementations of the path measures, with networkx and a Levenshtein library."""

from collections import defaultdict
from itertools import combinations

import networkx as nx
import numpy as np
from rapidfuzz.distance import Levenshtein
from scipy.spatial import Delaunay

# L minus the expected edit distance of a random permutation of length L.
CHANCE_OFFSETS = {2: 1, 3: 4 / 3, 4: 11 / 8, 5: 23 / 15, 6: 281 / 180, 7: 587 / 360, 8: 3181 / 1920}


def build_delaunay_graph(Y, power=1):
    graph = nx.Graph()
    for triangle in Delaunay(Y).simplices.tolist():
        for i, j in combinations(triangle, 2):
            graph.add_edge(i, j, weight=np.linalg.norm(Y[i] - Y[j]) ** power)
    return graph


def sort_path_points(X, Y, path):
    """Return the points after the source, sorted by their distance from it in `Y` and in `X`."""
    source, *nodes = path
    return [[nodes[i] for i in np.argsort(np.linalg.norm(points[nodes] - points[source], axis=1))] for points in (Y, X)]


def compute_quality(embedding_order, data_order):
    length = len(embedding_order)
    return 1 - Levenshtein.distance(embedding_order, data_order) / (
        length - CHANCE_OFFSETS.get(length, 1.96 - 2.5 / length)
    )


def compute_path_measures(X, Y, graph, sources=None):
    """Return the values, curves, per-point and per-edge values of the path measures, by enumerating all paths."""
    paths = [
        path
        for source in (range(len(X)) if sources is None else sources)
        for path in nx.single_source_dijkstra_path(graph, source).values()
        if len(path) > 2
    ]
    by_length, overlap_fractions, chance_overlaps, qualities = (
        defaultdict(list),
        defaultdict(list),
        defaultdict(list),
        [],
    )
    for path in paths:
        embedding_order, data_order = sort_path_points(X, Y, path)
        qualities.append(compute_quality(embedding_order, data_order))
        by_length[len(embedding_order)].append(qualities[-1])
        for m in range(1, len(embedding_order)):
            overlap_fractions[m].append(len(set(embedding_order[:m]) & set(data_order[:m])) / m)
            chance_overlaps[m].append(m / len(embedding_order))
    edit_curve = {length: np.mean(values) for length, values in sorted(by_length.items())}
    rnx_curve = {
        m: (np.mean(overlap_fractions[m]) - np.mean(chance_overlaps[m])) / (1 - np.mean(chance_overlaps[m]))
        for m in sorted(overlap_fractions)
    }
    by_source, by_edge = defaultdict(list), defaultdict(list)
    for path, quality in zip(paths, qualities, strict=True):
        by_source[path[0]].append(quality - edit_curve[len(path) - 1])
        for edge in nx.utils.pairwise(path):
            by_edge[frozenset(edge)].append(by_source[path[0]][-1])
    return {
        "path_edit": np.mean(qualities),
        "path_rnx": np.average(list(rnx_curve.values()), weights=[len(overlap_fractions[m]) / m for m in rnx_curve]),
        "curves": {"path_edit": edit_curve, "path_rnx": rnx_curve},
        "per_point": {source: np.mean(qualities) + np.mean(values) for source, values in by_source.items()},
        "per_edge": {edge: np.mean(values) for edge, values in by_edge.items()},
    }
