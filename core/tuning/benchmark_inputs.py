"""Validation of a benchmark's datasets, methods and seeds, before anything is computed."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from dimlens.core.analysis import Analysis
from dimlens.core.analysis.embedding_spec import SEED_PARAMETER, EmbeddingEntry, EmbeddingSpec, assign_embedding_names
from dimlens.core.dataset import Dataset
from dimlens.core.errors import InputError
from dimlens.core.inputs import InputFile, ReadOptions, read_dataset, read_objects
from dimlens.core.preprocessing.reference import ReferenceConfig
from dimlens.core.projections import DEFAULT_METHODS, PROJECTIONS
from dimlens.core.projections.estimators import is_estimator
from dimlens.core.settings import Settings
from dimlens.core.utils.formatting import deduplicate_names

DEFAULT_SEED_COUNT = 3
_MAX_SEED_COUNT = 1000


@contextmanager
def name_dataset_in_errors(name: str) -> Iterator[None]:
    """Prefix the message of an InputError with the name of the dataset that caused it."""
    try:
        yield
    except InputError as error:
        raise InputError(f"Data set {name}: {error}") from error


def read_benchmark_datasets(
    datasets: Any, options: Mapping[str, Any], read_options: ReadOptions | None = None
) -> dict[str, Analysis]:
    """Return an Analysis without embeddings for each of `datasets`, as `run_benchmark` takes them, by unique name.

    options : the keywords of the reference space and of Settings
    """
    reference_options = {name: value for name, value in options.items() if name in ReferenceConfig.OPTIONS}
    if SEED_PARAMETER in options:
        raise InputError(f"A benchmark has no keyword seed. Pass seeds=[{options[SEED_PARAMETER]!r}].")
    settings = Settings.from_keywords({name: options[name] for name in options if name not in reference_options})
    if isinstance(datasets, Mapping):
        names, sources = list(map(str, datasets)), list(datasets.values())
    else:
        sources = list(datasets) if isinstance(datasets, list | tuple | Iterator) else [datasets]
        names = _name_sources(sources)
    if not sources:
        raise InputError('datasets is empty. Pass them by name, as in {"digits": (X, labels), "cells": "cells.h5ad"}.')
    metric, matrix = reference_options.get("metric"), reference_options.get("matrix")
    read_options = replace(read_options or ReadOptions(), metric=metric, matrix=matrix)
    analyses = {}
    for name, source in zip(deduplicate_names(names), sources, strict=True):
        with name_dataset_in_errors(name):
            # An embedding in the input must neither exclude rows nor select the reference space.
            dataset = replace(_read_source(source, read_options), name=name, embeddings={})
            reference = ReferenceConfig.from_options(dataset, **reference_options)
            analyses[name] = Analysis.from_dataset(dataset, reference, settings)
            analyses[name].data.check_size_limits()
    return analyses


def _name_sources(sources: list[Any]) -> list[str]:
    """Return each file's stem, or its path if stems repeat, and "data 1" and so on for objects."""
    paths = [Path(source) if isinstance(source, str | PathLike) else None for source in sources]
    stems = [path and path.stem for path in paths]
    return [
        f"data {number}" if path is None else path.stem if path.stem and stems.count(path.stem) == 1 else str(path)
        for number, path in enumerate(paths, 1)
    ]


def _read_source(source: Any, options: ReadOptions) -> Dataset:
    match source:
        case str() | PathLike():
            path = Path(source)
            return read_dataset([InputFile(path, path.name or str(path), "data")], options)
        case (str() | PathLike() as path, str() as label):
            return _read_source(path, replace(options, label=label))
        case tuple((X, labels)) | {"data": X, "target": labels}:
            return read_objects(X, {}, labels, options.metric, options.matrix)
    return read_objects(source, {}, None, options.metric, options.matrix)


def validate_methods(methods: Any) -> dict[str, EmbeddingSpec]:
    """Return a spec without a seed for each distinct one of `methods`, as `run_benchmark` takes them, by name."""
    methods = DEFAULT_METHODS if methods is None else methods
    if isinstance(methods, Mapping):
        specs = dict(zip(deduplicate_names(map(str, methods)), map(_validate_method, methods.values()), strict=True))
    else:
        is_single_method = isinstance(methods, str) or is_estimator(methods) or not np.iterable(methods)
        requested_specs = map(_validate_method, [methods] if is_single_method else methods)
        specs_by_key = {spec.normalize(0).key: spec for spec in requested_specs}
        names = assign_embedding_names({key: EmbeddingEntry(spec=spec) for key, spec in specs_by_key.items()})
        specs = {names[key]: spec for key, spec in specs_by_key.items()}
    if not specs:
        raise InputError('methods is empty. Name at least one, as in ["pca", "tsne"].')
    return specs


def _validate_method(method: Any) -> EmbeddingSpec:
    spec = EmbeddingSpec.from_method(method)
    if spec.seed is not None:
        raise InputError(f"{spec.method} has seed={spec.seed!r}, but a benchmark runs every seed in seeds. Omit it.")
    spec.normalize(0)
    if spec.method in PROJECTIONS and (message := PROJECTIONS[spec.method].missing_package_message):
        raise InputError(message)
    return spec


def validate_seeds(seeds: Any) -> list[int]:
    """Return the distinct seeds in a list, or those from 0 for a count. None means the default count."""
    seeds = DEFAULT_SEED_COUNT if seeds is None else seeds
    if isinstance(seeds, Integral) and not isinstance(seeds, bool) and 1 <= int(seeds) <= _MAX_SEED_COUNT:
        return list(range(int(seeds)))
    if np.iterable(seeds) and not isinstance(seeds, str) and (values := [Settings(seed=seed).seed for seed in seeds]):
        return list(dict.fromkeys(values))
    raise InputError(f"seeds must be a count from 1 to {_MAX_SEED_COUNT:,}, or a list of seeds, not {seeds!r}.")
