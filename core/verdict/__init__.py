"""From scores and audits to grades, a recommendation, cautions and threshold checks."""

from dimlens.core.verdict.assessment import (
    QUESTIONS,
    Verdict,
    build_verdict,
    get_cached_permutation_tests,
    get_default_embedding_key,
    get_required_measures,
)
from dimlens.core.verdict.cautions import collect_cautions
from dimlens.core.verdict.change_grades import CHANGE_QUESTIONS, ChangeVerdict, grade_class_changes
from dimlens.core.verdict.change_text import describe_moved_row
from dimlens.core.verdict.claims import SUPPORTED_TITLE, UNSUPPORTED_TITLE, Claim, Claims
from dimlens.core.verdict.grades import Answer
from dimlens.core.verdict.pipeline import ensure_scores, run_assessment
from dimlens.core.verdict.threshold_checks import CHANGE_LIMITS, ThresholdCheck, run_threshold_checks, validate_limits

__all__ = [
    "CHANGE_LIMITS",
    "CHANGE_QUESTIONS",
    "QUESTIONS",
    "SUPPORTED_TITLE",
    "UNSUPPORTED_TITLE",
    "Answer",
    "ChangeVerdict",
    "Claim",
    "Claims",
    "ThresholdCheck",
    "Verdict",
    "build_verdict",
    "collect_cautions",
    "describe_moved_row",
    "ensure_scores",
    "get_cached_permutation_tests",
    "get_default_embedding_key",
    "get_required_measures",
    "grade_class_changes",
    "run_assessment",
    "run_threshold_checks",
    "validate_limits",
]
