"""The "Colour by" control, and the coloring that each of its choices produces."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import dash_mantine_components as dmc
import numpy as np
from dash import Input, Output, State, callback, clientside_callback, dcc, no_update

from dimlens.components.figures.coloring import (
    Coloring,
    ColorScale,
    build_legend,
    build_measure_scale,
    color_by_class,
    color_by_value,
    fit_color_scale,
)
from dimlens.components.figures.text import format_limits
from dimlens.components.figures.theme import SEQUENTIAL_COLORS
from dimlens.components.layout.page import Page, build_options, get_class_coloring, parse_index
from dimlens.components.layout.shell import build_aria_label, build_store_setter
from dimlens.components.layout.storage import open_analysis
from dimlens.core.analysis import Analysis
from dimlens.core.diagnostics import (
    DEFAULT_POINT_MEASURE,
    EmbeddingInspector,
    find_matching_names,
    get_feature_values,
    is_categorical,
    is_mostly_zero,
    score_all_points,
)
from dimlens.core.jobs import Job, plan_measure_jobs, plan_preparation_jobs, plan_task_jobs
from dimlens.core.measures import MEASURES, resolve_measure_ids
from dimlens.core.score import Score
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.formatting import truncate_middle

# A color choice is one of these two, a measure id, "column:NAME" or "feature:NAME". None is the page's default.
CLASS_CHOICE, DISTANCE_CHOICE = "class", "distance"
COLUMN_PREFIX, FEATURE_PREFIX = "column", "feature"
# The maximum number of listed options per prefix. Further names are found by search.
_MAX_OPTION_COUNT = 50
# The upper limit of the scale of a mostly zero column, as a quantile of its positive values.
_UPPER_QUANTILE = 0.99
# Holds the search text for which the options were last built. assets/view.js waits for it on Enter.
_SEARCHED_ATTRIBUTE = "data-searched"


@dataclass(frozen=True)
class ColorAssignments:
    """The result of a color choice: the available colorings by embedding key, a hint, and the jobs for the rest."""

    colorings: dict[str, Coloring] = field(default_factory=dict)
    hint: str = ""
    jobs: list[Job] = field(default_factory=list)


def _get_names_by_prefix(analysis: Analysis) -> dict[str, list[str]]:
    dataset = analysis.dataset
    return {
        COLUMN_PREFIX: list(dataset.metadata),
        FEATURE_PREFIX: [] if dataset.is_distance_matrix else dataset.feature_names,
    }


def _get_computed_choice_titles(analysis: Analysis) -> dict[str, str]:
    """Return the titles of the choices that are computed: the default measure, the distance, then other measures."""
    titles = {DEFAULT_POINT_MEASURE: "Quality (AUC of R_NX)", DISTANCE_CHOICE: "True distance from the point"}
    for measure_id in resolve_measure_ids("all", True):
        if analysis.label or not MEASURES[measure_id].needs_labels:
            titles.setdefault(measure_id, MEASURES[measure_id].title)
    return titles


def parse_color_choice(analysis: Analysis, value: Any) -> str | None:
    """Return the color choice in a URL parameter, or None if the dataset lacks it. "feature-3" selects by index."""
    text = str(value)
    for prefix, names in _get_names_by_prefix(analysis).items():
        if text.startswith(f"{prefix}:"):
            return text if text.partition(":")[2] in names else None
        if text.startswith(f"{prefix}-") and (index := parse_index(text.partition("-")[2], len(names))) is not None:
            return f"{prefix}:{names[index]}"
    return text if text == CLASS_CHOICE or text in _get_computed_choice_titles(analysis) else None


def build_color_options(analysis: Analysis, selected_choice: str | None, search_text: str = "") -> list[dict[str, Any]]:
    """Return the select's option groups. They include `selected_choice`, which the select would otherwise clear."""
    selected_prefix, _, selected_name = (selected_choice or "").partition(":")
    names_by_prefix = _get_names_by_prefix(analysis)
    titles_by_prefix = {}
    for prefix, names in names_by_prefix.items():
        matches = find_matching_names(names, search_text, _MAX_OPTION_COUNT)
        listed_names = [*matches, selected_name] if prefix == selected_prefix else matches
        titles_by_prefix[prefix] = {f"{prefix}:{name}": name for name in listed_names}
    computed_choices = list(_get_computed_choice_titles(analysis).items())
    feature_count = len(names_by_prefix[FEATURE_PREFIX])
    feature_heading = f"Features: type to search {feature_count:,}" if feature_count > _MAX_OPTION_COUNT else "Features"
    groups = {
        "Where it lies": {CLASS_CHOICE: "Class" if analysis.label else "One colour"} | dict(computed_choices[:2]),
        "Other columns": titles_by_prefix[COLUMN_PREFIX],
        feature_heading: titles_by_prefix[FEATURE_PREFIX],
        "Measures": dict(computed_choices[2:]),
    }
    return [{"group": heading, "items": build_options(titles)} for heading, titles in groups.items() if titles]


def _color_by_numeric_values(title: str, values: Array) -> tuple[Coloring, str]:
    """Return the coloring of `values`, and a hint suffix that explains the gray points."""
    if is_mostly_zero(values):
        # Mostly zero values, such as a rarely expressed gene: positive rows are drawn on top and span the scale.
        positive_values = np.where(values > 0, values, np.nan)
        upper_limit = float(np.nanquantile(positive_values, _UPPER_QUANTILE))
        scale = ColorScale(
            title, 0, upper_limit, SEQUENTIAL_COLORS, [(0, "0"), (upper_limit, format_limits(0, upper_limit)[1])]
        )
        return replace(color_by_value(positive_values, scale), values=values), " Grey is 0."
    hint_suffix = " Grey has no value." if np.isnan(values).any() else ""
    return color_by_value(values, fit_color_scale(title, [values])), hint_suffix


def _color_by_column(analysis: Analysis, prefix: str, name: str) -> tuple[Coloring, str]:
    """Return the coloring by a feature or metadata column, and its hint."""
    dataset, title = analysis.dataset, truncate_middle(name, 30)
    if prefix == FEATURE_PREFIX:
        values = get_feature_values(dataset, dataset.feature_names.index(name))
    elif is_categorical(dataset.metadata[name]):
        coloring = color_by_class(dataset.metadata[name].to_numpy(), dataset.row_count)
        return replace(coloring, title="" if name == analysis.label else title), f"Points are coloured by {title}."
    else:
        values = dataset.metadata[name].to_numpy(float, na_value=np.nan)
    coloring, hint_suffix = _color_by_numeric_values(title, values)
    return coloring, f"Points are coloured by {title}, as in your file.{hint_suffix}"


def _color_by_distance(analysis: Analysis, embedding_keys: Sequence[str], selected_row: int | None) -> ColorAssignments:
    """Return the coloring by distance from `selected_row` in the reference space."""
    if selected_row is None or not embedding_keys:
        return ColorAssignments(hint="Distances need a chosen point.")
    if jobs := plan_preparation_jobs(analysis):
        return ColorAssignments(jobs=jobs)
    distances = EmbeddingInspector(analysis.get_context(embedding_keys[0])).view_from(selected_row).data_distance
    coloring = color_by_value(distances, fit_color_scale("True distance", [distances]))
    hint = "On a faithful map, the colours form rings round the point."
    return ColorAssignments(dict.fromkeys(embedding_keys, coloring), hint)


def get_pointwise_score(
    analysis: Analysis, embedding_key: str, measure_id: str, exact: bool = False
) -> tuple[Score, list[Job]]:
    """Return the cached score and no jobs, or an empty Score and the jobs that compute it.

    There are no jobs while the embedding's first scores are pending. With `exact`, an estimate is not accepted.
    """
    if (scores := analysis.get_scores(embedding_key, measure_id)) is None:
        return Score(), []
    if measure_id not in scores:
        return Score(), plan_measure_jobs(analysis, measure_id, [embedding_key])
    if not (exact and scores[measure_id].estimate):
        return scores[measure_id], []
    exact_score = analysis.get_cached_result(score_all_points, embedding_key=embedding_key, measure=measure_id)
    if isinstance(exact_score, Score):
        return exact_score, []
    return Score(), plan_task_jobs(analysis, score_all_points, embedding_key=embedding_key, measure=measure_id)


def _color_within_embedding(measure_id: str, values: Array) -> Coloring:
    """Return a coloring over the range of `values`. Its ticks have no numbers, so one legend fits every embedding."""
    scale = build_measure_scale(measure_id, [values])
    labels = ("worse", "better") if MEASURES[measure_id].best == "high" else ("better", "worse")
    return color_by_value(values, replace(scale, ticks=list(zip((scale.low, scale.high), labels, strict=True))))


def _color_by_measure(
    analysis: Analysis, embedding_keys: Sequence[str], measure_id: str, exact: bool
) -> ColorAssignments:
    measure = MEASURES[measure_id]
    results = {key: get_pointwise_score(analysis, key, measure_id, exact) for key in embedding_keys}
    scores = [score for score, _ in results.values()]
    jobs = [job for _, embedding_jobs in results.values() for job in embedding_jobs]
    values_by_key = {key: score.per_point for key, (score, _) in results.items() if score.per_point is not None}
    if not values_by_key:
        reasons = [score.skipped for score in scores if score.skipped]
        if any(score.value is not None for score in scores):
            reasons = [f"{measure.title} has no value for single points."]
        return ColorAssignments(hint=next(iter(reasons), ""), jobs=jobs)
    scale, hint = build_measure_scale(measure_id, list(values_by_key.values())), measure.question
    if measure_id == DEFAULT_POINT_MEASURE:
        hint = "Red and orange points sit among strangers, or far from their own."
    if measure.scale_dependent and len(values_by_key) > 1:
        hint += " It depends on each map's scale, so each map has its own range: do not compare colours between maps."
        colorings = {key: _color_within_embedding(measure_id, values) for key, values in values_by_key.items()}
    else:
        colorings = {key: color_by_value(values, scale) for key, values in values_by_key.items()}
    if sample_description := next((score.estimate for score in scores if score.estimate), None):
        hint += f" Grey points have no value: this is an estimate from {sample_description}."
    return ColorAssignments(colorings, hint, jobs)


def assign_colors(
    analysis: Analysis,
    embedding_keys: Sequence[str],
    color_choice: str | None,
    selected_row: int | None = None,
    exact: bool = False,
) -> ColorAssignments:
    """Return the colorings of computed embeddings on a common scale. With `exact`, a measure covers every row."""
    if color_choice not in MEASURES:
        color_choice = parse_color_choice(analysis, color_choice)
    if color_choice is None:
        return ColorAssignments()
    if color_choice == CLASS_CHOICE:
        return ColorAssignments(dict.fromkeys(embedding_keys, get_class_coloring(analysis)))
    if color_choice == DISTANCE_CHOICE:
        return _color_by_distance(analysis, embedding_keys, selected_row)
    if color_choice in MEASURES:
        return _color_by_measure(analysis, embedding_keys, color_choice, exact)
    coloring, hint = build_column_coloring(analysis, color_choice)
    return ColorAssignments(dict.fromkeys(embedding_keys, coloring), hint)


def build_column_coloring(analysis: Analysis, color_choice: str | None) -> tuple[Coloring, str]:
    """Return a coloring by column or class, and its hint. It also fits embeddings that `analysis` does not hold."""
    prefix, _, name = (parse_color_choice(analysis, color_choice) or CLASS_CHOICE).partition(":")
    if prefix in (COLUMN_PREFIX, FEATURE_PREFIX):
        return _color_by_column(analysis, prefix, name)
    hint = "" if prefix == CLASS_CHOICE else "These maps can be coloured only by a column."
    return get_class_coloring(analysis), hint


class ColorControl:
    """The "Colour by" select of a page. It registers callbacks, so construct it when the page is imported.

    `inputs` has the Dash inputs of the color choice and the isolated class, by their URL parameter names.
    """

    def __init__(self, page: Page) -> None:
        self.select_id, self.isolated_class_id = page.get_id("colour"), page.get_id("only")
        self.inputs = {"colour": Input(self.select_id, "value"), "only": Input(self.isolated_class_id, "data")}
        callback(
            Output(self.select_id, "data"),
            Output(self.select_id, _SEARCHED_ATTRIBUTE),
            Input(self.select_id, "searchValue"),
            Input(self.select_id, "value"),
            State(self.select_id, "data"),
            State(page.dataset_store_id, "data"),
            prevent_initial_call=True,
        )(self._update_options)
        clientside_callback(
            "() => null", Output(self.isolated_class_id, "data"), self.inputs["colour"], prevent_initial_call=True
        )

    def build_layout(
        self, analysis: Analysis, query: dict[str, Any], label: str | None = "Colour by", **properties: Any
    ) -> Any:
        """Return the select and the store of the isolated class, initialized from the URL parameters `query`."""
        selected_choice = parse_color_choice(analysis, query.get("colour"))
        search_state: dict[str, Any] = {_SEARCHED_ATTRIBUTE: ""}
        select = dmc.Select(
            id=self.select_id,
            label=label,
            data=build_color_options(analysis, selected_choice),
            value=selected_choice,
            placeholder="Any column or score" if label else "Colour by column or score",
            nothingFoundMessage="No column has this name",
            searchable=True,
            clearable=True,
            allowDeselect=False,
            clearButtonProps=build_aria_label("Back to the page's own colours"),
            size="xs",
            comboboxProps={"width": 290, "position": "bottom-start"},
            **({} if label else build_aria_label("Colour by")),
            **search_state,
            **properties,
        )
        return dmc.Box([select, dcc.Store(id=self.isolated_class_id, data=query.get("only"))])

    def build_legend(self, coloring: Coloring) -> Any:
        """Return a legend in which a click on a class toggles its isolation."""
        return build_legend(coloring, lambda name: build_store_setter(self.isolated_class_id, name))

    def _update_options(
        self, search_text: str | None, selected_choice: str | None, current_groups: list[Any], dataset_id: str
    ) -> Any:
        # Until the user types, the search text is the label of the selected option.
        selected_option = {"value": selected_choice, "label": search_text}
        is_label = any(selected_option in group["items"] for group in current_groups)
        filter_text = "" if is_label else search_text or ""
        groups = build_color_options(open_analysis(dataset_id), selected_choice, filter_text)
        return no_update if groups == current_groups else groups, search_text or ""
