"""Joining embeddings and metadata to the data, by id or by row order."""

import numpy as np
import pandas as pd
import pytest
from samples import shuffle_rows

from dimlens.core.errors import InputError

IDS = [f"cell{row}" for row in range(30)]


@pytest.fixture
def points(frame):
    return pd.DataFrame({"x": frame.length + 1, "y": frame.width + 1})


def is_aligned(dataset):
    (points,) = dataset.embeddings.values()
    return np.array_equal(points[:, :2], dataset.values[:, :2] + 1)


def test_id_columns_match_under_different_names(frame, points, load_dataset):
    assert is_aligned(load_dataset(frame.assign(barcode=IDS), shuffle_rows(points.assign(spot=IDS)).to_csv()))


def test_data_may_be_the_second_file_and_an_embedding_may_be_3d(frame, points, load_dataset):
    dataset = load_dataset(points.assign(z=frame.mass), frame)
    assert (dataset.name, dataset.embeddings["data"].shape) == ("second", (30, 3))


def test_numeric_column_shared_by_name_is_the_id(frame, points, load_dataset):
    tags = pd.Index(np.arange(30) * 37 + 1000, name="mouse")
    dataset = load_dataset(frame.set_axis(tags).to_csv(), shuffle_rows(points.set_axis(tags)).to_csv())
    assert (dataset.id_column, dataset.feature_names) == ("mouse", list(frame))
    assert is_aligned(dataset)


def test_two_headerless_integer_columns_are_an_embedding(frame, load_dataset):
    cells = pd.DataFrame(np.random.default_rng(0).integers(8, size=(30, 2)), columns=["site", "stage"])
    np.testing.assert_array_equal(
        load_dataset(frame, cells.to_csv(index=False, header=False)).embeddings["second"], cells
    )
    assert not load_dataset(frame, cells).embeddings


def test_missing_or_duplicate_id_does_not_fall_back_to_row_order(frame, points, load_dataset):
    def make_contents(names):
        index = pd.Index(names, name="Probe")
        return frame.set_axis(index).to_csv(), shuffle_rows(points.set_axis(index)).to_csv()

    dataset = load_dataset(*make_contents([None, *IDS[1:]]))
    assert (is_aligned(dataset), list(dataset.ids)) == (True, IDS[1:])
    with pytest.raises(InputError, match="repeats ids"):
        load_dataset(*make_contents([IDS[1], *IDS[1:]]))


def test_saved_row_numbers_are_joined_by_id_or_order(frame, points, load_dataset):
    one_based_points = points.set_axis(range(1, 31))
    assert is_aligned(load_dataset(frame.to_csv(), one_based_points.to_csv()))
    assert is_aligned(load_dataset(frame.to_csv(), shuffle_rows(points).to_csv()))
    # The embedding of a shuffled frame, saved with a reset index.
    assert is_aligned(load_dataset(shuffle_rows(frame).to_csv(), shuffle_rows(points).reset_index(drop=True).to_csv()))
    with pytest.raises(InputError, match="30 against 25"):
        load_dataset(frame.to_csv(), points[5:].reset_index(drop=True).to_csv())


def test_blank_lines_count_as_rows_only_if_that_aligns_the_files(frame, points, load_dataset):
    spaced = frame.to_csv(index=False).replace("\n", "\n\n", 3)
    assert is_aligned(load_dataset(spaced, points))
    with pytest.raises(InputError, match="30 against 29"):
        load_dataset(frame, points[1:].to_csv(index=False) + "\n")
    points.iloc[4] = np.nan
    dataset = load_dataset(frame, points)
    assert is_aligned(dataset)
    assert dataset.row_count == 29


def test_metadata_supplies_ids_and_no_features(frame, points, load_dataset):
    metadata = pd.DataFrame({"id": IDS, "age": frame.mass, "cluster": np.arange(30) % 4})
    dataset = load_dataset(shuffle_rows(points.assign(id=IDS)), frame, metadata)
    assert is_aligned(dataset)
    assert (dataset.feature_names, dataset.label_column, list(dataset.ids)) == (list(frame), "cluster", IDS)


def test_rows_without_metadata_are_unlabeled(frame, load_dataset):
    metadata = pd.DataFrame({"id": [*IDS[2:], "stranger"], "label": ["a", "b"] * 14 + ["c"]})
    dataset = load_dataset(frame.assign(id=IDS), metadata)
    assert list(dataset.get_labels()[:4]) == [None, None, "a", "b"]
    assert all(name in dataset.notes[0] for name in ("cell0, cell1", "stranger"))


def test_duplicate_ids_match_only_in_the_same_order(frame, points, load_dataset):
    ids = [*IDS[:-1], IDS[0]]
    assert is_aligned(load_dataset(frame.assign(id=ids), points.assign(id=ids)))
    with pytest.raises(InputError, match=r"repeats ids \(cell0\)"):
        load_dataset(frame.assign(id=ids), shuffle_rows(points.assign(id=ids)))


@pytest.mark.parametrize("header", ["", "label\n", "tissue\n"])
@pytest.mark.parametrize("classes", [["T cell", "B cell"], ["Cluster 1", "Cluster 2"], ["0", "1"], ['"a', "b"]])
def test_single_column_is_read_as_labels(frame, write_input, load_dataset, header, classes):
    dataset = load_dataset(frame, write_input(header + "\n".join(classes * 15), "labels.txt"))
    assert list(map(str, dataset.get_labels())) == classes * 15


def test_declared_embedding_may_have_any_column_names(frame, write_input, load_dataset):
    assert load_dataset(
        frame, write_input(frame[["mass", "heat"]].round(), "mine.csv", "embedding")
    ).embeddings.keys() == {"mine"}
    assert load_dataset(frame, write_input(frame, "mine.csv", "embedding")).embeddings["mine"].shape == (30, 5)


def test_embedding_of_the_columns_suggests_transposing(frame, points, load_dataset):
    with pytest.raises(InputError, match="transpose"):
        load_dataset(frame, points[:5])


def set_named_index(frame, name, ids):
    return frame.set_axis(pd.Index(ids, name=name))


@pytest.mark.parametrize(
    ("data_id_name", "other_id_name"),
    [("No.", "No."), ("Nr", "Nr"), ("index", "index"), ("#", "#"), ("No.", "ID"), ("Tier", "No."), ("", "Nr")],
)
@pytest.mark.parametrize("shuffled_file", ["data", "map"])
def test_shared_counter_takes_precedence_over_row_order(
    frame, points, load_dataset, data_id_name, other_id_name, shuffled_file
):
    files = {
        "data": set_named_index(frame, data_id_name, range(1, 31)),
        "map": set_named_index(points, other_id_name, range(1, 31)),
    }
    files[shuffled_file] = shuffle_rows(files[shuffled_file])
    sites = set_named_index(
        pd.DataFrame({"site": np.where(frame.mass > 0, "lake", "sea")}), other_id_name, range(1, 31)
    )
    dataset = load_dataset(files["data"].to_csv(), files["map"].to_csv(), sites.to_csv())
    assert (is_aligned(dataset), dataset.feature_names) == (True, list(frame))
    assert list(dataset.get_labels() == "lake") == list(dataset.values[:, 2] > 0)
    assert ".." not in " ".join(dataset.notes)


@pytest.mark.parametrize(
    ("ids", "other_id_name"),
    [(np.arange(101, 131), "animal"), (np.arange(30) * 37, "animal"), (np.arange(30) / 4 + 0.1, "Tier")],
)
@pytest.mark.parametrize("kind", ["auto", "embedding"])
def test_numbers_under_unknown_names_are_ids_if_both_files_have_them(
    frame, points, load_dataset, write_input, ids, other_id_name, kind
):
    embedding = shuffle_rows(points.set_axis(["u", "v"], axis=1).assign(**{other_id_name: ids}))
    dataset = load_dataset(frame.assign(Tier=ids), write_input(embedding, "mine.csv", kind))
    assert (is_aligned(dataset), dataset.id_column, dataset.feature_names) == (True, "Tier", list(frame))


def test_ids_match_without_leading_zeros(frame, points, load_dataset):
    padded = [f"{row:03}" for row in range(30)]
    assert is_aligned(load_dataset(frame.assign(id=padded), shuffle_rows(points.assign(id=range(30)))))


def test_reset_index_is_joined_to_a_filtered_index_by_order(frame, points, load_dataset):
    assert is_aligned(
        load_dataset(
            set_named_index(frame, "index", [0, *range(2, 31)]).to_csv(),
            set_named_index(points, "index", range(30)).to_csv(),
        )
    )


def test_join_option_forces_ids_or_order(frame, points, load_dataset):
    files = shuffle_rows(frame).to_csv(), points.to_csv()
    assert "choose to join by id" in " ".join(load_dataset(*files).notes)
    assert is_aligned(load_dataset(*files, join="id"))
    assert is_aligned(load_dataset(frame, shuffle_rows(points).to_csv(), join="id"))
    assert is_aligned(load_dataset(frame.assign(id=IDS), points.assign(id=IDS[::-1]), join="order"))
    with pytest.raises(InputError, match=r"second\.csv has no ids"):
        load_dataset(frame.to_csv(), points, join="id")


def test_many_to_one_join_is_allowed_only_for_metadata(frame, points, load_dataset):
    patients = np.arange(30) // 3 + 1
    wards = shuffle_rows(pd.DataFrame({"patient": range(1, 11), "ward": list("ab") * 5}))
    dataset = load_dataset(frame.assign(patient=patients), wards)
    assert (list(dataset.get_labels()), dataset.id_column) == (list("aaabbb") * 5, None)
    with pytest.raises(InputError, match="repeats ids"):
        load_dataset(frame.assign(patient=patients), shuffle_rows(points.assign(patient=patients)))


@pytest.mark.parametrize(
    ("columns", "name", "is_embedding"),
    [
        (["weight", "height"], "patients.csv", False),
        (["bp1", "bp2"], "patients_metadata.csv", False),
        (["first", "second"], "my_umap.csv", True),
        (["V1", "V2"], "result.csv", True),
        (["u", "v"], "result.csv", True),
        (["PC1 (45.2%)", "PC2 (9%)"], "result.csv", True),
        (["xpos", "ypos"], "result.csv", True),
    ],
)
def test_names_distinguish_two_measurements_from_an_embedding(
    frame, points, load_dataset, write_input, columns, name, is_embedding
):
    dataset = load_dataset(frame.assign(id=IDS), write_input(points.set_axis(columns, axis=1).assign(id=IDS), name))
    assert (bool(dataset.embeddings), list(dataset.metadata)) == (is_embedding, [] if is_embedding else columns)
