"""Markdown for the benchmark's results."""

from collections.abc import Iterable

import numpy as np

# The tables of generators have one half for each.
SPLIT_NAMES = ("Tuning kinds", "Held-out kinds")


def format_rate(outcomes: Iterable[bool]) -> str:
    """Return such as "95.0% of 60"."""
    outcomes = list(outcomes)
    return f"{np.mean(outcomes):.1%} of {len(outcomes):,}" if outcomes else "no case"
