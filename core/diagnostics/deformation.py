"""The deformation test (Remacle 2025, section 3.5): scores before and after an embedding is stretched along x."""

from collections.abc import Iterable
from dataclasses import replace
from numbers import Real

import numpy as np

from dimlens.core.analysis import Analysis, cached_task
from dimlens.core.analysis.scoring import score_embeddings
from dimlens.core.errors import InputError
from dimlens.core.score import Report
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.progress import ProgressCallback

DEFAULT_STRETCH_FACTOR = 1.5
STRETCH_FACTOR_RANGE = (0.01, 100)
DEFORMATION_MEASURES = ("auc_rnx", "path_edit", "path_rnx")
BEFORE, AFTER = "before", "after"


def score_before_and_after(
    analysis: Analysis,
    embedding_key: str,
    after: Array,
    measures: Iterable[str],
    progress: ProgressCallback,
) -> Report:
    """Return the scores of an embedding and of `after`, named BEFORE and AFTER, in its space, from the same sources.

    The random strategy ignores the embedding, so no difference between them is due to different samples.
    """
    settings = replace(analysis.settings, strategy="random")
    space, before = (
        analysis.embeddings.get_reference_data(embedding_key).space,
        analysis.embeddings.get_points(embedding_key),
    )
    return score_embeddings(space, {BEFORE: before, AFTER: after}, None, measures, settings, progress)


def stretch_x_axis(points: Array, factor: float) -> Array:
    min_factor, max_factor = STRETCH_FACTOR_RANGE
    if not (isinstance(factor, Real) and min_factor <= factor <= max_factor):
        raise InputError(f"The factor must be a number from {min_factor} to {max_factor}, not {factor!r}.")
    stretched_points = np.array(points, np.float64)
    stretched_points[:, 0] *= factor
    return stretched_points


@cached_task("Stretching", embedding_arguments=["embedding_key"], uses_label=False)
def run_deformation_test(
    analysis: Analysis, progress: ProgressCallback, *, embedding_key: str, factor: float
) -> Report:
    analysis.get_context(embedding_key, uses_label=False).layout.check_plottable("Stretching")
    points = analysis.embeddings.get_points(embedding_key)
    return score_before_and_after(
        analysis, embedding_key, stretch_x_axis(points, factor), DEFORMATION_MEASURES, progress
    )
