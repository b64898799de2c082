"""A task's cache key depends on the content of its inputs, and on its declaration rather than on parameter names."""

from dataclasses import replace

import numpy as np
import pytest

from dimlens.core.analysis import NotApplicableResult, cached_task, edits
from dimlens.core.errors import Inapplicable
from dimlens.core.settings import Settings
from dimlens.core.utils.progress import ignore_progress


@cached_task("Centroid", embedding_arguments=["target"], uses_label=False)
def compute_centroid(analysis, progress, *, target):
    return analysis.embeddings.get_points(target).mean(axis=0)


@cached_task("Identity")
def return_argument(analysis, progress, *, embedding_key):
    return embedding_key


def get_centroid_key(analysis, name):
    return analysis.cache.build_task_key(compute_centroid, target=analysis.embeddings.get_key(name))


def test_a_declared_embedding_argument_is_hashed_by_its_coordinates(analysis):
    points = analysis.dataset.embeddings["first"]
    with_copy = edits.add_user_embedding(analysis, "copy", points.copy())
    assert get_centroid_key(with_copy, "copy") == get_centroid_key(analysis, "first")
    assert get_centroid_key(analysis, "second") != get_centroid_key(analysis, "first")

    embeddings = {**analysis.dataset.embeddings, "first": points + 1}
    shifted = replace(analysis, full_dataset=replace(analysis.full_dataset, embeddings=embeddings))
    assert get_centroid_key(shifted, "first") != get_centroid_key(analysis, "first")


def test_an_undeclared_argument_is_a_plain_value_whatever_its_name(analysis):
    assert analysis.get_or_compute(return_argument, embedding_key="not a key") == "not a key"


def test_declaring_an_unknown_embedding_argument_raises():
    with pytest.raises(TypeError, match="missing_name"):
        cached_task("Centroid", embedding_arguments=["missing_name"])(compute_centroid.function)


def test_a_result_is_shared_by_edits_that_do_not_affect_it(analysis):
    key = analysis.embeddings.get_key("first")
    centroid = analysis.get_or_compute(compute_centroid, target=key)
    analysis.get_or_compute(return_argument, embedding_key=1)

    edited = edits.set_label(edits.rename_embedding(analysis, key, "renamed"), None)
    assert edited.get_cached_result(compute_centroid, target=key) is centroid
    assert edited.get_cached_result(return_argument, embedding_key=1) is None
    assert replace(analysis, settings=Settings(k=3)).get_cached_result(compute_centroid, target=key) is None


def test_an_arbitrary_object_is_hashed_by_identity(analysis):
    first, second = object(), object()
    analysis.get_or_compute(return_argument, embedding_key={"estimator": first})
    assert analysis.get_cached_result(return_argument, embedding_key={"estimator": first}) == {"estimator": first}
    assert analysis.get_cached_result(return_argument, embedding_key={"estimator": second}) is None


def test_run_task_per_embedding_passes_the_declared_argument(analysis):
    analysis.run_task_per_embedding(compute_centroid, analysis.entries, ignore_progress)
    centroids = [analysis.get_cached_result(compute_centroid, target=key) for key in analysis.entries]
    np.testing.assert_allclose(np.concatenate(centroids), analysis.dataset.values.mean(axis=0))


def test_an_inapplicable_task_is_cached_and_a_failure_is_not(analysis):
    errors = [RuntimeError("injected failure"), Inapplicable("Needs labels.")]

    @cached_task("Failing")
    def raise_next_error(analysis, progress):
        raise errors.pop(0)

    with pytest.raises(RuntimeError):
        analysis.get_or_compute(raise_next_error)
    assert analysis.get_or_compute(raise_next_error) == NotApplicableResult("Needs labels.")
    assert analysis.get_cached_result(raise_next_error) == NotApplicableResult("Needs labels.")
