"""The `dimlens` command. NumPy, pandas and Dash are imported only by the subcommands that need them."""

import argparse
import sys
from collections.abc import Callable, Sequence

from dimlens.cli.arguments import build_parser
from dimlens.cli.console import discard_stdout, print_to_stderr, print_to_stdout
from dimlens.core.errors import InputError, describe_error

_INPUT_ERROR_EXIT_CODE = 2
# Shell convention for exit codes: 128 plus the signal number of SIGINT and of SIGPIPE.
_INTERRUPTED_EXIT_CODE = 130
_BROKEN_PIPE_EXIT_CODE = 141


def _run_serve(args: argparse.Namespace) -> None:
    from dimlens.app import serve

    serve(args.files, args.host, args.port, not args.no_browser)


def _run_score(args: argparse.Namespace) -> int:
    from dimlens.cli.score import run_score_command

    return run_score_command(args)


def _run_benchmark(args: argparse.Namespace) -> int:
    from dimlens.cli.benchmark import run_benchmark_command

    return run_benchmark_command(args)


def _list_methods(args: argparse.Namespace) -> None:
    from dimlens.core.projections import PROJECTIONS

    output_lines = []
    for method in PROJECTIONS.values():
        output_lines.append(f"{method.id}: {method.summary}")
        if method.missing_package_message:
            output_lines.append(f"    {method.missing_package_message}")
        for parameter in method.parameters:
            value_range = f"{parameter.min_value:g} to {parameter.max_value:g}"
            output_lines.append(
                f"    {method.id}.{parameter.name}={parameter.default:g} ({value_range})  {parameter.help}"
            )
    print_to_stdout(*output_lines)


def _list_measures(args: argparse.Namespace) -> None:
    from dimlens.core.measures import MEASURES, resolve_measure_ids

    id_width = max(map(len, MEASURES))
    measure_ids = resolve_measure_ids("all", has_labels=True)
    print_to_stdout(*(f"{measure_id:{id_width}}  {MEASURES[measure_id].question}" for measure_id in measure_ids))


def _run_warm_up(args: argparse.Namespace) -> None:
    from dimlens.core.jobs import precompile_kernels

    print_to_stderr("Compiling. The first time, this takes a few minutes.")
    precompile_kernels(args.large)


_COMMAND_HANDLERS: dict[str, Callable[[argparse.Namespace], int | None]] = {
    "serve": _run_serve,
    "score": _run_score,
    "benchmark": _run_benchmark,
    "methods": _list_methods,
    "measures": _list_measures,
    "warm": _run_warm_up,
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line `argv`, by default that of this process, and return its exit code."""
    arguments = list(sys.argv[1:] if argv is None else argv)
    if not arguments or arguments[0] not in (*_COMMAND_HANDLERS, "-h", "--help", "--version"):
        arguments.insert(0, "serve")
    try:
        args = build_parser().parse_args(arguments)
        return _COMMAND_HANDLERS[args.command](args) or 0
    except (InputError, MemoryError) as error:
        print_to_stderr(f"dimlens: {describe_error(error)}")
        return _INPUT_ERROR_EXIT_CODE
    except KeyboardInterrupt:
        return _INTERRUPTED_EXIT_CODE
    except BrokenPipeError:
        # The reader, such as `head`, has closed the pipe.
        discard_stdout()
        return _BROKEN_PIPE_EXIT_CODE
