"""The points of a scatter plot: a marker for each row in view, or a density image of all under markers for some."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dimlens.components.figures import theme
from dimlens.components.figures.coloring import Coloring
from dimlens.components.figures.edges import EdgeSet
from dimlens.components.figures.figure import Trace, encode_array, get_trace_type
from dimlens.components.figures.images import LayoutImage, build_density_image
from dimlens.components.figures.marker_selection import select_markers, shuffle_selected_indices
from dimlens.components.figures.text import MISSING_TEXT, escape_template_text, escape_text, format_values
from dimlens.core.audit import Audit
from dimlens.core.dataset import Dataset, encode_labels
from dimlens.core.inputs import format_exact_number
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.raster import Grid, compute_bounds

# The markers of one figure, or of all plots of a page together.
MAX_POINT_COUNT = 100_000
# The lines of one EdgeSet. If a zoom loads more, the lower limit applies, and edges beyond it are drawn as an image.
MAX_EDGE_COUNT, _MAX_SERVED_EDGE_COUNT = 40_000, 4_000
# The names by which updates.py and the scripts in assets/ find the two traces of a PointLayer.
POINTS_TRACE_NAME, FOREGROUND_TRACE_NAME = "points", "foreground"
_MAX_HOVER_COLUMN_COUNT = 4
_POINT_OPACITY = 0.85
# In pixels.
_MIN_MARKER_SIZE, _IMAGE_MARGIN = 2.0, 2
# If a zoom loads more markers, this fraction of the limit is drawn over an image, which is then quick to redraw.
_SERVED_MARKER_FRACTION = 0.25
_FOREGROUND_MARKER_FRACTION = 0.2
# Each class or island gets up to this many markers besides its share of the sample, so a small one is drawn whole.
_GROUP_MARKER_COUNT = 200
# So does each cell of a coarse grid, which gives a marker to every isolated point.
_CELL_MARKER_COUNT, _CELL_GRID_SIZE = 2, 48


def _format_hover_value(value: Any) -> str:
    if pd.isna(value):
        return MISSING_TEXT
    return format_exact_number(value) if isinstance(value, float | np.floating) else escape_text(value)


@dataclass(frozen=True)
class ScatterRows:
    """The rows of a dataset that its scatter plots draw, and their hover texts."""

    ids: Array
    labels: Array | None = None
    # (name, values) of the further columns in the hover text.
    hover_columns: tuple[tuple[str, Array], ...] = ()
    # The limit on the markers of one plot. More rows are drawn as an image.
    max_point_count: int = MAX_POINT_COUNT
    # If the browser has no WebGL, `max_point_count` should be at most MAX_SVG_POINT_COUNT.
    has_webgl: bool = True
    # In the dashboard: stores a layer for the browser's later requests, and returns it with its `key`.
    store_layer: Callable[[PointLayer], PointLayer] | None = None

    @property
    def is_rasterized(self) -> bool:
        return len(self.ids) > self.max_point_count

    @property
    def is_served(self) -> bool:
        """Whether the browser asks the server for the rows that have no marker."""
        return self.is_rasterized and self.store_layer is not None

    @cached_property
    def all_hover_texts(self) -> list[str]:
        return self.format_hover_texts(np.arange(len(self.ids)))

    def format_hover_texts(self, row_indices: Array) -> list[str]:
        """Return the escaped id, label and hover columns of each row, as Plotly markup."""
        columns = [[f"<b>{escape_text(row_id)}</b>" for row_id in self.ids[row_indices]]]
        if self.labels is not None:
            class_indices, classes = encode_labels(self.labels[row_indices], len(row_indices))
            class_names = [*map(escape_text, classes), "unlabelled"]
            columns.append([f"label: {class_names[index]}" for index in class_indices])
        for name, values in self.hover_columns:
            columns.append([f"{escape_text(name)}: {_format_hover_value(value)}" for value in values[row_indices]])
        return ["<br>".join(hover_lines) for hover_lines in zip(*columns, strict=True)]

    def describe_omissions(self, points: Array, edge_sets: Sequence[EdgeSet] = ()) -> list[str]:
        """Return a sentence each for a third dimension of `points`, sampled edges, and rows without a marker."""
        sentences = ["A 3-D map is drawn by its first two axes."] if points.shape[1] > 2 else []
        for edge_set in edge_sets:
            if not self.is_served and edge_set.edge_count > MAX_EDGE_COUNT:
                sentences.append(f"Draws a random {MAX_EDGE_COUNT:,} of {edge_set.edge_count:,} {edge_set.name}.")
        if self.is_rasterized:
            reason = "" if self.has_webgl else ", as this browser has no WebGL"
            sentences.append(f"All {len(self.ids):,} points are shaded by density, and some are drawn as dots{reason}.")
        return sentences


def get_hover_columns(dataset: Dataset) -> tuple[tuple[str, Array], ...]:
    """Return (name, values) of the dataset's first hover columns, excluding the label column."""
    names = [name for name in dataset.hover_columns[:_MAX_HOVER_COLUMN_COUNT] if name != dataset.label_column]
    return tuple((name, dataset.metadata[name].to_numpy()) for name in names)


def compute_marker_size(point_count: int) -> float:
    """Return the marker diameter in pixels for a full-page plot."""
    return float(np.clip(34 / point_count**0.25, 2, 10))


def build_marker_trace(xy: Array, row_indices: Array, marker: dict[str, Any], **options: Any) -> Trace:
    """Return markers at `row_indices`. A click event reports the row index as `customdata`."""
    return {
        "type": get_trace_type(xy),
        "mode": "markers",
        "x": encode_array(xy[row_indices, 0]),
        "y": encode_array(xy[row_indices, 1]),
        "customdata": encode_array(row_indices, "i4"),
        "marker": {"line": {"width": 0}} | marker,
        **options,
    }


def _format_color_values(coloring: Coloring, row_indices: Array) -> tuple[str, list[str]]:
    """Return the title of `coloring` and each row's value or class. There are no texts for the label column."""
    if (scale := coloring.scale) and coloring.values is not None:
        return scale.title, format_values(coloring.values[row_indices], scale.high - scale.low)
    if coloring.title and coloring.class_indices is not None:
        class_names = np.array([*map(escape_text, coloring.classes), MISSING_TEXT], object)
        return coloring.title, class_names[coloring.class_indices[row_indices]].tolist()
    return "", []


def _build_hover_properties(coloring: Coloring, row_indices: Array) -> dict[str, Any]:
    """Return the trace properties that append each row's color value or class to its hover text."""
    title, texts = _format_color_values(coloring, row_indices)
    color_line = f"<br>{escape_template_text(title)}: %{{text}}" if texts else ""
    return {"hovertemplate": f"%{{hovertext}}{color_line}<extra></extra>", "text": texts or ""}


class LayerView(NamedTuple):
    """The traces of a PointLayer, and its images of the edges and rows that are too many, each from bottom to top."""

    traces: list[Trace]
    images: list[LayoutImage]


@dataclass(frozen=True, eq=False)
class PointLayer:
    """The colored rows of one plot and the edges between them, which can be drawn for any part of the plane."""

    # Shape (row_count, 2), in plot coordinates.
    xy: Array
    rows: ScatterRows
    coloring: Coloring
    marker_scale: float
    # In pixels, the longer side of the overview's image.
    image_side: int
    # Over an image, its small islands and dubious rows get markers.
    audit: Audit | None = None
    # Each set is drawn farther from the points than the one before it.
    edge_sets: Sequence[EdgeSet] = ()
    # Multiplies the opacity of the rows without a color, if they are the majority.
    faint_opacity: float = 1
    # Identifies a stored layer in the browser's requests.
    key: str | None = None

    @cached_property
    def overview(self) -> LayerView:
        return self.build_view()

    def build_view(self, grid: Grid | None = None, selection_mask: Array | None = None) -> LayerView:
        """Return the view of the rows in `grid`, whose cells are pixels, or by default of all rows.

        selection_mask : (row_count,); the other rows are drawn faint
        """
        rows, coloring = self.rows, self.coloring
        grid = grid or Grid.from_points(self.xy, self.image_side, _IMAGE_MARGIN)
        if selection_mask is not None:
            coloring = replace(coloring, codes=coloring.codes * selection_mask)
        # Only a minority of colored rows is repeated in the foreground, where the faint ones do not occlude them.
        is_highlight = bool(coloring.scale or coloring.isolated_class) or selection_mask is not None
        is_sparse = is_highlight and np.count_nonzero(coloring.codes) < len(self.xy) / 2
        visible_mask = grid.get_inside_mask(self.xy) if rows.is_rasterized else None
        visible_rows = np.arange(len(self.xy)) if visible_mask is None else shuffle_selected_indices(visible_mask)
        marker_rows, images = visible_rows, []
        if len(visible_rows) > rows.max_point_count:
            visible_xy, codes = self.xy.take(visible_rows, axis=0), coloring.drawn_codes[visible_rows]
            images = [build_density_image(grid, visible_xy, codes, coloring, self.faint_opacity)]
            marker_rows = visible_rows[self._select_markers(grid, visible_rows, visible_xy, codes)]
        colored_rows = visible_rows[coloring.codes[visible_rows] > 0] if is_sparse else None
        marker_size = max(_MIN_MARKER_SIZE, self.marker_scale * compute_marker_size(max(len(visible_rows), 1)))
        traces = self._build_point_traces(coloring, marker_rows, colored_rows, marker_size)
        for edge_set in self.edge_sets:
            edge_set = edge_set.select_visible(visible_mask)
            is_image = rows.is_served and edge_set.edge_count > _MAX_SERVED_EDGE_COUNT
            images = [edge_set.build_image(self.xy, grid), *images] if is_image else images
            edge_traces = edge_set.build_traces(self.xy, 0 if is_image else MAX_EDGE_COUNT)
            traces = [*traces, *edge_traces] if edge_set.is_above_points else [*edge_traces, *traces]
        # Plotly identifies an image by its box, and would draw only one of those that share it.
        images = [image | {"sizex": image["sizex"] * (1 + 1e-9 * index)} for index, image in enumerate(images)]
        return LayerView(traces, images)

    def find_nearest_row(self, position: tuple[float, float], radius: float) -> int | None:
        """Return the row nearest to `position`, or None if none is within `radius`."""
        row_indices = np.flatnonzero(np.abs(self.xy[:, 0] - position[0]) <= radius)
        distances = np.hypot(*(self.xy[row_indices] - position).T)
        return int(row_indices[distances.argmin()]) if (distances <= radius).any() else None

    def format_hover_text(self, row: int) -> str:
        """Return the markup that the marker of `row` shows on hover."""
        (row_text,) = self.rows.format_hover_texts(np.array([row]))
        title, value_texts = _format_color_values(self.coloring, np.array([row]))
        return "<br>".join([row_text, *(f"{escape_text(title)}: {text}" for text in value_texts)])

    def _select_markers(self, grid: Grid, visible_rows: Array, visible_xy: Array, codes: Array) -> Array:
        """Return the positions in `visible_rows` that get a marker over the image."""
        groupings = [] if self.coloring.scale else [(codes, _GROUP_MARKER_COUNT)]
        max_count, dubious_positions = self.rows.max_point_count, np.arange(0)
        if self.audit:
            groupings.append((self.audit.islands[visible_rows] + 1, _GROUP_MARKER_COUNT))
            dubious_positions = np.flatnonzero(self.audit.dubious[visible_rows])[: max_count // 2]
        coarse_grid = replace(grid, width=_CELL_GRID_SIZE, height=_CELL_GRID_SIZE)
        groupings.append((coarse_grid.find_cells(visible_xy), _CELL_MARKER_COUNT))
        fraction = _SERVED_MARKER_FRACTION if self.rows.is_served else 1
        positions = select_markers(groupings, min(int(fraction * max_count), max_count - len(dubious_positions)))
        return np.concatenate([positions[~np.isin(positions, dubious_positions)], dubious_positions])

    def _build_point_traces(
        self, coloring: Coloring, marker_rows: Array, colored_rows: Array | None, marker_size: float
    ) -> list[Trace]:
        """Return the trace of `marker_rows`, and the foreground trace, which is empty if `colored_rows` is None."""
        rows, marker_count = self.rows, max(len(marker_rows), 1)
        foreground_rows, opacity, is_background_only = marker_rows[:0], _POINT_OPACITY, False
        if colored_rows is not None:
            max_count = int(_FOREGROUND_MARKER_FRACTION * rows.max_point_count) if rows.is_rasterized else None
            foreground_rows = colored_rows[:max_count]
            is_background_only = len(foreground_rows) == len(colored_rows)
            # Opacity decreases with the count, so that overplotted faint points do not saturate to solid gray.
            opacity = self.faint_opacity * min(_POINT_OPACITY, 40 / marker_count**0.5)

        colors = {"color": theme.FAINT_COLOR} if is_background_only else coloring.build_marker(marker_rows)
        points_trace = build_marker_trace(
            self.xy,
            marker_rows,
            colors | {"size": marker_size, "opacity": opacity},
            name=POINTS_TRACE_NAME,
            unselected={"marker": {"opacity": 0.12}},
            hovertext=rows.format_hover_texts(marker_rows) if rows.is_rasterized else rows.all_hover_texts,
            **_build_hover_properties(Coloring(coloring.codes) if is_background_only else coloring, marker_rows),
        )
        if self.key:
            points_trace["meta"] = {
                "layerKey": self.key,
                "bounds": np.transpose(compute_bounds(self.xy)).ravel().tolist(),
            }

        enlarged_size = marker_size * (marker_count / max(len(foreground_rows), 1)) ** 0.3
        foreground_size = max(marker_size, min(2.2 * marker_size + 3, 11, enlarged_size))
        foreground_trace = build_marker_trace(
            self.xy,
            foreground_rows,
            coloring.build_marker(foreground_rows) | {"size": foreground_size},
            name=FOREGROUND_TRACE_NAME,
            hovertext=rows.format_hover_texts(foreground_rows),
            **_build_hover_properties(coloring, foreground_rows),
        )
        return [points_trace, foreground_trace]
