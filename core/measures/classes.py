"""Measures of how well the embedding preserves and separates classes. Unlabeled rows are excluded from all of them."""

from dataclasses import replace

import numpy as np

from dimlens.core.measures.coranking import compute_max_rank_excess
from dimlens.core.measures.registry import MANUAL_CITATION, THRUN_CITATION, measure
from dimlens.core.passes.agreement import PairedNeighbors
from dimlens.core.passes.base import SourcePass
from dimlens.core.passes.classes import (
    ClassDistances,
    ClassPairs,
    EmbeddingClusters,
    NearestCentroid,
    compute_class_sizes,
)
from dimlens.core.passes.monte_carlo import ClassTriples
from dimlens.core.passes.nearest import CrossRanks, MapNeighbours
from dimlens.core.score import Score
from dimlens.core.utils.arrays import Array

_BLIND_TO_DATA = "The data: classes that overlap there and are pulled apart by the map score well."
_BLIND_TO_CLASS_SHAPE = "The data, and classes that are not round: two rings, cleanly apart, can score badly."
_CLASS_AWARE_CITATION = "Colange, Peltonen, Aupetit, Dutykh & Lespinats 2020"
_LABEL_MEASURES_CITATION = "Jeon, Kuo, Aupetit, Ma & Seo 2024"
_CENTROID_TIE_DIFFERENCE = "A row equally near two centroids counts as misplaced; ZADU gives it to the first class."
_LABEL_MEASURES_DIFFERENCES = (
    f"The paper rescales distance consistency; here, as in ZADU, it is left as it is. {_CENTROID_TIE_DIFFERENCE}"
)


def _get_source_classes(sources: SourcePass) -> Array:
    """Return the (sources, 1) class indices. Raise `Inapplicable` if the labels define no usable classes."""
    compute_class_sizes(sources.scene)
    return sources.scene.layout.classes[sources.sample.row_indices, None]


def _compute_hit_rates(sources: SourcePass, neighbor_indices: Array) -> Array:
    """Return (sources,): the fraction of each source's labeled neighbors that have its class."""
    neighbor_classes = sources.scene.layout.classes[neighbor_indices]
    return (neighbor_classes == _get_source_classes(sources)).sum(axis=1) / (neighbor_classes >= 0).sum(axis=1)


def _average_labeled_sources(sources: SourcePass, values: Array) -> Score:
    return sources.average(np.where(_get_source_classes(sources)[:, 0] >= 0, values, np.nan))


@measure(
    title="Neighbourhood hit",
    family="classes",
    best="high",
    bounds=(0, 1),
    cite="Paulovich, Nonato, Minghim & Levkowitz 2008",
    blind_to=_BLIND_TO_DATA,
    needs_labels=True,
    uses_k=True,
)
def neighborhood_hit(neighbors: MapNeighbours) -> Score:
    """Do a point's neighbours on the map share its class?

    The mean share of the k nearest on the map that have the point's label.
    """
    return _average_labeled_sources(neighbors, _compute_hit_rates(neighbors, neighbors.embedding_neighbors))


@measure(
    title="Neighbourhood hit, less the data's",
    family="classes",
    best="zero",
    bounds=(-1, 1),
    cite=MANUAL_CITATION,
    blind_to="The width of the gaps between classes, and small classes beside large ones.",
    needs_labels=True,
    uses_k=True,
)
def hit_gain(neighbors: PairedNeighbors) -> Score:
    """Do the classes mix on the map as much as in the data?

    The neighbourhood hit on the map minus that in the data. Below 0 the map mixes them. The details give the hit in
    the data, that of random labels, and the maximum that classes of these sizes allow.
    """
    embedding_hits = _compute_hit_rates(neighbors, neighbors.embedding_neighbors)
    data_hits = _compute_hit_rates(neighbors, neighbors.data_neighbors)
    class_sizes = compute_class_sizes(neighbors.scene)
    same_class_counts = class_sizes[_get_source_classes(neighbors)[:, 0]] - 1
    baselines = {
        "in_data": data_hits,
        "chance": same_class_counts / (class_sizes.sum() - 1),
        "most": np.minimum(same_class_counts / neighbors.scene.k, 1),
    }
    details = {name: _average_labeled_sources(neighbors, values).value or 0.0 for name, values in baselines.items()}
    return replace(_average_labeled_sources(neighbors, embedding_hits - data_hits), details=details)


@measure(
    title="Classification error",
    family="classes",
    best="low",
    bounds=(0, 1),
    cite=THRUN_CITATION,
    blind_to=_BLIND_TO_DATA,
    differs="TMS uses k = 5. DRquality first renames the predicted classes to fit best, so it can report too little.",
    needs_labels=True,
    uses_k=True,
)
def classification_error(neighbors: MapNeighbours) -> Score:
    """How often would a point's neighbours on the map give it the wrong class?

    The share of points whose label is not the most frequent among their k nearest on the map. A tied vote goes to
    the label that sorts first.
    """
    votes = np.sort(neighbors.scene.layout.classes[neighbors.embedding_neighbors], axis=1)
    columns = np.arange(neighbors.scene.k)
    # The mode is the class with the longest run in the sorted votes.
    index_in_run = columns - np.maximum.accumulate(columns * (np.diff(votes, prepend=-1) != 0), axis=1)
    predicted_classes = np.take_along_axis(
        votes, np.where(votes >= 0, index_in_run, -1).argmax(axis=1, keepdims=True), 1
    )
    errors = np.where(predicted_classes >= 0, predicted_classes != _get_source_classes(neighbors), np.nan)
    return _average_labeled_sources(neighbors, errors[:, 0])


def _score_masked_rank_excess(ranks: CrossRanks, neighbor_ranks: Array, neighbor_mask: Array) -> Score:
    """Return trustworthiness or continuity, from (sources, k) ranks, counting only the neighbors in the mask."""
    excess = (np.maximum(neighbor_ranks - ranks.scene.k, 0) * neighbor_mask).sum(axis=1)
    return _average_labeled_sources(ranks, 1 - excess / compute_max_rank_excess(ranks.scene.k, ranks.scene.n))


@measure(
    title="Class-aware trustworthiness",
    family="classes",
    best="high",
    bounds=(0, 1),
    cite=_CLASS_AWARE_CITATION,
    blind_to="False neighbours within a class, and torn classes.",
    needs_labels=True,
    uses_k=True,
)
def ca_trustworthiness(ranks: CrossRanks) -> Score:
    """Does the map bring points of different classes together that are apart in the data?

    Trustworthiness that counts only false neighbours of another class.
    """
    neighbor_classes = ranks.scene.layout.classes[ranks.embedding_neighbors]
    other_class_mask = (neighbor_classes >= 0) & (neighbor_classes != _get_source_classes(ranks))
    return _score_masked_rank_excess(ranks, ranks.in_data, other_class_mask)


@measure(
    title="Class-aware continuity",
    family="classes",
    best="high",
    bounds=(0, 1),
    cite=_CLASS_AWARE_CITATION,
    blind_to="Tears between classes, and classes laid on each other.",
    needs_labels=True,
    uses_k=True,
)
def ca_continuity(ranks: CrossRanks) -> Score:
    """Does the map part neighbours of the same class?

    Continuity that counts only missing neighbours of the point's own class.
    """
    same_class_mask = ranks.scene.layout.classes[ranks.data_neighbors] == _get_source_classes(ranks)
    return _score_masked_rank_excess(ranks, ranks.in_embedding, same_class_mask)


@measure(
    title="Distance consistency",
    family="classes",
    best="high",
    bounds=(0, 1),
    cite="Sips, Neubert, Lewis & Hanrahan 2009",
    blind_to=_BLIND_TO_CLASS_SHAPE,
    differs=_CENTROID_TIE_DIFFERENCE,
    needs_labels=True,
)
def distance_consistency(nearest: NearestCentroid) -> Score:
    """Is a point nearer to the centre of its own class, on the map, than to any other?

    The share of points for which that holds.
    """
    return Score(float(np.nanmean(nearest.is_own_class_nearest)), nearest.is_own_class_nearest)


@measure(
    title="Label trustworthiness",
    family="classes",
    best="high",
    bounds=(0, 1),
    cite=_LABEL_MEASURES_CITATION,
    blind_to="Classes that the map parts more than the data does, and everything inside a class.",
    differs=_LABEL_MEASURES_DIFFERENCES,
    needs_labels=True,
)
def label_trustworthiness(pairs: ClassPairs) -> Score:
    """Do classes that overlap on the map overlap in the data too?

    1 minus the mean, over pairs of classes, of the distance consistency that the two lose on the map.
    """
    return Score(1 - float(np.maximum(pairs.consistency_loss, 0).mean()))


@measure(
    title="Label continuity",
    family="classes",
    best="high",
    bounds=(0, 1),
    cite=_LABEL_MEASURES_CITATION,
    blind_to="Classes that the map mixes: a random map scores 1.",
    differs=_LABEL_MEASURES_DIFFERENCES,
    needs_labels=True,
)
def label_continuity(pairs: ClassPairs) -> Score:
    """Are classes that lie apart on the map apart in the data too?

    1 minus the mean, over pairs of classes, of the distance consistency that the two gain on the map.
    """
    return Score(1 - float(np.maximum(-pairs.consistency_loss, 0).mean()))


@measure(
    title="Silhouette",
    family="classes",
    best="high",
    bounds=(-1, 1),
    cite="Rousseeuw 1987",
    blind_to=_BLIND_TO_CLASS_SHAPE,
    needs_labels=True,
)
def silhouette(means: ClassDistances) -> Score:
    """On the map, is a point closer to its own class than to the next one?

    The mean of (b - a) / max(a, b): a is the mean distance to the point's class and b to the nearest other class.
    A point alone in its class has 0.
    """
    within_class_means, other_class_means = means.within_class, means.nearest_other_class
    coefficients = (other_class_means - within_class_means) / np.maximum(within_class_means, other_class_means)
    is_singleton = compute_class_sizes(means.scene)[_get_source_classes(means)[:, 0]] == 1
    return _average_labeled_sources(means, np.where(is_singleton & np.isfinite(coefficients), 0, coefficients))


@measure(
    title="Adjusted Rand index of k-means",
    family="classes",
    best="high",
    bounds=(-1, 1),
    cite="Hubert & Arabie 1985",
    blind_to=_BLIND_TO_CLASS_SHAPE,
    differs="ZADU runs k-means once. Here the best of five seeded starts counts, which lowers the variance.",
    needs_labels=True,
)
def kmeans_ari(clusters: EmbeddingClusters) -> Score:
    """Would clustering the map find the classes?

    The adjusted Rand index of the labels and k-means on the map, with one cluster for each class. Chance is 0.
    """
    from sklearn.metrics import adjusted_rand_score

    return Score(adjusted_rand_score(clusters.class_labels, clusters.cluster_labels))


@measure(
    title="Class angular distortion",
    family="classes",
    best="low",
    bounds=(0, 1),
    cite="Gunaratne, Kobourov & Miller 2026",
    blind_to="The inside of a class, and the size of classes: each counts the same.",
    differs="ZADU draws 10 N triples. Here they are at least 8,192 and at most 262,144, follow the seed, and give an "
    "interval. The angles are Euclidean under every metric.",
    needs_labels=True,
)
def class_angular_distortion(triples: ClassTriples) -> Score:
    """Seen from a point outside it, does a class span the same angles on the map as in the data?

    The mean of (cos A - cos a)² / 4 over random triples, where A and a are the angles, in the data and on the map, at
    a point of one class towards two points of another.
    """
    return Score(triples.mean, triples.per_point)
