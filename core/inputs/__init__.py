"""Conversion of input files and Python objects to a Dataset, shared by the dashboard, the CLI and the Python API.

readers : detect each file's format and parse it into a Table
delimited : convert text cells to typed columns
schema : infer each file's kind and each column's role, and join the files
assemble : build the Dataset from the tables and their roles
reading, in_memory : the entry points for files and for Python objects
"""

from dimlens.core.inputs.in_memory import read_objects
from dimlens.core.inputs.limits import MAX_UPLOAD_BYTES
from dimlens.core.inputs.readers.dispatch import ParsedFiles, parse_files
from dimlens.core.inputs.readers.sparse_counts import find_companion_files, find_matrix_file
from dimlens.core.inputs.reading import ColumnInfo, FileInfo, ImportPreview, preview_dataset, read_dataset
from dimlens.core.inputs.request import NO_LABEL, InputFile, ReadOptions
from dimlens.core.inputs.table import format_exact_number
from dimlens.core.inputs.texts import find_row_texts

__all__ = [
    "MAX_UPLOAD_BYTES",
    "NO_LABEL",
    "ColumnInfo",
    "FileInfo",
    "ImportPreview",
    "InputFile",
    "ParsedFiles",
    "ReadOptions",
    "find_companion_files",
    "find_matrix_file",
    "find_row_texts",
    "format_exact_number",
    "parse_files",
    "preview_dataset",
    "read_dataset",
    "read_objects",
]
