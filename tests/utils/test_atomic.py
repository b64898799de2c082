"""Output files are written atomically, with the expected permissions, and never over an input."""

import ast
import errno
import os
import re
import signal
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest

import dimlens
from dimlens.cli import main
from dimlens.core.utils.atomic import atomic_write, is_temporary_file, make_temporary_path
from dimlens.core.workspace.files import write_json

resource = pytest.importorskip("resource", reason="File modes, FIFOs and resource limits need POSIX.")

ROOT = Path(__file__).parents[2]
X = np.random.default_rng(0).normal(size=(60, 4))
SCORE_COMMAND = ["score", "in.h5ad", "--measure=trustworthiness", "--structure=no"]
OUTPUT_OPTIONS = ["--maps", "--per-point", "--report", "--annotated"]
OLD_CONTENT = b"previous result"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    """Change to a directory that holds the input `in.h5ad` and an existing output `old`, with umask 027."""
    monkeypatch.chdir(tmp_path)
    obs = pd.DataFrame(index=[f"cell{index}" for index in range(len(X))])
    anndata.AnnData(X, obs, obsm={"X_umap": X[:, :2].copy()}).write_h5ad("in.h5ad")
    Path("old").write_bytes(OLD_CONTENT)
    original_umask = os.umask(0o027)
    yield
    os.umask(original_umask)


@contextmanager
def limit_file_size(byte_count):
    """Make every write beyond `byte_count` fail, as on a full disk."""
    original_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (byte_count, original_limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, original_limits)


def get_mode(name):
    return stat.S_IMODE(Path(name).stat().st_mode)


def assert_directory_unchanged():
    assert sorted(path.name for path in Path().iterdir()) == ["in.h5ad", "old"]
    assert Path("old").read_bytes() == OLD_CONTENT


@pytest.mark.parametrize("option", OUTPUT_OPTIONS)
def test_full_disk_keeps_the_old_output(option, capsys):
    # A run without a size limit measures the output size and fills numba's cache.
    assert main([*SCORE_COMMAND, f"{option}=complete"]) == 0
    output_size = Path("complete").stat().st_size
    Path("complete").unlink()
    for byte_count in (100, output_size // 2, output_size * 9 // 10):
        capsys.readouterr()
        with limit_file_size(byte_count):
            exit_code = main([*SCORE_COMMAND, f"{option}=old"])
        assert_directory_unchanged()
        assert exit_code == 2
        assert "Cannot write old: File too large. The existing file is unchanged." in capsys.readouterr().err


def test_write_report_keeps_the_old_file_and_names_the_path_in_errors():
    review = dimlens.review(X, X[:, :2], measures="trustworthiness", structure=False)
    with pytest.raises(FileNotFoundError, match=r"missing/report\.html"):
        dimlens.write_report(review, "missing/report.html")
    with pytest.raises(OSError) as error_info, limit_file_size(100):
        dimlens.write_report(review, "old")
    assert_directory_unchanged()
    assert (error_info.value.errno, error_info.value.filename) == (errno.EFBIG, "old")


def test_full_disk_on_stdout_is_not_reported_as_a_failed_gate(monkeypatch, capsys):
    assert main(SCORE_COMMAND) == 0
    with Path("result.json").open("w") as stdout, monkeypatch.context() as patch, limit_file_size(100):
        patch.setattr(sys, "stdout", stdout)
        exit_code = main([*SCORE_COMMAND, "--json"])
    assert exit_code == 2 and "Cannot write to stdout" in capsys.readouterr().err


def test_sigterm_during_annotated_leaves_no_temporary_file():
    script = (
        "import signal, sys; from dimlens.cli import main; from dimlens.core.exports import annotations\n"
        "annotations.annotate_anndata = lambda *arguments: signal.raise_signal(signal.SIGTERM)\n"
        "main(sys.argv[1:])"
    )
    process = subprocess.run([sys.executable, "-c", script, *SCORE_COMMAND, "--annotated=old"], check=False)
    assert process.returncode == -signal.SIGTERM
    assert_directory_unchanged()


def test_keyboard_interrupt_leaves_no_temporary_file_and_restores_the_signal_handler():
    original_handler = signal.getsignal(signal.SIGTERM)
    with pytest.raises(KeyboardInterrupt), atomic_write(Path("old")) as file:
        file.write(b"incomplete")
        raise KeyboardInterrupt
    assert_directory_unchanged()
    assert signal.getsignal(signal.SIGTERM) == original_handler


@pytest.mark.parametrize("option", OUTPUT_OPTIONS)
def test_new_output_follows_the_umask_and_a_symlink_target_keeps_its_mode(option):
    Path("old").chmod(0o664)
    Path("link").symlink_to("old")
    assert main([*SCORE_COMMAND, f"{option}=new"]) == main([*SCORE_COMMAND, f"{option}=link"]) == 0
    assert (get_mode("new"), get_mode("old")) == (0o640, 0o664)
    assert Path("link").is_symlink() and Path("old").stat().st_size == Path("new").stat().st_size


def test_workspace_file_is_private_even_if_the_old_file_was_not():
    Path("old").chmod(0o664)
    write_json(Path("old"), [])
    assert get_mode("old") == 0o600


def test_fifo_and_open_descriptor_receive_the_output():
    os.mkfifo("fifo")
    assert main([*SCORE_COMMAND, "--maps=expected"]) == 0
    expected = Path("expected").read_bytes()
    reader = os.open("fifo", os.O_RDONLY | os.O_NONBLOCK)
    with os.fdopen(reader, "rb") as fifo, Path("old").open("ab") as appended_file:
        assert main([*SCORE_COMMAND, "--maps=fifo"]) == 0
        assert fifo.read() == expected and Path("fifo").is_fifo()
        # /dev/stdout is such a descriptor link when the shell redirects with `>> old`.
        Path("link").symlink_to(f"/dev/fd/{appended_file.fileno()}")
        assert main([*SCORE_COMMAND, "--maps=link"]) == 0
    assert Path("old").read_bytes() == OLD_CONTENT + expected


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ("--maps=input_symlink", "is one of the input files"),
        ("--report=input_hardlink", "is one of the input files"),
        ("--maps=old --report=old_symlink", "--maps and --report name the same file"),
        ("--maps=new --report=NEW", "--maps and --report name the same file"),
        ("--maps=old/new", "Cannot write"),
        ("--maps=dangling_symlink", "Cannot write"),
        ("--maps=cyclic_symlink", "Cannot write"),
        ("--maps=.", "Cannot write"),
        pytest.param(f"--maps={'x' * 300}", "Cannot write", id="name too long"),
    ],
)
def test_invalid_output_path_fails_before_the_input_is_read(options, expected_message, monkeypatch, capsys):
    monkeypatch.setattr("dimlens.cli.score.read_dataset", lambda *arguments: pytest.fail("The input was read."))
    Path("input_hardlink").hardlink_to("in.h5ad")
    for name, target in {"input": "in.h5ad", "old": "old", "dangling": "no/file", "cyclic": "cyclic_symlink"}.items():
        Path(f"{name}_symlink").symlink_to(target)
    assert main([*SCORE_COMMAND, *options.split()]) == 2
    assert expected_message in capsys.readouterr().err


def test_output_that_is_also_the_redirected_stdout_is_rejected(monkeypatch):
    with Path("old").open("a") as stdout, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", stdout)
        assert main([*SCORE_COMMAND, "--maps=old"]) == 2
    assert_directory_unchanged()


@pytest.mark.skipif(os.geteuid() == 0, reason="Root can write a read-only file.")
def test_read_only_file_is_not_replaced():
    Path("old").chmod(0o444)
    with pytest.raises(PermissionError), atomic_write(Path("old")):
        pass
    assert_directory_unchanged()


def test_only_files_from_atomic_write_are_recognized_as_temporary():
    def list_temporary_files_during_write():
        with atomic_write(Path("new")):
            return [path for path in Path().iterdir() if is_temporary_file(path)]

    for name in ("movie.part", "tmpab12cd34.part", "0123456789abcdef.part", ".dimlens-notes.part"):
        Path(name).touch()
    make_temporary_path(Path()).mkdir()
    make_temporary_path(Path()).symlink_to("old")
    # A server writes from threads, which cannot install signal handlers.
    with ThreadPoolExecutor() as executor:
        (temporary_path,) = executor.submit(list_temporary_files_during_write).result()
    assert not temporary_path.exists()


WRITE_FUNCTION = re.compile(
    r"write_(text|bytes|h5ad|zarr|html|image|graphml|table)|save(z|z_compressed|txt|_npz|fig)|(np|numpy)\.save"
    r"|to_(csv|parquet|excel|feather|pickle|hdf)|tofile|shutil\.(copy|copy2|copyfile|copytree|move)"
)
OPEN_FUNCTION = re.compile(r"open|fdopen|File|FileIO|ZipFile|GzipFile")
WRITE_MODE = re.compile(r"'[bt]?([wax]|r[bt]?\+)[bt+-]*'|.*O_(WRONLY|RDWR|CREAT).*")
# Allowed calls: each writes to an open file object, stdout, the null device or a new temporary file.
ALLOWED_WRITES = {
    "cli/console.py": {"os.open(os.devnull)"},
    "components/server/launcher.py": {"os.fdopen(descriptor)"},
    "core/demos/embeddings.py": {"np.savez_compressed(file)"},
    "core/exports/annotations.py": {"h5py.File(output)"},
    "core/exports/graphs.py": {"nx.write_graphml(graph)"},
    "core/inputs/readers/isolated_tasks.py": {"sparse.save_npz(sys.stdout.buffer)"},
    "core/utils/process.py": {"os.fdopen(os.dup(1))"},
    "core/workspace/archive.py": {"np.savez(file)"},
}


def find_write_calls(source):
    """Yield `function(first argument)` for each call in `source` that can write to a path."""
    for node in ast.walk(ast.parse(source)):
        if not isinstance(node, ast.Call):
            continue
        function = ast.unparse(node.func)
        method = function.rpartition(".")[2]
        keywords = [keyword.value for keyword in node.keywords if re.search("mode|flags|path|file", keyword.arg or "")]
        arguments = [ast.unparse(argument) for argument in (*node.args, *keywords)]
        is_writer = WRITE_FUNCTION.fullmatch(function) or WRITE_FUNCTION.fullmatch(method)
        opens_for_writing = OPEN_FUNCTION.fullmatch(method) and any(map(WRITE_MODE.fullmatch, arguments))
        if arguments and (is_writer or opens_for_writing):
            yield f"{function}({arguments[0]})"


def test_only_the_atomic_module_opens_a_path_for_writing():
    violations = "p.write_text(t); open(p, 'w'); p.open(mode='ab'); h5py.File(p, 'r+'); f.to_csv(p); np.save(p, x)"
    assert len(list(find_write_calls(violations))) == 6
    package_paths = [path for name in ("core", "components", "pages", "cli") for path in (ROOT / name).rglob("*.py")]
    sources = {path.relative_to(ROOT).as_posix(): path for path in (ROOT / "app.py", *package_paths)}
    del sources["core/utils/atomic.py"]
    unexpected_calls = [
        (name, call)
        for name, path in sources.items()
        for call in find_write_calls(path.read_text("utf-8"))
        if call not in ALLOWED_WRITES.get(name, ())
    ]
    assert unexpected_calls == []
