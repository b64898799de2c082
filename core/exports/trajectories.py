"""Trajectories as plain text."""

from collections.abc import Iterable
from textwrap import wrap

from dimlens.core.analysis import Analysis
from dimlens.core.diagnostics.differences import DATA, METADATA
from dimlens.core.trajectories import TrajectoryRequest
from dimlens.core.utils.formatting import truncate_end
from dimlens.core.verdict.assessment import LINE_WIDTH, format_bullets

_MAX_LISTED_FEATURE_COUNT = 6


def format_trajectory_lines(analysis: Analysis, requests: Iterable[TrajectoryRequest]) -> list[str]:
    """Return each trajectory's grade, breaks and strongest trends."""
    lines = ["Can these trajectories be followed?"]
    for request in requests:
        trajectory, name = request.get_trajectory(analysis), analysis.embeddings.names[request.embedding_key]
        heading = f"{name}: {request.format_title(analysis)}. {trajectory.grade.capitalize()}. {trajectory.sentence}"
        lines += wrap(heading, LINE_WIDTH, initial_indent="  ", subsequent_indent="    ")
        items = [item.sentence for item in trajectory.breaks]
        items += [f"{trend.column}: {trend.pattern}." for trend in trajectory.trends if trend.source == METADATA]
        features = [trend for trend in trajectory.trends if trend.source == DATA][:_MAX_LISTED_FEATURE_COUNT]
        if features:
            items.append(", ".join(f"{truncate_end(trend.column)} {trend.pattern}" for trend in features) + ".")
        lines += format_bullets(items)
    return lines
