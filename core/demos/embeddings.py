"""Precomputed default embeddings of the demos, so that opening a demo runs and compiles no projection method.

Their scores are not precomputed. `python -m dimlens.core.demos.embeddings` regenerates the file.
"""

import json
from pathlib import Path

import numpy as np

from dimlens.core.analysis import Analysis
from dimlens.core.analysis.edits import add_projection
from dimlens.core.analysis.embedding_spec import EmbeddingSpec
from dimlens.core.demos.datasets import DEMOS, Demo
from dimlens.core.preprocessing.reference import ReferenceConfig
from dimlens.core.projections import DEFAULT_METHODS, Projection
from dimlens.core.settings import Settings
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.atomic import atomic_write

_EMBEDDINGS_PATH = Path(__file__).with_suffix(".npz")
DEMO_EMBEDDING_SPECS = [EmbeddingSpec(method, seed=Settings.seed) for method in DEFAULT_METHODS]


def load_demo_embedding(demo: Demo, spec: EmbeddingSpec) -> Projection:
    with np.load(_EMBEDDINGS_PATH) as archive:
        name = f"{demo.id}.{spec.method}"
        parameters = json.loads(archive[f"{name}.parameters"].item())
        return Projection(archive[name], archive[f"{name}.notes"].tolist(), parameters)


def store_demo_embeddings(analysis: Analysis, demo: Demo) -> Analysis:
    """Return `analysis` with the precomputed embeddings, unless its reference or seed is not the default."""
    if (
        analysis.reference.effective_options == ReferenceConfig.from_options(demo.load()).effective_options
        and analysis.settings.seed == Settings.seed
    ):
        for spec in DEMO_EMBEDDING_SPECS:
            analysis = add_projection(analysis, spec, load_demo_embedding(demo, spec))
    return analysis


def _write_embeddings_file() -> None:
    arrays: dict[str, Array] = {}
    for demo in DEMOS.values():
        analysis = Analysis.from_dataset(demo.load())
        for spec in DEMO_EMBEDDING_SPECS:
            projection = analysis.embeddings.compute_projection(spec)
            name = f"{demo.id}.{spec.method}"
            arrays[name] = projection.points
            arrays[f"{name}.notes"] = np.array(projection.notes, str)
            arrays[f"{name}.parameters"] = np.array(json.dumps(projection.parameters))
    with atomic_write(_EMBEDDINGS_PATH) as file:
        np.savez_compressed(file, allow_pickle=False, **arrays)


if __name__ == "__main__":
    _write_embeddings_file()
