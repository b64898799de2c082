"""The Pairs tab: the separation matrix of all classes or islands, and the evidence for a selected pair."""

from collections.abc import Sequence
from typing import Any

import dash_mantine_components as dmc
import numpy as np
from dash import ClientsideFunction, Input, Output, State, callback, clientside_callback, dcc, html, no_update

from dimlens.components.figures import scatter
from dimlens.components.figures.coloring import build_swatch, color_by_selection, get_class_color
from dimlens.components.figures.figure import build_placeholder
from dimlens.components.figures.separation import (
    CELL_COLORS,
    MAX_LABELED_GROUP_COUNT,
    build_separation_matrix,
    format_axis_labels,
    select_drawn_groups,
)
from dimlens.components.layout.differences import build_differences_card
from dimlens.components.layout.embedding_page import ResultPendingError
from dimlens.components.layout.page import build_select, get_scatter_rows
from dimlens.components.layout.shell import build_aria_label, build_store_setter
from dimlens.components.layout.storage import open_analysis
from dimlens.components.server.jobs import REFRESH_ID, submit_with_progress
from dimlens.components.widgets import elements
from dimlens.components.widgets.separation import build_separation_badge, build_separation_details
from dimlens.core.analysis import Analysis, CachedTask, NotApplicableResult
from dimlens.core.audit import RowAnnotations, SeparationTable, describe_separation, explain_difference, quote_name
from dimlens.core.diagnostics import (
    RowGroups,
    compute_audit,
    compute_group_separations,
    compute_pair_separation,
    describe_plot_points,
    get_plot_points,
    is_categorical,
)
from dimlens.core.errors import InputError
from dimlens.core.jobs import plan_task_jobs
from dimlens.core.utils.formatting import format_count
from dimlens.pages.explore.tab import Tab

TAB = Tab("pairs", "Which groups are separate in the data?")
GROUPS_ID, FIRST_ID, SECOND_ID, PLOT_ID, HINT_ID, INSPECTOR_ID = map(
    TAB.get_id, ("groups", "first", "second", "plot", "hint", "inspector")
)
# Stores the two group names of the last clicked cell or list item, which the selects then take.
CLICKED_PAIR_ID = TAB.get_id("clicked")
# The value of GROUPS_ID is _ISLANDS, or _COLUMN_PREFIX and the name of a metadata column.
_ISLANDS, _COLUMN_PREFIX = "islands", "column:"
_MAX_LISTED_PAIRS = 40
_DROPDOWN_WIDTH = 340
_THUMBNAIL_HEIGHT = 200


def _build_group_select(select_id: str, label: str, group_name: Any) -> dmc.Select:
    """Return a select of one group. Until the table is computed, its only option is the URL's `group_name`."""
    options = [group_name] if group_name and isinstance(group_name, str) else []
    return dmc.Select(
        id=select_id,
        label=label,
        data=options,
        value=next(iter(options), None),
        placeholder="any",
        searchable=True,
        nothingFoundMessage="No group has this name",
        clearable=True,
        clearButtonProps=build_aria_label(f"Clear {label.lower()}"),
        comboboxProps={"width": _DROPDOWN_WIDTH, "position": "bottom-start", "shadow": "md"},
        size="xs",
    )


def build_body(analysis: Analysis, query: dict[str, Any]) -> list[Any]:
    metadata = analysis.dataset.metadata
    label_options = {_COLUMN_PREFIX + analysis.label: analysis.label} if analysis.label else {}
    column_options = {_COLUMN_PREFIX + name: name for name in metadata if is_categorical(metadata[name])}
    controls = [
        build_select(
            GROUPS_ID, "Groups", label_options | {_ISLANDS: "The map's islands"} | column_options, query.get("groups")
        ),
        TAB.build_embedding_select(analysis, query.get("map")),
        _build_group_select(FIRST_ID, "First group", query.get("first")),
        _build_group_select(SECOND_ID, "Second group", query.get("second")),
        elements.build_note("Each pair is tested in the data alone. The map only supplies its islands and a picture."),
    ]
    matrix_card = elements.build_card(
        "All pairs",
        elements.build_graph(PLOT_ID, build_placeholder("Drawing…")),
        html.Div([build_swatch(color, name, "dl-square") for name, color in CELL_COLORS.items()], className="dl-key"),
        hint=html.Span(id=HINT_ID),
    )
    inspector = html.Div(id=INSPECTOR_ID, className="dl-panels")
    return [elements.build_three_columns(controls, matrix_card, inspector), dcc.Store(id=CLICKED_PAIR_ID)]


def _require_result[R](analysis: Analysis, task: CachedTask[R], **arguments: Any) -> R:
    """Return the cached result of `task`, or raise ResultPendingError, or InputError if it is not applicable."""
    result = analysis.get_cached_result(task, **arguments)
    if result is None:
        raise ResultPendingError(plan_task_jobs(analysis, task, **arguments))
    if isinstance(result, NotApplicableResult):
        raise InputError(result.reason)
    return result


def _get_groups(analysis: Analysis, grouping: str, embedding_key: str) -> RowGroups:
    """Return the groups for a value of GROUPS_ID. It raises as `_require_result` does."""
    column = grouping.removeprefix(_COLUMN_PREFIX)
    if grouping != _ISLANDS and column in analysis.dataset.metadata:
        return RowGroups.from_values(analysis.dataset.get_labels(column))
    if not analysis.embeddings.is_ready(embedding_key):
        raise InputError("This map is not computed yet. Choose another map or a column.")
    return RowGroups.from_audit(_require_result(analysis, compute_audit, embedding_key=embedding_key))


def _build_annotations(analysis: Analysis, grouping: str) -> RowAnnotations:
    """Return the columns that may explain a difference. The grouping column is omitted, as it trivially does."""
    metadata = analysis.dataset.metadata
    other_columns = metadata[[name for name in metadata if _COLUMN_PREFIX + name != grouping]]
    if analysis.label not in other_columns:
        return RowAnnotations.from_columns(None, other_columns)
    return RowAnnotations.from_columns(analysis.labels, other_columns, analysis.label)


def _build_pair_list(table: SeparationTable, group_name: str | None) -> Any:
    """Return the card of the least separated pairs: those of `group_name`, or of all groups if it is None."""
    pairs = table.to_frame()
    if group_name is not None:
        pairs = pairs[(pairs["first"] == group_name) | (pairs["second"] == group_name)]
    # Groups in direct contact come first.
    pairs = pairs.iloc[np.argsort(pairs["is_indirect"] | (pairs["grade"] == "unknown"), kind="stable")]
    buttons = []
    for pair in pairs.head(_MAX_LISTED_PAIRS).to_dict("records"):
        names = sorted([pair["first"], pair["second"]], key=lambda name: name != group_name)
        children = [
            html.Span([html.Div(name, title=name) for name in names if name != group_name]),
            html.Small("" if np.isnan(pair["value"]) else f"{pair['value']:.2f}"),
            build_separation_badge(pair["grade"], pair["is_indirect"]),
        ]
        buttons.append(
            html.Button(children, className="dl-choice dl-group-pair", **build_store_setter(CLICKED_PAIR_ID, names))
        )
    limit_hint = f" Lists {len(buttons)} of {len(pairs):,}." if len(pairs) > len(buttons) else ""
    title = "Least separated" if group_name is None else f"Least separated from {group_name}"
    return elements.build_card(title, html.Div(buttons), hint=f"From 0 (no gap) to 1 (nothing between).{limit_hint}")


def _build_pair_cards(
    analysis: Analysis, embedding_key: str, grouping: str, groups: RowGroups, pair: Sequence[int]
) -> list[Any]:
    """Return the evidence for the two group indices in `pair`, their positions in the embedding, and differences."""
    first_rows, second_rows = row_groups = [groups.get_rows(index) for index in pair]
    names = [groups.names[index] for index in pair]
    try:
        separation = _require_result(analysis, compute_pair_separation, first=first_rows, second=second_rows)
    except ResultPendingError as error:
        return [elements.build_card("This pair", submit_with_progress(error.jobs))]
    sentences = [describe_separation(separation, *map(quote_name, names))]
    if explanation := explain_difference(_build_annotations(analysis, grouping), first_rows, second_rows):
        sentences.append(explanation.sentence)
    swatches = [
        build_swatch(get_class_color(index), f"{name}: {format_count(len(rows), 'point')}")
        for index, (name, rows) in enumerate(zip(names, row_groups, strict=True))
    ]
    evidence_card = elements.build_card(
        "This pair",
        html.P(" ".join(sentences), className="dl-sentence"),
        *build_separation_details(separation, separation.evidence, TAB.get_id("evidence")),
        html.Div(swatches, className="dl-key"),
        actions=html.Button("Show all", className="shell-button", **build_store_setter(CLICKED_PAIR_ID, [None, None])),
    )
    embedding_card = None
    if analysis.embeddings.is_ready(embedding_key):
        figure = scatter.build_svg_scatter(
            get_plot_points(analysis, embedding_key),
            get_scatter_rows(analysis, scatter.MAX_SVG_POINT_COUNT),
            color_by_selection(row_groups, analysis.dataset.row_count),
            marker_scale=0.5,
        )
        plot = elements.build_graph(figure=figure, height=_THUMBNAIL_HEIGHT)
        hint = " ".join(describe_plot_points(analysis, embedding_key)) or None
        embedding_card = elements.build_card(f"In {analysis.embeddings.names[embedding_key]}", plot, hint=hint)
    return [evidence_card, embedding_card, build_differences_card(analysis, first_rows, second_rows, names)]


TAB.register_embedding_select()
TAB.register_url(
    map=Input(TAB.embedding_select_id, "value"),
    groups=Input(GROUPS_ID, "value"),
    first=Input(FIRST_ID, "value"),
    second=Input(SECOND_ID, "value"),
)


@callback(
    Output(PLOT_ID, "figure"),
    Output(HINT_ID, "children"),
    Output(INSPECTOR_ID, "children"),
    Output(FIRST_ID, "data"),
    Output(SECOND_ID, "data"),
    Input(GROUPS_ID, "value"),
    Input(TAB.embedding_select_id, "value"),
    Input(FIRST_ID, "value"),
    Input(SECOND_ID, "value"),
    Input(REFRESH_ID, "data"),
    State(TAB.dataset_store_id, "data"),
)
def _update_matrix(
    grouping: str, embedding_key: str, first_name: str | None, second_name: str | None, _refresh: Any, dataset_id: str
) -> tuple[Any, ...]:
    """Return the matrix, its hint, the inspector's cards, and the options of both group selects."""
    analysis = open_analysis(dataset_id)
    try:
        groups = _get_groups(analysis, grouping, embedding_key)
        table = _require_result(analysis, compute_group_separations, **groups.arguments)
    except ResultPendingError as error:
        card = elements.build_card(None, submit_with_progress(error.jobs))
        return build_placeholder("The matrix appears once every pair is tested."), "", card, no_update, no_update
    except InputError as error:
        card = elements.build_card(None, elements.build_empty_state("No pairs to test", str(error)))
        return build_placeholder(), "", card, [], []
    selected_names = [name for name in dict.fromkeys([first_name, second_name]) if name and name in groups.names]
    pair = [groups.names.index(name) for name in selected_names] if len(selected_names) == 2 else []
    if pair:
        cards = _build_pair_cards(analysis, embedding_key, grouping, groups, pair)
    else:
        cards = [_build_pair_list(table, next(iter(selected_names), None))]
    hint = "Coloured pairs are joined in the data. Click a cell for its evidence."
    drawn_count = len(select_drawn_groups(table))
    if drawn_count > MAX_LABELED_GROUP_COUNT:
        hint += " Drag to zoom in and see every name; double-click to reset."
    if omitted_count := len(groups.names) - drawn_count:
        hint += f" Omits {format_count(omitted_count, 'group')} that cannot be tested, as with too few rows."
    return build_separation_matrix(table, pair), hint, cards, groups.names, groups.names


@callback(
    Output(CLICKED_PAIR_ID, "data"),
    Output(PLOT_ID, "clickData"),
    Input(PLOT_ID, "clickData"),
    State(FIRST_ID, "data"),
    prevent_initial_call=True,
)
def _select_clicked_cell(click_data: Any, group_names: list[str]) -> tuple[Any, None]:
    """Return the group names of the clicked cell. `clickData` is reset, so that the same cell can be clicked again."""
    cell = click_data["points"][0] if click_data else {}
    names_by_label = dict(zip(format_axis_labels(group_names), group_names, strict=True))
    names = [names_by_label.get(str(cell.get(axis))) for axis in "yx"]
    return names if all(names) else no_update, None


clientside_callback(
    ClientsideFunction("answers", "selectPair"),
    Output(FIRST_ID, "value"),
    Output(SECOND_ID, "value"),
    Input(CLICKED_PAIR_ID, "data"),
    prevent_initial_call=True,
)
