"""The figure caption of one embedding: what it shows, and what a reader may conclude from it."""

from collections.abc import Iterator

from dimlens.core import __version__
from dimlens.core.analysis import Analysis
from dimlens.core.diagnostics.islands import get_cached_audits
from dimlens.core.diagnostics.plot_points import describe_plot_points
from dimlens.core.utils.formatting import format_count
from dimlens.core.verdict.assessment import Verdict, build_verdict
from dimlens.core.verdict.grades import CHANCE_GRADE, Answer, format_mean_count


def _describe_preservation(neighbors: Answer, distances: Answer, k: int) -> Iterator[str]:
    if neighbors.value is not None and neighbors.chance is not None:
        yield (
            f"On average, {'about ' if neighbors.interval else ''}{format_mean_count(neighbors.value)} of a point's "
            f"{k} nearest neighbours on the map are among its {k} nearest in the data "
            f"(chance: {format_mean_count(neighbors.chance)})."
        )
    if distances.value is not None:
        yield (
            f"Long distances are in the right order for {'about ' if distances.interval else ''}{distances.brief} "
            "of pairs (chance: 50%)."
        )


def build_caption(analysis: Analysis, embedding_key: str, verdict: Verdict | None = None) -> str:
    """Return plain text from the cached results. It quotes the verdict, so the two cannot disagree."""
    name, spec = analysis.embeddings.names[embedding_key], analysis.entries[embedding_key].spec
    subject = f"{spec.title} map" if spec else f"Map {name}"
    space = analysis.embeddings.get_reference_data(embedding_key).reference.describe_briefly(analysis.dataset)
    sentences = [
        f"{subject} of {format_count(analysis.dataset.row_count, 'point')}.",
        f"It was compared with the data ({space}) by dimlens {__version__}.",
    ]
    verdict = verdict or build_verdict(analysis)
    if change_verdict := verdict.changes.get(name):
        sentences[0] = f"Embedding {name} of {format_count(analysis.dataset.row_count, 'row')}."
        sentences += [change_verdict.metric_sentence, change_verdict.answers["neighbours"].sentence]
        sentences += describe_plot_points(analysis, embedding_key)
    answers = verdict.answers.get(name, {})
    if answers and (scores := analysis.get_scores(embedding_key, "r_nx")):
        sentences += _describe_preservation(answers["neighbours"], answers["distances"], scores.k)
    if answers and answers["islands"].grade == CHANCE_GRADE:
        sentences.append("The map is no better than chance.")
    elif answers and (audit := get_cached_audits(analysis).get(name)):
        sentences.append(answers["islands"].sentence)
        if dubious_count := int(audit.dubious.sum()):
            sentences.append(f"The audit flags the position of {format_count(dubious_count, 'point')} as dubious.")
    return " ".join(sentences)
