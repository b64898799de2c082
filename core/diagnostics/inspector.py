"""Interactive queries about one embedding: distances, paths, subset scores and histograms. Rows are in input order."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from dimlens.core.analysis import Analysis, cached_task
from dimlens.core.analysis.scoring import score_contexts
from dimlens.core.diagnostics.class_adjacency import ClassAdjacency, find_class_adjacency
from dimlens.core.diagnostics.coranking_matrix import CoRanking, compute_rank_bin_edges
from dimlens.core.diagnostics.source_paths import Paths, check_row_index
from dimlens.core.errors import Inapplicable, InputError
from dimlens.core.measures import MEASURES
from dimlens.core.measures.distances.pair_sample import PairSample
from dimlens.core.measures.paths.passes import EdgeSums, PathSums, iter_path_trees
from dimlens.core.measures.paths.quality import compute_path_quality
from dimlens.core.passes.base import WholePass
from dimlens.core.passes.block import DistanceBlock, SourceBlock
from dimlens.core.passes.budget import MAX_COST_NS, NS_PER_SECOND, select_source_count
from dimlens.core.passes.context import EvaluationContext
from dimlens.core.passes.planner import compute_passes, get_required_passes
from dimlens.core.passes.sampling import Sample, Sampler
from dimlens.core.passes.scan import Scan, run_scans
from dimlens.core.score import EmbeddingScores, Score
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.progress import ProgressCallback, ignore_progress, scale_progress

_SHEPARD_BIN_COUNT = 100


@dataclass(frozen=True)
class SourceDistances:
    """The (n,) distances and ranks of all rows from one source, whose own rank is 0."""

    data_distance: Array
    map_distance: Array
    data_rank: Array
    map_rank: Array


@dataclass(frozen=True)
class EdgeQuality:
    # (m, 2) the Delaunay edges, as row indices. One row represents each set of coincident points.
    edges: Array
    # (m,) the mean quality of the paths through each edge, minus that of all paths of their lengths; NaN if none.
    excess: Array
    # (m,) the embedding's path_edit plus `excess`, which is on the scale of the per-point values.
    quality: Array
    path_counts: Array
    estimate: str | None


@dataclass(frozen=True)
class PairHistogram:
    """A 2-D histogram of point pairs. In `counts[x, y]`, x bins the reference space and y the embedding."""

    x_edges: Array
    y_edges: Array
    counts: Array
    estimate: str | None


class EmbeddingInspector:
    """Answers queries about one embedding, and caches its triangulation between them. Thread-safe."""

    def __init__(self, context: EvaluationContext) -> None:
        self.context = context
        self.embedding = context.layout

    def _build_source_block(self, row: int) -> SourceBlock:
        source_indices = self.embedding.canonical_indices[[check_row_index(row, self.context.n)]]
        reference_block = DistanceBlock(self.context.space, source_indices)
        return SourceBlock(
            source_indices, reference_block, DistanceBlock(self.embedding, source_indices, reference_block)
        )

    def _get_input_order_ranks(self, block: DistanceBlock) -> Array:
        return self.embedding.to_input_order(block.ranks[0].astype(np.int32))

    def warm_up(self) -> None:
        """Load the kernels and build the triangulation, so that the first query is fast."""
        try:
            self.paths_from(0)
        except Inapplicable:
            self.view_from(0)

    def view_from(self, row: int) -> SourceDistances:
        """Return the distance and rank of every row from `row`, in the reference space and in the embedding."""
        block, to_input_order = self._build_source_block(row), self.embedding.to_input_order
        distances = to_input_order(block.data.distances[0]), to_input_order(block.embedding.distances[0])
        return SourceDistances(
            *distances, self._get_input_order_ranks(block.data), self._get_input_order_ranks(block.embedding)
        )

    def paths_from(self, row: int) -> Paths:
        """Return the shortest paths from `row` to every row. They are never estimated."""
        block, to_input_order = self._build_source_block(row), self.embedding.to_input_order
        if (cost_ns := PathSums.cost(self.context, exact=True)) > MAX_COST_NS:
            raise Inapplicable(
                f"Exact shortest paths over {self.context.n:,} rows have an estimated run time of "
                f"{cost_ns / NS_PER_SECOND:,.0f} s, above the limit of {MAX_COST_NS / NS_PER_SECOND:,.0f} s, "
                "because the map is nearly collinear. Use fewer rows or another map."
            )
        (tree,) = iter_path_trees(self.context, block, self.context.n)
        length, edit_distance = to_input_order(tree.path_length), to_input_order(np.maximum(tree.edit_distance, 0))
        parent = to_input_order(self.embedding.order[tree.parent])
        quality = compute_path_quality(edit_distance, length)
        ranks = self._get_input_order_ranks(block.data), self._get_input_order_ranks(block.embedding)
        return Paths(int(row), parent, length, edit_distance, quality, *ranks)

    def scores_of(
        self,
        rows: Iterable[int],
        measures: str | Iterable[str] = "default",
        progress: ProgressCallback = ignore_progress,
    ) -> EmbeddingScores:
        """Return exact scores with only `rows` as sources. Each source is still compared with all rows."""
        row_indices = np.unique([check_row_index(row, self.context.n) for row in rows])
        if not len(row_indices):
            raise InputError("rows is empty. Choose at least one row.")
        sample = Sample.from_exact_rows(np.sort(self.embedding.canonical_indices[row_indices]))
        (scores,) = score_contexts([self.context], measures, progress, sample=sample)
        for measure_id, score in scores.items():
            if issubclass(MEASURES[measure_id].passes[0], WholePass) and score.per_point is not None:
                scores[measure_id] = _restrict_score(score, score.per_point, row_indices)
        return EmbeddingScores(scores, self.context.k)

    def edge_quality(self, progress: ProgressCallback = ignore_progress, path_edit: Score | None = None) -> EdgeQuality:
        """Return the quality of the paths through each Delaunay edge.

        path_edit : the embedding's score, if it is already computed, which saves one of the two scans
        """
        context = self.context
        if path_edit is None:
            path_edit = score_contexts([context], "path_edit", scale_progress(progress, 0, 0.4))[0]["path_edit"]
            progress = scale_progress(progress, 0.4, 1)
        if path_edit.value is None or path_edit.curve is None:
            raise Inapplicable(path_edit.skipped)
        # The edge totals are unweighted sums, so the sources need equal weights.
        sample = Sampler(context).draw_sample(select_source_count(EdgeSums, context), equal_weights=True)
        plan = EdgeSums.plan(context, sample, *path_edit.curve)
        (sums,) = run_scans([Scan(EdgeSums, context, sample, plan)], progress)
        excess_totals, path_counts = sums.edge_totals.T
        excess = excess_totals / np.where(path_counts > 0, path_counts, np.nan)
        triangulation = self.embedding.triangulation
        edges = self.embedding.order[triangulation.first_point_indices[triangulation.edges]]
        return EdgeQuality(edges, excess, path_edit.value + excess, path_counts.astype(np.int64), sample.estimate)

    def gabriel(self) -> ClassAdjacency:
        """Return the Gabriel edges, and which of them join different classes."""
        return find_class_adjacency(self.context)

    def coranking(self, progress: ProgressCallback = ignore_progress) -> PairHistogram:
        """Return the binned co-ranking matrix. Bin i holds the ranks in [edges[i], edges[i + 1])."""
        (matrix,) = get_required_passes(compute_passes([self.context], [CoRanking], progress)[0], [CoRanking])
        bin_edges = compute_rank_bin_edges(self.context.n)
        return PairHistogram(bin_edges, bin_edges, matrix.counts, matrix.estimate)

    def shepard(self) -> PairHistogram:
        """Return the Shepard diagram: a histogram of reference distances against embedding distances."""
        pairs = PairSample.compute(self.context)
        extent = [(0, distances.max() or 1) for distances in (pairs.data_distances, pairs.embedding_distances)]
        counts, x_edges, y_edges = np.histogram2d(
            pairs.data_distances, pairs.embedding_distances, _SHEPARD_BIN_COUNT, extent
        )
        return PairHistogram(x_edges, y_edges, counts.astype(np.int64), pairs.estimate)


def _restrict_score(score: Score, per_point: Array, row_indices: Array) -> Score:
    """Return `score` as the mean over `row_indices`, with NaN as the per-point value of the other rows."""
    restricted_values = np.full(len(per_point), np.nan)
    restricted_values[row_indices] = per_point[row_indices]
    if np.isnan(restricted_values).all():
        return Score(skipped="The measure is undefined for every selected row. Select more rows.")
    return replace(score, value=float(np.nanmean(restricted_values)), per_point=restricted_values)


@cached_task("Following paths across every edge", embedding_arguments=["embedding_key"])
def compute_edge_quality(analysis: Analysis, progress: ProgressCallback, *, embedding_key: str) -> EdgeQuality:
    (scores,) = analysis.compute_scores([embedding_key], "path_edit").values()
    return EmbeddingInspector(analysis.get_context(embedding_key)).edge_quality(progress, scores["path_edit"])


@cached_task("Finding where classes touch", embedding_arguments=["embedding_key"])
def compute_class_adjacency(analysis: Analysis, progress: ProgressCallback, *, embedding_key: str) -> ClassAdjacency:
    return find_class_adjacency(analysis.get_context(embedding_key))


@cached_task("Co-ranking matrix", embedding_arguments=["embedding_key"])
def compute_coranking_matrix(analysis: Analysis, progress: ProgressCallback, *, embedding_key: str) -> PairHistogram:
    return EmbeddingInspector(analysis.get_context(embedding_key)).coranking(progress)


@cached_task("Shepard diagram", embedding_arguments=["embedding_key"])
def compute_shepard_histogram(analysis: Analysis, progress: ProgressCallback, *, embedding_key: str) -> PairHistogram:
    return EmbeddingInspector(analysis.get_context(embedding_key)).shepard()
