"""End-to-end tests, from reading to scoring, of inputs like those in bug reports against similar tools."""

import numpy as np
import pytest
from helpers import build_default_space, get_comparable_dataset
from samples import SAMPLES

from dimlens.core.analysis.input_warnings import CHANCE_LEVEL_WARNING
from dimlens.core.analysis.scoring import score_embeddings
from dimlens.core.errors import InputError
from dimlens.core.inputs import ReadOptions, parse_files, preview_dataset, read_dataset
from dimlens.core.measures import MEASURES
from dimlens.core.projections import DEFAULT_METHODS, run_projection


@pytest.fixture
def write_samples(write_input):
    names = {name.partition(".")[0]: name for name in SAMPLES}
    return lambda *stems: [write_input(SAMPLES[names[stem]], names[stem]) for stem in stems]


def join_notes(dataset):
    return " ".join(dataset.notes)


def score_dataset(dataset, embeddings=None):
    return score_embeddings(build_default_space(dataset), embeddings or dataset.embeddings, dataset.get_labels())


def get_score_values(scores):
    return {measure: score.value for measure, score in scores.items()}


@pytest.mark.parametrize(
    ("stem", "shape", "label", "id_column"),
    [
        ("missing", (95, 6), "label", None),
        ("zero_vectors", (80, 12), None, None),
        ("genes_by_cells", (200, 60), None, "row name"),
        ("vector_in_cell", (60, 16), "topic", "row name"),
        ("noise", (200, 20), None, None),
        ("r_write", (60, 6), "label", "row name"),
    ],
)
def test_shape_label_and_id_are_inferred(write_samples, stem, shape, label, id_column):
    dataset = read_dataset(write_samples(stem))
    assert (dataset.values.shape, dataset.label_column, dataset.id_column) == (shape, label, id_column)
    assert len(set(dataset.ids)) == dataset.row_count


def test_duplicates_are_scored_and_share_a_position(write_samples):
    dataset = read_dataset(write_samples("duplicates"))
    points = run_projection(build_default_space(dataset), "pca").points
    report = score_dataset(dataset, {"pca": points})
    assert np.isfinite(report["pca"]["auc_rnx"].per_point).sum() == 150
    assert "90 are distinct" in report.notes[0]
    assert len(np.unique(points, axis=0)) == 90


def test_dropped_rows_and_columns_are_listed(write_samples):
    dataset = read_dataset(write_samples("missing"))
    assert dataset.feature_names[0] == "f1"
    assert all(
        fragment in join_notes(dataset) for fragment in ("3, 17, 40, 66, 81", "(empty): empty", "(constant): const")
    )


def test_isomap_joins_two_blobs(write_samples):
    result = run_projection(build_default_space(read_dataset(write_samples("disconnected"))), "isomap")
    assert np.isfinite(result.points).sum() == 160
    assert "2 parts" in result.notes[0]


def test_every_default_method_projects_twelve_rows(write_samples):
    space = build_default_space(read_dataset(write_samples("twelve_rows")))
    results = {method: run_projection(space, method) for method in DEFAULT_METHODS}
    assert all(np.isfinite(result.points).sum() == 24 for result in results.values())
    assert "Lowered perplexity" in results["tsne"].notes[0]


def test_k_is_lowered_for_seven_rows(write_samples):
    scores = score_dataset(read_dataset(write_samples("seven_rows")))["map"]
    assert scores.k == 3
    assert "lowered" in scores.notes[0]
    assert all(
        MEASURES[name].bounds[0] <= value <= MEASURES[name].bounds[1]
        for name, value in get_score_values(scores).items()
    )


def test_zero_vectors_are_dropped_and_listed_under_cosine(write_samples):
    dataset = get_comparable_dataset(read_dataset(write_samples("zero_vectors")), "cosine")
    assert dataset.row_count == 77
    assert "5, 30, 55" in join_notes(dataset)


def test_row_order_does_not_break_ties(write_samples):
    original, permuted = (read_dataset([write_input]) for write_input in write_samples("ties", "ties_shuffled"))
    original_scores, permuted_scores = score_dataset(original)["map"], score_dataset(permuted)["map"]
    assert get_score_values(original_scores) == get_score_values(permuted_scores)
    for measure in original_scores:
        np.testing.assert_array_equal(
            original_scores[measure].per_point[original.ids.argsort()],
            permuted_scores[measure].per_point[permuted.ids.argsort()],
        )


def test_genes_by_cells_table_is_transposed_on_request(write_samples):
    parsed = parse_files(write_samples("genes_by_cells"))
    assert "transpose" in join_notes(preview_dataset(parsed).dataset)
    transposed = preview_dataset(parsed, ReadOptions(transpose=True)).dataset
    assert (transposed.values.shape, transposed.feature_names[0]) == ((60, 200), "GENE0")
    assert list(transposed.ids) == preview_dataset(parsed).dataset.feature_names


def test_exact_embedding_is_joined_by_id_and_scores_are_translation_invariant(write_samples):
    exact, offset = score_dataset(read_dataset(write_samples("plane", "exact", "offset"))).values()
    assert min(exact["auc_rnx"].value, exact["path_edit"].value) > 0.99
    assert get_score_values(offset) == pytest.approx(get_score_values(exact), abs=1e-6)


def test_shuffled_embedding_without_ids_gets_the_chance_level_warning(write_samples):
    (scores,) = score_dataset(read_dataset(write_samples("plane", "exact_without_ids"))).values()
    assert CHANCE_LEVEL_WARNING in scores.notes


def test_mismatched_ids_are_rejected_but_join_by_order(write_samples):
    with pytest.raises(InputError, match=r"cell000-1 against cell000\.1.*join by order"):
        read_dataset(write_samples("plane", "dotted_ids"))
    assert read_dataset(write_samples("plane", "dotted_ids"), ReadOptions(join="order")).row_count == 120


@pytest.mark.parametrize(
    ("stem", "row_count", "expected_note"),
    [("subset", 110, "10 rows"), ("blank_rows", 117, "3 rows"), ("collinear", 120, "chain"), ("coincident", 120, "")],
)
def test_degenerate_embeddings_are_scored_on_common_rows(write_samples, stem, row_count, expected_note):
    dataset = get_comparable_dataset(read_dataset(write_samples("plane", stem, "exact")))
    report = score_dataset(dataset)
    assert [np.isfinite(scores["auc_rnx"].per_point).sum() for scores in report.values()] == [row_count, row_count]
    degenerate_scores = next(iter(report.values()))
    assert degenerate_scores["path_edit"].value > 0
    assert expected_note in join_notes(dataset) + " ".join(degenerate_scores.notes)


def test_tensorboard_projector_labels_are_read_with_or_without_header(write_samples):
    with_header, headerless = (
        read_dataset(write_samples("vectors", stem)).get_labels() for stem in ("labels_with_header", "labels")
    )
    assert list(with_header) == list(headerless)
    assert len(headerless) == 50
    with pytest.raises(InputError, match="50 against 44"):
        read_dataset(write_samples("vectors", "labels_short"))


def test_text_beside_a_vector_is_a_hover_column(write_samples):
    assert read_dataset(write_samples("vector_in_cell")).hover_columns == ["text"]


def test_distance_matrix_is_detected(write_samples):
    dataset = read_dataset(write_samples("distance_matrix"))
    assert (dataset.is_distance_matrix, dataset.values.shape) == (True, (60, 60))
    assert "distances" in join_notes(dataset)
