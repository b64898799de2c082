"""Measures that compare distances, or statistics of them. D is a distance in the data, and d one in the embedding."""

import numpy as np

from dimlens.core.distances.midranks import compute_kendall_tau, compute_spearman_rho
from dimlens.core.measures.distances.distance_range import Densities, MinMaxScaledErrors
from dimlens.core.measures.distances.pair_sample import IsotonicResiduals, PairSample, RowKendall, RowSpearman
from dimlens.core.measures.registry import INF, MANUAL_CITATION, measure
from dimlens.core.passes.agreement import FarOrder
from dimlens.core.passes.features import LinearFit
from dimlens.core.passes.pair_sums import PairSums, compute_pooled_correlation
from dimlens.core.score import Score
from dimlens.core.utils.arrays import Array

_BLIND_TO_SHORT_DISTANCES = "Neighbourhoods: long distances make up nearly all of it."
_BLIND_TO_ALL_BUT_SCALE = "Anything but the map's size, unless the map is in the data's units. t-SNE and UMAP are not."
_BLIND_TO_NONLINEAR_STRUCTURE = "What a curved map keeps. The reconstruction is linear, so PCA always wins."
_BLIND_TO_CLOSE_PAIRS = "Neighbourhoods: nearly all pairs are far apart. It prefers PCA even where PCA mixes clusters."
_BLIND_TO_ADJACENCY = "Who is next to whom. The kernel is wide, so it mostly tells the middle of the data from its rim."


def _score_root_relative_error(sums: PairSums, mean_squared_error: Array) -> Score:
    """Return the root of the (sources,) `mean_squared_error` relative to the mean of D², pooled and per point."""
    relative_error = mean_squared_error / sums.sample.mean(sums.data_mean_square)
    return Score(float(np.sqrt(sums.sample.mean(relative_error))), np.sqrt(relative_error))


@measure(
    title="Stress",
    family="distances",
    best="low",
    bounds=(0, INF),
    cite="Kruskal 1964",
    blind_to=_BLIND_TO_ALL_BUT_SCALE,
    differs="Kruskal and ProjectionBasedClustering divide by the sum of d²; the thesis and ZADU by that of D².",
    scale_dependent=True,
)
def stress(sums: PairSums) -> Score:
    """How far are the map's distances, as they stand, from the true ones?

    The square root of the sum of (D - d)² over the sum of D². A point's value has its own pairs' mean error in place
    of that of all pairs.
    """
    return _score_root_relative_error(sums, sums.mean_squared_error)


@measure(
    title="Scale-normalised stress",
    family="distances",
    best="low",
    bounds=(0, 1),
    cite="Smelser, Miller & Kobourov 2024",
    blind_to=_BLIND_TO_SHORT_DISTANCES,
)
def scale_normalized_stress(sums: PairSums) -> Score:
    """At its best scale, how far are the map's distances from the true ones?

    The square root of the sum of (D - a d)² over the sum of D², with the factor a that minimises it. A point's
    value has its own pairs' mean error in place of that of all pairs.
    """
    scale = sums.sample.mean(sums.mean_product) / sums.sample.mean(sums.embedding_mean_square)
    residual_variances = sums.data_variance - 2 * scale * sums.covariance + scale**2 * sums.embedding_variance
    mean_squared_error = np.maximum(residual_variances, 0) + (sums.data_mean - scale * sums.embedding_mean) ** 2
    return _score_root_relative_error(sums, mean_squared_error)


@measure(
    title="Pearson's r of distances",
    family="distances",
    best="high",
    bounds=(-1, 1),
    cite="Geng, Zhan & Zhou 2005",
    blind_to=_BLIND_TO_SHORT_DISTANCES,
)
def pearson_r(sums: PairSums) -> Score:
    """Are points that are further apart on the map further apart in the data?

    The correlation of D and d over all pairs. A point's value correlates its own distances.
    """
    return Score(*compute_pooled_correlation(sums, *sums.moments))


@measure(
    title="Order of long distances",
    family="distances",
    best="high",
    bounds=(0, 1),
    cite=MANUAL_CITATION,
    blind_to="Neighbourhoods, and by how much a distance is wrong.",
)
def far_order(distant_pairs: FarOrder) -> Score:
    """Of two distant points, is the one that looks farther truly farther?

    From each point, 64 others at evenly spaced ranks beyond its nearest quarter on the map are compared in all pairs.
    The value is the share of pairs in the right order; chance is 0.5. Unlike Pearson's r, it gives no credit for the
    contrast between short and long distances.
    """
    return distant_pairs.average(distant_pairs.concordant_fraction)


@measure(
    title="Residual variance",
    family="distances",
    best="low",
    bounds=(0, 1),
    cite="Tenenbaum, de Silva & Langford 2000",
    blind_to=_BLIND_TO_SHORT_DISTANCES,
    differs="It is not 1 minus the explained variance. Isomap's own figure needs the geodesic metric.",
)
def residual_variance(sums: PairSums) -> Score:
    """What share of the variation in the true distances do the map's distances leave unexplained?

    1 - r², where r is Pearson's r of D and d.
    """
    pooled_correlation, per_point = compute_pooled_correlation(sums, *sums.moments)
    return Score(1 - pooled_correlation**2, 1 - per_point**2)


@measure(
    title="Sammon stress",
    family="distances",
    best="low",
    bounds=(0, INF),
    cite="Sammon 1969",
    blind_to=_BLIND_TO_ALL_BUT_SCALE,
    differs="Pairs of equal rows are left out, as they would divide by zero.",
    scale_dependent=True,
)
def sammon_stress(sums: PairSums) -> Score:
    """How far are the map's distances from the true ones, short ones above all?

    The sum of (D - d)² / D over the sum of D. A point's value has its own pairs' mean error in place of that of all
    pairs.
    """
    return sums.average(sums.mean_sammon_error / sums.sample.mean(sums.data_mean))


@measure(
    title="C measure",
    family="distances",
    best="high",
    bounds=(0, INF),
    cite="Goodhill & Sejnowski 1997",
    blind_to="Nearly everything but size: doubling the map doubles it.",
    scale_dependent=True,
)
def c_measure(sums: PairSums) -> Score:
    """Do long distances in the data meet long distances on the map?

    The sum of D d over all pairs. A point's value is what that would be if all pairs were like its own.
    """
    return sums.average(sums.mean_product * (sums.scene.n * (sums.scene.n - 1) / 2))


@measure(
    title="Force approach error",
    family="distances",
    best="low",
    bounds=(0, 1),
    cite="Tejada, Minghim & Nonato 2003",
    blind_to="Neighbourhoods. One outlier sets the range, and so shrinks every other error.",
    differs="TMS scales D only and leaves the divisor open. Here d is scaled too, so a scaled copy of the data has 0.",
)
def force_approach_error(errors: MinMaxScaledErrors) -> Score:
    """With both scaled to run from 0 to 1, how far are the map's distances from the true ones?

    The mean of |D - d| over all pairs, after that scaling.
    """
    return errors.average(errors.mean_absolute_error)


@measure(
    title="Reconstruction error",
    family="distances",
    best="low",
    bounds=(0, INF),
    cite="Pearson 1901",
    blind_to=_BLIND_TO_NONLINEAR_STRUCTURE,
    differs="Most methods have no inverse, so a least-squares fit stands in. For PCA that is its own inverse.",
)
def reconstruction_error(fit: LinearFit) -> Score:
    """How far is a row from what its place on the map predicts?

    The mean squared distance of the rows from their least-squares fit on the map's axes and a constant.
    """
    return Score(float(fit.squared_residuals.mean()), fit.squared_residuals)


@measure(
    title="Explained variance",
    family="distances",
    best="high",
    bounds=(0, 1),
    cite="Hotelling 1933",
    blind_to=_BLIND_TO_NONLINEAR_STRUCTURE,
)
def explained_variance(fit: LinearFit) -> Score:
    """What share of the data's variance do the map's axes predict?

    1 minus the reconstruction error over the total variance: for PCA, the sum of its variance ratios. A point's
    value has its own error in place of the mean, and can be negative.
    """
    explained_fractions = 1 - fit.squared_residuals / fit.total_variance
    return Score(float(explained_fractions.mean()), explained_fractions)


@measure(
    title="Spearman's rho",
    family="distances",
    best="high",
    bounds=(-1, 1),
    cite="Bezdek & Pal 1995",
    blind_to=_BLIND_TO_CLOSE_PAIRS,
    differs="TMS calls it the topological index. Its short formula fails with ties, and its range 0 to 1 is wrong.",
)
def spearman_rho(pairs: PairSample, rows: RowSpearman) -> Score:
    """Do pairs come in the same order of distance on the map as in the data?

    The correlation of the mid-ranks of D and d over all pairs. A point's value correlates its own distances.
    """
    return Score(compute_spearman_rho(*pairs.midranks, len(pairs.data_distances))[0], rows.rho)


@measure(
    title="Kendall's tau",
    family="distances",
    best="high",
    bounds=(-1, 1),
    cite="Kendall 1945",
    blind_to=_BLIND_TO_CLOSE_PAIRS,
)
def kendall_tau(pairs: PairSample, rows: RowKendall) -> Score:
    """Of two pairs, how much more often does the map show the right one as closer than the wrong one?

    Tau-b of D and d over all pairs. A point's value correlates its own distances.
    """
    return Score(compute_kendall_tau(*pairs.midranks, pairs.data_order)[0], rows.tau)


@measure(
    title="Non-metric stress",
    family="distances",
    best="low",
    bounds=(0, 1),
    cite="Kruskal 1964",
    blind_to="Neighbourhoods, and any bending of distances that keeps their order. Clusters shrunk to dots score well.",
    differs="TMS writes D in place of d. This is Kruskal's stress-1, as in ZADU and MASS, which gives it in percent.",
)
def non_metric_stress(pairs: PairSample, residuals: IsotonicResiduals) -> Score:
    """How far are the map's distances from any non-decreasing function of the true ones?

    The square root of the sum of (d - f(D))² over the sum of d², for the best non-decreasing f. A point's value has
    its own pairs' mean error in place of that of all pairs.
    """
    D, d, weights = pairs.sorted_pairs
    mean_square = np.average(d**2, weights=weights)
    mean_squared_error = np.average((d - np.interp(D, *pairs.isotonic_fit)) ** 2, weights=weights)
    return Score(float(np.sqrt(mean_squared_error / mean_square)), np.sqrt(residuals.mean_squared_error / mean_square))


@measure(
    title="KL divergence of densities",
    family="distances",
    best="low",
    bounds=(0, INF),
    cite="Moor, Horn, Rieck & Borgwardt 2020",
    blind_to=_BLIND_TO_ADJACENCY,
    differs="This is ZADU's measure at its default width, not the cost that t-SNE minimises.",
)
def kl_divergence(densities: Densities) -> Score:
    """Do points in crowded parts of the data lie in crowded parts of the map?

    The sum of p ln(p / q), where p is proportional to a point's sum of exp(-(D / max D)² / 0.1), and q likewise from
    d. A point's value is N times its term plus q - p, which is never negative and has the same sum.
    """
    p, q = densities.to_probabilities()
    return densities.average(densities.scene.n * (p * np.log(p / q) + q - p))


@measure(
    title="Distance to measure",
    family="distances",
    best="low",
    bounds=(0, 2),
    cite="ZADU, Jeon et al. 2023, after Chazal, Cohen-Steiner & Mérigot 2011",
    blind_to=_BLIND_TO_ADJACENCY,
    differs="This is ZADU's measure at its default width. Chazal's function of that name is a distance to the nearest "
    "rows, and compares no two spaces.",
)
def distance_to_measure(densities: Densities) -> Score:
    """How much density does the map move from some points to others?

    The sum of |p - q|, with the densities of kl_divergence. A point's value is N times its term.
    """
    p, q = densities.to_probabilities()
    return densities.average(densities.scene.n * np.abs(p - q))
