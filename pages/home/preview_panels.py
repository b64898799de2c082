"""The panels of the import preview that show its files, and what loading them would store."""

from collections import Counter
from contextlib import suppress
from typing import Any

from dash import (
    html,
)

from dimlens.components.layout.shell import build_aria_label
from dimlens.components.layout.space_control import build_space_control
from dimlens.components.widgets.elements import (
    build_link_button,
    build_stat,
    build_stat_row,
)
from dimlens.core.dataset import PLOTTABLE_WIDTHS
from dimlens.core.errors import InputError
from dimlens.core.inputs import FileInfo, ImportPreview
from dimlens.core.preprocessing import ReferenceConfig
from dimlens.core.utils.formatting import format_count, truncate_end
from dimlens.core.workspace import ImportDraft, LoadPlan, get_workspace
from dimlens.pages.home import choices
from dimlens.pages.home.drafts import (
    get_planned_reference,
)


def _build_remove_button(file_index: int, name: str, text: str | None = None) -> html.Button:
    action = f"Remove {name}"
    button_id = {"type": "preview-remove", "file": file_index}
    return html.Button(text or action, id=button_id, title=action, className="shell-button", **build_aria_label(action))


def build_recovery_actions(draft_id: str) -> html.Div:
    """Return the actions after a read error. Each file can be removed without uploading the others again."""
    remove_buttons = []
    with suppress(InputError):
        if len(files := get_workspace().uploads.load_draft(draft_id).files) > 1:
            remove_buttons = [
                _build_remove_button(file_index, truncate_end(file["name"])) for file_index, file in enumerate(files)
            ]
    return html.Div([*remove_buttons, build_link_button("Choose other files", "/")], className="dl-stack")


def format_files_title(draft: ImportDraft) -> str:
    if not draft.is_attachment:
        return "Files"
    dataset_name = get_workspace().load_manifest(draft.base_dataset_id).name
    return f"Files to add to {truncate_end(dataset_name, 30)}"


def _is_wide_file(file: FileInfo, preview: ImportPreview) -> bool:
    """Return whether `file` is too wide for a map, and has none among its columns."""
    has_axes = any(column.file == file.key and column.role == "map_x" for column in preview.columns)
    return file.column_count > max(PLOTTABLE_WIDTHS) and not has_axes


def build_file_list(draft: ImportDraft, preview: ImportPreview) -> list[html.Div]:
    control_values = choices.get_control_values(preview, draft.read_options)
    rows = []
    for file in preview.files:
        cells = [
            html.B(file.key, title=file.key),
            html.Span(f"{file.row_count:,} × {file.column_count:,}" if file.row_count else ""),
        ]
        if len(preview.files) > 1 or draft.is_attachment:
            is_wide = _is_wide_file(file, preview)
            cells.append(choices.build_control(f"kind {file.key}", f"What {file.key} holds", control_values, is_wide))
        rows.append(html.Div([*cells, _build_remove_button(file.input_index, file.key, "×")], className="home-row"))
    controls: list[Any] = (
        [] if draft.is_attachment else [choices.build_captioned_control("transpose", "Each point is", control_values)]
    )
    if len(preview.files) > 1 or draft.is_attachment:
        controls.append(choices.build_captioned_control("join", "Match rows", control_values))
    controls += [
        choices.build_captioned_control(f"vector {column.key}", truncate_end(column.name, 24), control_values)
        for column in choices.list_vector_columns(preview)
    ]
    if preview.needs_comma_option:
        controls.append(choices.build_captioned_control("comma", "1,234 means", control_values))
    if draft.is_attachment:
        standalone_draft_id = get_workspace().uploads.save_draft(ImportDraft(draft.files))
        controls.append(build_link_button("Read as a new data set instead", f"/?draft={standalone_draft_id}"))
    return [html.Div(rows, className="home-rows"), html.Div(controls, className="preview-choices")]


def describe_role_counts(preview: ImportPreview) -> str:
    counts = Counter(column.role for column in preview.columns)
    counts_text = ", ".join(f"{title} {counts[role]:,}" for role, title in choices.ROLE_TITLES.items() if counts[role])
    return f"Only features make the distances. Click a role to change it. Now: {counts_text or 'none'}."


def build_summary(draft: ImportDraft, preview: ImportPreview, plan: LoadPlan | str) -> list[Any]:
    """Return the load plan, the data's size and notes, and the space control. For an error, return its message."""
    space_options = choices.get_displayed_space_options(preview, draft.read_options, get_planned_reference(draft, plan))
    matrix_names = list(dict.fromkeys(matrix for file in preview.files for matrix in file.matrix_names))
    # Attached files do not affect the reference space, but `matrix` still selects their sheet.
    option_names = ("matrix",) if draft.is_attachment else ReferenceConfig.OPTIONS
    space_control = build_space_control(
        choices.CONTROL_ID_PATTERN,
        {name: space_options[name] for name in option_names},
        matrix_names,
        allow_precomputed=True,
    )
    if isinstance(plan, str):
        return [html.Div(plan, className="preview-problem", role="alert"), space_control]
    analysis = plan.analysis
    dataset = analysis.dataset
    stats = build_stat_row(
        build_stat("Points", f"{dataset.row_count:,}"),
        build_stat(
            "Features",
            "distances" if dataset.is_distance_matrix else f"{len(analysis.reference.get_feature_names(dataset)):,}",
        ),
        build_stat("Label", truncate_end(dataset.label_column or "none", 24)),
        build_stat("Your maps", str(len(dataset.embeddings))),
    )
    notes = [html.Li(warning.sentence, className="preview-caution") for warning in analysis.data.warnings]
    notes += [
        html.Li(f"{name}: {analysis.embeddings.describe_metric(key)}")
        for key, name in analysis.embeddings.names.items()
        if not analysis.embeddings.is_plottable(key)
    ]
    notes += [html.Li(note) for note in dataset.notes]
    note_list = html.Ul(
        notes, className="preview-notes", tabIndex=0, **build_aria_label(format_count(len(notes), "note"))
    )
    target, *changes = plan.summary
    plan_summary = html.Div([html.B(target), *map(html.Div, changes)], className="preview-plan", role="status")
    return [
        plan_summary,
        stats,
        html.Div(analysis.data.selection_reason, className="dl-space-why"),
        space_control,
        note_list if notes else None,
    ]
