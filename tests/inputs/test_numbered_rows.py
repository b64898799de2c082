"""Row numbers that serve as ids are never joined by row order against the evidence."""

import numpy as np
import pandas as pd
import pytest
from samples import shuffle_rows

from dimlens.core.errors import InputError
from dimlens.core.inputs import read_objects

ROW_COUNT = 60
DATA = pd.DataFrame(np.random.default_rng(0).normal(size=(ROW_COUNT, 4)), columns=["ash", "hue", "acid", "phenol"])
POINTS = pd.DataFrame({"x": DATA.ash, "y": DATA.hue})
NUMBERS = list(range(1, ROW_COUNT + 1))


def add_ids(table, name, ids):
    return table.set_axis(pd.Index(ids, name=name, dtype=object)).reset_index()


def replace_id(value):
    return [value if number == 17 else number for number in NUMBERS]


def assert_aligned(dataset, expected_count):
    (points,) = dataset.embeddings.values()
    is_mapped = np.isfinite(points).all(axis=1)
    assert (is_mapped.sum(), dataset.feature_names) == (expected_count, list(DATA))
    np.testing.assert_array_equal(points[is_mapped], dataset.values[is_mapped, :2])


@pytest.mark.parametrize("typo", [None, 1700, "l7", 17.5])
@pytest.mark.parametrize("headers", [("No.", "No."), ("Nr", "#"), ("No.", "ID"), ("Wine", "Wine")])
def test_one_invalid_id_drops_only_its_row(load_dataset, typo, headers):
    dataset = load_dataset(
        add_ids(DATA, headers[0], NUMBERS), shuffle_rows(add_ids(POINTS, headers[1], replace_id(typo)))
    )
    assert_aligned(dataset, ROW_COUNT - 1)
    notes = " ".join(dataset.notes)
    assert "lacks 1 row of the data: 17." in notes
    assert "None" not in notes


@pytest.mark.parametrize("headers", [("No.", "No."), ("Wine", "Bottle")])
def test_metadata_with_a_blank_number_keeps_its_classes(load_dataset, headers):
    classes = pd.DataFrame({"class": np.where(DATA.ash > 0, "high", "low")})
    dataset = load_dataset(
        add_ids(DATA, headers[0], NUMBERS), shuffle_rows(add_ids(classes, headers[1], replace_id(None)))
    )
    assert list(dataset.get_labels()) == [None if row == 16 else label for row, label in enumerate(classes["class"])]


def test_invalid_id_may_be_in_the_data(load_dataset):
    assert_aligned(
        load_dataset(shuffle_rows(add_ids(DATA, "No.", replace_id(None))), add_ids(POINTS, "No.", NUMBERS)), 59
    )


def test_duplicate_id_is_named(load_dataset):
    with pytest.raises(InputError, match=r"repeats ids \(18\)"):
        load_dataset(add_ids(DATA, "No.", NUMBERS), shuffle_rows(add_ids(POINTS, "No.", replace_id(18))))


def test_overlapping_ranges_are_joined_by_id(load_dataset):
    data, points = add_ids(DATA, "No.", NUMBERS), add_ids(POINTS, "No.", NUMBERS)
    assert_aligned(load_dataset(data[:52], points[8:]), 44)
    assert_aligned(load_dataset(data[8:], points[:52]), 44)
    assert_aligned(read_objects(data[:52].set_index("No."), points[8:].set_index("No.")), 44)


@pytest.mark.parametrize(
    ("data", "points", "message"),
    [
        (add_ids(DATA, "id", NUMBERS), shuffle_rows(add_ids(POINTS, "id", range(60))), "from 0 and the other from 1"),
        (add_ids(DATA, "No.", NUMBERS), shuffle_rows(POINTS).to_csv(), "from 0 and the other from 1"),
        (DATA[:52].to_csv(), POINTS[8:].to_csv(), r"\(0 to 51\).*\(8 to 59\).*share 44 of 52"),
        (add_ids(DATA, "No.", NUMBERS), add_ids(POINTS, "No.", range(51, 111)), "share 10 of 60"),
        (DATA.assign(site=list("abc") * 20), shuffle_rows(POINTS.assign(site=list("abc") * 20)), "values of site"),
    ],
    ids=["base", "base of an index", "shifted index", "small overlap", "shared column"],
)
def test_ambiguous_join_is_rejected_until_the_user_chooses(load_dataset, data, points, message):
    with pytest.raises(InputError, match=message):
        load_dataset(data, points)
    assert "by row order" in " ".join(load_dataset(data, points, join="order").notes)


def test_numeric_id_column_of_an_embedding_frame_is_not_a_third_axis():
    points = shuffle_rows(add_ids(POINTS, "No.", replace_id(np.nan))).infer_objects().reset_index(drop=True)
    assert_aligned(read_objects(add_ids(DATA, "No.", NUMBERS).infer_objects(), points), ROW_COUNT - 1)


def test_index_that_nearly_matches_the_default_index_is_rejected():
    for data, points in [(DATA, shuffle_rows(POINTS.set_axis(NUMBERS))), (DATA[:52], POINTS[8:])]:
        with pytest.raises(InputError, match="Cannot tell whether the index of the map"):
            read_objects(data, points)


@pytest.mark.parametrize("subset", [DATA[DATA.acid > -1], DATA.sample(frac=0.7, random_state=0)])
def test_subset_with_a_reset_index_is_joined_by_order(subset):
    assert_aligned(read_objects(subset.reset_index(drop=True), subset[["ash", "hue"]]), len(subset))
