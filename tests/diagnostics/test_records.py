"""Search for rows and columns, and the record and image of a row."""

import base64
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import make_stored_analysis
from plotly.utils import image_array_to_data_uri
from scipy import sparse

from dimlens.components.layout import color_control
from dimlens.core import inputs
from dimlens.core.analysis import Analysis
from dimlens.core.dataset import Dataset
from dimlens.core.diagnostics import points
from dimlens.core.utils import images

IDS = np.array(["cell-10", "cell-1", "A(b", *"defghij"], object)
TEXTS = ["see cell-1", "A Lost Card", None, *["nothing"] * 7]
COUNTS = sparse.csr_array(([3.0, 9.0, 1.0], ([1, 1, 2], [29_999, 7, 7])), shape=(10, 30_000))
DATASET = Dataset(
    "cells",
    COUNTS,
    [f"G{index}" for index in range(30_000)],
    IDS,
    "cell",
    pd.DataFrame({"text": TEXTS, "mito": np.arange(10) / 4}),
    hover_columns=["text"],
    embeddings={"mine": np.random.default_rng(0).normal(size=(10, 2))},
)


def make_png(gray_level):
    return base64.b64decode(image_array_to_data_uri(np.full((6, 6), gray_level, np.uint8), "pypng").partition(",")[2])


def read_files(*paths):
    return inputs.read_dataset([inputs.InputFile(path, path.name) for path in paths])


def test_search_prefers_exact_id_then_id_substring_then_text():
    assert [points.find_row(DATASET, text) for text in ("cell-1", "L-1", "a(", "lost c", "x")] == [1, 0, 2, 1, None]
    assert points.filter_rows_by_text(DATASET, np.array([2, 1, 0]), "CELL-1").tolist() == [1, 0]


def test_record_has_all_metadata_and_the_largest_features():
    record = points.build_row_record(DATASET, 1)
    assert record.columns == {"cell": "cell-1", "text": "A Lost Card", "mito": "0.25"}
    assert list(record.features.items())[:2] == [("G7", "9"), ("G29999", "3")]
    assert points.build_row_record(DATASET, 2).columns["text"] == "–"


def test_color_options_filter_features_and_parse_legacy_urls():
    analysis = Analysis.from_dataset(DATASET)
    genes = color_control.build_color_options(analysis, "feature:G7", "g2999")[1]["items"]
    assert [gene["label"] for gene in genes] == ["G2999", *(f"G2999{digit}" for digit in range(10)), "G7"]
    choices = ["feature-7", "column-1", "trustworthiness", "quality", "feature:gone", "column-9", None]
    expected = ["feature:G7", "column:mito", "trustworthiness", None, None, None, None]
    assert [color_control.parse_color_choice(analysis, choice) for choice in choices] == expected
    (coloring,) = color_control.assign_colors(
        analysis, analysis.embeddings.get_ready_keys(), "feature:G7"
    ).colorings.values()
    assert np.flatnonzero(coloring.codes).tolist() == [1, 2] and coloring.values[1] == 9


@pytest.mark.parametrize("shape", [(6, 7), (6, 7, 1), (6, 7, 3), (3, 6, 7)])
def test_an_array_of_images_keeps_its_shape_in_the_workspace(tmp_path, shape):
    pixels = np.random.default_rng(0).integers(0, 256, (12, *shape), np.uint8)
    pixels.reshape(12, -1)[:, :2] = 0, 255
    np.save(path := tmp_path / "images.npy", pixels)
    dataset = make_stored_analysis(read_files(path)).dataset
    expected = np.moveaxis(pixels[4], 0, 2) if shape[0] == 3 else pixels[4].squeeze()
    assert np.array_equal(images.row_to_thumbnail(dataset.values[4], dataset.image_shape), expected)


@pytest.mark.parametrize("is_wrapped", [False, True])
def test_image_files_follow_their_rows_and_svg_is_dropped(tmp_path, is_wrapped):
    files = [make_png(row) for row in range(12)]
    files[1], files[2] = b"<svg xmlns='http://www.w3.org/2000/svg'/>", None
    names, values = [f"n{row}" for row in range(12)], np.random.default_rng(is_wrapped).normal(size=(12, 4))
    values[5, 0] = np.nan
    pd.DataFrame(values, columns=list("abcd")).assign(id=names).to_parquet(data_path := tmp_path / "data.parquet")
    image_column = [file and {"bytes": file, "path": "x"} for file in files] if is_wrapped else files
    pd.DataFrame({"id": names[::-1], "image": image_column[::-1]}).to_parquet(
        metadata_path := tmp_path / "side.parquet"
    )
    # The same values are first stored without images.
    make_stored_analysis(replace(read_files(data_path, metadata_path), images=None))
    dataset = make_stored_analysis(read_files(data_path, metadata_path)).dataset
    assert dataset.images.tolist() == [files[0], None, None, *files[3:5], *files[6:]]
    assert dataset.metadata.empty and dataset.label_column is None
