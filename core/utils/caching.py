"""Memoization in a dictionary that the caller owns."""

from collections.abc import Callable
from typing import Any


def get_or_compute[T](cache: dict[str, Any], key: str, compute: Callable[[], T]) -> T:
    """Return `cache[key]`, computing and storing it on the first call."""
    if key not in cache:
        cache[key] = compute()
    return cache[key]
