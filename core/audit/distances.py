"""Squared distances between small sets of canonical rows, in single precision."""

from collections.abc import Callable, Iterator

import numpy as np

from dimlens.core.distances import MetricSpace
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.jit import kernel
from dimlens.core.utils.parallel import map_in_threads

# One minus a cosine is proportional to a squared chord, so these distances are not squared again.
ANGULAR_METRICS = ("cosine", "correlation")
# Distances to a set are measured to this many of its rows.
MAX_QUERY_ROWS = 200
BLOCK_ROW_COUNT = 1000
# The unit of length is estimated from this many rows. Offsets are clipped so that their squares fit float32.
UNIT_ROW_COUNT, MAX_OFFSET = 16, 1e12


def to_lengths(space: MetricSpace, distances: Array) -> Array:
    """Return `distances` on a scale that is additive along a line."""
    return np.sqrt(2 * distances) if space.metric in ANGULAR_METRICS else distances


@kernel
def gather_offsets(points: Array, rows: Array, origin: Array, scale: float) -> Array:
    """Return `(points[rows] - origin) * scale` as float32, clipped to `MAX_OFFSET`."""
    offsets = np.empty((len(rows), points.shape[1]), np.float32)
    for index in range(len(rows)):
        point = points[rows[index]]
        for column in range(len(point)):
            offsets[index, column] = min(max((point[column] - origin[column]) * scale, -MAX_OFFSET), MAX_OFFSET)
    return offsets


def is_euclidean(space: MetricSpace) -> bool:
    """Return whether the squared distances of this module are those of points in a Euclidean space."""
    return space.metric in ("euclidean", *ANGULAR_METRICS)


def _has_inner_product(space: MetricSpace) -> bool:
    return isinstance(space.points, np.ndarray) and is_euclidean(space)


def _compute_offsets(space: MetricSpace, rows: Array, reference_rows: Array) -> Array:
    """Return the coordinates of `rows` with an origin and unit from `reference_rows`, near which rounding is least."""
    reference = space.points[reference_rows[:UNIT_ROW_COUNT]]
    # A power of two keeps ties exact.
    scale = np.ldexp(1.0, -np.frexp(np.abs(reference - reference[0]).max())[1])
    return gather_offsets(space.points, rows.astype(np.int64), reference[0], scale)


@kernel
def _convert_products(products: Array, first_norms: Array, second_norms: Array) -> None:
    """Convert float32 dot `products` (m, t) to squared distances in place, given both sets' squared norms."""
    for index in range(len(products)):
        row, first_norm = products[index], first_norms[index]
        for column in range(len(row)):
            row[column] = max(first_norm - np.float32(2) * row[column] + second_norms[column], np.float32(0))


def _compute_from_offsets(first: Array, second: Array) -> Array:
    squared = first @ second.T
    _convert_products(squared, np.einsum("ij,ij->i", first, first), np.einsum("ij,ij->i", second, second))
    return squared


def _compute_from_metric(space: MetricSpace, rows: Array, query_count: int) -> Array:
    distances = space.select_rows(rows).compute_distances(np.arange(query_count))
    return distances if space.metric in ANGULAR_METRICS else np.square(distances, out=distances)


def compute_squared_distances(space: MetricSpace, rows: Array) -> Array:
    """Return the float32 squared distances (m, m) among `rows`, in an arbitrary unit."""
    if _has_inner_product(space):
        offsets = _compute_offsets(space, rows, rows)
        squared = _compute_from_offsets(offsets, offsets)
        np.fill_diagonal(squared, 0)
        return squared
    squared = _compute_from_metric(space, rows, len(rows))
    return np.ldexp(squared, -np.frexp(squared.max())[1]).astype(np.float32)


def _build_block_function(space: MetricSpace, targets: Array) -> Callable[[Array], Array]:
    """Return the function from a block of rows to their squared distances (block, len(targets)), in one unit."""
    if not _has_inner_product(space):
        return lambda block: _compute_from_metric(space, np.r_[targets, block], len(targets))[:, len(targets) :].T
    target_offsets = _compute_offsets(space, targets, targets)
    return lambda block: _compute_from_offsets(_compute_offsets(space, block, targets), target_offsets)


def _split_into_blocks(rows: Array) -> list[Array]:
    return [rows[start : start + BLOCK_ROW_COUNT] for start in range(0, len(rows), BLOCK_ROW_COUNT)]


def iter_squared_distances(space: MetricSpace, rows: Array, targets: Array) -> Iterator[Array]:
    """Yield the squared distances (block, len(targets)) for consecutive blocks of `rows`, in one arbitrary unit."""
    return map(_build_block_function(space, targets), _split_into_blocks(rows))


def compute_set_distances(space: MetricSpace, rows: Array, sets: list[Array]) -> Array:
    """Return (len(rows), len(sets)) the squared distance to the nearest of each set's first `MAX_QUERY_ROWS` rows."""
    samples = [members[:MAX_QUERY_ROWS] for members in sets]
    starts = np.cumsum([0, *map(len, samples)])[:-1]
    blocks = iter_squared_distances(space, rows, np.concatenate(samples))
    return np.concatenate([np.minimum.reduceat(block, starts, axis=1) for block in blocks])


@kernel
def select_nearest(distances: Array, excluded_columns: Array, count: int) -> Array:
    """Return the columns (m, count) of each row's smallest `distances`, in order. Ties go to the lower column.

    excluded_columns : (m,) one column to skip in each row, or -1
    """
    columns = np.zeros((len(distances), count), np.int64)
    smallest = np.empty(count, distances.dtype)
    for row in range(len(distances)):
        smallest[:] = np.inf
        row_distances, limit = distances[row], smallest[0]
        for column in range(len(row_distances)):
            distance = row_distances[column]
            if distance < limit and column != excluded_columns[row]:
                rank = count - 1
                while rank > 0 and smallest[rank - 1] > distance:
                    smallest[rank], columns[row, rank] = smallest[rank - 1], columns[row, rank - 1]
                    rank -= 1
                smallest[rank], columns[row, rank] = distance, column
                limit = smallest[count - 1]
    return columns


def iter_nearest_targets(space: MetricSpace, rows: Array, targets: Array, count: int) -> Iterator[Array]:
    """Yield, for consecutive blocks of `rows`, the nearest other rows (block, count) among the sorted `targets`."""
    compute_block = _build_block_function(space, targets)

    def search_block(block: Array) -> Array:
        columns = np.minimum(np.searchsorted(targets, block), len(targets) - 1)
        own_columns = np.where(targets[columns] == block, columns, -1)
        return targets[select_nearest(np.ascontiguousarray(compute_block(block)), own_columns, count)]

    return map_in_threads(search_block, _split_into_blocks(rows))
