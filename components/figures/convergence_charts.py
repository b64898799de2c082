"""Charts of an estimate's convergence to its reference value as the source count grows."""

import numpy as np

from dimlens.components.figures import theme
from dimlens.components.figures.curves import (
    build_line_chart,
    build_line_traces,
    build_log_axis,
    build_path_length_axis,
)
from dimlens.components.figures.figure import Figure, build_axis
from dimlens.core.diagnostics import Convergence

STRATEGY_TITLES = {"stratified": "Stratified", "random": "Random", "hull": "Hull layers", "alpha": "Alpha shape"}
STRATEGY_HINTS = {
    "stratified": "One random point from each cell of an even split of the data.",
    "random": "Points drawn uniformly, without replacement.",
    "hull": "Convex hulls, peeled from the outside in. Biased, so it has no interval.",
    "alpha": "The outline of the map's dense regions. Biased, so it has no interval.",
}
STRATEGY_COLORS = dict(zip(STRATEGY_TITLES, theme.CLASS_COLORS, strict=False))
# The error is zero up to rounding once every row is a source, and a log axis cannot show that.
_MIN_PLOTTED_ERROR = 1e-15


def build_estimate_chart(convergence: Convergence, strategy: str, step: int) -> Figure:
    """Return the estimated path quality curve at `step` over the reference curve. The axes do not depend on `step`."""
    reference, estimates = convergence.reference_scores["path_edit"], convergence.curves[strategy]
    assert reference.curve is not None
    reference_name = f"{convergence.source_count:,} sources" if reference.estimate else "All sources"
    traces = build_line_traces(reference_name, reference.curve, theme.MUTED_COLOR, reference.band, dash="dot")
    if (score := estimates.scores[step]).curve is not None:
        name = f"First {estimates.source_counts[step]:,}"
        traces += build_line_traces(name, score.curve, STRATEGY_COLORS[strategy], score.band)
    x, y = reference.curve
    margin = max(0.1, float(np.ptp(y)) / 3)
    y_range = [float(y.min()) - margin, float(y.max()) + margin]
    return build_line_chart(traces, build_path_length_axis(x.max()), build_axis("Path quality", range=y_range))


def build_error_chart(convergence: Convergence, selected_strategy: str, step: int) -> Figure:
    """Return each strategy's squared error against source count, with a marker at `step` of `selected_strategy`."""
    traces = []
    for strategy, curve in convergence.curves.items():
        source_counts, errors = np.array(curve.source_counts), np.array(curve.errors)
        errors = np.where(errors > _MIN_PLOTTED_ERROR, errors, np.nan)
        color = STRATEGY_COLORS[strategy]
        traces += build_line_traces(STRATEGY_TITLES[strategy], (source_counts, errors), color)
        if strategy == selected_strategy:
            marker = {"size": 11, "symbol": "circle-open", "color": color, "line": {"width": 2}}
            trace = build_line_traces(strategy, (source_counts[[step]], errors[[step]]), color)[0]
            traces.append(trace | {"marker": marker, "showlegend": False, "hovertemplate": None, "hoverinfo": "skip"})
    return build_line_chart(
        traces,
        build_log_axis("Sources", convergence.row_count),
        build_axis("Squared error", type="log", tickformat=".0e", dtick=1),
    )
