"""Compare the preprocessing of single-cell counts with scanpy's standard recipe."""

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist

from dimlens.benchmarks.timing import ResultRow, compare_with_peer, format_result_table, measure_best_time
from dimlens.benchmarks.workloads import make_counts
from dimlens.core.preprocessing.transforms import (
    DEFAULT_COMPONENT_COUNT,
    VARIABLE_FEATURE_COUNT,
    ReducedData,
    reduce_to_components,
)
from dimlens.core.settings import DEFAULT_K
from dimlens.core.utils.arrays import Matrix

CELL_COUNT = 50_000
SOURCE_COUNT = 500


def preprocess_with_scanpy(values: Matrix) -> ReducedData:
    import scanpy as sc

    adata = sc.AnnData(sparse.csr_matrix(values, copy=True))
    sc.pp.normalize_total(adata)
    sc.pp.log1p(adata)
    sc.pp.highly_variable_genes(adata, n_top_genes=VARIABLE_FEATURE_COUNT)
    sc.pp.pca(adata, DEFAULT_COMPONENT_COUNT)
    return ReducedData(adata.obsm["X_pca"], np.flatnonzero(adata.var["highly_variable"]))


def preprocess_with_dimlens(values: Matrix) -> ReducedData:
    return reduce_to_components(values, "counts", DEFAULT_COMPONENT_COUNT)


def measure_agreement(actual: ReducedData, expected: ReducedData) -> list[ResultRow]:
    distances = [cdist(reduction.values[:SOURCE_COUNT], reduction.values) for reduction in (actual, expected)]
    neighbor_indices = [np.argsort(matrix, axis=1)[:, 1 : DEFAULT_K + 1] for matrix in distances]
    neighbor_overlap = np.mean([np.isin(*pair) for pair in zip(*neighbor_indices, strict=True)])
    is_nonzero = distances[1] > 0
    max_relative_error = np.abs(distances[0][is_nonzero] / distances[1][is_nonzero] - 1).max()
    common_gene_count = len(np.intersect1d(actual.feature_indices, expected.feature_indices))
    return [
        ResultRow("Variable genes that both keep", f"{common_gene_count:,} of {len(expected.feature_indices):,}"),
        ResultRow(f"Largest relative difference in a distance from {SOURCE_COUNT} cells", f"{max_relative_error:.1e}"),
        ResultRow(f"Their {DEFAULT_K} nearest neighbours that both find", f"{neighbor_overlap:.2%}"),
    ]


def benchmark_count_preprocessing() -> str:
    values, _ = make_counts(CELL_COUNT)
    # These first runs also compile the kernels of both libraries.
    agreement_rows = measure_agreement(preprocess_with_dimlens(values), preprocess_with_scanpy(values))
    description = f"Preparing {CELL_COUNT:,} cells x {values.shape[1]:,} genes, {values.nnz / 1e6:.0f} million counts"
    timing = compare_with_peer(
        description,
        measure_best_time(lambda: preprocess_with_dimlens(values)),
        "scanpy",
        measure_best_time(lambda: preprocess_with_scanpy(values)),
    )
    return format_result_table([timing, *agreement_rows])
