"""Hessian eigenmaps (Hessian locally linear embedding), computed from distances so that any metric works."""

from typing import Annotated

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, eigsh, splu

from dimlens.core.distances import MetricSpace
from dimlens.core.projections.declaration import FitContext, Range, declare_method
from dimlens.core.projections.solvers.components import normalize_axis_signs
from dimlens.core.projections.solvers.graphs import find_neighbors, label_neighbor_components
from dimlens.core.utils.arrays import Array, Matrix
from dimlens.core.utils.progress import ProgressCallback, scale_progress

_MAX_BLOCK_ELEMENTS = 2**20
# The Hessian form is singular, so this is added to its diagonal before factorization.
_DIAGONAL_SHIFT = 1e-10


@declare_method("Hessian eigenmaps", cite="Donoho & Grimes 2003", max_rows=10_000, min_rows=7)
def hlle(
    fit: FitContext,
    *,
    n_neighbors: Annotated[int, Range(6, 100, "Neighbours used to estimate each row's tangent plane.")] = 12,
) -> Array:
    """Finds the two coordinates that curve least along the data. It unrolls a smooth sheet, even one with
    holes, and gives both axes the same spread. On clusters or noisy data it collapses.
    """
    k = fit.clamp_parameter("n_neighbors", n_neighbors, fit.space.n - 1)
    neighbors = find_neighbors(fit, k, scale_progress(fit.progress, 0, 0.2))
    component_count = label_neighbor_components(neighbors).max() + 1
    if component_count > 1:
        fit.notes.append(
            f"The neighbour graph falls into {component_count:,} parts, which this method cannot arrange. "
            "Raise n_neighbors or use isomap."
        )
    neighborhood_indices = np.column_stack([np.arange(fit.space.n), neighbors.indices])
    hessian_form = _build_hessian_form(fit.space, neighborhood_indices, scale_progress(fit.progress, 0.2, 0.5))
    return _compute_bottom_eigenvectors(hessian_form)


def _build_hessian_form(space: MetricSpace, neighborhood_indices: Array, progress: ProgressCallback) -> Matrix:
    """Return the sparse (n, n) quadratic form H'H, where H stacks each neighborhood's Hessian estimator.

    neighborhood_indices : (n, k + 1), each row and its neighbors; classical MDS gives their tangent coordinates
    """
    row_count, size = neighborhood_indices.shape
    i, j = np.triu_indices(size, 1)
    centering = np.eye(size) - 1 / size
    block_size = _MAX_BLOCK_ELEMENTS // size**2
    # A cosine or correlation distance is already half a squared chord.
    exponent = 1 if space.metric in ("cosine", "correlation") else 2
    estimators = np.empty((row_count, 3, size))
    for start in range(0, row_count, block_size):
        block = neighborhood_indices[start : start + block_size]
        distances = space.compute_paired_distances(block[:, i].ravel(), block[:, j].ravel()).reshape(len(block), -1)
        squared_distances = np.zeros((len(block), size, size))
        squared_distances[:, i, j] = squared_distances[:, j, i] = distances**exponent
        tangents = np.linalg.eigh(centering @ squared_distances @ centering)[1]
        u, v = tangents[..., 0], tangents[..., 1]
        basis = np.linalg.qr(np.stack([np.ones_like(u), u, v, u * u, u * v, v * v], axis=2))[0]
        estimators[start : start + block_size] = basis[..., 3:].transpose(0, 2, 1)
        progress(min(start + block_size, row_count) / row_count)
    hessian = sparse.csr_array(
        (estimators.ravel(), np.repeat(neighborhood_indices, 3, axis=0).ravel(), np.arange(3 * row_count + 1) * size),
        shape=(3 * row_count, row_count),
    )
    return hessian.T @ hessian


def _compute_bottom_eigenvectors(form: Matrix) -> Array:
    """Return (n, 2) with unit variance: the non-constant eigenvectors of least eigenvalue, by shift-invert."""
    row_count = form.shape[0]
    shifted_form = sparse.csc_array(form + _DIAGONAL_SHIFT * sparse.eye_array(row_count))
    factors = splu(shifted_form, permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})

    def solve_centered(vector: Array) -> Array:
        solution = factors.solve(vector - vector.mean())
        return solution - solution.mean()

    inverse = LinearOperator((row_count, row_count), solve_centered, dtype=float)
    eigenvectors = eigsh(inverse, 2, v0=np.random.default_rng(0).normal(size=row_count), tol=1e-4)[1]
    return normalize_axis_signs(eigenvectors[:, ::-1]) * np.sqrt(row_count)
