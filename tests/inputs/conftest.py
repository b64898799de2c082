import itertools

import numpy as np
import pandas as pd
import pytest
from helpers import get_comparable_dataset

from dimlens.core.inputs import InputFile, ReadOptions, read_dataset


@pytest.fixture
def write_input(tmp_path):
    """Return a function that writes text, bytes, a frame or a writer's output to an opaque path, like an upload."""
    counter = itertools.count()

    def write_file(content, name="data.csv", kind="auto"):
        path = tmp_path / f"upload{next(counter)}"
        if callable(content):
            content(original_path := tmp_path / f"{path.name}-{name}")
            original_path.rename(path)
        else:
            content = content.to_csv(index=False) if isinstance(content, pd.DataFrame) else content
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return InputFile(path, name, kind)

    return write_file


@pytest.fixture
def load_dataset(write_input):
    """Return a function that reads contents or InputFiles together. Its keywords are the fields of ReadOptions."""

    def read_contents(*contents, **options):
        names = ["data.csv", "second.csv", "third.csv"]
        named_contents = zip(contents, names, strict=False)
        input_files = [
            content if isinstance(content, InputFile) else write_input(content, name)
            for content, name in named_contents
        ]
        return get_comparable_dataset(read_dataset(input_files, ReadOptions(**options)), options.get("metric"))

    return read_contents


@pytest.fixture
def frame():
    """Return 30 rows of five features that need all 17 significant digits."""
    values = np.random.default_rng(0).normal(size=(30, 5)) * 10
    return pd.DataFrame(values, columns=["length", "width", "mass", "speed", "heat"])
