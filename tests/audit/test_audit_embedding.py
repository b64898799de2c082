"""The audit of a whole embedding, on generated data."""

import io
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from contexts import make_context
from scipy import sparse
from scipy.spatial.distance import cdist

from dimlens.core.audit import (
    RowAnnotations,
    audit_embedding,
    build_audit,
    compute_separation_table,
    explain_difference,
    measure_embedding,
    measure_gap,
    reindex_audit,
    separation_index,
)
from dimlens.core.audit.annotations import is_technical_column
from dimlens.core.audit.class_names import join_class_names
from dimlens.core.demos import DEMOS
from dimlens.core.settings import METRICS
from dimlens.core.workspace import archive

GROUPS = np.repeat([0, 1, 2], [160, 110, 70])
LABELS = np.array(["T", "B", "NK"])[GROUPS]


def make_faithful_embedding():
    """Return three groups in 20 columns, and a faithful embedding of them."""
    values = np.random.default_rng(0).normal(size=(len(GROUPS), 20)) + 9 * np.eye(20)[GROUPS]
    return values, values[:, 3:5] + np.array([[100, 50], [116, 50], [100, 70]])[GROUPS]


def make_random_case(seed):
    """Return groups at random distances, and an embedding that tears, merges and flings some of their rows."""
    rng = np.random.default_rng(seed)
    groups = np.repeat(np.arange(5), rng.integers(15, 160, 5))
    offsets = rng.normal(size=(len(groups), 6))
    points = offsets[:, :2] + 12 * rng.integers(3, size=(5, 2))[groups]
    points[(groups == 0) & (offsets[:, 0] > 0), 1] += 40
    points[rng.choice(len(groups), 3)] += rng.normal(0, 200, (3, 2))
    return offsets + rng.normal(0, 2.5, (5, 6))[groups], points, groups


def run_audit(values, points, labels=None, metric="euclidean", metadata=None):
    annotations = None if metadata is None else RowAnnotations.from_columns(labels, pd.DataFrame(metadata))
    return audit_embedding(make_context(values, points, labels, metric), annotations=annotations)


def list_kinds(audit):
    return [finding.kind for finding in audit.findings]


def list_realities(audit):
    return [island.real for island in audit.details]


def list_sentences(audit):
    claims = (*audit.details, *audit.links, *audit.nested_groups, *audit.outliers, *audit.findings)
    return [claim.sentence for claim in claims]


def misplace_rows(points):
    moved = np.arange(0, 160, 20)
    points[moved] = points[moved + 170] + 0.05
    return moved


def test_faithful_embedding_has_real_islands_and_no_finding():
    values, points = make_faithful_embedding()
    audit = run_audit(values, points, LABELS)
    assert [(island.name, island.real) for island in audit.details] == [("T", "yes"), ("B", "yes"), ("NK", "yes")]
    np.testing.assert_array_equal(audit.islands, GROUPS)
    assert (audit.findings, audit.sizes, audit.outliers, audit.dubious.any()) == ((), None, (), False)
    for group, island in enumerate(audit.details):
        assert cdist(np.vstack([island.centre, island.outline]), points[group == GROUPS]).min(axis=1).max() < 1e-9


def test_torn_cluster():
    values, points = make_faithful_embedding()
    is_moved = (GROUPS == 0) & (values[:, 3] > 0.3)
    points[is_moved] += [30, 20]
    audit = run_audit(values, points, LABELS)
    (finding,) = audit.findings
    assert (finding.kind, finding.part_names) == ("torn", ("T (1)", "T (2)"))
    np.testing.assert_array_equal(finding.parts[1], np.flatnonzero(is_moved))
    assert sorted(list_realities(audit)) == ["no", "no", "yes", "yes"]
    assert sorted(is_moved[cdist(finding.ties[0], points).argmin(axis=1)]) == [False, True]


def test_merged_island():
    values, points = make_faithful_embedding()
    points[GROUPS == 2] -= [0, 20]
    audit = run_audit(values, points, LABELS)
    (finding,) = audit.findings
    assert (finding.kind, finding.part_names, finding.is_minor) == ("merged", ("T", "NK"), False)
    assert [set(GROUPS[part]) for part in finding.parts] == [{0}, {2}]
    assert (finding.explanation.kind, audit.details[0].group_names) == ("label", ("T", "NK"))


@pytest.mark.parametrize(("drawn_distance", "expected"), [(0, [False]), (2.8, [True]), (12, [])])
def test_touching_groups_drawn_side_by_side_are_a_minor_merge(drawn_distance, expected):
    groups = np.repeat([0, 1], 400)
    offsets = np.random.default_rng(0).normal(size=(800, 4))
    values, points = offsets + 4.6 * np.eye(4)[0] * groups[:, None], offsets[:, 1:3].copy()
    points[:, 0] = (
        np.abs(points[:, 0]) * (2 * groups - 1) if drawn_distance == 2.8 else points[:, 0] + drawn_distance * groups
    )
    audit = run_audit(values, points, np.array(["a", "b"])[groups])
    assert [finding.is_minor for finding in audit.findings] == expected
    assert [finding.title for finding in audit.findings] == [f"Merged{' (minor)' * is_minor}" for is_minor in expected]
    assert all(finding.separation.grade == "touching" for finding in audit.findings)


def test_touching_islands_are_linked_and_nested():
    groups = np.repeat([0, 1, 2, 3], [330, 300, 150, 100])
    offsets = np.random.default_rng(0).normal(size=(len(groups), 5))
    values = offsets + np.array([0, 4.3, 30, 60])[groups, None] * np.eye(5)[0]
    points = np.tanh(offsets[:, 1:3]) + np.array([[0, 0], [4, 0], [20, 0], [22.8, 0]])[groups]
    audit = run_audit(values, points, np.array([*"abcd"])[groups])
    assert list_realities(audit) == ["touching", "touching", "yes", "yes"]
    assert "touches island “b”" in audit.details[0].sentence
    (link,) = (link for link in audit.links if link.is_touching)
    assert (link.first, link.second) == (0, 1)
    assert 0.05 < link.strength < 0.5
    assert [(link.first, link.second) for link in audit.links if link.is_unrelated] == [(2, 3)]
    assert {group.islands: group.real for group in audit.nested_groups} == {(0, 1): "yes", (2, 3): "yes"}


@pytest.mark.parametrize(("origin", "expected"), [(None, []), (7, ["false bridge"]), (1, ["false bridge"])])
def test_band_is_false_only_without_a_path_in_the_data(origin, expected):
    values, points = make_faithful_embedding()
    rng, means = np.random.default_rng(1), 9 * np.eye(20)
    positions = rng.random((150, 1))
    band_means = means[0] * (1 - positions) + means[1] * positions if origin is None else means[origin]
    band = [100, 50] + positions * [16, 0] + rng.normal(0, 0.25, (150, 2))
    audit = run_audit(np.vstack([values, band_means + rng.normal(size=(150, 20))]), np.vstack([points, band]))
    assert list_kinds(audit) == expected
    assert all((finding.rows >= len(values)).mean() > 0.8 for finding in audit.findings)


@pytest.mark.parametrize("metric", METRICS)
def test_misplaced_rows_in_every_metric(metric):
    points = make_faithful_embedding()[1]
    values = np.random.default_rng(0).binomial(1, np.where(np.arange(90) // 30 == GROUPS[:, None], 0.8, 0.1))
    moved = misplace_rows(points)
    matrix = cdist(values, values) if metric == "precomputed" else sparse.csr_array(values)
    audit = run_audit(matrix, points, metric=metric)
    assert (list_kinds(audit), list_realities(audit)) == (["misplaced"], ["yes"] * 3)
    np.testing.assert_array_equal(audit.findings[0].rows, moved)
    np.testing.assert_array_equal(np.flatnonzero(audit.dubious), moved)


@pytest.mark.parametrize(("distance", "expected"), [(0, "connected"), (4.6, "cannot tell"), (9, "cannot tell")])
def test_only_island_is_connected_unless_the_data_has_a_pronounced_boundary(distance, expected):
    offsets = np.random.default_rng(0).normal(size=(600, 5))
    values = offsets + distance * np.eye(5)[0] * (np.arange(600) < 300)[:, None]
    assert list_realities(run_audit(values, offsets[:, 1:3])) == [expected]


def test_sampled_data_has_every_row_checked(monkeypatch):
    monkeypatch.setattr(separation_index, "MAX_GRAPH_ROWS", 150)
    monkeypatch.setattr(separation_index, "LANDMARK_COUNT", 100)
    values, points = make_faithful_embedding()
    moved = misplace_rows(points)
    audit = run_audit(values, points)
    assert audit.estimate
    np.testing.assert_array_equal(np.flatnonzero(audit.dubious), moved)


def test_memory_is_far_below_a_distance_matrix(monkeypatch):
    monkeypatch.setattr(separation_index, "MAX_GRAPH_ROWS", 1500)
    row_count = 20_000
    values = np.random.default_rng(0).normal(size=(row_count, 3)) + 10 * np.eye(3)[np.arange(row_count) % 2]
    context = make_context(values, values[:, :2])
    tracemalloc.start()
    try:
        audit = audit_embedding(context)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert list_realities(audit) == ["yes", "yes"]
    assert peak_bytes < row_count**2 / 2


def test_flung_points_neither_join_nor_fuse_islands():
    values, points = make_faithful_embedding()
    flung = np.arange(0, 320, 40)
    points[flung] += 1500 * np.column_stack([np.cos(flung), np.sin(flung)])
    audit = run_audit(values, points, LABELS)
    assert (list_realities(audit), list_kinds(audit)) == (["yes"] * 3, ["misplaced"])
    assert [(outlier.kind, outlier.is_misplaced) for outlier in audit.outliers] == [("flung point", True)] * 8
    np.testing.assert_array_equal(np.flatnonzero(audit.islands < 0), flung)
    assert "8 flung points" in audit.outlier_summary


def test_far_clump_takes_no_island_name():
    values, points = make_faithful_embedding()
    values[:8, 10] += 55
    points[:8] += [0, -55]
    audit = run_audit(values, points, np.r_[["rare"] * 8, LABELS[8:]])
    (outlier,) = audit.outliers
    assert (outlier.kind, outlier.is_misplaced, outlier.rows.tolist()) == ("far clump", False, list(range(8)))
    assert "“rare”" in outlier.sentence
    assert (audit.islands[:8] == -1).all()
    assert (audit.findings, list_realities(audit)) == ((), ["yes"] * 3)


def test_class_split_by_batch_is_named_and_mixing_it_is_no_merge():
    values, points = make_faithful_embedding()
    labels, metadata = np.where(GROUPS == 1, "B", "T"), {"batch": np.where(GROUPS == 2, "late", "early")}
    (split,) = run_audit(values, points, labels, metadata=metadata).batch_splits
    assert (split.class_name, split.column, split.islands) == ("T", "batch", (0, 2))
    points[GROUPS == 2] -= [0, 20]
    corrected = run_audit(values, points, labels, metadata=metadata)
    assert (corrected.findings, corrected.batch_splits) == ((), ())
    assert [(mixing.kind, mixing.explanation.column) for mixing in corrected.batch_mixings] == [
        ("mixed batches", "batch")
    ]
    (confounded,) = run_audit(values, points, LABELS, metadata=metadata).findings
    assert (confounded.kind, confounded.explanation.kind) == ("merged", "label")
    assert "also in “batch”" in confounded.explanation.sentence


def test_set_of_many_classes_is_named_after_the_largest():
    annotations = RowAnnotations.from_columns(np.repeat([*"abcdefg"], [13, 12, 11, 10, 10, 10, 10]))
    assert annotations.infer_name(np.arange(56)) == "a + b + 2 more"
    assert annotations.infer_name(np.arange(0, 76, 4)) is None


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["L5 IT ALM Tnc", "L5 IT ALM Cbln4", "L5 IT ALM Pld5"], "L5 IT ALM…"),
        (["Sst Chrna2 Glra3", "Pvalb Reln Tac1", "Sst Calb2 Pdlim5"], "Sst… + Pvalb Reln Tac1"),
        (["Cluster number 1", "Cluster number 2"], "Cluster number 1 + 1 more"),
    ],
)
def test_long_class_names_are_abbreviated(names, expected):
    assert join_class_names(names, [*names, *(f"Cluster number {number}" for number in range(3, 12))]) == expected


def test_technical_columns_are_known_by_name():
    technical = ["batch", "orig.ident", "donor_id", "nCount_RNA", "nUMI", "total_counts", "pct_counts_mt", "Sample"]
    assert all(map(is_technical_column, technical))
    assert not any(map(is_technical_column, ["cell_type", "sample_type", "donor_age", "id", "louvain", ""]))


def test_identifiers_missing_values_and_exported_islands_explain_nothing():
    is_second = np.arange(60) >= 30
    metadata = pd.DataFrame(
        {
            "barcode": np.arange(60).astype(str),
            "batch": np.where(is_second, None, "a"),
            "depth": np.where(is_second, np.nan, np.arange(60.0)),
            "dimlens_umap_island": is_second,
        }
    )
    assert explain_difference(RowAnnotations.from_columns(None, metadata), np.arange(30), np.arange(30, 60)) is None


def test_misleading_sizes_are_named():
    values, _, groups = DEMOS["hepta"].sample()
    points = np.random.default_rng(0).normal(size=(len(values), 2)) + 20 * np.column_stack([groups % 3, groups // 3])
    audit = run_audit(values, points, groups)
    assert list_realities(audit) == ["yes"] * 7
    assert "times as spread out as island “1”" in audit.sizes


def make_moving_peak(rng):
    return np.exp(-0.5 * ((np.linspace(3, 36, 100)[:, None] - np.arange(40)) / 1.8) ** 2) + rng.normal(
        0, 0.03, (100, 40)
    )


CONTINUA = {
    "Gaussian": lambda rng: rng.normal(size=(600, 40)),
    "genotypes": lambda rng: rng.binomial(2, rng.uniform(0.05, 0.5, 500), (400, 500)),
    "moving peak": make_moving_peak,
}


@pytest.mark.parametrize("name", CONTINUA)
def test_one_piece_hides_no_group_and_has_no_real_island(name):
    values = CONTINUA[name](np.random.default_rng(0))
    points = np.linalg.svd(values - values.mean(axis=0), full_matrices=False).U[:, :2]
    assert set(list_kinds(run_audit(values, points))) <= {"misplaced"}
    torn = points + (points[:, :1] > 0) * [3, 0]
    assert "yes" not in list_realities(run_audit(values, torn))


DEGENERATE_EMBEDDINGS = {
    "three axes": (lambda points: np.column_stack([points, points[:, 0] % 1]), 3),
    "a line": (lambda points: (points[:, :1] + 2 * points[:, 1:] + 40 * GROUPS[:, None]) * [1, 2], 3),
    "stacks": (lambda points: np.column_stack([GROUPS, GROUPS**2]), 3),
    "a lattice": (np.round, 3),
    "one position": (np.zeros_like, 1),
}


@pytest.mark.parametrize("name", DEGENERATE_EMBEDDINGS)
def test_degenerate_embeddings(name):
    (values, points), (transform, island_count) = make_faithful_embedding(), DEGENERATE_EMBEDDINGS[name]
    audit = run_audit(values, transform(points))
    assert (len(audit.details), list_kinds(audit)) == (island_count, [] if island_count == 3 else ["merged"])


@pytest.mark.parametrize("step", [80, 15])
def test_few_rows_get_no_claim(step):
    values, points = make_faithful_embedding()
    audit = run_audit(values[::step], points[::step])
    assert (audit.findings, set(list_realities(audit))) == ((), {"cannot tell"})


def test_duplicates_are_no_evidence():
    values, points = make_faithful_embedding()
    rows = np.array([0, 160, 270])[GROUPS] + np.arange(len(values)) % 4
    assert list_realities(run_audit(values[rows], points)) == ["cannot tell"] * 3


@pytest.mark.parametrize("seed", range(8))
def test_no_sentence_denies_another(seed):
    values, points, groups = make_random_case(seed)
    audit = run_audit(values, points, groups)
    # A new context shares no cached result with the audit.
    context = make_context(values, points)
    table = compute_separation_table(context.space, audit.islands, [island.name for island in audit.details])
    for link in audit.links:
        gap = measure_gap(context, *(np.flatnonzero(audit.islands == island) for island in (link.first, link.second)))
        assert gap.separation == link.separation
        assert table.grades[link.first, link.second] == link.separation.grade
    gap_grades = {"torn": {"False gap"}, "merged": {"Hidden gap", "No gap", "Bridged"}, "false bridge": {"Hidden gap"}}
    for finding in audit.findings:
        for i, j, grade in finding.pairs:
            gap = measure_gap(context, finding.parts[i], finding.parts[j])
            assert gap.separation.grade == grade
            assert gap.grade in gap_grades[finding.kind]
    torn_islands = {
        island for finding in audit.findings if finding.kind == "torn" for island in audit.islands[finding.rows]
    }
    expected_grades = {"yes": "separate", "touching": "touching", "no": "continuous"}
    for index, island in enumerate(audit.details):
        assert island.real != "no" or index in torn_islands
        assert island.real == "cannot tell" or set(table.grades[index, list(island.partners)]) == {
            expected_grades[island.real]
        }


@pytest.mark.parametrize("seed", range(4))
def test_audit_ignores_rotation_reflection_scale_and_row_order(seed):
    values, points, groups = make_random_case(seed)
    points = np.round(points) if seed % 2 else points
    expected, rng = run_audit(values, points, groups), np.random.default_rng(seed)
    for reflection in (1, -1):
        cosine, sine = np.cos(angle := rng.uniform(0, 2 * np.pi)), np.sin(angle)
        transformed = rng.lognormal(0, 5) * (points @ [[cosine, sine], [-sine, cosine]] * [1, reflection] + 7)
        order = rng.permutation(len(values))
        actual = run_audit(values[order], transformed[order], groups[order])
        np.testing.assert_array_equal(actual.islands, expected.islands[order])
        assert list_sentences(actual) == list_sentences(expected)


def test_results_are_stored_without_pickles_and_labels_change_no_grade():
    values, points, groups = make_random_case(0)

    def store_and_load(result):
        archive.write_archive(result, file := io.BytesIO())
        file.seek(0)
        return archive.read_archive(file)

    measurements = store_and_load(measure_embedding(make_context(values, points)))
    audit = build_audit(measurements, RowAnnotations.from_columns(groups))
    assert repr(store_and_load(audit)) == repr(run_audit(values, points, groups))
    unlabeled = build_audit(measurements, RowAnnotations())
    assert (list_realities(unlabeled), list_kinds(unlabeled)) == (list_realities(audit), list_kinds(audit))


def test_reindexed_audit_leaves_other_rows_out():
    values, points, _ = make_random_case(0)
    audit = run_audit(values, points)
    actual = reindex_audit(audit, 2 * np.arange(len(values)), 2 * len(values))
    np.testing.assert_array_equal(actual.islands.reshape(-1, 2).T, [audit.islands, np.full(len(values), -1)])
    np.testing.assert_array_equal(actual.findings[0].parts[0], 2 * audit.findings[0].parts[0])
    np.testing.assert_array_equal(actual.outliers[0].rows, 2 * audit.outliers[0].rows)
