"""The layout of the Data page: the import preview if the URL names a draft, or else the start view."""

from typing import Any

from dash import dcc, html, register_page

from dimlens.components.layout.shell import open_analysis_or_none
from dimlens.components.widgets.elements import build_card, build_note, build_page
from dimlens.pages.home.gallery import build_demo_gallery
from dimlens.pages.home.library import build_dataset_list, build_dataset_panel
from dimlens.pages.home.preview import build_preview
from dimlens.pages.home.upload import UPLOAD_STORE_ID, build_drop_zone

register_page(__name__, path="/", name="Data", title="dimlens")


def layout(data: str | None = None, draft: str | None = None, revision: Any = None, **_: Any) -> Any:
    if draft:
        return html.Div(
            build_page("Is this read right?", build_preview(draft), dcc.Store(UPLOAD_STORE_ID)),
            className="home",
            key=f"{draft} {revision}",
        )
    analysis = open_analysis_or_none(data)
    demo_card = build_card("Try a demo", build_demo_gallery(), hint="One click computes six maps and scores them.")
    main_column = html.Div([build_drop_zone(), build_dataset_list(), demo_card], className="dl-stack")
    columns = html.Div([main_column, build_dataset_panel(analysis) if analysis else None], className="home-columns")
    introduction = build_note(
        "Find out whether a t-SNE, UMAP or PCA map of your data can be trusted, for what, and where it lies."
    )
    # Plotly takes seconds to load, so a hidden graph preloads it while the user selects data.
    plotly_loader = html.Div(dcc.Graph(), hidden=True)
    content = build_page("What shall we look at?", introduction, columns, dcc.Store(UPLOAD_STORE_ID), plotly_loader)
    # A new key makes React remount the page, which closes an open dialog.
    return html.Div(content, className="home", key=str(revision))
