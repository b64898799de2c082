"""AnnData entries that have two or three columns but are not embeddings."""

import anndata
import numpy as np
import pandas as pd
import pytest

from dimlens.cli import main
from dimlens.core.inputs import read_objects

RNG = np.random.default_rng(0)
VALUES = RNG.normal(size=(60, 5)) * [9, 8, 1, 1, 1]
POSITIONS = RNG.uniform(0, 5000, (60, 2))
OBS = pd.DataFrame(index=[f"cell{row}" for row in range(60)])
NON_EMBEDDINGS = dict.fromkeys(["spatial", "X_spatial", "spatial_fov", "spatial3d", "centroids", "X_xy"], POSITIONS) | {
    "deconvolution": RNG.dirichlet([1, 1, 1], 60),
    "hashtags": RNG.poisson(20, (60, 3)),
    "cycle": OBS.assign(S_score=VALUES[:, 2], G2M_score=VALUES[:, 3]),
}


def make_anndata(**obsm):
    return anndata.AnnData(VALUES, OBS.copy(), obsm=obsm)


@pytest.mark.parametrize("name", NON_EMBEDDINGS)
def test_entry_is_an_embedding_only_on_request(load_dataset, write_input, name):
    data = make_anndata(**{name: NON_EMBEDDINGS[name]})
    file = write_input(data.write_h5ad, "cells.h5ad")
    for dataset in (read_objects(data), load_dataset(file)):
        assert not dataset.embeddings
        assert f"--role {name}=map_x" in " ".join(dataset.notes)
    for dataset in (read_objects(data, {"mine": name}), load_dataset(file, roles={name: "map_x"})):
        assert len(dataset.embeddings) == 1
        assert "Not used as a map" not in " ".join(dataset.notes)


def test_embeddings_are_detected_beside_positions():
    data = make_anndata(spatial=POSITIONS, X_umap_spatial=POSITIONS, mine=VALUES[:, :2], som=POSITIONS.round())
    data.obs[["x", "y"]] = POSITIONS
    assert set(read_objects(data).embeddings) == {"umap_spatial", "mine", "som"}


def test_threshold_check_ignores_spatial_coordinates(tmp_path):
    make_anndata(spatial=POSITIONS, X_umap=VALUES[:, :2]).write_h5ad(path := tmp_path / "cells.h5ad")
    assert main(["score", str(path), "--structure=no", "--measure=r_nx", "--fail-under=trustworthiness=0.9"]) == 0
