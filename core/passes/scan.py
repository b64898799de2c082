"""Execution of source passes over row blocks: one code path for exact runs, samples, selections and Dask."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dimlens.core.passes.base import SourcePass
from dimlens.core.passes.block import DistanceBlock, SourceBlock, build_reference_block
from dimlens.core.passes.context import EvaluationContext
from dimlens.core.passes.sampling import Sample, find_positions
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.distributed import parallel_map
from dimlens.core.utils.progress import ProgressCallback, ignore_progress

# The row indices of one block, and the indices of the scans whose samples contain all of them.
type BlockTask = tuple[Array, Array]


@dataclass(frozen=True)
class Scan:
    """One source pass to compute for one embedding. Scans that run together must share a MetricSpace."""

    pass_type: type[SourcePass]
    context: EvaluationContext
    sample: Sample
    plan: Any


def scan_block(scans: Sequence[Scan], task: BlockTask) -> list[SourcePass]:
    """Return the passes of one task. Distances are computed once for the data, and once for each embedding."""
    row_indices, scan_indices = task
    data_block = build_reference_block(scans[0].context.space, row_indices)
    results, embedding = [], None
    for scan in (scans[i] for i in scan_indices):
        if scan.context.layout is not embedding:
            embedding = scan.context.layout
            block = SourceBlock(row_indices, data_block, DistanceBlock(embedding, row_indices, data_block))
        results.append(scan.pass_type.scan(scan.context, block, scan.plan))
    return results


def _build_tasks(scans: Sequence[Scan]) -> list[BlockTask]:
    """Group the sources by the set of scans that sample them, and split each group into blocks."""
    row_indices = np.unique(np.concatenate([scan.sample.row_indices for scan in scans]))
    scan_masks = np.array([np.isin(row_indices, scan.sample.row_indices) for scan in scans])
    groups = np.zeros(len(row_indices), np.int64)
    for mask in scan_masks:
        groups = np.unique(2 * groups + mask, return_inverse=True)[1]
    return [
        (block, np.flatnonzero(scan_masks[:, np.argmax(groups == group)]))
        for group in range(groups.max() + 1)
        for block in scans[0].context.space.split_into_blocks(row_indices[groups == group])
    ]


def _append_block_result(block_results: list[SourcePass], result: SourcePass) -> None:
    """Append `result`. Summed fields can have n entries each, so they are accumulated in the first block's result."""
    summed_names = result.get_field_names(summed=True)
    if block_results:
        for name in summed_names:
            getattr(block_results[0], name)[...] += getattr(result, name)
        result = replace(result, **dict.fromkeys(summed_names))  # type: ignore[arg-type]
    else:
        result = replace(result, **{name: getattr(result, name).copy() for name in summed_names})
    block_results.append(result)


def run_scans(
    scans: Sequence[Scan], progress: ProgressCallback = ignore_progress, scheduler: str | None = None
) -> list[Any]:
    """Return the complete pass of each scan. Scans of one embedding should be adjacent, to share its distances."""
    if not scans:
        return []
    tasks = _build_tasks(scans)
    block_results: list[list[SourcePass]] = [[] for _ in scans]
    block_rows: list[list[Array]] = [[] for _ in scans]
    for task_index, results in enumerate(parallel_map(scan_block, scans, tasks, scheduler)):
        row_indices, scan_indices = tasks[task_index]
        for i, result in zip(scan_indices, results, strict=True):
            _append_block_result(block_results[i], result)
            block_rows[i].append(row_indices)
        progress((task_index + 1) / len(tasks))
    return [
        scan.pass_type.concatenate_blocks(results).select_sources(
            find_positions(scan.sample.row_indices, np.concatenate(rows)), scan.context, scan.sample
        )
        for scan, results, rows in zip(scans, block_results, block_rows, strict=True)
    ]
