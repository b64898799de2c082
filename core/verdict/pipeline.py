"""The computation of all that a verdict reads. No result depends on the order or the overlap of its steps."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

from dimlens.core.analysis import Analysis
from dimlens.core.analysis.projecting import compute_missing_embeddings
from dimlens.core.diagnostics.changes import compute_changes
from dimlens.core.diagnostics.islands import compute_audit
from dimlens.core.diagnostics.path_summary import compute_path_summary
from dimlens.core.diagnostics.permutation_test import (
    get_permutation_test_key,
    is_permutation_test_cheap,
    run_permutation_test,
)
from dimlens.core.diagnostics.separation import compute_class_links
from dimlens.core.projections.umap import is_umap_compiled, precompile_umap
from dimlens.core.utils.background import BackgroundThread
from dimlens.core.utils.compilation import CompilationListener, report_compilation
from dimlens.core.utils.parallel import blas_thread_limiter, get_thread_count
from dimlens.core.utils.progress import ProgressCallback, ignore_progress, scale_progress, show_progress_bar
from dimlens.core.verdict.assessment import build_verdict, get_required_measures, select_first_measures
from dimlens.core.verdict.cautions import format_caution_lines

# The methods that limit BLAS to one thread, as background tasks do. Any other method waits for those tasks to end.
_CONCURRENT_METHODS = ("mds", "isomap", "tsne", "balanced", "umap")


@dataclass(frozen=True)
class _EmbeddingObserver:
    """Overlaps the audits of finished embeddings with the next projections, and reports a first run's early results.

    umap_precompilation : closed when UMAP starts, so that two processes do not compile the same kernels
    """

    analysis: Analysis
    background: BackgroundThread | None
    compilation: CompilationListener
    umap_precompilation: ExitStack
    report_status: Callable[[str], object]
    report_result: Callable[[str], object] | None

    def handle_start(self, key: str, progress: ProgressCallback) -> None:
        spec = self.analysis.entries[key].spec
        method = spec and spec.method
        if self.background and method not in _CONCURRENT_METHODS:
            self.background.wait_until_idle(progress)
        if method == "umap":
            if self.report_result and _needs_umap_compilation(self.analysis):
                for line in self._build_interim_verdict_lines(progress):
                    self.report_result(line)
            self.umap_precompilation.close()
        self.report_status(f"Computing {self.analysis.embeddings.names[key]}...")

    def handle_ready(self, key: str, progress: ProgressCallback) -> None:
        analysis = self.analysis
        if self.background:
            self.background.submit(partial(_audit_embedding, analysis, key))
        # Otherwise all embeddings are scored together at the end, which shares one scan of the data.
        if self.report_result and self.compilation.has_compiled and _has_pending_embeddings(analysis):
            _score_embeddings(analysis, select_first_measures(analysis), progress)
            name = analysis.embeddings.names[key]
            answers = build_verdict(analysis)[name].items()
            grades = [f"{question} {answer.grade} ({answer.brief})" for question, answer in answers if answer.brief]
            self.report_result(f"{name}: {', '.join(grades)}")

    def _build_interim_verdict_lines(self, progress: ProgressCallback) -> list[str]:
        analysis = self.analysis
        if not (keys := analysis.embeddings.get_ready_keys()):
            return []
        _score_embeddings(analysis, select_first_measures(analysis), progress)
        if self.background:
            self.background.wait_until_idle(progress)
        for key in keys:
            _audit_embedding(analysis, key, progress)
        heading = "While UMAP compiles, this is the verdict on the other maps."
        return ["", heading, "", *format_caution_lines(analysis), *build_verdict(analysis).format_lines(), ""]


def _has_pending_embeddings(analysis: Analysis) -> bool:
    return len(analysis.embeddings.get_ready_keys()) < len(analysis.entries)


def _count_distinct_rows(analysis: Analysis) -> int:
    return analysis.data.get_space(analysis.data.usable_row_mask).deduplicate_rows()[0].n


def _needs_umap_compilation(analysis: Analysis) -> bool:
    specs = [entry.spec for key, entry in analysis.entries.items() if not analysis.embeddings.is_ready(key)]
    return any(spec and spec.method == "umap" for spec in specs) and not is_umap_compiled(
        _count_distinct_rows(analysis)
    )


def _audit_embedding(analysis: Analysis, key: str, progress: ProgressCallback) -> None:
    analysis.get_or_compute(compute_class_links, scale_progress(progress, 0, 0.4))
    analysis.get_or_compute(compute_audit, scale_progress(progress, 0.4, 1), embedding_key=key)


def _prepare_reference_data(analysis: Analysis) -> None:
    """Run the preprocessing and the search for warnings, which use all BLAS threads, before any background task."""
    for data in (analysis.data, *analysis.data.embedding_data.values()):
        data.prepare_values()
    analysis.notes  # noqa: B018


@blas_thread_limiter.limit_to_one_thread()
def _score_embeddings(
    analysis: Analysis, measures: list[str], progress: ProgressCallback, scheduler: str | None = None
) -> None:
    keys = analysis.embeddings.get_ready_keys()
    analysis.compute_scores(keys, measures, scale_progress(progress, 0, 0.9), scheduler)
    analysis.run_task_per_embedding(compute_path_summary, keys, scale_progress(progress, 0.9, 1))


def run_assessment(
    analysis: Analysis,
    test_structure: bool | None = None,
    progress: ProgressCallback = ignore_progress,
    scheduler: str | None = None,
    *,
    verdict_only: bool = False,
    report_status: Callable[[str], object] = str,
    report_result: Callable[[str], object] | None = None,
) -> Analysis:
    """Cache all that a verdict needs and the scores to report. Return `analysis` with the failures of its methods.

    test_structure : whether to run the permutation test; by default, only if it is cheap
    verdict_only : whether to omit the scores that would delay the verdict
    report_status : called with a line of text as each step starts
    report_result : called with each line of the early results of a run that has to compile code
    """
    with ExitStack() as stack:
        compilation = stack.enter_context(report_compilation())
        is_concurrent = scheduler is None and get_thread_count() > 1
        background = stack.enter_context(BackgroundThread()) if is_concurrent else None
        umap_precompilation = stack.enter_context(ExitStack())
        if is_concurrent and len(analysis.entries) > 1 and _needs_umap_compilation(analysis):
            umap_precompilation.enter_context(precompile_umap(_count_distinct_rows(analysis)))
        _prepare_reference_data(analysis)
        observer = _EmbeddingObserver(
            analysis, background, compilation, umap_precompilation, report_status, None if scheduler else report_result
        )
        analysis = compute_missing_embeddings(
            analysis, scale_progress(progress, 0, 0.6), scheduler, observer.handle_start, observer.handle_ready
        )
        keys = analysis.embeddings.get_ready_keys()
        report_status(f"Scoring {', '.join(analysis.embeddings.names[key] for key in keys)}...")
        measures = select_first_measures(analysis) if verdict_only else get_required_measures(analysis)
        _score_embeddings(analysis, measures, scale_progress(progress, 0.6, 0.75), scheduler)
        report_status("Auditing...")
        if background:
            background.wait_until_idle(scale_progress(progress, 0.75, 0.8))
        else:
            analysis.run_task_per_embedding(compute_audit, keys, scale_progress(progress, 0.75, 0.8), scheduler)
            analysis.get_or_compute(compute_class_links, scale_progress(progress, 0.8, 0.8))
    unplottable_keys = [key for key in keys if not analysis.embeddings.is_plottable(key)]
    analysis.run_task_per_embedding(compute_changes, unplottable_keys, scale_progress(progress, 0.8, 0.9), scheduler)
    keys = [key for key in keys if key not in unplottable_keys]
    should_test = is_permutation_test_cheap(analysis) if test_structure is None else test_structure
    if should_test and keys:
        report_status("Comparing with shuffled columns...")
        analysis.run_task_per_embedding(
            run_permutation_test,
            [get_permutation_test_key(analysis, key) for key in keys],
            scale_progress(progress, 0.9, 1),
            scheduler,
        )
    progress(1.0)
    return analysis


def ensure_scores(analysis: Analysis) -> Analysis:
    """Cache the scores that `run_assessment` omits with `verdict_only`, and return `analysis`."""
    measures = get_required_measures(analysis)
    if any(analysis.find_missing_measures(key, measures) for key in analysis.embeddings.get_ready_keys()):
        with show_progress_bar(None, "Scoring") as progress:
            _score_embeddings(analysis, measures, progress)
    return analysis
