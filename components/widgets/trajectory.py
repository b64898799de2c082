"""A trajectory's grade and evidence as HTML components. Shared by the Paths page and the report."""

from typing import Any

import numpy as np
from dash import html

from dimlens.components.figures import theme
from dimlens.components.figures.trajectories import ORDER_HINT
from dimlens.components.widgets import elements
from dimlens.components.widgets.verdict import build_grade_badge
from dimlens.core.trajectories import Trajectory, Trend
from dimlens.core.utils.formatting import format_count, truncate_end

_TRENDS_HINT = "From the start to the end, with the share of its variance that the position explains."
# The height of a profile's lowest value, as a fraction of the highest.
_MIN_PROFILE_HEIGHT = 0.08


def build_trajectory_badge(trajectory: Trajectory) -> html.Span:
    return build_grade_badge(trajectory.grade.capitalize(), trajectory.tone)


def build_evidence(trajectory: Trajectory, order_plot: Any) -> list[Any]:
    """Return the sentence, `order_plot` unless there are too few rows to order, and the breaks."""
    sections: list[Any] = [html.P(trajectory.sentence, className="dl-sentence")]
    if trajectory.correlation is not None:
        hint = f"{format_count(len(trajectory.corridor), 'point')}. {ORDER_HINT}"
        sections += [order_plot, elements.build_note(hint)]
    return sections + [
        html.Div([html.Span(index + 1, className="dl-badge"), html.Span(item.sentence)], className="dl-finding")
        for index, item in enumerate(trajectory.breaks)
    ]


def _build_trend_row(trend: Trend) -> html.Div:
    effect = html.B(f"{trend.effect:.0%}")
    if trend.profile is None:
        text = html.Span(f"{truncate_end(trend.column)}: {trend.pattern}")
        return html.Div([text, effect], className="dl-difference dl-categories")
    heights = np.interp(trend.profile, [trend.profile.min(), trend.profile.max()], [_MIN_PROFILE_HEIGHT, 1])
    vertices = zip(np.r_[0, np.linspace(0, 1, len(heights)), 1], np.r_[1, 1 - heights, 1], strict=True)
    polygon = ",".join(f"{x:.0%} {y:.0%}" for x, y in vertices)
    style = {"background": theme.ACCENT_COLOR, "clipPath": f"polygon({polygon})"}
    tooltip = f"{trend.pattern.capitalize()}: from {trend.profile[0]:.3g} to {trend.profile[-1]:.3g}"
    profile = html.Div(style=style, title=tooltip, role="img", className="dl-profile")
    return html.Div(
        [html.Span(truncate_end(trend.column), title=trend.column), profile, effect], className="dl-difference"
    )


def build_trend_list(trajectory: Trajectory) -> list[Any]:
    """Return a hint and a row for each trend, the metadata first, or nothing if no column changes."""
    trends = sorted(trajectory.trends, key=lambda trend: trend.source != "metadata")
    return [elements.build_note(_TRENDS_HINT), html.Div([*map(_build_trend_row, trends)])] if trends else []
