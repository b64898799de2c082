"""Results in the forms that leave the program."""

from dimlens.core.exports.annotations import is_h5ad, write_annotated_h5ad
from dimlens.core.exports.benchmarks import (
    benchmark_to_json,
    format_benchmark_csv,
    format_benchmark_lines,
    tabulate_comparisons,
    tabulate_mean_ranks,
    tabulate_measure_ranks,
)
from dimlens.core.exports.caption import build_caption
from dimlens.core.exports.commands import build_python_call, build_shell_command
from dimlens.core.exports.graphs import build_graph, get_graph_task, to_graphml
from dimlens.core.exports.methods_paragraph import build_methods_paragraph
from dimlens.core.exports.stored_command import build_stored_command
from dimlens.core.exports.tables import (
    add_byte_order_mark,
    analysis_to_json,
    format_embeddings_csv,
    format_per_point_csv,
    format_scores_csv,
    format_selection_csv,
    get_provenance,
    improvement_to_json,
    separation_table_to_json,
    sweep_to_json,
)
from dimlens.core.exports.terminal import (
    format_audit_lines,
    format_improvement_lines,
    format_score_lines,
    format_separation_lines,
    format_sweep_lines,
    format_verdict_lines,
)
from dimlens.core.exports.trajectories import format_trajectory_lines

__all__ = [
    "add_byte_order_mark",
    "analysis_to_json",
    "benchmark_to_json",
    "build_caption",
    "build_graph",
    "build_methods_paragraph",
    "build_python_call",
    "build_shell_command",
    "build_stored_command",
    "format_audit_lines",
    "format_benchmark_csv",
    "format_benchmark_lines",
    "format_embeddings_csv",
    "format_improvement_lines",
    "format_per_point_csv",
    "format_score_lines",
    "format_scores_csv",
    "format_selection_csv",
    "format_separation_lines",
    "format_sweep_lines",
    "format_trajectory_lines",
    "format_verdict_lines",
    "get_graph_task",
    "get_provenance",
    "improvement_to_json",
    "is_h5ad",
    "separation_table_to_json",
    "sweep_to_json",
    "tabulate_comparisons",
    "tabulate_mean_ranks",
    "tabulate_measure_ranks",
    "to_graphml",
    "write_annotated_h5ad",
]
