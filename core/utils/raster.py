"""A regular grid over a rectangle of the plane, into whose cells points are binned."""

from dataclasses import dataclass

import numpy as np

from dimlens.core.utils.arrays import Array
from dimlens.core.utils.jit import kernel


def compute_bounds(points: Array) -> tuple[Array, Array]:
    """Return the minimum and the maximum, each of shape (2,), of the first two columns of `points`."""
    # One reduction per column is over ten times as fast as a reduction along axis 0.
    x, y = points[:, 0], points[:, 1]
    return np.array([x.min(), y.min()]), np.array([x.max(), y.max()])


@kernel
def _add_along_edges(points: Array, edges: Array, weights: Array, sums: Array) -> None:
    """Implement `Grid.sum_along_edges` for `points` in cells. An edge is sampled once per cell, and at least once."""
    height, width, weight_count = sums.shape
    for edge in range(len(edges)):
        start, end = edges[edge, 0], edges[edge, 1]
        if not (0 <= points[start, 0] <= width and 0 <= points[start, 1] <= height):
            start, end = end, start
        x_offset, y_offset = points[end, 0] - points[start, 0], points[end, 1] - points[start, 1]
        length = max(abs(x_offset), abs(y_offset), 1.0)
        for step in range(int(length)):
            x = points[start, 0] + (step + 0.5) / length * x_offset
            y = points[start, 1] + (step + 0.5) / length * y_offset
            if not (0 <= x < width and 0 <= y < height):
                break
            for column in range(weight_count):
                sums[int(y), int(x), column] += weights[edge, column]


@dataclass(frozen=True)
class Grid:
    """`width` x `height` cells. Arrays over them have shape (height, width), and start at (`left`, `bottom`)."""

    left: float
    right: float
    bottom: float
    top: float
    width: int
    height: int

    @classmethod
    def from_points(cls, points: Array, side: int, margin: int) -> Grid:
        """Return square cells, `side` of them along the longer axis of `points`, and `margin` more all around."""
        min_corner, max_corner = (corner.astype(float) for corner in compute_bounds(points))
        cell_size = (max_corner - min_corner).max() / side or 1.0
        cell_counts = np.rint((max_corner - min_corner) / cell_size).astype(int) + 2 * margin
        center, half_extent = (min_corner + max_corner) / 2, cell_counts * cell_size / 2
        (left, bottom), (right, top) = (center - half_extent).tolist(), (center + half_extent).tolist()
        return cls(left, right, bottom, top, *cell_counts.tolist())

    def get_inside_mask(self, points: Array) -> Array:
        """Return which of `points`, shape (n, 2), lie in the rectangle."""
        x, y = points.T
        return (x >= self.left) & (x <= self.right) & (y >= self.bottom) & (y <= self.top)

    def to_cell_coordinates(self, points: Array) -> tuple[Array, Array]:
        """Return the x and y of `points`, shape (n, 2), in cells from the bottom left corner."""
        x, y = points.T
        return (
            (x - self.left) * (self.width / (self.right - self.left)),
            (y - self.bottom) * (self.height / (self.top - self.bottom)),
        )

    def find_cells(self, points: Array) -> Array:
        """Return the flat index of the cell of each of `points`, shape (n, 2), which must lie in the rectangle."""
        x, y = self.to_cell_coordinates(points)
        return np.minimum(y.astype(int), self.height - 1) * self.width + np.minimum(x.astype(int), self.width - 1)

    def sum_along_edges(self, points: Array, edges: Array, weights: Array) -> Array:
        """Return (height, width, w): the sum of the `weights` (m, w) of the `edges` (m, 2) that cross each cell.

        `edges` has indices into `points` (n, 2). Each must have an end in the rectangle.
        """
        sums = np.zeros((self.height, self.width, weights.shape[1]))
        _add_along_edges(np.column_stack(self.to_cell_coordinates(points)), edges, weights, sums)
        return sums

    def sum_by_cell(self, cell_indices: Array, weights: Array | None = None) -> Array:
        """Return (height, width): the number of `cell_indices` in each cell, or the sum of their `weights`."""
        return np.bincount(cell_indices, weights, self.height * self.width).reshape(self.height, self.width)
