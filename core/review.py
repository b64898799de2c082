"""The result of `dimlens.review`. Its methods take and return the row indices of the input X."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from dimlens.core.analysis import Analysis
from dimlens.core.audit import Audit, Gap, Separation
from dimlens.core.diagnostics.deformation import DEFAULT_STRETCH_FACTOR, run_deformation_test
from dimlens.core.diagnostics.differences import compute_group_differences
from dimlens.core.diagnostics.input_rows import (
    expand_audit_to_input_rows,
    expand_report_to_input_rows,
    resolve_group_rows,
    resolve_route_end,
    resolve_row_indices,
)
from dimlens.core.diagnostics.inspector import EmbeddingInspector
from dimlens.core.diagnostics.islands import compute_audit
from dimlens.core.diagnostics.points import (
    DEFAULT_POINT_MEASURE,
    Neighborhood,
    compute_neighborhood,
    sort_rows_worst_first,
)
from dimlens.core.diagnostics.regions import CLASS_MEASURES, compute_class_scores, compute_gap, compute_region_scores
from dimlens.core.diagnostics.separation import compute_group_separations, compute_pair_separation, resolve_groups
from dimlens.core.errors import InputError
from dimlens.core.exports import annotations, graphs, tables
from dimlens.core.exports.caption import build_caption
from dimlens.core.exports.methods_paragraph import build_methods_paragraph
from dimlens.core.inputs.names import ANNOTATION_PREFIX
from dimlens.core.measures import MEASURES
from dimlens.core.score import Report
from dimlens.core.trajectories import Trajectory, TrajectoryRequest, reindex_trajectory
from dimlens.core.tuning.refinement import Improvement, add_refined_embedding, refine_embedding
from dimlens.core.utils.arrays import Array
from dimlens.core.verdict.assessment import Verdict, build_verdict, get_cached_permutation_tests
from dimlens.core.verdict.cautions import collect_cautions
from dimlens.core.verdict.pipeline import ensure_scores, run_assessment
from dimlens.core.verdict.threshold_checks import run_threshold_checks

if TYPE_CHECKING:
    import networkx as nx


class Review:
    """The result of `dimlens.review`, with methods for further diagnostics.

    In every method, `name` is the name of an embedding, and rows are a boolean mask or a list of row indices of X.

    Attributes
    ----------
    verdict : Verdict
        What may be concluded from each embedding.
    report : Report
        The scores. Those that the verdict does not read are computed when this, or an export, is first used.
    maps : dict of str to ndarray
        The coordinates of each embedding, with NaN in the rows that were excluded.
    failed : dict of str to str
        The error message of each method that failed.
    cautions : list of str
        Warnings that limit the verdict.
    """

    def __init__(self, analysis: Analysis) -> None:
        self.analysis, self._dataset = analysis, analysis.dataset
        self.trajectory_requests: list[TrajectoryRequest] = []

    @property
    def _scored_analysis(self) -> Analysis:
        """`analysis`, after the computation of the scores that the verdict does not read."""
        return ensure_scores(self.analysis)

    @property
    def verdict(self) -> Verdict:
        return build_verdict(self.analysis)

    @property
    def report(self) -> Report:
        return expand_report_to_input_rows(self._scored_analysis.get_report(), self._dataset)

    @property
    def maps(self) -> dict[str, Array]:
        points_by_name = self.analysis.embeddings.get_points_by_name()
        return {name: self._dataset.expand_to_input_rows(points) for name, points in points_by_name.items()}

    @property
    def failed(self) -> dict[str, str]:
        return {self.analysis.embeddings.names[key]: reason for key, reason in self.analysis.failures.items()}

    @property
    def cautions(self) -> list[str]:
        return collect_cautions(self.analysis)

    def audit(self, name: str) -> Audit:
        """Test the islands, gaps and bridges of an embedding against the data, and flag its dubious points.

        Returns
        -------
        Audit
            `islands` has each row's island, or -1, and `details` describes each island. `findings` are sorted worst
            first, each with its `kind`, `rows` and `sentence`. `dubious` is a mask of rows, with a false positive rate
            of at most `false_alarm_rate`. An excluded row is on no island, and is not dubious.
        """
        audit = self.analysis.require_result(compute_audit, embedding_key=self.analysis.embeddings.get_key(name))
        return expand_audit_to_input_rows(audit, self._dataset)

    def improve(self, name: str, keep: bool = False) -> Improvement:
        """Refine an embedding by running the method "balanced" with it as the initialization.

        Parameters
        ----------
        keep : bool, default False
            Whether to add the result to this review's embeddings, verdict and report, as "NAME (improved)".

        Returns
        -------
        Improvement
            The refined `points`, a `summary`, a `report` of the scores "before" and "after", both audits, the
            findings that are `gone`, `unsettled`, `remaining` and `new`, and the groups that are `fused` or `torn`.
        """
        key = self.analysis.embeddings.get_key(name)
        improvement = self.analysis.require_result(refine_embedding, embedding_key=key)
        if keep:
            self.analysis = add_refined_embedding(self.analysis, key, improvement)
            is_structure_tested = bool(get_cached_permutation_tests(self.analysis))
            self.analysis = run_assessment(self.analysis, is_structure_tested, verdict_only=True)
        points = self._dataset.expand_to_input_rows(improvement.points)
        return Improvement(
            points,
            replace(improvement.projection, points=points),
            expand_report_to_input_rows(improvement.report, self._dataset),
            expand_audit_to_input_rows(improvement.before, self._dataset),
            expand_audit_to_input_rows(improvement.after, self._dataset),
        )

    def differences(self, first: Any, second: Any = None) -> pd.DataFrame:
        """Rank the columns by how much they differ between two groups of rows. By default, `second` is all other rows.

        There are no p-values: groups that were selected from the data always differ in it.

        Returns
        -------
        DataFrame
            One row for each feature and metadata column, the largest `effect` first. `effect` ranges from 1 (always
            higher in the first group) to -1 (always lower). `first` and `second` are the groups' means, or their
            fractions in the `category` that differs most. `attrs["notes"]` describes the preprocessing. If the rows
            have a text, their keywords come first, and `attrs["names"]` names each group by its own.
        """
        first_indices = resolve_row_indices(first, self._dataset, "first")
        if second is None:
            second_indices = np.setdiff1d(np.arange(self._dataset.row_count), first_indices)
        else:
            second_indices = resolve_row_indices(second, self._dataset, "second")
        result = self.analysis.require_result(compute_group_differences, first=first_indices, second=second_indices)
        return result.to_frame()

    def worst(self, name: str, count: int = 30, measure: str = DEFAULT_POINT_MEASURE) -> pd.DataFrame:
        """Return the `count` worst points by `measure`, with their id and class. An estimate ranks only its sources."""
        score = self.analysis.compute_scores([self.analysis.embeddings.get_key(name)], measure)[name][measure]
        direction = MEASURES[measure].best
        if score.per_point is None or direction is None:
            raise InputError(score.skipped or f"{measure} does not rank single points. Choose another measure.")
        row_indices = sort_rows_worst_first(score.per_point, direction)[:count]
        index = pd.Index(self._dataset.input_row_indices[row_indices], name="row")
        table = pd.DataFrame({"id": self._dataset.ids[row_indices]}, index=index)
        if (labels := self._dataset.get_labels()) is not None:
            table["class"] = labels[row_indices]
        table[measure] = score.per_point[row_indices]
        if score.estimate:
            table["among"] = score.estimate
        return table

    def neighbours(self, name: str, row: int) -> Neighborhood:
        """Return the true, false and missing neighbors of one row in an embedding."""
        row_indices = resolve_row_indices([row], self._dataset, "row")
        if not len(row_indices):
            raise InputError(
                f"Row {row} was excluded from the review as invalid; `notes` has the reason. Choose another row."
            )
        inspector = EmbeddingInspector(self.analysis.get_context(self.analysis.embeddings.get_key(name)))
        neighborhood = compute_neighborhood(inspector, row_indices[0])
        input_indices = self._dataset.input_row_indices
        return Neighborhood(
            input_indices[neighborhood.true],
            input_indices[neighborhood.false],
            input_indices[neighborhood.missing],
            self._dataset.expand_to_input_rows(neighborhood.distance),
            self._dataset.expand_to_input_rows(neighborhood.rank),
        )

    def region(self, rows: Any) -> Report:
        """Return the scores of `rows` in every embedding."""
        embeddings = self.analysis.embeddings
        scores_by_key = self.analysis.require_result(
            compute_region_scores,
            rows=resolve_row_indices(rows, self._dataset, "rows"),
            embedding_keys=embeddings.get_ready_keys(),
        )
        return Report({embeddings.names[key]: scores for key, scores in scores_by_key.items()})

    def gap(self, name: str, first: Any, second: Any) -> Gap:
        """Test whether an embedding's gap between two groups, given as for `get_separation`, is also in the data."""
        return self.analysis.require_result(
            compute_gap,
            embedding_key=self.analysis.embeddings.get_key(name),
            first=resolve_group_rows(first, self._dataset, "first"),
            second=resolve_group_rows(second, self._dataset, "second"),
        )

    def get_separation(self, first: Any, second: Any) -> Separation:
        """Test whether two groups are separate in the data. No embedding plays a part.

        Parameters
        ----------
        first, second
            Disjoint groups. Each is a mask, a list of row indices, one class, or a list of class names as strings.

        Returns
        -------
        Separation
            `grade` is "separate", "touching", "continuous" or "unknown". `value` is from 0 (a boundary like any cut
            through the interiors) to 1 (nothing between the groups), with its 95% `interval`. `crossing_fraction` is
            the fraction of the smaller group's neighbor links that end in the other. A group with under 10 distinct
            rows gets "unknown", and None for both numbers.

        Examples
        --------
        >>> import dimlens, numpy as np
        >>> labels = np.repeat(["a", "b"], 100)
        >>> X = np.random.default_rng(0).normal(size=(200, 3)) + 10 * (labels == "b")[:, None]
        >>> dimlens.review(X, labels=labels, methods="pca").get_separation("a", "b").grade
        'separate'
        """
        return self.analysis.require_result(
            compute_pair_separation,
            first=resolve_group_rows(first, self._dataset, "first"),
            second=resolve_group_rows(second, self._dataset, "second"),
        )

    def get_separation_table(self, groups: Any = None) -> pd.DataFrame:
        """Run `get_separation` on all pairs of up to 500 groups.

        Parameters
        ----------
        groups : str or array, optional
            The name of a metadata column, the name of an embedding for its islands, or one label for each row of X.
            By default the classes.

        Returns
        -------
        DataFrame
            One row for each pair, the least separated first: the names `first` and `second`, `grade`, `value`,
            `lower_limit`, `upper_limit`, `crossing_fraction`, and `is_indirect` if the two are joined by other rows.
        """
        arguments = resolve_groups(self.analysis, groups).arguments
        return self.analysis.require_result(compute_group_separations, **arguments).to_frame()

    def trace_trajectory(self, name: str, start_index: Any, end_index: Any) -> Trajectory:
        """Test whether the data runs along the route that a 2-D embedding draws between two ends.

        `to_json` and `dimlens.write_report` include every trajectory that was traced.

        Parameters
        ----------
        start_index, end_index
            Each is a row index, the name of a class as a string, or a region: a mask, or a list of row indices or
            class names. A class or region is represented by the row around which the embedding draws it densest.

        Returns
        -------
        Trajectory
            `grade` is "faithful", "distorted", "false" or "unknown", and `sentence` has the reason. `embedding_path`
            and `data_path` are the rows on the two routes. `breaks` and `trends` are the evidence.

        Examples
        --------
        >>> import dimlens, numpy as np
        >>> angles = np.linspace(0, 3, 200)
        >>> X = np.c_[np.cos(angles), np.sin(angles), angles]
        >>> dimlens.review(X, methods="pca").trace_trajectory("pca", 0, 199).grade
        'faithful'
        """
        request = TrajectoryRequest.from_groups(
            self.analysis,
            self.analysis.embeddings.get_key(name),
            resolve_route_end(start_index, self._dataset, "start_index"),
            resolve_route_end(end_index, self._dataset, "end_index"),
        )
        trajectory = request.get_trajectory(self.analysis)
        if request not in self.trajectory_requests:
            self.trajectory_requests.append(request)
        return reindex_trajectory(trajectory, self._dataset.input_row_indices.take)

    def classes(self, name: str) -> pd.DataFrame:
        """Return the scores of each class in an embedding, the worst preserved class first."""
        scores = self.analysis.compute_scores([self.analysis.embeddings.get_key(name)], CLASS_MEASURES)[name]
        return compute_class_scores(self.analysis.labels, scores)

    def deformation(self, name: str, factor: float = DEFAULT_STRETCH_FACTOR) -> Report:
        """Return the scores "before" and "after" the embedding's x axis is scaled by `factor`."""
        key = self.analysis.embeddings.get_key(name)
        report = self.analysis.require_result(run_deformation_test, embedding_key=key, factor=factor)
        return expand_report_to_input_rows(report, self._dataset)

    def graph(self, name: str, kind: str = "delaunay") -> nx.Graph:
        """Return the embedding's "delaunay" or "gabriel" graph, or the adjacency graph of its classes, "contacts"."""
        key = self.analysis.embeddings.get_key(name)
        result = self.analysis.require_result(graphs.get_graph_task(kind), embedding_key=key)
        return graphs.build_graph(self.analysis, key, kind, result)

    def fail_under(self, limits: Mapping[str, float]) -> list[str]:
        """Check every embedding against limits on its scores, as `dimlens score --fail-under` does.

        If the review's reference space was selected by its fit to an embedding, the embeddings are scored again, with
        a warning, in the space that is selected without them.

        Parameters
        ----------
        limits : dict of str to float
            The worst acceptable value of each measure: a minimum where higher is better, and otherwise a maximum.
            Also "class_q_nx", the lowest Q_NX of any class, and "joined_classes", the count of pairs that joined.

        Returns
        -------
        list of str
            A sentence for each limit that an embedding fails; empty if all pass. An inconclusive check fails: a
            skipped score, a failed method, an embedding that lacks rows, or an estimate whose interval spans the limit.
        """
        return [check.sentence for check in run_threshold_checks(self.analysis, limits) if not check.passed]

    def annotate(self, data: Any = None, key: str = ANNOTATION_PREFIX) -> pd.DataFrame | None:
        """Add the per-point results to an AnnData, or return them aligned with a DataFrame.

        Rows are matched by id, so `data` may be a subset or reordered. If the ids are row numbers or have duplicates,
        the feature values must match too. A row that was not reviewed gets NaN, no island, and False for dubious.

        Parameters
        ----------
        data : AnnData or DataFrame, optional
            An AnnData is modified in place: `obs` gains `dimlens_MAP_MEASURE`, `dimlens_MAP_island`,
            `dimlens_MAP_island_status` and `dimlens_MAP_dubious`; `obsm` gains `X_dimlens_MAP` for each embedding that
            it lacks; `uns["dimlens"]` gets the verdict and the settings. A DataFrame is not modified.
        key : str, default "dimlens"
            The prefix of the new names. An earlier annotation with this key is replaced, and nothing else is: if a
            name collides with one of yours, the key gets a numeric suffix, with a warning.

        Returns
        -------
        DataFrame or None
            For a DataFrame, those columns and the embeddings' coordinates, with its index. Without `data`, the same
            for the rows of X, by row index.

        Examples
        --------
        >>> import dimlens, numpy as np, pandas as pd
        >>> frame = pd.DataFrame(np.random.default_rng(0).normal(size=(100, 3)), columns=["a", "b", "c"])
        >>> frame.join(dimlens.review(frame, methods="pca").annotate(frame))["dimlens_pca_dubious"].dtype
        dtype('bool')
        """
        if not (isinstance(key, str) and key.isidentifier()):
            raise InputError(f"key must be one word of letters, digits and _, not {key!r}.")
        if data is None or isinstance(data, pd.DataFrame):
            return annotations.build_annotation_frame(self._scored_analysis, data, key)
        if not (hasattr(data, "obs") and hasattr(data, "obsm")):
            raise InputError(
                f"data must be an AnnData or a DataFrame, not {type(data).__name__}. For an array's rows, omit `data`."
            )
        if (used_key := annotations.annotate_anndata(self._scored_analysis, data, key)) != key:
            warnings.warn(
                f"`data` already has entries with the prefix {key}, so the new entries use the prefix {used_key}.",
                stacklevel=2,
            )
        return None

    def methods(self) -> str:
        """Return a methods paragraph for a paper: the reference space, embeddings, settings, counts and citations."""
        return build_methods_paragraph(self._scored_analysis)

    def get_caption(self, name: str) -> str:
        """Return a figure caption for an embedding: what it preserves, and what the audit says of its islands."""
        return build_caption(self.analysis, self.analysis.embeddings.get_key(name))

    def maps_csv(self) -> str:
        """Return CSV text with each row's id and its coordinates in every embedding."""
        return tables.format_embeddings_csv(self.analysis)

    def scores_csv(self) -> str:
        """Return CSV text with one line for each embedding and measure."""
        return tables.format_scores_csv(self._scored_analysis)

    def per_point_csv(self) -> str:
        """Return CSV text with each row's scores, island and dubious flag in every embedding."""
        return tables.format_per_point_csv(self._scored_analysis)

    def selection_csv(self, rows: Any) -> str:
        """Return CSV text with the metadata of `rows` and their coordinates in every embedding."""
        return tables.format_selection_csv(self.analysis, {"A": resolve_row_indices(rows, self._dataset, "rows")})

    def to_json(self) -> dict[str, Any]:
        """Return the scores, the verdict, the audits and the trajectories, as `dimlens score --json` prints them."""
        return tables.analysis_to_json(self._scored_analysis, self.trajectory_requests)
