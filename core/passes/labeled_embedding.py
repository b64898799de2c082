"""One embedding and its class labels, in the canonical row order of the reference space."""

from functools import cached_property
from typing import Any

import numpy as np

from dimlens.core.dataset import encode_labels, is_plottable
from dimlens.core.distances import MetricSpace, coordinates
from dimlens.core.distances.metrics import Euclidean, Manhattan
from dimlens.core.distances.row_order import compute_row_fingerprints, find_first_occurrences
from dimlens.core.errors import Inapplicable, InputError
from dimlens.core.geometry.delaunay import Triangulation, compute_triangulation
from dimlens.core.geometry.gabriel import find_gabriel_edges
from dimlens.core.geometry.median_split import compute_median_split_order
from dimlens.core.settings import ANGULAR_METRICS
from dimlens.core.utils.arrays import Array, to_dense
from dimlens.core.utils.formatting import format_count

_QUANTIZATION_BITS = 32
# The k-d tree order has this many axes. Those of a wider embedding are the principal axes of a sample of rows.
_TREE_AXIS_COUNT, _AXIS_SAMPLE_SIZE = 3, 256
# The modeled cost of each column in one distance, as in `MetricSpace.distance_cost_ns`.
_COLUMN_COST_NS, _MANHATTAN_COLUMN_COST_NS = 0.04, 0.1


def _order_duplicates_by_embedding(space: MetricSpace, points: Array, classes: Array) -> Array:
    """Return `space.order`, with the rows of each duplicate group ordered by their embedding coordinates and classes.

    Duplicates are interchangeable in the data, so each embedding may order them differently. The primary key is the
    distance from the embedding's mean, which is invariant to rotation.
    """
    positions = np.flatnonzero(np.bincount(space.first_duplicate_index)[space.first_duplicate_index] > 1)
    if not len(positions):
        return space.order
    input_rows, groups = space.order[positions], space.first_duplicate_index[positions]
    radii = np.linalg.norm(points[input_rows] - np.sort(points, axis=0).mean(axis=0), axis=1).astype(np.float32)
    sorted_rows = input_rows[np.lexsort((classes[input_rows], *points[input_rows].T, radii, groups))]
    order = space.order.copy()
    # In ascending order, tie breaking would correlate with the radius and the label.
    permutation = np.random.default_rng(0).permutation(len(positions))
    order[positions[np.lexsort((permutation, groups))]] = sorted_rows
    return order


class LabeledEmbedding:
    """An embedding of `space`, given in input row order. `subject` opens its error messages.

    order : (n,) the input row index at each canonical index
    points : (n, columns), shifted but not scaled, so that `points + origin` are the given coordinates; under an
        angular `metric`, rows of unit norm
    first_duplicate_index : (n,) the lowest canonical index of a point that coincides with each
    classes : (n,) indices into `class_names`; -1 for an unlabeled row
    """

    def __init__(
        self, space: MetricSpace, points: Array, labels: Any = None, subject: str = "The map", metric: str = "euclidean"
    ) -> None:
        points = coordinates.check_matrix(points, subject)
        if points.shape[0] != space.n:
            raise InputError(
                f"{subject} has {points.shape[0]} rows, but the data has {space.n}. Pass one point per data row."
            )
        points = np.array(to_dense(points), np.float64)
        if is_angular := metric in ANGULAR_METRICS:
            try:
                coordinates.normalize_rows(points, metric == "correlation", np.arange(space.n))
            except InputError as error:
                raise InputError(f"{subject} cannot have embedding_metric={metric!r}: {error}") from error
        # Make points that differ only by rounding exactly coincident.
        representative_indices = compute_row_fingerprints(points).representative_indices
        points, self.origin = points[representative_indices], np.zeros(points.shape[1])
        if not is_angular:
            self.origin = np.partition(points, space.n // 2, axis=0)[space.n // 2].copy()
            points -= self.origin
        classes, self.class_names = encode_labels(labels, space.n)
        self.n, self.metric = space.n, metric
        self.order = _order_duplicates_by_embedding(space, points, classes)
        self.points, self.classes = points[self.order], classes[self.order]
        self.first_duplicate_index = find_first_occurrences(representative_indices[self.order])
        self._metric = (
            Manhattan(self.points)
            if metric == "manhattan"
            else Euclidean(self.points, self.first_duplicate_index, is_angular)
        )

    @property
    def distance_cost_ns(self) -> float:
        """The modeled cost of one distance, above that in a 2-D or 3-D embedding, which each pass's cost includes."""
        column_cost_ns = _MANHATTAN_COLUMN_COST_NS if self.metric == "manhattan" else _COLUMN_COST_NS
        return 0 if is_plottable(self.points) else column_cost_ns * self.points.shape[1]

    def check_plottable(self, operation: str) -> None:
        """Raise Inapplicable unless the embedding is 2-D or 3-D. `operation` is the subject of the message."""
        if not is_plottable(self.points):
            width = format_count(self.points.shape[1], "column")
            raise Inapplicable(f"{operation} needs a 2-D or 3-D map, but this embedding has {width}.")

    def compute_distances(self, row_indices: Array) -> Array:
        """Return the distances from the canonical `row_indices` to every row, float64 (len(row_indices), n)."""
        return self._metric.compute_distances(np.array(row_indices, np.int64))

    def compute_paired_distances(self, first_rows: Array, second_rows: Array) -> Array:
        """Return the distance between the canonical first_rows[i] and second_rows[i] for each i, as float64."""
        return self._metric.compute_paired_distances(np.array(first_rows, np.int64), np.array(second_rows, np.int64))

    def to_input_order(self, values: Array, row_indices: Array | None = None) -> Array:
        """Return the `values` of the canonical `row_indices` (default: all) in input order, with NaN for other rows."""
        out = np.empty_like(values) if row_indices is None else np.full(self.n, np.nan)
        out[self.order if row_indices is None else self.order[row_indices]] = values
        return out

    @cached_property
    def canonical_indices(self) -> Array:
        """(n,) the canonical index of each input row."""
        return self.to_input_order(np.arange(self.n))

    @cached_property
    def locality_order(self) -> Array:
        """(n,) the canonical indices in k-d tree order."""
        points = self.points
        if points.shape[1] > _TREE_AXIS_COUNT:
            sample = points[:_AXIS_SAMPLE_SIZE]
            points = points @ np.linalg.svd(sample - sample.mean(axis=0), full_matrices=False).Vh[:_TREE_AXIS_COUNT].T
        # Quantized, so that rounding errors do not decide the side of a point that lies on a split.
        exponent = _QUANTIZATION_BITS - np.frexp(np.abs(points).max())[1]
        return compute_median_split_order(np.ldexp(points, exponent).round())

    @cached_property
    def triangulation(self) -> Triangulation:
        if (width := self.points.shape[1]) != 2:
            advice = " Pass two of them." if is_plottable(self.points) else ""
            raise Inapplicable(
                f"Needs a 2-D map for the Delaunay triangulation, but this one has {format_count(width, 'column')}."
                f"{advice}"
            )
        return compute_triangulation(self.points, self.locality_order)

    @cached_property
    def gabriel_edges(self) -> Array:
        """(m, 2) node indices of `triangulation`."""
        return find_gabriel_edges(self.triangulation)
