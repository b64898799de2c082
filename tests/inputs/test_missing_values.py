"""Missing values that are scattered over most rows."""

import numpy as np
import pandas as pd

import dimlens
from dimlens.core.exports.row_matching import find_dataset_rows
from dimlens.core.inputs import read_objects

VALUES = np.random.default_rng(0).normal(size=(24, 12))
ROWS = np.arange(24)


def make_table(incomplete_column_count, incomplete_rows=ROWS):
    values = VALUES.copy()
    values[incomplete_rows, incomplete_rows % incomplete_column_count] = np.nan
    return pd.DataFrame(values).add_prefix("f")


def test_few_incomplete_rows_are_dropped(load_dataset):
    np.testing.assert_array_equal(load_dataset(make_table(4, ROWS[:8])).values, VALUES[8:])


def test_minority_of_incomplete_columns_is_dropped_to_keep_the_rows(load_dataset):
    table = make_table(4)
    table.iloc[0, 1:] = np.nan
    dataset = load_dataset(table)
    np.testing.assert_array_equal(dataset.values, VALUES[1:, 4:])
    assert list(dataset.metadata) == ["f0", "f1", "f2", "f3"]


def test_missing_values_in_most_columns_are_imputed_in_a_copy():
    table = make_table(12)
    values = table.to_numpy(copy=True)
    dataset = read_objects(values)
    z_scores = ((table - table.mean()) / table.std(ddof=0)).to_numpy()
    expected = values.copy()
    for row, column in np.argwhere(table.isna()):
        terms = np.where(table.isna(), z_scores[row] ** 2 + 1, (z_scores[row] - z_scores) ** 2)
        distances = np.where(table.iloc[:, column].isna(), np.inf, np.nansum(terms, axis=1))
        expected[row, column] = values[distances.argmin(), column]
    np.testing.assert_array_equal(dataset.values, expected)
    np.testing.assert_array_equal(values, table)
    np.testing.assert_array_equal(find_dataset_rows(dataset, table, [values]), ROWS)


def test_imputed_rows_stay_in_their_cluster():
    rng = np.random.default_rng(0)
    centers = 20 * rng.permuted(np.tile(np.arange(3), (10, 1)), axis=1).T[np.arange(300) % 3]
    values = np.where(rng.random(centers.shape) < 0.15, np.nan, centers + rng.normal(size=centers.shape))
    dataset = read_objects(values)
    assert dataset.row_count > 290
    assert np.abs(dataset.values - centers[dataset.input_row_indices]).max() < 5


def test_imputation_and_a_single_feature_are_cautions():
    imputed = dimlens.review(make_table(12), {"mine": VALUES[:, :2]})
    assert any("most similar row" in caution for caution in imputed.cautions)
    single = dimlens.review(VALUES[:, :1], {"mine": VALUES[:, :2] * [1, 0.01]})
    assert any("one feature makes no map" in caution for caution in single.cautions)
    assert not single.verdict.use
