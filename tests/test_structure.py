"""The package structure: import layers, public interfaces, class sizes, import cost and packaging."""

import ast
import doctest
import inspect
import subprocess
import sys
import tomllib
from graphlib import TopologicalSorter
from importlib import import_module
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import dimlens

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
SOURCE_DIRECTORIES = ("core", "components", "pages", "cli")
# Import layers, lowest first. A module may import from its own package and from lower layers.
LAYERS = [
    "core core.errors",
    "core.utils",
    "core.settings core.score",
    "core.dataset core.geometry",
    "core.distances",
    "core.inputs core.passes",
    "core.preprocessing core.measures",
    "core.projections core.audit",
    "core.analysis",
    "core.diagnostics core.demos core.workspace",
    "core.verdict core.trajectories",
    "core.tuning",
    "core.exports core.jobs",
    "core.review",
    "core.api",
    "core.scorer",
    "components",
    "pages",
    "app",
    "cli",
]
LAYER_INDICES = {package: index for index, line in enumerate(LAYERS) for package in line.split()}
NUMERICAL_PACKAGES = {"core.geometry", "core.distances", "core.passes"}
MAX_LOOSE_MODULE_COUNT = 8
MAX_METHOD_COUNT = 30


def get_module_name(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


def get_package_name(module):
    """Return the entry of LAYERS that contains `module`."""
    return ".".join(module.split(".")[: 2 if module.startswith("core") else 1])


SOURCE_PATHS = [ROOT / "app.py", *(path for name in SOURCE_DIRECTORIES for path in (ROOT / name).rglob("*.py"))]
SYNTAX_TREES = {get_module_name(path): ast.parse(path.read_text(encoding="utf-8")) for path in SOURCE_PATHS}


def iter_imported_modules(tree):
    """Yield every imported module, also inside functions and under TYPE_CHECKING."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            names = [f"{node.module}.{alias.name}" for alias in node.names]
            yield from (name if name.removeprefix("dimlens.") in SYNTAX_TREES else node.module for name in names)


IMPORTS = {module: set(iter_imported_modules(tree)) for module, tree in SYNTAX_TREES.items()}
IMPORT_GRAPH = {
    module: {name.removeprefix("dimlens.") for name in names if name.startswith("dimlens")}
    for module, names in IMPORTS.items()
}
# That package imports its modules by listing its directory.
IMPORT_GRAPH["core.measures"] |= {module for module in SYNTAX_TREES if module.startswith("core.measures.")}
IMPORT_EDGES = [(module, dependency) for module in IMPORT_GRAPH for dependency in IMPORT_GRAPH[module]]


def test_modules_import_only_from_lower_layers():
    violations = []
    for module, dependency in IMPORT_EDGES:
        package, dependency_package = get_package_name(module), get_package_name(dependency)
        if package != dependency_package and LAYER_INDICES[dependency_package] >= LAYER_INDICES[package]:
            violations.append((module, dependency))
    assert len(IMPORT_EDGES) > 500
    assert violations == []


def test_imports_have_no_cycle():
    assert len(list(TopologicalSorter(IMPORT_GRAPH).static_order())) == len(SYNTAX_TREES)


def test_front_ends_import_only_the_interfaces_of_core_packages():
    violations = [
        (module, dependency)
        for module, dependency in IMPORT_EDGES
        if not module.startswith("core")
        and dependency.startswith("core.")
        and not dependency.startswith("core.utils.")
        and (dependency != get_package_name(dependency) or dependency in NUMERICAL_PACKAGES)
    ]
    assert violations == []


def test_package_interfaces_define_every_name_that_they_export():
    packages = [import_module(f"dimlens.{package}") for package in LAYER_INDICES if package.startswith("core.")]
    exports = [(package, name) for package in packages for name in getattr(package, "__all__", ())]
    assert len(exports) > 100
    assert [(package.__name__, name) for package, name in exports if not hasattr(package, name)] == []


def test_result_pages_and_components_open_the_workspace_through_one_module():
    importers = {module for module, dependency in IMPORT_EDGES if dependency == "core.workspace"}
    ui_importers = {module for module in importers if module.startswith(("components", "pages"))}
    # The Data page manages the workspace.
    assert {module for module in ui_importers if not module.startswith("pages.home")} == {"components.layout.storage"}


def test_core_has_few_loose_modules():
    assert len([path for path in (ROOT / "core").glob("*.py") if path.stem != "__init__"]) <= MAX_LOOSE_MODULE_COUNT


def test_classes_have_few_methods():
    method_counts = {
        (module, node.name): sum(isinstance(child, ast.FunctionDef) for child in node.body)
        for module, tree in SYNTAX_TREES.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.ClassDef)
    }
    assert {name: method_count for name, method_count in method_counts.items() if method_count > MAX_METHOD_COUNT} == {}


def test_core_imports_no_web_library():
    libraries = {name.split(".")[0] for module in IMPORTS if module.startswith("core") for name in IMPORTS[module]}
    assert "numpy" in libraries and not libraries & {"dash", "plotly", "flask"}


def test_public_functions_have_docstrings_whose_examples_run():
    for name in dimlens.__all__:
        if inspect.isfunction(function := getattr(dimlens, name)):
            assert all(section in function.__doc__ for section in ("Parameters\n", "Examples\n")), name
            (examples,) = doctest.DocTestFinder().find(function, name, globs={})
            assert doctest.DocTestRunner().run(examples).failed == 0, name


def test_importing_the_package_loads_no_heavy_library():
    code = "import sys, dimlens; print([m for m in ('numpy', 'numba', 'dash', 'umap') if m in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_importing_review_loads_no_plotting_library():
    code = "import sys, dimlens; dimlens.review; print([m for m in ('dash', 'plotly') if m in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_every_subpackage_is_listed_for_the_wheel():
    directories = {path.parent.relative_to(ROOT) for path in SOURCE_PATHS}
    expected = {"dimlens", *(".".join(("dimlens", *directory.parts)) for directory in directories)}
    assert set(PROJECT["tool"]["setuptools"]["packages"]) == expected


def test_requirements_pin_every_dependency_within_its_range():
    requirement_lines = (ROOT / "requirements.txt").read_text(encoding="utf-8").splitlines()
    pins = [Requirement(line) for line in requirement_lines if "==" in line and not line.startswith("#")]
    pinned_versions = {canonicalize_name(pin.name): next(iter(pin.specifier)).version for pin in pins}
    for requirement in map(Requirement, PROJECT["project"]["dependencies"]):
        assert pinned_versions[canonicalize_name(requirement.name)] in requirement.specifier
