"""`n_components`: embeddings with other than two columns."""

import numpy as np
import pytest
from scipy.spatial.distance import pdist, squareform
from sklearn.decomposition import PCA
from sklearn.manifold import Isomap

import dimlens
from dimlens.core.analysis import EmbeddingSpec
from dimlens.core.projections import PROJECTIONS

X = np.random.default_rng(0).normal(size=(230, 8)) * np.arange(8, 0, -1)


@pytest.mark.parametrize("n_components", [1, 5])
@pytest.mark.parametrize(("method", "estimator"), [("pca", PCA()), ("cmds", PCA()), ("isomap", Isomap(n_neighbors=10))])
def test_spectral_methods_match_scikit_learn(method, estimator, n_components):
    actual = dimlens.project(X, method, n_components=n_components)
    expected = estimator.set_params(n_components=n_components).fit_transform(X)
    np.testing.assert_allclose(np.abs(actual), np.abs(expected), atol=2e-3)


@pytest.mark.filterwarnings("ignore:.*matrix")
def test_pca_of_a_distance_matrix_recovers_every_dimension():
    points = dimlens.project(squareform(pdist(X)), "pca", n_components=8)
    np.testing.assert_allclose(pdist(points), pdist(X), rtol=1e-4)


def test_more_components_than_features_are_lowered_with_a_warning():
    with pytest.warns(UserWarning, match="Lowered n_components from 20 to 8"):
        assert dimlens.project(X, "pca", n_components=20).shape == (230, 8)


@pytest.mark.parametrize("method", [method.id for method in PROJECTIONS.values() if not method.accepts_component_count])
def test_planar_methods_accept_only_two_components_and_name_the_alternatives(method):
    assert EmbeddingSpec(method, {"n_components": 2}).normalize(0) == EmbeddingSpec(method).normalize(0)
    with pytest.raises(dimlens.InputError, match=f"{method} makes only 2-D maps. For another n_components, use pca, "):
        dimlens.project(X, method, n_components=3)


def test_the_keys_of_stored_2d_embeddings_are_unchanged():
    assert EmbeddingSpec("umap", {"n_components": 2}).normalize(0).key == "umap-22dbdedc"
    assert EmbeddingSpec("umap", {"n_components": 5}).normalize(0).key != "umap-22dbdedc"
