"""`dimlens benchmark`: run methods on several files, rank them, and write the results."""

import argparse
import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from dimlens.cli.console import print_to_stderr, print_to_stdout
from dimlens.cli.output_files import check_output_paths, write_output_text
from dimlens.cli.score_options import parse_method_specs, split_lists
from dimlens.core.errors import InputError
from dimlens.core.exports import benchmark_to_json, format_benchmark_csv, format_benchmark_lines
from dimlens.core.inputs import ReadOptions
from dimlens.core.measures import resolve_measure_ids
from dimlens.core.preprocessing import ReferenceConfig
from dimlens.core.tuning import compute_benchmark, read_benchmark_datasets, validate_methods, validate_seeds


def run_benchmark_command(args: argparse.Namespace) -> int:
    """Return the exit code: 1 if a run failed, and otherwise 0."""
    # Every option is validated before the computation starts.
    seeds, measures = validate_seeds(args.seeds), split_lists(args.measure) or "default"
    resolve_measure_ids(measures, has_labels=True)
    check_output_paths({"--scores": args.scores, "--report": args.report}, args.files)
    # A user's module or a third-party method may print, which would corrupt the JSON on stdout.
    with redirect_stdout(sys.stderr):
        estimators = [_import_estimator(name) for name in dict.fromkeys(args.estimator)]
        specs = validate_methods([*parse_method_specs(args, has_other_embeddings=bool(estimators)), *estimators])
        options = {name: getattr(args, name) for name in (*ReferenceConfig.OPTIONS, "k", "sources")}
        analyses = read_benchmark_datasets(args.files, options, ReadOptions(label=args.label))
        for name, analysis in analyses.items():
            label_text = f"label {analysis.label}" if analysis.label else "no label"
            print_to_stderr(f"{name}: {analysis.dataset.row_count:,} rows, {label_text}; {analysis.data.description}")
        benchmark = compute_benchmark(
            analyses,
            specs,
            seeds,
            measures,
            should_resume=not args.no_resume,
            scheduler=args.scheduler,
            report_status=print_to_stderr,
        )
    print_to_stderr(*benchmark.notes, *benchmark.describe_failures())
    if args.scores:
        write_output_text(args.scores, format_benchmark_csv(benchmark))
    if args.report:
        # Only the report needs Plotly and Dash, which are slow to import.
        from dimlens.components.benchmark_report import render_benchmark_html

        write_output_text(args.report, render_benchmark_html(benchmark))
    if args.json:
        print_to_stdout(*json.dumps(benchmark_to_json(benchmark), indent=2, allow_nan=False).splitlines())
    else:
        print_to_stdout(*format_benchmark_lines(benchmark))
    return 1 if benchmark.failed else 0


def _import_estimator(qualified_name: str) -> Any:
    """Return the object that "module:name" refers to, or an instance if it is a class."""
    # Last in the search path, a file in the working directory cannot shadow an installed package.
    if (directory := str(Path.cwd())) not in sys.path:
        sys.path.append(directory)
    try:
        estimator = resolve_name(qualified_name)
        return estimator() if isinstance(estimator, type) else estimator
    except Exception as error:  # The user's module may raise any type.
        raise InputError(
            f"--estimator {qualified_name} raised {type(error).__name__}: {error}. Name a class or an object as "
            "MODULE:NAME, such as sklearn.manifold:SpectralEmbedding."
        ) from error
