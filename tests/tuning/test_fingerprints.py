"""The hash of an estimator changes with any code that it uses, and with nothing else."""

import subprocess
import sys

import pytest
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from dimlens.core.analysis import EmbeddingSpec
from dimlens.core.tuning.fingerprints import compute_method_id

SOURCE = """
import functools, numba, numpy as np
from sklearn.base import BaseEstimator, TransformerMixin

OFFSET = 11

@numba.njit
def shift(X):
    return X + 12

@functools.cache
def get_scale(factor=13):
    return factor if "a" in {"a", "b", "c", "d"} else get_scale()

class Base(TransformerMixin, BaseEstimator):
    @property
    def weight(self):
        return 14

class Method(Base):
    power = 15

    def __init__(self, size=16):
        self.size = size

    def fit_transform(self, X, y=None):
        return np.array([shift(row) + OFFSET + 17 for row in X]) * get_scale() * self.weight
"""


def compute_id(estimator):
    return compute_method_id(EmbeddingSpec.from_method(estimator))


def compute_source_id(source):
    namespace = {"__name__": "notebook"}
    exec(source, namespace)
    return compute_id(namespace["Method"]())


def test_every_edit_of_the_code_changes_the_hash():
    edited_ids = [compute_source_id(SOURCE.replace(str(constant), "99")) for constant in range(11, 18)]
    assert len({None, compute_source_id(SOURCE), *edited_ids}) == 9
    assert compute_source_id(f"# A comment.\n{SOURCE}") == compute_source_id(SOURCE)


def test_the_hash_is_equal_in_another_process():
    code = f"""
from dimlens.core.tuning.fingerprints import EmbeddingSpec, compute_method_id
exec({SOURCE!r}, namespace := {{"__name__": "notebook"}})
print(compute_method_id(EmbeddingSpec.from_method(namespace["Method"]())))"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == compute_source_id(SOURCE)


def test_parameters_and_functions_inside_a_pipeline_count():
    def make_estimator(factor, component_count=2):
        return make_pipeline(FunctionTransformer(lambda X: X * factor), PCA(component_count))

    ids = [compute_id(make_estimator(*arguments)) for arguments in [(1,), (1,), (2,), (1, 3)]]
    assert ids[0] == ids[1] and len({None, *ids}) == 4


@pytest.mark.parametrize("statement", ["import user_helpers", "from user_helpers import FACTOR"])
def test_a_module_that_is_imported_inside_a_method_counts(statement, tmp_path, monkeypatch):
    (tmp_path / "user_helpers.py").write_text("FACTOR = 1")
    monkeypatch.syspath_prepend(tmp_path)
    source = f"class Method:\n    def fit_transform(self, X):\n        {statement}"
    first_id = compute_source_id(source)
    sys.modules["user_helpers"].FACTOR = 2
    assert len({None, first_id, compute_source_id(source)}) == 3
    del sys.modules["user_helpers"]
