"""Views of single rows: the full record, and compact previews with a row's image or text."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from dash import dcc, html
from flask import Blueprint, Response, abort
from plotly.utils import image_array_to_data_uri

from dimlens.components.layout.page import build_page_url, get_class_coloring
from dimlens.components.layout.shell import build_store_setter
from dimlens.components.layout.storage import open_analysis
from dimlens.components.widgets import elements
from dimlens.core.analysis import Analysis
from dimlens.core.diagnostics import build_row_record, select_captions
from dimlens.core.utils import images
from dimlens.core.utils.formatting import truncate_end, truncate_middle

_MAX_FIELD_LENGTH = 5_000
_MAX_PREVIEW_LENGTH = 160

routes = Blueprint("records", __name__)


@routes.get("/pictures/<dataset_id>/<int:input_row_index>")
def _serve_image(dataset_id: str, input_row_index: int) -> Response:
    """Return a row's image. The URL has the input row index, which adding an embedding does not change."""
    dataset = open_analysis(dataset_id).full_dataset
    row_indices = np.flatnonzero(dataset.input_row_indices == input_row_index)
    content = dataset.images[row_indices[0]] if len(row_indices) and dataset.images is not None else None
    if (media_type := images.infer_media_type(content)) is None:
        abort(404)
    return Response(content, mimetype=media_type)


def build_image(analysis: Analysis, row: int) -> html.Img | None:
    """Return the row's stored image, or else its features as pixels, or None if it has neither."""
    dataset = analysis.dataset
    alt_text = truncate_end(dataset.ids[row])
    if dataset.images is not None and dataset.images[row]:
        url = f"/pictures/{analysis.dataset_id}/{dataset.input_row_indices[row]}"
        return html.Img(src=url, alt=alt_text, className="dl-picture")
    if dataset.image_shape is None:
        return None
    url = image_array_to_data_uri(images.row_to_thumbnail(dataset.values[row], dataset.image_shape), backend="pypng")
    return html.Img(src=url, alt=alt_text, className="dl-picture dl-pixels")


def _build_field_list(values: dict[str, str]) -> html.Dl:
    pairs = [(html.Dt(name), html.Dd(truncate_end(value, _MAX_FIELD_LENGTH))) for name, value in values.items()]
    return html.Dl([child for pair in pairs for child in pair], className="dl-fields")


def build_record(analysis: Analysis, row: int) -> html.Div:
    """Return the row's image, its metadata and its largest features."""
    record, feature_count = build_row_record(analysis.dataset, row), len(analysis.dataset.feature_names)
    sections: list[Any] = [_build_field_list(record.columns)]
    if record.features:
        heading = "Features" if len(record.features) == feature_count else f"Largest of its {feature_count:,} features"
        sections.append(html.Details([html.Summary(heading), _build_field_list(record.features)]))
    return html.Div([build_image(analysis, row), html.Div(sections)], className="dl-record")


def format_point_title(analysis: Analysis, row: int) -> str:
    return f"Point {truncate_middle(analysis.dataset.ids[row], 28)}"


def build_record_card(analysis: Analysis, row: int, embedding_key: str | None, *header: Any) -> Any:
    """Return a card with `header`, the row's record, and a link to its neighbors in the embedding."""
    url = build_page_url("/explore", analysis, tab="points", map=embedding_key, point=row)
    link = dcc.Link("Its neighbours →", href=url)
    return elements.build_card(format_point_title(analysis, row), *header, build_record(analysis, row), actions=link)


def has_row_previews(analysis: Analysis) -> bool:
    """Return whether rows have an image or a text, which is more informative than an id."""
    dataset = analysis.dataset
    has_images = dataset.images is not None or dataset.image_shape is not None
    return has_images or select_captions(dataset) is not dataset.ids


def build_row_previews(analysis: Analysis, row_indices: Iterable[int], store_id: str | None = None) -> html.Div:
    """Return each row's image, text or id, with its class. A click writes the row index to the store `store_id`."""
    dataset, coloring = analysis.dataset, get_class_coloring(analysis)
    captions = select_captions(dataset)
    previews: list[Any] = []
    for row in row_indices:
        row_id, image = str(dataset.ids[row]), build_image(analysis, row)
        caption = captions[row] if isinstance(captions[row], str) else row_id
        children = [
            html.Span(truncate_end(caption, _MAX_PREVIEW_LENGTH)) if image is None else image,
            html.Small(coloring.get_class_name(row)),
        ]
        properties: dict[str, Any] = {"title": row_id, "className": "dl-item"}
        if store_id:
            previews.append(html.Button(children, **properties, **build_store_setter(store_id, int(row))))
        else:
            previews.append(html.Div(children, **properties))
    return html.Div(previews, className="dl-items")
