"""The self-contained HTML report: verdict, audited embeddings, curves, scores and provenance."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from dash import html

from dimlens.components.benchmark_report import render_benchmark_html
from dimlens.components.document import add_plot, build_fact_list, format_pairs, format_versions, render_document
from dimlens.components.figures import scatter
from dimlens.components.figures.audits import build_audit_layers
from dimlens.components.figures.coloring import Coloring, build_color_bar, build_legend, build_swatch, color_by_class
from dimlens.components.figures.curves import build_score_chart, get_curve_hint
from dimlens.components.figures.figure import Figure
from dimlens.components.figures.heat_maps import FITTED_SCALE_HINT, build_heat_map, fit_heat_map_scale
from dimlens.components.figures.theme import get_embedding_colors
from dimlens.components.trajectory_report import build_trajectory_cards
from dimlens.components.widgets import elements, tables
from dimlens.components.widgets.changes import (
    build_change_sections,
    build_class_table,
    build_moved_row_table,
    find_change_coloring,
)
from dimlens.components.widgets.verdict import build_caution_lines, build_finding_line, build_verdict_sections
from dimlens.core.analysis import Analysis
from dimlens.core.audit import Audit
from dimlens.core.diagnostics import (
    FIELD_MEASURE,
    describe_dubious_points,
    describe_plot_points,
    get_cached_audits,
    get_plot_points,
)
from dimlens.core.exports import build_caption, build_methods_paragraph, build_python_call, get_provenance
from dimlens.core.measures import MEASURES
from dimlens.core.review import Review
from dimlens.core.trajectories import TrajectoryRequest
from dimlens.core.tuning import Benchmark
from dimlens.core.utils.atomic import write_text_atomically
from dimlens.core.utils.formatting import format_count
from dimlens.core.verdict import Verdict, build_verdict, ensure_scores, get_default_embedding_key, get_required_measures

_MAX_POINT_COUNT, _MAX_HEAT_MAP_POINT_COUNT = 20_000, 300
_CURVE_MEASURES = ("auc_rnx", "path_edit", "path_rnx")


def _build_findings(audit: Audit) -> html.Div:
    finding_lines: list[Any] = [
        html.Div(build_finding_line(index, finding), className="dl-finding")
        for index, finding in enumerate(audit.findings)
    ]
    cluster_lines = [
        html.Div([html.B(f"{cluster.name} ({cluster.size:,}). "), cluster.sentence]) for cluster in audit.details
    ]
    cluster_lines += [html.Div(group.sentence) for group in audit.nested_groups]
    link_lines = [html.Div(link.sentence) for link in audit.links if link.is_touching or link.is_unrelated]
    link_section = html.Details([html.Summary("Each link on the map"), *link_lines], className="dl-aside")
    comments = [
        *(item.sentence for item in audit.batch_splits),
        *(item.sentence for item in audit.batch_mixings),
        audit.outlier_summary,
    ]
    cluster_section = html.Details([html.Summary("Each island"), *cluster_lines], className="dl-aside")
    sample_note = audit.estimate and f" The audit rests on {audit.estimate}."
    return html.Div(
        [
            *(finding_lines or [html.P("No finding.", className="dl-sentence")]),
            *(html.P(comment, className="dl-sentence") for comment in comments if comment),
            elements.build_note([describe_dubious_points(audit), sample_note]),
            cluster_section if len(cluster_lines) > 1 else None,
            link_section if link_lines else None,
        ],
        className="dl-stack",
    )


def _build_embedding_cards(
    analysis: Analysis, verdict: Verdict, colors: dict[str, str], figures: list[Figure]
) -> list[Any]:
    """Return a card with the plot and the audit or changes of each embedding, the default embedding first."""
    dataset, audits = analysis.dataset, get_cached_audits(analysis)
    keys_by_name = {analysis.embeddings.names[key]: key for key in analysis.embeddings.get_ready_keys()}
    fits_webgl_limit = len(keys_by_name) <= scatter.MAX_WEBGL_PLOT_COUNT
    max_point_count = _MAX_POINT_COUNT if fits_webgl_limit else scatter.MAX_SVG_POINT_COUNT
    rows = scatter.ScatterRows(dataset.ids, dataset.get_labels(), max_point_count=max_point_count)
    class_coloring = color_by_class(dataset.get_labels(), dataset.row_count)
    default_name = analysis.embeddings.names[get_default_embedding_key(analysis)]
    cards = []
    for name in dict.fromkeys([default_name, *keys_by_name]):
        key = keys_by_name[name]
        points, audit = get_plot_points(analysis, key), audits.get(name)
        coloring = find_change_coloring(analysis, key) or class_coloring
        changes = verdict.changes[name].details if name in verdict.changes else None
        layers = build_audit_layers(points, audit, verdict.resolution.get(name), coloring) if audit else None
        options: dict[str, Any] = {"marker_scale": 0.8, "audit": audit, "image_side": scatter.FULL_IMAGE_SIDE}
        if layers:
            options |= {"overlay_traces": layers.overlay_traces, "annotations": layers.annotations}
        if fits_webgl_limit and dataset.row_count > scatter.MAX_SVG_POINT_COUNT:
            figure = scatter.build_scatter(scatter.to_plot_coordinates(points), rows, coloring, **options)
        else:
            figure = scatter.build_svg_scatter(points, rows, coloring, **options)
        legends = [build_legend(layers.coloring), layers.legend] if layers else [build_legend(coloring)]
        plot = html.Div([add_plot(figures, figure), *legends], className="dl-stack")
        side_panel = _build_findings(audit) if audit else None
        if changes and len(changes.classes):
            side_panel = html.Div(build_class_table(changes), className="dl-stack")
        body = [html.Div([plot, side_panel], className="dl-audited")]
        if changes and len(changes.rows):
            body.append(build_moved_row_table(changes))
        hints = [layers.hint if layers else "", "Hover over a dot for its id.", *rows.describe_omissions(points)]
        hints += describe_plot_points(analysis, key)
        caption_text = build_caption(analysis, key, verdict)
        caption = html.P([html.B("Caption. "), html.Span(caption_text)], className="dl-sentence dl-captions")
        cards.append(
            elements.build_card(build_swatch(colors[name], name), *body, caption, hint=" ".join(filter(None, hints)))
        )
    return cards


def _build_heat_map_card(analysis: Analysis, colors: dict[str, str], figures: list[Figure]) -> Any:
    """Return a card with the heat map of each embedding that has a path quality, or None if none has."""
    qualities = {
        name: local_quality
        for name, scores in analysis.get_report(measures=FIELD_MEASURE).items()
        if FIELD_MEASURE in scores and (local_quality := scores[FIELD_MEASURE].per_point) is not None
    }
    if not qualities:
        return None
    scale, points_by_name = fit_heat_map_scale(list(qualities.values())), analysis.embeddings.get_points_by_name()
    rows = scatter.ScatterRows(analysis.dataset.ids, max_point_count=_MAX_HEAT_MAP_POINT_COUNT)
    tiles, hints = [], []
    for name, local_quality in qualities.items():
        points = points_by_name[name]
        heat_map = build_heat_map(scatter.to_plot_coordinates(points), local_quality, scale)
        coloring = Coloring(np.zeros(len(points), np.uint8), scale, local_quality)
        plot = add_plot(figures, scatter.build_svg_scatter(points, rows, coloring, underlay_images=[heat_map.image]))
        tiles.append(html.Figure([html.Figcaption(build_swatch(colors[name], name)), plot], className="dl-tile"))
        hints.append(heat_map.hint)
    # The longest hint is that of an estimate, if there is one.
    hint = f"{max(hints, key=len)} {FITTED_SCALE_HINT}"
    return elements.build_card(
        "Where paths hold", html.Div(tiles, className="dl-tiles"), build_color_bar(scale), hint=hint
    )


def _describe_provenance(analysis: Analysis, embedding_key: str) -> str:
    if (spec := analysis.entries[embedding_key].spec) and (provenance := get_provenance(analysis, embedding_key)):
        initialization = {name: provenance[name] for name in ("seed", "start") if name in provenance}
        return f"{spec.title}, {format_pairs(provenance['parameters'] | initialization)}"
    return f"failed. {analysis.failures[embedding_key]}" if embedding_key in analysis.failures else "given"


def _build_provenance_list(analysis: Analysis, command: str) -> html.Dl:
    dataset, report = analysis.dataset, analysis.get_report()
    notes = [*report.notes, *(f"{name}: {note}" for name in report for note in report[name].notes)]
    feature_list = html.Details([html.Summary("All columns"), ", ".join(analysis.data.get_feature_names())])
    fields: dict[str, Any] = {
        "Reference space": [analysis.data.selection_reason, None if dataset.is_distance_matrix else feature_list],
        "Label": dataset.label_column or "none",
        "Maps": [
            html.Div(f"{name}: {_describe_provenance(analysis, key)}")
            for key, name in analysis.embeddings.names.items()
        ],
        "Settings": format_pairs(asdict(analysis.settings) | {"k": next(iter(report.values())).k}),
        "Notes": [html.Div(note) for note in dict.fromkeys(notes)] or "none",
        "Versions": format_versions(),
        "To repeat": html.Pre(command),
    }
    return build_fact_list(fields)


def _build_body(analysis: Analysis, command: str, requests: Sequence[TrajectoryRequest], figures: list[Figure]) -> Any:
    """Return the report's components, and append the figure of each plot in them to `figures`."""
    dataset, report, colors = analysis.dataset, analysis.get_report(), get_embedding_colors(analysis)
    dataset_summary = [
        html.B(dataset.name),
        html.Span(format_count(dataset.row_count, "row")),
        html.Span(analysis.data.description),
    ]
    verdict = build_verdict(analysis)
    embedding_cards = _build_embedding_cards(analysis, verdict, colors, figures)
    trajectory_cards = build_trajectory_cards(analysis, requests, figures)
    heat_map_card = _build_heat_map_card(analysis, colors, figures)
    curve_cards = [
        elements.build_card(
            MEASURES[measure_id].title,
            add_plot(figures, build_score_chart(measure_id, report, colors)),
            hint=get_curve_hint(measure_id),
            className="dl-curve",
        )
        for measure_id in _CURVE_MEASURES
        if any(measure_id in scores and scores[measure_id].curve for scores in report.values())
    ]
    score_table = tables.build_score_table(analysis.get_report(measures=get_required_measures(analysis)), colors)
    verdict_sections = build_change_sections(verdict, colors, expand_all=True)
    verdict_sections += build_verdict_sections(verdict, colors, expand_all=True)
    methods_paragraph = html.P(build_methods_paragraph(analysis), className="dl-sentence")
    return elements.build_page(
        "Can these maps be trusted?" if verdict.answers else "What did these embeddings change?",
        html.Div(dataset_summary, className="shell-facts"),
        elements.build_card("Verdict", *build_caution_lines(analysis), *verdict_sections),
        *embedding_cards,
        *trajectory_cards,
        heat_map_card,
        html.Div(curve_cards, className="dl-columns"),
        elements.build_card("Scores", score_table, hint=tables.SCORE_TABLE_HINT),
        elements.build_card("Methods", methods_paragraph, hint="To paste into a paper."),
        elements.build_card("How this was made", _build_provenance_list(analysis, command)),
    )


def render_report_html(analysis: Analysis, command: str, requests: Sequence[TrajectoryRequest] = ()) -> str:
    """Return the report as an HTML document. `command` is the shell command or Python call that reproduces it."""
    figures: list[Figure] = []
    return render_document(analysis.name, _build_body(analysis, command, requests, figures), figures)


def write_report(review: Review | Benchmark, path: str | Path) -> None:
    """Write a review or a benchmark as a single HTML file that opens offline.

    Parameters
    ----------
    review : Review or Benchmark
        The result of `dimlens.review` or of `dimlens.run_benchmark`.
    path : str or Path
        The file to write. An existing file is replaced atomically and keeps its permissions.

    Raises
    ------
    OSError
        If `path` cannot be written. An existing file is then unchanged.

    Examples
    --------
    >>> import dimlens, numpy as np, tempfile
    >>> X = np.random.default_rng(0).normal(size=(100, 5))
    >>> dimlens.write_report(dimlens.review(X, methods=["pca"]), f"{tempfile.mkdtemp()}/report.html")
    """
    if isinstance(review, Benchmark):
        document = render_benchmark_html(review)
    else:
        analysis, requests = review.analysis, review.trajectory_requests
        document = render_report_html(ensure_scores(analysis), build_python_call(analysis, requests), requests)
    write_text_atomically(Path(path), document)
