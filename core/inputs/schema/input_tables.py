"""Inference of each file's kind (data, embedding or metadata), and the user's overrides of column roles."""

import re
from dataclasses import dataclass, field, replace
from difflib import get_close_matches

import numpy as np
import pandas as pd
from scipy import sparse

from dimlens.core.dataset import PLOTTABLE_WIDTHS, Dataset
from dimlens.core.errors import InputError
from dimlens.core.inputs import names
from dimlens.core.inputs.request import EMBEDDING_ROLES, ROLES, ReadOptions
from dimlens.core.inputs.schema.class_columns import has_class_codes
from dimlens.core.inputs.schema.distance_matrices import (
    densify_distances,
    expand_condensed_distances,
    find_square_columns,
    is_distance_matrix,
)
from dimlens.core.inputs.schema.embedding_columns import group_numbered_columns
from dimlens.core.inputs.schema.roles import (
    CODE_REASON,
    ID_REASON,
    METADATA_REASON,
    VECTOR_REASON,
    InferredRoles,
    infer_roles,
    select_edge_columns,
)
from dimlens.core.inputs.table import DEFAULT_INDEX_NAME, MAX_NARROW_WIDTH, Column, Table
from dimlens.core.settings import SHIFT_SENSITIVE_METRICS, check_choice
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.formatting import deduplicate_names, format_count, format_list

# Bounds the time of the search for a similar column name.
_MAX_SUGGESTION_CANDIDATES = 5000

type ColumnLookup = dict[str, list[tuple[InputTable, Column]]]


@dataclass
class InputTable:
    """A table with its kind and the role of each column."""

    # The unique name of its file, or of its argument in Python.
    key: str
    table: Table
    kind: str
    schema: InferredRoles
    # The columns of a distance matrix, in the order of its rows.
    distance_columns: list[Column] | None = None
    notes: list[str] = field(default_factory=list)
    # Boolean mask over the input rows, if `table` lacks some, as for a stored dataset or a DataFrame with totals.
    input_row_mask: Array | None = None

    @property
    def input_row_indices(self) -> Array:
        return np.arange(self.table.row_count) if self.input_row_mask is None else np.flatnonzero(self.input_row_mask)

    def match_by_position(self, other_row_count: int) -> Array | None:
        """Return each row's index in an equally ordered table, or None if `other_row_count` rules that out."""
        if other_row_count == self.table.row_count:
            return np.arange(other_row_count)
        if self.input_row_mask is not None and other_row_count == len(self.input_row_mask):
            return self.input_row_indices
        return None

    def select_columns(self, *roles: str) -> list[Column]:
        return [column for column in self.table.columns if self.schema.roles[column.name] in roles]

    def get_id_column(self) -> Column | None:
        return next(iter(self.select_columns("id")), None)

    def get_column_key(self, column: Column) -> str:
        return f"{self.key}:{column.name}"

    def is_identifier(self, column: Column) -> bool:
        """Return whether `column` is known to hold identifiers, even if it is not the id column."""
        return self.schema.reasons.get(column.name) == CODE_REASON or (column.is_text and names.is_id(column.name))

    def take_rows(self, row_indices: Array) -> InputTable:
        """Return the table at `row_indices`, where -1 gives a row of missing values."""
        if np.array_equal(row_indices, np.arange(self.table.row_count)):
            return self
        return replace(self, table=Table([column.take_rows(row_indices) for column in self.table.columns]))


def build_data_table(key: str, table: Table, options: ReadOptions) -> InputTable:
    """Return `table` as the data, with its roles inferred and any distances in square form."""
    if options.metric in (None, "precomputed"):
        table = densify_distances(table, key, is_precomputed=options.metric is not None)
    distance_columns = find_square_columns(table)
    if options.metric != "precomputed" and not is_distance_matrix(distance_columns):
        distance_columns = []
    keep_constant_columns = options.metric in SHIFT_SENSITIVE_METRICS
    schema = infer_roles(table, "data", known_features=distance_columns, keep_constant_columns=keep_constant_columns)
    return InputTable(key, table, "data", schema, distance_columns)


def dataset_to_input_table(dataset: Dataset) -> InputTable:
    """Return a data table with every column of `dataset` on which another file could be joined."""
    columns_and_roles = [(Column(name, series.to_numpy()), "ignored") for name, series in dataset.metadata.items()]
    if dataset.id_column:
        id_column = Column(dataset.id_column, pd.to_numeric(dataset.ids, errors="coerce"), is_index=True)
        if not (id_column.is_numeric and np.array_equal(id_column.to_text(), dataset.ids)):
            id_column = replace(id_column, values=dataset.ids)
        columns_and_roles.insert(0, (id_column, "id"))
    if sparse.issparse(dataset.values) or len(dataset.feature_names) > MAX_NARROW_WIDTH or dataset.is_distance_matrix:
        columns_and_roles.append((Column("values", dataset.values), "feature"))
    else:
        for name, values in zip(dataset.feature_names, dataset.values.T, strict=True):
            columns_and_roles.append((Column(name, values), "feature"))
    unique_names = deduplicate_names(column.name for column, _ in columns_and_roles)
    schema, columns = InferredRoles(), []
    for name, (column, role) in zip(unique_names, columns_and_roles, strict=True):
        columns.append(replace(column, name=name))
        schema.assign_role(columns[-1], role, CODE_REASON if names.is_id(name) else METADATA_REASON)
    return InputTable(dataset.name, Table(columns), "data", schema, input_row_mask=dataset.input_row_mask)


def build_input_tables(tables: dict[str, Table], kinds: dict[str, str], options: ReadOptions) -> list[InputTable]:
    """Return one InputTable for each of `tables`, in order. Exactly one has the kind "data"."""
    declared_keys = [key for key in tables if kinds[key] == "data"]
    if len(declared_keys) > 1:
        raise InputError(
            f"Only one file can be the data, but {len(declared_keys)} are marked as data: "
            f"{format_list(declared_keys)}. Mark the others as maps or metadata."
        )
    candidates = []
    for key in declared_keys or [key for key in tables if kinds[key] == "auto"]:
        table = tables[key]
        # A column with as many rows as another file describes those rows, and is not a condensed distance matrix.
        if sum(other.row_count == table.row_count for other in tables.values()) == 1:
            table = expand_condensed_distances(table, options.metric)
        candidates.append(build_data_table(key, table, options))
    if not candidates:
        raise InputError(
            f"No file contains a feature table or a distance matrix: {format_list(list(tables))}. Add the table that "
            "the map was computed from."
        )
    data = max(candidates, key=_compute_data_score)
    if options.transpose and not data.distance_columns:
        data = build_data_table(data.key, _transpose_table(data), options)
    return [
        data if key == data.key else build_auxiliary_table(key, table, kinds[key], data)
        for key, table in tables.items()
    ]


def _compute_data_score(candidate: InputTable) -> float:
    """Return how likely `candidate` is the data: its feature count, in which a numbered series counts fourfold."""
    # A distance matrix outranks its own ordination, which has up to as many axes as rows.
    if candidate.distance_columns:
        return 4 * candidate.table.row_count + 1
    features = candidate.select_columns("feature")
    series = group_numbered_columns(features)
    if any(names.is_projection_method(stem) and len(axes) == len(features) <= 3 for stem, axes in series.items()):
        return 0.5
    series_widths = [column.width for column in features if column.is_block] + [*map(len, series.values())]
    # A series of two or three columns is as likely an embedding, and gets no extra weight.
    score = sum(column.width for column in features) + 3 * sum(width for width in series_widths if width > 3)
    # Of two tables with two columns, the one named like coordinates loses the tie.
    return score - 0.5 if len(features) == 2 and any(map(names.is_coordinate, series)) else score


def build_auxiliary_table(
    key: str, table: Table, kind: str, data: InputTable, expect_embedding: bool = False
) -> InputTable:
    """Return `table` as an embedding or metadata of `data`. A key column that both share changes role in `data`.

    Its kind stays "auto" if it holds wide vectors, which may be an embedding, the data or metadata.

    expect_embedding : read two or three numeric columns as an embedding, whatever their names
    """
    if table.may_have_header and data.match_by_position(table.row_count - 1) is not None:
        # If the row count fits either way, a unique first value is a header above classes, but not above ids.
        fits_without_header = data.match_by_position(table.row_count) is not None
        if not (fits_without_header and table.columns[0].unique_count == table.row_count):
            table = table.promote_header()
    data_key_column, key_column = _find_shared_key(data, table)
    if data_key_column and data.schema.roles[data_key_column.name] != "id":
        role, reason = ("ignored", CODE_REASON) if data.select_columns("id") else ("id", ID_REASON)
        data.schema.assign_role(data_key_column, role, reason)
    schema = infer_roles(table, "metadata" if kind == "auto" else kind, key_column=key_column)
    input_table = InputTable(key, table, kind, schema)
    if kind == "auto":
        if not input_table.select_columns(*EMBEDDING_ROLES) and _is_unnamed_embedding(input_table, expect_embedding):
            input_table.schema = infer_roles(table, "embedding", key_column=key_column)
        input_table.kind = "embedding" if input_table.select_columns(*EMBEDDING_ROLES) else "metadata"
        if input_table.kind == "metadata" and _has_wide_vectors(input_table):
            input_table.kind = "auto"
        non_integer_count = sum(not column.is_integer for column in _select_numeric_metadata(input_table))
        if input_table.kind == "metadata" and non_integer_count == 2:
            input_table.notes.append("Read as metadata. If it is a map, say so.")
    return input_table


def _select_numeric_metadata(input_table: InputTable) -> list[Column]:
    """Return the numeric columns for which no more specific role was inferred."""
    reasons = input_table.schema.reasons
    return [column for column in input_table.table.columns if reasons.get(column.name) == METADATA_REASON]


def _has_wide_vectors(input_table: InputTable) -> bool:
    """Return whether a file that is not named like metadata has a block or a series that is wider than a map."""
    if names.infer_file_kind(names.get_file_stem(input_table.key)) == "metadata":
        return False
    columns = [
        column for column in _select_numeric_metadata(input_table) if not (column.is_named and has_class_codes(column))
    ]
    max_width = max(map(len, group_numbered_columns(columns).values()), default=0)
    has_block = VECTOR_REASON in input_table.schema.reasons.values() and not input_table.table.is_anndata
    return has_block or max_width > max(PLOTTABLE_WIDTHS) or len(columns) > MAX_NARROW_WIDTH


def _is_unnamed_embedding(input_table: InputTable, expect_embedding: bool) -> bool:
    """Return whether the table's two or three numeric columns are an embedding, though they name no method."""
    axes = _select_numeric_metadata(input_table)
    kind_by_name = names.infer_file_kind(names.get_file_stem(input_table.key))
    if len(axes) not in (2, 3) or kind_by_name == "metadata":
        return False
    expect_embedding = expect_embedding or kind_by_name == "embedding"
    has_only_axes_and_ids = all(
        column in axes or column in input_table.select_columns("id") or input_table.is_identifier(column)
        for column in input_table.table.columns
    )
    if sum(not column.is_integer for column in axes) < 2:
        # An embedding on a grid has integer coordinates, and without a header nothing suggests that they are classes.
        is_unnamed_pair = len(axes) == 2 and all(not column.is_named and column.unique_count > 2 for column in axes)
        return has_only_axes_and_ids and (is_unnamed_pair or (expect_embedding and not any(map(has_class_codes, axes))))
    # Axes differ by a number or a letter, unlike measurements such as weight and height.
    stems = {re.sub(r"[\W\d_xyz]", "", column.name.lower()) for column in axes}
    is_series = len(stems) == 1 or any(len(members) > 1 for members in group_numbered_columns(axes).values())
    has_axis_letters = all(len(names.normalize_name(column.name).rpartition(" ")[2]) == 1 for column in axes)
    return expect_embedding or is_series or (has_only_axes_and_ids and has_axis_letters and len(axes) == 2)


def _find_shared_key(data: InputTable, table: Table) -> tuple[Column, Column] | tuple[None, None]:
    """Return a numeric column of `data` and one of `table` that hold the same ids, whatever their names."""

    def select_candidates(columns: list[Column]) -> list[Column]:
        numeric_columns = select_edge_columns([column for column in columns if column.is_numeric])
        return [
            column for column in numeric_columns if not column.is_named or names.get_series_stem(column.name) is None
        ]

    data_columns = [] if data.distance_columns else select_candidates(data.select_columns("feature", "id", "ignored"))
    pairs = [
        (left, right)
        for right in select_candidates(table.columns)
        for left in data_columns
        if _have_same_ids(left, right, are_first=left is data.table.columns[0] and right is table.columns[0])
    ]
    # If a file duplicates several columns of the data, they are features.
    if len(pairs) > 1:
        pairs = [(left, right) for left, right in pairs if right is table.columns[0]]
        pairs = [(left, right) for left, right in pairs if right.is_integer and right.is_named]
    # So may be a non-integer column that it duplicates in the same order.
    keys = ((left, right) for left, right in pairs if left.is_integer or not np.array_equal(left.values, right.values))
    return next(keys, (None, None))


def _have_same_ids(left: Column, right: Column, are_first: bool) -> bool:
    """Return whether two numeric columns hold the same ids. `are_first`: each is the first column of its table."""
    is_same_name = (
        left.is_named
        and not left.name.isdigit()
        and names.normalize_name(left.name) == names.normalize_name(right.name)
    )
    if not (is_same_name or (left.is_integer and right.is_integer)):
        return False
    if any(column.unique_count < max(4, 0.95 * column.valid_count) for column in (left, right)):
        return False
    shared_fraction = np.isin(right.values, left.values).sum() / min(left.valid_count, right.valid_count)
    if is_same_name:
        return bool(shared_fraction > 0.5)
    # Ranks and counters overlap by chance, so they also need the position of an id column.
    has_counter = any(
        column.select_valid_values().min() <= 1 and np.ptp(column.select_valid_values()) < 4 * column.valid_count
        for column in (left, right)
    )
    return bool(shared_fraction > 0.9 and (are_first or not has_counter))


def _transpose_table(data: InputTable) -> Table:
    """Return the transposed table: the column names become the ids, and the ids become the feature names."""
    table, id_column = data.table, data.get_id_column()
    blocks = [column for column in data.select_columns("feature") if column.is_block]
    # Roles other than the id were inferred along the wrong axis.
    columns = blocks or [column for column in table.columns if column.is_numeric and column is not id_column]
    if not columns:
        raise InputError(f"{data.key} has no numeric column to transpose. Turn off transposing.")
    values = blocks[0].values.T if blocks else np.stack([column.values for column in columns])
    values = sparse.csr_array(values) if sparse.issparse(values) else values
    feature_names = None
    if id_column is not None:
        feature_names = [name or f"row {row}" for row, name in enumerate(id_column.to_text())]
    transposed_columns = [Column("row", values, component_names=feature_names)]
    if blocks[0].component_names if blocks else columns[0].is_named:
        ids = np.array([name for column in columns for name in column.get_feature_names()], dtype=object)
        transposed_columns.insert(0, Column(DEFAULT_INDEX_NAME, ids, is_named=False, is_index=True))
    notes = [f"Transposed to {format_count(values.shape[0], 'row')} of {format_count(values.shape[1], 'column')}."]
    used_names = {column.name for column in columns}
    unused_names = [
        column.name for column in table.columns if column is not id_column and column.name not in used_names
    ]
    if unused_names:
        notes.append(f"Left out in transposing: {format_list(unused_names)}.")
    return Table(transposed_columns, table.notes + notes, matrix_name="row", is_plain_array=table.is_plain_array)


def apply_role_overrides(input_tables: list[InputTable], options: ReadOptions) -> None:
    """Replace inferred roles by those of `options`, and clear noise labels. Modify `input_tables` in place."""
    # These are dropped later, from the assembled matrix.
    block_feature_names = {
        name
        for input_table in input_tables
        for column in input_table.select_columns("feature")
        if column.is_block
        for name in column.get_feature_names()
    }
    overrides = list(options.roles.items())
    overrides += [(name, "ignored") for name in options.ignore if name not in block_feature_names]
    if options.label:
        overrides.append((options.label, "label"))
    for input_table in input_tables:
        _add_matrix_columns(input_table, [name for name, role in options.roles.items() if role == "embedding"])
    lookup = build_column_lookup(input_tables) if overrides else {}
    for name, role in overrides:
        check_choice(role, ROLES, "role")
        matches = find_columns(lookup, name)
        for input_table, column in matches if role in ("id", "ignored") else matches[:1]:
            _override_role(input_table, column, role)
    for input_table in input_tables:
        _clear_noise_labels(input_table)


def _add_matrix_columns(input_table: InputTable, matrix_names: list[str]) -> None:
    """Add those of `matrix_names` that are other matrices of an AnnData as columns, so that they can have a role."""
    table = input_table.table
    new_names = [name for name in matrix_names if name in table.other_matrices and name not in input_table.schema.roles]
    columns = [Column(name, table.other_matrices[name]) for name in new_names]
    input_table.table = replace(table, columns=table.columns + columns)


def _override_role(input_table: InputTable, column: Column, role: str) -> None:
    if column.is_block and role in ("label", "id", "hover"):
        raise InputError(
            f"{column.name} holds a vector of {column.width:,} numbers in each row, so it cannot have the role "
            f"{role}. Choose a column with one value in each row."
        )
    if role == "id":
        for previous in input_table.select_columns("id"):
            input_table.schema.assign_role(previous, "hover" if previous.is_text else "ignored", CODE_REASON)
    input_table.schema.roles[column.name] = role
    input_table.schema.reasons.pop(column.name, None)


def _clear_noise_labels(input_table: InputTable) -> None:
    """Replace the label -1, which DBSCAN and scikit-learn give to unlabeled rows, by a missing value.

    Among the classes {-1, 1} it is an ordinary class, and among {-1, 0, 1} too unless the column is a clustering.
    """
    for column in input_table.select_columns("label"):
        classes = pd.to_numeric(pd.unique(column.select_valid_values()), errors="coerce")
        if not len(classes) or (classes != classes.round()).any() or classes.min() != -1:
            continue
        if classes.max() >= 2 or (0 in classes and names.is_clustering(column.name)):
            is_noise = column.to_text() == "-1"
            cleared = column.take_rows(np.where(is_noise, -1, np.arange(len(is_noise))))
            columns = [cleared if other is column else other for other in input_table.table.columns]
            input_table.table = replace(input_table.table, columns=columns)
            note = f"In {column.name}, -1 is read as no class. If it is one, give it another name."
            input_table.notes.append(note)


def build_column_lookup(input_tables: list[InputTable]) -> ColumnLookup:
    """Return the columns by name, by key and by "name (file stem)". The data's column is first under a shared name."""
    lookup: ColumnLookup = {}
    for input_table in sorted(input_tables, key=lambda input_table: input_table.kind != "data"):
        file_stem = names.get_file_stem(input_table.key)
        for column in input_table.table.columns:
            for name in (column.name, input_table.get_column_key(column), f"{column.name} ({file_stem})"):
                lookup.setdefault(name, []).append((input_table, column))
    return lookup


def find_columns(lookup: ColumnLookup, name: str) -> list[tuple[InputTable, Column]]:
    """Return the columns that `name` refers to, where "3" also finds "column 3". Raise InputError if there is none."""
    if name.isdigit() and name not in lookup and f"column {name}" in lookup:
        name = f"column {name}"
    if name not in lookup:
        column_names = [key for key, matches in lookup.items() if key == matches[0][1].name]
        suggestions = get_close_matches(name, column_names[:_MAX_SUGGESTION_CANDIDATES], n=1)
        hint = f"Did you mean {suggestions[0]}?" if suggestions else f"The columns are: {format_list(column_names)}."
        raise InputError(f"There is no column {name!r}. {hint}")
    return lookup[name]
