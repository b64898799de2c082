"""Library calls that run in a child process, because a file may make them crash, hang or exhaust memory.

Once a `load_` function has succeeded there, the server may call it on the same file.
The child loads this file without its package, and each task imports only the library that it needs.
"""

import csv
import gzip
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from dimlens.core.errors import InputError

# The maximum length of a line.
_JSON_BLOCK_BYTES = 2**24
# python-calamine has no exception type for a sheet with too many cells.
_CELL_LIMIT_MESSAGE = "Cell limit exceeded"
# Any other Zarr codec is rejected, since some run code, as pickle does.
_ZARR_CODEC_PATTERN = (
    r"(?:numcodecs\.)?"
    r"(?:bytes|transpose|sharding_indexed|crc32c?|vlen-utf8|vlen-bytes|blosc|zstd|gzip|zlib|lz4|bz2|shuffle|delta)"
)


def run_task(task_name: str, *arguments: Any) -> Any:
    """Return the result of a function of this module, or else its failure as an exception.

    That is the InputError, a MemoryError, or a ChildProcessError with the library's message.
    """
    try:
        return globals()[task_name](*arguments)
    except InputError as error:
        return InputError(" ".join(str(error).split()))
    except BaseException as error:  # A Rust panic is not an Exception.
        if isinstance(error, MemoryError) or _CELL_LIMIT_MESSAGE in str(error):
            return MemoryError()
        # A library's own exception type may not be picklable.
        return ChildProcessError(f"{type(error).__name__}: {error}")


def check_hdf5(path: Path, max_row_count: int) -> None:
    """Read all attributes and strings, and raise InputError on external data or an unavailable compression filter."""
    import h5py

    with suppress(ImportError):
        import hdf5plugin  # noqa: F401

    def find_link_error(name: str, link: Any) -> str | None:
        # A link to another file would let an upload read the server's files.
        external_message = f"The entry {name} links to data in another file. Save all data in one file."
        if not isinstance(link, h5py.HardLink):
            return None if isinstance(link, h5py.SoftLink) else external_message
        node = file[name]
        dict(node.attrs)
        if not isinstance(node, h5py.Dataset):
            return None
        if node.external or node.is_virtual:
            return external_message
        if not all(map(h5py.h5z.filter_avail, node.filter_ids)):
            return f"The entry {name} needs a compression plugin, such as zstd. Install it: pip install hdf5plugin"
        # Strings are stored in heaps, the most fragile part of the format. Longer columns are rejected unread.
        if node.dtype.hasobject and (node.size or 0) <= max_row_count:
            node[()]
        return None

    with h5py.File(path, locking=False) as file:
        dict(file.attrs)
        if message := file.visititems_links(find_link_error):
            raise InputError(message)


@contextmanager
def open_zarr_group(path: Path, root: str) -> Iterator[Any]:
    import zarr
    from zarr.storage import LocalStore, ZipStore

    with LocalStore(path, read_only=True) if path.is_dir() else ZipStore(path, mode="r") as store:
        yield zarr.open_group(store, mode="r", path=root, use_consolidated=False)


def check_zarr(path: Path, root: str, max_bytes: int) -> None:
    """Raise InputError unless the store is an AnnData with known codecs. Decode the chunks of unknown size."""
    import numpy as np
    import zarr

    def iter_codec_names(codecs: Any) -> Iterator[str]:
        for codec in filter(None, codecs):
            yield codec.get("id") or codec["name"]
            configuration = codec.get("configuration", {})
            yield from iter_codec_names([*configuration.get("codecs", ()), *configuration.get("index_codecs", ())])

    with open_zarr_group(path, root) as group:
        if not isinstance(group.get("obs"), zarr.Group):
            raise InputError("The Zarr store is not an AnnData. Save its array with numpy.save, or its table as h5ad.")
        for node in (node for _, node in group.members(max_depth=None) if isinstance(node, zarr.Array)):
            metadata: Any = node.metadata.to_dict()
            codecs = [*metadata.get("codecs", ()), *(metadata.get("filters") or ()), metadata.get("compressor")]
            for name in iter_codec_names(codecs):
                if not re.fullmatch(_ZARR_CODEC_PATTERN, name):
                    raise InputError(f"The entry {node.path} uses the unsupported codec {name}. Save it as h5ad.")
            # Strings have no declared size, and an uploaded chunk may exceed its own. Larger arrays are never read.
            if (node.dtype.kind in "OT" or path.is_file()) and node.nbytes <= max_bytes:
                for index in np.ndindex(node.cdata_shape) if node.size and node.ndim else ():
                    node.blocks[index]


def measure_parquet(path: Path) -> tuple[int, list[str]]:
    """Return the unpacked size in bytes, and the columns to read as dictionaries."""
    import pyarrow.parquet as pq

    file = pq.ParquetFile(path)
    row_groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
    item_sizes = [max(8, column.length) for column in file.schema]
    chunks = [(group.column(index), item_size) for group in row_groups for index, item_size in enumerate(item_sizes)]
    text_chunks = [chunk for chunk, _ in chunks if chunk.physical_type == "BYTE_ARRAY"]
    # Delta-encoded text cannot be read as a dictionary, and only reading it reveals its size.
    delta_columns = {chunk.path_in_schema for chunk in text_chunks if any("DELTA" in name for name in chunk.encodings)}
    if delta_columns:
        file.read()
    byte_count = sum(max(chunk.total_uncompressed_size, chunk.num_values * item_size) for chunk, item_size in chunks)
    return byte_count, sorted({chunk.path_in_schema for chunk in text_chunks} - delta_columns)


def load_arrow_table(path: Path, layout: str, compression: str | None) -> Any:
    """Return the validated Arrow table of a file whose `layout` is "feather", "stream" or "json"."""
    import pyarrow as pa
    from pyarrow import feather, json

    if layout == "json":
        try:
            table = json.read_json(pa.input_stream(path, compression), json.ReadOptions(block_size=_JSON_BLOCK_BYTES))
        except pa.ArrowInvalid as error:
            message = f"Each line must be a JSON object, with one type under each key and null for NaN ({error})."
            raise InputError(message) from error
    else:
        table = pa.ipc.open_stream(pa.OSFile(str(path))).read_all() if layout == "stream" else feather.read_table(path)
    # Arrow trusts the buffer sizes and offsets in the file.
    table.validate(full=True)
    return table


def check_arrow_table(path: Path, layout: str, compression: str | None) -> None:
    """Load the table without returning it, since sending it would need three times its memory."""
    load_arrow_table(path, layout, compression)


def read_matrix_market(path: Path, is_gzip: bool) -> Any:
    """Return the matrix of a Matrix Market file in CSC format."""
    import numpy as np
    from scipy import io, sparse

    # Left open, because the reader still seeks in it while it is being destroyed.
    stream = (gzip.open if is_gzip else open)(path, "rb")
    values = sparse.coo_array(io.mmread(stream, spmatrix=False))
    if values.dtype.kind == "i" and -(2**31) <= values.data.min(initial=0) <= values.data.max(initial=0) < 2**31:
        values.data = values.data.astype(np.int32)
    return values.tocsc()


def convert_sheets_to_csv(path: Path) -> dict[str, bytes]:
    """Return each visible sheet as CSV by name, the largest first, since a cover sheet often precedes the data."""
    from python_calamine import CalamineWorkbook, PasswordError, SheetVisibleEnum

    try:
        # Given a path, the library would infer the format from the file name.
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(path.read_bytes()))
    except PasswordError as error:
        raise InputError("The workbook is protected by a password. Save it without one.") from error
    names = [sheet.name for sheet in workbook.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
    if not names:
        raise InputError("The workbook has no visible sheet. Unhide the sheet that holds the data.")
    csv_by_name = {}
    for sheet in sorted(map(workbook.get_sheet_by_name, names), key=lambda sheet: -sheet.height * sheet.width):
        csv.writer(text := io.StringIO()).writerows(
            [repr(cell).removesuffix(".0") if isinstance(cell, float) else cell for cell in row]
            for row in (sheet.iter_rows() if sheet.height else ())
        )
        csv_by_name[sheet.name] = text.getvalue().encode()
    return csv_by_name
