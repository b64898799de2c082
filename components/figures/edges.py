"""The edges of a graph on a scatter plot."""

from dataclasses import dataclass, replace

import numpy as np

from dimlens.components.figures import theme
from dimlens.components.figures.coloring import ColorScale, color_by_value
from dimlens.components.figures.figure import Trace, encode_array, get_trace_type
from dimlens.components.figures.images import LayoutImage, build_edge_image
from dimlens.components.figures.marker_selection import sample_indices
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.raster import Grid

# A line trace has a single color, so edge values are quantized to this many traces.
EDGE_COLOR_COUNT = 15


def build_edge_trace(xy: Array, edges: Array, color: str, width: float = 1) -> Trace:
    """Return a line segment for each pair of row indices in `edges`, shape (m, 2). `xy` is in plot coordinates."""
    vertices = np.full((len(edges), 3, 2), np.nan, np.float32)
    vertices[:, :2] = xy[edges]
    return {
        "type": get_trace_type(xy),
        "mode": "lines",
        "x": encode_array(vertices[..., 0].ravel()),
        "y": encode_array(vertices[..., 1].ravel()),
        "line": {"color": color, "width": width},
        "hoverinfo": "skip",
    }


def build_colored_edge_traces(
    xy: Array, edges: Array, values: Array, scale: ColorScale, width: float = 1
) -> list[Trace]:
    """Return EDGE_COLOR_COUNT + 1 traces: a faint one for the edges whose value is NaN, then one per color level."""
    levels = np.rint(scale.normalize_values(values) * (EDGE_COLOR_COUNT - 1))
    traces = [build_edge_trace(xy, edges[np.isnan(levels)], theme.FAINT_COLOR, min(width, 1))]
    for level, value in enumerate(np.linspace(scale.low, scale.high, EDGE_COLOR_COUNT)):
        traces.append(build_edge_trace(xy, edges[levels == level], scale.get_color(value), width))
    return traces


@dataclass(frozen=True, eq=False)
class EdgeSet:
    """Edges that may be too many to draw at once, in which case a plot draws an image or a sample of them."""

    # The plural that names them in a caveat. It is unique in a plot.
    name: str
    # Shape (m, 2), the row indices of all edges of the graph, and shape (m,), those that are in the set.
    edges: Array
    edge_mask: Array
    # One color, or a value for each of `edges` and their scale.
    color: str | tuple[Array, ColorScale]
    width: float = 1
    is_above_points: bool = False

    def select_visible(self, row_mask: Array | None) -> EdgeSet:
        """Return the edges that have an end in `row_mask`, shape (row_count,); all of them for None."""
        if row_mask is None:
            return self
        is_end_visible = row_mask.take(self.edges)
        return replace(self, edge_mask=self.edge_mask & (is_end_visible[:, 0] | is_end_visible[:, 1]))

    @property
    def edge_count(self) -> int:
        return int(np.count_nonzero(self.edge_mask))

    def build_traces(self, xy: Array, max_count: int) -> list[Trace]:
        """Return uniquely named traces of a random `max_count` of the edges. Their number depends only on `color`."""
        edge_indices = np.flatnonzero(self.edge_mask)
        edge_indices = edge_indices[sample_indices(len(edge_indices), max_count)]
        if isinstance(self.color, str):
            traces = [build_edge_trace(xy, self.edges[edge_indices], self.color, self.width)]
        else:
            values, scale = self.color
            traces = build_colored_edge_traces(xy, self.edges[edge_indices], values[edge_indices], scale, self.width)
        return [trace | {"name": f"{self.name} {index}"} for index, trace in enumerate(traces)]

    def build_image(self, xy: Array, grid: Grid) -> LayoutImage:
        """Return an image of all edges, each of which must have an end in `grid`."""
        edges = self.edges.compress(self.edge_mask, axis=0)
        if isinstance(self.color, str):
            image = build_edge_image(grid, xy, edges, self.color)
        else:
            values, scale = self.color
            image = build_edge_image(grid, xy, edges, color_by_value(values[self.edge_mask], scale))
        return image | {"layer": "above"} if self.is_above_points else image
