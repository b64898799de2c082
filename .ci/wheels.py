"""Fail unless every pinned requirement and optional extra has a wheel for each supported platform and Python."""

import os
import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
PYTHONS = [line.split()[-1] for line in PROJECT["classifiers"] if line.startswith("Programming Language :: Python")]
SYSTEMS = ("x86_64-manylinux_2_28", "aarch64-manylinux_2_28", "aarch64-apple-darwin", "x86_64-pc-windows-msvc")
OLDEST_MACOS = "13.0"
EXTRAS = ("cluster", "formats")
# These packages have only a source distribution, which builds without a compiler.
PURE_PYTHON_SOURCE_PACKAGES = ("flowio",)


def find_missing_wheels(system: str, python: str) -> str:
    """Return the resolver's error if a requirement has no wheel for this target, else "". Nothing is installed."""
    pins = [line for line in (ROOT / "requirements.txt").read_text(encoding="utf-8").splitlines() if line != "-e ."]
    requirements = pins + [line for extra in EXTRAS for line in PROJECT["optional-dependencies"][extra]]
    requirements = [line for line in requirements if not line.startswith(PURE_PYTHON_SOURCE_PACKAGES)]
    with TemporaryDirectory() as target_directory:
        command = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--dry-run", "--only-binary", ":all:"]
        command += [
            "--target",
            target_directory,
            "--python-platform",
            system,
            "--python-version",
            python,
            "--requirements",
            "-",
        ]
        environment = os.environ | {"MACOSX_DEPLOYMENT_TARGET": OLDEST_MACOS}
        result = subprocess.run(command, input="\n".join(requirements), env=environment, capture_output=True, text=True)
    return f"Python {python} on {system}: {result.stderr}" if result.returncode else ""


if __name__ == "__main__":
    with ThreadPoolExecutor() as pool:
        errors = "".join(pool.map(lambda target: find_missing_wheels(*target), product(SYSTEMS, PYTHONS)))
    if errors:
        sys.exit(errors)
    print(f"Wheels exist for Python {', '.join(PYTHONS)} on {', '.join(SYSTEMS)}.")
