"""The verdict: each embedding's grades, and the best embeddings for each question."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from textwrap import wrap

from dimlens.core.analysis import Analysis, NotApplicableResult
from dimlens.core.analysis.embedding_spec import find_newest_user_embedding
from dimlens.core.audit import Audit
from dimlens.core.diagnostics.islands import compute_island_score, get_cached_audits
from dimlens.core.diagnostics.path_summary import PathSummary, get_cached_path_summaries
from dimlens.core.diagnostics.permutation_test import (
    MIN_STANDARD_ERRORS,
    PermutationTestResult,
    compute_standard_error,
    get_permutation_test_key,
    run_permutation_test,
)
from dimlens.core.diagnostics.separation import ClassLinks, get_cached_class_links
from dimlens.core.measures import MEASURES, resolve_measure_ids
from dimlens.core.measures.ranking import rank_by_interval
from dimlens.core.score import EmbeddingScores, Score
from dimlens.core.verdict import grades
from dimlens.core.verdict.change_grades import ChangeVerdict, build_change_headline, grade_changes
from dimlens.core.verdict.change_text import format_change_lines
from dimlens.core.verdict.claims import SUPPORTED_TITLE, UNSUPPORTED_TITLE, Claims, build_claims
from dimlens.core.verdict.class_grades import ClassEvidence, grade_classes
from dimlens.core.verdict.grades import Answer
from dimlens.core.verdict.island_grades import grade_islands
from dimlens.core.verdict.path_grades import find_path_length, grade_paths
from dimlens.core.verdict.recommendation import GradedEmbedding, build_headline, recommend_embeddings

QUESTIONS = {
    "neighbours": "Are close points really neighbours?",
    "distances": "Do long distances mean anything?",
    "classes": "Are the classes as separate as they look?",
    "islands": "Are the islands real?",
    "paths": "Can paths be followed?",
    "structure": "Is there real dependence between the columns?",
}
LINE_WIDTH = 110
# Island scores within this fraction of each other tie. A few very small islands change a score by this much.
_ISLAND_TIE_FRACTION = 0.15
# The grades that "structure" has before the permutation test.
_RESULTLESS_GRADES = (grades.UNTESTED_GRADE, grades.CHANCE_GRADE)
# The measures that the grades are computed from. Without labels, only the first two apply.
VERDICT_MEASURES = ("r_nx", "far_order", "neighborhood_hit", "hit_gain")


def format_bullets(items: Iterable[str]) -> list[str]:
    return [
        line for item in items for line in wrap(item, LINE_WIDTH, initial_indent="    - ", subsequent_indent="      ")
    ]


@dataclass(frozen=True)
class Verdict:
    """What may be concluded from each embedding. `verdict[name][question]` is an Answer.

    answers : by the name of each 2-D or 3-D embedding, then by key of QUESTIONS
    best : by question, the embeddings that no other significantly exceeds; several are a tie
    headline : which embedding to use for what
    use : the embedding that `headline` recommends for "neighbours", "islands" and "distances", if there is one
    claims : by the name of each recommended embedding, the claims that it supports and those that it does not
    resolution : by embedding name, the smallest neighborhood size of which at least half is preserved, or None
    path_length : by embedding name, the number of points up to which paths are at least partly in order, or None
    changes : by the name of each embedding with another column count, what it changes
    """

    answers: dict[str, dict[str, Answer]]
    best: dict[str, list[str]] = field(default_factory=dict)
    headline: str = ""
    use: dict[str, str] = field(default_factory=dict)
    claims: dict[str, Claims] = field(default_factory=dict)
    resolution: dict[str, int | None] = field(default_factory=dict)
    path_length: dict[str, int | None] = field(default_factory=dict)
    changes: dict[str, ChangeVerdict] = field(default_factory=dict)

    def __getitem__(self, name: str) -> dict[str, Answer]:
        return self.changes[name].answers if name in self.changes else self.answers[name]

    @property
    def change_headline(self) -> str:
        """How many neighbors each embedding in `changes` keeps. It is also `headline` if there is no other."""
        return build_change_headline(self.changes)

    @property
    def advice(self) -> list[str]:
        """The headlines, followed by the claims of each recommended embedding as one paragraph."""
        paragraphs = [
            " ".join([f"In {name}:", *(claim.sentence for claim in claims.supported + claims.unsupported)])
            for name, claims in self.claims.items()
        ]
        return [*filter(None, dict.fromkeys([self.change_headline, self.headline])), *paragraphs]

    @property
    def summary(self) -> str:
        """The paragraphs of `advice`, joined."""
        return " ".join(self.advice)

    @property
    def questions(self) -> dict[str, str]:
        """The entries of QUESTIONS to show: "structure" only once the permutation test has a result."""
        is_tested = any(answers["structure"].grade not in _RESULTLESS_GRADES for answers in self.answers.values())
        return {question: heading for question, heading in QUESTIONS.items() if is_tested or question != "structure"}

    def describe_best(self, question: str) -> str:
        """Return a phrase that names the best embeddings for `question`, or "" if there is nothing to compare."""
        if question not in self.best:
            return ""
        names = self.best[question]
        if len(names) < 2:
            return f"Best: {names[0]}" if names else "No map beats chance"
        return "All tie" if len(names) == len(self.answers) > 2 else f"Tie: {', '.join(names)}"

    def __str__(self) -> str:
        return "\n".join(self.format_lines())

    def format_lines(self) -> list[str]:
        lines = wrap(self.change_headline, LINE_WIDTH)
        for name, change_verdict in self.changes.items():
            lines += ["", *format_change_lines(name, change_verdict, LINE_WIDTH)]
        if self.changes and not self.answers:
            return lines
        lines += [*([""] if lines else []), *wrap(self.headline, LINE_WIDTH), ""]
        for name, claims in self.claims.items():
            lines.append(name)
            for title, items in ((SUPPORTED_TITLE, claims.supported), (UNSUPPORTED_TITLE, claims.unsupported)):
                if items:
                    lines += [f"  {title}:", *format_bullets(claim.sentence for claim in items)]
            lines.append("")
        for question, heading in self.questions.items():
            lines.append(f"{heading} {self.describe_best(question)}".rstrip())
            texts = {
                name: f"{answers[question].grade}. {answers[question].sentence}"
                for name, answers in self.answers.items()
            }
            if len(texts) > 1 and len(set(texts.values())) == 1:
                texts = {"Every map": next(iter(texts.values()))}
            for name, text in texts.items():
                lines += wrap(f"{name}: {text}", LINE_WIDTH, initial_indent="  ", subsequent_indent="    ")
        return lines


def _is_at_chance(scores: EmbeddingScores) -> bool:
    """Return whether the embedding has the row-order warning, and an R_NX that is not significantly above 0."""
    score = scores["r_nx"]
    return (
        scores.at_chance
        and score.value is not None
        and score.value <= MIN_STANDARD_ERRORS * compute_standard_error(score)
    )


def _to_ranking_score(score: Score, scale_factor: float) -> Score | None:
    """Return `score` times `scale_factor`, with its interval widened so that a negligible difference ranks as a tie."""
    # Sources on a hull give no interval, so the score cannot be ranked.
    if score.value is None or (score.estimate and not score.interval):
        return None
    low, high = (scale_factor * bound for bound in score.interval or (score.value, score.value))
    margin = grades.compute_min_difference(high)
    return Score(high, interval=(low - margin / 2, high + margin / 2))


def _find_best_embeddings(
    scores: Mapping[str, EmbeddingScores], embeddings: Mapping[str, GradedEmbedding]
) -> dict[str, list[str]]:
    """Return, by question, the names of the embeddings with rank 1. Questions with no rankable score are omitted."""
    ranking_scores: dict[str, dict[str, Score]] = {}
    for name, embedding_scores in scores.items():
        embedding = embeddings[name]
        question_scores = {
            "neighbours": _to_ranking_score(embedding_scores["r_nx"], 1),
            "distances": _to_ranking_score(embedding_scores["far_order"], 2),
        }
        path_answer = embedding.answers["paths"]
        if path_answer.value is not None:
            question_scores["paths"] = _to_ranking_score(Score(path_answer.value, interval=path_answer.interval), 1)
        class_answer = embedding.answers["classes"]
        if class_answer.value is not None and class_answer.grade != grades.EXAGGERATED_GRADE:
            details = embedding_scores["hit_gain"].details
            hit_range = details["most"] - details["chance"]
            question_scores["classes"] = _to_ranking_score(embedding_scores["neighborhood_hit"], 1 / hit_range)
        if embedding.is_usable_for("islands") and embedding.audit:
            island_score = compute_island_score(embedding.audit)
            lower_bound = island_score - _ISLAND_TIE_FRACTION * abs(island_score)
            question_scores["islands"] = Score(island_score, interval=(lower_bound, island_score))
        for question, score in question_scores.items():
            if score:
                candidates = ranking_scores.setdefault(question, {})
                if embedding.answers[question].grade != grades.CHANCE_GRADE:
                    candidates[name] = score
    return {
        question: [name for name, rank in rank_by_interval("r_nx", ranking_scores[question]).items() if rank == 1]
        for question in QUESTIONS
        if question in ranking_scores
    }


def grade_embeddings(
    scores: Mapping[str, EmbeddingScores],
    audits: Mapping[str, Audit],
    class_links: ClassLinks | None,
    permutation_tests: Mapping[str, PermutationTestResult | NotApplicableResult],
    path_summaries: Mapping[str, PathSummary | NotApplicableResult],
    user_derived_names: Collection[str],
    row_count: int,
) -> Verdict:
    """Return the verdict from results keyed by embedding name. A missing audit or test gives the grade "Not tested".

    scores : the VERDICT_MEASURES of each embedding
    user_derived_names : the user's embeddings and their refinements, which may have been fitted with the labels
    """
    hits = [
        embedding_scores["neighborhood_hit"]
        for name, embedding_scores in scores.items()
        if name not in user_derived_names and "neighborhood_hit" in embedding_scores
    ]
    best_computed_hit = max((hit.value or 0 for hit in hits), default=0)
    embeddings = {}
    for name, embedding_scores in scores.items():
        is_at_chance = _is_at_chance(embedding_scores)
        evidence = ClassEvidence.from_links(class_links, audits.get(name))
        answers = {
            "neighbours": grades.grade_neighbors(embedding_scores, row_count, is_at_chance),
            "distances": grades.grade_distances(embedding_scores["far_order"], is_at_chance),
            "classes": grade_classes(
                embedding_scores, is_at_chance, name in user_derived_names, best_computed_hit, evidence
            ),
            "islands": grade_islands(audits.get(name), is_at_chance),
            "paths": grade_paths(path_summaries.get(name), is_at_chance),
            "structure": grades.grade_dependence(permutation_tests.get(name), is_at_chance),
        }
        resolution = None if is_at_chance else grades.compute_resolution(embedding_scores, row_count)
        embeddings[name] = GradedEmbedding(answers, resolution, audits.get(name), evidence, row_count)
    best = _find_best_embeddings(scores, embeddings) if len(embeddings) > 1 else {}
    recommended = recommend_embeddings(embeddings, best)
    resolutions = {name: embedding.resolution for name, embedding in embeddings.items()}
    answers_by_name = {name: embedding.answers for name, embedding in embeddings.items()}
    headline, claims = build_headline(embeddings, recommended), build_claims(embeddings, recommended)
    path_lengths = {name: find_path_length(path_summaries.get(name)) for name in embeddings}
    return Verdict(answers_by_name, best, headline, recommended, claims, resolutions, path_lengths)


def _select_verdict_measures(analysis: Analysis) -> list[str]:
    return [measure_id for measure_id in VERDICT_MEASURES if analysis.label or not MEASURES[measure_id].needs_labels]


def get_required_measures(analysis: Analysis) -> list[str]:
    """Return the ids of the reported measures, followed by those that only the verdict needs."""
    reported_ids = resolve_measure_ids(analysis.measures, analysis.label is not None)
    return resolve_measure_ids([*reported_ids, *_select_verdict_measures(analysis)], True)


def select_first_measures(analysis: Analysis) -> list[str]:
    """Return the required measures that need no pass beyond the verdict's, and so add almost no time to it."""
    passes = {
        pass_type for measure_id in _select_verdict_measures(analysis) for pass_type in MEASURES[measure_id].passes
    }
    return [measure_id for measure_id in get_required_measures(analysis) if passes >= set(MEASURES[measure_id].passes)]


def get_cached_permutation_tests(analysis: Analysis) -> dict[str, PermutationTestResult | NotApplicableResult]:
    """Return the completed permutation tests by embedding name."""
    results = {
        analysis.embeddings.names[key]: analysis.get_cached_result(
            run_permutation_test, embedding_key=get_permutation_test_key(analysis, key)
        )
        for key in analysis.embeddings.get_ready_keys()
    }
    return {name: test for name, test in results.items() if test is not None}


def build_verdict(analysis: Analysis) -> Verdict:
    """Return the verdict on the embeddings whose scores are cached. Computes nothing."""
    measures = _select_verdict_measures(analysis)
    scored_keys = [key for key in analysis.entries if not analysis.find_missing_measures(key, measures)]
    user_derived_names = [
        analysis.embeddings.names[key] for key in scored_keys if analysis.embeddings.is_user_derived(key)
    ]
    report = analysis.get_report(filter(analysis.embeddings.is_plottable, scored_keys), measures)
    verdict = grade_embeddings(
        report,
        get_cached_audits(analysis),
        get_cached_class_links(analysis),
        get_cached_permutation_tests(analysis),
        get_cached_path_summaries(analysis),
        user_derived_names,
        analysis.dataset.row_count,
    )
    changes = {
        analysis.embeddings.names[key]: grade_changes(analysis, key, scores, _is_at_chance(scores))
        for key in scored_keys
        if not analysis.embeddings.is_plottable(key) and (scores := analysis.get_scores(key, measures))
    }
    verdict = replace(
        verdict,
        changes=changes,
        headline=verdict.headline or build_change_headline(changes),
        resolution=verdict.resolution | dict.fromkeys(changes),
        path_length=verdict.path_length | dict.fromkeys(changes),
    )
    if analysis.dataset.has_single_feature and report:
        return replace(verdict, use={}, claims={}, headline="No map is recommended, as the data has only one feature.")
    return verdict


def get_default_embedding_key(analysis: Analysis) -> str:
    """Return the key of the user's newest embedding, or else of the one recommended for islands or neighbors."""
    if (user_key := find_newest_user_embedding(analysis.entries)) is not None:
        return user_key
    recommended = build_verdict(analysis).use
    recommended_keys = [
        analysis.embeddings.get_key(recommended[question])
        for question in ("islands", "neighbours")
        if question in recommended
    ]
    return [*recommended_keys, *analysis.embeddings.get_ready_keys(), *analysis.entries][0]
