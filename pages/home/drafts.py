"""What an import draft would load, and the methods and settings that the preview proposes for it."""

from dimlens.core.errors import InputError
from dimlens.core.inputs import ImportPreview
from dimlens.core.preprocessing import ReferenceConfig
from dimlens.core.projections import DEFAULT_METHODS
from dimlens.core.settings import Settings
from dimlens.core.workspace import ImportDraft, LoadPlan, LoadRequest, get_workspace

# With only embeddings that cannot be drawn, this method supplies the map to draw them on.
_SUBSTITUTE_METHOD = "tsne"


def read_draft(draft_id: str) -> tuple[ImportDraft, ImportPreview]:
    draft = get_workspace().uploads.load_draft(draft_id)
    return draft, get_workspace().read_draft(draft)


def plan_run(draft: ImportDraft, preview: ImportPreview) -> LoadPlan | str:
    """Return the LoadPlan for `draft` and `preview`, or the error that prevents loading them."""
    try:
        return get_workspace().plan_load(LoadRequest.from_preview(draft, preview))
    except InputError as error:
        return str(error)


def get_planned_reference(draft: ImportDraft, plan: LoadPlan | str) -> ReferenceConfig | None:
    """Return the reference space of `plan`, or None if the files are attached or cannot be loaded."""
    return None if draft.is_attachment or isinstance(plan, str) else plan.analysis.reference


def get_default_settings(draft: ImportDraft, plan: LoadPlan | str) -> Settings:
    if isinstance(plan, LoadPlan):
        return plan.analysis.settings
    return get_workspace().load_manifest(draft.base_dataset_id).settings if draft.base_dataset_id else Settings()


def get_default_methods(draft: ImportDraft, preview: ImportPreview, plan: LoadPlan | str) -> list[str]:
    """Return the methods to preselect: none if the files or the stored dataset have a 2-D or 3-D embedding."""
    if draft.base_dataset_id:
        return []
    if isinstance(plan, LoadPlan) and plan.analysis.entries:
        return [] if any(map(plan.analysis.embeddings.is_plottable, plan.analysis.entries)) else [_SUBSTITUTE_METHOD]
    return [] if any(column.role == "map_x" for column in preview.columns) else list(DEFAULT_METHODS)
