"""The embeddings of an Analysis: their names and coordinates, and the projections that compute them."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from dimlens.core.analysis.embedding_metric import EmbeddingMetric, infer_embedding_metric
from dimlens.core.analysis.embedding_spec import EmbeddingEntry, EmbeddingSpec, assign_embedding_names
from dimlens.core.analysis.reference_data import KeyValueStore, ReferenceData
from dimlens.core.dataset import PLOTTABLE_WIDTHS
from dimlens.core.errors import InputError
from dimlens.core.projections import Projection, run_projection
from dimlens.core.projections.declaration import IterationCallback, ignore_iteration
from dimlens.core.settings import check_choice
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.caching import get_or_compute
from dimlens.core.utils.formatting import format_count
from dimlens.core.utils.hashing import compute_digest
from dimlens.core.utils.progress import ProgressCallback, ignore_progress, scale_progress


@dataclass(frozen=True, eq=False, repr=False)
class EmbeddingCollection:
    """The embedding side of an Analysis, whose fields these are.

    An embedding is identified by its key, which never changes, and displayed under its name, which may. It is ready
    if the user supplied it, or if its projection is in `projection_store`, which other processes may also write to.
    """

    data: ReferenceData
    entries: Mapping[str, EmbeddingEntry]
    failures: Mapping[str, str]
    projection_store: KeyValueStore
    # By embedding key: a content hash, and the projection that it was computed from.
    _content_ids: dict[str, tuple[str, Projection | None]] = field(default_factory=dict, init=False)
    _inferred_metrics: dict[str, EmbeddingMetric] = field(default_factory=dict, init=False)

    # Names and keys

    @property
    def names(self) -> dict[str, str]:
        """The names by key. Not cached: a name shows the parameters used, which a worker may lower."""
        methods = {key: entry.spec.method for key, entry in self.entries.items() if entry.spec}
        run_counts = Counter(methods.values())
        projections = {key: self.get_projection(key) for key, method in methods.items() if run_counts[method] > 1}
        used_parameters = {key: projection.parameters for key, projection in projections.items() if projection}
        return assign_embedding_names(self.entries, used_parameters)

    def get_key(self, name: str) -> str:
        """Return the key of the embedding `name`. Raise InputError if `name` is unknown or its method failed."""
        keys_by_name = {display_name: key for key, display_name in self.names.items()}
        if name not in keys_by_name:
            # A command names an embedding by its requested parameters, before any is lowered.
            keys_by_name |= {
                requested: key for key, requested in assign_embedding_names(self.entries).items() if requested == name
            }
        key = keys_by_name[check_choice(name, keys_by_name, "map")]
        if key in self.failures:
            raise InputError(f"Computing the map {name!r} failed: {self.failures[key]}")
        return key

    def is_ready(self, key: str) -> bool:
        return key in self.user_points or self.get_projection(key) is not None

    def get_ready_keys(self) -> list[str]:
        return [key for key in self.entries if self.is_ready(key)]

    def is_user_derived(self, key: str) -> bool:
        """Return whether the embedding is the user's or refines one of the user's, and so may depend on the labels."""
        spec = self._get_spec(key)
        return spec is None or (spec.initial_key is not None and self.is_user_derived(spec.initial_key))

    def get_reference_data(self, key: str | None) -> ReferenceData:
        """Return the data that the embedding is evaluated against. A refinement has that of its initial embedding."""
        if key is None or key not in self.entries:
            return self.data
        if spec := self.entries[key].spec:
            return self.get_reference_data(spec.initial_key)
        return self.data.embedding_data.get(str(self.entries[key].name), self.data)

    def _get_spec(self, key: str) -> EmbeddingSpec | None:
        return self.entries[key].spec if key in self.entries else None

    # Coordinates

    @cached_property
    def user_points(self) -> dict[str, Array]:
        """The user's coordinates by key, for all rows of the full dataset. NaN marks a missing row."""
        points_by_name = self.data.full_dataset.embeddings
        return {key: points_by_name[str(entry.name)] for key, entry in self.entries.items() if entry.spec is None}

    def get_points(self, key: str) -> Array:
        """Return the coordinates of the compared rows. Raise InputError if the embedding is not ready."""
        if key in self.user_points:
            return self.data.dataset.embeddings[str(self.entries[key].name)]
        if (projection := self.get_projection(key)) is None:
            raise InputError(f"This data set has no such map ({key!r}), or it is not computed yet. Choose another map.")
        return self.data.select_compared_rows(projection.points)

    def get_points_by_name(self) -> dict[str, Array]:
        """Return the coordinates of every embedding that is ready."""
        return {self.names[key]: self.get_points(key) for key in self.get_ready_keys()}

    def get_width(self, key: str) -> int | None:
        """Return the column count of the embedding, or None if it is not ready."""
        if key in self.user_points:
            return int(self.user_points[key].shape[1])
        projection = self.get_projection(key)
        return None if projection is None else int(projection.points.shape[1])

    def is_plottable(self, key: str) -> bool:
        """Return whether the embedding is 2-D or 3-D. One that is not ready counts as such."""
        return self.get_width(key) in (None, *PLOTTABLE_WIDTHS)

    def has_selectable_metric(self, key: str) -> bool:
        """Return whether the embedding is the user's, and too wide to be read by eye."""
        return key in self.user_points and self.user_points[key].shape[1] > max(PLOTTABLE_WIDTHS)

    def get_metric(self, key: str) -> EmbeddingMetric:
        """Return the metric of the distances in the embedding."""
        if self.is_plottable(key):
            return EmbeddingMetric("euclidean", "a map is read by eye")
        if key not in self.user_points:
            return EmbeddingMetric("euclidean", "its method places the points by that")
        if stated_metric := self.entries[key].metric:
            return EmbeddingMetric(stated_metric, "you chose so")
        return get_or_compute(
            self._inferred_metrics, key, lambda: infer_embedding_metric(self.data, self.get_points(key))
        )

    def describe_metric(self, key: str) -> str:
        metric, width = self.get_metric(key), format_count(self.get_width(key) or 0, "column")
        return f"It has {width}, compared by {metric.name} distance because {metric.reason}."

    def get_content_id(self, key: str) -> str:
        """Return a hash of the coordinates, their metric and any space of its own, so that no result outlives them."""
        projection = self.get_projection(key)
        if key not in self._content_ids or self._content_ids[key][1] is not projection:
            data = self.get_reference_data(key)
            own_space_ids = [] if data is self.data else [data.space_id]
            content_id = compute_digest(self.get_points(key), self.get_metric(key).name, *own_space_ids)
            self._content_ids[key] = content_id, projection
        return self._content_ids[key][0]

    # Projections

    def get_projection(self, key: str) -> Projection | None:
        """Return the stored projection, or None for the user's embedding and for one that is not computed yet."""
        spec = self._get_spec(key)
        spec_and_projection = spec and self.projection_store.get((spec.key, self.data.reference))
        return spec_and_projection[1] if spec_and_projection else None

    def store_projection(self, spec: EmbeddingSpec, projection: Projection) -> None:
        self.projection_store[spec.key, self.data.reference] = spec, projection

    def ensure_projection(
        self, key: str, progress: ProgressCallback = ignore_progress, on_iteration: IterationCallback = ignore_iteration
    ) -> None:
        """Compute and store the embedding `key`, unless it is ready."""
        if (spec := self.entries[key].spec) and not self.is_ready(key):
            self.store_projection(spec, self.compute_projection(spec, progress, on_iteration))

    def compute_projection(
        self,
        spec: EmbeddingSpec,
        progress: ProgressCallback = ignore_progress,
        on_iteration: IterationCallback = ignore_iteration,
    ) -> Projection:
        """Return a projection of the usable rows, without storing it.

        A refinement has NaN in the rows that its initial embedding lacks.
        """
        usable_row_mask = self.data.usable_row_mask
        if spec.initial_key is None:
            return spec.compute_projection(self.data.get_space(usable_row_mask), progress, on_iteration)
        if spec.initial_key not in self.entries:
            raise InputError(
                f"The initial map {spec.initial_key!r} of a refinement is missing. Load it again, or remove the "
                "refined map."
            )
        self.ensure_projection(spec.initial_key, scale_progress(progress, 0, 0))
        initial = self.get_projection(spec.initial_key)
        initial_points = initial.points if initial else self.user_points[spec.initial_key][usable_row_mask]
        is_finite = np.isfinite(initial_points).all(axis=1)
        row_mask = usable_row_mask.copy()
        row_mask[usable_row_mask] = is_finite
        projection = run_projection(
            self.get_reference_data(spec.initial_key).get_space(row_mask),
            spec.method,
            spec.parameters,
            spec.seed or 0,
            progress,
            initial_points=initial_points[is_finite],
            on_iteration=on_iteration,
        )
        points = np.full(initial_points.shape, np.nan)
        points[is_finite] = projection.points
        return replace(projection, points=points)
