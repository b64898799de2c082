"""Plan a LoadRequest: the target dataset, its resulting state, and a summary of the changes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from dimlens.core.analysis import Analysis
from dimlens.core.analysis.edits import rename_dataset
from dimlens.core.utils.formatting import deduplicate_names, truncate_end
from dimlens.core.workspace.dataset_directory import DatasetDirectory
from dimlens.core.workspace.manifest import DatasetManifest, ImportDraft
from dimlens.core.workspace.merging import LoadRequest, create_analysis, describe_changes, merge_request
from dimlens.core.workspace.repair import plan_repair
from dimlens.core.workspace.rereading import apply_reread
from dimlens.core.workspace.uploads import UploadStore


@dataclass(frozen=True)
class LoadPlan:
    """The outcome of a LoadRequest, before anything is written.

    manifest : the target's manifest with its new origins; `analysis` supplies the other changes
    is_new : whether the load creates a dataset
    summary : sentences for the user: the target first, then what is kept, changed, removed and added
    """

    directory: DatasetDirectory
    manifest: DatasetManifest
    analysis: Analysis
    is_new: bool
    is_data_changed: bool
    summary: list[str]


def plan_load(
    request: LoadRequest,
    directory: DatasetDirectory,
    base: DatasetDirectory | None,
    uploads: UploadStore,
    stored_names: Sequence[str],
) -> LoadPlan:
    """Return the plan for loading `request` into `directory`.

    base : the dataset whose files are read again, if any
    stored_names : the names of all stored datasets
    """
    if base is not None:
        plan = _plan_reread(request, directory, base, uploads, stored_names)
    elif directory.is_dataset():
        plan = _plan_merge(request, directory, uploads)
    else:
        analysis = create_analysis(request)
        summary = ["Stores a new data set."]
        if analysis.name in stored_names:
            summary.append(f"The stored {truncate_end(analysis.name)} has other features or rows, and is not changed.")
        plan = LoadPlan(
            directory, _create_manifest(analysis), analysis, is_new=True, is_data_changed=True, summary=summary
        )
    plan.analysis.data.check_size_limits()
    return replace(plan, manifest=replace(plan.manifest, origins=_add_origin(plan.manifest.origins, request.origin)))


def _plan_merge(request: LoadRequest, directory: DatasetDirectory, uploads: UploadStore) -> LoadPlan:
    manifest = directory.find_manifest() or _create_manifest(create_analysis(request))
    repair = plan_repair(directory, request.dataset, manifest, uploads)
    manifest = repair.manifest
    old_analysis = Analysis(
        repair.dataset,
        manifest.reference,
        manifest.settings,
        entries=manifest.embedding_entries,
        projection_store=directory,
    )
    new_analysis = merge_request(old_analysis, request, manifest.removed_embedding_names)
    summary = [_describe_target(manifest), *repair.messages, *describe_changes(old_analysis, new_analysis)]
    return LoadPlan(
        directory, manifest, new_analysis, is_new=False, is_data_changed=repair.is_data_changed, summary=summary
    )


def _plan_reread(
    request: LoadRequest,
    directory: DatasetDirectory,
    base: DatasetDirectory,
    uploads: UploadStore,
    stored_names: Sequence[str],
) -> LoadPlan:
    manifest = base.load_manifest()
    old_analysis = Analysis(
        base.load_dataset(manifest), manifest.reference, manifest.settings, entries=manifest.embedding_entries
    )
    new_analysis = apply_reread(old_analysis, manifest, request, uploads)
    if directory.id == base.id:
        summary = [_describe_target(manifest), *describe_changes(old_analysis, new_analysis)]
        return LoadPlan(directory, manifest, new_analysis, is_new=False, is_data_changed=False, summary=summary)
    if directory.is_dataset():
        # The new column roles yield the content id of another stored dataset, so merge `base` into that dataset.
        plan = _plan_merge(replace(request, dataset=new_analysis.full_dataset), directory, uploads)
        return replace(plan, manifest=replace(plan.manifest, origins=_join_origins(plan.manifest, manifest)))
    new_analysis = rename_dataset(new_analysis, deduplicate_names([*stored_names, manifest.name])[-1])
    summary = [
        f"Stores a copy, {truncate_end(new_analysis.name)}, because the features or rows differ. "
        "The original is unchanged.",
        *describe_changes(old_analysis, new_analysis, removal_verb="Leaves out"),
    ]
    copy_manifest = replace(
        _create_manifest(new_analysis),
        origins=manifest.origins[1:],
        removed_embedding_names=manifest.removed_embedding_names,
    )
    return LoadPlan(directory, copy_manifest, new_analysis, is_new=True, is_data_changed=True, summary=summary)


def _describe_target(manifest: DatasetManifest) -> str:
    return f"Updates the stored data set {truncate_end(manifest.name)}."


def _create_manifest(analysis: Analysis) -> DatasetManifest:
    dataset = analysis.full_dataset
    return DatasetManifest(
        name=dataset.name,
        added_at=datetime.now(UTC).isoformat(),
        row_count=dataset.row_count,
        feature_count=dataset.values.shape[1],
        is_distance_matrix=dataset.is_distance_matrix,
        id_column=dataset.id_column,
        reference=analysis.reference,
        settings=analysis.settings,
        label_column=dataset.label_column,
        hover_columns=dataset.hover_columns,
    )


def _join_origins(target: DatasetManifest, base: DatasetManifest) -> list[ImportDraft]:
    return [
        *target.origins,
        *(origin for origin in base.origins if origin.is_attachment and origin not in target.origins),
    ]


def _add_origin(origins: list[ImportDraft], origin: ImportDraft | None) -> list[ImportDraft]:
    """Return `origins` with `origin` added, replacing each entry of the same kind whose files `origin` includes."""
    if origin is None:
        return origins
    origin = replace(origin, base_dataset_id=None)
    other_origins = [
        other_origin
        for other_origin in origins
        if not (
            other_origin.file_locations <= origin.file_locations and other_origin.is_attachment == origin.is_attachment
        )
    ]
    return [*other_origins, origin] if origin.is_attachment else [origin, *other_origins]
