"""The quality measures, as formulas over passes. Every submodule is imported here, which registers its measures."""

import importlib
import pkgutil
from collections.abc import Iterable

from dimlens.core.errors import InputError
from dimlens.core.measures.paths.quality import (
    compute_chance_distance,
    compute_distance_from_quality,
    compute_thesis_quality,
)
from dimlens.core.measures.ranking import rank_embeddings
from dimlens.core.measures.registry import FAMILIES, MEASURES, Measure
from dimlens.core.settings import check_choice

__all__ = [
    "DEFAULT_MEASURES",
    "FAMILIES",
    "MEASURES",
    "Measure",
    "compute_chance_distance",
    "compute_distance_from_quality",
    "compute_relative_improvement",
    "compute_thesis_quality",
    "rank_embeddings",
    "resolve_measure_ids",
]

for _module in pkgutil.walk_packages(__path__, f"{__name__}."):
    importlib.import_module(_module.name)

# Imported after the loop, because the import order is the order of MEASURES and this module registers `gce`.
from dimlens.core.measures.gabriel import compute_relative_improvement  # noqa: E402

DEFAULT_MEASURES = (
    "path_edit",
    "path_rnx",
    "auc_rnx",
    "r_nx",
    "trustworthiness",
    "continuity",
    "scale_normalized_stress",
    "pearson_r",
    "gce",
    "neighborhood_hit",
)


def resolve_measure_ids(measures: str | Iterable[str], has_labels: bool) -> list[str]:
    """Expand "default" and "all" in one or more measure ids, and return the validated ids without duplicates."""
    presets = {
        "default": [
            measure_id for measure_id in DEFAULT_MEASURES if has_labels or not MEASURES[measure_id].needs_labels
        ],
        "all": sorted(MEASURES, key=lambda measure_id: list(FAMILIES).index(MEASURES[measure_id].family)),
    }
    requested_ids = [measures] if isinstance(measures, str) else measures
    measure_ids = [measure_id for name in requested_ids for measure_id in presets.get(name, [name])]
    if not measure_ids:
        raise InputError('measures is empty. Name at least one measure, or pass "default" or "all".')
    return [check_choice(measure_id, MEASURES, "measure") for measure_id in dict.fromkeys(measure_ids)]
