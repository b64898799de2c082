"""Naive implementations of the measures on full n x n matrices, written directly from their definitions.

The path measures and GCE have theirs elsewhere. Each method named after a measure returns its value and its per-point
values, or None for those. Ties go to the lower row index, except that ties which only the embedding has are broken by
`tie_breakers`.
"""

from collections import Counter
from itertools import combinations

import numpy as np
from scipy import stats
from scipy.optimize import brentq
from scipy.sparse.csgraph import minimum_spanning_tree, shortest_path
from scipy.spatial import Delaunay
from scipy.spatial.distance import cdist
from scipy.special import log_softmax
from sklearn.isotonic import IsotonicRegression
from sklearn.metrics import silhouette_samples


def round_to_tie_precision(distances):
    mantissa, exponent = np.frexp(distances)
    return np.ldexp(np.floor(mantissa * 2**33 + 0.5), exponent - 33)


def _compute_sort_keys(distances):
    return np.where(np.eye(len(distances)), -1, round_to_tie_precision(distances))


def compute_ranks(distances):
    return np.argsort(np.argsort(_compute_sort_keys(distances), axis=1, kind="stable"), axis=1)


def compute_embedding_ranks(D, d, tie_breakers):
    if tie_breakers is None:
        return compute_ranks(d)
    data_ties, embedding_ties = (keys[:, :, None] == keys[:, None, :] for keys in map(_compute_sort_keys, (D, d)))
    same_ties_mask = (data_ties == embedding_ties).all(axis=2)
    return np.argsort(np.lexsort((np.where(same_ties_mask, 0, tie_breakers), _compute_sort_keys(d))), axis=1)


def average_per_point(per_point):
    return np.nanmean(per_point), np.array(per_point, float)


def compute_delaunay_hops(points):
    distinct_points, point_nodes = np.unique(points, axis=0, return_inverse=True)
    adjacency = np.zeros((len(distinct_points), len(distinct_points)))
    for simplex in Delaunay(distinct_points).simplices:
        adjacency[np.ix_(simplex, simplex)] = 1
    return shortest_path(adjacency[np.ix_(point_nodes, point_nodes)], unweighted=True)


def compute_geodesics(distances):
    first_indices, point_nodes = np.unique((distances == 0).argmax(axis=1), return_inverse=True)
    distinct_distances = distances[np.ix_(first_indices, first_indices)]
    adjacency = (compute_ranks(distinct_distances) <= 10) | (minimum_spanning_tree(distinct_distances).toarray() > 0)
    return shortest_path(distinct_distances * adjacency, directed=False)[np.ix_(point_nodes, point_nodes)]


def compute_topographic_product(data_distances, embedding_distances, tie_breakers):
    per_point = []
    embedding_ranks = compute_embedding_ranks(data_distances, embedding_distances, tie_breakers)
    for D, d, R, r in zip(
        data_distances, embedding_distances, compute_ranks(data_distances), embedding_ranks, strict=True
    ):
        pairs = zip(np.argsort(R)[1:], np.argsort(r)[1:], strict=True)
        terms = [np.log(D[b] / D[a] * d[b] / d[a]) if D[a] * D[b] * d[a] * d[b] else 0 for a, b in pairs]
        per_point.append(np.mean(np.cumsum(terms) / (2 * np.arange(1, len(D)))))
    return average_per_point(per_point)


def is_nearest_to_own_centroid(points, labels):
    classes = np.unique(labels)
    centroids = [points[labels == label].mean(axis=0) for label in classes]
    return classes[cdist(points, centroids).argmin(axis=1)] == labels


class NaiveMeasures:
    """X, D and R are the data, its distances and its ranks; Y, d and r the embedding's. Class -1 is unlabeled."""

    def __init__(self, X, Y, classes, k, metric="euclidean", tie_breakers=None):
        self.X, self.Y, self.classes, self.k, self.n, self.tie_breakers = X, Y, classes, k, len(X), tie_breakers
        self.D, self.d = X if metric == "precomputed" else cdist(X, X, metric), cdist(Y, Y)
        self.R, self.r = compute_ranks(self.D), compute_embedding_ranks(self.D, self.d, tie_breakers)
        self.off_diagonal_mask, self.pair_indices, self.labeled_mask = (
            ~np.eye(self.n, dtype=bool),
            np.triu_indices(self.n, 1),
            classes >= 0,
        )
        self.data_neighbor_mask, self.embedding_neighbor_mask = (
            self.off_diagonal_mask & (k >= self.R),
            self.off_diagonal_mask & (self.r <= k),
        )

    def _average_labeled(self, per_point):
        return average_per_point(np.where(self.labeled_mask, per_point, np.nan))

    def _correlate_distances(self, correlate, D, d):
        D, d = D.round(11), d.round(11)
        per_point = [correlate(x[mask], y[mask])[0] for x, y, mask in zip(D, d, self.off_diagonal_mask, strict=True)]
        return correlate(D[self.pair_indices], d[self.pair_indices])[0], np.array(per_point)

    def _compute_stress(self, errors, normalizers, power=0.5):
        return (errors.sum() / normalizers.sum()) ** power, (self.n * errors.sum(axis=1) / normalizers.sum()) ** power

    def stress(self):
        return self._compute_stress((self.D - self.d) ** 2, self.D**2)

    def scale_normalized_stress(self):
        return self._compute_stress((self.D - self.d * (self.D * self.d).sum() / (self.d**2).sum()) ** 2, self.D**2)

    def sammon_stress(self):
        return self._compute_stress((self.D - self.d) ** 2 / np.where(self.D > 0, self.D, np.inf), self.D, 1)

    def non_metric_stress(self):
        fit = np.zeros_like(self.d)
        fit[self.off_diagonal_mask] = IsotonicRegression().fit_transform(
            self.D[self.off_diagonal_mask].round(11), self.d[self.off_diagonal_mask]
        )
        return self._compute_stress((self.d - fit) ** 2, self.d**2)

    def c_measure(self):
        return (self.D * self.d)[self.pair_indices].sum(), self.n * (self.D * self.d).sum(axis=1) / 2

    def pearson_r(self):
        return self._correlate_distances(stats.pearsonr, self.D, self.d)

    def spearman_rho(self):
        return self._correlate_distances(stats.spearmanr, self.D, self.d)

    def kendall_tau(self):
        return self._correlate_distances(stats.kendalltau, self.D, self.d)

    def residual_variance(self):
        return tuple(1 - r**2 for r in self.pearson_r())

    def force_approach_error(self):
        D, d = (
            (matrix - matrix[self.pair_indices].min()) / np.ptp(matrix[self.pair_indices])
            for matrix in (self.D, self.d)
        )
        return average_per_point(np.abs(D - d).mean(axis=1, where=self.off_diagonal_mask))

    def _compute_densities(self):
        densities = (np.exp(-((matrix / matrix.max()) ** 2) / 0.1).sum(axis=1) for matrix in (self.D, self.d))
        return [density / density.sum() for density in densities]

    def kl_divergence(self):
        p, q = self._compute_densities()
        return stats.entropy(p, q), self.n * (p * np.log(p / q) + q - p)

    def distance_to_measure(self):
        p, q = self._compute_densities()
        return np.abs(p - q).sum(), self.n * np.abs(p - q)

    def reconstruction_error(self):
        terms = np.column_stack([np.ones(self.n), self.Y])
        return average_per_point(((self.X - terms @ np.linalg.lstsq(terms, self.X)[0]) ** 2).sum(axis=1))

    def explained_variance(self):
        return average_per_point(1 - self.reconstruction_error()[1] / self.X.var(axis=0).sum())

    def procrustes(self):
        errors = []
        for neighbor_mask in self.data_neighbor_mask:
            centered_data, centered_embedding = (
                points[neighbor_mask] - points[neighbor_mask].mean(axis=0) for points in (self.X, self.Y)
            )
            left, _, right = np.linalg.svd(centered_data.T @ centered_embedding, full_matrices=False)
            errors.append(
                ((centered_data - centered_embedding @ (left @ right).T) ** 2).sum() / (centered_data**2).sum()
                if self.D[neighbor_mask][:, neighbor_mask].any()
                else np.nan
            )
        return average_per_point(errors)

    def q_nx(self):
        return average_per_point((self.data_neighbor_mask & self.embedding_neighbor_mask).sum(axis=1) / self.k)

    def lcmc(self):
        return average_per_point(self.q_nx()[1] - self.k / (self.n - 1))

    def r_nx(self):
        return average_per_point(((self.n - 1) * self.q_nx()[1] - self.k) / (self.n - 1 - self.k))

    def auc_rnx(self):
        sizes = np.arange(1, self.n - 1)
        q_nx_by_size = [(self.off_diagonal_mask & (np.maximum(self.R, self.r) <= k)).sum(axis=1) / k for k in sizes]
        curves = [((self.n - 1) * q_nx - k) / (self.n - 1 - k) for k, q_nx in zip(sizes, q_nx_by_size, strict=True)]
        return average_per_point(np.average(curves, axis=0, weights=1 / sizes))

    def b_nx(self):
        return average_per_point(
            (np.sign(self.r - self.R) * (self.data_neighbor_mask & self.embedding_neighbor_mask)).sum(axis=1) / self.k
        )

    def _score_rank_excess(self, neighbor_mask, rank):
        n, k = self.n, self.k
        max_excess = k * (2 * n - 3 * k - 1) if k < n / 2 else (n - k) * (n - k - 1)
        return 1 - 2 * ((rank - k) * neighbor_mask).sum(axis=1) / max_excess

    def trustworthiness(self):
        return average_per_point(
            self._score_rank_excess(self.embedding_neighbor_mask & ~self.data_neighbor_mask, self.R)
        )

    def continuity(self):
        return average_per_point(
            self._score_rank_excess(self.data_neighbor_mask & ~self.embedding_neighbor_mask, self.r)
        )

    def ca_trustworthiness(self):
        other_class_mask = (self.classes[:, None] != self.classes) & self.labeled_mask
        return self._average_labeled(
            self._score_rank_excess(self.embedding_neighbor_mask & ~self.data_neighbor_mask & other_class_mask, self.R)
        )

    def ca_continuity(self):
        return self._average_labeled(
            self._score_rank_excess(
                self.data_neighbor_mask & ~self.embedding_neighbor_mask & (self.classes[:, None] == self.classes),
                self.r,
            )
        )

    def _compute_mrre(self, neighbor_mask, rank):
        max_error = sum(abs(self.n - 2 * m + 1) / m for m in range(1, self.k + 1))
        return average_per_point(
            (np.abs(self.R - self.r) / np.maximum(rank, 1) * neighbor_mask).sum(axis=1) / max_error
        )

    def mrre_intrusion(self):
        return self._compute_mrre(self.embedding_neighbor_mask, self.r)

    def mrre_extrusion(self):
        return self._compute_mrre(self.data_neighbor_mask, self.R)

    def q_mrre(self):
        return average_per_point(1 - (self.mrre_intrusion()[1] + self.mrre_extrusion()[1]) / 2)

    def b_mrre(self):
        return average_per_point(self.mrre_intrusion()[1] - self.mrre_extrusion()[1])

    def koenig(self):
        credits = np.select([self.r == self.R, self.r <= self.k, self.r <= 2 * self.k], [3, 2, 1])
        return average_per_point((credits * self.data_neighbor_mask).sum(axis=1) / (3 * self.k))

    def _iter_log_probabilities(self):
        """Yield ln p and ln q of each point."""
        data_squares, embedding_squares = (
            (matrix / matrix[self.pair_indices].mean()) ** 2 for matrix in (self.D, self.d)
        )
        for x, y, mask in zip(data_squares, embedding_squares, self.off_diagonal_mask, strict=True):
            x, y = x[mask], y[mask]
            target_entropy = np.log(max(self.k, np.isclose(x, x.min(), 1e-10, 0).sum() + 0.5))
            bandwidth = np.exp(brentq(_compute_entropy_error, -15, 15, (x, target_entropy), 1e-13))
            yield log_softmax(-x / bandwidth), log_softmax(-y / bandwidth)

    def smoothed_recall(self):
        return average_per_point([np.exp(p) @ (p - q) for p, q in self._iter_log_probabilities()])

    def smoothed_precision(self):
        return average_per_point([np.exp(q) @ (q - p) for p, q in self._iter_log_probabilities()])

    def _sum_mutual_distances(self, rank, distances):
        per_point = (distances * ((rank == 1) & (rank.T == 1))).sum(axis=1)
        return per_point.sum(), self.n * per_point

    def minimal_path_length(self):
        return self._sum_mutual_distances(self.r, self.D)

    def minimal_wiring(self):
        return self._sum_mutual_distances(self.R, self.d)

    def neighbor_dissimilarity(self):
        a, b = (
            (neighbor_mask | neighbor_mask.T).astype(int)
            for neighbor_mask in (self.data_neighbor_mask, self.embedding_neighbor_mask)
        )
        difference = (a @ a - b @ b) * self.off_diagonal_mask / self.k
        dominant_part = max(np.maximum(difference, 0), np.minimum(difference, 0), key=np.linalg.norm)
        return np.linalg.norm(dominant_part), self.n**0.5 * np.linalg.norm(dominant_part, axis=1)

    def topographic_product(self):
        return compute_topographic_product(self.D, self.d, self.tie_breakers)

    def topographic_product_geodesic(self):
        return compute_topographic_product(compute_geodesics(self.D), compute_geodesics(self.d), self.tie_breakers)

    def topological_correlation(self):
        return self._correlate_distances(stats.pearsonr, compute_delaunay_hops(self.X), compute_delaunay_hops(self.Y))

    def count_topographic_errors(self, h):
        G, g = compute_delaunay_hops(self.X), compute_delaunay_hops(self.Y)
        missing_mask, false_mask = (G == 1) & (g > max(h, 1)), (g == 1) & (max(-h, 1) < G)
        return (h >= 0) * missing_mask.sum(axis=1) + (h <= 0) * false_mask.sum(axis=1)

    def topographic_function(self):
        return average_per_point(self.count_topographic_errors(0))

    def u_ranking(self):
        rows = zip(compute_delaunay_hops(self.Y), self.off_diagonal_mask, self.data_neighbor_mask, strict=True)
        return average_per_point(
            [stats.rankdata(hops[mask])[neighbor_mask[mask]].sum() for hops, mask, neighbor_mask in rows]
        )

    def zrehen(self):
        per_point = np.zeros(self.n)
        for i, j in combinations(range(self.n), 2):
            if (((self.Y[i] - self.Y) * (self.Y[j] - self.Y)).sum(axis=1) >= 0).all():
                in_ball_mask = self.D[i] ** 2 + self.D[j] ** 2 <= self.D[i, j] ** 2 + 1e-12
                per_point[[i, j]] += np.delete(in_ball_mask, [i, j]).sum() / 2
        return average_per_point(per_point)

    def gap_index(self):
        first_indices = np.unique(self.Y, axis=0, return_index=True)[1]
        a, b, c = first_indices[Delaunay(self.Y[first_indices]).simplices].T
        area_fractions = []
        for matrix in (self.D, self.d):
            x, y, z = matrix[a, b] ** 2, matrix[b, c] ** 2, matrix[c, a] ** 2
            areas = np.sqrt(np.maximum((4 * x * y - (x + y - z) ** 2).round(12), 0))
            area_fractions.append(areas / areas.sum())
        weights = np.maximum(*area_fractions)
        changes = np.abs(area_fractions[0] - area_fractions[1]) * weights / np.maximum(weights, 1e-6)
        incidence = (self.d[a] == 0) | (self.d[b] == 0) | (self.d[c] == 0)
        return changes.sum() / weights.sum(), changes @ incidence / (weights @ incidence)

    def _count_votes(self):
        return [
            Counter(sorted(self.classes[neighbor_mask & self.labeled_mask]))
            for neighbor_mask in self.embedding_neighbor_mask
        ]

    def neighborhood_hit(self):
        votes = zip(self.classes, self._count_votes(), strict=True)
        return self._average_labeled([counts[label] / counts.total() if counts else np.nan for label, counts in votes])

    def hit_gain(self):
        def compute_hit_rate(row, ranks):
            votes = [self.classes[j] for j in np.argsort(ranks)[1 : self.k + 1] if self.classes[j] >= 0]
            return np.mean(np.array(votes) == self.classes[row]) if votes else np.nan

        return self._average_labeled(
            [compute_hit_rate(row, self.r[row]) - compute_hit_rate(row, self.R[row]) for row in range(self.n)]
        )

    def far_order(self):
        rank_indices = np.unique(np.linspace(max(1, self.n // 4), self.n - 1, 64).round().astype(int))
        concordant_fractions = []
        for D, d, ranks in zip(self.D.round(10), self.d.round(10), self.r, strict=True):
            signs = [
                np.sign(np.subtract.outer(*[distances[np.argsort(ranks)[rank_indices]]] * 2)) for distances in (D, d)
            ]
            untied_mask = (signs[0] != 0) | (signs[1] != 0)
            concordant_fractions.append(
                np.mean((1 + signs[0] * signs[1])[untied_mask] / 2) if untied_mask.any() else 0.5
            )
        return average_per_point(concordant_fractions)

    def classification_error(self):
        votes = zip(self.classes, self._count_votes(), strict=True)
        return self._average_labeled(
            [counts.most_common(1)[0][0] != label if counts else np.nan for label, counts in votes]
        )

    def _score_labeled_rows(self, score_points):
        per_point = np.full(self.n, np.nan)
        per_point[self.labeled_mask] = score_points(self.Y[self.labeled_mask], self.classes[self.labeled_mask])
        return average_per_point(per_point)

    def distance_consistency(self):
        return self._score_labeled_rows(is_nearest_to_own_centroid)

    def silhouette(self):
        return self._score_labeled_rows(
            lambda Y, classes: silhouette_samples(cdist(Y, Y), classes, metric="precomputed")
        )

    def _compute_consistency_losses(self):
        pair_masks = [
            np.isin(self.classes, pair) for pair in combinations(np.unique(self.classes[self.labeled_mask]), 2)
        ]
        return np.array(
            [
                is_nearest_to_own_centroid(self.X[mask], self.classes[mask]).mean()
                - is_nearest_to_own_centroid(self.Y[mask], self.classes[mask]).mean()
                for mask in pair_masks
            ]
        )

    def label_trustworthiness(self):
        return 1 - np.maximum(self._compute_consistency_losses(), 0).mean(), None

    def label_continuity(self):
        return 1 - np.maximum(-self._compute_consistency_losses(), 0).mean(), None

    def compute_mean_angular_distortion(self):
        """Return the exact mean over all triples, which `class_angular_distortion` estimates."""
        means = []
        for apex_class, target_class in np.argwhere(~np.eye(self.classes.max() + 1, dtype=bool)):
            targets = np.flatnonzero(self.classes == target_class)
            apex_means = []
            for apex in np.flatnonzero(self.classes == apex_class) if len(targets) > 1 else []:
                data_cosines, embedding_cosines = (
                    1 - cdist(points[targets] - points[apex], points[targets] - points[apex], "cosine")
                    for points in (self.X, self.Y)
                )
                apex_means.append(
                    ((data_cosines - embedding_cosines) ** 2 / 4)[np.triu_indices(len(targets), 1)].mean()
                )
            means += [np.mean(apex_means)] if apex_means else []
        return np.mean(means)


def _compute_entropy_error(log_bandwidth, squared_distances, target_entropy):
    log_p = log_softmax(-squared_distances / np.exp(log_bandwidth))
    return -np.exp(log_p) @ log_p - target_entropy
