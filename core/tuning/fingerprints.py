"""Hashes of the code behind a run, so that a stored run is reused only if the same code would compute it again."""

import dis
import hashlib
import io
import pickle
import sys
import sysconfig
from collections.abc import Iterator
from functools import cache, cached_property
from importlib import import_module, metadata
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

from dimlens.core.analysis.embedding_spec import EmbeddingSpec, EstimatorSpec
from dimlens.core.projections import PROJECTIONS
from dimlens.core.utils.hashing import compute_digest
from dimlens.core.workspace import compute_code_version

_LIBRARIES = ("numpy", "scipy", "numba", "scikit-learn", "umap-learn", "pynndescent")
_PACKAGE_DIRECTORY_NAMES = {"site-packages", "dist-packages"}
# Class attributes that Python generates, and that are not picklable or do not affect a result.
_GENERATED_ATTRIBUTES = ("_abc_impl", "__annotate_func__")


@cache
def compute_environment_id() -> str:
    """Return a hash of the source of dimlens.core, and of the versions of Python and the numerical libraries."""
    return compute_digest(compute_code_version(), sys.version_info[:2], [metadata.version(name) for name in _LIBRARIES])


def compute_method_id(spec: EmbeddingSpec) -> str | None:
    """Return a hash of a method and its parameters that is equal across processes, or None if there is none.

    For an estimator it covers its attributes, the user's code that it refers to, and every installed package.
    """
    if not isinstance(spec, EstimatorSpec):
        package = PROJECTIONS[spec.method].package
        return compute_digest(spec.normalize(0).key, package and _list_package_records())
    buffer = io.BytesIO()
    try:
        _CodePickler(buffer).dump((spec.estimator, spec.parameters))
    except Exception:  # A user's __reduce__ or module may raise any type.
        return None
    parts = [buffer.getvalue(), *(path.read_bytes() for path in _list_user_extension_paths())]
    return compute_digest([hashlib.sha256(part).hexdigest() for part in parts], _list_package_records())


def _list_package_records() -> list[str]:
    """Return each installed package's list of file hashes. Unlike its version, it changes with any reinstalled code."""
    # The rest of sys.path depends on the working directory, and on imports that add their vendored packages to it.
    directories = [directory for directory in sys.path if Path(directory).name in _PACKAGE_DIRECTORY_NAMES]
    records = (package.read_text("RECORD") or package.version for package in metadata.distributions(path=directories))
    return sorted(set(records))


def _list_user_extension_paths() -> list[Path]:
    """Return the files of the user's compiled modules that are imported, whose code cannot be inspected."""
    namespaces = (vars(module) for module in list(sys.modules.values()) if type(module) is ModuleType)
    return sorted(
        Path(namespace["__file__"])
        for namespace in namespaces
        if str(namespace.get("__file__")).endswith(tuple(EXTENSION_SUFFIXES)) and not _is_installed(namespace)
    )


def _is_installed(namespace: dict[str, Any]) -> bool:
    """Return whether the module with these globals is part of Python, of dimlens or of an installed package."""
    name = str(namespace.get("__name__"))
    if name in ("dimlens", *sys.builtin_module_names) or name.startswith(("dimlens.core", "dimlens.components")):
        return True
    path = Path(namespace.get("__file__") or "")
    is_standard = name.partition(".")[0] in sys.stdlib_module_names and path.is_relative_to(sys.base_prefix)
    return (
        is_standard
        or path.is_relative_to(sysconfig.get_path("stdlib"))
        or bool(_PACKAGE_DIRECTORY_NAMES & {*path.parts})
    )


class _CodePickler(pickle.Pickler):
    """Pickles the user's functions, classes and modules by their loaded code. The output is hashed, never loaded.

    Source files would not do: a notebook has none, and a file may have been edited since it was imported.
    """

    def persistent_id(self, value: Any) -> Any:
        # The order of a set of strings differs between processes.
        is_string_set = type(value) in (set, frozenset) and all(isinstance(item, str) for item in value)
        return sorted(value) if is_string_set else None

    def reducer_override(self, value: Any) -> Any:
        # Pickle memoizes an object before it writes the state, so the state may refer back to the object.
        state = _get_code_state(value)
        return NotImplemented if state is None else (object, (), state)


def _get_code_state(value: Any) -> Any:
    """Return what determines the behavior of a function, class or module, or None if pickle's default suffices."""
    match value:
        case CodeType():
            return value.co_code, value.co_consts, value.co_names, value.co_varnames, value.co_exceptiontable
        case CellType():
            return (value.cell_contents,)
        case FunctionType() if _is_installed(value.__globals__):
            # A library's decorator holds the user's function in its closure.
            return value.__module__, value.__qualname__, value.__closure__
        case FunctionType():
            dependencies = list(_iter_dependencies(value.__code__, value.__globals__))
            return (
                value.__code__,
                value.__defaults__,
                value.__kwdefaults__,
                value.__closure__,
                vars(value),
                dependencies,
            )
        case ModuleType():
            return value.__name__, None if _is_installed(vars(value)) else _select_definitions(value)
        case type() if not _is_installed(getattr(sys.modules.get(value.__module__), "__dict__", {})):
            return value.__qualname__, value.__bases__, _select_definitions(value)
        case property():
            return value.fget, value.fset
        case cached_property():
            return (value.func,)
        case staticmethod() | classmethod():
            return type(value), value.__func__
    # numba and functools.cache wrap a function in an object, which pickles with a random id or by name.
    is_wrapper = type(value).__module__.partition(".")[0] in ("numba", "functools") and hasattr(value, "__wrapped__")
    return (value.__wrapped__, getattr(value, "targetoptions", None)) if is_wrapper else None


def _select_definitions(owner: type | ModuleType) -> dict[str, Any]:
    """Return the attributes of a class or module, without the bookkeeping that Python adds to it."""
    return {
        name: value
        for name, value in vars(owner).items()
        if name not in _GENERATED_ATTRIBUTES
        and (not name.startswith("__") or isinstance(value, FunctionType | classmethod | staticmethod))
    }


def _iter_dependencies(code: CodeType, namespace: dict[str, Any]) -> Iterator[Any]:
    """Yield the globals that `code` and its nested functions name, and the modules that they import."""
    yield from (namespace[name] for name in code.co_names if name in namespace and not name.startswith("__"))
    module_name = ""
    for instruction in dis.get_instructions(code):
        if instruction.opname == "IMPORT_NAME":
            module_name = instruction.argval
            yield import_module(module_name)
        elif instruction.opname == "IMPORT_FROM":
            # The name may be a submodule, which only this import loads.
            __import__(module_name, fromlist=[instruction.argval])
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iter_dependencies(constant, namespace)
