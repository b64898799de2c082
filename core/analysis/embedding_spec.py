"""The specification of an embedding, and the rules for its key and its display name."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any

from dimlens.core.distances import MetricSpace
from dimlens.core.errors import InputError
from dimlens.core.projections import PROJECTIONS, Projection, estimators, resolve_parameters, run_method, run_projection
from dimlens.core.projections.declaration import IterationCallback, ignore_iteration
from dimlens.core.settings import Settings, check_choice
from dimlens.core.utils.formatting import deduplicate_names, format_parameter_value
from dimlens.core.utils.hashing import compute_digest
from dimlens.core.utils.progress import ProgressCallback

SEED_PARAMETER = "seed"
_KEY_LENGTH = 8
# "umap (2)" is version 2 of "umap". A longer number, such as a year, is part of the name.
_VERSIONED_NAME = re.compile(r"(.*) \((\d{1,3})\)")


@dataclass(frozen=True)
class EmbeddingSpec:
    """An embedding to compute.

    parameters : those that are omitted have their defaults
    seed : None means the seed of the settings
    initial_key : the key of the embedding that this one refines
    """

    method: str
    parameters: dict[str, Any] = field(default_factory=dict)
    seed: int | None = None
    initial_key: str | None = None

    @classmethod
    def from_method(cls, method: Any) -> EmbeddingSpec:
        """Return the spec for a method id, an estimator, or a pair of either and its parameters, including "seed"."""
        match method:
            case EmbeddingSpec():
                return method
            case str():
                return cls(method)
            case (base_method, Mapping() as keywords):
                parameters = {name: value for name, value in keywords.items() if name != SEED_PARAMETER}
                return replace(cls.from_method(base_method), parameters=parameters, seed=keywords.get(SEED_PARAMETER))
            case _ if estimators.is_estimator(method):
                return EstimatorSpec(estimators.get_estimator_name(method), estimator=method, estimator_id=id(method))
        raise InputError(
            'A method must be an id, an object with fit_transform such as TSNE(), or a pair such as ("tsne", '
            f'{{"perplexity": 50}}), not {method!r}.'
        )

    @classmethod
    def for_refinement(cls, embedding_key: str) -> EmbeddingSpec:
        """Return the spec that refines an embedding. Its seed is fixed, so the embedding's name reproduces it."""
        return cls("balanced", seed=Settings.seed, initial_key=embedding_key)

    def normalize(self, default_seed: int) -> EmbeddingSpec:
        """Return the validated spec with an explicit seed and no default values, so that equivalent specs are equal."""
        values, defaults = resolve_parameters(self.method, self.parameters), resolve_parameters(self.method)
        non_default_values = {name: value for name, value in values.items() if value != defaults[name]}
        return replace(self, parameters=non_default_values, seed=self._resolve_seed(default_seed))

    def _resolve_seed(self, default_seed: int) -> int:
        """Return this spec's seed, or else `default_seed`, as validated by Settings."""
        return Settings(seed=default_seed if self.seed is None else self.seed).seed

    @property
    def key(self) -> str:
        """The embedding's key in links and in the workspace. It must not change between releases."""
        initial_keys = [self.initial_key] if self.initial_key else []
        return f"{self.method}-{compute_digest(self.parameters, self.seed, *initial_keys)[:_KEY_LENGTH]}"

    @property
    def title(self) -> str:
        return PROJECTIONS[self.method].title

    @property
    def effective_parameters(self) -> dict[str, Any]:
        """The value of every parameter, including the defaults."""
        return resolve_parameters(self.method) | self.parameters

    def compute_projection(
        self, space: MetricSpace, progress: ProgressCallback, on_iteration: IterationCallback = ignore_iteration
    ) -> Projection:
        return run_projection(space, self.method, self.parameters, self.seed or 0, progress, on_iteration=on_iteration)


@dataclass(frozen=True)
class EstimatorSpec(EmbeddingSpec):
    """A user's estimator. It is never modified or stored: the parameters are set on a copy."""

    estimator: Any = None
    # `id(estimator)` at creation. The copy that a cluster receives has a different id.
    estimator_id: int = 0

    def normalize(self, default_seed: int) -> EmbeddingSpec:
        """Set each `random_state`: the spec's seed overrides the estimator's, and `default_seed` replaces only None."""
        estimator_parameters = estimators.get_estimator_parameters(self.estimator)
        for name in self.parameters:
            check_choice(name, estimator_parameters, f"{self.method} parameter")
        seed = self._resolve_seed(default_seed)
        parameters = estimator_parameters | self.parameters
        random_states = {name: value for name, value in parameters.items() if estimators.is_seed_parameter(name)}
        overrides = {name: seed for name, state in random_states.items() if state is None or self.seed is not None}
        integer_seeds = (int(state) for state in (random_states | overrides).values() if isinstance(state, Integral))
        return replace(self, parameters=self.parameters | overrides, seed=next(integer_seeds, seed))

    @property
    def key(self) -> str:
        return f"estimator-{compute_digest(self.estimator_id, repr(self.parameters), self.seed)[:_KEY_LENGTH]}"

    @property
    def title(self) -> str:
        return self.method

    @property
    def effective_parameters(self) -> dict[str, Any]:
        return estimators.select_scalar_parameters(
            estimators.get_estimator_parameters(self.estimator) | self.parameters
        )

    def compute_projection(
        self, space: MetricSpace, progress: ProgressCallback, on_iteration: IterationCallback = ignore_iteration
    ) -> Projection:
        method = estimators.wrap_estimator(self.estimator, self.parameters, space.n)
        return run_method(space, method, {}, self.seed or 0, progress)


@dataclass(frozen=True)
class EmbeddingEntry:
    """An embedding of an Analysis: a user's embedding, which has a name, or a computed one, which has a spec.

    added_at : when the workspace first stored it, in ISO 8601; None if it is not stored, or predates format 3
    notes : the dataset's notes that are removed with this embedding
    metric : the entry of EMBEDDING_METRICS that the user stated, or None to infer it
    """

    name: str | None = None
    spec: EmbeddingSpec | None = None
    added_at: str | None = None
    notes: tuple[str, ...] = ()
    metric: str | None = None


def compute_user_embedding_key(name: str, points: Any) -> str:
    return f"own-{compute_digest(name, points)[:_KEY_LENGTH]}"


def parse_version(name: str) -> tuple[str, int]:
    """Return the stem and the version number of `name`: ("umap", 2) for "umap (2)", and ("umap", 1) for "umap"."""
    match = _VERSIONED_NAME.fullmatch(name)
    return (match[1], int(match[2])) if match else (name, 1)


def get_next_version_name(name: str, used_names: Iterable[str]) -> str:
    """Return `name`, with a version number above all of its versions in `used_names` if there are any."""
    parsed_names = [(name, 1) if used_name == name else parse_version(used_name) for used_name in used_names]
    versions = [version for stem, version in parsed_names if stem == name]
    return f"{name} ({max(versions) + 1})" if versions else name


def find_newest_user_embedding(entries: Mapping[str, EmbeddingEntry]) -> str | None:
    """Return the key of the user's most recently added embedding. Among those added together, the first wins."""
    user_entries = {key: entry for key, entry in entries.items() if entry.spec is None}
    sort_keys = {key: (entry.added_at or "", parse_version(str(entry.name))[1]) for key, entry in user_entries.items()}
    return max(sort_keys, key=sort_keys.__getitem__, default=None)


def assign_embedding_names(
    entries: Mapping[str, EmbeddingEntry], used_parameters: Mapping[str, Mapping[str, Any]] | None = None
) -> dict[str, str]:
    """Return a unique display name for each embedding, by key.

    A computed embedding is named after its method, and the parameters that differ among that method's runs. A
    refinement is named after its initial embedding.

    used_parameters : by key, the values that an embedding was computed with, which may be lower than those requested
    """
    explicit_names = {key: entry.name for key, entry in entries.items() if entry.name is not None}
    unnamed_specs = {key: entry.spec for key, entry in entries.items() if entry.spec and key not in explicit_names}
    method_specs = {key: spec for key, spec in unnamed_specs.items() if not spec.initial_key}
    names = dict(explicit_names)
    for key, spec in method_specs.items():
        same_method_specs = [other for other in method_specs.values() if other.method == spec.method]
        qualifiers = _format_varying_parameters(spec, same_method_specs, (used_parameters or {}).get(key, {}))
        if not qualifiers and spec.method in explicit_names.values():
            qualifiers = ["computed"]
        names[key] = f"{spec.method} ({', '.join(qualifiers)})" if qualifiers else spec.method
    names = dict(zip(names, deduplicate_names(names.values()), strict=True))
    for key, spec in unnamed_specs.items():
        if spec.initial_key:
            initial_name = names.get(spec.initial_key, "lost map")
            names[key] = deduplicate_names([*names.values(), f"{initial_name} (improved)"])[-1]
    return {key: names[key] for key in entries}


def _format_varying_parameters(
    spec: EmbeddingSpec, same_method_specs: Sequence[EmbeddingSpec], used_values: Mapping[str, Any]
) -> list[str]:
    """Return "name value" for each parameter of `spec`, including the seed, that varies in `same_method_specs`."""
    all_parameters = [_get_parameters_with_seed(other) for other in same_method_specs]
    return [
        f"{name} {format_parameter_value(used_values.get(name, value))}"
        for name, value in _get_parameters_with_seed(spec).items()
        if any(parameters.get(name) != value for parameters in all_parameters)
    ]


def _get_parameters_with_seed(spec: EmbeddingSpec) -> dict[str, Any]:
    return spec.effective_parameters | {SEED_PARAMETER: spec.seed}
