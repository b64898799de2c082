"""Values from DRquality, coRanking, ZADU, scikit-learn and R, and the cells of the published tables."""

import json
from collections import defaultdict

import numpy as np
import pandas as pd
import pytest

from dimlens.core.analysis.scoring import score_embeddings
from dimlens.core.distances import MetricSpace
from dimlens.core.settings import Settings

DATA_FILES = ["hepta.csv", "chainlink.csv", "leukemia_distances.csv.gz"]


def load_reference_data(shared, name, shuffled=False):
    """Return the space, its labels, a function that reads an embedding, and the file's index of each row."""
    table = pd.read_csv(shared / "reference" / name)
    row_indices = np.random.default_rng(1).permutation(len(table)) if shuffled else np.arange(len(table))
    labels, values = table.pop("label").to_numpy()[row_indices], table.to_numpy()[row_indices]
    space = MetricSpace(values[:, row_indices], "precomputed") if "distances" in name else MetricSpace(values)

    def read_embedding(file_name):
        return pd.read_csv(shared / "reference" / file_name).to_numpy()[row_indices]

    return space, labels, read_embedding, row_indices


@pytest.fixture(scope="module")
def expected_records(shared):
    records = json.loads((shared / "reference" / "values.json").read_text())
    assert len(records) == 471
    assert {record["data"] for record in records} == set(DATA_FILES)
    return records


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize("name", DATA_FILES)
def test_reference_values(shared, expected_records, name, shuffled):
    space, labels, read_embedding, row_indices = load_reference_data(shared, name, shuffled)
    records_by_k = defaultdict(list)
    for record in expected_records:
        if record["data"] == name:
            records_by_k[record["k"] or 20].append(record)
    # Chainlink has three tied distances, which each implementation breaks differently.
    tolerance = 1e-6 + 2e-4 * (name == "chainlink.csv")
    mismatches = []
    for k, records in records_by_k.items():
        embeddings = {
            embedding: read_embedding(embedding) for embedding in sorted({record["embedding"] for record in records})
        }
        report = score_embeddings(space, embeddings, labels, [record["measure"] for record in records], Settings(k=k))
        for record in records:
            score, expected = report[record["embedding"]][record["measure"]], np.array(record["expected"], float)
            assert score.estimate is None and score.skipped is None, record["measure"]
            actual = score.curve[1] if record["field"] == "curve" else getattr(score, record["field"])
            expected = expected[row_indices] if record["field"] == "per_point" else expected
            if not np.allclose(actual, expected, rtol=1e-5, atol=tolerance, equal_nan=True):
                mismatches.append((record["embedding"], record["measure"], k, actual, expected))
    assert not mismatches


PUBLISHED_MEASURES = ["gce", "classification_error", "spearman_rho", "minimal_path_length", "minimal_wiring", "auc_rnx"]
# Tables 1 to 3 of Thrun, Märte and Stier, as printed. For Leukemia's path length they print 3547, but their own
# program gives 3567.8.
PUBLISHED_ROWS = [
    ("hepta.csv", "hepta_pca_uncentred.csv", "0.46 0.00 0.81 52.9 22.9 58.1"),
    ("chainlink.csv", "chainlink_pca_uncentred.csv", "0.56 0.04 0.93 76.0 14.4 65.5"),
    ("leukemia_distances.csv.gz", "leukemia_mds.csv", "0.141 0.004 0.95 3567.8 58 27.69"),
]


@pytest.mark.parametrize(("name", "embedding", "printed"), PUBLISHED_ROWS)
def test_published_cells(shared, name, embedding, printed):
    space, labels, read_embedding, _ = load_reference_data(shared, name)
    scores = score_embeddings(space, {"map": read_embedding(embedding)}, labels, PUBLISHED_MEASURES, Settings(k=5))[
        "map"
    ]
    actual = [scores[measure].value for measure in PUBLISHED_MEASURES[:-1]]
    sizes, curve = (axis[: space.n // 4] for axis in scores["auc_rnx"].curve)
    actual.append(100 * np.average(curve, weights=1 / sizes))
    cells = printed.split()
    assert [f"{value:.{len(cell.partition('.')[2])}f}" for value, cell in zip(actual, cells, strict=True)] == cells
