"""Reader of xlsx, xls and ods workbooks.

The library loads a sheet as a dense rectangle with a copy of the text in each cell. A file of a few kB can therefore
request terabytes, and a failed allocation aborts the process, so workbooks are read in a child process.
"""

import io
from pathlib import Path

from dimlens.core.inputs.delimited.grid import parse_grid
from dimlens.core.inputs.readers import isolated_tasks
from dimlens.core.inputs.readers.isolation import run_isolated
from dimlens.core.inputs.readers.text import iter_row_batches
from dimlens.core.inputs.table import LazyTableReader, Table


def open_workbook(path: Path, unpacked_bytes: int) -> LazyTableReader:
    sheets = run_isolated(isolated_tasks.convert_sheets_to_csv, path, unpacked_bytes=unpacked_bytes)

    def load_table(sheet_name: str | None, comma: str | None) -> Table:
        return parse_grid(iter_row_batches(io.TextIOWrapper(io.BytesIO(sheets[str(sheet_name)]), "utf-8")), comma)

    return LazyTableReader(load_table, list(sheets))
