"""A graded trajectory and its evidence. Row indices are in input order."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Literal

from dimlens.core.audit import Separation
from dimlens.core.utils.arrays import Array

type TrajectoryGrade = Literal["faithful", "distorted", "false", "unknown"]
type BreakKind = Literal["disconnection", "jump", "tear", "thinning", "undecided"]

TONES: dict[TrajectoryGrade, str] = {"faithful": "good", "distorted": "fair", "false": "poor", "unknown": "none"}


@dataclass(frozen=True)
class Break:
    """A position at which the embedding's route and the data disagree, or may.

    kind : "disconnection" if no rows on the route join the two sides, "jump" if they do elsewhere on it, "tear" for a
        gap that the data does not have, "thinning" for a boundary of groups that touch, or "undecided"
    position : the fraction of the route's length before it
    first, second : the rows that were tested, on the side of the start and of the end
    separation : the result of `get_separation(first, second)`
    gap : the fraction of the route's length that is empty space there
    """

    kind: BreakKind
    position: float
    first: Array = field(repr=False)
    second: Array = field(repr=False)
    separation: Separation = field(repr=False)
    gap: float = 0.0
    sentence: str = ""


@dataclass(frozen=True)
class Trend:
    """How one feature or metadata column changes along the route.

    source : "data" or "metadata"
    effect : the fraction of the column's variance that the route's segments explain, from 0 to 1
    pattern : "rises", "falls", "peaks" or "dips"; for categories, the most frequent ones in order
    profile : (segments,) the mean in each segment; None for categories
    """

    column: str
    source: str
    effect: float
    pattern: str
    profile: Array | None = field(default=None, repr=False)


@dataclass(frozen=True)
class Trajectory:
    """The route between two rows in an embedding, compared with the data. docs/trajectories.md has the method.

    grade : "faithful", "distorted", "false" or "unknown"
    sentence : the reason for the grade
    embedding_path : the rows on the route through the embedding's points, from the start to the end
    data_path : the rows on the shortest path in the data's neighbor graph; empty if the data has no path
    corridor : the rows along `embedding_path` that are graded, in the embedding's order
    embedding_positions : each corridor row's fraction of the route's length
    data_positions : each corridor row's quantile in the data's order; NaN if there are too few rows
    correlation : Spearman's, of the two orders
    reversal : the largest fraction of the corridor by which the data's order goes back
    spacing_error : the largest difference between a stretch's fractions of the length in the two spaces
    detour : the route's length in the data, over that of the shortest path between its ends
    breaks : in the route's order
    trends : the features, and then the metadata columns, that change most along the route
    """

    grade: TrajectoryGrade
    sentence: str
    embedding_path: Array = field(repr=False)
    data_path: Array = field(repr=False)
    corridor: Array = field(repr=False)
    embedding_positions: Array = field(repr=False)
    data_positions: Array = field(repr=False)
    correlation: float | None = None
    reversal: float | None = None
    spacing_error: float | None = None
    detour: float | None = None
    breaks: tuple[Break, ...] = ()
    trends: tuple[Trend, ...] = field(default=(), repr=False)

    @property
    def tone(self) -> str:
        return TONES[self.grade]


def reindex_trajectory(trajectory: Trajectory, convert: Callable[[Array], Array]) -> Trajectory:
    """Return `trajectory` with `convert` applied to each array of row indices."""
    return replace(
        trajectory,
        embedding_path=convert(trajectory.embedding_path),
        data_path=convert(trajectory.data_path),
        corridor=convert(trajectory.corridor),
        breaks=tuple(
            replace(item, first=convert(item.first), second=convert(item.second)) for item in trajectory.breaks
        ),
    )
