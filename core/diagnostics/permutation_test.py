"""Permutation test of dependence between columns: a method's score on the data against that on permuted columns."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from dimlens.core.analysis import Analysis, cached_task
from dimlens.core.analysis.embedding_spec import EmbeddingSpec
from dimlens.core.analysis.scoring import score_embeddings
from dimlens.core.audit.separation import compute_direct_separation
from dimlens.core.distances import MetricSpace
from dimlens.core.errors import Inapplicable, InputError
from dimlens.core.preprocessing.transforms import compute_row_totals
from dimlens.core.score import Score
from dimlens.core.utils.arrays import Array, Matrix
from dimlens.core.utils.progress import ProgressCallback, scale_progress

_TEST_MEASURE = "auc_rnx"
# The method that is tested in place of an embedding whose method is unknown.
PROXY_METHOD = "tsne"
# Up to this size, the test runs by default.
_MAX_CHEAP_ROWS = 1000
_MAX_CHEAP_ENTRIES = 1_000_000
# A significant score exceeds the mean of the permuted scores by both of these.
_MIN_MARGIN = 0.03
MIN_STANDARD_ERRORS = 4
# Above _LOW_VARIANCE_ROW_COUNT rows, scores vary so little that one permutation suffices.
_PERMUTATION_COUNT = 3
_LOW_VARIANCE_ROW_COUNT = 500
# Ceiling effect: no score can significantly exceed a permuted score above this.
_CEILING_SCORE = 0.95
# The number of columns, those with the widest range, that are tested for a density gap.
_GAP_TEST_COLUMN_COUNT = 20
# A column with this many distinct values is continuous.
_MIN_CONTINUOUS_VALUES = 100
# The gap search ignores 1 / _TAIL_DIVISOR of the rows at each end, where a gap only separates outliers.
_TAIL_DIVISOR = 20
# Counts are permuted within strata of similar row totals.
_MAX_STRATUM_COUNT = 20
_MIN_STRATUM_SIZE = 10
_NO_COLUMNS_MESSAGE = "A distance matrix has no columns to shuffle. Load the feature table that it was computed from."


@dataclass(frozen=True)
class PermutationTestResult:
    """A method's scores on the data and on each copy with permuted columns.

    required_margin : by how much `observed_score` must exceed the mean of `permuted_scores` to be significant
    uses_proxy_method : the embedding's method is unknown, so all scores are those of PROXY_METHOD
    limitation : why the test could miss dependence in this data
    """

    observed_score: float
    permuted_scores: list[float]
    required_margin: float
    uses_proxy_method: bool
    limitation: str | None

    @property
    def baseline(self) -> float:
        return float(np.mean(self.permuted_scores))

    @property
    def is_significant(self) -> bool:
        return self.observed_score - self.baseline > self.required_margin


def is_permutation_test_cheap(analysis: Analysis) -> bool:
    dataset, entry_count = analysis.dataset, analysis.reference.get_input_values(analysis.dataset).size
    return dataset.is_distance_matrix or (dataset.row_count <= _MAX_CHEAP_ROWS and entry_count <= _MAX_CHEAP_ENTRIES)


def get_permutation_test_key(analysis: Analysis, key: str) -> str | None:
    """Return the `embedding_key` argument of the test that applies to the embedding `key`.

    The user's embeddings share the test under None. So do refinements, as permuted data has no initial embedding.
    """
    return key if (spec := analysis.entries[key].spec) and not spec.initial_key else None


def permute_columns(values: Matrix, rng: np.random.Generator) -> Matrix:
    """Return a copy of `values` with each column permuted independently. Sparse input gives CSR output."""
    if not sparse.issparse(values):
        return rng.permuted(values, axis=0)
    columns = sparse.csc_array(values)
    row_indices = [rng.choice(values.shape[0], entry_count, replace=False) for entry_count in np.diff(columns.indptr)]
    return sparse.csc_array((columns.data, np.concatenate(row_indices), columns.indptr), shape=values.shape).tocsr()


def _permute_counts(counts: Matrix, rng: np.random.Generator) -> Matrix:
    """Return `counts` permuted within strata of row totals, without the rows that become empty.

    Without strata, differences in depth alone would appear as dependence.
    """
    counts = sparse.csr_array(counts)
    stratum_count = np.clip(counts.shape[0] // _MIN_STRATUM_SIZE, 1, _MAX_STRATUM_COUNT)
    strata = np.array_split(np.argsort(compute_row_totals(counts), kind="stable"), stratum_count)
    permuted_counts = sparse.vstack([permute_columns(counts[row_indices], rng) for row_indices in strata], format="csr")
    return permuted_counts[np.flatnonzero(compute_row_totals(permuted_counts))]


def _build_permuted_space(analysis: Analysis, rng: np.random.Generator) -> MetricSpace:
    """Return the space of a copy of the data that is permuted, and then preprocessed like the original."""
    reference, dataset = analysis.reference, analysis.dataset
    permute = _permute_counts if reference.scale == "counts" else permute_columns
    values = permute(reference.get_input_values(dataset)[analysis.space.order], rng)
    if reference.requires_pca(dataset):
        return reference.build_space(reference.reduce_values(values).values, is_reduced=True)
    # Permutation can leave a row with zero norm.
    for row_mask in reference.find_zero_norm_rows(values).values():
        values = values[np.flatnonzero(~row_mask)]
    return reference.build_space(values)


def _has_density_gap(column: Array) -> bool:
    # Gaps between integers or category codes are meaningless.
    if len(np.unique(column)) < min(len(column) / 2, _MIN_CONTINUOUS_VALUES):
        return False
    trimmed = np.sort(column)[len(column) // _TAIL_DIVISOR : -len(column) // _TAIL_DIVISOR]
    is_below_gap = column <= trimmed[np.diff(trimmed).argmax()]
    if is_below_gap.all():
        return False
    space = MetricSpace(column[:, None])
    sides = np.flatnonzero(is_below_gap[space.order]), np.flatnonzero(~is_below_gap[space.order])
    return compute_direct_separation(space, *sides).is_pronounced


def _describe_limitation(analysis: Analysis, min_permuted_score: float) -> str | None:
    """Return why the test has little power on this data, or None."""
    values = analysis.reference.get_input_values(analysis.dataset)
    if min_permuted_score > _CEILING_SCORE:
        return "The data is so flat that any version of it maps well."
    if not sparse.issparse(values):
        widest_columns = np.argsort(-np.ptp(values, axis=0))[:_GAP_TEST_COLUMN_COUNT]
        if any(_has_density_gap(values[:, column]) for column in widest_columns):
            return "Single columns already split the rows into clusters, which shuffling keeps."
    if analysis.dataset.is_reduced_matrix(analysis.reference.matrix):
        return "The columns are components, and shuffling keeps what lies along any one of them."
    return None


def compute_standard_error(score: Score) -> float:
    """Return the standard error of a score that is the mean of its per-point values."""
    assert score.per_point is not None
    values = score.per_point[~np.isnan(score.per_point)]
    return float(values.std(ddof=1) / np.sqrt(len(values)))


@cached_task("Shuffled columns", embedding_arguments=["embedding_key"], uses_label=False)
def run_permutation_test(
    analysis: Analysis, progress: ProgressCallback, *, embedding_key: str | None
) -> PermutationTestResult:
    """Test the method of `embedding_key`. For None, PROXY_METHOD embeds both the data and its permutations.

    A user's embedding is never compared with our embeddings of noise: one tuned to fit noise would appear significant.
    """
    if analysis.dataset.is_distance_matrix:
        raise Inapplicable(_NO_COLUMNS_MESSAGE)
    space, settings = analysis.space, replace(analysis.settings, strategy="stratified", sources="auto")
    embedding_spec = analysis.entries[embedding_key].spec if embedding_key else None
    spec = embedding_spec or EmbeddingSpec(PROXY_METHOD, seed=settings.seed)
    permutation_count = _PERMUTATION_COUNT if space.n <= _LOW_VARIANCE_ROW_COUNT else 1

    def score_run(run_index: int, run_space: MetricSpace, points: Array | None = None) -> Score:
        run_progress = scale_progress(
            progress, run_index / (permutation_count + 1), (run_index + 1) / (permutation_count + 1)
        )
        if points is None:
            points = spec.compute_projection(run_space, scale_progress(run_progress, 0, 0.8)).points
        report = score_embeddings(
            run_space, {"": points}, None, _TEST_MEASURE, settings, scale_progress(run_progress, 0.8, 1)
        )
        return report[""][_TEST_MEASURE]

    rng = np.random.default_rng([settings.seed, 3])
    try:
        scores = [score_run(0, space, analysis.embeddings.get_points(embedding_key) if embedding_key else None)]
        scores += [
            score_run(1 + run_index, _build_permuted_space(analysis, rng)) for run_index in range(permutation_count)
        ]
    except InputError as error:
        raise Inapplicable(f"A projection failed in the permutation test. {error}") from error
    observed_score, *permuted_scores = (float(score.value or 0) for score in scores)
    permutation_std = float(np.std(permuted_scores, ddof=1)) if permutation_count > 1 else 0
    standard_error = max(*(compute_standard_error(score) for score in scores), permutation_std)
    required_margin = max(_MIN_MARGIN, MIN_STANDARD_ERRORS * standard_error * float(np.sqrt(1 + 1 / permutation_count)))
    limitation = _describe_limitation(analysis, min(permuted_scores))
    return PermutationTestResult(observed_score, permuted_scores, required_margin, embedding_key is None, limitation)
