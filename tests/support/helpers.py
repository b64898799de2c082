"""Factories for the analyses that many tests need."""

from dataclasses import replace

from dimlens.core.analysis import Analysis
from dimlens.core.analysis.edits import add_methods
from dimlens.core.preprocessing.reference import ReferenceConfig
from dimlens.core.verdict import run_assessment
from dimlens.core.workspace import get_workspace


def get_comparable_dataset(dataset, metric=None):
    """Return the rows that every embedding has and that `metric` is defined on."""
    return Analysis.from_dataset(dataset, ReferenceConfig.from_options(dataset, metric)).dataset


def build_default_space(dataset):
    return Analysis.from_dataset(dataset).space


def make_stored_analysis(dataset, methods=(), settings=None, target_workspace=None, reference=None, origin=None):
    """Store `dataset` in the workspace, and return its Analysis with `methods` added but not computed."""
    target_workspace = target_workspace or get_workspace()
    dataset_id = target_workspace.add_dataset(dataset, reference, origin)
    target_workspace.edit_analysis(
        dataset_id, lambda analysis: add_methods(replace(analysis, settings=settings or analysis.settings), methods)
    )
    return target_workspace.open_analysis(dataset_id)


def complete_analysis(analysis):
    """Compute the embeddings, scores and audits, and return `analysis` with its failures."""
    return run_assessment(analysis, test_structure=False)


def make_scored_analysis(dataset, methods=(), settings=None):
    return complete_analysis(make_stored_analysis(dataset, methods, settings))
