"""Recovery of the space that an embedding was computed from, and the warnings about that space."""

import gc
from dataclasses import replace
from functools import cache

import anndata
import flowio
import numpy as np
import pandas as pd
import pytest
from helpers import make_stored_analysis
from scipy import sparse
from scipy.spatial.distance import cdist, pdist
from sklearn.decomposition import PCA
from sklearn.manifold import smacof
from sklearn.neighbors import kneighbors_graph

import dimlens
from dimlens.core.analysis import Analysis
from dimlens.core.api import build_analysis
from dimlens.core.errors import InputError
from dimlens.core.exports.caption import build_caption
from dimlens.core.exports.commands import build_python_call
from dimlens.core.exports.terminal import format_score_lines
from dimlens.core.inputs import InputFile, read_dataset
from dimlens.core.preprocessing import fit_scores, selection
from dimlens.core.preprocessing.reference import ReferenceConfig, revise_options
from dimlens.core.workspace.merging import LoadRequest
from dimlens.core.workspace.store import Workspace

ROW_COUNT = 300
CELL_TYPES = np.arange(ROW_COUNT) % 3
BATCHES = np.arange(ROW_COUNT) % 2
MARKERS = ["CD3", "CD4", "CD8", "CD14", "CD19", "HLA-DR"]


def make_noise(column_count, seed=0):
    return np.random.default_rng(seed).normal(size=(ROW_COUNT, column_count))


def make_components(seed=0):
    return (make_noise(30, seed) + 2 * make_noise(30, seed + 1)[CELL_TYPES]) * np.geomspace(3, 1, 30)


def make_table(values, prefix="PC_"):
    return pd.DataFrame(values, columns=[f"{prefix}{index + 1}" for index in range(values.shape[1])])


@cache
def embed_components(start, stop, metric="euclidean"):
    return dimlens.project(make_components()[:, start:stop], "tsne", metric=metric)


def make_analysis(X, embeddings=None, **options):
    return build_analysis(X, embeddings, None, options)


def read_analysis(path):
    return Analysis.from_dataset(read_dataset([InputFile(path, path.name)]))


def get_warnings(analysis):
    return " ".join(warning.sentence for warning in analysis.data.warnings)


@pytest.mark.parametrize("to_matrix", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_nearest_neighbors_match_naive_search(to_matrix, metric):
    values = make_noise(6)
    expected = cdist(values, values, metric).argsort(axis=1)[40:90, 1:4]
    actual = fit_scores.find_nearest_neighbors(to_matrix(values), metric, 3, slice(40, 90))
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize(
    ("space", "column_range"),
    [((0, 10, "cosine"), "1-10"), ((1, 15, "euclidean"), "2-15"), ((0, 30, "euclidean"), None)],
)
def test_components_and_metric_are_recovered(space, column_range):
    table, points = make_table(make_components()), embed_components(*space)
    analysis = make_analysis(table, points)
    assert analysis.reference == ReferenceConfig(space[2], column_range=column_range)
    assert make_analysis(table, points, **analysis.reference.effective_options).reference == analysis.reference
    assert analysis.reference.drop_embedding_fit() == ReferenceConfig()
    assert analysis.space.points.shape[1] == space[1] - space[0]
    assert make_analysis(table, points, scale="none", metric="euclidean").reference == ReferenceConfig()


def test_components_are_recovered_from_patches_of_large_data(monkeypatch):
    for name, value in {"_MAX_ROW_COUNT": 250, "_PATCH_COUNT": 5, "_PATCH_SIZE": 40, "MAX_SOURCE_COUNT": 120}.items():
        monkeypatch.setattr(fit_scores, name, value)
    assert (
        make_analysis(make_table(make_components()), embed_components(0, 10, "cosine")).reference.column_range == "1-10"
    )


def test_linear_global_and_shuffled_embeddings_keep_the_default():
    values = PCA().fit_transform(make_components())
    embeddings = [
        values[:, :2],
        smacof(cdist(values, values), init=values[:, :2], n_init=1, max_iter=30)[0],
        values @ make_noise(2)[:30],
        np.random.default_rng(0).permutation(embed_components(0, 10, "cosine")),
    ]
    for points in embeddings:
        analysis = make_analysis(make_table(values), points)
        assert analysis.reference == ReferenceConfig() and not analysis.data.warnings


def test_components_of_similar_variance_are_recovered_though_the_embedding_keeps_distances(monkeypatch):
    monkeypatch.setattr(fit_scores.FitScorer, "is_global_embedding", lambda *_: True)
    values = make_noise(30) * np.geomspace(1.2, 1, 30)
    assert make_analysis(make_table(values), dimlens.project(values[:, :15], "tsne")).reference.column_range == "1-15"


def make_batched_anndata(**embeddings):
    corrected = make_components()[:, :10]
    obsm = {"X_pca": corrected + 30 * BATCHES[:, None], "X_harmony": corrected, **embeddings}
    obs = pd.DataFrame({"batch": np.array(["a", "b"])[BATCHES]}, index=map(str, range(ROW_COUNT)))
    return anndata.AnnData(obs=obs, obsm=obsm)


def test_unrecorded_batch_correction_is_recovered_and_its_omission_is_stated():
    analysis = make_analysis(make_batched_anndata(X_umap=embed_components(0, 10)))
    assert analysis.reference == ReferenceConfig(matrix="X_harmony")
    (warning,) = analysis.data.warnings
    assert warning.sentence.startswith("Groups of batch are separate") and warning.options["matrix"] == "X_pca"


def test_embeddings_from_different_spaces_are_each_scored_in_their_own(tmp_path):
    adata = make_batched_anndata(X_umap=embed_components(0, 10))
    adata.obsm["X_tsne"] = dimlens.project(adata.obsm["X_pca"], "tsne")
    analysis = make_analysis(adata)
    report = analysis.compute_scores(None, "trustworthiness")
    for name, matrix_name in {"umap": "X_harmony", "tsne": "X_pca"}.items():
        expected = dimlens.evaluate(adata.obsm[matrix_name], adata.obsm[f"X_{name}"], measures="trustworthiness")
        assert report[name]["trustworthiness"].value == expected["map"]["trustworthiness"].value
        assert f"columns of {matrix_name}," in build_caption(analysis, analysis.embeddings.get_key(name))
    space_lines = format_score_lines(analysis)[1:3]
    assert [line.count("because") for line in space_lines] == [1, 1] and space_lines[1].startswith("For ")
    assert "scores from different spaces" in get_warnings(analysis)
    assert "matrix=" not in build_python_call(analysis)
    assert not replace(analysis, reference=analysis.reference.drop_embedding_fit()).data.embedding_data

    workspace = Workspace(tmp_path)
    dataset_id = make_stored_analysis(analysis.full_dataset, [], target_workspace=workspace).dataset_id
    reopened = Workspace(tmp_path).open_analysis(dataset_id)
    assert reopened.data.description == analysis.data.description
    assert get_warnings(reopened) == get_warnings(analysis)


def load_into(workspace, X, embeddings=None, **options):
    request = LoadRequest.from_keywords(make_analysis(X, embeddings, **options), options, is_label_stated=False)
    return Workspace(workspace.root).open_analysis(workspace.execute_load(request).directory.id)


@pytest.mark.parametrize("stored_spaces", [[], [(0, 30)], [(1, 15)]])
def test_embedding_added_to_a_stored_dataset_is_scored_in_its_own_space(stored_spaces, tmp_path):
    workspace, table, points = Workspace(tmp_path), make_table(make_components()), embed_components(0, 10, "cosine")
    stored = load_into(workspace, table, {str(space): embed_components(*space) for space in stored_spaces})
    analysis = load_into(workspace, table, {"added": points})
    assert analysis.reference == stored.reference and list(analysis.data.embedding_data) == ["added"]
    expected = dimlens.evaluate(make_components()[:, :10], points, metric="cosine", measures="trustworthiness")
    actual = analysis.compute_scores(None, "trustworthiness")
    assert actual["added"]["trustworthiness"].value == expected["map"]["trustworthiness"].value
    gate_reference = analysis.reference.drop_embedding_fit()
    assert gate_reference == ReferenceConfig() and not gate_reference.has_embedding_references


def test_space_that_the_user_chose_applies_to_an_added_embedding(tmp_path):
    workspace, table = Workspace(tmp_path), make_table(make_components())
    load_into(workspace, table, scale="none", metric="euclidean")
    analysis = load_into(workspace, table, {"added": embed_components(0, 10, "cosine")})
    assert not analysis.data.embedding_data and "fits another space much better" in get_warnings(analysis)


def test_search_runs_once_for_a_dataset_and_is_released_with_it(monkeypatch):
    dataset = make_analysis(make_table(make_components()), embed_components(0, 10, "cosine")).full_dataset
    monkeypatch.setattr(selection, "fit_embedding", None)
    assert ReferenceConfig.from_options(dataset).column_range == "1-10"
    dataset_id = id(dataset)
    del dataset
    gc.collect()
    assert dataset_id not in selection._field_caches


def test_wide_embedding_is_no_evidence_of_a_space():
    dataset = make_analysis(make_table(make_components())).full_dataset
    dataset = replace(dataset, embeddings={"latent": make_components()[:, :10]})
    analysis = Analysis.from_dataset(dataset)
    assert analysis.reference == ReferenceConfig() and not analysis.data.warnings


def test_formatted_options_include_the_columns():
    assert ReferenceConfig("cosine", "none", "X_pca", 30).format_options() == "X_pca, as given, 30 components, cosine"
    assert ReferenceConfig(column_range="2-15").format_options() == "columns 2-15, as given, euclidean"


GRAPH = {"n_neighbors": 15, "method": "umap", "metric": "euclidean"}


@pytest.mark.parametrize(
    ("uns", "expected", "reason"),
    [
        ({}, ReferenceConfig(matrix="pca"), "has these principal components"),
        ({"neighbors": GRAPH}, ReferenceConfig(matrix="pca"), "by default"),
        ({"corrected": GRAPH | {"use_rep": "X_scVI"}}, ReferenceConfig(matrix="X_scVI"), "the file records"),
        ({"neighbors": GRAPH | {"layer": "scaled"}}, ReferenceConfig(matrix="layers/scaled"), "the file records"),
        ({"neighbors": GRAPH | {"bbknn": {"batch_key": "donor"}}}, ReferenceConfig(matrix="pca"), "BBKNN"),
        ({"tsne": {"perplexity": 30, "use_rep": "X_scVI"}}, ReferenceConfig(matrix="X_scVI"), "its map tsne"),
    ],
)
def test_scanpy_records_are_read(uns, expected, reason, tmp_path):
    adata = anndata.AnnData(
        make_noise(60),
        obsm={"pca": make_noise(12, 1), "X_scVI": make_noise(8, 2), "X_tsne": make_noise(2, 3)},
        layers={"scaled": make_noise(60, 4)},
        uns={key: {"params": parameters} for key, parameters in uns.items()},
    )
    adata.write_h5ad(tmp_path / "cells.h5ad")
    for analysis in (make_analysis(adata), read_analysis(tmp_path / "cells.h5ad")):
        assert analysis.reference == expected and reason in analysis.reference.why
        assert ("across donor" in get_warnings(analysis)) == (reason == "BBKNN")


def test_stored_distances_overrule_the_recorded_parameters(tmp_path):
    components = make_components()
    adata = anndata.AnnData(make_noise(60), obsm={"X_pca": components}, uns={"neighbors": {"params": GRAPH}})
    adata.obsp["distances"] = kneighbors_graph(components[:, :17], 5, mode="distance", metric="cosine")
    adata.write_h5ad(tmp_path / "cells.h5ad")
    for analysis in (make_analysis(adata), read_analysis(tmp_path / "cells.h5ad")):
        assert analysis.reference == ReferenceConfig("cosine", "none", "X_pca", 17)


def test_unrecorded_layer_is_recovered():
    layers = {"scaled": make_components()[:, :10]}
    adata = anndata.AnnData(make_noise(10, 5), obsm={"X_umap": embed_components(0, 10)}, layers=layers)
    assert make_analysis(adata).reference == ReferenceConfig(matrix="layers/scaled")


def make_intensities(cofactor):
    return cofactor * np.sinh(0.6 * make_noise(6) + 4 * (CELL_TYPES[:, None] == np.arange(6) % 3))


def test_fcs_file_is_compensated_and_evaluated_on_transformed_markers(tmp_path):
    intensities, spillover = make_intensities(150), np.eye(6) + 0.2 * np.eye(6, k=1)
    channels = [f"FL{index}-A" for index in range(6)]
    events = np.c_[intensities @ spillover, 5e4 + 1e4 * make_noise(2, 1)]
    metadata = {"spillover": ",".join(map(str, [6, *channels, *spillover.ravel()]))}
    with (path := tmp_path / "tube.fcs").open("wb") as file:
        flowio.create_fcs(file, events.ravel(), [*channels, "FSC-A", "SSC-A"], metadata_dict=metadata)
    analysis = read_analysis(path)
    assert analysis.reference == ReferenceConfig(scale="asinh", cofactor=150)
    assert analysis.dataset.feature_names == channels
    expected = pdist(np.arcsinh(intensities / 150)[analysis.space.order])
    np.testing.assert_allclose(pdist(analysis.space.points), expected, atol=1e-3)


def test_cofactor_follows_the_instrument_or_the_embedding():
    mass = pd.DataFrame(np.maximum(make_intensities(5), 0), columns=MARKERS).assign(Residual=50 + 9 * make_noise(1, 1))
    assert make_analysis(mass).reference == ReferenceConfig(scale="asinh", cofactor=5)
    assert make_analysis(mass).dataset.feature_names == MARKERS
    assert make_analysis(np.arcsinh(mass[MARKERS] / 5)).reference == ReferenceConfig()
    spectral = make_table(make_intensities(6000), "channel ")
    points = dimlens.project(spectral, "tsne", cofactor=6000)
    assert make_analysis(spectral, points).reference == ReferenceConfig(scale="asinh", cofactor=6000)


def make_spectra():
    peaks = np.exp(-(((np.arange(200) - np.array([[50], [120]])) / 6) ** 2))
    return (3 + make_noise(2)) @ peaks + 0.005 * make_noise(200, 1)


@pytest.mark.parametrize(
    ("make_values", "expected_scale"),
    [
        (lambda: np.c_[np.eye(60)[np.arange(ROW_COUNT) % 60], 2e4 * np.exp(make_noise(3) / 3)], "standard"),
        (lambda: np.exp(make_noise(12) / 3) * ([2e4] * 10 + [1, 1]), "standard"),
        (lambda: np.c_[7 * make_noise(3), 0.1 * make_noise(17, 1)] + ([5] * 3 + [0] * 17), "none"),
        (make_spectra, "none"),
    ],
    ids=["indicators and money", "prices and ratios", "quiet columns", "spectra"],
)
def test_units_are_inferred(make_values, expected_scale):
    assert make_analysis(make_table(make_values(), "f")).reference.scale == expected_scale


def test_weak_evidence_for_a_common_unit_offers_standardizing():
    table = make_table(np.c_[5 + 7 * make_noise(3), 0.1 * make_noise(17, 1)], "f")
    (warning,) = make_analysis(table).data.warnings
    assert warning.options == {"metric": "euclidean", "scale": "standard"}
    assert not make_analysis(table, scale="none").data.warnings


def test_array_of_components_gets_no_advice_to_standardize():
    assert not make_analysis(PCA().fit_transform(make_noise(6) * [9, 3, 2, 1, 1, 1])).data.warnings


def test_groups_that_cosine_hides_are_reported():
    vectors = (make_noise(32) + 3 * make_noise(32, 1)[0]) * (1 + 3 * BATCHES[:, None])
    (warning,) = make_analysis(make_table(vectors, "emb_")).data.warnings
    assert "the length of their rows" in warning.sentence and warning.options["metric"] == "euclidean"


def test_embeddings_of_the_row_number_or_in_angles_are_explained():
    directions = make_noise(3) / np.linalg.norm(make_noise(3), axis=1, keepdims=True)
    angles = np.c_[np.arccos(directions[:, 2]), np.arctan2(directions[:, 1], directions[:, 0])]
    embeddings = {
        "line": np.c_[np.arange(ROW_COUNT), BATCHES],
        "globe": angles + 2 * np.pi * np.rint(5 * make_noise(2, 1)),
    }
    warnings = get_warnings(make_analysis(directions, embeddings))
    assert "line follows the row number" in warnings and "globe are angles" in warnings


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cofactor": 0}, "positive number"),
        ({"cofactor": 5, "scale": "standard"}, "Only scale='asinh'"),
        ({"column_range": "3"}, "FIRST-LAST"),
        ({"column_range": "2-9"}, "exceeds the 4 columns"),
    ],
)
def test_invalid_cofactor_or_column_range_raises_input_error(options, message):
    with pytest.raises(InputError, match=message):
        make_analysis(make_noise(4), **options)


def test_changing_the_scale_drops_the_cofactor():
    assert revise_options({"scale": "asinh", "cofactor": 5}, "scale", "none") == {"scale": "none"}
