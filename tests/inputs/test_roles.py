"""Inference of column roles, and the options that override it."""

import json
from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_diabetes, load_digits

from dimlens.core.errors import InputError
from dimlens.core.inputs import ReadOptions, parse_files, preview_dataset

RNG = np.random.default_rng(1)
CLASSES, FRACTIONS, SHUFFLED = np.arange(30) % 3, RNG.normal(size=(3, 30)), RNG.permutation(30)
PIXELS = RNG.integers(256, size=(200, 784)) * (RNG.random((200, 784)) < np.sin(np.linspace(0, np.pi, 784)) ** 4)
COUNTS = RNG.poisson(RNG.gamma(0.5, 2, 20), size=(200, 20))


@pytest.mark.parametrize(
    ("columns", "role"),
    [
        ({"PatientID": SHUFFLED * 17 + 900}, "id"),
        ({"Unnamed: 0": SHUFFLED}, "id"),
        ({"n": np.arange(1, 31)}, "id"),
        ({"subject": CLASSES}, "label"),
        ({"Class": CLASSES}, "label"),
        ({"seurat_clusters": CLASSES}, "label"),
        ({"cluster_id": CLASSES}, "label"),
        ({"y": CLASSES}, "label"),
        ({"CLASSID": CLASSES}, "label"),
        ({"kmeans_k3": CLASSES}, "label"),
        ({"hdbscan": CLASSES - 1}, "label"),
        ({"pred": CLASSES}, "label"),
        ({"created_at": SHUFFLED + 1.7e9}, "ignored"),
        ({"nCount_RNA": SHUFFLED * 90, "percent.mt": FRACTIONS[0], "pct_counts_mt": FRACTIONS[1]}, "ignored"),
        ({"target": FRACTIONS[0]}, "ignored"),
        ({"timestamp": SHUFFLED + 1.7e9}, "ignored"),
        ({"rare": [1.5, 2.5] + [None] * 28}, "ignored"),
        ({"x": FRACTIONS[0], "y": FRACTIONS[1]}, "map_x"),
        ({"tSNE_1": FRACTIONS[0], "tSNE_2": FRACTIONS[1]}, "map_x"),
        ({"umapX": FRACTIONS[0], "umapY": FRACTIONS[1], "umapZ": FRACTIONS[2]}, "map_x"),
        ({"PC1": FRACTIONS[0], "PC2": FRACTIONS[1]}, "map_x"),
    ],
)
def test_non_feature_columns_are_excluded_and_listed(frame, write_input, columns, role):
    preview = preview_dataset(parse_files([write_input(frame.assign(**columns))]))
    assert preview.dataset.feature_names == list(frame)
    assert preview.columns[5].role == role
    assert all(name in " ".join(preview.dataset.notes) for name in columns)


@pytest.mark.parametrize(
    "columns",
    [
        {"smoker": CLASSES % 2},
        {"children": CLASSES},
        {"x": FRACTIONS[0], "y": FRACTIONS[1], "z": FRACTIONS[2]},
        {"x1": FRACTIONS[0], "x2": FRACTIONS[1]},
        {"index": FRACTIONS[0], "NO": FRACTIONS[1], "acid": SHUFFLED * 7},
        {"gyro_x": FRACTIONS[0], "gyro_y": FRACTIONS[1]},
        {"a": CLASSES == 0, "b": CLASSES == 1, "c": CLASSES == 2},
    ],
)
def test_ordinary_columns_remain_features(frame, load_dataset, columns):
    assert load_dataset(frame.assign(**columns)).feature_names == [*frame, *columns]


@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize(
    "values",
    [PIXELS, COUNTS[:, COUNTS.any(axis=0)], COUNTS[:, :8] + RNG.integers(2, size=(200, 8)) & 1, FRACTIONS[:2].T],
)
def test_plain_matrix_keeps_all_columns(load_dataset, values, header):
    dataset = load_dataset(pd.DataFrame(values).add_prefix("v").to_csv(index=False, header=header))
    np.testing.assert_array_equal(dataset.values, values)


def test_class_column_is_detected_by_contrast_with_the_features(frame, write_input, load_dataset):
    digits = np.arange(200) % 10
    dataset = load_dataset(pd.DataFrame(np.column_stack([digits, PIXELS])).to_csv(index=False, header=False))
    assert (dataset.values.shape, list(dataset.get_labels())) == (PIXELS.shape, list(digits))
    numbered = pd.DataFrame(frame.to_numpy()).add_prefix("f")
    assert load_dataset(numbered.assign(stage=CLASSES)).label_column == "stage"
    assert "If it is a class" in load_dataset(numbered.assign(smoker=CLASSES % 2)).notes[0]
    array = frame.assign(flag=CLASSES % 2).to_numpy()
    assert load_dataset(write_input(lambda path: np.save(path, array), "a.npy")).values.shape == (30, 6)


def test_scikit_learn_targets_are_not_features(load_dataset):
    digits = load_digits(as_frame=True).frame
    assert load_dataset(digits.to_csv(index=False, header=False)).values.shape == (1797, 64)
    patients = load_dataset(load_diabetes(as_frame=True).frame)
    assert (len(patients.feature_names), patients.label_column) == (10, None)


def test_unknown_axis_pair_is_an_embedding_only_beside_numbered_features(frame, load_dataset):
    axes = {"mine_x": FRACTIONS[0], "mine_y": FRACTIONS[1]}
    assert list(load_dataset(pd.DataFrame(frame.to_numpy()).add_prefix("f").assign(**axes)).embeddings) == ["mine"]
    assert (
        "x and y are used as features"
        in load_dataset(frame.iloc[:, :2].assign(x=FRACTIONS[0], y=FRACTIONS[1])).notes[0]
    )


def test_quality_control_on_its_own_is_the_data(load_dataset):
    metrics = {"nCount_RNA": FRACTIONS[0], "nFeature_RNA": FRACTIONS[1], "percent.mt": FRACTIONS[2]}
    assert load_dataset(pd.DataFrame(metrics)).feature_names == list(metrics)


def test_vocabulary_may_contain_na_spellings(frame, write_input, load_dataset):
    words = ["the", ",", '"', "null", "nan", "NA", *(f"w{row}" for row in range(24))]
    vectors = "".join(f"{word} {a} {b} {c}\n" for word, (a, b, c) in zip(words, FRACTIONS.T, strict=True))
    assert list(load_dataset(write_input(vectors, "glove.txt")).ids) == words
    assert list(load_dataset(frame, write_input("\n".join(words), "metadata.tsv")).ids) == words


@pytest.mark.parametrize("name", ["", "ID"])
@pytest.mark.parametrize("pattern", ["1.{}", "{}E2"])
def test_leading_ids_that_parse_as_numbers_are_not_features(frame, load_dataset, name, pattern):
    ids = [pattern.format(row) for row in range(1, 31)]
    dataset = load_dataset(frame.set_axis(ids).to_csv(index_label=name))
    assert (list(dataset.ids), dataset.feature_names) == (ids, list(frame))


def test_x_and_y_alone_are_the_data(load_dataset):
    assert load_dataset(pd.DataFrame({"x": FRACTIONS[0], "y": FRACTIONS[1], "label": CLASSES})).feature_names == [
        "x",
        "y",
    ]


def test_constant_column_is_kept_under_cosine(frame, load_dataset):
    assert len(load_dataset(frame.assign(bias=1)).feature_names) == 5
    assert len(load_dataset(frame.assign(bias=1), metric="cosine").feature_names) == 6


def test_constant_rows_are_dropped_under_correlation(frame, load_dataset):
    frame.iloc[7] = 3
    assert "7" not in load_dataset(frame, metric="correlation").ids


def test_label_may_be_incomplete_constant_or_unique(frame, load_dataset):
    incomplete = load_dataset(frame.assign(label=[None, *CLASSES[1:]]))
    assert list(incomplete.get_labels()[:3]) == [None, "1", "2"]
    assert "unlabelled" in incomplete.notes[-1]
    assert load_dataset(frame.assign(label="a")).label_column == "label"
    assert load_dataset(frame.assign(label=[f"c{row}" for row in range(30)])).label_column == "label"


@pytest.mark.parametrize("ids", [[f"{row:03}" for row in range(30)], [str(2**60 + row) for row in range(30)]])
def test_ids_keep_their_spelling(frame, load_dataset, ids):
    assert list(load_dataset(frame.assign(id=ids)).ids) == ids


def test_every_inferred_role_can_be_overridden(frame, write_input):
    parsed = parse_files([write_input(frame.assign(year=2000 + CLASSES, code=SHUFFLED, site=list("abc") * 10))])
    keys = {column.name: column.key for column in preview_dataset(parsed).columns}
    roles = {keys["year"]: "feature", keys["code"]: "id", keys["width"]: "map_x", keys["length"]: "map_y"}
    options = ReadOptions(roles=roles, label="heat", ignore=["mass"])
    dataset = preview_dataset(parsed, ReadOptions(**json.loads(json.dumps(asdict(options))))).dataset
    assert (dataset.feature_names, dataset.id_column, dataset.label_column) == (["speed", "year"], "code", "heat")
    np.testing.assert_array_equal(dataset.embeddings["map"], frame[["width", "length"]])
    assert list(dataset.get_labels("site")[:3]) == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (ReadOptions(label="maas"), "Did you mean mass"),
        (ReadOptions(roles={"mass": "map_x"}), "one x and one y"),
        (ReadOptions(roles={"site": "feature"}), "holds text"),
        (ReadOptions(metric="precomputed"), "square"),
        (ReadOptions(ignore=["length", "width", "mass", "speed", "heat"]), "no numeric column"),
    ],
)
def test_preview_lists_the_columns_on_error(frame, write_input, options, message):
    preview = preview_dataset(parse_files([write_input(frame.assign(site=list("abc") * 10))]), options)
    assert preview.dataset is None
    assert message in preview.error_message
    assert preview.columns[-1].examples == ["a", "b", "c"]


def test_error_names_the_columns_if_every_row_has_missing_values(frame, load_dataset):
    frame.loc[:14, "mass"] = frame.loc[15:, "heat"] = np.nan
    with pytest.raises(InputError, match="gaps in mass, heat"):
        load_dataset(frame, roles={"mass": "feature"})
