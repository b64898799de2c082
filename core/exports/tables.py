"""Export of an analysis as strict JSON, and of its scores, embeddings and selections as CSV."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from dimlens.core.analysis import Analysis
from dimlens.core.audit import Audit, Explanation, Finding, Separation, SeparationTable
from dimlens.core.dataset import list_axis_names
from dimlens.core.diagnostics.changes import get_changes_by_name
from dimlens.core.diagnostics.islands import get_cached_audits, get_island_statuses, get_row_statuses
from dimlens.core.diagnostics.quality_field import FIELD_MEASURE, compute_quality_field
from dimlens.core.diagnostics.separation import get_cached_class_links
from dimlens.core.exports.caption import build_caption
from dimlens.core.exports.changes import changes_to_json
from dimlens.core.exports.methods_paragraph import build_methods_paragraph
from dimlens.core.measures.ranking import rank_by_measure
from dimlens.core.score import Score
from dimlens.core.trajectories import TrajectoryRequest, reindex_trajectory
from dimlens.core.tuning.refinement import Improvement
from dimlens.core.tuning.sweep_results import Sweep, Trial
from dimlens.core.utils.arrays import Array
from dimlens.core.verdict.assessment import build_verdict
from dimlens.core.verdict.cautions import collect_cautions
from dimlens.core.verdict.claims import Claims

# Matches the start of a value that a spreadsheet evaluates as a formula. Plain numbers are excluded.
_FORMULA_PREFIX = re.compile(r"(?![+-]?\d+\.?\d*(?:[eE][+-]?\d+)?\Z)(?:\s*[=+\-@＝＋－＠]|[\t\r\n])")


def escape_formula(value: object) -> object:
    """Return `value`, with a leading apostrophe if it is text that a spreadsheet would evaluate."""
    return f"'{value}" if isinstance(value, str) and _FORMULA_PREFIX.match(value) else value


def format_csv(frame: pd.DataFrame) -> str:
    """Return `frame` as CSV without its index, with formulas escaped in text values and in the header."""
    columns = [
        column if pd.api.types.is_numeric_dtype(column) else column.astype(object).map(escape_formula)
        for _, column in frame.items()
    ]
    header = [escape_formula(name) for name in frame.columns]
    # A lone CR inside a value is quoted only if the line terminator is CRLF.
    return pd.concat(columns, axis=1).to_csv(index=False, header=header, lineterminator="\r\n")


def add_byte_order_mark(text: str) -> str:
    """Return `text` with a byte order mark if it is not ASCII. Without one, Excel decodes a legacy code page."""
    return text if text.isascii() else "\N{BYTE ORDER MARK}" + text


def _to_finite_float(value: float | None) -> float | None:
    return float(value) if value is not None and math.isfinite(value) else None


def _score_to_json(score: Score, rank: int | None) -> dict[str, Any]:
    return {
        "value": _to_finite_float(score.value),
        "interval": None if score.interval is None else [_to_finite_float(bound) for bound in score.interval],
        "estimate": score.estimate,
        "skipped": score.skipped,
        "rank": rank,
        "details": {name: _to_finite_float(value) for name, value in score.details.items()},
    }


def _separation_to_json(separation: Separation) -> dict[str, Any]:
    return {
        "grade": separation.grade,
        "value": _to_finite_float(separation.value),
        "interval": [*map(_to_finite_float, separation.interval)],
        "crossing_fraction": _to_finite_float(separation.crossing_fraction),
        "is_indirect": bool(separation.is_indirect),
    }


def _explanation_to_json(explanation: Explanation | None) -> dict[str, Any] | None:
    return asdict(explanation) if explanation else None


def separation_table_to_json(table: SeparationTable) -> list[dict[str, Any]]:
    """Return the rows of `table.to_frame()`, with None for a missing number."""
    return [
        {str(column): _to_finite_float(value) if isinstance(value, float) else value for column, value in pair.items()}
        for pair in table.to_frame().to_dict("records")
    ]


def _class_links_to_json(analysis: Analysis) -> list[dict[str, Any]] | None:
    if (classes := get_cached_class_links(analysis)) is None:
        return None
    return [
        {"first": classes.names[link.first], "second": classes.names[link.second]}
        | _separation_to_json(link.separation)
        for link in classes.links
    ]


def _finding_to_json(finding: Finding) -> dict[str, Any]:
    parts = [
        {"name": name, "size": len(row_indices)}
        for name, row_indices in zip(finding.part_names, finding.parts, strict=True)
    ]
    return {
        "kind": finding.kind,
        "size": len(finding.rows),
        "sentence": finding.sentence,
        "parts": parts,
        "is_minor": bool(finding.is_minor),
        "separation": _separation_to_json(finding.separation) if finding.separation else None,
        "explanation": _explanation_to_json(finding.explanation),
    }


def _audit_to_json(audit: Audit) -> dict[str, Any]:
    """Return `audit` with counts in place of row indices, which the per-point CSV lists, and islands by name."""
    names = [island.name for island in audit.details]
    return {
        "islands": [
            {
                "name": island.name,
                "size": int(island.size),
                "real": island.real,
                "status": status,
                "sentence": island.sentence,
                "partners": [names[index] for index in island.partners],
                "explanation": _explanation_to_json(island.explanation),
            }
            for island, status in zip(audit.details, get_island_statuses(audit), strict=True)
        ],
        "findings": [*map(_finding_to_json, audit.findings)],
        "links": [
            {
                "first": names[link.first],
                "second": names[link.second],
                **_separation_to_json(link.separation),
                "is_side_by_side": link.is_side_by_side,
                "explanation": _explanation_to_json(link.explanation),
                "sentence": link.sentence,
            }
            for link in audit.links
        ],
        "nested_groups": [
            {"islands": [names[index] for index in group.islands], "real": group.real, "sentence": group.sentence}
            for group in audit.nested_groups
        ],
        "outliers": [
            {"kind": outlier.kind, "name": outlier.name, "size": len(outlier.rows), "sentence": outlier.sentence}
            for outlier in audit.outliers
        ],
        "batch_splits": [
            asdict(split) | {"islands": [names[index] for index in split.islands]} for split in audit.batch_splits
        ],
        "batch_mixings": [*map(_finding_to_json, audit.batch_mixings)],
        "dubious": int(audit.dubious.sum()),
        "false_alarm_rate": audit.false_alarm_rate,
        "sizes": audit.sizes,
        "estimate": audit.estimate,
    }


def _claims_to_json(claims: Claims) -> dict[str, Any]:
    return {
        status: [asdict(claim) | {"groups": list(claim.groups)} for claim in getattr(claims, status)]
        for status in ("supported", "unsupported")
    }


def sweep_to_json(sweep: Sweep) -> dict[str, Any]:
    def trial_to_json(trial: Trial) -> dict[str, Any]:
        scores = {"local": _to_finite_float(trial.local.value), "far": _to_finite_float(trial.far.value)}
        return {"setting": trial.setting, "seed": trial.seed, **scores, "lies": trial.lies}

    return {
        "method": sweep.method,
        "advice": sweep.advice,
        "recommended": trial_to_json(sweep.recommended),
        "luck": dict(zip(("local", "far"), sweep.luck, strict=True)),
        **{
            attribute: [*map(trial_to_json, getattr(sweep, attribute))]
            for attribute in ("trials", "repeats", "front", "rivals")
        },
    }


def improvement_to_json(improvement: Improvement) -> dict[str, Any]:
    findings = {
        status: [*map(_finding_to_json, getattr(improvement, status))]
        for status in ("gone", "unsettled", "remaining", "new")
    }
    changes = {
        status: [{"names": list(change.names), "sentence": change.sentence} for change in getattr(improvement, status)]
        for status in ("fused", "torn")
    }
    return {"summary": improvement.summary, **findings, **changes}


def get_provenance(analysis: Analysis, key: str) -> dict[str, Any] | None:
    """Return a computed embedding's method, parameters as used, seed and initial embedding; None for the user's."""
    spec, projection = analysis.entries[key].spec, analysis.embeddings.get_projection(key)
    if not (spec and projection):
        return None
    initialization = {"start": analysis.embeddings.names.get(spec.initial_key)} if spec.initial_key else {}
    return {"method": spec.method, "parameters": projection.parameters, "seed": spec.seed, **initialization}


def _trajectory_to_json(analysis: Analysis, request: TrajectoryRequest) -> dict[str, Any]:
    """Return the trajectory, with rows as indices of the input. A break omits the rows that were tested."""
    trajectory = reindex_trajectory(request.get_trajectory(analysis), analysis.dataset.input_row_indices.take)
    has_order = not np.isnan(trajectory.data_positions).any()
    return {
        "map": analysis.embeddings.names[request.embedding_key],
        "start": str(analysis.dataset.ids[request.start_index]),
        "end": str(analysis.dataset.ids[request.end_index]),
        "grade": trajectory.grade,
        "sentence": trajectory.sentence,
        "correlation": trajectory.correlation,
        "reversal": trajectory.reversal,
        "spacing_error": trajectory.spacing_error,
        "detour": trajectory.detour,
        "breaks": [
            {
                "kind": item.kind,
                "position": item.position,
                "gap": item.gap,
                "sentence": item.sentence,
                "separation": _separation_to_json(item.separation),
            }
            for item in trajectory.breaks
        ],
        "trends": [
            vars(trend) | {"profile": None if trend.profile is None else trend.profile.tolist()}
            for trend in trajectory.trends
        ],
        "embedding_path": trajectory.embedding_path.tolist(),
        "data_path": trajectory.data_path.tolist(),
        "corridor": trajectory.corridor.tolist(),
        "embedding_positions": trajectory.embedding_positions.tolist(),
        "data_positions": trajectory.data_positions.tolist() if has_order else None,
    }


def analysis_to_json(analysis: Analysis, trajectory_requests: Iterable[TrajectoryRequest] = ()) -> dict[str, Any]:
    """Return the reference space, scores, verdict and audits as JSON-compatible values, without NaN or infinity."""
    dataset, report, verdict = analysis.dataset, analysis.get_report(), build_verdict(analysis)
    ranks, audits, changes = rank_by_measure(report), get_cached_audits(analysis), get_changes_by_name(analysis)
    return {
        "summary": verdict.summary,
        "headline": verdict.headline,
        "claims": {name: _claims_to_json(claims) for name, claims in verdict.claims.items()},
        "cautions": collect_cautions(analysis),
        "data": {
            "name": dataset.name,
            "rows": dataset.row_count,
            "features": analysis.data.get_feature_names(),
            "label": dataset.label_column,
            "id": dataset.id_column,
            **analysis.reference.options,
            "why": analysis.data.selection_reason,
            "notes": report.notes,
        },
        "embeddings": {
            name: {
                "k": int(scores.k),
                "columns": analysis.embeddings.get_width(analysis.embeddings.get_key(name)),
                "metric": scores.metric,
                "notes": list(scores.notes),
                "scores": {measure: _score_to_json(score, ranks[measure][name]) for measure, score in scores.items()},
                "made_by": get_provenance(analysis, analysis.embeddings.get_key(name)),
                "space": analysis.embeddings.get_reference_data(analysis.embeddings.get_key(name)).reference.options,
                "verdict": {question: asdict(answer) for question, answer in verdict[name].items()},
                "resolution": verdict.resolution[name],
                "path_length": verdict.path_length[name],
                "audit": _audit_to_json(audits[name]) if name in audits else None,
                "changes": changes_to_json(changes[name]) if name in changes else None,
                "caption": build_caption(analysis, analysis.embeddings.get_key(name), verdict),
            }
            for name, scores in report.items()
        },
        "class_links": _class_links_to_json(analysis),
        "trajectories": [_trajectory_to_json(analysis, request) for request in trajectory_requests],
        "best": verdict.best,
        "use": verdict.use,
        "methods": build_methods_paragraph(analysis),
        "settings": asdict(analysis.settings) | {"k": next(iter(report.values())).k},
        "failed": {analysis.embeddings.names[key]: reason for key, reason in analysis.failures.items()},
    }


def _format_csv_with_reference(analysis: Analysis, columns: list[pd.Series]) -> str:
    # It is a column, because many CSV readers fail on a comment line.
    reference = pd.Series([analysis.data.description] * len(columns[0]), name="reference_space", dtype="category")
    return format_csv(pd.concat([*columns, reference], axis=1))


def format_scores_csv(analysis: Analysis) -> str:
    """Return a CSV row for each embedding and measure, and one for each embedding that failed."""
    report = analysis.get_report()
    ranks = rank_by_measure(report)
    records: list[tuple[Any, ...]] = []
    for name, scores in report.items():
        for measure, score in scores.items():
            low, high = score.interval or (None, None)
            rank = ranks[measure][name]
            records.append((name, measure, score.value, low, high, rank, scores.k, score.estimate, score.skipped))
    records += [
        (analysis.embeddings.names[key], *[None] * 7, f"No map: {reason}") for key, reason in analysis.failures.items()
    ]
    table = pd.DataFrame(
        records, columns=["map", "measure", "value", "low", "high", "rank", "k", "estimate", "skipped"]
    )
    return _format_csv_with_reference(
        analysis, [column for _, column in table.astype({"rank": "Int64", "k": "Int64"}).items()]
    )


def format_per_point_csv(analysis: Analysis) -> str:
    """Return a CSV row for each point: its id, label, scores as `<embedding>.<measure>`, heat map and audit results."""
    dataset = analysis.dataset
    columns = [pd.Series(dataset.ids, name=dataset.id_column or "id")]
    if dataset.label_column:
        columns.append(pd.Series(analysis.labels, name=dataset.label_column))
    columns += [
        pd.Series(score.per_point, name=f"{name}.{measure}")
        for name, scores in analysis.get_report().items()
        for measure, score in scores.items()
        if score.per_point is not None
    ]
    points_by_name = analysis.embeddings.get_points_by_name()
    for name, scores in analysis.get_report().items():
        if FIELD_MEASURE in scores and (local_quality := scores[FIELD_MEASURE].per_point) is not None:
            points = points_by_name[name]
            heat_map_values = compute_quality_field(points, local_quality).get_values_at(points)
            columns.append(pd.Series(heat_map_values, name=f"{name}.heat_map"))
    columns += [
        pd.Series(changes.kept[dataset.input_row_indices].astype(int), name=f"{name}.neighbours_kept")
        for name, changes in get_changes_by_name(analysis).items()
    ]
    for name, audit in get_cached_audits(analysis).items():
        island_names = np.array([*(island.name for island in audit.details), None], object)
        # R reads "True" as text. R, pandas and spreadsheets all read this spelling as a boolean.
        flags = np.where(audit.dubious, "TRUE", "FALSE")
        audit_columns = {
            "island": audit.islands,
            "island_name": island_names[audit.islands],
            "island_status": get_row_statuses(audit),
            "dubious": flags,
        }
        columns += [pd.Series(values, name=f"{name}.{suffix}") for suffix, values in audit_columns.items()]
    return _format_csv_with_reference(analysis, columns)


def format_selection_csv(analysis: Analysis, selections: Mapping[str, Array]) -> str:
    """Return a CSV row for each selected point: its id, selection name, metadata and coordinates in each embedding."""
    dataset, row_indices = analysis.dataset, np.concatenate(list(selections.values()))
    selection_names = np.repeat(list(selections), [len(selection) for selection in selections.values()])
    columns = [
        pd.Series(dataset.ids[row_indices], name=dataset.id_column or "id"),
        pd.Series(selection_names, name="selection"),
    ]
    columns += [column.iloc[row_indices].reset_index(drop=True) for _, column in dataset.metadata.items()]
    return _format_csv_with_reference(analysis, columns + _build_coordinate_columns(analysis, row_indices))


def format_embeddings_csv(analysis: Analysis) -> str:
    """Return a CSV row for each point: its id and its coordinates in each embedding."""
    dataset = analysis.dataset
    ids = pd.Series(dataset.ids, name=dataset.id_column or "id")
    return _format_csv_with_reference(
        analysis, [ids, *_build_coordinate_columns(analysis, np.arange(dataset.row_count))]
    )


def _build_coordinate_columns(analysis: Analysis, row_indices: Array) -> list[pd.Series]:
    return [
        pd.Series(coordinates, name=f"{name}.{axis}")
        for name, points in analysis.embeddings.get_points_by_name().items()
        for axis, coordinates in zip(list_axis_names(points), points[row_indices].T, strict=True)
    ]
