"""Parallel sums over pairs of rows, whose result does not depend on the thread count."""

from collections.abc import Callable

from dimlens.core.utils.arrays import Array
from dimlens.core.utils.parallel import map_in_threads

# Fewer pairs take less time than starting threads does.
_MIN_PARALLEL_PAIR_COUNT = 4_000_000
_MAX_STRIPE_COUNT = 16


def count_stripes(pair_count: int) -> int:
    """Return the number of interleaved row subsets to split a sum into: a power of 2."""
    return min(_MAX_STRIPE_COUNT, 2 ** (pair_count // _MIN_PARALLEL_PAIR_COUNT).bit_length())


def sum_in_threads(sum_stripe: Callable[[int, int], Array], pair_count: int) -> Array:
    """Return the total of `sum_stripe(start, stride)`, which covers the rows `start::stride`, over all stripes."""
    stripe_count = count_stripes(pair_count)
    if stripe_count == 1:
        return sum_stripe(0, 1)
    first_sum, *other_sums = map_in_threads(lambda start: sum_stripe(start, stripe_count), range(stripe_count))
    return sum(other_sums, first_sum)
