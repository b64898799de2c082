"""Warnings that every front end shows above the verdict."""

from textwrap import wrap

from dimlens.core.analysis import Analysis
from dimlens.core.analysis.input_warnings import CHANCE_LEVEL_WARNING
from dimlens.core.dataset import MISSING_VALUES_CAUTION, SINGLE_FEATURE_CAUTION
from dimlens.core.utils.formatting import format_count
from dimlens.core.verdict.assessment import LINE_WIDTH


def collect_cautions(analysis: Analysis) -> list[str]:
    dataset = analysis.dataset
    cautions = [warning.sentence for warning in analysis.data.warnings]
    if excluded_count := dataset.input_row_count - dataset.row_count:
        cautions.append(
            f"Left out {format_count(excluded_count, 'row')} of {dataset.input_row_count:,}. The notes say why."
        )
    if dataset.has_single_feature:
        cautions.append(SINGLE_FEATURE_CAUTION.format(dataset.feature_names[0]))
    cautions += [note for note in dataset.notes if note.endswith(MISSING_VALUES_CAUTION)]
    cautions += [
        f"{name}: {CHANCE_LEVEL_WARNING}" for name, scores in analysis.get_report().items() if scores.at_chance
    ]
    cautions += [f"{analysis.embeddings.names[key]} failed: {reason}" for key, reason in analysis.failures.items()]
    return cautions


def format_caution_lines(analysis: Analysis) -> list[str]:
    """Return the cautions as wrapped text, followed by an empty line if there are any."""
    lines = [
        line
        for caution in collect_cautions(analysis)
        for line in wrap(f"CAUTION: {caution}", LINE_WIDTH, subsequent_indent="  ")
    ]
    return [*lines, ""] if lines else []
