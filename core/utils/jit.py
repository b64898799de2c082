"""The numba decorators that all kernels use, and the configuration of their on-disk cache.

Kernels release the GIL and never start threads: `parallel.map_in_threads` runs them concurrently. Numba's cache
does not detect a change to a callee in another file, so kernels that call each other share a file.
"""

import atexit
import os
import shutil
import tempfile
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from types import FunctionType
from typing import Any, cast

import numba

# Dependencies that compile with cache=True when they are imported.
_CACHING_PACKAGES = ("umap", "pynndescent")


def _find_cache_directory(source_path: str) -> str | None:
    """Return numba's writable cache directory for functions in `source_path`, or None. Compiles nothing."""
    probe = FunctionType((lambda: None).__code__.replace(co_filename=source_path), {})
    try:
        return numba.njit(probe, cache=True).stats.cache_path
    except RuntimeError:
        return None


def find_package_cache_directory(package: str) -> Path | None:
    """Return the directory of the compiled kernels of a top-level `package`, without importing it, or None."""
    spec = find_spec(package)
    directory = spec and spec.origin and _find_cache_directory(spec.origin)
    return Path(directory) if directory else None


def _configure_cache() -> bool:
    """Give numba a temporary cache directory if it has no writable one. Return whether kernels can be cached."""
    package_paths = [spec.origin for spec in map(find_spec, _CACHING_PACKAGES) if spec and spec.origin]
    if all(map(_find_cache_directory, [__file__, *package_paths])):
        return True
    try:
        # Numba unpickles its cache, so the directory must be private: mode 0700 and an unpredictable name.
        cache_directory = tempfile.mkdtemp(prefix="dimlens-numba-")
    except OSError:
        return bool(_find_cache_directory(__file__))
    atexit.register(shutil.rmtree, cache_directory, ignore_errors=True)
    # Child processes inherit the variable, and so share the directory.
    os.environ["NUMBA_CACHE_DIR"] = cache_directory
    numba.core.config.reload_config()
    return True


_IS_CACHE_ENABLED = _configure_cache()


def _compile_kernel[F: Callable[..., Any]](function: F, **options: Any) -> F:
    return cast(F, numba.njit(function, nogil=True, cache=_IS_CACHE_ENABLED, error_model="numpy", **options))


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile `function` with strict IEEE 754 arithmetic."""
    return _compile_kernel(function)


def inline_kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile `function` inline into each calling kernel: passing arrays in a call costs as much as a short loop."""
    return _compile_kernel(function, forceinline=True)


def fastmath_kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile `function` with reassociation, so that sums vectorize. Infinities and NaN keep their semantics."""
    return _compile_kernel(function, fastmath={"reassoc", "contract", "nsz", "arcp"})
