"""The methods paragraph for a paper. It is in the past tense, and states only what was computed."""

from collections import Counter
from collections.abc import Sequence

from dimlens.core import __version__
from dimlens.core.analysis import Analysis
from dimlens.core.analysis.embedding_spec import SEED_PARAMETER, EstimatorSpec
from dimlens.core.audit import ISLAND_DESCRIPTION, TEST_DESCRIPTION, Audit
from dimlens.core.diagnostics.changes import get_changes_by_name
from dimlens.core.diagnostics.islands import get_cached_audits, get_island_statuses, list_faults
from dimlens.core.diagnostics.permutation_test import PermutationTestResult
from dimlens.core.diagnostics.separation import get_cached_class_links
from dimlens.core.measures import MEASURES
from dimlens.core.measures.registry import MANUAL_CITATION
from dimlens.core.preprocessing.transforms import describe_count_preprocessing
from dimlens.core.projections import PROJECTIONS
from dimlens.core.score import Report
from dimlens.core.utils.formatting import format_count, format_parameter_value, format_percent, join_with_conjunction
from dimlens.core.verdict.assessment import get_cached_permutation_tests

_GRADES = ("separate", "touching", "continuous", "unknown")
_FAULT_NOUNS = {"torn": "tear", "merged": "merge", "false bridge": "false bridge"}


def _get_embedding_noun(analysis: Analysis) -> str:
    return "map" if all(map(analysis.embeddings.is_plottable, analysis.entries)) else "embedding"


def _describe_reference_space(analysis: Analysis) -> list[str]:
    dataset, reference = analysis.dataset, analysis.reference
    sentences = [f"The reference space was {reference.describe_briefly(dataset)}."]
    sentences += [
        f"The map {name} was instead assessed against {data.reference.describe_briefly(dataset)}."
        for name, data in analysis.data.embedding_data.items()
    ]
    if reference.scale == "counts" and (reduced := analysis.data.prepare_values()):
        sentences.append(describe_count_preprocessing(reduced))
    if excluded_count := dataset.input_row_count - dataset.row_count:
        sentences.append(
            f"Of {dataset.input_row_count:,} rows, {excluded_count:,} could not be used in that space or on every map."
        )
    return sentences


def _describe_embeddings(analysis: Analysis) -> list[str]:
    user_names, method_descriptions = [], []
    for key in analysis.embeddings.get_ready_keys():
        spec, projection = analysis.entries[key].spec, analysis.embeddings.get_projection(key)
        if not (spec and projection):
            user_names.append(analysis.embeddings.names[key])
            continue
        parameters = (projection.parameters | {SEED_PARAMETER: spec.seed}).items()
        values = ", ".join(f"{name} = {format_parameter_value(value)}" for name, value in parameters)
        citation = "" if isinstance(spec, EstimatorSpec) else f"; {PROJECTIONS[spec.method].cite}"
        initialization = ""
        if spec.initial_key:
            initialization = f" started from the map {analysis.embeddings.names.get(spec.initial_key)}"
        method_descriptions.append(f"{spec.title}{initialization} ({values}{citation})")
    sentences = []
    if user_names:
        subject = f"The {_get_embedding_noun(analysis)}{'s' if len(user_names) > 1 else ''}"
        sentences.append(f"{subject} {join_with_conjunction(user_names)} had been made beforehand.")
    if method_descriptions:
        sentences.append(f"dimlens mapped the reference space by {join_with_conjunction(method_descriptions)}.")
    embeddings = analysis.embeddings
    sentences += [
        f"{name} had {format_count(embeddings.get_width(key) or 0, 'column')}, and the "
        f"{embeddings.get_metric(key).name} metric."
        for key, name in embeddings.names.items()
        if not embeddings.is_plottable(key)
    ]
    return sentences


def _describe_scores(analysis: Analysis, report: Report) -> list[str]:
    """Return the sentences on the measures and their sampling. A measure that was always skipped is omitted."""
    titles_by_citation: dict[str, dict[str, None]] = {}
    estimates: dict[str, dict[str, None]] = {}
    for scores in report.values():
        for measure_id, score in scores.items():
            measure = MEASURES[measure_id]
            if score.value is not None:
                titles_by_citation.setdefault(measure.cite, {})[measure.title] = None
            if score.estimate:
                error = "with 95% intervals" if score.interval else "with unknown error"
                estimates.setdefault(f"{score.estimate}, {error}", {})[measure.title] = None
    if not titles_by_citation:
        return []
    cited_measures = [
        join_with_conjunction(list(titles)) + ("" if citation == MANUAL_CITATION else f" ({citation})")
        for citation, titles in titles_by_citation.items()
    ]
    settings, k = analysis.settings, next(iter(report.values())).k
    subject = f"{_get_embedding_noun(analysis).capitalize()}s"
    sentences = [f"{subject} were scored by {join_with_conjunction(cited_measures)}, with neighbourhoods of k = {k}."]
    if settings.edge_weight == "squared":
        sentences.append("Paths through a map weighed each edge by its squared length.")
    if analysis.label:
        class_count = analysis.dataset.metadata[analysis.label].nunique()
        sentences.append(f"The {class_count:,} classes were those of {analysis.label}.")
    sentences += [
        f"{join_with_conjunction(list(titles))}: estimated from {sample_description}."
        for sample_description, titles in estimates.items()
    ]
    sentences.append(f"Samples were drawn with seed {settings.seed}." if estimates else "These scores are exact.")
    return sentences


def _format_grade_counts(grades: Sequence[str]) -> str:
    counts = Counter(grades)
    return join_with_conjunction([f"{counts[grade]} {grade}" for grade in _GRADES if counts[grade]])


def _describe_audit_result(name: str, audit: Audit) -> str:
    grades = ["touching" if status == "thinning" else status for status in get_island_statuses(audit)]
    sentence = f"{name} had {format_count(len(grades), 'island')}"
    if len(grades) > 1:
        sentence += f" ({_format_grade_counts(grades)})"
    fault_counts = [
        format_count(count, noun) for kind, noun in _FAULT_NOUNS.items() if (count := len(list_faults(audit, [kind])))
    ]
    return f"{sentence}, with {join_with_conjunction(fault_counts)}" if fault_counts else sentence


def _describe_tests(analysis: Analysis) -> list[str]:
    sentences = []
    if audits := get_cached_audits(analysis):
        rate = format_percent(max(audit.false_alarm_rate for audit in audits.values()))
        counts = [f"{int(audit.dubious.sum()):,} in {name}" for name, audit in audits.items()]
        results = "; ".join(_describe_audit_result(name, audit) for name, audit in audits.items())
        sentences += [ISLAND_DESCRIPTION, TEST_DESCRIPTION, f"By this test, {results}."]
        if (classes := get_cached_class_links(analysis)) and classes.links:
            grade_counts = _format_grade_counts([link.separation.grade for link in classes.links])
            pair_count = format_count(len(classes.links), "pair")
            sentences.append(f"Each class was tested against its nearest, in {pair_count}: {grade_counts}.")
        sentences.append(
            "Points drawn among unlike points and far from their neighbours were flagged as dubious, "
            f"at a false alarm rate of at most {rate}: {join_with_conjunction(counts)}."
        )
        estimates = dict.fromkeys(audit.estimate for audit in audits.values())
        sentences += [
            f"The audit rested on {sample_description}." for sample_description in estimates if sample_description
        ]
    for name, changes in get_changes_by_name(analysis).items():
        if changes.tested_pair_count:
            sentences.append(
                f"For {name}, {format_count(changes.tested_pair_count, 'pair')} of adjacent classes were tested in the "
                "data and in the embedding. A pair changed if its grades differed and neither 95% interval held the "
                "other value."
            )
            if TEST_DESCRIPTION not in sentences:
                sentences.append(TEST_DESCRIPTION)
    if any(isinstance(test, PermutationTestResult) for test in get_cached_permutation_tests(analysis).values()):
        sentences.append(
            "Dependence between the columns was tested by mapping the data again with each column shuffled."
        )
    return sentences


def build_methods_paragraph(analysis: Analysis) -> str:
    report = analysis.get_report()
    embedding_count = format_count(len(report), _get_embedding_noun(analysis))
    opening = f"We assessed {embedding_count} of {format_count(analysis.dataset.row_count, 'point')}"
    parts = [
        *_describe_reference_space(analysis),
        *_describe_embeddings(analysis),
        *_describe_scores(analysis, report),
        *_describe_tests(analysis),
    ]
    return " ".join([f"{opening} with dimlens {__version__}.", *parts])
