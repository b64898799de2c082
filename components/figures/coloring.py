"""Color scales, per-point color assignments, and their legends."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from dash import html
from plotly.colors import sample_colorscale

from dimlens.components.figures import theme
from dimlens.components.figures.figure import encode_array
from dimlens.components.figures.text import format_limits, format_number
from dimlens.core.dataset import encode_labels
from dimlens.core.measures import MEASURES
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.formatting import format_count, truncate_middle

# Colors are quantized to one byte per point, which transfers and renders faster than a string or a float.
COLOR_LEVEL_COUNT = 255
_PALETTE = (*theme.CLASS_COLORS, *map(theme.generate_color, range(COLOR_LEVEL_COUNT - len(theme.CLASS_COLORS))))
# A longer legend scrolls. The height is 3.5 lines, so that the clipped line indicates further entries.
_SCROLLING_STYLE = {"max-height": "63px", "overflow-y": "auto", "flex": "none", "max-width": "100%"}
# Measures on which a random embedding scores 0 and a perfect embedding scores 1.
QUALITY_MEASURES = ("path_edit", "path_rnx", "r_nx", "auc_rnx")
# The limits of a fitted scale, which exclude outliers.
_SCALE_QUANTILES = (0.01, 0.99)


@dataclass(frozen=True)
class ColorScale:
    """A linear scale with `colors` evenly spaced from `low` to `high`. Values outside are clipped."""

    title: str
    low: float
    high: float
    colors: Sequence[str]
    ticks: Sequence[tuple[float, str]]

    def normalize_values(self, values: Any) -> Any:
        """Return `values` rescaled and clipped to [0, 1]. NaN is preserved."""
        return np.clip((values - self.low) / (self.high - self.low), 0, 1)

    def get_color(self, value: float) -> str:
        return sample_colorscale(list(self.colors), float(self.normalize_values(value)))[0]


@dataclass(frozen=True)
class Coloring:
    """The color of each row, from either `values` on a `scale` or `classes`."""

    # Shape (row_count,). Code 0 marks a row without a value or class, which is drawn faint.
    codes: Array
    scale: ColorScale | None = None
    values: Array | None = None
    classes: Sequence[str] = ()
    # Each row's index in `classes`, or -1.
    class_indices: Array | None = None
    # The column that defines the classes. Empty for the label column.
    title: str = ""
    isolated_class: str | None = None
    # True if the coloring highlights the user's selection, in which case no color choice replaces it.
    is_selection: bool = False

    def get_class_name(self, row: int) -> str:
        """Return the class of `row`, or "" if it has none."""
        if self.class_indices is None or self.class_indices[row] < 0:
            return ""
        return self.classes[self.class_indices[row]]

    def isolate_class(self, name: Any) -> Coloring:
        """Return a coloring that reduces the contrast of all classes but `name`; `self` if it is not in `classes`."""
        if self.class_indices is None or name not in self.classes:
            return self
        return replace(self, codes=self.codes * (self.class_indices == self.classes.index(name)), isolated_class=name)

    @property
    def drawn_codes(self) -> Array:
        """Each row's index in `build_rgb_table()`, shape (row_count,)."""
        return self.codes

    def build_rgb_table(self) -> Array:
        """Return the color of each code as uint8, shape (COLOR_LEVEL_COUNT + 1, 3)."""
        colors = sample_colorscale(list(self.scale.colors), COLOR_LEVEL_COUNT) if self.scale else _PALETTE
        return np.array([theme.to_rgb(color) for color in (theme.FAINT_COLOR, *colors)], np.uint8)

    def build_marker(self, row_indices: Array) -> dict[str, Any]:
        """Return the color properties of a Plotly marker for `row_indices`."""
        drawn_codes = self.drawn_codes
        colors = self.scale.colors if self.scale else _PALETTE[: max(int(drawn_codes.max()), 1)]
        max_code = COLOR_LEVEL_COUNT if self.scale else len(colors)
        stops = zip(np.linspace(1 / max_code, 1, len(colors)).tolist(), colors, strict=True)
        colorscale = [[0, theme.FAINT_COLOR], *map(list, stops)]
        codes = encode_array(drawn_codes[row_indices], "u1")
        return {"color": codes, "colorscale": colorscale, "cmin": 0, "cmax": max_code}


@dataclass(frozen=True)
class _SelectionColoring(Coloring):
    """Codes are offset by 1, so that unselected rows are drawn faint without counting as missing values."""

    @property
    def drawn_codes(self) -> Array:
        return self.codes - 1


def build_quality_scale(title: str = "Quality") -> ColorScale:
    """Return the fixed scale of the scores that are 0 for a random embedding and 1 for a perfect one."""
    return ColorScale(title, *theme.QUALITY_RANGE, theme.QUALITY_COLORS, theme.QUALITY_TICKS)


def fit_color_scale(title: str, value_arrays: Sequence[Array], best_direction: str | None = None) -> ColorScale:
    """Return a scale from the 1st to the 99th percentile of the pooled arrays.

    `best_direction` is "high", "low", "zero" or None, as in a measure's declaration.
    """
    pooled_values = np.concatenate([np.ravel(values) for values in value_arrays]).astype(float)
    finite_values = pooled_values[np.isfinite(pooled_values)]
    low, high = np.quantile(finite_values, _SCALE_QUANTILES) if finite_values.size else (0.0, 1.0)
    if low == high:
        low, high = finite_values.min(), finite_values.max()
    if low == high:
        low, high = (low - 1, high) if best_direction == "high" else (low, high + 1)
    if best_direction == "zero":
        limit = max(abs(low), abs(high))
        ticks = [(-limit, format_number(-limit)), (0.0, "0 best"), (limit, format_number(limit))]
        return ColorScale(title, -limit, limit, theme.QUALITY_COLORS + theme.QUALITY_COLORS[-2::-1], ticks)
    if best_direction is None:
        ticks = list(zip((low, high), format_limits(low, high), strict=True))
        return ColorScale(title, low, high, theme.SEQUENTIAL_COLORS, ticks)
    colors = theme.QUALITY_COLORS if best_direction == "high" else theme.QUALITY_COLORS[::-1]
    low_suffix, high_suffix = (" worse", " better") if best_direction == "high" else (" better", " worse")
    ticks = [(low, format_number(low) + low_suffix), (high, format_number(high) + high_suffix)]
    return ColorScale(title, low, high, colors, ticks)


def build_measure_scale(measure_id: str, value_arrays: Sequence[Array]) -> ColorScale:
    """Return a common scale for a measure's per-point values on several embeddings."""
    measure = MEASURES[measure_id]
    if measure_id in QUALITY_MEASURES:
        return build_quality_scale(measure.title)
    return fit_color_scale(measure.title, value_arrays, measure.best)


def color_by_value(values: Array, scale: ColorScale) -> Coloring:
    """Return the coloring of `values`, shape (row_count,), in which NaN is a missing value."""
    codes = np.nan_to_num(1 + np.rint(scale.normalize_values(values) * (COLOR_LEVEL_COUNT - 1)))
    return Coloring(codes.astype(np.uint8), scale, values)


def color_by_class(labels: Array | None, row_count: int) -> Coloring:
    """Return a coloring that gives a class the same color on every page. Without labels, rows get the first color."""
    if labels is None:
        return Coloring(np.ones(row_count, np.uint8))
    class_indices, classes = encode_labels(labels, row_count)
    codes = np.where(class_indices < 0, 0, class_indices % COLOR_LEVEL_COUNT + 1)
    return Coloring(codes.astype(np.uint8), classes=classes, class_indices=class_indices)


def color_by_selection(groups: Sequence[Array], row_count: int) -> Coloring:
    """Return a coloring that gives the row indices in `groups[i]` class color i, and draws other rows faint."""
    codes = np.ones(row_count, np.uint16)
    for index, row_indices in enumerate(groups):
        codes[row_indices] = 2 + index % COLOR_LEVEL_COUNT
    return _SelectionColoring(codes, is_selection=True)


def get_class_color(class_index: int) -> str:
    return _PALETTE[class_index % COLOR_LEVEL_COUNT]


def build_swatch(color: str, text: str, symbol_class: str = "") -> html.Span:
    """Return a legend entry. Its symbol is a dot, unless the CSS class `symbol_class` defines another."""
    symbol = html.Span(className=f"dl-dot {symbol_class}".strip(), style={"background": color})
    return html.Span([symbol, html.Span(truncate_middle(text), title=text)], className="dl-swatch")


def build_color_bar(scale: ColorScale) -> html.Div:
    tick_labels = []
    for value, text in scale.ticks:
        position = f"{scale.normalize_values(value):.1%}"
        offset = {"0.0%": "0", "100.0%": "-100%"}.get(position, "-50%")
        tick_labels.append(html.Span(text, style={"left": position, "transform": f"translateX({offset})"}))
    gradient_style = {"background": f"linear-gradient(to right, {', '.join(scale.colors)})"}
    bar = html.Div([html.Div(className="dl-ramp", style=gradient_style), *tick_labels], className="dl-scale")
    return html.Div([html.Span(scale.title), bar], className="dl-key")


def build_scrolling_legend(entries: Sequence[Any]) -> html.Div:
    """Return a legend of bounded height, so that the number of `entries` does not affect the plot's size."""
    return html.Div(list(entries), className="dl-key", style=_SCROLLING_STYLE)


def _get_natural_sort_key(name: str) -> str:
    """Return `name` with zero-padded integers, so that "type 2" sorts before "type 10"."""
    return re.sub(r"(?<![\d.-])\d+", lambda match: match[0].zfill(12), name)


def get_legend_classes(coloring: Coloring) -> list[int]:
    """Return the indices of the COLOR_LEVEL_COUNT largest classes, in natural order of their names."""
    if coloring.class_indices is None:
        return []
    class_sizes = np.bincount(coloring.class_indices + 1, minlength=len(coloring.classes) + 1)[1:]
    largest_classes = np.argsort(-class_sizes, kind="stable")[:COLOR_LEVEL_COUNT].tolist()
    return sorted(largest_classes, key=lambda index: _get_natural_sort_key(coloring.classes[index]))


def build_legend(
    coloring: Coloring, build_button_properties: Callable[[str | None], dict[str, Any]] | None = None
) -> html.Div:
    """Return the color bar or class legend of `coloring`, which all plots with that coloring can share.

    With `build_button_properties`, each class is a button. That function returns the properties that make a button
    isolate the given class, or for None, show all classes.
    """
    if coloring.scale:
        return build_color_bar(coloring.scale)
    if coloring.class_indices is None:
        return html.Div(className="dl-key")
    names, listed_classes = coloring.classes, get_legend_classes(coloring)
    entries: list[Any] = [html.B(format_count(len(names), "class"))] if len(names) > len(theme.CLASS_COLORS) else []
    for index in listed_classes:
        is_isolated = names[index] == coloring.isolated_class
        color = get_class_color(index) if is_isolated or not coloring.isolated_class else theme.FAINT_COLOR
        entry: Any = build_swatch(color, names[index])
        if build_button_properties:
            properties = build_button_properties(None if is_isolated else names[index])
            properties["aria-pressed"] = str(is_isolated).lower()
            entry = html.Button(entry, className="dl-class", **properties)
        entries.append(entry)
    if omitted_count := len(names) - len(listed_classes):
        entries.append(html.Span(f"and {omitted_count:,} more; colours repeat"))
    if (coloring.class_indices < 0).any():
        entries.append(build_swatch(theme.FAINT_COLOR, "unlabelled"))
    return build_scrolling_legend(entries)
