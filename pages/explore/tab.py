"""Base classes for the tabs of the Explore page."""

from dimlens.components.layout.embedding_page import EmbeddingPage
from dimlens.components.layout.page import Page


class Tab(Page):
    """A Page at the path /explore, whose component ids are prefixed with `tab_name`."""

    def __init__(self, tab_name: str, question: str) -> None:
        self.tab_name = tab_name
        super().__init__("explore", question)

    def get_id(self, part: str) -> str:
        return f"{self.tab_name}-{part}"


class EmbeddingTab(Tab, EmbeddingPage):
    """A tab that displays one embedding."""
