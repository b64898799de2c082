"""Reader of the Flow Cytometry Standard (FCS) format."""

import re
from pathlib import Path

import numpy as np

from dimlens.core.errors import InputError
from dimlens.core.inputs import limits
from dimlens.core.inputs.readers.parse_errors import build_corruption_error, translate_parser_errors
from dimlens.core.inputs.table import Column, Table
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.formatting import deduplicate_names

# Peak memory relative to the file's size: 16-bit values are converted to float64, and then copied once.
_MEMORY_RATIO = 9
# FCS 3.1 standardized the first. Earlier instruments write the second.
_SPILLOVER_KEYWORDS = ("spillover", "spill")


def read_fcs(path: Path, _comma: str | None) -> Table:
    """Return the events of the file's first dataset, with one column per channel, named after its marker."""
    try:
        import flowio
    except ImportError as error:
        raise InputError("An FCS file requires FlowIO. Install it with: pip install flowio") from error
    limits.check_memory(path.stat().st_size, copy_count=_MEMORY_RATIO)
    with translate_parser_errors(), path.open("rb") as file:
        # Many instruments write an end offset of the data that is off by one byte.
        flow_data = flowio.FlowData(file, ignore_offset_error=True, nextdata_offset=0)
        markers, channels = flow_data.pns_labels, flow_data.pnn_labels
        values = np.asfortranarray(flow_data.as_array())
        has_more_datasets = bool(int(flow_data.text.get("nextdata", 0)))
    if not len(markers) == len(channels) == values.shape[1]:
        raise build_corruption_error(f"{len(channels):,} channel names for {values.shape[1]:,} channels")
    # FCS 3.2 allows one type for each channel, which FlowIO ignores.
    if len({value.upper() for key, value in flow_data.text.items() if re.fullmatch(r"(?:p\d+)?datatype", key)}) > 1:
        raise InputError("The channels of this FCS 3.2 file have different data types. Export it as FCS 3.1.")
    if flow_data.time_index is not None:
        # The time channel is recognized by its name, which a description such as "Time (102.40 sec.)" would replace.
        markers[flow_data.time_index] = ""
    names = deduplicate_names(marker.strip() or channel for marker, channel in zip(markers, channels, strict=True))
    spillover = next(filter(None, map(flow_data.text.get, _SPILLOVER_KEYWORDS)), None)
    notes = _compensate(values, channels, spillover) if spillover else []
    if has_more_datasets:
        notes.append("Read the first of its data sets.")
    columns = [Column(name, channel_values) for name, channel_values in zip(names, values.T, strict=True)]
    return Table(columns, notes, is_fcs=True)


def _compensate(values: Array, channels: list[str], spillover: str) -> list[str]:
    """Undo the spillover between channels, in place, and return the notes.

    spillover : comma-separated, a count n, n channel names or one-based numbers, and the n x n matrix by rows
    """
    count_text, *fields = (field.strip() for field in spillover.split(","))
    channel_indices = {str(index + 1): index for index in range(len(channels))}
    channel_indices |= {channel.strip(): index for index, channel in enumerate(channels)}
    try:
        count = int(count_text)
        column_indices = [channel_indices[name] for name in fields[:count]]
        matrix = np.array(fields[count:], np.float64).reshape(count, count)
        inverse = np.linalg.inv(np.asarray_chkfinite(matrix))
    except KeyError, ValueError:
        return ["The channels are not compensated, as the file's spillover matrix is invalid."]
    if np.array_equal(matrix, np.eye(count)):
        return []
    values[:, column_indices] = values[:, column_indices] @ inverse
    return [f"Compensated {count} channels by the file's spillover matrix."]
