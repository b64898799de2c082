"""The results of an audit. Row indices are in input order, and positions in the embedding's coordinates as given."""

from dataclasses import dataclass, field, replace

import numpy as np

from dimlens.core.audit.annotations import Explanation
from dimlens.core.audit.separation import Evidence, Separation
from dimlens.core.utils.arrays import Array


@dataclass(frozen=True)
class Island:
    """name : its main class or classes if it has any, else such as "Island 3"; unique in its audit
    outline : (vertices, 2), not closed; of the first two axes. An island without area has one or two vertices.
    centre : (2,) one of its points, near its median
    real : "yes" (separate from its nearest islands in the data), "touching" (distinct, but in contact with another),
        "no" (continuous with another), "connected" (the only island, of data that has no gap either) or "cannot tell"
    spread_on_map, spread_in_data : the median distance between two of its rows
    partners : the indices of the islands that decided `real`
    explanation : of the difference from the first partner
    group_names : of the data's own groups in it, if there are several
    """

    name: str
    size: int
    outline: Array = field(repr=False)
    centre: Array = field(repr=False)
    real: str
    sentence: str
    spread_on_map: float
    spread_in_data: float
    partners: tuple[int, ...] = ()
    explanation: Explanation | None = None
    group_names: tuple[str, ...] = ()


@dataclass(frozen=True)
class IslandLink:
    """The separation in the data of two islands, whose indices are `first` < `second`."""

    first: int
    second: int
    separation: Separation
    is_side_by_side: bool
    explanation: Explanation | None
    sentence: str

    @property
    def is_touching(self) -> bool:
        """Whether the two are distinct and in direct contact."""
        return self.separation.grade == "touching" and not self.separation.is_indirect

    @property
    def strength(self) -> float:
        """The weight of the boundary as a fraction of an interior cut's; 0 if it is not measurable."""
        return 0.0 if self.separation.value is None else 1 - self.separation.value

    @property
    def is_unrelated(self) -> bool:
        """Whether the two are drawn side by side, though they are separate in the data."""
        return self.is_side_by_side and self.separation.grade == "separate"


@dataclass(frozen=True)
class NestedGroup:
    """Islands that lie much nearer to each other than to the rest. `real` is as for one island, against the rest."""

    islands: tuple[int, ...]
    real: str
    sentence: str


@dataclass(frozen=True)
class OutlierGroup:
    """Points that lie far from every island, and are too few or too scattered to be one.

    kind : "far clump", or "flung point" for a single one
    is_misplaced : in the data they lie among the rows of an island
    """

    kind: str
    name: str
    rows: Array = field(repr=False)
    centre: Array = field(repr=False)
    is_misplaced: bool
    sentence: str


@dataclass(frozen=True)
class BatchSplit:
    """A class that lies in several `islands`, which the technical `column` tells apart."""

    class_name: str
    column: str
    islands: tuple[int, ...]
    sentence: str


@dataclass(frozen=True)
class Finding:
    """kind : "torn", "merged", "false bridge" or "misplaced"; in `Audit.batch_mixings`, "mixed batches"
    rows : those that the embedding misleads about: all parts, but for a false bridge its band alone
    parts : the sets of rows to draw or compare, at least two, with `part_names`
        torn, merged: the pieces or groups, those of the largest tested pair first.
        false bridge: its two ends, then the band. misplaced: the rows, then their neighbors in the data.
    evidence, separation, explanation : for the first two parts; None for "misplaced"
    ties : (lines, 2, 2) the ends of lines that join torn pieces, or each misplaced row and its neighbors
    pairs : the indices into `parts` and the grade of each pair that was tested
    is_minor : merged groups that lie side by side, and whose boundary the embedding only understates
    """

    kind: str
    rows: Array = field(repr=False)
    sentence: str
    parts: tuple[Array, ...] = field(repr=False)
    part_names: tuple[str, ...]
    evidence: Evidence | None = field(repr=False)
    ties: Array = field(repr=False)
    separation: Separation | None = None
    explanation: Explanation | None = None
    pairs: tuple[tuple[int, int, str], ...] = ()
    is_minor: bool = False

    @property
    def title(self) -> str:
        """The capitalized `kind`, with "(minor)" if it is."""
        return self.kind.capitalize() + (" (minor)" if self.is_minor else "")


@dataclass(frozen=True)
class Audit:
    """islands : (n,) each row's index into `details`, -1 for none. The largest island is 0.
    findings : worst first
    dubious : (n,) bool: drawn away from its neighbors in the data, among unlike rows or far from all
    false_alarm_rate : at most this fraction of correctly placed rows is flagged
    sizes : a sentence on the two islands whose sizes mislead most, if any do
    estimate : what was sampled, on large data
    links : one for each tested pair of islands
    batch_mixings : groups that are drawn together and differ only in a technical column, which is no fault
    """

    islands: Array = field(repr=False)
    details: tuple[Island, ...]
    findings: tuple[Finding, ...]
    dubious: Array = field(repr=False)
    false_alarm_rate: float
    sizes: str | None
    estimate: str | None
    links: tuple[IslandLink, ...] = field(default=(), repr=False)
    nested_groups: tuple[NestedGroup, ...] = ()
    outliers: tuple[OutlierGroup, ...] = field(default=(), repr=False)
    outlier_summary: str | None = None
    batch_splits: tuple[BatchSplit, ...] = ()
    batch_mixings: tuple[Finding, ...] = ()


def reindex_audit(audit: Audit, row_indices: Array, row_count: int) -> Audit:
    """Return `audit` for a table of `row_count` rows, of which it covers `row_indices`. The others are in no island."""
    islands, dubious = np.full(row_count, -1), np.zeros(row_count, bool)
    islands[row_indices], dubious[row_indices] = audit.islands, audit.dubious

    def reindex_finding(finding: Finding) -> Finding:
        parts = tuple(row_indices[part] for part in finding.parts)
        return replace(finding, rows=row_indices[finding.rows], parts=parts)

    return replace(
        audit,
        islands=islands,
        dubious=dubious,
        findings=tuple(map(reindex_finding, audit.findings)),
        batch_mixings=tuple(map(reindex_finding, audit.batch_mixings)),
        outliers=tuple(replace(outlier, rows=row_indices[outlier.rows]) for outlier in audit.outliers),
    )
