"""Resolution of the reference options that the user left open.

The default follows from the user's options, the input file's metadata and the kind of data, in that order. A space
that the user's embeddings fit clearly better replaces it, if it agrees with the user's options.
"""

import weakref
from dataclasses import replace
from typing import Any

from dimlens.core.dataset import Dataset
from dimlens.core.preprocessing.candidates import list_candidates
from dimlens.core.preprocessing.data_kinds import DataKind, infer_cofactor, infer_data_kind
from dimlens.core.preprocessing.inference import EmbeddingFit, fit_embedding, select_plottable_embeddings
from dimlens.core.preprocessing.options import SpaceOptions
from dimlens.core.preprocessing.transforms import DEFAULT_COMPONENT_COUNT
from dimlens.core.settings import ABUNDANCE_METRICS, METRICS
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.caching import get_or_compute
from dimlens.core.utils.formatting import join_with_conjunction, truncate_end
from dimlens.core.utils.hashing import compute_digest

# By `compute_points_id`: the fields of an embedding's own space, or None if it is evaluated in the shared one.
type EmbeddingFields = dict[str, dict[str, Any] | None]

# scanpy's aliases of our metrics. Squaring a distance preserves the neighbors.
_METRIC_ALIASES = {"l2": "euclidean", "sqeuclidean": "euclidean", "l1": "manhattan", "cityblock": "manhattan"}
# A request for one of these fixes the columns, so neither other matrices nor fewer components are tried.
_COLUMN_OPTIONS = {"scale", "matrix", "components", "column_range"}
# By the id of a Dataset, which is immutable but not hashable. The preview of one upload resolves its space repeatedly.
_field_caches: dict[int, dict[str, dict[str, Any]]] = {}


def compute_points_id(points: Array) -> str:
    """Return the key of an embedding in `ReferenceConfig.embedding_fields`, which survives renaming."""
    return compute_digest(points)


def resolve_reference_fields(dataset: Dataset, requested: dict[str, Any]) -> dict[str, Any]:
    """Return the fields of a ReferenceConfig that has the `requested` options, cached while `dataset` exists."""
    if id(dataset) not in _field_caches:
        weakref.finalize(dataset, _field_caches.pop, id(dataset), None)
    field_cache = _field_caches.setdefault(id(dataset), {})
    return get_or_compute(field_cache, repr(requested), lambda: _compute_reference_fields(dataset, requested))


def _compute_reference_fields(dataset: Dataset, requested: dict[str, Any]) -> dict[str, Any]:
    if dataset.is_distance_matrix:
        return requested | {"metric": "precomputed", "why": "the data is a matrix of distances"}
    default, default_reason = _select_default(dataset, requested)
    default_fields = _build_fields(default, requested, default_reason)
    embeddings = _select_recoverable_embeddings(dataset)
    if not embeddings or {"scale", "metric"} <= requested.keys():
        return default_fields
    fits = _fit_embeddings(dataset, embeddings, default, requested)
    fields, shared = default_fields, _select_shared_space(fits, default)
    if shared != default:
        reason = _describe_evidence(dataset, shared, [name for name, fit in fits.items() if fit.selected == shared])
        fields = _build_fields(shared, requested, reason) | {"fields_without_embedding_fit": default_fields}
    if requested:
        return fields
    own_names = [name for name, fit in fits.items() if fit.is_much_better_than(shared)]
    return fields | _build_embedding_fields(dataset, fits, own_names, default_fields, {})


def resolve_added_embeddings(
    dataset: Dataset, shared: SpaceOptions, reason: str | None, known_fields: EmbeddingFields
) -> dict[str, Any]:
    """Return the fields to change in a stored ReferenceConfig, for the embeddings that `known_fields` lacks.

    shared, reason, known_fields : its options, `why` and `embedding_fields`
    """
    points_ids = {name: compute_points_id(points) for name, points in _select_recoverable_embeddings(dataset).items()}
    added = {name: dataset.embeddings[name] for name, points_id in points_ids.items() if points_id not in known_fields}
    if not added:
        return {}
    default, default_reason = _select_default(dataset, {})
    default_fields = _build_fields(default, {}, default_reason)
    # The user chose the space, unless embeddings were searched for, or it is the default with the default's reason.
    if not known_fields and (shared, reason) != (default, default_fields["why"]):
        return {}
    fits = _fit_embeddings(dataset, added, default, {})
    # Loaded with the data, an embedding would have decided the shared space by a small lead, unless another one did.
    is_shared_in_use = any(known_fields[points_id] is None for points_id in known_fields.keys() & points_ids.values())
    own_names = [
        name
        for name, fit in fits.items()
        if fit.is_much_better_than(shared) or not (is_shared_in_use or fit.selected in (default, shared))
    ]
    return _build_embedding_fields(dataset, fits, own_names, default_fields, known_fields)


def _select_recoverable_embeddings(dataset: Dataset) -> dict[str, Array]:
    """Return, by name, the user's embeddings whose space is searched for."""
    is_used_as_given = dataset.is_distance_matrix or dataset.input_form == "array"
    return {} if is_used_as_given else select_plottable_embeddings(dataset.embeddings)


def _fit_embeddings(
    dataset: Dataset, embeddings: dict[str, Array], default: SpaceOptions, requested: dict[str, Any]
) -> dict[str, EmbeddingFit]:
    recorded_reasons, embedding_defaults = ({}, {}) if requested else _list_recorded_spaces(dataset)
    candidates = [
        candidate
        for candidate in (default, *recorded_reasons, *list_candidates(dataset, default))
        if _is_compatible(candidate, default, requested)
    ]
    return {
        name: fit_embedding(dataset, points, embedding_defaults.get(name, default), candidates, recorded_reasons)
        for name, points in embeddings.items()
    }


def _describe_evidence(dataset: Dataset, options: SpaceOptions, embedding_names: list[str]) -> str:
    if reason := _list_recorded_spaces(dataset)[0].get(options):
        return reason
    subject = join_with_conjunction([truncate_end(name, 30) for name in embedding_names[:3]])
    if len(embedding_names) > 1:
        return f"your maps {subject} fit that best, so they were most likely made from it"
    return f"your map {subject} fits that best, so it was most likely made from it"


def _build_embedding_fields(
    dataset: Dataset,
    fits: dict[str, EmbeddingFit],
    own_names: list[str],
    default_fields: dict[str, Any],
    known_fields: EmbeddingFields,
) -> dict[str, Any]:
    """Return the fields of a ReferenceConfig that record `fits`, of which `own_names` get a space of their own."""
    embedding_fields = known_fields | {
        compute_points_id(dataset.embeddings[name]): (
            _build_fields(fit.selected, {}, _describe_evidence(dataset, fit.selected, [name]))
            if name in own_names
            else None
        )
        for name, fit in fits.items()
    }
    fields = {"embedding_fields": embedding_fields}
    return fields | {"fields_without_embedding_fit": default_fields} if own_names else fields


def _build_fields(options: SpaceOptions, requested: dict[str, Any], reason: str | None) -> dict[str, Any]:
    user_reason = f"you chose the {' and '.join(requested).replace('_', ' ')}" if reason else "you chose so"
    return options.options | {"why": ", and ".join(filter(None, [user_reason if requested else None, reason]))}


def _is_compatible(candidate: SpaceOptions, default: SpaceOptions, requested: dict[str, Any]) -> bool:
    if any(getattr(candidate, name) != value for name, value in requested.items()):
        return False
    if not requested.keys() & _COLUMN_OPTIONS:
        return True
    has_same_count = candidate.components == default.components or "counts" in (candidate.scale, default.scale)
    is_untruncated = candidate.components in (None, default.components, DEFAULT_COMPONENT_COUNT)
    has_same_columns = (candidate.matrix, candidate.column_range) == (default.matrix, default.column_range)
    return has_same_columns and has_same_count and is_untruncated


def _select_shared_space(fits: dict[str, EmbeddingFit], default: SpaceOptions) -> SpaceOptions:
    """Return the selected space with the highest total score, unless it misjudges an embedding of `default`."""
    default_fits = [fit for fit in fits.values() if fit.selected == default]
    spaces = [
        fit.selected
        for fit in fits.values()
        if fit.selected != default and not any(other.is_much_better_than(fit.selected) for other in default_fits)
    ]
    if len(set(spaces)) == 1:
        return spaces[0]
    return max(spaces, key=lambda options: sum(fit.compute_score(options) for fit in fits.values()), default=default)


# The input file's metadata


def _list_recorded_spaces(dataset: Dataset) -> tuple[dict[SpaceOptions, str], dict[str, SpaceOptions]]:
    """Return the reason to state for each space that the file records, and the spaces it records by embedding name."""
    reasons: dict[SpaceOptions, str] = {}
    embedding_spaces: dict[str, SpaceOptions] = {}
    for record in dataset.recorded_reference_options.get("records", []):
        if record["matrix"] not in dataset.matrix_names:
            continue
        recorded, reason = _interpret_record(dataset, record)
        options = SpaceOptions(**recorded)
        reasons.setdefault(options, reason)
        embedding_spaces |= {name: options for name in dataset.embeddings if name == record.get("embedding")}
    return reasons, embedding_spaces


def _interpret_record(dataset: Dataset, record: dict[str, Any]) -> tuple[dict[str, Any], str]:
    """Return the options of a record that has a metric, and a reason that claims no more than the file holds."""
    if record.get("is_verified"):
        reason = "the neighbour distances in the file equal those"
    elif record.get("embedding"):
        reason = f"the file records that its map {record['embedding']} was made from that matrix"
    elif record.get("batch_key"):
        reason = "the file records that BBKNN found neighbours there, within each batch"
    elif record.get("is_implicit"):
        reason = "scanpy finds neighbours there by default, and the file names no other matrix"
    else:
        reason = "the file records that its neighbours were found there"
    metric = _METRIC_ALIASES.get(record["metric"], record["metric"])
    if metric not in METRICS or metric == "precomputed":
        metric, reason = "euclidean", f"{reason} (by {metric} distance, which cannot be used)"
    options = {"matrix": record["matrix"], "scale": "none", "metric": metric}
    if component_count := record.get("components"):
        is_reduced = dataset.is_reduced_matrix(record["matrix"])
        options |= {"components": component_count} if is_reduced else {"column_range": f"1-{component_count}"}
    return options, reason


def _select_recorded_options(dataset: Dataset, requested: dict[str, Any]) -> tuple[dict[str, Any], str | None]:
    """Return the options in the input file's metadata that are compatible with `requested`, and the reason to state."""
    metadata = dataset.recorded_reference_options
    record = dict(metadata["records"][0] if metadata.get("records") and "metric" in metadata else metadata)
    if not record or record.get("matrix") not in dataset.matrix_names:
        return {}, None
    # The record does not apply to a request for the original columns, or for more components than the file has.
    if requested.get("scale", "none") != "none" or requested.get("metric") in ABUNDANCE_METRICS:
        return {}, None
    if requested.get("matrix", record["matrix"]) != record["matrix"]:
        return {}, None
    if "matrix" in requested or "column_range" in requested:
        record.pop("components", None)
    elif requested.get("components", 0) > dataset.get_matrix(record["matrix"]).shape[1]:
        return {}, None
    elif "components" in requested:
        record.pop("components", None)
    if "metric" not in record:
        matrix_reason = None if "matrix" in requested else "the file has these principal components"
        return {"matrix": record["matrix"]}, matrix_reason
    recorded, reason = _interpret_record(dataset, record)
    if recorded["metric"] in ABUNDANCE_METRICS and "components" in requested:
        recorded["metric"] = "euclidean"
    return recorded, None if recorded.keys() <= requested.keys() else reason


# The default


def _select_default(dataset: Dataset, requested: dict[str, Any]) -> tuple[SpaceOptions, str | None]:
    """Return the space that is selected without the embeddings, and the reason for what the user left open."""
    recorded, recorded_reason = _select_recorded_options(dataset, requested)
    fields: dict[str, Any] = {"matrix": dataset.matrix_name} | recorded | requested
    kind_reason = None if {"scale", "metric"} <= fields.keys() else _complete_from_data_kind(dataset, fields)
    options = SpaceOptions(**fields)
    if options.scale == "asinh" and options.cofactor is None:
        options = replace(options, cofactor=infer_cofactor(dataset.get_matrix(options.matrix)))
    if options.scale == "counts":
        options = replace(options, components=options.components or DEFAULT_COMPONENT_COUNT)
    if options.components:
        row_count, feature_count = replace(options, components=None).get_input_values(dataset).shape
        max_count = feature_count if dataset.is_reduced_matrix(options.matrix) else min(feature_count, row_count - 1)
        options = replace(options, components=min(options.components, max_count))
    return options, ", and ".join(filter(None, [recorded_reason, kind_reason])) or None


def _complete_from_data_kind(dataset: Dataset, fields: dict[str, Any]) -> str | None:
    """Add the scale, metric and components that are missing in `fields`. Return the reason, if the data decided."""
    scale, metric, matrix_name = (fields.get(name) for name in ("scale", "metric", "matrix"))
    if metric in ABUNDANCE_METRICS:
        fields["scale"] = "none"
        return None
    if dataset.input_form == "array":
        kind = DataKind("none", "euclidean", "a plain array stays as it is")
    elif dataset.is_reduced_matrix(matrix_name):
        kind = DataKind("none", "euclidean", None)
    else:
        kind = infer_data_kind(dataset, matrix_name)
    # An explicit scale without components requests the unreduced columns.
    if not scale:
        fields["scale"], fields["components"] = kind.scale, fields.get("components") or kind.components
    fields["metric"] = metric or (kind.metric if scale in (None, "none") else "euclidean")
    return kind.reason if not scale or (not metric and fields["metric"] != "euclidean") else None
