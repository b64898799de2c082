"""The repulsive term of the t-SNE gradient: summed exactly on small data, and by a particle-mesh method beyond.

With q = 1 / (1 + squared distance), a point's repulsion sums are those of q² dx, q² dy and q over all other points.
Points are float32 (n, 2). The work is returned as tasks, so that the caller can run them in parallel with its own.
"""

from collections.abc import Callable
from functools import lru_cache, partial
from itertools import pairwise

import numpy as np
from scipy import fft

from dimlens.core.projections.solvers.threaded_sums import count_stripes
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.jit import fastmath_kernel, inline_kernel, kernel

# Returns row indices, and the (rows, 3) terms to add to their repulsion sums.
RepulsionTask = Callable[[], tuple[Array | slice, Array]]

_ZERO, _ONE, _THREE = np.float32(0), np.float32(1), np.float32(3)
# Width, in grid nodes, of the narrowest kernel that the grid resolves. q has width 1, so a finer grid gains nothing.
_KERNEL_WIDTH_NODES = 3.5
_MIN_SPACING = 1 / _KERNEL_WIDTH_NODES
# Overrides _MIN_SPACING while the embedding is very small.
_MIN_NODES_PER_AXIS = 32
# Balances the cost of the far field against that of the near field.
_NODES_PER_POINT = 0.5
# Dense clusters make the near field expensive. Beyond this many same-cell pairs per node, a finer grid is cheaper.
_MAX_PAIRS_PER_NODE = 250
# Grid spacings and sizes are quantized, so that the cached kernel spectrum serves many iterations.
_SPACING_LEVELS_PER_OCTAVE, _GRID_SIZE_STEP = 8, 8
_LANE_COUNT, _TASK_ROW_COUNT = 32, 8192


def build_exact_tasks(points: Array) -> list[RepulsionTask]:
    """Return tasks that sum over all pairs, in O(n²) time."""
    axes, stripe_count = np.ascontiguousarray(points.T), count_stripes(len(points) ** 2 // 2)

    def sum_stripe(start: int) -> tuple[slice, Array]:
        return slice(None), _sum_all_pairs(axes, start, stripe_count).T

    return [partial(sum_stripe, start) for start in range(stripe_count)]


def build_grid_tasks(points: Array) -> list[RepulsionTask]:
    """Return tasks that split q into a far field, convolved on a grid, and a near field, summed up to a cutoff.

    The grid follows FIt-SNE (Linderman et al. 2019). The split is that of the P3M method (Hockney and Eastwood), and
    lets the grid stay coarse however far the embedding spreads.
    """
    shifted, extent = _shift_to_origin(points)
    min_spacing = min(_MIN_SPACING, extent / _MIN_NODES_PER_AXIS)
    target_spacing = max(extent / np.sqrt(_NODES_PER_POINT * len(points)), min_spacing)
    spacing_level = np.ceil(np.log2(target_spacing) * _SPACING_LEVELS_PER_OCTAVE)
    while True:
        spacing = 2 ** (spacing_level / _SPACING_LEVELS_PER_OCTAVE)
        cutoff = np.sqrt(max((_KERNEL_WIDTH_NODES * spacing) ** 2 - 1, 0))
        far_field_task = partial(_compute_far_field, shifted, extent, spacing, cutoff)
        if not cutoff:
            return [far_field_task]
        # Cells smaller than the grid spacing would be too many.
        cell_width = max(cutoff, spacing)
        cells_per_axis = int(extent / cell_width) + 3
        order, offsets, axes = _sort_by_cell(shifted, 1 / cell_width, cells_per_axis)
        if np.square(np.diff(offsets)).sum() <= _MAX_PAIRS_PER_NODE * (extent / spacing) ** 2:
            break
        spacing_level -= _SPACING_LEVELS_PER_OCTAVE / 2

    def compute_near_field(start_cell: int, stop_cell: int) -> tuple[Array, Array]:
        sums = _sum_near_pairs(axes, offsets, cells_per_axis, start_cell, stop_cell, np.float32(cutoff))
        return order[offsets[start_cell] : offsets[stop_cell]], sums

    cell_bounds = np.unique(np.searchsorted(offsets, [*range(0, len(points), _TASK_ROW_COUNT), len(points)]))
    return [far_field_task, *(partial(compute_near_field, *cell_range) for cell_range in pairwise(cell_bounds))]


def _compute_far_field(points: Array, extent: float, spacing: float, cutoff: float) -> tuple[slice, Array]:
    """Return all rows' far-field sums by FFT convolution. `points` lie in [0, extent]²."""
    # A point covers four nodes per axis. The transform is zero-padded to twice the size, to avoid wrap-around.
    size = fft.next_fast_len(_GRID_SIZE_STEP * (int(extent / spacing + 4) // _GRID_SIZE_STEP + 1), real=True)
    spectrum = fft.fft(fft.rfft(_scatter_to_grid(points, 1 / spacing, size), 2 * size), 2 * size, axis=0)
    kernel_spectrum, kernel_minimum = _compute_kernel_spectrum(size, spacing, cutoff)
    spectrum *= kernel_spectrum
    potential = fft.irfft(fft.ifft(spectrum, axis=0, overwrite_x=True)[:size], 2 * size)
    return slice(None), _interpolate_from_grid(points, 1 / spacing, potential, kernel_minimum * len(points) - 1)


@lru_cache(maxsize=2)
def _compute_kernel_spectrum(size: int, spacing: float, cutoff: float) -> tuple[Array, float]:
    """Return the spectrum of the far-field kernel, deconvolved by both B-spline steps, and the kernel's minimum.

    The minimum is subtracted before the transform: on a very small embedding it would use up all significant digits.
    """
    squared_offsets = (np.arange(size + 1) * spacing) ** 2
    squared_distances = squared_offsets[:, None] + squared_offsets
    taper = np.maximum(cutoff**2 - squared_distances, 0) / (1 + cutoff**2)
    spline_response = ((2 + np.cos(np.pi * np.arange(size + 1) / size)) / 3) ** 2
    far_kernel = (1 - taper**3) / (1 + squared_distances)
    half_spectrum = fft.dctn(far_kernel - far_kernel.min(), type=1) / np.outer(spline_response, spline_response)
    return np.concatenate([half_spectrum, half_spectrum[-2:0:-1]], dtype=np.float32), far_kernel.min()


@fastmath_kernel
def _sum_all_pairs(axes: Array, start: int, stride: int) -> Array:
    """Return float32 (3, n): the repulsion sums over pairs j < i with i in `start::stride`.

    Row i gets the q of both rows, because only the total of q is used.
    """
    out = np.zeros((3, axes.shape[1]), np.float32)
    x, y, force_x, force_y = axes[0], axes[1], out[0], out[1]
    for i in range(start, len(x), stride):
        x0, y0 = x[i], y[i]
        sum_x = sum_y = sum_q = _ZERO
        for j in range(i):
            dx, dy = x0 - x[j], y0 - y[j]
            q = _ONE / (_ONE + dx * dx + dy * dy)
            sum_q += q
            term_x, term_y = q * q * dx, q * q * dy
            sum_x += term_x
            sum_y += term_y
            force_x[j] -= term_x
            force_y[j] -= term_y
        force_x[i] += sum_x
        force_y[i] += sum_y
        out[2, i] = 2 * sum_q
    return out


@kernel
def _shift_to_origin(points: Array) -> tuple[Array, float]:
    """Return `points` translated so that each axis starts at 0, and the longer side of their bounding box."""
    min_x, min_y, extent = points[:, 0].min(), points[:, 1].min(), _ZERO
    shifted = np.empty_like(points)
    for i in range(len(points)):
        shifted[i, 0], shifted[i, 1] = points[i, 0] - min_x, points[i, 1] - min_y
        extent = max(extent, shifted[i, 0], shifted[i, 1])
    return shifted, float(extent)


@inline_kernel
def _evaluate_spline(position: float) -> tuple[int, tuple[float, ...], tuple[float, ...]]:
    """Return the first of the four nodes for a grid `position`, their cubic B-spline weights, and the derivatives."""
    node = int(position)
    t, s = position - node, 1 - (position - node)
    weights = s * s * s * (1 / 6), 2 / 3 - t * t * (1 - t / 2), 2 / 3 - s * s * (1 - s / 2), t * t * t * (1 / 6)
    return node, weights, (-s * s / 2, t * (1.5 * t - 2), s * (2 - 1.5 * s), t * t / 2)


@fastmath_kernel
def _scatter_to_grid(points: Array, nodes_per_unit: float, size: int) -> Array:
    """Return float32 (size, size): the total B-spline weight of the points at each node."""
    grid = np.zeros((size, size), np.float32)
    for i in range(len(points)):
        row, x_weights, _ = _evaluate_spline(points[i, 0] * nodes_per_unit)
        column, y_weights, _ = _evaluate_spline(points[i, 1] * nodes_per_unit)
        for a in range(4):
            for b in range(4):
                grid[np.uint32(row + a), np.uint32(column + b)] += np.float32(x_weights[a] * y_weights[b])
    return grid


@fastmath_kernel
def _interpolate_from_grid(points: Array, nodes_per_unit: float, potential: Array, potential_offset: float) -> Array:
    """Return float32 (n, 3) repulsion sums: -1/2 times the gradient of the potential, and its value plus the offset."""
    out = np.empty((len(points), 3), np.float32)
    for i in range(len(points)):
        row, x_weights, x_derivatives = _evaluate_spline(points[i, 0] * nodes_per_unit)
        column, y_weights, y_derivatives = _evaluate_spline(points[i, 1] * nodes_per_unit)
        value = gradient_x = gradient_y = 0.0
        for a in range(4):
            row_value = row_derivative = 0.0
            for b in range(4):
                node_value = potential[np.uint32(row + a), np.uint32(column + b)]
                row_value += y_weights[b] * node_value
                row_derivative += y_derivatives[b] * node_value
            value += x_weights[a] * row_value
            gradient_x += x_derivatives[a] * row_value
            gradient_y += x_weights[a] * row_derivative
        out[i, 0], out[i, 1] = -gradient_x * nodes_per_unit / 2, -gradient_y * nodes_per_unit / 2
        out[i, 2] = value + potential_offset
    return out


@kernel
def _sort_by_cell(points: Array, cells_per_unit: float, cells_per_axis: int) -> tuple[Array, Array, Array]:
    """Counting-sort the points into square cells, with a border of empty cells.

    Return the (n,) order, the (cells_per_axis² + 1,) offset of each cell in it, and the sorted (2, n) coordinates.
    """
    row_count = len(points)
    cells, offsets = np.empty(row_count, np.uint32), np.zeros(cells_per_axis * cells_per_axis + 1, np.int64)
    for i in range(row_count):
        row = min(int(points[i, 0] * cells_per_unit), cells_per_axis - 3)
        column = min(int(points[i, 1] * cells_per_unit), cells_per_axis - 3)
        cells[i] = (row + 1) * cells_per_axis + column + 1
        offsets[cells[i] + 1] += 1
    offsets = np.cumsum(offsets)
    cursors, order, axes = offsets.copy(), np.empty(row_count, np.int64), np.empty((2, row_count), np.float32)
    for i in range(row_count):
        index = cursors[cells[i]]
        order[index], axes[0, index], axes[1, index] = i, points[i, 0], points[i, 1]
        cursors[cells[i]] += 1
    return order, offsets, axes


@fastmath_kernel
def _sum_near_pairs(
    axes: Array, offsets: Array, cells_per_axis: int, start_cell: int, stop_cell: int, cutoff: np.float32
) -> Array:
    """Return float32 (points in the cell range, 3): the repulsion sums of q taper³, where taper is 0 at `cutoff`."""
    out = np.empty((offsets[stop_cell] - offsets[start_cell], 3), np.float32)
    x, y = np.empty(axes.shape[1] + _LANE_COUNT, np.float32), np.empty(axes.shape[1] + _LANE_COUNT, np.float32)
    squared_cutoff = cutoff * cutoff
    scale = _ONE / (_ONE + squared_cutoff)
    for cell in range(start_cell, stop_cell):
        if offsets[cell] == offsets[cell + 1]:
            continue
        # Gather the 3 x 3 cells into one buffer, padded to whole SIMD vectors with points beyond the cutoff.
        buffer_size = np.uint64(0)
        for center_cell in (cell - cells_per_axis, cell, cell + cells_per_axis):
            for j in range(np.uint64(offsets[center_cell - 1]), np.uint64(offsets[center_cell + 2])):
                x[buffer_size], y[buffer_size] = axes[0, j], axes[1, j]
                buffer_size += np.uint64(1)
        while buffer_size % np.uint64(_LANE_COUNT):
            x[buffer_size] = y[buffer_size] = -cutoff
            buffer_size += np.uint64(1)
        for i in range(offsets[cell], offsets[cell + 1]):
            x0, y0 = axes[0, i], axes[1, i]
            sum_x = sum_y = sum_q = _ZERO
            for j in range(buffer_size):
                dx, dy = x0 - x[j], y0 - y[j]
                squared_distance = dx * dx + dy * dy
                q, taper = _ONE / (_ONE + squared_distance), max(squared_cutoff - squared_distance, _ZERO) * scale
                common_factor = q * taper * taper
                coefficient = common_factor * (q * taper + _THREE * scale)
                sum_q += common_factor * taper
                sum_x += coefficient * dx
                sum_y += coefficient * dy
            index = i - offsets[start_cell]
            out[index, 0], out[index, 1], out[index, 2] = sum_x, sum_y, sum_q
    return out
