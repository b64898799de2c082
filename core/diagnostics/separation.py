"""The separation test as cached tasks: for one pair of row sets, for all pairs of groups, and for adjacent classes."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dimlens.core.analysis import Analysis, cached_task
from dimlens.core.audit import (
    MIN_ROW_COUNT,
    Audit,
    Separation,
    SeparationTable,
    compute_separation,
    compute_separation_table,
)
from dimlens.core.audit.distances import compute_set_distances
from dimlens.core.audit.separation_index import get_separation_index
from dimlens.core.audit.separation_table import MAX_GROUP_COUNT, iter_separations
from dimlens.core.dataset import Dataset
from dimlens.core.diagnostics.islands import compute_audit
from dimlens.core.errors import InputError
from dimlens.core.passes.labeled_embedding import encode_labels
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.formatting import format_list
from dimlens.core.utils.parallel import blas_thread_limiter
from dimlens.core.utils.progress import ProgressCallback, scale_progress

# A class is tested against its nearest class, and against up to this many in all that hold its rows' neighbors.
_MAX_PARTNER_COUNT = 3
# Only the largest classes are tested, which bounds the time at some seconds.
_MAX_TESTED_CLASS_COUNT = 150
_REPRESENTATIVE_COUNT = 10


@dataclass(frozen=True)
class RowGroups:
    """The groups of a separation table. `labels` (n,) has indices into `names`, or -1 for a row in no group."""

    labels: Array
    names: list[str]

    def __post_init__(self) -> None:
        if not 2 <= len(self.names) <= MAX_GROUP_COUNT:
            raise InputError(
                f"A separation table needs from 2 to {MAX_GROUP_COUNT} groups, not {len(self.names):,}. "
                "Choose another column or map."
            )

    @classmethod
    def from_values(cls, values: Any) -> RowGroups:
        """Return a group for each distinct value in `values` (n,). Missing values are in no group."""
        return cls(*encode_labels(values, len(values)))

    @classmethod
    def from_audit(cls, audit: Audit) -> RowGroups:
        return cls(audit.islands, [island.name for island in audit.details])

    @property
    def arguments(self) -> dict[str, Any]:
        """The keyword arguments of `compute_group_separations`."""
        return {"labels": self.labels, "names": self.names}

    def get_rows(self, index: int) -> Array:
        return np.flatnonzero(self.labels == index)


@dataclass(frozen=True)
class ClassLink:
    """The separation in the data of two classes, whose indices are `first` < `second`."""

    first: int
    second: int
    separation: Separation


@dataclass(frozen=True)
class ClassLinks:
    """The tests of each class against its nearest classes.

    labels : (n,) indices into `names`, -1 for an unlabeled row
    links : the least separated first
    untested_count : the classes in no link, as they are too small or too many
    """

    labels: Array
    names: list[str]
    links: list[ClassLink]
    untested_count: int


@cached_task("Testing the separation", uses_label=False)
def compute_pair_separation(
    analysis: Analysis, progress: ProgressCallback, *, first: Array, second: Array
) -> Separation:
    return compute_separation(analysis.space, first, second)


@cached_task("Testing all pairs", uses_label=False)
def compute_group_separations(
    analysis: Analysis, progress: ProgressCallback, *, labels: Array, names: list[str]
) -> SeparationTable:
    return compute_separation_table(analysis.space, labels, names, progress)


def _select_class_pairs(analysis: Analysis, labels: Array, progress: ProgressCallback) -> list[tuple[int, int]]:
    """Return the pairs i < j of classes that are most likely to be joined in the data."""
    sizes = np.bincount(labels + 1)[1:]
    largest_classes = np.argsort(-sizes, kind="stable")[:_MAX_TESTED_CLASS_COUNT]
    tested_classes = np.sort(largest_classes[sizes[largest_classes] >= MIN_ROW_COUNT])
    if len(tested_classes) < 2:
        return []
    index, canonical_labels = get_separation_index(analysis.space), labels[analysis.space.order]
    neighbors = index.get_partition(progress).neighbors
    members = [np.flatnonzero(canonical_labels == label) for label in tested_classes]
    representatives = [rows[:_REPRESENTATIVE_COUNT] for rows in members]
    row_distances = compute_set_distances(index.space, np.concatenate(representatives), representatives)
    distances = row_distances.reshape(len(tested_classes), _REPRESENTATIVE_COUNT, len(tested_classes)).min(axis=1)
    pairs = set()
    for i, rows in enumerate(members):
        edge_counts = np.bincount(canonical_labels[neighbors[rows]].ravel() + 1, minlength=len(sizes) + 1)[
            tested_classes + 1
        ]
        nearest, *others = (j for j in np.lexsort((distances[i], -edge_counts)).tolist() if j != i)
        adjacent_indices = [nearest, *(j for j in others[: _MAX_PARTNER_COUNT - 1] if edge_counts[j])]
        pairs |= {(int(tested_classes[min(i, j)]), int(tested_classes[max(i, j)])) for j in adjacent_indices}
    return sorted(pairs)


@cached_task("Testing the classes")
def compute_class_links(analysis: Analysis, progress: ProgressCallback) -> ClassLinks:
    """Test each class against its nearest. Unlike a whole table, this takes time linear in the class count."""
    labels, names = encode_labels(analysis.labels, analysis.dataset.row_count)
    links: list[ClassLink] = []
    with blas_thread_limiter.limit_to_one_thread():
        pairs = _select_class_pairs(analysis, labels, scale_progress(progress, 0, 0.2))
        for (first, second), separation in zip(pairs, iter_separations(analysis.space, labels, pairs), strict=True):
            links.append(ClassLink(first, second, replace(separation, evidence=None)))
            progress(0.2 + 0.8 * len(links) / len(pairs))
    links.sort(key=lambda link: link.separation.value or 0)
    return ClassLinks(labels, names, links, len(names) - len(np.unique(pairs)))


def get_cached_class_links(analysis: Analysis) -> ClassLinks | None:
    result = analysis.get_cached_result(compute_class_links)
    return result if isinstance(result, ClassLinks) else None


def find_class_rows(dataset: Dataset, class_names: Iterable[Any]) -> Array:
    """Return the sorted indices of the rows in any of the classes `class_names`."""
    labels, names = encode_labels(dataset.get_labels(), dataset.row_count)
    indices = []
    for class_name in class_names:
        matches = [index for index, name in enumerate(names) if [name] == encode_labels([class_name], 1)[1]]
        if len(matches) != 1:
            available = f"The classes are {format_list(names)}" if names else "The data has no labels"
            raise InputError(f"{class_name!r} does not name one class. {available}. Give a mask or row numbers.")
        indices += matches
    return np.flatnonzero(np.isin(labels, indices))


def resolve_groups(analysis: Analysis, groups: Any = None) -> RowGroups:
    """Return the groups for `groups`: None (the classes), a column's or embedding's name, or a value per input row."""
    dataset = analysis.dataset
    if groups is None:
        if analysis.labels is None:
            raise InputError("The data has no labels. Set `groups` to a metadata column or to the name of a map.")
        return RowGroups.from_values(analysis.labels)
    if not isinstance(groups, str):
        if np.shape(groups) != (dataset.input_row_count,):
            raise InputError(
                f"groups must be a name, or one label for each of the {dataset.input_row_count:,} rows, "
                f"not shape {np.shape(groups)}."
            )
        return RowGroups.from_values(np.asarray(groups)[dataset.input_row_indices])
    embedding_names = list(analysis.embeddings.names.values())
    if groups in dataset.metadata and groups in embedding_names:
        raise InputError(f"groups={groups!r} names both a column and a map. Give one label for each row instead.")
    if groups in dataset.metadata:
        return RowGroups.from_values(dataset.get_labels(groups))
    if groups not in embedding_names:
        choices = format_list([*embedding_names, *dataset.metadata])
        raise InputError(f"groups={groups!r} names no metadata column or map. Choose from {choices}.")
    embedding_key = analysis.embeddings.get_key(groups)
    return RowGroups.from_audit(analysis.require_result(compute_audit, embedding_key=embedding_key))
