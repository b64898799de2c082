"""The layout of the Explore page: the tab bar, the download menu and the selected tab."""

from typing import Any

from dash import html, register_page

from dimlens.components.layout.page import build_page_url
from dimlens.components.layout.shell import open_analysis_or_none
from dimlens.components.server import downloads
from dimlens.core.analysis import Analysis
from dimlens.core.verdict import get_default_embedding_key
from dimlens.pages.explore import audit, changes, deformation, improve, pairs, points, regions, sweep

register_page(__name__, path="/explore", name="Explore", title="Explore · dimlens")

# By the value of the URL parameter `tab`. Each module defines `TAB` and `build_body`.
TABS: dict[str, Any] = {
    "changes": changes,
    "audit": audit,
    "pairs": pairs,
    "points": points,
    "regions": regions,
    "improve": improve,
    "sweep": sweep,
    "stretch": deformation,
}


def _select_default_tab(dataset_id: Any, query: dict[str, Any]) -> str:
    """Return the tab for a URL without one: Points if it has a parameter of that tab, or else by the embedding."""
    if {"point", "colour", "cover"} & set(query):
        return "points"
    if (analysis := open_analysis_or_none(dataset_id)) is None or not analysis.entries:
        return "audit"
    key = query["map"] if query.get("map") in list(analysis.entries) else get_default_embedding_key(analysis)
    return "audit" if analysis.embeddings.is_plottable(key) else "changes"


def layout(data: Any = None, tab: Any = None, **query: Any) -> Any:
    tab = tab if tab in list(TABS) else _select_default_tab(data, query)

    def build_body(analysis: Analysis) -> list[Any]:
        links = []
        has_changes = tab == "changes" or not all(map(analysis.embeddings.is_plottable, analysis.entries))
        for tab_name in (name for name in TABS if has_changes or name != "changes"):
            aria_attributes: dict[str, Any] = {"aria-current": "page"} if tab_name == tab else {}
            links.append(
                html.A(tab_name.title(), href=build_page_url("/explore", analysis, tab=tab_name), **aria_attributes)
            )
        toolbar = [
            html.Nav(links, className="dl-tabs"),
            downloads.build_download_menu(analysis, with_graphs=tab != "sweep"),
        ]
        return [html.Div(toolbar, className="dl-toolbar"), *TABS[tab].build_body(analysis, query)]

    return TABS[tab].TAB.build_layout(data, build_body)
