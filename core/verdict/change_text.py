"""Plain text of the verdict on what an embedding changes."""

from textwrap import wrap
from typing import Any

from dimlens.core.diagnostics.changes import Changes, split_changed_neighbors
from dimlens.core.utils.formatting import format_list, truncate_end
from dimlens.core.verdict.change_grades import CHANGE_QUESTIONS, ChangeVerdict
from dimlens.core.verdict.grades import format_mean_count

_MAX_LISTED_CLASS_COUNT = 30
_LISTED_ROW_COUNT, _LISTED_NEIGHBOR_COUNT = 5, 3
_MAX_TEXT_LENGTH = 90


def _shorten_text(text: str) -> str:
    return truncate_end(" ".join(text.split()), _MAX_TEXT_LENGTH)


def describe_moved_row(row: dict[Any, Any], k: int) -> str:
    """Return a phrase on how far a record of `Changes.rows` moved."""
    return f"keeps {row['kept']} of {k}; the former neighbours have a median rank of {row['median_rank']:,.0f}"


def _format_moved_row_lines(changes: Changes) -> list[str]:
    lines = ["  Which rows moved most?"] if len(changes.rows) else []
    for row in changes.rows.head(_LISTED_ROW_COUNT).to_dict("records"):
        class_text = "" if row["class"] is None else f" ({row['class']})"
        lines.append(f"    - {_shorten_text(row['text'] or row['id'])}{class_text}")
        lines.append(f"      It {describe_moved_row(row, changes.k)}.")
        for side, row_indices in split_changed_neighbors(row).items():
            texts = [_shorten_text(changes.captions[index]) for index in row_indices[:_LISTED_NEIGHBOR_COUNT]]
            if row["text"] is None:
                texts = [", ".join(texts)]
            titles = [f"{side}:", *[""] * (len(texts) - 1)]
            lines += [f"      {title:<8}{text}" for title, text in zip(titles, texts, strict=True)]
    return lines


def format_change_lines(name: str, verdict: ChangeVerdict, line_width: int) -> list[str]:
    """Return the answers for the embedding `name`, what each class keeps, and the rows that moved most."""
    paragraphs = [
        f"{CHANGE_QUESTIONS[question]} {answer.grade}. {answer.sentence}"
        for question, answer in verdict.answers.items()
    ]
    if verdict.details and len(verdict.details.classes):
        items = [f"{name} {format_mean_count(count)}" for name, count in verdict.details.classes["kept"].items()]
        paragraphs.append(f"Neighbours kept by class: {format_list(items, _MAX_LISTED_CLASS_COUNT)}.")
    lines = wrap(f"What did {name} change? {verdict.metric_sentence}", line_width, subsequent_indent="  ")
    for paragraph in paragraphs:
        lines += wrap(paragraph, line_width, initial_indent="  ", subsequent_indent="    ")
    return lines + (_format_moved_row_lines(verdict.details) if verdict.details else [])
