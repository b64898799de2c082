"""The fields that edit the reference space, in the import preview and in the reference bar."""

from collections.abc import Mapping, Sequence
from typing import Any

import dash_mantine_components as dmc
from dash import html

from dimlens.components.layout.shell import build_aria_label
from dimlens.core.preprocessing import SCALE_NAMES
from dimlens.core.settings import METRICS


def build_space_control(
    id_pattern: dict[str, Any], options: Mapping[str, Any], matrix_names: Sequence[str], allow_precomputed: bool = False
) -> html.Div:
    """Return a field for each ReferenceConfig option in `options`. Its id is `id_pattern` with the option as "name"."""

    def build_field(option: str, label: str, labels_by_value: Mapping[str, str] | None = None) -> html.Div | None:
        if option not in options:
            return None
        field_id = id_pattern | {"name": option}
        properties = {"id": field_id, "value": options[option], "size": "xs", **build_aria_label(label)}
        if option == "column_range":
            control = dmc.TextInput(
                debounce=True, placeholder="all, or such as 2-30", **properties | {"value": options[option] or ""}
            )
        elif option == "cofactor":
            control = dmc.NumberInput(min=0, hideControls=True, debounce=True, **properties)
        elif labels_by_value is None:
            control = dmc.NumberInput(
                min=1, allowDecimal=False, hideControls=True, debounce=True, placeholder="all columns", **properties
            )
        else:
            choices = [{"value": value, "label": text} for value, text in labels_by_value.items()]
            # In a portal, a click on the dropdown would close the reference bar's popover.
            control = dmc.Select(data=choices, allowDeselect=False, comboboxProps={"withinPortal": False}, **properties)
        return html.Div([label, control], className="dl-space-field")

    metrics = [metric for metric in METRICS if allow_precomputed or metric != "precomputed"]
    fields = [
        build_field("matrix", "Matrix", {name: name for name in matrix_names}) if len(matrix_names) > 1 else None,
        build_field("scale", "Columns", SCALE_NAMES | {"auto": "choose all for me"}),
        build_field("cofactor", "Cofactor") if options.get("scale") == "asinh" else None,
        build_field("components", "Components"),
        build_field("column_range", "Range"),
        build_field("metric", "Metric", {name: name for name in metrics}),
    ]
    return html.Div(fields, className="dl-space")


def find_changed_options(options: Mapping[str, Any], field_values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the entries of `field_values` that differ from `options`. An empty field's "" becomes None."""
    values = {name: value or None for name, value in field_values.items()}
    return {name: value for name, value in values.items() if name in options and value != options[name]}
