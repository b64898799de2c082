"""The self-contained HTML report of a benchmark: ranks, comparisons, and each dataset's embeddings and scores."""

from dataclasses import asdict
from typing import Any

import numpy as np
from dash import html

from dimlens.components.document import add_plot, build_fact_list, format_pairs, format_versions, render_document
from dimlens.components.figures import theme
from dimlens.components.figures.coloring import build_legend, build_swatch, color_by_class
from dimlens.components.figures.figure import Figure, build_axis, build_figure
from dimlens.components.figures.text import escape_text, format_number
from dimlens.components.figures.thumbnails import MAX_THUMBNAIL_POINT_COUNT, build_thumbnail
from dimlens.components.widgets import elements, tables
from dimlens.core.exports import tabulate_comparisons, tabulate_mean_ranks, tabulate_measure_ranks
from dimlens.core.measures import MEASURES
from dimlens.core.score import Score
from dimlens.core.tuning import COMPARISON_HINT, RANK_HINT, Benchmark, align_points
from dimlens.core.utils.formatting import format_count, format_list

_CHART_ROW_PIXELS, _CHART_AXIS_PIXELS = 34, 56
_RANK_AXIS_PADDING = 0.1
_SCORE_HINT = "Scores are the mean ± the standard deviation over the seeds. ≈ marks an estimate."


def _build_text_table(table: list[list[str]]) -> html.Div:
    header, *rows = table
    return tables.build_table(header, rows)


def _build_rank_chart(benchmark: Benchmark, colors: dict[str, str]) -> Figure:
    """Return each method's mean rank and interval, the best at the top."""
    ranks = benchmark.get_mean_ranks()
    traces = [
        {
            "type": "scatter",
            "mode": "lines+markers",
            "x": [row["lower_limit"], row["mean_rank"], row["upper_limit"]],
            "y": [index] * 3,
            "line": {"color": colors[row["method"]], "width": 2},
            "marker": {"color": colors[row["method"]], "size": [0, 11, 0], "opacity": 1},
            "hoverinfo": "skip",
        }
        for index, row in enumerate(ranks.reset_index().to_dict("records"))
    ]
    rank_range = [1 - _RANK_AXIS_PADDING, len(ranks) + _RANK_AXIS_PADDING]
    x_axis = build_axis("Mean rank, with its 95% interval", range=rank_range, dtick=1, fixedrange=True)
    ticks = {"tickvals": list(range(len(ranks))), "ticktext": list(map(escape_text, ranks.index))}
    y_axis = build_axis("", range=[len(ranks) - 0.5, -0.5], showgrid=False, fixedrange=True, **ticks)
    return build_figure(traces, xaxis=x_axis, yaxis=y_axis)


def _build_rank_cards(benchmark: Benchmark, colors: dict[str, str], figures: list[Figure]) -> list[Any]:
    summary = html.Div(html.P(benchmark.summary), className="dl-advice")
    rank_table = _build_text_table(tabulate_mean_ranks(benchmark))
    if len(benchmark.methods) < 2 or not benchmark.ranked_measures:
        return [elements.build_card("Ranks", summary, rank_table)]
    chart_style = {"display": "flex", "height": f"{_CHART_AXIS_PIXELS + _CHART_ROW_PIXELS * len(colors)}px"}
    chart = html.Div(add_plot(figures, _build_rank_chart(benchmark, colors)), style=chart_style)
    detail_cards = [
        elements.build_card("Head to head", _build_text_table(tabulate_comparisons(benchmark)), hint=COMPARISON_HINT),
        elements.build_card(
            "Mean rank on each measure",
            _build_text_table(tabulate_measure_ranks(benchmark)),
            hint="The overall rank weights these equally, so it depends on the choice of measures.",
        ),
    ]
    overview = html.Div([chart, rank_table], className="dl-benchmark-columns")
    return [
        elements.build_card("Ranks", summary, overview, elements.build_note(RANK_HINT)),
        html.Div(detail_cards, className="dl-benchmark-columns"),
    ]


def _build_score_cell(scores: list[Score]) -> Any:
    """Return the mean and the standard deviation of one measure over a method's successful runs."""
    if not scores:
        return "failed"
    if not (values := [score.value for score in scores if score.value is not None]):
        return html.Span("skipped", title=scores[0].skipped, className="dl-dim")
    prefix = "≈ " if any(score.estimate for score in scores) else ""
    deviation = f" ± {np.std(values, ddof=1):.2g}" if len(set(values)) > 1 else ""
    return [prefix + format_number(float(np.mean(values))), html.Span(deviation, className="dl-dim")]


def _build_score_table(benchmark: Benchmark, name: str) -> html.Div:
    runs_by_method = {
        method: [run for seed in benchmark.seeds if (run := benchmark.runs.get((name, method, seed)))]
        for method in benchmark.methods
    }
    rows = []
    for measure in map(MEASURES.__getitem__, benchmark.measures):
        symbol, tooltip = tables.DIRECTION_LABELS[measure.best]
        heading = [
            html.Span(measure.id, title=measure.question),
            html.Span(symbol, className="dl-direction", title=tooltip),
        ]
        cells = [_build_score_cell([run.scores[measure.id] for run in runs]) for runs in runs_by_method.values()]
        rows.append([heading, *cells])
    return tables.build_table(["measure", *benchmark.methods], rows)


def _build_dataset_card(benchmark: Benchmark, name: str, colors: dict[str, str]) -> Any:
    """Return the embedding of each method's first successful seed, above the scores."""
    entry = benchmark.datasets[name]
    coloring = color_by_class(entry.dataset.get_labels(), entry.dataset.row_count)
    tiles, previous_points = [], None
    for method in benchmark.methods:
        seeds = [seed for seed in benchmark.seeds if (name, method, seed) in benchmark.runs]
        content: list[Any] = []
        if seeds:
            points = benchmark.runs[name, method, seeds[0]].projection.points
            previous_points = align_points(points, previous_points)
            axes_text = f", 2 principal axes of {points.shape[1]}" if points.shape[1] > 2 else ""
            content = [
                build_thumbnail(previous_points, coloring, np.empty(0, int)),
                html.Small(f"seed {seeds[0]}{axes_text}"),
            ]
        if failure_count := len(benchmark.seeds) - len(seeds):
            content.append(html.Small(f"{format_count(failure_count, 'run')} failed", className="dl-skipped"))
        tiles.append(html.Figure([html.Figcaption(build_swatch(colors[method], method)), *content]))
    hints = [f"{format_count(entry.dataset.row_count, 'row')}; {entry.space_description}.", _SCORE_HINT]
    if entry.dataset.row_count > MAX_THUMBNAIL_POINT_COUNT:
        hints.append(f"The pictures draw a random {MAX_THUMBNAIL_POINT_COUNT:,} points.")
    embeddings = html.Div(tiles, className="dl-benchmark-maps")
    return elements.build_card(
        name, embeddings, build_legend(coloring), _build_score_table(benchmark, name), hint=" ".join(hints)
    )


def _build_provenance_list(benchmark: Benchmark) -> html.Dl:
    settings = asdict(benchmark.settings)
    return build_fact_list(
        {
            "Methods": [html.Div(f"{name}: {description}") for name, description in benchmark.methods.items()],
            "Seeds": format_list(benchmark.seeds),
            "Scoring": format_pairs({name: value for name, value in settings.items() if value is not None}),
            "Failed runs": list(map(html.Div, benchmark.describe_failures())) or "none",
            "Notes": list(map(html.Div, benchmark.notes)) or "none",
            "Versions": format_versions(),
        }
    )


def render_benchmark_html(benchmark: Benchmark) -> str:
    """Return the report as an HTML document."""
    figures: list[Figure] = []
    colors = theme.assign_embedding_colors({name: name.partition(" ")[0] for name in benchmark.methods})
    counts = {"data set": len(benchmark.datasets), "method": len(benchmark.methods), "seed": len(benchmark.seeds)}
    facts = [html.B("Benchmark"), *(html.Span(format_count(count, noun)) for noun, count in counts.items())]
    body = elements.build_page(
        "Which method makes the best maps?",
        html.Div(facts, className="shell-facts"),
        *_build_rank_cards(benchmark, colors, figures),
        *(_build_dataset_card(benchmark, name, colors) for name in benchmark.datasets),
        elements.build_card("How this was made", _build_provenance_list(benchmark)),
    )
    return render_document("Benchmark", body, figures)
