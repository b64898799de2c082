"""Conversions between a path's edit distance d and its quality, given its length L in points."""

import numpy as np

from dimlens.core.utils.arrays import Array

# L - E(L), indexed by L and exact for L = 2..8. A path of one point has no order.
_EXACT_CHANCE_OFFSETS = np.array([np.nan, np.nan, 1, 4 / 3, 11 / 8, 23 / 15, 281 / 180, 587 / 360, 3181 / 1920])
# For longer paths, L - E(L) is approximately _ASYMPTOTIC_OFFSET - _OFFSET_CORRECTION / L.
_ASYMPTOTIC_OFFSET, _OFFSET_CORRECTION = 1.96, 2.5
# The constant that Remacle (2025) uses for L - E(L).
_THESIS_OFFSET = 1.7


def compute_chance_distance(length: Array) -> Array:
    """Return E(L), the expected edit distance of a random permutation to the identity; NaN for L < 2."""
    length = np.asarray(length)
    exact_offsets = _EXACT_CHANCE_OFFSETS[np.minimum(length, len(_EXACT_CHANCE_OFFSETS) - 1).astype(np.int64)]
    approximate_offsets = _ASYMPTOTIC_OFFSET - _OFFSET_CORRECTION / np.maximum(length, 1)
    return length - np.where(length < len(_EXACT_CHANCE_OFFSETS), exact_offsets, approximate_offsets)


def compute_path_quality(distance: Array, length: Array) -> Array:
    """Return 1 - d / E(L): at every length, 1 for a perfect order and 0 on average for a random one."""
    return 1 - distance / compute_chance_distance(length)


def compute_distance_from_quality(quality: Array, length: Array) -> Array:
    """Invert `compute_path_quality`."""
    return (1 - quality) * compute_chance_distance(length)


def compute_thesis_quality(distance: Array, length: Array) -> Array:
    """Return the quality on the scale of Remacle (2025), where a perfect path of two points scores 0.15."""
    return (length - _THESIS_OFFSET - distance) / length
