"""The parameter grid of a sweep: suggested values, and validation before anything is computed."""

from collections.abc import Iterable, Mapping
from math import prod
from typing import Any

import numpy as np

from dimlens.core.analysis.embedding_spec import SEED_PARAMETER, EmbeddingSpec, EstimatorSpec
from dimlens.core.errors import InputError
from dimlens.core.projections import (
    COMPONENTS_PARAMETER,
    PROJECTIONS,
    check_accepts_component_count,
    estimators,
    resolve_parameters,
)
from dimlens.core.settings import Settings, check_choice
from dimlens.core.tuning.dimensions import SUGGESTED_COMPONENT_COUNTS
from dimlens.core.utils.formatting import join_with_conjunction

# The values to try, by parameter. Every combination is run.
ParameterGrid = dict[str, list[Any]]

# The value of `parameter` that selects the method's suggested grid.
AUTO_GRID = "auto"
# umap-learn's default min_dist is 0.1, and scanpy's is 0.5.
_SUGGESTED_GRIDS: dict[str, ParameterGrid] = {"umap": {"n_neighbors": [5, 15, 50], "min_dist": [0.0, 0.1, 0.5]}}
# A default of 0 stands for a value that depends on the data. The suggestions center on this fraction of the maximum.
_AUTOMATIC_CENTER_FRACTION = 0.1
_DEFAULT_MULTIPLIERS = (1 / 6, 1 / 2, 1, 2, 4)


def suggest_values(method: str, parameter: str) -> list[float]:
    """Return a few ascending values around the parameter's default."""
    if parameter == SEED_PARAMETER:
        return [0, 1, 2, 3, 4]
    (declaration,) = (candidate for candidate in PROJECTIONS[method].parameters if candidate.name == parameter)
    if parameter == COMPONENTS_PARAMETER:
        return [count for count in SUGGESTED_COMPONENT_COUNTS if count < declaration.max_value]
    center = declaration.default or declaration.max_value * _AUTOMATIC_CENTER_FRACTION
    values = np.clip(center * np.array(_DEFAULT_MULTIPLIERS), declaration.min_value, declaration.max_value)
    rounded = (float(f"{value:.2g}") for value in values)
    return sorted({round(value) if declaration.value_type is int else value for value in rounded})


def suggest_grid(method: str) -> ParameterGrid:
    """Return a grid over the method's most influential parameters, or over the seed if it has none."""
    first_parameter = next(iter(resolve_parameters(method)), SEED_PARAMETER)
    return _SUGGESTED_GRIDS.get(method) or {first_parameter: suggest_values(method, first_parameter)}


def validate_grid(
    method: Any, grid: Mapping[str, Iterable[Any] | None] | None, fixed: Mapping[str, Any] | None = None
) -> ParameterGrid:
    """Return `grid` with distinct, ascending values. Raise InputError if it is invalid or has fewer than two points.

    method : a method id or an estimator
    grid : None, for the grid or for one parameter's values, selects the suggested ones
    """
    spec = EmbeddingSpec.from_method((method, fixed or {})).normalize(Settings.seed)
    if grid is None and isinstance(spec, EstimatorSpec):
        raise InputError(f"There is no suggested grid for {spec.method}. Specify the values to try for each parameter.")
    requested = suggest_grid(spec.method) if grid is None else grid
    if SEED_PARAMETER in requested and len(requested) > 1:
        raise InputError(
            f"The grid varies {join_with_conjunction(list(requested))}. Vary the seed alone, or omit it: the best "
            "setting is repeated with additional seeds anyway."
        )
    if conflicts := [name for name in requested if name in (fixed or {})]:
        raise InputError(
            f"{conflicts[0]} is both varied and fixed. Remove it from the grid or from the fixed parameters."
        )
    validated = {name: _validate_values(spec, name, values) for name, values in requested.items()}
    if count_grid_points(validated) < 2:
        raise InputError(
            "A sweep needs at least two different values, and one or more for every parameter, "
            f"but the grid is {validated}. Add values to it."
        )
    return validated


def count_grid_points(grid: ParameterGrid) -> int:
    return prod(map(len, grid.values()))


def _validate_values(spec: EmbeddingSpec, parameter: str, values: Iterable[Any] | None) -> list[Any]:
    if parameter == COMPONENTS_PARAMETER and not isinstance(spec, EstimatorSpec):
        check_accepts_component_count(spec.method)
    check_choice(parameter, [*spec.effective_parameters, SEED_PARAMETER], f"{spec.method} parameter")
    if values is not None and (isinstance(values, str) or not np.iterable(values)):
        raise InputError(f"Pass the values of {parameter} as a list, not {values!r}.")
    if isinstance(spec, EstimatorSpec) and parameter != SEED_PARAMETER:
        return _validate_estimator_values(parameter, [] if values is None else list(values))
    validated: set[float] = set()
    for value in suggest_values(spec.method, parameter) if values is None else values:
        if parameter == SEED_PARAMETER:
            seed: Any = int(value) if isinstance(value, float) and value.is_integer() else value
            validated.add(Settings(seed=seed).seed)
        else:
            validated.add(resolve_parameters(spec.method, {parameter: value})[parameter])
    return sorted(validated)


def _validate_estimator_values(parameter: str, values: list[Any]) -> list[Any]:
    """Return the distinct `values`, sorted if all are numbers. An estimator declares no range, and may take text."""
    scalars = [estimators.select_scalar_parameters({parameter: value}) for value in values]
    if not (scalars and all(scalars)):
        raise InputError(f"Pass at least two different values of {parameter}, as numbers or text, not {values!r}.")
    distinct_values = list(dict.fromkeys(scalar[parameter] for scalar in scalars))
    return (
        sorted(distinct_values) if all(isinstance(value, int | float) for value in distinct_values) else distinct_values
    )
