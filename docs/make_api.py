"""Generate api.md from the numpydoc docstrings of the public functions and of the classes that they return."""

import dataclasses
import inspect
import re
import textwrap
from annotationlib import Format
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import dimlens
from dimlens.core.audit.annotations import Explanation
from dimlens.core.audit.gaps import Gap
from dimlens.core.audit.results import Audit, BatchSplit, Finding, Island, IslandLink, NestedGroup, OutlierGroup
from dimlens.core.audit.separation import Separation
from dimlens.core.diagnostics.class_adjacency import ClassAdjacency
from dimlens.core.diagnostics.inspector import EdgeQuality, EmbeddingInspector, PairHistogram, SourceDistances
from dimlens.core.diagnostics.points import Neighborhood
from dimlens.core.diagnostics.source_paths import Paths
from dimlens.core.score import EmbeddingScores
from dimlens.core.trajectories import Break, Trajectory, Trend
from dimlens.core.tuning.benchmark_results import Benchmark
from dimlens.core.tuning.refinement import GroupChange, Improvement
from dimlens.core.tuning.sweep_results import Sweep, Trial
from dimlens.core.verdict.assessment import Verdict
from dimlens.core.verdict.claims import Claim, Claims
from dimlens.core.verdict.grades import Answer

OUTPUT_PATH = Path(__file__).with_name("api.md")
LINE_WIDTH = 120
RESULT_CLASSES: tuple[type, ...] = (
    EmbeddingScores,
    Verdict,
    Answer,
    Claims,
    Claim,
    Separation,
    Audit,
    Island,
    IslandLink,
    NestedGroup,
    OutlierGroup,
    BatchSplit,
    Explanation,
    Finding,
    Gap,
    Trajectory,
    Break,
    Trend,
    Neighborhood,
    Improvement,
    GroupChange,
    Sweep,
    Trial,
    Benchmark,
    Paths,
    EmbeddingInspector,
    SourceDistances,
    EdgeQuality,
    ClassAdjacency,
    PairHistogram,
)
# The numpydoc sections that consist of entries, each a header line and an indented description.
ENTRY_SECTIONS = {"Parameters", "Other Parameters", "Attributes", "Returns", "Raises", "Warns"}
# The start of a line "name : description" or "name, name : description" outside a numpydoc section.
FIELD_LINE = re.compile(r"(?m)^(\w+(?:, \w+)*) : ")
# Methods of the result classes that only dimlens itself calls.
INTERNAL_METHODS = {"build_spec", "compute_quality_curve", "describe_best", "format_lines", "swap_sets", "warm_up"}

INTRODUCTION = """\
<!-- Generated from the docstrings. To change it, edit those and run: python docs/make_api.py -->

# Python API reference

The [Python guide](python.md) shows how to use these. An *embedding* is what the other pages call a map.
`dimlens.__version__` is the version string."""


def format_entries(section_text: str) -> str:
    """Return the entries of a numpydoc section as a Markdown bullet list."""
    bullets = []
    for entry in re.split(r"\n+(?=\S)", section_text):
        header, _, description = entry.partition("\n")
        name, _, type_name = header.partition(" : ")
        text = f"- `{name}`" + (f" ({type_name})" if type_name else "")
        if description:
            text += f": {' '.join(description.split())}"
        bullets.append(textwrap.fill(text, LINE_WIDTH, subsequent_indent="  ", break_on_hyphens=False))
    return "\n".join(bullets)


def format_docstring(docstring: str) -> list[str]:
    """Return a numpydoc docstring as Markdown blocks."""
    summary, *sections = re.split(r"(?m)^(\w[\w ]*)\n-{3,}\n", inspect.cleandoc(docstring))
    blocks = [FIELD_LINE.sub(r"- `\1`: ", summary.strip())]
    for title, text in zip(sections[::2], map(str.strip, sections[1::2]), strict=True):
        if title == "Examples":
            blocks.append(f"```pycon\n{text}\n```")
        else:
            blocks += [f"**{title}**", format_entries(text) if title in ENTRY_SECTIONS else text]
    return blocks


def format_signature(name: str, function: Callable[..., Any]) -> str:
    """Return `name(parameters)` without annotations or `self`. A callable default is shown as `...`."""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function, annotation_format=Format.STRING).parameters.values()
        if parameter.name != "self"
    ]
    return name + re.sub(r"<function .*?>", "...", str(inspect.Signature(parameters)))


def build_function_blocks(name: str, function: Callable[..., Any]) -> list[str]:
    return [f"### {name}", f"`dimlens.{format_signature(name, function)}`", *format_docstring(function.__doc__ or "")]


def build_class_blocks(documented_class: type) -> list[str]:
    """Return the class docstring, the names of attributes that have no description, and the documented members."""
    docstring = inspect.cleandoc(documented_class.__doc__ or "")
    if docstring.startswith(f"{documented_class.__name__}("):
        # `dataclass` uses the signature in place of a missing docstring.
        docstring = ""
    attribute_names = []
    if dataclasses.is_dataclass(documented_class):
        attribute_names = [field.name for field in dataclasses.fields(documented_class)]
    members = {
        name: member
        for base in reversed(documented_class.__mro__)
        if base.__module__.startswith("dimlens.")
        for name, member in vars(base).items()
        if not name.startswith("_") and name not in INTERNAL_METHODS
    }
    member_blocks = []
    for name, member in members.items():
        if inspect.isfunction(member):
            member_blocks += [f"#### `{format_signature(name, member)}`", *format_docstring(member.__doc__ or "")]
        elif isinstance(member, property | cached_property):
            if member.__doc__:
                member_blocks += [f"#### `{name}`", *format_docstring(member.__doc__)]
            else:
                attribute_names.append(name)
    described_names = {name for names in FIELD_LINE.findall(docstring) for name in names.split(", ")}
    other_names = [f"`{name}`" for name in attribute_names if name not in described_names and not name.startswith("_")]
    blocks = [f"### class {documented_class.__name__}", *format_docstring(docstring)]
    if other_names:
        blocks.append(f"{'Other attributes' if described_names else 'Attributes'}: {', '.join(other_names)}.")
    return blocks + member_blocks


def build_api_page() -> str:
    """Return the Markdown text of the page."""
    public_objects = {name: getattr(dimlens, name) for name in dimlens.__all__}
    blocks = [INTRODUCTION, "## Functions"]
    for name, public_object in public_objects.items():
        if inspect.isfunction(public_object):
            blocks += build_function_blocks(name, public_object)
    blocks.append("## Classes")
    public_classes = [public_object for public_object in public_objects.values() if inspect.isclass(public_object)]
    for documented_class in (*public_classes, *RESULT_CLASSES):
        blocks += build_class_blocks(documented_class)
    return "\n\n".join(filter(None, blocks)) + "\n"


if __name__ == "__main__":
    OUTPUT_PATH.write_text(build_api_page(), encoding="utf-8")
