"""The grade of the route between two rows. Labels and metadata play no part."""

import threading

import numpy as np

from dimlens.core.audit import MIN_ROW_COUNT
from dimlens.core.audit.separation_index import SeparationIndex, get_separation_index
from dimlens.core.passes.context import EvaluationContext
from dimlens.core.trajectories.breaks import BreakFinder
from dimlens.core.trajectories.data_graph import DataGraph, get_data_graph
from dimlens.core.trajectories.embedding_graph import EmbeddingGraph, get_embedding_graph
from dimlens.core.trajectories.ordering import DataOrder, compute_data_order, split_segments
from dimlens.core.trajectories.results import Break, BreakKind, Trajectory, TrajectoryGrade, reindex_trajectory
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.parallel import blas_thread_limiter

MIN_CORRIDOR_ROW_COUNT = 2 * MIN_ROW_COUNT
# A route is distorted from these values of its statistics.
MIN_GAP, MIN_REVERSAL, MIN_SPACING_ERROR, MIN_DETOUR = 0.05, 0.08, 0.35, 2
# The data confirms the order from the first correlation, and lengths are compared from the second.
MIN_CORRELATION, MIN_LENGTH_CORRELATION = 0.85, 0.7
# A request waits for the graphs that another thread is building, and does not build them again.
_PREPARATION_LOCK = threading.Lock()


def prepare_graphs(context: EvaluationContext) -> tuple[EmbeddingGraph, DataGraph, SeparationIndex]:
    """Return what all routes in an embedding share, which the first call computes. Raise Inapplicable."""
    with _PREPARATION_LOCK, blas_thread_limiter.limit_to_one_thread():
        embedding_graph, index = get_embedding_graph(context), get_separation_index(context.space)
        index.get_partition()
        return embedding_graph, get_data_graph(context.space), index


def _format_first_position(breaks: tuple[Break, ...], kind: BreakKind) -> str | None:
    """Return the position of the first break of `kind` as a percentage, or None."""
    return next((f"{item.position:.0%}" for item in breaks if item.kind == kind), None)


def _describe_distortion(order: DataOrder, breaks: tuple[Break, ...], detour: float | None) -> str | None:
    """Return the first reason for the grade `distorted` as a clause, or None."""
    if order.reversal >= MIN_REVERSAL:
        return f"the order is wrong: the data goes back by {order.reversal:.0%} of the points"
    if position := _format_first_position(breaks, "jump"):
        return f"the route jumps at {position} between points that are not adjacent in the data"
    if (gap := sum(item.gap for item in breaks if item.kind == "tear")) >= MIN_GAP:
        return f"{gap:.0%} of the route is empty space where the data continues or touches"
    # Lengths along the route have no meaning unless the data has roughly its order.
    if order.correlation < MIN_LENGTH_CORRELATION:
        return None
    if detour is not None and detour >= MIN_DETOUR:
        return f"they are closer than they look: this route is {detour:.1f} times as long as the data's shortest"
    if order.spacing_error >= MIN_SPACING_ERROR:
        return f"the spacing is wrong: one stretch is off by {order.spacing_error:.0%} of the route's length"
    return None


def assign_grade(
    order: DataOrder | None, breaks: tuple[Break, ...], detour: float | None, has_path: bool
) -> tuple[TrajectoryGrade, str]:
    """Return the grade and its sentence. `has_path` tells whether a chain of the data's groups joins the two ends."""
    if position := _format_first_position(breaks, "disconnection"):
        sentence = f"The data does not follow this route, which breaks at {position}."
        if has_path:
            sentence += " It joins the two ends another way."
        elif any(item.separation.grade == "separate" for item in breaks):
            sentence += " No other rows lead from one end point to the other."
        return "false", sentence
    if order is None:
        return "unknown", f"Under {MIN_CORRIDOR_ROW_COUNT} different rows lie along this route. Choose a longer one."
    if not has_path:
        return "unknown", "No break is found on the route, but its two end points lie in separate groups of the data."
    if distortion := _describe_distortion(order, breaks, detour):
        return "distorted", f"The data joins the two ends, but {distortion}."
    if position := _format_first_position(breaks, "undecided"):
        return "unknown", f"The data does not show whether the route is broken at {position}."
    correlation = f"the correlation is {order.correlation:z.2f}"
    if order.correlation < MIN_CORRELATION:
        return "unknown", f"The data does not confirm the order along this route: {correlation}."
    sentence = f"The data runs along this route in the same order: {correlation}."
    if thinnings := [item for item in breaks if item.separation.grade == "touching"]:
        sentence += f" It thins out at {thinnings[0].position:.0%}."
    return "faithful", sentence


def _compute_detour(graph: DataGraph, corridor: Array, order: DataOrder) -> float | None:
    """Return the graph's detour, limited to that over a straight line: in noise, hubs offer false shortcuts."""
    detour = graph.compute_detour([corridor[indices] for indices in split_segments(len(corridor))])
    return detour and max(1, 1 / max(1 / detour, order.straightness))


@blas_thread_limiter.limit_to_one_thread()
def trace_route(context: EvaluationContext, start_index: int, end_index: int) -> Trajectory:
    """Return the trajectory between two different rows, without trends. Row indices are in input order."""
    embedding_graph, data_graph, index = prepare_graphs(context)
    start, end = context.layout.canonical_indices[[start_index, end_index]].tolist()
    route = embedding_graph.find_route(start, end)
    order, detour = None, None
    if len(route.corridor) >= MIN_CORRIDOR_ROW_COUNT:
        order = compute_data_order(index.space, route.corridor, route.positions)
        detour = _compute_detour(data_graph, route.corridor, order)
    breaks = BreakFinder(index, embedding_graph.view, route).find_breaks(order)
    has_path = index.has_path(np.array([start]), np.array([end]))
    trajectory = Trajectory(
        *assign_grade(order, breaks, detour, has_path),
        embedding_path=route.path,
        data_path=data_graph.find_path(start, end) if has_path else np.empty(0, int),
        corridor=route.corridor,
        embedding_positions=route.positions,
        data_positions=order.positions if order else np.full(len(route.corridor), np.nan),
        correlation=order.correlation if order else None,
        reversal=order.reversal if order else None,
        spacing_error=order.spacing_error if order else None,
        detour=detour,
        breaks=breaks,
    )
    return reindex_trajectory(trajectory, context.layout.order.take)
