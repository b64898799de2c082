"""`dimlens score`: read the input files, assess their embeddings, and write the results."""

import argparse
import json
import sys
from contextlib import redirect_stdout
from dataclasses import asdict, replace

from dimlens.cli.console import print_to_stderr, print_to_stdout
from dimlens.cli.output_files import check_output_paths, report_write, write_output_text
from dimlens.cli.score_options import (
    build_read_options,
    list_input_files,
    parse_embedding_metrics,
    parse_measures_and_limits,
    parse_method_specs,
    parse_sweep,
)
from dimlens.cli.trajectories import build_trajectory_requests, parse_trajectory_ends
from dimlens.core.analysis import Analysis, NotApplicableResult, add_methods, add_projection, set_embedding_metrics
from dimlens.core.audit import SeparationTable
from dimlens.core.dataset import Dataset
from dimlens.core.diagnostics import compute_group_separations, is_permutation_test_cheap, resolve_groups
from dimlens.core.errors import InputError
from dimlens.core.exports import (
    analysis_to_json,
    build_shell_command,
    format_audit_lines,
    format_embeddings_csv,
    format_improvement_lines,
    format_per_point_csv,
    format_score_lines,
    format_separation_lines,
    format_sweep_lines,
    format_trajectory_lines,
    format_verdict_lines,
    improvement_to_json,
    is_h5ad,
    separation_table_to_json,
    sweep_to_json,
    write_annotated_h5ad,
)
from dimlens.core.inputs import read_dataset
from dimlens.core.preprocessing import ReferenceConfig
from dimlens.core.settings import Settings, check_choice
from dimlens.core.trajectories import TrajectoryRequest
from dimlens.core.tuning import (
    Improvement,
    ParameterGrid,
    Sweep,
    add_refined_embedding,
    count_grid_points,
    refine_embedding,
    run_sweep,
)
from dimlens.core.utils.atomic import atomic_write
from dimlens.core.utils.compilation import report_compilation
from dimlens.core.verdict import ThresholdCheck, run_assessment, run_threshold_checks


@report_compilation(print_to_stderr)
def run_score_command(args: argparse.Namespace) -> int:
    """Return the exit code: 1 if an embedding fails a limit of --fail-under, and otherwise 0."""
    # Every option is validated before the computation starts.
    settings = Settings(args.k, args.sources, args.seed, args.strategy, args.edge_weight)
    measures, limits = parse_measures_and_limits(args)
    sweep_request = None if args.sweep is None else parse_sweep(args.sweep)
    outputs = {
        "--per-point": args.per_point,
        "--maps": args.maps,
        "--annotated": args.annotated,
        "--report": args.report,
    }
    check_output_paths(outputs, [args.data, *args.embedding, *args.metadata])
    dataset = _read_input(args)
    reference = ReferenceConfig.from_options(dataset, **{name: getattr(args, name) for name in ReferenceConfig.OPTIONS})
    if limits:
        reference = reference.drop_embedding_fit()
    analysis = replace(Analysis.from_dataset(dataset, reference, settings), measures=measures)
    for metrics in parse_embedding_metrics(args):
        analysis = set_embedding_metrics(analysis, metrics)
    analysis = add_methods(analysis, parse_method_specs(args, bool(dataset.embeddings or sweep_request)))
    print_to_stderr(*analysis.notes)
    # The islands of an embedding are known only later, and --sweep and --improve add embeddings.
    may_name_embedding = args.separation in analysis.embeddings.names.values() or sweep_request or args.improve
    if args.separation is not None and not may_name_embedding:
        resolve_groups(analysis, args.separation or None)
    trajectory_ends = parse_trajectory_ends(analysis.dataset, args.trajectory)

    should_test_structure = {"auto": None, "yes": True, "no": False}[args.structure]
    sweep, improvements = None, {}
    # A third-party method may print, which would corrupt the JSON on stdout.
    with redirect_stdout(sys.stderr):
        if sweep_request:
            analysis, sweep = _add_best_sweep_run(analysis, *sweep_request, args.scheduler)
        for name in args.improve:
            analysis, improvements[name] = _add_refinement(analysis, name)
        analysis = run_assessment(
            analysis,
            should_test_structure,
            scheduler=args.scheduler,
            report_status=print_to_stderr,
            report_result=print_to_stderr,
        )
    _print_failures_and_notes(analysis)
    requests = build_trajectory_requests(analysis, trajectory_ends)
    _write_output_files(analysis, args, requests)

    separations = None if args.separation is None else _compute_separations(analysis, args.separation)
    checks = run_threshold_checks(analysis, limits) if limits else []
    check_sentences = [check.sentence for check in checks]
    if args.json:
        _print_json(analysis, checks, sweep, improvements, separations, requests)
        print_to_stderr(*check_sentences)
    else:
        _print_tables(analysis, sweep, improvements)
        if requests:
            print_to_stdout("", *format_trajectory_lines(analysis, requests))
        if separations:
            print_to_stdout("", *format_separation_lines(separations))
        if (
            should_test_structure is None
            and not is_permutation_test_cheap(analysis)
            and _has_plottable_embedding(analysis)
        ):
            print_to_stderr("To test for dependence between the columns, add --structure yes.")
        if checks:
            print_to_stdout("", *check_sentences)
    return 0 if all(check.passed for check in checks) else 1


def _read_input(args: argparse.Namespace) -> Dataset:
    """Return the dataset in the input files, without the embeddings that --skip-map names."""
    dataset = read_dataset(list_input_files(args), build_read_options(args))
    for name in args.skip_map:
        check_choice(name, dataset.embeddings, "map")
    if args.annotated and (args.transpose or not is_h5ad(args.data)):
        raise InputError(
            f"--annotated needs DATA to be an h5ad file, not transposed, but DATA is {args.data}"
            f"{' with --transpose' if args.transpose else ''}. Use --per-point and --maps."
        )
    embeddings = {name: points for name, points in dataset.embeddings.items() if name not in args.skip_map}
    return replace(dataset, embeddings=embeddings)


def _add_best_sweep_run(
    analysis: Analysis, method: str, grid: ParameterGrid, scheduler: str | None
) -> tuple[Analysis, Sweep]:
    print_to_stderr(f"Trying {count_grid_points(grid)} runs of {method}...")
    sweep = analysis.get_or_compute(run_sweep, method=method, grid=grid, fixed={}, scheduler=scheduler)
    if isinstance(sweep, NotApplicableResult):
        raise InputError(sweep.reason)
    return add_projection(analysis, sweep.build_spec(sweep.recommended), sweep.recommended.projection), sweep


def _add_refinement(analysis: Analysis, embedding_name: str) -> tuple[Analysis, Improvement]:
    key = analysis.embeddings.get_key(embedding_name)
    print_to_stderr(f"Improving {embedding_name}...")
    analysis.embeddings.ensure_projection(key)
    improvement = analysis.get_or_compute(refine_embedding, embedding_key=key)
    if isinstance(improvement, NotApplicableResult):
        raise InputError(f"--improve {embedding_name}: {improvement.reason}")
    return add_refined_embedding(analysis, key, improvement), improvement


def _compute_separations(analysis: Analysis, groups_name: str) -> SeparationTable:
    groups = resolve_groups(analysis, groups_name or None)
    print_to_stderr(f"Testing all pairs of {len(groups.names)} groups...")
    return analysis.require_result(compute_group_separations, **groups.arguments)


def _print_failures_and_notes(analysis: Analysis) -> None:
    """Print the failed methods, and the notes that were not known before the computation."""
    report, names = analysis.get_report(), analysis.embeddings.names
    print_to_stderr(*(f"{names[key]} failed: {reason}" for key, reason in analysis.failures.items()))
    print_to_stderr(*(note for note in report.notes if note not in analysis.notes))
    print_to_stderr(*(f"{name}: {note}" for name, scores in report.items() for note in scores.notes))


def _write_output_files(analysis: Analysis, args: argparse.Namespace, requests: list[TrajectoryRequest]) -> None:
    if args.per_point:
        write_output_text(args.per_point, format_per_point_csv(analysis))
    if args.maps:
        write_output_text(args.maps, format_embeddings_csv(analysis))
    if args.annotated:
        with report_write(args.annotated), atomic_write(args.annotated) as output_file:
            write_annotated_h5ad(analysis, args.data, output_file)
    if args.report:
        # Only the report needs Plotly and Dash, which are slow to import.
        from dimlens.components.report import render_report_html

        command = build_shell_command(
            analysis, list_input_files(args), build_read_options(args), args.skip_map, trajectory_ends=args.trajectory
        )
        write_output_text(args.report, render_report_html(analysis, command, requests))


def _print_json(
    analysis: Analysis,
    checks: list[ThresholdCheck],
    sweep: Sweep | None,
    improvements: dict[str, Improvement],
    separations: SeparationTable | None,
    requests: list[TrajectoryRequest],
) -> None:
    document = analysis_to_json(analysis, requests)
    if checks:
        document["checks"] = [asdict(check) for check in checks]
    if sweep:
        document["sweep"] = sweep_to_json(sweep)
    if improvements:
        document["improved"] = {name: improvement_to_json(result) for name, result in improvements.items()}
    if separations:
        document["separation"] = separation_table_to_json(separations)
    print_to_stdout(*json.dumps(document, indent=2, allow_nan=False).splitlines())


def _has_plottable_embedding(analysis: Analysis) -> bool:
    return any(map(analysis.embeddings.is_plottable, analysis.embeddings.get_ready_keys()))


def _print_tables(analysis: Analysis, sweep: Sweep | None, improvements: dict[str, Improvement]) -> None:
    print_to_stdout(*format_score_lines(analysis), "", *format_verdict_lines(analysis))
    if _has_plottable_embedding(analysis):
        print_to_stdout("", *format_audit_lines(analysis))
    if sweep:
        print_to_stdout("", *format_sweep_lines(sweep))
    for name, improvement in improvements.items():
        print_to_stdout("", *format_improvement_lines(name, improvement))
