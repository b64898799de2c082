"""Real and synthetic datasets for the benchmarks."""

import os
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.neighbors import NearestNeighbors

import dimlens
from dimlens.core.utils.arrays import Array, Matrix


def _get_test_data_path(path: str) -> Path:
    directory = os.environ.get("DIMLENS_TEST_DATA")
    if not directory:
        raise SystemExit(f"Set DIMLENS_TEST_DATA to a directory that holds {path}.")
    return Path(directory) / path


def _load_shuffled_rows(name: str, row_count: int | None) -> tuple[Array, Array]:
    """Return `row_count` random rows of the keys X and y of a test dataset, or all of them for None."""
    with np.load(_get_test_data_path(f"data/{name}.npz")) as arrays:
        row_indices = np.random.default_rng(0).permutation(len(arrays["y"]))[:row_count]
        return arrays["X"][row_indices], arrays["y"][row_indices]


def load_images(name: str, row_count: int | None = None) -> tuple[Array, Array]:
    """Return shuffled rows of mnist_5k or coil20_32x32, with pixels in [0, 1], and their labels."""
    pixels, labels = _load_shuffled_rows(name, row_count)
    return pixels / pixels.max(), labels


def load_cells(cell_count: int | None = None) -> tuple[Array, Array]:
    """Return the 50 principal components and the subclass of up to 23,822 cells of the mouse cortex."""
    return _load_shuffled_rows("tasic_cortex", cell_count)


def make_atlas(cell_count: int) -> anndata.AnnData:
    """Return cells with a PCA, a UMAP and a type. Each lies near the line from a real cell to one of its neighbors."""
    data, labels = load_cells(cell_count)
    points, rng = dimlens.project(data, "umap"), np.random.default_rng(0)
    distances, neighbors = NearestNeighbors().fit(data).kneighbors()
    sources = rng.integers(len(data), size=cell_count)
    targets = neighbors[sources, rng.integers(neighbors.shape[1], size=cell_count)]
    weights = rng.uniform(0, 0.5, (cell_count, 1))
    noise_stds = 0.5 * distances[sources, :1] / np.sqrt(data.shape[1]), 0.002 * points.std()
    components, embedding = (
        (1 - weights) * values[sources] + weights * values[targets] + rng.normal(0, std, (cell_count, values.shape[1]))
        for values, std in zip((data, points), noise_stds, strict=True)
    )
    obs = pd.DataFrame({"cell_type": pd.Categorical(labels[sources])}, [f"cell{i}" for i in range(cell_count)])
    obsm = {"X_pca": components.astype(np.float32), "X_umap": embedding.astype(np.float32)}
    return anndata.AnnData(obsm["X_pca"], obs, obsm=obsm)


def load_layout_datasets() -> dict[str, Array]:
    """Return datasets on both sides of the size at which `umap` changes its layout."""
    from sklearn.datasets import load_digits, make_s_curve

    return {
        "S-curve": make_s_curve(1000, random_state=0)[0],
        "Digits": load_digits().data,
        "Mammoth": _load_shuffled_rows("mammoth", None)[0],
        "Larger S-curve": make_s_curve(4000, random_state=0)[0],
        "Organoid cells": _load_shuffled_rows("kanton_organoids", 4000)[0],
        "Cortex cells": load_cells(4000)[0],
    }


def load_real_datasets() -> dict[str, Array]:
    """Return three image and two single-cell datasets, with the PCA reduction that usually precedes embedding."""
    from sklearn.datasets import load_digits
    from sklearn.decomposition import PCA

    return {
        "digits": load_digits().data,
        "MNIST": PCA(50, random_state=0).fit_transform(load_images("mnist_5k", 3000)[0]),
        "COIL-20": PCA(100, random_state=0).fit_transform(load_images("coil20_32x32")[0]),
        "pbmc": pd.read_csv(_get_test_data_path("inputs/real/pbmc_obsm.csv")).filter(like="X_pca").to_numpy(),
        "10x": pd.read_csv(_get_test_data_path("inputs/real/tenx_pca_projection.csv"), index_col=0).to_numpy(),
    }


def make_curved_sheets(row_count: int, feature_count: int = 50) -> Array:
    """Return noisy samples of four manifolds of 2, 3, 5 and 8 dimensions, lifted by random Fourier features."""
    rng = np.random.default_rng(0)
    sheet_labels, data = rng.integers(4, size=row_count), rng.normal(0, 0.03, (row_count, feature_count))
    for sheet_index, dimensions in enumerate((2, 3, 5, 8)):
        latent_points = rng.uniform(-2, 2, ((sheet_labels == sheet_index).sum(), dimensions))
        frequencies = rng.normal(size=(dimensions, feature_count)) / np.sqrt(dimensions)
        data[sheet_labels == sheet_index] += np.sin(
            latent_points @ frequencies + rng.uniform(0, 2 * np.pi, feature_count)
        )
    return data


def make_clusters(row_count: int, feature_count: int = 50, seed: int = 0) -> tuple[Array, Array, Array]:
    """Return ten Gaussian clusters, their linear projection to 2-D, and their labels."""
    rng = np.random.default_rng(seed)
    labels, centers = rng.integers(10, size=row_count), rng.normal(0, 1.5, (10, feature_count))
    data = rng.normal(size=(row_count, feature_count))
    for label, center in enumerate(centers):
        data[labels == label] += center
    return data, data @ np.linalg.svd(centers - centers.mean(axis=0)).Vh[:2].T, labels


def make_edge_cases(row_count: int) -> dict[str, tuple[Array, Array, Array, str]]:
    """Return the data, embedding, labels and metric of inputs that often cause worst-case run times, by name."""
    data, points, labels = make_clusters(row_count, seed=1)
    row_indices = np.where(np.arange(row_count) % 2, np.arange(row_count), np.arange(row_count) % 10)
    return {
        "50 columns": (data, points, labels, "euclidean"),
        "768, cosine": (*make_clusters(row_count, 768, seed=2), "cosine"),
        "half copies": (data[row_indices], points[row_indices], labels[row_indices], "euclidean"),
        "map on a line": (data, points[:, :1] * [1, 2], labels, "euclidean"),
    }


def make_heavy_tailed_datasets(row_count: int, feature_count: int = 10) -> dict[str, tuple[Array, Array]]:
    """Return data and labels, by name, in which a few rows dominate a sum, and Gaussian data as a control."""
    rng = np.random.default_rng(0)
    gaussian_data = rng.normal(size=(row_count, feature_count))
    heavy_tailed_data = rng.standard_t(2, (row_count, feature_count))
    outlier_data = gaussian_data.copy()
    outlier_data[0, 5] = 300
    datasets = {
        "Normal": gaussian_data,
        "Log-normal": np.exp(gaussian_data),
        "t(2)": heavy_tailed_data,
        "One outlier": outlier_data,
    }
    labeled_datasets = {
        name: (data, (data[:, :2] > np.median(data[:, :2], axis=0)) @ [1, 2]) for name, data in datasets.items()
    }
    # Four well-separated classes, and six classes of five rows each that overlap them.
    labels = np.arange(row_count) % 4
    separated_clusters = (
        gaussian_data + 12 * np.eye(4, feature_count)[labels] - 12 * np.eye(4, feature_count, -2)[labels]
    )
    labels[:30] = 4 + np.arange(30) // 5
    return labeled_datasets | {"Tiny classes": (separated_clusters, labels)}


def make_counts(cell_count: int, gene_count: int = 20_000) -> tuple[Matrix, Array]:
    """Return simulated single-cell counts as a (cell_count, gene_count) CSR matrix, and each cell's type.

    Each of a cell's roughly 2,000 molecules comes from its type's profile or a gene program shared by all types.
    """
    type_count, program_count, pool_size = 12, 40, 2**18
    rng = np.random.default_rng(0)
    profiles = np.tile(rng.lognormal(0, 1.9, gene_count), (type_count + program_count, 1))
    profiles *= np.where(rng.random(profiles.shape) < 0.04, rng.lognormal(1, 1.2, profiles.shape), 1)
    gene_pools = np.array(
        [rng.choice(gene_count, pool_size, p=profile / profile.sum()) for profile in profiles], np.int32
    )
    labels, sparse_rows = rng.integers(type_count, size=cell_count), []
    for label, depth in zip(labels, rng.lognormal(7.6, 0.45, cell_count).astype(int), strict=True):
        mixture_weights = (
            np.concatenate([np.arange(type_count) == label, rng.dirichlet(np.full(program_count, 0.1))]) / 2
        )
        profile_indices = np.repeat(np.arange(len(mixture_weights)), rng.multinomial(depth, mixture_weights))
        sparse_rows.append(
            np.unique(gene_pools[profile_indices, rng.integers(pool_size, size=depth)], return_counts=True)
        )
    indices, values = (np.concatenate(part) for part in zip(*sparse_rows, strict=True))
    indptr = np.cumsum([0, *(len(row[0]) for row in sparse_rows)], dtype=np.int32)
    return sparse.csr_array((values.astype(np.float32), indices, indptr), shape=(cell_count, gene_count)), labels
