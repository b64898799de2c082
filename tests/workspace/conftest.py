"""Fixtures of the workspace tests."""

import pytest

from dimlens.core.analysis import embedding_spec
from dimlens.core.workspace import Workspace


@pytest.fixture
def workspace(tmp_path):
    return Workspace(tmp_path / "home")


@pytest.fixture
def projected_methods(monkeypatch):
    """Return a list to which each call of `run_projection` appends its method."""
    methods, run_projection = [], embedding_spec.run_projection

    def run_and_record(space, method, *args, **kwargs):
        methods.append(method)
        return run_projection(space, method, *args, **kwargs)

    monkeypatch.setattr(embedding_spec, "run_projection", run_and_record)
    return methods
