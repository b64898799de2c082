"""Generate reference.md from the declarations of the measures and the projection methods."""

import re
import textwrap
from pathlib import Path

from dimlens.core.measures import DEFAULT_MEASURES, FAMILIES, MEASURES, Measure
from dimlens.core.measures.registry import INF
from dimlens.core.passes.budget import MAX_ROWS_FOR_ALL_PAIRS, MAX_ROWS_FOR_REQUESTED_ALL_PAIRS, SAMPLED_PAIR_COUNT
from dimlens.core.projections import DEFAULT_METHODS, PROJECTIONS, Method

OUTPUT_PATH = Path(__file__).with_name("reference.md")
BEST_LABELS = {"high": "high", "low": "low", "zero": "near 0", None: "neither"}
LINE_WIDTH = 120

INTRODUCTION = f"""\
<!-- Generated from the declarations. To change it, edit those and run: python docs/make_reference.py -->

# Measures and methods

Every [measure](#measures) and [projection method](#methods), under the id that the API and the command line take.
See [estimates](estimates.md) for sampling on large data, and [extending](extending.md) to add a measure.

| Term | Meaning |
|---|---|
| N, k | The number of rows, and the setting `k`. A curve runs over all sizes K. |
| D, d | The distance of two rows in the data, by the chosen metric, and on the map. |
| R, r | The rank of one row as seen from another, from 1, in the data and on the map. |
| TMS | Thrun, Märte & Stier 2023, *Analyzing Quality Measurements for Dimensionality Reduction*. |
| The thesis | Remacle 2025, \
*Directional quality assessment for nonlinear dimensionality reduction in data visualisation*. |
| DRquality, coRanking, ZADU | The programs compared with, at versions 0.2.1, 0.2.5 and 0.5.4. |

## Measures

- Tied distances are ordered by a hash of each row's content, so the row order of the file changes no score.
  Ties on the map follow an independent pseudo-random order, unless the data ties the same rows.
- A scale-dependent measure changes when the map is enlarged. Maps are never ranked by one.
- Unlabelled rows take no part in class-based measures.
- `spearman_rho`, `kendall_tau` and `non_metric_stress` use all pairs up to {MAX_ROWS_FOR_ALL_PAIRS:,} rows
  ({MAX_ROWS_FOR_REQUESTED_ALL_PAIRS:,} with `sources="all"`), and {SAMPLED_PAIR_COUNT:,} \
random pairs beyond, with an interval.
- Measures that read coordinates use the scaled data, with rows of unit length under the cosine and correlation
  metrics.
- A measure that cannot apply has no value. Its `skipped` gives the reason and what to do."""


def format_table(header: list[str], rows: list[list[str]]) -> str:
    table_rows = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in table_rows)


def wrap_text(text: str, indent: str = "") -> str:
    """Wrap `text`, but never before `-`, `+` or `>`, which would start a Markdown list or block quote."""
    protected_text = re.sub(r" (?=[-+>] )", "\0", text)
    return textwrap.fill(protected_text, LINE_WIDTH, subsequent_indent=indent, break_on_hyphens=False).replace(
        "\0", " "
    )


def format_fields(fields: dict[str, str]) -> str:
    """Return a bullet list of the fields that are not empty."""
    return "\n".join(wrap_text(f"- **{name}:** {text}", "  ") for name, text in fields.items() if text)


def format_range(min_value: float, max_value: float) -> str:
    if max_value == INF:
        return "any" if min_value == -INF else f"{min_value:g} and up"
    return f"up to {max_value:g}" if min_value == -INF else f"{min_value:g} to {max_value:g}"


def build_summary_row(measure: Measure) -> list[str]:
    flags = {
        "default": measure.id in DEFAULT_MEASURES,
        "labels": measure.needs_labels,
        "k": measure.uses_k,
        "curve": measure.curve_axes,
        "scale-dependent": measure.scale_dependent,
    }
    notes = ", ".join(name for name, is_set in flags.items() if is_set)
    link = f"[`{measure.id}`](#{measure.id})"
    return [link, measure.title, BEST_LABELS[measure.best], format_range(*measure.bounds), notes]


def build_measure_blocks(measure: Measure) -> list[str]:
    return [
        f"#### {measure.id}",
        wrap_text(f"**{measure.title}.** {measure.question}"),
        wrap_text(measure.definition),
        format_fields({"Blind to": measure.blind_to, "Differences": measure.differs, "Source": measure.cite}),
    ]


def build_method_blocks(method: Method) -> list[str]:
    fields = {
        "Runs by default": "yes" if method.id in DEFAULT_METHODS else "",
        "Needs": f"`pip install {method.package}`" if method.package else "",
        "Limit": f"{method.max_rows:,} distinct rows" if method.max_rows else "",
        "Approximations": method.approximations,
        "Differences": method.differences,
        "Source": method.cite,
    }
    blocks = [f"### {method.id}", wrap_text(f"**{method.title}.** {method.summary}"), format_fields(fields)]
    rows = [
        [
            f"`{parameter.name}`",
            f"{parameter.default:g}",
            format_range(parameter.min_value, parameter.max_value),
            parameter.help,
        ]
        for parameter in method.parameters
    ]
    if rows:
        blocks.append(format_table(["Parameter", "Default", "Range", "Effect"], rows))
    return blocks


def build_reference() -> str:
    """Return the Markdown text of the page."""
    blocks = [INTRODUCTION]
    for family, heading in FAMILIES.items():
        measures = [measure for measure in MEASURES.values() if measure.family == family]
        summary_rows = [build_summary_row(measure) for measure in measures]
        blocks += [f"### {heading}", format_table(["Id", "Name", "Best", "Range", "Notes"], summary_rows)]
        blocks += [block for measure in measures for block in build_measure_blocks(measure)]
    blocks += ["## Methods", *(block for method in PROJECTIONS.values() for block in build_method_blocks(method))]
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    OUTPUT_PATH.write_text(build_reference(), encoding="utf-8")
