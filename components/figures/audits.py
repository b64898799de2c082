"""The audit's overlay on a scatter plot. Shared by the Explore page and the report."""

from bisect import bisect
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from dash import html
from scipy.ndimage import gaussian_filter1d
from scipy.spatial import ConvexHull
from scipy.spatial.distance import cdist

from dimlens.components.figures import scatter, theme
from dimlens.components.figures.coloring import Coloring, build_swatch, color_by_selection
from dimlens.components.figures.figure import Trace, encode_array
from dimlens.components.figures.labels import FULL_PLOT_SIZE, LabelLayout, PlotSize, compute_half_ranges
from dimlens.core.audit import Audit, Finding, IslandLink
from dimlens.core.diagnostics import get_island_statuses
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.formatting import format_count, truncate_end
from dimlens.core.utils.raster import compute_bounds

# (color, dash style, legend text) of an island's outline, by its status.
OUTLINE_STYLES = {
    "separate": (theme.MUTED_COLOR, "solid", "separate island"),
    "touching": (theme.CONTACT_COLOR, "solid", "distinct, but touching"),
    "thinning": (theme.CONTACT_COLOR, "dot", "only thins out"),
    "unknown": (theme.MUTED_COLOR, "dot", "cannot tell"),
    "continuous": (theme.WARNING_COLOR, "solid", "torn from one piece"),
}
# A trace has one line width, so the strengths of links are binned at these edges. The widths are in pixels.
_STRENGTH_EDGES, _CONTACT_WIDTHS = (0.2, 0.4), (1.5, 3.5, 6.5)
_CONTACT_LINE_COLOR = theme.to_rgba(theme.CONTACT_COLOR, 0.8)
_LINK_END_MARKER = {"color": "#ffffff", "size": 5, "line": {"color": theme.CONTACT_COLOR, "width": 1.5}}
_OUTLIER_MARKER = {"symbol": "diamond-open", "size": 12, "color": theme.MUTED_COLOR, "line": {"width": 1.2}}
# Lengths are in plot coordinates, in which an embedding is 2 wide.
_VERTEX_SPACING = 0.008
_OUTLINE_MARGIN = 0.024
# Half the length of the double bar between unrelated islands, and half the distance between its two lines.
_BAR_HALF_LENGTH, _BAR_HALF_GAP = 0.032, 0.008
# From a finding's outline to the center of its number.
_BADGE_DISTANCE = 0.07
_BADGE_STYLE = {"bgcolor": "#ffffff", "bordercolor": theme.WARNING_COLOR, "borderwidth": 1.5, "borderpad": 2}
# The fraction of a group's points that its outline encloses. More than _MAX_LOOSE_PART_COUNT parts overlap heavily,
# so they get the tight fraction.
_ENCLOSED_FRACTION, _TIGHT_ENCLOSED_FRACTION = 0.9, 0.3
_MAX_LOOSE_PART_COUNT = 3
# A part with this fraction of a merged cluster's rows needs no outline besides the cluster's.
_DOMINANT_PART_FRACTION = 0.8
_MAX_DUBIOUS_COUNT = 10_000
_MAX_LINK_COUNT = 100
_MAX_BADGE_COUNT = 9
_MAX_PART_COUNT = 12
_MAX_LABEL_COUNT = 30
_MAX_OUTLIER_LABEL_COUNT = 5
_MAX_LABEL_LENGTH = 22
_RESOLUTION_LABEL = "resolution"
_RESOLUTION_SAMPLE_SIZE = 40
_MIN_RESOLUTION_NEIGHBOR_COUNT = 100


@dataclass(frozen=True)
class AuditLayers:
    """The arguments of `build_scatter` that show an audit, their legend, and a line on how to read the links."""

    coloring: Coloring
    overlay_traces: list[Trace]
    annotations: list[dict[str, Any]]
    legend: html.Div
    hint: str


def _build_circle(center: Array, radius: float) -> Array:
    angles = np.linspace(0, 2 * np.pi, 49)
    return center + radius * np.column_stack([np.cos(angles), np.sin(angles)])


def _compute_outline(polygon: Array, margin: float = _OUTLINE_MARGIN) -> Array:
    """Return a smooth closed polyline, shape (m, 2), offset outward from `polygon` by `margin`."""
    if (width := np.ptp(polygon, axis=0).max()) < 2 * margin:
        return _build_circle((polygon.min(axis=0) + polygon.max(axis=0)) / 2, width / 2 + margin)
    closed = np.vstack([polygon, polygon[:1]]).astype(float)
    arc_lengths = np.r_[0, np.linalg.norm(np.diff(closed, axis=0), axis=1).cumsum()]
    uniform_lengths = np.arange(0, arc_lengths[-1], _VERTEX_SPACING)
    resampled = [np.interp(uniform_lengths, arc_lengths, coordinates) for coordinates in closed.T]
    outline = gaussian_filter1d(resampled, 2.5, mode="wrap").T
    tangents = np.roll(outline, -2, axis=0) - np.roll(outline, 2, axis=0)
    is_clockwise = (closed[:-1, 0] * closed[1:, 1] - closed[1:, 0] * closed[:-1, 1]).sum() < 0
    normals = tangents[:, ::-1] * ([-1, 1] if is_clockwise else [1, -1])
    outline += margin * normals / np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), 1e-12)
    outline = gaussian_filter1d(outline, 1.5, axis=0, mode="wrap")
    return np.vstack([outline, outline[:1]])


def _compute_inlier_outline(xy: Array, fraction: float) -> Array:
    """Return the outline of the convex hull of the `fraction` of `xy` nearest its median by Mahalanobis distance."""
    xy = xy[scatter.sample_indices(len(xy), scatter.OVERLAP_SAMPLE_SIZE)]
    centered = xy - np.median(xy, axis=0)
    squared_distances = ((centered @ np.linalg.pinv(centered.T @ centered)) * centered).sum(axis=1)
    inliers = xy[squared_distances <= np.quantile(squared_distances, fraction)]
    # QJ perturbs the input, so that collinear points also have a hull.
    polygon = inliers[ConvexHull(inliers, qhull_options="QJ").vertices] if len(inliers) > 3 else inliers
    return _compute_outline(polygon, _OUTLINE_MARGIN / 3)


def _compute_part_outlines(xy: Array, merge: Finding) -> list[Array]:
    fraction = _ENCLOSED_FRACTION if len(merge.parts) <= _MAX_LOOSE_PART_COUNT else _TIGHT_ENCLOSED_FRACTION
    return [
        _compute_inlier_outline(xy[part], fraction)
        for part in merge.parts[:_MAX_PART_COUNT]
        if len(part) < _DOMINANT_PART_FRACTION * len(merge.rows)
    ]


def _build_polyline_trace(
    xy: Array, polylines: Sequence[Array], color: str, dash: str = "solid", width: float = 1.2
) -> Trace:
    """Return a single trace of all `polylines`, separated by NaN. `xy` only determines the trace type."""
    separator = [[np.nan, np.nan]]
    vertices = np.vstack([np.empty((0, 2)), *(block for polyline in polylines for block in (polyline, separator))])
    return {
        "type": scatter.get_trace_type(xy),
        "mode": "lines",
        "line": {"color": color, "width": width, "dash": dash},
        "hoverinfo": "skip",
        "x": encode_array(vertices[:, 0]),
        "y": encode_array(vertices[:, 1]),
    }


def _build_contact_traces(xy: Array, centers: Array, links: Sequence[IslandLink]) -> list[Trace]:
    """Return a trace for each of _CONTACT_WIDTHS, with a line between the `centers` of each link's islands."""
    segments_by_width: dict[float, list[Array]] = {width: [] for width in _CONTACT_WIDTHS}
    for link in links:
        width = _CONTACT_WIDTHS[bisect(_STRENGTH_EDGES, link.strength)]
        segments_by_width[width].append(centers[[link.first, link.second]])
    # The end markers distinguish an island that a line ends in from one that it crosses.
    return [
        _build_polyline_trace(xy, segments, _CONTACT_LINE_COLOR, width=width)
        | {"mode": "lines+markers", "marker": _LINK_END_MARKER}
        for width, segments in segments_by_width.items()
    ]


def _compute_double_bar(first_outline: Array, second_outline: Array) -> list[Array]:
    """Return two parallel segments, each of shape (2, 2), that lie in the narrowest gap between two outlines."""
    distances = cdist(first_outline, second_outline)
    i, j = np.unravel_index(distances.argmin(), distances.shape)
    start, end = first_outline[i], second_outline[j]
    # The nearest vertices give no stable direction if the outlines almost meet.
    x, y = end - start if distances[i, j] > _OUTLINE_MARGIN else second_outline.mean(0) - first_outline.mean(0)
    angle = np.arctan2(y, x)
    normal, tangent = np.array([np.cos(angle), np.sin(angle)]), np.array([-np.sin(angle), np.cos(angle)])
    segment = (start + end) / 2 + np.outer([-1, 1], _BAR_HALF_LENGTH * tangent)
    return [segment - _BAR_HALF_GAP * normal, segment + _BAR_HALF_GAP * normal]


def _add_resolution_circle(layout: LabelLayout, xy: Array, neighbor_count: int) -> Array:
    """Return a circle in the plot's emptiest corner, and add its label to `layout`.

    Its radius is the median distance from a point to its `neighbor_count`-th nearest neighbor.
    """
    # In a sample of the points, the same radius holds proportionally fewer neighbors.
    step = max(1, min(len(xy) // scatter.OVERLAP_SAMPLE_SIZE, neighbor_count // _MIN_RESOLUTION_NEIGHBOR_COUNT))
    sampled_xy, rank = xy[scatter.sample_indices(len(xy), len(xy) // step + 1)], neighbor_count // step
    centers = sampled_xy[scatter.sample_indices(len(sampled_xy), _RESOLUTION_SAMPLE_SIZE)]
    squared_radii = [np.partition(cdist([center], sampled_xy, "sqeuclidean")[0], rank)[rank] for center in centers]
    radius = max(float(np.sqrt(np.median(squared_radii))), _VERTEX_SPACING)
    half_width, half_height = layout.get_half_size(_RESOLUTION_LABEL)
    inset = layout.half_ranges - [max(radius, half_width) + _VERTEX_SPACING, radius + 2 * half_height]
    corners = inset * np.array([[-1, -1], [1, -1], [-1, 1], [1, 1]])
    center = max(corners, key=lambda corner: cdist([corner], xy, "sqeuclidean").min())
    label_offset = np.array([0, radius + half_height])
    label_centers = [center] if radius > half_width else [center - label_offset, center + label_offset]
    layout.add_at_best_center(_RESOLUTION_LABEL, label_centers, opacity=0.7)
    return _build_circle(center, radius)


def _list_badge_centers(xy: Array, corners: Array, finding: Finding) -> list[Array]:
    """Return candidate positions for a finding's number: along the first link of a tear, or else around its rows."""
    if finding.kind == "torn" and len(finding.ties):
        start, end = scatter.to_plot_coordinates(corners, finding.ties[0])
        return [start + fraction * (end - start) for fraction in (0.5, 0.4, 0.6, 0.3, 0.7, 0.2, 0.8)]
    outline = _compute_outline(_compute_inlier_outline(xy[finding.rows], _ENCLOSED_FRACTION), _BADGE_DISTANCE)
    return list(outline[:: max(1, len(outline) // 12)])


def _add_cluster_labels(
    layout: LabelLayout, audit: Audit, outlines: Sequence[Array], priority_groups: Sequence[Array]
) -> None:
    """Label the clusters that hold most rows of each of `priority_groups` first, then the largest clusters."""
    priority_indices = [int(np.bincount(audit.islands[rows] + 1).argmax()) - 1 for rows in priority_groups if len(rows)]
    candidates = dict.fromkeys([*priority_indices, *range(len(outlines))])
    for index in [index for index in candidates if 0 <= index < len(outlines)][:_MAX_LABEL_COUNT]:
        layout.add_outside(truncate_end(audit.details[index].name, _MAX_LABEL_LENGTH), outlines[index])


def _build_line_swatch(color: str, dash: str, text: str) -> html.Span:
    return build_swatch(color, text, f"dl-stroke dl-stroke-{dash}")


def build_audit_layers(
    points: Array,
    audit: Audit,
    resolution: int | None,
    class_coloring: Coloring,
    selected_groups: Sequence[Array] = (),
    selected_finding: Finding | None = None,
    selected_links: Sequence[IslandLink] = (),
    plot_size: PlotSize = FULL_PLOT_SIZE,
) -> AuditLayers:
    """Return the layers that draw `audit` over `class_coloring`.

    With `selected_groups` of row indices, those rows are highlighted and only `selected_finding` and `selected_links`
    are drawn. The trace count is constant, so that selecting a finding does not resend the points.
    """
    # The corners define the same transformation as all points, and spare a pass over them for each outline.
    xy, corners = scatter.to_plot_coordinates(points), np.array(compute_bounds(points))
    sampled_xy = xy[scatter.sample_indices(len(xy), scatter.OVERLAP_SAMPLE_SIZE)]
    # A single cluster needs neither an outline nor a label.
    clusters = audit.details if len(audit.details) > 1 else []
    outlines = [_compute_outline(scatter.to_plot_coordinates(corners, cluster.outline)) for cluster in clusters]
    # A label on another island's outline would be read as that island's.
    layout = LabelLayout(compute_half_ranges(xy), np.vstack([sampled_xy, *outlines]), plot_size)
    findings = list(audit.findings)
    if selected_groups:
        findings = [selected_finding] if selected_finding else []

    links = selected_links if selected_groups else audit.links
    contacts = [link for link in links if link.is_touching]
    centers = scatter.to_plot_coordinates(corners, np.reshape([cluster.centre for cluster in clusters], (-1, 2)))
    unrelated_bars = [
        segment
        for link in links
        if link.is_unrelated
        for segment in _compute_double_bar(outlines[link.first], outlines[link.second])
    ]
    outlier_centers = scatter.to_plot_coordinates(
        corners, np.reshape([group.centre for group in audit.outliers], (-1, 2))
    )

    def select_findings(kind: str) -> list[Finding]:
        return [finding for finding in findings if finding.kind == kind]

    tear_links = [link for tear in select_findings("torn") for link in scatter.to_plot_coordinates(corners, tear.ties)]
    # Highlighted parts are distinguished by color, and need no outlines.
    merges = [] if selected_groups else select_findings("merged")
    part_outlines = [outline for merge in merges for outline in _compute_part_outlines(xy, merge)]
    bridge_outlines = [
        _compute_inlier_outline(xy[bridge.rows], _ENCLOSED_FRACTION) for bridge in select_findings("false bridge")
    ]
    misplaced_links = np.empty((0, 2, 2))
    if selected_finding and selected_finding.kind == "misplaced":
        misplaced_links = scatter.to_plot_coordinates(corners, selected_finding.ties)
    dubious_rows = np.flatnonzero(audit.dubious if not selected_groups or len(misplaced_links) else [])
    cross_size = float(np.clip(30 / max(len(dubious_rows), 1) ** 0.33, 3, 9))
    cross_marker = {"symbol": "x", "size": cross_size, "color": theme.ERROR_COLOR}

    for number, finding in enumerate(audit.findings[:_MAX_BADGE_COUNT], 1):
        if finding.kind != "misplaced" and not selected_groups:
            layout.add_at_best_center(f" {number} ", _list_badge_centers(xy, corners, finding), **_BADGE_STYLE)
    circles = [_add_resolution_circle(layout, xy, resolution)] if resolution and not selected_groups else []
    finding_parts = [part for finding in findings if finding.kind != "misplaced" for part in finding.parts]
    _add_cluster_labels(layout, audit, outlines, [*selected_groups, *finding_parts])
    for outlier, center in zip(audit.outliers[:_MAX_OUTLIER_LABEL_COUNT], outlier_centers, strict=False):
        layout.add_outside(outlier.name, _build_circle(center, _OUTLINE_MARGIN), opacity=0.7)

    outlines_by_status: dict[str, list[Array]] = {status: [] for status in OUTLINE_STYLES}
    for status, outline in zip(get_island_statuses(audit), outlines, strict=False):
        outlines_by_status[status].append(outline)
    drawn_links = misplaced_links[scatter.sample_indices(len(misplaced_links), _MAX_LINK_COUNT)]
    drawn_dubious_rows = dubious_rows[scatter.sample_indices(len(dubious_rows), _MAX_DUBIOUS_COUNT)]
    traces = [
        *(
            _build_polyline_trace(xy, outlines_by_status[status], color, dash)
            for status, (color, dash, _) in OUTLINE_STYLES.items()
        ),
        *_build_contact_traces(xy, centers, contacts),
        _build_polyline_trace(xy, unrelated_bars, theme.MUTED_COLOR, width=2),
        _build_polyline_trace(xy, list(outlier_centers), theme.MUTED_COLOR)
        | {"mode": "markers", "marker": _OUTLIER_MARKER},
        _build_polyline_trace(xy, tear_links, theme.WARNING_COLOR, width=2),
        _build_polyline_trace(xy, part_outlines, theme.WARNING_COLOR, "dash", 1.5),
        _build_polyline_trace(xy, bridge_outlines, theme.ERROR_COLOR, "dash", 1.8),
        _build_polyline_trace(xy, list(drawn_links), theme.to_rgba(theme.ERROR_COLOR, 0.4), width=1),
        _build_polyline_trace(xy, circles, theme.ACCENT_COLOR, width=1.5),
        scatter.build_marker_trace(xy, drawn_dubious_rows, cross_marker, hoverinfo="skip"),
    ]

    drawn_statuses = {status for status, group in outlines_by_status.items() if group}
    drawn_statuses |= {"continuous"} if tear_links else set()
    sample_suffix = f" ({_MAX_DUBIOUS_COUNT:,} of them)" if len(dubious_rows) > _MAX_DUBIOUS_COUNT else ""
    resolution_text = f"resolution: {format_count(resolution or 0, 'point')}"
    legend_entries = [
        *(_build_line_swatch(*style) for status, style in OUTLINE_STYLES.items() if status in drawn_statuses),
        _build_line_swatch(theme.CONTACT_COLOR, "wide", "touch in the data") if contacts else None,
        _build_line_swatch(theme.MUTED_COLOR, "double", "side by side, but separate") if unrelated_bars else None,
        build_swatch(theme.MUTED_COLOR, "far from every island", "dl-diamond") if audit.outliers else None,
        _build_line_swatch(theme.WARNING_COLOR, "dash", "distinct part") if part_outlines else None,
        _build_line_swatch(theme.ERROR_COLOR, "dash", "false bridge") if bridge_outlines else None,
        build_swatch(theme.ERROR_COLOR, f"dubious point{sample_suffix}", "dl-cross") if len(dubious_rows) else None,
        build_swatch(theme.ACCENT_COLOR, resolution_text, "dl-ring") if circles else None,
    ]
    coloring = color_by_selection(selected_groups, len(xy)) if selected_groups else class_coloring
    hint = "A line joins islands that touch in the data: the wider, the more." if contacts else ""
    return AuditLayers(coloring, traces, layout.annotations, html.Div(legend_entries, className="dl-key"), hint)
