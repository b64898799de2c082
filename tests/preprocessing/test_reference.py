"""Selection of the reference space, its preprocessing, and the caching of that preprocessing."""

from dataclasses import replace

import anndata
import numpy as np
import pandas as pd
import pytest
from helpers import complete_analysis, make_stored_analysis
from scipy import sparse
from scipy.spatial.distance import pdist
from sklearn import datasets
from sklearn.decomposition import PCA

import dimlens
from dimlens.core.analysis import Analysis
from dimlens.core.analysis.edits import add_methods
from dimlens.core.analysis.embedding_spec import EmbeddingSpec
from dimlens.core.analysis.reference_data import ReferenceData
from dimlens.core.demos import DEMOS
from dimlens.core.diagnostics.permutation_test import run_permutation_test
from dimlens.core.errors import InputError
from dimlens.core.exports.commands import build_python_call
from dimlens.core.inputs import InputFile, ReadOptions, parse_files, preview_dataset, read_dataset, read_objects
from dimlens.core.inputs.readers import h5ad
from dimlens.core.jobs import planning
from dimlens.core.preprocessing import pca, transforms
from dimlens.core.preprocessing.reference import ReferenceConfig, revise_options
from dimlens.core.settings import Settings
from dimlens.core.workspace.store import Workspace
from dimlens.pages.home.choices import apply_control_edits

AS_GIVEN, STANDARD, COSINE = ("none", "euclidean"), ("standard", "euclidean"), ("none", "cosine")
COUNTS = ("counts", "euclidean")


def make_rng():
    return np.random.default_rng(0)


def make_counts(row_count=200, gene_count=120, type_count=5):
    """Return a Poisson count matrix whose rows have very unequal depths."""
    rng = make_rng()
    profiles = rng.lognormal(-1, 1.2, gene_count) * rng.lognormal(0, 0.8, (type_count, gene_count))
    return rng.poisson(profiles[np.arange(row_count) % type_count] * rng.lognormal(0, 0.6, (row_count, 1)))


def make_analysis(X, embeddings=None, **options):
    dataset = read_objects(X, embeddings, None, options.get("metric"), options.get("matrix"))
    return Analysis.from_dataset(dataset, ReferenceConfig.from_options(dataset, **options))


def get_scale_and_metric(analysis):
    return analysis.reference.scale, analysis.reference.metric


def make_frame(values):
    return pd.DataFrame(values).add_prefix("f")


DATA_KINDS = {
    "counts": (make_counts, COUNTS),
    "deep counts": (lambda: make_rng().poisson(make_rng().lognormal(5, 2, 1200), (40, 1200)), COUNTS),
    "amplicons without singletons": (lambda: 40 * np.maximum(make_counts() - 1, 0) ** 2, COUNTS),
    "pixels": (lambda: datasets.load_digits().data[:300], AS_GIVEN),
    "a few pixels": (lambda: datasets.load_digits().data[:40], AS_GIVEN),
    "answers from 0 to 4": (lambda: make_rng().choice(5, (200, 80), p=[0.4, 0.3, 0.15, 0.1, 0.05]), AS_GIVEN),
    "bits": (lambda: 1 * (make_rng().random((200, 256)) < make_rng().random(256) ** 4), AS_GIVEN),
    "logarithms of counts": (lambda: np.log1p(make_counts()), AS_GIVEN),
    "proportions": (lambda: make_rng().dirichlet(np.geomspace(0.01, 40, 12), 200), AS_GIVEN),
    "components": (lambda: PCA().fit_transform(datasets.load_wine().data), AS_GIVEN),
    "one unit": (lambda: datasets.load_iris().data, AS_GIVEN),
    "units": (lambda: datasets.load_wine().data, STANDARD),
    "answers and an income": (
        lambda: np.c_[make_rng().integers(1, 6, (200, 20)), make_rng().integers(9999, size=200)],
        STANDARD,
    ),
}


@pytest.mark.parametrize(("make_values", "expected"), DATA_KINDS.values(), ids=DATA_KINDS)
def test_scale_is_inferred_for_dataframes_but_not_arrays(make_values, expected):
    assert get_scale_and_metric(make_analysis(make_frame(make_values()))) == expected
    assert (
        get_scale_and_metric(make_analysis(make_values()))
        == get_scale_and_metric(make_analysis(sparse.csr_array(make_values())))
        == AS_GIVEN
    )


@pytest.mark.parametrize(("stem", "has_warning"), [("PC", False), ("Principal component ", False), ("size ", True)])
def test_principal_components_get_no_dominant_column_warning(stem, has_warning):
    frame = pd.DataFrame(make_rng().normal(size=(100, 5)) * [5, 1, 1, 1, 1]).add_prefix(stem)
    assert (make_analysis(frame, scale="none").data.dominant_column_warning is not None) == has_warning


def test_learned_vectors_are_compared_by_cosine():
    vectors = make_rng().normal(size=(60, 32))
    assert get_scale_and_metric(make_analysis(pd.DataFrame({"ada": list(vectors)}))) == COSINE
    assert get_scale_and_metric(make_analysis(pd.DataFrame(vectors).add_prefix("emb_"))) == COSINE
    assert (
        get_scale_and_metric(make_analysis(pd.DataFrame({"pca": list(vectors)})))
        == get_scale_and_metric(make_analysis(make_frame(vectors)))
        == AS_GIVEN
    )


def test_partial_options_are_completed_and_not_overridden():
    wine, genes = make_frame(datasets.load_wine().data), make_frame(make_counts())
    assert get_scale_and_metric(make_analysis(wine, metric="manhattan")) == ("standard", "manhattan")
    assert get_scale_and_metric(make_analysis(wine, scale="none")) == AS_GIVEN
    assert get_scale_and_metric(make_analysis(genes, metric="braycurtis")) == ("none", "braycurtis")
    assert make_analysis(genes, components=7).reference == ReferenceConfig("euclidean", "counts", components=7)
    assert make_analysis(wine, components=99).reference.components == 13
    assert make_analysis(wine, metric="manhattan").reference.effective_options == {
        "metric": "manhattan",
        "scale": "standard",
    }


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scale": "counts"}, "negative"),
        ({"scale": "count"}, "Did you mean counts"),
        ({"components": 0}, "integer of at least 1"),
        ({"components": 2, "metric": "jaccard"}, "requires the raw values"),
        ({"matrix": "X"}, "Only an AnnData"),
    ],
)
def test_invalid_options_raise_input_error(options, message):
    with pytest.raises(InputError, match=message):
        make_analysis(make_rng().normal(size=(30, 4)), **options)


def test_scale_and_metric_are_inferred_from_the_embedding():
    wine = datasets.load_wine().data
    raw, scaled = PCA(2).fit_transform(wine), PCA(2).fit_transform(wine / wine.std(axis=0))
    assert get_scale_and_metric(make_analysis(make_frame(wine), raw)) == AS_GIVEN
    assert "your map" in make_analysis(make_frame(wine), raw).data.selection_reason
    assert get_scale_and_metric(make_analysis(make_frame(wine), make_rng().normal(size=(178, 2)))) == STANDARD
    both = make_analysis(make_frame(wine), {"raw": raw, "scaled": scaled})
    assert get_scale_and_metric(both) == STANDARD
    assert list(both.data.embedding_data) == ["raw"]
    assert "standardised" in make_analysis(wine, scaled).notes[0]

    rays = (make_rng().normal(size=(300, 6)) + 2) * np.random.default_rng(1).lognormal(0, 1, (300, 1))
    assert (
        get_scale_and_metric(make_analysis(make_frame(rays), dimlens.project(rays, "tsne", metric="cosine"))) == COSINE
    )


def make_anndata(genes=120, **parameters):
    values = make_counts(gene_count=genes)
    obsm = {
        name: make_rng().normal(size=(200, width)) for name, width in {"X_pca": 12, "X_scVI": 8, "X_umap": 2}.items()
    }
    data = anndata.AnnData(sparse.csr_matrix(values), obsm=obsm, layers={"twice": 2 * values})
    data.uns = {"neighbors": {"params": {"n_neighbors": 15, **parameters}}} if parameters else {}
    return data


def make_analysis_from_h5ad(data, directory, **options):
    data.write_h5ad(path := directory / "cells.h5ad")
    dataset = read_dataset([InputFile(path, path.name)], ReadOptions(**options))
    return Analysis.from_dataset(dataset, ReferenceConfig.from_options(dataset, **options))


@pytest.mark.parametrize(
    ("parameters", "options", "expected"),
    [
        ({}, {}, ("euclidean", "none", "X_pca", None)),
        ({"metric": "cosine", "n_pcs": 5}, {}, ("cosine", "none", "X_pca", 5)),
        ({"metric": "l1", "use_rep": "X_scVI"}, {}, ("manhattan", "none", "X_scVI", None)),
        ({"n_pcs": 0}, {}, ("euclidean", "none", "X", None)),
        ({"metric": "euclidean", "genes": 40}, {}, ("euclidean", "none", "X", None)),
        ({"use_rep": "gone", "metric": "cosine"}, {}, ("euclidean", "none", "X_pca", None)),
        ({"metric": "cosine", "n_pcs": 5}, {"matrix": "X_pca"}, ("cosine", "none", "X_pca", None)),
        ({"metric": "cosine", "n_pcs": 5}, {"metric": "manhattan"}, ("manhattan", "none", "X_pca", 5)),
        ({"metric": "cosine"}, {"matrix": "layers/twice", "scale": "counts"}, (*COUNTS[::-1], "layers/twice", 50)),
        ({"n_pcs": 5}, {"scale": "counts"}, ("euclidean", "counts", "X", 50)),
    ],
)
def test_reference_follows_anndata_neighbor_parameters(parameters, options, expected, tmp_path):
    data = make_anndata(**parameters)
    for analysis in (make_analysis(data, **options), make_analysis_from_h5ad(data, tmp_path, **options)):
        assert analysis.reference == ReferenceConfig(*expected)
        assert analysis.dataset.feature_names == list(data.var_names)
        assert (
            ReferenceConfig.from_options(analysis.full_dataset, **analysis.reference.effective_options)
            == analysis.reference
        )
    if expected[2] in data.obsm:
        expected_values = data.obsm[expected[2]][:, : expected[3]]
        np.testing.assert_array_equal(analysis.reference.get_input_values(analysis.dataset), expected_values)
        assert len(analysis.data.get_feature_names()) == analysis.space.points.shape[1] == expected_values.shape[1]


def test_normalized_counts_are_reduced_by_pca():
    rng, types = make_rng(), np.arange(300) % 3
    profiles = rng.lognormal(-2.3, 1.5, 3000) * rng.lognormal(0, 1.2 * (rng.random((3, 3000)) < 0.04))
    raw = rng.poisson(profiles[types] * rng.lognormal(0, 0.35, (300, 1)))
    proportions = raw / raw.sum(axis=1, keepdims=True)
    logs = np.log1p(1e4 * proportions)
    data = anndata.AnnData(sparse.csr_matrix(logs), obsm={"X_mine": dimlens.project(raw, "pca", scale="counts")})
    assert dimlens.review(data, labels=types, structure=False).verdict["mine"]["classes"].grade == "Yes"
    reference = make_analysis(data).reference
    assert (
        reference
        == ReferenceConfig(matrix="X", components=50)
        == make_analysis(data, **reference.effective_options).reference
    )
    assert make_analysis(make_frame(logs)).reference.components == 50
    assert make_analysis(data, scale="none").reference.components is None
    for other in (
        logs,
        make_frame(proportions),
        make_frame(np.sqrt(raw)),
        anndata.AnnData(rng.normal(size=(50, 1200))),
    ):
        assert make_analysis(other).reference.components is None


def test_preview_can_disable_pca_of_normalized_counts(tmp_path):
    anndata.AnnData(sparse.random_array((60, 1000), rng=0, format="csr")).write_h5ad(path := tmp_path / "cells.h5ad")
    preview = preview_dataset(parse_files([InputFile(path, path.name)]))
    reference = ReferenceConfig.from_options(preview.dataset)
    assert reference.components == 50
    requested = apply_control_edits(preview, {}, reference, {"components": ""}, {})
    assert ReferenceConfig.from_options(preview.dataset, **requested) == ReferenceConfig(matrix="X")


@pytest.mark.parametrize("x_state", ["absent", "huge", "missing values"])
def test_unusable_x_falls_back_to_the_recorded_matrix(x_state, tmp_path, monkeypatch):
    data = make_anndata()
    if x_state == "huge":
        monkeypatch.setattr(h5ad, "MAX_OPTIONAL_MATRIX_BYTES", 20_000)
    else:
        data.X = None if x_state == "absent" else np.where(make_counts() == 1, np.nan, make_counts())
    analysis = make_analysis_from_h5ad(data, tmp_path)
    assert (analysis.dataset.row_count, analysis.reference.matrix, analysis.full_dataset.matrix_name) == (
        200,
        "X_pca",
        "X_pca",
    )
    assert x_state != "huge" or make_analysis_from_h5ad(data, tmp_path, matrix="X").reference.scale == "counts"


def test_backed_anndata_is_read(tmp_path):
    make_anndata().write_h5ad(tmp_path / "cells.h5ad")
    analysis = make_analysis(anndata.read_h5ad(tmp_path / "cells.h5ad", backed="r"))
    assert analysis.reference.matrix == "X_pca" and np.array_equal(analysis.dataset.values.toarray(), make_counts())


def test_stored_anndata_switches_matrices_and_caches_pca(tmp_path, monkeypatch):
    data = make_anndata()
    data.obsm["X_scVI"][:3] = np.nan
    workspace = Workspace(tmp_path / "home")
    first = make_stored_analysis(
        make_analysis_from_h5ad(data, tmp_path).full_dataset, ["pca"], target_workspace=workspace
    )
    pca_calls, reduce_to_components = [], transforms.reduce_to_components
    monkeypatch.setattr(ReferenceData, "_find_warnings", lambda _: [])
    monkeypatch.setattr(
        transforms, "reduce_to_components", lambda *arguments: pca_calls.append(1) or reduce_to_components(*arguments)
    )
    workspace.edit_analysis(
        first.dataset_id, lambda analysis: replace(analysis, reference=ReferenceConfig("euclidean", "counts", "X", 10))
    )
    pending = workspace.open_analysis(first.dataset_id)
    assert pending.data.selection_reason and pending.get_report() is not None
    assert planning.plan_preparation_jobs(pending) and not pca_calls
    complete_analysis(pending)
    reopened = Workspace(workspace.root).open_analysis(
        first.dataset_id, reference=ReferenceConfig("cosine", "counts", "X", 10)
    )
    assert reopened.space.points.shape == (200, 10) and len(pca_calls) == 1
    other = Workspace(workspace.root).open_analysis(first.dataset_id, reference=ReferenceConfig(matrix="X_scVI"))
    assert other.space.points.shape == (197, 8) and other.dataset.values.shape == (197, 120)


def test_revise_options_drops_conflicting_options():
    options = ReferenceConfig("euclidean", "counts", "X", 50).effective_options
    assert revise_options(options, "metric", "jaccard") == {"metric": "jaccard", "matrix": "X"}
    assert revise_options(options, "scale", "none") == {"metric": "euclidean", "scale": "none", "matrix": "X"}
    assert revise_options(options, "matrix", "X_pca") == {"matrix": "X_pca"}
    assert revise_options(options, "scale", "auto") == {}


@pytest.mark.parametrize("to_matrix", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("row_count", "max_gram_size"), [(700, 3000), (50, 3000), (200, 20)])
def test_count_preprocessing_matches_naive_implementation(to_matrix, row_count, max_gram_size, monkeypatch):
    monkeypatch.setattr(transforms, "VARIABLE_FEATURE_COUNT", 60)
    monkeypatch.setattr(pca, "MAX_GRAM_SIZE", max_gram_size)
    monkeypatch.setattr(pca, "_MAX_SPARSE_DENSITY", 1)
    values = make_counts(row_count).astype(np.float32)
    actual = transforms.reduce_to_components(to_matrix(values), "counts", 6)

    totals = values.sum(axis=1, keepdims=True, dtype=float)
    normalized = values / totals * np.median(totals)
    dispersion, bins = (
        np.log(normalized.var(axis=0, ddof=1) / normalized.mean(axis=0)),
        pd.cut(np.log1p(normalized.mean(axis=0)), 20),
    )
    binned_dispersions = [dispersion[bins.codes == code] for code in bins.codes]
    scores = [
        (value - peers.mean()) / peers.std(ddof=1) if len(peers) > 1 else 1
        for value, peers in zip(dispersion, binned_dispersions, strict=True)
    ]
    assert sorted(np.argsort(scores)[-60:]) == list(actual.feature_indices)
    expected = PCA(6, svd_solver="full").fit_transform(np.log1p(normalized[:, actual.feature_indices]))
    np.testing.assert_allclose(pdist(actual.values), pdist(expected), rtol=1e-4)


@pytest.mark.parametrize("to_matrix", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("scale", ["none", "standard"])
def test_pca_is_applied_after_scaling(to_matrix, scale):
    wine = datasets.load_wine().data
    expected = PCA(4).fit_transform(wine / wine.std(axis=0) if scale == "standard" else wine)
    actual = make_analysis(to_matrix(wine + 1e6), scale=scale, components=4).data.prepare_values().values
    np.testing.assert_allclose(pdist(actual), pdist(expected), rtol=1e-4)


def test_zero_count_rows_are_dropped_and_memory_is_checked_before_pca(monkeypatch):
    values = make_counts()
    values[7] = 0
    assert "1 row without any count: 7" in make_analysis(values, scale="counts").notes[0]
    monkeypatch.setattr("dimlens.core.utils.memory.get_available_memory", lambda: 10**7)
    with pytest.raises(InputError, match="Reducing 2,000 rows of 1,500 columns needs about"):
        make_analysis(sparse.random_array((2000, 1500), rng=0), scale="counts").data.check_size_limits()


@pytest.mark.parametrize(("type_count", "is_significant"), [(8, True), (1, False)])
def test_permutation_test_detects_cell_types_but_not_depth(type_count, is_significant):
    analysis = make_analysis(make_frame(make_counts(type_count=type_count)))
    analysis = add_methods(analysis, EmbeddingSpec("tsne"))
    (key,) = analysis.entries
    analysis.embeddings.ensure_projection(key)
    assert analysis.get_or_compute(run_permutation_test, embedding_key=key).is_significant == is_significant


@pytest.mark.parametrize("demo", DEMOS.values(), ids=DEMOS)
def test_demos_are_unscaled_and_their_python_call_states_it(demo):
    analysis = Analysis.from_dataset(demo.load())
    assert get_scale_and_metric(analysis) == AS_GIVEN
    assert "metric='euclidean', scale='none'" in build_python_call(analysis)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["penguins.csv"], STANDARD),
        (["filtered_feature_bc_matrix.h5"], COUNTS),
        (["tenx_pca_projection.csv", "tenx_tsne_projection.csv", "tenx_umap_projection.csv"], AS_GIVEN),
        (["../../data/mnist_5k.npz"], AS_GIVEN),
    ],
)
def test_real_files_get_the_expected_scale_and_metric(shared, names, expected):
    dataset = read_dataset([InputFile(shared / "inputs/real" / name, name) for name in names])
    assert get_scale_and_metric(Analysis.from_dataset(dataset)) == expected


def test_scanpy_example_is_evaluated_against_its_first_30_components(shared):
    analysis = Analysis.from_dataset(
        read_dataset([InputFile(shared / "inputs/real/10x_pbmc68k_reduced.h5ad", "pbmc.h5ad")])
    )
    analysis = replace(analysis, settings=Settings(k=10))
    assert analysis.compute_scores(None, "trustworthiness")["umap"]["trustworthiness"].value == pytest.approx(
        0.95115, abs=5e-5
    )
    assert "first 30 columns of X_pca" in analysis.data.selection_reason and len(analysis.dataset.feature_names) == 765
