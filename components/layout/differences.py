"""The card that lists the columns in which two groups of rows differ most."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from dash import html

from dimlens.components.figures import theme
from dimlens.components.figures.coloring import build_swatch
from dimlens.components.figures.scatter import sample_indices
from dimlens.components.figures.text import format_number
from dimlens.components.layout import records
from dimlens.components.server.jobs import submit_with_progress
from dimlens.components.widgets import elements
from dimlens.core.analysis import Analysis, NotApplicableResult
from dimlens.core.diagnostics import (
    NO_P_VALUES_NOTE,
    ColumnDifference,
    check_groups,
    compute_group_differences,
)
from dimlens.core.errors import InputError
from dimlens.core.jobs import plan_task_jobs
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.formatting import format_percent, truncate_end

_TITLE = "What sets them apart"
_EFFECT_HINT = "The effect runs from +1 (always higher in the first) to −1 (always lower)."
_MAX_METADATA_COUNT = 5
_EXAMPLE_COUNT = 5


def _build_distribution(difference: ColumnDifference, group_index: int, color: str) -> html.Div:
    """Return a group's histogram, or its bar for a category. CSS clip-path renders far faster than a plot each."""
    style = {"background": color}
    if difference.histograms is None:
        fraction = (difference.first, difference.second)[group_index]
        return html.Div(style=style | {"width": f"{max(fraction, 0.01):.0%}"})
    heights = difference.histograms[group_index] / difference.histograms[group_index].max()
    # The second group's histogram is mirrored below the first one's baseline.
    baseline, bar_ends = (0, heights) if group_index else (1, 1 - heights)
    x_values = np.repeat(np.linspace(0, 1, len(bar_ends) + 1), 2)
    y_values = np.r_[baseline, np.repeat(bar_ends, 2), baseline]
    polygon = ",".join(f"{x:.0%} {y:.0%}" for x, y in zip(x_values, y_values, strict=True))
    return html.Div(style=style | {"clipPath": f"polygon({polygon})"})


def _build_difference_row(difference: ColumnDifference, colors: Sequence[str]) -> html.Div:
    name = difference.column if difference.category is None else f"{difference.column}: {difference.category}"
    if difference.is_keyword:
        name = f"{difference.category} ({format_percent(difference.first)} / {format_percent(difference.second)})"
    if difference.value_range is None:
        tooltip = f"{format_percent(difference.first)} against {format_percent(difference.second)}"
    else:
        means = f"{format_number(difference.first)} against {format_number(difference.second)}"
        tooltip = f"Mean {means}; drawn from {' to '.join(map(format_number, difference.value_range))}"
    distributions = [_build_distribution(difference, index, colors[index]) for index in (0, 1)]
    children = [
        html.Span(truncate_end(name), title=name),
        html.Div(distributions, title=tooltip, role="img", className="dl-spread"),
        html.B(f"{difference.effect:+z.2f}".replace("-", "−")),
    ]
    return html.Div(children, className="dl-difference")


def _build_examples(analysis: Analysis, row_indices: Array, group_name: str) -> html.Div:
    """Return previews of random rows, which are more informative than single pixels or learned features."""
    example_rows = row_indices[sample_indices(len(row_indices), _EXAMPLE_COUNT)]
    return html.Div([html.H3(f"At random from {group_name}"), records.build_row_previews(analysis, example_rows)])


def build_differences_card(
    analysis: Analysis,
    first_rows: Array,
    second_rows: Array,
    group_names: Sequence[str],
    colors: Sequence[str] = theme.CLASS_COLORS,
) -> Any:
    """Return the card for two arrays of row indices. Until the result is cached, it submits and shows the jobs."""
    try:
        check_groups(first_rows, second_rows)
    except InputError as error:
        return elements.build_card(_TITLE, elements.build_note(str(error)))
    result = analysis.get_cached_result(compute_group_differences, first=first_rows, second=second_rows)
    if result is None:
        jobs = plan_task_jobs(analysis, compute_group_differences, first=first_rows, second=second_rows)
        return elements.build_card(_TITLE, submit_with_progress(jobs))
    if isinstance(result, NotApplicableResult):
        return elements.build_card(_TITLE, elements.build_note(result.reason))

    def build_section(heading: str, differences: list[ColumnDifference], is_collapsed: bool = False) -> Any:
        if not (rows := [_build_difference_row(difference, colors) for difference in differences]):
            return None
        return html.Details([html.Summary(heading), *rows]) if is_collapsed else html.Div([html.H3(heading), *rows])

    groups = zip((first_rows, second_rows), group_names, strict=False) if records.has_row_previews(analysis) else ()
    examples = [_build_examples(analysis, row_indices, name) for row_indices, name in groups]
    legend = html.Div([build_swatch(colors[index], group_names[index]) for index in (0, 1)], className="dl-key")
    keywords = build_section("Keywords, and the share of texts with each", result.keywords)
    return elements.build_card(
        _TITLE,
        *([legend, keywords, *examples] if result.keywords else [*examples, legend]),
        build_section("Columns of the data", result.top_features, is_collapsed=bool(result.keywords)),
        build_section("Metadata", result.metadata[:_MAX_METADATA_COUNT]),
        elements.build_note(" ".join([_EFFECT_HINT, *result.notes, NO_P_VALUES_NOTE])),
        className="dl-differences",
    )
