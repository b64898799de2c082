"""The public functions that need no plotting library. Each builds an Analysis from its arguments."""

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, Protocol

from dimlens.core.analysis import Analysis, NotApplicableResult
from dimlens.core.analysis.edits import add_methods, set_embedding_metrics
from dimlens.core.analysis.embedding_spec import EmbeddingSpec
from dimlens.core.analysis.projecting import compute_missing_embeddings
from dimlens.core.diagnostics.input_rows import expand_report_to_input_rows
from dimlens.core.diagnostics.inspector import EmbeddingInspector
from dimlens.core.diagnostics.source_paths import Paths
from dimlens.core.errors import InputError
from dimlens.core.inputs import read_objects
from dimlens.core.preprocessing.reference import ReferenceConfig
from dimlens.core.projections import run_projection
from dimlens.core.score import Report
from dimlens.core.settings import Settings
from dimlens.core.tuning.sweep import run_sweep
from dimlens.core.tuning.sweep_grids import AUTO_GRID, validate_grid
from dimlens.core.tuning.sweep_results import Sweep, Trial
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.progress import ProgressCallback, show_progress_bar


class Estimator(Protocol):
    def fit_transform(self, X: Any, /) -> Any: ...


type MethodsArgument = str | Estimator | Iterable[str | Estimator | tuple[str | Estimator, Mapping[str, Any]]]


def build_analysis(X: Any, embeddings: Any, labels: Any, options: Mapping[str, Any]) -> Analysis:
    """Return an in-memory Analysis of Python objects. `options` has the keywords of `evaluate`."""
    reference_options, settings_options = _split_keywords(options, ReferenceConfig.OPTIONS)
    embedding_metrics = settings_options.pop("embedding_metric", None)
    settings = Settings.from_keywords(settings_options)
    dataset = read_objects(X, embeddings, labels, reference_options.get("metric"), reference_options.get("matrix"))
    analysis = Analysis.from_dataset(dataset, ReferenceConfig.from_options(dataset, **reference_options), settings)
    return set_embedding_metrics(analysis, embedding_metrics)


def check_keywords(options: Mapping[str, Any]) -> None:
    """Raise InputError if `options` has an unknown keyword or an invalid setting. It needs no data."""
    _, settings_options = _split_keywords(options, [*ReferenceConfig.OPTIONS, "embedding_metric"])
    Settings.from_keywords(settings_options)


def _split_keywords(keywords: Mapping[str, Any], names: Iterable[str]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the keywords in `names`, and the remaining keywords."""
    selected_keywords = {name: keywords[name] for name in names if name in keywords}
    return selected_keywords, {name: value for name, value in keywords.items() if name not in selected_keywords}


def project(
    X: Any,
    method: str | Estimator = "umap",
    *,
    start: Any = None,
    seed: int = 0,
    scheduler: str | None = None,
    progress: ProgressCallback | None = None,
    **keywords: Any,
) -> Array:
    """Compute an embedding of the data, by default in 2-D.

    Dropped rows, lowered parameters and approximations are reported through `warnings`.

    Parameters
    ----------
    X : array, sparse matrix, DataFrame or AnnData
        The data, with one row for each point, or a distance matrix.
    method : str or estimator, default "umap"
        An id that `dimlens methods` lists, or any object with `fit_transform`. A copy of the object is fitted to the
        reference space, with `seed` as its `random_state` if it has none.
    start : array of shape (n, 2), optional
        An embedding for the method "balanced" to refine. The result stays close to it and has its units. A refinement
        always runs locally.
    seed : int, default 0
    scheduler, progress
        As for `evaluate`.
    **keywords
        The method's parameters, such as `n_components`, and the keywords of `evaluate` that select the reference
        space.

    Returns
    -------
    ndarray of shape (n, n_components)
        The coordinates, with NaN in the rows that cannot be used.

    Examples
    --------
    >>> import dimlens, numpy as np
    >>> X = np.random.default_rng(0).normal(size=(100, 5))
    >>> dimlens.project(X, "tsne", perplexity=10).shape
    (100, 2)
    """
    reference_options, parameters = _split_keywords(keywords, ReferenceConfig.OPTIONS)
    analysis = build_analysis(X, {} if start is None else {"start": start}, None, reference_options | {"seed": seed})
    spec = EmbeddingSpec.from_method((method, parameters))
    with show_progress_bar(progress, "Mapping") as progress:
        if start is None:
            analysis = compute_missing_embeddings(add_methods(analysis, spec), progress, scheduler)
            (key,) = analysis.entries
            projection, points = analysis.embeddings.get_projection(key), analysis.embeddings.get_points(key)
        else:
            initial_points = analysis.dataset.embeddings["start"]
            projection = run_projection(
                analysis.space, spec.method, parameters, seed, progress, initial_points=initial_points
            )
            points = projection.points
    for note in analysis.notes + (projection.notes if projection else []):
        warnings.warn(note, stacklevel=2)
    return analysis.dataset.expand_to_input_rows(points)


def evaluate(
    X: Any,
    embeddings: Any = None,
    labels: Any = None,
    *,
    measures: str | Iterable[str] = "default",
    scheduler: str | None = None,
    progress: ProgressCallback | None = None,
    **options: Any,
) -> Report:
    """Score embeddings of the data.

    Parameters
    ----------
    X : array, sparse matrix, DataFrame or AnnData
        The data, with one row for each point, or a distance matrix.
    embeddings : dict of str to array, or array, optional
        Embeddings with any number of columns, by name. A single array is named "map". By default, the 2-D and 3-D
        ones stored in X.
    labels : array or str, optional
        A class label for each row, or the name of a column of X.
    measures : str or list of str, default "default"
        Ids that `dimlens measures` lists, "default" or "all".
    scheduler : str, optional
        The address of a Dask cluster.
    progress : callable, optional
        Called with the completed fraction, from 0 to 1. An exception from it stops the run. By default, a notebook
        shows a progress bar.

    Other Parameters
    ----------------
    scale : {"auto", "none", "standard", "counts", "asinh"}, default "auto"
        "standard" scales every column to unit variance. "counts" normalizes the row totals, takes logarithms, and
        reduces the highly variable columns to principal components. "asinh" is asinh(x / cofactor), for cytometry.
        "auto" leaves an array or a sparse matrix unscaled. For a DataFrame or an AnnData, it uses the preprocessing
        that X records or that suits the values, unless your embeddings fit another clearly better. The other options
        of the reference space are inferred in the same way if they are omitted.
    metric : str, optional
        "euclidean", "cosine", "correlation", "manhattan", "jaccard", "braycurtis", "geodesic" or "precomputed".
    matrix : str, optional
        The matrix of an AnnData to use: "X", an entry of obsm, "layers/NAME" or "raw/X".
    components : int, optional
        The number of principal components to reduce the data to. For X_pca, the number of leading columns to use.
    cofactor : float, optional
        The divisor of scale="asinh". By default 5 for mass cytometry, and 150 for flow cytometry.
    column_range : str, optional
        The columns to use, counted from 1, such as "2-30".
    embedding_metric : str or dict of str to str, default "auto"
        The metric of your embeddings with over three columns, or of each by name: "euclidean", "cosine",
        "correlation" or "manhattan". "auto" is cosine for learned vectors, and the scores' `notes` state the choice.
    k : int, optional
        The neighborhood size. By default 20, or less on small data.
    sources : "auto", "all" or int, default "auto"
        The number of query rows that scores are estimated from. "all" is exact, and so is "auto" where that is cheap.
    strategy : {"stratified", "random", "hull", "alpha"}, default "stratified"
        How the query rows are sampled. "hull" also takes the keyword `layers`, and "alpha" the keyword `alpha`.
    edge_weight : {"length", "squared"}, default "length"
        The edge weight for shortest paths through the embedding. "squared" keeps paths inside dense regions.
    seed : int, default 0

    Returns
    -------
    Report
        `report[name][measure]` is a Score.

    Examples
    --------
    >>> import dimlens, numpy as np
    >>> X = np.random.default_rng(0).normal(size=(100, 2))
    >>> dimlens.evaluate(X, {"same": X})["same"]["trustworthiness"].value
    1.0
    """
    analysis = build_analysis(X, embeddings, labels, options)
    if not analysis.entries:
        raise InputError('There is no map to score. Pass one, as in evaluate(X, {"umap": project(X, "umap")}).')
    if analysis.full_dataset.input_form == "array":
        # Arrays are often scored in a loop, which a search of other reference spaces would slow down.
        analysis = replace(analysis, should_check_fit=False)
    with show_progress_bar(progress, "Scoring") as progress:
        report = analysis.compute_scores(None, measures, progress, scheduler)
    return expand_report_to_input_rows(report, analysis.dataset)


def lens(X: Any, Y: Any, labels: Any = None, **options: Any) -> EmbeddingInspector:
    """Build an inspector for repeated queries about the points of one embedding.

    Parameters
    ----------
    X, labels, **options
        As for `evaluate`. The results identify rows by index, so every row must be usable.
    Y : array of shape (n, 2)
        The embedding.

    Returns
    -------
    EmbeddingInspector

    Examples
    --------
    >>> import dimlens, numpy as np
    >>> X = np.random.default_rng(0).normal(size=(100, 5))
    >>> int(dimlens.lens(X, X[:, :2]).view_from(7).data_rank[7])
    0
    """
    analysis = build_analysis(X, {"map": Y}, labels, options)
    dataset = analysis.dataset
    if dataset.row_count < dataset.input_row_count:
        raise InputError(
            f"Only {dataset.row_count:,} of the {dataset.input_row_count:,} rows of X and Y are valid. Remove the "
            f"invalid rows first. {' '.join(dataset.notes)}"
        )
    return EmbeddingInspector(analysis.get_context(analysis.embeddings.get_key("map")))


def paths_from(X: Any, Y: Any, source: int = 0, **options: Any) -> Paths:
    """Compute the exact shortest paths through an embedding from one row to every row.

    Parameters
    ----------
    X, Y, **options
        As for `lens`.
    source : int, default 0
        The index of the row where the paths start.

    Returns
    -------
    Paths
        Each path's points, length and quality.

    Examples
    --------
    >>> import dimlens, numpy as np
    >>> X = np.random.default_rng(0).normal(size=(100, 5))
    >>> dimlens.paths_from(X, X[:, :2], source=3).nodes(42)[0]
    3
    """
    return lens(X, Y, **options).paths_from(source)


def sweep(
    X: Any,
    method: str | Estimator,
    parameter: str | Mapping[str, Iterable[Any] | None] = "seed",
    values: Iterable[Any] | None = None,
    *,
    scheduler: str | None = None,
    progress: ProgressCallback | None = None,
    **keywords: Any,
) -> Sweep:
    """Embed the data once for each parameter setting or seed, score and audit each run, and recommend one.

    Parameters
    ----------
    X, scheduler, progress
        As for `evaluate`.
    method : str or estimator
        As for `project`.
    parameter : str or dict of str to list, default "seed"
        The parameter to vary. A dict is a grid, of which every combination is run. "auto" is the method's suggested
        grid.
    values : list, optional
        The values of a single `parameter`. By default, five values around its default. For an estimator they are
        required, and may be strings.
    **keywords
        The method's other parameters, `k`, `sources`, `seed`, and the keywords that select the reference space.

    Returns
    -------
    Sweep
        `recommended` is one of its `trials`. `advice` says whether its lead exceeds the variation between seeds.
        For "n_components", it says how many dimensions the data needs.

    Examples
    --------
    >>> import dimlens, numpy as np
    >>> X = np.random.default_rng(0).normal(size=(100, 5))
    >>> [trial.value for trial in dimlens.sweep(X, "isomap", "n_neighbors", [5, 20]).trials]
    [5, 20]
    """
    options, fixed_parameters = _split_keywords(keywords, [*ReferenceConfig.OPTIONS, "k", "sources", "seed"])
    if values is not None and (isinstance(parameter, Mapping) or parameter == AUTO_GRID):
        raise InputError(
            f"`values` must be omitted with parameter={parameter!r}. "
            'A grid holds its own values, as in {"min_dist": [0.1, 0.5]}.'
        )
    requested_grid = parameter if isinstance(parameter, Mapping) else {str(parameter): values}
    grid = validate_grid(method, None if parameter == AUTO_GRID else requested_grid, fixed_parameters)
    analysis = build_analysis(X, {}, None, options)
    with show_progress_bar(progress, "Sweeping") as progress:
        result = analysis.get_or_compute(
            run_sweep, progress, method=method, grid=grid, fixed=fixed_parameters, scheduler=scheduler
        )
    if isinstance(result, NotApplicableResult):
        raise InputError(result.reason)
    return replace(
        result,
        trials=[_expand_trial_to_input_rows(trial, analysis) for trial in result.trials],
        repeats=[_expand_trial_to_input_rows(trial, analysis) for trial in result.repeats],
    )


def _expand_trial_to_input_rows(trial: Trial, analysis: Analysis) -> Trial:
    """Return `trial` with NaN coordinates for the excluded input rows, and with the notes on the data."""
    points = analysis.dataset.expand_to_input_rows(trial.projection.points)
    projection = replace(trial.projection, points=points, notes=analysis.notes + trial.projection.notes)
    return replace(trial, projection=projection, aligned=analysis.dataset.expand_to_input_rows(trial.aligned))
