"""The options that determine a reference space, and the columns that they select."""

import re
from dataclasses import dataclass, fields
from typing import Any

from dimlens.core.dataset import Dataset
from dimlens.core.errors import InputError
from dimlens.core.utils.arrays import Matrix


@dataclass(frozen=True)
class SpaceOptions:
    """The options that determine the distances. Workspaces store them, so a new field needs the default None.

    matrix : the name of an AnnData's matrix; None for other data
    components : the number of principal components; for a matrix that is already reduced, of its leading columns
    cofactor : the divisor in asinh(x / cofactor); None for other scales
    column_range : "FIRST-LAST", the columns to use, counted from 1; None for all
    """

    metric: str = "euclidean"
    scale: str = "none"
    matrix: str | None = None
    components: int | None = None
    cofactor: float | None = None
    column_range: str | None = None

    @property
    def options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in OPTION_NAMES}

    @property
    def effective_options(self) -> dict[str, Any]:
        """The options that are set, which select this space in `ReferenceConfig.from_options`."""
        return {name: value for name, value in self.options.items() if value is not None}

    def requires_pca(self, dataset: Dataset) -> bool:
        return self.scale == "counts" or (self.components is not None and not dataset.is_reduced_matrix(self.matrix))

    def get_column_slice(self, dataset: Dataset) -> slice:
        """Return the columns of the matrix that are the input of preprocessing."""
        if self.column_range:
            return parse_column_range(self.column_range)
        return slice(0, None if self.requires_pca(dataset) else self.components)

    def get_input_values(self, dataset: Dataset) -> Matrix:
        """Return the (n, features) values before preprocessing."""
        values, columns = dataset.get_matrix(self.matrix), self.get_column_slice(dataset)
        return values if columns.stop is None else values[:, columns]


OPTION_NAMES = tuple(option.name for option in fields(SpaceOptions))


def parse_column_range(column_range: Any) -> slice:
    """Return the zero-based slice of "FIRST-LAST", which is one-based and inclusive."""
    match = re.fullmatch(r"(\d{1,9})[-:](\d{1,9})", column_range.strip()) if isinstance(column_range, str) else None
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise InputError(f"column_range must be FIRST-LAST, counted from 1, such as '2-30', not {column_range!r}.")
    return slice(int(match[1]) - 1, int(match[2]))


def format_column_range(columns: slice) -> str:
    return f"{columns.start + 1}-{columns.stop}"
