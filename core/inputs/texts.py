"""Detection of the column that holds each row's free text, such as a title, a review or a prompt."""

import re

import numpy as np
import pandas as pd

from dimlens.core.dataset import Dataset

# Kana and CJK ideographs, which are written without spaces between words.
UNSPACED_CHARACTERS = "\u3040-\u30ff\u3400-\u9fff"
# A word without digits or underscores, which identifiers have, or two unspaced characters.
_WORD_PATTERN = re.compile(rf"[{UNSPACED_CHARACTERS}]{{2}}|(?<!\S)\W?[^\W\d_][^\s\d_/]+(?!\S)")
_MAX_SAMPLE_SIZE = 500
_MIN_MEDIAN_WORD_COUNT = 3
# Long class names repeat, and free text does not.
_MIN_DISTINCT_FRACTION = 0.5
_MIN_PRESENT_FRACTION = 0.5


def find_row_texts(dataset: Dataset) -> pd.Series | None:
    """Return the (n,) free text of the rows, named after its column and with "" where it is missing, or None.

    The values decide, not the column's name. Among several text columns, including the ids, the wordiest is returned.
    """
    columns = [column for name, column in dataset.metadata.items() if name != dataset.label_column]
    columns.append(pd.Series(dataset.ids, name=dataset.id_column or "id", dtype=object))
    word_counts = [_estimate_word_count(column) for column in columns]
    if max(word_counts) < _MIN_MEDIAN_WORD_COUNT:
        return None
    column = columns[int(np.argmax(word_counts))].astype(object)
    return column.where(column.notna(), "").map(str)


def _estimate_word_count(column: pd.Series) -> float:
    """Return the median word count of a sample of `column`, or 0 if it is mostly missing, repeated or not text."""
    if pd.api.types.is_numeric_dtype(column):
        return 0
    sample = column.iloc[:: -(-len(column) // _MAX_SAMPLE_SIZE)]
    texts = [value for value in sample if isinstance(value, str) and value]
    if len(texts) < _MIN_PRESENT_FRACTION * len(sample) or len(set(texts)) < _MIN_DISTINCT_FRACTION * len(texts):
        return 0
    return float(np.median([len(_WORD_PATTERN.findall(text)) for text in texts]))
