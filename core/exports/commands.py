"""The shell command or Python call that reproduces an analysis."""

import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from dimlens.core.analysis import Analysis
from dimlens.core.analysis.embedding_spec import (
    SEED_PARAMETER,
    EmbeddingEntry,
    EmbeddingSpec,
    EstimatorSpec,
    assign_embedding_names,
)
from dimlens.core.demos import DEMOS
from dimlens.core.diagnostics.permutation_test import is_permutation_test_cheap
from dimlens.core.inputs import InputFile, ReadOptions
from dimlens.core.settings import SHIFT_SENSITIVE_METRICS, Settings
from dimlens.core.trajectories import TrajectoryRequest
from dimlens.core.utils.formatting import escape_control_characters
from dimlens.core.verdict.assessment import get_cached_permutation_tests

# Syntax that stays active in double quotes: bash and zsh, cmd.exe (%) or PowerShell (curly quotes).
_ACTIVE_IN_DOUBLE_QUOTES = re.compile(r"""["$`!%“”„]|\\\\|\\$""")


@dataclass(frozen=True)
class InputNames:
    """The names that the input files give to an analysis's label, and to the user's embeddings, by key."""

    label: str | None
    embeddings: dict[str, str]


def _omit_defaults(values: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value != defaults.get(name)}


def _list_method_arguments(analysis: Analysis) -> list[tuple[Any, dict[str, Any]]]:
    """Return (method or estimator, non-default parameters) for each computed embedding that is not a refinement."""

    def to_method_argument(spec: EmbeddingSpec) -> tuple[Any, dict[str, Any]]:
        if isinstance(spec, EstimatorSpec):
            return spec.estimator, spec.parameters
        return spec.method, spec.parameters | _omit_defaults({SEED_PARAMETER: spec.seed}, asdict(analysis.settings))

    return [
        to_method_argument(entry.spec)
        for entry in analysis.entries.values()
        if entry.spec and not entry.spec.initial_key
    ]


def _list_refined_names(analysis: Analysis, input_names: Mapping[str, str]) -> list[str]:
    """Return the names, in a new run, of the embeddings that were refined. `input_names` is `InputNames.embeddings`."""
    entries = {
        key: EmbeddingEntry(input_names.get(key), entry.spec)
        for key, entry in analysis.entries.items()
        if entry.spec or key in input_names
    }
    names = assign_embedding_names(entries)
    return [
        names[entry.spec.initial_key] for entry in entries.values() if entry.spec and entry.spec.initial_key in names
    ]


def _get_user_embedding_names(analysis: Analysis) -> dict[str, str]:
    return {key: str(entry.name) for key, entry in analysis.entries.items() if entry.spec is None}


def _get_stated_metrics(analysis: Analysis, input_names: Mapping[str, str]) -> dict[str, str]:
    """Return the metrics that the user stated, by name in a new run. `input_names` is `InputNames.embeddings`."""
    return {name: metric for key, name in input_names.items() if (metric := analysis.entries[key].metric)}


def _collect_options(analysis: Analysis) -> dict[str, Any]:
    """Return the reference options and non-default settings, under the names that Python and the command line share."""
    # Stated options would apply to every embedding, whereas the search finds each one's space again.
    space_options = {} if analysis.data.embedding_data else analysis.reference.effective_options
    options = space_options | _omit_defaults(asdict(analysis.settings), asdict(Settings()))
    if (has_permutation_test := bool(get_cached_permutation_tests(analysis))) != is_permutation_test_cheap(analysis):
        options["structure"] = has_permutation_test
    return options


def build_python_call(analysis: Analysis, trajectory_requests: Iterable[TrajectoryRequest] = ()) -> str:
    """Return Python code that reproduces `analysis`, for data that has no input file."""
    dataset = analysis.full_dataset
    methods = [
        (method, parameters) if parameters else method for method, parameters in _list_method_arguments(analysis)
    ]
    options = {"methods": methods} | _collect_options(analysis)
    options |= _omit_defaults({"measures": analysis.measures}, {"measures": "default"})
    if metrics := _get_stated_metrics(analysis, _get_user_embedding_names(analysis)):
        options["embedding_metric"] = metrics
    setup_lines, arguments = ["# X is the data described above"], ["X"]
    if dataset.embeddings:
        setup_lines[0] += f", and maps holds {list(dataset.embeddings)!r}"
        arguments.append("maps")
    if dataset.label_column:
        arguments.append("labels=labels")
    for demo in DEMOS.values():
        if demo.matches_dataset(dataset):
            setup_lines = ["from dimlens.core.demos import DEMOS", f"X, _, labels = DEMOS[{demo.id!r}].sample()"]
    arguments += [f"{name}={value!r}" for name, value in options.items()]
    call = f"review = dimlens.review({', '.join(arguments)})"
    refined_names = _list_refined_names(analysis, _get_user_embedding_names(analysis))
    improve_calls = [f"review.improve({name!r}, keep=True)" for name in refined_names]
    names, input_indices = analysis.embeddings.names, analysis.dataset.input_row_indices
    trace_calls = [
        f"review.trace_trajectory({names[key]!r}, {input_indices[start]}, {input_indices[end]})"
        for key, start, end in trajectory_requests
    ]
    return "\n".join(
        [
            "import dimlens",
            *setup_lines,
            call,
            *improve_calls,
            *trace_calls,
            'dimlens.write_report(review, "report.html")',
        ]
    )


def _build_input_arguments(files: Sequence[InputFile], read_options: ReadOptions, label: str | None) -> list[str]:
    arguments = []
    for file in files:
        # A leading ./ and the = of options keep a name that starts with a dash from being read as an option.
        path = f"./{file.path}" if str(file.path).startswith("-") else str(file.path)
        arguments.append(path if file.kind == "data" else f"--{file.kind}={path}")
    # A column that was read as the label must not become a feature when another column is the label.
    roles = read_options.roles | (
        {read_options.label: "label"} if read_options.label and read_options.label != label else {}
    )
    arguments += [f"--role={column}={role}" for column, role in roles.items()]
    arguments += [f"--ignore={column}" for column in read_options.ignore]
    arguments.append(f"--label={label}" if label else "--no-label")
    if read_options.transpose:
        arguments.append("--transpose")
    format_options = {name: getattr(read_options, name) for name in ("matrix", "join", "comma")}
    return arguments + [
        f"--{name}={value}" for name, value in _omit_defaults(format_options, asdict(ReadOptions())).items()
    ]


def build_shell_command(
    analysis: Analysis,
    files: Sequence[InputFile],
    read_options: ReadOptions,
    skipped_names: Iterable[str] = (),
    input_names: InputNames | None = None,
    trajectory_ends: Iterable[Sequence[str]] = (),
) -> str:
    """Return the `dimlens score` command that reproduces `analysis`.

    skipped_names : the embeddings in `files` that are not in the analysis
    input_names : required if they differ from the names in the analysis
    trajectory_ends : the two values of each --trajectory
    """
    input_names = input_names or InputNames(analysis.label, _get_user_embedding_names(analysis))
    if analysis.reference.matrix:
        read_options = replace(read_options, matrix=None)
    if analysis.reference.metric in SHIFT_SENSITIVE_METRICS and read_options.metric not in SHIFT_SENSITIVE_METRICS:
        # Constant columns were excluded, but would be features if the files were read with this metric.
        numeric_columns = analysis.full_dataset.metadata.select_dtypes("number")
        read_options = replace(
            read_options, ignore=[*read_options.ignore, *numeric_columns.columns[numeric_columns.nunique() == 1]]
        )
    arguments = _build_input_arguments(files, read_options, input_names.label) + [
        f"--skip-map={name}" for name in skipped_names
    ]
    for method, parameters in _list_method_arguments(analysis):
        arguments.append(":".join([f"--method={method}", *(f"{name}={value}" for name, value in parameters.items())]))
    arguments += [f"--improve={name}" for name in _list_refined_names(analysis, input_names.embeddings)]
    metrics = _get_stated_metrics(analysis, input_names.embeddings)
    arguments += [f"--embedding-metric={name}={metric}" for name, metric in metrics.items()]
    for name, value in _collect_options(analysis).items():
        value_text = ("yes" if value else "no") if isinstance(value, bool) else value
        arguments.append(f"--{name.replace('_', '-')}={value_text}")
    if analysis.measures != "default":
        arguments.append(f"--measure={','.join(np.atleast_1d(analysis.measures))}")
    arguments += [argument for ends in trajectory_ends for argument in ("--trajectory", *ends)]
    lines = [" ".join(map(_quote_argument, ["dimlens", "score", *arguments, "--report=report.html"]))]
    if not all(map(_is_portable_argument, arguments)):
        lines.append("# Some names are quoted for bash or zsh. Do not paste this into another shell.")
    if len({file.name for file in files}) < len(files):
        lines.insert(0, "# Files that share a name are told apart by their folders.")
    return "\n".join(lines)


def _is_portable_argument(argument: str) -> bool:
    return escape_control_characters(argument) == argument and not _ACTIVE_IN_DOUBLE_QUOTES.search(argument)


def _quote_argument(argument: str) -> str:
    """Return `argument` quoted for a shell, in double quotes if possible, as cmd.exe supports no others.

    Control characters are escaped in the $'...' form, so that pasting the command cannot control a terminal.
    """
    if _is_portable_argument(argument):
        return argument if shlex.quote(argument) == argument else f'"{argument}"'
    if escape_control_characters(argument) == argument:
        return shlex.quote(argument)
    return "$'" + escape_control_characters(argument.replace("\\", "\\\\").replace("'", "\\'")) + "'"
