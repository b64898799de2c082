"""The reference spaces that an embedding may have been computed from."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

from scipy import sparse

from dimlens.core.dataset import Dataset
from dimlens.core.inputs import names
from dimlens.core.inputs.schema.features import count_missing_values
from dimlens.core.preprocessing import data_kinds
from dimlens.core.preprocessing.options import SpaceOptions, format_column_range
from dimlens.core.preprocessing.transforms import DEFAULT_COMPONENT_COUNT

CANDIDATE_METRICS = ("euclidean", "cosine")
# These are never selected. An embedding that fits them best is linear or global, and so biased to few components.
CONTROL_COMPONENT_COUNTS = (2, 3, 4)
_COMPONENT_COUNTS = (*CONTROL_COMPONENT_COUNTS, 5, 7, 10, 15, 20, 25, 30, 40, 50, 75, 100)
# log(1 + x) approximately; mass cytometry; flow cytometry; and two for spectral flow cytometry.
_COFACTORS = (1, 5, 150, 1000, 6000)
# Above this width, a matrix is too slow to try beside a narrower default, or to reduce by a speculative PCA.
MAX_NARROW_WIDTH = 300


def list_candidates(dataset: Dataset, default: SpaceOptions) -> list[SpaceOptions]:
    """Return every combination of a matrix, a scale, a number of leading components and a metric."""
    candidates = []
    for matrix_name in _list_matrix_names(dataset, default.matrix):
        is_components = data_kinds.has_ordered_components(dataset, matrix_name)
        for scaled in _iter_scales(dataset, matrix_name, is_components):
            variants = [scaled, *_iter_truncations(dataset, scaled, default, is_components)]
            candidates += [replace(variant, metric=metric) for variant, metric in product(variants, CANDIDATE_METRICS)]
    # Standardizing for the cosine metric would make a sparse matrix dense.
    return [
        candidate
        for candidate in dict.fromkeys(candidates)
        if (candidate.scale, candidate.metric) != ("standard", "cosine")
        or not sparse.issparse(dataset.get_matrix(candidate.matrix))
    ]


def _list_matrix_names(dataset: Dataset, default_name: str | None) -> list[str | None]:
    max_width = max(MAX_NARROW_WIDTH, dataset.get_matrix(default_name).shape[1])

    def is_candidate(name: str) -> bool:
        values = dataset.get_matrix(name)
        # Such a matrix is another result of the same kind as the embedding, and not its input.
        is_output = names.is_projection_method(name) or names.is_annotation(name) or names.is_displacement(name)
        is_excluded = is_output or names.is_spatial(name)
        return not is_excluded and values.shape[1] <= max_width and not count_missing_values(values)[0].any()

    return [default_name, *(name for name in dataset.matrix_names if name != default_name and is_candidate(name))]


def _iter_scales(dataset: Dataset, matrix_name: str | None, is_components: bool) -> Iterator[SpaceOptions]:
    values, unscaled = dataset.get_matrix(matrix_name), SpaceOptions(matrix=matrix_name)
    yield unscaled
    if not is_components and data_kinds.is_count_matrix(values):
        component_count = min(DEFAULT_COMPONENT_COUNT, values.shape[1], values.shape[0] - 1)
        yield replace(unscaled, scale="counts", components=component_count)
        return
    yield replace(unscaled, scale="standard")
    if not is_components and data_kinds.has_long_tails(values):
        yield from (replace(unscaled, scale="asinh", cofactor=cofactor) for cofactor in _COFACTORS)


def _iter_truncations(
    dataset: Dataset, scaled: SpaceOptions, default: SpaceOptions, is_components: bool
) -> Iterator[SpaceOptions]:
    """Yield `scaled` with fewer components: its leading columns if they are components, and otherwise by PCA."""
    row_count, width = dataset.get_matrix(scaled.matrix).shape
    if is_components and scaled.scale == "none":
        counts = [count for count in _COMPONENT_COUNTS if count < width]
        for count in counts:
            if dataset.is_reduced_matrix(scaled.matrix):
                yield replace(scaled, components=count)
            else:
                yield replace(scaled, column_range=format_column_range(slice(0, count)))
        # The first component of LSI mostly follows sequencing depth, so it is commonly dropped.
        for count in [*counts, width]:
            if count > min(CONTROL_COMPONENT_COUNTS):
                yield replace(scaled, column_range=format_column_range(slice(1, count)))
    elif not is_components and width > DEFAULT_COMPONENT_COUNT:
        has_same_input = (default.matrix, default.scale) == (scaled.matrix, scaled.scale)
        is_default_reduced = default.requires_pca(dataset) and has_same_input
        if is_default_reduced or scaled.scale == "counts" or (width <= MAX_NARROW_WIDTH and scaled.scale != "asinh"):
            max_count = min(DEFAULT_COMPONENT_COUNT, row_count - 1)
            yield from (replace(scaled, components=count) for count in _COMPONENT_COUNTS if count <= max_count)
