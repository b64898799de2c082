"""The Delaunay, Gabriel and class adjacency graphs of an embedding, as networkx objects and as GraphML."""

import io
import re
from typing import TYPE_CHECKING, Any

import numpy as np

from dimlens.core.analysis import Analysis, CachedTask
from dimlens.core.diagnostics.class_adjacency import ClassAdjacency
from dimlens.core.diagnostics.inspector import EdgeQuality, compute_class_adjacency, compute_edge_quality
from dimlens.core.passes.labeled_embedding import LabeledEmbedding
from dimlens.core.settings import check_choice
from dimlens.core.utils.arrays import Array

if TYPE_CHECKING:
    import networkx as nx

GRAPH_KINDS = ("delaunay", "gabriel", "contacts")
# XML 1.0 cannot hold these, not even escaped.
_INVALID_XML_CHARACTERS = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def _to_xml_text(value: object) -> str:
    """Return `value` with the characters that XML forbids spelled out. Dropping them could make two ids equal."""
    return _INVALID_XML_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], str(value))


def _add_class_graph(graph: nx.Graph, embedding: LabeledEmbedding, adjacency: ClassAdjacency) -> None:
    names, class_indices = [*map(_to_xml_text, adjacency.class_names)], embedding.classes
    sizes = np.bincount(class_indices[class_indices >= 0]).tolist()
    graph.add_nodes_from((name, {"points": size}) for name, size in zip(names, sizes, strict=True))
    graph.add_edges_from(
        (names[first], names[second], {"contacts": count}) for first, second, count in adjacency.pair_counts.tolist()
    )


def _add_point_nodes(graph: nx.Graph, ids: list[str], points: Array, embedding: LabeledEmbedding) -> None:
    triangulation = embedding.triangulation
    class_indices = embedding.to_input_order(embedding.classes)
    # For each row, the row that represents its set of coincident points.
    representatives = embedding.to_input_order(
        embedding.order[triangulation.first_point_indices[triangulation.point_nodes]]
    )
    for row, (x, y) in enumerate(points.tolist()):
        graph.add_node(ids[row], x=x, y=y)
        if class_indices[row] >= 0:
            graph.nodes[ids[row]]["class"] = _to_xml_text(embedding.class_names[class_indices[row]])
        if representatives[row] != row:
            graph.nodes[ids[row]]["stacked_on"] = ids[representatives[row]]


def _add_edges(graph: nx.Graph, ids: list[str], points: Array, edge_quality: EdgeQuality, edge_indices: Array) -> None:
    endpoints = edge_quality.edges[edge_indices]
    lengths = np.hypot(*(points[endpoints[:, 0]] - points[endpoints[:, 1]]).T)
    columns = endpoints, lengths, edge_quality.quality[edge_indices], edge_quality.path_counts[edge_indices]
    for (start, end), length, quality, path_count in zip(*(column.tolist() for column in columns), strict=True):
        attributes = {} if np.isnan(quality) else {"quality": quality}
        graph.add_edge(ids[start], ids[end], length=length, paths=path_count, **attributes)


def get_graph_task(kind: str) -> CachedTask[Any]:
    """Return the task whose result `build_graph` needs for `kind`."""
    return compute_class_adjacency if check_choice(kind, GRAPH_KINDS, "graph") == "contacts" else compute_edge_quality


def build_graph(
    analysis: Analysis, embedding_key: str, kind: str, task_result: EdgeQuality | ClassAdjacency
) -> nx.Graph:
    """Return the graph `kind`, whose nodes are row ids, or classes for "contacts".

    task_result : the result of `get_graph_task(kind)`
    """
    import networkx as nx

    dataset = analysis.dataset
    points, embedding = analysis.embeddings.get_points(embedding_key), analysis.get_context(embedding_key).layout
    graph = nx.Graph(
        kind=kind, data=_to_xml_text(dataset.name), map=_to_xml_text(analysis.embeddings.names[embedding_key])
    )
    graph.graph["reference_space"] = _to_xml_text(analysis.data.description)
    if isinstance(task_result, ClassAdjacency):
        _add_class_graph(graph, embedding, task_result)
        return graph
    if task_result.estimate:
        graph.graph["estimate"] = task_result.estimate
    edge_indices = np.arange(len(task_result.edges))
    if kind == "gabriel":
        gabriel_edges = embedding.order[embedding.triangulation.first_point_indices[embedding.gabriel_edges]]
        edge_keys, gabriel_keys = (
            np.sort(edges, axis=1) @ [embedding.n, 1] for edges in (task_result.edges, gabriel_edges)
        )
        edge_indices = edge_indices[np.isin(edge_keys, gabriel_keys)]
    ids = [*map(_to_xml_text, dataset.ids)]
    _add_point_nodes(graph, ids, points, embedding)
    _add_edges(graph, ids, points, task_result, edge_indices)
    return graph


def to_graphml(graph: nx.Graph) -> bytes:
    import networkx as nx

    buffer = io.BytesIO()
    nx.write_graphml(graph, buffer)
    return buffer.getvalue()
