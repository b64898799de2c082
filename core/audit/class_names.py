"""One short name for a set of rows that holds several classes."""

from collections.abc import Sequence
from itertools import takewhile

from dimlens.core.utils.formatting import truncate_end

MAX_NAME_LENGTH = 30
MAX_TERM_COUNT = 3


def _find_common_prefix(names: Sequence[str]) -> str:
    """Return the leading words that all `names` share."""
    columns = zip(*(name.split(" ") for name in names), strict=False)
    return " ".join(words[0] for words in takewhile(lambda words: len(set(words)) == 1, columns))


def _group_by_prefix(names: Sequence[str], all_names: Sequence[str]) -> list[tuple[str, int]]:
    """Return terms such as "Vip…" for the `names` with one first word, each with the count that it stands for."""
    names_by_word: dict[str, list[str]] = {}
    for name in names:
        names_by_word.setdefault(name.split(" ")[0], []).append(name)
    terms = []
    for members in names_by_word.values():
        prefix = _find_common_prefix(members)
        # A prefix of most classes, such as "Cluster", tells none apart.
        if len(members) > 1 and 2 * sum(name.startswith(prefix) for name in all_names) <= len(all_names):
            terms.append((f"{prefix}…", len(members)))
        else:
            terms += [(name, 1) for name in members]
    return terms


def _join_terms(terms: Sequence[tuple[str, int]], listed_count: int) -> str:
    listed = [truncate_end(term, MAX_NAME_LENGTH) for term, _ in terms[:listed_count]]
    omitted_count = sum(count for _, count in terms[listed_count:])
    return " + ".join([*listed, f"{omitted_count} more"] if omitted_count else listed)


def join_class_names(names: Sequence[str], all_names: Sequence[str]) -> str:
    """Return such as "a + b + 2 more" for `names`, which are some of `all_names` and come largest first.

    Beyond `MAX_NAME_LENGTH` characters, names with one first word are abbreviated, and then fewer are listed.
    """
    terms = [(name, 1) for name in names]
    if len(_join_terms(terms, MAX_TERM_COUNT)) > MAX_NAME_LENGTH:
        terms = _group_by_prefix(names, all_names)
    max_count = len(terms) if len(terms) <= MAX_TERM_COUNT else MAX_TERM_COUNT - 1
    candidates = [_join_terms(terms, count) for count in range(max_count, 0, -1)]
    return next((name for name in candidates if len(name) <= MAX_NAME_LENGTH), candidates[-1])
