"""The precomputed embeddings of the demos match what the methods compute."""

import pytest

from dimlens.core.analysis import Analysis
from dimlens.core.analysis.edits import add_methods
from dimlens.core.analysis.scoring import score_embeddings
from dimlens.core.demos import DEMOS
from dimlens.core.demos.embeddings import DEMO_EMBEDDING_SPECS, load_demo_embedding, store_demo_embeddings
from dimlens.core.preprocessing.reference import ReferenceConfig
from dimlens.core.settings import Settings


@pytest.mark.parametrize("demo", DEMOS.values(), ids=DEMOS)
def test_every_embedding_of_a_demo_is_ready_and_matches_its_rows(demo):
    analysis = Analysis.from_dataset(demo.load())
    analysis = add_methods(store_demo_embeddings(analysis, demo))
    assert list(analysis.embeddings.get_points_by_name()) == [spec.method for spec in DEMO_EMBEDDING_SPECS]
    report = analysis.compute_scores(None, ["trustworthiness"])
    assert all(scores["trustworthiness"].value > 0.75 for scores in report.values())


@pytest.mark.parametrize("spec", DEMO_EMBEDDING_SPECS, ids=lambda spec: spec.method)
def test_precomputed_embeddings_score_like_recomputed_ones(spec):
    """The coordinates of t-SNE and UMAP depend on the CPU, so compare scores. On failure, regenerate the file."""
    demo = DEMOS["diabetes"]
    analysis = Analysis.from_dataset(demo.load())
    stored_points, recomputed_points = load_demo_embedding(demo, spec), analysis.embeddings.compute_projection(spec)
    assert (stored_points.notes, stored_points.parameters) == (recomputed_points.notes, recomputed_points.parameters)
    scores = score_embeddings(
        analysis.space, {"stored": stored_points.points, "recomputed": recomputed_points.points}, None, ["auc_rnx"]
    )
    assert scores["stored"]["auc_rnx"].value == pytest.approx(scores["recomputed"]["auc_rnx"].value, abs=0.02)


@pytest.mark.parametrize("options", [{"settings": Settings(seed=1)}, {"reference": ReferenceConfig(metric="cosine")}])
def test_precomputed_embeddings_are_not_used_with_another_seed_or_reference(options):
    analysis = Analysis.from_dataset(DEMOS["hepta"].load(), **options)
    analysis = store_demo_embeddings(analysis, DEMOS["hepta"])
    assert not analysis.embeddings.get_ready_keys()
