"""Readers of QIIME's ordination results, and of the feature tables of QIIME and mothur."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dimlens.core.errors import InputError
from dimlens.core.inputs import limits
from dimlens.core.inputs.readers.parse_errors import build_corruption_error, translate_parser_errors
from dimlens.core.inputs.readers.sparse_counts import build_counts_table
from dimlens.core.inputs.readers.text import open_text, read_delimited_text
from dimlens.core.inputs.table import CONSTANT_AXIS_TOLERANCE, Column, Table
from dimlens.core.utils.formatting import format_count, format_list

# The first column holds ids, which are not parsed as numbers.
_CSV_OPTIONS: dict[str, Any] = {"sep": "\t", "header": None, "converters": {0: str}, "low_memory": False}
# A float64 value, which pandas and the conversion to an array hold three times.
_BYTES_PER_VALUE, _COPY_COUNT = 8, 3


def read_ordination(path: Path, _comma: str | None) -> Table:
    """Return the samples' coordinates on all non-constant axes as the data, and on the first two as an embedding."""
    with translate_parser_errors(), open_text(path) as (text, _):
        section_header = next((line.split() for line in text if re.match(r"Site\t[1-9]", line)), None)
        if section_header is None:
            raise InputError("The ordination has no sample coordinates (section Site). Save it with them.")
        row_count, axis_count = map(int, section_header[1:3])
        limits.check_shape(row_count, axis_count)
        limits.check_memory(row_count * axis_count * _BYTES_PER_VALUE, _COPY_COUNT)
        frame = pd.read_csv(text, nrows=row_count, usecols=range(axis_count + 1), **_CSV_OPTIONS)
        values = frame.iloc[:, 1:].to_numpy(np.float64)
    if len(frame) < row_count or not values.size:
        raise build_corruption_error(
            f"{len(frame):,} of {format_count(row_count, 'sample')} on {values.shape[1]:,} axes"
        )
    ranges = np.ptp(values, axis=0)
    # The negation keeps an axis whose range is NaN.
    axis_indices = np.flatnonzero(~(ranges <= CONSTANT_AXIS_TOLERANCE * ranges.max()))
    notes = []
    if len(axis_indices) < axis_count:
        notes.append(f"Left out {axis_count - len(axis_indices):,} of its axes, on which no samples differ.")
    columns = [
        Column("id", frame[0].to_numpy(object), is_index=True),
        Column("axes", values[:, axis_indices], component_names=[f"PC{index + 1}" for index in axis_indices]),
    ]
    if len(axis_indices) > 3:
        columns.append(Column("axes 1 and 2", values[:, axis_indices[:2]]))
    return Table(columns, notes, matrix_name="axes")


def read_mothur_table(path: Path, comma: str | None) -> Table:
    """Return the counts of a mothur shared file at its first OTU definition, which its column "label" names."""
    table = read_delimited_text(path, comma)
    if len(table.columns) < 4 or any(column.is_block for column in table.columns):
        raise build_corruption_error("the columns label, Group and numOtus are not followed by counts")
    definitions, groups, _, *counts = table.columns
    labels = definitions.to_text()
    row_indices = np.flatnonzero(labels == labels[0])
    columns = [column.take_rows(row_indices) for column in (replace(groups, is_index=True), *counts)]
    note = f"Read mothur's counts with the label {labels[0]}, in {len(row_indices):,} of {len(labels):,} lines."
    # An OTU definition with fewer OTUs leaves the last columns empty.
    return Table([columns[0], *(column for column in columns[1:] if column.valid_count)], [note], is_plain_array=True)


def read_feature_table(path: Path, _comma: str | None) -> Table:
    """Return the counts that `biom convert` writes, transposed to one row per sample, without any taxonomy column."""
    with translate_parser_errors(), open_text(path) as (text, line_count):
        column_names = next(line for line in text if line.startswith("#OTU ID")).rstrip("\t\n").split("\t")
        limits.check_shape(len(column_names), line_count)
        limits.check_memory(line_count * len(column_names) * _BYTES_PER_VALUE, _COPY_COUNT)
        frame = pd.read_csv(text, usecols=range(len(column_names)), **_CSV_OPTIONS)
    frame = frame[frame[0] != ""]
    counts = frame.select_dtypes("number")
    text_names = [column_names[index] for index in frame.columns[1:].difference(counts.columns)]
    notes = [f"Left out what is not all numbers: {format_list(text_names)}."] if text_names else []
    sample_ids = np.array(column_names, dtype=object)[counts.columns]
    return build_counts_table(counts.to_numpy(np.float64).T, sample_ids, frame[0].to_numpy(object), notes)
