"""A table gives the same dataset as a CSV file, as a Parquet file and as a DataFrame."""

import numpy as np
import pandas as pd
import pytest

from dimlens.core.inputs import read_objects

RNG = np.random.default_rng(0)
NUMBERED = pd.DataFrame(RNG.normal(size=(30, 4))).add_prefix("f")
CLASSES = np.arange(30) % 3
TABLES = {
    "site": NUMBERED.assign(site=CLASSES),
    "counter": NUMBERED.assign(n=range(1, 31), kind=list("abc") * 10),
    "constant and empty": NUMBERED.assign(bias=1, rare=[1.5] + [np.nan] * 29, nothing=np.nan),
    "named index": NUMBERED.set_axis(pd.Index([f"s{row}" for row in range(30)], name="sample")),
    "shuffled index": NUMBERED.sample(frac=1, random_state=0),
    "flags and dates": NUMBERED.assign(ill=CLASSES == 0, date=pd.date_range("2020-01-01", periods=30)),
    "column numbers": pd.DataFrame(np.column_stack([RNG.permutation(30) * 9000, NUMBERED, CLASSES])),
    "missing value and embedding": NUMBERED.assign(
        f4=[np.nan, *RNG.normal(size=29)], UMAP1=NUMBERED.f0, UMAP2=NUMBERED.f1
    ),
}


def summarize_dataset(dataset):
    # Only a text file needs header detection.
    notes = [note for note in dataset.notes if "read as the names of the columns" not in note]
    return (
        dataset.feature_names,
        dataset.label_column,
        list(dataset.ids),
        notes,
        list(dataset.embeddings),
        dataset.values.tolist(),
    )


@pytest.mark.parametrize("table", TABLES.values(), ids=TABLES)
def test_frame_is_read_like_its_files(load_dataset, write_input, table):
    from_csv = load_dataset(table.to_csv(index=not table.index.equals(NUMBERED.index)))
    assert summarize_dataset(read_objects(table)) == summarize_dataset(from_csv)
    assert summarize_dataset(
        load_dataset(write_input(table.rename(columns=str).to_parquet, "data.parquet"))
    ) == summarize_dataset(from_csv)


def test_integers_beside_numbered_columns_are_classes_in_a_frame_but_not_in_an_array():
    assert read_objects(TABLES["site"]).label_column == "site"
    assert read_objects(TABLES["site"].to_numpy()).values.shape == (30, 5)
