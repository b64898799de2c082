"""Embeddings whose formatted scores are equal share a rank, in every output."""

from itertools import combinations

import numpy as np
import pytest

from dimlens.components.figures.text import format_number
from dimlens.core.exports import terminal
from dimlens.core.measures.ranking import rank_embeddings
from dimlens.core.score import Score


def test_equal_printed_scores_share_a_rank():
    scores = {"a": Score(0.99992), "b": Score(0.99971), "c": Score(0.9981)}
    assert rank_embeddings("trustworthiness", scores) == {"a": 1, "b": 1, "c": 3}
    assert rank_embeddings("gce", scores) == {"a": 2, "b": 2, "c": 1}


def test_equal_estimates_share_a_rank_whatever_their_interval_widths():
    scores = {
        "wide": Score(0.5, interval=(0.4, 0.6), estimate="32 rows"),
        "narrow": Score(0.5, interval=(0.49, 0.51), estimate="32 rows"),
        "exact": Score(0.55),
    }
    assert rank_embeddings("trustworthiness", scores) == {"wide": 1, "narrow": 1, "exact": 1}


@pytest.mark.parametrize("magnitude", [4e-4, 0.9, 12.0, 20_000.0])
def test_ranks_agree_with_the_printed_values_of_pages_and_terminal(magnitude):
    for values in magnitude * np.random.default_rng(0).uniform(1, 1.01, (100, 6)):
        scores = {str(index): Score(value) for index, value in enumerate(sorted(values))}
        ranks = rank_embeddings("gce", scores)
        for lower, higher in combinations(scores, 2):
            equal_on_page = format_number(scores[lower].value) == format_number(scores[higher].value)
            lower_cell, higher_cell = (terminal._format_score_cell(scores[name], None) for name in (lower, higher))
            equal_in_terminal = lower_cell == higher_cell
            assert ranks[lower] <= ranks[higher]
            assert ranks[lower] == ranks[higher] or not (equal_on_page or equal_in_terminal)
