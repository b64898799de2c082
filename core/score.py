"""Result types: the Score of one measure, the scores of one embedding, and the Report of several."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from dimlens.core.utils.arrays import Array

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Score:
    """The result of one measure for one embedding.

    Attributes
    ----------
    value : float or None
        None if and only if the measure was skipped.
    per_point : ndarray of shape (n,), or None
        Each row's value, in input order and on the scale of `value`; NaN where it was not computed.
    curve : (x, y) tuple of ndarrays, or None
        The measure's curve, such as R_NX against the neighborhood size.
    interval : (low, high) tuple of floats, or None
        The 95% confidence interval of an estimate. None if the score is exact or its error is unknown, as with hull
        sources or an approximate neighbor search.
    band : (low, high) tuple of ndarrays, or None
        The 95% confidence interval of each y of `curve`.
    estimate : str or None
        What was sampled, such as "512 of 100,000 rows as sources". None if and only if the score is exact.
    skipped : str or None
        The reason why there is no value.
    details : dict of str to float
        Statistics to read beside the value, such as GCE's `k_max`.
    """

    value: float | None = None
    per_point: Array | None = field(default=None, repr=False)
    curve: tuple[Array, Array] | None = field(default=None, repr=False)
    interval: tuple[float, float] | None = None
    band: tuple[Array, Array] | None = field(default=None, repr=False)
    estimate: str | None = None
    skipped: str | None = None
    details: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class EmbeddingScores(Mapping[str, Score]):
    """The scores of one embedding, as a mapping from measure id to Score."""

    scores: dict[str, Score]
    # The effective neighborhood size, which is reduced on small data.
    k: int
    notes: list[str] = field(default_factory=list)
    # True if the embedding scores no better than a random permutation of its rows.
    at_chance: bool = False
    # The metric of the distances in the embedding.
    metric: str = "euclidean"

    def __getitem__(self, measure_id: str) -> Score:
        return self.scores[measure_id]

    def __iter__(self) -> Iterator[str]:
        return iter(self.scores)

    def __len__(self) -> int:
        return len(self.scores)


@dataclass(frozen=True)
class Report(Mapping[str, EmbeddingScores]):
    """The scores of several embeddings of one dataset: `report[embedding_name][measure_id]` is a Score."""

    maps: dict[str, EmbeddingScores]
    notes: list[str] = field(default_factory=list)

    def __getitem__(self, embedding_name: str) -> EmbeddingScores:
        return self.maps[embedding_name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.maps)

    def __len__(self) -> int:
        return len(self.maps)

    def to_frame(self) -> pd.DataFrame:
        """Return the values with one row per embedding and one column per measure; NaN for a skipped measure."""
        import pandas as pd

        values = {
            embedding_name: {measure_id: score.value for measure_id, score in scores.items()}
            for embedding_name, scores in self.items()
        }
        return pd.DataFrame.from_dict(values, orient="index", dtype=float)
