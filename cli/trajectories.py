"""The option --trajectory of `dimlens score`."""

from collections.abc import Sequence

import numpy as np

from dimlens.cli.console import print_to_stderr
from dimlens.core.analysis import Analysis
from dimlens.core.dataset import Dataset, encode_labels
from dimlens.core.errors import InputError
from dimlens.core.trajectories import TrajectoryRequest
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.formatting import format_list

_ID_PREFIX = "id:"


def _find_rows(dataset: Dataset, text: str) -> Array:
    """Return the indices of the rows in the class `text`, or else of those with that id, which may follow "id:"."""
    labels, class_names = encode_labels(dataset.get_labels(), dataset.row_count)
    if text in class_names:
        return np.flatnonzero(labels == class_names.index(text))
    ids = np.array(list(map(str, dataset.ids)), object)
    for row_id in (text, text.removeprefix(_ID_PREFIX)):
        if len(row_indices := np.flatnonzero(ids == row_id)):
            return row_indices
    choices = f"one of the classes {format_list(class_names)}, or " if class_names else ""
    raise InputError(f"--trajectory: {text!r} is no class or row id. Give {choices}an id such as {ids[0]!r}.")


def parse_trajectory_ends(dataset: Dataset, texts: Sequence[Sequence[str]]) -> list[tuple[Array, Array]]:
    """Return the rows of the start and of the end for each pair of `texts`."""
    for start, end in texts:
        if start == end:
            raise InputError(f"--trajectory has {start!r} as both its start and its end. Give two classes or ids.")
    return [(_find_rows(dataset, start), _find_rows(dataset, end)) for start, end in texts]


def build_trajectory_requests(analysis: Analysis, ends: Sequence[tuple[Array, Array]]) -> list[TrajectoryRequest]:
    """Return a request for each of `ends` in each 2-D embedding."""
    keys = [key for key in analysis.embeddings.get_ready_keys() if analysis.embeddings.get_width(key) == 2]
    if ends and not keys:
        print_to_stderr("--trajectory is skipped, because no map has 2 columns.")
    return [TrajectoryRequest.from_groups(analysis, key, *rows) for rows in ends for key in keys]
