"""AnnData in Zarr, backed by Dask, or from CELLxGENE."""

import json
import shutil

import anndata
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import zarr
from samples import IDS, POINTS, VALUES
from scipy import sparse

from dimlens.core.errors import InputError
from dimlens.core.inputs import InputFile, read_dataset, read_objects
from dimlens.core.utils.arrays import to_dense

SYMBOLS = list("ABCDEFGH")


def make_cells(values):
    obs = pd.DataFrame({"cell_type": pd.Categorical(list("abc") * 20)}, index=IDS)
    var = pd.DataFrame({"feature_name": pd.Categorical(SYMBOLS)}, index=[f"ENSG{index}" for index in range(8)])
    uns = {"neighbors": {"params": {"metric": "cosine", "use_rep": "X"}}}
    return anndata.AnnData(values, obs, var, uns, obsm={"X_umap": POINTS})


def assert_cells_are_read(dataset):
    np.testing.assert_array_equal(to_dense(dataset.values), VALUES)
    np.testing.assert_array_equal(dataset.embeddings["umap"], POINTS)
    assert (list(dataset.ids), dataset.feature_names, dataset.label_column) == (list(IDS), SYMBOLS, "cell_type")
    assert dataset.recorded_reference_options["metric"] == "cosine"


def test_zarr_3_is_read_from_a_directory_and_from_a_zip_file(tmp_path):
    make_cells(sparse.csr_matrix(VALUES)).write_zarr(store := tmp_path / "cells.zarr")
    shutil.make_archive(store, "zip", tmp_path, store.name)
    for path in (store, tmp_path / "cells.zarr.zip"):
        assert_cells_are_read(read_dataset([InputFile(path, path.name)]))


def test_zarr_2_is_read_unless_it_uses_pickle(tmp_path):
    anndata.io.write_elem(zarr.open_group(tmp_path, mode="w", zarr_format=2), "/", make_cells(VALUES))
    assert_cells_are_read(read_dataset([InputFile(tmp_path, "cells.zarr")]))
    metadata_path = tmp_path / "obs/cell_type/categories/.zarray"
    metadata_path.write_text(json.dumps(json.loads(metadata_path.read_text()) | {"compressor": {"id": "pickle"}}))
    with pytest.raises(InputError, match="codec pickle"):
        read_dataset([InputFile(tmp_path, "cells.zarr")])


@pytest.mark.parametrize("to_chunk", [np.asarray, sparse.csr_matrix])
def test_dask_backed_matrix_is_computed(to_chunk):
    assert_cells_are_read(read_objects(make_cells(da.from_array(VALUES, chunks=(20, 8)).map_blocks(to_chunk))))
