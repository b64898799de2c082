"""The conclusion of a sweep over `n_components`: how many dimensions the data needs."""

from collections.abc import Sequence

import numpy as np

from dimlens.core.utils.arrays import Array
from dimlens.core.utils.formatting import format_count

SUGGESTED_COMPONENT_COUNTS = (2, 3, 5, 10, 20, 50, 100, 200, 500)
# An embedding has enough dimensions if both its local and its global score reach this.
SUFFICIENT_SCORE = 0.9


def select_sufficient_run(component_counts: Sequence[int], scores: Array, margin: Array) -> int:
    """Return the index of the run with the fewest dimensions that suffice, or else that are as good as any more.

    scores : (runs, 2) the local and global score of each run
    margin : (2,) the smallest difference in each that counts
    """
    qualities = np.maximum(scores, 0).prod(axis=1)
    is_candidate = (scores >= SUFFICIENT_SCORE).all(axis=1)
    if not is_candidate.any():
        is_candidate = np.maximum(scores + margin, 0).prod(axis=1) >= qualities.max()
    return int(
        min(np.flatnonzero(is_candidate).tolist(), key=lambda index: (component_counts[index], -qualities[index]))
    )


def describe_required_dimensions(method: str, component_counts: Sequence[int], scores: Array, index: int) -> str:
    """Return sentences on the dimensions that the data needs. `index` is the result of `select_sufficient_run`."""

    def format_scores(run_index: int) -> str:
        local, far = scores[run_index]
        # Rounding down keeps an insufficient score from printing as the threshold.
        return f"local {np.floor(local * 100 + 1e-9) / 100:.2f} and global {np.floor(far * 100 + 1e-9) / 100:.2f}"

    count, criterion = component_counts[index], f"{SUFFICIENT_SCORE} on both scores"
    dimensions = format_count(count, "dimension")
    if (scores[index] >= SUFFICIENT_SCORE).all():
        outcome = f"to reach {criterion}: with {count} it has {format_scores(index)}"
        smaller_indices = [other for other, other_count in enumerate(component_counts) if other_count < count]
        if not smaller_indices:
            return f"With {method}, the data needs {'at most ' if count > 1 else ''}{dimensions} {outcome}."
        previous = max(smaller_indices, key=lambda other: (component_counts[other], scores[other].min()))
        previous_count = component_counts[previous]
        amount = dimensions if previous_count == count - 1 else f"more than {previous_count} and at most {dimensions}"
        return f"With {method}, the data needs {amount} {outcome}, and with {previous_count} {format_scores(previous)}."
    if count == max(component_counts):
        return (
            f"With {method}, no run reaches {criterion}. The best has {dimensions}, the most that were tried, with "
            f"{format_scores(index)}. Try more."
        )
    return (
        f"{method} gains nothing beyond {dimensions}, where it has {format_scores(index)}. No run reaches {criterion}, "
        "so this is a limit of the method, and does not show how many dimensions the data needs."
        + ("" if method == "pca" else " To see that, sweep pca.")
    )
