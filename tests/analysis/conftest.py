import numpy as np
import pandas as pd
import pytest

from dimlens.core.api import build_analysis


@pytest.fixture
def analysis():
    """Return an in-memory Analysis with the label column "kind" and the embeddings "first" and "second"."""
    values = np.random.default_rng(0).normal(size=(30, 4))
    table = pd.DataFrame(values, columns=list("abcd")).assign(kind=["u", "v"] * 15)
    return build_analysis(table, {"first": values[:, :2], "second": values[:, 2:]}, "kind", {"scale": "none"})
