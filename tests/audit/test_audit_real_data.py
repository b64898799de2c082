"""Known facts about real data, and inputs that are easy to misread."""

import numpy as np
import pandas as pd
import pytest
from contexts import make_context
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA

from dimlens.core.audit import RowAnnotations, audit_embedding, compute_separation, measure_gap
from dimlens.core.distances import MetricSpace


@pytest.fixture
def load_data(shared):
    def load_arrays(name, row_count=None):
        with np.load(shared / "data" / f"{name}.npz") as archive:
            rows = np.random.default_rng(0).permutation(len(archive["y"]))[:row_count]
            return {key: archive[key][rows] for key in archive if len(archive[key]) == len(archive["y"])}

    return load_arrays


def compute_pca(values):
    return PCA(2, random_state=0).fit_transform(values)


def measure_classes(data, first, second=None, metric="euclidean"):
    is_first = np.isin(data["y"], first)
    is_second = ~is_first if second is None else np.isin(data["y"], second)
    space = MetricSpace(data["X"].astype(float), metric)
    return compute_separation(space, np.flatnonzero(is_first), np.flatnonzero(is_second))


def audit_file(shared, name):
    frame = pd.read_csv(shared / "inputs" / "misread" / f"{name}.csv")
    values, points = frame.filter(regex=r"^f\d").to_numpy(), frame.filter(like="UMAP").to_numpy()
    return audit_embedding(make_context(values, points, frame["group"].to_numpy()))


def test_clothes_and_shoes_are_distinct_in_the_audit_and_the_gap(load_data):
    data = load_data("fashion_mnist")
    context = make_context(data["X"], data["tsne"])
    audit = audit_embedding(context)
    is_shoe, is_clothing = np.isin(data["y"], ["5", "7", "9"]), np.isin(data["y"], ["0", "2", "3", "4", "6"])
    assert measure_gap(context, np.flatnonzero(is_shoe), np.flatnonzero(is_clothing)).separation.is_pronounced
    for finding in audit.findings:
        assert finding.kind != "torn" or min(is_shoe[finding.rows].mean(), is_clothing[finding.rows].mean()) < 0.1


def test_no_island_of_a_continuum_is_called_apart(load_data):
    counts = load_data("paul_progenitors")["X"].astype(float)
    totals = counts.sum(axis=1, keepdims=True)
    values = PCA(50, random_state=0).fit_transform(np.log1p(counts / totals * np.median(totals)))
    audit = audit_embedding(make_context(values, values[:, :2]))
    assert all(island.real != "yes" for island in audit.details)
    assert {finding.kind for finding in audit.findings if not finding.is_minor} <= {"misplaced"}


def test_path_between_stages_is_no_false_bridge(load_data):
    data = load_data("kanton_organoids", 3000)
    audit = audit_embedding(make_context(data["X"], compute_pca(data["X"])))
    assert "false bridge" not in [finding.kind for finding in audit.findings]


def test_fused_cell_types_are_named(load_data):
    data = load_data("tasic_cortex", 4000)
    positions = pd.factorize(pd.Series(data["y"]).replace({"Lamp5": "Vip", "L6b": "L6 CT", "Pvalb": "Sst"}))[0]
    points = np.random.default_rng(0).normal(size=(4000, 2)) + 12 * np.column_stack(np.divmod(positions, 5))
    audit = audit_embedding(make_context(data["X"], points, data["y"]))
    fused = [{name.split(" (")[0] for name in finding.part_names} for finding in audit.findings]
    assert any(names >= {"Vip", "Lamp5"} for names in fused)
    assert any(names >= {"L6 CT", "L6b"} for names in fused)
    assert any(names >= {"Sst", "Pvalb"} for names in fused)


def test_small_distant_cell_types_touch_no_other(load_data):
    assert measure_classes(load_data("tasic_cortex", 4000), ["Meis2", "CR"], ["Pvalb"]).grade == "separate"


def test_loop_of_one_object_hides_no_group(load_data):
    data = load_data("coil20_32x32")
    values = data["X"][data["y"].astype(int) == 15].astype(float)
    assert not audit_embedding(make_context(values, compute_pca(values))).findings


def test_games_are_distinct_from_other_packages(load_data):
    assert measure_classes(load_data("debian_descriptions"), ["games"], metric="cosine").grade == "touching"


def test_unions_of_digits_are_not_continuous(load_data):
    assert measure_classes(load_data("mnist_5k", 2000), [4, 7, 9], [3, 5, 8]).grade != "continuous"


def test_rooms_are_not_continuous(load_data):
    data = load_data("wifi")
    assert all(measure_classes(data, [room], [other]).is_distinct for room, other in ("03", "23", "01"))


def test_cell_line_is_split_by_batch(load_data):
    data = load_data("cell_lines")
    annotations = RowAnnotations.from_columns(data["y"], pd.DataFrame({"batch": data["batch"]}))
    points = PCA(3, random_state=0).fit_transform(data["X"])[:, :2]
    corrected = audit_embedding(make_context(data["X"], points), annotations=annotations)
    assert (corrected.findings, len(corrected.batch_mixings)) == ((), 1)
    points[(data["y"] == "jurkat") & (data["batch"] == "half"), 1] += 3 * np.ptp(points)
    (split,) = audit_embedding(make_context(data["X"], points), annotations=annotations).batch_splits
    assert (split.class_name, split.column) == ("jurkat", "batch")


def test_rotating_an_embedding_of_digits_changes_nothing():
    values, labels = (array[:1000] for array in load_digits(return_X_y=True))
    points, results = compute_pca(values), set()
    for angle in np.radians([0, 15, 30, 45]):
        rotation = [[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]
        audit = audit_embedding(make_context(values, points @ rotation, labels))
        results.add(tuple(claim.sentence for claim in (*audit.details, *audit.findings)))
    assert len(results) == 1


def test_moving_peak_has_no_finding(shared):
    values = pd.read_csv(shared / "inputs/misread/moving_peak.csv").to_numpy()
    curve = np.column_stack([np.arange(len(values)), np.random.default_rng(0).normal(0, 0.3, len(values))])
    for points in (curve, compute_pca(values)):
        assert not audit_embedding(make_context(values, points)).findings


def test_flung_points(shared):
    audit = audit_file(shared, "flung_points")
    assert [island.real for island in audit.details] == ["yes"] * 5
    assert [outlier.is_misplaced for outlier in audit.outliers] == [True] * 8


def test_new_class_attached(shared):
    (finding,) = audit_file(shared, "new_class_attached").findings
    assert (finding.kind, finding.part_names, finding.is_minor) == ("merged", ("typeB", "typeD"), False)


def test_supervised_small_class(shared):
    (finding,) = audit_file(shared, "supervised_small_class").findings
    assert (finding.kind, finding.part_names) == ("torn", ("typeA", "typeB"))
