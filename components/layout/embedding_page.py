"""The frame of a page about one embedding: controls, a scatter plot and an inspector.

A page provides a function that returns a RenderSpec. This module handles pending results, coloring and updates.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from dash import ClientsideFunction, Input, Output, State, callback, clientside_callback, dcc, html, set_props

from dimlens.components.figures import scatter
from dimlens.components.figures.class_labels import build_class_labels
from dimlens.components.figures.coloring import Coloring, ColorScale, build_color_bar
from dimlens.components.figures.edges import EdgeSet
from dimlens.components.figures.figure import Trace, build_placeholder
from dimlens.components.figures.images import LayoutImage
from dimlens.components.figures.updates import diff_figure
from dimlens.components.layout.color_control import ColorControl, assign_colors
from dimlens.components.layout.page import ZOOM_HINT, Page, get_class_coloring, get_marker_audit, get_scatter_rows
from dimlens.components.layout.storage import open_analysis
from dimlens.components.server.jobs import REFRESH_ID, submit_with_progress
from dimlens.components.widgets import elements
from dimlens.core.analysis import Analysis, CachedTask, NotApplicableResult
from dimlens.core.diagnostics import EmbeddingInspector, describe_plot_points, find_plot_key, get_plot_points
from dimlens.core.errors import Inapplicable
from dimlens.core.jobs import Job, plan_preparation_jobs, plan_task_jobs
from dimlens.core.score import Score
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.formatting import truncate_middle

type Renderer = Callable[..., RenderSpec]


class ResultPendingError(Exception):
    """Raised by a renderer that needs the results of `jobs`. The page then submits them and shows their progress."""

    def __init__(self, jobs: list[Job]) -> None:
        self.jobs = jobs


@dataclass(frozen=True)
class EmbeddingView:
    """The selected embedding, as passed to a page's renderer."""

    analysis: Analysis
    embedding_key: str
    embedding_name: str
    # Shape (row_count, 2), in plot coordinates.
    xy: Array
    color_choice: str | None = None

    @property
    def inspector(self) -> EmbeddingInspector:
        """Raise ResultPendingError until the reference space is prepared."""
        if jobs := plan_preparation_jobs(self.analysis):
            raise ResultPendingError(jobs)
        return EmbeddingInspector(self.analysis.get_context(self.embedding_key))

    def require_result[R](self, task: CachedTask[R], **arguments: Any) -> R:
        """Return the cached result of `task` for this embedding, or raise ResultPendingError or Inapplicable."""
        result = self.analysis.get_cached_result(task, embedding_key=self.embedding_key, **arguments)
        if result is None:
            raise ResultPendingError(plan_task_jobs(self.analysis, task, embedding_key=self.embedding_key, **arguments))
        if isinstance(result, NotApplicableResult):
            raise Inapplicable(result.reason)
        return result

    def get_score(self, measure_id: str) -> Score:
        """Return the cached score, or an empty Score if it is not computed yet."""
        scores = self.analysis.get_scores(self.embedding_key, measure_id)
        return scores[measure_id] if scores and measure_id in scores else Score()

    def format_row_id(self, row: int) -> str:
        return truncate_middle(self.analysis.dataset.ids[row], 28)

    def build_marked_point(self, row: int | None) -> tuple[int | None, str]:
        """Return an entry of `RenderSpec.marked_points` that labels `row` with its id."""
        return row, "" if row is None else self.format_row_id(row)


@dataclass(frozen=True)
class RenderSpec:
    """The content of a page for one state of its controls. Fields without a comment are passed to `build_scatter`."""

    # A hint that explains how to interpret the plot.
    hint: str
    # The content of the right column.
    inspector_panels: list[Any]
    # The page's default coloring and its hint. The user's color choice replaces both.
    coloring: Coloring
    color_hint: str = ""
    # The scale of colored edges.
    edge_scale: ColorScale | None = None
    underlay_images: Sequence[LayoutImage] = ()
    edge_sets: Sequence[EdgeSet] = ()
    underlay_traces: Sequence[Trace] = ()
    overlay_traces: Sequence[Trace] = ()
    marked_points: Sequence[tuple[int | None, str]] = ()
    annotations: Sequence[dict[str, Any]] = ()
    path_rows: Sequence[int] = ()
    marker_scale: float = 1
    drag_mode: str = "pan"
    # Sentences on the rows or edges that the plot omits. Empty strings are skipped.
    caveats: Sequence[str] = ()
    # Shown after the legend of the coloring.
    legends: Sequence[Any] = ()
    # Properties that depend on the result, by component id.
    control_properties: dict[str, dict[str, Any]] = field(default_factory=dict)


class EmbeddingPage(Page):
    """A page with an embedding select, a color control and a single scatter plot."""

    def __init__(self, name: str, question: str) -> None:
        super().__init__(name, question)
        self.plot_id = self.get_id("plot")
        self.color_control = ColorControl(self)
        self.register_embedding_select()

    def build_three_columns(
        self, analysis: Analysis, query: dict[str, Any], *controls: Any, panel: Any = None, kind: str = "map"
    ) -> list[Any]:
        """Return the page's body, initialized from the URL parameters `query`.

        panel : content below the inspector, which does not update with the plot
        kind : as for `build_graph`
        """
        plot_card = elements.build_card(
            html.Span(id=self.get_id("title")),
            elements.build_graph(self.plot_id, build_placeholder("Drawing…"), kind=kind),
            html.Div(id=self.get_id("key"), className="dl-keys"),
            hint=html.Span(id=self.get_id("hint")),
        )
        loading_card = elements.build_card(None, elements.build_loading_state())
        inspector = html.Div(loading_card, id=self.get_id("inspector"), className="dl-panels")
        all_controls = [
            self.build_embedding_select(analysis, query.get("map")),
            self.color_control.build_layout(analysis, query),
            *controls,
        ]
        columns = elements.build_three_columns(all_controls, plot_card, [inspector, panel])
        return [columns, dcc.Store(id=self.get_id("drawn"))]

    def register_click(self) -> None:
        """Register the callbacks that select a point by a click on the plot or by search."""
        self.register_point_search()
        clientside_callback(
            ClientsideFunction("view", "selectPoint"),
            Output(self.point_store_id, "data"),
            Input(self.plot_id, "clickData"),
            State(self.point_store_id, "data"),
        )

    def register_renderer(self, **controls: Input) -> Callable[[Renderer], Renderer]:
        """Return a decorator that registers `render(view, **control_values)`. The URL stores the values."""
        self.register_url(map=Input(self.embedding_select_id, "value"), **self.color_control.inputs, **controls)

        def register_callback(render: Renderer) -> Renderer:
            @callback(
                Output(self.plot_id, "figure"),
                Output(self.get_id("drawn"), "data"),
                *(Output(self.get_id(name), "children") for name in ("title", "hint", "key", "inspector")),
                Input(REFRESH_ID, "data"),
                Input(self.embedding_select_id, "value"),
                *self.color_control.inputs.values(),
                *controls.values(),
                State(self.dataset_store_id, "data"),
                State(self.get_id("drawn"), "data"),
            )
            def update_page(
                _refresh: Any, embedding_key: str, color_choice: str | None, isolated_class: str | None, *arguments: Any
            ) -> tuple[Any, ...]:
                *values, dataset_id, figure_state = arguments
                control_values = dict(zip(controls, values, strict=True))
                analysis = open_analysis(dataset_id)
                embeddings = analysis.embeddings
                if not embeddings.is_ready(embedding_key):
                    text = "It appears here once it is computed. The bar above says how that stands."
                    loading_card = elements.build_card(None, elements.build_loading_state("Waiting for this map", text))
                    return build_placeholder(), None, embeddings.names.get(embedding_key, ""), "", None, loading_card
                xy = scatter.to_plot_coordinates(get_plot_points(analysis, embedding_key))
                view = EmbeddingView(analysis, embedding_key, embeddings.names[embedding_key], xy, color_choice)
                spec = _run_renderer(render, view, control_values)
                spec = _apply_color_choice(spec, view, control_values, isolated_class)
                return self._build_outputs(view, spec, figure_state)

            return render

        return register_callback

    def _build_outputs(self, view: EmbeddingView, spec: RenderSpec, figure_state: Any) -> tuple[Any, ...]:
        """Return the figure update, its state, the title, the hint, the legends and the inspector panels."""
        for component_id, properties in spec.control_properties.items():
            set_props(component_id, properties)
        rows = get_scatter_rows(view.analysis)
        points = get_plot_points(view.analysis, view.embedding_key)
        caveats = [*filter(None, spec.caveats), *rows.describe_omissions(points, spec.edge_sets)]
        caveats += describe_plot_points(view.analysis, view.embedding_key)
        figure = scatter.build_scatter(
            view.xy,
            rows,
            spec.coloring,
            underlay_traces=spec.underlay_traces,
            overlay_traces=spec.overlay_traces,
            marked_points=spec.marked_points,
            annotations=spec.annotations or build_class_labels(view.xy, spec.coloring),
            path_rows=spec.path_rows,
            marker_scale=spec.marker_scale,
            drag_mode=spec.drag_mode,
            ui_revision=find_plot_key(view.analysis, view.embedding_key) or "",
            caveats=caveats,
            edge_sets=spec.edge_sets,
            underlay_images=spec.underlay_images,
            audit=get_marker_audit(view.analysis, view.embedding_key, rows),
        )
        hint = " ".join(filter(None, [spec.color_hint, spec.hint, *caveats, ZOOM_HINT if rows.is_rasterized else None]))
        edge_color_bar = None
        if spec.edge_scale and spec.edge_scale != spec.coloring.scale:
            edge_color_bar = build_color_bar(spec.edge_scale)
        legends = [self.color_control.build_legend(spec.coloring), edge_color_bar, *spec.legends]
        return *diff_figure(figure, figure_state), view.embedding_name, hint, legends, spec.inspector_panels


def _run_renderer(render: Renderer, view: EmbeddingView, control_values: dict[str, Any]) -> RenderSpec:
    """Return the result of `render`, or a plain plot with a status panel if a result is pending or not applicable."""
    try:
        return render(view, **control_values)
    except ResultPendingError as error:
        status = submit_with_progress(error.jobs)
    except Inapplicable as error:
        noun = "map" if view.analysis.embeddings.is_plottable(view.embedding_key) else "embedding"
        status = elements.build_empty_state(f"Not for this {noun}", str(error))
    return RenderSpec(
        hint="",
        inspector_panels=[elements.build_card(None, status)],
        coloring=get_class_coloring(view.analysis),
        color_hint="Points are coloured by class." if view.analysis.label else "",
        marked_points=[view.build_marked_point(control_values.get("point"))],
    )


def _apply_color_choice(
    spec: RenderSpec, view: EmbeddingView, control_values: dict[str, Any], isolated_class: str | None
) -> RenderSpec:
    """Return `spec` with the user's color choice and isolated class, unless it highlights a selection."""
    if spec.coloring.is_selection:
        return spec
    selected_row, is_exact = control_values.get("point"), control_values.get("cover") == "all"
    assignments = assign_colors(view.analysis, [view.embedding_key], view.color_choice, selected_row, is_exact)
    coloring = assignments.colorings.get(view.embedding_key)
    progress_card = elements.build_card(None, submit_with_progress(assignments.jobs)) if assignments.jobs else None
    return replace(
        spec,
        coloring=(coloring or spec.coloring).isolate_class(isolated_class),
        color_hint=assignments.hint if coloring else f"{assignments.hint} {spec.color_hint}".strip(),
        inspector_panels=[progress_card, *spec.inspector_panels],
    )
