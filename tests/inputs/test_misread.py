"""Tables whose rows, features or values are easily misinterpreted."""

import numpy as np
import pandas as pd
import pytest
from samples import (
    IDS,
    MEASUREMENTS,
    POINTS,
    VALUES,
    make_h5ad_writer,
    make_normal,
    make_numbered_frame,
    mask_later_rows,
    to_headerless_csv,
)

from dimlens.core.inputs import NO_LABEL, ReadOptions, parse_files, preview_dataset, read_objects

RNG = np.random.default_rng(0)
CLASSES, CODES = np.arange(60) % 3, RNG.choice(np.arange(10**6, 9 * 10**6, 7), 60, replace=False)


def join_notes(dataset):
    return " ".join(dataset.notes)


@pytest.mark.parametrize("name", ["Average", "Total", "mean", "Max", "min", "SD", "count"])
def test_last_row_with_only_a_summary_caption_is_kept(load_dataset, write_input, name):
    rated = load_dataset(MEASUREMENTS.assign(rating=["Good", "Poor"] * 29 + ["Good", name]))
    words = load_dataset(
        write_input(
            to_headerless_csv(MEASUREMENTS.set_axis([*IDS[:-2], "sum", name]).reset_index(), " "), "vectors.txt"
        )
    )
    assert rated.row_count == words.row_count == 60
    assert f"no summary of the rows above: {name}." in join_notes(rated)


@pytest.mark.parametrize(
    "statistics", [["max"], ["min"], ["median"], ["mean"], ["std"], ["sum"], ["count"], ["mean", "sem"], ["min", "max"]]
)
def test_rows_that_hold_the_summary_they_are_named_after_are_skipped(load_dataset, statistics):
    table = MEASUREMENTS.set_axis(IDS) * 10
    footer = table.agg(statistics).round(1).rename(index=str.title)
    dataset = load_dataset(pd.concat([table, footer]).to_csv())
    np.testing.assert_array_equal(dataset.values, table)
    assert f"Skipped {len(footer)} line" in join_notes(dataset)


def test_pandas_describe_footer_is_skipped(load_dataset):
    table = MEASUREMENTS.set_axis(IDS)
    assert load_dataset(pd.concat([table, table.describe()]).to_csv()).row_count == 60


@pytest.mark.parametrize(
    ("values", "missing_count"),
    [
        (["NA", "EU", "null"], 0),
        (["NA", "EMEA", "APAC"], 0),
        (["WT", "het", "null"], 0),
        (["NA", "male", "female"], 20),
        (["null", "a", "b"], 20),
    ],
)
def test_na_is_a_class_where_its_column_shows_it(load_dataset, values, missing_count):
    assert pd.isna(load_dataset(MEASUREMENTS.assign(region=values * 20)).get_labels()).sum() == missing_count


@pytest.mark.parametrize(
    ("name", "values", "missing_count"),
    [
        ("hdbscan", [-1, 0, 1, 2], 15),
        ("cluster", [-1, 0, 1, 1], 15),
        ("label", [-1, 0, 1, 2], 15),
        ("label", [-1, 1, -1, 1], 0),
        ("cluster", [-1, 1, -1, 1], 0),
        ("label", [-1, 0, 1, 1], 0),
        ("label", [-2, -1, 1, 2], 0),
    ],
)
def test_minus_one_is_unlabeled_unless_it_is_a_class(load_dataset, name, values, missing_count):
    labels = pd.Series(values * 15, name=name)
    separate_file, same_file = (
        load_dataset(MEASUREMENTS, labels.to_frame()),
        load_dataset(MEASUREMENTS.assign(**{name: labels})),
    )
    for dataset in (
        separate_file,
        same_file,
        read_objects(VALUES, None, labels),
        read_objects(VALUES, None, labels.astype(str)),
    ):
        assert pd.isna(dataset.get_labels()).sum() == missing_count
        assert ("-1" in join_notes(dataset)) == bool(missing_count)


@pytest.mark.parametrize(
    "other_obsm",
    [
        {"X_sub": mask_later_rows(POINTS, 12)},
        {"X_tsne": mask_later_rows(POINTS, 48)},
        {"velocity_umap": make_normal(60, 2)},
    ],
)
def test_velocities_and_embeddings_of_a_subset_are_ignored(load_dataset, write_input, other_obsm):
    dataset = load_dataset(write_input(make_h5ad_writer(X_umap=POINTS, **other_obsm), "cells.h5ad"))
    assert (dataset.row_count, list(dataset.embeddings)) == (60, ["umap"])
    assert next(iter(other_obsm)) in join_notes(dataset)


def test_constant_axis_is_dropped(load_dataset, write_input):
    dataset = load_dataset(
        write_input(make_h5ad_writer(X_diffmap=np.column_stack([np.full(60, 0.129), POINTS])), "cells.h5ad")
    )
    np.testing.assert_array_equal(dataset.embeddings["diffmap"], POINTS)
    assert "constant" in join_notes(dataset)


@pytest.mark.parametrize("header", [["#FID", "IID"], ["FID", "IID"], None])
@pytest.mark.parametrize("families", [CODES, CODES[np.arange(60) // 3]])
def test_plink_family_and_individual_ids_are_not_features(load_dataset, write_input, header, families):
    table = pd.concat([pd.DataFrame({"f": families, "i": CODES}), make_numbered_frame(VALUES / 100, "PC")], axis=1)
    text = table.to_csv(sep="\t", index=False, header=[*header, *table.columns[2:]] if header else False)
    dataset = load_dataset(write_input(text, "plink.eigenvec"))
    np.testing.assert_array_equal(dataset.values, VALUES / 100)
    assert list(dataset.ids) == list(map(str, CODES))


@pytest.mark.parametrize(
    "columns",
    [
        {"Event #": np.sort(CODES), "Time": np.sort(VALUES[:, 7]), "FlowSOM": CLASSES},
        {"time (s)": VALUES[:, 7], "metacluster": CLASSES, "Plot No.": CODES},
        {"leiden_res0.5": CLASSES, "day": CLASSES * 7, "Frame": CODES},
        {"logged": CODES + 1_700_000_000, "sown": 20240101 + CLASSES},
    ],
)
def test_ids_times_and_clusters_are_excluded_and_listed(load_dataset, columns):
    dataset = load_dataset(MEASUREMENTS.assign(**columns))
    assert dataset.feature_names == list(MEASUREMENTS)
    assert all(name in join_notes(dataset) for name in columns)
    assert ".." not in join_notes(dataset)


def test_durations_and_large_counts_stay_features(load_dataset):
    columns = {"reaction time": VALUES[:, 7], "population": CODES, "cluster_size": VALUES[:, 6]}
    assert load_dataset(MEASUREMENTS.assign(**columns)).feature_names == [*MEASUREMENTS, *columns]


def test_numeric_columns_beside_components_are_metadata(load_dataset):
    dataset = load_dataset(make_numbered_frame(VALUES, "PC").assign(Tier=CODES, age=VALUES[:, 0] + 50))
    assert (dataset.values.shape, list(dataset.metadata)) == ((60, 8), ["Tier", "age"])


def test_non_integer_ids_under_an_unknown_name_are_detected_or_noted(load_dataset):
    def load_with_first_column(values):
        return load_dataset(MEASUREMENTS.set_axis(pd.Index(values, name="Probe")).to_csv())

    assert load_with_first_column(10317 + CODES / 1e9).id_column == "Probe"
    for ambiguous_values in (1.1 + np.arange(60) // 3 + CLASSES / 10, CODES + 0.1):
        assert "Probe is used as a feature. If it is an id or a time" in join_notes(
            load_with_first_column(ambiguous_values)
        )
    assert not load_with_first_column(VALUES[:, 7]).notes


def test_mixed_table_without_a_header_has_its_class_last(load_dataset):
    integers = RNG.integers([40, 9000, 2], size=(60, 3))
    dataset = load_dataset(
        to_headerless_csv(
            {0: "A1", 1: integers[:, 0], 2: ["A3", "A4"] * 30, 3: integers[:, 1], 4: integers[:, 2], 5: CLASSES}
        )
    )
    assert dataset.label_column == "column 5"
    np.testing.assert_array_equal(dataset.values, integers)


@pytest.mark.parametrize(("tokens", "vectors"), [("input_ids", "embedding"), ("words", "hidden")])
def test_token_id_vectors_are_not_the_data(load_dataset, write_input, tokens, vectors):
    table = pd.DataFrame({tokens: list(RNG.integers(30_000, size=(60, 32))), vectors: list(VALUES)})
    dataset = load_dataset(write_input(table.to_parquet, "texts.parquet"))
    np.testing.assert_array_equal(dataset.values, VALUES)
    assert tokens in join_notes(dataset)


def test_spark_vectors_are_the_data(load_dataset, write_input):
    dense_vectors = [{"type": 1, "size": None, "indices": None, "values": row} for row in VALUES[:-1]]
    sparse_vector = {"type": 0, "size": 8, "indices": [2], "values": [1.5]}
    dataset = load_dataset(
        write_input(MEASUREMENTS.assign(features=[*dense_vectors, sparse_vector]).to_parquet, "part-0.parquet")
    )
    np.testing.assert_array_equal(dataset.values, [*VALUES[:-1], 1.5 * np.eye(8)[2]])


def test_unused_text_and_a_single_feature_are_noted(load_dataset):
    table = pd.DataFrame({"colour": ["red", "blue"] * 30, "size": list("SML") * 20, "age": VALUES[:, 0]})
    notes = join_notes(load_dataset(table.assign(label=list("abc") * 20)))
    assert "(text): colour, size." in notes
    assert "one feature makes no map" in notes


@pytest.mark.parametrize("missing_value", [None, np.inf])
def test_missing_label_is_noted(load_dataset, missing_value):
    assert "1 row, which stays" in join_notes(load_dataset(MEASUREMENTS.assign(label=[missing_value, *CLASSES[1:]])))


def test_no_label_disables_label_inference(load_dataset):
    dataset = load_dataset(MEASUREMENTS.assign(cluster=CLASSES), label=NO_LABEL)
    assert (dataset.label_column, dataset.feature_names, list(dataset.metadata)) == (
        None,
        list(MEASUREMENTS),
        ["cluster"],
    )


def test_column_passed_as_labels_is_not_a_feature():
    table = MEASUREMENTS.assign(stage=CLASSES)
    assert read_objects(table, labels=table.stage).feature_names == list(MEASUREMENTS)


@pytest.mark.parametrize(("comma", "expected_row"), [("decimal", [64.775, 12]), ("thousands", [64775, 12])])
def test_comma_option_resolves_ambiguous_numbers(write_input, comma, expected_row):
    data = "a,b\n" + "".join(f'"{64 + row**2},775",{12 + row**2}\n' for row in range(6))
    points = "x,y\n" + "".join(f"1.23{row},2.00{row}\n" for row in range(6))
    parsed = parse_files([write_input(data, kind="data"), write_input(points, "map.csv")])
    preview = preview_dataset(parsed)
    assert (preview.needs_comma_option, preview.dataset) == (True, None)
    assert "--comma" in preview.error_message
    dataset = preview_dataset(parsed, ReadOptions(comma=comma)).dataset
    np.testing.assert_array_equal([dataset.values[0], dataset.embeddings["map"][0]], [expected_row, [1.23, 2]])
