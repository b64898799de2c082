"""Results beyond scores: single points, regions, paths, convergence and tests of one embedding."""

from dimlens.core.diagnostics.class_adjacency import ClassAdjacency
from dimlens.core.diagnostics.convergence import Convergence, compute_convergence, list_refinement_source_counts
from dimlens.core.diagnostics.deformation import (
    AFTER,
    BEFORE,
    DEFAULT_STRETCH_FACTOR,
    DEFORMATION_MEASURES,
    STRETCH_FACTOR_RANGE,
    run_deformation_test,
    stretch_x_axis,
)
from dimlens.core.diagnostics.differences import (
    NO_P_VALUES_NOTE,
    ColumnDifference,
    check_groups,
    compute_group_differences,
)
from dimlens.core.diagnostics.inspector import (
    EdgeQuality,
    EmbeddingInspector,
    PairHistogram,
    compute_class_adjacency,
    compute_coranking_matrix,
    compute_edge_quality,
    compute_shepard_histogram,
)
from dimlens.core.diagnostics.islands import compute_audit, describe_dubious_points, get_cached_audits
from dimlens.core.diagnostics.permutation_test import is_permutation_test_cheap
from dimlens.core.diagnostics.points import (
    DEFAULT_POINT_MEASURE,
    Neighborhood,
    build_row_record,
    compute_neighborhood,
    filter_rows_by_text,
    find_matching_names,
    find_row,
    get_feature_values,
    is_categorical,
    is_mostly_zero,
    score_all_points,
    select_captions,
    sort_rows_worst_first,
)
from dimlens.core.diagnostics.regions import (
    CLASS_MEASURES,
    compute_class_scores,
    compute_gap,
    compute_region_scores,
    find_points_in_polygon,
)
from dimlens.core.diagnostics.source_paths import Edit, Paths

__all__ = [
    "AFTER",
    "BEFORE",
    "CLASS_MEASURES",
    "DEFAULT_POINT_MEASURE",
    "DEFAULT_STRETCH_FACTOR",
    "DEFORMATION_MEASURES",
    "NO_P_VALUES_NOTE",
    "STRETCH_FACTOR_RANGE",
    "ClassAdjacency",
    "ColumnDifference",
    "Convergence",
    "EdgeQuality",
    "Edit",
    "EmbeddingInspector",
    "Neighborhood",
    "PairHistogram",
    "Paths",
    "build_row_record",
    "check_groups",
    "compute_audit",
    "compute_class_adjacency",
    "compute_class_scores",
    "compute_convergence",
    "compute_coranking_matrix",
    "compute_edge_quality",
    "compute_gap",
    "compute_group_differences",
    "compute_neighborhood",
    "compute_region_scores",
    "compute_shepard_histogram",
    "describe_dubious_points",
    "filter_rows_by_text",
    "find_matching_names",
    "find_points_in_polygon",
    "find_row",
    "get_cached_audits",
    "get_feature_values",
    "is_categorical",
    "is_mostly_zero",
    "is_permutation_test_cheap",
    "list_refinement_source_counts",
    "run_deformation_test",
    "score_all_points",
    "select_captions",
    "sort_rows_worst_first",
    "stretch_x_axis",
]
