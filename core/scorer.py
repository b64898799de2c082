"""Adapter from a measure to the scorer protocol of scikit-learn's model selection."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from dimlens.core.analysis.edits import add_user_embedding, set_embedding_metrics
from dimlens.core.api import build_analysis, check_keywords
from dimlens.core.dataset import PLOTTABLE_WIDTHS
from dimlens.core.errors import InputError
from dimlens.core.measures import MEASURES
from dimlens.core.verdict.threshold_checks import orient_score


@dataclass(frozen=True)
class _Scorer:
    """A class rather than a closure, so that it can be pickled for worker processes and with a fitted search."""

    measure: str
    options: dict[str, Any]

    def __call__(self, estimator: Any, X: Any, y: Any = None) -> float:
        # The reference space is selected without the embedding, so that it is the same for every candidate.
        labels = np.asarray(y) if y is not None and MEASURES[self.measure].needs_labels else None
        options = dict(self.options)
        embedding_metric = options.pop("embedding_metric", None)
        analysis = build_analysis(X, {}, labels, options)
        analysis.data.check_size_limits()
        row_indices = analysis.full_dataset.input_row_indices
        # An estimator that is fitted here must not see the rows that the reader dropped, such as totals.
        if isinstance(X, pd.DataFrame):
            X, row_indices = X.iloc[row_indices], np.arange(len(row_indices))
        points = np.asarray(_compute_embedding(estimator, X), np.float64)
        if points.ndim != 2:
            raise InputError(f"The estimator must return a 2-D array, but returned one of shape {points.shape}.")
        if not np.isfinite(points).all():
            non_finite_count = np.count_nonzero(~np.isfinite(points).all(axis=1))
            raise InputError(
                f"The estimator returned NaN or infinity for {non_finite_count:,} of {len(points):,} rows. "
                "Candidates are comparable only if each embeds every row."
            )
        analysis = replace(add_user_embedding(analysis, "map", points[row_indices]), should_check_fit=False)
        if points.shape[1] > max(PLOTTABLE_WIDTHS):
            analysis = set_embedding_metrics(analysis, embedding_metric)
        score = analysis.compute_scores(None, self.measure)["map"][self.measure]
        if score.value is None:
            raise InputError(f"{self.measure} was skipped. {score.skipped}")
        return orient_score(self.measure, score.value)


def _compute_embedding(estimator: Any, X: Any) -> Any:
    """Return `estimator.transform(X)`. If the final step has no `transform`, fit a clone of that step to its input."""
    from sklearn.base import clone
    from sklearn.pipeline import Pipeline

    if hasattr(estimator, "transform"):
        return estimator.transform(X)
    if isinstance(estimator, Pipeline):
        return _compute_embedding(estimator[-1], estimator[:-1].transform(X) if len(estimator) > 1 else X)
    return clone(estimator).fit_transform(X)


def scorer(measure: str = "auc_rnx", **options: Any) -> _Scorer:
    """Build a `scoring` function for a scikit-learn search. Greater is better for every measure.

    Each candidate embeds the test rows with `transform`. One without `transform`, such as TSNE, is refitted on the
    test rows, without y. The embedding is scored against those rows as passed to the search, before any pipeline step.

    Parameters
    ----------
    measure : str, default "auc_rnx"
        An id that `dimlens measures` lists. A measure where lower is better is negated, and one that is best at 0
        returns minus its absolute value. A measure that needs class labels takes them from y.
    **options
        As for `evaluate`, such as `k`, `metric` and `scale`.

    Returns
    -------
    callable
        `score(estimator, X, y=None)`. It raises InputError if the measure is skipped, which a search records as NaN.

    Examples
    --------
    >>> import dimlens, numpy as np
    >>> from sklearn.decomposition import PCA
    >>> from sklearn.model_selection import GridSearchCV
    >>> X = np.random.default_rng(0).normal(size=(100, 5))
    >>> search = GridSearchCV(PCA(), {"n_components": [2, 3]}, scoring=dimlens.scorer("stress"), cv=2)
    >>> search.fit(X).best_params_
    {'n_components': 3}
    """
    # Validate now: a search would report these errors as warnings, after fitting every candidate.
    orient_score(measure, 0)
    check_keywords(options)
    return _Scorer(measure, options)
