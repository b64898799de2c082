"""The base classes of passes. A pass is a frozen dataclass of intermediate statistics that measures read."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar, Self

import numpy as np

from dimlens.core.passes.block import SourceBlock
from dimlens.core.passes.context import EvaluationContext
from dimlens.core.passes.sampling import REPLICATE_PERTURBATION, Sample
from dimlens.core.score import Score
from dimlens.core.utils.arrays import Array


@dataclass(frozen=True)
class Replicates:
    """Reweighted copies of a pass. A result's variance is `variance_factor` times its summed squared changes."""

    passes: Sequence[Pass] = ()
    variance_factor: float = 0
    degrees_of_freedom: float = 0


@dataclass(frozen=True)
class Pass:
    scene: EvaluationContext = field(default=None, kw_only=True, repr=False)  # type: ignore[assignment]

    @property
    def estimate(self) -> str | None:
        """A description of what was sampled, or None if the pass is exact."""
        return None

    def build_replicates(self) -> Replicates:
        """Return the replicates for a confidence interval. There are none if the error is zero or unknown."""
        return Replicates()


@dataclass(frozen=True)
class WholePass(Pass):
    """A pass that is computed in one call, without sources. Per-point values cover every row, in canonical order."""

    # True if every measure of this pass is the mean of its per-point values, and so applies to a subset of the rows.
    is_pointwise: ClassVar[bool] = False

    @classmethod
    def compute(cls, context: EvaluationContext) -> Self:
        """Return the pass for `context`, or raise Inapplicable."""
        raise NotImplementedError


def summed_field() -> Any:
    """Declare a field of a SourcePass that holds an unweighted sum over all sources, not one entry per source."""
    return field(metadata={"summed": True})


def _concatenate_with_padding(arrays: list[Array]) -> Array:
    """Return `arrays` concatenated along the first axis. Narrower 2-D arrays are padded with columns of zeros."""
    if arrays[0].ndim != 2:
        return np.concatenate(arrays)
    out = np.zeros((sum(map(len, arrays)), max(array.shape[1] for array in arrays)), arrays[0].dtype)
    start = 0
    for array in arrays:
        out[start : start + len(array), : array.shape[1]] = array
        start += len(array)
    return out


@dataclass(frozen=True)
class SourcePass(Pass):
    """A pass that is computed for blocks of sources. Each field but a `summed_field` has one entry per source."""

    sample: Sample = field(default=None, kw_only=True, repr=False)  # type: ignore[assignment]
    # The passes whose results `plan` receives. They are computed in an earlier round.
    after: ClassVar[tuple[type[Pass], ...]] = ()
    # True if the pass cannot be estimated from a sample of sources.
    needs_all_rows: ClassVar[bool] = False

    @classmethod
    def cost(cls, context: EvaluationContext, exact: bool) -> float:
        """Return the modeled nanoseconds for one source, excluding distances and ranks, or raise Inapplicable."""
        return 2.0 * context.n

    @classmethod
    def plan(cls, context: EvaluationContext, sample: Sample, *dependencies: Any) -> Any:
        """Return the input of `scan` that all blocks share. `dependencies` are the passes named in `after`."""

    @classmethod
    def scan(cls, context: EvaluationContext, block: SourceBlock, plan: Any) -> Self:
        """Return the pass for the sources of one block."""
        raise NotImplementedError

    @classmethod
    def get_field_names(cls, summed: bool = False) -> list[str]:
        """Return the names of the per-source fields, or of the summed fields if `summed`."""
        return [item.name for item in fields(cls) if not item.kw_only and item.metadata.get("summed", False) == summed]

    @classmethod
    def concatenate_blocks(cls, blocks: Sequence[Self]) -> Self:
        """Return one pass with the sources of all `blocks`, and the summed fields of the first."""
        arrays: dict[str, Any] = {
            name: _concatenate_with_padding([getattr(block, name) for block in blocks])
            for name in cls.get_field_names()
        }
        return replace(blocks[0], **arrays)

    def select_sources(self, positions: Array, context: EvaluationContext, sample: Sample) -> Self:
        """Return the pass over `sample`, whose sources are at `positions` in the per-source fields."""
        # A slice avoids copying the arrays.
        index = slice(len(positions)) if (positions == np.arange(len(positions))).all() else positions
        arrays = {name: getattr(self, name)[index] for name in self.get_field_names()}
        return replace(self, scene=context, sample=sample, **arrays)

    @property
    def estimate(self) -> str | None:
        return self.sample.estimate

    def build_replicates(self) -> Replicates:
        samples, degrees_of_freedom = self.sample.build_replicates()
        passes = [replace(self, sample=sample) for sample in samples]
        return Replicates(passes, REPLICATE_PERTURBATION**-2, degrees_of_freedom)

    def average(self, per_source: Array, curve: tuple[Array, Array] | None = None) -> Score:
        """Return the Score whose value is the sample-weighted mean of the (sources,) `per_source` values."""
        return Score(float(self.sample.mean(per_source)), per_source, curve)
