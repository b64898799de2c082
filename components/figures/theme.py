"""Colors and fonts. Every data color is legible on both backgrounds, so switching themes needs only CSS."""

import colorsys
from collections.abc import Mapping
from itertools import chain, count
from typing import Any

from plotly.colors import hex_to_rgb, unlabel_rgb

from dimlens.core.analysis import Analysis

FONT_FAMILY = "Inter, system-ui, -apple-system, 'Segoe UI', Roboto, sans-serif"

MANTINE_THEME: Any = {
    "fontFamily": FONT_FAMILY,
    "headings": {"fontFamily": FONT_FAMILY, "fontWeight": "600"},
    "primaryColor": "indigo",
    "primaryShade": {"light": 7, "dark": 6},
    "defaultRadius": "md",
    "cursorType": "pointer",
    "respectReducedMotion": True,
    "fontSizes": {"xs": "0.75rem", "sm": "0.8125rem", "md": "0.875rem", "lg": "1rem", "xl": "1.125rem"},
    "colors": {
        "dark": [
            *("#e4e7ee", "#bcc2cf", "#949cad", "#6b7384", "#343a47"),
            *("#2a2f3a", "#20242d", "#171a21", "#0f1116", "#0a0b0f"),
        ]
    },
}

ACCENT_COLOR = "#5570e6"
TEXT_COLOR = "#20242d"
ERROR_COLOR = "#e5383b"
WARNING_COLOR = "#d47a00"
# Groups that touch in the data.
CONTACT_COLOR = "#0b93a6"
MUTED_COLOR = "#7c8494"
FAINT_COLOR = "rgba(135,143,158,0.35)"
GRID_COLOR = "rgba(135,143,158,0.18)"
TRANSPARENT = "rgba(0,0,0,0)"

METHOD_COLORS = {
    "pca": "#e69f00",
    "tsne": "#4c6ef5",
    "balanced": "#86b300",
    "umap": "#12a884",
    "isomap": "#d6609f",
    "mds": "#4fb3e8",
    "cmds": "#a3803f",
    "sammon": "#8d9b2a",
    "cca": "#dd5f2b",
    "nerv": "#9467d9",
    "som": "#2b8a9e",
    "hlle": "#b5505f",
}
# For user-provided embeddings and repeated runs of a method.
FALLBACK_COLORS = ("#8452cf", "#e8603c", "#6a9f3a", "#8a7f72", "#c23f6e", "#3d8fb0", "#b89b1e", "#667a99")

# Saturated red is reserved for edges between classes.
CLASS_COLORS = (
    *("#4477dd", "#f09a2a", "#2fa877", "#d4629b", "#8e6bd8", "#45b8dd", "#a9774f", "#a5b934", "#ef8272"),
    *("#4f7f8c", "#e3c53c", "#9fb0f2", "#3f7d3a", "#e8a5d2", "#a344a8", "#7fd0ae", "#8a7d21", "#2f5fa8"),
    *("#d9b48c", "#a8486b"),
)
# (lightness, saturation) pairs that are legible on both backgrounds.
_SHADES = ((0.4, 0.45), (0.68, 0.6), (0.52, 0.3), (0.48, 0.65))
# As a fraction of the hue circle.
_GOLDEN_ANGLE = 0.381966

# Diverging from worst (red) to best (blue). The ends are distinct under every common color vision deficiency.
QUALITY_COLORS = ("#b02a4c", "#e2603a", "#efb04a", "#9cc5a1", "#3fa0c8", "#3a5fd9")
QUALITY_RANGE = (-0.25, 1.0)
QUALITY_TICKS = ((0.0, "0 random"), (0.5, "0.5"), (1.0, "1 perfect"))
# From low to high, for values without a preferred direction.
SEQUENTIAL_COLORS = ("#f2cf4a", "#6fc46a", "#22a199", "#3473a8", "#5a3fa0")


def generate_color(index: int) -> str:
    """Return a #rrggbb color that extends a palette. Hues advance by the golden angle, so they never repeat."""
    lightness, saturation = _SHADES[index % len(_SHADES)]
    channels = colorsys.hls_to_rgb(index * _GOLDEN_ANGLE % 1, lightness, saturation)
    return "#" + bytes(round(255 * channel) for channel in channels).hex()


def assign_embedding_colors(methods_by_name: Mapping[str, str | None]) -> dict[str, str]:
    """Return a distinct color for each embedding name. The first run of a method gets that method's color."""
    unused_method_colors = dict(METHOD_COLORS)
    fallback_colors = chain(FALLBACK_COLORS, map(generate_color, count()))
    return {
        name: unused_method_colors.pop(method or "", "") or next(fallback_colors)
        for name, method in methods_by_name.items()
    }


def get_embedding_colors(analysis: Analysis) -> dict[str, str]:
    """Return the color of each embedding by name, including those that are not computed yet."""
    methods = {key: entry.spec.method if entry.spec else None for key, entry in analysis.entries.items()}
    return assign_embedding_colors({name: methods[key] for key, name in analysis.embeddings.names.items()})


def to_rgb(color: str) -> tuple[float, float, float]:
    """Return the components, from 0 to 255, of a color in hexadecimal, rgb() or rgba() notation."""
    return hex_to_rgb(color) if color.startswith("#") else unlabel_rgb(color)


def to_rgba(hex_color: str, alpha: float) -> str:
    """Convert a #rrggbb color to a CSS rgba() color with opacity `alpha`."""
    red, green, blue = to_rgb(hex_color)
    return f"rgba({red},{green},{blue},{alpha})"
