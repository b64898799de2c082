"""`dimlens.review`, and the subclass of core's Review that adds its display and plotting.

core/ does not depend on Plotly or Dash. They are imported lazily, so a script that does not plot never loads them.
"""

import warnings
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from dimlens.core import review as core_review
from dimlens.core.analysis import add_methods
from dimlens.core.api import MethodsArgument, build_analysis
from dimlens.core.exports import format_verdict_lines
from dimlens.core.measures import resolve_measure_ids
from dimlens.core.utils.progress import ProgressCallback, print_status, show_progress_bar
from dimlens.core.verdict import get_default_embedding_key, run_assessment

if TYPE_CHECKING:
    from plotly.graph_objects import Figure


class Review(core_review.Review):
    __doc__ = core_review.Review.__doc__

    def __repr__(self) -> str:
        return "\n".join(format_verdict_lines(self.analysis))

    def _repr_html_(self) -> str:
        from dimlens.components.notebook import render_review_html

        return render_review_html(self.analysis)

    def plot(self, name: str | None = None, colour: Any = None) -> Figure:
        """Plot one embedding, centered and scaled, as its axes have no units. `maps` has the original coordinates.

        Parameters
        ----------
        name : str, optional
            The embedding's name. By default the one that you passed, or else the one that the verdict recommends.
        colour : str or array, optional
            The name of a column, a gene or other feature, "island", "dubious", "heat_map" (of path quality), a
            measure, or a class to highlight, resolved in that order. Or one value for each row of X. By default the
            classes.

        Returns
        -------
        plotly.graph_objects.Figure

        Examples
        --------
        >>> import dimlens, numpy as np
        >>> X = np.random.default_rng(0).normal(size=(100, 5))
        >>> dimlens.review(X, methods="pca").plot("pca", colour="trustworthiness").layout.title.text
        'pca, by trustworthiness'
        """
        from plotly.graph_objects import Figure

        from dimlens.components.figures.standalone import build_standalone_scatter

        key = get_default_embedding_key(self.analysis) if name is None else self.analysis.embeddings.get_key(name)
        return Figure(build_standalone_scatter(self.analysis, key, colour))


def review(
    X: Any,
    embeddings: Any = None,
    labels: Any = None,
    *,
    methods: MethodsArgument | None = None,
    structure: bool | None = None,
    measures: str | Iterable[str] = "default",
    scheduler: str | None = None,
    progress: ProgressCallback | None = None,
    **options: Any,
) -> Review:
    """Score embeddings of the data, and assess which conclusions each one supports.

    A method that fails does not stop the others. It issues a warning, and is listed in `review.failed`. A first run,
    which compiles code, prints each embedding's grades as they come, unless you pass `progress`.

    Parameters
    ----------
    X, embeddings, labels, measures, scheduler, progress, **options
        As for `evaluate`.
    methods : list, optional
        Projection methods to run, each a method id, an object with `fit_transform`, or a pair of either and its
        parameters. If omitted, the default methods run, unless you pass `embeddings`.
    structure : bool, optional
        Whether to run the permutation test, which compares with shuffled columns. By default, only if it is fast.

    Returns
    -------
    Review
        The verdict, scores and audit of each embedding.

    Examples
    --------
    >>> import dimlens, numpy as np
    >>> X = np.random.default_rng(0).normal(size=(100, 2))
    >>> dimlens.review(X, methods=["pca"]).verdict["pca"]["neighbours"].grade
    'Mostly'
    """
    analysis = build_analysis(X, embeddings, labels, options)
    analysis = replace(analysis, measures=measures if isinstance(measures, str) else list(measures))
    # Reject an unknown measure before any embedding is computed.
    resolve_measure_ids(analysis.measures, has_labels=True)
    analysis = add_methods(analysis, methods)
    # Scores that were requested by name are computed now, as is all work for a cluster, which may not outlive the call.
    verdict_only = analysis.measures == "default" and scheduler is None
    report_result = None if progress else print_status
    with show_progress_bar(progress, "Reviewing") as progress:
        analysis = run_assessment(
            analysis, structure, progress, scheduler, verdict_only=verdict_only, report_result=report_result
        )
    result = Review(analysis)
    for name, reason in result.failed.items():
        warnings.warn(f"{name} failed: {reason}", stacklevel=2)
    return result
