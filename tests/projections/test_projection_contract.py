"""Invariants of every method in the registry."""

import subprocess
import sys
from unittest.mock import Mock

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist, pdist

from dimlens.core.distances import MetricSpace, metric_space
from dimlens.core.errors import InputError
from dimlens.core.projections import DEFAULT_METHODS, PROJECTIONS, resolve_parameters, run_projection

parametrize_methods = pytest.mark.parametrize(
    "method", [name for name, method in PROJECTIONS.items() if not method.package]
)


def make_data(row_count=60, feature_count=6):
    return np.random.default_rng(row_count).normal(size=(row_count, feature_count)) * np.geomspace(
        4, 0.5, feature_count
    )


def project_and_check(X, method, metric="euclidean", seed=0, **parameters):
    result = run_projection(MetricSpace(X, metric), method, parameters, seed)
    assert result.points.shape == (X.shape[0], result.parameters.get("n_components", 2))
    assert result.points.dtype == np.float64
    assert np.isfinite(result.points).all()
    assert np.ptp(result.points) > 0
    return result


def correlate_distances(points, X):
    return np.corrcoef(pdist(points), pdist(X))[0, 1]


@parametrize_methods
def test_declaration_is_complete(method):
    declaration = PROJECTIONS[method]
    assert declaration.id == method
    assert declaration.title and declaration.summary and declaration.cite
    assert declaration.max_rows or method in (*DEFAULT_METHODS, "cmds")
    for parameter in declaration.parameters:
        assert type(parameter.default) is parameter.value_type
        assert parameter.min_value <= parameter.default <= parameter.max_value
        assert parameter.help


@parametrize_methods
def test_result_is_invariant_to_row_order_and_thread_count(method, monkeypatch):
    X, permutation = make_data(), np.random.default_rng(1).permutation(60)
    expected = project_and_check(X, method, seed=3)
    monkeypatch.setenv("DIMLENS_THREADS", "3")
    np.testing.assert_array_equal(
        project_and_check(X[permutation], method, seed=3).points, expected.points[permutation]
    )
    assert correlate_distances(expected.points, X) > 0.3


@pytest.mark.parametrize("method", ["tsne", "balanced", "umap", "cca"])
def test_seed_changes_the_result_of_randomized_methods(method):
    assert not np.allclose(
        project_and_check(make_data(), method, seed=1).points, project_and_check(make_data(), method, seed=2).points
    )


@parametrize_methods
def test_duplicate_rows_coincide(method):
    X, row_indices = make_data(), np.r_[np.arange(60), np.zeros(200, int), 7]
    points = project_and_check(X[row_indices], method).points
    np.testing.assert_array_equal(points, points[row_indices])
    assert correlate_distances(points[:60], X) > 0.3


@parametrize_methods
@pytest.mark.parametrize("distinct_count", [2, 3, 4, 5, 7, 12])
def test_few_distinct_rows_give_a_valid_embedding(method, distinct_count):
    project_and_check(np.tile(make_data(distinct_count), (2, 1)), method)


@parametrize_methods
@pytest.mark.parametrize(
    "X",
    [
        make_data(feature_count=1),
        np.outer(np.arange(40.0), [1, 2, 3]),
        np.eye(30),
        np.indices((7, 7)).reshape(2, -1).T,
        make_data(20, 1200),
        np.r_[make_data(30), make_data(31) + 1e7],
        np.r_[make_data(30), make_data(30) * (1 + 1e-13)],
    ],
    ids=["one column", "line", "equidistant", "lattice", "wide", "far blobs", "near duplicates"],
)
def test_degenerate_data_gives_deterministic_results(method, X):
    np.testing.assert_array_equal(project_and_check(X, method).points, project_and_check(X, method).points)


@parametrize_methods
@pytest.mark.parametrize("unit", [1e-30, 1e30])
def test_result_is_robust_to_the_unit_of_the_data(method, unit):
    expected = correlate_distances(project_and_check(make_data(), method).points, make_data())
    assert correlate_distances(project_and_check(make_data() * unit, method).points, make_data()) == pytest.approx(
        expected, abs=0.2
    )


@parametrize_methods
@pytest.mark.parametrize("metric", ["cosine", "correlation", "manhattan", "geodesic"])
def test_metric_is_used_or_a_note_says_otherwise(method, metric):
    result = project_and_check(make_data(), method, metric)
    has_note = any(f"cannot use the {metric} metric" in note for note in result.notes)
    is_unchanged = np.allclose(result.points, project_and_check(make_data(), method).points)
    # Isomap computes geodesic distances under every metric.
    assert is_unchanged == (has_note or (method, metric) == ("isomap", "geodesic"))


@parametrize_methods
@pytest.mark.parametrize("metric", ["jaccard", "braycurtis"])
def test_sparse_counts_with_a_zero_row_are_embedded(method, metric):
    counts = np.random.default_rng(0).poisson(0.5, (60, 30))
    counts[0] = 0
    result = project_and_check(sparse.csr_array(counts), method, metric)
    assert np.ptp(result.points, axis=0).all()
    assert any(f"cannot use the {metric}" in note for note in result.notes) == (method in ("pca", "som"))


@parametrize_methods
def test_distance_matrix_is_embedded_as_well_as_its_features(method):
    distances = cdist(make_data(), make_data())
    if method == "som":
        with pytest.raises(InputError, match="needs columns"):
            project_and_check(distances, method, "precomputed")
    else:
        expected = correlate_distances(project_and_check(make_data(), method).points, make_data())
        assert (
            correlate_distances(project_and_check(distances, method, "precomputed").points, make_data())
            > expected - 0.2
        )


@parametrize_methods
def test_sparse_data_is_densified_only_in_blocks(method, monkeypatch):
    X = sparse.random_array((300, 400), density=0.05, format="csr", rng=0)
    for matrix_type in (sparse.csr_array, sparse.csc_array):

        def densify_block(matrix, *args, toarray=matrix_type.toarray, **options):
            assert np.prod(matrix.shape) < 300 * 400
            return toarray(matrix, *args, **options)

        monkeypatch.setattr(matrix_type, "toarray", densify_block)
    project_and_check(X, method)


@parametrize_methods
def test_parameters_work_at_both_ends_of_their_range(method):
    for parameter in PROJECTIONS[method].parameters:
        for value in (parameter.min_value, parameter.max_value):
            if not (parameter.name in ("n_iter", "n_epochs") and value == parameter.max_value):
                result = project_and_check(make_data(), method, **{parameter.name: value})
                has_note = any(f"Lowered {parameter.name}" in note for note in result.notes)
                assert has_note == (result.parameters[parameter.name] < value)


def test_clamped_parameters_are_reported_with_their_effective_values():
    result = project_and_check(make_data(13), "tsne")
    assert result.parameters["perplexity"] == 4
    assert result.notes == ["Lowered perplexity from 30 to 4 for 13 distinct rows."]
    np.testing.assert_array_equal(project_and_check(make_data(13), "tsne", **result.parameters).points, result.points)


@parametrize_methods
def test_progress_increases_from_zero_to_one(method):
    fractions = []
    run_projection(MetricSpace(make_data()), method, progress=fractions.append)
    assert (fractions[0], fractions[-1]) == (0, 1)
    assert np.diff(fractions).min() > -1e-9
    if method in ("tsne", "balanced", "umap", "mds", "sammon", "cca", "nerv", "som"):
        assert len({fraction for fraction in fractions if 0.2 < fraction < 1}) > 5


@pytest.mark.parametrize("method", ["tsne", "umap", "nerv"])
def test_cancellation_inside_a_library_does_not_affect_the_next_run(method):
    def raise_interrupt(fraction):
        if 0.6 < fraction < 0.9:
            raise InterruptedError

    space = MetricSpace(make_data())
    with pytest.raises(InterruptedError):
        run_projection(space, method, progress=raise_interrupt)
    np.testing.assert_array_equal(run_projection(space, method).points, project_and_check(make_data(), method).points)


@pytest.mark.parametrize("method", [method.id for method in PROJECTIONS.values() if method.max_rows])
def test_too_many_rows_are_rejected_before_any_work(method):
    space, fractions = MetricSpace(make_data(PROJECTIONS[method].max_rows + 1, 2)), []
    with pytest.raises(InputError, match="at most"):
        run_projection(space, method, progress=fractions.append)
    assert not fractions


@pytest.mark.parametrize(
    ("method", "parameters", "message"),
    [
        ("tnse", {}, "Did you mean tsne"),
        ("umap", {"n_neighbours": 5}, "Did you mean n_neighbors"),
        ("pca", {"whiten": 1}, "Unknown pca parameter"),
        ("umap", {"n_neighbors": 2.5}, "an integer from 2 to 500"),
        ("umap", {"min_dist": True}, "a number from 0 to 1"),
        *[
            ("tsne", {"perplexity": invalid_value}, "from 1 to 500")
            for invalid_value in (0, 501, np.nan, np.inf, "30", None)
        ],
    ],
)
def test_invalid_parameters_are_rejected(method, parameters, message):
    with pytest.raises(InputError, match=message):
        project_and_check(make_data(), method, **parameters)


def test_negative_seed_is_rejected():
    with pytest.raises(InputError, match="seed"):
        project_and_check(make_data(), "pca", seed=-1)


def test_equal_parameters_resolve_to_the_same_types():
    resolved_parameters = resolve_parameters("tsne", {"n_iter": 600.0, "perplexity": np.int64(30)})
    assert repr(resolved_parameters) == repr(resolve_parameters("tsne"))


def test_default_methods_share_one_neighbor_search(monkeypatch):
    find_nearest_neighbors = Mock(wraps=metric_space.find_nearest_neighbors)
    monkeypatch.setattr(metric_space, "find_nearest_neighbors", find_nearest_neighbors)
    space = MetricSpace(np.tile(make_data(120), (2, 1)))
    for method in DEFAULT_METHODS:
        run_projection(space, method)
    assert find_nearest_neighbors.call_count == 1


def test_registry_and_pca_import_neither_umap_nor_scikit_learn():
    script = """
import sys, numpy
from dimlens.core.projections import run_projection
from dimlens.core.distances import MetricSpace
run_projection(MetricSpace(numpy.eye(9)), "pca")
assert not {"umap", "pynndescent", "sklearn"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_nothing_compiles_after_the_warm_up():
    script = """
import numpy
from numba.core.event import install_recorder
from dimlens.core.projections import DEFAULT_METHODS, run_projection
from dimlens.core.jobs.warm_up import run_warm_up
from dimlens.core.distances import MetricSpace
run_warm_up()
with install_recorder("numba:compiler_lock") as loads:
    space = MetricSpace(numpy.random.default_rng(0).normal(size=(300, 20)))
    for method in DEFAULT_METHODS:
        run_projection(space, method)
assert not loads.buffer
"""
    subprocess.run([sys.executable, "-c", script], check=True)
