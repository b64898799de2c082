"""t-SNE, and `balanced`, which adds a landmark stress term to its loss."""

from typing import Annotated

from dimlens.core.projections.declaration import (
    DEFAULT_PERPLEXITY,
    MAX_ROWS_FOR_FULL_NEIGHBORHOODS,
    NEIGHBOR_APPROXIMATION_TEXT,
    FitContext,
    Range,
    compute_tsne_neighbor_count,
    declare_method,
)
from dimlens.core.projections.solvers.anchor_penalty import AnchorPenalty, align_to_initial_embedding
from dimlens.core.projections.solvers.attraction import Affinities
from dimlens.core.projections.solvers.descent import Penalty, Phase, run_gradient_descent
from dimlens.core.projections.solvers.graphs import find_neighbors
from dimlens.core.projections.solvers.landmark_stress import LandmarkStressPenalty, compute_clipped_landmark_table
from dimlens.core.projections.solvers.landmarks import compute_initial_embedding, standardize_initial_embedding
from dimlens.core.projections.solvers.stress import minimize_stress
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.progress import ignore_progress, scale_progress

# Up to this many rows, the exact repulsion is about as fast as the grid.
MAX_EXACT_ROWS = 2_500
_APPROXIMATION_TEXT = (
    f"Beyond {MAX_EXACT_ROWS:,} rows, the repulsion between distant rows is interpolated on a grid. "
    f"{NEIGHBOR_APPROXIMATION_TEXT}"
)
# Fraction of the progress bar for the neighbor search.
_SEARCH_PROGRESS_FRACTION = 0.25

# Standard deviation of t-SNE's initialization. Large data has hubs with thousands of incoming edges, whose first steps
# overshoot so far that they would scramble a small initialization.
_SMALL_DATA_INITIAL_STD, _LARGE_DATA_INITIAL_STD = 1e-4, 3.0
_MAX_SMALL_DATA_ROWS = 4_000
_TSNE_EARLY_EXAGGERATION = 12.0

# `balanced` is initialized by this many SMACOF steps on the landmarks, scaled to this standard deviation.
_BALANCED_SMACOF_STEPS, _BALANCED_INITIAL_STD = 50, 3.3
_BALANCED_EARLY_STEPS, _BALANCED_EARLY_EXAGGERATION, _BALANCED_LATE_STEPS = 80, 4.0, 420
# Weight of the stress term at `layout=1`. It scales with layout², because small weights give most of the benefit.
_MAX_STRESS_WEIGHT = 33.0
# With fewer rows a neighborhood spans more of the embedding, so the weight is reduced to keep it intact.
_MIN_ROWS_FOR_FULL_WEIGHT = 1500
# The perplexity of `balanced` is a little above t-SNE's, to preserve neighborhoods against the stress term.
_BALANCED_PERPLEXITY_PER_NEIGHBOR = 0.45


def _compute_affinities(fit: FitContext, perplexity: float, neighbor_count: int) -> Affinities:
    neighbors = find_neighbors(fit, neighbor_count, scale_progress(fit.progress, 0, _SEARCH_PROGRESS_FRACTION))
    return Affinities.from_neighbors(neighbors, perplexity)


def _optimize_embedding(fit: FitContext, affinities: Affinities, initial_points: Array, phases: list[Phase]) -> Array:
    is_exact = fit.space.n <= MAX_EXACT_ROWS
    if not is_exact:
        fit.notes.append("Repulsion between distant rows was interpolated on a grid.")
    progress = scale_progress(fit.progress, _SEARCH_PROGRESS_FRACTION, 1)
    return run_gradient_descent(affinities, initial_points, phases, is_exact, progress, fit.on_iteration)


@declare_method(
    "t-SNE",
    cite="van der Maaten & Hinton 2008; the step rule of Poličar, Stražar & Zupan 2024 (openTSNE); on large data, "
    "the grid of Linderman et al. 2019 (FIt-SNE)",
    approximations=_APPROXIMATION_TEXT,
    differences=f"Beyond {MAX_ROWS_FOR_FULL_NEIGHBORHOODS:,} rows the number of neighbours is 1.5 times the "
    "perplexity, to save memory; openTSNE and scikit-learn always use 3 times. It runs 600 iterations; they run 750 "
    "and 1,000.",
)
def tsne(
    fit: FitContext,
    *,
    perplexity: Annotated[
        float,
        Range(1, 500, "The effective number of neighbours of each row. More keeps more global structure."),
    ] = DEFAULT_PERPLEXITY,
    exaggeration: Annotated[
        float, Range(1, 12, "Strengthens attraction. Above 1, clusters are tighter and further apart.")
    ] = 1.0,
    n_iter: Annotated[int, Range(10, 5000, "Number of iterations. The first quarter uses early exaggeration.")] = 600,
) -> Array:
    """Keeps each row's nearest neighbours close. It shows clusters well; their sizes and the gaps between
    them mean little.
    """
    row_count = fit.space.n
    perplexity = fit.clamp_parameter("perplexity", perplexity, round((row_count - 1) / 3, 2))
    affinities = _compute_affinities(fit, perplexity, compute_tsne_neighbor_count(perplexity, row_count))
    if row_count > MAX_ROWS_FOR_FULL_NEIGHBORHOODS:
        fit.notes.append("To save memory, each row attended to 1.5 times the perplexity in neighbours, not 3 times.")
    early_steps = n_iter // 4
    phases = [Phase(early_steps, _TSNE_EARLY_EXAGGERATION), Phase(n_iter - early_steps, exaggeration)]
    initial_std = _SMALL_DATA_INITIAL_STD if row_count <= _MAX_SMALL_DATA_ROWS else _LARGE_DATA_INITIAL_STD
    return _optimize_embedding(fit, affinities, compute_initial_embedding(fit) * initial_std, phases)


@declare_method(
    "Balanced",
    cite="t-SNE with a term for the layout, after DREAMS by Kury, Kobak & Damrich 2026",
    approximations=_APPROXIMATION_TEXT,
    accepts_initial_points=True,
)
def balanced(
    fit: FitContext,
    *,
    layout: Annotated[
        float, Range(0, 1, "Weight of long distances. 0 keeps only neighbours; 1 keeps the layout, and fewer of them.")
    ] = 0.3,
) -> Array:
    """t-SNE that also matches each row's distances to a few random landmarks. It keeps nearly all the neighbours that
    t-SNE keeps, and much of the layout that MDS keeps.
    """
    neighbor_count = compute_tsne_neighbor_count(DEFAULT_PERPLEXITY, fit.space.n)
    affinities = _compute_affinities(fit, _BALANCED_PERPLEXITY_PER_NEIGHBOR * neighbor_count, neighbor_count)
    table = compute_clipped_landmark_table(fit)
    weight = _MAX_STRESS_WEIGHT * layout**2 * min(1, fit.space.n / _MIN_ROWS_FOR_FULL_WEIGHT) ** 0.5
    penalties: list[Penalty] = [LandmarkStressPenalty(table, affinities.order, weight)] if weight else []
    if fit.initial_points is None:
        mds_points = minimize_stress(table, False, _BALANCED_SMACOF_STEPS, ignore_progress)
        initial_points = standardize_initial_embedding(mds_points, fit.seed)
    else:
        initial_points = standardize_initial_embedding(fit.initial_points, fit.seed)
        penalties.append(AnchorPenalty(initial_points, affinities))
    del table
    phases = [
        Phase(_BALANCED_EARLY_STEPS, _BALANCED_EARLY_EXAGGERATION, penalties),
        Phase(_BALANCED_LATE_STEPS, 1.0, penalties),
    ]
    points = _optimize_embedding(fit, affinities, initial_points * _BALANCED_INITIAL_STD, phases)
    return points if fit.initial_points is None else align_to_initial_embedding(points, fit.initial_points)
