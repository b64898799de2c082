"""Conversion of the options of `dimlens score`, some of which `dimlens benchmark` shares, to the types of core."""

import argparse
from collections.abc import Iterable
from typing import Any

from dimlens.core.analysis import EmbeddingSpec
from dimlens.core.errors import InputError
from dimlens.core.inputs import InputFile, ReadOptions
from dimlens.core.measures import resolve_measure_ids
from dimlens.core.projections import DEFAULT_METHODS
from dimlens.core.tuning import ParameterGrid, validate_grid
from dimlens.core.verdict import CHANGE_LIMITS, validate_limits


def list_input_files(args: argparse.Namespace) -> list[InputFile]:
    paths_by_kind = {"data": [args.data], "embedding": args.embedding, "metadata": args.metadata}
    return [InputFile(path, path.name or str(path), kind) for kind, paths in paths_by_kind.items() for path in paths]


def build_read_options(args: argparse.Namespace) -> ReadOptions:
    return ReadOptions(
        roles=dict(args.role) | ({args.id: "id"} if args.id else {}),
        label=args.label,
        ignore=args.ignore,
        transpose=args.transpose,
        matrix=args.matrix,
        join=args.join,
        comma=args.comma,
        metric=args.metric,
    )


def parse_embedding_metrics(args: argparse.Namespace) -> list[str | dict[str, str]]:
    """Return each --embedding-metric as an argument of `set_embedding_metrics`. Those with a name come last."""
    assignments = sorted((text.rpartition("=") for text in args.embedding_metric), key=lambda parts: bool(parts[0]))
    return [{name: metric} if name else metric for name, _, metric in assignments]


def parse_measures_and_limits(args: argparse.Namespace) -> tuple[str | list[str], dict[str, float]]:
    """Return the measures to report, which include those of --fail-under, and the limits by measure id."""
    measure_ids = split_lists(args.measure)
    resolve_measure_ids(measure_ids or "default", has_labels=True)
    limits = validate_limits({name: _parse_number(f"--fail-under {name}", text) for name, text in args.fail_under})
    if duplicate := _find_duplicate([name for name, _ in args.fail_under]):
        raise InputError(f"--fail-under names the measure {duplicate} twice. Specify one limit per measure.")
    if limits:
        return [*(measure_ids or ["default"]), *(name for name in limits if name not in CHANGE_LIMITS)], limits
    return measure_ids or "default", limits


def parse_method_specs(args: argparse.Namespace, has_other_embeddings: bool) -> list[EmbeddingSpec]:
    """Return a spec for each run in --method. --set applies to every run of its method, unless the run overrides it."""
    default_methods = () if has_other_embeddings else DEFAULT_METHODS
    runs = [text.split(":") for text in split_lists(args.method) or default_methods]
    shared_parameters: dict[str, dict[str, float]] = {method: {} for method, *_ in runs}
    for qualified_name, text in args.set:
        method, _, name = qualified_name.partition(".")
        if method not in shared_parameters or not name:
            raise InputError(
                f"--set {qualified_name} refers to no method selected with --method. Pass both, as in --method tsne "
                "--set tsne.perplexity=50."
            )
        shared_parameters[method][name] = _parse_number(qualified_name, text)
    specs = []
    for method, *assignments in runs:
        parameters = dict(shared_parameters[method])
        for assignment in assignments:
            name, _, text = assignment.partition("=")
            parameters[name] = _parse_number(f"{method}:{name}", text)
        specs.append(EmbeddingSpec.from_method((method, parameters)))
    return specs


def parse_sweep(text: str) -> tuple[str, ParameterGrid]:
    """Return the method and the grid in `text`, such as "umap:n_neighbors=5,50".

    A parameter without values gets its suggested values, and a method without parameters its suggested grid.
    """
    method, *assignments = text.split(":")
    grid: dict[str, Any] = {}
    for assignment in assignments:
        name, _, value_list = assignment.partition("=")
        if name in grid:
            raise InputError(f"--sweep names the parameter {name} twice. List its values once, as in perplexity=5,30.")
        grid[name] = [_parse_number(f"--sweep {name}", value) for value in split_lists([value_list])] or None
    return method, validate_grid(method, grid or None)


def split_lists(texts: Iterable[str]) -> list[str]:
    """Return the distinct items of comma- or space-separated lists, in order."""
    return list(dict.fromkeys(item for text in texts for item in text.replace(",", " ").split()))


def _find_duplicate(names: list[str]) -> str | None:
    return next((name for name in names if names.count(name) > 1), None)


def _parse_number(option_name: str, text: str) -> float:
    try:
        return int(text) if text.isdecimal() else float(text)
    except ValueError:
        raise InputError(f"{option_name} needs a number, not {text!r}.") from None
