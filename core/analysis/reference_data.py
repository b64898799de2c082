"""A dataset under one reference configuration: its usable rows, preprocessed values and metric spaces."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from pandas.util import hash_pandas_object

from dimlens.core.dataset import Dataset, find_usable_rows
from dimlens.core.distances import MetricSpace
from dimlens.core.preprocessing import space_warnings
from dimlens.core.preprocessing.embedding_warnings import explain_poor_fits
from dimlens.core.preprocessing.reference import ReducedData, ReferenceConfig
from dimlens.core.preprocessing.selection import compute_points_id
from dimlens.core.preprocessing.space_warnings import SpaceWarning
from dimlens.core.utils.arrays import Array, Matrix
from dimlens.core.utils.hashing import compute_digest
from dimlens.core.utils.memory import SizeBoundedLRUCache


class KeyValueStore(Protocol):
    """A dict, or a part of the workspace. `get` returns None for a key that is absent or was evicted."""

    def get(self, key: Any, /) -> Any: ...
    def __setitem__(self, key: Any, value: Any, /) -> None: ...


@dataclass(frozen=True, eq=False, repr=False)
class ReferenceData:
    """The data side of an Analysis, whose fields these are.

    There are three nested sets of rows. `full_dataset` has all that were read. The usable rows are those that the
    reference is defined on. The compared rows, which `dataset` has, are the usable rows that every embedding has.
    """

    full_dataset: Dataset
    reference: ReferenceConfig
    dataset_id: str
    result_store: KeyValueStore
    memory_cache: SizeBoundedLRUCache

    # Rows

    @cached_property
    def _unusable_row_masks(self) -> dict[str, Array]:
        return self.reference.find_unusable_rows(self.full_dataset)

    @cached_property
    def usable_row_mask(self) -> Array:
        """The rows that are projected. It ignores the user's embeddings, so that adding one recomputes nothing."""
        return find_usable_rows(self.full_dataset.ids, self._unusable_row_masks)[0]

    @cached_property
    def _compared_rows(self) -> tuple[Array, list[str]]:
        """The mask of the compared rows, and a note for each reason that excludes rows."""
        missing_row_masks: dict[str, Any] = {
            f"not on the map {name}": ~np.isfinite(points).all(axis=1)
            for name, points in self.full_dataset.embeddings.items()
        }
        return find_usable_rows(self.full_dataset.ids, missing_row_masks | self._unusable_row_masks)

    @cached_property
    def dataset(self) -> Dataset:
        row_mask, exclusion_notes = self._compared_rows
        return replace(self.full_dataset.select_rows(row_mask), notes=self.full_dataset.notes + exclusion_notes)

    @cached_property
    def labels(self) -> Array | None:
        return self.dataset.get_labels()

    def select_compared_rows(self, points: Array) -> Array:
        """Return the compared rows of `points`, which has one row for each usable row."""
        if self.dataset.row_count == len(points):
            return points
        return points[self._compared_rows[0][self.usable_row_mask]]

    def check_size_limits(self) -> None:
        """Raise InputError if there are too few compared rows, or too little memory for preprocessing."""
        self._compared_rows  # noqa: B018
        if not self.is_prepared():
            self.reference.check_memory(self.full_dataset)

    @cached_property
    def embedding_data(self) -> dict[str, ReferenceData]:
        """By name, the data of each user's embedding that is evaluated in a space of its own, on the same rows."""
        if not self.reference.has_embedding_references:
            return {}
        data_by_name = {}
        for name, points in self.full_dataset.embeddings.items():
            if reference := self.reference.get_embedding_reference(points):
                data = replace(self, reference=reference)
                if np.array_equal(data.usable_row_mask, self.usable_row_mask):
                    data_by_name[name] = data
        return data_by_name

    # Descriptions

    @property
    def description(self) -> str:
        exceptions = [f"for {name}: {data.description}" for name, data in self.embedding_data.items()]
        return "; ".join([self.reference.describe_in_full(self.dataset), *exceptions])

    @property
    def selection_reason(self) -> str:
        """One sentence that states the reference space and why it was selected."""
        return self.reference.describe_selection(self.dataset)

    @cached_property
    def dominant_column_warning(self) -> SpaceWarning | None:
        return space_warnings.find_dominant_column_warning(self.dataset, self.reference)

    @cached_property
    def warnings(self) -> list[SpaceWarning]:
        """All warnings about the reference space, the most consequential first."""
        embeddings = self.dataset.embeddings
        key = compute_digest(
            self.space_id,
            self.reference,
            list(embeddings),
            *embeddings.values(),
            list(self.dataset.metadata),
            "warnings",
        )
        if (documents := self.result_store.get(key)) is None:
            documents = self.result_store[key] = [vars(warning) for warning in self._find_warnings()]
        return [SpaceWarning(**document) for document in documents]

    def _find_warnings(self) -> list[SpaceWarning]:
        dataset, reference = self.dataset, self.reference
        if dataset.is_distance_matrix:
            return []
        warnings = [
            space_warnings.describe_own_space(dataset, name, data.reference)
            for name, data in self.embedding_data.items()
        ]
        searched_ids = {points_id for points_id, fields in (reference.embedding_fields or {}).items() if not fields}
        unsearched_embeddings = {
            name: dataset.embeddings[name]
            for name, points in self.full_dataset.embeddings.items()
            if name not in self.embedding_data and compute_points_id(points) not in searched_ids
        }
        warnings += space_warnings.find_better_fits(dataset, reference, unsearched_embeddings)
        warnings += filter(None, [self.dominant_column_warning])
        for data in (self, *self.embedding_data.values()):
            if data is not self:
                warnings += filter(None, [data.dominant_column_warning])
            warnings += space_warnings.find_omissions(dataset, data.reference)
        warnings += space_warnings.find_uncertain_scale(dataset, reference)
        warnings += space_warnings.find_batch_correction(dataset)
        warnings += explain_poor_fits(dataset, reference)
        return list({warning.sentence: warning for warning in warnings}.values())

    # Preprocessing

    @cached_property
    def preparation_key(self) -> str:
        """The result store's key for `prepare_values`. It omits the metric, which is applied afterward."""
        return compute_digest(
            self.dataset_id, self.reference.effective_options | {"metric": None}, self.usable_row_mask, "prepared"
        )

    def is_prepared(self) -> bool:
        """Return whether a space can be built without running PCA."""
        needs_pca = self.reference.requires_pca(self.full_dataset)
        return not needs_pca or self.result_store.get(self.preparation_key) is not None

    def prepare_values(self) -> ReducedData | None:
        """Return the cached PCA reduction of the usable rows, or None if the reference needs none."""
        if not self.reference.requires_pca(self.full_dataset):
            return None
        if (prepared := self.result_store.get(self.preparation_key)) is None:
            values = _select_rows(self.reference.get_input_values(self.full_dataset), self.usable_row_mask)
            prepared = self.result_store[self.preparation_key] = self.reference.reduce_values(values)
        return prepared

    def get_feature_names(self) -> list[str]:
        """Return the names of the columns that contribute to the distances."""
        names = self.reference.get_feature_names(self.dataset)
        prepared = self.prepare_values()
        return [names[column_index] for column_index in prepared.feature_indices] if prepared else names

    # Metric spaces

    @cached_property
    def space_id(self) -> str:
        """The content hash of `space`."""
        return self._compute_space_id(self._compared_rows[0])

    @cached_property
    def label_id(self) -> str:
        """The content hash of `labels`."""
        return compute_digest(self.labels)

    @cached_property
    def metadata_id(self) -> str:
        """The content hash of the metadata columns."""
        hashes = []
        for name, column in self.dataset.metadata.items():
            # An object column may hold unhashable cells, such as lists.
            hashable_column = column.map(str) if column.dtype == object else column
            hashes.append((str(name), hash_pandas_object(hashable_column, index=False).to_numpy()))
        return compute_digest(hashes)

    @property
    def space(self) -> MetricSpace:
        """The space of the compared rows, which embeddings are scored against."""
        return self.memory_cache.get_or_compute(self.space_id, lambda: self._build_space(self._compared_rows[0]))

    def get_space(self, row_mask: Array) -> MetricSpace:
        """Return the cached space of the usable rows that `row_mask`, a mask over `full_dataset`, selects."""
        return self.memory_cache.get_or_compute(self._compute_space_id(row_mask), lambda: self._build_space(row_mask))

    def _compute_space_id(self, row_mask: Array) -> str:
        return compute_digest(self.dataset_id, self.reference.effective_options, row_mask)

    def _build_space(self, row_mask: Array) -> MetricSpace:
        dataset = self.full_dataset
        if prepared := self.prepare_values():
            values = _select_rows(prepared.values, row_mask[self.usable_row_mask])
        elif dataset.is_distance_matrix:
            values = dataset.select_rows(row_mask).values
        else:
            values = _select_rows(self.reference.get_input_values(dataset), row_mask)
        row_ids = dataset.ids[row_mask] if dataset.id_column else None
        return self.reference.build_space(values, row_ids, self.reference.requires_pca(dataset))


def _select_rows(values: Matrix, row_mask: Array) -> Matrix:
    """Return the rows in `row_mask`, without a copy if that is all of them."""
    return values if row_mask.all() else values[np.flatnonzero(row_mask)]
