"""Explanations for an embedding that hardly fits the data: it follows a column that is no feature, or holds angles."""

from collections.abc import Iterator

import numpy as np

from dimlens.core.dataset import Dataset
from dimlens.core.preprocessing.fit_scores import find_nearest_neighbors
from dimlens.core.preprocessing.inference import select_plottable_embeddings
from dimlens.core.preprocessing.reference import ReferenceConfig
from dimlens.core.preprocessing.space_warnings import (
    NEIGHBOR_COUNT,
    SpaceWarning,
    compute_neighbor_overlap,
    find_sample_neighbors,
)
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.formatting import truncate_end

# With fewer rows, the overlap by chance is too high.
_MIN_ROW_COUNT = 100
_MAX_COLUMN_COUNT = 10
# An explanation needs a neighbor overlap of both these minima, the second as a multiple of that with the data.
_MIN_OVERLAP = 0.3
_MIN_OVERLAP_RATIO = 3


def explain_poor_fits(dataset: Dataset, reference: ReferenceConfig) -> Iterator[SpaceWarning]:
    embeddings = select_plottable_embeddings(dataset.embeddings)
    if not embeddings or dataset.row_count < _MIN_ROW_COUNT:
        return
    if (sample := find_sample_neighbors(dataset, [reference.space_options])) is None:
        return
    row_indices, (data_neighbors,) = sample
    for embedding_name, all_points in embeddings.items():
        points = all_points[row_indices]
        neighbors = _find_neighbors(points)
        min_overlap = max(_MIN_OVERLAP, _MIN_OVERLAP_RATIO * compute_neighbor_overlap(neighbors, data_neighbors))
        if min_overlap >= 1:
            continue
        if compute_neighbor_overlap(_find_neighbors(_to_unit_sphere(points)), data_neighbors) > min_overlap:
            yield SpaceWarning(
                f"The axes of the map {embedding_name} are angles on a sphere, which cannot be scored as a plane. For "
                "angles a and b, give the three columns sin(a) cos(b), sin(a) sin(b) and cos(a) instead."
            )
            continue
        for description, column in _iter_other_columns(dataset, row_indices):
            if compute_neighbor_overlap(neighbors, _find_neighbors(column[:, None])) > min_overlap:
                yield SpaceWarning(
                    f"The map {embedding_name} follows {description} far more than the features. If that was in its "
                    "input by mistake, make the map again without it."
                )
                break


def _find_neighbors(points: Array) -> Array:
    return find_nearest_neighbors(points, "euclidean", NEIGHBOR_COUNT)


def _to_unit_sphere(angles: Array) -> Array:
    """Return the (n, 3) points at the polar and azimuthal angles that UMAP's haversine output metric gives."""
    polar, azimuth = angles[:, 0], angles[:, 1]
    return np.column_stack([np.sin(polar) * np.cos(azimuth), np.sin(polar) * np.sin(azimuth), np.cos(polar)])


def _iter_other_columns(dataset: Dataset, row_indices: Array) -> Iterator[tuple[str, Array]]:
    """Yield a description and the values of the row number, and of each continuous metadata column."""
    yield "the row number", dataset.input_row_indices[row_indices].astype(float)
    columns = dataset.metadata.select_dtypes("number").iloc[:, :_MAX_COLUMN_COUNT]
    for name, column in columns.items():
        values = column.to_numpy(float, na_value=np.nan)[row_indices]
        if np.isfinite(values).all() and len(np.unique(values)) > len(values) / 2:
            yield f"the column {truncate_end(str(name))}", values
