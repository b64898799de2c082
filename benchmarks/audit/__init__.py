"""Error rates and cost of the audit, on generated and real data."""

from dimlens.benchmarks.audit.cost import build_cost_table
from dimlens.benchmarks.audit.generated import build_pair_table, build_scenario_table, measure_coverage
from dimlens.benchmarks.audit.real import build_real_table


def build_audit_tables() -> str:
    """Return the Markdown tables of docs/audit.md."""
    coverage = f"The 95% interval covers the mean value of two Gaussians in {measure_coverage()} draws."
    return "\n\n".join([build_pair_table(), coverage, build_scenario_table(), build_real_table(), build_cost_table()])
