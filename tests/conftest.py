import os
from pathlib import Path

import numpy as np
import pytest

import dimlens
from dimlens.core.demos import DEMOS


@pytest.fixture(scope="session")
def shared():
    """Return the directory of third-party data, which contains reference/, inputs/real/ and data/."""
    directory = os.environ.get("DIMLENS_TEST_DATA")
    if not directory or not Path(directory, "reference").is_dir():
        skip_or_fail = pytest.fail if os.environ.get("CI") else pytest.skip
        skip_or_fail("DIMLENS_TEST_DATA does not name the directory of third-party datasets")
    return Path(directory)


@pytest.fixture(scope="session", autouse=True)
def private_workspace(tmp_path_factory):
    """Set DIMLENS_HOME to a temporary directory, so that no test modifies the user's workspace."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DIMLENS_HOME", str(tmp_path_factory.mktemp("home")))
        yield


@pytest.fixture(scope="session")
def hepta():
    """Return the Hepta features, their labels, and a Review of PCA and t-SNE."""
    X, _, labels = DEMOS["hepta"].sample()
    return X, labels, dimlens.review(X, labels=labels, methods=["pca", "tsne"])


@pytest.fixture(scope="session")
def blobs():
    """Return six clusters of 150 rows in 20 features, their labels, and a faithful embedding."""
    rng = np.random.default_rng(0)
    labels = np.repeat(np.arange(6), 150)
    angles = labels * np.pi / 3
    Y = 12 * np.column_stack([np.cos(angles), np.sin(angles)]) + rng.normal(size=(900, 2))
    return np.hstack([Y, rng.normal(scale=0.2, size=(900, 18))]), labels, Y
