import pytest
from data_page import METADATA, TABLE, add_files, load_files, make_embedding_table


@pytest.fixture(autouse=True)
def isolate_workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DIMLENS_HOME", str(tmp_path / "home"))


@pytest.fixture
def extended_analysis():
    """Return the analysis of a dataset with an embedding and a column from added files."""
    return add_files(load_files({"d.csv": TABLE}), {"umap.csv": make_embedding_table(), "metadata.csv": METADATA})
