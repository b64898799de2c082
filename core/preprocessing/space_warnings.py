"""Warnings about a reference space: what it leaves out, and which other space may be the right one."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from dimlens.core.dataset import Dataset
from dimlens.core.inputs.schema.features import count_missing_values
from dimlens.core.preprocessing import data_kinds
from dimlens.core.preprocessing.candidates import CANDIDATE_METRICS, MAX_NARROW_WIDTH, list_candidates
from dimlens.core.preprocessing.fit_scores import find_nearest_neighbors, preprocess_rows
from dimlens.core.preprocessing.inference import MIN_ROW_COUNT, fit_embedding, select_plottable_embeddings
from dimlens.core.preprocessing.options import SpaceOptions
from dimlens.core.preprocessing.reference import ReferenceConfig
from dimlens.core.settings import ABUNDANCE_METRICS
from dimlens.core.utils.arrays import Array, to_dense
from dimlens.core.utils.formatting import truncate_end

_SAMPLE_ROW_COUNT = 600
NEIGHBOR_COUNT = 10
_MAX_NAME_LENGTH = 30
_MAX_GROUP_COUNT = 30
_MAX_GROUPING_COUNT = 30
_MIN_GROUP_SIZE = 15
# Two groups are separate below the first, and mixed above the second fraction of the links that chance would give.
_MAX_SEPARATE_MIXING = 0.05
_MIN_HIDDEN_MIXING = 0.5
# A quantity is bimodal if a split explains this fraction of its variance. For a uniform one it is 0.75.
_MIN_BIMODAL_VARIANCE_FRACTION = 0.85
# Two spaces that share fewer of their nearest neighbors give different verdicts.
_MAX_DIVERGENT_OVERLAP = 0.5


@dataclass(frozen=True)
class SpaceWarning:
    """A warning, and the space that would resolve it.

    summary, action : the short text and the button's label in the dashboard's bar
    options : the complete options of the other space; None if there is none to offer
    """

    sentence: str
    summary: str = ""
    action: str = ""
    options: dict[str, object] | None = None


def _offer_space(finding: str, summary: str, action: str, options: SpaceOptions) -> SpaceWarning:
    """Return a warning whose sentence is `finding` followed by the options that select the other space."""
    stated = options.effective_options
    option_list = ", ".join(f"{name.replace('_', ' ')} {value}" for name, value in stated.items())
    return SpaceWarning(f"{finding} choose {option_list}.", summary, action, stated)


def find_dominant_column_warning(dataset: Dataset, reference: ReferenceConfig) -> SpaceWarning | None:
    """Return a warning if one unscaled column dominates the distances."""
    if reference.scale != "none" or reference.metric in ABUNDANCE_METRICS or reference.matrix in dataset.other_matrices:
        return None
    if reference.column_range or (dominant := data_kinds.find_dominant_column(dataset)) is None:
        return None
    column_name, variance_fraction = dominant
    sentence = (
        f"{truncate_end(column_name, _MAX_NAME_LENGTH)} holds {min(variance_fraction, 0.999):.1%} of the variance, "
        "so distances mostly follow it. Standardise the columns to give each the same weight."
    )
    options = reference.effective_options | {"scale": "standard"}
    return SpaceWarning(sentence, "One column holds most of the variance", "Standardise", options)


def find_better_fits(
    dataset: Dataset, reference: ReferenceConfig, embeddings: Mapping[str, Array]
) -> Iterator[SpaceWarning]:
    """Yield a warning for each of `embeddings` that fits another space much better than `reference`."""
    current, embeddings = reference.space_options, select_plottable_embeddings(embeddings)
    # The search would repeat a slow PCA.
    is_slow = current.scale != "counts" and current.requires_pca(dataset)
    if not embeddings or current.metric not in CANDIDATE_METRICS or is_slow:
        return
    candidates = list_candidates(dataset, current)
    for name, points in embeddings.items():
        fit = fit_embedding(dataset, points, current, candidates)
        if fit.is_much_better_than(current):
            description = ReferenceConfig(**fit.selected.options).describe_briefly(dataset)
            finding = f"The map {name} fits another space much better: {description}. If it was made so,"
            summary = f"{truncate_end(name, _MAX_NAME_LENGTH)} fits another space better"
            yield _offer_space(finding, summary, "Use that space", fit.selected)


def describe_own_space(dataset: Dataset, embedding_name: str, reference: ReferenceConfig) -> SpaceWarning:
    finding = (
        f"The map {embedding_name} is judged in a space of its own: {reference.describe_briefly(dataset)}"
        f"{reference.reason_clause or '.'} Ranks and ties between it and other maps compare scores from different "
        "spaces. To judge all maps in that one,"
    )
    summary = f"{truncate_end(embedding_name, _MAX_NAME_LENGTH)} is judged in its own space"
    return _offer_space(finding, summary, "Use it for all", reference.space_options)


def find_batch_correction(dataset: Dataset) -> Iterator[SpaceWarning]:
    for record in dataset.recorded_reference_options.get("records", []):
        if (batch_key := record.get("batch_key")) and dataset.embeddings:
            yield SpaceWarning(
                f"The file records that BBKNN balanced its neighbours across {truncate_end(batch_key)}. No matrix "
                "holds that space, so a map of those neighbours mixes the batches on purpose, and scores lower here."
            )
            return


def find_omissions(dataset: Dataset, reference: ReferenceConfig) -> Iterator[SpaceWarning]:
    """Yield a warning if groups that are separate in the full data are mixed in `reference`."""
    current = reference.space_options
    baseline = reference.drop_embedding_fit().space_options
    if baseline == current:
        if current.metric != "cosine":
            return
        baseline = replace(current, metric="euclidean")
    if (neighbors := find_sample_neighbors(dataset, [current, baseline])) is None:
        return
    row_indices, (current_neighbors, baseline_neighbors) = neighbors
    for description, codes in _iter_groupings(dataset, current, baseline, row_indices):
        is_separate = _compute_mixing(codes, baseline_neighbors) < _MAX_SEPARATE_MIXING
        if (is_separate & (_compute_mixing(codes, current_neighbors) > _MIN_HIDDEN_MIXING)).any():
            full_space = ReferenceConfig(**baseline.options).describe_briefly(dataset)
            finding = (
                f"{description} are separate in {full_space}, but mixed in "
                f"{reference.describe_briefly(dataset)}, so no score counts that difference. If it matters,"
            )
            yield _offer_space(finding, "This space hides groups", "Use the full data", baseline)
            return


def find_uncertain_scale(dataset: Dataset, reference: ReferenceConfig) -> Iterator[SpaceWarning]:
    """Yield a warning if weak evidence decided whether to standardize, and the other choice has other neighbors."""
    current = reference.space_options
    if current.scale not in ("none", "standard") or current.components or dataset.input_form == "array":
        return
    kind = data_kinds.infer_data_kind(dataset, current.matrix)
    if not (kind.is_uncertain and kind.reason == reference.why):
        return
    other = replace(current, scale="standard" if current.scale == "none" else "none")
    if (neighbors := find_sample_neighbors(dataset, [current, other])) is None:
        return
    if (overlap := compute_neighbor_overlap(*neighbors[1])) < _MAX_DIVERGENT_OVERLAP:
        condition, action = ("differ", "Standardise") if other.scale == "standard" else ("agree", "Use as given")
        finding = (
            f"The values do not show whether the columns share a unit, and standardising changes {1 - overlap:.0%} "
            f"of the nearest neighbours. If the units {condition},"
        )
        yield _offer_space(finding, "The units are uncertain", action, other)


def compute_neighbor_overlap(first: Array, second: Array) -> float:
    """Return the mean fraction that two (rows, k) arrays of neighbors have in common."""
    return float((first[:, :, None] == second[:, None, :]).sum() / first.size)


def find_sample_neighbors(dataset: Dataset, spaces: list[SpaceOptions]) -> tuple[Array, list[Array]] | None:
    """Return a sample of rows and, for each space, their (rows, k) nearest neighbors. None if that is infeasible."""
    if dataset.row_count < MIN_ROW_COUNT:
        return None
    for options in spaces:
        is_wide = dataset.get_matrix(options.matrix).shape[1] > MAX_NARROW_WIDTH
        if options.metric not in CANDIDATE_METRICS or (is_wide and options.requires_pca(dataset)):
            return None
    row_indices = np.random.default_rng(0).permutation(dataset.row_count)[:_SAMPLE_ROW_COUNT]
    if any(count_missing_values(options.get_input_values(dataset)[row_indices])[0].any() for options in spaces):
        return None
    return row_indices, [
        find_nearest_neighbors(preprocess_rows(dataset, options, row_indices), options.metric, NEIGHBOR_COUNT)
        for options in spaces
    ]


def _iter_groupings(
    dataset: Dataset, current: SpaceOptions, baseline: SpaceOptions, row_indices: Array
) -> Iterator[tuple[str, Array]]:
    """Yield a description and the rows' group codes, -1 for none: by metadata, then by what `current` discards."""
    column_names = sorted(dataset.metadata, key=lambda name: name != dataset.label_column)
    for name in column_names[:_MAX_GROUPING_COUNT]:
        codes, groups = pd.factorize(dataset.metadata[name].iloc[row_indices])
        if 1 < len(groups) <= _MAX_GROUP_COUNT:
            yield f"Groups of {truncate_end(name, _MAX_NAME_LENGTH)}", codes
    values = baseline.get_input_values(dataset)[row_indices].astype(np.float64)
    quantities = {}
    if current.metric == "cosine":
        quantities["the length of their rows"] = np.log((values * values).sum(axis=1) + np.finfo(float).tiny)
    if current.matrix == baseline.matrix and values.shape[1] <= MAX_NARROW_WIDTH:
        names = dataset.get_feature_names(baseline.matrix)[baseline.get_column_slice(dataset)]
        used_names = set(dataset.get_feature_names(current.matrix)[current.get_column_slice(dataset)])
        columns = zip(names, to_dense(values).T, strict=True)
        quantities |= {name: column for name, column in columns if name not in used_names}
    for name, quantity in quantities.items():
        if (split_codes := _split_bimodal(quantity)) is not None:
            yield f"Two groups that differ in {truncate_end(name, _MAX_NAME_LENGTH)}", split_codes


def _split_bimodal(quantity: Array) -> Array | None:
    """Return 0 or 1 for each value by Otsu's threshold, or None if `quantity` is not clearly bimodal."""
    ordered = np.sort(quantity)
    lower_counts = np.arange(1, len(ordered))
    between_variances = np.cumsum(ordered - ordered.mean())[:-1] ** 2 / (lower_counts * lower_counts[::-1])
    if not between_variances.max() > _MIN_BIMODAL_VARIANCE_FRACTION * ordered.var():
        return None
    return (quantity > ordered[between_variances.argmax()]).astype(int)


def _compute_mixing(codes: Array, neighbors: Array) -> Array:
    """Return the (groups, groups) links between two groups relative to chance, among the links within both.

    It is NaN on the diagonal and for a small group.
    """
    membership = (codes[:, None] == np.arange(codes.max() + 1)).astype(float)
    link_counts = membership.T @ membership[neighbors].sum(axis=1)
    sizes, within_counts = membership.sum(axis=0), link_counts.diagonal()
    between_counts = link_counts + link_counts.T
    sizes[sizes < _MIN_GROUP_SIZE] = np.nan
    chance = 2 * sizes[:, None] * sizes / (sizes[:, None] + sizes) ** 2
    mixing = between_counts / np.maximum(between_counts + within_counts[:, None] + within_counts, 1) / chance
    np.fill_diagonal(mixing, np.nan)
    return mixing
