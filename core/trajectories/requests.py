"""Trajectories of an Analysis: the choice of their two ends, and the cached task."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from dimlens.core.analysis import Analysis, cached_task
from dimlens.core.dataset import encode_labels
from dimlens.core.errors import InputError
from dimlens.core.trajectories.results import Trajectory
from dimlens.core.trajectories.tracing import prepare_graphs, trace_route
from dimlens.core.trajectories.trends import find_trends
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.progress import ProgressCallback

# A group is represented by the row, among a sample of this size, that has this fraction of the sample nearest.
_CENTER_SAMPLE_SIZE, _CENTER_FRACTION = 500, 0.25


@cached_task("Tracing the trajectory", embedding_arguments=["embedding_key"], uses_metadata=True)
def compute_trajectory(
    analysis: Analysis, progress: ProgressCallback, *, embedding_key: str, start_index: int, end_index: int
) -> Trajectory:
    trajectory = trace_route(analysis.get_context(embedding_key, uses_label=False), start_index, end_index)
    return replace(trajectory, trends=find_trends(analysis.dataset, trajectory.corridor))


def prepare_trajectories(analysis: Analysis, embedding_key: str) -> None:
    """Build the graphs that an embedding's trajectories share, so that the first is fast. Raise Inapplicable."""
    prepare_graphs(analysis.get_context(embedding_key, uses_label=False))


def find_central_row(analysis: Analysis, embedding_key: str, row_indices: Array) -> int:
    """Return the one of `row_indices` around which an embedding draws them densest. Their mean may be empty space."""
    layout = analysis.get_context(embedding_key, uses_label=False).layout
    sample = np.sort(layout.canonical_indices[row_indices])[:_CENTER_SAMPLE_SIZE]
    distances = np.sort(cdist(layout.points[sample], layout.points[sample]), axis=1)
    # Two rows can have the same radius, and single precision keeps rounding from choosing between them.
    radii = distances[:, int(_CENTER_FRACTION * len(sample))].astype(np.float32)
    return int(layout.order[sample[radii.argmin()]])


class TrajectoryRequest(NamedTuple):
    """The arguments of `compute_trajectory`. The indices are those of `analysis.dataset`."""

    embedding_key: str
    start_index: int
    end_index: int

    @classmethod
    def from_groups(
        cls, analysis: Analysis, embedding_key: str, start_rows: Array, end_rows: Array
    ) -> TrajectoryRequest:
        """Return the request between the central rows of two arrays of row indices."""
        if not (len(start_rows) and len(end_rows)):
            raise InputError(
                f"The start has {len(start_rows):,} reviewed rows and the end has {len(end_rows):,}. "
                "Choose at least one for each."
            )
        start, end = (find_central_row(analysis, embedding_key, rows) for rows in (start_rows, end_rows))
        if start == end:
            raise InputError(f"The start and the end are the same row, {analysis.dataset.ids[start]}. Choose two.")
        return cls(embedding_key, start, end)

    def get_trajectory(self, analysis: Analysis) -> Trajectory:
        """Return the cached trajectory, or compute it in this process. Raise Inapplicable."""
        return analysis.require_result(compute_trajectory, **self._asdict())

    def format_title(self, analysis: Analysis) -> str:
        """Return such as "From cell7 (stem) to cell9 (neuron)"."""
        rows = [self.start_index, self.end_index]
        names = [str(row_id) for row_id in analysis.dataset.ids[rows]]
        if analysis.labels is not None:
            codes, classes = encode_labels(analysis.labels[rows], len(rows))
            names = [
                f"{name} ({classes[code]})" if code >= 0 else name for name, code in zip(names, codes, strict=True)
            ]
        return f"From {names[0]} to {names[1]}"
