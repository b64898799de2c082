"""Text in figures: escaping of user input for Plotly, and number formatting."""

import html
import math

import numpy as np

from dimlens.core.score import Score
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.formatting import format_score, truncate_middle

# The hover text of a missing value.
MISSING_TEXT = "none"
# Significant digits. The maximum prints every integer that float64 holds exactly.
_MIN_DIGITS, _MAX_DIGITS = 4, 16
_MIN_DECIMALS = 3


def escape_text(text: object) -> str:
    """Truncate and escape `text` for a legend, title, tick or hover label, all of which Plotly parses as markup."""
    return html.escape(truncate_middle(text), quote=False)


def escape_template_text(text: object) -> str:
    """Truncate and escape `text` for a hovertemplate, in which % also starts a field."""
    return escape_text(text).replace("%", "&#37;")


def format_number(value: float | None) -> str:
    """Return `value` in the format of scores with a typographic minus, or a dash if it is None or not finite."""
    if value is None or not math.isfinite(value):
        return "–"
    return format_score(value).replace("-", "−")


def format_values(values: Array, span: float) -> list[str]:
    """Return each value as text, with enough digits to resolve a hundredth of `span`. No nonzero value reads 0."""
    values = np.asarray(values, float)
    decimals = max(_MIN_DECIMALS, 2 - math.floor(math.log10(span)))
    exponents = np.floor(np.log10(np.abs(values), out=np.zeros_like(values), where=np.isfinite(values) & (values != 0)))
    digit_counts = np.clip(exponents + 1 + decimals, _MIN_DIGITS, _MAX_DIGITS).astype(int)
    return [
        MISSING_TEXT if math.isnan(value) else f"{value:z.{digit_count}g}"
        for value, digit_count in zip(values.tolist(), digit_counts.tolist(), strict=True)
    ]


def format_limits(low: float, high: float) -> list[str]:
    """Return the labels of a scale's limits, with extra digits if they would be equal or a nonzero one would read 0."""
    texts = [format_number(low), format_number(high)]
    is_rounded_to_zero = any(value != 0 and format_number(value) == format_number(0) for value in (low, high))
    return format_values(np.array([low, high]), high - low) if texts[0] == texts[1] or is_rounded_to_zero else texts


def format_score_value(score: Score) -> str:
    """Return the value of `score`, prefixed with ≈ if it is an estimate."""
    return f"≈ {format_number(score.value)}" if score.estimate else format_number(score.value)


def format_score_interval(score: Score) -> str | None:
    """Return the confidence interval of `score` as "low to high", or None if it has none."""
    return " to ".join(map(format_number, score.interval)) if score.interval else None
