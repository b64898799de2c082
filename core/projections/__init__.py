"""The registry of projection methods, and the entry point that runs them.

umap-learn, scikit-learn and the optional packages are slow to import, so a method imports them when it runs.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from dimlens.core.distances import MetricSpace
from dimlens.core.errors import InputError
from dimlens.core.projections import estimators, hlle, mds, nerv, pca, som, tsne, umap
from dimlens.core.projections.declaration import (
    COMPONENTS_PARAMETER,
    DEFAULT_COMPONENT_COUNT,
    FitContext,
    IterationCallback,
    Method,
    Parameter,
    ignore_iteration,
)
from dimlens.core.settings import Settings, check_choice
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.formatting import join_with_conjunction
from dimlens.core.utils.progress import ProgressCallback, ignore_progress

__all__ = [
    "COMPONENTS_PARAMETER",
    "DEFAULT_METHODS",
    "PROJECTIONS",
    "Method",
    "Parameter",
    "Projection",
    "list_installed_methods",
    "resolve_parameters",
    "run_method",
    "run_projection",
]

PROJECTIONS: dict[str, Method] = {
    method.id: method
    for method in (
        pca.pca,
        tsne.tsne,
        tsne.balanced,
        umap.umap,
        mds.isomap,
        mds.mds,
        mds.cmds,
        mds.sammon,
        mds.cca,
        nerv.nerv,
        som.som,
        hlle.hlle,
        estimators.pacmap,
        estimators.trimap,
        estimators.phate,
    )
}
# By ascending run time. UMAP is last because it compiles on first use.
DEFAULT_METHODS = ("pca", "mds", "isomap", "tsne", "balanced", "umap")


@dataclass(frozen=True)
class Projection:
    """The result of a method.

    points : float64 (n, n_components), in input row order
    notes : the parameter reductions, approximations and fallbacks that were applied
    parameters : the effective value of every parameter
    """

    points: Array
    notes: list[str]
    parameters: dict[str, float]


def list_installed_methods() -> list[str]:
    return [method_id for method_id, method in PROJECTIONS.items() if not method.missing_package_message]


def check_accepts_component_count(method: str) -> None:
    """Raise InputError, with the alternatives, if the registered `method` computes only 2-D embeddings."""
    if not PROJECTIONS[method].accepts_component_count:
        alternatives = [other for other in list_installed_methods() if PROJECTIONS[other].accepts_component_count]
        raise InputError(
            f"{method} makes only 2-D maps. For another {COMPONENTS_PARAMETER}, use "
            f"{join_with_conjunction(alternatives, 'or')}."
        )


def resolve_parameters(method: str, parameters: Mapping[str, Any] | None = None) -> dict[str, float]:
    """Validate `parameters`, and return all parameters of `method` in their declared types, with defaults filled in."""
    method_id = check_choice(method, PROJECTIONS, "method")
    declared_parameters = {parameter.name: parameter for parameter in PROJECTIONS[method_id].parameters}
    requested_values = parameters or {}
    for name, value in requested_values.items():
        if name != COMPONENTS_PARAMETER:
            check_choice(name, declared_parameters, f"{method} parameter")
        elif not np.array_equal(value, DEFAULT_COMPONENT_COUNT):
            check_accepts_component_count(method)
    return {
        name: parameter.check_value(requested_values.get(name, parameter.default))
        for name, parameter in declared_parameters.items()
    }


def _check_initial_points(method: Method, initial_points: Any, row_count: int) -> Array:
    """Return `initial_points` as float64 (row_count, 2). Errors use its public name, `start`."""
    if not method.accepts_initial_points:
        raise InputError(f"{method.title} does not accept start. Use the method balanced, or omit start.")
    points = np.asarray(initial_points)
    if points.shape != (row_count, 2) or points.dtype.kind not in "iuf" or not np.isfinite(points).all():
        raise InputError(
            f"start must have 2 finite numbers for each of the {row_count:,} rows. "
            f"It has shape {points.shape} and dtype {points.dtype}."
        )
    if (points == points[0]).all():
        raise InputError(f"All {row_count:,} points of start coincide, so there is no map to refine. Omit start.")
    return points.astype(np.float64)


def run_projection(
    space: MetricSpace,
    method: str,
    parameters: Mapping[str, Any] | None = None,
    seed: int = 0,
    progress: ProgressCallback = ignore_progress,
    *,
    initial_points: Any = None,
    on_iteration: IterationCallback = ignore_iteration,
) -> Projection:
    """Embed `space` with a registered method. Duplicate rows coincide, and the row order has no effect.

    initial_points : (n, 2) in input row order, an embedding for `balanced` to refine
    on_iteration : called by `tsne` and `balanced`; the points that it can fetch are in input row order
    """
    resolved_parameters = resolve_parameters(method, parameters)
    return run_method(
        space,
        PROJECTIONS[method],
        resolved_parameters,
        seed,
        progress,
        initial_points=initial_points,
        on_iteration=on_iteration,
    )


def run_method(
    space: MetricSpace,
    method: Method,
    parameters: Mapping[str, Any],
    seed: int,
    progress: ProgressCallback,
    *,
    initial_points: Any = None,
    on_iteration: IterationCallback = ignore_iteration,
) -> Projection:
    """Run any `method`, registered or not, as `run_projection` does. `parameters` must already be validated."""
    if method.missing_package_message:
        raise InputError(method.missing_package_message)
    distinct_space, distinct_indices = space.deduplicate_rows()
    if method.max_rows is not None and distinct_space.n > method.max_rows:
        raise InputError(
            f"{method.title} takes at most {method.max_rows:,} distinct rows, not {distinct_space.n:,}. "
            f"Use a sample of the rows, or one of {', '.join(DEFAULT_METHODS)}."
        )
    fit = FitContext(distinct_space, Settings(seed=seed).seed, progress, dict(parameters))
    if initial_points is not None:
        # Duplicate rows coincide, so the first of them supplies the initial position.
        first_indices = space.order[np.unique(distinct_indices, return_index=True)[1]]
        fit.initial_points = _check_initial_points(method, initial_points, space.n)[first_indices]
    fit.on_iteration = lambda get_points: on_iteration(lambda: space.to_input_order(get_points()[distinct_indices]))
    progress(0.0)
    if distinct_space.n < method.min_rows:
        fit.notes.append(f"{method.title} needs {method.min_rows} distinct rows, so this map is classical MDS.")
        method, parameters = (
            PROJECTIONS["cmds"],
            {COMPONENTS_PARAMETER: parameters.get(COMPONENTS_PARAMETER, DEFAULT_COMPONENT_COUNT)},
        )
    points = np.array(method.compute(fit, **parameters), np.float64)
    if not np.isfinite(points).all():
        raise InputError(
            f"{method.title} returned NaN or infinite coordinates. Try other parameters or another method."
        )
    progress(1.0)
    return Projection(space.to_input_order(points[distinct_indices]), fit.notes, fit.parameters)
