"""Neighborhood measures not derived from the co-ranking matrix. R is a rank in the data, and r in the embedding."""

import numpy as np

from dimlens.core.measures.neighborhoods.divergences import Divergences
from dimlens.core.measures.neighborhoods.topographic_product import GeodesicTopographicProducts, TopographicProducts
from dimlens.core.measures.registry import INF, THRUN_CITATION, measure
from dimlens.core.passes.features import LocalFits
from dimlens.core.passes.nearest import CrossRanks
from dimlens.core.passes.neighbor_graphs import MutualDataNeighbors, MutualEmbeddingNeighbors, SharedNeighborDifferences
from dimlens.core.score import Score

_SMOOTHED_DIFFERENCES = (
    "DRquality and the tables of TMS give the sum, not the mean. DRquality also stops its search for the width "
    "early and floors the exponents; here it converges and nothing is floored."
)
_MUTUAL_NEIGHBOR_DIFFERENCES = (
    "TMS prints one-way neighbours and swaps the two spaces; DRquality and the published tables use mutual ones, "
    "as here. DRquality admits every neighbour that ties for nearest."
)


@measure(
    title="Local Procrustes error",
    family="unidirectional",
    best="low",
    bounds=(0, INF),
    cite="Goldberg & Ritov 2009",
    blind_to="False neighbours, and anything but size unless the map is in the data's units.",
    differs="ZADU pairs the k nearest in the data with the k nearest on the map, which are other points. Here both "
    "patches hold the same points.",
    scale_dependent=True,
    uses_k=True,
)
def procrustes(fits: LocalFits) -> Score:
    """Is each neighbourhood of the data laid on the map without stretching?

    The squared error that remains when a point's k nearest in the data are rotated and translated onto their map
    positions, divided by their own sum of squares. Neighbourhoods of equal rows are left out.
    """
    squared_error = np.maximum(fits.data_sum_of_squares + fits.embedding_sum_of_squares - 2 * fits.nuclear_norm, 0)
    return fits.average(squared_error / np.where(fits.data_sum_of_squares > 0, fits.data_sum_of_squares, np.nan))


@measure(
    title="Smoothed precision",
    family="unidirectional",
    best="low",
    bounds=(0, INF),
    cite="Venna, Peltonen, Nybo, Aidos & Kaski 2010",
    blind_to="Torn neighbourhoods. A few points in very dense places can make up most of it.",
    differs=_SMOOTHED_DIFFERENCES,
    uses_k=True,
)
def smoothed_precision(divergences: Divergences) -> Score:
    """Picking neighbours by eye from the map, how much do you get that is false?

    The mean of KL(q, p), a loss. p and q are Gaussian neighbourhoods in the data and on the map, each scaled to a mean
    distance of 1, with the width that gives p a perplexity of k, or just over the number of rows tied nearest.
    """
    return divergences.average(divergences.kl_q_p)


@measure(
    title="Smoothed recall",
    family="unidirectional",
    best="low",
    bounds=(0, INF),
    cite="Venna, Peltonen, Nybo, Aidos & Kaski 2010",
    blind_to="False neighbours. A few points in very dense places can make up most of it.",
    differs=_SMOOTHED_DIFFERENCES,
    uses_k=True,
)
def smoothed_recall(divergences: Divergences) -> Score:
    """Picking neighbours by eye from the map, how many true ones do you miss?

    The mean of KL(p, q), a loss, with the neighbourhoods of smoothed_precision.
    """
    return divergences.average(divergences.kl_p_q)


@measure(
    title="König's measure",
    family="unidirectional",
    best="high",
    bounds=(0, 1),
    cite="König 2000",
    blind_to="False neighbours, and how far beyond 2k a true one is thrown.",
    differs="TMS omits the sum over neighbours and leaves the outer limit open; it is 2k here.",
    uses_k=True,
)
def koenig(ranks: CrossRanks) -> Score:
    """Do a point's true neighbours keep their exact rank, or at least stay near?

    Each of the k nearest in the data earns 3 if r = R, else 2 if r is at most k, else 1 if r is at most 2k. The
    value is the total divided by its maximum, 3k per point.
    """
    k, rank = ranks.scene.k, ranks.in_embedding
    return ranks.average(np.mean([rank == np.arange(1, k + 1), rank <= k, rank <= 2 * k], axis=(0, 2)))


@measure(
    title="Minimal path length",
    family="unidirectional",
    best="low",
    bounds=(0, INF),
    cite="Durbin & Mitchison 1990",
    blind_to="All but the nearest neighbour. A map with few mutual pairs scores well.",
    differs=_MUTUAL_NEIGHBOR_DIFFERENCES,
)
def minimal_path_length(pairs: MutualEmbeddingNeighbors) -> Score:
    """How far apart in the data are points that are each other's nearest on the map?

    The sum of D over those pairs, counted from both ends. A point's value is N times its term.
    """
    return Score(float(pairs.distances.sum()), pairs.scene.n * pairs.distances)


@measure(
    title="Minimal wiring",
    family="unidirectional",
    best="low",
    bounds=(0, INF),
    cite="Mitchison 1995",
    blind_to="All but the nearest neighbour. Shrinking the map improves it.",
    differs=_MUTUAL_NEIGHBOR_DIFFERENCES,
    scale_dependent=True,
)
def minimal_wiring(pairs: MutualDataNeighbors) -> Score:
    """How far apart on the map are points that are each other's nearest in the data?

    The sum of d over those pairs, counted from both ends. A point's value is N times its term.
    """
    return Score(float(pairs.distances.sum()), pairs.scene.n * pairs.distances)


@measure(
    title="Neighbour dissimilarity",
    family="unidirectional",
    best="low",
    bounds=(0, INF),
    cite="Fujiwara, Kuo, Ynnerman & Ma 2023",
    blind_to="The smaller of the two kinds of error. It grows with the number of rows.",
    uses_k=True,
)
def neighbor_dissimilarity(differences: SharedNeighborDifferences) -> Score:
    """Do two points have as many neighbours in common on the map as in the data?

    Count the neighbours that each pair shares in the symmetrised k-nearest graphs, over k. The value is the larger
    of the Frobenius norms of what is lost and what is gained; a point's value is what that one would be if all rows
    were like its own.
    """
    squared_sums = max(differences.squared_losses, differences.squared_gains, key=np.sum)
    n, k = differences.scene.n, differences.scene.k
    return Score(float(np.sqrt(squared_sums.sum()) / k), np.sqrt(n * squared_sums) / k)


@measure(
    title="Topographic product",
    family="unidirectional",
    best="zero",
    bounds=(-INF, INF),
    cite="Bauer & Pawelzik 1992",
    blind_to="Errors of opposite sign, which cancel. It takes a curved sheet, rightly unrolled, for a fault.",
    differs="ZADU stops at K = 20; here K runs to N - 1, as in the paper. TMS inverts both ratios, against its own "
    "rule for the sign. Terms with a distance of zero are left out.",
)
def topographic_product(products: TopographicProducts) -> Score:
    """Has the map too few dimensions for the data (negative), or too many (positive)?

    The mean, over points and K, of the logarithm of the geometric mean of D(b) / D(a) and d(b) / d(a) over the first K
    neighbours, where a is the n-th nearest in the data and b the n-th nearest on the map.
    """
    return products.average(products.product)


@measure(
    title="Geodesic topographic product",
    family="unidirectional",
    best="zero",
    bounds=(-INF, INF),
    cite=THRUN_CITATION,
    blind_to="Errors of opposite sign, which cancel.",
    differs="TMS takes paths in the complete graph, which would change nothing. Here each space has its graph of 10 "
    "nearest neighbours, joined by its minimum spanning tree.",
)
def topographic_product_geodesic(products: GeodesicTopographicProducts) -> Score:
    """Measured along the data's shape, has the map too few dimensions (negative), or too many (positive)?

    The topographic product, with shortest paths in place of D and d.
    """
    return products.average(products.product)
