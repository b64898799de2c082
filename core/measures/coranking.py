"""Measures derived from the co-ranking matrix. R is a rank in the data, and r a rank in the embedding."""

import numpy as np

from dimlens.core.measures.registry import INF, measure
from dimlens.core.passes.rank_curves import RankCurves
from dimlens.core.score import Score
from dimlens.core.utils.arrays import Array

_SIZE_AXIS_LABEL = "Neighbourhood size K"


def _to_score_at_k(ranks: RankCurves, table: Array) -> Score:
    """Return the mean of a (sources, neighborhood sizes) table at k, with the means at all sizes as its curve."""
    return ranks.average(table[:, ranks.k_index].copy(), (ranks.neighborhood_sizes, ranks.sample.mean(table)))


def _compute_rnx(overlap: Array, k: Array | int, n: int) -> Array:
    return ((n - 1) * overlap / k - k) / (n - 1 - k)


def _compute_rnx_curve(ranks: RankCurves) -> tuple[Array, Array]:
    sizes, overlap = ranks.compute_mean_overlap()
    return sizes, _compute_rnx(overlap, sizes, ranks.scene.n)


def _score_overlap_fraction(ranks: RankCurves, subtract_chance: bool) -> Score:
    def to_fraction(k: Array | int, overlap: Array) -> Array:
        return overlap / k - (k / (ranks.scene.n - 1) if subtract_chance else 0)

    sizes, overlap = ranks.compute_mean_overlap()
    per_point = to_fraction(ranks.scene.k, ranks.overlap[:, ranks.k_index])
    return ranks.average(per_point, (sizes, to_fraction(sizes, overlap)))


@measure(
    title="Q_NX",
    family="unidirectional",
    best="high",
    bounds=(0, 1),
    cite="Lee & Verleysen 2009",
    blind_to="How far away a false or a missing neighbour is. Any map nears 1 as K nears N.",
    uses_k=True,
    curve_axes=(_SIZE_AXIS_LABEL, "Q_NX(K)"),
)
def q_nx(ranks: RankCurves) -> Score:
    """What share of a point's k nearest neighbours does the map keep?

    The mean size of the intersection of the two neighbourhoods, divided by k.
    """
    return _score_overlap_fraction(ranks, subtract_chance=False)


@measure(
    title="LCMC",
    family="unidirectional",
    best="high",
    bounds=(-1, 1),
    cite="Chen & Buja 2009",
    blind_to="How far away a false or a missing neighbour is.",
    differs="Equations 2.4 and 2.5 of the thesis are misprinted; this agrees with coRanking and ZADU.",
    uses_k=True,
    curve_axes=(_SIZE_AXIS_LABEL, "LCMC(K)"),
)
def lcmc(ranks: RankCurves) -> Score:
    """How many more of a point's neighbours does the map keep than a random one would?

    The local continuity meta-criterion, Q_NX(k) - k / (N - 1). Its curve peaks at the size that the map keeps best.
    """
    return _score_overlap_fraction(ranks, subtract_chance=True)


@measure(
    title="B_NX",
    family="unidirectional",
    best="zero",
    bounds=(-1, 1),
    cite="Lee & Verleysen 2009",
    blind_to="Quality: a random map is near 0 too. Read it beside Q_NX.",
    differs="The sign is that of the thesis's formula and of coRanking, although both call R < r an intrusion.",
    uses_k=True,
    curve_axes=(_SIZE_AXIS_LABEL, "B_NX(K)"),
)
def b_nx(ranks: RankCurves) -> Score:
    """Does the map err by crushing (positive) or by tearing (negative)?

    Among the neighbours kept, the number with R < r minus the number with R > r, divided by k N. False neighbours
    raise the map ranks of true ones.
    """
    return _to_score_at_k(ranks, ranks.rank_asymmetry / ranks.neighborhood_sizes)


@measure(
    title="R_NX",
    family="unidirectional",
    best="high",
    bounds=(-INF, 1),
    cite="Lee, Renard, Bernard, Dupont & Verleysen 2013",
    blind_to="How far away a false or a missing neighbour is.",
    differs="TMS calls it RAAR and gives its range as 0 to 1; it can be negative.",
    uses_k=True,
    curve_axes=(_SIZE_AXIS_LABEL, "R_NX(K)"),
)
def r_nx(ranks: RankCurves) -> Score:
    """What share of a point's k nearest neighbours does the map keep, beyond chance?

    ((N - 1) Q_NX(k) - k) / (N - 1 - k): 1 is perfect and 0 is chance.
    """
    overlap = ranks.overlap[:, ranks.k_index]
    return ranks.average(_compute_rnx(overlap, ranks.scene.k, ranks.scene.n), _compute_rnx_curve(ranks))


@measure(
    title="AUC of R_NX",
    family="unidirectional",
    best="high",
    bounds=(-1, 1),
    cite="Lee, Peluffo-Ordóñez & Verleysen 2015",
    blind_to="The scale at which a map is good: a local and a global method can tie.",
    differs="The tables of TMS show 100 times this, over K up to N / 4 only.",
    curve_axes=(_SIZE_AXIS_LABEL, "R_NX(K)"),
)
def auc_rnx(ranks: RankCurves) -> Score:
    """Are neighbourhoods of every size kept, small ones above all?

    The mean of R_NX(K) over K = 1 to N - 2, weighted by 1 / K.
    """
    return ranks.average(ranks.rnx_area, _compute_rnx_curve(ranks))


def compute_max_rank_excess(k: Array | int, n: int) -> Array:
    """Return the maximum, for one point, of the sum of (rank - k) over its false neighbors."""
    return np.where(2 * k < n, k * (2 * n - 3 * k - 1), (n - k) * (n - k - 1)) / 2


@measure(
    title="Trustworthiness",
    family="unidirectional",
    best="high",
    bounds=(0, 1),
    cite="Venna & Kaski 2001",
    blind_to="Torn neighbourhoods. Chance is about 0.5, and t-SNE of pure noise reaches 0.78.",
    differs="DRquality returns 1 minus this. ZADU refuses k of N / 2 or more, and breaks ties by row order.",
    uses_k=True,
    curve_axes=(_SIZE_AXIS_LABEL, "Trustworthiness"),
)
def trustworthiness(ranks: RankCurves) -> Score:
    """Are a point's neighbours on the map also close in the data?

    1 minus the sum of R - k over the false neighbours, as a share of its worst case.
    """
    return _to_score_at_k(
        ranks, 1 - ranks.false_rank_excess / compute_max_rank_excess(ranks.neighborhood_sizes, ranks.scene.n)
    )


@measure(
    title="Continuity",
    family="unidirectional",
    best="high",
    bounds=(0, 1),
    cite="Venna & Kaski 2001",
    blind_to="False neighbours: a map that piles clusters on each other scores well.",
    differs="TMS calls it discontinuity, and DRquality returns 1 minus this.",
    uses_k=True,
    curve_axes=(_SIZE_AXIS_LABEL, "Continuity"),
)
def continuity(ranks: RankCurves) -> Score:
    """Do a point's true neighbours stay close on the map?

    1 minus the sum of r - k over the missing neighbours, as a share of its worst case.
    """
    return _to_score_at_k(
        ranks, 1 - ranks.missing_rank_excess / compute_max_rank_excess(ranks.neighborhood_sizes, ranks.scene.n)
    )


def _compute_relative_rank_errors(ranks: RankCurves) -> tuple[Array, Array]:
    """Return the mean relative rank errors of intrusions and of extrusions, (sources, neighborhood sizes) each."""
    rank = np.arange(1, ranks.scene.n - 1)
    max_error = np.cumsum(np.abs(ranks.scene.n - 2 * rank + 1) / rank)[ranks.neighborhood_sizes - 1]
    return ranks.intrusion_error / max_error, ranks.extrusion_error / max_error


_MRRE_DIFFERENCES = "ZADU reports 1 minus this. TMS swaps the divisors r and R, and then the worst case is not 1."


@measure(
    title="MRRE of intrusions",
    family="unidirectional",
    best="low",
    bounds=(0, 1),
    cite="Lee & Verleysen 2007",
    blind_to="Torn neighbourhoods. On large data the worst case is so bad that most maps are near 0.",
    differs=_MRRE_DIFFERENCES,
    uses_k=True,
    curve_axes=(_SIZE_AXIS_LABEL, "MRRE of intrusions"),
)
def mrre_intrusion(ranks: RankCurves) -> Score:
    """How far are the ranks of a point's neighbours on the map from their true ranks?

    The mean relative rank error: the sum of |R - r| / r over the k nearest on the map, as a share of its worst case.
    """
    return _to_score_at_k(ranks, _compute_relative_rank_errors(ranks)[0])


@measure(
    title="MRRE of extrusions",
    family="unidirectional",
    best="low",
    bounds=(0, 1),
    cite="Lee & Verleysen 2007",
    blind_to="False neighbours. On large data the worst case is so bad that most maps are near 0.",
    differs=_MRRE_DIFFERENCES,
    uses_k=True,
    curve_axes=(_SIZE_AXIS_LABEL, "MRRE of extrusions"),
)
def mrre_extrusion(ranks: RankCurves) -> Score:
    """How far does the map move the ranks of a point's true neighbours?

    The mean relative rank error: the sum of |R - r| / R over the k nearest in the data, as a share of its worst case.
    """
    return _to_score_at_k(ranks, _compute_relative_rank_errors(ranks)[1])


@measure(
    title="Q_MRRE",
    family="unidirectional",
    best="high",
    bounds=(0, 1),
    cite="Lee & Verleysen 2009",
    blind_to="Whether the errors are false or missing neighbours.",
    uses_k=True,
    curve_axes=(_SIZE_AXIS_LABEL, "Q_MRRE(K)"),
)
def q_mrre(ranks: RankCurves) -> Score:
    """Are the ranks of near neighbours kept, in both directions?

    1 minus the mean of the two mean relative rank errors.
    """
    intrusion, extrusion = _compute_relative_rank_errors(ranks)
    return _to_score_at_k(ranks, 1 - (intrusion + extrusion) / 2)


@measure(
    title="B_MRRE",
    family="unidirectional",
    best="zero",
    bounds=(-1, 1),
    cite="Lee & Verleysen 2009",
    blind_to="Quality: large errors of both kinds cancel. Read it beside Q_MRRE.",
    uses_k=True,
    curve_axes=(_SIZE_AXIS_LABEL, "B_MRRE(K)"),
)
def b_mrre(ranks: RankCurves) -> Score:
    """Do the rank errors come from false neighbours (positive) or from missing ones (negative)?

    The mean relative rank error of intrusions minus that of extrusions.
    """
    intrusion, extrusion = _compute_relative_rank_errors(ranks)
    return _to_score_at_k(ranks, intrusion - extrusion)
