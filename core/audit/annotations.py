"""Labels and metadata: they name sets of rows and explain their differences, and are never evidence of a gap."""

import re
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from dimlens.core.audit.class_names import MAX_NAME_LENGTH, MAX_TERM_COUNT, join_class_names
from dimlens.core.audit.keywords import NAME_KEYWORD_COUNT, KeywordIndex
from dimlens.core.dataset import encode_labels
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.formatting import join_with_conjunction, truncate_end

# A set is named after the class that holds this fraction of it, or after several that do.
MIN_NAMING_FRACTION = 0.7
# A column explains a difference from this strength. From the second, the classes contribute to it.
MIN_STRENGTH, MIN_PARTIAL_STRENGTH = 0.8, 0.5
MAX_SAMPLE_SIZE = 1000
# A numeric column with at most this many distinct values holds category codes.
MAX_CODE_COUNT = 20
# A column is technical if its name has one of these words, and otherwise only qualifiers: "donor_id", not "donor_age".
TECHNICAL_WORDS = frozenset(
    [
        "batch",
        "chemistry",
        "count",
        "counts",
        "dataset",
        "depth",
        "donor",
        "feature",
        "genes",
        "ident",
        "individual",
        "lane",
        "library",
        "mito",
        "mt",
        "patient",
        "plate",
        "platform",
        "protocol",
        "reads",
        "replicate",
        "run",
        "sample",
        "study",
        "subject",
        "tech",
        "technology",
        "umi",
        "umis",
    ]
)
QUALIFIER_WORDS = frozenset(
    [
        "by",
        "id",
        "log",
        "n",
        "name",
        "num",
        "number",
        "orig",
        "p",
        "pct",
        "percent",
        "rna",
        "seq",
        "sequencing",
        "size",
        "total",
    ]
)
# The columns that dimlens exports describe an earlier audit, and explain nothing.
EXPORTED_COLUMN_PREFIX = "dimlens_"

type ColumnKind = Literal["label", "technical", "other", "keywords"]


@dataclass(frozen=True)
class Explanation:
    """The metadata column that tells two sets of rows apart.

    kind : "label" for the classes; "technical" for a batch, donor or depth, where the classes do not differ; "other";
        "keywords" for the text column, if no other column explains the difference
    strength : sensitivity + specificity - 1 of the column alone (Youden's J), from `MIN_STRENGTH` to 1. For
        keywords it is that of the best word, and may be lower.
    """

    column: str
    kind: ColumnKind
    strength: float
    sentence: str


@dataclass(frozen=True)
class Column:
    """values : (n,) integer category codes with -1 for missing, or floats with NaN"""

    name: str
    kind: ColumnKind
    values: Array


def is_technical_column(name: str) -> bool:
    """Return whether `name` is that of a batch, donor or sequencing depth, such as "orig.ident" or "nCount_RNA"."""
    words = {word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)}
    return bool(words & TECHNICAL_WORDS) and words <= TECHNICAL_WORDS | QUALIFIER_WORDS


def _encode_column(name: str, values: pd.Series) -> Column:
    kind: ColumnKind = "technical" if is_technical_column(name) else "other"
    if values.dtype.kind in "iuf" and values.nunique() > MAX_CODE_COUNT:
        return Column(name, kind, values.to_numpy(float, na_value=np.nan))
    return Column(name, kind, pd.factorize(values.astype("string"))[0])


@dataclass(frozen=True)
class RowAnnotations:
    """classes : (n,) indices into `class_names` in input order, -1 for unlabeled; None without labels
    columns : the label column, if there is one, and then the metadata
    keywords : the index of the rows' texts, if they have any
    """

    classes: Array | None = None
    class_names: tuple[str, ...] = ()
    columns: tuple[Column, ...] = ()
    keywords: KeywordIndex | None = None

    @classmethod
    def from_classes(cls, classes: Array, class_names: list[str], label_column: str | None = None) -> RowAnnotations:
        if not class_names:
            return cls()
        name = label_column or "label"
        column = Column(name, "technical" if is_technical_column(name) else "label", classes)
        return cls(classes, tuple(class_names), (column,))

    @classmethod
    def from_columns(
        cls, labels: Any = None, metadata: pd.DataFrame | None = None, label_column: str | None = None
    ) -> RowAnnotations:
        """Encode `labels` (n,) and `metadata` (n rows), in which the labels may be the column `label_column`."""
        labeled = cls() if labels is None else cls.from_classes(*encode_labels(labels, len(labels)), label_column)
        columns = [
            _encode_column(str(name), values)
            for name, values in (() if metadata is None else metadata.items())
            if (name != label_column or labels is None) and not str(name).startswith(EXPORTED_COLUMN_PREFIX)
        ]
        return cls(labeled.classes, labeled.class_names, (*labeled.columns, *columns))

    def infer_name(self, rows: Array) -> str | None:
        """Return the main class of `rows`, or several as in "a + b + 2 more", or None if no classes describe them."""
        if self.classes is None:
            return None
        class_count = len(self.class_names)
        counts = np.bincount(self.classes[rows] + 1, minlength=class_count + 1)[1:]
        ranking = np.argsort(-counts, kind="stable")
        main_classes = ranking[: np.searchsorted(counts[ranking].cumsum(), MIN_NAMING_FRACTION * len(rows)) + 1]
        if counts[main_classes].sum() < MIN_NAMING_FRACTION * len(rows):
            return None
        if len(main_classes) > 1:
            # Several classes describe a set only if they lie mostly in it, and some other class does not.
            totals = np.bincount(self.classes + 1, minlength=class_count + 1)[1:]
            is_contained = 2 * counts > totals
            if len(main_classes) == class_count or not is_contained[main_classes].all():
                return None
        return join_class_names([self.class_names[label] for label in main_classes], self.class_names)

    def infer_title(self, rows: Array) -> str | None:
        """Return `infer_name` with the keywords of `rows`, as in "games: chess, engine", or either alone, or None."""
        name = self.infer_name(rows)
        words = self.keywords.find_name_words(rows, name) if self.keywords else []
        return ": ".join(filter(None, [name, ", ".join(words)])) or None


def compute_category_strength(first: Array, second: Array) -> float:
    """Return Youden's J of the leave-one-out classifier that assigns each code to the set in which it is commoner.

    Without leaving each row out, a column of unique values would tell any two sets apart. A missing code is a tie.
    """
    codes = np.unique(np.r_[first, second], return_inverse=True)[1]
    sides = codes[: len(first)], codes[len(first) :]
    counts = [np.bincount(side, minlength=codes.max() + 1) for side in sides]
    strength = 0.0
    for side, values in enumerate((first, second)):
        inner = (counts[side][sides[side]] - 1) / max(len(values) - 1, 1)
        outer = counts[1 - side][sides[side]] / len(sides[1 - side])
        strength += float((np.sign(inner - outer) * (values >= 0)).mean()) / 2
    return strength


def compute_threshold_strength(first: Array, second: Array) -> float:
    """Return Youden's J of the best threshold, the Kolmogorov-Smirnov statistic, times the fraction without NaN."""
    sides = [np.sort(values[~np.isnan(values)]) for values in (first, second)]
    present_fraction = min(len(sides[0]) / len(first), len(sides[1]) / len(second))
    if not present_fraction:
        return 0.0
    first_cdf, second_cdf = (np.searchsorted(side, np.concatenate(sides), "right") / len(side) for side in sides)
    return float(np.abs(first_cdf - second_cdf).max() * present_fraction)


def quote_name(name: str) -> str:
    return f"“{truncate_end(name, MAX_NAME_LENGTH * MAX_TERM_COUNT)}”"


def explain_difference(annotations: RowAnnotations, first: Array, second: Array) -> Explanation | None:
    """Return the column that best explains how two sets of row indices differ, with their keywords, or None."""
    explanation = _explain_by_column(annotations, first, second)
    if (index := annotations.keywords) is None:
        return explanation
    sides = [index.find_keywords(*pair, NAME_KEYWORD_COUNT) for pair in ((first, second), (second, first))]
    clauses = [
        f"{quote_name(', '.join(keyword.word for keyword in keywords))} in the {side_name}"
        for keywords, side_name in zip(sides, ("first", "second"), strict=True)
        if keywords
    ]
    if not clauses:
        return explanation
    sentence = f"Their texts differ, with more {' and more '.join(clauses)}."
    if explanation:
        return replace(explanation, sentence=f"{explanation.sentence} {sentence}")
    strength = max(keyword.frequency - keyword.other_frequency for keywords in sides for keyword in keywords)
    return Explanation(index.column, "keywords", strength, sentence)


def _explain_by_column(annotations: RowAnnotations, first: Array, second: Array) -> Explanation | None:
    if not (len(first) and len(second)):
        return None
    first, second = (rows[:: -(-len(rows) // MAX_SAMPLE_SIZE)] for rows in (first, second))
    scored = []
    for column in annotations.columns:
        compute_strength = compute_threshold_strength if column.values.dtype.kind == "f" else compute_category_strength
        scored.append((compute_strength(column.values[first], column.values[second]), column))
    label_strength = next((strength for strength, column in scored if column.kind == "label"), None)
    explaining = sorted((item for item in scored if item[0] >= MIN_STRENGTH), key=lambda item: -item[0])
    technical_names = [quote_name(column.name) for _, column in explaining if column.kind == "technical"]
    # Without classes, another column may be the biology with which a batch is confounded.
    if label_strength is None:
        kinds = ("other", "technical")
    else:
        kinds = ("technical", "other") if label_strength < MIN_PARTIAL_STRENGTH else ("label", "other")
    best = next((item for kind in kinds for item in explaining if item[1].kind == kind), None)
    if best is None:
        return None
    strength, column = best
    sentence = f"They differ in {quote_name(column.name)}"
    if column.kind == "technical":
        sentence += ", not in class" if label_strength is not None else ""
        sentence += ", so this may be a technical effect"
    elif technical_names:
        sentence += f", but also in {join_with_conjunction(technical_names[:MAX_TERM_COUNT])}"
    return Explanation(column.name, column.kind, strength, f"{sentence}.")
