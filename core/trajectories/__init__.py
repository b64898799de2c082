"""Whether the route between two rows of an embedding is in the data too. docs/trajectories.md has the method."""

from dimlens.core.trajectories.requests import TrajectoryRequest, compute_trajectory, prepare_trajectories
from dimlens.core.trajectories.results import Break, Trajectory, Trend, reindex_trajectory

__all__ = [
    "Break",
    "Trajectory",
    "TrajectoryRequest",
    "Trend",
    "compute_trajectory",
    "prepare_trajectories",
    "reindex_trajectory",
]
