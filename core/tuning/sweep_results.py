"""The result of a sweep: its trials, their seed noise, and the recommended setting."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from dimlens.core.analysis.embedding_spec import SEED_PARAMETER, EmbeddingSpec
from dimlens.core.projections import COMPONENTS_PARAMETER, Projection
from dimlens.core.score import Score
from dimlens.core.tuning.dimensions import describe_required_dimensions, select_sufficient_run
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.formatting import format_count, format_parameter_value, join_with_conjunction
from dimlens.core.verdict.grades import NEGLIGIBLE_DIFFERENCE, compute_min_difference

# The probability that two runs that differ only in their seed are within `Sweep.luck` of each other.
_SEED_NOISE_COVERAGE = 0.95
_MAX_LISTED_RIVALS = 3


def _compute_quality(scores: Array) -> float:
    """Return the geometric mean of (local, far), which weights relative changes in both equally.

    Each has a small lower bound, so that one still counts if the other is 0.
    """
    return float(np.sqrt(np.maximum(scores, NEGLIGIBLE_DIFFERENCE**2).prod()))


@dataclass(frozen=True)
class Trial:
    """One run of a sweep.

    setting : the value of each varied parameter, as used
    aligned : (n, 2) the embedding, or its two principal axes, after Procrustes alignment with the previous run
    local, far : R_NX at k, and `far_order` rescaled. For both, 0 is chance and 1 is perfect.
    lies : the number of findings in its audit that are not minor; None if it is not audited, as for a repeat,
        a sweep of n_components, or an embedding that is not 2-D or 3-D
    """

    setting: dict[str, Any]
    seed: int
    projection: Projection
    aligned: Array
    local: Score
    far: Score
    lies: int | None = None

    @property
    def value(self) -> Any:
        """The value of the varied parameter, or a tuple if there are several."""
        values = tuple(self.setting.values())
        return values if len(values) > 1 else values[0]

    @property
    def title(self) -> str:
        return ", ".join(f"{name} {format_parameter_value(value)}" for name, value in self.setting.items())

    @property
    def scores(self) -> Array:
        return np.array([self.local.value, self.far.value])

    @property
    def quality(self) -> float:
        return _compute_quality(self.scores)


@dataclass(frozen=True)
class Sweep:
    """The runs of a sweep, and the recommendation that follows from them.

    repeats : trials rerun with other seeds, starting with that of the highest quality; empty in a sweep of the seed
    fixed : the parameters that were set for all runs
    """

    method: str
    trials: list[Trial]
    repeats: list[Trial]
    fixed: dict[str, Any] = field(default_factory=dict)

    @property
    def parameter(self) -> str:
        """The names of the varied parameters, separated by commas."""
        return ", ".join(self.trials[0].setting)

    @property
    def luck(self) -> tuple[float, float]:
        """The seed noise: a 95% bound on the difference in (local, far) between runs that differ only in their seed.

        The range of a few seeds would underestimate it. Student's t accounts for the small sample.
        """
        return self._estimate_seed_noise(_SEED_NOISE_COVERAGE)

    def _estimate_seed_noise(self, coverage: float) -> tuple[float, float]:
        """Return the bound on (local, far) at `coverage`, from the variance pooled over the repeated settings."""
        scores_by_setting: dict[Any, list[Array]] = {}
        for run in self.trials + self.repeats:
            scores_by_setting.setdefault(run.value if self.repeats else SEED_PARAMETER, []).append(run.scores)
        sum_of_squares = sum(
            len(scores) * np.var(np.subtract(scores, scores[0]), axis=0) for scores in scores_by_setting.values()
        )
        degrees_of_freedom = sum(len(scores) - 1 for scores in scores_by_setting.values())
        local, far = stdtrit(degrees_of_freedom, (1 + coverage) / 2) * np.sqrt(2 * sum_of_squares / degrees_of_freedom)
        return float(local), float(far)

    @property
    def margin(self) -> Array:
        """The smallest difference in (local, far) that exceeds seed noise and sampling error, and is not negligible."""
        best_trial = max(self.trials, key=lambda trial: trial.quality)
        sampling_errors = [np.ptp(score.interval or 0) / np.sqrt(2) for score in (best_trial.local, best_trial.far)]
        # Bonferroni correction, because a difference in either of two scores would count.
        seed_noise = self._estimate_seed_noise((1 + _SEED_NOISE_COVERAGE) / 2)
        return np.maximum(np.maximum(seed_noise, sampling_errors), compute_min_difference(best_trial.scores))

    @property
    def front(self) -> list[Trial]:
        """The Pareto front of `trials` on (local, far), by descending `local`."""
        undominated = [
            trial for trial in self.trials if not any(_is_dominant(other, trial, 0) for other in self.trials)
        ]
        return sorted(undominated, key=lambda trial: -trial.scores[0])

    @property
    def _candidates(self) -> list[Trial]:
        """The trials whose scores are within `margin` of the best."""
        margin = self.margin
        undominated = [
            trial for trial in self.trials if not any(_is_dominant(other, trial, margin) for other in self.trials)
        ]
        best_quality = max(trial.quality for trial in undominated)
        return [trial for trial in undominated if _compute_quality(trial.scores + margin) >= best_quality]

    @property
    def _component_counts(self) -> list[int]:
        """Each trial's number of dimensions; empty unless n_components was varied."""
        counts = [trial.projection.points.shape[1] for trial in self.trials if COMPONENTS_PARAMETER in trial.setting]
        return counts if len(set(counts)) > 1 else []

    @property
    def _trial_scores(self) -> Array:
        return np.array([trial.scores for trial in self.trials])

    @property
    def recommended(self) -> Trial:
        """Among the trials within `margin` of the best, the one with the fewest findings, then the highest quality.

        In a sweep of n_components, the one with the fewest dimensions that suffice.
        """
        if component_counts := self._component_counts:
            return self.trials[select_sufficient_run(component_counts, self._trial_scores, self.margin)]
        return min(self._candidates, key=lambda trial: (trial.lies or 0, -trial.quality))

    @property
    def rivals(self) -> list[Trial]:
        """The other trials that, with at least one of their seeds, are within `margin` of `recommended`."""
        recommended, margin = self.recommended, self.margin
        others = [trial for trial in self.trials if trial is not recommended]
        if self.parameter == SEED_PARAMETER:
            return others
        close_settings = [
            run.setting
            for run in others + self.repeats
            if not _is_dominant(recommended, run, margin)
            and _compute_quality(run.scores + margin) >= recommended.quality
        ]
        return [trial for trial in others if trial.setting in close_settings]

    @property
    def advice(self) -> str:
        """Sentences that name the recommended run, and say whether its setting is significantly better."""
        recommended, rivals = self.recommended, self.rivals
        if len(self.trials) == 1:
            limit = "dimensions" if COMPONENTS_PARAMETER in recommended.setting else "rows"
            return f"On so few {limit}, every setting was lowered to {recommended.title}. There is nothing to choose."
        if component_counts := self._component_counts:
            index = next(index for index, trial in enumerate(self.trials) if trial is recommended)
            return describe_required_dimensions(self.method, component_counts, self._trial_scores, index)
        if self.parameter == SEED_PARAMETER:
            comparison = "The runs differ only in their seed, so any lead is luck."
        elif rivals:
            rival_titles = [f"({trial.title})" if len(trial.setting) > 1 else trial.title for trial in rivals]
            rivals_text = (
                join_with_conjunction(rival_titles)
                if len(rival_titles) <= _MAX_LISTED_RIVALS
                else f"{len(rival_titles)} of the other settings"
            )
            reason = "within seed luck" if max(self.luck) else "too small to count"
            comparison = (
                f"On both scores together, any lead over {rivals_text} is {reason}, "
                "so this setting is not shown to be better."
            )
        else:
            comparison = f"Its lead over every other setting is {'beyond seed luck' if max(self.luck) else 'clear'}."
        if recommended.lies is None:
            return f"Use the run with {recommended.title}. {comparison}"
        finding_count_text = format_count(recommended.lies, "lie") if recommended.lies else "no lie"
        fewest_findings_trial = min(self.trials, key=lambda trial: (trial.lies or 0, -trial.quality))
        alternative = (
            f", and {fewest_findings_trial.lies or 'none'} at {fewest_findings_trial.title}"
            if fewest_findings_trial.lies != recommended.lies
            else ""
        )
        findings = f"The audit finds {finding_count_text} in it{alternative}."
        best_trial = max(self._candidates, key=lambda trial: trial.quality)
        if best_trial.quality > recommended.quality:
            return (
                f"Use the run with {recommended.title}. The audit's findings decided this, not the scores: "
                f"the run with {best_trial.title} scores higher, by too little to count, but has "
                f"{format_count(best_trial.lies or 0, 'lie')}. {findings} "
                "Findings can change with the seed, so this setting is not shown to be better."
            )
        return f"Use the run with {recommended.title}. {comparison} {findings}"

    def build_spec(self, trial: Trial) -> EmbeddingSpec:
        return EmbeddingSpec.from_method((self.method, self.fixed | trial.setting)).normalize(trial.seed)

    def to_frame(self) -> pd.DataFrame:
        """Return one row for each trial, followed by one for each repeat."""
        front_settings, recommended = [trial.setting for trial in self.front], self.recommended
        records = [
            {
                **trial.setting,
                SEED_PARAMETER: trial.seed,
                "local": trial.local.value,
                "far": trial.far.value,
                "lies": trial.lies,
                "front": index < len(self.trials) and trial.setting in front_settings,
                "recommended": trial is recommended,
            }
            for index, trial in enumerate(self.trials + self.repeats)
        ]
        return pd.DataFrame(records).astype({"lies": "Int64"})


def _is_dominant(trial: Trial, other: Trial, margin: Array | float) -> bool:
    """Return whether `trial` is ahead by over `margin` on a score, and behind by at most `margin` on the other.

    The relation is acyclic.
    """
    differences = trial.scores - other.scores
    return bool((differences > margin).any() and (differences >= -margin).all())
