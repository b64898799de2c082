"""The documentation's examples run, its links resolve, and the generated API page is current."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

README_PATH = Path(__file__).parents[1] / "README.md"
DOCS_DIRECTORY = README_PATH.with_name("docs")
MANUAL_PATHS = sorted(DOCS_DIRECTORY.glob("*.md"))
PAGE_PATHS = [README_PATH, *MANUAL_PATHS]
# Setting sys.ps1 simulates an interactive session, in which `show` does not block.
EXAMPLE_PREAMBLE = "import sys, webbrowser; sys.ps1 = ''; webbrowser.open = print"


def extract_examples(page_path):
    return re.findall(r"(?ms)^```python\n(.*?)^```", page_path.read_text(encoding="utf-8"))


def extract_anchors(page_path):
    headings = re.findall(r"(?m)^#+ (.*)", page_path.read_text(encoding="utf-8"))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page_path", list(filter(extract_examples, PAGE_PATHS)), ids=lambda path: path.name)
def test_examples_run_in_order(page_path, tmp_path):
    code = "\n".join([EXAMPLE_PREAMBLE, *extract_examples(page_path)])
    result = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("page_path", PAGE_PATHS, ids=lambda path: path.name)
def test_relative_links_resolve(page_path):
    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page_path.read_text(encoding="utf-8"))
    for relative_path, anchor in links:
        target_path = page_path.parent / relative_path if relative_path else page_path
        assert target_path.exists(), relative_path
        assert not anchor or anchor in extract_anchors(target_path), f"{relative_path}#{anchor}"


def test_readme_links_every_page():
    readme = README_PATH.read_text(encoding="utf-8")
    assert [path.name for path in MANUAL_PATHS if f"docs/{path.name}" not in readme] == []


def test_api_page_is_current():
    expected = runpy.run_path(str(DOCS_DIRECTORY / "make_api.py"))["build_api_page"]()
    assert (DOCS_DIRECTORY / "api.md").read_text(encoding="utf-8") == expected, "Run: python docs/make_api.py"
