"""Conversion between the row indices of the input X and those of a Dataset, which lacks the excluded rows."""

from dataclasses import replace
from typing import Any

import numpy as np

from dimlens.core.audit import Audit, reindex_audit
from dimlens.core.dataset import Dataset
from dimlens.core.diagnostics.separation import find_class_rows
from dimlens.core.errors import InputError
from dimlens.core.score import Report, Score
from dimlens.core.utils.arrays import Array


def expand_report_to_input_rows(report: Report, dataset: Dataset) -> Report:
    """Return `report` with a per-point score for every input row. It is NaN for the rows that `dataset` lacks."""

    def expand_score(score: Score) -> Score:
        if score.per_point is None:
            return score
        return replace(score, per_point=dataset.expand_to_input_rows(score.per_point))

    expanded_scores = {
        name: replace(scores, scores={measure_id: expand_score(score) for measure_id, score in scores.items()})
        for name, scores in report.items()
    }
    return replace(report, maps=expanded_scores)


def expand_audit_to_input_rows(audit: Audit, dataset: Dataset) -> Audit:
    return reindex_audit(audit, dataset.input_row_indices, dataset.input_row_count)


def resolve_row_indices(rows: Any, dataset: Dataset, parameter_name: str) -> Array:
    """Return the sorted indices in `dataset` of `rows`, a mask or indices of input rows. Excluded rows are dropped."""
    rows, input_row_count = np.asarray(rows), dataset.input_row_count
    if rows.dtype == bool and rows.shape == (input_row_count,):
        return np.flatnonzero(rows[dataset.input_row_indices])
    requirement = (
        f"`{parameter_name}` must be row indices from 0 to {input_row_count - 1}, "
        "or a boolean mask with one value per row"
    )
    if rows.size and rows.dtype.kind not in "iu":
        raise InputError(f"{requirement}, not an array of dtype {rows.dtype} and shape {rows.shape}.")
    if rows.size and (rows.min() < 0 or rows.max() >= input_row_count):
        raise InputError(f"{requirement}, not {rows.min() if rows.min() < 0 else rows.max()}.")
    return np.flatnonzero(np.isin(dataset.input_row_indices, rows))


def resolve_group_rows(group: Any, dataset: Dataset, parameter_name: str) -> Array:
    """Return the sorted indices in `dataset` of `group`: rows, a class, or a list of class names."""
    if np.ndim(group) == 0:
        return find_class_rows(dataset, [group])
    if all(isinstance(item, str) for item in group) and len(group):
        return find_class_rows(dataset, group)
    return resolve_row_indices(group, dataset, parameter_name)


def resolve_route_end(end: Any, dataset: Dataset, parameter_name: str) -> Array:
    """Return the sorted indices in `dataset` of `end`. Unlike in `resolve_group_rows`, an integer is a row index."""
    if isinstance(end, str) or np.ndim(end):
        return resolve_group_rows(end, dataset, parameter_name)
    return resolve_row_indices([end], dataset, parameter_name)
