"""The emergent self-organizing map, trained by the batch algorithm. A codebook has shape (height, width, features)."""

from typing import Annotated

import numpy as np

from dimlens.core.errors import InputError
from dimlens.core.projections.declaration import FitContext, Range, declare_method
from dimlens.core.projections.solvers.components import add_metric_note, compute_principal_components
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.parallel import map_in_threads

_MAX_COMPONENT_COUNT = 50
_MAX_BLOCK_ELEMENTS, _MIN_BLOCK_ROW_COUNT = 2**18, 16
# Keeps the Gaussian weights, and the product of two, from underflowing.
_MAX_EXPONENT = 300
# A unit whose total weight is at most this keeps its vector.
_MIN_UNIT_WEIGHT = 1e-6


@declare_method(
    "Self-organising map",
    cite="Kohonen 1982, 2013; Ultsch 1999",
    max_rows=100_000,
    approximations=f"Data of more than {_MAX_COMPONENT_COUNT} columns is reduced to {_MAX_COMPONENT_COUNT} principal "
    "components.",
)
def som(
    fit: FitContext,
    *,
    width: Annotated[int, Range(2, 200, "Grid width, in units.")] = 80,
    height: Annotated[int, Range(2, 200, "Grid height, in units.")] = 50,
    n_epochs: Annotated[int, Range(1, 500, "Passes over the rows.")] = 20,
    radius: Annotated[float, Range(1, 100, "Initial neighbourhood radius, in grid units. It decays to 1.")] = 25.0,
) -> Array:
    """Bends a flat grid of units through the data and puts each row on its nearest unit. Rows spread over the
    whole grid, so gaps between clusters close up. It needs columns, and uses Euclidean geometry.
    """
    if fit.space.points is None:
        raise InputError("A self-organising map needs columns, not a distance matrix. Use mds, tsne or umap.")
    add_metric_note(fit)
    max_rank = min(fit.space.n - 1, fit.space.points.shape[1])
    if max_rank > _MAX_COMPONENT_COUNT:
        fit.notes.append(f"The grid was fitted to the first {_MAX_COMPONENT_COUNT} principal components.")
    X = compute_principal_components(fit, int(np.clip(max_rank, 2, _MAX_COMPONENT_COUNT)))
    # Linear initialization: the grid spans two standard deviations each way on the first two components.
    codebook = np.zeros((height, width, X.shape[1]))
    codebook[..., 0] = np.linspace(-2, 2, width) * X[:, 0].std()
    codebook[..., 1] = np.linspace(-2, 2, height)[:, None] * X[:, 1].std()
    for epoch, epoch_radius in enumerate(np.geomspace(radius, 1, n_epochs)):
        codebook = compute_batch_update(codebook, X, find_best_matching_units(codebook, X), epoch_radius)
        fit.progress((epoch + 1) / (n_epochs + 1))
    y, x = np.divmod(find_best_matching_units(codebook, X), width)
    return np.column_stack([x, y])


def find_best_matching_units(codebook: Array, X: Array) -> Array:
    """Return (n,): the flat index of the unit nearest to each row of `X`."""
    vectors = codebook.reshape(-1, codebook.shape[2])
    half_squared_norms = np.vecdot(vectors, vectors) / 2
    block_size = max(_MIN_BLOCK_ROW_COUNT, _MAX_BLOCK_ELEMENTS // len(vectors))

    def match_block(start: int) -> Array:
        similarities = X[start : start + block_size] @ vectors.T
        similarities -= half_squared_norms
        return similarities.argmax(axis=1)

    return np.concatenate(list(map_in_threads(match_block, range(0, len(X), block_size))))


def compute_batch_update(codebook: Array, X: Array, best_units: Array, radius: float) -> Array:
    """Return the next codebook: means of `X`, weighted by a Gaussian of the grid distance to each row's best unit."""
    height, width, feature_count = codebook.shape
    # The last column accumulates the weights.
    sums = np.zeros((height * width, feature_count + 1))
    np.add.at(sums, best_units, np.column_stack([X, np.ones(len(X))]))

    def build_gaussian_filter(size: int) -> Array:
        offsets = np.subtract.outer(np.arange(size), np.arange(size))
        return np.exp(-((offsets / radius) ** 2).clip(max=_MAX_EXPONENT))

    sums = np.tensordot(build_gaussian_filter(height), sums.reshape(height, width, -1), 1)
    sums = build_gaussian_filter(width) @ sums
    return np.divide(sums[..., :-1], sums[..., -1:], out=codebook.copy(), where=sums[..., -1:] > _MIN_UNIT_WEIGHT)
