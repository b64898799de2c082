"""The generated reference is current, and the example of docs/extending.md runs."""

import re
import runpy
from pathlib import Path

from dimlens.core.measures import MEASURES

DOCS_DIRECTORY = Path(__file__).parents[2] / "docs"


def test_the_reference_is_current():
    generated_text = runpy.run_path(str(DOCS_DIRECTORY / "make_reference.py"))["build_reference"]()
    assert (DOCS_DIRECTORY / "reference.md").read_text("utf-8") == generated_text, "Run: python docs/make_reference.py"


def test_documented_example_adds_a_measure_in_twenty_lines():
    declaration, usage = re.findall(
        r"```python\n(.*?)```", (DOCS_DIRECTORY / "extending.md").read_text("utf-8"), re.DOTALL
    )
    assert len(declaration.splitlines()) <= 20
    namespace = {}
    try:
        exec(declaration + usage, namespace)
    finally:
        MEASURES.pop("worst_intruder")
    low, high = namespace["score"].interval
    assert 0 < low < namespace["score"].value < high < 1
