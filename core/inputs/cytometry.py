"""Classification of the channels of flow and mass cytometry by name."""

import re
from collections.abc import Sequence

from dimlens.core.inputs.table import Column

_MARKER_PATTERN = re.compile(
    r"(?<![a-z])(?:CD\d{1,3}[a-z]{0,2}|HLA[-_. ]?DR"
    r"|(?:FITC|APC|PerCP|BU?V\d{3})\b.*|[a-z]{1,2}\d{2,3}D[id])(?![a-z\d])",
    re.IGNORECASE,
)
# Scatter, acquisition time, and the event and bead parameters of CyTOF.
_INSTRUMENT_PATTERN = re.compile(
    r"(?:[a-z]?FSC|[a-z]?SSC|[FS]S)(?:[-_. ].*|\d?[AHW]?)|time|(?:event|cell)[-_. ]?length|bead[-_. ]?dist|residual",
    re.IGNORECASE,
)
# CyTOF's other Gaussian parameters. They are ordinary words, so they count only beside "residual".
_GAUSSIAN_PARAMETERS = ("center", "offset", "width", "amplitude")
_MIN_MARKER_COUNT = 3
# Among more columns, names such as CD4 are genes.
MAX_CHANNEL_COUNT = 100
_MAX_NAME_LENGTH = 100


def is_cytometry_panel(column_names: Sequence[str]) -> bool:
    if len(column_names) > MAX_CHANNEL_COUNT:
        return False
    return sum(bool(_MARKER_PATTERN.search(name[:_MAX_NAME_LENGTH])) for name in column_names) >= _MIN_MARKER_COUNT


def select_instrument_channels(columns: list[Column], is_fcs: bool) -> list[Column]:
    """Return the channels of a cytometry panel that are no markers, unless too few others would remain."""
    if not (is_fcs or is_cytometry_panel([column.name for column in columns])):
        return []
    selected = [column for column in columns if _INSTRUMENT_PATTERN.fullmatch(column.name[:_MAX_NAME_LENGTH])]
    if any(column.name.lower() == "residual" for column in selected):
        selected += [column for column in columns if column.name.lower() in _GAUSSIAN_PARAMETERS]
    return selected if len(columns) - len(selected) >= _MIN_MARKER_COUNT else []
