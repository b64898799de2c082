"""Scheduling of passes: each requested pass is computed once for each embedding, after its dependencies."""

from collections.abc import Iterable, Sequence
from itertools import product
from typing import Any

from dimlens.core.errors import Inapplicable
from dimlens.core.passes.base import Pass, SourcePass, WholePass
from dimlens.core.passes.budget import select_source_count
from dimlens.core.passes.context import EvaluationContext
from dimlens.core.passes.sampling import Sample, Sampler
from dimlens.core.passes.scan import Scan, run_scans
from dimlens.core.utils.progress import ProgressCallback, ignore_progress, scale_progress

# Maps each pass type to the computed pass, or to the Inapplicable that it raised.
PassResults = dict[type[Pass], Any]
_NO_SUBSET_MESSAGE = "Is defined only for the whole map, not for a subset of rows. Use a per-point measure."
# The fractions of the reported progress for whole passes and for source passes.
_WHOLE_PASS_FRACTION, _SOURCE_PASS_FRACTION = 0.1, 0.9


def get_required_passes(results: PassResults, pass_types: Iterable[type[Pass]]) -> list[Any]:
    """Return the passes of `pass_types`, or raise the first Inapplicable among their results."""
    passes = [results[pass_type] for pass_type in pass_types]
    for result in passes:
        if isinstance(result, Inapplicable):
            raise result
    return passes


def _prepare_scan(
    pass_type: type[SourcePass],
    context: EvaluationContext,
    sampler: Sampler,
    results: PassResults,
    fixed_sample: Sample | None,
) -> Scan:
    """Return the scan of one pass over one embedding, with its sample and plan, or raise Inapplicable."""
    dependencies = get_required_passes(results, pass_type.after)
    if fixed_sample is None:
        # Summed fields are unweighted, so a pass with no other fields needs equal weights.
        source_count = select_source_count(pass_type, context)
        sample = sampler.draw_sample(source_count, equal_weights=not pass_type.get_field_names())
    elif pass_type.needs_all_rows or pass_type.after:
        raise Inapplicable(_NO_SUBSET_MESSAGE)
    else:
        # Called only for its applicability checks.
        pass_type.cost(context, exact=True)
        sample = fixed_sample
    return Scan(pass_type, context, sample, pass_type.plan(context, sample, *dependencies))


def compute_passes(
    contexts: Sequence[EvaluationContext],
    pass_types: Iterable[type[Pass]],
    progress: ProgressCallback = ignore_progress,
    scheduler: str | None = None,
    fixed_sample: Sample | None = None,
) -> list[PassResults]:
    """Return the results of `pass_types` and their dependencies for each of `contexts`, which must share one space.

    scheduler : the address of a Dask scheduler, or None for local threads
    fixed_sample : the sources to use instead of those that the settings specify
    """
    requested_types = list(pass_types)
    dependency_types = [
        dependency
        for pass_type in requested_types
        if issubclass(pass_type, SourcePass)
        for dependency in pass_type.after
    ]
    all_types = list(dict.fromkeys(requested_types + dependency_types))
    whole_types = [pass_type for pass_type in all_types if issubclass(pass_type, WholePass)]
    source_types = [pass_type for pass_type in all_types if issubclass(pass_type, SourcePass)]
    independent_types = [pass_type for pass_type in source_types if not pass_type.after]
    dependent_types = [pass_type for pass_type in source_types if pass_type.after]
    rounds = [round_types for round_types in (independent_types, dependent_types) if round_types]
    all_results: list[PassResults] = [{} for _ in contexts]
    samplers = [Sampler(context) for context in contexts]
    progress(0)

    whole_tasks = list(product(zip(contexts, all_results, strict=True), whole_types))
    for completed_count, ((context, results), whole_type) in enumerate(whole_tasks, 1):
        try:
            if fixed_sample is not None and not whole_type.is_pointwise:
                raise Inapplicable(_NO_SUBSET_MESSAGE)
            results[whole_type] = whole_type.compute(context)
        except Inapplicable as error:
            results[whole_type] = error
        progress(_WHOLE_PASS_FRACTION * completed_count / len(whole_tasks))

    for round_index, round_types in enumerate(rounds):
        scans, destinations = [], []
        for context, sampler, results in zip(contexts, samplers, all_results, strict=True):
            for source_type in round_types:
                try:
                    scans.append(_prepare_scan(source_type, context, sampler, results, fixed_sample))
                    destinations.append(results)
                except Inapplicable as error:
                    results[source_type] = error
        start = _WHOLE_PASS_FRACTION + _SOURCE_PASS_FRACTION * round_index / len(rounds)
        stop = _WHOLE_PASS_FRACTION + _SOURCE_PASS_FRACTION * (round_index + 1) / len(rounds)
        passes = run_scans(scans, scale_progress(progress, start, stop), scheduler)
        for results, source_pass in zip(destinations, passes, strict=True):
            results[type(source_pass)] = source_pass
    return all_results
