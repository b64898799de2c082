"""The evaluation settings, their allowed values and their validation."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from numbers import Integral, Real
from typing import Any

from dimlens.core.errors import InputError

# These metrics treat 0 as absence, so their columns can be neither shifted nor standardized.
ABUNDANCE_METRICS = ("jaccard", "braycurtis")
ANGULAR_METRICS = ("cosine", "correlation")
# Under these metrics a constant column changes the distances.
SHIFT_SENSITIVE_METRICS = (*ANGULAR_METRICS, *ABUNDANCE_METRICS)
EMBEDDING_METRICS = ("euclidean", *ANGULAR_METRICS, "manhattan")
METRICS = ("euclidean", "cosine", "correlation", "manhattan", *ABUNDANCE_METRICS, "precomputed", "geodesic")
SCALES = ("auto", "none", "standard", "counts", "asinh")
STRATEGIES = ("stratified", "random", "hull", "alpha")
EDGE_WEIGHTS = ("length", "squared")
DEFAULT_K = 20
MIN_ROW_COUNT = 4
# The largest seed that scikit-learn accepts. The other integer settings share the limit.
_MAX_INTEGER = 2**32 - 1


def check_choice(value: str, choices: Iterable[str], parameter_name: str) -> str:
    """Return `value` if it is among `choices`. Otherwise raise InputError with the closest choice, or with all."""
    choices = list(choices)
    if value not in choices:
        matches = get_close_matches(str(value), choices, n=1)
        hint = f"Did you mean {matches[0]}?" if matches else f"Choose from: {', '.join(choices)}."
        raise InputError(f"Unknown {parameter_name} {value!r}. {hint}")
    return value


def check_metric(metric: str, scale: str) -> None:
    """Raise InputError if `metric` or `scale` is unknown, or if they are incompatible."""
    check_choice(metric, METRICS, "metric")
    if check_choice(scale, SCALES, "scaling") == "standard" and metric in ABUNDANCE_METRICS:
        raise InputError(
            f"scale='standard' would shift the zeros that the {metric} metric treats as absent. Use the unscaled data, "
            "or the Euclidean metric."
        )


@dataclass(frozen=True)
class Settings:
    """The validated settings of an evaluation.

    k : the neighborhood size of every measure that has one; None is DEFAULT_K, or less on small data
    sources : "auto" (exact within a cost limit), "all", or the number of rows to estimate from
    strategy : how an estimate samples its sources; `layers` applies to "hull", and `alpha` to "alpha"
    edge_weight : the weight of a Delaunay edge; "squared" keeps shortest paths inside dense regions
    """

    k: int | None = None
    sources: str | int = "auto"
    seed: int = 0
    strategy: str = "stratified"
    edge_weight: str = "length"
    alpha: float = 0.2
    layers: int = 1

    def __post_init__(self) -> None:
        if self.k is not None:
            self._check_integer("k", 1)
        self._check_integer("seed", 0)
        self._check_integer("layers", 1)
        if not (isinstance(self.sources, str) and self.sources in ("auto", "all")):
            self._check_integer("sources", 2, "'auto', 'all' or ")
        check_choice(self.strategy, STRATEGIES, "strategy")
        check_choice(self.edge_weight, EDGE_WEIGHTS, "edge weight")
        if not (isinstance(self.alpha, Real) and self.alpha > 0):
            raise InputError(f"alpha must be a positive number, not {self.alpha!r}.")

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> Settings:
        """Return the settings for a user's keyword arguments. An unknown keyword raises InputError."""
        for name in keywords:
            check_choice(name, vars(cls()), "keyword")
        return cls(**keywords)

    def _check_integer(self, name: str, minimum: int, alternatives: str = "") -> None:
        """Convert the field `name` to int, or raise an InputError that lists `alternatives` before the valid range."""
        value = getattr(self, name)
        if isinstance(value, bool) or not isinstance(value, Integral) or not minimum <= int(value) <= _MAX_INTEGER:
            raise InputError(
                f"{name} must be {alternatives}an integer from {minimum} to {_MAX_INTEGER:,}, not {value!r}."
            )
        object.__setattr__(self, name, int(value))
