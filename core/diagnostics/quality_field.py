"""A smooth field of per-point scores over an embedding: the heat map of path quality."""

import math
from dataclasses import dataclass, field

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from dimlens.core.utils.arrays import Array
from dimlens.core.utils.raster import Grid

# The measure whose per-point values the heat map shows.
FIELD_MEASURE = "path_edit"
_GRID_SIDE = 240
# In cells, the limits of the radius around each point in which the field is defined.
_MIN_RADIUS, _MAX_RADIUS = 2.5, 12
# A cell averages this multiple of the square root of the source count, which trades noise against resolution.
_NEIGHBOR_COUNT_FACTOR = 0.75
_MIN_NEIGHBOR_COUNT, _MAX_NEIGHBOR_COUNT = 5, 48
# A cell has no value if its nearest source is farther than this multiple of the mean spacing of the sources.
_MAX_SPACING_FACTOR = 2


@dataclass(frozen=True)
class QualityField:
    """values : (grid.height, grid.width); NaN where there is no point, or no source nearby on the same island
    source_count : the number of rows that have a score
    neighbor_count : the maximum number of sources that one cell averages
    """

    grid: Grid
    values: Array = field(repr=False)
    source_count: int
    neighbor_count: int

    def get_values_at(self, points: Array) -> Array:
        """Return the field's value at each of the (m, 2) `points`, which must be among those it was computed from."""
        return self.values.ravel()[self.grid.find_cells(points)]


def _average_nearest(sources: Array, values: Array, queries: Array, neighbor_count: int, max_distance: float) -> Array:
    """Return the biweight mean of the `values` of the `sources` nearest to each query, or NaN beyond `max_distance`."""
    # The next neighbor sets the bandwidth, so that the mean is continuous. A missing one is infinitely far.
    distances, indices = KDTree(sources).query(queries, neighbor_count + 1)
    neighbor_count = min(neighbor_count, len(sources))
    # The additional cell keeps the weights positive if the sources coincide.
    weights = (1 - (distances[:, :neighbor_count] / (distances[:, -1:] + 1)) ** 2) ** 2
    means = np.average(values[indices[:, :neighbor_count]], axis=1, weights=weights)
    return np.where(distances[:, 0] <= max_distance, means, np.nan)


def compute_quality_field(points: Array, values: Array) -> QualityField:
    """Return the local means of `values`, shape (n,), over the region that the (n, 2) `points` cover.

    The sources are the rows whose value is not NaN. A mean never includes a source across empty space, so an island
    without a source has no value.
    """
    grid = Grid.from_points(points, _GRID_SIDE, _MAX_RADIUS + 1)
    cell_indices = grid.find_cells(points)
    radius = np.clip(_GRID_SIDE / math.sqrt(len(points)), _MIN_RADIUS, _MAX_RADIUS)
    is_covered = ndimage.distance_transform_edt(grid.sum_by_cell(cell_indices) == 0) <= radius
    components, _ = ndimage.label(is_covered)

    source_rows = np.flatnonzero(np.isfinite(values))
    source_positions = np.column_stack(grid.to_cell_coordinates(points[source_rows]))
    source_components = components.ravel()[cell_indices[source_rows]]
    neighbor_count = round(_NEIGHBOR_COUNT_FACTOR * math.sqrt(len(source_rows)))
    neighbor_count = min(max(neighbor_count, _MIN_NEIGHBOR_COUNT), _MAX_NEIGHBOR_COUNT)
    source_spacing = math.sqrt(is_covered.sum() / max(len(source_rows), 1))
    max_distance = _MAX_SPACING_FACTOR * max(source_spacing, radius)

    field_values = np.full(components.shape, np.nan)
    cells_by_component = ndimage.value_indices(components, ignore_value=0)
    for component in np.unique(source_components):
        (y, x), is_member = cells_by_component[component], source_components == component
        cell_centers = np.column_stack([x, y]) + 0.5
        field_values[y, x] = _average_nearest(
            source_positions[is_member], values[source_rows[is_member]], cell_centers, neighbor_count, max_distance
        )
    return QualityField(grid, field_values, len(source_rows), neighbor_count)


def describe_quality_field(quality_field: QualityField, row_count: int) -> str:
    """Return how to read the heat map of path quality, and for an estimate, what it can miss."""
    sentence = "The heat map averages the quality of the paths that start nearby."
    if quality_field.source_count == row_count:
        return sentence
    resolution = float(f"{row_count * quality_field.neighbor_count / quality_field.source_count:.1g}")
    return (
        f"{sentence} It rests on {quality_field.source_count:,} sources, so it blurs detail under about "
        f"{min(resolution, row_count):,.0f} points and is blank far from them."
    )
