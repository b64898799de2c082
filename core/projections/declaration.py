"""The decorator that declares a projection method, and the context that a method receives."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib.util import find_spec
from math import ceil
from numbers import Real
from typing import Annotated, Any, get_args

from dimlens.core.distances import MetricSpace
from dimlens.core.errors import InputError
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.progress import ProgressCallback

# Called after each iteration with a function that returns a copy of the current points, so no unused copy is made.
IterationCallback = Callable[[Callable[[], Array]], None]

COMPONENTS_PARAMETER = "n_components"
DEFAULT_COMPONENT_COUNT = 2
COMPONENTS_HELP = "Columns of the result. A map has 2; more suit clustering or compression."
# Also determines the size of the neighbor search that all methods share.
DEFAULT_PERPLEXITY = 30.0
# Beyond this many rows, t-SNE's neighbor table dominates the memory use, so it is halved.
MAX_ROWS_FOR_FULL_NEIGHBORHOODS = 200_000
NEIGHBOR_APPROXIMATION_TEXT = (
    "Neighbours are approximate beyond about 120,000 rows of 50 columns, 35,000 rows of 768, 100,000 rows that are "
    "sparse or under the Jaccard metric, or 20,000 rows under the Manhattan or Bray-Curtis metric."
)


def ignore_iteration(get_points: Callable[[], Array]) -> None:
    """Do nothing: the default `IterationCallback`."""


def compute_tsne_neighbor_count(perplexity: float, row_count: int) -> int:
    neighbors_per_perplexity = 3 if row_count <= MAX_ROWS_FOR_FULL_NEIGHBORHOODS else 1.5
    return min(row_count - 1, ceil(perplexity * neighbors_per_perplexity))


@dataclass(frozen=True)
class Range:
    """`Annotated` metadata of a method's keyword: its inclusive bounds and its help text."""

    min_value: float
    max_value: float
    help: str


# The fewest landmarks that classical MDS uses also bound its rank.
ComponentCount = Annotated[int, Range(1, 100, COMPONENTS_HELP)]


@dataclass(frozen=True)
class Parameter:
    name: str
    value_type: type[int] | type[float]
    default: float
    min_value: float
    max_value: float
    help: str

    def check_value(self, value: Any) -> float:
        """Return `value` as `value_type`. Raise `InputError` if it has another type or is out of range."""
        number: Any = value if isinstance(value, Real) and not isinstance(value, bool) else None
        if number is None or not self.min_value <= number <= self.max_value or (self.value_type is int and number % 1):
            type_name = "an integer" if self.value_type is int else "a number"
            raise InputError(
                f"{self.name} must be {type_name} from {self.min_value:g} to {self.max_value:g}, not {value!r}."
            )
        return self.value_type(number)


@dataclass
class FitContext:
    """The inputs and the notes of one call of a method.

    space : the distinct rows only; the method returns its points in their canonical order
    initial_points : (n, 2), the user's embedding, for a method that accepts one
    """

    space: MetricSpace
    seed: int
    progress: ProgressCallback
    parameters: dict[str, float]
    notes: list[str] = field(default_factory=list)
    on_iteration: IterationCallback = ignore_iteration
    initial_points: Array | None = None

    def clamp_parameter[Number: (int, float)](self, name: str, value: Number, max_value: Number) -> Number:
        """Return `value`, at most `max_value`. A reduction is recorded in `parameters` and `notes`."""
        if value <= max_value:
            return value
        self.parameters[name] = max_value
        self.notes.append(f"Lowered {name} from {value:g} to {max_value:g} for {self.space.n:,} distinct rows.")
        return max_value

    def clamp_component_count(self, n_components: int, max_rank: int) -> int:
        """Return `n_components`, at most `max_rank`. The default is never lowered: any data has a 2-D result."""
        return self.clamp_parameter(COMPONENTS_PARAMETER, n_components, max(max_rank, DEFAULT_COMPONENT_COUNT))


@dataclass(frozen=True)
class Method:
    """A projection method and its documentation.

    compute : maps a `FitContext` and the parameters, as keywords, to (n, n_components) points; (n, 2) without that one
    max_rows : the maximum number of distinct rows, or None
    min_rows : with fewer distinct rows, classical MDS runs instead
    approximations : what it approximates on large data; empty if nothing
    differences : how it departs from the defaults of its reference implementation
    package : an optional dependency that it requires
    accepts_initial_points : whether it can refine an existing embedding
    """

    id: str
    title: str
    compute: Callable[..., Array]
    summary: str = ""
    parameters: list[Parameter] = field(default_factory=list)
    cite: str = ""
    max_rows: int | None = None
    min_rows: int = 4
    approximations: str = ""
    differences: str = ""
    package: str | None = None
    accepts_initial_points: bool = False

    @property
    def accepts_component_count(self) -> bool:
        return any(parameter.name == COMPONENTS_PARAMETER for parameter in self.parameters)

    @property
    def missing_package_message(self) -> str | None:
        """The installation instruction, or None if the method can run."""
        if self.package is None or find_spec(self.package):
            return None
        return f"{self.title} is not installed. Install it with: pip install {self.package}"


def declare_method(title: str, *, cite: str, **fields: Any) -> Callable[[Callable[..., Array]], Method]:
    """Return a decorator that turns a function into a `Method` with these `fields`.

    The function's name is the id, its docstring the summary that users read, and its keywords the parameters.
    """

    def build_method(compute: Callable[..., Array]) -> Method:
        parameters = []
        for keyword in list(inspect.signature(compute).parameters.values())[1:]:
            value_type, bounds = get_args(keyword.annotation)
            parameters.append(
                Parameter(keyword.name, value_type, keyword.default, bounds.min_value, bounds.max_value, bounds.help)
            )
        summary = " ".join((compute.__doc__ or "").split())
        return Method(compute.__name__, title, compute, summary, parameters, cite, **fields)

    return build_method
