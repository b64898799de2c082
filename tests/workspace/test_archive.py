import io
import json
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dimlens.core.score import EmbeddingScores, Score
from dimlens.core.workspace import archive


def serialize_value(value):
    buffer = io.BytesIO()
    archive.write_archive(value, buffer)
    return buffer.getvalue()


def round_trip_value(value):
    return archive.read_archive(io.BytesIO(serialize_value(value)))


scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()
nested_values = st.recursive(
    scalars,
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(st.text() | st.integers(), inner),
    max_leaves=8,
)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(nested_values)
def test_builtin_values_round_trip(value):
    assert repr(round_trip_value(value)) == repr(value)


def test_results_round_trip_with_their_types():
    score = Score(np.float64(0.5), np.array([1, np.nan], np.float32), (np.arange(2), np.ones(2)), (0.4, np.inf))
    restored_value = round_trip_value(EmbeddingScores({"gce": score}, np.int64(3), ["a note"]))
    assert (type(restored_value), restored_value.k, restored_value.notes) == (EmbeddingScores, 3, ["a note"])
    assert restored_value["gce"].interval == (0.4, np.inf) and isinstance(restored_value["gce"].curve, tuple)
    np.testing.assert_array_equal(restored_value["gce"].per_point, score.per_point, strict=True)


def test_object_arrays_need_no_pickle():
    assert round_trip_value(np.array(["a", None, 3], dtype=object)).tolist() == ["a", None, 3]


def test_no_flipped_bit_gives_another_value():
    original_bytes = serialize_value({"x": np.arange(5.0)})
    for byte_index in range(0, len(original_bytes), 3):
        corrupted_bytes = bytearray(original_bytes)
        corrupted_bytes[byte_index] ^= 4
        try:
            restored_value = archive.read_archive(io.BytesIO(corrupted_bytes))
        except archive.CorruptArchiveError:
            continue
        assert restored_value["x"].tolist() == [0, 1, 2, 3, 4]


def test_only_dimlens_dataclasses_are_serialized_or_instantiated():
    @dataclass
    class ExternalResult:
        x: int

    with pytest.raises(TypeError, match="not a dataclass of dimlens"):
        serialize_value(ExternalResult(1))
    buffer = io.BytesIO()
    outline = json.dumps({"class": ["builtins", "dict"], "fields": {}}).encode()
    np.savez(buffer, outline=np.frombuffer(outline, np.uint8))
    with pytest.raises(archive.CorruptArchiveError):
        archive.read_archive(io.BytesIO(buffer.getvalue()))
