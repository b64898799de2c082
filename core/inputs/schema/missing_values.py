"""Handling of missing feature values that are so scattered that dropping their rows would lose most of the data."""

import numpy as np
from scipy import sparse

from dimlens.core.dataset import MISSING_VALUES_CAUTION
from dimlens.core.inputs.request import ReadOptions
from dimlens.core.inputs.schema.features import count_missing_values
from dimlens.core.inputs.schema.input_tables import InputTable
from dimlens.core.utils.arrays import Array, Matrix
from dimlens.core.utils.formatting import format_count, format_list

# Beyond this fraction of the values, imputation would distort the distances.
_MAX_IMPUTED_FRACTION = 0.2
# Rows are compared with a sample that gives at most so many pairs, in blocks.
_MAX_PAIR_COUNT, _BLOCK_PAIR_COUNT = 2**28, 2**20


def resolve_scattered_missing_values(
    data: InputTable, values: Matrix, feature_names: list[str], notes: list[str], options: ReadOptions
) -> tuple[Matrix, list[str]]:
    """Return `values` (n, d) and `feature_names`, changed only if most rows have a missing value.

    The incomplete columns are then dropped if they are the minority, and get the role "ignored" in `data`. Otherwise
    they are imputed from similar rows. A row that lacks most of its values remains incomplete.
    """
    row_count, feature_count = values.shape
    missing_per_row = count_missing_values(values)[0]
    usable_rows = np.flatnonzero(2 * missing_per_row <= feature_count)
    incomplete_count = np.count_nonzero(missing_per_row[usable_rows])
    if 2 * incomplete_count <= len(usable_rows):
        return values, feature_names
    missing_per_column = count_missing_values(values[usable_rows])[1]
    incomplete_names = {name for name, count in zip(feature_names, missing_per_column, strict=True) if count}
    columns = [column for column in data.select_columns("feature") if column.name in incomplete_names]
    # A column with an explicit role is kept, and its incomplete rows are dropped instead.
    if any(options.roles.keys() & {column.name, data.get_column_key(column)} for column in columns):
        return values, feature_names
    reason = f"{incomplete_count:,} of {format_count(row_count, 'row')} have gaps"
    if 2 * len(incomplete_names) < feature_count:
        for column in columns:
            data.schema.assign_role(column, "ignored", "gaps")
        name_list = format_list([name for name in feature_names if name in incomplete_names])
        notes.append(
            f"{reason}, so the rows are kept and {len(incomplete_names):,} of {feature_count:,} features are left "
            f"out: {name_list}. {MISSING_VALUES_CAUTION}"
        )
        complete_names = [name for name in feature_names if name not in incomplete_names]
        return values[:, np.flatnonzero(missing_per_column == 0)], complete_names
    missing_fraction = missing_per_column.sum() / (len(usable_rows) * feature_count)
    if sparse.issparse(values) or missing_fraction > _MAX_IMPUTED_FRACTION or len(usable_rows) in missing_per_column:
        return values, feature_names
    imputed = values.copy()
    imputed[usable_rows] = _impute_from_neighbors(values[usable_rows])
    notes.append(
        f"{reason}, so each gap is filled from the most similar row ({missing_fraction:.1%} of the values). "
        f"That can make separate groups touch. {MISSING_VALUES_CAUTION}"
    )
    return imputed, feature_names


@np.errstate(all="ignore")
def _impute_from_neighbors(values: Array) -> Array:
    """Return `values` (n, d) with each missing value copied from the nearest row that has it.

    A column's mean or median would move rows out of their cluster, and those with the same gaps would form new ones.
    """
    observed = np.ma.masked_invalid(values.astype(np.float64))
    is_missing, z_scores = ~np.isfinite(values), (observed.anom(axis=0) / observed.std(axis=0)).filled(0)
    donors = np.random.default_rng(0).permutation(len(values))[: _MAX_PAIR_COUNT // len(values)]
    donors = np.union1d(donors, is_missing.argmin(axis=0))
    # The product is the squared distance in a row's observed columns, up to a constant. A donor's gap adds 1.
    donor_terms = np.hstack([z_scores[donors] ** 2 + is_missing[donors], z_scores[donors]]).T
    imputed = values.copy()
    for rows in np.array_split(np.arange(len(values)), 1 + len(values) * len(donors) // _BLOCK_PAIR_COUNT):
        distances = np.hstack([~is_missing[rows], -2 * z_scores[rows]]) @ donor_terms
        for column in np.flatnonzero(is_missing[rows].any(axis=0)):
            is_receiver, has_value = is_missing[rows, column], ~is_missing[donors, column]
            nearest = np.where(has_value, distances[is_receiver], np.inf).argmin(axis=1)
            imputed[rows[is_receiver], column] = values[donors[nearest], column]
    return imputed
