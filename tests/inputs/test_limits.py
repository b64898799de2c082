"""Small files that declare or unpack to huge tables are rejected before the memory is allocated."""

import gzip
import io
import json
import subprocess
import sys
import zipfile

import anndata
import h5py
import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.lib import format as npy

from dimlens.core.errors import InputError
from dimlens.core.inputs import limits
from dimlens.core.utils import memory

MATRIX_MARKET_BANNER = "%%MatrixMarket matrix coordinate integer general"
MEMORY_LIMITED_SCRIPT = """
import json, resource, sys
from pathlib import Path
import anndata, psutil, pyarrow.parquet
from dimlens.core.errors import InputError
from dimlens.core.inputs import InputFile, read_dataset

max_bytes = psutil.Process().memory_info().data + 400 * 2**20
resource.setrlimit(resource.RLIMIT_DATA, (max_bytes, max_bytes))
messages = {}
for path in Path(sys.argv[1]).iterdir():
    try:
        read_dataset([InputFile(path, path.name)])
    except InputError as error:
        messages[path.name] = str(error)
print(json.dumps(messages))
"""


def make_npy_header(shape):
    stream = io.BytesIO()
    npy.write_array_header_1_0(stream, {"shape": shape, "descr": "<f8", "fortran_order": False})
    return stream.getvalue()


def write_repeated_text(directory):
    """Write files in which a string of 32,000 characters is stored once and referenced 500,000 times."""
    text, codes = "x" * 32_000, np.zeros(500_000, np.int32)
    workbook = openpyxl.Workbook()
    workbook.save(template := io.BytesIO())
    row = "<row>" + '<c t="s"><v>0</v></c>' * 100 + "</row>"
    with (
        zipfile.ZipFile(template) as template_archive,
        zipfile.ZipFile(directory / "memory.text.xlsx", "w", zipfile.ZIP_DEFLATED) as archive,
    ):
        members = {name: template_archive.read(name) for name in template_archive.namelist()}
        members["xl/sharedStrings.xml"] = f"<sst><si><t>{text}</t></si></sst>"
        members["xl/worksheets/sheet1.xml"] = f"<worksheet><sheetData>{row * 5000}</sheetData></worksheet>"
        for name, content in members.items():
            archive.writestr(name, content)
    strings = pa.DictionaryArray.from_arrays(codes, [text])
    lists = pa.ListArray.from_arrays(np.arange(0, 500_001, 1000, dtype=np.int32), strings)
    for name, column in {
        "words": strings,
        "lists": lists,
        "records": pa.StructArray.from_arrays([strings], "a"),
    }.items():
        pq.write_table(pa.table({"a": column}), directory / f"bytes.{name}.parquet", store_schema=False)


def write_decompression_bombs(directory):
    (directory / "line.gz").write_bytes(gzip.compress(b"1" * 2**20) * 2000)
    (directory / "rows.gz").write_bytes(gzip.compress(b"1,2\n" * 2**18) * 2000)
    (directory / "columns.gz").write_bytes(gzip.compress(b"1\t" * 600_000 + b"1\n"))
    (directory / "rows.mtx").write_text(f"{MATRIX_MARKET_BANNER}\n2000000000 2000000000 1\n1 1 1\n")
    (directory / "bytes.mtx").write_text(f"{MATRIX_MARKET_BANNER}\n100000 100000 2000000000\n1 1 1\n")
    (directory / "bytes.npy").write_bytes(make_npy_header((10**6, 10**4)))
    (directory / "rows.npy").write_bytes(make_npy_header((10**8, 2)))
    with zipfile.ZipFile(directory / "bytes.npz", "w") as archive:
        archive.writestr("X.npy", make_npy_header((10**6, 10**4)))
    np.savez(directory / "rows.npz", format=b"coo", shape=[10**11, 5], data=[1.0], row=[0], col=[0])
    workbook = openpyxl.Workbook()
    workbook.active["A1"] = workbook.active["XFD1048576"] = 1
    workbook.save(directory / "memory.corners.xlsx")
    with pq.ParquetWriter(directory / "rows.parquet", pa.schema([("a", pa.null())])) as writer:
        for _ in range(11):
            writer.write_table(pa.table({"a": pa.nulls(10**6)}))
    write_repeated_text(directory)
    (directory / "columns.csv.gz").write_bytes(gzip.compress(b"1," * 3_000_000 + b"1\n") * 3)
    anndata.AnnData(np.eye(5)).write_h5ad(directory / "bytes.h5ad")
    with h5py.File(directory / "bytes.h5ad", "a") as file:
        del file["X"]
        file.create_dataset("X", (10**6, 10**4), "f8", chunks=True)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_DATA")
def test_decompression_bombs_are_rejected_under_a_memory_limit(tmp_path):
    write_decompression_bombs(tmp_path)
    process = subprocess.run([sys.executable, "-c", MEMORY_LIMITED_SCRIPT, tmp_path], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    messages = json.loads(process.stdout)
    for path in tmp_path.iterdir():
        assert "limit of" in messages[path.name]
        limit_name = path.name.partition(".")[0]
        assert {"bytes": "GiB"}.get(limit_name, limit_name) in messages[path.name].partition("limit of")[2]


@pytest.mark.parametrize("name", ["a.csv.gz", "a.xlsx", "a.parquet"])
def test_size_limit_applies_to_the_unpacked_size(name, frame, write_input, load_dataset, monkeypatch):
    table = frame.iloc[np.arange(900) % 2].assign(text=[f"{row:500}x" for row in range(900)])
    input_file = write_input(
        {"a.csv.gz": table.to_csv, "a.xlsx": table.to_excel, "a.parquet": table.to_parquet}[name], name
    )
    monkeypatch.setattr(limits, "MAX_UNPACKED_BYTES", 2 * input_file.path.stat().st_size)
    with pytest.raises(InputError, match="unpacks to more"):
        load_dataset(input_file)


def test_sheet_memory_limit_is_enforced_without_a_system_limit(write_input, load_dataset, tmp_path, monkeypatch):
    write_repeated_text(tmp_path)
    monkeypatch.setattr(memory, "get_available_memory", lambda: 100_000_000)
    with pytest.raises(InputError, match="limit of 100 MB"):
        load_dataset(write_input((tmp_path / "memory.text.xlsx").read_bytes(), "a.xlsx"))


@pytest.mark.parametrize("name", ["a.csv", "a.npy", "a.npz", "a.parquet", "a.h5ad"])
def test_insufficient_memory_is_reported_before_allocation(name, write_input, load_dataset, monkeypatch):
    values = np.zeros((100_000, 130), np.float64)
    input_file = write_input(
        {
            "a.csv": (b"0," * 129 + b"0\n") * 100_000,
            "a.npy": lambda path: np.save(path, values.astype(bool)),
            "a.npz": lambda path: np.savez(path, X=values.astype(bool)),
            "a.parquet": lambda path: pq.write_table(pa.table(dict.fromkeys(map(str, range(130)), values[:, 0])), path),
            "a.h5ad": anndata.AnnData(values).write_h5ad,
        }[name],
        name,
    )
    monkeypatch.setattr(memory, "get_available_memory", lambda: 100_000_000)
    with pytest.raises(InputError, match=r"needs about \d+ MB of memory, and 100 MB is free"):
        load_dataset(input_file)
