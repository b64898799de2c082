"""The Convergence page: how the estimated path quality approaches its reference value as sources are added."""

from typing import Any

import dash_mantine_components as dmc
import numpy as np
from dash import Input, register_page

from dimlens.components.figures import scatter, theme
from dimlens.components.figures.coloring import build_quality_scale, color_by_value
from dimlens.components.figures.convergence_charts import (
    STRATEGY_HINTS,
    STRATEGY_TITLES,
    build_error_chart,
    build_estimate_chart,
)
from dimlens.components.layout.embedding_page import EmbeddingPage, EmbeddingView, RenderSpec
from dimlens.components.layout.page import build_select, parse_choice, parse_index
from dimlens.components.widgets import elements
from dimlens.core.analysis import Analysis
from dimlens.core.diagnostics import Convergence, compute_convergence, list_refinement_source_counts
from dimlens.core.errors import Inapplicable

register_page(__name__, path="/convergence", name="Convergence", title="Convergence · dimlens")

PAGE = EmbeddingPage("convergence", "How many sources are enough?")
STRATEGY_ID, STEP_ID, STEP_LABEL_ID, ALPHA_ID, SOURCES_ID = map(
    PAGE.get_id, ("strategy", "step", "count", "alpha", "sources")
)
ALPHA_CHOICES = (0.02, 0.05, 0.1, 0.2, 0.5, 1.0)
# The slider's value is an index into `ConvergenceCurve.source_counts`. The default selects 32 sources.
DEFAULT_STEP, STEP_LIMIT = 7, 100
# A dark ring inside a light one is visible on any point color, in both themes.
SOURCE_MARKERS = [
    {"symbol": "circle-open", "size": size, "color": color, "line": {"width": 2}}
    for size, color in ((14, "white"), (11, theme.TEXT_COLOR))
]
REFINEMENT_HINT = "Refines this page only. Precision, in the bar above, refines the scores on every page."


def layout(
    data: Any = None,
    strategy: Any = None,
    step: Any = None,
    alpha: Any = None,
    sources: Any = None,
    **query: Any,
) -> Any:
    def build_body(analysis: Analysis) -> list[Any]:
        row_count, default_alpha = analysis.dataset.row_count, analysis.settings.alpha
        initial_step = parse_index(step, STEP_LIMIT)
        slider = dmc.Slider(
            id=STEP_ID,
            value=DEFAULT_STEP if initial_step is None else initial_step,
            min=0,
            label=None,
            size="sm",
            mb="md",
            mr="sm",
            thumbLabel="Sources so far",
        )
        source_counts = list_refinement_source_counts(row_count)
        reference_titles = {"auto": "Automatic"} | {
            source_count: f"{source_count:,} sources" for source_count in source_counts
        }
        alpha_titles = {value: f"{value:g}" for value in sorted({*ALPHA_CHOICES, default_alpha})}
        return PAGE.build_three_columns(
            analysis,
            query,
            build_select(STRATEGY_ID, "Strategy", STRATEGY_TITLES, strategy),
            dmc.InputWrapper(slider, id=STEP_LABEL_ID, label="Sources so far", size="xs"),
            build_select(
                ALPHA_ID,
                "Alpha",
                alpha_titles,
                str(parse_choice(alpha, alpha_titles, default_alpha)),
                description="A higher one tightens the alpha shape.",
            ),
            build_select(
                SOURCES_ID, "Reference", reference_titles | {row_count: f"Exact: all {row_count:,} rows"}, sources
            ),
        )

    return PAGE.build_layout(data, build_body)


def _build_inspector_panels(convergence: Convergence, strategy: str, step: int) -> list[Any]:
    """Return the cards that plot the estimate and its error, with `step` of `strategy` marked."""
    curve = convergence.curves[strategy]
    estimate_description = "95% band" if curve.scores[step].band else "solid curve"
    stats = elements.build_stat_row(
        elements.build_score_stat(f"From {curve.source_counts[step]:,}", curve.scores[step]),
        elements.build_score_stat("Reference", convergence.reference_scores["path_edit"]),
        elements.build_score_stat("Its path R_NX", convergence.reference_scores["path_rnx"]),
    )
    return [
        elements.build_card(
            None,
            stats,
            elements.build_graph(PAGE.get_id("curve"), build_estimate_chart(convergence, strategy, step)),
            elements.build_note(f"Enough, once the {estimate_description} hugs the dotted curve."),
            className="dl-grow",
        ),
        elements.build_card(
            None,
            elements.build_graph(PAGE.get_id("errors"), build_error_chart(convergence, strategy, step)),
            elements.build_note("An error that stops falling shows a biased strategy."),
            className="dl-grow",
        ),
    ]


@PAGE.register_renderer(
    strategy=Input(STRATEGY_ID, "value"),
    step=Input(STEP_ID, "value"),
    alpha=Input(ALPHA_ID, "value"),
    sources=Input(SOURCES_ID, "value"),
)
def build_render_spec(view: EmbeddingView, strategy: str, step: int, alpha: str, sources: str) -> RenderSpec:
    requested_source_count = None if sources == "auto" else int(sources)
    convergence = view.require_result(compute_convergence, sources=requested_source_count, alpha=float(alpha))
    if reason := convergence.reference_scores["path_edit"].skipped or convergence.skipped.get(strategy):
        raise Inapplicable(reason)
    curve = convergence.curves[strategy]
    if not curve.source_counts:
        raise Inapplicable(
            f"No source row of the strategy {strategy!r} has a path of at least 2 points. Choose another strategy."
        )
    last_step = len(curve.source_counts) - 1
    step = min(step, last_step)
    source_count = curve.source_counts[step]
    quality = np.full(convergence.row_count, np.nan)
    quality[curve.row_indices[:source_count]] = curve.quality[:source_count]
    slider_marks = [
        {"value": index, "label": f"{count:,}" if index in (0, last_step) else ""}
        for index, count in enumerate(curve.source_counts)
    ]
    hint, source_rings = f"{source_count:,} of {convergence.row_count:,} points are sources.", []
    # The user's color choice replaces the coloring of the sources, so a separate marker trace identifies them.
    if view.color_choice and source_count < convergence.row_count:
        hint += " Each has a ring."
        source_rings = [
            scatter.build_marker_trace(view.xy, curve.row_indices[:source_count], marker, hoverinfo="skip")
            for marker in SOURCE_MARKERS
        ]
    return RenderSpec(
        hint,
        _build_inspector_panels(convergence, strategy, step),
        color_by_value(quality, build_quality_scale("Local quality")),
        "Sources are lit in the quality of their paths.",
        overlay_traces=source_rings,
        marker_scale=0.8,
        control_properties={
            STEP_ID: {"max": max(last_step, 1), "marks": slider_marks},
            STEP_LABEL_ID: {"label": f"Sources so far: {source_count:,}"},
            STRATEGY_ID: {"description": STRATEGY_HINTS[strategy]},
            SOURCES_ID: {"description": REFINEMENT_HINT if view.get_score("path_edit").estimate else None},
        },
    )
