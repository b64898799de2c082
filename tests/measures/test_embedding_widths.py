"""Scores of embeddings that are not 2-D or 3-D, and the choice of their metric."""

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import svdvals
from scipy.spatial.distance import pdist, squareform
from sklearn.decomposition import PCA
from sklearn.manifold import trustworthiness
from sklearn.metrics import silhouette_score
from sklearn.preprocessing import normalize
from vectors import make_random_features

import dimlens
from dimlens.core.errors import InputError
from dimlens.core.passes.embedding_space import EmbeddingSpace

WIDTHS = (1, 5, 50, 384)
# From ZADU 0.5.4 on `make_random_features`, for each of WIDTHS. ZADU reports 1 minus each MRRE.
ZADU_VALUES = {
    "trustworthiness": [0.5629395, 0.700969, 0.9648791, 0.9924867],
    "continuity": [0.6222979, 0.7501416, 0.96641, 0.9928717],
    "mrre_intrusion": 1 - np.array([0.5391587, 0.6898629, 0.9456216, 0.9827891]),
    "mrre_extrusion": 1 - np.array([0.595311, 0.7429949, 0.9509304, 0.9834576]),
    "lcmc": [0.0349975, 0.1357475, 0.5287475, 0.7169975],
    "neighborhood_hit": [0.298, 0.46875, 0.9565, 0.99925],
    "ca_trustworthiness": [0.5785044, 0.7195855, 0.9872566, 0.9999661],
    "ca_continuity": [0.6226785, 0.7501416, 0.9664484, 0.9929764],
    "neighbor_dissimilarity": [67.9627104, 53.8275487, 27.1333743, 13.4870308],
    "distance_to_measure": [0.2638685, 0.298335, 0.1524648, 0.1110381],
    "kl_divergence": [0.0718215, 0.0726065, 0.0179167, 0.0097227],
    "distance_consistency": [0.39, 0.695, 0.99, 1.0],
    "pearson_r": [0.1590171, 0.3428721, 0.8229238, 0.9544438],
    "spearman_rho": [0.1556241, 0.3339635, 0.7813466, 0.9293002],
    "stress": [0.9569604, 0.8789742, 0.5721818, 0.2042194],
    "scale_normalized_stress": [0.6131868, 0.2810951, 0.0868445, 0.0447926],
    "non_metric_stress": [0.6115998, 0.2754812, 0.0817718, 0.0374737],
    "label_trustworthiness": [0.6666667, 0.8616667, 0.9966667, 1.0],
}
PLANAR_MEASURES = {
    *("topological_correlation", "topographic_function", "u_ranking", "zrehen", "gap_index"),
    *("gce", "path_edit", "path_rnx"),
}
VALUES, FEATURES, LABELS = make_random_features(50)


@pytest.mark.parametrize("width", WIDTHS)
def test_scores_equal_zadu_and_scikit_learn(width):
    values, points, labels = make_random_features(width)
    scores = dimlens.evaluate(values, points, labels, measures=[*ZADU_VALUES, "silhouette"])["map"]
    expected = {measure: by_width[WIDTHS.index(width)] for measure, by_width in ZADU_VALUES.items()}
    assert {measure: scores[measure].value for measure in expected} == pytest.approx(expected, abs=1e-6)
    assert scores["trustworthiness"].value == pytest.approx(trustworthiness(values, points, n_neighbors=20))
    assert scores["silhouette"].value == pytest.approx(silhouette_score(points, labels))


@pytest.mark.parametrize(("metric", "scipy_name"), [("cosine",) * 2, ("correlation",) * 2, ("manhattan", "cityblock")])
def test_stated_metric_gives_the_distances_of_scipy(metric, scipy_name):
    measures = ["continuity", "pearson_r"]
    scores = dimlens.evaluate(VALUES, FEATURES, measures=measures, embedding_metric=metric)["map"]
    distances = pdist(FEATURES, scipy_name)
    expected = trustworthiness(squareform(distances), VALUES, n_neighbors=20, metric="precomputed")
    assert (scores.metric, scores["continuity"].value) == (metric, pytest.approx(expected))
    assert scores["pearson_r"].value == pytest.approx(np.corrcoef(pdist(VALUES), distances)[0, 1])


def test_only_the_measures_that_need_a_plane_are_skipped():
    scores = dimlens.evaluate(VALUES, FEATURES, LABELS, measures="all", embedding_metric="cosine")["map"]
    reasons = {measure: score.skipped for measure, score in scores.items() if score.skipped}
    assert set(reasons) == PLANAR_MEASURES
    assert all("2-D map" in reason and "50 columns" in reason for reason in reasons.values())


def test_procrustes_error_equals_its_definition():
    errors = []
    for neighbors in np.argsort(squareform(pdist(VALUES)), axis=1)[:, 1:21]:
        first, second = (points[neighbors] - points[neighbors].mean(axis=0) for points in (VALUES, FEATURES))
        errors.append(1 + (np.sum(second**2) - 2 * svdvals(first.T @ second).sum()) / np.sum(first**2))
    score = dimlens.evaluate(VALUES, FEATURES, measures="procrustes")["map"]["procrustes"]
    assert score.per_point == pytest.approx(errors)


def test_wide_space_finds_the_nearest_neighbors_of_duplicate_rows():
    points = FEATURES[np.arange(200) % 150]
    space = EmbeddingSpace(points)
    assert space.first_duplicate_index.tolist() == (np.arange(200) % 150).tolist()
    assert space.find_neighbors(5).distances == pytest.approx(np.sort(squareform(pdist(points)))[:, 1:6])


def test_estimate_covers_the_exact_score():
    exact, estimate = (
        dimlens.evaluate(VALUES, FEATURES, measures="q_nx", sources=sources)["map"]["q_nx"] for sources in ("all", 64)
    )
    assert estimate.interval[0] < exact.value < estimate.interval[1]


@pytest.mark.parametrize(
    ("values", "data_metric", "points", "expected"),
    [
        (VALUES, "cosine", FEATURES, "cosine"),
        (normalize(VALUES), "euclidean", FEATURES, "cosine"),
        (VALUES, "euclidean", FEATURES, "euclidean"),
        (VALUES, "cosine", FEATURES[:, :5], "euclidean"),
        (VALUES, "cosine", PCA(20).fit_transform(VALUES), "euclidean"),
        (VALUES, "cosine", FEATURES + 10, "euclidean"),
        (VALUES, "cosine", VALUES > 0, "euclidean"),
        (VALUES, "cosine", FEATURES * (np.arange(200) > 0)[:, None], "euclidean"),
    ],
    ids=["vectors", "normalized data", "measurements", "narrow", "components", "offset", "bits", "zero row"],
)
def test_metric_is_inferred_and_stated(values, data_metric, points, expected):
    scores = dimlens.evaluate(values, points, measures="q_nx", metric=data_metric)["map"]
    assert scores.metric == expected
    assert f"compared by {expected} distance because" in scores.notes[-1]


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "correlation", "manhattan"])
@pytest.mark.parametrize("values", [VALUES, np.abs(VALUES), normalize(VALUES).astype(np.float16)])
def test_unchanged_data_scores_perfectly(values, metric):
    scores = dimlens.evaluate(values, values, measures=["q_nx", "stress"], metric=metric)["map"]
    assert (scores["q_nx"].value, scores["stress"].value) == pytest.approx((1, 0), abs=1e-6)


def test_each_embedding_has_its_own_metric():
    embeddings = {"first": FEATURES, "second": FEATURES, "flat": FEATURES[:, :2]}
    report = dimlens.evaluate(VALUES, embeddings, measures="q_nx", embedding_metric={"second": "manhattan"})
    assert [scores.metric for scores in report.values()] == ["euclidean", "manhattan", "euclidean"]
    assert report["first"]["q_nx"].value != report["second"]["q_nx"].value


@pytest.mark.parametrize(
    ("points", "metric", "message"),
    [
        (FEATURES[:, :2], "cosine", "over 3 columns, and there is none"),
        (FEATURES, "cosin", "Did you mean cosine"),
        (FEATURES, {"other": "cosine"}, "Choose from: map"),
        (FEATURES * (np.arange(200) != 7)[:, None], "cosine", r"'map' cannot have .* \(7\) are all zero"),
    ],
)
def test_invalid_metric_is_rejected(points, metric, message):
    with pytest.raises(InputError, match=message):
        dimlens.evaluate(VALUES, points, embedding_metric=metric)


def test_wide_embedding_does_not_select_the_reference_space():
    frame = pd.DataFrame(VALUES[:, :8] * np.linspace(1, 5, 8)).add_prefix("feature ")
    standardized = ((frame - frame.mean()) / frame.std()).to_numpy()
    actual = dimlens.evaluate(frame, standardized, measures="q_nx")["map"]["q_nx"].value
    assert actual == dimlens.evaluate(frame.to_numpy(), standardized, measures="q_nx")["map"]["q_nx"].value < 0.9
