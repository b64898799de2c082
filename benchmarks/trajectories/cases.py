"""Seeded curves, trees and loops, and embeddings of them that are faithful or have one planted fault.

A shape is a main curve with straight side branches. A row lies at a `position` from 0 to 1 on the main curve, or at a
`depth` on the branch that leaves it there. Each data set also has an unrelated strand.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from dimlens.core.utils.arrays import Array

ROW_COUNT, STRAND_ROW_COUNT = 1300, 200
GENE_COUNT, COMPONENT_COUNT = 200, 50
# The number of columns, or "counts".
DATA_FORMS: tuple[int | str, ...] = (5, 20, 50, "counts")
FAULTS = ("swapped segments", "swapped branches", "false junction", "tear")
FAITHFUL = "faithful"
# Lengths are in units of the main curve. Each column's noise has a standard deviation in this range.
NOISE_RANGE = (1 / 80, 1 / 30)
BRANCH_LENGTH, STRAND_LENGTH = 0.22, 0.2
_VERTEX_COUNT, _WAVE_COUNT = 400, 30


@dataclass(frozen=True)
class Shape:
    """compute_heading : the direction of the main curve in radians, by position
    branch_positions : where side branches leave, on alternating sides
    width : the standard deviation across the curve in the embedding
    density_ratio : of the densest stretch to the sparsest
    tail_degrees : the degrees of freedom of the noise, which is Student's t
    """

    name: str
    compute_heading: Callable[[Array], Array]
    branch_positions: tuple[float, ...] = ()
    is_closed: bool = False
    width: float = 0.008
    density_ratio: float = 1
    tail_degrees: float = 100


_CIRCLE = Shape("circle", lambda position: 2 * np.pi * position, is_closed=True)
TUNING_SHAPES = (
    Shape("arc", lambda position: 2 * position),
    Shape("wave", lambda position: np.sin(4 * np.pi * position), width=0.012),
    Shape("tree", lambda position: 0.5 * position, (0.3, 0.65)),
    _CIRCLE,
)
HELD_OUT_SHAPES = (
    Shape("spiral", lambda position: 9 * np.sqrt(position), width=0.004),
    Shape("uneven curve", lambda position: 3 * position**2, density_ratio=5),
    Shape("wide band", lambda position: -1.5 * position, width=0.025),
    Shape("comb", lambda position: 0.4 * np.sin(5 * position), (0.2, 0.4, 0.6, 0.8), width=0.005, tail_degrees=5),
    Shape(
        "oval with tails",
        lambda position: 2 * np.pi * position + 0.4 * np.sin(4 * np.pi * position),
        (0.2, 0.7),
        is_closed=True,
    ),
)


@dataclass(frozen=True)
class Layout:
    """The (ROW_COUNT,) coordinates of the rows on a shape. `branches` is -1 on the main curve."""

    shape: Shape
    positions: Array
    depths: Array
    branches: Array

    def compute_points(self) -> Array:
        """Return the complex coordinates in the plane."""
        grid = np.linspace(0, 1, _VERTEX_COUNT)
        curve = np.cumsum(np.exp(1j * self.shape.compute_heading(grid))) / _VERTEX_COUNT
        sides = -1 if self.shape.is_closed else np.where(self.branches % 2, 1, -1)
        normals = 1j * sides * np.exp(1j * self.shape.compute_heading(self.positions))
        return np.interp(self.positions, grid, curve) + self.depths * normals

    def find_row(self, position: float) -> int:
        """Return the row of the main curve that is nearest to `position`."""
        return int(np.argmin(np.abs(self.positions - position) + (self.branches >= 0)))

    def find_tip(self, branch: int) -> int:
        return int(np.argmax(self.depths * (self.branches == branch)))


@dataclass(frozen=True)
class Case:
    """One route. `kind` is FAITHFUL or one of FAULTS."""

    kind: str
    points: Array
    start: int
    end: int


def _make_layout(shape: Shape, rng: np.random.Generator) -> Layout:
    grid = np.linspace(0, 1, _VERTEX_COUNT)
    densities = shape.density_ratio ** (np.sin(3 * np.pi * grid + rng.uniform(0, 2 * np.pi)) / 2)
    positions = np.interp(rng.random(ROW_COUNT), densities.cumsum() / densities.sum(), grid)
    lengths = np.array([1, *[BRANCH_LENGTH] * len(shape.branch_positions)])
    branches = rng.choice(len(lengths), ROW_COUNT, p=lengths / lengths.sum()) - 1
    positions = np.where(branches < 0, positions, np.array([*shape.branch_positions, 0])[branches])
    return Layout(shape, positions, (branches >= 0) * rng.uniform(0, BRANCH_LENGTH, ROW_COUNT), branches)


def _make_values(layout: Layout, form: int | str, rng: np.random.Generator) -> Array:
    """Return the rows of `layout` and then of the strand, on a randomly curved surface, with noise."""
    points = np.r_[layout.compute_points(), 1.2j * np.sign(-layout.compute_points().imag.mean()) + _make_strand()]
    plane = np.c_[points.real, points.imag]
    frequencies = rng.normal(0, 4, (2, _WAVE_COUNT))
    waves = np.sin(plane @ frequencies + rng.uniform(0, 2 * np.pi, _WAVE_COUNT)) / (4 * np.sqrt(_WAVE_COUNT / 2))
    signal = np.c_[plane, waves] / np.sqrt(2)
    noise_scale = np.exp(rng.uniform(*np.log(NOISE_RANGE)))
    if isinstance(form, int):
        signal = np.pad(signal, ((0, 0), (0, max(0, form - signal.shape[1]))))
        signal = signal @ np.linalg.svd(signal - signal.mean(axis=0), full_matrices=False).Vh[:form].T
        noise = noise_scale * rng.standard_t(layout.shape.tail_degrees, signal.shape)
        return (signal + noise) @ np.linalg.qr(rng.normal(size=(form, form))).Q
    # The factor gives the logarithm of a count about the same signal-to-noise ratio as the other forms.
    loadings = rng.normal(size=(signal.shape[1], GENE_COUNT)) * 0.7 / (noise_scale * np.sqrt(GENE_COUNT))
    rates = np.exp((signal - signal[:ROW_COUNT].mean(axis=0)) @ loadings + rng.normal(0, 0.7, GENE_COUNT))
    totals = 1000 * rng.lognormal(0, 0.3, (len(rates), 1))
    counts = rng.poisson(totals * rates / rates.sum(axis=1, keepdims=True) * rng.gamma(10, 0.1, rates.shape))
    values = np.log1p(1000 * counts / counts.sum(axis=1, keepdims=True))
    values -= values.mean(axis=0)
    return values @ np.linalg.svd(values, full_matrices=False).Vh[:COMPONENT_COUNT].T


def _make_strand() -> Array:
    return np.linspace(0, STRAND_LENGTH, STRAND_ROW_COUNT)


def _draw_points(points: Array, shape: Shape, rng: np.random.Generator, strand: Array | None = None) -> Array:
    """Return the (n, 2) embedding of complex `points` and the strand, jittered and smoothly warped."""
    if strand is None:
        strand = points.real.max() + 0.3 + 1j * (points.imag.mean() + _make_strand())
    points = np.r_[points, strand]
    plane = np.c_[points.real, points.imag] + rng.normal(0, shape.width, (len(points), 2))
    return plane * [1, rng.uniform(0.7, 1.4)] + 0.03 * np.sin(5 * plane[:, ::-1] + rng.uniform(0, 2 * np.pi, 2))


def _iter_faithful_cases(layout: Layout, rng: np.random.Generator) -> Iterator[Case]:
    shape = layout.shape
    points = _draw_points(layout.compute_points(), shape, rng)
    for length in (0.3, 0.5, 0.7, 0.8 if shape.is_closed else 0.95):
        start = rng.uniform(0, 1 - length)
        yield Case(FAITHFUL, points, layout.find_row(start), layout.find_row(start + length))
    if shape.branch_positions:
        yield Case(FAITHFUL, points, layout.find_tip(0), layout.find_tip(1))


def _swap_segments(layout: Layout, rng: np.random.Generator) -> Case:
    """Exchange two segments of 10% to 20% of the route each, which are adjacent in half of the cases."""
    span = 0.45 if layout.shape.is_closed else 0.96
    length = span * rng.uniform(0.1, 0.2)
    offset = length + span * rng.choice([0, 0.2])
    first = rng.uniform(0.15 * span, 0.85 * span - offset - length)
    shifts = offset * (np.abs(layout.positions - first - length / 2) < length / 2)
    shifts -= offset * (np.abs(layout.positions - first - offset - length / 2) < length / 2)
    points = _draw_points(replace(layout, positions=layout.positions + shifts).compute_points(), layout.shape, rng)
    return Case("swapped segments", points, layout.find_row(0.02), layout.find_row(span))


def _swap_branches(layout: Layout, rng: np.random.Generator) -> Case:
    first, second = layout.shape.branch_positions[:2]
    positions = np.select([layout.branches == 0, layout.branches == 1], [second, first], layout.positions)
    points = _draw_points(replace(layout, positions=positions).compute_points(), layout.shape, rng)
    return Case("swapped branches", points, layout.find_row(0.02), layout.find_tip(int(rng.integers(2))))


def _attach_strand(layout: Layout, rng: np.random.Generator) -> Case:
    """Draw the unrelated strand as a side branch."""
    points, position = layout.compute_points(), rng.uniform(0.85, 0.95)
    direction = -1j * np.exp(1j * layout.shape.compute_heading(np.array(position)))
    strand = points[layout.find_row(position)] + direction * _make_strand()
    return Case("false junction", _draw_points(points, layout.shape, rng, strand), layout.find_row(0.6), -1)


def _join_distant_parts(layout: Layout, rng: np.random.Generator) -> Case:
    """Draw an open curve as a circle, or a loop as a figure eight. The route crosses the junction."""
    if layout.shape.is_closed:
        # The two halves are circles that touch at the positions 0.25 and 0.75.
        angles = 4 * np.pi * (layout.positions - 0.25)
        signs = np.where(np.abs(layout.positions - 0.5) < 0.25, 1, -1)
        centers = signs / (4 * np.pi)
        points = centers + (1 / (4 * np.pi) + layout.depths) * (-signs * np.cos(angles) + 1j * np.sin(angles))
        start, end = rng.uniform(0.08, 0.14), rng.uniform(0.58, 0.64)
    else:
        points = replace(layout, shape=_CIRCLE).compute_points()
        start, end = rng.uniform(0.8, 0.9), rng.uniform(0.1, 0.2)
    return Case("false junction", _draw_points(points, layout.shape, rng), layout.find_row(start), layout.find_row(end))


def _tear(layout: Layout, rng: np.random.Generator) -> Case:
    """Open a gap of 10% to 25% of the main curve."""
    position, gap = rng.uniform(0.42, 0.58), rng.uniform(0.1, 0.25)
    if layout.shape.is_closed:
        points = replace(layout, positions=(1 - gap) * ((layout.positions - position) % 1)).compute_points()
    else:
        points = layout.compute_points()
        shift = np.exp(1j * layout.shape.compute_heading(np.array(position)))
        points = points + gap * shift * (layout.positions > position)
    reach = 0.12 if layout.shape.is_closed else 0.3
    ends = layout.find_row(position - reach), layout.find_row(position + reach)
    return Case("tear", _draw_points(points, layout.shape, rng), *ends)


def make_cases(shape: Shape, form: int | str, seed: int) -> tuple[Array, list[Case]]:
    """Return a data set (n, columns), and routes in embeddings of it. An `end` of -1 is the last row."""
    rng = np.random.default_rng([seed, DATA_FORMS.index(form), *shape.name.encode()])
    layout = _make_layout(shape, rng)
    values = _make_values(layout, form, rng)
    planters = [_swap_segments, _attach_strand, _join_distant_parts, _tear]
    if shape.branch_positions:
        planters.append(_swap_branches)
    return values, [*_iter_faithful_cases(layout, rng), *(plant(layout, rng) for plant in planters)]
