"""What an embedding changes: the neighbors that each row and class keeps, and the classes that it joins or parts."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from dimlens.core.analysis import Analysis, NotApplicableResult, cached_task
from dimlens.core.audit import MIN_ROW_COUNT, Separation
from dimlens.core.audit.separation import compute_direct_separation
from dimlens.core.dataset import Dataset
from dimlens.core.distances import split_row_blocks
from dimlens.core.errors import COLLAPSED_EMBEDDING_MESSAGE, Inapplicable
from dimlens.core.inputs.texts import find_row_texts
from dimlens.core.passes.block import DistanceBlock
from dimlens.core.passes.context import EvaluationContext
from dimlens.core.passes.embedding_space import get_embedding_space
from dimlens.core.passes.neighbor_graphs import find_neighbors_in_both_spaces
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.parallel import blas_thread_limiter, map_in_threads
from dimlens.core.utils.progress import ProgressCallback, scale_progress

MAX_MOVED_ROW_COUNT = 20
# The rows that keep the fewest neighbors are ranked exactly, which orders those that keep equally few.
_CANDIDATE_ROW_COUNT = 200
# The limit on the tested class pairs bounds the run time at a few seconds.
MAX_TESTED_PAIR_COUNT = 80
# Added to both fractions of crossing links before their ratio is taken, so that a few stray links count little.
_CROSSING_PSEUDOFRACTION = 0.01
_PAIR_COLUMNS = ["first", "second", "change", "grade_before", "grade_after", "value_before", "value_after"]


@dataclass(frozen=True)
class Changes:
    """What one embedding changes, from the data ("before") to the embedding ("after"). Row indices are those of X.

    Attributes
    ----------
    k : int
    kept : ndarray of shape (n,)
        How many of its `k` nearest neighbors each row keeps; NaN for an excluded row.
    classes : DataFrame
        By class, the one that keeps the fewest first: its `size`, the mean number `kept`, and the fraction of its
        rows' neighbors that are in the class, as `own_class_before` and `own_class_after`.
    rows : DataFrame
        The rows that moved most, by row index: `id`, `class`, `text`, `kept`, the `median_rank` in the embedding of
        the former neighbors, and the lists `before` and `after` of the neighbors' indices, nearest first.
    pairs : DataFrame
        The classes `first` and `second` whose `change` is "joined" or "parted", with the grade and the value of the
        separation test in each space.
    captions : dict of int to str
        The text, or else the id, of every row that `rows` lists as a neighbor.
    tested_pair_count, adjacent_pair_count : int
        The class pairs that were tested, and those that share neighbors in either space.
    untestable_pair_count : int
        The pairs that are distinct in the data, but have too few distinct values in the embedding for the test.
    estimate : str or None
        None if `kept` and `classes` are exact. `rows` always is.
    """

    k: int
    kept: Array = field(repr=False)
    classes: pd.DataFrame = field(repr=False)
    rows: pd.DataFrame = field(repr=False)
    pairs: pd.DataFrame = field(repr=False)
    captions: dict[int, str] = field(repr=False)
    tested_pair_count: int
    adjacent_pair_count: int
    untestable_pair_count: int
    estimate: str | None

    @property
    def large_classes(self) -> pd.DataFrame:
        """The rows of `classes` with enough members for a stable mean."""
        return self.classes[self.classes["size"] >= MIN_ROW_COUNT]


def split_changed_neighbors(row: dict[Any, Any]) -> dict[str, list[int]]:
    """Return the "lost" and the "gained" neighbors of a record of `Changes.rows`, nearest first."""
    before, after = row["before"], row["after"]
    return {
        "lost": [index for index in before if index not in after],
        "gained": [index for index in after if index not in before],
    }


def _build_distance_blocks(context: EvaluationContext, row_indices: Array) -> tuple[DistanceBlock, DistanceBlock]:
    data_block = DistanceBlock(context.space, row_indices)
    return data_block, DistanceBlock(context.layout, row_indices, data_block)


def _find_neighbors(context: EvaluationContext, progress: ProgressCallback) -> tuple[Array, Array, bool]:
    """Return the (n, k) canonical neighbors in the data and in the embedding, and whether they are exact."""
    if context.settings.sources != "all":
        return find_neighbors_in_both_spaces(context, context.k)

    def search_block(row_indices: Array) -> list[Array]:
        return [block.find_neighbors(context.k) for block in _build_distance_blocks(context, row_indices)]

    context.space.get_distance_metric()
    blocks, results = context.space.split_into_blocks(), []
    for result in map_in_threads(search_block, blocks):
        results.append(result)
        progress(len(results) / len(blocks))
    before, after = np.concatenate(results, axis=1)
    return before, after, True


def _count_shared_neighbors(before: Array, after: Array) -> Array:
    """Return the (n,) number of indices that each row of two (n, k) arrays has in common."""
    return np.count_nonzero(np.diff(np.sort(np.hstack([before, after]), axis=1), axis=1) == 0, axis=1)


def _build_class_table(context: EvaluationContext, kept: Array, before: Array, after: Array) -> pd.DataFrame:
    classes = context.layout.classes
    values = {
        "kept": kept,
        "own_class_before": (classes[before] == classes[:, None]).mean(axis=1),
        "own_class_after": (classes[after] == classes[:, None]).mean(axis=1),
    }
    groups = pd.DataFrame(values)[classes >= 0].groupby(classes[classes >= 0])
    table = pd.concat([groups.size().rename("size"), groups.mean()], axis=1)
    return table.set_axis(pd.Index(context.layout.class_names, name="class")).sort_values("kept", kind="stable")


def _find_moved_rows(context: EvaluationContext, kept: Array) -> pd.DataFrame:
    """Return `kept`, `median_rank`, `before` and `after` of the rows that moved most, with canonical indices."""
    candidates = np.argsort(kept, kind="stable")[:_CANDIDATE_ROW_COUNT]
    records: list[tuple[int, float, Array, Array]] = []
    for row_indices in split_row_blocks(candidates, context.n):
        data_block, embedding_block = _build_distance_blocks(context, row_indices)
        before = data_block.find_neighbors(context.k)
        ranks = np.take_along_axis(embedding_block.ranks, before, axis=1)
        after = embedding_block.find_neighbors(context.k)
        records += zip((ranks <= context.k).sum(axis=1), np.median(ranks, axis=1), before, after, strict=True)
    table = pd.DataFrame(records, index=candidates, columns=["kept", "median_rank", "before", "after"])
    table = table[table["kept"] < context.k].sort_values(["kept", "median_rank"], ascending=[True, False])
    return table.head(MAX_MOVED_ROW_COUNT)


def _describe_moved_rows(
    moved: pd.DataFrame, context: EvaluationContext, dataset: Dataset
) -> tuple[pd.DataFrame, dict[int, str]]:
    """Return `Changes.rows` and `Changes.captions` for the result of `_find_moved_rows`."""
    embedding, texts = context.layout, find_row_texts(dataset)
    input_indices = dataset.input_row_indices[embedding.order]
    captions = (dataset.ids if texts is None else texts.to_numpy())[embedding.order]
    rows = moved.index.to_numpy()
    columns = {
        "id": dataset.ids[embedding.order[rows]],
        "class": np.array([*embedding.class_names, None], object)[embedding.classes[rows]],
        "text": None if texts is None else captions[rows],
        "kept": moved["kept"].to_numpy(),
        "median_rank": moved["median_rank"].to_numpy(),
        **{side: [input_indices[neighbors].tolist() for neighbors in moved[side]] for side in ("before", "after")},
    }
    listed_rows = np.unique([*moved["before"], *moved["after"]])
    table = pd.DataFrame(columns, index=pd.Index(input_indices[rows], name="row"), dtype=object)
    table = table.astype({"kept": int, "median_rank": float})
    return table, {int(input_indices[row]): str(captions[row]) for row in listed_rows}


def _compute_crossing_fractions(classes: Array, neighbors: Array) -> pd.Series:
    """Return, by linked pair of class indices, its links as a fraction of those that start in the smaller class."""
    sizes = np.bincount(classes + 1)[1:]
    sources, targets = np.repeat(classes, neighbors.shape[1]), classes[neighbors].ravel()
    first, second = np.minimum(sources, targets), np.maximum(sources, targets)
    is_crossing = (first >= 0) & (first != second)
    links = pd.DataFrame({"first": first[is_crossing], "second": second[is_crossing]})
    counts = links.value_counts(sort=False)
    smaller_sizes = np.minimum(*(sizes[counts.index.get_level_values(level)] for level in links))
    return (counts / (2 * smaller_sizes * neighbors.shape[1]))[smaller_sizes >= MIN_ROW_COUNT]


def _rank_class_pairs(classes: Array, before: Array, after: Array) -> list[tuple[int, int]]:
    """Return the pairs of class indices that are linked in either space, by the relative change of their links."""
    fractions = pd.concat([_compute_crossing_fractions(classes, neighbors) for neighbors in (before, after)], axis=1)
    logarithms = (fractions.sort_index().fillna(0) + _CROSSING_PSEUDOFRACTION).apply(np.log)
    return list((logarithms.iloc[:, 1] - logarithms.iloc[:, 0]).abs().sort_values(ascending=False, kind="stable").index)


def _classify_change(before: Separation, after: Separation) -> str | None:
    """Return "joined" or "parted" if the grades differ and each value lies outside the other's interval, or None."""
    grades = {before.grade, after.grade}
    # An undecided pair may touch or be continuous, so it differs for certain only from a separate one.
    if len(grades) == 1 or ("unknown" in grades and "separate" not in grades):
        return None
    if before.value is None or after.value is None:
        return None
    if after.value < before.interval[0] and before.value > after.interval[1]:
        return "joined"
    return "parted" if after.value > before.interval[1] and before.value < after.interval[0] else None


@blas_thread_limiter.limit_to_one_thread()
def _test_class_pairs(
    context: EvaluationContext, pairs: list[tuple[int, int]], progress: ProgressCallback
) -> tuple[pd.DataFrame, int]:
    """Return `Changes.pairs`, the largest change first, and `Changes.untestable_pair_count`."""
    embedding, records, untestable_count = context.layout, [], 0
    # Both spaces have one row order, so the two tests sample the same rows, and differ only by the distances.
    spaces = context.space, get_embedding_space(context)
    for tested_count, pair in enumerate(pairs, 1):
        first, second = (np.flatnonzero(embedding.classes == index) for index in pair)
        # A path through a third class would be found or missed by chance, and read as a change of this pair.
        before, after = (compute_direct_separation(space, first, second) for space in spaces)
        untestable_count += before.is_distinct and after.value is None
        if change := _classify_change(before, after):
            names = (embedding.class_names[index] for index in pair)
            records.append((*names, change, before.grade, after.grade, before.value, after.value))
        progress(tested_count / len(pairs))
    table = pd.DataFrame(records, columns=_PAIR_COLUMNS)
    differences = (table["value_after"] - table["value_before"]).abs()
    order = differences.sort_values(ascending=False, kind="stable").index
    return table.loc[order].reset_index(drop=True), untestable_count


@cached_task("Finding what changed", embedding_arguments=["embedding_key"], uses_metadata=True)
def compute_changes(analysis: Analysis, progress: ProgressCallback, *, embedding_key: str) -> Changes:
    context, dataset = analysis.get_context(embedding_key), analysis.dataset
    if not context.layout.first_duplicate_index.any():
        raise Inapplicable(COLLAPSED_EMBEDDING_MESSAGE)
    before, after, is_exact = _find_neighbors(context, scale_progress(progress, 0, 0.4))
    kept = _count_shared_neighbors(before, after)
    rows, captions = _describe_moved_rows(_find_moved_rows(context, kept), context, dataset)
    adjacent_pairs = _rank_class_pairs(context.layout.classes, before, after)
    tested_pairs = adjacent_pairs[:MAX_TESTED_PAIR_COUNT]
    pairs, untestable_count = _test_class_pairs(context, tested_pairs, scale_progress(progress, 0.4, 1))
    return Changes(
        k=context.k,
        kept=dataset.expand_to_input_rows(context.layout.to_input_order(kept).astype(float)),
        classes=_build_class_table(context, kept, before, after),
        rows=rows,
        pairs=pairs,
        captions=captions,
        tested_pair_count=len(tested_pairs),
        adjacent_pair_count=len(adjacent_pairs),
        untestable_pair_count=untestable_count,
        estimate=None if is_exact else "an approximate neighbour search",
    )


def get_cached_changes(analysis: Analysis, embedding_key: str) -> Changes | NotApplicableResult | None:
    return analysis.get_cached_result(compute_changes, embedding_key=embedding_key)


def get_changes_by_name(analysis: Analysis) -> dict[str, Changes]:
    """Return the completed changes of the embeddings that are not 2-D or 3-D."""
    embeddings = analysis.embeddings
    results = {
        name: get_cached_changes(analysis, key)
        for key, name in embeddings.names.items()
        if not embeddings.is_plottable(key)
    }
    return {name: result for name, result in results.items() if isinstance(result, Changes)}
