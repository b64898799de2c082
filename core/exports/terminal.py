"""Plain-text formatting of scores, verdicts, audits, sweeps and improvements.

The user's names are not escaped here: a caller that prints to a terminal must escape control characters.
"""

import math
import unicodedata
from textwrap import wrap

from dimlens.core.analysis import Analysis
from dimlens.core.analysis.reference_data import ReferenceData
from dimlens.core.audit import SeparationTable
from dimlens.core.diagnostics.islands import describe_dubious_points, get_cached_audits
from dimlens.core.measures import MEASURES
from dimlens.core.measures.ranking import rank_by_measure
from dimlens.core.score import Score
from dimlens.core.tuning.refinement import Improvement
from dimlens.core.tuning.sweep_results import Sweep
from dimlens.core.utils.formatting import format_count, format_parameter_value, format_percent, format_terminal_score
from dimlens.core.verdict.assessment import LINE_WIDTH, build_verdict, format_bullets
from dimlens.core.verdict.cautions import format_caution_lines
from dimlens.core.verdict.island_grades import describe_batch_mixing

_DIRECTION_LABELS = {"high": "high", "low": "low", "zero": "near 0", None: ""}
_MAX_LISTED_FINDINGS = 3


def _compute_display_width(text: str) -> int:
    """Return the number of terminal columns that `text` occupies."""
    return sum(
        2 if unicodedata.east_asian_width(character) in "WF" else 1
        for character in text
        if not unicodedata.combining(character)
    )


def _format_score_cell(score: Score, rank: int | None) -> str:
    if score.value is None:
        return "skipped"
    text = ("~" if score.estimate else "") + format_terminal_score(score.value)
    if score.interval:
        low, high = map(format_terminal_score, score.interval)
        text += f" [{low}, {high}]"
    return f"{text} ({rank})" if rank else text


def format_table(table: list[list[str]]) -> list[str]:
    widths = [max(map(_compute_display_width, column)) for column in zip(*table, strict=True)]
    lines = []
    for row in table:
        cells = (cell + " " * (width - _compute_display_width(cell)) for cell, width in zip(row, widths, strict=True))
        lines.append("  ".join(cells).rstrip())
    return lines


def _describe_space(data: ReferenceData) -> str:
    return f"{data.reference.describe_in_full(data.dataset)}{data.reference.reason_clause}"


def format_score_lines(analysis: Analysis) -> list[str]:
    """Return the reference space, a table of measures by embeddings, and its legend and footnotes."""
    dataset, report = analysis.dataset, analysis.get_report()
    ranks, should_rank = rank_by_measure(report), len(report) > 1
    table = [["measure", "best", *report]]
    footnotes: dict[str, dict[str, None]] = {}
    for measure, rank in ranks.items():
        scores = {name: embedding_scores[measure] for name, embedding_scores in report.items()}
        cells = [_format_score_cell(score, rank[name] if should_rank else None) for name, score in scores.items()]
        table.append([measure, _DIRECTION_LABELS[MEASURES[measure].best], *cells])
        for name, score in scores.items():
            footnote = f"Skipped: {score.skipped}" if score.skipped else score.estimate and f"~ {score.estimate}"
            applies_to_all = len({(other.skipped, other.estimate) for other in scores.values()}) == 1
            if footnote:
                footnotes.setdefault(footnote, {})[measure if applies_to_all else f"{measure} of {name}"] = None
    label_text = f"label {dataset.label_column}" if dataset.label_column else "no label"
    lines = [
        f"{dataset.name}: {dataset.row_count:,} rows, {label_text}",
        f"Reference space: {_describe_space(analysis.data)}",
        *(f"For {name}: {_describe_space(data)}" for name, data in analysis.data.embedding_data.items()),
        "",
        *format_table(table),
        "",
    ]
    legend = [f"k = {next(iter(report.values())).k}."]
    if should_rank:
        legend.append("(1) is the best rank; maps that cannot be told apart share one.")
    if any(footnote.startswith("~") for footnote in footnotes):
        legend.append("~ marks an estimate, [ ] its 95% interval.")
    footnote_lines = [f"{footnote} [{', '.join(subjects)}]" for footnote, subjects in footnotes.items()]
    return [*lines, " ".join(legend), *footnote_lines]


def format_verdict_lines(analysis: Analysis) -> list[str]:
    """Return the cautions, followed by the verdict."""
    return [*format_caution_lines(analysis), *build_verdict(analysis).format_lines()]


def format_audit_lines(analysis: Analysis) -> list[str]:
    """Return each embedding's most severe findings."""
    lines = ["Where do the maps mislead? Worst first"]
    for name, audit in get_cached_audits(analysis).items():
        items = [f"{finding.title}. {finding.sentence}" for finding in audit.findings[:_MAX_LISTED_FINDINGS]]
        if omitted_count := len(audit.findings) - len(items):
            items.append(f"And {omitted_count} more, which --json and --report list.")
        heading = f"{name}: {'' if items else 'No finding. '}{describe_dubious_points(audit)}"
        lines += wrap(heading, LINE_WIDTH, initial_indent="  ", subsequent_indent="    ")
        notes = [*(split.sentence for split in audit.batch_splits[:_MAX_LISTED_FINDINGS]), describe_batch_mixing(audit)]
        lines += format_bullets(filter(None, [*items, *notes, audit.outlier_summary]))
    return lines


def format_separation_lines(table: SeparationTable) -> list[str]:
    """Return a line for each pair that is not separate, and the number of those that are."""
    frame = table.to_frame()
    rows = [["first", "second", "grade", "value", "crossing"]]
    for pair in frame[frame["grade"] != "separate"].to_dict("records"):
        grade = pair["grade"] + (", through other rows" if pair["is_indirect"] else "")
        numbers = ["", ""]
        if not math.isnan(pair["value"]):
            interval = f"[{pair['lower_limit']:.2f}, {pair['upper_limit']:.2f}]"
            numbers = [f"{pair['value']:.2f} {interval}", format_percent(pair["crossing_fraction"])]
        rows.append([pair["first"], pair["second"], grade, *numbers])
    listed_count = len(rows) - 1
    heading = (
        f"Which groups are separate in the data? {len(frame) - listed_count:,} of {format_count(len(frame), 'pair')}"
    )
    if not listed_count:
        return [f"{heading}."]
    return [f"{heading}. The others, least separated first:", *(f"  {line}" for line in format_table(rows))]


def format_sweep_lines(sweep: Sweep) -> list[str]:
    front_settings, recommended = [trial.setting for trial in sweep.front], sweep.recommended
    table = [[*recommended.setting, "local", "global", "lies", ""]]
    for trial in sweep.trials:
        flags = {"front": trial.setting in front_settings, "recommended": trial is recommended}
        scores = (
            _format_score_cell(trial.local, None),
            _format_score_cell(trial.far, None),
            "-" if trial.lies is None else str(trial.lies),
        )
        flags_text = ", ".join(flag for flag, is_set in flags.items() if is_set)
        table.append([*map(format_parameter_value, trial.setting.values()), *scores, flags_text])
    local, far = map(format_terminal_score, sweep.luck)
    summary = f"{sweep.advice} The seed alone can move local by {local} and global by {far}."
    table_lines = [f"  {line}" for line in format_table(table)]
    return [f"Which setting of {sweep.method}?", *table_lines, *wrap(summary, LINE_WIDTH)]


def format_improvement_lines(name: str, improvement: Improvement) -> list[str]:
    lines = [
        f"What did improving {name} change?",
        *wrap(improvement.summary, LINE_WIDTH, initial_indent="  ", subsequent_indent="  "),
    ]
    for status, findings in (
        ("New", improvement.new),
        ("Unsettled", improvement.unsettled),
        ("Gone", improvement.gone),
    ):
        items = [f"{status}: {finding.kind}. {finding.sentence}" for finding in findings[:_MAX_LISTED_FINDINGS]]
        if omitted_count := len(findings) - len(items):
            items.append(f"{status}: {omitted_count} more, which --json lists.")
        lines += format_bullets(items)
    return lines
