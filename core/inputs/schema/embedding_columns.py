"""Detection of the columns that together form an embedding."""

from collections import defaultdict

import numpy as np

from dimlens.core.dataset import PLOTTABLE_WIDTHS
from dimlens.core.errors import InputError
from dimlens.core.inputs import names
from dimlens.core.inputs.request import AXIS_ROLES
from dimlens.core.inputs.schema.class_columns import has_class_codes
from dimlens.core.inputs.table import Column
from dimlens.core.utils.arrays import to_dense
from dimlens.core.utils.formatting import deduplicate_names, format_list

# The reasons, as shown in notes, for which two or three columns are not read as an embedding.
_SPATIAL_REASON = "spatial coordinates"
_PROPORTIONS_REASON = "proportions"
_COUNTS_REASON = "counts or pixel positions"
_MEASUREMENTS_REASON = "named measurements"
NON_EMBEDDING_REASONS = (_SPATIAL_REASON, _PROPORTIONS_REASON, _COUNTS_REASON, _MEASUREMENTS_REASON)
# Proportions rounded to three decimals sum to 1 within this tolerance.
_SUM_TOLERANCE = 2e-3


def group_numbered_columns(columns: list[Column]) -> dict[str, list[Column]]:
    """Return each series of numbered columns, such as PC1, PC2, by its stem and sorted by number."""
    groups = defaultdict(list)
    for column in columns:
        if stem_and_number := names.parse_series_name(column.name):
            stem, number = stem_and_number
            # Digits and axis letters form separate series, so that "x" is not grouped with a column named "0".
            groups[stem, column.name[-1].isdigit()].append((number, column))
    stems = deduplicate_names(stem for stem, _ in groups)
    sorted_groups = (sorted(members, key=lambda member: member[0]) for members in groups.values())
    return {stem: [column for _, column in members] for stem, members in zip(stems, sorted_groups, strict=True)}


def _is_axis_series(columns: list[Column]) -> bool:
    """Return whether `columns` are two or three, numbered consecutively from 0 or 1."""
    numbers = [parsed[1] for column in columns[:4] if (parsed := names.parse_series_name(column.name))]
    return numbers in ([0, 1], [1, 2], [0, 1, 2], [1, 2, 3])


def find_embeddings_by_name(numeric_columns: list[Column], other_feature_count: int) -> list[list[Column]]:
    """Return the axes of each embedding that the column names indicate, provided that enough features remain.

    other_feature_count : the number of features outside `numeric_columns`
    """
    series = group_numbered_columns([column for column in numeric_columns if column.is_named])
    candidates = {stem: axes for stem, axes in series.items() if _is_axis_series(axes)}
    certain = [axes for stem, axes in candidates.items() if names.is_projection_method(stem)]
    # x, y, z is data. So is x, y beside only one or two more columns, or with a y that holds classes.
    # If all other columns are numbered features, an x and a y are an embedding under any stem.
    numbered_count = sum(len(members) for members in series.values() if len(members) > 3)
    candidate_axis_count = sum(map(len, candidates.values()))
    are_others_numbered = numbered_count > 0 and numbered_count + candidate_axis_count == len(numeric_columns)
    probable = [
        axes
        for stem, axes in candidates.items()
        if len(axes) == 2 and axes not in certain and not axes[0].name.isdigit()
        if names.is_coordinate(stem) or (are_others_numbered and not axes[0].name[-1].isdigit())
        if stem or axes[0].is_integer == axes[1].is_integer
    ]
    remaining_count = other_feature_count + len(numeric_columns) - sum(map(len, certain))
    if remaining_count - sum(map(len, probable)) >= 3:
        return certain + probable
    return certain if remaining_count >= 2 else []


def find_coordinate_columns(numeric_columns: list[Column]) -> list[Column]:
    """Return the coordinates among the columns of a file that is known to hold an embedding, whatever their names."""
    series = [axes for axes in group_numbered_columns(numeric_columns).values() if len(axes) > 1 and axes[0].is_named]
    plottable_series = [axes for axes in series if len(axes) in PLOTTABLE_WIDTHS and not has_class_codes(axes[0])]
    if series:
        return plottable_series[0] if plottable_series else max(series, key=len)
    continuous_columns = [column for column in numeric_columns if not has_class_codes(column)]
    # A quantized embedding has integer columns with few values.
    has_fractions = not all(column.is_integer for column in numeric_columns)
    if len(continuous_columns) in PLOTTABLE_WIDTHS or (has_fractions and len(numeric_columns) not in PLOTTABLE_WIDTHS):
        return continuous_columns
    return numeric_columns


def find_non_embedding_reason(axes: list[Column], in_anndata: bool) -> str | None:
    """Return the entry of NON_EMBEDDING_REASONS that applies to `axes` (one block, or 2 to 3 columns), or None."""
    first = axes[0]
    if names.is_embedding(first.name):
        return None
    # An AnnData stores its embeddings in obsm, so x and y in obs are positions.
    is_obs_position = in_anndata and not first.is_block and names.get_series_stem(first.name) == ""
    if names.is_spatial(first.name) or is_obs_position:
        return _SPATIAL_REASON
    if not (in_anndata and first.is_block):
        return None
    if first.component_names and any(names.get_series_stem(name) is None for name in first.component_names):
        return _MEASUREMENTS_REASON
    values = to_dense(first.values)
    values = values[np.isfinite(values).all(axis=1)]
    if not len(values) or values.min() < 0:
        return None
    if np.allclose(values.sum(axis=1), 1, rtol=0, atol=_SUM_TOLERANCE):
        return _PROPORTIONS_REASON
    return None if (values % 1).any() else _COUNTS_REASON


def group_embedding_columns(columns: list[Column], roles: dict[str, str]) -> dict[str, list[Column]]:
    """Return the columns with one of EMBEDDING_ROLES, by embedding name. A block is an embedding by itself."""
    axis_columns = [column for column in columns if roles[column.name] in AXIS_ROLES]
    vector_columns = [column for column in columns if roles[column.name] == "embedding"]
    embeddings = [(column.name, [column]) for column in axis_columns + vector_columns if column.is_block]
    if components := [column for column in vector_columns if not column.is_block]:
        series = group_numbered_columns(components)
        embeddings += series.items() if sum(map(len, series.values())) == len(components) else [("", components)]
    ungrouped = [column for column in axis_columns if not column.is_block]
    for stem, members in group_numbered_columns(ungrouped).items():
        axes = sorted(members, key=lambda column: roles[column.name])
        if tuple(roles[column.name] for column in axes) in (AXIS_ROLES[:2], AXIS_ROLES):
            embeddings.append((stem if axes[0].is_named else "", axes))
            ungrouped = [column for column in ungrouped if column not in axes]
    x_axes, y_axes, z_axes = ([column for column in ungrouped if roles[column.name] == role] for role in AXIS_ROLES)
    if len(x_axes) != len(y_axes) or len(z_axes) not in (0, len(x_axes)):
        raise InputError(
            "A map needs one x and one y column, but the roles of "
            f"{format_list([column.name for column in ungrouped])} give {len(x_axes)} x, {len(y_axes)} y and "
            f"{len(z_axes)} z. Assign the missing axis, or change these roles."
        )
    embeddings += [("", list(axes)) for axes in zip(*filter(None, (x_axes, y_axes, z_axes)), strict=True)]
    unique_names = deduplicate_names(name.removeprefix("X_") or "map" for name, _ in embeddings)
    return {name: axes for name, (_, axes) in zip(unique_names, embeddings, strict=True)}
