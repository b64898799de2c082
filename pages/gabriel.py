"""The Gabriel page: an embedding's Gabriel graph, its edges between classes, and its classification error (GCE)."""

from typing import Any

from dash import Input, html, register_page

from dimlens.components.figures import theme
from dimlens.components.figures.bars import build_signed_bar_chart
from dimlens.components.figures.coloring import build_swatch, get_class_color
from dimlens.components.figures.curves import get_measure_scores
from dimlens.components.figures.edges import EdgeSet
from dimlens.components.figures.text import format_number
from dimlens.components.figures.theme import get_embedding_colors
from dimlens.components.layout import records
from dimlens.components.layout.color_control import CLASS_CHOICE, COLUMN_PREFIX
from dimlens.components.layout.embedding_page import EmbeddingPage, EmbeddingView, RenderSpec
from dimlens.components.layout.page import (
    build_class_select,
    build_options,
    build_segmented_control,
    build_select,
    get_class_coloring,
)
from dimlens.components.layout.tiles import get_scores_by_name
from dimlens.components.server.jobs import submit_with_progress
from dimlens.components.widgets import elements, tables
from dimlens.core.analysis import Analysis
from dimlens.core.diagnostics import ClassAdjacency, compute_class_adjacency
from dimlens.core.errors import Inapplicable
from dimlens.core.jobs import plan_measure_jobs
from dimlens.core.measures import compute_relative_improvement
from dimlens.core.utils.formatting import format_count, truncate_middle

register_page(__name__, path="/gabriel", name="Gabriel", title="Gabriel · dimlens")

PAGE = EmbeddingPage("gabriel", "Do classes touch that should not?")
BASELINE_ID, EDGES_ID, CONTACTS_ID = map(PAGE.get_id, ("baseline", "edges", "contacts"))
MAX_LISTED_PAIRS = 50
# Above this point count, the between-class edges are drawn over the points, which would otherwise hide them.
DENSE_POINT_COUNT = 5_000


def layout(data: Any = None, baseline: Any = None, edges: Any = None, contacts: Any = None, **query: Any) -> Any:
    def build_body(analysis: Analysis) -> list[Any]:
        return PAGE.build_three_columns(
            analysis,
            query,
            build_select(BASELINE_ID, "Baseline", analysis.embeddings.names, baseline),
            build_segmented_control(EDGES_ID, "Edges", {"all": "All", "crossing": "Between classes"}, edges),
            build_class_select(CONTACTS_ID, "List the contacts of", analysis, contacts, placeholder="all classes"),
            PAGE.build_point_search(analysis, "point", "Point", query.get("point")),
            elements.build_note("Two points touch when no third lies in the circle between them."),
        )

    return PAGE.build_layout(data, build_body)


PAGE.register_click()


def _build_error_card(view: EmbeddingView, adjacency: ClassAdjacency) -> Any:
    score = view.get_score("gce")
    details = {name: f"{value:,.0f}" for name, value in score.details.items()}
    stats = elements.build_stat_row(
        elements.build_stat("GCE", format_number(score.value), "0 is best"),
        elements.build_stat("k_max", details.get("k_max", "–"), "most neighbours"),
        elements.build_stat("Left out", details.get("left_out", "–"), "unscored points"),
    )
    summary = f"{adjacency.crossing.sum():,} of {format_count(len(adjacency.edges), 'edge')} join different classes."
    progress = submit_with_progress(plan_measure_jobs(view.analysis, "gce", view.analysis.embeddings.get_ready_keys()))
    return elements.build_card(
        "Gabriel Classification Error", stats, progress, elements.build_note(score.skipped or summary)
    )


def _build_point_card(view: EmbeddingView, point: int) -> Any:
    errors = view.get_score("gce").per_point
    error_stat = elements.build_stat("Its GCE", format_number(None if errors is None else errors[point]))
    return records.build_record_card(view.analysis, point, view.embedding_key, error_stat)


def _build_baseline_card(analysis: Analysis, baseline_key: str) -> Any:
    """Return a bar chart of each other embedding's relative improvement in GCE over `baseline_key`."""
    baseline_name = analysis.embeddings.names.get(baseline_key, "")
    scores = get_measure_scores("gce", get_scores_by_name(analysis))
    errors = {name: score.value for name, score in scores.items() if score.value is not None}
    if baseline_name not in errors or len(errors) < 2:
        return elements.build_card(
            "Against the baseline", hint="This needs the GCE of the baseline and of one more map."
        )
    improvements = {
        name: compute_relative_improvement(error, errors[baseline_name])
        for name, error in errors.items()
        if name != baseline_name
    }
    bar_chart = build_signed_bar_chart(improvements, get_embedding_colors(analysis), "Relative difference in GCE", 2)
    plot = elements.build_graph(PAGE.get_id("bars"), bar_chart, height=52 + max(64, 22 * len(improvements)))
    return elements.build_card(
        f"Against {baseline_name}", plot, hint="Right of 0: classes touch less than on the baseline."
    )


def _build_contacts_card(adjacency: ClassAdjacency, class_name: str | None, has_class_colors: bool) -> Any:
    """Return the list of class pairs in contact, restricted to those with `class_name` if it is given.

    Swatches are drawn only if the plot `has_class_colors`: otherwise the same colors denote something else there.
    """

    def build_class_label(index: int) -> html.Span:
        name = adjacency.class_names[index]
        if has_class_colors:
            return build_swatch(get_class_color(index), name)
        return html.Span(truncate_middle(name), title=name)

    pair_counts, empty_hint = adjacency.pair_counts, "No two classes touch on this map."
    if class_name in adjacency.class_names:
        pair_counts = pair_counts[(pair_counts[:, :2] == adjacency.class_names.index(class_name)).any(axis=1)]
        empty_hint = f"{truncate_middle(class_name)} touches no other class on this map."
    if not len(pair_counts):
        return elements.build_card("Classes in contact", hint=empty_hint)
    rows = [
        (html.Span([build_class_label(index) for index in pair], className="dl-pair"), f"{edge_count:,}")
        for *pair, edge_count in pair_counts[:MAX_LISTED_PAIRS].tolist()
    ]
    hint = f"{format_count(len(pair_counts), 'pair')}, those that touch most first."
    if len(pair_counts) > MAX_LISTED_PAIRS:
        hint += f" The first {MAX_LISTED_PAIRS} are listed."
    if adjacency.pair_counts[:, 2].sum() != adjacency.crossing.sum():
        hint += " Some points share one place. Each of them counts here, but together they have one set of edges."
    return elements.build_card("Classes in contact", tables.build_table(("Classes", "Contacts"), rows), hint=hint)


@PAGE.register_renderer(
    point=Input(PAGE.point_store_id, "data"),
    baseline=Input(BASELINE_ID, "value"),
    edges=Input(EDGES_ID, "value"),
    contacts=Input(CONTACTS_ID, "value"),
)
def build_render_spec(
    view: EmbeddingView, point: int | None, baseline: str, edges: str, contacts: str | None = None
) -> RenderSpec:
    analysis = view.analysis
    if analysis.label is None:
        raise Inapplicable("This page needs classes. Choose a label column, or load the data with one.")
    adjacency = view.require_result(compute_class_adjacency)
    hint = "Red edges join touching points of different classes; a good map has few."
    has_class_colors = view.color_choice in (None, CLASS_CHOICE, f"{COLUMN_PREFIX}:{analysis.label}")
    if not has_class_colors:
        hint += f" Edges and contacts follow the label {truncate_middle(analysis.label, 30)}, not the points' colours."
    is_dense = len(view.xy) > DENSE_POINT_COUNT
    edge_sets = [
        EdgeSet("red edges", adjacency.edges, adjacency.crossing, theme.ERROR_COLOR, 1 if is_dense else 1.6, is_dense),
        EdgeSet("grey edges", adjacency.edges, ~adjacency.crossing & (edges == "all"), theme.FAINT_COLOR),
    ]
    point_cards = [] if point is None else [_build_point_card(view, point)]
    contacts_panel = _build_contacts_card(adjacency, contacts, has_class_colors)
    cards = [_build_error_card(view, adjacency), *point_cards, _build_baseline_card(analysis, baseline)]
    return RenderSpec(
        hint,
        # A filtered list comes first, where it is visible without scrolling.
        [contacts_panel, *cards] if contacts else [*cards, contacts_panel],
        get_class_coloring(analysis),
        edge_sets=edge_sets,
        marked_points=[view.build_marked_point(point)],
        marker_scale=0.85,
        control_properties={BASELINE_ID: {"data": build_options(analysis.embeddings.names)}},
    )
