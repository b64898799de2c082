"""Error rates on generated data, whose truth is known."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import combinations

import numpy as np
import pandas as pd

from dimlens.benchmarks.audit.baselines import PAGA_THRESHOLD, compute_paga_connectivity, compute_scdeed_scores
from dimlens.benchmarks.audit.continua import CONTINUA, CUTS, Pair, make_cut_pair
from dimlens.benchmarks.audit.datasets import compute_embedding
from dimlens.benchmarks.audit.distributions import make_rng
from dimlens.benchmarks.audit.formatting import SPLIT_NAMES, format_rate
from dimlens.benchmarks.audit.pairs import SEPARATE_PAIRS, TOUCHING_PAIRS, make_balls
from dimlens.benchmarks.audit.scenarios import DISTORTIONS, SCENARIOS, Scenario, add_true_bridge, is_detected
from dimlens.benchmarks.timing import format_markdown_table
from dimlens.core.audit import Audit, Separation, audit_embedding, compute_separation
from dimlens.core.audit.dubious import FALSE_ALARM_RATE
from dimlens.core.distances import MetricSpace
from dimlens.core.passes.context import EvaluationContext
from dimlens.core.utils.arrays import Array

# Seeds of each kind, for each of `SPLIT_NAMES`.
CUT_SEED_COUNTS, PAIR_SEED_COUNTS, SCENARIO_SEED_COUNT = (3, 4), (12, 16), 8
GRADES = ("continuous", "touching", "separate", "unknown")
TARGETS = {
    "continuous": "continuous ≥ 85%, touching ≤ 5%, separate ≤ 1%",
    "touching": "touching ≥ 80%",
    "separate": "separate ≥ 85%, continuous ≤ 1%",
}
# Row count, column count and distance of two Gaussians.
COVERAGE_SETTINGS, COVERAGE_DRAW_COUNT = ((60, 5, 4), (300, 2, 3.5), (300, 30, 3.5), (300, 10, 5)), 40


def iter_pairs(split: int) -> Iterator[tuple[str, str, Pair]]:
    """Yield the expected grade, the kind and the pair."""
    for kind, make_continuum in CONTINUA[split].items():
        for cut in CUTS:
            for seed in range(CUT_SEED_COUNTS[split]):
                yield "continuous", kind, make_cut_pair(make_rng(kind, cut, seed), make_continuum, cut)
    for grade, generators in (("touching", TOUCHING_PAIRS), ("separate", SEPARATE_PAIRS)):
        for kind, make_pair in generators[split].items():
            for seed in range(PAIR_SEED_COUNTS[split]):
                yield grade, kind, make_pair(make_rng(kind, seed))


def measure_pair(pair: Pair) -> tuple[Separation, MetricSpace, Array]:
    """Return the separation of `pair`, its space, and a mask of the second set."""
    first, second, metric = pair
    space, is_second = (
        MetricSpace(np.vstack([first, second]), metric),
        np.arange(len(first) + len(second)) >= len(first),
    )
    return compute_separation(space, np.flatnonzero(~is_second), np.flatnonzero(is_second)), space, is_second


def _grade_connectivities(connectivities: Array, thresholds: tuple[float, float]) -> Array:
    return np.array(["separate", "touching", "continuous"])[np.digitize(connectivities, thresholds)]


def _fit_paga_thresholds(results: pd.DataFrame) -> tuple[float, float]:
    """Return the two thresholds on the connectivity with the highest balanced accuracy over the three grades."""
    weights = 1 / results.groupby("expected")["expected"].transform("size").to_numpy()
    connectivities, expected = results["connectivity"].to_numpy(), results["expected"].to_numpy()
    candidates = np.unique(np.quantile(connectivities, np.linspace(0, 1, 60))).tolist()
    return max(
        combinations(candidates, 2),
        key=lambda thresholds: weights @ (_grade_connectivities(connectivities, thresholds) == expected),
    )


def build_pair_table() -> str:
    records = []
    for split in range(len(SPLIT_NAMES)):
        for expected, kind, pair in iter_pairs(split):
            separation, space, is_second = measure_pair(pair)
            records.append((split, expected, kind, separation.grade, compute_paga_connectivity(space, is_second)))
    results = pd.DataFrame(records, columns=["split", "expected", "kind", "actual", "connectivity"])
    thresholds = _fit_paga_thresholds(results[results["split"] == 0])

    def iter_rows() -> Iterator[list[str]]:
        for expected, target in TARGETS.items():
            for split, split_name in enumerate(SPLIT_NAMES):
                cases = results[(results["split"] == split) & (results["expected"] == expected)]
                accuracies = (cases["actual"] == expected).groupby(cases["kind"]).mean()
                connectivities = cases["connectivity"].to_numpy()
                yield [
                    f"{expected}: {target}" if split == 0 else "",
                    f"{split_name}, {len(cases)}",
                    *(f"{(cases['actual'] == grade).mean():.1%}" for grade in GRADES),
                    f"{accuracies.idxmin()}: {accuracies.min():.0%}",
                    f"{(connectivities >= PAGA_THRESHOLD).mean():.0%}",
                    f"{(_grade_connectivities(connectivities, thresholds) == expected).mean():.0%}",
                ]

    header = ["Truth and target", "Pairs", *GRADES, "Worst kind", "PAGA draws an edge", "PAGA right, tuned"]
    return format_markdown_table(header, iter_rows())


def audit_scenario(scenario: Scenario, space: MetricSpace | None = None) -> Audit:
    """Return the audit of `scenario`. `space` is reused if the scenario has added no rows to it."""
    if space is None or space.n != len(scenario.values):
        space = MetricSpace(scenario.values, scenario.metric)
    return audit_embedding(EvaluationContext.from_points(space, scenario.points))


def _measure_scenarios(split: int) -> dict[str, str]:
    outcomes: defaultdict[str, list[bool]] = defaultdict(list)
    false_alarm_counts, row_counts = Counter[str](), Counter[str]()
    for name, make_scenario in SCENARIOS[split].items():
        for seed in range(SCENARIO_SEED_COUNT):
            scenario = make_scenario(make_rng("world", name, seed))
            space = MetricSpace(scenario.values, scenario.metric)
            for kind, plant in DISTORTIONS.items():
                distorted = plant(make_rng(kind, name, seed), scenario)
                audit = audit_scenario(distorted, space)
                outcomes[f"Planted lies found: {kind}"].append(is_detected(kind, distorted, audit))
            # The last distortion is "misplaced". scDEED gets the exact threshold for the audit's stated rate.
            moved = distorted.distorted_sets[0]
            scores = compute_scdeed_scores(space, distorted.points)
            threshold = np.quantile(np.delete(scores, moved), FALSE_ALARM_RATE)
            outcomes["Misplaced rows missed"].extend(~audit.dubious[moved])
            outcomes["... by scDEED's score"].extend(scores[moved] >= threshold)
            for faithful in (scenario, add_true_bridge(make_rng("true", name, seed), scenario)):
                audit = audit_scenario(faithful, space)
                outcomes["Faithful maps without a finding"].append(not audit.findings)
                outcomes["Their islands called `yes`"].extend(island.real == "yes" for island in audit.details)
                false_alarm_counts[name] += int(audit.dubious.sum())
                row_counts[name] += len(audit.dubious)
    for name, make_continuum in CONTINUA[split].items():
        for method, parameters in (("tsne", {}), ("tsne", {"perplexity": 8}), ("umap", {"n_epochs": 200})):
            values, metric = make_continuum(make_rng(name, method, parameters), 500)
            points = compute_embedding(values, metric, method, **parameters)
            audit = audit_scenario(Scenario(values, metric, points, np.zeros(len(values), int)))
            is_split = any(finding.kind in ("merged", "false bridge") for finding in audit.findings)
            realities = {island.real for island in audit.details}
            outcomes["Maps of one piece with a `yes` island or a hidden group"].append(is_split or "yes" in realities)
            outcomes["... with a `touching` island"].append("touching" in realities)
    worst_rate = max(false_alarm_counts[name] / row_counts[name] for name in row_counts)
    rates = {name: format_rate(values) for name, values in outcomes.items()}
    return rates | {"Rows of faithful maps called dubious, in the worst kind": f"{worst_rate:.2%}"}


def build_scenario_table() -> str:
    targets = {f"Planted lies found: {kind}": "≥ 90%" for kind in DISTORTIONS} | {
        "Faithful maps without a finding": "≥ 95%",
        "Rows of faithful maps called dubious, in the worst kind": f"≤ {FALSE_ALARM_RATE:.1%}",
    }
    columns = [_measure_scenarios(split) for split in range(len(SPLIT_NAMES))]
    rows = ([name, targets.get(name, ""), *(column[name] for column in columns)] for name in columns[0])
    return format_markdown_table(["Generated maps", "Target", *SPLIT_NAMES], rows)


def measure_coverage() -> str:
    """Return how often the interval covers the mean value of independent draws of two Gaussians."""
    is_covered = []
    for row_count, column_count, distance in COVERAGE_SETTINGS:
        results = [
            measure_pair(make_balls(make_rng("coverage", seed), (row_count, row_count), column_count, distance))[0]
            for seed in range(COVERAGE_DRAW_COUNT)
        ]
        mean = np.mean([result.value or 0 for result in results])
        is_covered += [bool(result.interval[0] <= mean <= result.interval[1]) for result in results]
    return format_rate(is_covered)
