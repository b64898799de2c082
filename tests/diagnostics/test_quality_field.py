"""The heat map of path quality."""

import numpy as np
import pytest

import dimlens
from dimlens.core.diagnostics import compute_quality_field, describe_quality_field


@pytest.mark.parametrize(("row_count", "sources"), [(600, "all"), (6000, 128)])
def test_a_planted_bad_region_has_the_lowest_values(row_count, sources):
    rng = np.random.default_rng(0)
    data = rng.random((row_count, 2))
    distances = np.linalg.norm(data - [0.3, 0.6], axis=1)
    points = data.copy()
    points[distances < 0.2] = rng.permutation(data[distances < 0.2])
    (scores,) = dimlens.evaluate(data, points, measures="path_edit", sources=sources).values()
    actual = compute_quality_field(points, scores["path_edit"].per_point).get_values_at(points)
    assert distances[np.nanargmin(actual)] < 0.2
    assert np.nanquantile(actual[distances < 0.15], 0.9) < np.nanquantile(actual[distances > 0.3], 0.1)


def test_values_stay_on_the_island_of_their_sources():
    rng = np.random.default_rng(1)
    islands = np.arange(9000) % 3
    points = rng.random((9000, 2)) + np.outer(islands, [1.2, 0])
    values = np.full(9000, np.nan)
    values[:120] = np.array([0.25, 0.75, np.nan])[islands[:120]]
    quality_field = compute_quality_field(points, values)
    np.testing.assert_allclose(quality_field.get_values_at(points), np.array([0.25, 0.75, np.nan])[islands])
    assert np.isnan(quality_field.get_values_at(np.array([[1.1, 0.5]]))).all()
    assert "80 sources" in describe_quality_field(quality_field, 9000)


def test_the_field_is_blank_far_from_every_source():
    points = np.random.default_rng(2).random((20_000, 2))
    values = np.where(points[:, 0] < 0.02, 1.0, np.nan)
    actual = compute_quality_field(points, values).get_values_at(points)
    assert np.isfinite(actual[points[:, 0] < 0.05]).all() and np.isnan(actual[points[:, 0] > 0.2]).all()


@pytest.mark.parametrize("points", [np.zeros((30, 2)), np.outer(np.arange(30), [1e-9, 0]) + 5, np.eye(2).repeat(15, 0)])
def test_degenerate_embeddings_have_a_value_at_every_point(points):
    quality_field = compute_quality_field(points, np.full(30, 0.5))
    assert quality_field.get_values_at(points) == pytest.approx(0.5)
    assert "sources" not in describe_quality_field(quality_field, 30)
