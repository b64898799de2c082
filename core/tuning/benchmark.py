"""Benchmarks: run every method with every seed on every dataset, and store each run so that a benchmark can resume."""

import sqlite3
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from dimlens.core.analysis import Analysis
from dimlens.core.analysis.embedding_spec import EmbeddingSpec, EstimatorSpec
from dimlens.core.analysis.reference_data import KeyValueStore
from dimlens.core.errors import InputError, describe_error, is_disk_full_error
from dimlens.core.measures import resolve_measure_ids
from dimlens.core.projections.estimators import select_non_default_parameters
from dimlens.core.tuning.benchmark_inputs import (
    DEFAULT_SEED_COUNT,
    name_dataset_in_errors,
    read_benchmark_datasets,
    validate_methods,
    validate_seeds,
)
from dimlens.core.tuning.benchmark_results import Benchmark, BenchmarkDataset, RunKey
from dimlens.core.tuning.fingerprints import compute_environment_id, compute_method_id
from dimlens.core.tuning.runs import Run, RunInput, RunRequest, iter_runs
from dimlens.core.utils.formatting import format_count, format_parameter_value
from dimlens.core.utils.hashing import compute_digest
from dimlens.core.utils.memory import SizeBoundedLRUCache
from dimlens.core.utils.progress import ProgressCallback, ignore_progress, scale_progress, show_progress_bar
from dimlens.core.workspace import get_workspace
from dimlens.core.workspace.results import clear_corrupt_cache
from dimlens.core.workspace.schema import CACHE_DIRECTORY, RESULT_CACHE

_CACHE_TAG = "benchmark"
_COLLAPSED_MESSAGE = "All points of the map coincide."


class _RunStore:
    """The runs in the workspace's cache, under hashes of their data, code and settings. A write is one transaction.

    notes : why some runs are not stored
    """

    def __init__(
        self, analyses: Mapping[str, Analysis], content_ids: Mapping[str, str], specs: Mapping[str, EmbeddingSpec]
    ) -> None:
        workspace = get_workspace()
        clear_corrupt_cache(workspace.root / CACHE_DIRECTORY / RESULT_CACHE)
        self._store: KeyValueStore = workspace.get_result_cache(_CACHE_TAG)
        # The ids break ties in the canonical row order.
        self._input_ids = {
            name: compute_digest(content_ids[name], analysis.dataset.ids, analysis.data.label_id, analysis.settings)
            for name, analysis in analyses.items()
        }
        self._method_ids = {name: compute_method_id(spec) for name, spec in specs.items()}
        self.notes = [
            f"The runs of {name} cannot be resumed: it refers to an object that cannot be hashed, such as an open file."
            for name, method_id in self._method_ids.items()
            if method_id is None
        ]

    def _build_key(self, key: RunKey) -> str | None:
        dataset, method, seed = key
        method_id = self._method_ids[method]
        return method_id and compute_digest(compute_environment_id(), self._input_ids[dataset], method_id, seed)

    def load_run(self, key: RunKey) -> Run | None:
        return self._store.get(cache_key) if (cache_key := self._build_key(key)) else None

    def save_run(self, key: RunKey, run: Run) -> None:
        if run.environment_id != compute_environment_id():
            self.notes.append(
                "The cluster has other versions of dimlens or its libraries, so its runs were not stored."
            )
        elif cache_key := self._build_key(key):
            try:
                self._store[cache_key] = run
            except Exception as error:
                if not is_disk_full_error(error):
                    raise
                self.notes.append("The disk is full, so some runs were not stored.")


def run_benchmark(
    datasets: Any,
    *,
    methods: Any = None,
    seeds: int | Iterable[int] = DEFAULT_SEED_COUNT,
    measures: str | Iterable[str] = "default",
    resume: bool = True,
    scheduler: str | None = None,
    progress: ProgressCallback | None = None,
    **options: Any,
) -> Benchmark:
    """Embed every dataset with every method and seed, score each run, and rank the methods.

    A run that fails does not stop the others. It issues a warning, is listed in `failed`, and ranks last.

    Parameters
    ----------
    datasets : dict or list
        The datasets, by name. Each is an X as for `evaluate`, a file's path, or a pair of either and its labels.
    methods : list or dict, optional
        Each is a method id, an object with `fit_transform`, or a pair of either and its parameters. A dict names
        them. By default, the six default methods.
    seeds : int or list of int, default 3
        The seeds, or their number. Each replaces an estimator's `random_state`.
    resume : bool, default True
        Whether to store each run in the workspace's cache, and to reuse those of the same data, code and settings.
    measures, scheduler, progress, **options
        As for `evaluate`. The reference space is selected for each dataset.

    Returns
    -------
    Benchmark
        Its `summary`, the scores in `to_frame()`, and the mean ranks. `write_report` writes it as a page.

    Examples
    --------
    >>> import dimlens, numpy as np
    >>> X = np.random.default_rng(0).normal(size=(100, 5))
    >>> benchmark = dimlens.run_benchmark({"noise": X}, methods=["pca", "isomap"], seeds=2, measures="r_nx")
    >>> benchmark.to_frame()[["method", "seed"]].values.tolist()
    [['pca', 0], ['pca', 1], ['isomap', 0], ['isomap', 1]]
    """
    specs, seeds = validate_methods(methods), validate_seeds(seeds)
    analyses = read_benchmark_datasets(datasets, options)
    with show_progress_bar(progress, "Benchmarking") as progress:
        benchmark = compute_benchmark(
            analyses, specs, seeds, measures, should_resume=resume, scheduler=scheduler, progress=progress
        )
    for line in benchmark.describe_failures():
        warnings.warn(line, stacklevel=2)
    return benchmark


def compute_benchmark(
    analyses: Mapping[str, Analysis],
    specs: Mapping[str, EmbeddingSpec],
    seeds: list[int],
    measures: str | Iterable[str] = "default",
    *,
    should_resume: bool = True,
    scheduler: str | None = None,
    progress: ProgressCallback = ignore_progress,
    report_status: Callable[[str], object] = str,
) -> Benchmark:
    """Return the benchmark of the results of `read_benchmark_datasets`, `validate_methods` and `validate_seeds`.

    should_resume : whether to load and save runs. A failed run is never saved, so it is tried again.
    report_status : called with a line for each run that ends
    """
    measure_ids = resolve_measure_ids(measures, any(analysis.label for analysis in analyses.values()))
    content_ids = {name: _compute_content_id(analysis) for name, analysis in analyses.items()}
    store, notes = None, []
    try:
        store = _RunStore(analyses, content_ids, specs) if should_resume else None
    except (InputError, OSError, sqlite3.Error) as error:
        notes.append(f"The runs are not stored, so this benchmark cannot be resumed. {error}")
    for note in store.notes if store else notes:
        report_status(note)
    keys: list[RunKey] = list(product(analyses, specs, seeds))
    runs, requests, failures = {}, {}, {}
    for key in keys:
        dataset, method, seed = key
        stored_run = store.load_run(key) if store else None
        # The set of measures determines how many sources an estimate gets, so another set is scored again.
        if stored_run and set(stored_run.scores) == set(measure_ids):
            runs[key] = stored_run
        else:
            requests[key] = RunRequest(replace(specs[method], seed=seed).normalize(seed), dataset, stored_run)
    if resumed_count := len(runs):
        report_status(f"Resuming: {resumed_count:,} of {format_count(len(keys), 'run')} were stored earlier.")

    run_progress = scale_progress(progress, resumed_count / len(keys), 1)
    outcomes = _iter_outcomes(analyses, requests, measure_ids, run_progress, scheduler)
    for run_number, (key, outcome) in enumerate(outcomes, resumed_count + 1):
        if isinstance(outcome, Exception):
            failures[key] = describe_error(outcome)
        elif not np.ptp(outcome.projection.points, axis=0).any():
            failures[key] = _COLLAPSED_MESSAGE
        else:
            runs[key] = outcome
            if store:
                store.save_run(key, outcome)
        status = f"failed. {failures[key]}" if key in failures else f"{runs[key].seconds:.2f} s"
        dataset, method, seed = key
        report_status(f"[{run_number}/{len(keys)}] {dataset}, {method}, seed {seed}: {status}")
    progress(1.0)

    runs = {key: runs[key] for key in keys if key in runs}
    notes += [
        *(store.notes if store else []),
        *(f"{name}: {note}" for name, analysis in analyses.items() for note in analysis.notes),
        *(f"{key[0]}, {key[1]}: {note}" for key, run in runs.items() for note in run.projection.notes),
    ]
    return Benchmark(
        datasets={
            name: BenchmarkDataset(analysis.dataset, analysis.data.description, content_ids[name])
            for name, analysis in analyses.items()
        },
        methods={name: _describe_method(spec) for name, spec in specs.items()},
        seeds=seeds,
        measures=measure_ids,
        settings=next(iter(analyses.values())).settings,
        runs=runs,
        failed=failures,
        resumed_count=resumed_count,
        run_notes=list(dict.fromkeys(notes)),
    )


def _compute_content_id(analysis: Analysis) -> str:
    """Return a hash of the values and the reference space. `space_id` alone omits the values of an unstored dataset."""
    return compute_digest(analysis.reference.get_input_values(analysis.full_dataset), analysis.data.space_id)


def _iter_outcomes(
    analyses: Mapping[str, Analysis],
    requests: Mapping[RunKey, RunRequest],
    measure_ids: list[str],
    progress: ProgressCallback,
    scheduler: str | None,
) -> Iterator[tuple[RunKey, Run | Exception]]:
    """Yield the key and outcome of each request. A cluster gets all at once; locally, one space is in memory."""

    def build_input(name: str) -> RunInput:
        analysis = replace(analyses[name], memory_cache=SizeBoundedLRUCache())
        with name_dataset_in_errors(name):
            return RunInput(analysis.space, analysis.settings, measure_ids, analysis.labels, is_timed=True)

    names = list(dict.fromkeys(request.input_name for request in requests.values()))
    # An invalid dataset must stop the benchmark now, and not hours into it.
    for name in () if scheduler else names[1:]:
        build_input(name)
    completed_count = 0
    for batch_names in [names] if scheduler and names else [[name] for name in names]:
        batch = {key: request for key, request in requests.items() if request.input_name in batch_names}
        start, stop = completed_count / len(requests), (completed_count + len(batch)) / len(requests)
        inputs = {name: build_input(name) for name in batch_names}
        outcomes = iter_runs(inputs, list(batch.values()), scale_progress(progress, start, stop), scheduler)
        yield from zip(batch, outcomes, strict=True)
        completed_count += len(batch)


def _describe_method(spec: EmbeddingSpec) -> str:
    """Return the method's title and its parameters, which for an estimator are those that differ from its defaults."""
    if isinstance(spec, EstimatorSpec):
        parameters = select_non_default_parameters(spec.estimator, spec.parameters)
    else:
        parameters = spec.effective_parameters
    return ", ".join([spec.title, *(f"{name} {format_parameter_value(value)}" for name, value in parameters.items())])
