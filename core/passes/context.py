"""The input of every pass: the reference space, one embedding and the settings."""

from functools import cached_property
from typing import Any

from dimlens.core.distances import MetricSpace
from dimlens.core.distances.sorting import round_to_rank_precision
from dimlens.core.geometry.graph import Graph
from dimlens.core.passes.labeled_embedding import LabeledEmbedding
from dimlens.core.settings import DEFAULT_K, Settings
from dimlens.core.utils.arrays import Array


class EvaluationContext:
    """The reference `space`, one embedding (`layout`) and the `settings`. A pass exposes it as `scene`.

    n : the row count
    k : the effective neighborhood size
    cache : intermediate results for this embedding, which passes share
    """

    def __init__(self, space: MetricSpace, layout: LabeledEmbedding, settings: Settings) -> None:
        self.space, self.layout, self.settings = space, layout, settings
        self.n = space.n
        # The default k stays below n / 2, to remain local. An explicit k is limited only by the formulas.
        self.k = min(DEFAULT_K, (self.n - 1) // 2) if settings.k is None else min(settings.k, self.n - 2)
        self.cache: dict[str, Any] = {}

    @classmethod
    def from_points(
        cls,
        space: MetricSpace,
        points: Array,
        labels: Any = None,
        settings: Settings | None = None,
        embedding_name: str = "map",
        metric: str = "euclidean",
    ) -> EvaluationContext:
        """Return the context of `points` and `labels`, which are in input row order. Errors use `embedding_name`."""
        embedding = LabeledEmbedding(space, points, labels, f"The map {embedding_name!r}", metric)
        return cls(space, embedding, settings or Settings())

    @cached_property
    def graph(self) -> Graph:
        """The Delaunay graph of the embedding, weighted as `settings.edge_weight` specifies."""
        triangulation = self.layout.triangulation
        power = 2 if self.settings.edge_weight == "squared" else 1
        # Rounded weights sum exactly, so rounding errors do not select among paths of equal length.
        weights = round_to_rank_precision(triangulation.compute_edge_lengths(triangulation.edges) ** power)
        return Graph.from_edges(triangulation.edges, weights, len(triangulation.positions))
