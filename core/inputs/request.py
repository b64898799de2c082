"""The arguments of a read: the input files and the options that override inference."""

from dataclasses import dataclass, field
from pathlib import Path

FILE_KINDS = ("auto", "data", "embedding", "metadata")
AXIS_ROLES = ("map_x", "map_y", "map_z")
# The columns of a file that have the role "embedding" form one embedding for each name stem, of any width.
EMBEDDING_ROLES = (*AXIS_ROLES, "embedding")
ROLES = ("feature", "label", "id", "hover", *EMBEDDING_ROLES, "ignored")
COMMA_MEANINGS = ("decimal", "thousands")
JOIN_MODES = ("auto", "id", "order")
# The value of ReadOptions.label that disables label inference.
NO_LABEL = ""


@dataclass(frozen=True)
class InputFile:
    """A file whose format is detected from its content. `name` is its original name, which `path` may not keep."""

    path: Path
    name: str
    kind: str = "auto"


@dataclass(frozen=True)
class ReadOptions:
    """The user's overrides of inference. A column is identified by its key ("file:column") or its name.

    Import requests store these options as a dictionary keyed by the field names.
    """

    # File key -> one of FILE_KINDS.
    kinds: dict[str, str] = field(default_factory=dict)
    # Column -> one of ROLES.
    roles: dict[str, str] = field(default_factory=dict)
    # The label column, NO_LABEL, or None to infer it.
    label: str | None = None
    ignore: list[str] = field(default_factory=list)
    transpose: bool = False
    # The entry of an h5ad or npz file, or the sheet of a workbook, that holds the data.
    matrix: str | None = None
    # One of JOIN_MODES.
    join: str = "auto"
    # One of COMMA_MEANINGS, for a file in which 1,234 is ambiguous.
    comma: str | None = None
    # The remaining options of a ReferenceConfig. Only the metric affects how files are read.
    metric: str | None = None
    scale: str = "auto"
    components: int | None = None
    cofactor: float | None = None
    column_range: str | None = None
