"""Schema inference on published data files."""

from dataclasses import replace

import pytest

from dimlens.core.inputs import InputFile, parse_files, preview_dataset, read_dataset
from dimlens.core.preprocessing.reference import ReferenceConfig
from dimlens.core.preprocessing.space_warnings import find_dominant_column_warning


@pytest.fixture
def find_files(shared):
    def find_by_stem(*stems):
        paths = [path for stem in stems for path in sorted(shared.glob(f"inputs/real/{stem}*"))]
        return [InputFile(path, path.name) for path in paths]

    return find_by_stem


@pytest.mark.parametrize(
    ("stem", "shape", "label", "id_column"),
    [
        ("projector_", (64, 2304), None, "Index"),
        ("penguins", (342, 4), "species", None),
        ("breast", (683, 9), "column 10", "column 0"),
        ("diabetes", (768, 8), "Outcome*", None),
        ("fusion2", (40, 5), None, None),
        ("pbmc", (700, 50), "bulk_labels", "index"),
        ("tenx", (4104, 10), "Cluster", "Barcode"),
    ],
)
def test_shape_label_and_id_are_inferred(find_files, stem, shape, label, id_column):
    dataset = read_dataset(find_files(stem))
    assert (dataset.values.shape, dataset.label_column, dataset.id_column) == (shape, label, id_column)
    assert len(set(dataset.ids)) == dataset.row_count


def test_duplicate_file_names_get_unique_keys(find_files):
    input_files = [replace(file, name=file.name.split("_")[-1]) for file in find_files("tenx")]
    preview = preview_dataset(parse_files(input_files))
    assert [file.kind for file in preview.files] == ["metadata", "data", "embedding", "embedding"]
    assert len({file.key for file in preview.files}) == 4
    assert list(preview.dataset.embeddings) == ["projection (TSNE)", "projection (UMAP)"]


def test_scanpy_umap_is_an_embedding(find_files):
    dataset = read_dataset(find_files("pbmc"))
    assert dataset.feature_names == [f"X_pca{number}" for number in range(1, 51)]
    assert list(dataset.embeddings) == ["umap"]


def test_body_mass_dominates_the_unscaled_penguin_data(find_files):
    dataset = read_dataset(find_files("penguins"))
    assert find_dominant_column_warning(dataset, ReferenceConfig()).sentence.startswith("body_mass_g holds")
    assert (
        "year" not in dataset.feature_names
        and find_dominant_column_warning(dataset, ReferenceConfig(scale="standard")) is None
    )
