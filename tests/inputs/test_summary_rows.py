"""A DataFrame's totals are skipped, as those of its CSV file are."""

import numpy as np
import pandas as pd
import pytest
from sklearn.decomposition import PCA

import dimlens
from dimlens.core.inputs import read_objects

BODY = pd.DataFrame(np.random.default_rng(0).uniform(1, 9, (40, 4)), columns=["ash", "hue", "acid", "phenol"])
NAMED = BODY.set_axis([f"wine{row}" for row in range(40)])
POINTS = BODY.to_numpy()[:, :2]


def append_row(body, name, values):
    return pd.concat([body, values.to_frame(name).T])


WITH_TOTAL = append_row(BODY, "Total", BODY.sum())
FRAMES = {
    "numbered index": WITH_TOTAL,
    "text index": append_row(NAMED, "Total", BODY.sum()),
    "text column": append_row(NAMED, "Total", BODY.sum()).reset_index(names="sample"),
    "number column": WITH_TOTAL.reset_index(names="No."),
    "mean": append_row(NAMED, "Mean", BODY.mean()),
    "describe": pd.concat([NAMED, BODY.describe()]),
    "unnamed": append_row(BODY, 40, BODY.sum()),
}


@pytest.mark.parametrize("frame", FRAMES.values(), ids=FRAMES)
def test_frame_is_read_like_its_csv_file_with_embeddings_and_labels_of_either_length(load_dataset, frame):
    expected = load_dataset(frame.to_csv(index=not frame.index.equals(pd.RangeIndex(len(frame)))))
    np.testing.assert_array_equal(expected.values, BODY)
    for row_count in (len(BODY), len(frame)):
        dataset = read_objects(frame, frame[["ash", "hue"]].to_numpy()[:row_count], np.arange(row_count) % 3)
        assert (dataset.feature_names, list(dataset.ids)) == (expected.feature_names, list(expected.ids))
        np.testing.assert_array_equal(dataset.values, BODY)
        np.testing.assert_array_equal(dataset.embeddings["map"], POINTS)
        np.testing.assert_array_equal(dataset.get_labels(), np.arange(40) % 3)
        assert "of totals" in dataset.notes[0]


@pytest.mark.parametrize("frame", FRAMES.values(), ids=FRAMES)
def test_shuffled_embedding_is_joined_by_its_index(frame):
    for points in (frame[["ash", "hue"]], frame[["ash", "hue"]][:40]):
        np.testing.assert_array_equal(
            read_objects(frame, points.sample(frac=1, random_state=0)).embeddings["map"], POINTS
        )


@pytest.mark.parametrize("aggregate", ["sum", "mean", "median"])
def test_margin_row_of_a_pivot_table_is_skipped(load_dataset, aggregate):
    rng = np.random.default_rng(0)
    sales = pd.DataFrame({"shop": rng.integers(20, size=2000), "item": rng.choice(list("abcd"), 2000)})
    sales["price"] = rng.lognormal(size=2000)
    pivot = sales.pivot_table("price", "shop", "item", aggregate, margins=True)
    assert read_objects(pivot).row_count == load_dataset(pivot.to_csv()).row_count == 20


def test_total_is_skipped_in_parquet_and_after_sorting_or_splitting(load_dataset, write_input):
    frame = FRAMES["text index"]
    assert load_dataset(write_input(frame.to_parquet, "data.parquet")).row_count == 40
    assert read_objects(frame.sort_values("hue", key=lambda hue: hue % 1)).row_count == 40
    assert read_objects(frame[20:]).row_count == 20


@pytest.mark.parametrize("name", ["Total", "All"])
def test_row_with_only_the_caption_of_a_total_is_kept(name):
    assert read_objects(NAMED.rename(index={"wine39": name})).row_count == 40


def test_every_function_gives_the_result_without_the_total():
    expected = dimlens.evaluate(BODY, POINTS, measures="pearson_r")["map"]["pearson_r"].value
    points = WITH_TOTAL.to_numpy()[:, :2]
    assert dimlens.evaluate(WITH_TOTAL, points, measures="pearson_r")["map"]["pearson_r"].value == expected
    review = dimlens.review(WITH_TOTAL, points, measures="pearson_r", structure=False)
    assert len(review.fail_under({"pearson_r": 0.95})) == 1
    assert list(review.annotate(WITH_TOTAL).dimlens_map_x.isna()) == [False] * 40 + [True]
    with pytest.warns(UserWarning, match="totals"):
        projected = dimlens.project(WITH_TOTAL, "pca")
    np.testing.assert_allclose(projected, [*dimlens.project(BODY, "pca"), [np.nan, np.nan]])
    scorer, estimator = dimlens.scorer("pearson_r"), PCA(2).fit(BODY)
    assert scorer(estimator, WITH_TOTAL) == pytest.approx(scorer(estimator, BODY))
