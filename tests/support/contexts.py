"""A factory for the EvaluationContext of plain arrays."""

from dimlens.core.distances import MetricSpace
from dimlens.core.passes.context import EvaluationContext
from dimlens.core.passes.labeled_embedding import LabeledEmbedding
from dimlens.core.settings import Settings


def make_context(values, points, labels=None, metric="euclidean"):
    space = MetricSpace(values, metric)
    return EvaluationContext(space, LabeledEmbedding(space, points, labels), Settings())
