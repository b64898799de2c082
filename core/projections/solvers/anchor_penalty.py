"""A penalty that keeps a refined embedding close to the initial one, and the alignment of the result to it."""

import numpy as np

from dimlens.core.projections.solvers.attraction import Affinities
from dimlens.core.utils.arrays import Array

_PENALTY_WEIGHT = 3.0
# A random walk of this many steps on the affinity graph crosses a tear, but seldom leaves a cluster of the data.
_DIFFUSION_STEP_COUNT = 8
# A point whose walks end farther from it than this fraction of the embedding's radius is misplaced, and is released.
_RELEASE_RADIUS = 0.5
# Keeps the fitted scale finite when the initial embedding is unrelated to the data.
_MIN_CORRELATION = 0.3
_RADIUS_CLIP_QUANTILE = 0.95


class AnchorPenalty:
    """Pull each point toward its rescaled initial position, weighted by how near its neighbors are to it there."""

    def __init__(self, initial_points: Array, affinities: Affinities) -> None:
        anchors = diffused_points = initial_points[affinities.order]
        degrees = affinities.matrix.sum(axis=1)[:, None]
        for _ in range(_DIFFUSION_STEP_COUNT):
            diffused_points = affinities.matrix @ diffused_points / degrees
        squared_shifts = np.square(diffused_points - anchors).sum(axis=1) / (
            _RELEASE_RADIUS**2 * anchors.var(axis=0).sum()
        )
        weights = 1 / (1 + squared_shifts**3)
        # A point whose neighbors are all released has a small shift only by chance.
        self._weights = weights * (affinities.matrix @ weights / degrees[:, 0]) ** 2
        self._anchors = self._center_points(anchors)

    def __call__(self, points: Array) -> Array:
        """Return the (n, 2) gradient at `points`, which are in the order of the affinities."""
        centered_points = self._center_points(points)
        variance = self._compute_inner_product(centered_points, centered_points)
        anchor_variance = self._compute_inner_product(self._anchors, self._anchors)
        min_covariance = _MIN_CORRELATION * np.sqrt(variance * anchor_variance)
        # At this scale the penalty neither shrinks nor expands the embedding.
        anchor_scale = variance / max(self._compute_inner_product(centered_points, self._anchors), min_covariance)
        residuals = centered_points - self._anchors * anchor_scale
        # The weight in the denominator keeps the step stable while the embedding is small.
        return residuals * (self._weights * (_PENALTY_WEIGHT / (variance + _PENALTY_WEIGHT)))[:, None]

    def _center_points(self, points: Array) -> Array:
        return points - np.einsum("i,ij->j", self._weights, points) / self._weights.sum()

    def _compute_inner_product(self, left: Array, right: Array) -> float:
        """Return the weighted mean of the row-wise dot products of two (n, 2) arrays."""
        return np.einsum("i,ij,ij->", self._weights, left, right) / self._weights.sum()


def _compute_robust_radius(points: Array) -> float:
    """Return the winsorized mean distance from the median, or the plain mean if that is 0."""
    radii = np.hypot(*(points - np.median(points, axis=0)).T)
    return float(np.minimum(radii, np.quantile(radii, _RADIUS_CLIP_QUANTILE)).mean() or radii.mean())


def align_to_initial_embedding(points: Array, initial_points: Array) -> Array:
    """Return `points` as float64 (n, 2), scaled and translated to match `initial_points`."""
    scaled_points = points.astype(np.float64) * (
        _compute_robust_radius(initial_points) / _compute_robust_radius(points)
    )
    return scaled_points + np.median(initial_points - scaled_points, axis=0)
