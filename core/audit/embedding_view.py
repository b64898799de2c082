"""What the audit knows of an embedding alone: its islands, and the separation test applied to its points."""

from functools import cached_property

import numpy as np

from dimlens.core.audit.embedding_clusters import find_embedding_clusters
from dimlens.core.audit.separation import Separation, compute_direct_separation
from dimlens.core.audit.separation_index import find_main_labels
from dimlens.core.passes.context import EvaluationContext
from dimlens.core.passes.embedding_space import EmbeddingSpace
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.caching import get_or_compute

# The standard deviation of the jitter, in resolutions. It fills the cells of a lattice.
JITTER_SCALE = 0.5


class EmbeddingView:
    """members : the canonical rows of each island"""

    def __init__(self, points: Array) -> None:
        self.clusters = find_embedding_clusters(points)
        labels = self.clusters.labels
        self.members = [np.flatnonzero(labels == island) for island in range(labels.max() + 1)]

    @cached_property
    def points(self) -> Array:
        """The invariant coordinates with seeded jitter, so that coincident points count and invisible gaps do not."""
        coordinates = self.clusters.coordinates
        jitter = np.random.default_rng(0).normal(0, JITTER_SCALE * self.clusters.resolution, coordinates.shape)
        return coordinates + jitter

    @cached_property
    def _space(self) -> EmbeddingSpace:
        return EmbeddingSpace(self.points)

    def compute_separation(self, first: Array, second: Array) -> Separation:
        """Return the separation of two sets of points as they are drawn, ignoring all other points."""
        return compute_direct_separation(self._space, first, second)

    def is_drawn_apart(self, first: Array, second: Array) -> bool:
        """Return whether the two sets lie in different islands."""
        return not find_main_labels(self.clusters.labels[first]) & find_main_labels(self.clusters.labels[second])


def get_embedding_view(context: EvaluationContext) -> EmbeddingView:
    context.layout.check_plottable("The audit of islands and gaps")
    return get_or_compute(context.cache, "embedding_view", lambda: EmbeddingView(context.layout.points))
