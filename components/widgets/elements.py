"""Basic page elements: headings, cards, graphs, statistics, and the empty, loading and error states."""

from typing import Any

import dash_mantine_components as dmc
from dash import dcc, html

from dimlens.components.figures.figure import Figure, build_placeholder
from dimlens.components.figures.text import format_score_interval, format_score_value
from dimlens.core.score import Score

GRAPH_CONFIG: Any = {
    # Plotly's toolbar would otherwise offer to upload the user's data.
    "showSendToCloud": False,
    "displaylogo": False,
    "showTips": False,
    "doubleClick": "reset",
    "modeBarButtonsToRemove": ["zoomIn2d", "zoomOut2d", "autoScale2d", "select2d"],
    "toImageButtonOptions": {"filename": "dimlens", "scale": 2},
}
_GRAPH_CLASSES = {
    "": "dl-plot",
    "map": "dl-plot dl-map",
    "lasso": "dl-plot dl-map",
    "linked": "dl-plot dl-map dl-linked",
}


def build_graph(id: Any = None, figure: Figure | None = None, height: int | None = None, kind: str = "") -> Any:
    """Return the container of every figure on a page. Without a `height` in pixels, it fills its card.

    kind : "" for a chart, "map" for a scatter plot with scroll zoom, "lasso" for one that also has a lasso, or
        "linked" for a scatter plot that shares hover and selection with the other linked ones
    """
    config = GRAPH_CONFIG | {"scrollZoom": kind in ("map", "lasso")}
    if kind in ("", "map"):
        config["modeBarButtonsToRemove"] = [*config["modeBarButtonsToRemove"], "lasso2d"]
    id_property = {"id": id} if id else {}
    graph = dcc.Graph(figure=figure or build_placeholder(), config=config, responsive=True, **id_property)
    style = {"height": height, "flex": "none"} if height else None
    return html.Div(graph, className=_GRAPH_CLASSES[kind], style=style)


def build_card(title: Any, *children: Any, hint: Any = None, actions: Any = None, className: str = "") -> Any:
    """Return a panel, with a header unless `title` is None. `hint` is one line that explains how to read it."""
    heading = html.H2(title) if isinstance(title, str | html.Span) else title
    header = []
    if title is not None:
        header.append(html.Div([heading, html.Div(actions, className="dl-actions")], className="dl-card-head"))
    if hint is not None:
        header.append(html.Div(hint, className="dl-hint"))
    return html.Section([*header, *children], className=f"dl-card {className}")


def build_page(question: str, *children: Any) -> html.Div:
    """Return a page whose heading is the `question` that it answers."""
    return html.Div([html.H1(question), *children], className="dl-page")


def build_three_columns(controls: list[Any], center: Any, inspector: Any) -> html.Div:
    """Return a full-height layout with `controls` on the left and `inspector` on the right."""
    return html.Div(
        [
            html.Aside(controls, className="dl-card dl-controls"),
            center,
            html.Aside(inspector, className="dl-inspector"),
        ],
        className="dl-three-columns",
    )


def build_stat(label: str, value: str, detail: str | None = None) -> html.Div:
    """Return a labeled statistic, for `build_stat_row`."""
    return html.Div([html.Span(label), html.B(value), detail and html.Small(detail)], className="dl-stat")


def build_score_stat(label: str, score: Score) -> html.Div:
    """Return a statistic for `score`, with its confidence interval or the reason why it has none."""
    precision = None
    if score.value is not None:
        precision = "biased estimate" if score.estimate else "exact"
    return build_stat(label, format_score_value(score), format_score_interval(score) or precision)


def build_stat_row(*stats: Any) -> html.Div:
    return html.Div(list(stats), className="dl-stats")


def build_note(text: Any) -> html.Div:
    """Return secondary text in a muted color."""
    return html.Div(text, className="dl-hint")


def _build_state(kind: str, icon: Any, title: str, text: Any, action: Any) -> html.Div:
    children = [icon, html.H2(title), html.P(text) if text else None, action]
    return html.Div(children, className=f"dl-state dl-{kind}", role="alert" if kind == "failed" else "status")


def build_empty_state(title: str, text: Any = None, action: Any = None) -> html.Div:
    """Return a placeholder for missing content. `action` is a control for the next step."""
    return _build_state("empty", html.Div(className="dl-sign"), title, text, action)


def build_loading_state(title: str = "Loading", text: Any = None) -> html.Div:
    return _build_state("loading", dmc.Loader(size="sm"), title, text, None)


def build_error_state(title: str, text: Any = None, action: Any = None) -> html.Div:
    """Return an error message. `action` is a control for the next step."""
    return _build_state("failed", html.Div("!", className="dl-sign"), title, text, action)


def build_link_button(text: str, href: str) -> dcc.Link:
    return dcc.Link(text, href=href, className="dl-link-button")


def build_tile(caption: Any, figure: Figure, *footer: Any) -> html.Figure:
    return html.Figure([html.Figcaption(caption), build_graph(figure=figure), *footer], className="dl-tile")
