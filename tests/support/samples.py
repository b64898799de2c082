"""Synthetic edge-case input files. SAMPLES maps each file name to its content."""

import anndata
import numpy as np
import pandas as pd
from scipy import sparse
from scipy.spatial.distance import pdist, squareform


def make_normal(row_count, column_count, seed=0):
    return np.random.default_rng(seed).normal(size=(row_count, column_count)).round(4)


def make_numbered_frame(values, stem="f"):
    return pd.DataFrame(values, columns=[f"{stem}{index + 1}" for index in range(values.shape[1])])


def make_blobs(row_count, separation=4):
    classes = np.arange(row_count) % 3
    return make_numbered_frame(make_normal(row_count, 6) + separation * np.eye(6)[classes]).assign(
        label=np.array(list("abc"))[classes]
    )


def shuffle_rows(frame):
    return frame.sample(frac=1, random_state=0)


def to_headerless_csv(frame, separator=","):
    return pd.DataFrame(frame).to_csv(index=False, header=False, sep=separator)


def make_duplicate_rows():
    return make_blobs(90).iloc[[*range(90), *[0] * 60]]


def make_missing_values():
    frame = make_blobs(100).astype(object).assign(empty="", const=1)
    for column, (row, na_value) in enumerate({3: "", 17: "NA", 40: "NaN", 66: "?", 81: "inf"}.items()):
        frame.iloc[row, column] = na_value
    return frame


def make_zero_vectors():
    counts = 1 + np.random.default_rng(0).poisson(1, (80, 12))
    counts[[5, 30, 55]] = 0
    return make_numbered_frame(counts, "w")


def make_tied_distances():
    frame = make_numbered_frame(np.random.default_rng(0).integers(2, size=(150, 8)))
    return frame.assign(id=[f"r{row}" for row in range(150)], x=make_normal(150, 1, 1), y=make_normal(150, 1, 2))


def make_genes_by_cells():
    rng = np.random.default_rng(0)
    barcodes = ["".join(rng.choice(list("ACGT"), 16)) + "-1" for _ in range(60)]
    return pd.DataFrame(rng.poisson(1, (200, 60)), [f"GENE{row}" for row in range(200)], barcodes).to_csv()


def make_vector_column():
    texts = [f'note {row}, topic "a"\nsecond line' for row in range(60)]
    return pd.DataFrame({"text": texts, "topic": list("abc") * 20, "embedding": make_normal(60, 16).tolist()}).to_csv()


def make_h5ad_writer(**obsm):
    obs = pd.DataFrame({"cell_type": pd.Categorical(list("abc") * 20)}, index=IDS)
    return anndata.AnnData(VALUES, obs, obsm=obsm).write_h5ad


def mask_later_rows(points, row_count):
    return np.where(np.arange(len(points))[:, None] < row_count, points, np.nan)


def make_pair_list(row_index_pairs):
    i, j = row_index_pairs
    return pd.DataFrame({"a": IDS[i], "b": IDS[j], "distance": DISTANCES[i, j]})


def make_npy_writer(values):
    return lambda path: np.save(path, values)


def make_sparse_npz_writer(values):
    return lambda path: sparse.save_npz(path, sparse.csr_array(values))


# 60 rows with their ids, their distances, and their first two columns as an embedding.
VALUES, IDS = make_normal(60, 8), np.array([f"S{row:02}" for row in range(60)], dtype=object)
DISTANCES, POINTS = squareform(pdist(VALUES)), VALUES[:, :2]
MEASUREMENTS = pd.DataFrame(VALUES[:, :5], columns=["pH", "nitrate", "phosphate", "oxygen", "salinity"])

# A plane in four dimensions, and its isometric embedding.
_BARCODES = [f"cell{row:03}-1" for row in range(120)]
_PLANE_POINTS = (3 * make_normal(120, 2)).round(3)
_PLANE = make_numbered_frame(_PLANE_POINTS @ [[0.6, 0.8, 0, 0], [0, 0, 0.6, 0.8]]).assign(barcode=_BARCODES)
_EXACT_EMBEDDING = make_numbered_frame(_PLANE_POINTS, "UMAP_").assign(barcode=_BARCODES)
_CLASSES = pd.DataFrame({"label": list("abc") * 20})[:50]

SAMPLES = {
    "duplicates.csv": make_duplicate_rows(),
    "missing.csv": make_missing_values(),
    "disconnected.csv": make_blobs(120, separation=200).query("label != 'c'"),
    "twelve_rows.csv": make_blobs(12),
    "seven_rows.csv": make_numbered_frame(make_normal(7, 4)).assign(x=make_normal(7, 1, 1), y=make_normal(7, 1, 2)),
    "zero_vectors.csv": make_zero_vectors(),
    "ties.csv": make_tied_distances(),
    "ties_shuffled.csv": shuffle_rows(make_tied_distances()),
    "genes_by_cells.csv": make_genes_by_cells(),
    "plane.csv": _PLANE,
    "exact.csv": shuffle_rows(_EXACT_EMBEDDING),
    "exact_without_ids.csv": shuffle_rows(_EXACT_EMBEDDING).drop(columns="barcode"),
    "subset.csv": shuffle_rows(_EXACT_EMBEDDING)[:110],
    "dotted_ids.csv": _EXACT_EMBEDDING.assign(barcode=_EXACT_EMBEDDING.barcode.str.replace("-", ".")),
    "blank_rows.csv": _EXACT_EMBEDDING.assign(UMAP_1=_EXACT_EMBEDDING.UMAP_1[3:], UMAP_2=_EXACT_EMBEDDING.UMAP_2[3:]),
    "collinear.csv": _EXACT_EMBEDDING.assign(UMAP_2=2 * _EXACT_EMBEDDING.UMAP_1),
    "coincident.csv": _EXACT_EMBEDDING.round(),
    "offset.csv": _EXACT_EMBEDDING.assign(UMAP_1=_EXACT_EMBEDDING.UMAP_1 + 1e8, UMAP_2=_EXACT_EMBEDDING.UMAP_2 + 1e8),
    "vectors.tsv": to_headerless_csv(make_normal(50, 8), "\t"),
    "labels_with_header.tsv": _CLASSES,
    "labels.tsv": to_headerless_csv(_CLASSES),
    "labels_short.tsv": to_headerless_csv(_CLASSES[:44]),
    "vector_in_cell.csv": make_vector_column(),
    "distance_matrix.csv": pd.DataFrame(DISTANCES, IDS, IDS).to_csv(),
    "noise.csv": make_numbered_frame(make_normal(200, 20)),
    "r_write.csv": make_blobs(60).set_axis([str(row + 1) for row in range(60)]).to_csv(quoting=2),
}
