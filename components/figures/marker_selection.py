"""The choice of the rows and edges that are drawn when a view holds too many for all of them."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from dimlens.core.utils.arrays import Array

# The fraction of the markers that is reserved for rows which a uniform sample would miss.
_RESERVED_FRACTION = 0.6


def sample_indices(item_count: int, max_count: int) -> Array:
    """Return at most `max_count` sorted indices below `item_count`. A fixed seed gives all plots the same rows."""
    if item_count <= max_count:
        return np.arange(item_count)
    return np.sort(np.random.default_rng(0).choice(item_count, max_count, replace=False))


@lru_cache(maxsize=4)
def _get_permutation(item_count: int) -> Array:
    return np.random.default_rng(0).permutation(item_count)


def shuffle_selected_indices(mask: Array) -> Array:
    """Return the indices at which `mask` is True, in a fixed random order.

    A prefix is therefore a uniform sample, whose items remain in the prefix when a zoom narrows the mask.
    """
    permutation = _get_permutation(len(mask))
    return permutation[mask[permutation]]


def select_group_members(group_indices: Array, max_group_count: int, max_count: int) -> Array:
    """Return the positions of the first `max_group_count` items of each group, or of equally fewer for `max_count`.

    A group with no more items than that is thus selected whole. `group_indices` are not negative.
    """
    group_sizes = np.bincount(group_indices)
    # NumPy sorts integers of up to 16 bits in linear time.
    order = np.argsort(group_indices.astype(np.min_scalar_type(len(group_sizes))), kind="stable")
    selected_sizes = np.minimum(group_sizes, max_group_count)
    ranks = np.arange(selected_sizes.sum()) - np.repeat(selected_sizes.cumsum() - selected_sizes, selected_sizes)
    positions = order[np.repeat(group_sizes.cumsum() - group_sizes, selected_sizes) + ranks]
    return positions[np.lexsort((positions, ranks))[:max_count]]


def select_markers(groupings: Sequence[tuple[Array, int]], marker_count: int) -> Array:
    """Return the positions of `marker_count` items that are in random order: a uniform sample, then the reserved ones.

    groupings : each item's group index, and the number of markers that each group should get, for every grouping
    """
    remaining_count = int(_RESERVED_FRACTION * marker_count)
    selections = []
    for index, (group_indices, max_group_count) in enumerate(groupings):
        max_count = remaining_count // (len(groupings) - index)
        selections.append(select_group_members(group_indices, max_group_count, max_count))
        remaining_count -= len(selections[-1])
    reserved_positions = np.unique(np.concatenate(selections))
    uniform_positions = np.setdiff1d(np.arange(marker_count), reserved_positions, assume_unique=True)
    return np.concatenate([uniform_positions[: marker_count - len(reserved_positions)], reserved_positions])
