"""The heat map of path quality under a scatter plot: its scale, its image and how to read it."""

from collections.abc import Sequence
from typing import NamedTuple

from dimlens.components.figures.coloring import ColorScale, fit_color_scale
from dimlens.components.figures.images import LayoutImage, build_field_image
from dimlens.core.diagnostics import compute_quality_field, describe_quality_field
from dimlens.core.utils.arrays import Array

FIELD_TITLE = "Path quality"
FITTED_SCALE_HINT = "Blue is better, but need not be good: see the scale."


class HeatMap(NamedTuple):
    image: LayoutImage
    # How to read it.
    hint: str


def fit_heat_map_scale(quality_arrays: Sequence[Array]) -> ColorScale:
    """Return a scale over the range of `quality_arrays`. Local means vary less, so noise stays near its middle."""
    return fit_color_scale(FIELD_TITLE, quality_arrays, "high")


def build_heat_map(xy: Array, local_quality: Array, scale: ColorScale) -> HeatMap:
    """Return the heat map of `local_quality`, shape (row_count,), over `xy` in plot coordinates."""
    quality_field = compute_quality_field(xy, local_quality)
    image = build_field_image(quality_field.grid, quality_field.values, scale)
    return HeatMap(image, describe_quality_field(quality_field, len(xy)))
