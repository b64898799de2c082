"""Attaching embeddings and metadata to an existing dataset."""

import numpy as np
import pandas as pd
import pytest
from samples import IDS, MEASUREMENTS, POINTS, VALUES, make_npy_writer, shuffle_rows, to_headerless_csv

from dimlens.core.errors import InputError
from dimlens.core.inputs import NO_LABEL, ReadOptions, parse_files, preview_dataset

EMBEDDING = pd.DataFrame(POINTS, columns=["first", "second"])
SIDES = pd.DataFrame({"side": np.where(POINTS[:, 0] > 0, "east", "west")})
INCOMPLETE = MEASUREMENTS.assign(oxygen=MEASUREMENTS.oxygen.drop([0, 7, 59]))


@pytest.fixture
def attach_contents(write_input):
    def attach_to_dataset(dataset, *contents, **options):
        files = [write_input(content, name) for content, name in zip(contents, ["mine.csv", "more.csv"], strict=False)]
        preview = preview_dataset(parse_files(files), ReadOptions(**options), dataset)
        if preview.error_message:
            raise InputError(preview.error_message)
        return preview.dataset

    return attach_to_dataset


def is_aligned(dataset):
    sides = np.where(dataset.values[:, 0] > 0, "east", "west")
    return np.array_equal(dataset.embeddings["mine"], dataset.values[:, :2]) and list(dataset.get_labels()) == list(
        sides
    )


@pytest.mark.parametrize("ids", [IDS, np.arange(60) * 37 + 5, np.arange(1, 61)])
@pytest.mark.parametrize("table", [MEASUREMENTS, INCOMPLETE])
def test_files_are_joined_by_id_and_nothing_is_copied(load_dataset, attach_contents, table, ids):
    before = load_dataset(table.assign(id=ids))
    after = attach_contents(before, shuffle_rows(EMBEDDING.assign(id=ids)), shuffle_rows(SIDES.assign(id=ids)))
    assert is_aligned(after)
    assert after.values is before.values
    assert (list(after.ids), after.feature_names, before.embeddings) == (list(before.ids), before.feature_names, {})


@pytest.mark.parametrize("row_indices", [list(range(60)), list(INCOMPLETE.dropna().index)])
@pytest.mark.parametrize(
    "data", [INCOMPLETE, INCOMPLETE.to_csv(), INCOMPLETE.assign(id=[*IDS[:30], *IDS[:2], *IDS[32:]])]
)
def test_join_by_order_accepts_the_input_rows_or_the_usable_rows(load_dataset, attach_contents, data, row_indices):
    before = load_dataset(data)
    assert is_aligned(attach_contents(before, to_headerless_csv(POINTS[row_indices]), SIDES.iloc[row_indices]))
    with pytest.raises(InputError, match="57 against 50"):
        attach_contents(before, EMBEDDING[:50])


def test_counter_and_duplicate_ids_join_after_rows_were_dropped(load_dataset, attach_contents):
    assert is_aligned(attach_contents(load_dataset(INCOMPLETE.to_csv()), EMBEDDING.assign(id=range(1, 61)), SIDES))
    ids = [*IDS[:30], *IDS[:2], *IDS[32:]]
    assert is_aligned(attach_contents(load_dataset(INCOMPLETE.assign(id=ids)), EMBEDDING.assign(id=ids), SIDES))


def test_rows_absent_from_an_embedding_are_nan(load_dataset, attach_contents):
    after = attach_contents(load_dataset(MEASUREMENTS.assign(id=IDS)), EMBEDDING.assign(id=IDS)[3:])
    assert (after.row_count, list(np.flatnonzero(np.isnan(after.embeddings["mine"][:, 0])))) == (60, [0, 1, 2])
    assert "S00, S01, S02" in after.notes[-1]


def test_attached_file_is_never_the_data(load_dataset, attach_contents, write_input):
    before = load_dataset(MEASUREMENTS[["pH", "nitrate"]])
    assert attach_contents(before, MEASUREMENTS[["pH", "oxygen", "salinity"]]).embeddings["mine"].shape == (60, 3)
    parsed = parse_files([write_input(make_npy_writer(POINTS), "a.npy", "data")])
    assert list(preview_dataset(parsed, base_dataset=before).dataset.embeddings) == ["a"]
    with pytest.raises(InputError, match="may be an embedding"):
        attach_contents(before, pd.DataFrame(VALUES).add_prefix("f"))
    wide = attach_contents(before, pd.DataFrame(VALUES).add_prefix("f"), kinds={"mine.csv": "metadata"})
    assert (wide.feature_names, wide.embeddings, len(wide.metadata.columns)) == (before.feature_names, {}, 8)
    with pytest.raises(InputError, match="cannot become a feature"):
        attach_contents(before, EMBEDDING, roles={"first": "feature"})


def test_existing_names_and_label_are_preserved_unless_overridden(load_dataset, attach_contents):
    before = attach_contents(load_dataset(MEASUREMENTS.assign(side=list("abc") * 20)), EMBEDDING)
    after = attach_contents(before, -EMBEDDING, SIDES)
    assert (list(after.embeddings), list(after.metadata), after.label_column) == (
        ["mine", "mine (2)"],
        ["side", "side (more)"],
        "side",
    )
    assert after.embeddings["mine"] is before.embeddings["mine"]
    assert attach_contents(before, SIDES, label="mine.csv:side").label_column == "side (mine)"
    assert attach_contents(after, EMBEDDING, label="side (more)").label_column == "side (more)"
    assert attach_contents(before, SIDES, label=NO_LABEL).label_column is None


def test_ids_in_attached_metadata_or_in_a_feature_are_join_keys(load_dataset, attach_contents):
    with_ids = attach_contents(load_dataset(MEASUREMENTS), SIDES.assign(id=IDS))
    assert is_aligned(attach_contents(with_ids, shuffle_rows(EMBEDDING.assign(id=IDS))))
    tags = np.arange(60) * 37 + 5
    after = attach_contents(
        load_dataset(MEASUREMENTS.assign(mouse=tags)), shuffle_rows(EMBEDDING.assign(mouse=tags)), SIDES
    )
    assert is_aligned(after)
    assert "mouse names the rows, but is a feature" in " ".join(after.notes)


def test_preview_lists_files_and_columns_on_error(load_dataset, write_input):
    before, parsed = (
        load_dataset(MEASUREMENTS.assign(id=IDS)),
        parse_files([write_input(EMBEDDING.assign(id=IDS + "x"), "mine.csv")]),
    )
    preview = preview_dataset(parsed, base_dataset=before)
    assert "no id in common" in preview.error_message
    assert [file.kind for file in preview.files] + [column.role for column in preview.columns] == [
        "embedding",
        "map_x",
        "map_y",
        "id",
    ]
    corrected = preview_dataset(parsed, ReadOptions(join="order", kinds={"mine.csv": "metadata"}), before).dataset
    assert list(corrected.metadata) == ["first", "second"]
