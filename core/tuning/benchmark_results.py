"""The result of a benchmark: its runs, the methods' mean ranks, and the differences that exceed noise."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np
import pandas as pd

from dimlens.core.dataset import Dataset
from dimlens.core.errors import InputError
from dimlens.core.measures import MEASURES
from dimlens.core.measures.ranking import to_higher_is_better
from dimlens.core.score import Score
from dimlens.core.settings import Settings, check_choice
from dimlens.core.tuning import rank_statistics
from dimlens.core.tuning.runs import Run
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.formatting import format_count, format_list, join_with_conjunction

# (dataset name, method name, seed)
type RunKey = tuple[str, str, int]

RANK_HINT = (
    "Rank 1 is best. Methods are ranked on each data set and measure, and the ranks are averaged. The 95% interval is "
    "for the mean over other data sets like these."
)
COMPARISON_HINT = (
    "Wins and losses count data sets. p is from a sign-flip test over the data sets, with Holm's correction for the "
    "number of pairs. A difference is within noise if p is above 0.05, which does not show that two methods are "
    "equal."
)


@dataclass(frozen=True, eq=False)
class BenchmarkDataset:
    """A dataset of a benchmark.

    dataset : the rows that were embedded
    space_description : its reference space
    content_id : a hash of its values and reference space
    """

    dataset: Dataset
    space_description: str
    content_id: str


@dataclass(frozen=True, eq=False, repr=False)
class Benchmark:
    """The result of `dimlens.run_benchmark`.

    datasets, methods : by name, each dataset, and each method's title with the parameters that were set
    runs : by (dataset, method, seed), the runs that succeeded
    failed : by (dataset, method, seed), the error message of each run that failed
    resumed_count : the number of runs that an earlier benchmark had stored
    run_notes : on how the datasets were read, and on the runs
    """

    datasets: dict[str, BenchmarkDataset]
    methods: dict[str, str]
    seeds: list[int]
    measures: list[str]
    settings: Settings
    runs: dict[RunKey, Run]
    failed: dict[RunKey, str]
    resumed_count: int
    run_notes: list[str]

    def __repr__(self) -> str:
        return f"{self.summary}\n{self.get_mean_ranks().round(2)}"

    def to_frame(self) -> pd.DataFrame:
        """Return one row for each `dataset`, `method`, `seed` and `measure`.

        `value` is NaN if the run failed or the measure was skipped, and `error` or `skipped` then has the reason.
        `seconds` is the run time of the method, without scoring. An estimated value has its `estimate`, and a 95%
        interval from `lower_limit` to `upper_limit`.
        """
        records = []
        for key in (
            (dataset, method, seed) for dataset in self.datasets for method in self.methods for seed in self.seeds
        ):
            run = self.runs.get(key)
            for measure_id in self.measures:
                score = run.scores[measure_id] if run else Score()
                numbers = score.value, run and run.seconds, *(score.interval or (None, None))
                records.append((*key, measure_id, *numbers, score.estimate, score.skipped, self.failed.get(key)))
        number_columns = ["value", "seconds", "lower_limit", "upper_limit"]
        columns = ["dataset", "method", "seed", "measure", *number_columns, "estimate", "skipped", "error"]
        return pd.DataFrame(records, columns=columns).astype(dict.fromkeys(number_columns, float))

    def get_points(self, dataset: str, method: str, seed: int | None = None) -> Array:
        """Return the embedding of one run, by default of the first seed, with NaN in the rows that cannot be used."""
        seed = self.seeds[0] if seed is None else seed
        if seed not in self.seeds:
            raise InputError(f"seed={seed!r} was not run. Choose from: {format_list(self.seeds)}.")
        key = check_choice(dataset, self.datasets, "data set"), check_choice(method, self.methods, "method"), seed
        if key in self.failed:
            raise InputError(f"The run of {method} on {dataset} with seed {seed} failed: {self.failed[key]}")
        return self.datasets[dataset].dataset.expand_to_input_rows(self.runs[key].projection.points)

    # Ranks

    @cached_property
    def _distinct_names(self) -> list[str]:
        """The names of the datasets, without those that repeat an earlier one and so are no new evidence."""
        names_by_id: dict[str, str] = {}
        for name, entry in self.datasets.items():
            names_by_id.setdefault(entry.content_id, name)
        return list(names_by_id.values())

    @cached_property
    def _advantages(self) -> dict[tuple[str, str], Array]:
        """By (dataset, measure), `compute_advantages` of the methods, where every successful run has a score."""
        advantages = {}
        for dataset in self._distinct_names:
            runs = [self.runs.get((dataset, method, seed)) for method in self.methods for seed in self.seeds]
            is_successful = np.array([run is not None for run in runs])
            for measure_id in self.measures:
                measure = MEASURES[measure_id]
                values = np.array([run.scores[measure_id].value for run in runs if run], float)
                if measure.best and not measure.scale_dependent and len(values) and not np.isnan(values).any():
                    scores = np.full(len(runs), -np.inf)
                    scores[is_successful] = to_higher_is_better(measure.best, values)
                    advantages[dataset, measure_id] = rank_statistics.compute_advantages(
                        scores.reshape(len(self.methods), -1)
                    )
        return advantages

    @property
    def ranked_measures(self) -> list[str]:
        """The measures that rank the methods on at least one dataset."""
        ranked_ids = {measure_id for _, measure_id in self._advantages}
        return [measure_id for measure_id in self.measures if measure_id in ranked_ids]

    def _stack_advantages(self, measure: str | None) -> Array:
        """Return (datasets, methods, methods) for `measure`, or averaged over each dataset's measures for None."""
        measure_ids = self.measures if measure is None else [check_choice(measure, self.measures, "measure")]
        matrices = [
            [self._advantages[dataset, name] for name in measure_ids if (dataset, name) in self._advantages]
            for dataset in self._distinct_names
        ]
        means = [np.mean(group, axis=0) for group in matrices if group]
        return np.reshape(means, (len(means), len(self.methods), len(self.methods)))

    def get_mean_ranks(self, measure: str | None = None) -> pd.DataFrame:
        """Return each method's rank on `measure`, by default on all measures, averaged over the datasets.

        Returns
        -------
        DataFrame
            One row for each method, the best first: `mean_rank`, its 95% interval from `lower_limit` to
            `upper_limit`, the median `seconds` of its runs, and its `failure_count`. The ranks are NaN if no dataset
            could be ranked.
        """
        ranks = rank_statistics.compute_ranks(self._stack_advantages(measure))
        table = pd.DataFrame(np.nan, pd.Index(self.methods, name="method"), ["mean_rank", "lower_limit", "upper_limit"])
        if len(ranks):
            table[:] = np.column_stack([ranks.mean(axis=0), rank_statistics.estimate_rank_intervals(ranks)])
        seconds = pd.Series([run.seconds for run in self.runs.values()], [key[1] for key in self.runs], float)
        table["seconds"] = seconds.groupby(level=0).median()
        table["failure_count"] = [sum(key[1] == method for key in self.failed) for method in self.methods]
        return table.sort_values("mean_rank", kind="stable")

    def get_comparisons(self, measure: str | None = None) -> pd.DataFrame:
        """Test each pair of methods for a difference on `measure`, by default on all measures.

        Returns
        -------
        DataFrame
            One row for each pair: `first`, which leads head to head, `second`, the first one's `win_count` and
            `loss_count` in datasets, the Holm-adjusted `p_value`, and `is_within_noise` if that is above 0.05.
        """
        advantages, names = self._stack_advantages(measure), list(self.methods)
        totals = advantages.sum(axis=0)
        pairs = [
            (i, j) if totals[i, j] >= 0 else (j, i)
            for i, j in combinations(np.argsort(-totals.sum(axis=1)).tolist(), 2)
        ]
        first_indices, second_indices = np.array(pairs, int).reshape(-1, 2).T
        # Rounding keeps a sum of fractions that cancel from counting as a win.
        differences = advantages[:, first_indices, second_indices].round(12)
        p_values = rank_statistics.adjust_p_values(rank_statistics.compute_sign_flip_p_values(differences))
        return pd.DataFrame(
            {
                "first": [names[index] for index in first_indices],
                "second": [names[index] for index in second_indices],
                "win_count": (differences > 0).sum(axis=0),
                "loss_count": (differences < 0).sum(axis=0),
                "p_value": p_values,
                "is_within_noise": p_values > rank_statistics.SIGNIFICANCE_LEVEL,
            }
        )

    # Sentences

    @property
    def summary(self) -> str:
        """Sentences on the best mean rank, the differences that exceed noise, and the failed runs."""
        dataset_count = len(self._stack_advantages(None))
        if len(self.methods) < 2 or not dataset_count:
            reason = "there is only one" if len(self.methods) < 2 else "no measure has comparable values for all runs"
            sentences = [f"The methods are not ranked: {reason}."]
        else:
            sentences = [self._describe_best_rank(dataset_count), self._describe_differences(dataset_count)]
        widths = sorted({run.projection.points.shape[1] for run in self.runs.values()})
        if len(self.methods) > 1 and len(widths) > 1:
            sentences.append(
                f"The embeddings have from {widths[0]} to {widths[-1]} dimensions, which favours those with more."
            )
        if self.failed:
            sentences.append(
                f"{len(self.failed):,} of {format_count(len(self.failed) + len(self.runs), 'run')} failed. A failed "
                "run ranks below every successful run on its data set."
            )
        return " ".join(sentences)

    def _describe_best_rank(self, dataset_count: int) -> str:
        ranks = self.get_mean_ranks()
        best = ranks.iloc[0]
        names = list(ranks.index[np.isclose(ranks["mean_rank"], best["mean_rank"])])
        scope = (
            f"Over {format_count(dataset_count, 'data set')} and {format_count(len(self.ranked_measures), 'measure')}"
        )
        if len(names) > 1:
            return f"{scope}, {join_with_conjunction(names)} share the best mean rank, {best['mean_rank']:.2f}."
        interval = f"95% interval {best['lower_limit']:.2f} to {best['upper_limit']:.2f}"
        return f"{scope}, {names[0]} has the best mean rank, {best['mean_rank']:.2f} ({interval})."

    def _describe_differences(self, dataset_count: int) -> str:
        required_count = rank_statistics.count_required_datasets(len(self.methods))
        if dataset_count < required_count:
            return (
                f"That is too few data sets to tell any difference from noise: {len(self.methods)} methods need at "
                f"least {required_count}, even if one always wins. More seeds do not help, as the runs on one data "
                "set are not independent evidence."
            )
        comparisons = self.get_comparisons()
        significant = comparisons[~comparisons["is_within_noise"]]
        if significant.empty:
            return "Every difference between the methods is within noise."
        clauses = [
            f"{first} beats {join_with_conjunction(list(pairs['second']))}"
            for first, pairs in significant.groupby("first", sort=False)
        ]
        others = " Every other difference is within noise." if len(significant) < len(comparisons) else ""
        return f"Beyond noise, {'; '.join(clauses)}.{others}"

    def describe_failures(self) -> list[str]:
        """Return a sentence for each dataset, method and error message, with the seeds that failed."""
        seeds_by_failure: dict[tuple[str, str, str], list[int]] = {}
        for (dataset, method, seed), message in self.failed.items():
            seeds_by_failure.setdefault((dataset, method, message), []).append(seed)
        return [
            f"{method} failed on {dataset} with seed{'s' if len(seeds) > 1 else ''} {format_list(seeds)}: {message}"
            for (dataset, method, message), seeds in seeds_by_failure.items()
        ]

    @property
    def notes(self) -> list[str]:
        """Sentences on what the ranks omit, followed by `run_notes`."""
        notes = []
        if duplicate_names := [name for name in self.datasets if name not in self._distinct_names]:
            notes.append(f"Not ranked, as they repeat the data of another data set: {format_list(duplicate_names)}.")
        for measure_id in self.measures:
            measure = MEASURES[measure_id]
            omitted_names = [name for name in self._distinct_names if (name, measure_id) not in self._advantages]
            if measure.scale_dependent or not measure.best:
                reason = "it depends on each map's scale" if measure.best else "neither higher nor lower is better"
                notes.append(f"{measure_id} is not ranked: {reason}.")
            elif omitted_names:
                reasons = (run.scores[measure_id].skipped for key, run in self.runs.items() if key[0] in omitted_names)
                reason = next(filter(None, reasons), "Every run failed.")
                notes.append(f"{measure_id} is not ranked on {format_list(omitted_names)}. {reason}")
        return notes + self.run_notes
