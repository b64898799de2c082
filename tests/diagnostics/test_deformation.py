"""The deformation test."""

import numpy as np
import pytest

import dimlens


def test_deformation_scores_the_stretched_embedding(hepta):
    X, _, review = hepta
    report = review.deformation("pca")
    expected = dimlens.evaluate(X, review.maps["pca"] * [1.5, 1])["map"]
    for measure, score in report["after"].items():
        np.testing.assert_allclose(score.curve, expected[measure].curve)
        assert report["before"][measure].value == review.report["pca"][measure].value != score.value


@pytest.mark.parametrize("factor", [0, float("nan"), "2"])
def test_invalid_factor_raises_input_error(hepta, factor):
    with pytest.raises(dimlens.InputError, match="factor"):
        hepta[2].deformation("pca", factor)
