"""The adapter for any estimator with `fit_transform`, and the methods of optional packages, which use it."""

import inspect
from annotationlib import Format
from collections.abc import Mapping
from functools import partial
from typing import Annotated, Any

import numpy as np
from scipy import sparse

from dimlens.core.distances.neighbors import lock_numba_thread_pool
from dimlens.core.errors import InputError
from dimlens.core.projections.declaration import ComponentCount, FitContext, Method, Range, declare_method
from dimlens.core.projections.solvers.components import add_metric_note
from dimlens.core.utils import memory
from dimlens.core.utils.arrays import Array, Matrix

_SEED_PARAMETER = "random_state"
# An estimator takes a distance matrix if one of these parameters is "precomputed".
_METRIC_PARAMETERS = ("metric", "dissimilarity", "knn_dist")
_FLOAT64_BYTES = 8


def is_estimator(candidate: object) -> bool:
    return hasattr(candidate, "fit_transform") and not isinstance(candidate, type)


def get_estimator_name(estimator: Any) -> str:
    """Return the class name, or for a pipeline the class names of its steps."""
    steps = [step for _, step in getattr(estimator, "named_steps", {}).items() if hasattr(step, "fit")]
    return " + ".join(map(get_estimator_name, steps)) or type(estimator).__name__


def get_estimator_parameters(estimator: Any) -> dict[str, Any]:
    """Return the result of `get_params`, or the public attributes if the estimator has no such method."""
    if hasattr(estimator, "get_params"):
        return dict(estimator.get_params())
    return {name: value for name, value in getattr(estimator, "__dict__", {}).items() if name == name.strip("_")}


def is_seed_parameter(name: str) -> bool:
    return name.rpartition("__")[2] == _SEED_PARAMETER


def select_scalar_parameters(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Return the numbers, strings, booleans and None values, valid as JSON. Seeds are reported separately."""
    values = {name: value.item() if isinstance(value, np.generic) else value for name, value in parameters.items()}
    return {
        name: str(value) if isinstance(value, float) and not np.isfinite(value) else value
        for name, value in values.items()
        if isinstance(value, int | float | str | None) and not is_seed_parameter(name)
    }


def select_non_default_parameters(estimator: Any, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return the scalar parameters that are in `overrides` or differ from the constructor's defaults."""
    parameters = get_estimator_parameters(estimator) | dict(overrides)

    def is_default(name: str) -> bool:
        step_path, _, local_name = name.rpartition("__")
        # An estimator's annotations may name types that it imports only under TYPE_CHECKING.
        signature = inspect.signature(type(parameters.get(step_path, estimator)), annotation_format=Format.FORWARDREF)
        declared_parameter = signature.parameters.get(local_name)
        return declared_parameter is not None and str(declared_parameter.default) == str(parameters[name])

    scalars = select_scalar_parameters(parameters)
    return {name: value for name, value in scalars.items() if name in overrides or not is_default(name)}


def wrap_estimator(estimator: Any, overrides: Mapping[str, Any], row_count: int) -> Method:
    """Return a method that runs a clone of `estimator`, with the parameter `overrides`, on `row_count` rows."""
    name = get_estimator_name(estimator)
    for parameter, value in (get_estimator_parameters(estimator) | dict(overrides)).items():
        if getattr(value, "shape", ())[:1] == (row_count,):
            raise InputError(
                f"The parameter {parameter} of {name} has an entry for each of the {row_count:,} rows, but the "
                "estimator would get the rows in another order. Run it yourself, and pass its map."
            )
    return Method(name, name, partial(_run_user_estimator, estimator, overrides), min_rows=0)


def _run_user_estimator(estimator: Any, overrides: Mapping[str, Any], fit: FitContext) -> Array:
    fit.parameters.update(select_non_default_parameters(estimator, overrides))
    return _run_estimator(fit, estimator, overrides)


def _clone_estimator(estimator: Any, overrides: Mapping[str, Any]) -> Any:
    from sklearn.base import clone

    estimator_clone = clone(estimator, safe=False)
    if hasattr(estimator_clone, "set_params"):
        estimator_clone.set_params(**overrides)
        # Some estimators, such as PaCMAP, apply a parameter only in their constructor.
        return clone(estimator_clone, safe=False)
    for name, value in overrides.items():
        setattr(estimator_clone, name, value)
    return estimator_clone


def _build_estimator_input(fit: FitContext, estimator: Any) -> Matrix:
    """Return the feature or distance matrix for `estimator`. It is a copy, as an estimator may work in place."""
    space, parameters = fit.space, get_estimator_parameters(estimator)
    metrics = [str(value) for name, value in parameters.items() if name.rpartition("__")[2] in _METRIC_PARAMETERS]
    if any(metric.startswith("precomputed") for metric in metrics):
        memory.check_available_memory(
            space.n**2 * _FLOAT64_BYTES, f"A matrix of the distances between {space.n:,} rows"
        )
        return space.compute_distances(np.arange(space.n))
    if space.points is None:
        raise InputError(
            f"{get_estimator_name(estimator)} needs columns, but the data is a distance matrix. "
            'Use tsne, umap, or an estimator with metric="precomputed".'
        )
    if space.metric not in metrics:
        add_metric_note(fit)
    features = space.compute_unshifted_points()
    accepts_sparse = hasattr(estimator, "__sklearn_tags__") and estimator.__sklearn_tags__().input_tags.sparse
    if sparse.issparse(features) and (not accepts_sparse or space.metric == "correlation"):
        memory.check_available_memory(np.prod(features.shape) * _FLOAT64_BYTES, "A dense copy of the data")
        features = features.toarray()
        return features - features.mean(axis=1, keepdims=True) if space.metric == "correlation" else features
    return features


def _run_estimator(fit: FitContext, estimator: Any, overrides: Mapping[str, Any]) -> Array:
    """Return the (n, components) output of a clone of `estimator`. Raise its exceptions as `InputError`."""
    try:
        estimator_clone = _clone_estimator(estimator, overrides)
        X = _build_estimator_input(fit, estimator_clone)
        with lock_numba_thread_pool(parallel=True):
            points = np.asarray(estimator_clone.fit_transform(X), np.float64)
    except InputError, MemoryError:
        raise
    except Exception as error:
        raise InputError(f"{get_estimator_name(estimator)} raised {type(error).__name__}: {error}") from error
    if points.ndim != 2 or len(points) != fit.space.n or not points.size:
        raise InputError(
            f"{get_estimator_name(estimator)} returned an array of shape {points.shape} for {fit.space.n:,} rows. "
            "fit_transform must return a 2-D array with one row for each of them."
        )
    return points


@declare_method("PaCMAP", cite="Wang, Huang, Rudin & Shaposhnik 2021", package="pacmap")
def pacmap(
    fit: FitContext,
    *,
    n_neighbors: Annotated[int, Range(2, 200, "Near pairs for each row.")] = 10,
    MN_ratio: Annotated[
        float, Range(0.1, 10, "Mid-near pairs for each near pair. More keeps more global structure.")
    ] = 0.5,
    FP_ratio: Annotated[float, Range(0.5, 20, "Far pairs for each near pair. More separates clusters further.")] = 2.0,
    n_components: ComponentCount = 2,
) -> Array:
    """Pulls near pairs together and pushes far pairs apart, after mid-near pairs have set the layout."""
    from pacmap import PaCMAP

    estimator = PaCMAP(n_components=n_components, n_neighbors=n_neighbors, MN_ratio=MN_ratio, FP_ratio=FP_ratio)
    return _run_estimator(fit, estimator, {_SEED_PARAMETER: fit.seed})


@declare_method("TriMap", cite="Amid & Warmuth 2019", package="trimap")
def trimap(
    fit: FitContext,
    *,
    n_inliers: Annotated[int, Range(2, 200, "Neighbours of each row.")] = 12,
    n_outliers: Annotated[int, Range(1, 50, "Farther rows that form a triplet with each neighbour.")] = 4,
    n_random: Annotated[int, Range(0, 50, "Random triplets for each row. More keeps more global structure.")] = 3,
    n_components: ComponentCount = 2,
) -> Array:
    """Keeps, for triplets of rows, which of two is nearer to the third."""
    from trimap import TRIMAP

    fit.notes.append("TriMap takes no seed, so each run gives another map.")
    estimator = TRIMAP(n_dims=n_components, n_inliers=n_inliers, n_outliers=n_outliers, n_random=n_random)
    return _run_estimator(fit, estimator, {})


@declare_method("PHATE", cite="Moon et al. 2019", package="phate")
def phate(
    fit: FitContext,
    *,
    knn: Annotated[int, Range(2, 200, "The neighbour whose distance is a row's kernel bandwidth.")] = 5,
    decay: Annotated[int, Range(1, 100, "How sharply the kernel decays beyond the bandwidth.")] = 40,
    n_components: ComponentCount = 2,
) -> Array:
    """Embeds distances between diffusion probabilities on the neighbour graph, which shows paths and branches."""
    from phate import PHATE

    metric = "precomputed_distance" if fit.space.points is None else "euclidean"
    estimator = PHATE(n_components=n_components, knn=knn, decay=decay, knn_dist=metric, verbose=0)
    return _run_estimator(fit, estimator, {_SEED_PARAMETER: fit.seed})
