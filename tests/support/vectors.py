"""Test data for embeddings with any number of columns."""

import numpy as np

CLASS_NAMES = np.array(["ants", "bees", "cats", "dogs"])


def make_random_features(width, row_count=200):
    """Return four overlapping classes in 60 columns, `width` random nonlinear features of them, and the labels."""
    rng, labels = np.random.default_rng(width), np.arange(row_count) % 4
    values = rng.normal(size=(row_count, 60)) + rng.normal(size=(4, 60))[labels]
    return values, np.tanh(values @ rng.normal(size=(60, width)) / 10), labels


def make_model_change(row_count=240, width=24):
    """Return separate classes, a copy in which the bees lie on the ants and row 2 among the dogs, and the labels."""
    rng, classes = np.random.default_rng(0), np.arange(row_count) % 4
    centers = 4 * rng.normal(size=(4, width))
    before = centers[classes] + rng.normal(size=(row_count, width))
    after = before + (classes == 1)[:, None] * (centers[0] - centers[1])
    after[2] += centers[3] - centers[2]
    return before, after, CLASS_NAMES[classes]
