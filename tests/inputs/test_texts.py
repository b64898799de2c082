"""Detection of the free-text column."""

import numpy as np
import pandas as pd
import pytest

from dimlens.core.dataset import Dataset
from dimlens.core.inputs.texts import find_row_texts

ROW_COUNT = 40
SENTENCES = [f"A tool for reading mail, version {index}" for index in range(ROW_COUNT)]


def make_dataset(columns, ids=None):
    ids = np.array(ids or [str(index) for index in range(ROW_COUNT)], object)
    return Dataset("data", np.zeros((ROW_COUNT, 2)), ["a", "b"], ids, metadata=pd.DataFrame(columns))


def test_the_wordiest_column_is_the_text_whatever_its_name():
    titles = [f"Short mail title {index}" for index in range(ROW_COUNT)]
    texts = find_row_texts(make_dataset({"text": titles, "v7": [None, *SENTENCES[1:]]}))
    assert (texts.name, texts.tolist()) == ("v7", ["", *SENTENCES[1:]])


def test_ids_and_unspaced_scripts_can_be_the_text():
    assert find_row_texts(make_dataset({}, SENTENCES)).tolist() == SENTENCES
    assert (
        find_row_texts(make_dataset({"a": [f"電子メールを読む道具{index}" for index in range(ROW_COUNT)]})).name == "a"
    )


@pytest.mark.parametrize(
    "template",
    ["AAACCTG-{}", "images/train/cats/{}.png", "Mon Jan 5 10:{}", "donor_a lane_b well_{}", "naive helper memory cell"],
)
def test_identifiers_dates_and_class_names_are_not_text(template):
    columns = {"text": [template.format(index) for index in range(ROW_COUNT)], "number": np.arange(ROW_COUNT)}
    assert find_row_texts(make_dataset(columns)) is None
