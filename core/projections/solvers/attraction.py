"""The sparse affinity matrix of t-SNE, and the attractive term of its gradient."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee

from dimlens.core.distances.midranks import TIE_TOLERANCE
from dimlens.core.distances.neighbors import NeighborSearchResult
from dimlens.core.distances.perplexity import calibrate_precisions
from dimlens.core.distances.sorting import round_to_rank_precision
from dimlens.core.utils.arrays import Array, Matrix
from dimlens.core.utils.jit import fastmath_kernel
from dimlens.core.utils.parallel import map_in_threads

_ZERO, _ONE = np.float32(0), np.float32(1)
_BLOCK_ROW_COUNT = 1024
# Neighbors per row in the graph that determines the row order.
_ORDERING_NEIGHBOR_COUNT = 5
# Conditional probabilities below this have no effect on the embedding, and are dropped.
_MIN_PROBABILITY = 1e-4


@dataclass(frozen=True)
class Affinities:
    """Symmetric t-SNE affinities, with rows permuted for cache locality.

    order : (n,), the canonical index of each permuted row (reverse Cuthill-McKee order)
    matrix : float32 CSR (n, n) over the permuted rows; a row sums to 1 on average
    """

    order: Array
    matrix: Matrix

    @classmethod
    def from_neighbors(cls, neighbors: NeighborSearchResult, perplexity: float) -> Affinities:
        row_count = len(neighbors.indices)
        nearest = neighbors.indices[:, :_ORDERING_NEIGHBOR_COUNT]
        order = reverse_cuthill_mckee(_build_csr(np.ones(nearest.shape, bool), nearest, row_count))
        inverse_order = np.argsort(order).astype(np.int32)

        def build_block(row_indices: Array) -> Matrix:
            probabilities = _compute_conditional_probabilities(neighbors.distances[row_indices], perplexity)
            probabilities[probabilities < _MIN_PROBABILITY] = 0
            column_indices = inverse_order[neighbors.indices[row_indices]]
            block = _build_csr((probabilities / 2).astype(np.float32), column_indices, row_count)
            block.eliminate_zeros()
            block.sort_indices()
            return block

        row_blocks = np.split(order, range(_BLOCK_ROW_COUNT, row_count, _BLOCK_ROW_COUNT))
        half_matrix = sparse.vstack(list(map_in_threads(build_block, row_blocks)), format="csr")
        return cls(order, half_matrix + half_matrix.T)

    def compute_attraction(self, points: Array, start: int, stop: int) -> Array:
        """Return float32 (stop - start, 2): the sum over j of p_ij q_ij (y_i - y_j), for permuted rows i."""
        matrix = self.matrix
        return _sum_attraction(points, matrix.indptr, matrix.indices, matrix.data, start, stop)


def _build_csr(values: Array, column_indices: Array, column_count: int) -> Matrix:
    """Return the CSR matrix whose row i has `values[i]` at `column_indices[i]`."""
    indptr = np.arange(0, column_indices.size + 1, column_indices.shape[1], dtype=np.int32)
    return sparse.csr_array((values.ravel(), column_indices.ravel(), indptr), shape=(len(column_indices), column_count))


def _compute_conditional_probabilities(distances: Array, perplexity: float) -> Array:
    """Return each row's Gaussian distribution with `perplexity` over its sorted `distances`; uniform if all tie."""
    squared = round_to_rank_precision(distances) ** 2
    shifted = squared - squared[:, :1]
    shifted[shifted <= TIE_TOLERANCE * squared[:, :1]] = 0
    weights = np.exp(-shifted * np.nan_to_num(calibrate_precisions(shifted, perplexity))[:, None])
    return weights / weights.sum(axis=1, keepdims=True)


@fastmath_kernel
def _sum_attraction(points: Array, indptr: Array, indices: Array, affinities: Array, start: int, stop: int) -> Array:
    """Implement `Affinities.compute_attraction` on CSR arrays. `points` is C-contiguous float32 (n, 2)."""
    out = np.empty((stop - start, 2), np.float32)
    # Loading a neighbor dominates the cost, so both coordinates are read as one 64-bit word.
    words = points.reshape(-1).view(np.uint64)
    for i in range(start, stop):
        x0, y0 = points[i, 0], points[i, 1]
        sum_x = sum_y = _ZERO
        for entry in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
            word = words[np.uint32(indices[entry])]
            dx, dy = x0 - np.uint32(word).view(np.float32), y0 - np.uint32(word >> np.uint64(32)).view(np.float32)
            coefficient = affinities[entry] / (_ONE + dx * dx + dy * dy)
            sum_x += coefficient * dx
            sum_y += coefficient * dy
        out[i - start, 0], out[i - start, 1] = sum_x, sum_y
    return out
