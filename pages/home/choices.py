"""The controls of the import preview, and the conversion of their values to read options."""

from typing import Any

import dash_ag_grid as dag
import dash_mantine_components as dmc
from dash import ALL, html

from dimlens.components.layout.shell import build_aria_label
from dimlens.components.layout.space_control import find_changed_options
from dimlens.core.dataset import PLOTTABLE_WIDTHS
from dimlens.core.inputs import NO_LABEL, ColumnInfo, ImportPreview
from dimlens.core.preprocessing import ReferenceConfig, revise_options
from dimlens.core.utils.formatting import deduplicate_names

# Each control has a "value" and an id of this pattern. A file's kind is named "kind <file key>", and the role of
# a column of wide vectors "vector <column key>".
CONTROL_ID_PATTERN = {"type": "choice", "name": ALL}
ROLE_TITLES = {
    "feature": "feature",
    "label": "label",
    "id": "id",
    "hover": "hover text",
    "map_x": "map x",
    "map_y": "map y",
    "map_z": "map z",
    "embedding": "embedding",
    "ignored": "ignored",
}
_VALUE_TITLES = {
    "kind": {"data": "data", "embedding": "map", "metadata": "labels"},
    "vector": {"ignored": "ignore", "embedding": "compare"},
    "transpose": {"no": "a row", "yes": "a column"},
    "join": {"auto": "by id, if any", "id": "by id", "order": "by order"},
    "comma": {"decimal": "1.234", "thousands": "1234"},
}


def list_vector_columns(preview: ImportPreview) -> list[ColumnInfo]:
    """Return the columns of wide vectors beside the data's features, each of which may be an embedding to compare."""
    data_keys = {file.key for file in preview.files if file.kind == "data"}
    return [
        column
        for column in preview.columns
        if column.file in data_keys and column.width > max(PLOTTABLE_WIDTHS) and column.role in _VALUE_TITLES["vector"]
    ]


def get_control_values(preview: ImportPreview, read_options: dict[str, Any]) -> dict[str, str | None]:
    """Return each control's value, by name: the stated read option, or else the inferred one."""
    data_file = next((file for file in preview.files if file.kind == "data"), preview.files[0])
    return {
        **{f"kind {file.key}": None if file.kind == "auto" else file.kind for file in preview.files},
        **{f"vector {column.key}": column.role for column in list_vector_columns(preview)},
        "transpose": "yes" if read_options.get("transpose") else "no",
        "join": read_options.get("join", "auto"),
        "comma": read_options.get("comma"),
        "matrix": read_options.get("matrix") or next(iter(data_file.matrix_names), None),
    }


def _get_stated_space_options(read_options: dict[str, Any]) -> dict[str, Any]:
    return {name: read_options[name] for name in ReferenceConfig.OPTIONS if read_options.get(name) is not None}


def get_displayed_space_options(
    preview: ImportPreview, read_options: dict[str, Any], reference: ReferenceConfig | None
) -> dict[str, Any]:
    """Return the options of `reference`, or if it is None, the defaults updated with the stated options."""
    options = reference.options if reference else ReferenceConfig().options | _get_stated_space_options(read_options)
    return options | {"matrix": options["matrix"] or get_control_values(preview, read_options)["matrix"]}


def apply_control_edits(
    preview: ImportPreview,
    read_options: dict[str, Any],
    reference: ReferenceConfig | None,
    control_values: dict[str, Any],
    roles: dict[str, str],
) -> dict[str, Any]:
    """Return `read_options` updated from the controls and the column table. An unedited option stays inferred.

    control_values : by control name
    roles : by column key
    """
    read_options, roles, control_values = dict(read_options), dict(roles), dict(control_values)
    for column in list_vector_columns(preview):
        if (role := control_values.pop(f"vector {column.key}", column.role)) != column.role:
            roles[column.key] = role
    for column in preview.columns:
        if (role := roles.get(column.key, column.role)) != column.role:
            other_roles = {
                key: other_role for key, other_role in read_options.get("roles", {}).items() if key != column.key
            }
            # The reader applies roles in order, so the most recently edited role is last.
            read_options["roles"] = other_roles | {column.key: role}
            if role == "label" or read_options.get("label") == column.key:
                read_options["label"] = column.key if role == "label" else None

    displayed_values = get_control_values(preview, read_options)
    space_options = get_displayed_space_options(preview, read_options, reference)
    is_anndata = bool(preview.dataset and preview.dataset.matrix_name)
    for option, value in find_changed_options(space_options, control_values).items():
        read_options = _apply_space_edit(read_options, reference, option, value, is_anndata)

    for name, value in control_values.items():
        if name in space_options or value == displayed_values.get(name, value):
            continue
        option, _, file_key = name.partition(" ")
        if option == "kind":
            # At most one file has the kind "data".
            kinds = {key: kind for key, kind in read_options.get("kinds", {}).items() if not kind == value == "data"}
            read_options["kinds"] = kinds | {file_key: value}
            read_options = _remove_column_options(read_options, {file_key})
        elif option == "transpose":
            # The transposed table has different columns.
            read_options |= {"transpose": value == "yes", "roles": {}, "label": None}
        else:
            read_options[option] = value
    return read_options


def _apply_space_edit(
    read_options: dict[str, Any], reference: ReferenceConfig | None, option: str, value: Any, is_anndata: bool
) -> dict[str, Any]:
    """Return `read_options` with the reference-space `option` set to `value`, and its dependent options reset."""
    stated_options = _get_stated_space_options(read_options)
    if option in ("components", "column_range") and reference:
        # Unless `matrix` is stated, the component count that the file records would apply again.
        if reference.matrix:
            stated_options["matrix"] = reference.matrix
        # Unless `scale` is stated, so would the default component count of normalized counts.
        if value is None:
            stated_options["scale"] = reference.scale
    # Without an AnnData, `matrix` selects a sheet or an npz entry, which is not part of the space.
    other_options = {
        name: read_options[name]
        for name in read_options
        if name not in stated_options or (name == "matrix" and not is_anndata)
    }
    read_options = other_options | revise_options(stated_options, option, value)
    # A stored dataset keeps each option that is absent, so a reset must be stated.
    if (option, value) in (("scale", "auto"), ("components", None), ("column_range", None)):
        read_options[option] = value
    if option == "matrix" and not is_anndata:
        # Another sheet has different columns.
        read_options |= {"roles": {}, "label": None}
    return read_options


def _remove_column_options(read_options: dict[str, Any], file_keys: set[str]) -> dict[str, Any]:
    """Return `read_options` without the roles and the label of the columns of `file_keys`."""
    prefixes = tuple(f"{file_key}:" for file_key in file_keys)
    roles = {key: role for key, role in read_options.get("roles", {}).items() if not key.startswith(prefixes)}
    label = read_options.get("label")
    return read_options | {"roles": roles, "label": label if label == NO_LABEL or label in roles else None}


def remove_file_options(read_options: dict[str, Any], file_names: list[str], removed_index: int) -> dict[str, Any]:
    """Return `read_options` without those of the file at `removed_index`.

    The options of other files with the same name are removed too, because their keys change.
    """
    file_keys = {
        key
        for key, name in zip(deduplicate_names(file_names), file_names, strict=True)
        if name == file_names[removed_index]
    }
    # A single remaining file is the data file, and has no control to change its kind.
    kinds = {
        key: kind for key, kind in read_options.get("kinds", {}).items() if key not in file_keys and len(file_names) > 2
    }
    return _remove_column_options(read_options, file_keys) | {"kinds": kinds, "matrix": None}


def build_control(name: str, label: str, control_values: dict[str, str | None], is_wide: bool = False) -> Any:
    """Return a segmented control if there are two options and one is selected, or else a dropdown.

    is_wide : whether the control sets the kind of a file that is too wide to be called a map
    """
    titles = _VALUE_TITLES[name.partition(" ")[0]] | ({"embedding": "embedding"} if is_wide else {})
    options = [{"value": value, "label": text} for value, text in titles.items()]
    properties = {
        "id": CONTROL_ID_PATTERN | {"name": name},
        "data": options,
        "value": control_values[name],
        "size": "xs",
        **build_aria_label(label),
    }
    if len(options) == 2 and control_values[name]:
        return dmc.SegmentedControl(**properties)
    return dmc.Select(
        allowDeselect=False, placeholder="choose", w=116 if name.startswith("kind") else 130, **properties
    )


def build_captioned_control(name: str, label: str, control_values: dict[str, str | None]) -> html.Div:
    return html.Div([label, build_control(name, label, control_values)], className="preview-choice")


def build_column_rows(preview: ImportPreview) -> list[dict[str, str]]:
    return [
        {
            "key": column.key,
            "name": column.name,
            "file": column.file,
            "role": ROLE_TITLES[column.role],
            "examples": ", ".join(column.examples),
        }
        for column in preview.columns
    ]


def parse_column_roles(rows: list[dict[str, str]]) -> dict[str, str]:
    """Return the role of each row of the column table, by column key."""
    roles_by_title = {title: role for role, title in ROLE_TITLES.items()}
    return {row["key"]: roles_by_title[row["role"]] for row in rows}


def build_column_table(grid_id: str, preview: ImportPreview) -> dag.AgGrid:
    """Return the table of columns and roles. It is virtualized, so it stays fast with thousands of columns."""
    role_column = {
        "field": "role",
        "editable": True,
        "cellEditor": "agSelectCellEditor",
        "cellEditorParams": {"values": list(ROLE_TITLES.values())},
        "cellClass": "preview-role",
        "cellClassRules": {
            "preview-special": "params.value != 'feature' && params.value != 'ignored'",
            "preview-ignored": "params.value == 'ignored'",
        },
        "width": 124,
    }
    return dag.AgGrid(
        id=grid_id,
        rowData=build_column_rows(preview),
        getRowId="params.data.key",
        columnDefs=[
            {"field": "name", "headerName": "Column", "flex": 2, "tooltipField": "name"},
            role_column,
            {"field": "examples", "flex": 3, "cellClass": "dl-dim", "sortable": False},
            {"field": "file", "flex": 2, "cellClass": "dl-dim", "hide": len(preview.files) == 1},
        ],
        defaultColDef={"cellDataType": False, "suppressMovable": True},
        dashGridOptions={
            "rowSelection": {"mode": "multiRow", "selectAll": "filtered"},
            "selectionColumnDef": {"width": 40},
            "singleClickEdit": True,
            "stopEditingWhenCellsLoseFocus": True,
            "animateRows": False,
            "rowHeight": 30,
            "headerHeight": 32,
        },
        eventListeners={"cellEditingStarted": ["openRoles()"]},
        className="preview-grid",
        style={"height": None},
    )
