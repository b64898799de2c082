"""Counters and codes are recognized by their values, and measurements that resemble them stay features."""

import numpy as np
import pandas as pd
import pytest
from samples import to_headerless_csv

RNG = np.random.default_rng(1)
ROW_COUNT = 120
MEASUREMENTS = pd.DataFrame(RNG.normal(size=(ROW_COUNT, 4)), columns=["length", "width", "mass", "heat"])
ROWS = np.arange(ROW_COUNT)
SAMPLED_ROWS = RNG.choice(500_000, ROW_COUNT, replace=False)
SERIAL_NUMBERS = RNG.integers(520_000, 540_000, ROW_COUNT)
ZONES = [f"{row + 1:02}" for row in ROWS]


def insert_column(position, name, values):
    table = MEASUREMENTS.copy()
    table.insert(position, name, values)
    return table


@pytest.mark.parametrize(
    ("position", "name", "values"),
    [
        (0, "it", ROWS % 40),
        (4, "schritt", np.r_[1:51, 1:71]),
        (2, "tick", ROWS * 100),
        (0, "V1", SAMPLED_ROWS),
        (0, "evento", SAMPLED_ROWS),
        (2, "dossier", SERIAL_NUMBERS),
        (0, "zone", [*ZONES[:17], "18A", "18B", *ZONES[19:]]),
        (0, "lot", [*ROWS[:-1] + 1, "119b"]),
        (2, "zone", ZONES),
    ],
)
def test_counters_and_codes_are_excluded_and_noted(load_dataset, position, name, values):
    dataset = load_dataset(insert_column(position, name, values))
    np.testing.assert_array_equal(dataset.values, MEASUREMENTS)
    assert name in " ".join(dataset.notes)


def test_case_numbers_with_repeats_and_typos_are_excluded_without_a_header(load_dataset):
    numbers = SERIAL_NUMBERS.copy()
    numbers[1::20], numbers[5::20] = numbers[::20], numbers[5::20] * 10
    dataset = load_dataset(to_headerless_csv(insert_column(2, "case", numbers)))
    np.testing.assert_array_equal(dataset.values, MEASUREMENTS)


@pytest.mark.parametrize("position", [0, 2])
@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("age", np.sort(RNG.integers(90, size=ROW_COUNT))),
        ("age", 20 + ROWS % 40),
        ("salary", RNG.integers(30_000, 120_000, ROW_COUNT)),
        ("dose", ROWS % 4 * 10),
        ("population", RNG.lognormal(12, 1, ROW_COUNT).astype(int)),
        ("pressure", RNG.normal(101_325, 900, ROW_COUNT).astype(int)),
        ("income", RNG.normal(60_000, 15_000, ROW_COUNT).astype(int)),
    ],
)
def test_measurements_that_resemble_codes_stay_features(load_dataset, position, name, values):
    assert name in load_dataset(insert_column(position, name, values)).feature_names


def test_unnamed_large_column_that_correlates_with_another_stays_a_feature(load_dataset):
    pressure = (101_325 + 900 * MEASUREMENTS.heat).astype(int)
    assert len(load_dataset(to_headerless_csv(insert_column(2, "pressure", pressure))).feature_names) == 5


def test_axes_of_a_grid_stay_features(load_dataset):
    table = pd.DataFrame({"east": ROWS % 12, "north": ROWS // 12, "height": MEASUREMENTS.mass})
    assert load_dataset(table).feature_names == list(table)


def test_counter_can_be_made_a_feature(load_dataset):
    assert "it" in load_dataset(insert_column(0, "it", ROWS % 40), roles={"it": "feature"}).feature_names


@pytest.mark.parametrize("stem", ["densMAP_", "PCoA_", "PCoA", "NMDS", "EmbedSOM", "LocalMAP_", "TriMap", "NewMap_"])
def test_axes_named_after_a_method_are_an_embedding(load_dataset, stem):
    dataset = load_dataset(MEASUREMENTS.assign(**{f"{stem}{axis}": RNG.normal(size=ROW_COUNT) for axis in (1, 2)}))
    assert (dataset.feature_names, list(dataset.embeddings)) == (list(MEASUREMENTS), [stem.rstrip("_")])
