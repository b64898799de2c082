"""The verdict's grades, best embeddings and advice, and the values that they are computed from."""

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist

import dimlens
from dimlens.core.analysis.scoring import score_embeddings
from dimlens.core.demos import DEMOS
from dimlens.core.distances import MetricSpace
from dimlens.core.score import EmbeddingScores, Score
from dimlens.core.settings import Settings
from dimlens.core.verdict.class_grades import ClassEvidence, grade_classes
from dimlens.core.verdict.grades import grade_distances, grade_neighbors


def compute_verdict(X, embeddings, labels=None, **options):
    return dimlens.review(X, embeddings, labels, structure=False, measures="r_nx", **options).verdict


def list_grades(answers):
    return [answer.grade for answer in answers.values()]


def find_naive_neighbors(points, k):
    return np.argsort(cdist(points, points), axis=1)[:, 1 : k + 1]


def test_answer_values_match_naive_computation():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(80, 4))
    Y, labels = X[:, :2], X[:, 0] + X[:, 2] > 0
    answers = compute_verdict(X, Y, labels)["map"]
    embedding_neighbors, data_neighbors = find_naive_neighbors(Y, 20), find_naive_neighbors(X, 20)
    overlap = np.mean([len(set(a) & set(b)) for a, b in zip(embedding_neighbors, data_neighbors, strict=True)])
    assert (answers["neighbours"].value, answers["neighbours"].chance) == pytest.approx((overlap, 400 / 79))
    assert f"{overlap:.1f} truly are; chance is 5.1." in answers["neighbours"].sentence

    far_distances = np.take_along_axis(cdist(X, X), find_naive_neighbors(Y, 79)[:, 19:], axis=1)
    in_order = [row[j] > row[i] for row in far_distances for j in range(60) for i in range(j)]
    assert answers["distances"].value == pytest.approx(np.mean(in_order))

    embedding_hit, data_hit = (
        (labels[neighbors] == labels[:, None]).mean() for neighbors in (embedding_neighbors, data_neighbors)
    )
    chance = ((labels == labels[:, None]).sum() - 80) / (80 * 79)
    assert (answers["classes"].value, answers["classes"].chance) == pytest.approx((embedding_hit, chance))
    assert f"{data_hit:.0%} in the data" in answers["classes"].sentence


def test_hepta_classes_are_separate_even_if_the_embedding_overlaps_them(hepta):
    verdict = hepta[2].verdict
    assert [verdict[name]["classes"].grade for name in ("tsne", "pca")] == ["Yes", "Understated"]
    assert all("truly separate" in answers["classes"].sentence for answers in verdict.answers.values())
    expected_best = {"neighbours": ["tsne"], "distances": ["pca"], "classes": ["tsne"], "islands": ["tsne"]}
    assert verdict.best == expected_best | {"paths": ["tsne"]}
    assert (verdict["tsne"]["islands"].grade, verdict["tsne"]["islands"].brief) == ("Yes", "7 of 7")
    assert verdict.use == {"neighbours": "tsne", "islands": "tsne", "distances": "pca"}
    assert " ".join(str(verdict).split()).startswith(verdict.headline) and list(verdict.claims) == ["tsne", "pca"]
    assert [claim.topic for claim in verdict.claims["tsne"].supported] == ["neighbours", "separate"]
    assert len(verdict.claims["tsne"].supported[1].groups) == 7 and len(verdict.advice) == 3
    assert verdict.summary.startswith("Use tsne to see which points are alike and which groups are separate, and pca")


@pytest.mark.parametrize(
    ("demo", "method", "expected"),
    [
        ("digits", "pca", ["Coarsely", "Partly", "Understated"]),
        ("digits", "tsne", ["Mostly", "Hardly", "As shown"]),
        ("s_curve", "isomap", ["Mostly", "Mostly", "As shown"]),
        ("chainlink", "pca", ["Mostly", "Mostly", "Understated"]),
        ("sphere", "tsne", ["Mostly", "Partly", "As shown"]),
        ("diabetes", "pca", ["Partly", "Mostly", "As shown"]),
    ],
)
def test_demo_grades(demo, method, expected):
    X, _, labels = DEMOS[demo].sample()
    assert list_grades(compute_verdict(X, None, labels, methods=[method])[method])[:3] == expected


def test_classes_separated_only_in_the_embedding_are_exaggerated():
    rng = np.random.default_rng(0)
    X, labels = rng.normal(size=(300, 5)), rng.integers(3, size=300)
    verdict = compute_verdict(X, {"led": X[:, :2] + 20 * labels[:, None], "plain": X[:, :2]}, labels)
    assert (verdict["led"]["classes"].grade, verdict["led"]["classes"].value) == ("Exaggerated", 1)
    assert verdict["plain"]["classes"].grade == "As shown" and verdict.best["classes"] == ["plain"]


def test_unsupervised_embedding_may_exceed_the_data_neighborhood_hit():
    rng = np.random.default_rng(0)
    labels = np.arange(300) % 2
    X = rng.normal(size=(300, 600))
    X[:, 0] += 5 * labels
    verdict = compute_verdict(
        X, {"mine": X[:, :2], "blurred": X[:, :2] + rng.normal(size=(300, 2)) * 1.5}, labels, methods="pca"
    )
    assert verdict["mine"]["classes"].value > 0.95 and verdict["pca"]["classes"].tone == "good"
    assert verdict["mine"]["classes"].tone == "good" and "mine" in verdict.best["classes"]
    assert "blurred" not in verdict.best["classes"]


def test_resolution_of_noisy_clusters_matches_naive_computation():
    rng = np.random.default_rng(0)
    labels = np.arange(800) % 4
    X = rng.normal(size=(800, 100)) + 20 * np.eye(100)[labels]
    Y = rng.normal(size=(800, 2)) + 30 * np.column_stack([labels // 2, labels % 2])
    verdict = compute_verdict(X, Y)
    embedding_neighbors, data_neighbors = find_naive_neighbors(Y, 150), find_naive_neighbors(X, 150)
    overlap = [
        np.mean([len(set(a[:k]) & set(b[:k])) for a, b in zip(embedding_neighbors, data_neighbors, strict=True)]) / k
        for k in range(80, 120)
    ]
    assert verdict.resolution["map"] == 80 + np.argmax(np.array(overlap) >= 0.5) > 80
    assert (verdict["map"]["neighbours"].grade, verdict["map"]["islands"].grade) == ("Coarsely", "Yes")
    assert f"Patches of about {verdict.resolution['map']}" in verdict.summary and "fine detail" in verdict.summary


def test_single_gaussian_has_no_islands_and_shuffled_embedding_is_not_recommended():
    X = np.random.default_rng(0).normal(size=(300, 3)) @ [[1, 1, 1], [0, 1, 0], [0, 0, 0.2]]
    verdict = dimlens.review(X, methods="pca", measures="r_nx").verdict
    assert verdict["pca"]["islands"].grade == "No islands" and "clumps" in verdict.summary
    assert "separate" not in verdict.summary and "islands" not in verdict.use
    shuffled_verdict = compute_verdict(X, X[::-1, :2])
    assert shuffled_verdict.summary.startswith("No map") and shuffled_verdict.resolution == {"map": None}


def test_equal_printed_values_get_equal_grades():
    rng, grade_by_brief = np.random.default_rng(0), {}
    for embedding_hit, data_hit, r_nx, far_order in rng.uniform(
        [0.88, 0.88, 0.48, 0.59], [1, 1, 0.5, 0.61], size=(3000, 4)
    ):
        gain = Score(embedding_hit - data_hit, details={"in_data": data_hit, "chance": 0.1, "most": 1})
        scores = EmbeddingScores(
            {"neighborhood_hit": Score(embedding_hit), "hit_gain": gain, "r_nx": Score(r_nx + 0.01)}, 20
        )
        answers = (
            grade_classes(scores, False, False, embedding_hit, ClassEvidence(are_separate=True)),
            grade_neighbors(scores, 900, False),
            grade_distances(Score(far_order), False),
        )
        for answer in answers:
            assert grade_by_brief.setdefault(answer.brief, answer.grade) == answer.grade
    assert {"Understated", "As shown", "Yes", "Mostly", "Partly", "Hardly"} <= set(grade_by_brief.values())


def test_permuted_cluster_centers_preserve_neighbors_but_not_distances(blobs):
    X, labels, Y = blobs
    centers = np.array([Y[labels == label].mean(axis=0) for label in range(6)])
    moved = Y - centers[labels] + centers[[0, 2, 4, 1, 5, 3]][labels]
    verdict = compute_verdict(X, {"good": Y, "moved": moved})
    assert [verdict["moved"][question].tone for question in ("neighbours", "distances")] == ["good", "poor"]
    assert [verdict.describe_best(question) for question in ("neighbours", "distances")] == [
        "Tie: good, moved",
        "Best: good",
    ]


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("sources", ["all", 128])
def test_shuffled_rows_get_the_chance_grade(blobs, seed, sources):
    X, labels, Y = blobs
    verdict = compute_verdict(X, {"a": np.random.default_rng(seed).permutation(Y), "b": Y}, labels, sources=sources)
    assert list_grades(verdict["a"]) == ["Chance"] * 6
    assert list(verdict.best.values()) == [["b"]] * 5 and set(verdict.use.values()) == {"b"}


def test_overlapping_intervals_tie(blobs):
    X, _, Y = blobs
    embeddings = {"a": Y, "b": Y + np.random.default_rng(1).normal(scale=0.06, size=Y.shape)}
    assert compute_verdict(X, embeddings).best["neighbours"] == ["a"]
    estimated = compute_verdict(X, embeddings, sources=16)
    (low, _), (_, high) = (estimated[name]["neighbours"].interval for name in embeddings)
    assert low < high and estimated.best["neighbours"] == ["a", "b"]
    assert "about" in estimated["a"]["neighbours"].sentence
    assert "neighbours" not in compute_verdict(X, embeddings, strategy="hull").best


def test_small_difference_decides_if_it_is_relatively_large():
    X = np.random.default_rng(0).normal(size=(2000, 400))
    X[:, :2] *= 1.25
    embeddings = {"wide": X[:, :2], "narrow": X[:, 2:4]}
    verdict = compute_verdict(X, embeddings)
    assert verdict["wide"]["neighbours"].value - verdict["narrow"]["neighbours"].value < 0.2
    assert verdict.best["neighbours"] == ["wide"]


def test_estimates_cover_the_exact_values(blobs):
    X, labels, _ = blobs
    space, embeddings = MetricSpace(X), {"map": X[:, [0, 5]]}
    exact, covered = score_embeddings(space, embeddings, labels, ["far_order", "hit_gain"])["map"], []
    for seed in range(40):
        verdict = score_embeddings(space, embeddings, labels, list(exact), Settings(sources=100, seed=seed))["map"]
        for name in exact:
            low, high = verdict[name].interval
            covered.append(low <= exact[name].value <= high)
    assert np.mean(covered) > 0.8


def test_verdict_is_invariant_to_row_order_and_input_format(blobs):
    X, labels, Y = (array[::3] for array in blobs)
    order, expected = np.random.default_rng(0).permutation(300), str(compute_verdict(X, Y, labels))
    assert str(compute_verdict(X[order], Y[order], labels[order])) == expected
    assert str(compute_verdict(sparse.csr_array(X), Y, labels)) == expected
    assert str(compute_verdict(cdist(X, X), Y, labels, metric="precomputed")) == expected


def test_classes_too_small_to_test_are_not_called_separate():
    labels = np.repeat(np.arange(30), 4)
    X = np.random.default_rng(0).normal(size=(120, 3)) + 50 * labels[:, None]
    answer = compute_verdict(X, X, labels)["map"]["classes"]
    assert (answer.grade, answer.tone) == ("As shown", "good") and "leaves out 30 classes" in answer.sentence


@pytest.mark.parametrize("labels", [None, ["a"] * 12, list("abcdefghijkl"), ["a", "b"] + [None] * 10])
def test_uninformative_labels_get_no_answer_with_a_reason(labels):
    X = np.random.default_rng(0).normal(size=(12, 4))
    answer = compute_verdict(X, X[:, :3], labels)["map"]["classes"]
    assert answer.grade == "No answer" and "label column" in answer.sentence


@pytest.mark.parametrize("row_count", [4, 5, 9])
def test_tiny_data_gets_a_verdict(row_count):
    X = np.random.default_rng(0).normal(size=(row_count, 3))
    text = str(dimlens.review(X, X[:, :2], np.arange(row_count) % 2, methods=["pca"]))
    assert "nan" not in text and "Real." not in text and text.count("?") == 6
