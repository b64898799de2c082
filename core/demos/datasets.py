"""Built-in datasets that need no download. Each shows one way in which an embedding can mislead."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from dimlens.core.dataset import Dataset
from dimlens.core.utils.arrays import Array

# The (n, d) values, the d feature names and the n class labels.
type DemoSample = tuple[Array, list[str], Array]

_AXIS_NAMES = ["x", "y", "z"]


@dataclass(frozen=True)
class Demo:
    """A demo dataset. `sample` generates or loads it, and `label` is the name of its label column."""

    id: str
    title: str
    summary: str
    label: str
    sample: Callable[[], DemoSample]
    image_shape: list[int] | None = None

    def matches_dataset(self, dataset: Dataset) -> bool:
        """Return whether `dataset` is this demo, unmodified, and not merely a table with the same name."""
        if dataset.name != self.title or dataset.embeddings or dataset.label_column not in (self.label, None):
            return False
        return np.array_equal(dataset.values, self.sample()[0])

    def load(self) -> Dataset:
        values, feature_names, labels = self.sample()
        return Dataset(
            name=self.title,
            values=np.ascontiguousarray(values, dtype=np.float64),
            feature_names=feature_names,
            ids=np.arange(len(values)).astype(str).astype(object),
            metadata=pd.DataFrame({self.label: labels}),
            label_column=self.label,
            image_shape=self.image_shape,
        )


DEMOS: dict[str, Demo] = {}


def _register_demo(
    title: str, summary: str, label: str, image_shape: list[int] | None = None
) -> Callable[[Callable[[], DemoSample]], Demo]:
    """Return a decorator that adds a sample function to DEMOS, with the function's name as the id."""

    def register_sample(sample: Callable[[], DemoSample]) -> Demo:
        DEMOS[sample.__name__] = Demo(sample.__name__, title, summary, label, sample, image_shape)
        return DEMOS[sample.__name__]

    return register_sample


def _sample_unit_vectors(rng: np.random.Generator, vector_count: int) -> Array:
    points = rng.normal(size=(vector_count, 3))
    return points / np.linalg.norm(points, axis=1, keepdims=True)


def _label_by_quantile(values: Array, class_names: list[str]) -> Array:
    """Return a class name for each value, so that the classes are equally sized bins in ascending order."""
    ranks = values.argsort(kind="stable").argsort()
    return np.array(class_names, dtype=object)[ranks * len(class_names) // len(values)]


@_register_demo("Hepta", "Seven separate clusters in 3-D. A flat projection lays some on top of others.", "cluster")
def hepta() -> DemoSample:
    rng = np.random.default_rng(0)
    # The pair on the shortest axis is the one that PCA projects onto the central cluster.
    offsets = np.diag([3.2, 3.1, 2.8])
    cluster = np.repeat(np.arange(7), [32] + [30] * 6)
    radius = np.where(cluster == 0, 0.3, 0.9) * rng.random(len(cluster)) ** (1 / 3)
    centers = np.vstack([np.zeros(3), offsets, -offsets])
    return centers[cluster] + radius[:, None] * _sample_unit_vectors(rng, len(cluster)), _AXIS_NAMES, cluster + 1


@_register_demo("Chainlink", "Two interlocked rings. A map must either cross them or tear one.", "ring")
def chainlink() -> DemoSample:
    rng = np.random.default_rng(0)
    ring = np.repeat([0, 1], 500)
    angle = rng.uniform(0, 2 * np.pi, len(ring))
    sine = np.sin(angle)
    points = np.column_stack([sine * (1 - ring), np.cos(angle) + ring, sine * ring])
    return points + rng.normal(scale=0.05, size=points.shape), _AXIS_NAMES, ring + 1


@_register_demo("S-curve", "A sheet bent into an S. The best map unrolls it.", "section")
def s_curve() -> DemoSample:
    from sklearn.datasets import make_s_curve

    points, curve_position = make_s_curve(1000, random_state=0)
    return points, _AXIS_NAMES, _label_by_quantile(curve_position, list("ABCDEF"))


@_register_demo("Sphere", "Points on a globe. Every map squashes it or cuts it open.", "latitude")
def sphere() -> DemoSample:
    points = _sample_unit_vectors(np.random.default_rng(0), 800)
    return (
        points,
        _AXIS_NAMES,
        _label_by_quantile(points[:, 2], ["far south", "south", "equator", "north", "far north"]),
    )


@_register_demo("Digits", "1,797 handwritten digits of 8 x 8 pixels, from scikit-learn.", "digit", [8, 8])
def digits() -> DemoSample:
    from sklearn.datasets import load_digits

    data = load_digits()
    return data.data, list(data.feature_names), data.target


@_register_demo("Diabetes", "Ten measurements of 442 patients, from scikit-learn. No clear clusters.", "progression")
def diabetes() -> DemoSample:
    from sklearn.datasets import load_diabetes

    data = load_diabetes()
    return data.data, list(data.feature_names), _label_by_quantile(data.target, ["slow", "medium", "fast"])
