"""Configuration of the reference space that embeddings are evaluated against: matrix, preprocessing and metric."""

from dataclasses import dataclass, field, replace
from math import inf
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np

from dimlens.core.dataset import Dataset
from dimlens.core.distances import MetricSpace
from dimlens.core.distances.coordinates import is_constant
from dimlens.core.errors import InputError
from dimlens.core.inputs.schema.features import count_missing_values
from dimlens.core.preprocessing import transforms
from dimlens.core.preprocessing.options import OPTION_NAMES, SpaceOptions, format_column_range, parse_column_range
from dimlens.core.preprocessing.selection import (
    EmbeddingFields,
    compute_points_id,
    resolve_added_embeddings,
    resolve_reference_fields,
)
from dimlens.core.preprocessing.transforms import ReducedData
from dimlens.core.settings import ABUNDANCE_METRICS, METRICS, SCALES, check_choice, check_metric
from dimlens.core.utils import memory
from dimlens.core.utils.arrays import Array, Matrix, to_dense
from dimlens.core.utils.formatting import format_count

__all__ = ["SCALE_NAMES", "ReducedData", "ReferenceConfig", "revise_options"]

SCALE_NAMES = {
    "none": "as given",
    "standard": "standardised",
    "counts": "prepared as counts",
    "asinh": "asinh-transformed",
}
# These metrics are defined on the raw values only.
_RAW_VALUE_METRICS = (*ABUNDANCE_METRICS, "precomputed")
_MAX_LISTED_FEATURES = 8
# A MetricSpace holds each stored entry as float64, and the neighbor search holds a float32 copy.
_BYTES_PER_ENTRY = 12


@dataclass(frozen=True)
class ReferenceConfig(SpaceOptions):
    """The validated options of a reference space, and how they were selected.

    why : the reason for the selection, worded to follow "because"
    fields_without_embedding_fit : if the fit of the user's embeddings decided, the fields selected without them
    embedding_fields : an entry for each embedding whose space was searched for
    """

    # The fields that every front end exposes as options.
    OPTIONS: ClassVar = OPTION_NAMES

    why: str | None = field(default=None, compare=False)
    fields_without_embedding_fit: dict[str, Any] | None = field(default=None, compare=False, repr=False)
    embedding_fields: EmbeddingFields | None = field(default=None, compare=False, repr=False)

    def __post_init__(self) -> None:
        check_choice(self.scale, SCALE_NAMES, "scaling")
        if self.metric in _RAW_VALUE_METRICS and (self.scale in ("counts", "asinh") or self.components):
            raise InputError(
                f"The {self.metric} metric requires the raw values, but scale={self.scale!r} and "
                f"components={self.components} would transform them. Use the untransformed data, or the Euclidean "
                "metric."
            )
        check_metric(self.metric, self.scale)
        if (self.scale == "asinh") != (self.cofactor is not None):
            raise InputError(
                f"cofactor={self.cofactor} does not go with scale={self.scale!r}. Only scale='asinh' has a cofactor."
            )

    @classmethod
    def from_options(
        cls,
        dataset: Dataset,
        metric: str | None = None,
        scale: str | None = "auto",
        matrix: str | None = None,
        components: int | None = None,
        cofactor: float | None = None,
        column_range: str | None = None,
    ) -> ReferenceConfig:
        """Return a reference with these options, and the others inferred from a sample. Runs no preprocessing."""
        requested: dict[str, Any] = {}
        if metric is not None:
            requested["metric"] = check_choice(metric, METRICS, "metric")
            if dataset.is_distance_matrix != (metric == "precomputed"):
                kind = "distances" if dataset.is_distance_matrix else "features"
                raise InputError(
                    f"The data was read as {kind}, which metric={metric!r} does not apply to. "
                    "Read it again with that metric."
                )
        if scale is not None and check_choice(scale, SCALES, "scaling") != "auto":
            requested["scale"] = scale
        # For an npz file or a workbook, the reader has already selected `matrix`.
        if matrix is not None and dataset.matrix_name is not None:
            requested["matrix"] = check_choice(matrix, dataset.matrix_names, "matrix")
        if components is not None:
            if isinstance(components, bool) or not isinstance(components, Integral) or components < 1:
                raise InputError(f"components must be an integer of at least 1, not {components!r}.")
            requested["components"] = int(components)
        if cofactor is not None:
            if isinstance(cofactor, bool) or not isinstance(cofactor, Real) or not 0 < float(cofactor) < inf:
                raise InputError(f"cofactor must be a positive number, such as 5 or 150, not {cofactor!r}.")
            requested.setdefault("scale", "asinh")
            requested["cofactor"] = int(cofactor) if float(cofactor).is_integer() else float(cofactor)
        if column_range is not None:
            requested["column_range"] = format_column_range(parse_column_range(column_range))
        reference = cls(**resolve_reference_fields(dataset, requested))
        if reference.column_range:
            reference._check_column_range(dataset)
        if reference.scale == "counts":
            transforms.check_counts(reference.get_input_values(dataset))
        return reference

    def _check_column_range(self, dataset: Dataset) -> None:
        width = dataset.get_matrix(self.matrix).shape[1]
        if dataset.is_distance_matrix:
            raise InputError(f"column_range={self.column_range!r} does not apply to a distance matrix. Omit it.")
        if parse_column_range(self.column_range).stop > width:
            raise InputError(f"column_range={self.column_range!r} exceeds the {width:,} columns. End it at {width}.")
        if self.components and not self.requires_pca(dataset):
            raise InputError(
                f"column_range={self.column_range!r} and components={self.components} both select columns of "
                f"{self.matrix}. Give only one of them."
            )

    def recover_added_embeddings(self, dataset: Dataset) -> ReferenceConfig:
        """Return this space, with the own spaces of the embeddings that `dataset` gained since it was selected.

        A space that the user chose applies to all embeddings, and is returned unchanged.
        """
        fields = resolve_added_embeddings(dataset, self.space_options, self.why, self.embedding_fields or {})
        return replace(self, **fields)

    def get_embedding_reference(self, points: Array) -> ReferenceConfig | None:
        """Return the space of the user's embedding `points`, given for all rows, if it has one of its own."""
        fields = self.embedding_fields and self.embedding_fields.get(compute_points_id(points))
        return (
            ReferenceConfig(**fields, fields_without_embedding_fit=self.fields_without_embedding_fit)
            if fields
            else None
        )

    @property
    def has_embedding_references(self) -> bool:
        return any((self.embedding_fields or {}).values())

    @property
    def space_options(self) -> SpaceOptions:
        return SpaceOptions(**self.options)

    def drop_embedding_fit(self) -> ReferenceConfig:
        """Return the reference selected by the user's options, the file's metadata and the kind of data alone."""
        return ReferenceConfig(**self.fields_without_embedding_fit) if self.fields_without_embedding_fit else self

    # Construction of the space

    def reduce_values(self, values: Matrix) -> ReducedData:
        """Return the principal components of `values`, the usable rows of `get_input_values`. This is the slow step."""
        if self.scale == "asinh":
            values = transforms.apply_asinh(values, self.cofactor)
        return transforms.reduce_to_components(
            values, self.scale, self.components or transforms.DEFAULT_COMPONENT_COUNT
        )

    def build_space(self, values: Matrix, ids: Array | None = None, is_reduced: bool = False) -> MetricSpace:
        """Return the space of `values`, which come from `reduce_values` if `is_reduced`. Every row must be usable."""
        if self.metric != "precomputed":
            row_count, column_count = values.shape
            memory.check_available_memory(
                values.size * _BYTES_PER_ENTRY, f"Comparing {row_count:,} rows of {column_count:,} columns"
            )
        if self.scale == "asinh" and not is_reduced:
            values = transforms.apply_asinh(values, self.cofactor)
        return MetricSpace(values, self.metric, "none" if is_reduced or self.scale == "asinh" else self.scale, ids)

    def check_memory(self, dataset: Dataset) -> None:
        if self.requires_pca(dataset):
            transforms.check_memory(
                self.get_input_values(dataset), self.scale, self.components or transforms.DEFAULT_COMPONENT_COUNT
            )

    def find_unusable_rows(self, dataset: Dataset) -> dict[str, Array]:
        """Return the masks of the rows whose distances are undefined in this space, keyed by a description."""
        values, row_masks = self.get_input_values(dataset), {}
        if self.matrix in dataset.other_matrices:
            row_masks[f"with gaps in {self.matrix}"] = count_missing_values(values)[0] > 0
        if self.scale == "counts":
            row_masks["without any count"] = transforms.compute_row_totals(values) == 0
        return row_masks if self.requires_pca(dataset) else row_masks | self.find_zero_norm_rows(values)

    def find_zero_norm_rows(self, values: Matrix) -> dict[str, Array]:
        """Return the mask of the rows on which an angular metric is undefined, keyed by a description."""
        # Standardizing moves the origin, and so changes which rows have zero norm.
        if self.metric not in ("cosine", "correlation") or self.scale not in ("none", "asinh"):
            return {}
        extremes = values.min(axis=1), values.max(axis=1)
        row_minima, row_maxima = (np.ravel(to_dense(extreme)) for extreme in extremes)
        if self.metric == "correlation":
            return {"constant, for which the correlation metric is undefined": is_constant(row_minima, row_maxima)}
        return {"all zero, for which the cosine metric is undefined": (row_minima == 0) & (row_maxima == 0)}

    # Descriptions

    def get_feature_names(self, dataset: Dataset) -> list[str]:
        """Return the column names of `get_input_values`."""
        return dataset.get_feature_names(self.matrix)[self.get_column_slice(dataset)]

    def _format_column_count(self, dataset: Dataset) -> str:
        column_count, selected = len(self.get_feature_names(dataset)), self.get_column_slice(dataset)
        columns = format_count(column_count, "column")
        if selected.start:
            columns = f"columns {selected.start + 1} to {selected.stop}"
        elif column_count < dataset.get_matrix(self.matrix).shape[1]:
            columns = f"the first {columns}"
        return f"{columns} of {self.matrix}" if self.matrix else columns

    def _format_preprocessing(self, dataset: Dataset) -> str:
        scaled = SCALE_NAMES[self.scale] + (f" with cofactor {self.cofactor:g}" if self.cofactor else "")
        if not (self.components and self.requires_pca(dataset)):
            return scaled
        reduced = f"reduced to {format_count(self.components, 'component')}"
        return reduced if self.scale == "none" else f"{scaled} and {reduced}"

    def describe_in_full(self, dataset: Dataset) -> str:
        """Return the columns, preprocessing and metric, as every page and export states them."""
        if self.metric == "precomputed":
            return "the given matrix of distances"
        feature_names = self.get_feature_names(dataset)
        listed_names = (
            feature_names
            if len(feature_names) <= _MAX_LISTED_FEATURES
            else [*feature_names[:3], "...", *feature_names[-2:]]
        )
        columns = f"{self._format_column_count(dataset)} ({', '.join(listed_names)})"
        return f"{columns}, {self._format_preprocessing(dataset)}, {self.metric} metric"

    def describe_briefly(self, dataset: Dataset) -> str:
        if self.metric == "precomputed":
            return "the given distances"
        return f"{self._format_column_count(dataset)}, {self._format_preprocessing(dataset)}, by {self.metric} distance"

    def format_options(self) -> str:
        """Return a short list of the options, for where the dataset is not loaded."""
        column_range = self.column_range and f"columns {self.column_range}"
        components = format_count(self.components, "component") if self.components else None
        return ", ".join(filter(None, [self.matrix, column_range, SCALE_NAMES[self.scale], components, self.metric]))

    @property
    def reason_clause(self) -> str:
        """The end of a sentence that names this space: ", because <why>.", or empty if there is no reason."""
        return f", because {self.why}." if self.why else ""

    def describe_selection(self, dataset: Dataset) -> str:
        """Return one sentence with the reference space and the reason for selecting it."""
        return f"Maps are judged against {self.describe_briefly(dataset)}{self.reason_clause or '.'}"


def revise_options(requested: dict[str, Any], option: str, value: Any) -> dict[str, Any]:
    """Return `requested` with `option` set to `value`, and without the options that then conflict."""
    if option == "scale" and value == "auto":
        return {}
    if option == "matrix":
        return {option: value}
    conflicting_names = set()
    if option == "metric" and value in _RAW_VALUE_METRICS:
        conflicting_names = {"scale", "components", "cofactor"}
    elif option != "metric" and requested.get("metric") in ABUNDANCE_METRICS and value not in (None, "none"):
        conflicting_names = {"metric"}
    elif option == "scale" and "counts" in (value, requested.get("scale")):
        conflicting_names = {"components"}
    if option == "scale" and value != "asinh":
        conflicting_names.add("cofactor")
    elif option == "cofactor" and value is not None:
        requested = revise_options(requested, "scale", "asinh")
    elif option == "column_range" and value is not None:
        conflicting_names.add("components")
    elif option == "components" and value is not None:
        conflicting_names.add("column_range")
    revised = requested | {option: value}
    return {name: setting for name, setting in revised.items() if name not in conflicting_names and setting is not None}
