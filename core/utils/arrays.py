"""Type aliases for dense and sparse arrays."""

from typing import Any

from numpy.typing import NDArray

type Array = NDArray[Any]
# A dense array or a scipy.sparse.csr_array, which has no type information.
type Matrix = Any


def to_dense(values: Matrix) -> Array:
    return values.toarray() if hasattr(values, "toarray") else values
