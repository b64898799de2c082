"""The gap between two selections: their separation in the data, against how an embedding draws them."""

from dataclasses import dataclass, field, replace

from dimlens.core.audit.annotations import Explanation, RowAnnotations, explain_difference
from dimlens.core.audit.embedding_view import get_embedding_view
from dimlens.core.audit.separation import Evidence, Separation
from dimlens.core.audit.separation_index import get_separation_index
from dimlens.core.audit.separation_table import check_selections
from dimlens.core.audit.wording import append_explanation, describe_separation
from dimlens.core.passes.context import EvaluationContext
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.formatting import format_percent
from dimlens.core.utils.parallel import blas_thread_limiter
from dimlens.core.utils.progress import ProgressCallback, ignore_progress, scale_progress

# By the grade in the data, and whether the two lie in different islands.
GAP_GRADES = {
    ("separate", True): "Real gap",
    ("separate", False): "Hidden gap",
    ("touching", True): "Overstated",
    ("touching", False): "No gap",
    ("continuous", True): "False gap",
    ("continuous", False): "No gap",
}
TONES = {
    "Real gap": "good",
    "Hidden gap": "fair",
    "Bridged": "fair",
    "Overstated": "fair",
    "False gap": "poor",
    "No gap": "none",
    "Cannot tell": "none",
}
PATH_SENTENCE = "In the data, the two are separate from each other, but other groups lead from one to the other."


@dataclass(frozen=True)
class Gap:
    """grade : "Real gap", "Hidden gap", "Bridged", "Overstated", "False gap", "No gap" or "Cannot tell"
    real : the two are separate in the data
    on_map, in_data : the value of the separation test in each space, from 0 to 1; None if it is not measurable
    evidence, separation : from the data
    estimate : what was sampled, on large data
    """

    grade: str
    tone: str
    sentence: str
    real: bool
    on_map: float | None
    in_data: float | None
    evidence: Evidence | None = field(repr=False)
    estimate: str | None
    separation: Separation
    explanation: Explanation | None = None


@blas_thread_limiter.limit_to_one_thread()
def measure_gap(
    context: EvaluationContext, first: Array, second: Array, progress: ProgressCallback = ignore_progress
) -> Gap:
    """Return the gap between two sets of row indices in input order. Labels and metadata play no part."""
    check_selections(first, second)
    first, second = context.layout.canonical_indices[first], context.layout.canonical_indices[second]
    index, view = get_separation_index(context.space), get_embedding_view(context)
    index.get_partition(scale_progress(progress, 0, 0.8))
    separation, drawn = index.get_separation(first, second), view.compute_separation(first, second)
    is_drawn_apart = view.is_drawn_apart(first, second)
    is_drawn_bridged = not is_drawn_apart and drawn.grade == "separate"

    sentence = describe_separation(separation)
    if separation.grade == "unknown":
        grade = "Cannot tell"
    elif separation.is_indirect:
        grade = "Bridged"
    elif separation.grade == "separate" and is_drawn_bridged and index.has_path(first, second):
        grade, sentence = "Bridged", PATH_SENTENCE
    else:
        grade = GAP_GRADES[separation.grade, is_drawn_apart]
        sentence += " The map draws them apart." if is_drawn_apart else " The map draws them in one island."
    fraction = separation.sample_fraction
    progress(1)
    return Gap(
        grade=grade,
        tone=TONES[grade],
        sentence=sentence,
        real=separation.grade == "separate",
        on_map=drawn.value,
        in_data=separation.value,
        evidence=separation.evidence,
        estimate=f"a random {format_percent(fraction)} of the rows" if fraction < 1 else None,
        separation=separation,
    )


def explain_gap(gap: Gap, annotations: RowAnnotations, first: Array, second: Array) -> Gap:
    """Return `gap` with the metadata column that tells its two sets of row indices apart, if one does."""
    explanation = explain_difference(annotations, first, second)
    return replace(gap, explanation=explanation, sentence=append_explanation(gap.sentence, explanation))
