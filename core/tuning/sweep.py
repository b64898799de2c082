"""Parameter sweeps: run one method over a grid or over seeds, and score and audit each embedding."""

from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from dimlens.core.analysis import Analysis, cached_task
from dimlens.core.analysis.embedding_spec import SEED_PARAMETER, EmbeddingSpec
from dimlens.core.audit import RowAnnotations
from dimlens.core.errors import InputError
from dimlens.core.projections import COMPONENTS_PARAMETER
from dimlens.core.score import Score
from dimlens.core.tuning.runs import RunInput, RunRequest, align_points, iter_runs
from dimlens.core.tuning.sweep_grids import ParameterGrid
from dimlens.core.tuning.sweep_results import Sweep, Trial
from dimlens.core.utils.progress import ProgressCallback, scale_progress

# Additional seeds at the best setting, to estimate the seed noise.
_REPEAT_COUNT = 4


def _rescale_far_order(far_order: Score) -> Score:
    """Return `far_order` on the scale where chance is 0 and the maximum is 1."""
    if far_order.value is None:
        raise InputError(f"The runs cannot be compared. {far_order.skipped}")
    interval = far_order.interval and (2 * far_order.interval[0] - 1, 2 * far_order.interval[1] - 1)
    return Score(2 * far_order.value - 1, interval=interval, estimate=far_order.estimate)


@cached_task("Sweep", uses_label=False, uses_metadata=True)
def run_sweep(
    analysis: Analysis,
    progress: ProgressCallback,
    *,
    method: Any,
    grid: ParameterGrid,
    fixed: dict[str, Any],
    scheduler: str | None = None,
) -> Sweep:
    """Run each point of `grid`, a result of `validate_grid`, and repeat some with other seeds.

    fixed : the method's other parameters
    """
    settings = replace(analysis.settings, strategy="stratified")
    spec = EmbeddingSpec.from_method((method, fixed)).normalize(settings.seed)
    # An estimator may have a seed of its own.
    first_seed = spec.seed or 0
    grid_points = [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]
    max_run_count = len(grid_points) + (0 if SEED_PARAMETER in grid else _REPEAT_COUNT + len(grid_points) - 1)
    completed: list[Trial] = []
    repeat_input = grid_input = RunInput(analysis.space, settings, ["r_nx", "far_order"])
    # Findings cannot be compared between dimensions.
    if COMPONENTS_PARAMETER not in grid:
        # The metadata shows which merges only mix batches. Another label column must not repeat the sweep.
        grid_input = replace(grid_input, annotations=RowAnnotations.from_columns(metadata=analysis.dataset.metadata))

    def run_trials(run_input: RunInput, points: list[dict[str, Any]], default_seed: int) -> None:
        seeds = [setting.get(SEED_PARAMETER, default_seed) for setting in points]
        requests = []
        for setting, seed in zip(points, seeds, strict=True):
            parameters = fixed | {name: value for name, value in setting.items() if name != SEED_PARAMETER}
            requests.append(RunRequest(replace(spec, parameters=parameters, seed=seed).normalize(seed)))
        start, stop = len(completed) / max_run_count, (len(completed) + len(points)) / max_run_count
        outcomes = iter_runs({"": run_input}, requests, scale_progress(progress, start, stop), scheduler)
        for setting, seed, run in zip(points, seeds, outcomes, strict=True):
            if isinstance(run, Exception):
                raise run
            used_setting = {name: run.projection.parameters.get(name, value) for name, value in setting.items()}
            aligned = align_points(run.projection.points, completed[-1].aligned if completed else None)
            local, far = run.scores["r_nx"], _rescale_far_order(run.scores["far_order"])
            completed.append(Trial(used_setting, seed, run.projection, aligned, local, far, run.finding_count))

    run_trials(grid_input, grid_points, first_seed)
    # Values that were clamped to the same value gave identical embeddings.
    trials = list({trial.value: trial for trial in completed}.values())
    if SEED_PARAMETER in grid:
        return Sweep(spec.method, trials, [], fixed)
    requested_settings = {trial.value: setting for trial, setting in zip(completed, grid_points, strict=True)}

    def repeat_trial(trial: Trial, seed_offset: int) -> Sweep:
        run_trials(repeat_input, [requested_settings[trial.value]], (first_seed + seed_offset) % 2**32)
        return Sweep(spec.method, trials, completed[len(grid_points) :], fixed)

    best_trial, *others = sorted(trials, key=lambda trial: -trial.quality)
    for seed_offset in range(1, _REPEAT_COUNT + 1):
        sweep = repeat_trial(best_trial, seed_offset)
        # A deterministic method needs no more seeds.
        if np.array_equal(completed[-1].projection.points, best_trial.projection.points):
            return sweep
    # Another setting may have more variance and a bad seed, so each gets a second seed before it is rejected.
    for trial in others:
        if sweep.rivals:
            break
        sweep = repeat_trial(trial, 1)
    return sweep
