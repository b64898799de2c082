"""Static SVG scatter plots, which need no script and add little to a file's size."""

import base64

import numpy as np
from dash import html

from dimlens.components.figures import scatter, theme
from dimlens.components.figures.coloring import Coloring, get_class_color
from dimlens.components.figures.point_layer import compute_marker_size
from dimlens.core.utils.arrays import Array

MAX_THUMBNAIL_POINT_COUNT = 3000
MAX_DUBIOUS_COUNT = 200
# A thumbnail's coordinates are integers of at most this magnitude.
_MAX_COORDINATE = 300
_THUMBNAIL_PIXELS = 240
# SVG path commands that draw a marker at the current position.
_DOT_COMMAND, _CROSS_COMMAND = "h0", "m-7-7l14 14m0-14l-14 14"


def build_thumbnail(points: Array, coloring: Coloring, dubious_rows: Array) -> html.Img:
    """Return a picture of the first two columns of `points`, with a cross on each of `dubious_rows`."""
    xy = np.rint(scatter.to_plot_coordinates(points) * [_MAX_COORDINATE, -_MAX_COORDINATE]).astype(int)
    drawn_rows = scatter.sample_indices(len(xy), MAX_THUMBNAIL_POINT_COUNT)

    def format_path(row_indices: Array, marker_command: str, color: str, width: float) -> str:
        commands = "".join(f"M{x} {y}{marker_command}" for x, y in xy[row_indices].tolist())
        return f'<path d="{commands}" stroke="{color}" stroke-width="{width:.1f}"/>'

    marker_size, codes = 1.3 * compute_marker_size(len(drawn_rows)), coloring.codes[drawn_rows]
    paths = []
    for code in np.unique(codes).tolist():
        color = get_class_color(code - 1) if code else theme.FAINT_COLOR
        paths.append(format_path(drawn_rows[codes == code], _DOT_COMMAND, color, marker_size))
    drawn_dubious_rows = dubious_rows[scatter.sample_indices(len(dubious_rows), MAX_DUBIOUS_COUNT)]
    paths.append(format_path(drawn_dubious_rows, _CROSS_COMMAND, theme.ERROR_COLOR, 3))
    extent = _MAX_COORDINATE + 12
    view_box = f"{-extent} {-extent} {2 * extent} {2 * extent}"
    attributes = f'viewBox="{view_box}" fill="none" stroke-linecap="round" stroke-opacity=".85"'
    svg = f'<svg xmlns="http://www.w3.org/2000/svg" {attributes}>{"".join(paths)}</svg>'
    url = f"data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()}"
    return html.Img(src=url, width=_THUMBNAIL_PIXELS, height=_THUMBNAIL_PIXELS, alt="The map", style={"flex": "none"})
