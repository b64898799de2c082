"""Random building blocks of the generated data."""

import zlib

import numpy as np
from numpy.random import Generator

from dimlens.core.utils.arrays import Array


def make_rng(*key: object) -> Generator:
    """Return a generator whose seed depends on `key` alone."""
    return np.random.default_rng(zlib.crc32(repr(("truths", *key)).encode()))


def draw_size(rng: Generator, low: int, high: int) -> int:
    """Return a log-uniform integer."""
    return int(np.exp(rng.uniform(np.log(low), np.log(high))))


def draw_seed(rng: Generator) -> int:
    return int(rng.integers(2**31))


def draw_student_t(rng: Generator, row_count: int, column_count: int, degrees_of_freedom: int) -> Array:
    normal = rng.normal(size=(row_count, column_count))
    return normal / np.sqrt(rng.chisquare(degrees_of_freedom, (row_count, 1)) / degrees_of_freedom)


def draw_counts(rng: Generator, row_count: int, means: Array) -> Array:
    """Return Poisson counts with a log-normal depth for each row."""
    return rng.poisson(rng.lognormal(0, 0.35, (row_count, 1)) * means).astype(float)


def draw_half_space(rng: Generator, values: Array, row_count: int) -> Array:
    """Return a mask of the `row_count` rows beyond a plane, whose normal is drawn with the covariance of `values`."""
    centered = values - values.mean(axis=0)
    coordinates = centered @ (rng.normal(size=len(values)) @ centered)
    return coordinates.argsort().argsort() < row_count


def embed_with_noise(rng: Generator, values: Array, column_count: int, noise: float) -> Array:
    """Return `values` rotated into `column_count` columns, with Gaussian noise of standard deviation `noise`."""
    axes = np.linalg.qr(rng.normal(size=(column_count, values.shape[1]))).Q
    return values @ axes.T + rng.normal(0, noise, (len(values), column_count))


def to_unit_circle(angles: Array) -> Array:
    return np.column_stack([np.cos(angles), np.sin(angles)])


def normalize_rows(values: Array) -> Array:
    return values / np.linalg.norm(values, axis=-1, keepdims=True)


def log_normalize(counts: Array) -> Array:
    return np.log1p(counts / counts.sum(axis=1, keepdims=True) * counts.shape[1])
