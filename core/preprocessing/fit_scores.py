"""The score of an embedding's fit to a space: how near it draws each row's nearest neighbors in that space.

t-SNE and UMAP attract exactly the nearest neighbors of their input, so the score peaks there. The overlap of larger
neighborhoods does not: it is higher against fewer components.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree
from scipy.spatial.distance import pdist

from dimlens.core.dataset import Dataset
from dimlens.core.preprocessing import transforms
from dimlens.core.preprocessing.candidates import MAX_NARROW_WIDTH
from dimlens.core.preprocessing.options import SpaceOptions
from dimlens.core.utils.arrays import Array, Matrix, to_dense
from dimlens.core.utils.parallel import blas_thread_limiter

_NEIGHBOR_COUNT = 6
# The attraction decays likewise. On real data, equal weights for 1 to 5 neighbors separated similar spaces less well.
_NEIGHBOR_WEIGHTS = 0.6 ** np.arange(_NEIGHBOR_COUNT)
# From this rank in the embedding on, a neighbor scores 0. On small data it is a third of the rows.
_MAX_RANK = 64
MAX_SOURCE_COUNT = 1200
_MAX_WIDE_SOURCE_COUNT = 300
# Larger data is sampled in patches of the embedding, which keep the nearest neighbors, and random rows.
_MAX_ROW_COUNT = 8000
_PATCH_COUNT = 24
_PATCH_SIZE = 250
# A wide matrix is sampled at random, within these limits.
_MAX_ENTRY_COUNT = 2**21
_MIN_WIDE_ROW_COUNT = 500
_MAX_WIDE_ROW_COUNT = 3000
_MAX_PCA_ROW_COUNT = 1000
_BLOCK_ENTRY_COUNT = 2**18
_GLOBAL_TEST_ROW_COUNT = 150
# On real data, the stress of MDS was at most 0.86 times that of PCA, and that of t-SNE and UMAP at least 0.96 times.
_MAX_GLOBAL_STRESS_RATIO = 0.9


class FitScorer:
    """Scores one embedding against any space, on a fixed sample of rows whose first ones are the sources.

    is_subsampled : whether the rows are a random subsample, whose neighbors say nothing of the number of components
    """

    def __init__(
        self, dataset: Dataset, points: Array, row_indices: Array, default: SpaceOptions, has_pca: bool
    ) -> None:
        self._dataset = dataset
        # Sorting by coordinates makes the sample independent of the row order.
        row_indices = np.random.default_rng(0).permutation(row_indices[np.lexsort(points[row_indices].T)])
        values = dataset.get_matrix(default.matrix)
        is_wide = values.shape[1] > MAX_NARROW_WIDTH or sparse.issparse(values)
        max_row_count = _MAX_ROW_COUNT
        if is_wide:
            affordable_count = max(_MIN_WIDE_ROW_COUNT, _MAX_ENTRY_COUNT * dataset.row_count // max(values.size, 1))
            max_row_count = min(affordable_count, _MAX_PCA_ROW_COUNT if has_pca else _MAX_WIDE_ROW_COUNT)
        elif len(row_indices) > max_row_count:
            row_indices = row_indices[_order_by_patches(points[row_indices])]
        self.is_subsampled = is_wide and len(row_indices) > max_row_count
        self._row_indices = row_indices[:max_row_count]
        self._points = points[self._row_indices]
        self.source_count = min(len(self._points), _MAX_WIDE_SOURCE_COUNT if is_wide else MAX_SOURCE_COUNT)
        self._max_rank = min(_MAX_RANK, len(self._points) // 3)
        nearest = KDTree(self._points).query(self._points[: self.source_count], k=self._max_rank)[1]
        # Coincident points may precede the source itself, so move it to the end.
        order = np.argsort(nearest == np.arange(self.source_count)[:, None], axis=1, kind="stable")
        self._embedding_neighbors = np.take_along_axis(nearest, order[:, :-1], axis=1)
        self._preprocessed: dict[SpaceOptions, Matrix] = {}
        self._scores: dict[SpaceOptions, Array] = {}

    def compute_scores(self, options: SpaceOptions, source_count: int = MAX_SOURCE_COUNT) -> Array:
        """Return the first sources' scores: 1 - log(rank) / log(max rank), a weighted mean over the neighbors."""
        source_count = min(source_count, self.source_count)
        scores = self._scores.get(options, np.empty(0))
        if len(scores) < source_count:
            sources = slice(len(scores), source_count)
            neighbors = find_nearest_neighbors(self._get_values(options), options.metric, _NEIGHBOR_COUNT, sources)
            is_match = neighbors[:, :, None] == self._embedding_neighbors[sources, None, :]
            ranks = np.where(is_match.any(axis=2), is_match.argmax(axis=2) + 1, self._max_rank)
            new_scores = 1 - np.average(np.log(ranks), axis=1, weights=_NEIGHBOR_WEIGHTS) / np.log(self._max_rank)
            scores = self._scores[options] = np.concatenate([scores, new_scores])
        return scores[:source_count]

    @blas_thread_limiter.limit_to_one_thread()
    def is_global_embedding(self, options: SpaceOptions) -> bool:
        """Return whether the embedding keeps the Euclidean distances better than PCA does, as MDS would."""
        # On large data, the last rows are the random ones.
        values = to_dense(self._get_values(options)[-_GLOBAL_TEST_ROW_COUNT:])
        with np.errstate(all="ignore"):
            centered = np.nan_to_num((values - values.mean(axis=0)) / np.abs(values).max())
            gram = centered @ centered.T
            eigenvalues, eigenvectors = np.linalg.eigh(gram)
            principal_components = eigenvectors[:, -2:] * np.sqrt(np.abs(eigenvalues[-2:]))
            squared_distances = gram.diagonal()[:, None] + gram.diagonal() - 2 * gram
            distances = np.sqrt(np.abs(squared_distances[np.triu_indices(len(gram), 1)]))
            embedding_stress = _compute_stress(distances, pdist(self._points[-_GLOBAL_TEST_ROW_COUNT:]))
            return embedding_stress < _MAX_GLOBAL_STRESS_RATIO * _compute_stress(distances, pdist(principal_components))

    def _get_values(self, options: SpaceOptions) -> Matrix:
        """Return the sample's coordinates. Spaces that are column ranges of the same values share those."""
        if options.requires_pca(self._dataset):
            columns = slice(options.components)
            shared = replace(options, components=max(options.components or 0, transforms.DEFAULT_COMPONENT_COUNT))
        else:
            columns = options.get_column_slice(self._dataset)
            shared = replace(options, components=None, column_range=None)
        shared = replace(shared, metric="euclidean")
        if shared not in self._preprocessed:
            self._preprocessed[shared] = preprocess_rows(self._dataset, shared, self._row_indices)
        return self._preprocessed[shared] if columns.stop is None else self._preprocessed[shared][:, columns]


def _compute_stress(distances: Array, embedding_distances: Array) -> float:
    """Return the normalized stress at the scale that minimizes it."""
    norm_product = np.linalg.norm(distances) * np.linalg.norm(embedding_distances)
    return float(1 - (distances @ embedding_distances / norm_product) ** 2)


def _order_by_patches(points: Array) -> Array:
    """Return an order of the shuffled `points` that starts with the patches around the first few, centers first."""
    patches = KDTree(points, balanced_tree=False).query(points[:_PATCH_COUNT], k=_PATCH_SIZE)[1]
    order = np.concatenate([patches.T.ravel(), np.arange(_MAX_ROW_COUNT)])
    return order[np.sort(np.unique(order, return_index=True)[1])]


def preprocess_rows(dataset: Dataset, options: SpaceOptions, row_indices: Array) -> Matrix:
    """Return the float64 coordinates of these rows, preprocessed as if they were all rows."""
    values = options.get_input_values(dataset)[row_indices].astype(np.float64)
    # Values whose squares overflow are rejected later, with an error message.
    with np.errstate(all="ignore"):
        if options.scale == "asinh":
            values = transforms.apply_asinh(values, options.cofactor)
        if options.requires_pca(dataset):
            component_count = options.components or transforms.DEFAULT_COMPONENT_COUNT
            return transforms.reduce_to_components(values, options.scale, component_count).values.astype(np.float64)
        return transforms.standardize_columns(values) if options.scale == "standard" else values


# With BLAS's own threads, these small products are 20 times slower on a loaded machine.
@blas_thread_limiter.limit_to_one_thread()
def find_nearest_neighbors(values: Matrix, metric: str, k: int, sources: slice = slice(None)) -> Array:
    """Return the (sources, k) indices of each source's nearest rows, by the Euclidean or the cosine metric.

    A MetricSpace is not used, because compiling its kernels would delay the upload preview.
    """
    source_indices = np.arange(values.shape[0])[sources]
    block_size = max(_NEIGHBOR_COUNT, _BLOCK_ENTRY_COUNT // values.shape[0])
    neighbors = np.empty((len(source_indices), k), np.intp)
    with np.errstate(all="ignore"):
        if metric == "euclidean" and not sparse.issparse(values):
            values = values - values.mean(axis=0)
        squared_norms = (values * values).sum(axis=1)
        if metric == "cosine":
            values = values * (1 / np.sqrt(np.where(squared_norms > 0, squared_norms, 1)))[:, None]
            values = sparse.csr_array(values) if sparse.issparse(values) else values
        else:
            # Within the unit ball, single precision cannot overflow.
            values = values / np.sqrt(squared_norms.max())
            squared_norms = squared_norms / squared_norms.max()
        values, half_norms = values.astype(np.float32), (squared_norms / 2).astype(np.float32)
        transposed = sparse.csr_array(values.T) if sparse.issparse(values) else values.T
        for start in range(0, len(source_indices), block_size):
            block = source_indices[start : start + block_size]
            # The source's own norm does not affect the order of its neighbors.
            similarities = to_dense(values[block] @ transposed)
            if metric == "euclidean":
                similarities -= half_norms
            nearest = block
            for rank in range(k):
                similarities[np.arange(len(block)), nearest] = -np.inf
                nearest = neighbors[start : start + block_size, rank] = similarities.argmax(axis=1)
    return neighbors
