"""The names of classes on a scatter plot that has too many of them for a legend alone."""

from typing import Any

import numpy as np

from dimlens.components.figures.coloring import COLOR_LEVEL_COUNT, Coloring, get_class_color
from dimlens.components.figures.labels import FULL_PLOT_SIZE, LabelLayout, PlotSize, compute_half_ranges
from dimlens.components.figures.marker_selection import sample_indices
from dimlens.components.figures.scatter import OVERLAP_SAMPLE_SIZE
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.formatting import truncate_middle

# With more classes than this, colors are hard to match to a legend, so the plot gets class labels.
CLASS_LABEL_THRESHOLD = 8
# A class is labeled in its densest cell of a grid with this many cells per side.
_LABEL_GRID_SIZE = 12
_MAX_LABEL_LENGTH = 24
# A label on top of the points may cover at most this fraction of any class.
_MAX_COVERED_FRACTION = 0.25
# A label beside a class is next to those of its points that are within this distance of its densest cell's mean.
_CLASS_RADIUS = 0.2
# The gap between a point's center and an adjacent label.
_LABEL_PADDING = 0.025
# Labels are positioned from a sample of this many points.
_MAX_SAMPLE_SIZE = 50_000


def build_class_labels(xy: Array, coloring: Coloring, plot_size: PlotSize = FULL_PLOT_SIZE) -> list[dict[str, Any]]:
    """Return annotations that label each class at its densest grid cell, if it has the majority there.

    There are none for up to CLASS_LABEL_THRESHOLD classes. A label that would cover much of any class goes beside its
    own class instead, or is omitted.
    """
    class_count = len(coloring.classes)
    if coloring.class_indices is None or not CLASS_LABEL_THRESHOLD < class_count <= COLOR_LEVEL_COUNT:
        return []
    colored_rows = np.flatnonzero(coloring.codes)
    colored_rows = colored_rows[sample_indices(len(colored_rows), _MAX_SAMPLE_SIZE)]
    points, class_indices = xy[colored_rows], coloring.class_indices[colored_rows]
    cells = np.minimum((points + 1) / 2 * _LABEL_GRID_SIZE, _LABEL_GRID_SIZE - 1).astype(int)
    bins = (class_indices * _LABEL_GRID_SIZE + cells[:, 0]) * _LABEL_GRID_SIZE + cells[:, 1]
    # Each has shape (class_count, cell count).
    counts, x_sums, y_sums = (
        np.bincount(bins, weights, class_count * _LABEL_GRID_SIZE**2).reshape(class_count, -1)
        for weights in (None, *points.T)
    )
    sample = sample_indices(len(colored_rows), OVERLAP_SAMPLE_SIZE)
    sample_classes = class_indices[sample]
    max_covered_counts = _MAX_COVERED_FRACTION * np.bincount(sample_classes, minlength=class_count)
    layout = LabelLayout(compute_half_ranges(xy), points[sample], plot_size)
    for class_index in np.argsort(-counts.sum(axis=1), kind="stable"):
        cell = counts[class_index].argmax()
        point_count = counts[class_index, cell]
        if 2 * point_count <= counts[:, cell].sum():
            continue
        text = truncate_middle(coloring.classes[class_index], _MAX_LABEL_LENGTH)
        cell_mean = np.array([x_sums[class_index, cell], y_sums[class_index, cell]]) / point_count
        # The border color identifies the class among adjacent ones.
        style = {"bgcolor": "rgba(255,255,255,0.72)", "bordercolor": get_class_color(class_index)}
        center = layout.clamp_center(text, cell_mean)
        covered_counts = np.bincount(sample_classes[layout.get_covered_mask(text, center)], minlength=class_count)
        # If the label covers no sampled point of its class, the test is uninformative about that class.
        fits_on_top = covered_counts[class_index] > 0 and (covered_counts <= max_covered_counts).all()
        if not (fits_on_top and layout.add_label(text, center, **style)):
            members = points[class_indices == class_index]
            nearby_points = members[np.abs(members - cell_mean).max(axis=1) <= _CLASS_RADIUS]
            layout.add_outside(
                text, np.vstack([nearby_points - _LABEL_PADDING, nearby_points + _LABEL_PADDING]), **style
            )
    return layout.annotations
