"""Return values of the result pages' callbacks, tested without a browser."""

import importlib
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from helpers import make_scored_analysis

from dimlens.components.figures import scatter
from dimlens.components.layout import reference_bar
from dimlens.components.layout.color_control import assign_colors
from dimlens.components.layout.embedding_page import EmbeddingView
from dimlens.core import inputs
from dimlens.core.dataset import Dataset
from dimlens.core.diagnostics.convergence import compute_convergence
from dimlens.core.diagnostics.inspector import compute_class_adjacency
from dimlens.core.measures import MEASURES
from dimlens.core.verdict.assessment import VERDICT_MEASURES

CLASS_COUNT = 133
ROW_COUNT = 2 * CLASS_COUNT
CLASS_NAMES = [f"L5 IT VISp Col23a1 Adamts2 {index:03}" for index in range(CLASS_COUNT)]


def import_page(name):
    with patch("dash.register_page"):  # register_page requires a Dash app.
        return importlib.import_module(f"dimlens.pages.{name}")


def build_view(analysis, color=None):
    key = analysis.embeddings.get_key("small")
    return EmbeddingView(
        analysis, key, "small", scatter.to_plot_coordinates(analysis.embeddings.get_points(key)), color
    )


@pytest.fixture(scope="module")
def analysis():
    """An analysis with two embeddings that differ only in scale."""
    values = np.random.default_rng(0).normal(size=(ROW_COUNT, 4))
    columns = pd.DataFrame({"kind": CLASS_NAMES * 2, "batch": ["x", "y"] * CLASS_COUNT})
    embeddings = {"small": 100 * values[:, :2], "large": 1000 * values[:, :2]}
    ids = np.array([f"p{row}" for row in range(ROW_COUNT)], object)
    result = make_scored_analysis(
        Dataset("content", values, list("abcd"), ids, embeddings=embeddings, metadata=columns, label_column="kind")
    )
    result.get_or_compute(compute_class_adjacency, embedding_key=result.embeddings.get_key("small"))
    return result


def test_compare_lists_every_measure_of_the_verdict(analysis):
    *_, table, _notes, _state = import_page("compare").update_scores(None, None, analysis.dataset_id, None)
    assert [name for name in VERDICT_MEASURES if MEASURES[name].title not in str(table)] == []


def test_scale_dependent_measures_are_colored_within_each_embedding(analysis):
    analysis.compute_scores(measures="stress")
    small_coloring, large_coloring = assign_colors(
        analysis, analysis.embeddings.get_ready_keys(), "stress"
    ).colorings.values()
    assert np.median(small_coloring.codes) == pytest.approx(np.median(large_coloring.codes), abs=5)
    assert np.ptp(small_coloring.codes) == np.ptp(large_coloring.codes)


def test_reference_bar_omits_exact_if_any_score_is_an_estimate(analysis):
    new_analysis = make_scored_analysis(replace(analysis.full_dataset, values=2 * analysis.full_dataset.values))
    assert "exact scores" in str(reference_bar._update_precision_and_notes(None, new_analysis.dataset_id)[0])
    assert new_analysis.compute_scores(measures="class_angular_distortion")["small"][
        "class_angular_distortion"
    ].estimate
    label = str(reference_bar._update_precision_and_notes(None, new_analysis.dataset_id)[0])
    assert "exact scores" not in label and MEASURES["class_angular_distortion"].title in label


@pytest.mark.parametrize(
    ("color", "has_swatches"), [(None, True), ("column:kind", True), ("column:batch", False), ("r_nx", False)]
)
def test_contacts_have_class_colors_only_if_the_plot_does(analysis, color, has_swatches):
    render_spec = import_page("gabriel").build_render_spec(build_view(analysis, color), None, "", "all")
    assert ("dl-dot" in str(render_spec.inspector_panels[-1])) == has_swatches
    assert ("follow the label kind" in render_spec.hint) != has_swatches


def test_contacts_can_be_filtered_to_any_class(analysis):
    adjacency = analysis.get_cached_result(compute_class_adjacency, embedding_key=analysis.embeddings.get_key("small"))
    pairs = adjacency.pair_counts[:, :2]
    render_spec = import_page("gabriel").build_render_spec(build_view(analysis), None, "", "all", CLASS_NAMES[-1])
    expected_count = np.count_nonzero(pairs == CLASS_COUNT - 1)
    contact_list = str(render_spec.inspector_panels[0])
    assert contact_list.count("dl-pair") == contact_list.count(f"title='{CLASS_NAMES[-1]}'") == expected_count > 0


def test_convergence_marks_its_sources_under_any_color(analysis):
    view = build_view(analysis, "column:batch")
    result = analysis.get_or_compute(
        compute_convergence, embedding_key=view.embedding_key, sources=None, alpha=analysis.settings.alpha
    )
    render_spec = import_page("convergence").build_render_spec(view, "random", 3, str(analysis.settings.alpha), "auto")
    curve = result.curves["random"]
    expected = scatter.build_marker_trace(view.xy, curve.row_indices[: curve.source_counts[3]], {})
    assert expected["customdata"] in [trace["customdata"] for trace in render_spec.overlay_traces]


def test_regions_lists_all_133_classes(analysis):
    render_spec = import_page("explore.regions").build_render_spec(build_view(analysis), None, None)
    class_list = str(render_spec.inspector_panels)
    assert all(name in class_list for name in CLASS_NAMES)


def test_regions_reports_a_region_without_rows(analysis):
    render_spec = import_page("explore.regions").build_render_spec(build_view(analysis), "class:unknown", None)
    assert "Region A is empty" in str(render_spec.inspector_panels[0])


def test_a_blank_id_is_not_printed_as_none(tmp_path):
    values = np.random.default_rng(0).normal(size=(30, 3))
    table = pd.DataFrame(values, columns=list("abc")).assign(id=[f"cell-{row}" for row in range(30)])
    table.to_csv(data_path := tmp_path / "data.csv", index=False)
    metadata = table[["id"]].assign(kind=["x", "y"] * 15)
    metadata.loc[3, "id"] = None
    metadata.to_csv(metadata_path := tmp_path / "metadata.csv", index=False)
    dataset = inputs.read_dataset([inputs.InputFile(path, path.name) for path in (data_path, metadata_path)])
    notes = " ".join(dataset.notes)
    assert "cell-3" in notes and "None" not in notes
    (caption,) = scatter.ScatterRows(
        dataset.ids, hover_columns=(("barcode", metadata["id"].to_numpy()),)
    ).format_hover_texts(np.array([3]))
    assert "None" not in caption and "nan" not in caption
