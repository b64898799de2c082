"""Keywords name islands and regions, and tell them apart, if the rows have a text."""

import numpy as np
import pandas as pd
import pytest

import dimlens
from dimlens.components.document import render_html
from dimlens.components.layout.differences import build_differences_card
from dimlens.core.audit.keywords import KeywordIndex

GROUP_SIZE = 60
TOPICS = ["chess engine game", "puzzle tiles game", "mail server daemon"]
GROUPS = np.repeat(np.arange(3), GROUP_SIZE)
FIRST, SECOND, THIRD = np.arange(len(GROUPS)).reshape(3, GROUP_SIZE)


def make_texts(topics):
    rng = np.random.default_rng(0)
    fillers = ["small", "fast", "free", "simple", "modern", "portable", "tiny", "classic"]
    return [f"The {' '.join(rng.choice(fillers, 3))} {topic} {index}" for index, topic in enumerate(topics)]


def make_index(texts):
    return KeywordIndex.from_texts(pd.Series(texts, name="text"))


def run_review(labels=None):
    X = np.random.default_rng(0).normal(size=(len(GROUPS), 3)) + 20 * np.eye(3)[GROUPS]
    frame = pd.DataFrame(X, columns=list("abc")).assign(note=make_texts(np.array(TOPICS)[GROUPS]))
    return dimlens.review(frame, {"mine": X[:, :2]}, labels, structure=False, scale="none", metric="euclidean")


@pytest.fixture(scope="module")
def review():
    return run_review()


def test_islands_are_named_by_their_keywords(review):
    expected = {"chess, engine, game", "puzzle, tiles, game", "daemon, mail, server"}
    assert {island.name for island in review.audit("mine").details} == expected
    assert all(name in review.per_point_csv() for name in expected)


def test_keywords_follow_a_class_name_without_repeating_it():
    audit = run_review(np.where(GROUPS < 2, "Games", "mail")).audit("mine")
    expected = {"Games: chess, engine", "Games: puzzle, tiles", "mail: daemon, server"}
    assert {island.name for island in audit.details} == expected


def test_two_groups_are_told_apart_by_the_words_that_they_do_not_share(review):
    table = review.differences(FIRST, SECOND)
    assert table[["category", "effect"]].head(4).values.tolist() == [
        ["chess", 1],
        ["engine", 1],
        ["puzzle", -1],
        ["tiles", -1],
    ]
    assert set(table.loc["note", "source"]) == {"keyword"} and table.attrs["names"][0] == "chess, engine, game"
    assert (
        "more “chess, engine” in the first and more “puzzle, tiles” in the second"
        in review.gap("mine", FIRST, SECOND).sentence
    )
    card = render_html(build_differences_card(review.analysis, FIRST, SECOND, ("A", "B")))
    assert card.index("chess (100% / 0%)") < card.index("<summary>Columns of the data")


def test_random_sets_get_no_keywords(review):
    index, rng = make_index(make_texts(np.array(TOPICS)[GROUPS])), np.random.default_rng(0)
    assert np.mean([bool(index.find_keywords(rng.permutation(len(GROUPS))[:15], None, 3)) for _ in range(100)]) <= 0.05
    assert "No word of their texts" in review.differences(FIRST[::2], FIRST[1::2]).attrs["notes"][0]


def test_a_word_in_few_of_its_texts_is_a_keyword_but_no_name():
    index = make_index(make_texts(["octave"] * 12 + ["tool"] * 168))
    (keyword,) = index.find_keywords(FIRST, None, 3)
    assert (keyword.word, keyword.frequency, keyword.other_frequency) == ("octave", 0.2, 0)
    assert index.find_name_words(FIRST) == []


def test_missing_texts_do_not_count_and_plurals_are_listed_once():
    index = make_index([""] * 40 + ["a C++ font's fonts"] * 20 + ["電子メール reader"] * 120)
    assert [(keyword.word, keyword.frequency) for keyword in index.find_keywords(FIRST, None, 5)] == [
        ("c++", 1),
        ("font", 1),
    ]
    assert "電子" in [keyword.word for keyword in index.find_keywords(THIRD, FIRST, 9)]
    assert index.find_name_words(FIRST[:40]) == []


def test_texts_without_a_shared_word_have_no_keywords():
    assert make_index([f"the one of w{index}" for index in range(180)]).find_name_words(FIRST) == []


def test_debian_sections_get_their_subjects_as_keywords(shared):
    data = np.load(shared / "data" / "debian_descriptions.npz")
    index = make_index(data["text"])
    expected = {"fonts": "font", "games": "game", "gnu-r": "r", "hamradio": "radio", "sound": "audio"}
    assert {name: index.find_name_words(np.flatnonzero(data["y"] == name))[0] for name in expected} == expected
