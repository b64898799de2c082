"""Images in a scatter plot: the density of its rows or of its edges, and a field of values.

Datashader bins a million points no faster than NumPy does here, and compiles for seconds in each new process.
"""

from typing import Any

import numpy as np
from plotly.utils import image_array_to_data_uri
from scipy.ndimage import gaussian_filter

from dimlens.components.figures.coloring import Coloring, ColorScale, color_by_value
from dimlens.components.figures.theme import FAINT_COLOR, to_rgb
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.raster import Grid

type LayoutImage = dict[str, Any]

# The name by which assets/layers.js finds the images that it replaces.
DENSITY_IMAGE_NAME = "density"
# The opacity of a pixel with one row, and of the densest pixels. It is logarithmic in the row count between them.
_OPACITY_RANGE, _FAINT_OPACITY_RANGE = (0.35, 1.0), (0.15, 0.5)
_EDGE_OPACITY_RANGE, _FAINT_EDGE_OPACITY = (0.7, 1.0), 0.3
# Pixels above this quantile of the row counts are saturated, so that a stack of coincident rows does not set the scale.
_SATURATION_QUANTILE = 0.99
FIELD_OPACITY = 0.8
# In cells, the width over which a field fades out at its border, which hides the steps of the grid.
_FIELD_BORDER_WIDTH = 1.0


def _build_layout_image(grid: Grid, colors: Array, opacity: Array, name: str) -> LayoutImage:
    """Return a Plotly layout image of `opacity`, shape (grid.height, grid.width), and one or as many RGB `colors`."""
    pixels = np.empty((*opacity.shape, 4), np.uint8)
    pixels[..., :3], pixels[..., 3] = colors, np.rint(255 * opacity)
    return {
        "name": name,
        "source": image_array_to_data_uri(np.ascontiguousarray(pixels[::-1]), backend="pypng", compression=1),
        "xref": "x",
        "yref": "y",
        "x": grid.left,
        "y": grid.top,
        "sizex": grid.right - grid.left,
        "sizey": grid.top - grid.bottom,
        "sizing": "stretch",
        "layer": "below",
    }


def _compute_opacity(counts: Array, opacity_range: tuple[float, float]) -> Array:
    """Return the opacity for each of the row `counts`, which is 0 for an empty pixel."""
    opacity, is_occupied = np.zeros(counts.shape), counts > 0
    if is_occupied.any():
        log_counts = np.log(counts[is_occupied])
        opacity[is_occupied] = np.interp(log_counts, (0, np.quantile(log_counts, _SATURATION_QUANTILE)), opacity_range)
    return opacity


def _get_footprint_views(image: Array) -> list[Array]:
    """Return four shifts of `image` that have one row and one column less. They give each point 2 x 2 pixels."""
    return [image[:-1, :-1], image[:-1, 1:], image[1:, :-1], image[1:, 1:]]


def build_density_image(
    grid: Grid, xy: Array, codes: Array, coloring: Coloring, faint_opacity: float = 1
) -> LayoutImage:
    """Return an image with a pixel for each cell of `grid`, whose opacity shows the number of points in it.

    A pixel has the mean of its points' values, or the class of one of them: a mean of class colors would be in no
    legend. Colored points hide faint ones.

    xy, codes : (m, 2) and (m,), the points inside `grid` and their `coloring.drawn_codes`, in random order
    faint_opacity : multiplies the opacity of the points without a color
    """
    # The cells of this grid are centered on the corners of the pixels.
    half_width, half_height = (grid.right - grid.left) / grid.width / 2, (grid.top - grid.bottom) / grid.height / 2
    corner_grid = Grid(
        grid.left - half_width,
        grid.right + half_width,
        grid.bottom - half_height,
        grid.top + half_height,
        grid.width + 1,
        grid.height + 1,
    )

    def sum_by_pixel(cell_indices: Array, weights: Array | None = None) -> Array:
        return np.add.reduce(_get_footprint_views(corner_grid.sum_by_cell(cell_indices, weights)))

    cell_indices, is_colored = corner_grid.find_cells(xy), codes > 0
    colored_cells, colored_codes = cell_indices[is_colored], codes[is_colored]
    colored_counts = sum_by_pixel(colored_cells)
    if coloring.scale:
        pixel_codes = np.rint(sum_by_pixel(colored_cells, colored_codes) / np.maximum(colored_counts, 1)).astype(int)
    else:
        last_positions = np.zeros((corner_grid.height, corner_grid.width), int)
        last_positions.flat[colored_cells] = np.arange(1, len(colored_cells) + 1)
        pixel_codes = np.append(0, colored_codes)[np.maximum.reduce(_get_footprint_views(last_positions))]
    opacity = np.where(
        colored_counts > 0,
        _compute_opacity(colored_counts, _OPACITY_RANGE),
        faint_opacity * _compute_opacity(sum_by_pixel(cell_indices[~is_colored]), _FAINT_OPACITY_RANGE),
    )
    return _build_layout_image(grid, coloring.build_rgb_table()[pixel_codes], opacity, DENSITY_IMAGE_NAME)


def build_edge_image(grid: Grid, xy: Array, edges: Array, color: str | Coloring) -> LayoutImage:
    """Return an image whose opacity shows the number of `edges` (m, 2) that cross each cell of `grid`.

    color : of all edges, or the coloring of their values, of which a pixel has the mean
    """
    codes = np.full(len(edges), color != FAINT_COLOR, np.uint8) if isinstance(color, str) else color.codes
    weights = np.column_stack([np.ones_like(codes), codes > 0, codes])
    counts, colored_counts, code_sums = np.moveaxis(grid.sum_along_edges(xy, edges, weights), 2, 0)
    pixel_codes = np.rint(code_sums / np.maximum(colored_counts, 1)).astype(int)
    colors = np.array(to_rgb(color)) if isinstance(color, str) else color.build_rgb_table()[pixel_codes]
    opacity = _compute_opacity(counts, _EDGE_OPACITY_RANGE) * np.where(colored_counts, 1, _FAINT_EDGE_OPACITY)
    return _build_layout_image(grid, colors, opacity, DENSITY_IMAGE_NAME)


def build_field_image(grid: Grid, values: Array, scale: ColorScale, opacity: float = FIELD_OPACITY) -> LayoutImage:
    """Return an image of `values`, shape (grid.height, grid.width), that is transparent where they are NaN."""
    coloring = color_by_value(values, scale)
    is_defined = np.isfinite(values)
    coverage = gaussian_filter(is_defined.astype(float), _FIELD_BORDER_WIDTH)
    colors = coloring.build_rgb_table()[coloring.codes]
    return _build_layout_image(grid, colors, opacity * is_defined * coverage**2, "field")
