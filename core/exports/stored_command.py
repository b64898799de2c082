"""The command that reproduces a stored dataset, whose embeddings and label may come from several imports.

The files are read as the command would read them, and their embeddings and columns are matched to the stored ones by
value.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from dimlens.core.analysis import Analysis
from dimlens.core.dataset import Dataset
from dimlens.core.errors import InputError
from dimlens.core.exports.commands import InputNames, build_python_call, build_shell_command
from dimlens.core.inputs import InputFile, ReadOptions, read_dataset
from dimlens.core.utils.formatting import escape_control_characters
from dimlens.core.workspace import Workspace
from dimlens.core.workspace.manifest import ImportDraft, get_file_location
from dimlens.core.workspace.merging import find_equal_column, find_equal_embedding, has_same_values

type FileRecord = dict[str, str]

# The order in which `dimlens score` reads its files, which determines the names of embeddings and columns.
_KIND_ORDER = ("data", "embedding", "metadata")


@dataclass(frozen=True)
class _Candidate:
    """A command, and descriptions of the stored embeddings and label that its files lack."""

    command: str
    missing: list[str]


def build_stored_command(workspace: Workspace, analysis: Analysis) -> str:
    """Return a shell command for the stored `analysis`, or a Python call if its data file is missing or changed."""
    origins = workspace.load_manifest(analysis.dataset_id).origins
    candidates = []
    with suppress(InputError):
        for files in _list_file_sets(workspace, origins):
            with suppress(InputError):
                candidates.append(_build_candidate(workspace, analysis, origins, files))
                if not candidates[-1].missing:
                    break
    if not candidates:
        return build_python_call(analysis)
    best = min(candidates, key=lambda candidate: len(candidate.missing))
    if not best.missing:
        return best.command
    missing_text = escape_control_characters(", ".join(best.missing))
    return f"{best.command}\n# Left out, because these files lack them: {missing_text}."


def _list_file_sets(workspace: Workspace, origins: Sequence[ImportDraft]) -> Iterator[list[FileRecord]]:
    """Yield growing lists of files. The newest data file is in each, and an earlier save of its name is in none."""
    if not origins or origins[0].is_attachment:
        return
    primary = _get_files_with_kinds(workspace, origins[0])
    side_files, data_files = [], []
    for origin in origins[1:]:
        with suppress(InputError):
            for file in _get_files_with_kinds(workspace, origin):
                if file["kind"] != "data":
                    side_files.append(file)
                else:
                    data_files.append(file | {"kind": "metadata"})
    side_files = list({get_file_location(file): file for file in side_files}.values())
    side_files = [file for file in side_files if get_file_location(file) not in origins[0].file_locations]
    primary_names = {file["name"] for file in primary}
    newest_side_files = _deduplicate_by_name(side_files, primary_names)
    other_data_files = _deduplicate_by_name(data_files[::-1], primary_names)

    file_sets: list[list[FileRecord]] = []
    for extra_files in ([], newest_side_files, newest_side_files + other_data_files, side_files + other_data_files):
        if (files := primary + extra_files) not in file_sets:
            file_sets.append(files)
            yield files


def _deduplicate_by_name(files: list[FileRecord], excluded_names: set[str]) -> list[FileRecord]:
    """Return the last of `files` for each name that is not in `excluded_names`."""
    files_by_name = {file["name"]: file for file in files}
    return [file for name, file in files_by_name.items() if name not in excluded_names]


def _get_files_with_kinds(workspace: Workspace, origin: ImportDraft) -> list[FileRecord]:
    """Return the files of `origin`. Format 1 did not store their kinds, so those files are read to find them."""
    if all("kind" in file for file in origin.files):
        return origin.files
    infos = workspace.uploads.read_preview(origin).files
    # Format 1 read a file of wide vectors as metadata, whereas its kind now stays undecided.
    kinds = ["metadata" if info.kind == "auto" else info.kind for info in infos]
    return [file | {"kind": kind} for file, kind in zip(origin.files, kinds, strict=True)]


def _build_candidate(
    workspace: Workspace, analysis: Analysis, origins: Sequence[ImportDraft], files: list[FileRecord]
) -> _Candidate:
    files = sorted(files, key=lambda file: _KIND_ORDER.index(file["kind"]))
    read_options = _combine_read_options(origins, files)
    dataset = read_dataset(
        [InputFile(workspace.uploads.get_file_path(file), file["name"], file["kind"]) for file in files], read_options
    )
    if not has_same_values(dataset, analysis.full_dataset):
        raise InputError(f"{files[0]['name']} has changed, and no longer contains the stored values.")
    input_names, missing = _match_names(analysis, dataset)
    skipped_names = [name for name in dataset.embeddings if name not in input_names.embeddings.values()]
    return _Candidate(
        build_shell_command(analysis, _to_command_files(files), read_options, skipped_names, input_names), missing
    )


def _combine_read_options(origins: Sequence[ImportDraft], files: list[FileRecord]) -> ReadOptions:
    """Return the newest data file's read options, with the column roles that were set for any of `files`."""
    locations = {get_file_location(file) for file in files}
    roles: dict[str, str] = {}
    for origin in [*origins[1:], origins[0]]:
        # The roles for another data file do not apply when it is read as metadata.
        excluded_prefixes = tuple(
            f"{file['name']}:"
            for file in origin.files
            if get_file_location(file) not in locations or (origin is not origins[0] and file.get("kind") == "data")
        )
        origin_roles = origin.read_options.get("roles", {})
        if origin.file_locations & locations:
            roles |= {column: role for column, role in origin_roles.items() if not column.startswith(excluded_prefixes)}
    return replace(ReadOptions(**origins[0].read_options), roles=roles, kinds={})


def _match_names(analysis: Analysis, dataset: Dataset) -> tuple[InputNames, list[str]]:
    """Return the names in `dataset` of the stored label and embeddings, and descriptions of those that it lacks."""
    stored = analysis.full_dataset
    unmatched_embeddings, embedding_names, missing = dict(dataset.embeddings), {}, []
    for key, entry in analysis.entries.items():
        if entry.spec is not None:
            continue
        if (name := find_equal_embedding(unmatched_embeddings, stored.embeddings[str(entry.name)])) is None:
            missing.append(f"the map {entry.name}")
        else:
            embedding_names[key] = name
            del unmatched_embeddings[name]
    label = stored.label_column and find_equal_column(
        dataset.metadata, stored.label_column, stored.metadata[stored.label_column]
    )
    if stored.label_column and not label:
        missing.append(f"the label {stored.label_column}")
    return InputNames(label, embedding_names), missing


def _to_command_files(files: list[FileRecord]) -> list[InputFile]:
    """Return the files as the command names them. Files of one name are in the directories 1, 2 and so on."""
    names = [file["name"] for file in files]
    command_files = []
    for index, file in enumerate(files):
        name = file["name"]
        directory = str(names[: index + 1].count(name)) if names.count(name) > 1 else ""
        command_files.append(InputFile(Path(directory, name), name, file["kind"]))
    return command_files
