"""Reader of AnnData in a Zarr store, which is a directory or a zip archive."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path, PurePosixPath

from dimlens.core.inputs import limits
from dimlens.core.inputs.readers import isolated_tasks
from dimlens.core.inputs.readers.h5ad import open_anndata_store
from dimlens.core.inputs.readers.isolation import run_isolated
from dimlens.core.inputs.readers.parse_errors import translate_parser_errors
from dimlens.core.inputs.table import LazyTableReader

# The file that marks a group in Zarr 3 and in Zarr 2.
_GROUP_FILE_NAMES = ("zarr.json", ".zgroup")


def find_zarr_root(member_names: Iterable[str]) -> str | None:
    """Return the path of the outermost group among the files of a directory or archive ("" at its top), or None."""
    groups = [path.parent.parts for path in map(PurePosixPath, member_names) if path.name in _GROUP_FILE_NAMES]
    return next(("/".join(parts) for parts in sorted(groups, key=len)), None)


def open_zarr(path: Path, root: str) -> LazyTableReader:
    """Return the reader of the AnnData in the group `root` of the store at `path`."""
    run_isolated(isolated_tasks.check_zarr, path, root, limits.MAX_UNPACKED_BYTES)
    open_store = partial(isolated_tasks.open_zarr_group, path, root)
    with translate_parser_errors(), open_store() as group:
        return open_anndata_store(open_store, group)
