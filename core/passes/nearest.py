"""The k nearest neighbors of each source, and their ranks in the other space."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from dimlens.core.passes.base import SourcePass
from dimlens.core.passes.block import SourceBlock
from dimlens.core.passes.context import EvaluationContext
from dimlens.core.utils.arrays import Array


@dataclass(frozen=True)
class MapNeighbours(SourcePass):
    """The neighbors in the embedding. Distances in the data are computed only if the embedding has ties."""

    # (sources, k) canonical indices, nearest first.
    embedding_neighbors: Array

    @classmethod
    def scan(cls, context: EvaluationContext, block: SourceBlock, plan: None) -> Self:
        return cls(block.embedding.find_neighbors(context.k))


@dataclass(frozen=True)
class CrossRanks(SourcePass):
    """The neighbors in both spaces. Fields are (sources, k), nearest first, and ranks start at 1."""

    # The canonical indices of the neighbors in the embedding, and their ranks in the data.
    embedding_neighbors: Array
    in_data: Array
    # The canonical indices of the neighbors in the data, and their ranks in the embedding.
    data_neighbors: Array
    in_embedding: Array

    @classmethod
    def cost(cls, context: EvaluationContext, exact: bool) -> float:
        return context.n + 200.0 * context.k

    @classmethod
    def scan(cls, context: EvaluationContext, block: SourceBlock, plan: None) -> Self:
        data_ranks, embedding_ranks = block.data.ranks, block.embedding.ranks
        embedding_neighbors = block.embedding.find_neighbors(context.k)
        data_neighbors = block.data.find_neighbors(context.k)
        in_data = np.take_along_axis(data_ranks, embedding_neighbors, 1).astype(np.int32)
        in_embedding = np.take_along_axis(embedding_ranks, data_neighbors, 1).astype(np.int32)
        return cls(embedding_neighbors, in_data, data_neighbors, in_embedding)
