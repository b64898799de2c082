"""Which islands, gaps and bridges of an embedding are in the data too. docs/audit.md has the method."""

from dimlens.core.audit.annotations import Explanation, RowAnnotations, explain_difference, quote_name
from dimlens.core.audit.assembly import audit_embedding, build_audit
from dimlens.core.audit.gaps import Gap, explain_gap, measure_gap
from dimlens.core.audit.measurements import AuditMeasurements, measure_embedding
from dimlens.core.audit.results import (
    Audit,
    BatchSplit,
    Finding,
    Island,
    IslandLink,
    NestedGroup,
    OutlierGroup,
    reindex_audit,
)
from dimlens.core.audit.separation import MIN_ROW_COUNT, Evidence, Separation
from dimlens.core.audit.separation_table import (
    SeparationTable,
    check_disjoint,
    check_selections,
    compute_separation,
    compute_separation_table,
)
from dimlens.core.audit.wording import ISLAND_DESCRIPTION, TEST_DESCRIPTION, describe_separation

__all__ = [
    "ISLAND_DESCRIPTION",
    "MIN_ROW_COUNT",
    "TEST_DESCRIPTION",
    "Audit",
    "AuditMeasurements",
    "BatchSplit",
    "Evidence",
    "Explanation",
    "Finding",
    "Gap",
    "Island",
    "IslandLink",
    "NestedGroup",
    "OutlierGroup",
    "RowAnnotations",
    "Separation",
    "SeparationTable",
    "audit_embedding",
    "build_audit",
    "check_disjoint",
    "check_selections",
    "compute_separation",
    "compute_separation_table",
    "describe_separation",
    "explain_difference",
    "explain_gap",
    "measure_embedding",
    "measure_gap",
    "quote_name",
    "reindex_audit",
]
