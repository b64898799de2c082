"""Keywords of sets of rows, from their texts: they name a set, and tell two sets apart."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from dimlens.core.inputs.texts import UNSPACED_CHARACTERS
from dimlens.core.utils.arrays import Array

# These bound the time to tokenize. Beyond the first, an evenly spaced sample of the rows is read.
_MAX_ROW_COUNT, _MAX_TEXT_LENGTH = 100_000, 1000
_MAX_WORD_LENGTH = 25
# A word has a letter and does not follow an apostrophe within a word. Unspaced scripts give overlapping pairs.
_WORD_PATTERN = re.compile(r"(?<!\w)(?<!\w['’])(?=\d*[^\W\d])\w[\w+#]*")
_UNSPACED_PATTERN = re.compile(f"[{UNSPACED_CHARACTERS}]+")
# A keyword is in at least this fraction of a set's texts, and this many times as frequent there as in the other set.
_MIN_FREQUENCY, _MIN_FREQUENCY_RATIO = 0.05, 2
# The probability that a random set gets any keyword.
_FALSE_POSITIVE_RATE = 0.05
# Keywords name a set only if at least this fraction of its texts has one of them.
_MIN_NAME_COVERAGE = 0.3
NAME_KEYWORD_COUNT = 3
_INFLECTION_SUFFIXES = ("", "s", "es")


@dataclass(frozen=True)
class Keyword:
    """A word, and the fractions of the texts that have it in a set of rows and in the set that it is compared with."""

    word: str
    frequency: float
    other_frequency: float


@dataclass(frozen=True, eq=False)
class KeywordIndex:
    """The TF-IDF weights of the words in a text column.

    weights : (n, words) CSR
    has_text : (n,) False for a row whose text is missing or was not sampled
    """

    column: str
    words: Array
    weights: sparse.csr_array
    has_text: Array

    @classmethod
    def from_texts(cls, texts: pd.Series) -> KeywordIndex:
        """Return the index of a result of `find_row_texts`."""
        from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS, TfidfVectorizer

        step = -(-len(texts) // _MAX_ROW_COUNT)
        documents = ["" if index % step else text[:_MAX_TEXT_LENGTH] for index, text in enumerate(texts)]
        vectorizer = TfidfVectorizer(
            analyzer=lambda text: [word for word in _split_words(text) if word not in ENGLISH_STOP_WORDS],
            sublinear_tf=True,
            min_df=2,
            dtype=np.float32,
        )
        try:
            weights, words = vectorizer.fit_transform(documents), vectorizer.get_feature_names_out()
        except ValueError:  # No word occurs in two texts.
            weights, words = sparse.csr_array((len(texts), 0)), np.empty(0, object)
        return cls(str(texts.name), words, sparse.csr_array(weights), np.array(list(map(bool, documents))))

    def find_keywords(self, rows: Array, other_rows: Array | None, max_count: int) -> list[Keyword]:
        """Return the words that mark `rows` against `other_rows`, or all other rows, by their lead in mean TF-IDF.

        A word must pass Fisher's exact test, with a Bonferroni correction for the words that the two sets have.
        """
        from scipy.stats import hypergeom

        if other_rows is None:
            other_rows = np.delete(np.arange(len(self.has_text)), rows)
        groups = [self.weights[indices[self.has_text[indices]]] for indices in (rows, other_rows)]
        size, other_size = (group.shape[0] for group in groups)
        if not (size and other_size):
            return []
        counts, other_counts = (np.bincount(group.indices, minlength=len(self.words)) for group in groups)
        frequencies, other_frequencies = counts / size, other_counts / other_size
        total_counts = counts + other_counts
        candidates = np.flatnonzero(frequencies >= np.maximum(_MIN_FREQUENCY, _MIN_FREQUENCY_RATIO * other_frequencies))
        p_values = hypergeom.sf(counts[candidates] - 1, size + other_size, total_counts[candidates], size)
        candidates = candidates[p_values * np.count_nonzero(total_counts > 1) <= _FALSE_POSITIVE_RATE]
        leads = groups[0].sum(axis=0, dtype=float) / size - groups[1].sum(axis=0, dtype=float) / other_size
        keywords: list[Keyword] = []
        # Rounding makes the order of tied words independent of the row order.
        for index in candidates[np.argsort(-leads[candidates].round(6), kind="stable")]:
            word = str(self.words[index])
            if len(keywords) < max_count and not any(_is_same_word(word, keyword.word) for keyword in keywords):
                keywords.append(Keyword(word, float(frequencies[index]), float(other_frequencies[index])))
        return keywords

    def find_name_words(self, rows: Array, class_name: str | None = None) -> list[str]:
        """Return the leading keywords of `rows` against all others, or none if too few of their texts have one.

        class_name : the name that the keywords will follow, and must not repeat. It replaces one of them.
        """
        class_words = _split_words(class_name or "")
        words = [
            keyword.word
            for keyword in self.find_keywords(rows, None, NAME_KEYWORD_COUNT + len(class_words))
            if not any(_is_same_word(keyword.word, other) for other in class_words)
        ][: NAME_KEYWORD_COUNT - 1 if class_name else NAME_KEYWORD_COUNT]
        weights = self.weights[rows[self.has_text[rows]]][:, np.searchsorted(self.words, words)]
        return words if words and (np.diff(weights.indptr) > 0).mean() >= _MIN_NAME_COVERAGE else []


def _is_same_word(first: str, second: str) -> bool:
    """Return whether two lowercase words are equal, or one is the regular English plural of the other."""
    return any(first + suffix == second or second + suffix == first for suffix in _INFLECTION_SUFFIXES)


def _split_words(text: str) -> list[str]:
    words = _WORD_PATTERN.findall(_UNSPACED_PATTERN.sub(" ", text.lower()))
    pairs = [run[start : start + 2] for run in _UNSPACED_PATTERN.findall(text) for start in range(len(run) - 1)]
    return [word for word in words if len(word) <= _MAX_WORD_LENGTH] + pairs
