"""The words for a separation result, and the names of islands and their parts in a sentence."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from dimlens.core.audit.annotations import Explanation, RowAnnotations, explain_difference, quote_name
from dimlens.core.audit.links import IslandPart
from dimlens.core.audit.measurements import AuditMeasurements
from dimlens.core.audit.separation import Separation
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.formatting import format_count, join_with_conjunction

MAX_LISTED_COUNT = 4
ISLAND_DESCRIPTION = "Islands were the density modes of the map, and each was tested against its nearest in the data."
TEST_DESCRIPTION = (
    "The test compares the weight of the 40-nearest-neighbour graph across the boundary of two groups with that across "
    "cuts through their interiors, and grades them separate (ratio under 0.055), touching (under 0.7) or continuous, "
    "or unknown where the 95% interval does not decide."
)


def capitalize_first(text: str) -> str:
    return text[0].upper() + text[1:]


def format_items(items: Sequence[str], conjunction: str = "and") -> str:
    """Return "a, b and c", or "a, b, c and 5 more" beyond `MAX_LISTED_COUNT` items."""
    if len(items) > MAX_LISTED_COUNT:
        items = [*items[: MAX_LISTED_COUNT - 1], f"{len(items) - MAX_LISTED_COUNT + 1} more"]
    return join_with_conjunction(items, conjunction)


def number_duplicates(names: Sequence[str]) -> tuple[str, ...]:
    """Return `names`, with equal ones numbered as in "T cells (1)" and "T cells (2)"."""
    totals, counts, numbered = Counter(names), Counter[str](), []
    for name in names:
        counts[name] += 1
        while totals[name] > 1 and f"{name} ({counts[name]})" in totals:
            counts[name] += 1
        numbered.append(f"{name} ({counts[name]})" if totals[name] > 1 else name)
    return tuple(numbered)


def append_explanation(sentence: str, explanation: Explanation | None) -> str:
    return f"{sentence} {explanation.sentence}" if explanation else sentence


def describe_boundary(separation: Separation) -> str:
    """Return a clause that quantifies a `touching` result, with its interval unless it is pronounced."""
    assert separation.value is not None
    lower, upper = separation.interval
    amount = f"{separation.value:.0%}" if separation.is_pronounced else f"{lower:.0%} to {upper:.0%}"
    return f"the boundary is {amount} thinner than their interiors"


def describe_separation(separation: Separation, first_name: str = "the two", second_name: str | None = None) -> str:
    """Return the sentence for `separation`. Without `second_name`, `first_name` stands for both sets."""
    subject = first_name if second_name is None else f"{first_name} and {second_name}"
    if separation.grade == "unknown":
        return f"The data does not show whether {subject} are distinct: {separation.reason}."
    if separation.grade == "separate":
        return f"In the data, {subject} are separate: next to nothing lies between them."
    if separation.grade == "continuous":
        if separation.is_indirect:
            return f"In the data, {subject} are joined through other rows, with no gap on the way."
        return f"In the data, {subject} run into each other, with no gap where they meet."
    if separation.is_indirect:
        relation = "distinct, but joined" if separation.is_pronounced else "joined"
        return f"In the data, {subject} are {relation} through other rows, which thin out on the way."
    if separation.is_pronounced:
        return f"In the data, {subject} are distinct, but they touch: {describe_boundary(separation)}."
    if separation.has_contact:
        return f"In the data, {subject} are joined, and thin out where they meet: {describe_boundary(separation)}."
    return f"In the data, {subject} may be joined or separate: {describe_boundary(separation)}."


class AuditNames:
    """Names and explanations for the canonical rows of one audit."""

    def __init__(self, measurements: AuditMeasurements, annotations: RowAnnotations) -> None:
        self._measurements, self._annotations = measurements, annotations
        self._titles = [self._infer_title(island.rows) for island in measurements.islands]
        self.island_names = number_duplicates(
            [name or f"Island {number}" for number, name in enumerate(self._titles, 1)]
        )

    def to_input_rows(self, rows: Array) -> Array:
        return np.sort(self._measurements.order[rows])

    def infer_name(self, rows: Array) -> str | None:
        return self._annotations.infer_name(self._measurements.order[rows])

    def _infer_title(self, rows: Array) -> str | None:
        return self._annotations.infer_title(self._measurements.order[rows])

    def infer_group_names(self, groups: Sequence[Array]) -> tuple[str, ...]:
        return number_duplicates([self._infer_title(rows) or f"Part {number}" for number, rows in enumerate(groups, 1)])

    def explain_difference(self, first: Array, second: Array) -> Explanation | None:
        order = self._measurements.order
        return explain_difference(self._annotations, order[first], order[second])

    def format_island(self, island: int) -> str:
        name = self.island_names[island]
        return f"island {quote_name(name)}" if self._titles[island] else name

    def format_islands(self, islands: Sequence[int]) -> str:
        return format_items([self.format_island(island) for island in islands])

    def format_group(self, rows: Array) -> str:
        """Return such as "120 points of mostly “B cells”", followed by any keywords."""
        name, index = self.infer_name(rows), self._annotations.keywords
        words = index.find_name_words(self._measurements.order[rows]) if index else []
        text = format_count(len(rows), "point") + (f" of mostly {quote_name(name)}" if name else "")
        return f"{text} with the keywords {quote_name(', '.join(words))}" if words else text

    def format_part(self, part: IslandPart) -> str:
        if len(part.rows) == len(self._measurements.islands[part.island].rows):
            return f"{self.format_island(part.island)} ({format_count(len(part.rows), 'point')})"
        return f"part of {self.format_island(part.island)} ({self.format_group(part.rows)})"
