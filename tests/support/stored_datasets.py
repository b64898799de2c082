"""Test data for the workspace tests. The format1 and format2 fixtures were written from `make_dataset()`."""

import io
from dataclasses import replace

import numpy as np
import pandas as pd

from dimlens.core.dataset import Dataset
from dimlens.core.workspace.manifest import ImportDraft


def make_dataset(seed=0, **changes):
    values = np.random.default_rng(seed).normal(size=(24, 3))
    columns = pd.DataFrame({"kind": ["a", "b", None] * 8, "batch": pd.array([1, 2, 2, None] * 6, dtype="Int64")})
    ids = np.array([f"row {i}" for i in range(24)], dtype=object)
    dataset = Dataset("Table", values, ["x", "y", "z"], ids, "id", columns, "kind", embeddings={"mine": values[:, :2]})
    return replace(dataset, **changes)


def upload_content(workspace, compute_content_digest=b"x,y\n"):
    return ImportDraft(
        [
            {
                "name": "a.csv",
                "upload": workspace.uploads.save_upload(
                    io.BytesIO(compute_content_digest), len(compute_content_digest)
                ),
            }
        ]
    )


def get_embedding_names(analysis):
    return list(analysis.embeddings.names.values())
