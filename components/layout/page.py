"""The base of all result pages: opening the analysis, selecting an embedding and a point, and URL state."""

import json
from collections.abc import Callable, Collection
from functools import partial
from typing import Any
from urllib.parse import urlencode
from uuid import uuid4

import dash_mantine_components as dmc
from dash import Input, Output, State, callback, clientside_callback, dcc, html, no_update
from flask import request

from dimlens.components.figures.coloring import Coloring, color_by_class
from dimlens.components.figures.point_layer import ScatterRows, get_hover_columns
from dimlens.components.figures.scatter import MAX_SVG_POINT_COUNT
from dimlens.components.layout.shell import build_aria_label
from dimlens.components.layout.storage import get_or_compute_in_memory, open_analysis
from dimlens.components.server.jobs import REFRESH_ID
from dimlens.components.server.layers import store_layer
from dimlens.components.widgets import elements
from dimlens.core.analysis import Analysis
from dimlens.core.audit import Audit
from dimlens.core.diagnostics import compute_audit, find_row
from dimlens.core.errors import InputError
from dimlens.core.verdict import get_default_embedding_key

# assets/shell.js sets this cookie once Plotly has found no WebGL.
_NO_WEBGL_COOKIE = "dimlens-no-webgl"
# The markers of one plot. Without a GPU, a browser draws this many in about a second.
MAX_MARKER_COUNT = 30_000
ZOOM_HINT = "Zoom in for the rest."
# Bounds the DOM size of a list. A dropdown finds further classes by search.
MAX_LISTED_CLASSES = 500
_CLASS_DROPDOWN_WIDTH = 290
_MAX_INDEX_DIGITS = 11


def get_scatter_rows(analysis: Analysis, max_point_count: int = MAX_MARKER_COUNT) -> ScatterRows:
    """Return the ScatterRows for the current request. The rows and their hover texts are cached between requests."""
    dataset, has_webgl = analysis.dataset, _NO_WEBGL_COOKIE not in request.cookies

    def build_rows() -> ScatterRows:
        point_limit = min(max_point_count, MAX_MARKER_COUNT if has_webgl else MAX_SVG_POINT_COUNT)
        hover_columns = get_hover_columns(dataset)
        return ScatterRows(
            dataset.ids, analysis.labels, hover_columns, point_limit, has_webgl, partial(store_layer, key)
        )

    key = analysis.cache.build_key("rows", dataset.hover_columns, dataset.label_column, max_point_count, has_webgl)
    return get_or_compute_in_memory(key, build_rows)


def get_marker_audit(analysis: Analysis, embedding_key: str, rows: ScatterRows) -> Audit | None:
    """Return the cached audit that guides the choice of markers, or None if there is none or every row has a marker."""
    audit = analysis.get_cached_result(compute_audit, embedding_key=embedding_key) if rows.is_rasterized else None
    return audit if isinstance(audit, Audit) else None


def get_class_coloring(analysis: Analysis) -> Coloring:
    """Return the coloring by label, which is cached between requests."""
    key = analysis.cache.build_key("classes")
    return get_or_compute_in_memory(key, lambda: color_by_class(analysis.labels, analysis.dataset.row_count))


def parse_choice(value: Any, options: Collection[Any], default: Any = None) -> Any:
    """Return the option whose string form is the URL parameter `value`, or else `default`, or else the first option."""
    for option in options:
        if str(option) == value:
            return option
    return next(iter(options), None) if default is None else default


def parse_index(value: Any, item_count: int) -> int | None:
    """Return `value`, a URL parameter or store value, as an integer in [0, item_count), or None if it is invalid."""
    text = str(value)
    return int(text) if text.isdecimal() and len(text) <= _MAX_INDEX_DIGITS and int(text) < item_count else None


def build_page_url(path: str, analysis: Analysis, **query: Any) -> str:
    """Return the URL of the page `path` for `analysis`, with the parameters in `query` that are not None."""
    parameters = {name: value for name, value in query.items() if value is not None}
    return f"{path}?{urlencode({'data': analysis.dataset_id} | parameters)}"


def build_options(labels_by_value: dict[Any, str]) -> list[Any]:
    return [{"value": str(value), "label": label} for value, label in labels_by_value.items()]


def build_select(
    id: str, label: str | None, labels_by_value: dict[Any, str], value: Any, **properties: Any
) -> dmc.Select:
    """Return a select that starts at the URL parameter `value`, or at its first option if that is invalid."""
    selected_value = parse_choice(value, labels_by_value)
    return dmc.Select(
        id=id,
        label=label,
        data=build_options(labels_by_value),
        value=None if selected_value is None else str(selected_value),
        allowDeselect=False,
        size="xs",
        **properties,
    )


def build_class_select(
    id: str, label: str, analysis: Analysis, value: Any = None, prefix: str = "", placeholder: str = "none"
) -> html.Div:
    """Return a searchable, clearable select of the classes, hidden if there are none. Values are `prefix` + name."""
    names = {prefix + name: name for name in get_class_coloring(analysis).classes}
    class_select = dmc.Select(
        id=id,
        label=label,
        data=build_options(names),
        value=value if value in list(names) else None,
        placeholder=placeholder,
        searchable=True,
        nothingFoundMessage="No class has this name",
        clearable=True,
        clearButtonProps=build_aria_label("Choose no class"),
        limit=MAX_LISTED_CLASSES,
        comboboxProps={"width": _CLASS_DROPDOWN_WIDTH, "position": "bottom-start", "shadow": "md"},
        size="xs",
    )
    return html.Div(class_select, hidden=not names)


def build_segmented_control(id: str, label: str, labels_by_value: dict[str, str], value: Any) -> dmc.InputWrapper:
    """Return a control that shows all of its two or three options, and starts at the URL parameter `value`."""
    control = dmc.SegmentedControl(
        id=id,
        data=build_options(labels_by_value),
        value=parse_choice(value, labels_by_value),
        size="xs",
        fullWidth=True,
        **build_aria_label(label),
    )
    return dmc.InputWrapper(control, label=label, size="xs")


class Page:
    """The component ids and common callbacks of a page. Construct it and call its register methods at import time."""

    def __init__(self, name: str, question: str) -> None:
        self.name, self.question = name, question
        self.dataset_store_id = self.get_id("data")
        self.embedding_select_id = self.get_id("map")
        self.point_store_id = self.get_id("point")

    def get_id(self, suffix: str) -> str:
        return f"{self.name}-{suffix}"

    def build_layout(self, dataset_id: Any, build_body: Callable[[Analysis], list[Any]]) -> Any:
        """Return the page for the URL's `dataset_id`, or an empty or error state if there is nothing to show."""
        home_link = elements.build_link_button("Choose data", "/")
        if not dataset_id:
            text = "Drop a file or open a demo, and this page will answer its question about your maps."
            empty_state = elements.build_empty_state("No data set is open", text, home_link)
            return elements.build_page(self.question, empty_state)
        try:
            analysis = open_analysis(dataset_id)
            if not analysis.embeddings.names:
                text = "Run a method on it, or load it with a map of your own."
                empty_state = elements.build_empty_state("This data set has no maps", text, home_link)
                return elements.build_page(self.question, empty_state)
            stores = dcc.Store(id=self.dataset_store_id, data=analysis.dataset_id), dcc.Store(id=self.get_id("url"))
            # A new React key resets the stores. Stale figure states would mark the placeholder plots as up to date.
            return html.Div(elements.build_page(self.question, *build_body(analysis), *stores), key=uuid4().hex)
        except InputError as error:
            error_state = elements.build_error_state("This data set cannot be opened", str(error), home_link)
            return elements.build_page(self.question, error_state)

    def register_url(self, **inputs: Input) -> None:
        """Register a callback that writes each input's value to the URL parameter named by its keyword."""
        clientside_callback(
            f"(...values) => dimlensView.writeUrlParameters('/{self.name}', {json.dumps(list(inputs))}, values)",
            Output(self.get_id("url"), "data"),
            *inputs.values(),
        )

    def build_embedding_select(
        self, analysis: Analysis, embedding_key: Any, label: str | None = "Map", **properties: Any
    ) -> dmc.Select:
        """Return a select that starts at the URL's `embedding_key`, or else at the default embedding."""
        names = analysis.embeddings.names
        if embedding_key in list(names):
            return build_select(self.embedding_select_id, label, names, embedding_key, **properties)
        warning = "The link named a map that is not here." if embedding_key else None
        default_key = get_default_embedding_key(analysis)
        return build_select(self.embedding_select_id, label, names, default_key, description=warning, **properties)

    def register_embedding_select(self) -> None:
        """Register a callback that updates the select's options when the dataset's embeddings change."""

        @callback(
            Output(self.embedding_select_id, "data"),
            Input(REFRESH_ID, "data"),
            State(self.dataset_store_id, "data"),
            State(self.embedding_select_id, "data"),
        )
        def update_embedding_options(_refresh: Any, dataset_id: str, current_options: list[Any]) -> Any:
            options = build_options(open_analysis(dataset_id).embeddings.names)
            return no_update if options == current_options else options

    def build_point_search(
        self, analysis: Analysis, suffix: str, label: str | None, row: Any, **properties: Any
    ) -> Any:
        """Return an input that finds a row by its id or text, and the store `get_id(suffix)` of its row index."""
        row = parse_index(row, analysis.dataset.row_count)
        search_input = dmc.TextInput(
            id=self.get_id(f"{suffix}-search"),
            label=label,
            value="" if row is None else str(analysis.dataset.ids[row]),
            placeholder="Id or text, then Enter",
            size="xs",
            spellCheck=False,
            # Sends the text together with Enter. With a timer, Enter could arrive first.
            debounce=True,
            **properties,
        )
        return dmc.Box([search_input, dcc.Store(id=self.get_id(suffix), data=row)])

    def register_point_search(self, suffix: str = "point") -> None:
        """Register the callbacks that synchronize the input and the store of `build_point_search`."""
        store_id, input_id = self.get_id(suffix), self.get_id(f"{suffix}-search")

        @callback(
            Output(store_id, "data", allow_duplicate=True),
            Output(input_id, "error", allow_duplicate=True),
            Input(input_id, "n_submit"),
            State(input_id, "value"),
            State(self.dataset_store_id, "data"),
            prevent_initial_call=True,
        )
        def update_selected_row(submit_count: int | None, text: str | None, dataset_id: str) -> tuple[Any, Any]:
            if not submit_count:
                return no_update, no_update
            if not text:
                return None, None
            row = find_row(open_analysis(dataset_id).dataset, text)
            return (no_update, "No point has this id or text.") if row is None else (row, None)

        @callback(
            Output(input_id, "value"),
            Output(input_id, "error"),
            Input(store_id, "data"),
            State(self.dataset_store_id, "data"),
            prevent_initial_call=True,
        )
        def update_search_text(row: int | None, dataset_id: str) -> tuple[str, None]:
            return "" if row is None else str(open_analysis(dataset_id).dataset.ids[row]), None
