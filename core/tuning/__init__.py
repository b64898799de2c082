"""Tuning of embeddings: benchmarks of methods, parameter sweeps, and refinement of an existing embedding."""

from dimlens.core.tuning.benchmark import compute_benchmark
from dimlens.core.tuning.benchmark_inputs import read_benchmark_datasets, validate_methods, validate_seeds
from dimlens.core.tuning.benchmark_results import COMPARISON_HINT, RANK_HINT, Benchmark
from dimlens.core.tuning.refinement import (
    IMPROVEMENT_MEASURES,
    GroupChange,
    Improvement,
    add_refined_embedding,
    refine_embedding,
)
from dimlens.core.tuning.runs import align_points
from dimlens.core.tuning.sweep import run_sweep
from dimlens.core.tuning.sweep_grids import (
    ParameterGrid,
    count_grid_points,
    suggest_grid,
    suggest_values,
    validate_grid,
)
from dimlens.core.tuning.sweep_results import Sweep, Trial

__all__ = [
    "COMPARISON_HINT",
    "IMPROVEMENT_MEASURES",
    "RANK_HINT",
    "Benchmark",
    "GroupChange",
    "Improvement",
    "ParameterGrid",
    "Sweep",
    "Trial",
    "add_refined_embedding",
    "align_points",
    "compute_benchmark",
    "count_grid_points",
    "read_benchmark_datasets",
    "refine_embedding",
    "run_sweep",
    "suggest_grid",
    "suggest_values",
    "validate_grid",
    "validate_methods",
    "validate_seeds",
]
