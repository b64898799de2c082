"""Layout of text labels on a scatter plot: inside its bounds, and clear of each other and of the labeled points.

Positions are in plot coordinates. Text has a fixed size in pixels, so the layout needs the plot's size.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dimlens.components.figures import theme
from dimlens.components.figures.text import escape_text
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.raster import compute_bounds

# Width and height in pixels. A layout also fits every larger plot.
type PlotSize = tuple[int, int]

# The size of a page's single plot, in a window of 1280 x 720.
FULL_PLOT_SIZE = (560, 380)
# The margin around an embedding that is 2 wide.
_MARGIN = 0.1
# Minimum half width and half height of the axis ranges, which leave space for labels beside a narrow embedding.
_MIN_HALF_RANGES = (1.0, 0.4)
_FONT_SIZE = 11
# In pixels, at _FONT_SIZE.
_CHARACTER_WIDTH, _LINE_HEIGHT = 7, 20
# A label outside an outline may cover this many points.
_MAX_COVERED_COUNT = 3
# Direction from an outline to its label, and the xanchor that keeps the label next to the outline at any zoom.
_SIDES = (((0, 1), "center"), ((0, -1), "center"), ((1, 0), "left"), ((-1, 0), "right"))
# In pixels, between an outline and a label to its left or right.
_SIDE_GAP = 4
# A point farther than this from the center on an axis has its label on the side that faces the center.
_OUTER_COORDINATE = 0.4
# In pixels, from a point to the center of its label.
_POINT_LABEL_OFFSET = 23


def compute_half_ranges(xy: Array) -> Array:
    """Return half the width and height, shape (2,), of the region that every plot of `xy` shows."""
    return np.maximum(np.abs(compute_bounds(xy)).max(axis=0) + _MARGIN, _MIN_HALF_RANGES)


def build_point_label(position: Array, text: str) -> dict[str, Any]:
    """Return the annotation of a selected point. Near an edge, it extends toward the center of the plot."""
    x, y = position.tolist()
    return {
        "text": escape_text(text),
        "x": x,
        "y": y,
        "xanchor": "right" if x > _OUTER_COORDINATE else "left" if x < -_OUTER_COORDINATE else "center",
        "yshift": -_POINT_LABEL_OFFSET if y > _OUTER_COORDINATE else _POINT_LABEL_OFFSET,
        "showarrow": False,
        "borderpad": 3,
        "bgcolor": theme.TEXT_COLOR,
        "font": {"color": "#ffffff"},
    }


class LabelLayout:
    """Collects Plotly annotations in `annotations`. A label that would overlap an earlier one is omitted.

    half_ranges : (2,), from compute_half_ranges
    points : (m, 2), the points that labels should not cover
    """

    def __init__(self, half_ranges: Array, points: Array, plot_size: PlotSize) -> None:
        self.annotations: list[dict[str, Any]] = []
        self.half_ranges = half_ranges
        self._points = points
        self._pixels_per_unit = float((np.array(plot_size) / (2 * half_ranges)).min())
        self._boxes: list[tuple[Array, Array]] = []

    def get_half_size(self, text: str) -> Array:
        """Return half the width and height of a label, shape (2,)."""
        return np.array([_CHARACTER_WIDTH * (len(text) + 1), _LINE_HEIGHT]) / (2 * self._pixels_per_unit)

    def clamp_center(self, text: str, center: Array) -> Array:
        """Return the position nearest to `center` at which the whole label is inside the plot."""
        limit = np.maximum(self.half_ranges - self.get_half_size(text), 0)
        return np.clip(center, -limit, limit)

    def get_covered_mask(self, text: str, center: Array) -> Array:
        """Return which of the points a label at `center` covers, shape (m,)."""
        return (np.abs(self._points - center) < self.get_half_size(text)).all(axis=1)

    def add_label(self, text: str, center: Array, **style: Any) -> bool:
        """Add a label at `center`, moved into the plot if necessary. Return whether it was added."""
        center, half_size = self.clamp_center(text, center), self.get_half_size(text)
        if (half_size > self.half_ranges).any():
            return False
        if any(
            (np.abs(center - other_center) < half_size + other_size).all() for other_center, other_size in self._boxes
        ):
            return False
        self._boxes.append((center, half_size))
        x, y = center.tolist()
        defaults = {"showarrow": False, "borderpad": 1, "font": {"size": _FONT_SIZE, "color": theme.TEXT_COLOR}}
        self.annotations.append({"text": escape_text(text), "x": x, "y": y} | defaults | style)
        return True

    def add_at_best_center(self, text: str, centers: Sequence[Array], **style: Any) -> None:
        """Add a label at the free one of `centers` that covers the fewest points."""
        clamped_centers = [self.clamp_center(text, center) for center in centers]
        for center in sorted(clamped_centers, key=lambda center: self.get_covered_mask(text, center).sum()):
            if self.add_label(text, center, **style):
                return

    def add_outside(self, text: str, outline: Array, **style: Any) -> None:
        """Add a label at the first side of `outline`, shape (corners, 2), that has space for it."""
        half_size = self.get_half_size(text)
        outline_center = (outline.min(axis=0) + outline.max(axis=0)) / 2
        for direction, anchor in _SIDES:
            extreme_corner = outline[(outline @ direction).argmax()]
            preferred_center = np.where(
                direction, extreme_corner + direction * half_size, (extreme_corner + outline_center) / 2
            )
            center = self.clamp_center(text, preferred_center)
            # Clamping may move the label along the outline, but not onto it.
            if (preferred_center - center) @ direction > 0 or self.get_covered_mask(
                text, center
            ).sum() > _MAX_COVERED_COUNT:
                continue
            anchor_x = extreme_corner[0] if direction[0] else center[0]
            if self.add_label(
                text, center, x=float(anchor_x), xanchor=anchor, xshift=_SIDE_GAP * direction[0], **style
            ):
                return
