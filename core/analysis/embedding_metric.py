"""The metric that a user's embedding is compared in, if the user states none.

The rule reads only the values, never how well they fit the data: a metric chosen by its score would flatter a check.
"""

from typing import NamedTuple

import numpy as np

from dimlens.core.analysis.reference_data import ReferenceData
from dimlens.core.distances.coordinates import split_row_slices
from dimlens.core.settings import ANGULAR_METRICS, EMBEDDING_METRICS
from dimlens.core.utils.arrays import Array, Matrix, to_dense

# Narrower embeddings are the output of a reduction, such as UMAP before clustering.
_MIN_VECTOR_WIDTH = 16
_MIN_NEGATIVE_FRACTION = 0.25
# Row norms within this fraction of each other are equal. It allows for half precision and for 8-bit quantization.
_NORM_TOLERANCE = 0.02
# Principal components: the limits on each variance / previous variance, on the first / last, and on |mean| / std.
_MAX_VARIANCE_INCREASE, _MIN_VARIANCE_DECAY, _MAX_COMPONENT_OFFSET = 1.2, 1.5, 0.3


class EmbeddingMetric(NamedTuple):
    """An entry of EMBEDDING_METRICS. `reason` is worded to follow "because"."""

    name: str
    reason: str


def _select_leading_rows(values: Matrix) -> Array:
    return to_dense(values[split_row_slices(*values.shape)[0]]).astype(np.float64)


def _has_equal_norms(values: Array) -> bool:
    norms = np.linalg.norm(values, axis=1)
    return bool(values.shape[1] >= _MIN_VECTOR_WIDTH and np.ptp(norms) <= _NORM_TOLERANCE * norms.max())


def _are_principal_components(points: Array) -> bool:
    variances = points.var(axis=0)
    is_centered = (np.abs(points.mean(axis=0)) <= _MAX_COMPONENT_OFFSET * np.sqrt(variances)).all()
    is_decreasing = (variances[1:] <= _MAX_VARIANCE_INCREASE * variances[:-1]).all()
    return bool(is_centered and is_decreasing and variances[0] > _MIN_VARIANCE_DECAY * variances[-1])


def _is_signed(values: Array) -> bool:
    return bool(np.mean(values < 0) >= _MIN_NEGATIVE_FRACTION)


def infer_embedding_metric(data: ReferenceData, points: Array) -> EmbeddingMetric:
    """Return the metric for the finite (n, columns) `points`: cosine for learned vectors, and otherwise Euclidean."""
    reference, data_sample = data.reference, _select_leading_rows(data.reference.get_input_values(data.dataset))
    is_unprocessed = reference.scale == "none" and not reference.requires_pca(data.dataset)
    has_data_width = is_unprocessed and points.shape[1] == data_sample.shape[1] > 1
    is_normalized = is_unprocessed and reference.metric == "euclidean" and _has_equal_norms(data_sample)
    inherited = EmbeddingMetric(reference.metric, "the data has as many columns, and that metric")
    if not (is_normalized or reference.metric in ANGULAR_METRICS):
        if has_data_width and reference.metric in EMBEDDING_METRICS:
            return inherited
        return EmbeddingMetric("euclidean", "the data is not compared by direction")
    if points.shape[1] < _MIN_VECTOR_WIDTH and not has_data_width:
        return EmbeddingMetric("euclidean", "so few columns are coordinates, not learned vectors")
    if not points.any(axis=1).all():
        return EmbeddingMetric("euclidean", "some of its rows are all zero, and have no direction")
    if is_normalized and _has_equal_norms(points):
        # Exactly the data's metric, so that an unchanged embedding scores perfectly despite rounded norms.
        return EmbeddingMetric("euclidean", "its rows and the data's are normalised, so it ranks them as cosine does")
    if not _is_signed(points) and (_is_signed(data_sample) or not has_data_width):
        return EmbeddingMetric("euclidean", "its values are mostly positive, like coordinates or unsigned codes")
    if has_data_width and not is_normalized:
        return inherited
    if _are_principal_components(points):
        return EmbeddingMetric("euclidean", "its columns are principal components")
    return EmbeddingMetric("cosine", "its rows are learned vectors, like the data's")
