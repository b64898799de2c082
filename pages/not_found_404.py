"""The 404 page. Dash finds it by its file name."""

from dash import register_page

from dimlens.components.widgets.elements import build_empty_state, build_link_button, build_page

register_page(__name__, title="dimlens")

layout = build_page("", build_empty_state("There is no such page", action=build_link_button("Choose data", "/")))
