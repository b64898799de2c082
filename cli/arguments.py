"""The argument parser. It imports nothing slow, so that --help returns immediately."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from dimlens.core import __version__
from dimlens.core.errors import InputError
from dimlens.core.settings import DEFAULT_K, EDGE_WEIGHTS, EMBEDDING_METRICS, METRICS, SCALES, STRATEGIES, Settings

_MAX_PORT = 65535
_APPEND_OPTIONS: dict[str, Any] = {"action": "append", "default": []}


class _ArgumentParser(argparse.ArgumentParser):
    """Raises InputError instead of exiting, so that `main` reports every usage error in the same way."""

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See {self.prog} --help.")


def build_parser() -> argparse.ArgumentParser:
    parser = _ArgumentParser(
        prog="dimlens",
        description="Tells whether a 2-D map of your data can be trusted, for what, and where it lies.",
        epilog="Without a command, `dimlens [FILE ...]` opens the dashboard.",
    )
    parser.add_argument("--version", action="version", version=f"dimlens {__version__}")
    commands = parser.add_subparsers(title="commands", dest="command", metavar="COMMAND", required=True)

    serve = commands.add_parser("serve", help="open the dashboard, on these files if any")
    serve.add_argument("files", nargs="*", type=Path, metavar="FILE", help="the data, its maps and its metadata")
    serve.add_argument("--host", default="127.0.0.1", help="the address to listen on (default: %(default)s)")
    serve.add_argument("--port", type=_parse_port, help="default: 8050, or a free one if that is taken")
    serve.add_argument("--no-browser", action="store_true", help="only print the link")

    score = commands.add_parser("score", help="score maps of a table and print the result", allow_abbrev=False)
    _add_score_options(score)
    benchmark = commands.add_parser("benchmark", help="rank methods over several data sets", allow_abbrev=False)
    _add_benchmark_options(benchmark)
    commands.add_parser("methods", help="list the projection methods and their parameters")
    commands.add_parser("measures", help="list the measures")
    warm_parser = commands.add_parser("warm", help="compile now what the first run would wait for")
    warm_parser.add_argument("--large", action="store_true", help="also UMAP's kernels for large data")
    return parser


def _add_score_options(score: argparse.ArgumentParser) -> None:
    add_option = score.add_argument_group("input").add_argument
    add_option("data", type=Path, metavar="DATA", help="a table, an array, an h5ad file, a 10x folder or the like")
    add_option(
        "--embedding", type=Path, metavar="FILE", help="a map, or wider vectors; may be repeated", **_APPEND_OPTIONS
    )
    add_option(
        "--embedding-metric",
        metavar="[NAME=]M",
        help=f"of embeddings with over 3 columns: {', '.join(EMBEDDING_METRICS)}; default: inferred",
        **_APPEND_OPTIONS,
    )
    add_option(
        "--metadata", type=Path, metavar="FILE", help="labels or other columns; may be repeated", **_APPEND_OPTIONS
    )
    add_option("--label", metavar="COL", help="the column of classes")
    add_option("--no-label", action="store_const", dest="label", const="", help="the rows have no classes; guess none")
    add_option("--id", metavar="COL", help="the column that names the rows")
    add_option("--ignore", metavar="COL", help="a column that is no feature; may be repeated", **_APPEND_OPTIONS)
    add_option(
        "--role",
        type=_parse_assignment,
        metavar="COL=ROLE",
        help="feature, hover, embedding, map_x...; may be repeated",
        **_APPEND_OPTIONS,
    )
    add_option("--transpose", action="store_true", help="the columns are the points")
    add_option("--comma", choices=("decimal", "thousands"), help="what it means in 1,234, if the file does not show")
    add_option("--join", choices=("auto", "id", "order"), default="auto", help="auto: by id where both files have ids")

    _add_reference_options(score)

    add_option = score.add_argument_group("maps and scores").add_argument
    add_option(
        "--method", metavar="A,B", help="maps to compute, such as pca,tsne:perplexity=50:seed=1", **_APPEND_OPTIONS
    )
    add_option(
        "--sweep", metavar="GRID", help="add the best of several runs: umap, or umap:n_neighbors=5,50:min_dist=0.1,0.5"
    )
    add_option("--improve", metavar="NAME", help="add a mended copy of this map; may be repeated", **_APPEND_OPTIONS)
    add_option(
        "--skip-map", metavar="NAME", help="a map in your files to leave out; may be repeated", **_APPEND_OPTIONS
    )
    _add_run_options(add_option)
    add_option("--strategy", choices=STRATEGIES, default=Settings.strategy, help="how sources are chosen")
    add_option("--edge-weight", choices=EDGE_WEIGHTS, default=Settings.edge_weight, help="of paths through the map")
    add_option("--seed", type=int, default=Settings.seed, metavar="S", help="default: %(default)s")
    add_option(
        "--structure",
        choices=("auto", "yes", "no"),
        default="auto",
        help="compare with shuffled columns; auto: if cheap",
    )

    add_option = score.add_argument_group("output").add_argument
    add_option("--json", action="store_true", help="print JSON instead of a table")
    add_option(
        "--separation",
        nargs="?",
        const="",
        metavar="COL|MAP",
        help="test all pairs of the classes, of a column's groups, or of a map's islands",
    )
    add_option(
        "--trajectory",
        nargs=2,
        metavar=("START", "END"),
        help="test the route between two classes or row ids on every 2-D map; may be repeated",
        **_APPEND_OPTIONS,
    )
    add_option("--per-point", type=Path, metavar="OUT.csv", help="write each row's scores")
    add_option("--maps", type=Path, metavar="OUT.csv", help="write each row's place on every map")
    add_option(
        "--annotated", type=Path, metavar="OUT.h5ad", help="write a copy of the h5ad DATA with the results in it"
    )
    add_option("--report", type=Path, metavar="OUT.html", help="write verdict, maps and curves as one offline page")
    add_option(
        "--fail-under",
        type=_parse_assignment,
        metavar="MEASURE=VALUE",
        help="exit 1 if a map is worse; may be repeated",
        **_APPEND_OPTIONS,
    )


def _add_benchmark_options(benchmark: argparse.ArgumentParser) -> None:
    add_option = benchmark.add_argument_group("input").add_argument
    add_option("files", nargs="+", type=Path, metavar="FILE", help="one data set each, as `dimlens score` reads it")
    add_option("--label", metavar="COL", help="the column of classes in every file")
    add_option("--no-label", action="store_const", dest="label", const="", help="the rows have no classes; guess none")
    _add_reference_options(benchmark)

    add_option = benchmark.add_argument_group("runs").add_argument
    add_option("--method", metavar="A,B", help="such as pca,tsne:perplexity=50 (default: six)", **_APPEND_OPTIONS)
    add_option(
        "--estimator", metavar="MODULE:NAME", help="your own class or object; may be repeated", **_APPEND_OPTIONS
    )
    add_option("--seeds", type=_parse_seeds, metavar="N|A,B", help="a count, or a list of seeds (default: 3)")
    _add_run_options(add_option)
    add_option("--no-resume", action="store_true", help="neither store the runs nor reuse stored ones")

    add_option = benchmark.add_argument_group("output").add_argument
    add_option("--json", action="store_true", help="print JSON instead of tables")
    add_option(
        "--scores", type=Path, metavar="OUT.csv", help="write a line for each data set, method, seed and measure"
    )
    add_option("--report", type=Path, metavar="OUT.html", help="write the ranks, scores and maps as one offline page")


def _add_reference_options(parser: argparse.ArgumentParser) -> None:
    description = "What is left out is chosen to suit the data."
    add_option = parser.add_argument_group("reference space", description).add_argument
    add_option(
        "--matrix", metavar="NAME", help="the entry of an h5ad or npz file, or the sheet, to judge the maps against"
    )
    add_option(
        "--scale",
        choices=SCALES,
        default="auto",
        help="standard: unit variance; counts: for sequencing; asinh: for cytometry",
    )
    add_option("--components", type=int, metavar="N", help="reduce to so many principal components first")
    add_option("--cofactor", type=float, metavar="C", help="transform by asinh(x / C), such as 5 for mass cytometry")
    add_option("--column-range", metavar="A-B", help="use only these columns, counted from 1, such as 2-30")
    add_option("--metric", choices=METRICS, metavar="M", help=", ".join(METRICS))


def _add_run_options(add_option: Callable[..., object]) -> None:
    add_option(
        "--set",
        type=_parse_assignment,
        metavar="METHOD.NAME=VALUE",
        help="a parameter; see `dimlens methods`",
        **_APPEND_OPTIONS,
    )
    add_option("--measure", metavar="A,B|all", help="see `dimlens measures` (default: ten of them)", **_APPEND_OPTIONS)
    add_option("--k", type=int, help=f"neighbourhood size (default: {DEFAULT_K}, or less on small data)")
    add_option(
        "--sources",
        type=_parse_sources,
        default="auto",
        metavar="auto|all|N",
        help="rows to estimate from; all is exact",
    )
    add_option("--scheduler", metavar="tcp://HOST:PORT", help="send the work to a Dask cluster")


def _parse_seeds(text: str) -> int | list[int]:
    items = text.replace(",", " ").split()
    if not (items and all(map(str.isdecimal, items))):
        raise argparse.ArgumentTypeError(f"expected a count such as 3, or a list such as 0,1,2, not {text!r}")
    return int(text) if text.isdecimal() else [int(item) for item in items]


def _parse_port(text: str) -> int:
    if not (text.isdecimal() and int(text) <= _MAX_PORT):
        raise argparse.ArgumentTypeError(f"expected a number from 0 to {_MAX_PORT}, not {text!r}")
    return int(text)


def _parse_sources(text: str) -> str | int:
    return int(text) if text.isdecimal() else text


def _parse_assignment(text: str) -> tuple[str, str]:
    name, _, value = text.rpartition("=")
    if not name:
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, not {text!r}")
    return name, value
